"""Merging the rows on one unknown into its conditional distribution, and rows on the unknowns that remain."""

from dataclasses import dataclass, field, replace

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import say
from gaussdsl.symbolic.gaussian.evidence import Constant, Evidence
from gaussdsl.symbolic.linear import Grouping, Linear, SymbolicRow, Unknown
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Term, Transposed, grouped


@dataclass
class GaussianConditional:
    """unknown = mean + noise, where the mean is affine in the unknowns that are eliminated later."""

    unknown: Unknown
    linear: Linear
    mean: Term  # the same, as a textbook would arrange it
    var: Term
    scale: Term = None
    precision: Term = None
    forms: dict[str, Term] = field(default_factory=dict)
    var_forms: dict[str, Term] = field(default_factory=dict)
    limits: tuple[Term, Term, Term] | None = None  # the prior's variance and mean, and the data's estimate

    @classmethod
    def of(cls, unknown: Unknown, prior: SymbolicRow) -> "GaussianConditional":
        mean = prior.about(unknown.symbol)[1]
        forms, var_forms = ({name: pair[k] for name, pair in prior.forms.items()} for k in (0, 1))
        written = next(iter(forms.values()), mean.term)
        return cls(unknown, mean, written, prior.var, prior.scale, None, forms, var_forms)


