"""Pictures of finite variables: what they show is what the posterior holds."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import gaussdsl
from tests.present.plots.looking import AWKWARD, line, marks, outline, texts

CHAIN = """
A = [[0.9, 0.1], [0.2, 0.8]]; z[1] ~ Categorical([0.5, 0.5]); z[t] ~ Categorical(A[z[t-1]])
y[t] ~ N(2*z[t], 1)
"""
Y = np.repeat([2.0, 4.0], 25) + np.random.default_rng(0).normal(size=50)


def first_state(ax, times):
    path = ax.collections[0].get_paths()[0]
    levels = np.linspace(0.0005, 0.9995, 1000)
    return [path.contains_points(np.column_stack([np.full(1000, t), levels])).mean() for t in times]


@pytest.mark.parametrize("sequential", [False, True])
def test_a_chain_has_its_probabilities_under_its_data(sequential):
    post = gaussdsl.model(CHAIN).run(y=Y)
    data, states = post.plot(sequential=sequential).axes
    expected = 2 - (post.steps["z"].mean[1:] if sequential else post["z"].mean)
    assert first_state(states, range(1, 51)) == approx(expected, abs=2e-3)
    assert np.asarray(data.collections[0].get_offsets())[:, 1] == approx(Y)
    assert data.get_xlim() == states.get_xlim()


def test_a_long_chain_is_averaged_in_bins():
    post = gaussdsl.model(CHAIN).run(y=np.tile(Y, 400))
    states = post.plot().axes[1]
    means = post["z"].params["p"][:, 0].reshape(1000, 20).mean(axis=1)
    assert first_state(states, [10, 30, 50]) == approx(means[:3], abs=2e-3)
    assert "each 20 steps" in states.get_xlabel()


def test_a_forecast_shares_the_panel_of_a_chain_s_data():
    figure = gaussdsl.model(CHAIN).predict(5, y=Y).plot("z", "y")
    assert len(figure.axes) == 2 and outline(marks(figure.axes[0], "forecast (y)"))[:, 0].max() == 55


def test_the_labels_of_states_stay_text():
    labels = AWKWARD[:5]
    start = dict.fromkeys(labels, 0.2)
    text = "z[1] ~ Categorical(start); z[t] ~ Categorical(A[z[t-1]]); y[t] ~ N(mu[z[t]], 1)"
    inputs = {
        "start": start,
        "A": dict.fromkeys(labels, start),
        "mu": dict(zip(labels, range(5), strict=True)),
    }
    assert {f"z = {label}" for label in labels} <= set(texts(gaussdsl.model(text).run(y=Y, **inputs).plot()))


@pytest.mark.parametrize(
    "mean, first",
    [
        ("2 + 2*(i > k)", 1),
        ("2 + 2*(k + 1 <= i)", 1),
        ("2 + max(i - k, 0)/9", 1),
        ("2 + 2*(year[i] > k)", 1901),
    ],
)
def test_a_change_point_is_drawn_over_its_series(mean, first):
    text = f"k ~ DiscreteUniform({first}, {first + 48}); y[i] ~ N({mean}, 1)"
    post = gaussdsl.model(text).run(
        gaussdsl.Data({"y": Y, "year": np.arange(1901, 1951)}, index="year" if first > 1 else None)
    )
    data, behind = post.plot("k").axes
    bars = np.array(marks(behind, "P(k)").get_segments())[:, 1]
    assert bars[:, 1] == approx([post["k"].probabilities[k] for k in bars[:, 0]])
    assert bars[:, 1].sum() > 0.99
    assert np.asarray(marks(data, "data").get_offsets())[0] == approx([first, Y[0]])


def test_a_change_point_has_the_dates_of_its_rows():
    days = np.arange("2024-01-01", 50, dtype="M8[D]").astype(str).tolist()
    model = gaussdsl.model("k ~ DiscreteUniform(0, 50); y[t] ~ N(2 + 2*(t > k), 1)")
    post = model.run(gaussdsl.Data({"day": days, "y": Y}, index="day"))
    assert f"is {post['k'].mode:.0f} ({days[int(post['k'].mode) - 1]})" in str(post)
    assert post.plot().axes[0].get_xlabel() == "day"


def test_a_count_that_is_no_threshold_keeps_its_whole_peak():
    post = gaussdsl.model("n ~ DiscreteUniform(1, 900); s[i] ~ DiscreteUniform(1, n)").run(s=[12, 70, 33, 51])
    (ax,) = post.plot().axes
    assert ax.get_ylim()[1] > max(post["n"].probabilities.values()) == approx(ax.lines[-1].get_ydata().max())


def test_each_row_s_class_is_drawn_against_its_value():
    post = gaussdsl.model("z[i] ~ Categorical([0.5, 0.5]); y[i] ~ N(2*z[i], 1)").run(y=Y)
    (ax,) = post.plot().axes
    assert np.asarray(ax.collections[1].get_offsets()) == approx(
        np.column_stack([Y, 1 / (1 + np.exp(6 - 2 * Y))])
    )


def test_a_point_mass_is_a_spike_with_its_probability():
    post = gaussdsl.model("on ~ Bernoulli(0.7); mu ~ N(0, 4*on); y ~ N(mu, 1)").run(y=1.5)
    figure = post.plot("mu")
    prior, posterior = (each.get_xydata()[0] for each in figure.axes[1].lines)
    assert [*prior, *posterior] == approx([0, 0.3, 0, 1 - post["on"].mean])
    assert f"{1 - post['on'].mean:.3g}" in texts(figure)


def test_a_mixture_of_very_many_components_is_drawn_from_a_sample_of_them():
    model = gaussdsl.model("n ~ DiscreteUniform(1, 20000); y ~ N(n, sd=2000); m ~ N(n/1000, 1); infer m")
    post = model.run(y=9000)
    x, y = line(post.plot("m").axes[0], "posterior")
    assert y == approx(stats.norm.pdf(x, 9, 5**0.5), abs=2e-4)


def test_a_narrow_component_is_drawn_to_its_top():
    post = gaussdsl.model("on ~ Bernoulli(0.7); mu ~ N(0, 1e-6 + 4*on); y ~ N(mu, 1)").run(y=1.5)
    x, y = line(post.plot("mu").axes[0], "posterior")
    assert np.trapezoid(y, x) == approx(1, abs=0.05)
