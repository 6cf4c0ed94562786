"""A piece of a statement as a table: the log probability of each case, at each joint value of its parents.

Here an array has the axes (the parents' joint values, batch, cases, a value's own), and the first three may
have length 1. A case that is not observed counts 1, and its predictive is a mixture over those joint values.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Set

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints, Mask, all_within, with_axes
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import first
from gaussdsl.binding.finite.parents import FiniteParents
from gaussdsl.binding.finite.tabulation import AtJointValues, defined_values
from gaussdsl.errors import DataError
from gaussdsl.families import NUMPY, ClosedForm
from gaussdsl.families.continuous import NORMAL
from gaussdsl.families.domains import DEFINITE
from gaussdsl.families.multivariate import matrix_root
from gaussdsl.families.ops import Params
from gaussdsl.numeric.blocks.cases import Cases, Fault
from gaussdsl.numeric.blocks.constraints import ROUNDING, holds
from gaussdsl.numeric.blocks.solved import Drawn
from gaussdsl.numeric.finite.blockwise import in_blocks
from gaussdsl.numeric.marginals.mixture import Mixture
from gaussdsl.numeric.marginals.segments import NoClosedForm, Segment
from gaussdsl.program import Draw, Observe


def statement_table(parents: FiniteParents, evaluator: Evaluator, known: Set[str]) -> "StatementTable":
    """The `known` names have values in the evaluator."""
    if isinstance(parents.piece.statement, Observe):
        return _ConstraintTable(parents.piece.statement, parents, evaluator)
    kind = _DrawTable if isinstance(parents.piece.statement, Draw) else _DefinitionTable
    return kind(parents, evaluator, known)


class StatementTable(ABC):
    """`log` has the axes (each parent, the variable itself if it is hidden, batch, cases)."""

    log: Floats

    def __init__(self, parents: FiniteParents, evaluator: Evaluator, known: Set[str]) -> None:
        self.parents, self.evaluator, self.states = parents, evaluator, math.prod(parents.shape)
        self.name, self.span = parents.name, parents.piece.statement.span
        self.names = [target.name for target in parents.piece.statement.targets]  # as in [u, v], along `own`
        self.support = parents.supports.get(self.name)
        self.valid: Mask = np.ones(1, bool)  # the members of the batch that have valid hyperparameters
        self.data: Floats | None = None  # (batch, cases, own), with NaN where it is missing
        if self.name in known and self.support is None:
            columns = [parents.of_cases(affine.offset_of(evaluator.array(name))) for name in self.names]
            self.data = np.stack(columns, axis=-1) if columns[1:] else columns[0]
        has_gaps = (
            self.data is not None
            and any(map(evaluator.has_missing, self.names))
            and np.isnan(self.data).any()
        )
        self.is_complete = self.support is not None or (self.data is not None and not has_gaps)

    def _shaped(self, log: Floats) -> Floats:
        """With an axis for each parent in place of the one for their joint values."""
        others = log.shape[1:]
        return np.broadcast_to(log, (self.states, *others)).reshape(*self.parents.shape, *others)

    @property
    def unknown(self) -> Mask:
        """(cases, own): the values to predict."""
        shape = (self.parents.count, len(self.names)) if self.names[1:] else self.parents.elements.shape
        return np.ones(shape, bool) if self.data is None else affine.expand(np.isnan(self.data[0]), shape)

    def _unknown_by_name(self) -> Iterator[tuple[str, Mask, Ints]]:
        """Each name that has values to predict, where they are among (cases, own), and their offsets."""
        unknown = self.unknown.reshape(self.parents.count, -1)
        offsets = np.broadcast_to(self.parents.elements.reshape(len(unknown), -1), unknown.shape)
        for k, name in enumerate(self.names):
            own = unknown & (np.arange(unknown.shape[1]) % len(self.names) == k)
            if own.any():
                yield name, own, offsets[own]

    @abstractmethod
    def given_parents(self, cases: Ints) -> ClosedForm:
        """The law of each element of these cases, at each joint value."""

    def predictives(self, belief: Floats) -> Iterator[Segment]:
        """p(y) = sum over s of belief[s] p(y | s), where s is the joint value of a case's parents."""
        for name, unknown, elements in self._unknown_by_name():
            cases = np.flatnonzero(unknown.any(axis=1))
            law, chosen = self.given_parents(cases), unknown[cases].ravel()
            weights = belief.reshape(self.states, *belief.shape[-2:])[..., cases]
            weights = weights.repeat(unknown.shape[1], axis=2)[..., chosen]
            yield Segment(name, elements, Mixture(scalar_laws(law, chosen, self.states), weights))

    def draw(self, states: Ints, members: Ints, rng: np.random.Generator) -> Iterator[Drawn]:
        """The `unknown` values, given the joint state of the parents of each draw's cases."""
        unknown = self.unknown
        cases = np.flatnonzero(unknown.reshape(len(unknown), -1).any(axis=1))
        values = self._draw_cases(cases, states[:, cases], members, rng).reshape(len(members), len(cases), -1)
        for name, own, elements in self._unknown_by_name():
            yield name, elements, values[:, own[cases]]

    def _draw_cases(self, cases: Ints, states: Ints, members: Ints, rng: np.random.Generator) -> Floats:
        law = self.given_parents(cases)
        params = {key: _at(value, states, members) for key, value in law.params.items()}
        return ClosedForm(law.family, params).draw(rng, 1)[0]

    def out_of_range(self) -> Iterator[tuple[Mask, Fault]]:
        """Where a parameter is outside its domain. It is a fault only at possible joint values."""
        return iter(())

    def refusal(self, fault: Fault, reached: Mask) -> DataError:
        return DataError(fault.cause, self.span)


