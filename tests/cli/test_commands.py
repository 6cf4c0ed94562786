import csv
import io
import json
import math
import re
import tomllib
from pathlib import Path

import matplotlib
import pytest
from scipy import special, stats

import gaussdsl
from gaussdsl.cli.arguments import COMMANDS

COIN = ("coin.gauss", "coin.csv")
ROOT = Path(__file__).parents[2]


def record(done):
    assert (done.status, done.err) == (0, "")
    return json.loads(done.out)


def test_the_table(cli):
    assert cli("run", *COIN) == (
        0,
        """\
Observed: 4 values of k.

       distribution        mean      sd  median    mode    2.5%   97.5%  method
-----  ----------------  ------  ------  ------  ------  ------  ------  ------
theta  Beta(a=97, b=48)  0.6690  0.0389  0.6697  0.6713  0.5906  0.7430  exact

Log evidence: -12.616
""",
        "",
    )


def test_options_stand_anywhere(cli):
    found = record(cli("run", "--set", "a=1/2", "coin.gauss", "--level", ".5", "coin.csv", "--format=json"))
    theta = found["variables"]["theta"]
    assert theta["params"] == {"a": 96.5, "b": 48}
    assert (theta["lower"], theta["upper"]) == pytest.approx(stats.beta(96.5, 48).interval(0.5))


def test_a_model_as_text_or_on_standard_input(cli, monkeypatch):
    text = Path("coin.gauss").read_text()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbf" + text.encode())))
    assert cli("run", "-", "coin.csv") == cli("run", "coin.csv", "-e", text) == cli("run", *COIN)
    assert cli("run", "coin.csv", *(f"-e{line}" for line in text.splitlines())) == cli("run", *COIN)


def test_sequential(cli):
    wanted = [(1, 1), (1, 4), (8, 7), (25, 20), (97, 48)]
    printed = re.findall(r"\d  theta  Beta\(a=(\d+), b=(\d+)\)", cli("run", *COIN, "--sequential").out)
    assert [(int(a), int(b)) for a, b in printed] == wanted
    steps = record(cli("run", *COIN, "--sequential", "--format", "json"))["steps"]
    assert [tuple(step["theta"]["params"].values()) for step in steps] == wanted
    rows = list(csv.DictReader(io.StringIO(cli("run", *COIN, "--sequential", "--format", "csv").out)))
    assert [(float(row["param_a"]), float(row["param_b"])) for row in rows] == wanted
    assert [row["step"] for row in rows] == list("01234")


def test_csv_is_only_the_rows(cli):
    done = cli("run", *COIN, "--format", "csv")
    header, row = done.out.splitlines()
    assert header == "variable,index,family,method,mean,sd,median,mode,lower,upper,param_a,param_b"
    assert row.startswith(f"theta,,Beta,exact,{97 / 145},")
    assert done.err == "Observed: 4 values of k.\nLog evidence: -12.616\n"


def test_prior_and_predict(cli):
    assert record(cli("run", *COIN, "--prior", "--format", "json"))["variables"]["theta"]["mean"] == 0.5
    Path("new.csv").write_text("N\n145\n")
    k = record(cli("run", *COIN, "--predict", "new.csv", "--format", "json"))["variables"]["k"]
    assert (k["index"], k["mean"]) == (["5"], pytest.approx([97]))


def test_how_the_data_is_read(cli):
    Path("d.csv").write_text("day;y\né;1,5\nf;\n", encoding="cp1252")
    options = ("--encoding", "cp1252", "--decimal-comma", "--index", "day", "--format", "json")
    y = record(cli("run", "-e", "z ~ Flat(); y[i] ~ N(z, 1)", "d.csv", *options))["variables"]["y"]
    assert (y["index"], y["mean"]) == (["f"], [1.5])


def test_save_and_resume_in_one_file(cli):
    Path("more.csv").write_text("N,k\n5,3\n")
    assert cli("run", *COIN, "--save", "state").err == "wrote state\n"
    assert (
        "Beta(a=100, b=50)"
        in cli("run", "coin.gauss", "more.csv", "--resume", "state", "--save", "state").out
    )
    assert "Beta(a=100, b=50)" in cli("run", "coin.gauss", "--resume", "state").out


