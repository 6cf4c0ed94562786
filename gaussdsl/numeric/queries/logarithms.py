"""The logarithm of a product, written out as a sum: that of log-normal factors is affine in their logs."""

from collections.abc import Set
from fractions import Fraction

from gaussdsl.numeric.marginals.segments import NoClosedForm
from gaussdsl.program import Expr, Program, Ref
from gaussdsl.program import expressions as ex
from gaussdsl.program.forms import substituted

FACTORS = 100  # nodes that are rewritten, with the definitions that they read


def logarithm(whole: Expr, program: Program, unknown: Set[str]) -> Expr:
    """Of products, quotients and powers of log-normals, exponentials and what is known."""
    budget = iter(range(FACTORS))

    def log(node: Expr) -> Expr:
        span = node.span
        if next(budget, None) is None:
            raise NoClosedForm
        match node:
            case ex.Call(function="exp", argument=argument):
                return argument
            case _ if not program.depends(node) & unknown:
                return ex.Call(span, "log", node)
            case Ref(name=name) if name in program.log_normal:
                return ex.Call(span, "log", node)
            case Ref() if value := substituted(node, program):
                return log(value)
            case ex.Binary(op="*", left=left, right=right):
                return ex.Add(span, (log(left), log(right)))
            case ex.Binary(op="/", left=left, right=right):
                return ex.Add(span, (log(left), ex.Negate(span, log(right))))
            case ex.Binary(op="^", left=left, right=right):
                return ex.Binary(span, "*", right, log(left))
            case ex.Call(function="sqrt", argument=argument):
                return ex.Binary(span, "/", log(argument), ex.Number(span, Fraction(2)))
        raise NoClosedForm

    return log(whole)
