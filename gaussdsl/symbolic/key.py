"""The answer key: values in words, as exact fractions where those are short enough to read."""

import math
from fractions import Fraction

import numpy as np

from gaussdsl.symbolic import numbers
from gaussdsl.symbolic.document import Law, Maths, Of
from gaussdsl.symbolic.evaluation import Evaluator, NoValue
from gaussdsl.symbolic.terms import Plate

DIGITS = 14  # of a readable fraction
SHOWN = 8  # elements of an array


def number(x: numbers.Number, decimal: bool = False) -> str:
    if isinstance(x, Fraction | int) and len(str(x)) <= (DIGITS if x.denominator > 1 else 2 * DIGITS):
        rounded = f"{float(x):.6g}"
        return f"{x} {'=' if Fraction(rounded) == x else '≈'} {rounded}" if decimal and x.denominator > 1 else str(x)
    x = numbers.rounded(x)
    return "undefined" if math.isnan(x) else f"{x:.6g}".replace("inf", "∞")


def array(values: np.ndarray, decimal: bool = False) -> str:
    if not values.ndim:
        return number(values.item(), decimal).replace("-", "−").replace("e−", "e-")
    most = SHOWN if values.ndim == 1 else 4 if values.ndim == 2 else 2
    if len(values) > most:
        return f"[{', '.join([*(array(values[k, ...]) for k in range(most // 2)), '…', array(values[-1, ...])])}]"
    return f"[{', '.join(array(values[k, ...]) for k in range(len(values)))}]"


def squeezed(values: np.ndarray) -> np.ndarray:
    """Without the row and column axes that a scalar or a vector does not need."""
    return values[..., 0, 0] if values.shape[-2:] == (1, 1) else values[..., 0] if values.shape[-1] == 1 else values


class Key:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.reasons: dict[str, None] = {}  # why some formulas were left without a value

    def __call__(self, item: Maths, plate: Plate) -> str:
        """With its sign: `= 7/2 = 3.5`, or `≈ 1.41421`."""
        try:
            if isinstance(item, Law):
                if plate or all(value.is_Number for value in item.params.values()):
                    return ""
                values = {key: squeezed(self.evaluator(value)) for key, value in item.params.items()}
                small = all(value.size <= 4 for value in values.values())
                return f"= {item.family}({', '.join(f'{key}={array(v)}' for key, v in values.items())})" if small else ""
            if isinstance(item, Of) or item.is_Number:
                return ""
            found = squeezed(self.evaluator(item, plate))
        except NoValue as reason:
            self.reasons[str(reason)] = None
            return ""
        text = array(found, decimal=True)
        exact = found.ndim or isinstance(found.item(), Fraction | int) and text.startswith(str(found.item()).replace("-", "−"))
        return f"{'=' if exact and (not found.ndim or '.' not in text) else '≈'} {text}"
