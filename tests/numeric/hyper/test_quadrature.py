"""Quadrature against distributions whose answers scipy knows, to the promised thousandth of an sd."""

import numpy as np
import pytest
from scipy import integrate as reference
from scipy import stats

from gaussdsl.errors import LimitError, UnsolvableError
from gaussdsl.numeric.hyper.quadrature import integrate
from gaussdsl.numeric.hyper.quadrature_density import IntegratedScalar

LINE, HALF, UNIT = (-np.inf, np.inf), (0, np.inf), (0, 1)
LEVELS = np.array([0.025, 0.3, 0.5, 0.975])


def posterior(log_density, *supports, cost=30):
    axes = [IntegratedScalar(name, *support) for name, support in zip("abcd", supports, strict=False)]
    return integrate(lambda points: log_density(*points.T), axes, cost)


def independent(*truths, cost=30):
    def log_density(*values):
        return sum(truth.logpdf(x) for truth, x in zip(truths, values, strict=True))

    return posterior(log_density, *(truth.support() for truth in truths), cost=cost)


def check(law, truth):
    mean, sd = truth.mean(), truth.std()
    near = 1e-3 * (sd if np.isfinite(sd) else np.ptp(truth.ppf([0.16, 0.84])))
    for found, expected in ((law.mean, mean), (np.sqrt(law.var), sd)):
        assert found == pytest.approx(expected, abs=near) if np.isfinite(expected) else np.isnan(found)
    assert law.quantile(LEVELS) == pytest.approx(truth.ppf(LEVELS), abs=near)


SHAPES = {
    "far away": stats.norm(1e9, 1),
    "tiny": stats.norm(3e-9, 1e-13),
    "huge": stats.norm(0, 1e12),
    "narrow and positive": stats.gamma(1e8, scale=1e9),
    "no mean": stats.cauchy(),
    "no mean, positive": stats.halfcauchy(),
    "just no variance": stats.t(2),
    "just no variance, positive": stats.invgamma(2),
    "barely a variance": stats.t(2.5),
    "a variance by a hair": stats.t(2.01),
    "a variance by a hair, positive": stats.invgamma(2.001),
    "a mean by a hair": stats.pareto(1.01),
    "a variance beyond the mass": stats.lognorm(5),
    "piled at zero": stats.gamma(0.1),
    "piled below the least float": stats.gamma(0.001),
    "piled at both ends": stats.beta(0.1, 0.1),
    "flat": stats.uniform(3, 4),
    "cusp": stats.laplace(1),
    "kink": stats.triang(0.3),
    "very skew": stats.lognorm(3),
    "above a bound": stats.pareto(3, scale=7),
}


@pytest.mark.parametrize("cost", [30, 100_000])
@pytest.mark.parametrize("shape", SHAPES)
def test_one_axis(shape, cost):
    lattice = independent(SHAPES[shape], cost=cost)
    check(lattice.marginal(0), SHAPES[shape])
    assert lattice.log_evidence == pytest.approx(0, abs=3e-4)
    assert lattice.weights.sum() == pytest.approx(1)


def test_a_marginal_has_a_cdf_a_density_and_a_mode():
    truth, x = stats.gamma(3), np.array([-1, 0.5, 2, 7])
    law = independent(truth).marginal(0)
    assert law.cdf(x) == pytest.approx(truth.cdf(x), abs=1e-5)
    assert law.sf(x) == pytest.approx(truth.sf(x), abs=1e-5)
    assert law.density(x) == pytest.approx(truth.pdf(x), abs=1e-3)
    assert law.mode == pytest.approx(2, abs=2e-3)
    assert law.bounds == HALF
    assert independent(stats.halfcauchy()).marginal(0).mode == 0


@pytest.mark.parametrize("count", [2, 3, 4])
def test_several_skew_axes(count):
    truths = [stats.gamma(2), stats.invgamma(5), stats.halfnorm(), stats.beta(2, 5)][:count]
    lattice = independent(*truths)
    for k, truth in enumerate(truths):
        check(lattice.marginal(k), truth)


@pytest.mark.parametrize(("count", "rho"), [(2, 0.6), (2, 0.999999), (4, 0.99)])
def test_a_ridge(count, rho):
    joint = stats.multivariate_normal(np.full(count, 5), rho + (1 - rho) * np.eye(count))
    lattice = posterior(lambda *x: np.atleast_1d(joint.logpdf(np.transpose(x))), *[LINE] * count)
    check(lattice.marginal(count - 1), stats.norm(5))
    assert lattice.log_evidence == pytest.approx(0, abs=1e-4)
    assert len(lattice.weights) < 10**count * 5


def test_a_curved_ridge():
    lattice = posterior(lambda a, b: stats.norm.logpdf(a) + stats.norm.logpdf(b, a**2, 0.3), LINE, LINE)
    assert (lattice.marginal(1).mean, lattice.marginal(1).var) == pytest.approx((1, 2.09), rel=1e-3)


