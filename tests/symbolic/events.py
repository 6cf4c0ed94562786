"""A random point of a model, the elements of it that a term names, and the posterior given those."""

import numpy as np
import sympy as sp

import gaussdsl
from gaussdsl.binding.layout.axes import slices
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import (
    Steps,
)
from gaussdsl.symbolic.values.data import evaluator_for
from gaussdsl.symbolic.values.evaluation import IndexedValues, TermEvaluator
from gaussdsl.symbolic.values.numbers import NoValue, floats, squeezed
from tests.symbolic.reference import Reference, Unanswered

VAGUE = 1e9  # the variance that stands for a chain's flat start: larger ones cancel in floats


class _AtPoint(TermEvaluator):
    """Reads the `point` before any data or definition. One more draw is a copy of the row `point["new"]`."""

    def __init__(self, translator, point, exact):
        self.ends = {}  # the last value of each index that runs on past its range
        super().__init__(translator.names, evaluator_for(translator, frozenset(), 1000).data, exact, 1000)
        self.point, self.layout = point, translator.bound.layout
        self.indices = {index for statement in translator.program.statements for index in statement.indices}
        self.indices -= translator.program.shapes.keys()

    def positions(self, over):
        span = super().positions(over)
        return range(span.start, self.ends.get(over.symbol, span.stop - 1) + 1)

    def _read(self, term, indices):
        """A chain's state may lack its first elements, so that it has no table."""
        definition = self.names.definition(term)
        if definition and definition.plate and isinstance(definition.value, tm.WrittenMatrix):
            return self._value(self.names.opened(term), indices)
        return super()._read(term, indices)

    def _table(self, name):
        if name not in self.point:
            return super()._table(name)
        values = np.asarray(self.point[name], float)
        starts = (
            [axis.positions.start for axis in self.layout.axes(name.removesuffix("_new"))]
            if values.ndim
            else []
        )
        values = np.nan_to_num(values, nan=float(name in self.layout.program.categorical))
        data, self.data = self.data, lambda _: IndexedValues(values, (*starts, 1, 1))
        found, self.data = self._from_data(name), data
        return found

    def _value(self, term, indices):
        if term == sp.zoo:  # as of the variance of a group with no data, whose weight is 0
            return np.array([[np.inf]])
        is_index = tm.subscripts(term) == (tm.NEW,) and tm.base(term).name in self.indices
        if term == tm.NEW or is_index:
            return super()._value(sp.Integer(self.point["new"]), indices)
        name = f"{tm.base(term).name}_new" if tm.NEW in tm.subscripts(term) else ""
        term = _without_extra_subscript(term, self.layout.program)
        if name in self.point:
            term = tm.at(sp.Symbol(name), *tm.subscripts(term))
        return super()._value(term, indices)


