"""Mixtures and chains with integrated or fitted parameters, against dense grids and EM."""

from itertools import permutations

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

import gaussdsl
from tests.models.test_constraints import cells, check_on_grid, run

CLASSES = "z[i] ~ Categorical([w, 1 - w])"


def clusters(means, counts, sds=1):
    rng = np.random.default_rng(0)
    return rng.permutation(rng.normal(np.repeat(means, counts), np.repeat(np.ones(len(means)) * sds, counts)))


def equal_weights(classes):
    weights = [1 / classes] * classes
    return f"mu[k] ~ N(0, sd=200); z[i] ~ Categorical({weights}); y[i] ~ N(mu[z[i]], 1); infer mu"


@pytest.mark.parametrize(("means", "count"), [([0, 100], 30), ([-20, 20], 2000), ([-40, 3, 90], 40)])
def test_classes_far_apart_are_conjugate_normals_in_every_order(means, count):
    y, classes = clusters(means, count), len(means)
    groups = np.sort(y).reshape(classes, count)
    var = 1 / (count + 1 / 200**2)
    centres = var * groups.sum(axis=1)
    log_ordered = stats.norm.logpdf(groups, centres[:, None]).sum() + stats.norm.logpdf(centres, 0, 200).sum()
    log_ordered += classes * np.log(2 * np.pi * var) / 2 - len(y) * np.log(classes)
    evidence = log_ordered + np.log(len(list(permutations(means))))

    free = run(equal_weights(classes), y=y)
    assert free.log_evidence == approx(evidence, abs=1e-3)
    assert free["mu"].mean == approx([centres.mean()] * classes, abs=1e-3)
    assert free["mu"].sd == approx([np.sqrt(centres.var() + var)] * classes, abs=1e-3)

    ordered = run(f"{equal_weights(classes)}; observe mu[k] > mu[k+1]", y=y)
    assert ordered.log_evidence == approx(evidence, abs=1e-3)
    assert ordered["mu"].mean == approx(centres[::-1], abs=1e-3 * np.sqrt(var))
    ends = stats.norm.interval(0.95, centres[::-1], np.sqrt(var))
    assert np.array(ordered["mu"].interval()) == approx(np.array(ends), abs=3e-4 * np.sqrt(var))


def test_nearly_symmetric_priors_weight_the_modes():
    y = clusters([-30, 40], 25)
    post = run(
        "a ~ N(-1, 100); b ~ N(0, 100); z[i] ~ Bernoulli(0.5); y[i] ~ N(z[i]*a + (1 - z[i])*b, 1)", y=y
    )
    low, high = np.sort(y).reshape(2, -1).mean(axis=1)
    log = stats.norm([-1, 0], np.sqrt(100 + 1 / 25)).logpdf([[low, high], [high, low]]).sum(axis=1)
    means = (25 * np.array([low, high]) - 0.01) / 25.01
    assert post["a"].mean == approx(np.exp(log - logsumexp(log)) @ means, abs=1e-3)


