"""The terms of a mixture, with more interpolated between them where they are too narrow to overlap."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.hyper.cells import NODES, QUARTIC
from gaussdsl.numeric.hyper.lattice import Lattice

TERMS = 1_000_000  # the most to which one element's mixture is refined


@dataclass(frozen=True)
class Components:
    """A law of scalars, read as a table with a row for each point and a column for each element."""

    law: ClosedForm
    lattice: Lattice

    @cached_property
    def refinement(self) -> Ints:
        """For each column, the axis along which its mean moves fastest, and the parts to cut that step into
        so that no move is more than an sd. Without this its cdf would be a staircase."""
        weights = self.lattice.weights
        moves = np.zeros((self.lattice.points.shape[1], prod(self.law.shape[1:])))
        for k, squares in self._squared_moves():
            moves[k] = np.sqrt(weights @ np.minimum(squares, 512**2))
        parts = 2 ** np.ceil(np.log2(np.clip(moves.max(axis=0), 1, np.clip(TERMS / len(weights), 1, 512))))
        return np.stack([moves.argmax(axis=0) * (parts > 1), parts]).astype(int)

    @cached_property
    def roughness(self) -> Floats:
        """For each column, about how far from the truth the refined mixture's cdf may be.

        Terms that are h of their widths apart leave a ripple of exp(-2 pi^2 / h^2) of a term's weight if they
        are normal, and of exp(-2 pi / h) if they are Cauchy. A bound that moves leaves a kink at each term.
        """
        (axes, parts), weights = self.refinement, self.lattice.weights
        ripple = np.zeros(len(axes))
        for k, squares in self._squared_moves():
            own = np.flatnonzero((axes == k) | (parts == 1))
            h = np.sqrt(squares[:, own]).clip(1e-9) / parts[own]
            if h.max(initial=0) > 0.5:
                decay = 2 * np.pi / h * (1 if self._is_scaled else np.pi / h)
                ripple[own] += weights @ np.exp(-decay) / parts[own]
        low, high = (np.reshape(bound, (len(weights), -1)) for bound in self.law.bounds)
        return np.where((low[0] != low[-1]) | (high[0] != high[-1]), 1, ripple)

    @property
    def _is_scaled(self) -> bool:
        """Whether it has a location and a scale, which serve even where it has no mean or sd."""
        return {"loc", "scale"} <= self.law.params.keys()

    def _squared_moves(self) -> Iterator[tuple[int, Floats]]:
        """For each axis, how far each term's centre moves in one step along it, in its own widths."""
        law = self.law
        pair = (law.params["loc"], law.params["scale"] ** 2) if self._is_scaled else (law.mean, law.var)
        mean, var = (np.broadcast_to(each, law.shape).reshape(law.shape[0], -1) for each in pair)
        for k in self.lattice.continuous if not any(self._ranks.values()) else ():
            with np.errstate(all="ignore"):
                squares = np.fmax((mean[self.lattice.around(k)[:, 3]] - mean) ** 2 / var, 0)
            yield k, squares

    def weights(self, rows: Ints, k: int, parts: int) -> Floats:
        weights = self.lattice.weights[rows]
        if parts > 1:
            weights = self.lattice.subdivided(k, parts)[rows].ravel()
        return weights / weights.sum()

    def part(self, rows: Ints, columns: Ints, k: int = 0, parts: int = 1) -> ClosedForm:
        """The laws in these rows and columns, each row cut into `parts` along axis k."""
        shape = self.law.shape
        elements = np.unravel_index(columns, shape[1:]) if shape[1:] else ()
        at = ((rows if parts == 1 else self.lattice.around(k)[rows])[..., None], *elements)
        params = {}
        for name, given in self.law.params.items():
            value = np.asarray(given)
            own = value.shape[value.ndim - self._ranks.get(name, 0) :]
            if value.shape != own:
                value = np.broadcast_to(value, shape + own)[at]
                value = value if parts == 1 else _between(value.astype(float), parts)
            params[name] = value
        return ClosedForm(self.law.family, params)

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {parameter.name: parameter.rank for parameter in self.law.family.parameters}


@np.errstate(all="ignore")
def _between(values: Floats, parts: int) -> Floats:
    """From values (rows, NODES, columns), a quartic through them at the middle of each part of a step.

    Where they change fast it is kept between the neighbours, so that a rate or a probability stays one.
    """
    basis = QUARTIC @ np.vander((np.arange(parts) + 0.5) / parts - 0.5, len(NODES), increasing=True).T
    middle = values[:, 2:3]
    linear = middle + basis.T @ (values - middle)
    geometric = middle * np.exp(basis.T @ np.log(values / middle))
    roughness = np.abs(np.diff([values / middle, np.log(values / middle)], 4, axis=2))
    curve = np.where(roughness[1] < roughness[0], geometric, linear)
    low, high = values[:, 1:4].min(axis=1, keepdims=True), values[:, 1:4].max(axis=1, keepdims=True)
    return np.clip(curve, low, high).reshape(-1, values.shape[-1])
