"""The exact rules, which sort the statements of one part into blocks, given some hyperparameters.

Each of `RULES` takes the statements that it covers, and leaves the rest to those after it. A rule raises an
`Obstacle` at a statement that is of its kind but not in its form.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import replace

from networkx.utils import UnionFind

from gaussdsl.compiler import obstacles
from gaussdsl.compiler.branches import Branch, branches
from gaussdsl.compiler.groups import groups_below
from gaussdsl.compiler.plans import (
    Block,
    Child,
    ConjugateBlock,
    ConstraintBlock,
    FiniteBlock,
    GaussianBlock,
    GroupedBlock,
    KnownBlock,
)
from gaussdsl.compiler.signature import FEW, Signature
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
        enumerated = hypers.intersection(dict(signature.finite))
        if not (signature.for_formulas and any(map(program.rank, enumerated))):
            self._split_switches(unknown, enumerated)
        limits = {name: _limiting_conjugacy(name, self) for name in self.parents}
        self._limits = {name: conjugacy for name, conjugacy in limits.items() if conjugacy}
        self.gaussian = program.gaussian.difference(self._limits)  # a flat prior may be another family's
        self.latent = unknown & self.gaussian
        self.finite, self.wide = unknown.intersection(dict(signature.finite)), signature.wide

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
        return isinstance(statement, Observe) or not self.gaussian.isdisjoint(_targets(statement))

    def readers(self, name: str) -> list[Statement]:
        return [statement for statement, parents in self._parents.items() if name in parents]

    def conjugacy(self, name: str) -> Conjugacy | None:
        return self._limits.get(name) or _conjugacy_of(self.program, name)


def blocks(part: Unsolved) -> tuple[Block, ...]:
    return tuple(block for rule in RULES for block in rule(part))


def constraints(part: Unsolved) -> Iterator[ConstraintBlock]:
    """What an inequality restricts is integrated, unless it is finite and so has a table."""
    finite, linear = list[Observe](), list[Observe]()
    for event in (s for s in part.program.events if s in part.statements):
        read = part.reads(*event.operands) | part.program.depends(*event.operands) & part.hypers
        if continuous := read - part.program.finite:
            _check_linear(event, continuous, read, part.program)
        if unknown := part.reads(*event.operands) - part.finite:
            raise obstacles.restricted(event, unknown)
        if read <= part.hypers:
            (linear if continuous else finite).append(event)
    part.take(finite + linear)
    if finite or linear:
        yield ConstraintBlock(tuple(finite), tuple(linear))


def _check_linear(inequality: Observe, continuous: Set[str], read: Set[str], program: Program) -> None:
    """A linear inequality keeps a region convex, so that no part of it can lie out of a lattice's reach."""
    faults = map(Affinity(program, read, logs=False).fault, inequality.quantity.children())
    if read != continuous or not inequality.links or any(faults):
        raise obstacles.curved_boundary(inequality, continuous)


def finite_networks(part: Unsolved) -> Iterator[FiniteBlock]:
    """Finite variables are summed out, if no statement that holds one holds another kind of unknown parent.

    So a child is finite too, or known, or has no children of its own.
    """
    parents = {name for name in part.finite & part.parents if not _is_conjugate_prior(name, part)}
    networks = UnionFind()
    children = [s for s in part.statements if part.reads(*s.operands) & parents]
    for statement in children:
        networks.union(*part.reads(*statement.operands) & parents, *_targets(statement) or [statement])
    for members in networks.to_sets():
        statements = [s for s in part.statements if s in members or _targets(s) & members]
        hidden = tuple(name for name in part.names if name in part.finite and name in members)
        block, network = FiniteBlock(hidden, tuple(statements)), parents & members
        try:
            for statement in sorted(statements, key=lambda s: not part.reads(*s.operands)):  # blame a child
                _check_tabular(statement, network, part)
            part.take(statements)
        except obstacles.Obstacle as obstacle:
            block = _above_groups(block, network, obstacle, part)
        yield block


