"""Random small models: whatever formulas come out must equal `run`, and every line of the page must hold."""

import os
from random import Random

import numpy as np
import pytest
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

import gaussdsl
from tests.symbolic.marking import assert_true
from tests.symbolic.plugging import assert_agrees

NA = float("nan")
INPUTS = {
    **{
        "x": [1, 2, 4, 7, 3, -1],
        "h": [2, 1, 0.5, 3, 1, 4],
        "u": [1, -2, 0.5],
        "c": 1.5,
        "l": 0.25,
        "m": -0.7,
    },
    **{"X": [[1, 0], [1, 2], [0, -1], [2, 1], [1, 1], [-1, 3]], "S": [[2, 0.5], [0.5, 1]], "b": [1, -1]},
}
SCALES = {  # each unknown that the variances may be multiples of: its prior, and how it enters
    "": ("", ""),
    "s2": ("s2 ~ InvGamma(3, 2)", "*s2"),
    "p": ("p ~ Gamma(3, c)", "/p"),
}
MARKED = 400 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 12


def random_model(rng):
    """Scalars, a vector, groups and rows, with loops, flat priors, zero variances and missing values."""

    def pick(*options):
        return rng.choice(options)

    def mean(parents, *factors, least=0):
        chosen = rng.sample(parents, rng.randint(least, min(3, len(parents))))
        terms = [f"{pick('', '', '-', '2*', 'c*', *factors)}{parent}" for parent in chosen]
        return " + ".join([*terms, pick("0", "1", "m")])

    unknown = pick("", "", "", "s2", "p")
    prior, scale = SCALES[unknown]
    lines = [prior] if unknown else []
    scalars = [f"a{k}" for k in range(rng.randint(1, 3))]
    groups, vectors = [f"t{k}" for k in range(pick(0, 0, 1, 1, 2))], pick([], [], [], ["z"])
    for k, name in enumerate(scalars):
        var = pick("2", "1/l", "c", "c", "0" if k else "3")
        normal = f"N({mean(scalars[:k])}, {var}{scale * (var != '0')})"
        lines.append(f"{name} ~ {pick(normal, normal, normal, 'Flat()')}")
    for k, name in enumerate(groups):
        parents = [*scalars, *(f"{other}[j]" for other in groups[:k])]
        var = pick("2", "1/l", "u[j]^2")
        lines.append(f"{name}[j] ~ N({mean(parents, 'u[j]*')}, {var}{scale}) for j in 1..3")
    lines += [f"z ~ MVN({pick('b', '[0, 0]')}, {pick('S', 'c*eye(2)', 'inv(S)')}{scale})" for _ in vectors]
    parents = [*scalars, *(f"{name}[g[i]]" for name in groups)]
    fitted = mean(parents, "x[i]*", "x[i]*", "h[i]*", least=1 - len(vectors)) + " + X[i] @ z" * len(vectors)
    lines.append(f"y[i] ~ N({fitted}, {pick('c', '1/l', 'h[i]')}{scale})")
    values = {"y": [3, 7, pick(4.5, 4.5, NA), -1, 2, 0], "g": pick([1, 2, 2, 3, 2, 1], [1, 1, 3, 3, 3, 1])}
    if pick(False, True):
        lines.append(f"w ~ N({mean(scalars + [f'{name}[2]' for name in groups[:1]], least=1)}, 3{scale})")
        values["w"] = 2
    lines.append(f"d = {mean(scalars + [f'{name}[{k}]' for name in groups for k in (1, 3)], least=1)}")
    lines.append(f"infer {', '.join(filter(None, [*scalars, *groups, *vectors, 'd', unknown]))}")
    model = gaussdsl.model("\n".join(lines))
    read = model.graph.inputs.keys() | model.graph.random
    return model, {name: value for name, value in (INPUTS | values).items() if name in read}


def is_proper(model, values):
    try:
        post = model.run(**values)
    except gaussdsl.UnsolvableError:
        return False
    return all(np.all(np.isfinite(post[name].mean)) for name in post)


@settings(max_examples=max(40, settings().max_examples - 100))
@given(st.randoms(note_method_calls=False).map(random_model))
def test_formulas_equal_run(case):
    model, values = case
    assume(is_proper(model, values))
    event(f"{len(assert_agrees(model, **values))} have formulas")
    assert model.derive().latex(steps=True).endswith("\\end{document}\n")


@pytest.mark.parametrize("seed", range(MARKED))
def test_every_line_holds(seed):
    rng = Random(seed)
    while not is_proper(*(case := random_model(rng))):
        pass
    assert_true(*case)
