"""What the evidence of a fit and the density of a quadrature share: counting, batching and refusals."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.errors import Span, UnsolvableError, listed
from gaussdsl.numeric.hyper.optimiser import indices
from gaussdsl.progress import Advance

BATCH_COST = 2e7  # of a batch that is short enough to keep the progress bar moving
FLOAT_BITS = 2_100  # halvings that take any interval down to two adjacent floats
INFEASIBLE = "found no value of {} at which the model is valid and the data are possible"


class Objective:
    """A log density of d coordinates, each of which is `named` by a variable and its place in the model.

    `cost` is the work of one evaluation: about 1 for each row and each unknown of the model.
    """

    def __init__(self, named: Sequence[tuple[str, Span | None]], cost: float, advance: Advance) -> None:
        self._named, self.cost, self.advance = named, max(cost, 1), advance
        self.evaluations = 0
        self.met_nan = False  # NaN means "could not be computed", where -inf means "impossible"

    def batches(self, count: int) -> Iterator[slice]:
        """Slices of `count` points, each counted once the caller has evaluated it."""
        size = max(1, int(BATCH_COST / (self.cost + 100)))
        for start in range(0, count, size):
            yield slice(start, start + size)
            self.advance(min(size, count - start))
        self.evaluations += count

    def refuse(
        self, cause: str, which: Mask, fix: str, kind: type[UnsolvableError] = UnsolvableError
    ) -> UnsolvableError:
        """An error about the coordinates `which`. {} is their names in `cause`, and the first in `fix`."""
        spans = dict([self._named[k] for k in indices(which)] or self._named)
        first = next(iter(spans))
        return kind(cause.format(listed(spans)), spans[first], fix.format(first))


def support_bound(
    possible: Callable[[Floats], Mask], inside: float, outside: float, parts: int, rounds: int = FLOAT_BITS
) -> tuple[float, float]:
    """Narrow a bracket of the point at which a density drops to 0, by cutting it into `parts` each round."""
    for _ in range(rounds):
        if np.nextafter(inside, outside) == outside:
            break
        line = np.linspace(inside, outside, parts + 1)
        last = np.append(possible(line[1:-1]), False).argmin()
        inside, outside = line[last : last + 2]
    return inside, outside
