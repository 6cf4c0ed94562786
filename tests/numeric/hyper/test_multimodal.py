"""Modes that are narrow, far from the rest, or tied."""

import numpy as np
import pytest
from scipy import optimize, stats

import gaussdsl
from gaussdsl.present.results import RunOutput

CLUSTERS = np.array([-3.0, 0.5, 1.5, 4, 8100.0, 8100.02, 8100.03, -640, -640.4])


def grid_about(points, scale):
    return np.unique(np.add.outer(points, scale * np.sinh(np.linspace(-15, 15, 3001))))


@pytest.mark.parametrize(
    ("text", "location"),
    [
        ("fit m; y[i] ~ Cauchy(m, 0.05)", lambda m: m),
        ("fit m in -1e5..1e5; y[i] ~ StudentT(1, 3 - 2*m, 0.05)", lambda m: 3 - 2 * m),
        ("fit m; y[i] ~ Cauchy(m^3, 0.05)", lambda m: m**3),
        ("fit m; y[i] ~ Cauchy(1/m, 0.05)", lambda m: 1 / m),
        ("fit m in 0..1; y[i] ~ Cauchy(1/m, 0.05)", lambda m: 1 / m),
        ("fit m; y[i] ~ Cauchy(-1/m, 0.05)", lambda m: -1 / m),
        ("fit m; v[i] ~ InvGamma(0.5, 0.00125); y[i] ~ N(m, v[i])", lambda m: m),
    ],
)
def test_a_fit_finds_the_tightest_cluster(text, location):
    post = gaussdsl.model(text).run(y=CLUSTERS)
    grid = grid_about(CLUSTERS, 0.05)
    log = stats.cauchy.logpdf(CLUSTERS[:, None], grid, 0.05).sum(axis=0)
    assert location(post.fitted["m"]) == pytest.approx(grid[log.argmax()], abs=1e-3)
    assert post.log_evidence == pytest.approx(log.max(), abs=1e-3)
    assert post.fitted_ties == []


@pytest.mark.parametrize(
    "text", ["z ~ N(m, 0.01); y[i] ~ Cauchy(z, 0.1)", "z ~ N(0, 0.01); y[i] ~ Cauchy(m + z, 0.1)"]
)
def test_a_fit_finds_a_cluster_through_a_latent_variable(text):
    y, z = np.array([0, 300, 300.01]), np.linspace(299, 301, 4001)
    post = gaussdsl.model(f"fit m; {text}").run(y=y)
    density = stats.norm.pdf(z, 300.005, 0.1) * stats.cauchy.pdf(y[:, None], z, 0.1).prod(axis=0)
    assert post.fitted["m"] == pytest.approx(300.005, abs=1e-3)
    assert post.log_evidence == pytest.approx(np.log(np.trapezoid(density, z)), abs=1e-3)


def test_a_parent_follows_its_child_to_a_cluster():
    text = "m ~ Cauchy(0, 1e5); z ~ N(m, 0.01); y[i] ~ Cauchy(z, 0.05)"
    assert gaussdsl.model(text).run(y=[0, 1, 2, *8100 + np.arange(5) / 99])["m"].mean == pytest.approx(
        8100.02
    )


def test_quadrature_finds_a_cluster_among_many_observations():
    rng = np.random.default_rng(0)
    tight = 7000 + 0.01 * rng.normal(size=120)
    found = gaussdsl.model("m ~ Flat(); y[i] ~ Cauchy(m, 0.01)").run(y=[*30 * rng.normal(size=130), *tight])
    assert found["m"].mean == pytest.approx(np.median(tight), abs=0.003)


def test_quadrature_weighs_every_cluster():
    y = np.array([0, 0.1, 0.2, 5000, 5000.1, 5000.21, -777, -777.05, -777.3])
    found, grid = gaussdsl.model("m ~ Flat(); y[i] ~ Cauchy(m, 0.1)").run(y=y)["m"], grid_about(y, 0.1)
    weights = stats.cauchy.pdf(y[:, None], grid, 0.1).prod(axis=0) * np.gradient(grid)
    mean = np.average(grid, weights=weights)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    assert (found.mean, found.sd) == pytest.approx((mean, sd), abs=1e-3 * sd)


@pytest.mark.parametrize("unknowns", ["fit a, b", "a ~ N(0, sd=1000); b ~ N(0, sd=100)"])
def test_a_line_through_the_tightest_points(unknowns):
    rng, x = np.random.default_rng(1), np.arange(12.0)
    y = np.where(x % 2, 2 * x + 3 * rng.normal(size=12), 500 - 7 * x + 0.01 * rng.normal(size=12))
    post = gaussdsl.model(f"{unknowns}; y[i] ~ Cauchy(a + b*x[i], 0.05)").run(x=x, y=y)
    assert (post.fitted.get("b") or post["b"].mean) == pytest.approx(-7, abs=0.01)


def test_the_centre_of_a_narrow_bump():
    x = np.linspace(0, 1000, 400)
    y = 5 * np.exp(-((x - 731) ** 2) / 8) + 2 * np.exp(-((x - 20) ** 2) / 8)
    post = gaussdsl.model("fit m; y[i] ~ N(5*exp(-(x[i] - m)^2/8), 0.1)").run(x=x, y=y)
    assert post.fitted["m"] == pytest.approx(731)


