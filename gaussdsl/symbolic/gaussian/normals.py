"""A solved Gaussian block, written up: its variables, what is derived from them, and its predictions."""

from collections.abc import Callable

import sympy as sp

from gaussdsl.families import DISTRIBUTIONS
from gaussdsl.program import Draw
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, DistributionTerm, Equation, Line, Of, Section, say
from gaussdsl.symbolic.gaussian.evidence import square
from gaussdsl.symbolic.gaussian.solved import Normal, Plates, Solved, log_base
from gaussdsl.symbolic.linear import reads
from gaussdsl.symbolic.names import LAST, Kind
from gaussdsl.symbolic.ops import Symbols, describe, moments_shown
from gaussdsl.symbolic.terms import NEW, NoFormula, Plate, Term

Student = Callable[[Term], tuple[Term, Term]]  # an element of the unknown scale -> (df, factor)


def renewed(term: Term, fresh: dict[Term, Term]) -> Term:
    """The term for one more draw: x[i] becomes x[new], and an index used as a number becomes t[new]."""
    numbers = {index: tm.At(index, NEW) for index, new in fresh.items() if new == NEW}
    return tm.put(term, fresh | numbers | {at: tm.put(at, fresh) for at in term.atoms(tm.At)})


def _cancelled(usual: Term, *exception: Term) -> Term:
    return tm.Where(sp.factor_terms(usual), *exception)


