"""A Gaussian block's statements as rows `error = noise`, and the evidence that solving them leaves."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import sympy as sp

from gaussdsl.compiler import GaussianBlock
from gaussdsl.program import Draw, Observe, Statement
from gaussdsl.program.partitions import has_blocks
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import collect_logs
from gaussdsl.symbolic.gaussian.vectors import (
    PartitionedNormal,
    PartLaw,
    StackedCoefficients,
    regression_coefficients,
)
from gaussdsl.symbolic.linear import Linear, SymbolicRow, Unknown, name_of, picker, reads, split, stacked
from gaussdsl.symbolic.terms import IN_PIECES, NOT_LINEAR, ONE, ZERO, NoFormula, Plate, Term, Transposed
from gaussdsl.symbolic.translation import Translator, observed_components, observed_indicator


class NoPosterior(NoFormula):
    """The posterior is improper, so there is nothing that `run` could give either."""


@dataclass(frozen=True)
class NormalisingConstant:
    """(2 pi)^(-count size / 2) exp(-log_det / 2), for each element of the plate."""

    plate: Plate
    count: Term  # 1 for a density, 0 for a Jacobian, and -1 for a Gaussian integral
    size: Term
    log_det: Term
    scale: Term = None

    def times_variance(self, unit: Term) -> "NormalisingConstant":
        """That of a density or an integral whose variance is `unit` times as large."""
        return replace(self, log_det=self.log_det + self.count * mx.log_det(unit, self.size))


@dataclass
class Evidence:
    """The parts of log p(data) = -(count log 2 pi + log determinants + squares) / 2."""

    constants: list[NormalisingConstant] = field(default_factory=list)
    squares: list[SymbolicRow] = field(default_factory=list)  # rows with no unknown left
    marginals: list[SymbolicRow] = field(default_factory=list)  # densities with the unknowns integrated out
    jacobian: Term = ZERO  # the log Jacobian of the log-normal data
    written_out: Term = ZERO  # log densities that are kept whole, and not in those parts

    def add_constant(self, plate: Plate, count: Term, size: Term, log_det: Term, scale: Term = None) -> None:
        self.constants.append(NormalisingConstant(plate, count, size, log_det, scale))

    def kernel(self, row: SymbolicRow, present: Term = ONE) -> SymbolicRow:
        """The row as exp(-weight error^2 / 2) where it is `present`. Its constant is kept here."""
        if row.var is None:
            return row
        if row.exact:
            raise NoFormula("several values with no noise bear on one unknown")
        self.add_constant(row.plate, present, row.size, present * mx.log_det(row.var, row.size), row.scale)
        return replace(row, var=None, weight=present * row.precision, owner=None)

    def add_residual(self, row: SymbolicRow) -> None:
        """Take in a row that has no unknown left."""
        if not row.exact:
            if row.var is not None and row.source:
                self.marginals.append(row)
            self.squares.append(self.kernel(row))
        elif row.error.constant != 0:
            raise NoFormula("exact observations repeat or contradict one another")

    def divide(self, other: "Evidence") -> None:
        self.constants += [replace(c, count=-c.count, log_det=-c.log_det) for c in other.constants]
        self.squares += [replace(row, weight=-row.weight) for row in other.squares]
        self.marginals.clear()

    @property
    def log_det(self) -> Term:
        return collect_logs(sp.Add(*(tm.total(c.log_det, c.plate) for c in self.constants)))

    @property
    def log_base(self) -> Term:
        """All of the log evidence but its sum of squares."""
        count = sp.Add(*(tm.total(c.count * c.size, c.plate) for c in self.constants))
        normalising = -tm.bracketed(count) * sp.log(2 * sp.pi) / 2 - self.log_det / 2
        return normalising + self.jacobian + self.written_out


def square(error: Term, weight: Term) -> Term:
    """error' weight error."""
    if error.is_commutative:
        return mx.scalarised(weight) * error**2
    return mx.scalarised(Transposed(tm.bracketed(error)) * weight * tm.bracketed(error))


def is_flat(statement: Statement) -> bool:
    return isinstance(statement, Draw) and statement.distribution.flat


def reads_sum(linear: Linear) -> bool:
    """Whether it reads a sum of unknowns over a plate, such as sum(theta)."""
    return not all(map(name_of, linear.coefficients))


