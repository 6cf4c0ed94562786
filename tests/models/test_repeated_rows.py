"""No row is counted twice, no new row is turned away, and saving loses none."""

import re
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gaussdsl
from gaussdsl import Data, DataError
from gaussdsl.data import Wanted
from gaussdsl.data.datasets.fingerprint import ordered_hash, row_hashes
from gaussdsl.data.formats.reading import read

MEAN = gaussdsl.model("m ~ N(0, 100); y[i] ~ N(m, 1)")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(kind, seed=0, days=90, per_day=1):
    rng, rows = np.random.default_rng(seed), days * per_day
    values = {
        "real": rng.normal(size=rows).round(3),
        "coin": rng.binomial(1, 0.4, rows),
        "count": rng.poisson(3, rows),
    }
    return pd.DataFrame(
        {"date": pd.date_range("2024-01-01", periods=days).repeat(per_day), "y": values[kind]}
    )


def csv(frame, name, **how):
    frame.to_csv(name, index=False, **how)
    return name


def joins(first):
    """Each way to add a source to the first."""
    Path("saved").unlink(missing_ok=True)
    MEAN.run(first).save("saved")
    return [
        lambda rows: MEAN.run(first, rows),
        MEAN.run(first).update,
        lambda rows: gaussdsl.resume("saved", rows),
    ]


def assert_refused_unless_as_is(first, second, rows):
    for join in joins(first):
        with pytest.raises(DataError, match="already been absorbed") as fault:
            join(second)
        name = re.search(r"as_is=\['(.*)'\]", fault.value.fix)[1]
        assert join(Data(second, as_is=[name])).observed == {"y": rows}


@pytest.mark.parametrize("kind", ["real", "coin"])
def test_the_same_rows_in_any_order_or_format_are_refused(kind):
    frame = export(kind, days=20)[["y"]]
    shuffled = frame.sample(frac=1, random_state=0)
    shuffled.to_parquet("b.parquet", index=False)
    shuffled.to_excel("b.xlsx", index=False)
    shuffled.to_json("b.json", orient="records")
    for second in (shuffled, pl.from_pandas(shuffled).lazy(), "b.parquet", "b.xlsx", "b.json"):
        assert_refused_unless_as_is(csv(frame, "a.csv"), second, 40)


def test_a_short_frame_is_known_by_all_its_cells():
    frame = pd.DataFrame({"y": [1, 0, 1, 0]})
    assert_refused_unless_as_is(frame, frame.copy(), 8)
    assert MEAN.run(frame[:2], frame[2:]).observed == {"y": 4}


def test_a_source_that_has_grown_is_refused():
    for kind in ("real", "coin"):
        frame = export(kind)[["y"]]
        assert_refused_unless_as_is(frame[:30], frame, 120)


def test_some_of_the_same_rows_are_refused_though_they_have_no_dates():
    frame = export("real")[["y"]]
    assert_refused_unless_as_is(frame[:60], frame[30:].sample(frac=1, random_state=0).astype("float32"), 120)


def test_rounded_values_and_the_same_groups_are_no_repeat():
    rng, model = np.random.default_rng(0), gaussdsl.model("m[j] ~ N(0, 99); y[i] ~ N(m[store[i]], 1)")
    for digits in (0, 2, 3, 4):
        days = [
            pd.DataFrame({"store": range(3000), "y": rng.normal(size=3000).round(digits)}) for _ in range(3)
        ]
        assert model.run(*days).observed == MEAN.run(*days).observed == {"y": 9000}


def test_columns_that_only_describe_an_export_do_not_hide_a_repeat():
    frame = export("coin", per_day=3).assign(user=range(270), mobile=True, score=np.arange(270) / 7)
    first = frame.assign(batch=1, fetched=pd.date_range("2025-01-01", periods=270, freq="s"))
    again = first.assign(batch=2, fetched=first.fetched + pd.Timedelta(days=1))
    assert_refused_unless_as_is(first[:180], csv(again[90:], "b.csv"), 360)
    assert_refused_unless_as_is(
        first[["y", "user", "mobile", "batch"]], csv(again[["y", "user", "mobile", "batch"]], "b.csv"), 540
    )


