"""Terms as ordinary sympy: `Symbol`, `Indexed` under `Sum`, and `MatrixSymbol`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain

import sympy as sp
from sympy.core.function import BadSignatureError
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.matrices.expressions.slice import MatrixSlice

from gaussdsl import limits
from gaussdsl.errors import LimitError
from gaussdsl.families import Distribution
from gaussdsl.families.continuous import VON_MISES
from gaussdsl.families.discrete import CATEGORICAL, HYPERGEOMETRIC
from gaussdsl.symbolic import densities
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, IntegralTerm
from gaussdsl.symbolic.linear import stacked
from gaussdsl.symbolic.ops import SymbolicOps
from gaussdsl.symbolic.terms import ONE, Term, Transposed
from gaussdsl.symbolic.translation import Translator

NUMERIC_BOUNDS = (CATEGORICAL, HYPERGEOMETRIC, VON_MISES)  # the ends of their supports take no symbols
FACTORIALS = 20  # the largest x for which log Γ(x) is worked out
IMPLICIT = (sp.Identity, sp.OneMatrix, sp.ZeroMatrix, MatrixSlice)  # `doit` never writes these out


class Exporter:
    """Calling it turns a term into sympy. With `inline`, each named intermediate is replaced by its value.

    A slope that may be 0/0 cancels from a mean but not from the evidence, which so needs `guard_slopes`.
    """

    def __init__(self, translator: Translator, inline: bool, guard_slopes: bool = False) -> None:
        self.translator, self.names, self.program = translator, translator.names, translator.program
        self.inline, self.guard_slopes = inline, guard_slopes
        self._exported: dict[Term, Term] = {}
        self._unrolled: set[tm.Range] = set()  # the categories of vectors that are written out
        self._measures: dict[str, tuple[int, int]] = {}  # of each intermediate

    def __call__(self, term: Term | None) -> Term:
        if term is None:
            return None
        fix = "use .forms and .definitions, which name the intermediates, or evaluate()"
        if self.inline:
            if not self._measures:  # oldest first, so that none recurses deeply
                for name, each in self.names.definitions.items():
                    self._measures[name] = (1, 0) if each.direction else self._measure(each.value)
            length, depth = self._measure(term)
            limits.require(length, limits.FORMULA, "terms in one formula", fix=fix)
            limits.require(depth, limits.NESTED_SUMS, "nested sums in one formula", fix=fix)
        try:
            return self._lengths_as_traces(self._export(term)) if self.inline else self._export(term)
        except (RecursionError, BadSignatureError):  # the second is for a FunctionMatrix inside another
            raise LimitError("this formula is nested too deeply to write out", fix=fix) from None

    def symbol(self, name: str) -> Term:
        """The `Symbol`, `IndexedBase` or `MatrixSymbol` that a name has in the formulas."""
        definition, variable = self.names.definitions.get(name), self.program.variables.get(name)
        if definition and name not in self.names.own:
            symbol = self(definition.symbol)
            return symbol.base if isinstance(symbol, sp.Indexed) else symbol
        if name in self.translator.matrices:
            return self(self.translator.symbol(name))
        is_array = self.program.rank(name) or (variable and variable.axes)
        symbol = self.translator.symbol(name, self.program.rank(name))
        return sp.IndexedBase(symbol) if is_array or symbol in self.names.masks else symbol

    def vector(self, element: Term | None, over: tm.Range) -> Term:
        """A generic element as the whole vector."""
        if element is None:
            return None
        size = self._export(over.size)
        if size.is_Integer:
            self._unrolled.add(over)
            entries = (tm.substitute(element, {over.symbol: ONE + k}) for k in range(size))
            return sp.ImmutableMatrix(list(map(self, entries)))
        with suppress(tm.NoFormula):
            return _vector(self(element), over.symbol, size)
        return self._by_unit_vectors(element, over)

    def parameter(self, term: Term) -> Term:
        """A vector that is given by its generic entry is a sum over unit vectors, as a Dirichlet's is."""
        if not isinstance(term, tm.IndexedMatrix) or mx.shape(term)[1] != 1:
            return self(term)
        entry, over = term.args[0], tm.Range(*term.args[1:4])
        constant, varying, _ = tm.separate(entry, (over,))
        return self(constant) * self._by_unit_vectors(varying, over)

    def dirichlet_cov(self, answer: Answer) -> Term:
        """(diag(m) - m m') / (α₊ + 1), where m is the mean and α₊ the total of the parameters."""
        over = answer.plate[-1]
        mean, total = self.vector(answer.mean, over), tm.total(answer.params["alpha"], (over,))
        if isinstance(mean, sp.MatrixBase):
            return sp.ImmutableMatrix(sp.diag(*mean) - mean * mean.T) / (self(total) + 1)
        if mean.is_Matrix:
            spread = sp.MatAdd(sp.DiagMatrix(mean), sp.MatMul(-1, mean, sp.Transpose(mean)))
            return sp.MatMul(1 / (self(total) + 1), spread)
        k, l = over.symbol, tm.fresh_index(over.symbol, [over.symbol])
        entry = answer.mean * (tm.Delta(k, l) - tm.substitute(answer.mean, {k: l})) / (total + 1)
        return self._by_unit_vectors(entry, over, over._replace(symbol=l))

    def _by_unit_vectors(self, entry: Term, *sides: tm.Range) -> Term:
        """A vector as the sum of x[k] e_k, or a matrix as the sum of x[k, l] e_k e_l'."""
        first, *second = (self._export(tm.Unit(side.symbol, side.size)) for side in sides)
        body = sp.MatMul(self(entry), first, *map(sp.Transpose, second))
        return sp.Sum(body, *((side.symbol, 1, self(side.size)) for side in sides))

    def _lengths_as_traces(self, formula: Term) -> Term:
        """In a formula with no matrix, nothing would set a vector's length `d`. It becomes trace(M**0)."""
        lengths = [size for size, length in self.translator.sizes.items() if not length.indices]
        if not lengths or formula.has(sp.MatrixSymbol):
            return formula
        inputs = sorted(self.translator.matrices & self.program.inputs.keys())
        matrices = [self._export(self.translator.symbol(name)) for name in inputs]
        squares = [matrix for matrix in matrices if matrix.is_square]
        squares += [sp.MatMul(*pair) for m in matrices for pair in ((m.T, m), (m, m.T))]
        traces = {m.rows: sp.Trace(sp.MatPow(m, 0)) for m in reversed(squares) if m.rows in lengths}
        return formula.xreplace(traces)

    def _measure(self, term: Term) -> tuple[int, int]:
        """The term's length once it is written in full, and how deep its sums then nest."""
        if tm.base(term).is_Symbol:
            return self._measures.get(tm.base(term).name, (1, 0))
        if not term.args:
            return 1, 0
        lengths, depths = zip(*map(self._measure, term.args), strict=True)
        return sum(lengths), max(depths) + isinstance(term, tm.Total)

    def _export(self, term: Term) -> Term:
        if term not in self._exported:
            self._exported[term] = self._name(term) if tm.base(term).is_Symbol else self._operation(term)
        return self._exported[term]

    def _name(self, term: Term) -> Term:
        """A name at its subscripts. A row of a matrix is a slice of it."""
        symbol, definition = tm.base(term), self.names.definition(term)
        if self.inline and definition and (value := self.names.opened(term)) != term:
            is_guarded_slope = self.guard_slopes and not value.has(tm.Total, sp.Add)
            if definition.average and (definition.plate or is_guarded_slope):
                value = _guarded(value)
            return self._export(mx.broadcast(value, mx.shape(term)))
        name, places = symbol.name, list(map(self._export, tm.subscripts(term)))
        if symbol.is_commutative:
            return sp.IndexedBase(symbol)[places] if places else sp.Symbol(name)
        rows, columns = map(self._export, symbol.shape)
        if len(places) == 1 and columns == 1 and self.program.rank(name) == 2:
            height = self._export(self.translator.size(self.program.shapes[name][0]))
            return sp.Transpose(sp.MatrixSymbol(name, height, rows)[places[0] - 1 : places[0], :])
        return sp.MatrixSymbol(f"{name}[{', '.join(map(str, places))}]" if places else name, rows, columns)

    def _operation(self, term: Term) -> Term:
        if not term.args:
            return term
        if isinstance(term, densities.FamilyFunction | IntegralTerm):
            return self._of_family(term)
        if type(term) is tm.Total and (found := self._special_sum(term)) is not None:
            return found
        parts = list(map(self._export, term.args))
        if matrices := [part for part in parts if part.is_Matrix]:
            if isinstance(term, sp.Add | tm.Ordered):
                identity = sp.Identity(matrices[0].rows)
                return sp.MatAdd(*(part if part.is_Matrix else part * identity for part in parts))
            if isinstance(term, sp.Mul | tm.Masked):
                factors = (part.args if isinstance(part, sp.MatMul) else [part] for part in parts)
                return sp.MatMul(*chain.from_iterable(factors))
            if term.is_Pow:
                return sp.Inverse(parts[0]) if parts[1] == -1 else sp.MatPow(*parts)
        return IN_SYMPY.get(type(term), term.func)(*parts)

    def _of_family(self, term: Term) -> Term:
        """A density, a distribution function, or an integral whose first factor is a density."""
        law = term.args[0].args[0] if isinstance(term, IntegralTerm) else term
        x, family = law.args[0], law.family
        if isinstance(term, densities.Pdf):
            ends = () if family in NUMERIC_BOUNDS or family.support.check else family.bounds(**law.params)
            tests = (
                test(x, end)
                for test, end in zip((sp.Ge, sp.Le), ends, strict=False)
                if isinstance(end, sp.Basic)
            )
            density = sp.exp(self._export(SymbolicOps(self.names).log_density(family, x, law.params)))
            return density * self._export(tm.Holds(sp.And(*tests)))
        low, high = _ends(family, {key: self._export(value) for key, value in law.params.items()})
        taken = {*self.names.looks, *(symbol.name for symbol in term.free_symbols)}
        u = next(u for u in sp.numbered_symbols("u", start=1) if u.name not in taken)
        if isinstance(term, IntegralTerm):
            return sp.Integral(self._export(tm.substitute(term.args[0], {x: u})), (u, low, high))
        end = sp.Min(sp.Max(self._export(x), low, evaluate=False), high, evaluate=False)
        return sp.Integral(self._export(densities.Pdf.of(family, u, law.params)), (u, low, end))

    def _special_sum(self, term: Term) -> Term | None:
        """A sum that is not to be a plain `Sum`: over categories that are written out, or with matrices."""
        body, (index, low, high) = term.args[0], term.range
        if term.range in self._unrolled:
            return sp.Add(*(self._export(tm.substitute(body, {index: k})) for k in sp.Range(low, high + 1)))
        if not term.is_commutative:
            return self._matrix_sum(term)
        if isinstance(body, tm.Trace) and body.args[0].is_Mul:
            u, *factors, v = body.args[0].args  # the sum of u' M v is the trace of M (the sum of v u')
            if not tm.varies(middle := sp.Mul(*factors), (term.range,)) and mx.shape(v)[1] == 1:
                return self._export(tm.Trace(middle * tm.Total(v * u, *term.range)))
        return None

    def _matrix_sum(self, term: Term) -> Term:
        """sympy cannot add a `Sum` to a matrix. The sum of u[i] v[i]' is U' V; others go entry by entry."""
        body, over = term.args[0], term.range
        rows, columns = mx.shape(body)
        if rows.is_Integer and columns.is_Integer:
            values = {each: self.names.opened(each) for each in body.atoms(tm.At)}
            written = {each: value for each, value in values.items() if isinstance(value, tm.WrittenMatrix)}
            body = mx.multiplied_out(tm.substitute(body, written))
            entries = (mx.entry(body, ONE + k, ONE + l) for k in range(rows) for l in range(columns))
            sums = [self._export(tm.total(each, (over,))) for each in entries]
            return sp.ImmutableMatrix(rows, columns, sums)
        scalars, arrays = tm.unbracketed(body).args_cnc()
        if len(arrays) <= 2 and mx.shape(arrays[0])[1] == 1 and over.low == 1:
            u, v = stacked(Transposed(arrays[0]), over), stacked(sp.Mul(*scalars, *arrays[1:]), over)
            if not (product := Transposed(u) * v).has(tm.IndexedMatrix):
                return self._export(product)
        k, l = (tm.fresh_index(sp.Symbol(letter), term.atoms(sp.Symbol)) for letter in "kl")
        entry = tm.Total(tm.Entry(body, k, l), *over)
        return self._export(tm.IndexedMatrix(entry, k, ONE, rows, l, ONE, columns))


