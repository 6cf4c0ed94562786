"""Probabilities and quantiles that are averaged over integrated scalars, against direct integration."""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, special, stats

import gaussdsl

CAUCHYS, SUM = "a ~ Cauchy(0, 1); b ~ Cauchy(a, 1)", stats.cauchy(0, 2)
LOCATION = "m ~ Cauchy(0, 1); y[i] ~ N(m, 1); observe y = [1, 2]"
TWO = "m[j] ~ Cauchy(0, 1) for j in 1..2; y[j] ~ N(m[j], 1/2); observe y = [1.5, 1.5]"


def location(low, high=30):
    def mass(*ends):
        return integrate.quad(lambda m: np.exp(-((m - 1.5) ** 2)) / (1 + m * m), *ends, epsabs=0)[0]

    return mass(low, high) / mass(-20, 20)


@pytest.mark.parametrize(
    ("text", "chance"),
    [
        (f"{CAUCHYS}; e = b > 1", SUM.sf(1)),
        (f"{CAUCHYS}; e = b > 1000", SUM.sf(1000)),
        (f"{CAUCHYS}; e = b < 1000", SUM.cdf(1000)),
        ("a ~ Cauchy(0, 1); b ~ N(a, 1); e = 999 < b < 1001", 2 * stats.cauchy.pdf(1000)),
        ("a ~ Exponential(1); b ~ Uniform(0, a); e = b > 3", special.expn(2, 3)),
        ("a ~ HalfCauchy(1); k ~ Poisson(a); e = k == 10^7", stats.halfcauchy.pdf(1e7)),
        (f"{LOCATION}; x ~ N(m, 1e-8); e = x > 1.2", location(1.2)),
        (f"{LOCATION}; e = m > 5", location(5)),
        (f"{LOCATION}; e = m > 7", location(7)),
        (f"{LOCATION}; e = (m - 2)^2 < 0.0001", location(1.99, 2.01)),
        (f"{TWO}; e = m[1] > m[2]", 0.5),
        (f"{TWO}; e = max(m) > 6", 2 * location(6)),
    ],
)
def test_a_probability_is_right_to_a_share_of_itself(text, chance):
    e = gaussdsl.model(text).run()["e"]
    assert (e.method, e.se) == ("quadrature", None)
    assert (e.mean, 1 - e.mean) == approx((chance, 1 - chance), rel=1e-3, abs=0)


def test_a_probability_that_does_not_settle_has_a_standard_error(monkeypatch):
    monkeypatch.setattr("gaussdsl.numeric.hyper.quadrature_probability.WORK", 0)
    post = gaussdsl.model(f"{TWO}; e = min(m) > 4 + abs(m[1] - m[2])^0.1").run()
    e = post["e"]
    assert e.method == "quadrature" and 0 < e.se < e.mean and "did not settle" in str(post)


@pytest.mark.parametrize(
    ("text", "tail"),
    [
        (CAUCHYS, SUM.sf),
        ("a ~ Cauchy(0, 1); b ~ Cauchy(a, 0.01)", stats.cauchy(0, 1.01).sf),
        ("a ~ Exponential(1); b ~ Uniform(0, a)", lambda x: special.expn(2, x)),
    ],
)
def test_the_tails_of_a_mixture_are_right_where_its_terms_lie_far_apart(text, tail):
    b = gaussdsl.model(f"{text}; infer b").run()["b"]
    for level in (0.025, 1e-4):
        x = b.quantile(1 - level)
        assert (tail(x), 1 - b.cdf(x)) == approx((level, level), rel=1e-3)


def test_a_far_quantile_of_a_mixed_count_is_right():
    k = gaussdsl.model("a ~ HalfCauchy(1); k ~ Poisson(a); infer k").run()["k"]
    assert k.quantile(0.9995) == approx(stats.halfcauchy.ppf(0.9995), abs=2)
