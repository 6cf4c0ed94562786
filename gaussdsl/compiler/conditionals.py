"""The blocks that solve some variables when others are known: a full conditional, or the complete data."""

from collections.abc import Sequence
from dataclasses import replace

from gaussdsl.compiler.obstacles import Obstacle
from gaussdsl.compiler.plans import Block, ConjugateBlock, KnownBlock, Part, Plan
from gaussdsl.compiler.rules import blocks
from gaussdsl.compiler.signature import Signature
from gaussdsl.compiler.unsolved import Unsolved
from gaussdsl.errors import UnsolvableError
from gaussdsl.program import Observe, Program


def markov_blanket(program: Program, name: str) -> frozenset[str]:
    """Its parents, its children and their other parents. No other variable bears on its full conditional."""
    family = children_and_self(program, name)
    constrained = program.depends(*(each.quantity for each in _constraints(program, name)))
    read = constrained.union(family, *map(program.parents, family))
    return read & (program.random | program.subjects) - {name}


def children_and_self(program: Program, name: str) -> list[str]:
    """The variables whose statements are factors of its full conditional, parents first."""
    stated = program.random | program.subjects | program.recursive.keys()
    readers = (other for other in stated if other == name or name in program.parents(other))
    found = {partner for other in readers for partner in program.variables[other].partners}
    return [other for other in program.order if other in found]


def _constraints(program: Program, name: str) -> list[Observe]:
    return [each for each in program.constraints if name in program.depends(each.quantity)]


def conditional_block(program: Program, name: str) -> Block:
    """A statement that does not read the name is left out, as is a chain's start for its steps' variance."""
    signature = Signature((program.random | program.subjects) - {name})
    part = Unsolved(
        program, signature, children_and_self(program, name), _constraints(program, name), frozenset()
    )
    idle = tuple(s for s in part.statements if name not in program.depends(*s.targets, *s.operands))
    part.take(idle)
    try:
        block = next(block for block in blocks(part) if name in block.names)
    except Obstacle as obstacle:
        raise UnsolvableError(obstacle.why, obstacle.span) from None
    if isinstance(block, ConjugateBlock) and block.scaled:
        return replace(block, scaled=replace(block.scaled, omitted=idle))
    return KnownBlock(tuple(program.variables[name].draws)) if isinstance(block, KnownBlock) else block


def complete_data(plan: Plan, part: Part, hidden: Sequence[str]) -> Part | None:
    """What the data bears on in a part, with its `hidden` variables as further hyperparameters."""
    program, observed = plan.program, plan.signature.observed
    informed = program.with_ancestors(*observed).union(part.integrated)
    names = [name for name in part.names if name in informed]
    equations = [s for s in program.constraints if not s.is_comparison and s not in program.events]
    own = [s for s in equations if program.depends(s.quantity) & program.random <= set(names)]
    known = tuple(dict.fromkeys([*part.integrated, *hidden]))
    try:
        found = blocks(Unsolved(program, plan.signature, names, own, frozenset(known)))
    except Obstacle:
        return None
    return replace(part, names=tuple(names), blocks=found, integrated=known)
