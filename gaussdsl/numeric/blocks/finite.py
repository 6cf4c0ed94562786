"""The block of finite variables: its statements become tables, and variable elimination sums over them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Floats, Ints, unravelled
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import first
from gaussdsl.binding.finite.ordering import EliminationOrder, Node
from gaussdsl.compiler import FiniteBlock
from gaussdsl.errors import DataError, ImpossibleError, listed
from gaussdsl.numeric.blocks.finite_tables import statement_table
from gaussdsl.numeric.blocks.solved import BlockPosterior, BlockSolver, Drawn, FiniteMaximum, Schedule
from gaussdsl.numeric.finite.elimination import Beliefs, SumProduct, joint_state
from gaussdsl.numeric.marginals.segments import Segment
from gaussdsl.numeric.marginals.tabulated import Finite


class FiniteSolver(BlockSolver):
    block: FiniteBlock

    def __init__(self, bound: Bound, block: FiniteBlock, hypers: Set[str]) -> None:
        super().__init__(bound, block, hypers)
        self.network = bound.network(block)
        self.known = {*bound.observed, *hypers}
        self.data_tables = [self._data_table(name) for name in self.network.observed]
        self.cost = self.network.entries

    def _data_table(self, name: str) -> Floats:
        """A hidden variable's observed elements can have one value only."""
        bound, data = self.bound, self.bound.evaluator.data(name)[0]
        values = np.reshape(self.network.supports[name], (-1, 1, 1))
        if (outside := ~np.isin(data, values) & ~np.isnan(data)).any():
            at, statement = first(outside), bound.program.variables[name].statements[-1]
            cause = f"{name} must be a whole number from {values.min()} to {values.max()}, not {data[at]:g}"
            raise DataError(f"{cause}, for {bound.layout.where(name, at)}", statement.span)
        stated = bound.layout.covered(name, bound.layout.pieces(name))
        seen = bound.layout.covered(name, bound.pieces(name) if name in bound.observed else ())
        data = np.where(seen | ~stated, data, np.nan)  # a start with no prior is always given
        return np.where((values == data.ravel()) | np.isnan(data.ravel()), 0.0, -np.inf)

    def solve(self, evaluator: Evaluator) -> FinitePosterior:
        return FinitePosterior(self, evaluator)


