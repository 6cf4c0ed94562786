"""Variable elimination over plates, the innermost first.

Eliminating u factors the rows that read it into p(u | the other unknowns) and leftover rows on the others.
A plate is never unrolled: each step is written once, for the generic element.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

import sympy as sp

from gaussdsl.errors import listed
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Sentence, say
from gaussdsl.symbolic.gaussian.pooling import GroupedRow, normal_equation, pool
from gaussdsl.symbolic.gaussian.rows import Evidence, NoPosterior, reads_sum
from gaussdsl.symbolic.linear import Grouping, Linear, SymbolicRow, Unknown, name_of
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Term, Transposed, bracketed

LONGEST_LAST_VARIANCE = 12  # `length` of a variance that needs no name, since no later step reads it


class Weights(NamedTuple):
    """Of a prior and one row of `data`: mean = shrinkage * prior mean + gain * target."""

    data: SymbolicRow
    gain: Term
    shrinkage: Term = None  # if it has a name


@dataclass
class GaussianConditional:
    """unknown ~ N(mean, var), where the mean is affine in the unknowns that are eliminated later."""

    unknown: Unknown
    linear: Linear
    mean: Term  # the same, as a textbook would arrange it
    var: Term
    scale: Term = None
    precision: Term = None
    forms: dict[str, Term] = field(default_factory=dict)
    var_forms: dict[str, Term] = field(default_factory=dict)
    limits: tuple[Term, Term, Term] | None = None  # the prior's variance and mean, and the data's estimate
    weights: Weights | None = None  # from which the working reaches the forms

    @classmethod
    def of(cls, unknown: Unknown, prior: SymbolicRow) -> "GaussianConditional":
        _, linear = prior.about(unknown.symbol)
        forms = {form: mean for form, (mean, _) in prior.forms.items()}
        var_forms = {form: var for form, (_, var) in prior.forms.items()}
        written = next(iter(forms.values()), linear.term)
        return cls(unknown, linear, written, prior.var, prior.scale, forms=forms, var_forms=var_forms)


@dataclass
class EliminationStep:
    """What one step took and what it left, from which the working is written."""

    conditional: GaussianConditional
    prior: SymbolicRow | None = None
    likelihood: list[GroupedRow] = field(default_factory=list)
    pooled: dict[int, tuple[SymbolicRow, SymbolicRow]] = field(default_factory=dict)  # by place in that list
    leftovers: list[SymbolicRow] = field(default_factory=list)


def unknowns_in(linear: Linear, names: Iterable[str]) -> set[str]:
    """Which unknowns an affine term reads. `names` holds them all, and is searched only for a sum."""
    return set(filter(linear.elements, names) if reads_sum(linear) else map(name_of, linear.coefficients))


class Elimination:
    """Chooses the order, and takes the `steps`. `unknowns` come parents first."""

    def __init__(
        self, unknowns: Mapping[str, Unknown], rows: list[SymbolicRow], names: Names, evidence: Evidence
    ) -> None:
        self.evidence = evidence
        self.steps: list[EliminationStep] = []
        self._rows_on: dict[str, list[SymbolicRow]] = defaultdict(list)
        self._remaining = dict(unknowns)
        self._add(rows)
        self._remove_barren()
        alone = len(self._remaining) == 1
        while self._remaining:
            unknown = self._next()
            self.steps.append(_Eliminator(unknown, names, evidence, alone).step(self._take(unknown)))
            self._add(self.steps[-1].leftovers)

    def _add(self, rows: list[SymbolicRow]) -> None:
        for row in rows:
            for name in unknowns_in(row.error, self._remaining):
                self._rows_on[name].append(row)
            if not row.error.coefficients:
                self.evidence.add_residual(row)

    def _take(self, unknown: Unknown) -> list[SymbolicRow]:
        """Remove an unknown, and the rows that read it."""
        rows = self._rows_on[unknown.name]
        taken = set(map(id, rows))
        for name in {name for row in rows for name in unknowns_in(row.error, self._remaining)}:
            self._rows_on[name] = [row for row in self._rows_on[name] if id(row) not in taken]
        del self._remaining[unknown.name]
        return rows

    def _remove_barren(self) -> None:
        """No data bears on an unknown that is only in its own prior, so that prior is its conditional.

        Removing it may leave its parents barren too.
        """
        pending = list(self._remaining.values())
        while pending:
            unknown = pending.pop()
            if [row.owner for row in self._rows_on[unknown.name]] == [unknown.name]:
                (prior,) = self._take(unknown)
                self.steps.append(EliminationStep(GaussianConditional.of(unknown, prior), prior))
                parents = unknowns_in(prior.error, self._remaining) & self._remaining.keys()
                pending += [self._remaining[name] for name in sorted(parents)]

    def _next(self) -> Unknown:
        """The cheapest unknown whose elements are independent given the others."""
        last_first = reversed(self._remaining.values())
        for unknown in sorted(last_first, key=self._cost):
            if all(_grouped(row, unknown) for row in self._rows_on[unknown.name]):
                return unknown
        plated = listed([name for name, unknown in self._remaining.items() if unknown.plate])
        raise NoFormula(f"the data ties the elements of {plated} together, so that no group stands alone")

    def _cost(self, unknown: Unknown) -> tuple[bool, int, bool, bool]:
        """Children before parents, deep plates before shallow ones, and intercepts before slopes.

        In an exact row, added noise goes first: what a matrix maps may have a singular variance.
        """
        rows = [(row, row.error.coefficients.get(unknown.symbol, ONE)) for row in self._rows_on[unknown.name]]
        is_parent = any(row.owner not in (None, unknown.name) for row, _ in rows)
        is_mapped_exactly = any(row.exact and not a.is_commutative for row, a in rows)
        is_slope = any(tm.varies(a, row.plate) for row, a in rows)
        return is_parent, -len(unknown.plate), is_mapped_exactly, is_slope


def _grouped(row: SymbolicRow, unknown: Unknown) -> GroupedRow | None:
    """The row in groups, if it reads one element, and its other unknowns are the same throughout a group."""
    element, *more = row.error.elements(unknown.name)
    if more or not name_of(element):
        return None
    row, element, grouping = grouped = GroupedRow.of(row, element, unknown.plate)
    others = (tm.substitute(other, grouping.within) for other in row.error.without(element).coefficients)
    return None if any(tm.varies(other, grouping.over) for other in others) else grouped


class _Eliminator:
    """Eliminates one unknown u, in whichever form a textbook would use for its rows.

    Throughout, a row is `a u = e + noise` with precision w, and the prior is N(m, v).
    If u is `alone` in the model, the names for its weights need no subscript.
    """

    def __init__(self, unknown: Unknown, names: Names, evidence: Evidence, alone: bool) -> None:
        self.unknown, self.u, self.plate = unknown, unknown.symbol, unknown.plate
        self.names, self.evidence, self.alone = names, evidence, alone
        self.tags = ["", unknown.name] if alone or unknown.plate else [unknown.name]
        self.leftovers: list[SymbolicRow] = []

    def step(self, rows: list[SymbolicRow]) -> EliminationStep:
        """Pool each plate of data, and then combine what that gives with the prior."""
        if not rows:
            raise NoPosterior(f"{self.unknown.name} has a flat prior, and the data does not determine it")
        prior = next((row for row in rows if row.owner == self.unknown.name), None)
        likelihood = list(filter(None, (_grouped(row, self.unknown) for row in rows if row is not prior)))
        data, unpooled, pooled = [], [], {}
        for k, grouped in enumerate(likelihood):
            if grouped.grouping.trivial:
                data.append(replace(grouped.row, plate=self.plate))
                continue
            grouped = grouped._replace(row=self.evidence.kernel(grouped.row))
            if pair := pool(grouped, self.unknown, self.names):
                estimate, residual = pooled[k] = pair
                data.append(estimate)
                self.leftovers.append(residual)
            else:
                unpooled.append(grouped)
        is_exact = any(row.exact for row in [prior, *data] if row)
        conditional = (self._exact if is_exact else self._noisy)(prior, data, unpooled)
        leftovers = [self._shortened(row) for row in self.leftovers]
        return EliminationStep(conditional, prior, likelihood, pooled, leftovers)

    def _noisy(
        self, prior: SymbolicRow | None, data: list[SymbolicRow], unpooled: list[GroupedRow]
    ) -> GaussianConditional:
        """The conditional where every row has noise. `data` has one row for each element of u."""
        if len(data) > 1 and not unpooled and all(map(self._measures_scalar, data)):
            data = [self._weighted_average(data)]
        rows = [*self._ungrouped([prior, *data]), *unpooled]
        if len(data) != 1 or unpooled:
            return self._precision_form(rows)
        (row,) = data
        a, target = row.about(self.u)
        if prior is None:
            return self._flat_update(row) if a.is_commutative else self._precision_form(rows)
        before = GaussianConditional.of(self.unknown, prior)
        if self._has_scalar_weights(before, row) or _suits_gain_form(row, a):
            return self._update(before, row)
        found = self._precision_form(rows)
        gain = self._weight("K", found.var * Transposed(a) * row.precision, "the gain")
        found.forms["gain"] = _corrected(before.mean, gain, a, target.term)
        found.weights = Weights(row, gain)
        found.var_forms = {"precision": found.var, "gain": before.var - gain * a * before.var}
        return found

    def _exact(
        self, prior: SymbolicRow | None, data: list[SymbolicRow], unpooled: list[GroupedRow]
    ) -> GaussianConditional:
        """The conditional where some row has no noise, and so no precision: update row by row."""
        exact, noisy = [row for row in data if row.exact], [row for row in data if not row.exact]
        if self.unknown.size != 1 and (noisy or unpooled) and not (prior and prior.exact):
            # A noisy copy of a constraint is 1 where it holds, and makes a flat prior's precision invertible.
            copies = [] if prior else [replace(row, var=None, weight=ONE) for row in exact]
            rows = [*self._ungrouped([prior, *noisy]), *unpooled, *self._ungrouped(copies)]
            return reduce(self._update, exact, self._precision_form(rows, is_final=False))
        found = GaussianConditional.of(self.unknown, prior) if prior else self._flat_update(exact.pop(0))
        all_scalars = self.unknown.size == 1 and all(row.size == 1 for row in data)
        if unpooled or not (all_scalars or found.var == 0 or all(row.weight is None for row in data)):
            raise NoFormula(f"the vector {self.unknown.name} has both exact and noisy observations")
        return reduce(self._update, exact + noisy, found)

    def _ungrouped(self, rows: Iterable[SymbolicRow | None]) -> list[GroupedRow]:
        """Rows on u's own plate, each element of which is a group."""
        return [GroupedRow(row, self.u, Grouping(self.plate, self.u, self.plate)) for row in rows if row]

    def _measures_scalar(self, row: SymbolicRow) -> bool:
        return self.unknown.size == 1 and row.size == 1 and len(row.error.coefficients) == 1

    def _has_scalar_weights(self, prior: GaussianConditional, row: SymbolicRow) -> bool:
        """As a vector has too, if its covariances are isotropic."""
        noise = row.var if row.weight is None else row.weight
        return all(term.is_commutative for term in (prior.var, noise, row.error.coefficients[self.u]))

    def _update(self, prior: GaussianConditional, row: SymbolicRow) -> GaussianConditional:
        """Bayes' rule for one row. What is left over is its prior predictive: e - a m = more noise."""
        a, target = row.about(self.u)
        if prior.var == 0:
            found, leftover = prior, row
        elif not self._has_scalar_weights(prior, row):
            found, leftover = self._gain_form(prior, row, a, target)
        elif row.exact:
            found = GaussianConditional(self.unknown, target.times(1 / a), target.term / a, ZERO)
            leftover = replace(row, var=a**2 * prior.var)
        else:
            found, leftover = self._scalar_form(prior, row, a, target)
        found.scale = prior.scale if row.scale is None else row.scale
        error = target - prior.linear.times(a)
        self.leftovers.append(replace(leftover, error=error, scale=found.scale, forms={}))
        return found

    def _scalar_form(
        self, prior: GaussianConditional, row: SymbolicRow, a: Term, target: Linear
    ) -> tuple[GaussianConditional, SymbolicRow]:
        """mean = B m + K e, with the precision 1/v + a^2 w, the shrinkage factor B and the gain K.

        The weights are written in precisions or in variances, as the prior was.
        """
        m, v, e, w = prior.mean, prior.var, target.term, row.precision
        is_conditional = bool(prior.linear.coefficients or target.coefficients)
        precision = self._precision(1 / v + a**2 * w, is_conditional, row.scale)
        if _is_reciprocal(v) or (v.is_Number and row.var is None):
            gain, shrinkage, var = a * w / precision, 1 / v / precision, 1 / precision
        else:
            n, noise = (ONE, row.var) if row.weight is None else sp.fraction(w)
            total = noise + a**2 * n * v
            gain, shrinkage, var = a * n * v / total, noise / total, v * noise / total
        in_precisions = var == 1 / precision
        gain = self._weight("K", gain, "the gain: the weight of the data")
        shrinkage = self._weight("B", shrinkage, "the shrinkage factor: the weight of the prior")
        by_precision = (m / v + a * w * bracketed(e)) / precision
        mean = by_precision if in_precisions else shrinkage * bracketed(m) + gain * bracketed(e)
        linear = prior.linear.times(shrinkage) + target.times(gain)
        found = GaussianConditional(self.unknown, linear, mean, var, precision=precision)
        found.forms = {
            "weighted": mean,
            "correction": _corrected(m, gain, a, e),
            "shrinkage": e / a - shrinkage * bracketed(tm.scalarised(e / a - m)),
            "precision": by_precision,
        }
        found.var_forms = {"precision": 1 / precision}
        found.weights = Weights(row, gain, shrinkage)
        found.limits = None if target.coefficients else (v, m, e / a)
        if row.weight is None:
            return found, replace(row, var=row.var + a**2 * v)
        # The row is a kernel, and stays one: the integral over u multiplies it by sqrt(B).
        self.evidence.add_constant(self.plate, ZERO, row.size, -row.size * sp.log(shrinkage), prior.scale)
        weight = w / v / precision if in_precisions and v != 1 else 1 / (a**2 * v + 1 / w)
        words = self._in_units(say("the precision of {}", target.constant), row.scale)
        return found, replace(row, weight=self._weight("w", weight, words))

    def _gain_form(
        self, prior: GaussianConditional, row: SymbolicRow, a: Term, target: Linear
    ) -> tuple[GaussianConditional, SymbolicRow]:
        """N(m + K (e - a m), v - K a v), with S = noise + a v a' and K = v a' S^-1. It inverts only S."""
        m, v, e = prior.mean, prior.var, target.term
        S = tm.Ordered(row.var, tm.scalarised(a * v * Transposed(a)))
        S = self._weight("S", S, "the variance of the observation beforehand", symmetric=True)
        gain = self._weight("K", v * Transposed(a) / S, "the gain")
        linear = prior.linear + (target - prior.linear.times(a)).times(gain)
        mean, var = _corrected(m, gain, a, e), v - gain * a * v
        found = GaussianConditional(self.unknown, linear, mean, var, weights=Weights(row, gain))
        found.forms["gain"], found.var_forms["gain"] = mean, var
        if not row.exact:
            weighted = Transposed(a) / row.var
            found.precision = self._precision(1 / v + weighted * a, bool(linear.coefficients), row.scale)
            found.forms["precision"] = found.precision**-1 * bracketed(v**-1 * m + weighted * bracketed(e))
            found.var_forms["precision"] = 1 / found.precision
        return found, replace(row, var=S)

    def _flat_update(self, row: SymbolicRow) -> GaussianConditional:
        """One row with a scalar coefficient, on a flat prior: u ~ N(e / a, noise / a^2)."""
        a, target = row.about(self.u)
        if not a.is_commutative:
            raise NoFormula(f"{self.unknown.name} has a flat prior and an exact constraint")
        if row.weight is None:
            var, count, determinant = row.var, ZERO, a**2
        else:
            var, count, determinant = 1 / row.weight, -ONE, a**2 * row.weight
        self.evidence.add_constant(self.plate, count, row.size, tm.log_det(determinant, row.size), row.scale)
        for definition in filter(None, map(self.names.definition, target.term.atoms(sp.Symbol))):
            definition.average = False  # with no prior to fall back on, 0/0 is an improper posterior
        return GaussianConditional(self.unknown, target.times(1 / a), target.term / a, var / a**2, row.scale)

    def _weighted_average(self, rows: list[SymbolicRow]) -> SymbolicRow:
        """Several measurements of a scalar as one, sum(a w e) / sum(a^2 w). Their residuals are left over."""
        sides = [(row, *row.about(self.u)) for row in map(self.evidence.kernel, rows)]
        precision = sp.Add(*(a**2 * row.weight for row, a, _ in sides))
        precision = self._weight("W", precision, "the precision of the data")
        value = sp.Add(*(a * row.weight * bracketed(e.constant) for row, a, e in sides)) / precision
        words = say("the data's estimate of {}", self.u)
        estimate = self.names.average(self.unknown.name, value, words, self.plate, mark="tilde")
        self.leftovers += [replace(row, error=e - Linear(a * estimate)) for row, a, e in sides]
        error = Linear(estimate, {self.u: -ONE})
        return SymbolicRow(error, self.plate, weight=precision, scale=rows[0].scale)

    def _precision_form(self, rows: list[GroupedRow], is_final: bool = True) -> GaussianConditional:
        """N(L^-1 h, L^-1) for any noisy rows, with the precision L = sum a' w a and h = sum a' w e.

        Each row is left over with that mean in the place of u. Unless `is_final`, exact rows are to come.
        """
        rows = [grouped._replace(row=self.evidence.kernel(grouped.row)) for grouped in rows]
        total, h, written_h = ZERO, Linear(), ZERO
        for row, element, grouping in rows:
            a, target = row.about(element)
            left, right = normal_equation(a, row.weight, target.term, grouping)
            total, written_h = total + left, written_h + right
            h += target.substitute(grouping.within).times(Transposed(a) * row.weight).map(grouping.total)
        scales = (tm.substitute(row.scale, g.within) for row, _, g in rows if row.scale is not None)
        scale, size = next(scales, None), self.unknown.size
        precision = self._precision(total, bool(h.coefficients), scale)
        is_unsummed = all(grouped.grouping.trivial for grouped in rows)
        # In ordinary least squares the noise cancels from the mean, if the precision is written out.
        is_ordinary = len(rows) == 1 and is_unsummed and rows[0].row.weight.is_commutative
        var = 1 / (total if is_ordinary and not h.coefficients else precision)
        written = var * bracketed(written_h)
        if h.coefficients:
            linear = self._regression(precision, h)
            mean = written = written if is_unsummed else linear.term
        elif is_final:
            mean = self.names.posterior_mean(self.unknown.name, written, self.plate)
            linear = Linear(mean)
        else:
            words = say("the mean of {} before it is constrained", self.u)
            mean = written = self.names.define(self.unknown.name, written, words, self.plate, mark="tilde")
            linear = Linear(mean)
        for row, element, grouping in rows:
            fitted = linear.substitute(grouping.lookups).times(row.error.coefficients[element])
            self.leftovers.append(replace(row, error=row.error.without(element) + fitted))
        self.evidence.add_constant(self.plate, -ONE, size, tm.log_det(precision, size), scale)
        return GaussianConditional(self.unknown, linear, mean, var, scale, precision, {"precision": written})

    def _regression(self, precision: Term, h: Linear) -> Linear:
        """L^-1 h, with a name for its slope on each of the other unknowns, and for its intercept."""
        define, slopes = partial(self.names.define, plate=self.plate, tags=self.tags), {}
        for other, c in h.coefficients.items():
            words = say("the slope of {} on {}", self.u, other)
            slopes[other] = define("G", precision**-1 * c, words, kind=Kind.WEIGHT)
        words = say("the conditional mean of {}, where the others are 0", self.u)
        return Linear(define("g", precision**-1 * h.constant, words), slopes)

    # Names for the intermediates, which keep the page linear in the size of the model

    def _weight(self, stem: str, value: Term, words: str | Sentence, **how: Term) -> Term:
        tags = self.tags if self.alone or tm.varies(value, self.plate) else [self.unknown.name]
        stem = "G" if stem == "K" and self.names.is_shown("K") else stem
        return self.names.define(stem, value, words, self.plate, tags=tags, kind=Kind.WEIGHT, **how)

    def _precision(self, value: Term, conditional: bool, scale: Term) -> Term:
        words = say("the conditional precision of {}", self.u) if conditional else "the posterior precision"
        stem = "lambda" if tm.scalarised(value).is_commutative else "Lambda"
        return self._weight(stem, value, self._in_units(words, scale), symmetric=True)

    def _in_units(self, words: str | Sentence, scale: Term) -> str | Sentence:
        """The caption of a precision, from which an unknown scale has been taken out."""
        return words if scale is None else say("{}, in units of {}", words, 1 / self.names.unit(scale))

    def _shortened(self, row: SymbolicRow) -> SymbolicRow:
        """A leftover row, with names for its long parts."""
        names, error, plate = self.names, row.error, row.plate
        if row.var is not None and (error.coefficients or tm.length(row.var) > LONGEST_LAST_VARIANCE):
            words = f"the noise variance once {self.unknown.name} is integrated out"
            var = names.shorten("R", row.var, words, plate, tags=self.tags, kind=Kind.WEIGHT, symmetric=True)
            row = replace(row, var=var)
        if not error.coefficients:
            return row
        if row.var is None and not plate and not row.size.is_Integer:
            return replace(row, error=self._partialled_out(error))
        slopes = {e: names.residual(c, "a coefficient", plate) for e, c in error.coefficients.items()}
        return replace(row, error=Linear(names.residual(error.constant, "a residual", plate), slopes))

    def _partialled_out(self, error: Linear) -> Linear:
        """r - D beta: the data and the design matrices, by name, once u is regressed out of them."""

        def named(stem: str, value: Term, what: str) -> Term:
            words = say(what + ", with {} taken out", self.u)
            return self.names.define(stem, value, words) if value.is_Add else value

        D = {e: named("D", tm.scalarised(-c), "the design matrix") for e, c in error.coefficients.items()}
        return Linear(named("r", error.constant, "the data"), {e: tm.scalarised(-c) for e, c in D.items()})


def _corrected(m: Term, gain: Term, a: Term, e: Term) -> Term:
    """m + K (e - a m)."""
    return m + gain * bracketed(tm.scalarised(e - a * m))


def _suits_gain_form(row: SymbolicRow, a: Term) -> bool:
    """The gain form inverts a matrix as large as the data, which independent observations do not need."""
    if row.var is None:
        return False
    is_independent = row.var.is_commutative or row.var.has(tm.Diagonal)
    return row.size == 1 or not is_independent or a.is_commutative


def _is_reciprocal(term: Term) -> bool:
    numerator, denominator = sp.fraction(term)
    return bool(numerator.is_Number and not denominator.is_Number)
