"""Models side by side: log evidence, Bayes factors and posterior probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.compiler.forms import link
from gaussdsl.errors import UnsolvableError, listed
from gaussdsl.language import Draw
from gaussdsl.numeric.blocks.direct import improper_priors
from gaussdsl.numeric.blocks.gaussian import residuals
from gaussdsl.numeric.engine import Rows, Solver, Term
from gaussdsl.numeric.layout.axes import slices
from gaussdsl.numeric.result import Result


@dataclass(frozen=True)
class Comparison:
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


def comparison(results: Mapping[str, Result]) -> Comparison:
    if len(results) < 2:
        raise UnsolvableError("a comparison needs two models or more")
    (name, first), *others = results.items()
    if not any(first.observed.values()):
        raise UnsolvableError(f"{name} observes nothing, so it has no evidence to compare", fix="give data")
    for other, result in others:
        fault = f"{name} and {other} cannot be compared"
        if result.observed != first.observed:
            seen = [
                listed(f"{count} of {n}" for n, count in each.observed.items()) or "nothing"
                for each in (first, result)
            ]
            raise UnsolvableError(
                f"{fault}: their data differ, as one observes {seen[0]} and the other {seen[1]}"
            )
        for variable in first.observed:
            _require_same_data(fault, variable, first, result)
        ours, theirs = _improper(first), _improper(result)
        if ours != theirs or not _same_flats(first, result):
            names = listed(sorted({n for n, *_ in ours ^ theirs} or {n for n, *_ in ours}))
            cause = (
                f"{fault}: their improper priors differ, on {names}, "
                "so the ratio of their evidence is arbitrary"
            )
            raise UnsolvableError(cause, fix="give those variables proper priors, such as N(0, 100)")
    evidence = np.array([result.log_evidence for result in results.values()])
    return Comparison(
        tuple(results), evidence, first.observed, tuple(tuple(r.fitted) for r in results.values())
    )


def _require_same_data(fault: str, name: str, *results: Result) -> None:
    def values(result: Result) -> Floats:
        labels = result.problem.evaluator.labels(name) if result.marginal(name).categories else None
        return (
            np.append(labels.names, "").astype(str)[labels.codes]
            if labels
            else result.problem.evaluator.data(name)
        )

    a, b = map(values, results)
    if a.shape != b.shape or not np.array_equal(a, b, equal_nan=a.dtype.kind == "f"):
        fix = "observe the same values in both; for a log scale write LogNormal, which keeps the Jacobian"
        raise UnsolvableError(f"{fault}: their data for {name} differ", fix=fix)
    if len({_modelled(result, name).tobytes() for result in results}) > 1:
        cause = f"{fault}: their data differ, as they take different first values of {name} as given"
        raise UnsolvableError(cause, fix=f"start both at the same step, as in for t in 3..len({name})")
    if (
        len({any(d.distribution.discrete for d in r.problem.graph.variables[name].draws) for r in results})
        > 1
    ):
        raise UnsolvableError(f"{fault}: one gives {name} a probability and the other a density")


def _modelled(result: Result, name: str) -> Mask:
    """The elements that the evidence is a density of."""
    layout = result.problem.layout
    covered = np.zeros(layout.shape(name), bool)
    for piece in layout.pieces(name):
        covered[slices(piece.box, layout.axes(name))] = True
    return covered


def _improper(result: Result) -> set[tuple[Any, ...]]:
    """Each improper prior: its variable, its family, its size, its parameters and how it is used."""
    return {
        (
            c.name,
            c.family.name,
            c.count,
            c.own,
            *(value.tobytes() for value in c.params.values()),
            _uses(result, c.draw),
        )
        for c in improper_priors(result.problem, result.problem.graph.variables)
    }


def _uses(result: Result, prior: Draw) -> frozenset[Any]:
    """What fixes the units of a variable.

    A reference prior has none, so only its power in the data's law counts.
    """
    graph, name = result.problem.graph, prior.targets[0].name
    if prior.distribution.name == "Flat" and all(name not in part.integrated for part in result.plan.parts):
        return frozenset()  # `_same_flats` judges these by their effect
    draws = [draw for variable in graph.variables.values() for draw in variable.draws]
    uses = [
        (d.targets[0].name, key, node)
        for d in draws
        for key, node in d.params.items()
        if name in graph.depends(node)
    ]
    if prior.distribution.name not in ("Gamma", "InvGamma"):
        return frozenset(uses)
    links = ((child, link(node, name, graph) or node) for child, _, node in uses if child in result.observed)
    return frozenset((child, getattr(found, "power", found)) for child, found in links)


def _same_flats(a: Result, b: Result) -> bool:
    """Whether the flat variables move the data alike: else their units do not cancel."""
    ours, theirs = _response(a), _response(b)
    return ours.keys() == theirs.keys() and all(
        ours[n].shape == theirs[n].shape
        and np.allclose(ours[n], theirs[n], rtol=1e-7, atol=1e-9 * np.abs(ours[n]).max())
        for n in ours
    )


def _response(result: Result) -> dict[str, Floats]:
    """How each observed value's prior mean moves when the flat variables move by fixed, arbitrary amounts."""
    found: dict[str, Floats] = {}
    for conditional in (each for part in result.parts for each in islice(part.conditionals(), 1)):
        for normal in filter(None, (solved.normal for solved in conditional.solved)):
            system, pins, rows, seen = normal.system, [], [], []
            for name, cols in system.flat.items():
                amounts = np.random.default_rng(list(name.encode())).uniform(1, 2, (1, len(cols)))
                pins.append(
                    Rows(len(cols), [Term(np.ones((1, 1, 1)), cols[:, None])], amounts, np.zeros((1, 1)))
                )
            for piece, each in zip(system.pieces, normal.equations.rows, strict=True):
                still = Rows(
                    each.count,
                    [Term(t.coef[:1], t.cols) for t in each.terms],
                    np.zeros((1, 1)),
                    np.ones((1, 1)),
                )
                names = [target.name for target in piece.statement.targets]
                if not set(names).isdisjoint(result.observed):
                    seen.append((names[0], still))
                elif names and system.hypers.isdisjoint(names):
                    rows.append(still)
            if pins:
                mean = Solver(system.size).solve([*pins, *rows]).mean
                for name, each in seen:
                    found[name] = np.append(found.get(name, []), residuals(each, np.nan_to_num(mean)))
    return found
