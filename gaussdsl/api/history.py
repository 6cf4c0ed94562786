"""`post.steps`: the prior, and then the posterior after each row."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.errors import did_you_mean
from gaussdsl.numeric.marginals.marginal import Summariser
from gaussdsl.numeric.queries.result import UnknownName
from gaussdsl.numeric.queries.sequential import Sequential, Track
from gaussdsl.present.formats import Displayable, PageItem
from gaussdsl.present.results import StepsOutput

if TYPE_CHECKING:
    from pandas import DataFrame


class History(Displayable, Sequential):
    """`history["z"].mean[k]` is the mean after k rows."""

    def __getitem__(self, name: str) -> VariableHistory:
        if name not in self.tracks:
            raise UnknownName(f"{name} is not followed step by step", fix=did_you_mean(name, self.tracks))
        return VariableHistory(self.tracks[name], self)

    def page(self) -> Iterator[PageItem]:
        return StepsOutput(self).page()

    def to_pandas(self) -> DataFrame:
        """A row for each step of each element, as in the CSV output."""
        return StepsOutput(self).sheet().to_pandas()


class VariableHistory(Displayable, Track):
    """One variable's summaries, with the step as their first axis, which for a chain replaces time."""

    # These are never a single float, so a type checker may let them be indexed.
    mean: Floats
    sd: Floats
    var: Floats
    median: Floats
    mode: Floats

    def __init__(self, track: Track, steps: Sequential) -> None:
        super().__init__(track.name, track.axes, track.segments, track.data, track.categories)
        self._alone = Sequential(steps.rows, {track.name: track}, steps.axis)

    def page(self) -> Iterator[PageItem]:
        return StepsOutput(self._alone).page()

    def _shaped(self, summary: Summariser, observed: float | None = None) -> Floats:
        places, shape = list(np.unravel_index(self.elements, self.shape)), list(self.shape)
        for k, axis in enumerate(self.axes):
            if axis.lagged and ((places[k] + axis.positions.start == self.step) | (self.step == 0)).all():
                del places[k], shape[k]  # a filter lists element t at step t alone
                break
        values = np.full(shape, np.nan)
        values[tuple(places)] = self.flat(summary)
        return values
