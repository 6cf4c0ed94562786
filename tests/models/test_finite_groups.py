"""A finite variable for each group above exact blocks, and counts of many finite variables."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import gaussdsl
from gaussdsl.errors import GaussError

RNG = np.random.default_rng(15)
SCORES = RNG.normal(size=300) * np.where(RNG.random(300) < 0.3, 3, 1)
GROUP = np.r_[1:15, RNG.integers(1, 15, 30)]
COUNTS = RNG.binomial(8, np.where(GROUP % 2, 0.1, 0.6)).astype(float)
TWO_GROUPS = "z[j] ~ Bernoulli(w); theta[j] ~ N(0, z[j]*v); y[j] ~ N(theta[j], 1)"


def run(text, **data):
    return gaussdsl.model(text).run(**data)


def two_groups(w, v, y=SCORES):
    """The log evidence, and each P(z = 1) and mean of theta."""
    null, slab = (1 - w) * stats.norm.pdf(y), w * stats.norm.pdf(y, 0, np.sqrt(1 + v))
    chance = slab / (null + slab)
    return np.log(null + slab).sum(axis=-1), chance, chance * y * v / (1 + v)


def test_two_groups_with_fitted_parameters():
    post = run(f"{TWO_GROUPS}; fit w, v", y=SCORES)
    best = optimize.minimize(
        lambda x: -two_groups(*x)[0], [0.3, 8], bounds=[(0.01, 0.99), (1, 50)], tol=1e-12
    )
    assert [post.fitted["w"], post.fitted["v"]] == pytest.approx(best.x, rel=1e-3)
    log, chance, mean = two_groups(post.fitted["w"], post.fitted["v"])
    assert (post.log_evidence, post["theta"].method) == (pytest.approx(log, abs=1e-9), "exact")
    assert post["z"].mean == pytest.approx(chance, rel=1e-9)
    assert post["theta"].mean == pytest.approx(mean, rel=1e-9)
    drawn = post.draws(2000, seed=1)
    assert ((drawn["theta"] == 0) == (drawn["z"] == 0)).all()
    assert drawn["theta"].mean(axis=0) == pytest.approx(mean, abs=0.12)


def test_two_groups_with_integrated_parameters():
    post = run(f"w ~ Beta(1, 1); v ~ Uniform(2, 20); {TWO_GROUPS}", y=SCORES[:40])
    nodes, areas = np.polynomial.legendre.leggauss(40)
    log, chance, mean = two_groups((1 + nodes[:, None, None]) / 2, 11 + 9 * nodes[:, None], SCORES[:40])
    log += np.log(np.outer(areas, areas) / 4)
    assert post.log_evidence == pytest.approx(special.logsumexp(log), abs=1e-3)
    assert post["z"].mean == pytest.approx(np.tensordot(special.softmax(log), chance, 2), abs=1e-3)
    assert post["theta"].mean == pytest.approx(np.tensordot(special.softmax(log), mean, 2), abs=1e-3)


BELOW = {
    "beta": "a = [1, 6]; theta[j] ~ Beta(a[z[j] + 1], 4); y[i] ~ Binomial(8, theta[g[i]])",
    "point null": "theta[j] ~ Beta(1, 1); y[i] ~ Binomial(8, z[g[i]]*theta[g[i]] + (1 - z[g[i]])*0.1)",
    "zero inflation": "theta[j] ~ Gamma(2, 1); y[i] ~ Poisson(z[g[i]]*theta[g[i]])",
    "support": "theta[j] ~ Beta(1, 1); y[i] ~ Binomial(3 + 5*z[g[i]], theta[g[i]])",
    "student": "s2[j] ~ InvGamma(3, 2); theta[j] ~ N(1, 9*z[j]*s2[j]); y[i] ~ N(theta[g[i]], s2[g[i]])",
    "flat": "theta[j] ~ Flat(); y[i] ~ N(theta[g[i]], 1 + 3*z[g[i]])",
    "product": "theta[j] ~ N(0, 9); e[j] = z[j]*theta[j]; y[i] ~ N(e[g[i]], 1)",
}


@pytest.mark.parametrize("below", BELOW.values(), ids=BELOW)
def test_many_groups_agree_with_the_enumeration_of_each_half(below):
    text, y = f"z[j] ~ Bernoulli(0.4); {below}", np.where(np.arange(len(GROUP)) == 20, np.nan, COUNTS)
    post = run(text, y=y, g=GROUP)
    halves = [run(text, y=y[rows], g=GROUP[rows]) for rows in (GROUP <= 7, GROUP > 7)]
    assert post.log_evidence == pytest.approx(sum(half.log_evidence for half in halves), abs=1e-9)
    for name in ("z", "theta"):
        assert post[name].method == "exact"
        for summary in (lambda law: law.mean, lambda law: law.sd, lambda law: law.quantile(0.9)):
            assert summary(post[name]) == pytest.approx(
                np.hstack([summary(half[name]) for half in halves]), abs=1e-8
            )
    predicted = halves[int(GROUP[20] > 7)]["y"].mean[np.sum((GROUP[:20] > 7) == (GROUP[20] > 7))]
    assert post["y"].mean[20] == pytest.approx(predicted, abs=0.05 if "0.1" in below else 1e-9)


def test_the_groups_may_be_the_steps_of_a_hidden_chain():
    chain = "z[1] ~ Bernoulli(0.5); z[t] ~ Bernoulli(0.1 + 0.8*z[t-1]); switch[t] = z[t] != z[1]"
    post = run(f"{chain}; theta[t] ~ N(0, 8*z[t]); y[t] ~ N(theta[t], 1)", y=SCORES[:30])
    collapsed = run(f"{chain}; y[t] ~ N(0, 1 + 8*z[t])", y=SCORES[:30])
    assert post["theta"].mean == pytest.approx(collapsed["z"].mean * SCORES[:30] * 8 / 9, rel=1e-9)
    assert post["switch"].mean == pytest.approx(collapsed["switch"].mean, abs=1e-9)


def test_a_value_that_puts_a_group_out_of_range_is_refused():
    with pytest.raises(GaussError, match="not -1"):
        run("z[j] ~ Bernoulli(0.5); theta[j] ~ N(0, 1 - 2*z[j]); y[j] ~ N(theta[j], 2)", y=SCORES)


def test_groups_that_read_one_another_are_refused():
    with pytest.raises(GaussError, match="not conjugate"):
        run("z[t] ~ Bernoulli(0.5); x[1] ~ N(0, 1); x[t] ~ N(x[t-1], z[t]); y[t] ~ N(x[t], 1)", y=SCORES)


OCCUPANCY = "z[i] ~ Bernoulli(psi); y[i] ~ Binomial(4, 0.3*z[i]); total = sum(z); share = mean(z)"
SEEN = np.r_[np.zeros(180), np.ones(120)]


def test_a_count_of_many_hidden_variables_is_exact():
    post = run(OCCUPANCY, y=SEEN, psi=0.6)
    unseen = stats.binom(180, 0.6 * 0.7**4 / (0.6 * 0.7**4 + 0.4))
    assert post["total"].method == "exact"
    assert [post["total"].cdf(k) for k in range(120, 301)] == pytest.approx(
        unseen.cdf(np.arange(181)), abs=1e-12
    )
    assert post["share"].quantile(0.975) == pytest.approx((120 + unseen.ppf(0.975)) / 300)


@pytest.mark.parametrize(("zeros", "ones"), [(180, 120), (12, 8)])  # 20 would just fit in one table
def test_a_count_is_averaged_over_an_integrated_probability(zeros, ones):
    post, k = run(f"psi ~ Beta(1, 1); {OCCUPANCY}", y=np.repeat([0, 1], [zeros, ones])), np.arange(zeros + 1)
    logs = np.log(special.comb(zeros, k) * 0.7 ** (4 * k)) + special.betaln(ones + 1 + k, zeros + 1 - k)
    assert post["total"].method == "quadrature"
    assert [post["total"].cdf(n) for n in ones + k] == pytest.approx(special.softmax(logs).cumsum(), abs=1e-4)


def test_a_total_of_missing_rows_in_many_groups():
    text = "z[j] ~ Bernoulli(0.5); theta[j] ~ N(0, 4*z[j]); y[i] ~ N(theta[g[i]], 1); total = sum(y)"
    y = SCORES[:40]
    total = run(text, y=np.r_[y, np.nan, np.nan], g=np.r_[1:41, 1, 1])["total"]
    _, chance, mean = two_groups(0.5, 4, y[0])
    var = chance * (0.8 + (0.8 * y[0]) ** 2) - mean**2
    assert total.mean == pytest.approx(y.sum() + 2 * mean, abs=0.04)
    assert total.var == pytest.approx(4 * var + 2, rel=0.04)
