"""The pages of conjugate updates: every line is true, and they read as a textbook's do."""

import re

import numpy as np
import pytest

import gaussdsl
from gaussdsl.families import PAIRS
from tests.families.test_pairs import Case
from tests.symbolic.marking import assert_true
from tests.symbolic.plugging import assert_agrees, close, plugged

Y, COUNTS, GROUPS = [3, 7, 4.5, 1, 2, 6, 2.5], [1, 5, 0, 2, 2], [1, 2, 2, 3, 2]


def page(text, steps=False, **values):
    return re.sub(r"\s+", " ", gaussdsl.model(text).derive(values=values).text(steps))


def model_of(pair):
    """The table's row as a model, with values for its names and a sample from it."""
    case = Case(pair)
    prior = {key if key == "n" else f"{key}_prior": value for key, value in case.prior.params.items()}
    sample = "y" if pair.single else "y[i]"
    model = gaussdsl.model(f"theta ~ {pair.prior.name}({', '.join(prior)}); {sample} ~ {pair.written}")
    values = {"k": next(iter(case.other.values()), 0), **case.other, **prior, "c": case.c}
    values = {name: np.asarray(values[name]).tolist() for name in model.graph.inputs}
    return model, values | {"y": (case.y[0] if pair.single else case.y).tolist()}


@pytest.mark.parametrize("pair", PAIRS, ids=repr)
def test_every_pair_has_a_true_page(pair):
    model, values = model_of(pair)
    assert model.run(**values)["theta"].method == "exact"
    assert_true(model, values)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("t ~ Gamma(k, k/m); y[i] ~ Poisson(t)", {"k": 2, "m": 3, "y": COUNTS}),
        ("t ~ Gamma(2, scale=3); y[i] ~ Poisson(t*h[i])", {"h": Y[:5], "y": [1, np.nan, 0, 2, 2]}),
        ("t ~ Gamma(nu0/2, nu0*s0^2/2); y[i] ~ N(1, prec=t)", {"nu0": 3, "s0": 2, "y": Y}),
        ("t ~ ScaledInvChi2(0, 0); y[i] ~ N(1, t); w ~ Exponential(1/t)", {"y": Y, "w": 2}),
        ("t[j] ~ ScaledInvChi2(3, 2); y[i] ~ N(0, t[g[i]])", {"g": GROUPS, "y": Y[:5]}),
        ("t ~ InvGamma(1/2, 2); y ~ N(0, t)", {"y": 3}),
        ("t ~ Beta(1/2, 1/2); y ~ Binomial(6, t)", {"y": 0}),
        ("t ~ InvGamma(3, 2); y[i] ~ N(y[i-1]/2, t)", {"y": Y}),
        ("t ~ Gamma(3, 2); y[i] ~ Poisson(t*(1 + y[i-1]))", {"y": COUNTS}),
        ("t[j] ~ Gamma(3, 2) for j in 1..7; y[i] ~ Poisson(t[i]); w ~ Poisson(t[2])", {"y": COUNTS, "w": 1}),
        ("t ~ InvGamma(3, 2); m ~ N(0, t); y[i] ~ N(m, t); w ~ Exponential(1/t)", {"y": Y, "w": 2}),
        ("t ~ Beta(0, 0); y[i] ~ Bernoulli(t)", {"y": [1, 0, 0]}),
        (
            "t ~ Beta(a, a); q = 1 - t; y[i] ~ Geometric(q); w ~ Bernoulli(1 - q)",
            {"a": 2, "y": GROUPS, "w": 1},
        ),
        ("t[j] ~ Beta(2, 3); y[i] ~ NegBinomial(2, 1 - t[g[i]])", {"g": GROUPS, "y": COUNTS}),
        ("t[j] ~ Pareto(2, 3); y[i] ~ Uniform(0, t[g[i]])", {"g": GROUPS, "y": Y[:5]}),
        ("t[j] ~ Dirichlet([1, 2, 3]); y[i] ~ Categorical(t[g[i]])", {"g": GROUPS, "y": [3, 1, 2, 2, 2]}),
        ("t[j] ~ Dirichlet([1, 2]); y[j] ~ Multinomial(m[j], t[j])", {"m": [3, 5], "y": [[0, 3], [4, 1]]}),
        (
            "s ~ Dirichlet([2, 2]); t[c, d] ~ Beta(2, 3); "
            "y[i] ~ Categorical(s); x[i, d] ~ Bernoulli(t[y[i], d])",
            {"y": [1, 2, 2], "x": [[1, 0], [1, 1], [0, 1]]},
        ),
        (
            "L ~ Wishart(nu0, inv(S0)); y[i] ~ MVN([0, 1], prec=L)",
            {"nu0": 4, "S0": [[2, 1], [1, 3]], "y": [[1, 2]] * 2},
        ),
    ],
)
def test_other_ways_to_write_a_prior(text, values):
    assert_true(text, values)
    assert assert_agrees(gaussdsl.model(text), **values)


