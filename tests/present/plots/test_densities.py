import numpy as np
import pytest
from scipy import stats

import gaussdsl
from gaussdsl.present.plots import posterior_figure
from tests.present.plots.looking import line, plotted, texts

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("text", "prior", "likelihood", "posterior"),
    [
        (
            "z ~ N(0, 1); y[i] ~ N(z, 4); observe y = [2, 3, 4, 3]",
            stats.norm(0, 1), stats.norm(3, 1), stats.norm(1.5, 0.5**0.5),
        ),
        (  # the posterior's density underflows where the likelihood is
            "z ~ N(0, 1); y ~ N(z, 1); observe y = 100",
            stats.norm(0, 1), stats.norm(100, 1), stats.norm(50, 0.5**0.5),
        ),
        (
            "z ~ Beta(2, 5); k ~ Binomial(20, z); observe k = 15",
            stats.beta(2, 5), stats.beta(16, 6), stats.beta(17, 10),
        ),
        (
            "z ~ Gamma(3, 1); k[i] ~ Poisson(z); observe k = [7, 9]",
            stats.gamma(3), stats.gamma(17, scale=1 / 2), stats.gamma(19, scale=1 / 3),
        ),
        (  # the prior is a marginal
            "m ~ N(0, 3); z ~ N(m, 1); y ~ N(z, 4); observe y = 6; infer z",
            stats.norm(0, 2), stats.norm(6, 2), stats.norm(3, 2**0.5),
        ),
    ],
)  # fmt: skip
def test_the_three_curves_are_the_textbook_ones_and_the_range_covers_them(text, prior, likelihood, posterior):
    (ax,) = plotted(text).axes
    low, high = ax.get_xlim()
    assert ax.get_xlabel() == "z"
    for label, law in {"prior": prior, "scaled likelihood": likelihood, "posterior": posterior}.items():
        x, y = (values[1:-1] for values in line(ax, label))
        assert y == pytest.approx(law.pdf(x), rel=2e-3, abs=1e-12)
        assert law.cdf(high) - law.cdf(low) > 0.99


def test_a_likelihood_by_quadrature_has_the_right_shape():
    (ax,) = plotted("z ~ Cauchy(0, 1); y ~ N(z, 1); observe y = 2").axes
    x, y = line(ax, "scaled likelihood")
    near = abs(x - 2) < 2
    assert y[near] == pytest.approx(stats.norm(2, 1).pdf(x[near]), rel=0.03)


def test_under_a_flat_prior_the_likelihood_is_the_posterior():
    (ax,) = plotted("z ~ Flat(); y ~ N(z, 4); observe y = 3").axes
    x, y = line(ax, "scaled likelihood")
    assert y == pytest.approx(stats.norm(3, 2).pdf(x), rel=2e-3)
    assert np.ptp(line(ax, "prior")[1]) == 0


def test_a_vague_prior_is_shown_whole_in_an_inset():
    (ax,) = plotted("z ~ N(0, 1e6); y ~ N(z, 1); observe y = 5").axes
    assert np.ptp(ax.get_xlim()) < 10
    assert np.ptp(ax.child_axes[0].get_xlim()) > 5000


def test_a_pole_in_the_prior_does_not_flatten_the_posterior():
    (ax,) = plotted("r ~ Gamma(0.1, 1); k[i] ~ Poisson(r); observe k = [1, 2]").axes
    assert line(ax, "posterior")[1].max() > ax.get_ylim()[1] / 5


def test_the_heading_gives_the_interval_at_the_level_asked_for():
    result = gaussdsl.model("z ~ N(10, 1)").run().result
    assert posterior_figure(result, level=0.5).axes[0].get_title("left") == "50%: 9.326 to 10.67"


def test_a_count_gets_bars_and_a_prediction_no_likelihood():
    (ax,) = plotted("p ~ Beta(1, 1); k ~ Binomial(4, p); observe k = 3; m ~ Binomial(5, p); infer m").axes
    heights = {bars.get_label(): [bar.get_height() for bar in bars] for bars in ax.containers}
    assert heights == {
        "prior": pytest.approx([1 / 6] * 6),
        "posterior": pytest.approx(stats.betabinom(5, 4, 2).pmf(range(6))),
    }


