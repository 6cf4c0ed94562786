"""The outputs about whole models: of `check`, a plan in words, and of `compare`, a ranking by evidence."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.compiler import (
    ConjugateBlock,
    ConstraintBlock,
    FiniteBlock,
    GaussianBlock,
    KnownBlock,
    Part,
    Plan,
)
from gaussdsl.errors import listed, worded
from gaussdsl.numeric.queries.bayes_factors import ModelComparison
from gaussdsl.present.formats import Displayable, Heading, PageItem, page_table
from gaussdsl.present.output import Record, Sheet
from gaussdsl.present.words import number, observed_sentence, probability, three_decimals
from gaussdsl.program import Statement
from gaussdsl.program.display import event_text, is_linear_in

if TYPE_CHECKING:
    from pandas import DataFrame

NAMES = 50  # the most in one list
KINDS = {"positive": "a positive number", "real": "a real number", "covariance": "a covariance matrix"}
LEAST_EXPONENT = -300  # a power of 10 below this is near the end of floating point
LEAST_LOG_FACTOR = -600  # a log Bayes factor below this gives a probability under 1e-260


@dataclass(frozen=True, eq=False, repr=False)
class Outline(Displayable, Plan):
    """A plan in words. With the `bound` model that it was made for, it also counts the observed values."""

    bound: Bound | None

    def page(self) -> Iterator[PageItem]:
        yield from self._given()
        if lines := [*(line for part in self.parts for line in self._part(part)), *self._questions()]:
            yield Heading("How it is solved")
            yield from (f"- {line}" for line in lines)

    def _given(self) -> Iterator[str]:
        program, bound = self.program, self.bound
        seen = [name for name in program.variables if name in self.signature.observed]
        if not seen:
            yield "Nothing is observed."
        elif bound:
            yield observed_sentence(bound.counts)
        else:
            yield f"Observed, going by the text alone: {listed(seen, NAMES)}."
        inputs = listed((name for name in program.inputs if name != "pi"), NAMES)
        if not inputs:
            yield "No inputs are needed."
        elif bound:
            yield f"Inputs, all given: {inputs}."
        else:
            yield f"Inputs needed, from data or {worded('--set', 'by name')}: {inputs}."
        if self.reported:
            yield f"Reported: {listed(self.reported, NAMES)}."

    def _part(self, part: Part) -> Iterator[str]:
        """A part's hyperparameters, and then each of its blocks, which is exact given those."""
        for fit in part.fitted:
            kind = KINDS.get(fit.kind) or f"a number in {'..'.join(end.span.text for end in fit.bounds)}"
            yield f"{fit.name}: numerical. It is fitted by maximum evidence, as {kind}."
        if part.integrated:
            names, why = listed(part.integrated), "; ".join(part.reasons)
            how = ", one group at a time" if part.plate else ""
            yield f"{names}: numerical. Integrated out by quadrature{how}, because {why}."
        exact = f"exact given {listed(part.hyperparameters)}" if part.hyperparameters else "exact"
        words: dict[type, Callable[..., Iterator[str]]]
        words = {GaussianBlock: self._gaussian, ConjugateBlock: self._conjugate, KnownBlock: self._known}
        words |= {FiniteBlock: self._finite, ConstraintBlock: self._constraints}
        for block, describe in part.solvers(words):
            yield from describe(block, part, exact)

    def _gaussian(self, block: GaussianBlock, part: Part, exact: str) -> Iterator[str]:
        if names := self._unknown(block.members, part):
            yield f"{names}: {exact}. {_graph(block)}."

    def _finite(self, block: FiniteBlock, part: Part, exact: str) -> Iterator[str]:
        yield f"{listed(block.hidden, NAMES)}: {exact}. Summed out by variable elimination."

    def _constraints(self, block: ConstraintBlock, part: Part, exact: str) -> Iterator[str]:
        yield f"The prior is restricted to {listed(map(_quoted, block.tested + block.linear))}."

    def _known(self, block: KnownBlock, part: Part, exact: str) -> Iterator[str]:
        for draw in block.draws:
            if names := self._unknown((target.name for target in draw.targets), part):
                yield f"{names}: {exact}. No data bears on {_quoted(draw)}."

    def _conjugate(self, block: ConjugateBlock, part: Part, exact: str) -> Iterator[str]:
        family = self.program.variables[block.name].family
        prior = f"{block.name}: {exact}. Its {family.name} prior is conjugate to"
        children = [_quoted(child.draw) for child in block.children]
        if block.scaled:
            children.append(f"the scale of {listed(block.scaled.members, NAMES)}")
        yield f"{prior} {listed(children)}." if children else f"{block.name}: {exact}. It keeps its prior."
        predicted = (target.name for child in block.children for target in child.draw.targets)
        if names := self._unknown(predicted, part):
            yield f"{names}: {exact}. The predictive of that conjugate pair."
        if block.scaled and (names := self._unknown(block.scaled.members, part)):
            graph = _graph(block.scaled)
            yield f"{names}: {exact}. {graph} with the unknown scale {block.name}, so Student t."

    def _questions(self) -> Iterator[str]:
        """The predictions and the derived quantities, which belong to no part."""
        program, solved = self.program, {name for part in self.parts for name in part.names}
        if self.bound and self.bound.missing:
            yield f"{listed(self.bound.missing, NAMES)}: each value that is not observed gets its predictive."
        if self.sampled:
            yield f"{listed(self.sampled, NAMES)}: numerical. Predicted by draws, as no rule covers it."
        latent = program.random - self.signature.observed - self.integrated
        for name in (name for name in self.reported if name in program.derived - solved):
            unknown = program.parents(name) & latent
            if event_text(program, name):
                yield f"{name}: a probability, in closed form or by quadrature, or failing those by draws."
            elif not unknown:
                yield f"{name}: worked out from {listed(sorted(program.parents(name)))}."
            elif not is_linear_in(program, name, latent):
                yield f"{name}: numerical. Found by draws, as it is not linear in {listed(sorted(unknown))}."
            else:
                yield f"{name}: follows from {listed(sorted(unknown))}, in which it is linear."

    def _unknown(self, names: Iterable[str], part: Part) -> str:
        """A list of those names that a block solves for, which may be empty."""
        known = {*self.signature.observed, *part.integrated}
        return listed((name for name in dict.fromkeys(names) if name not in known), NAMES)


