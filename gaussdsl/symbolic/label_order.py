"""The order of each dimension's labels. In a formula a label is its position in that order."""

from gaussdsl.binding.bound import Bound
from gaussdsl.program import Dim
from gaussdsl.program.lengths import Lengths


class LabelOrder:
    """Data orders the labels, or else the first literal does."""

    def __init__(self, lengths: Lengths, bound: Bound | None) -> None:
        self.program, self.lengths, self.bound = lengths.program, lengths, bound

    def labels(self, dim: Dim) -> list[str]:
        """What only a categorical variable picks from takes its order, so that one position serves both."""
        own, categories = self.held(dim) or self._shared(dim), self._picking(dim)
        return categories if set(categories) == set(own) else own

    def categories(self, name: str) -> list[str]:
        """The labels of a variable's values, if it is a Categorical that has any."""
        return self._shared(self.program.category_dim(name)) if name in self.program.categorical else []

    def held(self, dim: Dim) -> list[str]:
        """As the data holds them. The keys of a dict are labels if labelled categories pick from it."""
        if self.bound is None:
            return []
        layout = self.bound.layout
        if layout.labels(dim) or not self._picking(dim):
            return layout.labels(dim)
        axis = layout.axis(dim)
        return list(axis.rows.names(axis.positions)) if axis.rows else []

    def _shared(self, dim: Dim) -> list[str]:
        """Those of any dimension that goes with it."""
        if self.bound is None:
            return next((list(each.labels or ()) for each in self.program.index_set(dim).literals), [])
        return next(filter(None, map(self.bound.layout.labels, [dim, *self.lengths[dim].dims])), [])

    def _picking(self, dim: Dim) -> list[str]:
        pickers = {ref.name for ref in self.program.index_set(dim).lookups}
        return self.categories(min(pickers)) if pickers and pickers <= self.program.categorical else []
