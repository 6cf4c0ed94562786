"""Layered drawing of a directed graph with nested clusters, in the manner of Sugiyama.

Each node gets a row, with parents above children. For a given left-to-right order, the x coordinates
minimise the energy of the edges as springs, subject to nothing overlapping: a quadratic programme.
A random local search then looks for the order with the least energy and the fewest crossings.
Lengths are in inches, and points are complex numbers.
"""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

import networkx as nx
import numpy as np
from scipy.optimize import nnls

from gaussdsl.arrays import Array, Floats, Mask

Cluster = tuple[int, ...]  # the plates that lead to it, outermost first
Item = str | Cluster
Edges = Mapping[tuple[str, str], float]  # the stiffness of each
Rectangle = tuple[float, float, float, float]  # left, bottom, right, top

ROW = 0.95  # the least distance between rows
RADIUS = 0.27  # half the height of a node
GAP = 0.3  # between neighbours
PADDING = 0.16  # inside a cluster's border
FOOT = PADDING + 0.14  # and at its foot, which has a caption
CLEARANCE = 0.06  # that an edge should leave around a node

TRIALS = 3_000  # orders tried, times the number of nodes
SEARCHED = 60  # nodes, from which the first order is kept
CROSSING, HIDDEN = 4, 3  # the cost of two edges crossing, and of an edge passing behind a node
SNUG = 0.001  # the stiffness with which a cluster's sides are drawn in
RIDGE = 1e-5  # pins the whole drawing, which could otherwise slide


