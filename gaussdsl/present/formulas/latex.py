"""Formulas as LaTeX: a document for pdflatex, or Markdown with maths between dollar signs.

The maths keeps to what pdflatex, MathJax and KaTeX all read alike.
"""

import html
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

from gaussdsl.present.formulas import boxes as bx
from gaussdsl.present.formulas.layout import ONE, Typesetter, operator
from gaussdsl.present.formulas.text import blanked, sentence, text
from gaussdsl.symbolic.document import Equation, ProbabilityTable, Section, Sentence
from gaussdsl.symbolic.looks import GREEK

COMMANDS = GREEK | {"dots": "…", "approx": "≈", "propto": "∝", "ne": "≠", "le": "≤", "ge": "≥"}
COMMANDS |= {"infty": "∞", "prime": "′", "lfloor": "⌊", "rfloor": "⌋", "times": "×"}
COMMANDS |= {"int": "∫", "partial": "∂", "ast": "∗"}
MARKS = {char: rf"\{command} " for command, char in COMMANDS.items()} | {"−": "-"}
PUNCTUATION = {"|": r"\mid", "~": r"\sim", " ": r"\,"}
# The renderers disagree on escapes within \text, so these characters of a user's text are set as maths.
SPECIAL = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: char for char in "<>|@"},
    **{"\\": r"\backslash", "~": r"\sim", "^": r"\hat{\phantom{a}}", "`": r"\grave{\phantom{a}}"},
}
AS_MATHS = {char: f"{{{mark.strip()}}}" for char, mark in (MARKS | SPECIAL).items()}
SIGNS = {"Σ": r"\sum", "Π": r"\prod", "max": r"\max", "min": r"\min"}
LONE_GREEK = re.compile(rf"(?<= )[{''.join(GREEK.values())}](?=\W)")  # which TeX's text fonts lack
WIDE_ACCENTS = {"bar": "overline", "hat": "widehat", "tilde": "widetilde"}
MATRIX_COLUMNS = 10  # the most that a bmatrix takes, in a document whose preamble is not ours
# Widths, in ems
LINE = 44  # of a printed page, and of a notebook on a laptop
LONGEST_LEFT = 16  # a longer left side goes above its right side
LETTER, SCRIPT, INDENT = 0.53, 0.72, 2
WIDTHS = {"operator": 1.3, "sign": 0.7, "comma": 0.45, "space": 0.17}
PREAMBLE = r"""\documentclass[fleqn]{article}
\usepackage{amsmath}
\usepackage[margin=2cm]{geometry}
\setlength{\parindent}{0pt}
\allowdisplaybreaks
\begin{document}"""


def _maths(words: str) -> str:
    return "".join(MARKS.get(char, char) for char in words)


def _text(words: str) -> str:
    """Any words at all, within maths."""
    runs = groupby(blanked(words), AS_MATHS.__contains__)
    return "".join(
        "".join(AS_MATHS[char] for char in run) if is_maths else rf"\text{{{''.join(run)}}}"
        for is_maths, run in runs
    )


def _word(words: str) -> str:
    if words.isascii() and words.isalnum():
        return rf"\mathrm{{{words}}}"
    if all(char in MARKS or (char.isascii() and char.isalnum()) for char in words):
        return _maths(words)
    return f"{{{_text(words)}}}"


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
            if len(rows[0]) > MATRIX_COLUMNS:
                return rf"\left[\begin{{array}}{{{'c' * len(rows[0])}}}{entries}\end{{array}}\right]"
            return r"\begin{bmatrix}" + entries + r"\end{bmatrix}"
    scripts = (("_", box.under), ("^", box.above))
    return latex(box.body) + "".join(f"{mark}{{{latex(script)}}}" for mark, script in scripts if script)


