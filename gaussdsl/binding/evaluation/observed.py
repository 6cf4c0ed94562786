"""Data put in its place: a column along its axes, and all that is observed of a variable."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from gaussdsl.arrays import Array, Floats
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.operators import size_words
from gaussdsl.binding.evaluation.scope import Place, Scope, first, scope_of
from gaussdsl.binding.layout.axes import Piece, element, integers, slices
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.data import Labels
from gaussdsl.errors import DataError, Span, did_you_mean, listed
from gaussdsl.program import Expr, Observe, Ref, Shape
from gaussdsl.program import expressions as ex


class Constants(Protocol):
    layout: Layout

    def numbers(self, node: Expr, scope: Scope | None = None, lenient: bool = False) -> Floats: ...
    def places(self, ref: Ref, scope: Scope) -> list[Place]: ...


def _placed(name: str, cells: Array, absent: float, layout: Layout) -> Array:
    """A group table's column in the order of its axis."""
    if name not in layout.placements:
        return cells[None]
    positions, table = layout.ranges[layout.program.data_shapes[name][0]], layout.columns[name].table
    offsets = layout.placements[name] - positions.start
    array = np.full((len(positions), *cells.shape[1:]), absent)
    given = (cells == cells) & (cells != absent)
    rows = given.reshape(len(cells), -1).any(axis=1)  # a group's value need not be repeated on every row
    array[offsets[rows]] = cells[rows]
    differs = (array[offsets] != cells) & given
    if differs.any() and table:
        cause = (
            f"{name} has one value for each group, "
            f"but {table.where(first(differs)[0])} differs from its group's"
        )
        raise DataError(cause, fix=f"for a value on each row, use the rows' index, as in {name}[i]")
    return array[None]


def column(name: str, layout: Layout) -> Floats:
    if name not in layout.columns:
        assert name == "pi"
        return np.array([np.pi])
    numbers, labels = layout.columns[name].numbers, layout.columns[name].labels
    if numbers is None:
        assert labels
        if (whole := integers(labels)) is None:
            cause = (
                f"{name} is compared with a position, so it must hold integers, "
                f"not {listed(map(repr, labels.names), 3)}"
            )
            raise DataError(
                cause, layout.program.inputs[name].span if name in layout.program.inputs else None
            )
        numbers = np.append(whole, np.nan)[labels.codes]
    return _placed(name, np.asarray(numbers), np.nan, layout)


def column_labels(name: str, layout: Layout) -> Labels | None:
    labels = layout.columns[name].labels if name in layout.columns else None
    return labels and Labels(_placed(name, labels.codes, -1, layout), labels.names)


def _categories(name: str, labels: Labels, span: Span, layout: Layout) -> Floats:
    """The position of each label among a Categorical's probabilities."""
    axis = layout.categories(name)
    found = integers(labels) if axis.labels is None else axis.find(labels.names)
    if found is None:
        cause = f"{name} holds labels such as {str(labels.names[0])!r}, but its probabilities have none"
        raise DataError(cause, span, "label them, as in {small: 5, large: 1}, or write Dirichlet(1)")
    if axis.labels is not None and not found.all():
        word = str(labels.names[found.argmin()])
        cause = f"{name} holds the label {word!r}, which is not one of {listed(axis.labels)}"
        raise DataError(cause, span, did_you_mean(word, map(str, axis.labels)))
    return np.append(found, np.nan)[labels.codes]


def _whole_sources(name: str, constants: Constants) -> Iterator[tuple[Floats, Shape, Span]]:
    layout = constants.layout
    span = layout.program.variables[name].statements[0].targets[0].span
    labels = column_labels(name, layout) if name in layout.program.categorical else None
    if labels:
        yield _categories(name, labels, span, layout), layout.program.data_shapes[name], span
    elif name in layout.columns and layout.columns[name].numbers is not None:
        yield column(name, layout), layout.program.data_shapes[name], span
    for observation in _observations(name, layout, whole=True):
        assert observation.value
        if not (labels and layout.columns[name].written):
            yield (
                constants.numbers(observation.value, lenient=True),
                observation.value.shape,
                observation.span,
            )


def _observations(name: str, layout: Layout, whole: bool) -> Iterator[Observe]:
    for s in layout.program.observations:
        if (
            s.value
            and isinstance(s.quantity, Ref)
            and s.quantity.name == name
            and whole != bool(s.quantity.subscripts)
        ):
            yield s


def assemble(name: str, constants: Constants) -> Floats:
    """Every source of data for a variable in one array, with NaN where there is none."""
    layout = constants.layout
    axes, shape = layout.axes(name), layout.shape(name)
    whole, parts = list(_whole_sources(name, constants)), list(_observations(name, layout, whole=False))
    boxes = [tuple(layout.axis(dim).positions for dim in dims) for _, dims, _ in whole]
    for values, _, span in whole:
        if (
            values.shape[1 + layout.program.variables[name].axes :]
            != shape[layout.program.variables[name].axes :]
        ):
            cause = (
                f"the lengths disagree: {name} is {size_words(shape)}, "
                f"but its data is {size_words(values.shape[1:])}"
            )
            raise DataError(cause, span)
    if len(whole) == 1 and not parts and whole[0][0].shape[1:] == shape:
        return whole[0][0]
    data = np.full((1, *shape), np.nan)
    cells = np.arange(data.size).reshape(data.shape)
    sources = [
        (cells[:, *slices(box, axes)], values, span)
        for box, (values, _, span) in zip(boxes, whole, strict=True)
    ]
    for observation in parts:
        assert isinstance(observation.quantity, Ref) and observation.value
        for box in layout.boxes[observation]:
            scope = scope_of(Piece(observation, box), layout)
            where = scope.take(cells, constants.places(observation.quantity, scope))
            if isinstance(observation.value, ex.Text) and name in layout.program.categorical:
                word = Labels(scope.grid(0), np.array([observation.value.value], object))
                values = _categories(name, word, observation.span, layout)
            else:
                values = constants.numbers(observation.value, scope, lenient=True)
            if values.shape[1 + scope.depth :] != where.shape[1 + scope.depth :]:
                wanted, given = (size_words(array.shape[1 + scope.depth :]) for array in (where, values))
                raise DataError(f"the lengths disagree: this observes {wanted} as {given}", observation.span)
            full = (1, *scope.shape, *where.shape[1 + scope.depth :])
            sources.append((affine.expand(where, full), affine.expand(values, full), observation.span))
    for where, values, span in sources:
        where, values = where[~np.isnan(values)], values[~np.isnan(values)]
        twice = np.bincount(where, minlength=data.size).reshape(shape) + ~np.isnan(data[0]) > 1
        if twice.any():
            raise DataError(
                f"{element(name, axes, first(twice))} has two sources of data", span, "delete one of them"
            )
        data.flat[where] = values
    return data
