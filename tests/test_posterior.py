"""The Python interface: how its objects show themselves, and what they turn into."""

import pickle

import numpy as np
import pytest

import gaussdsl

LINE = "a ~ N(0, 4); b ~ N(0, 4); y[i] ~ N(a + b*x[i], 1)"
CHAIN = "x[1] ~ Flat(); x[t] ~ N(x[t-1], 1); y[t] ~ N(x[t], 1)"


@pytest.fixture(scope="module")
def groups():
    return gaussdsl.model("p[j] ~ Beta(1, 1); y[i] ~ Bernoulli(p[g[i]])").run(g=list("aab"), y=[1, 1, 0])


def test_every_export_is_there_and_model_is_the_function():
    from gaussdsl.api.model import model

    assert gaussdsl.model is model
    assert all(getattr(gaussdsl, name).__name__ == name for name in gaussdsl.__all__)
    assert set(gaussdsl.__all__) <= set(dir(gaussdsl))
    assert not hasattr(gaussdsl, "modle")


def test_each_object_shows_itself(groups):
    models = [gaussdsl.model(f"z ~ N({mean}, 1); y ~ N(z, 1)") for mean in (0, 100)]
    for shown, words in [
        (groups, "Observed: 3 values of y."),
        (groups["p"], "Beta(a=3, b=1)"),
        (groups["y"], "All of y is observed."),
        (groups.steps, "Beta(a=2, b=1)"),
        (groups.steps["p"], "Beta(a=2, b=1)"),
        (groups.predict(g=["b"]), "Bernoulli(p=0.333"),
        (gaussdsl.model("p ~ Beta(1, 1); y[i] ~ Bernoulli(p)").plan(), "Its Beta prior is conjugate"),
        (gaussdsl.compare(models, y=0), "e-1086"),
        (gaussdsl.describe({"x": [1, 2]}), "2 rows of 1 numeric column."),
    ]:
        assert words in repr(shown)
        assert words in shown._repr_html_()


def test_a_pickle_names_the_public_classes(groups):
    for each in (gaussdsl.model("z ~ N(0, 1)"), groups, groups.predict(g=["b"])):
        pickled = pickle.dumps(each)
        assert b"gaussdsl.api" not in pickled
        assert type(pickle.loads(pickled)) is type(each)


def test_a_prediction_has_just_the_new_rows():
    post = gaussdsl.model(LINE).run(x=[1, 2, 3], y=[1, np.nan, 2.5])
    new = post.predict(x=[5, 6])
    seen, ahead = np.array([[1, 1], [1, 3]]), np.array([[1, 5], [1, 6]])
    cov = np.linalg.inv(np.eye(2) / 4 + seen.T @ seen)
    assert list(new) == ["y"] and new["y"].index() == ["4", "5"]
    assert new["y"].mean == pytest.approx(ahead @ cov @ seen.T @ [1, 2.5])
    assert new.cov() == pytest.approx(ahead @ cov @ ahead.T + np.eye(2))
    assert new["y"].to_scipy().cov == pytest.approx(new.cov())
    assert new.draws(4000, seed=0)["y"].mean(axis=0) == pytest.approx(new["y"].mean, abs=0.2)
    assert new["a"].mean == pytest.approx(post["a"].mean)


def test_a_forecast_of_a_chain():
    new = gaussdsl.model(CHAIN).run(y=[3, 6]).predict(2)
    assert new["x"].mean == pytest.approx([5, 5])
    assert new["x"].var == pytest.approx([5 / 3, 8 / 3])
    assert new["y"].var == pytest.approx([8 / 3, 11 / 3])


def test_an_element_of_a_predicted_function_of_fitted_values():
    model = gaussdsl.model("fit a, b; line[i] = a + b*x[i]; y[i] ~ N(line[i], 1); infer line")
    new = model.run(x=[1, 2, 3], y=[1, 3, 2.5]).predict(x=[5, 6])
    assert new["line"][4].mean == pytest.approx(2 / 3 + 0.75 * 5, rel=1e-5)


def test_a_prediction_with_no_closed_form():
    post = gaussdsl.model("s ~ HalfCauchy(1); m ~ N(0, 9); y[i] ~ N(m, s^2)").run(y=[1, np.nan, 2, 4, 3])
    new = post.predict(2)["y"]
    assert new.method == "quadrature"
    assert new.median == pytest.approx([post["y"].median[1]] * 2, rel=1e-3)


def test_steps_have_the_step_as_their_first_axis(groups):
    assert groups.steps["p"].mean[:, 0] == pytest.approx([1 / 2, 2 / 3, 3 / 4, 3 / 4])
    assert gaussdsl.model(CHAIN).run(y=[3, 6]).steps["x"].mean == pytest.approx([np.nan, 3, 5], nan_ok=True)
    with pytest.raises(gaussdsl.GaussError, match="y is not followed"):
        groups.steps["y"]


