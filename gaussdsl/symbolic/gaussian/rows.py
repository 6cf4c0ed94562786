"""A Gaussian block's statements, as its unknowns and rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import sympy as sp

from gaussdsl.compiler import GaussianBlock
from gaussdsl.program import Draw, Observe, Statement
from gaussdsl.program import expressions as ex
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.gaussian.bundles import StackedCoefficients, coefficients
from gaussdsl.symbolic.gaussian.evidence import Evidence
from gaussdsl.symbolic.gaussian.partition import partition
from gaussdsl.symbolic.linear import Linear, SymbolicRow, Unknown, name_of, picker, reads, split, stacked
from gaussdsl.symbolic.reading.missing import observed_parts, presence
from gaussdsl.symbolic.reading.translation import Translator
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Term


class SymbolicRows:
    """`whole` are plated unknowns to take as one vector. The `known` names count as data."""

    def __init__(
        self, block: GaussianBlock, known: frozenset[str], model: Translator, whole: frozenset[str]
    ) -> None:
        self.block, self.model, self.program, self.names = block, model, model.program, model.names
        self.parts = {
            name: seen for name in block.members if (seen := observed_parts(model, name)) is not None
        }
        self.known = known - self.parts.keys()
        self.unknowns = {n: self._unknown(n, n in whole) for n in block.members if n not in self.known}
        self.logged = {name for name in self.unknowns if name in self.program.log_normal}
        self.statements = list(
            dict.fromkeys(s for n in block.members for s in self.program.variables[n].statements)
        )
        self.evidence, self.jacobian = Evidence(), ZERO
        self.bundles: list[StackedCoefficients] = []
        self._joint: dict[Statement, StackedCoefficients] = {}

    def _unknown(self, name: str, whole: bool) -> Unknown:
        statement = max(
            reversed(self.program.variables[name].statements), key=lambda s: (len(s.indices), not s.loops)
        )
        plate = self.model.plate(statement)
        if whole:
            if len(plate) != 1 or plate[0].low != 1 or self.model.program.rank(name) > 1:
                raise NoFormula(f"{name} is read whole, and it is not a plain vector")
            return Unknown(name, self.model.symbol(name))
        return Unknown(name, tm.at(self.model.symbol(name, len(plate)), *tm.indices(plate)), plate)

    def linear(self, term: Term) -> Linear:
        """A log-normal unknown stands for its logarithm."""
        logs = {log: log.args[0] for log in term.atoms(sp.log) if str(tm.base(log.args[0])) in self.logged}
        if reads(tm.put(term, dict.fromkeys(logs, ONE)), {name: self.unknowns[name] for name in self.logged}):
            raise NoFormula("it is not a linear function of jointly normal variables")
        return reduce(
            lambda found, bundle: bundle.linear(found), self.bundles, split(tm.put(term, logs), self.unknowns)
        )

    def rows(self) -> list[SymbolicRow]:
        for name in self.block.members:
            first, *others = self.program.variables[name].statements
            in_pieces = others or len(first.indices) < len(first.targets[0].subscripts)
            if in_pieces and not (name in self.known and self._disjoint(name)):
                raise NoFormula(f"{name} is defined in pieces, so that no one formula fits all its elements")
        rows = [self._in_matrices(row) for s in self.statements for row in self.of(s)]
        return [*rows, *self.constraints(), *map(self._parts_seen, self.parts)]

    def _disjoint(self, name: str) -> bool:
        """Whether the pieces are single elements, and at most one statement that starts after them all."""
        statements = self.program.variables[name].statements
        places = [self.model.term(s.targets[0].subscripts[0]) for s in statements if not s.indices]
        plates = [self.model.plate(s) for s in statements if s.indices]
        after = all((plate[0].low - place).is_positive for plate in plates for place in places)
        return self.program.variables[name].axes == 1 and len(plates) <= 1 and after

    def bundled(self) -> tuple[dict[str, Unknown], list[SymbolicRow]]:
        """The unknowns and rows, with each large joint prior or set of coefficients as one vector."""
        for draw in self.statements:
            members = [self.unknowns[target.name] for target in draw.targets if target.name in self.unknowns]
            scalars = [member.symbol.is_commutative for member in members] == [True] * len(draw.targets)
            if scalars and (
                members[2:]
                or (members[1:] and self._scale(draw) is not None and not self._scale(draw).is_commutative)
            ):
                self._joint[draw] = StackedCoefficients(members, self.names)
        self.bundles = list(self._joint.values())
        rows = self.rows()
        plain = not any(row.exact or "" in map(name_of, row.error.coefficients) for row in rows)
        for members in coefficients(self.unknowns, rows) if plain and not self.logged else ():
            draw = self.program.variables[members[0].name].statements[0]
            joint = {target.name for target in draw.targets} == {member.name for member in members}
            members = [self.unknowns[target.name] for target in draw.targets] if joint else members
            self.bundles.append(bundle := StackedCoefficients(members, self.names))
            rows = bundle.rows(rows, self.as_one(draw, bundle.unknown) if joint else None)
        within = {member.name: bundle.unknown for bundle in self.bundles for member in bundle.members}
        return {u.name: u for u in (within.get(name, u) for name, u in self.unknowns.items())}, rows

    def as_one(self, draw: Statement, unknown: Unknown | None = None) -> SymbolicRow:
        """`[a, b] ~ N(m, S)` as one row: the prior of a vector, or else an observed one."""
        assert isinstance(draw, Draw)
        model, scale = self.model, self._scale(draw)
        own = (
            Linear(ZERO, {unknown.symbol: ONE})
            if unknown
            else Linear(tm.block([model.term(t)] for t in draw.targets))
        )
        size = sp.Integer(len(draw.targets))
        mean = model.term(draw.params["mean"])
        mean = self.linear(mean * tm.Ones(size) if mean.is_commutative else mean)
        var = _at_unit(model.parameter(draw, "var"), scale)
        return SymbolicRow(
            own - mean, model.plate(draw), var, None, size, unknown.name if unknown else None, scale
        )

    def _scale(self, statement: Statement) -> Term:
        if not (isinstance(statement, Draw) and statement in self.block.scales):
            return None
        scale = self.model.term(self.block.scales[statement])
        for power in self.model.term(statement.params["var"]).atoms(sp.Pow):
            if power.base == scale:
                self.names.powers[tm.base(scale).name] = power.exp
        return scale

    def constraints(self) -> list[SymbolicRow]:
        return [self._in_matrices(row) for s in self.block.constraints for row in self.of(s)]

    def of(self, statement: Statement, masked: bool = True) -> Iterator[SymbolicRow]:
        model, plate = self.model, self.model.plate(statement)
        if isinstance(statement, Observe):
            assert statement.value
            value = model.term(statement.quantity)
            error = self.linear(model.broadcast(statement.value, statement.quantity) - value)
            yield SymbolicRow(error, plate, ZERO, size=tm.shape(value)[0])
            return
        if isinstance(statement, Draw) and not statement.params:
            return
        for name, row in self._unmasked(statement, plate):
            present = presence(model, name, plate) if masked and not row.owner else ONE
            yield row if present == 1 else self.evidence.weighted(row, present)

    def _unmasked(self, statement: Statement, plate: Plate) -> Iterator[tuple[str, SymbolicRow]]:
        names, scale = [target.name for target in statement.targets], self._scale(statement)
        observed = names[1:] and all(
            n in self.known and self.model.symbol(n, len(plate)).is_commutative for n in names
        )
        if observed or statement in self._joint:
            yield names[0], self.as_one(statement, None if observed else self._joint[statement].unknown)
            return
        for target, mean, var, forms in self._conditionals(statement):
            name = tm.base(target).name
            if name in self.program.log_normal:
                present = presence(self.model, name, plate) if name in self.known else ONE
                target = sp.log(target) if present == 1 else tm.Masked(sp.log(target), present)
                self.jacobian -= tm.total(target, plate) if name in self.known else 0
            error, owner = self.linear(target) - self.linear(mean), name if name in self.unknowns else None
            yield (
                name,
                SymbolicRow(
                    error,
                    plate,
                    _at_unit(var, scale),
                    None,
                    tm.shape(target)[0],
                    owner,
                    scale,
                    {} if scale else forms,
                ),
            )

    def _conditionals(self, statement: Statement) -> Iterator[tuple[Term, Term, Term, dict[str, Term]]]:
        """Each target with its mean and variance, given the targets before it."""
        model = self.model
        if not isinstance(statement, Draw):
            target = statement.targets[0]
            element = tm.at(
                model.symbol(target.name, len(target.subscripts)), *map(model.term, target.subscripts)
            )
            value = model.broadcast(statement.operands[0], target)
            yield element, sp.log(value) if target.name in self.program.log_normal else value, ZERO, {}
        elif statement.targets[1:]:
            yield from partition(statement, self.known, model)
        else:
            mean, var = (model.parameter(statement, key) for key in statement.distribution.names)
            yield model.term(statement.targets[0]), mean, var, {}

    def _parts_seen(self, name: str) -> SymbolicRow:
        """Some components of a vector, observed exactly."""
        unknown, seen = self.unknowns[name], [sp.Integer(k) for k in self.parts[name]]
        select = tm.block(picker(k, unknown.size).args[1:] for k in seen)
        values = tm.block([tm.Datum(tm.At(sp.Symbol(name), k))] for k in seen)
        return SymbolicRow(Linear(values, {unknown.symbol: -select}), (), ZERO, size=sp.Integer(len(seen)))

    def _in_matrices(self, row: SymbolicRow) -> SymbolicRow:
        """A plate of scalar rows on a vector, as one row: y[i] ~ N(X[i] @ w, s2) is y ~ N(X @ w, s2)."""
        elements = row.error.coefficients
        if len(row.plate) != 1 or row.size != 1 or row.plate[0].low != 1:
            return row
        (over,) = row.plate
        vectors = {bundle.unknown.name for bundle in self.bundles}
        if all(e.is_commutative or name_of(e) in vectors for e in elements) or any(
            tm.varies(e, row.plate) for e in elements
        ):
            return row
        if (row.owner and self.unknowns[row.owner].plate) or (row.scale and tm.varies(row.scale, row.plate)):
            return row
        var, weight = (
            tm.Diagonal(stacked(t, over)) if t is not None and tm.varies(t, row.plate) else t
            for t in (row.var, row.weight)
        )
        error = row.error.map(lambda part: self._design(stacked(part, over)))
        return replace(row, error=error, plate=(), var=var, weight=weight, size=over.size)

    def _design(self, term: Term) -> Term:
        """Tables that are added make one, as +1 for the host and -1 for the guest do."""
        parts = [part.as_coeff_Mul() for part in sp.Add.make_args(term)]
        if parts[1:] and all(
            isinstance(t, tm.IndexedMatrix) and t.args[1:] == parts[0][1].args[1:] for _, t in parts
        ):
            term = -tm.IndexedMatrix(-sp.Add(*(c * t.args[0] for c, t in parts)), *parts[0][1].args[1:])
        tables = {
            t: self.names.define("Z", t, "built from the data, row by row")
            for t in term.atoms(tm.IndexedMatrix)
        }
        return tm.put(term, tables)


def _at_unit(var: Term, scale: Term) -> Term:
    """The variance where its unknown scale is 1."""
    if scale is None:
        return var
    var = tm.put(var, {scale: ONE})
    if tm.base(scale).name in {symbol.name for symbol in var.free_symbols}:
        raise NoFormula(f"{tm.base(scale).name} is read in parts")
    return var


def read_whole(block: GaussianBlock, known: frozenset[str], model: Translator) -> frozenset[str]:
    """The plated unknowns that a row needs as one vector: in a sum, a product, or a tie among several."""
    program = model.program
    plated = {name for name in block.members if name not in known and program.variables[name].axes}
    statements = [
        *(s for name in block.members for s in program.variables[name].statements),
        *block.constraints,
    ]
    found = set()
    for statement in statements:
        if not (plated & program.depends(*statement.operands[:1])) or len(statement.targets) > 1:
            continue
        if any(isinstance(node, ex.Vector) and node.items[0].rank for node in statement.operands):
            continue
        term = model.term(statement.operands[0])
        sums = {s.name for total in term.atoms(tm.Total) for s in total.free_symbols}
        bare = {s.name for s in term.atoms(tm.Array) if s not in map(tm.base, term.atoms(tm.At))}
        fixed = [name_of(at) for at in term.atoms(tm.At) if not tm.varies(at, model.plate(statement))]
        found |= plated & (sums | bare | {name for name in fixed if fixed.count(name) > 1})
    return frozenset(found)
