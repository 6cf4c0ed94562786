"""The docs show what the product does.

`GAUSSDSL_REWRITE=1 pytest tests/test_docs.py` renews their output and pictures.
"""

import os
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

import gaussdsl
from gaussdsl import limits
from gaussdsl.families.spellings import SPELLINGS
from gaussdsl.language.functions import FUNCTIONS
from tests.transcripts import BLOCK, EXAMPLES, ROOT, agree, replay, shell

REWRITE = bool(os.environ.get("GAUSSDSL_REWRITE"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
LANGUAGE = ROOT / "docs" / "language.md"
COURSE = ROOT / "docs" / "course"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def links(page: Path) -> list[str]:
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    return [target for target in re.findall(r"\]\(([^)#\s]+)[^)\s]*\)", prose) if "://" not in target]


def shrink(drawn: Path, kept: Path) -> None:
    with Image.open(drawn) as image:
        image.thumbnail((1200, 1200), Image.Resampling.LANCZOS)
        image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(kept, optimize=True)


@each_page
def test_shown_output_is_current(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    text = page.read_text("utf-8")
    if page.parent == COURSE:  # a student has only the files that the page asks for
        for command in re.findall(r"`(gaussdsl examples \w+)`", text):
            shell(command)
    else:
        shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
        shutil.copytree(EXAMPLES, tmp_path / "examples")
    entries = list(replay(text))
    if REWRITE:
        for entry in reversed(entries):
            if entry.shown != entry.actual:
                end = entry.start + len(entry.shown) + bool(entry.shown)
                text = text[: entry.start] + entry.actual + "\n" * bool(entry.actual) + text[end:]
                page.write_text(text, "utf-8")
        for link in links(page):
            if link.endswith(".png") and Path(Path(link).name).exists():
                shrink(Path(Path(link).name), page.parent / link)
        return
    for entry in entries:
        if not agree(entry.shown, entry.actual):
            assert entry.shown == entry.actual, f"stale: {entry.command}\n{__doc__}"


@each_page
def test_links_lead_somewhere_and_models_compile(page):
    assert [link for link in links(page) if not (page.parent / link).exists()] == []
    for kind, text in BLOCK.findall(page.read_text("utf-8")):
        if kind == "gauss":
            gaussdsl.model(text)


def test_the_readme_links_to_every_page():
    assert {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} <= set(links(ROOT / "README.md"))


def test_the_reference_names_every_distribution_and_function():
    text = LANGUAGE.read_text("utf-8")
    assert [name for name in (*SPELLINGS, *FUNCTIONS) if f"`{name}(" not in text] == []


def test_the_reference_states_every_limit():
    values = {name: f"{value:,}" for name, value in vars(limits).items() if name.isupper()}
    row = re.compile(r"^\| `([A-Z_]+)` \| ([\d,]+) \|", re.MULTILINE)
    if REWRITE:
        renewed = row.sub(lambda m: f"| `{m[1]}` | {values[m[1]]} |", LANGUAGE.read_text("utf-8"))
        LANGUAGE.write_text(renewed, "utf-8")
    assert dict(row.findall(LANGUAGE.read_text("utf-8"))) == values


@pytest.mark.parametrize(
    ("shown", "actual", "same"),
    [
        ("z  1.224  exact", "z   1.225 exact", True),
        ("0.30000000000000004", "0.2999999999999999", True),
        ("-0.000", "0.000", True),
        ("z  1.224", "z  1.226", False),
        ("Beta(a=97)", "Beta(a=98)", False),
        ("1.2 exact", "1.2 draws", False),
        ("1.2", "-1.2", False),
        ("1.2", "1.2 3.4", False),
    ],
)
def test_only_rounding_is_forgiven(shown, actual, same):
    assert agree(shown, actual) == same


@each_page
def test_the_source_files_that_are_named_exist(page):
    for path in re.findall(r"`([\w/*]+\.py|[\w/]+/)`", page.read_text("utf-8")):
        folders = (ROOT / "gaussdsl", ROOT / "tests")
        assert (ROOT / path).exists() or any(any(each.rglob(path.rstrip("/"))) for each in folders), path
