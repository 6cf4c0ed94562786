"""Values for random variables from their priors alone, parents first: their means, or ancestral draws."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.errors import UnsolvableError
from gaussdsl.families.law import rounded
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.marginals.segments import law_of
from gaussdsl.program import Draw

INDEFINITE = -1e-9  # an eigenvalue of a correlation matrix, over its side, that rounding cannot explain


class AncestralEvaluator(Evaluator, ABC):
    """Works out each `sampled` variable when it is first read, from its statement and its parents."""

    def __init__(self, layout: Layout, values: Mapping[str, Value], sampled: Set[str]) -> None:
        super().__init__(layout, values, tolerant=True)
        self.sampled = sampled

    @abstractmethod
    def value_of(self, cases: Cases, side: int) -> Floats:
        """(batch, cases, ...), with `side` numbers for each case: those of all its targets, end to end."""

    def builds(self, name: str) -> bool:
        return name in self.sampled or super().builds(name)

    def produce(self, piece: Piece, scope: Scope) -> Sequence[Value]:
        if not isinstance(piece.statement, Draw):
            return super().produce(piece, scope)
        cases = Cases(piece, self)
        shapes = [self.layout.shape(target.name)[len(piece.box) :] for target in cases.draw.targets]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        values = self.value_of(cases, int(ends[-1]))
        parts = np.split(values.reshape(len(values), cases.count, ends[-1]), ends[:-1], axis=2)
        return [part.reshape(len(part), *scope.shape, *own) for part, own in zip(parts, shapes, strict=True)]


class PriorMeans(AncestralEvaluator):
    """With each `latent` variable that has no value at its location given its parents, or else at 1."""

    def __init__(self, given: Evaluator, latent: Set[str]) -> None:
        chains = latent & given.program.recursive.keys()  # too slow to follow step by step
        values = {name: np.ones((1, *given.layout.shape(name))) for name in chains} | given.values
        super().__init__(given.layout, values, latent - values.keys())
        self.varied = given.varied.union(self.sampled)

    def value_of(self, cases: Cases, side: int) -> Floats:
        if len(cases.draw.targets) > 1 or cases.family.flat:
            return np.ones((1, cases.count, side))
        mean = cases.params.get("loc", cases.params.get("mean"))
        if mean is None:
            mean = law_of(cases.family, cases.params, cases.count).mean
        return np.broadcast_to(np.where(np.isfinite(mean), mean, 1), (len(mean), cases.count, *cases.own))


class PriorDraws(AncestralEvaluator):
    """With `count` draws of each `sampled` variable as the batch."""

    def __init__(
        self,
        layout: Layout,
        values: Mapping[str, Value],
        sampled: Set[str],
        rng: np.random.Generator,
        count: int,
    ) -> None:
        super().__init__(layout, values, sampled)
        self.rng, self.count = rng, count

    def value_of(self, cases: Cases, side: int) -> Floats:
        return rounded(self.draw_logged(cases, side))

    def draw_logged(self, cases: Cases, side: int) -> Floats:
        if cases.family.normal:
            return self._normal(cases, side)
        law = law_of(cases.family, cases.params, cases.count, self.count)
        if not law.proper.all():
            cause = f"{cases.name} has an improper prior, so it cannot be drawn"
            raise UnsolvableError(cause, cases.draw.span)
        return law.draw_logged(self.rng, 1)[0]

    def _normal(self, cases: Cases, side: int) -> Floats:
        """A covariance may be singular, so its square root comes from the correlations' eigenvectors."""
        mean, var = cases.params["mean"], cases.params["var"]
        mean = mean.reshape(*mean.shape[:2], -1)
        noise = self.rng.standard_normal((self.count, cases.count, side))
        if var.ndim < 4:
            return mean + np.sqrt(var.reshape(*var.shape[:2], -1)) * noise
        sd = np.sqrt(np.abs(np.linalg.diagonal(var)))
        scale = np.where(sd > 0, sd, 1)
        values, vectors = np.linalg.eigh(var / scale[..., None] / scale[..., None, :])
        if values.min() < INDEFINITE * side:
            cause = "this covariance is not positive semi-definite"
            raise UnsolvableError(cause, cases.draw.operands[1].span)
        return mean + sd * (vectors @ (np.sqrt(values.clip(0)) * noise)[..., None])[..., 0]
