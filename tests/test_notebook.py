import sys

import ipywidgets as widgets
import numpy as np
import pandas as pd
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from IPython.utils.capture import capture_output
from traitlets.config import Config

import gaussdsl
from gaussdsl import GaussError
from tests.transcripts import BLOCK, ROOT

MODEL = "z ~ N(mu0, 1/l0); y[i] ~ N(z, 1/l)"


@pytest.fixture
def shell(tmp_path):
    settings = Config({"HistoryManager": {"enabled": False}})
    main = sys.modules["__main__"]
    shell = InteractiveShell.instance(config=settings, ipython_dir=str(tmp_path))
    shell.run_line_magic("load_ext", "gaussdsl")
    shell.user_ns.update(mu0=0, l0=1, l=1, y=[1, 2, 3])
    yield shell
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


def cell(shell, line, text=MODEL):
    with capture_output() as captured:
        shell.run_cell_magic("gauss", line, text)
    return [output.data for output in captured.outputs]


def test_a_cell_defines_a_model_and_shows_its_formulas(shell):
    (plain,), (worked,) = cell(shell, "normal"), cell(shell, "normal --steps")
    assert plain.keys() == {"text/plain", "text/markdown"}
    assert worked["text/plain"] == shell.user_ns["normal"].derive().text(steps=True) != plain["text/plain"]
    assert "normal_post" not in shell.user_ns


@pytest.mark.parametrize("option", ["cov", "conditionals"])
def test_a_cell_has_the_options_of_derive(shell, option):
    text = "a ~ N(0, 1); b ~ N(0, 1); w ~ N(a + b, 1)"
    (shown,), model = cell(shell, f"--{option}", text), gaussdsl.model(text)
    assert shown["text/markdown"] == model.derive(**{option: True}).markdown() != model.derive().markdown()


def test_formulas_are_never_sent_as_html(shell):
    formulas = gaussdsl.model(MODEL).derive()
    for shown in (formulas, formulas.steps, formulas["z"]):
        bundle, _ = shell.display_formatter.format(shown)
        assert bundle.keys() == {"text/plain", "text/markdown"}
        assert r"\frac" in bundle["text/markdown"]


@pytest.mark.parametrize(
    "line",
    [
        "m --run",
        "m y mu0 l0 l",
        "m frame mu0 l0 l",
        "m frame constants",
        "m --steps frame, constants",
        "m y mu0 l0 l  # it's a comment, with --plot and l0=9",
        "m y=[1, 2, 3] constants",
        "m y=readings constants",
        "m readings mu0 l0 l",
    ],
)
def test_a_cell_takes_data_from_the_notebook(shell, line):
    shell.user_ns["readings"] = np.array([0, 2, 4])
    shell.user_ns.update(frame=pd.DataFrame({"y": [1, 2, 3]}), constants={"mu0": 0, "l0": 1, "l": 1})
    assert "<table" in cell(shell, line)[-1]["text/html"]
    assert shell.user_ns["m_post"]["z"].mean == pytest.approx(1.5)
    cell(shell, "m")
    assert "m_post" not in shell.user_ns


def test_what_the_line_names_comes_before_what_run_finds(shell):
    shell.user_ns["readings"] = [9]
    cell(shell, "m readings --run")
    assert shell.user_ns["m_post"]["z"].mean == pytest.approx(4.5)


@pytest.mark.parametrize("line", ["df --run", "y mu0 l0 l", "mu0 l0 l y", "readings --run", "l0=1 mu0 l y"])
def test_a_first_word_that_is_data_is_not_overwritten(shell, line):
    shell.user_ns.update(df=pd.DataFrame({"y": [1, 2, 3]}), readings=pd.Series([1, 2, 3]))
    if line.startswith("df"):
        del shell.user_ns["y"]
    before = dict(shell.user_ns)
    assert "N(mean=1.5, var=0.25)" in cell(shell, line)[-1]["text/plain"]
    assert all(value is before[name] for name, value in shell.user_ns.items())


