from html.parser import HTMLParser

import pytest

import gaussdsl
from gaussdsl import DataError
from gaussdsl.report import report

MODEL = "z ~ N(0, 1); y[i] ~ N(z, 1)"


class Page(HTMLParser):
    """The tags of a page, and the text of each section."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.sections = [], {"": ""}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "section":
            self.sections[dict(attrs)["id"]] = ""

    def handle_data(self, data):
        self.sections[list(self.sections)[-1]] += data


def test_a_report_has_every_part_and_loads_nothing():
    html = report(gaussdsl.model(MODEL), {"y": [1, 2, 3]}, level=0.9)
    page = Page(html)
    assert list(page.sections)[1:] == ["model", "results", "plots", "derivation"]
    assert MODEL in page.sections["model"]
    assert "1.5" in page.sections["results"]
    assert "2.32" in page.sections["results"]  # 1.5 + 1.645 / 2
    names = [tag for tag, _ in page.tags]
    assert names.count("img") == 2
    assert "math" in names
    assert not {"script", "link", "iframe"} & set(names)
    addresses = [attrs[key] for _, attrs in page.tags for key in ("src", "href") if key in attrs]
    assert all(address.startswith(("data:image/png", "#")) for address in addresses)
    assert "url(" not in html


def test_text_from_the_model_and_the_data_stays_text():
    text = '`<u>`[j] ~ N(0, 1); y[i] ~ N(`<u>`[g[i]], 1)  # </pre><script>"'
    page = Page(report(gaussdsl.Model(text, "<s>.gauss"), {"g": ["<q>", "$x_", "&amp;"], "y": [1, 2, 3]}))
    assert not {"u", "s", "q", "script"} & {tag for tag, _ in page.tags}
    assert text in page.sections["model"]
    assert all(label in page.sections["results"] for label in ["<q>", "$x_", "&amp;"])


def test_rows_keep_their_names(tmp_path):
    (tmp_path / "d.csv").write_text("year,y\n2001,1\n2002,3\n")
    model = gaussdsl.model("x[1] ~ N(0, 1); x[t] ~ N(x[t-1], 1); y[t] ~ N(x[t], 1)")
    assert "x[2002]" in Page(report(model, gaussdsl.Data(tmp_path / "d.csv", "year"))).sections["results"]


def test_without_data_there_are_formulas_and_the_reason_for_no_numbers():
    page = Page(report(gaussdsl.model(MODEL)))
    assert "Posterior" in page.sections["derivation"]
    assert "fix:" in page.sections["results"]
    assert "plots" not in page.sections


def test_a_fault_in_the_data_is_an_error():
    with pytest.raises(DataError):
        report(gaussdsl.model(MODEL), {"y": [1, "two", 3]})


def test_every_row_of_a_long_array_is_in_a_fold():
    page = Page(report(gaussdsl.model("p[j] ~ Gamma(1, 1); y[j] ~ Poisson(p[j])"), {"y": [1] * 70}))
    assert all(f"p[{k}]" in page.sections["results"] for k in range(1, 71))
    assert ("details", {}) in page.tags and "--all" not in page.sections["results"]
