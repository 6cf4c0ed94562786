"""Marking a derivation: each line of the page, and each claim of its sentences, is checked at random values.

A formula is worked out on the data and on a draw of the unknowns. What takes its meaning from the model, such
as `p(z | y)`, comes from `reference`. So `=` compares two numbers, `∝` compares the ratio of its sides at two
draws, and `~` compares moments and quantiles.
"""

from dataclasses import dataclass, field, replace
from itertools import count, product

import numpy as np
import sympy as sp

import gaussdsl
from gaussdsl.binding.layout.axes import slices
from gaussdsl.compiler import ConjugateBlock
from gaussdsl.families import DISTRIBUTIONS, ClosedForm
from gaussdsl.present.formulas import text
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import Pdf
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
from gaussdsl.symbolic.values.data import evaluator_for
from gaussdsl.symbolic.values.evaluation import IndexedValues, TermEvaluator
from gaussdsl.symbolic.values.numbers import NoValue, floats, squeezed
from tests.symbolic.integrals import log_wishart_integral
from tests.symbolic.reference import Reference, Unanswered

CONSTANT = sp.Symbol("const")
NEAR = {0: 1e-12, sp.oo: 1e12}  # where a limit is taken, in exact fractions
VAGUE = 1e9  # the variance that stands for a chain's flat start: larger ones cancel in floats
FAR = (60, 240, 960)  # the steps to which a recursion is run for its limit, until it has settled
ROUNDING = 1e-13  # a variance below this, though close to the true one, is 0
SCALES = [DISTRIBUTIONS[name] for name in ("Gamma", "InvGamma", "ScaledInvChi2", "Wishart", "InvWishart")]
TRIED = 2  # values of the indices at which a line is checked


class Untrue(Exception):
    pass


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


