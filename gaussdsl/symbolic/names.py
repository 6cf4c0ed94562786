"""How each name looks, and the named intermediates that keep a derivation short."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import chain, count

import sympy as sp

from gaussdsl import limits
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import say
from gaussdsl.symbolic.terms import Plate, Term

_LETTERS = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau
upsilon phi chi psi omega"""
_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
GREEK = {
    word: unicodedata.lookup(f"GREEK {case} LETTER {word.replace('mbd', 'md')}")
    for case, words in (("SMALL", _LETTERS), ("CAPITAL", _CAPITALS))
    for word in words.split()
}
ACCENTS = ("bar", "hat", "tilde")
LAST = 1e6  # a rank after all of the model's names
SHORT = 5  # a term of at most this many names and numbers is written out


class Kind(IntEnum):
    """Where a factor stands in a product."""

    COUNT = 0
    WEIGHT = 1
    VALUE = 2
    VARIANCE = 3


@dataclass(frozen=True)
class Look:
    letter: str
    below: tuple[str, ...] = ()
    above: str = ""  # "2" or a prime
    accent: str = ""  # "bar", "hat" or "tilde"


def look_of(name: str, siblings: Collection[str] = ()) -> Look:
    """`mu0` is mu with a subscript. `sigma2` is a square, unless there is a `sigma1` beside it."""
    if name.endswith("′"):
        return replace(look_of(name.rstrip("′")), above=name[len(name.rstrip("′")) :])
    spelt = re.sub(r"^lam(?![^\W\d_])", "lambda", name)  # as Python's users must shorten it
    match = re.fullmatch(r"([^\W\d_]+)(\d*)(?:_([^\W_]+))?", spelt)
    if not match or not (len(match[1]) == 1 or match[1] in GREEK):
        return Look(name)
    letter, digits, suffix = match.groups()
    squared = (
        digits == "2"
        and letter in ("s", "sigma", "tau", "omega", "σ", "τ", "ω")
        and f"{letter}1" not in siblings
    )
    below = ("" if squared else digits, GREEK.get(suffix, suffix))
    return Look(GREEK.get(letter, letter), tuple(filter(None, below)), "2" * squared)


@dataclass(eq=False)
class Definition:
    """`symbol = value`. A recursion runs along its last index, from `start`, in steps of `direction`."""

    symbol: Term  # with the plate's indices as subscripts
    plate: Plate
    value: Term
    words: Term = ""  # a string or a sentence
    forms: dict[str, Term] = field(default_factory=dict)  # the same value, written in other ways
    average: bool = False  # a ratio that may be 0/0, where it has no weight and so any value serves
    constant: bool = False  # the model's own, and so a symbol in the formulas
    direction: int = 0
    start: Term = None
    age: int = field(default_factory=count().__next__)


