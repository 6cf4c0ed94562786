"""One variable's summaries: a `Listing` has every digit of every element, and an `Excerpt` rounds a few."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals.marginal import (
    CLASSES,
    Marginal,
    Summariser,
    WholeNumbers,
    require_level,
    standard_error,
)
from gaussdsl.numeric.marginals.mixture import Component
from gaussdsl.present.formats import ELLIPSIS, SERIES_ROWS, PageItem, head_and_tail, page_table
from gaussdsl.present.output import BATCH, Column, LazyList, PerItem, Record, Sheet, batched
from gaussdsl.present.words import ABSENT, FLOAT_DIGITS, every_row_hint, number, percent, probability, rounded

SUMMARIES = ("mean", "sd", "median", "mode", "lower", "upper")
LOCATIONS = {"mean", "loc", "low", "high", "minimum"}  # parameters in the variable's own units
ARRAY_ROWS = 60  # a page shows an array in full up to this length, unless it is a latent series
TOP_CATEGORIES = 10  # that are shown of a variable with many
TOP_CLASSES = 3  # that are shown for each element of an array with many
TERMS = 3  # components of a mixture that are written out, or in an array one fewer
VALUE_COLUMNS = 1_000  # in a spreadsheet, for the table of a variable whose categories are quantities
VECTOR_ENTRIES = 6  # a parameter that is a vector is shown in full up to this length
RULE_OF_THREE = 2.12  # an event that none of n draws had is under 3 / n with 95% confidence: so many se's
TOO_HEAVY = {
    "exact": "for that moment to exist",
    "quadrature": "for its integral to converge",
    "draws": "for draws to estimate it",
}
Row = dict[str, str]  # the cells by their columns. The element's name is under ""
CUT = "cut"  # a key, and no column, of a row that stands for several that are left out


class Listing:
    """A marginal's summaries and parameters by element. `level` is that of the equal-tailed interval."""

    def __init__(self, marginal: Marginal, level: float = 0.95) -> None:
        require_level(level)
        self.marginal, self.name, self.count = marginal, marginal.name, len(marginal.elements)
        self.family, self.method = marginal.family, marginal.method
        self._statistics: dict[str, Summariser] = {
            "mean": lambda law: law.mean,
            "sd": lambda law: np.sqrt(law.var),
            "median": lambda law: law.quantile(0.5),
            "mode": lambda law: law.mode,
            "lower": lambda law: law.quantile((1 - level) / 2),
            "upper": lambda law: law.quantile((1 + level) / 2),
        } | ({"se": standard_error} if marginal.has_se else {})

    @cached_property
    def summaries(self) -> dict[str, Floats]:
        return {key: self.marginal.flat(statistic) for key, statistic in self._statistics.items()}

    def summaries_at(self, rows: Ints) -> dict[str, Floats]:
        """Of a few elements. The laws are cut down first, which spares the other elements' quantiles."""
        if len(rows) == self.count:
            return self.summaries
        law = self.marginal.law
        is_plain = law and "se" not in self._statistics and law.params.keys() == set(law.family.names)
        if not law or not is_plain:
            chosen = self.marginal.select(self.marginal.elements[rows])
            return {key: chosen.flat(statistic) for key, statistic in self._statistics.items()}
        cases, within = np.divmod(rows, self.case_size)
        few = ClosedForm(law.family, {key: value[cases] for key, value in self._case_params.items()})
        return {
            key: np.reshape(statistic(few), (len(rows), -1))[np.arange(len(rows)), within]
            for key, statistic in self._statistics.items()
        }

    @cached_property
    def case_size(self) -> int:
        """The elements in one case: a scalar, or a vector or matrix with a joint distribution."""
        law = self.marginal.law
        return math.prod(law.shape[len(law.shape) - law.family.rank :]) if law else 1

    @cached_property
    def _case_params(self) -> dict[str, Floats]:
        """Each parameter, with the cases as its first axis."""
        law, found = self.marginal.law, {}
        if law is None:
            return {}
        cases = law.shape[: len(law.shape) - law.family.rank]
        for parameter in law.family.parameters:
            value = np.asarray(law.params[parameter.name], float)
            own = value.shape[value.ndim - parameter.rank :]
            found[parameter.name] = np.broadcast_to(value, cases + own).reshape(-1, *own)
        return found

    @cached_property
    def family_params(self) -> dict[str, Floats]:
        """By element. That of a Categorical has a row of `p`, and of a MultiStudentT a row of `scale`."""
        rank, found = self.marginal.law.family.rank if self.marginal.law else 0, {}
        for key, value in self._case_params.items():
            if value.ndim <= rank:  # the elements of a case share it
                found[key] = value.repeat(self.case_size, 0)
            else:
                found[key] = value.reshape(-1, *value.shape[1 + rank :])
        return found

    @property
    def params(self) -> dict[str, Floats]:
        """Those of the family, and the table of any categories."""
        return self.family_params | ({"p": self.marginal.chances} if self.marginal.categories else {})

    @cached_property
    def categories(self) -> list[str]:
        axis = self.marginal.categories
        return axis.names(np.arange(len(axis))) if axis else []

    def record(self) -> Record:
        index = LazyList(map(self.marginal.index, batched(self.count))) if self.marginal.axes else None
        found = self._record(index, self.count, lambda values, single: values[0] if single else values)
        if components := self.count == 1 and self.marginal.components_of(0):
            found["components"] = [
                {"weight": weight, "family": law.family.name, "params": law.shown}
                for weight, law in components
            ]
        return found

    def step_records(self, start: int, size: int, steps: int) -> Record:
        """Of a track: one record that stands for some steps of `size` elements, from the element `start`."""
        rows = slice(start, start + size * steps)

        def by_step(values: Floats, single: bool) -> PerItem:
            values = values[rows].reshape(steps, size, *values.shape[1:])
            return PerItem(values[:, 0] if single else values)

        if not self.marginal.axes[1:]:
            return self._record(None, size, by_step)
        index = self.marginal.index(rows)
        index_by_step = list(zip(*(index[k::size] for k in range(size)), strict=True))
        return self._record(PerItem(index_by_step), size, by_step)

    def _record(
        self, index: LazyList | PerItem | None, size: int, take: Callable[[Floats, bool], object]
    ) -> Record:
        """`take(column, single)` gives a column's entry, which is one number and not a list if `single`.

        That is so for a scalar variable, and for a scalar parameter, such as `df`, of one vector or matrix.
        """
        is_scalar, is_one_case = index is None, 1 < size == self.case_size
        params = {
            key: take(values, is_scalar or (is_one_case and self._case_params[key].ndim == 1))
            for key, values in self.params.items()
        }
        points, masses = self.marginal.atoms
        atoms = {"values": take(points, is_scalar), "p": take(masses, is_scalar)} if masses.size else None
        return {
            "family": self.family,
            "method": self.method,
            **({} if is_scalar else {"index": index}),
            **({"categories": self.categories} if self.categories else {}),
            "params": params or None,
            **({"point_masses": atoms} if atoms else {}),
            **{key: take(values, is_scalar) for key, values in self.summaries.items()},
        }

    def columns(self) -> dict[str, Floats]:
        """The summaries and the parameters, each under its heading in a spreadsheet."""
        found, categories = dict(self.summaries), self.marginal.categories
        is_too_wide = isinstance(categories, WholeNumbers) and len(categories) > VALUE_COLUMNS
        for key, values in (self.family_params if is_too_wide else self.params).items():
            if values.ndim == 1:
                found[f"param_{key}"] = values
            else:
                labels = self.categories or range(1, values.shape[1] + 1)
                found |= {f"param_{key}[{label}]": values[:, k] for k, label in enumerate(labels)}
        points, masses = self.marginal.atoms
        if masses.size:
            found |= {"point": points[:, 0], "point_mass": masses[:, 0]}
        return found


