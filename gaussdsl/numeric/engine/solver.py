"""Rows to a posterior, by rotations in 80 digits."""

from __future__ import annotations

import decimal
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.numeric.engine.rows import Contradiction, Indefinite, Rows, Term

exact = np.frompyfunc(Decimal, 1, 1)


def dense(terms: Sequence[Term], count: int, size: int, w: int) -> Floats:
    out = np.zeros((count, size + 1))
    for coef, cols in terms:
        shape = count, cols.shape[1]
        np.add.at(out, (np.arange(count)[:, None], np.broadcast_to(cols, shape)), coef[w % len(coef)])
    return out[:, :size]


def independent(rows: Rows, size: int, w: int, block: int) -> tuple[Any, Any]:
    a = np.c_[
        dense(rows.terms, rows.count, size, w), np.broadcast_to(rows.rhs[w % len(rows.rhs)], rows.count)
    ]
    var = rows.var[w % len(rows.var)]
    if not np.isfinite(a).all() or not np.isfinite(var).all():
        raise Indefinite(block, np.nan)
    if var.ndim == 1:
        return a, np.broadcast_to(var, rows.count)
    d = var.shape[-1]
    v = np.zeros(rows.count)
    for k, c in enumerate(np.broadcast_to(var, (rows.count // d, d, d))):
        s = np.sqrt(np.abs(c.diagonal()))
        s[s == 0] = 1
        c = c / s / s[:, None]
        if np.abs(c - c.T).max() > 1e-10:
            raise Indefinite(block, np.nan)
        if np.linalg.eigvalsh(c)[0] < -1e-12 * d:
            raise Indefinite(block, np.linalg.eigvalsh(c * s * s[:, None])[0])
        part, left = a[k * d : k * d + d], np.ones(d, bool)
        while left.any() and c[j := np.argmax(np.where(left, c.diagonal(), -1)), j] > 1e-15 * d:
            left[j] = False
            v[k * d + j] = c[j, j] * s[j] ** 2
            gain = np.where(left, c[j] / c[j, j], 0)
            part -= np.outer(gain * s / s[j], part[j])
            c = c - np.outer(gain, c[j])
    return a, v


class World:
    def __init__(self, rows: Sequence[Rows], size: int, groups: int, w: int) -> None:
        self.pivots: dict[int, tuple[dict[int, Decimal], Decimal]] = {}
        self.totals = np.zeros((3, groups))
        self.size = size
        for block, part in enumerate(rows):
            group = np.broadcast_to(0 if part.group is None else part.group, part.count)
            for r, (a, v) in enumerate(zip(*independent(part, size, w, block), strict=True)):
                row = {int(k): Decimal(a[k]) for k in np.flatnonzero(a)}
                if residual := self.fold(row, Decimal(v), self.totals[:, group[r]]):
                    raise Contradiction(block, r, residual)

    def fold(self, row: dict[int, Decimal], v: Decimal, totals: Floats) -> float:
        zero = Decimal(0)
        while row and (j := min(row)) < self.size:
            x = row.pop(j)
            if j not in self.pivots:
                self.pivots[j] = {k: a / x for k, a in row.items()}, v / x / x
                totals[0] += float((x * x).ln())
                return 0.0
            old, d = self.pivots[j]
            s = v + x * x * d
            if s and d:
                new = {k: (v * old.get(k, zero) + x * d * row.get(k, zero)) / s for k in {*old, *row}}
                self.pivots[j] = new, d * v / s
            for k, u in old.items():
                left = row.get(k, zero) - x * u
                row[k] = left
                if abs(left) <= abs(x * u) * Decimal("1e-14" if k < self.size or not s else 0):
                    del row[k]
            v = s
        e = row.get(self.size, zero)
        if not v:
            return float(e)
        totals += float(v.ln()), float(e * e / v), 1
        return 0.0

    @cached_property
    def root(self) -> Any:
        """[R, mean], where x = mean + R z."""
        out = np.full((self.size, self.size + 1), Decimal(0))
        with decimal.localcontext(prec=80):
            for j in sorted(self.pivots, reverse=True):
                row, d = self.pivots[j]
                out[j, j], out[j, -1] = d.sqrt(), row.get(self.size, Decimal(0))
                for k, u in row.items():
                    if k < self.size:
                        out[j] -= u * out[k]
        return out.astype(float)


class Solution:
    """The posterior of x in each world, and the evidence."""

    def __init__(self, worlds: list[World | None], size: int, groups: int) -> None:
        self._worlds, self._size = worlds, size
        failed = np.array([[np.inf], [0], [0]]).repeat(groups, 1)
        self.log_det, self.squares, self.dof = np.stack([w.totals if w else failed for w in worlds], 1)
        self.log_evidence = -(self.dof * np.log(2 * np.pi) + self.log_det + self.squares).sum(1) / 2
        self.improper = np.array(sorted(set(range(size)) - set(next(filter(None, worlds)).pivots)), int)

    @cached_property
    def _roots(self) -> Floats:
        return np.stack([w.root if w else np.zeros((self._size, self._size + 1)) for w in self._worlds])

    @cached_property
    def mean(self) -> Floats:
        return self._roots[..., -1]

    @cached_property
    def var(self) -> Floats:
        return (self._roots[..., :-1] ** 2).sum(2)

    def _mapped(self, terms: Sequence[Term], count: int) -> Floats:
        return np.stack([dense(terms, count, self._size, w) @ root for w, root in enumerate(self._roots)])

    def moments(self, terms: Sequence[Term], count: int) -> tuple[Floats, Floats]:
        root = self._mapped(terms, count)
        return root[..., -1], (root[..., :-1] ** 2).sum(2)

    def cov(self, terms: Sequence[Term], count: int) -> Floats:
        root = self._mapped(terms, count)[..., :-1]
        return root @ root.mT

    def noise(self, rng: np.random.Generator, worlds: Ints) -> Floats:
        z = rng.standard_normal((len(worlds), self._size))
        for w in np.unique(worlds):
            z[worlds == w] = z[worlds == w] @ self._roots[w, :, :-1].T
        return z


class Solver:
    """Solves systems of rows on `size` unknowns that differ in their numbers alone."""

    def __init__(self, size: int, step: Ints | None = None, groups: int = 1) -> None:
        self.size, self.step, self.groups = size, step, groups

    def solve(self, rows: Sequence[Rows]) -> Solution:
        worlds: list[World | None] = []
        faults: list[Exception] = []
        for w in range(max((part.worlds for part in rows), default=1)):
            try:
                with decimal.localcontext(prec=80):
                    worlds.append(World(rows, self.size, self.groups, w))
            except (Contradiction, Indefinite) as fault:
                worlds.append(None)
                faults.append(fault)
        if not any(worlds):
            raise faults[0]
        return Solution(worlds, self.size, self.groups)
