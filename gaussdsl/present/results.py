"""The output of `run`: what is observed, each variable's marginal, the fitted values and the evidence."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.errors import listed
from gaussdsl.numeric.blocks.known import improper_priors
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.queries.result import Result
from gaussdsl.present import listing, predicted, spreads
from gaussdsl.present.listing import Listing
from gaussdsl.present.output import Heading, PageItem, PageTable, Sheet, every_row
from gaussdsl.present.shown import frame
from gaussdsl.present.summaries import Excerpt, Row, element, footnotes, tabulated
from gaussdsl.present.words import beside, observed
from gaussdsl.program import Define, Program
from gaussdsl.program import expressions as ex

if TYPE_CHECKING:
    from gaussdsl.numeric.hyper import Maximum
    from gaussdsl.numeric.queries.sequential import Steps

TIES = 3  # other summits that a page lists


class Results:
    """Of the variables that are reported, unless other `marginals` are given.

    The page cuts no array of up to `whole` elements.
    """

    def __init__(
        self,
        result: Result,
        level: float = 0.95,
        cov: bool = False,
        steps: Steps | None = None,
        marginals: Sequence[Marginal] | None = None,
        whole: float = 0,
    ) -> None:
        self.result, self.level, self.whole, self.history = result, level, whole, None
        shown = map(result.marginal, result.names) if marginals is None else marginals
        self.listings = [Listing(marginal, level) for marginal in shown]
        self.cov = result.cov(result.names) if cov else None
        if steps:
            from gaussdsl.present.steps import History

            self.history = History.of(steps, level=level)

    def page(self) -> Iterator[PageItem]:
        yield self._observed()
        rows, chances = lines(self.listings, self.result.bound, self.whole)
        yield from tabulated(rows, self.level)
        yield from tabulated(chances, self.level)
        yield from self._fitted()
        if self.history:
            steps = self.history.lines(self.whole)
            yield from self.history.table(steps)
            rows += steps
        notes = [*self._notes(), *footnotes(rows + chances)]
        if self.cov and self.cov.index:
            by = "the delta method" if self.cov.method == "fitted" else self.cov.method
            method = "" if by == "exact" else f", by {by}"
            yield from spreads.page(self.cov.index, self.cov.spread, method, whole=self.whole)
            notes += [every_row()] * (len(self.cov.index) > max(spreads.WIDEST, self.whole))
        yield from dict.fromkeys(notes)

    def remarks(self) -> Iterator[PageItem]:
        yield self._observed()
        yield from self._fitted()
        yield from predicted.note(self.result.bound)
        yield from self._notes()

    def record(self) -> dict[str, Any]:
        result = self.result
        found: dict[str, Any] = {
            "observed": result.observed,
            "missing": result.bound.missing_counts,
            "dropped": result.bound.dataset.dropped,
            "log_evidence": result.log_evidence,
            "fitted": result.fitted,
        }
        if result.fitted:
            found |= {"fitted_se": result.errors, "fitted_on_boundary": result.boundary}
        if result.bound.dataset.forecast:
            found["new_groups"] = predicted.new_groups(result.bound)
        if result.ties:
            found["fitted_ties"] = result.ties
        found["variables"] = {each.name: each.record() for each in self.listings}
        if self.cov:
            matrix = {"index": self.cov.index, "method": self.cov.method, "matrix": self.cov.spread.cov}
            found["cov"] = matrix | spreads.record(self.cov.spread)
        if self.history:
            found["steps"] = self.history.record()
        return found

    def sheet(self) -> Sheet:
        if self.history:
            return self.history.sheet()
        return listing.sheet(self.listings, after=self._covariances)

    def _covariances(self, of: Listing) -> dict[str, Any]:
        if not self.cov:
            return {}
        start = sum(each.count for each in self.listings[: self.listings.index(of)])
        return {
            f"{word}[{name}]": matrix[start : start + of.count, k]
            for word, matrix in (("cov", self.cov.spread.cov), ("corr", self.cov.spread.corr))
            for k, name in enumerate(self.cov.index)
        }

    def _observed(self) -> str:
        if not self.result.observed:
            return "Nothing is observed, so these are the marginals of the prior."
        bound = self.result.bound
        return observed(self.result.observed, bound.missing_counts, bound.dataset.dropped)

    def _fitted(self) -> Iterator[PageItem]:
        result, rows = self.result, []
        for name, values in result.fitted.items():
            errors = np.broadcast_to(result.errors.get(name, np.nan), values.shape)
            for at in np.ndindex(values.shape):
                if list(at) == sorted(at):
                    index, error = ",".join(str(k + 1) for k in at), float(errors[at])
                    se = beside(error, error) if np.isfinite(error) else ""
                    note = "on its boundary" * (name in result.boundary)
                    rows.append([element(name, index), beside(float(values[at]), error), se, note])
        if rows:
            yield Heading("Fitted by maximum evidence")
            yield PageTable.of(["", "value", "standard error", ""], rows, [0, -1])

    def _notes(self) -> Iterator[str]:
        result = self.result
        if result.observed:
            evidence = f"Log evidence: {beside(result.log_evidence, 0.1)}"
            improper = list(
                dict.fromkeys(
                    cases.name for cases in improper_priors(result.bound, result.bound.program.variables)
                )
            )
            under = f"the improper prior{'s' * (len(improper) > 1)} of {listed(improper)}"
            yield f"{evidence} (restricted, under {under})" if improper else evidence
        if result.fitted:
            yield "The sds and intervals treat the fitted values as known."
            yield from _ties(result)
            yield from _collapsed(result)
        if self.cov and self.cov.method == "draws":
            yield "Covariances with no closed form are estimated from draws, so their last digits are noise."


def labelled_frame(sheet: Sheet) -> Any:
    """With each row under its element's name, such as theta[A]."""
    found = frame(sheet)
    return found.set_axis(list(map(element, found["variable"], found["index"])))


