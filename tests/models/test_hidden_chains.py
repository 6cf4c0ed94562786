"""Hidden Markov chains against a forward-backward pass in 50 digits, and against the sum over every path."""

import itertools

import mpmath
import numpy as np
import pytest
from pytest import approx
from scipy import stats

import gaussdsl
from gaussdsl.numeric.finite import forward_backward

CHAIN = "z[1] ~ Categorical(p); z[t] ~ Categorical(A[z[t-1]]); y[t] ~ N(mu[z[t]], sd=s[z[t]])"
STICKY = {"p": [0.5, 0.3, 0.2], "A": [[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.3, 0.1, 0.6]]}
ONE_WAY = {"p": [1, 0, 0], "A": [[0.9, 0.1, 0], [0, 0.95, 0.05], [0, 0, 1]]}
EMISSION = {"mu": np.array([-1.0, 1, 4]), "s": np.array([1, 0.5, 2])}
Y = np.array([0.2, -1.3, 1.1, np.nan, 0.9, 5.5, np.nan, 3.0, -0.4])


def reference(log_emission, p, A):
    """The filtered and smoothed probabilities and the log evidence, in floats that cannot underflow."""
    with mpmath.workdps(50):
        emission = np.vectorize(mpmath.exp)(np.nan_to_num(log_emission))
        A = np.vectorize(mpmath.mpf)(np.array(A, float))
        alpha, beta = [p * emission[0]], [np.ones(len(p), object)]
        for early, late in zip(emission[1:], emission[:0:-1], strict=True):
            alpha.append(alpha[-1] @ A * early)
            beta.append(A @ (late * beta[-1]))
        alpha, total = np.array(alpha), alpha[-1].sum()
        filtered, smoothed = alpha / alpha.sum(axis=1, keepdims=True), alpha * beta[::-1] / total
        return filtered.astype(float), smoothed.astype(float), float(mpmath.log(total))


def normal_reference(y, chain):
    return reference(stats.norm.logpdf(np.reshape(y, (-1, 1)), EMISSION["mu"], EMISSION["s"]), **chain)


def run(y, chain, text=CHAIN):
    return gaussdsl.model(text).run(y=y, **chain, **EMISSION)


def mixture_cdf(x, weights):
    return weights @ stats.norm.cdf(x, EMISSION["mu"], EMISSION["s"])


@pytest.mark.parametrize("chain", [STICKY, ONE_WAY])
def test_smoothing_filtering_and_missing_values(chain):
    post, (filtered, smoothed, log_evidence) = run(Y, chain), normal_reference(Y, chain)
    assert (post.log_evidence, post["z"].method, post["y"].method) == (approx(log_evidence), "exact", "exact")
    assert post["z"].params["p"] == approx(smoothed, abs=1e-14)
    assert post.steps["z"].chances == approx(np.vstack([chain["p"], filtered]), abs=1e-14)
    assert post["y"].mean[3] == approx(smoothed[3] @ EMISSION["mu"], rel=1e-12)
    assert mixture_cdf(post["y"].quantile(0.9)[6], smoothed[6]) == approx(0.9, abs=1e-12)


def test_a_forecast_is_the_last_filtered_state_moved_on():
    ahead = run(Y, STICKY).predict(3)
    expected = normal_reference(Y, STICKY)[0][-1] @ np.linalg.matrix_power(STICKY["A"], 3)
    assert ahead["y"].method == "exact"
    assert mixture_cdf(ahead["y"].quantile(0.025)[-1], expected) == approx(0.025, abs=1e-12)


@pytest.mark.parametrize("chain", [STICKY, ONE_WAY])
def test_a_state_comes_back_from_far_below_the_least_float(chain):
    """The first rows all but rule out state 1, and the rest show that the chain has never left it."""
    y = np.r_[-1, np.full(100, 5.0), 300, np.full(600, -1.0), -2000]
    post, (_, smoothed, log_evidence) = run(y, chain), normal_reference(y, chain)
    assert post.log_evidence == approx(log_evidence, rel=1e-13)
    assert post["z"].params["p"] == approx(smoothed, abs=1e-9)


