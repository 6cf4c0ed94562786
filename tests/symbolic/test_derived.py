"""Sums and comparisons of variables that are independent in the posterior."""

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, stats

import gaussdsl
from tests.symbolic.marking import Marker

X, Y = [3, 7, 4.5, 1, 2, 6], [5, 9, 4, 8, 12]
SHARES = "p ~ Beta(a, 2); q ~ Beta(a, 2); x ~ Binomial(9, p); y ~ Binomial(12, q)"
RATES = "p ~ Gamma(a, 1); q ~ Gamma(2, 3); x ~ Poisson(p); y ~ Poisson(4*q)"
MEANS = "p ~ Flat(); q ~ Flat(); v ~ InvGamma(0, 0); x[i] ~ N(p, v)"
APART, POOLED = f"{MEANS}; w ~ InvGamma(0, 0); y[j] ~ N(q, w)", f"{MEANS}; y[j] ~ N(q, v)"
GROUPS = "v[j] ~ InvGamma(3, 2); t[j] ~ N(0, 9*v[j]); y[i] ~ N(t[g[i]], v[g[i]])"
COUNTS, SAMPLES = {"a": 2, "x": 3, "y": 7}, {"x": X, "y": Y}


@pytest.mark.parametrize(
    ("text", "values", "shown"),
    [
        (f"{SHARES}; d = q > p", COUNTS, "is a whole number"),
        (f"{SHARES}; d = q > p", COUNTS | {"a": 0.5}, "F_Beta(q; "),
        (f"{SHARES}; d = 2*p + 0.1 < q", COUNTS, "F_Beta("),
        (f"{SHARES}; d = p + q > 1", COUNTS, "1 − F_Beta(1 − p; "),
        (f"{SHARES}; d = p > 0.5", COUNTS, "1 − F_Beta(1/2; "),
        (f"{RATES}; d = p > q", COUNTS, "= F_Beta("),
        (f"{RATES}; z ~ N(0, 1); d = p - 2*z", COUNTS, "var(d | x, y)"),
        (f"{APART}; d = p - q", SAMPLES, "Behrens–Fisher"),
        (f"{APART}; d = 1 + p/2 + q", SAMPLES, "independent t variables"),
        (f"{APART}; d = p > q", SAMPLES, "f_StudentT(p; "),
        (f"{APART}; d = v > w", SAMPLES, "= F_Beta("),
        (f"{POOLED}; d = p - q > 0", SAMPLES, "standard t"),
        (f"{GROUPS}; d = t[1] - t[2]", {"y": X, "g": [1, 2, 1, 2, 2, 1]}, "Behrens–Fisher"),
    ],
)
def test_the_formula_is_true(text, values, shown):
    marker = Marker(text, values, seed=0)
    pages = marker.formulas["d"]._pages()
    assert shown in " ".join(repr(pages).split())
    marks = marker.marks([None, *pages.sections], pages._typesetter)
    assert marks.true and not marks.false + marks.unchecked


@pytest.mark.parametrize("quantity", ["p - v", "p > v", "p*q"])
def test_dependent_variables_are_not_taken_as_independent(quantity):
    assert "no formula" in repr(gaussdsl.model(f"{APART}; d = {quantity}").derive()["d"])


def test_a_comparison_has_a_value_and_is_plain_sympy():
    formulas = gaussdsl.model(f"{SHARES}; d = q > p; e = p < 0.3").derive()
    p, q = stats.beta(5, 8), stats.beta(9, 7)
    wanted, _ = integrate.quad(lambda u: q.pdf(u) * p.cdf(u), 0, 1)
    assert formulas.evaluate(**COUNTS)["d"].mean == pytest.approx(wanted, abs=1e-8)
    for name, value in ("d", wanted), ("e", p.cdf(0.3)):
        formula = formulas[name].mean.subs(COUNTS)
        assert sp.lambdify([], formula, ["scipy"])() == pytest.approx(value, abs=1e-6)


def test_a_narrow_variable_is_compared_with_a_wide_one():
    model = gaussdsl.model("p ~ Beta(300000, 700000); q ~ Beta(2, 2); d = q > p; e = p > q")
    values = model.derive().evaluate()
    assert np.allclose([values["d"].mean, 1 - values["e"].mean], stats.beta(2, 2).sf(0.3), atol=1e-6)
