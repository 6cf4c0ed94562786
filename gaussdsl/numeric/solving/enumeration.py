"""The values of enumerated variables that a sum leaves out. Only those with no probability may be.

A solver gives the evidence 0 to a value that puts a parameter out of its range, or that leaves a posterior
improper. Those are mistakes in the model, unless some other statement rules the value out.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Mask
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.compiler import ConstraintBlock, KnownBlock
from gaussdsl.errors import GaussError, ImpossibleError, UnsolvableError
from gaussdsl.numeric.blocks.cases import Cases, pieces_of
from gaussdsl.numeric.blocks.known import KnownPosterior
from gaussdsl.numeric.hyper.quadrature_density import IntegratedScalar
from gaussdsl.numeric.hyper.quadrature_lattice import Lattice
from gaussdsl.numeric.solving.ancestral import PriorMeans
from gaussdsl.numeric.solving.conditional import PartSolver

ONE_BY_ONE = 50_000  # joint values that cannot share a batch, and so take about a millisecond each
TRIALS = 16  # values that are solved one by one, to find a fault
NAMED = 4  # variables whose values a message gives


class Enumeration:
    """The log evidence at points that have some `discrete` coordinates, with a note of where it was 0."""

    def __init__(self, solver: PartSolver, evaluator: Evaluator, axes: Sequence[IntegratedScalar]) -> None:
        self.solver, self.evaluator = solver, evaluator
        self.discrete = np.array([axis.discrete for axis in axes])
        if any(block.system and block.system.moves_groups for block in solver.blocks):
            count = math.prod(axis.high - axis.low + 1 for axis in axes if axis.discrete)
            what = "joint values of a variance's subscript, which are solved one by one"
            limits.require(count, ONE_BY_ONE, what, axes[0].span, "share one variance, or fit the variances")
        self._left_out = [np.empty((0, self.discrete.sum()))]
        self._dofs: list[Floats] = []  # the discrete coordinates of each possible point, and then its dof
        self._most_dof = np.inf

    def log_evidence(self, points: Floats) -> Floats:
        """The engine refuses a whole batch for one improper member, so it gets only the possible ones."""
        solver, log, dof = self.solver, np.full(len(points), -np.inf), np.zeros(len(points))
        has_rows = any(block.system for block in solver.blocks)
        possible = self._are_possible(points) if has_rows else np.ones(len(points), bool)
        if possible.any():
            log[possible], dof[possible], _ = solver.evidence(self.evaluator, solver.named(points[possible]))
        is_finite = np.isfinite(log)
        self._left_out.append(points[~is_finite][:, self.discrete])
        self._dofs.append(np.column_stack([points[:, self.discrete], dof])[is_finite & has_rows])
        return np.where(dof > self._most_dof, -np.inf, log)

    def keep_point_masses(self) -> bool:
        """Data that a point mass gives has no chance of having come from a density. True if that is news.

        A value at which more observations are exact leaves the Gaussian rows fewer degrees of freedom.
        """
        seen = np.concatenate(self._dofs)
        if not len(seen) or not np.ptp(seen[:, -1]):
            return False
        # A variance that underflows at some point does so too, and so each value counts at its greatest.
        dofs = {tuple(value): dof for *value, dof in np.unique(seen, axis=0).tolist()}.values()
        self._most_dof = min(dofs)
        return self._most_dof < max(dofs)

    def _are_possible(self, points: Floats) -> Mask:
        """By the priors and constraints that read no other unknown."""
        possible, given = np.ones(len(points), bool), self._given(points)
        for solver in self.solver.blocks:
            if isinstance(solver.block, KnownBlock | ConstraintBlock):
                possible &= solver.solve(given).log_evidence != -np.inf
        return possible

    def _given(self, points: Floats) -> Evaluator:
        return self.evaluator.given(self.solver.named(points), varied=True)

    @np.errstate(all="ignore")
    def require_none_lost(self, lattice: Lattice) -> None:
        """Each value that was left out is tried with any continuous scalars where they are most probable."""
        values = np.concatenate(self._left_out)
        if not self.discrete.all():
            kept = set(map(tuple, np.unique(lattice.points[:, self.discrete], axis=0).tolist()))
            values = np.unique(values, axis=0)
            values = values[[tuple(each) not in kept for each in values.tolist()]]
        points = np.tile(lattice.points[lattice.weights.argmax()], (len(values), 1))
        points[:, self.discrete] = values
        for batch in (points[members] for members in self.solver.batches(len(points))):
            for point in batch[~self._are_ruled_out(batch)][:TRIALS]:
                self._require_impossible(point[None])

    def _are_ruled_out(self, points: Floats) -> Mask:
        """By a constraint, or by a known value that is impossible under valid parameters.

        An unknown parent stands at its prior mean, which does not change what is possible.
        """
        solver, bound, given = self.solver, self.solver.bound, self._given(points)
        program, known = bound.program, {*bound.observed, *solver.hypers}
        ruled_out = np.zeros(len(points), bool)
        for block in (each for each in solver.blocks if isinstance(each.block, ConstraintBlock)):
            ruled_out |= block.solve(given).log_evidence == -np.inf
        at_means = PriorMeans(given, program.random - known)
        summed = solver.part.hidden
        names = known.intersection(solver.part.names).difference(program.gaussian, summed)
        draws = (draw for name in names for draw in program.variables[name].draws)
        for draw in (draw for draw in draws if summed.isdisjoint(program.depends(*draw.operands))):
            for cases in (Cases(piece, at_means) for piece in pieces_of(bound, draw)):
                with suppress(GaussError):
                    is_zero = KnownPosterior([cases], known).log_evidence == -np.inf
                    ruled_out |= is_zero & cases.is_in_range
        return ruled_out

    def _require_impossible(self, point: Floats) -> None:
        """One value alone is solved as if it were data, which raises any fault in its own words."""
        values, layout = self.solver.named(point), self.solver.bound.layout
        scalars = (name for name in values if name in self.solver.bound.supports and not layout.shape(name))
        words = [layout.at_value(name, 0, int(values[name][0])) for name in scalars]
        where = f", where {' and '.join(words[:NAMED])}" if words else ""
        fix = "give that value no prior probability, or change the model at it"
        try:
            log_evidence = self.solver.solve(self.evaluator.given(values)).log_evidence[0]
        except ImpossibleError:
            return
        except GaussError as error:
            raise UnsolvableError(error.cause + where, error.span, error.fix or fix) from None
        if log_evidence > -np.inf:
            span = layout.program.variables[self.solver.part.integrated[0]].statements[0].span
            raise UnsolvableError(f"a prior is improper{where}, so that value has no probability", span, fix)