def require_close(found, wanted, tolerance=1e-6):
    found, wanted = np.asarray(found, float), np.asarray(wanted, float)
    if wanted.ndim == 2 and found.size == 1:  # a scalar stands for that multiple of the identity
        found = found * np.eye(len(wanted))
    found, wanted = np.broadcast_arrays(found.squeeze(), wanted.squeeze())
    slack = tolerance * 1e-2 * max(1, np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    if not np.allclose(found, wanted, rtol=tolerance, atol=slack, equal_nan=True):
        raise Untrue(f"{found.tolist()} is not {wanted.tolist()}")


class _AtPoint(TermEvaluator):
    """Reads the `point` before any data or definition. One more draw is a copy of the row `point["new"]`."""

    def __init__(self, translator, point, exact):
        self.ends = {}  # the last value of each index that runs on past its range
        super().__init__(translator.names, evaluator_for(translator, frozenset(), 1000).data, exact, 1000)
        self.point, self.layout = point, translator.bound.layout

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
        data, self.data = self.data, lambda _: IndexedValues(np.nan_to_num(values), (*starts, 1, 1))
        found, self.data = self._from_data(name), data
        return found

    def _value(self, term, indices):
        if term == sp.zoo:  # as of the variance of a group with no data, whose weight is 0
            return np.array([[np.inf]])
        if term == tm.NEW:
            return super()._value(sp.Integer(self.point["new"]), indices)
        name = f"{tm.base(term).name}_new" if tm.NEW in tm.subscripts(term) else ""
        term = _without_extra_subscript(term, self.layout.program)
        if name in self.point:
            term = tm.at(sp.Symbol(name), *tm.subscripts(term))
        return super()._value(term, indices)


class Marker:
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
        self.point, self.other = ({n: np.array(draws[n][k], float) for n in hidden} for k in range(2))
        self.fitted = fitted  # a formula must hold at other values too
        self.point |= self.data | {name: 0.8 * value + 0.05 * (value == 0) for name, value in fitted.items()}
        self.point |= {f"{name}_new": self.point[name] for name in self.program.random} | {"new": 1}
        self.other |= {f"{name}_new": 1.1 * self.point[name] for name in self.program.random}
        self.point |= dict.fromkeys(self.names.vague, VAGUE)
        shapes = {name: np.shape(self.point[name]) for name in self.program.random}
        constants = {name: value for name, value in values.items() if name not in self.data}
        self.reference = Reference(bound, constants, shapes)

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

    # Lines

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
        named = {*self.program.shapes, *self.names.definitions, *self.names.sizes}
        in_subscripts -= {limit.args[1] for term in terms for limit in term.atoms(LimitTerm)}
        return {s for s in free & in_subscripts if s.name not in named and not isinstance(s, tm.Label)}

    def _positions(self, index, terms):
        """Those of an axis that the index subscripts."""
        for element in sorted(sp.Tuple(*terms).atoms(tm.At), key=str):
            if axes := [k for k, place in enumerate(tm.subscripts(element)) if _is_shift(place, index)]:
                k, definition = axes[0], self.names.definition(element)
                if definition and k < len(definition.plate):
                    return self._evaluator().positions(definition.plate[k])
                if tm.base(element).name in self.program.shapes:
                    return self.translator.bound.layout.axes(tm.base(element).name)[k].positions
        return range(6)

    def _mark_element(self, line):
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

    # Terms

    def _evaluator(self, point=None, exact=False):
        return _AtPoint(self.translator, point or self.point, exact or bool(self.names.vague))

    def _worked(self, term, point, plate=(), exact=False):
        over = tuple(each for each in plate if each.symbol in term.free_symbols)
        return floats(squeezed(self._evaluator(point, exact)(term, over)))

    def _value(self, term, point, varying=None):
        """With `varying`, a probability may lack any factor that is free of those names."""
        if isinstance(term, Of):
            return self._meaning(term, point, varying)
        if isinstance(term, IntegralTerm):
            return self._integral(term, point, varying)
        if isinstance(term, DerivativeTerm):
            body, name = term.args[0], term.args[1].name
            above, below = (self._value(body, point | {name: point[name] * (1 + h)}) for h in (1e-5, -1e-5))
            return (above - below) / (2e-5 * point[name])
        if isinstance(term, LimitTerm):
            body, variable, end = term.args
            if variable in tm.subscripts(body):
                return self._settled(body, variable)
            name = tm.base(variable).name
            near = np.full(self._evaluator(point)._table(name).values.shape, NEAR[end])
            return self._worked(body, point | {name: near}, exact=True)
        term = term.replace(lambda node: isinstance(node, tm.Product) and node.has(Of), self._unrolled)
        found, walk = {}, sp.preorder_traversal(term)
        for node in walk:
            if isinstance(node, Of | IntegralTerm | LimitTerm):
                value = np.asarray(self._value(node, point, varying), float)
                rows = value.reshape(len(np.atleast_1d(value)), -1)
                found[node] = tm.written_matrix([sp.Float(x, 17) for x in row] for row in rows)
                walk.skip()
        return self._worked(term.xreplace(found), point)

    def _unrolled(self, product):
        steps = self._evaluator().positions(product.range)
        return sp.Mul(*(tm.substitute(product.args[0], {product.range.symbol: sp.Integer(k)}) for k in steps))

    def _settled(self, element, index):
        """The limit of a recursion that reads no data, by running it far."""
        for far in FAR:
            evaluator = self._evaluator()
            evaluator.ends[index] = far
            steps = (tm.substitute(element, {index: sp.Integer(k)}) for k in (far // 2, far))
            halfway, value = (floats(squeezed(evaluator(step))) for step in steps)
            if np.allclose(halfway, value, rtol=1e-4):
                break
        return value

    def _meaning(self, term, point, varying):
        """That of `p(z | y)`, `E(z | y)` and their like."""
        if term.operator == "argmax":
            return self.fitted[term.subjects[0].name]
        settings = [each for each in term.given if isinstance(each, sp.Eq) and not each.has(tm.NEW)]
        point = point | {each.lhs.name: self._worked(each.rhs, point) for each in settings}
        term = Of(term.operator, term.subjects, (each for each in term.given if each not in settings))
        if term.operator in ("p", "log p"):
            log = self._log_conditional(term, point, varying)
            return log if term.operator == "log p" else np.exp(log)
        if term.operator not in ("E", "P", "mode", "var", "cov", "corr"):
            raise Unanswered(f"{term.operator} has no meaning")
        if any(map(self._is_affine, term.subjects)):
            return self._moment_of_affine(term, point)
        post, elements = self._posterior(term, point)
        if term.operator in ("E", "P", "mode"):
            values = self._moment("mode" if term.operator == "mode" else "mean", post, elements)
            return values.reshape(self._evaluator()._shape(term.subjects[0]))
        first, second = (self._offsets(term.subjects[k]) for k in (0, -1))
        cov = self._covariance(post, first, second)
        if term.operator == "corr":
            cov = cov / np.sqrt(np.outer(*(self._moment("var", post, each) for each in (first, second))))
        return cov

    def _log_conditional(self, term, point, varying):
        """The joint density over that of what is given. The density of log x is x times that of x.

        One element's is its marginal, where `run` cannot observe it alone or would constrain the rest by it.
        """
        (name, mask), *more = self._elements(term.subjects).items()
        is_part = not mask.all() and not self._is_split(name)
        is_constrained = self.reference.constraints and name not in self.data
        if not more and (is_part or (is_constrained and mask.sum() == 1)):
            post, _ = self._posterior(Of("", [sp.Symbol(name)], term.given), point)
            log = _log_marginal(post[name], point[name], mask)
        else:
            log = self._log_density([*term.subjects, *term.given], point)
            if varying is None or varying & self._elements(term.given).keys():
                log -= self._log_density(term.given, point)
        logged = self._elements(each for each in term.subjects if isinstance(each, sp.log))
        return log + sum(np.log(point[name][mask]).sum() for name, mask in logged.items())

    def _is_affine(self, subject):
        """Whether it is a formula or a named average, and no variable of the model."""
        is_own = str(tm.base(subject)) in self.program.shapes
        value = subject if is_own else self.names.opened(subject)
        is_variable = tm.base(value).is_Symbol or isinstance(value, tm.WrittenMatrix | sp.log)
        return not is_variable or self._is_average(subject)

    def _moment_of_affine(self, term, point):
        """The subjects are affine in the variables, or in the logs of those that are log-normal."""
        for average in filter(self._is_average, term.subjects):
            if not any(len(offsets) for _, offsets in self._offsets(average)):
                raise NoValue("it is an average of nothing")
        names = self.names.dependencies(sp.Tuple(*term.subjects)) & self.program.random
        names = sorted(names - {name for name, mask in self._elements(term.given).items() if mask.all()})
        normal = [sp.log(x) if x.name in self.program.log_normal else x for x in map(sp.Symbol, names)]
        post, elements = self._posterior(Of("", normal, term.given), point)
        ends = np.cumsum([len(offsets) for _, offsets in elements])

        def value(subject, x):
            parts = zip(names, np.split(x, ends[:-1]), strict=True)
            moved = {n: self._from_normal(n, part).reshape(np.shape(point[n])) for n, part in parts}
            return self._worked(subject, point | moved)

        if term.operator == "E":
            return value(term.subjects[0], self._moment("mean", post, elements))
        units, sides = np.eye(ends[-1]), (term.subjects[0], term.subjects[-1])
        slopes = ([np.ravel(value(side, x) - value(side, 0 * x)) for x in units] for side in sides)
        first, second = map(np.column_stack, slopes)
        return first @ np.atleast_2d(self._covariance(post, elements, elements)) @ second.T

    def _from_normal(self, name, x):
        return np.exp(x) if name in self.program.log_normal else x

    def _integral(self, term, point, varying):
        """It is exact for a familiar kernel. Over one other scalar it is by the trapezium rule."""
        if term.has(Pdf):  # it is plain arithmetic
            return self._worked(term, point)
        elements = self._elements(term.args[1:])
        varying = None if varying is None else varying | elements.keys()

        def log_integrand(x):
            moved = {name: point[name].copy() for name in elements}
            for name, mask in elements.items():
                moved[name][mask], x = self._from_normal(name, x[: mask.sum()]), x[mask.sum() :]
            with np.errstate(divide="ignore"):
                return np.log(self._value(term.args[0], point | moved, varying)).item()

        logs = {name: np.log(point[name]) for name in elements.keys() & self.program.log_normal}
        start = np.concatenate([(point | logs)[name][mask] for name, mask in elements.items()])
        blocks = (block for part in self.translator.plan.parts for block in part.blocks_of(ConjugateBlock))
        priors = {block.name: block.conjugacy.prior for block in blocks}
        families = {name: priors.get(name, self.program.variables[name].family) for name in elements}
        if all(families[name].gaussian or name in logs for name in elements):
            return np.exp(_log_gaussian_integral(log_integrand, start, self.rng))
        (name, *more), shape = elements, self._evaluator()._shape(term.args[1])
        if not more and families[name] in SCALES and len(start) == np.prod(shape):
            log = log_wishart_integral(lambda X: log_integrand(X.ravel()), start.reshape(shape), self.rng)
            if log is not None:
                return np.exp(log)
        if (exact := self._conjugate_integral(term, elements, point, varying)) is not None:
            return exact
        if len(start) > 1:
            raise Unanswered("the integral is over several numbers that are not normal")
        step, logs = 0.25, np.log(start) + np.arange(-48, 49) * 0.25  # of a positive scale
        return step * sum(np.exp(log_integrand(np.exp([x])) + x) for x in logs)

    def _conjugate_integral(self, term, names, point, varying):
        """If the integrand is c times the variables' density given the data and all else that it reads, c."""
        integrand = term.args[0]
        read = (self.names.dependencies(integrand) & self.program.random | self.data.keys()) - names.keys()
        new = [each for each in integrand.atoms(tm.At) if tm.NEW in tm.subscripts(each)]
        new = [each for each in new if tm.base(each).name in self.program.random]
        groups = {test.lhs for test in integrand.atoms(sp.Eq)}
        given = [*map(sp.Symbol, read), *(each for each in new if each not in groups)]
        density = Of("p", term.args[1:], given)
        points = point, point | {name: self.other[name] for name in names}
        first, second = (self._value(integrand, at, varying) / self._value(density, at) for at in points)
        return first if np.allclose(first, second, rtol=1e-7, atol=0) else None

    # Events and moments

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
        return name.removesuffix("_new") in self.program.leaves or name in self.program.gaussian

    def _log_density(self, terms, point):
        """The values that a series starts from are constants, with no density."""
        drawn = [term for term in terms if not self._is_initial(term)]
        return self.reference.log_density(self._event(terms if drawn else [], point))

    def _is_initial(self, term):
        name, bound = getattr(tm.base(term), "name", ""), self.translator.bound
        if name not in self.data or name not in self.program.recursive:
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


def _is_shift(place, index):
    """Whether a subscript is the index, give or take a number."""
    return (place - index).is_Integer


def _log_marginal(variable, values, mask):
    """The log density of one element, which may be a matrix. That of a vector's component is numerical."""
    place = tuple(np.argwhere(mask)[0][: values.ndim - variable.distribution.rank])
    if mask[place].all():
        law = ClosedForm(variable.distribution, {k: np.asarray(x)[place] for k, x in variable.params.items()})
        return law.to_scipy().logpdf(values[place])
    x, step = values[mask].item(), 1e-4 * variable.sd[mask].item()
    return np.log((variable.cdf(x + step) - variable.cdf(x - step))[mask].item() / (2 * step))


def _placed(line, indices):
    """The line for one element."""
    right = line.right
    if isinstance(right, DistributionTerm):
        right = replace(right, params={key: tm.substitute(x, indices) for key, x in right.params.items()})
    else:
        right = tm.substitute(right, indices)
    varying = tuple(tm.substitute(each, indices) for each in line.varying)
    return replace(line, left=tm.substitute(line.left, indices), right=right, varying=varying)


def _log_gaussian_integral(log, centre, rng):
    """The log of the integral of exp(log), which must be c + g'x - x'Lx/2 about the centre."""
    size, step = len(centre), 0.1
    units, c = step * np.eye(size), log(centre)
    up, down = (np.array([log(centre + sign * unit) for unit in units]) for sign in (1, -1))
    g, L = (up - down) / (2 * step), np.diag(2 * c - up - down) / step**2
    for k, l in zip(*np.triu_indices(size, 1), strict=True):
        L[k, l] = L[l, k] = (up[k] + up[l] - c - log(centre + units[k] + units[l])) / step**2
    x = step * rng.normal(size=size)
    require_close(log(centre + x), c + g @ x - x @ L @ x / 2)
    return c + (g @ np.linalg.solve(L, g) + size * np.log(2 * np.pi) - np.linalg.slogdet(L)[1]) / 2
