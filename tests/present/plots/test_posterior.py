import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

import gaussdsl
from gaussdsl import GaussError
from gaussdsl.present.plots import posterior_figure
from tests.present.plots.looking import AWKWARD, line, marks, outline, plotted, texts

pytestmark = pytest.mark.filterwarnings("error")

Z = stats.norm.ppf(0.975)
GROUPS = "mu ~ Flat(); theta[j] ~ N(mu, 1); y[i] ~ N(theta[g[i]], 2)"
WALK = "x[1] ~ N(0, 1); x[t] ~ N(x[t-1], 1); y[t] ~ N(x[t], 1)"


def test_a_forest_shows_each_group_s_own_mean_shrinking_toward_the_pooled_one():
    (ax,) = plotted(GROUPS, "theta", g=list("aabbccddee"), y=[0, 2, 4, 6, 8, 10, 2, 4, 6, 8]).axes
    raw = np.array([1, 5, 9, 3, 7])
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list("abcde")
    assert line(ax, "raw estimate")[0] == pytest.approx(raw)
    assert line(ax, "posterior mean")[0] == pytest.approx((raw + 5) / 2)
    assert line(ax, "pooled estimate")[0] == pytest.approx([5, 5], abs=0.05)


def test_a_rate_s_raw_estimate_is_its_frequency():
    (ax,) = plotted("p[j] ~ Beta(2, 6); k[j] ~ Binomial(10, p[j])", k=[1, 5, 3]).axes
    assert line(ax, "raw estimate")[0] == pytest.approx([0.1, 0.5, 0.3])
    assert line(ax, "prior mean")[0] == pytest.approx([0.25, 0.25])


def test_regression_coefficients_have_no_raw_estimates():
    X = np.random.default_rng(0).normal(size=(20, 5))
    figure = plotted("b[k] ~ N(0, 1); y[i] ~ N(X[i] @ b, 1)", X=X, y=X.sum(axis=1))
    assert "raw estimate" not in texts(figure)


def test_thousands_of_groups_are_ranked_and_thinned():
    k = np.random.default_rng(0).binomial(30, 0.3, 5000)
    (ax,) = plotted("p[j] ~ Beta(2, 6); k[j] ~ Binomial(30, p[j])", k=k).axes
    means, ranks = line(ax, "posterior mean")
    assert len(ranks) <= 300
    assert means == pytest.approx(np.sort((2 + k) / 38)[ranks - 1])


@pytest.mark.parametrize("count", [4, 6])
def test_labels_stay_text(count):
    figure = plotted(GROUPS, g=AWKWARD[:count], y=range(count))
    assert set(AWKWARD[:count]) <= set(texts(figure))
    for key in filter(None, (ax.get_legend() for ax in figure.axes)):
        assert [text.get_text() for text in key.get_texts()] == sorted(AWKWARD[:count])


def test_a_series_has_its_data_its_band_and_its_forecast_along_the_index(tmp_path):
    (tmp_path / "d.csv").write_text("year,y\n2001,1\n2002,3\n2003,2\n")
    data = gaussdsl.Data(tmp_path / "d.csv", index="year")
    post = gaussdsl.model(WALK).run(data).predict(4)
    (ax,) = posterior_figure(post.result).axes
    state = post.result.marginal("x")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("year", "x")
    assert marks(ax, "data").get_offsets().tolist() == [[2001, 1], [2002, 3], [2003, 2]]
    assert line(ax, "posterior mean")[1] == pytest.approx(state.mean)
    years, values = outline(marks(ax, "forecast (y)")).T
    assert set(years) == {2004, 2005, 2006, 2007}
    assert values.max() == pytest.approx(state.mean[2] + Z * np.sqrt(state.var[2] + 4 + 1))


def test_a_forecast_in_the_model_follows_the_data():
    text = WALK + "; ahead[h] ~ N(x[len(y) + h], 1) for h in 1..5; infer ahead"
    (ax,) = plotted(text, y=[1, 3, 2]).axes
    assert set(outline(marks(ax, "forecast (ahead)"))[:, 0]) == {4, 5, 6, 7, 8}
    assert marks(ax, "data").get_offsets()[:, 1].tolist() == [1, 3, 2]


def test_the_filter_s_band():
    post = gaussdsl.model(WALK).run(y=[2, 6])
    (ax,) = posterior_figure(post.result, steps=post.steps).axes
    assert line(ax, "filtered mean")[1] == pytest.approx([1, 1 + 5 * 1.5 / 2.5])


def test_the_filter_runs_on_into_a_forecast():
    post = gaussdsl.model(WALK).run(y=[2, 6])
    (ax,) = posterior_figure(post.predict(2).result, steps=post.steps).axes
    assert line(ax, "filtered mean")[1] == pytest.approx([1, 4, 4, 4])


def test_a_long_series_is_binned_without_losing_a_spike():
    y = np.zeros(20_000)
    y[12_345] = 50
    post = gaussdsl.model(WALK).run(y=y)
    (ax,) = posterior_figure(post.result).axes
    steps, means = line(ax, "posterior mean")
    assert len(steps) <= 2000
    assert means.max() == post["x"].mean.max()
    assert abs(steps[means.argmax()] - 12_346) <= 20


def test_a_regression_on_one_input_shows_its_line():
    x, y = [0, 1, 2, 5], [1, 2, 2, 7]
    ax = plotted("a ~ Flat(); b ~ Flat(); y[i] ~ N(a + b*x[i], 1)", x=x, y=y).axes[0]
    at, mean = line(ax, "posterior mean")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y")
    assert mean == pytest.approx(np.polyval(np.polyfit(x, y, 1), at))


