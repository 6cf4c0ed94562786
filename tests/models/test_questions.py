"""Derived quantities, predictions, draws and comparisons, against scipy and plain algebra."""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, optimize, stats

import gaussdsl
from gaussdsl.numeric.solving import conditional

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


def test_a_difference_has_exact_moments_and_integrated_quantiles():
    gap = ask('p["B"] - p["A"]')
    assert (gap.mean, gap.var, gap.method) == (
        approx(B.mean() - A.mean()),
        approx(A.var() + B.var()),
        "quadrature",
    )
    lower = gap.interval(0.9)[0]
    assert over_a(lambda a: B.cdf(a + lower)) == approx(0.05, rel=1e-8)


def test_a_longer_sum_is_convolved():
    post = gaussdsl.model("r[j] ~ Gamma(j/2, 3) for j in 1..6; total = sum(r); high = total > 5").run()
    total = stats.gamma(10.5, scale=1 / 3)
    assert (post["total"].mean, post["total"].var, post["total"].method) == (
        approx(3.5),
        approx(total.var()),
        "quadrature",
    )
    assert (*post["total"].interval(), post["high"].mean) == approx(
        (*total.interval(0.95), total.sf(5)), rel=1e-5
    )
    counts = gaussdsl.model("k[j] ~ Poisson(j) for j in 1..3; total = sum(k); few = total < 4").run()
    assert (*counts["total"].interval(), counts["few"].mean) == approx(
        (*stats.poisson(6).interval(0.95), stats.poisson(6).cdf(3))
    )


def test_some_shares_of_a_dirichlet_add_up_to_a_beta():
    assert gaussdsl.model("p ~ Dirichlet([1, 2, 4]); d = p[1] + p[2]").run()["d"].params == {"a": 3, "b": 4}


def test_a_category_is_reported_by_its_label():
    post = gaussdsl.model("p ~ Dirichlet(1); c[i] ~ Categorical(p); next ~ Categorical(p); infer next").run(
        c=[1, 5, 5]
    )
    assert (post["next"].mean, post["next"].mode, post["next"].interval()) == (approx(3.4), 5, (1, 5))
    assert set(post.draws(50, seed=0)["next"]) == {1, 5}


def test_a_fit_does_not_fall_into_an_improper_limit():
    k = [1, 5, 9, 2]
    best = optimize.minimize(lambda u: -stats.betabinom.logpmf(k, 10, *np.exp(u)).sum(), [0, 0], tol=1e-10)
    post = gaussdsl.model("p[i] ~ Beta(a, b); k[i] ~ Binomial(10, p[i]); fit a, b").run(k=k)
    assert (*post.fitted.values(), post.log_evidence) == approx((*np.exp(best.x), -best.fun), rel=1e-4)


def test_a_fit_steps_round_values_that_are_out_of_range():
    assert gaussdsl.model("y[i] ~ N(m, m); fit m").run(y=[1, 2]).fitted["m"] == approx(
        (11**0.5 - 1) / 2, rel=1e-6
    )


def test_a_switch_may_choose_between_a_conjugate_parent_and_a_constant():
    post = gaussdsl.model("z ~ Bernoulli(0.5); p ~ Beta(1, 1); k ~ Binomial(10, z*p + (1 - z)/2)").run(k=9)
    assert post["z"].mean == approx(1 / (1 + 11 * stats.binom.pmf(9, 10, 0.5)), rel=1e-4)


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


def test_a_random_walk_written_as_a_definition_has_its_covariance_when_asked_alone():
    post = gaussdsl.model(
        "w[t] ~ N(0, 1) for t in 1..3; x[1] = w[1]; x[t] = x[t-1] + w[t] for t in 2..3"
    ).run()
    cov = np.minimum.outer([1, 2, 3], [1, 2, 3])
    assert post.cov("x") == approx(cov)
    assert post["x"].to_scipy().cov == approx(cov)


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


def test_a_simulated_chain_has_no_row_for_its_start():
    model = gaussdsl.model("z[0] = 1; z[t] ~ Bernoulli(1 - z[t-1]) for t in 1..4; observe z")
    data = model.simulate(seed=0)
    assert list(data["z"]) == [0, 1, 0, 1] and list(data.truth["z"]) == [1, 0, 1, 0, 1]
    assert model.run(data).log_evidence == approx(0)


def test_an_enumerated_chain_is_simulated_at_its_own_steps():
    chain = "z[0] ~ Bernoulli(1); z[t] ~ Bernoulli(1 - z[t-1])"
    model = gaussdsl.model(f"{chain}; m[k] ~ N(100*k, 1) for k in 1..2; y[t] ~ N(m[z[t] + 1], 1)")
    assert model.simulate(seed=0, n=4)["y"] == approx([100, 200, 100, 200], abs=10)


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
        ("a ~ Flat(); y[t] ~ N(a + y[t-1], 1)", "different first values of y"),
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


