"""Which elements each variable has: those that its statements, its data and the rest of the model ask for."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from gaussdsl import limits
from gaussdsl.binding.evaluation.expression import Evaluation
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.binding.index_ranges import IndexRanges
from gaussdsl.binding.layout.axes import Box, dated_position, element, hull, overlap, subtract
from gaussdsl.binding.layout.layout import Layout, Unsized
from gaussdsl.errors import ModelError
from gaussdsl.program import Define, Dim, Expr, Index, Loop, Observe, Ref, Statement, Use, named_sizes
from gaussdsl.program import expressions as ex

ROUNDS = 20  # of passing sizes along, besides two for each recursive name


def sized(layout: Layout) -> Layout:
    """The layout with a range for every dimension that anything fixes, and boxes for every statement."""
    return _Sizing(layout).settle()


class _Sizing:
    """Sizes pass from children to parents and back, so they are recomputed until none changes."""

    def __init__(self, layout: Layout) -> None:
        self.program, self.sizes = layout.program, named_sizes(layout.program)
        self.ranges = dict(layout.ranges)
        self.boxes: dict[Statement, list[Box]] = {}
        self._use(layout.changed(ranges=self.ranges, boxes=self.boxes))
        self.changed = False
        self.last_resort = False
        self.latest = ""  # the name whose size changed last

    def _use(self, layout: Layout) -> None:
        self.layout, self.reach = layout, IndexRanges(layout)

    def settle(self) -> Layout:
        program = self.program
        names = [name for name in program.order if program.shapes[name]]
        for statement in program.statements:
            if not any(target.subscripts for target in statement.targets) and not statement.indices:
                self.boxes[statement] = [()]
        for _ in range(ROUNDS + 2 * len(program.recursive)):
            self.changed = False
            self._lengths()
            for name in names:
                self._size(name)
            for observation in program.observations:
                self._observation(observation)
            names.reverse()
            if not self.changed:
                is_sized = all(dim in self.ranges for name in names for dim in program.shapes[name])
                if is_sized or self.last_resort:
                    return self.layout.changed(read=dict(self._positions_read()))
                self.last_resort = True
        cause, fix = f"the size of {self.latest} depends on itself", "give its index a range with for"
        raise ModelError(cause, program.variables[self.latest].statements[0].span, fix)

    def _set(self, table: dict, key: Dim | Statement, value: object) -> None:
        if value is not None and table.get(key) != value:
            table[key], self.changed = value, True
            if isinstance(key, Dim) and key.name:
                self.latest = key.name
            self._use(self.layout.changed())

    def _lengths(self) -> None:
        for shape in self.program.eyes:
            assert isinstance(shape.length, Expr)
            with suppress(Unsized):
                length = max(0, self.reach.evaluator.integer(shape.length))
                self._set(self.ranges, shape, range(1, 1 + length))

    def _range(self, loop: Loop) -> range:
        return range(self.reach.evaluator.integer(loop.low), self.reach.evaluator.integer(loop.high) + 1)

    def _size(self, name: str) -> None:
        variable, dims = self.program.variables[name], self.program.shapes[name]
        with suppress(Unsized):
            for dim in dims[: variable.axes]:
                if dim not in self.ranges:  # its own range may mention its length
                    self._set(self.ranges, dim, self._data(name, dim))
                self._set(self.ranges, dim, self._extent(name, dim))
        for dim in dims[variable.axes :]:
            self._set(self.ranges, dim, self._shared(dim))
        known = [len(self.ranges.get(dim, ())) for dim in dims]
        limits.require(math.prod(known), limits.ELEMENTS, f"elements in {name}", variable.statements[0].span)
        if variable.axes:
            with suppress(Unsized):
                for statement, boxes in self._cut(name).items():
                    self._set(self.boxes, statement, boxes)

    def _shared(self, dim: Dim) -> range | None:
        """The length of an axis that must equal another's, as a vector's does its mean's."""
        index_set = self.program.index_set(dim)
        if index_set in self.layout.labelled:
            return self.layout.labelled[index_set].positions
        values = [
            d for d in self.program.equal_dims(dim) if d is not dim and not self.program.is_value_dim(d)
        ]
        related = [d for d in index_set.dims if d is not dim and not self.program.is_value_dim(d)]
        found = map(self.layout.positions, values + related if self.last_resort or not values else values)
        return next((range(1, len(positions) + 1) for positions in found if positions is not None), None)

    # One axis of one variable

    def _written(self, statement: Statement, dim: Dim) -> range | None:
        """The positions that a statement's left side names along an axis; None if it is general."""
        subscript = statement.targets[0].subscripts[dim.axis]
        if isinstance(subscript, Index):
            loop = statement.loop(subscript.name)
            return None if loop is None else self._range(loop)
        index_set = self.program.index_set(dim)
        if (axis := self.layout.labelled.get(index_set)) is None:
            dated = dated_position(subscript, self.layout.row_names.get(index_set))
            position = self.reach.evaluator.integer(subscript) if dated is None else dated
        else:
            ref = Ref(subscript.span, dim.name or "", (subscript,))
            offset = Evaluation(self.reach.evaluator).places(ref, [axis], Scope())[0]
            position = 1 + int(np.asarray(offset).item())
        return range(position, position + 1)

    def _explicit(self, name: str, dim: Dim) -> range | None:
        return hull(*(self._written(statement, dim) for statement in self.program.variables[name].statements))

    def _extent(self, name: str, dim: Dim) -> range | None:
        index_set, statements = self.program.index_set(dim), self.program.variables[name].statements
        if index_set in self.layout.labelled:
            return self.layout.labelled[index_set].positions
        explicit, data = self._explicit(name, dim), self._data(name, dim)
        general = [s for s in statements if self._written(s, dim) is None]
        if not general:
            return hull(explicit, data)
        group = self.program.recursive.get(name, ())
        partners = [self.program.shapes[target.name][dim.axis] for s in general for target in s.targets]
        uses = [use for partner in partners for use in self.program.uses_of(partner)]
        asked = [(use, reach) for use in uses if (reach := self.reach.of(use))]
        outer = [(use, r) for use, r in asked if not any(t.name in group for t in use.statement.targets)]
        data = hull(*(self._data(partner.name or "", partner) for partner in partners))
        available = (self.reach.available(s, s.targets[0].subscripts[dim.axis], group) for s in general)
        moving = (reach for use, reach in outer if use.subscript and ex.indices_in(use.subscript))
        tracking = hull(data, None if data else hull(*available), *moving)
        if group and index_set.lagged:
            return self._recursive_extent(name, dim, explicit, hull(tracking, *(r for _, r in outer)), asked)
        if tracking is None:
            whole = any(use.subscript is None for use in self.program.uses_of(dim)) or self.last_resort
            tracking = (self._shared(dim) if whole else None) or self._named_size(dim)
        extent = hull(tracking, *(reach for _, reach in outer))
        if extent is None:
            return None
        extent = hull(extent, explicit, None if tracking else range(1, 2)) or extent
        if (
            explicit and index_set.lagged
        ):  # with no recursion, q[28] is an exception to q[t], and not its start
            return range(max(extent.start, min(explicit.start, 1)), extent.stop)
        return extent

    def _recursive_extent(
        self,
        name: str,
        dim: Dim,
        explicit: range | None,
        needed: range | None,
        asked: list[tuple[Use, range]],
    ) -> range | None:
        """A recursion runs from its start to the last step that anything reads, or that has data."""
        index_set, group = self.program.index_set(dim), self.program.recursive[name]
        own = [d for d in index_set.dims if not d.column]
        fellows = [d for d in own if d.name in group and not self.program.is_value_dim(d)]
        starts = hull(*(self._explicit(d.name or "", d) for d in fellows))
        observed = hull(*(self._data(d.name, d) for d in own if d.name in self.layout.observed))
        others = hull(*(self.ranges.get(d) for d in fellows if d is not dim))
        needed = hull(needed, observed, others, None if observed else self._named_size(dim))
        if needed is None:
            return None
        inner = [r.start for use, r in asked if all(t.name != name for t in use.statement.targets)]
        if explicit:
            start = explicit.start
        elif name in self.layout.observed or starts is None:
            start = 1
        else:
            start = max(starts.start, min(inner, default=starts.stop))
        return range(start, max(needed.stop, explicit.stop if explicit else start))

    def _named_size(self, dim: Dim) -> range | None:
        """`n_i` or `n`, if the user gave one for an index that nothing else fixes."""
        if not self.last_resort:
            return None
        dims = self.program.index_set(dim).dims
        names = [f"n_{index}" for index in (other.index for other in dims) if index]
        size = next((self.sizes[name] for name in [*names, "n"] if name in self.sizes), None)
        if size is None or any(map(self.reach.is_fixed, dims)):
            return None
        return range(1, size + 1)

    def _data(self, name: str, dim: Dim) -> range | None:
        """The rows of data that a variable has along an axis."""
        if name not in self.layout.observed:
            return None
        whole = [
            s.value.shape for s in self.program.observations if s.subject == name and s.is_whole and s.value
        ]
        sources = [self.program.data_shapes.get(name, ()), *whole]
        return hull(*(self.layout.positions(shape[dim.axis]) for shape in sources if shape[dim.axis :]))

    # Statements

    def _observation(self, observation: Observe) -> None:
        with suppress(Unsized):
            sides = []
            for index in observation.indices:
                if loop := observation.loop(index):
                    sides.append(self._range(loop))
                elif (side := self.reach.available(observation, Index(observation.span, index))) is None:
                    return
                else:
                    sides.append(side)
            limits.require(math.prod(map(len, sides)), limits.ELEMENTS, "observations", observation.span)
            self._set(self.boxes, observation, [tuple(sides)] if all(sides) else [])

    def _cut(self, name: str) -> dict[Statement, list[Box]]:
        """Share a variable's elements out: one element beats a range, which beats a general statement."""
        variable = self.program.variables[name]
        dims = self.program.shapes[name][: variable.axes]
        axes = tuple(map(self.layout.axis, dims))

        def generality(statement: Statement) -> int:
            return sum(2 - bool(statement.loop(index)) for index in statement.indices)

        taken: list[tuple[Statement, Box]] = []
        cut: dict[Statement, list[Box]] = {}
        for statement in sorted(variable.statements, key=generality):
            whole = tuple(self._covered(statement, dim) for dim in dims)
            boxes = [whole] if all(whole) else []
            for other, box in taken:
                if generality(other) < generality(statement) or _agree(other, statement):
                    boxes = [rest for ours in boxes for rest in subtract(ours, box)]
                elif common := next(filter(None, (overlap(ours, box) for ours in boxes)), None):
                    offsets = tuple(s.start - a.positions.start for s, a in zip(common, axes, strict=True))
                    shared = element(name, axes, offsets)
                    cause = f"{shared} is defined twice, first on line {other.span.line}"
                    raise ModelError(f"{cause}, and neither is more specific", statement.span)
            cut[statement] = boxes
            taken += [(statement, box) for box in boxes]
        return cut

    def _covered(self, statement: Statement, dim: Dim) -> range:
        """What is written, or the whole axis. An observed recursion with no start waits for its lags."""
        if (written := self._written(statement, dim)) is not None:
            return written
        name, positions = dim.name or "", self.layout.axis(dim).positions
        if (
            name not in self.layout.observed
            or name not in self.program.recursive
            or self._explicit(name, dim)
        ):
            return positions
        index = statement.targets[0].subscripts[dim.axis]
        assert isinstance(index, Index)
        lags = self.reach.offsets(statement, index)
        starts = [1 - offsets.start for use, offsets in lags if self.reach.is_fixed(use.dim)]
        return range(max([positions.start, *starts]), positions.stop)

    def _positions_read(self) -> Iterator[tuple[Dim, range]]:
        for name, dims in self.program.shapes.items():
            for dim in filter(self.reach.is_fixed, dims):
                everything = self.layout.positions(dim)
                plain = self.program.index_set(dim) not in self.layout.labelled
                readers = [
                    use for use in self.program.uses_of(dim) if not self._observes(use.statement, name)
                ]
                reach = hull(*(self.reach.of(use) or everything if plain else everything for use in readers))
                yield dim, reach or range(0)

    def _observes(self, statement: Statement, name: str) -> bool:
        return isinstance(statement, Observe) and statement.subject == name


def _agree(a: Statement, b: Statement) -> bool:
    """Whether two statements give one value wherever they overlap, as `c["A", k] = 0; c[j, "x"] = 0` do."""
    return (
        isinstance(a, Define) and isinstance(b, Define) and a.value == b.value and not ex.indices_in(a.value)
    )
