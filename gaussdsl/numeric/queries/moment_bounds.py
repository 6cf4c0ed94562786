"""Which moments a quantity has: interval arithmetic on the supports and tails of what it reads."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import networkx as nx
import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.expression import Evaluation
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.families import ClosedForm, Distribution
from gaussdsl.families.continuous import HALF_NORMAL, LOG_NORMAL, NORMAL
from gaussdsl.families.domains import CIRCLE
from gaussdsl.numeric.marginals.marginal import offsets_of
from gaussdsl.numeric.queries.interval_arithmetic import TailedInterval
from gaussdsl.numeric.queries.query import DerivedQuery
from gaussdsl.numeric.queries.record_arrays import NoRule, RecordEvaluator
from gaussdsl.numeric.solving.parts import SolvedPart
from gaussdsl.program import Define, Expr
from gaussdsl.program.identities import definitions_behind, is_comparison, share_terms

SUBGAUSSIAN = (NORMAL, HALF_NORMAL)  # their exponentials have every moment
CLUSTER_BITS = 62  # clusters that share a bit are taken for dependent, which is safe
JUST_OVER = 1e-9  # a moment of order m exists, so the tail's index is more than m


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
        values[name] = interval.replace(
            clusters=np.resize(np.bitwise_or.reduce(bits, axis=1), interval.shape)
        )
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


def _of_variable(bound: Bound, parts: Sequence[SolvedPart], name: str) -> TailedInterval:
    """With a batch axis of length 1. Of a variable that is only drawn, nothing is known but its support."""
    shape = bound.layout.shape(name)
    supports = np.array([_support(draw.distribution) for draw in bound.program.variables[name].draws])
    low, high = supports.min(), supports.max()
    found = TailedInterval.made(low=np.full(math.prod(shape), low), high=high)
    holders = [part for part in parts if name in part.part.names and name not in bound.forward]
    for segment in (segment for part in holders for segment in part.segments if segment.name == name):
        law = segment.law
        interval = _of_closed_form(law) if isinstance(law, ClosedForm) else _of_integrated(law, low, high)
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


def _of_integrated(law: Any, low: float, high: float) -> TailedInterval:
    """It tells only which moments it has. A mixture's bounds hold only at the lattice's points."""
    from gaussdsl.numeric.hyper import Mixture

    if not isinstance(law, Mixture):
        low, high = law.bounds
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
        rate=np.inf if law.family in SUBGAUSSIAN else 0,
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
                return value.replace(
                    high=value.high.clip(max=1), high_index=0, sharp=False, exponential=False
                )
        return value
