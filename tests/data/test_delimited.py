"""Text tables, each read both row by row and through polars, whole and in small blocks."""

import csv
import gzip
import io
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gaussdsl.data import Dialect, Wanted
from gaussdsl.data.formats import delimited
from gaussdsl.data.formats.reading import batches, read
from gaussdsl.errors import DataError

WANTED = Wanted(numbers=frozenset("y"), labels=frozenset("g"))
CLEAN = {"g": ["Łódź", "Bern", "Łódź"], "y": [0.5, -1750.25, None]}
ROUTES = {"rows": (2**18, 2**20, 2**24), "polars": (0, 2**20, 2**24), "blocks": (0, 64, 16)}


def take_route(patch, name):
    small, head, block = ROUTES[name]
    patch.setattr(delimited, "SMALL_BYTES", small)
    patch.setattr(delimited, "HEAD_BYTES", head)
    patch.setattr(delimited, "BLOCK_BYTES", block)


def contents(table):
    found = {name: [None if np.isnan(x) else x for x in cells] for name, cells in table.numbers.items()}
    for name, labels in table.labels.items():
        found[name] = [None if code < 0 else labels.names[code] for code in labels.codes]
    return found


@pytest.fixture(params=ROUTES)
def load(request, tmp_path, monkeypatch):
    take_route(monkeypatch, request.param)
    monkeypatch.chdir(tmp_path)

    def load(text, wanted=WANTED, name="d.csv", **dialect):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return contents(read(name, wanted, Dialect(**dialect)))

    return load


@pytest.mark.parametrize(
    "text",
    [
        "g,y\nŁódź,0.5\nBern,-1750.25\nŁódź,\n",
        "g,y\nŁódź,.5\nBern,−1.75025E3\nŁódź,NA",
        "g;y\nŁódź;+0.5\nBern;-1750.25\nŁódź;NaN\n",
        "g\ty\nŁódź\t0.5\nBern\t-1750.25\nŁódź\t\n",
        "\ufeffg,y\r\nŁódź,0.5\r\nBern,-1750.25\r\nŁódź,\r\n",
        "g,y\rŁódź,0.5\rBern,-1750.25\rŁódź,\r",
        "g,y\r\r\nŁódź,0.5\r\r\nBern,-1750.25\r\r\nŁódź,\r\r\n",
        "g,y\nŁódź,0.5\rBern,-1750.25\r\nŁódź,\n",
        " G , Y \n Łódź , 0.5 \nBern\u00a0,\u00a0-1750.25\nŁódź, \n",
        '"g", "y"\n"Łódź" , "0.5"\n"Bern", "-1750.25" \n"Łódź", ""\n',
        "Rain, by town\nmade,2020\n\ng,y\nŁódź,0.5\nBern,-1750.25\nŁódź,\n",
        "g;y\nŁódź;0,5\nBern;-1750,25\nŁódź;\n",
        "g;y\nŁódź;0,500\nBern;-1.750,25\nŁódź;\n",
        "g\ty\nŁódź\t,5\nBern\t-1750,25\nŁódź\tNA\n",
        "# y, g, and more\n#\ng,y\n# made, today\nŁódź,0.5\n# it's \"odd\n#\nBern,-1750.25\nŁódź,\n# end\n",
        "y,g\n0.5,Łódź\n#9,Bern\n-1750.25,Bern\n,Łódź\n",
        "g,y\nŁo\u0301dz\u0301,0.5\n\u200bBern,-1750.25\nŁódź,\n",
        "sep=;\ng;y\nŁódź;0.5\nBern;-1750.25\nŁódź;\n",
        "y,\n,\ng,y\nŁódź,0.5\nBern,-1750.25\nŁódź,\n",
        "g,y\n\nŁódź,0.5\n,\n  \nBern,-1750.25\nŁódź,\n,\n\n",
        "g,y\nŁódź,0.5,\nBern,-1750.25,\nŁódź,,\n",
        "g,y,\nŁódź,0.5\nBern,-1750.25\nŁódź,\n",
        ",y,g\n0,0.5,Łódź\n1,-1750.25,Bern\n2,,Łódź\n",
        'g,n,y\nŁódź,"a,\nb\n\nc\nd\ne\nf\ng\nh\ni\nj",0.5\nBern,5" pipe,-1750.25\nŁódź,6" pipe,\n',
    ],
)
def test_a_table_as_people_save_it(load, text):
    assert load(text) == CLEAN


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16", "utf-8-sig"])
def test_named_encoding(load, encoding):
    assert load("g,y\nŁódź,0.5\nBern,-1750.25\nŁódź,\n".encode(encoding), encoding=encoding) == CLEAN