def comparison(program: Program, name: str) -> str | None:
    """The text of the comparison that defines a name, if one does."""
    statements = program.variables[name].statements
    found = [
        s.value.span.text for s in statements if isinstance(s, Define) and isinstance(s.value, ex.Compare)
    ]
    if len(found) < len(statements):
        return None
    return "it holds" if found[1:] else " ".join(found[0].split())


def lines(listings: Sequence[Listing], bound: Bound, whole: float = 0) -> tuple[list[Row], list[Row]]:
    """The rows of summaries, and the rows of probabilities."""
    rows: list[Row] = []
    chances: list[Row] = []
    for each in listings:
        if not each.count:
            continue
        excerpt = Excerpt(each, whole)
        if event := comparison(bound.program, each.name):
            found, table = list(excerpt.chances(event)), chances
        elif each.categories:
            found, table = list(excerpt.categories()), chances
        else:
            found, table = list(excerpt.summaries()), rows
        groups = dict(zip(excerpt.names, predicted.groups(bound, each.marginal, excerpt.at), strict=False))
        table += excerpt.with_gap(
            [row | {"for": groups[row[""]]} if row[""] in groups else row for row in found]
        )
    return rows, chances


def _ties(result: Result) -> Iterator[str]:
    """The other values at which the evidence is as high, for the names in which they differ."""
    for maximum in (maximum for maximum in result.maxima if maximum.ties):
        places = [listed(_values(maximum, tie)) for tie in maximum.ties[:TIES]]
        more = ", and elsewhere" * (len(maximum.ties) > TIES)
        yield (
            f"The fit is not unique: the evidence is equally high at {', and at '.join(places)}{more}. "
            "These results are for the values in the table. To choose, give `fit` a range that holds just "
            "one summit. To keep them all, give a prior in place of `fit`."
        )


def _values(maximum: Maximum, tie: Mapping[str, Floats]) -> Iterator[str]:
    for name, value in tie.items():
        error = float(np.max(maximum.errors[name]))
        if np.abs(value - maximum.values[name]).max() > np.nan_to_num(0.01 * error):
            yield f"another {name}" if value.ndim else f"{name} = {beside(float(value), error)}"


def _collapsed(result: Result) -> Iterator[str]:
    """What follows from each variance that is fitted as 0."""
    bound = result.bound
    for zero in (name for name in result.boundary if not result.fitted[name].any()):
        names = [
            name
            for name, variable in bound.program.variables.items()
            if name not in bound.observed
            and any(_is_multiple(d.params.get("var"), zero, bound.program) for d in variable.draws)
        ]
        if names:
            yield (
                f"{zero} is fitted as 0, which leaves {listed(names)} no variation about its prior mean. "
                "Elements that share that mean are equal, so comparisons and ranks among them are ties. "
                f"To avoid that, give {zero} a prior in place of fit."
            )


def _is_multiple(value: ex.Expr | None, name: str, program: Program) -> bool:
    """Whether it is 0 wherever the name is."""
    match value:
        case ex.Ref() if value.name != name and value.name in program.derived.difference(program.recursive):
            return all(
                _is_multiple(s.operands[0], name, program) for s in program.variables[value.name].statements
            )
        case ex.Ref():
            return value.name == name
        case ex.Binary(op="*" | "/" | "^"):
            factors = [value.left, value.right] if value.op == "*" else [value.left]
            return any(_is_multiple(factor, name, program) for factor in factors)
    return False