def test_compare_gives_each_model_its_own_settings(cli):
    fair = "k[i] ~ Binomial(N[i], p)"
    words = ("compare", "coin.gauss", "-e", fair, "--data", "coin.csv", "--set", "p=1/2", "--set", "a=2")
    models = record(cli(*words, "--format", "json"))["models"]
    log_factor = 143 * math.log(0.5) - special.betaln(98, 48) + special.betaln(2, 1)
    assert models["model"]["log_bayes_factor"] == pytest.approx(log_factor)
    assert models["model"]["probability"] == pytest.approx(special.expit(log_factor))
    assert "coin.gauss       -12.325      1 " in cli(*words).out
    assert cli("compare", "--data", "coin.csv", "coin.gauss", "-e", fair, *words[6:]) == cli(*words)
    assert "no name b to set" in cli(*words, "--set", "b=1").err


def test_check(cli):
    assert cli("check", "coin.gauss").out == (
        "Observed, going by the text alone: k.\n"
        "Inputs needed, from data or --set: N.\n"
        "Reported: theta.\n\n"
        "How it is solved\n"
        "- theta: exact. Its Beta prior is conjugate to k[i] ~ Binomial(N[i], theta) (line 2).\n"
    )
    assert cli("check", *COIN).out.startswith("Observed: 4 values of k.\n")


def test_describe_and_families(cli):
    found = record(cli("describe", "coin.csv", "--ddof", "1", "--format", "json"))["all"]
    assert (found["n"], found["columns"], found["mean"]) == (4, ["N", "k"], [35.75, 24])
    assert found["cov"][1][1] == pytest.approx((24**2 + 17**2 + 7**2 + 48**2) / 3)
    assert "Beta(a + sum(y), b + sum(n - y))" in cli("families").out
    assert cli("families", "--format", "csv").out.startswith("prior,child,posterior,predictive\n")


@pytest.mark.parametrize("words", [("run", *COIN), ("check", *COIN), ("describe", "coin.csv")])
def test_plot(cli, words):
    assert cli(*words, "--plot", "p.svg") == (0, cli(*words).out, "wrote p.svg\n")
    assert "<svg" in Path("p.svg").read_text()


def test_derive_and_report(cli):
    assert "Beta" in cli("derive", "coin.gauss").out
    assert "\\" in cli("derive", "coin.gauss", "--format", "latex", "--steps").out
    assert cli("report", *COIN, "-o", "r.html") == (0, "", "wrote r.html\n")
    assert "Beta(a=97, b=48)" in Path("r.html").read_text(encoding="utf-8")


