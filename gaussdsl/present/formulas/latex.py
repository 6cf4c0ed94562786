"""Formulas as LaTeX: a document for pdflatex, or Markdown with maths between dollar signs."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterator

from gaussdsl.present.formulas import boxes as bx
from gaussdsl.present.formulas.layout import Typesetter, operator
from gaussdsl.present.formulas.text import blanked, sentence, text
from gaussdsl.symbolic.document import Equation, Section, Sentence
from gaussdsl.symbolic.names import GREEK

COMMANDS = GREEK | {"dots": "…", "approx": "≈", "propto": "∝", "ne": "≠", "le": "≤", "ge": "≥"}
COMMANDS |= {"infty": "∞", "int": "∫", "prime": "′", "lfloor": "⌊", "rfloor": "⌋"}
MARKS = {char: rf"\{command} " for command, char in COMMANDS.items()} | {"−": "-"}
PUNCTUATION = {"|": r"\mid", "~": r"\sim", " ": r"\,"}
ESCAPES = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{'"': "''", "`": "'", "[": "{[}", "]": "{]}"},
}
SIGNS = {"Σ": r"\sum", "Π": r"\prod", "max": r"\max"}
WIDE_ACCENTS = {"bar": "overline", "hat": "widehat", "tilde": "widetilde"}
# What fits on a line, in characters of the same formula as text
LONGEST_SUM = 60
LONGEST_WITH_VALUE = 55
LONGEST_WITH_NOTE = 95  # with the left side too
PLATE_WIDTH = 12  # of "for i = 1…n"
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


def _maths(words: str) -> str:
    return "".join(MARKS.get(char, char) for char in words)


def _word(words: str) -> str:
    if words.isascii() and words.isalnum():
        return rf"\mathrm{{{words}}}"
    if all(char in MARKS or (char.isascii() and char.isalnum()) for char in words):
        return _maths(words)
    return rf"\text{{{escaped(words)}}}"


def _atom(atom: bx.Atom) -> str:
    words, style = atom.text, atom.style
    if style == "word" or (style in ("letter", "number") and not words.isascii()):
        return _word(words)
    if style == "number":
        return _value(words)
    mark = PUNCTUATION.get(words) or _maths(words)
    if style == "operator":
        return f" {mark.strip()} "
    if style == "comma":
        return ", "
    return "{=}" if words == "=" else mark


def _fenced(inside: str, marks: str) -> str:
    """Braces keep a square bracket from being read as an optional argument."""
    left, right = map(_maths, marks)
    if any(tall in inside for tall in (r"\frac", r"\sum", r"\begin")):
        return rf"\left{left}{inside}\right{right}"
    return "{[}" + inside + "{]}" if marks == "[]" else left + inside + right


def latex(box: bx.Box) -> str:
    match box:
        case bx.Atom():
            return _atom(box)
        case bx.Row(items=items):
            return "".join(map(latex, items))
        case bx.Fenced(body=body, soft=True):
            return latex(body)
        case bx.Fenced(body=body, marks=marks):
            return _fenced(latex(body), marks)
        case bx.Fraction(above=above, below=below):
            return rf"\frac{{{latex(above)}}}{{{latex(below)}}}"
        case bx.Accent(body=body, mark=mark):
            command = WIDE_ACCENTS[mark] if len(text(body)) > 1 else mark
            return rf"\{command}{{{latex(body)}}}"
        case bx.Root(body=body):
            return rf"\sqrt{{{latex(body)}}}"
        case bx.Big(sign=sign, index=index, low=low, high=high):
            return f"{SIGNS[sign]}_{{{latex(index)}={latex(low)}}}^{{{latex(high)}}}"
        case bx.Grid(rows=rows):
            entries = r" \\ ".join(" & ".join(map(latex, row)) for row in rows)
            return r"\begin{bmatrix}" + entries + r"\end{bmatrix}"
    scripts = (("_", box.under), ("^", box.above))
    return latex(box.body) + "".join(f"{mark}{{{latex(script)}}}" for mark, script in scripts if script)


def _broken(box: bx.Box) -> list[bx.Box]:
    """A long sum, as several lines."""
    lines: list[list[bx.Box]] = [[]]
    items = box.items if isinstance(box, bx.Row) else (box,)
    for k, item in enumerate(items):
        is_sign = bx.is_operator(item) and item.text in "+−"
        if is_sign and len(text(bx.Row((*lines[-1], *items[k : k + 2])))) > LONGEST_SUM:
            lines.append([])
        lines[-1].append(item)
    return [bx.Row(tuple(line)) for line in lines]


def _aligned(run: list[Equation], layout: Typesetter) -> str:
    indent = max((len(text(layout.maths(line.left))) for line in run if line.left is not None), default=0)
    return " \\\\\n".join(row for line in run for row in _equation(line, layout, indent))


def _equation(line: Equation, layout: Typesetter, indent: int) -> list[str]:
    """The rows of one equation. Its value and its note each go on the last row if they fit."""
    left = "" if line.left is None else latex(layout.maths(line.left))
    pieces = _broken(layout.maths(line.right))
    rows = [f"{left} &{latex(operator(line.relation))}{latex(pieces[0])}"]
    rows += [rf"&\qquad {latex(piece)}" for piece in pieces[1:]]
    used = len(text(pieces[-1]))
    if line.worked:
        sign, value = line.worked.split(" ", 1)
        if used + len(line.worked) >= LONGEST_WITH_VALUE:
            rows.append("&")
            used = 0
        rows[-1] += latex(operator(sign)) + _value(value)
        used += len(line.worked)
    notes = [layout.sentence(line.note, lambda words: rf"\text{{{escaped(words)}}}", latex)]
    used += indent + len(sentence(line.note, layout))
    if line.plate:
        notes.append(rf"\text{{for }} {latex(layout.plate(line.plate))}")
        used += PLATE_WIDTH
    if note := r",\ ".join(filter(None, notes)):
        rows[-1] += rf" \qquad {note}" if used < LONGEST_WITH_NOTE else rf" \\ &\qquad {note}"
    return rows


def _value(worked: str) -> str:
    """Numbers, with any words among them upright and `e-7` as a power of ten."""

    def typeset(match: re.Match[str]) -> str:
        return rf"\times 10^{{{int(match[1])}}}" if match[1] else rf"\mathrm{{{match[0]}}}"

    return _maths(re.sub(r"(?<=\d)e([+-]\d+)|[A-Za-z]+", typeset, worked))


def _blocks(
    sections: list[Section], layout: Typesetter, heading: str, display: str, escape: Callable[[str], str]
) -> Iterator[str]:
    """`heading` and `display` each have a %s for their contents."""

    def prose(words: Sentence) -> str:
        return layout.sentence(words, escape, lambda box: f"${latex(box).strip()}$")

    for section in sections:
        yield heading % prose(section.title)
        for paragraph in section.paragraphs():
            yield display % _aligned(paragraph, layout) if isinstance(paragraph, list) else prose(paragraph)


def document(sections: list[Section], layout: Typesetter) -> str:
    blocks = _blocks(sections, layout, r"\subsection*{%s}", "\\begin{align*}\n%s\n\\end{align*}", escaped)
    body = "\n\n".join([PREAMBLE, *blocks, "\\end{document}\n"])
    return body.replace("\n\n\\begin{align*}", "\n\\begin{align*}")


def _markdown_escaped(words: str) -> str:
    return html.escape(re.sub(r"[\\`*_\[\]$#|~!]", r"\\\g<0>", blanked(words)), quote=False)


def markdown(sections: list[Section], layout: Typesetter) -> str:
    display = "$$\n\\begin{aligned}\n%s\n\\end{aligned}\n$$"
    return "\n\n".join(_blocks(sections, layout, "### %s", display, _markdown_escaped)) + "\n"
