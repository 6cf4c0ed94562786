"""Which elements each variable has: those that its statements, its data and the rest of the model ask for."""

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from gaussdsl import limits
from gaussdsl.errors import ModelError
from gaussdsl.language import Expr, Index, Observe, Ref, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.numeric.evaluation.evaluator import Evaluator
from gaussdsl.numeric.evaluation.expression import Evaluation
from gaussdsl.numeric.evaluation.scope import Scope
from gaussdsl.numeric.layout.axes import Box, element, hull, overlap, subtract
from gaussdsl.numeric.layout.dims import Dim, Use
from gaussdsl.numeric.layout.layout import Layout, Unsized
from gaussdsl.numeric.reach import Reach


class Sizing:
    """Sizes pass from children to parents and back, so they are recomputed until none changes."""

    def __init__(self, layout: Layout, sizes: Mapping[str, int]) -> None:
        self.layout, self.graph, self.shapes, self.sizes = layout, layout.graph, layout.shapes, sizes
        self.reach = Reach(layout)
        self.changed = False
        self.last_resort = False

    def settle(self) -> None:
        names = [name for name in self.graph.order if self.shapes.of[name]]
        for statement in self.graph.statements:
            if not any(target.subscripts for target in statement.targets) and not statement.indices:
                self.layout.boxes[statement] = [()]
        for _ in range(20 + 2 * len(self.graph.recursive)):
            self.changed = False
            self._lengths()
            for name in names:
                self._size(name)
            for observation in self.graph.observations:
                self._observation(observation)
            names.reverse()
            if not self.changed:
                if self.last_resort or all(
                    dim in self.layout.ranges for name in names for dim in self.shapes.of[name]
                ):
                    return self._record_reads()
                self.last_resort = True
        span = self.graph.variables[self.latest].statements[0].span
        raise ModelError(
            f"the size of {self.latest} depends on itself", span, "give its index a range with for"
        )

    def _set(self, table: dict, key: object, value: object) -> None:
        if value is not None and table.get(key) != value:
            table[key], self.changed = value, True
            self.latest = getattr(key, "name", None) or getattr(self, "latest", "")
            self.layout.forget()
            self.reach.evaluator = Evaluator(self.layout)

    def _lengths(self) -> None:
        for shape in self.shapes.eyes:
            assert isinstance(shape.length, Expr)
            with suppress(Unsized):
                self._set(
                    self.layout.ranges,
                    shape,
                    range(1, 1 + max(0, self.reach.evaluator.integer(shape.length))),
                )

    def _size(self, name: str) -> None:
        variable, dims = self.graph.variables[name], self.shapes.of[name]
        with suppress(Unsized):
            for dim in dims[: variable.axes]:
                if dim not in self.layout.ranges:  # its own range may mention its length
                    self._set(self.layout.ranges, dim, self._data(name, dim))
                self._set(self.layout.ranges, dim, self._extent(name, dim))
        for dim in dims[variable.axes :]:
            self._set(self.layout.ranges, dim, self._shared(dim))
        known = [len(self.layout.ranges.get(dim, ())) for dim in dims]
        limits.require(math.prod(known), limits.ELEMENTS, f"elements in {name}", variable.statements[0].span)
        if variable.axes:
            with suppress(Unsized):
                for statement, boxes in self._cut(name).items():
                    self._set(self.layout.boxes, statement, boxes)

    def _shared(self, dim: Dim) -> range | None:
        """The length of an axis that must equal another's, as a vector's does its mean's."""
        values = [d for d in self.shapes.equals(dim) if d is not dim and not self.reach.is_value_axis(d)]
        related = [d for d in self.shapes.kin(dim).dims if d is not dim and not self.reach.is_value_axis(d)]
        found = (
            self.layout.positions(other) for other in values + related * (self.last_resort or not values)
        )
        if self.shapes.kin(dim) in self.layout.labelled:
            return self.layout.labelled[self.shapes.kin(dim)].positions
        return next((range(1, len(positions) + 1) for positions in found if positions is not None), None)

    # One axis of one variable

    def _written(self, statement: Statement, dim: Dim) -> range | None:
        """The positions that a statement's left side names along an axis; None if it is general."""
        subscript = statement.targets[0].subscripts[dim.axis]
        if isinstance(subscript, Index):
            loop = statement.loop(subscript.name)
            return (
                None
                if loop is None
                else range(
                    self.reach.evaluator.integer(loop.low), self.reach.evaluator.integer(loop.high) + 1
                )
            )
        axis = self.layout.labelled.get(self.shapes.kin(dim))
        if axis is None:
            position = self.reach.evaluator.integer(subscript)
        else:
            position = 1 + int(
                np.asarray(
                    Evaluation(self.reach.evaluator).places(
                        Ref(subscript.span, dim.name or "", (subscript,)), [axis], Scope()
                    )[0]
                ).item()
            )
        return range(position, position + 1)

    def _explicit(self, name: str, dim: Dim) -> range | None:
        return hull(*(self._written(statement, dim) for statement in self.graph.variables[name].statements))

    def _extent(self, name: str, dim: Dim) -> range | None:
        kin, statements = self.shapes.kin(dim), self.graph.variables[name].statements
        if kin in self.layout.labelled:
            return self.layout.labelled[kin].positions
        explicit, data = self._explicit(name, dim), self._data(name, dim)
        general = [s for s in statements if self._written(s, dim) is None]
        if not general:
            return hull(explicit, data)
        group = self.graph.recursive.get(name, ())
        partners = [self.shapes.of[target.name][dim.axis] for s in general for target in s.targets]
        asked = [
            (use, reach)
            for partner in partners
            for use in self.reach.readers[partner]
            if (reach := self.reach.of(use))
        ]
        outer = [
            (use, reach) for use, reach in asked if not any(t.name in group for t in use.statement.targets)
        ]
        data = hull(*(self._data(partner.name or "", partner) for partner in partners))
        natural = (
            None
            if data
            else hull(*(self.reach.available(s, s.targets[0].subscripts[dim.axis], group) for s in general))
        )
        tracking = hull(
            data, natural, *(r for use, r in outer if use.subscript and ex.indices_in(use.subscript))
        )
        if group and kin.lagged:
            return self._recursive_extent(name, dim, explicit, hull(tracking, *(r for _, r in outer)), asked)
        if tracking is None:
            whole = any(use.subscript is None for use in self.reach.readers[dim]) or self.last_resort
            tracking = (self._shared(dim) if whole else None) or self._named_size(general[0], dim)
        extent = hull(tracking, *(reach for _, reach in outer))
        if extent is None:
            return None
        extent = hull(extent, explicit, None if tracking else range(1, 2)) or extent
        # With no recursion, a later element such as q[28] is an exception to the general statement, not
        # its start.
        return (
            range(max(extent.start, min(explicit.start, 1)), extent.stop)
            if explicit and kin.lagged
            else extent
        )

    def _recursive_extent(
        self,
        name: str,
        dim: Dim,
        explicit: range | None,
        needed: range | None,
        asked: list[tuple[Use, range]],
    ) -> range | None:
        """A recursion runs from its start to the last step that anything reads, or that has data."""
        kin, group = self.shapes.kin(dim), self.graph.recursive[name]
        fellows = [
            d for d in kin.dims if not d.column and d.name in group and not self.reach.is_value_axis(d)
        ]
        starts = hull(*(self._explicit(d.name or "", d) for d in fellows))
        observed = hull(
            *(self._data(d.name, d) for d in kin.dims if not d.column and d.name in self.layout.observed)
        )
        others = hull(*(self.layout.ranges.get(d) for d in fellows if d is not dim))
        statement = next(s for s in self.graph.variables[name].statements if self._written(s, dim) is None)
        needed = hull(needed, observed, others, None if observed else self._named_size(statement, dim))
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

    def _named_size(self, statement: Statement, dim: Dim) -> range | None:
        """`n_i` or `n`, if the user gave one for an index that nothing else fixes."""
        if not self.last_resort:
            return None
        indices = [
            index for (_, index), other in self.shapes.index.items() if other in self.shapes.kin(dim).dims
        ]
        size = next(
            (self.sizes[name] for name in [*(f"n_{index}" for index in indices), "n"] if name in self.sizes),
            None,
        )
        if size is None or any(self.reach.is_fixed(other) for other in self.shapes.kin(dim).dims):
            return None
        return range(1, size + 1)

    def _data(self, name: str, dim: Dim) -> range | None:
        """The rows of data that a variable has along an axis."""
        if name not in self.layout.observed:
            return None
        whole = [
            s for s in self.shapes.given if isinstance(s.quantity, Ref) and s.quantity == Ref(s.span, name)
        ]
        sources = [self.shapes.columns.get(name, ()), *(self.shapes.given[s] for s in whole)]
        return hull(*(self.layout.positions(shape[dim.axis]) for shape in sources if shape[dim.axis :]))

    # Statements

    def _observation(self, observation: Observe) -> None:
        with suppress(Unsized):
            sides = []
            for index in observation.indices:
                if loop := observation.loop(index):
                    sides.append(
                        range(
                            self.reach.evaluator.integer(loop.low),
                            self.reach.evaluator.integer(loop.high) + 1,
                        )
                    )
                elif (side := self.reach.available(observation, Index(observation.span, index))) is None:
                    return
                else:
                    sides.append(side)
            limits.require(math.prod(map(len, sides)), limits.ELEMENTS, "observations", observation.span)
            self._set(self.layout.boxes, observation, [tuple(sides)] if all(sides) else [])

    def _cut(self, name: str) -> dict[Statement, list[Box]]:
        """Share a variable's elements out: one element beats a range, which beats a general statement."""
        variable = self.graph.variables[name]
        dims = self.shapes.of[name][: variable.axes]
        axes = tuple(map(self.layout.axis, dims))

        def generality(statement: Statement) -> int:
            return sum(2 - bool(statement.loop(index)) for index in statement.indices)

        taken: list[tuple[Statement, Box]] = []
        cut: dict[Statement, list[Box]] = {}
        for statement in sorted(variable.statements, key=generality):
            written = [self._written(statement, dim) for dim in dims]
            whole = tuple(
                self._general(statement, dim) if side is None else side
                for side, dim in zip(written, dims, strict=True)
            )
            boxes = [whole] if all(whole) else []
            for other, box in taken:
                if generality(other) < generality(statement):
                    boxes = [rest for ours in boxes for rest in subtract(ours, box)]
                elif common := next(filter(None, (overlap(ours, box) for ours in boxes)), None):
                    shared = element(
                        name,
                        axes,
                        tuple(s.start - a.positions.start for s, a in zip(common, axes, strict=True)),
                    )
                    cause = (
                        f"{shared} is defined twice, first on line {other.span.line}, "
                        "and neither is more specific"
                    )
                    raise ModelError(cause, statement.span)
            cut[statement] = boxes
            taken += [(statement, box) for box in boxes]
        return cut

    def _general(self, statement: Statement, dim: Dim) -> range:
        """A general statement covers its axis, but an observed recursion with no start begins where its
        lags exist.
        """
        name, positions = dim.name or "", self.layout.axis(dim).positions
        if name not in self.layout.observed or name not in self.graph.recursive or self._explicit(name, dim):
            return positions
        index = statement.targets[0].subscripts[dim.axis]
        assert isinstance(index, Index)
        starts = [
            1 - offsets.start
            for use, offsets in self.reach.offsets(statement, index)
            if self.reach.is_fixed(use.dim)
        ]
        return range(max([positions.start, *starts]), positions.stop)

    def _record_reads(self) -> None:
        for name, dims in self.shapes.of.items():
            for dim in filter(self.reach.is_fixed, dims):
                everything = self.layout.positions(dim)
                plain = self.shapes.kin(dim) not in self.layout.labelled
                readers = [use for use in self.reach.readers[dim] if not self._observes(use.statement, name)]
                reach = hull(*(self.reach.of(use) or everything if plain else everything for use in readers))
                self.layout.read[dim] = reach or range(0)

    def _observes(self, statement: Statement, name: str) -> bool:
        return isinstance(statement, Observe) and self.graph.subject(statement) == name
