"""Bayes' rule for one normal unknown, in whichever form a textbook would use for its rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

import sympy as sp

from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import common_factor, factored, inverse, scalar_part
from gaussdsl.symbolic.document import Sentence, say
from gaussdsl.symbolic.gaussian.pooling import GroupedRow, normal_equation
from gaussdsl.symbolic.gaussian.rows import Evidence
from gaussdsl.symbolic.linear import Grouping, Linear, SymbolicRow, Unknown
from gaussdsl.symbolic.looks import GREEK
from gaussdsl.symbolic.names import SHORT, Kind, Names
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Term, Transposed, bracketed

LONGEST_LAST_VARIANCE = 12  # `length` of a variance that needs no name, since no later step reads it
LONGEST_UNNAMED_SUM = 3  # `length` of a matrix that is inverted where it stands, as is K + sigma^2 I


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
    repeats: tuple[str, ...] = ()  # the forms that add nothing to a page
    weights: Weights | None = None  # from which the working reaches the forms
    unit: Term = ONE  # the factor that the variances share, which cancels from the mean

    @classmethod
    def of(cls, unknown: Unknown, prior: SymbolicRow) -> "GaussianConditional":
        _, linear = prior.about(unknown.symbol)
        forms = {form: mean for form, (mean, _) in prior.forms.items()}
        var_forms = {form: var for form, (_, var) in prior.forms.items()}
        written = next(iter(forms.values()), linear.term)
        found = cls(unknown, linear, written, prior.var, prior.scale, forms=forms, var_forms=var_forms)
        found.repeats = () if written.is_Add else tuple(forms)[1:]  # about a mean of 0, one form is enough
        return found

    def times_variance(self, unit: Term) -> "GaussianConditional":
        """The conditional where every row's variance is `unit` times as large."""
        precision = None if self.precision is None else self.precision * inverse(unit)
        var_forms = {form: var * unit for form, var in self.var_forms.items()}
        weights = self.weights and self.weights._replace(data=self.weights.data.times_variance(unit))
        scaled = replace(self, var=self.var * unit, precision=precision, var_forms=var_forms, weights=weights)
        return replace(scaled, unit=unit)


