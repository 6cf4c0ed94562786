"""The filter against the oracle, solved afresh at each step."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaussdsl.arrays import Entries
from gaussdsl.numeric.engine import Contradiction, Inaccurate, filtered, kernel
from gaussdsl.numeric.engine.rows import pick
from tests import oracle
from tests.numeric.engine.systems import at, chain, close, random_system, rows


def so_far(part, times, step):
    """The rows that have arrived, which are the first ones."""
    count = part.count if times is None else int((times <= step).sum())
    if part.var.ndim == 2:
        var = pick(part.var, slice(count), 1)
    else:
        side = part.var.shape[-1]
        blocks = np.broadcast_to(part.var[0], (part.count // side, side, side))
        var = np.einsum("ab,aij->aibj", np.eye(len(blocks)), blocks).reshape(1, 1, part.count, -1)[
            ..., :count, :count
        ]
    terms = [Entries(pick(coef, slice(count), 1), pick(cols, slice(count))) for coef, cols in part.terms]
    return (
        [replace(part, count=count, terms=terms, rhs=pick(part.rhs, slice(count), 1), var=var)]
        if count
        else []
    )


def compare(size, step, system, arrival, steps, watch_step, watch_col):
    mean, var, squares, dof = filtered(size, step, 1, system, arrival, steps, watch_step, watch_col)
    for k in range(steps + 1):
        exact = oracle.solve(
            size, [seen for pair in zip(system, arrival, strict=True) for seen in so_far(*pair, k)]
        )
        now, cols = watch_step == k, watch_col[watch_step == k]
        assert var[now] == pytest.approx(exact.var[cols], rel=1e-8, abs=1e-20)
        assert mean[now] == pytest.approx(exact.mean[cols], rel=1e-8, nan_ok=True)
        assert (squares[k, 0], dof[k, 0]) == pytest.approx((exact.squares, exact.dof), abs=1e-9)


@settings(max_examples=settings().max_examples // 4)
@given(seed=st.integers(0, 10**9))
def test_every_column_of_a_random_system_at_every_step(seed):
    rng = np.random.default_rng(seed)
    size, system = random_system(rng, hard=False)
    arrival = [np.sort(rng.integers(1, 4, part.count)) if rng.random() < 0.7 else None for part in system]
    compare(size, None, system, arrival, 3, np.arange(4).repeat(size), np.tile(np.arange(size), 4))


@pytest.mark.parametrize("step_var", [0, 0.5])
def test_a_chain_with_a_flat_start_and_a_regressor(step_var):
    t, y = np.arange(12), np.random.default_rng(0).normal(size=12)
    system = [chain(y, 0.9, 1, step_var)[0], rows(12, [at(t), at(12, np.cos(t))], y, 1)]
    compare(13, np.r_[t, -1], system, [None, t + 1], 12, np.r_[t + 1, t + 1], np.r_[t, np.full(12, 12)])


def test_a_long_chain_is_the_kalman_filter(monkeypatch):
    monkeypatch.setattr(kernel, "STARTUP", 0)
    t = np.arange(100_000)
    y, m, p, expected = np.sin(t), 0.0, 3.0, []
    for value in y.tolist():
        gain = (p + 1) / (p + 2)
        m, p = m + gain * (value - m), gain
        expected.append((m, p))
    found = filtered(len(t), t, 1, chain(y, start_var=4), [None, None, t + 1], len(t), t + 1, t)
    close(np.transpose(found[:2]), np.array(expected), 1)


def test_exact_observations_that_disagree():
    system, one = [rows(2, [at(0)], [1, 2], 0)], np.ones(1, int)
    with pytest.raises(Contradiction):
        filtered(1, None, 1, system, [np.array([1, 2])], 2, one, one - 1)


def at_one_step(seed, member):
    """One member of a random system with a process, and the filter's means when all its rows come at once."""
    size, system = random_system(np.random.default_rng(seed), process=True, batch_size=2)
    one = [
        replace(
            part,
            terms=[Entries(pick(coef, [member]), cols) for coef, cols in part.terms],
            rhs=pick(part.rhs, [member]),
            var=pick(part.var, [member]),
        )
        for part in system
    ]
    arrival = [None, *(np.ones(part.count, int) for part in one[1:])]
    return one, filtered(size, None, 1, one, arrival, 1, np.ones(size, int), np.arange(size))[0]


def test_a_huge_residual_is_not_trusted_to_one_perturbed_copy():
    system, mean = at_one_step(313, 1)
    assert mean == pytest.approx(oracle.solve(len(mean), system).mean)


def test_an_answer_that_hangs_on_the_last_digit_of_a_singular_covariance_is_refused():
    with pytest.raises(Inaccurate, match="its last digits decide the result"):
        at_one_step(2840, 0)