class Events:
    """`point` is the data with one draw of the unknowns, and `other` is a second draw."""

    def __init__(self, model, values, seed, **options):
        self.model = model = gaussdsl.model(model) if isinstance(model, str) else model
        data = [values] if values else []
        self.formulas, self.rng = model.derive(*data, **options), np.random.default_rng(seed)
        self.translator = translator = self.formulas._translator
        self.names, self.program, bound = translator.names, translator.program, translator.bound
        assert bound, "the model needs a value or an observation"
        self.data = {name: np.array(bound.evaluator.data(name)[0], float) for name in bound.observed}
        hidden = [name for name in self.program.random if name not in self.data]
        post = gaussdsl.model(f"{model.text}\ninfer {', '.join(hidden)}" if hidden else model.text).run(*data)
        fitted = {name: np.asarray(value, float) for name, value in post.fitted.items()}
        draws = post.draws(2, seed) if hidden else {}
        self.point, self.other = ({n: self._numbers(n, draws[n][k]) for n in hidden} for k in range(2))
        self.fitted = fitted  # a formula must hold at other values too
        self.point |= self.data | {name: 0.8 * value + 0.05 * (value == 0) for name, value in fitted.items()}
        self.point |= {f"{name}_new": self.point[name] for name in self.program.random} | {"new": 1}
        self.other |= {f"{name}_new": 1.1 * self.point[name] for name in self.program.random}
        self.point |= dict.fromkeys(self.names.vague, VAGUE)
        shapes = {name: np.shape(self.point[name]) for name in self.program.random}
        constants = {name: value for name, value in values.items() if name not in self.data}
        self.reference = Reference(bound, constants, shapes)

    def _numbers(self, name, draw):
        """A label stands as its position."""
        labels = self.translator.categories(name) if name in self.program.categorical else []
        return np.array(np.vectorize(lambda x: labels.index(str(x)) + 1)(draw) if labels else draw, float)

    def _evaluator(self, point=None, exact=False):
        return _AtPoint(self.translator, point or self.point, exact or bool(self.names.vague))

    def _worked(self, term, point, plate=(), exact=False):
        over = tuple(each for each in plate if each.symbol in term.free_symbols)
        return floats(squeezed(self._evaluator(point, exact)(term, over)))

    def _elements(self, terms):
        """For each variable that the terms name, a mask of the elements that they pick."""
        masks = {}
        for name, offsets in (each for term in terms for each in self._offsets(term)):
            name = name.removesuffix("_log")
            if name not in self.program.fits:  # a fitted name is always given
                mask = masks.setdefault(name, np.zeros(np.shape(self.point[name]), bool))
                mask.flat[offsets] = True
        return masks

    def _offsets(self, term):
        """Each variable that a term names, and where its elements lie in that variable's flat array."""
        if isinstance(term, tm.WrittenMatrix):
            return [each for entry in term.args[1:] for each in self._offsets(entry)]
        if isinstance(term, sp.log):
            return [(f"{name}_log", offsets) for name, offsets in self._offsets(term.args[0])]
        if isinstance(term, sp.Eq):  # the group of a new draw, which is that of the row that it copies
            lookup = tm.base(term.lhs)
            return self._offsets(lookup) if lookup.name in self.program.random else []
        name, places = tm.base(term).name, tm.subscripts(_without_extra_subscript(term, self.program))
        if name == "data":
            return [each for seen in self.data for each in self._offsets(sp.Symbol(seen))]
        if self._is_average(term):
            return self._averaged(term)
        if name not in self.program.shapes and (opened := self.names.opened(term)) != term:
            return self._offsets(opened)
        if name not in self.program.shapes:
            raise Unanswered(f"{name} is not one of the model's names")
        axes = self.translator.bound.layout.axes(name)
        offsets = np.arange(np.prod([len(axis.positions) for axis in axes], dtype=int))
        offsets = offsets.reshape([len(axis.positions) for axis in axes])
        picked = tuple(self._position(place, axis) for place, axis in zip(places, axes, strict=False))
        return [(f"{name}_new" if tm.NEW in tm.subscripts(term) else name, np.ravel(offsets[picked]))]

    def _is_average(self, term):
        definition = self.names.definition(term)
        return bool(definition and definition.average)

    def _averaged(self, term):
        """The observed elements that have weight in a named average, or in a run of them such as ȳ[1:t]."""
        averages = [term]
        for run in term.atoms(Steps):
            averages = [term.xreplace({run: sp.Integer(k)}) for k in range(run.args[0], run.args[1] + 1)]
        found = []
        for name in self.names.dependencies(term) & self.data.keys():
            units = np.eye(self.data[name].size).reshape(-1, *self.data[name].shape)
            points = (self.point | {name: x} for x in (0 * units[0], *units))
            at_zero, *at_units = (self._worked(sp.Add(*averages), point) for point in points)
            found.append((name, np.flatnonzero([np.any(each != at_zero) for each in at_units])))
        return found

    def _position(self, place, axis):
        if isinstance(place, Steps):
            first, last = (int(self._worked(end, self.point)) - axis.positions.start for end in place.args)
            return slice(max(first, 0), max(last + 1, 0))
        if isinstance(place, sp.Rel | sp.And):  # as in y[g = j]
            return np.flatnonzero(self._worked(place, self.point))
        position = int(self._worked(place, self.point))
        if position not in axis.positions:
            raise NoValue("a subscript is out of range")
        return position - axis.positions.start

    def _event(self, terms, point):
        """A conjugate variable is observed whole or not at all, but its elements are independent."""
        event = {name: point[name] for name in self.fitted}
        for name, mask in self._elements(terms).items():
            if mask.any():
                event[name] = np.where(mask, point[name], np.nan) if self._is_split(name) else point[name]
        return event

    def _is_split(self, name):
        program = self.program
        return name.removesuffix("_new") in program.leaves or name in program.gaussian | program.finite

    def _log_density(self, terms, point):
        """The values that a series starts from are constants, with no density."""
        drawn = [term for term in terms if not self._is_initial(term)]
        return self.reference.log_density(self._event(terms if drawn else [], point))

    def _is_initial(self, term):
        name, bound = getattr(tm.base(term), "name", ""), self.translator.bound
        if name not in self.data or name not in self.program.recursive or term.has(tm.NEW):
            return False
        picked = self._elements([term])[name]
        return not any(
            picked[slices(piece.box, bound.layout.axes(name))].any() for piece in bound.pieces(name)
        )

    def _posterior(self, term, point):
        """The posterior given what stands after the bar, and the elements that stand before it."""
        elements = [each for subject in term.subjects for each in self._offsets(subject)]
        if [str(each) for each in term.given] == ["the rest"]:
            event = self._event(map(sp.Symbol, self.program.random), point)
            for name, offsets in elements:
                event[name] = event[name].copy()
                event[name].flat[offsets] = np.nan
                if name not in self.program.gaussian or np.isnan(event[name]).all():
                    del event[name]
        else:
            event = self._event(term.given, point)
        return self.reference.posterior(event, *dict(elements)), elements

    def _moment(self, moment, post, elements):
        return np.concatenate([np.ravel(getattr(post[name], moment))[offsets] for name, offsets in elements])

    def _covariance(self, post, rows, columns):
        if len(rows) == 1 and len(rows[0][1]) == 1 and str(rows) == str(columns):
            return self._moment("var", post, rows)
        names = list(dict(rows + columns))
        unobserved = [(name, k) for name in names for k in post[name].offsets.tolist()]
        cov = np.pad(post.cov(*names), (0, 1))  # with a row of zeros for each element that is observed
        place = {element: k for k, element in enumerate(unobserved)}
        sides = (
            [place.get((name, k), -1) for name, offsets in side for k in offsets] for side in (rows, columns)
        )
        return cov[np.ix_(*sides)]


def _without_extra_subscript(term, program):
    """y[j, new] as y[j], where y has no axis for one more draw."""
    variable, places = program.variables.get(getattr(tm.base(term), "name", "")), tm.subscripts(term)
    if variable and places[variable.axes : variable.axes + 1] == (tm.NEW,):
        return tm.at(tm.base(term), *places[: variable.axes], *places[variable.axes + 1 :])
    return term
