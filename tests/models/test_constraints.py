"""Observed inequalities, and constraints on finite variables, against grids and enumeration."""

from itertools import product

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.special import logsumexp

import gaussdsl

LEVELS = np.array([0.025, 0.5, 0.975])


def run(text, **data):
    return gaussdsl.model(text).run(**data)


def cells(low, high, count):
    return low + (np.arange(count) + 0.5) * (high - low) / count


def check_on_grid(found, grid, masses, k=0):
    """One element against its masses on cells of equal width, to 1e-3 sd."""
    masses = masses / masses.sum()
    mean = masses @ grid
    sd = np.sqrt(masses @ (grid - mean) ** 2)
    ends = np.interp(LEVELS[[0, 2]], masses.cumsum(), grid + (grid[1] - grid[0]) / 2)
    ours = [np.ravel(each)[k] for each in (found.mean, found.sd, *found.interval())]
    assert ours == approx([mean, sd, *ends], abs=1e-3 * sd)


@pytest.mark.parametrize(
    ("constraint", "low", "high"), [("b > 0", 0, np.inf), ("-1 <= 2*b < 0.4", -0.5, 0.2)]
)
def test_a_bound_truncates_a_normal_and_divides_the_evidence(constraint, low, high):
    post = run(f"b ~ N(0, 4); observe {constraint}; y ~ N(b, 1); observe y = -1")
    free = stats.norm(-0.8, np.sqrt(0.8))
    exact = stats.truncnorm((low + 0.8) / free.std(), (high + 0.8) / free.std(), -0.8, free.std())
    ours = [post["b"].mean, post["b"].sd, *post["b"].interval()]
    assert ours == approx([exact.mean(), exact.std(), *exact.interval(0.95)], abs=1e-3 * exact.std())
    ratio = np.diff(free.cdf([low, high])) / np.diff(stats.norm(0, 2).cdf([low, high]))
    assert post.log_evidence == approx(stats.norm(0, np.sqrt(5)).logpdf(-1) + np.log(ratio[0]), abs=1e-4)


def test_mass_against_an_oblique_boundary():
    post = run("mu[k] ~ N(0, 4); observe mu[1] < mu[2]; y[k] ~ N(mu[k], v[k])", y=[1, -0.5], v=[1, 0.25])
    first, second = stats.norm(0.8, np.sqrt(0.8)), stats.norm(-8 / 17, np.sqrt(4 / 17))
    grid = cells(-8, 8, 20_000)
    check_on_grid(post["mu"], grid, first.pdf(grid) * second.sf(grid), 0)
    check_on_grid(post["mu"], grid, second.pdf(grid) * first.cdf(grid), 1)
    free = stats.norm(0, np.sqrt([5, 4.25])).logpdf([1, -0.5]).sum()
    ordered = stats.norm(second.mean() - first.mean(), np.hypot(first.std(), second.std())).sf(0)
    assert post.log_evidence == approx(free + np.log(ordered / 0.5), abs=1e-4)
    draws = post.draws(2000, seed=1)["mu"]
    assert (draws[:, 0] < draws[:, 1]).all()


def test_ordered_uniforms_are_order_statistics():
    post = run("p[k] ~ Uniform(0, 1) for k in 1..3; observe p[k+1] >= p[k] for k in 1..2; gap = p[3] - p[1]")
    grid = cells(0, 1, 5000)
    for k in range(3):
        check_on_grid(post["p"], grid, stats.beta(k + 1, 3 - k).pdf(grid), k)
    check_on_grid(post["gap"], grid, stats.beta(2, 2).pdf(grid))


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ("a ~ Cauchy(0, 1); b ~ Cauchy(1, 2)", stats.cauchy(), stats.cauchy(1, 2)),
        ("a ~ N(0, sd=100); b ~ N(5, sd=0.01)", stats.norm(0, 100), stats.norm(5, 0.01)),
        ("a ~ N(5, sd=0.01); b ~ N(0, sd=100)", stats.norm(5, 0.01), stats.norm(0, 100)),
    ],
)
def test_the_probability_of_an_order_under_heavy_or_unequal_priors(text, first, second):
    post = run(f"{text}; observe a < b; y ~ N(b, 1); observe y = 5")
    levels = cells(0, 1, 200_000)
    b = second.ppf(levels)
    prior = first.cdf(b)
    assert post.log_evidence == approx(np.log(prior @ stats.norm.pdf(5, b) / prior.sum()), abs=1e-3)


