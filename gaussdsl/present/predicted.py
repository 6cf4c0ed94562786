"""The labels of the rows that are predicted, and which of those labels the data has never held."""

from collections.abc import Iterator

import numpy as np

from gaussdsl.arrays import Ints
from gaussdsl.data import Labels
from gaussdsl.errors import listed
from gaussdsl.language import Ref
from gaussdsl.numeric.binding.dataset import columns
from gaussdsl.numeric.binding.problem import Problem
from gaussdsl.numeric.marginal import Marginal


def new_groups(problem: Problem) -> dict[str, list[str]]:
    """For each column of the rows to predict, the labels that no row of the data has."""
    if not problem.dataset.forecast:
        return {}
    old, inputs, found = problem.dataset.forecast[1], _inputs(problem), {}
    kins = problem.layout.shapes.kins
    lookups = {kin: {ref.name for ref in kin.reads if isinstance(ref, Ref)} for kin in kins}
    for name, labels in inputs.items():
        axes = [kin for kin in kins if name in lookups[kin]]
        if any(kin.lagged for kin in axes):
            continue
        same_groups = {name}.union(*(lookups[kin] for kin in axes))  # as home and away have
        seen = {word for each in same_groups & inputs.keys() for word in _words(inputs[each], slice(old))}
        if problem.summary and not axes:
            seen.update(labels.categories)  # those of the rows that are gone
        found[name] = sorted(set(_words(labels, slice(old, None))) - seen)
    return {name: words for name, words in found.items() if words}


def note(problem: Problem) -> Iterator[str]:
    for name, words in new_groups(problem).items():
        yield f"Predicted for a new group: no row of the data has the {name} {listed(words, last='or')}."


def groups(problem: Problem, marginal: Marginal, at: Ints) -> Iterator[str]:
    """The labels, such as of its group, in the row that each of these elements predicts."""
    if not problem.dataset.forecast or marginal.name not in problem.observed or not marginal.axes:
        return
    table, old = problem.dataset.forecast
    if marginal.name not in columns(table) or marginal.axes[0].labels is not None:
        return
    inputs, new = _inputs(problem), {name: set(words) for name, words in new_groups(problem).items()}
    offsets = np.unravel_index(marginal.elements[at], marginal.shape)[0]
    for row in offsets + table.length - marginal.shape[0]:  # from the end, as old rows may be summarised
        held = {name: each for name, each in inputs.items() if row >= old and each.codes[row] >= 0}
        words = {name: str(each.names[each.codes[row]]) for name, each in held.items()}
        yield ", ".join(word + " (new)" * (word in new.get(name, ())) for name, word in words.items())


def _inputs(problem: Problem) -> dict[str, Labels]:
    assert problem.dataset.forecast
    table, index = problem.dataset.forecast[0], problem.dataset.index
    return {
        name: each
        for name, each in table.labels.items()
        if name != index and each.codes.shape == (table.length,)
    }


def _words(labels: Labels, rows: slice) -> list[str]:
    return list(map(str, labels.take(rows).names.tolist()))
