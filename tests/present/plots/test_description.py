import numpy as np
import pytest

from gaussdsl import GaussError
from gaussdsl.data.formats.describing import describe
from gaussdsl.present.plots import description_figure
from tests.present.plots.looking import AWKWARD, texts

pytestmark = pytest.mark.filterwarnings("error")


def table(columns, rows=60):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, columns)) @ rng.normal(size=(columns, columns))
    return {f"c{k}": column for k, column in enumerate(values.T)}


@pytest.mark.parametrize(("columns", "panels"), [(1, 1), (2, 1), (3, 9 + 1), (4, 16 + 2), (8, 2)])
def test_the_default_suits_the_number_of_columns(columns, panels):
    figure = description_figure(describe(table(columns)))
    assert len(figure.axes) == panels
    assert any(ax.name == "3d" for ax in figure.axes) == (columns == 3)


def test_an_ellipse_is_two_standard_deviations_out():
    data = table(3)
    ax = description_figure(describe(data), "matrix").axes[6]
    values = np.array([data["c0"], data["c2"]])
    offsets = ax.lines[0].get_xydata().T - values.mean(axis=1, keepdims=True)
    assert np.asarray(ax.collections[0].get_offsets()) == pytest.approx(values.T)
    assert (offsets * np.linalg.solve(np.cov(values, ddof=0), offsets)).sum(axis=0) == pytest.approx(4)


def test_the_projection_is_on_the_leading_singular_vectors():
    data = table(5)
    values = np.array(list(data.values())).T
    u, s, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    ax = description_figure(describe(data), "components").axes[0]
    assert abs(np.asarray(ax.collections[0].get_offsets())) == pytest.approx(abs(u * s)[:, :2])
    assert ax.get_xlabel() == f"component 1 ({s[0] ** 2 / (s @ s):.1%} of the variance)"


def test_a_reversal_is_pointed_out():
    data = {"a": [0, 1, 2, 10, 11, 12], "b": [10, 11, 13, 0, 1, 3], "c": [1] * 6, "g": list("xxxyyy")}
    assert texts(description_figure(describe(data, by="g"), "matrix")).count("sign reversed") == 1


def test_labels_stay_text_and_many_rows_and_groups_are_thinned():
    data = dict(zip(["$a$", "_b"], table(2, 20_000).values(), strict=True))
    data["g"] = AWKWARD * 3000 + [f"small {k}" for k in range(100)] * 20
    figure = description_figure(describe(data, by="g"))
    assert {*AWKWARD, "$a$", "_b", "100 more groups"} <= set(texts(figure))
    assert sum(len(dots.get_offsets()) for dots in figure.axes[0].collections) == 4000


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("pie", "there is no plot of kind 'pie'\nfix: choose matrix, components or 3d"),
        ("3d", "a 3d plot needs 3 columns of numbers, and the data has 2"),
    ],
)
def test_bad_kinds(kind, message):
    with pytest.raises(GaussError) as caught:
        description_figure(describe(table(2)), kind)
    assert str(caught.value) == message