def test_an_absorbing_state_is_not_taken_for_certain():
    y = np.r_[-1, np.full(100, 5.0), np.full(1500, -1.0)]
    filtered, smoothed, _ = normal_reference(y, ONE_WAY)
    assert (filtered[100, 0], smoothed[100, 0]) == (0, approx(1))
    assert run(y, ONE_WAY)["z"].params["p"] == approx(smoothed, abs=1e-9)


@pytest.mark.parametrize("chain", [STICKY, ONE_WAY])
@pytest.mark.parametrize("steps", [1, 2, 8, 9])
def test_both_passes_in_one_loop(chain, steps, monkeypatch):
    monkeypatch.setattr(forward_backward, "LONG", 0)
    post, (filtered, smoothed, log_evidence) = run(Y[:steps], chain), normal_reference(Y[:steps], chain)
    assert (post.log_evidence, post["z"].chances) == (approx(log_evidence), approx(smoothed, abs=1e-14))
    assert post.steps["z"].chances[1:] == approx(filtered, abs=1e-14)


def test_a_long_chain_gives_the_same_on_probabilities_and_on_logarithms(monkeypatch):
    y = np.random.default_rng(0).normal(1, 2, 300_000)  # long enough to be compiled
    scaled = run(y, STICKY)
    expected = scaled.log_evidence, scaled["z"].params["p"]
    monkeypatch.setattr(forward_backward, "FLOOR", np.inf)
    logged = run(y, STICKY)
    assert (logged.log_evidence, logged["z"].params["p"]) == (
        approx(expected[0], rel=1e-13),
        approx(expected[1], abs=1e-12),
    )


@pytest.mark.parametrize("order", ["i, t", "t, i"])
def test_each_series_of_a_panel_is_its_own_chain(order):
    y = np.stack([Y, Y[::-1], -Y])
    text = CHAIN.replace("[1]", f"[{order.replace('t', '1')}]").replace("[t]", f"[{order}]")
    post = run(y if order == "i, t" else y.T, STICKY, text.replace("[t-1]", f"[{order.replace('t', 't-1')}]"))
    _, smoothed, evidences = zip(*(normal_reference(series, STICKY) for series in y), strict=True)
    assert post.log_evidence == approx(sum(evidences))
    assert post["z"].params["p"] == approx(np.stack(smoothed, order.index("i") and 1), abs=1e-14)


def test_a_panel_in_long_rows_with_several_readings_at_a_step():
    text = "z[j, 1] ~ Categorical(p); z[j, t] ~ Categorical(A[z[j, t-1]]); y[i] ~ N(mu[z[g[i], day[i]]], 1)"
    rows = {"g": ["b", "a", "a", "b", "a"], "day": [1, 3, 1, 3, 3], "y": [0.5, 4, -1, 2, 3]}
    post = gaussdsl.model(text).run(**rows, **STICKY, mu=EMISSION["mu"])
    log = stats.norm.logpdf(np.reshape(rows["y"], (-1, 1)), EMISSION["mu"])
    expected = [
        reference(np.array([first, 0 * first, last]), **STICKY)[1]
        for first, last in [(log[2], log[1] + log[4]), (log[0], log[3])]
    ]
    assert post["z"].params["p"] == approx(np.array(expected), abs=1e-14)


def test_vectors_that_are_missing_in_part():
    means, covs = np.array([[0.0, 0], [2, 1]]), np.array([[[1, 0.6], [0.6, 2]], [[0.5, -0.3], [-0.3, 1]]])
    y = np.array([[0.1, 0.5], [1.5, np.nan], [np.nan, np.nan], [2.2, 0.4]])
    chain = {"p": [0.6, 0.4], "A": [[0.7, 0.3], [0.2, 0.8]]}
    post = gaussdsl.model(CHAIN.replace("sd=s", "S")).run(y=y, mu=means, S=covs, **chain)
    full = [
        [stats.multivariate_normal.logpdf(row, m, c) for m, c in zip(means, covs, strict=True)]
        for row in y[[0, 3]]
    ]
    first = stats.norm.logpdf(1.5, means[:, 0], np.sqrt(covs[:, 0, 0]))
    _, smoothed, log_evidence = reference(np.array([full[0], first, [0, 0], full[1]]), **chain)
    given_first = means[:, 1] + covs[:, 1, 0] / covs[:, 0, 0] * (1.5 - means[:, 0])
    assert (post.log_evidence, post["y"].mean[1, 1]) == approx((log_evidence, smoothed[1] @ given_first))
    drawn = post.draws(20_000, seed=0)["y"]
    assert drawn[:, 1:3].mean(axis=0) == approx(post["y"].mean[1:3], abs=0.04)
    assert drawn[:, 1:3].std(axis=0) == approx(post["y"].sd[1:3], abs=0.04)


