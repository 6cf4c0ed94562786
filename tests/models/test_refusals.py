"""Bad models, kept with their exact messages in refusals.txt, and mended by following each fix.

A case is a model, perhaps with a line `data {...}`; then `---` and the message; then `+++` and the mended
case, once for each way that the fix offers. In a mended case, «this» is copied from the fix, and the lines
`pass {...}` and `prior` stand for the values passed and for asking for the prior.
GAUSSDSL_REWRITE=1 writes the messages anew.
"""

import ast
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import gaussdsl
from gaussdsl.cli import main
from gaussdsl.language.names import written

KEPT = Path(__file__).with_name("refusals.txt")
QUOTED = re.compile("«(.*?)»")
OPTION = re.compile(r"(?<![\w-])(--[a-z]{2,}|-e\b)")
PYTHON_CALL = re.compile(r"gaussdsl\.\w+\(|\bData\(|\b[a-z_]+\(\)|\*\*\{")


@dataclass
class Job:
    text: str
    data: dict
    values: dict
    prior: bool

    @classmethod
    def of(cls, case):
        lines = QUOTED.sub(r"\1", case).split("\n")
        given = {line[:4]: json.loads(line[5:]) for line in lines if line.startswith(("data {", "pass {"))}
        text = "\n".join(line for line in lines if not re.match(r"(data|pass) \{|prior$", line))
        return cls(text, given.get("data", {}), given.get("pass", {}), "prior" in lines)

    def in_python(self):
        model = gaussdsl.model(self.text)
        return repr((model.prior if self.prior else model.run)(*filter(None, [self.data]), **self.values))

    def on_the_command_line(self, folder):
        (file := folder / "data.json").write_text(json.dumps(self.data))
        settings = [f"--set={written(name)}={value}" for name, value in self.values.items()]
        words = [str(file)] * bool(self.data) + settings + ["--prior"] * self.prior
        return main(["run", "-e", self.text, *words])


def blocks():
    return KEPT.read_text(encoding="utf-8").strip().split("\n\n")


def parts(block):
    refused, *mended = block.split("\n+++\n")
    case, _, kept = refused.partition("\n---\n")
    return case, kept, mended


CASES = list(map(parts, blocks()))
each_case = pytest.mark.parametrize(("case", "kept", "mended"), CASES, ids=[case[:60] for case, *_ in CASES])


@each_case
def test_a_bad_model_is_refused_in_these_words(case, kept, mended):
    with pytest.raises(gaussdsl.GaussError) as caught:
        Job.of(case).in_python()
    found = str(caught.value)
    if os.environ.get("GAUSSDSL_REWRITE"):
        renewed = "\n+++\n".join([f"{case}\n---\n{found}", *mended])
        new = [renewed if parts(block)[0] == case else block for block in blocks()]
        KEPT.write_text("\n\n".join(new) + "\n", encoding="utf-8")
    else:
        assert found == kept
        assert not OPTION.search(found)


@each_case
def test_the_fix_works_when_followed(case, kept, mended, tmp_path, capsys):
    fix = kept.partition("\nfix: ")[2]
    assert bool(mended) == bool(fix), "each fix is kept with the case as it mends it"
    assert Job.of(case).on_the_command_line(tmp_path) == 1
    command_line_fix = capsys.readouterr().err.partition("\nfix: ")[2]
    assert not PYTHON_CALL.search(command_line_fix)
    for each in mended:
        job = Job.of(each)
        assert [quoted for quoted in QUOTED.findall(each) if quoted not in fix] == []
        for name in job.values:
            assert f"{name}=" in fix or f"**{{{name!r}: " in fix
            assert re.search(f"--set '?{re.escape(written(name))}=", command_line_fix)
        if job.prior:
            assert "call prior()" in fix
            assert "pass --prior" in command_line_fix
        job.in_python()
        assert job.on_the_command_line(tmp_path) == 0


def worded_texts(node, words=""):
    """The texts in some source, but for docstrings, each with the interface that `worded` gives it to."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value, words
    elif isinstance(node, ast.Call) and ast.unparse(node.func) == "worded" and len(node.args) == 2:
        for argument, interface in zip(node.args, ("command line", "Python"), strict=True):
            yield from worded_texts(argument, interface)
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from worded_texts(child, words)


def test_no_message_names_an_option_to_python():
    root = Path(gaussdsl.__file__).parent
    shared = (path for path in root.rglob("*.py") if path.parent.name != "cli" and path.stem != "notebook")
    for path in (path for path in shared if OPTION.search(path.read_text(encoding="utf-8"))):
        for text, interface in worded_texts(ast.parse(path.read_text(encoding="utf-8"))):
            other = PYTHON_CALL if interface == "command line" else OPTION
            assert not other.search(text), f"{path.name}: {text}"


@pytest.mark.parametrize(
    ("text", "what"),
    [
        ("#" * 1_000_001, "characters"),
        ("".join(f"x{k} ~ N(0, 1)\n" for k in range(5001)), "statements"),
        (f"z ~ N({'exp(' * 3000}1{')' * 3000}, 1)", "nesting"),
        (f"z ~ N({'1*' * 3000}1, 1)", "nesting"),
        (f"z ~ N({'1' * 2000}, 1)", "digits"),
        ("z ~ N(1e-99999999, 1)", "digits"),
        ("x[t] ~ N(0, 1) for t in 1..10^13", "elements"),
        ("x[i, j] ~ N(0, 1) for i in 1..10^5, j in 1..10^5", "elements"),
        ("z ~ N(sum(k for k in 1..10^12), 1)", "terms"),
        ("x ~ N(0, eye(10^5))", "dense|elements"),
        ("K[i, j] = exp(-(i - j)^2) for i in 1..30000, j in 1..30000; f ~ N(0, K)", "elements"),
    ],
    ids=lambda value: value[:30],
)
def test_a_job_past_a_limit_is_refused_by_name(text, what):
    with pytest.raises(gaussdsl.LimitError, match=what):
        gaussdsl.model(text).run()


def test_a_matrix_already_in_memory_may_be_past_the_limit_on_elements(monkeypatch):
    monkeypatch.setattr("gaussdsl.limits.ELEMENTS", 10_000)
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((5000, 6)), rng.standard_normal(5000)
    post = gaussdsl.model("w ~ N(0, 1); y[i] ~ N(X[i] @ w, 1)").run(X=X, y=y)
    np.testing.assert_allclose(post["w"].mean, np.linalg.solve(np.eye(6) + X.T @ X, X.T @ y))
