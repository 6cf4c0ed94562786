"""A Gaussian block as the engine sees it: a column for each unknown element, and rows for each statement."""

import math
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine, operators, subscripts
from gaussdsl.binding.evaluation.affine import Affine, Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import Scope, first, places_of, scope_of
from gaussdsl.binding.layout.axes import Piece, slices
from gaussdsl.compiler import GaussianBlock
from gaussdsl.errors import DataError
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.summarised import summarised_rows, summarised_variances
from gaussdsl.numeric.engine import Aliasing, Rows
from gaussdsl.program import Define, Draw, Expr, Observe, Statement, written
from gaussdsl.program import expressions as ex

EXACT = np.zeros((1, 1))


@dataclass(frozen=True)
class Equations:
    """One `Rows` for each of the system's pieces."""

    rows: list[Rows]
    log_jacobian: Floats  # of log-normal observations; -inf in a world whose parameters are not valid
    unlisted: list[
        tuple[Floats, Floats, Ints]
    ]  # the log_det, dof and group of rows that a summary stands for


class RowBuilder:
    def __init__(self, bound: Bound, block: GaussianBlock, hypers: Set[str]) -> None:
        self.bound, self.block, self.hypers = bound, block, hypers
        self.layout, self.program = bound.layout, bound.program
        self.cols: dict[str, Ints] = {}  # of the members with unknown elements; -1 at the others
        self.size = 0
        self.whole: set[str] = set()
        for name in block.members:
            if name not in hypers and (
                name not in bound.observed or name in bound.missing.keys() - bound.forward.keys()
            ):
                self._allot(name)
        pieces = dict.fromkeys(piece for name in block.members for piece in bound.pieces(name))
        self.pieces = [piece for piece in pieces if _gives_rows(piece.statement, hypers)]
        self.pieces += [Piece(s, box) for s in block.constraints for box in self.layout.boxes[s]]
        self.aliasing: Aliasing | None = None  # if the first solve left some columns undetermined
        self._fixed: dict[Piece, Rows] = {}
        self._unknowns = {name: self._unknown(name) for name in self.cols}

    def _allot(self, name: str) -> None:
        bound, shape = self.bound, self.layout.shape(name)
        limits.require(self.size + math.prod(shape), limits.ELEMENTS, "unknowns")
        if (
            name in bound.missing
            or name in self.layout.conditioned
            or self.layout.undefined(name) is not None
        ):
            covered = np.zeros(shape, bool)
            for piece in bound.pieces(name):
                covered[slices(piece.box, self.layout.axes(name))] = True
            if name in self.layout.conditioned and bound.until is None:
                self._require_start(name, covered)
            unknown = covered & bound.missing.get(name, True)
            self.cols[name] = np.where(unknown, unknown.cumsum().reshape(shape) + (self.size - 1), -1)
            self.size += int(unknown.sum())
        else:
            self.cols[name] = np.arange(self.size, self.size + math.prod(shape)).reshape(shape)
            self.size += math.prod(shape)
            self.whole.add(name)

    def _require_start(self, name: str, covered: Mask) -> None:
        if (absent := ~covered & np.isnan(self.bound.evaluator.data(name)[0])).any():
            cause = f"{self.layout.where(name, first(absent))} is missing, and the recursion starts from it"
            fix = f"delete the row, or give the start a prior, as in {written(name)}[1] ~ N(0, 100)"
            raise DataError(cause, self.program.variables[name].statements[0].span, fix)

    @cached_property
    def step(self) -> Ints | None:
        """Each column's position along a lag, counted from the earliest; -1 if it has none."""
        lags = {
            name: [(k, a) for k, a in enumerate(self.layout.axes(name)) if a.lagged] for name in self.cols
        }
        if not any(lags.values()):
            return None
        step = np.full(self.size, -1)
        start = min(axis.positions.start for found in lags.values() for _, axis in found[:1])
        for name, cols in self.cols.items():
            for k, axis in lags[name][:1]:
                steps = np.arange(axis.positions.start - start, axis.positions.stop - start)
                steps = affine.expand(steps.reshape(-1, *[1] * (cols.ndim - k - 1)), cols.shape)
                if name in self.whole and cols.size:
                    step[cols.flat[0] :][: cols.size] = steps.ravel()
                else:
                    step[cols[cols >= 0]] = steps[cols >= 0]
        return step

    @cached_property
    def flat(self) -> dict[str, Ints]:
        """The columns that have a flat prior."""
        found: dict[str, Ints] = {}
        for name, cols in self.cols.items():
            for piece in self.layout.pieces(name):
                if not piece.statement.operands:
                    ours = cols[slices(piece.box, self.layout.axes(name))].ravel()
                    found[name] = np.append(found.get(name, ours[:0]), ours[ours >= 0])
        return found

    # Members as values

    def _known(self, name: str, evaluator: Evaluator) -> Floats:
        """A member's known values, on the scale on which it is normal."""
        values = affine.offset_of(evaluator.array(name)) if name in self.hypers else evaluator.data(name)
        if name not in self.program.log_normal:
            return values
        if name not in self.hypers and (bad := values[0] <= 0).any():
            cause = (
                f"{self.layout.where(name, first(bad))} is {values[0][bad][0]:.15g}, "
                "outside the support of LogNormal"
            )
            raise DataError(f"{cause}: it must be positive", self.program.variables[name].statements[0].span)
        return np.log(values)

    def _unknown(self, name: str) -> Affine:
        has_data = name in self.bound.observed or name in self.layout.conditioned
        return affine.unknowns(
            self.cols[name], np.nan_to_num(self._known(name, self.bound.evaluator)) if has_data else None
        )

    def value(self, name: str, evaluator: Evaluator) -> Value:
        return self._unknowns[name] if name in self.cols else self._known(name, evaluator)

    def with_unknowns(self, evaluator: Evaluator, shift: int = 0, asked: Set[str] = frozenset()) -> Evaluator:
        """The evaluator in which unknown members are affine in the columns, moved along by `shift`."""
        values, logs = dict[str, Value](), dict(evaluator.logs)
        for name in self.block.members:
            if name in self.cols and (
                name in self.bound.unknown or name in asked or name not in self.bound.observed
            ):
                value, cols = self._unknowns[name], self.cols[name]
                moved = (
                    affine.unknowns(np.where(cols < 0, -1, cols + shift), value.offset) if shift else value
                )
                (logs if name in self.program.log_normal else values)[name] = moved
            elif name not in self.program.random:
                values[name] = evaluator.data(name)
        given = evaluator.given(values)
        given.logs = logs
        return given

    # Statements as rows

    def equations(self, evaluator: Evaluator) -> Equations:
        evaluator, rows, log_jacobian, unlisted = self.with_unknowns(evaluator), [], np.zeros(1), []
        for piece in self.pieces:
            statement, totals = piece.statement, self.bound.totals(piece)
            found = self._fixed.get(piece)
            if found is None:
                found = (
                    summarised_rows(self.bound, piece, evaluator)
                    if totals
                    else self._residuals(piece, evaluator)
                )
                if not self._reads_hypers(
                    *statement.targets, *statement.operands[: 1 if statement.targets else 2]
                ):
                    self._fixed[piece] = found
            if isinstance(statement, Draw):
                cases, scale = Cases(piece, evaluator), self.block.scales.get(statement)
                var = _variances(cases, 1 if totals else found.count // max(1, cases.count))
                group = self._groups(cases, found.count) if scale and scale.subscripts else None
                if totals:
                    var, log_det, dof = summarised_variances(self.bound, cases)
                    unlisted.append(
                        (
                            log_det,
                            dof,
                            np.zeros(1, int) if group is None else group[:: found.count // cases.count],
                        )
                    )
                if not cases.valid.all():
                    var = np.where(cases.valid.reshape(-1, *[1] * (var.ndim - 1)), var, np.nan)
                found = Rows(found.count, found.terms, found.rhs, var, group)
                log_base = totals.log_base if totals else -self._log_values(cases, evaluator)
                log_jacobian = np.where(cases.valid, log_jacobian + log_base, -np.inf)
            rows.append(found)
        return Equations(rows, log_jacobian, unlisted)

    def _reads_hypers(self, *nodes: Expr) -> bool:
        return bool(self.hypers) and not self.program.depends(*nodes).isdisjoint(self.hypers)

    def _groups(self, cases: Cases, count: int) -> Ints:
        group = cases.picks(self.block.scales[cases.draw])[0]
        return group if len(group) in (1, count) else group.repeat(count // cases.count)

    def _log_values(self, cases: Cases, evaluator: Evaluator) -> Floats | float:
        """The sum of log y over the log-normal values that are known: d log y = dy / y."""
        if cases.family.name != "LogNormal" or not (
            cases.name in self.hypers or cases.name in self.bound.observed
        ):
            return 0.0
        logs = cases.of(affine.offset_of(self.value(cases.name, evaluator)))
        return affine.expand(logs, (len(logs), cases.count)).sum(axis=1)

    def _residuals(self, piece: Piece, evaluator: Evaluator) -> Rows:
        """left - right = noise, for now with no variance."""
        statement, scope = piece.statement, scope_of(piece, self.layout)
        lead, node = 1 + scope.depth, statement.operands[-1 if isinstance(statement, Observe) else 0]
        if isinstance(statement, Observe):
            left, right = evaluator.evaluate(statement.quantity, scope), evaluator.evaluate(node, scope)
        else:
            left, right = self.left(piece, scope, evaluator), _mean(piece, scope, evaluator)
        if right.ndim > lead and right.shape[lead:] != left.shape[lead:]:
            sizes = [operators.size_words(side.shape[lead:]) for side in (left, right)]
            raise DataError(
                f"the lengths disagree: the left side is {sizes[0]}, but this is {sizes[1]}", node.span
            )
        shape = scope.shape + left.shape[lead:]
        right = affine.new_axes(right, lead, left.ndim - right.ndim)
        if not (statement.targets and statement.targets[0].name in self.whole):
            left, right = right, left  # data is subtracted from its mean, so that no coefficient is copied
        offset, terms = affine.as_rows(affine.add(left, affine.negate(right)), shape)
        defines = not isinstance(statement, Draw | Observe) and statement.targets[0].name in self.whole
        return Rows(math.prod(shape), terms, -offset, EXACT, defines=defines)

    def left(self, piece: Piece, scope: Scope, evaluator: Evaluator) -> Value:
        parts = [
            subscripts.take(
                self.value(target.name, evaluator), places_of(piece, self.layout.axes(target.name)), scope
            )
            for target in piece.statement.targets
        ]
        return _end_to_end(parts, 1 + scope.depth) if parts[1:] else parts[0]


def _gives_rows(statement: Statement, hypers: Set[str]) -> bool:
    """A flat prior does not, and nor does the baseline of a variable that is integrated."""
    return statement.target.name not in hypers if isinstance(statement, Define) else bool(statement.operands)


def _end_to_end(parts: list[Value], lead: int) -> Value:
    return affine.concatenate([affine.new_axes(part, lead, lead + 1 - part.ndim) for part in parts], lead)


def _mean(piece: Piece, scope: Scope, evaluator: Evaluator) -> Value:
    node = evaluator.program.normal_mean(piece.statement)
    if piece.statement.targets[1:] and isinstance(node, ex.Vector):
        return _end_to_end([evaluator.evaluate(item, scope) for item in node.items], 1 + scope.depth)
    return evaluator.evaluate(node, scope)


def _variances(cases: Cases, side: int) -> Floats:
    """One variance for each row, or one covariance for the `side` rows of each case."""
    var = cases.parameter(cases.family.parameters[1])
    if var.ndim > 2 and set(var.shape[2:]) != {side}:
        sizes = f"the left side has {side} elements, but this is {operators.size_words(var.shape[2:])}"
        raise DataError(f"the lengths disagree: {sizes}", cases.draw.params["var"].span)
    if var.ndim == 4:
        return var
    return affine.flatten(var if var.ndim == 3 else var[..., None], (cases.count, side))