@pytest.mark.parametrize("value", [3, np.float64(3), None, np, len, pd.DataFrame])
@pytest.mark.parametrize("name", ["m", "m_post"])
def test_no_other_variable_is_overwritten(shell, name, value):
    shell.user_ns[name] = value
    with pytest.raises(UsageError, match=f"would overwrite your variable {name},"):
        cell(shell, "m --run")
    assert shell.user_ns[name] is value


def test_the_cells_in_the_docs_run(shell):
    section = (ROOT / "docs" / "plots.md").read_text("utf-8").split("## Notebooks")[1].split("\n## ")[0]
    with capture_output() as captured:
        for _, text in BLOCK.findall(section):
            shell.run_cell(text).raise_error()
    assert shell.user_ns["normal_post"]["z"].mean == pytest.approx(4 * 1.9 / 9)
    assert sum("image/png" in output.data for output in captured.outputs) == 2


def test_a_cell_reads_a_file_and_shows_one_plot(shell, tmp_path):
    (path := tmp_path / "my #1 data.csv").write_text("year,y\n2001,1\n2002,3\n")
    text = "x[1] ~ N(0, 1); x[t] ~ N(x[t-1], 1); y[t] ~ N(x[t], 1)"
    outputs = cell(shell, f'walk "{path}" --index year --plot', text)
    assert ["image/png" in output for output in outputs] == [False, False, True]
    assert shell.user_ns["walk_post"]["x"].index() == ["2001", "2002"]


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        ("m mu00", MODEL, "the notebook has no variable mu00\nfix: did you mean mu0?"),
        ("a.csv", MODEL, "a.csv cannot name a model"),
        ("m y l In", MODEL, "the model has no name In\nfix: say which of the model's names it gives"),
        ("m y --index year", MODEL, "--index names a column, and the cell has no table"),
        ("m", "z ~ N(0, 1)\ny ~ Nrml(z, 1)", "m:2:5:"),
    ],
)
def test_a_fault_in_a_cell_has_no_traceback(shell, line, text, message):
    with pytest.raises(UsageError) as caught:
        cell(shell, line, text)
    assert str(caught.value).startswith(message)


def traceback(shell, code):
    with capture_output() as captured:
        shell.run_cell(code, store_history=True)
    return captured.stdout.strip()


def test_a_fault_shows_the_lines_of_the_cells_and_the_message(shell):
    shell.run_cell("import gaussdsl\ndef make(text):\n    return gaussdsl.model(text)", store_history=True)
    assert traceback(shell, "text = 'z ~ Nrml(0, 1)'\nmake(text)").split("\n") == [
        "Cell In[2], line 2: make(text)",
        "Cell In[1], line 3: return gaussdsl.model(text)",
        "ModelError: model:1:5: there is no distribution Nrml",
        "    z ~ Nrml(0, 1)",
        "        ^^^^",
        "fix: did you mean Normal?",
    ]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("model.run(y=[1])", "DataError"),
        ("model.derive()['w']", "ModelError"),
        ("gaussdsl.model(None)", "ModelError"),
        ("gaussdsl.load('absent.gauss')", "ModelError"),
        ("raise gaussdsl.LimitError('too long') from OSError('its cause')", "LimitError"),
    ],
)
def test_every_fault_is_short(shell, code, kind):
    shell.user_ns.update(gaussdsl=gaussdsl, model=gaussdsl.model(MODEL))
    shown = traceback(shell, code)
    assert shown.startswith(f"Cell In[1], line 1: {code}\n{kind}: ")
    assert shown.count("\n") <= 4


def test_a_bug_keeps_its_traceback(shell, monkeypatch):
    monkeypatch.setattr("gaussdsl.api.model.build", None)
    assert "model.py" in traceback(shell, "import gaussdsl; gaussdsl.model('z ~ N(0, 1)')")


