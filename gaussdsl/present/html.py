"""A page as a fragment of HTML, for a notebook or a report."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from itertools import chain
from typing import TYPE_CHECKING

from gaussdsl.present.output import Heading, PageItem, PageTable, every_row, the_rest
from gaussdsl.present.words import one_line

if TYPE_CHECKING:
    from gaussdsl.numeric.queries.result import Result

NO_MATHS = "tex2jax_ignore mathjax_ignore"  # a notebook would typeset a label between two dollar signs
FOLDED = 5_000  # rows of one array that a report holds in full


def html(page: Iterable[PageItem]) -> str:
    return "\n".join([f'<div class="gaussdsl {NO_MATHS}">', *map(_block, page), "</div>"])


def result_html(result: Result, level: float = 0.95) -> str:
    """The posterior table, and under it a fold with all of each array that it cuts short."""
    from gaussdsl.present.results import Results, lines
    from gaussdsl.present.summaries import tabulated

    results, folds = Results(result, level), []
    for each in results.listings:
        short, full = (list(chain(*lines([each], result.bound, whole))) for whole in (0, FOLDED))
        if len(full) > len(short):
            title = f"<summary>All of {_text(each.name)}</summary>"
            folds.append(f"<details>{title}{html(tabulated(full, level))}</details>")
    page = [block for block in results.page() if block != every_row()]
    page += [the_rest()] * any(each.count > FOLDED for each in results.listings)
    return "\n".join([html(page), *folds])


def _block(block: PageItem) -> str:
    if isinstance(block, PageTable):
        head = _row("th", block.headings, block.numeric)
        body = "\n".join(_row("td", row, block.numeric) for row in block.rows)
        return f"<table>\n<thead>{head}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
    return f"<h4>{_text(block.text)}</h4>" if isinstance(block, Heading) else f"<p>{_text(block)}</p>"


def _row(tag: str, cells: Sequence[str], numeric: Sequence[bool]) -> str:
    written = (
        f'<{tag} style="text-align: {"right" if right else "left"}">{_text(cell)}</{tag}>'
        for cell, right in zip(cells, numeric, strict=True)
    )
    return f"<tr>{''.join(written)}</tr>"


def _text(text: str) -> str:
    return escape(one_line(text)).replace("$", "<span>$</span>")
