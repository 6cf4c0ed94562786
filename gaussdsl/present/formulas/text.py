"""Formulas as text, each on one line: in Unicode, or in ASCII where standard output is not Unicode."""

import textwrap
import unicodedata
from collections.abc import Callable

from gaussdsl.present.formulas import boxes as bx
from gaussdsl.present.formulas.layout import Typesetter
from gaussdsl.present.spelling import is_encodable, legible, spelt
from gaussdsl.present.words import one_line
from gaussdsl.symbolic.document import Equation, Section, Sentence, runs

WIDTH = 100
BELOW = dict(zip("0123456789+−=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ", strict=True)) | {
    "′": "′"
}
ABOVE = dict(zip("0123456789−T′", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ᵀ′", strict=True))
ACCENTS = {"bar": "\u0304", "hat": "\u0302", "tilde": "\u0303"}
BIG = {"Σ": "sum", "Π": "prod"}
Printer = Callable[[bx.Box], str]


def text(box: bx.Box) -> str:
    """`Σᵢ (yᵢ − ȳ)²`."""
    match box:
        case bx.Accent(body=body, mark=mark):
            letters = text(body)
            return (
                f"{letters}_{mark}" if letters[1:] else unicodedata.normalize("NFC", letters + ACCENTS[mark])
            )
        case bx.Root(body=body):
            return "√" + _wrapped(text(body))
        case bx.Big(sign=sign, index=index, low=low, high=high, whole=whole):
            return sign + (_below(text(index)) if whole else f"[{text(index)}={text(low)}…{text(high)}]")
        case bx.Scripts():
            return _scripted(box)
    return _inline(box, text)


def plain(box: bx.Box) -> str:
    """`sum_i (y[i] - bar(y))^2`."""
    match box:
        case bx.Accent(body=body, mark=mark):
            return f"{mark}({plain(body)})"
        case bx.Root(body=body):
            return f"sqrt({plain(body)})"
        case bx.Fenced(body=body, marks="⌊⌋"):
            return f"floor({plain(body)})"
        case bx.Big(sign=sign, index=index, low=low, high=high, whole=whole):
            over = f"_{plain(index)}" if whole else f"[{plain(index)}={plain(low)}..{plain(high)}]"
            return BIG.get(sign, sign) + over
        case bx.Scripts():
            return _plain_scripts(box)
    return spelt(_inline(box, plain))


def _inline(box: bx.Atom | bx.Row | bx.Fenced | bx.Fraction | bx.Grid, write: Printer) -> str:
    """The boxes that both printers write alike."""
    match box:
        case bx.Atom(text=words, style=style):
            return {"operator": f" {words} ", "comma": ", "}.get(
                style, one_line(words) if style == "word" else words
            )
        case bx.Row(items=items):
            return "".join(map(write, items))
        case bx.Fenced(body=body, marks=marks):
            return marks[0] + write(body) + marks[1]
        case bx.Fraction(above=above, below=below):
            return f"{write(above)}/{write(below)}"
    lines = [", ".join(map(write, entries)) for entries in box.rows]
    return f"[{', '.join(lines if len(box.rows[0]) == 1 else (f'[{line}]' for line in lines))}]"


def _plain_scripts(box: bx.Scripts) -> str:
    """The name with its tag and primes, then the subscripts, then the power: `alpha_0'[k]^2`."""
    above, tag, below = (plain(script) if script else "" for script in (box.above, box.tag, box.below))
    power = above.lstrip("'")
    name = plain(box.body) + (tag and "_" + tag.replace(",", "_").replace("^", ""))
    name += above.removesuffix(power)
    if power == "-":  # the mark of a filter's prediction
        name, power = f"{name}_pred", ""
    short = len(power) == 1 or power.isdecimal()
    return name + (below and f"[{below}]") + (power and (f"^{power}" if short else f"^({power})"))


def _scripted(box: bx.Scripts) -> str:
    above, tag, below = (text(script) if script else "" for script in (box.above, box.tag, box.below))
    raised = "".join(map(ABOVE.__getitem__, above)) if set(above) <= ABOVE.keys() else "^" + _wrapped(above)
    body = text(box.body) + raised[: above == "−" or above.startswith("′")]
    raised = raised[len(body) - len(text(box.body)) :]
    small = tag.isdecimal() or tag == "+"
    tag = _below(tag) if small else tag and f"_{tag.replace(',', '_')}"
    return body + tag + (f"[{below}]" if below and tag and not small else below and _below(below)) + raised


def _below(script: str) -> str:
    """In subscript letters if they exist, and otherwise in brackets."""
    parts = script.split(",")
    if set(script) - {","} <= BELOW.keys() and not any(part.isalpha() and part[1:] for part in parts):
        plain = all(len(part) == 1 and part.isalpha() for part in parts) or (
            len(parts) == 2 and len(script) == 3 and script[::2].isdecimal()
        )
        return "".join(BELOW.get(letter, "" if plain else ",") for letter in script)
    return "_new" if script == "new" else f"[{script}]"


def _wrapped(words: str) -> str:
    return (
        words
        if (words.isalnum() and len(words.rstrip("".join(BELOW.values()))) == 1) or words.isdecimal()
        else f"({words})"
    )


def _width(words: str) -> int:
    return sum(not unicodedata.combining(letter) for letter in words)


def sentence(words: Sentence | str, layout: Typesetter, write: Printer = text) -> str:
    parts = words.parts if isinstance(words, Sentence) else (words,)
    return "".join(
        _spaced(part) if isinstance(part, str) else write(layout.maths(part)).replace(" ", "\xa0")
        for part in parts
    )


def _spaced(words: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in words)


def page(sections: list[Section], layout: Typesetter) -> str:
    write, blocks = text if is_encodable("μᵢ") else plain, []
    for section in sections:
        lines = [sentence(section.title, layout, write)]
        for block in runs(section):
            if isinstance(block, list):
                lines += _equations(block, layout, write)
            else:
                lines += textwrap.wrap(
                    sentence(block, layout, write), WIDTH, initial_indent="  ", subsequent_indent="  "
                )
        blocks.append("\n".join(lines))
    return legible("\n\n".join(blocks).replace("\xa0", " "))


def _equations(run: list[Equation], layout: Typesetter, write: Printer) -> list[str]:
    """Aligned on their relations, with the notes in a column."""
    lefts = ["" if line.left is None else write(layout.maths(line.left)) for line in run]
    indent = max((_width(left) for left in lefts if _width(left) <= 24), default=0)
    rows = []
    for left, line in zip(lefts, run, strict=True):
        right = write(layout.maths(line.right))
        formula = f"    {' ' * (indent - _width(left))}{left} {legible(line.relation)} {right}"
        if (
            "], [" in formula
            and _width(formula) > WIDTH - 20
            and isinstance(layout.maths(line.right), bx.Grid)
        ):
            *upper, formula = formula.replace("], [", "],\n" + " " * (indent + 8) + "[").split("\n")
            rows += [(each, "") for each in upper]
        plate = write(layout.plate(line.plate)) if line.plate else ""
        note = ", ".join(filter(None, [sentence(line.note, layout, write), plate and f"for {plate}"]))
        worked = legible(line.worked)
        if worked and _width(formula) + len(worked) > 64:
            rows += [(formula, note), (f"    {' ' * indent} {worked}", "")]
        else:
            rows.append((f"{formula} {worked}".rstrip(), note))
    column = max((_width(formula) for formula, note in rows if note and _width(formula) <= 64), default=0) + 4
    return [
        line
        for formula, note in rows
        for line in _folded(
            formula + " " * max(3, column - _width(formula)) + note if note else formula, indent
        )
    ]


def _folded(line: str, indent: int) -> list[str]:
    """A long sum, broken before a sign that is outside every bracket."""
    depth, cut = 0, 0
    for k, letter in enumerate(line[: WIDTH + 10] if len(line) > WIDTH + 20 else ""):
        depth += (letter in "([") - (letter in ")]")
        cut = k if not depth and line[k : k + 3] in (" + ", " − ", " - ") and k > indent + 20 else cut
    return [line[:cut], *_folded(" " * (indent + 6) + line[cut:], indent)] if cut else [line]
