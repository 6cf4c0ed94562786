"""A derived quantity's posterior, by the most exact route that its form allows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.scope import in_place, scope_of
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.errors import GaussError, UnsolvableError
from gaussdsl.families import DISTRIBUTIONS, ClosedForm
from gaussdsl.families.law import LOGGED, rounded
from gaussdsl.numeric.marginals.marginal import Selection
from gaussdsl.numeric.marginals.sampled import Empirical
from gaussdsl.numeric.marginals.segments import Addend, NoClosedForm, Segment, law_of
from gaussdsl.numeric.marginals.sums import Stretched, Sum
from gaussdsl.numeric.queries.comparisons import is_abs, probability
from gaussdsl.numeric.queries.existence import range_of
from gaussdsl.numeric.queries.logarithms import logarithm
from gaussdsl.numeric.queries.ranges import TailedInterval
from gaussdsl.numeric.queries.sampling import DRAWS, draws
from gaussdsl.numeric.queries.space import LinearCombination, UnknownColumns
from gaussdsl.numeric.queries.underflow import definition, mended
from gaussdsl.numeric.solving.parts import SolvedPart
from gaussdsl.program import Expr
from gaussdsl.program import expressions as ex
from gaussdsl.program.forms import Affinity

FEW = 100  # elements for which quantiles are found one by one
BATCH = 100_000  # values of the hyperparameters that are worked out at once
TRIED = 2_000  # values of the hyperparameters at which their rounding is looked into
INTEGRAL = 3_000  # the cost of a probability that takes a quadrature, in numbers of an exact solution


class DerivedQuery:
    """What some names depend on, and the solved parts that hold it."""

    def __init__(self, bound: Bound, parts: Sequence[SolvedPart], names: Sequence[str]) -> None:
        program = self.program = bound.program
        self.bound, self.all_parts, self.names = bound, parts, names
        held = {name for part in parts for name in part.part.names}
        read = set[str]()
        for name in names:
            read |= {name} if name in held or name in program.random else program.parents(name)
        states = {n for n in held & program.derived if program.parents(n) & read and n not in bound.observed}
        unknown = read & (bound.unknown | bound.missing.keys() & set(names) | states) | states
        self.sampled = not unknown.isdisjoint([*bound.plan.sampled, *bound.forward])
        needed = unknown | (read & program.fits.keys())
        self.parts = [part for part in parts if not needed.isdisjoint([*part.part.names, *part.fitted])]
        self.sampled |= any(part.part.plate for part in self.parts)
        self.mixing = [part for part in self.parts if part.lattice]
        self.latent = unknown.difference(*(part.part.integrated for part in self.mixing))

    @property
    def fitted(self) -> dict[str, Floats]:
        """The fitted values of its parts, each in one world."""
        return {name: value[None] for part in self.parts for name, value in part.fitted.items()}

    def spaces(self, nodes: Sequence[Expr]) -> Iterator[UnknownColumns]:
        """A space in which these expressions are affine, for each batch of the hyperparameters' values."""
        if self.sampled or self.mixing[1:] or any(map(self._is_labelled, self.latent)):
            raise NoClosedForm
        for logs in (True, False):
            if not any(map(Affinity(self.program, self.latent, logs).fault, nodes)):
                break
        else:
            raise NoClosedForm
        others = [next(part.conditionals()) for part in self.parts if not part.lattice]
        for batch in [[each] for each in self.mixing[0].conditionals()] if self.mixing else [[]]:
            yield UnknownColumns([*batch, *others], self.bound.evaluator, self.latent, logs)

    def _is_labelled(self, name: str) -> bool:
        return name in self.program.categorical and self.bound.layout.categories(name).labels is not None

    def moved(self, part: SolvedPart) -> "DerivedQuery":
        """The same question of its one integrated part `at` other points."""
        question = copy(self)
        question.mixing = [part]
        return question

    def linear(self) -> Iterator[LinearCombination]:
        """The names' elements, end to end."""
        targets = ((name, self.program.variables[name].statements[0].targets) for name in self.names)
        refs = [replace(next(t for t in each if t.name == name), subscripts=()) for name, each in targets]
        for space in self.spaces(refs):
            values = [_flat(space.evaluator.array(name)) for name in self.names]
            yield LinearCombination(space, affine.concatenate(values, 1) if values[1:] else values[0])

    def outermost(self) -> tuple[Piece, Expr]:
        """The one piece that defines the one name, and its value."""
        (name,) = self.names
        piece, *others = self.bound.layout.pieces(name)
        if others or name in self.program.recursive or name in self.program.random:
            raise NoClosedForm
        return piece, piece.statement.operands[0]

    def logged(self) -> Iterator[LinearCombination]:
        """The logarithms of the one name's elements."""
        (name,) = self.names
        if name in self.program.log_normal:
            return (LinearCombination(space, _flat(space.evaluator.logs[name])) for space in self.spaces([]))
        return self._in_place(logarithm(self.outermost()[1], self.program, self.latent))

    def inner(self) -> Iterator[LinearCombination]:
        """What each element of the one name is a function of: a comparison's gap, or else itself."""
        node = None if self.names[0] in self.program.random else self.outermost()[1]
        if not isinstance(node, ex.Compare):
            return self.linear()
        first, *others = (each.argument if is_abs(each) else each for each in node.children())
        return self._in_place(ex.Add(node.span, (first, *(ex.Negate(node.span, other) for other in others))))

    def _in_place(self, node: Expr) -> Iterator[LinearCombination]:
        """Another expression in place of the one name's value."""
        piece, layout = self.outermost()[0], self.bound.layout
        for space in self.spaces([node]):
            value = space.evaluator.evaluate(node, scope_of(piece, layout))
            yield LinearCombination(
                space, _flat(in_place(value, piece, layout.shape(self.names[0])[len(piece.box) :]))
            )

    def independence(self) -> dict[str, Ints]:
        """Each latent element's ties, along a last axis. Two elements that share none are independent."""
        if self.sampled or self.mixing or any(map(self._is_labelled, self.latent)):
            return {}
        with suppress(NoClosedForm):
            solved = [next(part.conditionals()) for part in self.parts]
            space = UnknownColumns(solved, self.bound.evaluator, self.latent, logs=False, apart=True)
            return {
                name: LinearCombination(space, _flat(space.evaluator.array(name))).ties()
                for name in self.latent & self.program.random
            }
        return {}

    def moments(self, joint: bool = False, rows: Ints | None = None) -> tuple[Floats, Floats]:
        """The law of total variance: the mean of the spreads, and the spread of the means."""

        def given(question: DerivedQuery, joint: bool) -> tuple[Floats, Floats]:
            linears = (linear if rows is None else linear.take(rows) for linear in question.linear())
            means, spreads = zip(*(linear.moments(joint) for linear in linears), strict=True)
            for part in question.mixing:
                return part.over_lattice(means), part.over_lattice(spreads)
            return means[0][0], spreads[0][0]

        def products(points: Floats) -> Floats:
            from gaussdsl.numeric.hyper.rule import denoised

            means, spreads = given(self.moved(part.at(points)), True)
            products = spreads + (means - mean)[:, None] * (means - mean)[..., None]
            sds = np.sqrt(np.linalg.diagonal(products))
            return denoised(products, sds[:, None] * sds[..., None])

        known = given(self, joint and not self.mixing)
        if not self.mixing:
            return known
        part = self.mixing[0]
        assert part.lattice
        mean, var = part.lattice.moments(lambda points: given(self.moved(part.at(points)), False), known)
        if not joint:
            return mean, var
        exists = np.where(np.isfinite(var), 1, np.nan)
        return mean, part.lattice.expect(products) * exists * exists[:, None]