def _graph(block: GaussianBlock) -> str:
    under = f", under {listed(map(_quoted, block.constraints))}" if block.constraints else ""
    return f"A linear Gaussian graph{under}"


def _quoted(statement: Statement) -> str:
    return f"{' '.join(statement.span.text.split())} (line {statement.span.line})"


class Ranking(Displayable, ModelComparison):
    """Models of the same data by their evidence. The arrays are in the order of `names`."""

    def page(self) -> Iterator[PageItem]:
        first, *notes = self.remarks()
        figures = zip(self.names, self.log_evidence, self.log_bayes_factor, self.probability, strict=True)
        rows = []
        for name, evidence, log_factor, p in sorted(figures, key=lambda row: -row[1]):
            chance = probability(p) if log_factor > LEAST_LOG_FACTOR else "< 1e-260"
            rows.append([name, three_decimals(evidence), _exponential(log_factor), chance])
        yield from [first, page_table(["model", "log evidence", "Bayes factor", "probability"], rows), *notes]

    def remarks(self) -> Iterator[PageItem]:
        yield observed_sentence(self.observed)
        yield "Bayes factors are against the best model. The probabilities take the models as equally likely."
        for name, fitted in zip(self.names, self.fitted, strict=True):
            if fitted:
                yield f"{name} fits {listed(fitted)} to this data, which its evidence does not pay for."

    def _figures(self) -> dict[str, Floats]:
        return {
            "log_evidence": self.log_evidence,
            "log_bayes_factor": self.log_bayes_factor,
            "bayes_factor": self.bayes_factor,
            "probability": self.probability,
        }

    def record(self) -> Record:
        columns = (self._figures() | {"fitted": self.fitted}).items()
        models = {name: {key: column[k] for key, column in columns} for k, name in enumerate(self.names)}
        return {"observed": self.observed, "models": models}

    def sheet(self) -> Sheet:
        figures = self._figures()
        return Sheet(["model", *figures], [[list(self.names), *figures.values()]])

    def to_pandas(self) -> DataFrame:
        """A row for each model."""
        return self.sheet().to_pandas().set_index("model")


def _exponential(log: float) -> str:
    """exp(log), even where a float would be 0."""
    exponent = math.floor(log / math.log(10))
    if exponent > LEAST_EXPONENT:
        return number(math.exp(log))
    return f"{math.exp(log - exponent * math.log(10)):.3g}e{exponent}"
