"""Back-substitution: posterior means and covariances from the conditionals that elimination leaves."""

from collections.abc import Mapping

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import say
from gaussdsl.symbolic.gaussian.merging import GaussianConditional
from gaussdsl.symbolic.linear import Linear, Unknown, name_of, split
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.terms import ZERO, NoFormula, Plate, Term, Transposed


class SymbolicMoments:
    def __init__(self, conditionals: list[GaussianConditional], names: Names) -> None:
        self.names = names
        self.conditionals = {each.unknown.name: each for each in conditionals}
        self.unknowns: Mapping[str, Unknown] = {
            name: each.unknown for name, each in self.conditionals.items()
        }
        self.order = {name: k for k, name in enumerate(self.conditionals)}
        self.means: dict[str, Term] = {}
        self.vars: dict[str, Term] = {}
        self._covariances: dict[tuple[Term, Term], Term] = {}
        for conditional in reversed(conditionals):
            self._settle(conditional, len(conditionals) == 1)

    def _settle(self, conditional: GaussianConditional, alone: bool) -> None:
        """E(u) = E(conditional mean), and var(u) = conditional variance + var(conditional mean)."""
        unknown, names = conditional.unknown, self.names
        name, plate, linear = unknown.name, unknown.plate, conditional.linear

        def how(value: Term) -> dict[str, Term]:
            return {"tags": ["", name] if alone or tm.varies(value, plate) else [name], "symmetric": True}

        self.means[name] = names.posterior_mean(name, self.expected(conditional.mean), plate)
        if conditional.scale is None:
            conditional.scale = self.scale(linear)
        passed = self.covariance(linear, linear, plate)
        var = tm.multiplied(conditional.var + passed)
        var = min(var, sp.expand_mul(var), key=tm.length) if passed != 0 and tm.length(var) <= 10 else var
        if linear.coefficients and tm.length(var) > tm.length(passed):  # or else the two have cancelled
            words, own = say("the conditional variance of {}", unknown.symbol), conditional.var
            conditional.var = names.shorten("C", own, words, plate, kind=Kind.WEIGHT, **how(own))
            var = tm.multiplied(conditional.var + passed)
        brief = var.is_commutative and tm.length(var) <= 2
        self.vars[name] = (
            var
            if brief
            else names.define(
                "V", var, say("the variance of {}", unknown.symbol), plate, kind=Kind.VARIANCE, **how(var)
            )
        )

    def scale(self, linear: Linear) -> Term:
        """The unknown that an affine term's variance is a multiple of, if there is one."""
        found = set()
        for element in linear.coefficients:
            for name in (
                [name_of(element)] if name_of(element) else filter(linear.elements, self.conditionals)
            ):
                conditional = self.conditionals[name]
                if conditional.scale is not None:
                    found.add(self._at(conditional.scale, element) if name_of(element) else conditional.scale)
                    found |= (
                        {None}
                        if not name_of(element) and tm.varies(conditional.scale, conditional.unknown.plate)
                        else set()
                    )
        if len(found) > 1:
            raise NoFormula("it mixes variables whose unknown variances differ")
        return next(iter(found), None)

    def expected(self, term: Term) -> Term:
        """An affine term, with each unknown's mean in its place."""
        symbol = tm.base(term)
        if symbol.is_Symbol and symbol.name in self.means and not isinstance(symbol, tm.Label):
            places, depth = tm.subscripts(term), len(self.unknowns[symbol.name].plate)
            mean = self._at(self.means[symbol.name], term)
            return tm.entry(mean, *places[depth:]) if places[depth:] else mean
        if isinstance(term, tm.At | tm.Datum) or not term.args:
            return term
        parts = tuple(map(self.expected, term.args))
        if isinstance(term, tm.Bracketed):
            return tm.grouped(parts[0])
        return term if parts == term.args else term.func(*parts)

    def _at(self, generic: Term, element: Term) -> Term:
        return tm.put(generic, self._places(element))

    def _places(self, element: Term) -> dict[Term, Term]:
        own = tm.indices(self.unknowns[name_of(element)].plate)
        return {j: place for j, place in zip(own, tm.subscripts(element), strict=False) if j != place}

    def covariance(self, first: Linear, second: Linear, plate: Plate, unit: Term = tm.ONE) -> Term:
        return sp.Add(
            *(
                tm.narrowed(a * self._between(x, y, plate) * unit * Transposed(b))
                for x, a in first.coefficients.items()
                for y, b in second.coefficients.items()
            )
        )

    def _between(self, x: Term, y: Term, plate: Plate) -> Term:
        if not name_of(x):
            index = tm.unused(x.range.symbol, {*tm.indices(plate), *y.free_symbols})
            over = (x.range._replace(symbol=index),)
            body = split(tm.put(x.args[0], {x.range.symbol: index}), self.unknowns)
            return collapsed(self.covariance(body, Linear(ZERO, {y: tm.ONE}), plate + over), over, plate)
        if not name_of(y) or self.order[name_of(y)] < self.order[name_of(x)]:
            return Transposed(self._between(y, x, plate))
        if x == y:
            return self._at(self.vars[name_of(x)], x)
        if (x, y) not in self._covariances:
            conditional = self.conditionals[name_of(x)]
            mean, other, own = conditional.linear.put(self._places(x)), Linear(ZERO, {y: tm.ONE}), ZERO
            if name_of(x) == name_of(y):
                same = sp.Mul(*map(tm.Delta, tm.subscripts(x), tm.subscripts(y)))
                other, own = conditional.linear.put(self._places(y)), same * self._at(conditional.var, x)
            shared = self.covariance(mean, other, plate)
            words, tag = (
                say("the covariance of {} and {}", x, y),
                "".join(self.names.look(name_of(each)).letter for each in (x, y)),
            )
            named = self.names.shorten("C", shared, words, plate, tags=[tag], kind=Kind.VARIANCE)
            self._covariances[x, y] = own + named
        return self._covariances[x, y]


def collapsed(body: Term, over: Plate, outer: Plate) -> Term:
    """The sum over k, in which [k = j] picks out one term if j has the same range."""
    ((index, *ends),) = over
    twins = [each.symbol for each in outer if list(each[1:]) == ends]
    found = []
    for term in sp.Add.make_args(sp.expand_mul(body) if body.has(tm.Delta) else body):
        factors = sp.Mul.make_args(term)
        picked = [j for j in twins if tm.Delta(index, j) in factors or tm.Delta(j, index) in factors]
        found.append(tm.put(term, {index: picked[0]}) if picked else tm.total(term, over))
    return sp.Add(*found)
