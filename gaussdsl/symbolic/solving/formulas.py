"""What a solver contributes to the page, and what all of them together give."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import sympy as sp

from gaussdsl.symbolic.document import Answer, Line, Section, Working
from gaussdsl.symbolic.gaussian.answers import GaussianAnswers
from gaussdsl.symbolic.solving.covariances import Covariances
from gaussdsl.symbolic.terms import Term


@dataclass
class BlockFormulas:
    """What one block of the plan contributes."""

    answers: list[Answer] = field(default_factory=list)
    evidence: Term = None
    remarks: list[Line] = field(default_factory=list)  # on the evidence
    before: list[Section] = field(default_factory=list)
    after: list[Section] = field(default_factory=list)
    steps: list[Working] = field(default_factory=list)
    joint: GaussianAnswers | None = None  # of its normal unknowns, which can answer for derived quantities


@dataclass
class ModelFormulas:
    """All that is derived for a model, before it is set on a page."""

    answers: dict[str, Answer]
    evidence: Term | None  # on the log scale, and still a function of the `integrated` variables
    statements: Section
    steps: list[Working]
    results: list[Section]
    covariances: Covariances
    integrated: Sequence[str] = ()  # those that are not conjugate


def joined(pieces: Sequence[BlockFormulas]) -> BlockFormulas:
    """Independent pieces as one. Their log evidences add, if each has one."""
    terms = [piece.evidence for piece in pieces]
    return BlockFormulas(
        answers=[answer for piece in pieces for answer in piece.answers],
        evidence=None if None in terms else sp.Add(*terms),
        remarks=[line for piece in pieces for line in piece.remarks],
        before=[section for piece in pieces for section in piece.before],
        after=[section for piece in pieces for section in piece.after],
        steps=[working for piece in pieces for working in piece.steps],
    )
