"""Shapes from 1e-3 to 1e15, against mpmath."""

import itertools
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest

from gaussdsl.errors import LimitError
from gaussdsl.families import DISTRIBUTIONS, NUMPY, PAIRS, ClosedForm

LEVELS = np.array([1e-9, 0.025, 0.5, 0.975, 1 - 1e-9])
SHAPES = [1e-3, 0.5, 3, 1000, 2e5, 2e6, 1e10, 1e15]


@pytest.fixture(autouse=True)
def digits():
    with mp.workdps(40):
        yield


def make(name, *values):
    return ClosedForm(DISTRIBUTIONS[name], dict(zip(DISTRIBUTIONS[name].names, values, strict=True)))


def log_choose(n, k):
    return mp.loggamma(n + 1) - mp.loggamma(k + 1) - mp.loggamma(n - k + 1)


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


LOG_DENSITIES = {
    "Gamma": lambda x, a, b: a * mp.log(b) + (a - 1) * mp.log(x) - b * x - mp.loggamma(a),
    "InvGamma": lambda x, a, b: a * mp.log(b) - (a + 1) * mp.log(x) - b / x - mp.loggamma(a),
    "Beta": lambda x, a, b: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b),
    "StudentT": lambda x, df, *_: (
        -(df + 1) / 2 * mp.log1p(x * x / df) - log_beta(df / 2, 0.5) - mp.log(df) / 2
    ),
    "CompoundGamma": lambda x, a, b, _: (a - 1) * mp.log(x) - (a + b) * mp.log1p(x) - log_beta(a, b),
    "Poisson": lambda x, rate: x * mp.log(rate) - rate - mp.loggamma(x + 1),
    "Binomial": lambda x, n, p: log_choose(n, x) + x * mp.log(p) + (n - x) * mp.log1p(-p),
    "NegBinomial": lambda x, r, p: log_choose(r + x - 1, x) + r * mp.log(p) + x * mp.log1p(-p),
    "BetaBinomial": lambda x, n, a, b: log_choose(n, x) + log_beta(a + x, b + n - x) - log_beta(a, b),
    "BetaNegBinomial": lambda x, r, a, b: log_choose(r + x - 1, x) + log_beta(a + r, b + x) - log_beta(a, b),
    "Hypergeometric": lambda x, t, g, d: log_choose(g, x) + log_choose(t - g, d - x) - log_choose(t, d),
}


@pytest.mark.parametrize(
    "given",
    [
        *(("Gamma", a, 2) for a in SHAPES[3:]),
        ("InvGamma", 1e12, 3),
        ("Beta", 1000, 1e10),
        ("Beta", 3, 1e15),
        ("Beta", 5e5, 9e5),
        ("Beta", 2e6, 1e10),
        ("Beta", 1e15, 3e15),
        ("StudentT", 1e15, 0, 1),
        ("CompoundGamma", 1e12, 1e11, 1),
        ("Poisson", 1e15),
        ("Binomial", 1e15, 0.3),
        ("NegBinomial", 1e12, 0.4),
        ("BetaBinomial", 1e12, 40, 70),
        ("BetaBinomial", 1e12, 1e15, 1e15),
        ("BetaNegBinomial", 1e12, 1e10, 1e11),
        ("Hypergeometric", 1e13, 3e12, 1e12),
    ],
    ids=str,
)
def test_huge_parameters(given):
    """The density and its integral between quantiles. For counts so spread, a sum is an integral."""
    law, params = make(*given), [mp.mpf(value) for value in given[1:]]
    x = law.quantile(LEVELS)

    def density(x):
        return mp.exp(LOG_DENSITIES[given[0]](mp.mpf(x), *params))

    np.testing.assert_allclose(law.density(x), [float(density(value)) for value in x], rtol=1e-6)
    edges = [mp.mpf(value) + 0.5 * law.discrete for value in x]
    t, w = np.polynomial.legendre.leggauss(30)
    mass = [
        float((high - low) / 2 * mp.fdot(w, [density(low + (high - low) / 2 * (1 + node)) for node in t]))
        for low, high in itertools.pairwise(edges)
    ]
    np.testing.assert_allclose(np.diff(law.cdf(x)), mass, rtol=1e-7)
    np.testing.assert_allclose(law.cdf(x[:3]), LEVELS[:3], rtol=1e-4 if law.discrete else 1e-6)
    np.testing.assert_allclose(law.sf(x[3:]), 1 - LEVELS[3:], rtol=1e-4 if law.discrete else 1e-6)
    z = (law.draw(np.random.default_rng(0), 300) - law.mean) / np.sqrt(law.var)
    assert abs(z.mean()) < 0.25 and 0.8 < z.std() < 1.2


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        ("Beta", [np.array(SHAPES)[:, None, None]]),
        ("CompoundGamma", [np.array(SHAPES)[:, None, None], 1]),
        ("Gamma", [1]),
        ("InvGamma", [1]),
        ("StudentT", [0, 1]),
        ("HalfStudentT", [1]),
        ("Lomax", [1]),
        ("Weibull", [1]),
    ],
)
def test_quantiles_invert_the_cdf_at_any_shape(name, rest):
    law = make(name, np.array(SHAPES)[:, None], *rest)
    x = law.quantile(LEVELS).clip(-1e308, 1e308)
    rounding = np.abs(x) * 1e-13 + 1e-300
    assert np.all((law.cdf(x - rounding) <= LEVELS * (1 + 1e-6)) | (x == -1e308))
    assert np.all((law.cdf(x + rounding) >= LEVELS * (1 - 1e-6)) | (x == 1e308))


