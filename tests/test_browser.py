"""The report and the formulas, measured in Chromium on a desktop, on a phone and on A4."""

import io
import os
import re
import shutil
from base64 import b64encode
from collections import Counter
from pathlib import Path
from unicodedata import normalize

import matplotlib
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

import gaussdsl
from gaussdsl.present.document import document
from gaussdsl.report import report

BROWSERS = ["chromium", "chromium-browser", "google-chrome"]
CHROMIUM = os.environ.get("GAUSSDSL_BROWSER") or next(filter(None, map(shutil.which, BROWSERS)), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium, on the path or as GAUSSDSL_BROWSER")

FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
TEXT_FONTS = ["STIXGeneral.ttf", "STIXGeneralItalic.ttf", "DejaVuSansMono.ttf"]  # none has a MATH table
MATHS_FONT = FONTS / "DejaVuSerif.ttf"
FONTCONFIG = """<fontconfig><dir>{0}</dir><cachedir>{0}/cache</cachedir>
<alias binding="same"><family>Times New Roman</family><prefer><family>STIXGeneral</family></prefer></alias>
<match><edit name="family" mode="append_last"><string>DejaVu Sans Mono</string></edit></match>
</fontconfig>"""
# The media and the width in pixels. A4 is 794 wide, less the margins.
VIEWS = {"desktop": ("screen", 1280), "phone": ("screen", 390), "paper": ("print", 680)}
ZOOM = 2  # of a screenshot

LONG_LABEL = "Northern_regional_teaching_hospital_" * 3
LONG_NAME = "yearly_rainfall_at_the_upper_station_in_millimetres_less_its_mean"


def wide_tables():
    """Long labels and parameters, the most columns, and an array that is cut short."""
    model = gaussdsl.model(
        "rate[j] ~ Gamma(1234.5678, 0.00012345); y[i] ~ Poisson(rate[site[i]] * 0.001)\n"
        f'wave = sin(rate["s1"]) * rate["s2"]; higher = rate["s1"] > rate["{LONG_LABEL}"]'
    )
    sites = [LONG_LABEL, *(f"s{k}" for k in range(69))]
    return report(model, {"site": sites, "y": 9000 + 37 * np.arange(70)})


def long_formulas():
    """A long name, a long sum inside brackets and over a fraction's bar, and a wide matrix."""
    mean = " + ".join(f"slope{k} * input{k}" for k in range(8))
    matrix = (np.arange(1, 25).reshape(2, 12) / 64).tolist()
    model = f"""
        level ~ N({mean}, spread); {LONG_NAME}[i] ~ N(level, noise)
        z ~ MVN(m, S); w ~ MVN({matrix} @ z, R)
    """
    return report(gaussdsl.model(model))


def matrices():
    columns = np.random.default_rng(1).normal(0, 1000, (12, 30))
    described = gaussdsl.describe({f"measurement_{k}": column for k, column in enumerate(columns)})
    return document("Matrices", {"Results": described._repr_html_()})


def fragment():
    """With no page of ours round it. It has roots of fractions, matrices, sums, and accents on words."""
    model = gaussdsl.model("""
        v ~ InvGamma(a, b); level ~ N(m, v / k); weight[i] ~ N(level, v)
        z ~ MVN([p, q, r], S); W[j] ~ MVN(z, R)
    """)
    return "<!DOCTYPE html>" + model.derive().html(steps=True)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """It sees no font that could stretch a sign, and no network."""
    folder = tmp_path_factory.mktemp("fonts")
    for name in TEXT_FONTS:
        shutil.copy(FONTS / name, folder)
    (folder / "fonts.conf").write_text(FONTCONFIG.format(folder))
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=CHROMIUM,
            env=os.environ | {"FONTCONFIG_FILE": str(folder / "fonts.conf")},
            args=["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"],
        )
        yield chromium.new_context(offline=True, device_scale_factor=ZOOM)
        chromium.close()


@pytest.fixture
def page(browser):
    """An error in its console, as when the page's own policy blocks something, fails the test."""
    page, errors = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    yield page
    page.close()
    assert not errors


def set_view(page, view):
    media, width = VIEWS[view]
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 900})


def use_maths_font(page):
    script = """async encoded => {
        const bytes = Uint8Array.from(atob(encoded), letter => letter.charCodeAt(0));
        document.fonts.add(await new FontFace("Stretchy", bytes).load());
        document.querySelectorAll("math").forEach(each => each.style.fontFamily = "Stretchy");
    }"""
    page.evaluate(script, b64encode(MATHS_FONT.read_bytes()).decode())


# Each element that leaves the page or spills out of a cell or a row, and so is lost or covers another
STRAYS = """() => [...document.body.querySelectorAll("*")].filter(each => {
    const box = each.getBoundingClientRect(), parent = each.parentElement.getBoundingClientRect();
    const slack = 4;  // italics and scripts overhang
    if (!box.width) return false;
    if (each.matches("td, th") && each.scrollWidth > each.clientWidth + 1) return true;
    if (each.matches("math *") && box.right > parent.right + slack) return true;
    return box.left < 0 || box.right > document.documentElement.clientWidth;
}).map(each => `${each.tagName}: ${each.textContent.slice(0, 60)}`)"""


