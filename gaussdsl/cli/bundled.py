"""The examples that come with the package."""

import re
from pathlib import Path

from gaussdsl.cli.streams import say, write
from gaussdsl.errors import GaussError, did_you_mean
from gaussdsl.files import bundled, write_whole
from gaussdsl.present.output import PageTable
from gaussdsl.present.terminal import text

COMMAND = re.compile(r"^#\s*(gaussdsl .*)$", re.MULTILINE)


def _models() -> dict[str, str]:
    found = (file for file in bundled("examples").iterdir() if file.name.endswith(".gauss"))
    return dict(sorted((file.name.removesuffix(".gauss"), file.read_text("utf-8")) for file in found))


def list_all() -> None:
    rows = [[name, model.partition("\n")[0].lstrip("# ")] for name, model in _models().items()]
    write([text([PageTable.of(["example", "shows"], rows, [0, 1])]) + "\n"])
    say("\ngaussdsl examples NAME copies one here, with its data.")


def copy(name: str) -> None:
    """The model, and each file that its commands name. If one is here and differs, nothing is copied."""
    models, name = _models(), name.removesuffix(".gauss")
    if name not in models:
        fix = did_you_mean(name, models) or "gaussdsl examples lists them"
        raise GaussError(f"there is no example named {name}", fix=fix)
    commands = COMMAND.findall(models[name])
    named = {f"{name}.gauss", f"{name}.csv", f"{name}.json", *" ".join(commands).split()}
    contents = {Path(f.name): f.read_bytes() for f in bundled("examples").iterdir() if f.name in named}
    for path, content in contents.items():
        if (path.is_symlink() and not path.exists()) or (path.exists() and not _holds(path, content)):
            raise GaussError(f"{path} is already here, and differs from the example", fix="move or rename it")
    for path, content in sorted(contents.items()):
        if not path.exists():
            write_whole(path, content)
            say(f"wrote {path}")
    write(f"{command}\n" for command in commands)


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
