"""A model's names are printed as a textbook would print them, and no two things alike."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gaussdsl
from gaussdsl.present.formulas import latex, text
from gaussdsl.present.formulas.layout import Typesetter
from gaussdsl.symbolic import terms as tm


@pytest.mark.parametrize(
    ("mean", "shown"),
    [
        ("mu0 + sigma2 + Sigma_z + lam", "μ₀ + σ² + Σ_z + λ"),
        ("fstar + x_star + ybar + theta_hat", "f∗ + x∗ + ȳ + θ̂"),
        ("pA + Kss + a + va + Saa", "p_A + K_ss + a + v_a + S_aa"),
        ("xa + xb + mua + mub + Sab", "x_a + x_b + μ_a + μ_b + S_ab"),
        ("x + y + sx + sy + df + dt", "x + y + s_x + s_y + df + dt"),
        ("f + fs + Ks + s2^2", "f + f_s + K_s + s⁴"),
        ("d + sd + Age + vb", "d + sd + Age + vb"),
        ("sigma1 + sigma2", "σ₁ + σ₂"),
        ("sigma^2 + sigma2", "σ² + σ₂"),
        ("mu + μ", "mu + μ"),
        ("x[1] + x0 + x1", "x₁ + x₀ + x1"),
    ],
)
def test_names_are_shown_as_a_textbook_would(mean, shown):
    assert f"mean={shown}," in gaussdsl.model(f"w ~ N({mean}, 1)").derive().text()


def test_a_start_is_not_shown_as_the_element_that_it_starts():
    page = gaussdsl.model("x[0] ~ N(x0, 1); x[t] ~ N(x[t-1], 1); y[t] ~ N(x[t], 1)").derive().text()
    assert "x₀ ~ N(mean=x0, var=1)" in page


SPELLINGS = [
    stem + end
    for stem in ("s", "sigma", "σ", "x")
    for end in ("", "1", "2", "_1", "_2", "2_x", "_x", "bar", "_bar")
]


@given(st.lists(st.sampled_from(SPELLINGS), min_size=2, max_size=8, unique=True), st.booleans())
def test_no_two_names_squares_or_elements_look_alike(names, is_array):
    first, *others = names
    mean = " + ".join([f"{first}[1] + {first}[2]" if is_array else first, *others])
    translator = gaussdsl.model(f"w ~ N({mean}, 1)").derive()._translator
    terms = (
        [translator.element(first, tm.ONE * k) for k in (1, 2)] if is_array else [translator.symbol(first)]
    )
    terms += map(translator.symbol, others)
    boxes = [Typesetter(translator.names).term(term**power) for term in terms for power in (1, 2)]
    assert len(set(map(latex.latex, boxes))) == len(boxes), list(map(text.text, boxes))
