"""Bayes' rule for finite scalars: tables, odds, mixtures and networks."""

import math
import re
from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import gaussdsl
from tests.symbolic.marking import assert_true
from tests.symbolic.plugging import close, plugged

SCREENING = "ill ~ Bernoulli(0.02); test ~ Bernoulli(0.1 + 0.7*ill); observe test = 1"
BETAS = "z ~ Bernoulli(w); q ~ Beta(z*a1 + (1 - z)*a2, z*b1 + (1 - z)*b2); k ~ Binomial(m, q)"
SLAB = "g ~ Bernoulli(w); mu ~ N(0, g*tau2); y[i] ~ N(mu, s2); up = mu > 0"
CLASSES = "c ~ Bernoulli(p); x ~ N(mu0 + c*(mu1 - mu0), sigma2)"
SERIALS = "N ~ DiscreteUniform(1, M); y[i] ~ DiscreteUniform(1, N); big = N > 11"
URNS = """urn ~ Categorical({left: 0.5, middle: 0.3, right: 0.2}); red = {right: 0.9, left: 0.1, middle: 0.5}
y[i] ~ Bernoulli(red[urn]); outer = urn != "middle" """
LOOP = """a ~ Bernoulli(p); b ~ Bernoulli(0.2 + 0.5*a); c ~ Bernoulli(0.6 - 0.3*a)
d ~ Bernoulli(0.1 + 0.4*b + 0.3*c); y ~ Poisson(1 + d + a)"""
Y = [0.3, 1.2, 2.0]
GENERAL = [
    ("z ~ Bernoulli(w); k ~ Binomial(m, p0 + (p1 - p0)*z)", {"w": 0.3, "m": 9, "p0": 0.5, "p1": 0.8, "k": 7}),
    (BETAS, {"w": 0.3, "a1": 2, "a2": 5, "b1": 4, "b2": 1.5, "m": 9, "k": 3}),
    (SLAB, {"w": 0.3, "tau2": 2, "s2": 1.5, "y": Y}),
    ("H ~ Bernoulli(1/2); b ~ N(0, v); y[i] ~ N(H*b, s2)", {"v": 2, "s2": 1.5, "y": Y}),
    (CLASSES, {"p": 0.3, "mu0": 0, "mu1": 2, "sigma2": 1.5, "x": 0.7}),
    (SERIALS, {"M": 14, "y": [3, 9, 5]}),
    (LOOP, {"p": 0.3, "y": 2}),
    (
        "z ~ Categorical(w); r ~ Gamma(a[z], 1); k ~ Poisson(r)",
        {"w": [0.2, 0.3, 0.5], "a": [1, 2, 6], "k": 2},
    ),
    (
        "u ~ DiscreteUniform(1, n); y[t] ~ Poisson(1 + r*(t > u)) for t in 1..n",
        {"n": 4, "r": 3, "y": [1, 0, 5, 4]},
    ),
]
OTHERS = [
    ("a ~ Bernoulli(w); b ~ Categorical([0.2 + 0.3*a, 0.8 - 0.3*a]); y ~ Poisson(b)", {"w": 0.3, "y": 2}),
    ("H ~ Bernoulli(1/2); q ~ Beta(a, b); k ~ Binomial(9, H*q + (1 - H)*0.5)", {"a": 1, "b": 2, "k": 8}),
    ("z ~ Bernoulli(w); r ~ Gamma(2, 1); y[i] ~ Poisson(z*r)", {"w": 0.3, "y": [0, 0]}),
    ("h ~ Bernoulli(w); z[i] ~ Bernoulli(0.2 + 0.5*h); y[i] ~ N(z[i], 1)", {"w": 0.3, "y": Y * 5}),
    ("a ~ DiscreteUniform(1, m); b ~ DiscreteUniform(1, 3); high = a + b > 4", {"m": 3}),
    (SCREENING + "; again ~ Bernoulli(0.1 + 0.7*ill); wrong = again != ill; infer wrong", {}),
    (SCREENING + "; again ~ Bernoulli(0.1 + 0.7*ill); x ~ N(ill, 1); infer ill, again, x", {}),
    (URNS, {"y": [1, 1, 0]}),
    ("z ~ Categorical([0.2, 0.8]); P = [[0.1, 0.9], [1, 0]]; x ~ Categorical(P[z]); observe x = 2", {}),
    ("c ~ Bernoulli(p); x ~ MVN(c*m, S)", {"p": 0.3, "m": [1, 3], "S": [[2, 0.5], [0.5, 1]], "x": [0.3, 1]}),
    ("N ~ DiscreteUniform(3, 5); q ~ Beta(2, 3); k ~ Binomial(N, q); high = q > 0.5", {"k": 4}),
    ("n ~ DiscreteUniform(1, 3); k ~ Binomial(n, 0.5); y ~ Poisson(k + 1)", {"y": 2}),
    ("p ~ Beta(a, b); z ~ Bernoulli(p); y ~ N(z, 1)", {"a": 2, "b": 3, "y": 0.3}),
    (
        "a ~ Bernoulli(0.3); b ~ Bernoulli(0.2 + 0.5*a); c ~ Bernoulli(0.3*a + 0.4*b); y ~ N(c, 1)",
        {"b": 1, "y": 1},
    ),
    (
        "a ~ Bernoulli(p); b ~ Bernoulli(q); y ~ N(a + 2*b, 1); observe a + b >= 1",
        {"p": 0.3, "q": 0.6, "y": 1.2},
    ),
    ("a ~ DiscreteUniform(1, m); b ~ DiscreteUniform(1, 3); s = a*b; observe a + b > 4", {"m": 3}),
    ("z ~ Bernoulli(w); s ~ HalfCauchy(1); y[i] ~ N(z, sd=s)", {"w": 0.3, "y": Y}),
    ("z ~ Bernoulli(0.3); y[i] ~ N(z, s2); fit s2", {"y": Y}),
]