def test_gzip(load):
    assert load(gzip.compress("g,y\nŁódź,0.5\nBern,-1750.25\nŁódź,\n".encode()), name="d.csv.gz") == CLEAN


@pytest.mark.parametrize(
    "text", ["g;y\nŁódź;0,5\nBern;-1750,25\nŁódź;\n", 'g,y\nŁódź,"0,5"\nBern,"-1750,25"\nŁódź,\n']
)
def test_decimal_comma(load, text):
    assert load(text, decimal_comma=True) == CLEAN


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y\n4\n\n6\n\n\n", {"y": [4, None, 6]}),
        ('y\r\n\r\n4\r\n""\r\n', {"y": [None, 4, None]}),
        ("y\nTRUE\nfalse\n3\n", {"y": [1, 0, 3]}),
        ("y\n99999999999999999999\n1\n", {"y": [1e20, 1]}),
        ("g\n007\n7\n7.0\n", {"g": ["007", "7", "7"]}),
        ("g\n12\n-3\nNA\n", {"g": [12, -3, None]}),
        ("g\nOne, two\nNone\nnull\n", {"g": ["One, two", "None", "null"]}),
        ("g\nNew\u00a0York\nNew  York\n", {"g": ["New York", "New York"]}),
        ("g,y\n#1,5\n#2,6\n", {"g": ["#1", "#2"], "y": [5, 6]}),
        ("y\n1,5\n1,750\n", {"y": [1.5, 1.75]}),
        ("g;y\na;1.5\nb;1.750\n", {"g": ["a", "b"], "y": [1.5, 1.75]}),
        ("y\n1\n2\n3\n6\n", {"y": [1, 2, 3, 6]}),
        ("y\n25\n25\n50\n100\n200\n", {"y": [25, 25, 50, 100, 200]}),
        ("Y,y\n1,2\n", {"y": [2]}),
        ("g,y\nTotal,1\nTotal,2\n", {"g": ["Total", "Total"], "y": [1, 2]}),
    ],
)
def test_cells(load, text, expected):
    assert load(text) == expected


def test_further_codes_for_a_missing_value(load):
    found = load("g,y\n?,-999.0\na,n/a\n-999,4\n", na=("-999", "n/a", "?"))
    assert found == {"g": [None, "a", None], "y": [None, None, 4]}


def test_a_column_as_it_is_keeps_its_spellings(load):
    wanted = Wanted(frozenset("y"), frozenset("g"), as_is=frozenset("G"))
    found = load("g,y\nNA,NA\n1.0,2\n1,3\n#b,4\n,6\n", wanted)
    assert found == {"g": ["NA", "1.0", "1", "#b", None], "y": [None, 2, 3, 4, 6]}


def test_another_letter_case_matches_only_if_allowed_and_unique(load):
    assert load("Y\n1\n", Wanted(frozenset("y"), exact=frozenset("y"))) == {}
    assert load("AB,Ab\n1,2\n", Wanted(frozenset({"ab"}))) == {}


