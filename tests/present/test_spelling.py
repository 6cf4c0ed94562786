"""Output stays readable on a stream that is not Unicode."""

import io
import sys

import pytest

import gaussdsl
from gaussdsl.cli import main
from gaussdsl.present.words import spelt
from tests.transcripts import EXAMPLES


@pytest.fixture(params=["cp1252", "cp437", "ascii"])
def written(request, monkeypatch):
    """What a call writes to standard output and standard error in this encoding."""

    def written(call, *arguments):
        stream = io.TextIOWrapper(io.BytesIO(), request.param, write_through=True)
        monkeypatch.setattr(sys, "stdout", stream)
        monkeypatch.setattr(sys, "stderr", stream)
        call(*arguments)
        return stream.buffer.getvalue().decode(request.param).replace("\r\n", "\n")

    return written


def test_formulas_are_written_in_ascii(written):
    model = gaussdsl.model("z ~ N(mu0, 1/l0); y[i] ~ N(z, 1/l)")
    page = written(main, ["derive", "-e", model.text])
    assert "hat(z) = (l_0 mu_0 + n l bar(y))/lambda    weighted form" in page
    assert "Q = l sum_i (y[i] - bar(y))^2 + n l_0 l (bar(y) - mu_0)^2/lambda" in page
    assert written(print, model.derive()) == page


@pytest.mark.parametrize("written", ["ascii"], indirect=True)
@pytest.mark.parametrize(
    "words",
    [
        [str(EXAMPLES / "coin.gauss"), str(EXAMPLES / "coin.csv")],
        ["-e", "x[1] ~ MVN(m0, P0); x[t] ~ MVN(A @ x[t-1], Q); y[t] ~ MVN(H @ x[t], R)"],
        ["-e", "σ2 ~ InvGamma(a, b); μ ~ N(0, σ2); y[i] ~ N(μ, σ2); observe y = [1, -2]"],
        ["-e", "Σ ~ InvWishart(ν, Ψ); μ ~ N(m0, Σ); y[i] ~ N(μ, Σ)"],
        ["-e", "r ~ Gamma(a, b); k[i] ~ Poisson(r); m ~ Pareto(1, 2); u[j] ~ Uniform(0, m)"],
        ["-e", "z ~ N(0, v); y ~ N(z, 1); d = z <= 1; observe y"],
    ],
)
def test_no_sign_is_left_to_be_escaped(written, words):
    page = written(main, ["derive", "--steps", *words])
    assert "Evidence" in page
    assert "\\" not in page


def test_a_sum_is_told_from_a_sigma(written):
    page = written(main, ["derive", "-e", "z ~ Flat(); y[i] ~ N(z, Sigma[i])"])
    assert "sum_i 1/Sigma[i]" in page


def test_a_table_keeps_its_columns(written):
    _, _, head, _, row = written(main, ["run", "-e", "λ ~ N(0, 1)"]).splitlines()
    assert row.startswith("lambda  N(")
    assert (head.index("distribution"), head.index("method")) == (row.index("N("), row.index("exact"))


def test_the_carets_stay_under_their_words(written):
    _, line, carets, _ = written(main, ["run", "-e", "λ ~ N(0, 1); y ~ N(λ², θ)"]).splitlines()
    assert line == "    lambda ~ N(0, 1); y ~ N(lambda^2, theta)"
    assert carets == " " * line.index("theta") + "^^^^^"


def test_a_greek_word_is_not_spelt_letter_by_letter():
    assert spelt("Αθήνα, Δt, café") == "Αθήνα, Deltat, café"
