"""Systems on which a plain elimination is silently wrong."""

import numpy as np
import pytest

from gaussdsl.arrays import Entries
from gaussdsl.errors import ImpossibleError, UnsolvableError
from gaussdsl.numeric.engine import Contradiction, Indefinite, Rows, Solver, accuracy
from tests import oracle
from tests.numeric.engine.systems import ONE, at, chain, check, matrix, rows

Y = np.random.default_rng(1).normal(5, 1, 40)
T = np.arange(len(Y))


@pytest.mark.parametrize("step", [T, None])
@pytest.mark.parametrize(
    ("factor", "step_var"), [(0.3, 0), (0.5, 1e-30), (3, 0), (1, 1e-18), (1, 0), (1e-20, 0)]
)
def test_a_recursion_with_next_to_no_noise(factor, step_var, step):
    check(len(Y), chain(Y, factor, 1, step_var, 4), [at(T[1:4]), at(T[:3], -1)], 3, step)


@pytest.mark.parametrize("weight", [0.3, 1, 3])
def test_an_observed_moving_average(weight):
    check(
        41,
        [rows(41, [at(np.arange(41))], 0, 1), rows(40, [at(T + 1), at(T, weight)], Y, 0)],
        step=np.arange(41),
    )


def test_a_stable_and_an_unstable_recursion_together_suit_no_order():
    t = T[:20]
    shrinks, grows = (
        [at(first + t[1:]), at(first + t[:-1], -factor)] for first, factor in [(0, 0.1), (20, 9)]
    )
    system = [rows(19, shrinks, 1, 0), rows(19, grows, -3, 0), rows(20, [at(t), at(20 + t)], Y[:20], 1)]
    check(40, system, step=np.r_[t, t])


def test_a_long_damped_recursion_is_solved_backward():
    y = np.random.default_rng(2).normal(5, 1, 4000)
    solution, power = Solver(4000, np.arange(4000)).solve(chain(y, 0.5, 1, 0)), 0.5 ** np.arange(4000)
    assert solution.mean[0, 0] == pytest.approx(2 + power @ (y - 2) / (power @ power), rel=1e-12)
    assert solution.var[0, :500] == pytest.approx(0.75 * power[:500] ** 2, rel=1e-11, abs=0)


def test_what_cannot_be_solved_in_time_is_refused(monkeypatch):
    monkeypatch.setattr(accuracy, "BUDGET", 0)
    solution = Solver(len(Y), T).solve(chain(Y, 0.1, 1, 0))
    with pytest.raises(UnsolvableError, match="cannot be computed accurately"):
        solution.mean  # noqa: B018


@pytest.mark.parametrize("vague", [1e16, 1e40])
def test_the_variance_of_a_well_measured_sum(vague):
    both = [at(0, 0.1), at(1, 0.7)]
    system = [rows(2, [at([0, 1])], 0, vague), rows(1, both, 3, 0.01)]
    check(2, system, both, 1)
    check(3, [*system, rows(1, [at(2), at(0, -0.1), at(1, -0.7)], 0, 0, defines=True)])


def test_a_constraint_that_repeats_another_up_to_rounding_adds_nothing():
    system = [rows(2, [at([0, 1])], 0, 1), matrix([[1, 3]], 1, 0)]
    twice = Solver(2).solve([*system, matrix([[0.1, 0.3]], 0.1, 0)])
    assert twice.log_evidence == pytest.approx(check(2, system).log_evidence)
    assert twice.var[0] == pytest.approx([0.9, 0.1])


def test_many_exact_observations_on_one_line_agree():
    x = np.random.default_rng(3).normal(size=60)
    solution = Solver(2).solve([rows(60, [at(0), at(1, x)], 0.1 + 0.7 * x, 0)])
    assert solution.mean[0] == pytest.approx([0.1, 0.7])
    assert solution.dof == 0


