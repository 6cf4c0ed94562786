"""What a plate diagram shows of a model: its nodes, the plates that they repeat in, and the arrows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from networkx.utils import UnionFind

from gaussdsl import limits
from gaussdsl.present.plots.layering import Box
from gaussdsl.program import Index, Program, Ref, Statement
from gaussdsl.program import expressions as ex

Kind = Literal["unknown", "observed", "derived", "fitted", "given"]

CROWDED = 40  # nodes, past which constants are left out


@dataclass(frozen=True)
class DiagramNode:
    label: str
    kind: Kind
    home: Box


@dataclass(frozen=True)
class Arrow:
    label: str  # the subscripts read, where they are not the reader's own: a lag, or a lookup
    lagged: bool


class Diagram:
    def __init__(self, program: Program, observed: Collection[str]) -> None:
        self.program = program
        constraints = [s for s in program.observations if s.subject is None]
        self._readers = [(t.name, s) for s in program.statements for t in s.targets]
        self._readers += [(_tidy(s.span.text.removeprefix("observe")), s) for s in constraints]
        kinds = self._kinds(observed)
        limits.require(len(kinds), limits.DIAGRAM, "variables for one diagram")
        self._refs = {name: self._general(name) for name in kinds}
        plates = self._plates()
        sizes = Counter(plate for own in plates.values() for plate in own)
        self.nodes = {
            name: DiagramNode(
                _tidy(ref.span.text) if plates[name] else name, kinds[name], _nested(plates[name], sizes)
            )
            for name, ref in self._refs.items()
        }
        self.captions = self._captions(plates)
        self.arrows = self._arrows()
        # Neighbours in a joint draw, such as [a, b] ~ N(m, S).
        self.links = list(
            dict.fromkeys(
                (a.name, b.name)
                for s in program.statements
                for a, b in pairwise(s.targets)
                if a.name != b.name
            )
        )

    def _kinds(self, observed: Collection[str]) -> dict[str, Kind]:
        program = self.program
        kinds: dict[str, Kind] = dict.fromkeys(program.fits, "fitted")
        for name, _ in self._readers:
            if name in observed or name not in program.variables:
                kinds[name] = "observed"
            elif name in program.random | program.derived:
                kinds[name] = "unknown" if name in program.random else "derived"
        read = (ref.name for name, s in self._readers if name in kinds for ref in _values_read(s, program))
        given: dict[str, Kind] = {name: "given" for name in read if name not in kinds and name != "pi"}
        return kinds | given if len(kinds) + len(given) <= CROWDED else kinds

    def _general(self, name: str) -> Ref:
        """The name with the most indices that it is written with: as it is defined, or else as it is read."""
        refs = [t for s in self.program.statements for t in s.targets if t.name == name]
        refs = refs or [ref for _, s in self._readers for ref in s.references if ref.name == name]
        bare = Ref(self.program.statements[0].span, name)
        return max(refs, key=lambda ref: sum(isinstance(s, Index) for s in ref.subscripts), default=bare)

    def _plates(self) -> dict[str, dict[int, str]]:
        """Each node's plates, with its index in each. Axes share one if an index or a lookup ties them."""
        tied = UnionFind()
        for statement in self.program.statements:
            for ref in (*statement.targets, *statement.references):
                for axis, subscript in enumerate(ref.subscripts):
                    if shift := ex.shift(subscript):
                        tied.union((ref.name, axis), (statement, shift[0]))
                    elif isinstance(subscript, Ref) and subscript.subscripts:
                        tied.union((ref.name, axis), subscript.name)
        numbers: dict[object, int] = {}
        return {
            name: {
                numbers.setdefault(tied[name, axis], len(numbers)): subscript.name
                for axis, subscript in enumerate(ref.subscripts)
                if isinstance(subscript, Index)
            }
            for name, ref in self._refs.items()
        }

    def _captions(self, plates: dict[str, dict[int, str]]) -> dict[int, str]:
        """A plate's index, with its range if every variable in it is defined over that range alone."""
        indices: dict[int, str] = {}
        ranges: dict[int, set[str]] = defaultdict(set)
        for name in sorted(plates, key=lambda name: name not in self.program.variables):
            variable = self.program.variables.get(name)
            for plate, index in plates[name].items():
                indices.setdefault(plate, index)
                loops = (s.loop(index) for s in variable.statements) if variable else ()
                ranges[plate].update(
                    _tidy(loop.span.text).partition(" in ")[2] if loop else "" for loop in loops
                )
        shared = {plate: min(texts) for plate, texts in ranges.items() if len(texts) == 1}
        return {
            plate: f"{index} in {shared[plate]}" if shared.get(plate) else index
            for plate, index in indices.items()
        }

    def _arrows(self) -> dict[tuple[str, str], Arrow]:
        """Those without a lag come first."""
        reads: dict[tuple[str, str], list[tuple[str, bool]]] = defaultdict(list)
        for name, statement in self._readers:
            for ref in _values_read(statement, self.program):
                if name in self.nodes and ref.name in self.nodes:
                    moved = [s for s in ref.subscripts if ex.indices_in(s) and not isinstance(s, Index)]
                    lagged = any(sign < 0 for s in moved for sign, _ in ex.summands(s))
                    reads[ref.name, name].append((", ".join(_tidy(s.span.text) for s in moved), lagged))
        arrows = {}
        for ends, found in reads.items():
            labels = list(dict.fromkeys(label for label, _ in found if label))
            labels = [labels[0], "…", labels[-1]] if len(labels) > 3 else labels
            arrows[ends] = Arrow(", ".join(labels).replace("-", "−"), all(lagged for _, lagged in found))
        return dict(sorted(arrows.items(), key=lambda item: item[1].lagged))


def _values_read(statement: Statement, program: Program) -> Iterator[Ref]:
    """Its references, less the known labels that only pick an element of another."""
    picking = {id(inner) for ref in statement.references for inner in ex.references(*ref.subscripts)}
    return (ref for ref in statement.references if id(ref) not in picking or program.depends(ref))


def _nested(plates: Collection[int], sizes: Counter[int]) -> Box:
    return tuple(sorted(plates, key=lambda plate: (-sizes[plate], plate)))


def _tidy(text: str) -> str:
    return " ".join(text.replace("`", "").split())
