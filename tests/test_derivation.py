"""`model.derive()` as its users meet it."""

import re
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import gaussdsl
from tests.symbolic.plugging import assert_agrees

MEAN = "z ~ N(mu0, 1/l0); y[i] ~ N(z, 1/l)"
EXAMPLES = Path(__file__).parents[1] / "examples"


def derive(text, **options):
    return gaussdsl.model(text).derive(**options)


def test_formulas_are_plain_sympy():
    formulas = derive(MEAN)
    l0, l, n, mu0, y, i = (formulas.symbols[name] for name in ("l0", "l", "n", "mu0", "y", "i"))
    z, total = formulas["z"], sp.Sum(y[i], (i, 1, n))
    assert z.params == {"mean": (l0 * mu0 + l * total) / (l0 + n * l), "var": 1 / (l0 + n * l)}
    assert z.mean.subs("l0", 0) == total / n
    assert z.mean.diff(mu0) == l0 * z.var
    assert sp.limit(z.var, n, sp.oo) == 0
    assert all(
        type(node).__module__.startswith("sympy") for node in sp.preorder_traversal(formulas.log_evidence)
    )


def test_each_form_is_the_mean_once_its_names_are_put_in():
    formulas = derive(MEAN)
    assert list(formulas["z"].forms)[:3] == ["weighted", "correction", "shrinkage"]
    for form in formulas["z"].forms.values():
        written_out = form.subs(list(formulas.definitions.items())[::-1])
        assert sp.cancel(written_out - formulas["z"].mean) == 0


def test_named_constants_stay_symbols_unless_set():
    text = "z ~ N(0, v); y ~ N(z, 0.8); v = 2"
    assert derive(text)["z"].var.free_symbols == {sp.Symbol("v")}
    assert derive(text, values={"v": 0.2})["z"].var == sp.Rational(4, 25)
    assert derive(MEAN, values={"n": 1})["z"].var == 1 / (sp.Symbol("l0") + sp.Symbol("l"))


def test_generated_names_avoid_the_models_own():
    formulas = derive("z ~ N(ybar, 1/lambda); y[i] ~ N(z + K*n, 1/B)")
    worked = formulas.evaluate(y=[1, 2], ybar=3, K=1, n=5, B=2, **{"lambda": 4})["z"]
    assert worked.mean == pytest.approx((4 * 3 + 2 * (3 - 10)) / 8)
    assert {"ybar", "lambda", "K", "B", "n"}.isdisjoint(map(str, formulas.definitions))


def test_a_mode_is_right_on_the_boundary():
    mode = derive("p ~ Beta(a, b); k ~ Binomial(N, p)")["p"].mode
    assert mode.subs({"a": 2, "b": 3, "N": 10, "k": 7}) == sp.Rational(8, 13)
    assert mode.subs({"a": sp.S.Half, "b": sp.S.Half, "N": 6, "k": 0}) == 0


def test_the_answer_key_says_when_the_usual_case_fails():
    page = derive("p ~ Beta(1/2, 1/2); k ~ Binomial(6, p); observe k = 0").text()
    assert "That condition fails here, so instead mode(p | k) = 0." in page


def test_data_without_the_constants_gives_what_it_can():
    page = gaussdsl.model(MEAN).derive({"y": [1, 2, 4]}).text()
    assert "= 7/3 ≈ 2.33333" in page
    assert "λ = l₀ + n l  " in page


def test_large_data_is_worked_in_floats():
    rng = np.random.default_rng(0)
    model = gaussdsl.model("mu ~ Flat(); t[j] ~ N(mu, 2); y[i] ~ N(t[g[i]], 3)")
    assert assert_agrees(model, y=rng.normal(size=50_000), g=rng.integers(0, 5000, 50_000)) == ["mu", "t"]


def test_hyperparameters_are_given_and_integrated_out_of_the_evidence():
    model = gaussdsl.model("b ~ Uniform(0, 1); z ~ N(3*b, 1); y ~ N(z, 1)")
    formulas = model.derive()
    assert (formulas["z"].given, formulas["b"].mean) == (("b",), None)
    evidence = formulas.log_evidence.subs("y", 2).evalf()
    assert float(evidence) == pytest.approx(model.run(y=2).log_evidence, abs=1e-4)