class _DefinitionTable(StatementTable):
    """An `=` statement allows one value."""

    def __init__(self, parents: FiniteParents, evaluator: Evaluator, known: Set[str]) -> None:
        super().__init__(parents, evaluator, known)
        self.values = defined_values(parents, evaluator)
        if self.support is not None:
            holds = self.values[:, None] == np.reshape(self.support, (-1, 1, 1))
        elif self.data is not None:
            holds = all_within(np.isclose(self.values, self.data, ROUNDING, 0) | np.isnan(self.data), 3)
        else:
            holds = np.ones((1, 1, 1), bool)
        self.log = self._shaped(np.where(holds, 0.0, -np.inf))

    def given_parents(self, cases: Ints) -> ClosedForm:
        values = self.values[:, :, cases]
        return ClosedForm(NORMAL, {"mean": values, "var": np.zeros(values.shape)})


class _ConstraintTable(StatementTable):
    """A constraint allows the joint values at which it holds, and has nothing to predict."""

    def __init__(self, constraint: Observe, parents: FiniteParents, evaluator: Evaluator) -> None:
        super().__init__(parents, evaluator, set())
        joint, self.is_complete = AtJointValues(parents, evaluator), True
        is_met = joint.by_state(affine.flatten(holds(constraint, joint, parents.scope), parents.scope.shape))
        log = np.where(all_within(is_met, 3), 0.0, -np.inf)
        self.log = self._shaped(affine.expand(log, (*log.shape[:2], parents.count)))

    def given_parents(self, cases: Ints) -> ClosedForm:
        raise NoClosedForm


