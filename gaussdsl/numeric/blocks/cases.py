"""A piece of a `~` statement as a flat list of cases, each with its parameters checked."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints, Mask, all_within, unravelled, with_axes
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.operators import size_words
from gaussdsl.binding.evaluation.scope import first, places_of, scope_of
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.compiler import Branch
from gaussdsl.errors import DataError
from gaussdsl.families import ClosedForm, Parameter
from gaussdsl.families.domains import NONNEGATIVE, POSITIVE, Domain
from gaussdsl.families.ops import Params
from gaussdsl.numeric.marginals.mixture import Mixture
from gaussdsl.numeric.marginals.segments import Segment, at_members, picked
from gaussdsl.program import Draw, Expr, Ref, Statement


class Fault(NamedTuple):
    """Something that does not hold in every case. The `value` is quoted, and the `node` is blamed."""

    holds: Mask
    cause: str
    value: Floats | None
    node: Expr | None


class Cases:
    """One case for each value of a statement's indices, as for each i in `y[i] ~ Poisson(r[g[i]])`.

    Arrays have the axes (batch, cases, a value's `own`), and the first two may have length 1. A fault raises
    an error, unless it hangs on a hyperparameter that is being varied: then it is kept in `faults`, and
    clears `valid` in the batch members that have it.
    """

    def __init__(self, piece: Piece, evaluator: Evaluator) -> None:
        assert isinstance(piece.statement, Draw)
        self.piece, self.draw = piece, piece.statement
        self.evaluator, self.layout = evaluator, evaluator.layout
        self.family, self.name = self.draw.distribution, self.draw.targets[0].name
        self.scope = scope_of(piece, self.layout)
        self.count = math.prod(self.scope.shape)
        self.own = self.layout.shape(self.name)[len(piece.box) :]
        self.valid: Mask = np.ones(1, bool)
        self.faults: list[Fault] = []
        self._log_terms: Floats = np.zeros((1, 1))
        self._conditions = [self.draw.condition] if isinstance(self.draw, Branch) else []
        # The cases in which a branch holds. The others add nothing to the evidence, and have no faults.
        self.applies: Mask | None = self.numbers(*self._conditions) != 0 if self._conditions else None

    def flat(self, array: Array) -> Array:
        """With one axis of cases in place of an axis for each index."""
        return affine.flatten(array, self.scope.shape)

    def numbers(self, node: Expr) -> Floats:
        """An expression in the statement's indices, in each case."""
        return self.flat(self.evaluator.numbers(node, self.scope))

    def of(self, array: Array) -> Array:
        """This piece of an array that has the variable's axes."""
        return self.flat(self.scope.take(array, places_of(self.piece, self.layout.axes(self.name))))

    @cached_property
    def elements(self) -> Ints:
        """Each case's offsets in the flattened variable."""
        return self.of(_offsets(self.layout.shape(self.name)))[0]

    def picks(self, ref: Ref) -> Ints:
        """Which element each case reads, counting a vector or matrix value as one."""
        places = self.evaluator.places(ref, self.scope)
        if len(places) == 1 and isinstance(places[0], np.ndarray):
            return self.flat(places[0])
        shape = self.layout.shape(ref.name)[: len(ref.subscripts)]
        return self.flat(self.scope.take(_offsets(shape), places))

    # Parameters

    @cached_property
    def params(self) -> Params:
        family = self.family
        params = {parameter.name: self.parameter(parameter) for parameter in family.parameters}
        if family.requirement:
            self.require(family.requirement.check(**params), f"in {family.name}, {family.requirement.words}")
        if self._is_varied(*self.draw.operands):
            # An improper limit has no normaliser, so its evidence would jump.
            self.require(np.atleast_1d(family.proper(**params)), f"{family.name} must be proper")
        return params

    def parameter(self, parameter: Parameter) -> Floats:
        """One parameter's value, checked both as it is written (`sd=`) and as the family has it (`var`)."""
        for keyword, (name, _) in self.family.alternatives.items():
            if name == parameter.name and (written := self.draw.written.get(keyword)):
                domain = NONNEGATIVE if keyword == "sd" else POSITIVE
                if not _is_matrix(value := self.numbers(written)):
                    self._require_within(domain, keyword, value, written, parameter)
        node = self.draw.params[parameter.name]
        value = self.numbers(node)
        if value.ndim < 2 + parameter.rank:  # a number stands for a vector of them, as in Dirichlet(1)
            value = affine.expand(value[..., None], (*value.shape, *self.own))
        if self.family.rank and parameter.rank and value.shape[2:] != self.own:
            sizes = f"{self.name} is {size_words(self.own)}, but this is {size_words(value.shape[2:])}"
            raise DataError(f"the lengths disagree: {sizes}", node.span)
        if self.family.categorical:
            self._check_categories(node, value)
        if parameter.rank or not _is_matrix(value):  # the engine judges a normal's covariance
            what = f"{parameter.name} of {self.family.name}"
            self._require_within(parameter.domain, what, value, node, parameter)
        return value

    def _check_categories(self, node: Expr, p: Floats) -> None:
        if self.name in self.layout.program.categorical:
            if p.shape[-1] != (count := len(self.layout.categories(self.name))):
                sizes = f"{self.name} has {count} categories, but this is {size_words(p.shape[2:])}"
                raise DataError(f"the lengths disagree: {sizes}", node.span)
        elif self.layout.labels(node.shape[0]):
            cause = f"these probabilities have labels, but another statement makes {self.name} a number"
            raise DataError(cause, node.span, f"give {self.name} a Categorical in every statement")

    def _require_within(
        self, domain: Domain, what: str, value: Floats, node: Expr, parameter: Parameter
    ) -> None:
        holds = domain.check(value)
        if not holds.all():
            outside = value[~holds]
            if (np.isfinite(outside) & (outside != 0)).any():  # not just overflow or underflow
                self.evaluator.out_of_range.add((self.piece, parameter))
            self.require(holds, f"the {what} must be {domain.words}", value, node)

    # Observations

    def values(self, known: Params) -> tuple[Floats, Mask | None]:
        """What is observed, checked against the support, and which cases are missing if any are."""
        family, missing = self.family, None
        y = self._observed()
        y = affine.expand(y, (len(y), self.count, *self.own))
        if self.evaluator.has_missing(self.name):
            absent = np.isnan(y[0]).reshape(self.count, -1)
            missing = absent.all(axis=1)
            all_or_none = missing == absent.any(axis=1)
            self.require(all_or_none[None], f"a {family.name} value cannot be partly missing", y)
        inside = family.contains(y, **known) if missing is None else family.contains(y, **known) | missing
        if not inside.all():
            case = first(~inside)[1]
            cause = f"{self.name} is outside the support of {family.name}: "
            cause += f"it must be {self._support_words(known, case)}"
            # If other parameters would allow the value, the whole statement is to blame.
            blamed = None if family.contains(y[:, case]).all() else self.draw.targets[0]
            self.require(inside, cause, y, blamed)
        return y, missing

    def _observed(self) -> Floats:
        return self.of(affine.offset_of(self.evaluator.array(self.name)))

    def _support_words(self, known: Params, case: int) -> str:
        """The support, and one case's value of each parameter that it mentions."""
        words = self.family.support.words
        for key, value in known.items():
            if key in words.split() and value.ndim == 2:
                words += f" ({key} = {_quote(value[0, min(case, value.shape[1] - 1)])})"
        return words

    def counted(self, terms: Floats, missing: Mask | None) -> Floats:
        """A term for each case, with 0 in those that are missing or in which a branch does not hold."""
        terms = np.asarray(terms)
        for kept in (None if missing is None else ~missing[None], self.applies):
            if kept is not None:
                terms = np.where(with_axes(kept, terms.ndim), terms, 0.0)
        return terms

    def total(self, log_density: Floats, missing: Mask | None) -> Floats:
        """The sum of a log density over the observed cases, none of which may be impossible."""
        log_density = self._log_terms = self.counted(log_density, missing)
        total = log_density.sum(axis=1) * (self.count / max(1, log_density.shape[1]))
        if not np.isfinite(total).all():
            cause = f"{self.name} must have a density above 0 and finite at its value"
            self.require(np.isfinite(log_density), cause, self._observed())
        return total

    def log_terms(self) -> Floats:
        """The terms of the last `total`: -inf for an impossible value, NaN for a faulty parameter."""
        terms = self._log_terms + np.zeros((1, self.count))
        for fault in sorted(self.faults, key=lambda fault: fault.node is not None):
            terms = np.where(all_within(fault.holds, 2), terms, -np.inf if fault.node is None else np.nan)
        return terms

    # Predictions

    def predictive(self, law: ClosedForm, unknown: Ints, clusters: Ints | None) -> Segment:
        """Of the `unknown` cases. A branch gives one component of a mixture, with the weight 0 or 1."""
        if self.applies is None:
            return Segment(self.name, self.elements[unknown], law, clusters)
        weights = self._applies_in(unknown).astype(float)
        return Segment(self.name, self.elements[unknown], Mixture(picked(law, None), weights[None]))

    def draw_branch(self, law: ClosedForm, unknown: Ints, members: Ints, rng: np.random.Generator) -> Floats:
        """Of the `unknown` cases, from a law with a member for each draw. Other branches get NaN."""
        applies = at_members(self._applies_in(unknown), members)
        values = np.full(applies.shape, np.nan)
        if applies.any():
            values[applies] = picked(law, applies).draw(rng, 1)[0]
        return values

    def _applies_in(self, cases: Ints) -> Mask:
        assert self.applies is not None
        return np.broadcast_to(self.applies, (len(self.applies), self.count))[:, cases]

    # Faults

    def require(self, holds: Mask, cause: str, value: Floats | None = None, node: Expr | None = None) -> None:
        """Refuse the cases in which something does not hold, quoting the first one's value."""
        if self.applies is not None:
            holds = with_axes(holds, 2) | with_axes(~self.applies, holds.ndim)
        if holds.all():
            return
        fault = Fault(holds, cause, value, node)
        blamed = (node, *self._conditions) if node else self.draw.operands + self.draw.targets
        if not self._is_varied(*blamed):
            raise self.refusal(fault)
        self.faults.append(fault)
        self.valid = self.valid & all_within(holds, 1)

    @property
    def is_in_range(self) -> Mask:
        """The members of the batch in which the parameters make a distribution, whatever its support."""
        checks = [fault.holds for fault in self.faults if fault.node and fault.node not in self.draw.targets]
        checks.append(np.atleast_1d(self.family.proper(**self.params)))
        return np.all(np.broadcast_arrays(*(all_within(holds, 1) for holds in checks)), axis=0)

    def refusal(self, fault: Fault) -> DataError:
        holds, cause, value, node = fault
        at = first(~holds)
        if value is not None:
            cause += f", not {_quote(affine.expand(value, holds.shape + value.shape[holds.ndim :])[at])}"
        if self.count > 1 and holds.shape[1] > 1:
            offsets = unravelled(self.elements[at[1]].flat[0], self.layout.shape(self.name))
            cause += f", for {self.layout.where(self.name, offsets[: len(self.piece.box)])}"
        return DataError(cause, (node or self.draw).span)

    def _is_varied(self, *nodes: Expr) -> bool:
        varied = self.evaluator.varied
        return bool(varied and varied & self.layout.program.depends(*nodes))


def pieces_of(bound: Bound, statement: Statement) -> list[Piece]:
    whole = statement.whole if isinstance(statement, Branch) else statement
    pieces = bound.pieces(statement.targets[0].name)
    return [Piece(statement, piece.box) for piece in pieces if piece.statement is whole]


def of_cases(params: Params, cases: Mask | Ints) -> Params:
    """The parameters of some of the cases."""
    return {key: value if value.shape[1] == 1 else value[:, cases] for key, value in params.items()}


def _offsets(shape: tuple[int, ...]) -> Ints:
    return np.arange(math.prod(shape)).reshape(1, *shape)


def _is_matrix(value: Floats) -> bool:
    return value.ndim >= 4


def _quote(value: Floats) -> str:
    if not np.ndim(value):
        return f"{value:.15g}"
    return np.array2string(value, threshold=12, separator=", ").replace("\n", "")
