"""HTML that loads nothing: fragments for a notebook, and the page of a report that holds them."""

import re
from base64 import b64encode
from collections.abc import Collection, Mapping
from html import escape

from gaussdsl.errors import GaussError, LimitError
from gaussdsl.present.formats import NO_MATHS
from gaussdsl.present.plots import Picture, plate_figure
from gaussdsl.program import Program

SIDE_BY_SIDE = "display:flex;flex-wrap:wrap;gap:1.5em;align-items:center;justify-content:center"
LISTING = "flex:1 1 auto;min-width:0;margin:0;white-space:pre-wrap;overflow-wrap:anywhere;line-height:1.5"
TOKEN = re.compile(r'"[^"\n]*"|`[^`\n]*`|#.*|[^"`#]+|.')  # a # within quotes starts no comment
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { max-width: 58rem; margin: 0 auto; padding: 2rem 1.25rem 4rem; color: #222; background: white;
  font: 16px/1.55 system-ui, -apple-system, "Segoe UI", sans-serif }
h1 { margin: 0; font-size: 1.9rem; overflow-wrap: anywhere }
h2 { margin: 2.2rem 0 1rem; padding-bottom: 0.25rem; border-bottom: 2px solid #0072b2; font-size: 1.35rem }
h4 { margin: 1.5rem 0 0.4rem; font-size: 1.05rem }
p { margin: 0.5rem 0 }
nav a { margin-right: 1.2rem; color: #0072b2; text-decoration: none }
pre { padding: 0.9rem 1.1rem; border-radius: 6px; background: #f5f7f9; font-size: 0.8rem }
math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math", math; font-size: 1.1em }
summary { margin: 0.5rem 0; color: #0072b2; cursor: pointer }
section { overflow-x: auto }
#results table { margin: 0.8rem 0; border-collapse: collapse; font-size: 0.92rem;
  font-variant-numeric: tabular-nums }
#results th, #results td { padding: 0.25rem 0.7rem; border-bottom: 1px solid #e2e6ea }
#results th { border-bottom-color: #707070 }
#plots img { display: block; margin: auto }
@media print { nav { display: none } h2, h4 { break-after: avoid } img, tr { break-inside: avoid } }
"""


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
<style>{STYLE}</style>
</head>
<body>
<h1>{escape(title)}</h1>
<nav>{links}</nav>
{body}
</body>
</html>
"""