class SymbolicRows:
    """A block's unknowns, and the rows of its statements: y ~ N(m, v) is y - m = noise(v).

    The `known` names count as data. Each of the `whole` ones is taken as one vector, and not as a plate.
    A log-normal unknown stands for its logarithm, and an unknown scale of the variances is set to 1.
    """

    def __init__(
        self,
        block: GaussianBlock,
        known: frozenset[str],
        model: Translator,
        whole: frozenset[str] = frozenset(),
    ) -> None:
        self.block, self.model, self.program, self.names = block, model, model.program, model.names
        # A vector with only some components observed is an unknown, with an exact row on those.
        self.partly_observed = {n: parts for n in block.members if (parts := observed_components(model, n))}
        self.known = known - self.partly_observed.keys()
        self.unknowns = {n: self._unknown(n, n in whole) for n in block.members if n not in self.known}
        self.log_normal = {name: unknown for name, unknown in self.unknowns.items() if unknown.is_log}
        written = dict.fromkeys(s for name in block.members for s in self.statements_of(name))
        self.statements = [each for each in written if each not in block.omitted]
        self.evidence = Evidence()
        self.stacks: list[StackedCoefficients] = []
        self._stacked_priors: dict[Statement, Unknown] = {}

    def statements_of(self, name: str) -> tuple[Statement, ...]:
        return self.program.variables[name].statements

    def _unknown(self, name: str, whole: bool) -> Unknown:
        most_general = max(reversed(self.statements_of(name)), key=lambda s: (len(s.indices), not s.loops))
        plate = self.model.plate(most_general)
        if whole:
            if len(plate) != 1 or plate[0].low != 1 or self.program.rank(name) > 1:
                raise NoFormula(f"{name} is read whole, and it is not a plain vector")
            plate = ()
        element = self.model.element(name, *tm.indices(plate))
        return Unknown(name, element, plate, is_log=name in self.program.log_normal)

    def linear(self, term: Term) -> Linear:
        """The term as an affine function of the unknowns."""
        logs = {f: f.args[0] for f in term.atoms(sp.log) if str(tm.base(f.args[0])) in self.log_normal}
        if reads(tm.substitute(term, dict.fromkeys(logs, ONE)), self.log_normal):
            raise NoFormula(NOT_LINEAR)
        linear = split(tm.substitute(term, logs), self.unknowns)
        for stack in self.stacks:
            linear = stack.linear(linear)
        return linear

    def rows(self) -> list[SymbolicRow]:
        """Those of the whole block, each of which must hold for every element of its plate."""
        for name in self.block.members:
            if self.model.is_in_pieces(name) and not (name in self.known and self._has_disjoint_pieces(name)):
                raise NoFormula(IN_PIECES.format(name))
        statements = [*self.statements, *self.block.constraints]
        rows = [self._in_matrix_form(row) for statement in statements for row in self.rows_of(statement)]
        return rows + [self._observed_components(name) for name in self.partly_observed]

    def _has_disjoint_pieces(self, name: str) -> bool:
        """Whether the pieces are single elements, and at most one statement that starts after them all."""
        statements = self.statements_of(name)
        places = [self.model.term(s.targets[0].subscripts[0]) for s in statements if not s.indices]
        plates = [self.model.plate(s) for s in statements if s.indices]
        after = all((plate[0].low - place).is_positive for plate in plates for place in places)
        return self.program.variables[name].axes == 1 and len(plates) <= 1 and after

    def with_stacked_coefficients(self) -> tuple[dict[str, Unknown], list[SymbolicRow]]:
        """The unknowns and rows, with each large joint prior or set of coefficients as one vector."""
        for statement in filter(self._needs_stacking, self.statements):
            self._stacked_priors[statement] = self._stack(self._targets(statement)).unknown
        rows = self.rows()
        if not (self.log_normal or any(row.exact or reads_sum(row.error) for row in rows)):
            for members in regression_coefficients(self.unknowns, rows):
                first = self.statements_of(members[0].name)[0]
                is_joint = {target.name for target in first.targets} == {member.name for member in members}
                stack = self._stack(self._targets(first) if is_joint else members)
                rows = stack.rows(rows, self._vector_row(first, stack.unknown) if is_joint else None)
        vectors = {member.name: stack.unknown for stack in self.stacks for member in stack.members}
        unknowns = (vectors.get(name, unknown) for name, unknown in self.unknowns.items())
        return {unknown.name: unknown for unknown in unknowns}, rows

    def _targets(self, statement: Statement) -> list[Unknown]:
        return [self.unknowns[target.name] for target in statement.targets if target.name in self.unknowns]

    def _stack(self, members: list[Unknown]) -> StackedCoefficients:
        self.stacks.append(StackedCoefficients(members, self.names))
        return self.stacks[-1]

    def _needs_stacking(self, statement: Statement) -> bool:
        """Whether it is a joint prior on three or more scalars, or on two with an unknown covariance."""
        scalars = [unknown for unknown in self._targets(statement) if unknown.symbol.is_commutative]
        if len(scalars) != len(statement.targets):
            return False
        if len(scalars) == 2 and (scale := self._scale(statement)) is not None:
            return not scale.is_commutative
        return len(scalars) > 2

    def _vector_row(self, draw: Statement, unknown: Unknown | None = None) -> SymbolicRow:
        """`[a, b] ~ N(m, S)` as one row: the prior of the stacked `unknown`, or else an observed vector."""
        assert isinstance(draw, Draw)
        model, scale, size = self.model, self._scale(draw), sp.Integer(len(draw.targets))
        if unknown:
            left, owner = Linear(ZERO, {unknown.symbol: ONE}), unknown.name
        else:
            left, owner = Linear(tm.written_matrix([model.term(target)] for target in draw.targets)), None
        mean = model.term(draw.params["mean"])
        error = left - self.linear(mean * tm.Ones(size) if mean.is_commutative else mean)
        var = _at_unit_scale(model.parameter(draw, "var"), scale)
        return SymbolicRow(error, model.plate(draw), var, size=size, owner=owner, scale=scale)

    def _scale(self, statement: Statement) -> Term:
        """The unknown that its variance is a multiple of, or None. The power of it is noted in `names`."""
        if not (isinstance(statement, Draw) and statement in self.block.scales):
            return None
        scale = self.model.term(self.block.scales[statement])
        if any(target.rank for target in statement.targets[1:]):  # a matrix in blocks has no one term
            var = PartitionedNormal(statement, self.model).first_variance
        else:
            var = self.model.term(statement.params["var"])
        for power in var.atoms(sp.Pow):
            if power.base == scale:
                self.names.powers[tm.base(scale).name] = power.exp
        return scale

    def rows_of(self, statement: Statement, masked: bool = True) -> Iterator[SymbolicRow]:
        """One statement's rows. If `masked`, those of missing values have the weight 0."""
        model, plate = self.model, self.model.plate(statement)
        if isinstance(statement, Observe):
            assert statement.value
            quantity = model.term(statement.quantity)
            error = self.linear(model.broadcast(statement.value, statement.quantity) - quantity)
            yield SymbolicRow(error, plate, ZERO, size=mx.shape(quantity)[0])
        elif not is_flat(statement):
            for name, row in self._rows_by_target(statement, plate):
                present = observed_indicator(model, name, plate) if masked and not row.owner else ONE
                yield row if present == 1 else self.evidence.kernel(row, present)

    def _rows_by_target(self, statement: Statement, plate: Plate) -> Iterator[tuple[str, SymbolicRow]]:
        names, scale = [target.name for target in statement.targets], self._scale(statement)
        known_scalars = (n in self.known and self.model.symbol(n, len(plate)).is_commutative for n in names)
        if statement in self._stacked_priors or (len(names) > 1 and all(known_scalars)):
            yield names[0], self._vector_row(statement, self._stacked_priors.get(statement))
            return
        for target, mean, var, forms in self._laws(statement):
            name = tm.base(target).name
            if name in self.program.log_normal:
                target = self._log(target, name, plate)
            error, size = self.linear(target) - self.linear(mean), mx.shape(target)[0]
            row = SymbolicRow(error, plate, _at_unit_scale(var, scale), size=size, scale=scale)
            row = replace(row, owner=name) if name in self.unknowns else replace(row, source=name)
            yield name, row if scale else replace(row, forms=forms)

    def _log(self, target: Term, name: str, plate: Plate) -> Term:
        """The log of a log-normal target. If that is data, the change of variables adds to the Jacobian."""
        if name not in self.known:
            return sp.log(target)
        log = tm.Masked(sp.log(target), observed_indicator(self.model, name, plate))
        self.evidence.jacobian -= tm.total(log, plate)
        return log

    def _laws(self, statement: Statement) -> list[PartLaw]:
        """Each target's mean and variance, given the targets before it. A definition has the variance 0.

        A target that the data reads goes before one that it does not, which is then only a prediction.
        """
        model, target = self.model, statement.targets[0]
        if not isinstance(statement, Draw):
            element, value = model.term(target), model.broadcast(statement.operands[0], target)
            mean = sp.log(value) if target.name in self.program.log_normal else value
            return [PartLaw(element, mean, ZERO, {})]
        if len(statement.targets) > 1:
            read = self.program.ancestors(*self.known.intersection(self.block.members))
            first = next((each.name for each in reversed(statement.targets) if each.name in read), "")
            return PartitionedNormal(statement, model, self._scale(statement)).conditionals(self.known, first)
        mean, var = (model.parameter(statement, key) for key in statement.distribution.names)
        return [PartLaw(model.term(target), mean, var, {})]

    def _observed_components(self, name: str) -> SymbolicRow:
        """The exact row `values - selection @ vector = 0`."""
        unknown, seen = self.unknowns[name], [sp.Integer(k) for k in self.partly_observed[name]]
        selection = tm.written_matrix(picker(k, unknown.size).args[1:] for k in seen)
        values = tm.written_matrix([tm.Datum(tm.At(sp.Symbol(name), k))] for k in seen)
        return SymbolicRow(Linear(values, {unknown.symbol: -selection}), (), ZERO, size=sp.Integer(len(seen)))

    def _in_matrix_form(self, row: SymbolicRow) -> SymbolicRow:
        """A plate of scalar rows on a vector, as one row: y[i] ~ N(X[i] @ w, s2) is y ~ N(X @ w, s2)."""
        if len(row.plate) != 1 or row.size != 1 or row.plate[0].low != 1:
            return row
        elements, stacks = row.error.coefficients, {stack.unknown.name for stack in self.stacks}
        reads_vector = any(not e.is_commutative and name_of(e) not in stacks for e in elements)
        unknowns_vary = any(tm.varies(term, row.plate) for term in [*elements, row.scale or ONE])
        if not reads_vector or unknowns_vary or (row.owner and self.unknowns[row.owner].plate):
            return row
        (over,) = row.plate

        def as_diagonal(term: Term) -> Term:
            return tm.Diagonal(stacked(term, over)) if term and tm.varies(term, row.plate) else term

        var, weight = as_diagonal(row.var), as_diagonal(row.weight)
        error = row.error.map(lambda part: self._named_design(stacked(part, over)))
        return replace(row, error=error, plate=(), var=var, weight=weight, size=over.size)

    def _named_design(self, term: Term) -> Term:
        """With a name for each design matrix. A sum of them is one, as with +1 for home and -1 for away."""
        numbers, matrices = zip(*(part.as_coeff_Mul() for part in sp.Add.make_args(term)), strict=True)
        ranges = matrices[0].args[1:]
        if matrices[1:] and all(isinstance(m, tm.IndexedMatrix) and m.args[1:] == ranges for m in matrices):
            entry = sp.Add(*(number * m.args[0] for number, m in zip(numbers, matrices, strict=True)))
            term = -tm.IndexedMatrix(-entry, *ranges)
        words = "built from the data, row by row"
        named = {matrix: self.names.define("Z", matrix, words) for matrix in term.atoms(tm.IndexedMatrix)}
        return tm.substitute(term, named)


