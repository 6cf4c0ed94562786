"""However the rows arrive, in updates, streamed, saved or on a cluster, the posterior is that of one run."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gaussdsl
from gaussdsl.data import table
from gaussdsl.data.datasets import sources
from gaussdsl.numeric.streaming import compress

COMPRESSIBLE = {
    "coins": "p[j] ~ Beta(1, 2); k[i] ~ Binomial(trials[i], p[g[i]])",
    "failures": "p[j] ~ Beta(1, 2); k[i] ~ NegBinomial(trials[i], 1 - p[g[i]])",
    "both ways": "p ~ Beta(1, 2); q = 1 - p; k[i] ~ Binomial(trials[i], q); h[i] ~ Geometric(p)",
    "flat rate": "r ~ HalfFlat(); k[i] ~ Poisson(r*w[i])",
    "two children": "r[j] ~ Gamma(2, 1); k[i] ~ Poisson(r[g[i]]*w[i]); wait[i] ~ Exponential(r[g[i]])",
    "largest": "m[j] ~ Pareto(0.1, 2); wait[i] ~ Uniform(0, m[g[i]])",
    "categories": "p[j] ~ Dirichlet(1); h[i] ~ Categorical(p[g[i]])",
    "one mean": "z ~ N(0, 9); y[i] ~ N(z, 2)",
    "weighted line": "a ~ Flat(); b ~ Flat(); y[i] ~ N(a + b*(x[i] - 3)/2 - 1, sd=2*w[i])",
    "polynomial": "b[d] ~ N(0, 9) for d in 0..3; s2 ~ InvGamma(1, 1);"
    "y[i] ~ N(sum(b[d]*x[i]^d for d in 0..3), s2)",
    "vector": "s2 ~ InvGamma(0, 0); b ~ Flat(); y[i] ~ N([1, x[i], log(w[i])] @ b, s2/w[i])",
    "hierarchy": "mu ~ N(0, 25); u[j] ~ N(mu, 2); v[j] ~ N(0, 1); y[i] ~ N(u[g[i]] + v[h[i]]*x[i], 1)",
    "variance per group": "s2[j] ~ InvGamma(2, 2); m[j] ~ N(0, 9*s2[j]); y[i] ~ N(m[g[i]], s2[g[i]])",
    "log scale": "l ~ Gamma(2, 2); m ~ Flat(); wait[i] ~ LogNormal(m, prec=l)",
    "transformed": "m[j] ~ N(0, 9); e[i] ~ N(m[g[i]], 1); observe e = log(wait)",
    "fitted": "mu ~ Flat(); u[j] ~ N(0, vb); y[i] ~ N(mu + u[g[i]], s2); fit vb, s2",
    "fitted prior": "p[j] ~ Beta(a, 3); k[i] ~ Binomial(trials[i], p[g[i]]); fit a",
}
KEPT = {
    "chain": "level[1] ~ Flat(); level[t] ~ N(level[t-1], 1); y[t] ~ N(level[t], 2)",
    "centred": "a ~ N(0, 9); b ~ N(0, 9); y[i] ~ N(a + b*(x[i] - mean(x)), 1)",
    "latent per row": "mu ~ Flat(); u[i] ~ N(mu, 1); y[i] ~ N(u[i], w[i])",
}
MODELS = COMPRESSIBLE | KEPT


def rows(count, missing=True):
    rng = np.random.default_rng(count)
    group = np.minimum(rng.integers(0, 5, count), 2 + np.arange(count) * 4 // count)  # new groups come late
    frame = pd.DataFrame({
        "g": np.array(["elm", "ash", "oak", "007", "yew"])[group],
        "h": rng.integers(1, 4, count),
        "x": rng.normal(3, 1, count),
        "w": rng.uniform(0.5, 2, count),
        "trials": rng.integers(5, 9, count),
        "k": rng.binomial(5, (1 + group) / 8).astype(float),
        "wait": rng.exponential(1 + group),
        "y": rng.normal(group, 1),
    })  # fmt: skip
    if missing:
        frame.loc[[4, count - 2], ["k", "y", "wait"]] = np.nan
    return frame


def assert_same(ours, theirs):
    rel = 1e-4 if theirs.fitted or theirs.result.plan.parts[-1].integrated else 1e-9
    assert (list(ours), ours.observed) == (list(theirs), theirs.observed)
    assert ours.log_evidence == pytest.approx(theirs.log_evidence, rel=1e-7 if rel > 1e-9 else 1e-11)
    for name in theirs:
        assert ours[name].index() == theirs[name].index()
        for summary in (lambda law: law.mean, lambda law: law.var):
            assert ours[name].flat(summary) == pytest.approx(
                theirs[name].flat(summary), rel=rel, abs=1e-12, nan_ok=True
            )


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(table, "BATCH_ROWS", 250)
    monkeypatch.setattr(compress, "BACKLOG", 10)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"polynomial"}))
@settings(max_examples=3)
@given(cuts=st.sets(st.integers(15, 39), min_size=1, max_size=3))
def test_updates_in_any_batches_equal_one_run(name, cuts):
    model, frame, ends = gaussdsl.model(MODELS[name]), rows(40), [*sorted(cuts), 40]
    post = model.run(frame[: ends[0]])
    for start, stop in zip(ends, ends[1:], strict=False):  # noqa: RUF007
        post = post.update(frame[start:stop])
    assert_same(post, model.run(frame))


@pytest.mark.parametrize("name", MODELS)
def test_a_streamed_file_equals_one_run(name, tmp_path, small_batches):
    model, frame = gaussdsl.model(MODELS[name]), rows(1100)
    frame.to_parquet(tmp_path / "rows.parquet")
    post = model.run(tmp_path / "rows.parquet")
    assert (post.result.bound.summary is not None) == (name in COMPRESSIBLE)
    assert_same(post, model.run(frame))


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"polynomial"}))
def test_saving_and_resuming_equals_one_run(name, tmp_path):
    model, frame, saved = gaussdsl.model(MODELS[name]), rows(2400), tmp_path / "saved"
    model.run(frame[:1100]).save(saved)
    gaussdsl.resume(saved, frame[1100:1200]).save(saved)
    post = gaussdsl.resume(saved, frame[1200:], model=model)
    assert (post.result.bound.summary is not None) == (name in COMPRESSIBLE)
    assert_same(post, model.run(frame))


@pytest.mark.parametrize("shorter", [1, 5, 1100])
@pytest.mark.parametrize(
    "text",
    [
        "m ~ N(0, 9); y[i] ~ N(m, 1); z[k] ~ N(m, 2)",
        "r ~ Gamma(2, 1); y[i] ~ Exponential(r); z[k] ~ Exponential(2*r)",
    ],
)
def test_arrays_of_unequal_lengths_are_not_taken_for_rows(text, shorter, tmp_path, small_batches):
    model, y, z = gaussdsl.model(text), np.linspace(1, 2, 1200), np.linspace(3, 4, shorter)
    frame, path = pd.DataFrame({"y": y, "z": y + 1}), tmp_path / "rows.parquet"
    frame.to_parquet(path)
    post, whole = model.run(y=y, z=z), model.run(y=np.r_[y, y], z=np.r_[z, y + 1])
    post.save(tmp_path / "saved")
    assert_same(gaussdsl.resume(tmp_path / "saved"), post)
    assert_same(post.update(path), whole)


def test_a_summary_predicts_the_rows_that_follow_all_of_its_own(tmp_path, small_batches):
    model, frame = gaussdsl.model(COMPRESSIBLE["hierarchy"]), rows(1100, missing=False)
    frame.to_parquet(tmp_path / "rows.parquet")
    new = {"g": ["ash", "fir"], "h": [1, 2], "x": [0.5, 9]}
    streamed = model.run(tmp_path / "rows.parquet").predict(new)
    assert streamed["y"].index() == ["1101", "1102"]
    assert_same(streamed, model.run(frame).predict(new))


@pytest.mark.parametrize("name", ["coins", "variance per group"])
def test_steps_after_resuming_start_from_the_saved_posterior(name, tmp_path):
    model, frame = gaussdsl.model(MODELS[name]), rows(1503, missing=False)
    model.run(frame[:1500]).save(tmp_path / "saved")
    post = gaussdsl.resume(tmp_path / "saved", frame[1500:])
    for variable in post:
        expected = [model.run(frame[: 1500 + k])[variable].mean for k in range(4)]
        assert post.steps[variable].mean == pytest.approx(np.array(expected), rel=1e-9)


def test_a_summary_still_shows_collinear_columns(tmp_path, small_batches):
    frame = rows(1100, missing=False).assign(w=lambda frame: 0.3 * frame.x + 0.1)
    frame.to_parquet(tmp_path / "rows.parquet")
    model = gaussdsl.model("a ~ Flat(); b ~ Flat(); c ~ Flat(); y[i] ~ N(a + b*x[i] + c*w[i], 1)")
    with pytest.raises(gaussdsl.GaussError, match="improper"):
        model.run(tmp_path / "rows.parquet")


def test_a_summary_keeps_the_digits_of_data_far_from_zero(tmp_path, small_batches):
    frame = rows(1100, missing=False).assign(y=lambda frame: 1e9 + np.round(frame.y * 64) / 64)
    frame.to_parquet(tmp_path / "rows.parquet")
    post = gaussdsl.model("s2 ~ InvGamma(0, 0); m[j] ~ Flat(); y[i] ~ N(m[g[i]], s2)").run(
        tmp_path / "rows.parquet"
    )
    centred = (frame.y - 1e9) - (frame.y - 1e9).groupby(frame.g).transform("mean")
    assert post["s2"].params["scale"] == pytest.approx((centred**2).sum() / 2, rel=1e-7)


def test_a_bad_value_in_a_late_batch_is_named_by_its_row(tmp_path, small_batches):
    frame = rows(1100)
    frame.loc[900, "k"] = 40
    frame.to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(gaussdsl.DataError, match=r"not 40, .*row 901 of"):
        gaussdsl.model(COMPRESSIBLE["coins"]).run(tmp_path / "rows.parquet")


def test_a_dask_frame_is_reduced_on_a_cluster_of_two_processes():
    dd, distributed = pytest.importorskip("dask.dataframe"), pytest.importorskip("distributed")
    frame = rows(3000)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        for name in ("two children", "variance per group", "chain"):
            model = gaussdsl.model(MODELS[name])
            post = model.run(dd.from_pandas(frame, npartitions=11))
            assert (post.result.bound.summary is not None) == (name in COMPRESSIBLE)
            assert_same(post, model.run(frame))


def test_a_buffer_that_is_filled_again_does_not_change_what_was_absorbed(monkeypatch):
    model, buffer = gaussdsl.model("z ~ Flat(); y[i] ~ N(z, 1)"), np.ones(5000)
    post = model.run(y=buffer)
    buffer[:] = 3
    assert post.update(y=buffer)["z"].mean == pytest.approx(2)
    monkeypatch.setattr(sources, "COPIED", 100)
    post = model.run(y=buffer)
    buffer[:] = 5
    with pytest.raises(gaussdsl.DataError, match="the array given for y has been changed"):
        post.update(y=buffer)
