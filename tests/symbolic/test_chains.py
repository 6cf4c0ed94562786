"""Chains: every line of the working is true, the formulas hold at every length, and no name is used twice."""

import pytest

import gaussdsl
from tests.symbolic.catalogue import NA, PAIRS, G, X, Y, by_text
from tests.symbolic.marking import assert_true
from tests.symbolic.plugging import close
from tests.symbolic.test_formulas import prepared

WALK = "z[t] ~ N(z[t-1], q); y[t] ~ N(z[t], r)"
SECOND_LAG = "z[1] ~ N(0, 4); z[2] ~ N(z[1], 3); z[t] ~ N(rho*z[t-1] - 0.2*z[t-2], q); y[t] ~ N(z[t], r)"
CHAINS = [
    ("z[0] ~ N(m0, v0); z[t] ~ N(rho*z[t-1] + u[t], q); y[t] ~ N(c*z[t] + x[t], r)", {}),
    ("z[1] ~ Flat(); z[t] ~ N(z[t-1], sd=q); y[t] ~ N(2*z[t] + 1, prec=l)", {}),
    (f"z[0] ~ Flat(); {WALK}", {}),
    (f"z[1] ~ N(m0, v0); {WALK}", {"y": [3, NA, 1, 2, NA]}),
    ("z[1] ~ N(m0, v0); z[t] ~ N(x[t]*z[t-1], h[t]); y[t] ~ N(u[t]*z[t], r)", {}),
    (f"z[1] ~ N(0, 4); {WALK}; w[t] ~ N(2*z[t], c); v[t] ~ N(z[t] - 1, 1)", {"w": X, "v": G}),
    ("z[0] ~ MVN(m, S); z[t] ~ MVN(A @ z[t-1] + m, R); y[t] ~ MVN(A @ z[t], S)", {"y": PAIRS}),
    ("z[1] ~ MVN(m, S); z[t] ~ MVN(A @ z[t-1], R); [y[t], w[t]] ~ N(z[t], S)", {"w": X}),
    ("z[1] ~ MVN(m, S); z[t] ~ MVN(z[t-1], R); y[t] ~ N(X[t] @ z[t], r)", {}),
    ("z[1] ~ N(0, 4); z[t] ~ N(z[t-1], q); y[t] ~ N([z[t], 2*z[t]], S)", {"y": PAIRS}),
    (SECOND_LAG, {}),
    ("z[t] ~ Flat() for t in 1..2; z[t] ~ N(-z[t-1] - z[t-2], q); y[t] ~ N(z[t], r)", {}),
    (
        "z[1] ~ Flat(); b[1] ~ Flat(); z[t] ~ N(z[t-1] + b[t-1], q); b[t] ~ N(b[t-1], c); y[t] ~ N(z[t], r)",
        {},
    ),
    ("b ~ N(0, v0); z[1] ~ N(0, 4); z[t] ~ N(z[t-1] + b, q); y[t] ~ N(z[t], r)", {}),
    ("z[k, 0] ~ N(0, 4); z[k, t] ~ N(z[k, t-1], h[k]); y[k, t] ~ N(z[k, t], r)", {"y": [Y, X], "h": [1, 2]}),
    ("z[1] ~ N(m0, v0); z[t] ~ N(z[t-1], q); y[i] ~ N(z[g[i]] + x[i], r)", {"g": [1, 2, 2, 4, 4]}),
    ("z[1] ~ N(0, 4); z[t] ~ N(z[t-1] + rho*y[t-1], q); y[t] ~ N(z[t], r)", {}),
    ("z[1] ~ N(0, 4); z[t] ~ N(z[t-1], q) for t in 2..7; y[t] ~ N(z[t], r)", {}),
    ("z[0] ~ N(1, 4); z[t] ~ N(z[t-1] + rho*(y[t] - z[t-1]), q); y[t] ~ N(z[t-1], r)", {}),
    (f"q ~ LogNormal(0, var=1); z[1] ~ N(0, 4); {WALK}", {}),
    ("p ~ Gamma(a0, b0); z[0] ~ N(0, prec=p); z[t] ~ N(z[t-1], prec=2*p); y[t] ~ N(z[t], prec=p)", {}),
    (f"z[1] ~ N(0, 4); {WALK}; w[k] ~ N(z[len(y) + k], r) for k in 1..3; infer w, z", {}),
]
OF_ANY_LENGTH = [
    f"z[1] ~ N(1, 4); {WALK}",
    f"z[0] ~ N(1, 4); {WALK}",
    f"z[1] ~ Flat(); {WALK}",
    SECOND_LAG,
    "z[-1] ~ N(0, 4); z[0] ~ N(1, 4); z[t] ~ N(z[t-1] - rho*z[t-2], q); y[t] ~ N(z[t], r)",
    "z[t] ~ N(1, 4) for t in 1..2; z[t] ~ N(-z[t-1] - z[t-2], q); y[t] ~ N(z[t], r)",
    "z[1] ~ N(0, 9); b[1] ~ N(0, 1); z[t] = z[t-1] + b[t]; b[t] ~ N(b[t-1], q); y[t] ~ N(z[t], r)",
    "z[1] ~ N(1, 4); z[t] ~ N(rho*z[t-1], q); y[t] ~ N(z[t], r); f ~ N(z[len(y) + 2], r); infer f",
    f"z[1] ~ N(1, 4); {WALK}; w[k] ~ N(z[len(y) + k], r) for k in 0..2; infer w",
    "v ~ InvGamma(3, 2); z[1] ~ N(0, v); z[t] ~ N(z[t-1], q*v); y[t] ~ N(z[t], v)",
]


