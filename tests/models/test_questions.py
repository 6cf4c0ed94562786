"""Derived quantities, predictions, draws and comparisons, against scipy and plain algebra."""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats

import gaussdsl

ARMS = {"g": ["A", "B", "C"], "n": [100, 100, 50], "k": [12, 20, 9]}
A, B, C = stats.beta(13, 89), stats.beta(21, 81), stats.beta(10, 42)


def ask(question):
    return gaussdsl.model(f"p[v] ~ Beta(1, 1); k[i] ~ Binomial(n[i], p[g[i]]); q = {question}").run(ARMS)["q"]


def over_a(function):
    return integrate.quad(lambda a: A.pdf(a) * function(a), 0, 1, points=[0.1, 0.2], epsabs=1e-13)[0]


@pytest.mark.parametrize(
    ("question", "chance", "method"),
    [
        ('p["A"] > 0.1', A.sf(0.1), "exact"),
        ('0.3 >= 2*p["A"] > 0.2', A.cdf(0.15) - A.cdf(0.1), "exact"),
        ('p["A"] > p["A"]', 0, "exact"),
        ('p["B"] > 1.1*p["A"]', over_a(lambda a: B.sf(1.1 * a)), "quadrature"),
        ('abs(p["B"] - p["A"]) > 0.05', over_a(lambda a: B.sf(a + 0.05) + B.cdf(a - 0.05)), "quadrature"),
    ],
)
def test_a_comparison_is_a_probability(question, chance, method):
    assert (ask(question).mean, ask(question).method) == (approx(chance, rel=1e-9), method)


def test_a_difference_has_exact_moments_and_quantiles():
    gap = ask('p["B"] - p["A"]')
    assert (gap.mean, gap.var, gap.method) == (
        approx(B.mean() - A.mean()),
        approx(A.var() + B.var()),
        "exact",
    )
    assert over_a(lambda a: B.cdf(a + gap.interval(0.9)[0])) == approx(0.05, rel=1e-8)


def test_a_longer_sum_keeps_its_exact_moments():
    total = ask("sum(p)")
    assert (total.mean, total.var) == approx((A.mean() + B.mean() + C.mean(), A.var() + B.var() + C.var()))


def test_any_other_quantity_comes_from_seeded_draws_with_a_standard_error():
    best, chance = ask('p["A"] == max(p)'), over_a(lambda a: B.cdf(a) * C.cdf(a))
    assert best.method == "draws" and abs(best.mean - chance) < 4 * best.se < 0.004
    assert best.mean == ask('p["A"] == max(p)').mean


def test_two_shares_of_a_dirichlet_are_not_independent():
    post = gaussdsl.model('p ~ Dirichlet({a: 3, b: 2, c: 4}); w = p["a"] > p["b"]; d = p["a"] - p["b"]').run()
    contrast = np.array([1, -1, 0])
    assert post["w"].mean == approx(stats.beta(3, 2).sf(0.5))
    assert post["d"].var == approx(contrast @ stats.dirichlet([3, 2, 4]).cov() @ contrast)


def test_counts_compare_strictly_or_not_as_written():
    post = gaussdsl.model("a ~ Poisson(2); b ~ Poisson(3); win = a > b; draw = a == b; safe = a >= b").run()
    gap = stats.skellam(2, 3)
    assert [post[name].mean for name in ("win", "draw", "safe")] == approx(
        [gap.sf(0), gap.pmf(0), gap.sf(-1)]
    )


def test_two_predictions_are_correlated_through_their_parent():
    post = gaussdsl.model("r ~ Gamma(3, 2); k[i] ~ Poisson(r) for i in 1..2; total = sum(k)").run()
    assert post["total"].var == approx(stats.nbinom(3, 0.5).var(), rel=0.05)
    assert post.cov("k")[0, 1] == approx(stats.gamma(3, scale=0.5).var(), rel=0.1)


def test_means_with_their_own_variances_give_the_behrens_fisher_law():
    groups = {"a": [1, 2, 3, 2, 1], "b": [4, 6, 5, 9, 3, 2]}
    model = gaussdsl.model(
        's2[j] ~ InvGamma(0, 0); m[j] ~ Flat(); y[i] ~ N(m[g[i]], s2[g[i]]); w = m["b"] > m["a"]'
    )
    a, b = (stats.t(len(y) - 1, np.mean(y), stats.sem(y)) for y in groups.values())
    post = model.run(g=[name for name, y in groups.items() for _ in y], y=groups["a"] + groups["b"])
    assert post["w"].mean == approx(a.expect(b.sf), rel=1e-7)