def test_categories_name_their_bars():
    text = "p ~ Dirichlet(1); v[i] ~ Categorical(p); next ~ Categorical(p); infer next"
    (ax,) = plotted(text, v=["bus", "car", "car"]).axes
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["bus", "car"]
    assert [bar.get_height() for bar in ax.containers[-1]] == pytest.approx([0.4, 0.6])


def test_several_categorical_elements_are_a_heat_map_of_probabilities():
    figure = plotted("p ~ Dirichlet(1); v[i] ~ Categorical(p)", "v", v=["bus", None, "car", "car", None])
    assert np.asarray(figure.axes[0].images[0].get_array()) == pytest.approx(np.array([[0.4, 0.6]] * 2))


def test_categories_count_from_one_wherever_their_probabilities_start():
    text = "w[j] = j/7 for j in 3..4; k ~ Categorical(w); v[i] ~ Categorical(w) for i in 1..2; infer k, v"
    bars, table = plotted(text).axes[:2]
    assert [tick.get_text() for tick in bars.get_xticklabels()] == ["1", "2"]
    assert [bar.get_center()[0] for bar in bars.patches] == pytest.approx(bars.get_xticks())
    assert np.asarray(table.images[0].get_array()) == pytest.approx(np.array([[3 / 7, 4 / 7]] * 2))


def test_a_known_value_is_said_to_be_exact():
    assert "exactly 2" in texts(plotted("x ~ N([0, 0], [[1, 2], [2, 4]]); observe x[1] = 1"))


def test_each_batch_gets_its_curve():
    model = gaussdsl.model("theta ~ Beta(1, 1); k[i] ~ Binomial(N[i], theta)")
    post = model.run(N=[3, 10, 30], k=[0, 7, 17])
    (ax,) = posterior_figure(post.result, steps=post.steps).axes
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["prior", *(f"after {n} trials, {k} successes" for n, k in [(3, 0), (13, 7), (43, 24)])]
    for curve, (a, b) in zip(ax.lines, [(1, 1), (1, 4), (8, 7), (25, 20)], strict=True):
        assert curve.get_ydata() == pytest.approx(stats.beta(a, b).pdf(curve.get_xdata()))


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("p ~ Beta(1, 1); y[i] ~ Bernoulli(p)", "after 2 trials, 1 success"),
        ("p ~ Beta(1, 1); y[i] ~ Binomial(6, p)", "after 12 trials, 1 success"),
        ("p ~ Gamma(1, 1); y[i] ~ Poisson(p)", "after 2 values of y"),
        ("p ~ N(0, 1); y[i] ~ N(p, 1); z[i] ~ N(p, 1); observe z = [1, 2, 3]", "after 3 rows"),
    ],
)
def test_a_curve_says_what_has_been_seen(text, last):
    post = gaussdsl.model(text + "; infer p").run(y=[1, None, 0])
    assert post.plot(sequential=True).axes[0].get_legend().get_texts()[-1].get_text() == last


def test_a_category_s_probability_row_by_row():
    text = "c ~ Categorical({fair: 0.5, bent: 0.5}); q = {fair: 0.5, bent: 1}; y[i] ~ Bernoulli(q[c])"
    post = gaussdsl.model(text).run(y=[1, 1])
    (ax,) = posterior_figure(post.result, steps=post.steps).axes
    chances = {
        t.get_text(): c.get_ydata() for t, c in zip(ax.get_legend().get_texts(), ax.lines, strict=True)
    }
    assert chances["bent"] == pytest.approx([1 / 2, 2 / 3, 4 / 5])


def test_many_rows_give_a_few_curves_and_the_running_mean():
    flips = np.random.default_rng(0).binomial(1, 0.7, 50_000)
    post = gaussdsl.model("theta ~ Beta(1, 1); k[i] ~ Bernoulli(theta)").run(k=flips)
    curves, running = posterior_figure(post.result, steps=post.steps).axes
    assert len(curves.lines) == 7
    seen, mean = line(running, "posterior mean")
    assert len(seen) < 1000
    assert mean == pytest.approx((1 + np.append(0, flips.cumsum())[seen]) / (2 + seen))