class Normals:
    def __init__(self, solved: Solved, seen: tuple[Term, ...], student: Student | None = None) -> None:
        self.solved, self.student = solved, student
        self.seen = tuple(sp.Symbol(f"{s.name}_obs") if s.name in solved.system.parts else s for s in seen)
        self.system, self.names, self.model = solved.system, solved.names, solved.system.model

    def answers(self) -> list[Answer]:
        """In the order of back-substitution, and then the rest as they were written."""
        stages = self.solved.stages if isinstance(self.solved, Plates) else {}
        order = [name for name, stage in stages.items() if stage.rows]
        names = sorted(self.system.unknowns, key=lambda name: -order.index(name) if name in order else 1)
        return list(map(self._variable, names))

    def vectors(self) -> list[Section]:
        """The joint posterior of each set of coefficients that was solved as one vector."""
        sections = []
        for bundle in self.system.bundles:
            u = bundle.unknown
            answer = self.answer(u.name, u.symbol, u.plate, self.solved.normal(u.name))
            lines = [Equation(u.symbol, bundle.written_out), *answer.lines]
            sections.append(
                Section(
                    say("Posterior of {}, as one vector", tuple(tm.base(m.symbol) for m in bundle.members)),
                    lines,
                )
            )
        return sections

    def _variable(self, name: str) -> Answer:
        unknown = self.system.unknowns[name]
        try:
            normal = self.solved.normal(name)
            answer = self.answer(name, unknown.symbol, unknown.plate, normal, name in self.system.logged)
        except NoFormula as reason:
            return Answer(name, unknown.symbol, lines=[say("There is no formula, since {}.", str(reason))])
        if self.system.program.variables[name].axes and not unknown.plate:  # it was solved as one vector
            answer.plate = self.model.plate(self.system.program.variables[name].statements[0])
            (j,) = tm.indices(answer.plate)
            element = Normal(tm.entry(normal.mean, j), tm.entry(normal.var, j, j), normal.scale)
            whole, answer = answer, self.answer(name, tm.At(sp.Symbol(name), j), answer.plate, element)
            answer.lines = whole.lines
        return answer

    def answer(self, name: str, symbol: Term, plate: Plate, normal: Normal, logged: bool = False) -> Answer:
        answer, ops = Answer(name, symbol, plate), Symbols(self.names)
        size = tm.shape(symbol)[0]
        mean, var = tm.filled(normal.mean, (size, tm.ONE)), normal.var
        if logged and (not symbol.is_commutative):
            raise NoFormula("it is a vector on the log scale")
        if normal.scale is None or var == 0:
            family = DISTRIBUTIONS["LogNormal" if logged else "N"]
            describe(
                answer,
                family,
                dict(zip(family.names, (mean, tm.filled(var, (size, size))), strict=True)),
                ops,
            )
        else:
            assert self.student
            df, factor = self.student(normal.scale)
            if var.has(normal.scale):
                spread = tm.put(var, {tm.Bracketed(normal.scale): factor})
            elif normal.scale.is_commutative or (var.is_commutative and size != 1):
                spread = tm.filled(var * factor, (size, size))
            else:
                raise NoFormula("it mixes the components of a vector whose covariance is unknown")
            if (
                (definition := self.names.definition(var))
                and definition.symbol == var
                and not definition.direction
            ):
                definition.words = say(
                    "the variance of {}, in units of {}", symbol, self.names.unit(normal.scale)
                )
            params = {"df": df, "loc": mean, "scale": sp.sqrt(spread) if symbol.is_commutative else spread}
            if symbol.is_commutative:
                describe(answer, DISTRIBUTIONS["LogStudentT" if logged else "StudentT"], params, ops)
            else:
                describe(answer, DISTRIBUTIONS["StudentT"], params | {"scale": tm.ONE}, ops)
                answer.family, answer.params, answer.var = (
                    "MultiStudentT",
                    params,
                    answer.var * params["scale"],
                )
        law = DistributionTerm(answer.family or "", answer.params)
        answer.lines = [Equation(Of("", (symbol,), self.seen), law, relation="~", plate=plate)]
        answer.forms, answer.var_forms = (
            ({}, {})
            if logged
            else (
                normal.forms,
                {
                    form: tm.filled(each, (size, size))
                    for form, each in normal.var_forms.items()
                    if normal.scale is None
                },
            )
        )
        self._show_forms(answer, normal)
        if name and answer.family == "StudentT" and len(self.system.unknowns) <= 2:
            var = None if answer.var is None else answer.var.replace(tm.Where, _cancelled)
            answer.lines += moments_shown(Answer(name, symbol, plate, var=var), self.seen, self.names)
        if logged and answer.family == "LogNormal":
            answer.lines += [Equation(Of("E", (symbol,), self.seen), answer.mean)]
        answer.lines += normal.remarks
        return answer

    def _show_forms(self, answer: Answer, normal: Normal) -> None:
        """A large model shows one form of each formula. The others are there for the asking."""
        if len(self.system.unknowns) > 4 or not answer.name:
            return
        for operator, value, forms in (
            ("E", normal.mean, normal.forms),
            ("var", normal.var, normal.var_forms),
        ):
            if (
                self.system.unknowns.keys() - {answer.name}
                and answer.symbol.is_commutative
                and "weighted" in normal.forms
            ):
                forms = {form: each for form, each in forms.items() if form != "precision"}
            definition = self.names.definition(value)
            if definition and definition.symbol == value and not definition.constant:
                definition.forms = definition.forms | forms
            elif set(forms.values()) - {value} and normal.scale is None:
                left = Of(operator, (answer.symbol,), self.seen)
                answer.lines += [
                    Equation(None if k else left, v, f"{form} form")
                    for k, (form, v) in enumerate(forms.items())
                ]

    def derived(self, name: str, symbol: Term, plate: Plate, term: Term) -> Answer:
        """An affine quantity, its exponential, or the chance that it is positive."""
        if isinstance(term, tm.Holds) and isinstance(term.args[0], sp.Gt | sp.Ge | sp.Lt | sp.Le):
            normal = self.solved.affine("d", term.args[0].gts - term.args[0].lts, plate)
            if normal.scale is not None or normal.var == 0:
                raise NoFormula("it is a tail of a Student t" if normal.var != 0 else "it is not random")
            p = tm.NormalCdf(normal.mean / sp.sqrt(normal.var))
            answer = describe(
                Answer(name, symbol, plate), DISTRIBUTIONS["Bernoulli"], {"p": p}, Symbols(self.names)
            )
            answer.lines = [
                Equation(
                    Of("P", (symbol,), self.seen),
                    p,
                    "Φ is the standard normal distribution function",
                    plate=plate,
                )
            ]
            return answer
        logged = isinstance(term, sp.exp)
        return self.answer(
            name, symbol, plate, self.solved.affine(name, term.args[0] if logged else term, plate), logged
        )

    def predictives(self) -> list[Section]:
        """One more draw of each observed plate, unless the model has such a draw already."""
        system, program = self.system, self.system.program
        asked = [program.variables[name].draws[0].params for name in program.random & system.unknowns.keys()]
        leaves = system.known & program.leaves - program.recursive.keys()
        draws = [s for s in system.statements if isinstance(s, Draw) and s.targets[0].name in leaves]
        draws = [draw for draw in draws if draw.params not in asked and not draw.targets[1:]]
        return list(filter(None, map(self._predictive, draws))) if isinstance(self.solved, Plates) else []

    def _predictive(self, draw: Draw) -> Section | None:
        """The new draw keeps the indices of its parents, and has covariates of its own."""
        system, model = self.system, self.model
        target, plate = model.term(draw.targets[0]), model.plate(draw)
        mean, var = (model.parameter(draw, key) for key in draw.distribution.names)
        parents = [
            at
            for term in (mean, var)
            for at in term.atoms(tm.At)
            if tm.base(at).name in system.program.random
        ]
        kept = {place for parent in parents for place in tm.subscripts(parent)}
        fresh = {each.symbol: NEW for each in plate if each.symbol not in kept}
        if not fresh or any(isinstance(place, tm.At) for place in kept):
            return None
        plate = tuple(each for each in plate if each.symbol in kept)
        normal = self.solved.affine(self.names.fresh("eta"), renewed(mean, fresh), plate)
        if (definition := self.names.definition(normal.var)) and definition.value.has(NEW):
            definition.words = "the variance of the fitted mean"
        if draw in system.block.scales:
            normal.scale = tm.put(model.term(system.block.scales[draw]), fresh)
        var = renewed(var, fresh)
        normal.var += var if normal.scale is None else tm.put(var, {normal.scale: tm.ONE})
        answer = self.answer("", tm.put(target, fresh), plate, normal, draw.distribution.name == "LogNormal")
        return Section(say("Predictive for a new {}", tm.base(target)), answer.lines[:1])

    def evidence(self) -> tuple[Term, list[Line]]:
        """The log evidence with the variances known, and the data's marginal if that is simple."""
        evidence = self.solved.evidence
        squares = sp.Add(
            *(tm.total(square(row.error.constant, row.weight), row.plate) for row in evidence.squares)
        )
        squares = self.names.shorten("Q", squares, "the weighted sum of squared errors", kind=Kind.WEIGHT)
        if squares.is_Symbol:
            self.names.rank[squares.name] = 2 * LAST
        lines: list[Line] = []
        for row in evidence.marginals if len(evidence.marginals) == len(evidence.squares) else ():
            for name in self.system.known.intersection(self.system.block.members):
                y = tm.at(self.model.symbol(name, len(row.plate)), *tm.indices(row.plate))
                rest = tm.narrowed(y - row.error.constant)
                if not reads(rest, dict.fromkeys(self.system.known)):  # type: ignore[arg-type]
                    lines.append(
                        Equation(
                            y,
                            DistributionTerm("N", {"mean": rest, "var": row.var}),
                            "before it is seen",
                            "~",
                            row.plate,
                        )
                    )
        return log_base(evidence, self.system.jacobian) - tm.grouped(squares) / 2, lines
