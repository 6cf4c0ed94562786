"""A fix that names an option of reading works as it is written, on the command line and in Python."""

import ast
import re
import shlex
from pathlib import Path

import openpyxl
import pytest

import gaussdsl

MODEL = "m ~ Flat(); y[i] ~ N(m, 1)"


def windows_text():
    Path("d.csv").write_bytes("café,y\na,1\nb,2\n".encode("cp1252"))
    return "d.csv"


def wide_text():
    Path("d.csv").write_bytes("y\n1\n2\n".encode("utf-16-le"))
    return "d.csv"


def ambiguous_commas():
    Path("d.csv").write_text("x;y\na;1,250\nb;1,750\n")
    return "d.csv"


def two_sheets():
    book = openpyxl.Workbook()
    for title in ("Raw data", "Old data"):
        sheet = book.create_sheet(title)
        for cell in ("y", 1, 2):
            sheet.append([cell])
    book.save("d.xlsx")
    return "d.xlsx"


def a_code_for_missing():
    Path("d.csv").write_text("y\n1\nn.d.\n2\n")
    return "d.csv"


@pytest.mark.parametrize("make", [windows_text, wide_text, ambiguous_commas, two_sheets, a_code_for_missing])
def test_the_option_that_a_fix_names_reads_the_file(cli, make):
    file = make()
    fix = cli("run", "-e", MODEL, file).err.partition("\nfix: ")[2]
    option = re.search(r'--decimal-comma|--[\w-]+ ("[^"]*"|[\w.-]+)', fix)[0]
    assert "N(mean=1.5, var=0.5)" in cli("run", "-e", MODEL, file, *shlex.split(option)).out

    with pytest.raises(gaussdsl.DataError) as caught:
        gaussdsl.model(MODEL).run(file)
    name, value = re.search(r"Data\(\.\.\., (\w+)=(.*?)\)", caught.value.fix).groups()
    data = gaussdsl.Data(file, **{name: ast.literal_eval(value)})
    assert gaussdsl.model(MODEL).run(data)["m"].mean == pytest.approx(1.5)
