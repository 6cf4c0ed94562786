"""The labels of the rows that are predicted, and which of those labels the data has never held."""

from collections.abc import Iterator

import numpy as np

from gaussdsl.arrays import Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.data import Labels
from gaussdsl.data.dataset import columns
from gaussdsl.errors import listed
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.program import Ref


def new_groups(bound: Bound) -> dict[str, list[str]]:
    """For each column of the rows to predict, the labels that no row of the data has."""
    if not bound.dataset.forecast:
        return {}
    old, inputs, found = bound.dataset.forecast[1], _inputs(bound), {}
    index_sets = bound.layout.program.index_sets
    lookups = {
        index_set: {ref.name for ref in index_set.reads if isinstance(ref, Ref)} for index_set in index_sets
    }
    for name, labels in inputs.items():
        axes = [index_set for index_set in index_sets if name in lookups[index_set]]
        if any(index_set.lagged for index_set in axes):
            continue
        same_groups = {name}.union(*(lookups[index_set] for index_set in axes))  # as home and away have
        seen = {word for each in same_groups & inputs.keys() for word in _words(inputs[each], slice(old))}
        if bound.summary and not axes:
            seen.update(labels.categories)  # those of the rows that are gone
        found[name] = sorted(set(_words(labels, slice(old, None))) - seen)
    return {name: words for name, words in found.items() if words}


def note(bound: Bound) -> Iterator[str]:
    for name, words in new_groups(bound).items():
        yield f"Predicted for a new group: no row of the data has the {name} {listed(words, last='or')}."


def groups(bound: Bound, marginal: Marginal, at: Ints) -> Iterator[str]:
    """The labels, such as of its group, in the row that each of these elements predicts."""
    if not bound.dataset.forecast or marginal.name not in bound.observed or not marginal.axes:
        return
    table, old = bound.dataset.forecast
    if marginal.name not in columns(table) or marginal.axes[0].labels is not None:
        return
    inputs, new = _inputs(bound), {name: set(words) for name, words in new_groups(bound).items()}
    offsets = np.unravel_index(marginal.elements[at], marginal.shape)[0]
    for row in offsets + table.length - marginal.shape[0]:  # from the end, as old rows may be summarised
        held = {name: each for name, each in inputs.items() if row >= old and each.codes[row] >= 0}
        words = {name: str(each.names[each.codes[row]]) for name, each in held.items()}
        yield ", ".join(word + " (new)" * (word in new.get(name, ())) for name, word in words.items())


def _inputs(bound: Bound) -> dict[str, Labels]:
    assert bound.dataset.forecast
    table, index = bound.dataset.forecast[0], bound.dataset.index
    return {
        name: each
        for name, each in table.labels.items()
        if name != index and each.codes.shape == (table.length,)
    }


def _words(labels: Labels, rows: slice) -> list[str]:
    return list(map(str, labels.take(rows).names.tolist()))
