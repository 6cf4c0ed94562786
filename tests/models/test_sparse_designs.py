"""A scipy.sparse matrix is data like any other."""

import numpy as np
import pytest
from scipy import sparse

import gaussdsl
from gaussdsl import limits
from gaussdsl.data import sparse as kept

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 30)) * (RNG.random((40, 30)) < 0.08)
Y = RNG.normal(size=40)
BY_ROW, WHOLE = "w[k] ~ N(0, 1); y[i] ~ N(X[i] @ w, 1)", "w[k] ~ N(0, 1); y ~ N(X @ w, 1)"
KINDS = [
    getattr(sparse, f"{form}_{kind}")
    for form in ["csr", "csc", "coo", "lil", "dok", "bsr"]
    for kind in ("array", "matrix")
]


@pytest.fixture(autouse=True, params=["made dense", "kept sparse"])
def is_kept(request, monkeypatch):
    if request.param == "kept sparse":
        monkeypatch.setattr(kept, "SMALL", 0)
    return request.param == "kept sparse"


def assert_is_ridge_regression(post):
    cov = np.linalg.inv(X.T @ X + np.eye(30))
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


@pytest.mark.parametrize(
    "text",
    [
        "w[k] ~ N(0, 1); y[i] ~ N(w @ X[i], 1); fitted = X @ w; one = X[3] @ w",
        "w[k] ~ N(0, v); a ~ Flat(); y[i] ~ N(a + X[i] @ (2*w + 1), s); fit s; v = 2",
        "w[k] ~ N(0, s); s ~ InvGamma(2, 2); y[i] ~ N(X[i] @ w, s); top = max(X @ w)",
        "w[k] ~ N(0, 1); r ~ Uniform(1, 2); y[i] ~ N(X[i] @ (r*w), 1)",
        "w[k] ~ N(0, 1); y[i] ~ N(sum(X[i, k]*w[k] for k in 1..30), 1); back = X.T @ y + w",
    ],
)
def test_any_use_gives_the_dense_answer(text):
    ours, dense = (gaussdsl.model(text).run(X=design, y=Y) for design in (sparse.csr_array(X), X))
    assert ours.log_evidence == pytest.approx(dense.log_evidence)
    for name in dense:
        assert ours[name].mean == pytest.approx(
            dense[name].mean, rel=0.02 if name == "top" else 1e-5, abs=1e-9
        )
        assert ours[name].sd == pytest.approx(dense[name].sd, rel=0.05 if name == "top" else 1e-5)


def test_a_missing_entry_is_named():
    design = sparse.lil_array(X)
    design[4, 2] = np.nan
    with pytest.raises(gaussdsl.DataError, match=r"X\[5,3\].* is missing"):
        gaussdsl.model(BY_ROW).run(X=design, y=Y)


def test_only_a_use_that_needs_it_dense_is_limited(is_kept, monkeypatch):
    monkeypatch.setattr(limits, "ELEMENTS", 1000)
    if is_kept:
        assert_is_ridge_regression(gaussdsl.model(BY_ROW).run(X=sparse.csr_array(X), y=Y))
    with pytest.raises(gaussdsl.LimitError, match="a sparse matrix that has to be made dense"):
        gaussdsl.model("w[k] ~ N(0, 1); y ~ N((2*X) @ w, 1)").run(X=sparse.csr_array(X), y=Y)
