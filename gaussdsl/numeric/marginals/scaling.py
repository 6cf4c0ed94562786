"""shift + factor * X as a family of its own, so that its members can be the components of a mixture."""

from functools import cache

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.families import ClosedForm, Distribution
from gaussdsl.families.domains import REAL, Support
from gaussdsl.families.ops import Ops
from gaussdsl.families.records import Numerics, parameters


@cache
def scaled(family: Distribution) -> Distribution:
    """Of a continuous family of scalars. A factor of 0 makes a point mass at the shift."""

    def moved(x: Floats, shift: Floats, factor: Floats) -> Floats:
        return shift + np.where(factor == 0, 0, factor * np.where(factor == 0, 0, x))

    def bounds(shift: Floats, factor: Floats, **inner: Floats) -> tuple[Floats, Floats]:
        """A point mass has none, so that its cdf jumps inside them."""
        low, high = (moved(end, shift, factor) for end in ClosedForm(family, inner).bounds)
        low, high = np.minimum(low, high), np.maximum(low, high)
        return np.where(factor == 0, -np.inf, low), np.where(factor == 0, np.inf, high)

    def tail(x: Floats, upper: bool, shift: Floats, factor: Floats, **inner: Floats) -> Floats:
        law, point = ClosedForm(family, inner), (x - shift) / np.where(factor == 0, 1, factor)
        mass = np.where((factor > 0) == upper, law.sf(point), law.cdf(point))
        return np.where(factor == 0, (x < shift) == upper, mass)

    def quantile(q: Floats, shift: Floats, factor: Floats, **inner: Floats) -> Floats:
        return moved(ClosedForm(family, inner).quantile(np.where(factor < 0, 1 - q, q)), shift, factor)

    def log_density(ops: Ops, x: Floats, shift: Floats, factor: Floats, **inner: Floats) -> Floats:
        return np.asarray(family.log_density(ops, (x - shift) / factor, **inner) - np.log(np.abs(factor)))

    return Distribution(
        f"Scaled{family.name}",
        family.parameters + parameters(shift=REAL, factor=REAL),
        Support(family.support.words, bounds),
        log_density,
        mean=lambda ops, shift, factor, **inner: moved(family.mean(ops, **inner), shift, factor),
        var=lambda ops, shift, factor, **inner: moved(family.var(ops, **inner), 0 * shift, factor**2),
        mode=lambda ops, shift, factor, **inner: moved(family.mode(ops, **inner), shift, factor),
        numerics=Numerics(tail, quantile),
    )
