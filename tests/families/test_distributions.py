"""Each family against scipy.stats, against its own density, and against its draws."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from gaussdsl.families import DISTRIBUTIONS, NUMPY, SPELLINGS, ClosedForm, spelling
from tests.families.examples import MATRIX, example

LAWS = [law for law in (ClosedForm(d, example(d)) for d in DISTRIBUTIONS.values()) if law.proper]
SCALARS = [law for law in LAWS if not law.family.rank]
JOINT = [law for law in LAWS if law.family.rank]
LEVELS = np.array([1e-6, 0.025, 0.31, 0.55, 0.975, 1 - 1e-6])
CIRCULAR = "VonMises", "VonMisesSum"
nan, inf = np.nan, np.inf


def each(laws):
    return pytest.mark.parametrize("law", laws, ids=lambda law: law.family.name)


def make(name, *values):
    return ClosedForm(DISTRIBUTIONS[name], dict(zip(DISTRIBUTIONS[name].names, values, strict=True)))


def expect(law, function, up_to=inf):
    """The integral of function times density, in pieces between quantiles."""
    low, high = law.bounds
    if law.discrete:
        k = np.arange(low, min(high, up_to, 20_000) + 1)
        return function(k) @ law.density(k)
    edges = np.unique(np.minimum([low, *law.quantile(LEVELS), law.params.get("edge", low), high], up_to))
    pieces = itertools.pairwise(edges)
    return sum(double_exponential(lambda x: function(x) * law.density(x), *piece) for piece in pieces)


@np.errstate(all="ignore")
def double_exponential(function, low, high):
    """The tanh-sinh rule, or exp-sinh on a half line. Neither minds a singularity at an end."""
    t, step = np.linspace(-5, 5, 1281, retstep=True)
    u, slope = np.pi * np.sinh(t), np.pi * np.cosh(t)
    if np.isfinite(high - low):
        x, dx = low + (high - low) * special.expit(u), (high - low) * special.expit(u) * special.expit(-u)
    else:
        x, dx = low + np.exp(u) if np.isfinite(low) else high - np.exp(u), np.exp(u)
    return step * np.nan_to_num(function(x), posinf=0) @ (dx * slope)


@each(SCALARS)
def test_scipy_agrees(law):
    frozen, x = law.to_scipy(), law.quantile(LEVELS)
    np.testing.assert_allclose(x, frozen.ppf(LEVELS), rtol=1e-7)
    np.testing.assert_allclose(law.cdf(x), frozen.cdf(x), rtol=1e-7)
    np.testing.assert_allclose(law.sf(x), frozen.sf(x), rtol=1e-7, atol=1e-15)
    np.testing.assert_allclose(law.density(x), frozen.pmf(x) if law.discrete else frozen.pdf(x), rtol=1e-9)
    if law.family.name not in CIRCULAR:
        np.testing.assert_allclose([law.mean, law.var], [frozen.mean(), frozen.var()], rtol=1e-9)


@each(SCALARS)
def test_tails_and_moments_are_those_of_the_density(law):
    for x in law.quantile(LEVELS[1:-1]):
        assert law.cdf(x) == pytest.approx(expect(law, np.ones_like, x), rel=1e-6)
        assert law.cdf(x) + law.sf(x) == pytest.approx(1, abs=1e-12)
    if law.family.name in CIRCULAR:
        assert np.exp(-law.var / 2) == pytest.approx(expect(law, lambda x: np.cos(x - law.mean)), rel=1e-7)
    elif np.isfinite(law.var):
        assert law.mean == pytest.approx(expect(law, lambda x: x), rel=1e-7)
        assert law.var == pytest.approx(expect(law, lambda x: (x - law.mean) ** 2), rel=1e-7)


@each(SCALARS)
def test_a_quantile_is_the_least_value_that_reaches_its_level(law):
    x = law.quantile(LEVELS)
    if law.discrete:
        assert np.all((law.cdf(x) >= LEVELS) & (law.cdf(x - 1) < LEVELS))
    else:
        np.testing.assert_allclose(law.cdf(x), LEVELS, rtol=1e-7)
    np.testing.assert_equal(law.quantile([0, 1, 2]), [*law.bounds, nan])
    np.testing.assert_equal(law.cdf([-inf, law.bounds[0] - 1, inf, nan]), [0, 0, 1, nan])


@each([law for law in SCALARS if np.isfinite(law.mode)])
def test_nothing_is_likelier_than_the_mode(law):
    rivals = np.append(law.quantile(np.linspace(0.001, 0.999, 99)), law.mode + np.array([-1, -1e-4, 1e-4, 1]))
    assert law.density(law.mode) >= law.density(rivals).max()


@each(LAWS)
def test_draws_follow_the_cdf(law):
    draws = law.draw(np.random.default_rng(1), 20_000)
    assert draws.shape == (20_000, *law.shape)
    assert law.family.contains(draws, **law.params).all()
    for x in map(law.quantile, LEVELS[1:-1]):
        assert np.nanmax(np.abs((draws <= x).mean(axis=0) - law.cdf(x))) < 0.015


@each(JOINT)
def test_joint_laws_match_scipy_and_their_draws(law):
    draws = law.draw(np.random.default_rng(2), 60_000)
    frozen, sd = law.to_scipy(), np.sqrt(law.var)
    expected = frozen.logpmf(draws[0]) if law.discrete else frozen.logpdf(draws[0])
    assert law.family.log_density(NUMPY, draws[0], **law.params) == pytest.approx(expected, abs=1e-10)
    assert np.abs((draws.mean(axis=0) - law.mean) / sd).max() < 0.02
    assert np.abs((np.cov(draws.reshape(len(draws), -1).T) - law.cov()) / np.outer(sd, sd)).max() < 0.1
    np.testing.assert_allclose(np.diag(law.cov()), law.var.ravel())
    rivals = np.concatenate([draws[:5000], [law.mode * 0.999, law.mode * 1.001]])
    log_density = law.family.log_density
    assert (
        log_density(NUMPY, law.mode, **law.params) >= log_density(NUMPY, rivals, **law.params).max() - 1e-12
    )


@pytest.mark.parametrize("name", ["Wishart", "InvWishart"])
def test_matrix_moments_match_scipy(name):
    law = make(name, 9.5, MATRIX)
    frozen = law.to_scipy()
    np.testing.assert_allclose([law.mean, law.var, law.mode], [frozen.mean(), frozen.var(), frozen.mode()])
    np.testing.assert_equal(np.isnan(law.quantile(0.5)), ~np.eye(3, dtype=bool))


@each(LAWS)
def test_leading_axes_broadcast(law):
    """Whichever parameter carries them."""
    for name, value in law.params.items():
        many = ClosedForm(law.family, {**law.params, name: np.broadcast_to(value, (2, 1, *value.shape))})
        assert many.shape == (2, 1, *law.shape)
        x = np.nan_to_num(law.quantile(0.3))
        pairs = [(many.mean, law.mean), (many.var, law.var), (many.mode, law.mode), (many.sf(x), law.sf(x))]
        for got, one in [*pairs, (many.density(x), law.density(x)), (many.quantile(0.3), law.quantile(0.3))]:
            np.testing.assert_allclose(got, np.broadcast_to(one, many.shape), strict=True)
        assert many.draw(np.random.default_rng(0), 4).shape == (4, *many.shape)
        assert many.cdf(np.broadcast_to(x, (5, *many.shape))).shape == (5, *many.shape)
        assert many.to_scipy() is not None
        empty = ClosedForm(law.family, {**law.params, name: np.broadcast_to(value, (0, *value.shape))})
        assert empty.quantile(0.3).shape == empty.cdf(x).shape == empty.mode.shape == (0, *law.shape)


@pytest.mark.parametrize(
    ("law", "mode"),
    [
        (("Beta", [1, 4, 0.5, 0.5, 1, 1], [4, 1, 1, 0.7, 1, 0.5]), [0, 1, 0, nan, nan, 1]),
        (("Gamma", [0.5, 1, 3], 2), [0, 0, 1]),
        (("Weibull", [0.5, 1], 2), [0, 0]),
        (("Pareto", 3, 0.5), 3),
        (("Uniform", 0, 2), nan),
        (("VonMises", 1, 0), nan),
        (("Bernoulli", [0, 0.5, 0.7, 1]), [0, nan, 1, 1]),
        (("Binomial", [3, 3, 3, 0], [0, 0.5, 1, 0.5]), [0, nan, 3, 0]),
        (("Poisson", [0, 0.5, 3, 3.5]), [0, 0, nan, 3]),
        (("Dirichlet", [[1, 3, 2], [0.5, 3, 2], [1, 1, 1]]), [[0, 2 / 3, 1 / 3]] * 2 + [[nan] * 3]),
        (("Wishart", 3.5, MATRIX), np.full((3, 3), nan)),
    ],
)
def test_modes_on_the_boundary_and_ties(law, mode):
    np.testing.assert_allclose(make(*law).mode, mode)


@pytest.mark.parametrize("n", [0, 1, 2, 5])
def test_modes_of_counts_against_enumeration(n):
    outcomes = np.array([x for x in itertools.product(range(n + 1), repeat=3) if sum(x) == n])
    shapes = [0.3, 0.5, 1, 2, 3, 4.5]
    laws = [(make("BetaBinomial", n, *ab), np.arange(n + 1)) for ab in itertools.product(shapes, repeat=2)]
    for alpha in map(np.array, itertools.combinations_with_replacement(shapes, 3)):
        laws += [(make("DirichletMultinomial", n, alpha), outcomes)]
        laws += [(make("Multinomial", n, alpha / alpha.sum()), outcomes)]
    for law, values in laws:
        logs = law.family.log_density(NUMPY, values, **law.params)
        best = values[logs > logs.max() - 1e-10]
        np.testing.assert_equal(law.mode, best[0] if len(best) == 1 else nan, err_msg=repr(law))


@pytest.mark.parametrize(
    ("law", "mean", "var"),
    [
        (("StudentT", [1, 2, 4], 5, 1), [nan, 5, 5], [nan, inf, 2]),
        (("InvGamma", [1, 2, 3], 2), [inf, 2, 1], [inf, inf, 1]),
        (("Pareto", 1, [1, 2]), [inf, 2], [inf, inf]),
        (("HalfCauchy", 1), inf, inf),
        (("LogStudentT", 30, 0, 1), inf, inf),
        (("BetaGeometric", [1, 2], 1), [inf, 2], [inf, inf]),
        (("InvWishart", 2.5, np.eye(2)), [[inf, nan], [nan, inf]], [[inf, nan], [nan, inf]]),
    ],
)
def test_moments_that_do_not_exist(law, mean, var):
    np.testing.assert_allclose([make(*law).mean, make(*law).var], [mean, var])


@pytest.mark.parametrize(
    "law", [("Flat",), ("HalfFlat",), ("Beta", 0, 2), ("Gamma", 0, 0), ("InvGamma", 0, 0)]
)
def test_an_improper_law_has_a_kernel_and_nothing_else(law):
    law = make(*law)
    assert not law.proper
    assert np.isnan([law.mean, law.var, law.mode, law.quantile(0.5), law.cdf(0.5)]).all()
    assert law.density(0.5) == pytest.approx(2 if "Gamma" in law.family.name else 1)
    with pytest.raises(ValueError, match="improper"):
        law.draw(np.random.default_rng(0), 1)


@pytest.mark.parametrize(
    ("law", "value"),
    [
        (("N", 2, 0), 2),
        (("Poisson", 0), 0),
        (("Binomial", 0, 0.3), 0),
        (("Binomial", 4, 1), 4),
        (("Binomial", 10**6, 0), 0),
        (("Bernoulli", 1), 1),
        (("Geometric", 1), 1),
        (("NegBinomial", 2, 1), 0),
        (("Hypergeometric", 5, 2, 5), 2),
        (("Hypergeometric", 10**6, 7, 10**6), 7),
        (("Hypergeometric", 10**6, 7, 0), 0),
        (("Hypergeometric", 0, 0, 0), 0),
        (("ShiftedBetaBinomial", 3, 0, 1, 1), 3),
        (("Categorical", [0, 1, 0]), 2),
        (("Dirichlet", [3]), 1),
        (("DirichletMultinomial", 4, [3]), 4),
    ],
)
def test_a_sure_value(law, value):
    law = make(*law)
    draw = law.draw(np.random.default_rng(0), 1)[0]
    np.testing.assert_equal(
        [law.mean, law.mode, law.quantile(0.01), law.quantile(0.99), draw], np.array(value)
    )
    np.testing.assert_allclose([law.var, law.cdf(value - 0.5), law.sf(value)], 0, atol=1e-90)
    np.testing.assert_allclose(law.density(value), 1 if law.discrete else inf)


def test_a_level_that_the_cdf_meets_exactly():
    assert make("BetaBinomial", 9, 1, 1).quantile([0.1, 0.5, 0.9]).tolist() == [0, 4, 8]
    assert make("Binomial", 7, 0.5).quantile(0.5) == 3
    assert make("Geometric", 0.5).quantile([0.5, 0.75, 0.875]).tolist() == [1, 2, 3]


@pytest.mark.parametrize("family", [d for d in DISTRIBUTIONS.values() if d.special_case], ids=repr)
def test_special_cases(family):
    case, x = family.special_case, np.array([0.1, 0.6])
    params = example(family) | case.fixed
    np.testing.assert_allclose(
        ClosedForm(case.of, case.convert(NUMPY, **params)).density(x),
        ClosedForm(family, params).to_scipy().pdf(x),
    )


def test_parameters_mean_what_the_language_says():
    assert make("Gamma", 6, 2).mean == 3
    assert make("ScaledInvChi2", 4, 3).cdf(2) == pytest.approx(stats.chi2.sf(4 * 3 / 2, 4))
    assert make("Hypergeometric", 10, 4, 1).density(1) == pytest.approx(0.4)
    assert make("NegBinomial", 2, 0.5).density(0) == pytest.approx(0.25)


def test_spellings():
    assert spelling("invgamma").distribution is DISTRIBUTIONS["InvGamma"]
    assert spelling("mvn").multivariate and spelling("MVN").distribution is spelling("n").distribution
    assert {s.name for s in SPELLINGS.values() if s.keyword_required} == {"Normal", "LogNormal", "HalfNormal"}
    assert spelling("Lomax") is None
