"""The statements of a part that no rule has taken yet, and which of them are conjugate to their parents."""

from collections.abc import Iterable, Iterator, Sequence, Set

from gaussdsl.compiler.branches import Branch, branches
from gaussdsl.compiler.plans import (
    Child,
)
from gaussdsl.compiler.signature import Signature
from gaussdsl.families import CONJUGACIES, PAIRS, Conjugacy, Pair
from gaussdsl.families.continuous import BETA
from gaussdsl.families.records import SpecialCase
from gaussdsl.program import Define, Draw, Expr, Observe, Program, Ref, Statement
from gaussdsl.program import expressions as ex
from gaussdsl.program.forms import Affinity, Link, complemented, link


class Unsolved:
    """The statements of some `names` that no rule has taken yet, and what is known when they are solved."""

    def __init__(
        self,
        program: Program,
        signature: Signature,
        names: Sequence[str],
        constraints: Sequence[Observe],
        hypers: frozenset[str],
    ) -> None:
        self.program, self.signature, self.names, self.hypers = program, signature, names, hypers
        self.known = (signature.observed - signature.partial) | hypers
        unknown = program.random.intersection(names) - self.known
        self.affinity = Affinity(program, unknown)
        self.reads = self.affinity.reads  # the unknowns in some expressions
        written = [s for name in names for s in program.variables[name].statements]
        self._parents = {s: self.reads(*s.operands) for s in [*written, *constraints]}
        self.take(())
        finite = dict(signature.finite).keys()
        enumerated = hypers & finite
        if not (signature.for_formulas and any(map(program.rank, enumerated))):
            self._split_switches(unknown, enumerated)
        limits = {name: _limiting_conjugacy(name, self) for name in self.parents}
        self._limits = {name: conjugacy for name, conjugacy in limits.items() if conjugacy}
        self.gaussian = program.gaussian.difference(self._limits)  # a flat prior may be another family's
        self.latent = unknown & self.gaussian
        self.finite = unknown & finite

    def _split_switches(self, unknown: Set[str], enumerated: Set[str]) -> None:
        """Put its branches in place of each statement in which an enumerated variable chooses a parent."""
        for draw in self.statements if enumerated else ():
            if isinstance(draw, Draw) and self._may_switch(draw):
                found = branches(draw, self.program, unknown, enumerated)
                self._parents |= {branch: self.reads(*branch.operands) for branch in found}
                self.take([draw] if found else ())

    def _may_switch(self, draw: Draw) -> bool:
        """Whether it has no children, and is not conjugate or linear Gaussian as it stands."""
        (target, *others), parents = draw.targets, self._parents[draw]
        if others or target.rank or not parents or target.name in self.parents:
            return False
        if target.name in self.signature.summarised:  # a branch takes its rows one by one
            return False
        if self.signature.for_formulas and target.name not in self.signature.observed:
            return False
        if draw.distribution.gaussian:
            is_whole = len(self.program.variables[target.name].statements) == 1
            if not is_whole or self.reads(draw.operands[0]):
                return False
            if target.name in self.known:  # as a plain likelihood it needs no graph
                return True
        conjugacy = _conjugacy_of(self.program, min(parents))
        return not (len(parents) == 1 and conjugacy and _is_conjugate(draw, min(parents), conjugacy, self))

    def take(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            del self._parents[statement]
        self.statements = list(self._parents)
        self.parents = frozenset[str]().union(*self._parents.values())  # the unknowns that those read

    def is_gaussian(self, statement: Statement) -> bool:
        if isinstance(statement, Branch):
            return False
        return isinstance(statement, Observe) or not self.gaussian.isdisjoint(target_names(statement))

    def readers(self, name: str) -> list[Statement]:
        return [statement for statement, parents in self._parents.items() if name in parents]

    def conjugacy(self, name: str) -> Conjugacy | None:
        return self._limits.get(name) or _conjugacy_of(self.program, name)


def pins_hypers(statement: Statement, part: Unsolved) -> bool:
    """Whether an exact value would pin a hyperparameter, which only a discrete one survives."""
    hypers = part.program.depends(*statement.operands) & part.hypers
    is_continuous = not all(part.program.variables[name].family.discrete for name in hypers)
    return is_continuous and isinstance(statement, Define)


def gives_rows(draw: Draw) -> bool:
    """Whether a statement is one for a Gaussian graph. A normal branch is a plain likelihood."""
    return draw.distribution.gaussian and not isinstance(draw, Branch)


def target_names(*statements: Statement) -> set[str]:
    return {target.name for statement in statements for target in statement.targets}


# Conjugate pairs


def _conjugacy_of(program: Program, name: str) -> Conjugacy | None:
    """The conjugate prior that every statement of a variable gives it."""
    found = set()
    for statement in program.variables[name].statements:
        if not isinstance(statement, Draw):
            return None
        family, case = statement.distribution, statement.distribution.special_case
        if case and _is_case(statement, case):
            family = case.of
        found.add(CONJUGACIES.get(family.name))
    return found.pop() if len(found) == 1 else None


def _is_case(draw: Draw, case: SpecialCase) -> bool:
    return all(ex.literal(draw.params[key]) == value for key, value in case.fixed.items())


def _limiting_conjugacy(name: str, part: Unsolved) -> Conjugacy | None:
    """The family that an improper prior is a limit of, and that is conjugate to all its children."""
    variable = part.program.variables[name]
    prior, *others = variable.statements
    if others or not isinstance(prior, Draw) or not prior.distribution.limits:
        return None
    readers = part.readers(name)
    if part.known.isdisjoint(target_names(*readers)):
        return None
    if prior.distribution.flat and any(_may_change_sign(reader, name, part.program) for reader in readers):
        return None  # a negative multiplier would put the variable below 0
    for case in prior.distribution.limits:
        conjugacy = CONJUGACIES[case.of.name]
        # Only a child keeps a flat variable between 0 and 1, and a group may have none.
        is_sound = _is_case(prior, case) and not (variable.axes and case.of is BETA)
        if is_sound and all(_is_conjugate(reader, name, conjugacy, part) for reader in readers):
            return conjugacy
    return None


def is_conjugate_prior(name: str, part: Unsolved) -> bool:
    if (conjugacy := part.conjugacy(name)) is None:
        return False
    return all(_is_conjugate(reader, name, conjugacy, part) for reader in part.readers(name))


def _may_change_sign(reader: Statement, name: str, program: Program) -> bool:
    """Whether a parameter multiplies the name by anything but positive numbers."""
    multiples = (each for each in reader.operands if (found := link(each, name, program)) and not found.bare)
    nodes = ex.walk(*multiples)
    return any(isinstance(node, ex.Negate) or (isinstance(node, Ref) and node.name != name) for node in nodes)


def _is_conjugate(reader: Statement, name: str, conjugacy: Conjugacy, part: Unsolved) -> bool:
    if not isinstance(reader, Draw):
        return False
    if not gives_rows(reader):
        return paired(reader, name, conjugacy, part) is not None
    return (
        name not in part.reads(reader.operands[0])
        and scale_element(reader, name, conjugacy, part) is not None
    )


def paired(draw: Draw, parent: str, conjugacy: Conjugacy | None, part: Unsolved) -> Child | None:
    for pair in _pairs(conjugacy, draw):
        argument, is_complement = complemented(draw.params[pair.parameter], part.program)
        found = link(argument, parent, part.program)
        if found and is_complement == pair.complement and _has_form(draw, pair, found, part):
            return Child(draw, pair, found.parent)
    return None


def _pairs(conjugacy: Conjugacy | None, draw: Draw) -> list[Pair]:
    return [pair for pair in PAIRS if pair.conjugacy is conjugacy and pair.child is draw.distribution]


def _has_form(draw: Draw, pair: Pair, found: Link, part: Unsolved) -> bool:
    """Whether a statement's parameters are as a pair needs them."""
    if part.reads(*(draw.params[other] for other in pair.others)) or not (pair.multiplier or found.bare):
        return False
    for key, wanted in pair.fixed.items():
        if isinstance(wanted, int):
            if ex.literal(draw.params[key]) != wanted:
                return False
        elif any(draw.params[key] != value for value in _of_prior(wanted, found.parent, part.program)):
            return False
    if pair.root is None:
        return (found.power, found.root) == (pair.power, None)
    root = draw.params[pair.root]  # as in Weibull(k, theta^(1/k)), or Weibull(2, sqrt(theta))
    number = ex.literal(root)
    return (found.power, found.root) in [(pair.power, root), (number and pair.power / number, None)]


def _of_prior(parameter: str, ref: Ref, program: Program) -> Iterator[Expr]:
    """A parameter of each of a variable's priors, for the element that `ref` reads."""
    for prior in program.variables[ref.name].draws:
        pairs = zip(prior.targets[0].subscripts, ref.subscripts, strict=True)
        indices = {own.name: subscript for own, subscript in pairs if isinstance(own, ex.Index)}
        yield ex.substitute(prior.params[parameter], indices)


def scale_element(draw: Draw, name: str, conjugacy: Conjugacy, part: Unsolved) -> Ref | None:
    """The element of a variable that a normal's variance reads, if it does so as one of the pairs does."""
    found = link(draw.params["var"], name, part.program, matrix=conjugacy.prior.rank == 2)
    if not found or found.root is not None:
        return None
    picking = part.program.depends(*found.parent.subscripts) & part.hypers
    if picking - part.program.finite or (picking and part.signature.for_formulas):
        return None
    return found.parent if found.power in [pair.power for pair in _pairs(conjugacy, draw)] else None
