"""Exact principal axes, against sympy and against the engine's floats."""

import re
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import sympy as sp

import gaussdsl
from gaussdsl.data import Spread
from gaussdsl.present.exact_axes import exact_axes
from gaussdsl.present.moments import exact_posterior_cov
from gaussdsl.present.words import spelt
from tests.transcripts import shell


def axes_of(rows):
    matrix = np.array([[Fraction(entry) for entry in row] for row in rows], object)
    return exact_axes(matrix, Spread(matrix.astype(float)))


def table(page):
    """The variance and the vector of each axis in the first table of them."""
    rows = page.partition("Principal axes")[2].partition("\n\n")[0].splitlines()[3:]
    return [[cells[1], *cells[3:]] for cells in (re.split(r"  +", row.strip()) for row in rows)]


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ([[2, 1], [1, 2]], [["3", "1/√2", "1/√2"], ["1", "1/√2", "-1/√2"]]),
        ([[5, -2], [-2, 2]], [["6", "2/√5", "-1/√5"], ["1", "1/√5", "2/√5"]]),
        ([["1/3", 0], [0, "1/2"]], [["0.5", "0", "1"], ["1/3 ≈ 0.3333", "1", "0"]]),
        ([[1234, "1/2"], ["1/2", 1234]], [["1234.5", "1/√2", "1/√2"], ["1233.5", "1/√2", "-1/√2"]]),
        ([[9, 12], [12, 16]], [["25", "3/5", "4/5"], ["0", "4/5", "-3/5"]]),
        (
            [[2, 1, 1], [1, 2, 1], [1, 1, 2]],
            [["4", "1/√3", "1/√3", "1/√3"], ["1", "2/√6", "-1/√6", "-1/√6"], ["1", "0", "1/√2", "-1/√2"]],
        ),
        ([[1234, 567], [567, 891]], [["1655", "0.803", "0.596"], ["470.1", "-0.596", "0.803"]]),
        ([[1, 1, 1], [1, 2, 2], [1, 2, 3]], None),  # the roots of a cubic
    ],
)
def test_textbook_matrices(matrix, expected):
    assert axes_of(matrix) == expected


def test_every_exact_form_solves_the_eigenproblem():
    rng, checked = np.random.default_rng(0), 0
    for side in [2] * 25 + [3] * 25 + [4] * 25:
        root = rng.integers(-1, 2, (side, side))
        matrix = root @ root.T
        rows = axes_of(matrix.tolist()) or []
        if not rows or any("." in entry for row in rows for entry in row[1:]):
            continue
        numbers = sp.Matrix([[sp.sympify(spelt(cell.partition(" ≈")[0])) for cell in row] for row in rows]).n(
            40
        )
        values, vectors = numbers[:, 0], numbers[:, 1:]
        assert (vectors.T * sp.diag(*values) * vectors - sp.Matrix(matrix)).norm() < 1e-30
        assert (vectors * vectors.T - sp.eye(side)).norm() < 1e-30
        assert list(map(float, values)) == pytest.approx(np.linalg.eigvalsh(matrix)[::-1], abs=1e-9)
        checked += 1
    assert checked > 35


@pytest.mark.parametrize(
    "text",
    [
        "a ~ N(0, 1/3); b ~ N(a, 0.1); y ~ N(a - b/7, sd=2); observe y = 1",
        "a ~ Flat(); b ~ Flat(); y[i] ~ N(a + b*(x[i] - mean(x)), 1); x = [1, 2, 4]; observe y = [1, NA, 3]",
        "x ~ MVN(0, prec=[[2, -1, 0], [-1, 2, -1], [0, -1, 2]]); observe x[2] = 1",
        "u[j] ~ N(0, j) for j in 1..3; observe sum(u) = 0",
        "a ~ N(0, 1); b ~ N(0, 2); d = a - b; observe d = 1",
        "x[1] ~ N(0, 1); x[t] ~ N(x[t-1]/2, 1); y[t] ~ N(x[t], 3); observe y = [1, 2, 3]",
        'm ~ N(0, 1); u[j] ~ N(m, 1); y[i] ~ N(u[g[i]], 1); g = ["p", "q", "p"]; observe y = [1, 2, 3]',
        "z ~ MVN([0, 1], diag([1, 3])); W = [[1, 2], [0, 1]]; y ~ MVN(W.T @ z, I/3); observe y = [1, 2]",
        "[a, b] ~ N([0, 0], [[1, 1], [1, 1]]); s = 2*a + b + 1",
    ],
)
def test_the_covariance_in_fractions_is_the_engine_s(text):
    post = gaussdsl.model(text).run()
    exact = exact_posterior_cov(post.result)
    assert {type(entry) for entry in exact.flat} == {Fraction}
    assert exact.astype(float) == pytest.approx(post.cov(), abs=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        "[a, b] ~ N([0, 0], [[2, 1], [1, 2 + 1e-20]])",  # as floats, this is [[2, 1], [1, 2]]
        "[a, b] ~ N([0, 0], [[2, 1], [1, 2 + exp(-50)]])",
        "[a, b] ~ N([0, 0], [[2, 1], [1, 2]]); y ~ N(a, 1e25); observe y = 0",
        "s ~ Uniform(1, 2); [a, b] ~ N([0, 0], s*[[2, 1], [1, 2]]); infer a, b",
    ],
)
def test_what_only_looks_exact_stays_in_decimals(model):
    assert table(shell(f"gaussdsl run --cov -e '{model}'"))[0][1:] == ["0.707", "0.707"]


def test_a_run_and_a_description_show_them():
    page = shell("gaussdsl run --cov -e 'a ~ N(0, 1); b ~ N(0, 1); y ~ N(a + b, 1); observe y = 2'")
    assert table(page) == [["1", "1/√2", "-1/√2"], ["1/3 ≈ 0.3333", "1/√2", "1/√2"]]
    data = {"u": [0.1, 0.2, 0.3], "v": [0.2, 0.1, 0.3]}
    assert table(repr(gaussdsl.describe(data, ddof=1))) == [
        ["0.015", "1/√2", "1/√2"],
        ["0.005", "1/√2", "-1/√2"],
    ]
    thirds = {name: np.array(values) / 3 for name, values in data.items()}
    assert "√" not in repr(gaussdsl.describe(thirds))


def test_roots_are_spelt_in_ascii():
    assert spelt("-1/√2, √((13 + 3√13)/26) ≈ 1") == "-1/sqrt(2), sqrt((13 + 3*sqrt(13))/26) ~= 1"


def test_they_need_no_sympy():
    script = "from gaussdsl.cli import main"
    script += "; main(['run', '--cov', '--prior', '-e', 'a ~ N(0, 1); b ~ N(a, 1)'])"
    script += "; import sys; sys.exit('sympy' in sys.modules)"
    assert b")/10)" in subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
