"""The posterior of a part whose groups share no unknown, so that each is integrated on its own.

The compiler's `Plate` is the model of one group. It is bound to each group's rows in turn, and groups whose
data is the same share one solution.
"""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound, bind
from gaussdsl.binding.evaluation import affine
from gaussdsl.compiler import Part
from gaussdsl.data import Table
from gaussdsl.data.datasets.dataset import Dataset
from gaussdsl.errors import GaussError
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.solved import Drawn
from gaussdsl.numeric.marginals.segments import Segment
from gaussdsl.numeric.solving.parts import PartPosterior, SolvedPart
from gaussdsl.progress import progress

Group = dict[str, Ints]  # of each variable, the cases that are in one group


class PlatedPart(PartPosterior):
    def __init__(self, bound: Bound, part: Part) -> None:
        super().__init__(bound, part)
        assert part.plate
        self.plate = part.plate
        self.cases = {name: Cases(next(bound.layout.pieces(name)), bound.evaluator) for name in part.names}
        labels, membership = self._membership()
        columns = list(self._columns())
        self.solved: list[tuple[Group, SolvedPart]] = []
        by_data: dict[tuple[bytes, ...], list[SolvedPart]] = {}
        with progress("integrating each group", len(labels)) as advance:
            for number, label in enumerate(labels):
                group: Group = {name: np.flatnonzero(membership[name] == number) for name in part.names}
                data = {name: self._in_group(group, name, owner, values) for name, owner, values in columns}
                key = tuple(values.tobytes() for values in data.values())
                if key not in by_data:
                    by_data[key] = self._solve(label, data)
                self.solved += [(group, each) for each in by_data[key]]
                advance(1)
        self.log_evidence = sum(each.log_evidence for _, each in self.solved)

    def _membership(self) -> tuple[list[str], dict[str, Ints]]:
        """The groups' labels, and for each variable the number of the group that each case is in."""
        lookups, layout = self.plate.lookups, self.bound.layout
        axes = {name: layout.axes(name)[0] for name in self.cases if name not in lookups}
        own_labels = {name: list(map(axis.name, axis.positions)) for name, axis in axes.items()}
        labels = list(dict.fromkeys(chain.from_iterable(own_labels.values())))
        what = f"groups to integrate {self.part.integrated[0]} in"
        fix = "give each group a conjugate prior, or let the groups share a parameter"
        limits.require(len(labels), limits.GROUPS, what, fix=fix)
        number = {label: k for k, label in enumerate(labels)}
        numbers = {name: np.array([number[label] for label in own], int) for name, own in own_labels.items()}
        membership = {name: self.cases[name].of(each[None])[0] for name, each in numbers.items()}
        for name, lookup in lookups.items():
            cases = self.cases[name]
            membership[name] = affine.expand(numbers[lookup.name][cases.picks(lookup)[0]], (cases.count,))
        return labels, membership

    def _columns(self) -> Iterator[tuple[str, str, Floats]]:
        """The data of a group's model: each name, the variable whose cases it follows, and its values."""
        bound = self.bound
        for name, (draw, node) in self.plate.inputs.items():
            cases = self.cases[draw.targets[0].name]
            values = cases.numbers(node)[0]
            yield name, cases.name, affine.expand(values, (cases.count, *values.shape[1:]))
        for name, cases in self.cases.items():
            if name in bound.observed:
                values = cases.of(bound.evaluator.data(name))[0].copy()
                if bound.until is not None:
                    values[bound.until :] = np.nan
                yield name, name, values
            elif name in self.plate.lookups and bound.program.descendants(name).isdisjoint(self.cases):
                yield name, name, np.full((cases.count, *cases.own), np.nan)  # it only counts the rows

    def _in_group(self, group: Group, name: str, owner: str, values: Floats) -> Floats:
        """A group with no rows borrows one, with nothing observed in it."""
        rows = group[owner]
        if len(rows):
            values = values[rows]
        else:
            values = np.full_like(values[:1], np.nan) if name == owner else values[:1]
        return values if owner in self.plate.lookups else values.reshape(values.shape[1:])

    def _solve(self, label: str, data: dict[str, Floats]) -> list[SolvedPart]:
        tables = (Table("the group", tuple(data), data, {}, {}, None),) if data else ()
        try:
            bound = bind(self.plate.program.graph, Dataset(tables), prior=True, given=self.bound.observed)
            return [SolvedPart(bound, part) for part in bound.plan.parts]
        except GaussError as error:
            error.cause = f"in the group {label}, {error.cause}"
            raise

    def _elements(self, group: Group, name: str, elements: Ints | None) -> Ints:
        """Some elements of a variable in a group's model, as those of the whole variable."""
        ours = self.cases[name].elements[group[name]].ravel()
        return ours if elements is None else ours[elements]

    @property
    def cost(self) -> int:
        return sum(each.cost for _, each in self.solved)

    def segments(self, name: str) -> list[Segment]:
        return [
            Segment(name, self._elements(group, name, s.elements).reshape(s.law.shape or 1), s.law)
            for group, part in self.solved
            if len(group[name]) and name in part.part.names
            for s in part.segments(name)
        ]

    def draw(self, rng: np.random.Generator, total: int, count: int) -> Iterator[Drawn]:
        for group, part in self.solved:
            for name, elements, values in part.draw(rng, total, count):
                if len(group[name]):
                    flat = values.reshape(count, math.prod(values.shape[1:]))
                    yield name, self._elements(group, name, elements).ravel(), flat
