import csv
import html
import io
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gaussdsl
from gaussdsl.present.export import csv_pieces, json_pieces
from gaussdsl.present.formats import FORMATS, page_table, page_text
from gaussdsl.present.output import BATCH, LazyList, PerItem, Sheet
from gaussdsl.present.results import RunOutput, result_html
from gaussdsl.present.words import number, probability, rounded

LABELS = ["=1+1", "<b>", "$x_$", "50%", 'a,"b"', "a\x1b[2Jb", "two\nlines", "@sum", "-2+3", "日本"]


def written(output, form):
    return "".join(p if isinstance(p, str) else p.decode() for p in FORMATS[form](output))


def strict(output):
    return json.loads(written(output, "json"), parse_constant=pytest.fail)


def rows(output):
    return list(csv.DictReader(io.StringIO(written(output, "csv"))))


def results(model, cov=False, sequential=False, **data):
    post = gaussdsl.model(model).run(**data)
    return RunOutput(post.result, cov=cov, steps=post.steps if sequential else None)


@pytest.mark.parametrize(
    ("value", "scale", "shown"),
    [
        (2.91234, 2.1, "2.91"),
        (1111.668, 63.5, "1111.7"),
        (1e9 + 0.00123, 0.01, "1000000000.0012"),
        (-1e-17, 1, "0.00"),
        (1.23456e-9, 1e-10, "1.235e-09"),
        (1.23456e20, 1e18, "1.2346e+20"),
        (3, 0, "3"),
        (5, 1e-24, "5"),
        (math.nan, 1, "none"),
        (math.inf, 1, "infinite"),
    ],
)
def test_digits_follow_the_scale(value, scale, shown):
    assert rounded(value, scale) == shown


@given(st.floats(-1e300, 1e300), st.floats(1e-300, 1e300))
def test_rounding_is_small_beside_the_scale(value, scale):
    assert abs(float(rounded(value, scale)) - value) <= max(scale / 150, abs(value) * 1e-13)
    assert float(number(value)) == pytest.approx(value, rel=1e-3, abs=0)


def test_a_probability_is_not_rounded_to_certainty():
    assert [probability(p) for p in (0.99999973, 2.7e-7, 0.5, 1)] == ["0.99999973", "2.7e-07", "0.5", "1"]


def test_columns_line_up():
    table = page_table(["", "x", "unused"], [["日本", "1.25", ""], ["a", "10.5", ""]])
    assert page_text([table]).splitlines() == ["          x", "----  -----", "日本   1.25", "a     10.5"]


@given(st.lists(st.tuples(st.text('ab -,"\n1;é'), st.floats()), min_size=1))
def test_csv_reads_back(pairs):
    labels, values = map(list, zip(*pairs, strict=True))
    sheet = Sheet(["label", "value", "none"], [[labels, np.array(values), None]])
    _, *found = csv.reader(io.StringIO(b"".join(csv_pieces(sheet)).decode()))
    assert [label.removeprefix("'") for label, *_ in found] == labels
    assert [value and float(value) for _, value, _ in found] == [
        v if math.isfinite(v) else "" for v in values
    ]


def test_json_in_batches():
    long = np.arange(3.0 * BATCH).reshape(-1, 3)[:, ::2]
    several = {"50%": PerItem(np.array([[[1, np.nan]], [[3, 4]]])), "b": PerItem(["x y", "],["]), "c": 1}
    found = json.loads(b"".join(json_pieces({"long": long, "several": LazyList([several, [{}]])})))
    assert found["long"] == long.tolist()
    assert found["several"] == [
        {"50%": [[1, None]], "b": "x y", "c": 1},
        {"50%": [[3, 4]], "b": "],[", "c": 1},
        {},
    ]


def test_labels_stay_text():
    output = results("p[j] ~ Beta(1, 1); y[i] ~ Bernoulli(p[g[i]])", cov=True, g=LABELS, y=[1] * len(LABELS))
    assert strict(output)["variables"]["p"]["index"] == sorted(LABELS)
    cells = {row["index"] for row in rows(output)}
    assert cells > {"'=1+1", "'@sum", "'-2+3", "<b>", 'a,"b"', "a\\x1b[2Jb", "two\nlines"}
    table, page = written(output, "table"), result_html(output.result)
    assert "\x1b" not in table + page and "p[two\\nlines]" in table
    assert "<b>" not in page and "$x" not in page and "p[<b>]" in html.unescape(page)


def test_a_missing_moment_is_said_so():
    output = results("z ~ Cauchy(0, 1); s ~ InvGamma(1.5, 2)")
    z, s = strict(output)["variables"].values()
    assert (z["mean"], z["sd"], z["median"], s["mean"], s["sd"]) == (None, None, 0, 4, None)
    assert (rows(output)[0]["mean"], rows(output)[1]["sd"]) == ("", "")
    table = written(output, "table")
    assert "for that moment to exist" in table and "infinite" in table and "nan" not in table.lower()


