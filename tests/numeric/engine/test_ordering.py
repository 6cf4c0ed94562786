"""The minimum degree order, and jobs that are refused because no order will do."""

import numpy as np
import pytest
from scipy import sparse

import gaussdsl
from gaussdsl import limits
from gaussdsl.numeric.engine import Solver, kernel, solver
from gaussdsl.numeric.engine.ordering import minimum_degree
from tests.numeric.engine.systems import at, rows

CROSSED = "a[j] ~ N(0, v); b[k] ~ N(0, 1); m ~ Flat(); y[i] ~ N(m + a[g[i]] + b[h[i]], 1)"


def fill(graph, order=None):
    """The factor's entries, by eliminating in this order, or else by exact minimum degree."""
    graph, left, entries = graph.copy(), np.ones(len(graph), bool), 0
    for k in range(len(graph)):
        pivot = np.where(left, graph.sum(1), np.inf).argmin() if order is None else order[k]
        left[pivot], clique = False, graph[pivot].copy()
        graph |= np.outer(clique, clique)
        graph[:, pivot], entries = False, entries + clique.sum()
        np.fill_diagonal(graph, False)
    return entries


def ordered(graph):
    graph = sparse.csr_array(graph)
    return minimum_degree(graph.indptr, graph.indices, wide=10**9)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_fills_in_about_as_little_as_by_exact_degrees(seed, monkeypatch):
    monkeypatch.setattr(kernel, "STARTUP", np.inf)
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 90)
    members = rng.random((rng.integers(1, 2 * size + 1), size)) < rng.uniform(1, 4) / size
    graph = (members.T @ members) & ~np.eye(size, dtype=bool)
    order, entries, tail = ordered(graph)
    assert sorted(order) == list(range(size))
    assert not len(tail)
    assert fill(graph, order) <= entries <= 1.15 * fill(graph)


def test_a_tree_does_not_fill_in():
    graph = np.zeros((300, 300), bool)
    graph[np.arange(1, 300), np.random.default_rng(0).integers(0, np.arange(1, 300))] = True
    assert ordered(graph | graph.T).entries == 299


def crossed(levels):
    g, h = np.random.default_rng(0).integers(0, levels, (2, 6 * levels))
    return {"g": g, "h": h, "y": np.sin(g + h)}


@pytest.mark.parametrize(
    ("limit", "value", "variance", "what"),
    [
        ("DENSE", 100, "v = 1", "unknowns that are all joined to each other in the factor"),
        ("FILL", 25_000, "v = 1", "entries in a sparse factor"),
        ("OPERATIONS", 10**5, "v = 1", "operations in one solve"),
        ("OPERATIONS", 10**7, "fit v", "operations in 40 solves"),
    ],
)
def test_crossed_effects_past_a_limit_are_named(limit, value, variance, what, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(gaussdsl.LimitError) as caught:
        gaussdsl.model(f"{CROSSED}; {variance}").run(crossed(400))
    assert caught.value.cause.startswith(f"too many {what}: the limit is {value:,}")
    assert caught.value.cause.endswith("because the elements of a and b are so densely linked")


def test_the_batch_size_is_limited_by_the_factor(monkeypatch):
    monkeypatch.setattr(solver, "ENTRIES", 10_000)
    t, chain = np.arange(100), Solver(100)
    assert chain.max_batch_size == 1
    chain.solve([rows(99, [at(t[1:]), at(t[:-1], -1)], 0, 1), rows(100, [at(t)], 0, 1)])
    assert chain.max_batch_size == 100
