"""A few unknowns and one observation y, by conditioning their joint normal in covariance form:

    E(u | y) = E(u) + cov(u, y) var(y)^-1 (y - E(y))
    cov(u, v | y) = cov(u, v) - cov(u, y) var(y)^-1 cov(y, v)

Unlike elimination it treats the unknowns alike, and never inverts a prior covariance.
"""

from dataclasses import replace

import sympy as sp

from gaussdsl.program import Draw
from gaussdsl.program.partitions import written_precision
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import cancelled, expanded, factored, inverse
from gaussdsl.symbolic.document import Equation, Line, Of, Section, say
from gaussdsl.symbolic.gaussian.answers import NormalMoments
from gaussdsl.symbolic.gaussian.pooling import GroupedRow, pool
from gaussdsl.symbolic.gaussian.rows import SymbolicRows
from gaussdsl.symbolic.gaussian.updates import suits_gain_form
from gaussdsl.symbolic.linear import Linear, SymbolicRow, Unknown, name_of
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.terms import ONE, ZERO, Plate, Term, Transposed, bracketed

MOST_UNKNOWNS = 20
MOST_LINKS = 5  # from one unknown to another, since their prior covariances are written out in full
LONGEST_UNNAMED_VARIANCE = 8  # `length` of the observation's


def suits_conditioning(system: SymbolicRows, rows: list[SymbolicRow]) -> bool:
    """Whether one observation bears on several unknowns with no plates, proper priors and known variances."""
    program, block, unknowns = system.program, system.block, system.unknowns
    if block.scales or block.constraints or system.stacks or system.partly_observed:
        return False
    if len(unknowns) > MOST_UNKNOWNS or any(each.plate for each in unknowns.values()):
        return False
    if program.log_normal.intersection(block.members):
        return False
    joint = [each for each in system.statements if isinstance(each, Draw) and each.targets[1:]]
    if any(draw.targets[2:] or written_precision(draw) for draw in joint):
        return False
    data = [row for row in rows if not row.owner and row.error.coefficients]
    if len(data) != 1 or unknowns.keys() - {row.owner for row in rows}:
        return False
    if sum(len(row.error.coefficients) - 1 for row in rows if row.owner) > MOST_LINKS:
        return False
    read = set(map(name_of, data[0].error.coefficients))
    read |= program.ancestors(*read) & unknowns.keys()
    bearing = {partner for name in read for partner in program.variables[name].partners}
    return len(bearing & unknowns.keys()) > 1 and _is_one_observation(data[0], system)


def _is_one_observation(row: SymbolicRow, system: SymbolicRows) -> bool:
    """A plate of values with one mean and variance is. A regression's is not: var(y) would be too large."""
    slopes = row.error.coefficients.values()
    if not row.source or row.var is None:
        return False
    if row.plate:
        offset = row.error.constant - system.model.element(row.source, *tm.indices(row.plate))
        return not (row.exact or tm.varies(sp.Tuple(offset, *slopes, row.var), row.plate))
    return any(suits_gain_form(row, a) for a in slopes)