class _DrawTable(StatementTable):
    def __init__(self, parents: FiniteParents, evaluator: Evaluator, known: Set[str]) -> None:
        super().__init__(parents, evaluator, known)
        self.joint = AtJointValues(parents, evaluator)
        self.cases = Cases(parents.piece, self.joint)
        self.family, self.own = self.cases.family, (len(self.names),) if self.names[1:] else self.cases.own
        self.params = {key: self.joint.by_state(value) for key, value in self.cases.params.items()}
        if self.family.gaussian and self.own:  # a number stands for a vector of them
            self.params = {key: with_axes(value, 4) for key, value in self.params.items()}
        self.has_covariance = self.family.normal and self.params["var"].ndim == 5
        if self.has_covariance:
            self._check_covariance()
        if self.name in known and not (self.family.normal and self.own):  # which may be missing in part
            self._check_data()
        log = self._log_density()
        for fault in self.cases.faults:
            fails = ~self._by_case(fault.holds)
            in_its_place = -np.inf if fault.node is None else 0  # a parameter's is left to `out_of_range`
            log = np.where(fails if self.support is None else fails[:, None], in_its_place, log)
        self.log = self._shaped(log)

    def _check_covariance(self) -> None:
        """One that is not positive definite is replaced, so that the others can be factorised."""
        cov, node = self.cases.params["var"], self.cases.draw.params["var"]
        is_definite = DEFINITE.check(cov)
        self.cases.require(is_definite, f"a covariance in a mixture must be {DEFINITE.words}", None, node)
        definite = np.where(is_definite[..., None, None], cov, np.eye(cov.shape[-1]))
        self.params["var"] = self.joint.by_state(definite)

    def _check_data(self) -> None:
        """The data must be in the support, as far as the parameters that read no finite parent fix it."""
        cases, program = Cases(self.parents.piece, self.evaluator), self.evaluator.program
        nodes, finite = cases.draw.params, self.parents.supports
        fixed = {key for key, node in nodes.items() if program.depends(node).isdisjoint(finite)}
        parameters = (each for each in self.family.parameters if each.name in fixed)
        cases.values({each.name: cases.parameter(each) for each in parameters})
        self.valid = cases.valid

    def _log_density(self) -> Floats:
        if self.support is not None:
            self._require_room(len(self.support), *self.params.values())
            params = {key: value[:, None] for key, value in self.params.items()}
            return self.family.log_density(NUMPY, np.reshape(self.support, (1, -1, 1, 1)), **params)
        if self.data is None:
            return np.zeros((1, 1, 1))
        data = self.data
        log = np.empty((self.states, max(len(data), self.joint.members), self.parents.count))

        @np.errstate(all="ignore")
        def fill(cases: slice) -> None:
            params = {key: x if x.shape[2] == 1 else x[:, :, cases] for key, x in self.params.items()}
            log[..., cases] = self._log_likelihood(data[:, cases], params)

        in_blocks(fill, self.parents.count, log[..., :1].size * math.prod(self.own))
        return log

    def _log_likelihood(self, y: Floats, params: Params) -> Floats:
        if self.has_covariance:
            return _log_normal_vectors(y, params["mean"], params["var"])
        log = self.family.log_density(NUMPY, y[None], **params)
        if not self.is_complete:
            log = np.where(all_within(np.isnan(y), log.ndim - 1), 0.0, log)
        log = log.sum(axis=3) if log.ndim > 3 else log
        is_bounded = self.family.discrete or (self.family.normal and params["var"].all())
        if is_bounded or not (is_infinite := log == np.inf).any():
            return log
        if self.family.normal and not self.own:  # a value that a point mass gives did not come from a density
            return np.where(is_infinite.any(axis=0), np.where(is_infinite, 0.0, -np.inf), log)
        cause = f"{self.name} must have a finite density at each of its values"
        raise DataError(cause, self.span, "move any value that lies on a bound of its support")

    def _require_room(self, values: int, *params: Floats) -> None:
        cases = max((value.shape[2] for value in params), default=1)
        what = f"entries in the table of {self.name}"
        limits.require(self.states * values * cases, limits.TABLES, what, self.cases.draw.span)

    def _by_case(self, holds: Mask) -> Mask:
        return all_within(self.joint.by_state(with_axes(holds, 2)), 3)

    def out_of_range(self) -> Iterator[tuple[Mask, Fault]]:
        return ((~self._by_case(fault.holds), fault) for fault in self.cases.faults if fault.node is not None)

    def refusal(self, fault: Fault, reached: Mask) -> DataError:
        """`reached` has the axes (joint values, cases)."""
        harmless = with_axes(~reached, fault.holds.ndim)
        error = self.cases.refusal(fault._replace(holds=fault.holds | harmless))
        case, state = first(reached.T)
        return DataError(f"{error.cause}, where {self.parents.described(case, state)}", error.span)

    # Predictions

    def given_parents(self, cases: Ints) -> ClosedForm:
        if self.has_covariance:
            mean, cov = self._given_observed(cases)
            return ClosedForm(NORMAL, {"mean": mean, "var": np.linalg.diagonal(cov).clip(0)})
        params = {key: _of_cases(value, cases) for key, value in self.params.items()}
        if self.family.gaussian and self.own:
            params = {key: np.broadcast_to(x, x.shape[:3] + self.own) for key, x in params.items()}
        return ClosedForm(self.family, params)

    def _draw_cases(self, cases: Ints, states: Ints, members: Ints, rng: np.random.Generator) -> Floats:
        if not self.has_covariance:
            return super()._draw_cases(cases, states, members, rng)
        mean, cov = self._given_observed(cases)
        noise = rng.standard_normal((*states.shape, *self.own, 1))
        return _at(mean, states, members) + (_at(matrix_root(cov), states, members) @ noise)[..., 0]

    def _given_observed(self, cases: Ints) -> tuple[Floats, Floats]:
        """The mean and covariance of normal vectors, given those of their components that are observed."""
        mean, cov = (_of_cases(self.params[key], cases) for key in ("mean", "var"))
        if self.data is None:
            return np.broadcast_to(mean, mean.shape[:3] + self.own), cov
        inverse_root, whitened = _whitened(self.data[:, cases], mean, cov)
        gain = inverse_root @ (cov * ~np.isnan(self.data[0, cases, :, None]))
        return mean + (gain.mT @ whitened[..., None])[..., 0], cov - gain.mT @ gain


