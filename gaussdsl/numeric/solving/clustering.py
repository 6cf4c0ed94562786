"""Ways to sort the rows of some data into classes, from which a search for a mixture's modes can start."""

import math
from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.program import Draw, Ref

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


def data_by_element(bound: Bound, name: str) -> Floats:
    """(elements, columns): for each element of a hidden variable, the means of the data that read it."""
    size = math.prod(bound.layout.shape(name))
    columns = [np.empty((size, 0))]
    for child in sorted(bound.program.descendants(name).intersection(bound.observed)):
        for cases, ref in _readers(bound, name, child):
            data = cases.of(bound.evaluator.data(child))[0].reshape(cases.count, -1)
            picks, is_seen = np.broadcast_to(cases.picks(ref)[0], cases.count), ~np.isnan(data)
            totals, counts = np.zeros((2, size, data.shape[1]))
            np.add.at(totals, picks, np.nan_to_num(data))
            np.add.at(counts, picks, is_seen)
            overall = totals.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
            columns.append(np.where(counts, totals / np.maximum(counts, 1), overall))
    rows = np.hstack(columns)
    return rows[:, rows.std(axis=0) > 0]


def _readers(bound: Bound, name: str, child: str) -> Iterator[tuple[Cases, Ref]]:
    """Each piece of a child that reads one element of the variable, or of another along the same indices."""
    program, layout = bound.program, bound.layout
    own = program.index_sets_of(name), layout.shape(name)
    for piece in bound.pieces(child):
        has_sum = any(use.loops for use in program.uses_in(piece.statement))
        for ref in piece.statement.references if isinstance(piece.statement, Draw) and not has_sum else ():
            is_known_element = ref.subscripts and not ref.rank and not program.depends(*ref.subscripts)
            if is_known_element and (program.index_sets_of(ref.name), layout.shape(ref.name)) == own:
                yield Cases(piece, bound.evaluator), ref
                break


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
