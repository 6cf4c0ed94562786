"""Loops that are written once and run in whichever way is quickest.

A small job is interpreted, so that it never waits for a compiler. One with many worlds is interpreted
once, on lanes: each number is a vector across the worlds. A big job is compiled by numba. Arrays of
Python objects, such as decimals, are always interpreted.

A kernel allocates nothing and uses no `+=` on numbers, since lanes may be shared. It branches on a
number only through `some`, and must give NaN or infinity in a lane for which the branch was wrong.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from gaussdsl.arrays import Array

some: Callable[[Any], bool] = bool

INTERPRETED, LANE, COMPILED, CALL = 6e-8, 1e-9, 1e-9, 6e-6  # seconds for one operation, or one call
PATIENCE = 1.0  # seconds of interpreting that are worth as much as starting numba


class Kernel:
    """Call with arrays of numbers as (worlds|1, n), and of indices as (n,). The function sees one world."""

    def __init__(self, function: Any, writes: str) -> None:
        self.function = function
        self.writes = [function.__code__.co_varnames.index(name) for name in writes.split()]
        self.variants: dict[str, Any] = {}
        self.spent = 0.0

    def __call__(self, *arguments: Any, work: float = 0) -> Any:
        worlds = max([len(a) for a in arguments if _by_world(a)], default=1)
        if any(_by_world(a) and a.dtype == object for a in arguments):
            return self._each(arguments, range(worlds), "interpreted")
        costs = {
            "interpreted": worlds * (work * INTERPRETED + 2 * CALL),
            "lanes": work * (8 * INTERPRETED + worlds * LANE) + 20 * CALL,
        }
        cost = min(costs.values())
        if "compiled" in self.variants or self.spent + 5 * cost >= PATIENCE:
            costs["compiled"] = worlds * (work * COMPILED + CALL) if PATIENCE else -1
        self.spent += cost * (cost > 1e-3)
        way = min(costs, key=costs.__getitem__)
        return self._lanes(arguments, worlds) if way == "lanes" else self._each(arguments, range(worlds), way)

    def variant(self, way: str) -> Any:
        """The function, with the kernels that it calls and `some` bound for this way of running."""
        if way not in self.variants:
            scope = {**self.function.__globals__, "some": np.count_nonzero if way == "lanes" else bool}
            for name in self.function.__code__.co_names:
                if isinstance(scope.get(name), Kernel):
                    scope[name] = scope[name].variant(way)
            function: Any = FunctionType(self.function.__code__, scope)
            if way == "compiled":
                import numba

                function = numba.njit(function, cache=True, nogil=True, error_model="numpy")
            self.variants[way] = function
        return self.variants[way]

    def _each(self, arguments: tuple[Any, ...], worlds: Any, way: str) -> Any:
        function, result = self.variant(way), None
        for w in worlds:
            arrays = [a[w % len(a)] if _by_world(a) else a for a in arguments]
            if way == "compiled":
                result = function(*arrays)
                continue
            lists = [a.tolist() if isinstance(a, np.ndarray | np.generic) else a for a in arrays]
            result = function(*lists)
            for k in self.writes:
                arrays[k][:] = lists[k]
        return result

    def _lanes(self, arguments: tuple[Any, ...], worlds: int) -> None:
        lists = [_as_lanes(a) if _by_world(a) else np.asarray(a).tolist() for a in arguments]
        self.variant("lanes")(*lists)
        results = [np.empty(arguments[k].shape[::-1]) for k in self.writes]
        sound = np.ones(worlds, bool)
        for k, result in zip(self.writes, results, strict=True):
            for i, lane in enumerate(lists[k]):
                result[i] = lane
            sound &= np.isfinite(result.sum(0))
        for k, result in zip(self.writes, results, strict=True):
            np.copyto(arguments[k], result.T, "unsafe", sound[:, None])
        self._each(arguments, np.flatnonzero(~sound), "interpreted")


def kernel(writes: str = "") -> Callable[[Any], Kernel]:
    """Make a kernel of a function, whose results are left in the arguments named by `writes`."""
    return lambda function: Kernel(function, writes)


def _by_world(argument: Any) -> bool:
    return isinstance(argument, np.ndarray) and argument.ndim == 2


def _as_lanes(array: Array) -> list[Any]:
    """Plain numbers where all worlds agree, which is both quicker and keeps branches exact."""
    lanes = list(array[0].tolist())
    if len(array) > 1:
        varying = np.flatnonzero((array != array[0]).any(0))
        for i, lane in zip(varying.tolist(), array.T[varying], strict=True):
            lanes[i] = lane
    return lanes
