"""Today's posterior as tomorrow's prior: the model and all that its data has told it, in one file."""

import json
import os
import tempfile
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np

from gaussdsl.compiler.separation import separation
from gaussdsl.errors import DataError, ModelError
from gaussdsl.language import Define, Draw, Fit, Infer
from gaussdsl.language.settings import Recipe
from gaussdsl.model import Model
from gaussdsl.numeric import continuing
from gaussdsl.numeric.dataset import Dataset
from gaussdsl.numeric.problem import Problem
from gaussdsl.numeric.result import Result
from gaussdsl.numeric.streaming import storage
from gaussdsl.numeric.streaming.receipts import refuse_repeat
from gaussdsl.posterior import Posterior

VERSION = 1
CONTENTS = "gaussdsl.json"
Path = str | os.PathLike[str]


def save(path: Path, problem: Problem) -> None:
    """The new file takes the old one's place only once it is whole on the disk."""
    if problem.prior:
        raise DataError("a prior has absorbed no data, so there is nothing to save")
    recipe, target = problem.graph.recipe, os.path.realpath(path)
    if os.path.exists(target) and not _may_replace(target):
        raise DataError(
            f"{path} is not a saved posterior, so it will not be overwritten", fix="choose another name"
        )
    arrays: list[np.ndarray] = []
    contents = {
        "version": VERSION,
        "model": {
            "text": recipe.text,
            "settings": recipe.settings,
            "supplied": sorted(recipe.supplied),
            "lifted": sorted(recipe.lifted),
        },
        **storage.stored(continuing.compressed(problem), arrays),
    }
    draft = None
    try:
        handle, draft = tempfile.mkstemp(".part", f".{os.path.basename(target)}.", os.path.dirname(target))
        with open(handle, "wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(CONTENTS, json.dumps(contents, indent=1))
                for k, array in enumerate(arrays):
                    with archive.open(f"{k}.npy", "w", force_zip64=True) as entry:
                        np.lib.format.write_array(entry, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target):
            os.chmod(draft, os.stat(target).st_mode)
        os.replace(draft, target)
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror}") from None
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft or "")


def _may_replace(path: str) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return CONTENTS in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return os.path.isfile(path) and not os.path.getsize(path)


def resume(path: Path, *data: Any, model: Model | None = None, **values: Any) -> Posterior:
    """A saved posterior with any further data: the same as one run on all of it.

    A `model` must be the saved one.
    """
    recipe, dataset = _opened(path)
    if model is not None:
        _require_same(Model(recipe.text, recipe.name, recipe.settings), model, path)
        recipe = replace(recipe, text=model.text, name=model.name)
        if dataset.summary and not separation(recipe.graph(), dataset.summary.columns):
            raise ModelError(
                f"the model has changed since {path} was saved: it now reads rows that were summarised"
            )
    problem = Problem(recipe.graph(), dataset)
    if data or values:
        problem = continuing.updated(problem, [*data, values] if values else data)
        receipts = problem.dataset.receipts
        for k in range(len(dataset.receipts), len(receipts)):
            refuse_repeat(receipts[k], dataset.receipts)
    return Posterior(Model(recipe.text, recipe.name, recipe.settings), Result(problem))


def _opened(path: Path) -> tuple[Recipe, Dataset]:
    try:
        with zipfile.ZipFile(path) as archive:
            contents = json.loads(archive.read(CONTENTS))
            if contents["version"] != VERSION:
                raise DataError(
                    f"{path} has format version {contents['version']}, and this release reads {VERSION}",
                    fix="upgrade gaussdsl",
                )

            def array(k: int) -> np.ndarray:
                with archive.open(f"{k}.npy") as entry:
                    found = np.lib.format.read_array(entry, allow_pickle=False)
                    entry.read()  # the checksum is compared at the end
                    return found

            saved = contents["model"]
            recipe = Recipe(
                saved["text"],
                os.fspath(path),
                tuple(saved["settings"]),
                frozenset(saved["supplied"]),
                frozenset(saved["lifted"]),
            )
            return recipe, storage.restored(contents, array)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from None
    except (
        OSError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
        SyntaxError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ):
        raise DataError(
            f"{path} is damaged, or is not a saved posterior",
            fix="restore it from a copy, or run on all the data again",
        ) from None


def _require_same(saved: Model, model: Model, path: Path) -> None:
    """Comments, spacing, order, `infer` and derived quantities may change, and a setting need not be
    repeated.
    """

    def meanings(model: Model) -> dict[Any, Any]:
        graph, said = model.graph, {}
        needed = {ref.name for s in graph.observations for ref in s.references}
        needed = needed.union(
            *(nx.ancestors(graph.names, name) for name in graph.random | needed & graph.derived)
        )
        for s in model.statements:
            kind = s.distribution if isinstance(s, Draw) else s.name if isinstance(s, Fit) else type(s)
            asks = isinstance(s, Define) and s.target.name in model.graph.derived - needed
            if not (asks or isinstance(s, Infer)):
                said[kind, s.targets, s.operands, s.loops] = s.span
        return said

    ours, theirs = meanings(model), meanings(saved)
    settings = {each.target.name: each.value for each in saved.settings}
    changed = [span for meaning, span in ours.items() if meaning not in theirs]
    changed += [each.span for each in model.settings if settings.get(each.target.name) != each.value]
    fix = "restore the model, or run the new one on all the data"
    for span in changed[:1]:
        raise ModelError(
            f"the model has changed since {path} was saved: this is not in the saved one", span, fix
        )
    for meaning in theirs.keys() - ours.keys():
        raise ModelError(
            f"the model has changed since {path} was saved: it has lost {theirs[meaning].text}", fix=fix
        )