def _flat(value: Value) -> Value:
    shape = value.shape[1:]
    flat = affine.rearrange(value, lambda array: affine.flatten(array, shape))
    offset = affine.expand(affine.offset_of(flat), (value.shape[0], math.prod(shape)))
    return replace(flat, offset=offset) if isinstance(flat, affine.Affine) else offset


def answer(bound: Bound, parts: Sequence[SolvedPart], name: str) -> list[Segment]:
    question = DerivedQuery(bound, parts, [name])
    holes = bound.layout.undefined(name)
    rounding = _hangs_on_rounding(question, name)
    if name not in bound.program.random and holes is None and not rounding:
        for route in (_inequality, _of_hyperparameters, _affine, _log_normal, _comparison, _enumerated):
            with suppress(NoClosedForm):
                return route(question, name)
    law = _sampled(question, name, only_draws=rounding or _is_kinked(question, name))
    if holes is not None and name not in bound.missing:
        return [Segment(name, np.flatnonzero(~holes), Selection(law, ~holes.ravel()))]
    return [Segment(name, np.flatnonzero(bound.missing[name]) if name in bound.missing else None, law)]


def _is_kinked(question: DerivedQuery, name: str) -> bool:
    """Whether it has a step or a corner in the hyperparameters, so that a lattice would miss its moments."""
    integrated = {each for part in question.mixing for each in part.part.integrated}
    return any(
        isinstance(node, ex.Compare) or getattr(node, "function", None) in ("abs", "max", "min")
        for node in definition(question.program, name)
        if question.program.depends(node) & integrated
    )


