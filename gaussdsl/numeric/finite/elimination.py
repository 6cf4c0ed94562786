"""Variable elimination on tables of log probabilities, in an order that is already chosen.

Each step multiplies some tables and sums its variables x out, which leaves a message over the others, g:

    message(g) = sum_x product(g, x),        P(x | g, data) = product(g, x) / message(g).

The messages that read no variable multiply to the evidence. Going back through the steps, P(g | data) is
known from the later step that took the message, and gives P(g, x | data); or a draw of g gives one of x.

A table has the axes (one for each element that it reads, batch, cases). The last two may have length 1.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.finite.ordering import Bucket, ChainBucket, EliminationOrder, Node, Picks, Placed, Step
from gaussdsl.binding.finite.parents import Elements
from gaussdsl.numeric.finite.forward_backward import MarkovChains
from gaussdsl.numeric.finite.logs import cumulative, log_sum, normalised

Beliefs = dict[int, Floats]  # for some tables, the posterior of the elements that each case reads


class SumProduct:
    """The sum of the tables' product. To `maximise` puts a maximum in place of each sum."""

    def __init__(self, order: EliminationOrder, tables: Sequence[Floats], maximise: bool = False) -> None:
        self.order, self.batch_size = order, max(table.shape[-2] for table in tables)
        self._shapes = [table.shape[:-2] for table in tables]
        self._sums: list[_Sum] = []
        tables = list(tables)
        for step in order.steps:
            if isinstance(step, ChainBucket):
                self._sums.append(_ChainSum(step, tables, maximise))
            else:
                self._sums.append(_PlateSum(step, tables, maximise))
            tables.append(self._sums[-1].message)
        self._shapes += [step.given_shape for step in order.steps]
        last = [(table, count) for table, count in zip(tables, order.counts, strict=True) if table.ndim == 2]
        totals = (table.sum(axis=1) * (count if table.shape[1] == 1 else 1) for table, count in last)
        self.log_total: Floats = sum(totals, np.zeros(self.batch_size))

    def posterior(
        self, wanted: Collection[int] = (), filtered: bool = False
    ) -> tuple[list[tuple[Node, Floats]], Beliefs]:
        """Each node's marginals as (states, batch, elements), and the beliefs of the `wanted` tables.

        A chain's marginals may be `filtered`: each is then given only the tables up to its own time.
        """
        needed = {*wanted, *(step.message for step in self.order.steps)}
        beliefs: Beliefs = {}
        marginals: list[tuple[Node, Floats]] = []
        for each in reversed(self._sums):
            given = beliefs.pop(each.step.message, None)
            marginals += each.marginals(given, filtered)
            for factor, joint in each.joints(given, needed):
                if factor.table not in beliefs:
                    shape = *self._shapes[factor.table], self.batch_size, self.order.counts[factor.table]
                    beliefs[factor.table] = np.zeros(shape)
                others = tuple(set(range(joint.ndim - 2)).difference(factor.axes))
                belief = joint.sum(others) if others else joint
                belief = belief if belief.shape[-1] == 1 else belief[..., factor.places]
                _in_order(beliefs[factor.table], factor.axes)[..., factor.cases] = belief
        return marginals, beliefs

    def choose(self, members: Ints, rng: np.random.Generator) -> dict[str, Ints]:
        """For each of these members of the batch, a joint draw of the states, or else the most probable."""
        states: dict[str, Ints]
        states = {name: np.zeros((len(members), size), np.intp) for name, size in self.order.sizes.items()}
        for each in reversed(self._sums):
            given = joint_state(states, each.step.given, each.step.given_shape, (len(members), 1))
            for node, chosen in each.choose(given, members, rng):
                states[node.name][:, node.offsets.ravel()] = chosen
        return states


def joint_state(
    states: Mapping[str, Ints], elements: Sequence[Elements], lengths: Sequence[int], shape: tuple[int, int]
) -> Ints:
    """Where these elements' states lie in their flattened table. With none, zeros of this `shape`."""
    joint = np.zeros(shape, np.intp)
    for (name, offsets), length in zip(elements, lengths, strict=True):
        joint = joint * length + states[name][:, offsets]
    return joint


class _Sum(ABC):
    """One step, worked out. It is `given` the belief of its message, or None if that reads nothing."""

    step: Step
    message: Floats

    @abstractmethod
    def marginals(self, given: Floats | None, filtered: bool) -> Iterator[tuple[Node, Floats]]: ...

    @abstractmethod
    def joints(self, given: Floats | None, tables: Collection[int]) -> Iterator[tuple[Placed, Floats]]:
        """Each factor from these tables, with the posterior over the axes of the product that it is in."""

    @abstractmethod
    def choose(self, given: Ints, members: Ints, rng: np.random.Generator) -> Iterator[tuple[Node, Ints]]:
        """The states of its nodes, from the joint state of the given elements of each draw and unit."""