def page(text, *data, **options):
    return gaussdsl.model(text).derive(*data, **options).text()


def rows(text):
    """The cells of every line."""
    return [re.split(r" {3,}", line.strip()) for line in text.splitlines()]


@pytest.mark.parametrize(("text", "values"), GENERAL + OTHERS)
def test_every_line_and_cell_is_true(text, values):
    assert_true(text, values, cov=True)


@pytest.mark.parametrize(("text", "values"), [GENERAL[1], GENERAL[5], GENERAL[6]])
def test_full_conditionals_are_true(text, values):
    assert_true(text, values, conditionals=True)
    assert "no closed form" not in page(text, conditionals=True)


@pytest.mark.parametrize(("text", "values"), GENERAL)
def test_formulas_without_data_equal_run(text, values):
    model = gaussdsl.model(text)
    formulas, post = model.derive(), model.run(values)
    worked, values = formulas.evaluate(values), {"n": len(np.atleast_1d(values.get("y"))), "K": 3} | values
    assert "no closed form" not in formulas.text(steps=True)
    assert close(plugged(formulas.log_evidence, values, {}), post.log_evidence)
    assert close(worked.log_evidence, post.log_evidence)
    for name in post:
        assert close(plugged(formulas[name].mean, values, {}), post[name].mean), name
        assert close(plugged(formulas[name].var, values, {}), post[name].var), name
        assert close([worked[name].mean, worked[name].var], [post[name].mean, post[name].var]), name
        if formulas[name].family == "Categorical":
            assert close(plugged(formulas[name].params["p"], values, {}), post[name].params["p"]), name


def test_decimals_become_a_table_of_fractions():
    table = rows(page(SCREENING))
    assert ["ill", "prior", "likelihood", "product", "posterior"] in table
    assert ["1", "1/50", "4/5", "2/125", "8/57 ≈ 0.140351"] in table
    assert ["total", "1", "57/500", "1"] in table
    assert gaussdsl.model(SCREENING).derive()["ill"].mean == Fraction(16, 16 + 98)


def test_long_fractions_of_decimals_stay_decimals():
    text = "a ~ Bernoulli(0.003); b ~ Bernoulli(0.07); c ~ Bernoulli(0.011 + 0.83*a + 0.131*b); observe c = 1"
    assert ["1", "1", "0.00021", "0.972", "0.00020412", "5103/566500 ≈ 0.00900794"] in rows(page(text))
    assert "log P(c = 1) = log Z" in page(text)
    assert_true(text, {})


def test_equal_priors_cancel_from_bayes_rule():
    assert "P(H = 1 | y) = L₁/(L₁ + L₀)" in page(GENERAL[3][0])


def test_the_bayes_factor_of_a_point_null_is_the_textbooks():
    formulas = gaussdsl.model(SLAB).derive()
    n, tau2, s2, ybar = (formulas.symbols[name] for name in ("n", "tau2", "s2", "ybar"))
    factor = formulas.definitions[formulas.symbols["BF"]].subs({n: 5, tau2: 2, s2: 3, ybar: 1})
    assert close(
        float(factor), stats.norm.pdf(1, 0, math.sqrt(2 + 3 / 5)) / stats.norm.pdf(1, 0, math.sqrt(3 / 5))
    )
    assert "a point mass at 0" in formulas.text()


def test_two_normal_classes_give_a_logistic_function_of_a_line():
    text = page(CLASSES)
    assert "log(p/(1 − p)) + (μ₁ − μ₀) (2 x − μ₀ − μ₁)/(2 σ²)" in text and "linear in x" in text
    assert "linear" not in page("c ~ Bernoulli(p); x ~ N(c, 1 + c)")


def test_a_long_table_keeps_its_most_probable_rows():
    text = page(SERIALS, {"M": 500, "y": [30, 12, 7]})
    assert [row[0] for row in rows(text) if row[1:2] == ["1/500"]] == list(map(str, range(30, 40)))
    assert "10 most probable of 500" in text


