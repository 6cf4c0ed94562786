"""A data set drawn from the prior."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gaussdsl.errors import UnsolvableError
from gaussdsl.numeric.binding.problem import Problem
from gaussdsl.numeric.result import Result


class Simulated(dict[str, Any]):
    """The variables that would be observed, ready for `run`. Any other name gives the truth behind them."""

    def __init__(self, data: Mapping[str, Any], truth: Mapping[str, Any]) -> None:
        super().__init__(data)
        self.truth = dict(truth)

    def __missing__(self, name: str) -> Any:
        return self.truth[name]


def simulated(given: Callable[[dict[str, Any]], Problem], seed: int | None) -> Simulated:
    """`given` makes the problem in which some variables have been drawn already.

    The hyperparameters are drawn first, so that the rest is exact and nothing needs integrating.
    """
    rng, problem = np.random.default_rng(seed), given({})
    graph = problem.graph
    outcomes = {*problem.layout.observed, *graph.leaves - set(graph.inferred)}.difference(problem.observed)
    if graph.fits:
        name, fit = next(iter(graph.fits.items()))
        raise UnsolvableError(f"{name} is fitted to data, so a simulation needs a value for it", fit.span)
    hypers = [name for part in problem.plan.parts for name in part.integrated]
    if not all(_can_be_given(problem, name) for name in hypers):
        problem = problem.without_quadrature()
    elif hypers:
        with suppress(UnsolvableError):
            problem = given(_drawn(problem.without_quadrature(), hypers, rng))
    truth = _drawn(problem, [name for name in graph.variables if name in graph.random | graph.derived], rng)
    return Simulated(
        {name: value for name, value in truth.items() if name in (outcomes or graph.random)}, truth
    )


def _can_be_given(problem: Problem, name: str) -> bool:
    """Whether a plain array can stand as a variable's data: not if it has labels or a baseline."""
    variable = problem.graph.variables[name]
    is_labelled = any(axis.labels is not None for axis in problem.layout.axes(name))
    return not is_labelled and len(variable.draws) == len(variable.statements)


def _drawn(problem: Problem, names: Sequence[str], rng: np.random.Generator) -> dict[str, Any]:
    found, result = {}, Result(problem)
    for name, (values,) in result.draws(1, int(rng.integers(2**63)), names).items():
        if any(draw.distribution.discrete for draw in problem.graph.variables[name].draws):
            values = np.asarray(result.labelled(name, values.astype(int)))
        found[name] = np.array(values) if values.ndim else values.item()
    return found
