"""The rules for constraints and for finite variables."""

from collections.abc import Callable, Iterator, Set

from networkx.utils import UnionFind

from gaussdsl.compiler import obstacles
from gaussdsl.compiler.groups import groups_below
from gaussdsl.compiler.plans import Block, ConstraintBlock, FiniteBlock, GroupedBlock
from gaussdsl.compiler.signature import FEW
from gaussdsl.compiler.unsolved import Unsolved, is_conjugate_prior, pins_hypers, target_names
from gaussdsl.program import Draw, Observe, Program, Statement
from gaussdsl.program.forms import Affinity

Solve = Callable[[Unsolved], tuple[Block, ...]]  # all the rules, for the statements below a finite variable


def constraints(part: Unsolved) -> Iterator[ConstraintBlock]:
    """Those that read only hyperparameters. One that reads unknown finite variables is left to be a table.

    Any other unknown that a constraint restricts is an obstacle, and so comes to be integrated.
    """
    finite, linear = list[Observe](), list[Observe]()
    for event in (s for s in part.program.events if s in part.statements):
        unknown = part.reads(*event.operands)
        read = unknown | (part.program.depends(*event.operands) & part.hypers)
        if continuous := read - part.program.finite:
            _check_linear(event, continuous, read, part.program)
        if others := unknown - part.finite:
            raise obstacles.restricted(event, others)
        if not unknown:
            (linear if continuous else finite).append(event)
    part.take(finite + linear)
    if finite or linear:
        yield ConstraintBlock(tuple(finite), tuple(linear))


def _check_linear(inequality: Observe, continuous: Set[str], read: Set[str], program: Program) -> None:
    """A linear inequality keeps a region convex, so that no part of it can lie out of a lattice's reach."""
    faults = map(Affinity(program, read, logs=False).fault, inequality.quantity.children())
    if read != continuous or not inequality.links or any(faults):
        raise obstacles.curved_boundary(inequality, continuous)


def finite_networks(part: Unsolved, solve: Solve) -> Iterator[FiniteBlock]:
    """Variable elimination takes the finite variables that meet no other unknown parent in any statement.

    So a child is finite too, or known, or has no children of its own.
    """
    parents = {name for name in part.finite & part.parents if not is_conjugate_prior(name, part)}
    networks = UnionFind()
    for statement in part.statements:
        if read := part.reads(*statement.operands) & parents:
            own = target_names(statement) or [statement]  # a constraint has no name, and stands for itself
            networks.union(*read, *own)
    for members in networks.to_sets():
        statements = [s for s in part.statements if s in members or target_names(s) & members]
        hidden = tuple(name for name in part.names if name in part.finite and name in members)
        block, network = FiniteBlock(hidden, tuple(statements)), parents & members
        try:
            for statement in sorted(statements, key=lambda s: not part.reads(*s.operands)):  # blame a child
                _check_tabular(statement, network, part)
            part.take(statements)
        except obstacles.Obstacle as obstacle:
            block = _above_groups(block, network, obstacle, part, solve)
        yield block


def _above_groups(
    whole: FiniteBlock, network: Set[str], obstacle: obstacles.Obstacle, part: Unsolved, solve: Solve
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
    names = [each for each in part.names if each in target_names(*groups.of)]
    continuous = (part.hypers | program.fits.keys()) - program.finite
    searched = program.ancestors(*names) & continuous
    is_whole = all(s in groups.of for each in names for s in program.variables[each].statements)
    are_few = dict(signature.finite)[name] <= FEW
    if not is_whole or (are_few and not searched):
        raise obstacle
    tables = tuple(s for s in whole.statements if s not in groups.of)
    for statement in tables:
        _check_tabular(statement, network, part)
    below = solve(Unsolved(program, signature, names, (), part.hypers | {name}))
    part.take([*tables, *groups.of])
    hidden = tuple(each for each in whole.hidden if each not in names)
    return GroupedBlock(hidden, tables, name, below, groups.of)


def _other_unknowns(statement: Statement, network: Set[str], part: Unsolved) -> Set[str]:
    """The unknown parents that a statement holds, apart from the finite variables of its `network`."""
    own = target_names(statement) & part.parents
    return (part.reads(*statement.operands) | own) - network


def _check_tabular(statement: Statement, network: Set[str], part: Unsolved) -> None:
    """A statement must be a table over the finite variables of its `network`."""
    read, targets = part.reads(*statement.operands), target_names(statement)
    finite = (read & network) or (targets & network) or network  # those to blame
    if others := _other_unknowns(statement, network, part):
        raise obstacles.not_all_finite(part.program, statement, finite, others)
    is_equation = isinstance(statement, Observe) and statement not in part.program.events
    if is_equation or pins_hypers(statement, part):
        raise obstacles.exact_value(statement, finite)
    is_flat = isinstance(statement, Draw) and statement.distribution.flat
    is_excluded = targets & (part.signature.wide | part.signature.summarised)
    if is_flat or is_excluded or (len(targets) > 1 and not _are_columns(statement, part)):
        raise obstacles.no_table(statement, finite)


def _are_columns(statement: Statement, part: Unsolved) -> bool:
    """Whether the names in `[u[i], v[i]] ~ N(...)` are scalars that are all observed, or all predicted."""
    are_observed = {target.name in part.signature.observed for target in statement.targets}
    is_normal = isinstance(statement, Draw) and statement.distribution.normal
    are_scalars = not any(target.rank for target in statement.targets)
    return is_normal and are_scalars and len(are_observed) == 1 and not part.signature.for_formulas