def exported_evidence(evidence: Term | None, names: Sequence[str], translator: Translator) -> Term:
    """log ∫ exp(evidence), over the scalars with these names. It is None if one of them is an array."""
    export = Exporter(translator, inline=True, guard_slopes=True)
    if evidence is None or not names:
        return export(evidence)
    integral = sp.exp(export(evidence), evaluate=False)
    for draw in (draw for name in names for draw in translator.program.variables[name].draws):
        family, target = draw.distribution, draw.targets[0]
        if target.subscripts or family in NUMERIC_BOUNDS:
            return None
        low, high = _ends(family, {key: export(translator.term(value)) for key, value in draw.params.items()})
        integral = (sp.Sum if family.discrete else sp.Integral)(integral, (sp.Symbol(target.name), low, high))
    return sp.log(integral, evaluate=False)


def _ends(family: Distribution, params: dict[str, Term]) -> list[Term]:
    """Those of a family's support."""
    return [end if isinstance(end, sp.Basic) else sp.nsimplify(float(end)) for end in family.bounds(**params)]


def _cases(usual: Term, condition: Term, exception: Term) -> Term:
    """sympy has no cases of matrices, so there the exception is a factor."""
    if usual.is_Matrix:
        return sp.MatMul(sp.Piecewise((1, condition), (sp.nan, True)), usual)
    return sp.Piecewise((usual, condition), (exception, True))


