"""Formulas as LaTeX: a document for pdflatex, or Markdown with maths between dollar signs."""

import re
import unicodedata
from collections.abc import Callable, Iterator

from gaussdsl.present.formulas import boxes as bx
from gaussdsl.present.formulas.layout import Typesetter
from gaussdsl.present.formulas.text import sentence, text
from gaussdsl.symbolic.document import Equation, Section, Sentence, runs
from gaussdsl.symbolic.names import GREEK

MARKS = {letter: rf"\{name} " for name, letter in GREEK.items()} | {
    **{
        "−": "-",
        "…": r"\dots ",
        "≈": r"\approx ",
        "∝": r"\propto ",
        "≠": r"\ne ",
        "≤": r"\le ",
        "≥": r"\ge ",
    },
    **{"∞": r"\infty ", "′": r"\prime ", "⌊": r"\lfloor ", "⌋": r"\rfloor "},
}
ESCAPES = {
    **{letter: "\\" + letter for letter in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': "''",
        "`": "'",
        "[": "{[}",
        "]": "{]}",
    },
}
SIGNS = {"Σ": r"\sum", "Π": r"\prod", "max": r"\max"}
LINE = 80  # characters of plain text that fit across a page
PREAMBLE = r"""\documentclass[fleqn]{article}
\usepackage{amsmath}
\usepackage[margin=2cm]{geometry}
\setcounter{MaxMatrixCols}{20}
\setlength{\parindent}{0pt}
\allowdisplaybreaks
\begin{document}"""


def escaped(words: str) -> str:
    """For text mode. A letter that pdflatex lacks is given by its code point."""

    def letter(char: str) -> str:
        if char in MARKS:
            return f"${MARKS[char].strip()}$"
        if char.isascii():
            return ESCAPES.get(char, char if char.isprintable() else " ")
        accented = "À" <= char <= "ÿ" and unicodedata.decomposition(char)
        return char if accented or char in "ßæÆøØ" else f"(U+{ord(char):04X})"

    return "".join(map(letter, words))


def _word(words: str) -> str:
    if words in MARKS:
        return MARKS[words]
    if words.isascii() and words.isalnum():
        return rf"\mathrm{{{words}}}"
    if all(char in MARKS or (char.isascii() and char.isalnum()) for char in words):
        return "".join(MARKS.get(char, char) for char in words)
    return rf"\text{{{escaped(words)}}}"


def latex(box: bx.Box) -> str:
    match box:
        case bx.Atom(text=words, style="word"):
            return _word(words)
        case bx.Atom(text=words, style="number") if words.isascii():
            return _value(words)
        case bx.Atom(text=words, style="letter" | "number"):
            return words if words.isascii() else _word(words)
        case bx.Atom(text=words, style=style):
            mark = {"|": r"\mid", "~": r"\sim", " ": r"\,"}.get(words) or "".join(
                MARKS.get(c, c) for c in words
            )
            return (
                f" {mark.strip()} "
                if style == "operator"
                else f"{{{mark}}}"
                if words == "="
                else mark + " " * (style == "comma")
            )
        case bx.Row(items=items):
            return "".join(map(latex, items))
        case bx.Fenced(body=body, soft=True):
            return latex(body)
        case bx.Fenced(body=body, marks=marks):
            inside, (left, right) = latex(body), (MARKS.get(mark, mark) for mark in marks)
            tall = any(mark in inside for mark in (r"\frac", r"\sum", r"\begin"))
            return (
                rf"\left{left}{inside}\right{right}"
                if tall
                else f"{{{left}}}{inside}{{{right}}}"
                if marks == "[]"
                else left + inside + right
            )
        case bx.Fraction(above=above, below=below):
            return rf"\frac{{{latex(above)}}}{{{latex(below)}}}"
        case bx.Accent(body=body, mark=mark):
            wide = {"bar": "overline"}.get(mark, f"wide{mark}") if len(text(body)) > 1 else mark
            return rf"\{wide}{{{latex(body)}}}"
        case bx.Root(body=body):
            return rf"\sqrt{{{latex(body)}}}"
        case bx.Big(sign=sign, index=index, low=low, high=high):
            return f"{SIGNS[sign]}_{{{latex(index)}={latex(low)}}}^{{{latex(high)}}}"
        case bx.Grid(rows=rows):
            return (
                r"\begin{bmatrix}"
                + r" \\ ".join(" & ".join(map(latex, row)) for row in rows)
                + r"\end{bmatrix}"
            )
    scripts = (("_", box.under), ("^", box.above))
    return latex(box.body) + "".join(f"{mark}{{{latex(script)}}}" for mark, script in scripts if script)


