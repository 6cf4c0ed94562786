"""Random networks of finite variables as model text, each with its joint distribution written out in full."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

SIZES = {"i": 2, "j": 3, "t": 4}
PLATES = [(), (), ("i",), ("j",), ("t",), ("t",), ("i", "t"), ("t", "i")]
MOST_JOINT_VALUES = 300_000


@dataclass
class Variable:
    name: str
    plate: tuple
    states: int
    data: np.ndarray = None  # with NaN where it is not observed

    @property
    def shape(self):
        return tuple(SIZES[index] for index in self.plate)

    @property
    def elements(self):
        return [(self.name, at) for at in np.ndindex(self.shape)]


@dataclass
class RandomNetwork:
    """Every variable is Categorical, and a table for each statement is passed as data."""

    lines: list = field(default_factory=list)
    inputs: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    factors: list = field(default_factory=list)  # a table, and the element that each of its axes reads

    @property
    def text(self):
        return "\n".join([*self.lines, f"infer {', '.join(dict(self.unknown))}"])

    @property
    def unknown(self):
        return [
            element
            for each in self.variables.values()
            for element in each.elements
            if self.value(element) is None
        ]

    def value(self, element):
        data = self.variables[element[0]].data
        return None if data is None or np.isnan(data[element[1]]) else int(data[element[1]]) - 1

    def joint(self):
        """The probability of the data and of each joint value of the `unknown` elements, an axis for each."""
        unknown = self.unknown
        grid = dict(
            zip(
                unknown,
                np.indices([self.variables[name].states for name, _ in unknown], sparse=True),
                strict=True,
            )
        )
        return math.prod(
            table[tuple(grid.get(each, self.value(each)) for each in read)] for table, read in self.factors
        )


def random_network(rng, zeros=False):
    while True:
        network = RandomNetwork()
        for k in range(rng.integers(2, 7)):
            _add_variable(network, f"x{k}", rng, zeros)
        truth = _simulated(network, rng)
        for variable in network.variables.values():
            if rng.random() < 0.55:
                values = np.array([truth[each] + 1.0 for each in variable.elements]).reshape(variable.shape)
                hidden = rng.random(variable.shape) < rng.choice([0, 0.4])
                if not hidden.all():
                    variable.data = network.inputs[variable.name] = np.where(hidden, np.nan, values)
        if 1 < math.prod(network.variables[name].states for name, _ in network.unknown) <= MOST_JOINT_VALUES:
            return network


def _add_variable(network, name, rng, zeros):
    own = Variable(name, PLATES[rng.integers(len(PLATES))], int(rng.choice([2, 2, 3])))
    earlier = list(network.variables.values())
    network.variables[name] = own
    lags = sorted(set(rng.integers(1, 3, rng.integers(3)).tolist())) if "t" in own.plate else []
    first = max(lags, default=0)
    for times in [range(t, t + 1) for t in range(first)] + [range(first, SIZES["t"])]:
        parents = [earlier[k] for k in rng.integers(len(earlier), size=rng.integers(3))] if earlier else []
        reads = [_read(network, parent, own, times, rng) for parent in parents]
        reads += [_lagged(own, lag) for lag in lags if times.start >= first]
        _add_statement(network, own, times, reads, rng, zeros)


def _lagged(own, lag):
    subscripts = [
        (f"t - {lag}", lambda at: at["t"] - lag) if index == "t" else _same(index) for index in own.plate
    ]
    return own, subscripts


def _same(index):
    return index, lambda at: at[index]


def _read(network, parent, own, times, rng):
    """A parent, and for each subscript its text and its offset as a function of the reader's indices."""
    subscripts = []
    for index in parent.plate:
        if index == "t" and index in own.plate and times.start and rng.random() < 0.3:
            subscripts.append(("t - 1", lambda at: at["t"] - 1))
        elif index in own.plate and rng.random() < 0.9:
            subscripts.append(_same(index))
        elif own.plate and len(times) == SIZES["t"] and rng.random() < 0.7:
            along, name = own.plate[rng.integers(len(own.plate))], f"g{len(network.inputs)}"
            offsets = rng.integers(SIZES[index], size=SIZES[along])
            network.inputs[name] = offsets + 1
            subscripts.append(
                (f"{name}[{along}]", lambda at, offsets=offsets, along=along: offsets[at[along]])
            )
        else:
            offset = int(rng.integers(SIZES[index]))
            subscripts.append((str(offset + 1), lambda at, offset=offset: offset))
    return parent, subscripts


def _add_statement(network, own, times, reads, rng, zeros):
    table = rng.random([*(parent.states for parent, _ in reads), own.states]) + 0.05
    if zeros:
        table *= (rng.random(table.shape) < 0.7) | (table == table.max(axis=-1, keepdims=True))
    table /= table.sum(axis=-1, keepdims=True)
    name = f"p{len(network.inputs)}"
    network.inputs[name] = table
    ranges = {index: times if index == "t" else range(SIZES[index]) for index in own.plate}
    loops = ", ".join(f"{index} in {each.start + 1}..{each.stop}" for index, each in ranges.items())
    read = [_subscripted(parent.name, [text for text, _ in subscripts]) for parent, subscripts in reads]
    chances, suffix = _subscripted(name, read), f" for {loops}" if loops else ""
    if reads and rng.random() < 0.25:  # through a definition
        network.lines.append(f"{_subscripted(f'd{name}', own.plate)} = {chances}{suffix}")
        chances = _subscripted(f"d{name}", own.plate)
    network.lines.append(f"{_subscripted(own.name, own.plate)} ~ Categorical({chances}){suffix}")
    for offsets in itertools.product(*ranges.values()):
        at = dict(zip(own.plate, offsets, strict=True))
        elements = [(parent.name, tuple(int(offset(at)) for _, offset in each)) for parent, each in reads]
        network.factors.append((table, [*elements, (own.name, offsets)]))


def _subscripted(name, subscripts):
    return f"{name}[{', '.join(subscripts)}]" if subscripts else name


def _simulated(network, rng):
    values = {}
    for table, (*parents, own) in network.factors:
        values[own] = rng.choice(table.shape[-1], p=table[tuple(values[each] for each in parents)])
    return values
