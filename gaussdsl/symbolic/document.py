"""A derivation as a page: sections of sentences and equations, in no particular format.

Each side of an equation is a term, so a step can be checked as well as printed. The nodes here are the
terms that take their meaning from the model, and not from arithmetic alone.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import sympy as sp
from sympy.core.symbol import Str

from gaussdsl.symbolic.terms import Plate, Range, ScalarNode, Term


class Of(ScalarNode):
    """(operator, subjects, given): `p(z | y)`, `E(z | y)`, or with no operator `z | y`."""

    def __new__(cls, operator: str | Str, subjects: Iterable[Term], given: Iterable[Term] = ()) -> "Of":
        return super().__new__(cls, Str(str(operator)), sp.Tuple(*subjects), sp.Tuple(*given))

    @property
    def operator(self) -> str:
        return self.args[0].name

    @property
    def subjects(self) -> tuple[Term, ...]:
        return self.args[1].args

    @property
    def given(self) -> tuple[Term, ...]:
        return self.args[2].args


class IntegralTerm(ScalarNode):
    """(integrand, *variables), over all the values that the model allows those."""


class DerivativeTerm(ScalarNode):
    """(term, variable)."""


class LimitTerm(ScalarNode):
    """(term, variable, point)."""


class Steps(ScalarNode):
    """(first, last): the subscript of `y[1:t]`."""


@dataclass(frozen=True)
class DistributionTerm:
    """`N(mean=m, var=v)`."""

    family: str
    params: Mapping[str, Term]


Maths = Term | DistributionTerm


@dataclass(frozen=True)
class Sentence:
    """Words with formulas among them. `say` makes one. `claims` are what it asserts, and are not printed."""

    parts: tuple[str | Maths, ...]
    claims: tuple["Equation", ...] = ()

    def claiming(self, *claims: "Equation") -> "Sentence":
        return Sentence(self.parts, claims)


@dataclass(frozen=True)
class Equation:
    """With no left side, it carries on from the line above. `worked` is its right side's value."""

    left: Maths | None
    right: Maths
    note: str | Sentence = ""
    relation: str = "="
    plate: Plate = ()
    worked: str = ""
    ranged: bool = True  # whether to print the plate
    supposed: bool = False  # its names are defined further on
    defining: bool = False  # it introduces the name on its left, in place of that name's own definition
    varying: tuple[Term, ...] = ()  # what a `∝` is a function of, unless that is the left side's subjects
    where: Term = sp.true  # the values of its indices for which it holds


@dataclass(frozen=True)
class ProbabilityTable:
    """Probabilities, with a row for each value. A cell that shows one has a claim, which says what it is.

    With `over`, the first row is that of a general value, and only an answer key can fill the table in.
    """

    headings: tuple[Sentence, ...]
    rows: tuple[tuple[Sentence, ...], ...]
    over: Range | None = None
    labels: tuple[str, ...] = ()  # of those values

    @property
    def claims(self) -> list[Equation]:
        return [claim for row in self.rows for cell in row for claim in cell.claims]


Line = Sentence | Equation | ProbabilityTable


@dataclass
class Section:
    title: Sentence
    lines: list[Line] = field(default_factory=list)
    opening: bool = False  # it sets up the working as well as the results, and is shown once, before both

    def paragraphs(self) -> list[Sentence | ProbabilityTable | list[Equation]]:
        """The lines, with neighbouring equations gathered so that they can be aligned."""
        found: list[Sentence | ProbabilityTable | list[Equation]] = []
        for line in self.lines:
            if not isinstance(line, Equation):
                found.append(line)
            elif found and isinstance(found[-1], list):
                found[-1].append(line)
            else:
                found.append([line])
        return found


Working = Callable[[], list[Section]]  # written only if it is asked for


def say(template: str, *items: str | Maths | Sentence | tuple[Maths, ...]) -> Sentence:
    """The template with an item in place of each `{}`. A tuple is listed as `a, b and c`."""
    first, *rest = template.split("{}")
    parts: list[str | Maths] = [first]
    for item, after in zip(items, rest, strict=True):
        listed = item if isinstance(item, tuple) else (item,)
        for k, each in enumerate(listed):
            if k:
                parts.append(" and " if k == len(listed) - 1 else ", ")
            parts += each.parts if isinstance(each, Sentence) else [each]
        parts.append(after)
    return Sentence(tuple(part for part in parts if not isinstance(part, str) or part))


def definitions_of(term: Term) -> Equation:
    """`term = term`, in whose place the page puts those of the term's names that it has not yet defined."""
    return Equation(term, term)


def proportional(left: Term | None, right: Term, *varying: Term) -> Equation:
    return Equation(left, right, relation="∝", varying=varying)


def terms_of(*items: Line | Maths | str | None) -> Iterator[Term]:
    """The sympy terms that the items show."""
    for item in items:
        if isinstance(item, Equation):
            yield from terms_of(item.left, item.right, item.note)
        elif isinstance(item, Sentence):
            yield from terms_of(*item.parts)
        elif isinstance(item, ProbabilityTable):
            yield from terms_of(*(cell for row in item.rows for cell in row))
        elif isinstance(item, DistributionTerm):
            yield from terms_of(*item.params.values())
        elif item is not None and not isinstance(item, str):
            yield item


def mapped(item: Any, change: Callable[[Term], Term]) -> Any:
    """A line, or a part of one, with each of its terms changed."""
    if isinstance(item, Equation):
        left, right, note = mapped((item.left, item.right, item.note), change)
        return replace(item, left=left, right=right, note=note)
    if isinstance(item, Sentence):
        return Sentence(mapped(item.parts, change), mapped(item.claims, change))
    if isinstance(item, DistributionTerm):
        return replace(item, params={key: change(value) for key, value in item.params.items()})
    if isinstance(item, tuple):
        return tuple(mapped(each, change) for each in item)
    return change(item) if isinstance(item, sp.Basic) else item


@dataclass
class Answer:
    """One variable's distribution, for its generic element. What has no closed form is None."""

    name: str
    symbol: Term
    plate: Plate = ()
    family: str | None = None
    params: dict[str, Term] = field(default_factory=dict)
    mean: Term = None
    var: Term = None
    unnested_var: Term = None  # E(x²) − E(x)², where writing `var` in full would put one long sum in another
    mode: Term = None
    forms: dict[str, Term] = field(default_factory=dict)  # of the mean
    var_forms: dict[str, Term] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    title: str = ""
    given: tuple[str, ...] = ()  # the unknowns that the formulas take as known

    def law(self, left: Maths) -> Equation:
        """The line `left ~ Family(...)`."""
        assert self.family
        return Equation(left, DistributionTerm(self.family, self.params), relation="~", plate=self.plate)
