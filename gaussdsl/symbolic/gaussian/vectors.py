"""Normal vectors with named parts: splitting one into conditionals, and stacking scalars into one."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import sympy as sp

from gaussdsl.program import Draw, Expr
from gaussdsl.program.partitions import matrix_blocks, mean_blocks, written_precision
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import cancelled, factored, inverse
from gaussdsl.symbolic.linear import Linear, SymbolicRow, Unknown, name_of
from gaussdsl.symbolic.names import SHORT, Kind, Names
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Term, Transposed, bracketed
from gaussdsl.symbolic.translation import Translator

Blocks = list[list[Term]]
Forms = dict[str, tuple[Term, Term]]  # a mean and a variance in each named form


class PartLaw(NamedTuple):
    """target ~ N(mean, var), given the parts before it."""

    target: Term
    mean: Term
    var: Term
    forms: Forms


class PartitionedNormal:
    """`[y1, y2] ~ N([m1, m2], S)` by the chain rule, from the blocks of S or of its inverse L.

    covariance form:  y1 | y2 ~ N(m1 + S12 S22^-1 (y2 - m2), S11 - S12 S22^-1 S21)
    precision form:   y1 | y2 ~ N(m1 - L11^-1 L12 (y2 - m2), L11^-1)
    """

    def __init__(self, draw: Draw, model: Translator, scale: Term = None) -> None:
        """An unknown `scale` of S is set to 1 from the start, so that no intermediate holds it."""
        self.draw, self.model, self.plate = draw, model, model.plate(draw)
        self.targets = [model.term(target) for target in draw.targets]
        self.all_scalars = all(target.is_commutative for target in self.targets)
        self.means = self._means()
        self.precision = written_precision(draw)
        self.written = self._blocks(self.precision or draw.params["var"])
        at_unit_scale = {} if scale is None else {scale: ONE}
        self.blocks = [[tm.substitute(block, at_unit_scale) for block in row] for row in self.written]

    def conditionals(self, known: frozenset[str], first: str = "") -> list[PartLaw]:
        """Each part given those before it. The known parts come first, and then the one named `first`."""
        names = [target.name for target in self.draw.targets]
        seen = [k for k, name in enumerate(names) if name in known]
        hidden = [k for k in reversed(range(len(names))) if k not in seen]
        order = seen + sorted(hidden, key=lambda k: names[k] != first)
        parts = self._by_precision(order) if self.precision else self._by_covariance(order)
        if len(parts) == 2:
            parts[1].forms.update(self._both_forms(parts[1], order[1], given=order[0]))
        return parts

    @property
    def first_variance(self) -> Term:
        """That of the first part, or given the others if a precision was written. It holds any scale."""
        return inverse(self.written[0][0]) if self.precision else self.written[0][0]

    def _means(self) -> list[Term]:
        whole = self.draw.params["mean"]
        items = mean_blocks(self.draw) if whole.rank else (whole,) * len(self.targets)
        if items and len(items) == len(self.targets):
            return list(map(self.model.broadcast, items, self.draw.targets))
        if items or not self.all_scalars:
            raise NoFormula("the mean of a vector in blocks must be written in blocks")
        mean = self.model.term(whole)
        return [mx.entry(mean, ONE + k) for k in range(len(self.targets))]

    def _blocks(self, node: Expr) -> Blocks:
        if self.all_scalars:
            matrix, places = self.model.term(node), [ONE + k for k in range(len(self.targets))]
            return [[mx.entry(matrix, *sorted((k, l))) for l in places] for k in places]
        written = matrix_blocks(node, self.model.program)
        if written is None:
            raise NoFormula("the covariance of a vector in blocks must be written in blocks")
        blocks = [list(map(self.model.term, row)) for row in written.rows]
        for factor in map(self.model.term, written.factors):
            blocks = [[factor * block for block in row] for row in blocks]
        return blocks

    def _deviation(self, k: int) -> Term:
        return bracketed(self.targets[k] - self.means[k])

    def _regression(self, k: int, slopes: dict[int, Term]) -> Term:
        """The mean of part k given others. Deviations that have the same slope are collected."""
        deviations: dict[Term, Term] = defaultdict(lambda: ZERO)
        for l, slope in slopes.items():
            deviations[slope] += self._deviation(l)
        return self.means[k] + sp.Add(*(slope * bracketed(total) for slope, total in deviations.items()))

    def _named(self, stem: str, value: Term, k: int, l: int, words: str) -> Term:
        tags = [f"{k + 1}{l + 1}"]
        names = self.model.names
        return names.define(stem, value, words, self.plate, tags=tags, kind=Kind.WEIGHT, symmetric=k == l)

    def _schur_complement(self, blocks: Blocks, pivot: int, rest: list[int]) -> Blocks:
        """M[k, l] - M[k, p] M[p, p]^-1 M[p, l] for k and l in `rest`. A zero pivot changes nothing."""
        if blocks[pivot][pivot] == 0:
            return blocks
        found = [list(row) for row in blocks]
        for k in rest:
            for l in rest:
                value = blocks[k][l] - blocks[k][pivot] * inverse(blocks[pivot][pivot]) * blocks[pivot][l]
                value = cancelled(sp.factor_terms(value)) if value.is_commutative else factored(value)
                is_long = len(rest) > 1 and tm.length(value) > SHORT
                found[k][l] = self._named("T", value, k, l, "a Schur complement") if is_long else value
        return found

    def _by_covariance(self, order: list[int]) -> list[PartLaw]:
        """The sweep operator: `slopes[k][l]` is the coefficient of part l in the regression of part k."""
        blocks, parts = self.blocks, []
        slopes: dict[int, dict[int, Term]] = {k: {} for k in order}
        for position, pivot in enumerate(order):
            var, rest = blocks[pivot][pivot], order[position + 1 :]
            parts.append(PartLaw(self.targets[pivot], self._regression(pivot, slopes[pivot]), var, {}))
            if var == 0:
                continue
            for k in rest:
                gain = blocks[k][pivot] * inverse(var)
                updated = {l: slope - gain * slopes[pivot][l] for l, slope in slopes[k].items()}
                for l, slope in (updated | {pivot: gain}).items():
                    slope = cancelled(slope) if slope.is_commutative else slope
                    slopes[k][l] = self._named("G", slope, k, l, "a slope") if slope.is_Add else slope
            blocks = self._schur_complement(blocks, pivot, rest)
        return parts

    def _by_precision(self, order: list[int]) -> list[PartLaw]:
        """From the last part back, integrating each one out in turn."""
        blocks, parts = self.blocks, []
        for position, pivot in reversed(list(enumerate(order))):
            var, rest = inverse(blocks[pivot][pivot]), order[:position]
            slopes = {k: -var * blocks[pivot][k] for k in rest}
            parts.append(PartLaw(self.targets[pivot], self._regression(pivot, slopes), var, {}))
            blocks = self._schur_complement(blocks, pivot, rest)
        return parts[::-1]

    def _both_forms(self, law: PartLaw, k: int, given: int) -> Forms:
        """Of part k given the other: the form that was written, and the one in the inverse's blocks."""
        blocks = self.blocks
        written, other = ("precision", "covariance") if self.precision else ("covariance", "precision")
        forms = {written: (law.mean, law.var)}
        if 0 in (law.var, blocks[given][given], blocks[k][given]):
            return forms
        stem, words = "Sigma" if self.precision else "Lambda", f"a block of the {other} matrix"

        def inverse_block(own: int, pivot: int) -> Term:
            complement = self._schur_complement(blocks, pivot, [own])[own][own]
            return self._named(stem, complement**-1, own, own, words)

        first, second = (given, k) if self.precision else (k, given)
        corner = inverse_block(first, second)
        cross = -corner * blocks[first][second] * blocks[second][second] ** -1
        cross = self._named(stem, Transposed(cross) if self.precision else cross, k, given, words)
        if self.precision:
            slope = cross * corner**-1
            var = inverse_block(k, given) - slope * Transposed(cross)
        else:
            slope, var = -(corner**-1) * cross, corner**-1
        return forms | {other: (self.means[k] + slope * self._deviation(given), var)}


