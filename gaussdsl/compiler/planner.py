"""Splitting a model into independent parts, and choosing the fewest variables to integrate in each."""

import heapq
import math
from collections import defaultdict
from collections.abc import Set
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from networkx.utils import UnionFind

from gaussdsl import limits
from gaussdsl.compiler.fitting import fitted
from gaussdsl.compiler.obstacles import Obstacle
from gaussdsl.compiler.plans import Fitted, Part, Plan
from gaussdsl.compiler.plates import plate
from gaussdsl.compiler.rules import blocks
from gaussdsl.compiler.signature import FEW, Signature
from gaussdsl.compiler.unsolved import Unsolved
from gaussdsl.errors import NotConjugate, UnsolvableError, listed
from gaussdsl.program import Define, Observe, Program

TRIES = 200  # sets of hyperparameters tried for one part
ENUMERATED = "it has finitely many values"
FEW_MODES = 64  # joint values of a finite array, up to which each may have a lattice of any size
AXIS_POINTS = 40  # about how many points a lattice has along a continuous scalar


@lru_cache(maxsize=64)
def plan(program: Program, signature: Signature, predicts: bool = True) -> Plan:
    """Unless it `predicts`, all that no data or constraint bears on is left to be drawn."""
    return _Planner(program, signature).plan(predicts)


class _Barrier(NamedTuple):
    """Why some variables cannot be integrated numerically."""

    reason: str
    fix: str | None = None


