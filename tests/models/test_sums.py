"""Sums of independent terms and their comparisons, against the families that are closed under addition."""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats

import gaussdsl

LEVELS = [0.001, 0.025, 0.5, 0.975, 0.999]


class ThreeUniforms(stats.rv_continuous):
    """The Irwin-Hall distribution, which scipy 1.13 lacks."""

    def _cdf(self, x):
        return (x**3 - 3 * np.maximum(x - 1, 0) ** 3 + 3 * np.maximum(x - 2, 0) ** 3) / 6


def ask(text):
    return gaussdsl.model(text).run()["s"]


@pytest.mark.parametrize(
    ("text", "law", "mode"),
    [
        ("a ~ Cauchy(0, 1); b ~ Cauchy(0, 3); s = a + b", stats.cauchy(0, 4), 0),
        ("a ~ Cauchy(1e6, 1); b ~ Cauchy(5, 1e-6); s = a - b", stats.cauchy(1e6 - 5, 1 + 1e-6), 1e6 - 5),
        ("a[j] ~ Cauchy(j, j) for j in 1..4; s = sum(a) + 1", stats.cauchy(11, 10), 11),
        ("a[j] ~ Cauchy(0, 1 + (j > 40)) for j in 1..45; s = sum(a)", stats.cauchy(0, 50), 0),
        ("a[j] ~ InvGamma(0.5, 0.5) for j in 1..3; s = sum(a)", stats.levy(0, 9), 3),
        ("a[j] ~ Gamma(0.05, 3) for j in 1..3; s = sum(a)", stats.gamma(0.15, scale=1 / 3), 0),
        ("a[j] ~ Gamma(20 + j, 3) for j in 1..30; s = sum(a)", stats.gamma(1065, scale=1 / 3), 1064 / 3),
        ("a ~ Exponential(1); b ~ Exponential(1); s = a - b", stats.laplace(), 0),
        ("a[j] ~ Uniform(0, 1) for j in 1..3; s = sum(a)", ThreeUniforms(a=0, b=3), 1.5),
        ("a ~ Uniform(0, 1); b ~ Uniform(0, 4); s = a + b", stats.trapezoid(0.2, 0.8, 0, 5), np.nan),
        ("a ~ Uniform(0, 1); b ~ Uniform(0, 1); s = a + b", stats.triang(0.5, 0, 2), 1),
        (
            "a ~ Uniform(0, 100); b ~ Uniform(0, 101); s = a + b",
            stats.trapezoid(100 / 201, 101 / 201, 0, 201),
            np.nan,
        ),
        ("a ~ Uniform(0, 1); k ~ Bernoulli(0.5); s = a + k", stats.uniform(0, 2), np.nan),
    ],
)
def test_a_continuous_sum_is_found_by_quadrature(text, law, mode):
    s = ask(text)
    assert s.method == "quadrature"
    assert law.cdf([s.quantile(q) for q in LEVELS]) == approx(LEVELS, rel=1e-5)
    assert [s.cdf(x) for x in law.ppf(LEVELS)] == approx(LEVELS, rel=1e-5)
    assert s.mode == approx(mode, rel=1e-4, nan_ok=True)


def test_two_t_variables_agree_with_direct_integration():
    s = ask("a ~ StudentT(2.5, 1, 2); b ~ StudentT(0.7, 0, 0.1); s = a - b")
    a, b, upper = stats.t(2.5, 1, 2), stats.t(0.7, 0, 0.1), s.quantile(0.975)
    assert integrate.quad(lambda u: a.sf(upper + b.ppf(u)), 0, 1, limit=200)[0] == approx(0.025, rel=1e-6)


def test_two_equally_high_maxima_are_not_one_mode():
    assert np.isnan(ask("k ~ Bernoulli(0.5); e ~ N(0, 1); s = 10*k + e").mode)
    assert ask("k ~ Bernoulli(0.51); e ~ N(0, 1); s = 10*k + e").mode == approx(10, abs=1e-3)


def test_a_count_with_many_values_may_be_added_to_a_continuous_term():
    s, k = ask("k ~ Poisson(500.5); e ~ Cauchy(0, 0.01); s = k + e"), np.arange(1000)
    assert stats.poisson.pmf(k, 500.5) @ stats.cauchy.cdf(s.quantile(0.975), k, 0.01) == approx(
        0.975, rel=1e-9
    )
    assert (s.method, s.mode) == ("quadrature", approx(500, abs=1e-4))


def test_a_sum_of_counts_is_exact_in_any_units():
    s, law = ask("a ~ Poisson(1000); b ~ Poisson(1000.5); s = (a + b)/1e12"), stats.poisson(2000.5)
    assert s.method == "exact"
    assert 1e12 * np.array([s.mode, *map(s.quantile, LEVELS)]) == approx([2000, *law.ppf(LEVELS)], rel=1e-12)


def test_shares_of_unequal_samples_tie_where_their_fractions_do():
    post = gaussdsl.model(
        "a ~ Binomial(10, 0.3); b ~ Binomial(15, 0.2); s = a/10 - b/15; tie = s == 0.1"
    ).run()
    a, b = np.arange(11)[:, None], np.arange(16)
    joint = stats.binom.pmf(a, 10, 0.3) * stats.binom.pmf(b, 15, 0.2)
    assert post["s"].cdf(0.1) == approx(joint[3 * a - 2 * b <= 3].sum(), rel=1e-12)
    assert post["tie"].mean == approx(joint[3 * a - 2 * b == 3].sum(), rel=1e-12)


