"""What the form of a derived quantity tells: identities that rewrite it, and operations that need care.

A rewritten expression is only for evaluating, and its new nodes have no shapes.
"""

from collections.abc import Iterator, Set
from fractions import Fraction
from itertools import count
from typing import NamedTuple, TypeGuard

from gaussdsl.language import Expr, Ref
from gaussdsl.language import expressions as ex
from gaussdsl.program.forms import substituted
from gaussdsl.program.program import Program

MAX_REWRITTEN = 100  # nodes in one logarithm: definitions that read one another can expand exponentially
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}  # with the sides swapped
NEGATED = {">": "<=", ">=": "<", "<": ">=", "<=": ">"}


# References


def whole_variable(program: Program, name: str) -> Ref:
    """A reference to all of a variable's elements."""
    return Ref(program.variables[name].statements[0].span, name, shape=program.shapes[name])


def inferred_element(program: Program, name: str) -> Ref | None:
    """The reference that an inferred name such as `x[5]` is the text of, if its subscripts are known."""
    match program.variables[name].statements[0].operands if name in program.variables else ():
        case (Ref() as ref,) if ref.span.text == name and ref.name in program.variables:
            return None if program.depends(*ref.subscripts) else ref
    return None


# Products


def logarithm(product: Expr, program: Program, unknown: Set[str]) -> Expr:
    """log(product), with the log taken inside each product, quotient, power and exp that reads an unknown.

    log(c u^2 / exp(a)) becomes log c + 2 log u - a, which is affine if u is log-normal and a is normal.
    """
    visited = count()

    def log(node: Expr) -> Expr:
        span = node.span
        match node:
            case ex.Call(function="exp", argument=argument):
                return argument
            case _ if next(visited) >= MAX_REWRITTEN or not program.depends(node) & unknown:
                pass
            case Ref() if value := substituted(node, program):
                return log(value)
            case ex.Binary(op="*", left=left, right=right):
                return ex.Add(span, (log(left), log(right)))
            case ex.Binary(op="/", left=left, right=right):
                return _minus(node, log(left), log(right))
            case ex.Binary(op="^", left=left, right=right):
                return ex.Binary(span, "*", right, log(left))
            case ex.Call(function="sqrt", argument=argument):
                return ex.Binary(span, "/", log(argument), ex.Number(span, Fraction(2)))
        return ex.Call(span, "log", node)

    return log(product)


def share_terms(node: Expr, program: Program) -> list[Expr]:
    """The denominator's terms, if the node is a share of them: a/(a + b), r[j]/sum(r) or f(r[j])/sum(f(r)).

    A share is at most 1 if no term is negative.
    """
    if not (isinstance(node, ex.Binary) and node.op == "/"):
        return []
    part, total = node.left, node.right
    if isinstance(total, Ref) and total.name in program.derived:
        total = substituted(total, program) or total
    if _is_call(total, "sum") and _is_element_of(part, total.argument):
        return [total.argument]
    terms, own = list(ex.summands(total)), list(ex.summands(part))
    is_among = all(own.count(term) <= terms.count(term) for term in own)
    return [term for _, term in terms] if is_among and all(sign > 0 for sign, _ in terms) else []


def _is_element_of(element: Expr, array: Expr) -> bool:
    """As r[j] is of r, and f(r[j]) is of f(r)."""
    if isinstance(element, ex.Call) and _is_call(array, element.function):
        element, array = element.argument, array.argument
    return isinstance(element, Ref) and array == Ref(array.span, element.name)


# Comparisons


class SignTests(NamedTuple):
    """A comparison as the tests `difference op 0`: one, or one for each end of an interval.

    It holds where all of them do; or, if it is their `complement`, where one fails.
    """

    differences: tuple[Expr, ...]
    ops: tuple[str, ...]
    complement: bool = False


