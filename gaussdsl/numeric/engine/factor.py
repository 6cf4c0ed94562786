"""The posterior as an elimination leaves it,  x_j = c_j - sum_k U_jk x_k + noise(d_j),  and how to read it.

In the kernels, U is (ptr, idx, u) as in `Pattern`, and `var` and `cov` hold the covariance on the diagonal
and on the pattern of U. `z` and `after` are scratch, left as zeros: a sparse vector, and the next column in
its sorted support.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from gaussdsl.arrays import Array, Entries, Floats, Ints, Mask
from gaussdsl.numeric.engine.arithmetic import Arithmetic
from gaussdsl.numeric.engine.kernel import kernel, some
from gaussdsl.numeric.engine.pattern import Pattern
from gaussdsl.numeric.engine.rows import INDEX, ONE, Contradiction, EvidenceTerms, dense, padded, pick

CANCELS = 10_000  # a sum that is this much smaller than its terms is redone as a sum of squares
WORKSPACE = 10**7  # numbers in a temporary array
MANY = 100  # quantities on the same columns, above which they share one root of the covariance


class Factorisation(Protocol):
    """The posterior that a route gives for some batch members. A query may raise `condition`."""

    totals: EvidenceTerms
    condition: Floats  # (B,): a cheap bound on how much rounding is amplified, or infinity
    undetermined: Mask  # (B, size|1)
    contradictions: dict[int, Contradiction]  # by batch member
    doubtful: bool = False  # whether it rests on taking something for zero, which floats cannot be sure of

    def marginals(self) -> tuple[Floats, Floats]: ...
    def moments(self, term: Entries, count: int) -> tuple[Floats, Floats]: ...
    def cov(self, term: Entries, count: int) -> Floats: ...
    def noise(self, rng: np.random.Generator, members: Ints) -> Floats: ...


class Triangular(Factorisation):
    """The covariance U^-1 D U'^-1. A route fills in these attributes, in the order of elimination."""

    pattern: Pattern
    arithmetic: Arithmetic
    u: Array
    d: Array
    c: Array
    precision: Floats  # Q_jj. Rounding is amplified by up to Q_jj var_j.
    condition: Floats

    @cached_property
    def mean(self) -> Array:
        return self.backward(self.c.copy())

    @cached_property
    def selected_inverse(self) -> tuple[Array, Array]:
        """The covariance on the diagonal and on the pattern of U."""
        var, cov = self.arithmetic.zeros(*self.d.shape), self.arithmetic.zeros(*self.u.shape)
        stop, work = self._invert_tail(var, cov)
        _takahashi(stop, *self._triangle, self.d, var, cov, *self._scratch, work=3 * work)
        if np.isfinite(self.condition).any():
            self.condition = np.maximum(self.condition, (self.precision * var).max(1, initial=1))
        return var, cov

    def _invert_tail(self, var: Array, cov: Array) -> tuple[int, float]:
        """Fill in the covariance from some column on. Returns that column, and the work that remains."""
        return self.pattern.size, self.pattern.work + 4 * self.pattern.size

    def backward(self, x: Array, members: Ints | slice = slice(None)) -> Array:
        """U^-1 x, in place."""
        ptr, idx, u = self._triangle
        back_substitute(ptr, idx, pick(u, members), x, work=2 * len(idx) + len(ptr))
        return x

    def forward(self, x: Array, members: Ints | slice = slice(None)) -> Array:
        """U'^-1 x, in place."""
        ptr, idx, u = self._triangle
        _forward_substitute(ptr, idx, pick(u, members), x, work=2 * len(idx) + len(ptr))
        return x

    def unpermuted(self, x: Array) -> Floats:
        """From the order of elimination to that of the columns."""
        return np.asarray(x, float).take(self.pattern.position[:-1], 1)

    def marginals(self) -> tuple[Floats, Floats]:
        return self.unpermuted(self.mean), self.unpermuted(self.selected_inverse[0])

    def moments(self, term: Entries, count: int) -> tuple[Floats, Floats]:
        size, width = self.pattern.size, term.cols.shape[1]
        are_many_alike = len(term.cols) == 1 and count > max(MANY, size)
        if are_many_alike and self.d.dtype == float and width * size <= WORKSPACE:
            return self._moments_on_shared_columns(term, count)
        cols = self.pattern.position[term.cols]
        coef = np.take_along_axis(term.coef, cols.argsort(1)[None], 2)
        coef = np.broadcast_to(coef, (len(coef), count, width)).copy().reshape(len(coef), -1)
        rows = self.arithmetic.numbers(coef), np.broadcast_to(np.sort(cols, 1), (count, width)).flatten()
        mean, var = self.arithmetic.zeros(2, max(len(self.d), len(coef)), count)
        posterior = self.mean, *self._triangle, self.d, *self.selected_inverse, *self._scratch
        _moments(*rows, mean, var, *posterior, work=count * 8 * (2 + width) * min(width, 50))
        return np.asarray(mean, float), np.asarray(var, float)

    def _moments_on_shared_columns(self, term: Entries, count: int) -> tuple[Floats, Floats]:
        """Many quantities on the same few columns, as products with a triangular root of their covariance."""
        root = self._root(Entries(ONE, term.cols.T), term.cols.size)
        loadings = term.coef @ np.asarray(np.linalg.qr(root.mT, "r")).mT
        mean = (term.coef @ padded(self.mean)[:, self.pattern.position[term.cols.T]])[..., 0]
        var, shape = np.einsum("bij,bij->bi", loadings, loadings), (len(loadings), count)
        return np.broadcast_to(mean, shape), np.broadcast_to(var, shape)

    def cov(self, term: Entries, count: int) -> Floats:
        root = self._root(term, count)
        return root @ root.mT

    def _root(self, term: Entries, count: int) -> Floats:
        """With U'z = w, the quantity w.x is the sum of z_j sqrt(d_j) times independent standard normals."""
        batch_size, size = max(len(self.d), len(term.coef)), self.pattern.size
        coef = self.arithmetic.numbers(np.broadcast_to(term.coef, (batch_size, *term.coef.shape[1:])))
        w = dense(Entries(coef, self.pattern.position[term.cols]), count, size)
        members = np.arange(batch_size).repeat(count)
        z = self._solve_each(self.forward, w.reshape(len(members), size).copy(), members)
        return np.asarray(z.reshape(w.shape) * np.sqrt(self.d)[:, None], float)

    def times_cov(self, rows: Floats) -> Floats:
        """rows @ covariance, for dense (B, count, size) rows."""
        members = np.arange(len(rows)).repeat(rows.shape[1])
        z = rows.reshape(len(members), -1).take(self.pattern.position[:-1].argsort(), 1)
        z = self._solve_each(self.forward, z, members) * self.d[members]
        return self.unpermuted(self._solve_each(self.backward, z, members)).reshape(rows.shape)

    def noise(self, rng: np.random.Generator, members: Ints) -> Floats:
        z = self.arithmetic.numbers(rng.standard_normal((len(members), self.pattern.size)))
        return self.unpermuted(self._solve_each(self.backward, z * pick(np.sqrt(self.d), members), members))

    def _solve_each(self, solve: Callable[[Array, Ints], Array], x: Array, members: Ints) -> Array:
        """Solve for x[k] with the factor of members[k], in chunks, since U is copied for each."""
        step = max(1, len(x) if len(self.u) == 1 else WORKSPACE // (1 + self.u.shape[1]))
        for at in range(0, len(x), step):
            solve(x[at : at + step], members[at : at + step])
        return x

    @property
    def _triangle(self) -> tuple[Ints, Ints, Array]:
        return self.pattern.ptr, self.pattern.idx, self.u

    @property
    def _scratch(self) -> tuple[Array, Ints]:
        return self.arithmetic.zeros(1, self.pattern.size), np.zeros(self.pattern.size, INDEX)


@kernel("x")
def back_substitute(ptr: Ints, idx: Ints, u: Array, x: Array) -> None:
    """x <- U^-1 x."""
    for j in range(len(x) - 1, -1, -1):
        total = x[j]
        for p in range(ptr[j], ptr[j + 1]):
            total = total - u[p] * x[idx[p]]
        x[j] = total


@kernel("x")
def _forward_substitute(ptr: Ints, idx: Ints, u: Array, x: Array) -> None:
    """x <- U'^-1 x."""
    for j in range(len(x)):
        lead = x[j]
        if some(lead):
            for p in range(ptr[j], ptr[j + 1]):
                x[idx[p]] = x[idx[p]] - u[p] * lead


@kernel("var cov")
def _takahashi(
    stop: int, ptr: Ints, idx: Ints, u: Array, d: Array, var: Array, cov: Array, z: Array, after: Ints
) -> None:
    """Takahashi's recursion for the selected inverse, from column `stop` - 1 back to 0.

    cov_jk = -sum_i U_ji cov_ik  and  var_j = d_j - sum_k U_jk cov_jk.
    """
    size = len(d)
    for j in range(stop - 1, -1, -1):
        low, high = ptr[j], ptr[j + 1]
        total = magnitude = d[j]
        for p in range(low, high):
            k, weight = idx[p], u[p]
            own = weight * var[k]
            entry, at, end = cov[p] - own, ptr[k] + 0, ptr[k + 1] - size
            for q in range(p + 1, high):
                if idx[at] != idx[q]:
                    at = max(at, end + idx[q])  # no earlier than in a row that is dense to its end
                    while idx[at] != idx[q]:
                        at += 1
                entry, cov[q] = entry - u[q] * cov[at], cov[q] - weight * cov[at]
                at += 1
            cov[p] = entry
            total, magnitude = total - weight * entry, magnitude + weight * own
        if some(magnitude > CANCELS * total):
            z[j], after[j] = 1, size
            total = _variance(j, 1, ptr, idx, u, d, var, cov, z, after)
        var[j] = total


@kernel("means variances")
def _moments(
    coef: Array, cols: Ints, means: Array, variances: Array, mean: Array,
    ptr: Ints, idx: Ints, u: Array, d: Array, var: Array, cov: Array, z: Array, after: Ints,
) -> None:  # fmt: skip
    """The means and variances of rows that are all of one length and have sorted columns."""
    size, width = len(d), len(cols) // len(means)
    for r in range(len(means)):
        lead = size
        for p in range((r + 1) * width - 1, r * width - 1, -1):
            k = cols[p]
            if k < size:
                z[k] = z[k] + coef[p]
                if k < lead:
                    after[k], lead = lead, k
        k = lead
        while k < size:  # after repeated columns are merged, so that x - x leaves no rounding
            means[r], k = means[r] + z[k] * mean[k], after[k]
        variances[r] = _variance(lead, 0, ptr, idx, u, d, var, cov, z, after)


@kernel()
def _variance(
    j: int, forced: int,
    ptr: Ints, idx: Ints, u: Array, d: Array, var: Array, cov: Array, z: Array, after: Ints,
) -> Any:  # fmt: skip
    """The variance of z.x, whose first column is j.

    Substituting for that column moves a square into the total. That goes on, at least `forced` times,
    until what is left lies on the pattern and its variance does not cancel. The steps between two looks at
    what is left double each time.
    """
    size, total, steps, look = len(d), 0, 0, forced
    while j < size:
        if steps == look:
            look, a = 2 * look + 1, j
            rest = magnitude = total
            while a < size:
                own = z[a] * z[a] * var[a]
                rest, magnitude = rest + own, magnitude + own
                b, at = after[a], ptr[a] + 0
                while b < size:
                    at = max(at, ptr[a + 1] - size + b)
                    while at < ptr[a + 1] and idx[at] < b:
                        at += 1
                    if at == ptr[a + 1] or idx[at] != b:
                        break
                    rest, b = rest + 2 * z[a] * z[b] * cov[at], after[b]
                if b < size:
                    break
                a = after[a]
            if a == size and not some(magnitude > CANCELS * rest):
                while j < size:
                    z[j], after[j], j = 0, 0, after[j]
                return rest
        x, last = z[j], j
        for p in range(ptr[j], ptr[j + 1]):
            k = idx[p]
            if not after[k]:
                while after[last] < k:
                    last = after[last]
                after[k], after[last] = after[last], k
            z[k], last = z[k] - x * u[p], k
        total, steps = total + x * x * d[j], steps + 1
        z[j], after[j], j = 0, 0, after[j]
    return total
