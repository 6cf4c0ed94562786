"""A derivation as a page: sections of sentences and equations, in no particular format."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from gaussdsl.symbolic.terms import Plate, Term


@dataclass(frozen=True)
class Of:
    """`p(z | y)`, `E(z | y)`, or with no operator `z | y`."""

    operator: str
    subjects: tuple[Term, ...]
    given: tuple[Term, ...] = ()


@dataclass(frozen=True)
class DistributionTerm:
    """`N(mean=m, var=v)`."""

    family: str
    params: Mapping[str, Term]


Maths = Term | Of | DistributionTerm


@dataclass(frozen=True)
class Sentence:
    parts: tuple[str | Maths, ...]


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


Line = Sentence | Equation


@dataclass
class Section:
    title: Sentence
    lines: list[Line] = field(default_factory=list)


Working = Callable[[], list[Section]]  # written only if it is asked for


def runs(section: Section) -> list[Sentence | list[Equation]]:
    """The lines, with neighbouring equations gathered so that they can be aligned."""
    blocks: list[Sentence | list[Equation]] = []
    for line in section.lines:
        if isinstance(line, Equation) and blocks and isinstance(blocks[-1], list):
            blocks[-1].append(line)
        else:
            blocks.append([line] if isinstance(line, Equation) else line)
    return blocks


def say(template: str, *items: str | Maths | Sentence | tuple[Maths, ...]) -> Sentence:
    """The template with an item in place of each `{}`. A tuple is listed as `a, b and c`."""
    first, *rest = template.split("{}")
    parts: list[str | Maths] = [first]
    for item, after in zip(items, rest, strict=True):
        listed = item if isinstance(item, tuple) else (item,)
        for k, each in enumerate(listed):
            parts += [" and " if k == len(listed) - 1 else ", ", each] if k else [each]
        parts.append(after)
    parts = [inner for part in parts for inner in (part.parts if isinstance(part, Sentence) else [part])]
    return Sentence(tuple(part for part in parts if not isinstance(part, str) or part))


def terms_of(item: Line | Maths | str | None) -> Iterator[Term]:
    match item:
        case Equation():
            parts: tuple[Term, ...] = (item.left, item.right, item.note)
        case Sentence():
            parts = item.parts
        case DistributionTerm():
            parts = tuple(item.params.values())
        case Of():
            parts = item.subjects
        case _:
            parts = ()
            if item is not None and not isinstance(item, str):
                yield item
    for part in parts:
        yield from terms_of(part)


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
    mode: Term = None
    forms: dict[str, Term] = field(default_factory=dict)  # of the mean
    var_forms: dict[str, Term] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    title: str = ""
    given: tuple[str, ...] = ()  # the unknowns that the formulas take as known


@dataclass
class BlockFormulas:
    """What one block of the plan contributes."""

    answers: list[Answer] = field(default_factory=list)
    evidence: Term = None
    remarks: list[Line] = field(default_factory=list)  # on the evidence
    before: list[Section] = field(default_factory=list)
    after: list[Section] = field(default_factory=list)
    steps: list[Working] = field(default_factory=list)
