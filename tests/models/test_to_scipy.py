"""A variable as a frozen scipy distribution keeps the dependence between its elements."""

import re

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import gaussdsl
from gaussdsl import limits


def prior(text):
    return gaussdsl.model(text).prior()


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_correlated_normals_are_multivariate_in_any_units(unit):
    frozen = prior(f"x[1] ~ N(1, 1); x[2] ~ N({unit}*x[1], sd={unit})")["x"].to_scipy()
    assert frozen.logpdf([2, 0]) == approx(stats.norm.logpdf(2, 1) + stats.norm.logpdf(0, 2 * unit, unit))


def test_a_constrained_vector_is_drawn_within_its_constraint():
    frozen = gaussdsl.model("x[j] ~ N(0, 1) for j in 1..3; observe sum(x) = 0").run()["x"].to_scipy()
    assert frozen.cov == approx(np.eye(3) - 1 / 3) and frozen.rvs(random_state=0).sum() == approx(0, abs=1e-6)


def test_missing_values_and_rows_of_a_table_have_their_own_covariance():
    post = gaussdsl.model("m ~ N(0, 1); y[i] ~ N(m, 1)").run(y=[1, None, 2, None])
    assert post["y"].to_scipy().cov == approx(np.eye(2) + 1 / 3)
    row = prior("m[j] ~ N(0, j) for j in 1..2; x[j, k] ~ N(m[j], 1) for k in 1..3")["x[2]"]
    assert row.to_scipy().cov == approx(np.eye(3) + 2)


def test_elements_with_one_unknown_scale_are_multivariate_t_even_with_no_variance():
    frozen = prior("s ~ InvGamma(0.5, 2); m ~ N(0, s); x[j] ~ N(m, s) for j in 1..2")["x"].to_scipy()
    assert frozen.logpdf([3, -1]) == approx(
        stats.multivariate_t([0, 0], 4 * (np.eye(2) + 1), 1).logpdf([3, -1])
    )


@pytest.mark.parametrize(
    "text",
    [
        "x[j] ~ N(j, 1) for j in 1..3",
        "x[j] ~ LogNormal(j, var=1) for j in 1..3",
        "s[j] ~ InvGamma(3, 2) for j in 1..3; x[j] ~ N(0, s[j])",
        "r[j] ~ Gamma(1, j) for j in 1..3; x[j] ~ Poisson(r[j])",
        "r[j] ~ Gamma(1, j) for j in 1..3; x[j] = abs(r[j] - 1) < 0.5",
    ],
)
def test_independent_elements_stay_univariate_at_any_size(text, monkeypatch):
    monkeypatch.setattr(limits, "COVARIANCE", 2)
    x = prior(text)["x"]
    assert x.to_scipy().var() == approx(x.var)


@pytest.mark.parametrize(
    "text",
    [
        "x[1] ~ N(0, 1); x[t] ~ N(x[t-1], 1) for t in 2..6000",
        "r ~ Gamma(1, 1); x[j] ~ Poisson(r) for j in 1..2",
        "m ~ N(0, 1); x[j] ~ LogNormal(m, var=1) for j in 1..2",
        "s[j] ~ InvGamma(3, 2) for j in 1..2; x[j, k] ~ N(0, s[j]) for k in 1..2",
    ],
)
def test_dependence_that_scipy_cannot_hold_is_refused_with_a_fix_that_works(text):
    post = prior(text)
    with pytest.raises(gaussdsl.GaussError) as caught:
        post["x"].to_scipy()
    element = post[re.search(r'\["(.*)"\]', caught.value.fix)[1]]
    assert element.to_scipy().mean() == approx(element.mean)


def test_functions_of_one_fitted_value_keep_their_correlation():
    w = gaussdsl.model("fit v; y[i] ~ N(0, v); w[j] = j*v for j in 1..2").run(y=[1, 2, -1])["w"]
    var = 2 * 2**2 / 3  # of the estimate of a normal's variance, which is 2 here
    assert w.to_scipy().cov == approx(var * np.outer([1, 2], [1, 2]), rel=1e-3)
    assert w[2].to_scipy().var() == approx(4 * var, rel=1e-3)
