"""Knowing that numba has cached a kernel, without importing numba."""

import os
import subprocess
import sys

import pytest

SOURCE = """
import sys
import numpy as np
from gaussdsl.numeric.engine.kernel import kernel

@kernel("x")
def double(x):
    x[0] = 2 * x[0]

print(double.is_cached, "numba" in sys.modules)
if sys.argv[1:]:
    x = np.ones((1, 1))
    double(x, work=1e9)
    assert x == 2
"""


@pytest.mark.parametrize("folder", ["__pycache__", "chosen", "user"])
def test_a_compiled_kernel_is_known_to_the_next_process_until_its_source_changes(folder, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SOURCE)
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "user")}
    environment.pop("NUMBA_CACHE_DIR", None)
    if folder == "chosen":
        environment["NUMBA_CACHE_DIR"] = str(tmp_path / folder)
    if folder == "user":
        (tmp_path / "__pycache__").touch()  # a file in its place stops even the superuser from writing there

    def run(*arguments):
        return subprocess.check_output([sys.executable, script, *arguments], env=environment, text=True)

    assert run("compile") == "False False\n"
    assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.compiled")] == [folder]
    assert run() == "True False\n"
    script.write_text(SOURCE + "# changed\n")
    assert run() == "False False\n"
