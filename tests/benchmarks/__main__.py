"""Run us beside a peer on one core, check that the answers agree, and print the ratio.

python -m tests.benchmarks [ROW ...] [--scale 10] [--alone]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[variable] = "1"

import numpy as np  # noqa: E402

from tests.benchmarks import chains, commands, finite, hyperparameters, tables  # noqa: E402, F401
from tests.benchmarks.race import ROWS, Absent  # noqa: E402

SECONDS = 3  # that each side is repeated for, after a first run that is not counted unless it is slower still


def best(side, self_timed=False):
    times, stop = [], time.perf_counter() + SECONDS
    while len(times) < 2 - (sum(times) > 20) or time.perf_counter() < stop:
        start = time.perf_counter()
        answer = side()
        times.append(answer.pop(0) if self_timed else time.perf_counter() - start)
    return min(times), answer


def peak():
    usage = [resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return max(usage) / (2**20 if sys.platform == "darwin" else 2**10)


def measure(name, scale, alone):
    with tempfile.TemporaryDirectory() as folder:
        race = ROWS[name][-1](scale, Path(folder))
        seconds, ours = best(race.ours)
        found = {"ours": seconds, "memory": peak()}
        try:
            seconds, theirs = (None, ours) if alone else best(race.theirs, race.self_timed)
        except (ImportError, Absent) as absent:
            return found | {"skipped": getattr(absent, "name", None) or str(absent)}
    errors = [
        np.abs(np.ravel(a) - np.ravel(b)).max() / np.abs(b).max() for a, b in zip(ours, theirs, strict=True)
    ]
    return found | {
        "theirs": seconds and seconds / race.share,
        "agree": bool(max(errors) <= race.tolerance),
        "error": max(errors),
    }


def shown(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--scale", type=float, default=1, help="multiply each size by this")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        return print(json.dumps(measure(options.rows[0], options.scale, options.alone)))
    print("| Workload | Ours | Peak MB | Peer | Its time | Ratio | Target |\n|---|--:|--:|---|--:|--:|--:|")
    wrong = False
    for name in options.rows or ROWS:
        command = [
            sys.executable,
            "-m",
            "tests.benchmarks",
            name,
            "--here",
            f"--scale={options.scale}",
            *["--alone"] * options.alone,
        ]
        found = json.loads(
            subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
        )
        title, peer, target, _ = ROWS[name]
        cells = [f"skipped: no {found['skipped']}" if "skipped" in found else "", "", ""]
        if found.get("theirs"):
            ratio = found["theirs"] / found["ours"]
            cells = [shown(found["theirs"]), f"{ratio:.3g}", f"{target:.3g}{' missed' * (ratio < target)}"]
            if not found["agree"]:
                wrong, cells[1] = True, f"ANSWERS DIFFER by {found['error']:.1g}"
        print(
            "|",
            " | ".join([title, shown(found["ours"]), f"{found['memory']:.0f}", peer, *cells]),
            "|",
            flush=True,
        )
    return wrong


sys.exit(main())
