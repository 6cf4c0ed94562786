"""The model's expressions as terms."""

import math
import operator
import re
from fractions import Fraction
from functools import reduce

import numpy as np
import sympy as sp

from gaussdsl import limits
from gaussdsl.binding.bound import Bound
from gaussdsl.compiler import Plan
from gaussdsl.errors import ModelError
from gaussdsl.program import FUNCTIONS, Define, Draw, Expr, Index, Ref
from gaussdsl.program import expressions as ex
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.linear import stacked
from gaussdsl.symbolic.names import Definition
from gaussdsl.symbolic.reading.extents import Extents
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Range, Term, Transposed, entry

NUMBER = re.compile(r"-?\d{1,30}(\.\d{1,30})?")
RELATIONS = {"<": sp.Lt, "<=": sp.Le, ">": sp.Gt, ">=": sp.Ge, "==": sp.Eq, "!=": sp.Ne}


class Translator(Extents):
    def __init__(self, plan: Plan, bound: Bound | None, settings: frozenset[str]) -> None:
        super().__init__(plan, bound, settings)
        program, hypers = plan.program, (name for part in plan.parts for name in part.integrated)
        pieces = {name for name in program.derived if program.variables[name].statements[1:]}
        self.states = program.derived & {
            *program.recursive,
            *pieces,
        }  # the definitions that cannot be substituted
        self._fixed = {
            *program.fits,
            *hypers,
            *plan.signature.observed,
        }  # what reads only these keeps its name
        self._values: dict[str, Term] = {}
        self._verbatim = False

    def term(self, node: Expr) -> Term:
        match node:
            case ex.Number(value=value):
                if self._verbatim and value.denominator > 1:
                    return tm.Numeral(f"{float(value):.15g}")
                return sp.Rational(value.numerator, value.denominator)
            case ex.Text(value=text):
                return tm.Label(text)
            case Index() | Ref():
                labels = self._labels_of(node)
                if labels == [str(k + 1) for k in range(len(labels))] or self._verbatim:
                    return self._position(node)
                numbers = (
                    sp.Rational(Fraction(each)) if NUMBER.fullmatch(each) else sp.nan for each in labels
                )
                return tm.Labelled(self._position(node), *numbers)
            case ex.Element(array=array, subscripts=places) if not node.rank and array.rank:
                return entry(self.term(array), *map(self.term, places))
            case ex.Add(terms=parts):
                return sp.Add(*(self.broadcast(part, node) for part in parts))
            case ex.Negate(operand=operand):
                return -self.term(operand)
            case ex.Binary():
                return self._binary(node)
            case ex.Compare(ops=ops, operands=operands) if not node.rank:
                labels = next(filter(None, map(self._labels_of, operands)), []) if node.is_equality else []
                alike = all(
                    isinstance(each, ex.Text | ex.Number) or self._labels_of(each) == labels
                    for each in operands
                )
                sides = [
                    self._place(labels, each) if labels and alike else self.term(each) for each in operands
                ]
                links = (RELATIONS[op](a, b) for op, a, b in zip(ops, sides, sides[1:], strict=False))
                return tm.Holds(sp.And(*links))
            case ex.Transpose(operand=operand):
                return Transposed(self.term(operand)) if node.rank == 2 else self.term(operand)
            case ex.Vector():
                items = self._in_order(node)
                rows = [item.items if isinstance(item, ex.Vector) else (item,) for item in items]
                if len({(item.rank, len(row)) for item, row in zip(items, rows, strict=True)}) > 1:
                    raise NoFormula(f"the rows of {node.span.text} have different lengths")
                if not any(entry.rank for row in rows for entry in row):
                    return tm.block(map(self.term, row) for row in rows)
            case ex.Call():
                return self._call(node)
            case ex.Reduction(function=function, body=body, loops=loops):
                if ex.indices_in(*loops) and self.program.depends(body) - self._fixed and not self._verbatim:
                    raise NoFormula("a sum of unknowns has a range that moves with an index")
                return _reduced(function, self.term(body), tuple(map(self.range, loops)), not self._verbatim)
        raise NoFormula(f"{node.span.text} cannot be written as a formula")

    def shown(self, node: Expr) -> Term:
        """An expression as it was written: with derived names kept, and blocks left as blocks."""
        if isinstance(node, ex.Vector):
            rows = (item.items if isinstance(item, ex.Vector) else (item,) for item in node.items)
            entries = [[self.shown(entry) for entry in row] for row in rows]
            return tm.WrittenMatrix(sp.Integer(len(entries[0])), *(entry for row in entries for entry in row))
        self._verbatim = True
        try:
            return self.term(node)
        finally:
            self._verbatim = False

    def broadcast(self, node: Expr, like: Expr) -> Term:
        """A scalar is repeated to fill the shape of `like`."""
        term, axes = self.term(node), like.shape
        if node.rank or not axes:
            return term
        rows, columns = self.shape(axes)
        return term * tm.Ones(rows) * (Transposed(tm.Ones(columns)) if axes[1:] else 1)

    def _binary(self, node: ex.Binary) -> Term:
        left, right = self.term(node.left), self.term(node.right)
        ranks = node.left.rank, node.right.rank
        if node.op == "@":
            if ranks[0] == 1 and (ranks[1] == 2 or self.program.depends(node.left)):
                left, right = right, left
            return tm.narrowed((Transposed(left) if ranks[0] == 1 else left) * right)
        if node.op == "*":
            return left * right
        if ranks[1] or (node.op == "^" and ranks[0]):
            return self._elementwise(operator.truediv if node.op == "/" else sp.Pow, node)
        if node.op == "/" and right == 0:
            raise ModelError("this divides by 0", node.span)
        return left / right if node.op == "/" else _finite(tm.power(left, right, node.span), node)

    def _elementwise(self, function: Term, node: Expr) -> Term:
        rows, columns = self.shape(node.shape)
        k, l = self._dummies()
        entries = (entry(self.term(c), k, l) if c.rank else self.term(c) for c in node.children())
        return tm.IndexedMatrix(function(*entries), k, ONE, rows, l, ONE, columns)

    def _call(self, node: ex.Call) -> Term:
        name, axes = node.function, node.argument.shape
        if name == "len":
            return self.size(axes[0]) if axes else ONE
        if name == "eye":
            return tm.Identity(self.size(node.shape[0])) if self._verbatim else ONE
        if FUNCTIONS[name].kind == "elementwise":
            function = getattr(sp, FUNCTIONS[name].sympy)
            return (
                self._elementwise(function, node)
                if axes
                else _finite(function(self.term(node.argument)), node)
            )
        if name == "inv" and node.rank == 1:
            return self._elementwise(lambda x: 1 / x, node)
        value = self.term(node.argument)
        if name == "inv":
            return _finite(1 / value, node)
        if name == "diag" and node.rank == 1:
            return self._diagonal_of(value, node)
        if name == "diag":
            written = isinstance(value, tm.WrittenMatrix)
            return tm.diagonal(list(value.args[1:])) if written else value and tm.Diagonal(value)
        if isinstance(value, tm.WrittenMatrix) and name in ("max", "min"):
            return getattr(sp, FUNCTIONS[name].sympy)(*value.args[1:])
        plate: Plate = ()
        around = (s for s in self.program.statements if any(each is node for each in ex.walk(*s.operands)))
        taken = value.free_symbols | {sp.Symbol(index) for s in around for index in s.indices}
        for axis, letter in zip(axes, "kl", strict=False):
            wanted = sp.Symbol(self.lengths[axis].index or letter)
            plate += (Range(tm.unused(wanted, taken | set(tm.indices(plate))), *self.ends(axis)),)
        return _reduced(name, entry(value, *tm.indices(plate)), plate, not self._verbatim) if plate else value

    def _diagonal_of(self, matrix: Term, node: Expr) -> Term:
        if isinstance(matrix, tm.WrittenMatrix):
            return tm.block([row[k]] for k, row in enumerate(matrix.rows))
        k, l = self._dummies()
        return tm.IndexedMatrix(entry(matrix, k, k), k, ONE, self.size(node.shape[0]), l, ONE, ONE)

    def _dummies(self) -> tuple[Term, ...]:
        """Two indices for a generic entry, which the model does not use."""
        taken = list(map(sp.Symbol, self.names.rank))
        return tuple(tm.unused(sp.Symbol(letter), taken) for letter in "kl")

    def _read(self, ref: Ref) -> Term:
        name, program = ref.name, self.program
        pairs = zip(program.shapes[name], ref.subscripts, strict=False)
        places = [self._place(self.labels(dim), subscript) for dim, subscript in pairs]
        if name == "pi" and name in program.inputs and name not in self.with_data and not places:
            return sp.pi
        kept = (
            name in program.random
            or name in self.states
            or name in self.plan.signature.observed
            or self._verbatim
        )
        if name in program.variables and not kept:
            own = program.variables[name].statements[0].targets[0].subscripts
            value = self.defined(name)
            if value is not None and len(places) >= len(own):
                value = tm.put(value, {self._position(a): b for a, b in zip(own, places, strict=False)})
                return entry(value, *places[len(own) :]) if places[len(own) :] else value
            if value is not None:
                (over, *more) = self.plate(program.variables[name].statements[0])
                if more or places or not value.is_commutative or over.low != 1:
                    raise NoFormula(f"{name} is defined element by element and read whole")
                return stacked(value, over)
        return tm.at(self.symbol(name, len(places)), *places)

    def _labels_of(self, node: Expr) -> list[str]:
        """The labels that an index runs over, or that a column holds."""
        if self.bound and isinstance(node, Ref):
            return self.bound.layout.column_labels(node.name)
        return self.labels(node.dim) if isinstance(node, Index) and node.dim and not node.dim.loop else []

    def _position(self, node: Expr) -> Term:
        if isinstance(node, Index):
            return sp.Symbol(node.name)
        return self._read(node) if isinstance(node, Ref) else self.term(node)

    def _place(self, labels: list[str], subscript: Expr) -> Term:
        place = self._position(subscript)
        if labels and isinstance(subscript, ex.Text | ex.Number):
            return tm.Label(str(place), labels.index(str(place)) + 1 if str(place) in labels else 0)
        return place

    def _in_order(self, node: ex.Vector) -> tuple[Expr, ...]:
        """A labelled vector's items, in the order that the data gives its axis."""
        labels = self.labels(node.shape[0]) if node.labels else []
        if not (labels and node.labels):
            return node.items
        if set(labels) != set(node.labels):
            raise NoFormula(f"{node.span.text} lacks some of the labels")
        return tuple(node.items[node.labels.index(label)] for label in labels)

    def defined(self, name: str) -> Term | None:
        """What to write for a definition. A constant keeps its name, unless it was set."""
        if name in self._values:
            return self._values[name]
        first, *others = self.program.variables[name].statements
        self._values[name] = None
        if others or name in self.program.recursive or len(first.indices) < len(first.targets[0].subscripts):
            return None  # only data can say what it is
        assert isinstance(first, Define)
        value = self.term(first.value)
        if self.program.parents(name) - self._fixed or (name in self.settings and value.is_Rational):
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
        if not (value.is_commutative or domain.rank or draw.distribution.normal):
            raise NoFormula(f"the {key} of {draw.targets[0].name} is an array; give it an index")
        if (
            value.is_number
            and value.is_real
            and not domain.rank
            and not domain.domain.check(np.array(float(value)))
        ):
            cause = f"the {key} of {draw.targets[0].name} must be {domain.domain.words}"
            cause += f", but it is {float(value):g}"
            raise ModelError(cause, draw.params[key].span)
        if key == "mean":
            return self.broadcast(draw.params[key], draw.targets[0])
        zeros = {s: ZERO for s in value.atoms(tm.At, sp.Symbol) if self._is_zero(tm.base(s))}
        zeroed = tm.put(value, zeros)
        if key == "var" and draw.params[key].rank == 1:
            raise NoFormula(
                f"the variance {draw.params[key].span.text} is a vector, where diag() would serve"
            )
        return ZERO if zeroed == 0 and (key == "var" or not draw.distribution.discrete) else value

    def seen(self, known: frozenset[str]) -> tuple[Term, ...]:
        """What stands after the bar in p(z | y)."""
        names = [name for name in self.program.variables if name in known]
        return tuple(map(sp.Symbol, names if len(names) <= 4 else ["data"]))

    def _is_zero(self, symbol: Term) -> bool:
        definition = self.names.definition(symbol)
        if definition is not None and definition.value == 0:
            return True
        column = self.bound.layout.columns.get(symbol.name) if self.bound else None
        is_input = symbol.name in self.program.inputs
        return is_input and column is not None and column.numbers is not None and not np.any(column.numbers)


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
