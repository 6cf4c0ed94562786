"""Dates along a lag: as steps that are looked up, as subscripts, and as a check on the order of the rows."""

import pandas as pd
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


@pytest.mark.parametrize(
    "clock",
    [
        ["2024-03-01", "2024-02-01", "2024-01-01"],
        ["15/01/2024", "14/01/2024", "02/01/2024"],
        [1972, 1971, 1970],
    ],
)
def test_a_series_that_is_newest_first_is_refused(clock, tmp_path):
    frame = pd.DataFrame({"Date": clock, "y": [1, 2, 3]})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for source in (frame, frame.set_index("Date"), tmp_path / "rows.csv"):
        with pytest.raises(gaussdsl.DataError, match="sort the rows by Date, earliest first"):
            gaussdsl.model(CHAIN).run(source)
    assert gaussdsl.model(CHAIN).run(frame[::-1]).observed == {"y": 3}


def test_a_column_that_is_no_clock_does_not_order_a_series():
    frame = pd.DataFrame({"month": [11, 12, 1], "time": [9, 4, 3], "y": [1, 2, 3]})
    assert gaussdsl.model(CHAIN).run(frame).observed == {"y": 3}
