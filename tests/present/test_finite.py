"""How finite variables and mixtures are shown: as text, as JSON, as CSV and in Python."""

import json
import re

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import gaussdsl
from gaussdsl.families import ClosedForm
from gaussdsl.families.continuous import NORMAL
from gaussdsl.numeric.marginals.mixture import Mixture
from gaussdsl.present.formats import FORMATS
from gaussdsl.present.results import RunOutput

TANKS = "n ~ DiscreteUniform(3, 50); serial[i] ~ DiscreteUniform(1, n)"
NULL = "effect ~ Bernoulli(0.5); mu ~ N(0, 4*effect); y ~ N(mu, 1); observe y = 1.5"
WEATHER = """
A = {dry: {dry: 0.9, wet: 0.1}, wet: {dry: 0.3, wet: 0.7}}; mu = {dry: 0, wet: 2}
z[1] ~ Categorical({dry: 0.5, wet: 0.5}); z[t] ~ Categorical(A[z[t-1]])
y[t] ~ N(mu[z[t]], 1)
"""


def record(post, **options):
    return json.loads(b"".join(FORMATS["json"](RunOutput(post.result, **options))))


def cells(shown):
    return [re.split(r"\s{2,}", line.strip()) for line in str(shown).splitlines()]


def tank_chances(largest, count):
    n = np.arange(3, 51)
    weights = (n >= largest) / n**count
    return n, weights / weights.sum()


def test_a_discrete_uniform_has_its_table_and_the_summaries_of_its_values():
    post, (n, p) = gaussdsl.model(TANKS).run(serial=[4, 11, 7]), tank_chances(11, 3)
    found = record(post, steps=post.steps)
    assert found["variables"]["n"]["categories"] == list(map(str, n))
    assert found["variables"]["n"]["params"]["p"] == approx(p)
    assert found["steps"][1]["n"]["params"]["p"] == approx(tank_chances(4, 1)[1])
    assert (post["n"].mean, post["n"].mode) == approx((n @ p, 11))
    assert post["n"].probabilities == approx(dict(zip(n, p, strict=True)))
    assert post["n"].to_scipy().cdf(20) == approx(p[n <= 20].sum())
    assert post.to_pandas()["param_p[12]"]["n"] == approx(p[9])
    assert set(post.to_arviz(50, seed=0).posterior["n"].values.ravel()) <= set(range(11, 51))


def test_a_predicted_discrete_uniform_has_its_table():
    predicted, (n, p) = gaussdsl.model(TANKS).run(serial=[4, 11, 7]).predict(1), tank_chances(11, 3)
    expected = [(p / n)[n >= value].sum() for value in range(1, 51)]
    assert predicted["serial"].params["p"] == approx(np.array([expected]))


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "y[i] ~ N(k[i], 1); observe y = [NA, NA]; w ~ N(0, 1); observe w = 1",
        "s ~ HalfNormal(sd=1); w ~ N(0*k[1], sd=s); observe w = 1",
    ],
)
def test_a_discrete_uniform_that_no_data_moves_keeps_its_table(rest):
    found = record(gaussdsl.model(f"k[i] ~ DiscreteUniform(-1, 2) for i in 1..2\n{rest}").run())["variables"][
        "k"
    ]
    assert found["categories"] == ["-1", "0", "1", "2"]
    assert found["params"]["p"] == approx(np.full((2, 4), 0.25))
    assert found["mean"] == approx([0.5, 0.5])


def test_a_drawn_discrete_uniform_has_its_whole_range():
    text = "a[k] ~ Poisson(2) for k in 1..9; d ~ DiscreteUniform(1, 2 + (sum(a) > 18)); infer d"
    post, more = gaussdsl.model(text).run(), stats.poisson(18).sf(18)
    assert post["d"].params["p"] == approx([0.5 - more / 6, 0.5 - more / 6, more / 3], abs=0.01)


def test_a_huge_range_has_no_table():
    found = record(gaussdsl.model("k ~ DiscreteUniform(1, 1e9)").run())["variables"]["k"]
    assert "categories" not in found and found["params"] == {"low": 1, "high": 1e9}


def test_any_finite_posterior_has_its_probabilities():
    post = gaussdsl.model(
        "k ~ Binomial(4, 0.3); y ~ N(k, 1); observe y = 3; j ~ Binomial(2, 0.5); m ~ Poisson(1)"
    ).run()
    weights = stats.binom(4, 0.3).pmf(range(5)) * stats.norm.pdf(3, range(5))
    assert post["k"].probabilities == approx(dict(enumerate(weights / weights.sum())))
    assert post["k"].to_scipy().mean() == approx(post["k"].mean)
    assert post["j"].probabilities == approx({0: 0.25, 1: 0.5, 2: 0.25})
    with pytest.raises(gaussdsl.GaussError, match="m does not have finitely many values"):
        post["m"].probabilities  # noqa: B018


def test_a_long_table_has_its_most_probable_values_and_what_is_left():
    rows, (n, p) = cells(gaussdsl.model(TANKS).run(serial=[4, 11, 7])), tank_chances(11, 3)
    events = {row[1]: float(row[2]) for row in rows if row[1:] and row[1].startswith("is ")}
    expected = {f"is {value}": p[value - 3] for value in range(11, 21)}
    assert events == approx(expected | {"is any of 30 others": p[n > 20].sum()}, abs=1e-4)


