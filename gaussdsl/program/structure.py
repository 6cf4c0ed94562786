"""What the form of a model says about how to show it: for its plots, its sliders and its plate diagram."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from typing import Literal

import networkx as nx

from gaussdsl import limits
from gaussdsl.families import Parameter
from gaussdsl.language import Define, Draw, Expr, Graph, Index, Ref, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.language.settings import SIZE
from gaussdsl.program.program import Program
from gaussdsl.program.roles import roles

# What a variable is


def index_name(program: Program, name: str, axis: int) -> str:
    """The index that a variable's statements write along one of its axes, or "" if there is none."""
    targets = (t for s in program.variables[name].statements for t in s.targets if t.name == name)
    subscripts = (target.subscripts[axis] for target in targets if axis < len(target.subscripts))
    return next((s.name for s in subscripts if isinstance(s, Index)), "")


def _location(statement: Statement) -> Expr | None:
    """The mean of a normal statement."""
    return statement.params["mean"] if isinstance(statement, Draw) and statement.distribution.normal else None


def mean_operands(statement: Statement) -> tuple[Expr, ...]:
    """What a statement's mean depends on: for a normal its location, and otherwise all that it reads."""
    mean = _location(statement)
    return (mean,) if mean else statement.operands


def has_common_mean(statement: Statement) -> bool:
    """Whether all its elements have one mean, as in `theta[j] ~ N(mu, v[j])`."""
    return not ex.indices_in(*mean_operands(statement))


def measures(draw: Draw, name: str) -> bool:
    """Whether a statement is this variable plus normal noise, element by element: `y[t] ~ N(x[t], r)`."""
    return len(draw.targets) == 1 and _location(draw) == replace(draw.targets[0], name=name)


def is_coefficient(program: Program, name: str) -> bool:
    """Whether a row reads several of its elements at once, as in `X[i] @ b` or `b[1] + b[2]*x[i]`.

    No element of such a vector has data of its own.
    """
    if name in program.recursive:
        return False
    for statement in program.definitions:
        if isinstance(statement, Draw) or program.readers(statement.targets[0].name):
            fixed = {ref for ref in statement.references if ref.name == name and not ex.indices_in(ref)}
            if len(fixed) > 1 or _reads(name, *filter(_is_contraction, ex.walk(*statement.operands))):
                return True
    return False


def _is_contraction(node: Expr) -> bool:
    return isinstance(node, ex.Reduction) or (isinstance(node, ex.Binary) and node.op == "@")


def _reads(name: str, *nodes: Expr) -> bool:
    return any(ref.name == name for ref in ex.references(*nodes))


def state_read(program: Program, statement: Statement) -> Ref | None:
    """The step of a recursion that each element reads: `x[n + h]` in `ahead[h] ~ N(x[n + h, 1], r)`."""
    for ref in statement.references:
        if ref.name in program.recursive and ex.indices_in(*ref.subscripts[:1]):
            return replace(ref, subscripts=ref.subscripts[:1])
    return None


def thresholded(program: Program, name: str) -> Iterator[tuple[str, bool]]:
    """The vectors in which a name is a threshold, and whether it cuts their values or their positions.

    It is compared with a column, as in `year[i] <= last`, or with a statement's index, as in `t > last`. Or
    one is taken from the other, as in `max(t - last, 0)`.
    """
    for statement in program.definitions:
        for terms in _differences(statement):
            own = [sign for sign, term in terms if isinstance(term, Ref) and term.name == name]
            varying = [(sign, term) for sign, term in terms if ex.literal(term) is None]
            others = [(sign, term) for sign, term in varying if not _reads(name, term)]
            if len(own) != 1 or len(others) != 1 or others[0][0] == own[0]:
                continue
            match others[0][1], statement.targets[0]:
                case Index(name=index), Ref(name=vector, subscripts=[Index(name=along)]) if index == along:
                    yield vector, False
                case Ref(name=column) as ref, _ if program.rank(column) == 1 and not program.depends(ref):
                    if ex.indices_in(ref) or not ref.subscripts:
                        yield column, True


def _differences(statement: Statement) -> Iterator[list[tuple[int, Expr]]]:
    """The signed terms of each sum, and of each comparison's left side less its right."""
    for node in ex.walk(*statement.operands):
        if isinstance(node, ex.Compare) and not node.is_equality:
            for left, right in pairwise(node.operands):
                yield [*ex.summands(left), *ex.summands(right, -1)]
        elif isinstance(node, ex.Add):
            yield list(ex.summands(node))


# Functions of one input


