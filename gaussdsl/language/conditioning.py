"""The bar in `y[i] | mu ~ N(mu, 1)`. It adds nothing to a model, but what stands after it must be true."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from gaussdsl.errors import ModelError, listed
from gaussdsl.language import expressions as ex
from gaussdsl.language.expressions import Expr, Ref
from gaussdsl.language.names import nearest, written
from gaussdsl.language.statements import Define, Draw, Statement


def conditions(*nodes: Expr) -> Iterator[Ref]:
    """The names after a bar, which may be squared or listed in brackets, as in `y | [a, b], sigma^2`."""
    for node in nodes:
        match node:
            case Ref():
                yield node
            case ex.Vector(items=items):
                yield from conditions(*items)
            case ex.Binary(op="^", left=base, right=ex.Number()):
                yield from conditions(base)
            case _:
                fix = "list what the right side depends on, as in y | mu, s2 ~ N(mu, s2)"
                raise ModelError("only names can stand after the bar", node.span, fix)


def check_conditions(statements: Sequence[Statement]) -> None:
    """The right side depends on each name after its bar, directly or through definitions."""
    definitions: dict[str, list[Define]] = defaultdict(list)
    for statement in statements:
        if isinstance(statement, Define):
            definitions[statement.target.name].append(statement)
    for draw in statements:
        if isinstance(draw, Draw) and draw.given:
            direct = _read_by(draw)
            indirect = _read_through(direct, definitions)
            for ref in (ref for ref in draw.given if ref.name not in indirect):
                _require_among(ref, direct, draw)


def _read_by(statement: Statement) -> list[Ref]:
    return [node for node in ex.walk(*statement.operands, *statement.loops) if isinstance(node, Ref)]


def _read_through(refs: Sequence[Ref], definitions: Mapping[str, list[Define]]) -> set[str]:
    """The names in the definitions that these read, and in the definitions of those."""
    found, pending = set[str](), [ref.name for ref in refs]
    while pending:
        for definition in definitions.get(pending.pop(), ()):
            new = {ref.name for ref in _read_by(definition)} - found
            found |= new
            pending += new
    return found


def _require_among(given: Ref, read: Sequence[Ref], draw: Draw) -> None:
    alike = [ref for ref in read if ref.name == given.name]
    if not all(any(map(_differ, given.subscripts, ref.subscripts)) for ref in alike):
        return
    if alike:
        text, fix = given.span.text, f"did you mean {alike[0].span.text}?"
    else:
        indices = {ref.name for target in draw.targets for ref in ex.references(*target.subscripts)}
        names = dict.fromkeys(ref.name for ref in read if ref.name not in indices)
        text, fix = given.name, "delete it here, or use it on the right"
        if names:
            fix = nearest(given.name, names) or f"{fix}, which reads {listed(map(written, names))}"
    raise ModelError(
        f"{text} stands after the bar, but the right side does not depend on it", given.span, fix
    )


def _differ(a: Expr, b: Expr) -> bool:
    """Whether two subscripts surely pick different elements, as t-1 and t-2 do, or two labels."""
    if isinstance(a, ex.Text) and isinstance(b, ex.Text):
        return a != b
    (ours, our_offset), (theirs, their_offset) = _with_offset(a), _with_offset(b)
    return ours == theirs and our_offset != their_offset


def _with_offset(subscript: Expr) -> tuple[list[tuple[int, Expr]], Fraction | int]:
    """The signed terms that are not numbers, and the sum of those that are."""
    terms = list(ex.summands(subscript))
    offset = sum(sign * (ex.literal(term) or 0) for sign, term in terms)
    return [(sign, term) for sign, term in terms if ex.literal(term) is None], offset
