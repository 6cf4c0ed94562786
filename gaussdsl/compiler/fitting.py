"""Where each fitted name may lie, judged from how the model uses it."""

from fractions import Fraction

from gaussdsl.compiler.plans import Fitted
from gaussdsl.families.domains import CHANCE, PROBABILITY
from gaussdsl.program import Draw, Program, Ref
from gaussdsl.program import expressions as ex


def fitted(program: Program, name: str) -> Fitted:
    fit = program.fits[name]
    if fit.bounds:
        return Fitted(name, "range", fit.bounds)
    uses = [
        (draw, parameter, draw.written.get(parameter.name) or draw.params[parameter.name])
        for draw in program.statements
        if isinstance(draw, Draw)
        for parameter in draw.distribution.parameters
        if name in program.depends(draw.params[parameter.name])
    ]
    bare = [(draw, parameter) for draw, parameter, value in uses if _stands_for(value, name)]
    is_guessed_scalar = program.data_shapes.get(name) == ()
    spreads = all(
        parameter.name == "var" and _is_vector(draw, is_guessed_scalar) for draw, parameter, _ in uses
    )
    if spreads and any(draw.indices and "sd" not in draw.written for draw, _ in bare):
        return Fitted(name, "covariance")
    if any(parameter.domain in (PROBABILITY, CHANCE) for _, parameter in bare):
        return Fitted(name, "range", tuple(ex.Number(fit.span, Fraction(end)) for end in (0, 1)))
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
