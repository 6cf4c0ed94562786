"""A Dask frame's partitions, compressed and merged wherever its scheduler runs them."""

from dataclasses import replace
from typing import Any

from gaussdsl.data import Table, Wanted, read
from gaussdsl.language.settings import Recipe
from gaussdsl.numeric.binding.dataset import Dataset
from gaussdsl.numeric.streaming.compress import SAMPLE, Compressor, Short

FAN = 8  # summaries merged by one task


def reduced(frame: Any, compressor: Compressor, sample: Table, wanted: Wanted) -> list[Short]:
    """The summary of all the rows, if there are any. Only summaries travel between machines."""
    from dask.delayed import delayed

    plain = _Setup(compressor.graph.recipe, compressor.context, sample.take(slice(SAMPLE)), wanted)
    setup = delayed(plain, traverse=False)
    tasks = [delayed(_compress)(setup, partition, k) for k, partition in enumerate(frame.to_delayed())]
    while len(tasks) > 1:
        tasks = [delayed(_merge)(setup, *tasks[start : start + FAN]) for start in range(0, len(tasks), FAN)]
    return list(tasks[0].compute())


class _Setup:
    """A worker builds the model again from its text."""

    def __init__(self, recipe: Recipe, context: Dataset, sample: Table, wanted: Wanted) -> None:
        self.recipe, self.context, self.sample, self.wanted = recipe, context, sample, wanted

    def compressor(self) -> Compressor:
        compressor = Compressor.of(self.recipe.graph(), self.context, self.sample)
        assert compressor
        return compressor


def _compress(setup: _Setup, partition: Any, number: int) -> list[Short]:
    if not len(partition):
        return []
    table = replace(read(partition, setup.wanted), source=f"partition {number} of the data frame")
    return [setup.compressor().compress(table)]


def _merge(setup: _Setup, *groups: list[Short]) -> list[Short]:
    parts = [part for group in groups for part in group]
    return [setup.compressor().merge(parts)] if parts else []