def test_an_order_of_two_vague_rates_has_the_probability_one_half():
    text = "r[k] ~ Gamma(0.001, 0.001); y[k] ~ Poisson(r[k])"
    free, ordered = run(text, y=[3, 4]), run(f"{text}; observe r[1] < r[2]", y=[3, 4])
    posterior = stats.beta(3.001, 4.001).cdf(0.5)
    assert ordered.log_evidence == approx(free.log_evidence + np.log(posterior / 0.5), abs=1e-4)


def test_a_scalar_above_two_others():
    post = run("a ~ Exponential(1); b ~ Exponential(1); c ~ Exponential(1); observe a < c, b < c")
    grid = cells(0, 25, 20_000)
    check_on_grid(post["c"], grid, np.exp(-grid) * (1 - np.exp(-grid)) ** 2)


def test_a_chain_with_constant_ends():
    post = run("a ~ N(0, 1); b ~ N(0, 1); observe 0 < a < b < 1; k ~ Binomial(10, b); observe k = 2")
    grid = cells(0, 1, 5000)
    prior = stats.norm.pdf(grid) * (stats.norm.cdf(grid) - 0.5)
    masses = prior * stats.binom.pmf(2, 10, grid)
    check_on_grid(post["b"], grid, masses)
    assert post.log_evidence == approx(np.log(masses.sum() / prior.sum()), abs=1e-4)


def test_a_flat_prior_leaves_the_evidence_undivided():
    post = run("b ~ Flat(); observe b > 0; y ~ N(b, 1); observe y = 0.5")
    assert post.log_evidence == approx(stats.norm.logcdf(0.5), abs=1e-4)


def test_the_prior_simulations_and_steps_keep_the_constraint():
    model = gaussdsl.model("b[j] ~ N(0, 1) for j in 1..2; observe b[j] > 0; y[i] ~ N(b[1] + b[2], 1)")
    half = stats.halfnorm()
    assert model.prior(y=[0, 0])["b"].mean == approx([half.mean()] * 2, abs=1e-4)
    assert all((model.simulate(seed=seed, y=[0, 0])["b"] > 0).all() for seed in range(4))
    steps = model.run(y=[-2, -3]).steps["b"].mean
    assert steps[0] == approx([half.mean()] * 2, abs=1e-4)
    assert steps[1] == approx(model.run(y=[-2])["b"].mean, abs=1e-4)


def test_with_no_data_an_ordered_array_has_the_size_of_its_classes():
    text = "mu[k] ~ N(0, 9); observe mu[1] < mu[2]; w ~ Dirichlet([1, 1]); z[i] ~ Categorical(w)"
    assert "restricted to mu[1] < mu[2]" in str(gaussdsl.model(f"{text}; y[i] ~ N(mu[z[i]], 1)").plan())


def test_derive_shows_a_constraint_and_stops():
    page = str(gaussdsl.model("b ~ N(0, 1); observe b > 0; y ~ N(b, 1)").derive())
    assert "Constraint: b > 0." in page
    assert "b > 0 restricts the prior" in page


# Finite variables

DICE = "a ~ DiscreteUniform(1, 6); b ~ DiscreteUniform(1, 6)"


@pytest.mark.parametrize(
    ("constraint", "holds"),
    [
        ("a + b = 7", lambda a, b: a + b == 7),
        ("a + b > 9", lambda a, b: a + b > 9),
        ("a != b; observe a*b <= 6", lambda a, b: (a != b) & (a * b <= 6)),
        ("a = 2*b", lambda a, b: a == 2 * b),
        ("0.1*a + 0.2*b = 0.7", lambda a, b: a + 2 * b == 7),
        ("max(a, b) = 4", lambda a, b: np.maximum(a, b) == 4),
    ],
)
def test_two_dice(constraint, holds):
    post = run(f"{DICE}; observe {constraint}; y ~ N(a - b, 4); observe y = 1; double = a == b")
    a, b = np.indices((6, 6)) + 1
    joint = holds(a, b) * stats.norm.pdf(1, a - b, 2)
    assert post["a"].method == "exact"
    assert post["a"].mean == approx((joint * a).sum() / joint.sum())
    assert post["double"].mean == approx(np.trace(joint) / joint.sum())
    assert post.log_evidence == approx(np.log(joint.sum() / holds(a, b).sum()))


