"""Variable elimination over plates, the innermost first.

Eliminating u factors the rows that read it into p(u | the other unknowns) and leftover rows on the others.
A plate is never unrolled: each step is written once, for the generic element.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from gaussdsl.errors import listed
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.gaussian.pooling import GroupedRow, is_g_prior, least_squares, pool
from gaussdsl.symbolic.gaussian.rows import Evidence, NoPosterior, reads_sum
from gaussdsl.symbolic.gaussian.updates import GaussianConditional, NormalUpdate
from gaussdsl.symbolic.linear import Linear, SymbolicRow, Unknown, name_of
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.terms import ONE, NoFormula, Transposed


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
            self.steps.append(_step(unknown, self._take(unknown), names, evidence, alone))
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


def _step(
    unknown: Unknown, rows: list[SymbolicRow], names: Names, evidence: Evidence, alone: bool
) -> EliminationStep:
    """Pool each plate of data, and then combine what that gives with the prior."""
    if not rows:
        raise NoPosterior(f"{unknown.name} has a flat prior, and the data does not determine it")
    prior = next((row for row in rows if row.owner == unknown.name), None)
    likelihood = list(filter(None, (_grouped(row, unknown) for row in rows if row is not prior)))
    data, unpooled, pooled = [], [], {}
    for k, grouped in enumerate(likelihood):
        if not grouped.grouping.trivial:
            grouped = grouped._replace(row=evidence.kernel(grouped.row))
            pair = pool(grouped, unknown, names)
        elif prior and len(likelihood) == 1 and is_g_prior(prior, grouped.row, unknown):
            pair = least_squares(evidence.kernel(grouped.row), unknown, names)
        else:
            data.append(replace(grouped.row, plate=unknown.plate))
            continue
        if pair:
            pooled[k] = pair
            data.append(pair[0])
        else:
            unpooled.append(grouped)
    if prior and pooled and not prior.exact:
        prior = replace(prior, var=names.recognised(prior.var))
    update = NormalUpdate(unknown, names, alone)
    conditional = update.conditional(prior, data, unpooled)
    evidence.constants += update.evidence.constants
    if prior and len(rows) == 2 and all(row.var is None for row in update.leftovers):
        evidence.marginals += _marginal(prior, likelihood[0], unknown)
    residuals = [update.shortened(residual) for _, residual in pooled.values()]
    return EliminationStep(conditional, prior, likelihood, pooled, residuals + update.leftovers)


def _marginal(prior: SymbolicRow, grouped: GroupedRow, unknown: Unknown) -> list[SymbolicRow]:
    """y ~ N(a m, noise + a v a'), if neither the prior nor the one row of data reads another unknown."""
    row, u = grouped.row, unknown.symbol
    if not (grouped.grouping.trivial and row.source and row.var is not None):
        return []
    a, (_, m) = -row.error.coefficients[u], prior.about(u)
    error = row.error.without(u) - m.times(a)
    var = row.var + mx.scalarised(mx.scalarised(a) * prior.var * Transposed(mx.scalarised(a)))
    return [] if error.coefficients else [replace(row, error=error, var=var)]
