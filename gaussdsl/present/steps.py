"""The prior, and then the posterior after each row."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from gaussdsl.errors import did_you_mean
from gaussdsl.numeric.queries.result import UnknownName
from gaussdsl.numeric.queries.sequential import Steps, Track
from gaussdsl.present import listing
from gaussdsl.present.listing import Listing
from gaussdsl.present.output import BATCH, MOST, Heading, Long, PageItem, Sheet, batched
from gaussdsl.present.shown import Shown, frame
from gaussdsl.present.summaries import Excerpt, Row, footnotes, tabulated


class History(Shown, Steps):
    level = 0.95

    def __getitem__(self, name: str) -> "Course":
        if name not in self.tracks:
            raise UnknownName(f"{name} is not followed step by step", fix=did_you_mean(name, self.tracks))
        return Course.of(
            self.tracks[name], history=History.of(Steps(self.rows, {name: self.tracks[name]}, self.axis))
        )

    @cached_property
    def _listings(self) -> list[Listing]:
        return [Listing(track, self.level) for track in self.tracks.values()]

    def page(self) -> Iterator[PageItem]:
        rows = self.lines()
        yield from self.table(rows)
        yield from footnotes(rows)

    def lines(self, whole: float = 0) -> list[Row]:
        rows = []
        for each in self._listings:
            excerpt = Excerpt(each, whole, 2 * MOST)
            steps = self.tracks[each.name].step[excerpt.at]
            lines = zip(excerpt.summaries(), steps.tolist(), strict=True)
            rows += excerpt.with_gap([{"step": str(k), "after": self._after(k), **row} for row, k in lines])
        return rows

    def table(self, rows: list[Row]) -> Iterator[PageItem]:
        if rows:
            yield Heading("Step by step: the prior at step 0, then the posterior after each row")
            yield from tabulated(rows, self.level, ["step", "after"])

    def _after(self, step: int) -> str:
        """What --index calls a row."""
        axis = self.axis
        named = axis and axis.rows and step > 0 and step in axis.positions
        return axis.names(np.array([step - axis.positions.start]))[0] if axis and named else ""

    def record(self) -> Long:
        """A `variables` object for each step."""
        for each in self._listings:
            each.summaries  # noqa: B018  (a fault must come before any output does)
        return Long(self._batches())

    def _batches(self) -> Iterator[Any]:
        """Neighbouring steps that list as many elements have one form, and are written together."""
        starts = np.array(
            [np.searchsorted(track.step, np.arange(self.rows + 2)) for track in self.tracks.values()], int
        ).reshape(-1, self.rows + 2)
        sizes = np.diff(starts)
        changes = np.flatnonzero(np.diff(sizes).any(axis=0)) + 1
        for first, last in pairwise([0, *changes, self.rows + 1]):
            for some in batched(last - first, 1 + BATCH // (1 + sizes[:, first].sum())):
                step, count = first + some.start, some.stop - some.start
                yield {
                    each.name: each.records(start, size, count)
                    for each, start, size in zip(self._listings, starts[:, step], sizes[:, step], strict=True)
                    if size
                } or [{}] * count

    def sheet(self) -> Sheet:
        return listing.sheet(self._listings, before=lambda each: {"step": self.tracks[each.name].step})

    def to_pandas(self) -> Any:
        """A row for each step of each element, as in the CSV output."""
        return frame(self.sheet())


class Course(Shown, Track):
    """One variable's summaries, with the step as their first axis, which for a chain replaces time."""

    history: History

    def page(self) -> Iterator[PageItem]:
        return self.history.page()

    def _shaped(self, summary: Callable[[Any], Any], observed: float | None = None) -> Any:
        places, shape = list(np.unravel_index(self.elements, self.shape)), list(self.shape)
        for k, axis in enumerate(self.axes):
            if axis.lagged and ((places[k] + axis.positions.start == self.step) | (self.step == 0)).all():
                del places[k], shape[k]
                break
        values = np.full(shape, np.nan)
        values[tuple(places)] = self.flat(summary)
        return values
