"""A Dask frame's partitions, compressed and merged wherever its scheduler runs them."""

from gaussdsl.data import Table
from gaussdsl.data.dataset import Dataset
from gaussdsl.data.partitions import map_reduce
from gaussdsl.data.sources import Opened
from gaussdsl.language import build
from gaussdsl.language.settings import ModelSource
from gaussdsl.numeric.streaming.compress import SAMPLE, CompressedRows, Compressor


def reduced(opened: Opened, compressor: Compressor, sample: Table) -> list[CompressedRows]:
    """The summary of all the rows, if there are any. Only summaries travel between machines."""
    setup = _Setup(compressor.program.source, compressor.context, sample.take(slice(SAMPLE)))
    parts = map_reduce(opened.data, opened.wanted, setup.compress, setup.merge)
    if opened.data.drop_missing:
        opened.dropped = len(opened.data.source) - sum(summary.rows for _, summary in parts)
    return parts


class _Setup:
    """A worker builds the model again from its text."""

    def __init__(self, source: ModelSource, context: Dataset, sample: Table) -> None:
        self.source, self.context, self.sample = source, context, sample

    def compress(self, table: Table) -> CompressedRows:
        return self._compressor().compress(table)

    def merge(self, parts: list[CompressedRows]) -> CompressedRows:
        return self._compressor().merge(parts)

    def _compressor(self) -> Compressor:
        compressor = Compressor.of(build(self.source), self.context, self.sample)
        assert compressor
        return compressor
