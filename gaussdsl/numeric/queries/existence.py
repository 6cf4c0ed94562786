"""The range of a quantity and the order of its moments, from the supports and tails of what it reads."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import networkx as nx
import numpy as np

from gaussdsl.arrays import Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.expression import Evaluation
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.families import ClosedForm, Distribution
from gaussdsl.families.domains import CIRCLE
from gaussdsl.numeric.marginals.marginal import offsets_of
from gaussdsl.numeric.queries.ranges import TailedInterval
from gaussdsl.numeric.queries.structured import StructuredEvaluator, Unsupported
from gaussdsl.numeric.solving.parts import SolvedPart
from gaussdsl.program import Define, Expr, Ref
from gaussdsl.program import expressions as ex
from gaussdsl.program.forms import substituted

SUBGAUSSIAN = ("N", "HalfNormal")  # their exponentials have every moment


@np.errstate(all="ignore")
def range_of(
    bound: Bound, parts: Sequence[SolvedPart], name: str, independence: Callable[[], Mapping[str, Ints]]
) -> TailedInterval:
    """For each element, flat. A recursion is not followed. `independence` gives the ties that it knows."""
    program, size = bound.program, math.prod(bound.layout.shape(name))
    if name in program.random:
        return _variable(bound, parts, name).flattened()
    if all(isinstance(statement.operands[0], ex.Compare) for statement in program.variables[name].statements):
        return TailedInterval.made(low=np.zeros(size), high=1)
    definitions = program.derived.intersection(program.ancestry(name, program.derived.__contains__))
    if definitions.isdisjoint(program.recursive):
        values: dict[str, Value] = {key: value[None] for part in parts for key, value in part.fitted.items()}
        read = program.parents(name) & program.random
        unknown = {each for each in read if each not in bound.observed or each in bound.missing}
        ties = independence()
        if not unknown <= ties.keys():
            ties = {each: np.full((1, 1), k) for each, k in _components(bound).items()}
        for each in read - unknown:
            values[each] = bound.evaluator.data(each)
        for each in unknown:
            known = _variable(bound, parts, each)
            bits = np.bitwise_or.reduce(np.where(ties[each] < 0, 0, 1 << ties[each] % 62), axis=1)
            values[each] = known.but(parts=np.resize(bits, known.shape))
        with suppress(Unsupported):
            return TailedInterval.of(
                _Evaluator(bound.evaluator, values, TailedInterval).array(name)
            ).flattened()
    return TailedInterval.made(low=np.full(size, -np.inf))


def _components(bound: Bound) -> dict[str, int]:
    """A number for each random variable. Two that no statement or datum links are independent."""
    program, links = bound.program, nx.Graph()
    linked = [{name, *program.parents(name)} for name in (*program.random, *bound.observed)]
    linked += [
        set(program.depends(*s.targets, *s.operands)) for s in program.statements if not isinstance(s, Define)
    ]
    for names in filter(None, linked):
        nx.add_star(links, names)
    groups = sorted(nx.connected_components(links), key=min)
    return {name: k for k, names in enumerate(groups) for name in names}


def _variable(bound: Bound, parts: Sequence[SolvedPart], name: str) -> TailedInterval:
    """Of a random variable, with one world. What is only drawn is known by its families' supports."""
    shape = bound.layout.shape(name)
    lows, highs = zip(*(_support(d.distribution) for d in bound.program.variables[name].draws), strict=True)
    found = TailedInterval.made(low=np.full(math.prod(shape), min(lows)), high=max(highs))
    for part in parts:
        for segment in part.segments if name in part.part.names and name not in bound.forward else ():
            if segment.name == name:
                found[offsets_of(segment)] = _of_law(segment.law, min(lows), max(highs)).flattened()
    if name in bound.observed:
        data = bound.evaluator.data(name).ravel()
        found = TailedInterval.chosen(np.isnan(data), found, data)
    return TailedInterval.of(found.reshape(1, *shape))


def _support(family: Distribution) -> tuple[float, float]:
    """Whatever its parameters are."""
    if family.rank == 2 or family.support is CIRCLE:
        return -np.inf, np.inf
    low, high = family.bounds()
    return float(np.min(low)), float(np.max(high))


def _of_law(law: Any, low: float, high: float) -> TailedInterval:
    """An integrated law tells only which moments it has, and its bounds unless it is a mixture."""
    if not isinstance(law, ClosedForm):
        order = np.select([np.isfinite(law.var), np.isfinite(law.mean)], [2 + 1e-9, 1 + 1e-9])
        low, high = (low, high) if hasattr(law, "law") else law.bounds
        return TailedInterval.made(
            low=low, high=high, low_index=order * np.isinf(low), high_index=order * np.isinf(high)
        )
    bounds, law = law.bounds, law.marginal if law.family.rank else law
    family, tail = law.family, law.family.tail_index(**law.params)
    at_low, at_high = family.bound_indices(**law.params) if not law.discrete else (0, 0)
    regular = np.isfinite(law.quantile(0.5)) & (law.var != 0)
    return TailedInterval.made(
        low=np.where(law.var == 0, law.mean, bounds[0]),
        high=np.where(law.var == 0, law.mean, bounds[1]),
        low_index=np.where(regular, np.where(np.isinf(bounds[0]), tail, at_low), 0),
        high_index=np.where(regular, np.where(np.isinf(bounds[1]), tail, at_high), 0),
        rate=np.inf if family.name in SUBGAUSSIAN else 0,
        sharp=regular & (not law.discrete),
        dense=regular & (not law.discrete),
        exponential=family.name == "LogNormal",
    )


class _Evaluator(StructuredEvaluator):
    def evaluate(self, node: Expr, scope: Scope | None = None, lenient: bool = False) -> Value:
        return _WithShares(self, lenient).run(node, scope or Scope())


class _WithShares(Evaluation):
    """Intervals alone do not show that a/(a + b) and r[j]/sum(r) are at most 1."""

    def value(self, node: Expr, scope: Scope) -> Value:
        value = super().value(node, scope)
        if isinstance(node, ex.Binary) and node.op == "/" and isinstance(value, TailedInterval):
            terms = self._terms_among(node.left, node.right)
            if terms and all(
                (TailedInterval.of(affine.offset_of(self.value(term, scope))).low >= 0).all()
                for term in terms
            ):
                return value.but(high=value.high.clip(max=1), high_index=0, sharp=False, exponential=False)
        return value

    def _terms_among(self, part: Expr, whole: Expr) -> list[Expr]:
        """The terms of a sum, if `part` is one of them or some of them."""
        program = self.layout.program
        if isinstance(whole, Ref) and whole.name in program.derived:
            whole = substituted(whole, program) or whole
        match part, whole:
            case Ref(name=name), ex.Call(function="sum", argument=Ref(subscripts=()) as array) if (
                array.name == name
            ):
                return [array]
            case ex.Call(function=f, argument=Ref(name=name)), ex.Call(
                function="sum", argument=ex.Call(argument=Ref(subscripts=()) as inner) as array
            ) if (f, name) == (array.function, inner.name):
                return [array]
        terms, own = list(ex.summands(whole)), list(ex.summands(part))
        among = all(own.count(term) <= terms.count(term) for term in own)
        return [term for _, term in terms] if among and all(sign > 0 for sign, _ in terms) else []