def test_thirty_levels_stay_short():
    levels = "; ".join(f"x{k} ~ N(x{k - 1}, {k}); y{k} ~ N(x{k}, 2)" for k in range(1, 31))
    model = gaussdsl.model(f"x0 ~ N(0, 1); {levels}")
    assert len(model.derive().text().splitlines()) < 15 * 30
    assert len(assert_agrees(model, **{f"y{k}": k % 7 for k in range(1, 31)})) == 31


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.gauss")), ids=lambda path: path.stem)
def test_examples_equal_run(path):
    """Fitted values are put in, a hyperparameter is given a value, and a long flat start is made vague."""
    model = gaussdsl.load(path)
    data = [file for file in (path.with_suffix(".csv"), path.with_suffix(".json")) if file.exists()]
    data = data or [EXAMPLES / name for name in re.findall(r"gaussdsl run \S+ (\w+\.csv)", model.text)[:1]]
    assert "Posterior of" in model.derive(*data).text(steps=True)
    plan = model.plan()
    values = model.run(*data).fitted | dict.fromkeys(plan.integrated - plan.program.finite, 3.0)
    if "κ" in model.derive().text():
        model = gaussdsl.model(model.text.replace("Flat()", "N(0, 100)"))
    assert assert_agrees(model, *data, **values)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("t[1] ~ N(0, 9); t[j] ~ N(0, 1); y[j] ~ N(t[j], 1)", "t is defined in pieces"),
        ("a ~ N(0, 1); y[t] ~ N(a + y[t-1], 1); observe y = [1, NA, 2, 3]", "y has missing values on which"),
        ("e[t] ~ N(0, 1) for t in 0..n; y[t] ~ N(e[t] + e[t-1], 1) for t in 1..n", "ties the elements of e"),
    ],
)
def test_what_has_no_formula_says_why(text, reason):
    formulas = derive(text)
    assert reason in " ".join(formulas.text().split())
    assert formulas.log_evidence is None
    assert all(formulas[name].mean is None for name in formulas)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("z ~ N(9^9^9^9, 1)", "too many digits in a power"),
        ("z ~ N(sum(k^k^k^k for k in 1..9), 1)", "too many digits in a power"),
        ("z ~ N(exp(exp(exp(100))), 1)", "this is not a finite number"),
        ("z ~ N(0, -1); y[i] ~ N(z, 1)", "the var of z must be positive or zero, but it is -1"),
        ("x[t] ~ N(x[t-1], 1); y[t] ~ N(x[t], 1)", "the recursion for x has no start"),
        ("p ~ Beta(1, 1); k ~ Binomial(3, p); observe k = 4", "outside the support"),
        (
            "z ~ Bernoulli(0.5); k ~ Binomial(3, 0.2 + 0.3*z); observe k = 4",
            "found no value of z",
        ),
        ("z ~ N([1, 2] + [1, 2, 3], 1)", "the lengths disagree"),
    ],
)
def test_faults(text, message):
    with pytest.raises(gaussdsl.GaussError, match=message):
        derive(text)


def test_a_misspelt_name_is_a_gauss_error():
    with pytest.raises(gaussdsl.GaussError, match="did you mean theta"):
        derive("theta ~ Beta(1, 1); k ~ Binomial(N, theta)")["thetta"]


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ("a[j] ~ Beta(1,1); k[i] ~ Binomial(h[i], a[g[i]]); b[j] = max(a) - a[j]; s[j] = k[t]", "h[i]/2"),
        ("k ~ BetaBinomial(m, 1/2, 3/2)", "m/4"),
    ],
)
def test_a_mode_that_divides_by_zero_leaves_the_other_moments(text, mean):
    formulas = derive(text)
    assert str(formulas["k"].mean) == mean
    assert "BetaBinomial" in formulas.text()


def test_the_counts_of_a_multinomial_are_not_taken_as_independent():
    assert derive("x ~ Multinomial(10, [1/2, 1/4, 1/4]); d = x[1] + x[2]")["d"].var is None


@pytest.mark.parametrize(
    "text",
    [
        "b ~ Gamma(2, 1); y[i] ~ Uniform(0, b)",
        "b ~ Gamma(2, 1); y[i] ~ Uniform(b - 1, b + 1)",
        "b ~ Gamma(2, 1); a ~ Gamma(3, 2); y[i] ~ Pareto(b, a)",
    ],
)
def test_the_evidence_keeps_to_a_support_that_an_unknown_bounds(text):
    model = gaussdsl.model(text)
    formulas = model.derive()
    y, n, b = (formulas.symbols[name] for name in "ynb")
    (integral,) = formulas.log_evidence.atoms(sp.Integral)
    joint = sp.lambdify(b, integral.function.subs(n, 2).doit().subs({y[1]: 1.5, y[2]: 2}), ["scipy", "numpy"])
    step = 1e-3
    with np.errstate(all="ignore"):
        evidence = step * np.sum(joint(np.arange(step / 2, 30, step)))
    assert np.log(evidence) == pytest.approx(model.run(y=[1.5, 2]).log_evidence, abs=1e-3)


def test_the_working_adds_no_symbols_or_definitions():
    model = gaussdsl.model("s2 ~ InvGamma(a, b); mu ~ N(m, s2/k); y[i] ~ N(mu, s2)")
    worked, plain = model.derive(), model.derive()
    assert len(worked.steps)
    assert (worked.symbols, worked.definitions) == (plain.symbols, plain.definitions)


def test_a_vector_over_an_empty_range_has_a_symbol():
    assert gaussdsl.model("u[i] ~ N(m[i], 1) for i in 3..0; z = u @ u").derive().symbols["u"].shape == (0, 1)


def test_matrix_sums_within_sums_are_not_written_out():
    formulas = gaussdsl.model("mu ~ MVN(m, S); t[j] ~ MVN(mu, R); y[i] ~ MVN(t[g[i]], S)").derive()
    with pytest.raises(gaussdsl.GaussError, match="nested too deeply"):
        _ = formulas["mu"].mean


def test_arguments_of_the_wrong_type_are_refused():
    with pytest.raises(gaussdsl.GaussError, match="names of variables"):
        gaussdsl.model("y ~ N(0, 1)").derive(given=3)
    with pytest.raises(gaussdsl.GaussError, match="list or a dict of models"):
        gaussdsl.compare(["y ~ N(0, 1)", "y ~ N(0, 2)"], y=1)