class Names:
    def __init__(self, own: Iterable[str], ranks: Mapping[str, int]) -> None:
        """`own` are the model's names, parents first: the order in which a sum lists its terms."""
        self.rank: dict[str, float] = {name: k for k, name in enumerate(dict.fromkeys(own))}
        self.own = frozenset(self.rank)
        self.kind: dict[str, Kind] = {}
        self.looks: dict[str, Look] = {}
        self.definitions: dict[str, Definition] = {}
        self.sizes: list[str] = []
        self._length = 0
        self.subjects: dict[str, str] = {}  # the model's name that a mean or a residual is about
        self.masks: dict[Term, str] = {}  # each indicator of presence, and the variable that it is for
        self.vague: set[str] = set()  # the prior variances that grow without bound
        self.powers: dict[str, Term] = {}  # of each unknown scale in a variance: -1 for a precision
        self._named: dict[tuple[Term, Plate], Term] = {}
        self._shown: set[tuple[Look, int]] = set()  # with how many subscripts: n and n[j] can share a page
        self._stems: dict[str, Look] = {}
        for name in self.rank:
            look = look_of(name, self.rank)
            self.looks[name] = look = Look(name) if (look, 0) in self._shown else look
            self._shown |= {(look, depth) for depth in range(4 if ranks.get(name) else 1)}

    def look(self, name: str) -> Look:
        return self.looks.get(name) or look_of(name)

    def unit(self, scale: Term) -> Term:
        """What the variances are multiples of."""
        return tm.ONE if scale is None else scale ** self.powers.get(tm.base(scale).name, tm.ONE)

    def is_shown(self, letter: str) -> bool:
        """Whether the model, or one of its sizes, looks like this."""
        return letter in self.own or any(
            self.looks[n] == Look(letter) and n not in self.definitions for n in self.sizes
        )

    def free(self, *stems: str) -> str:
        """The first of these letters that the model does not use."""
        return next((stem for stem in stems if stem not in self.own and not self.is_shown(stem)), stems[0])

    def restyle(self, name: str, letter: str) -> None:
        """Show a name as another letter, if that is free."""
        if (Look(letter), 0) not in self._shown:
            self.looks[name] = Look(letter)
            self._shown.add((Look(letter), 0))

    def definition(self, term: Term) -> Definition | None:
        symbol = tm.base(term)
        return (
            self.definitions.get(symbol.name)
            if symbol.is_Symbol and not isinstance(symbol, tm.Label)
            else None
        )

    def _spellings(self, stem: str, mark: str, tags: Iterable[str]) -> Iterator[tuple[str, Look]]:
        look = self.look(stem) if mark else self._stems.get(stem) or look_of(stem)
        if mark in ACCENTS:
            look, stem = replace(look, accent=mark), stem + "_" * (len(look.letter) > 1) + mark
        elif mark == "total":
            look, stem = replace(look, below=(*look.below, "+")), f"{stem}_total"
        elif mark == "ahead":
            look, stem = replace(look, above="−"), f"{stem}_pred"
        elif mark:
            look, stem = replace(look, above=look.above + "′"), f"{stem}_post"
        for tag in tags:
            inner = self.look(tag)
            shown = inner.letter + "".join(inner.below) + inner.above.replace("2", "²")
            yield (f"{stem}_{tag}", replace(look, below=(*look.below, shown))) if tag else (stem, look)
        for k in count(2):
            yield f"{stem}_{k}", replace(look, below=(*look.below, str(k)))

    def fresh(
        self, stem: str, mark: str = "", tags: Iterable[str] = ("",), kind: Kind = Kind.VALUE, depth: int = 0
    ) -> str:
        """A name like `stem`, with an accent or "prime" as its `mark`, and the first tag that is free."""
        options = self._spellings(stem, mark, tags)
        name, look = next((name, look) for name, look in options if (look, depth) not in self._shown)
        name = next(n for n in chain([name], (f"{name}_{k}" for k in count(2))) if n not in self.looks)
        self.looks[name], self.kind[name] = look, kind
        self._shown.add((look, depth))
        if mark and stem in self.rank:
            self.rank[name] = self.rank[stem] + 0.5
        return name

    def define(
        self,
        stem: str,
        value: Term,
        words: Term,
        plate: Plate = (),
        *,
        mark: str = "",
        tags: Iterable[str] = ("",),
        kind: Kind = Kind.VALUE,
        symmetric: bool = False,
    ) -> Term:
        """A name for the value. A value that has a name already keeps it."""
        value = tm.narrowed(value)
        plate = tuple(each for each in plate if each.symbol in value.free_symbols)
        if value in (0, 1) or value.is_Symbol or isinstance(value, tm.At):
            return value
        if (value, plate) not in self._named:
            self._length += tm.length(value)
            limits.require(
                self._length, limits.DERIVATION, "terms in a derivation", fix="run the model for the numbers"
            )
            name = self.fresh(stem, mark, tags, kind, len(plate))
            symbol = sp.Symbol(name) if value.is_commutative else tm.Array(name, tm.shape(value), symmetric)
            named = tm.at(symbol, *tm.indices(plate))
            self.definitions[name] = Definition(named, plate, value, words)
            self.rank.setdefault(name, self.latest(value))
            self._named[value, plate] = named
        return self._named[value, plate]

    def declare(
        self, stem: str, words: Term, plate: Plate, shape: tm.Shape, direction: int, **how: Term
    ) -> Definition:
        """A name for a recursion, whose value is given later."""
        symmetric = how.pop("symmetric", False)
        name = self.fresh(stem, depth=len(plate), **how)
        symbol = sp.Symbol(name) if shape == (1, 1) else tm.Array(name, shape, symmetric)
        self.rank.setdefault(name, len(self.rank))
        self.definitions[name] = Definition(
            tm.at(symbol, *tm.indices(plate)), plate, None, words, direction=direction
        )
        return self.definitions[name]

    def shorten(self, stem: str, value: Term, words: Term, plate: Plate = (), **how: Term) -> Term:
        """The value itself if it is short, or else a name for it."""
        short = tm.length(value) <= SHORT and not value.has(tm.Total)
        return value if short else self.define(stem, value, words, plate, **how)

    def posterior_mean(self, name: str, value: Term, plate: Plate) -> Term:
        words = say("the mean of {}", tm.at(sp.Symbol(name), *tm.indices(plate)))
        return self.define(name, tm.multiplied(value), words, plate, mark="hat")

    def average(self, named: Term, subject: str, value: Term) -> None:
        if (definition := self.definition(named)) and definition.value == value:
            definition.average = True
            self.subjects[tm.base(named).name] = subject

    def residual(self, value: Term, words: str, plate: Plate) -> Term:
        """A part of a row, by name if it is long."""
        sign = tm.leading_sign(value, plate)
        return sign * self.shorten(words[2], tm.narrowed(sign * value), words, plate)

    def product(self, first: str, second: str) -> str:
        """The stem of a sum of products: `Sxy`."""
        stem = f"S{first}{second}"
        letters = [look.letter + "".join(look.below) for look in map(self.look, (first, second))]
        short = all(len(letter) == 1 for letter in letters)
        self._stems.setdefault(stem, Look("S", ("".join(letters),) if short else tuple(letters)))
        return stem

    def opened(self, term: Term) -> Term:
        """What a name stands for."""
        definition = self.definition(term)
        if definition is None or definition.constant or definition.direction:
            return term
        own, places = tm.indices(definition.plate), tm.subscripts(term)
        if len(places) < len(own):
            return term
        value = tm.put(
            definition.value, {j: place for j, place in zip(own, places, strict=False) if j != place}
        )
        return tm.entry(value, *places[len(own) :]) if places[len(own) :] else value

    def recognised(self, term: Term) -> Term:
        """The term with each sum that has a name written by that name."""
        sums = term.atoms(tm.Total)
        return tm.put(term, {each: self._named[each, ()] for each in sums if (each, ()) in self._named})

    def needs(self, definition: Definition, forms: bool = False) -> list[Definition]:
        """The definitions that one reads, oldest first."""
        terms = [
            definition.value,
            *filter(None, [definition.start]),
            *(definition.forms.values() if forms else ()),
        ]
        return self.used(terms)

    def used(self, terms: Iterable[Term]) -> list[Definition]:
        found = filter(None, (self.definition(symbol) for term in terms for symbol in term.free_symbols))
        return sorted(set(found), key=lambda definition: definition.age)

    def reach(self, term: Term) -> set[str]:
        """Every name that a term rests on."""
        found, pending = set(), [term]
        while pending:
            for symbol in pending.pop().free_symbols:
                if symbol.name not in found and (definition := self.definition(symbol)):
                    pending += [definition.value, *filter(None, [definition.start])]
                found.add(symbol.name)
        return found

    def latest(self, term: Term) -> float:
        """The rank of the term's last value, or else weight. Bare counts and variances come last."""
        found = [s.name for s in term.free_symbols if s.name in self.rank]
        kind, rank = max(
            ((self.kind.get(n, Kind.VALUE), self.rank[n]) for n in found), default=(Kind.COUNT, 0)
        )
        return LAST + rank if kind in (Kind.COUNT, Kind.VARIANCE) else rank
