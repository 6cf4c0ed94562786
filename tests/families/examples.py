"""Ordinary parameters for any family, chosen by their domains, so that a new record needs no entry."""

import numpy as np

from gaussdsl.families import Distribution, domains

MATRIX = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 1.5]])
BY_DOMAIN = {
    domains.REAL: [0.4, 2.3],
    domains.POSITIVE: [20.5, 9.3, 13.1],
    domains.NONNEGATIVE: [9.5, 2.2, 4.1],
    domains.PROBABILITY: [0.3],
    domains.CHANCE: [0.3],
    domains.INTEGER: [-2, 7],
    domains.COUNT: [13, 8, 3, 6],
    domains.SIMPLEX: [np.array([0.2, 0.5, 0.3])],
    domains.WEIGHTS: [np.array([2.5, 4.0, 1.7])],
    domains.VECTOR: [np.array([0.5, -1.0, 2.0])],
    domains.DEFINITE: [MATRIX],
}


def example(family: Distribution) -> dict[str, np.ndarray]:
    supply = {domain: iter(values) for domain, values in BY_DOMAIN.items()}
    return {each.name: np.asarray(next(supply[each.domain]), float) for each in family.parameters}
