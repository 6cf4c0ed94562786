"""A posterior with further rows, seen from those rows."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gaussdsl.api.posterior import Posterior
from gaussdsl.arrays import Floats
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals.marginal import Marginal, Selection
from gaussdsl.numeric.marginals.segments import Segment, picked


class Prediction(Posterior):
    """It lists the predicted variables. Whatever has an element for each row gives just the new rows."""

    def __iter__(self) -> Iterator[str]:
        return (n for n in self.result.bound.missing if self._start(n) is not None and self[n].elements.size)

    def _start(self, name: str) -> int | None:
        """Where the new rows begin along a variable's first axis, if that runs along the rows."""
        bound, axes = self.result.bound, self.result.marginal(name).axes
        assert bound.dataset.forecast
        program, (table, old) = bound.program, bound.dataset.forecast
        outcomes = [n for n in bound.missing if bound.has_rows_to_predict(n)]
        rows = {program.index_set(program.shapes[n][0]) for n in outcomes}
        if not axes or axes[0].labels is not None or program.index_set(program.shapes[name][0]) not in rows:
            return None
        if name in bound.observed:
            return len(axes[0]) - (table.length - old)
        return max(0, old + 1 - axes[0].positions.start)

    def _marginal(self, name: str) -> Marginal:
        whole = self.result.marginal(name)
        return _from_row(whole, start) if (start := self._start(name)) else whole

    def draws(self, count: int = 1000, seed: int | None = None) -> dict[str, Floats]:
        drawn = self.result.draws(count, seed, list(self))
        return {name: values[:, -self[name].shape[0] :] for name, values in drawn.items()}


def _from_row(whole: Marginal, start: int) -> Marginal:
    """A marginal without the first `start` entries of its first axis."""
    skipped, segments = start * math.prod(whole.shape[1:]), []
    for segment in whole.segments:
        law, elements = segment.law, segment.elements
        elements = np.arange(math.prod(whole.shape)).reshape(law.shape) if elements is None else elements
        if type(law) is ClosedForm:
            new = elements.reshape(len(elements), -1)[:, 0] >= skipped
            law = picked(law, new)
        else:
            elements = elements.ravel()
            law = Selection(law, new := elements >= skipped)
        segments.append(Segment(whole.name, elements[new] - skipped, law))
    axes = (replace(whole.axes[0], positions=whole.axes[0].positions[start:]), *whole.axes[1:])
    data = None if whole.data is None else whole.data[start:]
    return Marginal(whole.name, axes, segments, data, whole.categories)
