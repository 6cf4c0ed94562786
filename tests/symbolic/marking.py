"""Marking a derivation: each line of the page, and each claim of its sentences, is checked at random values.

A formula is worked out on the data and on a draw of the unknowns. What takes its meaning from the model, such
as `p(z | y)`, comes from `meanings`. So `=` compares two numbers, `∝` compares the ratio of its sides at two
draws, and `~` compares moments and quantiles.
"""

from dataclasses import dataclass, field, replace
from itertools import count, product

import numpy as np
import sympy as sp

from gaussdsl.families import DISTRIBUTIONS, ClosedForm
from gaussdsl.present.formulas import text
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import (
    DerivativeTerm,
    DistributionTerm,
    Equation,
    IntegralTerm,
    LimitTerm,
    Of,
    Section,
    Steps,
)
from gaussdsl.symbolic.finite.factors import values_of
from gaussdsl.symbolic.values.numbers import NoValue
from tests.symbolic.meanings import Meanings, Untrue, require_close
from tests.symbolic.reference import Unanswered

CONSTANT = sp.Symbol("const")


ROUNDING = 1e-13  # a variance below this, though close to the true one, is 0

TRIED = 2  # values of the indices at which a line is checked


@dataclass
class Marks:
    true: int = 0
    false: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)


def marked(model, values, seed=0, **options):
    """The marks of the page with its working. `options` are those of `derive`."""
    marker = Marker(model, values, seed, **options)
    return marker.marks(*marker.formulas._document(steps=True))


def assert_true(model, values, seed=0, **options):
    """Every line is checked, and holds."""
    marks = marked(model, values, seed, **options)
    assert marks.true and not marks.false + marks.unchecked, "\n".join(["", *marks.false, *marks.unchecked])