def test_to_pandas(groups):
    frame = groups.to_pandas(level=0.5)
    assert list(frame.index) == ["p[a]", "p[b]"]
    assert list(frame.loc["p[a]", ["mean", "lower", "param_a"]]) == pytest.approx([0.75, 0.25 ** (1 / 3), 3])
    assert list(groups.steps.to_pandas()["step"]) == [0, 0, 1, 1, 2, 2, 3, 3]
    with pytest.raises(gaussdsl.GaussError, match="between 0 and 1"):
        groups.to_pandas(level=95)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_to_arviz(groups):
    found = groups.to_arviz(draws=500, seed=0)
    assert found.posterior["p"].shape == (4, 500, 2)
    assert float(found.posterior["p"].sel(p_dim_0="a").mean()) == pytest.approx(0.75, abs=0.02)
    assert found.observed_data["y"].values.tolist() == [1, 1, 0]


def test_plots_are_figures(groups):
    assert groups.plot("p").axes and groups.plot(sequential=True, level=0.5).axes
    assert gaussdsl.describe({"x": [1, 2, 4], "y": [2, 1, 5]}).plot().axes


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (
            "s ~ HalfCauchy(1); m ~ Flat(); y[i] ~ N(m, s^2)",
            "- s: numerical. Integrated out by quadrature, because",
        ),
        ("fit r in 0..2; m ~ Flat(); y[i] ~ N(m, r)", "fitted by maximum evidence, as a number in 0..2."),
        ("s ~ InvGamma(1, 1); m ~ N(0, s); y[i] ~ N(m, s)", "with the unknown scale s, so Student t."),
        (LINE + "; ratio = a/b", "- ratio: numerical. Found by draws, as it is not linear in a and b."),
        (LINE + "; observe a + b = 0", "- a and b: exact. A linear Gaussian graph, under "),
    ],
)
def test_a_plan_in_words(model, words):
    assert words in " ".join(repr(gaussdsl.model(model).plan()).split())


def test_an_element_is_found_by_its_printed_subscript(groups):
    for a in (groups["p"]["a"], groups["p[a]"], groups['p["a"]']):  # Beta(3, 1)
        assert (a.mean, a.cdf(0.5)) == pytest.approx((0.75, 0.125)) and a.params == {"a": 3, "b": 1}
        assert a.interval(0.5) == pytest.approx(np.cbrt([0.25, 0.75]))
        assert "p[a]" in repr(a) and "p[b]" not in repr(a)
    assert (groups["y"][3].mean, groups["y"][3].sd) == (0, 0)
    assert groups.cov("p[b]", "p[a]") == pytest.approx(np.diag([1 / 18, 3 / 80]))
    with pytest.raises(KeyError, match="p has no element c"):
        groups["p"]["c"]


def test_elements_of_a_panel_and_of_a_prediction():
    model = gaussdsl.model("x[k, 1] ~ N(0, 1); x[k, t] ~ N(x[k, t-1], 1); y[i] ~ N(x[g[i], s[i]], 1)")
    post = model.run(g=["a", "b, c", "b, c"], s=[1, 1, 3], y=[1, 2, 4])
    x = post["x"]
    assert x["b, c", 3].mean == x["b, c"][3].mean == post["x[b, c,3]"].mean == x.mean[1, 2]
    assert x["b, c"].sd == pytest.approx(x.sd[1])
    assert post.cov("x[b, c,3]", "x[a]") == pytest.approx(post.cov()[np.ix_([5, 0, 1, 2], [5, 0, 1, 2])])
    assert [ax.get_ylabel() for ax in post.plot('x["b, c"]').axes] == ["x[b, c, t]"]
    assert [ax.get_xlabel() for ax in post.plot("x[a,2]").axes] == ["x[a,2]"]
    new = post.predict(g=["b, c", "a"], s=[2, 3])
    assert new["y"][5].mean == pytest.approx(0.5)
    assert new.cov("y[5]") == pytest.approx(np.array([[3.5]]))
    assert "y[5]  a, 3" in repr(new)


def test_a_prediction_draws_the_labels_of_a_categorical():
    post = gaussdsl.model("p ~ Dirichlet(1); k[i] ~ Categorical(p)").run(k=[10, 20, 20, 50])
    assert set(post.predict(2).draws(200, seed=0)["k"].ravel()) == {10, 20, 50}


def test_the_categories_of_unlabelled_probabilities_count_from_1():
    post = gaussdsl.model("w[j] = 1/5 for j in 3..7; k ~ Categorical(w)").run()
    assert post["k"].mean == pytest.approx(3)
    assert "is 1" in repr(post) and "is 7" not in repr(post)


def test_inputs_by_name_are_not_ignored_beside_rows():
    post = gaussdsl.model("b ~ N(0, 1); y[i] ~ N(b*x[i], 1)").run(x=[1, 2], y=[1, 2])
    with pytest.raises(gaussdsl.DataError, match="cannot use x"):
        post.predict({"x": [3]}, x=[100])


def test_a_predicted_label_keeps_its_family():
    post = gaussdsl.model("p ~ Dirichlet(1); y[i] ~ Categorical(p)").run(y=list("aab"))
    y = post.predict(2)["y"]
    assert y.family == "Categorical"
    assert y.params["p"] == pytest.approx(np.array([[0.6, 0.4]] * 2))
