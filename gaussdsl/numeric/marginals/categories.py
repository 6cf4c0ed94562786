"""A Categorical variable's law in terms of its labels. The blocks work with their positions, 1..K."""

from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Floats


def label_values(labels: Array) -> Floats:
    """Each label as a number, or NaN if the labels are text."""
    return np.full(len(labels), np.nan) if labels.dtype == object else labels.astype(float)


class Relabelled:
    """The summaries are those of the labels, if they are numbers. All else is the positions' law's."""

    def __init__(self, law: Any, labels: Array) -> None:
        self._law, values = law, label_values(labels)
        order = np.argsort(values)
        self._values = values[order].reshape(-1, *[1] * len(law.shape))
        self._chances = np.asarray(law.density(order.reshape(self._values.shape) + 1.0))
        self.mean = (self._chances * self._values).sum(axis=0)
        self.var = (self._chances * (self._values - self.mean) ** 2).sum(axis=0)
        self.mode = np.append(values, np.nan)[np.nan_to_num(law.mode).astype(int) - 1]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._law, name)

    def quantile(self, q: float) -> Floats:
        return self._values.ravel()[(self._chances.cumsum(axis=0)[:-1] < q * (1 - 1e-12)).sum(axis=0)]

    def cdf(self, x: float) -> Floats:
        return (self._chances * (self._values <= x)).sum(axis=0) + 0 * self.mean
