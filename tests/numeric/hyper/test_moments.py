"""Which moments a whole model's posterior has, and their values, against a dense grid."""

import numpy as np
import pytest
from scipy import stats

import gaussdsl
from gaussdsl.errors import UnsolvableError

GROUPS = "mu ~ Flat(); tau ~ {0}; s ~ {0}; u[j] ~ N(mu, sd=tau); y[i] ~ N(u[g[i]], sd=s); twice = 2*mu + 1"
PAIRS = np.array([[3.1, 3.4], [2.6, 2.7], [3.5, 3.2], [2.9, 3.3], [3.9, 3.6]])
X, Y = np.arange(7.0), np.array([0.3, 0.8, 2.4, 2.9, 7.5, 5.2, 5.8])


def grouped(model, count):
    return gaussdsl.model(model).run(y=PAIRS[:count].ravel(), g=np.arange(1, count + 1).repeat(2))


def spread(log, *values):
    weights = np.exp(log - log.max())
    weights /= weights.sum()
    return [np.sqrt((weights * (x - (weights * x).sum()) ** 2).sum()) for x in values], weights


def grouped_sds(count, log_prior, most):
    """Of mu, tau and s: the midpoint rule on the log scale, over the analysis of variance."""
    edges = np.linspace(-12, np.log(most), 801)
    s = np.exp((edges[1:] + edges[:-1]) / 2)
    tau, means = s[:, None], PAIRS[:count].mean(axis=1)
    between = tau**2 + s**2 / 2
    log = -count * np.log(s) - PAIRS[:count].var(axis=1).sum() / s**2
    log = log - (count - 1) / 2 * np.log(between) - count * means.var() / (2 * between)
    sds, weights = spread(log + log_prior(tau) + log_prior(s) + np.log(tau * s), tau, s)
    return [np.sqrt((weights * between).sum() / count), *sds]


@pytest.mark.parametrize(
    ("count", "prior", "log_prior", "most"),
    [
        (2, "Uniform(0, 500)", np.zeros_like, 500),
        (4, "Uniform(0, 1e6)", np.zeros_like, 1e6),
        (3, "HalfNormal(sd=1000)", lambda x: -(x**2) / 2e6, 1e4),
        (3, "HalfCauchy(25)", lambda x: -np.log1p((x / 25) ** 2), 1e9),
        (5, "HalfFlat()", np.zeros_like, 1e9),
    ],
)
def test_an_sd_that_lies_far_out_in_the_tail(count, prior, log_prior, most):
    post = grouped(GROUPS.format(prior), count)
    expected = grouped_sds(count, log_prior, most)
    assert [post[name].sd for name in ("mu", "tau", "s")] == pytest.approx(expected, rel=1e-3)
    assert post["twice"].sd == pytest.approx(2 * expected[0], rel=1e-3)
    assert post.cov("mu", "twice")[0, 1] == pytest.approx(2 * expected[0] ** 2, rel=2e-3)


@pytest.mark.parametrize(
    ("count", "prior", "has_mean"),
    [(3, "HalfFlat()", False), (4, "HalfFlat()", True), (2, "HalfCauchy(25)", True)],
)
def test_a_moment_that_just_fails_to_exist(count, prior, has_mean):
    post = grouped(GROUPS.format(prior), count)
    for name in ("tau", "mu", "twice"):
        assert np.isfinite(post[name].mean) == has_mean
        assert np.isnan(post[name].sd)
    assert np.isfinite([post["s"].sd, *post["u"].sd]).all()


def test_a_moment_that_just_exists():
    """With known group means, the variance is inverse gamma with the shape 2.001."""
    text = "mu ~ Flat(); v ~ InvGamma(0.001, 0.001); y[i] ~ N(mu, v + 1e-12)"
    y = PAIRS[:, 0]
    truth = stats.invgamma(2.001, scale=0.001 + len(y) * y.var() / 2)
    found = gaussdsl.model(text).run(y=y)["v"]
    assert (found.method, found.sd) == ("quadrature", pytest.approx(truth.std(), rel=1e-3))


