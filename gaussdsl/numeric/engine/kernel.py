"""Loops that are written once and run in whichever way is quickest.

A small job is interpreted, so that it never waits for a compiler. One with many worlds is interpreted
once, on lanes: each number is a vector across the worlds. A big job is compiled by numba. Arrays of
Python objects, such as decimals, are always interpreted.

A kernel allocates nothing and uses no `+=` on numbers, since lanes may be shared. It branches on a
number only through `some`, and must give NaN or infinity in a lane for which the branch was wrong.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from gaussdsl.arrays import Array

some: Callable[[Any], bool] = bool

INTERPRETED, LANE, COMPILED, CALL = 9e-8, 1e-9, 1e-9, 6e-6  # seconds for one operation, or one call
PATIENCE = 0.5  # seconds that it takes to start numba, and again to compile a kernel


class Kernel:
    """Call with arrays of numbers as (worlds|1, n), and of indices as (n,). The function sees one world."""

    total = 0.0  # seconds that all kernels have taken, or would have, interpreted

    def __init__(self, function: Any, writes: str) -> None:
        self.function = function
        self.writes = [function.__code__.co_varnames.index(name) for name in writes.split()]
        self.variants: dict[str, Any] = {}
        self.spent = 0.0

    def __call__(self, *arguments: Any, work: float = 0) -> Any:
        numbers = [k for k, a in enumerate(arguments) if type(a) is np.ndarray and a.ndim == 2]
        worlds = max([len(arguments[k]) for k in numbers], default=1)
        if numbers and arguments[numbers[0]].dtype == object:
            return self._each(arguments, numbers, range(worlds), "interpreted")
        costs = {
            "interpreted": worlds * (work * INTERPRETED + 2 * CALL),
            "lanes": work * (6 * INTERPRETED + worlds * LANE) + 20 * CALL,
        }
        cost = min(costs.values())
        if "compiled" in self.variants or self._pays(cost):
            costs["compiled"] = worlds * (work * COMPILED + CALL) if PATIENCE else -1
        self.spent, Kernel.total = self.spent + cost, Kernel.total + cost
        way = min(costs, key=costs.__getitem__)
        if way == "lanes":
            return self._lanes(arguments, numbers, worlds)
        return self._each(arguments, numbers, range(worlds), way)

    def _pays(self, cost: float) -> bool:
        """Whether the interpreting so far, and a few more calls like this, outweigh the wait for numba."""
        started, own = "numba" in sys.modules, self.spent + 5 * cost
        loading = own >= PATIENCE / 50 if started else Kernel.total + 5 * cost >= PATIENCE
        return own >= (PATIENCE if started else 7 * PATIENCE) or (loading and self.cached)

    @cached_property
    def cached(self) -> bool:
        """Whether numba has compiled this before, which is found out without the wait of importing it."""
        source, line = Path(self.function.__code__.co_filename), self.function.__code__.co_firstlineno
        name = "{}.{}-{}.py{}{}.nbi".format(source.stem, self.function.__name__, line, *sys.version_info[:2])
        shared = os.environ.get("NUMBA_CACHE_DIR")
        if not shared and (source.parent / "__pycache__" / name).exists():
            return True
        folder = Path(shared or os.path.expanduser("~/.cache/numba"))
        return any(folder.glob(f"{source.parent.name}_*/{name}"))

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

                function = numba.njit(function, nogil=True, error_model="numpy")
                with suppress(RuntimeError):  # there is no folder that may be written to
                    function.enable_caching()
            self.variants[way] = function
        return self.variants[way]

    def _each(self, arguments: tuple[Any, ...], numbers: list[int], worlds: Any, way: str) -> Any:
        function, arrays, result = self.variant(way), list(arguments), None
        for w in worlds:
            for k in numbers:
                arrays[k] = arguments[k][w % len(arguments[k])]
            if way == "compiled":
                result = function(*arrays)
                continue
            lists = [a.tolist() if type(a) is not int else a for a in arrays]
            result = function(*lists)
            for k in self.writes:
                arrays[k][:] = lists[k]
        return result

    def _lanes(self, arguments: tuple[Any, ...], numbers: list[int], worlds: int) -> None:
        lists = [_as_lanes(a) if k in numbers else np.asarray(a).tolist() for k, a in enumerate(arguments)]
        self.variant("lanes")(*lists)
        results = [np.empty(arguments[k].shape[::-1]) for k in self.writes]
        sound = np.ones(worlds, bool)
        for k, result in zip(self.writes, results, strict=True):
            for i, lane in enumerate(lists[k]):
                result[i] = lane
            sound &= np.isfinite(result.sum(0))
        for k, result in zip(self.writes, results, strict=True):
            np.copyto(arguments[k], result.T, "unsafe", sound[:, None])
        self._each(arguments, numbers, np.flatnonzero(~sound), "interpreted")


def kernel(writes: str = "") -> Callable[[Any], Kernel]:
    """Make a kernel of a function, whose results are left in the arguments named by `writes`."""
    return lambda function: Kernel(function, writes)


def _as_lanes(array: Array) -> list[Any]:
    """Plain numbers where all worlds agree, which is both quicker and keeps branches exact."""
    lanes = list(array[0].tolist())
    if len(array) > 1:
        varying = np.flatnonzero((array != array[0]).any(0))
        for i, lane in zip(varying.tolist(), array.T[varying], strict=True):
            lanes[i] = lane
    return lanes
