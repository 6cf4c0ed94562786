"""A Gaussian graph of vectors whose covariances are all multiples of one unknown matrix.

If every component is treated alike, the posterior mean does not depend on that matrix Sigma, and the evidence
is proportional to |Sigma|^(-n/2) exp(-trace(Sigma^-1 S)/2), where S is the scatter of the rows' residuals.
"""

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.errors import UnsolvableError
from gaussdsl.families import NUMPY
from gaussdsl.numeric.blocks.gaussian import GaussianPosterior, GaussianSolver, residuals
from gaussdsl.numeric.blocks.tallies import binned


def scatter(
    block: GaussianSolver, normal: GaussianPosterior, evaluator: Evaluator, name: str
) -> tuple[Floats, Floats]:
    """n and S for each element of `name`, from the solution at Sigma = I."""
    shape = block.system.layout.shape(name)
    side, total = shape[-1], np.zeros((1, block.groups, *shape[-2:]))
    for rows in (rows for rows in normal.equations.rows if rows.var.ndim == 4):
        errors = residuals(rows, normal.solution.mean).reshape(-1, rows.count // side, side)
        errors = errors / np.sqrt(rows.var[..., 0, :1])
        if rows.group is None:
            total = total + (errors.mT @ errors)[:, None]
        else:
            total = total + binned(NUMPY.outer(errors, errors), rows.group[None, ::side], block.groups)
    _require_alike(block, normal, evaluator, name, total)
    return normal.dof / side, total


def _require_alike(
    block: GaussianSolver, normal: GaussianPosterior, evaluator: Evaluator, name: str, total: Floats
) -> None:
    """Whether components are treated alike shows in whether the formula holds at another matrix."""
    shape, prior = block.system.layout.shape(name), block.system.program.variables[name].draws[0]
    side, n = shape[-1], normal.dof / shape[-1]
    root = np.tril(np.random.default_rng(0).uniform(0.2, 1, (side, side))) / np.sqrt(side) + np.eye(side)
    other = block.solve(evaluator.given({name: np.broadcast_to(root @ root.T, (1, *shape))}))
    precision = root @ root.T if prior.distribution.name == "Wishart" else np.linalg.inv(root @ root.T)
    squares, log_det = (total * precision).sum(axis=(2, 3)), normal.log_det - n * NUMPY.log_det(precision)
    differs = (abs(other.squares - squares) > 1e-6 * squares) | (
        abs(other.log_det - log_det) > 1e-6 * (1 + n)
    )
    if differs.any():
        cause = f"the components of the vectors whose spread is {name} are not treated alike"
        fix = "give each component its own unknown mean, of one form, and let no vector be partly missing"
        fix += f"; or replace the prior of {name} with fit {name}"
        raise UnsolvableError(f"this is not conjugate: {cause}", prior.span, fix)
