"""Formulas as text, each on one line: in Unicode, or in ASCII where standard output is not Unicode."""

import re
import textwrap
import unicodedata
from collections.abc import Callable

from gaussdsl.present.formulas import boxes as bx
from gaussdsl.present.formulas.layout import Typesetter
from gaussdsl.present.words import is_encodable, legible, one_line, spelt
from gaussdsl.symbolic.document import Equation, Of, ProbabilityTable, Section, Sentence

WIDTH = 100  # at which sentences wrap
LONGEST_LEFT = 24  # a longer left side does not push the other equations' relations along
LONGEST_CHANCE = 40  # the same among probabilities, whose events are long and whose formulas are short
LONGEST_ALIGNED = 64  # a longer formula does not push the other notes along, and its value goes below
LONGEST_MATRIX = 80  # a matrix on a longer line gets a line for each row
FOLD_FROM, FOLD_WITHIN = 120, 110  # a line longer than the first is broken within the second
SHORTEST_FOLD = 20  # characters past the indent, before which a line is not broken
BELOW = dict(zip("0123456789+−=()aehijklmnoprstuvx′∗∞", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ′∗∞", strict=True))
ABOVE = dict(zip("0123456789−T′", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ᵀ′", strict=True))
ACCENTS = {"bar": "\u0304", "hat": "\u0302", "tilde": "\u0303"}
BIG = {"Σ": "sum", "Π": "prod"}
Printer = Callable[[bx.Box], str]


def text(box: bx.Box) -> str:
    """`Σᵢ (yᵢ − ȳ)²`."""
    match box:
        case bx.Accent(body=body, mark=mark):
            letters = text(body)
            if len(letters) > 1:
                return f"{letters}_{mark}"
            return unicodedata.normalize("NFC", letters + ACCENTS[mark])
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
        case bx.Atom(text=words, style="word"):
            return one_line(words)
        case bx.Atom(text=words, style=style):
            return {"operator": f" {words} ", "comma": ", "}.get(style, words)
        case bx.Row(items=items):
            return "".join(map(write, items))
        case bx.Fenced(body=body, marks=marks):
            return marks[0] + write(body) + marks[1]
        case bx.Fraction(above=above, below=below):
            return f"{write(above)}/{write(below)}"
    lines = [", ".join(map(write, entries)) for entries in box.rows]
    if len(box.rows[0]) > 1:
        lines = [f"[{line}]" for line in lines]
    return f"[{', '.join(lines)}]"


def _plain_scripts(box: bx.Scripts) -> str:
    """The name with its tag and primes, then the subscripts, then the power: `alpha_0'[k]^2`."""
    above, tag, below = (plain(script) if script else "" for script in (box.above, box.tag, box.below))
    name, power = plain(box.body), above.lstrip("'")
    if tag:
        name += "_" + tag.replace(",", "_").replace("^", "")
    name += above.removesuffix(power)
    if power == "-":  # the mark of a filter's prediction
        name, power = f"{name}_pred", ""
    if below:
        name += f"[{below}]"
    if power:
        name += f"^{power}" if len(power) == 1 or power.isdecimal() else f"^({power})"
    return name


def _scripted(box: bx.Scripts) -> str:
    """The name with its prime or its mark of prediction, then the tag, the subscripts and the power."""
    above, tag, below = (text(script) if script else "" for script in (box.above, box.tag, box.below))
    name = text(box.body)
    raised = "".join(ABOVE[char] for char in above) if set(above) <= ABOVE.keys() else "^" + _wrapped(above)
    if above == "−" or above.startswith("′"):
        marks = above.count("′") or 1
        name, raised = name + raised[:marks], raised[marks:]
    if tag and not (tag.isdecimal() or tag in ("+", "∗", "∞", "n")):
        name += "_" + tag.replace(",", "_")
        return f"{name}[{below}]{raised}" if below else name + raised
    return name + _below(tag) + _below(below) + raised


def _below(script: str) -> str:
    """In subscript letters if they exist, and otherwise in brackets. `i,j` and `1,2` lose their commas."""
    parts = script.split(",")
    has_word = any(part.isalpha() and len(part) > 1 for part in parts)
    if has_word or not set(script) - {","} <= BELOW.keys():
        return "_new" if script == "new" else f"[{script}]"
    letters = all(len(part) == 1 and part.isalpha() for part in parts)
    comma = "" if letters or re.fullmatch(r"\d,\d", script) else ","
    return "".join(BELOW.get(char, comma) for char in script)


def _wrapped(words: str) -> str:
    """In brackets, unless it is a whole number, an indicator, or one letter with its subscripts."""
    letters = words.rstrip("".join(BELOW.values()))
    one_letter = letters.isalnum() and len(letters) == 1
    return words if one_letter or words.isdecimal() or re.fullmatch(r"\[[^][]*]", words) else f"({words})"


def _width(words: str) -> int:
    return sum(not unicodedata.combining(letter) for letter in words)


def blanked(words: str) -> str:
    """With a space for each character that does not print."""
    return "".join(char if char.isprintable() else " " for char in words)


def sentence(words: Sentence | str, layout: Typesetter, write: Printer = text) -> str:
    """Its formulas have no-break spaces, so that none is wrapped."""
    return layout.sentence(words, blanked, lambda box: write(box).replace(" ", "\xa0"))


def page(sections: list[Section], layout: Typesetter) -> str:
    write = text if is_encodable("μᵢ") else plain
    written = []
    for section in sections:
        lines = [sentence(section.title, layout, write)]
        for paragraph in section.paragraphs():
            if isinstance(paragraph, list):
                lines += _equations(paragraph, layout, write)
            elif isinstance(paragraph, ProbabilityTable):
                lines += _table(paragraph, layout, write)
            else:
                words = sentence(paragraph, layout, write)
                lines += textwrap.wrap(words, WIDTH, initial_indent="  ", subsequent_indent="  ")
        written.append("\n".join(lines))
    return legible("\n\n".join(written).replace("\xa0", " "))


def _table(table: ProbabilityTable, layout: Typesetter, write: Printer) -> list[str]:
    rows = [[legible(sentence(cell, layout, write)) for cell in row] for row in (table.headings, *table.rows)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    padded = ((cell + " " * (w - _width(cell)) for cell, w in zip(row, widths, strict=True)) for row in rows)
    return ["    " + "    ".join(row).rstrip() for row in padded]


def _equations(run: list[Equation], layout: Typesetter, write: Printer) -> list[str]:
    """Aligned on their relations, with the notes in a column."""
    lefts = ["" if line.left is None else write(layout.maths(line.left)) for line in run]
    widths = list(map(_width, lefts))
    is_chance = any(isinstance(line.left, Of) and line.left.operator == "P" for line in run)
    longest = LONGEST_CHANCE if is_chance else LONGEST_LEFT
    indent = max((width for width in widths if width <= longest), default=0)
    rows = []
    for left, line in zip(lefts, run, strict=True):
        right = layout.maths(line.right)
        formula = f"    {' ' * (indent - _width(left))}{left} {legible(line.relation)} {write(right)}"
        if isinstance(right, bx.Grid) and _width(formula) > LONGEST_MATRIX:
            *upper, formula = formula.replace("], [", "],\n" + " " * (indent + 8) + "[").split("\n")
            rows += [(each, "") for each in upper]
        plate = f"for {write(layout.plate(line.plate))}" if line.plate else ""
        note = ", ".join(filter(None, [sentence(line.note, layout, write), plate]))
        worked = legible(line.worked)
        if worked and _width(formula) + len(worked) > LONGEST_ALIGNED:
            rows += [(formula, note), (f"    {' ' * max(indent, _width(left))} {worked}", "")]
        else:
            rows.append((f"{formula} {worked}".rstrip(), note))
    return [part for line in _with_notes(rows) for part in _folded(line, indent)]


def _with_notes(rows: list[tuple[str, str]]) -> list[str]:
    """Each formula and its note, which starts four places after the longest formula that has one."""
    widths = (_width(formula) for formula, note in rows if note)
    column = max((width for width in widths if width <= LONGEST_ALIGNED), default=0) + 4
    return [left + " " * max(3, column - _width(left)) + note if note else left for left, note in rows]


def _folded(line: str, indent: int) -> list[str]:
    """A long sum, broken before a sign that is outside every bracket."""
    if len(line) <= FOLD_FROM:
        return [line]
    depth, cut = 0, 0
    for k, char in enumerate(line[:FOLD_WITHIN]):
        depth += (char in "([") - (char in ")]")
        if not depth and k > indent + SHORTEST_FOLD and line.startswith((" + ", " − ", " - "), k):
            cut = k
    return [line[:cut], *_folded(" " * (indent + 6) + line[cut:], indent)] if cut else [line]
