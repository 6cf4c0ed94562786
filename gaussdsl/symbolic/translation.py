"""The symbolic back end's interpreter: a model's expressions, plates and parameters as terms."""

import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from functools import reduce

import numpy as np
import sympy as sp

from gaussdsl import limits
from gaussdsl.binding.bound import Bound
from gaussdsl.compiler import Plan
from gaussdsl.compiler.fitting import first_reader, fitted
from gaussdsl.errors import ModelError
from gaussdsl.program import FUNCTIONS, Dim, Draw, Expr, Index, Loop, Program, Ref, Shape, Statement, roles
from gaussdsl.program import expressions as ex
from gaussdsl.program.lengths import CommonLength, Lengths, first_step, longest_lag
from gaussdsl.program.partitions import has_written_na, observed_positions
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.label_order import LabelOrder
from gaussdsl.symbolic.linear import WRITTEN_OUT, stacked
from gaussdsl.symbolic.names import Definition, Kind, Names
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Range, Term, Transposed

NUMBER = re.compile(r"-?\d{1,30}(\.\d{1,30})?")  # a label that can also serve as a number
LITERAL = ex.Text | ex.Number
RELATIONS = {"<": sp.Lt, "<=": sp.Le, ">": sp.Gt, ">=": sp.Ge, "==": sp.Eq, "!=": sp.Ne}
LETTERS = {"i": "n", "v": "G"}  # how the page shows an index's size, where that is not its capital
UNROLLED = 100  # `length` up to which a sum over a known range is written term by term
CONDITIONS = 4  # names after the bar of p(z | y), beyond which it says "data" for those observed


