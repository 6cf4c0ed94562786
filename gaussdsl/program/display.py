"""What the pages of results say about the form of a model."""

from collections.abc import Collection, Set
from dataclasses import replace

from gaussdsl.language import Define, Expr, Ref
from gaussdsl.language import expressions as ex
from gaussdsl.program.forms import Affinity
from gaussdsl.program.program import Program


def event_text(program: Program, name: str) -> str | None:
    """The text of the comparison that defines a name, or None if it is not a comparison throughout."""
    first, *others = statements = program.variables[name].statements
    if not all(isinstance(s, Define) and isinstance(s.value, ex.Compare) for s in statements):
        return None
    return "it holds" if others else " ".join(first.operands[0].span.text.split())


def is_linear_in(program: Program, name: str, unknown: Set[str]) -> bool:
    """Whether a derived name is affine in the unknowns, taking log-normals either all logged or all plain."""
    whole = replace(program.variables[name].statements[0].targets[0], subscripts=())
    return any(not Affinity(program, unknown, logs).fault(whole) for logs in (True, False))


def is_read_row_by_row(program: Program, hidden: Collection[str], readers: Collection[str]) -> bool:
    """Whether each element of the readers reads one row of the hidden arrays, so that none are tied."""
    names = program.with_ancestors(*readers).intersection(program.variables)
    for statement in (s for name in names for s in program.variables[name].statements):
        read = {ref.subscripts for ref in (*statement.targets, *statement.references) if ref.name in hidden}
        if len(read) > 1 or not all(ex.indices_in(*subscripts) for subscripts in read):
            return False
    return True


def vanishing_variances(program: Program, zero: str) -> list[str]:
    """The variables with a statement whose variance is 0 when the name `zero` is."""
    return [
        name
        for name, variable in program.variables.items()
        if any(_vanishes_with(program, draw.params.get("var"), zero) for draw in variable.draws)
    ]


def _vanishes_with(program: Program, value: Expr | None, zero: str) -> bool:
    match value:
        case Ref(name=name) if name == zero:
            return True
        case Ref(name=name) if name in program.derived and name not in program.recursive:
            values = (statement.operands[0] for statement in program.variables[name].statements)
            return all(_vanishes_with(program, each, zero) for each in values)
        case ex.Binary(op="*", left=left, right=right):
            return _vanishes_with(program, left, zero) or _vanishes_with(program, right, zero)
        case ex.Binary(op="/" | "^", left=left):
            return _vanishes_with(program, left, zero)
    return False