def _whitened(y: Floats, mean: Floats, cov: Floats) -> tuple[Floats, Floats]:
    """L^-1 and L^-1 (y - mean), where L L' = cov. A missing component stands in as an independent 0."""
    if (missing := np.isnan(y)).any():
        cov = np.where(missing[..., None] | missing[..., None, :], np.eye(y.shape[-1]), cov)
    inverse_root = np.linalg.inv(np.linalg.cholesky(cov))
    return inverse_root, np.einsum("...ij,...j->...i", inverse_root, np.where(missing, 0, y - mean))


def _log_normal_vectors(y: Floats, mean: Floats, cov: Floats) -> Floats:
    """The log density of the components that are not missing."""
    inverse_root, whitened = _whitened(y, mean, cov)
    log_det, count = np.log(np.linalg.diagonal(inverse_root)).sum(axis=-1), (~np.isnan(y)).sum(axis=-1)
    return log_det - ((whitened**2).sum(axis=-1) + count * math.log(2 * math.pi)) / 2


def _of_cases(array: Floats, cases: Ints) -> Floats:
    if array.shape[2] == 1:
        return np.broadcast_to(array, (*array.shape[:2], len(cases), *array.shape[3:]))
    return array[:, :, cases]


def _at(array: Floats, states: Ints, members: Ints) -> Floats:
    """(draws, cases, own): at each draw's member of the batch, and the joint state of each of its cases."""
    return array[states % len(array), members[:, None] % array.shape[1], np.arange(array.shape[2])]


def scalar_laws(law: ClosedForm, chosen: Mask, states: int) -> ClosedForm:
    """(states, batch, the `chosen` scalars), from a law with the axes (states, batch, cases, own)."""
    shape, scalar = (states, *law.shape[1:]), law.marginal if law.family.rank else law
    ranks, params = {each.name: each.rank for each in scalar.family.parameters}, {}
    for key, value in scalar.params.items():
        own = np.shape(value)[np.ndim(value) - ranks.get(key, 0) :]
        params[key] = np.broadcast_to(value, shape + own).reshape(*shape[:2], -1, *own)[:, :, chosen]
    return ClosedForm(scalar.family, params)