def test_a_range_far_wider_than_the_data():
    found = gaussdsl.model("m ~ Flat(); s ~ Uniform(0, 1e20); y[i] ~ N(m, sd=s)").run(y=[1, 2, 3])["s"]
    assert found.sd == pytest.approx(np.sqrt(1e20 / np.sqrt(np.pi) * 2), rel=1e-3)  # p(s) = exp(-1/s^2) / s^2


def test_the_exponential_of_a_power_tail_has_no_mean():
    post = gaussdsl.model("a ~ Flat(); y[i] ~ StudentT(4, a, 1); e = exp(a)").run(y=Y)
    assert np.isfinite(post["a"].sd)
    assert not np.isfinite(post["e"].mean)


@pytest.mark.parametrize("level", [0.5, 1.5, 500])
def test_a_ratio_whose_divisor_can_be_zero_has_no_moments(level):
    text = "a ~ N(0, 100); b ~ N(0, 100); y ~ Cauchy(a, 1); z ~ StudentT(9, b, 1); r = a/b; s = 1/b"
    post = gaussdsl.model(text).run(y=3, z=level)
    assert np.isnan([post["r"].sd, post["s"].sd, post["s"].mean]).all()


def test_a_distant_pole_counts_by_its_order():
    asked = "even = 1/(b - 1)^2; root = abs(b)^-0.5; mild = abs(b)^-0.2"
    asked += "; removable = sin(b)/b; bounded = 1/(1 + b^2)"
    post = gaussdsl.model(f"b ~ Cauchy(0, 1); z ~ N(b, 0.01); {asked}").run(z=5)
    assert np.isnan([post["even"].mean, post["root"].sd]).all()
    assert np.isfinite([post["root"].mean, post["mild"].sd, post["removable"].sd, post["bounded"].sd]).all()


def test_a_robust_line_through_four_points():
    x, y = np.arange(1.0, 5), np.array([1.1, 1.9, 3.2, 9])
    post = gaussdsl.model("a ~ Flat(); b ~ Flat(); s ~ HalfCauchy(1); y[i] ~ StudentT(3, a + b*x[i], s)")
    z = np.linspace(-6, 6, 121)
    u, v, s = np.meshgrid(z, z, np.exp(np.linspace(-4, 10, 71)), sparse=True)
    middle, b = 3 + (1 + s) * np.sinh(u) / 2, 2 + (1 + s) * np.sinh(v) / 2
    log = sum(-2 * np.log1p(((y[i] - middle - b * (x[i] - 2.5)) / s) ** 2 / 3) for i in range(4))
    log += np.log((1 + s) ** 2 * np.cosh(u) * np.cosh(v) / (1 + s**2)) - 3 * np.log(s)
    post = post.run(x=x, y=y)
    assert [post["b"].sd, post["s"].sd] == pytest.approx(spread(log, b, s)[0], rel=1e-3)


def test_a_vague_precision_of_three_groups():
    """The mean's variance exists by a hair, and its rounding errors grow along the tail."""
    text = "mu ~ Flat(); p ~ Gamma(0.001, 0.001); u[j] ~ N(mu, prec=p); y[j] ~ N(u[j], 0.01)"
    y = PAIRS[:3, 0]
    v = np.exp(np.linspace(-12, 40, 5201))
    density = stats.invgamma.pdf(v, 0.001, scale=0.001) * np.exp(-1.5 * y.var() / (v + 0.01)) * v / (v + 0.01)
    terms = density * (v + 0.01) / 3
    var = (np.trapezoid(terms, dx=0.01) + terms[-1] / 0.001) / np.trapezoid(density, dx=0.01)
    assert gaussdsl.model(text).run(y=y)["mu"].sd == pytest.approx(np.sqrt(var), rel=1e-3)


