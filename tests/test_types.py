"""What docs/python.md shows has a real type, for users who check their own scripts."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import pytest

import gaussdsl
from gaussdsl.api.history import History, VariableHistory
from gaussdsl.api.variable import VariablePosterior
from gaussdsl.data import Moments
from gaussdsl.numeric.marginals.marginal import Numbers
from gaussdsl.present.models import Ranking
from gaussdsl.present.moments import DataDescription

PAGE = (Path(__file__).parents[1] / "docs" / "python.md").read_text("utf-8")
# These are imported only for type checkers, and mypy sees that they exist.
LAZY = "DataFrame Derivation History InferenceData MostProbable Outline Picture Ranking Simulated VBox"
STAND_INS = {name: type(name, (), {}) for name in LAZY.split()}


def documented(heading):
    """The names in the first column of the table under a heading."""
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    names = [name for cell in cells for name in re.findall(r"`(\w+)[(`]", cell)]
    assert names
    return names


PUBLIC = {
    gaussdsl: [name for name in documented("The package") if name != "Data"],
    gaussdsl.Model: documented("A model"),
    gaussdsl.Posterior: ["__getitem__", *documented("A posterior")],
    gaussdsl.Prediction: ["__getitem__", *documented("A posterior")],
    VariablePosterior: ["__getitem__", *documented("A marginal")],
    History: ["__getitem__", "to_pandas"],
    VariableHistory: ["mean", "sd", "interval"],
    Ranking: ["names", "log_evidence", "bayes_factor", "log_bayes_factor", "probability", "to_pandas"],
    DataDescription: ["all", "groups", "reversals", "plot", "to_pandas"],
    Moments: ["n", "columns", "mean", "sd", "cov", "corr", "eigenvalues", "eigenvectors", "explained"],
}


def type_of(owner, name):
    """Of a field, or of what a function or a property gives."""
    member = getattr(owner, name, None)
    if isinstance(member, property | cached_property):
        member = member.fget if isinstance(member, property) else member.func
    if member is None:
        return get_type_hints(owner)[name]
    return get_type_hints(member, localns=STAND_INS)["return"]


def is_vague(hint):
    """Whether it is or holds `Any`. The shape and the precision of an array may be left open."""
    is_array = getattr(get_origin(hint), "__module__", "").startswith("numpy")
    return hint in (Any, object) or (not is_array and any(map(is_vague, get_args(hint))))


@pytest.mark.parametrize("owner", PUBLIC, ids=lambda owner: owner.__name__)
def test_each_documented_name_has_a_real_type(owner):
    assert [name for name in PUBLIC[owner] if is_vague(type_of(owner, name))] == []
    assert owner is gaussdsl or not hasattr(owner, "__getattr__")


def test_a_summary_is_a_float_or_an_array():
    assert type_of(VariablePosterior, "mean") == Numbers
    assert type_of(gaussdsl.Posterior, "fitted") == dict[str, Numbers]
    assert is_vague(dict[str, Any]) and is_vague(tuple[Any, Any] | None)
