"""Random small models: whatever formulas come out must equal `run`."""

import numpy as np
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

import gaussdsl
from tests.symbolic.plugging import assert_agrees

NA = float("nan")
INPUTS = {"x": [1, 2, 4, 7, 3, -1], "h": [2, 1, 0.5, 3, 1, 4], "u": [1, -2, 0.5], "c": 1.5, "l": 0.25}


@st.composite
def models(draw):
    """Scalars, groups and rows, with loops, flat priors, zero variances, empty groups and missing values."""

    def pick(*options):
        return draw(st.sampled_from(options))

    def mean(parents, *factors, least=0):
        chosen = (
            draw(st.lists(st.sampled_from(parents), min_size=least, max_size=3, unique=True))
            if parents
            else []
        )
        terms = [f"{pick('', '', '-', '2*', 'c*', *factors)}{parent}" for parent in chosen]
        return " + ".join([*terms, pick("0", "1", "c")])

    scale = pick("", "", "*s2")
    lines = ["s2 ~ InvGamma(3, 2)"] if scale else []
    scalars, groups = (
        [f"a{k}" for k in range(draw(st.integers(1, 3)))],
        [f"t{k}" for k in range(pick(0, 1, 1, 2))],
    )
    for k, name in enumerate(scalars):
        var = pick("2", "1/l", "c", "c", "0" if k else "3")
        lines.append(
            f"{name} ~ " + pick("Flat()", *[f"N({mean(scalars[:k])}, {var}{scale * (var != '0')})"] * 3)
        )
    for k, name in enumerate(groups):
        parents = [*scalars, *(f"{other}[j]" for other in groups[:k])]
        lines.append(
            f"{name}[j] ~ N({mean(parents, 'u[j]*')}, {pick('2', '1/l', 'u[j]^2')}{scale}) for j in 1..3"
        )
    parents = [*scalars, *(f"{name}[g[i]]" for name in groups)]
    lines.append(
        f"y[i] ~ N({mean(parents, 'x[i]*', 'x[i]*', 'h[i]*', least=1)}, {pick('c', '1/l', 'h[i]')}{scale})"
    )
    values = {
        **INPUTS,
        "y": [3, 7, pick(4.5, 4.5, NA), -1, 2, 0],
        "g": pick([1, 2, 2, 3, 2, 1], [1, 1, 3, 3, 3, 1]),
    }
    if draw(st.booleans()):
        lines.append(f"w ~ N({mean(scalars + [f'{name}[2]' for name in groups[:1]], least=1)}, 3{scale})")
        values["w"] = 2
    lines.append(f"d = {mean(scalars + [f'{name}[{k}]' for name in groups for k in (1, 3)], least=1)}")
    lines.append(f"infer {', '.join([*scalars, *groups, 'd', *['s2'] * bool(scale)])}")
    return "\n".join(lines), values


@settings(max_examples=max(40, settings().max_examples - 100))
@given(models())
def test_formulas_equal_run(case):
    text, values = case
    model = gaussdsl.model(text)
    values = {
        name: v for name, v in values.items() if name in model.graph.inputs or name in model.graph.random
    }
    try:
        post = model.run(**values)
    except gaussdsl.UnsolvableError:  # an improper posterior
        assume(False)
    assume(all(np.all(np.isfinite(post[name].mean)) for name in post))
    event(f"{len(assert_agrees(model, **values)) / len(post):.0%} have formulas")
    assert model.derive().latex(steps=True).endswith("\\end{document}\n")
