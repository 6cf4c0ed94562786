"""Other arithmetics by operator overloading: arrays of records that the evaluator takes for numbers.

Interval arithmetic and extended arithmetic are built on this, and so need no interpreter of their own.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gaussdsl.arrays import Array, Mask
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.layout.axes import Piece


class NoRule(Exception):
    """The expression has an operation, such as a matrix inverse, that these records have no rule for."""


class RecordArray(NDArrayOperatorsMixin, np.ndarray):  # type: ignore[misc]
    """A subclass gives `of`, and a method with the name of each numpy ufunc that it has a rule for."""

    @classmethod
    def of(cls, value: Any) -> Self:
        """Plain numbers as records. Records pass through."""
        raise NotImplementedError

    @classmethod
    def packed(cls, **fields: Any) -> Self:
        """Records from an array for each field, which broadcast together."""
        dtype = [(key, np.result_type(value)) for key, value in fields.items()]
        records = np.empty(np.broadcast(*fields.values()).shape, dtype)
        for key, value in fields.items():
            records[key] = value
        return records.view(cls)

    def field(self, key: str) -> Array:
        return self.view(np.ndarray)[key]

    @classmethod
    def where(cls, condition: Mask, a: Any, b: Any) -> Self:
        a, b = cls.of(a).view(np.ndarray), cls.of(b).view(np.ndarray)
        raw = np.dtype((np.void, a.itemsize))  # bytes are copied far faster than fields
        return np.where(condition, a.view(raw), b.view(raw)).view(a.dtype).view(cls)

    def __setitem__(self, where: Any, value: Any) -> None:
        self.view(np.ndarray)[where] = self.of(value).view(np.ndarray)

    def item(self, *_: Any) -> Self:
        """A record has no plain number to give."""
        return self

    def subtract(self, other: Self) -> Self:
        return self + -other

    def sqrt(self) -> Self:
        return self**0.5

    def matmul(self, other: Self) -> Self:
        return (self[..., None] * other[..., None, :, :]).sum(axis=-2)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        rule = getattr(type(self), ufunc.__name__, None)
        if rule is None or method not in ("__call__", "reduce"):
            raise NoRule
        with np.errstate(all="ignore"):
            if method == "__call__":
                return rule(*map(self.of, inputs))
            # A reduction combines halves, in log n steps.
            rest: Any = np.moveaxis(self.view(np.ndarray), options["axis"], 0).view(type(self))
            while half := len(rest) // 2:
                rest = np.concatenate([rule(rest[:half], rest[half : 2 * half]), rest[2 * half :]])
            return rest[0] if len(rest) else np.zeros(rest.shape[1:])

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where:
            return self.where(*args)
        if function in (np.max, np.min):
            return (np.maximum if function is np.max else np.minimum).reduce(self, **options)
        if function is np.concatenate:
            arrays = [self.of(each).view(np.ndarray) for each in args[0]]
            return np.concatenate(arrays, *args[1:], **options).view(type(self))
        if function is np.broadcast_to:
            return np.broadcast_to(self.view(np.ndarray), *args[1:]).view(type(self))
        raise NoRule


class RecordEvaluator(Evaluator):
    """Works out the definitions that read some `values`, whose records are all of one `kind`."""

    def __init__(self, base: Evaluator, values: Mapping[str, Value], kind: type[RecordArray]) -> None:
        super().__init__(base.layout, values, base, tolerant=True)
        self.kind = kind

    def _fill(self, pieces: list[Piece]) -> None:
        for name in {target.name for piece in pieces for target in piece.statement.targets}:
            self._arrays[name] = self.kind.of(self._arrays[name])
        super()._fill(pieces)
