"""Numerically stable densities, tails, quantiles and draws that several families share.

Most are built on those of the gamma and the beta, which come first. The normal and Student's t follow.
Where a fraction may be near 1, its complement is passed with it: y = 1 - x.
"""

from statistics import NormalDist

import numpy as np

from gaussdsl.families.ops import NUMPY, STIRLING, Formula, Ops, Size, Value, special, stirling_error
from gaussdsl.families.records import Numerics

CANCELS = 1e4  # from this shape on, a log density's terms cancel by more than 1e-11
UNDERFLOWS = 0.5  # under this shape, draws come nearer to a bound than floats can tell
ASYMPTOTIC = 1e6  # from this shape on, expansions about the normal are right to 1e-11, and far quicker


def patched(value: Value, where: Value, formula: Formula, *args: Value) -> Value:
    """`value`, but `formula(*args)` where asked, worked out for those elements alone."""
    if not np.any(where):
        return value
    value, where, *arrays = np.broadcast_arrays(value, where, *args)
    value = value.astype(float)
    value[where] = formula(*(array[where] for array in arrays))
    return value


def either(where: Value, then: Formula, otherwise: Formula, *args: Value) -> Value:
    """As np.where, but each formula sees only its own elements."""
    return patched(patched(np.zeros(np.broadcast(*args).shape), where, then, *args), ~where, otherwise, *args)


def stabilised(ops: Ops, plain: Value, size: Value, stable: Formula, *args: Value) -> Value:
    """The `plain` formula, but `stable(*args)` where `size` is so large that its terms would cancel."""
    return patched(plain, size > CANCELS, stable, *args) if ops is NUMPY else plain


def deviance(gap: Value, a: Value) -> Value:
    """a (u - log(1 + u)) for u = gap / a: half the Poisson deviance, by a series where it would cancel."""
    u = gap / a
    v = u / (2 + u)  # log(1 + u) = 2 atanh(v)
    series = u * v - 2 * v**3 * np.polyval(1 / np.arange(15, 2, -2), v * v)
    return a * np.where(np.abs(v) < 0.05, series, u - np.log1p(u))


def log_gamma_density(x: Value, a: Value) -> Value:
    """Of Gamma(a, 1), with Stirling's series taken out of lgamma(a) so that nothing cancels."""
    stirling = np.log(a / (2 * np.pi)) / 2 - stirling_error(a) - deviance(x - a, a) - np.log(x)
    return np.where((a >= STIRLING) & (x > a / 2), stirling, special.xlogy(a - 1, x) - x - special.gammaln(a))


def log_beta_density(x: Value, y: Value, a: Value, b: Value) -> Value:
    """A beta variable is one of two gammas, given their sum."""
    n = a + b
    return log_gamma_density(n * x, a) + log_gamma_density(n * y, b) - log_gamma_density(n, n) + np.log(n)


def _saddle_tail(z: Value, divergence: Value, skew: Value, upper: bool) -> Value:
    """Lugannani and Rice's formula, at z standard deviations from the mean."""
    w = np.sign(z) * np.sqrt(2 * divergence)
    correction = np.exp(-divergence) / np.sqrt(2 * np.pi) * np.where(abs(z) < 1e-4, -skew / 6, 1 / z - 1 / w)
    return special.ndtr(-w) + correction if upper else special.ndtr(w) - correction


def _cornish_fisher(z: Value, skew: Value, kurtosis: Value) -> Value:
    return z + skew * (z**2 - 1) / 6 + kurtosis * (z**3 - 3 * z) / 24 - skew**2 * (2 * z**3 - 5 * z) / 36


def gamma_tail(x: Value, a: Value, upper: bool) -> Value:
    """Of Gamma(a, 1): the incomplete gamma function, or for a large shape its saddlepoint approximation."""

    def large(x: Value, a: Value) -> Value:
        return _saddle_tail((x - a) / np.sqrt(a), deviance(x - a, a), 2 / np.sqrt(a), upper)

    usual = special.gammaincc if upper else special.gammainc
    return either((a > ASYMPTOTIC / 10) & np.isfinite(x), large, lambda x, a: usual(a, x), x, a)


