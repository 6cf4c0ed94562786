"""Covariances and full conditionals, against the numerical back end."""

import pytest
import sympy as sp

import gaussdsl
from tests.symbolic.catalogue import CONJUGATE, COUNTS, PLATES, SCALES, G, X, Y, by_text
from tests.symbolic.marking import assert_true
from tests.symbolic.test_formulas import prepared

PAIRED = [
    ("a ~ N(0, q); b ~ N(0, r); y ~ N(a - c*b, s2); d = a + b", {"y": 3, "c": -2}),
    ("mu ~ Flat(); t[j] ~ N(mu, tau2); y[j] ~ N(t[j], h[j]); gap = t[1] - t[2]", {"y": Y}),
    ("b ~ N(0, v0); t[j] ~ N(b, tau2) for j in 1..J; y[i] ~ N(t[g[i]]*x[i], s2)", {"y": Y}),
    ("v ~ InvGamma(a0, b0); a ~ Flat(); b ~ Flat(); y[i] ~ N(a + b*x[i], v)", {"y": Y, "x": [-x for x in X]}),
    ("a ~ N(m0, v0); b ~ N(0, q); d ~ N(1, r); y[i] ~ N(a + b*x[i] + d*x[i]^2, s2)", {"y": Y}),
    ("z ~ MVN(m, S); w ~ MVN(A @ z, R); y ~ MVN(w, S)", {"y": [2, 0]}),
    ("f ~ MVN(0, S); y[i] ~ N(f[i], s2)", {"y": [1, 2]}),
    ("t[j] ~ N(0, tau2); observe sum(t) = 0; y[j] ~ N(t[j], s2)", {"y": Y}),
    ("p ~ Dirichlet(alpha); y[i] ~ Categorical(p)", {"y": G, "alpha": [1, 2, 0.5]}),
    ("p ~ Beta(1, 2); t ~ Gamma(a0, b0); y ~ Binomial(9, p); w ~ Poisson(t); d = t - 2*p", {"y": 3, "w": 1}),
    ("z[1] ~ N(0, 4); z[t] ~ N(rho*z[t-1], q); b ~ N(0, v0); y[t] ~ N(z[t] + b*x[t], r)", {"y": Y}),
]


@pytest.mark.parametrize(("text", "own"), PAIRED, ids=by_text)
def test_covariances_are_true(text, own):
    model, values = prepared(text, own)
    assert "has no formula" not in model.derive(cov=True).text()
    assert_true(model, values, cov=True)


def test_explaining_away_is_a_negative_correlation():
    formulas = gaussdsl.model("a ~ N(0, va); b ~ N(0, vb); c ~ N(0, 1); y ~ N(a + b, s2); observe y").derive()
    values = dict(zip((formulas.symbols[name] for name in ("va", "vb", "s2")), (1, 2, 3), strict=True))
    assert formulas.cov("a", "b").subs(values) == formulas.cov("b", "a").subs(values) == -sp.Rational(1, 3)
    assert formulas.corr("a", "b").subs(values) == -1 / sp.sqrt(10)
    assert formulas.cov("a", "a").subs(values) == formulas["a"].var.subs(values)
    assert formulas.cov("a", "c") == 0


def test_a_covariance_with_no_formula_is_none():
    formulas = gaussdsl.model("p ~ Beta(1, 1); y ~ Binomial(5, p); w ~ Binomial(5, p); observe y").derive()
    assert formulas.cov("p", "w") is None


