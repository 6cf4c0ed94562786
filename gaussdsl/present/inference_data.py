"""Draws in the form that ArviZ takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.present.shown import optional


def inference_data(
    draws: Mapping[str, Floats], chains: int, unknown: Sequence[Marginal], observed: Sequence[Marginal]
) -> Any:
    """The draws are independent, so they are simply dealt into `chains`."""
    arviz, xarray = optional("arviz"), optional("xarray")

    def labelled(marginal: Marginal, values: Any, first: tuple[str, ...] = ()) -> Any:
        coords = {dim: np.arange(size) for dim, size in zip(first, values.shape, strict=False)}
        for k, axis in enumerate(marginal.axes):
            size = values.shape[
                len(first) + k
            ]  # of rows that were summarised, only the missing ones are drawn
            offsets = np.arange(size) if size == len(axis) else marginal.elements
            coords[f"{marginal.name}_dim_{k}"] = _subscripts(axis, offsets)
        return xarray.DataArray(values, coords, list(coords))

    dealt = {name: values.reshape(chains, -1, *values.shape[1:]) for name, values in draws.items()}
    groups = {
        "posterior": xarray.Dataset({m.name: labelled(m, dealt[m.name], ("chain", "draw")) for m in unknown})
    }
    if observed:
        groups["observed_data"] = xarray.Dataset({m.name: labelled(m, m.data) for m in observed})
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xarray.DataTree.from_dict(groups)


def _subscripts(axis: Axis, offsets: Any) -> Any:
    if axis.rows or axis.worded:
        return axis.names(offsets)
    return offsets + axis.positions.start if axis.labels is None else axis.labels[offsets]
