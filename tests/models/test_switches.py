"""A switch between conjugate unknowns is exact, however it is written."""

import itertools

import numpy as np
import pytest
from pytest import approx
from scipy import special

import gaussdsl

COUNTS = np.array([7, 5, 8, 1, 0, 2, 4, 5])
RATES = "a ~ Gamma(2, 1); b ~ Gamma(2, 1); "


def log_marginal(counts, exposure=1):
    """Of Poisson counts under a Gamma(2, 1) rate, less a constant."""
    return special.gammaln(2 + counts.sum()) - (2 + counts.sum()) * np.log(1 + exposure * len(counts))


@pytest.mark.parametrize(
    "rate",
    [
        "3*a*(t <= k) + 3*b*(t > k)",
        "3*(a*(t <= k) + b*(t > k))",
        "(a + (b - a)*(t > k))*3",
        "3*(b - (t <= k)*(b - a))",
    ],
)
def test_a_change_point(rate):
    post = gaussdsl.model(f"{RATES}k ~ DiscreteUniform(1, 7); y[t] ~ Poisson({rate})").run(y=COUNTS)
    logs = [log_marginal(COUNTS[:k], 3) + log_marginal(COUNTS[k:], 3) for k in range(1, 8)]
    assert post["k"].params["p"] == approx(special.softmax(logs), rel=1e-10)
    assert post["a"].method == "exact"


def test_a_point_null_as_a_shift():
    text = "h ~ Bernoulli(0.5); p ~ Beta(1, 1); k ~ Binomial(4, 0.5 + h*(p - 0.5)); observe k = 4"
    h = gaussdsl.model(text).run()["h"]
    assert (h.method, h.mean) == ("exact", approx(16 / 21))


def test_change_points_that_a_constraint_orders():
    text = "c ~ Gamma(2, 1); j ~ DiscreteUniform(1, 7); k ~ DiscreteUniform(1, 7); observe j < k"
    rate = "a*(t <= j) + b*(j < t <= k) + c*(t > k)"
    j = gaussdsl.model(f"{RATES}{text}; y[t] ~ Poisson({rate})").run(y=COUNTS)["j"]
    pairs = np.array(list(itertools.combinations(range(1, 8), 2)))
    weights = special.softmax([sum(map(log_marginal, np.split(COUNTS, pair))) for pair in pairs])
    assert (j.method, j.mean) == ("exact", approx(weights @ pairs[:, 0]))


def test_a_function_of_a_missing_value_below_a_switch():
    text = "z ~ Bernoulli(0.5); p ~ Beta(1, 1); y[i] ~ Bernoulli(0.5 + z*(p - 0.5)); s = y[3] + z"
    chance = (1 / 3) / (1 / 3 + 1 / 4)
    expected = chance * (1 + 3 / 4) + (1 - chance) / 2
    assert gaussdsl.model(text).run(y=[1, 1, np.nan])["s"].mean == approx(expected, abs=0.015)