def test_an_unread_site_tells_a_coincidence_from_an_overlap():
    frame = export("coin", days=5).assign(y=0)
    assert MEAN.run(frame[:3].assign(site="A"), frame[2:].assign(site="B")).observed == {"y": 6}
    assert_refused_unless_as_is(frame[:3].assign(site="A"), frame[2:].assign(site="A"), 6)


def test_a_query_is_known_as_it_was_when_it_was_run():
    post = MEAN.run(pl.scan_csv(csv(export("real"), "a.csv")))
    post = post.update(pl.scan_csv(csv(export("real", seed=1), "a.csv")))
    Path("a.csv").unlink()
    post.save("saved")
    assert gaussdsl.resume("saved").observed == {"y": 180}


def test_another_column_of_the_same_file_does_not_replace_a_save():
    MEAN.run(csv(export("real").assign(u=1.5), "a.csv")).save("saved")
    with pytest.raises(DataError, match="lacks, from a"):
        gaussdsl.model("m ~ N(0, 9); u[i] ~ N(m, 1)").run("a.csv").save("saved")


@pytest.mark.parametrize(
    ("kind", "per_day"), [("real", 1), ("coin", 1), ("count", 1), ("real", 40), ("coin", 40)]
)
@pytest.mark.parametrize("days", [(59, 90), (30, 90), (10, 25)])
def test_an_overlapping_export_is_refused(kind, per_day, days):
    frame = export(kind, per_day=per_day)
    first, second = frame[: 60 * per_day], frame[days[0] * per_day : days[1] * per_day]
    second = csv(second[::-1], "b.csv", date_format="%d.%m.%Y")
    assert_refused_unless_as_is(first, second, (60 + days[1] - days[0]) * per_day)


