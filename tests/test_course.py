"""Every exercise has a solution, and each number in it comes from a command that `test_docs.py` runs."""

import re
from decimal import Decimal

import pytest

from tests.transcripts import BLOCK, ENTRIES, NUMBER, ROOT

COURSE = ROOT / "docs" / "course"
LESSONS = sorted(COURSE.glob("[0-9]*.md"))
SOLUTION = re.compile(r"^### ([\d.]+)\n(.*?)(?=^##|\Z)", re.MULTILINE | re.DOTALL)
SOLUTIONS = dict(SOLUTION.findall((COURSE / "solutions.md").read_text("utf-8")))


def unsupported(text, whole_numbers=True):
    """The numbers in the prose that are no rounding of one in a session."""
    sessions = " ".join(body for kind, body in BLOCK.findall(text) if kind in ENTRIES)
    shown = set(map(Decimal, NUMBER.findall(sessions)))
    prose = BLOCK.sub("", text).replace("−", "-")
    stated = re.findall(r"(-?\d+(?:\.\d+)?)(%?)", prose)

    def is_shown(number, percent):
        half = Decimal(5).scaleb(number.as_tuple().exponent - 1)
        return any(
            abs(value * scale - number) <= half for value in shown for scale in (1, 100 if percent else 1)
        )

    checked = ((number, percent) for number, percent in stated if whole_numbers or "." in number)
    return [number for number, percent in checked if not is_shown(Decimal(number), percent)]


def test_a_number_that_no_session_shows_is_found():
    session = "\n```pycon\n>>> f()\n0.5549\n```\n"
    assert unsupported("0.55 or 55%, and not 0.56, −0.55 or 7." + session) == ["0.56", "-0.55", "7"]


def test_every_exercise_has_a_solution():
    exercises = []
    for lesson in LESSONS:
        numbers = re.findall(r"^(\d+)\. ", lesson.read_text("utf-8").partition("## Try it")[2], re.MULTILINE)
        assert numbers, lesson.name
        exercises += [f"{lesson.name.partition('-')[0]}.{number}" for number in numbers]
    assert list(SOLUTIONS) == exercises


@pytest.mark.parametrize("exercise", SOLUTIONS)
def test_a_solution_runs_something_and_states_only_what_that_shows(exercise):
    blocks = BLOCK.findall(SOLUTIONS[exercise])
    assert blocks and all(ENTRIES[kind].match(body) for kind, body in blocks)
    assert unsupported(SOLUTIONS[exercise]) == []


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
def test_a_lesson_states_only_decimals_that_it_shows(lesson):
    assert unsupported(lesson.read_text("utf-8").partition("## Try it")[0], whole_numbers=False) == []
