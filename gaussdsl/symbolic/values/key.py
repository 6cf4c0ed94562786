"""The answer key: values in words, as exact fractions where those are short enough to read."""

import math
import re
from contextlib import suppress
from fractions import Fraction

import numpy as np
import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import DistributionTerm, Maths, Of
from gaussdsl.symbolic.terms import Plate, Term
from gaussdsl.symbolic.values import numbers
from gaussdsl.symbolic.values.evaluation import TermEvaluator

DIGITS = 14  # of a readable fraction
WIDTH = 80  # characters of one value
SINGULAR = "a formula divides by a variance that is 0, or inverts a singular matrix"
SHOWN = 10  # elements of an array


def _is_short(x: numbers.Number) -> bool:
    return isinstance(x, Fraction | int) and len(str(x)) <= (DIGITS if x.denominator > 1 else 2 * DIGITS)


def _decimal(x: numbers.Number) -> str:
    x = numbers.rounded(x)
    return "undefined" if math.isnan(x) else f"{x:.6g}".replace("inf", "∞")


def _abridged(values: np.ndarray, most: int) -> Term:
    """Nested lists, with None for what is left out."""
    if not values.ndim:
        return values.item()
    places = range(len(values)) if len(values) <= most else [*range(most // 2), None, len(values) - 1]
    return [None if k is None else _abridged(values[k, ...], max(most, 4)) for k in places]


def _leaves(nested: Term) -> list[numbers.Number]:
    return (
        [x for part in nested if part is not None for x in _leaves(part)]
        if isinstance(nested, list)
        else [nested]
    )


def _written(nested: Term, exact: bool) -> str:
    if isinstance(nested, list):
        return f"[{', '.join('…' if part is None else _written(part, exact) for part in nested)}]"
    return re.sub("^-", "−", str(nested) if exact else _decimal(nested))


def in_words(values: np.ndarray) -> tuple[str, bool]:
    """The values, or the last few if they are many, and whether they are exact."""
    for most in (SHOWN, 4, 1):
        nested = _abridged(values, most)
        exact = all(map(_is_short, _leaves(nested)))
        if len(text := _written(nested, exact)) <= WIDTH:
            break
    return text, exact


def squeezed(values: np.ndarray) -> np.ndarray:
    """Without the row and column axes that a scalar or a vector does not need."""
    return (
        values[..., 0, 0]
        if values.shape[-2:] == (1, 1)
        else values[..., 0]
        if values.shape[-1] == 1
        else values
    )


class Key:
    def __init__(self, evaluator: TermEvaluator) -> None:
        self.evaluator = evaluator
        self.reason = ""  # why some formulas were left without a value

    def is_usual(self, item: Maths, plate: Plate) -> bool:
        """Whether the data meets the conditions of the case that is printed."""
        conditions = [] if isinstance(item, DistributionTerm | Of) else tm.conditions(item)
        with suppress(numbers.NoValue):
            return all(self.evaluator(condition, plate).all() for condition in conditions)
        return True

    def __call__(self, item: Maths, plate: Plate) -> str:
        """With its sign: `= 7/2 = 3.5`, or `≈ 1.41421`."""
        try:
            if isinstance(item, DistributionTerm):
                if plate or all(not value.free_symbols for value in item.params.values()):
                    return ""
                values = {
                    key: in_words(squeezed(self.evaluator(value))) for key, value in item.params.items()
                }
                text = f"{item.family}({', '.join(f'{key}={words}' for key, (words, _) in values.items())})"
                sign = "=" if all(exact for _, exact in values.values()) else "≈"
                return f"{sign} {text}" if len(text) <= WIDTH else ""
            if isinstance(item, Of) or not (item.free_symbols or item.atoms(sp.Function)):
                return ""
            found = squeezed(self.evaluator(item, plate))
        except numbers.NoValue as reason:
            self.reason = str(reason) if reason.shown else self.reason
            return ""
        text, exact = in_words(found)
        definition = self.evaluator.names.definition(item)
        if "undefined" in text and definition and not definition.average:
            self.reason = SINGULAR
        if exact and not found.ndim and (x := found.item()).denominator > 1:
            text += f" {'=' if Fraction(_decimal(x)) == x else '≈'} {_written(x, False)}"
        return f"{'=' if exact or text == '∞' else '≈'} {text}"
