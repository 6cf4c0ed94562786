"""The output formats. To add one, write a function of an `Output` and list it in FORMATS."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gaussdsl.present.output import Output


class Format(NamedTuple):
    write: Callable[[Output], Iterator[str] | Iterator[bytes]]  # text for a terminal, or the bytes of a file
    bare: bool = False  # it has no room for the remarks


def _table(output: Output) -> Iterator[str]:
    from gaussdsl.present.terminal import text

    yield text(output.page()) + "\n"


def _json(output: Output) -> Iterator[bytes]:
    from gaussdsl.present.json import json

    yield from json(output.record())
    yield b"\n"


def _csv(output: Output) -> Iterator[bytes]:
    from gaussdsl.present.csv import csv

    return csv(output.sheet())


def _html(output: Output) -> Iterator[bytes]:
    from gaussdsl.present.html import html

    yield html(output.page()).encode("ascii", "xmlcharrefreplace") + b"\n"


FORMATS = {
    "table": Format(_table),
    "json": Format(_json),
    "csv": Format(_csv, bare=True),
    "html": Format(_html),
}
