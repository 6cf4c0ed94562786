"""Where the nodes of a diagram go: in rows with parents above children, and inside their own boxes alone."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import networkx as nx
import numpy as np
from scipy.optimize import nnls

from gaussdsl.arrays import Floats, Mask

Box = tuple[int, ...]  # the plates that lead to it, outermost first
Item = str | Box
Edges = Mapping[tuple[str, str], float]  # how hard each pulls its ends into line

# In inches.
ROW = 0.95
RADIUS = 0.27
GAP = 0.3
PADDING = 0.16
CAPTION = 0.14  # more room at the foot of a box

TRIALS = 3_000  # orders tried, times the number of nodes


@dataclass(frozen=True)
class Placed:
    nodes: dict[str, tuple[float, float]]
    boxes: dict[Box, tuple[float, float, float, float]]  # left, bottom, right, top


def place(widths: Mapping[Item, float], homes: Mapping[str, Box], edges: Edges) -> Placed:
    """`homes` gives each node's box. A box may grow wider. In a cycle, the earlier edges point down."""
    edges = {(a, b): pull for (a, b), pull in edges.items() if a != b}
    rows = Ranks(widths, homes, edges, _ranks(list(homes), edges))
    order, rng = list(rows.spans), random.Random(0)
    cost, x = rows.solved(order)
    for _ in range(TRIALS // len(homes) * (len(order) > 2) * (len(homes) < 60)):
        trial = order.copy()
        for _ in range(rng.randint(1, 2)):
            trial.insert(rng.randrange(len(order)), trial.pop(rng.randrange(len(order))))
        if (found := rows.solved(trial))[0] < cost - 1e-3:
            order, (cost, x) = trial, found
    boxes = {}
    for box in (item for item in rows.spans if isinstance(item, tuple)):
        (first, last), (left, right) = rows.spans[box], x[rows.sides[box]]
        bottom = rows.y[last] - RADIUS - rows.depth(box, 1) * (PADDING + CAPTION)
        boxes[box] = (left, bottom, right, rows.y[first] + RADIUS + rows.depth(box, 0) * PADDING)
    return Placed({n: (x[rows.sides[n][0]], rows.y[rows.spans[n][0]]) for n in homes}, boxes)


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


class Ranks:
    """The unknowns are the x of each node, and of the two sides of each box."""

    def __init__(
        self,
        widths: Mapping[Item, float],
        homes: Mapping[str, Box],
        edges: Edges,
        ranks: Mapping[str, int],
    ) -> None:
        self.spans: dict[Item, tuple[int, int]] = {node: (ranks[node], ranks[node]) for node in homes}
        self.sides: dict[Item, list[int]] = {node: [k, k] for k, node in enumerate(homes)}
        self.within: dict[Box, list[Item]] = defaultdict(list)
        self.halves = np.array([widths[node] / 2 for node in homes])
        size = len(homes)
        for node, home in homes.items():
            self.within[home].append(node)
            for box in (home[: k + 1] for k in range(len(home))):
                if box not in self.sides:
                    self.sides[box], size = [size, size + 1], size + 2
                    self.within[box[:-1]].append(box)
                ends = (*self.spans.get(box, ()), ranks[node])
                self.spans[box] = min(ends), max(ends)
        self.y = self._heights()
        self.ends = np.array([[self.sides[a][0], self.sides[b][0]] for a, b in edges], int).reshape(-1, 2)
        self.node_y = self.y[[ranks[node] for node in homes]]
        self.margin = {item: widths[item] / 2 * isinstance(item, str) for item in self.spans}
        boxes = [item for item in self.spans if isinstance(item, tuple)]
        self.fixed = [(*self.sides[box], widths[box]) for box in boxes]
        for box in boxes:
            for item in self.within[box]:
                room = self.margin[item] + PADDING
                self.fixed += [(self.sides[box][0], self.sides[item][0], room)]
                self.fixed += [(self.sides[item][1], self.sides[box][1], room)]
        # Edges are springs, and so, weakly, are the sides of each box on what it holds.
        springs = [(a, b, pull) for (a, b), pull in zip(self.ends, edges.values(), strict=True)]
        self.stiffness = 1e-5 * np.eye(size)
        for a, b, k in [*springs, *((a, b, 0.001) for a, b, _ in self.fixed)]:
            self.stiffness[np.ix_([a, b], [a, b])] += [[k, -k], [-k, k]]
        self.root = np.linalg.inv(np.linalg.cholesky(self.stiffness)).T

    def depth(self, box: Box, end: int) -> int:
        """How many borders lie between the box's first or last row and the outside."""
        inner = (
            i for i in self.within[box] if isinstance(i, tuple) and self.spans[i][end] == self.spans[box][end]
        )
        return 1 + max((self.depth(item, end) for item in inner), default=0)

    def _heights(self) -> Floats:
        borders = np.zeros((2, 1 + max(last for _, last in self.spans.values())))
        for box, span in self.spans.items():
            for end in (0, 1) if isinstance(box, tuple) else ():
                borders[end, span[end]] = max(borders[end, span[end]], self.depth(box, end))  # type: ignore[arg-type]
        needed = 2 * RADIUS + 0.3 + borders[1, :-1] * (PADDING + CAPTION) + borders[0, 1:] * PADDING
        return -np.append(0, np.maximum(needed, ROW).cumsum())

    def solved(self, order: Sequence[Item]) -> tuple[float, Floats]:
        """The x that stretch the springs least, with neighbours in this order, and how bad that looks."""
        rank, apart = {item: k for k, item in enumerate(order)}, list(self.fixed)
        for items in self.within.values():
            for a, b in combinations(sorted(items, key=rank.__getitem__), 2):
                if self.spans[a][0] <= self.spans[b][1] and self.spans[b][0] <= self.spans[a][1]:
                    apart.append((self.sides[a][1], self.sides[b][0], self.margin[a] + GAP + self.margin[b]))
        x = np.zeros(len(self.root))
        if (
            apart
        ):  # with x = root z, this is the least |z| such that G z >= h, whose dual is a non-negative fit
            left, right, h = map(np.array, zip(*apart, strict=True))
            dual, target = np.vstack([(self.root[right] - self.root[left]).T, h]), np.append(x, 1)
            residual = dual @ nnls(dual, target, maxiter=50 * len(h))[0] - target
            x = self.root @ (-residual[:-1] / residual[-1])
        points = x[: len(self.node_y)] + 1j * self.node_y
        a, b = points[self.ends].T
        along = a[:, None] + (b - a)[:, None] * np.linspace(0, 1, 17)
        hidden = covers(points, self.halves, along).any(axis=-1).sum() - self.ends.size
        return float(x @ self.stiffness @ x + 4 * _crossings(a, b) + 3 * hidden), x


def covers(centres: Floats, halves: Floats, points: Floats) -> Mask:
    """For each node, whether each point is on it or very near. Points are complex numbers."""
    offsets = np.subtract.outer(centres, points).T
    return ((offsets.real / (halves + 0.06)) ** 2 + (offsets.imag / (RADIUS + 0.06)) ** 2 < 1).T


def _crossings(a: Floats, b: Floats) -> int:
    def side(points: Floats) -> Floats:
        return ((points - a[:, None]) * np.conj(b - a)[:, None]).imag

    straddles = side(a) * side(b) < -1e-9
    return int((straddles & straddles.T).sum()) // 2
