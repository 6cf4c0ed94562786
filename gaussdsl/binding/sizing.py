"""Which elements each variable has: those that its statements, its data and the rest of the model ask for."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import EXACT_INTEGERS
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.expression import Evaluation
from gaussdsl.binding.evaluation.scope import Run, Scope
from gaussdsl.binding.layout.axes import Box, dated_position, element, hull, integers, overlap, subtract
from gaussdsl.binding.layout.layout import Layout, Unsized
from gaussdsl.errors import ModelError
from gaussdsl.program import Define, Dim, Draw, Expr, Index, Loop, Observe, Ref, Statement, Use, named_sizes
from gaussdsl.program import expressions as ex
from gaussdsl.program.forms import substituted

ROUNDS = 20  # of passing sizes along, besides two for each recursive name
Ranges = dict[str, range]  # of each index


def sized(layout: Layout) -> Layout:
    """The layout with a range for every dimension that anything fixes, and boxes for every statement."""
    return _Sizing(layout).settle()


class _Sizing:
    """Sizes pass from children to parents and back, so they are recomputed until none changes."""

    def __init__(self, layout: Layout) -> None:
        self.program, self.sizes = layout.program, named_sizes(layout.program)
        self.ranges = dict(layout.ranges)
        self.boxes: dict[Statement, list[Box]] = {}
        self.layout = layout.changed(ranges=self.ranges, boxes=self.boxes)
        self.evaluator = Evaluator(self.layout)
        self.changed = False
        self.last_resort = False  # once nothing changes, a dimension with no size may borrow one
        self.latest = ""  # the name whose size changed last

    def settle(self) -> Layout:
        program = self.program
        names = [name for name in program.order if program.shapes[name]]
        for statement in program.statements:
            if not any(target.subscripts for target in statement.targets) and not statement.indices:
                self.boxes[statement] = [()]
        for _ in range(ROUNDS + 2 * len(program.recursive)):
            self.changed = False
            for dim in program.eyes:
                assert isinstance(dim.length, Expr)
                with suppress(Unsized):
                    self._set(self.ranges, dim, range(1, 1 + max(0, self.evaluator.integer(dim.length))))
            for dim in program.open_sides:
                self._set(self.ranges, dim, self._shared(dim))
            for dim in program.block_sides if self.last_resort else ():
                self._share_out(dim)
            for name in names:
                self._size(name)
            for observation in program.observations:
                self._observation(observation)
            names.reverse()
            if not self.changed:
                dims = [*program.open_sides, *(dim for name in names for dim in program.shapes[name])]
                is_sized = all(dim in self.ranges for dim in dims)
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
            self.layout = self.layout.changed()
            self.evaluator = Evaluator(self.layout)

    def _range(self, loop: Loop) -> range:
        return range(self.evaluator.integer(loop.low), self.evaluator.integer(loop.high) + 1)

    def _size(self, name: str) -> None:
        variable, dims = self.program.variables[name], self.program.shapes[name]
        with suppress(Unsized):
            for dim in dims[: variable.axes]:
                if dim not in self.ranges:  # its own range may mention its length
                    self._set(self.ranges, dim, self._data(dim))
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
        sources = (d for d in index_set.dims if d is not dim and d not in self.program.open_sides)
        others = [d for d in sources if not self.program.is_value_dim(d)]
        equal = [d for d in self.program.equal_dims(dim) if d in others]
        found = map(self.layout.positions, equal + others if self.last_resort or not equal else equal)
        return next((range(1, len(positions) + 1) for positions in found if positions is not None), None)

    def _share_out(self, side: Dim) -> None:
        """Blocks of one unknown length, as in [[I, dt*I], [0, I]], share what the others leave of a side."""
        assert isinstance(side.length, tuple)
        unsized = [block for block in side.length if self.layout.positions(block) is None]
        if not unsized or not (whole := self._shared(side)):
            return
        equal = self.program.equal_dims(unsized[0])
        left = len(whole) - sum(len(self.layout.positions(block) or ()) for block in side.length)
        if left > 0 and left % len(unsized) == 0 and set(unsized) <= set(equal):
            for dim in equal:
                self._set(self.ranges, dim, range(1, 1 + left // len(unsized)))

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
            position = self.evaluator.integer(subscript) if dated is None else dated
        else:
            ref = Ref(subscript.span, dim.name or "", (subscript,))
            offset = Evaluation(self.evaluator).places(ref, [axis], Scope())[0]
            position = 1 + int(np.asarray(offset).item())
        return range(position, position + 1)

    def _explicit(self, name: str, dim: Dim) -> range | None:
        return hull(*(self._written(statement, dim) for statement in self.program.variables[name].statements))

    def _extent(self, name: str, dim: Dim) -> range | None:
        """The positions of a variable along one dimension of its plate."""
        program, index_set = self.program, self.program.index_set(dim)
        if index_set in self.layout.labelled:
            return self.layout.labelled[index_set].positions
        explicit = self._explicit(name, dim)
        general = [s for s in program.variables[name].statements if self._written(s, dim) is None]
        if not general:
            return hull(explicit, self._data(dim))

        # A general statement runs along its data, or else its inputs, and as far as a moving index reads it.
        group = program.recursive.get(name, ())
        partners = [program.shapes[target.name][dim.axis] for s in general for target in s.targets]
        uses = [use for partner in partners for use in program.uses_of(partner)]
        reads = [(use, positions) for use in uses if (positions := self._read_by(use))]
        outside = [(use, positions) for use, positions in reads if not _defines(use.statement, group)]
        data = hull(*map(self._data, partners))
        inputs = (self._available(s, s.targets[0].subscripts[dim.axis], group) for s in general)
        moving = (positions for use, positions in outside if use.subscript and ex.indices_in(use.subscript))
        natural = hull(data, None if data else hull(*inputs), *moving)
        demanded = hull(*(positions for _, positions in outside))
        if group and index_set.lagged:
            return self._recursive_extent(name, dim, hull(natural, demanded), reads)

        if natural is None:
            borrows = self.last_resort or any(use.subscript is None for use in program.uses_of(dim))
            natural = (self._shared(dim) if borrows else None) or self._named_size(dim)
        if (extent := hull(natural, demanded)) is None:
            return None
        extent = hull(extent, explicit, None if natural else range(1, 2)) or extent
        if explicit and index_set.lagged:  # with no recursion, q[28] is an exception to q[t], not its start
            return range(max(extent.start, min(explicit.start, 1)), extent.stop)
        return extent

    def _recursive_extent(
        self, name: str, dim: Dim, needed: range | None, reads: list[tuple[Use, range]]
    ) -> range | None:
        """A recursion runs from its start to the last step that anything reads, or that has data."""
        program = self.program
        dims = [d for d in program.index_set(dim).dims if not d.column]
        in_step = [d for d in dims if d.name in program.recursive[name] and not program.is_value_dim(d)]
        starts = hull(*(self._explicit(d.name or "", d) for d in in_step))
        observed = hull(*map(self._data, dims))
        others = hull(*(self.ranges.get(d) for d in in_step if d is not dim))
        needed = hull(needed, observed, others, None if observed else self._named_size(dim))
        if needed is None:
            return None
        if explicit := self._explicit(name, dim):
            return range(explicit.start, max(needed.stop, explicit.stop))
        start = 1
        if starts is not None and name not in self.layout.observed:
            firsts = (positions.start for use, positions in reads if not _defines(use.statement, [name]))
            start = max(starts.start, min(firsts, default=starts.stop))
        return range(start, max(needed.stop, start))

    def _named_size(self, dim: Dim) -> range | None:
        """`n_i` or `n`, if the user gave one for an index that nothing else fixes."""
        if not self.last_resort:
            return None
        dims = self.program.index_set(dim).dims
        names = [f"n_{other.index}" for other in dims if other.index]
        size = next((self.sizes[name] for name in [*names, "n"] if name in self.sizes), None)
        if size is None or any(map(self._is_fixed, dims)):
            return None
        return range(1, size + 1)

    def _data(self, dim: Dim) -> range | None:
        """The rows of data that a variable has along an axis."""
        if (name := dim.name) not in self.layout.observed:
            return None
        whole = (s for s in self.program.observations_of(name) if s.is_whole)
        sources = [self.program.data_shapes.get(name, ()), *(s.value.shape for s in whole if s.value)]
        return hull(*(self.layout.positions(shape[dim.axis]) for shape in sources if shape[dim.axis :]))

    # Statements

    def _observation(self, observation: Observe) -> None:
        with suppress(Unsized):
            sides = []
            for index in observation.indices:
                if loop := observation.loop(index):
                    sides.append(self._range(loop))
                elif (side := self._available(observation, Index(observation.span, index))) is None:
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
            return sum(1 if dim.loop else 2 for dim in statement.plate)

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
        is_observed_recursion = name in self.layout.observed and name in self.program.recursive
        if not is_observed_recursion or self._explicit(name, dim):
            return positions
        index = statement.targets[0].subscripts[dim.axis]
        assert isinstance(index, Index)
        lags = self._offsets(statement, index)
        starts = [1 - offsets.start for use, offsets in lags if self._is_fixed(use.dim)]
        return range(max([positions.start, *starts]), positions.stop)

    def _positions_read(self) -> Iterator[tuple[Dim, range]]:
        """What statements read of each dimension that cannot grow, other than to observe it."""
        for name, dims in self.program.shapes.items():
            observing = self.program.observations_of(name)
            for dim in filter(self._is_fixed, dims):
                everything = self.layout.positions(dim)
                uses = [use for use in self.program.uses_of(dim) if use.statement not in observing]
                if self.program.index_set(dim) in self.layout.labelled:
                    read = everything if uses else None
                else:
                    read = hull(*(self._read_by(use) or everything for use in uses))
                yield dim, read or range(0)

    # Interval arithmetic on subscripts, by the sizes that are known so far

    def _is_fixed(self, dim: Dim) -> bool:
        """Whether an axis cannot grow to meet a demand."""
        is_observed = dim.name in self.layout.observed
        return bool(dim.column or dim.length) or self.program.is_value_dim(dim) or is_observed

    def _available(self, statement: Statement, index: Expr, group: tuple[str, ...] = ()) -> range | None:
        """The values of an index at which everything that the statement reads exists."""
        assert isinstance(index, Index)
        subject = statement.subject if isinstance(statement, Observe) else None
        fixed, growing = list[range](), list[range]()
        for use, offsets in self._offsets(statement, index):
            positions = self.layout.positions(use.dim)
            if positions is not None and (use.dim.column or use.dim.name not in (*group, subject or "")):
                found = range(positions.start - offsets.start, positions.stop - max(0, offsets[-1]))
                (fixed if self._is_fixed(use.dim) else growing).append(found)
        if not fixed and not growing:
            return None
        start = max(1, *(found.start for found in fixed + growing))
        return range(start, min(found.stop for found in fixed or growing)) or None

    def _offsets(self, statement: Statement, index: Index) -> Iterator[tuple[Use, range]]:
        """Each subscript `index + offset` in a statement, with the range of its offsets."""
        for use in self.program.uses_in(statement):
            if use.subscript and (1, index) in ex.summands(use.subscript):
                with suppress(Unsized, KeyError):
                    if offsets := self._interval(use.subscript, self._ranges(use, {index.name: range(1)})):
                        yield use, offsets

    def _ranges(self, use: Use, ranges: Ranges) -> Ranges:
        """With the indices of the reductions around a subscript."""
        for loop in use.loops:
            low, high = self._interval(loop.low, ranges), self._interval(loop.high, ranges)
            ranges = {**ranges, loop.index: range(low.start, high.stop) if low and high else range(0)}
        return ranges

    def _read_by(self, use: Use) -> range | None:
        """The positions that a subscript takes."""
        if use.subscript is None:
            return None
        dated = dated_position(use.subscript, self.layout.row_names.get(self.program.index_set(use.dim)))
        if dated is not None or isinstance(use.subscript, ex.Text):
            return None if dated is None else range(dated, dated + 1)
        statement, found = use.statement, []
        indices = [Index(statement.span, index) for index in statement.indices]
        written = statement.targets[0].subscripts if statement.targets else indices
        unsized = [] if statement.indices else [(range(1),) * len(written)]
        for box in self.layout.boxes.get(statement, unsized):
            sides = {s.name: side for s, side in zip(written, box, strict=True) if isinstance(s, Index)}
            with suppress(Unsized):
                ranges = self._ranges(use, sides)
                found.append(self._interval(use.subscript, ranges) if all(ranges.values()) else None)
        return hull(*found)

    def _interval(self, node: Expr, ranges: Ranges) -> range | None:
        """From the least to the greatest value of an integer expression; None if that cannot be told."""
        low = high = 0
        for sign, term in ex.summands(node):
            if not (values := ranges[term.name] if isinstance(term, Index) else self._values(term, ranges)):
                return None
            ends = sorted((sign * values[0], sign * values[-1]))
            low, high = low + ends[0], high + ends[1]
        return range(low, high + 1)

    def _values(self, term: Expr, ranges: Ranges) -> range | None:
        if not self.program.depends(term) <= set(self.layout.observed):
            return self._possible_values(term, ranges)
        column = self.layout.columns.get(term.name) if isinstance(term, Ref) else None
        if column and column.labels:
            values = integers(column.labels)
        else:
            indices = sorted(ex.indices_in(term) & ranges.keys())
            runs = {index: Run(k, ranges[index]) for k, index in enumerate(indices)}
            may_be_summed = bool(self.program.depends(term) & self.program.finite)
            values = self.evaluator.numbers(term, Scope(runs), lenient=may_be_summed)
            if may_be_summed and np.isnan(values).any():
                return None
            limits.require(np.abs(values).max(initial=0), EXACT_INTEGERS, "steps in a range", term.span)
        if values is None or not values.size:
            return None
        return range(math.floor(values.min()), math.ceil(values.max()) + 1)

    def _possible_values(self, term: Expr, ranges: Ranges) -> range | None:
        """Of a comparison, or of a finite variable whose prior has fixed bounds."""
        program = self.program
        if isinstance(term, ex.Compare):
            return range(2)
        if not isinstance(term, Ref):
            return None
        if term.name in program.categorical:
            return self.layout.categories(term.name).positions
        if value := substituted(term, program):
            return self._interval(value, ranges)
        if term.name not in program.finite:
            return None
        supports = [self._support(draw) for draw in program.variables[term.name].draws]
        return None if None in supports else hull(*supports)

    def _support(self, draw: Draw) -> range | None:
        params = draw.params.items()
        fixed = {key: node for key, node in params if not (self.program.depends(node) or ex.indices_in(node))}
        low, high = draw.distribution.bounds(**{k: self.evaluator.numbers(node) for k, node in fixed.items()})
        low, high = np.min(low), np.max(high)
        return range(math.floor(low), math.ceil(high) + 1) if max(-low, high) <= EXACT_INTEGERS else None


def _defines(statement: Statement, names: Collection[str]) -> bool:
    return any(target.name in names for target in statement.targets)


def _agree(a: Statement, b: Statement) -> bool:
    """Whether two statements give one value wherever they overlap, as `c["A", k] = 0; c[j, "x"] = 0` do."""
    if not (isinstance(a, Define) and isinstance(b, Define)):
        return False
    return a.value == b.value and not ex.indices_in(a.value)
