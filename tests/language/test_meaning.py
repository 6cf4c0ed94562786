"""What each form of the language means, read off the mean of a variable with no variance."""

import math

import pandas as pd
import pytest

import gaussdsl
from gaussdsl.language.parser import grammar


def test_the_grammar_has_no_conflicts():
    assert grammar(strict=True).parse("z ~ N(0, 1)").children


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-1 + 3²", 9.5),
        ("8/4/2 - 1 - 1", -1),
        ("3 × 2 − 1", 5),
        ("(1 < 2 < 2) + (1 < 2 <= 2) + (2 ≠ 3)", 2),
        ("cos(pi) + sqrt(abs(-9)) + log(exp(.5))", 2.5),
        ("[1, 2] @ [[1, 2], [3, 4]].T @ [1, 0]", 5),
        ("(inv([[2, 0], [1, 4]]) @ diag([2, 4]))[2, 1]", -0.25),
        ("sum(diag(3*eye(4))) + len([7, 7]) + max(1, 5) + min([3, 2]) + mean([1, 2])", 22.5),
        ("sum(j*k for j in 1..3, k in 1..j)", 25),
        ("sum(k for k in 3..2)", 0),
        ('{small: 5, large: 1}["large"]', 1),
    ],
)
def test_an_expression_has_the_value_that_python_gives_it(written, value):
    assert gaussdsl.model(f"z ~ N({written}, 0)").run()["z"].mean == pytest.approx(value, abs=1e-15)


@pytest.mark.parametrize(
    ("text", "index", "means"),
    [
        ("z[t] ~ N(1, 0) for t in 1..4; z[2] ~ N(5, 0)", "1 2 3 4", [1, 5, 1, 1]),
        ("z[t+1] ~ N(2*z[t], 0) for t in 0..2; z[0] ~ N(1, 0)", "0 1 2 3", [1, 2, 4, 8]),
        (
            "z[1] ~ N(1, 0); z[2] ~ N(1, 0); z[t] = z[t-1] + z[t-2] for t in 3..5",
            "1 2 3 4 5",
            [1, 1, 2, 3, 5],
        ),
        ("f[1] = 1; f[t] = t*f[t-1]; z[t] ~ N(f[t], 0) for t in 2..4", "2 3 4", [2, 6, 24]),
        ("z[t] ~ N(t, 0) for t in 1..2; z[t] ~ N(-t, 0) for t in 4..4", "1 2 4", [1, 2, -4]),
        ("z[j, k] ~ N(10*j + k, 0) for j in 1..2, k in 0..1", "1,0 1,1 2,0 2,1", [10, 11, 20, 21]),
        ("m = {b: 2, a: 1}; z[j] ~ N(m[j], 0)", "b a", [2, 1]),
        ("[z[j], w[j]] ~ N([j, 0], 0) for j in 1..2", "1 2", [1, 2]),
        ("\ufeffz[j] ~ N(\r\n  `a b`[j], # why\r\n  0)\r\n`a b` = [3, 4]", "1 2", [3, 4]),
    ],
)
def test_a_variable_has_the_elements_that_its_statements_give(text, index, means):
    z = gaussdsl.model(text).run()["z"]
    assert (z.index(), z.flat(lambda law: law.mean).tolist()) == (index.split(), means)


def test_only_six_words_are_reserved():
    text = (
        "lambda = 2; sum = 3; I = 1; μ ~ n(lambda*sum + I, 0); N = 4; pi = 3; E ~ N(μ + N + pi, 0); infer E"
    )
    assert gaussdsl.model(text).run()["E"].mean == 14


def test_labels_sort_as_numbers_when_all_are_numbers():
    model = gaussdsl.model("u[j] ~ Flat(); y[i] ~ N(u[g[i]], 1); d = u[10] - u[9]")
    post = model.run(g=[10, 9, 100], y=[5, 1, 0])
    assert (post["u"].index(), post["d"].mean, post["d"].sd) == (
        ["9", "10", "100"],
        4,
        pytest.approx(math.sqrt(2)),
    )


def test_a_value_from_outside_overrides_a_definition():
    model = gaussdsl.model("m = 1; z ~ N(m, 0)")
    assert [model.set("m=1/4").run()["z"].mean, model.run(m=7)["z"].mean, model.run()["z"].mean] == [
        0.25,
        7,
        1,
    ]


def test_a_column_may_be_compared_with_an_index():
    text = "b[k] ~ Flat() for k in 1..2; y[i] ~ N(sum(b[k]*(age[i] == k) for k in 1..2), 1)"
    assert gaussdsl.model(text).run(age=[2, 1, 2], y=[1, 5, 3])["b"].mean == pytest.approx([5, 2])


