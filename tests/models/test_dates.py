"""Dates along a lag: as steps that are looked up, as subscripts, and as a check on the order of the rows."""

import re
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gaussdsl

CHAIN = "x[1] ~ N(0, 9); x[t] ~ N(x[t-1], 1); y[t] ~ N(x[t], 1)"
PANEL = "x[k, 1] ~ N(0, 9); x[k, t] ~ N(x[k, t-1], 1); y[i] ~ N(x[id[i], date[i]], 1)"


@pytest.mark.parametrize(
    ("dates", "skipped"),
    [
        (["2024-04-30", "2024-01-31", "2024-02-29", "2024-01-31"], "2024-03-31"),
        (["2024-01-22", "2024-01-01", "2024-01-08", "2024-01-01"], "2024-01-15"),
        (["16/01/2024", "13/01/2024", "14/01/2024", "13/01/2024"], "15/01/2024"),
        (["2024Q4", "2024Q1", "2024Q2", "2024Q1"], "2024Q3"),
    ],
)
def test_dates_that_are_looked_up_are_steps(dates, skipped):
    rows, model = {"id": ["a", "a", "a", "b"], "y": [4, 1, 2, 7]}, gaussdsl.model(PANEL)
    for _ in range(2):
        dated = model.run(rows, date=dates)["x"]
        assert dated.mean == pytest.approx(gaussdsl.model(PANEL + " ").run(rows, date=[4, 1, 2, 1])["x"].mean)
        assert dated.index()[2] == f"a,{skipped}"


def test_a_prediction_keeps_to_the_steps_of_the_data():
    post = gaussdsl.model(PANEL).run(id=["a", "a"], date=["2024-01-01", "2024-01-08"], y=[1, 2])
    assert post.predict(id=["a"], date=["2024-01-22"])["y"].var == pytest.approx([post["x"].var[0, 1] + 3])
    with pytest.raises(gaussdsl.DataError, match="2024-01-10, which is not on the data's step of 1 week"):
        post.predict(id=["a"], date=["2024-01-10"])


def test_dates_that_could_be_read_either_way_are_refused():
    with pytest.raises(gaussdsl.DataError, match="day first or month first"):
        gaussdsl.model(PANEL).run(id=["a"] * 3, date=["01/02/2024", "02/02/2024", "01/03/2024"], y=[1, 2, 3])


def test_a_subscript_may_be_a_date_of_the_index():
    rows = gaussdsl.Data({"day": ["2024-01-01", "2024-01-02"], "y": [1, 5]}, index="day")
    post = gaussdsl.model(f'{CHAIN}; d = x["2024-01-02"]').run(rows)
    assert post["d"].mean == pytest.approx(post["x"].mean[1])
    with pytest.raises(gaussdsl.DataError, match="x has no label '2024-01-03'"):
        gaussdsl.model(f'{CHAIN}; d = x["2024-01-03"]').run(rows)["d"]


