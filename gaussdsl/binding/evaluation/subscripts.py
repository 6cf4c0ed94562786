"""From subscripts and labels to offsets in an array, or the reason that an element is not there."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from gaussdsl.arrays import EXACT_INTEGERS, Floats, Ints, Mask, with_axes
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Affine, Value
from gaussdsl.binding.evaluation.scope import Place, Run, Scope, first
from gaussdsl.binding.layout.axes import Axis, element, integers
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.data import Labels
from gaussdsl.data.labels import canonical, texts
from gaussdsl.errors import DataError, GaussError, ModelError, did_you_mean, listed, option
from gaussdsl.families.discrete import BERNOULLI
from gaussdsl.program import Expr, Program, Ref, roles, written
from gaussdsl.program import expressions as ex

Subscripted = Ref | ex.Element
Picked = Run | Labels | Floats  # the value of a subscript


def locate(
    picked: Picked, axis: Axis, scope: Scope, node: Subscripted, subscript: Expr, layout: Layout
) -> Place:
    """The offsets along an axis of a run of positions, of labels, or of numbers."""
    start, size = axis.positions.start, len(axis)
    if isinstance(picked, Run):
        if start <= picked.values.start and picked.values.stop <= axis.positions.stop:
            return Run(picked.axis, range(picked.values.start - start, picked.values.stop - start))
        positions = scope.grid(picked)
    elif isinstance(picked, Labels):
        found = integers(picked) if axis.labels is None else axis.find(picked.names)
        if found is None and axis.rows:  # the names that results show
            axis = Axis(axis.positions, np.array(axis.rows.names(axis.positions), object))
            found = axis.find(picked.names) + start - 1
        if found is None:
            word = str(picked.names[0])
            is_state = isinstance(subscript, Ref) and subscript.name in layout.program.categorical
            fix = f"label its elements too, as in {{{written(word)}: 1, ...}}" if is_state else None
            raise DataError(f"{_name(node)} has positions, not labels such as {word!r}", subscript.span, fix)
        if picked.codes.size > 1 and found.size and start <= found.min() and found.max() < start + size:
            return (found - start).take(picked.codes)
        positions = found[picked.codes]
    else:
        if (fractional := (picked != np.floor(picked)) | (np.abs(picked) > EXACT_INTEGERS)).any():
            raise ModelError(f"a subscript is a whole number, not {picked[fractional][0]:g}", subscript.span)
        positions = picked.astype(int)
        if axis.labels is not None:
            names, codes = np.unique(positions, return_inverse=True)
            return locate(Labels(codes.reshape(positions.shape), names), axis, scope, node, subscript, layout)
    outside = (positions < start) | (positions >= start + size)
    if (needed := scope.needed(outside)).any():
        at = first(needed)
        if isinstance(picked, Labels) and axis.labels is not None:
            word = str(picked.names[affine.expand(picked.codes, needed.shape)[at]])
            cause = f"{_name(node)} has no label {word!r}: its labels are {listed(axis.labels)}"
            raise DataError(cause, subscript.span, did_you_mean(word, axis.texts))
        position = affine.expand(positions, needed.shape)[at]
        where, is_lookup = scope.describe(at), isinstance(picked, Labels)
        raise _outside(node, subscript, position, axis, where, is_lookup, layout)
    offsets = np.where(outside, 0, positions - start)
    return offsets.item() if offsets.size == 1 else offsets


def _name(node: Subscripted) -> str:
    return node.name if isinstance(node, Ref) else node.array.span.text


def _outside(
    node: Subscripted, subscript: Expr, position: int, axis: Axis, where: str, looked_up: bool, layout: Layout
) -> GaussError:
    name, low, high = _name(node), axis.positions.start, axis.positions.stop - 1
    wanted = f"{name}[{', '.join(str(position) if s is subscript else s.span.text for s in node.subscripts)}]"
    extent = f"runs from {low} to {high}" if len(axis) else "has no elements"
    cause = f"{wanted} is needed{where}, but {name} {extent}"
    if position < low and name in layout.program.recursive and not looked_up:
        start = _start(node, subscript, position, low, layout.program)
        return ModelError(f"the recursion has no start: {cause}", node.span, f"give it one, as in {start}")
    if position == 0 == low - 1 and _is_bernoulli(subscript, layout.program):
        fix = f"a Bernoulli is 0 or 1, so write {name}[{subscript.span.text} + 1]"
        return DataError(cause, node.span, fix)
    if looked_up:
        fix = f"the values looked up are positions here: widen or delete the for of {name}, or give it labels"
        return DataError(cause, node.span, fix)
    return DataError(f"the lengths disagree: {cause}" if position > high else cause, node.span)


def _is_bernoulli(node: Expr, program: Program) -> bool:
    if not (isinstance(node, Ref) and node.name in program.random):
        return False
    return program.variables[node.name].family is BERNOULLI


def _start(node: Subscripted, subscript: Expr, position: int, low: int, program: Program) -> str:
    """A statement for all that a recursion's first step reads below `low`, where its series begins."""
    name, at, loop = _name(node), str(position), ""
    reads = (ref for s in program.variables[name].statements for ref in s.references if ref.name == name)
    offsets = [found[1] for ref in reads for each in ref.subscripts if (found := ex.shift(each))]
    if own := ex.shift(subscript):
        index, offset = own
        earliest = position - offset + min([offset, *offsets])
        if earliest < low - 1:
            at, loop = index, f" for {index} in {earliest}..{low - 1}"
    subscripts = ", ".join(at if each is subscript else each.span.text for each in node.subscripts)
    return f"{written(name)}[{subscripts}] {start_prior(name, program)}{loop}"


