"""The scalars that a part integrates: which they are, their ranges, and their values on a lattice."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import permutations, product

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.affine import offset_of
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import in_place, scope_of
from gaussdsl.binding.layout.axes import element, slices
from gaussdsl.compiler import ConstraintBlock, Part
from gaussdsl.families.law import rounded
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.constraints import sides
from gaussdsl.numeric.hyper.quadrature_density import IntegratedScalar
from gaussdsl.numeric.solving.coordinates import Coordinates
from gaussdsl.program import Define, Draw, Observe

Ends = tuple[Floats | float, Floats | float, Floats | float]  # of a support, and the least tail index


class Scalars:
    """`places` has the name and the flat offset of each. A point of the lattice has a coordinate for each.

    The last element of a vector of probabilities is not among them, as the others leave it its value.
    """

    def __init__(self, bound: Bound, part: Part) -> None:
        self.bound, self.part = bound, part
        self.baselines = {name: self._baseline(name) for name in part.integrated}
        self.places: list[tuple[str, int]] = []
        self._remainders: list[tuple[str, int]] = []
        for name, baseline in self.baselines.items():
            is_simplex = bound.program.variables[name].family.simplex
            for k in np.flatnonzero(np.isnan(baseline)).tolist():
                is_last = is_simplex and (k + 1) % baseline.shape[-1] == 0
                (self._remainders if is_last else self.places).append((name, k))

    def _baseline(self, name: str) -> Floats:
        """A variable with its data and the elements that `=` fixes, and NaN at the others."""
        layout, evaluator = self.bound.layout, self.bound.evaluator
        is_observed = name in self.bound.observed
        array = evaluator.data(name).copy() if is_observed else np.full((1, *layout.shape(name)), np.nan)
        for piece in layout.pieces(name):
            if isinstance(piece.statement, Define):
                value = evaluator.defined(name, piece.statement.value, scope_of(piece, layout))
                own = array.shape[1 + len(piece.box) :]
                array[:, *slices(piece.box, layout.axes(name))] = offset_of(in_place(value, piece, own))
        return array

    # Values

    def named(self, points: Floats) -> dict[str, Floats]:
        """The integrated variables' values at some points (batch, scalars), which may be logged records."""
        if self.coordinates:
            values, points = self.coordinates.values(rounded(points))[0], points.copy()
            points[:, self.coordinates.moved] = np.nan  # the logarithms are those of the coordinates
            rounded(points)[:] = values
        return self._filled(points)

    def log_jacobian(self, points: Floats) -> Floats | float:
        return self.coordinates.values(points)[1] if self.coordinates else 0.0

    def _filled(self, x: Floats) -> dict[str, Floats]:
        """From the scalars' own values."""
        values = {}
        for name, baseline in self.baselines.items():
            values[name] = np.full((len(x), *baseline.shape[1:]), np.nan, x.dtype)
            rounded(values[name])[:] = baseline
        for (name, offset), column in zip(self.places, x.T, strict=True):
            values[name].reshape(len(x), self.baselines[name].size)[:, offset] = column
        for name, offset in self._remainders:
            flat = rounded(values[name].reshape(len(x), self.baselines[name].size))
            others = flat[:, offset + 1 - self.baselines[name].shape[-1] : offset]
            flat[:, offset] = np.subtract.reduce(others, axis=1, initial=1)
        return values

    def axis_of(self, name: str, offset: int) -> int | None:
        """The axis of the lattice that an element lies along, if it is its own coordinate."""
        k = self.places.index((name, offset)) if (name, offset) in self.places else None
        return None if self.coordinates and k in self.coordinates.moved else k

    # Ranges

    def axes(self, evaluator: Evaluator) -> list[IntegratedScalar]:
        """Those of the lattice. The `evaluator` holds any fitted values."""
        found = self._supports(evaluator, self.baselines)
        axes = [found[place] for place in self.places]
        return self.coordinates.narrowed(axes) if self.coordinates else axes

    @property
    def ordered(self) -> list[int]:
        """Those that are not in a vector of probabilities, if the bounds of any follow other scalars."""
        plain = [k for k, (name, _) in enumerate(self.places) if name not in dict(self._remainders)]
        return plain if self.coordinates and set(self.coordinates.moved).intersection(plain) else []

    def _supports(
        self, evaluator: Evaluator, names: Iterable[str]
    ) -> dict[tuple[str, int], IntegratedScalar]:
        """For each unknown element of these variables, the range that its prior allows."""
        bound, found = self.bound, {}
        for name in names:
            shape, pieces = bound.layout.shape(name), bound.layout.pieces(name)
            for cases in (Cases(piece, evaluator) for piece in pieces if isinstance(piece.statement, Draw)):
                discrete, span = cases.family.discrete, cases.draw.span
                offsets = np.arange(math.prod(shape)) if cases.draw.targets[1:] else cases.elements.ravel()
                ends = np.broadcast_arrays(offsets, *_support(cases, bound))
                is_unknown = np.isnan(self.baselines[name].ravel()[offsets])
                for k, low, high, tail in zip(*(each[is_unknown] for each in ends), strict=True):
                    called = element(name, bound.layout.axes(name), np.unravel_index(k, shape))
                    if discrete:
                        low, high = max(low, bound.supports[name][0]), min(high, bound.supports[name][-1])
                    axis = IntegratedScalar(called, float(low), float(high), discrete, span, float(tail))
                    found[name, int(k)] = axis
        return found

    @cached_property
    def coordinates(self) -> Coordinates | None:
        """Those that keep within any linear inequalities, and keep each remainder above 0."""
        inequalities = [each for block in self.part.blocks_of(ConstraintBlock) for each in block.linear]
        if not (inequalities or self._remainders):
            return None
        d, program = len(self.places), self.bound.program
        values = self._filled(np.eye(d + 1, d, -1))  # a linear function is known by 0 and the unit vectors
        margins = [values[name].reshape(d + 1, -1)[:, [offset]] for name, offset in self._remainders]
        evaluator = self.bound.evaluator.given(values, varied=True)
        margins += [margin for each in inequalities for margin in _margins(each, evaluator, d + 1)]
        at_zero, *at_units = np.hstack(margins)
        rows = np.column_stack([at_zero, *(at_units - at_zero)])
        names = program.depends(*(each.quantity for each in inequalities)).union(dict(self._remainders))
        found = self._supports(self.bound.evaluator, names & self.baselines.keys())
        unread = IntegratedScalar("", -np.inf, np.inf)
        return Coordinates([found.get(place, unread) for place in self.places], rows)

    def probability_by_symmetry(self) -> float | None:
        """That of the inequalities, if they only order scalars that are independent and have one prior.

        Every order is then as likely as any other, however heavy the prior's tails are.
        """
        if not self.coordinates or self._remainders or set(self.part.names) != set(self.part.integrated):
            return None
        layout, rows = self.bound.layout, self.coordinates.rows
        are_differences = (rows[:, 0] == 0) & (rows.sum(axis=1) == 0) & (np.count_nonzero(rows, axis=1) == 2)
        pieces = [piece for name in self.part.integrated for piece in layout.pieces(name)]
        statements = (piece.statement for piece in pieces)
        are_scalar = (isinstance(s, Draw) and not s.targets[1:] and not s.targets[0].rank for s in statements)
        if not (are_differences.all() and all(are_scalar)):
            return None
        first, *others = priors = [Cases(piece, self.bound.evaluator) for piece in pieces]
        are_alike = (
            (each.params[key] == first.params[key].flat[0]).all() for each in priors for key in each.params
        )
        if any(each.family is not first.family for each in others) or not all(are_alike):
            return None
        ranks = np.array(list(permutations(range(len(self.places)))))
        return float((ranks @ rows[:, 1:].T > 0).all(axis=1).mean())


