"""Ways to sort the rows of some data into classes, from which a search for a mixture's modes can start."""

from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from gaussdsl.arrays import Floats, Ints

ALL_ORDERS = 4  # classes, up to which every order of their labels is tried
CLUSTERINGS = 8  # runs of k-means
ROUNDS = 10  # in each
SAMPLE = 2_000  # rows that place its centres


def relabellings(classes: int) -> Ints:
    """Every other order of a few labels. Of more, the reverse and each exchange of two."""
    same = np.arange(classes)
    if classes <= ALL_ORDERS:
        return np.array(list(permutations(same))[1:])
    exchanges = (np.select([same == j, same == k], [k, j], same) for j, k in combinations(same, 2))
    return np.array([same[::-1], *exchanges])


def partitions(rows: Floats, classes: int, rng: np.random.Generator) -> Ints:
    """(partitions, rows): at random, then by clusters, by size and by distance from the centre."""
    found = list(rng.integers(classes, size=(2, len(rows))))
    if rows.shape[1]:
        rows = (rows - np.median(rows, axis=0)) / rows.std(axis=0)
        tightest, *others = _clusterings(rows, classes, rng)
        by_rank = [_equal_parts(key, classes) for key in (rows.sum(axis=1), (rows**2).sum(axis=1))]
        found += [tightest, *(order[tightest] for order in relabellings(classes))]
        found += [each for labels in others + by_rank for each in (labels, classes - 1 - labels)]
    return np.array(list({labels.tobytes(): labels for labels in found}.values()))


def _equal_parts(key: Floats, classes: int) -> Ints:
    return key.argsort().argsort() * classes // len(key)


def _clusterings(rows: Floats, classes: int, rng: np.random.Generator) -> Iterator[Ints]:
    """By k-means, the tightest first, with the clusters in rising order."""
    sample = rows[rng.permutation(len(rows))[:SAMPLE]]
    runs = [_k_means(sample, classes, rng) for _ in range(CLUSTERINGS)]
    for centres in sorted(runs, key=lambda centres: _distances(sample, centres).min(axis=1).sum()):
        yield _distances(rows, centres[centres.sum(axis=1).argsort()]).argmin(axis=1)


def _k_means(rows: Floats, classes: int, rng: np.random.Generator) -> Floats:
    """Lloyd's algorithm. As in k-means++, each centre tends to start at a row far from the others."""
    centres = rows[[rng.integers(len(rows))]]
    while len(centres) < classes:
        far = _distances(rows, centres).min(axis=1) + 1e-12
        centres = np.vstack([centres, rows[rng.choice(len(rows), p=far / far.sum())]])
    for _ in range(ROUNDS):
        members = _distances(rows, centres).argmin(axis=1) == np.arange(classes)[:, None]
        counts = members.sum(axis=1, keepdims=True)
        centres = np.where(counts, members @ rows / np.maximum(counts, 1), centres)
    return centres


def _distances(rows: Floats, centres: Floats) -> Floats:
    """Squared, with the axes (rows, centres)."""
    return np.asarray(((rows[:, None] - centres) ** 2).sum(axis=2))
