"""Which statements fall into groups that are independent, given one element of a finite variable for each.

In `theta[j] ~ N(0, z[j]*v); y[i] ~ N(theta[g[i]], 1)` each case has one group, j or g[i]. That is the first
subscript of every unknown that it reads or passes on.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from gaussdsl.program import Draw, Expr, Program, Ref, Statement
from gaussdsl.program import expressions as ex
from gaussdsl.program.forms import substituted


class Groups(NamedTuple):
    of: Mapping[Draw, Ref]  # for each statement below the finite variable, the element that is a case's group
    shared: frozenset[str]  # the unknowns that link the groups. Only with none are they independent


def groups_below(
    name: str, statements: Sequence[Statement], program: Program, parents: Set[str], finite: Set[str]
) -> Groups | None:
    """The groups below a finite variable, or None if some statement has no one group for each case.

    The `parents` are the unknowns that have children. The search spreads from the statements that hold the
    variable, through every unknown that has the same first subscript.
    """
    refs = {statement: list(_unknowns(statement, program, parents)) for statement in statements}
    held = {statement: {ref.name for ref in refs[statement]} for statement in statements}
    grouped, shared, found = {name}, set[str](), dict[Draw, Ref]()
    pending = [s for s in statements if name in held[s] and not held[s] <= finite]
    while pending:
        statement = pending.pop()
        if any(target.name in finite & parents for target in statement.targets):  # it must be a table
            shared |= held[statement] - finite
            continue
        group, *more = {ref.subscripts[:1] for ref in refs[statement] if ref.name in grouped}
        if more or not (isinstance(statement, Draw) and _picks_group(group, statement, program)):
            return None
        found[statement] = Ref(statement.span, name, group)
        shared |= {ref.name for ref in refs[statement] if ref.subscripts[:1] != group}
        shared |= held[statement] & finite - {name}
        for other in held[statement] - grouped - shared:
            grouped.add(other)
            pending += [s for s in statements if other in held[s]]
    return Groups({s: found[s] for s in statements if isinstance(s, Draw) and s in found}, frozenset(shared))


def _picks_group(subscripts: Sequence[Expr], draw: Draw, program: Program) -> bool:
    is_known = not program.depends(*subscripts) and ex.indices_in(*subscripts) <= set(draw.indices)
    return bool(subscripts) and is_known and len(draw.targets) == 1


def _unknowns(statement: Statement, program: Program, parents: Set[str]) -> Iterator[Ref]:
    """Its references to the `parents`, on either side and through definitions."""
    for node in (*statement.targets, *statement.operands):
        yield from _read(node, program, parents)


def _read(node: Expr, program: Program, parents: Set[str]) -> Iterator[Ref]:
    """A sum, or a definition that cannot be written out, reads its unknowns whole."""
    if not (names := program.depends(node) & parents):
        return
    if isinstance(node, Ref) and node.name in parents:
        yield node
    elif isinstance(node, Ref) and node.subscripts and (value := substituted(node, program)):
        yield from _read(value, program, parents)
    elif isinstance(node, ex.Reduction) or (isinstance(node, Ref) and node.name in program.derived):
        yield from (Ref(node.span, name) for name in names)
    for child in node.children():
        yield from _read(child, program, parents)
