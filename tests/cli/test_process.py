"""What only a process of its own can show."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "gaussdsl"]
MODEL = "μ ~ N(0, 1); y ~ N(μ, 1); observe y = 1"


def imported(*words):
    code = "import sys, gaussdsl.cli as c\ntry: c.main()\nfinally: print(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True).stderr.split()
    )


def test_little_is_imported():
    assert "numpy" not in imported("--help")
    modules = imported("run", "-e", MODEL, "--format", "csv")
    assert "gaussdsl.present.export" in modules
    assert not modules & {"sympy", "numba", "matplotlib", "scipy", "pandas", "polars", "rich"}


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "examples"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "examples"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "error: input or output failed: No space left on device\n")


@pytest.mark.parametrize(("form", "name"), [("table", b"\nmu  N("), ("json", '"μ"'.encode())])
def test_a_terminal_that_is_not_utf8(form, name):
    words, env = [*COMMAND, "run", "-e", MODEL, "--format", form], os.environ | {"PYTHONIOENCODING": "ascii"}
    assert name in subprocess.run(words, capture_output=True, env=env, check=True).stdout
