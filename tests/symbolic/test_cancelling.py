"""Gaussian results in the textbook's forms: what each page shows, and that every line of it is true."""

import re

import numpy as np
import pytest
import sympy as sp

import gaussdsl
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import cancelled, common_factor, expanded, inverse
from tests.symbolic.catalogue import COUNTS, PAIRS, X, Y, by_text
from tests.symbolic.marking import assert_true
from tests.symbolic.plugging import assert_agrees, close
from tests.symbolic.test_formulas import prepared

KERNEL = "K[i, j] = c*exp(-(x[i] - x[j])^2/(2*l^2))"
BLOCKS = {"K": [[2, 0.8], [0.8, 2]], "Ks": [[0.5, 0.1], [0.2, 0.4]], "Kss": [[1.5, 0.3], [0.3, 1.5]]}
DATA = {"y": Y}

# A model, its own values, and what its page shows. A text that starts with "not " is absent.
PAGES = [
    ("z ~ N(m0, s2/k0); y[i] ~ N(z, s2)", DATA, ["V = s²/(k₀ + n)", "As k₀ grows, the prior wins"]),
    ("z ~ N(m0, c^2); y[i] ~ N(z, sd=c)", DATA, ["(m₀ + n ȳ)/(n + 1)", "lies between", "not wins"]),
    ("z ~ N(m0, prec=k0*l); y[i] ~ N(z, prec=l)", DATA, ["K = n/(k₀ + n)"]),
    ("z ~ N(m0, sd=10*c); y[i] ~ N(z, sd=2*c)", DATA, ["K = 25 n/(25 n + 1)"]),
    ("z ~ N(m0, q/k0); y[i] ~ N(z, r)", DATA, ["K = n q/(n q + k₀ r)"]),
    ("q = 2*r; z ~ N(m0, q); y[i] ~ N(z, r)", DATA, ["not wins"]),
    ("z ~ N(m0, v0); y ~ N(c*z, r)", {"y": 2}, ["the prior wins", "not y/c"]),
    ("t[j] ~ N(0, h[j]); y[j] ~ N(t[j], 1)", DATA, ["var=Vⱼ", "(1 − Bⱼ) yⱼ", "the data wins"]),
    ("z ~ MVN(m, S/k0); y[i] ~ MVN(z, S)", {"y": PAIRS}, ["K = n/(k₀ + n)", "(1/(k₀ + n)) S"]),
    (
        "mu ~ N(m0, s2/k0); t[j] ~ N(mu, c*s2) for j in 1..J; y[i] ~ N(t[g[i]], s2)",
        DATA,
        ["Kⱼ = nⱼ c/(1 + nⱼ c)", "s²/(k₀ + W)", "g_new = j, y ~ N(mean=t̂ⱼ"],
    ),
    ("w ~ MVN(0, c*s2*inv(X.T @ X)); y ~ MVN(X @ w, s2*I)", DATA, ["K = c/(c + 1)", "ŵ = K w̃", "not ⁻¹)⁻¹"]),
    (
        "v ~ InvGamma(a0, b0); w ~ MVN(m, prec=X.T @ X/(c*v)); y[i] ~ N(X[i] @ w, v)",
        DATA,
        ["w̃ = (Xᵀ X)⁻¹ Xᵀ y", "(w̃ − m)ᵀ Xᵀ X (w̃ − m)/(c + 1)"],
    ),
    (
        "a ~ Flat(); w ~ MVN(0, c*inv(U.T @ U)); y[i] ~ N(a + U[i] @ w, s2)",
        {"y": Y, "U": PAIRS},
        ["not ⁻¹)⁻¹"],
    ),
    ("b ~ N(0, c*s2/sum(x^2)); y[i] ~ N(b*x[i], s2)", DATA, ["K = c/(c + 1)"]),
    ("w ~ MVN(0, tau2*I); y ~ MVN(X @ w, s2*I)", DATA, ["λ = s²/τ²", "ŵ = (Xᵀ X + λ I)⁻¹ Xᵀ y"]),
    (
        "w[k] ~ N(m0, prec=l0) for k in 1..K; y[i] ~ N(sum(X[i, k]*w[k] for k in 1..K), prec=l)",
        {"y": Y, "K": 2},
        ["λ = l₀/l", "mean=X_newᵀ ŵ"],
    ),
    ("z ~ MVN(0, I); y ~ MVN(X @ z, s2*I)", DATA, ["M = Xᵀ X + s² I", "var=X Xᵀ + s² I"]),
    ("z ~ MVN(m, Lambda0); y[i] ~ MVN(z, R)", {"y": PAIRS, "Lambda0": BLOCKS["K"]}, ["var=P⁻¹"]),
    (
        "a ~ N(0, q); b ~ N(0, r); y ~ N(a + b, s2)",
        {"y": 3},
        ["â = q y/(q + r + s²)", "b̂ = r y/(q + r + s²)"],
    ),
    ("a ~ N(m0, q); b ~ N(a, r); y[i] ~ N(a - 2*b + 1, s2); d = a + b", DATA, ["s²/n"]),
    ("a ~ N(0, q); b ~ N(0, q); y ~ N(a + b, s2)", {"y": 3}, ["var=V_a", "var=V_b"]),
    ("a ~ N(m0, q); z ~ MVN(m, S); y[i] ~ MVN(a + z, R)", {"y": PAIRS}, ["(1/n) R"]),
    (
        "[f, fs] ~ MVN(0, [[K, Ks], [Ks.T, Kss]]); y ~ MVN(f, s2*I)",
        {"y": [1, 2], **BLOCKS},
        ["K_sᵀ (K + s² I)⁻¹ y", "K_ss − K_sᵀ (K + s² I)⁻¹ K_s", "log |K + s² I|", "not K⁻¹"],
    ),
    (f"{KERNEL}; f ~ MVN(0, K); y[i] ~ N(f[i], s2)", DATA, ["mean=kᵀ (K + s² I)⁻¹ y", "not K⁻¹"]),
    (f"{KERNEL}; f ~ MVN(3, K); y[i] ~ N(f[i], h[i])", DATA, ["kᵀ S⁻¹ k"]),
    (
        "[a, b, d] ~ N([m0, 0, c], [[1, rho, rho], [rho, 1, rho], [rho, rho, 1]]); observe a; observe d",
        {"a": 2, "d": 1},
        ["ρ (a − m₀ + d − c)/(ρ + 1)", "d | a ~ N("],
    ),
    (
        "a ~ Flat(); b ~ Flat(); y[i] ~ N(a + b*x[i], s2)",
        DATA,
        ["s² (1 + 1/n + (x_new − x̄)²/S_xx)", "improper"],
    ),
    ("a ~ N(0, q); y[t] ~ N(a*y[t-1], s2)", DATA, ["log p(y[2:n] | y₁)", "ã = S₁₀/S₁₁"]),
    ("a ~ N(0, q); y[1] ~ N(0, 1); y[t] ~ N(a*y[t-1], s2)", DATA, ["log p(y) ="]),
    ("p ~ Gamma(a0, b0); y[t] ~ Poisson(p*(1 + y[t-2]))", {"y": COUNTS}, ["log p(y[3:n] | y[1:2])"]),
    ("z ~ LogNormal(m0, var=q); y[i] ~ N(log(z), s2)", DATA, ["the variance of log z", "not ẑ"]),
    ("a ~ N(m0, v0); b ~ N(0, q); observe a + b = 1; y ~ N(a, s2)", {"y": 3}, ["conditional on it"]),
    ("w ~ MVN(0, 10*I); y ~ MVN(X @ w, 2*I)", DATA, ["(Xᵀ X + (1/5) I)⁻¹ Xᵀ y"]),
    ("z ~ N([0, 0], [[1, rho], [rho, 1]]); observe z[2] = 1", {}, ["z | z₂ ~", "log p(z₂)"]),
]


