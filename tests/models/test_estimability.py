"""What the data determines is answered, even beside flat variables that it does not."""

import numpy as np
import pytest

import gaussdsl

Y = np.array([3.0, 4.0, 7.0, 9.0, 8.5, 1.0, 2.0])
DATA = {"g": list("AAAAABB"), "h": list("xxyyyxx"), "y": Y}  # the cell B, y is empty
CELLS = 'm[j, k] ~ Flat(); y[i] ~ N(m[g[i], h[i]], s); d = m["A", "y"] - m["A", "x"]'
FILLED = "m[k] ~ Flat(); y[i] ~ N(m[cell[i]], s); d = m[2] - m[1]"
EFFECTS = """
    a ~ Flat(); r[j] ~ Flat(); c[k] ~ Flat(); w[j, k] ~ Flat()
    m[j, k] = a + r[j] + c[k] + w[j, k]; y[i] ~ N(m[g[i], h[i]], s); d = m["A", "y"] - m["A", "x"]
"""
BASELINES = EFFECTS + 'r["A"] = 0; c["y"] = 0; w["A", k] = 0; w[j, "y"] = 0'


@pytest.mark.parametrize("text", [CELLS, EFFECTS, BASELINES])
@pytest.mark.parametrize("scale", ["s = 2", "fit s", "s ~ InvGamma(1, 1)", "s ~ HalfCauchy(1)"])
def test_a_contrast_of_filled_cells_is_as_if_the_empty_one_were_not_there(text, scale):
    post = gaussdsl.model(f"{text}; {scale}; infer d").run(DATA)
    filled = gaussdsl.model(f"{FILLED}; {scale}").run(y=Y, cell=[1, 1, 2, 2, 2, 3, 3])
    assert post["d"].mean == pytest.approx(Y[2:5].mean() - Y[:2].mean())
    assert post["d"].sd == pytest.approx(filled["d"].sd, rel=1e-5)
    assert post.log_evidence == pytest.approx(filled.log_evidence, abs=1e-5)


@pytest.mark.parametrize(
    ("asked", "mean"),
    [
        ('e = 0*m["B", "y"] + m["B", "x"]', 1.5),
        ('p[j, k] ~ N(3*m[j, k], 1); e = p["B", "x"]', 4.5),
        ('p[j, k] = m[j, k]^2; e = p["B", "x"]', 2.75),
        ('e ~ Poisson(m["A", "y"]^2)', Y[2:5].mean() ** 2 + 1 / 3),
        ("e = d > 0", 1),
    ],
)
def test_what_reads_only_filled_cells_is_answered(asked, mean):
    post = gaussdsl.model(f"{CELLS}; s = 1; {asked}; infer e").run(DATA)
    assert post["e"].mean == pytest.approx(mean, rel=0.02)
    assert post.log_evidence == pytest.approx(
        gaussdsl.model(f"{CELLS}; s = 1; infer d").run(DATA).log_evidence
    )


@pytest.mark.parametrize("text", [CELLS, EFFECTS])
@pytest.mark.parametrize(
    "asked",
    [
        "",
        "infer m",
        'infer m["B", "y"]',
        "e = mean(m); infer d, e",
        "e = max(m); infer e",
        'e = m["B", "y"] > 1e200; infer e',
        'e = 1e30 + 1e-30*m["B", "y"]; infer e',
        'z ~ Bernoulli(0.5); e = z*m["B", "y"]; infer e',
        'e ~ N(m["B", "y"], 1); infer e',
        'e ~ Poisson(exp(m["B", "y"])); infer e',
        'e[1] = m["B", "y"]; e[t] = sin(e[t-1]) for t in 2..3; infer e[3]',
    ],
)
def test_what_depends_on_the_empty_cell_is_refused(text, asked):
    with pytest.raises(gaussdsl.UnsolvableError, match="improper: the data does not determine"):
        gaussdsl.model(f"{text}; s = 1; {asked}").run(DATA)


