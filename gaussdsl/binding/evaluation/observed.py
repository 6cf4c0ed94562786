"""Data put in its place: a column along its axes, and all that is observed of a variable."""

from collections.abc import Iterator

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.expression import Environment
from gaussdsl.binding.evaluation.operators import plain, size_words
from gaussdsl.binding.evaluation.scope import first, in_place, scope_of
from gaussdsl.binding.layout.axes import Piece, element, integers, slices
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.data import Labels
from gaussdsl.data.labels import key_texts
from gaussdsl.errors import DataError, Span, did_you_mean, listed
from gaussdsl.program import Observe, Ref, Shape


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
        row = table.where(first(differs)[0])
        cause = f"{name} has one value for each group, but {row} differs from its group's"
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
            held, use = listed(map(repr, labels.names), 3), layout.program.inputs.get(name)
            cause = f"{name} is compared with a position, so it must hold integers, not {held}"
            raise DataError(cause, use.span if use else None)
        numbers = np.append(whole, np.nan)[labels.codes]
    return _placed(name, np.asarray(numbers), np.nan, layout)


def column_labels(name: str, layout: Layout) -> Labels | None:
    labels = layout.columns[name].labels if name in layout.columns else None
    return labels and Labels(_placed(name, labels.codes, -1, layout), labels.names)


def as_labels(values: Floats) -> Labels:
    """Numbers that stand for labels. NaN is a missing one."""
    distinct = np.unique(values[~np.isnan(values)])
    codes = np.where(np.isnan(values), -1, distinct.searchsorted(values))
    return Labels(codes, np.array(key_texts(distinct), object))


def category_positions(name: str, labels: Labels, span: Span, layout: Layout) -> Floats:
    """The position of each label among a Categorical's probabilities."""
    axis = layout.categories(name)
    found = integers(labels) if axis.labels is None else axis.find(labels.names)
    if found is None:
        cause = f"{name} holds labels such as {str(labels.names[0])!r}, but its probabilities have none"
        raise DataError(cause, span, "label them, as in {small: 5, large: 1}, or write Dirichlet(1)")
    if axis.labels is not None and not found.all():
        word = str(labels.names[found.argmin()])
        cause = f"{name} holds the label {word!r}, which is not one of {listed(axis.labels)}"
        raise DataError(cause, span, did_you_mean(word, axis.texts))
    return np.append(found, np.nan)[labels.codes]


def _whole_sources(name: str, constants: Environment) -> Iterator[tuple[Floats, Shape, Span]]:
    layout = constants.layout
    span = layout.program.variables[name].statements[0].targets[0].span
    labels = column_labels(name, layout) if name in layout.program.categorical else None
    if labels:
        yield category_positions(name, labels, span, layout), layout.program.data_shapes[name], span
    elif name in layout.columns and layout.columns[name].numbers is not None:
        yield column(name, layout), layout.program.data_shapes[name], span
    for observation in _observations(name, layout, whole=True):
        assert observation.value
        if not (labels and layout.columns[name].written):
            values = constants.numbers(observation.value, lenient=True)
            yield values, observation.value.shape, observation.span


def _observations(name: str, layout: Layout, whole: bool) -> list[Observe]:
    """Those that give values to all of a variable, or else to some of its elements."""
    return [s for s in layout.program.observations_of(name) if s.value and s.is_whole == whole]


def _observed_elements(
    observation: Observe, offsets: Ints, constants: Environment
) -> Iterator[tuple[Ints, Floats, Span]]:
    """The flat `offsets` that `observe y[i] = ...` picks, with their values."""
    layout, ref, value = constants.layout, observation.quantity, observation.value
    assert isinstance(ref, Ref) and value
    for box in layout.boxes[observation]:
        scope = scope_of(Piece(observation, box), layout)
        where = scope.take(offsets, constants.places(ref, scope))
        values = plain(constants.defined(ref.name, value, scope, lenient=True), value)
        wanted, given = where.shape[1 + scope.depth :], values.shape[1 + scope.depth :]
        if given != wanted:
            cause = f"the lengths disagree: this observes {size_words(wanted)} as {size_words(given)}"
            raise DataError(cause, observation.span)
        full = (1, *scope.shape, *wanted)
        yield affine.expand(where, full), affine.expand(values, full), observation.span


def assemble(name: str, constants: Environment) -> Floats:
    """What is known of an observed variable: its data, and any start such as `z[1] = 1`."""
    layout, data = constants.layout, _given(name, constants)
    for piece in layout.fixed_pieces(name):
        node, data = piece.statement.operands[0], data.copy()
        value = plain(constants.defined(name, node, scope_of(piece, layout)), node)
        given = data[0].copy()
        own = given.shape[len(piece.box) :]
        data[:, *slices(piece.box, layout.axes(name))] = affine.offset_of(in_place(value, piece, own))
        if (differs := ~np.isclose(given, data[0], 1e-9, 0) & ~np.isnan(given)).any():
            cause = f"{layout.where(name, first(differs))} differs from the value that is defined here"
            raise DataError(cause, piece.statement.span, "delete this start, or make that value NA")
    return data


def _given(name: str, constants: Environment) -> Floats:
    """Every source of data for a variable in one array, with NaN where there is none."""
    layout = constants.layout
    axes, shape, count = layout.axes(name), layout.shape(name), layout.program.variables[name].axes
    whole, parts = list(_whole_sources(name, constants)), _observations(name, layout, whole=False)
    for values, _, span in whole:
        if values.shape[1 + count :] != shape[count:]:
            sizes = f"{name} is {size_words(shape)}, but its data is {size_words(values.shape[1:])}"
            raise DataError(f"the lengths disagree: {sizes}", span)
    if len(whole) == 1 and not parts and whole[0][0].shape[1:] == shape:
        return whole[0][0]  # with no copy

    data = np.full((1, *shape), np.nan)
    offsets = np.arange(data.size).reshape(data.shape)
    sources: list[tuple[Ints, Floats, Span]] = []
    for values, dims, span in whole:
        box = tuple(layout.axis(dim).positions for dim in dims)
        sources.append((offsets[:, *slices(box, axes)], values, span))
    for observation in parts:
        sources += _observed_elements(observation, offsets, constants)
    for where, values, span in sources:
        where, values = where[~np.isnan(values)], values[~np.isnan(values)]
        twice = np.bincount(where, minlength=data.size).reshape(shape) + ~np.isnan(data[0]) > 1
        if twice.any():
            cause = f"{element(name, axes, first(twice))} has two sources of data"
            raise DataError(cause, span, "delete one of them")
        data.flat[where] = values
    return data
