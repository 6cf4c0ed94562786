"""Fitted constants in closed form, against the numerical optimiser."""

import numpy as np
import pytest
import sympy as sp

import gaussdsl
from tests.symbolic.catalogue import by_text
from tests.symbolic.marking import assert_true

Y, X, COUNTS = [3, 7, 4.5, -1, 2], [1, 2, 4, 7, 3], [1, 5, 0, 2, 2]
GROUPS = [[1, 2, 0], [7, 9, 6.5], [-3, -1, -2.5], [4, 3, 6]]
CLOSED = [
    ("t[i] ~ N(0, A); y[i] ~ N(t[i], 1); fit A", {"y": Y}),
    ("t[i] ~ N(m, tau^2); y[i] ~ N(t[i], s2); fit m, tau", {"y": Y, "s2": 2}),
    ("t[i] ~ N(m, prec=l); y[i] ~ N(t[i], s2); fit l", {"y": Y, "s2": 2, "m": 1}),
    ("m ~ Flat(); t[i] ~ N(m, A); y[i] ~ N(t[i], 1); fit A", {"y": Y}),
    ("t[j] ~ N(m, A); y[j, i] ~ N(t[j], s2); fit m, A", {"y": GROUPS, "s2": 2}),
    ("m ~ Flat(); t[j] ~ N(m, A); y[j, i] ~ N(t[j], s2); fit A, s2", {"y": GROUPS}),
    ("y[i] ~ N(m, s2); fit m, s2", {"y": Y}),
    ("y[i] ~ N(m, v/x[i]); fit m, v", {"y": Y, "x": X}),
    ("m ~ Flat(); y[i] ~ N(m, sd=s); fit s", {"y": Y}),
    ("y[i] ~ N(a + b*x[i], s2); fit a, b, s2", {"y": Y, "x": X}),
    ("a ~ Flat(); b ~ Flat(); y[i] ~ N(a + b*x[i], s2); fit s2", {"y": Y, "x": X}),
    ("y[t] ~ N(rho*y[t-1], 1); fit rho in -1..1", {"y": Y}),
    ("y[i] ~ Poisson(r*x[i]); fit r", {"y": COUNTS, "x": X}),
    ("y[i] ~ Exponential(r); fit r", {"y": X}),
    ("y[i] ~ Binomial(8, p); fit p", {"y": COUNTS}),
]


@pytest.mark.parametrize(("text", "values"), CLOSED, ids=by_text)
def test_the_closed_form_is_the_maximum(text, values):
    assert "The maximum has a closed form" in gaussdsl.model(text).derive().text()
    assert_true(text, values)


@pytest.mark.parametrize("y", [Y, [0.5, -0.5, 0.25]])
def test_the_formulas_are_worked_out_at_the_fit_even_on_the_boundary(y):
    model = gaussdsl.model("t[i] ~ N(0, A); y[i] ~ N(t[i], 1); fit A")
    worked, post = model.derive().evaluate(y=y), model.run(y=y)
    assert worked["t"].mean == pytest.approx(max(0, 1 - len(y) / np.sum(np.square(y))) * np.array(y))
    assert worked.log_evidence == pytest.approx(post.log_evidence)


def test_the_estimate_is_sympy():
    formulas = gaussdsl.model("t[i] ~ N(0, A); y[i] ~ N(t[i], 1); fit A").derive()
    y, i, n = (formulas.symbols[name] for name in "yin")
    estimate = formulas.fitted["A"].subs(n, 2).doit().subs({y[1]: 3, y[2]: 1})
    assert estimate == sp.Integer(4) and formulas.fitted["A"].has(sp.Sum(y[i] ** 2, (i, 1, n)))


@pytest.mark.parametrize(
    "text",
    [
        "t[j] ~ N(0, A); y[j] ~ N(t[j], v[j]); fit A",
        "p[j] ~ Beta(a, b); y[j] ~ Binomial(n[j], p[j]); fit a, b",
        "x[1] ~ N(0, 1); x[t] ~ N(x[t-1], q); y[t] ~ N(x[t], 1); fit q",
        "y[i] ~ N(m^2, 1); fit m",
        "y[i] ~ N(sqrt(m^2), 1); fit m",
        "y[i] ~ N(m, m); fit m",
        "y[i] ~ N(a + b, 1); fit a, b",
    ],
)
def test_any_other_maximum_is_left_to_the_optimiser(text):
    formulas = gaussdsl.model(text).derive()
    assert set(formulas.fitted.values()) == {None} and "numerically" in formulas.text()


@pytest.mark.parametrize(
    "left", ["[a[j], b[j]] ~ N([0, 0], S)", "u[j] ~ MVN([0, 0], S); a[j] = u[j, 1]; b[j] = u[j, 2]"]
)
def test_a_fitted_covariance_is_a_matrix_with_data_too(left):
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(1, 7), 3), np.tile([-1.0, 0, 1], 6)
    y = 2 * rng.normal(size=6)[g - 1] + 3 * rng.normal(size=6)[g - 1] * x + rng.normal(size=18)
    assert_true(f"{left}; y[i] ~ N(a[g[i]] + b[g[i]]*x[i], 1); fit S", {"y": y, "g": g, "x": x})


def test_the_answer_key_leaves_a_formula_whose_condition_fails():
    page = (
        gaussdsl.model("t[i] ~ N(m, A); y[i] ~ N(t[i], 3); fit m, A").derive(values={"y": [1, 2, 3]}).text()
    )
    assert "so instead E(tᵢ | y, m = m̂, A = Â) = [2, 2, 2]" in page


@pytest.mark.parametrize(
    "text", ["y[i] ~ Geometric(p); fit p", "r[i] ~ Exponential(p); y[i] ~ Poisson(r[i]); fit p"]
)
def test_an_estimate_is_in_the_mean_of_the_data(text):
    assert "p̂ = 1/ȳ" in gaussdsl.model(text).derive().text()
    assert_true(text, {"y": X})
