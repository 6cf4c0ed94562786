"""A slider for each of a model's constants, with a range that suits how the model uses it."""

import math
from collections.abc import Mapping
from numbers import Real

import numpy as np
from ipywidgets import FloatLogSlider, FloatSlider, IntSlider, ValueWidget

from gaussdsl.binding.bound import Bound
from gaussdsl.families.domains import CHANCE, COUNT, PROBABILITY
from gaussdsl.program import Program, structure

DECADES = 2  # on each side of a positive constant's value
LEAST_STEPS = 20  # on each side of any other's


def constants(program: Program, values: Mapping[str, object]) -> dict[str, float]:
    """The single numbers that the model defines outright, or that are given to it."""
    found = {**structure.written_constants(program), **values}
    return {name: float(v) for name, v in found.items() if isinstance(v, Real) and math.isfinite(v)}


def slider(bound: Bound, name: str, value: float) -> ValueWidget:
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
