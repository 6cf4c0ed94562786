"""A Gaussian block as a linear system: a column for each unknown element, and rows for each statement.

`y[i] ~ N(a + b*x[i], v)` gives the rows  a + b x[i] = y[i] + noise(v),  and a definition or a constraint
gives rows with no noise. A log-normal variable takes part through its logarithm.
"""

import math
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine, operators, subscripts
from gaussdsl.binding.evaluation.affine import Affine, Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import Scope, first, places_of, scope_of
from gaussdsl.binding.layout.axes import Piece, slices
from gaussdsl.compiler import GaussianBlock
from gaussdsl.compiler.separation import Separated, separation
from gaussdsl.errors import DataError
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.sufficient import binned
from gaussdsl.numeric.engine import Aliasing, Rows
from gaussdsl.program import Define, Draw, Expr, Observe, Statement
from gaussdsl.program.partitions import mean_blocks

EXACT = np.zeros((1, 1))  # the variance of a row with no noise
NO_COLUMNS = np.zeros(0, int)


@dataclass
class Equations:
    """The system at one batch of hyperparameter values, with the terms of the evidence that no row holds."""

    rows: list[Rows]  # for each of the system's pieces
    log_jacobian: Floats  # of log-normal observations; -inf in a member whose parameters are not valid
    log_det: Floats | float = 0  # (batch, groups): of the rows that a summary has dropped
    dof: Floats | float = 0  # how many those are


