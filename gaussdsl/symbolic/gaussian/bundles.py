"""Scalar coefficients taken together as one vector, as a textbook does from the second regressor on."""

from collections import defaultdict
from dataclasses import replace

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.linear import Linear, SymbolicRow, Unknown, name_of
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.terms import ONE, ZERO, Plate, Term


def coefficients(unknowns: dict[str, Unknown], rows: list[SymbolicRow]) -> list[list[Unknown]]:
    """The sets of scalars that a plate of data reads at one subscript, some of them as slopes."""
    found: dict[frozenset[str], bool] = {}
    for row in (row for row in rows if row.plate and not row.owner):
        together = defaultdict(list)
        for element in row.error.coefficients:
            if name_of(element) and element.is_commutative and len(row.error.elements(name_of(element))) == 1:
                together[tm.subscripts(element)].append(element)
        for places, elements in together.items():
            over = tuple(each for each in row.plate if each.symbol not in places)
            if any(tm.varies(row.error.coefficients[element], over) for element in elements):
                found[frozenset(map(name_of, elements))] = len(elements) > (
                    1 if places or len(together) > 1 else 2
                )
    sets = [[u for u in unknowns.values() if u.name in names] for names, enough in found.items() if enough]
    usable = [members for members in sets if len({tuple(r[1:] for r in u.plate) for u in members}) == 1]
    return [a for a in usable if all(a is b or set(a).isdisjoint(b) for b in usable)]


class StackedCoefficients:
    def __init__(self, members: list[Unknown], names: Names) -> None:
        self.members, self.names = members, names
        self.positions = {member.name: k for k, member in enumerate(members)}
        plate = members[0].plate
        name = names.fresh("gamma" if plate else "beta", depth=len(plate))
        names.rank[name] = names.rank[members[0].name]
        self.unknown = Unknown(
            name, tm.at(tm.Array(name, (sp.Integer(len(members)), ONE)), *tm.indices(plate)), plate
        )

    @property
    def written_out(self) -> Term:
        return tm.block(
            [tm.at(tm.base(member.symbol), *tm.indices(self.unknown.plate))] for member in self.members
        )

    def linear(self, linear: Linear) -> Linear:
        rows: dict[Term, list[Term]] = defaultdict(lambda: [ZERO] * len(self.members))
        others = {}
        for element, coefficient in linear.coefficients.items():
            if name_of(element) in self.positions:
                vector = tm.at(tm.base(self.unknown.symbol), *tm.subscripts(element))
                rows[vector][self.positions[name_of(element)]] = coefficient
            else:
                others[element] = coefficient
        return Linear(linear.constant, others | {vector: _beside(row) for vector, row in rows.items()})

    def rows(self, rows: list[SymbolicRow], joint: SymbolicRow | None) -> list[SymbolicRow]:
        """The members' priors become one row, which is `joint` if they were written so."""
        priors = [row for row in rows if row.owner in self.positions]
        rest = [self._data(row) for row in rows if row.owner not in self.positions]
        if joint or not priors:
            return [*filter(None, [joint]), *rest]
        own = tm.indices(self.unknown.plate)
        priors = [row.put(dict(zip(tm.indices(row.plate), own, strict=True))) for row in priors]
        priors.sort(key=lambda row: self.positions[row.owner or ""])
        errors = [self.linear(row.error) for row in priors]
        elements = dict.fromkeys(element for error in errors for element in error.coefficients)
        slopes = {e: _stacked([error.coefficients.get(e, ZERO) for error in errors], e) for e in elements}
        size, u = sp.Integer(len(priors)), self.unknown.symbol
        whole = (
            _is_diagonal(slopes[u]) and set(slopes[u].args[1:]) == {ZERO, ONE} and size == self.unknown.size
        )
        how: dict[str, Term] = {"plate": self.unknown.plate, "tags": ["0"]}
        mean = self.names.define(
            "m", tm.block([-error.constant] for error in errors), "the prior means", **how
        )
        var = self.names.shorten(
            "V",
            tm.diagonal([r.var for r in priors]),
            "the prior variances",
            kind=Kind.WEIGHT,
            symmetric=True,
            **how,
        )
        error = Linear(-mean, slopes | {u: ONE} if whole else slopes)
        prior = replace(
            priors[0], error=error, var=var, size=size, owner=self.unknown.name if whole else None, forms={}
        )
        return [prior, *rest]

    def _data(self, row: SymbolicRow) -> SymbolicRow:
        error = self.linear(row.error)
        if row.size == 1:
            negated = {e: _negated(c) for e, c in error.coefficients.items()}
            named = self.regressors(Linear(ZERO, negated), row.plate).coefficients
            error = Linear(error.constant, {e: _negated(c) for e, c in named.items()})
        return replace(row, error=error)

    def regressors(self, mean: Linear, plate: Plate, tag: str = "") -> Linear:
        """A scalar's mean, with a name for the vector that multiplies ours."""
        slopes, stem = dict(mean.coefficients), "z" if "x" in self.names.own else "x"
        for element in mean.elements(self.unknown.name):
            if isinstance(slopes[element], tm.WrittenMatrix):
                column = self.names.define(
                    stem, tm.Transposed(slopes[element]), "the regressors", plate, tags=[tag]
                )
                slopes[element] = tm.Transposed(column)
        return Linear(mean.constant, slopes)


def _negated(term: Term) -> Term:
    return (
        tm.block([-entry for entry in row] for row in term.rows)
        if isinstance(term, tm.WrittenMatrix)
        else -term
    )


def _beside(columns: list[Term]) -> Term:
    if all(column.is_commutative for column in columns):
        return tm.block([columns])
    rows = (tm.block([[sp.Integer(k == l) for l in range(len(columns))]]) for k in range(len(columns)))
    found = tm.multiplied(sp.Add(*(column * row for column, row in zip(columns, rows, strict=True))))
    return tm.diagonal(list(found.args[1 :: len(columns) + 1])) if _is_diagonal(found) else found


def _is_diagonal(term: Term) -> bool:
    return isinstance(term, tm.WrittenMatrix) and term.is_diagonal


def _stacked(rows: list[Term], element: Term) -> Term:
    width = tm.shape(element)[0]
    return tm.block(
        [tm.entry(tm.Transposed(row), ONE + k) if row != 0 else ZERO for k in range(width)] for row in rows
    )
