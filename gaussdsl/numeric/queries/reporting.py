"""Which variables, and which of their elements, a posterior reports."""

import math
from collections import defaultdict

import numpy as np

from gaussdsl.arrays import Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.program import Ref

LARGE_MATRIX, LARGE_VECTOR = 16, 1000


def reported(bound: Bound) -> tuple[str, ...]:
    """Any predictions, and then what `infer` lists, or else all that is unknown."""
    program = bound.program
    predicted = bound.missing if bound.dataset.forecast else ()
    inferred = [ref.name if (ref := _element(bound, name)) else name for name in program.inferred]
    names = inferred or [name for name in program.variables if _is_unknown(bound, name)]
    known = {*bound.observed, *program.fits} - bound.missing.keys()
    return tuple(name for name in dict.fromkeys([*predicted, *names]) if name not in known)


def picked_elements(bound: Bound) -> dict[str, Ints]:
    """The flat offsets that `infer x[5]` picks, of each variable that is not also inferred whole."""
    found: dict[str, list[Ints]] = defaultdict(list)
    for name in bound.program.inferred:
        if (ref := _element(bound, name)) and ref.name not in bound.program.inferred:
            shape = bound.layout.shape(ref.name)
            offsets = np.arange(math.prod(shape)).reshape(1, *shape)
            found[ref.name].append(Scope().take(offsets, bound.evaluator.places(ref, Scope())).ravel())
    return {name: np.concatenate(offsets) for name, offsets in found.items()}


def is_function_of_fitted(bound: Bound, name: str) -> bool:
    """Whether a name is defined by fitted values and data alone."""
    program = bound.program
    if name not in program.derived or name in bound.observed:
        return False
    parents = program.parents(name)
    return not parents.isdisjoint(program.fits) and parents.isdisjoint(bound.unknown)


def _element(bound: Bound, name: str) -> Ref | None:
    """The reference that an inferred name such as `x[5]` is the text of."""
    program = bound.program
    match program.variables[name].statements[0].operands if name in program.variables else ():
        case (Ref() as ref,) if ref.span.text == name and not program.depends(*ref.subscripts):
            return ref if ref.name in program.variables and ref.name not in bound.observed else None
    return None


def _is_unknown(bound: Bound, name: str) -> bool:
    """It leaves out a large array that hyperparameters give to another statement, such as a kernel matrix."""
    program, shape = bound.program, bound.layout.shape(name)
    if name not in program.derived or name in bound.missing:
        return name in program.random or name in bound.missing
    unknown, is_read = program.parents(name) & bound.unknown, bool(program.readers(name))
    if not unknown:
        return not is_read and not program.parents(name).isdisjoint(program.fits)
    large = math.prod(shape) > (LARGE_MATRIX if shape[1:] else LARGE_VECTOR)
    return not (large and is_read and unknown <= bound.plan.integrated)