def every_path(length, weight):
    paths = np.array(list(itertools.product((0, 1), repeat=length)))
    return paths, np.array([weight(path) for path in paths])


@pytest.mark.parametrize(
    "text",
    [
        "y[1] ~ N(m[1], 1); y[t] ~ N(m[t] + 0.6*(y[t-1] - m[t-1]), 1)",
        "e[1] = 0; e[t] = y[t-1] - m[t-1]; y[t] ~ N(m[t] + 0.6*e[t], 1)",
    ],
)
def test_an_autoregression_about_a_switching_mean(text):
    """The transition is read through a definition that lies within the recursion, and varies with time."""
    y, x = np.array([0.3, 2.5, 2.1, -0.2, 1.4, 2.8]), np.linspace(0, 0.3, 6)
    chain = "q[1] = 0.4; q[t] = x[t] + 0.1 + 0.5*z[t-1]; z[t] ~ Bernoulli(q[t]); m[t] = 2*z[t]"

    def weight(z):
        prior = stats.bernoulli.pmf(z, np.r_[0.4, x[1:] + 0.1 + 0.5 * z[:-1]])
        return (prior * stats.norm.pdf(y, 2 * z + 0.6 * np.r_[0, (y - 2 * z)[:-1]])).prod()

    post = gaussdsl.model(f"{chain}; {text}; switch[t] = z[t] != z[t-1] for t in 2..6").run(y=y, x=x)
    paths, weights = every_path(6, weight)
    assert post.log_evidence == approx(np.log(weights.sum()))
    assert post["z"].mean == approx(weights @ paths / weights.sum())
    assert (post["switch"].method, post["switch"].mean) == (
        "exact",
        approx(weights @ np.diff(paths) ** 2 / weights.sum()),
    )


def test_capture_and_recapture_of_animals_that_may_have_died():
    text = (
        "alive[i, 1] = 1; alive[i, t] ~ Bernoulli(0.8*alive[i, t-1]); seen[i, t] ~ Bernoulli(0.4*alive[i, t])"
    )
    seen = np.array([[1, 0, 1, 0, 0], [1, 0, 0, 0, 0], [0, 1, 0, 0, 1]])
    post, log_evidence = gaussdsl.model(text).run(seen=seen), 0
    for row, found in zip(seen, post["alive"].mean, strict=True):
        paths, weights = every_path(
            5,
            lambda z, row=row: (
                z[0]
                * stats.bernoulli.pmf(z[1:], 0.8 * z[:-1]).prod()
                * stats.bernoulli.pmf(row, 0.4 * z).prod()
            ),
        )
        assert found == approx(weights @ paths / weights.sum())
        log_evidence += np.log(weights.sum())
    assert post.log_evidence == approx(log_evidence)


def test_the_values_of_a_chain_of_binomials_follow_from_its_start():
    text = "n[1] ~ DiscreteUniform(3, 8); n[t] ~ Binomial(n[t-1], 0.7); y[t] ~ Binomial(n[t], 0.5)"
    y, n = [2, 3, 1, 1, 0], np.arange(9)
    with np.errstate(divide="ignore"):
        log = np.maximum(stats.binom.logpmf(np.reshape(y, (-1, 1)), n, 0.5), -1e4)
    _, smoothed, log_evidence = reference(log, (n >= 3) / 6, stats.binom.pmf(n, n[:, None], 0.7))
    post = gaussdsl.model(text).run(y=y)
    assert (post.log_evidence, post["n"].mean) == (approx(log_evidence), approx(smoothed @ n))


def test_a_gap_in_an_observed_chain_is_bridged_and_its_forecast_is_exact():
    A = np.array([[0.9, 0.1], [0.5, 0.5]])
    text = "A = {dry: {dry: 0.9, wet: 0.1}, wet: {dry: 0.5, wet: 0.5}}; day[t] ~ Categorical(A[day[t-1]])"
    post = gaussdsl.model(text).run(day=["dry", None, "wet", "wet", None, None])
    bridge = A[0] * A[:, 1]
    assert (post.log_evidence, post["day"].method) == (approx(np.log(bridge.sum() * 0.5)), "exact")
    assert post["day"].chances == approx(np.array([bridge / bridge.sum(), A[1], A[1] @ A]))