def test_nearly_dependent_exact_rows_do_not_excuse_a_contradiction():
    x = [1, 1 + 1e-13, 2, 3]
    with pytest.raises(Contradiction):
        Solver(2).solve([rows(4, [at(0), at(1, x)], [0.3, 0.3 + 2e-14, 0.5, 0.9], 0)])
    growing = rows(39, [at(T[1:]), at(T[:-1], -3)], -0.2, 0, defines=True)
    assert Solver(40, T).solve([growing, rows(40, [at(T)], 0.1, 0)]).mean == pytest.approx(0.1)
    with pytest.raises(Contradiction):
        Solver(40, T).solve([growing, rows(40, [at(T)], [0.1] * 39 + [5], 0)])


def test_a_contradiction_names_the_last_observation():
    seen = rows(3, [at([0, 1, 2])], [2, 4, 7], 0)
    with pytest.raises(Contradiction) as caught:
        Solver(3).solve([seen, rows(1, [at(2), at(1, -2), at(0)], 0, 0, defines=True)])
    assert (caught.value.block, caught.value.row, caught.value.residual) == (0, 2, pytest.approx(1))


@pytest.mark.parametrize("step", [None, [0, 1, 2], [2, 1, 0], [1, 0, -1], [-1, 2, 0]])
def test_a_contradiction_through_noises_of_very_different_sizes(step):
    def tied(a, rhs, root):
        return matrix(a, rhs, np.outer(root, root))

    small, large = 2.0**-20, 2.0**15
    system = [
        rows(2, [at([0, 1])], [-1, 2], [4, 1]),
        tied([[0, 1, 0], [4, 0, 0.25]], [4, -6], [small, large]),
        tied([[6.5, small, 0], [0.5 + small, 0, 0]], [-5.5, -1.5], [3 * small, large]),
        tied([[1.25, 0, 0], [-1.5, 0, 2]], [-3.25, 0.5], [small, -3 * large]),
        matrix([[-1, 0, 2]], 1, 0),
    ]
    assert check(3, system, step=step and np.array(step)) is None


def test_in_a_big_system_too_the_later_of_two_equal_constraints_is_dropped():
    t = np.arange(3000)
    system = [
        *chain(np.sin(t)),
        rows(1, [at(2000, 3), at(2001, -3)], 3, 0),
        rows(1, [at(2000), at(1999, -1)], 1, 0),
    ]
    repeat = rows(1, [at(1999, 7), at(2001, -7)], 0, 0)
    once, twice = (Solver(len(t), t).solve(each).log_evidence for each in (system, [*system, repeat]))
    assert twice == pytest.approx(once, rel=1e-12)


def smooth(noise):
    u = np.r_[np.linspace(0, 10, 40), 5.03]
    return [
        rows(41, [at(np.arange(41))], 0, np.exp(-((u[:, None] - u) ** 2) / 2)),
        rows(40, [at(T)], np.sin(u[:40]), noise),
    ]


def test_a_smooth_process_with_little_noise():
    solution, exact = Solver(41).solve(smooth(1e-10)), oracle.solve(41, smooth(1e-10))
    assert solution.var[0] == pytest.approx(exact.var, rel=1e-5, abs=0)
    assert solution.log_evidence[0] == pytest.approx(exact.log_evidence, abs=1e-5)


@pytest.mark.parametrize("noise", [0, 1e-14])
def test_what_the_last_digits_of_a_kernel_would_decide_is_refused(noise):
    with pytest.raises(UnsolvableError, match="its last digits decide"):
        Solver(41).solve(smooth(noise))


def test_a_point_of_a_process_that_is_seen_exactly_has_no_variance_left():
    t = np.arange(200)
    prior = rows(200, [at(t), at(200, -1)], 0, np.exp(-abs(t[:, None] - t) / 7))
    assert not Solver(201).solve([prior, rows(100, [at(t[::2])], np.sin(t[::2]), 0)]).var[0, :200:2].any()


@pytest.mark.parametrize("count", [8, 500])
def test_age_period_and_cohort_are_collinear_up_to_rounding(count):
    rng = np.random.default_rng(4)
    period, cohort = rng.uniform(2000, 2020, count).round(1), rng.uniform(1950, 1990, count).round(1)
    design = np.c_[period, np.ones(count), rng.normal(size=count), cohort, (period - cohort).round(1)]
    assert Solver(5).solve([matrix(design, rng.normal(size=count), 1)]).improper.tolist() == [0, 3, 4]


