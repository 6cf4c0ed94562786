"""Functions of fitted values alone, with their standard errors by the delta method.

If the fitted values have the covariance R R', then f of them has the covariance (J R)(J R)', for f's Jacobian
J. Each column of J R is a central difference of f along a column of R.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.families import ClosedForm
from gaussdsl.families.continuous import NORMAL
from gaussdsl.numeric.hyper import Maximum
from gaussdsl.numeric.marginals.marginal import offsets_of
from gaussdsl.numeric.marginals.segments import Segment

STEP = 1e-4  # in standard errors


class Estimate(ClosedForm):
    """The normal approximation to the sampling distribution of an estimate."""

    method = "fitted"

    @property
    def se(self) -> Floats:
        return np.sqrt(self.var)


def estimated(bound: Bound, maxima: Sequence[Maximum], segment: Segment) -> Segment:
    """A function of fitted values with its standard error, from the segment that takes them as known."""
    value = np.asarray(segment.law.mean)
    var = (covariance_root(bound, maxima, segment.name)[:, offsets_of(segment)] ** 2).sum(axis=0)
    return replace(segment, law=Estimate(NORMAL, {"mean": value, "var": var.reshape(value.shape)}))


def covariance_root(bound: Bound, maxima: Sequence[Maximum], name: str) -> Floats:
    """(J R)', with a column for each element. It is NaN where a value on its boundary is read."""
    fitted = {key: value[None] for maximum in maxima for key, value in maximum.values.items()}
    rows = []
    for maximum in maxima:
        sides, rank = [], len(next(iter(maximum.root.values())))
        for step in (STEP, -STEP):
            moved = {key: fitted[key] + step * root for key, root in maximum.root.items()}
            with np.errstate(all="ignore"):
                value = affine.offset_of(bound.evaluator.given(fitted | moved, varied=True).array(name))
            sides.append(np.broadcast_to(value.reshape(len(value), -1), (rank, value[0].size)))
        rows.append((sides[0] - sides[1]) / (2 * STEP))
    on_boundary = any(bound.program.parents(name).intersection(maximum.boundary) for maximum in maxima)
    return np.concatenate(rows) * (np.nan if on_boundary else 1)
