"""Families that are made from others."""

from dataclasses import replace
from typing import Any

from gaussdsl.families.domains import Support
from gaussdsl.families.ops import NUMPY, Formula, Ops, Value
from gaussdsl.families.records import Distribution, Numerics, Parameter, SpecialCase


def shifted(
    name: str,
    parameters: tuple[Parameter, ...],
    support: Support,
    of: Distribution,
    convert: Formula,
    scipy: Formula | None = None,
) -> Distribution:
    """A member of another family, plus a shift. `convert` is (ops, **params) -> (shift, its params)."""

    def at(formula: Any, x: Value, *args: Value, **params: Value) -> Value:
        shift, inner = convert(NUMPY, **params)
        return formula(x - shift, *args, **inner)

    def moved(formula: Any, back_end: Ops, *args: Value, **params: Value) -> Value:
        shift, inner = convert(back_end, **params)
        return formula(*args, **inner) + shift

    def log_density(ops: Ops, x: Value, **params: Value) -> Value:
        shift, inner = convert(ops, **params)
        return of.log_density(ops, x - shift, **inner)

    return Distribution(
        name,
        parameters,
        support,
        log_density,
        mean=lambda ops, **p: moved(of.mean, ops, ops, **p),
        var=lambda ops, **p: of.var(ops, **convert(ops, **p)[1]),
        mode=lambda ops, **p: moved(of.mode, ops, ops, **p),
        numerics=Numerics(
            lambda x, upper, **p: at(of.numerics.tail, x, upper, **p),
            lambda q, **p: moved(of.numerics.quantile, NUMPY, q, **p),
            lambda rng, size, **p: moved(of.numerics.draw, NUMPY, rng, size, **p),
            scipy,
        ),
        proper=lambda **p: of.proper(**convert(NUMPY, **p)[1]),
        bound_indices=lambda **p: of.bound_indices(**convert(NUMPY, **p)[1]),
        tail_index=lambda **p: of.tail_index(**convert(NUMPY, **p)[1]),
    )


def restricted(
    name: str,
    parameters: tuple[Parameter, ...],
    of: Distribution,
    convert: Formula,
    scipy: Formula | None = None,
    special: bool = False,
    **changes: Any,
) -> Distribution:
    """Some of another family's members, renamed. A `special` one is solved as that family when a prior."""
    family = shifted(name, parameters, of.support, of, lambda ops, **p: (0, convert(ops, **p)), scipy)
    if logs := of.numerics.logs:
        family.numerics = replace(
            family.numerics, logs=lambda rng, size, **p: logs(rng, size, **convert(NUMPY, **p))
        )
    return replace(family, special_case=SpecialCase(of, convert) if special else None, **changes)