def sign_tests(node: Expr, program: Program, unknown: Set[str]) -> SignTests | None:
    """Of `a op b`; or of `low < x < high` and `abs(x) op size`, where the limits read nothing unknown."""
    if not isinstance(node, ex.Compare):
        return None
    match node.operands, node.ops:
        case (left, right), (op,) if _is_call(right, "abs") and not _is_call(left, "abs"):
            return sign_tests(ex.Compare(node.span, (MIRRORED[op],), (right, left)), program, unknown)
        case (ex.Call(function="abs", argument=middle), last), (op,) if op in NEGATED:
            first: Expr = ex.Negate(last.span, last)
            complement = op in (">", ">=")
            first_op = last_op = NEGATED[op] if complement else op
        case (left, right), ops:
            return SignTests((_minus(node, left, right),), ops)
        case (first, middle, last), (first_op, last_op) if first_op[0] == last_op[0] and first_op in NEGATED:
            complement = False
        case _:
            return None
    if program.depends(first, last) & unknown:
        return None
    differences = _minus(node, middle, first), _minus(node, middle, last)
    return SignTests(differences, (MIRRORED[first_op], last_op), complement)


def tail_event(node: Expr, program: Program) -> tuple[Ref, str, Expr] | None:
    """The parts of an inequality such as `x[t] > c`, if c is one constant and the subscripts are known."""
    match node:
        case ex.Compare(ops=(op,), operands=(Ref() as x, c)) if op in NEGATED:
            if not (program.depends(c, *x.subscripts) or c.rank or ex.indices_in(c)):
                return x, op, c
    return None


def with_logged_sides(node: Expr, program: Program, unknown: Set[str]) -> Expr:
    """A comparison of the logarithms of its sides, which is the same event if they are positive."""
    return node.map(lambda side: logarithm(side, program, unknown))


def compared_difference(node: Expr) -> Expr:
    """A comparison's first side less its others, with any `abs` dropped. It reads what they read."""
    return _minus(node, *(side.argument if _is_call(side, "abs") else side for side in node.children()))


def _minus(source: Expr, first: Expr, *others: Expr) -> Expr:
    """first - others, which an error blames on the text of `source`."""
    return ex.Add(source.span, (first, *(ex.Negate(source.span, other) for other in others)))


# Kinds of operation


def is_comparison(node: Expr) -> bool:
    return isinstance(node, ex.Compare)


def is_inequality(node: Expr) -> bool:
    return isinstance(node, ex.Compare) and all(op in NEGATED for op in node.ops)


def is_exponential(node: Expr) -> bool:
    return _is_call(node, "exp")


def is_power(node: Expr) -> bool:
    return isinstance(node, ex.Binary) and node.op == "^"


def _is_call(node: Expr, function: str) -> TypeGuard[ex.Call]:
    return isinstance(node, ex.Call) and node.function == function


def definitions_behind(program: Program, name: str) -> frozenset[str]:
    """The derived quantities that a name is worked out from, with itself if it is one."""
    return program.derived.intersection(program.ancestry(name, program.derived.__contains__))


def _nodes_behind(program: Program, name: str) -> Iterator[Expr]:
    variables = (program.variables[each] for each in definitions_behind(program, name))
    return ex.walk(*(statement.operands[0] for variable in variables for statement in variable.statements))


def has_kink(program: Program, name: str, variables: Set[str]) -> bool:
    """Whether a quantity has a step or a corner as a function of these variables."""
    for node in _nodes_behind(program, name):
        is_corner = isinstance(node, ex.Call | ex.Reduction) and node.function in ("abs", "max", "min")
        if (is_corner or is_comparison(node)) and program.depends(node) & variables:
            return True
    return False


def is_ill_conditioned(program: Program, name: str) -> bool:
    """Whether a tiny error can become a large one: in a comparison, a logarithm, a quotient or a root."""
    for node in _nodes_behind(program, name):
        match node:
            case ex.Compare() | ex.Call(function="log" | "inv") if program.depends(node):
                return True
            case ex.Binary(op="/", right=right) if program.depends(right):
                return True
            case ex.Binary(op="^", right=right) if program.depends(node) and (ex.literal(right) or 0) < 1:
                return True
    return False
