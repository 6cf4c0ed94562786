"""Names for the sizes that a model's text leaves open."""

import sympy as sp

from gaussdsl.errors import ModelError
from gaussdsl.program.lengths import CommonLength, Lengths
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.terms import Term

LETTERS = {"i": "n", "v": "G"}  # how the page shows an index's size, where that is not its capital


class SizeNames:
    """An index has the size `n`, or `n_i` and `n_j` if there are several. A vector has the length `d` or `K`.

    Until there is data to say otherwise, an index has one size wherever it is written.
    """

    def __init__(self, lengths: Lengths, names: Names, has_data: bool) -> None:
        self.lengths, self.names, self.has_data = lengths, names, has_data
        self.named: dict[Term, CommonLength] = {}  # each symbol so far, and what it is the size of

    def size(self, length: CommonLength) -> Term:
        """A symbol, or the number that a definition such as `n = 20` gives."""
        owners = [dim.name for dim in length.dims if dim.name]
        if length.index:
            return self._index_size(length, length.index, owners)
        program = self.lengths.program
        owners = [name for name in owners if name in program.random]
        is_simplex = any(program.variables[name].family.simplex for name in owners)
        return self._new(length, "K" if is_simplex else "d", ["", *owners])

    def _index_size(self, length: CommonLength, index: str, owners: list[str]) -> Term:
        for size, other in self.named.items():
            if other.index == index and not self.has_data:
                return size
        defined, letter = self.lengths.defined_sizes, LETTERS.get(index, index.upper())
        distinct = {each if self.has_data else each.index for each in self.lengths.all if each.is_open}
        is_alone = len(distinct) <= 1 and ("n" not in self.names.rank or "n" in defined)
        name = f"n_{index}"
        if name not in defined and (is_alone or (letter == "n" and "n" in defined)):
            name = "n"
        if defined.get(name) == 0:
            raise ModelError(f"{name} must be at least 1", fix="with no data, ask for the prior")
        if name in defined:
            return sp.Integer(defined[name])
        size = self._new(length, "n", ["" if name == "n" else index, *owners])
        if not is_alone:  # n with the subscript j would read as the size of group j
            self.names.restyle(size.name, letter)
        return size

    def _new(self, length: CommonLength, stem: str, tags: list[str]) -> Term:
        size = sp.Symbol(self.names.fresh(stem, tags=tags, kind=Kind.COUNT))
        self.named[size] = length
        self.names.sizes.append(size.name)
        return size
