"""The output of `run`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.numeric.result import Result
from gaussdsl.present.listing import Listing
from gaussdsl.present.output import Block, Long, Table
from gaussdsl.present.words import beside


class Results:
    def __init__(self, result: Result, level: float = 0.95, cov: bool = False, steps: Any = None) -> None:
        self.result, self.level, self.steps = result, level, steps
        self.listings = [Listing(result.marginal(name), level) for name in result.names]
        self.cov = result.cov(result.names) if cov else None

    def page(self) -> Iterator[Block]:
        yield f"Observed: {self.result.observed}"
        rows = []
        for each in self.listings:
            at = np.arange(min(each.count, 20))
            found = each.summaries_at(at)
            for k, index in enumerate(each.marginal.index(at)):
                numbers = [beside(found[key][k], found["sd"][k]) for key in ("mean", "sd", "lower", "upper")]
                rows.append([f"{each.name}[{index}]", each.family or "", *numbers, each.method])
        yield Table.of(["", "posterior", "mean", "sd", "lower", "upper", "method"], rows)

    def record(self) -> dict[str, Any]:
        result = self.result
        found: dict[str, Any] = {
            "observed": result.observed,
            "log_evidence": result.log_evidence,
            "fitted": result.fitted,
            "variables": {each.name: each.record() for each in self.listings},
        }
        if self.cov:
            s = self.cov.spread
            found["cov"] = {"index": self.cov.index, "matrix": s.cov, "corr": s.corr, "eigenvalues": s.eigenvalues, "eigenvectors": s.eigenvectors}
        if self.steps:
            from gaussdsl.present.json import json
            tracks = [Listing(track, self.level) for track in self.steps.tracks.values()]
            def step(k):
                spans = {t: np.searchsorted(t.marginal.step, [k, k + 1]) for t in tracks}
                return b"".join(json({t.name: t.record(slice(a, b), len(t.marginal.axes) == 1) for t, (a, b) in spans.items() if b > a}))
            found["steps"] = Long(map(step, range(self.steps.rows + 1)))
        return found
