"""The model's expressions as terms, and its statements' plates."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import sympy as sp

from gaussdsl import limits
from gaussdsl.compiler import Plan
from gaussdsl.errors import ModelError
from gaussdsl.language import FUNCTIONS, Define, Draw, Expr, Index, Loop, Ref, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.language.settings import named_sizes
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.linear import WRITTEN_OUT, stacked
from gaussdsl.symbolic.names import Definition, Kind, Names
from gaussdsl.symbolic.ranks import Ranks
from gaussdsl.symbolic.sizes import Axis, Extent, Sizes
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Range, Term, Transposed, entry

RELATIONS = {"<": sp.Lt, "<=": sp.Le, ">": sp.Gt, ">=": sp.Ge, "==": sp.Eq, "!=": sp.Ne}


@dataclass(frozen=True)
class Facts:
    """What data and settings add to the text."""

    ranks: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[tuple[str, int], list[str]] = field(default_factory=dict)  # of each labelled axis
    gaps: frozenset[str] = frozenset()  # the observed variables that have missing values
    parts: Mapping[str, list[int]] = field(default_factory=dict)  # what is observed of a single vector
    torn: frozenset[str] = frozenset()  # the plates of vectors in which some vector is partly observed
    zeros: frozenset[str] = frozenset()  # the inputs that are 0 throughout
    settings: frozenset[str] = frozenset()
    columns: frozenset[str] = frozenset()  # the names that have data


class Translator:
    def __init__(self, plan: Plan, facts: Facts) -> None:
        self.plan, self.graph, self.facts = plan, plan.graph, facts
        graph = self.graph
        self.ranks = Ranks(graph, facts.ranks)
        self.sizes = Sizes(graph, self.ranks)
        order = [s for group in graph.groups for name in group for s in graph.variables[name].statements]
        nodes = ex.walk(
            *(e for s in order if isinstance(s, Draw) for e in (*s.operands, *s.targets, *s.loops))
        )
        rest = ex.walk(*(e for s in graph.statements for e in (*s.operands, *s.targets, *s.loops)))
        self.names = Names(
            (node.name for node in (*nodes, *rest) if isinstance(node, Ref | Index)), self.ranks.of
        )
        for draw in (s for s in order if isinstance(s, Draw) and "var" in s.params):
            self.names.kind |= {ref.name: Kind.WEIGHT for ref in ex.references(draw.params["var"])}
        self.lengths: dict[Term, Extent] = {}  # the sizes that we have had to name
        self.states = frozenset(
            name for name in graph.derived if name in graph.recursive or graph.variables[name].statements[1:]
        )
        self._ends: dict[Extent, tuple[Term, Term]] = {}
        self._values: dict[str, Term] = {}
        self._verbatim = False
        hypers = (name for part in plan.parts for name in part.integrated)
        self._fixed = {
            *graph.fits,
            *hypers,
            *plan.signature.observed,
        }  # a definition in these alone keeps its name
        self.matrices: set[str] = set()  # the names that the formulas hold as vectors or matrices

    # Sizes

    def ends(self, axis: Axis) -> tuple[Term, Term]:
        """The first and last position along an axis."""
        extent = self.sizes.extent(axis)
        if extent not in self._ends:
            loops = extent.defining or extent.reading
            own = any(isinstance(n, ex.Call) and n.function == "len" for n in ex.walk(*loops))
            if len({(loop.low, loop.high) for loop in loops}) == 1 and (extent.defining or not own):
                self._ends[extent] = self.term(loops[0].low), self.term(loops[0].high)
            elif open_ended := [loop for loop in extent.pieces if self._is_last(loop)]:
                self._ends[extent] = ONE, self.term(open_ended[-1].high)
            elif extent.lengths:
                first = extent.lengths[0]
                self._ends[extent] = ONE, sp.Integer(first) if isinstance(first, int) else self.term(first)
            else:
                self._ends[extent] = ONE, self._size(extent)
            self.names.kind |= {s.name: Kind.COUNT for s in self._ends[extent][1].free_symbols}
        return self._ends[extent]

    def _is_last(self, loop: Loop) -> bool:
        """Whether no other piece of its variable can reach further."""
        statement = next(s for s in self.graph.statements if any(each is loop for each in s.loops))
        pieces = self.graph.variables[statement.targets[0].name].statements
        ends = [
            s.loop(s.indices[-1])
            for s in pieces
            if s is not statement and len(s.indices) == len(statement.indices)
        ]
        highs = [ex.literal(each.high) if each else None for each in (*ends, loop)]
        return None not in highs[:-1] and (highs[-1] is None or highs[-1] == max(filter(None, highs)))

    def _size(self, extent: Extent) -> Term:
        """`n`, or `n_i` and `n_j` when there are several. The length of a vector is `d`."""
        unsized = [
            e
            for e in self.sizes.extents
            if e.indices and not (e.defining or e.reading or e.lengths or any(map(self._is_last, e.pieces)))
        ]
        given = named_sizes(self.graph)
        if extent.indices:
            alone = len(unsized) <= 1 and ("n" not in self.names.rank or "n" in given)
            wanted = "n" if alone and f"n_{extent.indices[0]}" not in given else f"n_{extent.indices[0]}"
            if wanted in given:
                return sp.Integer(given[wanted])
            name = self.names.fresh("n", tags=[wanted[2:]], kind=Kind.COUNT)
            if not alone:  # n with the subscript j is the size of group j
                self.names.restyle(
                    name, {"i": "n", "v": "G"}.get(extent.indices[0], extent.indices[0].upper())
                )
        else:
            owners = [name for name, _ in extent.axes if name in self.graph.random]
            kinds = {draw.distribution.name for name in owners for draw in self.graph.variables[name].draws}
            name = self.names.fresh("K" if "Dirichlet" in kinds else "d", tags=["", *owners], kind=Kind.COUNT)
        self.lengths[sp.Symbol(name)] = extent
        self.names.sizes.append(name)
        return sp.Symbol(name)

    def size(self, axis: Axis) -> Term:
        low, high = self.ends(axis)
        return high - low + 1

    def range(self, loop: Loop) -> Range:
        found = Range(sp.Symbol(loop.index), self.term(loop.low), self.term(loop.high))
        self.names.kind |= {s.name: Kind.COUNT for s in found.high.free_symbols}
        return found

    def plate(self, statement: Statement) -> Plate:
        """A recursion starts after its explicit elements, or else where its lags first reach the data."""
        ranges = []
        for index in statement.indices:
            if loop := statement.loop(index):
                ranges.append(self.range(loop))
                continue
            low, high = self.ends((statement, index))
            name = statement.targets[0].name if statement.targets else ""
            if name in self.graph.recursive:
                k = statement.targets[0].subscripts.index(Index(statement.span, index))
                starts = [
                    ex.literal(s.targets[0].subscripts[k]) for s in self.graph.variables[name].statements
                ]
                shifts = [ex.shift(s) for ref in statement.references for s in ref.subscripts]
                lag = max((-shift[1] for shift in shifts if shift and shift[0] == index), default=0)
                written = [int(start) for start in starts if start is not None]
                low = sp.Integer(max(written) + 1) if written else low + lag
            ranges.append(Range(sp.Symbol(index), low, high))
        return tuple(ranges)

    def shape(self, axes: tuple[Axis, ...]) -> tm.Shape:
        if len(axes) > 2:
            raise NoFormula("an array has more than two axes")
        return self.size(axes[0]), self.size(axes[1]) if axes[1:] else ONE

    def symbol(self, name: str, depth: int = 0) -> Term:
        """The name, as what it is under `depth` subscripts."""
        axes = tuple((name, k) for k in range(depth, self.ranks.of.get(name, 0)))
        if not axes:
            return sp.Symbol(name)
        if depth + len(axes) <= 2:
            self.matrices.add(name)
        return tm.Array(name, self.shape(axes), len(axes) == 2 and name in self.ranks.symmetric)

    # Expressions

    def term(self, node: Expr) -> Term:
        match node:
            case ex.Number(value=value):
                return sp.Rational(value.numerator, value.denominator)
            case ex.Text(value=text):
                return tm.Label(text)
            case Index(name=name):
                return sp.Symbol(name)
            case Ref():
                return self._read(node)
            case ex.Element(array=array, subscripts=places) if not self.ranks.rank(node) and self.ranks.rank(
                array
            ):
                return entry(self.term(array), *map(self.term, places))
            case ex.Add(terms=parts):
                return sp.Add(*(self.broadcast(part, node) for part in parts))
            case ex.Negate(operand=operand):
                return -self.term(operand)
            case ex.Binary():
                return self._binary(node)
            case ex.Compare(ops=ops, operands=operands) if not self.ranks.rank(node):
                sides = list(map(self.term, operands))
                links = (RELATIONS[op](a, b) for op, a, b in zip(ops, sides, sides[1:], strict=False))
                return tm.Holds(sp.And(*links))
            case ex.Transpose(operand=operand):
                return Transposed(self.term(operand)) if self.ranks.rank(node) == 2 else self.term(operand)
            case ex.Vector(items=items):
                rows = [item.items if isinstance(item, ex.Vector) else (item,) for item in items]
                if not any(self.ranks.rank(entry) for row in rows for entry in row):
                    return tm.block(map(self.term, row) for row in rows)
            case ex.Call():
                return self._call(node)
            case ex.Reduction(function=function, body=body, loops=loops):
                return _reduced(function, self.term(body), tuple(map(self.range, loops)), not self._verbatim)
        raise NoFormula(f"{node.span.text} cannot be written as a formula")

    def shown(self, node: Expr) -> Term:
        """An expression as it was written: with derived names kept, and blocks left as blocks."""
        if isinstance(node, ex.Vector):
            rows = (item.items if isinstance(item, ex.Vector) else (item,) for item in node.items)
            entries = [[self.shown(entry) for entry in row] for row in rows]
            return tm.Block(sp.Integer(len(entries[0])), *(entry for row in entries for entry in row))
        self._verbatim = True
        try:
            return self.term(node)
        finally:
            self._verbatim = False

    def broadcast(self, node: Expr, like: Expr) -> Term:
        """A scalar is repeated to fill the shape of `like`."""
        term, axes = self.term(node), self.sizes.shapes.get(id(like), ())
        if self.ranks.rank(node) or not axes:
            return term
        rows, columns = self.shape(axes)
        return term * tm.Ones(rows) * (Transposed(tm.Ones(columns)) if axes[1:] else 1)

    def _binary(self, node: ex.Binary) -> Term:
        left, right = self.term(node.left), self.term(node.right)
        ranks = self.ranks.rank(node.left), self.ranks.rank(node.right)
        if node.op == "@":
            if ranks[0] == 1 and (ranks[1] == 2 or self.graph.depends(node.left)):
                left, right = right, left
            return tm.narrowed((Transposed(left) if ranks[0] == 1 else left) * right)
        if node.op == "*" and all(ranks):
            raise ModelError("* cannot multiply two arrays", node.span, "the matrix product is written @")
        if node.op == "*":
            return left * right
        if ranks[1] or (node.op == "^" and ranks[0]):
            return self._elementwise(operator.truediv if node.op == "/" else sp.Pow, node)
        if node.op == "/" and right == 0:
            raise ModelError("this divides by 0", node.span)
        return left / right if node.op == "/" else _finite(tm.power(left, right, node.span), node)

    def _elementwise(self, function: Term, node: Expr) -> Term:
        rows, columns = self.shape(self.sizes.shapes[id(node)])
        k, l = (tm.unused(sp.Symbol(letter), map(sp.Symbol, self.names.rank)) for letter in "kl")
        entries = (entry(self.term(c), k, l) if self.ranks.rank(c) else self.term(c) for c in node.children())
        return tm.Table(function(*entries), k, ONE, rows, l, ONE, columns)

    def _call(self, node: ex.Call) -> Term:
        name, axes = node.function, self.sizes.shapes.get(id(node.argument), ())
        if name == "len" and axes:
            return self.size(axes[0])
        if name == "eye":
            return tm.Identity(self.size(self.sizes.shapes[id(node)][0])) if self._verbatim else ONE
        if FUNCTIONS[name].kind == "elementwise":
            function = getattr(sp, FUNCTIONS[name].sympy)
            return (
                self._elementwise(function, node)
                if axes
                else _finite(function(self.term(node.argument)), node)
            )
        value = self.term(node.argument)
        if name == "inv":
            return _finite(1 / value, node)
        if name == "diag":
            written = isinstance(value, tm.Block)
            return tm.diagonal(list(value.args[1:])) if written else value and tm.Diagonal(value)
        if isinstance(value, tm.Block) and name in ("max", "min"):
            return getattr(sp, FUNCTIONS[name].sympy)(*value.args[1:])
        plate: Plate = ()
        for axis, letter in zip(axes, "kl", strict=False):
            wanted = sp.Symbol(next(iter(self.sizes.extent(axis).indices), letter))
            plate += (
                Range(tm.unused(wanted, value.free_symbols | set(tm.indices(plate))), *self.ends(axis)),
            )
        return _reduced(name, entry(value, *tm.indices(plate)), plate, not self._verbatim) if plate else value

    def _read(self, ref: Ref) -> Term:
        name, graph = ref.name, self.graph
        places = [self._place(name, k, subscript) for k, subscript in enumerate(ref.subscripts)]
        if name == "pi" and name in graph.inputs and name not in self.facts.columns and not places:
            return sp.pi
        kept = (
            name in graph.random
            or name in self.states
            or name in self.plan.signature.observed
            or self._verbatim
        )
        if name in graph.variables and not kept:
            own = graph.variables[name].statements[0].targets[0].subscripts
            value = self.defined(name)
            if value is not None and len(places) >= len(own):
                value = tm.put(value, {self.term(a): b for a, b in zip(own, places, strict=False)})
                return entry(value, *places[len(own) :]) if places[len(own) :] else value
            if value is not None:
                (over, *more) = self.plate(graph.variables[name].statements[0])
                if more or places or not value.is_commutative or over.low != 1:
                    raise NoFormula(f"{name} is defined element by element and read whole")
                return stacked(value, over)
        return tm.at(self.symbol(name, len(places)), *places)

    def _place(self, name: str, axis: int, subscript: Expr) -> Term:
        labels, place = self.facts.labels.get((name, axis)), self.term(subscript)
        if labels and isinstance(subscript, ex.Text | ex.Number) and str(place) in labels:
            return tm.Label(str(place), labels.index(str(place)) + 1)
        return place

    def defined(self, name: str) -> Term | None:
        """What to write for a definition. A constant keeps its name, unless it was set."""
        if name in self._values:
            return self._values[name]
        first, *others = self.graph.variables[name].statements
        self._values[name] = None
        if others or name in self.graph.recursive or len(first.indices) < len(first.targets[0].subscripts):
            return None  # only data can say what it is
        assert isinstance(first, Define)
        value = self.term(first.value)
        if self.graph.parents(name) - self._fixed or (name in self.facts.settings and value.is_Rational):
            limits.require(tm.length(value), limits.FORMULA, "terms in one formula", first.span)
            limits.require(tm.digits(value), 10 * limits.DIGITS, "digits in a number", first.span)
            self._values[name] = value
            return value
        plate = self.plate(first)
        symbol = tm.at(self.symbol(name, len(plate)), *tm.indices(plate))
        literal = not any(isinstance(node, Ref) for node in ex.walk(first.value))
        self.names.definitions[name] = Definition(symbol, plate, value, constant=literal and not plate)
        return None

    def parameter(self, draw: Draw, key: str) -> Term:
        """A constant that is known to be 0 is put in, since the usual formula may divide by it."""
        value = self.term(draw.params[key])
        domain = next(parameter for parameter in draw.distribution.parameters if parameter.name == key)
        if not (value.is_commutative or domain.rank or draw.distribution.name == "N"):
            raise NoFormula(f"the {key} of {draw.targets[0].name} is an array; give it an index")
        if (
            value.is_number
            and value.is_real
            and not domain.rank
            and not domain.domain.check(np.array(float(value)))
        ):
            cause = f"the {key} of {draw.targets[0].name} must be {domain.domain.words}, but it is {float(value):g}"
            raise ModelError(cause, draw.params[key].span)
        if key == "mean":
            return self.broadcast(draw.params[key], draw.targets[0])
        zeros = {s: ZERO for s in value.atoms(tm.At, sp.Symbol) if self._is_zero(tm.base(s))}
        zeroed = tm.put(value, zeros)
        if key == "var" and self.ranks.rank(draw.params[key]) == 1:
            raise NoFormula(
                f"the variance {draw.params[key].span.text} is a vector, where diag() would serve"
            )
        return ZERO if zeroed == 0 and (key == "var" or not draw.distribution.discrete) else value

    def seen(self, known: frozenset[str]) -> tuple[Term, ...]:
        """What stands after the bar in p(z | y)."""
        names = [name for name in self.graph.variables if name in known]
        return tuple(map(sp.Symbol, names if len(names) <= 4 else ["data"]))

    # Missing values

    def _elements_seen(self, name: str) -> list[Ref]:
        """The single elements that `observe` gives, if it gives no more than that."""
        seen = [s for s in self.graph.observations if self.graph.subject(s) == name]
        single = [
            s.quantity
            for s in seen
            if isinstance(s.quantity, Ref) and s.quantity.subscripts and not s.indices
        ]
        return single if len(single) == len(seen) and name not in self.facts.columns else []

    def observed_parts(self, name: str) -> list[int] | None:
        """The observed components of a single vector, if it is observed in part."""
        if name not in self.plan.signature.observed or self.graph.variables[name].axes:
            return None
        written = [ex.literal(ref.subscripts[0]) for ref in self._elements_seen(name)]
        parts = self.facts.parts.get(name) or [int(k) for k in written if k is not None]
        if (written and len(parts) < len(written)) or (
            parts and self.size((name, 0)) not in range(WRITTEN_OUT + 1)
        ):
            raise NoFormula(
                f"{name} is observed in part; name its blocks, as in [a, b] ~ MVN(...); observe b"
            )
        return parts or None

    def present(self, name: str, plate: Plate) -> Term:
        """1 for each element that is observed, and 0 for each that is missing."""
        written = (s.value for s in self.graph.observations if s.value and self.graph.subject(s) == name)
        gaps = self._elements_seen(name) or any(isinstance(node, ex.Missing) for node in ex.walk(*written))
        if not (gaps or name in self.facts.gaps):
            return ONE
        if name in self.facts.torn or len(plate) < self.graph.variables[name].axes or not plate:
            raise NoFormula(f"some components of {name} are missing")
        if any(self.graph.names.successors(name)):
            raise NoFormula(f"{name} has missing values on which other values depend")
        if name not in self.names.masks.values():
            mask = sp.Symbol(self.names.fresh("o", tags=["", name], kind=Kind.COUNT, depth=len(plate)))
            self.names.masks[mask] = name
        return tm.At(next(m for m, of in self.names.masks.items() if of == name), *tm.indices(plate))

    def _is_zero(self, symbol: Term) -> bool:
        definition = self.names.definition(symbol)
        return symbol.name in self.facts.zeros or (definition is not None and definition.value == 0)


def _reduced(function: str, body: Term, plate: Plate, unroll: bool) -> Term:
    if function in ("sum", "mean"):
        if (
            unroll
            and len(plate) == 1
            and plate[0].size.is_Integer
            and 0 < plate[0].size * tm.length(body) <= 100
        ):
            ((index, low, _),) = plate
            found = sp.Add(*(tm.put(body, {index: low + k}) for k in range(plate[0].size)))
        else:
            found = tm.total(body, plate)
        return found / sp.Mul(*(each.size for each in plate)) if function == "mean" else found
    sign = 1 if function == "max" else -1
    return sign * reduce(lambda inner, each: tm.Greatest(inner, *each), reversed(plate), sign * body)


def _finite(value: Term, node: Expr) -> Term:
    if value.is_number and not value.is_Rational and not (value.is_real and math.isfinite(value.evalf())):
        raise ModelError("this is not a finite number", node.span)
    return value