def test_drawn_paths_have_the_probabilities_of_whole_paths():
    text = "z[1] ~ Bernoulli(0.5); z[t] ~ Bernoulli(0.2 + 0.7*z[t-1]); y[t] ~ N(z[t], 1)"
    y = np.array([1.2, -0.3, 0.4, 0.9])
    paths, weights = every_path(
        4, lambda z: stats.bernoulli.pmf(z[1:], 0.2 + 0.7 * z[:-1]).prod() * stats.norm.pdf(y, z).prod()
    )
    drawn = gaussdsl.model(text).run(y=y).draws(20_000, seed=0)["z"]
    counts = (drawn[:, None] == paths).all(axis=2).sum(axis=0)
    assert stats.chisquare(counts, weights / weights.sum() * len(drawn)).pvalue > 0.001


def test_a_chain_may_start_from_a_discrete_uniform():
    text = CHAIN.replace("Categorical(p)", "DiscreteUniform(1, 3)")
    post = gaussdsl.model(text).run(y=Y, A=STICKY["A"], **EMISSION)
    log_emission = stats.norm.logpdf(Y[:, None], EMISSION["mu"], EMISSION["s"])
    _, smoothed, log_evidence = reference(log_emission, np.full(3, 1 / 3), STICKY["A"])
    assert post["z"].params["p"] == approx(smoothed)
    assert post.log_evidence == approx(log_evidence)


def test_a_count_cannot_take_labelled_steps():
    text = "z[1] ~ Bernoulli(0.5); z[t] ~ Categorical({0: 0.2, 1: 0.8}); y[t] ~ N(z[t], 1)"
    with pytest.raises(gaussdsl.DataError, match="another statement makes z a number"):
        gaussdsl.model(text).run(y=Y)


def test_a_state_may_emit_a_vector_of_columns():
    text = "z[1] ~ Categorical(p); z[t] ~ Categorical(A[z[t-1]]); [u[t], v[t]] ~ N(m[z[t]], S)"
    m, S = np.array([[0, 1], [2, 0], [4, 5]]), np.array([[1, 0.5], [0.5, 2]])
    rows = np.random.default_rng(0).normal(2, 2, (30, 2))
    rows[7, 1] = np.nan
    post = gaussdsl.model(text).run(u=rows[:, 0], v=rows[:, 1], m=m, S=S, **STICKY)
    log_emission = np.transpose([stats.multivariate_normal.logpdf(rows, mean, S) for mean in m])
    log_emission[7] = stats.norm.logpdf(rows[7, 0], m[:, 0])
    _, smoothed, log_evidence = reference(log_emission, **STICKY)
    assert post["z"].params["p"] == approx(smoothed)
    assert post.log_evidence == approx(log_evidence)
    expected = smoothed[7] @ (m[:, 1] + 0.5 * (rows[7, 0] - m[:, 0]))
    assert post["v"].mean[7] == approx(expected)
    assert post.draws(4000, seed=0)["v"][:, 7].mean() == approx(expected, abs=0.15)
    ahead = post.predict(1)
    assert np.append(ahead["u"].mean, ahead["v"].mean) == approx(smoothed[-1] @ STICKY["A"] @ m)


@pytest.mark.parametrize("op", ["<", "<=", ">", ">="])
def test_a_tail_of_a_forecast_is_exact(op):
    text = "z[1] ~ Categorical(p); z[t] ~ Categorical(A[z[t-1]]); k[t] ~ Poisson(z[t])"
    k = np.array([2, 5, np.nan, 0, np.nan])
    event = gaussdsl.model(f"{text}; event[t] = k[t] {op} 2").run(k=k, **STICKY)["event"]
    smoothed = reference(stats.poisson.logpmf(k[:, None], [1, 2, 3]), **STICKY)[1]
    holds = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}[op]
    counts = np.arange(60)
    given_state = holds(counts, 2) @ stats.poisson.pmf(counts[:, None], [1, 2, 3])
    assert event.method == "exact"
    assert event.mean == approx(np.where(np.isnan(k), smoothed @ given_state, holds(k, 2)))
