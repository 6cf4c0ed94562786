"""Values given from outside the model's text, which override its definitions."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from gaussdsl.errors import ModelError, option, worded
from gaussdsl.language.checks import check
from gaussdsl.language.conditioning import check_conditions
from gaussdsl.language.expressions import Ref, literal, walk
from gaussdsl.language.graph import Graph, ModelSource
from gaussdsl.language.names import nearest
from gaussdsl.language.parser import parse
from gaussdsl.language.scoping import resolve
from gaussdsl.language.statements import Define, Draw, Fit, Infer, Observe, Statement

SIZE = re.compile(r"n(_\w+)?")  # the size of an index that nothing else fixes: n, or n_i
SETTING = "setting"  # what messages call the text of one
# Options of the data, which may be mistaken for settings.
OPTIONS = ("index", "encoding", "decimal_comma", "sheet", "as_is", "na", "drop_missing")


@lru_cache(maxsize=32)
def build(source: ModelSource) -> Graph:
    """The checked graph of a model's text and settings."""
    statements, observed = list(parse(source.text, source.name)), set()
    for k, s in enumerate(statements):
        match s:
            case Observe(quantity=Ref(name=name, subscripts=())) if name in source.lifted:
                statements[k] = replace(s, value=None)
                observed.add(name)
    supplied = source.supplied | source.lifted - observed
    settings = [each for each in map(setting, source.settings) if each.target.name not in supplied]
    check_conditions([*statements, *settings])
    graph = Graph(resolve(_with_settings(statements, settings, supplied)), source)
    check(graph)
    return graph


def setting(text: str) -> Define:
    """Parse one `name=value`."""
    match parse(text, SETTING) if "=" in text else []:
        case (Define(target=Ref(subscripts=())) as definition,):
            return definition
    raise ModelError(f"{worded('--set', 'a setting')} takes name=value, not {text!r}")


def _with_settings(
    statements: Sequence[Statement], settings: Iterable[Define], supplied: Collection[str]
) -> list[Statement]:
    """The statements that are left once values are given from outside.

    Each setting replaces a definition, fills an input or observes a random variable. The `supplied`
    names get their values as data, so they only lose their definitions.
    """
    values = {definition.target.name: definition for definition in settings}
    random = {target.name for s in statements if isinstance(s, Draw) for target in s.targets}
    known = {node.name for s in statements for node in walk(*s.expressions) if isinstance(node, Ref)}
    indices = {at.name for s in statements for t in s.targets for at in t.subscripts if isinstance(at, Ref)}
    for name in [*values, *supplied]:
        if name not in known and not SIZE.fullmatch(name):
            span = values[name].target.span if name in values else None
            fix = f"write {option(name, '...')}" if name in OPTIONS else nearest(name, known)
            if name.lower() in indices:
                fix = f"the size of the index {name.lower()} is n_{name.lower()}"
            raise ModelError(f"the model has no name {name} to set", span, fix)
    observed = {s.quantity.name for s in statements if isinstance(s, Observe) and isinstance(s.quantity, Ref)}
    replaced = {*values, *set(supplied) - observed} - random
    kept = [s for s in statements if _defined(s) not in replaced]
    kept += [Observe(s.span, (), s.target, s.value) if name in random else s for name, s in values.items()]
    return kept


def _defined(statement: Statement) -> str | None:
    match statement:
        case Define(target=Ref(name=name)) | Fit(name=name) | Infer(quantity=Ref(name=name)):
            return name
    return None


def named_sizes(graph: Graph) -> dict[str, int]:
    """The sizes such as `n = 20` that are defined and that no statement reads."""
    sizes = {}
    for s in graph.statements:
        if isinstance(s, Define) and SIZE.fullmatch(name := s.target.name):
            size = literal(s.value)
            if size is not None and size == int(size) >= 0 and not graph.readers(name):
                sizes[name] = int(size)
    return sizes
