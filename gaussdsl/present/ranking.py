"""The output of `compare`."""

import math
from collections.abc import Iterator
from typing import Any

from gaussdsl.errors import listed
from gaussdsl.numeric.queries.comparison import Comparison
from gaussdsl.present.output import PageItem, PageTable, Sheet
from gaussdsl.present.shown import Shown, frame
from gaussdsl.present.words import beside, number, observed, probability

FIGURES = ("log_evidence", "log_bayes_factor", "bayes_factor", "probability")


class Ranking(Shown, Comparison):
    def page(self) -> Iterator[PageItem]:
        first, *notes = self.remarks()
        yield first
        figures = zip(self.names, self.log_evidence, self.log_bayes_factor, self.probability, strict=True)
        rows = [
            [name, beside(evidence, 0.1), _exp(factor), _chance(chance, factor)]
            for name, evidence, factor, chance in sorted(figures, key=lambda row: -row[1])
        ]
        yield PageTable.of(["model", "log evidence", "Bayes factor", "probability"], rows)
        yield from notes

    def remarks(self) -> Iterator[PageItem]:
        yield observed(self.observed)
        yield "Bayes factors are against the best model. The probabilities take the models as equally likely."
        for name, fitted in zip(self.names, self.fitted, strict=True):
            if fitted:
                yield f"{name} fits {listed(fitted)} to this data, which its evidence does not pay for."

    def record(self) -> dict[str, Any]:
        models = {
            name: {key: getattr(self, key)[k] for key in FIGURES} | {"fitted": self.fitted[k]}
            for k, name in enumerate(self.names)
        }
        return {"observed": self.observed, "models": models}

    def sheet(self) -> Sheet:
        return Sheet(["model", *FIGURES], [[list(self.names), *(getattr(self, key) for key in FIGURES)]])

    def to_pandas(self) -> Any:
        """A row for each model."""
        return frame(self.sheet()).set_index("model")


def _exp(log: float) -> str:
    """Even where a float would be 0."""
    power = math.floor(log / math.log(10))
    return number(math.exp(log)) if power > -300 else f"{math.exp(log - power * math.log(10)):.3g}e{power}"


def _chance(chance: float, log_factor: float) -> str:
    return probability(chance) if log_factor > -600 else "< 1e-260"
