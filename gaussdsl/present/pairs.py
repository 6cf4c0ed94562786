"""The output of `families`: the table of conjugate pairs. It stands alone, as it needs no parser."""

from collections.abc import Iterator

from gaussdsl.families.table import PairDescription, table
from gaussdsl.present.formats import Heading, PageItem, page_table
from gaussdsl.present.output import Record, Sheet


class FamiliesOutput:
    def page(self) -> Iterator[PageItem]:
        yield from self.remarks()
        pairs = table()
        for prior in dict.fromkeys(pair.prior for pair in pairs):
            yield Heading(f"theta ~ {prior}")
            rows = [[pair.child, pair.predictive, pair.posterior] for pair in pairs if pair.prior == prior]
            yield page_table(["y ~", "predictive", "posterior"], rows, range(3))

    def remarks(self) -> Iterator[PageItem]:
        yield "theta is the unknown, y the observations, and c a known multiplier that may be left out."
        yield "A normal mean needs no pair: any linear Gaussian graph is solved exactly."

    def record(self) -> Record:
        return {"pairs": [pair._asdict() for pair in table()]}

    def sheet(self) -> Sheet:
        return Sheet(PairDescription._fields, [list(map(list, zip(*table(), strict=True)))])
