"""Which moments a quantity has: interval arithmetic that also carries a tail index at each end.

An end's index is k if P(|X| > t) falls as t^-k at an infinite end, or if the probability within e of a
finite end falls as e^k. So E|X|^m is finite for m below the indices of the infinite ends, and a reciprocal
turns the index at 0 into that of a tail. Each rule gives lower bounds on the indices, where 0 says nothing,
and marks those results in which they are `sharp`. `tailed_interval` runs a definition in this arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import networkx as nx
import numpy as np

from gaussdsl.arrays import Array, Floats, Ints, Mask
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.expression import Evaluation
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.families import ClosedForm, Distribution, Law
from gaussdsl.families.continuous import LOG_NORMAL
from gaussdsl.families.domains import CIRCLE
from gaussdsl.numeric.marginals.marginal import offsets_of
from gaussdsl.numeric.marginals.mixture import Mixture
from gaussdsl.numeric.queries.query import DerivedQuery
from gaussdsl.numeric.queries.record_arrays import NoRule, RecordArray, RecordEvaluator
from gaussdsl.numeric.solving.parts import PartPosterior
from gaussdsl.program import Define, Expr
from gaussdsl.program.identities import definitions_behind, is_comparison, share_terms

CLUSTER_BITS = 62  # clusters that share a bit are taken for dependent, which is safe
JUST_OVER = 1e-9  # a moment of order m exists, so the tail's index is more than m
FIELDS: dict[str, Any] = {
    "low": -np.inf,
    "high": np.inf,
    "low_index": 0.0,
    "high_index": 0.0,
    "rate": 0.0,  # E exp(t |X|) is finite for t below this
    "sharp": False,  # whether the ends and their indices are the true ones
    "dense": False,  # whether the density is positive throughout the interval
    "exponential": False,  # whether it is built on an exponential, whose moments are set by rare draws
    "clusters": np.int64(0),  # a bit for each cluster that it reads; two that share none are independent
}


def _field(key: str) -> Any:
    return property(lambda self: self.field(key))


class TailedInterval(RecordArray):
    """For each element of a random quantity, what is known of its support and its tails: the `FIELDS`."""

    low, high, low_index, high_index, rate, sharp, dense, exponential, clusters = map(_field, FIELDS)

    @classmethod
    def of(cls, value: Any) -> TailedInterval:
        if isinstance(value, TailedInterval):
            return value
        return cls.made(low=value, high=value, sharp=True, dense=True)

    @classmethod
    def made(cls, *operands: TailedInterval, **given: Any) -> TailedInterval:
        """A function of the `operands`. A field that is not `given`, or is NaN, is unknown."""
        fields: dict[str, Array] = {}
        for key, unknown in FIELDS.items():
            value = np.asarray(given.get(key, unknown), type(unknown))
            fields[key] = np.where(value == value, value, unknown)
        for operand in operands:
            fields["clusters"] = fields["clusters"] | operand.clusters
            fields["exponential"] = fields["exponential"] | operand.exponential
        fields["rate"] = np.where(np.isfinite(fields["high"] - fields["low"]), np.inf, fields["rate"])
        return cls.packed(**fields)

    def replace(self, **changes: Any) -> TailedInterval:
        return self.made(**{key: self.field(key) for key in FIELDS} | changes)

    def flattened(self) -> TailedInterval:
        return self.of(self.reshape(-1))

    @property
    def upper_tail(self) -> Floats:
        """The index of the upper tail, which is infinite if there is an upper bound."""
        return np.where(self.high == np.inf, self.high_index, np.inf)

    @property
    def lower_tail(self) -> Floats:
        return np.where(self.low == -np.inf, self.low_index, np.inf)

    @property
    def order(self) -> Floats:
        """The moments below this order exist."""
        return np.minimum(self.lower_tail, self.upper_tail)

    @property
    def at_zero(self) -> Floats:
        """Of a quantity that is not negative: the index of its reciprocal's tail."""
        return np.where(self.low > 0, np.inf, self.low_index)

    @property
    def spans_zero(self) -> Mask:
        return (self.low < 0) & (self.high > 0)

    @property
    def constant(self) -> Mask:
        return self.low == self.high

    def isnan(self) -> Mask:
        return np.zeros(self.shape, bool)

    def negative(self) -> TailedInterval:
        return self.replace(
            low=-self.high, high=-self.low, low_index=self.high_index, high_index=self.low_index
        )

    def _negated_where(self, negative: Mask) -> TailedInterval:
        return self.where(negative, -self, self)

    def _is_independent_of(self, other: TailedInterval) -> Mask:
        return self.clusters & other.clusters == 0

    def add(self, other: TailedInterval) -> TailedInterval:
        """The heavier tail dominates. To be near a finite end, both terms must be near theirs."""
        independent = self._is_independent_of(other)
        low, high = self.low + other.low, self.high + other.high
        lower = np.minimum(self.lower_tail, other.lower_tail)
        upper = np.minimum(self.upper_tail, other.upper_tail)
        at_low = _both_index(self.low_index, other.low_index, independent)
        at_high = _both_index(self.high_index, other.high_index, independent)
        return self.made(
            self,
            other,
            low=low,
            high=high,
            low_index=np.where(np.isinf(low), lower, at_low),
            high_index=np.where(np.isinf(high), upper, at_high),
            rate=_product_index(self.rate, other.rate, independent),
            sharp=self.sharp & other.sharp & independent,
            dense=self.dense & other.dense & independent,
        )

    def multiply(self, other: TailedInterval) -> TailedInterval:
        """Each tail comes from a pair of tails. A factor that is never positive is reflected first."""
        x, y = self._negated_where(self.high <= 0), other._negated_where(other.high <= 0)
        independent, scaled = x._is_independent_of(y), x.constant | y.constant
        corners = [np.where((a == 0) | (b == 0), 0, a * b) for a in (x.low, x.high) for b in (y.low, y.high)]
        low, high = np.min(corners, axis=0), np.max(corners, axis=0)

        def index(a: Floats, b: Floats, possible: Mask | bool = True) -> Floats:
            return np.where(possible, _product_index(a, b, independent), np.inf)

        both_negative = index(x.lower_tail, y.lower_tail, x.spans_zero & y.spans_zero)
        x_negative = index(x.lower_tail, y.upper_tail, x.spans_zero)
        y_negative = index(x.upper_tail, y.lower_tail, y.spans_zero)
        upper = np.minimum(index(x.upper_tail, y.upper_tail), both_negative)
        low_index = np.select(
            [scaled, np.isinf(low), low == 0],
            [x.low_index + y.low_index, np.minimum(x_negative, y_negative), index(x.at_zero, y.at_zero)],
        )
        high_index = np.select([scaled, np.isinf(high)], [x.high_index + y.high_index, upper])
        known = scaled | (np.isinf(low) | (low == 0)) & np.isinf(high)
        product = self.made(
            x,
            y,
            low=low,
            high=high,
            low_index=np.where(low == high, 0, low_index),
            high_index=np.where(low == high, 0, high_index),
            rate=np.fmax(x.rate / np.maximum(-y.low, y.high), y.rate / np.maximum(-x.low, x.high)),
            sharp=x.sharp & y.sharp & independent & known,
            dense=x.dense & y.dense & independent,
        )
        return product._negated_where((self.high <= 0) != (other.high <= 0))

    def _reciprocal(self) -> TailedInterval:
        """A positive density at 0 gives it tails like a Cauchy's."""
        x = self._negated_where(self.high <= 0)
        swapped = x.replace(
            low=1 / x.high, high=1 / np.abs(x.low), low_index=x.high_index, high_index=x.low_index, rate=0
        )
        index = np.where(self.dense, 1, 0)
        unbounded = self.made(self, low_index=index, high_index=index, sharp=self.dense)
        return self.where(self.spans_zero, unbounded, swapped._negated_where(self.high <= 0))

    def divide(self, other: TailedInterval) -> TailedInterval:
        return self * other._reciprocal()

    def absolute(self) -> TailedInterval:
        high = np.maximum(-self.low, self.high)
        folded = self.replace(
            low=0,
            high=high,
            low_index=np.where(self.dense, 1, 0),
            high_index=np.where(np.isinf(high), self.order, 0),
            sharp=self.sharp & self.dense & np.isinf(high),
        )
        return self.where(self.spans_zero, folded, self._negated_where(self.high <= 0))

    def power(self, other: TailedInterval) -> TailedInterval:
        """A constant power c divides the indices at 0 and at infinity by c. Any other is exp(y log x)."""
        c = other.low
        x = self.where(c % 2 == 0, abs(self), self)
        x = self.where(c % 1 == 0, x, x.replace(low=np.maximum(x.low, 0), sharp=x.sharp & (x.low >= 0)))
        x, c = self.where(c < 0, x._reciprocal(), x), np.abs(c)
        low, high = (np.sign(end) * np.abs(end) ** c for end in (x.low, x.high))
        raised = x.replace(
            low=low,
            high=high,
            low_index=np.where(np.isinf(low) | (low == 0), x.low_index / c, x.low_index),
            high_index=np.where(np.isinf(high) | (high == 0), x.high_index / c, x.high_index),
            rate=np.where(c <= 1, x.rate, 0),
            dense=x.dense & ~x.spans_zero,
        )
        varying = self.where(self.low >= 0, (other * self.log()).exp(), self.made(self, other))
        return self.where(other.constant, self.where(c == 0, 1.0, raised), varying)

    def log(self) -> TailedInterval:
        """A power law towards 0 or infinity becomes an exponential tail, which has every moment."""
        low, high = np.log(self.low.clip(0)), np.log(self.high)
        at_zero = np.where(self.low < 0, 0, self.at_zero)
        return self.made(
            clusters=self.clusters,
            low=low,
            high=high,
            low_index=np.where(np.isinf(low), np.inf * at_zero, self.low_index),
            high_index=np.where(np.isinf(high), np.inf * self.high_index, self.high_index),
            rate=np.minimum(at_zero, self.upper_tail),
        )

    def exp(self) -> TailedInterval:
        """An exponential tail becomes a power law, and a power law leaves no moment."""
        low, high = np.exp(self.low), np.exp(self.high)
        has_power_tails = (self.upper_tail < np.inf) & ((self.lower_tail < np.inf) | (low > 0))
        return self.made(
            self,
            low=low,
            high=high,
            low_index=np.where(low == 0, self.rate, self.low_index),
            high_index=np.where(np.isinf(high), self.rate, self.high_index),
            sharp=self.sharp & has_power_tails,
            exponential=np.isinf(high),
        )

    def maximum(self, other: TailedInterval) -> TailedInterval:
        """To be near the low end, both must be. Either may be near the high end."""
        independent = self._is_independent_of(other)
        low, high = np.maximum(self.low, other.low), np.maximum(self.high, other.high)
        a, b = (np.where(x.low == low, x.low_index, 0) for x in (self, other))
        return self.made(
            self,
            other,
            low=low,
            high=high,
            low_index=_both_index(a, b, independent),
            high_index=np.minimum(*(np.where(x.high == high, x.high_index, np.inf) for x in (self, other))),
            rate=np.minimum(self.rate, other.rate),
            sharp=self.sharp & other.sharp & independent,
        )

    def minimum(self, other: TailedInterval) -> TailedInterval:
        return -(-self).maximum(-other)

    def sin(self) -> TailedInterval:
        return self.made(low=-1, high=1, clusters=self.clusters)

    def _indicator(self, other: TailedInterval) -> TailedInterval:
        return self.made(low=0, high=1, clusters=self.clusters | other.clusters)

    cos = sin
    less = less_equal = greater = greater_equal = equal = not_equal = bitwise_and = _indicator


