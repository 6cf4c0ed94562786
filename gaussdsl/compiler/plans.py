"""The plan: which rule solves which variables. Both back ends read it, and it holds no sizes."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from gaussdsl.compiler.plates import Plate
from gaussdsl.compiler.signature import Signature
from gaussdsl.errors import UnsolvableError, listed
from gaussdsl.families import Conjugacy, Pair
from gaussdsl.program import Draw, Expr, Observe, Program, Ref, Statement


@dataclass(frozen=True, eq=False)
class GaussianBlock:
    """A linear Gaussian graph. Each statement of a member gives rows, and `=` gives rows of variance 0.

    The members are normal, flat and log-normal variables, observed or not, and the definitions that are
    observed, recursive or given in pieces. Any other definition is substituted where it is read.
    """

    members: tuple[str, ...]
    constraints: tuple[Observe, ...] = ()
    scales: Mapping[Draw, Ref] = field(default_factory=dict)  # the unknown that a variance is a multiple of
    omitted: tuple[Statement, ...] = ()  # in a full conditional, those of members that are constant factors

    @property
    def names(self) -> tuple[str, ...]:
        return self.members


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

    @property
    def names(self) -> tuple[str, ...]:
        children = (child.draw.targets[0].name for child in self.children)
        return self.name, *children, *(self.scaled.members if self.scaled else ())


@dataclass(frozen=True, eq=False)
class KnownBlock:
    """Statements that are not normal and whose parameters are all known: likelihoods, or untouched priors."""

    draws: tuple[Draw, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(draw.targets[0].name for draw in self.draws)


@dataclass(frozen=True, eq=False)
class FiniteBlock:
    """A network of `hidden` variables with finitely many values, and all the statements that read them.

    Those read no other unknown, so each is a table over the hidden variables' values. A constraint's is of
    0 and 1.
    """

    hidden: tuple[str, ...]
    statements: tuple[Statement, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(target.name for s in self.statements for target in s.targets))


@dataclass(frozen=True, eq=False)
class GroupedBlock(FiniteBlock):
    """A network in which one `finite` variable has an element for each group of the exact blocks `below`.

    Given that variable the groups are independent, so each one's evidence is a table over its own element.
    """

    finite: str
    below: tuple["Block", ...]
    groups: Mapping[Draw, Ref]  # for each statement below, the element that is a case's group


@dataclass(frozen=True, eq=False)
class ConstraintBlock:
    """Inequalities, and equalities of finite variables, that read only data and hyperparameters."""

    tested: tuple[Observe, ...]  # at each joint value of the finite hyperparameters
    linear: tuple[Observe, ...]  # in the continuous ones, whose coordinates keep within them

    @property
    def names(self) -> tuple[str, ...]:
        return ()


Block = GaussianBlock | ConjugateBlock | KnownBlock | FiniteBlock | ConstraintBlock
Kind = TypeVar("Kind", bound=Block)
Solver = TypeVar("Solver")


@dataclass(frozen=True)
class Fitted:
    name: str
    kind: Literal["positive", "real", "range", "covariance"]
    bounds: tuple[Expr, ...] = ()
    guess: float | None = None  # where a search for it starts


@dataclass(frozen=True, eq=False)
class Part:
    """An independent part of a model. Given its hyperparameters, its blocks are exact and independent.

    In the blocks an `integrated` variable stands as if it were observed, so they hold its prior too. A finite
    one is integrated by enumeration: the blocks are solved at each of its values.
    """

    names: tuple[str, ...]
    blocks: tuple[Block, ...]
    integrated: tuple[str, ...] = ()
    fitted: tuple[Fitted, ...] = ()
    reasons: tuple[str, ...] = ()  # why the integrated variables have no closed form
    plate: Plate | None = None  # if its groups are independent, and are integrated one by one

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        return *self.integrated, *(fit.name for fit in self.fitted)

    @property
    def hidden(self) -> frozenset[str]:
        """The finite variables that its blocks sum out."""
        return frozenset(name for block in self.blocks_of(FiniteBlock) for name in block.hidden)

    def blocks_of(self, kind: type[Kind]) -> list[Kind]:
        return [block for block in self.blocks if isinstance(block, kind)]

    def solvers(self, table: Mapping[type, Solver]) -> Iterator[tuple[Block, Solver]]:
        """Each block with the solver that a back end's table has for its kind, in the table's order."""
        for block in self.blocks:
            if type(block) not in table:
                raise UnsolvableError(f"this command has no method that solves {listed(block.names)}")
        for kind, solver in table.items():
            yield from ((block, solver) for block in self.blocks if type(block) is kind)


@dataclass(frozen=True, eq=False)
class Plan:
    """All that needs no hyperparameter is one part, the first."""

    program: Program
    signature: Signature
    parts: tuple[Part, ...]
    sampled: tuple[str, ...]  # predictions that no rule covers, drawn given their parents

    @property
    def integrated(self) -> frozenset[str]:
        return frozenset(name for part in self.parts for name in part.integrated)

    def blocks_of(self, kind: type[Kind]) -> list[Kind]:
        return [block for part in self.parts for block in part.blocks_of(kind)]

    def network_with(self, name: str, finite: Set[str]) -> FiniteBlock | None:
        """One block of a definition and the `finite` variables that it reads, if all of those have tables."""
        hidden, statements, grouped = list[str](), list[Statement](), list[FiniteBlock]()
        for block in (block for part in self.parts for block in part.blocks):
            if isinstance(block, FiniteBlock) and not finite.isdisjoint(block.hidden):
                hidden += block.hidden
                statements += block.statements
                grouped += [block] if isinstance(block, GroupedBlock) else []
            elif isinstance(block, KnownBlock):
                hidden += [each for each in dict.fromkeys(block.names) if each in finite]
                statements += [draw for draw in block.draws if draw.targets[0].name in finite]
        if not finite or not finite <= set(hidden) or grouped[1:]:
            return None
        if not all(draw in statements for each in finite for draw in self.program.variables[each].draws):
            return None  # some of its cases lie below another unknown
        statements += self.program.variables[name].statements
        kind = grouped[0] if grouped else FiniteBlock((), ())
        return replace(kind, hidden=tuple(hidden), statements=tuple(statements))

    @property
    def reported(self) -> tuple[str, ...]:
        """What `infer` lists, or else all that is random or derived from it and not observed."""
        program, observed = self.program, self.signature.observed
        derived = {name for name in program.derived if program.parents(name) & program.random - observed}
        unseen = (program.random | derived) - observed
        return program.inferred or tuple(name for name in program.variables if name in unseen)
