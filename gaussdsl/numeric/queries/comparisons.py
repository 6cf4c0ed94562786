"""The probability of a comparison whose sides are affine, from the tails of their difference."""

from collections.abc import Callable, Iterator, Sequence, Set
from functools import cache, reduce
from typing import TypeGuard

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.evaluation import affine, operators
from gaussdsl.binding.evaluation.scope import in_place, scope_of
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.families import DISTRIBUTIONS, ClosedForm
from gaussdsl.numeric.marginals.segments import NoClosedForm
from gaussdsl.numeric.marginals.sums import below, has_atoms, negated
from gaussdsl.numeric.queries.space import ColumnRun, LinearCombination, UnknownColumns
from gaussdsl.program import Expr
from gaussdsl.program import expressions as ex

FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
OPPOSITE = {">": "<=", ">=": "<", "<": ">=", "<=": ">"}


def probability(
    node: ex.Compare,
    piece: Piece,
    spaces: Callable[[Sequence[Expr]], Iterator[UnknownColumns]],
    latent: Set[str],
) -> Iterator[tuple[Floats, str]]:
    """For each batch, the probabilities and their guides (worlds, 2, elements); and the method.

    The guide to an interval or an equality is the probability of one side of it; any other is its own.
    """
    tests, complement = _tests(node)
    for space in spaces([side for left, _, right in tests for side in (left, right)]):
        layout, scope = space.evaluator.layout, scope_of(piece, space.evaluator.layout)
        if tests[1:] and layout.program.depends(*(right for _, _, right in tests)) & latent:
            raise NoClosedForm
        events = []
        for left, op, right in tests:
            sides = [space.evaluator.evaluate(side, scope) for side in (left, right)]
            a, b = operators.aligned(sides, 1 + scope.depth, node)
            own = layout.shape(piece.statement.targets[0].name)[len(piece.box) :]
            events.append(
                _Event(LinearCombination(space, in_place(affine.add(a, affine.negate(b)), piece, own)), op)
            )
        first, last = events[0], events[-1]
        if first.op in ("==", "!="):
            chance, guide = first.equality()
        elif events[1:]:
            chance = _outside(first, last) if complement else _between(first, last)
            guide = first.chance(OPPOSITE[first.op])
        else:
            chance = guide = first.chance(first.op)
        yield np.stack(np.broadcast_arrays(chance, guide), axis=1), max(first.method, last.method)


def _tests(node: ex.Compare) -> tuple[list[tuple[Expr, str, Expr]], bool]:
    """One test, or two limits on one quantity; and whether the comparison is their opposite."""
    match node.operands, node.ops:
        case (left, right), (op,) if is_abs(right) and not is_abs(left):
            return _tests(ex.Compare(node.span, (FLIPPED[op],), (right, left)))
        case (ex.Call(function="abs", argument=inner), size), ("<" | "<=" | ">" | ">=" as op,):
            within = OPPOSITE[op] if op[0] == ">" else op
            limits = [(inner, FLIPPED[within], ex.Negate(size.span, size)), (inner, within, size)]
            return limits, op[0] == ">"
        case (left, right), (op,):
            return [(left, op, right)], False
        case (low, middle, high), (first, second) if first[0] == second[0] and first[0] in "<>":
            return [(middle, FLIPPED[first], low), (middle, second, high)], False
    raise NoClosedForm


def is_abs(node: Expr) -> TypeGuard[ex.Call]:
    return isinstance(node, ex.Call) and node.function == "abs"


class _Event:
    """`difference op 0`. `method` is the least exact that its probabilities have taken."""

    def __init__(self, difference: LinearCombination, op: str) -> None:
        self.op, self.method = op, "exact"
        self.limit = -np.broadcast_to(difference.offset, (len(difference.offset), difference.count))
        if not self.limit.any() and _is_one_dirichlet(difference):
            difference.sources = [_unnormalised(difference.sources[0])]
        self.kinds = list(difference.split())
        self.chance = cache(self._chance)

    def _chance(self, op: str) -> Floats:
        """P(difference op 0), for an inequality."""
        found = []
        for rows, addends in self.kinds:
            if op[0] == "<":
                chance, method = below(addends, self.limit[:, rows], strict=op == "<")
            else:
                chance, method = below(negated(addends), -self.limit[:, rows], strict=op == ">")
            found.append(chance)
            self.method = max(self.method, method)
        return self._gathered(found)

    def equality(self) -> tuple[Floats, Floats]:
        """Of == or !=, and of >. Only where every term is discrete can the difference be 0."""
        atoms = [
            reduce(np.logical_and, map(has_atoms, addends), np.ones((1, 1))) for _, addends in self.kinds
        ]
        possible = self._gathered(atoms) > 0
        if not possible.any():
            return np.full(possible.shape, float(self.op == "!=")), np.zeros((1, 1))
        over, under = self.chance(">"), self.chance("<")
        if self.op == "!=":
            return np.where(possible, over + under, 1), over
        equal = np.where(over < under, self.chance(">=") - over, self.chance("<=") - under)
        return np.where(possible, equal, 0), over

    def _gathered(self, found: Sequence[Floats]) -> Floats:
        whole = np.zeros((max(map(len, found), default=1), self.limit.shape[1]))
        for (rows, _), each in zip(self.kinds, found, strict=True):
            whole[:, rows] = each
        return whole


def _outside(a: _Event, b: _Event) -> Floats:
    """That a quantity passes either of two limits."""
    return np.minimum(a.chance(OPPOSITE[a.op]) + b.chance(OPPOSITE[b.op]), 1)


def _between(a: _Event, b: _Event) -> Floats:
    """That it passes neither. Where that is rare, it is the difference of the two small tails."""
    not_a, not_b = a.chance(OPPOSITE[a.op]), b.chance(OPPOSITE[b.op])
    chance = 1 - not_a - not_b
    if (chance < 1e-3).any():
        chance = np.where(not_a > not_b, a.chance(a.op) - not_b, b.chance(b.op) - not_a)
    return chance.clip(0)


def _is_one_dirichlet(linear: LinearCombination) -> bool:
    """Whether each row lies within one vector of probabilities."""
    if [source.law and source.law.family.name for source in linear.sources] != ["Dirichlet"]:
        return False
    source = linear.sources[0]
    cols = linear.entries().cols
    return bool(((source.ties[cols] == source.ties[cols.max(axis=1, keepdims=True)]) | (cols < 0)).all())


def _unnormalised(source: ColumnRun) -> ColumnRun:
    """A Dirichlet vector is independent gammas over their sum, which does not change the sign of a.p."""
    assert source.law
    shape = source.law.params["alpha"].reshape(source.law.shape[0], -1)
    gammas = ClosedForm(DISTRIBUTIONS["Gamma"], {"shape": shape, "rate": np.ones(shape.shape)})
    return ColumnRun(source.start, np.arange(len(source.ties)), law=gammas)
