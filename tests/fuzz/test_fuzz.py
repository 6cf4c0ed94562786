"""Any text gives a result or a GaussError: no other exception, no warning and no NaN.

For a longer search, set FUZZ to a range of seeds, such as FUZZ=1000-50000.
"""

import json
import os
import re
from contextlib import suppress

import pytest

import gaussdsl
from gaussdsl.cli import main
from tests.fuzz.generate import DATA, case

FIRST, LAST = map(int, os.environ.get("FUZZ", "0-600").split("-"))
FINDS = [
    "a[j] ~ N(0, 1) for j in 10..2; b ~ N(0, 1)",
    "s ~ Binomial(1e300, 0); b = exp(s)",
    "s ~ InvWishart(4, M); u ~ Uniform(1, 2); [x[i], k[i]] ~ N([0, 0], s); a ~ InvGamma(1e-300, 1)",
    "u[min(1)] ~ Flat(); u[t] ~ N(u[t-1], 1); y[t] ~ N(u[t], 1)",
    "s ~ HalfCauchy(1); a ~ Gamma(2, 1); k[i] ~ HalfCauchy(a*x[i])",
    "s ~ InvWishart(5, eye(0)); a ~ N([0, 0], s); infer a",
    "a ~ Uniform(1, 1); k[i] ~ Binomial(10, a/2)",
    "a ~ N(0, 1); b[i] ~ N(a, 1); observe b[sum(b[j] for j in 1..2)] = 1",
    "a ~ Gamma(1, 1); b ~ Gamma(1, 1); k[t] ~ Poisson(a*(t <= c) + b*(t > c))",
    "s ~ HalfCauchy(1); a ~ Gamma(1e300, s); k[i] ~ Poisson(a*x[i])",
]


def attempt(text, files, folder, capsys):
    with suppress(gaussdsl.GaussError):
        graph = gaussdsl.model(text).graph
        if files is None:
            files = [folder / "data.json"]
            used = {name: value for name, value in DATA.items() if name in graph.inputs.keys() | graph.random}
            files[0].write_text(json.dumps(used))
            files = files if used else []
        for command in (["run", "--format", "json"], ["run", "--cov"], ["check"]):
            status = main([*command, "-e", text, *map(str, files)])
            out, err = capsys.readouterr()
            assert status in (0, 1) and "itself failed" not in err, f"{text}\n{err}"
            assert not re.search(r"\bnan\b", out, re.IGNORECASE), f"{text}\n{out}"
            if status:
                return


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("start", range(FIRST, LAST, 100))
def test_generated_models(start, tmp_path, capsys):
    for seed in range(start, start + 100):
        attempt(*case(seed), tmp_path, capsys)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", FINDS)
def test_past_finds(text, tmp_path, capsys):
    attempt(text, None, tmp_path, capsys)