@pytest.mark.parametrize(
    ("first", "second", "support"),
    [
        (stats.norm(-3, 0.05), stats.norm(8, 0.5), LINE),
        (stats.lognorm(0.05, scale=1e-3), stats.lognorm(0.1, scale=50), HALF),
    ],
)
def test_a_second_mode(first, second, support):
    lattice = posterior(lambda a: np.logaddexp(first.logpdf(a), second.logpdf(a)), support)
    assert lattice.log_evidence == pytest.approx(np.log(2))
    assert lattice.marginal(0).quantile([0.25, 0.75]) == pytest.approx(
        [first.median(), second.median()], 1e-4
    )


@pytest.mark.parametrize("frequency", [0.37, 1.9, 2.83])
def test_one_narrow_mode_among_many(frequency):
    t = np.arange(100)
    y = np.sin(frequency * t)
    lattice = posterior(lambda a: -2 * ((y - np.sin(a[:, None] * t)) ** 2).sum(axis=1), (0, 3.1))
    assert lattice.marginal(0).mean == pytest.approx(frequency, abs=1e-4)


def test_a_bound_inside_the_support():
    truth = stats.pareto(5, scale=7)
    check(posterior(truth.logpdf, HALF).marginal(0), truth)


def test_a_bound_that_moves_with_another_axis():
    lattice = posterior(lambda a, b: np.where(b < a, -(a**2 + b**2) / 2, -np.inf), LINE, LINE)
    check(lattice.marginal(0), stats.skewnorm(1))
    check(lattice.marginal(1), stats.skewnorm(-1))


def test_a_discrete_axis_is_summed_exactly():
    truth = stats.binom(30, 0.2)
    law = posterior(truth.logpmf, (0, 30, True)).marginal(0)
    assert law.discrete
    assert (law.mean, law.var, law.mode) == pytest.approx((6, 4.8, 6))
    assert law.quantile(LEVELS) == pytest.approx(truth.ppf(LEVELS))
    assert law.cdf([-1, 4.5, 40]) == pytest.approx(truth.cdf([-1, 4.5, 40]))
    assert law.density([4, 4.5]) == pytest.approx(truth.pmf([4, 4.5]))


@pytest.mark.parametrize(("n", "gap"), [(3, 100), (200, 1)])
def test_a_discrete_axis_that_moves_a_continuous_one(n, gap):
    count = stats.binom(n, 0.2)
    lattice = posterior(lambda a, b: count.logpmf(a) + stats.norm.logpdf(b, gap * a), (0, n, True), LINE)
    check(lattice.marginal(0), count)
    assert lattice.marginal(1).var == pytest.approx(1 + gap**2 * count.var(), rel=1e-4)


def test_a_hierarchy_takes_few_calls_and_points():
    y, se = np.array([9.0, -2, 14, 3, 6]), np.array([5.0, 4, 8, 6, 5])
    calls = []

    def log_density(tau):
        calls.append(tau)
        sds = np.hypot(se, np.reshape(tau, (-1, 1)))
        return stats.norm.logpdf(y, 0, sds).sum(axis=1) + stats.halfcauchy.logpdf(tau, scale=5)

    lattice = posterior(log_density, HALF)
    assert len(calls) <= 10
    assert len(lattice.weights) < 60
    mass, first = (
        reference.quad(lambda t, k: t**k * np.exp(log_density(t)[0]), *HALF, k, epsabs=0)[0] for k in (0, 1)
    )
    assert lattice.log_evidence == pytest.approx(np.log(mass), abs=1e-7)
    assert lattice.marginal(0).mean == pytest.approx(first / mass, rel=1e-6)


def test_only_the_moments_that_exist():
    lattice = independent(stats.invgamma(3.5))
    moments = lattice.expect(lambda x: x ** np.arange(1, 6))
    assert moments[:3] == pytest.approx(1 / np.cumprod([2.5, 1.5, 0.5]), rel=1e-3)
    assert np.isnan(moments[3:]).all()


def test_a_mean_beyond_the_edge_of_three_axes():
    truth = stats.invgamma(4)
    means = independent(truth, truth, truth).expect(lambda x: x**2.4)
    assert means == pytest.approx([truth.expect(lambda x: x**2.4)] * 3, rel=1e-3)


def test_functions_of_the_axes():
    lattice = independent(stats.gamma(2), stats.gamma(3))
    check(lattice.law_of(lambda x: x[:, 0] / x.sum(axis=1)), stats.beta(2, 3))
    check(lattice.law_of(lambda x: 1 / x[:, 1]), stats.invgamma(3))
    above = lattice.law_of(lambda x: x[:, 0] > 2)
    assert above.discrete
    assert above.mean == pytest.approx(stats.gamma(2).sf(2), abs=1e-4)
    assert lattice.law_of(lambda x: x[:, 0] > x[:, 1]).mean == pytest.approx(5 / 16, abs=3e-4)


