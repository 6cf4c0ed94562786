"""A piece of a `~` statement as a flat list of cases, each with its parameters checked."""

import math
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints, Mask
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.operators import size_words
from gaussdsl.binding.evaluation.scope import first, places_of, scope_of
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.errors import DataError
from gaussdsl.families import Parameter
from gaussdsl.families.domains import NONNEGATIVE, POSITIVE, Domain
from gaussdsl.families.ops import Params
from gaussdsl.program import Draw, Expr, Ref


class Cases:
    """Arrays have the axes (worlds, cases, their own), and the first two may have length 1.

    A fault raises an error. If the evaluator is tolerant it only clears `valid`, unless it is in every world
    for a reason that no hyperparameter could mend.
    """

    def __init__(self, piece: Piece, evaluator: Evaluator) -> None:
        assert isinstance(piece.statement, Draw)
        self.piece, self.draw, self.evaluator, self.layout = (
            piece,
            piece.statement,
            evaluator,
            evaluator.layout,
        )
        self.family, self.name = self.draw.distribution, self.draw.targets[0].name
        self.scope = scope_of(piece, self.layout)
        self.count = math.prod(self.scope.shape)
        self.own = self.layout.shape(self.name)[len(piece.box) :]
        self.valid: Mask = np.ones(1, bool)

    def flat(self, array: Array) -> Array:
        return affine.flatten(array, self.scope.shape)

    def of(self, array: Array) -> Array:
        """This piece of an array that has the variable's axes."""
        return self.flat(self.scope.take(array, places_of(self.piece, self.layout.axes(self.name))))

    @cached_property
    def elements(self) -> Ints:
        """Each case's offsets in the flattened variable."""
        shape = self.layout.shape(self.name)
        return self.of(np.arange(math.prod(shape)).reshape(1, *shape))[0]

    def picks(self, ref: Ref) -> Ints:
        """Which element each case reads, counting a vector or matrix value as one."""
        shape = self.layout.shape(ref.name)[: len(ref.subscripts)]
        places = self.evaluator.places(ref, self.scope)
        if len(places) == 1 and isinstance(places[0], np.ndarray):
            return self.flat(places[0])
        return self.flat(self.scope.take(np.arange(math.prod(shape)).reshape(1, *shape), places))

    @cached_property
    def params(self) -> Params:
        params = {parameter.name: self.parameter(parameter) for parameter in self.family.parameters}
        if requirement := self.family.requirement:
            self.require(requirement.check(**params), f"in {self.family.name}, {requirement.words}", None)
        if self.layout.program.depends(*self.draw.operands) & self.evaluator.varied:
            # An improper limit has no normaliser, so its evidence would jump.
            self.require(
                np.atleast_1d(self.family.proper(**params)), f"{self.family.name} must be proper", None
            )
        return params

    def parameter(self, parameter: Parameter) -> Floats:
        node = self.draw.params[parameter.name]
        for keyword, written in self.draw.written.items():
            if self.family.alternatives.get(keyword, ("",))[0] == parameter.name:
                value = self.flat(self.evaluator.numbers(written, self.scope))
                domain = NONNEGATIVE if keyword == "sd" else POSITIVE
                if value.ndim < 4:
                    self._within(domain, keyword, value, written, parameter)
        value = self.flat(self.evaluator.numbers(node, self.scope))
        if value.ndim < 2 + parameter.rank:
            value = affine.expand(value[..., None], (*value.shape, *self.own))
        if self.family.rank and parameter.rank and value.shape[2:] != self.own:
            sizes = f"{self.name} is {size_words(self.own)}, but this is {size_words(value.shape[2:])}"
            raise DataError(f"the lengths disagree: {sizes}", node.span)
        if value.ndim < 4 or parameter.rank:  # the engine judges a normal's covariance
            self._within(parameter.domain, f"{parameter.name} of {self.family.name}", value, node, parameter)
        return value

    def _within(self, domain: Domain, what: str, value: Floats, node: Expr, parameter: Parameter) -> None:
        holds = domain.check(value)
        if not holds.all():
            if (np.isfinite(value[~holds]) & (value[~holds] != 0)).any():  # not just overflow or underflow
                self.evaluator.out_of_range.add((self.piece, parameter))
            self.require(holds, f"the {what} must be {domain.words}", value, node)

    def require(self, holds: Mask, cause: str, value: Floats | None, node: Expr | None = None) -> None:
        """Refuse the cases in which something does not hold, quoting the first one's value."""
        if holds.all():
            return
        reads = (node,) if node else self.draw.operands + self.draw.targets
        if self.layout.program.depends(*reads) & self.evaluator.varied:
            self.valid = self.valid & holds.reshape(len(holds), -1).all(axis=1)
            return
        at = first(~holds)
        quoted = (
            ""
            if value is None
            else f", not {_quote(affine.expand(value, holds.shape + value.shape[holds.ndim :])[at])}"
        )
        where = f", for {self.where(at[1])}" if self.count > 1 and holds.shape[1] > 1 else ""
        raise DataError(f"{cause}{quoted}{where}", (node or self.draw).span)

    def where(self, case: int) -> str:
        offsets = np.unravel_index(self.elements[case].flat[0], self.layout.shape(self.name))
        return self.layout.where(self.name, tuple(map(int, offsets[: len(self.piece.box)])))

    def values(self, known: Params) -> tuple[Floats, Mask | None]:
        """What is observed, checked against the support, and which cases are missing if any are."""
        y = self.of(affine.offset_of(self.evaluator.array(self.name)))
        y, missing, family = affine.expand(y, (len(y), self.count, *self.own)), None, self.family
        if self.evaluator.has_missing(self.name):
            gaps = np.isnan(y[0]).reshape(self.count, -1)
            missing = gaps.all(axis=1)
            whole = missing == gaps.any(axis=1)
            self.require(whole[None], f"a {family.name} value cannot be partly missing", y)
        inside = family.contains(y, **known) if missing is None else family.contains(y, **known) | missing
        if not inside.all():
            case, words = first(~inside)[1], family.support.words
            for key in (key for key in known if key in words.split() and known[key].ndim == 2):
                words += f" ({key} = {_quote(known[key][0, min(case, known[key].shape[1] - 1)])})"
            cause = f"{self.name} is outside the support of {family.name}: it must be {words}"
            self.require(
                inside, cause, y, None if family.contains(y[:, case]).all() else self.draw.targets[0]
            )
        return y, missing

    def total(self, log_density: Floats, missing: Mask | None) -> Floats:
        """The sum of a log density over the observed cases, none of which may be impossible."""
        log_density = log_density if missing is None else np.where(missing, 0.0, log_density)
        total = log_density.sum(axis=1) * (self.count / max(1, log_density.shape[1]))
        if not np.isfinite(total).all():
            y = self.of(affine.offset_of(self.evaluator.array(self.name)))
            cause = f"{self.name} must have a density above 0 and finite at its value"
            self.require(np.isfinite(log_density), cause, y)
        return total


def _quote(value: Floats) -> str:
    if not np.ndim(value):
        return f"{value:.15g}"
    return np.array2string(value, threshold=12, separator=", ").replace("\n", "")


def chosen(params: Params, cases: Mask | Ints) -> Params:
    """The parameters of some of the cases."""
    return {key: value if value.shape[1] == 1 else value[:, cases] for key, value in params.items()}
