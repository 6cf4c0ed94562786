"""Statements whose parameters are all known. What is observed adds its log density to the evidence, and
the rest keeps its prior.
"""

from collections.abc import Iterable, Sequence, Set

import numpy as np

from gaussdsl.arrays import Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.compiler import KnownBlock
from gaussdsl.errors import UnsolvableError
from gaussdsl.families import NUMPY, ClosedForm
from gaussdsl.numeric.blocks.cases import Cases, of_cases, pieces_of
from gaussdsl.numeric.blocks.solved import BlockPosterior, BlockSolver, Drawn
from gaussdsl.numeric.marginals.segments import Segment, draw_from, law_of, picked
from gaussdsl.program import Draw


class KnownPosterior(BlockPosterior):
    """Of some pieces of statements, in which the `known` names have values."""

    def __init__(self, pieces: Sequence[Cases], known: Set[str]) -> None:
        self.log_evidence = np.zeros(1)
        self._predicted: list[tuple[Cases, Ints, ClosedForm]] = []
        self._segments: list[Segment] = []
        self.observed = [cases for cases in pieces if cases.name in known]
        count = 0
        for cases in pieces:
            unknown = self._observe(cases) if cases.name in known else np.arange(cases.count)
            if unknown is not None:
                law = law_of(cases.family, of_cases(cases.params, unknown), len(unknown))
                require_proper(law, cases.name, cases.draw, cases.evaluator)
                clusters = count + np.arange(len(unknown))  # all differ, as the cases are independent
                self._predicted.append((cases, unknown, law))
                self._segments.append(cases.predictive(law, unknown, clusters))
                count += len(unknown)

    def _observe(self, cases: Cases) -> Ints | None:
        """Add the observed cases to the evidence, and return the others if there are any."""
        y, missing = cases.values(cases.params)
        log_density = cases.total(cases.family.log_density(NUMPY, y, **cases.params), missing)
        self.log_evidence = np.where(cases.valid, self.log_evidence + log_density, -np.inf)
        return np.flatnonzero(missing) if missing is not None and missing.any() else None

    def segments(self) -> list[Segment]:
        return self._segments

    def draw(self, rng: np.random.Generator, members: Ints) -> Iterable[Drawn]:
        for cases, unknown, law in self._predicted:
            if cases.applies is None:
                values = draw_from(law, rng, members)
            else:
                values = cases.draw_branch(picked(law, members % law.shape[0]), unknown, members, rng)
            yield cases.name, cases.elements[unknown], values


class KnownSolver(BlockSolver):
    def __init__(self, bound: Bound, block: KnownBlock, hypers: Set[str]) -> None:
        super().__init__(bound, block, hypers)
        self.pieces = [piece for draw in block.draws for piece in pieces_of(bound, draw)]
        for piece in filter(bound.totals, self.pieces):
            cause = "these rows were summarised for a conjugate prior that is now integrated instead"
            fix = "run it from Python, on all the data as one data frame"
            raise UnsolvableError(cause, piece.statement.span, fix)

    def solve(self, evaluator: Evaluator) -> KnownPosterior:
        pieces = [Cases(piece, evaluator) for piece in self.pieces]
        return KnownPosterior(pieces, known={*self.bound.observed, *self.hypers})


def require_proper(law: ClosedForm, what: str, draw: Draw, evaluator: Evaluator) -> None:
    """Refuse an improper posterior, unless other values of the hyperparameters might mend it."""
    if not law.proper.all() and not evaluator.program.depends(*draw.operands) & evaluator.varied:
        at = np.unravel_index(law.proper.argmin(), law.proper.shape)
        params = ", ".join(f"{key}={np.round(value[at], 12)}" for key, value in law.shown.items())
        cause = f"the posterior of {what} is improper: it is {law.family.name}({params})"
        raise UnsolvableError(cause, draw.span, "use a proper prior, or give more data")


def improper_priors(bound: Bound, names: Iterable[str]) -> list[Cases]:
    """The pieces of these variables' priors that are improper."""
    program = bound.program
    latent = [name for name in names if name in program.random and name not in bound.observed]
    draws = [draw for name in latent for draw in program.variables[name].draws]
    roots = [draw for draw in draws if not (draw.distribution.normal or program.depends(*draw.operands))]
    priors = [Cases(piece, bound.evaluator) for draw in roots for piece in pieces_of(bound, draw)]
    return [cases for cases in priors if not law_of(cases.family, cases.params, cases.count).proper.all()]
