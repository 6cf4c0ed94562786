"""The symbol table of a derivation: the model's names, and the intermediates that keep a page short."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import chain, count
from string import ascii_lowercase, ascii_uppercase

import sympy as sp

from gaussdsl import limits
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Sentence, say
from gaussdsl.symbolic.looks import ACCENTS, Look, distinct_looks, look_of
from gaussdsl.symbolic.terms import Plate, Range, Term

DEEPEST = 3  # subscripts with which the look of a model's array is reserved
LAST = 1e6  # a rank after all of the model's names
SHORT = 5  # a term of at most this many names and numbers is written out


class Kind(IntEnum):
    """Where a factor stands in a product."""

    COUNT = 0
    WEIGHT = 1
    VALUE = 2
    VARIANCE = 3


@dataclass(eq=False)
class Definition:
    """`symbol = value`. A recursion runs along its last index, from `start`, in steps of `direction`."""

    symbol: Term  # with the plate's indices as subscripts
    plate: Plate
    value: Term
    words: str | Sentence = ""
    forms: dict[str, Term] = field(default_factory=dict)  # the same value, written in other ways
    average: bool = False  # a ratio that may be 0/0, where it has no weight and so any value serves
    constant: bool = False  # the model's own, and so a symbol in the formulas
    direction: int = 0  # 1 forwards, -1 backwards, or 0 if it is not a recursion
    start: Term = None
    arguments: int = 0  # how many of the last indices are a function's, as k in α[t](k); t is then the step
    riccati: tuple[Term, ...] = ()  # A, H, Q and R, where `symbol = value` is their Riccati equation
    age: int = field(default_factory=count().__next__)

    @property
    def terms(self) -> list[Term]:
        return [self.value] if self.start is None else [self.value, self.start]

    @property
    def elements(self) -> Plate:
        """The plate without a function's arguments."""
        return self.plate[: len(self.plate) - self.arguments]

    def split(self) -> tuple[Term, Plate]:
        """The step at which a recursion starts, and the `elements` that follow its rule."""
        *outer, time = self.elements
        if self.direction > 0:
            return time.low, (*outer, time._replace(low=time.low + 1))
        return time.high, (*outer, time._replace(high=time.high - 1))