DAYS = pd.date_range("2023-12-27", periods=8)
HOURS = pd.date_range("2024-10-26 22:00", periods=8, freq="h", tz="Europe/Berlin")
MONTHS = pd.date_range("2023-09-01", periods=8, freq="MS")
QUARTERS = pd.date_range("2023-04-01", periods=8, freq="QS")
WEEKS = pd.date_range("2020-12-07", periods=8, freq="7D").isocalendar()
TIME_COLUMNS = {
    "typed": {"Datum": DAYS},
    "day first": {"when": DAYS.strftime("%d/%m/%Y")},
    "worded": {"when": DAYS.strftime("%b %d, %Y")},
    "compact days": {"n": DAYS.strftime("%Y%m%d").astype(int)},
    "compact months": {"n": MONTHS.strftime("%Y%m").astype(int)},
    "periods": {"p": QUARTERS.to_period("Q").astype(str)},
    "instants": {"at": HOURS},
    "local days": {"at": pd.date_range("2024-10-24", periods=8, tz="Europe/Berlin")},
    "years": {"Saison": range(1990, 1998)},
    "year and month": {"month": MONTHS.month, "Year": MONTHS.year},
    "year and month name": {"yr": MONTHS.year, "Month": MONTHS.strftime("%B")},
    "year and quarter": {"fiscal_year": QUARTERS.year, "quarter": [f"Q{q}" for q in QUARTERS.quarter]},
    "year and week": {"year": WEEKS.year.tolist(), "week": WEEKS.week.tolist()},
    "year, month and day": {"year": DAYS.year, "month": DAYS.month, "day": DAYS.day},
    "date and hour": {
        "date": HOURS.tz_convert(None).strftime("%Y-%m-%d"),
        "hour": HOURS.tz_convert(None).hour,
    },
    "date and time": {
        k: HOURS.tz_convert(None).strftime(how) for k, how in [("d", "%d.%m.%Y"), ("c", "%H:%M")]
    },
    "year and half": {"YYYY": np.repeat(range(2020, 2024), 2), "half": ["H1", "H2"] * 4},
    "with the weekday": {"when": DAYS.strftime("%A, %B %d, %Y")},
    "Stata": {"when": DAYS.strftime("%d%b%Y")},
    "short months": {"when": MONTHS.strftime("%b %y")},
    "Japanese": {"when": DAYS.strftime("%Y年%m月%d日")},
    "compact times": {"n": HOURS.tz_convert(None).strftime("%Y%m%d%H%M").astype(int)},
    "epoch": {"ts": 1_700_000_000 + 3600 * np.arange(8)},
    "counter": {"t": range(8)},
}
DISORDERS = {
    "newest first": [7, 6, 5, 4, 3, 2, 1, 0],
    "shuffled": [2, 0, 1, 3, 7, 5, 6, 4],
    "gap": [0, 1, 2, 3, 4, 5, 7],
    "repeat": [0, 1, 2, 3, 3, 4, 5],
    "panel": [0, 1, 2, 3, 0, 1, 2, 3],
}
Y = [1.0, 2, 10, 11, 7, 5, 6, 3]


def sources(frame, folder):
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_parquet(folder / "rows.parquet", index=False)
    times = list(frame.columns.drop("y"))
    unnamed = frame.set_index(times).rename_axis(None) if len(times) == 1 else frame.set_index(times)
    return [
        frame,
        unnamed,
        {"y": unnamed.y},
        pl.from_pandas(frame),
        folder / "rows.csv",
        folder / "rows.parquet",
    ]


@pytest.mark.parametrize("kind", TIME_COLUMNS)
def test_a_series_runs_only_in_the_order_of_its_dates(kind, tmp_path):
    model, frame = gaussdsl.model(CHAIN), pd.DataFrame(TIME_COLUMNS[kind] | {"y": Y})
    for source in sources(frame, tmp_path):
        assert model.run(source).log_evidence == pytest.approx(model.run(y=Y).log_evidence)
    for rows in DISORDERS.values():
        found = sources(frame.iloc[rows].reset_index(drop=True), tmp_path)
        for source in found if kind not in ("counter", "epoch") else [found[0], *found[3:]]:
            with pytest.raises(gaussdsl.DataError, match=r"along a lag it must rise|is due") as fault:
                model.run(source)
            name = re.search(r"as_is=\['(.*)'\]", fault.value.fix)[1]
            if kind != "date and time":
                followed = model.run(gaussdsl.Data(source, as_is=[name]))
                assert followed.log_evidence == pytest.approx(model.run(y=frame.y[rows].values).log_evidence)


@pytest.mark.parametrize("kind", ["typed", "day first", "year and month", "instants"])
def test_dates_run_on_across_files_updates_and_saves(kind, tmp_path):
    model, frame = gaussdsl.model(CHAIN), pd.DataFrame(TIME_COLUMNS[kind] | {"y": Y})
    frame[4:].rename(columns=str.upper).to_csv(later := tmp_path / "later.csv", index=False)
    frame[5:].to_csv(too_late := tmp_path / "too_late.csv", index=False)
    frame[:4].to_csv(first := tmp_path / "first.csv", index=False)
    model.run(first).save(tmp_path / "saved")
    for carry_on in (
        partial(model.run, first),
        model.run(first).update,
        partial(gaussdsl.resume, tmp_path / "saved"),
    ):
        assert carry_on(later).log_evidence == pytest.approx(model.run(y=Y).log_evidence)
        with pytest.raises(gaussdsl.DataError, match=r"row 1 of .*too_late.csv .* is due"):
            carry_on(too_late)
    with pytest.raises(gaussdsl.DataError, match="give the earlier rows first"):
        model.run(later, first)
    with pytest.raises(gaussdsl.DataError, match="is due"):
        model.run(first).predict(frame[6:].drop(columns="y").astype(str) if kind == "day first" else too_late)
    assert model.run(first).update(y=[7]).update(too_late).observed == {"y": 8}