def regression_coefficients(unknowns: dict[str, Unknown], rows: list[SymbolicRow]) -> list[list[Unknown]]:
    """The sets of scalars worth stacking: a plate of data reads them at one subscript, some as slopes.

    An intercept and one slope alone stay apart, since they have the textbook's S_xy / S_xx.
    """
    is_enough: dict[frozenset[str], bool] = {}
    for row in (row for row in rows if row.plate and not row.owner):
        by_subscripts = defaultdict(list)
        for element in row.error.coefficients:
            if element.is_commutative and len(row.error.elements(name_of(element))) == 1:
                by_subscripts[tm.subscripts(element)].append(element)
        for places, elements in by_subscripts.items():
            over = tuple(each for each in row.plate if each.symbol not in places)
            if slopes := [e for e in elements if tm.varies(row.error.coefficients[e], over)]:
                fewest = 2 if places or len(by_subscripts) > 1 or len(slopes) > 1 else 3
                is_enough[frozenset(map(name_of, elements))] = len(elements) >= fewest
    sets = [[u for u in unknowns.values() if u.name in names] for names in is_enough if is_enough[names]]
    on_one_plate = [members for members in sets if len({bounds(u.plate) for u in members}) == 1]
    return [a for a in on_one_plate if all(a is b or set(a).isdisjoint(b) for b in on_one_plate)]


def bounds(plate: Plate) -> tuple[tuple[Term, Term], ...]:
    """A plate's ranges, whatever their indices are called."""
    return tuple((each.low, each.high) for each in plate)