@pytest.mark.parametrize("name", ["BetaBinomial", "BetaNegBinomial"])
def test_mixed_counts_against_exact_sums(name):
    shapes = [1e-3, 0.7, 30, 1e9]
    for first, a, b in itertools.product([20] if name == "BetaBinomial" else [1e-3, 20], shapes, shapes):
        law, params = make(name, first, a, b), [mp.mpf(value) for value in (first, a, b)]
        sums = np.cumsum([mp.exp(LOG_DENSITIES[name](mp.mpf(k), *params).real) for k in range(12)])
        np.testing.assert_allclose(law.cdf(np.arange(12)), sums.astype(float), rtol=1e-9)
        np.testing.assert_allclose(law.sf(np.arange(12)), (1 - sums).astype(float), rtol=1e-9, atol=1e-27)


def test_a_tiny_shape():
    x = make("Gamma", 1e-3, 1).quantile(0.975)
    assert float(mp.gammainc(1e-3, 0, float(x), regularized=True)) == pytest.approx(0.975, rel=1e-12)
    shares = make("Dirichlet", [1e-3, 3e-3]).draw(np.random.default_rng(0), 5000)
    assert shares.mean(axis=0) == pytest.approx([0.25, 0.75], abs=0.02)


def test_a_heavy_tailed_count():
    """With a = b = 1, P(X > k) = 1 / (k + 1)."""
    x = make("BetaGeometric", 1, 1).quantile([0.5, 1 - 2.0**-10, 1 - 2.0**-30])
    assert x.tolist() == [1, 2**10 - 1, 2**30 - 1]


def test_counts_past_the_whole_numbers_of_a_float():
    law = make("Poisson", [1e20, np.nan])
    np.testing.assert_allclose((law.quantile(0.975) - 1e20) / 1e10, [1.959964, np.nan], rtol=1e-5)


def test_variances_that_would_cancel():
    assert make("Weibull", 1e9, 1).var == pytest.approx(np.pi**2 / 6e18, rel=1e-8, abs=0)
    assert make("LogNormal", 0, 1e-20).var == pytest.approx(1e-20, rel=1e-12, abs=0)
    assert make("Dirichlet", [1e17, 2]).var == pytest.approx(2e-34, rel=1e-12, abs=0)
    assert make("VonMises", 0, 1e15).var == pytest.approx(1e-15, rel=1e-12, abs=0)


def test_a_sharp_direction_is_normal():
    z = make("N", 0, 1).quantile(LEVELS)
    np.testing.assert_allclose(make("VonMises", 0, 1e14).quantile(LEVELS), z * 1e-7, rtol=1e-9)
    np.testing.assert_allclose(make("VonMisesSum", 0, 2e14, 2e14).quantile(LEVELS), z * 1e-7, rtol=1e-9)
    np.testing.assert_allclose(make("VonMises", 0, 0).quantile(LEVELS), np.pi * (2 * LEVELS - 1))


def test_a_known_rate_predicts_a_poisson():
    pair = next(pair for pair in PAIRS if pair.child.name == "Poisson")
    law, poisson = (
        ClosedForm(*pair.predictive(NUMPY, {"shape": 3.5e17, "rate": 1e17}, 1)),
        make("Poisson", 3.5),
    )
    assert list(law.shown) == ["r", "p"]
    k = np.arange(12)
    np.testing.assert_allclose([law.density(k), law.sf(k)], [poisson.density(k), poisson.sf(k)], rtol=1e-10)
    np.testing.assert_allclose([law.mean, law.var, law.mode], [3.5, 3.5, 3])
    np.testing.assert_equal(law.quantile(LEVELS), poisson.quantile(LEVELS))


def test_a_second_sample_from_a_huge_urn_is_beta_binomial():
    law, k = make("HypergeometricMixture", 1e12, 50, 30, 1e12 - 100, 31, 71), np.arange(51)
    np.testing.assert_allclose(law.density(k), make("BetaBinomial", 50, 31, 71).density(k), rtol=1e-6)
    with pytest.raises(LimitError, match="second sample"):
        make("HypergeometricMixture", 1e10, 1e9, 1e8, 9e9, 5, 5).quantile(0.5)


def test_a_normal_needs_no_scipy():
    script = """
import sys, numpy as np
from gaussdsl.families import DISTRIBUTIONS, ClosedForm
mean = np.zeros(5000)
law = ClosedForm(DISTRIBUTIONS["N"], {"mean": mean, "var": mean + 1})
law.var, law.mode, law.quantile(0.975), law.density(0), law.draw(np.random.default_rng(0), 2)
print(law.mean is mean, "scipy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True", "False"]
