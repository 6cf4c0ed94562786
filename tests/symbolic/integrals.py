"""Integrals of a function that is known only by its values, once those show it to be a familiar kernel."""

import numpy as np
from scipy import stats

SPARE = 2  # values beyond those that determine a kernel, which test that it is one


def log_wishart_integral(log, start, rng):
    """The log of the integral of exp(log) over positive definite matrices, or None if it has another form.

    The form is c + a log|X| - tr(M Y)/2, with Y = X or X^-1. With one row, those are the gamma and inverse
    gamma. The coefficients come from least squares, and the normalising constant from scipy.
    """
    start = np.atleast_2d(start)
    side, root, upper = len(start), np.linalg.cholesky(start), np.triu_indices(len(start))
    points = []
    for _ in range(2 + len(upper[0]) + SPARE):
        factor = root @ (
            np.diag(np.exp(rng.uniform(-0.4, 0.4, side))) + np.tril(rng.normal(0, 0.3, start.shape), -1)
        )
        points.append(factor @ factor.T)
    values = np.array([log(X) for X in points])
    for family, power in (stats.invwishart, -1), (stats.wishart, 1):
        design = [[1, np.linalg.slogdet(X)[1], *np.linalg.matrix_power(X, power)[upper]] for X in points]
        (_, a, *entries), *_ = fit = np.linalg.lstsq(design, values, rcond=None)
        if np.allclose(design @ fit[0], values, rtol=0, atol=1e-8):
            M = np.zeros_like(start)
            M[upper] = entries
            df, scale = power * (2 * a + side + 1), np.linalg.matrix_power(-M - M.T, -power)
            return values[0] - family(df, scale).logpdf(points[0])
    return None