class RowBuilder:
    """Numbers a block's unknowns once, and gives its `equations` at any values of the `hypers`.

    `groups` counts the elements of the unknown scale, if there is one. Each scales a group of rows.
    """

    def __init__(self, bound: Bound, block: GaussianBlock, hypers: Set[str], groups: int = 1) -> None:
        self.bound, self.block, self.hypers, self.groups = bound, block, hypers, groups
        self.layout, self.program = bound.layout, bound.program
        self.size = 0
        self.cols: dict[str, Ints] = {}  # of each variable with unknown elements; -1 at its other elements
        self.whole: set[str] = set()  # the variables with no such others
        imputed = bound.missing.keys() - bound.forward.keys()
        for name in block.members:
            if name not in hypers and (name not in bound.observed or name in imputed):
                self._add_columns(name)
        pieces = dict.fromkeys(piece for name in block.members for piece in bound.pieces(name))
        self.pieces = [piece for piece in pieces if _gives_rows(piece.statement, hypers)]
        self.pieces += self.layout.constraint_pieces(*block.constraints)
        self.aliasing: Aliasing | None = None  # if the first solve left some columns undetermined
        self._unchanging: dict[Piece, Rows] = {}
        self._unknowns = {name: self._as_unknown(name) for name in self.cols}

    # Columns

    def _add_columns(self, name: str) -> None:
        bound, layout, shape = self.bound, self.layout, self.layout.shape(name)
        limits.require(self.size + math.prod(shape), limits.ELEMENTS, "unknowns")
        if name not in bound.missing and name not in layout.conditioned and layout.undefined(name) is None:
            self.cols[name] = np.arange(self.size, self.size + math.prod(shape)).reshape(shape)
            self.size += math.prod(shape)
            self.whole.add(name)
            return
        unknown = layout.covered(name, bound.pieces(name)) & bound.missing.get(name, True)
        self.cols[name] = np.where(unknown, unknown.cumsum().reshape(shape) + (self.size - 1), -1)
        self.size += int(unknown.sum())

    @cached_property
    def step(self) -> Ints | None:
        """Each column's time step, counted from the earliest; -1 if its variable has no lagged axis."""
        times = {}  # the first lagged axis of each variable, and the number of axes after it
        for name in self.cols:
            axes = self.layout.axes(name)
            if lagged := [k for k, axis in enumerate(axes) if axis.lagged]:
                times[name] = axes[lagged[0]].positions, len(axes) - lagged[0] - 1
        if not times:
            return None
        step = np.full(self.size, -1)
        start = min(positions.start for positions, _ in times.values())
        for name, (positions, later_axes) in times.items():
            cols = self.cols[name]
            steps = np.arange(positions.start - start, positions.stop - start)
            steps = affine.expand(steps.reshape(-1, *[1] * later_axes), cols.shape)
            if name in self.whole and cols.size:  # a slice is quicker, in a long chain
                step[cols.flat[0] : cols.flat[0] + cols.size] = steps.ravel()
            else:
                step[cols[cols >= 0]] = steps[cols >= 0]
        return step

    @cached_property
    def flat(self) -> dict[str, Ints]:
        """Each variable's columns that have a flat prior."""
        found: dict[str, Ints] = {}
        for name, cols in self.cols.items():
            for piece in self.layout.pieces(name):
                if not piece.statement.operands:
                    ours = cols[slices(piece.box, self.layout.axes(name))].ravel()
                    found[name] = np.append(found.get(name, NO_COLUMNS), ours[ours >= 0])
        return found

    @property
    def flat_columns(self) -> Ints:
        return np.concatenate([NO_COLUMNS, *self.flat.values()])

    def by_variable(self, values: Floats) -> dict[str, Floats]:
        """A number for each column, as an array for each variable, with 0 at its known elements."""
        padded = np.append(values, 0)
        return {name: padded[cols] for name, cols in self.cols.items()}

    # Variables as values

    def _known(self, name: str, evaluator: Evaluator) -> Floats:
        """A variable's known values, on the scale on which it is normal."""
        values = affine.offset_of(evaluator.array(name)) if name in self.hypers else evaluator.data(name)
        if name not in self.program.log_normal:
            return values
        if name not in self.hypers and (bad := values[0] <= 0).any():
            cause = f"{self.layout.where(name, first(bad))} is {values[0][bad][0]:.15g}, "
            cause += "outside the support of LogNormal: it must be positive"
            raise DataError(cause, self.program.variables[name].statements[0].span)
        return np.log(values)

    def _as_unknown(self, name: str) -> Affine:
        has_data = name in self.bound.observed or name in self.layout.conditioned
        known = np.nan_to_num(self._known(name, self.bound.evaluator)) if has_data else None
        return affine.unknowns(self.cols[name], known)

    def _value(self, name: str, evaluator: Evaluator) -> Value:
        return self._unknowns[name] if name in self.cols else self._known(name, evaluator)

    def with_unknowns(self, evaluator: Evaluator, shift: int = 0, asked: Set[str] = frozenset()) -> Evaluator:
        """The evaluator in which the unknown variables are affine in the columns, numbered from `shift`.

        Data whose missing values nothing reads stays as data, unless it is `asked` for.
        """
        values, logs = dict[str, Value](), dict(evaluator.logs)
        for name in self.block.members:
            is_data = name in self.bound.observed and name not in self.bound.unknown and name not in asked
            if name in self.cols and not is_data:
                value, cols = self._unknowns[name], self.cols[name]
                if shift:
                    value = affine.unknowns(np.where(cols < 0, -1, cols + shift), value.offset)
                (logs if name in self.program.log_normal else values)[name] = value
            elif name not in self.program.random:
                values[name] = evaluator.data(name)
        given = evaluator.given(values)
        given.logs = logs
        return given

    # Statements as rows

    def is_observed(self, piece: Piece) -> bool:
        return any(target.name in self.bound.observed for target in piece.statement.targets)

    @cached_property
    def read_by_means(self) -> frozenset[str]:
        """The random and fitted names that the rows read, other than in their variances."""
        return self.program.depends(*(node for piece in self.pieces for node in _means(piece.statement)))

    @cached_property
    def moves_groups(self) -> bool:
        """Whether a hyperparameter picks the element of the scale, so that its values share no batch."""
        picking = (subscript for scale in self.block.scales.values() for subscript in scale.subscripts)
        return not self.program.depends(*picking).isdisjoint(self.hypers)

    def equations(self, evaluator: Evaluator) -> Equations:
        evaluator, equations = self.with_unknowns(evaluator), Equations([], np.zeros(1))
        for piece in self.pieces:
            rows = self._unchanging.get(piece) or self._exact_rows(piece, evaluator)
            if isinstance(piece.statement, Draw):
                rows = self._with_noise(rows, Cases(piece, evaluator), equations)
            equations.rows.append(rows)
        return equations

    def _exact_rows(self, piece: Piece, evaluator: Evaluator) -> Rows:
        """A piece's rows with no noise yet. They are kept, if no hyperparameter changes them."""
        statement = piece.statement
        if self.bound.totals(piece):
            rows = _summarised_rows(self.bound, piece, evaluator)
        else:
            rows = self._difference(piece, evaluator)
        if not (self.hypers and self.hypers & self.program.depends(*statement.targets, *_means(statement))):
            self._unchanging[piece] = rows
        return rows

    def _difference(self, piece: Piece, evaluator: Evaluator) -> Rows:
        """The rows  left side - right side = 0."""
        statement, scope = piece.statement, scope_of(piece, self.layout)
        lead, node = 1 + scope.depth, _means(statement)[-1]  # the batch and the indices lead each array
        if isinstance(statement, Observe):
            left, right = evaluator.evaluate(statement.quantity, scope), evaluator.evaluate(node, scope)
        else:
            left, right = self._left_side(piece, scope, evaluator), _mean(statement, scope, evaluator)
        if right.ndim > lead and right.shape[lead:] != left.shape[lead:]:
            ours, theirs = (operators.size_words(side.shape[lead:]) for side in (left, right))
            raise DataError(f"the lengths disagree: the left side is {ours}, but this is {theirs}", node.span)
        shape = scope.shape + left.shape[lead:]
        right = affine.new_axes(right, lead, left.ndim - right.ndim)
        is_unknown = bool(statement.targets) and statement.targets[0].name in self.whole
        if not is_unknown:
            left, right = right, left  # data is subtracted from its mean, so that no coefficient is copied
        offset, terms = affine.as_rows(affine.add(left, affine.negate(right)), shape)
        defines = is_unknown and isinstance(statement, Define)
        return Rows(math.prod(shape), terms, -offset, EXACT, defines=defines)

    def _left_side(self, piece: Piece, scope: Scope, evaluator: Evaluator) -> Value:
        parts = []
        for target in piece.statement.targets:
            places = places_of(piece, self.layout.axes(target.name))
            parts.append(subscripts.take(self._value(target.name, evaluator), places, scope))
        return _stacked(parts, scope) if len(parts) > 1 else parts[0]

    def _with_noise(self, rows: Rows, cases: Cases, equations: Equations) -> Rows:
        """The rows with their variances and groups. The rest of their density is added to `equations`."""
        totals, rows_per_case = self.bound.totals(cases.piece), rows.count // max(1, cases.count)
        var = _variances(cases, 1 if totals else rows_per_case)
        scale = self.block.scales.get(cases.draw)
        (group,) = cases.picks(scale) if scale and scale.subscripts else [None]  # shared by the whole batch
        if totals:
            case_var, dropped = _summarised_noise(self.bound, cases)
            var = affine.flatten(case_var[..., None], (cases.count, rows_per_case))
            bins = np.zeros((1, 1), int) if group is None else group[None]
            equations.log_det = equations.log_det + binned(dropped * np.log(case_var), bins, self.groups)
            equations.dof = equations.dof + binned(dropped, bins, self.groups)
        if group is not None and len(group) not in (1, rows.count):
            group = group.repeat(rows_per_case)
        if not cases.valid.all():
            var = np.where(cases.valid.reshape(-1, *[1] * (var.ndim - 1)), var, np.nan)
        log_jacobian = totals.log_base if totals else self._log_jacobian(cases)
        equations.log_jacobian = np.where(cases.valid, equations.log_jacobian + log_jacobian, -np.inf)
        return Rows(rows.count, rows.terms, rows.rhs, var, group)

    def _log_jacobian(self, cases: Cases) -> Floats | float:
        """-sum(log y) over the log-normal values that are known, since d log y = dy / y."""
        is_known = cases.name in self.hypers or cases.name in self.bound.observed
        if not (cases.family.transform == "log" and is_known):
            return 0.0
        logs = cases.of(affine.offset_of(self._value(cases.name, cases.evaluator)))
        return -affine.expand(logs, (len(logs), cases.count)).sum(axis=1)