def on_grid(densities, log_prior):
    """The posterior masses of two components' parameters, from (grid, rows), with a uniform weight."""
    nodes, weights = np.polynomial.legendre.leggauss(densities.shape[1] // 2 + 1)  # exact for a polynomial
    likelihoods = ((w * densities[:, None] + (1 - w) * densities).prod(axis=2) for w in (nodes + 1) / 2)
    return sum(map(np.multiply, weights / 2, likelihoods)) * np.exp(log_prior[:, None] + log_prior)


def test_a_class_that_the_data_does_not_need_follows_its_prior():
    y, grid = clusters([1], 12), cells(-11, 11, 700)
    masses = on_grid(stats.norm.pdf(y, grid[:, None]), stats.norm.logpdf(grid, 0, 2))
    text = f"mu[k] ~ N(0, 4); w ~ Beta(1, 1); {CLASSES}; y[i] ~ N(mu[z[i]], 1); infer mu"
    free, ordered = run(text, y=y), run(f"{text}; observe mu[1] < mu[2]", y=y)
    evidence = np.log(masses.sum() * (grid[1] - grid[0]) ** 2)
    assert [free.log_evidence, ordered.log_evidence] == approx([evidence] * 2, abs=1e-3)
    half = np.triu(masses) - np.diag(np.diag(masses)) / 2
    for k in range(2):
        check_on_grid(free["mu"], grid, masses.sum(axis=1), k)
        check_on_grid(ordered["mu"], grid, half.sum(axis=1 - k), k)


def test_ordered_rates():
    y, grid = np.array([0, 1, 1, 2, 0, 3, 5, 7, 4, 6, 2, 9]), cells(0, 20, 800)
    masses = on_grid(stats.poisson.pmf(y, grid[:, None]), stats.gamma.logpdf(grid, 3))
    post = run(
        f"r[k] ~ Gamma(3, 1); observe r[1] < r[2]; w ~ Beta(1, 1); {CLASSES}; y[i] ~ Poisson(r[z[i]])", y=y
    )
    half = np.triu(masses) - np.diag(np.diag(masses)) / 2
    for k in range(2):
        check_on_grid(post["r"], grid, half.sum(axis=1 - k), k)


def test_an_empty_class_under_a_vague_prior_holds_much_of_a_variance():
    y = clusters([-0.95, 0.95], 24, 0.5)
    t = cells(-9.5, 9.5, 900)
    grid, widths = np.sinh(t), np.cosh(t)
    densities, prior = stats.norm.pdf(y, grid[:, None], 0.7) / 2, stats.norm.pdf(grid, 0, 1000) * widths
    masses = ((densities[:, None] + densities).prod(axis=2) @ prior) * prior
    sd = np.sqrt(np.cov(grid, aweights=masses / masses.sum(), ddof=0))
    post = run("mu[k] ~ N(0, sd=1000); z[i] ~ Categorical([0.5, 0.5]); y[i] ~ N(mu[z[i]], sd=0.7)", y=y)
    assert post["mu"].sd == approx([sd, sd], rel=1e-3)


def test_an_empty_class_holds_a_variance_far_beyond_a_valley():
    y, logs = clusters([0, 0], [21, 9], [1, 5]), cells(-30, 90, 600)
    densities, prior = stats.norm.pdf(y, 0, np.exp(logs / 2)[:, None]), stats.norm.pdf(logs, 0, 5)
    masses = ((densities[:, None] + densities).prod(axis=2) @ prior) * prior
    sd = np.sqrt(np.cov(np.exp(logs), aweights=masses / masses.sum(), ddof=0))
    post = run("v[k] ~ LogNormal(0, sd=5); z[i] ~ Categorical([0.5, 0.5]); y[i] ~ N(0, v[z[i]])", y=y)
    assert post["v"].sd == approx([sd, sd], rel=1e-3)


def test_a_fitted_sd_beside_integrated_means():
    y, grid = clusters([-2, 2], 8), cells(-12, 12, 240)

    def log_evidence(sd):
        densities, prior = stats.norm.pdf(y, grid[:, None], sd) / 2, stats.norm.pdf(grid, 0, 3) / 10
        return np.log(prior @ (densities[:, None] + densities).prod(axis=2) @ prior)

    best = minimize_scalar(lambda sd: -log_evidence(sd), bounds=(0.5, 3))
    post = run("fit s; mu[k] ~ N(0, 9); z[i] ~ Categorical([0.5, 0.5]); y[i] ~ N(mu[z[i]], sd=s)", y=y)
    assert [post.fitted["s"], post.log_evidence] == approx([best.x, -best.fun], abs=1e-3)


def test_a_chain_has_the_same_evidence_in_either_order():
    y = np.random.default_rng(1).normal(np.repeat([0, 30] * 3, [9, 4] * 3))
    text = """mu[k] ~ N(0, sd=50) for k in 1..2; stay ~ Beta(2, 2); A = [[stay, 1 - stay], [1 - stay, stay]]
    z[1] ~ Categorical([0.5, 0.5]); z[t] ~ Categorical(A[z[t-1]]); y[t] ~ N(mu[z[t]], 1)
    gap = mu[2] - mu[1]"""
    free, ordered = run(text, y=y), run(f"{text}; observe mu[1] < mu[2]", y=y)
    assert free.log_evidence == approx(ordered.log_evidence, abs=1e-3)
    assert free["stay"].mean == approx((2 + 33) / (4 + 38), abs=1e-4)
    assert free["gap"].mean == approx(0, abs=0.01)
    assert ordered["gap"].sd == approx(np.sqrt(1 / 27 + 1 / 12), rel=1e-3)


def test_a_class_for_each_group_above_its_own_mean():
    groups = np.repeat(np.arange(1, 19), 3)
    y = np.random.default_rng(3).normal(300 * (groups % 2) + 1000)
    text = "mu[k] ~ N(1000, sd=500); z[j] ~ Categorical([0.5, 0.5]); m[j] ~ N(mu[z[j]], 1)"
    post = run(f"{text}; y[i] ~ N(m[g[i]], 1); infer mu", y=y, g=groups)
    assert post["mu"].mean == approx([y.mean()] * 2, abs=0.01)


def test_too_many_modes_are_refused_with_an_order(monkeypatch):
    monkeypatch.setattr("gaussdsl.numeric.hyper.quadrature_density.POINTS", 20_000)
    y = clusters([-10, 0, 10], 20)
    with pytest.raises(
        gaussdsl.GaussError, match=r"can be swapped(?s:.*)observe mu\[1\] < mu\[2\] < mu\[3\]$"
    ):
        run(equal_weights(3), y=y)


# Fits


def best_of_em(y, classes):
    """The log likelihood of a normal mixture, and its means in rising order, from many starts."""
    rng, runs = np.random.default_rng(0), []
    for _ in range(8):
        w, mean, sd = np.full(classes, 1 / classes), rng.choice(y, classes), np.full(classes, y.std())
        for _ in range(300):
            joint = w * np.exp(-(((y[:, None] - mean) / sd) ** 2) / 2) / sd / np.sqrt(2 * np.pi)
            shares = joint / joint.sum(axis=1, keepdims=True)
            w, mean = shares.mean(axis=0), y @ shares / shares.sum(axis=0)
            sd = np.sqrt((shares * (y[:, None] - mean) ** 2).sum(axis=0) / shares.sum(axis=0))
        runs.append((np.log(joint.sum(axis=1)).sum(), sorted(mean)))
    return max(runs)


THREE = """fit a, b, c, s1, s2, s3, w1, w2; mu = [a, b, c]; s = [s1, s2, s3]
z[i] ~ Categorical([w1, w2, 1 - w1 - w2]); y[i] ~ N(mu[z[i]], sd=s[z[i]])"""


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1000, 20_000)])
def test_a_fit_reaches_the_maximum_of_em_and_lists_its_relabellings(unit, origin):
    y = origin + unit * clusters([-4, 0, 9], [60, 90, 30], [1, 0.7, 2])
    log_likelihood, means = best_of_em(y, 3)
    free, ordered = run(THREE, y=y), run(f"{THREE}; observe b < a < c", y=y)
    assert [free.log_evidence, ordered.log_evidence] == approx([log_likelihood] * 2, abs=1e-5)
    assert (len(free.fitted_ties), len(ordered.fitted_ties)) == (5, 0)
    assert [ordered.fitted[name] for name in "bac"] == approx(means, abs=1e-4 * unit)


