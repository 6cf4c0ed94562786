"""Marginals as the rows of a table: the closed form, and summaries with the digits that the sd allows."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.present.listing import SUMMARIES, Listing
from gaussdsl.present.output import GAP, MOST, ORDINARY, PageItem, PageTable, ends, every_row
from gaussdsl.present.words import ABSENT, beside, number, percent, probability, trimmed

LOCATIONS = {"mean", "loc", "low", "high", "minimum"}  # parameters in the variable's own units
TOO_HEAVY = {
    "exact": "for that moment to exist",
    "quadrature": "for its integral to converge",
    "draws": "for draws to estimate it",
}
Row = dict[str, str]


class Excerpt:
    """The first and last elements of a variable, or all if they are few or at most `whole`."""

    def __init__(self, listing: Listing, whole: float = 0, most: int = MOST) -> None:
        series = listing.marginal.data is None and any(axis.lagged for axis in listing.marginal.axes)
        self.listing, self.whole = listing, max(whole, 0 if series else ORDINARY)
        self.positions = ends(listing.count, most, self.whole)
        self.at: Ints = np.array([k for k in self.positions if k is not None], int)
        self.index = [listing.marginal.index(slice(k, k + 1))[0] for k in self.at]
        self.names = [element(listing.name, index) for index in self.index]

    def with_gap(self, rows: Sequence[Row]) -> list[Row]:
        if None not in self.positions:
            return list(rows)
        half = len(rows) // 2
        return [*rows[:half], {"": f"{GAP} {self.listing.count - len(self.at):,} more"}, *rows[half:]]

    def summaries(self) -> Iterator[Row]:
        listing = self.listing
        found = listing.summaries_at(self.at)
        with np.errstate(invalid="ignore"):  # both ends may be infinite
            width = (found["upper"] - found["lower"]) / 3
        spreads = np.fmin(found["sd"], np.where(width > 0, width, np.nan))
        finest = spreads[spreads > 0].min(initial=math.inf)  # like elements get like digits
        for k, name in enumerate(self.names):
            values = {key: float(column[k]) for key, column in found.items()}
            spread = max(finest, spreads[k] / 10) if spreads[k] > 0 else 0
            cells = {key: self._cell(key, values, spread) for key in values}
            form = self._form(k, spread)
            if math.isnan(values["median"]) and math.isnan(values["mean"]):
                form = f"{form} improper".strip() if self._is_improper(k) else form
            yield {"": name, "distribution": form, **cells, "method": listing.method}

    def _is_improper(self, k: int) -> bool:
        law = self.listing.marginal.law
        return not (law and law.family.rank and law.proper.ravel()[self.at[k] // self.listing.joint])

    def _cell(self, key: str, values: Mapping[str, float], spread: float) -> str:
        value = values[key]
        if key == "se":
            if math.isnan(value) and self.listing.method == "fitted":  # on a boundary
                return ""
            return beside(value, min(spread, 10 * value) or value) if value else "0"
        if math.isnan(value) and math.isnan(values["median"]):  # improper, or off a matrix's diagonal
            return ""
        if self.listing.family == "Categorical" or (key == "mode" and self.listing.method == "draws"):
            return ""
        if self.listing.marginal.discrete and key not in ("mean", "sd"):
            return number(value, 15)
        if values["lower"] >= 0 and 0 < value < spread / 50:  # or what is positive would read as 0
            return number(value, 2)
        return beside(value, spread)

    def _form(self, k: int, spread: float) -> str:
        """`N(mean=2.9, var=2.1)`. An element of a vector gets its own entries: `Dirichlet(alpha[B]=3)`."""
        marginal, law, row = self.listing.marginal, self.listing.marginal.law, self.at[k]
        if law is None:
            return ""
        offsets = np.unravel_index(marginal.elements[row], marginal.shape)[::-1][: law.family.rank][::-1]
        axes = marginal.axes[len(marginal.axes) - len(offsets) :]
        own = [axis.names(np.array([at]))[0] for axis, at in zip(axes, offsets, strict=True)]
        written = []
        for parameter in law.family.parameters:
            name, value = parameter.name, self.listing.params[parameter.name][row]
            subscripts = (own * 2)[: parameter.rank]
            value = value[offsets[0]] if own and value.ndim else value
            if np.isnan(value).any():
                return ""
            text = _parameter(value, spread if name in LOCATIONS else 0)
            written.append(f"{element(name, ','.join(subscripts))}={text}")
        return f"{law.family.name}({', '.join(written)})"

    def chances(self, event: str) -> Iterator[Row]:
        """Of a comparison."""
        found = self.listing.summaries_at(self.at)
        for k, name in enumerate(self.names):
            error = (
                {"se": number(found["se"][k], 2)} if "se" in found and self.listing.method != "fitted" else {}
            )
            chance = _chance(found["mean"][k], found["se"][k] if error else 0, self.listing.method)
            yield {"": name, "event": event, "probability": chance, **error, "method": self.listing.method}

    def categories(self) -> Iterator[Row]:
        """Of a Categorical, whose mean would be that of arbitrary codes. Of many, the most probable."""
        listing, labels = self.listing, self.listing.categories or []
        cut = len(labels) > max(MOST, self.whole)
        for row, name in zip(self.at, self.names, strict=True):
            chances = listing.params["p"][row]
            shown = np.argsort(-chances, kind="stable")[: MOST // 2] if cut else np.arange(len(labels))
            for k in shown:
                chance = probability(chances[k])
                yield {"": name, "event": f"is {labels[k]}", "probability": chance, "method": listing.method}
            if cut:
                yield {"": f"{GAP} {len(labels) - len(shown):,} more"}


def element(name: str, index: str) -> str:
    return f"{name}[{index}]" if index else name


def _chance(p: float, se: float, method: str) -> str:
    """An event that no draw had is under 3 / n with 95% confidence, which is about twice its se."""
    if method == "quadrature" and p in (0, 1):
        return f"~{p:.0f}"
    if se and p in (0, 1):
        bound = float(f"{2.12 * se:.1e}")
        return f"> {probability(1 - bound)}" if p else f"< {probability(bound)}"
    return probability(p)


def _parameter(value: Floats, spread: float) -> str:
    if np.ndim(value):
        return f"[{', '.join(GAP if k is None else _parameter(value[k], 0) for k in ends(len(value), 6))}]"
    if math.isclose(float(f"{value:.6g}"), value, rel_tol=1e-12):
        return number(float(value), 6)
    return trimmed(beside(float(value), spread)) if spread else number(float(value))


def tabulated(rows: Sequence[Row], level: float, first: Sequence[str] = ()) -> Iterator[PageItem]:
    """Without the median and the mode where they only repeat the mean."""
    if not rows:
        return
    keys = [*first, "", "for", "distribution", "event", "probability", *SUMMARIES, "se", "method"]
    if all(row.get(key, "") in (row.get("mean"), "") for row in rows for key in ("median", "mode")):
        keys = [key for key in keys if key not in ("median", "mode")]
    tails = {"lower": percent((1 - level) / 2), "upper": percent((1 + level) / 2)}
    left = ("", "for", "distribution", "event", "method", *first[1:])
    words = [k for k, key in enumerate(keys) if key in left]
    yield PageTable.of(
        [tails.get(key, key) for key in keys], [[r.get(key, "") for key in keys] for r in rows], words
    )


def footnotes(rows: Sequence[Row]) -> Iterator[str]:
    if any(row.get(key) == ABSENT for row in rows for key in ("mean", "sd")):
        methods = {row.get("method") for row in rows if ABSENT in (row.get("mean"), row.get("sd"))}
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
    if any(len(row) == 1 for row in rows):
        yield every_row()
