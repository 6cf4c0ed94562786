"""The output of `run`: what is observed, each variable's marginal, the fitted values and the evidence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.data import Labels
from gaussdsl.data.datasets.dataset import columns
from gaussdsl.errors import listed
from gaussdsl.numeric.blocks.known import improper_priors
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.queries.result import Result
from gaussdsl.present.formats import SERIES_ROWS, Heading, PageItem, escaped, page_html, page_table
from gaussdsl.present.moments import MATRIX_COLUMNS, covariance_page, covariance_record, exact_posterior_cov
from gaussdsl.present.output import BATCH, LazyList, Record, Sheet, batched
from gaussdsl.present.summaries import (
    Excerpt,
    Listing,
    Row,
    element_name,
    footnotes,
    listing_sheet,
    summary_table,
)
from gaussdsl.present.words import every_row_hint, left_out_hint, observed_sentence, rounded, three_decimals
from gaussdsl.program.display import event_text, vanishing_variances

if TYPE_CHECKING:
    from gaussdsl.numeric.hyper import Maximum
    from gaussdsl.numeric.queries.sequential import Sequential
    from gaussdsl.present.joint_mode import JointModeOutput

TIES = 3  # other maxima of the evidence that a page lists
SAME_FIT = 0.01  # fitted values that are within so many standard errors count as equal
FEW_TABLES = 4  # elements of a count, each of whose tables is shown beside its summaries
FOLDED_ROWS = 5_000  # a report holds an array in full up to this length


class RunOutput:
    """Of the variables that are reported, unless other `marginals` are given.

    The page cuts no array of up to `uncut` elements.
    """

    def __init__(
        self,
        result: Result,
        level: float = 0.95,
        cov: bool = False,
        steps: Sequential | None = None,
        marginals: Sequence[Marginal] | None = None,
        uncut: float = 0,
        mode: JointModeOutput | None = None,
    ) -> None:
        self.result, self.level, self.uncut, self.mode = result, level, uncut, mode
        shown = map(result.marginal, result.names) if marginals is None else marginals
        self.listings = [Listing(marginal, level) for marginal in shown]
        self.cov = result.cov(result.names) if cov else None
        self.steps = StepsOutput(steps, level) if steps else None

    def page(self) -> Iterator[PageItem]:
        yield self._observed()
        tables = tables_of(self.listings, self.result.bound, self.uncut)
        for rows in tables:
            yield from summary_table(rows, self.level)
        yield from self._fitted()
        if self.steps:
            step_tables = self.steps.tables(self.uncut)
            yield from self.steps.section(step_tables)
            tables += step_tables
        notes = [*self._notes(), *footnotes(list(chain(*tables)))]
        if self.mode:
            yield from self.mode.section()
            notes = [*self.mode.notes(), *notes]
        if self.cov and self.cov.index:
            methods = {"exact": "", "fitted": ", by the delta method"}
            by = methods.get(self.cov.method, f", by {self.cov.method}")
            exact = partial(exact_posterior_cov, self.result)
            yield from covariance_page(self.cov.index, self.cov.spread, exact, by, uncut=self.uncut)
            if len(self.cov.index) > max(MATRIX_COLUMNS, self.uncut):
                notes.append(every_row_hint())
        yield from dict.fromkeys(notes)

    def remarks(self) -> Iterator[PageItem]:
        yield self._observed()
        yield from self._fitted()
        for name, labels in _new_groups(self.result.bound).items():
            yield f"Predicted for a new group: no row of the data has the {name} {listed(labels, last='or')}."
        if self.mode:
            yield self.mode.remark()
        yield from self._notes()

    def record(self) -> Record:
        result = self.result
        found: Record = {
            "observed": result.observed,
            "missing": result.bound.missing_counts,
            "dropped": result.bound.dataset.dropped,
            "log_evidence": result.log_evidence,
            "fitted": result.fitted,
        }
        if result.fitted:
            found |= {"fitted_se": result.errors, "fitted_on_boundary": result.boundary}
        if result.bound.dataset.forecast:
            found["new_groups"] = _new_groups(result.bound)
        if result.ties:
            found["fitted_ties"] = result.ties
        found["variables"] = {each.name: each.record() for each in self.listings}
        if self.cov:
            matrix = {"index": self.cov.index, "method": self.cov.method, "matrix": self.cov.spread.cov}
            found["cov"] = matrix | covariance_record(self.cov.spread)
        if self.mode:
            found["most_probable"] = self.mode.record()
        if self.steps:
            found["steps"] = self.steps.record()
        return found

    def sheet(self) -> Sheet:
        if self.steps:
            return self.steps.sheet()
        further = [self.mode.columns(each.marginal) if self.mode else {} for each in self.listings]
        if self.cov:
            whole = {
                f"{word}[{name}]": matrix[:, k]
                for word, matrix in (("cov", self.cov.spread.cov), ("corr", self.cov.spread.corr))
                for k, name in enumerate(self.cov.index)
            }
            starts = np.cumsum([0, *(each.count for each in self.listings)])
            for own, (a, b) in zip(further, pairwise(starts), strict=True):
                own |= {key: column[a:b] for key, column in whole.items()}
        return listing_sheet(self.listings, further=further)

    def _observed(self) -> str:
        bound = self.result.bound
        if not self.result.observed:
            if bound.program.constraints:
                return "There is no data, so these are the marginals of the prior, given its constraints."
            return "Nothing is observed, so these are the marginals of the prior."
        return observed_sentence(self.result.observed, bound.missing_counts, bound.dataset.dropped)

    def _fitted(self) -> Iterator[PageItem]:
        """The fitted values. Of a covariance matrix, the upper triangle."""
        result, rows = self.result, []
        for name, values in result.fitted.items():
            errors = np.broadcast_to(result.errors.get(name, np.nan), values.shape)
            note = "on its boundary" if name in result.boundary else ""
            for at in (at for at in np.ndindex(values.shape) if list(at) == sorted(at)):
                index, error = ",".join(str(k + 1) for k in at), float(errors[at])
                se = rounded(error, error) if np.isfinite(error) else ""
                rows.append([element_name(name, index), rounded(float(values[at]), error), se, note])
        if rows:
            yield Heading("Fitted by maximum evidence")
            yield page_table(["", "value", "standard error", ""], rows, [0, -1])

    def _notes(self) -> Iterator[str]:
        result = self.result
        if result.observed:
            yield _evidence_note(result)
        if result.fitted:
            yield "The sds and intervals treat the fitted values as known."
            yield from (_tie_note(maximum) for maximum in result.maxima if maximum.ties)
            yield from _zero_variance_notes(result)
        if self.cov and self.cov.method == "draws":
            yield "Covariances with no closed form are estimated from draws, so their last digits are noise."


def result_html(result: Result, level: float = 0.95) -> str:
    """The posterior table for a report, and under it a fold with all of each array that it cuts short."""
    output, folds = RunOutput(result, level), []
    for each in output.listings:
        short, full = (tables_of([each], result.bound, uncut) for uncut in (0, FOLDED_ROWS))
        if sum(map(len, full)) > sum(map(len, short)):
            title = f"<summary>All of {escaped(each.name)}</summary>"
            tables = (table for rows in full for table in summary_table(rows, level))
            folds.append(f"<details>{title}{page_html(tables)}</details>")
    page = [item for item in output.page() if item != every_row_hint()]
    if any(each.count > FOLDED_ROWS for each in output.listings):
        page.append(left_out_hint())
    return "\n".join([page_html(page), *folds])


def tables_of(listings: Sequence[Listing], bound: Bound, uncut: float = 0) -> list[list[Row]]:
    """The rows of summaries, those of the probabilities of events, and a table for each array of classes."""
    summaries: list[Row] = []
    events: list[Row] = []
    classes: list[list[Row]] = []
    for each in (each for each in listings if each.count):
        excerpt, marginal = Excerpt(each, uncut), each.marginal
        labels = dict(zip(excerpt.names, _row_labels(bound, marginal, excerpt.shown), strict=False))
        if event := event_text(bound.program, each.name):
            events += _finished(excerpt, excerpt.probabilities(event), labels)
        elif marginal.has_classes and each.count > 1:
            classes.append([*_finished(excerpt, excerpt.classes(), labels), *excerpt.mean_of_classes()])
        elif marginal.is_nominal:
            events += _finished(excerpt, excerpt.categories(), labels)
        elif marginal.has_classes and not marginal.categories:  # a Bernoulli
            events += _finished(excerpt, excerpt.probabilities("is 1"), labels)
        else:
            summaries += _finished(excerpt, excerpt.summaries(), labels)
            if marginal.is_tabulated and marginal.categories and each.count <= FEW_TABLES:
                events += excerpt.categories(_dated_steps(bound, each.name))
            events += _finished(excerpt, excerpt.point_masses(), labels)
    return [rows for rows in (summaries, events, *classes) if rows]


def _dated_steps(bound: Bound, name: str) -> Axis | None:
    """The named rows, if any, among which a variable is the position of a change."""
    from gaussdsl.program.structure import thresholded

    vectors = (vector for vector, is_column in thresholded(bound.program, name) if not is_column)
    return next((axis for vector in vectors for axis in bound.layout.axes(vector)[:1] if axis.rows), None)


def _finished(excerpt: Excerpt, rows: Iterable[Row], labels: Mapping[str, str]) -> list[Row]:
    """With the labels of any predicted rows, and an ellipsis for the elements that are left out."""
    labelled = [row | {"for": labels[row[""]]} if row[""] in labels else row for row in rows]
    return excerpt.with_ellipsis(labelled)


# Notes on the evidence and the fit


def _evidence_note(result: Result) -> str:
    evidence = f"Log evidence: {three_decimals(result.log_evidence)}"
    priors = improper_priors(result.bound, result.bound.program.variables)
    names = dict.fromkeys(prior.name for prior in priors)
    noun = "priors" if len(names) > 1 else "prior"
    return f"{evidence} (restricted, under the improper {noun} of {listed(names)})" if names else evidence


def _tie_note(maximum: Maximum) -> str:
    places = [listed(_differing_values(maximum, tie)) for tie in maximum.ties[:TIES]]
    more = ", and elsewhere" if len(maximum.ties) > TIES else ""
    return (
        f"The fit is not unique: the evidence is equally high at {', and at '.join(places)}{more}. "
        "These results are for the values in the table. To choose, give `fit` a range that holds just "
        "one summit, or observe an inequality. To keep them all, give a prior in place of `fit`."
    )


def _differing_values(maximum: Maximum, tie: Mapping[str, Floats]) -> Iterator[str]:
    for name, value in tie.items():
        error = float(np.max(maximum.errors[name]))
        if np.abs(value - maximum.values[name]).max() > np.nan_to_num(SAME_FIT * error):
            yield f"another {name}" if value.ndim else f"{name} = {rounded(float(value), error)}"


def _zero_variance_notes(result: Result) -> Iterator[str]:
    bound = result.bound
    for zero in (name for name in result.boundary if not result.fitted[name].any()):
        if names := [name for name in vanishing_variances(bound.program, zero) if name not in bound.observed]:
            yield (
                f"{zero} is fitted as 0, which leaves {listed(names)} no variation about its prior mean. "
                "Elements that share that mean are equal, so comparisons and ranks among them are ties. "
                f"To avoid that, give {zero} a prior in place of fit."
            )


# The labels of the rows that are predicted


def _new_groups(bound: Bound) -> dict[str, list[str]]:
    """For each column of the rows to predict, the labels that no row of the data has."""
    if not bound.dataset.forecast:
        return {}
    old, inputs, found = bound.dataset.forecast[1], _label_inputs(bound), {}
    for name, labels in inputs.items():
        index_sets = bound.program.picked_by(name)
        if any(each.lagged for each in index_sets):
            continue
        lookups = (ref.name for each in index_sets for ref in each.lookups)
        alike = {name, *lookups} & inputs.keys()  # as home and away are
        seen = set().union(*(_labels_in(inputs[each], slice(old)) for each in alike))
        if bound.summary and not index_sets:
            seen.update(labels.categories)  # those of the rows that are gone
        if new := _labels_in(labels, slice(old, None)) - seen:
            found[name] = sorted(new)
    return found


def _row_labels(bound: Bound, marginal: Marginal, shown: Ints) -> Iterator[str]:
    """The labels, such as of its group, in the row that each of the shown elements predicts."""
    if not bound.dataset.forecast or marginal.name not in bound.observed or not marginal.axes:
        return
    table, old = bound.dataset.forecast
    if marginal.name not in columns(table) or marginal.axes[0].labels is not None:
        return
    inputs, new = _label_inputs(bound), {name: set(labels) for name, labels in _new_groups(bound).items()}
    offsets = np.unravel_index(marginal.elements[shown], marginal.shape)[0]
    for row in offsets + table.length - marginal.shape[0]:  # from the end, as old rows may be summarised
        given = {name: each for name, each in inputs.items() if row >= old and each.codes[row] >= 0}
        texts = ((name, str(each.names[each.codes[row]])) for name, each in given.items())
        yield ", ".join(f"{text} (new)" if text in new.get(name, ()) else text for name, text in texts)


def _label_inputs(bound: Bound) -> dict[str, Labels]:
    """The columns of labels in the table that ends in the rows to predict, less the one that names rows."""
    assert bound.dataset.forecast
    table, index = bound.dataset.forecast[0], bound.dataset.index
    named = table.labels.items()
    return {name: each for name, each in named if name != index and each.codes.shape == (table.length,)}


def _labels_in(labels: Labels, rows: slice) -> set[str]:
    return set(map(str, labels.take(rows).names.tolist()))


class StepsOutput:
    """The prior, and then the posterior after each row."""

    def __init__(self, steps: Sequential, level: float = 0.95) -> None:
        self.steps, self.level = steps, level
        self.listings = [Listing(track, level) for track in steps.tracks.values()]

    def page(self) -> Iterator[PageItem]:
        tables = self.tables()
        yield from self.section(tables)
        yield from footnotes(list(chain(*tables)))

    def tables(self, uncut: float = 0) -> list[list[Row]]:
        """One of summaries, and one for each variable that has the probabilities of its classes instead."""
        tables: list[list[Row]] = [[]]
        for each in self.listings:
            excerpt, has_classes = Excerpt(each, uncut, 2 * SERIES_ROWS), each.marginal.has_classes
            steps = self.steps.tracks[each.name].step[excerpt.shown].tolist()
            found = zip(steps, excerpt.classes() if has_classes else excerpt.summaries(), strict=True)
            numbered = [{"step": str(k), "after": self._row_name(k)} | row for k, row in found]
            if has_classes:
                tables.append(excerpt.with_ellipsis(numbered))
            else:
                tables[0] += excerpt.with_ellipsis(numbered)
        return [rows for rows in tables if rows]

    def section(self, tables: list[list[Row]]) -> Iterator[PageItem]:
        if tables:
            yield Heading("Step by step: the prior at step 0, then the posterior after each row")
        for rows in tables:
            yield from summary_table(rows, self.level)

    def _row_name(self, step: int) -> str:
        """What --index calls a row."""
        axis = self.steps.axis
        if axis and axis.rows and step > 0 and step in axis.positions:
            return axis.names(np.array([step - axis.positions.start]))[0]
        return ""

    def record(self) -> LazyList:
        """A `variables` object for each step."""
        for each in self.listings:
            each.summaries  # noqa: B018  (a fault must come before any output does)
        return LazyList(self._batches())

    def _batches(self) -> Iterator[Record | list[Any]]:
        """Neighbouring steps that list as many elements have one form, and are written together."""
        count, tracks = self.steps.rows + 1, self.steps.tracks.values()
        found = [np.searchsorted(track.step, np.arange(count + 1)) for track in tracks]
        starts = np.array(found, int).reshape(-1, count + 1)  # of each step among each track's elements
        sizes = np.diff(starts)
        changes = np.flatnonzero(np.diff(sizes).any(axis=0)) + 1
        for first, last in pairwise([0, *changes, count]):
            for some in batched(last - first, 1 + BATCH // (1 + sizes[:, first].sum())):
                step, length = first + some.start, some.stop - some.start
                spans = zip(self.listings, starts[:, step], sizes[:, step], strict=True)
                batch = {each.name: each.step_records(at, size, length) for each, at, size in spans if size}
                yield batch or [{}] * length

    def sheet(self) -> Sheet:
        return listing_sheet(self.listings, steps=[track.step for track in self.steps.tracks.values()])
