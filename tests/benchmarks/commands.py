"""Whole processes through the command line, and formulas."""

import json
import subprocess
import sys

import numpy as np

from tests.benchmarks.chains import LEVEL, fresh, walk
from tests.benchmarks.race import Absent, Race, row

COIN = """
import pandas as pd
from conjugate.distributions import Beta
from conjugate.models import binomial_beta
rows = pd.read_csv("rows.csv")
post = binomial_beta(n=rows.N.sum(), x=rows.k.sum(), prior=Beta(1, 1)).dist
print([[float(value) for value in (post.mean(), post.std(), *post.interval(0.95))]])
"""
SMOOTH = """
import pandas as pd
from statsmodels.tsa.api import UnobservedComponents
model = UnobservedComponents(pd.read_csv("rows.csv").y, "llevel")
model.initialize_known([0], [[100]])
found = model.smooth([1, 0.1], cov_type="none")
mean, sd = found.smoothed_state[0], found.smoothed_state_cov[0, 0] ** 0.5
table = pd.DataFrame({"mean": mean, "sd": sd, "lower": mean - 1.96 * sd, "upper": mean + 1.96 * sd})
table.WRITE
print([[float(mean[-1])]])
"""


def python(folder, *words, **options):
    return subprocess.run([sys.executable, *words], cwd=folder, **(options or {"capture_output": True}))


def script(folder, peer, text):
    done = python(folder, "-c", text)
    if done.returncode:
        raise Absent(peer)
    return json.loads(done.stdout)


@row("whole process, small model from a CSV", "conjugate-models + pandas script", 2.5)
def small(scale, folder):
    (folder / "rows.csv").write_text("N,k\n3,0\n10,7\n30,17\n100,72\n")

    def ours():
        done = python(
            folder,
            "-m",
            "gaussdsl",
            "run",
            "-e",
            "p ~ Beta(1, 1); k[i] ~ Binomial(N[i], p)",
            "rows.csv",
            "--format",
            "json",
        )
        return [[json.loads(done.stdout)["variables"]["p"][key] for key in ("mean", "sd", "lower", "upper")]]

    return Race(ours, lambda: script(folder, "conjugate-models", COIN))


def million(scale, folder, form, write, last):
    np.savetxt(folder / "rows.csv", walk(int(1e6 * scale)), "%.4f", header="y", comments="")

    def ours():
        with open(folder / "out", "wb") as out:
            python(
                folder,
                "-m",
                "gaussdsl",
                "run",
                "-e",
                LEVEL,
                "rows.csv",
                "--format",
                form,
                stdout=out,
                stderr=subprocess.DEVNULL,
                check=True,
            )
        return [[last((folder / "out").read_bytes())]]

    return Race(ours, lambda: script(folder, "statsmodels", SMOOTH.replace("WRITE", write)))


@row("whole process, 1M steps, CSV to CSV", "pandas + statsmodels script", 2)
def million_csv(scale, folder):
    def last(out):
        return float(
            out[-999:].splitlines()[-1].split(b",")[out[:999].splitlines()[0].split(b",").index(b"mean")]
        )

    return million(scale, folder, "csv", 'to_csv("theirs")', last)


@row("whole process, 1M steps, CSV to JSON", "pandas + statsmodels script", 2)
def million_json(scale, folder):
    def last(out):
        end = out.index(b"]", out.index(b'"mean"'))
        return float(out[out.rindex(b",", 0, end) + 1 : end])

    return million(scale, folder, "json", 'to_json("theirs", double_precision=15)', last)


@row("the normal mean for symbolic n", "sympy integrating one observation", 50)
def formulas(scale, folder):
    import sympy as sp

    def ours():
        sp.core.cache.clear_cache()
        found = fresh("z ~ N(mu0, 1/l0); y[i] ~ N(z, 1/l)").derive()
        return [
            float(found["z"].var.subs({found.symbols[name]: k for k, name in enumerate(["n", "l0", "l"], 1)}))
        ]

    def theirs():
        sp.core.cache.clear_cache()
        (z, y, mu0), (l0, l) = sp.symbols("z y mu0", real=True), sp.symbols("l0 l", positive=True)
        joint = sp.exp(-l0 * (z - mu0) ** 2 / 2 - l * (y - z) ** 2 / 2)
        posterior = sp.simplify(joint / sp.integrate(joint, (z, -sp.oo, sp.oo)))
        return [float(-1 / sp.log(posterior).diff(z, 2).subs({l0: 2, l: 3, y: 1, mu0: 0, z: 0}))]

    return Race(ours, theirs)