class Marker(Meanings):
    def marks(self, sections, typesetter):
        marks = Marks()
        for section in sections[1:]:  # the first is the model itself
            left = None
            for line in section.lines:
                if isinstance(line, Equation):
                    left = line if line.left is not None else left
                    claims = [replace(line, left=left.left, plate=line.plate or left.plate)]
                else:
                    claims = line.claims
                for claim in claims:
                    try:
                        self._mark(claim)
                        marks.true += 1
                    except (Untrue, Unanswered, NoValue) as reason:
                        shown = text.page([Section(section.title, [line])], typesetter)
                        found = marks.false if isinstance(reason, Untrue) else marks.unchecked
                        found.append(f"{shown}\n      -> {type(reason).__name__}: {reason}")
        return marks

    def _mark(self, line):
        """At some values of its indices. With no stated range, those are any at which it has a value."""
        sides = [line.left, *line.varying, *getattr(line.right, "params", {"": line.right}).values()]
        ranges = {each.symbol: self._evaluator().positions(each) for each in line.plate}
        for index in sorted(self._indices(sides) - set(tm.indices(line.plate)), key=str):
            ranges[index] = self._positions(index, sides)
        places = [
            dict(zip(ranges, map(sp.Integer, place), strict=True)) for place in product(*ranges.values())
        ]
        places = [place for place in places if line.where.subs(place)]
        checked, reason = 0, NoValue("its range is empty")
        for k in self.rng.permutation(len(places)):
            try:
                self._mark_element(_placed(line, places[k]))
                checked += 1
            except (NoValue, Unanswered) as found:
                reason = found
            if checked == TRIED:
                break
        if not checked:
            raise reason

    def _indices(self, terms):
        """The free symbols in subscripts that name nothing."""
        free = set().union(*(term.free_symbols for term in terms))
        in_subscripts = {
            s for term in terms for at in term.atoms(tm.At) for p in at.args[1:] for s in p.atoms()
        }
        in_subscripts |= {event.rhs for event in self._events(terms)}
        named = {*self.program.shapes, *self.names.definitions, *self.names.sizes}
        in_subscripts -= {limit.args[1] for term in terms for limit in term.atoms(LimitTerm)}
        return {s for s in free & in_subscripts if s.name not in named and not isinstance(s, tm.Label)}

    def _events(self, terms):
        return list(filter(self._is_event, sp.Tuple(*terms).atoms(sp.Eq)))

    def _positions(self, index, terms):
        """Those of an axis that the index subscripts, or the values of the finite variable that it may be."""
        for event in (each for each in self._events(terms) if each.rhs == index):
            return self._evaluator().positions(values_of(tm.base(event.lhs).name, index, self.translator))
        for element in sorted(sp.Tuple(*terms).atoms(tm.At), key=str):
            if axes := [k for k, place in enumerate(tm.subscripts(element)) if _is_shift(place, index)]:
                k, definition = axes[0], self.names.definition(element)
                if definition and k < len(definition.plate):
                    return self._evaluator().positions(definition.plate[k])
                if tm.base(element).name in self.program.shapes:
                    return self.translator.bound.layout.axes(tm.base(element).name)[k].positions
        return range(6)

    def _next_as_new(self, line):
        """The line, with y[new] for the step of an observed y that follows the data."""
        following, sides = {}, [line.left] if line.relation == "~" else [line.left, line.right]
        for each in sp.Tuple(*sides).atoms(tm.At):
            name, step = str(tm.base(each)), each.args[-1]
            is_fixed = not each.has(Steps) and {s.name for s in step.free_symbols} <= set(self.names.sizes)
            if name in self.data and name in self.program.recursive and is_fixed:
                end = self.translator.bound.layout.axes(name)[-1].positions.stop
                if self._worked(step, self.point) == end:
                    following[each] = tm.At(*each.args[:-1], tm.NEW)
        right = line.right if line.relation == "~" else line.right.xreplace(following)
        return replace(line, left=line.left.xreplace(following), right=right)

    def _mark_element(self, line):
        """A line that is given z = k is marked at draws of the other unknowns given that."""
        given = line.left.given if isinstance(line.left, Of) else ()
        case = [each for each in given if self._is_event(each) and each.lhs.is_Symbol]
        if not case:
            return self._mark_at_point(line)
        left, moved = self._at_events(line.left, case, self.point)
        points = self.point, self.other
        draws = self._draws_given(self.data | {each.lhs.name: moved[each.lhs.name] for each in case})
        self.point, self.other = (point | draw for point, draw in zip(points, draws, strict=True))
        try:
            self._mark_at_point(replace(line, left=left))
        finally:
            self.point, self.other = points

    def _draws_given(self, event):
        """Two, or only the event itself where the data rules it out."""
        event |= {name: self.point[name] for name in self.fitted}
        hidden = sorted(self.program.random - self.program.finite - event.keys())
        if not hidden or self.reference.log_density(event) == -np.inf:
            return event, event
        draws = self.reference.posterior(event, *hidden).draws(2, 0)
        return [event | {name: self._numbers(name, draws[name][k]) for name in hidden} for k in range(2)]

    def _mark_at_point(self, line):
        line = self._next_as_new(line)
        if isinstance(line.left, Of) and line.left.has(tm.NEW):
            self.point["new"] = self._row_for(line.left)
        if line.relation == "~":
            self._mark_distribution(line)
        elif line.relation == "∝":
            self._mark_proportion(line)
        elif line.right.has(CONSTANT):
            density = Of("p", line.left.subjects, line.left.given)
            self._mark_proportion(replace(line, left=density, right=sp.exp(line.right.subs(CONSTANT, 0))))
        else:
            assert line.relation == "=", line
            left, right = (self._value(side, self.point) for side in (line.left, line.right))
            if line.right.has(tm.Where) and not np.isfinite(right).all():  # the moment does not exist
                left, right = np.isfinite(left), np.isfinite(right)
            if (definition := self.names.definition(line.left)) and definition.average:
                left, right = np.nan_to_num(left), np.nan_to_num(right)  # the average of nothing is read as 0
            is_rough = any(
                side.has(LimitTerm, IntegralTerm, DerivativeTerm) for side in (line.left, line.right)
            )
            require_close(right, left, 1e-4 if is_rough or self.names.vague else 1e-6)

    def _row_for(self, left):
        """The first row with a value that is in the group after the bar, such as g[new] = 2."""
        tests = [each for each in left.given if isinstance(each, sp.Eq)]

        def serves(row):  # past the last, this raises `NoValue`
            self.point["new"] = row
            has_value = not any(np.isnan(x).all() for x in self._event(left.subjects, self.point).values())
            return has_value and all(self._worked(test, self.point) for test in tests)

        return next(filter(serves, count(1)))

    def _mark_proportion(self, line):
        """The sides have the same ratio at two draws, which differ only in what the line is a function of."""
        varying = self._elements(line.varying or line.left.subjects)
        moved = {name: np.where(mask, self.other[name], self.point[name]) for name, mask in varying.items()}

        def change(side):
            """An exponential is taken last, since it may overflow."""
            inner = side.args[0] if isinstance(side, sp.exp) else side
            first, second = (self._value(inner, at, set(varying)) for at in (self.point, self.point | moved))
            return np.divide(second, first) if inner is side else np.exp(second - first)

        require_close(
            change(line.left) / change(line.right), 1, 1e-4 if line.right.has(IntegralTerm) else 1e-6
        )

    def _mark_distribution(self, line):
        left = line.left if isinstance(line.left, Of) else Of("", [line.left])
        family = DISTRIBUTIONS[line.right.family]
        params = {key: self._worked(x, self.point, line.plate) for key, x in line.right.params.items()}
        for key, (name, power) in family.alternatives.items():
            params |= {name: params.pop(key) ** power} if key in params else {}
        if family.normal and self._is_average(left.subjects[0]):
            for key, operator in ("mean", "E"), ("var", "var"):
                require_close(params[key], self._value(Of(operator, left.subjects, left.given), self.point))
            return
        post, elements = self._posterior(left, self.point)
        if family.normal:
            require_close(params["mean"], self._moment("mean", post, elements))
            require_close(params["var"], self._covariance(post, elements, elements))
            params["var"] = np.diag(params["var"]) if np.ndim(params["var"]) == 2 else params["var"]
            params["var"] = np.where(params["var"] < ROUNDING, 0, params["var"])
        law, is_exact = ClosedForm(family, params), all(post[name].method == "exact" for name, _ in elements)
        tolerance = 1e-6 if is_exact else 1e-3  # that of quadrature
        for moment in "mean", "var":
            found = getattr(law, moment)
            require_close(found, self._moment(moment, post, elements).reshape(np.shape(found)), tolerance)
        if not family.discrete and family.rank < 2:
            quantiles = [np.ravel(post[name].quantile(0.9))[offsets] for name, offsets in elements]
            require_close(law.quantile(0.9), np.concatenate(quantiles), tolerance)


def _is_shift(place, index):
    """Whether a subscript is the index, give or take a number."""
    return isinstance(place, sp.Expr) and (place - index).is_Integer


def _placed(line, indices):
    """The line for one element."""
    right = line.right
    if isinstance(right, DistributionTerm):
        right = replace(right, params={key: tm.substitute(x, indices) for key, x in right.params.items()})
    else:
        right = tm.substitute(right, indices)
    varying = tuple(tm.substitute(each, indices) for each in line.varying)
    return replace(line, left=tm.substitute(line.left, indices), right=right, varying=varying)