def test_normal_inverse_wishart_has_the_textbook_update_evidence_and_draws():
    y, prior = np.array([[1.0, 2], [2, 1], [3, 5], [4, 6], [0, 1], [2, 4]]), np.array([[2, 0.5], [0.5, 1]])
    text = "S ~ InvWishart(6, P); [a, b] ~ N([0, 0], S/2); [u[i], v[i]] ~ N([a, b], S); d = a - b"
    post = gaussdsl.model(text).run(P=prior, u=y[:, 0], v=y[:, 1])
    centre, scale, weight, df, evidence = np.zeros(2), prior, 2, 6, 0
    for row in y:
        evidence += stats.multivariate_t(centre, scale * (weight + 1) / weight / (df - 1), df - 1).logpdf(row)
        scale = scale + weight / (weight + 1) * np.outer(row - centre, row - centre)
        centre, weight, df = (weight * centre + row) / (weight + 1), weight + 1, df + 1
    cov = scale / (df - 3) / weight
    assert post.log_evidence == approx(evidence) and post["S"].params["scale"] == approx(scale)
    assert post.cov("a", "b") == approx(cov) and post["d"].var == approx(
        cov[0, 0] + cov[1, 1] - 2 * cov[0, 1]
    )
    drawn = post.draws(20_000, seed=0)
    assert np.cov(drawn["a"], drawn["b"]) == approx(cov, rel=0.06)


def test_a_missing_value_is_an_unknown_in_a_covariance():
    post = gaussdsl.model("z ~ N(0, 1); y[i] ~ N(z, 1)").run(y=[1, 2, None])
    assert post.cov() == approx(np.array([[1, 1], [1, 4]]) / 3)


def test_an_autoregression_forecasts_without_changing_its_posterior():
    text = "b[k] ~ N(0, 1) for k in 1..5; y[t] ~ N(sum(b[k]*y[t-k] for k in 1..5), 0.25)"
    y = np.sin(np.arange(30))
    post = gaussdsl.model(text).run(y=y)
    ahead, lags, cov = post.predict(2)["y"], y[:-6:-1], post.cov("b")
    second = post["b"].mean[1:] @ lags[:-1] + (cov[0] + post["b"].mean[0] * post["b"].mean) @ lags
    assert ahead.mean == approx([post["b"].mean @ lags, second], abs=0.02)
    assert ahead.var[0] == approx(0.25 + lags @ cov @ lags, rel=0.03)


def test_a_known_change_point_gives_each_rate_its_own_rows():
    text = (
        "a ~ Gamma(1, 1); b ~ Gamma(1, 1); k[t] ~ Poisson(a) for t in 1..2; k[t] ~ Poisson(b) for t in 3..5"
    )
    post = gaussdsl.model(text).run(k=[4, None, 1, None, 0])
    assert (post["k"].index(), post["k"].mean) == (["2", "4"], approx([4, 5 / 2, 1, 2 / 3, 0]))


def test_an_unknown_change_point_is_summed_over():
    k = np.array([4, 5, 6, 1, 0, 0])
    text = (
        "r[j] ~ Gamma(1, 1) for j in 1..2; c ~ Categorical([1, 1, 1, 1, 1]/5); k[t] ~ Poisson(r[1 + (t > c)])"
    )

    def evidence(run):
        return stats.expon.expect(lambda r: stats.poisson.pmf(run, r).prod())

    each = np.array([evidence(k[:c]) * evidence(k[c:]) for c in range(1, 6)])
    post = gaussdsl.model(text).run(k=k)
    assert (post["c"].mean, post.log_evidence) == approx(
        (each @ np.arange(1, 6) / each.sum(), np.log(each.mean()))
    )


@pytest.mark.parametrize(
    "text",
    [
        "s2 ~ InvGamma(3, 2); m ~ N(0, 4*s2); y[i] ~ N(m, s2); up = m > 1",
        "x[1] ~ N(0, 9); x[t] ~ N(x[t-1], 1); c ~ N(0, 1); y[t] ~ N(x[t] + c, 2)",
        "s2 ~ InvGamma(3, 2); x[0] ~ N(0, s2); x[t] ~ N(x[t-1], s2); y[t] ~ N(x[t], s2)",
        "m ~ Pareto(1, 3); y[i] ~ Uniform(0, m)",
        "s ~ Gamma(3, 1); m ~ N(0, 4); y[i] ~ N(m, sd=s)",
    ],
)
def test_each_step_is_the_posterior_of_the_rows_so_far(text):
    model, y = gaussdsl.model(text), [1.0, None, 2.5, 0.5]
    post = model.run(y=y)
    for k in (1, 3, 4):
        then = model.run(y=y[:k])
        for name in set(then) - {"y"}:
            for summary in (lambda law: law.mean, lambda law: law.var):
                track = post.steps[name]
                assert track.flat(summary)[track.step == k] == approx(
                    then[name].flat(summary)[-1:], rel=1e-3 if "sd=" in text else 1e-9
                )


