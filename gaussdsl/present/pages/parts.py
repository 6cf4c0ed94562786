"""Fragments of HTML that need no style sheet, script or other file."""

import re
from base64 import b64encode
from collections.abc import Collection
from html import escape

from gaussdsl.errors import GaussError, LimitError
from gaussdsl.present.html import NO_MATHS
from gaussdsl.present.plots import Picture, plate_figure
from gaussdsl.program import Program

SIDE_BY_SIDE = "display:flex;flex-wrap:wrap;gap:1.5em;align-items:center;justify-content:center"
LISTING = "flex:1 1 auto;min-width:0;margin:0;white-space:pre-wrap;overflow-wrap:anywhere;line-height:1.5"


def image(figure: Picture, words: str) -> str:
    source = f"data:image/png;base64,{b64encode(figure.png()).decode()}"
    size = f'width="{figure.pixels}" style="max-width:100%;height:auto"'
    return f'<img alt="{escape(words)}" {size} src="{source}">'


def fault(error: GaussError) -> str:
    return f'<pre class="fault {NO_MATHS}" style="white-space:pre-wrap">{escape(str(error))}</pre>'


def model_view(text: str, program: Program, observed: Collection[str]) -> str:
    """A model as it was written, with its comments faint, beside its plate diagram."""
    try:
        diagram = image(plate_figure(program, observed), "The model's plate diagram")
    except LimitError:
        diagram = ""
    return (
        f'<div class="gaussdsl {NO_MATHS}" style="{SIDE_BY_SIDE}">'
        f'<pre style="{LISTING}">{_listing(text)}</pre>{diagram}</div>'
    )


def _listing(text: str) -> str:
    def marked(token: re.Match[str]) -> str:
        safe = escape(token[0])
        return f'<span style="opacity:0.6">{safe}</span>' if token[0].startswith("#") else safe

    return re.sub(r'"[^"\n]*"|`[^`\n]*`|#.*|[^"`#]+|.', marked, text)
