"""A saved posterior's file: a zip of JSON and plain arrays, replaced all at once or not at all."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from zipfile import BadZipFile, ZipFile

import numpy as np

from gaussdsl.api import storage
from gaussdsl.arrays import Array
from gaussdsl.data.dataset import Dataset
from gaussdsl.errors import DataError
from gaussdsl.files import Path, replacing
from gaussdsl.language.settings import ModelSource

VERSION = 2
CONTENTS = "gaussdsl.json"
DAMAGE = (OSError, EOFError, LookupError, TypeError, ValueError, RuntimeError, SyntaxError, MemoryError)
PATIENCE = 600  # seconds to wait for another run that is saving to the same file
PRIVATE = 0o600  # the file may hold rows of the data


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """No other run saves to this file meanwhile. The lock of a run that has died is taken over."""
    from filelock import SoftFileLock, Timeout

    folder, name = os.path.split(os.path.realpath(path))
    if not os.path.isdir(folder):
        raise DataError(f"{path} cannot be written: there is no folder {folder}")
    lock = SoftFileLock(os.path.join(folder, f".{name[:50]}.lock"), PATIENCE)
    try:
        lock.acquire()
    except Timeout:
        raise DataError(f"another run is saving {path}", fix=f"if none is, delete {lock.lock_file}") from None
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror or error}") from None
    try:
        yield
    finally:
        lock.release()


def existing(path: Path) -> tuple[ModelSource, Dataset] | None:
    """What saving to a path would replace."""
    if not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path)):
        return None
    if not _is_saved(path):
        cause = f"{path} is not a saved posterior, so it will not be overwritten"
        raise DataError(cause, fix="choose another name")
    return read(path)


def write(path: Path, recipe: ModelSource, dataset: Dataset) -> None:
    arrays: list[Array] = []
    model = {"text": recipe.text, "settings": recipe.settings}
    names = {"supplied": sorted(recipe.supplied), "lifted": sorted(recipe.lifted)}
    contents = {"version": VERSION, "model": {**model, **names}, **storage.stored(dataset, arrays)}
    with replacing(path, PRIVATE) as file, ZipFile(file, "w") as archive:
        archive.writestr(CONTENTS, json.dumps(contents, indent=1))
        for k, array in enumerate(arrays):
            with archive.open(f"{k}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def _is_saved(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return CONTENTS in archive.namelist()
    except (OSError, BadZipFile):
        return False


def read(path: Path) -> tuple[ModelSource, Dataset]:
    try:
        with ZipFile(path) as archive:
            contents, array = json.loads(archive.read(CONTENTS)), partial(_array, archive)
            if (version := contents["version"]) == 1:
                checksums = repr([entry.CRC for entry in archive.infolist()])
                contents = storage.from_version_1(
                    contents, array, hashlib.sha256(checksums.encode()).hexdigest()
                )
            elif version != VERSION:
                cause = f"{path} has format version {version}, and this release reads up to {VERSION}"
                raise DataError(cause, fix="upgrade gaussdsl")
            model = contents["model"]
            supplied, lifted = frozenset(model["supplied"]), frozenset(model["lifted"])
            recipe = ModelSource(model["text"], os.fspath(path), tuple(model["settings"]), supplied, lifted)
            return recipe, storage.restored(contents, array)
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