def test_simulated_data_has_the_prior_predictive_spread():
    model = gaussdsl.model("s ~ Uniform(1, 2); z ~ N(mu0, 1); y[i] ~ N(z, sd=s)")
    data = model.simulate(seed=0, mu0=50, n=4000)
    assert list(data) == ["y"] and abs(data["z"] - 50) < 4
    assert stats.kstest(data["y"], stats.norm(data["z"], data["s"]).cdf).pvalue > 0.01
    assert (model.simulate(seed=0, mu0=50, n=4000)["y"] == data["y"]).all()


def test_a_comparison_gives_the_bayes_factor_of_a_biased_coin():
    models = [
        gaussdsl.model(text) for text in ("k ~ Binomial(10, 0.5)", "p ~ Beta(1, 1); k ~ Binomial(10, p)")
    ]
    evidence = np.array([stats.binom.pmf(9, 10, 0.5), 1 / 11])
    assert gaussdsl.compare(models, k=9).probability == approx(evidence / evidence.sum())


FLAT = "a ~ Flat(); y[i] ~ N(a, 1)"


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ("a ~ N(0, 1); y[i] ~ N(a, 1)", "improper priors differ"),
        ("a ~ Flat(); y[i] ~ N(1000*a, 1)", "improper priors differ"),
        ("a ~ Flat(); s2 ~ InvGamma(0, 0); y[i] ~ N(a, s2)", "improper priors differ"),
        ("a ~ Flat(); e[i] ~ N(a, 1); observe e = log(y)", "data differ"),
        ("r ~ Gamma(1, 1); y[i] ~ Poisson(r)", "a probability and the other a density"),
    ],
)
def test_a_comparison_that_means_nothing_is_refused(other, reason):
    with pytest.raises(gaussdsl.GaussError, match=reason):
        gaussdsl.compare([gaussdsl.model(FLAT), gaussdsl.model(other)], y=[1, 2, 4])


def test_models_that_share_their_flat_mean_can_be_compared():
    pooled = gaussdsl.model("a ~ Flat(); u[i] ~ N(a, 3); y[i] ~ N(u[i], 1)")
    found = gaussdsl.compare([pooled, gaussdsl.model("a ~ Flat(); y[i] ~ N(a, 4)")], y=[1, 2, 4])
    assert found.probability == approx([0.5, 0.5])


@pytest.mark.parametrize(
    ("text", "has_mean", "has_sd"),
    [
        ("a ~ Beta(2, 3); b ~ Gamma(1, 1); q = a/b", False, False),
        ("a ~ Beta(2, 3); b ~ Gamma(1.8, 1); q = a/b", True, False),
        ("a ~ Beta(2, 3); b ~ Gamma(5, 1); q = a/b", True, True),
        ("a ~ N(0, 1); q = exp(a)", True, True),
        ("a ~ N(0, 1); q = max(a - 2, 0)", True, True),
    ],
)
def test_draws_give_no_moment_that_their_tails_rule_out(text, has_mean, has_sd):
    q = gaussdsl.model(text).run()["q"]
    assert (np.isfinite(q.mean), np.isfinite(q.sd), np.isfinite(q.median)) == (has_mean, has_sd, True)


def test_an_observed_definition_may_be_given_by_keyword():
    text = "e[t] ~ N(0, 1) for t in 0..len(y); y[t] = e[t] + 0.5*e[t-1] for t in 1..3; observe y"
    cov = 1.25 * np.eye(3) + 0.5 * (np.eye(3, k=1) + np.eye(3, k=-1))
    assert gaussdsl.model(text).run(y=[1, 2, 0]).log_evidence == approx(
        stats.multivariate_normal(cov=cov).logpdf([1, 2, 0])
    )


def test_a_model_run_again_on_like_data_forgets_the_first_run():
    model = gaussdsl.model("u[j] ~ Flat() for j in 1..J; y[i] ~ N(u[g[i]] + c, 1)")
    runs = [{"g": [1, 2, 2], "c": 0}, {"g": [1, 2, 2], "c": 1}, {"g": [2, 2, 1], "c": 1}]
    assert [model.run(run, y=[1, 3, 5], J=2)["u"].mean for run in runs] == approx(
        np.array([[1, 4], [0, 3], [4, 1]])
    )
    assert model.run(g=[1, 2, 3], c=0, y=[1, 3, 5], J=3)["u"].mean == approx([1, 3, 5])
