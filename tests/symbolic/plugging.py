"""Ordinary sympy formulas, evaluated by sympy alone, and compared with what `run` finds."""

from itertools import product

import numpy as np
import pytest
import sympy as sp


def plug(formula, values):
    """Sums are written out, and each name is replaced by its value."""
    if isinstance(formula, sp.Sum):
        index, low, high = formula.limits[-1]
        inner = sp.Sum(formula.function, *formula.limits[:-1]) if formula.limits[1:] else formula.function
        steps = range(plug(low, values), plug(high, values) + 1)
        return sp.Add(*(plug(inner, {**values, index.name: k}) for k in steps))
    if isinstance(formula, sp.FunctionMatrix):
        k, l = formula.lamda.variables
        sides = (int(plug(side, values)) for side in formula.shape)
        return sp.ImmutableMatrix(
            *sides, lambda a, b: plug(formula.lamda.expr, {**values, k.name: a, l.name: b})
        )
    if isinstance(formula, sp.Indexed):
        place = tuple(int(plug(index, values)) - 1 for index in formula.indices)
        return sp.nsimplify(np.asarray(values[formula.base.name])[place], rational=True)
    if isinstance(formula, sp.MatrixSymbol):
        return sp.ImmutableMatrix(values[formula.name]).applyfunc(lambda x: sp.nsimplify(x, rational=True))
    if formula.is_Symbol:
        return sp.nsimplify(values[formula.name], rational=True)
    if isinstance(formula, sp.MatrixBase):
        return formula.applyfunc(lambda entry: plug(entry, values))
    if isinstance(formula, sp.Piecewise):
        return next(plug(value, values) for value, holds in formula.args if plug(holds, values))
    found = formula.func(*(plug(part, values) for part in formula.args)) if formula.args else formula
    return found.doit().as_explicit() if isinstance(found, sp.MatrixExpr) else found.doit()


def plugged(formula, values, sizes):
    """For every element of an indexed variable. `sizes` gives each free index's count."""
    for matrix in formula.atoms(sp.MatrixSymbol):
        sides = zip(matrix.shape, sp.Matrix(values[matrix.name]).shape, strict=True)
        values = {side.name: size for side, size in sides if side.is_Symbol} | values
    places = product(*(range(1, size + 1) for size in sizes.values()))
    found = [plug(formula, values | dict(zip(sizes, place, strict=True))) for place in places]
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
    for name in names:
        found, wanted = worked[name], post[name]
        for mean in [found.mean, *found.forms.values()]:
            assert mean is None or close(mean, wanted.mean), name
        for var in [found.var, *found.var_forms.values()]:
            assert var is None or close(variances(var, wanted.var), wanted.var), name
    if worked.log_evidence is not None:
        assert close(worked.log_evidence, post.log_evidence)
    return names
