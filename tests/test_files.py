"""A file is written whole or not at all, and otherwise as any program would write it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gaussdsl import GaussError
from gaussdsl.cli import main
from gaussdsl.files import replacing, write_whole

MODEL = "z ~ N(0, 1); y ~ N(z, 1); observe y = 1"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, links and devices")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "old"),
    [
        (["report", "-e", MODEL, "-o", "old.html"], "old.html"),
        (["check", "-e", MODEL, "--plot", "old.svg"], "old.svg"),
        (["examples", "coin"], "other"),
    ],
)
def test_a_full_disk_leaves_the_folder_as_it_was(words, old, monkeypatch, capsys):
    def full(_):
        raise OSError(28, "No space left on device")

    Path(old).write_text("yesterday")
    monkeypatch.setattr(os, "fsync", full)
    assert main(words) == 1
    assert "cannot be written: No space left on device" in capsys.readouterr().err
    assert os.listdir() == [old]
    assert Path(old).read_text() == "yesterday"


def test_the_old_file_stands_until_the_new_one_is_whole():
    write_whole("page", b"old")
    with pytest.raises(KeyboardInterrupt), replacing("page") as file:
        file.write(b"new")
        file.flush()
        assert Path("page").read_bytes() == b"old"
        raise KeyboardInterrupt
    assert os.listdir() == ["page"]
    assert Path("page").read_bytes() == b"old"


@posix
def test_permissions_and_links_are_those_of_a_plain_write():
    Path("plain").write_bytes(b"")
    write_whole("new", b"")
    assert os.stat("new").st_mode == os.stat("plain").st_mode
    os.chmod("new", 0o662)
    os.symlink("new", "link")
    write_whole("link", b"text")
    assert os.path.islink("link")
    assert (Path("new").read_bytes(), os.stat("new").st_mode & 0o777) == (b"text", 0o662)


@pytest.mark.skipif(os.name == "posix" and os.getuid() == 0, reason="root may write any file")
def test_a_read_only_file_is_kept():
    write_whole("page", b"old")
    os.chmod("page", 0o444)
    with pytest.raises(GaussError, match="page cannot be written"):
        write_whole("page", b"new")
    assert Path("page").read_bytes() == b"old"


@posix
def test_a_stream_is_written_in_place():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole("pipe", b"text")
        assert reader.read() == b"text"
    code = "from gaussdsl.files import write_whole; write_whole('/dev/stdout', b'text')"
    with open("redirected", "w+b") as file:
        subprocess.run([sys.executable, "-c", code], stdout=file, check=True)
        assert file.read() == b"text"
