"""Functions of fitted values, and Categoricals that have no closed form, in each output."""

import numpy as np
import pytest
from scipy import stats

import gaussdsl
from gaussdsl.present.results import RunOutput

Y = np.array([4.0, 1.5, 6.5, 3.0, 5.5, 2.0])


def test_a_function_of_fitted_values_has_the_delta_method_error():
    post = gaussdsl.model("fit m, v; y[i] ~ N(m, v); s = sqrt(v); cv = s/m; infer s, cv").run(y=Y)
    s, cv, n = Y.std(), Y.std() / Y.mean(), len(Y)
    errors = {"s": s / np.sqrt(2 * n), "cv": cv * np.sqrt(1 / (2 * n) + cv**2 / n)}
    record = RunOutput(post.result).record()["variables"]
    rows = post.to_pandas()
    for name, value in {"s": s, "cv": cv}.items():
        assert post[name].mean == pytest.approx(value)
        found = [post[name].se, post[name].sd, record[name]["se"], rows["se"][name]]
        assert found == pytest.approx([errors[name]] * 4, rel=5e-3)
        assert post[name].method == record[name]["method"] == rows["method"][name] == "fitted"
    assert post.cov("s", "cv")[0] == pytest.approx(errors["s"] ** 2 * np.array([1, 1 / Y.mean()]), rel=5e-3)
    assert "delta" in str(post) and "exact" not in str(post)


def test_a_fitted_line_has_the_errors_of_least_squares():
    x = np.arange(100.0, 106)
    post = gaussdsl.model("fit a, b; line[i] = a + b*x[i]; y[i] ~ N(line[i], 1); infer line").run(x=x, y=Y)
    leverage = 1 / len(x) + (x - x.mean()) ** 2 / (len(x) * x.var())
    assert post["line"].se == pytest.approx(np.sqrt(leverage), rel=1e-3)
    assert post["line"][2].se == pytest.approx(np.sqrt(leverage[1]), rel=1e-3)
    assert post["line"][2].method == "fitted"


def test_a_function_of_a_value_on_its_boundary_has_no_error():
    post = gaussdsl.model("fit v; y[i] ~ N(3.75, 100 + v); s = sqrt(v); infer s").run(y=Y)
    assert post["s"].mean == 0
    assert np.isnan(post["s"].se)
    assert "nan" not in str(post)


def test_a_summed_categorical_has_its_probabilities():
    post = gaussdsl.model("k[i] ~ Categorical([0.5, 0.3, 0.2]); y[i] ~ N(2*k[i], 1)").run(y=Y)
    chances = [0.5, 0.3, 0.2] * stats.norm.pdf(Y[:, None], [2, 4, 6])
    chances /= chances.sum(axis=1, keepdims=True)
    record = RunOutput(post.result).record()["variables"]["k"]
    assert record["categories"] == ["1", "2", "3"]
    assert record["params"]["p"] == pytest.approx(chances)
    assert post["k"].params["p"] == pytest.approx(chances)
    assert np.ravel(post["k"][3].params["p"]) == pytest.approx(chances[2])
    assert post.to_pandas()["param_p[2]"].to_numpy() == pytest.approx(chances[:, 1])


def test_of_many_categories_the_most_probable_are_shown():
    text = "w[j] = 1/80 for j in 1..80; k ~ Categorical(w); y ~ N(k, 1); observe y = 37.2; infer k"
    lines = str(gaussdsl.model(text).run()).splitlines()
    assert [line.split()[2] for line in lines if line.startswith("k ")][:3] == ["37", "38", "36"]
    assert any("any of 70 others" in line for line in lines)
