"""Finding the files that come with the package, and writing a file whole or not at all."""

import os
import pathlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

from gaussdsl.errors import DataError

DESCRIPTORS = ("/dev/std", "/dev/fd/", "/proc/")  # these name a stream that is open already
Path = str | os.PathLike[str]


def bundled(folder: str) -> pathlib.Path:
    """`grammar` or `examples`, which a wheel has inside the package and a checkout has beside it."""
    package = pathlib.Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole on the disk.

    A new file gets `mode` less the umask, and an old one keeps its permissions. A link is followed.
    A pipe or a device cannot be replaced, so it is written directly.
    """
    try:
        with open(path, "wb") if _is_stream(path) else _draft(os.path.realpath(path), mode) as file:
            yield file
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror or error}") from None


def _is_stream(path: Path) -> bool:
    return os.fspath(path).startswith(DESCRIPTORS) or (os.path.exists(path) and not os.path.isfile(path))


@contextmanager
def _draft(path: str, mode: int) -> Iterator[IO[bytes]]:
    exists = os.path.exists(path)
    if exists:
        open(path, "ab").close()  # a rename alone would replace a file that is read-only
        mode = os.stat(path).st_mode & 0o777
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name[:50]}.{os.urandom(8).hex()}.part")  # a name has at most 255 bytes
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if exists:
            os.chmod(draft, mode)  # which the umask may have narrowed
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
