"""What the compiler needs to know of the data."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from gaussdsl import limits
from gaussdsl.errors import ModelError, did_you_mean
from gaussdsl.program import Draw, Program
from gaussdsl.program import expressions as ex

FEW = 4096  # joint values of finite variables, up to which enumeration comes before any other method
MANY = limits.POINTS + 1  # stands for any number of joint values that is too large to enumerate


@dataclass(frozen=True)
class Signature:
    observed: frozenset[str] = frozenset()
    partial: frozenset[str] = frozenset()  # observed normal or finite variables, read where they are missing
    small: frozenset[tuple[str, int]] = frozenset()  # each variable that is few enough scalars to integrate
    finite: frozenset[tuple[str, int]] = frozenset()  # each finite unknown, with its number of joint values
    wide: frozenset[str] = frozenset()  # the names that a network of finite variables is too wide to hold
    summarised: frozenset[str] = frozenset()  # the data of which only sufficient statistics are kept
    for_formulas: bool = False  # for `derive`, which has no grouped blocks and takes fewer switches


def joint_values(values: int, elements: int) -> int:
    """values^elements, or `MANY` if that is less."""
    return min(values ** min(elements, MANY.bit_length()), MANY)


def default_signature(program: Program, given: Collection[str] = (), prior: bool = False) -> Signature:
    """That of a model with no data, in which the names in `given` count as observed.

    It takes a finite variable to have the fewest values, which is two.
    """
    for name in given:
        if name not in program.random:
            cause = f"{name} is not a random variable, so it cannot be given"
            raise ModelError(cause, None, did_you_mean(name, program.random))
    observed = frozenset(given) if prior else program.expected_data.union(given)
    sizes = {name: _written_size(program, name) for name in program.random}
    small = frozenset((name, size) for name, size in sizes.items() if size and size <= limits.INTEGRATED)
    finite = ((name, joint_values(2, sizes[name] or MANY)) for name in program.finite - observed)
    return Signature(observed, small=small, finite=frozenset(finite))


def _written_size(program: Program, name: str) -> int | None:
    """The number of scalars in a variable, if the text alone shows it."""
    size = 0
    for statement in program.variables[name].statements:
        if not isinstance(statement, Draw) or statement.multivariate:
            return None
        is_vector = any(isinstance(operand, ex.Vector) for operand in statement.operands)
        if is_vector and len(statement.targets) == 1 and name in program.gaussian:
            return None
        lengths = [_written_length(dim.loop) or _categories(program, dim) for dim in statement.plate]
        if statement.distribution.rank:  # a vector of probabilities has one scalar fewer than its length
            is_written = statement.distribution.simplex and isinstance(statement.operands[0], ex.Vector)
            lengths.append(len(list(statement.operands[0].children())) - 1 if is_written else None)
        if None in lengths:
            return None
        size += math.prod(length or 0 for length in lengths)
    return size


def _categories(program: Program, dim: ex.Dim) -> int | None:
    """The length of `mu` in `mu[z[i]]` where it has no range, if the text lists the categories of `z`."""
    pickers = (ref.name for ref in program.index_set(dim).lookups if ref.name in program.categorical)
    lengths = (each.length for name in pickers for each in program.categories(name).dims)
    return None if dim.loop else next((length for length in lengths if isinstance(length, int)), None)


def _written_length(loop: ex.Loop | None) -> int | None:
    low, high = (ex.literal(loop.low), ex.literal(loop.high)) if loop else (None, None)
    return None if low is None or high is None else max(0, int(high - low) + 1)
