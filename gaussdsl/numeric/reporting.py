"""Which variables, and which of their elements, a posterior reports."""

import math
from collections import defaultdict

import numpy as np

from gaussdsl.arrays import Ints
from gaussdsl.language import Ref
from gaussdsl.numeric.binding.problem import Problem
from gaussdsl.numeric.evaluation.scope import Scope

LARGE_MATRIX, LARGE_VECTOR = 16, 1000


def reported(problem: Problem) -> tuple[str, ...]:
    """Any predictions, and then what `infer` lists, or else all that is unknown."""
    graph = problem.graph
    predicted = problem.gaps if problem.dataset.forecast else ()
    inferred = [ref.name if (ref := _element(problem, name)) else name for name in graph.inferred]
    names = inferred or [name for name in graph.variables if _is_unknown(problem, name)]
    known = {*problem.observed, *graph.fits} - problem.gaps.keys()
    return tuple(name for name in dict.fromkeys([*predicted, *names]) if name not in known)


def picked_elements(problem: Problem) -> dict[str, Ints]:
    """The flat offsets that `infer x[5]` picks, of each variable that is not also inferred whole."""
    found: dict[str, list[Ints]] = defaultdict(list)
    for name in problem.graph.inferred:
        if (ref := _element(problem, name)) and ref.name not in problem.graph.inferred:
            shape = problem.layout.shape(ref.name)
            offsets = np.arange(math.prod(shape)).reshape(1, *shape)
            found[ref.name].append(Scope().take(offsets, problem.evaluator.places(ref, Scope())).ravel())
    return {name: np.concatenate(offsets) for name, offsets in found.items()}


def is_function_of_fitted(problem: Problem, name: str) -> bool:
    """Whether a name is defined by fitted values and data alone."""
    graph = problem.graph
    if name not in graph.derived or name in problem.observed:
        return False
    parents = graph.parents(name)
    return not parents.isdisjoint(graph.fits) and parents.isdisjoint(problem.unknown)


def _element(problem: Problem, name: str) -> Ref | None:
    """The reference that an inferred name such as `x[5]` is the text of."""
    graph = problem.graph
    match graph.variables[name].statements[0].operands if name in graph.variables else ():
        case (Ref() as ref,) if ref.span.text == name and not graph.depends(*ref.subscripts):
            return ref if ref.name in graph.variables and ref.name not in problem.observed else None
    return None


def _is_unknown(problem: Problem, name: str) -> bool:
    """It leaves out a large array that hyperparameters give to another statement, such as a kernel matrix."""
    graph, shape = problem.graph, problem.layout.shape(name)
    if name not in graph.derived or name in problem.gaps:
        return name in graph.random or name in problem.gaps
    unknown, is_read = graph.parents(name) & problem.unknown, graph.names.out_degree(name) > 0
    if not unknown:
        return not is_read and not graph.parents(name).isdisjoint(graph.fits)
    large = math.prod(shape) > (LARGE_MATRIX if shape[1:] else LARGE_VECTOR)
    return not (large and is_read and unknown <= problem.plan.integrated)