def start_prior(name: str, program: Program) -> str:
    """The right side of a statement that could start a recursion."""
    if name in program.finite:
        return "~ Categorical(p0)" if name in program.categorical else "~ Bernoulli(0.5)"
    return "~ N(0, 100)" if name in program.random else "= 0"


def _offsets_at(shape: Sequence[int], places: Sequence[Place], scope: Scope, mask: Mask) -> tuple[int, ...]:
    """Which element of an array was read at the first true entry of a mask on the result."""
    at, lead = first(mask), 1 + scope.depth
    grids = map(scope.grid, places)
    read = [int(grid[tuple(np.minimum(at[:lead], np.array(grid.shape) - 1))]) for grid in grids]
    return (*read, *at[lead:])[: len(shape)]


def require_defined(ref: Ref, places: Sequence[Place], scope: Scope, layout: Layout) -> None:
    undefined = layout.undefined(ref.name)
    if undefined is not None and (read := scope.needed(scope.take(undefined[None], places))).any():
        wanted = element(ref.name, layout.axes(ref.name), _offsets_at(undefined.shape, places, scope, read))
        raise ModelError(f"{wanted} is needed here, but no statement defines it", ref.span)


def missing(ref: Ref, places: Sequence[Place], scope: Scope, mask: Mask, layout: Layout) -> DataError:
    where = layout.where(ref.name, _offsets_at(layout.shape(ref.name), places, scope, mask))
    fix = "fill it in or delete the row; only the variable on the left of ~ may be missing"
    table = layout.columns[ref.name].table if ref.name in layout.columns else None
    is_series = any(axis.lagged for axis in layout.axes(ref.name)[:1])
    is_beside = table and table.rows and not table.cells.keys().isdisjoint(roles(layout.program).outcomes)
    if is_beside and not (is_series or layout.forecast or ref.name in layout.placements):
        fix = f"fill it in, or pass {option('drop_missing')} to leave out the rows that lack an input"
    return DataError(f"{where} is missing, and its value is needed here", ref.span, fix)


def common_codes(words: Sequence[Labels], node: Expr) -> Iterator[Floats]:
    """Numbers that are equal where the labels are."""
    sets = [texts(labels.names) for labels in words]
    if all(isinstance(operand, Ref) for operand in node.children()):
        with suppress(ValueError):  # two columns of numbers are equal by value
            sets = [[repr(float(name) + 0) for name in names] for names in sets]
    for operand, names in zip(node.children(), sets, strict=True):
        others = (other for other in sets if other is not names)
        if isinstance(operand, ex.Text) and not any(names[0] in other for other in others):
            names[0] = canonical(names[0])
    codes = {name: float(k) for k, name in enumerate({name for names in sets for name in names})}
    for labels, names in zip(words, sets, strict=True):
        yield np.array([*(codes[name] for name in names), np.nan])[labels.codes]


def take(value: Value, places: Sequence[Place], scope: Scope) -> Value:
    """value[places] for each point of the scope."""
    moving = [k for k, place in enumerate(places) if isinstance(place, np.ndarray) and len(place) > 1]
    if not (moving and isinstance(value, Affine)):
        return affine.rearrange(value, lambda array: scope.take(array, places))
    # The members of a batch must share their columns, so x[z] becomes sum((z == k) * x[k] for k in ...).
    k, size = moving[0], value.shape[1 + moving[0]]
    inner, lead = scope.enter(f"#{k}", range(size)), 1 + scope.depth
    each = Run(scope.depth, range(size))
    deeper: list[Place] = [place[..., None] if isinstance(place, np.ndarray) else place for place in places]
    chosen: Ints = inner.grid(deeper[k]) == inner.grid(each)
    everything = take(value, [*deeper[:k], each, *deeper[k + 1 :]], inner)
    weights = with_axes(chosen, everything.ndim).astype(float)
    return affine.total(affine.scale(everything, weights), lead, size)
