"""Small models whose pages or sympy formulas are easy to get subtly wrong."""

import numpy as np
import pytest
import sympy as sp

import gaussdsl
from tests.symbolic.catalogue import PAIRS, VALUES, X, Y
from tests.symbolic.plugging import assert_agrees, close
from tests.symbolic.test_formulas import prepared

NORMAL_GAMMA = "p ~ Gamma(a, b); mu ~ N(m, prec=k*p); y[i] ~ N(mu, prec=p); w ~ N(mu, prec=p); infer mu, w"
BLOCKS = "[a, b, c] ~ MVN([u, v, w], [[A, D, E], [D.T, B, F], [E.T, F.T, C]]); observe c"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a ~ N(0, v); y[t] ~ N(a*t^2, r)", "var=r + t_new⁴ V"),
        ("a ~ N(0, v); y[t] ~ N(a*t/2, r)", "the least-squares estimate of a/2"),
        ("a ~ N(0, v); y[t] ~ N(a*t/52.18, r)", "mean=a t/52.18"),
        (NORMAL_GAMMA, "the posterior precision, in units of p"),
        ("z ~ N(m, 1/lam0); y[i] ~ N(z, 1/lam)", "λ_z = λ₀ + n λ"),
        (NORMAL_GAMMA, "w | μ, p, y ~ N(mean=μ, var=1/p)"),
        (NORMAL_GAMMA, " = V_w/p\n"),
        ("L ~ Wishart(nu, W); mu ~ MVN(m, prec=k*L); y[i] ~ MVN(mu, prec=L)", "var=(1/k′) L⁻¹"),
        ("a ~ Flat(); b ~ Flat(); y[i] ~ N(a + b, r)", "The posterior is improper"),
        ("w ~ Flat(); y ~ MVN(X @ w, s2)", "ŵ = (Xᵀ X)⁻¹ Xᵀ y"),
        ("x ~ MVN(m, S); d = x[1] - x[2]", "N(mean=m₁ − m₂, var=S₁₁ + S₂₂ − 2 S₁₂)"),
        (BLOCKS, "a | c ~ N(mean=u + E C⁻¹ (c − w)"),
        ("a[j] ~ N(0, u); b[k] ~ N(0, v); y[j, k] ~ N(a[j] + b[k], s2)", "Λ(aⱼ, bₖ) = 1/s²"),
        ("x[1] ~ N(0, v); x[t] ~ N(x[t-1], q); y[t] ~ N(x[t], r)", "x̂ₙ = mₙ"),
        (
            "s[t] ~ N(0, v) for t in 1..3; s[t] ~ N(-sum(s[t-k] for k in 1..3), q); y[t] ~ N(s[t], r)",
            "t = 4…n",
        ),
        ("p[j] ~ Beta(1, 1); k[j] ~ Binomial(9, p[j]); loss[j] = max(p) - p[j]", "pⱼ′ − pⱼ"),
    ],
)
def test_page_shows(text, shown):
    assert shown in gaussdsl.model(text).derive().text(steps=True)


def worked(formula, values):
    """With `doit` alone, which writes out neither an identity nor a matrix of ones."""
    if isinstance(formula, sp.Sum):
        ((index, low, high),) = formula.limits
        steps = range(worked(low, values), worked(high, values) + 1)
        return sp.Add(*(worked(formula.function, values | {index.name: k}) for k in steps))
    if isinstance(formula, sp.MatrixSymbol | sp.Symbol):
        value = np.asarray(values[formula.name], object)
        return sp.nsimplify(sp.ImmutableMatrix(value) if value.ndim else value.item(), rational=True)
    return formula.func(*(worked(part, values) for part in formula.args)).doit() if formula.args else formula


@pytest.mark.parametrize(
    ("text", "own"),
    [
        ("w ~ MVN(0, tau2*eye(d)); y ~ MVN(X @ w, s2*eye(n))", {"y": Y, "d": 2}),
        ("w ~ MVN(m, S); y[i] ~ N(x[i].T @ w, s2)", {"y": Y, "x": PAIRS}),
        ("C ~ InvWishart(5, S); mu ~ MVN(m, C/k0); y[i] ~ MVN(mu, C)", {"y": PAIRS}),
        ("e ~ MVN(0, R); z ~ MVN(m, S); y = X @ z + e; observe y", {"y": Y, "R": np.eye(5) + 1, "d": 5}),
    ],
)
def test_sympy_works_the_evidence_out(text, own):
    model, values = prepared(text, own)
    found = worked(model.derive().log_evidence, {"n": 5, "d": 2} | own | values)
    assert close(float(found), model.run(**values).log_evidence)