def test_two_children():
    post = run("boy[i] ~ Bernoulli(0.5) for i in 1..2; observe sum(boy) >= 1; both = sum(boy) == 2")
    assert post["both"].mean == approx(1 / 3)
    assert post["boy"].mean == approx([2 / 3, 2 / 3])


def test_labels_that_agree_or_differ():
    urns = "a ~ Categorical({red: 0.2, blue: 0.8}); b ~ Categorical({red: 0.5, blue: 0.5}); red = b == 'red'"
    assert run(f"{urns}; observe a = b")["red"].mean == approx(0.2)
    assert run(f"{urns}; observe a != b")["red"].mean == approx(0.8)
    assert run(f"{urns}; observe b != 'blue'")["red"].mean == approx(1)


def test_a_constraint_tells_of_finite_parents():
    post = run("biased ~ Bernoulli(0.3); k ~ Binomial(10, 0.5 + 0.3*biased); observe k >= 8")
    weights = [0.7, 0.3] * stats.binom.sf(7, 10, [0.5, 0.8])
    assert post["biased"].mean == approx(weights[1] / weights.sum())


def test_a_chain_that_never_falls_is_a_table_at_each_step():
    y = np.random.default_rng(0).normal(np.linspace(1, 3, 30))
    text = "z[t] ~ DiscreteUniform(1, 3); observe z[t] <= z[t+1] for t in 1..29; y[t] ~ N(z[t], 1)"
    post = run(text, y=y)
    counts = (
        (ones, twos, 30 - ones - twos) for ones, twos in product(range(31), repeat=2) if ones + twos <= 30
    )
    paths = np.array([np.repeat([1, 2, 3], each) for each in counts])
    log = stats.norm.logpdf(y, paths).sum(axis=1)
    assert post["z"].mean == approx(np.exp(log - logsumexp(log)) @ paths)
    assert post.log_evidence == approx(logsumexp(log) - np.log(len(paths)))


# Vectors of probabilities


@pytest.mark.parametrize("alpha", [[2, 1], [0.5, 0.5, 0.5], [1, 2, 1, 3]])
def test_dirichlet_weights_above_classes_that_the_data_reveal(alpha):
    alpha, classes = np.array(alpha), np.array([0, 1, 1, 0, 1] * 5)
    text = "w ~ Dirichlet(alpha); z[i] ~ Categorical(w); y[i] ~ N(100*z[i], 1)"
    post = run(text, alpha=alpha, y=100.0 * (classes + 1))
    updated = alpha + np.bincount(classes, minlength=len(alpha))
    exact = stats.beta(updated, updated.sum() - updated)
    ours = np.array([post["w"].mean, post["w"].sd, *post["w"].interval()])
    errors = (ours - [exact.mean(), exact.std(), *exact.interval(0.95)]) / exact.std()
    assert np.abs(errors).max() < (1e-3 if len(alpha) < 4 else 3e-3)
    counts = stats.dirichlet_multinomial(alpha, 25).logpmf(updated - alpha) - np.log(
        stats.binom.pmf(10, 25, 0.5) * 2**25
    )
    assert post.log_evidence == approx(counts + 25 * stats.norm.logpdf(0), abs=1e-3)
    assert post.draws(50, seed=1)["w"].sum(axis=1) == approx(1)


def test_dirichlet_rows_are_the_betas_of_a_chain():
    y = np.random.default_rng(1).normal(np.repeat([0, 2, 0, 2], 6))
    chain = "z[1] ~ Categorical([0.5, 0.5]); z[t] ~ Categorical(A[z[t-1]]); y[t] ~ N(2*z[t] - 2, 1)"
    rows = run(f"A[k] ~ Dirichlet([2, 1]) for k in 1..2; {chain}", y=y)
    betas = run(f"a ~ Beta(2, 1); b ~ Beta(2, 1); A = [[a, 1 - a], [b, 1 - b]]; {chain}", y=y)
    assert rows["A"].mean == approx(betas["A"].mean, abs=1e-4)
    assert rows.log_evidence == approx(betas.log_evidence, abs=1e-4)
