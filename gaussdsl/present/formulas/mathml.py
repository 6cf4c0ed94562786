"""Formulas as HTML with MathML, which needs no script and, with mathml.css, no maths font."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from itertools import pairwise

from gaussdsl.present.formats import NO_MATHS
from gaussdsl.present.formulas import boxes as bx
from gaussdsl.present.formulas.layout import Typesetter, operator
from gaussdsl.present.formulas.text import blanked, text
from gaussdsl.symbolic.document import Equation, ProbabilityTable, Section, Sentence

ACCENTS = {"bar": "‾", "hat": "^", "tilde": "~"}
FENCES = {"()": "round", "[]": "square", "||": "upright", "⌊⌋": "floor"}  # the shapes that mathml.css draws
ADJUSTED = {"∝": "proportional", "′": "prime", "∫": "integral"}  # a text font lacks these, or sets them badly
SIGNS = {"Σ": "∑", "Π": "∏", "max": "max", "min": "min"}
SCRIPT_TAGS = {(True, False): "msub", (False, True): "msup", (True, True): "msubsup"}  # by (under, above)
SPACING = {"operator": ' lspace="0.25em" rspace="0.25em"', "sign": ' lspace="0" rspace="0"'}
# In letters
SHORT_FACTOR = 4
UNBROKEN = 16  # a longer name, or more between brackets, may be broken across lines
LONG_LEFT_SIDE = 24  # lining up a longer one would leave the right side too little room


def _escaped(words: str) -> str:
    return escape(blanked(words))


def _tag(name: str, *children: bx.Box, attributes: str = "") -> str:
    return f"<{name}{attributes}>{''.join(map(mathml, children))}</{name}>"


def _token(name: str, words: str, attributes: str = "") -> str:
    if len(words) > UNBROKEN:
        attributes += ' class="long"'
    return f"<{name}{attributes}>{_escaped(words)}</{name}>"


def mathml(box: bx.Box) -> str:
    match box:
        case bx.Atom(style="space"):
            return '<mspace width="0.17em"></mspace>'
        case bx.Atom(text="∗"):  # which a text font may lack
            return '<mi mathvariant="normal">*</mi>'
        case bx.Atom(text=words, style="number"):
            return _token("mn", words)
        case bx.Atom(text=words, style="letter"):
            return _token("mi", words)
        case bx.Atom(text=words, style="word"):
            return _token("mi", words, ' mathvariant="normal"')
        case bx.Atom(text=words, style=style):
            kind = f"{style} {ADJUSTED[words]}" if words in ADJUSTED else style
            return f'<mo class="{kind}" stretchy="false"{SPACING.get(style, "")}>{_escaped(words)}</mo>'
        case bx.Row():
            pieces = _pieces(box)
            if len(pieces) == 1:
                return _tag("mrow", *_flattened(box))
            return _tag("mrow", *pieces, attributes=' class="wrap"')
        case bx.Fenced(body=body, soft=True):
            return mathml(body)
        case bx.Fenced(body=body, marks=marks):
            return _fenced(mathml(body), marks, is_short=_width(body) <= UNBROKEN and marks in ("()", "[]"))
        case bx.Fraction(above=above, below=below):
            return _tag("mfrac", above, below)
        case bx.Accent(body=body, mark=mark):
            accent = f'<mo class="mark" stretchy="true">{ACCENTS[mark]}</mo>'
            return f'<mover class="{mark}" accent="true">{mathml(body)}{accent}</mover>'
        case bx.Root(body=body):
            return f"<msqrt>{_tag('mrow', body)}</msqrt>"
        case bx.Big(sign=sign, index=index, low=low, high=high):
            limits = mathml(bx.row(index, bx.Atom("=", "sign"), low)) + mathml(high)
            kind = "word" if SIGNS[sign].isalpha() else "sum"
            return f'<munderover><mo class="{kind}" rspace="0">{SIGNS[sign]}</mo>{limits}</munderover>'
        case bx.Grid(rows=rows):
            return _fenced(_table(rows), "[]")
    if not (box.under or box.above):
        return mathml(box.body)
    name = SCRIPT_TAGS[bool(box.under), bool(box.above)]
    return _tag(name, box.body, *filter(None, (box.under, box.above)))


def _flattened(box: bx.Box) -> list[bx.Box]:
    if isinstance(box, bx.Fenced) and box.soft:
        return _flattened(box.body)
    return [part for item in box.items for part in _flattened(item)] if isinstance(box, bx.Row) else [box]


def _pieces(box: bx.Box) -> list[bx.Box]:
    """A row, cut where it best breaks: after its commas, else before its operators, else between factors."""
    items = _flattened(box)
    neighbours = list(enumerate(pairwise(items), 1))
    cuts = (
        [k for k, (before, _) in neighbours if before == bx.COMMA]
        or [k for k, (_, after) in neighbours if bx.is_operator(after)]
        or _cuts_between_factors(items)
    )
    return [bx.row(*items[a:b]) for a, b in pairwise([0, *cuts, len(items)])]


def _cuts_between_factors(items: list[bx.Box]) -> list[int]:
    """A short factor stays with the next, and so does a sum's or an integral's sign."""
    cuts, width = [], 0
    for k, (before, after) in enumerate(pairwise(items), 1):
        width += _width(before)
        is_sign = isinstance(before, bx.Big) or before == bx.Atom("∫", "sign")
        if after == bx.SPACE and width > SHORT_FACTOR and not is_sign:
            cuts.append(k)
            width = 0
    return cuts


def _fenced(inside: str, marks: str, is_short: bool = False) -> str:
    """The font's own brackets do for what is short and one line tall. Others are drawn, as tall as needed."""
    is_tall = any(tag in inside for tag in ("<mfrac", "<munderover", "<mtable", "∫"))
    row, mark = ("unbroken", "sign") if is_short and not is_tall else (f"fenced {FENCES[marks]}", "mark")
    attributes = f'class="{mark}" stretchy="{str(is_tall).lower()}" lspace="0" rspace="0"'
    left, right = (f"<mo {attributes}>{each}</mo>" for each in marks)
    return f'<mrow class="{row}">{left}{inside}{right}</mrow>'


