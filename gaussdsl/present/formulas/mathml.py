"""Formulas as HTML with MathML, which browsers typeset with no script."""

from html import escape
from itertools import pairwise

from gaussdsl.present.formats import NO_MATHS
from gaussdsl.present.formulas import boxes as bx
from gaussdsl.present.formulas.layout import Typesetter, operator
from gaussdsl.present.formulas.text import blanked
from gaussdsl.symbolic.document import Equation, Section, Sentence

ACCENTS = {"bar": "ˉ", "hat": "ˆ", "tilde": "˜"}
SIGNS = {"Σ": "∑", "Π": "∏", "max": "max"}
SCRIPT_TAGS = {(True, False): "msub", (False, True): "msup", (True, True): "msubsup"}  # by (under, above)
SPACING = {"operator": ' lspace="0.25em" rspace="0.25em"', "sign": ' lspace="0" rspace="0"'}
TABLE = "border:none;margin:0.3em 0 0.3em 1.5em;width:auto;font-size:inherit"
CELL = "border:none;background:none;padding:0.2em 0.15em;vertical-align:baseline;text-align:"


def _escaped(words: str) -> str:
    return escape(blanked(words))


def _tag(name: str, *children: bx.Box, attributes: str = "") -> str:
    return f"<{name}{attributes}>{''.join(map(mathml, children))}</{name}>"


def mathml(box: bx.Box) -> str:
    match box:
        case bx.Atom(style="space"):
            return '<mspace width="0.17em"></mspace>'
        case bx.Atom(text=words, style="number"):
            return f"<mn>{_escaped(words)}</mn>"
        case bx.Atom(text=words, style="letter"):
            return f"<mi>{_escaped(words)}</mi>"
        case bx.Atom(text=words, style="word"):
            return f'<mi mathvariant="normal">{_escaped(words)}</mi>'
        case bx.Atom(text=words, style=style):
            return f'<mo stretchy="false"{SPACING.get(style, "")}>{_escaped(words.replace("~", "∼"))}</mo>'
        case bx.Row(items=items):
            return _tag("mrow", *items)
        case bx.Fenced(body=body, soft=True):
            return mathml(body)
        case bx.Fenced(body=body, marks=marks):
            inside = mathml(body)
            stretchy = str(any(tag in inside for tag in ("<mfrac", "<munderover", "<mtable"))).lower()
            left, right = (f'<mo stretchy="{stretchy}" lspace="0" rspace="0">{mark}</mo>' for mark in marks)
            return f"<mrow>{left}{inside}{right}</mrow>"
        case bx.Fraction(above=above, below=below):
            return _tag("mfrac", above, below)
        case bx.Accent(body=body, mark=mark):
            raised = f'<mpadded voffset="0.12em"><mo>{ACCENTS[mark]}</mo></mpadded>'
            return f'<mover accent="true">{mathml(body)}{raised}</mover>'
        case bx.Root(body=body):
            return _tag("msqrt", body)
        case bx.Big(sign=sign, index=index, low=low, high=high):
            limits = mathml(bx.row(index, bx.Atom("=", "sign"), low)) + mathml(high)
            return f'<munderover><mo rspace="0">{SIGNS[sign]}</mo>{limits}</munderover>'
        case bx.Grid(rows=rows):
            table = "".join(f"<mtr>{''.join(_tag('mtd', entry) for entry in row)}</mtr>" for row in rows)
            return f"<mrow><mo>[</mo><mtable>{table}</mtable><mo>]</mo></mrow>"
    if not (box.under or box.above):
        return mathml(box.body)
    name = SCRIPT_TAGS[bool(box.under), bool(box.above)]
    return _tag(name, box.body, *filter(None, (box.under, box.above)))


def _inline(box: bx.Box) -> str:
    return _tag("math", box)


def _displayed(box: bx.Box) -> str:
    """A sum is an element for each term, so that it can wrap."""
    items = box.items if isinstance(box, bx.Row) else (box,)
    operators = [k for k, item in enumerate(items) if bx.is_operator(item)]
    pieces = (items[a:b] for a, b in pairwise([0, *operators, len(items)]) if a < b)
    return "<wbr>".join(_tag("math", *piece, attributes=' displaystyle="true"') for piece in pieces)


def _sentence(words: Sentence | str, layout: Typesetter) -> str:
    """A dollar sign is set apart, so that a notebook does not take it for the start of a formula."""
    return layout.sentence(words, lambda prose: _escaped(prose).replace("$", "<span>$</span>"), _inline)


def _equation(line: Equation, layout: Typesetter) -> str:
    left = "" if line.left is None else _displayed(layout.maths(line.left))
    right = _displayed(layout.maths(line.right)) + (f" {_escaped(line.worked)}" if line.worked else "")
    plate = f"for {_inline(layout.plate(line.plate))}" if line.plate else ""
    note = ", ".join(filter(None, [_sentence(line.note, layout), plate]))
    cells = [
        (left, "right;white-space:nowrap"),
        (_inline(operator(line.relation)), "center"),
        (right, "left"),
        (note, "left;padding-left:1.5em;opacity:0.7"),
    ]
    row = "".join(f'<td style="{CELL}{style}">{cell}</td>' for cell, style in cells)
    return f'<tr style="background:none">{row}</tr>'


def fragment(sections: list[Section], layout: Typesetter) -> str:
    lines = [f'<div class="gaussdsl formulas {NO_MATHS}" style="overflow-x:auto">']
    for section in sections:
        lines.append(f"<h4>{_sentence(section.title, layout)}</h4>")
        for paragraph in section.paragraphs():
            if isinstance(paragraph, list):
                rows = "\n".join(_equation(line, layout) for line in paragraph)
                lines.append(f'<table style="{TABLE}">\n{rows}\n</table>')
            else:
                lines.append(f"<p>{_sentence(paragraph, layout)}</p>")
    return "\n".join([*lines, "</div>"])
