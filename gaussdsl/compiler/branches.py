"""A statement whose parameter switches between unknowns, as one statement for each branch.

In `y[t] ~ Poisson(a*(t <= last) + b*(t > last))` no two indicators are ever 1 together. So given `last`, the
likelihood is that of `Poisson(a)` in some cases times that of `Poisson(b)` in the others, and each factor may
be conjugate. The same goes for a choice from a written vector, as in `[0.5, theta][z + 1]`.
"""

import operator
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial, reduce
from itertools import combinations, product
from typing import NamedTuple

from gaussdsl.families.discrete import BERNOULLI, DISCRETE_UNIFORM
from gaussdsl.program import Draw, Expr, Program, Ref
from gaussdsl.program import expressions as ex
from gaussdsl.program.forms import complemented, substituted

SIGNS = frozenset({-1, 0, 1})
RELATIONS: dict[str, Callable[[int, int], bool]] = {
    "<": operator.lt, "<=": operator.le, "==": operator.eq,
    "!=": operator.ne, ">=": operator.ge, ">": operator.gt,
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Branch(Draw):
    """A statement that holds in those cases of the `whole` one in which its `condition` is 1."""

    whole: Draw = field(kw_only=True)
    condition: Expr = field(kw_only=True)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return *super().operands, self.condition


class _Relation(NamedTuple):
    """left - right has one of these signs."""

    left: Expr
    right: Expr
    signs: frozenset[int]

    @property
    def mirrored(self) -> "_Relation":
        return _Relation(self.right, self.left, frozenset(-sign for sign in self.signs))


class _Choice(NamedTuple):
    condition: Expr
    value: Expr
    relations: Sequence[_Relation] = ()  # that hold where the condition does


class _Term(NamedTuple):
    sign: int
    factors: list[Expr]


def branches(draw: Draw, program: Program, unknown: Set[str], finite: Set[str]) -> list[Branch]:
    """The branches of a statement in which enumerated `finite` variables choose between `unknown` ones."""
    reading = [key for key, value in draw.written.items() if program.depends(value) & unknown]
    if len(reading) != 1:
        return []
    (keyword,), node = reading, _inlined(draw.written[reading[0]], program)
    written = [_Term(sign, list(_factors(term, program))) for sign, term in ex.summands(node)]
    choices = _items(node, program) or _terms(node, written, program)
    choices = choices or _terms(
        node, _complements_joined(_expanded(node, program, unknown), program), program
    )
    deciding = program.depends(*(choice.condition for choice in choices))
    if not choices and draw.distribution.gaussian:
        # As one branch, a variance s2[z[i]] needs no graph, which would take one value of z at a time.
        picking = (each for ref in ex.references(node) if ref.name in unknown for each in ref.subscripts)
        choices, deciding = [_Choice(_number(node, 1), node)], program.depends(*picking)
    if deciding & unknown or deciding.isdisjoint(finite):
        return []
    left_side = partial(Branch, draw.span, draw.loops, draw.variables, plate=draw.plate, whole=draw)
    return [
        left_side(draw.distribution, {**draw.written, keyword: value}, condition=condition)
        for condition, value, _ in choices
    ]


def _inlined(node: Expr, program: Program) -> Expr:
    """What a reference to a definition stands for."""
    while isinstance(node, Ref) and (value := substituted(node, program)) and value.rank == node.rank:
        node = value
    return node


def _items(node: Expr, program: Program) -> list[_Choice]:
    """The choices in `[a, b][z]`: `a` has the condition `[1, 0][z]`, and `b` has `[0, 1][z]`."""
    if not isinstance(node, Ref | ex.Element) or len(node.subscripts) != 1 or node.rank:
        return []
    vector = node.array if isinstance(node, ex.Element) else substituted(Ref(node.span, node.name), program)
    if not isinstance(vector, ex.Vector) or (isinstance(node, Ref) and program.variables[node.name].axes):
        return []
    choices, places = [], range(len(vector.items))
    for k, item in enumerate(vector.items):
        one_hot = replace(vector, items=tuple(_number(node, place == k) for place in places))
        choices.append(_Choice(ex.Element(node.span, one_hot, node.subscripts), item))
    return choices


def _terms(node: Expr, terms: list[_Term], program: Program) -> list[_Choice]:
    """The choices in `a*z + b*(1 - z)`, if the indicators exclude one another. Where none is 1, it is 0."""
    choices = []
    for sign, own_factors in terms:
        factors = [(factor, _relations(factor, program)) for factor in own_factors]
        indicators = [factor for factor, relations in factors if relations]
        others = [factor for factor, relations in factors if not relations] or [_number(node, 1)]
        if sign < 0 or not indicators or node.rank:
            return []
        relations = [relation for _, own in factors for relation in own]
        choices.append(_Choice(_product(indicators), _product(others), relations))
    for one, other in combinations(choices, 2):
        if not any(_contradict(a, b, program) for a, b in product(one.relations, other.relations)):
            return []
    neither = ex.Add(node.span, (_number(node, 1), *(ex.Negate(node.span, c.condition) for c in choices)))
    return [*choices, _Choice(neither, _number(node, 0))]


def _expanded(node: Expr, program: Program, unknown: Set[str]) -> list[_Term]:
    """The terms of `e*(a*z + b*w)`, with a bracket multiplied out if it alone holds the unknowns."""
    terms = []
    for sign, term in ex.summands(node):
        factors = list(_factors(term, program))
        reading = [factor for factor in factors if program.depends(factor) & unknown]
        if len(reading) == 1 and isinstance(inner := _inlined(reading[0], program), ex.Add):
            known = [factor for factor in factors if factor is not reading[0]]
            within = _expanded(inner, program, unknown)
            terms += [_Term(sign * each.sign, known + each.factors) for each in within]
        else:
            terms.append(_Term(sign, factors))
    return terms


def _complements_joined(terms: list[_Term], program: Program) -> list[_Term]:
    """With `a*(1 - z)` in place of the two terms of `a - a*z`."""
    for term in (term for term in terms if term.sign < 0):
        for z in (factor for factor in term.factors if _relations(factor, program)):
            if (plain := _Term(1, [factor for factor in term.factors if factor is not z])) in terms:
                rest = [each for each in terms if each is not term]
                complement = ex.Add(z.span, (_number(z, 1), ex.Negate(z.span, z)))
                rest[rest.index(plain)] = _Term(1, [*plain.factors, complement])
                return rest
    return terms


def _factors(node: Expr, program: Program) -> Iterator[Expr]:
    inner = _inlined(node, program)
    if isinstance(inner, ex.Binary) and inner.op == "*":
        yield from _factors(inner.left, program)
        yield from _factors(inner.right, program)
    else:
        yield node


def _product(factors: Sequence[Expr]) -> Expr:
    return reduce(lambda left, right: ex.Binary(right.span, "*", left, right), factors)


def _number(at: Expr, value: int) -> Expr:
    return ex.Number(at.span, Fraction(value))


def _relations(factor: Expr, program: Program) -> list[_Relation]:
    """What holds where an indicator is 1: a comparison, a Bernoulli variable, or 1 less either. Else none."""
    node, is_negated = complemented(factor, program)
    node, found = _inlined(node, program), []
    if isinstance(node, ex.Compare):
        for op, left, right in zip(node.ops, node.operands, node.operands[1:], strict=False):
            found.append(_Relation(left, right, frozenset(s for s in SIGNS if RELATIONS[op](s, 0))))
    elif (prior := _prior(node, program)) and prior.distribution is BERNOULLI:
        found.append(_Relation(node, _number(node, 1), frozenset({0})))
    if is_negated:
        return [each._replace(signs=SIGNS - each.signs) for each in found if len(found) == 1]
    return found


def _prior(node: Expr, program: Program) -> Draw | None:
    """The one statement of the random variable that a node refers to."""
    if not isinstance(node, Ref) or node.name not in program.random:
        return None
    variable = program.variables[node.name]
    return variable.draws[0] if len(variable.statements) == 1 else None


def _contradict(one: _Relation, other: _Relation, program: Program) -> bool:
    """Whether two relations compare one quantity x with some a and b, and no x satisfies both.

    Only their order matters, so a stands at 0 and b at 2, 0 or -2, with room for x around them.
    """
    for first, second in product((one, one.mirrored), (other, other.mirrored)):
        places = product(range(-3, 4), (-2 * sign for sign in _order(first.right, second.right, program)))
        is_met = any(_sign(x) in first.signs and _sign(x - b) in second.signs for x, b in places)
        if first.left == second.left and not is_met:
            return True
    return False


def _order(a: Expr, b: Expr, program: Program) -> Set[int]:
    """The signs that a - b may have."""
    first, second = ex.literal(a), ex.literal(b)
    if a == b:
        return {0}
    if first is not None and second is not None:
        return {_sign(first - second)}
    if isinstance(a, ex.Text) and isinstance(b, ex.Text):
        return {-1, 1}
    return SIGNS - {sign for sign, low, high in ((1, a, b), (-1, b, a)) if _starts_at(high, low, program)}


def _starts_at(high: Expr, low: Expr, program: Program) -> bool:
    """Whether b is never below a, as under `b ~ DiscreteUniform(a + 1, n)` or `observe a < b`."""
    links = (link[:2] for event in program.events for link in event.links)
    if not ex.indices_in(low, high) and (low, high) in links:
        return True
    prior = _prior(high, program)
    if not prior or prior.distribution is not DISCRETE_UNIFORM or prior.targets[0].subscripts:
        return False
    terms = list(ex.summands(prior.operands[0]))
    unknown = [(sign, term) for sign, term in terms if ex.literal(term) is None]
    if len(unknown) != 1 or unknown[0][0] < 0 or sum(sign * (ex.literal(t) or 0) for sign, t in terms) < 0:
        return False
    return unknown[0][1] == low or _starts_at(unknown[0][1], low, program)


def _sign(value: Fraction | int) -> int:
    return (value > 0) - (value < 0)