def _table(rows: Sequence[Sequence[bx.Box]]) -> str:
    """A matrix cannot wrap, so it gives its width in letters, from which a narrow page scales its type."""
    letters = sum(2 + max(map(_width, column)) for column in zip(*rows, strict=True))
    body = "".join(f"<mtr>{''.join(_tag('mtd', entry) for entry in row)}</mtr>" for row in rows)
    return f'<mtable style="--n-letters:{letters}">{body}</mtable>'


def _width(box: bx.Box) -> int:
    """Roughly, in letters."""
    if isinstance(box, bx.Fraction):
        return max(_width(box.above), _width(box.below))
    parts = _flattened(box)
    return len(text(box)) if parts == [box] else sum(map(_width, parts))


def _inline(box: bx.Box, attributes: str = "") -> str:
    """An element for each term of a sum or factor of a product, so that any browser can wrap them."""
    return "<wbr>".join(_tag("math", piece, attributes=attributes) for piece in _pieces(box))


def _displayed(box: bx.Box) -> str:
    return _inline(box, ' displaystyle="true"')


def _sentence(words: Sentence | str, layout: Typesetter) -> str:
    """A dollar sign is set apart, so that a notebook does not take it for the start of a formula."""
    return layout.sentence(words, lambda prose: _escaped(prose).replace("$", "<span>$</span>"), _inline)


def _span(kind: str, html: str) -> str:
    return f'<span class="{kind}">{html}</span>'


def _equation(line: Equation, layout: Typesetter) -> str:
    left = "" if line.left is None else _displayed(layout.maths(line.left))
    relation = _inline(operator(line.relation))
    right = _displayed(layout.maths(line.right))
    if line.worked:
        right += " " + _span("value", _escaped(line.worked))
    plate = f"for {_inline(layout.plate(line.plate))}" if line.plate else ""
    if note := ", ".join(filter(None, [_sentence(line.note, layout), plate])):
        right += _span("gap", " ") + _span("note", note)
    cells = _span("left", left) + _span("relation", relation) + _span("right", right)
    return f'<div class="equation">{cells}</div>'


def _equations(lines: list[Equation], layout: Typesetter) -> str:
    left_sides = (layout.maths(line.left) for line in lines if line.left is not None)
    kind = "aligned" if all(_width(left) <= LONG_LEFT_SIDE for left in left_sides) else "hanging"
    rows = "\n".join(_equation(line, layout) for line in lines)
    return f'<div class="equations {kind}">\n{rows}\n</div>'


def _probabilities(table: ProbabilityTable, layout: Typesetter) -> str:
    def row(cells: Sequence[Sentence], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{_sentence(cell, layout)}</{tag}>' for cell in cells)}</tr>"

    body = "\n".join(row(cells, "td") for cells in table.rows)
    return f"<table><thead>{row(table.headings, 'th')}</thead><tbody>\n{body}\n</tbody></table>"


def fragment(sections: list[Section], layout: Typesetter) -> str:
    rules = files(__package__).joinpath("mathml.css").read_text(encoding="utf-8")
    lines = [
        f'<div class="gaussdsl formulas {NO_MATHS}">',
        f"<style>\n{rules}</style>",
    ]
    for section in sections:
        lines.append(f"<h4>{_sentence(section.title, layout)}</h4>")
        for paragraph in section.paragraphs():
            if isinstance(paragraph, list):
                lines.append(_equations(paragraph, layout))
            elif isinstance(paragraph, ProbabilityTable):
                lines.append(_probabilities(paragraph, layout))
            else:
                lines.append(f"<p>{_sentence(paragraph, layout)}</p>")
    return "\n".join([*lines, "</div>"])
