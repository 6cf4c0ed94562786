"""A count of many Bernoulli variables that are independent given any integrated scalars, as in N = sum(z).

Its law is Poisson binomial: P(N = k) is the coefficient of s^k in the product of all the (1 - p + p s).
"""

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.families.discrete import BERNOULLI
from gaussdsl.numeric.marginals.averaging import Average
from gaussdsl.numeric.marginals.segments import NoClosedForm, Segment
from gaussdsl.numeric.marginals.tabulated import Finite
from gaussdsl.numeric.queries.linear_combinations import ClosedFormRun, LinearCombination
from gaussdsl.numeric.queries.query import DerivedQuery

MOST_COUNTS = 100  # elements of one quantity, each with a table of its own
MOST_WORK = 50_000_000  # terms, over all the points of a lattice
NOISE = 1e-15  # a probability that the Fourier transform's rounding would hide


def count_of_bernoullis(query: DerivedQuery) -> list[Segment]:
    """The law of a quantity whose elements are each a constant plus a multiple of a count."""
    program, lattice = query.program, query.lattice
    families = {program.variables[name].family if name in program.random else None for name in query.latent}
    if families != {BERNOULLI} or query.size > MOST_COUNTS:
        raise NoClosedForm
    if program.parents(query.name) & query.integrated:
        raise NoClosedForm
    averages = [Average() for _ in range(query.size)]
    batch_weights = query.lattice_part.batch_weights if lattice else [np.ones((1, 1))]
    for linear, weights in zip(query.linear(), batch_weights, strict=True):
        if linear.entries().cols.size * (len(lattice.weights) if lattice else 1) > MOST_WORK:
            raise NoClosedForm
        for row, average in enumerate(averages):
            average.add(_table(linear.take(np.array([row]))), weights)
    laws = (average.law(query.method) for average in averages)
    return [Segment(query.name, np.array([row]), law) for row, law in enumerate(laws)]


def _table(linear: LinearCombination) -> Finite:
    """The law of one row, offset + step * count, with a batch axis."""
    entries = linear.entries()
    coef, cols = entries.coef[:, 0], entries.cols[0]
    is_read, offset = cols >= 0, linear.offset[0, 0]
    steps, clusters = np.unique(coef[:, is_read]), linear.clusters()[0, is_read]
    if len(steps) != 1 or len(np.unique(clusters)) < len(clusters):
        raise NoClosedForm
    chances = [run.law.mean for run in linear.runs if isinstance(run, ClosedFormRun)]
    batch_size = max(map(len, chances))
    p = np.hstack([np.broadcast_to(own, (batch_size, own.shape[1])) for own in chances])[:, cols[is_read]]
    values = offset + steps[0] * np.arange(p.shape[1] + 1)
    order = np.argsort(values)
    return Finite(values[order], _poisson_binomial(p)[:, order])


def _poisson_binomial(p: Floats) -> Floats:
    """(batch, n + 1) from (batch, n). The polynomials are multiplied in pairs, by Fourier transforms."""
    n = p.shape[1]
    p = np.pad(p, [(0, 0), (0, 2 ** (n - 1).bit_length() - n)])
    factors = np.stack([1 - p, p], axis=2)
    while factors.shape[1] > 1:
        length = 2 * factors.shape[2]
        spectra = np.fft.rfft(factors, length)
        factors = np.fft.irfft(spectra[:, ::2] * spectra[:, 1::2], length)
    masses = factors[:, 0, : n + 1]
    return np.where(masses > NOISE, masses, 0)
