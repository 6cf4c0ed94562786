"""The numerics that several continuous families share."""

from statistics import NormalDist

import numpy as np

from gaussdsl.families.ops import NUMPY, Formula, Value, special
from gaussdsl.families.records import Numerics
from gaussdsl.families.tails import beta_tail, either


def probit(q: Value) -> Value:
    """The standard normal's quantile; a few values need no scipy."""
    if np.size(q) > 1000:
        return special.ndtri(q)
    return np.reshape([NormalDist().inv_cdf(level) for level in np.ravel(q)], np.shape(q))


def normal_tail(x: Value, upper: bool, mean: Value, var: Value) -> Value:
    z = np.where((var == 0) & (x == mean), np.inf, (x - mean) / np.sqrt(var))
    return special.ndtr(-z if upper else z)


def normal_at(z: Value, mean: Value, var: Value) -> Value:
    """mean + z sd, in the array z if that has the whole shape."""
    whole = isinstance(z, np.ndarray) and z.shape == np.broadcast(z, mean, var).shape
    if whole:
        z *= np.sqrt(var)
        z += mean
        return z
    return z * np.sqrt(var) + mean


def student_tail(x: Value, upper: bool, df: Value, loc: Value, scale: Value) -> Value:
    z = np.where((scale == 0) & (x == loc), np.inf, (x - loc) / scale)
    return special.stdtr(df, -z if upper else z)


def student_quantile(q: Value, df: Value, loc: Value, scale: Value) -> Value:
    """Far out, the tail is (df / t^2)^(df/2) / (df B(df/2, 1/2)) to within df / t^2."""
    tail = np.minimum(q, 1 - q)
    far = -(np.log(tail * df) + NUMPY.log_beta(df / 2, 0.5)) / df
    t = np.where(far > 20, np.sqrt(df) * np.exp(far), -special.stdtrit(df, tail))
    return loc + scale * np.where(q == 0.5, 0, np.copysign(t, q - 0.5))


def ratio_tail(x: Value, a: Value, b: Value, upper: bool) -> Value:
    """Of the ratio of a Gamma(a, 1) to a Gamma(b, 1)."""
    return beta_tail(1 / (1 + 1 / x), 1 / (1 + x), a, b, upper)


def half_student_tail(x: Value, upper: bool, df: Value, scale: Value) -> Value:
    return ratio_tail((x / scale) ** 2 / df, np.float64(0.5), df / 2, upper)


def half_student_quantile(q: Value, df: Value, scale: Value) -> Value:
    def near(q: Value, df: Value) -> Value:
        return q * np.sqrt(df) * np.exp(NUMPY.log_beta(df / 2, 0.5)) / 2

    return scale * either(q < 1e-6, near, lambda q, df: -student_quantile((1 - q) / 2, df, 0, 1), q, df)


def by_hazard(hazard: Formula, inverse: Formula, twin: Formula | None = None) -> Numerics:
    """For a family with P(X > x) = exp(-hazard(x))."""
    return Numerics(
        tail=lambda x, upper, **p: np.exp(-hazard(x, **p)) if upper else -np.expm1(-hazard(x, **p)),
        quantile=lambda q, **p: inverse(-np.log1p(-q), **p),
        twin=twin,
    )


def on_circle(log_density: Formula, concentration: Formula, draw: Formula, twin: Formula | None) -> Numerics:
    """For a density of the angle d from `loc` that falls at least as fast as exp(concentration cos d)."""

    def beyond(d: Value, **p: Value) -> Value:
        """P(angle > d) for d >= 0, by Gauss and Legendre's rule, up to where the density has lost e^-45."""
        end = 2 * np.arcsin(np.sqrt(np.minimum(np.sin(d / 2) ** 2 + 22.5 / concentration(**p), 1)))
        rule = zip(*np.polynomial.legendre.leggauss(48), strict=True)
        half = (end - d) / 2
        return half * sum(w * np.exp(log_density(NUMPY, d + half * (1 + t), 0, **p)) for t, w in rule)

    def tail(x: Value, upper: bool, loc: Value, **p: Value) -> Value:
        smaller = beyond(np.abs(x - loc), **p)
        return np.where((x > loc) == upper, smaller, 1 - smaller)

    def quantile(q: Value, loc: Value, **p: Value) -> Value:
        """The tail is convex, so Newton's method rises to the root from 0."""
        target, d = np.minimum(q, 1 - q), 0.0
        for _ in range(800):
            step = (beyond(d, **p) - target) / np.exp(log_density(NUMPY, d, 0, **p))
            d = np.clip(d + step, 0, np.pi)
            if not np.any(step > 1e-9 * d + 1e-12 / np.sqrt(1 + concentration(**p))):
                break
        return loc + np.sign(q - 0.5) * d

    return Numerics(tail, quantile, draw, twin, method="quadrature")