def _width(box: bx.Box | None) -> float:
    """Roughly, in ems."""
    match box:
        case None:
            return 0
        case bx.Atom(text=words, style=style):
            return WIDTHS.get(style, LETTER * len(words))
        case bx.Row(items=items):
            return sum(map(_width, items))
        case bx.Fenced(body=body, soft=soft):
            return _width(body) + (0 if soft else 2 * LETTER)
        case bx.Fraction(above=above, below=below):
            return max(_width(above), _width(below)) + LETTER
        case bx.Scripts():
            return _width(box.body) + SCRIPT * max(_width(box.under), _width(box.above))
        case bx.Root(body=body):
            return _width(body) + 2 * LETTER
        case bx.Grid(rows=rows):
            return sum(max(map(_width, column)) + 2 * LETTER for column in zip(*rows, strict=True))
    return LETTER * len(text(box))


def _opened(box: bx.Box, room: float) -> list[bx.Box]:
    """The box as a list of boxes that each fit on a line, as far as its rows and brackets can be opened."""
    if _width(box) <= room:
        return [box]
    match box:
        case bx.Row(items=items):
            return [part for item in items for part in _opened(item, room)]
        case bx.Fenced(body=body, soft=True):
            return _opened(body, room)
        case bx.Fenced(body=body, marks=marks):  # \left and \right cannot be on different lines
            left, right = bx.Atom(rf"\Bigl{marks[0]}", "sign"), bx.Atom(rf"\Bigr{marks[1]}", "sign")
            return [left, *_opened(body, room - INDENT), right]
        case bx.Fraction(above=above, below=below) if _width(below) <= room:
            return [bx.Fraction(ONE, below), *_opened(bx.Fenced(above), room)]
        case bx.Scripts(body=bx.Fenced() as body):
            *parts, last = _opened(body, room)
            return [*parts, replace(box, body=last)]
    return [box]


def _broken(box: bx.Box, room: float) -> list[bx.Row]:
    """A formula as lines, broken before a sign, after a comma, or with a × before a factor with brackets."""
    parts = _opened(box, room)
    pieces = [parts[:1]]
    for before, part, after in zip(parts, parts[1:], [*parts[2:], bx.SPACE], strict=False):
        is_sign = bx.is_operator(part) and part.text in "+−"
        is_product = part == bx.SPACE and isinstance(before, bx.Fenced | bx.Scripts | bx.Row)
        if is_sign or (is_product and "(" in text(after)) or before == bx.COMMA:
            pieces.append([])
        pieces[-1].append(part)
    lines = pieces[:1]
    for piece in pieces[1:]:
        if _width(bx.Row((*lines[-1], *piece))) <= room:
            lines[-1] += piece
        else:
            lines.append([operator("×"), *piece[1:]] if piece[0] == bx.SPACE else piece)
    return [bx.Row(tuple(line)) for line in lines]


def _aligned(run: list[Equation], layout: Typesetter) -> str:
    lefts = (_width(layout.maths(line.left)) for line in run if line.left is not None)
    room = LINE - INDENT - max((width for width in lefts if width <= LONGEST_LEFT), default=0)
    equations = (" \\\\\n".join(_equation(line, layout, room)) for line in run)
    return " \\\\[3pt]\n".join(equations)  # MathJax leaves no gap between one fraction and the next


def _equation(line: Equation, layout: Typesetter, room: float) -> list[str]:
    """The rows of one equation. Its value and its note each go on the last row if they fit."""
    rows, left = [], bx.Row(()) if line.left is None else layout.maths(line.left)
    if _width(left) > LONGEST_LEFT:
        rows, left = [f"&{latex(piece)}" for piece in _broken(left, room)], bx.Row(())
    first, *others = pieces = _broken(layout.maths(line.right), room)
    rows.append(f"{latex(left)} &{latex(operator(line.relation))}{latex(first)}")
    rows += [rf"&\qquad {{}}{latex(piece)}" for piece in others]
    used = _width(pieces[-1])
    if line.worked:
        sign, value = line.worked.split(" ", 1)
        if used + LETTER * len(line.worked) > room:
            rows.append("&")
            used = 0
        rows[-1] += latex(operator(sign)) + _wrapped(value, _value, room)
        used += LETTER * len(line.worked)
    notes = [layout.sentence(line.note, lambda words: _wrapped(words, _text, room), latex)]
    used += INDENT + LETTER * len(sentence(line.note, layout))
    if line.plate:
        notes.append(rf"\text{{for }} {latex(layout.plate(line.plate))}")
        used += INDENT + _width(layout.plate(line.plate))
    if note := r",\ ".join(filter(None, notes)):
        if used > room:
            rows.append("&")
        rows[-1] += rf" \qquad {note}"
    return rows