@pytest.mark.parametrize("count", [10, 60])
def test_a_slope_on_timestamps_in_milliseconds(count):
    y = np.random.default_rng(5).normal(size=count)
    check(2, [rows(count, [at(0), at(1, 1.7e12 + np.arange(count))], y, 1)])


def test_a_polynomial_of_high_degree():
    x = np.linspace(-9, -3, 60)
    check(11, [matrix(x[:, None] ** np.arange(11), np.sin(x) + Y[0] * np.cos(40 * x), 1)], tolerance=1e-6)


def test_a_big_system_is_shown_to_be_improper_without_decimals():
    t = np.arange(20_000)
    walk, seen = chain(np.sin(t))
    system = [walk, rows(len(t), [at(t), at(len(t), 0.3)], seen.rhs, 1), rows(1, [at(len(t) + 1)], 0, 1)]
    assert Solver(len(t) + 2, np.r_[t, -1, -1]).solve(system).improper.tolist() == list(range(len(t) + 1))


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_the_units_do_not_matter(unit):
    cov = np.array([[1, 2, 0], [2, 4, 0], [0, 0, 1]]) * np.outer([unit, 1, 1], [unit, 1, 1])
    solution = Solver(3).solve([rows(3, [at([0, 1, 2])], 0, cov), rows(1, [at(0)], unit, 0)])
    assert solution.mean[0] == pytest.approx([unit, 2, 0], rel=1e-14, abs=0)
    assert solution.var[0] == pytest.approx([0, 0, 1], abs=0)


@pytest.mark.parametrize("side", [2, 10, 300])
@pytest.mark.parametrize(("corner", "eigenvalue"), [([[1, 3], [3, 1]], -2), ([[1, 0.5], [0.4, 1]], np.nan)])
def test_a_matrix_that_is_no_covariance(side, corner, eigenvalue):
    cov = np.eye(side)
    cov[:2, :2] = corner
    with pytest.raises(Indefinite) as caught:
        Solver(side).solve([rows(1, [at(0)], 0, 1), rows(side, [at(np.arange(side))], 0, cov)])
    assert (caught.value.block, caught.value.eigenvalue) == (1, pytest.approx(eigenvalue, nan_ok=True))


def test_a_fault_costs_only_its_own_batch_member():
    var, rhs = np.array([[1.0], [0], [-1], [np.nan], [1]]), np.array([[1.0], [1], [1], [1], [np.inf]])
    solution = Solver(1).solve([rows(1, [at(0)], 0, 0), Rows(1, [Entries(ONE, np.array([[0]]))], rhs, var)])
    assert solution.log_evidence == pytest.approx([-(1 + np.log(2 * np.pi)) / 2, *[-np.inf] * 4])
    assert not solution.mean.any()


def test_numbers_that_are_not_finite_are_refused():
    with pytest.raises(ImpossibleError, match="not a finite number"):
        Solver(1).solve([rows(1, [at(0)], np.nan, 1)])


@pytest.mark.parametrize(("side", "steps"), [(9, 12), (14, 150)])
def test_a_chain_of_wide_states(side, steps):
    rng, cols = np.random.default_rng(0), np.arange(side * steps).reshape(steps, side)
    move, cov, y = rng.normal(size=(side, side)) / side, np.eye(side) + 1, rng.normal(size=cols.size)
    earlier = Entries(-np.tile(move, (steps - 1, 1))[None], cols[:-1].repeat(side, 0))
    system = [
        rows(side, [at(cols[0])], 0, cov),
        rows(cols[1:].size, [at(cols[1:]), earlier], 0, cov),
        rows(cols.size, [at(cols)], y, 1),
    ]
    solution = Solver(cols.size, cols.ravel() // side).solve(system)
    a = np.eye(cols.size) - np.kron(np.eye(steps, k=-1), move)
    posterior = np.linalg.inv(a.T @ np.kron(np.eye(steps), np.linalg.inv(cov)) @ a + np.eye(cols.size))
    assert solution.mean[0] == pytest.approx(posterior @ y, abs=1e-10)
    assert solution.var[0] == pytest.approx(posterior.diagonal(), rel=1e-10)
