"""A part whose groups share no unknown: each group is then an independent part, with the same small model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gaussdsl.language import Graph
from gaussdsl.program import Draw, Expr, Index, Program, Ref, typed
from gaussdsl.program import expressions as ex
from gaussdsl.program.forms import substituted


@dataclass(frozen=True, eq=False)
class Plate:
    program: Program  # of one group, in which a variable with one element for each group is a scalar
    inputs: Mapping[str, tuple[Draw, Expr]]  # what each of its inputs stands for, in a statement of the whole
    lookups: Mapping[str, Ref]  # for each variable with a value for each row, what picks the row's group


class _Shared(Exception):
    """The groups may share an unknown."""


def plate(program: Program, names: Sequence[str]) -> Plate | None:
    """The model of one group, if the groups of these variables (parents first) are independent."""
    try:
        splitter = _Splitter(program, names)
        statements = [splitter.statement(name) for name in names]
    except _Shared:
        return None
    inputs = {name: source for source, name in splitter.inputs.items()}
    group = typed(Graph(statements, program.source), splitter.ranks, strict=False)
    return Plate(group, inputs, splitter.lookups)


class _Splitter:
    def __init__(self, program: Program, names: Sequence[str]) -> None:
        self.program, self.names = program, frozenset(names)
        self.inputs: dict[tuple[Draw, Expr], str] = {}
        self.ranks: dict[str, int] = {}  # of those inputs
        self.lookups: dict[str, Ref] = {}
        constrained = (s.quantity for s in program.constraints)
        if program.depends(*constrained) & self.names or not self.names.isdisjoint(program.recursive):
            raise _Shared

    def statement(self, name: str) -> Draw:
        """A variable's one statement, which has one index and reads one group, as that group has it."""
        draw, *others = self.program.variables[name].statements
        fitted = self.program.parents(name) & self.program.fits.keys()
        if others or fitted or not isinstance(draw, Draw) or draw.targets[1:]:
            raise _Shared
        (target,) = draw.targets
        if not len(draw.indices) == len(target.subscripts) == 1:
            raise _Shared
        written = {key: self._inlined(value) for key, value in draw.written.items()}
        refs = [ref for ref in ex.references(*written.values()) if ref.name in self.names]
        picks = [self._pick(ref, target.subscripts[0]) for ref in refs]
        if len({pick.subscripts for pick in picks}) > 1:
            raise _Shared
        if picks and picks[0].subscripts != target.subscripts:
            self.lookups[name] = picks[0]
        own = target.subscripts if name in self.lookups else ()
        written = {key: self._local(value, draw, own) for key, value in written.items()}
        return replace(draw, loops=(), variables=(replace(target, subscripts=own),), written=written)

    def _inlined(self, node: Expr) -> Expr:
        """With the definitions that read an unknown written out."""
        if isinstance(node, Ref) and node.name not in self.names and self.program.depends(node) & self.names:
            if not node.subscripts or (value := substituted(node, self.program)) is None:
                raise _Shared
            return self._inlined(value)
        return node.map(self._inlined)

    def _pick(self, ref: Ref, index: Expr) -> Ref:
        """A reference to the group that `ref` reads, in the reader's own index."""
        first = ref.subscripts[:1]
        if ref.name in self.lookups and first == (index,):
            (source,) = self.program.variables[ref.name].statements[0].indices
            return ex.substitute(self.lookups[ref.name], {source: index})  # type: ignore[return-value]
        label = first[0] if first else None
        is_column = isinstance(label, Ref) and label.subscripts == (index,)
        looked_up = is_column and not self.program.depends(*first)
        if ref.name in self.lookups or not (first == (index,) or looked_up):
            raise _Shared
        return replace(ref, subscripts=first)

    def _local(self, node: Expr, draw: Draw, own: tuple[Expr, ...]) -> Expr:
        """Within one group, with each known quantity as an input."""
        if ex.literal(node) is not None:
            return node
        if self.program.depends(node).isdisjoint(self.names):
            looped = {each.index for each in ex.walk(node) if isinstance(each, ex.Loop)}
            if not ex.indices_in(node) <= looped.union(draw.indices):
                raise _Shared
            name = self.inputs.setdefault((draw, node), f"#{len(self.inputs)}")
            self.ranks[name] = len(own) + node.rank
            return Ref(node.span, name, own)
        if isinstance(node, Ref):
            rest = tuple(self._local(subscript, draw, own) for subscript in node.subscripts[1:])
            return replace(node, subscripts=(own if node.name in self.lookups else ()) + rest)
        if isinstance(node, ex.Reduction | Index):
            raise _Shared
        return node.map(lambda child: self._local(child, draw, own))