def listing_sheet(
    listings: Sequence[Listing],
    steps: Sequence[Ints] = (),
    further: Sequence[Mapping[str, Array | list[str]]] = (),
) -> Sheet:
    """A row for each element. Each listing may have its `steps` as a first column, and `further` columns."""
    tables: list[dict[str, Array | list[str]]] = [{**each.columns()} for each in listings]
    keys = dict.fromkeys([*SUMMARIES, *(key for table in (*tables, *further) for key in table)])
    for table, more in zip(tables, further, strict=False):
        table |= more

    def batches() -> Iterator[list[Column]]:
        for k, (each, table) in enumerate(zip(listings, tables, strict=True)):
            for rows in batched(each.count, 1 + 8 * BATCH // len(keys)):
                step = [steps[k][rows]] if steps else []
                numbers = (table[key][rows] if key in table else None for key in keys)
                yield [*step, each.name, each.marginal.index(rows), each.family, each.method, *numbers]

    return Sheet([*(["step"] if steps else []), "variable", "index", "family", "method", *keys], batches())


class Excerpt:
    """The elements of a variable that a page shows: all, if they are few or at most `uncut`, or its ends."""

    def __init__(self, listing: Listing, uncut: float = 0, most: int = SERIES_ROWS) -> None:
        marginal = listing.marginal
        is_latent_series = marginal.data is None and any(axis.lagged for axis in marginal.axes)
        self.listing, self.uncut = listing, uncut
        positions = head_and_tail(listing.count, most, uncut if is_latent_series else max(uncut, ARRAY_ROWS))
        self.shown: Ints = np.array([k for k in positions if k is not None], int)
        self.names = [element_name(listing.name, marginal.index(slice(k, k + 1))[0]) for k in self.shown]

    def with_ellipsis(self, rows: list[Row]) -> list[Row]:
        """With a row in the middle that counts the elements left out, if any are."""
        left_out, half = self.listing.count - len(self.shown), len(rows) // 2
        return [*rows[:half], _more(left_out), *rows[half:]] if left_out and rows else rows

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
        """Whether an element is proper, though it has no summaries: a label, or off a matrix's diagonal."""
        law = self.listing.marginal.law
        if self.listing.marginal.is_nominal:
            return True
        return bool(law and law.family.rank and law.proper.ravel()[row // self.listing.case_size])

    def _cell(self, key: str, values: Mapping[str, float], scale: float) -> str:
        value, marginal, method = values[key], self.listing.marginal, self.listing.method
        if key == "se":
            if math.isnan(value) and method == "fitted":  # on a boundary
                return ""
            return rounded(value, min(scale, 10 * value) or value) if value else "0"
        if math.isnan(value) and math.isnan(values["median"]):  # improper, or off a matrix's diagonal
            return ""
        if marginal.is_nominal or (key == "mode" and method == "draws"):
            return ""
        if marginal.discrete and key not in ("mean", "sd"):
            return number(value, FLOAT_DIGITS)
        if values["lower"] >= 0 and 0 < value < scale / 50:  # or what is positive would read as 0
            return number(value, 2)
        return rounded(value, scale)

    def _closed_form(self, row: int, scale: float) -> str:
        """`N(mean=2.9, var=2.1)`. An element of a vector gets its own entries: `Dirichlet(alpha[B]=3)`."""
        marginal, law = self.listing.marginal, self.listing.marginal.law
        if marginal.is_nominal:  # with too many categories for a column each
            k = int(marginal.chances[row].argmax())
            return f"most probably {self._category(k)}: {probability(marginal.chances[row, k])}"
        if law is None:
            return _mixture(marginal.components_of(row) or (), scale, TERMS - (self.listing.count > 1))
        first = max(0, len(marginal.axes) - law.family.rank)  # of the axes within a case
        offsets = np.unravel_index(marginal.elements[row], marginal.shape)[first:]
        own = [axis.names(np.array([at]))[0] for axis, at in zip(marginal.axes[first:], offsets, strict=True)]
        written = []
        for parameter in law.family.parameters:
            value = self.listing.family_params[parameter.name][row]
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

    def point_masses(self) -> Iterator[Row]:
        """The values that have a probability of their own, beside a density."""
        method, (points, masses) = self.listing.method, self.listing.marginal.atoms
        for row, name in zip(self.shown, self.names, strict=True):
            for point, mass in zip(points[row, :TOP_CATEGORIES], masses[row], strict=False):
                if mass:
                    event, text = f"{name} = {number(point, 6)}", _estimated_probability(mass, 0, method)
                    yield {"": name, "event": event, "probability": text, "method": method}

    def categories(self, steps: Axis | None = None) -> Iterator[Row]:
        """A row for each. Of many, the most probable ones, and a row for all the others together.

        Values that are positions among `steps` are given their names, such as dates.
        """
        marginal, method = self.listing.marginal, self.listing.method
        most, top = (SERIES_ROWS, TOP_CATEGORIES) if self.listing.count == 1 else (CLASSES, TOP_CLASSES)
        for row, name in zip(self.shown, self.names, strict=True):
            p, common = marginal.chances[row], {"": name, "method": method}
            order = np.arange(len(p)) if marginal.is_nominal else np.flatnonzero(p)
            kept = len(order) if len(order) <= max(most, self.uncut) else top
            if kept < len(order):
                order = order[np.argsort(-p[order], kind="stable")]
            for k in order[:kept]:
                yield common | {"event": f"is {self._category(k, steps)}", "probability": probability(p[k])}
            if len(others := order[kept:]):
                event = f"is any of {len(others):,} others"
                yield common | {"event": event, "probability": probability(p[others].sum()), CUT: ""}

    def _category(self, offset: int, steps: Axis | None = None) -> str:
        axis = self.listing.marginal.categories
        assert axis
        position = axis.positions[offset]
        if steps and position in steps.positions:
            return f"{position} ({steps.names(np.array([position - steps.positions.start]))[0]})"
        return axis.name(position)

    def classes(self) -> Iterator[Row]:
        """A row for each element, with a column for each class."""
        for row, name in zip(self.shown, self.names, strict=True):
            yield {"": name, **self._class_cells(self.listing.marginal.chances[row])}

    def mean_of_classes(self) -> Iterator[Row]:
        """The expected share of the elements in each class, if some of them are left out."""
        if len(self.shown) < self.listing.count:
            shares = self.listing.marginal.chances.mean(axis=0)
            yield {"": f"mean of all {self.listing.count:,}", **self._class_cells(shares)}

    def _class_cells(self, p: Floats) -> Row:
        """A Bernoulli needs only the probability of 1."""
        labels, method = self.listing.categories, self.listing.method
        cells = _four_places(p, method == "exact")
        named = zip(labels, cells, strict=True) if labels else [("1", cells[1])]
        return {f"P({label})": cell for label, cell in named} | {"method": method}


def _four_places(p: Floats, is_exact: bool) -> list[str]:
    """The probabilities of all the classes, none of which is rounded to a certainty that it is not."""
    if is_exact and np.count_nonzero(p) == 1:
        return ["1" if each else "0" for each in p]
    cells = ("0" if is_exact and not each else f"{each:.4f}" for each in p)
    return [{"0.0000": "<0.0001", "1.0000": ">0.9999"}.get(cell, cell) for cell in cells]


def _mixture(components: Sequence[Component], scale: float, most: int) -> str:
    """`0.36 Beta(a=18, b=22) + 0.64 Beta(a=26, b=14)`, where the components are so few."""
    if len(components) > most:
        return f"mixture of {len(components)} components"
    terms = []
    for weight, law in components:
        params = (f"{k}={_parameter(v, scale if k in LOCATIONS else 0)}" for k, v in law.shown.items())
        form = f"{law.family.name}({', '.join(params)})" if law.var else f"at {number(float(law.mean), 6)}"
        terms.append(f"{probability(weight)} {form}" if components[1:] else form)
    return " + ".join(terms)


def element_name(name: str, index: str) -> str:
    return f"{name}[{index}]" if index else name


def _more(count: int) -> Row:
    return {"": f"{ELLIPSIS} {count:,} more", CUT: ""}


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
    classes = [key for key in rows[0] if key.startswith("P(")]
    keys = ["step", *words, "probability", *classes, *SUMMARIES, "se", "method"]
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
    if any(CUT in row for row in rows):
        yield every_row_hint()
