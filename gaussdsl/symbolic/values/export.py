"""Terms as ordinary sympy: `Symbol`, `Indexed` under `Sum`, and `MatrixSymbol`."""

from collections.abc import Callable

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.matrices.expressions.slice import MatrixSlice

from gaussdsl import limits
from gaussdsl.errors import LimitError
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.linear import stacked
from gaussdsl.symbolic.reading.translation import Translator
from gaussdsl.symbolic.terms import Term, Transposed

IMPLICIT = (sp.Identity, sp.OneMatrix, sp.ZeroMatrix, MatrixSlice)  # `doit` never writes these out
PLAIN: dict[type, Callable[..., Term]] = {
    tm.Bracketed: lambda term: term,
    tm.Datum: lambda term: term,
    sp.Pow: tm.power,
    tm.Labelled: lambda k, *labels: sp.Add(*(x * sp.KroneckerDelta(k, j) for j, x in enumerate(labels, 1))),
    tm.Ordered: sp.Add,
    tm.Factors: sp.Mul,
    tm.Transposed: sp.Transpose,
    tm.WrittenMatrix: lambda width, *entries: sp.ImmutableMatrix(len(entries) // width, width, entries),
    tm.Ones: lambda size: sp.OneMatrix(size, 1),
    tm.Unit: lambda k, size: sp.Identity(size)[:, k - 1 : k],
    tm.Diagonal: sp.DiagMatrix,
    tm.Identity: sp.Identity,
    tm.Zeros: lambda size: sp.ZeroMatrix(size, 1),
    tm.Trace: lambda matrix: _trace(matrix),
    tm.Entry: lambda array, row, column: MatrixElement(array, row - 1, column - 1),
    tm.LogDet: lambda matrix: _log_det(matrix),
    tm.LogGamma: lambda x: _log_gamma(x),
    tm.LogBeta: lambda a, b: _log_gamma(a) + _log_gamma(b) - _log_gamma(a + b),
    tm.LogFactorial: lambda n: _log_gamma(n + 1),
    tm.LogChoose: lambda n, k: _log_gamma(n + 1) - _log_gamma(k + 1) - _log_gamma(n - k + 1),
    tm.NormalCdf: lambda z: sp.erfc(-z / sp.sqrt(2)) / 2,
    tm.Holds: lambda condition: _indicator(condition),
    tm.Masked: sp.Mul,
    tm.Delta: sp.KroneckerDelta,
    tm.Total: lambda body, *limit: _sum(body, *limit),
    tm.Product: lambda body, *limit: sp.Product(body, limit),
    tm.IndexedMatrix: lambda entry, k, _, rows, l, __, columns: sp.FunctionMatrix(
        rows, columns, sp.Lambda((k, l), entry.xreplace({k: k + 1, l: l + 1}))
    ),
}


class Exporter:
    """With `inline`, each named intermediate is replaced by what it stands for.

    A slope that may be 0/0 cancels from a mean, but not from the evidence, which so asks to guard `slopes`.
    """

    def __init__(self, model: Translator, inline: bool, slopes: bool = False) -> None:
        self.model, self.names, self.inline = model, model.names, inline
        self.slopes = slopes
        self._done: dict[Term, Term] = {}
        self._written_out: set[tm.Range] = set()  # the components of short vectors
        self._sizes: dict[str, tuple[int, int]] = {}

    def __call__(self, term: Term) -> Term:
        if term is None:
            return None
        fix = "use .forms and .definitions, which name the intermediates, or evaluate()"
        if self.inline:
            length, depth = self._size(term)
            limits.require(length, limits.FORMULA, "terms in one formula", fix=fix)
            limits.require(depth, limits.NESTED_SUMS, "nested sums in one formula", fix=fix)
        try:
            found = self._export(term)
            return self._sized(found) if self.inline else found
        except RecursionError:
            raise LimitError("this formula is nested too deeply to write out", fix=fix) from None

    def vector(self, term: Term, over: tm.Range) -> Term:
        """A generic element as the whole vector."""
        size = self._export(over.size)
        if term is None:
            return None
        if size.is_Integer:
            self._written_out.add(over)
            return sp.ImmutableMatrix([self(tm.put(term, {over.symbol: tm.ONE + k})) for k in range(size)])
        try:
            return _vector(self(term), over.symbol, size)
        except tm.NoFormula:
            return self.summed(self(term), over)

    def summed(self, entry: Term, *sides: tm.Range) -> Term:
        """A vector or a matrix, as the sum of its entries times unit vectors."""
        first, *second = (self._export(tm.Unit(side.symbol, side.size)) for side in sides)
        body = sp.MatMul(entry, first, *map(sp.Transpose, second))
        return sp.Sum(body, *((side.symbol, 1, self(side.size)) for side in sides))

    def _sized(self, formula: Term) -> Term:
        """A length that is not the model's own name, nor the side of a matrix here, is the trace of M**0."""
        lengths = [size for size, extent in self.model.named_lengths.items() if not extent.indices]
        if not lengths or formula.has(sp.MatrixSymbol):
            return formula
        inputs = sorted(self.model.matrices & self.model.program.inputs.keys())
        matrices = [self._export(self.model.symbol(name)) for name in inputs]
        squares = [m for m in matrices if m.is_square] + [
            sp.MatMul(*pair) for m in matrices for pair in ((m.T, m), (m, m.T))
        ]
        return formula.xreplace(
            {m.rows: sp.Trace(sp.MatPow(m, 0)) for m in reversed(squares) if m.rows in lengths}
        )

    def _size(self, term: Term) -> tuple[int, int]:
        """Its length in full, and how deep its sums nest. Oldest definitions first, to recurse little."""
        if not self._sizes:
            for name, definition in self.names.definitions.items():
                self._sizes[name] = (1, 0) if definition.direction else self._measured(definition.value)
        return self._measured(term)

    def _measured(self, term: Term) -> tuple[int, int]:
        symbol = tm.base(term)
        if symbol.is_Symbol or not term.args:
            return self._sizes.get(getattr(symbol, "name", ""), (1, 0))
        lengths, depths = zip(*map(self._measured, term.args), strict=True)
        return sum(lengths), max(depths) + isinstance(term, tm.Total)

    def _export(self, term: Term) -> Term:
        if term not in self._done:
            self._done[term] = self._fresh(term)
        return self._done[term]

    def _fresh(self, term: Term) -> Term:
        if tm.base(term).is_Symbol:
            return self._named(term)
        if not term.args:
            return term
        if type(term) is tm.Total and term.range in self._written_out:
            index, low, high = term.range
            return sp.Add(*(self._export(tm.put(term.args[0], {index: k})) for k in sp.Range(low, high + 1)))
        if type(term) is tm.Total and not term.is_commutative:
            return self._matrix_sum(term)
        if type(term) is tm.Total and isinstance(term.args[0], tm.Trace) and term.args[0].args[0].is_Mul:
            first, *rest = term.args[0].args[0].args  # the sum of u' M v is the trace of M (sum of v u')
            if not tm.varies(middle := sp.Mul(*rest[:-1]), (term.range,)) and tm.shape(rest[-1])[1] == 1:
                return self._export(tm.Trace(middle * tm.Total(rest[-1] * first, *term.range)))
        parts = list(map(self._export, term.args))
        if isinstance(term, tm.Where):
            return self._cases(*parts)
        if isinstance(term, tm.Greatest):
            return _greatest(*parts)
        matrices = [part for part in parts if getattr(part, "is_Matrix", False)]
        if matrices and (term.is_Add or isinstance(term, tm.Ordered)):
            return sp.MatAdd(
                *(part if part.is_Matrix else part * sp.Identity(matrices[0].rows) for part in parts)
            )
        if matrices and (term.is_Mul or isinstance(term, tm.Masked)):
            return sp.MatMul(
                *(
                    factor
                    for part in parts
                    for factor in (part.args if isinstance(part, sp.MatMul) else [part])
                )
            )
        if matrices and term.is_Pow:
            return sp.Inverse(parts[0]) if parts[1] == -1 else sp.MatPow(*parts)
        return PLAIN.get(type(term), term.func)(*parts)

    def _cases(self, usual: Term, condition: Term, exception: Term) -> Term:
        """sympy has no cases of matrices, so there the exception is a factor."""
        if usual.is_Matrix:
            return sp.MatMul(sp.Piecewise((1, condition), (sp.nan, True)), usual)
        return sp.Piecewise((usual, condition), (exception, True))

    def _named(self, term: Term) -> Term:
        symbol, definition = tm.base(term), self.names.definition(term)
        if self.inline and definition and (value := self.names.opened(term)) != term:
            if definition.average and (definition.plate or (self.slopes and not value.has(tm.Total, sp.Add))):
                value = _guarded(value)
            return self._export(tm.filled(value, tm.shape(term)))
        places = list(map(self._export, tm.subscripts(term)))
        if symbol.is_commutative:
            return sp.Indexed(sp.IndexedBase(symbol.name), *places) if places else sp.Symbol(symbol.name)
        rows, columns = map(self._export, symbol.shape)
        if len(places) == 1 and columns == 1 and self.model.program.rank(symbol.name) == 2:
            whole = sp.MatrixSymbol(
                symbol.name, self._export(self.model.size(self.model.program.shapes[symbol.name][0])), rows
            )
            return sp.Transpose(whole[places[0] - 1 : places[0], :])
        return sp.MatrixSymbol(
            symbol.name + (f"[{', '.join(map(str, places))}]" if places else ""), rows, columns
        )

    def _matrix_sum(self, term: Term) -> Term:
        """sympy cannot add a `Sum` to a matrix. The sum of u[i] v[i]' is U' V; others go entry by entry."""
        body, over = term.args[0], term.range
        rows, columns = tm.shape(body)
        if rows.is_Integer and columns.is_Integer:
            written = tm.multiplied(
                tm.put(
                    body,
                    {
                        at: self.names.opened(at)
                        for at in body.atoms(tm.At)
                        if isinstance(self.names.opened(at), tm.WrittenMatrix)
                    },
                )
            )
            entries = (
                [tm.total(tm.entry(written, tm.ONE + k, tm.ONE + l), (over,)) for l in range(columns)]
                for k in range(rows)
            )
            return sp.ImmutableMatrix([list(map(self._export, row)) for row in entries])
        scalars, arrays = tm.ungrouped(body).args_cnc()
        if len(arrays) <= 2 and tm.shape(arrays[0])[1] == 1 and over.low == 1:
            product = Transposed(stacked(Transposed(arrays[0]), over)) * stacked(
                sp.Mul(*scalars, *arrays[1:]), over
            )
            if not product.has(tm.IndexedMatrix):
                return self._export(product)
        k, l = (tm.unused(sp.Symbol(letter), term.atoms(sp.Symbol)) for letter in "kl")
        return self._export(
            tm.IndexedMatrix(tm.Total(tm.Entry(body, k, l), *over), k, tm.ONE, rows, l, tm.ONE, columns)
        )


def _sum(body: Term, *limit: Term) -> Term:
    """As `Sum` makes it, but without its searches of the body, whose time grows with the formula in full."""
    inner = body.args if isinstance(body, sp.Sum) else (body,)
    found = sp.Expr.__new__(sp.Sum, *inner, sp.Tuple(*limit))
    found.is_commutative = True
    return found


def _vector(element: Term, k: Term, size: Term) -> Term:
    if k not in element.free_symbols:
        return sp.MatMul(element, sp.OneMatrix(size, 1))
    if element.is_Add:
        return sp.MatAdd(*(_vector(part, k, size) for part in element.args))
    if isinstance(element, sp.Indexed) and element.indices == (k,):
        return sp.MatrixSymbol(element.base.name, size, 1)
    fixed = [factor for factor in sp.Mul.make_args(element) if k not in factor.free_symbols]
    if fixed:
        return sp.MatMul(*fixed, _vector(sp.Mul(*(f for f in element.args if f not in fixed)), k, size))
    raise tm.NoFormula("the element is not made of vectors")


def _trace(matrix: Term) -> Term:
    if matrix.shape == (1, 1):
        return MatrixElement(matrix, 0, 0)
    if not matrix.has(*IMPLICIT):
        return sp.Trace(matrix)
    k = tm.unused(sp.Symbol("k"), matrix.atoms(sp.Symbol))
    return _sum(MatrixElement(matrix, k - 1, k - 1), k, tm.ONE, matrix.rows)


def _log_det(matrix: Term) -> Term:
    """In a form that sympy works out once numbers are put in.

    Beside a matrix M, the identity is M**0. Failing that, the determinant is the product of the pivots,
    and the k-th pivot is 1 over the last entry of the inverse of the leading k by k block.
    """
    matrix = matrix.replace(sp.MatAdd, _with_powers)
    if not matrix.has(*IMPLICIT):
        return sp.log(sp.Determinant(matrix))
    k = tm.unused(sp.Symbol("k"), matrix.atoms(sp.Symbol))
    corner = MatrixElement(sp.Inverse(MatrixSlice(matrix, (0, k), (0, k))), k - 1, k - 1)
    return -_sum(sp.log(corner), k, tm.ONE, matrix.rows)


def _with_powers(*terms: Term) -> Term:
    plain = [term for term in terms if not term.has(*IMPLICIT) and term.is_square]
    identity = {sp.Identity(beside.rows): sp.MatPow(beside, 0) for beside in plain[:1]}
    return sp.MatAdd(*(term.xreplace(identity) for term in terms))


def _log_gamma(x: Term) -> Term:
    return sp.loggamma(x, evaluate=bool(x.is_Rational and x <= 20))


def _guarded(ratio: Term) -> Term:
    """An empty group's average is taken as 0. It has no weight, but 0/0 would spread."""
    factors = sp.Mul.make_args(ratio)
    return sp.Mul(
        *(1 / (f.base + tm.Delta(f.base, tm.ZERO)) if f.is_Pow and f.exp == -1 else f for f in factors)
    )


def _indicator(condition: Term) -> Term:
    """Not a `Piecewise`, which an outer `Sum` would lift out of an inner one, index and all."""
    if isinstance(condition, sp.And):
        return sp.Mul(*map(_indicator, condition.args))
    if isinstance(condition, sp.Or):
        return 1 - sp.Mul(*(1 - _indicator(each) for each in condition.args))
    if condition in (sp.true, sp.false):
        return sp.Integer(bool(condition))
    if isinstance(condition, sp.Eq | sp.Ne):
        equal = sp.KroneckerDelta(*condition.args)
        return equal if isinstance(condition, sp.Eq) else 1 - equal
    return sp.Heaviside(condition.gts - condition.lts, int(isinstance(condition, sp.Ge | sp.Le)))


def _greatest(body: Term, index: Term, low: Term, high: Term) -> Term:
    """sympy has no maximum over a range. It is the mean of the terms that no other exceeds."""
    if (high - low).is_Integer:
        return sp.Max(*(body.xreplace({index: low + k}) for k in range(high - low + 1)))
    other = tm.unused(index, body.atoms(sp.Symbol))
    beaten = sp.Sum(_indicator(sp.Gt(body.xreplace({index: other}), body)), (other, low, high))
    top = sp.KroneckerDelta(beaten, 0)
    return sp.Sum(top * body, (index, low, high)) / sp.Sum(top, (index, low, high))