class FinitePosterior(BlockPosterior):
    """The network's tables, filled in and summed. `below` has the logs of any that no statement gives."""

    def __init__(self, solver: FiniteSolver, evaluator: Evaluator, below: Iterable[Floats] = ()) -> None:
        self.solver, self.evaluator = solver, evaluator
        self.bound, self.network = solver.bound, solver.network
        self.tables = [statement_table(piece, evaluator, solver.known) for piece in self.network.pieces]
        self._logs = [*(table.log for table in self.tables), *solver.data_tables, *below]
        self.elimination = self._eliminated(self.network.order)
        self.log_evidence = self.elimination.log_total - self._log_undefined_states()
        for table in self.tables:
            self.log_evidence = np.where(table.valid, self.log_evidence, -np.inf)
        if not evaluator.varied and not np.isfinite(self.log_evidence).all():
            raise self._impossible()
        self._check_ranges()

    def _eliminated(self, order: EliminationOrder, maximise: bool = False) -> SumProduct:
        return SumProduct(order, self._logs, maximise)

    def _log_undefined_states(self) -> float:
        """An element that no statement defines is in no table, so the sum has counted each of its values."""
        log = 0.0
        for name, values in self.network.supports.items():
            if (undefined := self.bound.layout.undefined(name)) is not None:
                log += undefined.sum() * math.log(len(values))
        return log

    # Faults

    def _impossible(self) -> ImpossibleError:
        hidden, layout = listed(self.solver.block.hidden), self.bound.layout
        for table in self.tables:
            is_impossible = (table.log.reshape(-1, table.log.shape[-1]) == -np.inf).all(axis=0)
            if is_impossible.any() and table.name in self.bound.observed:
                offset = table.parents.elements[is_impossible.argmax()].flat[0]
                where = layout.where(table.name, unravelled(offset, layout.shape(table.name)))
                return ImpossibleError(f"{where} is impossible at every value of {hidden}", table.span)
        cause = f"the data is impossible: no joint value of {hidden} gives it a probability above 0"
        return ImpossibleError(cause, self.tables[-1].span, "check the probabilities that are 0")

    def _check_ranges(self) -> None:
        """A parameter may be out of its range only at joint values that the other tables rule out."""
        faults = [(k, *found) for k, table in enumerate(self.tables) for found in table.out_of_range()]
        beliefs = self.elimination.posterior({k for k, _, _ in faults})[1] if faults else {}
        for k, fails, fault in faults:
            table, reached = self.tables[k], fails
            if k in beliefs:
                belief = beliefs[k].reshape(table.states, -1, *beliefs[k].shape[-2:]).sum(axis=1)
                reached = fails & (belief > 0)
            if reached.any() and not self.evaluator.varied:
                raise table.refusal(fault, reached[:, 0])
            self.log_evidence = np.where(reached.any(axis=(0, 2)), -np.inf, self.log_evidence)

    # Marginals

    @cached_property
    def _posterior(self) -> tuple[list[tuple[Node, Floats]], Beliefs]:
        return self.elimination.posterior([k for k, table in enumerate(self.tables) if not table.is_complete])

    def segments(self) -> Iterator[Segment]:
        marginals, beliefs = self._posterior
        for name, masses in self._by_variable(marginals).items():
            elements, clusters = self._unknown_elements(name), self.network.clusters[name]
            if elements is not None:
                masses, clusters = masses[..., elements], clusters[elements]
            yield Segment(name, elements, self._law(name, masses), clusters)
        for k, table in enumerate(self.tables):
            if not table.is_complete:
                yield from table.predictives(beliefs.get(k, np.ones((1, table.parents.count))))

    def _by_variable(self, marginals: Iterable[tuple[Node, Floats]]) -> dict[str, Floats]:
        """(states, batch, elements) for each hidden variable, from those of its nodes."""
        found, of_nodes = {}, defaultdict(list)
        for node, masses in marginals:
            of_nodes[node.name].append((node, masses))
        for name, size in self.network.order.sizes.items():
            shape = len(self.network.supports[name]), self.elimination.batch_size, size
            if len(of_nodes[name]) == 1 and of_nodes[name][0][0].offsets.ndim < 2:  # with no copy
                found[name] = np.broadcast_to(of_nodes[name][0][1], shape)
                continue
            found[name] = np.empty(shape)
            for node, masses in of_nodes[name]:
                found[name][..., node.offsets.ravel()] = masses
        return found

    def _law(self, name: str, masses: Floats) -> Finite:
        values = np.array(self.network.supports[name], float)
        return Finite(values, np.moveaxis(masses, 0, -1), self.bound.program.variables[name].family)

    def _unknown_elements(self, name: str) -> Ints | None:
        """Those of a hidden variable, or None for all."""
        if name in self.bound.observed:
            return np.flatnonzero(self.bound.missing[name])
        undefined = self.bound.layout.undefined(name)
        return None if undefined is None else np.flatnonzero(~undefined)

    # Joint values

    def draw(self, rng: np.random.Generator, members: Ints) -> Iterator[Drawn]:
        states = self.elimination.choose(members, rng)
        for name, own in states.items():
            yield name, None, own + float(self.network.supports[name].start)
        for table in (table for table in self.tables if not table.is_complete):
            piece = table.parents
            joint = joint_state(states, piece.parents, piece.shape, (len(members), piece.count))
            yield from table.draw(joint, members, rng)

    def most_probable(self) -> FiniteMaximum:
        elimination, supports = self._eliminated(self.network.order, maximise=True), self.network.supports

        def values(member: int) -> dict[str, Floats]:
            states = elimination.choose(np.array([member]), np.random.default_rng(0))
            return {name: own[0] + float(supports[name].start) for name, own in states.items()}

        with np.errstate(invalid="ignore"):  # at a member that is impossible
            return FiniteMaximum(elimination.log_total - self.log_evidence, values)

    # The filter

    def running(self, schedule: Schedule) -> Iterator[Segment]:
        """The forward pass, if the data of each row arrives with that step of the chain."""
        tracked = schedule.tracked.keys() & self.network.supports.keys()
        if not tracked or (order := self.network.filter_order(schedule.absorbed)) is None:
            return
        filtered = self._by_variable(self._eliminated(order).posterior(filtered=True)[0])
        before = FiniteSolver(self.bound.upto(0), self.solver.block, self.solver.hypers).solve(self.evaluator)
        prior = before._by_variable(before._posterior[0])
        for name in tracked:
            wanted = schedule.tracked[name]
            masses = np.where(
                wanted.steps > 0, filtered[name][:, 0, wanted.offsets], prior[name][:, 0, wanted.offsets]
            )
            yield Segment(name, wanted.elements, self._law(name, masses))