class StackedCoefficients:
    """Scalar unknowns on one plate as the components of one vector `unknown`, as in y = x' beta + noise."""

    def __init__(self, members: list[Unknown], names: Names) -> None:
        self.members, self.names, self.plate = members, names, members[0].plate
        self.positions = {member.name: k for k, member in enumerate(members)}
        entries = tm.written_matrix([tm.at(tm.base(u.symbol), *tm.indices(self.plate))] for u in members)
        stem = "gamma" if self.plate else "beta"
        symbol = names.declare(stem, "the unknowns, stacked", self.plate, mx.shape(entries), entries).symbol
        self.vector = tm.base(symbol)
        self.unknown = Unknown(self.vector.name, symbol, self.plate)
        names.rank[self.vector.name] = names.rank[members[0].name]

    def linear(self, linear: Linear) -> Linear:
        """The same affine term, with the vector in the place of its members."""
        columns: dict[Term, list[Term]] = defaultdict(lambda: [ZERO] * len(self.members))
        others = {}
        for element, coefficient in linear.coefficients.items():
            if name_of(element) in self.positions:
                vector = tm.at(self.vector, *tm.subscripts(element))
                columns[vector][self.positions[name_of(element)]] = coefficient
            else:
                others[element] = coefficient
        return Linear(linear.constant, others | {e: _side_by_side(each) for e, each in columns.items()})

    def rows(self, rows: list[SymbolicRow], joint: SymbolicRow | None) -> list[SymbolicRow]:
        """The rows on the vector. The members' priors become one, which is `joint` if written so."""
        priors = [row for row in rows if row.owner in self.positions]
        others = [self._on_vector(row) for row in rows if row.owner not in self.positions]
        return [joint or self._prior(priors), *others] if joint or priors else others

    def _prior(self, priors: list[SymbolicRow]) -> SymbolicRow:
        """Independent scalar priors as one row with a diagonal variance."""
        own, u = tm.indices(self.plate), self.unknown.symbol
        priors = [row.substitute(dict(zip(tm.indices(row.plate), own, strict=True))) for row in priors]
        priors.sort(key=lambda row: self.positions[row.owner or ""])
        errors = [self.linear(row.error) for row in priors]
        elements = dict.fromkeys(element for error in errors for element in error.coefficients)
        slopes = {e: _coefficient_matrix(errors, e) for e in elements}
        size, owner = sp.Integer(len(priors)), None
        if _is_diagonal(slopes[u]) and set(slopes[u].args[1:]) == {ZERO, ONE} and size == self.unknown.size:
            slopes[u], owner = ONE, self.unknown.name  # no member is flat, or the parent of another
        mean = tm.written_matrix([-error.constant] for error in errors)
        mean = self.names.define("m", mean, "the prior means", self.plate, tags=["0"])
        var, words = mx.diagonal([row.var for row in priors]), "the prior variances"
        var = self.names.shorten("V", var, words, self.plate, tags=["0"], kind=Kind.WEIGHT, symmetric=True)
        return replace(priors[0], error=Linear(-mean, slopes), var=var, size=size, owner=owner, forms={})

    def _on_vector(self, row: SymbolicRow) -> SymbolicRow:
        error = self.linear(row.error)
        if row.size == 1:  # the error is y - x' beta
            error = self.with_named_regressors(error, row.plate, sign=-1)
        return replace(row, error=error)

    def with_named_regressors(self, linear: Linear, plate: Plate, tag: str = "", sign: int = 1) -> Linear:
        """A scalar [1, a, b] beta as x' beta, or with the `sign` -1 as -x' beta."""
        slopes, stem = dict(linear.coefficients), self.names.free("x", "z", "u", "v", "d")
        for element in linear.elements(self.unknown.name):
            if isinstance(slopes[element], tm.WrittenMatrix):
                x = tm.written_matrix([sign * entry for entry in row] for row in slopes[element].rows)
                x = self.names.define(stem, Transposed(x), "the regressors", plate, tags=[tag])
                slopes[element] = sign * Transposed(x)
        return Linear(linear.constant, slopes)


def _side_by_side(columns: list[Term]) -> Term:
    """The matrix with these columns, as the sum of each times a unit row."""
    if all(column.is_commutative for column in columns):
        return tm.written_matrix([columns])
    width = len(columns)
    units = [tm.written_matrix([[sp.Integer(k == l) for l in range(width)]]) for k in range(width)]
    matrix = mx.multiplied_out(sp.Add(*(column * unit for column, unit in zip(columns, units, strict=True))))
    return mx.diagonal([matrix.rows[k][k] for k in range(width)]) if _is_diagonal(matrix) else matrix


def _is_diagonal(term: Term) -> bool:
    return isinstance(term, tm.WrittenMatrix) and term.is_diagonal


def _coefficient_matrix(errors: list[Linear], element: Term) -> Term:
    """The element's coefficient in each scalar error, one above another."""
    rows = [Transposed(error.coefficients.get(element, ZERO)) for error in errors]
    width = mx.shape(element)[0]
    return tm.written_matrix([mx.entry(row, ONE + k) for k in range(width)] for row in rows)
