"""A covariance matrix, its correlations and its principal axes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gaussdsl.data import Spread
from gaussdsl.present.output import GAP, Heading, PageItem, PageTable, ends
from gaussdsl.present.words import ABSENT, beside, number

WIDEST = 12  # columns of a matrix that are shown in full


def record(spread: Spread) -> dict[str, Any]:
    return {"corr": spread.corr, "eigenvalues": spread.eigenvalues, "eigenvectors": spread.eigenvectors}


def page(
    names: Sequence[str], spread: Spread, of: str = "", correlation: bool = True, whole: float = 0
) -> Iterator[PageItem]:
    shown, sd = ends(len(names), WIDEST, whole), spread.sd
    headings = [GAP if k is None else names[k] for k in shown]

    def cells(cell: Callable[[int, int], str], i: int | None) -> list[str]:
        return [GAP if i is None or j is None else cell(i, j) for j in shown]

    def square(cell: Callable[[int, int], str]) -> PageTable:
        rows = [[name, *cells(cell, i)] for i, name in zip(shown, headings, strict=True)]
        return PageTable.of(["", *headings], rows)

    yield Heading(f"Covariance{of}")
    yield square(lambda i, j: beside(spread.cov[i, j], sd[i] * sd[j] / 10))
    if len(names) < 2:
        return
    if correlation:
        yield Heading(f"Correlation{of}")
        yield square(lambda i, j: coefficient(spread.corr[i, j]))
    yield Heading(f"Principal axes{of} (unit eigenvectors, each with its eigenvalue as the variance)")
    rows = [
        [
            *(
                [GAP] * 3
                if i is None
                else [str(i + 1), number(spread.eigenvalues[i]), _share(spread.explained[i])]
            ),
            *cells(lambda i, j: coefficient(spread.eigenvectors[i, j]), i),
        ]
        for i in shown
    ]
    yield PageTable.of(["axis", "variance", "explained", *headings], rows)


def coefficient(value: float) -> str:
    return beside(value, 0.1)


def _share(share: float) -> str:
    return f"{share:.1%}" if share >= 0 else ABSENT