def _sampled(question: DerivedQuery, name: str, only_draws: bool = False) -> Empirical:
    """Unless from `only_draws`, an affine quantity keeps its exact mean and variance."""
    bound, parts, holes = question.bound, question.all_parts, question.bound.layout.undefined(name)
    exact = None
    with suppress(NoClosedForm):
        exact = None if only_draws else question.moments()
    count = DRAWS if math.prod(bound.layout.shape(name)) < 500 else DRAWS // 2
    values = draws(bound, parts, [name], count, seed=0, whole=False)[name].reshape(count, -1)
    if holes is None and np.isnan(values).any():
        cause = f"{name} has no value in {np.isnan(values).any(axis=1).mean():.2%} of the posterior's draws"
        span = bound.program.variables[name].statements[0].span
        raise UnsolvableError(cause, span, "check each log, root and quotient in it")
    if exact:
        return Empirical(values, exact)
    known = range_of(bound, parts, name, question.independence)
    return Empirical(
        values, TailedInterval.of(known[bound.missing[name].ravel()]) if name in bound.missing else known
    )


def _hangs_on_rounding(question: DerivedQuery, name: str) -> bool:
    """Whether a function of hyperparameters tells apart values that the lattice has rounded to a bound."""
    if question.sampled or question.latent or len(question.mixing) != 1:
        return False
    part = question.mixing[0]
    assert part.lattice
    if part.lattice.logged_points.dtype != LOGGED:
        return False
    some = part.lattice.logged_points[part.lattice.pick(np.random.default_rng(0), TRIED)]
    evaluator = question.bound.evaluator.given(
        question.fitted | part.blocks.named(rounded(some)), varied=True
    )
    plain = affine.offset_of(evaluator.array(name))
    true = mended(question.bound, name, plain, evaluator, part.blocks.named(some), np.zeros(len(plain), bool))
    return not np.allclose(plain, true, rtol=1e-3, atol=1e-6 * np.abs(plain).mean())


def _of_hyperparameters(question: DerivedQuery, name: str) -> list[Segment]:
    size = math.prod(question.bound.layout.shape(name))
    if question.sampled or question.latent or len(question.mixing) != 1 or size > FEW:
        raise NoClosedForm
    part = question.mixing[0]
    assert part.lattice
    evaluator = question.bound.evaluator.given(question.fitted)

    def element(k: int, points: Floats) -> Floats:
        found = []
        for start in range(0, len(points), BATCH):
            batch = points[start : start + BATCH]
            value = affine.offset_of(evaluator.given(part.blocks.named(batch), varied=True).array(name))
            found.append(np.broadcast_to(value.reshape(len(value), -1)[:, k], len(batch)))
        return np.concatenate(found)

    if np.isnan([element(k, part.lattice.points) for k in range(size)]).any():
        raise NoClosedForm
    return [Segment(name, np.array([k]), part.lattice.law_of(partial(element, k))) for k in range(size)]


def _affine(question: DerivedQuery, name: str) -> list[Segment]:
    if question.mixing and not question.latent:
        raise NoClosedForm

    def split(question: DerivedQuery) -> list[list[tuple[Ints, Any]]]:
        return [
            [(rows, _law(question, linear, rows, addends)) for rows, addends in linear.split()]
            for linear in question.linear()
        ]

    def laws_of(k: int, part: SolvedPart) -> list[ClosedForm]:
        return [batch[k][1] for batch in split(question.moved(part))]

    found, part = split(question), (question.mixing or question.all_parts)[0]
    segments = []
    for k, batches in enumerate(zip(*found, strict=True)):
        rows, laws = batches[0][0], [law for _, law in batches]
        law = part.mixed(laws, partial(laws_of, k)) if laws[0].family else laws[0]
        segments.append(Segment(name, rows if found[0][1:] else None, law))
    return segments


def _law(question: DerivedQuery, linear: LinearCombination, rows: Ints, addends: list[Addend]) -> Any:
    """Normals stay normal, and a Student t moves and stretches; anything else has no family."""
    offset = np.broadcast_to(linear.offset, (len(linear.offset), linear.count))[:, rows]
    if all(addend.law.family.name == "N" for addend in addends):
        mean = sum((addend.coef * addend.law.mean for addend in addends), offset)
        var = sum((addend.coef**2 * addend.law.var for addend in addends), np.zeros((1, 1)))
        return law_of(DISTRIBUTIONS["N"], {"mean": mean, "var": var}, len(rows))
    law, coef = addends[0].law, addends[0].coef
    if len(addends) == 1 and law.family.name == "StudentT":
        moved = {"loc": offset + coef * law.params["loc"], "scale": np.abs(coef) * law.params["scale"]}
        return law_of(law.family, law.params | moved, len(rows))
    if len(addends) == 1 and (coef == 1).all() and not offset.any():
        return law
    if question.mixing or (addends[1:] and len(rows) > FEW):
        raise NoClosedForm
    if len(addends) == 1:
        return Stretched(offset, addends[0])
    return Sum(offset, addends, partial(_sampled_rows, question, rows))