class _PlateSum(_Sum):
    step: Bucket

    def __init__(self, step: Bucket, tables: Sequence[Floats], maximise: bool) -> None:
        self.step, self.maximise, (self.node,) = step, maximise, step.nodes
        self.product = _product(step.factors, tables, (*step.given_shape, self.node.states), step.units)
        self.message = self.product.max(axis=-3) if maximise else log_sum(self.product, -3)

    @cached_property
    def _conditional(self) -> Floats:
        return normalised(self.product, -3)

    def _joint(self, given: Floats | None) -> Floats:
        return self._conditional if given is None else self._conditional * given[..., None, :, :]

    def marginals(self, given: Floats | None, filtered: bool) -> Iterator[tuple[Node, Floats]]:
        joint = self._joint(given)
        yield self.node, joint if given is None else joint.sum(tuple(range(joint.ndim - 3)))

    def joints(self, given: Floats | None, tables: Collection[int]) -> Iterator[tuple[Placed, Floats]]:
        if factors := [factor for factor in self.step.factors if factor.table in tables]:
            joint = self._joint(given)
            yield from ((factor, joint) for factor in factors)

    def choose(self, given: Ints, members: Ints, rng: np.random.Generator) -> Iterator[tuple[Node, Ints]]:
        batch_size, units = self.product.shape[-2:]
        cdf = cumulative(self.product, -3, self.maximise).reshape(-1, self.node.states, batch_size, units)
        members, elements = members[:, None] % batch_size, np.arange(self.step.units) % units
        uniforms, last = rng.random((len(members), self.step.units)), self.node.states - 1
        states = np.zeros(uniforms.shape, np.intp)
        for bit in reversed(range(last.bit_length())):  # find by halving where the cdf passes the uniform
            tried = np.minimum(states + 2**bit - 1, last)
            states += (cdf[given, tried, members, elements] <= uniforms) * 2**bit
        yield self.node, states


