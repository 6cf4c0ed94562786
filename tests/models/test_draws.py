"""Quantities that come from draws: under extreme priors, for rare events, and with heavy tails."""

import mpmath
import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import gaussdsl
from gaussdsl.numeric.queries.extended_arithmetic import Extended, PrecisionLost

# As the shape a goes to 0, -log Gamma(a) tends to an exponential of rate a, which gives these references.
GAMMAS = "a ~ Gamma(0.001, 1); b ~ Gamma(0.002, 1); c ~ Gamma(0.001, 1)"
BETAS = "p[j] ~ Beta(5, j/1000) for j in 1..3"
SHARES = "p ~ Dirichlet([30, 0.001, 0.003])"


def ask(text, **data):
    return gaussdsl.model(text).run(**data)["e"]


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        (f"{GAMMAS}; e = a == min(a, b, c)", 5 / 12),
        (f"{GAMMAS}; e = log(a/b)", special.digamma(0.001) - special.digamma(0.002)),
        (f"{GAMMAS}; e = a/(a + b)", 1 / 3),
        (f"{GAMMAS}; e = a/(a + b) > c/(c + b)", 1 / 2),
        (f"{GAMMAS}; e = exp(-a) - exp(-b) > 0", 2 / 3),
        (f"{GAMMAS}; e = a^0.001", special.gamma(0.002) / special.gamma(0.001)),
        (f"{BETAS}; e = p[1]/p[2] > 1", 2 / 3),
        (f"{BETAS}; e = p[1] == max(p)", 7 / 12),
        (f"{BETAS}; e = log(p[1]/(1 - p[1]))", special.digamma(5) - special.digamma(0.001)),
        (f"{SHARES}; e = p[2]/p[3] > 1", 1 / 4),
        (f"{SHARES}; e = log(1 - p[1])", special.digamma(0.004) - special.digamma(30.004)),
        ("a ~ InvGamma(0.001, 1); b ~ InvGamma(0.003, 1); e = a/b > 1", 3 / 4),
        ("a ~ N(0, 1e4); b ~ N(0, 1e4); x = 1/(1 + exp(-a)); e = x >= 1/(1 + exp(-b))", 1 / 2),
        ("h ~ Uniform(0.001, 0.002); r[j] ~ Gamma(h, 1) for j in 1..2; e = r[1] == max(r)", 1 / 2),
        ("a ~ Gamma(0.001, 1e-9); y ~ N(a, 1); observe y = 0; e = log(a)", -1000),
    ],
)
def test_draws_nearer_to_a_bound_than_floats_can_tell_keep_their_order(text, mean):
    e = ask(text)
    assert e.method == "draws" and abs(e.mean - mean) < 4 * e.se < 0.05 * max(1, abs(mean))


def test_extended_arithmetic_agrees_with_long_arithmetic():
    rng = np.random.default_rng(0)
    logs = -rng.exponential(rng.choice([3, 500], (2, 30)))
    a, b = (Extended.of_logs(each, np.nan) for each in logs)
    for formula in (
        lambda a, b, f: f.log(1 - a / (a + b)),
        lambda a, b, f: f.log(f.exp(a) - 1) * 2,
        lambda a, b, f: f.log(-f.log((1 - a) * (1 - b))),
        lambda a, b, f: f.log(1 - (1 - a) ** 3) - f.log(f.sqrt(b)),
    ):
        with mpmath.workdps(2000):
            true = [float(formula(mpmath.exp(x), mpmath.exp(y), mpmath)) for x, y in logs.T]
        assert formula(a, b, np).rounded() == approx(true, rel=1e-6, abs=1e-7)


def test_a_comparison_that_depends_on_a_dropped_term_is_refused():
    a, b, c = (Extended.of_logs(np.array([log]), np.nan) for log in (-1e3, -2e3, -3e3))
    assert (a + b > a + c).all() and (a + b + c == a + b + c).all()
    with pytest.raises(PrecisionLost):
        np.greater(a + b + c, a + b)


@pytest.mark.parametrize(("event", "cell"), [("max(a, b) > 5", "< 7.5e-05"), ("max(a, b) < 5", "> 0.999925")])
def test_an_event_that_no_draw_has_is_not_impossible(event, cell):
    e, rare = ask(f"a ~ N(0, 1); b ~ N(0, 1); e = {event}"), 2 * stats.norm.sf(5)
    assert abs(e.mean - round(e.mean)) < rare < e.se and cell in repr(e)


