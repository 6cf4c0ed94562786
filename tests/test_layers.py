"""Imports run one way, and a small run loads nothing that it does not need."""

import ast
import subprocess
import sys
from pathlib import Path

import gaussdsl

ROOT = Path(gaussdsl.__file__).parent
LAYERS = [
    {"errors", "limits", "arrays", "files", "progress"},
    {"families"},
    {"language"},
    {"program"},
    {"compiler"},
    {"data"},
    {"binding"},
    {"numeric", "symbolic"},
    {"present"},
    set(),  # the public objects: the other modules at the top of the package
    {"cli", "__main__"},
]


def level(name):
    return next((k for k, layer in enumerate(LAYERS) if name in layer), LAYERS.index(set()))


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_layer_imports_one_above_it_and_the_back_ends_are_strangers():
    upward = []
    for path in ROOT.rglob("*.py"):
        ours = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for theirs in {name.split(".")[1] for name in imported(path) if name.startswith("gaussdsl.")}:
            if level(theirs) > level(ours) or {ours, theirs} == {"numeric", "symbolic"}:
                upward.append(f"{path.relative_to(ROOT)} imports {theirs}")
    assert upward == []


def test_a_small_run_imports_no_heavy_library():
    script = """
import sys
from gaussdsl.cli import main
main(["run", "-e", "z ~ N(0, 1); y[i] ~ N(z, 1); observe y = [1, 2]"])
heavy = {"matplotlib", "numba", "pandas", "polars", "rich", "scipy", "sympy"}
sys.exit(", ".join(heavy & sys.modules.keys()) or 0)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""
