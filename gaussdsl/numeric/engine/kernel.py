"""Loops that are written once and run in whichever mode is quickest.

A small job is interpreted, so that it never waits for a compiler. A large batch of small jobs is vectorised:
it is interpreted once, with each number a vector across the batch. A big job is compiled by numba. Arrays of
Python objects, such as decimals, are always interpreted.

Rules for writing a kernel:
- Allocate nothing, and only index the arrays: the interpreter is given them as lists.
- Use no `+=` on numbers, since vectors may be shared.
- Branch on a number only through `some`. A batch member for which the branch was wrong must get NaN or
  infinity, and is then redone alone.
- Write `ptr[j] + 0` where numba must widen an unsigned index to a signed integer.
"""

import os
import sys
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType
from typing import Any, Literal

import numpy as np

from gaussdsl.arrays import Array

_Mode = Literal["interpreted", "vectorised", "compiled"]

some: Callable[[Any], bool] = bool  # when vectorised: whether it holds for any batch member
unsigned: Callable[[int], int] = int  # when compiled: an index that needs no test for counting from the end

INTERPRETED, VECTORISED, COMPILED = 9e-8, 1e-9, 1e-9  # seconds for one operation on one batch member
CALL = 6e-6  # seconds for one call
STARTUP = 0.5  # seconds that it takes to start numba, and again to compile a kernel
CALLS_AHEAD = 5  # further calls that are expected to be like the present one


def replaced(items: Any, k: int, value: Any) -> Any:
    """Scratch space with one item changed. When compiled it may be a tuple, which stays in registers."""
    items[k] = value
    return items


@cache
def _teach_numba_replaced() -> None:
    from numba import extending, types
    from numba.cpython.unsafe.tuple import tuple_setitem

    def in_tuple(items: Any, k: int, value: Any) -> Any:
        return tuple_setitem(items, k, value)  # type: ignore[call-arg]

    @extending.overload(replaced, inline="always")
    def choose(items: Any, k: int, value: Any) -> Any:
        return in_tuple if isinstance(items, types.UniTuple) else replaced


