"""A Dask frame's partitions, read and merged wherever its scheduler runs them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from gaussdsl.data import Table, Wanted, read
from gaussdsl.data.fingerprint import Fingerprint, combined
from gaussdsl.data.sources import Data

FAN = 8  # results merged by one task
T = TypeVar("T")


def fingerprint(data: Data, wanted: Wanted) -> Fingerprint:
    return map_reduce(data, wanted, partial(Fingerprint.of, wanted=wanted), combined)[0]


def map_reduce(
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
