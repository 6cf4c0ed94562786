"""One benchmark row: our way and a peer's way to the same numbers."""

from collections.abc import Callable
from dataclasses import dataclass

ROWS = {}


class Absent(Exception):
    """A peer that is not installed."""


@dataclass
class Race:
    """Each side returns arrays that must agree within `tolerance` of their own scale."""

    ours: Callable
    theirs: Callable
    tolerance: float = 1e-6
    share: float = 1  # of the peer's whole job that `theirs` does, where the rest is extrapolated
    self_timed: bool = False  # `theirs` runs in another process, and returns its seconds first


def row(title, peer, target):
    """`target` is the least ratio of the peer's time to ours.

    The function takes a scale and a scratch folder.
    """

    def register(function):
        ROWS[function.__name__] = title, peer, target, function
        return function

    return register
