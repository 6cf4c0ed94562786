"""Marginals as the rows of a table: the closed form, and summaries with the digits that the sd allows."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.present.listing import SUMMARIES, Listing
from gaussdsl.present.output import (
    ARRAY_ROWS,
    ELLIPSIS,
    SERIES_ROWS,
    PageItem,
    every_row_hint,
    head_and_tail,
    page_table,
)
from gaussdsl.present.words import ABSENT, FLOAT_DIGITS, number, percent, probability, rounded

LOCATIONS = {"mean", "loc", "low", "high", "minimum"}  # parameters in the variable's own units
TOP_CATEGORIES = 10  # that are shown of a Categorical with many
VECTOR_ENTRIES = 6  # a parameter that is a vector is shown in full up to this length
RULE_OF_THREE = 2.12  # an event that none of n draws had is under 3 / n with 95% confidence: so many se's
TOO_HEAVY = {
    "exact": "for that moment to exist",
    "quadrature": "for its integral to converge",
    "draws": "for draws to estimate it",
}
Row = dict[str, str]  # the cells by their columns. The element's name is under ""


class Excerpt:
    """The elements of a variable that a page shows: all, if they are few or at most `uncut`, or its ends."""

    def __init__(self, listing: Listing, uncut: float = 0, most: int = SERIES_ROWS) -> None:
        marginal = listing.marginal
        is_latent_series = marginal.data is None and any(axis.lagged for axis in marginal.axes)
        self.listing, self.uncut = listing, uncut if is_latent_series else max(uncut, ARRAY_ROWS)
        positions = head_and_tail(listing.count, most, self.uncut)
        self.shown: Ints = np.array([k for k in positions if k is not None], int)
        self.names = [element_name(listing.name, marginal.index(slice(k, k + 1))[0]) for k in self.shown]

    def with_ellipsis(self, rows: list[Row]) -> list[Row]:
        """With a row in the middle that counts the elements left out, if any are."""
        left_out, half = self.listing.count - len(self.shown), len(rows) // 2
        return [*rows[:half], _more(left_out), *rows[half:]] if left_out else rows

    def summaries(self) -> Iterator[Row]:
        """Each is rounded to its scale: the sd, or a third of the interval where that is less."""
        found = self.listing.summaries_at(self.shown)
        with np.errstate(invalid="ignore"):  # both ends may be infinite
            width = (found["upper"] - found["lower"]) / 3
        scales = np.fmin(found["sd"], np.where(width > 0, width, np.nan))
        finest = scales[scales > 0].min(initial=math.inf)  # like elements get like digits, up to one more
        for k, (row, name) in enumerate(zip(self.shown, self.names, strict=True)):
            values = {key: float(column[k]) for key, column in found.items()}
            scale = max(finest, scales[k] / 10) if scales[k] > 0 else 0
            cells = {key: self._cell(key, values, scale) for key in values}
            form = self._closed_form(row, scale)
            if math.isnan(values["median"]) and math.isnan(values["mean"]) and not self._is_proper_case(row):
                form = f"{form} improper".strip()
            yield {"": name, "distribution": form, **cells, "method": self.listing.method}

    def _is_proper_case(self, row: int) -> bool:
        """Whether an element is of a vector or matrix that is proper, though it has no summaries itself."""
        law = self.listing.marginal.law
        return bool(law and law.family.rank and law.proper.ravel()[row // self.listing.case_size])

    def _cell(self, key: str, values: Mapping[str, float], scale: float) -> str:
        value, marginal, method = values[key], self.listing.marginal, self.listing.method
        if key == "se":
            if math.isnan(value) and method == "fitted":  # on a boundary
                return ""
            return rounded(value, min(scale, 10 * value) or value) if value else "0"
        if math.isnan(value) and math.isnan(values["median"]):  # improper, or off a matrix's diagonal
            return ""
        if (marginal.law and marginal.law.family.categorical) or (key == "mode" and method == "draws"):
            return ""
        if marginal.discrete and key not in ("mean", "sd"):
            return number(value, FLOAT_DIGITS)
        if values["lower"] >= 0 and 0 < value < scale / 50:  # or what is positive would read as 0
            return number(value, 2)
        return rounded(value, scale)

    def _closed_form(self, row: int, scale: float) -> str:
        """`N(mean=2.9, var=2.1)`. An element of a vector gets its own entries: `Dirichlet(alpha[B]=3)`."""
        marginal, law = self.listing.marginal, self.listing.marginal.law
        if law is None:
            return ""
        first = max(0, len(marginal.axes) - law.family.rank)  # of the axes within a case
        offsets = np.unravel_index(marginal.elements[row], marginal.shape)[first:]
        own = [axis.names(np.array([at]))[0] for axis, at in zip(marginal.axes[first:], offsets, strict=True)]
        written = []
        for parameter in law.family.parameters:
            value = self.listing.params[parameter.name][row]
            if own and value.ndim:
                value = value[offsets[0]]
            if np.isnan(value).any():
                return ""
            subscripts = [*own, *own][: parameter.rank]  # a vector's element has a diagonal entry of a matrix
            text = _parameter(value, scale if parameter.name in LOCATIONS else 0)
            written.append(f"{element_name(parameter.name, ','.join(subscripts))}={text}")
        return f"{law.family.name}({', '.join(written)})"

    def probabilities(self, event: str) -> Iterator[Row]:
        """Of a comparison, whose mean is its probability."""
        found, method = self.listing.summaries_at(self.shown), self.listing.method
        has_se = "se" in found and method != "fitted"
        for k, name in enumerate(self.names):
            se = found["se"][k] if has_se else 0
            text = _estimated_probability(found["mean"][k], se, method)
            row = {"": name, "event": event, "probability": text, "method": method}
            yield row | {"se": number(se, 2)} if has_se else row

    def categories(self) -> Iterator[Row]:
        """Of a Categorical, whose mean would be that of arbitrary codes. Of many, the most probable."""
        labels, method = self.listing.categories, self.listing.method
        is_cut = len(labels) > max(SERIES_ROWS, self.uncut)
        for row, name in zip(self.shown, self.names, strict=True):
            p = self.listing.params["p"][row]
            for k in np.argsort(-p, kind="stable")[:TOP_CATEGORIES] if is_cut else range(len(labels)):
                yield {
                    "": name,
                    "event": f"is {labels[k]}",
                    "probability": probability(p[k]),
                    "method": method,
                }
            if is_cut:
                yield _more(len(labels) - TOP_CATEGORIES)


def element_name(name: str, index: str) -> str:
    return f"{name}[{index}]" if index else name


def _more(count: int) -> Row:
    return {"": f"{ELLIPSIS} {count:,} more"}


def _estimated_probability(p: float, se: float, method: str) -> str:
    """A numerical 0 or 1 is not shown as certain."""
    if method == "quadrature" and p in (0, 1):
        return f"~{p:.0f}"
    if se and p in (0, 1):
        bound = float(f"{RULE_OF_THREE * se:.1e}")
        return f"> {probability(1 - bound)}" if p else f"< {probability(bound)}"
    return probability(p)


def _parameter(value: Floats, scale: float) -> str:
    """In full if six digits hold it, and otherwise rounded, with no zeros at the end of its fraction."""
    if np.ndim(value):
        shown = head_and_tail(len(value), VECTOR_ENTRIES)
        return f"[{', '.join(ELLIPSIS if k is None else _parameter(value[k], 0) for k in shown)}]"
    if math.isclose(float(f"{value:.6g}"), value, rel_tol=1e-12):
        return number(float(value), 6)
    if not scale:
        return number(float(value))
    return re.sub(r"\.0*$|(\.\d*?[1-9])0+$", r"\1", rounded(float(value), scale))


def summary_table(rows: Sequence[Row], level: float) -> Iterator[PageItem]:
    """The table of any rows, without the median and the mode where they only repeat the mean."""
    if not rows:
        return
    words = ["after", "", "for", "distribution", "event"]
    keys = ["step", *words, "probability", *SUMMARIES, "se", "method"]
    if all(row.get(key, "") in (row.get("mean"), "") for row in rows for key in ("median", "mode")):
        keys = [key for key in keys if key not in ("median", "mode")]
    tails = {"lower": percent((1 - level) / 2), "upper": percent((1 + level) / 2)}
    cells = [[row.get(key, "") for key in keys] for row in rows]
    yield page_table([tails.get(key, key) for key in keys], cells, map(keys.index, [*words, "method"]))


def footnotes(rows: Sequence[Row]) -> Iterator[str]:
    if methods := {row.get("method") for row in rows if ABSENT in (row.get("mean"), row.get("sd"))}:
        reasons = ", or ".join(words for method, words in TOO_HEAVY.items() if method in methods)
        yield f'"{ABSENT}" for a mean or an sd: the tails are too heavy {reasons}.'
    if any(row.get("mode") == ABSENT for row in rows):
        yield f'"{ABSENT}" for a mode: no single value is the most probable.'
    if any(row.get("method") == "fitted" for row in rows):
        yield (
            '"fitted" marks a function of fitted values. Its sd and se are its standard error by the delta '
            "method, and its interval is the normal approximation."
        )
    if any("se" in row and row["method"] == "draws" for row in rows):
        yield "se is the standard error of a mean or a probability that comes from draws."
    if any("se" in row and row["method"] == "quadrature" for row in rows):
        yield "se beside quadrature is the error of an integral that did not settle to three digits."
    if any(row.get("se") == "0" and row.get("sd") not in ("0", None) for row in rows):
        yield "Where se is 0 the mean and sd are exact, and only the quantiles come from draws."
    if any(len(row) == 1 for row in rows):  # an ellipsis
        yield every_row_hint()
