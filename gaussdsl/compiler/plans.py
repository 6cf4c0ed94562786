"""The plan: which rule solves which variables. Both back ends read it, and it holds no sizes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gaussdsl.compiler.plates import Plate
from gaussdsl.compiler.signature import Signature
from gaussdsl.families import Conjugacy, Pair
from gaussdsl.language import Draw, Expr, Graph, Observe, Ref


@dataclass(frozen=True, eq=False)
class GaussianBlock:
    """A linear Gaussian graph. Each statement of a member gives rows, and `=` gives rows of variance 0.

    The members are normal, flat and log-normal variables, observed or not, and the definitions that are
    observed, recursive or given in pieces. Any other definition is substituted where it is read.
    """

    members: tuple[str, ...]
    constraints: tuple[Observe, ...] = ()
    scales: Mapping[Draw, Ref] = field(default_factory=dict)  # the unknown that a variance is a multiple of


@dataclass(frozen=True, eq=False)
class Child:
    """A statement whose `pair.parameter` is a known multiple of a power of `parent`."""

    draw: Draw
    pair: Pair
    parent: Ref  # in the statement's own indices, with definitions substituted


@dataclass(frozen=True, eq=False)
class ConjugateBlock:
    """A variable with a conjugate prior, and all that depends on it. Its normal children are in `scaled`."""

    name: str
    conjugacy: Conjugacy
    children: tuple[Child, ...]
    scaled: GaussianBlock | None = None


@dataclass(frozen=True)
class Fitted:
    name: str
    kind: Literal["positive", "real", "range", "covariance"]
    bounds: tuple[Expr, ...] = ()


@dataclass(frozen=True, eq=False)
class Part:
    """An independent part of a model. Given its hyperparameters, its blocks are exact and independent.

    In the blocks an `integrated` variable stands as if it were observed, so they hold its prior too.
    """

    names: tuple[str, ...]
    gaussian: GaussianBlock | None = None  # every variance is known
    conjugate: tuple[ConjugateBlock, ...] = ()
    direct: tuple[Draw, ...] = ()  # not normal, every parameter known: a likelihood or an untouched prior
    integrated: tuple[str, ...] = ()
    fitted: tuple[Fitted, ...] = ()
    reasons: tuple[str, ...] = ()  # why the integrated variables have no closed form
    plate: Plate | None = None  # if its groups are independent, and are integrated one by one


@dataclass(frozen=True, eq=False)
class Plan:
    """All that needs no hyperparameter is one part, the first."""

    graph: Graph
    signature: Signature
    parts: tuple[Part, ...]
    sampled: tuple[str, ...]  # predictions that no rule covers, drawn given their parents

    @property
    def integrated(self) -> frozenset[str]:
        return frozenset(name for part in self.parts for name in part.integrated)

    @property
    def reported(self) -> tuple[str, ...]:
        """What `infer` lists, or else all that is random or derived from it and not observed."""
        graph, observed = self.graph, self.signature.observed
        derived = {name for name in graph.derived if graph.parents(name) & graph.random - observed}
        unseen = (graph.random | derived) - observed
        return graph.inferred or tuple(name for name in graph.variables if name in unseen)
