"""`post.most_probable()`: the joint mode of the finite variables."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.errors import did_you_mean
from gaussdsl.numeric.marginals.marginal import Numbers
from gaussdsl.numeric.queries.result import Result, UnknownName
from gaussdsl.present.formats import Displayable, PageItem
from gaussdsl.present.joint_mode import JointModeOutput


class MostProbable(Displayable, Mapping[str, Array | int | str]):
    """Each variable's labels or whole numbers, in its own shape. An observed element has its own value.

    It is conditional on the values that are `given`, if there are any.
    """

    def __init__(self, result: Result) -> None:
        self._output = JointModeOutput(result)
        mode = self._output.mode
        self.log_probability, self.probability = mode.log_probability, math.exp(mode.log_probability)
        self.given: dict[str, Numbers] = {k: v if v.ndim else float(v) for k, v in mode.given.items()}

    def __getitem__(self, name: str) -> Array | int | str:
        """An element that no statement defines is NaN, or among labels None."""
        result, found = self._output.result, self._output.mode.values
        if name not in found:
            cause = f"{name} is no finite unknown that is summed over"
            raise UnknownName(cause, fix=did_you_mean(name, found))
        bound, positions = result.bound, found[name]
        if name in bound.observed:
            positions = np.where(np.isnan(positions), bound.evaluator.data(name).ravel(), positions)
        is_whole = not np.isnan(positions).any()
        values = result.labelled(name, positions.astype(int) if is_whole else positions)
        return values.reshape(shape) if (shape := bound.layout.shape(name)) else values.tolist()[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._output.mode.values)

    def __len__(self) -> int:
        return len(self._output.mode.values)

    def page(self) -> Iterator[PageItem]:
        yield from self._output.section()
        yield from self._output.notes()
