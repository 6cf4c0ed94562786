"""A log likelihood as a function of one parameter θ and of sums that are free of it.

So Σ (y − θ)² becomes Σ y² − 2 θ n ȳ + n θ², which can be differentiated as a polynomial.
"""

import math

import sympy as sp

from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import collect_logs
from gaussdsl.symbolic.document import say
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.rational import Dummies
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Term

INSEPARABLE = "the parameter cannot be taken out of a sum"


def outside_sums(term: Term, symbol: Term, names: Names) -> Term:
    """The term with the symbol taken out of every sum, determinant and inner product."""
    if type(term) is tm.Total and not term.has(symbol):
        return _by_means(term, names)
    if not term.has(symbol) or not term.args:
        return term
    parts = [outside_sums(part, symbol, names) for part in term.args]
    if isinstance(term, sp.Add | sp.Mul | sp.Pow | sp.log):
        return term.func(*parts)
    if type(term) is tm.Total:
        summands = sp.Add.make_args(collect_logs(sp.expand_log(parts[0], force=True)))
        return sp.Add(*(_summed(each, symbol, (term.range,), names) for each in summands))
    if isinstance(term, tm.LogDet):
        return mx.log_det(parts[0], mx.shape(parts[0])[0])
    if isinstance(term, tm.Trace) and mx.shape(parts[0]) == (1, 1):
        return mx.scalarised(parts[0])
    raise NoFormula(INSEPARABLE)


def _by_means(total: Term, names: Names) -> Term:
    """Σ (y[i] − 1) as n ȳ − n. The sum of anything but the model's values and constants stays as it is."""
    body, plate = names.opened(tm.unbracketed(total.args[0])), (total.range,)
    parts = (part for part in sp.Add.make_args(body) if tm.varies(part, plate))
    is_plain = all(isinstance(part, tm.At) and tm.base(part).name in names.own for part in parts)
    return _total(body, plate, names) if is_plain else total


def _summed(summand: Term, symbol: Term, plate: Plate, names: Names) -> Term:
    """Σ c f(θ) = f(θ) Σ c. If f is a quadratic that varies, each of its Taylor coefficients is summed."""
    c, function = tm.unbracketed(summand).as_independent(symbol, as_Add=False)
    if not tm.varies(function, plate):
        return function * _total(c, plate, names)
    dummies = Dummies()
    theta, function = dummies(symbol), dummies(function, opening=symbol)
    if not function.is_polynomial(theta) or sp.degree(function, theta) > 2:
        raise NoFormula(INSEPARABLE)
    taylor = (dummies.back(function.diff(theta, k).subs(theta, 0)) / math.factorial(k) for k in range(3))
    return sp.Add(*(symbol**k * _total(c * each, plate, names) for k, each in enumerate(taylor)))


def _total(body: Term, plate: Plate, names: Names) -> Term:
    """The sum, term by term, with that of a bare y[i] written as n ȳ."""
    (over,), found = plate, ZERO
    for term in sp.Add.make_args(body):
        left, middle, right = tm.separate(_right_way_round(term, plate), plate)
        total = tm.total(middle, plate)
        if tm.subscripts(middle) == (over.symbol,) and tm.base(middle).name in names.own:
            words = say("the mean of {}", middle)
            total = over.size * names.average(tm.base(middle).name, total / over.size, words, (), mark="bar")
        found += left * total * right
    return found


def _right_way_round(product: Term, plate: Plate) -> Term:
    """(2 x̄ − 2 x[i]) as −2 (x[i] − x̄)."""
    factors = []
    for factor in sp.Mul.make_args(product):
        base, exponent = factor.as_base_exp()
        number, rest = base.primitive() if base.is_Add else (ONE, base)
        sign = tm.leading_sign(rest, plate) if base.is_Add else 1
        factors += [(sign * number) ** exponent, tm.bracketed(sign * rest) ** exponent]
    return sp.Mul(*factors)