def _at_unit_scale(var: Term, scale: Term) -> Term:
    """The variance where its unknown scale is 1."""
    if scale is None:
        return var
    var = tm.substitute(var, {scale: ONE})
    if tm.base(scale).name in {symbol.name for symbol in var.free_symbols}:
        raise NoFormula(f"{tm.base(scale).name} is read in parts")
    return var


def read_whole(block: GaussianBlock, known: frozenset[str], model: Translator) -> frozenset[str]:
    """The plated unknowns that a row needs as one vector: in a sum, a product, or as in u[1] - u[2]."""
    program = model.program
    plated = {name for name in block.members if name not in known and program.variables[name].axes}
    statements = [s for name in block.members for s in program.variables[name].statements]
    found = set()
    for statement in [*statements, *block.constraints]:
        if has_blocks(statement) or not plated & program.depends(*statement.operands[:1]):
            continue
        mean = model.term(statement.operands[0])
        elements = mean.atoms(tm.At)
        summed = {symbol.name for total in mean.atoms(tm.Total) for symbol in total.free_symbols}
        bare = {array.name for array in mean.atoms(tm.Array) if array not in map(tm.base, elements)}
        fixed = [name_of(element) for element in elements if not tm.varies(element, model.plate(statement))]
        found |= plated & (summed | bare | {name for name in fixed if fixed.count(name) > 1})
    return frozenset(found)