@pytest.mark.parametrize(
    ("text", "own"),
    [
        ("mu ~ N(0, q); t[j] ~ N(mu, r); y[i] ~ N(t[g[i]], c) for i in 1..n", {}),
        ("a ~ N(0, 1); z[0] ~ N(0, 1); z[t] ~ N(z[t-1], 1); y[t] ~ N(z[t] + a*x[t], 1)", {}),
        ("p ~ Beta(a0, b0); t ~ Beta(1, 2); y[i] ~ Binomial(9, p); d = 2*p - t", {"y": X}),
        ("mu ~ Flat(); a ~ N(mu, q); b ~ N(mu, r); observe a - b = 1; y[i] ~ N(a, c)", {}),
    ],
)
def test_values_equal_run(text, own):
    model, values = prepared(text, {"y": Y} | own)
    assert set(assert_agrees(model, **values)) == set(model.run(**values))


def test_a_dirichlet_is_a_vector():
    for alpha in ("alpha", "[1, 2, 3]"):
        p = gaussdsl.model(f"p ~ Dirichlet({alpha}); x ~ Multinomial(6, p)").derive()["p"]
        assert p.indices == () and p.params["alpha"].shape == p.mean.shape == (p.var.rows, 1)
    prior = gaussdsl.model("p ~ Dirichlet([1, 2, 3])").derive()["p"]
    assert prior.var[0, :] == sp.Matrix([[5, -2, -3]]) / 252


def test_one_index_has_one_size():
    formulas = gaussdsl.model("z ~ N(0, 1); x[i] ~ N(z, 1); y[i] ~ N(z, 1)").derive()
    assert sp.simplify(1 / formulas["z"].var) == 1 + 2 * formulas.symbols["n"]
    assert close(formulas.evaluate(x=[1], y=[2, 3])["z"].var, 1 / 4)


def test_arrays_can_be_set_without_data():
    formulas = gaussdsl.model("w ~ MVN(m, S); y ~ MVN(X @ w, s2)").derive(values={"X": VALUES["X"]})
    assert "X = [[1, 1], [1, 2]" in formulas.text()


def test_an_index_column_need_not_be_read():
    data = gaussdsl.Data({"year": [2001, 2002], "y": [1, 3]}, index="year")
    assert gaussdsl.model("z ~ N(0, 1); y[t] ~ N(z, 1)").derive(data).evaluate()["z"].var == 1 / 3


def test_latex_has_powers_of_ten():
    page = gaussdsl.model("z ~ N(0, 1); y ~ N(z, 1/70000); observe y = 1").derive().latex()
    assert r"\times 10^{-5}" in page


def test_refusals():
    with pytest.raises(gaussdsl.GaussError, match="n must be at least 1"):
        gaussdsl.model("z ~ N(0, v); y[i] ~ N(z, r)").derive(values={"n": 0})
    with pytest.raises(gaussdsl.GaussError, match="the size of the index j is n_j"):
        gaussdsl.model("z[j] ~ N(0, v); y[j, i] ~ N(z[j], r)").derive(values={"J": 3})
    trend = "a[1] ~ Flat(); a[t] ~ N(a[t-1] + b, 1); b ~ Flat(); y[t] ~ N(a[t], 1)"
    with pytest.raises(gaussdsl.GaussError, match="these formulas are a limit"):
        gaussdsl.model(trend).derive().evaluate(y=[1, 2, 4, 7])
    levels = "; ".join(f"x{k}[j] ~ N(x{k - 1}[g{k}[j]], v)" for k in range(2, 14))
    with pytest.raises(gaussdsl.GaussError, match="nested sums"):
        assert gaussdsl.model(f"x0 ~ N(0, v); x1[j] ~ N(x0, v); {levels}").derive()["x0"].var


def test_counts_over_any_number_of_categories():
    p = gaussdsl.model("p ~ Dirichlet(alpha); y[i] ~ Categorical(p)").derive()["p"]
    assert p.mean.function.shape[1] == 1 and p.var.function.is_square
    assert len(p.mean.limits) == 1 and len(p.var.limits) == 2


def test_a_vector_written_element_by_element_and_read_whole():
    page = gaussdsl.model("w[1] = 0; w[2] ~ N(0, 1); y[i] ~ N([1, x[i]] @ w, 1)").derive().text()
    assert "w is read whole" in " ".join(page.split())


def prose(text, **options):
    """The page as one line, however it wraps."""
    return " ".join(gaussdsl.model(text).derive(**options).text().split())


def test_a_student_t_needs_degrees_of_freedom():
    g_prior = "s2 ~ InvGamma({}); beta ~ MVN(0, g*s2*inv(X.T @ X)); y ~ MVN(X @ beta, s2*eye(n))"
    assert "improper: s2 has an improper prior" in prose(g_prior.format("0, 0"), prior=True)
    cauchy = gaussdsl.model(g_prior.format("1/2, 1")).derive(prior=True)["beta"]
    assert cauchy.params["df"] == 1 and cauchy.var is None