def test_a_model_s_view_is_its_text_and_its_diagram():
    html = gaussdsl.model('p[j] ~ Beta(1, 1); d = p["#"] < p["b"]  # <b>')._repr_html_()
    assert 'd = p[&quot;#&quot;] &lt; p[&quot;b&quot;]  <span style="opacity:0.6"># &lt;b&gt;</span>' in html
    assert html.count("<img") == 1


def explored(text, **values):
    controls, view = gaussdsl.model(text).explore(**values).children
    return {slider.description: slider for slider in controls.children}, view


def test_a_slider_redraws_the_posterior():
    sliders, view = explored(MODEL + "; l = 4", mu0=0, l0=1, y=[100, 102])
    assert sliders.keys() == {"mu0", "l0", "l"}
    assert sliders["mu0"].max > 102
    assert isinstance(sliders["l0"], widgets.FloatLogSlider)
    before = view.value
    sliders["l"].value = 0.5
    assert before != view.value == explored(MODEL + "; l = 0.5", mu0=0, l0=1, y=[100, 102])[1].value


def test_the_plot_is_an_output_that_the_sliders_replace(shell, monkeypatch):
    sent = []
    monkeypatch.setattr(shell.display_pub, "publish", lambda **message: sent.append(message))
    explorer = gaussdsl.model("p ~ Beta(1, 1); k ~ Binomial(10, p)").explore(k=7)
    display(explorer)
    (slider,) = explorer.children[0].children
    slider.value = 12
    slider.value = 3
    sliders, first, refused, last = sent
    assert sliders["data"]["application/vnd.jupyter.widget-view+json"]["model_id"] != explorer.model_id
    assert first["transient"] == refused["transient"] == last["transient"]
    assert [message.get("update", False) for message in sent] == [False, False, True, True]
    assert refused["data"].keys() == {"text/plain"}
    assert "12" in refused["data"]["text/plain"]
    assert first["data"]["image/png"] != last["data"]["image/png"]
    assert last["data"]["image/png"].strip() in explorer.children[1].value


def test_counts_are_whole_and_an_impossible_setting_says_why():
    sliders, view = explored("p ~ Beta(a, 1); k ~ Binomial(N, p)", a=2, N=10, k=7)
    assert [type(sliders[name]) for name in ("N", "k")] == [widgets.IntSlider] * 2
    sliders["k"].value = 12
    assert "<img" not in view.value
    assert "12" in view.value
    sliders["N"].value = 20
    assert "<img" in view.value


def test_a_correlation_a_probability_and_a_widget_of_one_s_own():
    own = widgets.FloatSlider(2, min=1, max=3)
    text = "x ~ N([0, 0], [[s, rho], [rho, s]]); b ~ Bernoulli(p); rho = 0.5; p = 0.1"
    sliders, _ = explored(text, s=own)
    assert sliders["s"] is own
    assert [(sliders[name].min, sliders[name].max) for name in ("rho", "p")] == [(-1, 1), (0, 1)]


def test_explore_says_what_it_lacks(monkeypatch):
    with pytest.raises(GaussError, match="the model has no constant to slide"):
        explored("z ~ N(0, 1)")
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with pytest.raises(GaussError, match="explore needs ipywidgets\nfix: pip install ipywidgets"):
        explored("z ~ N(m, 1); m = 0")


def test_the_fix_for_a_missing_value_works_in_a_cell(shell):
    with pytest.raises(UsageError, match=r"or pass mu0=\.\.\., l0=\.\.\.$"):
        cell(shell, "m y l")
    cell(shell, "m y l mu0=2, l0=1/4")
    assert shell.user_ns["m_post"]["z"].mean == pytest.approx(2)


def test_a_model_too_big_for_formulas_is_still_run(shell, monkeypatch):
    monkeypatch.setattr("gaussdsl.limits.DERIVED", 1)
    with pytest.raises(UsageError, match="fix: run the model"):
        cell(shell, "m")
    cell(shell, "m --run")
    assert shell.user_ns["m_post"]["z"].mean == pytest.approx(1.5)
