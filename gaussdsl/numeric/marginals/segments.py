"""The law of some of a variable's elements, and closed forms with a batch axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.families import ClosedForm, Distribution
from gaussdsl.families.ops import Params


@dataclass(frozen=True)
class Segment:
    """The law of some of a variable's elements: one case for each row of `elements`, or all of them if None.

    In a block, the law has the axes (worlds, cases, its own); in a result, the worlds are gone.
    """

    name: str
    elements: Ints | None
    law: Any
    ties: Ints | None = None  # cases are independent unless they share a number here


def law_of(family: Distribution, params: Params, cases: int, worlds: int = 1) -> ClosedForm:
    """A law whose parameters all have a full axis of worlds and of cases."""
    worlds = max(worlds, *(len(value) for value in params.values() if np.ndim(value)), 1)
    full = {key: value if np.ndim(value) else np.reshape(value, (1, 1)) for key, value in params.items()}
    return ClosedForm(
        family,
        {key: np.broadcast_to(value, (worlds, cases, *value.shape[2:])) for key, value in full.items()},
    )


def picked(law: ClosedForm, *where: Any) -> ClosedForm:
    """The law at some of its worlds and cases."""
    return ClosedForm(law.family, {key: value[where] for key, value in law.params.items()})


def at_members(array: Array, worlds: Ints) -> Array:
    """One world for each draw."""
    return array[worlds] if len(array) > 1 else np.broadcast_to(array, (len(worlds), *array.shape[1:]))


def draw_from(law: ClosedForm, rng: np.random.Generator, worlds: Ints) -> Floats:
    if law.shape[0] == 1:
        return law.draw_logged(rng, len(worlds))[:, 0]
    return picked(law, worlds).draw_logged(rng, 1)[0]


class NoClosedForm(Exception):
    """This quantity needs draws."""


@dataclass(frozen=True)
class Addend:
    """coef * X, for each of some rows."""

    law: Any
    coef: Floats
