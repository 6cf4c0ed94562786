"""Eliminating the unknowns of a Gaussian graph one statement at a time, the innermost plate first."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from gaussdsl.errors import listed
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import say
from gaussdsl.symbolic.gaussian.evidence import Evidence
from gaussdsl.symbolic.gaussian.merging import GaussianConditional, Merger, is_scalar
from gaussdsl.symbolic.gaussian.pooling import pool
from gaussdsl.symbolic.linear import Grouping, Linear, SymbolicRow, Unknown, name_of
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.terms import NoFormula, Term


class Entangled(NoFormula):
    """No unknown can be taken out on its own."""


class NoPosterior(NoFormula):
    """There is no posterior, and so nothing that `run` could give either."""


@dataclass
class Stage:
    """One elimination, kept for the working."""

    conditional: GaussianConditional
    prior: SymbolicRow | None = None
    rows: list[tuple[SymbolicRow, Term, Grouping]] = field(default_factory=list)
    pooled: dict[int, tuple[SymbolicRow, SymbolicRow]] = field(
        default_factory=dict
    )  # for some of those, the mean and the residual
    leftovers: list[SymbolicRow] = field(default_factory=list)


class Elimination:
    def __init__(
        self, unknowns: Mapping[str, Unknown], rows: list[SymbolicRow], names: Names, evidence: Evidence
    ) -> None:
        """`unknowns` come parents first."""
        self.unknowns, self.names, self.evidence = unknowns, names, evidence
        self.stages: list[Stage] = []
        self._on: dict[str, list[SymbolicRow]] = defaultdict(list)
        self._left = dict(unknowns)
        for row in rows:
            self._add(row)
        pending = list(unknowns.values())
        while pending:
            pending += self._predict(pending.pop())
        self._alone = len(self._left) == 1
        while self._left:
            self._eliminate(self._next())

    def _mentioned(self, row: SymbolicRow) -> set[str]:
        found = {name_of(element) for element in row.error.coefficients}
        return {name for name in self._left if row.error.elements(name)} if "" in found else found

    def _add(self, row: SymbolicRow) -> None:
        for name in self._mentioned(row):
            self._on[name].append(row)
        if not row.error.coefficients:
            self.evidence.close(row)

    def _take(self, unknown: Unknown) -> list[SymbolicRow]:
        rows = self._on[unknown.name]
        for name in {name for row in rows for name in self._mentioned(row)}:
            self._on[name] = [other for other in self._on[name] if all(other is not row for row in rows)]
        del self._left[unknown.name]
        return rows

    def _predict(self, unknown: Unknown) -> list[Unknown]:
        """No data bears on an unknown that is only in its own row, so that row is its conditional.

        Its parents may then be in the same position.
        """
        if [row.owner for row in self._on[unknown.name]] != [unknown.name]:
            return []
        (row,) = self._take(unknown)
        self.stages.append(Stage(GaussianConditional.of(unknown, row), row))
        return [self._left[name] for name in sorted(self._mentioned(row)) if name in self._left]

    def _next(self) -> Unknown:
        """Children before parents, deep plates before shallow ones, and intercepts before slopes.

        In an exact row, added noise goes first: what a matrix maps may have a singular variance.
        """

        def cost(unknown: Unknown) -> tuple[bool, int, bool, bool]:
            rows = self._on[unknown.name]
            slopes = (
                tm.varies(row.error.coefficients.get(unknown.symbol, tm.ONE), row.plate) for row in rows
            )
            return (
                any(row.owner not in (None, unknown.name) for row in rows),
                -len(unknown.plate),
                any(
                    row.exact and not row.error.coefficients.get(unknown.symbol, tm.ONE).is_commutative
                    for row in rows
                ),
                any(slopes),
            )

        last_first = reversed(self._left.values())
        for unknown in sorted(last_first, key=cost):
            if all(self._reach(row, unknown) for row in self._on[unknown.name]):
                return unknown
        names = [name for name, unknown in self._left.items() if unknown.plate]
        raise Entangled(
            f"the data ties the elements of {listed(names)} together, so that no group stands alone"
        )

    def _reach(self, row: SymbolicRow, unknown: Unknown) -> tuple[SymbolicRow, Term, Grouping] | None:
        """The row in the unknown's indices, if its other unknowns are the same throughout each group."""
        element, *others = row.error.elements(unknown.name)
        if others or not name_of(element):
            return None
        grouping = Grouping(row.plate, element, unknown.plate)
        row, element = row.put(grouping.renaming), tm.put(element, grouping.renaming)
        if any(
            tm.varies(tm.put(other, grouping.within), grouping.over)
            for other in row.error.without(element).coefficients
        ):
            return None
        return row, element, grouping

    def _eliminate(self, unknown: Unknown) -> None:
        merger = Merger(unknown, self.names, self.evidence, self._alone)
        rows = self._take(unknown)
        prior = next((row for row in rows if row.owner == unknown.name), None)
        reached = list(filter(None, (self._reach(row, unknown) for row in rows if row is not prior)))
        data, spread, pooled = [], [], {}
        for k, (row, element, grouping) in enumerate(reached):
            if grouping.trivial:
                data.append(replace(row, plate=unknown.plate))
            elif both := pool(row := self.evidence.weighted(row), element, grouping, unknown, self.names):
                data.append(both[0])
                merger.leftovers.append(both[1])
                pooled[k] = both
            else:
                spread.append((row, element, grouping))
        conditional = self._merge(merger, prior, data, spread)
        leftovers = [self._shortened(row, merger) for row in merger.leftovers]
        self.stages.append(Stage(conditional, prior, reached, pooled, leftovers))
        for row in leftovers:
            self._add(row)

    def _merge(
        self, merger: Merger, prior: SymbolicRow | None, data: list[SymbolicRow], spread: list[Term]
    ) -> GaussianConditional:
        unknown, u = merger.unknown, merger.u
        scalars = unknown.size == 1 and all(row.size == 1 for row in data)
        exact = [row for row in data if row.exact]
        if not (prior or data or spread):
            raise NoPosterior(f"{unknown.name} has a flat prior, and the data does not determine it")
        here = Grouping(unknown.plate, u, unknown.plate)
        noisy = [(row, u, here) for row in [prior, *data] if row and not row.exact] + spread
        if (
            exact
            and unknown.size != 1
            and (noisy[1:] or (noisy and not prior))
            and not (prior and prior.exact)
        ):
            # A noisy copy of a constraint is 1 where it holds, and makes a flat prior's precision invertible.
            copies = [(replace(row, var=None, weight=tm.ONE), u, here) for row in exact if not prior]
            return reduce(merger.update, exact, merger.collect(noisy + copies, final=False))
        if prior is None and exact:
            found, data = merger.solve(exact[0]), [row for row in data if row is not exact[0]]
        else:
            found = prior and GaussianConditional.of(unknown, prior)  # type: ignore[assignment]
        if exact or (prior and prior.exact):
            if spread or not (scalars or all(row.weight is None for row in data) or found.var == 0):
                raise NoFormula(f"the vector {unknown.name} has both exact and noisy observations")
            for row in sorted(data, key=lambda row: not row.exact):
                found = merger.update(found, row)
            return found
        if scalars and data[1:] and not spread and all(len(row.error.coefficients) == 1 for row in data):
            data[:] = [merger.fuse(data)]
        single = data[0] if len(data) == 1 and not spread else None
        if single and not prior and single.about(u)[0].is_commutative:
            return merger.solve(single)
        if single and prior and (is_scalar(found, single) or _suits_gain(single, u)):
            return merger.update(found, single)
        posterior = merger.collect(noisy)
        if single and prior:
            merger.gain_forms(posterior, found, single)
        return posterior

    def _swept(self, error: Linear, unknown: Unknown) -> Linear:
        """The data and the design matrices, by name, once an unknown is regressed out of them."""

        def named(stem: str, value: Term, words: str) -> Term:
            words_ = say(f"{words}, with {{}} taken out", unknown.symbol)
            return self.names.define(stem, value, words_) if value.is_Add else value

        slopes = {e: -named("D", tm.narrowed(-c), "the design matrix") for e, c in error.coefficients.items()}
        return Linear(named("r", error.constant, "the data"), {e: tm.narrowed(c) for e, c in slopes.items()})

    def _shortened(self, row: SymbolicRow, merger: Merger) -> SymbolicRow:
        """The row with names for its long parts, which keeps the page linear in the size of the model."""
        names = self.names
        if row.var is not None and (row.error.coefficients or tm.length(row.var) > 12):
            words = f"the noise variance once {merger.unknown.name} is integrated out"
            row = replace(
                row,
                var=names.shorten(
                    "R", row.var, words, row.plate, kind=Kind.WEIGHT, symmetric=True, tags=merger.tags
                ),
            )
        if not row.error.coefficients:
            return row
        if row.size != 1 and not row.plate and not row.size.is_Integer and row.var is None:
            return replace(row, error=self._swept(row.error, merger.unknown))
        slopes = {e: names.residual(c, "a coefficient", row.plate) for e, c in row.error.coefficients.items()}
        return replace(row, error=Linear(names.residual(row.error.constant, "a residual", row.plate), slopes))


def _suits_gain(row: SymbolicRow, element: Term) -> bool:
    """The gain form inverts a matrix as large as the data, which independent observations do not need."""
    if row.var is None:
        return False
    independent = row.var.is_commutative or row.var.has(tm.Diagonal)
    return row.size == 1 or not independent or row.about(element)[0].is_commutative
