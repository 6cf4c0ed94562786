"""A conjugate block: the totals of its children's statistics, put through the prior's record."""

from dataclasses import replace
from functools import partial

import sympy as sp

from gaussdsl.compiler import Child, ConjugateBlock
from gaussdsl.families import Distribution
from gaussdsl.program import Draw
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.conjugate.kernels import conjugate_steps
from gaussdsl.symbolic.document import (
    Answer,
    BlockFormulas,
    DistributionTerm,
    Equation,
    Line,
    Of,
    Section,
    say,
)
from gaussdsl.symbolic.gaussian.evidence import square
from gaussdsl.symbolic.gaussian.normals import renewed
from gaussdsl.symbolic.gaussian.pooling import count, named_total
from gaussdsl.symbolic.gaussian.solved import Solved, log_base
from gaussdsl.symbolic.linear import Grouping
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.ops import Symbols, density, describe, moments_shown, over_categories
from gaussdsl.symbolic.reading.missing import presence
from gaussdsl.symbolic.reading.translation import Translator
from gaussdsl.symbolic.terms import NEW, ONE, ZERO, NoFormula, Plate, Term


class Update:
    def __init__(
        self, block: ConjugateBlock, known: frozenset[str], model: Translator, scaled: Solved | None
    ) -> None:
        self.block, self.known, self.model, self.names = block, known, model, model.names
        self.seen, self.conjugacy = model.seen(known), block.conjugacy
        draw, *others = model.program.variables[block.name].draws
        if others or len(draw.indices) < len(draw.targets[0].subscripts):
            raise NoFormula(
                f"{block.name} is defined in pieces, so that no one formula fits all its elements"
            )
        self.plate, self.theta = model.plate(draw), model.term(draw.targets[0])
        self.categories, self.prior = over_categories(draw, model)
        self.ops = Symbols(self.names, self.categories, self.plate, tm.shape(self.theta)[0])
        if case := draw.distribution.special_case:
            self.prior = case.convert(self.ops, **self.prior)
        self.totals, self.base = [ZERO for _ in self.conjugacy.totals], ZERO
        for child in block.children:
            if child.draw.targets[0].name in known:
                self._absorb(child)
        if scaled:
            self._absorb_squares(scaled)
        self.family, self.written = self.conjugacy.update(self.ops, self.prior, tuple(self.totals))
        self.posterior = {key: self._parameter(key, value) for key, value in self.written.items()}

    def _parameter(self, key: str, value: Term) -> Term:
        """A posterior parameter is named after the prior's, with a prime."""
        own, plate = tm.base(self.prior.get(key, ONE)), self.plate + self.categories
        if value.is_Number:
            return value
        if own.is_Symbol:
            stem = own.name.removesuffix("0").removesuffix("_") or own.name
        else:
            stem = {"shape": "a", "rate": "b", "df": "nu", "minimum": "m", "loc": "mu", "shift": "s"}.get(
                key, key
            )
            stem = stem if stem != "scale" else "b" if value.is_commutative else "Psi"
        return self.names.define(
            stem, value, "", plate, mark="prime", tags=["", self.block.name], symmetric=True
        )

    def _arguments(self, child: Child) -> tuple[Term, Term, dict[str, Term]]:
        """The element of the parent, its multiplier, and the child's other parameters."""
        model, draw, pair = self.model, child.draw, child.pair
        if model.program.variables[draw.targets[0].name].statements[1:]:
            raise NoFormula(f"{draw.targets[0].name} is defined in pieces")
        parent = model.term(child.parent)
        c = tm.put(model.term(draw.params[pair.parameter]), {parent: ONE}) if pair.multiplier else ONE
        if not c.is_commutative or tm.base(parent).name in {s.name for s in c.free_symbols}:
            raise NoFormula(f"{self.block.name} is read whole")
        return parent, c, {key: model.parameter(draw, key) for key in pair.others}

    def _absorb(self, child: Child) -> None:
        parent, c, other = self._arguments(child)
        target, plate = child.draw.targets[0], self.model.plate(child.draw)
        y, present = self.model.term(target), presence(self.model, target.name, plate)
        y = y if y.is_commutative else tm.entry(y, *tm.indices(self.categories))
        self.base += tm.total(_kept(child.pair.log_base(self.ops, y, c, **other), present), plate)
        grouping = Grouping(plate, parent, self.plate)
        present = tm.put(present, grouping.renaming)
        for k, term in enumerate(child.pair.statistics(self.ops, y, c, **other)):
            term = tm.put(term, grouping.renaming)
            if self.conjugacy.combine[k] == "max":
                largest = grouping.selector * present * term
                for each in grouping.over:
                    largest = tm.Greatest(largest, *each)
                self.totals[k] = self.ops.maximum(self.totals[k], largest) if self.totals[k] else largest
            else:
                self.totals[k] += sp.Add(
                    *(self._summed(part, present, grouping) for part in sp.Add.make_args(term))
                )

    def _summed(self, term: Term, present: Term, grouping: Grouping) -> Term:
        left, middle, _ = tm.separate(tm.put(term, grouping.within), grouping.over)
        if middle == 1:
            return left * count(grouping, present, self.plate, self.names, self.block.name)
        plain = isinstance(middle, tm.At | tm.Delta)
        value = grouping.total(present * middle if plain else _kept(middle, present))
        if self.categories:
            return left * named_total(
                value, "n", "the count in the category", self.plate + self.categories, self.names
            )
        if self.plate and isinstance(value, tm.Total):
            words = say("the total of {} in the group", middle)
            return left * self.names.define(
                tm.base(middle).name if plain else "T", value, words, self.plate, mark="total" * plain
            )
        return left * value

    def _absorb_squares(self, scaled: Solved) -> None:
        """The Gaussian rows, at unit scale, leave degrees of freedom and a sum of squares."""
        evidence, matrix = scaled.evidence, not self.theta.is_commutative

        def by_group(term: Term, plate: Plate, scale: Term) -> Term:
            if scale is None and self.plate:
                raise NoFormula("a constraint spans groups whose variances differ")
            grouping = Grouping(plate, scale or self.theta, self.plate)
            term = tm.put(term, grouping.renaming)
            left, middle, right = tm.separate(term, grouping.over)
            if middle == 1 or tm.base(middle) in self.names.masks:
                return count(grouping, middle, self.plate, self.names, self.block.name) * left * right
            return grouping.total(term)

        dof = sp.Add(
            *(
                by_group(c.count * (1 if matrix else c.size), c.plate, c.scale)
                for c in evidence.constants
                if c.count
            )
        )
        squares = ZERO
        for row in evidence.squares:
            error = row.error.constant
            if matrix and (not row.weight.is_commutative or row.size == 1 or evidence.log_det.has(tm.LogDet)):
                raise NoFormula("a mean mixes the components of a vector whose covariance is unknown")
            term = row.weight * self.ops.outer(error, error) if matrix else square(error, row.weight)
            squares += by_group(term, row.plate, row.scale)
        words = "the scatter matrix" if matrix else "the sum of squares"
        squares = self.names.define("S" if matrix else "Q", squares, words, self.plate, symmetric=True)
        assert self.conjugacy.from_squares
        added = self.conjugacy.from_squares(self.ops, dof, squares)
        self.totals = [total + more for total, more in zip(self.totals, added, strict=True)]
        self.base += log_base(evidence, scaled.system.jacobian)

    def at(self, element: Term) -> dict[str, Term]:
        """The posterior parameters of one element."""
        places = dict(zip(tm.indices(self.plate), tm.subscripts(element), strict=False))
        return {key: tm.put(value, places) for key, value in self.posterior.items()}

    def student(self, element: Term) -> tuple[Term, Term]:
        assert self.conjugacy.student
        return self.conjugacy.student(self.ops, self.at(element))

    def solution(self) -> BlockFormulas:
        theta, plate = self.theta, self.plate + self.categories
        element = tm.entry(theta, *tm.indices(self.categories)) if self.categories else theta
        answer = describe(Answer(self.block.name, element, plate), self.family, self.posterior, self.ops)
        law = Equation(
            Of("", (theta,), self.seen),
            DistributionTerm(self.family.name, self.posterior),
            relation="~",
            plate=plate,
        )
        answer.lines = [law, *moments_shown(answer, self.seen, self.names, self._blend(answer))]
        evidence = self._evidence()
        found = BlockFormulas(
            [answer], self.base + tm.total(evidence, self.plate) if any(self.totals) else self.base
        )
        if any(self.totals):
            found.steps = [
                partial(
                    conjugate_steps,
                    element,
                    self.conjugacy.prior,
                    self.prior,
                    law,
                    self.written,
                    self.categories,
                    self.names,
                )
            ]
        for child in self.block.children:
            if child.draw.targets[0].name not in self.known:
                found.answers.append(self._predictive(child, {}))
            elif child.draw.targets[0].name in self.model.program.leaves and not child.pair.single:
                found.after += self._new(child)
        return found

    def _evidence(self) -> Term:
        """Worked on bare symbols, so that it can be collected and put in the posterior's names."""
        values = [*self.prior.values(), *self.totals]
        generic = [sp.Dummy() if v.is_commutative and v != 0 and not self.categories else v for v in values]
        prior = dict(zip(self.prior, generic, strict=False))
        evidence = self.conjugacy.log_evidence(self.ops, prior, tuple(generic[len(prior) :]))
        evidence = tm.collected(evidence)
        updated = self.conjugacy.update(self.ops, prior, tuple(generic[len(prior) :]))[1]
        named = {
            v: self.posterior[key]
            for key, v in updated.items()
            if not v.is_Number and v not in prior.values()
        }
        return tm.put(tm.put(evidence, named), dict(zip(generic, values, strict=True)))

    def _blend(self, answer: Answer) -> list[Line]:
        """The mean is a ratio to which the data adds above and below, and so a weighted average."""
        if answer.mean is None or self.family is not self.conjugacy.prior or not any(self.totals):
            return []
        ops, generic = (
            Symbols(self.names, side=tm.shape(self.theta)[0]),
            {key: sp.Dummy() for key in self.prior},
        )
        sides = sp.fraction(tm.usual(self.family.mean(ops, **generic)))
        if self.categories:
            ends = [
                (p, sp.Add(*map(self.ops.total, sp.Add.make_args(p))))
                for p in (*self.prior.values(), *self.written.values())
            ]
        elif sides[1] != 1 and all(
            term.as_coeff_Mul()[1] in (1, *generic.values())
            for side in sides
            for term in sp.Add.make_args(side)
        ):
            ends = [
                tuple(tm.put(side, {generic[k]: p[k] for k in p}) for side in sides)
                for p in (self.prior, self.written)
            ]
        else:
            return []
        (above, below), (new_above, new_below) = ends
        if below.is_nonpositive or new_below == below:
            return []
        how: dict[str, Term] = {"plate": self.plate, "tags": ["", "0"], "kind": Kind.WEIGHT}
        weight = self.names.define("w", below / new_below, "the weight of the prior", **how)
        ratio, words = tm.cleared((new_above - above) / (new_below - below)), "the data's own estimate"
        estimate = self.names.define(
            self.block.name, ratio, words, answer.plate, mark="tilde", symmetric=True
        )
        self.names.average(estimate, self.block.name, ratio)
        blend = tm.Ordered(
            weight * tm.Bracketed(above / below), tm.Factors(tm.Bracketed(1 - weight), estimate)
        )
        answer.forms["weighted"] = blend
        return [Equation(None, blend, "a blend of the prior mean and the data")]

    def _predictive(self, child: Child, fresh: dict[Term, Term]) -> Answer:
        draw, model = child.draw, self.model
        parent, c, other = self._arguments(child)
        plate = tuple(each for each in model.plate(draw) if each.symbol not in fresh)
        if fresh and any(isinstance(place, tm.At) for place in tm.subscripts(parent)):
            parent, plate = self.theta, self.plate
        other = {key: renewed(value, fresh) for key, value in other.items()}
        ops = Symbols(self.names, self.categories, plate)
        family, params = child.pair.predictive(ops, self.at(parent), renewed(c, fresh), **other)
        symbol = tm.put(model.term(draw.targets[0]), fresh)
        own = self.categories if family.rank or family.name == "Categorical" else ()
        answer = describe(Answer(draw.targets[0].name, symbol, plate + own), family, params, ops)
        answer.lines = [
            Equation(
                Of("", (symbol,), self.seen),
                DistributionTerm(family.name, params),
                relation="~",
                plate=plate + own,
            )
        ]
        answer.lines += moments_shown(
            replace(answer, mode=None, var=None if fresh else answer.var, params={}), self.seen, self.names
        )
        return answer

    def _new(self, child: Child) -> list[Section]:
        """One more observation, with its own known quantities."""
        draw = child.draw
        kept = tm.subscripts(self.model.term(child.parent))
        fresh = {j: NEW for j in map(sp.Symbol, draw.indices) if j not in kept}
        target = self.model.term(draw.targets[0])
        if not fresh:
            fresh = {target: tm.At(tm.base(target), *tm.subscripts(target), NEW)}
        return [
            Section(say("Predictive for a new {}", tm.base(target)), self._predictive(child, fresh).lines)
        ]