class NormalUpdate:
    """The conditional of one unknown u, and the `leftovers` and `evidence` of integrating it out.

    Throughout, a row is `a u = e + noise` with precision w, and the prior is N(m, v). A factor that their
    variances share cancels from the mean, so the update is worked in that `unit`.
    If u is `alone` in the model, the names for its weights need no subscript.
    """

    def __init__(self, unknown: Unknown, names: Names, alone: bool) -> None:
        self.unknown, self.u, self.plate = unknown, unknown.symbol, unknown.plate
        self.names, self.alone = names, alone
        self.tags = ["", unknown.name] if alone or unknown.plate else [unknown.name]
        self.unit, self.evidence = ONE, Evidence()
        self.leftovers: list[SymbolicRow] = []
        self._is_ridge = False  # whether its matrix is X'X + lambda I, for a ratio lambda of two variances

    def conditional(
        self, prior: SymbolicRow | None, data: list[SymbolicRow], unpooled: list[GroupedRow]
    ) -> GaussianConditional:
        """`data` has one row for each element of u, and the `unpooled` rows have a group for each."""
        noise = self._isotropic_noise(prior, data, unpooled)
        self._is_ridge = bool(prior and noise is not None and prior.var != 1)
        self.unit = unit = self._shared_factor(prior, data, unpooled) if noise is None else factored(noise)
        prior, data = prior and prior.in_units(unit), [row.in_units(unit) for row in data]
        unpooled = [grouped._replace(row=grouped.row.in_units(unit)) for grouped in unpooled]
        if prior and self._is_ridge and len(prior.var.free_symbols) > 1:
            words = "the ratio of the noise variance to the prior variance"
            prior = replace(prior, var=1 / self._weight("lambda", 1 / prior.var, words))
        is_exact = any(row.exact for row in [prior, *data] if row)
        found = (self._exact if is_exact else self._noisy)(prior, data, unpooled)
        self.leftovers = [self.shortened(row).times_variance(unit) for row in self.leftovers]
        self.evidence.constants = [each.times_variance(unit) for each in self.evidence.constants]
        return found.times_variance(unit)

    def _isotropic_noise(
        self, prior: SymbolicRow | None, data: list[SymbolicRow], unpooled: list[GroupedRow]
    ) -> Term | None:
        """The noise variance of a regression, if it and the prior's are multiples of the identity."""
        rows = [*self._ungrouped(data), *unpooled]
        if len(rows) != 1 or not prior or prior.exact or self.unknown.size == 1:
            return None
        ((row, element, grouping),) = rows
        a = row.error.coefficients[element]
        if row.exact or a.is_commutative or suits_gain_form(row, a) or tm.varies(row.noise, grouping.over):
            return None
        return row.noise if prior.var.is_commutative and row.noise.is_commutative else None

    def _shared_factor(
        self, prior: SymbolicRow | None, data: list[SymbolicRow], unpooled: list[GroupedRow]
    ) -> Term:
        """That of the variances, with the data's number. A matrix cancels only if no coefficient is one."""
        rows = [*self._ungrouped([prior, *data]), *unpooled]
        variances = [row.noise for row, _, _ in rows if not row.exact]
        if not unpooled and all(row.error.coefficients[self.u].is_commutative for row in data):
            unit = common_factor(*variances) if len(variances) > 1 else ONE
        else:
            summed = tuple(each for grouped in unpooled for each in grouped.grouping.over)
            unit, _, _ = tm.separate(scalar_part(common_factor(*variances)), summed)
        return unit if unit == 1 else unit * variances[-1].as_coeff_Mul()[0]

    def _noisy(
        self, prior: SymbolicRow | None, data: list[SymbolicRow], unpooled: list[GroupedRow]
    ) -> GaussianConditional:
        """The conditional where every row has noise."""
        if len(data) > 1 and not unpooled and self._suits_average(prior, data):
            data = [self._weighted_average(data)]
        rows = [*self._ungrouped([prior, *data]), *unpooled]
        if len(data) != 1 or unpooled:
            return self._precision_form(rows)
        (row,) = data
        a, target = row.about(self.u)
        if prior is None:
            return self._flat_update(row) if a.is_commutative else self._precision_form(rows)
        before = GaussianConditional.of(self.unknown, prior)
        if self._has_scalar_weights(before, row) or suits_gain_form(row, a):
            return self._update(before, row)
        found = self._precision_form(rows)
        gain = self._weight("K", found.var * Transposed(a) * row.precision, "the gain")
        found.forms["gain"] = _corrected(before.mean, gain, a, target.term)
        found.weights = Weights(row, gain)
        found.var_forms = {"precision": found.var, "gain": before.var - gain * a * before.var}
        is_inverse = before.var.as_base_exp()[1] == -1  # the prior was written with its precision
        found.repeats = ("gain",) if before.mean == 0 or self._is_ridge or is_inverse else ()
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

    def _suits_average(self, prior: SymbolicRow | None, data: list[SymbolicRow]) -> bool:
        """Whether several rows on a scalar alone are best made one.

        They are if they measure it directly, or if its prior would otherwise pass each on to other unknowns.
        """
        if self.unknown.size != 1 or any(row.size != 1 or len(row.error.coefficients) > 1 for row in data):
            return False
        is_direct = all(row.error.coefficients[self.u].is_number for row in data)
        return is_direct or bool(prior and len(prior.error.coefficients) > 1)

    def _has_scalar_weights(self, prior: GaussianConditional, row: SymbolicRow) -> bool:
        """As a vector has too, if its covariances are isotropic."""
        return all(term.is_commutative for term in (prior.var, row.noise, row.error.coefficients[self.u]))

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
        in_precisions = _is_reciprocal(v) or (v.is_Number and row.var is None and (self.unit == 1 or v <= 1))
        precision = 1 / v + a**2 * w
        if self.unit == 1 and precision.is_Number:  # the page shows the sum, and then its value
            precision = tm.Ordered(1 / v, a**2 * w, evaluate=False)
        if self.unit == 1 or tm.length(precision) > SHORT:
            precision = self._precision(precision, is_conditional, row.scale)
        if in_precisions:
            gain, shrinkage, var = a * w / precision, 1 / v / precision, 1 / precision
            leftover = w / v / precision
        else:  # with v = p/q and w = n/s, and no fractions within the fractions
            (p, q), (n, s) = sp.fraction(v), sp.fraction(w)
            total = q * s + a**2 * n * p
            gain, shrinkage, var = a * n * p / total, q * s / total, p * s / total
            leftover = n * q / total if w.has(*self.names.masks) else 1 / (a**2 * v + 1 / w)  # o[j] may be 0
        gain = self._weight("K", gain, "the gain: the weight of the data")
        shrinkage = self._weight("B", shrinkage, "the shrinkage factor: the weight of the prior")
        by_precision = (m / v + self._without_estimate(a * w * bracketed(e))) / precision
        mean = by_precision if in_precisions else shrinkage * bracketed(m) + gain * bracketed(e)
        linear = prior.linear.times(shrinkage) + target.times(gain)
        found = GaussianConditional(self.unknown, linear, mean, var, precision=precision)
        found.forms = {"weighted": mean, "correction": _corrected(m, gain, a, e)}
        if a.is_number:  # or else it may be 0
            found.forms["shrinkage"] = _shrunk(e / a, shrinkage, m)
        found.forms["precision"], found.var_forms["precision"] = by_precision, 1 / precision
        found.weights = Weights(row, gain, shrinkage)
        if m == 0:  # every form is a multiple of the data
            found.repeats = "correction", "precision" if self.plate else "shrinkage"
        if self.unit != 1:
            found.repeats += ("precision",)
        if row.weight is None:
            return found, replace(row, var=row.var + a**2 * v)
        # The row is a kernel, and stays one: the integral over u multiplies it by sqrt(B).
        log_share = -sp.log(1 + a**2 * v * w) if m == 0 and not self.plate else sp.log(shrinkage)
        self.evidence.add_constant(self.plate, ZERO, row.size, -row.size * log_share, prior.scale)
        if self.plate or is_conditional:
            words = say("the precision of {} with {} integrated out", target.constant, self.unknown.subject)
            leftover = self._weight("w", leftover, self._in_units(words, row.scale))
        return found, replace(row, weight=leftover)

    def _gain_form(
        self, prior: GaussianConditional, row: SymbolicRow, a: Term, target: Linear
    ) -> tuple[GaussianConditional, SymbolicRow]:
        """N(m + K (e - a m), v - K a v), with S = noise + a v a' and K = v a' S^-1. It inverts only S."""
        m, v, e = prior.mean, prior.var, target.term
        # About a mean of 0 it is one product, which needs few names.
        is_centred = m == 0 and not target.coefficients and not (a * v).has(tm.WrittenMatrix)
        S = row.noise + mx.scalarised(a * v * Transposed(a))
        if not is_centred or tm.length(S) > LONGEST_UNNAMED_SUM:
            S = tm.Ordered(row.noise, S - row.noise)
            words = self._in_units("the variance of the observation beforehand", row.scale, power=1)
            S = self._weight(self.names.free("S", "C"), S, words, symmetric=True)
        gain = v * Transposed(a) * inverse(S)
        gain = gain if is_centred else self._weight("K", gain, "the gain")
        linear = prior.linear + (target - prior.linear.times(a)).times(gain)
        mean, var = _corrected(m, gain, a, e), v - gain * a * v
        var = factored(var) if is_centred else var
        found = GaussianConditional(self.unknown, linear, mean, var, weights=Weights(row, gain))
        found.forms["gain"], found.var_forms["gain"] = mean, var
        if not row.exact:
            weighted = Transposed(a) * row.precision
            found.precision = self._precision(inverse(v) + weighted * a, bool(linear.coefficients), row.scale)
            h = inverse(v) * bracketed(m) + weighted * bracketed(e)
            found.forms["precision"] = inverse(found.precision) * bracketed(h)
            found.var_forms["precision"] = inverse(found.precision)
            found.repeats = ("precision",) if is_centred and a.is_commutative else ()
        return found, replace(row, var=S)

    def _flat_update(self, row: SymbolicRow) -> GaussianConditional:
        """One row with a scalar coefficient, on a flat prior: u ~ N(e / a, noise / a^2)."""
        a, target = row.about(self.u)
        if not a.is_commutative:
            raise NoFormula(f"{self.unknown.name} has a flat prior and an exact constraint")
        if row.weight is None:
            var, count, determinant = row.var, ZERO, a**2
        else:
            var, count, determinant = row.noise, -ONE, a**2 * row.weight
        self.evidence.add_constant(self.plate, count, row.size, mx.log_det(determinant, row.size), row.scale)
        for definition in filter(None, map(self.names.definition, target.term.atoms(sp.Symbol))):
            definition.average = False  # with no prior to fall back on, 0/0 is an improper posterior
        return GaussianConditional(self.unknown, target.times(1 / a), target.term / a, var / a**2, row.scale)

    def _weighted_average(self, rows: list[SymbolicRow]) -> SymbolicRow:
        """Several measurements of a scalar as one, sum(a w e) / sum(a^2 w). Their residuals are left over."""
        sides = [(row, *row.about(self.u)) for row in map(self.evidence.kernel, rows)]
        precision = sp.Add(*(a**2 * row.weight for row, a, _ in sides))
        precision = self._weight("W", precision, self._in_units("the precision of the data", rows[0].scale))
        value = sp.Add(*(a * row.weight * bracketed(e.constant) for row, a, e in sides)) / precision
        words = say("the data's estimate of {}", self.unknown.subject)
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
            total, written_h = total + left, written_h + self._without_estimate(right)
            h += target.substitute(grouping.within).times(Transposed(a) * row.weight).map(grouping.total)
        scales = (tm.substitute(row.scale, g.within) for row, _, g in rows if row.scale is not None)
        scale, size = next(scales, None), self.unknown.size
        if self._is_ridge:
            total = tm.Ordered(total - rows[0].row.weight, rows[0].row.weight)
        is_unsummed = all(grouped.grouping.trivial for grouped in rows)
        is_familiar = is_unsummed and not h.coefficients and (len(rows) == 1 or self._is_ridge)
        # Least squares and ridge regression are known by their matrices, X'X and X'X + lambda I.
        precision = total if is_familiar else self._precision(total, bool(h.coefficients), scale)
        var = inverse(precision)
        written = var * bracketed(written_h)
        if h.coefficients:
            linear = self._regression(precision, h)
            mean = written = written if is_unsummed else linear.term
        elif is_final:
            mean = named_mean(self.unknown, written, self.names)
            linear = Linear(mean)
        else:
            words = say("the mean of {} before it is constrained", self.u)
            mean = written = self.names.define(self.unknown.name, written, words, self.plate, mark="tilde")
            linear = Linear(mean)
        for row, element, grouping in rows:
            fitted = linear.substitute(grouping.lookups).times(row.error.coefficients[element])
            self.leftovers.append(replace(row, error=row.error.without(element) + fitted))
        self.evidence.add_constant(self.plate, -ONE, size, mx.log_det(precision, size), scale)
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
        """Its letter is lambda, unless the model has that for a variance, or a known unit is taken out."""
        words = say("the conditional precision of {}", self.unknown.subject)
        words = self._in_units(words if conditional else "the posterior precision", scale)
        stem = "lambda" if mx.scalarised(value).is_commutative else "Lambda"
        inverted = (tm.base(power.base) for power in value.atoms(sp.Pow) if power.exp.is_negative)
        if GREEK[stem] in {self.names.look(each.name).letter for each in inverted if each.is_Symbol}:
            stem = "P"
        elif stem == "Lambda" and self.unit != 1:
            stem = "M"
        return self._weight(stem, value, words, symmetric=True)

    def _without_estimate(self, product: Term) -> Term:
        """S_xx times the estimate S_xy / S_xx is S_xy."""
        for factor in product.args_cnc()[0]:
            if (definition := self.names.definition(factor)) and definition.average:
                return min(product, product / factor * self.names.opened(factor), key=tm.length)
        return product

    def _in_units(self, words: str | Sentence, scale: Term, power: int = -1) -> Sentence:
        """The caption of a precision, or with the `power` 1 a variance, that lacks a unit or a scale."""
        unit = self.unit * self.names.unit(scale)
        if unit == 1:
            return say("{}", words)
        return say("{}, in units of {}", words, unit if power == 1 else inverse(unit))

    def shortened(self, row: SymbolicRow) -> SymbolicRow:
        """A leftover row, with names for its long parts."""
        names, error, plate = self.names, row.error, row.plate
        if row.var is not None and (error.coefficients or tm.length(row.var) > LONGEST_LAST_VARIANCE):
            words = say("the noise variance once {} is integrated out", tm.base(self.u))
            words = self._in_units(words, row.scale, power=1)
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

        D = {e: named("D", mx.scalarised(-c), "the design matrix") for e, c in error.coefficients.items()}
        return Linear(named("r", error.constant, "the data"), {e: mx.scalarised(-c) for e, c in D.items()})


