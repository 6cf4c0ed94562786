"""Draws in the form that ArviZ takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.present.output import import_optional

if TYPE_CHECKING:
    from arviz import InferenceData


def inference_data(
    draws: Mapping[str, Array], chains: int, unknown: Sequence[Marginal], observed: Sequence[Marginal]
) -> InferenceData:
    """The draws are independent, so they are simply dealt into `chains`. From ArviZ 1 it is a DataTree."""
    arviz, xarray = import_optional("arviz"), import_optional("xarray")

    def labelled(marginal: Marginal, values: Array, leading: tuple[str, ...] = ()) -> object:
        coords = {dim: np.arange(size) for dim, size in zip(leading, values.shape, strict=False)}
        for k, size in enumerate(values.shape[len(leading) :]):
            coords[f"{marginal.name}_dim_{k}"] = _coordinates(marginal, k, size)
        return xarray.DataArray(values, coords, list(coords))

    dealt = {name: values.reshape(chains, -1, *values.shape[1:]) for name, values in draws.items()}
    groups = {
        "posterior": {m.name: labelled(m, dealt[m.name], ("chain", "draw")) for m in unknown},
        "observed_data": {m.name: labelled(m, m.data) for m in observed if m.data is not None},
    }
    datasets = {name: xarray.Dataset(each) for name, each in groups.items() if each or name == "posterior"}
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    return xarray.DataTree.from_dict(datasets)


def _coordinates(marginal: Marginal, k: int, size: int) -> Array:
    """The subscripts along axis k. Of rows that were summarised, only the missing ones are drawn."""
    axis = marginal.axes[k]
    offsets = np.arange(size) if size == len(axis) else marginal.elements
    if axis.rows or axis.worded:
        return np.array(axis.names(offsets))
    return offsets + axis.positions.start if axis.labels is None else axis.labels[offsets]