def _function_matrix(entry: Term, k: Term, _: Term, rows: Term, l: Term, __: Term, columns: Term) -> Term:
    """sympy counts a matrix's entries from 0."""
    return sp.FunctionMatrix(rows, columns, sp.Lambda((k, l), entry.xreplace({k: k + 1, l: l + 1})))


def _sum(body: Term, *limit: Term) -> Term:
    """As `Sum` makes it, but without its searches of the body, whose time grows with the formula in full."""
    inner = body.args if isinstance(body, sp.Sum) else (body,)
    found = sp.Expr.__new__(sp.Sum, *inner, sp.Tuple(*limit))
    found.is_commutative = True
    return found


def _product(body: Term, *limit: Term) -> Term:
    """By a `Sum`, like any other plate, if it has a logarithm. An indicator or a table's entry may be 0."""
    if isinstance(body.as_base_exp()[0], sp.Heaviside | sp.KroneckerDelta | sp.Indexed | MatrixElement):
        return sp.Product(body, limit)
    return sp.exp(_sum(sp.log(body), *limit), evaluate=False)


def _vector(element: Term, k: Term, size: Term) -> Term:
    """A linear combination of entries x[k], as the same combination of the vectors x."""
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
    """In a form that sympy works out once numbers are put in."""
    if matrix.shape == (1, 1):
        return MatrixElement(matrix, 0, 0)
    if not matrix.has(*IMPLICIT):
        return sp.Trace(matrix)
    k = tm.fresh_index(sp.Symbol("k"), matrix.atoms(sp.Symbol))
    return _sum(MatrixElement(matrix, k - 1, k - 1), k, ONE, matrix.rows)


