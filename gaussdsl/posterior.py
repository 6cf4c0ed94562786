"""A posterior, and what can be asked of it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gaussdsl.arrays import Floats
from gaussdsl.numeric import continuing
from gaussdsl.numeric.marginal import Marginal
from gaussdsl.numeric.result import Result

if TYPE_CHECKING:
    from gaussdsl.model import Model
    from gaussdsl.numeric.sequential import Steps


class Posterior:
    def __init__(self, model: Model, result: Result) -> None:
        self.model, self.result = model, result

    def __getitem__(self, name: str) -> Marginal:
        return self.result.marginal(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.result.names)

    def __len__(self) -> int:
        return len(self.result.names)

    @property
    def log_evidence(self) -> float:
        return self.result.log_evidence

    @property
    def observed(self) -> dict[str, int]:
        """How many values of each variable were observed."""
        return self.result.observed

    @property
    def fitted(self) -> dict[str, Any]:
        return {name: value if value.ndim else float(value) for name, value in self.result.fitted.items()}

    def cov(self, *names: str) -> Floats:
        """The joint covariance of these variables' unobserved elements; by default, of all that are reported."""
        return self.result.cov(names or self.result.names).spread.cov

    def draws(self, count: int = 1000, seed: int | None = None) -> dict[str, Floats]:
        """Independent joint draws of the reported variables, along a new first axis."""
        return self.result.draws(count, seed, self.result.names)

    def update(self, *data: Any, **values: Any) -> Posterior:
        """The posterior with further rows: the same as one run on all the data."""
        sources = [*data, values] if values else data
        return Posterior(self.model, Result(continuing.updated(self.result.problem, sources)))

    def predict(self, rows: Any = None, **values: Any) -> Posterior:
        """The posterior with further rows of the observed variables, given their inputs or just their number."""
        problem = continuing.forecast(self.result.problem, values if rows is None else rows)
        return Posterior(self.model, Result(problem, self.result))

    @cached_property
    def steps(self) -> Steps:
        """The prior, and then the posterior after each row."""
        from gaussdsl.numeric.sequential import steps

        return steps(self.result)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that `gaussdsl.resume` needs to carry on with further data."""
        from gaussdsl.archive import save

        save(path, self.result.problem)
