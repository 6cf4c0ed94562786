"""The logarithm of a product, written out as a sum: that of log-normal factors is affine in their logs."""

from collections.abc import Set
from fractions import Fraction

from gaussdsl.compiler import is_log_normal
from gaussdsl.compiler.forms import substituted
from gaussdsl.language import Expr, Graph, Ref
from gaussdsl.language import expressions as ex
from gaussdsl.numeric.queries.space import NoClosedForm

FACTORS = 100  # nodes that are rewritten, with the definitions that they read


def logarithm(whole: Expr, graph: Graph, unknown: Set[str]) -> Expr:
    """Of products, quotients and powers of log-normals, exponentials and what is known."""
    budget = iter(range(FACTORS))

    def log(node: Expr) -> Expr:
        span = node.span
        if next(budget, None) is None:
            raise NoClosedForm
        match node:
            case ex.Call(function="exp", argument=argument):
                return argument
            case _ if not graph.depends(node) & unknown:
                return ex.Call(span, "log", node)
            case Ref(name=name) if is_log_normal(graph, name):
                return ex.Call(span, "log", node)
            case Ref() if value := substituted(node, graph):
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
