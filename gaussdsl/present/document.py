"""HTML that loads nothing: fragments for a notebook, and the page of a report that holds them."""

import re
from base64 import b64encode
from collections.abc import Collection, Mapping
from html import escape
from importlib.resources import files

from gaussdsl.errors import GaussError, LimitError
from gaussdsl.present.formats import NO_MATHS
from gaussdsl.present.plots import Picture, plate_figure
from gaussdsl.program import Program

SIDE_BY_SIDE = "display:flex;flex-wrap:wrap;gap:1.5em;align-items:center;justify-content:center"
LISTING = "flex:1 1 auto;min-width:0;margin:0;white-space:pre-wrap;overflow-wrap:anywhere;line-height:1.5"
TOKEN = re.compile(r'"[^"\n]*"|`[^`\n]*`|#.*|[^"`#]+|.')  # a # within quotes starts no comment
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def image(figure: Picture, words: str = "Plots of the posterior") -> str:
    source = f"data:image/png;base64,{b64encode(figure.encoded()).decode()}"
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
        f'<pre style="{LISTING}">{TOKEN.sub(_marked, text)}</pre>{diagram}</div>'
    )


def _marked(token: re.Match[str]) -> str:
    safe = escape(token[0])
    return f'<span style="opacity:0.6">{safe}</span>' if token[0].startswith("#") else safe


def document(title: str, sections: Mapping[str, str]) -> str:
    """`sections` are HTML, under headings of one word."""
    style = files(__package__).joinpath("document.css").read_text(encoding="utf-8")
    links = "".join(f'<a href="#{name.lower()}">{name}</a>' for name in sections)
    body = "\n".join(
        f'<section id="{name.lower()}">\n<h2>{name}</h2>\n{html}\n</section>'
        for name, html in sections.items()
    )
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>
{style}</style>
</head>
<body>
<h1>{escape(title)}</h1>
<nav>{links}</nav>
{body}
</body>
</html>
"""
