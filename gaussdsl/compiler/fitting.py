"""Where each fitted name may lie, judged from how the model uses it."""

from collections.abc import Iterator
from fractions import Fraction

from gaussdsl.compiler.plans import Fitted
from gaussdsl.families.domains import CHANCE, PROBABILITY, SIMPLEX
from gaussdsl.program import Draw, Program, Ref
from gaussdsl.program import expressions as ex


def fitted(program: Program, name: str) -> Fitted:
    fit = program.fits[name]
    uses = [
        (draw, parameter, draw.written.get(parameter.name) or draw.params[parameter.name])
        for draw in program.statements
        if isinstance(draw, Draw)
        for parameter in draw.distribution.parameters
        if name in program.depends(draw.params[parameter.name])
    ]
    chances = (value for _, parameter, value in uses if parameter.domain in (PROBABILITY, CHANCE, SIMPLEX))
    shares = [1 / max(count, 2) for value in chances for count in _vector_lengths(value, name, program)]
    if fit.bounds or shares:  # probabilities start equal, so that they leave some for the last
        unit_interval = tuple(ex.Number(fit.span, Fraction(end)) for end in (0, 1))
        return Fitted(name, "range", fit.bounds or unit_interval, min(shares, default=None))
    bare = [(draw, parameter) for draw, parameter, value in uses if _stands_for(value, name)]
    is_guessed_scalar = program.data_shapes.get(name) == ()
    spreads = all(
        parameter.name == "var" and _is_vector(draw, is_guessed_scalar) for draw, parameter, _ in uses
    )
    if spreads and any(draw.indices and "sd" not in draw.written for draw, _ in bare):
        return Fitted(name, "covariance")
    in_observations = any(name in program.depends(*s.operands) for s in program.observations)
    in_exponents = any(_is_exponent(node, name) for s in program.statements for node in ex.walk(*s.operands))
    positive = uses and all(parameter.domain.positive for _, parameter, _ in uses)
    return Fitted(name, "positive" if positive and not (in_exponents or in_observations) else "real")


def first_reader(program: Program, name: str) -> Draw:
    """The first statement whose parameters read a fitted name. A covariance has the side of its vector."""
    draws = (statement for statement in program.statements if isinstance(statement, Draw))
    return next(draw for draw in draws if name in program.depends(*draw.operands))


def _is_vector(draw: Draw, is_guessed_scalar: bool) -> bool:
    """With no data, a guess that the variable is a vector yields to one that its variance is a number."""
    if draw.multivariate or len(draw.targets) > 1 or isinstance(draw.operands[0], ex.Vector):
        return True
    return draw.targets[0].rank > 0 and not is_guessed_scalar


def _vector_lengths(value: ex.Expr, name: str, program: Program, count: int = 1) -> Iterator[int]:
    """Of each written vector in a value that has the name as an entry: 2 for `[p, 1 - p]`, and 1 for `p`."""
    match value:
        case Ref() if _stands_for(value, name):
            yield count
        case Ref() if value.name in program.derived and value.name not in program.recursive:
            for statement in program.variables[value.name].statements:
                yield from _vector_lengths(statement.operands[0], name, program, count)
        case ex.Element(array=array):
            yield from _vector_lengths(array, name, program)
        case ex.Vector(items=items):
            for item in items:
                yield from _vector_lengths(item, name, program, len(items))


def _stands_for(value: ex.Expr, name: str) -> bool:
    value = value.argument if isinstance(value, ex.Call) and value.function == "inv" else value
    return isinstance(value, Ref) and value.name == name and not value.subscripts


def _is_exponent(node: ex.Expr, name: str) -> bool:
    """`exp(a + b*x)` is positive whatever a and b are."""
    if not (isinstance(node, ex.Call) and node.function == "exp"):
        return False
    for _, term in ex.summands(node.argument):
        factors = term.children() if isinstance(term, ex.Binary) and term.op == "*" else [term]
        if any(_stands_for(factor, name) for factor in factors):
            return True
    return False