class Conditioning:
    """The posterior moments of a block that `suits_conditioning`. It also adds to the evidence."""

    def __init__(self, system: SymbolicRows, rows: list[SymbolicRow]) -> None:
        self.system, self.names, self.unknowns = system, system.names, system.unknowns
        self._priors = {row.owner: row for row in rows if row.owner}
        self._innovations: dict[str, Linear] = {}
        (row,) = (row for row in rows if not row.owner and row.error.coefficients)
        self.source, self.is_pooled = row.source or "", bool(row.plate)
        for other in rows:
            if not other.error.coefficients:
                system.evidence.add_residual(other)
        self.y = system.model.element(self.source, *tm.indices(row.plate))
        self.signal = Linear(self.y) - row.error  # y = signal + noise
        if row.plate:
            row, self.y = self._mean_of(row)
        self.noise, self.expected_y = row.noise, self._before(self.signal).constant
        self.innovation = self.y - bracketed(self.expected_y)
        self.var_y = factored(row.noise + self._prior_covariance(self.signal, self.signal))
        self.S = self._named_variance()
        system.evidence.add_residual(replace(row, error=Linear(self.innovation), var=self.S, weight=None))
        self.means = {name: self._posterior_mean(unknown) for name, unknown in self.unknowns.items()}
        self.vars = {name: self._posterior_variance(unknown) for name, unknown in self.unknowns.items()}

    def _mean_of(self, row: SymbolicRow) -> tuple[SymbolicRow, Term]:
        """The row for the mean of a plate of data, and that mean. The scatter about it is a residual."""
        evidence, element = self.system.evidence, next(iter(row.error.coefficients))
        alone = replace(evidence.kernel(row), error=Linear(self.y, {element: -ONE}))
        grouped = GroupedRow.of(alone, element, ())
        pair = pool(grouped, self.unknowns[name_of(element)], self.names)
        assert pair
        pooled, residual = pair
        evidence.add_residual(residual)
        # The pooled row is a kernel, and is made a density by the factor that it lacks.
        log_det = row.size * sp.log(tm.total(ONE, row.plate)) - mx.log_det(row.var, row.size)
        evidence.add_constant((), -ONE, row.size, log_det)
        return pooled, pooled.error.constant

    def _named_variance(self) -> Term:
        if tm.length(self.var_y) <= LONGEST_UNNAMED_VARIANCE and not self.var_y.has(Transposed):
            return self.var_y
        unit = sp.Mul(*(each for each in self.var_y.args_cnc()[0] if not each.is_Add))
        words = say("the variance of {} before it is seen", self.y)
        words = words if unit == 1 else say("{}, in units of {}", words, unit)
        stem = self.names.free("S", "C")
        return unit * self.names.define(stem, self.var_y / unit, words, kind=Kind.WEIGHT, symmetric=True)

    # Before the data is seen

    def _before(self, linear: Linear) -> Linear:
        """The term as its prior mean plus multiples of independent errors, one for each unknown's prior."""
        found = Linear(linear.constant)
        for element, c in linear.coefficients.items():
            name = name_of(element)
            if name not in self._innovations:
                _, mean = self._priors[name].about(element)
                self._innovations[name] = self._before(mean) + Linear(ZERO, {element: ONE})
            found += self._innovations[name].times(c)
        return found

    def _prior_covariance(self, first: Linear, second: Linear) -> Term:
        left, right = self._before(first).coefficients, self._before(second).coefficients
        shared = (e for e in left if e in right)
        terms = (mx.scalarised(left[e] * self._priors[name_of(e)].var * Transposed(right[e])) for e in shared)
        return cancelled(sp.Add(*terms))

    # Given the data

    def _posterior_mean(self, unknown: Unknown) -> Term:
        u = Linear(ZERO, {unknown.symbol: ONE})
        gain = cancelled(self._prior_covariance(u, self.signal) * inverse(self.S))
        mean = self._before(u).constant + mx.scalarised(gain * bracketed(self.innovation))
        return self.names.posterior_mean(unknown.name, mean, ())

    def _posterior_variance(self, unknown: Unknown) -> Term:
        u = Linear(ZERO, {unknown.symbol: ONE})
        words = self.names.given_case(say("the variance of {}", unknown.symbol))
        var = mx.multiplied_out(self.covariance(u, u))
        return self.names.shorten("V", var, words, tags=[unknown.name], kind=Kind.VARIANCE, symmetric=True)

    def variable(self, name: str) -> NormalMoments:
        form = "correction" if self.unknowns[name].size == 1 else "gain"
        forms = {form: self.names.opened(self.means[name])}
        return NormalMoments(self.means[name], self.vars[name], forms=forms, repeats=(form,))

    def expected(self, element: Term) -> Term:
        return self.means[name_of(element)]

    def covariance(self, first: Linear, second: Linear, plate: Plate = (), unit: Term = ONE) -> Term:
        """Over one denominator, if terms then cancel: v - v^2 / (v + r) is v r / (v + r)."""
        before = self._prior_covariance(first, second)
        left, right = self._prior_covariance(first, self.signal), self._prior_covariance(self.signal, second)
        if 0 in (left, right):
            return before
        if all(term.is_commutative for term in (before, left, right, self.S)):
            whole = before * self.var_y
            numerator = factored(expanded(whole - left * right))
            if tm.length(numerator) <= tm.length(whole):
                return cancelled(numerator / self.S) if sp.denom(numerator) != 1 else numerator / self.S
        return factored(before - mx.scalarised(left * inverse(self.S) * right))

    def variance(self, linear: Linear, plate: Plate) -> Term:
        if len(linear.coefficients) != 1:
            return self.covariance(linear, linear)
        ((element, c),) = linear.coefficients.items()
        return mx.scalarised(c * self.vars[name_of(element)] * Transposed(c))

    def scale(self, linear: Linear) -> None:
        """There is no unknown scale."""

    def working(self) -> list[Section]:
        system, y = self.system, self.y
        ancestors = system.program.ancestors(self.source, *self.unknowns)
        given = system.model.seen(system.known & ancestors)
        after = system.model.seen(system.known & ancestors | {self.source})
        symbols = tuple(unknown.symbol for unknown in self.unknowns.values())
        lines: list[Line] = []
        if self.is_pooled:
            words = "The values of {} share one mean, so all that matters is {}, whose noise variance is {}."
            lines.append(say(words, sp.Symbol(self.source), y, self.noise))
        words = "Before the data is seen, {} are jointly normal. The model gives their moments."
        lines += [
            say(words, (*symbols, y)),
            Equation(Of("E", (y,), given), _shaped(self.expected_y, y, ONE)),
            Equation(Of("var", (y,), given), _shaped(self.var_y, y, y)),
        ]
        remainders: list[Line] = []
        moments: list[Line] = []
        for u in symbols:
            linear = Linear(ZERO, {u: ONE})
            mean, var = self._before(linear).constant, self._prior_covariance(linear, linear)
            cov = self._prior_covariance(linear, self.signal)
            lines += [
                Equation(Of("E", (u,), given), _shaped(mean, u, ONE)),
                Equation(Of("var", (u,), given), _shaped(var, u, u)),
                Equation(Of("cov", (u, y), given), _shaped(cov, u, y)),
            ]
            slope = bracketed(cov) * inverse(self.S)
            shift = mx.scalarised(slope * bracketed(self.innovation))
            explained = mx.scalarised(slope * bracketed(Transposed(cov)))
            if cov != 0:
                remainder = tm.Ordered(u, -mx.scalarised(slope * y))
                remainders.append(Equation(Of("cov", (remainder, y), given), ZERO))
            moments += [
                Equation(Of("E", (u,), after), _shaped(tm.Ordered(mean, shift), u, ONE)),
                Equation(Of("var", (u,), after), _shaped(tm.Ordered(var, -explained), u, u)),
            ]
            if (shortest := self.covariance(linear, linear)) != tm.unbracketed(var - explained):
                moments.append(Equation(None, _shaped(shortest, u, u)))
        regress = "Subtract from each its regression on {}, whose slope is the covariance over the variance."
        independent = (
            "Jointly normal variables that are uncorrelated are independent, so knowing {} changes neither "
            "the mean nor the variance of what remains. Add the regression back."
        )
        lines += [say(regress, y), *remainders, say(independent, y), *moments]
        return [Section(say("Working for {}", symbols), lines)]


def _shaped(moment: Term, rows: Term, columns: Term) -> Term:
    """A scalar that stands for a vector or a matrix, as that."""
    return moment if moment == 0 else mx.broadcast(moment, (mx.shape(rows)[0], mx.shape(columns)[0]))