@pytest.mark.parametrize(("text", "own", "shown"), PAGES, ids=by_text)
def test_the_page_is_cancelled_and_true(text, own, shown):
    page = " ".join(gaussdsl.model(text).derive().text().split())
    for each in shown:
        assert each.removeprefix("not ") not in page if each.startswith("not ") else each in page, page
    assert not re.search(r"²\)²|⁴", page)
    model, values = prepared(text, own)
    assert_agrees(model, **values)
    assert_true(model, values)


def test_the_exported_formulas_are_cancelled():
    z = gaussdsl.model("z ~ N(m, s/k); y ~ N(z, s)").derive()["z"]
    k, m, s, y = sp.symbols("k m s y")
    assert (z.mean, z.var) == ((k * m + y) / (k + 1), s / (k + 1))


def test_the_kernel_is_read_at_the_new_input():
    """The marker tries only an input that the data has."""
    formulas = gaussdsl.model(f"{KERNEL}; f ~ MVN(0, K); y[i] ~ N(f[i], s2)").derive()
    (k,) = (value for name, value in formulas.definitions.items() if str(name) == "k[i]")
    x, i = formulas.symbols["x"], formulas.symbols["i"]
    at_new = k.subs({x[i]: X[1], x[sp.Symbol("new")]: 2.5, "c": 1.5, "l": 2})
    assert close(float(at_new), 1.5 * np.exp(-0.25 / 8))


def test_a_page_grows_in_proportion_to_the_model():
    def length(steps):
        links = (f"x{k} ~ N(a*x{k - 1}, q); y{k} ~ N(x{k}, r)" for k in range(1, steps))
        return len(gaussdsl.model("; ".join(["x0 ~ N(0, v)", *links])).derive().text())

    assert length(30) < 2.5 * length(15)


def test_the_rules_cancel_and_know_when_to_stop():
    a, b, s = sp.symbols("a b s")
    A = tm.Array("A", (a, b))
    gram = tm.Transposed(A) * A
    assert inverse(s / gram) == gram / s
    assert common_factor(s**2 / a + s**2, s**3 * b) == s**2
    assert common_factor(a * s / gram, s / gram) == s / gram
    assert cancelled(s**2 / (a * (s + b * s / a))) == s / (a + b)
    large = sp.Mul(*(sp.Symbol(f"x{k}") + 1 for k in range(40)))
    assert expanded(large) == cancelled(large) == large
