"""The output of `check`: a plan in words."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from gaussdsl.compiler import ConjugateBlock, GaussianBlock, KnownBlock, Part, Plan
from gaussdsl.errors import listed, worded
from gaussdsl.present.output import Heading, PageItem
from gaussdsl.present.results import comparison
from gaussdsl.present.shown import Shown
from gaussdsl.present.words import observed
from gaussdsl.program import Statement
from gaussdsl.program.forms import Affinity

if TYPE_CHECKING:
    from gaussdsl.binding.bound import Bound

ALL = 50  # names in one list
KINDS = {"positive": "a positive number", "real": "a real number", "covariance": "a covariance matrix"}


class Outline(Shown, Plan):
    """With the `problem` that it was made for, it also counts the observed values."""

    bound: Bound | None = None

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
            yield observed(bound.counts)
        else:
            yield f"Observed, going by the text alone: {listed(seen, ALL)}."
        inputs = [name for name in program.inputs if name != "pi"]
        if inputs:
            needed = f"Inputs needed, from data or {worded('--set', 'by name')}"
            which = "Inputs, all given" if bound else needed
            yield f"{which}: {listed(inputs, ALL)}."
        else:
            yield "No inputs are needed."
        if self.reported:
            yield f"Reported: {listed(self.reported, ALL)}."

    def _part(self, part: Part) -> Iterator[str]:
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
        for block, describe in part.solvers(words):
            yield from describe(block, part, exact)

    def _gaussian(self, block: GaussianBlock, part: Part, exact: str) -> Iterator[str]:
        if names := self._unknown(block.members, part):
            yield f"{names}: {exact}. A linear Gaussian graph{_constraints(block)}."

    def _known(self, block: KnownBlock, part: Part, exact: str) -> Iterator[str]:
        for draw in block.draws:
            if names := self._unknown((target.name for target in draw.targets), part):
                yield f"{names}: {exact}. No data bears on {_quoted(draw)}."

    def _conjugate(self, block: ConjugateBlock, part: Part, exact: str) -> Iterator[str]:
        prior = f"{block.name}: {exact}. Its {block.conjugacy.prior.name} prior is conjugate to"
        children = [_quoted(child.draw) for child in block.children]
        if block.scaled:
            children.append(f"the scale of {listed(block.scaled.members, ALL)}")
        yield f"{prior} {listed(children)}." if children else f"{block.name}: {exact}. It keeps its prior."
        predicted = (target.name for child in block.children for target in child.draw.targets)
        if names := self._unknown(predicted, part):
            yield f"{names}: {exact}. The predictive of that conjugate pair."
        if block.scaled and (names := self._unknown(block.scaled.members, part)):
            program = f"A linear Gaussian graph{_constraints(block.scaled)}"
            yield f"{names}: {exact}. {program} with the unknown scale {block.name}, so Student t."

    def _questions(self) -> Iterator[str]:
        program, solved = self.program, {name for part in self.parts for name in part.names}
        if self.bound and self.bound.missing:
            yield f"{listed(self.bound.missing, ALL)}: each value that is not observed gets its predictive."
        if self.sampled:
            yield f"{listed(self.sampled, ALL)}: numerical. Predicted by draws, as no rule covers it."
        integrated = {name for part in self.parts for name in part.integrated}
        latent = program.random - self.signature.observed - integrated
        for name in (name for name in self.reported if name in program.derived - solved):
            whole = replace(program.variables[name].statements[0].targets[0], subscripts=())
            unknown = program.parents(name) & latent
            if comparison(program, name):
                yield f"{name}: a probability, in closed form or by quadrature, or failing those by draws."
            elif not unknown:
                yield f"{name}: worked out from {listed(sorted(program.parents(name)))}."
            elif all(Affinity(program, latent, logs).fault(whole) for logs in (True, False)):
                yield f"{name}: numerical. Found by draws, as it is not linear in {listed(sorted(unknown))}."
            else:
                yield f"{name}: follows from {listed(sorted(unknown))}, in which it is linear."

    def _unknown(self, names: Iterable[str], part: Part) -> str:
        known = {*self.signature.observed, *part.integrated}
        return listed((name for name in dict.fromkeys(names) if name not in known), ALL)


def _constraints(block: GaussianBlock) -> str:
    return f", under {listed(map(_quoted, block.constraints))}" if block.constraints else ""


def _quoted(statement: Statement) -> str:
    return f"{' '.join(statement.span.text.split())} (line {statement.span.line})"
