"""The rows of a normal that has been summarised: for each key, R [slots, -1] = noise.

A key with n rows and a factor of side k gives the engine k rows. The other n - k, which the orthogonal
transformation left with no coefficients and no residual, add only their variance to the evidence.
"""

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import scope_of
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.compiler.separation import Separated, separation
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.engine import Rows


def _summarised(bound: Bound, piece: Piece) -> tuple[Separated, Floats]:
    totals = bound.totals(piece)
    found = bound.summary and separation(bound.program, bound.summary.columns)
    assert found and totals
    return next(each for each in found.statements if each.draw is piece.statement), totals.sums[0]


def summarised_rows(bound: Bound, piece: Piece, evaluator: Evaluator) -> Rows:
    (statement, factors), scope = _summarised(bound, piece), scope_of(piece, bound.layout)
    left: Value = -factors[None, :, :, -1]
    for k, (_, slot) in enumerate(statement.mean):
        left = affine.add(
            left, affine.scale(affine.new_axes(evaluator.evaluate(slot, scope), 2), factors[None, :, :, k])
        )
    offset, terms = affine.as_rows(left, factors.shape[:2])
    return Rows(factors.shape[0] * factors.shape[1], terms, -offset, np.zeros((1, 1)))


def summarised_variances(bound: Bound, cases: Cases) -> tuple[Floats, Floats, Floats]:
    """The variance of each row that the engine gets, and each key's log_det and dof from those that it
    does not.
    """
    statement, factors = _summarised(bound, cases.piece)
    assert statement.spread and bound.summary
    scale = cases.flat(cases.evaluator.numbers(statement.spread[1], cases.scope))
    cases.require(scale > 0, "the variance of summarised rows must be positive", scale)
    var, dof = np.abs(scale) ** statement.power, bound.summary.counts[None] - factors.shape[1] * 1.0
    return affine.flatten(var[..., None], factors.shape[:2]), dof * np.log(var), dof
