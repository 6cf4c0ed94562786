"""A column in any library's type, or nested lists, as numbers, as labels or as times."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gaussdsl.arrays import Array, Floats
from gaussdsl.data import cells
from gaussdsl.data.factorize import factorize, fixed_width_hashes
from gaussdsl.data.labels import Labels, canonical, integer_labels, text_labels
from gaussdsl.data.sparse import SparseMatrix, from_scipy
from gaussdsl.data.steps import on_one_clock
from gaussdsl.errors import DataError, option
from gaussdsl.limits import ELEMENTS, require

LONG = 200_000  # cells: a longer column of labels is worth importing polars for


def library(value: object) -> str:
    """The package that a value's class, or a base of it, comes from; found without importing any."""
    return _package(type(value))  # type: ignore[arg-type]


def is_sparse(value: object) -> bool:
    """Whether it is a scipy.sparse matrix. One of those is a dict as well, but has no labels."""
    return library(value) == "scipy" and hasattr(value, "toarray")


@cache
def _package(kind: type) -> str:
    packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
    return next((name for name in packages if name in ("polars", "pandas", "dask")), packages[0])


class Column(NamedTuple):
    """A named value of a source, whose rows (if it has any) start at `first`."""

    name: str
    value: Any
    source: str
    first: int | None
    decimal_comma: bool = False
    na: tuple[str, ...] = ()  # further codes for a missing value
    as_typed: bool = False  # each spelling is a label of its own, and so is NA

    def numbers(self) -> tuple[Floats, bool]:
        """The values, and whether none is missing."""
        if is_sparse(self.value) and not self.na and isinstance(kept := from_scipy(self.value), SparseMatrix):
            return kept, True
        values = self.lenient_numbers()
        if _all_finite(values):
            return values, True
        if (unread := np.isinf(values)).any():
            at = tuple(map(int, np.unravel_index(unread.argmax(), values.shape)))
            cell = self.cell(at)
            raise DataError(
                f"{self._place(at)} is {cells.quoted(cell)}, which is not a finite number",
                fix=cells.advice(cell, self.decimal_comma),
            )
        return values, False

    def lenient_numbers(self) -> Floats:
        """The values, with an infinity for each cell that is no finite number."""
        if self._is_flat_polars():
            from gaussdsl.data.series import numbers

            values = numbers(self.value, self.decimal_comma, self.na)
        elif (array := self._array()).dtype.kind in "biuf":
            values = array.astype(np.float64, copy=False)
        else:
            values = np.array(
                _each(lambda cell: cells.number(cell, self.decimal_comma, self.na), array), float
            )
            values = values.reshape(array.shape)
        if self.na:  # the code -999 is also -999.0, in either precision
            codes = np.array([cells.number(code, comma) for code in self.na for comma in (False, True)])
            codes = codes[np.isfinite(codes)]
            single = codes[np.abs(codes) < 1e38].astype(np.float32)
            values = np.where(np.isin(values, np.append(codes, single)), np.nan, values)
        return np.where(self.value.mask, np.nan, values) if _is_masked(self.value) else values

    def labels(self) -> Labels:
        found = self._coded()
        if declared := self._categories():
            found = replace(found, categories=tuple(map(str, text_labels(declared, self.as_typed).names)))
        if self.na:
            found = found.without([*self.na, *map(canonical, self.na)])
        if found.names.dtype == object and not self.as_typed and "#" in "".join(found.names.tolist()):
            self._refuse_sheet_errors(found)
        return found

    def plain(self) -> Array:
        """One axis of cells as datetime64, as numbers, or else as text that is empty where one is missing."""
        value = self.value
        if self._is_flat_polars():
            from gaussdsl.data.series import plain

            if (array := plain(value)) is not None:
                return array
        if library(value) == "pandas" and getattr(value.dtype, "tz", None):
            return on_one_clock(np.asarray(value.array.tz_localize(None)), value.to_numpy("M8[us]"))
        if library(value) == "pandas" and hasattr(value.array, "to_timestamp"):  # periods, by their starts
            return np.asarray(value.array.to_timestamp())
        if isinstance(kind := getattr(value, "dtype", None), np.dtype) and kind.kind in "iufMm":
            return np.array(value) + np.datetime64("2000-01-01") if kind.kind == "m" else np.array(value)
        found = self._coded()
        if found.names.dtype != object and found.codes.min(initial=0) >= 0:
            return found.names[found.codes]
        names = found.names if found.names.dtype == object else found.names.astype(str).astype(object)
        return np.append(names, "")[found.codes]

    def top(self, count: int) -> list[object]:
        """The first cells, if it has just one axis."""
        value = self.value
        if type(value) is dict:
            return list(islice(value.values(), count))
        if isinstance(value, list | tuple | range) or (
            len(getattr(value, "shape", ())) == 1 and not is_sparse(value)
        ):
            return list(getattr(value, "iloc", value)[:count])
        return []

    def _coded(self) -> Labels:
        if self._is_flat_polars():
            from gaussdsl.data.series import labels

            return labels(self.value, self.as_typed)
        if library(self.value) == "pandas" and hasattr(self.value, "factorize") and not self._is_nested():
            codes, distinct = self.value.factorize()
            naive = isinstance(distinct.dtype, np.dtype)
            return self._labels(np.asarray(distinct if naive else distinct.astype(object))).gather(codes)
        array = self._array()
        found = self._labels(array)
        if _is_masked(self.value):
            return found.gather(np.where(self.value.mask, -1, np.arange(array.size).reshape(array.shape)))
        return Labels(found.codes.reshape(array.shape), found.names)

    def _categories(self) -> list[str]:
        """Those that a pandas Categorical or a polars Enum declares."""
        kind = getattr(self.value, "dtype", None)
        if kind is None or type(kind).__name__ not in ("CategoricalDtype", "Enum"):
            return []
        return [cells.label(cell) or "" for cell in kind.categories]

    def _refuse_sheet_errors(self, found: Labels) -> None:
        for code, name in enumerate(found.names):
            if cells.SHEET_ERROR.fullmatch(name):
                at = np.unravel_index((found.codes == code).argmax(), found.codes.shape)
                fix = f"correct it; if the label is missing, pass {option('na', [name])}"
                raise DataError(
                    f"{self._place(at)} is {cells.quoted(name)}, which is a spreadsheet's error and no label",
                    fix=cells.advice(name, False) if name.startswith(cells.UNCALCULATED) else fix,
                )

    def flattened(self) -> list["Column"]:
        """Itself if it has one axis, its columns if it has two, and otherwise nothing."""
        if self._is_flat_polars() or (array := self._array()).ndim == 1:
            return [self]
        parts = (self.value if _is_masked(self.value) else array).T if array.ndim == 2 else []
        return [self._replace(name=f"{self.name}[{k + 1}]", value=part) for k, part in enumerate(parts)]

    def cell(self, at: tuple[int, ...]) -> object:
        return self.value[at[0]] if self._is_flat_polars() else self._array()[at]

    def _labels(self, array: Array) -> Labels:
        flat = array.ravel()
        if np.can_cast(flat.dtype, np.int64) and flat.dtype != bool:
            return integer_labels(flat)
        if flat.dtype.kind == "U" and flat.size > 1000:
            codes, rows = factorize(flat, fixed_width_hashes)
            return text_labels(flat[rows].tolist(), self.as_typed).gather(codes)
        if flat.dtype.kind in "OMT" and flat.size > LONG:
            from gaussdsl.data.series import array_labels

            if found := array_labels(flat, self.as_typed):
                return found
        if flat.dtype.kind in "bufM":
            distinct, codes = np.unique(flat, return_inverse=True)
            return text_labels(_each(cells.label, distinct)).gather(codes)
        texts = flat.tolist() if _kinds(flat) == {str} else _each(cells.label, flat)
        if None in texts:
            raise DataError(
                f"{self.name} in {self.source} holds {cells.quoted(flat[texts.index(None)])}, "
                "which is not a label"
            )
        return text_labels(texts, self.as_typed)

    def _is_flat_polars(self) -> bool:
        return library(self.value) == "polars" and hasattr(self.value, "dtype") and not self._is_nested()

    def _is_nested(self) -> bool:
        """Whether a series holds lists or other objects of its own."""
        if library(self.value) == "polars":
            return bool(self.value.dtype.is_nested() or self.value.dtype.is_object())
        kinds = _kinds(np.asarray(self.value)) if self.value.dtype == object else set()
        return any(issubclass(kind, list | tuple | dict | set | np.ndarray) for kind in kinds)

    def _array(self) -> Array:
        value = self.value
        if type(value) is np.ndarray and value.dtype == float and value.flags.forc:
            return value  # used as it is, so its size is not limited
        if is_sparse(value):
            return np.asarray(from_scipy(value))
        if isinstance(value, Mapping | set | frozenset):
            raise DataError(
                f"{self.name} in {self.source} is {cells.quoted(value)}, whose entries have no order",
                fix="give a number or a list",
            )
        if isinstance(value, range | np.ndarray):
            size = value.size if isinstance(value, np.ndarray) else (value.stop - value.start) // value.step
            require(size, ELEMENTS, f"elements in {self.name}")
        if library(value) == "polars" and hasattr(value, "dtype") and self._is_nested():
            value = value.to_list()
        if "numpy.ma" in sys.modules:
            value = _unmasked(value)
        try:
            # Among text, numpy would turn numbers into text too.
            worded = isinstance(value, list | tuple) and value and isinstance(value[0], str)
            array = np.asarray(value, object if worded else None)
            if array.dtype.kind in "US" and not isinstance(value, np.ndarray):
                array = np.array(value, object)
            if array.ndim and _holds_lists(array) and _holds_lists(array := np.array(array.tolist(), object)):
                raise ValueError
        except ValueError:
            raise DataError(
                f"{self.name} in {self.source} is ragged: its rows differ in length",
                fix="fill the short rows with NA, or give one row for each value and a column of labels",
            ) from None
        return array

    def _place(self, at: Sequence[Any]) -> str:
        if self.first is not None and at:
            return f"{self.name} in row {self.first + at[0] + 1} of {self.source}"
        subscripts = ",".join(str(k + 1) for k in at)
        return f"{self.name}{f'[{subscripts}]' if at else ''} in {self.source}"


