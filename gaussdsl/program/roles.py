"""How a model uses each name that data may supply: as labels, numbers, outcomes or sizes.

None of it needs shapes, so it can say what to read before there is any data.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache

from gaussdsl.errors import Span
from gaussdsl.language import Define, Draw, Expr, Graph, Index, Ref
from gaussdsl.language import expressions as ex


class Roles:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._expressions = [node for statement in graph.statements for node in statement.expressions]
        self._nodes = list(ex.walk(*self._expressions))
        self._refs = [node for node in self._nodes if isinstance(node, Ref)]

    # Labels and numbers

    @cached_property
    def equalities(self) -> list[ex.Compare]:
        """The comparisons that labels may take part in."""
        return [node for node in self._nodes if isinstance(node, ex.Compare) and node.is_equality]

    @cached_property
    def compared_with_text(self) -> set[str]:
        sides = (node.operands for node in self.equalities)
        worded = (each for each in sides if any(isinstance(side, ex.Text) for side in each))
        return {side.name for each in worded for side in each if isinstance(side, Ref)}

    @cached_property
    def values(self) -> dict[str, Expr]:
        """What `g = ...` and `observe g = ...` give whole names."""
        definitions = (s for s in self.graph.statements if isinstance(s, Define))
        found = {s.target.name: s.value for s in definitions if not s.target.subscripts}
        return found | {
            s.subject: s.value for s in self.graph.observations if s.subject and s.is_whole and s.value
        }

    def _read_as_labels(self) -> Iterator[Ref]:
        """References in a subscript, or compared with text, an index or another column."""
        for node in ex.walk(*(operand for s in self.graph.statements for operand in s.operands)):
            if isinstance(node, Ref | ex.Element):
                yield from (subscript for subscript in node.subscripts if isinstance(subscript, Ref))
        for node in self.equalities:
            refs = [operand for operand in node.operands if isinstance(operand, Ref)]
            columns = [ref for ref in refs if ref.subscripts and ref.name in self.graph.inputs]
            is_worded = any(isinstance(operand, ex.Text | Index) for operand in node.operands)
            if is_worded or len(columns) == len(node.operands):
                yield from refs

    @cached_property
    def written_labels(self) -> dict[str, Expr]:
        """The `values` of the names that hold labels."""
        names = self.graph.categorical.union(ref.name for ref in self._read_as_labels())
        return {name: value for name, value in self.values.items() if name in names}

    @cached_property
    def _label_uses(self) -> list[Ref]:
        copies = (value for value in self.written_labels.values() if isinstance(value, Ref))
        return [*self._read_as_labels(), *copies]

    @cached_property
    def labels(self) -> frozenset[str]:
        return self.graph.categorical.union(ref.name for ref in self._label_uses)

    @cached_property
    def numbers(self) -> frozenset[str]:
        """The names that are read as numbers anywhere. One may be among the `labels` too."""
        measured = (call.argument for call in ex.calls("len", *self._expressions))
        counted = [node for node in measured if isinstance(node, Ref) and node.name in self.labels]
        as_labels = set(map(id, [*self._label_uses, *counted]))
        return frozenset(ref.name for ref in self._refs if id(ref) not in as_labels) - self.graph.categorical

    @cached_property
    def subscripted(self) -> set[str]:
        return {ref.name for ref in self._refs if ref.subscripts}

    @cached_property
    def arrays(self) -> set[str]:
        """The names that have a subscript, or stand beside an `@`."""
        products = [node for node in self._nodes if isinstance(node, ex.Binary) and node.op == "@"]
        return self.subscripted.union(ref.name for ref in ex.references(*products))

    @cached_property
    def has_written_labels(self) -> bool:
        """Whether the text names elements, as in `theta["A"]` or `{A: 1}`."""
        subscripts = (subscript for ref in self._refs for subscript in ref.subscripts)
        vectors = (node for node in self._nodes if isinstance(node, ex.Vector))
        return any(isinstance(each, ex.Text) for each in subscripts) or any(node.labels for node in vectors)

    @cached_property
    def has_lag(self) -> bool:
        subscripts = (subscript for ref in self._refs for subscript in ref.subscripts)
        return any(ex.indices_in(each) and len(list(ex.summands(each))) > 1 for each in subscripts)

    @cached_property
    def symmetric(self) -> set[str]:
        """The names that stand for a covariance or its inverse, if they are matrices."""
        nodes: list[Expr] = []
        for draw in (s for s in self.graph.statements if isinstance(s, Draw)):
            nodes += [draw.params["var"]] if draw.distribution.normal else draw.operands
            if draw.distribution.rank == 2:
                nodes += draw.targets
        return {name for node in nodes for name in _symmetric(node)}

    # Outcomes

    @cached_property
    def awaited(self) -> set[str]:
        """The variables that an `observe` with no value wants data for."""
        return {s.subject for s in self.graph.observations if s.subject and not s.value}

    @cached_property
    def outcomes(self) -> set[str]:
        """What may be observed, and the inputs that only give it values, as in `observe y = log(sales)`."""
        graph = self.graph
        given = {ref.name for ref in ex.references(*(s.value for s in graph.observations if s.value))}
        read = {ref.name for s in graph.definitions for ref in s.references}
        return {*graph.random, *graph.subjects, *((given & graph.inputs.keys()) - read)}

    # Sizes

    @cached_property
    def structural(self) -> set[str]:
        """The names whose values pick or count elements, so that the layout depends on them."""
        loops = (node for node in self._nodes if isinstance(node, ex.Loop))
        picking = (s for node in self._nodes if isinstance(node, Ref | ex.Element) for s in node.subscripts)
        names = {ref.name for ref in ex.references(*loops, *ex.calls("eye", *self._expressions), *picking)}
        names |= {ref.name for s in self.graph.observations if s.subject in names for ref in s.references}
        return names | self.graph.ancestors(*names)

    @cached_property
    def _sizes(self) -> list[Expr]:
        """The statements' ranges, and the calls of eye()."""
        loops = [loop for statement in self.graph.statements for loop in statement.loops]
        return [*loops, *ex.calls("eye", *self._expressions)]

    @cached_property
    def only_sizes(self) -> set[str]:
        """The scalars that stand in a range or as the size of eye(), and nowhere else."""
        targets = [target for statement in self.graph.statements for target in statement.targets]
        refs = [node for node in ex.walk(*self._sizes) if isinstance(node, Ref)]
        allowed = set(map(id, [*refs, *targets]))
        others = {ref.name for ref in self._refs if id(ref) not in allowed or ref.subscripts}
        return {ref.name for ref in refs} - others

    @cached_property
    def lengths(self) -> set[str]:
        """Those of `only_sizes` that are defined by a `len`."""
        definitions = (s for s in self.graph.statements if isinstance(s, Define))
        return self.only_sizes.intersection(s.target.name for s in definitions if ex.calls("len", s.value))

    @cached_property
    def seeing_predictions(self) -> set[Span]:
        """Where a function of a whole array also reads the rows to predict. Any other reads the data alone.

        They are a `len` that sets a size, and a ranking such as the `max(p)` of `best[j] = p[j] == max(p)`.
        """
        graph = self.graph
        named = (graph.variables[name].statements[0].operands[0] for name in self.lengths)
        found = {call.span for call in ex.calls("len", *self._sizes, *named)}
        questions = (name for name in graph.derived if graph.random.isdisjoint(graph.descendants(name)))
        values = (s.operands[0] for name in questions for s in graph.variables[name].statements if s.indices)
        return found | {n.span for n in ex.walk(*values) if isinstance(n, ex.Call) and graph.depends(n)}


roles = lru_cache(maxsize=128)(Roles)


def _symmetric(node: Expr) -> Iterator[str]:
    """The names that must be symmetric, or scalars, for an expression to be."""
    match node:
        case Ref(name=name):
            yield name
        case ex.Call(function="inv") | ex.Binary(op="*" | "/"):
            for child in node.children():
                yield from _symmetric(child)
        case ex.Vector(items=rows):
            for k, row in enumerate(rows):
                if isinstance(row, ex.Vector) and k < len(row.items):
                    yield from _symmetric(row.items[k])