def test_a_long_array_shows_its_ends_and_is_written_whole():
    y = np.arange(BATCH + 7) % 9
    output = results("p[j] ~ Gamma(1, 1); y[j] ~ Poisson(p[j])", y=y)
    table = written(output, "table")
    assert f"... {len(y) - 10:,} more" in table and table.endswith("use to_pandas().\n")
    assert f"p[{len(y)}] Gamma(shape={y[-1] + 1}, rate=2) {(y[-1] + 1) / 2:.3f}" in " ".join(table.split())
    p, found = strict(output)["variables"]["p"], rows(output)
    assert p["index"] == [row["index"] for row in found] == [str(k + 1) for k in range(len(y))]
    assert p["mean"] == [float(row["mean"]) for row in found] == ((y + 1) / 2).tolist()


def test_vectors_keep_their_joint_family():
    output = results(
        "p ~ Dirichlet(1); y[i] ~ Categorical(p); next ~ Categorical(p); infer p, next", y=list("aab")
    )
    p, following = strict(output)["variables"].values()
    assert (p["family"], p["index"], p["params"]) == ("Dirichlet", ["a", "b"], {"alpha": [3, 2]})
    assert (following["categories"], following["params"]) == (["a", "b"], {"p": pytest.approx([0.6, 0.4])})
    table = " ".join(written(output, "table").split())
    assert "p[b] Dirichlet(alpha[b]=2) 0.400" in table and "next is a 0.6 exact" in table
    output = results("S ~ InvWishart(5, eye(2)); y[i] ~ MVN([0, 0], S)", y=[[1, 2]])
    assert strict(output)["variables"]["S"]["params"] == {"df": 6, "scale": [2, 2, 2, 5]}
    assert "S[1,2] InvWishart(df=6, scale[1,2]=2) 0.667" in " ".join(written(output, "table").split())


def test_questions():
    output = results("z ~ N(0, 1); above = z > 0; size = abs(z); infer above, size")
    table = " ".join(written(output, "table").split())
    assert "above z > 0 0.5 exact" in table and "se is the standard error" in table
    above, size = strict(output)["variables"].values()
    assert "se" not in above and (size["family"], size["params"], size["method"]) == (None, None, "draws")
    assert abs(size["mean"] - math.sqrt(2 / math.pi)) < 4 * size["se"]


def test_fitted_values():
    model = "fit q, r; m ~ Flat(); u[j] ~ N(m, q); y[i] ~ N(u[g[i]], r)"
    output = results(model, g=list("aabbcc"), y=[1, 3, 1, 3, 1, 3])
    table = " ".join(written(output, "table").split())
    assert f"q 0 on its boundary r 1.200 {1.2 * math.sqrt(2 / 5):.3f}" in table
    assert "(restricted, under the improper prior of m)" in table and "fitted values as known" in table
    assert strict(output)["fitted_on_boundary"] == ["q"]


def test_covariance():
    output = results("[a, b] ~ N([0, 0], [[5, 3], [3, 5]])", cov=True)
    cov = strict(output)["cov"]
    assert (cov["index"], cov["eigenvalues"]) == (["a", "b"], pytest.approx([8, 2]))
    assert [float(rows(output)[1][key]) for key in ("cov[a]", "corr[a]")] == pytest.approx([3, 0.6])
    assert "1 8 80.0% 1/√2 1/√2 2 2 20.0% 1/√2 -1/√2" in " ".join(written(output, "table").split())


def test_the_steps_of_a_chain_are_its_filter():
    output = results("x[1] ~ Flat(); x[t] ~ N(x[t-1], 1); y[t] ~ N(x[t], 1)", sequential=True, y=[3, 6])
    steps = [step["x"] for step in strict(output)["steps"]]
    assert [(x["index"], x["mean"]) for x in steps] == [
        (["1"], [None]),
        (["1"], [3]),
        (["2"], [pytest.approx(5)]),
    ]
    assert "0 x[1] improper" in " ".join(written(output, "table").split())


def test_simpsons_paradox_is_pointed_out():
    data = {"x": [1, 2, 3, 11, 12, 13], "y": [3, 2, 1, 13, 12, 11], "g": list("aaabbb")}
    description = gaussdsl.describe(data, by="g")
    table = " ".join(written(description, "table").split())
    assert "divided by N " in table and "x, y 0.948 -1.000 -1.000 changes sign" in table
    assert (
        "Simpson's paradox: the correlation of x and y is 0.95 pooled, but negative within each g." in table
    )
    assert strict(description)["groups"]["b"]["mean"] == [12, 12]
    assert [row["x"] for row in rows(description) if row["statistic"] == "mean"] == ["7.0", "2.0", "12.0"]
    assert "divided by N - 1." in repr(gaussdsl.describe(data, ddof=1))


@pytest.mark.parametrize(("spread", "tied"), [("t", True), ("sd=2*t", True), ("w", True), ("t + 1", False)])
def test_a_variance_fitted_as_zero_is_explained(spread, tied):
    model = f"u[j] ~ N(0, {spread}); y[j] ~ N(u[j], 1); fit t in 0..9; w = t/2"
    table = written(results(model, y=[0.1, -0.1, 0.2]), "table")
    assert ("t is fitted as 0, which leaves u no variation" in table) == tied


def test_a_covariance_from_draws_says_so():
    output = results("a ~ N(0, 1); b ~ N(0, 1); top = max([a, b, 1])", cov=True)
    assert strict(output)["cov"]["method"] == "draws"
    assert "estimated from draws" in written(output, "table")
    assert "estimated from draws" in page_text(output.remarks())