def _wrapped(words: str, write: Callable[[str], str], room: float) -> str:
    """A long note or list of numbers, carried on in further rows."""
    lines = textwrap.wrap(
        words, int(room / LETTER), drop_whitespace=False, break_long_words=False, break_on_hyphens=False
    )
    return " \\\\\n&\\qquad ".join(map(write, lines))


def _value(worked: str) -> str:
    """Numbers, with any words among them upright and `e-7` as a power of ten."""

    def typeset(match: re.Match[str]) -> str:
        return rf"\times 10^{{{int(match[1])}}}" if match[1] else rf"\mathrm{{{match[0]}}}"

    return _maths(re.sub(r"(?<=\d)e([+-]\d+)|[A-Za-z]+", typeset, worked))


def _table(table: ProbabilityTable, layout: Typesetter) -> str:
    """An array, since Markdown's own tables would take a bar within a formula for the end of a cell."""
    headings, *rows = (
        " & ".join(rf"\displaystyle {layout.sentence(cell, _text, latex)}" for cell in row)
        for row in (table.headings, *table.rows)
    )
    body = " \\\\[8pt]\n".join(rows)
    columns = "l" * len(table.headings)
    return f"&\\begin{{array}}{{{columns}}}\n{headings} \\\\ \\hline \\\\[-8pt]\n{body}\n\\end{{array}}"


def _blocks(
    sections: list[Section], layout: Typesetter, heading: str, display: str, escape: Callable[[str], str]
) -> Iterator[str]:
    """`heading` and `display` each have a %s for their contents."""

    def prose(words: Sentence) -> str:
        return layout.sentence(words, escape, lambda box: f"${latex(box).strip()}$")

    for section in sections:
        yield heading % prose(section.title)
        for paragraph in section.paragraphs():
            if isinstance(paragraph, Sentence):
                yield prose(paragraph)
            elif isinstance(paragraph, ProbabilityTable):
                yield display % _table(paragraph, layout)
            else:
                yield display % _aligned(paragraph, layout)


def _tex_prose(words: str) -> str:
    return "".join(f"${AS_MATHS[char]}$" if char in AS_MATHS else char for char in blanked(words))


def _tex_letter(char: str) -> str:
    """A letter that pdflatex lacks is given by its code point."""
    accented = "À" <= char <= "ÿ" and unicodedata.decomposition(char)
    return char if char.isascii() or accented or char in "ßæÆøØ" else f"(U+{ord(char):04X})"


def document(sections: list[Section], layout: Typesetter) -> str:
    blocks = _blocks(sections, layout, r"\subsection*{%s}", "\\begin{align*}\n%s\n\\end{align*}", _tex_prose)
    body = "\n\n".join([PREAMBLE, *blocks, "\\end{document}\n"])
    return "".join(map(_tex_letter, body)).replace("\n\n\\begin{align*}", "\n\\begin{align*}")


def _markdown_prose(words: str) -> str:
    """MathJax reads the finished page, so what could start a formula is also set apart, in a span."""
    safe = html.escape(re.sub(r"[\\`*_\[\]$#|~!^@]", r"\\\g<0>", blanked(words)), quote=False)
    safe = re.sub(r"\\[\\$]", r"<span>\g<0></span>", safe)
    return LONE_GREEK.sub(lambda letter: f"${AS_MATHS[letter[0]]}$", safe)


def markdown(sections: list[Section], layout: Typesetter) -> str:
    display = "$$\n\\begin{aligned}\n%s\n\\end{aligned}\n$$"
    page = "\n\n".join(_blocks(sections, layout, "### %s", display, _markdown_prose)) + "\n"
    return page.replace("{<}", r"{\lt}")
