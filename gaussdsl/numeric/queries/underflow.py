"""Derived quantities in those draws where floats underflow, overflow or round to 1."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from gaussdsl.arrays import Array, Floats, Mask
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.expression import Evaluation
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.errors import UnsolvableError
from gaussdsl.numeric.queries.extended import BEYOND, Extended, Unbounded, Unresolved
from gaussdsl.numeric.queries.structured import StructuredEvaluator, Unsupported
from gaussdsl.program import Expr, Program
from gaussdsl.program import expressions as ex

EXTREME = 30  # exp(-30) keeps only three digits when it is added to 1
LEAST = -1074  # the exponent of the least float
CHUNK = 50_000  # numbers that are worked out at once
LESS_EXTREME = "use priors that are less extreme, such as Gamma(1/2, 0.001) or Beta(1/2, 1/2)"


class Watched(Evaluation):
    """Marks as `extreme` the draws in which an exponential or a power is."""

    extreme: Mask

    def value(self, node: Expr, scope: Scope) -> Value:
        value = super().value(node, scope)
        if not isinstance(value, np.ndarray) or len(value) != len(self.extreme):
            return value
        match node:
            case ex.Call(function="exp"):
                self._mark(value, math.exp(EXTREME))
            case ex.Binary(op="^"):
                self._mark(np.abs(value), 1e280)
        return value

    def _mark(self, sizes: Floats, limit: float) -> None:
        if not 1 / limit < sizes.min(initial=1) <= sizes.max(initial=1) < limit:
            self.extreme |= _in_any((sizes < 1 / limit) | (sizes > limit))


def _in_any(found: Mask) -> Mask:
    """Of each draw's elements."""
    return np.asarray(found.reshape(len(found), -1).any(axis=1))


def mended(
    bound: Bound, name: str, plain: Floats, evaluator: Evaluator, logs: Mapping[str, Array], extreme: Mask
) -> Floats:
    """A definition's `plain` draws, with those that may be wrong worked out again in extended arithmetic.

    `evaluator` holds the draws of what it reads, and `logs` the logarithms of some of them.
    """
    program = bound.program
    if name not in program.derived or name in bound.observed or not _is_sensitive(program, name):
        return plain
    inputs = {each: affine.offset_of(evaluator.array(each)) for each in program.parents(name)}
    underflowed = {each: _underflowed(bound, each, inputs[each]) for each in inputs.keys() & program.random}
    doubtful = extreme | _in_any(~np.isfinite(plain))
    for each in underflowed:
        doubtful = doubtful | _in_any(underflowed[each] | np.isinf(inputs[each]))
        if each in logs:
            doubtful |= _in_any(np.fmin(-np.abs(logs[each]["log"]), logs[each]["log_complement"]) < -EXTREME)
    if not doubtful.any():
        return plain

    rng = np.random.default_rng(0)

    def in_draws(each: str, draws: Array) -> Value:
        if len(inputs[each]) < len(plain):
            return inputs[each]
        value = inputs[each][draws]
        if any(draw.distribution.discrete for draw in program.variables[each].draws):
            return value
        return _extended(value, underflowed[each][draws], logs[each][draws] if each in logs else None, rng)

    found, again = plain.copy(), np.flatnonzero(doubtful)
    step = max(1, CHUNK // max(array[0].size for array in (plain, *inputs.values())))
    try:
        with suppress(Unsupported):
            for draws in np.split(again, range(step, len(again), step)):
                values = {each: in_draws(each, draws) for each in inputs}
                found[draws] = Extended.of(
                    StructuredEvaluator(bound.evaluator, values, Extended).array(name)
                ).rounded()
    except Unresolved:
        cause = (
            f"{name} hangs on differences between draws that are too small or too large for floating point"
        )
        raise UnsolvableError(cause, program.variables[name].statements[0].span, LESS_EXTREME) from None
    return found


def definition(program: Program, name: str) -> Iterator[Expr]:
    """Every node in a derived quantity's definition, and in those of the derived quantities that it reads."""
    names = program.derived.intersection(program.ancestry(name, program.derived.__contains__))
    return ex.walk(*(s.operands[0] for each in names for s in program.variables[each].statements))


def _is_sensitive(program: Program, name: str) -> bool:
    """Whether a tiny error can become a large one: in a comparison, a logarithm, a quotient or a power."""
    for node in definition(program, name):
        match node:
            case ex.Compare() | ex.Call(function="log" | "inv") if program.depends(node):
                return True
            case ex.Binary(op="/", right=right) if program.depends(right):
                return True
            case ex.Binary(op="^", right=right) if program.depends(node) and (ex.literal(right) or 0) < 1:
                return True
    return False


def _underflowed(bound: Bound, name: str, values: Floats) -> Mask:
    """The draws of a positive continuous variable that are 0."""
    families = [draw.distribution for draw in bound.program.variables[name].draws]
    positive = all(not f.discrete and f.rank < 2 and np.all(f.bounds()[0] == 0) for f in families)
    if not positive:
        return np.zeros((len(values),) + (1,) * (values.ndim - 1), bool)
    zeros = values == 0
    return (
        zeros & ~zeros.all(axis=0) if len(values) > 1 else zeros
    )  # what is always 0 is data, or not defined


def _extended(values: Floats, underflowed: Mask, logs: Array | None, rng: np.random.Generator) -> Extended:
    """A draw that has underflowed and left no logarithm is lost. Each is marked apart, so none is a copy."""
    lost = np.where(underflowed, LEAST + rng.random(values.shape), -BEYOND)
    found = Extended.joined(Unbounded.of(values), Unbounded.of(np.zeros(())), lost)
    if logs is None:
        return found
    return Extended.chosen(
        np.isnan(logs["log"]), found, Extended.of_logs(logs["log"], logs["log_complement"])
    )
