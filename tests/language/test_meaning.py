"""What each form of the language means, read off the mean of a variable with no variance."""

import math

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
