"""Kernels that read the posterior off the factor  x_j = c_j - sum_k U_jk x_k + noise(d_j).

`var` and `cov` hold the covariance on the diagonal and on the pattern of U. `z` and `after` are scratch,
left as zeros: a sparse vector, and the next column in its sorted support.
"""

from __future__ import annotations

from typing import Any

from gaussdsl.numeric.engine.kernel import kernel, some

CANCELS = 10_000  # a sum that is this much smaller than its terms is redone as a sum of squares


@kernel("x")
def backward(ptr: Any, idx: Any, u: Any, x: Any) -> None:
    """x <- U^-1 x."""
    for j in range(len(x) - 1, -1, -1):
        total = x[j]
        for p in range(ptr[j], ptr[j + 1]):
            total = total - u[p] * x[idx[p]]
        x[j] = total


@kernel("x")
def forward(ptr: Any, idx: Any, u: Any, x: Any) -> None:
    """x <- U'^-1 x."""
    for j in range(len(x)):
        lead = x[j]
        if some(lead):
            for p in range(ptr[j], ptr[j + 1]):
                x[idx[p]] = x[idx[p]] - u[p] * lead


@kernel("var cov")
def takahashi(stop: int, ptr: Any, idx: Any, u: Any, d: Any, var: Any, cov: Any, z: Any, after: Any) -> None:
    """cov_jk = -sum_i U_ji cov_ik and var_j = d_j - sum_k U_jk cov_jk, from column `stop` - 1 back to 0."""
    size = len(d)
    for j in range(stop - 1, -1, -1):
        low, high = ptr[j], ptr[j + 1]
        total = bulk = d[j]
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
            cov[p], total, bulk = entry, total - weight * entry, bulk + weight * own
        if some(bulk > CANCELS * total):
            z[j], after[j] = 1, size
            total = _spread(j, 1, ptr, idx, u, d, var, cov, z, after)
        var[j] = total


@kernel("means variances")
def moments(
    coef: Any,
    cols: Any,
    means: Any,
    variances: Any,
    mean: Any,
    ptr: Any,
    idx: Any,
    u: Any,
    d: Any,
    var: Any,
    cov: Any,
    z: Any,
    after: Any,
) -> None:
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
        variances[r] = _spread(lead, 0, ptr, idx, u, d, var, cov, z, after)


@kernel()
def _spread(
    j: Any, forced: int, ptr: Any, idx: Any, u: Any, d: Any, var: Any, cov: Any, z: Any, after: Any
) -> Any:
    """The variance of z.x, whose first column is j.

    Substituting for that column moves a square into the total. That goes on, at least `forced` times,
    until what is left lies on the pattern and its variance does not cancel.
    """
    size, total, steps, look = len(d), 0, 0, forced
    while j < size:
        if steps == look:
            look, rest, bulk, a = 2 * look + 1, total, total, j
            while a < size:
                own = z[a] * z[a] * var[a]
                rest, bulk, b, at = rest + own, bulk + own, after[a], ptr[a] + 0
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
            if a == size and not some(bulk > CANCELS * rest):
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