def _sampled_rows(question: DerivedQuery, rows: Ints) -> Selection:
    law = _sampled(question, question.names[0])
    return Selection(law, np.isin(np.arange(law.shape[0]), rows))


def _log_normal(question: DerivedQuery, name: str) -> list[Segment]:
    """The exponential of a normal, or a product of log-normals, whose moments draws would estimate poorly."""
    if question.mixing:
        raise NoClosedForm
    try:
        linear = next(question.logged())
    except GaussError:  # a factor is not positive
        raise NoClosedForm from None
    if not all(source.normal and not source.normal.student for source in linear.sources):
        raise NoClosedForm
    mean, var = linear.moments()
    if not (var.all() and np.isfinite(mean).all()):
        raise NoClosedForm
    return [Segment(name, None, ClosedForm(DISTRIBUTIONS["LogNormal"], {"mu": mean[0], "var": var[0]}))]


class _Probability(ClosedForm):
    """A comparison's law, exact unless it took an integral. That has an `se` if it did not settle."""

    def __init__(self, chance: Floats, method: str, error: Floats | None = None) -> None:
        super().__init__(DISTRIBUTIONS["Bernoulli"], {"p": chance.clip(0, 1)})
        self.method = method
        if error is not None and error.any():
            self.se = error


def _inequality(question: DerivedQuery, name: str) -> list[Segment]:
    """One between hyperparameters alone is integrated with the same check as any other."""
    if (
        question.latent
        or not question.mixing
        or {"==", "!="} & {*getattr(question.outermost()[1], "ops", ())}
    ):
        raise NoClosedForm
    return _comparison(question, name)


def _comparison(question: DerivedQuery, name: str) -> list[Segment]:
    piece, node = question.outermost()
    if not isinstance(node, ex.Compare):
        raise NoClosedForm
    with suppress(NoClosedForm, GaussError):  # positive sides are in the order of their logarithms
        if question.latent:
            logged = node.map(partial(logarithm, program=question.program, unknown=question.latent))
            assert isinstance(logged, ex.Compare)
            return [Segment(name, None, _probability(question, logged, piece))]
    return [Segment(name, None, _probability(question, node, piece))]


def _probability(question: DerivedQuery, node: ex.Compare, piece: Piece) -> _Probability:
    def given(question: DerivedQuery) -> tuple[Floats, str]:
        batches, methods = zip(*probability(node, piece, question.spaces, question.latent), strict=True)
        chances = question.mixing[0].over_lattice(batches) if question.mixing else batches[0]
        if np.isnan(chances).any():
            raise NoClosedForm
        return chances, max(methods)

    known, method = given(question)
    if not question.mixing:
        return _Probability(known[0, 0], method)
    from gaussdsl.numeric.hyper.averaging import averaged

    (part,) = question.mixing
    assert part.lattice
    cost = 100 + part.cost + known.shape[-1] * (1 if method == "exact" else INTEGRAL)
    try:
        chance, error = averaged(part.lattice, lambda at: given(question.moved(part.at(at)))[0], known, cost)
    except GaussError:
        raise NoClosedForm from None
    if error.max() > 0.5 / math.sqrt(DRAWS):  # draws would do better
        raise NoClosedForm
    return _Probability(chance, "quadrature", error)


def _enumerated(question: DerivedQuery, name: str) -> list[Segment]:
    """A comparison of one labelled category, such as `next == "large"`, is tried at each category."""
    if len(question.latent) != 1 or question.mixing or question.sampled:
        raise NoClosedForm
    (unknown,) = question.latent
    if unknown not in question.program.categorical or question.bound.layout.shape(unknown):
        raise NoClosedForm
    law = next(s.law for part in question.parts for s in part.segments if s.name == unknown)
    chances = law.params["p"][0]
    at_each = question.parts[0].evaluator.given({unknown: np.arange(1.0, len(chances) + 1)})
    values = affine.offset_of(at_each.array(name))
    if not np.isin(values, (0, 1)).all():
        raise NoClosedForm
    return [Segment(name, None, _Probability(chances @ values.reshape(len(chances), -1), "exact"))]
