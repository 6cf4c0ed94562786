"""The data of a bound model, as values for the symbols of its formulas."""

import numpy as np
import sympy as sp

from gaussdsl.arrays import Array
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.affine import offset_of
from gaussdsl.symbolic.document import Equation, Line, Section, say
from gaussdsl.symbolic.translation import Translator
from gaussdsl.symbolic.values.evaluation import EXACT, IndexedValues, TermEvaluator

LISTED = 10  # labels, up to which all are shown


def evaluator_for(translator: Translator, symbolic: frozenset[str], steps: int) -> TermEvaluator:
    """The `symbolic` inputs have no value. Small data is worked out in exact fractions."""
    columns = translator.bound.layout.columns.values() if translator.bound else ()
    is_exact = bool(sum(np.prod(column.shape) for column in columns) <= EXACT)
    return TermEvaluator(translator.names, lambda name: _values(name, translator, symbolic), is_exact, steps)


def data_sections(translator: Translator) -> list[Section]:
    """The sizes and labels that the data gives, and the indicators of what is missing."""
    lines: list[Line] = []
    for size, length in translator.sizes.items():
        if (last := translator.size_in_data(size)) is not None:
            labels = translator.labels(length.dims[0])
            shown = ", ".join(labels if len(labels) <= LISTED else [*labels[:5], "…", labels[-1]])
            lines.append(Equation(size, last, shown and f"in the order {shown}"))
    for mask, name in translator.names.masks.items():
        lines.append(say("{} is 1 where {} is observed, and 0 where it is missing.", mask, sp.Symbol(name)))
    return [Section(say("Data"), lines)] if lines else []


def _values(name: str, translator: Translator, symbolic: frozenset[str]) -> IndexedValues | None:
    """Those of a size, an observed variable, its indicator, an input or a constant."""
    bound, symbol = translator.bound, sp.Symbol(name)
    if bound is None or name in symbolic:
        return None
    if symbol in translator.sizes:
        size = translator.size_in_data(symbol)
        return None if size is None else IndexedValues(np.array(float(size)), ())
    owner = translator.names.masks.get(symbol, name)
    values: Array | None
    if owner in bound.observed:
        values = _observed(owner, bound, is_indicator=owner != name)
    else:
        values = _constant(name, bound, symbolic)
    if values is None:
        return None
    for axis, dim in enumerate(bound.program.shapes[owner][: np.ndim(values)]):
        if (held := translator.order.held(dim)) and held != (wanted := translator.labels(dim)):
            values = np.take(values, [held.index(label) for label in wanted], axis)
    starts = tuple(axis.positions.start for axis in bound.layout.axes(owner))
    return IndexedValues(np.asarray(values, float), starts)


def _observed(name: str, bound: Bound, is_indicator: bool) -> Array:
    """The values, or else 1 for each element that is observed. A missing value is filled in."""
    values = bound.evaluator.data(name)[0]
    if is_indicator:
        within = tuple(range(bound.program.variables[name].axes, values.ndim))
        return 1.0 - np.isnan(values).all(within)
    filler = 1.0 if name in bound.program.categorical else 0.0  # a category is a subscript
    return np.nan_to_num(values, nan=filler) if name in bound.missing else values


def _constant(name: str, bound: Bound, symbolic: frozenset[str]) -> Array | None:
    """The values of an input or a constant. A label stands as its position."""
    program, layout = bound.program, bound.layout
    if name in program.random | program.derived or name in program.fits or name not in program.shapes:
        return None
    labels = bound.evaluator.labels(name)
    if labels and (order := layout.column_labels(name)):
        position = {label: k for k, label in enumerate(order, 1)}
        return np.array([position.get(str(label), 0) for label in labels.names])[labels.codes[0]]
    if symbolic and name in program.variables:
        return None
    if labels and layout.columns[name].numbers is None:
        return labels.names.astype(float)[labels.codes[0]]  # positions on an axis with a range or a lag
    return offset_of(bound.evaluator.array(name))[0]
