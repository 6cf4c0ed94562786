"""A Gaussian posterior written up: its variables, derived quantities, predictions and evidence."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import sympy as sp

from gaussdsl.families.continuous import LOG_NORMAL, NORMAL, STUDENT_T
from gaussdsl.families.discrete import BERNOULLI
from gaussdsl.families.multivariate import MULTI_STUDENT_T
from gaussdsl.families.predictives import LOG_STUDENT_T
from gaussdsl.program import Draw
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import common_factor, expanded, factored, inverse, scalar_part
from gaussdsl.symbolic.densities import Cdf
from gaussdsl.symbolic.document import (
    Answer,
    DistributionTerm,
    Equation,
    Line,
    Of,
    Section,
    Sentence,
    definitions_of,
    say,
    terms_of,
)
from gaussdsl.symbolic.gaussian.rows import NoPosterior, SymbolicRows, square
from gaussdsl.symbolic.linear import SymbolicRow, Unknown, reads, stacked
from gaussdsl.symbolic.names import LAST, SHORT, Kind, Names
from gaussdsl.symbolic.ops import SymbolicOps, moment_lines
from gaussdsl.symbolic.terms import NEW, ONE, NoFormula, Plate, Term, Transposed

LONGEST_UNNAMED_MEAN = 7  # `length` of the mean of an affine quantity
MOST_WITH_FORMS = 4  # unknowns: a larger model shows one form of each formula, and keeps the rest for Python
MOST_WITH_STUDENT_VARIANCE = 2  # unknowns: a larger model shows only the parameters of a Student t

# From an element of the unknown scale to the Student t's df, and the factor that replaces the scale.
Student = Callable[[Term], tuple[Term, Term]]


@dataclass
class NormalMoments:
    """N(mean, var), or N(mean, var * scale) if there is an unknown scale that `var` does not hold already."""

    mean: Term
    var: Term
    scale: Term = None
    forms: dict[str, Term] = field(default_factory=dict)
    var_forms: dict[str, Term] = field(default_factory=dict)
    repeats: tuple[str, ...] = ()  # the forms that add nothing to a page
    remarks: list[Line] = field(default_factory=list)
    conditional: tuple[Term, Term] | None = None  # a new draw's mean and variance, given the unknowns
    group: tuple[Term, ...] = ()  # of a new draw, as g[new] = j

    @property
    def is_student(self) -> bool:
        """Whether integrating the scale out leaves a Student t."""
        return self.scale is not None and self.var != 0


class WrittenLaw(NamedTuple):
    """A distribution on the page, with the normal moments from which the working derives it."""

    subject: Unknown
    moments: NormalMoments
    answer: Answer


class SymbolicPosterior(ABC):
    """A Gaussian block's posterior given its variances, from either of the two algorithms."""

    has_predictives = False  # whether `affine` can take the mean of a new draw

    def __init__(self, system: SymbolicRows) -> None:
        self.system, self.names, self.evidence = system, system.names, system.evidence
        self.sections: list[Section] = []  # what the page shows before the variables
        self.shown_first: list[str] = []  # the variables whose formulas the others read
        self.normalised = True  # whether the evidence has all its constants

    @abstractmethod
    def variable(self, name: str) -> NormalMoments:
        """The moments of an unknown's generic element."""

    @abstractmethod
    def affine(self, name: str, term: Term, plate: Plate) -> NormalMoments:
        """The moments of an affine function of the unknowns, whose intermediates are called after `name`."""

    @abstractmethod
    def covariance(self, first: Term, second: Term, plate: Plate) -> tuple[Term, Term]:
        """That of two affine functions of the unknowns, and the unknown scale that it is a multiple of."""

    @abstractmethod
    def working(self) -> list[Section]:
        """What `--steps` shows."""

    def shortened(self, name: str, mean: Term, var: Term, plate: Plate, scale: Term) -> NormalMoments:
        """The moments, each with a name if it is long."""
        var = mx.multiplied_out(var)
        words = self.names.given_case(say("the variance of {}", tm.at(sp.Symbol(name), *tm.indices(plate))))
        if tm.length(var) > SHORT or var.has(tm.Total):
            var = named_variance(var, words, plate, [name], self.names)
        if tm.length(mean) > LONGEST_UNNAMED_MEAN:
            mean = self.names.posterior_mean(name, mean, plate)
        return NormalMoments(mean, var, scale)


