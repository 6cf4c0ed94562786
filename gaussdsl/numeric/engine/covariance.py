"""The route for Gaussian processes, which never inverts their covariance K.

The process is f = M z + e with e ~ N(0, K), where z is the other unknowns and the constant 1. The rows
H f + G z = noise(V) then say (G + H M) z = noise(S), with S = H K H' + V = L L': a smaller system, on z
alone. Given z, the mean of e is -K H' S^-1 (G + H M) z, and its covariance K - K H' S^-1 H K.

A row with an unknown of its own, such as a prediction, is left out. In z, that unknown stands for the
row's noise. Here a row's right side is one more entry, on the column `size`, which is the constant.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Entries, Floats, Ints, Mask
from gaussdsl.errors import ImpossibleError, UnsolvableError
from gaussdsl.numeric.engine import decorrelate
from gaussdsl.numeric.engine.accuracy import TARGET
from gaussdsl.numeric.engine.arithmetic import EPS
from gaussdsl.numeric.engine.factor import WORKSPACE, Factorisation
from gaussdsl.numeric.engine.linalg import cholesky, diagonal, invert_lower
from gaussdsl.numeric.engine.rows import (
    ONE,
    ZERO,
    Contradiction,
    EvidenceTerms,
    Indefinite,
    Rows,
    consecutive,
    dense,
    joined,
    pick,
    places,
    product,
    subset,
)
from gaussdsl.numeric.engine.solution import Solution

SIDE = 8  # of the smallest covariance that is treated as a process
CANCELS = 1e6  # a variance that is this much smaller than the prior's is redone in Joseph's form
MILD = 1e3  # an amplification of rounding that needs no remedy
HOPELESS = 1e11  # and one that is too much even where no route could do better

Solve = Callable[[int, Sequence[Rows]], Solution]


def route(rows: Sequence[Rows], size: int, step: Ints | None, solve: Solve) -> Factorisation | None:
    """This route, if the rows have a process and it succeeds for some batch member."""
    with np.errstate(all="ignore"):
        split = _split_rows(rows, size, step)
        if split is None:
            return None
        try:
            posterior = CovarianceForm(split, solve)
        except (Contradiction, Indefinite, ImpossibleError, UnsolvableError):
            return None
    return None if len(posterior.inner.improper) else posterior


@dataclass(frozen=True)
class ProcessSplit:
    """The rows of a system, sorted by how they meet its Gaussian processes."""

    size: int
    batch_size: int
    valid: Mask
    process: Ints  # the columns of f
    blocks: list[Floats]  # the covariance of each process
    linked: Ints  # the other columns that f depends on or is observed with, and last the constant
    mean: Floats  # M, on those
    observed: Rows
    private: Ints  # columns that only one row has, which also has f
    definitions: Entries  # each of those, in terms of the others and of its row's noise
    log_det: Floats  # of that change of variables
    inner: Ints  # each column's number in the system without f, or -1
    rest: list[Rows]  # the rows of that system that do not depend on K

    @cached_property
    def cov(self) -> Floats:
        """K, which is block diagonal."""
        if len(self.blocks) == 1:
            return self.blocks[0][:, 0]
        whole = np.zeros((max(map(len, self.blocks)), len(self.process), len(self.process)))
        for cov, span in zip(self.blocks, consecutive(cov.shape[-1] for cov in self.blocks), strict=True):
            whole[:, span, span] = cov[:, 0]
        return whole

    def on_process(self, term: Entries) -> Entries:
        """The entries on f, numbered within it. Others become zeros on its first column."""
        place = places(self.process, self.size + 1)[term.cols]
        slots = (place >= 0).any(0)
        return Entries((term.coef * (place >= 0))[..., slots], np.maximum(place, 0)[:, slots])

    def expanded(self, term: Entries, count: int) -> Entries:
        """The term with a row for each quantity, and each private column replaced by its definition."""
        term = subset(Rows(count, [term], ZERO, ZERO), np.arange(count)).terms[0]
        place = places(self.private, self.size + 1)[term.cols]
        terms = [Entries(term.coef, np.where(place < 0, term.cols, -1))]
        for k in np.flatnonzero((place >= 0).any(0)):
            coef, cols = self.definitions.coef[:, place[:, k]], self.definitions.cols[place[:, k]]
            terms.append(Entries(term.coef[..., k, None] * coef, np.where(place[:, k, None] < 0, -1, cols)))
        return joined(terms)


class CovarianceForm(Factorisation):
    """The posterior as that of z, which is `inner`, and that of e given z."""

    def __init__(self, split: ProcessSplit, solve: Solve) -> None:
        self.split, batch_size, observed = split, split.batch_size, split.observed
        self.undetermined, self.contradictions = np.zeros((batch_size, 1), bool), {}
        self._linked = split.inner[split.linked[:-1]]
        count = observed.count
        limits.require(count, limits.DENSE, "observations of a Gaussian process")
        self.h = split.on_process(observed.terms[0])
        self.hk = product(self.h, count, split.cov)
        log_det, condition = self._factorise()

        g = _dense_on(split.linked, observed, split.size)
        design = g + product(self.h, count, split.mean)
        white = self.inverse @ design
        self.mean = split.mean - self.hk.mT @ (self.inverse.mT @ white)  # of f, as a map from z
        self._single = h, sees, is_single = _single_entries(self.h)
        exact = is_single & h.all(0) & ~observed.var.any(0)  # such a row gives its f_i outright
        if exact.any():
            self.mean[:, sees[exact]] = -g[:, exact] / h[:, exact, None]

        self._magnitude = abs(self.inverse) @ abs(design[..., :-1]) if len(self._linked) else white[..., :0]
        error = EPS * np.fmin.reduce(self._magnitude) if len(self._linked) > 1 else None
        terms = [Entries(white[..., :-1], self._linked[None])]
        rows = Rows(count, terms, -white[..., -1], np.ones((batch_size, 1)), coef_error=error)
        self.inner = solve(split.size - len(split.process), [rows, *split.rest])
        log_det = self.inner.log_det + (log_det + split.log_det)
        self.totals = EvidenceTerms(log_det, self.inner.squares, self.inner.dof)
        self.condition = np.where(split.valid & _are_semidefinite(split.blocks), 1.0, np.inf)
        self._raise_condition(condition, HOPELESS)
        self._condition_of_l = np.sqrt(condition)[:, None]

    def _factorise(self) -> tuple[Floats, Floats]:
        """Set L^-1 and the diagonal of S^-1. Returns log|S|, and the greatest S_rr (S^-1)_rr."""
        observed, batch_size = self.split.observed, self.split.batch_size
        s = product(self.h, observed.count, self.hk.mT).mT
        if len(s) < len(observed.var):
            s = s.repeat(batch_size, 0)
        diagonal(s)[:] += observed.var
        variances = diagonal(s).copy()
        lower = cholesky(np.ascontiguousarray(s))
        log_det = 2 * np.log(diagonal(lower)).sum(1, keepdims=True)
        self.inverse = invert_lower(lower)
        self.precision = np.einsum("bij,bij->bj", self.inverse, self.inverse)
        return log_det, np.broadcast_to((variances * self.precision).max(1, initial=1), batch_size)

    def marginals(self) -> tuple[Floats, Floats]:
        return self.moments(Entries(ONE, np.arange(self.split.size)[:, None]), self.split.size)

    def moments(self, term: Entries, count: int) -> tuple[Floats, Floats]:
        q, terms, constant = self._decomposed(term, count)
        mean, var = self.inner.moments(terms, count)
        own, rest = self._variance_where_observed(q, count)
        step = max(1, WORKSPACE // (len(own) * max(self.hk.shape[1:])))
        for at in range(0, len(rest), step):
            rows = rest[at : at + step]
            own[:, rows] = self._variance(Entries(q.coef[:, rows], q.cols[rows]), var[:, rows])
        self._count_rounding(q, var + own)
        return mean + constant, var + own

    def cov(self, term: Entries, count: int) -> Floats:
        q, terms, _ = self._decomposed(term, count)
        other = self.inner.cov(terms, count)
        left, right = self._joseph(q, diagonal(other))
        own = left @ right.mT
        own = (own + own.mT) / 2
        diagonal(own)[:] = np.maximum(diagonal(own), 0)
        self._count_rounding(q, diagonal(other + own))
        return other + own

    def noise(self, rng: np.random.Generator, members: Ints) -> Floats:
        """Matheron's rule: draw e and the rows' noise from the prior, and correct e by their residual."""
        split, observed = self.split, self.split.observed
        x = np.zeros((len(members), split.size + 2))
        x[:, split.inner >= 0] = self.inner.noise(rng, members)
        for b in np.unique(members):
            mine, one = np.flatnonzero(members == b), slice(b, b + 1)
            e = np.concatenate([_draws(pick(cov, one), rng, len(mine)) for cov in split.blocks])
            residual = product(Entries(pick(self.h.coef, one), self.h.cols), observed.count, e[None])[0]
            residual += np.sqrt(pick(observed.var, one).T) * rng.standard_normal(residual.shape)
            hk, inverse, mean = (pick(array, one)[0] for array in (self.hk, self.inverse, self.mean))
            f = e - hk.T @ (inverse.T @ (inverse @ residual)) + mean @ x[np.ix_(mine, split.linked)].T
            x[np.ix_(mine, split.process)] = f.T
        coef, cols = split.definitions
        x[:, split.private] = (pick(coef, members) * x[:, cols]).sum(2)
        return x[:, : split.size]

    def _decomposed(self, term: Entries, count: int) -> tuple[Entries, list[Entries], Floats]:
        """Quantities as q.e, plus terms in the smaller system, plus a constant."""
        split = self.split
        term = split.expanded(term, count)
        q = split.on_process(term)
        on_z = product(q, count, self.mean)
        terms = [Entries(term.coef, split.inner[term.cols]), Entries(on_z[..., :-1], self._linked[None])]
        return q, terms, on_z[..., -1] + (term.coef * (term.cols == split.size)).sum(2)

    def _variance_where_observed(self, q: Entries, count: int) -> tuple[Floats, Ints]:
        """Where a row sees h e_i alone, its variance is that of the row's noise, v - v^2 (S^-1)_rr.

        Returns the variances of the multiples of such an e_i, and which quantities are left.
        """
        var = np.zeros((max(self.split.batch_size, len(q.coef)), count))
        (h, sees, row_is_single), (weight, wanted, is_single) = self._single, _single_entries(q)
        v = self.split.observed.var
        left = v * (1 - v * self.precision)
        usable = np.flatnonzero(row_is_single & h.all(0) & (left * MILD >= v).all(0))
        row = np.full(len(self.split.process), -1)
        row[sees[usable]] = usable
        done = is_single & (row[wanted] >= 0)
        rows = row[wanted[done]]
        var[:, done] = left[:, rows] * (weight[:, done] / h[:, rows]) ** 2
        return var, np.flatnonzero(q.coef.any((0, 2)) & ~done)

    def _variance(self, q: Entries, other: Floats) -> Floats:
        """The variances of q.e given z, to which `other` is going to be added."""
        count = len(q.cols)
        prior = (np.take_along_axis(product(q, count, self.split.cov), q.cols[None], 2) * q.coef).sum(2)
        var = prior - ((product(q, count, self.hk.mT) @ self.inverse.mT) ** 2).sum(2)
        cancels = (var * CANCELS < self._sd_bound(q) ** 2 * self._condition_of_l).any(0)
        if cancels.any():
            factors = self._joseph(Entries(q.coef[:, cancels], q.cols[cancels]), other[:, cancels])
            var[:, cancels] = np.maximum(np.einsum("bij,bij->bi", *factors), 0)
        return var

    def _joseph(self, q: Entries, other: Floats) -> tuple[Floats, Floats]:
        """Two factors of Joseph's form (q - a H) K (q - a H)' + a V a', with the gain a = q K H' S^-1."""
        count, size, observed = len(q.cols), len(self.split.process), self.split.observed
        wanted, h = dense(q, count, size), dense(self.h, observed.count, size)
        gain, residual = np.zeros((1, count, observed.count)), product(q, count, self.hk.mT)
        for _ in range(2 if self._condition_of_l.max() > MILD else 1):  # iterative refinement of the gain
            gain = gain + residual @ self.inverse.mT @ self.inverse
            left = wanted - gain @ h
            left_k, gain_v = left @ self.split.cov, gain * observed.var[:, None]
            residual = product(self.h, observed.count, left_k.mT).mT - gain_v
        first, second = np.concatenate([left, gain], 2), np.concatenate([left_k, gain_v], 2)
        var = np.einsum("bij,bij->bi", first, second) + other
        magnitude = (abs(left) @ self._sd[..., None])[..., 0]
        self._raise_condition(np.where(magnitude > 0, magnitude**2 / np.maximum(var, 0), 1).max(1))
        self.doubtful |= bool(((var < EPS * self._sd_bound(q) ** 2) & (magnitude > 0)).any())
        return first, second

    def _count_rounding(self, q: Entries, var: Floats) -> None:
        """Count the rounding of L^-1 (G + H M) z, which reaches q.e in proportion to its prior sd."""
        if len(self._linked):
            spread = self._magnitude @ np.sqrt(self.inner.var[:, self._linked, None])
            prior = self._sd_bound(q)
            shrinkage = (prior / np.sqrt(var)).max(1, initial=1, where=(prior > 0) & (var > 0))
            self._raise_condition((1 + np.linalg.norm(spread, axis=(1, 2))) * shrinkage, HOPELESS)

    def _raise_condition(self, condition: Floats, excused: float = np.inf) -> None:
        """A condition up to `excused` is ignored if K is nearly singular: any other route would lose more."""
        if (condition * EPS > TARGET).any():
            condition = np.where(self._is_nearly_singular & (condition <= excused), 1, condition)
        worst = condition.max() if len(self.condition) == 1 else condition
        self.condition = np.maximum(self.condition, worst)

    @cached_property
    def _is_nearly_singular(self) -> Mask:
        pivots = (decorrelate.pivoted_ldl(cov).pivots for cov in self.split.blocks)
        return reduce(np.logical_or, map(decorrelate.nearly_singular, pivots))

    @cached_property
    def _sd(self) -> Floats:
        return np.sqrt(diagonal(self.split.cov))

    def _sd_bound(self, q: Entries) -> Floats:
        """The prior sd that q.e would have if none of its terms cancelled."""
        return (abs(q.coef) * self._sd[:, q.cols]).sum(2)


def _single_entries(term: Entries) -> tuple[Floats, Ints, Mask]:
    """The coefficient and column of each row that has only one entry, and which rows those are."""
    used = term.coef.any(0)
    return term.coef.sum(2), (term.cols * used).max(1, initial=0), used.sum(1) == 1


def _are_semidefinite(covariances: Sequence[Floats]) -> Mask:
    valid = np.ones(1, bool)
    for cov in covariances:
        corr, _, symmetric = decorrelate.correlations(cov)
        diagonal(corr)[:] += decorrelate.DEFICIT
        valid = valid & symmetric & np.isfinite(cholesky(corr[:, 0])[:, -1, -1])
    return valid


def _draws(cov: Floats, rng: np.random.Generator, count: int) -> Floats:
    """Draws (side, count) from N(0, cov), for one covariance, which may be singular."""
    order, lower, pivots, scale = (array[0, 0] for array in decorrelate.pivoted_ldl(cov)[:4])
    draws = scale[:, None] * (lower * np.sqrt(pivots)) @ rng.standard_normal((len(order), count))
    return draws[order.argsort()]


def _split_rows(rows: Sequence[Rows], size: int, step: Ints | None) -> ProcessSplit | None:
    """None if there is no process, or it is observed so often that its precision is the smaller matrix."""
    priors = [part for part in rows if _is_process(part) and not _starts_chain(part, step)]
    if not priors:
        return None
    process = np.concatenate([part.terms[0].cols[:, 0] for part in priors])
    in_process = places(process, size + 1) >= 0
    means = _stacked([Rows(part.count, part.terms[1:], part.rhs, ZERO) for part in priors], size)
    mean_cols = means.terms[0].cols
    if in_process.sum() < len(process) or in_process[mean_cols].any() or len(process) > limits.DENSE:
        return None
    most, others = min(4 * len(process), limits.DENSE), [part for part in rows if part not in priors]
    if sum(_meets(part, in_process).sum() for part in others) > most + size - len(process):
        return None  # even if each other unknown is one row's own
    inner = places(np.flatnonzero(~in_process[:size]), size + 1)
    meeting, rest, degree, valid = _partition(others, in_process, inner)
    degree[mean_cols] += 2  # an unknown in the mean of f is no row's own

    coef, cols = meeting.terms[0]
    is_own = (degree[cols] == 1) & (inner[cols] >= 0) & coef.all(0)
    observed = subset(meeting, np.flatnonzero(~is_own.any(1)))
    if observed.count > most:
        return None
    # Solve each remaining row for its own unknown, whose column then stands for the row's noise.
    defining = np.flatnonzero(is_own.any(1))
    slot = is_own.argmax(1)[defining]
    private, lead = cols[defining, slot], coef[:, defining, slot]
    definitions = Entries(-coef[:, defining] / lead[..., None], cols[defining])
    definitions.coef[:, np.arange(len(slot)), slot] = 1 / lead
    rest.append(Rows(len(private), [Entries(ONE, inner[private, None])], ZERO, meeting.var[:, defining]))

    linked = np.union1d(mean_cols, np.append(observed.terms[0].cols, size))
    linked = linked[(linked >= 0) & ~in_process[linked]]
    return ProcessSplit(
        size=size,
        batch_size=max(part.batch_size for part in rows),
        valid=valid,
        process=process,
        blocks=[part.var for part in priors],
        linked=linked,
        mean=-_dense_on(linked, means, size),
        observed=observed,
        private=private,
        definitions=definitions,
        log_det=np.log(lead**2).sum(1, keepdims=True),
        inner=inner,
        rest=rest,
    )


def _partition(rows: Sequence[Rows], in_process: Mask, inner: Ints) -> tuple[Rows, list[Rows], Ints, Mask]:
    """Decorrelate the rows, and part those that meet f from the rest, which are renumbered by `inner`.

    Also returns the number of entries in each column, and the batch members for which this was safe.
    """
    meeting, rest, degree, valid = [], [], np.zeros(len(inner), int), np.ones(1, bool)
    for other in rows:
        if not other.count:
            continue
        parts, is_valid, pivots = decorrelate.independent(other, block=0)
        valid = valid & is_valid & (pivots.min((1, 2)) > decorrelate.SAFE_PIVOT)
        for part in parts:
            for _, cols in part.terms:
                repeats = part.count // len(cols)
                degree += repeats * np.bincount(cols.ravel() % len(inner), minlength=len(inner))
            meets = _meets(part, in_process)
            meeting.append(subset(part, np.flatnonzero(meets)))
            apart = subset(part, np.flatnonzero(~meets)) if meets.any() else part
            terms = [Entries(coef, inner[cols]) for coef, cols in apart.terms]
            rest.append(Rows(apart.count, terms, apart.rhs, apart.var))
    return _stacked(meeting, len(inner) - 2), rest, degree, valid


def _is_process(rows: Rows) -> bool:
    """Whether the rows are one large block  f + ... = noise(K)."""
    if rows.var.ndim != 4 or rows.var.shape[-1] != rows.count or rows.count < SIDE or not rows.terms:
        return False
    coef, cols = rows.terms[0]
    return cols.shape == (rows.count, 1) and bool((coef == 1).all() and (cols >= 0).all())


def _starts_chain(rows: Rows, step: Ints | None) -> bool:
    """Whether the unknowns are one of many steps of a vector, which are better eliminated in turn."""
    if step is None:
        return False
    own = step[rows.terms[0].cols]
    return bool(own.min() == own.max() >= 0 and step.max() > SIDE)


def _meets(rows: Rows, in_process: Mask) -> Mask:
    meets = np.zeros(rows.count, bool)
    for _, cols in rows.terms:
        meets |= in_process[cols].any(1)
    return meets


def _dense_on(columns: Ints, stacked: Rows, size: int) -> Floats:
    """The matrix (B|1, count, len(columns)) of the entries on these columns."""
    coef, cols = stacked.terms[0]
    return dense(Entries(coef, places(columns, size + 1)[cols]), stacked.count, len(columns))


def _stacked(parts: Sequence[Rows], size: int) -> Rows:
    """All the rows as one term, with their right sides brought over."""
    parts = [part for part in parts if part.count]
    terms = [joined([*part.terms, Entries(-part.rhs[..., None], np.full((1, 1), size))]) for part in parts]
    count, width = sum(part.count for part in parts), max([cols.shape[1] for _, cols in terms], default=1)
    batch_size = max([len(coef) for coef, _ in terms], default=1)
    limits.require(batch_size * count * width, limits.FILL, "coefficients")
    whole = Entries(np.zeros((batch_size, count, width)), np.full((count, width), -1))
    var = np.zeros((max([len(part.var) for part in parts], default=1), count))
    for part, term, span in zip(parts, terms, consecutive(part.count for part in parts), strict=True):
        slots = slice(term.cols.shape[1])
        whole.coef[:, span, slots], whole.cols[span, slots] = term
        var[:, span] = part.var
    return Rows(count, [whole], ZERO, var)