def test_an_improper_prior_cancels_only_if_it_is_used_alike():
    def compared(*spreads):
        return gaussdsl.compare(
            [gaussdsl.model(f"s ~ HalfFlat(); y[i] ~ N({each})") for each in spreads], y=[1, 2, 4, 3, 5]
        )

    assert compared("1, sd=s", "5, sd=s").probability == approx([0.5, 0.5], rel=1e-4)
    with pytest.raises(gaussdsl.GaussError, match="improper priors differ"):
        compared("1, sd=s", "1, s")


def test_autoregressions_of_two_orders_compare_from_one_step():
    texts = [f"a ~ N(0, 1); y[t] ~ N(a*y[t-{lag}], 1) for t in 3..len(y)" for lag in (1, 2)]
    evidence = [stats.norm(0, np.hypot(1, x)).logpdf(4) for x in (2, 1)]
    assert gaussdsl.compare(list(map(gaussdsl.model, texts)), y=[1, 2, 4]).log_evidence == approx(evidence)


def test_a_covariance_keeps_its_exact_blocks_beside_drawn_ones():
    post = gaussdsl.model(
        "p ~ Beta(2, 2); y ~ Bernoulli(p); q ~ Beta(1, 2); d = p - q; infer p, y, q, d"
    ).run()
    assert (post.cov()[0, 2], post.cov()[2, 3], post.cov()[0, 1]) == (
        0,
        approx(-1 / 18),
        approx(0.05, rel=0.03),
    )


def test_new_rows_are_predicted_even_if_they_carry_an_outcome():
    assert gaussdsl.model("z ~ N(0, 1); y[i] ~ N(z, 1)").run(y=[1, 2]).predict({"y": [50]})[
        "y"
    ].mean == approx([1])


def test_independent_groups_are_each_what_they_would_be_alone():
    rng = np.random.default_rng(0)
    g, x = rng.permutation(np.arange(30) % 6), rng.normal(size=30)
    y, u = np.append(rng.normal(g[1:]), np.nan), {k: k / 2 for k in range(-1, 6)}
    text = (
        "s[j] ~ Gamma(3, 2); m[j] ~ N(u[j], 9); mu[i] = m[g[i]] + x[i]; y[i] ~ N(mu[i], sd=s[g[i]]); "
        "infer s, m, y, d"
    )
    post = gaussdsl.model(f"{text}; d = m[2] - m[0]").run(g=g, x=x, y=y, u=u)
    one = gaussdsl.model("s ~ Gamma(3, 2); m ~ N(u, 9); y[i] ~ N(m + x[i], sd=s)")
    alone = [one.run(x=x[g == k], y=y[g == k], u=u[k]) for k in range(6)]
    assert post.log_evidence == approx(sum(each.log_evidence for each in alone), abs=1e-4)
    assert post["s"].mean == approx([each["s"].mean for each in alone], rel=1e-4)
    assert post["m"].interval()[0][1:] == approx([each["m"].interval()[0] for each in alone], rel=1e-4)
    assert post["y"].sd[-1] == approx(alone[g[-1]]["y"].sd[-1], rel=1e-4)
    assert post["d"].mean == approx(alone[2]["m"].mean - alone[0]["m"].mean, abs=4 * post["d"].se)


def test_a_later_element_is_an_exception_and_not_a_start():
    text = "x[1] ~ N(0, 1); x[t] ~ N(x[t-1], q[t]); q[t] = 2; q[3] = 100; y[t] ~ N(x[t], 1)"
    assert gaussdsl.model(text).prior(y=[0, 0, 0, 0])["x"].var == approx([1, 3, 103, 105])


def test_two_random_variables_may_be_observed_equal():
    assert gaussdsl.model("a ~ N(0, 1); b ~ N(4, 3); observe a = b").run()["b"].mean == approx(1)


def test_a_forecast_continues_the_index_of_a_dict():
    rows = gaussdsl.Data({"year": [2001, 2002], "y": [1, 3]}, index="year")
    post = gaussdsl.model("x[1] ~ N(0, 1); x[t] ~ N(x[t-1], 1); y[t] ~ N(x[t], 1)").run(rows)
    assert post.predict(2)["y"].index() == ["2003", "2004"]


@pytest.mark.parametrize(
    ("text", "evidence"),
    [
        ("p ~ Beta(1, 1); k ~ Binomial(1e15, p); observe k = 3e14", -np.log1p(1e15)),
        (
            "r ~ Gamma(1, 1e-12); k ~ Poisson(r); observe k = 1e12",
            np.log(1e-12) - (1e12 + 1) * np.log1p(1e-12),
        ),
    ],
)
def test_the_evidence_of_huge_counts_keeps_its_digits(text, evidence):
    assert gaussdsl.model(text).run().log_evidence == approx(evidence, rel=1e-10)


