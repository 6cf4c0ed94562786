"""Variables that several statements define: baselines, and recursions with explicit first steps."""

import numpy as np
import pytest
from scipy import stats

import gaussdsl

RNG = np.random.default_rng(0)
Y = RNG.normal(2, 1, 24)
ROW, COLUMN = np.resize(list("ABC"), 24), np.resize(list("xy"), 24)


def regression(design, y, prior_var):
    """The means, sds and log evidence under unit noise. A prior variance of None is a flat prior."""
    n, p = design.shape
    precision = design.T @ design + (np.eye(p) / prior_var if prior_var else 0)
    mean = np.linalg.solve(precision, design.T @ y)
    log_det = np.linalg.slogdet(precision)[1] + p * np.log(prior_var or 1 / (2 * np.pi))
    log_evidence = -(n * np.log(2 * np.pi) + log_det + y @ (y - design @ mean)) / 2
    return mean, np.sqrt(np.linalg.inv(precision).diagonal()), log_evidence


@pytest.mark.parametrize(("prior", "var"), [("Flat()", None), ("N(0, 4)", 4)])
def test_baselines_give_the_dummy_coded_model(prior, var):
    post = gaussdsl.model(f"""
        a ~ {prior}; r[j] ~ {prior}; c[k] ~ {prior}; w[j, k] ~ {prior}
        r["A"] = 0; c["x"] = 0; w["A", k] = 0; w[j, "x"] = 0
        y[i] ~ N(a + r[row[i]] + c[column[i]] + w[row[i], column[i]], 1)
    """).run(y=Y, row=ROW, column=COLUMN)
    b, c, y = ROW == "B", ROW == "C", COLUMN == "y"
    mean, sd, log_evidence = regression(np.column_stack([np.ones(24), b, c, y, b & y, c & y]), Y, var)
    for summary, expected in ("mean", mean), ("sd", sd):
        a, r, c, w = (getattr(post[name], summary) for name in "arcw")
        assert [a, *r[1:], c[1], *w[1:, 1]] == pytest.approx(expected)
        assert not np.any([r[0], c[0], *w[0], *w[:, 0]])
    assert post.log_evidence == pytest.approx(log_evidence)


@pytest.mark.parametrize("prior", ["N(0, 1)", "Flat()", "StudentT(3, 0, 1)"])
def test_a_baseline_keeps_its_value_while_the_other_levels_are_integrated(prior):
    counts, grid = np.round(abs(Y)), np.linspace(-3, 3, 601)
    post = gaussdsl.model(f'c[k] ~ {prior}; c["x"] = 0; y[i] ~ Poisson(2*exp(c[h[i]]))').run(
        y=counts, h=COLUMN
    )
    density = {"N": stats.norm.pdf(grid), "F": 1, "S": stats.t.pdf(grid, 3)}[prior[0]]
    weights = density * stats.poisson.pmf(counts, 2 * np.exp(np.outer(grid, COLUMN == "y"))).prod(1)
    assert post["c"].mean == pytest.approx([0, grid @ weights / weights.sum()], abs=1e-4)
    assert post.log_evidence == pytest.approx(np.log(weights.sum() / 100), abs=1e-4)


def test_such_a_model_can_be_simulated():
    model = gaussdsl.model('c[k] ~ StudentT(3, 0, 1); c["x"] = 0; y[i] ~ N(c[h[i]], 1e-12)')
    y = model.simulate(h=COLUMN, seed=0)["y"]
    assert y == pytest.approx(y[1] * (COLUMN == "y"), abs=1e-4)


def test_an_integer_baseline_is_a_label_that_the_data_must_hold():
    with pytest.raises(gaussdsl.DataError, match="g never holds '1': its labels are 5 and 7"):
        gaussdsl.model("c[k] ~ N(0, 1); c[1] = 0; y[i] ~ N(c[g[i]], 1)").run(g=[5, 7], y=[1, 2])


def test_baselines_that_disagree_where_they_cross_are_refused():
    model = gaussdsl.model('w[j, k] ~ N(0, 1); w["A", k] = 0; w[j, "x"] = 1; y[i] ~ N(w[g[i], h[i]], 1)')
    with pytest.raises(gaussdsl.ModelError, match=r"w\[A,x\] is defined twice"):
        model.run(y=Y, g=ROW, h=COLUMN)


def test_a_defined_element_of_a_log_normal_variable_is_its_value_and_not_its_log():
    text = "x[1] = 100; x[t] ~ LogNormal(log(x[t-1]), sd=1); y[t] ~ LogNormal(log(x[t]), sd=1)"
    post = gaussdsl.model(text).run(y=[90, 400])
    assert post["x"].median == pytest.approx([100, 200])
    densities = stats.lognorm.logpdf([90, 400], [1, np.sqrt(2)], scale=100)
    assert post.log_evidence == pytest.approx(densities.sum())