class _Planner:
    """What the data bears on is planned first, so that a prediction never changes how the rest is solved.

    A variable with nothing observed at or below it is barren: it is a prediction. `hypers` are the
    hyperparameters: the variables to integrate numerically, given which the rules solve the rest exactly.
    """

    def __init__(self, program: Program, signature: Signature) -> None:
        self.program, self.signature = program, signature
        self.sizes, self.finite = dict(signature.small), dict(signature.finite)
        self.unknown = (program.random - (signature.observed - signature.partial)) | program.fits.keys()
        seen = signature.observed.union(ref.name for s in program.constraints for ref in s.references)
        self.informed = program.with_ancestors(*seen)  # all that is not barren
        self.reasons: dict[str, str] = {}  # why each hyperparameter is one

    def plan(self, predicts: bool) -> Plan:
        program = self.program
        for name, fit in program.fits.items():
            if self.signature.observed and name not in self.informed:
                cause = f"nothing that is observed depends on {name}, so it cannot be fitted"
                raise UnsolvableError(cause, fit.span)
        names = [name for name in program.order if name in program.random or self._is_state(name)]
        taken, hypers = self.informed.intersection(names), frozenset[str]()
        for component in self._components(taken):
            hypers |= self._hypers(component, frozenset(), self.informed)
        if not predicts:
            return self._assemble(taken, hypers)

        # The predictions that the rules cover are added: all at once, or else a group at a time.
        barren = frozenset(names) - taken
        if (extended := self._extend(taken, barren, hypers)) is not None:
            return self._assemble(taken | barren, extended)
        for group in program.groups:
            new = {
                partner for name in barren.intersection(group) for partner in program.variables[name].partners
            }
            is_ready = new and all(program.parents(name) & program.random <= taken | new for name in new)
            if is_ready and (extended := self._extend(taken, new, hypers)) is not None:
                taken, hypers = taken | new, extended
        return self._assemble(taken, hypers)

    def _is_state(self, name: str) -> bool:
        """Whether a definition needs rows of its own, and cannot be substituted where it is read."""
        program = self.program
        if name in self.signature.observed:
            return True
        in_pieces = name in program.recursive or len(program.variables[name].statements) > 1
        return in_pieces and bool(program.parents(name) & program.random & self.unknown)

    def _components(self, names: Set[str]) -> list[list[str]]:
        """The connected components, where only an unknown links its children. Each has parents first."""
        joined = UnionFind()
        for name in names:
            joined.union(*self.program.variables[name].partners, *self.program.parents(name) & self.unknown)
        for constraint in self.program.constraints:
            joined.union(*self.program.depends(*constraint.operands))
        found = defaultdict(list)
        for name in filter(names.__contains__, self.program.order):
            found[joined[name]].append(name)
        return list(found.values())

    def _constraints(self, names: list[str]) -> list[Observe]:
        return [s for s in self.program.constraints if not self.program.depends(s.quantity).isdisjoint(names)]

    def _part(self, names: list[str], hypers: frozenset[str]) -> Part:
        """A component in blocks. A definition is left out if it reads no unknown, or only finite ones."""
        program, constraints = self.program, self._constraints(names)
        stated, unknown = program.random | self.signature.observed, (program.random & self.unknown) - hypers
        continuous = unknown.difference(self.finite)
        names = [name for name in names if name in stated or program.parents(name) & continuous]
        return Part(tuple(names), blocks(Unsolved(program, self.signature, names, constraints, hypers)))

    def _extend(self, taken: Set[str], new: Set[str], hypers: frozenset[str]) -> frozenset[str] | None:
        """The hyperparameters with which `new` predictions are exact too, if there are any."""
        before = [hypers.intersection(names) for names in self._components(taken)]
        for names in self._components(taken | new):
            if taken >= set(names):
                continue
            ours = hypers.intersection(names)
            if ours and ours not in before:  # it would join two integrals into one
                return None
            try:
                hypers |= self._hypers(names, ours, self.program.random - self.informed)
            except UnsolvableError:
                return None
        return hypers

    def _hypers(self, names: list[str], start: frozenset[str], allowed: Set[str]) -> frozenset[str]:
        """Few enough scalars in the whole part, or else in each of its groups if those are independent."""
        try:
            if barrier := self._barrier(start):
                raise UnsolvableError(barrier.reason)
            return self._with_few_enumerated(names, self._search(names, start, allowed), allowed)
        except UnsolvableError:
            reasons = self._within_groups(names)
            if reasons is None or not start <= reasons.keys() <= start | allowed:
                raise
            self.reasons |= reasons
            return frozenset(reasons)

    def _with_few_enumerated(
        self, names: list[str], hypers: frozenset[str], allowed: Set[str]
    ) -> frozenset[str]:
        """A few finite scalars are enumerated rather than eliminated, so that all below them is a mixture."""
        if self.finite.keys().isdisjoint(names):
            return hypers
        hidden = self._part(names, hypers).hidden
        read = self.program.constrained.union(*map(self.program.parents, names))
        few = hidden & read
        if not few or not few <= allowed or any(self.program.variables[name].axes for name in few):
            return hypers
        both = hypers | few
        has_room = not self._scalars(both) or self._scalars(both) + len(few) <= limits.INTEGRATED
        if not has_room or self._joint_values(both) > FEW or self._barrier(both):
            return hypers
        try:
            self._part(names, both)
        except Obstacle:
            return hypers
        self.reasons |= dict.fromkeys(few, ENUMERATED)
        return both

    def _within_groups(self, names: list[str]) -> dict[str, str] | None:
        """What one group integrates and why, if the groups are independent and one can be solved."""
        if (one := plate(self.program, names)) is None:
            return None
        per_group = set(names).difference(one.lookups)
        small = frozenset((name, 1) for name in per_group if not self.program.is_vector_valued(name))
        observed = self.signature.observed.intersection(names)
        finite = frozenset((name, 2) for name in per_group.intersection(self.finite) - observed)
        try:
            group = plan(one.program, Signature(observed, small=small, finite=finite))
        except UnsolvableError:
            return None
        if group.sampled:
            return None
        return {name: part.reasons[0] for part in group.parts for name in part.integrated}

    def _search(self, names: list[str], start: frozenset[str], allowed: Set[str]) -> frozenset[str]:
        """Best-first search over sets of hyperparameters, adding to each what would cure its obstacle.

        If it fails, it reports an obstacle at which the search had no other set left to try.
        """
        queue: list[tuple[tuple[int, ...], list[str], dict[str, str]]] = [((), sorted(start), {})]
        seen, refusal, is_incurable = {start}, None, False
        while queue and len(seen) < TRIES:
            _, chosen, reasons = heapq.heappop(queue)
            hypers = frozenset(chosen)
            try:
                self._part(names, hypers)
            except Obstacle as obstacle:
                cured = {hypers | cure for cure in obstacle.cures if cure <= allowed}
                options = {option for option in cured if not self._barrier(option)}
                if not is_incurable and (not queue or not (options or refusal)):
                    refusal, is_incurable = (obstacle, hypers), not options
                for option in options - seen:
                    seen.add(option)
                    why = dict.fromkeys(option, obstacle.why) | reasons
                    heapq.heappush(queue, (self._cost(option), sorted(option), why))
            else:
                self.reasons |= reasons
                return hypers
        assert refusal
        raise self._refusal(*refusal)

    def _scalars(self, hypers: Set[str]) -> int:
        """How many continuous scalars they make."""
        return sum(self.sizes[name] for name in hypers if name not in self.finite)

    def _joint_values(self, hypers: Set[str]) -> int:
        return math.prod(self.finite.get(name, 1) for name in hypers)

    def _has_finite_array(self, hypers: Set[str]) -> bool:
        return any(name in self.finite and self.program.variables[name].axes for name in hypers)

    def _cost(self, hypers: Set[str]) -> tuple[int, ...]:
        """The key by which sets of hyperparameters are tried, the least first.

        A short exact sum comes first. A finite array beside continuous scalars comes last, as each of its
        values has its own mode. Ties go to the fewest points, and then to the fewest normal variables.
        """
        scalars, values = self._scalars(hypers), self._joint_values(hypers)
        normals = sum(name in self.program.gaussian for name in hypers)
        # To eliminate a change point or two would take all their values too, and at each point of a lattice.
        are_few = values <= FEW or (len(hypers) <= 2 and not self._has_finite_array(hypers))
        is_short_sum = not scalars and are_few
        has_many_modes = scalars > 0 and self._has_finite_array(hypers)
        # Rows that were summarised for a conjugate prior are of no use if that is integrated.
        conjugate_data = self.signature.summarised - self.program.gaussian
        loses_rows = any(self.program.parents(name) & hypers for name in conjugate_data)
        return loses_rows, not is_short_sum, has_many_modes, values * AXIS_POINTS**scalars, normals

    def _barrier(self, hypers: frozenset[str]) -> _Barrier | None:
        """Why these variables cannot be integrated numerically, if they cannot."""
        for name in sorted(hypers):
            variable = self.program.variables[name]
            families = {draw.distribution for draw in variable.draws}
            if name in self.signature.observed and not (name in self.finite and name in self.unknown):
                return _Barrier(f"{name} has missing values that are needed")
            defined = [s.value for s in variable.statements if isinstance(s, Define)]
            is_array = any(family.rank and not family.simplex for family in families)
            if is_array or self.program.depends(*defined):
                return _Barrier(f"{name} is not a scalar with a prior")
            if name not in self.finite and any(family.discrete for family in families):
                fix = "give it a prior with finitely many values, such as DiscreteUniform or Binomial"
                return _Barrier(f"{name} has no largest value", fix)
            if name not in self.finite and name not in self.sizes:
                return _Barrier(f"{name} has more than {limits.INTEGRATED} elements")
        continuous, finite = sorted(hypers - self.finite.keys()), sorted(hypers & self.finite.keys())
        if (count := self._scalars(hypers)) > limits.INTEGRATED:
            return _Barrier(f"{listed(continuous)} make {count} scalars")
        # Of one scalar's values few are probable, but those of an array all take a lattice.
        points = AXIS_POINTS**count if self._has_finite_array(hypers) else 1
        values = self._joint_values(hypers)
        if values > FEW_MODES and values * points > limits.POINTS:
            return _Barrier(f"the joint values of {listed(finite)} are too many to try one by one")
        return None

    def _refusal(self, obstacle: Obstacle, hypers: frozenset[str]) -> NotConjugate:
        reason, fix = obstacle.why, obstacle.fix
        if obstacle.cures and (barrier := self._barrier(wanted := hypers | obstacle.cures[0])):
            limit = f"Up to {limits.INTEGRATED} scalars can be integrated numerically"
            reason += f". {limit}, but {barrier.reason}"
            scalars = sorted(name for name in wanted if not self.program.rank(name))
            if barrier.fix:
                fix = barrier.fix
            elif scalars and not obstacle.advises_fit and self.signature.observed.isdisjoint(scalars):
                fix += f"; or replace the priors with fit {', '.join(scalars)}"
        if gaps := sorted(self.signature.partial.intersection(self.finite) & set().union(*obstacle.cures)):
            reason += f", and {listed(gaps)} has too many missing values to try together"
            fix = f"give only a few rows that lack {listed(gaps)} at a time, such as five"
        return NotConjugate(reason, obstacle.span, fix)

    def _fits(self, names: list[str]) -> tuple[Fitted, ...]:
        """The fitted names that a component or its constraints read."""
        program = self.program
        constrained = (s.quantity for s in self._constraints(names))
        read = program.depends(*constrained).union(*map(program.parents, names))
        return tuple(fitted(program, name) for name in program.fits if name in read)

    def _assemble(self, taken: Set[str], hypers: frozenset[str]) -> Plan:
        """The components with no hyperparameter make one part. What is not `taken` is drawn."""
        exact, parts = set(), []
        for names in self._components(taken):
            integrated, fits = tuple(name for name in names if name in hypers), self._fits(names)
            if not (integrated or fits):
                exact.update(names)
                continue
            continuous = [name for name in integrated if name not in self.finite]
            reasons = tuple(dict.fromkeys(self.reasons[name] for name in continuous or integrated))
            are_many = self._barrier(frozenset(integrated)) or self._joint_values(set(integrated)) > FEW
            one = plate(self.program, names) if are_many else None
            part = self._part(names, hypers)
            parts.append(replace(part, integrated=integrated, fitted=fits, reasons=reasons, plate=one))
        first = self._part([name for name in self.program.order if name in exact], frozenset())
        sampled = tuple(
            name for name in self.program.order if name in self.program.random and name not in taken
        )
        return Plan(self.program, self.signature, (first, *parts), sampled)