def test_a_long_series_is_checked_in_every_batch(tmp_path, monkeypatch):
    monkeypatch.setattr("gaussdsl.data.table.BATCH_ROWS", 50)
    frame = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=200, freq="h"), "y": 1.0}).drop(150)
    frame.to_parquet(tmp_path / "rows.parquet", index=False)
    with pytest.raises(gaussdsl.DataError, match=r"at in row 151 .* so 2024-01-07 06:00:00 is due"):
        gaussdsl.model(CHAIN).run(tmp_path / "rows.parquet")


@pytest.mark.parametrize(
    "index",
    [pd.period_range("2024-01-01", periods=8, freq="W"), pd.timedelta_range("1h", periods=8, freq="h")],
)
def test_periods_and_elapsed_times_are_checked(index):
    frame = pd.DataFrame({"y": Y}, index)
    assert gaussdsl.model(CHAIN).run(frame).observed == {"y": 8}
    with pytest.raises(gaussdsl.DataError, match="sort the rows by the index"):
        gaussdsl.model(CHAIN).run(frame[::-1])


def test_a_skipped_quarter_is_named_by_its_month():
    with pytest.raises(gaussdsl.DataError, match="its step is 3 months, so 2024-07 is due"):
        gaussdsl.model(CHAIN).run(pd.DataFrame({"year": 2024, "quarter": [1, 2, 4], "y": Y[:3]}))


def test_one_column_in_order_is_enough():
    frame = pd.DataFrame({"revised": DAYS[::-1], "date": DAYS, "y": Y})
    assert gaussdsl.model(CHAIN).run(frame).observed == {"y": 8}
    with pytest.raises(gaussdsl.DataError, match="sort the rows by date"):
        gaussdsl.model(CHAIN).run(gaussdsl.Data(frame[::-1], as_is="revised"))


@pytest.mark.parametrize(
    "other", [{"id": range(2001, 2009)}, {"t": range(8)}, {"at": HOURS.strftime("%H:00")[2:6].repeat(2)}]
)
def test_nothing_less_than_a_date_excuses_one_that_falls(other):
    with pytest.raises(gaussdsl.DataError, match="sort the rows by date"):
        gaussdsl.model(CHAIN).run(pd.DataFrame(other | {"date": DAYS[::-1], "y": Y}))


def test_coarser_dates_leave_the_order_to_what_counts_the_steps():
    weekdays = pd.bdate_range("2023-12-27", periods=8)
    frame = pd.DataFrame({"year": weekdays.year, "y": Y})
    for rows in (gaussdsl.Data(frame.assign(date=weekdays), as_is="date"), frame.assign(t=range(8))):
        assert gaussdsl.model(CHAIN).run(rows).observed == {"y": 8}


def test_a_model_that_reads_the_time_between_rows_may_skip_steps():
    model = gaussdsl.model("x[1] ~ N(0, 9); x[t] ~ N(x[t-1], year[t] - year[t-1]); y[t] ~ N(x[t], 1)")
    filled = gaussdsl.model(CHAIN).run(y=[1, 2, None, None, 10])
    assert model.run(year=[2000, 2001, 2004], y=Y[:3]).log_evidence == pytest.approx(filled.log_evidence)
    when = ["2020-01-01 00:00:01", "2022-05-01 10:20:30", "2024-01-01 00:00:02"]
    model = gaussdsl.model("x[1] ~ N(0, 9); x[i] ~ N(x[i-1], t[i] - t[i-1]); y[i] ~ N(x[i], 1)")
    assert model.run({"when": when, "t": [0, 1, 4], "y": Y[:3]}).log_evidence == pytest.approx(
        filled.log_evidence
    )