def _above_groups(
    whole: FiniteBlock, network: Set[str], obstacle: obstacles.Obstacle, part: Unsolved
) -> GroupedBlock:
    """One finite variable may be tied to other unknowns, if each of its elements has a group of its own.

    A few groups are enumerated instead, unless that would be done again at each point of a search.
    """
    program, signature = part.program, part.signature
    tied = [s for s in whole.statements if _other_unknowns(s, network, part)]
    name = min(network & part.reads(*(node for s in tied for node in s.operands)), default=None)
    if name is None or signature.for_formulas or program.rank(name) != 1:
        raise obstacle
    if not (groups := groups_below(name, part.statements, program, part.parents, part.finite)):
        raise obstacle
    if groups.shared:
        obstacle.cures.insert(0, groups.shared)
        raise obstacle
    names = [each for each in part.names if each in _targets(*groups.of)]
    searched = program.ancestors(*names) & (part.hypers | program.fits.keys()) - program.finite
    is_whole = all(s in groups.of for each in names for s in program.variables[each].statements)
    if not is_whole or (dict(signature.finite)[name] <= FEW and not searched):
        raise obstacle
    tables = tuple(s for s in whole.statements if s not in groups.of)
    for statement in tables:
        _check_tabular(statement, network, part)
    below = blocks(Unsolved(program, signature, names, (), part.hypers | {name}))
    part.take([*tables, *groups.of])
    hidden = tuple(each for each in whole.hidden if each not in names)
    return GroupedBlock(hidden, tables, name, below, groups.of)


def _other_unknowns(statement: Statement, network: Set[str], part: Unsolved) -> Set[str]:
    """The unknown parents that a statement holds, apart from the finite variables of its `network`."""
    return (part.reads(*statement.operands) | _targets(statement) & part.parents) - network


def _check_tabular(statement: Statement, network: Set[str], part: Unsolved) -> None:
    """A statement must be a table over the finite variables of its `network`."""
    read, targets = part.reads(*statement.operands), _targets(statement)
    finite = read & network or targets & network or network
    if others := _other_unknowns(statement, network, part):
        raise obstacles.not_all_finite(part.program, statement, finite, others)
    is_equation = isinstance(statement, Observe) and statement not in part.program.events
    if is_equation or _pins_hypers(statement, part):
        raise obstacles.exact_value(statement, finite)
    is_flat = isinstance(statement, Draw) and statement.distribution.flat
    if is_flat or len(targets) > 1 or targets & part.wide:
        raise obstacles.no_table(statement, finite)


def known_parameters(part: Unsolved) -> Iterator[KnownBlock]:
    """A statement that reads no unknown, and whose variable is known or has no child, stands alone."""
    draws = [s for s in part.statements if isinstance(s, Draw) and not _gives_rows(s)]
    draws = [s for s in draws if not part.reads(*s.operands) and s.targets[0].name not in part.parents]
    part.take(draws)
    if draws:
        yield KnownBlock(tuple(draws))


def conjugate_priors(part: Unsolved) -> Iterator[ConjugateBlock]:
    """Every unknown parent that is not normal must be conjugate to all its children."""
    others = [s for s in part.statements if not part.is_gaussian(s)]
    children: dict[str, list[Child]] = defaultdict(list)
    for statement in others:
        if child := _as_child(statement, part):
            children[child.parent.name].append(child)
    parents = [name for name in part.names if name in part.parents and name not in part.latent]
    part.take(others)
    scaled = _gaussian_graphs(part) if parents else {}
    part.take(s for name, (_, statements) in scaled.items() if name for s in statements)
    for name in parents:
        conjugacy = part.conjugacy(name)
        assert conjugacy
        _check_single(children[name], part)
        normals = scaled[name][0] if name in scaled else None
        yield ConjugateBlock(name, conjugacy, tuple(children[name]), normals)


def linear_gaussian(part: Unsolved) -> Iterator[GaussianBlock]:
    """Normal variables whose means are affine in one another, and whose variances are known."""
    for block, statements in _gaussian_graphs(part).values():
        part.take(statements)
        yield block


RULES: list[Callable[[Unsolved], Iterable[Block]]] = [
    constraints,
    finite_networks,
    known_parameters,
    conjugate_priors,
    linear_gaussian,
]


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
    if part.known.isdisjoint(_targets(*readers)):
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