def test_a_quantity_that_never_varies_has_no_error_of_0_unless_it_is_constant():
    assert ask("a ~ Beta(2000, 1000); b ~ Beta(1000, 1000); e = max(a, b) - a").se > 0
    assert np.isnan(ask("a ~ N(0, 1); e = max(a - 6, 0)").se)
    assert ask("a ~ N(0, 1); e = [abs(a), 2]").se[1] == 0


@pytest.mark.parametrize(
    ("text", "moments"),
    [
        ("a ~ Cauchy(0, 1); e = min(abs(a), 1000)", 2),
        ("a ~ Uniform(0.001, 1); e = 1/a", 2),
        ("a ~ N(-12, 9); e = exp(a)/(1 + exp(a))", 2),
        ("r[j] ~ Gamma(0.01 + 50*(j > 1), 1) for j in 1..3; total = sum(r); e = r[1]/total", 2),
        (f"{GAMMAS}; e = max(a, b)", 2),
        ("a ~ StudentT(2.3, 0, 1); e = abs(a)", 2),
        ("a ~ StudentT(2.3, 0, 1); b ~ StudentT(2.3, 0, 1); e = a*b", 2),
        ("p ~ Beta(3, 2.2); e = p/(1 - p)", 2),
        ("p[j] ~ Beta(2.3, 9) for j in 1..2; e = p[1]/p[2] - 1", 2),
        ("a ~ Cauchy(0, 1); e = log(abs(a))", 2),
        ("k ~ Poisson(3); e = 1/(k - 0.5)", 2),
        ("s ~ Uniform(0, 1000); y[i] ~ N(0, sd=s); observe y = [1, 2]; m ~ N(0, 1); e = s*cos(m)", 2),
        ("a[j] ~ Cauchy(0, 1) for j in 1..3; e = min(abs(a))", 2),
        ("a ~ Cauchy(0, 1); b ~ Cauchy(0, 1); e = min(abs(a), abs(b))", 1),
        ("m[j] ~ N(0, 100); y[i] ~ N(m[g[i]], 1); g = [1, 2]; observe y = [6, 7]; e = m[2]/m[1]", 0),
        ("a ~ StudentT(4, 0, 1); e = a^2", 1),
        ("a ~ HalfCauchy(1); e = sqrt(a)", 1),
        ("p ~ Beta(3, 1.1); e = p/(1 - p)", 1),
        ("p ~ Beta(3, 1); e = p/(1 - p)", 0),
        ("a ~ N(10, 1); b ~ N(6, 1); e = a/b", 0),
        ("a ~ StudentT(30, 0, 0.1); e = exp(a)", 0),
    ],
)
def test_supports_and_tail_indices_decide_which_moments_exist(text, moments):
    e = ask(text)
    assert (np.isfinite(e.mean), np.isfinite(e.sd)) == (moments > 0, moments > 1)


def test_a_ratio_of_variables_that_the_data_links_is_not_taken_for_one_of_independent_ones():
    assert ask("a ~ N(0, 1); b ~ N(0, 1); observe a = 2*b; e = a/b").mean == approx(2)


def test_a_mean_that_lies_in_rarer_draws_is_not_estimated():
    assert np.isnan(ask("a ~ N(0, 100); e = 1 + exp(a)").mean)


def test_the_exponential_of_a_normal_is_log_normal():
    e = ask("a ~ N(1, 3); b ~ N(0, 1); e = exp(a - 2*b)")
    assert (e.family, e.method, e.sd) == (
        "LogNormal",
        "exact",
        approx(stats.lognorm(7**0.5, scale=np.e).std()),
    )


def test_a_covariance_agrees_with_the_marginal_where_the_lattice_rounds_to_a_bound():
    post = gaussdsl.model("a ~ Gamma(0.001, 1e-9); y ~ N(a, 1); observe y = 0; e = log(a)").run()
    assert post.cov("e", "a")[0, 0] == pytest.approx(1000**2, rel=0.05)  # the trigamma function at 0.001


def test_the_cdf_at_nan_is_nan_for_a_drawn_quantity():
    post = gaussdsl.model("a ~ N(0, 1); b ~ N(0, 1); e = a*b").run()
    assert post["e"].method == "draws" and np.isnan(post["e"].cdf(np.nan))
