"""`I` as the identity matrix, which takes its size from the place where it stands."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from gaussdsl.language import Define, Draw, Expr, Graph, Observe, Ref, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.program.ranks import IDENTITY, guessed_ranks
from gaussdsl.program.roles import roles

MAX_WRITTEN_OUT = 100  # nodes in a multiple of I: definitions that read one another can expand exponentially


def has_identity(graph: Graph, ranks: Mapping[str, int]) -> bool:
    """Whether `I` stands where a matrix is needed, and neither the model nor the data gives it a value."""
    if IDENTITY not in graph.inputs or IDENTITY in ranks:
        return False
    if IDENTITY in roles(graph).subscripted | roles(graph).structural:
        return False
    return guessed_ranks(graph, ranks)[IDENTITY] == 2


def with_identities(graph: Graph) -> Graph:
    """The model with an identity matrix for each `I`.

    A name such as the S of `S = s2*I` is written out wherever it is read, so it has no one size either. It
    stays a name if it is inferred, observed or subscripted.
    """
    kept = {*graph.inferred, *graph.subjects, *roles(graph).subscripted}
    multiples: dict[str, Expr] = {}

    def written_out(node: Expr) -> Expr:
        if isinstance(node, Ref) and node.name == IDENTITY:
            return ex.IdentityMatrix(node.span)
        if isinstance(node, Ref) and node.name in multiples:
            return replace(multiples[node.name], span=node.span)
        return node.map(written_out)

    for s in graph.definitions:
        if isinstance(s, Define) and s.target.name not in kept and graph.readers(s.target.name):
            value = written_out(s.value)
            is_short = len(list(ex.walk(value))) <= MAX_WRITTEN_OUT
            if is_short and multiplier(value):
                multiples[s.target.name] = value
    statements = (s for s in graph.statements if not (isinstance(s, Define) and s.target.name in multiples))
    return Graph([_changed(s, written_out) for s in statements], graph.source)


def multiplier(node: Expr) -> Expr | None:
    """A multiple c I of the identity as the number c, or None for any other expression.

    It is the same expression with no shapes, so a page still shows it as c I.
    """
    match node:
        case ex.IdentityMatrix():
            return replace(node, shape=())
        case ex.Binary(op="*" | "/", left=left, right=right) if not right.shape and (
            number := multiplier(left)
        ):
            return replace(node, left=number, shape=())
        case ex.Binary(op="*", left=left, right=right) if not left.shape and (number := multiplier(right)):
            return replace(node, right=number, shape=())
        case ex.Negate(operand=operand) if number := multiplier(operand):
            return replace(node, operand=number, shape=())
        case ex.Add(terms=terms):
            numbers = tuple(filter(None, map(multiplier, terms)))
            return replace(node, terms=numbers, shape=()) if len(numbers) == len(terms) else None
        case ex.Call(function="inv", argument=argument) if number := multiplier(argument):
            return replace(node, argument=number, shape=())
    return None


def _changed(statement: Statement, change: Callable[[Expr], Expr]) -> Statement:
    match statement:
        case Draw(written=written):
            return replace(statement, written={key: change(value) for key, value in written.items()})
        case Define(value=value):
            return replace(statement, value=change(value))
        case Observe(quantity=quantity, value=value):
            return replace(statement, quantity=change(quantity), value=value and change(value))
    return statement
