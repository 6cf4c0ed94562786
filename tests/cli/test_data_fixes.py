"""The option that a refusal of the data names is one that makes the command run."""

import re
import shlex
from pathlib import Path

import pytest

MEAN = "m ~ N(0, 9); y[i] ~ N(m, 1)"
GROUPS = "m[j] ~ N(0, 9); y[i] ~ N(m[g[i]], 1)"
CHAIN = "x[1] ~ N(0, 9); x[t] ~ N(x[t-1], 1); y[t] ~ N(x[t], 1)"


@pytest.mark.parametrize(
    ("model", "files", "observed"),
    [
        (CHAIN, ["trade date,y\n2024-01-04,1\n2024-01-05,2\n2024-01-08,4\n"], "3 values of y"),
        (CHAIN, [",y\n2024-01-05,1\n2024-01-04,2\n"], "2 values of y"),
        (CHAIN, ["year,month,y\n2024,2,1\n2024,1,2\n"], "2 values of y"),
        (GROUPS, ["g,y\nAa,1\nAA,2\n"], "2 values of y"),
        (GROUPS, ["g,y\na,1\n#b,2\n"], "2 values of y"),
        (GROUPS, ["g,y\na,1\n,2\n"], "1 value of y (1 row dropped)"),
        ('b ~ N(0, 9); y[i] ~ N(b*(g[i] == "F"), 1)', ["g,y\nM,1\nM,2\n"], "2 values of y"),
        (MEAN, ["y\n1\n2\n"] * 2, "4 values of y"),
        (MEAN, ["g,y\na,1\nb,2\nc,4\n,7\n"], "4 values of y"),
        (MEAN, ["g;y\na;1.200\nb;950\n"], "2 values of y"),
        (MEAN, ["y\n1\nn/a\n"], "1 value of y (1 missing)"),
    ],
)
def test_the_option_in_the_fix_mends_it(cli, model, files, observed):
    names = [f"day {k}.csv" for k in range(len(files))]
    for name, text in zip(names, files, strict=True):
        Path(name).write_text(text)
    refused = cli("run", "-e", model, *names)
    assert refused.status == 1
    options = shlex.split(re.search(r'pass (--drop-missing|--\S+ ("[^"]*"|\S+))', refused.err)[1])
    assert cli("run", "-e", model, *names, *options).out.startswith(f"Observed: {observed}.")


def test_a_forgotten_resume_is_named(cli):
    Path("more.csv").write_text("N,k\n5,1\n")
    cli("run", "coin.gauss", "coin.csv", "--save", "coin.saved")
    command = ("run", "coin.gauss", "more.csv", "--save", "coin.saved")
    options = re.search(r"pass (--resume [\w.]+)", cli(*command).err)[1].split()
    assert cli(*command, *options).out.startswith("Observed: 5 values of k.")
