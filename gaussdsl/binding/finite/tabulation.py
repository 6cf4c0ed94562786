"""A statement's expressions at every joint value of its finite parents.

If z has K values, the mean `mu[z[t]] + b*z[t-1]` is worked out for K^2 joint values, as a batch, and for all
t at once.
"""

import math

import numpy as np

from gaussdsl.arrays import Array, Floats, with_axes
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.expression import Evaluation
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.binding.finite.parents import FiniteParents
from gaussdsl.binding.layout.axes import label_numbers
from gaussdsl.data import Labels
from gaussdsl.program import Expr, Ref


class AtJointValues(Evaluator):
    """An evaluator whose batch is each joint value of some parents, with each member of the `given` batch.

    It serves for the expressions that the parents were found in.
    """

    def __init__(self, parents: FiniteParents, given: Evaluator) -> None:
        self.parents, self._given = parents, given
        read = given.program.depends(*parents.expressions)
        values = {name: affine.offset_of(value) for name, value in given.values.items() if name in read}
        self.states, self.members = math.prod(parents.shape), max(map(len, values.values()), default=1)
        repeated = {name: self._repeated(value) for name, value in values.items()}
        super().__init__(given.layout, repeated, given.base or given, tolerant=True)
        self.varied = given.varied.union(parents.supports)
        self._state_of = np.indices(parents.shape).reshape(len(parents.shape), self.states).T
        self._tables: dict[FiniteParents, Floats] = {}

    def _repeated(self, value: Floats) -> Floats:
        return value if len(value) == 1 else np.concatenate([value] * self.states)

    def evaluation(self, lenient: bool = False) -> Evaluation:
        return _Tabulating(self, lenient)

    def by_state(self, array: Array) -> Array:
        """With the axes (joint values, members) for its batch axis. Either may have length 1."""
        return array[None] if len(array) == 1 else array.reshape(self.states, self.members, *array.shape[1:])

    def value_of(self, ref: Ref, scope: Scope) -> Floats:
        """What a reference to a tabulated name reads. A Categorical's value is its position."""
        reading, new_axes = self.parents.reading(ref, scope), tuple(range(1, 2 + self.parents.scope.depth))
        # Each of these has the axes (joint values, members, the cases' indices, those within a case).
        states = [np.expand_dims(self._state_of[:, numbers], new_axes) for numbers in reading.parents]
        if reading.definition is None or reading.places is None:
            value = states[0] + float(self.parents.supports[ref.name].start)
        else:
            table = self._table(reading.definition)
            members = np.arange(table.shape[-2]).reshape(1, -1, *[1] * (reading.places.ndim - 1))
            value = table[*states, members, reading.places]
        value = affine.grow(value, (self.states, self.members, *value.shape[2:]))
        return value.reshape(-1, *value.shape[2:])

    def _table(self, definition: FiniteParents) -> Floats:
        """With the axes (one for each of its parents, members, its elements)."""
        if definition not in self._tables:
            values = defined_values(definition, self._given)
            self._tables[definition] = values.reshape(*definition.shape, values.shape[1], -1)
        return self._tables[definition]


def defined_values(parents: FiniteParents, given: Evaluator) -> Floats:
    """Of a piece of an `=` statement, with the axes (joint values, members, cases, a value's own)."""
    joint = AtJointValues(parents, given)
    values = affine.offset_of(joint.defined(parents.name, parents.expressions[0], parents.scope))
    by_state = joint.by_state(affine.flatten(values, parents.scope.shape))
    shape = joint.states, by_state.shape[1], *parents.elements.shape
    return affine.grow(with_axes(by_state, len(shape)), shape)


class _Tabulating(Evaluation):
    names: AtJointValues

    def _value(self, node: Expr, scope: Scope) -> Value:
        if not (isinstance(node, Ref) and self.names.parents.finder.is_tabulated(node.name)):
            return super()._value(node, scope)
        labels = self.words(node, scope)
        if labels and (numbers := label_numbers(labels.names)) is not None:  # a category is then its label
            return numbers[labels.codes]
        return self._picked(node, scope)

    def words(self, node: Expr, scope: Scope) -> Labels | None:
        if not (isinstance(node, Ref) and self.names.parents.finder.is_tabulated(node.name)):
            return super().words(node, scope)
        is_categorical = node.name in self.layout.program.categorical
        if not is_categorical or (names := self.layout.categories(node.name).labels) is None:
            return None
        return Labels(self._picked(node, scope).astype(int) - 1, names)

    def _picked(self, ref: Ref, scope: Scope) -> Floats:
        read = self.names.parents.finder.as_read(ref)
        value = self.names.value_of(read, scope)
        return value if read is ref else affine.offset_of(self.element(ref, value, read.shape, scope))
