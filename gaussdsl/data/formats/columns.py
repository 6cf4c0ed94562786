"""A source's columns in their own types: which to keep, and their conversion to numbers, labels or times."""

import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Array, Floats
from gaussdsl.data import cells
from gaussdsl.data.labels import Labels, as_text, canonical, hashed_labels, integer_labels, text_labels
from gaussdsl.data.sparse import SparseMatrix, from_scipy
from gaussdsl.data.table import SPARE_ROWS, Dialect, Wanted
from gaussdsl.data.time_columns import SAMPLE, may_hold_times
from gaussdsl.data.time_steps import instants_or_days
from gaussdsl.errors import DataError, option

HASHED_CELLS = 1000  # a longer array of text is factorised more quickly by numpy than by a dict
POLARS_CELLS = 200_000  # a longer column of labels is worth importing polars for
LARGEST_SINGLE = 1e38  # within the range of single precision
ORIGIN = np.datetime64("2000-01-01")  # durations are taken as times since this


class RawBatch(NamedTuple):
    """Some rows of a source, with the columns still in its own types. Free-standing values have no `rows`."""

    source: str
    header: tuple[str, ...]
    values: dict[str, Any]
    rows: int | None
    done: float = 1.0  # the fraction of the source that has been read
    first_row: int = 0
    row_index: Any = None  # of a pandas frame
    decimal_commas: Collection[str] = ()  # the columns that have been found to use them
    # Whether the row so far above the source's last has no label, or is called Total.
    is_summary: Callable[[int], bool] = lambda up: False

    def columns(self, wanted: Wanted, dialect: Dialect) -> Iterator["Column"]:
        first_row = None if self.rows is None else self.first_row
        for name, value in self.values.items():
            comma = dialect.decimal_comma or name in self.decimal_commas
            yield Column(name, value, self.source, first_row, comma, dialect.na, wanted.is_as_is(name))


