"""Each scalar formula keeps to the Ops protocol: in symbols it has the value that it has in numbers."""

import numpy as np
import pytest
import sympy as sp

from gaussdsl.families import DISTRIBUTIONS, NUMPY, ClosedForm, Ops
from tests.families.examples import example


class Symbols(Ops):
    def __init__(self):
        self.pi, self.inf, self.nan, self.value, self.lgamma = sp.pi, sp.oo, sp.nan, sp.S, sp.loggamma
        self.log, self.exp, self.sqrt, self.floor = sp.log, sp.exp, sp.sqrt, sp.floor
        self.cos, self.sin, self.maximum, self.minimum = sp.cos, sp.sin, sp.Max, sp.Min
        self.where = lambda condition, usual, other: sp.Piecewise((usual, condition), (other, True))
        self.log_i0e = lambda x: sp.log(sp.besseli(0, x)) - x
        self.log_bessel_ratio = lambda x: sp.log(sp.besseli(1, x) / sp.besseli(0, x))


SCALARS = [d for d in DISTRIBUTIONS.values() if d.parameters and not any(p.rank for p in d.parameters)]


@pytest.mark.parametrize("family", SCALARS, ids=repr)
def test_symbols_agree_with_numbers(family):
    params, ops = example(family), Symbols()
    symbols = {name: sp.Symbol(name) for name in params}
    x = ClosedForm(family, params).quantile(0.6)
    values = {symbols[name]: sp.Rational(float(value)) for name, value in params.items()}
    for name, args in ("mean", ()), ("var", ()), ("mode", ()), ("log_density", (float(x),)):
        formula = getattr(family, name)(ops, *args, **symbols)
        if formula is not sp.nan:  # which says that there is no closed form
            expected = getattr(family, name)(NUMPY, *args, **params)
            np.testing.assert_allclose(float(sp.S(formula).subs(values)), expected, rtol=1e-10)