def test_an_example_is_copied_but_a_changed_file_is_kept(cli):
    assert re.search(r"^nile +\w", cli("examples").out, re.MULTILINE)
    first = cli("examples", "nile").out.splitlines()[0].split()
    assert cli(*first[1:]).status == 0
    assert cli("examples", "nile").err == ""
    Path("nile.csv").write_text("mine")
    assert "nile.csv is already here" in cli("examples", "nile").err
    assert Path("nile.csv").read_text() == "mine"
    assert cli("examples", "nil").err == "error: there is no example named nil\nfix: did you mean nile?\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "usage: gaussdsl"),
        ("rnu", "invalid choice: 'rnu'"),
        ("run", "give a model"),
        ("run -e `\udcff`~N(0,1)", "-e: this is not UTF-8 text"),
        ("run coin.gauss --level 95", "between 0 and 1, such as 0.95, not 95"),
        ("run coin.gauss --level nan", "between 0 and 1"),
        ("run coin.gauss --format latex", "invalid choice"),
        ("run coin.gauss --steps", "unrecognized arguments: --steps"),
        ("run coin.gauss --prior --sequential", "cannot go with --sequential"),
        ("run coin.gauss --cov --sequential --format csv", "either --cov or --sequential"),
        ("compare coin.gauss --data coin.csv", "two models or more"),
        ("run coin.gauss --plot p.jpeg", "end the name with .png, .svg or .pdf"),
        ("report coin.gauss", "required: -o"),
        ("describe coin.csv --kind 3d", "--kind needs --plot"),
    ],
)
def test_misuse(cli, words, message):
    done = cli(*words.split())
    assert (done.status, done.out) == (2, "")
    assert message in done.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run coin.gauss coin.csv --save ./coin.csv", "./coin.csv is an input, and would be overwritten"),
        ("run coin.gauss coin.csv --plot link.png", "link.png is an input, and would be overwritten"),
        ("run coin.gauss coin.csv --save a.png --plot a.png", "a.png is named for another output"),
        ("report coin.gauss coin.csv -o coin.gauss", "coin.gauss is an input, and would be overwritten"),
        ("describe coin.csv --plot link.png", "link.png is an input"),
        ("run coin.gauss coin.csv --save no/state", "no/state cannot be written: there is no folder no"),
        ("report coin.gauss -o .", ". cannot be written: it is a folder"),
        ("run none.gauss", "none.gauss cannot be read"),
        ("run coin.gauss coin.csv --set a", "--set takes name=value"),
    ],
)
def test_a_fault_changes_no_file(cli, words, message):
    Path("link.png").symlink_to("coin.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = cli(*words.split())
    assert (done.status, done.out) == (1, "")
    assert done.err.startswith(f"error: {message}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_fault_in_the_model_is_pointed_at(cli):
    Path("m.gauss").write_text("z ~ N(0, 1)\ny ~ Poison(z)\n")
    done = cli("run", "m.gauss")
    assert done.status == 1
    assert re.match(r"error: m.gauss:2:5: .*\n    y ~ Poison\(z\)\n {8}\^+\nfix: .*Poisson", done.err)


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (MemoryError(), 1, "error: there is not enough memory"),
        (KeyboardInterrupt(), 130, ""),
        (ZeroDivisionError("\x1b[2J"), 1, "error: gaussdsl itself failed, with ZeroDivisionError: \\x1b[2J"),
    ],
)
def test_no_traceback(cli, monkeypatch, fault, status, message):
    def fail(options):
        raise fault

    monkeypatch.setattr("gaussdsl.cli.commands._model", fail)
    done = cli("run", *COIN)
    assert done.status == status
    assert done.err.startswith(message)


def test_the_version_is_the_package_s(cli):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert cli("--version").out == f"gaussdsl {project['version']}\n" == f"gaussdsl {gaussdsl.__version__}\n"


def test_a_plot_is_saved_as_its_name_says(cli):
    settings = dict(matplotlib.rcParams)
    for name, start in [("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")]:
        assert cli("run", *COIN, "--plot", name).status == 0
        assert Path(name).read_bytes().startswith(start)
    assert "end the name with .png, .svg or .pdf" in cli("run", *COIN, "--plot", "a.gif").err
    assert "cannot be written: there is no folder absent" in cli("run", *COIN, "--plot", "absent/a.png").err
    assert dict(matplotlib.rcParams) == settings


def test_every_option_is_documented(cli):
    page = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    for name, (_, options) in COMMANDS.items():
        assert cli(name, "--help").out.startswith(f"usage: gaussdsl {name}")
        assert f"gaussdsl {name}" in page
        assert [flag for each in options for flag in each.flags if flag[0] == "-" and flag not in page] == []


def test_groups_and_predictions_are_whole_and_a_series_is_on_request(cli):
    data = ("--set", f"y={[1] * 30}")
    assert "p[15]" in cli("run", "-e", "p[j] ~ Gamma(1, 1); y[j] ~ Poisson(p[j])", *data).out
    chain = ("run", "-e", "x[1] ~ Flat(); x[t] ~ N(x[t-1], 1); y[t] ~ N(x[t], 1)", *data, "--predict", "26")
    short, whole = cli(*chain).out, cli(*chain, "--all").out
    assert all(f"y[{k}]" in short for k in range(31, 57))
    assert "x[15]" not in short and "--all" in short
    assert "x[15]" in whole and "--all" not in whole


def test_a_file_named_by_a_number_is_still_a_file(cli):
    Path("8").write_text("N\n5\n")
    assert record(cli("run", *COIN, "--predict", "8", "--format", "json"))["variables"]["k"]["index"] == ["5"]
