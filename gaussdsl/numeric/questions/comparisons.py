"""The probability of a comparison whose sides are affine, from the tails of their difference."""

from collections.abc import Callable, Iterator, Sequence, Set

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.families import DISTRIBUTIONS, Law
from gaussdsl.language import Expr
from gaussdsl.language import expressions as ex
from gaussdsl.numeric.evaluation import affine, operators
from gaussdsl.numeric.evaluation.affine import Value
from gaussdsl.numeric.evaluation.scope import in_place, scope_of
from gaussdsl.numeric.layout.axes import Piece
from gaussdsl.numeric.questions.convolution import folded
from gaussdsl.numeric.questions.space import Addend, Linear, NoClosedForm, Source, Space
from gaussdsl.numeric.questions.sums import below, negated

FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
OPPOSITE = {">": "<=", ">=": "<", "!=": "=="}


def probability(
    node: ex.Compare, piece: Piece, spaces: Callable[[Sequence[Expr]], Iterator[Space]], latent: Set[str]
) -> Iterator[tuple[Floats, bool]]:
    """For each batch of worlds, each element's probability, and whether any took an integral."""
    tests, complement = _tests(node)
    for space in spaces([side for left, _, right in tests for side in (left, right)]):
        layout, scope = space.evaluator.layout, scope_of(piece, space.evaluator.layout)
        if tests[1:] and layout.graph.depends(*(right for _, _, right in tests)) & latent:
            raise NoClosedForm
        chances, integrated = [], False
        for left, op, right in tests:
            sides = [space.evaluator.evaluate(side, scope) for side in (left, right)]
            a, b = operators.aligned(sides, 1 + scope.depth, node)
            own = layout.shape(piece.statement.targets[0].name)[len(piece.box) :]
            chance, took_integral = _chance(space, in_place(affine.add(a, affine.negate(b)), piece, own), op)
            chances.append(chance)
            integrated |= took_integral
        both = chances[0] if len(chances) == 1 else np.maximum(chances[0] + chances[1] - 1, 0)
        yield 1 - both if complement else both, integrated


def _tests(node: ex.Compare) -> tuple[list[tuple[Expr, str, Expr]], bool]:
    """One test, or two limits on one quantity; and whether the comparison is their opposite."""
    match node.operands, node.ops:
        case (left, right), (op,) if _is_abs(right) and not _is_abs(left):
            return _tests(ex.Compare(node.span, (FLIPPED[op],), (right, left)))
        case (ex.Call(function="abs", argument=inner), size), ("<" | "<=" | ">" | ">=" as op,):
            within = OPPOSITE.get(op, op)
            limits = [(inner, FLIPPED[within], ex.Negate(size.span, size)), (inner, within, size)]
            return limits, op in OPPOSITE
        case (left, right), (op,):
            return [(left, op, right)], False
        case (low, middle, high), (first, second) if first[0] == second[0] and first[0] in "<>":
            return [(middle, FLIPPED[first], low), (middle, second, high)], False
    raise NoClosedForm


def _is_abs(node: Expr) -> bool:
    return isinstance(node, ex.Call) and node.function == "abs"


def _chance(space: Space, difference: Value, op: str) -> tuple[Floats, bool]:
    """P(difference op 0)."""
    linear = Linear(space, difference)
    offset = np.broadcast_to(linear.offset, (len(linear.offset), linear.count))
    if not offset.any() and _is_one_dirichlet(linear):
        linear.sources = [_unnormalised(linear.sources[0])]
    chance, integrated = np.zeros((1, linear.count)), False
    for rows, found_addends in linear.split():
        addends, limit = folded(found_addends), -offset[:, rows]
        if op[0] == "<":
            found = below(addends, limit, strict=op == "<")
        elif op[0] == ">":
            found = below(negated(addends), -limit, strict=op == ">")
        else:
            found = below(addends, limit) - below(addends, limit, strict=True)
            found = found if any(addend.law.discrete for addend in addends) else np.round(found)
            found = found if op == "==" else 1 - found
        chance = np.broadcast_to(chance, (max(len(chance), len(found)), linear.count)).copy()
        chance[:, rows] = found
        integrated |= _took_integral(addends)
    return chance, integrated


def _took_integral(addends: Sequence[Addend]) -> bool:
    continuous_pair = len(addends) == 2 and not any(addend.law.discrete for addend in addends)
    return continuous_pair or any(addend.law.method != "exact" for addend in addends)


def _is_one_dirichlet(linear: Linear) -> bool:
    """Whether each row lies within one vector of probabilities."""
    if [source.law and source.law.family.name for source in linear.sources] != ["Dirichlet"]:
        return False
    source = linear.sources[0]
    cols = linear.entries().cols
    return bool(((source.ties[cols] == source.ties[cols.max(axis=1, keepdims=True)]) | (cols < 0)).all())


def _unnormalised(source: Source) -> Source:
    """A Dirichlet vector is independent gammas over their sum, which does not change the sign of a.p."""
    assert source.law
    shape = source.law.params["alpha"].reshape(source.law.shape[0], -1)
    gammas = Law(DISTRIBUTIONS["Gamma"], {"shape": shape, "rate": np.ones(shape.shape)})
    return Source(source.start, np.arange(len(source.ties)), law=gammas)
