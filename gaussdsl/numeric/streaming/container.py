"""A saved posterior's file: a zip of JSON and plain arrays, replaced all at once or not at all."""

import json
import os
import zlib
from zipfile import BadZipFile, ZipFile

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.errors import DataError
from gaussdsl.files import Path, replacing
from gaussdsl.language.settings import Recipe
from gaussdsl.numeric.binding.dataset import Dataset
from gaussdsl.numeric.streaming import storage

VERSION = 1
CONTENTS = "gaussdsl.json"
DAMAGE = (OSError, EOFError, LookupError, TypeError, ValueError, RuntimeError, SyntaxError, MemoryError)
PRIVATE = 0o600  # the file may hold rows of the data


def write(path: Path, recipe: Recipe, dataset: Dataset) -> None:
    if os.path.exists(path) and not _may_replace(path):
        cause = f"{path} is not a saved posterior, so it will not be overwritten"
        raise DataError(cause, fix="choose another name")
    arrays: list[Array] = []
    model = {"text": recipe.text, "settings": recipe.settings}
    names = {"supplied": sorted(recipe.supplied), "lifted": sorted(recipe.lifted)}
    contents = {"version": VERSION, "model": {**model, **names}, **storage.stored(dataset, arrays)}
    with replacing(path, PRIVATE) as file, ZipFile(file, "w") as archive:
        archive.writestr(CONTENTS, json.dumps(contents, indent=1))
        for k, array in enumerate(arrays):
            with archive.open(f"{k}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def _may_replace(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return CONTENTS in archive.namelist()
    except (OSError, BadZipFile):
        return os.path.isfile(path) and not os.path.getsize(path)


def read(path: Path) -> tuple[Recipe, Dataset]:
    try:
        with ZipFile(path) as archive:
            contents = json.loads(archive.read(CONTENTS))
            if (version := contents["version"]) != VERSION:
                cause = f"{path} has format version {version}, and this release reads {VERSION}"
                raise DataError(cause, fix="upgrade gaussdsl")
            model = contents["model"]
            supplied, lifted = frozenset(model["supplied"]), frozenset(model["lifted"])
            recipe = Recipe(model["text"], os.fspath(path), tuple(model["settings"]), supplied, lifted)
            return recipe, storage.restored(contents, lambda k: _array(archive, k))
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from None
    except (*DAMAGE, BadZipFile, zlib.error):
        fix = "restore it from a copy, or run on all the data again"
        raise DataError(f"{path} is damaged, or is not a saved posterior", fix=fix) from None


def _array(archive: ZipFile, k: int) -> Array:
    with archive.open(f"{k}.npy") as entry:
        array = np.lib.format.read_array(entry, allow_pickle=False)
        entry.read()  # the checksum is compared at the end
    return array