class Names:
    """The symbol table of one derivation: the look, order and definition of every name in it."""

    def __init__(
        self, own: Iterable[str], ranks: Mapping[str, int], first_positions: Mapping[str, int]
    ) -> None:
        """`own` are the model's names, parents first: the order in which a sum lists its terms."""
        self.rank: dict[str, float] = {name: k for k, name in enumerate(dict.fromkeys(own))}
        self.own = frozenset(self.rank)
        self.kind: dict[str, Kind] = {}
        self.looks = distinct_looks(self.rank, first_positions)
        self.definitions: dict[str, Definition] = {}
        self.sizes: list[str] = []
        self.subjects: dict[str, str] = {}  # the model's name that a mean or a residual is about
        self.masks: dict[Term, str] = {}  # each indicator of presence, and the variable that it is for
        self.vague: set[str] = set()  # the prior variances that grow without bound
        self.powers: dict[str, Term] = {}  # of each unknown scale in a variance: -1 for a precision
        self.in_decimals = False  # whether a fraction is shown as its exact decimal, if it has one
        self.case: tuple[Term, ...] = ()  # the values of finite variables that new names are given
        self._length = 0  # of all the definitions together
        self._named: dict[tuple[Term, Plate, object], Term] = {}
        self._shown: set[tuple[Look, int]] = set()  # with how many subscripts: n and n[j] can share a page
        self._stems: dict[str, Look] = {}  # the looks of sums of products
        self._tag = ""  # a last subscript for every new name
        self._tagged: dict[str, int] = {}  # the names that have one, with their depths
        for name, look in self.looks.items():
            deepest = DEEPEST if ranks.get(name) else 0
            twin = replace(look, above="" if look.above else "2")  # s beside s² would read as its root
            self._shown |= {(each, depth) for each in (look, twin) for depth in range(deepest + 1)}

    def look(self, name: str) -> Look:
        return self.looks.get(name) or look_of(name)

    def kind_of(self, term: Term) -> Kind:
        """That of a name or its element. Anything else is a value."""
        symbol = tm.base(term)
        return self.kind.get(symbol.name, Kind.VALUE) if symbol.is_Symbol else Kind.VALUE

    def unit(self, scale: Term) -> Term:
        """What the variances are multiples of."""
        return tm.ONE if scale is None else scale ** self.powers.get(tm.base(scale).name, tm.ONE)

    def is_shown(self, letter: str) -> bool:
        """Whether the model, or one of its sizes, looks like this."""
        return letter in self.own or Look(letter) in map(self.look, self.sizes)

    def free(self, *stems: str) -> str:
        """The first of these letters that the model does not use."""
        return next((stem for stem in stems if not self.is_shown(stem)), stems[0])

    def free_along(self, steps: Range, *stems: str, start: Term = None) -> str:
        """The first letter, of the stems or else any, that looks like no other name, alone or at any step.

        The model's P1 rules out a recursion P[t], unless it is the `start` and so that very value.
        """
        indices = {self.look(symbol.name).letter for symbol in sp.Tuple(*steps).free_symbols}

        def is_like_an_element(name: str, look: Look) -> bool:
            if look.accent or not look.below:
                return not look.accent
            if not look.below[0].isdecimal():
                return look.below[0] in indices
            is_start = start is not None and str(tm.base(start)) == name and look.below == (str(steps.low),)
            return int(look.below[0]) >= steps.low and not is_start

        taken = {look.letter for name, look in self.looks.items() if is_like_an_element(name, look)}
        others = ascii_lowercase if stems[0].islower() else ascii_uppercase
        return next((stem for stem in (*stems, *others) if look_of(stem).letter not in taken), stems[0])

    def look_alike(self, element: Term, name: Term) -> bool:
        """Whether an element, such as m[0], is shown just as a name is, such as m0."""
        if not (name.is_Symbol and isinstance(element, tm.At)):
            return False
        look = self.look(tm.base(element).name)
        return self.look(name.name) == replace(look, below=(*look.below, *map(str, tm.subscripts(element))))

    def restyle(self, name: str, letter: str) -> None:
        """Show a name as another letter, if that is free."""
        if (Look(letter), 0) not in self._shown:
            self.looks[name] = Look(letter)
            self._shown.add((Look(letter), 0))

    def definition(self, term: Term) -> Definition | None:
        symbol = tm.base(term)
        is_name = symbol.is_Symbol and not isinstance(symbol, tm.Label)
        return self.definitions.get(symbol.name) if is_name else None

    def _spellings(self, stem: str, mark: str, tags: Iterable[str]) -> Iterator[tuple[str, Look]]:
        """Candidates for a new name, best first: with each tag as a subscript, and then with 2, 3, ..."""
        look = self.look(stem) if mark else self._stems.get(stem) or look_of(stem)
        if mark in ACCENTS:
            look, stem = replace(look, accent=mark), f"{stem}_{mark}" if len(look.letter) > 1 else stem + mark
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
        """A new name like `stem`, with the first of the `tags` that is free with `depth` subscripts.

        Its `mark` is an accent, "total" (k₊), "ahead" (m⁻) or "prime" (α′).
        """
        options = self._spellings(stem, mark, tags)
        if tag := self._tag:
            options = ((name, replace(look, below=(*look.below, tag))) for name, look in options)
        name, look = next((name, look) for name, look in options if (look, depth) not in self._shown)
        name = next(n for n in chain([name], (f"{name}_{k}" for k in count(2))) if n not in self.looks)
        self.looks[name], self.kind[name] = look, kind
        self._shown.add((look, depth))
        if tag:
            self._tagged[name] = depth
        if mark and stem in self.rank:
            self.rank[name] = self.rank[stem] + 0.5
        return name

    @contextmanager
    def tagged(self, tag: str, case: tuple[Term, ...]) -> Iterator[None]:
        """Within this, new names belong to one case, such as z = 1, and have its tag as a subscript."""
        self._tag, self.case = tag, case
        try:
            yield
        finally:
            self._tag, self.case = "", ()

    def untag(self) -> None:
        """Take that subscript off each name that is like no other without it."""
        looks = ((name, self.looks[name], depth) for name, depth in self._tagged.items())
        plain = {name: (replace(look, below=look.below[:-1]), depth) for name, look, depth in looks}
        counts = Counter(plain.values())
        for name, shown in plain.items():
            if counts[shown] == 1 and shown not in self._shown:
                self.looks[name] = shown[0]
                self._shown.add(shown)
                del self._tagged[name]

    def adopt(self, definition: Definition, like: str) -> None:
        """Add a definition whose name looks like another's."""
        name = tm.base(definition.symbol).name
        self.definitions[name], self.looks[name] = definition, self.look(like)
        self.kind[name], self.rank[name] = self.kind.get(like, Kind.VALUE), self.rank[like]

    def define(self, stem: str, value: Term, words: str | Sentence, plate: Plate = (), **how: Term) -> Term:
        """A name for the value, with the options of `declare`. It keeps a name that has the same meaning.

        So a variance that happens to equal a gain does not borrow its name. A sum has one name only.
        """
        value = mx.scalarised(value)
        plate = tuple(each for each in plate if each.symbol in value.free_symbols)
        if value in (0, 1) or value.is_Symbol or isinstance(value, tm.At):
            return value
        key = value, plate, None if isinstance(value, tm.Total) else (stem, words)
        if key not in self._named:
            self._length += tm.length(value)
            fix = "run the model for the numbers"
            limits.require(self._length, limits.DERIVATION, "terms in a derivation", fix=fix)
            self._named[key] = self.declare(stem, words, plate, mx.shape(value), value, **how).symbol
        return self._named[key]

    def declare(
        self, stem: str, words: str | Sentence, plate: Plate, shape: tm.Shape, value: Term = None, **how: Term
    ) -> Definition:
        """A new name. `how` holds the options of `fresh`, `symmetric`, and a recursion's `direction`."""
        symmetric, direction = how.pop("symmetric", False), how.pop("direction", 0)
        name = self.fresh(stem, depth=len(plate), **how)
        symbol = sp.Symbol(name) if shape == (1, 1) else tm.Array(name, shape, symmetric)
        self.rank.setdefault(name, len(self.rank) if direction else self.latest(value))
        named = tm.at(symbol, *tm.indices(plate))
        self.definitions[name] = Definition(named, plate, value, words, direction=direction)
        return self.definitions[name]

    def shorten(self, stem: str, value: Term, words: str | Sentence, plate: Plate = (), **how: Term) -> Term:
        """The value itself if it is short, or else a name for it."""
        short = tm.length(value) <= SHORT and not value.has(tm.Total)
        return value if short else self.define(stem, value, words, plate, **how)

    def posterior_mean(self, name: str, value: Term, plate: Plate) -> Term:
        words = self.given_case(say("the mean of {}", tm.at(sp.Symbol(name), *tm.indices(plate))))
        return self.define(name, mx.multiplied_out(value), words, plate, mark="hat")

    def given_case(self, words: Sentence) -> Sentence:
        return say("{} given {}", words, self.case) if self.case else words

    def average(self, subject: str, value: Term, words: str | Sentence, plate: Plate, **how: Term) -> Term:
        """A name for a weighted mean of the `subject`. It is that with an accent, unless `how` has a stem."""
        named = self.define(how.pop("stem", subject), value, words, plate, **how)
        if (definition := self.definition(named)) and definition.value == value:
            definition.average = True
            self.subjects[tm.base(named).name] = subject
        return named

    def residual(self, value: Term, words: str, plate: Plate) -> Term:
        """A part of a row, by name if it is long. The `words` "a residual" give it the letter r."""
        sign = tm.leading_sign(value, plate)
        initial = words.removeprefix("a ")[0]
        return sign * self.shorten(initial, mx.scalarised(sign * value), words, plate)

    def product(self, first: str, second: str) -> str:
        """The stem of a sum of products: `Sxy`."""
        stem = f"S{first}{second}"
        letters = [look.letter + "".join(look.below) for look in map(self.look, (first, second))]
        short = all(len(letter) == 1 for letter in letters)
        self._stems.setdefault(stem, Look("S", ("".join(letters),) if short else tuple(letters)))
        return stem

    def opened(self, term: Term) -> Term:
        """What a name stands for, at its subscripts. A constant or a recursion stays as it is."""
        definition = self.definition(term)
        if definition is None or definition.constant or definition.direction or definition.riccati:
            return term
        depth, places = len(definition.plate), tm.subscripts(term)
        if len(places) < depth:
            return term
        value, components = tm.placed(definition.value, definition.plate, places), places[depth:]
        return mx.entry(value, *components) if components else value

    def recognised(self, term: Term) -> Term:
        """The term with each sum that has a name written by that name."""
        named = {each: self._named.get((each, (), None), each) for each in term.atoms(tm.Total)}
        return tm.substitute(term, named)

    def used(self, terms: Iterable[Term]) -> list[Definition]:
        """The definitions that the terms read directly, oldest first."""
        found = filter(None, (self.definition(symbol) for term in terms for symbol in term.free_symbols))
        return sorted(set(found), key=lambda definition: definition.age)

    def dependencies(self, term: Term) -> set[str]:
        """Every name that a term reads, directly or through definitions."""
        found, pending = set(), [term]
        while pending:
            for symbol in pending.pop().free_symbols:
                if symbol.name not in found and (definition := self.definition(symbol)):
                    pending += definition.terms
                found.add(symbol.name)
        return found

    def latest(self, term: Term) -> float:
        """The rank of the term's last value, or else weight. Bare counts and variances come last."""
        ranked = (symbol.name for symbol in term.free_symbols if symbol.name in self.rank)
        places = ((self.kind.get(name, Kind.VALUE), self.rank[name]) for name in ranked)
        kind, rank = max(places, default=(Kind.COUNT, 0))
        return LAST + rank if kind in (Kind.COUNT, Kind.VARIANCE) else rank
