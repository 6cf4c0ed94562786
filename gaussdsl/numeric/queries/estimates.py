"""What each element's own data says, with no prior: the raw estimate that pooling shrinks."""

import math
from itertools import product

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.families import NUMPY
from gaussdsl.numeric.blocks.conjugate import ConjugatePosterior
from gaussdsl.numeric.blocks.gaussian import GaussianPosterior, residuals
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.solving.conditional import ConditionalPosterior
from gaussdsl.numeric.solving.parts import SolvedPart


def raw_estimates(result: Result, name: str) -> Floats:
    """For each element, flattened; NaN where no observation bears directly on it."""
    size = math.prod(result.bound.layout.shape(name))
    for part in result.parts:
        if part.part.plate or name not in part.part.names:
            continue
        for solved in _likeliest(part).solved:
            if isinstance(solved, ConjugatePosterior) and solved.block.name == name:
                return _conjugate(solved).ravel() + np.zeros(size)
            if solved.normal and name in solved.normal.system.cols:
                return _normal(solved.normal, name)
    return np.full(size, np.nan)


def _likeliest(part: SolvedPart) -> ConditionalPosterior:
    """The part at the hyperparameters that have the most weight."""
    if part.lattice is None:
        return next(part.conditionals())
    values = part.blocks.named(part.lattice.points[part.lattice.weights.argmax(), None])
    return part.blocks.solve(part.evaluator.given(values))


def _conjugate(solved: ConjugatePosterior) -> Floats:
    """The estimate in a posterior mean's blend of prior and data: the ratio of the totals."""
    estimate = solved.block.conjugacy.raw_estimate
    return estimate(NUMPY, solved.totals)[0] if estimate else np.array(np.nan)


def _normal(normal: GaussianPosterior, name: str) -> Floats:
    """Weighted least squares for one element at a time, with every other unknown at its posterior mean."""
    system, mean = normal.system, normal.solution.mean
    size, observed = system.size + 1, system.bound.observed  # the last column stands for no entry
    gaps = [cols[cols >= 0] for other, cols in system.cols.items() if other in observed]
    score, precision = np.zeros((2, size))
    for piece, rows in zip(system.pieces, normal.equations.rows, strict=True):
        if not any(target.name in observed for target in piece.statement.targets):
            continue
        var = rows.var[0] if rows.var.ndim == 2 else np.resize(np.linalg.diagonal(rows.var[0]), rows.count)
        weight = np.divide(1, var, out=np.zeros(var.shape), where=var > 0) + np.zeros(rows.count)
        for term, missing in product(rows.terms, gaps):
            weight = weight * ~np.isin(term.cols, missing).any(axis=1)
        error = residuals(rows, mean)[0]
        for term in rows.terms:
            coef, cols, _ = np.broadcast_arrays(term.coef[0], term.cols % size, weight[:, None])
            score += np.bincount(cols.ravel(), (coef * (weight * error)[:, None]).ravel(), size)
            precision += np.bincount(cols.ravel(), (coef**2 * weight[:, None]).ravel(), size)
    cols = system.cols[name].ravel()
    with np.errstate(all="ignore"):
        return np.where(cols >= 0, np.append(mean[0], 0)[cols] + score[cols] / precision[cols], np.nan)