def _gives_rows(statement: Statement, hypers: Set[str]) -> bool:
    """A flat prior does not, and nor does the baseline of a variable that is integrated."""
    return statement.target.name not in hypers if isinstance(statement, Define) else bool(statement.operands)


def _means(statement: Statement) -> tuple[Expr, ...]:
    """The operands that are not variances: a mean, a defined value, or both sides of a constraint."""
    return statement.operands[:1] if statement.targets else statement.operands


def _mean(statement: Statement, scope: Scope, evaluator: Evaluator) -> Value:
    if isinstance(statement, Draw) and len(statement.targets) > 1 and (parts := mean_blocks(statement)):
        return _stacked([evaluator.evaluate(part, scope) for part in parts], scope)
    return evaluator.evaluate(evaluator.program.normal_mean(statement), scope)


def _stacked(parts: list[Value], scope: Scope) -> Value:
    """Numbers and vectors end to end, as one vector."""
    lead = 1 + scope.depth
    return affine.concatenate([affine.new_axes(part, lead, lead + 1 - part.ndim) for part in parts], lead)


def _variances(cases: Cases, side: int) -> Floats:
    """One variance for each row, or one covariance for the `side` rows of each case."""
    var = cases.parameter(cases.family.parameters[1])
    if var.ndim > 2 and set(var.shape[2:]) != {side}:
        sizes = f"the left side has {side} elements, but this is {operators.size_words(var.shape[2:])}"
        raise DataError(f"the lengths disagree: {sizes}", cases.draw.params["var"].span)
    if var.ndim == 4:
        return var
    return affine.flatten(var if var.ndim == 3 else var[..., None], (cases.count, side))