def kept_columns(
    header: Sequence[str], wanted: Wanted, rows: float, head: Callable[[int], Iterable[object]]
) -> dict[str, int]:
    """The position of each column to read from a table of about so many rows.

    `head` gives the first cells of the column at a position.
    """
    names = wanted.names | wanted.keys
    keeps_others = wanted.everything or (wanted.spare and rows <= SPARE_ROWS)
    return {
        name: k
        for k, name in enumerate(header)
        if name in names or (keeps_others and name) or (wanted.times and may_hold_times(name, head(k)))
    }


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
    """A named value of a source: a series or an array of any library, nested lists, or a scalar."""

    name: str
    value: Any
    source: str
    first_row: int | None = None  # where it starts in its table, if it is in one
    decimal_comma: bool = False
    na: tuple[str, ...] = ()  # further codes for a missing value
    as_typed: bool = False  # each spelling is a label of its own, and so is NA

    def numbers(self) -> tuple[Floats, bool]:
        """The values, and whether none is missing."""
        if is_sparse(self.value) and not self.na and isinstance(kept := from_scipy(self.value), SparseMatrix):
            return kept, True
        values = self.unchecked_numbers()
        if _all_finite(values):
            return values, True
        if (unreadable := np.isinf(values)).any():
            raise self.not_a_number(_first_true(unreadable))
        return values, False

    def not_a_number(self, at: tuple[int, ...]) -> DataError:
        cell = self.cell(at)
        fault = f"{self._place(at)} is {cells.quoted(cell)}, which is not a finite number"
        return DataError(fault, fix=cells.advice(cell, self.decimal_comma))

    def unchecked_numbers(self) -> Floats:
        """The values, with an infinity for each cell that is no finite number."""
        if self._is_flat_polars():
            from gaussdsl.data.formats.series import numbers

            values = numbers(self.value, self.decimal_comma, self.na)
        elif (array := self._array()).dtype.kind in "biuf":
            values = array.astype(np.float64, copy=False)
        else:
            flat = _each(lambda cell: cells.number(cell, self.decimal_comma, self.na), array)
            values = np.array(flat, float).reshape(array.shape)
        if self.na:  # the code -999 is also -999.0, in either precision
            codes = np.array([cells.number(code, comma) for code in self.na for comma in (False, True)])
            codes = codes[np.isfinite(codes)]
            single = codes[np.abs(codes) < LARGEST_SINGLE].astype(np.float32)
            values = np.where(np.isin(values, np.append(codes, single)), np.nan, values)
        return np.where(self.value.mask, np.nan, values) if _is_masked(self.value) else values

    def labels(self) -> Labels:
        found = self._factorized()
        if type(getattr(self.value, "dtype", None)).__name__ in ("CategoricalDtype", "Enum"):
            declared = (cells.label(cell) or "" for cell in self.value.dtype.categories)
            found = replace(found, categories=tuple(map(str, text_labels(declared, self.as_typed).names)))
        if self.na:
            found = found.without([*self.na, *map(canonical, self.na)])
        if found.names.dtype == object and not self.as_typed and "#" in "".join(found.names.tolist()):
            self._refuse_sheet_errors(found)
        return found

    def keys(self) -> Array:
        """One axis of cells as datetime64, as numbers, or else as text that is empty where one is missing."""
        value = self.value
        if self._is_flat_polars():
            from gaussdsl.data.formats.series import keys

            if (array := keys(value)) is not None:
                return array
        if library(value) == "pandas" and getattr(value.dtype, "tz", None):
            return instants_or_days(np.asarray(value.array.tz_localize(None)), value.to_numpy("M8[us]"))
        if library(value) == "pandas" and hasattr(value.array, "to_timestamp"):  # periods, by their starts
            return np.asarray(value.array.to_timestamp())
        dtype = getattr(value, "dtype", None)
        if isinstance(dtype, np.dtype) and dtype.kind in "iufMm":
            return np.array(value) + ORIGIN if dtype.kind == "m" else np.array(value)
        found = self._factorized()
        if found.names.dtype != object and found.codes.min(initial=0) >= 0:
            return found.names[found.codes]
        return np.append(as_text(found.names), "")[found.codes]

    def head(self) -> list[object]:
        """The first cells, if it has just one axis."""
        value = self.value
        if type(value) is dict:
            return list(islice(value.values(), SAMPLE))
        is_flat = isinstance(value, list | tuple | range) or len(getattr(value, "shape", ())) == 1
        return list(getattr(value, "iloc", value)[:SAMPLE]) if is_flat and not is_sparse(value) else []

    def flattened(self) -> list["Column"]:
        """Itself if it has one axis, its columns if it has two, and otherwise nothing."""
        if self._is_flat_polars() or (array := self._array()).ndim == 1:
            return [self]
        if array.ndim != 2:
            return []
        matrix = self.value if _is_masked(self.value) else array
        return [self._replace(name=f"{self.name}[{k}]", value=part) for k, part in enumerate(matrix.T, 1)]

    def cell(self, at: tuple[int, ...]) -> object:
        return self.value[at[0]] if self._is_flat_polars() else self._array()[at]

    def _factorized(self) -> Labels:
        """The labels, by the value's own library where it has a quick way."""
        if self._is_flat_polars():
            from gaussdsl.data.formats.series import labels

            return labels(self.value, self.as_typed)
        if library(self.value) == "pandas" and hasattr(self.value, "factorize") and not self._is_nested():
            codes, distinct = self.value.factorize()
            if not isinstance(distinct.dtype, np.dtype):
                distinct = distinct.astype(object)
            return self._array_labels(np.asarray(distinct)).gather(codes)
        array = self._array()
        found = self._array_labels(array)
        if _is_masked(self.value):
            return found.gather(np.where(self.value.mask, -1, np.arange(array.size).reshape(array.shape)))
        return Labels(found.codes.reshape(array.shape), found.names)

    def _refuse_sheet_errors(self, found: Labels) -> None:
        for code, name in enumerate(found.names):
            if cells.SHEET_ERROR.fullmatch(name):
                place = self._place(_first_true(found.codes == code))
                cause = f"{place} is {cells.quoted(name)}, which is a spreadsheet's error and no label"
                fix = f"correct it; if the label is missing, pass {option('na', [name])}"
                raise DataError(cause, fix=cells.CALCULATE if name.startswith(cells.UNCALCULATED) else fix)

    def _array_labels(self, array: Array) -> Labels:
        """The labels of all its cells in a row, by the quickest way for their type."""
        flat = array.ravel()
        if np.can_cast(flat.dtype, np.int64) and flat.dtype != bool:
            return integer_labels(flat)
        if flat.dtype.kind == "U" and flat.size > HASHED_CELLS:
            return hashed_labels(flat, self.as_typed)
        if flat.dtype.kind in "OMT" and flat.size > POLARS_CELLS:
            from gaussdsl.data.formats.series import array_labels

            if found := array_labels(flat, self.as_typed):
                return found
        if flat.dtype.kind in "bufM":
            distinct, codes = np.unique(flat, return_inverse=True)
            return text_labels(_each(cells.label, distinct)).gather(codes)
        texts = flat.tolist() if _cell_types(flat) == {str} else _each(cells.label, flat)
        if None in texts:
            cell = cells.quoted(flat[texts.index(None)])
            raise DataError(f"{self._place()} holds {cell}, which is not a label")
        return text_labels(texts, self.as_typed)

    def _is_flat_polars(self) -> bool:
        return library(self.value) == "polars" and hasattr(self.value, "dtype") and not self._is_nested()

    def _is_nested(self) -> bool:
        """Whether a series holds lists or other objects of its own."""
        if library(self.value) == "polars":
            return bool(self.value.dtype.is_nested() or self.value.dtype.is_object())
        kinds = _cell_types(np.asarray(self.value)) if self.value.dtype == object else set()
        return any(issubclass(kind, list | tuple | dict | set | np.ndarray) for kind in kinds)

    def _array(self) -> Array:
        value = self.value
        if type(value) is np.ndarray and value.dtype == float and value.flags.forc:
            return value  # used as it is, so its size is not limited
        if is_sparse(value):
            return np.asarray(from_scipy(value))
        if isinstance(value, Mapping | set | frozenset):
            cause = f"{self._place()} is {cells.quoted(value)}, whose entries have no order"
            raise DataError(cause, fix="give a number or a list")
        if isinstance(value, range | np.ndarray):
            size = value.size if isinstance(value, np.ndarray) else (value.stop - value.start) // value.step
            limits.require(size, limits.ELEMENTS, f"elements in {self.name}")
        if library(value) == "polars" and hasattr(value, "dtype") and self._is_nested():
            value = value.to_list()
        if "numpy.ma" in sys.modules:
            value = _unmasked(value)
        try:
            return _rectangular(value)
        except ValueError:
            fix = "fill the short rows with NA, or give one row for each value and a column of labels"
            raise DataError(f"{self._place()} is ragged: its rows differ in length", fix=fix) from None

    def _place(self, at: tuple[int, ...] = ()) -> str:
        """Its name in a message, or that of one of its cells."""
        if not at:
            return f"{self.name} in {self.source}"
        if self.first_row is not None:
            return f"{self.name} in row {self.first_row + at[0] + 1} of {self.source}"
        return f"{self.name}[{','.join(str(k + 1) for k in at)}] in {self.source}"