GIBBS = [
    ("m ~ N(m0, v0); v ~ InvGamma(a0, b0); y[i] ~ N(m, v)", {"y": Y}),
    ("m ~ N(m0, v0); p ~ Gamma(a0, b0); v = 1/p; y[i] ~ N(m, v)", {"y": Y}),
    ("m ~ N(0, v0); w ~ InvGamma(3, 2); t[j] ~ N(m, w); y[j] ~ N(t[j], h[j])", {"y": Y}),
    ("m ~ Flat(); s ~ HalfCauchy(5); t[j] ~ N(m, sd=s); y[j] ~ N(t[j], h[j])", {"y": Y}),
    ("b ~ Gamma(a0, b0); t[j] ~ Gamma(c, b); y[j] ~ Poisson(t[j]*h[j])", {"y": COUNTS}),
    ("w ~ MVN(m, S); v ~ InvGamma(a0, b0); y ~ MVN(X @ w, v*I)", {"y": Y}),
    (
        "t[j] ~ N(0, q) for j in 1..J; w[k] ~ N(0, r) for k in 1..J; y[i] ~ N(t[g[i]] + w[d[i]], s2)",
        {"y": Y, "d": [2, 2, 3, 1, 1]},
    ),
    ("v ~ InvGamma(a0, b0); z[1] ~ N(0, 4); z[t] ~ N(z[t-1], q); y[t] ~ N(z[t], v)", {"y": Y}),
    ("v ~ InvGamma(a0, b0); z[1] ~ N(0, 4); z[t] ~ N(z[t-1], v); y[t] ~ N(z[t], r)", {"y": Y}),
]


@pytest.mark.parametrize(("text", "own"), GIBBS + PLATES[::6] + SCALES[::3] + CONJUGATE[::6], ids=by_text)
def test_full_conditionals_are_true(text, own):
    model, values = prepared(text, own)
    assert_true(model, values, conditionals=True)


def test_a_full_conditional_is_given_the_markov_blanket():
    text = "m ~ N(0, 1); v ~ InvGamma(a, b); t[j] ~ N(m, 1); y[j] ~ N(t[j], v)"
    formulas = gaussdsl.model(text).derive(conditionals=True)
    assert {name: (each.family, each.given) for name, each in formulas.items()} == {
        "m": ("N", ("t",)),
        "v": ("InvGamma", ("t",)),
        "t": ("N", ("m", "v")),
    }


def test_a_state_space_model_has_a_whole_gibbs_sampler():
    text = "q ~ InvGamma(a, b); r ~ InvGamma(c, d); z[1] ~ N(0, 4); z[t] ~ N(z[t-1], q); y[t] ~ N(z[t], r)"
    formulas = gaussdsl.model(text).derive(conditionals=True)
    assert [each.family for each in formulas.values()] == ["InvGamma", "InvGamma", "N"]
    assert "zₜ | zₜ₊₁, q, r, y ~ N(" in formulas.text()


@pytest.mark.parametrize("text", ["k[1] ~ Gamma(2, 1); k[2] ~ Gamma(3, 1)", "k ~ Geometric(NA)"])
def test_a_prior_with_no_formula_has_no_full_conditional(text):
    assert gaussdsl.model(text).derive(prior=True, conditionals=True)["k"].family is None


def test_a_weight_inside_a_sum_keeps_its_name():
    text = "mu ~ Flat(); t[j] ~ N(mu, 2); y[j] ~ N(t[j], x[j]); e[j] = t[j] - mean(t)"
    assert "cov(μ, eⱼ | y)" in gaussdsl.model(text).derive(cov=True).text()


def test_a_covariance_needs_finite_variances():
    model = gaussdsl.model("s2 ~ InvGamma(0, 0); m ~ Flat(); y[i] ~ N(m, s2)")
    formulas = model.derive()
    assert [formulas.cov("s2", "m").subs(formulas.symbols["n"], n) for n in (2, 9)] == [sp.nan, 0]
    assert "it has no value" in model.derive(values={"y": [1, 2]}, cov=True).text().split("covariances")[1]


def test_a_table_of_covariances_has_the_variances_on_its_diagonal():
    model = gaussdsl.model("p ~ Dirichlet([1, 1]); y ~ Multinomial(3, p)")
    assert "[[1/25, −1/25], [−1/25, 1/25]]" in model.derive(values={"y": [1, 2]}, cov=True).text()
