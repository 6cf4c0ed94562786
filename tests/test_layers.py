"""Imports run one way, the back ends read only the typed program, and a small run loads little."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import networkx as nx

import gaussdsl
from gaussdsl.families import DISTRIBUTIONS

ROOT = Path(gaussdsl.__file__).parent
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"  # which only names what is public
}

# From the bottom up. A folder stands for its own modules, and not for its subfolders.
LAYERS = [
    "errors arrays", "limits files progress", "families", "language", "program", "compiler",
    "data", "data.formats", "data.datasets", "binding.layout", "binding.evaluation", "binding.finite",
    "binding",
    "numeric numeric.engine numeric.marginals symbolic",
    "numeric.finite",
    "numeric.blocks numeric.hyper symbolic.gaussian symbolic.values",
    "numeric.solving numeric.streaming symbolic.chains symbolic.working",
    "numeric.queries symbolic.plates symbolic.finite",
    "symbolic.solving",
    "present.plots", "present", "present.formulas", "api", "report", "cli", "__main__",
]  # fmt: skip
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer.split()}
BACK_ENDS = ("numeric", "symbolic", "present")


def folder(module):
    return module.rpartition(".")[0] or module


def imports(module):
    """Our modules that one imports, at its top, inside its functions, or only for types."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("gaussdsl.") for alias in node.names), module
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, module
            if node.module.partition(".")[0] == "gaussdsl":
                for alias in node.names:
                    name = f"{node.module}.{alias.name}".removeprefix("gaussdsl.")
                    homes = (name, f"{name}.__init__", folder(name), f"{folder(name)}.__init__")
                    yield from [home for home in homes if home in TREES][:1]


IMPORTS = nx.DiGraph([(module, other) for module in TREES for other in imports(module)])


def test_imports_inside_functions_are_seen():
    assert IMPORTS.has_edge("api.model", "api.derivation")


def test_a_folder_imports_only_from_below_it():
    across = [(a, b) for a, b in IMPORTS.edges if folder(a) != folder(b)]
    assert [(a, b) for a, b in across if HEIGHT[folder(a)] <= HEIGHT[folder(b)]] == []


def test_no_modules_import_one_another():
    assert [cycle for cycle in nx.strongly_connected_components(IMPORTS) if len(cycle) > 1] == []


def test_the_two_back_ends_are_strangers():
    tops = [{module.partition(".")[0] for module in edge} for edge in IMPORTS.edges]
    assert {"numeric", "symbolic"} not in tops


def test_the_engine_knows_nothing_of_models():
    others = {b for a, b in IMPORTS.edges if folder(a) == "numeric.engine" != folder(b)}
    assert others <= {"arrays", "errors", "limits"}


def test_only_its_interpreter_shows_a_back_end_the_kinds_of_expression():
    readers = set()
    for module in (module for module in TREES if module.startswith(BACK_ENDS)):
        nodes = list(ast.walk(TREES[module]))
        names = {alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names}
        if "expressions" in names or any(other.startswith("language") for other in imports(module)):
            readers.add(module)
    assert readers == {"symbolic.translation"}  # that of the numeric back end is binding.evaluation


def test_nothing_tests_the_name_of_a_family_or_the_text_of_an_error():
    found = []
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            parts = list(ast.walk(node)) if isinstance(node, ast.Compare | ast.MatchValue) else []
            texts = {part.value for part in parts if isinstance(part, ast.Constant)}
            fields = {part.attr for part in parts if isinstance(part, ast.Attribute)}
            is_searched = isinstance(node, ast.Attribute) and getattr(node.value, "attr", "") == "cause"
            if texts & DISTRIBUTIONS.keys() or "cause" in fields or is_searched:
                found.append(f"{module}: {ast.unparse(node)}")
    assert found == []


def test_no_two_public_classes_share_a_name():
    classes = (node for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    counts = Counter(node.name for node in classes if not node.name.startswith("_"))
    assert [name for name, count in counts.items() if count > 1] == []


def test_a_small_run_imports_no_heavy_library():
    script = """
import sys
from gaussdsl.cli import main
main(["run", "-e", "z ~ N(0, 1); y[i] ~ N(z, 1); observe y = [1, 2]"])
heavy = {"matplotlib", "numba", "pandas", "polars", "rich", "scipy", "sympy"}
sys.exit(", ".join(heavy & sys.modules.keys()) or 0)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""