def test_a_variance_keeps_its_digits_far_from_zero():
    post = gaussdsl.model("s2 ~ InvGamma(0, 0); m ~ Flat(); y[i] ~ N(m, s2)").run(
        y=1e12 + np.array([1, 2, 4, 5])
    )
    assert post["s2"].mean == approx(10, rel=1e-12)


@pytest.mark.parametrize(("sd", "turns"), [(1, 20), (10, 1)])
def test_every_mode_of_a_periodic_likelihood_is_found(sd, turns):
    post = gaussdsl.model(f"w ~ N(0, sd={sd}); y ~ N(cos({turns}*w), 0.01)").run(y=0.5)
    evidence = stats.norm.pdf(0.5, np.cos(np.linspace(0, np.pi, 4001)[1:]), 0.1).mean()
    assert (post["w"].mean / sd, post["w"].sd / sd, post.log_evidence) == approx(
        (0, 1, np.log(evidence)), abs=1e-3
    )


def test_an_inferred_element_is_reported_under_its_variable():
    post = gaussdsl.model("x[t] ~ N(t, 1) for t in 1..9; infer x[5], x[7]").run()
    assert (list(post), post["x"].index(), post["x"].mean[4], post.cov().shape) == (
        ["x"],
        ["5", "7"],
        5,
        (2, 2),
    )


def test_a_constant_that_only_counts_the_rows_grows_with_them():
    post = gaussdsl.model("b ~ N(0, 1); y[i] ~ N(b*x[i], 1) for i in 1..N").run(
        {"N": 2, "x": [1, 3], "y": [1, 2]}
    )
    assert post.predict(x=[10])["y"].mean == approx([70 / 11])
    assert post.update({"N": 1, "x": [1], "y": [5]})["b"].mean == approx(1)


def test_an_identity_matrix_grows_with_the_rows_to_predict():
    post = gaussdsl.model("K[i,j] = exp(-(x[i] - x[j])^2/50); y ~ N(0, K + eye(len(x)))").run(
        x=[1, 3], y=[1, 2]
    )
    K = np.exp(-(np.subtract.outer([1, 3, 10], [1, 3]) ** 2) / 50)
    assert post.predict(x=[10])["y"].mean == approx([K[2] @ np.linalg.solve(K[:2] + np.eye(2), [1, 2])])


def test_rows_to_predict_may_bring_the_inputs_of_a_new_group():
    model = gaussdsl.model("m[j] ~ N(u[j], 1); y[i] ~ N(m[g[i]], 1)")
    post = model.run({"g": ["A"], "y": [4]}, {"g": ["A"], "u": [2]})
    assert post.predict({"g": ["C", "A", "C"], "u": [7, 2, 7]})["y"].mean == approx([7, 3, 7])


def test_a_model_too_large_to_batch_is_still_mixed_over_its_lattice(monkeypatch):
    model = gaussdsl.model("s ~ Gamma(3, 1); m ~ N(0, 4); y[i] ~ N(m, sd=s); d = 2*m")
    together = model.run(y=[1, 2, 6])
    expected = [together[name].sd for name in ("m", "d")]
    monkeypatch.setattr(conditional, "BATCH", 1)
    apart = model.run(y=[1, 2, 6])
    assert ([apart[name].sd for name in ("m", "d")], apart["m"].method) == (approx(expected), "quadrature")


def test_an_entry_with_no_quantiles_has_none_in_a_mixture_either():
    text = "S ~ InvWishart(4, eye(2)); a ~ Gamma(2, 1); y[i] ~ N([a, 0], S)"
    median = gaussdsl.model(text).run(y=[[1, 2], [3, 0], [2, 1]])["S"].median
    assert np.isnan(median).tolist() == [[False, True], [True, False]]


def test_a_predicted_group_takes_part_in_a_ranking_but_not_in_what_the_data_was_fitted_to():
    text = "u[j] ~ N(0, 1); y[i] ~ N(u[g[i]] - mean(u), 1); best[j] = u[j] == max(u)"
    post = gaussdsl.model(text).run(g=["a", "b"], y=[1, -1])
    result = post.predict(g=["c"]).result
    assert result.marginal("u").mean[:2] == approx(post["u"].mean)
    assert result.marginal("best").mean.sum() == approx(1) and result.marginal("best").mean[2] > 0.2


def test_a_model_may_total_the_rows_that_it_predicts():
    model = gaussdsl.model("b ~ N(0, 1); y[i] ~ N(b*x[i], 1); total = sum(y[i] for i in 3..4)")
    total = model.predict({"x": [1, 4]}, x=[1, 3], y=[1, 2]).result.marginal("total")
    assert (total.mean, total.var) == approx((35 / 11, 25 / 11 + 2))