def _each(function: Callable[[Any], Any], array: Array) -> list[Any]:
    # tolist is quicker, but turns times into integers and short floats into long ones
    return list(map(function, array.flat if array.dtype.kind in "fMm" else array.ravel().tolist()))


def _kinds(array: Array) -> set[type]:
    return set(map(type, array.ravel().tolist())) if array.dtype == object else set()


def _holds_lists(array: Array) -> bool:
    return any(issubclass(kind, list | tuple | np.ndarray) for kind in _kinds(array)) and any(
        map(_is_list, array.flat)
    )


def _is_list(cell: object) -> bool:
    return isinstance(cell, (list, tuple, np.ndarray)) and getattr(cell, "ndim", 1) > 0


def _is_masked(value: object) -> bool:
    return isinstance(value, np.ndarray) and hasattr(value, "mask")


def _unmasked(value: Any) -> Any:
    """Nested lists with None for each masked entry of an array within them, whose mask numpy would drop."""
    if not (isinstance(value, list | tuple) and value and _is_list(value[0])):
        return value
    return [row.tolist() if _is_masked(row) else _unmasked(row) for row in value]


def _all_finite(values: Floats) -> bool:
    """A finite sum of squares settles it in one pass, with no array of answers."""
    flat = values.ravel("K") if values.flags.forc else None
    return (flat is not None and math.isfinite(np.vdot(flat, flat))) or bool(np.isfinite(values).all())