class _ChainSum(_Sum):
    """It has a chain for each joint state of what is given, each member of the batch and each series."""

    step: ChainBucket

    def __init__(self, step: ChainBucket, tables: Sequence[Floats], maximise: bool) -> None:
        self.step, self.later = step, len(step.times) - step.order
        self.values = tuple(node.states for node in step.nodes)  # at one time
        self.state = self.values * step.order
        start = _product(step.start, tables, step.given_shape + self.state, step.units)
        emission = _product(step.emission, tables, step.given_shape + self.state, step.units * self.later)
        history = step.given_shape + self.state + self.values
        transition = _product(step.transition, tables, history, step.units * self.later)
        batch_size = max(table.shape[-2] for table in (start, emission, transition))
        self.shape = math.prod(step.given_shape), batch_size, step.units
        is_homogeneous = transition.shape[-1] == 1
        if is_homogeneous and self.shape[0] * transition.shape[-2] == 1:
            transition = transition.reshape(1, -1, 1)
        else:
            transition = self._by_chain(transition, 1 if is_homogeneous else self.later)
        start, emission = self._by_chain(start, 1)[..., 0], self._by_chain(emission, self.later)
        self.chains = MarkovChains(start, emission, transition, maximise)
        log_totals = self.chains.log_total - (0 if maximise else self._log_free_paths())
        self.message = log_totals.reshape(*step.given_shape, batch_size, step.units)

    def _log_free_paths(self) -> float:
        """At a time at which a node has no element, each of its states is counted."""
        times = len(self.step.times)
        return sum((times - node.offsets.shape[-1]) * math.log(node.states) for node in self.step.nodes)

    def _by_chain(self, table: Floats, steps: int) -> Floats:
        """From (given, states, batch, series and steps) to (chains, states, steps)."""
        givens, batch_size, series = self.shape
        states = math.prod(table.shape[:-2]) // givens
        cases = (1, 1) if table.shape[-1] == 1 else (series, steps)
        table = table.reshape(givens, states, table.shape[-2], *cases)
        table = np.broadcast_to(table, (givens, states, batch_size, series, steps))
        return table.transpose(0, 2, 3, 1, 4).reshape(math.prod(self.shape), states, steps)

    def _joint(self, conditional: Floats, own: tuple[int, ...], given: Floats | None) -> Floats:
        """From (chains, states, steps) to (given, `own`, batch, series, steps), times the given belief."""
        step = self.step
        table = conditional.reshape(*self.shape, *conditional.shape[1:]).transpose(0, 3, 1, 2, 4)
        if given is not None:
            table = table * given.reshape(self.shape[0], 1, -1, step.units, 1)
        return table.reshape(*step.given_shape, *own, *table.shape[2:])

    def marginals(self, given: Floats | None, filtered: bool) -> Iterator[tuple[Node, Floats]]:
        step, count = self.step, len(self.values)
        joint = self._joint(
            normalised(self.chains.log_filtered, 1) if filtered else self.chains.smoothed, self.state, given
        )

        def along(table: Floats, axis: int) -> Floats:
            others = tuple(set(range(table.ndim - 3)) - {len(step.given) + axis})
            return table.sum(others) if others else table

        for k, node in enumerate(step.nodes):
            early = [along(joint[..., :1], time * count + k) for time in range(step.order - 1)]
            newest = along(joint, (step.order - 1) * count + k)
            marginal = np.concatenate([*early, newest], axis=-1) if early else newest
            yield node, marginal[..., step.own_times(node)].reshape(*marginal.shape[:2], -1)

    def joints(self, given: Floats | None, tables: Collection[int]) -> Iterator[tuple[Placed, Floats]]:
        step, chains = self.step, self.chains
        kinds = (
            (step.start, lambda: self._joint(chains.smoothed[..., :1], self.state, given)),
            (step.emission, lambda: self._joint(chains.smoothed[..., 1:], self.state, given)),
            (step.transition, lambda: self._joint(chains.histories, self.state + self.values, given)),
        )
        for factors, posterior in kinds:
            if wanted := [factor for factor in factors if factor.table in tables]:
                joint = posterior()
                yield from ((factor, joint.reshape(*joint.shape[:-2], -1)) for factor in wanted)

    def choose(self, given: Ints, members: Ints, rng: np.random.Generator) -> Iterator[tuple[Node, Ints]]:
        step, (_, batch_size, series) = self.step, self.shape
        chains = (given * batch_size + members[:, None] % batch_size) * series + np.arange(series)
        paths, at_one_time = self.chains.paths(chains.ravel(), rng), math.prod(self.values)
        if step.order > 1:
            early = np.stack(np.unravel_index(paths[:, 0], [at_one_time] * step.order), axis=1)
            paths = np.concatenate([early, paths[:, 1:] % at_one_time], axis=1)
        by_node = np.unravel_index(paths, self.values) if self.values[1:] else [paths]
        for node, states in zip(step.nodes, by_node, strict=True):
            yield node, states[:, step.own_times(node)].reshape(len(members), -1)


def _product(
    factors: Sequence[Placed], tables: Sequence[Floats], shape: tuple[int, ...], count: int
) -> Floats:
    """The sum of some log tables, as a table with this shape and `count` cases."""
    total = None
    for factor in factors:
        table = tables[factor.table]
        table = _in_order(table if table.shape[-1] == 1 else table[..., factor.cases], factor.axes)
        table = np.expand_dims(table, [axis for axis in range(len(shape)) if axis not in factor.axes])
        table = _gathered(table, factor.places, count)
        total = table if total is None else total + table
    total = np.zeros((1, 1)) if total is None else total
    return np.broadcast_to(total, shape + total.shape[-2:])


def _in_order(table: Floats, axes: Sequence[int]) -> Floats:
    """A view with its axes sorted by these numbers, and along the diagonal of any that share one."""
    ranks = sorted(set(axes))
    return np.einsum(table, [*map(ranks.index, axes), ...], [*range(len(ranks)), ...])  # type: ignore


def _gathered(table: Floats, places: Picks, count: int) -> Floats:
    """`count` cases, each the sum of those of a table that go to its place."""
    if isinstance(places, slice) and places == slice(0, count):
        return table
    if count == 1 and not isinstance(places, slice):
        return table.sum(axis=-1, keepdims=True) if table.shape[-1] > 1 else table * len(places)
    total = np.zeros((*table.shape[:-1], count))
    if isinstance(places, slice):
        total[..., places] = table
        return total
    order = np.argsort(places, kind="stable")
    starts = np.flatnonzero(np.diff(places[order], prepend=-1))
    in_order = np.broadcast_to(table, (*table.shape[:-1], len(places)))[..., order]
    total[..., places[order[starts]]] = np.add.reduceat(in_order, starts, axis=-1)
    return total