def _log_det(matrix: Term) -> Term:
    """In a form that sympy works out once numbers are put in.

    Beside a matrix M, the identity is M**0. Failing that, the determinant is the product of the pivots,
    and the k-th pivot is 1 over the last entry of the inverse of the leading k by k block.
    """
    matrix = matrix.replace(sp.MatAdd, _with_powers)
    if not matrix.has(*IMPLICIT):
        return sp.log(sp.Determinant(matrix))
    k = tm.fresh_index(sp.Symbol("k"), matrix.atoms(sp.Symbol))
    corner = MatrixElement(sp.Inverse(MatrixSlice(matrix, (0, k), (0, k))), k - 1, k - 1)
    return -_sum(sp.log(corner), k, ONE, matrix.rows)


def _with_powers(*terms: Term) -> Term:
    """A sum of matrices, with the identity written as M**0 for one of its terms M."""
    plain = [term for term in terms if not term.has(*IMPLICIT) and term.is_square]
    identity = {sp.Identity(beside.rows): sp.MatPow(beside, 0) for beside in plain[:1]}
    return sp.MatAdd(*(term.xreplace(identity) for term in terms))


def _log_gamma(x: Term) -> Term:
    return sp.loggamma(x, evaluate=bool(x.is_Rational and x <= FACTORIALS))