def _both_index(a: Floats, b: Floats, independent: Mask) -> Floats:
    """The index of two rare events together: their product if independent, or else at most the rarer."""
    return np.where(independent, a + b, np.maximum(a, b))


def _product_index(a: Floats, b: Floats, independent: Mask) -> Floats:
    """The tail index of a product: the lesser if independent, or else by Hölder's inequality."""
    return np.where(independent, np.minimum(a, b), 1 / (1 / a + 1 / b))


# From the laws of the variables to the interval of a quantity


@np.errstate(all="ignore")
def tailed_interval(query: DerivedQuery) -> TailedInterval:
    """For each of the name's elements that is not observed, flat."""
    bound, program, name = query.bound, query.program, query.name
    found = TailedInterval.made(low=np.full(query.size, -np.inf))  # nothing is known
    if name in program.random:
        found = _of_variable(bound, query.all_parts, name)
    elif all(is_comparison(statement.operands[0]) for statement in program.variables[name].statements):
        found = TailedInterval.made(low=np.zeros(query.size), high=1)
    elif definitions_behind(program, name).isdisjoint(program.recursive):
        with suppress(NoRule):
            evaluator = _IntervalEvaluator(bound.evaluator, _inputs(query), TailedInterval)
            found = TailedInterval.of(evaluator.array(name))
    found = found.flattened()
    return TailedInterval.of(found[bound.missing[name].ravel()]) if name in bound.missing else found