@pytest.mark.parametrize(
    ("prior", "child", "family"),
    [
        ("HalfFlat()", "Poisson(2*t)", "Gamma"),
        ("Flat()", "Exponential(t)", "Gamma"),
        ("HalfFlat()", "N(1, prec=t)", "Gamma"),
        ("HalfFlat()", "N(1, sd=sqrt(t))", "InvGamma"),
        ("Flat()", "Exponential(scale=t)", "InvGamma"),
        ("HalfFlat()", "Uniform(0, t)", "Pareto"),
        ("Flat()", "Binomial(9, t)", "Beta"),
        ("Gamma(0, 0)", "N(1, t)", "InvGamma"),
        ("InvGamma(0, 0)", "Poisson(t)", "Gamma"),
        ("InvGamma(0, 0)", "Uniform(0, t)", "Pareto"),
    ],
)
def test_an_improper_prior_takes_the_family_of_its_children(prior, child, family):
    """Against quadrature, which is all that is left once the link is disguised."""
    y = [3, 7, 4, 1, 2, 6, 2, 5, 3]
    model = gaussdsl.model(f"t ~ {prior}; y[i] ~ {child}")
    exact = model.run(y=y)
    rough = gaussdsl.model(
        f"t ~ {prior}; y[i] ~ {re.sub(r'(?<![a-z])t(?![a-z])', 'max([t, 0])', child)}"
    ).run(y=y)
    assert (exact["t"].family, rough["t"].method) == (family, "quadrature")
    assert exact["t"].mean == pytest.approx(rough["t"].mean, rel=1e-3)
    assert exact.log_evidence == pytest.approx(rough.log_evidence, abs=1e-3)
    assert_true(model, {"y": y})


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "v ~ ScaledInvChi2(nu0, s0^2); m ~ N(m0, v/kappa0); y[i] ~ N(m, v)",
            [
                "ScaledInvChi2(df=νₙ, s2=sₙ²)",
                "sₙ² = (ν₀ s₀² + Q)/νₙ",
                "df=νₙ, loc=m̂, scale=√(sₙ²/κₙ)",
                "log π",
            ],
        ),
        ("v ~ InvGamma(nu0/2, nu0*s0^2/2); y[i] ~ N(m, v)", ["InvGamma(shape=νₙ/2, scale=νₙ sₙ²/2)"]),
        ("t ~ Gamma(a, scale=b); y[i] ~ Poisson(t)", ["Gamma(shape=a′, scale=b′)", "b′ = b/(1 + n b)"]),
        (
            "m ~ Flat(); v ~ InvGamma(0, 0); y[i] ~ N(m, v)",
            ["df=n − 1, loc=ȳ, scale=√(s²/n)", "the sample variance"],
        ),
        (
            "a ~ Flat(); b ~ Flat(); v ~ InvGamma(0, 0); y[i] ~ N(a + b*x[i], v)",
            ["shape=(n − 2)/2", "df=n − 2"],
        ),
        ("a ~ Flat(); t ~ Gamma(2, c*d); y[i] ~ N(a, prec=t)", ["Gamma(shape=α′, rate=β′)"]),
        (
            "t ~ Beta(2, 2); y ~ Binomial(10, t)",
            ["b=12 − y", "E(t | y) = (y + 2)/14", "the MAP estimate Pred"],
        ),
        ("t ~ Beta(k*m, k*(1 - m)); y ~ Binomial(n, t)", ["w = k/(k + n)"]),
        ("t ~ Beta(1/2, 1/2); y ~ Binomial(n, t)", ["(2 y + 1)/(2 (n + 1))"]),
        (
            "p1 ~ Beta(a, b); p2 ~ Beta(a, b); x ~ Binomial(m, p1); y ~ Binomial(n, p2)",
            ["a=a′₁", "a=a′₂", "w₁ =", "w₂ ="],
        ),
        (
            "t ~ Dirichlet(alpha); y ~ Multinomial(n, t)",
            ["alpha=α′) α′ₖ =", "α′₊ = α₊ + n", "if minₖ α′ₖ > 1"],
        ),
        ("S ~ InvWishart(nu0, S0); y[i] ~ MVN(m, S)", ["log Γ_d(νₙ/2) − log Γ_d(ν₀/2)", "− (d n/2) log π"]),
        ("t ~ InvGamma(a, b); y[i] ~ N(0, t)", ["a blend of the prior mean and the data, if a > 1"]),
    ],
)
def test_page_shows(text, shown):
    found = page(text)
    assert [words for words in shown if words not in found] == [], found


