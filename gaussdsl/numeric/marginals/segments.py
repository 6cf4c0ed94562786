"""The law of some of a variable's elements, and closed forms with a batch axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints, Mask
from gaussdsl.families import ClosedForm, Distribution, Law
from gaussdsl.families.ops import Params


@dataclass(frozen=True)
class Segment:
    """The law of some of a variable's elements.

    A *case* is one scalar, vector or matrix. `elements` has a row of flat offsets for each case, or is None
    for the whole variable. A block's law has the axes (batch, cases, a case's own), and is a closed form, a
    `Finite` table or a `Mixture`. A result's may be any law, and has no batch axis.
    """

    name: str
    elements: Ints | None
    law: Law
    clusters: Ints | None = None  # cases are independent unless they share a number here

    def has_elements_of(self, other: "Segment") -> bool:
        if self.name != other.name or self.elements is None or other.elements is None:
            return self.name == other.name
        return np.array_equal(self.elements, other.elements)

    @property
    def closed_form(self) -> ClosedForm:
        if isinstance(self.law, ClosedForm):
            return self.law
        if self.law.family is None:
            raise NoClosedForm
        return ClosedForm(self.law.family, self.law.params)


@dataclass(frozen=True)
class Addend:
    """The term coef * X of a sum, with a case for each row."""

    law: ClosedForm
    coef: Floats


class NoClosedForm(Exception):
    """This route cannot give the quantity to its promised accuracy, so try the next, or draws."""


def law_of(family: Distribution, params: Params, cases: int, batch_size: int = 1) -> ClosedForm:
    """A closed form whose parameters are all broadcast to the leading axes (batch, cases)."""
    arrays = {key: value if np.ndim(value) else np.reshape(value, (1, 1)) for key, value in params.items()}
    leading = max(1, batch_size, *map(len, arrays.values())), cases
    return ClosedForm(family, {key: np.broadcast_to(x, leading + x.shape[2:]) for key, x in arrays.items()})


def joined(laws: Sequence[ClosedForm], join: Callable[[list[Floats]], Floats]) -> ClosedForm:
    """Laws of one family as one, in which `join` puts the arrays of each parameter together."""
    params = {key: join([law.params[key] for law in laws]) for key in laws[0].params}
    return ClosedForm(laws[0].family, params)


def picked(law: ClosedForm, *where: int | np.integer | slice | Ints | Mask | None) -> ClosedForm:
    """The law with its leading axes indexed by `where`."""
    return ClosedForm(law.family, {key: value[where] for key, value in law.params.items()})


def at_members(array: Array, members: Ints) -> Array:
    """These batch members of an array whose batch axis may have been left at length 1."""
    return array[members] if len(array) > 1 else np.broadcast_to(array, (len(members), *array.shape[1:]))


def draw_from(law: ClosedForm, rng: np.random.Generator, members: Ints) -> Floats:
    """One draw from each of these batch members."""
    if law.shape[0] == 1:
        return law.draw_logged(rng, len(members))[:, 0]
    return picked(law, members).draw_logged(rng, 1)[0]
