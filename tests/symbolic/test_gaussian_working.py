"""The working of Gaussian graphs and of unknown variances: every line holds, and says what it should."""

import re

import numpy as np
import pytest
from scipy import integrate, special

import gaussdsl
from tests.symbolic.catalogue import PAIRS, SCALES, TIMES, X, Y, by_text
from tests.symbolic.integrals import log_wishart_integral
from tests.symbolic.marking import assert_true
from tests.symbolic.test_formulas import prepared

MODELS = [
    *SCALES,
    ("v ~ InvGamma(a0, b0); z[1] ~ N(0, v); z[t] ~ N(z[t-1], c*v); y[t] ~ N(z[t], v)", {"y": Y}),
    ("v ~ InvGamma(a0, b0); z ~ LogNormal(m0, var=v/k0); y[i] ~ LogNormal(log(z), var=v)", {"y": TIMES}),
    ("v ~ InvGamma(a0, b0); a ~ N(0, v); y[t] ~ N(a*y[t-1], v)", {"y": Y}),
    ("v ~ InvGamma(a0, b0); mu ~ N(0, v); y[i] ~ N(mu, v); w[k] ~ HalfNormal(var=v)", {"y": Y, "w": [1, 2]}),
    (
        "v[j] ~ InvGamma(3, 2); mu[j] ~ N(0, v[j]); t[j] ~ N(mu[j], v[j]); y[i, j] ~ N(t[j], v[j])",
        {"y": PAIRS},
    ),
    ("C ~ InvWishart(5, S); z ~ MVN(m, C); y[i] ~ MVN(z, C); w ~ MVN(A @ z, C); infer w, z", {"y": PAIRS}),
    ("mu ~ LogNormal(m0, var=q); t[j] ~ LogNormal(log(mu), var=r); y[j] ~ N(log(t[j]), s2)", {"y": Y}),
    ("[a, b] ~ MVN([m, m], [[S, A], [A.T, R]]); observe a", {"a": [2, 0]}),
    ("[a, b] ~ MVN([m, m], prec=[[S, A], [A.T, R]]); observe b", {"b": [2, 0]}),
    ("[a, b, d] ~ N([0, 1, 2], [[4, 1, rho], [1, 3, 1], [rho, 1, 2]]); observe b, d", {"b": 2, "d": -1}),
    ("z ~ N([0, 1], [[2, rho], [rho, 3]]); observe z[2] = 2", {}),
    ("a ~ N(m0, v0); b ~ N(0, q); observe a + b = 1; y ~ N(a, s2)", {"y": 3}),
    ("z ~ MVN(m, S); y ~ MVN(A @ z + m, R)", {"y": [2, 0]}),
    ("e ~ Flat(); a ~ N(e, q); b ~ N(a, r); t[j] ~ N(a, 2); y[i] ~ N(a + b*x[i] + t[g[i]], s2)", {"y": Y}),
    ("K[i, j] = exp(-(x[i] - x[j])^2/2); f ~ N(0, K); y[i] ~ N(f[i], q)", {"y": Y}),
    ("a ~ Flat(); b ~ Flat(); d ~ Flat(); y[i] ~ N(d + a*x[i], q); w ~ N(a + b + 2*d, r)", {"y": X, "w": 2}),
]


def working(text):
    return str(gaussdsl.model(text).derive().steps)


@pytest.mark.parametrize(("text", "own"), MODELS, ids=by_text)
def test_every_line_holds(text, own):
    assert_true(*prepared(text, own))


def test_the_normal_becomes_a_student_t_by_two_integrals():
    page = working("v ~ InvGamma(a, b); mu ~ N(m, v/k); y[i] ~ N(mu, v)")
    in_order = [
        "p(μ | v, y) ∝ exp",
        "p(y | v) = ∫ p(μ, y | v) dμ",
        "v | y ~ InvGamma",
        "p(μ | y) = ∫ p(μ | v, y) p(v | y) dv",
        "∝ (1 + (μ − μ̂)²/(ν s_μ²))^(−(ν + 1)/2)",
        "μ | y ~ StudentT",
    ]
    assert re.search(".*".join(map(re.escape, in_order)), page, re.DOTALL)
    assert "p(μ | y) ∝ exp" not in page


@pytest.mark.parametrize(
    ("text", "shown", "absent"),
    [
        ("mu ~ Flat(); y[i] ~ N(mu, r)", "The prior is flat", "Complete the square"),
        ("b ~ N(0, q); y ~ N(c*b, r)", "Complete the square", "So precisions add"),
        ("z ~ LogNormal(m, var=q); y ~ N(log(z), r)", "p(log z | y) ∝ exp", "p(z | y)"),
        ("a ~ N(0, q); y[t] ~ N(a*y[t-1], r)", "p(y[2:n] | a, y₁)", "p(y | a)"),
        ("x ~ N([0, 0], [[2, r], [r, 3]]); observe x[2] = 1", "x | x₂ ~", "x | x ~"),
        ("a ~ N(0, q); y[t] ~ N(a*y[t-1], r)", "yₙ₊₁ | a, y ~", "y_new"),
        ("z ~ MVN(m, S); y ~ MVN(A @ z, R)", "matrix inversion lemma", "likelihood("),
    ],
)
def test_what_is_said(text, shown, absent):
    page = working(text)
    assert shown in page and absent not in page


