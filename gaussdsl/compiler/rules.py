"""The exact rules, which sort the statements of one part into blocks, given some hyperparameters.

Each of `RULES` takes the statements that it covers, and leaves the rest to those after it. A rule raises an
`Obstacle` at a statement that is of its kind but not in its form.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from networkx.utils import UnionFind

from gaussdsl.compiler import obstacles
from gaussdsl.compiler.finite_rules import constraints, finite_networks
from gaussdsl.compiler.plans import (
    Block,
    Child,
    ConjugateBlock,
    GaussianBlock,
    KnownBlock,
)
from gaussdsl.compiler.unsolved import Unsolved, gives_rows, paired, pins_hypers, scale_element, target_names
from gaussdsl.program import Draw, Observe, Ref, Statement
from gaussdsl.program import expressions as ex


def blocks(part: Unsolved) -> tuple[Block, ...]:
    return tuple(block for rule in RULES for block in rule(part))


def known_parameters(part: Unsolved) -> Iterator[KnownBlock]:
    """A statement that reads no unknown, and whose variable is known or has no child, stands alone."""
    draws = [s for s in part.statements if isinstance(s, Draw) and not gives_rows(s)]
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
    partial(finite_networks, solve=blocks),
    known_parameters,
    conjugate_priors,
    linear_gaussian,
]


# Conjugate pairs


def _as_child(statement: Statement, part: Unsolved) -> Child | None:
    """The pair that a statement makes with its unknown parent. A prior has none, and nor has a baseline."""
    name = statement.targets[0].name
    if not isinstance(statement, Draw):
        if name in part.known and not part.program.depends(*statement.operands):
            return None  # a start or a baseline keeps its value, beside the data or what is integrated
        raise obstacles.partly_defined(part.program, name, statement)
    if statement.distribution.gaussian and len(part.program.variables[name].statements) > 1:
        raise obstacles.mixed_families(name, statement)
    if not (parents := part.reads(*statement.operands)):
        return None
    if name in part.parents:
        raise obstacles.unknown_prior(statement, parents)
    parent = min(parents)
    conjugacy = part.conjugacy(parent)
    if len(parents) == 1 and (child := paired(statement, parent, conjugacy, part)):
        return child
    raise obstacles.no_pair(part.program, statement, parents, conjugacy)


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
        targets = target_names(*statements) & part.program.gaussian
        members = tuple(member for member in part.names if member in targets)
        constraints = tuple(s for s in statements if isinstance(s, Observe))
        own = {s: scales[s] for s in statements if isinstance(s, Draw) and s in scales}
        found[name] = GaussianBlock(members, constraints, own), statements
    return found


def _components(part: Unsolved) -> list[list[Statement]]:
    """The statements that share a variable or an unknown normal parent."""
    joined, connected = UnionFind(), defaultdict(list)
    for statement in part.statements:
        joined.union(statement, *target_names(statement), *part.reads(*statement.operands) & part.latent)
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
    if isinstance(statement, Observe) or (
        part.known & target_names(statement) and pins_hypers(statement, part)
    ):
        raise obstacles.exact_value(statement)


def _scale(draw: Draw, part: Unsolved) -> Ref | None:
    """The unknown that a normal's variance is a multiple of, or that its precision is."""
    if draw.distribution.flat or not (parents := part.reads(draw.params["var"])):
        return None
    name = min(parents)
    conjugacy = part.conjugacy(name)
    if conjugacy and len(parents) == 1 and (scale := scale_element(draw, name, conjugacy, part)):
        return scale
    raise obstacles.no_pair(part.program, draw, parents, conjugacy)


def _common_scale(component: list[Statement], scales: dict[Draw, Ref], part: Unsolved) -> str | None:
    """The one unknown that scales every variance of a connected graph, or None if all are known."""
    draws = [s for s in component if isinstance(s, Draw) and not s.distribution.flat]
    noisy = [s for s in draws if ex.literal(s.params["var"]) != 0]
    refs = [scales[s] for s in noisy if s in scales]
    if not refs:
        return None
    name, latent = refs[0].name, part.latent & target_names(*component)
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