def _margins(inequality: Observe, evaluator: Evaluator, batch: int) -> Iterator[Floats]:
    """(batch, cases): the greater side less the smaller, for each link. One such as 0 >= 0 is left out."""
    layout = evaluator.layout
    for piece, (left, right, may_be_equal) in product(layout.constraint_pieces(inequality), inequality.links):
        smaller, greater = sides([left, right], evaluator, scope_of(piece, layout))
        margin = (greater - smaller).reshape(len(greater), -1)
        margin = np.broadcast_to(margin, (batch, margin.shape[1]))
        yield margin[:, margin.any(axis=0)] if may_be_equal else margin


def _support(cases: Cases, bound: Bound) -> Ends:
    """A prior's support and the least that its tail index can be, as far as its known parameters fix them."""
    family, nodes = cases.family, cases.draw.params
    if family.categorical:
        return 1, len(cases.layout.axis(cases.draw.operands[0].shape[0])), np.inf
    if family.simplex:
        return 0, 1, np.inf
    known = [p for p in family.parameters if bound.program.depends(nodes[p.name]).isdisjoint(bound.unknown)]
    all_known = len(known) == len(nodes)
    if family.normal:
        return -np.inf, np.inf, np.inf if all_known else -np.inf
    params = cases.params if all_known else {p.name: cases.parameter(p) for p in known}
    params = {key: value[0] for key, value in params.items()}
    return *family.bounds(**params), family.tail_index(**params) if all_known else -np.inf