def sole_covariate(program: Program, name: str, outcome: bool) -> str | None:
    """The one input along a vector's axis that it is a function of, as `x` is for `f[i] = a + b*x[i]`.

    There is none if the vector, or anything along its axis that it reads, has independent noise in each
    element. The noise of an `outcome` itself does not count, since its mean is still a function.
    """
    statements = program.variables[name].statements
    operands = (node for s in statements for node in (mean_operands(s) if s.indices else s.operands))
    read = {ref.name for ref in ex.references(*operands)}
    axis = program.index_sets_of(name)
    along = {each for each in program.with_ancestors(*read) if program.index_sets_of(each) == axis}
    latent = along if outcome else along | {name}
    if any(program.variables[each].axes for each in latent & program.random):
        return None
    known = along.difference(program.random, program.derived, program.fits)
    roots = [each for each in known if known.isdisjoint(program.ancestors(each))]
    return roots[0] if len(roots) == 1 else None


def is_mean_function(program: Program, name: str, covariate: str, draw: Draw, draw_covariate: str) -> bool:
    """Whether a variable is the same function of its covariate as a normal statement's mean is of its own."""
    mean, values = _location(draw), program.variables[name].statements[0].operands[:1]
    own = [_as_function(value, covariate) for value in values]
    return mean is not None and _as_function(mean, draw_covariate) in own


def _as_function(node: Expr, covariate: str) -> Expr:
    """An expression with placeholders for a covariate and for indices, so that equal functions are equal."""
    if isinstance(node, Index):
        return Index(node.span, "index")
    if isinstance(node, Ref) and node.name == covariate:
        return Index(node.span, "covariate")
    return node.map(lambda child: _as_function(child, covariate))


def has_unnamed_mean(program: Program, draw: Draw, named: Collection[str]) -> bool:
    """Whether one normal statement gives a whole array an unknown mean that is not a `named` variable."""
    mean = _location(draw)
    if mean is None or (isinstance(mean, Ref) and mean.name in named):
        return False
    only = len(program.variables[draw.targets[0].name].statements) == 1
    return only and bool(draw.indices and program.depends(mean))


def with_mean(program: Program, draw: Draw, name: str) -> Graph:
    """The model with one more definition, which gives this name to the mean of a normal statement."""
    definition = Define(draw.span, draw.loops, replace(draw.targets[0], name=name), draw.params["mean"])
    return Graph([*program.statements, definition], program.source)


# How a constant is used


def written_constants(program: Program) -> dict[str, Fraction | None]:
    """The value of each name that is defined whole, or None if that is not a plain number."""
    definitions = (s for s in program.statements if isinstance(s, Define) and not s.target.subscripts)
    return {s.target.name: ex.literal(s.value) for s in definitions}


def _arguments(program: Program) -> Iterator[tuple[Parameter, Expr]]:
    for draw in (statement for statement in program.statements if isinstance(statement, Draw)):
        yield from ((parameter, draw.params[parameter.name]) for parameter in draw.distribution.parameters)


def parameters_set(program: Program, name: str) -> list[Parameter]:
    """The parameters of distributions that are a name and nothing else."""
    return [each for each, node in _arguments(program) if isinstance(node, Ref) and node.name == name]


def is_scale(program: Program, name: str) -> bool:
    """Whether a constant enters only parameters that must be positive, directly or through definitions."""
    definitions = program.names.subgraph(set(program.names) - program.random)
    reached = {name, *nx.descendants(definitions, name)} if name in definitions else set()
    entered = [each for each, node in _arguments(program) if any(_reads(n, node) for n in reached)]
    return bool(entered) and all(parameter.domain.positive for parameter in entered)


def is_count(program: Program, name: str) -> bool:
    """Whether a name is a size, a subscript, or an observed count."""
    if name in program.random:
        return program.variables[name].family.discrete
    return name in roles(program).structural or (name not in program.inputs and bool(SIZE.fullmatch(name)))


def is_off_diagonal(program: Program, name: str) -> bool:
    """Whether a name stands in a written matrix, and never on the diagonal: most likely a correlation."""
    on_diagonal = {
        i == j
        for matrix in ex.walk(*(operand for s in program.statements for operand in s.operands))
        for i, row in enumerate(_items(matrix))
        for j, entry in enumerate(_items(row))
        if _reads(name, entry)
    }
    return on_diagonal == {False}


def _items(node: Expr) -> tuple[Expr, ...]:
    return node.items if isinstance(node, ex.Vector) else ()


# The plate diagram

Kind = Literal["unknown", "observed", "derived", "fitted", "given"]

CROWDED = 40  # nodes, past which constants and inputs are left out
LISTED = 3  # subscripts on one arrow, past which it shows the first and the last


@dataclass(frozen=True)
class DiagramNode:
    label: str
    kind: Kind
    plates: tuple[int, ...]  # those that it repeats in, outermost first


@dataclass(frozen=True)
class Arrow:
    label: str  # the subscripts read, where they are not the reader's own: a lag, or a lookup
    lagged: bool


