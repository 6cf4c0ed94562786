"""What is observed of a variable that is not observed whole."""

import numpy as np
import sympy as sp

from gaussdsl.program import Ref
from gaussdsl.program import expressions as ex
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.linear import WRITTEN_OUT
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.reading.translation import Translator
from gaussdsl.symbolic.terms import ONE, NoFormula, Plate, Term


def _elements_seen(model: Translator, name: str) -> list[Ref]:
    """The single elements that `observe` gives, if it gives no more than that."""
    seen = [s for s in model.program.observations if s.subject == name]
    single = [
        s.quantity for s in seen if isinstance(s.quantity, Ref) and s.quantity.subscripts and not s.indices
    ]
    return single if len(single) == len(seen) and name not in model.with_data else []


def observed_parts(model: Translator, name: str) -> list[int] | None:
    """The observed components of a single vector, if it is observed in part."""
    if name not in model.plan.signature.observed or model.program.variables[name].axes:
        return None
    written = [ex.literal(ref.subscripts[0]) for ref in _elements_seen(model, name)]
    parts = [int(k) for k in written if k is not None]
    if model.bound and name in model.bound.missing and model.program.rank(name) == 1:
        parts = (np.flatnonzero(~model.bound.missing[name]) + 1).tolist() or parts
    if (written and len(parts) < len(written)) or (
        parts and model.size(model.program.shapes[name][0]) not in range(WRITTEN_OUT + 1)
    ):
        raise NoFormula(f"{name} is observed in part; name its blocks, as in [a, b] ~ MVN(...); observe b")
    return parts or None


def presence(model: Translator, name: str, plate: Plate) -> Term:
    """1 for each element that is observed, and 0 for each that is missing."""
    written = (s.value for s in model.program.observations if s.value and s.subject == name)
    gaps = _elements_seen(model, name) or any(isinstance(node, ex.Missing) for node in ex.walk(*written))
    if not (gaps or (model.bound and name in model.bound.missing)):
        return ONE
    if (
        (model.bound and model.bound.is_partly_missing(name))
        or len(plate) < model.program.variables[name].axes
        or not plate
    ):
        raise NoFormula(f"some components of {name} are missing")
    if any(model.program.readers(name)):
        raise NoFormula(f"{name} has missing values on which other values depend")
    if name not in model.names.masks.values():
        mask = sp.Symbol(model.names.fresh("o", tags=["", name], kind=Kind.COUNT, depth=len(plate)))
        model.names.masks[mask] = name
    return tm.At(next(m for m, of in model.names.masks.items() if of == name), *tm.indices(plate))
