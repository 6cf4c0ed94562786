"""Today's posterior as tomorrow's prior: saving it, and resuming it with the same model and new data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gaussdsl.api import saved_format
from gaussdsl.binding import continuing
from gaussdsl.binding.bound import Bound, bind
from gaussdsl.binding.matching import require_held_text
from gaussdsl.compiler.separation import separation
from gaussdsl.data.datasets.dataset import Dataset
from gaussdsl.data.datasets.fingerprint import row_hashes
from gaussdsl.data.datasets.repeat_guard import dates_are_within, lost_sources
from gaussdsl.errors import DataError, ModelError, Span, listed, worded
from gaussdsl.files import Path
from gaussdsl.language import Define, Draw, Fit, Infer, build, parse
from gaussdsl.language.expressions import references
from gaussdsl.language.graph import ModelSource
from gaussdsl.language.settings import setting
from gaussdsl.numeric.streaming.datasets import compressed, summarise
from gaussdsl.program import roles


def save(path: Path, bound: Bound) -> None:
    """It replaces a saved posterior only if no rows are lost by that."""
    if bound.prior:
        raise DataError("a prior has absorbed no data, so there is nothing to save")
    source, dataset = bound.program.source, compressed(bound).detached()
    with saved_format.locked(path):
        old = saved_format.existing(path)
        if old and (lost := _lost(*old, bound)):
            resuming = worded(f"pass --resume {path}", f"carry on from gaussdsl.resume({str(path)!r})")
            raise DataError(
                f"{path} holds rows that this posterior lacks, from {listed(lost)}, so it is not replaced",
                fix=f"to add to them, {resuming}; to start afresh, delete it or choose another name",
            )
        saved_format.write(path, source, dataset)


def _lost(source: ModelSource, saved: Dataset, bound: Bound) -> list[str]:
    """The sources of a saved posterior whose rows are not all in a bound model's data."""
    dataset = bound.dataset.without_forecast()
    lost = [record.name for record in lost_sources(dataset.records, saved.records)]
    if lost == [saved_format.SAVED] and len(saved.records) == len(dataset.records) + 1 > 1:
        # Format version 1 lists only files. With the same files and as many values, it had nothing else.
        is_held = bind(build(source), saved).counts == bound.counts
    else:
        is_held = not lost or _holds(dataset, saved, roles(build(source)).outcomes)
    if is_held:
        lost = []
    if not _observed_in_text(source) <= _observed_in_text(bound.program.source):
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
    mostly_distinct = all(2 * len(rows) > rows.total() > 2 for rows in (ours, theirs))
    return mostly_distinct and theirs <= ours and dates_are_within(saved.records, dataset.records)


def _observed_in_text(source: ModelSource) -> set[object]:
    """The literal values that a model's text and settings observe."""
    observations = build(replace(source, lifted=frozenset())).observations
    literal = (s for s in observations if s.subject and s.value and not any(references(s.value)))
    return {(s.quantity, s.value) for s in literal}


def resumed(path: Path, data: Sequence[object], model: ModelSource | None) -> Bound:
    """The saved model, with the text of `model` if one is given, bound to the saved data and any further."""
    source, dataset = saved_format.read(path)
    label_tests = len(roles(build(source)).equalities)
    if model is not None:
        changed = f"the model has changed since {path} was saved"
        _require_same(ModelSource(source.text, source.name, source.settings), model, changed)
        source = replace(source, text=model.text, name=model.name)
        if dataset.summary and not separation(build(source), dataset.summary.columns):
            raise ModelError(f"{changed}: it now reads rows that were summarised")
    bound = bind(build(source), dataset)
    if data:
        bound = continuing.updated(bound, data, summarise)
    if len(roles(bound.program).equalities) > label_tests:  # a new question may misspell a label
        require_held_text(bound)
    return bound


def _require_same(saved: ModelSource, model: ModelSource, changed: str) -> None:
    """Both must have the same statements. A setting need not be repeated."""
    ours, theirs = _meanings(model), _meanings(saved)
    settings = {each.target.name: each.value for each in map(setting, saved.settings)}
    added = [span for meaning, span in ours.items() if meaning not in theirs]
    added += [s.span for s in map(setting, model.settings) if settings.get(s.target.name) != s.value]
    lost = [span for meaning, span in theirs.items() if meaning not in ours]
    fix = "restore the model, or run the new one on all the data"
    if added:
        raise ModelError(f"{changed}: this is not in the saved one", added[0], fix)
    if lost:
        raise ModelError(f"{changed}: it has lost {lost[0].text}", fix=fix)


def _meanings(source: ModelSource) -> dict[object, Span]:
    """What each statement says, but for `infer` and the derived quantities that nothing depends on."""
    graph = build(source)
    needed = graph.random | graph.derived & {ref.name for s in graph.observations for ref in s.references}
    questions = graph.derived - needed - graph.ancestors(*needed)
    meanings: dict[object, Span] = {}
    for s in parse(source.text, source.name):
        if isinstance(s, Infer) or (isinstance(s, Define) and s.target.name in questions):
            continue
        family = s.distribution if isinstance(s, Draw) else None
        fitted = s.name if isinstance(s, Fit) else None
        meanings[type(s), family, fitted, s.targets, s.operands, s.loops] = s.span
    return meanings