def named_mean(unknown: Unknown, value: Term, names: Names) -> Term:
    """A name for the posterior mean. That of a logarithm is not the unknown with a hat."""
    if not unknown.is_log:
        return names.posterior_mean(unknown.name, value, unknown.plate)
    words = say("the mean of {}", unknown.subject)
    return names.define("m", value, words, unknown.plate, tags=[unknown.name])


def _shrunk(estimate: Term, shrinkage: Term, m: Term) -> Term:
    """estimate - B (estimate - m)."""
    if m == 0:
        return tm.Factors(bracketed(1 - shrinkage), bracketed(estimate))
    return estimate - shrinkage * bracketed(mx.scalarised(estimate - m))


def _corrected(m: Term, gain: Term, a: Term, e: Term) -> Term:
    """m + K (e - a m)."""
    return m + gain * bracketed(mx.scalarised(e - a * m))


def suits_gain_form(row: SymbolicRow, a: Term) -> bool:
    """The gain form inverts a matrix as large as the data, which independent observations do not need."""
    if row.var is None:
        return False
    is_independent = row.var.is_commutative or row.var.has(tm.Diagonal)
    return row.size == 1 or not is_independent or a.is_commutative


def _is_reciprocal(term: Term) -> bool:
    numerator, denominator = sp.fraction(term)
    return bool(numerator.is_Number and not denominator.is_Number)
