"""A slider for each of a model's constants, with a range that suits how the model uses it."""

import math
from base64 import b64encode
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from IPython.display import DisplayHandle, DisplayObject, Image, Pretty, display
from ipywidgets import HTML, FloatLogSlider, FloatSlider, HBox, IntSlider, ValueWidget, VBox

from gaussdsl.api.posterior import Posterior
from gaussdsl.binding.bound import Bound
from gaussdsl.errors import GaussError, ModelError
from gaussdsl.families.domains import CHANCE, COUNT, PROBABILITY
from gaussdsl.present.document import fault
from gaussdsl.present.plots.canvas import GREY
from gaussdsl.program import Program, structure

DECADES = 2  # on each side of a positive constant's value
LEAST_STEPS = 20  # on each side of any other's


class Explorer(VBox):
    """Sliders above a plot of the posterior at their values.

    A saved notebook keeps no widget, so in a cell the plot is an ordinary output, which is replaced when a
    slider moves. Inside another widget, it is the second child.
    """

    _shown: DisplayObject  # the plot, or why there is none

    def __init__(self, run: Callable[..., Posterior], controls: dict[str, Any], first: Posterior) -> None:
        self._run, self._controls = run, controls
        self._outputs: list[DisplayHandle] = []
        self._sliders, self._view = HBox(list(controls.values()), layout={"flex_flow": "row wrap"}), HTML()
        super().__init__([self._sliders, self._view])
        self._plot(first)
        for name, control in controls.items():
            control.description = control.description or name
            control.observe(self._redraw, "value")

    def _redraw(self, _: object) -> None:
        try:
            self._plot(self._run(**{name: control.value for name, control in self._controls.items()}))
        except GaussError as error:
            self._shown, self._view.value = Pretty(str(error)), fault(error)
        for output in self._outputs:
            output.update(self._shown)

    def _plot(self, post: Posterior) -> None:
        """Under a line that gives the sliders' values, for a reader who has no sliders."""
        caption = ",  ".join(_equated(name, control.value) for name, control in self._controls.items())
        figure = post.plot()
        figure.suptitle(caption, color=GREY, fontsize="medium", wrap=True, parse_math=False)
        png = figure.encoded()
        source = f"data:image/png;base64,{b64encode(png).decode()}"
        self._shown = Image(png, width=figure.pixels, alt=caption)
        self._view.value = f'<img width="{figure.pixels}" src="{source}">'

    def _ipython_display_(self) -> None:
        sliders = self._sliders._repr_mimebundle_() | {"text/plain": "Run this cell for the sliders."}
        display(sliders, raw=True)
        self._outputs.append(DisplayHandle())
        self._outputs[-1].display(self._shown)


def explore(run: Callable[..., Posterior], program: Program, values: dict[str, Any]) -> Explorer:
    """A slider for each constant. A value may also be a widget of your own."""
    own = {name: value for name, value in values.items() if isinstance(value, ValueWidget)}
    values |= {name: widget.value for name, widget in own.items()}
    first, constants = run(**values), structure.written_constants(program) | values
    numbers = {name: float(v) for name, v in constants.items() if isinstance(v, Real) and math.isfinite(v)}
    controls = {name: _slider(first.result.bound, name, value) for name, value in numbers.items()} | own
    if not controls:
        raise ModelError("the model has no constant to slide", fix="name one, as in m0 = 0; z ~ N(m0, 1)")
    return Explorer(partial(run, **values), controls, first)


def _equated(name: str, value: object) -> str:
    return f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}"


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
