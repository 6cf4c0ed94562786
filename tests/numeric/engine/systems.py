"""Small systems of rows for the engine's tests, and their comparison with the oracle."""

import numpy as np
import pytest

from gaussdsl.arrays import Entries
from gaussdsl.numeric.engine import Contradiction, Rows, Solver
from tests import oracle

ONE = np.ones((1, 1, 1))


def at(cols, coef=1.0):
    """A term with one entry in each row."""
    return Entries(np.reshape(np.asarray(coef, float), (1, -1, 1)), np.reshape(cols, (-1, 1)))


def rows(count, terms, rhs, var, **options):
    var = np.asarray(var, float)
    var = var[None, None] if var.ndim == 2 else var.reshape(1, -1)
    return Rows(count, terms, np.reshape(np.asarray(rhs, float), (1, -1)), var, **options)


def matrix(a, rhs, var, **options):
    a = np.asarray(a, float)
    return rows(len(a), [Entries(a[None], np.arange(a.shape[1])[None])], rhs, var, **options)


def chain(y, factor=1.0, drift=0.0, step_var=1.0, start_var=None):
    """x[t] ~ N(factor x[t-1] + drift, step_var) and y[t] ~ N(x[t], 1)."""
    t = np.arange(len(y))
    start = [] if start_var is None else [rows(1, [at(0)], 0, start_var)]
    return [
        *start,
        rows(len(y) - 1, [at(t[1:]), at(t[:-1], -factor)], drift, step_var),
        rows(len(y), [at(t)], y, 1),
    ]


def random_terms(rng, count, size, batch_size):
    terms = []
    for _ in range(rng.integers(1, 4)):
        width = rng.integers(1, 3)
        shape = [rng.choice([1, length]) for length in (batch_size, count, width)]
        cols = rng.integers(-1, size, (rng.choice([1, count, count]), width))
        terms.append(Entries(rng.choice([0, 1, 1, -1, -1, 2, 3, 0.5, -0.75, 2.0**-20], shape), cols))
    return terms


def random_var(rng, count, batch_size, hard):
    side = rng.choice([d for d in (1, 1, 1, 2, 3) if count % d == 0])
    shape = rng.choice([1, batch_size]), rng.choice([1, count // side])
    if side == 1:
        return rng.choice([0, 0, 1, 0.3, 7, 1e-18, 1e-7, 1e9, 1e16] if hard else [1, 0.3, 7], shape)
    root = rng.integers(-3, 4, (*shape, side, rng.integers(1, side + 1) if hard else side))
    units = 2.0 ** rng.choice([0, 0, -20, 15], side) if hard else np.ones(side)
    return (root @ root.mT + (not hard) * np.eye(side)) * units * units[:, None]


def random_system(rng, batch_size=1, hard=True, tall=False, process=False):
    """Loops and flat priors; if `hard`, also zero and widely spread variances, and singular blocks."""
    size = rng.integers(1, 7)
    truth, system = rng.integers(-8, 9, size + 3 * process) / 4, []
    if process:
        root = rng.integers(-3, 4, (rng.choice([1, batch_size]), 1, 3, rng.integers(1 if hard else 3, 5)))
        terms = [at(size + np.arange(3)), *random_terms(rng, 3, size, batch_size)]
        system.append(Rows(3, terms, rng.normal(size=(1, 3)), root @ root.mT * 1.0))
        size += 3
    proper = np.flatnonzero(rng.random(size - 3 * process) < 0.75)
    system.append(
        rows(len(proper), [at(proper)], truth[proper], rng.choice([1, 4, 1e12 if hard else 9], len(proper)))
    )
    for _ in range(rng.integers(1, 4)):
        count = rng.choice([1, 2, 3, 4, 6])
        terms, var = random_terms(rng, count, size, batch_size), random_var(rng, count, batch_size, hard)
        rhs = np.array(
            [oracle.matrix(terms, count, size, b).astype(float) @ truth for b in range(batch_size)]
        )
        system.append(Rows(count, terms, rhs + (rng.random() < 0.4) * rng.integers(-2, 3, count), var))
    if tall:
        terms = [Entries(coef, cols % 3 % size) for coef, cols in random_terms(rng, 30, size, 1)]
        var = rng.uniform(1, 2, (batch_size, 1)) * rng.choice([1, 4], rng.choice([1, 30]))
        system.append(Rows(30, terms, rng.integers(-9, 9, (1, 30)) / 2, var))
    return size, system


def close(ours, exact, scale, tolerance=1e-8, floor=1e-12):
    """`floor` allows for what is left of an exact 0, since the numbers in these systems are near 1."""
    assert (abs(ours - exact) <= tolerance * scale + floor).all(), (ours, exact)


def check(size, system, terms=(), count=0, step=None, members=(0,), tolerance=1e-8):
    """Solve, and compare these batch members with the oracle."""
    exact = {}
    for b in members:
        try:
            exact[b] = oracle.solve(size, system, b)
        except oracle.Contradictory:
            exact[b] = None
    try:
        solution = Solver(size, step).solve(system)
    except Contradiction:
        assert not any(exact.values())
        return None
    assert any(exact.values()) or len(solution.log_det) > len(exact)
    for b, truth in exact.items():
        b %= len(solution.log_det)
        if truth is None:
            assert solution.log_evidence[b] == -np.inf
        elif len(solution.log_det) == 1:
            assert solution.improper.tolist() == truth.improper
        else:
            assert set(truth.improper) <= set(solution.improper)
        if truth is None or len(solution.improper):
            continue
        assert solution.dof[b].sum() == truth.dof
        assert solution.squares[b].sum() == pytest.approx(truth.squares, rel=tolerance, abs=1e-9)
        if truth.dof + size == sum(part.count for part in system):
            assert solution.log_det[b].sum() == pytest.approx(truth.log_det, abs=10 * tolerance)
        close(solution.mean[b], truth.mean, np.sqrt(truth.var) + abs(truth.mean), tolerance)
        close(solution.var[b], truth.var, truth.var, tolerance, 1e-24)
        if count:
            mean, cov = truth.moments(terms, count, b)
            sd, (our_mean, our_var) = np.sqrt(cov.diagonal()), solution.moments(terms, count)
            close(our_mean[b], mean, sd + abs(mean), tolerance)
            close(our_var[b], sd**2, sd**2, tolerance, 1e-24)
            close(solution.cov(terms, count)[b], cov, np.outer(sd, sd), tolerance)
    return solution
