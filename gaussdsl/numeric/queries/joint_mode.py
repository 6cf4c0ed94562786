"""The joint mode of the finite variables that a model sums over. For a chain it is the Viterbi path.

With e for those that are enumerated and z for those that are eliminated,

    max p(e, z | y) = max over e of p(e | y) max over z of p(z | e, y).

The maximum over z does not commute with an integral, so beside z any continuous scalars are held fixed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.errors import GaussError
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.solving.parts import PartPosterior, SolvedPart
from gaussdsl.numeric.solving.plates import PlatedPart

IMPLAUSIBLE = 5.0  # a drop in the log density, past which the means lie between modes and are not used


@dataclass
class JointMode:
    """`values` are flat, with NaN where an element is not unknown. A Categorical's are its positions."""

    values: dict[str, Floats] = field(default_factory=dict)
    log_probability: float = 0.0
    given: dict[str, Floats] = field(default_factory=dict)  # what was fitted, or is held fixed


def joint_mode(result: Result) -> JointMode:
    """Independent parts have their modes together, so their probabilities multiply."""
    bound, found = result.bound, JointMode()
    for part in result.parts:
        for elements, own in _modes(part):
            for name, values in own.values.items():
                whole = found.values.setdefault(name, np.full(bound.layout.shape(name), np.nan).ravel())
                whole[elements.get(name, slice(None))] = values
            found.log_probability += own.log_probability
            found.given |= own.given
    if not found.values:
        cause = "no finite unknown is summed over, so there is no most probable joint value"
        raise GaussError(cause, fix="see each variable's own mode")
    for name, values in found.values.items():
        if name in bound.observed:
            values[~bound.missing[name].ravel()] = np.nan
        elif (undefined := bound.layout.undefined(name)) is not None:
            values[undefined.ravel()] = np.nan
    found.values = {name: found.values[name] for name in bound.program.variables if name in found.values}
    found.log_probability = min(found.log_probability, 0.0)
    return found


def _modes(part: PartPosterior) -> Iterator[tuple[dict[str, Ints], JointMode]]:
    """Those of a part, or of each of its groups, with the group's elements."""
    if isinstance(part, PlatedPart):
        for group, solved in part.solved:
            own = _mode(solved)
            if own.given:
                cause = f"each group has its own {next(iter(own.given))}, so the joint mode is not found"
                raise GaussError(cause, fix="see each variable's own mode, or run one group at a time")
            own.values = {name: values for name, values in own.values.items() if len(group.get(name, ()))}
            yield {name: part.cases[name].elements[group[name]].ravel() for name in own.values}, own
    else:
        assert isinstance(part, SolvedPart)
        yield {}, _mode(part)


def _mode(part: SolvedPart) -> JointMode:
    enumerated = [name for name in part.part.integrated if name in part.bound.supports]
    if part.part.hidden:
        return _eliminated_mode(part, enumerated)
    return _enumerated_mode(part, enumerated) if enumerated else JointMode()


def _eliminated_mode(part: SolvedPart, enumerated: list[str]) -> JointMode:
    """Max-product elimination at each candidate for the integrated scalars, and the best of those."""
    points = _candidates(part) if part.lattice else np.zeros((1, 0))
    at_each = part.at(points) if part.lattice else part
    best, log_total, start = JointMode(log_probability=-np.inf), -np.inf, 0
    for conditional in at_each.conditionals():
        log_total = np.logaddexp(log_total, np.logaddexp.reduce(conditional.log_evidence))
        maxima = [found for block in conditional.solved if (found := block.most_probable())]
        with np.errstate(invalid="ignore"):
            log = conditional.log_evidence + sum(maximum.log_probability for maximum in maxima)
        member = int(np.where(np.isnan(log), -np.inf, log).argmax())
        if log[member] > best.log_probability:
            held = {name: value[0] for name, value in part.solver.named(points[[start + member]]).items()}
            values = {name: held.pop(name).ravel() for name in enumerated}
            values |= {name: own for maximum in maxima for name, own in maximum.values(member).items()}
            best = JointMode(values, float(log[member]), part.fitted | held)
        start += len(log)
    best.log_probability -= float(log_total)
    return best


def _enumerated_mode(part: SolvedPart, names: list[str]) -> JointMode:
    """With nothing to eliminate, the continuous scalars are integrated out."""
    lattice = part.lattice
    assert lattice
    discrete = lattice.points[:, ~lattice.is_continuous]
    _, firsts, which = np.unique(discrete, axis=0, return_index=True, return_inverse=True)
    masses = np.bincount(which.ravel(), lattice.weights)
    values = part.solver.named(lattice.points[firsts[masses.argmax()], None])
    return JointMode({name: values[name].ravel() for name in names}, np.log(masses.max()), dict(part.fitted))


def _candidates(part: SolvedPart) -> Floats:
    """Each joint value of the enumerated scalars, with the continuous ones at their posterior means.

    If the density is low there, as between two modes, they are at the lattice's heaviest point.
    """
    lattice = part.lattice
    assert lattice
    if not lattice.continuous:
        return lattice.points
    heaviest = lattice.points[lattice.weights.argmax()]
    means = np.where(lattice.is_continuous, lattice.weights @ lattice.points, heaviest)
    both = part.solver.named(np.array([means, heaviest]))
    at_means, at_heaviest = part.solver.evidence(part.evaluator, both)[0]
    held = means if at_means > at_heaviest - IMPLAUSIBLE else heaviest
    return np.unique(np.where(lattice.is_continuous, held, lattice.points), axis=0)
