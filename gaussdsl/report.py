"""One page about a model: its text, its diagram, the results, their plots and the derivation."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from gaussdsl.api.model import Model
from gaussdsl.data.datasets.sources import as_data
from gaussdsl.errors import DataError, GaussError
from gaussdsl.present.document import document, fault, image, model_view
from gaussdsl.present.plots import posterior_figure
from gaussdsl.present.results import result_html
from gaussdsl.program import typed_without_data


def report(model: Model, *data: Any, level: float = 0.95) -> str:
    """HTML that works offline. A model that needs data and is given none gets its formulas alone."""
    try:
        result = model.run(*data).result
    except DataError as error:
        if data:
            raise
        observed, numbers, numbers_lead = model.graph.expected_data, {"Results": fault(error)}, False
    else:
        observed = frozenset(result.bound.observed)
        numbers, numbers_lead = {"Results": result_html(result, level)}, bool(observed)
        numbers["Plots"] = _or_why_not(lambda: image(posterior_figure(result, level=level)))
        # The formulas have no use for row names, and would have to hold all the rows that were streamed.
        data = () if result.bound.summary else tuple(replace(as_data(each), index=None) for each in data)
    view = {"Model": model_view(repr(model), typed_without_data(model.graph), observed)}
    formulas = {"Derivation": _or_why_not(lambda: model.derive(*data).html(steps=True))}
    sections = view | numbers | formulas if numbers_lead else view | formulas | numbers
    return document(PurePath(model.name).name, sections)


def _or_why_not(section: Callable[[], str]) -> str:
    """A section's HTML, or in its place the error that stopped it."""
    try:
        return section()
    except GaussError as error:
        return fault(error)