def _log_multi_gamma(x: Term, side: Term) -> Term:
    """log Γ_p(x) = p (p - 1)/4 log π + the sum over k = 1..p of log Γ(x + (1 - k)/2)."""
    k = tm.fresh_index(sp.Symbol("k"), sp.Tuple(x, side).atoms(sp.Symbol))
    return side * (side - 1) / 4 * sp.log(sp.pi) + _sum(_log_gamma(x + (1 - k) / 2), k, ONE, side)


def _guarded(ratio: Term) -> Term:
    """An empty group's average is taken as 0. It has no weight, but 0/0 would spread."""

    def nonzero(factor: Term) -> Term:
        is_divisor = factor.is_Pow and factor.exp == -1
        return 1 / (factor.base + tm.Delta(factor.base, tm.ZERO)) if is_divisor else factor

    return sp.Mul(*map(nonzero, sp.Mul.make_args(ratio)))


def _indicator(condition: Term) -> Term:
    """Not a `Piecewise`, which an outer `Sum` would lift out of an inner one, index and all."""
    positions = {x: sp.Integer(x.position) for x in condition.atoms(tm.Label) if x.position}
    condition = condition.xreplace(positions)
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
    other = tm.fresh_index(index, body.atoms(sp.Symbol))
    beaten = sp.Sum(_indicator(sp.Gt(body.xreplace({index: other}), body)), (other, low, high))
    top = sp.KroneckerDelta(beaten, 0)
    return sp.Sum(top * body, (index, low, high)) / sp.Sum(top, (index, low, high))


# What each node is in sympy, as a function of its exported arguments.
IN_SYMPY: dict[type, Callable[..., Term]] = {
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
    tm.Trace: _trace,
    tm.Entry: lambda array, row, column: MatrixElement(array, row - 1, column - 1),
    tm.Det: lambda matrix: sp.exp(_log_det(matrix)),
    tm.LogDet: _log_det,
    tm.LogGamma: _log_gamma,
    densities.LogMultiGamma: _log_multi_gamma,
    densities.Antilog: sp.exp,
    tm.LogBeta: lambda a, b: _log_gamma(a) + _log_gamma(b) - _log_gamma(a + b),
    tm.LogFactorial: lambda n: _log_gamma(n + 1),
    tm.LogChoose: lambda n, k: _log_gamma(n + 1) - _log_gamma(k + 1) - _log_gamma(n - k + 1),
    tm.NormalCdf: lambda z: sp.erfc(-z / sp.sqrt(2)) / 2,
    tm.Holds: _indicator,
    tm.Masked: sp.Mul,
    tm.Delta: sp.KroneckerDelta,
    tm.Total: _sum,
    tm.Product: _product,
    tm.Greatest: _greatest,
    densities.Least: lambda body, *limit: -_greatest(-body, *limit),
    tm.Where: _cases,
    tm.IndexedMatrix: _function_matrix,
}
