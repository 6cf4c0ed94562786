"""Formulas as Unicode text, each on one line."""

import textwrap
import unicodedata

from gaussdsl.present.formulas import boxes as bx
from gaussdsl.present.formulas.layout import Layout
from gaussdsl.present.words import one_line
from gaussdsl.symbolic.document import Equation, Section, Sentence, runs

WIDTH = 100
BELOW = dict(zip("0123456789+−=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ", strict=True)) | {"′": "′"}
ABOVE = dict(zip("0123456789−T′", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ᵀ′", strict=True))
ACCENTS = {"bar": "\u0304", "hat": "\u0302", "tilde": "\u0303"}


def text(box: bx.Box) -> str:
    match box:
        case bx.Atom(text=words, style=style):
            return {"operator": f" {words} ", "comma": ", "}.get(style, one_line(words) if style == "word" else words)
        case bx.Row(items=items):
            return "".join(map(text, items))
        case bx.Fenced(body=body, marks=marks):
            return marks[0] + text(body) + marks[1]
        case bx.Fraction(above=above, below=below):
            return f"{text(above)}/{text(below)}"
        case bx.Accent(body=body, mark=mark):
            return unicodedata.normalize("NFC", text(body) + ACCENTS[mark])
        case bx.Root(body=body):
            return "√" + _wrapped(text(body))
        case bx.Big(sign=sign, index=index, low=low, high=high, whole=whole):
            return sign + (_below(text(index)) if whole else f"[{text(index)}={text(low)}…{text(high)}]")
        case bx.Grid(rows=rows):
            lines = [", ".join(map(text, entries)) for entries in rows]
            return f"[{', '.join(lines if len(rows[0]) == 1 else (f'[{line}]' for line in lines))}]"
    above = text(box.above) if box.above else ""
    raised = "".join(map(ABOVE.__getitem__, above)) if set(above) <= ABOVE.keys() else "^" + _wrapped(above)
    below = _below(text(box.below)) if box.below else ""
    return text(box.body) + (raised + below if above in ("′", "−") or (above == "2" and below[:1] == "_") else below + raised)


def _below(script: str) -> str:
    """In subscript letters if they exist. Otherwise a name's own part follows `_`, and its indices are in brackets."""
    parts = script.split(",")
    plain = all(len(part) == 1 for part in parts) or len(parts) == 1 or all(part.isdecimal() for part in parts[:-1])
    if set(script) - {","} <= BELOW.keys() and plain and not (len(script) > 2 and script.isalpha()):
        return "".join(BELOW.get(letter, "," * (sum(part[0].isdecimal() for part in parts) > 1)) for letter in script)
    if script.isalnum() and script.isascii() or len(script) == 1 or (script.isalpha() and all(c not in BELOW.values() for c in script)):
        return f"_{script}"
    return f"[{script}]"


def _wrapped(words: str) -> str:
    return words if words.isalnum() and len(words.rstrip("".join(BELOW.values()))) == 1 or words.isdecimal() else f"({words})"


def _width(words: str) -> int:
    return sum(not unicodedata.combining(letter) for letter in words)


def sentence(words: Sentence | str, layout: Layout) -> str:
    parts = words.parts if isinstance(words, Sentence) else (words,)
    return "".join(_spaced(part) if isinstance(part, str) else text(layout.maths(part)).replace(" ", "\xa0") for part in parts)


def _spaced(words: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in words)


def page(sections: list[Section], layout: Layout) -> str:
    blocks = []
    for section in sections:
        lines = [sentence(section.title, layout)]
        for block in runs(section):
            if isinstance(block, list):
                lines += _equations(block, layout)
            else:
                lines += textwrap.wrap(sentence(block, layout), WIDTH, initial_indent="  ", subsequent_indent="  ")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks).replace("\xa0", " ")


def _equations(run: list[Equation], layout: Layout) -> list[str]:
    """Aligned on their relations, with the notes in a column."""
    lefts = ["" if line.left is None else text(layout.maths(line.left)) for line in run]
    indent = max((_width(left) for left in lefts if _width(left) <= 24), default=0)
    rows = []
    for left, line in zip(lefts, run, strict=True):
        formula = f"    {' ' * (indent - _width(left))}{left} {line.relation} {text(layout.maths(line.right))}"
        plate = text(layout.plate(line.plate)) if line.plate else ""
        note = ", ".join(filter(None, [sentence(line.note, layout), plate and f"for {plate}"]))
        if line.worked and _width(formula) + len(line.worked) > 64:
            rows += [(formula, note), (f"    {' ' * indent} {line.worked}", "")]
        else:
            rows.append((f"{formula} {line.worked}".rstrip(), note))
    column = max((_width(formula) for formula, note in rows if note and _width(formula) <= 64), default=0) + 4
    return [line for formula, note in rows for line in _folded(formula + " " * max(3, column - _width(formula)) + note if note else formula, indent)]


def _folded(line: str, indent: int) -> list[str]:
    """A long sum, broken before a sign that is outside every bracket."""
    depth, cut = 0, 0
    for k, letter in enumerate(line[: WIDTH + 10] if len(line) > WIDTH + 20 else ""):
        depth += (letter in "([") - (letter in ")]")
        cut = k if not depth and line[k : k + 3] in (" + ", " − ") and k > indent + 20 else cut
    return [line[:cut], *_folded(" " * (indent + 6) + line[cut:], indent)] if cut else [line]