class Translator:
    """Turns the program into terms, and holds the symbol table that all the solvers share.

    `bound` is the model with its data, if it has any, and `settings` are the names set from outside.
    """

    def __init__(self, plan: Plan, bound: Bound | None, settings: frozenset[str]) -> None:
        program = plan.program
        self.plan, self.program, self.bound, self.settings = plan, program, bound, settings
        self.observed = plan.signature.observed
        self.with_data = frozenset({*bound.layout.columns, *bound.observed} if bound else ())
        self.lengths = Lengths(program)
        self.order = LabelOrder(self.lengths, bound)
        self.labels, self.categories = self.order.labels, self.order.categories
        self.names = _symbol_table(program, self.lengths)
        self.sizes: dict[Term, CommonLength] = {}  # each symbol for a size, and what it is the size of
        self.matrices: set[str] = set()  # the names that the formulas hold as vectors or matrices
        pieces = {name for name in program.derived if len(program.variables[name].statements) > 1}
        self.states = pieces | program.derived.intersection(program.recursive)  # cannot be substituted
        self._known = {*program.fits, *plan.integrated - program.finite, *self.observed}
        self._indices = ex.indices_in(*(e for s in program.statements for e in (*s.targets, *s.operands)))
        self._fitted_covariances = {n for n in program.fits if fitted(program, n).kind == "covariance"}
        self._ends: dict[CommonLength, tuple[Term, Term]] = {}
        self._inlined: dict[str, Term | None] = {}
        self._verbatim = False  # whether `as_written` is at work

    # Sizes and plates

    def ends(self, dim: Dim) -> tuple[Term, Term]:
        """The first and last position along a dimension."""
        length = self.lengths[dim]
        if length not in self._ends:
            if written := length.written_ends:
                low, high = (sp.Integer(end) if isinstance(end, int) else self.term(end) for end in written)
            else:
                low, high = sp.Integer(length.first), self._open_size(length)
            self._ends[length] = low, self._as_count(high)
        return self._ends[length]

    def size(self, dim: Dim) -> Term:
        low, high = self.ends(dim)
        size = high - low + 1
        return ZERO if size.is_negative else size

    def size_in_data(self, size: Term) -> Term | None:
        """The value that data gives a symbol for a size: that of the observed variables, if any has it."""
        bound, length = self.bound, self.sizes.get(size)
        if not (bound and length and length.dims):
            return None
        dims = [dim for dim in length.dims if dim.name in bound.observed] or length.dims
        return sp.Integer(max(bound.layout.axis(dim).positions.stop - 1 for dim in dims))

    def shape(self, dims: Shape) -> tm.Shape:
        if len(dims) > 2:
            raise NoFormula("an array has more than two axes")
        return self.size(dims[0]), self.size(dims[1]) if len(dims) == 2 else ONE

    def plate(self, statement: Statement) -> Plate:
        """The range of each index that a statement runs over."""
        return tuple(
            self._range(dim.loop) if dim.loop else self._implied_range(statement, index, dim)
            for index, dim in zip(statement.indices, statement.plate, strict=True)
        )

    def _open_size(self, length: CommonLength) -> Term:
        """A symbol for a size that the text leaves open. A vector has the length `d` or `K`."""
        owners = [dim.name for dim in length.dims if dim.name]
        picked = {ref.name for dim in length.dims for ref in self.program.index_set(dim).lookups}
        category_dims = {name: self.program.category_dim(name) for name in sorted(self.program.categorical)}
        for categories in (dim for name, dim in category_dims.items() if name in picked):
            if length.index and not self.with_data and self.lengths[categories] is not length:
                return self.ends(categories)[1]  # as mu[k] has an element for each value of z in mu[z[i]]
        if length.index:
            return self._index_size(length, length.index, owners)
        owners = [name for name in owners if name in self.program.random]
        owners += [name for name, dim in category_dims.items() if self.lengths[dim] is length]
        families = (self.program.variables[name].family for name in owners)
        is_simplex = any(family.simplex or family.categorical for family in families)
        size = self._new_size(length, "K" if is_simplex else "d", ["", *owners])
        is_sample = self.observed and self.observed.issubset(owners) and not is_simplex
        if is_sample and size.name != "d" and not any(each.indices for each in self.lengths.all):
            self.names.restyle(size.name, "n")  # as the y of a regression has n values, and its w has d
        return size

    def _index_size(self, length: CommonLength, index: str, owners: list[str]) -> Term:
        """`n`, or `n_i` and `n_j` if there are several, unless a definition such as `n = 20` sets it.

        Until there is data to say otherwise, an index has one size wherever it is written.
        """
        for size, other in self.sizes.items():
            if other.index == index and not self.with_data:
                return size
        defined, letter = self.lengths.defined_sizes, LETTERS.get(index, index.upper())
        distinct = {each if self.with_data else each.index for each in self.lengths.all if each.is_open}
        is_alone = len(distinct) <= 1 and ("n" not in self.names.rank or "n" in defined)
        name = f"n_{index}"
        if name not in defined and (is_alone or (letter == "n" and "n" in defined)):
            name = "n"
        if defined.get(name) == 0:
            raise ModelError(f"{name} must be at least 1", fix="with no data, ask for the prior")
        if name in defined:
            return sp.Integer(defined[name])
        size = self._new_size(length, "n", ["" if name == "n" else index, *owners])
        if not is_alone:  # n with the subscript j would read as the size of group j
            self.names.restyle(size.name, letter)
        return size

    def _new_size(self, length: CommonLength, stem: str, tags: list[str]) -> Term:
        size = sp.Symbol(self.names.fresh(stem, tags=tags, kind=Kind.COUNT))
        self.sizes[size] = length
        self.names.sizes.append(size.name)
        return size

    def _as_count(self, size: Term) -> Term:
        """The size, whose names from now on stand first in a product."""
        self.names.kind |= {symbol.name: Kind.COUNT for symbol in size.free_symbols}
        return size

    def _range(self, loop: Loop) -> Range:
        return Range(sp.Symbol(loop.index), self.term(loop.low), self._as_count(self.term(loop.high)))

    def _implied_range(self, statement: Statement, index: str, dim: Dim) -> Range:
        """That of an index with no `for`: all of its dimension, but for a recursion's start."""
        low, high = self.ends(dim)
        name = statement.targets[0].name if statement.targets else ""
        in_data = self.bound.layout.index_ranges if self.bound else {}
        if name in self.program.recursive:
            first = first_step(self.program, statement, index, int(low) if low.is_Integer else None)
            low = low + longest_lag(statement, index) if first is None else sp.Integer(first)
        elif in_data.get(dim):
            low = sp.Integer(in_data[dim].start)
        elif low.is_Integer and low < 1 and name in self.observed:
            low = ONE
        if in_data.get(dim) and self.lengths.is_uneven(dim, in_data):
            high = sp.Integer(in_data[dim].stop - 1)
        return Range(sp.Symbol(index), low, high)

    # Expressions

    def term(self, node: Expr) -> Term:
        """An expression as a term, with the definitions that read an unknown substituted."""
        match node:
            case ex.Number(value=value) if self._verbatim and value.denominator > 1:
                return tm.Numeral(f"{float(value):.15g}")
            case ex.Number(value=value):
                return sp.Rational(value.numerator, value.denominator)
            case ex.Text(value=text):
                return tm.Label(text)
            case ex.IdentityMatrix(side=Dim() as side):
                return self._identity(side)
            case Index() | Ref():
                return self._as_number(node)
            case ex.Element(array=array, subscripts=places) if array.rank and not node.rank:
                return mx.entry(self.term(array), *map(self._place, places, array.shape))
            case ex.Add(terms=parts):
                return sp.Add(*(self.broadcast(part, node) for part in parts))
            case ex.Negate(operand=operand):
                return -self.term(operand)
            case ex.Binary():
                return self._binary(node)
            case ex.Compare() if not node.rank:
                return self._comparison(node)
            case ex.Transpose(operand=operand):
                return Transposed(self.term(operand)) if node.rank == 2 else self.term(operand)
            case ex.Vector(items=(row,)) if row.rank == 1 and not isinstance(row, ex.Vector):
                return Transposed(self.term(row))
            case ex.Vector():
                rows = self._rows_of(node)
                ranks = {entry.rank for row in rows for entry in row}
                if ranks == {0} or (self._verbatim and node.rank == 2):  # blocks are only shown
                    return tm.written_matrix(map(self.term, row) for row in rows)
            case ex.Call():
                return self._call(node)
            case ex.Reduction(function=function, body=body, loops=loops):
                if ex.indices_in(*loops) and self.program.depends(body) - self._known and not self._verbatim:
                    raise NoFormula("a sum of unknowns has a range that moves with an index")
                return self._reduced(function, self.term(body), tuple(map(self._range, loops)))
        raise NoFormula(f"{node.span.text} cannot be written as a formula")

    def as_written(self, node: Expr) -> Term:
        """An expression only to be shown: its derived names, decimals and blocks stay as they are."""
        if isinstance(node, ex.Vector) and (node.items[1:] or node.rank == 1):
            rows = list(map(self._items, self._items(node)))
            entries = (self.as_written(entry) for row in rows for entry in row)
            return tm.WrittenMatrix(sp.Integer(len(rows[0])), *entries)
        self._verbatim = True
        try:
            return self.term(node)
        finally:
            self._verbatim = False

    def broadcast(self, node: Expr, like: Expr) -> Term:
        """As `term`, but a scalar is repeated to fill the shape of `like`."""
        term = self.term(node)
        if node.rank or not like.rank or self.shape(like.shape) == (1, 1):
            return term
        rows, columns = self.shape(like.shape)
        return term * tm.Ones(rows) * (Transposed(tm.Ones(columns)) if like.rank == 2 else 1)

    def _binary(self, node: ex.Binary) -> Term:
        left, right = self.term(node.left), self.term(node.right)
        if node.op == "*":
            return left * right
        if node.op == "@":
            if node.left.rank != 1:
                return mx.scalarised(left * right)
            if node.right.rank == 2 or self.program.depends(node.left):  # the unknown vector goes last
                left, right = right, left
            return mx.scalarised(Transposed(left) * right)
        if node.right.rank or (node.op == "^" and node.left.rank):
            return self._elementwise(operator.truediv if node.op == "/" else sp.Pow, node)
        if node.op == "^":
            return _finite(tm.power(left, right, node.span), node)
        if right == 0:
            raise ModelError("this divides by 0", node.span)
        return left / right

    def _comparison(self, node: ex.Compare) -> Term:
        """An indicator. Operands that share their labels are compared by position."""
        labels = next(filter(None, map(self._labels_of, node.operands)), []) if node.is_equality else []
        is_labelled = (isinstance(each, LITERAL) or self._labels_of(each) == labels for each in node.operands)
        if labels and all(is_labelled):
            sides = [self._subscript(each, labels) for each in node.operands]
        else:
            sides = [self.term(each) for each in node.operands]
        links = (RELATIONS[op](a, b) for op, a, b in zip(node.ops, sides, sides[1:], strict=False))
        return tm.Holds(sp.And(*links))

    def _rows_of(self, node: ex.Vector) -> list[tuple[Expr, ...]]:
        if len({(item.rank, len(self._items(item))) for item in node.items}) > 1:
            raise NoFormula(f"the rows of {node.span.text} have different lengths")
        return list(map(self._items, self._items(node)))

    def _items(self, node: Expr) -> tuple[Expr, ...]:
        """Those of a literal, in the order of their `labels` if they have any. Anything else is one item."""
        if not isinstance(node, ex.Vector):
            return (node,)
        if not (node.labels and (labels := self.labels(node.shape[0]))):
            return node.items
        if set(labels) != set(node.labels):
            raise NoFormula(f"{node.span.text} lacks some of the labels")
        return tuple(node.items[node.labels.index(label)] for label in labels)

    def _call(self, node: ex.Call) -> Term:
        name, argument = node.function, node.argument
        if name == "len":
            return self.size(argument.shape[0]) if argument.rank else ONE
        if name == "eye":
            return self._identity(node.shape[0])
        if name == "diag":
            return self._diag(self.term(argument), node)
        if FUNCTIONS[name].kind == "reduction":
            return self._reduced_array(self.term(argument), node)
        function = (lambda x: 1 / x) if name == "inv" else getattr(sp, FUNCTIONS[name].sympy)
        if not argument.rank or (name == "inv" and node.rank != 1):
            return _finite(function(self.term(argument)), node)
        return self._elementwise(function, node)

    def _identity(self, side: Dim) -> Term:
        """In the algebra, a scalar stands for that multiple of the identity."""
        return tm.Identity(self.size(side)) if self._verbatim else ONE

    def _elementwise(self, function: Callable[..., Term], node: Expr) -> Term:
        rows, columns = self.shape(node.shape)
        k, l = map(self.unused_index, "kl")
        entries = (mx.entry(self.term(c), k, l) if c.rank else self.term(c) for c in node.children())
        return tm.IndexedMatrix(function(*entries), k, ONE, rows, l, ONE, columns)

    def _diag(self, value: Term, node: ex.Call) -> Term:
        """The diagonal of a matrix, or the diagonal matrix of a vector."""
        is_written = isinstance(value, tm.WrittenMatrix)
        if node.rank != 1:
            return mx.diagonal(list(value.args[1:])) if is_written else value and tm.Diagonal(value)
        if is_written:
            return tm.written_matrix([row[k]] for k, row in enumerate(value.rows))
        k, l = map(self.unused_index, "kl")
        return tm.IndexedMatrix(mx.entry(value, k, k), k, ONE, self.size(node.shape[0]), l, ONE, ONE)

    def _reduced_array(self, array: Term, node: ex.Call) -> Term:
        """`sum(x)` and its like, over indices that the statement around it does not use."""
        if isinstance(array, tm.WrittenMatrix) and node.function in ("max", "min"):
            return (sp.Max if node.function == "max" else sp.Min)(*array.args[1:])
        around = (s for s in self.program.statements if any(each is node for each in ex.walk(*s.operands)))
        taken = array.free_symbols | {sp.Symbol(index) for s in around for index in s.indices}
        plate: Plate = ()
        for dim, letter in zip(node.argument.shape, "kl", strict=False):
            index = tm.fresh_index(sp.Symbol(self.lengths[dim].index or letter), [*taken, *tm.indices(plate)])
            plate += (Range(index, *self.ends(dim)),)
        return self._reduced(node.function, mx.entry(array, *tm.indices(plate)), plate) if plate else array

    def _reduced(self, function: str, body: Term, plate: Plate) -> Term:
        """The sum, mean, max or min over a plate, where min x = -max(-x)."""
        if function in ("max", "min"):
            sign = 1 if function == "max" else -1
            return sign * greatest(sign * body, plate[::-1])
        size = sp.Mul(*(each.size for each in plate))
        is_short = len(plate) == 1 and size.is_Integer and 0 < size * tm.length(body) <= UNROLLED
        if is_short and not self._verbatim:
            index, low, _ = plate[0]
            total = sp.Add(*(tm.substitute(body, {index: low + k}) for k in range(size)))
        else:
            total = tm.total(body, plate)
        return total / size if function == "mean" else total

    def unused_index(self, letter: str) -> Term:
        """The letter, primed if the model uses it."""
        return tm.fresh_index(sp.Symbol(letter), map(sp.Symbol, self.names.rank))

    # Labels

    def _labels_of(self, node: Expr) -> list[str]:
        """The labels that an index runs over, or that a column holds."""
        if isinstance(node, Ref) and node.name in self.program.categorical:
            is_drawn = any(node is draw.targets[0] for draw in self.program.variables[node.name].draws)
            return [] if is_drawn else self.categories(node.name)
        if self.bound and isinstance(node, Ref):
            return self.bound.layout.column_labels(node.name)
        return self.labels(node.dim) if isinstance(node, Index) and node.dim and not node.dim.loop else []

    def _as_number(self, node: Index | Ref) -> Term:
        """In arithmetic, an index or a column of labels stands for the label, and not for its position."""
        labels, position = self._labels_of(node), self._subscript(node, [])
        if self._verbatim or labels == [str(k + 1) for k in range(len(labels))]:
            return position
        numbers = (sp.Rational(Fraction(label)) if NUMBER.fullmatch(label) else sp.nan for label in labels)
        return tm.Labelled(position, *numbers)

    def _place(self, node: Expr, dim: Dim) -> Term:
        """A subscript. Along a dimension with no labels, a category that is a number is that position."""
        labels = self.labels(dim)
        own = self._labels_of(node) if isinstance(node, Ref) and node.name in self.program.categorical else []
        if own and labels and own != labels and not self._verbatim:
            raise NoFormula(f"{node.span.text} picks from labels that are not its own")
        is_number = own and not labels and all(map(NUMBER.fullmatch, own))
        return self.term(node) if is_number else self._subscript(node, labels)

    def _subscript(self, node: Expr, labels: list[str]) -> Term:
        """A position along a dimension that has these labels, or none."""
        if isinstance(node, Index):
            return sp.Symbol(node.name)
        if isinstance(node, Ref):
            return self._read(node)
        if not (labels and isinstance(node, LITERAL)):
            return self.term(node)
        label = str(self.term(node))
        return tm.Label(label, labels.index(label) + 1 if label in labels else 0)

    # Names

    def symbol(self, name: str, depth: int = 0) -> Term:
        """The name, as the scalar or array that it is under `depth` subscripts."""
        dims = self.program.shapes.get(name, ())[depth:]
        if not dims and name in self._fitted_covariances:
            return self._fitted_covariance(name)
        if not dims:  # the assumption only keeps the column j of u[j[i]] unequal to an index j
            return sp.Symbol(name, finite=True) if depth and name in self._indices else sp.Symbol(name)
        if depth + len(dims) <= 2:
            self.matrices.add(name)
        return tm.Array(name, self.shape(dims), len(dims) == 2 and name in roles(self.program).symmetric)

    def _fitted_covariance(self, name: str) -> Term:
        """No data gives it a shape. It has the side of the first vector that it is read for."""
        reader = first_reader(self.program, name)
        side = sp.Add(*(mx.shape(self.term(target))[0] for target in reader.targets))
        self.matrices.add(name)
        return tm.Array(name, (side, side), symmetric=True)

    def element(self, name: str, *places: Term) -> Term:
        return tm.at(self.symbol(name, len(places)), *places)

    def seen(self, known: frozenset[str]) -> tuple[Term, ...]:
        """What stands after the bar in p(z | y)."""
        names = [name for name in self.program.variables if name in known]
        if len(names) > CONDITIONS and len(known & self.observed) > 1:
            names = [*(name for name in names if name not in self.observed), "data"]
        return tuple(each for name in names for each in self._seen_parts(name))

    def _seen_parts(self, name: str) -> list[Term]:
        """A vector that is observed in part stands as those components."""
        try:
            components = observed_components(self, name)
        except NoFormula:
            components = None
        return [tm.At(sp.Symbol(name), sp.Integer(k)) for k in components or ()] or [sp.Symbol(name)]

    def _read(self, ref: Ref) -> Term:
        """A name at its subscripts, or else its definition there."""
        name, program = ref.name, self.program
        pairs = zip(program.shapes[name], ref.subscripts, strict=False)
        places = [self._place(subscript, dim) for dim, subscript in pairs]
        if name in self._indices and (ref.rank or not places) and not self._verbatim:
            raise NoFormula(f"{name} is used both as an index and as a constant")
        if name == "pi" and name in program.inputs and name not in self.with_data and not program.rank(name):
            return sp.pi
        is_kept = self._verbatim or name in program.random or name in self.states or name in self.observed
        value = None if is_kept or name not in program.variables else self.inlined(name)
        if value is None:
            return self.element(name, *places)
        statement = program.variables[name].statements[0]
        indices = tuple(map(sp.Symbol, statement.indices))
        if len(places) >= len(indices):
            value = tm.substitute(value, dict(zip(indices, places, strict=False)))
            return mx.entry(value, *places[len(indices) :]) if len(places) > len(indices) else value
        plate = self.plate(statement)
        if len(plate) > 1 or not value.is_commutative or plate[0].low != 1:
            raise NoFormula(f"{name} is defined element by element and read whole")
        return stacked(value, plate[0])

    def inlined(self, name: str) -> Term | None:
        """What to write in place of a defined name: its value, if that reads an unknown or was set.

        Any other keeps its name, and its value goes in the symbol table.
        """
        if name in self._inlined:
            return self._inlined[name]
        self._inlined[name] = None
        if self.is_in_pieces(name) or name in self.program.recursive:
            return None  # only data can say what it is
        (statement,) = self.program.variables[name].statements
        value = self.term(statement.operands[0])
        if self.program.parents(name) - self._known or (name in self.settings and value.is_Rational):
            limits.require(tm.length(value), limits.FORMULA, "terms in one formula", statement.span)
            limits.require(tm.digits(value), 10 * limits.DIGITS, "digits in a number", statement.span)
            self._inlined[name] = value
            return value
        plate = self.plate(statement)
        is_constant = not plate and not any(isinstance(node, Ref) for node in ex.walk(*statement.operands))
        symbol = self.element(name, *tm.indices(plate))
        self.names.definitions[name] = Definition(symbol, plate, value, constant=is_constant)
        return None

    def is_in_pieces(self, name: str) -> bool:
        """Whether no single statement defines all of a variable's elements."""
        first, *others = self.program.variables[name].statements
        return bool(others) or len(first.indices) < len(first.targets[0].subscripts)

    # Parameters

    def parameter(self, draw: Draw, key: str) -> Term:
        """A checked parameter. If it is known to be 0 it is written 0, since a formula may divide by it."""
        node, family = draw.params[key], draw.distribution
        value, subject = self.term(node), f"the {key} of {draw.targets[0].name}"
        wanted = family.parameters[family.names.index(key)]
        if not wanted.rank:
            if not (value.is_commutative or family.normal):
                raise NoFormula(f"{subject} is an array; give it an index")
            if value.is_number and value.is_real and not wanted.domain.check(np.array(float(value))):
                cause = f"{subject} must be {wanted.domain.words}, but it is {float(value):g}"
                raise ModelError(cause, node.span)
        if key == "mean":
            return self.broadcast(node, draw.targets[0])
        if key == "var" and node.rank == 1:
            raise NoFormula(f"the variance {node.span.text} is a vector, where diag() would serve")
        zeros = {each: ZERO for each in value.atoms(tm.At, sp.Symbol) if self._is_zero(tm.base(each))}
        return ZERO if tm.substitute(value, zeros) == 0 and not family.discrete else value

    def _is_zero(self, symbol: Term) -> bool:
        """Whether a name is defined as 0, or is an input that the data makes 0 throughout."""
        definition = self.names.definition(symbol)
        if definition and definition.value == 0:
            return True
        if not self.bound or symbol.name not in self.program.inputs:
            return False
        column = self.bound.layout.columns.get(symbol.name)
        return column is not None and column.numbers is not None and not np.any(column.numbers)