def _is_conjugate_prior(name: str, part: Unsolved) -> bool:
    conjugacy = part.conjugacy(name)
    return conjugacy is not None and all(
        _is_conjugate(each, name, conjugacy, part) for each in part.readers(name)
    )


def _may_change_sign(reader: Statement, name: str, program: Program) -> bool:
    """Whether a parameter multiplies the name by anything but positive numbers."""
    multiples = (each for each in reader.operands if (found := link(each, name, program)) and not found.bare)
    nodes = ex.walk(*multiples)
    return any(isinstance(node, ex.Negate) or (isinstance(node, Ref) and node.name != name) for node in nodes)


def _is_conjugate(reader: Statement, name: str, conjugacy: Conjugacy, part: Unsolved) -> bool:
    if not isinstance(reader, Draw):
        return False
    if not _gives_rows(reader):
        return _paired(reader, name, conjugacy, part) is not None
    return name not in part.reads(reader.operands[0]) and _spread(reader, name, conjugacy, part) is not None


def _as_child(statement: Statement, part: Unsolved) -> Child | None:
    """The pair that a statement makes with its unknown parent. A prior has none, and nor has a baseline."""
    name = statement.targets[0].name
    if not isinstance(statement, Draw):
        if name in part.hypers:
            return None  # a baseline keeps its value while the rest is integrated
        raise obstacles.partly_defined(part.program, name, statement)
    if statement.distribution.gaussian and len(part.program.variables[name].statements) > 1:
        raise obstacles.mixed_families(name, statement)
    if not (parents := part.reads(*statement.operands)):
        return None
    if name in part.parents:
        raise obstacles.unknown_prior(statement, parents)
    parent = min(parents)
    conjugacy = part.conjugacy(parent)
    if len(parents) == 1 and (child := _paired(statement, parent, conjugacy, part)):
        return child
    raise obstacles.no_pair(part.program, statement, parents, conjugacy)


def _paired(draw: Draw, parent: str, conjugacy: Conjugacy | None, part: Unsolved) -> Child | None:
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


def _check_single(children: list[Child], part: Unsolved) -> None:
    """Some pairs are conjugate for only one observation of each element of the parent."""
    seen = [child for child in children if child.pair.single and child.draw.targets[0].name in part.known]
    for child in seen:
        picking = {s.name for s in child.parent.subscripts if isinstance(s, ex.Index)}
        if len(seen) > 1 or not picking.issuperset(child.draw.indices):
            raise obstacles.second_sample(child)


# Gaussian graphs


def _gaussian_graphs(part: Unsolved) -> dict[str | None, tuple[GaussianBlock, list[Statement]]]:
    """The block and statements of each unknown scale, and under None those whose variances are known."""
    scales: dict[Draw, Ref] = {}
    for statement in part.statements:
        _check_mean(statement, part)
        if isinstance(statement, Draw) and (scale := _scale(statement, part)):
            scales[statement] = scale
    by_scale: dict[str | None, list[Statement]] = defaultdict(list)
    for component in _components(part):
        by_scale[_common_scale(component, scales, part)] += component
    found = {}
    for name, statements in by_scale.items():
        targets = _targets(*statements) & part.program.gaussian
        members = tuple(member for member in part.names if member in targets)
        constraints = tuple(s for s in statements if isinstance(s, Observe))
        own = {s: scales[s] for s in statements if isinstance(s, Draw) and s in scales}
        found[name] = GaussianBlock(members, constraints, own), statements
    return found


def _components(part: Unsolved) -> list[list[Statement]]:
    """The statements that share a variable or an unknown normal parent."""
    joined, connected = UnionFind(), defaultdict(list)
    for statement in part.statements:
        joined.union(statement, *_targets(statement), *part.reads(*statement.operands) & part.latent)
    for statement in part.statements:
        connected[joined[statement]].append(statement)
    return list(connected.values())


