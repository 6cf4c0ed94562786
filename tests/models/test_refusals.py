"""Bad models, kept with their exact messages in refusals.txt. GAUSSDSL_REWRITE=1 writes the messages anew.

Each case is a model, then perhaps a line `data {...}`, then a line of dashes and the message.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import gaussdsl

KEPT = Path(__file__).with_name("refusals.txt")
CASES = [case.partition("\n---\n") for case in KEPT.read_text(encoding="utf-8").strip().split("\n\n")]


def message(case):
    text, _, data = case.partition("\ndata ")
    with pytest.raises(gaussdsl.GaussError) as caught:
        repr(gaussdsl.model(text).run(*[json.loads(data)] if data else []))
    return str(caught.value)


@pytest.mark.parametrize(
    ("case", "kept"), [(case, kept) for case, _, kept in CASES], ids=[c[0][:60] for c in CASES]
)
def test_a_bad_model_is_refused_in_these_words(case, kept):
    found = message(case)
    if os.environ.get("GAUSSDSL_REWRITE"):
        old = KEPT.read_text(encoding="utf-8")
        KEPT.write_text(
            old.replace(
                f"{case}\n---\n{kept}\n" if kept else f"{case}\n\n",
                f"{case}\n---\n{found}\n" + "\n" * (not kept),
                1,
            ),
            encoding="utf-8",
        )
    else:
        assert found == kept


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
    for home in ("gaussdsl.limits", "gaussdsl.data.columns"):
        monkeypatch.setattr(f"{home}.ELEMENTS", 10_000)
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((5000, 6)), rng.standard_normal(5000)
    post = gaussdsl.model("w ~ N(0, 1); y[i] ~ N(X[i] @ w, 1)").run(X=X, y=y)
    np.testing.assert_allclose(post["w"].mean, np.linalg.solve(np.eye(6) + X.T @ X, X.T @ y))
