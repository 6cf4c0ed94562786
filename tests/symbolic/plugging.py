"""Ordinary sympy formulas, evaluated by sympy alone, and compared with what `run` finds."""

from itertools import product

import numpy as np
import pytest
import sympy as sp


def exact(number):
    return sp.Rational(str(number))


class Plug:
    """Writes each sum out, and replaces each name by its value."""

    def __init__(self, values):
        self.values, self.sums = values, {}

    def __call__(self, formula, indices):
        if isinstance(formula, sp.Sum):
            key = formula, *((name, indices.get(name)) for name in sorted(map(str, formula.free_symbols)))
            if key not in self.sums:
                (*others, (index, low, high)), body = formula.limits, formula.function
                body, steps = (
                    sp.Sum(body, *others) if others else body,
                    range(self(low, indices), self(high, indices) + 1),
                )
                self.sums[key] = sp.Add(*(self(body, indices | {index.name: k}) for k in steps))
            return self.sums[key]
        if isinstance(formula, sp.FunctionMatrix):
            (k, l), sides = formula.lamda.variables, (int(self(side, indices)) for side in formula.shape)
            return sp.ImmutableMatrix(
                *sides, lambda a, b: self(formula.lamda.expr, indices | {k.name: a, l.name: b})
            )
        if isinstance(formula, sp.Indexed):
            place = tuple(int(self(index, indices)) - 1 for index in formula.indices)
            return exact(np.asarray(self.values[formula.base.name])[place])
        if isinstance(formula, sp.MatrixSymbol):
            return sp.ImmutableMatrix(self.values[formula.name]).applyfunc(exact)
        if formula.is_Symbol:
            return exact((self.values | indices)[formula.name])
        if isinstance(formula, sp.MatrixBase):
            return formula.applyfunc(lambda entry: self(entry, indices))
        if isinstance(formula, sp.Piecewise):
            return next(self(value, indices) for value, holds in formula.args if self(holds, indices))
        found = formula.func(*(self(part, indices) for part in formula.args)) if formula.args else formula
        return found.doit().as_explicit() if isinstance(found, sp.MatrixExpr) else found.doit()


def plugged(formula, values, sizes):
    """For every element of an indexed variable. `sizes` gives each free index's count."""
    for matrix in formula.atoms(sp.MatrixSymbol):
        sides = zip(matrix.shape, sp.Matrix(values[matrix.name]).shape, strict=True)
        values = {side.name: size for side, size in sides if side.is_Symbol} | values
    places = product(*(range(1, size + 1) for size in sizes.values()))
    plug = Plug(values)
    found = [plug(formula, dict(zip(sizes, place, strict=True))) for place in places]
    return np.array([np.array(each.evalf(20), float) for each in found])


def close(found, wanted):
    return np.ravel(found) == pytest.approx(np.ravel(wanted), rel=1e-7, abs=1e-9, nan_ok=True)


def variances(var, wanted):
    """The diagonal, where the formula is a covariance matrix."""
    return var if np.size(var) == np.size(wanted) else np.diagonal(var, axis1=-2, axis2=-1)


def assert_agrees(model, *data, **values):
    """The intermediates, worked out one by one, and each named form. Returns the names that have formulas."""
    post = model.run(*data, **values)
    worked = (
        model.derive().evaluate(*data, **values)
        if not data
        else model.derive(*data, values=values).evaluate()
    )
    names = [name for name in worked if name in set(post) and name not in post.observed]
    for name in (name for name in names if post[name].method == "exact"):
        found, wanted = worked[name], post[name]
        for mean in [found.mean, *found.forms.values()]:
            assert mean is None or close(mean, wanted.mean), name
        for var in [found.var, *found.var_forms.values()]:
            assert var is None or close(variances(var, wanted.var), wanted.var), name
    if worked.log_evidence is not None:
        assert close(worked.log_evidence, post.log_evidence)
    return names
