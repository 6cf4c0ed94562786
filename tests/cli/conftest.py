from pathlib import Path
from typing import NamedTuple

import pytest

from gaussdsl.cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds a coin and its tosses."""
    monkeypatch.chdir(tmp_path)
    Path("coin.gauss").write_text("theta ~ Beta(a, 1)\nk[i] ~ Binomial(N[i], theta)\na = 1\n")
    Path("coin.csv").write_text("N,k\n3,0\n10,7\n30,17\n100,72\n")

    def run(*words: str) -> Done:
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
        return Done(status, *capsys.readouterr())

    return run
