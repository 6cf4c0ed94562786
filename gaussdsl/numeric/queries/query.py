"""A query about some quantities: which unknowns they read, and their form as linear combinations of those."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.scope import in_place, scope_of
from gaussdsl.families.law import LOGGED, rounded
from gaussdsl.numeric.marginals.segments import NoClosedForm
from gaussdsl.numeric.queries.extended_arithmetic import recompute_extreme_draws
from gaussdsl.numeric.queries.linear_combinations import LinearCombination, UnknownColumns
from gaussdsl.numeric.solving.parts import PartPosterior, SolvedPart
from gaussdsl.program import Expr
from gaussdsl.program.forms import Affinity
from gaussdsl.program.identities import logarithm, whole_variable

ROUNDING_TRIALS = 2_000  # points of the lattice at which the effect of rounding is measured


class DerivedQuery:
    """What some names depend on, and the solved `parts` that hold it.

    The unknowns that they read are integrated scalars, which lie on the `lattice`, or `latent` variables,
    whose posterior is exact at each of its points. So a query is answered given the scalars, a batch of
    points at a time, and then averaged. Where there is no lattice, there is one batch of one member.

    A method raises `NoClosedForm` if the names do not have the form that it needs.
    """

    def __init__(self, bound: Bound, parts: Sequence[PartPosterior], names: Sequence[str]) -> None:
        self.bound, self.program, self.all_parts = bound, bound.program, parts
        self.names = names
        self.name, self.size = names[0], math.prod(bound.layout.shape(names[0]))  # where there is one
        unknown, fitted = _dependencies(bound, parts, names)
        needed = unknown | fitted
        self.parts = [part for part in parts if not needed.isdisjoint([*part.part.names, *part.fitted])]
        self.fitted = {name: value[None] for part in self.parts for name, value in part.fitted.items()}
        self._lattice_parts = [part for part in self.parts if isinstance(part, SolvedPart) and part.lattice]
        self.lattice = self.lattice_part.lattice if self._lattice_parts else None
        self.integrated = {name for part in self._lattice_parts for name in part.part.integrated}
        self.latent = unknown - self.integrated
        self.needs_draws = (
            not unknown.isdisjoint([*bound.plan.sampled, *bound.forward])
            or any(part.part.plate for part in self.parts)
            or len(self._lattice_parts) > 1
        )

    @property
    def lattice_part(self) -> SolvedPart:
        return self._lattice_parts[0]

    @property
    def method(self) -> str:
        """That of the average over the lattice."""
        return self.lattice.method if self.lattice else "exact"

    def with_part(self, part: SolvedPart) -> DerivedQuery:
        """The same query, with the `lattice_part` solved at other points."""
        query = copy(self)
        query._lattice_parts = [part]
        return query

    def at(self, points: Floats) -> DerivedQuery:
        return self.with_part(self.lattice_part.at(points))

    def stacked(self, batches: Sequence[Floats]) -> Floats:
        """An array for each batch, as one with a member for each point."""
        return self.lattice_part.over_lattice(batches) if self.lattice else batches[0]

    def definition(self) -> Expr:
        """The right side of the one statement that defines the name."""
        piece, *others = self.bound.layout.pieces(self.name)
        if others or self.name in self.program.recursive or self.name in self.program.random:
            raise NoClosedForm
        return piece.statement.operands[0]

    # Linear combinations, one for each batch

    def linear(self) -> Iterator[LinearCombination]:
        """The names' elements, end to end."""
        for columns in self._affine_columns([whole_variable(self.program, name) for name in self.names]):
            values = [columns.evaluator.array(name) for name in self.names]
            joined = affine.concatenate(list(map(_flat, values)), 1) if len(values) > 1 else values[0]
            yield LinearCombination(columns, joined)

    def logged(self) -> Iterator[LinearCombination]:
        """The logarithms of the name's elements."""
        if self.name in self.program.log_normal:
            return (LinearCombination(each, each.evaluator.logs[self.name]) for each in self._columns())
        log = logarithm(self.definition(), self.program, self.latent)
        return (linear for (linear,) in self.evaluated([log]))

    def evaluated(self, nodes: Sequence[Expr]) -> Iterator[list[LinearCombination]]:
        """Each of these expressions, as if it stood in place of the name's `definition`."""
        layout = self.bound.layout
        piece = next(layout.pieces(self.name))
        element_shape = layout.shape(self.name)[len(piece.box) :]
        for columns in self._affine_columns(nodes):
            values = (columns.evaluator.evaluate(node, scope_of(piece, layout)) for node in nodes)
            yield [LinearCombination(columns, in_place(value, piece, element_shape)) for value in values]

    def _affine_columns(self, nodes: Sequence[Expr]) -> Iterator[UnknownColumns]:
        """Columns in which the expressions are affine: with the log-normals as logs, or else as they are."""
        for logs in (True, False):
            if not any(map(Affinity(self.program, self.latent, logs).fault, nodes)):
                return self._columns(logs)
        raise NoClosedForm

    def _columns(self, logs: bool = True, separate: bool = False) -> Iterator[UnknownColumns]:
        categories = map(self.bound.layout.categories, self.latent & self.program.categorical)
        if self.needs_draws or self._is_stepwise() or any(axis.labels is not None for axis in categories):
            raise NoClosedForm
        fixed = [next(part.conditionals()) for part in self.parts if not part.lattice]
        batches = ([each, *fixed] for each in self.lattice_part.conditionals()) if self.lattice else [fixed]
        for conditionals in batches:
            yield UnknownColumns(conditionals, self.bound.evaluator, self.latent, logs, separate)

    def _is_stepwise(self) -> bool:
        """Whether a name comes from a recursion over latent variables that no part has solved."""
        program, solved = self.program, {name for part in self.parts for name in part.part.names}
        read = (each for name in self.names for each in program.ancestry(name, program.derived.__contains__))
        recursions = (program.derived - solved).intersection(read, program.recursive)
        return any(program.parents(name) & self.latent for name in recursions)

    def clusters(self) -> dict[str, Ints]:
        """Each latent variable's clusters, as (elements, k), if they can be told; or else nothing.

        Two elements that share no cluster are independent.
        """
        with suppress(NoClosedForm):
            if not self.lattice:
                columns = next(self._columns(logs=False, separate=True))
                values = {name: columns.evaluator.array(name) for name in self.latent & self.program.random}
                return {name: LinearCombination(columns, value).clusters() for name, value in values.items()}
        return {}

    # Moments, by the law of total variance: Var X = E Var(X | scalars) + Var E(X | scalars)

    def moments(self, rows: Ints | None = None) -> tuple[Floats, Floats]:
        """The mean and variance of each of these elements, or of all."""
        mean, var = self._conditional_moments(rows)
        if not self.lattice:
            return mean[0], var[0]
        return self.lattice.moments(lambda points: self.at(points)._conditional_moments(rows), (mean, var))

    def covariance(self, rows: Ints) -> Floats:
        """Between these elements, with NaN for those that have no variance."""
        if not self.lattice:
            return self._conditional_moments(rows, joint=True)[1][0]
        from gaussdsl.numeric.hyper.quadrature_lattice import denoised

        def centred_products(points: Floats) -> Floats:
            means, covs = self.at(points)._conditional_moments(rows, joint=True)
            products = covs + (means - mean)[:, None] * (means - mean)[..., None]
            sds = np.sqrt(np.linalg.diagonal(products))
            return denoised(products, sds[:, None] * sds[..., None])

        mean, var = self.moments(rows)
        exists = np.where(np.isfinite(var), 1, np.nan)
        return self.lattice.expect(centred_products) * exists * exists[:, None]

    def _conditional_moments(self, rows: Ints | None, joint: bool = False) -> tuple[Floats, Floats]:
        linears = (linear if rows is None else linear.take(rows) for linear in self.linear())
        means, spreads = zip(*(linear.moments(joint) for linear in linears), strict=True)
        return self.stacked(means), self.stacked(spreads)


