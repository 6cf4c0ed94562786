"""The values of terms that take their meaning from the model: densities, moments, integrals and limits."""

import numpy as np
import sympy as sp

from gaussdsl.compiler import ConjugateBlock
from gaussdsl.families import DISTRIBUTIONS, ClosedForm
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import Pdf
from gaussdsl.symbolic.document import (
    DerivativeTerm,
    IntegralTerm,
    LimitTerm,
    Of,
)
from gaussdsl.symbolic.values.numbers import NoValue, floats, squeezed
from tests.symbolic.events import Events
from tests.symbolic.integrals import log_wishart_integral
from tests.symbolic.reference import Unanswered

NEAR = {0: 1e-12, sp.oo: 1e12}  # where a limit is taken, in exact fractions
FAR = (60, 240, 960)  # the steps to which a recursion is run for its limit, until it has settled
SCALES = [DISTRIBUTIONS[name] for name in ("Gamma", "InvGamma", "ScaledInvChi2", "Wishart", "InvWishart")]
REDUCTIONS = {tm.Total: np.sum, tm.Product: np.prod, tm.Greatest: np.max}


class Untrue(Exception):
    pass


def require_close(found, wanted, tolerance=1e-6):
    found, wanted = np.asarray(found, float), np.asarray(wanted, float)
    if wanted.ndim == 2 and found.size == 1:  # a scalar stands for that multiple of the identity
        found = found * np.eye(len(wanted))
    found, wanted = np.broadcast_arrays(found.squeeze(), wanted.squeeze())
    slack = tolerance * 1e-2 * max(1, np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    if not np.allclose(found, wanted, rtol=tolerance, atol=slack, equal_nan=True):
        raise Untrue(f"{found.tolist()} is not {wanted.tolist()}")


class Meanings(Events):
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
        if isinstance(term, tm.Total) and term.has(Of):
            return self._reduced(term, point, varying)
        if self._is_product_of_chances(term):
            return self._product_of_chances(term, point, varying)
        found, walk = {}, sp.preorder_traversal(term)
        for node in walk:
            if isinstance(node, Of | IntegralTerm | LimitTerm) or (
                isinstance(node, tm.Total) and node.has(Of)
            ):
                value = np.asarray(self._value(node, point, varying), float)
                rows = value.reshape(len(np.atleast_1d(value)), -1)
                found[node] = tm.written_matrix([sp.Float(x, 17) for x in row] for row in rows)
                walk.skip()
        return self._worked(term.xreplace(found), point)

    def _reduced(self, total, point, varying):
        """A sum, product or maximum of probabilities, term by term."""
        body, index = total.args[:2]
        if index.name in self.program.finite:  # a sum over the variable itself
            points = (
                point | {index.name: np.array(float(k))} for k in self._evaluator().positions(total.range)
            )
            return sum(np.squeeze(self._value(body, at, varying)) for at in points)
        terms = (
            tm.substitute(body, {index: sp.Integer(k)}) for k in self._evaluator().positions(total.range)
        )
        return REDUCTIONS[type(total)]([np.squeeze(self._value(each, point, varying)) for each in terms], 0)

    def _is_product_of_chances(self, term):
        return isinstance(term, tm.Factors) and term.has(Of) and any(map(self._is_event, term.atoms(sp.Eq)))

    def _product_of_chances(self, term, point, varying):
        """After a factor of 0, the next may be given an impossible event, and so have no value."""
        value = 1.0
        for factor in term.args:
            value = value and value * self._value(factor, point, varying)
        return value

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
        if term.operator == "log P":
            return np.log(self._meaning(Of("P", term.subjects, term.given), point, varying))
        if events := [each for each in (*term.subjects, *term.given) if self._is_event(each)]:
            return self._meaning(*self._at_events(term, events, point), varying)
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

    def _is_event(self, term):
        """Whether it is z = k, for an element of a finite variable."""
        is_equality = isinstance(term, sp.Eq) and not term.has(tm.NEW)
        return is_equality and str(tm.base(term.lhs)) in self.program.finite

    def _at_events(self, term, events, point):
        """P(z = k | y) as p(z | y), and the point at which z is k."""
        moved = dict(point)
        for event in events:
            ((name, offsets),) = self._offsets(event.lhs)
            moved[name] = np.array(moved[name], float)
            moved[name].flat[offsets] = self._worked(event.rhs, point)
        sides = (
            [each.lhs if each in events else each for each in side] for side in (term.subjects, term.given)
        )
        is_chance = term.operator == "P" and term.subjects[0] in events
        return Of("p" if is_chance else term.operator, *sides), moved

    def _log_conditional(self, term, point, varying):
        """The joint density over that of what is given. The density of log x is x times that of x.

        One element's is its marginal, where `run` cannot observe it alone or would constrain the rest by it.
        """
        (name, mask), *more = self._elements(term.subjects).items()
        is_part = not mask.all() and not self._is_split(name)
        is_constrained = self.reference.constraints and name not in self.data.keys() | self.program.finite
        if not more and (is_part or (is_constrained and mask.sum() == 1)):
            post, _ = self._posterior(Of("", [sp.Symbol(name)], term.given), point)
            log = _log_marginal(post[name], point[name], mask)
        else:
            log = self._log_density([*term.subjects, *term.given], point)
            if varying is None or varying & self._elements(term.given).keys():
                given = self._log_density(term.given, point)
                if given == -np.inf:
                    raise NoValue("what is given is impossible")
                log -= given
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
        read |= self.translator.plan.integrated & self.program.finite  # the integrand may be for one value
        new = [each for each in integrand.atoms(tm.At) if tm.NEW in tm.subscripts(each)]
        new = [each for each in new if tm.base(each).name in self.program.random]
        groups = {test.lhs for test in integrand.atoms(sp.Eq)}
        given = [*map(sp.Symbol, read), *(each for each in new if each not in groups)]
        density = Of("p", term.args[1:], given)
        points = point, point | {name: self.other[name] for name in names}
        first, second = (self._value(integrand, at, varying) / self._value(density, at) for at in points)
        return first if np.allclose(first, second, rtol=1e-7, atol=0) else None


def _log_marginal(variable, values, mask):
    """The log density of one element, which may be a matrix. That of a vector's component is numerical."""
    place = tuple(np.argwhere(mask)[0][: values.ndim - variable.distribution.rank])
    if mask[place].all():
        law = ClosedForm(variable.distribution, {k: np.asarray(x)[place] for k, x in variable.params.items()})
        return law.to_scipy().logpdf(values[place])
    x, step = values[mask].item(), 1e-4 * variable.sd[mask].item()
    return np.log((variable.cdf(x + step) - variable.cdf(x - step))[mask].item() / (2 * step))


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
