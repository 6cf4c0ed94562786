import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaussdsl.data import Wanted
from gaussdsl.data.formats.reading import read
from gaussdsl.data.time_index import RowIndex
from gaussdsl.errors import DataError


def index(cells, along_lag=True):
    table = read({"t": cells.split("|") if isinstance(cells, str) else cells}, Wanted(labels=frozenset("t")))
    found = RowIndex("t", table.labels["t"], table)
    if along_lag:
        found.require_steps()
    return found


@pytest.mark.parametrize(
    "run",
    [
        "1865|1870|1875|1880",
        "6|007|008|9",
        "2024-02-27|2024-02-28|2024-02-29|2024-03-01",
        "2023-06-01|2023-07-01|2023-08-01|2023-09-01|2023-10-01",
        "2023-12-31|2024-01-31|2024-02-29|2024-03-31",
        "2023-12-30|2024-01-30|2024-02-29|2024-03-30",
        "2024-03-31|2024-06-30|2024-09-30|2024-12-31",
        "2021-01-01|2022-01-01|2023-01-01|2024-01-01|2025-01-01",
        "2023-01-04|2023-02-01|2023-03-01|2023-03-29|2023-04-26|2023-05-24",
        "2024-10|2024-11|2024-12|2025-01",
        "2024Q2|2024Q3|2024Q4|2025Q1",
        "Q4 2023|Q1 2024|Q2 2024|Q3 2024",
        "2020-W51|2020-W52|2020-W53|2021-W01",
        "Dec 2023|Jan 2024|Feb 2024|Mar 2024",
        "April 2024|May 2024|June 2024|July 2024",
        "11/01/2024|12/01/2024|13/01/2024|14/01/2024",
        "01/29/24|1/30/24|1/31/24|02/01/24",
        "31.12.2023|1.1.2024|2.1.2024|03.01.2024",
        "20240129|20240130|20240131|20240201",
        "202410|202411|202412|202501|202502",
        "09:30|10:00|10:30|11:00",
        "2023-12-31 18:00:00|2024-01-01|2024-01-01 06:00:00|2024-01-01 12:00:00",
        "2024-01-01T22:00:00Z|2024-01-01T23:00:00Z|2024-01-02T00:00:00Z|2024-01-02T01:00:00Z",
    ],
)
def test_a_run_is_continued_at_both_ends(run):
    expected = run.split("|")
    assert index(expected[1:-1]).names(range(len(expected))) == expected


@given(
    st.dates(pd.Timestamp("1900-01-01").date(), pd.Timestamp("2100-01-01").date()),
    st.sampled_from(["15min", "7h", "D", "W", "MS", "ME", "2ME", "QS", "QE", "YS", "YE"]),
    st.integers(5, 30),
    st.sampled_from([pd.Series, np.array, lambda times: pl.Series(times.as_unit("ns").to_numpy())]),
)
def test_steps_agree_with_pandas(start, step, rows, container):
    times = pd.date_range(start, periods=rows + 4, freq=step)
    assert np.array_equal(index(container(times[1 : rows + 1])).values(range(rows + 4)), times.to_numpy())
    with pytest.raises(DataError, match=r"row 3 .* is due"):
        index(container(times.delete(2)))


@pytest.mark.parametrize("container", [pd.Series, lambda times: pl.Series(list(times.to_pydatetime()))])
@pytest.mark.parametrize(("step", "start"), [("h", "2024-03-30 23:00"), ("D", "2024-03-29")])
def test_summer_time_breaks_no_step(container, step, start):
    times = pd.date_range(start, periods=7, freq=step, tz="Europe/Berlin")
    assert index(container(times[:6])).names(range(1, 8)) == list(map(str, times))


def test_labels_without_a_step():
    assert index("Ash|Elm").names(range(5)) == ["Ash-1", "Ash", "Elm", "Elm+1", "Elm+2"]
    assert index("Ash|Elm").values(range(1, 3)) is None
    assert index("a||a|b", along_lag=False).names(range(1, 5)) == [
        "a (row 1)",
        "NA (row 2)",
        "a (row 3)",
        "b",
    ]
    assert index("9|2|4", along_lag=False).names(range(3, 5)) == ["4", "4+1"]
    assert index("0.5|0.7|1.5").values(range(1, 4)).tolist() == [0.5, 0.7, 1.5]
    assert index("0.5|0.7|1.5").values(range(1, 5)) is None


def test_dates_that_are_regular_in_either_order_are_not_continued():
    assert index("01/01/2024|01/02/2024").names(range(2, 4)) == ["01/02/2024", "01/02/2024+1"]


SKIPPED = "add a row for each skipped step, with NA for what is observed; "
UNINDEXED = "or look the steps up, as in x[t[i]]"
ISO = "write each date as year-month-day, such as 2024-01-31"


@pytest.mark.parametrize(
    ("cells", "row", "cause", "fix"),
    [
        ("1|3|4|5", 2, "3 after 1, but its step is 1, so 2 is due", SKIPPED + UNINDEXED),
        (
            "2023-01-31|2023-02-28|2023-04-30",
            3,
            "2023-04-30 after 2023-02-28, but its step is 1 month, so 2023-03-31 is due",
            SKIPPED + UNINDEXED,
        ),
        (
            "2023-05-01|2023-05-08|2023-05-14|2023-05-22",
            3,
            "2023-05-14 after 2023-05-08, but its step is 1 week, so 2023-05-15 is due",
            "correct or delete that row; " + UNINDEXED,
        ),
        ("3|2|1", 2, "2 after 3, but along a lag it must rise", "sort the rows by t, earliest first"),
        ("1.5|0.5", 2, "0.5 after 1.5, but along a lag it must rise", "sort the rows by t, earliest first"),
        (
            "2023-05|2023-05",
            2,
            "2023-05 again, but along a lag it must rise",
            "keep one row for each step; or for several series, look the steps up, as in x[id[i], t[i]]",
        ),
        ("1||3", 2, "missing", "give every step a label"),
        (
            "1|2|3b|4",
            3,
            "'3b', which is not a number like those in the other rows",
            "correct it, or delete the row if it is a note",
        ),
        (
            "2023-02-27|2023-02-28|2023-02-29",
            3,
            "'2023-02-29', which is not a date like those in the other rows",
            ISO,
        ),
        ("May 1st, 2023|May 3rd, 2023", 1, "'May 1st, 2023', which cannot be read as a date", ISO),
    ],
)
def test_faults_along_a_lag(cells, row, cause, fix, on_command_line):
    with pytest.raises(DataError) as fault:
        index(cells)
    assert fault.value.cause == f"t in row {row} of the data is {cause}"
    assert fault.value.fix == f"{fix}. To take the rows as they stand, pass --as-is t"
    assert len(set(index(cells, along_lag=False).names(range(-1, 7)))) == 8