def place(
    widths: Mapping[Item, float], homes: Mapping[str, Cluster], edges: Edges
) -> tuple[dict[str, complex], dict[Cluster, Rectangle]]:
    """The centre of each node, and the border of each cluster, which may be wider than was asked.

    `homes` gives each node's innermost cluster. In a cycle, the earlier edges point down.
    """
    layout = LayeredLayout(widths, homes, {(a, b): k for (a, b), k in edges.items() if a != b})
    order, rng = list(layout.rows), random.Random(0)
    cost, x = layout.solve(order)
    for _ in range(TRIALS // len(homes) if len(order) > 2 and len(homes) < SEARCHED else 0):
        trial = order.copy()
        for _ in range(rng.randint(1, 2)):
            trial.insert(rng.randrange(len(order)), trial.pop(rng.randrange(len(order))))
        trial_cost, trial_x = layout.solve(trial)
        if trial_cost < cost - 1e-3:
            order, cost, x = trial, trial_cost, trial_x
    centres = dict(zip(homes, layout.centres(x), strict=True))
    return centres, {cluster: layout.border(cluster, x) for cluster in layout.clusters}


def _ranks(nodes: Sequence[str], edges: Edges) -> dict[str, int]:
    """Each node's row: just above its highest child, or if it has none, just under its lowest parent."""
    dag = nx.DiGraph()
    dag.add_nodes_from(nodes)
    for a, b in edges:
        if not nx.has_path(dag, b, a):
            dag.add_edge(a, b)
    ranks = {node: k for k, row in enumerate(nx.topological_generations(dag)) for node in row}
    for node in reversed(list(ranks)):
        ranks[node] = min((ranks[child] - 1 for child in dag[node]), default=ranks[node])
    return ranks


class LayeredLayout:
    """The quadratic programme. Its unknowns are the x of each node, then of the two sides of each cluster.

    A separation (i, j, d) is the constraint x[j] - x[i] >= d.
    """

    def __init__(self, widths: Mapping[Item, float], homes: Mapping[str, Cluster], edges: Edges) -> None:
        ranks = _ranks(list(homes), edges)
        self.rows: dict[Item, tuple[int, int]] = {node: (ranks[node], ranks[node]) for node in homes}
        self.sides: dict[Item, list[int]] = {node: [k, k] for k, node in enumerate(homes)}  # offsets in x
        self.members: dict[Cluster, list[Item]] = defaultdict(list)
        self.clusters: list[Cluster] = []
        for node, home in homes.items():
            self.members[home].append(node)
            for cluster in (home[: k + 1] for k in range(len(home))):
                if cluster not in self.sides:
                    left = len(homes) + 2 * len(self.clusters)
                    self.sides[cluster] = [left, left + 1]
                    self.members[cluster[:-1]].append(cluster)
                    self.clusters.append(cluster)
                rows = (*self.rows.get(cluster, ()), ranks[node])
                self.rows[cluster] = min(rows), max(rows)
        self.halves = np.array([widths[node] / 2 for node in homes])
        self.margin = {item: widths[item] / 2 if item in homes else 0 for item in self.rows}
        self.y = self._row_heights()
        self.node_y = self.y[[ranks[node] for node in homes]]
        self.ends = np.array([[self.sides[a][0], self.sides[b][0]] for a, b in edges], int).reshape(-1, 2)
        self.containment = self._containment(widths)
        self.stiffness = self._stiffness(edges)
        self.whitening = np.linalg.inv(np.linalg.cholesky(self.stiffness)).T

    def _depth(self, cluster: Cluster, end: int) -> int:
        """How many borders lie between a cluster's first (0) or last (1) row and the outside."""
        inner = (item for item in self.members[cluster] if isinstance(item, tuple))
        flush = (item for item in inner if self.rows[item][end] == self.rows[cluster][end])
        return 1 + max((self._depth(item, end) for item in flush), default=0)

    def _row_heights(self) -> Floats:
        """The y of each row, with room between two rows for the borders that pass there."""
        above, below = np.zeros((2, 1 + max(last for _, last in self.rows.values())))
        for cluster in self.clusters:
            first, last = self.rows[cluster]
            above[first] = max(above[first], self._depth(cluster, 0))
            below[last] = max(below[last], self._depth(cluster, 1))
        needed = 2 * RADIUS + GAP + below[:-1] * FOOT + above[1:] * PADDING
        return -np.append(0, np.maximum(needed, ROW).cumsum())

    def _containment(self, widths: Mapping[Item, float]) -> list[tuple[int, int, float]]:
        """The separations that hold in any order: a cluster has its least width, and holds its members."""
        found = [(self.sides[each][0], self.sides[each][1], widths[each]) for each in self.clusters]
        for cluster in self.clusters:
            left, right = self.sides[cluster]
            for item in self.members[cluster]:
                room = self.margin[item] + PADDING
                found += [(left, self.sides[item][0], room), (self.sides[item][1], right, room)]
        return found

    def _stiffness(self, edges: Edges) -> Floats:
        """K of the energy x' K x: the weighted Laplacian of the edges and of the clusters' sides."""
        springs = [(a, b, k) for (a, b), k in zip(self.ends, edges.values(), strict=True)]
        springs += [(a, b, SNUG) for a, b, _ in self.containment]
        stiffness = RIDGE * np.eye(len(self.halves) + 2 * len(self.clusters))
        for a, b, k in springs:
            stiffness[np.ix_([a, b], [a, b])] += [[k, -k], [-k, k]]
        return stiffness

    def solve(self, order: Sequence[Item]) -> tuple[float, Floats]:
        """The cost of the best x that has neighbours in this order, and that x."""
        position, separations = {item: k for k, item in enumerate(order)}, list(self.containment)
        for items in self.members.values():
            for a, b in combinations(sorted(items, key=position.__getitem__), 2):
                if self.rows[a][0] <= self.rows[b][1] and self.rows[b][0] <= self.rows[a][1]:
                    distance = self.margin[a] + GAP + self.margin[b]
                    separations.append((self.sides[a][1], self.sides[b][0], distance))
        x = self._least_energy(separations) if separations else np.zeros(len(self.stiffness))
        tails, heads = self.centres(x)[self.ends].T
        along = tails[:, None] + (heads - tails)[:, None] * np.linspace(0, 1, 17)
        hidden = covers(self.centres(x), self.halves, along).any(axis=-1).sum() - self.ends.size
        return float(x @ self.stiffness @ x + CROSSING * _crossings(tails, heads) + HIDDEN * hidden), x

    def _least_energy(self, separations: Sequence[tuple[int, int, float]]) -> Floats:
        """Least distance programming: with x = W z and W' K W = I, find the least |z| such that G z >= h.

        Its dual is the non-negative least squares fit of [G'; h'] to [0; 1], whose residual gives z.
        """
        left, right, h = map(np.array, zip(*separations, strict=True))
        dual = np.vstack([(self.whitening[right] - self.whitening[left]).T, h])
        target = np.append(np.zeros(len(self.whitening)), 1)
        residual = dual @ nnls(dual, target, maxiter=50 * len(h))[0] - target
        return self.whitening @ (-residual[:-1] / residual[-1])

    def centres(self, x: Floats) -> Array:
        return x[: len(self.node_y)] + 1j * self.node_y

    def border(self, cluster: Cluster, x: Floats) -> Rectangle:
        (first, last), (left, right) = self.rows[cluster], x[self.sides[cluster]]
        bottom = self.y[last] - RADIUS - self._depth(cluster, 1) * FOOT
        return left, bottom, right, self.y[first] + RADIUS + self._depth(cluster, 0) * PADDING


def covers(centres: Array, halves: Floats, points: Array) -> Mask:
    """(nodes, *points): whether each point is on a node of this centre and half width, or very near."""
    offsets = np.subtract.outer(centres, points).T
    return ((offsets.real / (halves + CLEARANCE)) ** 2 + (offsets.imag / (RADIUS + CLEARANCE)) ** 2 < 1).T


def _crossings(tails: Array, heads: Array) -> int:
    """How many pairs of segments cross. Two do if each has its ends on opposite sides of the other."""

    def side(points: Array) -> Floats:
        return ((points - tails[:, None]) * np.conj(heads - tails)[:, None]).imag

    straddles = side(tails) * side(heads) < -1e-9
    return int((straddles & straddles.T).sum()) // 2
