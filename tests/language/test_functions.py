"""Every function of the language, at every rank, means the same to `run`, to `derive` and to numpy."""

import numpy as np
import pytest

import gaussdsl
from gaussdsl.language import FUNCTIONS
from tests.symbolic.plugging import Plug

ARGUMENTS = [
    np.array(3.0),
    np.array([2.0, 0.5, 4.0]),
    np.array([[2.0, 1.0, 0.25], [0.5, 3.0, 1.5], [4.0, 0.75, 5.0]]),  # not symmetric
    np.arange(1.0, 28.0).reshape(3, 3, 3) / 4,
]
NUMPY = {
    "len": lambda a: len(a) if a.ndim else 1,
    "inv": lambda a: np.linalg.inv(a) if a.ndim == 2 else 1 / a,
    "eye": lambda a: np.eye(int(a)),
}
REFUSED = {("eye", 1), ("eye", 2), ("eye", 3), ("diag", 0), ("diag", 3), ("inv", 3)}
U, V = np.array([1, -2, 5]), np.array([3, 7, -1])

# Ways to make one number of a result of each rank.
READINGS = [
    {"{}": lambda a: a, "mean({})": lambda a: a},
    {
        "{}[2]": lambda a: a[1],
        "sum({})": np.sum,
        "mean({})": np.mean,
        "max({})": np.max,
        "len({})": len,
        "[1, -2, 5] @ {}": lambda a: U @ a,
        "sum({} + 1)": lambda a: np.sum(a + 1),
        "sum(diag({}))": np.sum,
    },
    {
        "{}[2, 2]": lambda a: a[1, 1],
        "{}[1, 3]": lambda a: a[0, 2],
        "sum({})": np.sum,
        "mean({})": np.mean,
        "min({})": np.min,
        "len({})": len,
        "[1, -2, 5] @ {} @ [3, 7, -1]": lambda a: U @ a @ V,
        "sum({} + 1)": lambda a: np.sum(a + 1),
        "sum(exp({}))": lambda a: np.exp(a).sum(),
        "mean(diag({}))": lambda a: np.diag(a).mean(),
    },
    {"{}[1, 2, 3]": lambda a: a[0, 1, 2], "sum({})": np.sum},
]
CASES = [(function, rank) for function in FUNCTIONS for rank in range(len(ARGUMENTS))]


def sources(function, rank, reading="sum({})"):
    """The model with its argument written out, defined by name, and given as data."""
    value = ARGUMENTS[rank].tolist()
    model = "z ~ N(" + reading.replace("{}", f"({function}(A))") + ", 1); y ~ N(z, 1)"
    yield model.replace("(A)", f"({value})"), {"y": 0.5}
    yield f"A = {value}; {model}", {"y": 0.5}
    yield model, {"y": 0.5, "A": value}


@pytest.mark.parametrize(("function", "rank"), [case for case in CASES if case not in REFUSED])
def test_both_back_ends_give_what_numpy_does(function, rank):
    result = np.asarray(NUMPY.get(function, getattr(np, function, None))(ARGUMENTS[rank]))
    for reading, number in READINGS[result.ndim].items():
        mean = pytest.approx((number(result) + 0.5) / 2, rel=1e-12)
        for text, data in sources(function, rank, reading):
            model = gaussdsl.model(text)
            assert model.run(data)["z"].mean == mean, text
            formulas = model.derive(data)
            if rank == 3 and ("z" not in formulas or formulas["z"].mean is None):
                assert "no closed form" in formulas.text(), text  # formulas have at most two axes
                continue
            assert formulas.evaluate()["z"].mean == mean, text
            values = {"y": 0.5, "A": ARGUMENTS[rank].tolist(), "d": 3, "d2": 3, "d3": 3}
            assert float(Plug(values)(formulas["z"].mean, {})) == mean, text


@pytest.mark.parametrize(("function", "rank"), sorted(REFUSED))
def test_both_back_ends_refuse_alike(function, rank):
    for text, data in sources(function, rank):
        model = gaussdsl.model(text)
        for verb in model.run, model.derive:
            with pytest.raises(gaussdsl.ModelError, match=f"{function} cannot take"):
                verb(data)


def test_the_diagonal_of_a_matrix_needs_no_data():
    formulas = gaussdsl.model("z ~ N(mean(diag(S)), 1); y ~ N(z, 1)").derive()
    assert formulas.evaluate(S=[[2, 1], [1, 3]], y=2.5)["z"].mean == 2.5


def test_with_no_data_an_input_whose_length_is_taken_is_a_vector():
    formulas = gaussdsl.model("z ~ N(h[len(x)], 1); y ~ N(z, 1)").derive()
    assert "h[d" in formulas.text()
