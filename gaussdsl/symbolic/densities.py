"""Log densities written as the products that a textbook prints, and the nodes that only densities need."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import sympy as sp
from sympy.core.symbol import Str

from gaussdsl.families import DISTRIBUTIONS, Distribution
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.linear import reads
from gaussdsl.symbolic.terms import ONE, ZERO, ScalarNode, Term


class LogMultiGamma(ScalarNode):
    """(x, side): the log of the multivariate gamma function."""


class Antilog(ScalarNode):
    """(logarithm): the special function itself, such as B(a, b) for log B(a, b)."""


class Least(tm.Total):
    """(body, index, low, high): a minimum."""


class FamilyFunction(ScalarNode):
    """(x, the family's name, *its parameters)."""

    @classmethod
    def of(cls, family: Distribution, x: Term, params: Mapping[str, Term]) -> Term:
        return cls(x, Str(family.name), *(params[key] for key in family.names))

    @property
    def family(self) -> Distribution:
        return DISTRIBUTIONS[self.args[1].name]

    @property
    def params(self) -> dict[str, Term]:
        return dict(zip(self.family.names, self.args[2:], strict=True))


class Pdf(FamilyFunction):
    """The family's density at x."""


class Cdf(FamilyFunction):
    """The family's distribution function at x."""


SPECIAL_LOGS = (tm.LogGamma, LogMultiGamma, tm.LogBeta, tm.LogChoose, tm.LogFactorial)
LOGS = (sp.log, tm.LogDet, *SPECIAL_LOGS)
Exponents = dict[Term, Term]  # the coefficient of each function in a log density


def _summands(log: Term) -> Iterator[Term]:
    """The terms of a sum, with each product multiplied into any sum of logarithms among its factors."""
    for term in log.args if isinstance(log, tm.Ordered) else sp.Add.make_args(log):
        factors = sp.Mul.make_args(term)
        sums = [f for f in factors if isinstance(f, sp.Add | tm.Ordered) and f.has(*LOGS)]
        if not sums:
            yield term
            continue
        others = [f for f in factors if f is not sums[0]]
        yield from (sp.Mul(*others, part) for part in _summands(sums[0]))


def log_terms(log: Term) -> Exponents:
    """The coefficient of each logarithm, and of each sum of them. All else is the coefficient of 1."""
    found: Exponents = defaultdict(lambda: ZERO)
    for term in _summands(log):
        factors = sp.Mul.make_args(term)
        logs = [f for f in factors if isinstance(f, LOGS) or (type(f) is tm.Total and f.has(*LOGS))]
        function = logs[-1] if logs else ONE
        found[function] += sp.Mul(*(f for f in factors if f is not function))
    return {function: c for function, c in found.items() if c != 0}


def as_fraction(term: Term) -> Term:
    """n/2 - 1 as (n - 2)/2, where every name of a sum is over the same number."""
    below = {part.as_coeff_Mul(rational=True)[0].q for part in sp.Add.make_args(term) if not part.is_Number}
    if not term.is_Add or len(below) != 1 or below == {1}:
        return term
    return tm.Bracketed(term * min(below)) / min(below)


def _is_negative(c: Term) -> bool:
    """Whether it is written best with a minus sign in front, as (1 - n)/2 is, and 1 - y is not."""
    named = [part for part in sp.Add.make_args(c) if not part.is_Number]
    is_complement = (1 - c).as_coeff_Mul()[0] == 1 and not (1 - c).is_Add
    return not is_complement and all(part.could_extract_minus_sign() for part in named or [c])


def _signed(c: Term) -> Term:
    """A coefficient as one factor, with its sign outside."""
    sign = -1 if _is_negative(c) else 1
    return sign * tm.bracketed(as_fraction(sign * c))


def times(coefficient: Term, function: Term) -> Term:
    return coefficient if function == 1 else _signed(coefficient) * function


def collect_logs(term: Term) -> Term:
    """A sum with the coefficients of each logarithm brought together."""
    return sp.Add(*(times(c, function) for function, c in log_terms(term).items()))


def exponents(log: Term, name: str) -> Exponents:
    """The coefficient of each function of a variable. What is free of it is the coefficient of 1."""
    found: Exponents = defaultdict(lambda: ZERO)
    sums: dict[tm.Range, Term] = defaultdict(lambda: ZERO)
    traces: dict[Term, Term] = defaultdict(lambda: ZERO)  # the M of -tr(M X)/2, for each X
    for term in _summands(log):
        factors = sp.Mul.make_args(term)
        function = sp.Mul(*(f for f in factors if reads(f, [name])))
        coefficient = sp.Mul(*(f for f in factors if not reads(f, [name])))
        if type(function) is tm.Total:
            sums[function.range] += coefficient * function.args[0]
        elif isinstance(function, tm.Trace) and reads(sp.Mul.make_args(function.args[0])[-1], [name]):
            *matrix, variable = sp.Mul.make_args(function.args[0])
            traces[variable] += -2 * coefficient * sp.Mul(*matrix)
        else:
            found[function] += coefficient
    found |= {tm.Total(body, *over): ONE for over, body in sums.items()}
    found |= {tm.Trace(matrix * variable): -tm.HALF for variable, matrix in traces.items()}
    return {function: c for function, c in found.items() if c != 0}


def _power(log: Term, exponent: Term) -> Term:
    """exp(exponent * log), which sympy is not to work out."""
    if isinstance(log, sp.log):
        base = log.args[0]
    else:
        base = tm.Det(log.args[0]) if isinstance(log, tm.LogDet) else Antilog(log)
    return base if exponent == 1 else sp.Pow(tm.Bracketed(base), exponent)


def kernel(log: Term, name: str) -> Term:
    """exp(log), less the factors that are free of a variable: its powers, an exponential, and its support."""
    powers, supports, rest = [], [], ZERO
    for function, c in sorted(exponents(log, name).items(), key=lambda item: tm.length(item[0])):
        if type(function) is tm.Total:
            powers.append(tm.Product(kernel(function.args[0], name), *function.range))
        elif function.has(tm.Holds) and isinstance(function, sp.log):
            supports.append(_power(function, c))
        elif isinstance(function, LOGS):
            powers.append(_power(function, _exponent(c)))
        elif function != 1:
            rest += times(c, function)
    return product(*powers, sp.exp(rest), *supports)


def _exponent(c: Term) -> Term:
    """-a - 1 stays as it is, and -n/2 - 1/2 is -(n + 1)/2."""
    is_halved = all(part.as_coeff_Mul(rational=True)[0].q == 2 for part in sp.Add.make_args(c))
    return _signed(c) if is_halved else c


def quotient(log: Term) -> Term:
    """exp(log) as one fraction."""
    above: list[Term] = []
    below: list[Term] = []
    for function, c in log_terms(log).items():
        is_divisor = _is_negative(c)
        if function == 1:
            above.append(sp.exp(c))
        elif type(function) is tm.Total:
            body = quotient((-c if is_divisor else c) * function.args[0])
            (below if is_divisor else above).append(tm.Product(body, *function.range))
        else:
            (below if is_divisor else above).append(_power(function, as_fraction(-c if is_divisor else c)))
    return tm.Bracketed(sp.Mul(*above) / tm.Bracketed(sp.Mul(*below))) if below else sp.Mul(*above)


def density(log: Term, name: str) -> Term:
    """exp(log), as a constant times a function of one variable."""
    return product(quotient(exponents(log, name).get(ONE, ZERO)), kernel(log, name))


def product(*factors: Term) -> Term:
    """The factors that are not 1, in this order."""
    kept = [factor for factor in factors if factor != 1]
    if len(kept) < 2:
        return sp.Mul(*kept)
    return tm.Factors(*(tm.Bracketed(f) if f.is_Mul or f.is_Rational else f for f in kept))