def gamma_quantile(q: Value, a: Value, upper: bool = False) -> Value:
    def large(q: Value, a: Value) -> Value:
        z = -special.ndtri(q) if upper else special.ndtri(q)
        return a + np.sqrt(a) * _cornish_fisher(z, 2 / np.sqrt(a), 6 / a)

    usual = special.gammainccinv if upper else special.gammaincinv
    return either(a > ASYMPTOTIC / 10, large, lambda q, a: usual(a, q), q, a)


def _beta_skew(a: Value, b: Value) -> Value:
    n = a + b
    return 2 * (b - a) / (n + 2) * np.sqrt((n + 1) / a / b)


def _beta_above(a: Value, b: Value, x: Value) -> Value:
    """scipy's own complement is slower, so it serves only where subtraction would lose digits."""
    above = 1 - special.betainc(a, b, x)
    return patched(above, above < 1e-3, special.betaincc, a, b, x)


def beta_tail(x: Value, y: Value, a: Value, b: Value, upper: bool) -> Value:
    """The incomplete beta function from the nearer end, or for large shapes a saddlepoint approximation."""

    def large(x: Value, y: Value, a: Value, b: Value) -> Value:
        gap = x * b - y * a
        z = gap * np.sqrt(1 / a + 1 / b)
        return _saddle_tail(z, deviance(gap, a) + deviance(-gap, b), _beta_skew(a, b), upper)

    def usual(x: Value, y: Value, a: Value, b: Value) -> Value:
        flip = x > y
        near = np.where(flip, b, a), np.where(flip, a, b), np.minimum(x, y)
        return either(flip == upper, special.betainc, _beta_above, *near)

    return either((np.minimum(a, b) > ASYMPTOTIC) & (x * y > 0), large, usual, x, y, a, b)


def _beta_inverse(q: Value, a: Value, b: Value) -> Value:
    """The quantile's odds. scipy's inverse is checked, being far out at shapes such as (1000, 1e10)."""
    x = either(a <= b, special.betaincinv, lambda a, b, q: special.betaincinv(b, a, 1 - q), a, b, q)
    odds = np.where(a <= b, x / (1 - x), (1 - x) / x)
    return patched(odds, ~(np.abs(_overshoot(odds, q, a, b)) < 1e-9), _bisected_odds, q, a, b)


def _overshoot(odds: Value, q: Value, a: Value, b: Value) -> Value:
    """How far the cdf is past q, as a fraction of the smaller tail."""
    return either(
        q <= 0.5,
        lambda odds, q, a, b: ratio_tail(odds, a, b, False) / q - 1,
        lambda odds, q, a, b: 1 - ratio_tail(odds, a, b, True) / (1 - q),
        *(odds, q, a, b),
    )


def _bisected_odds(q: Value, a: Value, b: Value) -> Value:
    """Positive floats are in the order of their bits, so halving those reaches any size in 63 steps."""
    bits = np.zeros(q.shape, np.int64)
    for bit in reversed(range(63)):
        trial = bits | 1 << bit
        bits = np.where(_overshoot(trial.view(float), q, a, b) < 0, trial, bits)
    return np.where(bits.view(float) > 1e308, np.inf, bits.view(float))


def ratio_tail(odds: Value, a: Value, b: Value, upper: bool) -> Value:
    """Of the ratio of a Gamma(a, 1) to a Gamma(b, 1), which is the odds of a Beta(a, b)."""
    return beta_tail(fraction(odds), 1 / (1 + odds), a, b, upper)


def ratio_quantile(q: Value, a: Value, b: Value) -> Value:
    def large(q: Value, a: Value, b: Value) -> Value:
        n, skew = a + b, _beta_skew(a, b)
        kurtosis = (1.5 * skew**2 * (n + 2) - 6) / (n + 3)
        gap = np.sqrt(a / (n + 1) * b) * _cornish_fisher(special.ndtri(q), skew, kurtosis)
        return (a + gap) / (b - gap)

    proper = (a > 0) & (b > 0)
    return either(proper & (np.minimum(a, b) <= ASYMPTOTIC), _beta_inverse, large, q, a, b)


def fraction(odds: Value) -> Value:
    return np.where(odds == np.inf, 1, odds / (1 + odds))


