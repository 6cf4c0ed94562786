"""A Dask frame's partitions, compressed and merged wherever its scheduler runs them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from gaussdsl.data import Table, Wanted, read
from gaussdsl.data.fingerprint import Fingerprint, combined
from gaussdsl.language.settings import Recipe
from gaussdsl.numeric.binding.dataset import Dataset
from gaussdsl.numeric.binding.sources import Data, Opened
from gaussdsl.numeric.streaming.compress import SAMPLE, Compressor, Short

FAN = 8  # results merged by one task
T = TypeVar("T")


def reduced(opened: Opened, compressor: Compressor, sample: Table) -> list[Short]:
    """The summary of all the rows, if there are any. Only summaries travel between machines."""
    setup = _Setup(compressor.graph.recipe, compressor.context, sample.take(slice(SAMPLE)))
    parts = _map_reduce(opened.data, opened.wanted, setup.compress, setup.merge)
    if opened.data.drop_missing:
        opened.dropped = len(opened.data.source) - sum(summary.rows for _, summary in parts)
    return parts


def fingerprint(data: Data, wanted: Wanted) -> Fingerprint:
    return _map_reduce(data, wanted, partial(Fingerprint.of, wanted=wanted), combined)[0]


def _map_reduce(
    data: Data, wanted: Wanted, each: Callable[[Table], T], merge: Callable[[list[T]], T]
) -> list[T]:
    """The merged result of the partitions that have rows, in a list that is empty if none has."""
    from dask.delayed import delayed

    job = delayed(_Job(replace(data, source=None), wanted, each, merge), traverse=False)
    tasks = [delayed(_Job.of_partition)(job, part, k) for k, part in enumerate(data.source.to_delayed())]
    while len(tasks) > 1:
        tasks = [
            delayed(_Job.merged)(job, *tasks[start : start + FAN]) for start in range(0, len(tasks), FAN)
        ]
    return list(tasks[0].compute())


class _Job:
    def __init__(
        self, data: Data, wanted: Wanted, each: Callable[[Table], Any], merge: Callable[..., Any]
    ) -> None:
        self.data, self.wanted, self.each, self.merge = data, wanted, each, merge

    def of_partition(self, partition: Any, number: int) -> list[Any]:
        if not len(partition):
            return []
        table = self.data.kept(read(partition, self.wanted, self.data.dialect), self.wanted)
        return (
            [self.each(replace(table, source=f"partition {number} of the data frame"))] if table.rows else []
        )

    def merged(self, *groups: list[Any]) -> list[Any]:
        parts = [part for group in groups for part in group]
        return [self.merge(parts)] if parts else []


class _Setup:
    """A worker builds the model again from its text."""

    def __init__(self, recipe: Recipe, context: Dataset, sample: Table) -> None:
        self.recipe, self.context, self.sample = recipe, context, sample

    def compress(self, table: Table) -> Short:
        return self._compressor().compress(table)

    def merge(self, parts: list[Short]) -> Short:
        return self._compressor().merge(parts)

    def _compressor(self) -> Compressor:
        compressor = Compressor.of(self.recipe.graph(), self.context, self.sample)
        assert compressor
        return compressor
