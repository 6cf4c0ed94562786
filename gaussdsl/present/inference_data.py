"""Draws in the form that ArviZ takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.marginal import Marginal
from gaussdsl.present.shown import optional


def inference_data(
    draws: Mapping[str, Floats], chains: int, unknown: Sequence[Marginal], observed: Sequence[Marginal]
) -> Any:
    """The draws are independent, so they are simply dealt into `chains`."""
    arviz = optional("arviz")

    def dataset(marginals: Sequence[Marginal], values: Mapping[str, Any], **how: Any) -> Any:
        dims = {each.name: [f"{each.name}_dim_{k}" for k in range(len(each.axes))] for each in marginals}
        coords = {
            dim: axis.names(np.arange(len(axis))) if axis.rows or axis.worded else _integers(axis)
            for each in marginals
            for dim, axis in zip(dims[each.name], each.axes, strict=True)
        }
        return arviz.dict_to_dataset(values, coords=coords, dims=dims, **how)

    dealt = {name: values.reshape(chains, -1, *values.shape[1:]) for name, values in draws.items()}
    groups = {"posterior": dataset(unknown, dealt)}
    if observed:
        data = {each.name: np.atleast_1d(np.asarray(each.data)) for each in observed}
        groups["observed_data"] = dataset(observed, data, default_dims=[])
    return arviz.InferenceData(**groups)


def _integers(axis: Any) -> Any:
    return np.array(axis.positions) if axis.labels is None else axis.labels