class Kernel:
    """Call with arrays of numbers as (B|1, n) and of indices as (n,). The function sees one batch member."""

    spent_by_all = 0.0  # seconds that all kernels have taken, or would have, without compiling

    def __init__(self, function: Callable[..., Any], writes: str, reorders: bool = False) -> None:
        self.function, self.reorders = function, reorders
        self.writes = [function.__code__.co_varnames.index(name) for name in writes.split()]
        self.variants: dict[_Mode, Callable[..., Any]] = {}
        self.spent = 0.0

    def __call__(self, *arguments: Any, work: float = 0) -> Any:
        """`work` is roughly the number of operations for one batch member."""
        numbers = [k for k, a in enumerate(arguments) if type(a) is np.ndarray and a.ndim == 2]
        batch_size = max([len(arguments[k]) for k in numbers], default=1)
        are_objects = numbers and arguments[numbers[0]].dtype == object
        mode = "interpreted" if are_objects else self._quickest(work, batch_size)
        if mode == "vectorised":
            return self._run_vectorised(arguments, numbers, batch_size)
        result = self._run_each(arguments, numbers, range(batch_size), mode)
        if mode == "compiled" and not self.is_cached:  # numba fills its cache at the first call
            self._write_marker()
        return result

    def _quickest(self, work: float, batch_size: int) -> _Mode:
        costs: dict[_Mode, float] = {
            "interpreted": batch_size * (work * INTERPRETED + 2 * CALL),
            "vectorised": work * (6 * INTERPRETED + batch_size * VECTORISED) + 20 * CALL,
        }
        cost = min(costs.values())
        if "compiled" in self.variants or self._compiling_pays(cost):
            costs["compiled"] = batch_size * (work * COMPILED + CALL) if STARTUP else -1
        self.spent += cost
        Kernel.spent_by_all += cost
        return min(costs, key=costs.__getitem__)

    def _compiling_pays(self, cost: float) -> bool:
        """Whether the interpreting so far, and a few more calls like this, outweigh the wait for numba."""
        own = self.spent + CALLS_AHEAD * cost
        if "numba" in sys.modules:
            return own >= STARTUP or (own >= STARTUP / 50 and self.is_cached)
        return own >= 7 * STARTUP or (Kernel.spent_by_all + CALLS_AHEAD * cost >= STARTUP and self.is_cached)

    def _variant(self, mode: _Mode) -> Callable[..., Any]:
        """The function, with `some` and the kernels that it calls bound for this mode."""
        if mode not in self.variants:
            scope = {**self.function.__globals__, "some": np.count_nonzero if mode == "vectorised" else bool}
            scope["unsigned"] = np.uint64 if mode == "compiled" else int
            for name in self.function.__code__.co_names:
                if isinstance(scope.get(name), Kernel):
                    scope[name] = scope[name]._variant(mode)
            function = FunctionType(self.function.__code__, scope)
            self.variants[mode] = self._jit(function) if mode == "compiled" else function
        return self.variants[mode]

    def _jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import numba

        _teach_numba_replaced()
        options: dict[str, Any] = {
            "nogil": True,
            "error_model": "numpy",
            "fastmath": {"reassoc"} if self.reorders else False,
        }
        try:
            return numba.njit(function, cache=True, **options)
        except RuntimeError:  # there is no folder that numba may write to
            return numba.njit(function, **options)

    @cached_property
    def is_cached(self) -> bool:
        """Whether numba has this on disk, found out without importing it. A wrong answer costs only time."""
        return any(map(os.path.exists, _markers(self.function)))

    def _write_marker(self) -> None:
        self.is_cached = True
        for marker in _markers(self.function):
            with suppress(OSError):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
                return

    def _run_each(
        self, arguments: tuple[Any, ...], numbers: list[int], members: Iterable[int], mode: _Mode
    ) -> Any:
        function, arrays, result = self._variant(mode), list(arguments), None
        for member in members:
            for k in numbers:
                arrays[k] = arguments[k][member % len(arguments[k])]
            if mode == "compiled":
                result = function(*arrays)
                continue
            lists = [a if type(a) is int else np.asarray(a).tolist() for a in arrays]
            result = function(*lists)
            for k in self.writes:
                arrays[k][:] = lists[k]
        return result

    def _run_vectorised(self, arguments: tuple[Any, ...], numbers: list[int], batch_size: int) -> None:
        lists = [_as_vectors(a) if k in numbers else np.asarray(a).tolist() for k, a in enumerate(arguments)]
        self._variant("vectorised")(*lists)
        results = {k: np.empty(arguments[k].shape[::-1]) for k in self.writes}
        finite = np.ones(batch_size, bool)
        for k, result in results.items():
            for i, vector in enumerate(lists[k]):
                result[i] = vector
            finite &= np.isfinite(result.sum(0))
        for k, result in results.items():
            np.copyto(arguments[k], result.T, "unsafe", finite[:, None])
        self._run_each(arguments, numbers, np.flatnonzero(~finite).tolist(), "interpreted")


def kernel(writes: str = "", reorders: bool = False) -> Callable[[Callable[..., Any]], Kernel]:
    """Make a kernel of a function, whose results are left in the arguments named by `writes`.

    If it `reorders`, the compiler may add a sum's terms in any order, and so several at once.
    """
    return lambda function: Kernel(function, writes, reorders)


def _as_vectors(array: Array) -> list[Any]:
    """Plain numbers where the whole batch agrees, which is both quicker and keeps branches exact."""
    vectors = array[0].tolist()
    if len(array) > 1:
        varying = np.flatnonzero((array != array[0]).any(0))
        for i, vector in zip(varying.tolist(), array.T[varying], strict=True):
            vectors[i] = vector
    return vectors


def _markers(function: Callable[..., Any]) -> list[Path]:
    """The places, best first, for an empty file which says that numba has cached this function.

    Its name changes with the source, with Python and with the installation of numba. The folders follow
    numba's documented order: NUMBA_CACHE_DIR, or else `__pycache__`, or the user's cache if it is read-only.
    """
    source, numba = Path(function.__code__.co_filename), find_spec("numba")
    try:
        installed = int(os.path.getmtime(numba.origin)) if numba and numba.origin else 0
        key = zlib.crc32(f"{source} {sys.version} {installed}".encode(errors="replace") + source.read_bytes())
    except OSError:  # the package is in an archive
        return []
    name = f"{source.stem}.{function.__name__}.{key:08x}.compiled"
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "gaussdsl", name)]
    user = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [source.parent / "__pycache__" / name, Path(user, "gaussdsl", name)]