def squeezed(text):
    """Without spaces or ligatures."""
    return re.sub(r"\s", "", normalize("NFKC", text))


@pytest.mark.parametrize("write", [wide_tables, long_formulas, matrices, fragment])
def test_nothing_is_lost_on_a_screen_or_on_paper(page, write):
    page.set_content(write())
    # The parts of a formula are not printed in reading order, so each piece of text is looked for alone.
    pieces = page.evaluate("""() => [...document.querySelectorAll("section *, .formulas *")]
        .filter(each => !each.matches("style, mo")).flatMap(each => [...each.childNodes])
        .filter(node => node.nodeType == Node.TEXT_NODE).map(node => node.data)""")
    sheets = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    printed = squeezed("".join(sheet.extract_text() for sheet in sheets))
    wanted = Counter(map(squeezed, pieces))
    assert len(pieces) > 100
    assert not [piece for piece, times in wanted.items() if printed.count(piece) < times]
    assert sum(len(sheet.images) for sheet in sheets) == page.locator("img").count()

    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for view in VIEWS:
        set_view(page, view)
        assert not page.evaluate(STRAYS), view


def test_on_a_phone_each_number_is_legible_and_under_its_heading(page):
    page.set_content(report(gaussdsl.model("p ~ Beta(2, 3); y[i] ~ Bernoulli(p)"), {"y": [1, 0, 0, 0]}))
    set_view(page, "phone")
    for heading, number in [("mean", "0.333"), ("2.5%", "0.085"), ("97.5%", "0.651")]:
        cells = [page.get_by_text(text, exact=True) for text in (heading, number)]
        above, below = (cell.bounding_box() for cell in cells)
        assert above["x"] == pytest.approx(below["x"], abs=1) and below["x"] + below["width"] <= 390
        assert cells[1].evaluate("cell => parseFloat(getComputedStyle(cell).fontSize)") >= 12


# For each element that matches, its box and that of the child which its marks belong to
BOXES = """([selector, child]) => [...document.querySelectorAll(selector)].map(whole =>
    [whole, whole.querySelector(child)].map(each => each.getBoundingClientRect())
        .map(box => [box.left, box.top, box.right, box.bottom]))"""


@pytest.mark.parametrize("with_maths_font", [False, True])
def test_roots_brackets_and_accents_span_what_they_belong_to(page, with_maths_font):
    page.set_content(fragment())
    set_view(page, "paper")
    if with_maths_font:
        use_maths_font(page)
    ink = np.asarray(Image.open(io.BytesIO(page.screenshot(full_page=True))).convert("L")) < 200

    def shares(selector, child):
        """For each, how much of the child's length has ink to its left, to its right and above it."""
        found = []
        for whole, inner in (ZOOM * np.array(page.evaluate(BOXES, [selector, child]))).round().astype(int):
            left, top, right, bottom = inner
            before = ink[top:bottom, whole[0] : left].any(axis=1)
            after = ink[top:bottom, right : whole[2]].any(axis=1)
            above = ink[whole[1] : top, left:right].any(axis=0)
            found.append([before.mean(), after.mean(), above.mean()])
        assert found, selector
        return dict(zip(["left", "right", "above"], np.min(found, axis=0), strict=True))

    roots = shares("msqrt:has(mfrac)", "mfrac")
    assert roots["left"] > 0.9 and roots["above"] > 0.95
    for tall in ["mfrac", "mtable", "munderover"]:
        brackets = shares(f"mrow:has(> mo:first-child):has(> mo:last-child):has({tall})", ":scope > :not(mo)")
        assert brackets["left"] > 0.85 and brackets["right"] > 0.85, tall
    assert shares("mover", "mi")["above"] > 0.75
    assert {"weight", "level", "W"} <= set(page.locator("mover > mi").all_text_contents())


@pytest.mark.parametrize("with_maths_font", [False, True])
def test_a_subscript_is_lowered_and_so_is_no_factor(page, with_maths_font):
    page.set_content(gaussdsl.model("w ~ N(a_a, 1)").derive().html())
    if with_maths_font:
        use_maths_font(page)
    ink = np.asarray(Image.open(io.BytesIO(page.screenshot(full_page=True))).convert("L")) < 128
    letter, script = (page.locator("msub > *").nth(k).bounding_box() for k in range(2))

    def lowest_ink(box):
        left, top = round(ZOOM * box["x"]), round(ZOOM * letter["y"])
        rows = ink[top : top + 16 * ZOOM, left + ZOOM : left + round(ZOOM * box["width"]) - ZOOM]
        return np.flatnonzero(rows.any(axis=1)).max() / ZOOM

    assert lowest_ink(script) - lowest_ink(letter) > 2
