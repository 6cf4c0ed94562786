"""The numerics that several continuous families share."""

from statistics import NormalDist

import numpy as np

from gaussdsl.families.ops import NUMPY, Formula, Size, Value, special
from gaussdsl.families.records import Numerics
from gaussdsl.families.tails import either, ratio_tail


def probit(q: Value) -> Value:
    """The standard normal's quantile; a few values need no scipy."""
    if np.size(q) > 1000:
        return special.ndtri(q)
    return np.reshape([NormalDist().inv_cdf(level) for level in np.ravel(q)], np.shape(q))


def normal_tail(x: Value, upper: bool, mean: Value, var: Value) -> Value:
    z = np.where((var == 0) & (x == mean), np.inf, (x - mean) / np.sqrt(var))
    return special.ndtr(-z if upper else z)


def draw_normal(rng: np.random.Generator, size: Size, mean: Value, var: Value) -> Value:
    draws = rng.standard_normal(size)
    draws *= np.sqrt(var)
    draws += mean
    return draws


def student_tail(x: Value, upper: bool, df: Value, loc: Value, scale: Value) -> Value:
    z = np.where((scale == 0) & (x == loc), np.inf, (x - loc) / scale)
    far = (
        np.exp(-df * (np.log(np.abs(z)) - np.log(df) / 2) - NUMPY.log_beta(df / 2, 0.5)) / df
    )  # z^2 overflows
    return np.where(
        np.abs(z) > 1e100, np.where((z > 0) == upper, far, 1 - far), special.stdtr(df, -z if upper else z)
    )


def student_quantile(q: Value, df: Value, loc: Value, scale: Value) -> Value:
    """Far out, the tail is (df / t^2)^(df/2) / (df B(df/2, 1/2)) to within df / t^2."""
    tail = np.minimum(q, 1 - q)
    far = -(np.log(tail * df) + NUMPY.log_beta(df / 2, 0.5)) / df
    t = np.where(far > 20, np.exp(far + np.log(df) / 2), -special.stdtrit(df, tail))
    return loc + scale * np.where(q == 0.5, 0, np.copysign(t, q - 0.5))


def half_student_tail(x: Value, upper: bool, df: Value, scale: Value) -> Value:
    above = 2 * student_tail(x, True, df, 0, scale)
    return (
        above
        if upper
        else np.where(x < scale, ratio_tail((x / scale) ** 2 / df, 0.5, df / 2, False), 1 - above)
    )


def half_student_quantile(q: Value, df: Value, scale: Value) -> Value:
    def near(q: Value, df: Value) -> Value:
        return q * np.sqrt(df) * np.exp(NUMPY.log_beta(df / 2, 0.5)) / 2

    return scale * either(q < 1e-6, near, lambda q, df: -student_quantile((1 - q) / 2, df, 0, 1), q, df)


def by_hazard(hazard: Formula, inverse: Formula, scipy: Formula | None = None) -> Numerics:
    """For a family with P(X > x) = exp(-hazard(x))."""
    return Numerics(
        tail=lambda x, upper, **p: np.exp(-hazard(x, **p)) if upper else -np.expm1(-hazard(x, **p)),
        quantile=lambda q, **p: inverse(-np.log1p(-q), **p),
        scipy=scipy,
    )


def on_circle(log_density: Formula, concentration: Formula, draw: Formula, scipy: Formula | None) -> Numerics:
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

    return Numerics(tail, quantile, draw, scipy)