def _check_mean(statement: Statement, part: Unsolved) -> None:
    if not statement.operands:
        return
    program = part.program
    mean = program.normal_mean(statement)
    if others := part.reads(mean) - part.latent:
        raise obstacles.mean_not_normal(program, statement, others)
    if fault := part.affinity.fault(mean):
        raise obstacles.not_affine(statement, fault, part.affinity)
    if isinstance(statement, Draw) or part.reads(mean):
        return
    if isinstance(statement, Observe) or (part.known & _targets(statement) and _pins_hypers(statement, part)):
        raise obstacles.exact_value(statement)


def _pins_hypers(statement: Statement, part: Unsolved) -> bool:
    """Whether an exact value would pin a hyperparameter, which only a discrete one survives."""
    hypers = part.program.depends(*statement.operands) & part.hypers
    is_continuous = not all(part.program.variables[name].family.discrete for name in hypers)
    return is_continuous and isinstance(statement, Define)


def _scale(draw: Draw, part: Unsolved) -> Ref | None:
    """The unknown that a normal's variance is a multiple of, or that its precision is."""
    if draw.distribution.flat or not (parents := part.reads(draw.params["var"])):
        return None
    name = min(parents)
    conjugacy = part.conjugacy(name)
    if conjugacy and len(parents) == 1 and (scale := _spread(draw, name, conjugacy, part)):
        return scale
    raise obstacles.no_pair(part.program, draw, parents, conjugacy)


def _spread(draw: Draw, name: str, conjugacy: Conjugacy, part: Unsolved) -> Ref | None:
    """The element of a variable that a normal's variance reads, if it does so as one of the pairs does."""
    found = link(draw.params["var"], name, part.program, matrix=conjugacy.prior.rank == 2)
    if not found or found.root is not None:
        return None
    picking = part.program.depends(*found.parent.subscripts) & part.hypers
    if picking - part.program.finite or (picking and part.signature.for_formulas):
        return None
    return found.parent if found.power in [pair.power for pair in _pairs(conjugacy, draw)] else None


def _common_scale(component: list[Statement], scales: dict[Draw, Ref], part: Unsolved) -> str | None:
    """The one unknown that scales every variance of a connected graph, or None if all are known."""
    draws = [s for s in component if isinstance(s, Draw) and not s.distribution.flat]
    noisy = [s for s in draws if ex.literal(s.params["var"]) != 0]
    refs = [scales[s] for s in noisy if s in scales]
    if not refs:
        return None
    name, latent = refs[0].name, part.latent & _targets(*component)
    if odd := [s for s in noisy if s not in scales or scales[s].name != name]:
        raise obstacles.two_scales(odd[0], {ref.name for ref in refs}, name, latent)
    has_elements = len(set(refs)) > 1 or ex.indices_in(*refs)
    if latent and has_elements and not _groups_are_apart(component, scales, part):
        raise obstacles.shared_by_groups(noisy[-1], name, latent)
    return name


def _groups_are_apart(component: list[Statement], scales: dict[Draw, Ref], part: Unsolved) -> bool:
    """Whether each unknown meets one element of the scale only, by sharing all its subscripts."""
    places: dict[str, set[tuple[int, ...]]] = defaultdict(set)  # of the scale's subscripts among its own
    read = part.reads(*(mean for statement in component for mean in statement.operands[:1]))
    for statement in component:
        if not isinstance(statement, Draw) or (statement.operands and statement not in scales):
            return False
        if statement not in scales:
            continue
        wanted = scales[statement].subscripts
        for ref in [*statement.targets, *ex.references(statement.operands[0])]:
            if part.reads(replace(ref, subscripts=())) & read:
                if ref.name not in part.latent or not set(wanted) <= set(ref.subscripts):
                    return False
                places[ref.name].add(tuple(map(ref.subscripts.index, wanted)))
    return all(len(found) == 1 for found in places.values())


def _gives_rows(draw: Draw) -> bool:
    """Whether a statement is one for a Gaussian graph. A normal branch is a plain likelihood."""
    return draw.distribution.gaussian and not isinstance(draw, Branch)


def _targets(*statements: Statement) -> set[str]:
    return {target.name for statement in statements for target in statement.targets}