def _sentence(words: Sentence | str, layout: Typesetter, escape: Callable[[str], str]) -> str:
    parts = words.parts if isinstance(words, Sentence) else (words,)
    return "".join(
        escape(part) if isinstance(part, str) else f"${latex(layout.maths(part)).strip()}$" for part in parts
    )


def _broken(box: bx.Box) -> list[bx.Box]:
    """A long sum, as several lines."""
    lines: list[list[bx.Box]] = [[]]
    items = box.items if isinstance(box, bx.Row) else (box,)
    for k, item in enumerate(items):
        signed = isinstance(item, bx.Atom) and item.style == "operator" and item.text in "+−"
        if signed and len(text(bx.Row((*lines[-1], *items[k : k + 2])))) > LINE - 20:
            lines.append([])
        lines[-1].append(item)
    return [bx.Row(tuple(line)) for line in lines]


def _aligned(run: list[Equation], layout: Typesetter) -> str:
    rows, indent = [], max(len(text(layout.maths(line.left))) if line.left is not None else 0 for line in run)
    for line in run:
        left, right = "" if line.left is None else latex(layout.maths(line.left)), layout.maths(line.right)
        first, *rest = _broken(right)
        lines = [
            f"{left} &{latex(bx.Atom(line.relation, 'operator'))}{latex(first)}",
            *(rf"&\qquad {latex(each)}" for each in rest),
        ]
        used = len(text(rest[-1] if rest else first))
        if line.worked:
            sign, value = latex(bx.Atom(line.worked[0], "operator")), _value(line.worked[2:])
            fits = used + len(line.worked) < LINE - 25
            lines[-1:] = [lines[-1] + sign + value] if fits else [lines[-1], f"&{sign}{value}"]
            used = used * fits + len(line.worked)
        plate = line.plate and rf"\text{{for }} {latex(layout.plate(line.plate))}"
        if note := r",\ ".join(filter(None, [_note(line.note, layout), plate or ""])):
            lines[-1] += (
                rf" \qquad {note}"
                if used + indent + len(sentence(line.note, layout)) + 12 * bool(line.plate) < LINE + 15
                else rf" \\ &\qquad {note}"
            )
        rows += lines
    return " \\\\\n".join(rows)


def _note(note: Sentence | str, layout: Typesetter) -> str:
    parts = note.parts if isinstance(note, Sentence) else tuple(filter(None, [note]))
    return "".join(rf"\text{{{escaped(p)}}}" if isinstance(p, str) else latex(layout.maths(p)) for p in parts)


def _value(worked: str) -> str:
    upright = re.sub(
        r"(?<=\d)e([+-]\d+)|[A-Za-z]+",
        lambda match: rf"\times 10^{{{int(match[1])}}}" if match[1] else rf"\mathrm{{{match[0]}}}",
        worked,
    )
    return "".join(MARKS.get(char, char) for char in upright)


def _blocks(
    sections: list[Section], layout: Typesetter, heading: str, display: str, escape: Callable[[str], str]
) -> Iterator[str]:
    """`heading` and `display` each have a %s for their contents."""
    for section in sections:
        yield heading % _sentence(section.title, layout, escape)
        for block in runs(section):
            yield (
                display % _aligned(block, layout)
                if isinstance(block, list)
                else _sentence(block, layout, escape)
            )


def document(sections: list[Section], layout: Typesetter) -> str:
    blocks = _blocks(sections, layout, r"\subsection*{%s}", "\\begin{align*}\n%s\n\\end{align*}", escaped)
    body = "\n\n".join([PREAMBLE, *blocks, "\\end{document}\n"])
    return body.replace("\n\n\\begin{align*}", "\n\\begin{align*}")


def _marked(words: str) -> str:
    plain = "".join(char if char.isprintable() else " " for char in words)
    return (
        re.sub(r"[\\`*_\[\]$#|~!]", r"\\\g<0>", plain)
        .replace("&", "&amp;")
        .replace("<", "&lt;")
        .replace(">", "&gt;")
    )


def markdown(sections: list[Section], layout: Typesetter) -> str:
    display = "$$\n\\begin{aligned}\n%s\n\\end{aligned}\n$$"
    return "\n\n".join(_blocks(sections, layout, "### %s", display, _marked)) + "\n"
