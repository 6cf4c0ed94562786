"""The posterior as an elimination leaves it:  x_j = c_j - sum_k U_jk x_k + noise(d_j)."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np

from gaussdsl.arrays import Array, Entries, Floats, Ints, Mask
from gaussdsl.numeric.engine import substitution
from gaussdsl.numeric.engine.arithmetic import Arithmetic
from gaussdsl.numeric.engine.pattern import Pattern
from gaussdsl.numeric.engine.rows import ONE, Contradiction, EvidenceTerms, dense, pick
from gaussdsl.numeric.engine.system import INDEX


class Factorisation(Protocol):
    """What a route gives for some worlds. Asking may raise `loss`, since it shows more of the rounding."""

    totals: EvidenceTerms
    loss: Floats  # (W,): a cheap bound on how much rounding is magnified, or infinity
    undetermined: Mask  # (W, size|1)
    clashes: dict[int, Contradiction]
    doubtful: bool  # whether it rests on taking something for zero, which floats cannot be sure of

    def marginals(self) -> tuple[Floats, Floats]: ...
    def moments(self, term: Entries, count: int) -> tuple[Floats, Floats]: ...
    def cov(self, term: Entries, count: int) -> Floats: ...
    def noise(self, rng: np.random.Generator, worlds: Ints) -> Floats: ...


class Triangular:
    """A posterior, for the route that fills in these attributes. All are in the order of elimination."""

    pattern: Pattern
    arithmetic: Arithmetic
    u: Array
    d: Array
    c: Array
    precision: Floats  # Q_jj. Rounding is magnified by up to Q_jj var_j.
    totals: EvidenceTerms
    loss: Floats
    undetermined: Mask
    clashes: dict[int, Contradiction]
    doubtful = False

    @cached_property
    def mean(self) -> Array:
        return self.backward(self.c.copy())

    @cached_property
    def selected(self) -> tuple[Array, Array]:
        """The covariance on the diagonal and on the pattern of U."""
        var, cov = self.arithmetic.zeros(*self.d.shape), self.arithmetic.zeros(*self.u.shape)
        stop, work = self.seed(var, cov)
        substitution.takahashi(stop, *self._triangle, self.d, var, cov, *self._scratch, work=3 * work)
        if np.isfinite(self.loss).any():
            self.loss = np.maximum(self.loss, (self.precision * var).max(1, initial=1))
        return var, cov

    def seed(self, var: Array, cov: Array) -> tuple[int, float]:
        """Fill in the covariance from some column on. Returns that column, and the work that remains."""
        return self.pattern.size, self.pattern.work + 4 * self.pattern.size

    def backward(self, x: Array, worlds: Ints | slice = slice(None)) -> Array:
        ptr, idx, u = self._triangle
        substitution.backward(ptr, idx, pick(u, worlds), x, work=2 * len(idx) + len(ptr))
        return x

    def forward(self, x: Array, worlds: Ints | slice = slice(None)) -> Array:
        ptr, idx, u = self._triangle
        substitution.forward(ptr, idx, pick(u, worlds), x, work=2 * len(idx) + len(ptr))
        return x

    def marginals(self) -> tuple[Floats, Floats]:
        return self.unsorted(self.mean), self.unsorted(self.selected[0])

    def moments(self, term: Entries, count: int) -> tuple[Floats, Floats]:
        if (
            len(term.cols) == 1
            and self.d.dtype == float
            and count > max(100, self.pattern.size)
            and term.cols.size * self.pattern.size <= 10**7
        ):
            return self._on_shared(term, count)
        cols = self.pattern.position[term.cols]
        order = cols.argsort(1)
        shape = (count, cols.shape[1])
        coef = np.broadcast_to(np.take_along_axis(term.coef, order[None], 2), (len(term.coef), *shape))
        coef = self.arithmetic.numbers(np.array(coef, order="C").reshape(len(coef), -1))
        cols = np.broadcast_to(np.sort(cols, 1), shape).flatten()
        results = self.arithmetic.zeros(2, max(len(self.d), len(coef)), count)
        posterior = self.mean, *self._triangle, self.d, *self.selected, *self._scratch
        substitution.moments(
            coef, cols, *results, *posterior, work=count * 8 * (2 + shape[1]) * min(shape[1], 50)
        )
        return np.asarray(results[0], float), np.asarray(results[1], float)

    def _on_shared(self, term: Entries, count: int) -> tuple[Floats, Floats]:
        """Many quantities on the same few columns, as products with a triangular root of their covariance."""
        columns = self._root(Entries(ONE, term.cols.T), term.cols.size)
        spread = term.coef @ np.asarray(np.linalg.qr(columns.mT, "r")).mT
        mean = np.pad(self.mean, [(0, 0), (0, 1)])[:, self.pattern.position[term.cols.T]]
        shape = len(spread), count
        return np.broadcast_to((term.coef @ mean)[..., 0], shape), np.broadcast_to(
            np.einsum("wij,wij->wi", spread, spread), shape
        )

    def cov(self, term: Entries, count: int) -> Floats:
        root = self._root(term, count)
        return root @ root.mT

    def _root(self, term: Entries, count: int) -> Floats:
        """With U'z = w, the quantity w.x is the sum of z_j sqrt(d_j) times independent standard normals."""
        worlds, size = max(len(self.d), len(term.coef)), self.pattern.size
        coef = self.arithmetic.numbers(np.broadcast_to(term.coef, (worlds, *term.coef.shape[1:])))
        z = (
            dense(Entries(coef, self.pattern.position[term.cols]), count, size)
            .reshape(worlds * count, size)
            .copy()
        )
        z = self._each(self.forward, z, np.arange(worlds).repeat(count))
        return np.asarray(z.reshape(worlds, count, size) * np.sqrt(self.d)[:, None], float)

    def times(self, rows: Floats) -> Floats:
        """rows @ covariance, for dense (W, count, size) rows."""
        worlds = np.arange(len(rows)).repeat(rows.shape[1])
        z = rows.reshape(len(worlds), -1).take(self.pattern.position[:-1].argsort(), 1)
        z = self._each(self.forward, z, worlds) * self.d[worlds]
        return self.unsorted(self._each(self.backward, z, worlds)).reshape(rows.shape)

    def noise(self, rng: np.random.Generator, worlds: Ints) -> Floats:
        z = self.arithmetic.numbers(rng.standard_normal((len(worlds), self.pattern.size)))
        return self.unsorted(self._each(self.backward, z * pick(np.sqrt(self.d), worlds), worlds))

    def _each(self, solve: Callable[[Array, Ints], Array], x: Array, worlds: Ints) -> Array:
        """Solve for each vector in its own world, a batch at a time, since U is copied for each."""
        batch = len(x) if len(self.u) == 1 else 10**7 // (1 + self.u.shape[1])
        for at in range(0, len(x), batch := max(batch, 1)):
            solve(x[at : at + batch], worlds[at : at + batch])
        return x

    def unsorted(self, x: Array) -> Floats:
        return np.asarray(x, float).take(self.pattern.position[:-1], 1)

    @property
    def _triangle(self) -> tuple[Ints, Ints, Array]:
        return self.pattern.ptr, self.pattern.idx, self.u

    @property
    def _scratch(self) -> tuple[Array, Ints]:
        return self.arithmetic.zeros(1, self.pattern.size), np.zeros(self.pattern.size, INDEX)
