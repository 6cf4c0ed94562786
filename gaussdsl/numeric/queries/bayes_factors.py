"""Models side by side: log evidence, Bayes factors and posterior probabilities.

A ratio of evidence means something only if both are densities of the same data, and if the arbitrary
constants of any improper priors cancel. Most of this file checks that.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from gaussdsl.arrays import Entries, Floats, Mask
from gaussdsl.binding.layout.axes import slices
from gaussdsl.compiler import ConjugateBlock
from gaussdsl.errors import UnsolvableError, listed
from gaussdsl.families.continuous import GAMMA, INV_GAMMA
from gaussdsl.numeric.blocks.gaussian import GaussianPosterior, residuals
from gaussdsl.numeric.blocks.known import improper_priors
from gaussdsl.numeric.engine import Rows, Solver
from gaussdsl.numeric.queries.result import Result
from gaussdsl.program import Draw
from gaussdsl.program.forms import link


@dataclass(frozen=True)
class ModelComparison:
    """In the order given. The models are equally likely beforehand."""

    names: tuple[str, ...]
    log_evidence: Floats
    observed: dict[str, int]
    fitted: tuple[tuple[str, ...], ...]  # each model's fitted constants, which its evidence does not pay for

    @property
    def log_bayes_factor(self) -> Floats:
        """Against the best model."""
        return self.log_evidence - self.log_evidence.max()

    @property
    def bayes_factor(self) -> Floats:
        return np.exp(self.log_bayes_factor)

    @property
    def probability(self) -> Floats:
        return self.bayes_factor / self.bayes_factor.sum()


def compare_models(results: Mapping[str, Result]) -> ModelComparison:
    if len(results) < 2:
        raise UnsolvableError("a comparison needs two models or more")
    (name, first), *others = results.items()
    if not any(first.observed.values()):
        raise UnsolvableError(f"{name} observes nothing, so it has no evidence to compare", fix="give data")
    for other, result in others:
        _require_comparable(f"{name} and {other} cannot be compared", first, result)
    evidence = np.array([result.log_evidence for result in results.values()])
    fitted = tuple(tuple(result.fitted) for result in results.values())
    return ModelComparison(tuple(results), evidence, first.observed, fitted)


def _require_comparable(fault: str, a: Result, b: Result) -> None:
    if a.observed != b.observed:
        one, other = (listed(f"{k} of {n}" for n, k in each.observed.items()) or "nothing" for each in (a, b))
        raise UnsolvableError(f"{fault}: their data differ, as one observes {one} and the other {other}")
    for name in a.observed:
        _require_same_data(fault, name, a, b)
    ours, theirs = _improper(a), _improper(b)
    if ours != theirs or not _flat_priors_cancel(a, b):
        names = listed(sorted({prior[0] for prior in (ours ^ theirs) or ours}))
        cause = f"their improper priors differ, on {names}, so the ratio of their evidence is arbitrary"
        fix = "give those variables proper priors, such as N(0, 100)"
        raise UnsolvableError(f"{fault}: {cause}", fix=fix)


def _require_same_data(fault: str, name: str, *results: Result) -> None:
    def values(result: Result) -> Floats:
        evaluator = result.bound.evaluator
        if result.marginal(name).is_nominal and (labels := evaluator.labels(name)):
            return np.append(labels.names, "").astype(str)[labels.codes]
        return evaluator.data(name)

    a, b = map(values, results)
    if a.shape != b.shape or not np.array_equal(a, b, equal_nan=a.dtype.kind == "f"):
        fix = "observe the same values in both; for a log scale write LogNormal, which keeps the Jacobian"
        raise UnsolvableError(f"{fault}: their data for {name} differ", fix=fix)
    if len({_modelled(result, name).tobytes() for result in results}) > 1:
        cause = f"{fault}: their data differ, as they take different first values of {name} as given"
        raise UnsolvableError(cause, fix=f"start both at the same step, as in for t in 3..len({name})")
    draws = (result.bound.program.variables[name].draws for result in results)
    if len({any(draw.distribution.discrete for draw in each) for each in draws}) > 1:
        raise UnsolvableError(f"{fault}: one gives {name} a probability and the other a density")


def _modelled(result: Result, name: str) -> Mask:
    """The elements that the evidence is a density of."""
    layout = result.bound.layout
    covered = np.zeros(layout.shape(name), bool)
    for piece in layout.pieces(name):
        covered[slices(piece.box, layout.axes(name))] = True
    return covered


def _improper(result: Result) -> set[tuple[Any, ...]]:
    """Each improper prior: its variable, its family, its size, its parameters and how it is used."""
    found = set()
    for prior in improper_priors(result.bound, result.bound.program.variables):
        params = (value.tobytes() for value in prior.params.values())
        found.add((prior.name, prior.family, prior.count, prior.own, *params, _uses(result, prior.draw)))
    return found


def _uses(result: Result, prior: Draw) -> frozenset[Hashable]:
    """The parameters that read a variable, which fix its units.

    The reference prior of a scale has no units, so only the variable's power in the data counts.
    """
    program, name = result.bound.program, prior.targets[0].name
    conjugate = result.plan.blocks_of(ConjugateBlock)
    is_in_graph = name not in result.plan.integrated and name not in [block.name for block in conjugate]
    if prior.distribution.flat and is_in_graph:
        return frozenset()  # `_flat_priors_cancel` judges these by their effect
    draws = [draw for variable in program.variables.values() for draw in variable.draws]
    params = [(draw.targets[0].name, key, node) for draw in draws for key, node in draw.params.items()]
    uses = [(child, key, node) for child, key, node in params if name in program.depends(node)]
    if prior.distribution not in (GAMMA, INV_GAMMA):
        return frozenset(uses)
    links = [(child, node, link(node, name, program)) for child, _, node in uses if child in result.observed]
    return frozenset((child, found.power if found else node) for child, node, found in links)


def _flat_priors_cancel(a: Result, b: Result) -> bool:
    """They do if the flat variables move the data's prior mean alike in both models."""
    ours, theirs = _response(a), _response(b)

    def is_alike(name: str) -> bool:
        x, y = ours[name], theirs[name]
        return x.shape == y.shape and np.allclose(x, y, rtol=1e-7, atol=1e-9 * np.abs(x).max())

    return ours.keys() == theirs.keys() and all(map(is_alike, ours))


