"""The typed program: a model's graph in which every expression has its shape."""

from collections.abc import Mapping
from functools import cached_property, lru_cache

from gaussdsl.language import Define, Dim, Expr, Graph, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.program.dims import IndexSet, Use
from gaussdsl.program.identity_matrix import has_identity, with_identities
from gaussdsl.program.ranks import IDENTITY, guessed_ranks
from gaussdsl.program.recursions import Recursions
from gaussdsl.program.shapes import ShapeInference


class Program(Graph):
    """All that is known of a model once its data has ranks, and before it has sizes or values.

    The compiler and both back ends read this, and so agree on what the model means.
    """

    def __init__(self, graph: Graph, ranks: Mapping[str, int], strict: bool) -> None:
        plain = with_identities(graph) if has_identity(graph, ranks) else graph
        inference = ShapeInference(plain, ranks, strict)
        super().__init__(inference.statements, graph.source)
        self.graph = graph  # the model as it was written, which other data may type otherwise
        self.names, self.groups = plain.names, plain.groups  # which shapes do not change
        self.shapes = inference.shapes  # of each name: a dimension for each subscript, then its value's
        self.data_shapes = inference.data  # of each name's data
        self.uses, self.eyes, self.open_sides = inference.uses, inference.eyes, inference.open_sides
        self.block_sides = inference.block_sides
        self._uses: dict[Statement | Dim, list[Use]] = {}
        for use in self.uses:
            self._uses.setdefault(use.statement, []).append(use)
            self._uses.setdefault(use.dim, []).append(use)
        self.same_length = inference.same_length
        self._index_sets = inference.index_sets()
        self.index_sets = list(dict.fromkeys(self._index_sets.values()))

    def rank(self, name: str) -> int:
        return len(self.shapes.get(name, ()))

    def is_vector_valued(self, name: str) -> bool:
        """Whether each element that a variable's statements define is an array."""
        return self.rank(name) > self.variables[name].axes

    def is_value_dim(self, dim: Dim) -> bool:
        """Whether a dimension runs within each element of a variable, and not along its plate."""
        variable = None if dim.column else self.variables.get(dim.name or "")
        return variable is not None and dim.axis >= variable.axes

    def index_set(self, dim: Dim) -> IndexSet:
        if dim not in self._index_sets:
            self._index_sets[dim] = IndexSet([dim])
        return self._index_sets[dim]

    def index_sets_of(self, name: str) -> list[IndexSet]:
        return [self.index_set(dim) for dim in self.shapes[name]]

    def picked_by(self, name: str) -> list[IndexSet]:
        """The index sets of which a name's values are subscripts, as those of `g` are in `theta[g[i]]`."""
        return [each for each in self.index_sets if any(ref.name == name for ref in each.lookups)]

    def equal_dims(self, dim: Dim) -> list[Dim]:
        """The dimensions that must have the same length as this one."""
        root = self.same_length[dim]
        return [other for other in self.index_set(dim).dims if self.same_length[other] is root]

    def categories(self, name: str) -> IndexSet:
        """What a categorical variable picks from."""
        return self.index_set(self.category_dim(name))

    def category_dim(self, name: str) -> Dim:
        """That of a categorical variable's probabilities."""
        return self.variables[name].draws[0].operands[0].shape[0]

    def uses_in(self, statement: Statement) -> list[Use]:
        return self._uses.get(statement, [])

    def uses_of(self, dim: Dim) -> list[Use]:
        return self._uses.get(dim, [])

    @cached_property
    def recursions(self) -> Recursions:
        return Recursions(self)

    @cached_property
    def gaussian(self) -> frozenset[str]:
        """The names that are normal or flat throughout, or log-normal throughout, or only defined."""
        found = set()
        for name, variable in self.variables.items():
            families = [draw.distribution for draw in variable.draws]
            if all(each.gaussian and each.transform == families[0].transform for each in families):
                found.add(name)
        return frozenset(found)

    @cached_property
    def log_normal(self) -> frozenset[str]:
        families = ((name, self.variables[name].family) for name in self.random)
        return frozenset(name for name, family in families if family.gaussian and family.transform == "log")

    def normal_mean(self, statement: Statement) -> Expr:
        """A statement's mean or value, on the scale on which its variable is normal."""
        mean = statement.operands[0]
        if isinstance(statement, Define) and statement.target.name in self.log_normal:
            return ex.Call(mean.span, "log", mean, shape=mean.shape)
        return mean


def typed(graph: Graph, ranks: Mapping[str, int], strict: bool = True) -> Program:
    """The program for data of these ranks. If not `strict`, shapes that do not fit are let pass."""
    return _typed(graph, tuple(sorted(ranks.items())), strict)


@lru_cache(maxsize=32)
def typed_without_data(graph: Graph, strict: bool = False) -> Program:
    """The program for the ranks that the text suggests, which may be wrong."""
    ranks = guessed_ranks(graph, {})
    if has_identity(graph, {}):
        del ranks[IDENTITY]
    return typed(graph, ranks, strict)


@lru_cache(maxsize=64)
def _typed(graph: Graph, ranks: tuple[tuple[str, int], ...], strict: bool) -> Program:
    return Program(graph, dict(ranks), strict)
