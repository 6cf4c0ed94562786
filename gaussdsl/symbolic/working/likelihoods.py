"""What each step of an elimination multiplies, in the model's own names: p(y | u), p(u | mu), p(y | mu)."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Of
from gaussdsl.symbolic.gaussian.elimination import EliminationStep
from gaussdsl.symbolic.gaussian.rows import SymbolicRows, is_flat
from gaussdsl.symbolic.linear import SymbolicRow, Unknown
from gaussdsl.symbolic.series import density_of
from gaussdsl.symbolic.terms import Term
from gaussdsl.symbolic.translation import CONDITIONS


class Conditional(NamedTuple):
    """p(subjects | given). If an integral gave it, `rows` are those of its exponent that read an unknown."""

    subjects: frozenset[str]
    given: frozenset[str]
    rows: tuple[SymbolicRow, ...] = ()


class BayesRule(NamedTuple):
    """One step's densities. `prior` is None if it is flat.

    The likelihood is there twice: for the unknown's generic `element`, and for the `whole` of it. The
    `marginal` is the integral of the latter over the `whole_prior`, and `rows` make up its exponent.
    """

    prior: Of | None
    element: Of
    whole_prior: Of | None
    whole: Of
    marginal: Of
    rows: tuple[SymbolicRow, ...]


class Likelihoods:
    """Variable elimination on names alone. It gives the `rules` of the steps that are prior times likelihood.

    A step is not one if its unknown's prior went into an earlier integral, or if there are constraints.
    """

    def __init__(
        self,
        system: SymbolicRows,
        rows: list[SymbolicRow],
        barren: list[EliminationStep],
        steps: list[EliminationStep],
    ) -> None:
        self.system, self.program = system, system.program
        self.priors = {row.owner: row for row in rows if row.owner}
        self.rules: dict[str, BayesRule] = {}
        if system.block.constraints or system.partly_observed:
            return
        ignored = {name for step in barren for name in members(self.system, step)}
        proper = (n for n in system.block.members if not all(map(is_flat, system.statements_of(n))))
        self._own = {n: Conditional(frozenset([n]), self._parents(n)) for n in proper if n not in ignored}
        for stack in system.stacks:  # whose priors are one row
            stacked = [member.name for member in stack.members if member.name in self._own]
            self._own |= dict.fromkeys(stacked, _product(self._own[name] for name in stacked))
        self._factors = list(dict.fromkeys(self._own.values()))
        for step in steps:
            self._eliminate(step)

    def _parents(self, name: str) -> frozenset[str]:
        """Those of its statement. A part of a joint normal also has the parts that it is taken given."""
        parents = self.program.parents(name) & self.program.random
        if row := self.priors.get(name):
            partners = self.program.variables[name].partners
            parents |= self.system.names.dependencies(row.error.term).intersection(partners)
        return parents - {name}

    def _eliminate(self, step: EliminationStep) -> None:
        names = members(self.system, step)
        taken = [factor for factor in self._factors if names & (factor.subjects | factor.given)]
        own = [self._own[name] for name in names if name in self._own]
        prior, marginal = _product(own), _product(taken)
        likelihood = _product([factor for factor in taken if not any(factor is each for each in own)])
        unknown = step.conditional.unknown
        untouched = [row for factor in taken for row in factor.rows if not row.error.elements(unknown.name)]
        rows = (*untouched, *(row for row in step.leftovers if row.error.coefficients))
        marginal = Conditional(marginal.subjects - names, marginal.given - names, rows)
        self._factors = [*(factor for factor in self._factors if factor not in taken), marginal]
        is_intact = likelihood.subjects.isdisjoint(names) and bool(step.prior) == bool(own)
        is_acyclic = likelihood.subjects.isdisjoint(self.program.ancestors(*names, *marginal.given))
        is_acyclic &= likelihood.subjects.isdisjoint(prior.given)
        is_short = 0 < len(likelihood.subjects) <= CONDITIONS or likelihood.subjects == self.system.known
        if is_intact and is_acyclic and is_short:
            whole_prior = density(self.system, prior) if own else None
            whole = density(self.system, likelihood, first=names)
            element = self._for_element(whole, unknown) if self._is_elementwise(step) else whole
            generic = self._generic_prior(step, prior) if own else None
            left = density(self.system, marginal)
            self.rules[unknown.name] = BayesRule(generic, element, whole_prior, whole, left, rows)

    def _generic_prior(self, step: EliminationStep, prior: Conditional) -> Of:
        """p(u[j] | the elements of its parents that it reads)."""
        assert step.prior
        u = step.conditional.unknown.symbol
        elements = [*step.prior.error.without(u).coefficients, *filter(None, [step.prior.scale])]
        by_name = {tm.base(e).name: e for e in elements if isinstance(e, tm.At) and e.is_commutative}
        is_unique = len(by_name) == sum(isinstance(e, tm.At) for e in elements)
        return Of(
            "p", [u], [by_name.get(s.name, s) if is_unique else s for s in symbols(self.system, prior.given)]
        )

    def _is_elementwise(self, step: EliminationStep) -> bool:
        """Whether each element of the unknown has rows of its own, with no lookup."""
        unknown = step.conditional.unknown
        is_plain = bool(unknown.plate) and unknown.name in self.system.unknowns
        return is_plain and not any(grouping.lookups for _, _, grouping in step.likelihood)

    def _for_element(self, whole: Of, unknown: Unknown) -> Of:
        """p(y[j] | u[j]), if every subject is drawn on the unknown's plate and reads u[j] itself."""
        model, depth = self.system.model, len(unknown.plate)
        for subject in whole.subjects:
            statements = self.system.statements_of(subject.name) if str(subject) in self._own else ()
            if len(statements) != 1 or model.plate(statements[0])[:depth] != unknown.plate:
                return whole
            if self._parents(subject.name) - set(map(str, whole.given)):
                return whole
        subjects = [tm.At(subject, *tm.indices(unknown.plate)) for subject in whole.subjects]
        return Of("p", subjects, [unknown.symbol, *whole.given[1:]])