def observed_components(translator: Translator, name: str) -> list[int] | None:
    """The observed components of a single vector, counting from 1, if it is partly missing."""
    program, bound = translator.program, translator.bound
    if name not in translator.observed or program.variables[name].axes:
        return None
    written = [] if name in translator.with_data else observed_positions(program, name)
    components = [k for k in written if k is not None]
    if bound and name in bound.missing and program.rank(name) == 1:
        components = (np.flatnonzero(~bound.missing[name]) + 1).tolist()
    is_long = components and translator.size(program.shapes[name][0]) not in range(WRITTEN_OUT + 1)
    if None in written or is_long:
        raise NoFormula(f"{name} is observed in part; name its blocks, as in [a, b] ~ MVN(...); observe b")
    return components or None


def observed_indicator(translator: Translator, name: str, plate: Plate) -> Term:
    """The o[i] that is 1 where an element is observed and 0 where it is missing, or just 1 if none is."""
    program, bound, names = translator.program, translator.bound, translator.names
    is_by_element = name not in translator.with_data and observed_positions(program, name)
    if not (is_by_element or has_written_na(program, name) or (bound and name in bound.missing)):
        return ONE
    if not plate or len(plate) < program.variables[name].axes or (bound and bound.is_partly_missing(name)):
        raise NoFormula(f"some components of {name} are missing")
    if program.readers(name):
        raise NoFormula(f"{name} has missing values on which other values depend")
    mask = next((mask for mask, owner in names.masks.items() if owner == name), None)
    if mask is None:
        mask = sp.Symbol(names.fresh("o", tags=["", name], kind=Kind.COUNT, depth=len(plate)))
        names.masks[mask] = name
    return tm.At(mask, *tm.indices(plate))


def greatest(body: Term, ranges: Plate) -> Term:
    """The maximum over the ranges, of which the first is innermost."""
    return reduce(lambda inner, over: tm.Greatest(inner, *over), ranges, body)


def _symbol_table(program: Program, lengths: Lengths) -> Names:
    """The model's names, in the order of a sum's terms: as the `~` statements meet them, parents first."""
    draws = [s for s in program.definitions if isinstance(s, Draw)]
    nodes = ex.walk(*(e for s in (*draws, *program.statements) for e in (*s.operands, *s.targets, *s.loops)))
    ranks = {name: len(shape) for name, shape in program.shapes.items()}
    own = (node.name for node in nodes if isinstance(node, Ref | Index))
    names = Names(own, ranks, lengths.first_positions())
    variances = (draw.params["var"] for draw in draws if "var" in draw.params)
    names.kind |= {ref.name: Kind.WEIGHT for ref in ex.references(*variances)}
    return names


def _finite(value: Term, node: Expr) -> Term:
    if value.is_number and not value.is_Rational and not (value.is_real and math.isfinite(value.evalf())):
        raise ModelError("this is not a finite number", node.span)
    return value
