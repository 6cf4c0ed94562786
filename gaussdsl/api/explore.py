"""A slider for each of a model's constants, with a range that suits how the model uses it."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from ipywidgets import HTML, FloatLogSlider, FloatSlider, HBox, IntSlider, ValueWidget, VBox

from gaussdsl.api.posterior import Posterior
from gaussdsl.binding.bound import Bound
from gaussdsl.errors import GaussError, ModelError
from gaussdsl.families.domains import CHANCE, COUNT, PROBABILITY
from gaussdsl.present.document import fault, image
from gaussdsl.program import Program, structure

DECADES = 2  # on each side of a positive constant's value
LEAST_STEPS = 20  # on each side of any other's


def explore(run: Callable[..., Posterior], program: Program, values: dict[str, Any]) -> VBox:
    """A slider for each constant, above a plot of the posterior. A value may also be a widget of your own."""
    own = {name: value for name, value in values.items() if isinstance(value, ValueWidget)}
    values |= {name: widget.value for name, widget in own.items()}
    first, constants = run(**values), structure.written_constants(program) | values
    numbers = {name: float(v) for name, v in constants.items() if isinstance(v, Real) and math.isfinite(v)}
    controls = {name: _slider(first.result.bound, name, value) for name, value in numbers.items()} | own
    if not controls:
        raise ModelError("the model has no constant to slide", fix="name one, as in m0 = 0; z ~ N(m0, 1)")
    view = HTML(image(first.plot()))

    def redraw(_: Any) -> None:
        try:
            post = run(**values | {name: each.value for name, each in controls.items()})
            view.value = image(post.plot())
        except GaussError as error:
            view.value = fault(error)

    for name, control in controls.items():
        control.description = control.description or name
        control.observe(redraw, "value")
    return VBox([HBox(list(controls.values()), layout={"flex_flow": "row wrap"}), view])


def _slider(bound: Bound, name: str, value: float) -> ValueWidget:
    """Whole numbers for a count, a log scale for what must be positive, and else a range about the value."""
    program, look = bound.program, {"description": name, "continuous_update": False}
    parameters, positive = structure.parameters_set(program, name), structure.is_scale(program, name)
    domains = [parameter.domain for parameter in parameters]
    if value.is_integer() and (structure.is_count(program, name) or COUNT in domains):
        return IntSlider(int(value), min=min(0, int(value)), max=max(10, 3 * int(value)), **look)
    if PROBABILITY in domains or CHANCE in domains:
        low, high, step = 0.0, 1.0, 0.01
    elif abs(value) < 1 and structure.is_off_diagonal(program, name):
        low, high, step = -1.0, 1.0, 0.01
    elif positive and value > 0:
        middle = math.log10(value)
        return FloatLogSlider(value, min=middle - DECADES, max=middle + DECADES, step=0.05, **look)
    else:  # a mean must be able to reach past the data, on either side
        observed = bound.observed if any(each.name == "mean" for each in parameters) else ()
        distances = (np.nanmax(np.abs(bound.evaluator.data(each) - value), initial=0) for each in observed)
        reach = 2 * (max([abs(value), *distances]) or 1)
        step = 10.0 ** math.floor(math.log10(reach / LEAST_STEPS))
        high = value + step * math.ceil(reach / step)
        low = 0.0 if positive and value == 0 else 2 * value - high
    return FloatSlider(value, min=low, max=high, step=step, readout_format=".4g", **look)