def test_it_is_refused_when_asked_for_later_too():
    post = gaussdsl.model(f"{CELLS}; s = 1; e = sum(m); infer d").run(DATA)
    with pytest.raises(gaussdsl.UnsolvableError) as caught:
        post["e"]
    cause = "the posterior is improper: the data does not determine m[B,y], on which e depends"
    assert caught.value.cause == cause
    for ask in lambda: post["m"], lambda: post.cov("d", "m"), lambda: post.predict({"g": ["B"], "h": ["y"]}):
        with pytest.raises(gaussdsl.UnsolvableError, match="improper"):
            ask()
    assert post.predict({"g": ["B"], "h": ["x"]})["y"].mean[-1] == pytest.approx(1.5)
    assert post.update(g=["B"], h=["y"], y=[5])["m"].mean[1, 1] == pytest.approx(5)


def test_draws_of_a_variable_that_is_partly_asked_for_leave_out_its_empty_cell():
    draws = gaussdsl.model(f'{CELLS}; s = 1; infer m["A", "x"]').run(DATA).draws(5, seed=0)["m"]
    assert np.isnan(draws).all(0).tolist() == [[False, False], [False, True]]


def test_evidence_is_not_compared_between_hyperparameters_that_leave_different_things_undetermined():
    text = "m[k] ~ Flat() for k in 1..2; z ~ Bernoulli(0.5); y[i] ~ N(m[z + 1], 1); infer z"
    with pytest.raises(gaussdsl.UnsolvableError, match="improper"):
        gaussdsl.model(text).run(y=Y)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_design_of_low_rank_matches_the_pseudo_inverse(seed):
    rng = np.random.default_rng(seed)
    design = rng.integers(-2, 3, (12, 4)) @ (rng.integers(-2, 3, (4, 7)) * (rng.random((4, 7)) < 0.5))
    design, y = design * 2.0 ** rng.integers(-3, 4, 7), rng.normal(size=12)
    model = gaussdsl.model("b[k] ~ Flat(); y[i] ~ N(X[i] @ b, 1); d = w @ b; infer d")
    w = rng.integers(-2, 3, 12) @ design
    through = w @ np.linalg.pinv(design, 1e-10)
    post = model.run(X=design, y=y, w=w)
    assert (post["d"].mean, post["d"].var) == pytest.approx((through @ y, through @ through))
    with pytest.raises(gaussdsl.UnsolvableError, match="improper"):
        model.run(X=design, y=y, w=w + 1e-4 * np.linalg.svd(design)[2][-1])


COUNTS = DATA | {"y": [3, 4, 7, 9, 8, 1, 2]}
RATES = 'm[j, k] ~ Gamma(0, 0); y[i] ~ Poisson(m[g[i], h[i]]); d = m["A", "y"] - m["A", "x"]'


def test_a_contrast_of_rates_is_as_if_the_empty_cell_were_not_there():
    post = gaussdsl.model(f"{RATES}; infer d").run(COUNTS)
    filled = gaussdsl.model("m[k] ~ Gamma(0, 0); y[i] ~ Poisson(m[cell[i]])")
    assert (post["d"].mean, post["d"].var) == pytest.approx((24 / 3 - 7 / 2, 24 / 9 + 7 / 4), rel=1e-4)
    assert post.log_evidence == pytest.approx(
        filled.run(y=COUNTS["y"], cell=[1, 1, 2, 2, 2, 3, 3]).log_evidence
    )
    for ask in lambda: post["m"], lambda: post.predict({"g": ["B"], "h": ["y"]}):
        with pytest.raises(gaussdsl.UnsolvableError, match="improper"):
            ask()


@pytest.mark.parametrize(
    "asked",
    [
        "",
        "infer m",
        "e = mean(m); infer e",
        'e ~ Poisson(m["B", "y"]); infer e',
        'e ~ N(m["B", "y"], 1); infer e',
    ],
)
def test_what_depends_on_the_empty_rate_is_refused(asked):
    with pytest.raises(gaussdsl.UnsolvableError, match="improper"):
        gaussdsl.model(f"{RATES}; {asked}").run(COUNTS)
