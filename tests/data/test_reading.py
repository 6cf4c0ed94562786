"""Mappings, frames, JSON, Parquet and workbooks."""

import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from gaussdsl.data import Dialect, Wanted, stack, table
from gaussdsl.data.formats import columns
from gaussdsl.data.formats.reading import batches, read
from gaussdsl.errors import DataError

WANTED = Wanted(numbers=frozenset("y"), labels=frozenset("g"))
DATA = {"G": ["b", " a", None, "b"], "note": ["", "x", "", ""], " y": [1 / 3, None, 1e-12, -2.0]}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(labels):
    return [None if code < 0 else labels.names[code] for code in labels.codes.ravel()]


def message(source, wanted=WANTED, **dialect):
    with pytest.raises(DataError) as fault:
        read(source, wanted, Dialect(**dialect))
    return str(fault.value)


def saved(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def workbook(**sheets):
    """Each sheet's rows start at B2. A pair is a formula and the value saved with it."""
    with xlsxwriter.Workbook("d.xlsx", {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for r, row in enumerate(rows, 1):
                for c, cell in enumerate(row, 1):
                    if isinstance(cell, tuple):
                        sheet.write_formula(r, c, cell[0], None, cell[1])
                    else:
                        sheet.write(r, c, cell)
    return "d.xlsx"


def parquet(data):
    pl.DataFrame(data).write_parquet("d[1].parquet")
    return "d[1].parquet"


def dask(data):
    return pytest.importorskip("dask.dataframe").from_pandas(pd.DataFrame(data), npartitions=2)


def records(data):
    return [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]


SOURCES = {
    "dict": dict,
    "arrays": lambda data: {name: np.array(column) for name, column in data.items()},
    "records": records,
    "json": lambda data: saved("d.json", "\ufeff" + json.dumps(data)),
    "json records": lambda data: saved("d.json", json.dumps(records(data))),
    "parquet": parquet,
    "xlsx": lambda data: workbook(S=[["A title"], [], list(data), *zip(*data.values(), strict=True)]),
    "pandas": pd.DataFrame,
    "nullable pandas": lambda data: pd.DataFrame(data).convert_dtypes(),
    "categorical pandas": lambda data: pd.DataFrame(data).astype("category"),
    "indexed pandas": lambda data: pd.DataFrame(data).set_index("G"),
    "polars": pl.DataFrame,
    "categorical polars": lambda data: pl.DataFrame(data).cast({"G": pl.Categorical}),
    "lazy polars": pl.LazyFrame,
    "dask": dask,
}


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("reader", [read, lambda *args: stack(batches(*args))])
def test_every_source_gives_the_same_columns(kind, reader, monkeypatch):
    monkeypatch.setattr(table, "BATCH_ROWS", 3)
    found = reader(SOURCES[kind](DATA), WANTED)
    np.testing.assert_allclose(found.numbers["y"], [1 / 3, np.nan, 1e-12, -2], rtol=1e-15)
    assert cells(found.labels["g"]) == ["b", "a", None, "b"]
    assert set(found.header) == {"g", "note", "y"}
    assert not found.complete


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_quotes_a_cell_that_is_no_number(kind):
    text = message(SOURCES[kind](DATA | {" y": ["1", "NA", "n/a", "2"]}))
    assert "is 'n/a', which is not a finite number" in text
    assert text.startswith(("y in row 3 of", "y[3] in"))


def test_an_array_of_floats_is_not_copied():
    matrix = np.arange(12.0).reshape(4, 3) * 1e200
    for value in (matrix, matrix.T, matrix[:, 1]):
        found = read({"y": value}, WANTED)
        assert found.numbers["y"] is value
        assert found.complete == {"y"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2, 2.0),
        ([[1, None], [True, "4"]], [[1, np.nan], [1, 4]]),
        (np.ma.array([1, 2], mask=[False, True]), [1, np.nan]),
        ([[np.ma.array([1, 9], mask=[0, 1])], [np.ma.array([2, 3])]], [[[1, np.nan]], [[2, 3]]]),
        ({"a": {"u": 1, "v": 2}, "b": {"v": 4}}, [[1, 2], [np.nan, 4]]),
        ([Decimal("0.25"), pd.NA], [0.25, np.nan]),
        (range(3), [0, 1, 2]),
        (pl.Series([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (pd.Series([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (pl.DataFrame({"a": [1, 3], "b": [2, 4]}), [[1, 2], [3, 4]]),
    ],
)
def test_numbers(value, expected):
    np.testing.assert_array_equal(
        read({"y": value}, WANTED).numbers["y"], np.array(expected, float), strict=True
    )


TIMES = [datetime(2024, 2, 29), datetime(2024, 2, 29, 6, 30), datetime(2024, 2, 29, 6, 30, 0, 500_000), None]


@pytest.mark.parametrize(
    "container", [list, np.array, pd.Series, pl.Series, lambda v: pd.Series(v).to_numpy()]
)
@pytest.mark.parametrize("long", [0, columns.POLARS_CELLS])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([10**15, -5, 10**15], [10**15, -5, 10**15]),
        ([3, None, 1], [3, None, 1]),
        ([2.0, np.nan, 1.0], [2, None, 1]),
        ([0.5, 2.0], ["0.5", "2"]),
        (["007", "7", "NA", "7 "], ["007", "7", None, "7"]),
        ([True, False], ["true", "false"]),
        ([None, None], [None, None]),
        ([date(2024, 2, 29), None], ["2024-02-29", None]),
        (TIMES, ["2024-02-29", "2024-02-29 06:30:00", "2024-02-29 06:30:00.500000", None]),
    ],
)
def test_labels_do_not_depend_on_their_container(container, long, value, expected, monkeypatch):
    monkeypatch.setattr(columns, "POLARS_CELLS", long)
    assert cells(read({"g": container(value)}, WANTED).labels["g"]) == expected


def test_a_stack_knows_where_its_rows_came_from():
    first, second = saved("a.csv", "g,y\n1,1\n2,2\n"), saved("b.csv", "y,g\n3,x\n4,1\n")
    both = stack([read(first, WANTED), read(second, WANTED)])
    assert cells(both.labels["g"]) == ["1", "2", "x", "1"]
    assert [both.where(k) for k in (1, 2)] == ["row 2 of a.csv", "row 1 of b.csv"]
    some = both.take(np.array([3, 0]))
    assert (some.where(0), some.numbers["y"].tolist(), cells(some.labels["g"])) == (
        "row 2 of b.csv",
        [4, 1],
        [1, 1],
    )
    with pytest.raises(
        DataError, match=r"the rows of the data cannot follow those of a.csv: only one of them has g"
    ):
        stack([read(first, WANTED), read({"y": [1]}, WANTED)])


def test_spare_columns_are_kept_as_labels():
    found = read(saved("d.csv", "town,y\nBern,1\n"), Wanted(frozenset("y"), spare=True))
    assert cells(found.spare["town"]) == ["Bern"]


def test_workbook_cells_keep_their_meaning():
    rows = [["g", "y"], ["007", ("=1/4", 0.25)], [7, True], [date(2024, 2, 29), "2,5"], ["a\tb", 1.5]]
    found = read(workbook(Notes=[["see the next sheet"]], Data=rows), WANTED, Dialect(decimal_comma=True))
    assert cells(found.labels["g"]) == ["007", "7", "2024-02-29", "a\tb"]
    assert found.numbers["y"].tolist() == [0.25, 1, 2.5, 1.5]


def test_a_formula_that_was_calculated_as_0_is_0():
    with ZipFile(workbook(S=[["y"], [1], [("=1-1", 0)]])) as old, ZipFile("saved.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b' fullCalcOnLoad="1"', b""))
    assert read("saved.xlsx", WANTED).numbers["y"].tolist() == [1, 0]


def test_a_formula_with_no_value_is_no_label():
    assert "this formula was never calculated" in message(workbook(S=[["g"], ["a"], [("=B3", 0)]]))


def test_a_parquet_folder_is_read_in_order_with_its_partitions_as_columns():
    for folder, part, y in [("g=007", 10, 3), ("g=007", 2, 1), ("g=a%20b", 0, 9), ("_tmp", 0, 5)]:
        Path("rows", folder).mkdir(parents=True, exist_ok=True)
        pl.DataFrame({"y": [y]}).write_parquet(f"rows/{folder}/part.{part}.parquet")
    Path("rows/_SUCCESS").touch()
    found = read("rows", WANTED)
    assert (cells(found.labels["g"]), found.numbers["y"].tolist()) == (["007", "007", "a b"], [1, 3, 9])


def test_an_empty_cell_in_a_sheet_of_one_column_is_missing():
    np.testing.assert_array_equal(
        read(workbook(S=[["y"], [1], [], [3]]), WANTED).numbers["y"], [1, np.nan, 3]
    )


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        (("=1/0", "#DIV/0!"), "#DIV/0!"),
        (("=1+1", ""), "#UNCALCULATED! =1+1"),
        (("=1+1", 0), "#UNCALCULATED! =1+1"),
        (date(2024, 1, 2), "2024-01-02"),
    ],
)
def test_workbook_cells_that_are_no_numbers(cell, shown):
    assert message(workbook(S=[["y"], [1], [cell]])).startswith(
        f"y in row 2 of d.xlsx is '{shown}', which is not"
    )


def test_the_sheet_is_named_if_several_could_be_meant():
    path = workbook(May=[["y"], [1]], June=[["y"], [2]])
    assert (
        message(path)
        == "the data in d.xlsx could be on sheet May or June\nfix: name one, as in Data(..., sheet='May')"
    )
    assert message(path, sheet="July") == "d.xlsx has no sheet named July\nfix: pass May or June"
    assert read(path, WANTED, Dialect(sheet="June")).numbers["y"].tolist() == [2]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("d.json", '{"y": 1, "y": 2}', "d.json gives y 2 times\nfix: keep one of them"),
        ("d.json", '{"y": [1, NA]}', "d.json:1:11: this is not JSON: Expecting value, at 'NA]}'\n"),
        ("d.json", '{"y": [1, Infinity]}', "y[2] in d.json is 'inf', which is not a finite number\n"),
        ("d.json", '{"y": [[1, 2], [3]]}', "y in d.json is ragged: its rows differ in length\n"),
        ("d.json", '{"g": [1, {"a": 1}]}', "g in d.json holds \"{'a': 1}\", which is not a label"),
        ("d.json", "[1, 2]", "d.json gives its values no names\n"),
        ("d.json", "[]", "d.json has no rows of data"),
        ("d.json", " ", "d.json is empty\n"),
        ("d.parquet", "y\n1\n", "d.parquet cannot be read as Parquet: "),
        (
            "d.xlsx",
            "y\n1\n",
            "d.xlsx cannot be read as a workbook: File is not a zip file\nfix: save it as .xlsx",
        ),
        ("d.ods", "", "d.ods is a kind of workbook that cannot be read\nfix: save it as .xlsx or .csv"),
        ("d.csv.gz", "y\n1\n", "d.csv.gz cannot be read: Not a gzipped file"),
    ],
)
def test_faulty_files(name, text, expected):
    assert message(saved(name, text)).startswith(expected)


def test_faulty_sources():
    saved("rain.csv", "y\n1\n")
    assert message("rian.csv") == "there is no file rian.csv\nfix: did you mean rain.csv?"
    assert message(".") == ". is a directory\nfix: name the data files in it"
    assert message("rain.csv", encoding="ansi!").startswith("there is no text encoding named ansi!\n")
    assert message(np.ones(3)).startswith(
        "data must be a path, a dict or a data frame, and this is of type ndarray"
    )
    assert message(pd.DataFrame({"y": []})) == "the data frame has no rows of data"
    assert message(workbook(S=[])).startswith("d.xlsx is empty\n")
    assert message({"y": np.array([[1, 2], [np.inf, 3]])}).startswith("y[2,1] in the data is 'inf'")
