"""Whole models whose search meets a bound of the support, a refusal or a limit."""

import numpy as np
import pytest

import gaussdsl
from gaussdsl.errors import LimitError, UnsolvableError
from gaussdsl.numeric.engine import Inaccurate, Solver

Y = np.array([1.5, 4.5, 3])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y[i] ~ Uniform(0, m); fit m", {"m": 4.5}),
        ("y[i] ~ Uniform(a, b); fit a, b", {"a": 1.5, "b": 4.5}),
        ("y[i] ~ Pareto(m, a); fit m, a", {"m": 1.5, "a": pytest.approx(3 / np.log(Y / 1.5).sum())}),
    ],
)
def test_a_maximum_at_the_end_of_the_support(text, expected):
    assert dict(gaussdsl.model(text).run(y=Y).fitted) == expected


def refuse_above(monkeypatch, most):
    solve = Solver.solve

    def wary(solver, rows):
        if (refused := rows[-1].var[:, 0] > most).any():
            raise Inaccurate(refused)
        return solve(solver, rows)

    monkeypatch.setattr(Solver, "solve", wary)


@pytest.mark.parametrize("last", ["fit v", "v ~ Exponential(1)"])
def test_a_refusal_counts_only_where_it_matters(monkeypatch, last):
    model = gaussdsl.model(f"m ~ N(0, 9); y[i] ~ N(m, v); {last}")
    expected = model.run(y=Y).log_evidence
    refuse_above(monkeypatch, 1000)
    assert model.run(y=Y).log_evidence == pytest.approx(expected)
    refuse_above(monkeypatch, 1)
    with pytest.raises(UnsolvableError, match="cannot be computed accurately"):
        model.run(y=Y)


def test_a_fit_around_four_integrals_is_refused_at_once():
    with pytest.raises(LimitError, match="at every step of a fit: the limit is 3, and this needs 4"):
        gaussdsl.model("p[i] ~ Beta(a, 2); y[i] ~ N(10*p[i], 1); fit a").run(y=[1, 5, 6, 8])