@pytest.mark.parametrize("mean", ["u[t-0]", "2*u[t-0]", "u[t-1] + u[t+0]/2"])
def test_a_step_that_reads_itself_is_a_cycle(mean):
    with pytest.raises(gaussdsl.GaussError, match="there is a cycle"):
        gaussdsl.model(f"u[1] ~ Flat(); u[t] ~ N({mean}, s); y[t] ~ N(u[t], 1); fit s").derive()


@pytest.mark.parametrize(
    "text",
    [
        "u[j] ~ N(0, 1); y[i] ~ N(u[g[i]] + j, 1)",
        "a ~ Flat(); b ~ Flat(); [u[j], v[j]] ~ N([0, 0], S); "
        "d[i] ~ N(a + u[g[i]] + (b + v[g[i]])*age[j], s2); fit S, s2",
        "u[j] ~ Gamma(1, 1); y[i] ~ Poisson(j*u[g[i]])",
        "x[1] ~ N(0, j); x[j] ~ N(x[j-1], 1); y[j] ~ N(x[j], 1)",
    ],
)
def test_a_constant_is_not_taken_for_the_index_of_the_same_name(text):
    assert "no closed form: j is used both as an index and as a constant" in prose(text)


def test_a_sum_does_not_capture_a_constant():
    page = prose("a ~ N(0, 1); y[i] ~ N(a, 1); c = k*a; d = sum(c*x[k] for k in 1..4)")
    assert "no formula, since k is used both as an index and as a constant" in page


@pytest.mark.parametrize(
    "text",
    [
        "m ~ N(0, 1); u[j] ~ N(m, 1); y[i] ~ N(u[j[i]], 1); d = u[1] - u[2]",
        "u[j] ~ N(0, 1); y[i] ~ N(u[j[i]] + j[i], 1)",
        "u[j] ~ Gamma(1, 1); y[i] ~ Poisson(j[i]*u[j[i]])",
    ],
)
def test_a_column_may_have_the_name_of_an_index(text):
    assert "u" in assert_agrees(gaussdsl.model(text), {"y": [1, 2, 4, 3], "j": [1, 2, 2, 1]})


def test_sympy_keeps_a_column_apart_from_the_index_of_its_name():
    formulas = gaussdsl.model("m ~ N(0, 1); u[j] ~ N(m, 1); y[i] ~ N(u[j[i]], 1)").derive()
    var, j = formulas["m"].var.subs({"n_j": 2, "n_i": 2}).doit(), formulas.symbols["j"]
    assert var.subs({j[1]: 1, j[2]: 2}) == sp.S.Half


def test_a_forecast_does_not_take_a_constant_for_its_horizon():
    text = "x[1] ~ N(0, 1); x[t] ~ N(x[t-1], h); y[t] ~ N(x[t], 1); f ~ N(x[len(y) + 2], 1); infer f"
    assert assert_agrees(gaussdsl.model(text), y=[1, 2, 4, 3], h=7) == ["f"]


def test_a_variable_beside_several_chains_shares_only_their_scale():
    chains = "z[j, 1] ~ N(0, s); z[j, t] ~ N(z[j, t-1], s); y[j, t] ~ N(z[j, t], s)"
    assert "w | y ~ StudentT" in prose(f"s ~ InvGamma(1, 1); {chains}; w ~ N(0, s); observe y")


def test_a_joint_mean_of_another_length():
    assert "must be written in blocks" in prose("[a, b] ~ N([1, 2, 3], S); observe b")


@pytest.mark.parametrize(
    "text",
    [
        "m ~ N(0, 1); y[i] ~ N(m, 1) for i in 1..len(y)",
        "n = len(y); m ~ N(0, 1); y[i] ~ N(m, 1) for i in 1..n",
        "m[1] ~ N(0, 1); m[t] ~ N(m[t-1], 1) for t in 2..len(y); y[t] ~ N(m[t], 1)",
    ],
)
def test_a_range_may_end_at_the_length_of_what_it_defines(text):
    model, y = gaussdsl.model(text), [1.2, 0.7, 2.1]
    assert model.derive().evaluate(y=y)["m"].mean == pytest.approx(model.run(y=y)["m"].mean)
    assert "Posterior of m" in model.derive().text()


def test_an_input_whose_length_is_taken_needs_a_value_once_there_is_data():
    with pytest.raises(gaussdsl.DataError, match="x has no value"):
        gaussdsl.model("m ~ N(0, 1); y[i] ~ N(m, 1/len(x))").derive({"y": [1.2, 0.7]})


def test_an_observed_series_may_start_flat():
    page = gaussdsl.model("r ~ N(0, 1); y[1] ~ Flat(); y[t] ~ N(r*y[t-1], s)").derive().text()
    assert "yₙ₊₁ | y ~ N(mean=r̂ yₙ" in page
