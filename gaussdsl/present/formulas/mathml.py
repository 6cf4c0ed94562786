"""Formulas as HTML with MathML, which browsers typeset with no script."""

from html import escape
from itertools import pairwise

from gaussdsl.present.formulas import boxes as bx
from gaussdsl.present.formulas.layout import Typesetter
from gaussdsl.present.html import NO_MATHS
from gaussdsl.symbolic.document import Equation, Section, Sentence, runs

ACCENTS = {"bar": "ˉ", "hat": "ˆ", "tilde": "˜"}
SIGNS = {"Σ": "∑", "Π": "∏", "max": "max"}
TABLE = "border:none;margin:0.3em 0 0.3em 1.5em;width:auto;font-size:inherit"
CELL = "border:none;background:none;padding:0.2em 0.15em;vertical-align:baseline;text-align:"


def _escaped(words: str) -> str:
    return escape("".join(char if char.isprintable() else " " for char in words))


def _tag(name: str, *children: bx.Box, attributes: str = "") -> str:
    return f"<{name}{attributes}>{''.join(map(mathml, children))}</{name}>"


def mathml(box: bx.Box) -> str:
    match box:
        case bx.Atom(style="space"):
            return '<mspace width="0.17em"></mspace>'
        case bx.Atom(text=words, style="letter" | "word" | "number" as style):
            name, upright = "mn" if style == "number" else "mi", ' mathvariant="normal"' * (style == "word")
            return f"<{name}{upright}>{_escaped(words)}</{name}>"
        case bx.Atom(text=words, style=style):
            space = {"operator": ' lspace="0.25em" rspace="0.25em"', "sign": ' lspace="0" rspace="0"'}.get(
                style, ""
            )
            return f'<mo stretchy="false"{space}>{_escaped(words.replace("~", "∼"))}</mo>'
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
    name = "msub" * bool(box.under) + ("sup" if box.under else "msup") * bool(box.above)
    return _tag(name, box.body, *filter(None, (box.under, box.above)))


def _math(box: bx.Box, display: bool = False) -> str:
    """A long sum is several elements, so that it can wrap."""
    items = box.items if display and isinstance(box, bx.Row) else (box,)
    cuts = [
        0,
        *(k for k, item in enumerate(items) if isinstance(item, bx.Atom) and item.style == "operator"),
        len(items),
    ]
    style = ' displaystyle="true"' * display
    return "<wbr>".join(_tag("math", *items[a:b], attributes=style) for a, b in pairwise(cuts) if a < b)


def _sentence(words: Sentence | str, layout: Typesetter) -> str:
    parts = words.parts if isinstance(words, Sentence) else (words,)
    return "".join(
        _escaped(p).replace("$", "<span>$</span>") if isinstance(p, str) else _math(layout.maths(p))
        for p in parts
    )


def _equation(line: Equation, layout: Typesetter) -> str:
    left = "" if line.left is None else _math(layout.maths(line.left), True)
    right = _math(layout.maths(line.right), True) + (f" {_escaped(line.worked)}" if line.worked else "")
    note = ", ".join(
        filter(
            None,
            [_sentence(line.note, layout), f"for {_math(layout.plate(line.plate))}" if line.plate else ""],
        )
    )
    cells = [
        (left, "right;white-space:nowrap"),
        (_math(bx.Atom(line.relation, "operator")), "center"),
        (right, "left"),
        (note, "left;padding-left:1.5em;opacity:0.7"),
    ]
    return (
        '<tr style="background:none">'
        + "".join(f'<td style="{CELL}{style}">{cell}</td>' for cell, style in cells)
        + "</tr>"
    )


def fragment(sections: list[Section], layout: Typesetter) -> str:
    lines = [f'<div class="gaussdsl formulas {NO_MATHS}" style="overflow-x:auto">']
    for section in sections:
        lines.append(f"<h4>{_sentence(section.title, layout)}</h4>")
        for block in runs(section):
            if isinstance(block, list):
                rows = "\n".join(_equation(line, layout) for line in block)
                lines.append(f'<table style="{TABLE}">\n{rows}\n</table>')
            else:
                lines.append(f"<p>{_sentence(block, layout)}</p>")
    return "\n".join([*lines, "</div>"])
