"""Notation from the whiteboard: the identity `I`, matrices in blocks, and the bar before a tilde."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import gaussdsl
from gaussdsl.program import typed, typed_without_data
from gaussdsl.program.structure import with_mean

RNG = np.random.default_rng(5)
X, Y = RNG.normal(size=(5, 2)), RNG.normal(size=5)
POINTS = np.array([0, 0.7, 1.5, 2.1, 3, 1, 4])
KERNEL = np.exp(-np.abs(POINTS[:, None] - POINTS))
K, KS, KSS = KERNEL[:5, :5], KERNEL[:5, 5:], KERNEL[5:, 5:]


def assert_normal(found, mean, cov):
    assert np.ravel(found.mean) == pytest.approx(mean)
    var = np.asarray(found.var)
    assert var == pytest.approx(cov if var.ndim == 2 else np.diag(cov))


def both_back_ends(text, **values):
    model = gaussdsl.model(text)
    return model.run(**values), model.derive().evaluate(**values)


@pytest.mark.parametrize(
    "text",
    [
        "b ~ MVN(0, 4*I); y ~ MVN(X @ b, 2*I)",
        "b ~ N(0, I*4); y ~ N(X @ b, I + I)",
        "b ~ MVN(0, prec=I/4); y ~ MVN(I @ X @ b, inv(I/2))",
        "b ~ N(0, 4*I); y[i] ~ N(X[i] @ b, 2)",
        "v = 2*I; w = 2*v; b ~ N(0, w); y ~ N(X @ b, v)",
        "V = 2*I; b ~ MVN(0, 2*V); y ~ MVN(X @ (I @ b), V)",
    ],
)
def test_ridge_regression_however_the_identity_is_written(text):
    cov = np.linalg.inv(X.T @ X / 2 + np.eye(2) / 4)
    for result in both_back_ends(text, X=X, y=Y):
        assert_normal(result["b"], cov @ X.T @ Y / 2, cov)
    model = gaussdsl.model(text)
    assert "I" not in typed_without_data(model.graph).inputs
    assert "I⁻¹" not in model.derive().text(steps=True)


@pytest.mark.parametrize(
    ("text", "size", "values"),
    [
        ("f ~ MVN(0, K + s*I); y ~ MVN(f, K)", 5, {"K": K, "s": 0.3, "y": Y}),
        ("f ~ MVN(0, inv(X.T @ X + s*I)); y[i] ~ N(X[i] @ f, 1)", 2, {"X": X, "s": 3, "y": Y}),
        ("f ~ InvWishart(4, I); x[i] ~ MVN(0, f)", 2, {"x": X}),
        ("f ~ Wishart(4, I/4); [a[i], b[i]] ~ MVN(0, prec=f)", 2, {"a": X[:, 0], "b": X[:, 1]}),
        ("f[1] ~ MVN(0, I); f[t] ~ MVN((I - A) @ f[t-1], I/2); x[t] ~ MVN(f[t], I)", 2, {"A": KSS, "x": X}),
        ("s ~ InvGamma(2, 1); f ~ MVN(0, s*I); x[i] ~ MVN(f, s*I)", 2, {"x": X}),
        ("s ~ HalfNormal(sd=1); f ~ MVN(0, s^2*I); x[i] ~ MVN(f, I)", 2, {"x": X}),
        ("fit s; f ~ MVN(0, I); x[i] ~ MVN(f, s*I)", 2, {"x": X}),
        ("s ~ InvGamma(3, 1); f = s*I; x[i] ~ MVN(0, f); infer f", 2, {"x": X}),
        ("[f, g] ~ MVN(0, [[C + I, 0], [0, 0]]); h ~ MVN(f + g, I)", 2, {"C": KSS, "h": Y[:2]}),
        ("f ~ MVN([1, 2, 3, 4], 1); g ~ MVN([[I, 2*I], [0, I]] @ f, 1)", 2, {"g": Y[:4]}),
        ("f ~ MVN(0, [[I, I/2], [I/2, C]] + [[C, 0], [0, I]]); observe f[1] = 1", 2, {"C": KSS}),
    ],
)
def test_the_identity_is_the_eye_of_its_place(text, size, values):
    spelt_out = text.replace("Inv", "inv_").replace("I", f"eye({size})").replace("inv_", "Inv")
    ours, theirs = (gaussdsl.model(each).run(**values) for each in (text, spelt_out))
    assert ours["f"].mean == pytest.approx(theirs["f"].mean)
    assert ours.log_evidence == pytest.approx(theirs.log_evidence)


def test_a_program_with_identities_can_be_typed_again():
    text = "b ~ MVN(0, [[C, 0], [0, I]]); c ~ MVN(I @ b, 2*I); y[i] ~ N(x[i]*c[1], 1)"
    program = typed(gaussdsl.model(text).graph, {"C": 2, "x": 1, "y": 1})
    again = typed(with_mean(program, program.variables["y"].draws[0], "m"), {"C": 2, "x": 1, "y": 1})
    assert [again.rank(name) for name in "bcm"] == [1, 1, 1]


def test_a_long_vector_forms_no_identity_matrix():
    x = np.linspace(-1, 1, 50_000)  # past the limit on dense matrices
    model = gaussdsl.model("b ~ N(0, 1); R = 2*I; y ~ MVN(I @ (b*x), R)")
    assert model.run(x=x, y=3 * x)["b"].mean == pytest.approx(3 * x @ x / (2 + x @ x))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("r ~ N(0, 1); v ~ N(I*r, 1)", {"I": 2, "v": 5}),
        ("r ~ N(0, 1); v[i] ~ N(I[i]*r, 1)", {"I": [2], "v": [5]}),
        ("r ~ N(0, 1); v[i] ~ N(r, 1) for i in 1..I", {"I": 4, "v": [1, 2, 3, 4]}),
        ("r ~ MVN(0, I); v ~ MVN(r, 1)", {"I": [[4]], "v": [2.5]}),
        ("I = 4; r ~ MVN(0, I); v ~ MVN(r, 1)", {"v": [2.5]}),
    ],
)
def test_an_i_with_a_value_keeps_it(text, values):
    for result in both_back_ends(text, **values):
        assert np.ravel(result["r"].mean) == pytest.approx([2])


@pytest.mark.parametrize(
    "text", ["r ~ N(0, 1); v ~ N(I*r, 1)", "r ~ N(0, 1/I); v ~ N(r, 1)", "r ~ MVN(0, S/I); v ~ MVN(r, S)"]
)
def test_an_i_where_no_matrix_is_needed_is_an_input(text):
    assert typed_without_data(gaussdsl.model(text).graph).shapes["I"] == ()


def test_the_identity_through_files_predictions_and_saving(tmp_path):
    rows = pd.DataFrame({"i": range(3000), "x": np.linspace(0, 1, 3000), "y": RNG.normal(size=3000)})
    rows[:2000].to_csv(tmp_path / "old.csv", index=False)
    model = gaussdsl.model("b ~ MVN(0, 4*I); y[k] ~ N([1, x[k]] @ b, 1)")
    model.run(tmp_path / "old.csv").save(tmp_path / "saved")
    post = gaussdsl.resume(tmp_path / "saved", rows[2000:])
    design = np.column_stack([np.ones(3000), rows.x])
    mean = np.linalg.solve(design.T @ design + np.eye(2) / 4, design.T @ rows.y)
    assert post["b"].mean == pytest.approx(mean)
    assert np.ravel(post.predict({"x": [2.0]})["y"].mean) == pytest.approx([mean @ [1, 2]])
    assert model.simulate(x=[0.0, 1, 2], seed=1)["y"].shape == (3,)


@pytest.mark.parametrize(
    ("text", "prior_mean"),
    [
        ("[f, g] ~ MVN(0, [[K, Ks], [Ks.T, Kss]]); y ~ MVN(f, s*I); infer g", (0, 0)),
        ("[y, g] ~ MVN(0, [[K + s*I, Ks], [Ks.T, Kss]]); observe y", (0, 0)),
        ("[y, g] ~ N([0, 0], [[K + s*I, Ks], [Ks.T, Kss]]); observe y", (0, 0)),
        ("[g, y] ~ MVN([2, 0], [[Kss, Ks.T], [Ks, K + s*I]]); observe y", (0, 2)),
        ("[y, g] ~ MVN(1, [[K + s*I, Ks], [Ks.T, Kss]]); observe y", (1, 1)),
        ("S = [[K + s*I, Ks], [Ks.T, Kss]]; [y, g] ~ MVN(0, S); observe y", (0, 0)),
        ("[y, e, g] ~ MVN(0, [[K + s*I, s*I, Ks], [s*I, s*I, 0], [Ks.T, 0, Kss]]); observe y", (0, 0)),
    ],
)
def test_a_gaussian_process_in_blocks(text, prior_mean):
    noisy = K + 0.3 * np.eye(5)
    gain = np.linalg.solve(noisy, KS).T
    for result in both_back_ends(text, K=K, Ks=KS, Kss=KSS, s=0.3, y=Y):
        assert_normal(result["g"], prior_mean[1] + gain @ (Y - prior_mean[0]), KSS - gain @ KS)
        assert result.log_evidence == pytest.approx(multivariate_normal(cov=noisy).logpdf(Y - prior_mean[0]))


def test_blocks_with_no_values_stay_matrices_beside_data():
    text = "[f, g] ~ MVN(0, [[K, Ks], [Ks.T, Kss]]); y ~ MVN(f, s*I); infer g"
    assert gaussdsl.model(f"{text}; observe y = [1, 2]").derive()["g"].var.is_Matrix
    with pytest.raises(gaussdsl.GaussError, match="K, Ks and Kss have no value"):
        gaussdsl.model(text).derive({"y": Y})


@pytest.mark.parametrize(
    ("text", "rank"),
    [
        ("[a, b] ~ MVN(0, [[A, B], [B.T, C]])", 1),
        ("[a, b] ~ N([m, 0], [[p, q], [q.T, r]])", 1),
        ("[a, b] ~ MVN(0, prec=[[A, B], [B.T, C]])", 1),
        ("[a, b] ~ MVN(0, s2*[[A, B], [B.T, C]])", 1),
        ("[a, b] ~ MVN(0, [[S11, S12], [S21, S22]])", 1),
        ("[a, b] ~ MVN([m1, m2], [[S11, S12], [S12, S22]])", 1),
        ("[a, b] ~ MVN(0, [[P, P @ H], [H @ P, R]])", 1),
        ("[a, b] ~ MVN(0, [[I, r*I], [r*I, I]])", 1),
        ("[a, b] ~ MVN(0, [[A, 0], [0, C]]); y ~ MVN(a, R)", 1),
        ("[a, b] ~ MVN(0, S); S = [[A, B], [B.T, C]]", 1),
        ("[a, b, c] ~ MVN(0, [[A, B, D], [B.T, C, E], [D.T, E.T, F]])", 1),
        ("[a, b] ~ MVN(0, [[1, rho], [rho, 1]])", 0),
        ("[a, b] ~ MVN([m1, m2], [[1, R], [R, 1]])", 0),
        ("[a, b] ~ MVN([m1, m2], [[s11, s12], [s12, s22]])", 0),
        ("[a, b] ~ MVN(0, [[s11, s12], [s21, s22]])", 0),
        ("[a, b] ~ MVN(0, [[V, C], [C, W]])", 0),
        ("[a, b] ~ MVN(0, [[x @ x, x.T @ z], [z.T @ x, z @ z]])", 0),
        ("[a, b] ~ N(0, [[s11, s12], [s12, s22]]); y ~ MVN(a + b*x, s2*I)", 0),
    ],
)
def test_with_no_data_the_text_says_whether_entries_are_blocks(text, rank):
    program = typed_without_data(gaussdsl.model(text).graph, strict=True)
    assert (program.rank("a"), program.rank("b")) == (rank, rank)


@pytest.mark.parametrize(
    "text",
    [
        "mu ~ N(0, 1); s = 2; y[i] «| mu, s^2 »~ N(mu, s^2)",
        "mu ~ N(0, 1); m[i] = 2*c; c = mu; y[i] «∣ mu »~ N(m[i], 1)",
        "mu[j] ~ N(0, 1); g = [1, 2, 1, 2, 2]; y[i] «| mu[g[i]], g »~ N(mu[g[i]], 1)",
        "mu[1] ~ N(0, 1); mu[t+1] «| mu[t] »~ N(mu[t], 1); y[t] «| mu »~ N(mu[t], 1)",
        "a ~ N(0, 1); [mu, b] «| a »~ N([a, a], 1); y[i] «| [mu, b] »~ N(mu + b, 1)",
    ],
)
def test_a_bar_changes_nothing(text, tmp_path):
    barred, plain = gaussdsl.model(re.sub("[«»]", "", text)), gaussdsl.model(re.sub("«.*?»", "", text))
    assert barred.derive().text() == plain.derive().text()
    barred.run(y=Y).save(tmp_path / "saved")
    for model in None, barred, plain:
        assert gaussdsl.resume(tmp_path / "saved", model=model)["mu"].mean == pytest.approx(
            plain.run(y=Y)["mu"].mean
        )


def test_a_setting_may_replace_the_definition_behind_a_bar():
    model = gaussdsl.model("mu ~ N(0, 1); v = 2*s; y | mu, s ~ N(mu, v)")
    assert model.set("v=1").run(y=4)["mu"].mean == model.run(y=4, v=1)["mu"].mean == pytest.approx(2)