# Summarised rows
#
# Streaming reduces the n rows [features, y] of each key to their triangular QR factor R, of side k. That
# gives k rows  R [coefficients, -1] = noise.  The orthogonal transformation leaves the other n - k rows with
# no coefficients and no residual, so they are dropped, and add only their variance to the evidence.


def _summarised(bound: Bound, piece: Piece) -> tuple[Separated, Floats]:
    """A piece's statement as features times coefficients, and R for each key."""
    totals = bound.totals(piece)
    found = bound.summary and separation(bound.program, bound.summary.columns)
    assert found and totals
    return next(each for each in found.statements if each.draw is piece.statement), totals.sums[0]


def _summarised_rows(bound: Bound, piece: Piece, evaluator: Evaluator) -> Rows:
    (statement, factors), scope = _summarised(bound, piece), scope_of(piece, bound.layout)
    left: Value = -factors[None, :, :, -1]
    for k, (_, node) in enumerate(statement.mean):
        coefficient = affine.new_axes(evaluator.evaluate(node, scope), 2)
        left = affine.add(left, affine.scale(coefficient, factors[None, :, :, k]))
    offset, terms = affine.as_rows(left, factors.shape[:2])
    return Rows(math.prod(factors.shape[:2]), terms, -offset, EXACT)


def _summarised_noise(bound: Bound, cases: Cases) -> tuple[Floats, Floats]:
    """For each key, the variance of its rows and the number n - k that were dropped."""
    statement, factors = _summarised(bound, cases.piece)
    assert statement.spread and bound.summary
    scale = cases.numbers(statement.spread[1])
    cases.require(scale > 0, "the variance of summarised rows must be positive", scale)
    return np.abs(scale) ** statement.power, bound.summary.counts[None] - float(factors.shape[1])