def test_a_fitted_prior_has_a_true_page():
    assert_true("t[j] ~ Beta(a, 4); y[j] ~ Binomial(9, t[j]); fit a", {"y": COUNTS})


def test_the_moral_is_drawn_only_where_totals_are_added_to_a_proper_prior():
    assert "data seen earlier" in page("t ~ Beta(a, b); y[i] ~ Bernoulli(t)", steps=True)
    assert "data seen earlier" not in page("t ~ Pareto(a, b); y[i] ~ Uniform(0, t)", steps=True)
    assert "data seen earlier" not in page("t ~ HalfFlat(); y[i] ~ Poisson(t)", steps=True)


@pytest.mark.parametrize(
    ("alpha", "y"),
    [([0.5] * 3, [0, 3, 7]), ([2, 2, 2], [0, 3, 7]), ([1, 1, 1], [0, 0, 4]), ([1, 0.5, 0.5], [0, 0, 0])],
)
@pytest.mark.parametrize("written", ["alpha", "[alpha[1], alpha[2], alpha[3]]"])
def test_a_dirichlet_mode_is_the_same_everywhere(written, alpha, y):
    model = gaussdsl.model(f"t ~ Dirichlet({written}); y ~ Multinomial(n, t)")
    values = {"alpha": alpha, "n": sum(y), "y": y}
    excess = np.maximum(np.add(alpha, y) - 1, 0) if sum(y) else np.array([1, 0, 0])
    wanted = excess / excess.sum()
    assert close(model.run(**values)["t"].mode, wanted)
    assert close(model.derive().evaluate(**values)["t"].mode, wanted)
    assert close(plugged(model.derive()["t"].mode, values | {"K": 3}, {}), wanted)
    assert ("That condition fails" in page(model.text, **values)) == (min(np.add(alpha, y)) <= 1)


def test_a_flat_variable_under_a_negative_multiplier_is_negative():
    post = gaussdsl.model("t ~ Flat(); y[i] ~ Poisson(t*x[i])").run(y=[2, 3], x=[-1, -2])
    assert post["t"].mean == pytest.approx(-6 / 3, rel=1e-3)