def test_the_way_to_a_student_t_is_shown_once():
    page = working("u ~ InvGamma(a, b); v ~ InvGamma(a, b); x[i] ~ N(0, u); y[k] ~ N(0, v)")
    assert page.count("This is the kernel of a Student t") == 1 and "y_new | x, y ~ StudentT" in page


def test_sections_come_in_the_order_of_reading():
    page = working("a ~ Flat(); b ~ Flat(); x[i] ~ N(a, r); y[k] ~ N(b, r); w ~ N(a - b, r); infer w")
    assert re.findall("^Working for (.)$", page, re.MULTILINE) == ["a", "b", "w"]


def test_the_working_grows_in_step_with_a_hierarchy():
    def length(depth):
        levels = (f"x{k + 1} ~ N(x{k}, q*v); y{k} ~ N(x{k + 1}, v)" for k in range(10, 10 + depth))
        return len(working("; ".join(["v ~ InvGamma(a, b); x10 ~ N(0, v)", *levels])))

    assert length(24) < 2.1 * length(12)


def test_the_integral_over_a_scale_is_right_and_knows_its_limits():
    def log(X):
        return -3.5 * np.log(X.item()) - 2 / X.item()

    def log_wishart(X):  # with 5 degrees of freedom, and the scale S
        return np.linalg.slogdet(X)[1] - np.trace(np.linalg.solve(S, X)) / 2

    rng, S = np.random.default_rng(0), np.array([[2, 0.5], [0.5, 1]])
    by_quadrature, _ = integrate.quad(lambda x: np.exp(log(np.array(x))), 0, np.inf)
    constant = 5 * np.log(2) + 2.5 * np.linalg.slogdet(S)[1] + special.multigammaln(2.5, 2)
    assert log_wishart_integral(log, 1.0, rng) == pytest.approx(np.log(by_quadrature))
    assert log_wishart_integral(log_wishart, np.eye(2), rng) == pytest.approx(constant)
    assert log_wishart_integral(lambda X: log(X) - X.item(), 1.0, rng) is None


BLOCKS = {"K": [[2, 0.5], [0.5, 1]], "B": [[0.3, 0], [0.6, 0.1]], "C": [[1.5, 0.2], [0.2, 1]]}


@pytest.mark.parametrize(
    ("text", "own"),
    [
        ("v ~ InvGamma(3, 2); [f, e] ~ MVN(0, v*[[K, B], [B.T, C]]); infer e", BLOCKS | {"f": [1, 2]}),
        ("v ~ Gamma(3, 2); [f, e] ~ MVN(0, prec=v*[[K, B], [B.T, C]]); infer e", BLOCKS | {"f": [1, 2]}),
        (
            "v ~ InvGamma(3, 2); [f, e] ~ MVN(0, v*[[K, B], [B.T, C]]); y ~ N(f, v); infer e",
            BLOCKS | {"y": [1, 2]},
        ),
        (
            "v ~ InvGamma(3, 2); [a, b, d] ~ N(0, v*[[r, q, rho], [q, s2, q], [rho, q, c]]); infer d",
            {"a": 1, "b": 3},
        ),
        ("[f, e] ~ MVN(0, [[S, k], [k.T, c]]); infer e", {"f": [1, 2], "k": [1, 0.5]}),
        ("[e, f] ~ MVN([1, 0], [[c, k.T], [k, S]]); y ~ N(f, q); infer e", {"y": [1, 2], "k": [1, 0.5]}),
        ("mu ~ Flat(); C ~ InvWishart(5, S); y[i] ~ MVN(mu, C)", {"y": PAIRS}),
        ("a ~ N(0, q); b ~ N(0, r); y[i] ~ N(a*x[i] + b*h[i], s2)", {"y": Y}),
        ("z ~ MVN([0, 0], S); y ~ N(z[1] + z[2], s2)", {"y": 2}),
        ("a ~ N(0, q); b ~ N(0, q); y[t] ~ N(a*y[t-1] + b*y[t-2], s2)", {"y": Y}),
    ],
    ids=by_text,
)
def test_scaled_blocks_and_vectors_are_marked_true(text, own):
    assert_true(*prepared(text, own))


def test_scalar_means_under_an_unknown_covariance_matrix_have_no_marginals():
    formulas = gaussdsl.model("a ~ Flat(); b ~ Flat(); C ~ InvWishart(5, S); y[i] ~ MVN([a, b], C)").derive()
    assert formulas["C"].family is None and "Given C, the posterior is jointly normal" in formulas.text()


def test_an_observed_value_does_not_make_a_scalar_of_a_covariance_matrix():
    assert "log S₂₂" in gaussdsl.model("z ~ MVN([0, 0], S); observe z[2] = 1").derive().text()
