"""Whether draws are too heavy-tailed to estimate a mean or a variance.

Far out, a tail is generalised Pareto with some shape k, and only the moments below 1/k exist. The shape is
estimated from the largest draws as Zhang and Stephens (2009) do; the bars stand two standard errors early.
"""

import numpy as np

from gaussdsl.arrays import Floats

TAIL = 1000
NO_MEAN, NO_VARIANCE = 0.87, 0.42
UNRELIABLE = 0.7  # the shape past which the draws say little of a variance that is known to exist


def tail_shapes(ordered: Floats) -> Floats:
    """The heavier tail's shape in each sorted column of draws; 0 where both are plainly light."""
    shapes = np.where(np.isfinite(ordered[[0, -1]]).all(axis=0), 0.0, np.inf)
    count = min(TAIL, len(ordered) // 10)
    with np.errstate(all="ignore"):
        for tail in (ordered[-count - 1 :], -ordered[count::-1]):
            excess = tail[1:] - tail[0]
            for k in np.flatnonzero(excess[-1] > 10 * excess.mean(axis=0)):
                if len(np.unique(excess[:, k])) > 50:
                    shapes[k] = max(shapes[k], _shape(excess[excess[:, k] > 0, k]))
    return shapes


def _shape(excess: Floats) -> float:
    """Averages over a grid of b = -k / scale, weighted by the profile likelihood."""
    b = 1 / excess[-1] + (1 - np.sqrt(60 / (np.arange(60) + 0.5))) / (3 * excess[len(excess) // 4])
    k = np.log1p(-b[:, None] * excess).mean(axis=1)
    log_likelihood = len(excess) * (np.log(-b / k) - k - 1)
    weights = np.exp(log_likelihood - log_likelihood.max())
    return float(np.log1p(-(weights @ b / weights.sum()) * excess).mean())