def named_variance(var: Term, words: Sentence, plate: Plate, tags: list[str], names: Names) -> Term:
    """A name for it. A sum of scalars has its common factor outside, and its shortest terms first."""
    if var.is_commutative and var.is_Add:
        unit = common_factor(*var.args)
        parts = (part for each in var.args for part in sp.Add.make_args(each / unit))
        var = unit * tm.Ordered(*sorted(parts, key=tm.length))
    return names.define("V", var, words, plate, tags=tags, kind=Kind.VARIANCE, symmetric=True)


def normal_law(subject: Term, given: tuple[Term, ...], mean: Term, var: Term, plate: Plate = ()) -> Equation:
    """subject | given ~ N(mean, var). For a vector, a scalar mean or variance is shown at its full size."""
    size = mx.shape(subject)[0]
    params = {"mean": mx.broadcast(mean, (size, ONE)), "var": mx.broadcast(var, (size, size))}
    law = DistributionTerm(NORMAL.name, params)
    return Equation(Of("", (subject,), given), law, relation="~", plate=plate)


def at_new_draw(term: Term, fresh: dict[Term, Term]) -> Term:
    """The term for one more draw: x[i] becomes x[new], and an index used as a number becomes t[new]."""
    if isinstance(term, tm.At):
        return tm.substitute(term, fresh)
    if term in fresh:
        return tm.At(term, NEW) if fresh[term] == NEW else fresh[term]
    return term.func(*(at_new_draw(part, fresh) for part in term.args)) if term.args else term


def _is_autoregression(target: Term, parents: list[Term], free: list[Term]) -> bool:
    """Whether y[..., t] reads its own earlier steps, and t is the one index that no parent has."""
    t, lags = target.args[-1], [parent for parent in parents if tm.base(parent) == tm.base(target)]
    return bool(lags) and free == [t] and all((t - lag.args[-1]).is_positive for lag in lags)


