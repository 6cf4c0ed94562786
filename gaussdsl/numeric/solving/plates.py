"""The posterior of a part whose groups are independent, each integrated on its own."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound, bind
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.compiler import Part
from gaussdsl.data import Table
from gaussdsl.data.dataset import Dataset
from gaussdsl.errors import GaussError
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.solved import Drawn
from gaussdsl.numeric.marginals.segments import Segment
from gaussdsl.numeric.solving.conditional import ConditionalPosterior
from gaussdsl.numeric.solving.parts import SolvedPart
from gaussdsl.progress import progress

Rows = dict[str, Ints]  # of each variable, the cases that are in one group


class PlatedPart(SolvedPart):
    def __init__(self, bound: Bound, part: Part) -> None:
        assert part.plate
        self.bound, self.part, self.plate = bound, part, part.plate
        self.maximum, self.lattice, self.fitted = None, None, {}
        layout, scalars = bound.layout, [name for name in part.names if name not in part.plate.lookups]
        names = {name: _names(layout.axes(name)[0]) for name in scalars}
        labels = {label: k for k, label in enumerate(dict.fromkeys(chain.from_iterable(names.values())))}
        fix = "give each group a conjugate prior, or let the groups share a parameter"
        limits.require(len(labels), limits.GROUPS, f"groups to integrate {part.integrated[0]} in", fix=fix)
        self.cases = {name: Cases(next(layout.pieces(name)), bound.evaluator) for name in part.names}
        numbers = {name: np.array([labels[label] for label in each], int) for name, each in names.items()}
        groups = {name: self._groups(name, numbers) for name in part.names}
        columns = list(self._columns())
        self.groups: list[tuple[Rows, list[SolvedPart]]] = []
        solved: dict[tuple[bytes, ...], list[SolvedPart]] = {}
        with progress("integrating each group", len(labels)) as advance:
            for label, number in labels.items():
                rows: Rows = {name: np.flatnonzero(groups[name] == number) for name in part.names}
                cells = {n: self._cells(n, owner, values, rows[owner]) for n, owner, values in columns}
                key = tuple(each.tobytes() for each in cells.values())
                try:
                    solved[key] = solved.get(key) or self._solve(cells)
                except GaussError as error:
                    raise type(error)(f"in the group {label}, {error.cause}", error.span, error.fix) from None
                self.groups.append((rows, solved[key]))
                advance(1)
        self.log_evidence = sum(each.log_evidence for _, parts in self.groups for each in parts)

    def _groups(self, name: str, numbers: dict[str, Ints]) -> Ints:
        """The number of each case's group, from those of the elements that each group has one of."""
        cases, lookup = self.cases[name], self.plate.lookups.get(name)
        if lookup is None:
            return cases.of(numbers[name][None])[0]
        return affine.expand(numbers[lookup.name][cases.picks(lookup)[0]], (cases.count,))

    def _columns(self) -> Iterator[tuple[str, str, Floats]]:
        """Each input or observed variable of a group, its owner, and its value in each case of the owner."""
        bound = self.bound
        for name, (draw, node) in self.plate.inputs.items():
            cases = self.cases[draw.targets[0].name]
            values = cases.flat(bound.evaluator.numbers(node, cases.scope))[0]
            yield name, cases.name, affine.expand(values, (cases.count, *values.shape[1:]))
        for name in set(self.part.names).intersection(bound.observed):
            values = self.cases[name].of(bound.evaluator.data(name))[0].copy()
            values[len(values) if bound.until is None else bound.until :] = np.nan
            yield name, name, values

    def _cells(self, name: str, owner: str, values: Floats, rows: Ints) -> Floats:
        """A group with no rows borrows one, with nothing observed in it."""
        cells = values[rows] if len(rows) else values[:1] * (np.nan if name == owner else 1)
        return cells if owner in self.plate.lookups else cells.reshape(cells.shape[1:])

    def _solve(self, cells: dict[str, Floats]) -> list[SolvedPart]:
        table = Table("the group", tuple(cells), cells, {}, {}, None)
        bound = bind(self.plate.program.graph, Dataset((table,) if cells else ()), prior=True, given=cells)
        return [SolvedPart(bound, part) for part in bound.plan.parts]

    def _whole(self, name: str, rows: Rows, elements: Ints | None) -> Ints:
        """A group's elements as the whole variable's."""
        ours = self.cases[name].elements[rows[name]].ravel()
        return ours if elements is None else ours[elements]

    @property
    def cost(self) -> int:
        return sum(each.cost for _, parts in self.groups for each in parts)

    def conditionals(self) -> Iterator[ConditionalPosterior]:
        return iter(())

    @cached_property
    def segments(self) -> list[Segment]:
        return [
            Segment(s.name, self._whole(s.name, rows, s.elements).reshape(s.law.shape or 1), s.law)
            for rows, parts in self.groups
            for part in parts
            for s in part.segments
            if len(rows[s.name])
        ]

    def sampler(self, rng: np.random.Generator, total: int) -> Callable[[int], Iterator[Drawn]]:
        samplers = [(rows, each.sampler(rng, total)) for rows, parts in self.groups for each in parts]

        def draw(count: int) -> Iterator[Drawn]:
            for rows, sampler in samplers:
                for name, elements, values in sampler(count):
                    if len(rows[name]):
                        whole = self._whole(name, rows, elements).ravel()
                        yield name, whole, values.reshape(count, math.prod(values.shape[1:]))

        return draw


def _names(axis: Axis) -> list[str]:
    return [axis.name(position) for position in axis.positions]
