"""A scipy.sparse matrix is data like any other."""

import numpy as np
import pytest
from scipy import sparse

import gaussdsl

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 6)) * (RNG.random((40, 6)) < 0.3)
Y = RNG.normal(size=40)
BY_ROW, WHOLE = "w[k] ~ N(0, 1); y[i] ~ N(X[i] @ w, 1)", "w[k] ~ N(0, 1); y ~ N(X @ w, 1)"
KINDS = [
    getattr(sparse, f"{form}_{kind}")
    for form in ["csr", "csc", "coo", "lil", "dok", "bsr"]
    for kind in ("array", "matrix")
]


def assert_is_ridge_regression(post):
    cov = np.linalg.inv(X.T @ X + np.eye(6))
    assert post["w"].mean == pytest.approx(cov @ X.T @ Y)
    assert post["w"].var == pytest.approx(cov.diagonal())


@pytest.mark.parametrize("text", [BY_ROW, WHOLE])
@pytest.mark.parametrize("kind", KINDS)
def test_every_format_gives_the_dense_answer(text, kind):
    assert_is_ridge_regression(gaussdsl.model(text).run(X=kind(X), y=Y))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.dok_matrix])
def test_it_is_updated_saved_and_predicted_from(kind, tmp_path):
    gaussdsl.model(BY_ROW).run(X=kind(X[:25]), y=Y[:25]).save(tmp_path / "first")
    post = gaussdsl.resume(tmp_path / "first").update(X=kind(X[25:]), y=Y[25:])
    assert_is_ridge_regression(post)
    assert post.predict({"X": kind(X[:3])})["y"].mean[-3:] == pytest.approx(X[:3] @ post["w"].mean)