def _response(result: Result) -> dict[str, Floats]:
    """How each observed value's prior mean moves when the flat variables move by fixed, arbitrary amounts."""
    found: dict[str, Floats] = {}
    conditionals = (each for part in result.parts for each in islice(part.conditionals(), 1))
    for block in (block for conditional in conditionals for block in conditional.solved):
        if block.normal and block.normal.system.flat:
            for name, moves in _block_response(block.normal, result.observed):
                found[name] = np.append(found.get(name, []), moves)
    return found


def _block_response(normal: GaussianPosterior, observed: Mapping[str, int]) -> Iterator[tuple[str, Floats]]:
    """Pin the flat variables, solve the priors' homogeneous rows, and put the solution in the data's rows."""
    system, priors, data = normal.system, [], []
    for name, cols in system.flat.items():
        amounts = np.random.default_rng(list(name.encode())).uniform(1, 2, (1, len(cols)))  # seeded by name
        pin = Entries(np.ones((1, 1, 1)), cols[:, None])
        priors.append(Rows(len(cols), [pin], amounts, np.zeros((1, 1))))
    for piece, rows in zip(system.pieces, normal.equations.rows, strict=True):
        terms = [Entries(term.coef[:1], term.cols) for term in rows.terms]
        homogeneous = Rows(rows.count, terms, np.zeros((1, 1)), np.ones((1, 1)))
        names = [target.name for target in piece.statement.targets]
        if any(name in observed for name in names):
            data.append((names[0], homogeneous))
        elif names and system.hypers.isdisjoint(names):
            priors.append(homogeneous)
    mean = np.nan_to_num(Solver(system.size).solve(priors).mean)
    return ((name, residuals(rows, mean)) for name, rows in data)
