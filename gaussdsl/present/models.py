"""The outputs about whole models: of `check`, a plan in words, and of `compare`, a ranking by evidence."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.compiler import (
    ConjugateBlock,
    ConstraintBlock,
    FiniteBlock,
    GaussianBlock,
    GroupedBlock,
    KnownBlock,
    Part,
    Plan,
)
from gaussdsl.errors import listed, worded
from gaussdsl.numeric.queries.bayes_factors import ModelComparison
from gaussdsl.present.formats import Displayable, Heading, PageItem, page_table
from gaussdsl.present.output import Record, Sheet
from gaussdsl.present.words import counted, exponential, observed_sentence, probability, three_decimals
from gaussdsl.program import Statement
from gaussdsl.program.display import event_text, is_linear_in, is_read_row_by_row

if TYPE_CHECKING:
    from pandas import DataFrame

NAMES = 50  # the most in one list
KINDS = {"positive": "a positive number", "real": "a real number", "covariance": "a covariance matrix"}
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
        finite = [name for name in part.integrated if name in self.program.finite]
        how = ", one group at a time" if part.plate else ""
        if continuous := [name for name in part.integrated if name not in finite]:
            why = "; ".join(part.reasons)
            yield f"{listed(continuous)}: numerical. Integrated out by quadrature{how}, because {why}."
        if finite:
            exact = _exact_given([name for name in part.hyperparameters if name not in finite])
            summed = f"Summed out by enumeration of {self._values(finite, part)}{how}"
            below = f"What depends on {listed(finite, NAMES, last='or')} is a mixture over those"
            yield f"{listed(finite, NAMES)}: {exact}. {summed}. {below}."
        exact = _exact_given(part.hyperparameters)
        words: dict[type, Callable[..., Iterator[str]]]
        words = {GaussianBlock: self._gaussian, ConjugateBlock: self._conjugate, KnownBlock: self._known}
        words |= {FiniteBlock: self._finite, GroupedBlock: self._grouped, ConstraintBlock: self._constraints}
        for block, describe in part.solvers(words):
            yield from describe(block, part, exact)

    def _values(self, names: Sequence[str], part: Part) -> str:
        """`its 6 values`, or `their joint values`. They are counted only with data."""
        is_one = len(names) == 1 and not self.program.rank(names[0])
        noun = "value" if is_one or (part.plate and len(names) == 1) else "joint value"
        count = math.prod(dict(self.signature.finite)[name] for name in names)
        words = counted(count, noun) if self.bound and not part.plate else f"{noun}s"
        return f"{'their' if names[1:] else 'its'} {words}"

    def _gaussian(self, block: GaussianBlock, part: Part, exact: str) -> Iterator[str]:
        if names := self._unknown(block.members, part):
            yield f"{names}: {exact}. {_graph(block)}."

    def _finite(self, block: FiniteBlock, part: Part, exact: str) -> Iterator[str]:
        how, hidden = "", listed(block.hidden, NAMES)
        if not self.program.recursive.keys().isdisjoint(block.hidden):
            how = " along the lag, which is the forward-backward recursion"
        elif is_read_row_by_row(self.program, block.hidden, block.names):
            how = ", one row or group at a time"
        yield f"{hidden}: {exact}. Summed out by variable elimination{how}."
        complete = self.signature.observed.difference(self.bound.missing if self.bound else ())
        known = {*complete, *block.hidden, *part.integrated}
        if predicted := [name for name in block.names if name not in known]:
            yield f"{listed(predicted, NAMES)}: {exact}. Predicted as a mixture over the values of {hidden}."

    def _grouped(self, block: GroupedBlock, part: Part, exact: str) -> Iterator[str]:
        yield from self._finite(block, part, exact)
        if names := self._unknown((name for each in block.below for name in each.names), part):
            yield f"{names}: {exact}. In each group, a mixture over the values of {block.finite}."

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
        mixed = {name for block in self.blocks_of(FiniteBlock) for name in block.names}
        if missing := self.bound and [name for name in self.bound.missing if name not in mixed]:
            yield f"{listed(missing, NAMES)}: each value that is not observed gets its predictive."
        if self.sampled:
            yield f"{listed(self.sampled, NAMES)}: numerical. Predicted by draws, as no rule covers it."
        latent = program.random - self.signature.observed - self.integrated
        for name in (name for name in self.reported if name in program.derived - solved):
            unknown = program.parents(name) & latent
            read = program.parents(name) & (latent | self.integrated)
            if read and read <= program.finite:
                unless = "" if read <= self.integrated else ", or by draws if they are too many"
                yield f"{name}: found by a sum over the values of {listed(sorted(read))}{unless}."
            elif event_text(program, name):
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


def _exact_given(names: Sequence[str]) -> str:
    return f"exact given {listed(names, NAMES)}" if names else "exact"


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
            rows.append([name, three_decimals(evidence), exponential(log_factor), chance])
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