def test_one_term_is_moved_in_closed_form():
    s = ask("a ~ Gamma(3, 1); s = 1 - 2*a")
    assert (s.method, s.mode, s.quantile(0.1)) == ("exact", -3, approx(1 - 2 * stats.gamma(3).isf(0.1)))
    assert ask("k ~ Bernoulli(0.5); s = -k").median == -1


@pytest.mark.parametrize(
    ("text", "chance", "method"),
    [
        ("a ~ Cauchy(0, 1); b ~ Cauchy(0, 1); s = a + b > 1e12", np.arctan(2e-12) / np.pi, "quadrature"),
        ("a[j] ~ Cauchy(0, 1) for j in 1..3; s = sum(a) > 1e4", stats.cauchy(0, 3).sf(1e4), "quadrature"),
        ("a[j] ~ Gamma(2, 1) for j in 1..3; s = sum(a) > 60", stats.gamma(6).sf(60), "quadrature"),
        ("a ~ Gamma(500, 1); b ~ Gamma(100, 1); s = a < b", stats.beta(500, 100).cdf(0.5), "quadrature"),
        ("a ~ Gamma(0.05, 1); b ~ Gamma(0.1, 1); s = a < b", stats.beta(0.05, 0.1).cdf(0.5), "quadrature"),
        ("a[j] ~ Poisson(2) for j in 1..2; s = sum(a) > 40", stats.poisson(4).sf(40), "exact"),
        ("a[j] ~ Poisson(2) for j in 1..3; s = sum(a) == 40", stats.poisson(6).pmf(40), "exact"),
        ("a ~ N(0, 1); s = 10 < a < 11", stats.norm.sf(10) - stats.norm.sf(11), "exact"),
        ("a ~ N(0, 1); s = abs(a) > 10", 2 * stats.norm.sf(10), "exact"),
        ("a ~ Beta(5, 0.001); s = a < 1", 1, "exact"),
        ("a ~ Gamma(2, 1); b ~ Beta(2, 2); s = a != b", 1, "exact"),
    ],
)
def test_a_probability_keeps_its_digits_however_small(text, chance, method):
    s = ask(text)
    assert (s.mean, s.method) == (approx(chance, rel=1e-7, abs=0), method)


def test_a_sum_that_fails_its_check_takes_its_quantiles_from_draws():
    s = ask("a ~ Beta(0.1, 0.1); b ~ Beta(0.1, 0.1); s = a - b")
    assert (s.method, s.mean, s.se, s.var) == ("draws", 0, 0, approx(2 * stats.beta(0.1, 0.1).var()))


@pytest.mark.parametrize(
    ("a", "b", "chance"),
    [
        ("Gamma(0.001, 1)", "Gamma(0.003, 1)", stats.beta(0.001, 0.003).sf(0.5)),
        ("Gamma(0.001, 1)", "Gamma(3, 3)", stats.beta(0.001, 3).sf(0.25)),
        ("InvGamma(0.001, 1)", "InvGamma(0.003, 1)", stats.beta(0.003, 0.001).sf(0.5)),
        ("Beta(0.001, 0.001)", "Beta(0.001, 0.001)", 1 / 2),
        ("Beta(1, 0.001)", "Beta(1, 0.002)", 2 / 3),
        ("Beta(0.001, 0.003)", "Uniform(0, 1)", 1 / 4),
    ],
)
def test_two_vague_variables_are_compared_by_quadrature(a, b, chance):
    s = ask(f"a ~ {a}; b ~ {b}; s = a > b")
    assert (s.mean, s.method) == (approx(chance, rel=1e-6), "quadrature")


@pytest.mark.parametrize(
    ("other", "law"), [("LogNormal(0, sd=2)", stats.lognorm(2)), ("N(0, 1)", stats.norm())]
)
def test_a_log_normal_is_convolved_with_an_independent_term(other, law):
    s, a = ask(f"a ~ LogNormal(0, sd=2); b ~ {other}; s = a + b"), stats.lognorm(2)
    assert (s.method, s.mean, s.var) == (
        "quadrature",
        approx(a.mean() + law.mean()),
        approx(a.var() + law.var()),
    )
    upper = s.quantile(0.975)
    assert integrate.quad(lambda u: a.sf(upper - law.ppf(u)), 0, 1, limit=200)[0] == approx(0.025, rel=1e-5)


def test_a_log_normal_is_not_independent_of_its_parent():
    assert ask("c ~ N(0, 1); a ~ LogNormal(c, var=0.1); s = a + c").method == "draws"


def test_a_product_of_log_normals_is_log_normal():
    text, law = (
        "a ~ LogNormal(1, sd=2); b ~ LogNormal(0, sd=4); r = 3*a/sqrt(b)",
        stats.lognorm(8**0.5, 0, 3 * np.e),
    )
    s = ask(f"{text}; s = r")
    assert (s.family, s.method, s.mean, s.sd) == ("LogNormal", "exact", approx(law.mean()), approx(law.std()))
    assert ask(f"{text}; s = r > 1e6").mean == approx(law.sf(1e6))
    assert ask(f"{text}; s = -3*a*b").method == "draws"


@pytest.mark.parametrize("quantity", ["a", "a - b", "a*b", "(a > 1) + k", "k + 2*j"])
def test_a_level_outside_0_and_1_has_no_quantile(quantity):
    priors = "a ~ Gamma(3, 2); b ~ Beta(2, 3); k ~ Poisson(3); j ~ Poisson(2)"
    s = gaussdsl.model(f"{priors}; s = {quantity}").run()["s"]
    assert np.isnan([s.quantile(95), s.quantile(-1)]).all()