def beta_quantile(q: Value, a: Value, b: Value) -> Value:
    return fraction(ratio_quantile(q, a, b))


def draw_log_gamma(rng: np.random.Generator, size: Size, a: Value) -> Value:
    """The logs of Gamma(a, 1) draws, which for small a would underflow: G(a) = G(a + 1) U^(1/a)."""
    return np.log(rng.standard_gamma(a + 1, size)) - rng.standard_exponential(size) / a


def gamma_logs(rng: np.random.Generator, size: Size, a: Value, scale: Value, power: int = 1) -> Value:
    """The `logs` of scale G^power, for G ~ Gamma(a, 1)."""
    return (np.log(scale) + power * draw_log_gamma(rng, size, a), np.nan) if np.any(a < UNDERFLOWS) else None


def beta_logs(rng: np.random.Generator, size: Size, a: Value, b: Value) -> Value:
    if not np.any(np.minimum(a, b) < UNDERFLOWS):
        return None
    log_odds = draw_log_gamma(rng, size, a) - draw_log_gamma(rng, size, b)
    return special.log_expit(log_odds), special.log_expit(-log_odds)


def dirichlet_logs(rng: np.random.Generator, size: Size, alpha: Value) -> Value:
    """Only the greatest share can be near 1, and its complement is the sum of the others."""
    if not np.any(alpha < UNDERFLOWS):
        return None
    logs = special.log_softmax(draw_log_gamma(rng, size + alpha.shape[-1:], alpha), axis=-1)
    greatest = logs == logs.max(axis=-1, keepdims=True)
    others = special.logsumexp(np.where(greatest, -np.inf, logs), axis=-1, keepdims=True)
    return logs, np.where(greatest, others, np.nan)


def probit(q: Value) -> Value:
    """The standard normal's quantile; a few values need no scipy."""
    if np.size(q) > 1000:
        return special.ndtri(q)
    return np.reshape([NormalDist().inv_cdf(level) for level in np.ravel(q)], np.shape(q))


def normal_tail(x: Value, upper: bool, mean: Value, var: Value) -> Value:
    z = np.where((var == 0) & (x == mean), np.inf, (x - mean) / np.sqrt(var))
    return special.ndtr(-z if upper else z)


def student_tail(x: Value, upper: bool, df: Value, loc: Value, scale: Value) -> Value:
    """Where z^2 would overflow, the tail is its power law."""
    z = np.where((scale == 0) & (x == loc), np.inf, (x - loc) / scale)
    far = np.exp(-df * (np.log(np.abs(z)) - np.log(df) / 2) - NUMPY.log_beta(df / 2, 0.5)) / df
    power_law = np.where((z > 0) == upper, far, 1 - far)
    return np.where(np.abs(z) > 1e100, power_law, special.stdtr(df, -z if upper else z))


def student_quantile(q: Value, df: Value, loc: Value, scale: Value) -> Value:
    """Far out, the tail is (df / t^2)^(df/2) / (df B(df/2, 1/2)) to within df / t^2."""
    tail = np.minimum(q, 1 - q)
    far = -(np.log(tail * df) + NUMPY.log_beta(df / 2, 0.5)) / df
    t = np.where(far > 20, np.exp(far + np.log(df) / 2), -special.stdtrit(df, tail))
    return loc + scale * np.where(q == 0.5, 0, np.copysign(t, q - 0.5))


def half_student_tail(x: Value, upper: bool, df: Value, scale: Value) -> Value:
    above = 2 * student_tail(x, True, df, 0, scale)
    if upper:
        return above
    return np.where(x < scale, ratio_tail((x / scale) ** 2 / df, 0.5, df / 2, False), 1 - above)


def half_student_quantile(q: Value, df: Value, scale: Value) -> Value:
    def near(q: Value, df: Value) -> Value:
        return q * np.sqrt(df) * np.exp(NUMPY.log_beta(df / 2, 0.5)) / 2

    return scale * either(q < 1e-6, near, lambda q, df: -student_quantile((1 - q) / 2, df, 0, 1), q, df)


def by_hazard(hazard: Formula, inverse: Formula, scipy: Formula | None = None) -> Numerics:
    """For a family with P(X > x) = exp(-hazard(x)), where `hazard` is the cumulative hazard."""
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