def _dependencies(
    bound: Bound, parts: Sequence[PartPosterior], names: Sequence[str]
) -> tuple[set[str], set[str]]:
    """The unknowns that the names read, and the fitted constants.

    A definition that a part solves for, such as the state of a recursion, is an unknown in its own right.
    """
    program = bound.program
    solved = {name for part in parts for name in part.part.names}
    read = set[str]()
    for name in names:
        has_own_law = name in program.random or (name in solved and name in bound.observed)
        read |= {name} if has_own_law else program.parents(name)
    states = {name for name in solved & program.derived if program.parents(name) & read}
    unknown = (read & bound.unknown) | (bound.missing.keys() & read.intersection(names))
    return unknown | states.difference(bound.observed), read & program.fits.keys()


def _flat(value: Value) -> Value:
    """With the axes (batch, elements), and an offset for every element."""
    shape = value.shape[1:]
    flat = affine.rearrange(value, lambda array: affine.flatten(array, shape))
    offset = affine.expand(affine.offset_of(flat), (value.shape[0], math.prod(shape)))
    return replace(flat, offset=offset) if isinstance(flat, affine.Affine) else offset


def depends_on_rounding(query: DerivedQuery) -> bool:
    """Whether a function of integrated scalars tells apart values that their lattice rounds to a bound."""
    lattice = query.lattice
    if query.needs_draws or query.latent or not lattice or lattice.logged_points.dtype != LOGGED:
        return False
    points = lattice.logged_points[lattice.pick(np.random.default_rng(0), ROUNDING_TRIALS)]
    named = query.lattice_part.solver.named
    evaluator = query.bound.evaluator.given(query.fitted | named(rounded(points)), varied=True)
    plain = affine.offset_of(evaluator.array(query.name))
    extended = recompute_extreme_draws(query.bound, query.name, plain, evaluator, named(points))
    return not np.allclose(plain, extended, rtol=1e-3, atol=1e-6 * np.abs(plain).mean())