def test_two_vague_variances_agree_with_their_mixture():
    """Var(mu) = E[v + r/2] / 3, and each side has a tail that only just falls."""
    priors = "mu ~ Flat(); v ~ InvGamma(0.001, 0.001); r ~ InvGamma(0.001, 0.001)"
    post = grouped(f"{priors}; u[j] ~ N(mu, v); y[i] ~ N(u[g[i]], r)", 3)
    assert post["mu"].var == pytest.approx((post["v"].mean + post["r"].mean / 2) / 3, rel=1e-3)
    assert np.isnan(post["v"].sd)


def test_a_robust_line_under_flat_priors():
    text = "a ~ Flat(); b ~ Flat(); s ~ HalfCauchy(1); y[i] ~ StudentT(3, a + b*x[i], s)"
    post = gaussdsl.model(text).run(x=X + 50, y=Y)
    z = np.sinh(np.linspace(-6, 6, 81))
    middle, b, s = np.meshgrid(3.2 + 0.3 * z, 1 + 0.1 * z, np.exp(np.linspace(-5, 5, 60)), sparse=True)
    log = sum(-2 * np.log1p(((y - middle - b * (x - 3)) / s) ** 2 / 3) for x, y in zip(X, Y, strict=True))
    log += np.log(np.hypot(0.3, middle - 3.2) * np.hypot(0.1, b - 1) / (1 + s**2)) - 6 * np.log(s)
    expected = spread(log, middle - 53 * b, b, s)[0]
    assert [post[name].sd for name in "abs"] == pytest.approx(expected, rel=1e-3)


def test_a_robust_line_through_one_x_is_refused():
    text = "a ~ Flat(); b ~ Flat(); s ~ HalfCauchy(1); y[i] ~ StudentT(3, a + b*x[i], s)"
    with pytest.raises(UnsolvableError, match=r"of a and b seems improper.*as they move together"):
        gaussdsl.model(text).run(x=0 * X + 2, y=Y)


def test_a_tail_along_which_two_scalars_grow_together():
    """Along a = c*b the likelihood levels off, so the two priors leave a density of t^-3."""
    text = "a ~ HalfCauchy(1); b ~ HalfCauchy(1); p[j] ~ Beta(a, b); k[j] ~ Binomial(20, p[j])"
    post = gaussdsl.model(text).run(k=[1, 5, 12, 7, 15, 3])
    assert np.isnan([post["a"].sd, post["b"].sd]).all()
    assert np.isfinite([post["a"].mean, *post["p"].sd]).all()


def test_an_improper_ridge_far_from_the_mode():
    text = "a ~ HalfFlat(); b ~ HalfFlat(); p[j] ~ Beta(a, b); k[j] ~ Binomial(20, p[j])"
    with pytest.raises(UnsolvableError, match="improper"):
        gaussdsl.model(text).run(k=[0, 5, 12, 7, 20, 3, 0, 20, 1, 19, 0, 18] * 3)


TIED = "m ~ Flat(); s ~ HalfCauchy(1); y[i] ~ Cauchy(m, s)"


def test_tied_data_make_a_funnel():
    y, s, z = [1, 1, 1, 2, 7], np.exp(np.linspace(-14, 7, 211))[:, None], np.linspace(-18, 18, 3601)
    m = 1 + s * np.sinh(z)
    log = sum(stats.cauchy.logpdf(each, m, s) for each in y) + stats.halfcauchy.logpdf(s)
    log += np.log(s**2 * np.cosh(z))
    post = gaussdsl.model(TIED).run(y=y)
    assert [post["m"].sd, post["s"].sd] == pytest.approx(spread(log, m, s)[0], rel=1e-3)
    assert post.log_evidence == pytest.approx(np.log(np.exp(log).sum() * 0.1 * 0.01), abs=1e-3)


@pytest.mark.parametrize("y", [[1, 1, 1, 1, 7], [0.3, 0.3, 0.3, 7]])
def test_too_many_ties_are_improper(y):
    with pytest.raises(
        UnsolvableError, match="of s is improper: the model matches some of the data exactly"
    ) as fault:
        gaussdsl.model(TIED).run(y=y)
    mended = TIED.replace("HalfCauchy(1)", fault.value.fix.partition("such as ")[2])
    assert gaussdsl.model(mended).run(y=y)["s"].median > 0