class Diagram:
    """A model in plate notation, with no positions yet. A constraint is an observed node, named by its text.

    `captions` has the text in the corner of each plate. `arrows` are keyed by (parent, child), and `links`
    join neighbours in a joint draw such as `[a, b] ~ N(m, S)`.
    """

    def __init__(self, program: Program, observed: Collection[str]) -> None:
        self._program = program
        self._statements = [(target.name, s) for s in program.statements for target in s.targets]
        self._statements += [(_tidy(s.span.text.removeprefix("observe")), s) for s in program.constraints]
        kinds = self._kinds(observed)
        limits.require(len(kinds), limits.DIAGRAM, "variables for one diagram")
        refs = {name: self._most_indexed(name) for name in kinds}
        plates = self._plates(refs)
        sizes = Counter(plate for own in plates.values() for plate in own)
        self.nodes = {}
        for name, own in plates.items():
            nested = tuple(sorted(own, key=lambda plate: (-sizes[plate], plate)))
            self.nodes[name] = DiagramNode(_tidy(refs[name].span.text) if own else name, kinds[name], nested)
        self.captions = self._captions(plates)
        self.arrows = self._arrows()
        pairs = ((a.name, b.name) for s in program.statements for a, b in pairwise(s.targets))
        self.links = [(a, b) for a, b in dict.fromkeys(pairs) if a != b]

    def _kinds(self, observed: Collection[str]) -> dict[str, Kind]:
        program = self._program
        kinds: dict[str, Kind] = dict.fromkeys(program.fits, "fitted")
        for name, _ in self._statements:
            if name in observed or name not in program.variables:
                kinds[name] = "observed"
            elif name in program.random | program.derived:
                kinds[name] = "unknown" if name in program.random else "derived"
        read = (ref.name for ref, reader in self._values_read() if reader in kinds)
        given: dict[str, Kind] = {name: "given" for name in read if name not in kinds and name != "pi"}
        return kinds | given if len(kinds) + len(given) <= CROWDED else kinds

    def _values_read(self) -> Iterator[tuple[Ref, str]]:
        """Each reference with its reader, less the known labels that only pick an element of another."""
        for name, statement in self._statements:
            picking = {id(inner) for ref in statement.references for inner in ex.references(*ref.subscripts)}
            for ref in statement.references:
                if id(ref) not in picking or self._program.depends(ref):
                    yield ref, name

    def _most_indexed(self, name: str) -> Ref:
        """The name with the most indices that it is written with: as it is defined, or else as it is read."""
        refs = [target for _, s in self._statements for target in s.targets if target.name == name]
        refs = refs or [ref for _, s in self._statements for ref in s.references if ref.name == name]
        bare = Ref(self._program.statements[0].span, name)
        return max(refs, key=lambda ref: sum(isinstance(s, Index) for s in ref.subscripts), default=bare)

    def _plates(self, refs: dict[str, Ref]) -> dict[str, dict[int, str]]:
        """Each node's plates, with its index in each. Axes share one if an index or a lookup ties them."""
        tied = nx.utils.UnionFind()
        for statement in self._program.statements:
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
            for name, ref in refs.items()
        }

    def _captions(self, plates: dict[str, dict[int, str]]) -> dict[int, str]:
        """A plate's index, with its range if every variable in it is defined over that range alone."""
        variables = self._program.variables
        captions: dict[int, str] = {}
        ranges: dict[int, set[str]] = defaultdict(set)
        for name in sorted(plates, key=lambda name: name not in variables):
            for plate, index in plates[name].items():
                captions.setdefault(plate, index)
                if name in variables:
                    ranges[plate].update(_range_text(s, index) for s in variables[name].statements)
        for plate, texts in ranges.items():
            if len(texts) == 1 and "" not in texts:
                captions[plate] += f" in {texts.pop()}"
        return captions

    def _arrows(self) -> dict[tuple[str, str], Arrow]:
        """Those without a lag come first."""
        reads: dict[tuple[str, str], list[Ref]] = defaultdict(list)
        for ref, reader in self._values_read():
            if reader in self.nodes and ref.name in self.nodes:
                reads[ref.name, reader].append(ref)
        arrows = ((ends, _arrow(refs)) for ends, refs in reads.items())
        return dict(sorted(arrows, key=lambda item: item[1].lagged))


def _arrow(refs: list[Ref]) -> Arrow:
    """The one arrow for all of a node's references to another. It is lagged if each of them is."""
    moved = [[s for s in ref.subscripts if ex.indices_in(s) and not isinstance(s, Index)] for ref in refs]
    lagged = all(any(sign < 0 for s in subscripts for sign, _ in ex.summands(s)) for subscripts in moved)
    texts = (", ".join(_tidy(s.span.text) for s in subscripts) for subscripts in moved if subscripts)
    labels = list(dict.fromkeys(texts))
    if len(labels) > LISTED:
        labels = [labels[0], "…", labels[-1]]
    return Arrow(", ".join(labels).replace("-", "−"), lagged)


def _range_text(statement: Statement, index: str) -> str:
    loop = statement.loop(index)
    return _tidy(loop.span.text).partition(" in ")[2] if loop else ""


def _tidy(text: str) -> str:
    return " ".join(text.replace("`", "").split())