PLAINLY = "fix: write a plain, finite number there, or NA if the value is missing"
FAULTS = {
    "": "d.csv is empty\nfix: give it a header row of names, and rows of values",
    "g,y\n\n": "d.csv has no rows of data",
    "y,g,y\n1,a,2\n": "d.csv has 2 columns named y\nfix: rename all but one",
    **{
        f"g,y\na,1\nb,{cell}\n": f"y in row 2 of d.csv is '{cell}', which is not a finite number\n{PLAINLY}"
        for cell in ["1e999", "1_000", "0x10", "12%", "(3)", "３"]
    },
    **{
        f"g,y\na,1\nb,{cell}\n": f"y in row 2 of d.csv is '{cell}', which is not a finite number\n"
        f"fix: write a plain, finite number there; or if it means a missing value, pass --na {cell}"
        for cell in ["n/a", "inf", "-", "null"]
    },
    'g,y\na,"0,5"\n': "y in row 1 of d.csv is '0,5', which is not a finite number\n"
    "fix: if the comma is the decimal mark, pass --decimal-comma",
    "g;y\na;1.200\nb;950\n": "y in d.csv holds 1.200, whose point could be a decimal mark or, in a file like "
    "this, a thousands separator\n"
    "fix: save the file without thousands separators; or if it is a decimal mark, pass --as-is y",
    "g,y\na,1\n#b,2\nc,4\n": "a line of d.csv could be a comment or a row: '#b,2'\n"
    "fix: delete it; or if it is a row, pass --as-is g",
    "g,y\n#1,1\n#2\n": "row 2 of d.csv has 1 field where the table has 2: '#2'\n"
    "fix: delete the row if it is a note or was cut short; write NA for a missing value",
    "g,y\na,1\n#N/A,2\n": "g in row 2 of d.csv is '#N/A', which is a spreadsheet's error and no label\n"
    'fix: correct it; if the label is missing, pass --na "#N/A"',
    **dict.fromkeys(
        [
            "g,y\na,1\nb,2\nc,4\n,7\n",
            "n,y\na,1\nb,2\nc,4.001\n,7\n",
            "n,y\na,1\nb,2\nc,4\n,7\nSource: own,\n",
            "y\n1.5\n2.25\n4\n7.75\n",
        ],
        "row 4 of d.csv looks like a row of totals: its y is the sum of the rows above\n"
        "fix: delete it; or if it is data, pass --as-is y",
    ),
    "y\n1,750\n": "y in row 1 of d.csv is '1,750', which is not a finite number\n"
    "fix: if the comma is the decimal mark, pass --decimal-comma; "
    "otherwise, save the file without thousands separators",
    "g,y,n\na,1,x\nb,2,5,x\n": "row 2 of d.csv has 4 fields where the table has 3: 'b,2,5,x'\n"
    "fix: put quotes round a cell that holds a comma, and write numbers without thousands separators; "
    "for decimal commas, save with semicolons",
    "g,y\na,1\nb\n": "row 2 of d.csv has 1 field where the table has 2: 'b'\n"
    "fix: delete the row if it is a note or was cut short; write NA for a missing value",
    'g,y\na,1\n"b,2\nc,3\n': "row 2 of d.csv has a quote that is not closed where its cell ends: '\"b,2'\n"
    'fix: close it; inside a quoted cell, write a quote twice: "5"" pipe"',
    "g,y\na,1\nb,2\n\nTotal,3\n": "row 3 of d.csv looks like a row of totals: 'Total, 3'\n"
    "fix: delete it, or if it is data, give it another label than Total",
    b"g,y\nG\xe4vle,1\n": "d.csv is not utf-8 text, at 'G\ufffdvle,1'\n"
    "fix: name its encoding, as in --encoding cp1252 or utf-16, or save it as UTF-8",
    "g,y\na,1\n".encode("utf-16-le"): "d.csv is not utf-8 text: it holds zero bytes\n"
    "fix: name its encoding, as in --encoding utf-16-le",
}


@pytest.mark.parametrize("text", FAULTS)
def test_faults(load, text, on_command_line):
    with pytest.raises(DataError) as fault:
        load(text)
    assert str(fault.value) == FAULTS[text]


def test_a_point_is_no_number_beside_decimal_commas(load):
    with pytest.raises(DataError, match=r"row 2 of d.csv is '1.750'.*\n.*use it in every row"):
        load("g;y\na;0,5\nb;1.750\n", decimal_comma=True)


def test_an_empty_row_in_a_series_of_numbers_is_ambiguous(load):
    with pytest.raises(DataError, match=r"row 2 of d.csv is empty, and could be a step"):
        load("x,y\n1,2\n,\n3,4\n", Wanted(frozenset("xy"), series=True))