@pytest.mark.parametrize(("text", "own"), CHAINS, ids=by_text)
def test_every_line_is_true(text, own):
    assert_true(*prepared(text, {"y": Y} | own))


@pytest.mark.parametrize("length", [1, 2, 3])
@pytest.mark.parametrize("text", OF_ANY_LENGTH)
def test_formulas_at_every_length(text, length):
    """With the data in the text, given apart, or given to formulas whose size was set."""
    model, values = prepared(text, {"y": Y[:length]})
    post, constants = model.run(**values), {name: x for name, x in values.items() if name != "y"}
    for formulas in (
        gaussdsl.model(f"{text}; observe y = {values['y']}").derive(values=constants).evaluate(),
        model.derive(values).evaluate(),
        model.derive(values={"n": length}).evaluate(**values),
    ):
        for name in post:
            assert close(formulas[name].mean, post[name].mean), name
            assert close(formulas[name].var, post[name].var), name
        assert close(formulas.log_evidence, post.log_evidence)
    page = model.derive(values={"n": length}).text(steps=True)
    assert "The Kalman filter" in page and "no formula" not in page


def page_of(text):
    return " ".join(gaussdsl.model(text).derive().text(steps=True).split())


@pytest.mark.parametrize(
    ("start", "shown", "absent"),
    [
        ("z[0] ~ N(m0, P0)", "Start from the prior's m₀ and P₀. For each t", "m₀ = m₀"),
        ("z[0] ~ N(m0, v0)", "Start from the prior's m₀. P₀ = v₀", "m₀ = m₀"),
        ("z[1] ~ N(m0, P0)", "m⁻₁ = m₀ P⁻₁ = P₀", "μ"),
        ("z[1] ~ N(m1, P1)", "μ⁻₁ = m₁ C⁻₁ = P₁", "Pₜ"),
        ("z[0] ~ N(P0, m0)", "μ₀ = P₀ C₀ = m₀", "Pₜ"),
        ("z[0] ~ N(m0, 2*P0)", "C₀ = 2 P₀", "Pₜ"),
        ("z[1] ~ N(m, K2 + V1 + J)", "Gₜ = P⁻ₜ/(P⁻ₜ + r)", "Vₜ"),
    ],
)
def test_no_element_looks_like_another_of_the_models_names(start, shown, absent):
    page = page_of(f"{start}; {WALK}")
    assert shown in page and absent not in page


def test_the_local_level_settles_at_the_golden_ratio():
    page = page_of("z[1] ~ Flat(); z[t] ~ N(z[t-1], 1); y[t] ~ N(z[t], 1)")
    assert "P⁻∞ = (1 + √5)/2 ≈ 1.61803" in page and "≈ 0.618034" in page and "exponential smoothing" in page


def test_the_key_solves_the_riccati_equation():
    """A smooth trend has the gain [a, a^2 / (2 - a)], where r / q = (1 - a) (2 - a)^2 / a^4."""
    trend = "z[1] ~ N(0, 9); b[1] ~ N(0, 1); z[t] = z[t-1] + b[t-1]; b[t] ~ N(b[t-1], 1)"
    assert "≈ [0.5, 0.166667]" in page_of(f"{trend}; y[t] ~ N(z[t], 18)")


@pytest.mark.parametrize(
    "text",
    [
        "z[t] ~ N(z[t-1], h[t]); y[t] ~ N(z[t], r)",
        "z[t] ~ N(z[t-1], q); y[t] ~ N(x[t]*z[t], r)",
        "b[1] ~ N(0, 1); b[t] = b[t-1]; z[t] ~ N(z[t-1] + b[t], q); y[t] ~ N(z[t], r)",
        "z[t] = rho*z[t-1]; y[t] ~ N(z[t], r)",
        "b ~ N(0, 1); z[t] ~ N(z[t-1] + b, q); y[t] ~ N(z[t], r)",
        "z[t] ~ N(z[t-1], q); y[i] ~ N(z[g[i]], r)",
        f"{WALK}; observe y = [1, NA, 2]",
    ],
)
def test_no_steady_state_unless_every_step_is_alike_and_noisy(text):
    page = page_of(f"z[1] ~ N(0, 1); {text}")
    assert "The Kalman filter" in page and "steady" not in page


@pytest.mark.parametrize(
    ("text", "own"),
    [
        (f"z[0] ~ N(m0, v0); {WALK}; d = z[2]", {}),
        ("z[1] ~ MVN(m, S); z[t] ~ MVN(A @ z[t-1], R); y[t] ~ N(z[t, 1], r)", {}),
        ("z[k, 1] ~ N(0, 4); z[k, t] ~ N(z[k, t-1], q); y[k, t] ~ N(z[k, t], r)", {"y": [Y, X]}),
    ],
)
def test_covariances_between_steps(text, own):
    model, values = prepared(text, {"y": Y} | own)
    assert "has no formula" not in model.derive(cov=True).text()
    assert_true(model, values, cov=True)


def test_a_random_walks_forecast_has_a_closed_form():
    page = page_of(f"z[1] ~ N(0, 1); {WALK}; w[h] ~ N(z[len(y) + h], r) for h in 1..3; infer w")
    assert "wₕ | y ~ N(mean=mₙ, var=Pₙ + q h + r)" in page


def test_the_state_space_form_is_shown_once():
    formulas = gaussdsl.model(SECOND_LAG).derive()
    pages = formulas.text(), formulas.text(steps=True), repr(formulas.steps)
    assert [page.count("the transition") for page in pages] == [1, 1, 1]
