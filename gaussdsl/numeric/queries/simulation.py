"""A data set drawn from the prior predictive distribution, with the true values behind it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gaussdsl.binding.bound import Bound
from gaussdsl.errors import UnsolvableError
from gaussdsl.numeric.queries.result import Result


class Simulated(dict[str, Any]):
    """The variables that would be observed, ready for `run`. Any other name gives the truth behind them."""

    def __init__(self, data: Mapping[str, Any], truth: Mapping[str, Any]) -> None:
        super().__init__(data)
        self.truth = dict(truth)

    def __missing__(self, name: str) -> Any:
        return self.truth[name]


def simulated(given: Callable[[dict[str, Any]], Bound], seed: int | None) -> Simulated:
    """`given` binds the model with some variables already drawn.

    The hyperparameters are drawn first, so that the rest is exact and nothing needs integrating.
    """
    rng, bound = np.random.default_rng(seed), given({})
    program = bound.program
    outcomes = {*bound.layout.observed, *program.leaves - set(program.inferred)}.difference(bound.observed)
    if program.fits:
        name, fit = next(iter(program.fits.items()))
        raise UnsolvableError(f"{name} is fitted to data, so a simulation needs a value for it", fit.span)
    hypers = [name for part in bound.plan.parts for name in part.integrated]
    if not all(_can_be_given(bound, name) for name in hypers):
        bound = bound.without_quadrature()
    elif hypers:
        with suppress(UnsolvableError):
            bound = given(_drawn(bound.without_quadrature(), hypers, rng))
    names = [name for name in program.variables if name in program.random or name in program.derived]
    truth = _drawn(bound, names, rng)
    data = {name: _rows(bound, name, truth[name]) for name in truth if name in (outcomes or program.random)}
    return Simulated(data, truth)


def _rows(bound: Bound, name: str, values: Any) -> Any:
    """Data counts from 1, so a start such as z[0] is not among its rows."""
    rows = tuple(slice(max(0, 1 - axis.positions.start), None) for axis in bound.layout.axes(name))
    return values[rows] if rows else values


def _can_be_given(bound: Bound, name: str) -> bool:
    """Whether a plain array can stand as a variable's data: not with labels, a baseline or a z[0]."""
    variable = bound.program.variables[name]
    is_plain = all(axis.labels is None and axis.positions.start == 1 for axis in bound.layout.axes(name))
    return is_plain and len(variable.draws) == len(variable.statements)


def _drawn(bound: Bound, names: Sequence[str], rng: np.random.Generator) -> dict[str, Any]:
    """One joint draw, as a user would write it: counts as integers, and categories as labels."""
    found, result = {}, Result(bound)
    for name, (values,) in result.draws(1, int(rng.integers(2**63)), names).items():
        if any(draw.distribution.discrete for draw in bound.program.variables[name].draws):
            values = np.asarray(result.labelled(name, values.astype(int)))
        found[name] = np.array(values) if values.ndim else values.item()
    return found
