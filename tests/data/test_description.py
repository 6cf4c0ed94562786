from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gaussdsl.data import Dialect, Spread
from gaussdsl.data.formats.describing import describe
from gaussdsl.errors import DataError


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def saved(text):
        (tmp_path / "d.csv").write_text(text)
        return "d.csv"

    return saved


@given(arrays(int, (6, 3), elements=st.integers(-99, 99)), st.sampled_from([0, 10**15]), st.integers(0, 1))
def test_moments_equal_exact_fractions_far_from_zero(values, offset, ddof):
    found = describe({"X": values + offset}, ddof=ddof).all
    centred = values.astype(object) - values.sum(axis=0).astype(object) * Fraction(1, 6)
    cov = (centred.T @ centred / (6 - ddof)).astype(float)
    rounding = 1e-13 * cov.max()
    assert found.columns == ("X[1]", "X[2]", "X[3]")
    np.testing.assert_allclose(found.mean, values.mean(axis=0) + offset, rtol=1e-15, atol=1e-13)
    np.testing.assert_allclose(found.cov, cov, atol=rounding)
    axes = found.eigenvectors
    np.testing.assert_allclose(axes.T * found.eigenvalues @ axes, cov, atol=rounding)
    np.testing.assert_allclose(axes @ axes.T, np.eye(3), atol=1e-14)
    assert (np.diff([*found.eigenvalues, 0]) <= 0).all()


def test_small_eigenvalues_keep_their_digits_beside_large_ones():
    scales = np.array([1e-5, 1e6, 1, 1e3])
    cov = np.cov(np.random.default_rng(0).normal(size=(4, 9))) * np.outer(scales, scales)
    with mpmath.workdps(60):
        exact = sorted(map(float, mpmath.eigsy(mpmath.matrix(cov.tolist()), eigvals_only=True)), reverse=True)
    np.testing.assert_allclose(Spread(cov).eigenvalues, exact, rtol=1e-9)


def test_signs_and_shares_of_the_axes():
    spread = Spread(np.array([[2.0, -1], [-1, 2]]))
    np.testing.assert_allclose(spread.eigenvectors * 2**0.5, [[1, -1], [1, 1]])
    np.testing.assert_allclose(spread.explained, [0.75, 0.25])
    np.testing.assert_allclose(spread.corr, [[1, -0.5], [-0.5, 1]])


def test_what_does_not_exist_is_nan():
    found = describe({"a": [0.1] * 3, "b": [1, 2, 4], "g": list("xxy")}, by="g", ddof=1)
    np.testing.assert_array_equal(found.all.corr, [[np.nan, np.nan], [np.nan, 1]])
    assert found.all.eigenvalues[1] == 0
    assert np.isnan(found.groups["y"].eigenvalues).all()
    assert np.isnan(Spread(np.zeros((2, 2))).explained).all()
    assert np.isnan(Spread(np.diag([1, np.inf])).eigenvectors).all()


def test_groups_agree_with_pandas():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.normal(size=40), "g": rng.choice([10, 9, 100], 40), "b": rng.normal(size=40)}
    )
    found = describe(frame, by="g", ddof=1)
    assert list(found.groups) == ["9", "10", "100"]
    for code, (name, rows) in enumerate(frame.groupby("g")[["a", "b"]]):
        np.testing.assert_allclose(found.groups[str(name)].cov, rows.cov())
        np.testing.assert_array_equal(found.values[found.codes == code], rows)


def test_reversals():
    data = {"x": [1, 2, 11, 12, 5], "y": [11, 12, 1, 2, 5], "z": [1, 2, 12, 11, 5], "g": list("bbaac")}
    found = describe(data, by="g")
    assert (list(found.groups), found.reversals) == (["b", "a", "c"], [("x", "y")])
    assert describe(data).reversals == []


def test_what_is_left_out_is_told(saved):
    found = describe(
        saved(",a,town,g,void,b\n0,1,Bern,x,,2\n1,NA,Linz,x,,3\n2,3,Graz,,,4\n3,5,7,y,,8\n"), by="g"
    )
    assert (found.all.columns, found.all.n, found.all.mean.tolist()) == (("a", "b"), 2, [3, 5])
    assert (found.dropped, found.ignored) == (2, ("town", "void"))


@pytest.mark.parametrize(
    "text",
    [
        "Rain\n\na;b\n1;2,5\n3;4,5\n",
        "Rain, by town;\n;\na;b\n1;2,5\n3;4,5\n",
        "a\tb\n1\t2,5\n3\t4,5\n",
        "town;2019;2020\nBern, CH;1;2,5\nLinz, AT;3;4,5\n",
        "0;1\n1;2,5\n3;4,5\n",
    ],
)
def test_the_header_is_found_without_names(saved, text):
    assert describe(saved(text), dialect=Dialect(decimal_comma=True)).all.mean.tolist() == [2, 3.5]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a,b\n1,2\n?,3\n4,5\n", {}, "a in row 2 of d.csv is '?', which is not a finite number\n"),
        (
            'a,b\n"1,5",2\n"2,5",3\n',
            {},
            "a in row 1 of d.csv is '1,5', which is not a finite number\nfix: if the comma",
        ),
        ("1.5,2,x\n3,4,y\n", {}, "d.csv has no header: its first row is '1.5,2,x'\n"),
        ("a\nx\n", {}, "d.csv has no column of numbers to describe"),
        ("a,a\n1,2\n", {}, "d.csv has 2 columns named a\n"),
        ("a,town\n1,x\n", {"by": "twon"}, "d.csv has no column named twon\nfix: did you mean town?"),
        ("a\n1\n", {"ddof": 1}, "d.csv has 1 complete row, and a covariance needs 2\nfix: pass ddof=0"),
        ("a,b\n1,\n,2\n", {}, "d.csv has 0 complete rows, and a covariance needs 1\nfix: fill in or delete"),
        ("a\n1\n", {"ddof": -1}, "ddof is -1\n"),
        ("a\n1e200\n-1e200\n", {}, "the variance of a is beyond the range of floating point\n"),
    ],
)
def test_faults(saved, text, options, expected):
    with pytest.raises(DataError) as fault:
        describe(saved(text), **options)
    assert str(fault.value).startswith(expected)


def test_columns_of_different_lengths():
    with pytest.raises(DataError, match="the columns of the data differ in length: a has 2 and b has 1"):
        describe({"a": [1, 2], "b": [1], "n": 2})
