"""What gives an object its `repr`, its view in a notebook and its data frame."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from typing import Any, Self

import numpy as np

from gaussdsl.present.output import PageItem, Sheet, length


class Shown:
    """Mixed into a lower layer's class, which then need know nothing of how it looks."""

    @classmethod
    def of(cls, plain: object, **more: Any) -> Self:
        shown = object.__new__(cls)
        vars(shown).update(vars(plain), **more)
        return shown

    def page(self) -> Iterable[PageItem]:
        raise NotImplementedError

    def __repr__(self) -> str:
        from gaussdsl.present.terminal import text

        return text(self.page())

    def _repr_html_(self) -> str:
        from gaussdsl.present.html import html

        return html(self.page())


def frame(sheet: Sheet) -> Any:
    """A pandas DataFrame."""
    pandas = optional("pandas")
    parts = [
        pandas.DataFrame({k: np.nan if c is None else c for k, c in enumerate(batch)}, range(length(batch)))
        for batch in sheet.batches
    ]
    if not parts:
        return pandas.DataFrame(columns=sheet.headings)
    return pandas.concat(parts, ignore_index=True).set_axis(sheet.headings, axis=1)


def optional(package: str) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        error.add_note(f"fix: pip install {package}")
        raise
