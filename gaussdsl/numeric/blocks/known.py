"""Statements whose parameters are all known: a likelihood, an untouched prior, or both."""

from collections.abc import Iterable, Iterator, Sequence, Set

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.compiler import KnownBlock
from gaussdsl.errors import UnsolvableError
from gaussdsl.families import NUMPY, ClosedForm
from gaussdsl.numeric.blocks.cases import Cases, chosen
from gaussdsl.numeric.blocks.solved import Drawn
from gaussdsl.numeric.marginals.segments import Segment, draw_from, law_of
from gaussdsl.program import Draw


class KnownSolver:
    def __init__(self, bound: Bound, block: KnownBlock, hypers: Set[str]) -> None:
        self.known = {*bound.observed, *hypers}
        self.pieces = [p for d in block.draws for p in bound.pieces(d.targets[0].name) if p.statement is d]
        for piece in filter(bound.totals, self.pieces):
            cause = "these rows were summarised for a conjugate prior that is now integrated instead"
            fix = "run it from Python, on all the data as one data frame"
            raise UnsolvableError(cause, piece.statement.span, fix)

    def solve(self, evaluator: Evaluator) -> "KnownPosterior":
        return KnownPosterior([Cases(piece, evaluator) for piece in self.pieces], self.known)


class KnownPosterior:
    normal = None

    def __init__(self, pieces: Sequence[Cases], known: Set[str]) -> None:
        self.log_evidence: Floats = np.zeros(1)
        self._segments, count = [], 0
        for cases in pieces:
            params, unknown = cases.params, None
            if cases.name in known:
                y, unknown = cases.values(params)
                log_density = cases.total(cases.family.log_density(NUMPY, y, **params), unknown)
                self.log_evidence = np.where(cases.valid, self.log_evidence + log_density, -np.inf)
                if unknown is None or not unknown.any():
                    continue
            which = np.arange(cases.count) if unknown is None else np.flatnonzero(unknown)
            law = law_of(cases.family, chosen(params, which), len(which))
            require_proper(law, cases.name, cases.draw, cases.evaluator)
            ties = count + np.arange(len(which))
            self._segments.append(Segment(cases.name, cases.elements[which], law, ties))
            count += len(which)

    def segments(self) -> Iterator[Segment]:
        return iter(self._segments)

    def draw(self, rng: np.random.Generator, worlds: Ints) -> Iterator[Drawn]:
        return ((s.name, s.elements, draw_from(s.law, rng, worlds)) for s in self._segments)


def require_proper(law: ClosedForm, what: str, draw: Draw, evaluator: Evaluator) -> None:
    if not law.proper.all() and not evaluator.layout.program.depends(*draw.operands) & evaluator.varied:
        at = np.unravel_index(law.proper.argmin(), law.proper.shape)
        params = ", ".join(f"{key}={np.round(value[at], 12)}" for key, value in law.shown.items())
        cause = f"the posterior of {what} is improper: it is {law.family.name}({params})"
        raise UnsolvableError(cause, draw.span, "use a proper prior, or give more data")


def improper_priors(bound: Bound, names: Iterable[str]) -> list[Cases]:
    """The pieces of these variables' priors that are improper."""
    program, found = bound.program, []
    for name in (name for name in names if name in program.random and name not in bound.observed):
        for piece in bound.layout.pieces(name):
            draw = piece.statement
            if (
                isinstance(draw, Draw)
                and not draw.distribution.normal
                and not program.depends(*draw.operands)
            ):
                found.append(Cases(piece, bound.evaluator))
    return [cases for cases in found if not law_of(cases.family, cases.params, cases.count).proper.all()]
