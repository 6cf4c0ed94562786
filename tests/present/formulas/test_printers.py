"""Each format must be well formed and fit its lines, and a user's text must stay text."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
import sympy as sp

import gaussdsl
from gaussdsl.present.formulas import latex
from gaussdsl.present.formulas.layout import Typesetter
from gaussdsl.symbolic.document import Equation, Section, say
from gaussdsl.symbolic.names import Names


@pytest.fixture(scope="module")
def awkward():
    model = gaussdsl.model(
        'p[v] ~ N(0, `<i>\\é日`); `50% $x_`[i] ~ N(p[g[i]], 1); d = p["<b>"] - p["$x_ 50%"]'
    )
    return model.derive({"50% $x_": [1, 2], "g": ["<b>", "$x_ 50%"], "<i>\\é日": 2})


def test_html_is_well_formed_and_keeps_text(awkward):
    page = ElementTree.fromstring(awkward.html(steps=True).replace("<wbr>", ""))
    assert not {"b", "i", "script"} & {element.tag for element in page.iter()}
    assert {"<b>", "$x_ 50%", "50% $x_"} <= {element.text for element in page.iter("mi")}


def test_html_of_a_vector_of_ones_is_well_formed():
    formulas = gaussdsl.model("z ~ MVN(1, R); w ~ MVN(W @ z + 1, Q)").derive()
    ElementTree.fromstring(formulas.html(steps=True).replace("<wbr>", ""))


def test_markdown_keeps_text(awkward):
    page = awkward.markdown(steps=True)
    assert "<" not in page
    assert not re.search(r"(?<!\\)%|(?<!\\)\$x_", page)


def test_markdown_has_no_escape_within_text_and_keeps_every_letter(awkward):
    """MathJax 2, which nbconvert loads, would print the backslash."""
    words = re.findall(r"\\text\{([^}]*)\}", awkward.markdown(steps=True))
    assert "é日" in words
    assert not re.search(r"[\\$_%]", "".join(words))


def test_dollars_in_a_sentence_start_no_formula():
    page = gaussdsl.model("`$a$`[j] ~ N(0, 1); k[j] ~ Poisson(exp(`$a$`[j]))").derive().markdown()
    assert r"<span>\$</span>a<span>\$</span> has a normal prior" in page


def test_long_formulas_are_broken_within_brackets_and_fractions():
    terms = [f"w_{{{k}}}" for k in range(1, 41)]
    mean = " + ".join(f"w{k}" for k in range(1, 41))
    page = gaussdsl.model(f"z ~ N(0, v); y ~ N(z + {mean}, r)").derive().markdown(steps=True)
    counts = [[line.count(term) for term in terms] for line in page.split("\n") if "&" in line]
    assert max(map(sum, counts)) < 20
    assert len(set(map(sum, zip(*counts, strict=True)))) == 1  # none is lost
    assert page.count(r"\Bigl(") == page.count(r"\Bigr)") > 0
    assert all(line.count(r"\left") == line.count(r"\right") for line in page.split("\n"))


def test_a_sentence_has_its_greek_letters_as_maths():
    sections = [Section(say("Title"), [say("The function Γ(x) is not αλφα.")])]
    page = latex.markdown(sections, Typesetter(Names("abc", {}, {})))
    assert r"The function ${\Gamma}$(x) is not αλφα." in page


def test_a_long_left_side_goes_above_its_right_side():
    a, b, c = sp.symbols("a b c")
    sections = [Section(say("Title"), [Equation(sp.expand((a + b + c) ** 3), c)])]
    page = latex.markdown(sections, Typesetter(Names("abc", {}, {})))
    assert "\\\\\n & = c\n" in page


def test_a_wide_matrix_needs_no_preamble():
    page = gaussdsl.model(f"z ~ MVN(0, 1); y ~ MVN({[list(range(11))] * 2} @ z, 1)").derive().markdown()
    assert r"\begin{array}{ccccccccccc}0 & 1 & 2" in page


def test_a_long_note_is_wrapped():
    labels = [f"the parish of {name} and its hamlets" for name in ("Ash", "Beech", "Cedar", "Damson", "Elm")]
    page = (
        gaussdsl.model("p[v] ~ N(0, 1); y[i] ~ N(p[g[i]], 1)").derive({"g": labels, "y": [1] * 5}).markdown()
    )
    notes = re.findall(r"\\text\{([^}]*)\}", page)
    assert max(map(len, notes)) < 90
    assert all(label in "".join(notes) for label in labels)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(awkward, tmp_path):
    models = [
        "x[1] ~ MVN([0, 0], 9); x[t] ~ MVN([[1, 1], [0, 1]] @ x[t-1], Q); y[t] ~ N(x[t, 1], r)",
        "p ~ Dirichlet(1); c[i] ~ Categorical(p); m ~ Pareto(1, 2); u[k] ~ Uniform(0, m)",
    ]
    first, *others = (f.latex(steps=True) for f in [awkward, *(gaussdsl.model(m).derive() for m in models)])
    bodies = [page.split(r"\begin{document}")[1].replace(r"\end{document}", "") for page in others]
    (tmp_path / "page.tex").write_text(
        first.replace(r"\end{document}", "".join([*bodies, r"\end{document}"])), "utf-8"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "page.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-800:]