def test_a_saved_series_keeps_every_column_of_its_dates(tmp_path):
    frame = pd.DataFrame({"year": [2023, 2024, 2024], "month": [12, 1, 2], "y": Y[:3]})
    gaussdsl.model(CHAIN).run(frame[:2]).save(tmp_path / "saved")
    assert gaussdsl.resume(tmp_path / "saved", frame[2:]).observed == {"y": 3}


def test_the_steps_of_a_wide_panel_are_checked():
    model = gaussdsl.model("x[k, 1] ~ N(0, 9); x[k, t] ~ N(x[k, t-1], 1); y[k, t] ~ N(x[k, t], 1)")
    assert model.run(y=pd.DataFrame([Y, Y], columns=DAYS)).observed == {"y": 16}
    with pytest.raises(gaussdsl.DataError, match="the columns of y"):
        model.run(y=pd.DataFrame([Y, Y], columns=DAYS[::-1]))


@pytest.mark.parametrize(
    "others",
    [
        {"month": [11, 12, 1, 2], "time": [9, 4, 3, 30]},
        {"price": [1999, 1850, 2049, 1999], "note": ["ok", "", "moved 3 May 2024", ""]},
        {"study": ["Martin 2001", "Decker 1999", "Mayer 2003", "Junge 2000"], "t": [{}, {}, {}, {}]},
        {"time": [0.31, 0.52, 0.29, 0.44], "day": ["Mon", "Tue", "Wed", "Thu"]},
    ],
)
def test_a_column_that_is_no_time_variable_does_not_order_a_series(others):
    assert gaussdsl.model(CHAIN).run(pd.DataFrame(others | {"y": Y[:4]})).observed == {"y": 4}


LOOKED_UP = "x[START] ~ N(0, 9); x[t] ~ N(x[t-1], 1); y[i] ~ N(x[when[i]], 1)"


@pytest.mark.parametrize(
    ("when", "start", "last"),
    [
        ([202311, 202312, 202402], "1", "202402"),
        ([202311, 202312, 202402], "202311", '"2024-02"'),
        ([20240130, 20240131, 20240202], "20240130", "20240202"),
        (["2024-01-30", "2024-01-31", "2024-02-02"], '"2024-01-30"', "20240202"),
        (list(map(str, HOURS[[3, 4, 6]])), "1", '"2024-10-27T02:00:00Z"'),
        (pd.date_range("2024-10-26", periods=4, tz="Europe/Berlin")[[0, 1, 3]], "1", "4"),
    ],
)
def test_any_date_that_is_looked_up_counts_its_own_steps(when, start, last):
    post = gaussdsl.model(f"{LOOKED_UP.replace('START', start)}; d = x[{last}]").run(when=when, y=Y[:3])
    plain = gaussdsl.model(LOOKED_UP.replace("START", "1")).run(when=[1, 2, 4], y=Y[:3])
    assert post["x"].mean == pytest.approx(plain["x"].mean)
    assert post["d"].mean == pytest.approx(plain["x"].mean[3])


def test_a_year_of_the_index_is_not_taken_for_a_step_far_ahead():
    rows = gaussdsl.Data({"year": [1990, 1991], "y": [1, 2]}, "year")
    with pytest.raises(gaussdsl.DataError, match=r'whose year is 1991(.|\n)*write "1991"'):
        gaussdsl.model(f"{CHAIN}; d = x[1991]").run(rows)
    post = gaussdsl.model(f'{CHAIN}; d = x["1991"]').run(rows)
    assert post["d"].mean == pytest.approx(post["x"].mean[1])


def test_steps_with_no_data_are_limited():
    model = gaussdsl.model(LOOKED_UP.replace("START", "1"))
    with pytest.raises(
        gaussdsl.LimitError, match=r"steps of 1 second with no data.*\n.*\n.*\nfix: round when"
    ):
        model.run(when=["2020-01-01 00:00:01", "2022-05-01 10:20:30", "2024-01-01 00:00:02"], y=Y[:3])
    with pytest.raises(gaussdsl.LimitError, match="fix: number when from 1"):
        model.run(when=[100_000_000, 100_000_001], y=Y[:2])
    with pytest.raises(gaussdsl.LimitError, match="too many rows to predict"):
        gaussdsl.model(CHAIN).run(y=Y).predict(100_000_000)
