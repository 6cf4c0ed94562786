"""The generated table, and the page that shows it."""

from pathlib import Path

from gaussdsl.families import DISTRIBUTIONS, SPELLINGS
from gaussdsl.families.table import PairDescription, table

PAGE = Path(__file__).parents[2] / "docs" / "families.md"


def markdown():
    rows = ["| " + " | ".join(f"`{cell}`" for cell in row) + " |" for row in table()]
    return "\n".join(["| Prior | Child | Posterior | Predictive |", "|---|---|---|---|", *rows])


def test_rows_read_as_a_textbook_has_them():
    rows = {(row.prior, row.child): row for row in table()}
    binomial = "Beta(a, b)", "Binomial(n, theta)"
    assert rows[binomial] == PairDescription(*binomial, "Beta(a + sum(y), b + sum(n - y))", "BetaBinomial")
    normal = rows["InvGamma(shape, scale)", "N(mean, c*theta)"]
    assert normal.posterior == "InvGamma(shape + len(y)/2, scale + sum((y - mean)^2/(2*c)))"


def test_the_page_has_the_current_table():
    assert f"\n\n{markdown()}\n\n" in PAGE.read_text(encoding="utf-8"), f"the table is now:\n{markdown()}"


def test_the_page_defines_each_family_that_a_model_cannot_name():
    page = PAGE.read_text(encoding="utf-8")
    assert [
        d for name, d in DISTRIBUTIONS.items() if name not in SPELLINGS and f"| `{d}` |" not in page
    ] == []