class Merger:
    def __init__(self, unknown: Unknown, names: Names, evidence: Evidence, alone: bool) -> None:
        self.unknown, self.u, self.plate = unknown, unknown.symbol, unknown.plate
        self.names, self.evidence, self.alone = names, evidence, alone
        self.tags = ["", unknown.name] if alone or unknown.plate else [unknown.name]
        self.leftovers: list[SymbolicRow] = []

    def weight(self, stem: str, value: Term, words: Term, symmetric: bool = False) -> Term:
        tags = self.tags if self.alone or tm.varies(value, self.plate) else self.tags[-1:]
        stem = "G" if stem == "K" and self.names.is_shown("K") else stem
        return self.names.define(
            stem, value, words, self.plate, tags=tags, kind=Kind.WEIGHT, symmetric=symmetric
        )

    def _precision(self, value: Term, conditional: bool, scale: Term) -> Term:
        words = say("the conditional precision of {}", self.u) if conditional else "the posterior precision"
        words = self._in_units(words, scale)
        return self.weight("lambda" if tm.narrowed(value).is_commutative else "Lambda", value, words, True)

    def _in_units(self, words: Term, scale: Term) -> Term:
        """The caption of a precision, from which an unknown scale has been taken out."""
        return words if scale is None else say("{}, in units of {}", words, 1 / self.names.unit(scale))

    def update(self, prior: GaussianConditional, row: SymbolicRow) -> GaussianConditional:
        """One row, `a u = target + noise`. What is left over has the prior mean for u, and more noise."""
        a, target = row.about(self.u)
        found, spread = (self._blend if is_scalar(prior, row) else self._gain)(prior, row, a, target)
        self.leftovers.append(replace(row, error=target - prior.linear.times(a), forms={}, **spread))
        found.scale = prior.scale if row.scale is None else row.scale
        self.leftovers[-1] = replace(self.leftovers[-1], scale=found.scale)
        return found

    def _blend(
        self, prior: GaussianConditional, row: SymbolicRow, a: Term, target: Linear
    ) -> tuple[GaussianConditional, dict[str, Term]]:
        """Scalar weights, in precisions or in variances as the prior was written."""
        m, v, e = prior.mean, prior.var, target.term
        if v == 0:
            return prior, {}
        if row.exact:
            return GaussianConditional(self.unknown, target.times(1 / a), e / a, ZERO), {"var": a**2 * v}
        w, inner = row.precision, bool(prior.linear.coefficients or target.coefficients)
        precision = self._precision(1 / v + a**2 * w, inner, row.scale)
        if _is_reciprocal(v) or (v.is_Number and row.var is None):
            gain, shrinkage, var = a * w / precision, 1 / v / precision, 1 / precision
        else:
            above, below = (ONE, row.var) if row.weight is None else sp.fraction(w)
            both = below + a**2 * above * v
            gain, shrinkage, var = a * above * v / both, below / both, v * below / both
        gain = self.weight("K", gain, "the gain: the weight of the data")
        shrinkage = self.weight("B", shrinkage, "the shrinkage factor: the weight of the prior")
        weighted = (m / v + a * w * grouped(e)) / precision
        forms = {
            "weighted": weighted if var == 1 / precision else shrinkage * grouped(m) + gain * grouped(e),
            "correction": m + gain * grouped(tm.narrowed(e - a * m)),
            "shrinkage": e / a - shrinkage * grouped(tm.narrowed(e / a - m)),
            "precision": weighted,
        }
        linear = prior.linear.times(shrinkage) + target.times(gain)
        found = GaussianConditional(self.unknown, linear, forms["weighted"], var, None, precision, forms)
        found.var_forms = {"precision": 1 / precision}
        found.limits = None if target.coefficients else (v, m, e / a)
        if row.weight is None:
            return found, {"var": row.var + a**2 * v}
        self.evidence.constants.append(
            Constant(self.plate, ZERO, row.size, -row.size * sp.log(shrinkage), prior.scale)
        )
        left = w / v / precision if var == 1 / precision and v != 1 else 1 / (a**2 * v + 1 / w)
        words = self._in_units(say("the precision of {}", target.constant), row.scale)
        return found, {"weight": self.weight("w", left, words)}

    def _gain(
        self, prior: GaussianConditional, row: SymbolicRow, a: Term, target: Linear
    ) -> tuple[GaussianConditional, dict[str, Term]]:
        """Matrices, in the form that inverts neither covariance."""
        m, v, e = prior.mean, prior.var, target.term
        if v == 0:
            return prior, {}
        spread = self.weight(
            "S",
            tm.Ordered(row.var, tm.narrowed(a * v * Transposed(a))),
            "the variance of the observation beforehand",
            True,
        )
        gain = self.weight("K", v * Transposed(a) / spread, "the gain")
        linear = prior.linear + (target - prior.linear.times(a)).times(gain)
        mean, var = m + gain * grouped(tm.narrowed(e - a * m)), v - gain * a * v
        found = GaussianConditional(
            self.unknown, linear, mean, var, None, None, {"gain": mean}, {"gain": var}
        )
        if not row.exact:
            weighted = Transposed(a) / row.var
            found.precision = self._precision(1 / v + weighted * a, bool(linear.coefficients), row.scale)
            found.forms["precision"] = found.precision**-1 * grouped(v**-1 * m + weighted * grouped(e))
            found.var_forms["precision"] = 1 / found.precision
        return found, {"var": spread}

    def solve(self, row: SymbolicRow) -> GaussianConditional:
        """One row on a flat prior, with a scalar coefficient: the row is the distribution."""
        a, target = row.about(self.u)
        if not a.is_commutative:
            raise NoFormula(f"{self.unknown.name} has a flat prior and an exact constraint")
        if row.weight is None:
            constant = Constant(self.plate, ZERO, row.size, tm.log_det(a**2, row.size), row.scale)
        else:
            constant = Constant(
                self.plate, -ONE, row.size, tm.log_det(a**2 * row.weight, row.size), row.scale
            )
        self.evidence.constants.append(constant)
        for part in target.term.atoms(sp.Symbol):
            if definition := self.names.definition(part):
                definition.average = False  # with no prior to fall back on, 0/0 is an improper posterior
        var = row.var if row.weight is None else 1 / row.weight
        return GaussianConditional(self.unknown, target.times(1 / a), target.term / a, var / a**2, row.scale)

    def fuse(self, rows: list[SymbolicRow]) -> SymbolicRow:
        """Several measurements of the same scalar, as their precision-weighted average."""
        rows = [self.evidence.weighted(row) for row in rows]
        sides = [row.about(self.u) for row in rows]
        precision = sp.Add(*(a**2 * row.weight for row, (a, _) in zip(rows, sides, strict=True)))
        precision = self.weight("W", precision, "the precision of the data")
        summed = sp.Add(
            *(a * row.weight * grouped(e.constant) for row, (a, e) in zip(rows, sides, strict=True))
        )
        words = say("the data's estimate of {}", self.u)
        estimate = self.names.define(self.unknown.name, summed / precision, words, self.plate, mark="tilde")
        self.names.average(estimate, self.unknown.name, summed / precision)
        for row, (a, e) in zip(rows, sides, strict=True):
            self.leftovers.append(replace(row, error=e - Linear(a * estimate)))
        return SymbolicRow(Linear(estimate, {self.u: -ONE}), self.plate, None, precision, scale=rows[0].scale)

    def collect(
        self, rows: list[tuple[SymbolicRow, Term, Grouping]], final: bool = True
    ) -> GaussianConditional:
        """Any rows, in precision form. Each is left over with the conditional mean in the unknown's place.

        Unless it is `final`, exact rows are still to come.
        """
        rows = [(self.evidence.weighted(row), element, grouping) for row, element, grouping in rows]
        precision, pull, written = ZERO, Linear(), ZERO
        for row, element, grouping in rows:
            a, target = row.about(element)
            weighted = Transposed(a) * row.weight
            precision += grouping.total(tm.narrowed(weighted * a))
            pull += target.put(grouping.within).times(weighted).map(grouping.total)
            written += grouping.total(tm.narrowed(weighted * grouped(target.term)))
        scale = next((tm.put(row.scale, g.within) for row, _, g in rows if row.scale is not None), None)
        named = self._precision(precision, bool(pull.coefficients), scale)
        least_squares = len(rows) == 1 and rows[0][2].trivial and rows[0][0].weight.is_commutative
        var = 1 / (precision if least_squares and not pull.coefficients else named)  # the noise then cancels
        mean = var * grouped(written)
        if pull.coefficients:
            how: dict[str, Term] = {"plate": self.plate, "tags": self.tags}
            offset = say("the conditional mean of {}, where the others are 0", self.u)
            slopes = {
                e: self.names.define(
                    "G", named**-1 * c, say("the slope of {} on {}", self.u, e), kind=Kind.WEIGHT, **how
                )
                for e, c in pull.coefficients.items()
            }
            linear = Linear(self.names.define("g", named**-1 * pull.constant, offset, **how), slopes)
            mean = mean if all(grouping.trivial for *_, grouping in rows) else linear.term
        elif final:
            linear = Linear(self.names.posterior_mean(self.unknown.name, mean, self.plate))
        else:
            words = say("the mean of {} before it is constrained", self.u)
            mean = self.names.define(self.unknown.name, mean, words, self.plate, mark="tilde")
            linear = Linear(mean)
        for row, element, grouping in rows:
            fitted = linear.put(grouping.lookups).times(row.error.coefficients[element])
            self.leftovers.append(replace(row, error=row.error.without(element) + fitted))
        size = self.unknown.size
        self.evidence.constants.append(Constant(self.plate, -ONE, size, tm.log_det(named, size), scale))
        shown = mean if pull.coefficients else linear.constant
        return GaussianConditional(self.unknown, linear, shown, var, scale, named, {"precision": mean})

    def gain_forms(self, found: GaussianConditional, prior: GaussianConditional, row: SymbolicRow) -> None:
        """Add the gain form to a posterior that was found in precision form."""
        a, target = row.about(self.u)
        gain = self.weight("K", found.var * Transposed(a) * row.precision, "the gain")
        found.forms["gain"] = prior.mean + gain * grouped(tm.narrowed(target.term - a * prior.mean))
        found.var_forms = {"precision": found.var, "gain": prior.var - gain * a * prior.var}


def is_scalar(prior: GaussianConditional, row: SymbolicRow) -> bool:
    """Whether the weights are scalars, as they are too for a vector with isotropic covariances."""
    spread = row.var if row.weight is None else row.weight
    return all(
        term.is_commutative for term in (prior.var, spread, row.error.coefficients[prior.unknown.symbol])
    )


def _is_reciprocal(term: Term) -> bool:
    above, below = sp.fraction(term)
    return bool(above.is_Number and not below.is_Number)