@pytest.mark.parametrize(
    "bump",
    [
        "exp(-20*abs(x[i] - m))",
        "exp(-20*abs(d[i]))",
        "exp(-200*d[i]*d[i])",
        "max([0, 1 - 20*abs(d[i])])",
        "exp(-2000*abs(log(x[i]/m)))",
    ],
)
def test_a_bump_on_a_level_plain(bump):
    x = np.arange(1, 41)
    model = gaussdsl.model(f"fit m; d[i] = x[i] - m; y[i] ~ N(5*{bump}, 0.01)")
    assert model.run(x=x, y=5 * (x == 31) + 3 * (x == 8)).fitted["m"] == pytest.approx(31, abs=1e-3)
    with pytest.raises(gaussdsl.UnsolvableError, match="no maximum"):
        model.run(x=x, y=-5 * (x == 31))


@pytest.mark.parametrize("t", [np.arange(50.0), 1900 + np.arange(60.0), np.arange(40.0) ** 1.2 / 2])
@pytest.mark.parametrize("w", [0.7, 2.9])
@pytest.mark.parametrize(
    ("text", "power"),
    [
        ("fit w, p, A; y[i] ~ N(A*cos(w*t[i] + p), 0.1)", 1),
        ("fit w, v; a ~ N(0, 9); b ~ N(0, 9); y[i] ~ N(a*cos(w*t[i]) + b*sin(w*t[i]), v)", 1),
        ("fit w, v; a ~ N(0, 9); b ~ N(0, 9); y[i] ~ N(a*cos(t[i]/w) + b*sin(t[i]/w), v)", -1),
    ],
)
def test_a_frequency_is_its_lowest_alias(text, power, w, t):
    y = 2 * np.cos(w * t + 1) + 0.3 * np.random.default_rng(0).normal(size=len(t))
    assert gaussdsl.model(text).run(t=t, y=y).fitted["w"] ** power == pytest.approx(w, abs=0.01)


def test_a_frequency_inside_a_sum():
    t = np.arange(40.0)
    model = gaussdsl.model("fit w; y[i] ~ N(sum(cos(k*w*t[i]) for k in 1..2), 0.1)")
    assert model.run(t=t, y=np.cos(1.3 * t) + np.cos(2.6 * t)).fitted["w"] == pytest.approx(1.3)


def test_of_endless_ties_the_nearest_to_zero_are_first():
    post = gaussdsl.model("fit m; y[i] ~ N(10*sin(m), 0.1)").run(y=[9, 9.1])
    first = np.arcsin(0.905)
    assert [post.fitted["m"], post.fitted_ties[0]["m"]] == pytest.approx([first, np.pi - first])


def test_two_maxima_are_not_taken_for_a_ridge():
    post = gaussdsl.model("fit a, b; y ~ N(a + b, 1); z ~ N(a*b, 1)").run(y=5, z=6)
    assert [post.fitted, *post.fitted_ties] == [pytest.approx({"a": a, "b": 5 - a}) for a in (2, 3)]


@pytest.mark.parametrize(
    ("text", "maxima"),
    [
        ("fit m; y[i] ~ N(m^2, 0.1)", [2, -2]),
        ("fit m; y[i] ~ N((m - 1000)^2, 0.1)", [998, 1002]),
        ("fit m, v; y[i] ~ N(abs(m), v)", [4, -4]),
        ("fit m; y[i] ~ N(1, (m - 20)^2)", 20 + np.sqrt(9.01) * np.array([-1, 1])),
        ("fit m in -30..5; y[i] ~ N((m + 20)^2, 0.1)", [-18, -22]),
        ("fit m in 0..10; y[i] ~ N(m^2, 0.1)", [2]),
    ],
)
def test_tied_maxima_are_reported(text, maxima):
    post = gaussdsl.model(text).run(y=[3.9, 4.1])
    assert [each["m"] for each in (post.fitted, *post.fitted_ties)] == pytest.approx(maxima)
    assert ("not unique" in str(post)) == (len(maxima) > 1)
    assert RunOutput(post.result).record().get("fitted_ties", []) == post.fitted_ties


def test_of_two_moving_averages_the_invertible_one_is_shown():
    e = np.random.default_rng(0).normal(size=31)
    text = "e[t] ~ N(0, q); y[t] ~ N(e[t] + theta*e[t-1], 1e-6); fit q, theta"
    post = gaussdsl.model(text).run(y=e[1:] + 0.5 * e[:-1])
    assert abs(post.fitted["theta"]) < 1
    assert [tie["theta"] for tie in post.fitted_ties] == pytest.approx([1 / post.fitted["theta"]], rel=1e-3)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("m ~ N(0, 100); y ~ N(m^2, 0.1); observe y = 9; x ~ N(m, 0.01); infer m, x", "mx"),
        ("k ~ Categorical([0.5, 0.5]); y ~ N(k, 1); observe y = 1.5; x ~ N(10*k, 1); infer k, x", "kx"),
        ("a ~ Uniform(0, 1); b ~ Uniform(0, 5); y ~ Cauchy(0*a*b, 1); observe y = 1; s = a + b", "abs"),
    ],
)
def test_tied_modes_are_none(text, names):
    post = gaussdsl.model(text).run()
    assert np.isnan([post[name].mode for name in names]).all()


def test_the_higher_of_two_modes_is_the_mode():
    post = gaussdsl.model(
        "m ~ N(-0.5, 100); y ~ N(m^2, 0.1); observe y = 9; x ~ N(m, 0.01); infer m, x"
    ).run()
    best = optimize.minimize_scalar(lambda m: (m + 0.5) ** 2 / 200 + (9 - m**2) ** 2 / 0.2, (-3.1, -2.9)).x
    assert [post["m"].mode, post["x"].mode] == pytest.approx([best, best], abs=3e-3)