def _inputs(query: DerivedQuery) -> dict[str, Floats]:
    """What a definition reads: numbers for fitted values and data, and intervals for unknowns."""
    bound, read = query.bound, query.program.parents(query.name) & query.program.random
    unknown = {name for name in read if name not in bound.observed or name in bound.missing}
    clusters = query.clusters()
    if not unknown <= clusters.keys():
        clusters = _connected_components(bound)
    values = query.fitted | {name: bound.evaluator.data(name) for name in read - unknown}
    for name in unknown:
        interval = _of_variable(bound, query.all_parts, name)
        bits = np.where(clusters[name] < 0, 0, 1 << clusters[name] % CLUSTER_BITS)
        read_bits = np.bitwise_or.reduce(bits, axis=1)
        values[name] = interval.replace(clusters=np.resize(read_bits, interval.shape))
    return values


def _connected_components(bound: Bound) -> dict[str, Ints]:
    """One cluster for all of each variable. Two that no statement or datum links are independent."""
    program, links = bound.program, nx.Graph()
    linked = [{name, *program.parents(name)} for name in (*program.random, *bound.observed)]
    for statement in program.statements:
        if not isinstance(statement, Define):
            linked.append(set(program.depends(*statement.targets, *statement.operands)))
    for names in filter(None, linked):
        nx.add_star(links, names)
    components = sorted(nx.connected_components(links), key=min)
    return {name: np.full((1, 1), k) for k, names in enumerate(components) for name in names}


