"""Maximum evidence against closed forms, published fits and an outside optimiser."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special

from gaussdsl.errors import LimitError, UnsolvableError
from gaussdsl.numeric.hyper.fit import maximise
from gaussdsl.numeric.hyper.fit_surface import FittedParameter, ScaledEvidence

CHEAP, EXPENSIVE = 1_000, 100_000
GROUPS, SIZE = 6, 5
N = GROUPS * SIZE
ONES, EYE = np.ones((N, 1)), np.eye(N)
SAME = np.kron(np.eye(GROUPS), np.ones((SIZE, SIZE)))
WALK = np.minimum.outer(np.arange(N), np.arange(N))

either_cost = pytest.mark.parametrize("cost", [CHEAP, EXPENSIVE])
either_scale = pytest.mark.parametrize("profiled", [True, False])


def variance(name, power=1):
    return FittedParameter(name, "positive", power=power)


def fit(objective, unknowns, cost=CHEAP, profiled=True):
    return maximise(objective, [each if profiled else replace(each, power=None) for each in unknowns], cost)


def restricted(y, design, covariance):
    """The likelihood of the contrasts of y ~ N(design @ flat, covariance), up to a constant."""
    contrasts = np.linalg.qr(design, mode="complete")[0][:, design.shape[1] :]

    def objective(values):
        given = {name: value[:, None, None] if value.ndim == 1 else value for name, value in values.items()}
        matrix = contrasts.T @ covariance(**given) @ contrasts
        sizes, axes = np.linalg.eigh(np.nan_to_num(matrix, posinf=0, neginf=0))
        squares = ((y @ contrasts @ axes) ** 2 / sizes).sum(axis=1)
        log = -(np.log(sizes).sum(axis=1) + squares) / 2
        valid = sizes[:, 0] > 1e-11 * sizes[:, -1]
        return ScaledEvidence(np.where(valid, log, -np.inf), np.full(len(log), len(contrasts.T)), squares)

    return objective


def one_way(spread):
    """Balanced groups, whose REML fit is the analysis of variance: the data and the two mean squares."""
    rng = np.random.default_rng(3)
    noise = rng.normal(size=(GROUPS, SIZE))
    y = noise - noise.mean(axis=1, keepdims=True) + spread * rng.normal(size=(GROUPS, 1))
    return y.ravel(), SIZE * y.mean(axis=1).var(ddof=1), y.var(axis=1, ddof=1).mean()


def nelder_mead(objective, start):
    """The same maximum by Nelder and Mead, on the log scale."""

    def loss(logs):
        return -objective({name: np.exp([log]) for name, log in zip(start, logs, strict=True)}).log[0]

    options = {"xatol": 1e-8, "fatol": 1e-13}
    found = optimize.minimize(loss, np.log(list(start.values())), method="Nelder-Mead", options=options)
    return dict(zip(start, np.exp(found.x), strict=True))


@either_cost
@either_scale
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_balanced_groups_match_the_analysis_of_variance(cost, profiled, unit):
    y, between, within = one_way(2)
    objective = restricted(y * unit, ONES, lambda a, e: a * SAME + e * EYE)
    found = fit(objective, [variance("a"), variance("e")], cost, profiled)
    var_between, var_within = 2 * between**2 / (GROUPS - 1), 2 * within**2 / (N - GROUPS)
    values = {"a": (between - within) / SIZE * unit**2, "e": within * unit**2}
    errors = {"a": np.sqrt(var_between + var_within) / SIZE * unit**2, "e": np.sqrt(var_within) * unit**2}
    assert found.values == pytest.approx(values, rel=1e-6 if cost == CHEAP else 1e-4, abs=0)
    assert found.errors == pytest.approx(errors, rel=0.02, abs=0)
    assert found.boundary == ()


@either_cost
@either_scale
@pytest.mark.parametrize("power", [1, 0.5])
def test_a_variance_reaches_exactly_zero(cost, profiled, power):
    y = one_way(0.2)[0]
    objective = restricted(y, ONES, lambda a, e: a ** (1 / power) * SAME + e * EYE)
    found = fit(objective, [variance("a", power), variance("e")], cost, profiled)
    assert found.values == {"a": 0, "e": pytest.approx(y.var(ddof=1), rel=1e-4)}
    assert found.boundary == ("a",)
    assert np.isnan(found.errors["a"])


@either_cost
def test_a_variance_just_above_zero_is_not_rounded_to_it(cost):
    y = np.resize([1.0, -1.0], N) * np.sqrt(1.003)
    found = fit(restricted(y, ONES[:, :0], lambda t: (1 + t) * EYE), [variance("t", None)], cost)
    assert found.values["t"] == pytest.approx(0.003, rel=1e-3)


@either_cost
def test_the_variance_that_the_others_are_measured_by_can_be_zero(cost):
    y = np.sin(np.arange(N) / 4)
    found = fit(restricted(y, ONES, lambda q, h: q * WALK + h * EYE), [variance("q"), variance("h")], cost)
    assert found.values == {"q": pytest.approx(np.mean(np.diff(y) ** 2)), "h": 0}


def test_an_expensive_fit_takes_few_evaluations():
    rng = np.random.default_rng(0)
    y = rng.normal(size=N).cumsum() + 2 * rng.normal(size=N)
    objective = restricted(y, ONES, lambda q, h: q * WALK + h * EYE)
    found = fit(objective, [variance("q"), variance("h")], EXPENSIVE)
    assert found.values == pytest.approx(nelder_mead(objective, {"q": 1, "h": 4}), rel=1e-4)
    assert found.evaluations < 25


def test_a_precision_and_an_sd_share_the_scale():
    y, between, within = one_way(2)
    objective = restricted(y, ONES, lambda sd, prec: sd**2 * SAME + EYE / prec)
    found = fit(objective, [variance("sd", 0.5), variance("prec", -1)])
    assert found.values == pytest.approx({"sd": np.sqrt((between - within) / SIZE), "prec": 1 / within})


@either_cost
@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_a_covariance_matrix_of_any_rank(cost, rank):
    """With known unit noise, the fit keeps the part of each eigenvalue that is above 1."""
    axes = np.linalg.qr(np.random.default_rng(rank).normal(size=(3, 3)))[0]
    sizes = np.where(np.arange(3) < rank, [40, 7, 2], [0.8, 0.6, 0.5])
    sample = axes * sizes @ axes.T

    def objective(values):
        total = values["S"] + np.eye(3)
        return ScaledEvidence(
            -25 * (np.linalg.slogdet(total)[1] + (np.linalg.pinv(total) * sample).sum((1, 2)))
        )

    found = fit(objective, [FittedParameter("S", "covariance", side=3)], cost)
    assert found.values["S"] == pytest.approx(axes * np.maximum(sizes - 1, 0) @ axes.T, abs=2e-3)
    assert np.linalg.matrix_rank(found.values["S"]) == rank
    assert found.boundary == (("S",) if rank < 3 else ())
    if rank == 3:
        wishart = np.sqrt((sample**2 + np.outer(np.diag(sample), np.diag(sample))) / 50)
        assert found.errors["S"] == pytest.approx(wishart, rel=0.03)


@either_scale
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_length_scale_in_any_units(profiled, unit):
    rng = np.random.default_rng(1)
    x = np.sort(rng.uniform(0, 10, N))
    y = np.sin(2 * x) + 0.2 * rng.normal(size=N)

    def process(y, x):
        gaps = np.subtract.outer(x, x) ** 2
        return restricted(y, ONES, lambda a, l, e: a * np.exp(-gaps / (2 * l**2)) + e * EYE)

    expected = nelder_mead(process(y, x), {"a": 1, "l": 0.8, "e": 0.04})
    variances = [FittedParameter(name, "positive", power=1, guess=y.var() / unit**2) for name in "ae"]
    found = fit(process(y / unit, x * unit), [*variances, variance("l", None)], CHEAP, profiled)
    rescaled = {name: value * (1 / unit if name == "l" else unit**2) for name, value in found.values.items()}
    assert rescaled == pytest.approx(expected, rel=1e-5)


@either_cost
@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e9, 1), (0, 1e-9)])
def test_real_unknowns_match_least_squares(cost, shift, unit):
    x = 2000 + np.arange(N)
    y = unit * (0.1 * x + np.random.default_rng(2).normal(size=N))

    def objective(values):
        squares = ((y + (shift - values["a"][:, None]) - values["b"][:, None] * x) ** 2).sum(1) / values["s"]
        return ScaledEvidence(-(squares + N * np.log(values["s"])) / 2, np.full(len(squares), N), squares)

    found = fit(objective, [FittedParameter("a", "real"), FittedParameter("b", "real"), variance("s")], cost)
    (slope, intercept), cov = np.polyfit(x, y, 1, cov=True)
    errors = np.sqrt(np.diag(cov) * (N - 2) / N)
    assert found.values["b"] == pytest.approx(slope, abs=1e-4 * errors[0])
    assert found.values["a"] - shift == pytest.approx(intercept, abs=1e-4 * errors[1])
    assert found.errors["b"] == pytest.approx(errors[0], rel=0.02, abs=0)


@either_cost
@pytest.mark.parametrize(("low", "high", "expected"), [(-1, 1, 0.3), (-1, 0.2, 0.2), (0.5, np.inf, 0.5)])
def test_a_range_holds_its_ends(cost, low, high, expected):
    found = fit(
        lambda v: ScaledEvidence(-50 * (v["r"] - 0.3) ** 2), [FittedParameter("r", "range", low, high)], cost
    )
    assert found.values["r"] == (pytest.approx(0.3, rel=1e-4) if expected == 0.3 else expected)
    assert found.boundary == (() if expected == 0.3 else ("r",))


def test_the_higher_of_two_maxima_is_found():
    def objective(values):
        r = values["r"]
        return ScaledEvidence(np.logaddexp(-20 * (r + 0.1) ** 2, 1 - 2000 * (r - 0.8) ** 2))

    assert fit(objective, [FittedParameter("r", "range", -1, 1)]).values["r"] == pytest.approx(0.8, abs=1e-6)


def test_a_dozen_variances():
    spreads = np.geomspace(0.5, 1e6, 12)
    names = [f"v{k}" for k in range(12)]

    def objective(values):
        total = 1 + np.stack([values[name] for name in names], axis=1)
        return ScaledEvidence(-10 * (np.log(total) + spreads / total).sum(axis=1))

    found = fit(objective, [variance(name, None) for name in names])
    assert [found.values[name] for name in names] == pytest.approx(np.maximum(spreads - 1, 0), rel=1e-5)


def beta_binomial(successes):
    k, j = np.array(successes)[:, None], np.arange(20)

    def objective(values):
        a, b = values["a"][:, None, None], values["b"][:, None, None]
        terms = special.xlogy(j < k, a + j) + special.xlogy(j < 20 - k, b + j) - np.log(a + b + j)
        return ScaledEvidence(terms.sum(axis=(1, 2)))

    return objective


@either_cost
def test_a_beta_prior(cost):
    objective = beta_binomial([2, 9, 4, 14, 7, 1])
    found = fit(objective, [variance("a", None), variance("b", None)], cost)
    assert found.values == pytest.approx(nelder_mead(objective, {"a": 1, "b": 1}), rel=1e-4)


@either_cost
def test_counts_that_vary_too_little_have_no_best_beta(cost):
    with pytest.raises(UnsolvableError, match="keeps rising, as a and b move together"):
        fit(beta_binomial([9, 10, 10, 11, 10]), [variance("a", None), variance("b", None)], cost)


@either_cost
@either_scale
@pytest.mark.parametrize("names", ["be", "abe"])
def test_variances_seen_only_as_a_sum_are_refused(cost, profiled, names):
    objective = restricted(one_way(2)[0], ONES, lambda b, e, a=0: a * SAME + (b + e) * EYE)
    with pytest.raises(UnsolvableError, match=r"(as|determine) b and e"):
        fit(objective, [variance(name) for name in names], cost, profiled)


@either_cost
@pytest.mark.parametrize("kind", ["positive", "real"])
def test_an_unknown_that_changes_nothing_is_refused(cost, kind):
    objective = restricted(one_way(2)[0], ONES, lambda idle, e: e * EYE)
    with pytest.raises(UnsolvableError, match="the data do not determine idle: the evidence stays level"):
        fit(objective, [FittedParameter("idle", kind), variance("e")], cost)


@either_cost
def test_a_precision_that_runs_to_infinity_is_refused(cost):
    objective = restricted(one_way(0.2)[0], ONES, lambda prec, e: SAME / prec + e * EYE)
    with pytest.raises(UnsolvableError, match="keeps rising as prec nears infinity"):
        fit(objective, [variance("prec", -1), variance("e")], cost)


@either_cost
@either_scale
def test_unbounded_evidence_is_refused(cost, profiled):
    with pytest.raises(UnsolvableError, match=r"no maximum.* e "):
        fit(restricted(np.zeros(N), ONES, lambda e: e * EYE), [variance("e")], cost, profiled)


def test_a_variance_made_of_rounding_errors_is_refused():
    line = np.column_stack([ONES, np.arange(N)])
    y = line @ [0.1, 0.7]
    with pytest.raises(UnsolvableError, match="matches the data exactly"):
        fit(
            restricted(y, line, lambda e: e * EYE), [FittedParameter("e", "positive", power=1, guess=y.var())]
        )


def test_no_valid_value_is_refused():
    with pytest.raises(UnsolvableError, match="found no value of x at which the model is valid"):
        fit(lambda values: ScaledEvidence(np.full(len(values["x"]), -np.inf)), [FittedParameter("x", "real")])


def test_too_many_numbers_are_refused_at_once():
    with pytest.raises(LimitError, match="numbers to fit"):
        fit(None, [FittedParameter("S", "covariance", side=100_000)])
