"""Every line of every page is true, and the marker that says so notices a line that is not."""

from dataclasses import replace

import pytest
import sympy as sp

from gaussdsl.symbolic.document import Equation, IntegralTerm, LimitTerm, Of, Section, say
from tests.symbolic.catalogue import CONJUGATE, PLATES, SCALES, WORKED_ONLY
from tests.symbolic.marking import Marker, assert_true
from tests.symbolic.test_formulas import prepared

m0, v0, s2, z, y = sp.symbols("m0 v0 s2 z y")
MEAN = (s2 * m0 + v0 * y) / (s2 + v0)
PRIOR, LIKELIHOOD, POSTERIOR = Of("p", [z]), Of("p", [y], [z]), Of("p", [z], [y])
LINES = [
    Equation(Of("E", [z], [y]), MEAN),
    Equation(POSTERIOR, PRIOR * LIKELIHOOD, relation="∝"),
    Equation(LIKELIHOOD, sp.exp(-((y - z) ** 2) / (2 * s2)), relation="∝", varying=(z,)),
    Equation(Of("p", [y]), IntegralTerm(PRIOR * LIKELIHOOD, z)),
    Equation(LimitTerm(MEAN, v0, sp.oo), y),
]


def marks_of(line):
    marker = Marker("z ~ N(m0, v0); y ~ N(z, s2)", {"m0": 1, "v0": 4, "s2": 2, "y": 3}, seed=0)
    _, typesetter = marker.formulas._document(steps=False)
    sections = [Section(say("Model")), Section(say("Trial"), [say("A claim.").claiming(line)])]
    return marker.marks(sections, typesetter)


@pytest.mark.parametrize("line", LINES, ids=lambda line: str(line.left))
def test_the_marker_tells_true_from_false(line):
    assert marks_of(line).true == 1
    assert len(marks_of(replace(line, right=line.right**2)).false) == 1


# With no data there is nothing to mark at, and once y is left out `run` has no label to put for a bare j.
CATALOGUE = PLATES + SCALES + CONJUGATE + WORKED_ONLY
MARKED = [(text, own) for text, own in CATALOGUE if own and "N(j," not in text]


@pytest.mark.parametrize(("text", "own"), MARKED, ids=lambda x: x if isinstance(x, str) else "")
def test_every_line_of_the_catalogue_is_true(text, own):
    assert_true(*prepared(text, own))
