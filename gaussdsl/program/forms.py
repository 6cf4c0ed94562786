"""The forms that the rules look for in an expression: affine in some names, c * theta^power, and 1 - x."""

from collections.abc import Set
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

from gaussdsl.language import FUNCTIONS, Define, Expr, Index, Ref
from gaussdsl.language import expressions as ex
from gaussdsl.program.program import Program


class Affinity:
    """Finds where expressions fail to be affine in the `unknown` names, looking through definitions.

    With `logs`, the unknown that a log-normal variable stands for is its logarithm.
    """

    def __init__(self, program: Program, unknown: Set[str], logs: bool = True) -> None:
        self.program, self.unknown, self.logs = program, unknown, logs
        self._definitions: dict[str, Expr | None] = {}

    def _definition(self, name: str) -> Expr | None:
        """The fault in a name's definition. What it reads is judged first, and a recursion assumes none."""
        program = self.program

        def unjudged(name: str) -> bool:
            return name in program.derived and name not in self._definitions

        for each in program.ancestry(name, unjudged) if unjudged(name) else ():
            self._definitions |= dict.fromkeys(filter(unjudged, program.recursive.get(each, ())))
            values = (statement.operands[0] for statement in program.variables[each].statements)
            self._definitions[each] = next(filter(None, map(self.fault, values)), None)
        return self._definitions.get(name)

    def reads(self, *nodes: Expr) -> frozenset[str]:
        return frozenset(self.program.depends(*nodes) & self.unknown)

    def fault(self, node: Expr) -> Expr | None:
        """The first operation that is not affine, if there is one."""
        if not self.reads(node):
            return None
        match node:
            case ex.Call(function="log", argument=Ref() as ref) if self._is_logged(ref):
                return ref if self.reads(*ref.subscripts) else None
            case Ref(name=name, subscripts=subscripts):
                return node if self.reads(*subscripts) or self._is_logged(node) else self._definition(name)
            case ex.Element(subscripts=subscripts) if self.reads(*subscripts):
                return node
            case ex.Binary(op=op, left=left, right=right):
                if op == "^" or (self.reads(right) and (op == "/" or self.reads(left))):
                    return node
            case ex.Call() | ex.Reduction() if not FUNCTIONS[node.function].linear:
                return node
            case ex.Compare():
                return node
        return next(filter(None, map(self.fault, node.children())), None)

    def cures(self, fault: Expr) -> list[frozenset[str]]:
        """Sets of names, any one of which would remove the fault if it were known."""
        match fault:
            case ex.Binary(op="*" | "@", left=left, right=right):
                return [self.reads(left), self.reads(right)]
            case ex.Binary(op="/", right=right):
                return [self.reads(right)]
            case Ref(subscripts=subscripts) | ex.Element(subscripts=subscripts) if self.reads(*subscripts):
                return [self.reads(*subscripts)]
        return [self.reads(fault)]

    def _is_logged(self, ref: Ref) -> bool:
        return self.logs and ref.name in self.unknown and ref.name in self.program.log_normal


@dataclass(frozen=True)
class Link:
    """c * parent^(power / root), where c is known, and `bare` if it is absent."""

    parent: Ref
    power: Fraction = Fraction(1)
    root: Expr | None = None
    bare: bool = True


@lru_cache(maxsize=4096)
def link(node: Expr, name: str, program: Program, matrix: bool = False, depth: int = 50) -> Link | None:
    """The expression as a multiple of a power of one element of `name`. A `matrix` may only be inverted."""

    def inner(part: Expr, power: Fraction | int = 1) -> Link | None:
        found = link(part, name, program, matrix, depth - 1) if depth else None
        return found and replace(found, power=found.power * power, bare=False)

    if name not in program.depends(node):
        return None
    reading = [child for child in node.children() if name in program.depends(child)]
    match node:
        case Ref() if node.name == name:
            return (
                Link(node) if len(node.subscripts) == program.variables[name].axes and not reading else None
            )
        case Ref() if not reading and depth and (value := substituted(node, program)):
            return link(value, name, program, matrix, depth - 1)
        case ex.Call(function="inv", argument=argument):
            return inner(argument, -1)
        case ex.Binary(op="*" | "/" | "@" as op, left=left) if not (matrix and op == "@"):
            factors = [inner(part, -1 if op == "/" and part is not left else 1) for part in reading]
            if len(factors) == 1:
                return factors[0]
            a, b = factors
            alike = a and b and (a.parent, a.root) == (b.parent, b.root) and not matrix
            return replace(a, power=a.power + b.power) if a and b and alike else None
        case ex.Add(terms=parts) | ex.Vector(items=parts) if not (matrix and isinstance(node, ex.Vector)):
            links = {inner(part) for part in parts if not _is_zero(part)}
            return links.pop() if len(links) == 1 else None
        case _ if matrix:
            return None
        case ex.Call(function="sqrt", argument=argument):
            return inner(argument, Fraction(1, 2))
        case ex.Call(function="diag" | "sum" | "mean", argument=part) | ex.Transpose(operand=part):
            return inner(part)
        case ex.Binary(op="^", left=left, right=right) if reading == [left]:
            if (power := ex.literal(right)) is not None:
                return inner(left, power)
            if isinstance(right, ex.Binary) and right.op == "/" and (power := ex.literal(right.left)):
                found = inner(left, power)
                return replace(found, root=right.right) if found and found.root is None else None
    return None


def complemented(node: Expr, program: Program, depth: int = 50) -> tuple[Expr, bool]:
    """(x, True) if the expression is 1 - x, looking through definitions, and otherwise (x, False) for x."""
    match node:
        case Ref() if depth and program.depends(node) and (value := substituted(node, program)):
            inner, is_complement = complemented(value, program, depth - 1)
            return (inner, is_complement) if inner is not value else (node, False)
        case ex.Add(terms=(one, ex.Negate(operand=x)) | (ex.Negate(operand=x), one)) if ex.literal(one) == 1:
            inner, is_complement = complemented(x, program, depth - 1)
            return inner, not is_complement
    return node, False


def _is_zero(node: Expr) -> bool:
    return all(map(_is_zero, node.items)) if isinstance(node, ex.Vector) else ex.literal(node) == 0


def substituted(ref: Ref, program: Program) -> Expr | None:
    """What a reference to a definition stands for, if one statement gives every element."""
    variable = program.variables.get(ref.name)
    match variable and variable.statements:
        case (Define(target=target, value=value),) if ref.name not in program.recursive:
            indices = [s.name for s in target.subscripts if isinstance(s, Index)]
            if not ref.subscripts:
                return value if not indices or not _reads_unknown_at(value, program) else None
            if len(indices) == len(target.subscripts) == len(ref.subscripts):
                return ex.substitute(value, dict(zip(indices, ref.subscripts, strict=True)))
    return None


def _reads_unknown_at(value: Expr, program: Program) -> bool:
    """Whether a definition's indices pick elements of something random."""
    indexed = filter(ex.indices_in, ex.references(value))
    return any(program.depends(replace(ref, subscripts=())) for ref in indexed)
