"""Each example runs by the commands in its first comment, and gives any published figures."""

import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import gaussdsl
from tests.transcripts import EXAMPLES, shell

NAMES = sorted(path.stem for path in EXAMPLES.glob("*.gauss"))


def run(name):
    return gaussdsl.load(EXAMPLES / f"{name}.gauss").run(EXAMPLES / f"{name}.csv")


@pytest.mark.parametrize("name", NAMES)
def test_an_example_runs_where_it_is_copied(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shell(f"gaussdsl examples {name}")
    comment = Path(f"{name}.gauss").read_text("utf-8").partition("\n\n")[0]
    commands = re.findall(r"^# +(gaussdsl .*)", comment, re.MULTILINE)
    assert {"run", "derive"} <= {command.split()[1] for command in commands}
    assert "\n# Data: " in comment
    for command in commands:
        output = shell(command)
        assert output
        assert not re.search(r"\bnan\b", output, re.IGNORECASE)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    NotebookClient(notebook, resources={"metadata": {"path": EXAMPLES}}).execute()
    shown = {kind for cell in cells for output in cell.outputs for kind in output.get("data", ())}
    assert {"image/png", "text/html"} <= shown


def test_the_bcg_trials_give_the_reml_figures_of_metafor():
    post = run("meta_analysis")
    assert [post["mu"].mean, post["mu"].sd, post.fitted["tau2"]] == pytest.approx(
        [-0.7145, 0.1798, 0.3132], abs=1e-4
    )


def test_the_earthquakes_give_the_likelihood_of_zucchini_and_macdonald():
    assert run("earthquakes").log_evidence == pytest.approx(-342.3183, abs=2e-3)


def test_the_nile_changes_in_the_year_that_cobb_found():
    assert gaussdsl.load(EXAMPLES / "change_point.gauss").run(EXAMPLES / "nile.csv")["last"].mode == 1898


def test_the_growth_lines_give_the_reml_figures_of_nlme():
    post = run("growth")
    assert np.sqrt(np.diag(post.fitted["S"])) == pytest.approx([2.3270, 0.2264], abs=2e-4)
    assert post.log_evidence == pytest.approx(-221.3183, abs=1e-4)


def test_the_regression_is_least_squares():
    air, temp, loss = np.loadtxt(EXAMPLES / "regression.csv", delimiter=",", skiprows=1, unpack=True)
    expected = np.linalg.lstsq(np.column_stack([np.ones_like(air), air, temp]), loss)[0]
    post = run("regression")
    assert [post[name].mean for name in "abc"] == pytest.approx(expected)


def test_the_ratings_of_a_double_round_robin_are_total_margins_over_twice_the_teams():
    rows = np.genfromtxt(EXAMPLES / "ratings.csv", delimiter=",", names=True, dtype=None, encoding="utf-8")
    teams = np.unique(rows["home"])[:, None]
    totals = (rows["home"] == teams) @ rows["margin"] - (rows["away"] == teams) @ rows["margin"]
    assert run("ratings")["skill"].mean == pytest.approx(totals / (2 * len(teams)))