def _of_variable(bound: Bound, parts: Sequence[PartPosterior], name: str) -> TailedInterval:
    """With a batch axis of length 1. Of a variable that is only drawn, nothing is known but its support."""
    shape = bound.layout.shape(name)
    supports = np.array([_support(draw.distribution) for draw in bound.program.variables[name].draws])
    low, high = supports.min(), supports.max()
    found = TailedInterval.made(low=np.full(math.prod(shape), low), high=high)
    holders = [part for part in parts if name in part.part.names and name not in bound.forward]
    for segment in (segment for part in holders for segment in part.segments(name)):
        law = segment.law
        interval = _of_closed_form(law) if isinstance(law, ClosedForm) else _of_integrated(law, (low, high))
        found[offsets_of(segment)] = interval.flattened()
    if name in bound.observed:
        data = bound.evaluator.data(name).ravel()
        found = TailedInterval.where(np.isnan(data), found, data)
    return TailedInterval.of(found.reshape(1, *shape))


def _support(family: Distribution) -> tuple[float, float]:
    """Whatever its parameters are."""
    if family.rank == 2 or family.support is CIRCLE:
        return -np.inf, np.inf
    low, high = family.bounds()
    return float(np.min(low)), float(np.max(high))


def _of_integrated(law: Law, support: tuple[float, float]) -> TailedInterval:
    """It tells only which moments it has. A mixture's bounds hold only at the lattice's points."""
    low, high = support if isinstance(law, Mixture) and law.method != "exact" else law.bounds
    index = np.select([np.isfinite(law.var), np.isfinite(law.mean)], [2 + JUST_OVER, 1 + JUST_OVER])
    return TailedInterval.made(
        low=low, high=high, low_index=index * np.isinf(low), high_index=index * np.isinf(high)
    )


def _of_closed_form(law: ClosedForm) -> TailedInterval:
    low, high = law.bounds
    law = law.marginal if law.family.rank else law
    tail_index = law.family.tail_index(**law.params)
    at_low, at_high = (0, 0) if law.discrete else law.family.bound_indices(**law.params)
    regular = np.isfinite(law.quantile(0.5)) & (law.var != 0)  # proper, and not a point mass
    return TailedInterval.made(
        low=np.where(law.var == 0, law.mean, low),
        high=np.where(law.var == 0, law.mean, high),
        low_index=np.where(regular, np.where(np.isinf(low), tail_index, at_low), 0),
        high_index=np.where(regular, np.where(np.isinf(high), tail_index, at_high), 0),
        rate=np.inf if law.family.subgaussian else 0,
        sharp=regular & (not law.discrete),
        dense=regular & (not law.discrete),
        exponential=law.family is LOG_NORMAL,
    )


class _IntervalEvaluator(RecordEvaluator):
    def evaluate(self, node: Expr, scope: Scope | None = None, lenient: bool = False) -> Value:
        return _CappingShares(self, lenient).run(node, scope or Scope())


class _CappingShares(Evaluation):
    """Intervals alone do not show that a/(a + b) and r[j]/sum(r) are at most 1."""

    def value(self, node: Expr, scope: Scope) -> Value:
        value = super().value(node, scope)
        if isinstance(value, TailedInterval) and (terms := share_terms(node, self.layout.program)):
            intervals = (TailedInterval.of(affine.offset_of(self.value(term, scope))) for term in terms)
            if all((interval.low >= 0).all() for interval in intervals):
                high = value.high.clip(max=1)
                return value.replace(high=high, high_index=0, sharp=False, exponential=False)
        return value
