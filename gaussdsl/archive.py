"""Today's posterior as tomorrow's prior: saving it, and resuming it with the same model and new data."""

from dataclasses import replace
from typing import Any

import networkx as nx

from gaussdsl.compiler.separation import separation
from gaussdsl.errors import DataError, ModelError, Span
from gaussdsl.files import Path
from gaussdsl.language import Define, Draw, Fit, Infer
from gaussdsl.model import Model
from gaussdsl.numeric.binding import continuing
from gaussdsl.numeric.binding.problem import Problem
from gaussdsl.numeric.result import Result
from gaussdsl.numeric.streaming import container
from gaussdsl.numeric.streaming.receipts import refuse_repeat
from gaussdsl.posterior import Posterior


def save(path: Path, problem: Problem) -> None:
    if problem.prior:
        raise DataError("a prior has absorbed no data, so there is nothing to save")
    container.write(path, problem.graph.recipe, continuing.compressed(problem))


def resume(path: Path, *data: Any, model: Model | None = None, **values: Any) -> Posterior:
    """A saved posterior with any further data: the same as one run on all of it.

    A `model` must be the saved one, but for its layout and the questions that it asks.
    """
    recipe, dataset = container.read(path)
    if model is not None:
        changed = f"the model has changed since {path} was saved"
        _require_same(Model(recipe.text, recipe.name, recipe.settings), model, changed)
        recipe = replace(recipe, text=model.text, name=model.name)
        if dataset.summary and not separation(recipe.graph(), dataset.summary.columns):
            raise ModelError(f"{changed}: it now reads rows that were summarised")
    problem = Problem(recipe.graph(), dataset)
    if data or values:
        problem = continuing.updated(problem, [*data, values] if values else data)
        for receipt in problem.dataset.receipts[len(dataset.receipts) :]:
            refuse_repeat(receipt, dataset.receipts)
    return Posterior(Model(recipe.text, recipe.name, recipe.settings), Result(problem))


def _require_same(saved: Model, model: Model, changed: str) -> None:
    """A setting need not be repeated."""
    ours, theirs = _meanings(model), _meanings(saved)
    settings = {each.target.name: each.value for each in saved.settings}
    added = [span for meaning, span in ours.items() if meaning not in theirs]
    added += [each.span for each in model.settings if settings.get(each.target.name) != each.value]
    lost = [span for meaning, span in theirs.items() if meaning not in ours]
    fix = "restore the model, or run the new one on all the data"
    if added:
        raise ModelError(f"{changed}: this is not in the saved one", added[0], fix)
    if lost:
        raise ModelError(f"{changed}: it has lost {lost[0].text}", fix=fix)


def _meanings(model: Model) -> dict[Any, Span]:
    """What each statement says, but for `infer` and the derived quantities that nothing depends on."""
    graph, said = model.graph, {}
    needed = graph.random | graph.derived & {ref.name for s in graph.observations for ref in s.references}
    questions = graph.derived.difference(needed, *(nx.ancestors(graph.names, name) for name in needed))
    for s in model.statements:
        kind = s.distribution if isinstance(s, Draw) else s.name if isinstance(s, Fit) else type(s)
        if not (isinstance(s, Infer) or (isinstance(s, Define) and s.target.name in questions)):
            said[kind, s.targets, s.operands, s.loops] = s.span
    return said