AR2 = "nu[1] = 0; nu[2] = a*y[1]; nu[t] = a*y[t-1] + b*y[t-2]; y[t] ~ N(nu[t], 1)"
LAGS = np.column_stack([np.r_[0, Y[:-1]], np.r_[0, 0, Y[:-2]]])


def test_first_steps_that_read_earlier_data_are_no_cycle():
    post = gaussdsl.model(AR2).run(y=Y, a=0.5, b=0.2)
    assert post.log_evidence == pytest.approx(stats.norm.logpdf(Y, LAGS @ [0.5, 0.2]).sum())
    mean, sd, log_evidence = regression(LAGS, Y, 4)
    post = gaussdsl.model(f"a ~ N(0, 4); b ~ N(0, 4); {AR2}").run(y=Y)
    found = post["a"].mean, post["b"].mean, post["a"].sd, post["b"].sd, post.log_evidence
    assert found == pytest.approx((*mean, *sd, log_evidence))
    fitted = gaussdsl.model(f"fit a, b; {AR2}").run(y=Y).fitted
    assert [fitted["a"], fitted["b"]] == pytest.approx(regression(LAGS, Y, None)[0], rel=1e-4)


def test_such_a_recursion_has_missing_values_and_forecasts():
    y = np.r_[np.nan, Y[:5], np.nan, Y[5:8], np.nan, np.nan]
    seen, root = ~np.isnan(y), np.linalg.inv(np.eye(12) - 0.5 * np.eye(12, k=-1) - 0.2 * np.eye(12, k=-2))
    cov = root @ root.T
    post = gaussdsl.model(AR2).run(y=y, a=0.5, b=0.2)
    expected = cov[~seen][:, seen] @ np.linalg.solve(cov[seen][:, seen], y[seen])
    assert post["y"].mean[~seen] == pytest.approx(expected)
    assert post.log_evidence == pytest.approx(
        stats.multivariate_normal(cov=cov[seen][:, seen]).logpdf(y[seen])
    )


@pytest.mark.parametrize(
    ("text", "means"),
    [
        ("nu[1] = 0; nu[t] = y[1]", [0, 1, 1, 1]),
        ("first = y[1]; nu[1] = 0; nu[t] = first", [0, 1, 1, 1]),
        ("nu[t] = 0 for t in 1..2; nu[t] = y[1] + y[2]", [0, 0, 3, 3]),
        ("K = 2; nu[1] = 0; nu[3] = 2*y[K]; nu[t] = y[t-1]", [0, 1, 4, 4]),
        ("nu[1] = y[3]; nu[3] = 0; nu[t] = y[t-1]", [4, 1, 0, 4]),
        ("nu[1] = 0; nu[2] = e[1]; nu[t] = e[t-1] + e[t-2]; e[t] = y[t] - nu[t]", [0, 1, 2, 3]),
    ],
)
def test_a_cycle_of_statements_need_not_be_one_of_elements(text, means):
    y = [1, 2, 4, 7]
    post = gaussdsl.model(f"{text}; y[t] ~ N(nu[t], 1)").run(y=y)
    assert post.log_evidence == pytest.approx(stats.norm.logpdf(y, means).sum())


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("nu[1] = 0; nu[t] = y[t]", "nu[t] -> y[t] -> nu[t]"),
        ("nu[1] = 0; nu[t] = y[2]", "nu[t] -> y[t] -> nu[t]"),
        ("nu[1] = 0; nu[2] = y[2]; nu[t] = y[t-1]", "nu[2] -> y[t] -> nu[2]"),
        ("nu[1] = 0; nu[2] = y[3]; nu[t] = y[t-1]", "nu[2] -> y[t] -> nu[t] -> y[t] -> nu[2]"),
        ("m = mean(y); nu[1] = 0; nu[t] = m", "m -> nu[t] -> y[t] -> m"),
    ],
)
def test_a_cycle_that_the_text_proves_is_refused_without_data(text, path):
    with pytest.raises(gaussdsl.ModelError) as caught:
        gaussdsl.model(f"{text}; y[t] ~ N(nu[t], 1)")
    assert caught.value.cause == f"there is a cycle: {path}"


@pytest.mark.parametrize(
    "text",
    [
        "K = 3; nu[1] = 0; nu[2] = y[K]; nu[t] = y[t-1]; y[t] ~ N(nu[t], 1)",
        "y[1] ~ N(0, 1); y[t] ~ N(nu[t], 1) for t in 2..4; nu[t] = y[t]",
        "a[1] = 0; a[t] = b[t] for t in 2..4; b[t] = a[t]; y[t] ~ N(a[t], 1)",
    ],
)
def test_any_other_cycle_is_refused_with_the_data(text):
    with pytest.raises(gaussdsl.ModelError, match="there is a cycle"):
        gaussdsl.model(text).run(y=[1, 2, 4, 7])
