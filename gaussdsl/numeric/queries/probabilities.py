"""The probability of a comparison whose sides are affine, from the tails of their difference."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, reduce

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.evaluation.affine import offset_of
from gaussdsl.binding.evaluation.scope import in_place, scope_of
from gaussdsl.errors import GaussError
from gaussdsl.families import ClosedForm
from gaussdsl.families.continuous import GAMMA
from gaussdsl.families.discrete import BERNOULLI
from gaussdsl.families.law import least_exact
from gaussdsl.numeric.marginals.marginal import offsets_of
from gaussdsl.numeric.marginals.scalar_sums import has_atoms
from gaussdsl.numeric.marginals.segments import Addend, NoClosedForm
from gaussdsl.numeric.marginals.sums import below
from gaussdsl.numeric.queries.linear_combinations import ClosedFormRun, LinearCombination
from gaussdsl.numeric.queries.query import DerivedQuery
from gaussdsl.numeric.queries.sampling import DRAWS
from gaussdsl.program import Expr
from gaussdsl.program.identities import (
    NEGATED,
    SignTests,
    is_comparison,
    sign_tests,
    tail_event,
    with_logged_sides,
)

# What a probability costs at one point of the lattice, in the units of `SolvedPart.cost`
POINT_COST, QUADRATURE_COST = 100, 3_000
MONTE_CARLO_ERROR = 0.5 / math.sqrt(DRAWS)  # the most that a proportion of the draws can have
SMALL = 1e-3  # a probability under this loses digits if it is worked out as 1 less two tails


class Indicator(ClosedForm):
    """The Bernoulli law of an event. It has an `se` if its quadrature did not converge."""

    def __init__(self, probability: Floats, method: str, error: Floats | None = None) -> None:
        super().__init__(BERNOULLI, {"p": probability.clip(0, 1)})
        self.method = method
        if error is not None and error.any():
            self.se = error


def indicator_law(query: DerivedQuery) -> Indicator:
    """Of a quantity that is defined as a comparison. Positive sides are tried as logarithms first."""
    node = query.definition()
    if query.latent and is_comparison(node):
        with suppress(NoClosedForm, GaussError):
            return _averaged(query, with_logged_sides(node, query.program, query.latent))
    return _averaged(query, node)


def tail_law(query: DerivedQuery) -> Indicator:
    """Of `x[t] > c` for one constant c, from the marginals of x, which may be mixtures."""
    program, layout = query.program, query.bound.layout
    if (found := tail_event(query.definition(), program)) is None:
        raise NoClosedForm
    x, op, c = found
    if x.name not in query.latent & program.random - program.categorical:
        raise NoClosedForm
    evaluator, piece = query.bound.evaluator, next(layout.pieces(query.name))
    limit = evaluator.numbers(c).item()
    limit = np.nextafter(limit, -np.inf) if op in ("<", ">=") else limit  # P(x < c) = P(x <= just below c)
    tails = _tails(query, x.name, limit, upper=op in (">", ">="))
    picked = evaluator.given({x.name: tails}).numbers(x, scope_of(piece, layout))
    if np.isnan(picked).any():
        raise NoClosedForm
    shape = layout.shape(query.name)
    placed = offset_of(in_place(picked, piece, shape[len(piece.box) :]))
    return Indicator(np.broadcast_to(placed, (1, *shape)).ravel(), "exact")


def _tails(query: DerivedQuery, name: str, limit: float, upper: bool) -> Floats:
    """P(x > limit) or P(x <= limit) for each element that is observed or has an exact law, and else NaN."""
    bound = query.bound
    tails = np.full((1, *bound.layout.shape(name)), np.nan)
    if name in bound.observed and bound.until is None:
        data = bound.evaluator.data(name)
        tails = np.where(np.isnan(data), np.nan, (data > limit) == upper)
    for segment in (segment for part in query.parts for segment in part.segments(name)):
        if segment.law.method == "exact":
            tails.flat[offsets_of(segment)] = segment.law.sf(limit) if upper else segment.law.cdf(limit)
    return tails


def _averaged(query: DerivedQuery, node: Expr) -> Indicator:
    """P(event) = E P(event | integrated scalars)."""
    tests = sign_tests(node, query.program, query.latent)
    if tests is None:
        raise NoClosedForm
    known, method = _conditional(query, tests)
    if not query.lattice:
        return Indicator(known[0, 0], method)
    from gaussdsl.numeric.hyper.quadrature_probability import mean_probabilities

    def at(points: Floats) -> Floats:
        return _conditional(query.at(points), tests)[0]

    element_cost = 1 if method == "exact" else QUADRATURE_COST
    cost = POINT_COST + query.lattice_part.cost + known.shape[-1] * element_cost
    with suppress(GaussError):
        probability, error = mean_probabilities(query.lattice, at, known, cost)
        if error.max() <= MONTE_CARLO_ERROR:
            return Indicator(probability, least_exact([method, query.lattice.method]), error)
    raise NoClosedForm


def _conditional(query: DerivedQuery, tests: SignTests) -> tuple[Floats, str]:
    """P(event | integrated scalars) and its guide, as (points, 2, elements); and the method.

    A guide shows the quadrature where the event's boundary lies. For an interval or an equality it is the
    probability of one side, which is monotone across it; any other event is its own guide.
    """
    batches, methods = [], []
    for differences in query.evaluated(tests.differences):
        events = list(map(_SignTest, differences, tests.ops))
        first = events[0]
        if len(events) == 2:
            guide = first.fails()
            probability = np.minimum(guide + events[1].fails(), 1) if tests.complement else _between(*events)
        elif first.op in ("==", "!="):
            probability, guide = first.equality()
        else:
            probability = guide = first.holds()
        batches.append(np.stack(np.broadcast_arrays(probability, guide), axis=1))
        methods += [event.method for event in events]
    found = query.stacked(batches)
    if np.isnan(found).any():
        raise NoClosedForm
    return found, least_exact(methods)


class _SignTest:
    """The event `difference op 0`. Its probabilities have the axes (batch, elements)."""

    def __init__(self, difference: LinearCombination, op: str) -> None:
        self.op, self.limit = op, -difference.offset
        self.method = "exact"  # the least exact that its probabilities have taken
        if not self.limit.any():
            _unnormalise_dirichlet(difference)
        self.groups = list(difference.split())
        self.tail = cache(self._tail)

    def holds(self) -> Floats:
        return self.tail(self.op)

    def fails(self) -> Floats:
        return self.tail(NEGATED[self.op])

    def _tail(self, op: str) -> Floats:
        """P(difference op 0), for an inequality."""
        sign, found = 1 if op in ("<", "<=") else -1, []
        for rows, addends in self.groups:
            signed = [Addend(addend.law, sign * addend.coef) for addend in addends]
            probability, method = below(signed, sign * self.limit[:, rows], strict=op in ("<", ">"))
            found.append(probability)
            self.method = least_exact([self.method, method])
        return self._gathered(found)

    def equality(self) -> tuple[Floats, Floats]:
        """Of == or !=, and of > as its guide. The difference can be 0 only if every term is discrete."""
        discrete = [
            reduce(np.logical_and, map(has_atoms, terms), np.ones((1, 1))) for _, terms in self.groups
        ]
        possible = self._gathered(discrete) > 0
        if not possible.any():
            return np.full(possible.shape, float(self.op == "!=")), np.zeros((1, 1))
        over, under = self.tail(">"), self.tail("<")
        if self.op == "!=":
            return np.where(possible, over + under, 1), over
        equal = np.where(over < under, self.tail(">=") - over, self.tail("<=") - under)  # in the smaller tail
        return np.where(possible, equal, 0), over

    def _gathered(self, found: Sequence[Floats]) -> Floats:
        """An array for each group of rows, as one."""
        whole = np.zeros((max(map(len, found), default=1), self.limit.shape[1]))
        for (rows, _), each in zip(self.groups, found, strict=True):
            whole[:, rows] = each
        return whole


def _between(a: _SignTest, b: _SignTest) -> Floats:
    """The probability of an interval. Where that is small, it is the difference of the two small tails."""
    probability = 1 - a.fails() - b.fails()
    if (probability < SMALL).any():
        probability = np.where(a.fails() > b.fails(), a.holds() - b.fails(), b.holds() - a.fails())
    return probability.clip(0)


def _unnormalise_dirichlet(linear: LinearCombination) -> None:
    """If each row reads one Dirichlet vector p, put independent gammas g in its place.

    As p = g / sum(g), the combinations c.p and c.g have the same sign.
    """
    match linear.runs:
        case [ClosedFormRun(start, clusters, law)] if law.family.simplex:
            cols = linear.entries().cols
            if ((clusters[cols] == clusters[cols.max(axis=1, keepdims=True)]) | (cols < 0)).all():
                shape = law.params["alpha"].reshape(law.shape[0], -1)
                gammas = ClosedForm(GAMMA, {"shape": shape, "rate": np.ones(shape.shape)})
                linear.runs = [ClosedFormRun(start, np.arange(len(clusters)), gammas)]