def _first_true(mask: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))


def _rectangular(value: object) -> Array:
    """Nested lists as an array in which numbers beside text stay numbers. A ValueError if they are ragged."""
    starts_with_text = isinstance(value, list | tuple) and value and isinstance(value[0], str)
    array = np.asarray(value, object if starts_with_text else None)
    if array.dtype.kind in "US" and not isinstance(value, np.ndarray):
        array = np.array(value, object)
    if array.ndim and _holds_lists(array):
        array = np.array(array.tolist(), object)
        if _holds_lists(array):
            raise ValueError
    return array


def _each(function: Callable[[Any], Any], array: Array) -> list[Any]:
    # tolist is quicker, but turns times into integers and short floats into long ones
    return list(map(function, array.flat if array.dtype.kind in "fMm" else array.ravel().tolist()))


def _cell_types(array: Array) -> set[type]:
    return set(map(type, array.ravel().tolist())) if array.dtype == object else set()


def _holds_lists(array: Array) -> bool:
    may_be = any(issubclass(kind, list | tuple | np.ndarray) for kind in _cell_types(array))  # a quick look
    return may_be and any(map(_is_list, array.flat))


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
    if values.flags.forc:  # contiguous, so that ravel makes no copy
        flat = values.ravel("K")
        if math.isfinite(np.vdot(flat, flat)):
            return True
    return bool(np.isfinite(values).all())