@pytest.mark.parametrize(("kind", "per_day"), [("real", 1), ("count", 1), ("coin", 40), ("real", 40)])
def test_an_overlap_shows_though_its_last_day_was_revised_or_cut_short(kind, per_day):
    frame = export(kind, per_day=per_day)
    first = frame[: 60 * per_day - per_day // 2].copy()
    first.iloc[-1, 1] += 1
    assert_refused_unless_as_is(first, frame[45 * per_day :], len(first) + 45 * per_day)


@pytest.mark.parametrize(
    ("kind", "per_day"), [("real", 1), ("coin", 1), ("count", 1), ("coin", 40), ("count", 40)]
)
def test_other_sites_on_the_same_dates_are_new(kind, per_day):
    sites = [export(kind, seed, 30, per_day) for seed in range(12)]
    assert MEAN.run(*sites).observed == {"y": 12 * 30 * per_day}


def test_rare_events_on_one_date_are_no_overlap():
    frame = export("coin", days=30).assign(y=np.arange(30) == 7)
    assert MEAN.run(frame.assign(site="A"), frame.assign(site="B")).observed == {"y": 60}


def test_like_values_are_new_on_other_dates_or_of_other_people():
    frame = export("real", days=30)
    flips = export("coin", days=30)[["y"]].assign(user=range(1900, 1930))
    quiet = frame.assign(y=0, site="Bern")
    for first, second in [
        (frame, frame.assign(date=frame.date + pd.Timedelta(days=30))),
        (flips, flips.assign(user=flips.user + 30)),
        (quiet, quiet.assign(site="Oslo")),
    ]:
        assert all(join(second).observed == {"y": 60} for join in joins(first))
        with pytest.raises(DataError, match="saved holds rows that this posterior lacks"):
            MEAN.run(second).save("saved")


def test_long_sources_are_compared_by_a_sample_of_their_times(monkeypatch):
    monkeypatch.setattr("gaussdsl.data.table.BATCH_ROWS", 500)
    monkeypatch.setattr("gaussdsl.data.datasets.fingerprint.MAX_TIMES", 128)
    frame = export("real", days=4000)
    frame[:2000].to_parquet("a.parquet")
    dask = pytest.importorskip("dask.dataframe")
    for start, stop in [(1995, 4000), (1000, 3000), (500, 1500)]:
        frame[start:stop].to_parquet("b.parquet")
        assert_refused_unless_as_is("a.parquet", "b.parquet", 2000 + stop - start)
    assert_refused_unless_as_is("a.parquet", dask.from_pandas(frame[1000:], 3), 5000)
    assert MEAN.run("a.parquet", frame[2000:], export("real", 1, 2000)).observed == {"y": 6000}


def test_a_file_that_is_replaced_after_the_run_is_still_known():
    frame = export("real")
    post = MEAN.run(csv(frame[:60], "today.csv"))
    with pytest.raises(DataError, match=r"today\.csv overlaps an earlier one"):
        post.update(csv(frame[30:], "today.csv"))
    assert post.update(csv(frame[60:], "today.csv")).observed == {"y": 90}


def test_a_long_file_is_known_by_its_bytes_until_it_changes(monkeypatch):
    monkeypatch.setattr("gaussdsl.data.datasets.repeat_guard.COPIED_BYTES", 0)
    monkeypatch.setattr("gaussdsl.data.datasets.repeat_guard.BLOCK_BYTES", 64)
    frame = export("coin").assign(y=0)  # too much alike for its fingerprint to show a prefix
    post = MEAN.run(csv(frame[:60], "a.csv"))
    with pytest.raises(DataError, match=r"b\.csv begins with the rows of a\.csv"):
        post.update(csv(frame, "b.csv"))
    with pytest.raises(DataError, match=r"a\.csv has changed since it was absorbed"):
        post.update(csv(frame[60:], "a.csv"))


def test_hashes_stay_as_saved_posteriors_hold_them():
    table = read({"g": ["a", "b"], "y": [1.5, None]}, wanted := Wanted(frozenset("y"), frozenset("g")))
    hashes = row_hashes(table, wanted.numbers)
    assert (hashes.tolist(), ordered_hash(hashes)) == (
        [7348922703042366798, 12553980909311887162],
        4248931944082768464,
    )


@pytest.mark.parametrize("rows", [4, 3000])
@pytest.mark.parametrize(
    "source", [lambda y: {"y": y}, lambda y: csv(pd.DataFrame({"y": y}), f"{len(y)}.csv")]
)
def test_saving_replaces_only_what_it_holds_too(rows, source):
    y = np.random.default_rng(0).normal(size=2 * rows + 1).round(4)
    MEAN.run(source(y[:rows])).save("saved")
    for lacks in (y[rows:], y[1:rows]):
        with pytest.raises(DataError, match="saved holds rows that this posterior lacks"):
            MEAN.run(source(lacks)).save("saved")
    assert gaussdsl.resume("saved").observed == {"y": rows}
    gaussdsl.model("m ~ Flat(); y[i] ~ N(m, 2)").run(source(y[:rows])).save("saved")
    MEAN.run(source(y[:rows])).update(source(y[rows:-2])).save("saved")
    MEAN.run(source(y)).save("saved")
    assert gaussdsl.resume("saved").observed == {"y": len(y)}


def test_values_in_the_text_are_not_lost():
    MEAN.set("y=[1, 2]").run().update(y=[3]).save("saved")
    gaussdsl.resume("saved", y=[4]).save("saved")
    with pytest.raises(DataError, match="from the model's text"):
        MEAN.run(y=[3]).update(y=[4]).save("saved")


def test_of_runs_that_race_to_save_each_is_kept_or_refused():
    MEAN.run(y=[1]).save("saved")
    posts, kept = [gaussdsl.resume("saved", y=[k + 2.5] * 2**k) for k in range(6)], []
    start = threading.Barrier(len(posts))

    def save(post):
        start.wait()
        try:
            post.save("saved")
            kept.append(post.observed)
        except DataError:
            pass

    threads = [threading.Thread(target=save, args=[post]) for post in posts]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert kept == [gaussdsl.resume("saved").observed]
    assert [path.name for path in Path().iterdir()] == ["saved"]