def test_a_pair_s_ellipses_and_principal_axes():
    prior = np.array([[2, 1], [1, 3]])
    ax = plotted("[a, b] ~ N([0, 0], [[2, 1], [1, 3]]); y ~ N(a + b, 1)", y=4).axes[-1]
    cov = np.linalg.inv(np.linalg.inv(prior) + 1)
    mean = cov @ [4, 4]
    for label, centre, spread in [("prior", np.zeros(2), prior), ("posterior", mean, cov)]:
        offsets = np.array(line(ax, label)) - centre[:, None]
        assert (offsets * np.linalg.solve(spread, offsets)).sum(axis=0) == pytest.approx(4)
    ends = [each.get_xydata() for each in ax.lines if len(each.get_xdata()) == 2][-2:]
    for half in (end[1] - mean for end in ends):
        assert cov @ half == pytest.approx(half * (half @ half) / 4)
    assert ax.get_aspect() == 1


@pytest.mark.parametrize(
    ("text", "names", "labels"),
    [
        ("[b, a] ~ N([2, 1], [[3, -1], [-1, 2]]); observe b = 5", (), ("a", "b")),
        ("x ~ MVN([1, 2], [[2, -1], [-1, 3]]); observe x[2] = 5", (), ("x[1]", "x[2]")),
        ("a ~ N(1, 2); b ~ N(5/2 - a/2, 5/2); observe b = 5", ("b", "a"), ("a", "b")),
    ],
)
def test_the_slice_through_a_pair_at_its_observed_value(text, names, labels):
    ax = gaussdsl.model(text).run().plot(*names).axes[-1]
    assert (ax.get_xlabel(), ax.get_ylabel()) == labels
    offsets = np.array(line(ax, "prior")) - [[1], [2]]
    assert (offsets * np.linalg.solve([[2, -1], [-1, 3]], offsets)).sum(axis=0) == pytest.approx(4)
    assert line(ax, "observed value")[1].tolist() == [5, 5]
    x, height = line(ax, "posterior")
    conditional = stats.norm(0, np.sqrt(2 - 1 / 3))
    assert (height - 5) / (height.max() - 5) == pytest.approx(conditional.pdf(x) / conditional.pdf(0))
    assert outline(ax.collections[-1])[:, 0].max() == pytest.approx(conditional.ppf(0.975))


@pytest.mark.parametrize(
    "text",
    [
        "[a, b] ~ N([0, 0], [[2, 1], [1, 2]]); y ~ N(a, 1); observe b = 1; observe y = 3",
        "s ~ InvGamma(3, 3); [a, b] ~ N([0, 0], s*[[2, 1], [1, 2]]); observe b = 1; infer a",
    ],
)
def test_no_slice_where_the_posterior_is_not_one(text):
    assert "observed value" not in texts(plotted(text))


def test_the_pooled_estimate_is_not_drawn_as_the_prior_is():
    figure = plotted(GROUPS, g=list("abcde"), y=range(5))
    lines = {each.get_label(): each for ax in figure.axes for each in ax.lines}
    prior, pooled = lines["prior"], lines["pooled estimate"]
    assert prior.get_color() != pooled.get_color() and prior.get_linestyle() != pooled.get_linestyle()


def test_two_long_axes_are_a_heat_map():
    y = np.arange(64.0).reshape(8, 8)
    figure = plotted("x[i, j] ~ N(0, 1); y[i, j] ~ N(x[i, j], 1)", y=y)
    assert np.asarray(figure.axes[0].images[0].get_array()) == pytest.approx(y / 2)


def test_what_does_not_fit_is_named():
    figure = plotted("; ".join(f"z{k} ~ N({k}, 1)" for k in range(14)))
    assert len(figure.axes) == 12
    assert figure.legends[0].get_title().get_text() == "not shown: z12 and z13"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["y"]}, "y is observed throughout, so it has no posterior to plot"),
        ({"names": ["zz"]}, "the model has no variable zz"),
        ({"level": 95}, "the level of an interval must be between 0 and 1, not 95"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(GaussError) as caught:
        posterior_figure(gaussdsl.model("z ~ N(0, 1); y ~ N(z, 1)").run(y=1).result, **options)
    assert caught.value.cause == message


def test_plotting_needs_no_pyplot():
    script = "import sys, gaussdsl; gaussdsl.model('z ~ N(0, 1)').run().plot().encoded(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "matplotlib.pyplot" not in modules.stdout.split()


def test_comparisons_are_bars_of_their_probabilities():
    figure = plotted("z[j] ~ N(m[j], 1); up[j] = z[j] > 0", "up", m=[-1, 0, 2])
    assert [bar.get_width() for bar in figure.axes[0].patches] == pytest.approx(stats.norm.cdf([-1, 0, 2]))
    assert not any("interval" in text for text in texts(figure))


def test_legends_and_tick_labels_have_room():
    model = "p[v] ~ Beta(1, 1); k[i] ~ Binomial(5000, p[g[i]]); d[v] = p[v] - 0.03"
    figure = plotted(model, g=["A long label", "Another", "Short subject"], k=[150, 170, 190])
    figure.draw_without_rendering()
    assert not figure.axes[1].get_legend().get_window_extent().padded(-1).overlaps(figure.axes[1].bbox)
    for ax in figure.axes:
        boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
        assert len(boxes) > 1 and all(a.x1 < b.x0 for a, b in pairwise(boxes))


def test_an_entry_of_a_random_matrix_is_a_point_in_a_forest():
    post = gaussdsl.model("S ~ InvWishart(5, eye(2)); y[i] ~ MVN([0, 0], S)").run(y=[[1, 2], [3, 1]])
    assert line(post.plot("S[1,2]").axes[0], "posterior mean")[0] == pytest.approx([5 / 4])