@pytest.mark.parametrize("rows_above", range(14, 22))
def test_a_stray_quote_is_refused_wherever_a_block_ends(load, rows_above):
    with pytest.raises(DataError, match=rf"row {rows_above + 1} of d.csv has a quote that is not closed"):
        load("g,y\n" + "a,1\n" * rows_above + '"b"c,2\n' + "a,1\n" * 20)


def outcome(text, route, wanted):
    with pytest.MonkeyPatch.context() as patch:
        take_route(patch, route)
        patch.setattr(delimited, "HEAD_BYTES", 12)  # so that every route sees the same lines below the header
        patch.setattr("gaussdsl.data.formats.reading._reader", lambda path: reader)

        def reader(file, source, wanted, dialect):
            stream = io.BytesIO(text.encode())
            return delimited.read_delimited(stream, source, wanted, dialect, separators=",")

        try:
            return contents(read(__file__, wanted))
        except DataError:
            return "refused"


PIECES = [
    "1",
    "2.5",
    "-0",
    "1e2",
    "+3",
    "a",
    "",
    "",
    " ",
    "NA",
    "nan",
    '"',
    '""',
    '"4"',
    '"a,b"',
    ",",
    "\n",
    "\r",
]
CELLS = st.lists(st.sampled_from(PIECES), max_size=2).map("".join) | st.sampled_from(PIECES[:3])


@settings(max_examples=max(200, settings().max_examples))
@given(st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=4), st.sampled_from(["y", "gy", "g", "gyn"]))
def test_every_route_makes_the_same_of_a_messy_table(cells, names):
    text = "g,y,n\na,1,2\n" + "".join(",".join(row) + "\n" for row in cells)
    wanted = Wanted(frozenset(names) - {"g"}, frozenset(names) & {"g"})
    assert outcome(text, "rows", wanted) == outcome(text, "polars", wanted) == outcome(text, "blocks", wanted)


LABELS = st.text('ab ,;"\né#', max_size=6).map(lambda inner: f"<{re.sub(' +', ' ', inner)}>")


@given(
    st.lists(st.tuples(LABELS, st.floats(allow_nan=False, allow_infinity=False)), min_size=1, max_size=6),
    st.sampled_from(list(ROUTES)),
)
@example([("<>", 0.0)] * 4 + [('<," \n>', 0.0)], "blocks")
def test_what_the_csv_module_writes_comes_back(cells, route):
    text = io.StringIO()
    csv.writer(text).writerows([("g", "y"), ("first", 1), *cells])
    expected = {"g": ["first", *(g for g, _ in cells)], "y": [1, *(y for _, y in cells)]}
    assert outcome(text.getvalue(), route, WANTED) == expected


def test_batches_cover_a_long_file_and_count_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_BYTES", 2**12)
    monkeypatch.setattr(delimited, "BATCH_ROWS", 40_000)
    groups = np.random.default_rng(0).integers(3000, size=120_000)
    path = tmp_path / "d.csv"
    path.write_text("g,n,y\n" + "".join(f"s{g},x,{k}\n" for k, g in enumerate(groups)))
    tables = list(batches(path, WANTED))
    assert len(tables) > 2
    assert [t.done for t in tables] == sorted(t.done for t in tables)
    assert tables[-1].done == 1
    assert tables[1].where(0) == f"row {tables[0].rows + 1} of {path}"
    assert np.array_equal(np.concatenate([t.numbers["y"] for t in tables]), np.arange(120_000))
    assert [name for t in tables for name in contents(t)["g"]] == [f"s{g}" for g in groups]


def test_small_data_imports_no_frame_library(tmp_path):
    (tmp_path / "d.csv").write_text("g,y\na,1\n")
    script = (
        "from gaussdsl import describe; from gaussdsl.data.formats.reading import read;"
        "import sys; from gaussdsl.data import Wanted; wanted = Wanted(frozenset('y'), frozenset('g'));"
        "read('d.csv', wanted); read({'y': [1], 'g': ['a']}, wanted); describe('d.csv', by='g');"
        "print(sorted({'polars', 'pandas', 'openpyxl'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[]\n"