def test_each_row_of_a_chain_has_a_column_for_each_state():
    days = np.arange("2024-01-01", "2024-03-01", dtype="M8[D]").astype(str).tolist()
    y = np.random.default_rng(0).normal(1, 1, len(days))
    post = gaussdsl.model(WEATHER).run(gaussdsl.Data({"day": days, "y": y}, index="day"))
    rows, p = {row[0]: row[1:] for row in cells(post)}, post["z"].params["p"]
    assert rows["P(dry)"] == ["P(wet)", "method"]
    assert list(map(float, rows["z[2024-02-29]"][:2])) == approx(p[-1], abs=1e-4)
    assert list(map(float, rows["mean of all 60"][:2])) == approx(p.mean(axis=0), abs=1e-4)
    assert post["z"]["2024-01-03"].probabilities == approx({"dry": p[2, 0], "wet": p[2, 1]})
    assert np.shares_memory(p, post["z"].chances) and not p.flags.owndata
    assert "P(wet)" in str(post.steps) and "quadrature" not in str(post)


def test_a_filter_has_the_summaries_of_numbered_labels():
    text = WEATHER.replace("dry", "10").replace("wet", "30")
    post = gaussdsl.model(text).run(y=[0.2, 2.5, 1.0])
    assert post.steps["z"].mean[-1] == approx(post["z"].mean[-1]) == post["z"].params["p"][-1] @ [10, 30]


def test_a_point_mass_is_reported():
    post = gaussdsl.model(NULL).run()
    none, some = stats.norm.pdf(1.5, 0, [1, 5**0.5])
    mass, found = none / (none + some), record(post)["variables"]["mu"]
    assert post["mu"].point_masses == approx({0: mass})
    assert found["point_masses"] == {"values": [0], "p": [approx(mass)]}
    assert found["components"][1] == {
        "weight": approx(1 - mass),
        "family": "N",
        "params": approx({"mean": 1.2, "var": 0.8}),
    }
    assert ["mu", "mu = 0", f"{mass:.4}", "exact"] in cells(post)
    assert post.to_pandas()["point_mass"]["mu"] == approx(mass)


def test_equal_components_are_merged():
    text = """z ~ Bernoulli(0.25); w ~ Bernoulli(0.5); theta ~ Beta(1 + 4*z, 2)
    k ~ Bernoulli(theta); j ~ Bernoulli(0.2 + 0.1*w + 0*z); observe k = 1; observe j = 1"""
    post, weights = gaussdsl.model(text).run(), np.array([0.75 / 3, 0.25 * 5 / 7])
    first, second = weights / weights.sum()
    assert [each.weight for each in post["theta"].components] == approx([first, second])
    assert f"{first:.4} Beta(a=2, b=2) + {second:.4} Beta(a=6, b=2)" in str(post)


@pytest.mark.parametrize("count", [2, 3, 7, 30, 300])
def test_the_mode_of_a_mixture_is_its_highest_summit(count):
    rng = np.random.default_rng(count)
    means, sds = rng.normal(0, 3, (count, 8)), np.exp(rng.normal(-1, 1, (count, 8)))
    weights = rng.dirichlet(np.ones(count), 8).T
    modes = Mixture(ClosedForm(NORMAL, {"mean": means, "var": sds**2}), weights).mode
    for mode, mean, sd, weight in zip(modes, means.T, sds.T, weights.T, strict=True):

        def terms(x, mean=mean, sd=sd, weight=weight):
            return weight / sd * np.exp(-(((x - mean) / sd) ** 2) / 2)

        grid = np.linspace(-12, 12, 12001)
        near = grid[terms(grid[:, None]).sum(axis=1).argmax()]
        top = optimize.brentq(
            lambda x, m=mean, s=sd: terms(x) @ ((m - x) / s**2), near - 2e-3, near + 2e-3, xtol=1e-14
        )
        assert mode == approx(top, abs=1e-9)


@pytest.mark.parametrize(
    "prior, mode",
    [
        ("N(6*z, 1)", np.nan),
        ("Uniform(0, 1 + z)", np.nan),
        ("Beta(0.5, 0.5 + 0.2*z)", np.nan),
        ("Exponential(1 + z)", 0),
        ("Gamma(0.5 + 3*z, 1)", 0),
        ("Pareto(3, 3 + z)", 3),
        ("Poisson(1.5 + 20*z)", 1),
    ],
)
def test_a_mode_at_an_end_or_a_corner_is_exact_and_a_tie_is_none(prior, mode):
    post = gaussdsl.model(f"z ~ Bernoulli(0.5); x ~ {prior}").prior()
    assert post["x"].method == "exact"
    np.testing.assert_equal(post["x"].mode, mode)


@pytest.mark.parametrize(
    "text, values, words",
    [
        (TANKS, {"serial": [4]}, "n: exact. Summed out by enumeration of its 48 values."),
        (WEATHER, {"y": [1, np.nan, 2]}, "z: exact. Summed out by variable elimination along the lag"),
        (WEATHER, {"y": [1, np.nan, 2]}, "y: exact. Predicted as a mixture over the values of z."),
        (
            "z[i] ~ Bernoulli(0.5); y[i] ~ N(z[i], 1)",
            {"y": [1, 2]},
            "elimination, one row or group at a time.",
        ),
    ],
)
def test_check_calls_no_sum_quadrature(text, values, words):
    said = " ".join(str(gaussdsl.model(text).plan(**values)).split())
    assert words in said and "quadrature" not in said and "numerical" not in said


def test_arviz_has_the_labels_of_data_and_of_draws():
    text = "c[i] ~ Categorical({low: 0.5, high: 0.5}); m = {low: 0, high: 40}; y[i] ~ N(m[c[i]], 1)"
    found = gaussdsl.model(text).run(c=["low", None], y=[0, 40]).to_arviz(5, seed=0)
    assert found.observed_data["c"].values[0] == "low"
    assert (found.posterior["c"].values == ["low", "high"]).all()