def direct(draw: Draw, known: frozenset[str], model: Translator) -> BlockFormulas:
    """A statement with every parameter known: a term of the evidence, or a prior that no data touches."""
    name, plate, family = draw.targets[0].name, model.plate(draw), draw.distribution
    if model.program.variables[name].statements[1:]:
        raise NoFormula(f"{name} is defined in pieces, so that no one formula fits all its elements")
    if name in known:
        return BlockFormulas(evidence=log_density(draw, model))
    categories, params = over_categories(draw, model)
    symbol = model.term(draw.targets[0])
    answer = describe(
        Answer(name, symbol, plate + categories), family, params, Symbols(model.names, categories, plate)
    )
    answer.lines = [
        Equation(symbol, DistributionTerm(family.name, params), relation="~", plate=plate),
        *moments_shown(answer, (), model.names),
    ]
    return BlockFormulas([answer], ZERO)


def log_density(draw: Draw, model: Translator) -> Term:
    """Summed over the statement's plate."""
    family: Distribution = draw.distribution
    plate, y = model.plate(draw), model.term(draw.targets[0])
    if draw.targets[1:] or model.program.variables[draw.targets[0].name].statements[1:]:
        raise NoFormula(f"{draw.targets[0].name} is defined in pieces")
    categories, params = over_categories(draw, model)
    if family.name == "N" and not y.is_commutative:
        size, var = tm.shape(y)[0], params["var"]
        value = -(size * sp.log(2 * sp.pi) + tm.log_det(var, size) + square(y - params["mean"], 1 / var)) / 2
    else:
        y = tm.entry(y, *tm.indices(categories)) if family.rank == 1 else y
        value = density(family, Symbols(model.names, categories, plate, tm.shape(y)[0]), y, params)
    present = presence(model, draw.targets[0].name, plate)
    return tm.total(_kept(value, present), plate)


def _kept(term: Term, present: Term) -> Term:
    return term if present == 1 or term == 0 else tm.Masked(term, present)
