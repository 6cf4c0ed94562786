"""Today's posterior as tomorrow's prior: saving it, and resuming it with the same model and new data."""

from collections import Counter
from dataclasses import replace
from typing import Any

from gaussdsl.api import container
from gaussdsl.api.model import Model
from gaussdsl.api.posterior import Posterior
from gaussdsl.api.storage import SAVED
from gaussdsl.binding import continuing
from gaussdsl.binding.bound import Bound, bind
from gaussdsl.binding.matching import require_held_text
from gaussdsl.compiler.separation import separation
from gaussdsl.data.dataset import Dataset
from gaussdsl.data.hashing import row_hashes
from gaussdsl.data.provenance import are_within, lacking
from gaussdsl.errors import DataError, ModelError, Span, listed, worded
from gaussdsl.files import Path
from gaussdsl.language import Define, Draw, Expr, Fit, Infer, build
from gaussdsl.language.expressions import references
from gaussdsl.language.settings import ModelSource
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.streaming.datasets import compressed, summarise
from gaussdsl.program import roles


def save(path: Path, bound: Bound) -> None:
    """It replaces a saved posterior only if no rows are lost by that."""
    if bound.prior:
        raise DataError("a prior has absorbed no data, so there is nothing to save")
    source, dataset = bound.program.source, compressed(bound).detached()
    with container.locked(path):
        if (old := container.existing(path)) and (lost := _lost(*old, bound)):
            resuming = worded(f"pass --resume {path}", f"carry on from gaussdsl.resume({str(path)!r})")
            raise DataError(
                f"{path} holds rows that this posterior lacks, from {listed(lost)}, so it is not replaced",
                fix=f"to add to them, {resuming}; to start afresh, delete it or choose another name",
            )
        container.write(path, source, dataset)


def _lost(source: ModelSource, saved: Dataset, bound: Bound) -> list[str]:
    """The sources of a saved posterior whose rows are not all in a problem's data."""
    dataset = bound.dataset.without_forecast()
    lost = [receipt.name for receipt in lacking(dataset.receipts, saved.receipts)]
    if lost == [SAVED] and len(saved.receipts) == len(dataset.receipts) + 1 > 1:
        # Format version 1 lists only files. With the same files and as many values, it had nothing else.
        is_held = bind(build(source), saved).counts == bound.counts
    else:
        is_held = not lost or _holds(dataset, saved, roles(build(source)).outcomes)
    if is_held:
        lost = []
    if not _written(source) <= _written(bound.program.source):
        lost.append("the model's text")
    return list(dict.fromkeys(lost))


def _holds(dataset: Dataset, saved: Dataset, outcomes: set[str]) -> bool:
    """Whether each saved row is among a dataset's, where most rows differ, so that this is no coincidence."""
    if saved.summary or dataset.summary:
        return False
    ours, theirs = (
        Counter(row for table in each.tables for row in row_hashes(table, outcomes).tolist())
        for each in (dataset, saved)
    )
    is_telling = all(2 * len(rows) > rows.total() > 2 for rows in (ours, theirs))
    return is_telling and theirs <= ours and are_within(saved.receipts, dataset.receipts)


def _written(source: ModelSource) -> set[Any]:
    """The values that a model's text and settings observe."""
    graph = build(replace(source, lifted=frozenset()))
    return {(s.quantity, s.value) for s in graph.observations if s.subject and _is_listed(s.value)}


def _is_listed(value: Expr | None) -> bool:
    return value is not None and not any(references(value))


def resume(path: Path, *data: Any, model: Model | None = None, **values: Any) -> Posterior:
    """A saved posterior with any further data: the same as one run on all of it.

    A `model` must be the saved one, but for its layout and the questions that it asks.
    """
    source, dataset = container.read(path)
    compared = len(roles(build(source)).equalities)
    if model is not None:
        changed = f"the model has changed since {path} was saved"
        _require_same(Model(source.text, source.name, source.settings), model, changed)
        source = replace(source, text=model.text, name=model.name)
        if dataset.summary and not separation(build(source), dataset.summary.columns):
            raise ModelError(f"{changed}: it now reads rows that were summarised")
    bound = bind(build(source), dataset)
    if data or values:
        bound = continuing.updated(bound, [*data, values] if values else data, summarise)
    if len(roles(bound.program).equalities) > compared:  # a new question may misspell a label
        require_held_text(bound)
    return Posterior(Model(source.text, source.name, source.settings), Result(bound))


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
    questions = graph.derived.difference(needed, *(graph.ancestors(name) for name in needed))
    for s in model.statements:
        kind = s.distribution if isinstance(s, Draw) else s.name if isinstance(s, Fit) else type(s)
        if not (isinstance(s, Infer) or (isinstance(s, Define) and s.target.name in questions)):
            said[kind, s.targets, s.operands, s.loops] = s.span
    return said