def members(system: SymbolicRows, step: EliminationStep) -> frozenset[str]:
    """The model's names for the step's unknown, which are several for a stacked vector."""
    unknown = step.conditional.unknown
    stacked = (stack.members for stack in system.stacks if stack.unknown == unknown)
    return frozenset(each.name for each in next(stacked, [unknown]))


def symbols(system: SymbolicRows, names: Collection[str]) -> list[Term]:
    """In the model's order. A stacked vector stands for all of its members."""
    found = {name: sp.Symbol(name) for name in sorted(names, key=system.names.rank.__getitem__)}
    for stack in system.stacks:
        stacked = [member.name for member in stack.members]
        if not stack.plate and found.keys() >= set(stacked):
            found |= dict.fromkeys(stacked, stack.unknown.symbol)
    return list(dict.fromkeys(found.values()))


def density(system: SymbolicRows, conditional: Conditional, first: frozenset[str] = frozenset()) -> Of:
    """A series that the model does not start is taken given its first values: p(y[2:n] | y[1])."""
    given = (*symbols(system, first), *symbols(system, conditional.given - first))
    if len(conditional.subjects) > CONDITIONS and conditional.subjects == system.known:
        return Of("p", system.model.seen(system.known), given)
    return density_of("p", tuple(symbols(system, conditional.subjects)), given, system.model)


def block_density(system: SymbolicRows, names: frozenset[str]) -> Of:
    """That of the block's members among the names, given all that the block reads from outside."""
    inside, program = frozenset(system.block.members), system.program
    outside = frozenset().union(*map(program.parents, inside)) & program.random - inside
    return density(system, Conditional(names & inside, outside))


def _product(factors: Iterable[Conditional]) -> Conditional:
    listed = list(factors)
    subjects = frozenset().union(*(factor.subjects for factor in listed))
    return Conditional(subjects, frozenset().union(*(factor.given for factor in listed)) - subjects)
