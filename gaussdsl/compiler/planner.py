"""Splitting a model into independent parts, and choosing the fewest variables to integrate in each."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import networkx as nx
from networkx.utils import UnionFind

from gaussdsl import limits
from gaussdsl.compiler.fitting import fitted
from gaussdsl.compiler.obstacles import Obstacle
from gaussdsl.compiler.plans import Part, Plan
from gaussdsl.compiler.plates import plate
from gaussdsl.compiler.rules import Rules
from gaussdsl.compiler.signature import Signature, is_gaussian
from gaussdsl.errors import UnsolvableError, listed
from gaussdsl.language import Graph, Observe

TRIES = 200  # sets of hyperparameters tried for one part
FINITE = ("Bernoulli", "Binomial", "BetaBinomial", "Categorical", "Hypergeometric")


@lru_cache(maxsize=64)
def plan(graph: Graph, signature: Signature) -> Plan:
    return _Planner(graph, signature).plan()


class _Planner:
    """What the data bears on is planned first, so that a prediction never changes how the rest is solved."""

    def __init__(self, graph: Graph, signature: Signature) -> None:
        self.graph, self.signature = graph, signature
        self.sizes = dict(signature.small)
        self.order = list(graph.order)
        self.constraints = [s for s in graph.observations if graph.subject(s) is None]
        self.unknown = (graph.random - (signature.observed - signature.partial)) | graph.fits.keys()
        self.reasons: dict[str, str] = {}

    def plan(self) -> Plan:
        graph, observed = self.graph, self.signature.observed
        roots = observed | {
            ref.name for s in self.constraints for ref in s.references if ref.name in graph.names
        }
        core = {
            name for layer in nx.bfs_layers(graph.names.reverse(copy=False), list(roots)) for name in layer
        }
        stateful = [name for name in self.order if name in graph.random or self._is_state(name)]
        taken = core.intersection(stateful)
        for name, fit in graph.fits.items():
            if observed and name not in core:
                raise UnsolvableError(
                    f"nothing that is observed depends on {name}, so it cannot be fitted", fit.span
                )
        hypers = frozenset().union(
            *(self._hypers(names, frozenset(), core) for names in self._components(taken))
        )

        barren = [name for name in stateful if name not in core]
        if (extended := self._extend(taken, barren, hypers, core)) is not None:
            return self._assemble({*taken, *barren}, extended, ())
        for group in graph.groups:
            new = {
                t.name
                for name in group
                if name in barren
                for s in graph.variables[name].statements
                for t in s.targets
            }
            ready = new and all(graph.parents(name) & graph.random <= taken | new for name in new)
            if ready and (extended := self._extend(taken, new, hypers, core)) is not None:
                taken, hypers = taken | new, extended
        return self._assemble(taken, hypers, tuple(name for name in barren if name in graph.random - taken))

    def _is_state(self, name: str) -> bool:
        """Whether a definition needs rows of its own, and cannot be substituted where it is read."""
        graph = self.graph
        if name in self.signature.observed:
            return True
        in_pieces = name in graph.recursive or len(graph.variables[name].statements) > 1
        return in_pieces and bool(graph.parents(name) & graph.random & self.unknown)

    def _components(self, names: Set[str]) -> Iterator[list[str]]:
        joined = UnionFind()
        for name in names:
            partners = (target.name for s in self.graph.variables[name].statements for target in s.targets)
            joined.union(*partners, *self.graph.parents(name) & self.unknown)
        for constraint in self.constraints:
            joined.union(*self.graph.depends(*constraint.operands))
        found = defaultdict(list)
        for name in filter(names.__contains__, self.order):
            found[joined[name]].append(name)
        return iter(found.values())

    def _rules(self, names: list[str], hypers: frozenset[str]) -> Part:
        within = set(names)
        constraints: list[Observe] = [s for s in self.constraints if self.graph.depends(*s.operands) & within]
        unknown = self.graph.random & self.unknown - hypers
        names = [
            n
            for n in names
            if n in self.graph.random | self.signature.observed or self.graph.parents(n) & unknown
        ]
        return Rules(self.graph, self.signature, names, constraints, hypers).part()

    def _extend(
        self, taken: Set[str], new: Iterable[str], hypers: frozenset[str], core: Set[str]
    ) -> frozenset[str] | None:
        """The hyperparameters with which `new` predictions are exact too, if there are any."""
        before = [hypers.intersection(names) for names in self._components(taken)]
        for names in self._components({*taken, *new}):
            ours = hypers.intersection(names)
            if not taken >= set(names):
                if ours and ours not in before:
                    return None
                try:
                    hypers |= self._hypers(names, ours, self.graph.random - core)
                except UnsolvableError:
                    return None
        return hypers

    def _hypers(self, names: list[str], start: frozenset[str], allowed: Set[str]) -> frozenset[str]:
        """Few enough scalars in the whole part, or else in each of its groups if those are independent."""
        try:
            if barrier := self._barrier(start):
                raise UnsolvableError(barrier)
            return self._search(names, start, allowed)
        except UnsolvableError:
            if (one := plate(self.graph, names)) is not None:
                scalars = set(names).difference(one.lookups, self.signature.vectors)
                signature = Signature(
                    self.signature.observed.intersection(names), small=frozenset((n, 1) for n in scalars)
                )
                with suppress(UnsolvableError):
                    group = plan(one.graph, signature)
                    reasons = {name: part.reasons[0] for part in group.parts for name in part.integrated}
                    if not group.sampled and start <= reasons.keys() <= start | allowed:
                        self.reasons |= reasons
                        return frozenset(reasons)
            raise

    def _search(self, names: list[str], start: frozenset[str], allowed: Set[str]) -> frozenset[str]:
        """Cheapest first: the fewest scalars, and then the fewest normal ones."""
        queue: list[tuple[int, int, list[str], dict[str, str]]] = [(0, 0, sorted(start), {})]
        seen, refusal = {start}, None
        while queue and len(seen) < TRIES:
            _, _, chosen, reasons = heapq.heappop(queue)
            hypers = frozenset(chosen)
            try:
                self._rules(names, hypers)
            except Obstacle as obstacle:
                options = [
                    hypers | cure
                    for cure in obstacle.cures
                    if cure <= allowed and not self._barrier(hypers | cure)
                ]
                if not (options or refusal) or not queue:
                    refusal = refusal if refusal and refusal[2] else (obstacle, hypers, not options)
                for option in set(options) - seen:
                    seen.add(option)
                    cost = (
                        sum(self.sizes[name] for name in option),
                        sum(is_gaussian(self.graph, n) for n in option),
                    )
                    heapq.heappush(
                        queue, (*cost, sorted(option), dict.fromkeys(option, obstacle.why) | reasons)
                    )
            else:
                self.reasons |= reasons
                return hypers
        assert refusal
        raise self._refusal(*refusal[:2])

    def _barrier(self, hypers: frozenset[str]) -> str | None:
        """Why these variables cannot be integrated numerically, if they cannot."""
        for name in sorted(hypers):
            variable = self.graph.variables[name]
            families = {draw.distribution for draw in variable.draws}
            if name in self.signature.observed:
                return f"{name} has missing values that are needed"
            if any(family.rank for family in families) or len(variable.draws) < len(variable.statements):
                return f"{name} is not a scalar with a prior"
            if any(family.discrete and family.name not in FINITE for family in families):
                return f"{name} has infinitely many values"
            if name not in self.sizes:
                return f"{name} has more than {limits.INTEGRATED} elements"
        if (count := sum(self.sizes[name] for name in hypers)) > limits.INTEGRATED:
            return f"{listed(sorted(hypers))} make {count} scalars"
        return None

    def _refusal(self, obstacle: Obstacle, hypers: frozenset[str]) -> UnsolvableError:
        cause, fix = f"this is not conjugate: {obstacle.why}", obstacle.fix
        if obstacle.cures and (barrier := self._barrier(hypers | obstacle.cures[0])):
            cause += f". Up to {limits.INTEGRATED} scalars can be integrated numerically, but {barrier}"
            scalars = sorted(
                name for name in hypers | obstacle.cures[0] if not self.graph.variables[name].axes
            )
            if "infinitely" in barrier:
                fix = "give it a prior with finitely many values, such as Binomial or BetaBinomial"
            elif scalars and "fit " not in fix and self.signature.observed.isdisjoint(scalars):
                fix += f"; or replace the priors with fit {', '.join(scalars)}"
        return UnsolvableError(cause, obstacle.span, fix)

    def _assemble(self, taken: Set[str], hypers: frozenset[str], sampled: tuple[str, ...]) -> Plan:
        graph, exact, parts = self.graph, set(), []
        for names in self._components(taken):
            integrated = tuple(filter(hypers.__contains__, names))
            read = frozenset().union(*map(graph.parents, names))
            read |= graph.depends(
                *(s.quantity for s in self.constraints if graph.depends(s.quantity) & set(names))
            )
            fits = tuple(fitted(graph, self.signature, name) for name in graph.fits if name in read)
            if integrated or fits:
                reasons = tuple(dict.fromkeys(self.reasons[name] for name in integrated))
                one = plate(graph, names) if self._barrier(frozenset(integrated)) else None
                parts.append(
                    replace(
                        self._rules(names, hypers),
                        integrated=integrated,
                        fitted=fits,
                        reasons=reasons,
                        plate=one,
                    )
                )
            else:
                exact.update(names)
        first = self._rules(list(filter(exact.__contains__, self.order)), frozenset())
        return Plan(graph, self.signature, (first, *parts), sampled)