def test_a_group_table_is_matched_on_its_labels_whatever_their_column_is_called():
    model = gaussdsl.model("m[j] ~ N(u[j], 1); y[i] ~ N(m[g[i]], 1)")
    post = model.run({"g": ["B", "A"], "y": [1, 2]}, {"name": ["B", "A"], "u": [10, 20]})
    assert post["m"].mean == pytest.approx([11, 5.5])
    with pytest.raises(gaussdsl.DataError, match="by row order or by the labels in column id"):
        model.run({"g": [2, 1], "y": [1, 2]}, {"id": [2, 1], "u": [10, 20]})


def test_what_missing_or_fitted_values_give_is_reported():
    post = gaussdsl.model("z ~ N(0, 1); y[i] ~ N(z, 1); total = sum(y)").run(y=[1, None, 2])
    assert (list(post), post["total"].mean, post["total"].var) == (
        ["z", "y", "total"],
        4,
        pytest.approx(4 / 3),
    )
    post = gaussdsl.model("y[i] ~ N(0, s2); fit s2; s = sqrt(s2)").run(y=[3, -3])
    assert (list(post), post["s"].mean) == (["s"], pytest.approx(3))
    assert post["s"].sd == pytest.approx(3 / (2 * 2) ** 0.5, rel=1e-4)  # s / sqrt(2 n)


def test_a_long_chain_of_definitions_needs_no_deep_stack():
    text = "z0 ~ N(0, 1); infer z400\n" + "".join(f"z{k + 1} = z{k} + 1\n" for k in range(400))
    assert gaussdsl.model(text).run()["z400"].mean == 400


def test_definitions_that_double_do_not_double_the_work():
    text = "s0 ~ InvGamma(2, 2); y ~ N(0, s20); infer s0\n" + "".join(
        f"s{k + 1} = s{k} + s{k}\n" for k in range(20)
    )
    assert gaussdsl.model(text).run(y=2**11)["s0"].params == pytest.approx({"shape": 2.5, "scale": 4})


@pytest.mark.parametrize("kind", [dict, pd.Series])
@pytest.mark.parametrize(("first", "second"), [("A", "B"), (1, 2)])
def test_a_value_for_each_group_may_bring_its_own_labels(kind, first, second):
    model = gaussdsl.model("m[j] ~ N(u[j], 1); y[i] ~ N(m[g[i]], 1)")
    post = model.run(g=[second, first], y=[1, 2], u=kind({second: 10, first: 20}))
    assert post["m"].mean == pytest.approx([11, 5.5])


def test_a_subscript_may_name_a_row_by_its_index():
    def gap(subscript, names):
        model = gaussdsl.model(f"m[j] ~ Flat(); y[j] ~ N(m[j], 1); d = m[{subscript}]")
        return model.run(gaussdsl.Data({"school": names, "y": [1, 5]}, index="school"))["d"].mean

    assert [gap('"A"', ["B", "A"]), gap("1", ["B", "A"])] == [5, 1]
    with pytest.raises(gaussdsl.DataError, match="could mean row 1, or the row whose school is 1"):
        gap("1", [2, 1])


@pytest.mark.parametrize(
    "text",
    [
        "l[1] ~ N(0, 1); s[1] ~ N(0, 1); l[t] = l[t-1] + s[t-1]; s[t] ~ N(s[t-1], 1); y[t] ~ N(l[t], 2)",
        "l[1] ~ N(0, 1); l[t] ~ N(l[t-1] + u[t-1], 1); u = [1, 2, 3]; y[t] ~ N(l[t], 2)",
    ],
)
def test_a_lagged_read_adds_no_step_that_nothing_asks_for(text):
    assert gaussdsl.model(text).run(y=[1, 2, 4])["l"].index() == ["1", "2", "3"]


def test_a_labelled_vector_does_not_reorder_looked_up_labels():
    text = "m[j] ~ Flat(); y[i] ~ N(m[g[i]], 1); d = [1, -1] @ m; e = {B: 1, A: -1} @ m"
    post = gaussdsl.model(text).run(g=["B", "A"], y=[1, 4])
    assert (post["m"].index(), post["d"].mean, post["e"].mean) == (["A", "B"], 3, -3)


@pytest.mark.parametrize("h", [["A", "B", "B"], [1.5, 2, 2.0]])
def test_two_columns_may_be_compared(h):
    assert gaussdsl.model("z[i] ~ N(g[i] == h[i], 0)").run(g=[h[0]] * 2 + [h[2]], h=h)["z"].mean.tolist() == [
        1,
        0,
        1,
    ]
