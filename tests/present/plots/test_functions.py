"""The bands of lines and processes, against dense linear algebra."""

import numpy as np
import pytest
from scipy import stats

import gaussdsl
from tests.present.plots.looking import line, marks, outline, plotted, texts

pytestmark = pytest.mark.filterwarnings("error")

Z = stats.norm.ppf(0.975)
KERNEL = "K[i,j] = exp(-(x[i] - x[j])^2)"
PROCESS = f"{KERNEL}; f ~ MVN(0, K); y[i] ~ N(f[i], 0.1)"
X, Y = np.array([4.0, 0.0, 1.0]), np.array([1.0, -1.0, 0.5])


def kernel(a, b):
    return np.exp(-(np.subtract.outer(a, b) ** 2))


def conditioned(at, kernel=kernel):
    gain = np.linalg.solve(kernel(X, X) + 0.1 * np.eye(3), kernel(X, at)).T
    return gain @ Y, kernel(at, at) - gain @ kernel(X, at)


def distances(ax, mean_and_cov):
    """How many sds each point on the edge of the band is from the mean."""
    at, edge = outline(ax.collections[0]).T
    mean, cov = mean_and_cov(at)
    return abs(edge - mean) / np.sqrt(cov.diagonal())


@pytest.mark.parametrize(
    ("mean", "basis", "x"),
    [
        ("a + b*x[i]", lambda x: x, [1, 2, 3]),
        ("a + b*x[i]^2", np.square, [0, 0.1, 0.2, 9, 9.1]),
        ("a + b*log(x[i])", np.log, np.repeat([1, 50], 400)),
    ],
)
@pytest.mark.parametrize("in_the_text", [False, True])
def test_a_line_s_band_is_smooth_between_few_or_bunched_x(mean, basis, x, in_the_text):
    x = np.array(x, float)
    data = {"x": x, "y": np.sin(x).round(2), "v": 1.0 + np.arange(len(x)) % 2}
    text = f"a ~ N(0, 4); b ~ N(0, 4); y[i] ~ N({mean}, v[i])"
    if in_the_text:
        ax = plotted(
            text + "; x = {}; observe y = {}; v = {}".format(*(a.tolist() for a in data.values()))
        ).axes[0]
    else:
        ax = plotted(text, **data).axes[0]

    def exact(at):
        old, new = (np.column_stack([np.ones_like(each), basis(each)]) for each in (x, at))
        cov = np.linalg.inv(np.eye(2) / 4 + old.T / data["v"] @ old)
        return new @ cov @ old.T @ (data["y"] / data["v"]), new @ cov @ new.T

    at = line(ax, "posterior mean")[0]
    assert (at[0], at[-1]) == (x.min(), x.max())
    assert np.diff(at).max() < np.ptp(x) / 100
    assert distances(ax, exact) == pytest.approx(Z)
    assert len(marks(ax, "data").get_offsets()) == len(x)


def test_a_process_is_drawn_between_its_rows_and_until_it_is_its_prior_again():
    (ax,) = plotted(PROCESS, x=X, y=Y).axes
    at, mean = line(ax, "posterior mean")
    assert 0 <= np.diff(at).min() <= np.diff(at).max() < 0.2
    assert mean == pytest.approx(conditioned(at)[0], abs=1e-6)
    assert distances(ax, conditioned) == pytest.approx(Z)
    assert conditioned(at[[0, -1]])[1].diagonal() == pytest.approx([1, 1], abs=0.03)
    assert -3 < at[0] < at[-1] < 7


def test_sample_paths_are_seeded_joint_draws():
    first, again = (
        [each.get_xydata() for each in plotted(PROCESS, x=X, y=Y).axes[0].lines[1:]] for _ in "ab"
    )
    assert len(first) == 4
    assert np.array_equal(first, again)
    mean, cov = conditioned(first[0][:, 0])
    variances, axes = np.linalg.eigh(cov)
    scores = (np.array(first)[:, :, 1] - mean) @ axes
    wide = variances > 1e-6
    assert abs(scores[:, ~wide]).max() < 0.01
    assert 0.001 < stats.chi2(4 * wide.sum()).cdf((scores[:, wide] ** 2 / variances[wide]).sum()) < 0.999


def test_a_kernel_that_fails_below_the_data_is_continued_above_it():
    (ax,) = plotted("K[i,j] = 1 + min(x[i], x[j]); f ~ MVN(0, K); y[i] ~ N(f[i], 0.1)", x=X, y=Y).axes
    at = line(ax, "posterior mean")[0]
    assert at[0] == 0 < 5 < at[-1]
    assert distances(
        ax, lambda at: conditioned(at, lambda a, b: 1 + np.minimum.outer(a, b))
    ) == pytest.approx(Z)


def test_a_process_with_its_noise_in_the_kernel_shows_its_predictions():
    (ax,) = plotted(f"{KERNEL}; y ~ MVN(0, K + 0.1*eye(len(x)))", x=X, y=Y).axes
    at, edge = outline(marks(ax, "prediction (y)")).T
    mean, cov = conditioned(at)
    assert abs(edge - mean) == pytest.approx(Z * np.sqrt(cov.diagonal() + 0.1))


def test_a_process_with_an_integrated_constant_is_a_mixture():
    text = f"{KERNEL}; h ~ Bernoulli(0.5); f ~ MVN(0, (1 + h)*K); y[i] ~ N(f[i], 0.1)"
    ax = plotted(text, x=X, y=Y).axes[0]
    at, mean = line(ax, "posterior mean")
    weights = [stats.multivariate_normal(cov=h * kernel(X, X) + 0.1 * np.eye(3)).pdf(Y) for h in (1, 2)]
    means = [conditioned(at, lambda a, b, h=h: h * kernel(a, b))[0] for h in (1, 2)]
    assert at[0] < 0 < 4 < at[-1]
    assert mean == pytest.approx(np.average(means, 0, weights), abs=1e-6)


def test_a_mean_that_also_reads_the_row_s_number_has_no_grid():
    ax = plotted("a ~ Flat(); y[i] ~ N(a*x[i] + i, 1)", x=X, y=Y).axes[0]
    assert line(ax, "posterior mean")[0].tolist() == [0, 1, 4]


def test_a_function_that_cannot_be_predicted_stays_at_its_rows():
    post = gaussdsl.model(f"{KERNEL}; f ~ MVN(0, K)").prior(x=X)
    assert line(post.plot().axes[0], "prior mean")[0].tolist() == [0, 1, 4]
    figure = plotted("a ~ Flat(); y[i] ~ N(a*sqrt(x[i]^2 - 1), 1)", x=[-2, -1, 1, 3], y=[2, 0, 0, 3])
    assert line(figure.axes[0], "posterior mean")[0].tolist() == [-2, -1, 1, 3]
    assert "sample paths" not in texts(figure)