def test_a_fit_passes_over_a_class_that_shrinks_onto_tied_values():
    y = np.round(clusters([0, 12], [10, 15], 1.5))
    post = run(f"fit a, b, u, v, w; mu = [a, b]; s = [u, v]; {CLASSES}; y[i] ~ N(mu[z[i]], s[z[i]])", y=y)
    assert sorted([post.fitted["u"], post.fitted["v"]]) == approx(
        sorted([y[y < 6].var(), y[y > 6].var()]), rel=1e-3
    )


def test_a_fitted_chain_whose_states_the_data_reveal():
    states = np.repeat([0, 1] * 4, [12, 5] * 4)
    y = np.random.default_rng(2).normal(2000 + 500 * states, 10 + 10 * states)
    text = """fit a, b, s1, s2, p, q; observe a < b; mu = [a, b]; s = [s1, s2]; A = [[p, 1 - p], [1 - q, q]]
    z[1] ~ Categorical([0.5, 0.5]); z[t] ~ Categorical(A[z[t-1]]); y[t] ~ N(mu[z[t]], sd=s[z[t]])"""
    first, second = y[states == 0], y[states == 1]
    expected = [first.mean(), second.mean(), first.std(), second.std(), 44 / 48, 16 / 19]
    assert list(gaussdsl.model(text).run(y=y).fitted.values()) == approx(expected, rel=1e-4)
