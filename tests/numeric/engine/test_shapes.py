"""Systems big enough for a route of their own, against dense algebra."""

import subprocess
import sys

import numpy as np
import pytest

from gaussdsl.arrays import Entries
from gaussdsl.numeric.engine import Rows, Solver, accuracy, pooling, rotations
from tests import oracle
from tests.numeric.engine.systems import ONE, at, chain, check, matrix, rows

A = np.arange


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def labels(count, levels, seed=0):
    return np.random.default_rng(seed).integers(0, levels, count)


def kernel(side, scale=1.0):
    return np.exp(-((A(side)[:, None] - A(side)) ** 2) / 2 / scale**2)


def written(terms, count, size):
    a = np.zeros((count, size + 1))
    for coef, cols in terms:
        np.add.at(a, (A(count)[:, None], cols), coef[0])
    return a[:, :size]


def saddle_point(size, system):
    """The mean, covariance and log evidence from the inverse of [[V, A], [A', 0]]."""
    a = np.concatenate([written(part.terms, part.count, size) for part in system])
    rhs = np.concatenate([np.broadcast_to(part.rhs[0], part.count) for part in system])
    whole, first = np.block([[np.zeros((len(a), len(a))), a], [a.T, np.zeros((size, size))]]), 0
    for part in system:
        var = part.var[0]
        var = (
            np.kron(np.eye(part.count // var.shape[1]), var[0]) if var.ndim == 3 else np.eye(part.count) * var
        )
        whole[first : first + part.count, first : first + part.count], first = var, first + part.count
    inverse, n = np.linalg.inv(whole), len(a)
    twice = (n - size) * np.log(2 * np.pi) + np.linalg.slogdet(whole)[1] + rhs @ inverse[:n, :n] @ rhs
    return inverse[n:, :n] @ rhs, -inverse[n:, n:], -twice / 2


def grid(side=18):
    x, links = A(side**2).reshape(side, side), side * (side - 1)
    system = [rows(links, [at(y[1:]), at(y[:-1], -1)], 0, 1) for y in (x, x.T)]
    return side**2, [*system, rows(side**2, [at(x)], normal(side**2), 2)]


def constrained_grid():
    size, system = grid()
    return size, [*system, rows(1, [Entries(ONE, A(size)[None])], 3, 0), rows(1, [at(5)], 1, 0)]


def crossed(third=1.0):
    effects = [at(1 + labels(700, 200)), at(201 + labels(700, 50, 1)), at(251 + labels(700, 2, 2))]
    priors = [rows(250, [at(1 + A(250))], 0, 0.5), rows(2, [at([251, 252])], 0, third)]
    return 253, [*priors, rows(700, [at(0), *effects], normal(700), 1)]


def proper_by_constraints():
    size, (*_, seen) = crossed()
    sums = [Entries(ONE, cols[None]) for cols in (1 + A(200), 201 + A(50), 251 + A(2))]
    every = rows(200, [at(0), at(1 + A(200)), at(201), at(251)], normal(200), 1)
    return size, [seen, every, *(rows(1, [term], 1, 0) for term in sums)]


def many_regressors():
    terms = [at(0, 50 + normal(400)), Entries(normal(1, 400, 20, seed=1), 1 + A(20)[None]), at(21)]
    return 22, [rows(400, terms, 9 + normal(400, seed=2), 1)]


def long_sum():
    seen = rows(300, [at(A(300))], normal(300), 1)
    return 300, [seen, rows(1, [Entries(normal(1, 1, 300, seed=1), A(300)[None])], 1, 0)]


def panel():
    x = A(20 * 9).reshape(20, 9)
    return x.size, [rows(160, [at(x[:, 1:]), at(x[:, :-1], -1)], 0, 1), rows(180, [at(x)], normal(180), 1)]


def tracking():
    x, f = A(60).reshape(30, 2), np.tile([[-1.0, -1], [0, -1]], (29, 1))
    moves = rows(58, [at(x[1:]), Entries(f[None], x[:-1].repeat(2, 0))], 0, [[0.5, 0.1], [0.1, 0.2]])
    return 60, [moves, rows(30, [at(x[:, 0])], normal(30), 1)]


def random_slopes():
    x, group = normal(300, 3), labels(300, 12)
    terms = [Entries(x[None], A(3)[None]), at(3 + 2 * group), at(4 + 2 * group, x[:, 0]), at(27 + group // 4)]
    priors = [rows(24, [at(3 + A(24))], 0, [[1, 0.3], [0.3, 2]]), rows(3, [at(27 + A(3))], 0, 1)]
    return 30, [*priors, rows(300, terms, normal(300, seed=1), 1 + labels(300, 3, 1))]


def missing_responses():
    own = np.where(A(200) % 10 == 0, 30 + A(200) // 10, -1)
    terms = [Entries(np.c_[np.ones(200), normal(200, 29)][None], A(30)[None]), at(own, -1)]
    return 50, [rows(200, terms, normal(200, seed=1), 1 + labels(200, 3))]


def dummy_trap():
    return 4, [rows(4, [at(A(4))], 0, 9), matrix(np.c_[np.ones(90), np.eye(3)[labels(90, 3)]], normal(90), 1)]


def process(side=40, noise=0.01):
    """With a flat mean, a smooth kernel, predictions, and a point that is seen twice."""
    seen, unseen = np.r_[0, A(side - 5)], A(side - 5, side)
    prior = rows(side, [at(A(side)), at(side, -1)], 0, kernel(side, 5))
    ahead = rows(5, [at(side + 1 + A(5)), at(unseen, -2)], 1, 0.3)
    return side + 6, [prior, rows(len(seen), [at(seen)], np.sin(seen / 5), noise), ahead]


def two_processes():
    priors = [rows(20, [at(first + A(20))], 0, kernel(20, scale)) for first, scale in [(0, 1), (20, 6)]]
    return 40, [*priors, rows(15, [at(A(15)), at(20 + A(15))], normal(15), 0)]


def correlated_noise(side=260, noise=0.1):
    own = np.where(A(side) < 3, 1 + A(side), -1)
    return 4, [rows(side, [at(0), at(own, -1)], normal(side), kernel(side, 2) + noise * np.eye(side))]


def low_rank():
    root = normal(70, 3)
    return 70, [rows(70, [at(A(70), 2)], 1, root @ root.T), rows(9, [at(A(9))], normal(9), 1)]


SHAPES = {
    **{shape.__name__: shape for shape in (grid, constrained_grid, crossed, long_sum, panel, tracking)},
    **{shape.__name__: shape for shape in (random_slopes, missing_responses, dummy_trap, low_rank)},
    **{shape.__name__: shape for shape in (process, two_processes, correlated_noise)},
    "crossed with a variance of 0": lambda: crossed(0),
    "proper by constraints": proper_by_constraints,
    "many regressors": many_regressors,
    "large process": lambda: process(270),
}


@pytest.mark.parametrize("name", SHAPES)
def test_everything_matches_dense_algebra(name):
    size, system = SHAPES[name]()
    mean, cov, log_evidence = saddle_point(size, system)
    solution = Solver(size, A(size) % 9 if name == "panel" else None).solve(system)
    assert solution.log_evidence[0] == pytest.approx(log_evidence, rel=1e-9)
    assert solution.mean[0] == pytest.approx(mean, abs=1e-8)
    assert solution.var[0] == pytest.approx(cov.diagonal(), abs=1e-9)
    scattered = [Entries(normal(1, 6, 3), labels((6, 3), size)), at(size - 1)]
    for terms, count in (scattered, 6), ([Entries(normal(1, 400, 2), np.array([[0, size - 1]]))], 400):
        a = written(terms, count, size)
        moments = np.array([a @ mean, ((a @ cov) * a).sum(1)])
        assert np.concatenate(solution.moments(terms, count)) == pytest.approx(moments, abs=1e-8)
    a = written(scattered, 6, size)
    assert solution.cov(scattered, 6)[0] == pytest.approx(a @ cov @ a.T, abs=1e-8)
    draws, sd = (
        solution.noise(np.random.default_rng(0), np.zeros(1500, int)) @ a.T,
        np.sqrt((a @ cov @ a.T).diagonal()),
    )
    assert (abs(draws.T @ draws / 1500 - a @ cov @ a.T) <= 0.15 * np.outer(sd, sd)).all()


def test_what_only_constraints_make_proper_needs_no_rotations(monkeypatch):
    monkeypatch.delattr(rotations, "Rotations")
    monkeypatch.setattr(accuracy, "QUICK", 0)
    size, system = proper_by_constraints()
    assert Solver(size).solve(system).mean[0, 1:201].sum() == pytest.approx(1)


def test_a_process_with_next_to_no_noise_keeps_its_small_variances():
    prior = rows(10, [at(A(10))], 0, kernel(10))
    check(10, [prior, rows(8, [at(A(8))], normal(8), 1e-14)], [at([0, 1]), at([1, 2], -1)], 2)


def test_a_vague_covariance_does_not_swamp_the_noise():
    check(8, [rows(8, [at(A(8))], 0, 1e16 * np.eye(8)), matrix(normal(12, 8), normal(12), 0.01)])


def test_each_batch_member_draws_from_its_own_posterior():
    solution = Solver(1).solve([Rows(1, [at(0)], np.zeros((1, 1)), np.array([[1.0], [0], [100]]))])
    draws = solution.noise(np.random.default_rng(0), np.tile(A(3), 2000)).reshape(-1, 3)
    assert draws.std(0) == pytest.approx([1, 0, 10], rel=0.05)


@pytest.mark.parametrize("count", [9, 120])
def test_each_group_has_its_own_totals(count):
    group, y, x = A(count) % 3, normal(count), normal(count, seed=1)

    def system(keep, **options):
        return [rows(keep.sum(), [at(group[keep]), at(3 + group[keep], x[keep])], y[keep], 2, **options)]

    solution = Solver(6, groups=3).solve(system(group >= 0, group=group))
    for k in range(3):
        exact = oracle.solve(6, system(group == k))
        found = solution.log_det[0, k], solution.squares[0, k], solution.dof[0, k]
        assert found == pytest.approx((exact.log_det, exact.squares, exact.dof))


def test_rows_are_pooled_once_and_again_when_they_change(monkeypatch):
    calls, pool = [], pooling._pool
    monkeypatch.setattr(pooling, "_pool", lambda *arguments: calls.append(1) or pool(*arguments))
    first, solver = matrix(normal(40, 2), normal(40, seed=1), 1), Solver(2)
    for rhs, var, pooled in (first.rhs, 1.0, 1), (first.rhs, 3.0, 1), (first.rhs + 1, 3.0, 2):
        system = [Rows(40, first.terms, rhs, np.full((1, 1), var))]
        assert solver.solve(system).log_evidence[0] == pytest.approx(oracle.solve(2, system).log_evidence)
        assert len(calls) == pooled


@pytest.mark.parametrize("system", [[], [rows(0, [], [], 1)], [rows(50, [], normal(50), 2)]])
def test_there_may_be_no_unknowns(system):
    solution = check(0, system)
    assert solution.mean.shape == solution.noise(np.random.default_rng(0), np.zeros(1, int)).shape == (1, 0)


def test_a_long_chain_reaches_the_steady_state_of_the_smoother():
    solution = Solver(50_000, A(50_000)).solve(chain(np.full(50_000, 3.0)))
    assert solution.mean[0] == pytest.approx(3)
    assert solution.var[0, [25_000, -1]] == pytest.approx([5**-0.5, (5**0.5 - 1) / 2])


def test_a_small_system_needs_neither_numba_nor_scipy():
    script = """
import sys, numpy as np
from gaussdsl.arrays import Entries
from gaussdsl.numeric.engine import Rows, Solver
t, one, zero = np.arange(100)[:, None], np.ones((1, 1, 1)), np.zeros((1, 1))
steps = Rows(99, [Entries(one, t[1:]), Entries(-one, t[:-1])], zero, np.logspace(-9, 3, 300)[:, None])
Solver(100, t[:, 0]).solve([steps, Rows(100, [Entries(one, t)], np.sin(t.T), zero + 1)]).var
print(sorted({"numba", "scipy"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("weight", [np.ones(1), 1.0 + labels(40, 3)])
def test_a_faulty_batch_member_among_pooled_rows(weight):
    seen = matrix(normal(40, 2), normal(40, seed=1), 1)
    system = [Rows(40, seen.terms, seen.rhs, np.array([[np.nan], [2], [0], [-1]]) * weight)]
    expected = [-np.inf, oracle.solve(2, system, 1).log_evidence, -np.inf, -np.inf]
    assert Solver(2).solve(system).log_evidence == pytest.approx(expected)


def test_wide_groups_have_their_own_totals():
    halves = [(normal(45, 30, seed=k), normal(45, seed=k + 2)) for k in range(2)]
    system = [
        rows(45, [Entries(x[None], 30 * k + A(30)[None])], y, 1, group=np.array([k]))
        for k, (x, y) in enumerate(halves)
    ]
    solution = Solver(60, groups=2).solve(system)
    assert solution.squares[0] == pytest.approx([np.linalg.lstsq(x, y)[1][0] for x, y in halves])
    assert solution.log_det[0] == pytest.approx([np.linalg.slogdet(x.T @ x)[1] for x, _ in halves])
    assert solution.dof.tolist() == [[15, 15]]