@pytest.mark.parametrize("size", [3_000, 30_000])  # in fractions, and in floats
def test_a_likelihood_below_the_least_float_still_gives_the_posterior(size):
    data = {"y": np.random.default_rng(0).poisson(3, size)}
    model = gaussdsl.model("z ~ Bernoulli(0.4); y[i] ~ Poisson(3 + z/1000)")
    formulas, post = model.derive(data), model.run(data)
    worked = formulas.evaluate()
    assert close([worked["z"].mean, worked.log_evidence], [post["z"].mean, post.log_evidence])
    assert "undefined" not in formulas.text() and re.search(r"e-\d{4}", formulas.text())


def test_a_change_between_two_unknown_rates_has_a_formula_for_a_general_time():
    text = "u ~ DiscreteUniform(1, n); r ~ Gamma(a, b); s ~ Gamma(a, b)"
    model = gaussdsl.model(text + "; y[t] ~ Poisson(r*(t <= u) + s*(t > u)) for t in 1..n")
    values = {"n": 6, "a": 2, "b": 1, "y": [4, 5, 3, 0, 1, 0]}
    formulas, post = model.derive(), model.run(values)
    assert "no closed form" not in formulas.text(steps=True)
    found = [plugged(formulas[name].mean, values, {}) for name in "urs"]
    assert close(np.ravel(found), [post[name].mean for name in "urs"])
    assert close(formulas.evaluate(values).log_evidence, post.log_evidence)
    assert formulas.text().count("yₜ!") == 1


def test_a_long_network_has_two_sums_for_each_variable():
    links = [f"x{k} ~ Bernoulli(0.2 + 0.5*x{k - 1})" for k in range(1, 25)]
    model = gaussdsl.model("; ".join(["x0 ~ Bernoulli(0.3)", *links, "observe x24 = 1"]))
    formulas, post = model.derive(), model.run()
    assert formulas.text().count("is summed out") == 2 * 23
    worked = formulas.evaluate()
    assert close([worked[name].mean for name in post], [post[name].mean for name in post])
    assert close(worked.log_evidence, post.log_evidence)


GROUPS = [
    ("on[j] ~ Bernoulli(w); b[j] ~ N(0, on[j]*v); y[j] ~ N(b[j], s2)", {"w": 0.3, "v": 2, "s2": 1.5, "y": Y}),
    ("z[j] ~ Bernoulli(w); r[j] ~ Gamma(1 + 3*z[j], 2); y[j] ~ Poisson(r[j])", {"w": 0.3, "y": [0, 4, 9]}),
    (
        "z[j] ~ Categorical([0.4, 0.6]); b[j] ~ N(m[z[j]], 1); y[i] ~ N(b[g[i]], 2)",
        {"m": [0, 2], "g": [1, 1, 2], "y": Y},
    ),
]


@pytest.mark.parametrize(("text", "values"), GROUPS)
def test_a_finite_variable_for_each_group_has_formulas_whatever_the_size_of_the_data(text, values):
    assert_true(text, values)
    model = gaussdsl.model(text)
    worked, post = model.derive().evaluate(values), model.run(values)
    assert close(worked.log_evidence, post.log_evidence)
    for name in worked.keys() - {"z"}:
        assert close([worked[name].mean, worked[name].var], [post[name].mean, post[name].var]), name


def test_a_page_does_not_call_an_exact_run_numerical():
    text = "p ~ Beta(1, 2); z[i] ~ Bernoulli(p); y[i] ~ N(2*z[i], 1)"
    for data, method in (Y, "exact"), (Y * 20, "quadrature"):
        assert gaussdsl.model(text).run(y=data)["p"].method == method
        assert ("numerically" in page(text, {"y": data})) == (method != "exact")


@pytest.mark.parametrize(
    "text",
    [
        "u ~ Binomial(6, p); v ~ Binomial(6, p); a ~ N(0, u); b ~ N(0, v); y[i] ~ N(a*s[i] + b*x[i], 1)",
        "z[j] ~ Bernoulli(0.5); b[j] ~ N(0, z[j]); y[i] ~ N(X[i] @ b, 1)",
    ],
)
def test_formulas_stop_before_they_divide_by_a_spike(text):
    assert "a variance may be 0" in page(text)


def test_labels_stay_text_in_every_format():
    model = gaussdsl.model('z ~ Categorical({"a<b>": 0.5, "$x_|": 0.5}); y ~ N(1*(z == "a<b>"), 1)')
    formulas = model.derive({"y": 1})
    assert formulas["z"].params["p"].shape == (2, 1) and sum(formulas["z"].params["p"]).equals(sp.S.One)
    assert '<td><math><mi mathvariant="normal">a&lt;b&gt;</mi></math></td>' in formulas.html()
    assert r"{\$}\text{x}{\_}{|}" in formulas.latex() and "<b>" not in formulas.markdown()