class GaussianAnswers:
    """Turns a posterior's moments into distributions. `seen` is what stands after the bar in z | y.

    Where the variances are multiples of an unknown scale, `student` integrates it out.
    """

    def __init__(
        self, posterior: SymbolicPosterior, seen: tuple[Term, ...], student: Student | None = None
    ) -> None:
        self.posterior, self.student, self.system = posterior, student, posterior.system
        self.names, self.model = self.system.names, self.system.model
        self.written: list[WrittenLaw] = []
        self.seen = seen

    def answers(self) -> list[Answer]:
        unknowns = self.system.unknowns
        order = dict.fromkeys([*self.posterior.shown_first, *unknowns])
        return [self._variable(unknowns[name]) for name in order if name in unknowns]

    def vectors(self) -> list[Section]:
        """The joint posterior of each set of coefficients that was stacked into one vector."""
        sections = []
        for stack in self.system.stacks:
            answer = self._answer(stack.unknown, self.posterior.variable(stack.unknown.name))
            title = say("Posterior of {}, as one vector", tuple(tm.base(u.symbol) for u in stack.members))
            sections.append(Section(title, [definitions_of(answer.symbol), *answer.lines]))
        return sections

    def _variable(self, unknown: Unknown) -> Answer:
        name, variable = unknown.name, self.system.program.variables[unknown.name]
        try:
            moments = self.posterior.variable(name)
            answer = self._answer(unknown, moments)
        except NoFormula as reason:
            return Answer(name, unknown.symbol, lines=[say("There is no formula, since {}.", str(reason))])
        if unknown.plate or not variable.axes:
            return answer
        # A plate that was read whole is shown as a vector, but its formulas are those of an element.
        plate = self.model.plate(variable.statements[0])
        (j,) = tm.indices(plate)
        moments = NormalMoments(mx.entry(moments.mean, j), mx.entry(moments.var, j, j), moments.scale)
        element = Answer(name, tm.At(sp.Symbol(name), j), plate)
        with suppress(NoFormula):
            element = self._answer(Unknown(name, element.symbol, plate), moments)
        element.lines = answer.lines
        return element

    def _answer(self, subject: Unknown, moments: NormalMoments) -> Answer:
        """The subject's distribution, with the other forms of its moments, and remarks."""
        answer, symbol, size = self._distribution(subject, moments), subject.symbol, subject.size
        is_exp = subject.is_log
        forms = {} if is_exp else moments.forms
        answer.forms = {form: mx.broadcast(mean, (size, ONE)) for form, mean in forms.items()}
        if not is_exp and moments.scale is None:
            answer.var_forms = {form: mx.broadcast(v, (size, size)) for form, v in moments.var_forms.items()}
        unknowns = len(self.system.unknowns)
        if unknowns <= MOST_WITH_FORMS:
            self._show_forms(answer, moments)
        is_scalar_t = moments.is_student and not is_exp and symbol.is_commutative
        if is_scalar_t and answer.var is not None and unknowns <= MOST_WITH_STUDENT_VARIANCE:
            var = answer.var.replace(tm.Where, lambda usual, *rest: tm.Where(sp.factor_terms(usual), *rest))
            answer.lines += moment_lines(Answer("", symbol, answer.plate, var=var), self.seen)
        if is_exp and not moments.is_student:
            answer.lines.append(Equation(Of("E", (symbol,), self.seen), answer.mean))
        answer.lines += moments.remarks
        return answer

    def _distribution(self, subject: Unknown, moments: NormalMoments) -> Answer:
        """An answer of one line: a normal or a Student t, or the exponential of one."""
        symbol, size, ops = subject.symbol, subject.size, SymbolicOps(self.names)
        is_exp = subject.is_log
        if is_exp and not symbol.is_commutative:
            raise NoFormula("it is a vector on the log scale")
        answer, mean = Answer(subject.name, symbol, subject.plate), mx.broadcast(moments.mean, (size, ONE))
        if not moments.is_student:
            family, values = LOG_NORMAL if is_exp else NORMAL, (mean, mx.broadcast(moments.var, (size, size)))
            ops.describe(answer, family, dict(zip(family.names, values, strict=True)))
        elif symbol.is_commutative:
            df, squared_scale = self._integrate_scale(subject, moments)
            params = {"df": df, "loc": mean, "scale": sp.sqrt(squared_scale)}
            ops.describe(answer, LOG_STUDENT_T if is_exp else STUDENT_T, params)
        else:  # the covariance is the scale matrix times the variance of a standard t
            df, matrix = self._integrate_scale(subject, moments)
            ops.describe(answer, STUDENT_T, {"df": df, "loc": mean, "scale": ONE})
            answer.family, answer.params = MULTI_STUDENT_T.name, {"df": df, "loc": mean, "scale": matrix}
            answer.var = None if answer.var is None else answer.var * matrix
        answer.lines = [answer.law(Of("", (symbol,), (*moments.group, *self.seen)))]
        self.written.append(WrittenLaw(subject, moments, answer))
        return answer

    def _integrate_scale(self, subject: Unknown, moments: NormalMoments) -> tuple[Term, Term]:
        """The Student t's degrees of freedom and squared scale."""
        assert self.student
        var, scale, size = moments.var, moments.scale, subject.size
        df, factor = self.student(scale)
        if df.is_nonpositive:
            raise NoPosterior(f"{tm.base(scale)} has an improper prior, and the data does not determine it")
        if var.has(scale):
            squared_scale = tm.substitute(var, {tm.Bracketed(scale): factor})
        elif scale.is_commutative or (var.is_commutative and size != 1):
            squared_scale = mx.broadcast(var * factor, (size, size))
        else:
            raise NoFormula("it mixes the components of a vector whose covariance is unknown")
        definition = self.names.definition(var)
        if definition and definition.symbol == var and not definition.direction:
            definition.words = say(
                "the variance of {}, in units of {}", subject.subject, self.names.unit(scale)
            )
        return df, squared_scale

    def _show_forms(self, answer: Answer, moments: NormalMoments) -> None:
        """Show each moment's other forms under its name, or else as lines of their own."""
        hidden = set(moments.repeats)
        if self.system.unknowns.keys() - {answer.name} and "weighted" in moments.forms:
            hidden.add("precision")
        both = ("E", moments.mean, moments.forms), ("var", moments.var, moments.var_forms)
        for operator, value, every in both:
            forms = {form: each for form, each in every.items() if form not in hidden}
            definition = self.names.definition(value)
            if definition and definition.symbol == value and not definition.constant:
                definition.forms = definition.forms | forms
            elif moments.scale is None:
                left = Of(operator, (answer.symbol,), self.seen)
                others = [(form, each) for form, each in forms.items() if each != value]
                for k, (form, each) in enumerate(others):
                    answer.lines.append(Equation(None if k else left, each, f"{form} form"))

    def _unnamed(self, term: Term, subject: Term, plate: Plate) -> NormalMoments:
        """The moments of an affine term that has no name of its own. Their captions call it the `subject`."""
        name = self.names.fresh("eta")
        moments = self.posterior.affine(name, term, plate)
        for moment, words in (moments.mean, "the mean of {}"), (moments.var, "the variance of {}"):
            definition = self.names.definition(moment)
            if definition and any(each.has(sp.Symbol(name)) for each in terms_of(definition.words)):
                definition.words = say(words, subject)
        return moments

    def derived(self, name: str, symbol: Term, plate: Plate, term: Term) -> Answer:
        """An affine quantity, its exponential, or an inequality between two."""
        if (difference := tm.margin(term)) is not None:
            return self._probability(Answer(name, symbol, plate), difference)
        quantity = Unknown(name, symbol, plate, is_log=isinstance(term, sp.exp))
        if quantity.is_log:
            return self._answer(quantity, self._unnamed(term.args[0], quantity.subject, plate))
        return self._answer(quantity, self.posterior.affine(name, term, plate))

    def covariance(self, first: Term, second: Term, plate: Plate) -> tuple[Term, Term]:
        """As a factor and what it multiplies. The factor is the posterior mean of any unknown scale."""
        cov, scale = self.posterior.covariance(first, second, plate)
        factor, shape = ONE, (mx.shape(first)[0], mx.shape(second)[0])
        if cov == 0:
            return factor, cov
        if scale is not None:
            if not (scale.is_commutative or (cov.is_commutative and shape != (1, 1))):
                raise NoFormula("it mixes the components of a vector whose covariance is unknown")
            assert self.student
            df, squared_scale = self.student(scale)
            factor = tm.Where(squared_scale * df / (df - 2), df > 2, sp.nan)
        return factor, mx.broadcast(cov, shape)

    def _probability(self, answer: Answer, difference: Term) -> Answer:
        """P(difference > 0) = Phi(mean / sd), or the same with the distribution function of a t."""
        moments = self._unnamed(difference, difference, answer.plate)
        if moments.var == 0:
            raise NoFormula("it is not random")
        if moments.is_student:
            df, squared_scale = self._integrate_scale(Unknown("", difference, answer.plate), moments)
            z = moments.mean / tm.Bracketed(sp.sqrt(squared_scale))
            p = Cdf.of(STUDENT_T, z, {"df": df, "loc": tm.ZERO, "scale": ONE})
            note = "F is the distribution function of the standard t"
        else:
            p = tm.NormalCdf(moments.mean / sp.sqrt(moments.var))
            note = "Φ is the standard normal distribution function"
        answer.lines = [Equation(Of("P", (answer.symbol,), self.seen), p, note, plate=answer.plate)]
        return SymbolicOps(self.names).describe(answer, BERNOULLI, {"p": p})

    def predictives(self) -> list[Section]:
        """One more draw of each observed plate, unless the model has such a draw already."""
        if not self.posterior.has_predictives:
            return []
        system, program = self.system, self.system.program
        drawn = [program.variables[name].draws[0].params for name in program.random & system.unknowns.keys()]
        leaves = system.known & program.leaves
        draws = [s for s in system.statements if isinstance(s, Draw) and s.targets[0].name in leaves]
        wanted = [draw for draw in draws if draw.params not in drawn and len(draw.targets) == 1]
        return list(filter(None, (self._predictive(draw) for draw in wanted if not draw.distribution.flat)))

    def _predictive(self, draw: Draw) -> Section | None:
        """The new draw keeps the indices of its parents, and has covariates of its own."""
        system, model = self.system, self.model
        target, plate = model.term(draw.targets[0]), model.plate(draw)
        mean, noise = (model.parameter(draw, key) for key in draw.distribution.names)
        parents = [e for e in sp.Tuple(mean, noise).atoms(tm.At) if tm.base(e).name in model.program.random]
        kept = {place for parent in parents for place in tm.subscripts(parent)}
        fresh = {index: NEW for index in tm.indices(plate) if index not in kept}
        if draw.targets[0].name in model.program.recursive:
            if not _is_autoregression(target, parents, list(fresh)):
                return None
            fresh = {plate[-1].symbol: plate[-1].high + 1}
        groups = self._groups([at_new_draw(parent, fresh) for parent in parents], kept)
        within = {lookup: each.symbol for lookup, each in groups.items()}
        mean, noise = (tm.substitute(at_new_draw(each, fresh), within) for each in (mean, noise))
        if fresh:
            plate = (*groups.values(), *(each for each in plate if each.symbol in kept))
            moments = self._unnamed(mean, mean, plate)
            moments.group = tuple(sp.Eq(lookup, j, evaluate=False) for lookup, j in within.items())
        elif len(plate) == 1 and (at_input := self._at_new_input(mean, plate[0].symbol)):
            moments, fresh, plate = at_input, {plate[0].symbol: NEW}, ()
            noise = at_new_draw(noise, fresh)
        else:
            return None
        new = Unknown("", tm.substitute(target, fresh), plate, is_log=draw.distribution.transform == "log")
        if draw in system.block.scales:
            scale = at_new_draw(model.term(system.block.scales[draw]), fresh)
            moments.scale = tm.substitute(scale, within)
        moments.var = self._with_noise(moments, noise, new)
        regression, spread = moments.conditional or (mean, tm.ZERO)
        moments.conditional = regression, tm.Ordered(noise, spread)
        (law,) = self._distribution(new, moments).lines
        inputs = {tm.base(each) for each in sp.Tuple(mean, noise).atoms(tm.At) if NEW in tm.subscripts(each)}
        if isinstance(law, Equation) and inputs:
            law = replace(law, note=say("at a new {}", tuple(sorted(inputs, key=str))))
        return Section(say("Predictive for a new {}", tm.base(target)), [law])

    def _groups(self, parents: list[Term], kept: set[Term]) -> dict[Term, tm.Range]:
        """An index for each lookup g[new] that picks an element of a parent, over that parent's range."""
        groups: dict[Term, tm.Range] = {}
        for parent in sorted(parents, key=str):
            own = self.model.plate(self.system.statements_of(tm.base(parent).name)[0])
            for place, each in zip(tm.subscripts(parent), own, strict=False):
                if tm.subscripts(place) == (NEW,) and place not in groups:
                    taken = [*sp.Tuple(*kept).free_symbols, *tm.indices(tuple(groups.values()))]
                    groups[place] = each._replace(symbol=tm.fresh_index(each.symbol, taken))
        return groups

    def _at_new_input(self, element: Term, i: Term) -> NormalMoments | None:
        """f[new] in a Gaussian process f ~ N(m, K), whose K[i, j] is a formula that holds at any input.

        With k[i] = K[i, new], it has the regression m + k' K^-1 (f - m) on f, and K^-1 then cancels.
        """
        system, names, name = self.system, self.names, getattr(tm.base(element), "name", "")
        draw = system.statements_of(name)[0] if name in system.unknowns else None
        if not isinstance(draw, Draw) or tm.subscripts(element) != (i,) or system.block.scales:
            return None
        if draw.indices or draw.targets[1:] or draw.distribution is not NORMAL:
            return None
        K, m = self.model.term(draw.params["var"]), self.model.term(draw.params["mean"])
        amplitude = scalar_part(K)
        kernel = names.definition(K / amplitude)
        if not kernel or len(kernel.plate) != 2 or not m.is_commutative or reads(m, system.unknowns):
            return None
        rows, columns = kernel.plate
        value = at_new_draw(kernel.value, {columns.symbol: NEW})
        words = say("{}, for a new input", tm.At(tm.base(kernel.symbol), rows.symbol, NEW))
        k = amplitude * stacked(names.define("k", value, words, (rows,)), rows)
        posterior, slope = self.posterior.variable(name), Transposed(k) * inverse(K)
        mean, var = (self._with_gains(names.opened(moment)) for moment in (posterior.mean, posterior.var))
        shift = expanded(slope * (mean - m * tm.Ones(rows.size)))
        lost = expanded(slope * (K - var) * Transposed(slope))
        own = amplitude * at_new_draw(value, {rows.symbol: NEW})
        f = system.unknowns[name].symbol
        regression = m + mx.scalarised(slope * tm.bracketed(f - m * tm.Ones(rows.size)))
        given_f = regression, own - mx.scalarised(slope * k)
        return NormalMoments(m + mx.scalarised(shift), own - mx.scalarised(lost), conditional=given_f)

    def _with_gains(self, term: Term) -> Term:
        """With each matrix that names a product written as that product."""
        values = {array: self.names.opened(array) for array in term.atoms(tm.Array)}
        return tm.substitute(term, {array: value for array, value in values.items() if value.is_Mul})

    def _with_noise(self, moments: NormalMoments, noise: Term, new: Unknown) -> Term:
        """The variance of a new draw. If that of its mean was long enough for a name, the sum has one."""
        var, definition = moments.var, self.names.definition(moments.var)
        noise = noise if moments.scale is None else tm.substitute(noise, {moments.scale: ONE})
        if not (definition and definition.value.has(NEW)):
            return factored(noise + var) if var.is_commutative else noise + var
        whole = noise + self.names.opened(var).replace(tm.Ordered, sp.Add)
        return named_variance(whole, say("the variance of {}", new.subject), new.plate, ["new"], self.names)

    def evidence(self) -> tuple[Term, list[Line]]:
        """The log evidence with the variances known, and the data's marginals where those are simple."""
        evidence = self.posterior.evidence
        unit = self._shared_variance(evidence.squares)
        rows = (row.in_units(unit) for row in evidence.squares)
        squares = sp.Add(*(tm.total(square(row.error.constant, row.weight), row.plate) for row in rows))
        squares = self.names.shorten("Q", squares, "the weighted sum of squared errors", kind=Kind.WEIGHT)
        if squares.is_Symbol:
            self.names.rank[squares.name] = 2 * LAST  # so that it ends a sum
        marginals = filter(None, map(self._marginal, evidence.marginals))
        return evidence.log_base - tm.bracketed(squares) / (2 * unit), list(marginals)

    def _shared_variance(self, rows: list[SymbolicRow]) -> Term:
        """What divides every one of several squares, and cancels from their denominators."""
        if len(rows) < 2:
            return ONE
        plates = tuple(each for row in rows for each in row.plate)
        unit, _, _ = tm.separate(scalar_part(common_factor(*(row.noise for row in rows))), plates)
        denominators = sp.Tuple(*(sp.denom(scalar_part(row.in_units(unit).weight)) for row in rows))
        return ONE if self.names.dependencies(denominators) & self.names.dependencies(unit) else unit

    def _marginal(self, row: SymbolicRow) -> Line | None:
        """y ~ N(mean, var) for a row y - mean, given any other data that the mean reads."""
        assert row.source
        y = self.model.element(row.source, *tm.indices(row.plate))
        for mean in mx.scalarised(y - row.error.constant), mx.scalarised(y + row.error.constant):
            mean = mean.args[0] if isinstance(mean, tm.Bracketed) else mean
            read = self.names.dependencies(sp.Tuple(mean, row.var))
            if row.source not in read:
                given = self.model.seen(self.system.known & read)
                return replace(normal_law(y, given, mean, row.var, row.plate), note="before it is seen")
        return None