def test_a_function_with_a_point_mass():
    law = independent(stats.norm()).law_of(lambda x: np.maximum(x[:, 0], 0))
    assert law.mean == pytest.approx(stats.norm.pdf(0), abs=2e-4)
    assert law.quantile([0.1, 0.49, 0.9]) == pytest.approx([0, 0, stats.norm.ppf(0.9)], abs=5e-4)


def test_draws_are_continuous_and_joint():
    lattice = posterior(lambda a, b: stats.gamma.logpdf(a, 3) + stats.norm.logpdf(b, a), HALF, LINE)
    rng = np.random.default_rng(0)
    a, b = lattice.draw(rng, 20_000).T
    assert stats.kstest(a, stats.gamma(3).cdf).pvalue > 0.01
    assert stats.kstest(b - a, stats.norm.cdf).pvalue > 0.01
    assert lattice.points[lattice.pick(rng, 20_000), 0].mean() == pytest.approx(3, abs=0.05)


def beta_binomial(a, b):
    k, j = np.array([2, 9, 4, 14, 7, 1, 0, 3, 12, 5])[:, None], np.arange(20)
    a, b = a[:, None, None], b[:, None, None]
    terms = np.where(j < k, np.log(a + j), 0) + np.where(j < 20 - k, np.log(b + j), 0) - np.log(a + b + j)
    return terms.sum(axis=(1, 2))


@pytest.mark.parametrize(
    ("log_density", "supports", "message"),
    [
        (lambda a: -np.log(a) - 1.5 * np.log1p(a) - 200 / (1 + a), [HALF], "of a seems improper.*towards 0"),
        (np.zeros_like, [HALF], "of a seems improper.*towards infinity"),
        (lambda a: -np.log(np.hypot(1, a)), [LINE], "of a seems improper.*towards -infinity"),
        (lambda a, b: -(a**2) - np.log1p(-b), [LINE, UNIT], "of b seems improper.*towards 1"),
        (lambda a, b: -((a + b - 3) ** 2), [LINE, LINE], "of a and b seems improper"),
        (beta_binomial, [HALF, HALF], "of a and b seems improper"),
        (lambda a: np.full(len(a), -np.inf), [HALF], "found no value of a"),
    ],
)
def test_no_posterior(log_density, supports, message):
    with pytest.raises(UnsolvableError, match=message):
        posterior(log_density, *supports)


def test_a_long_ridge_that_does_end_is_proper():
    lattice = posterior(lambda a, b: beta_binomial(a, b) - 2.5 * np.log(a + b), HALF, HALF)
    logit, log_size = (x.ravel() for x in np.meshgrid(np.linspace(-5, 3, 60), np.linspace(-4, 30, 150)))
    a, b = np.exp(log_size) / (1 + np.exp([-logit, logit]))
    weights = np.exp(beta_binomial(a, b)) * a * b * (a + b) ** -2.5
    share = lattice.expect(lambda x: x[:, 0] / x.sum(axis=1))
    assert share == pytest.approx(np.average(a / (a + b), weights=weights), abs=5e-5)


@pytest.mark.parametrize(("supports", "cost"), [([LINE] * 4, 1e6), ([(1, 10**9, True)], 1)])
def test_past_the_budget_is_refused_before_any_work(supports, cost):
    with pytest.raises(LimitError, match="fix: `fit`"):
        posterior(None, *supports, cost=cost)


@pytest.mark.parametrize("far", [1e3, 1e6])
def test_a_narrow_mode_that_only_the_lattice_meets(far):
    lattice = posterior(lambda a: -np.log(1e-6 + a**2) - np.log(1e-6 + (a - far) ** 2), LINE)
    assert lattice.log_evidence == pytest.approx(np.log(2e3 * np.pi / far**2), abs=1e-3)
    assert lattice.marginal(0).mean == pytest.approx(far / 2, rel=1e-3)


def test_a_tail_that_is_longer_beside_the_mode_than_through_it():
    shape = stats.gamma(4, scale=0.5)
    lattice = posterior(lambda a, b: shape.logpdf(a) + stats.gamma.logpdf(b, a), HALF, HALF)
    assert lattice.log_evidence == pytest.approx(0, abs=1e-3)
    check(lattice.marginal(0), shape)


def test_where_the_density_is_not_known_is_no_bound():
    check(posterior(lambda a: np.where(a > 50, np.nan, -(a**2) / 2), LINE).marginal(0), stats.norm())
    with pytest.raises(UnsolvableError, match="cannot be computed everywhere"):
        posterior(lambda a: np.where(a > 1, np.nan, -(a**2) / 2), LINE)
