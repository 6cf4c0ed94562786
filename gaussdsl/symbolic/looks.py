"""How a model's names are typeset: as a textbook would print them, but no two things alike."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from gaussdsl.program import is_square

_LETTERS = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau
upsilon phi chi psi omega"""
_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
GREEK = {
    word: unicodedata.lookup(f"GREEK {case} LETTER {word.replace('mbd', 'md')}")
    for case, words in (("SMALL", _LETTERS), ("CAPITAL", _CAPITALS))
    for word in words.split()
}
ACCENTS = ("bar", "hat", "tilde")
STAR = "∗"
_LETTER = "|".join([*GREEK, r"[^\W\d_]"])
_NAME = re.compile(rf"(?P<letter>{_LETTER})(?P<digits>\d*)(?P<apart>_?)(?P<suffix>[^\W_]*)")


@dataclass(frozen=True)
class Look:
    """How a name is typeset: a letter or a word, with its subscripts, superscript and accent."""

    letter: str
    below: tuple[str, ...] = ()
    above: str = ""  # "2" or a prime
    accent: str = ""  # "bar", "hat" or "tilde"


def look_of(name: str, siblings: Collection[str] = ()) -> Look:
    """`mu0` is μ with a subscript, `sigma2` is a square, `ybar` has a bar, and `fstar` a star."""
    if name.endswith("′"):
        unprimed = name.rstrip("′")
        return replace(look_of(unprimed), above=name.removeprefix(unprimed))
    spelt = re.sub(r"^lam(?![^\W\d_])", "lambda", name)  # as Python's users must shorten it
    match = _NAME.fullmatch(spelt)
    if not match or (match["apart"] and not match["suffix"]):
        return Look(name)
    letter, digits, apart, suffix = match.groups()
    if suffix and not (apart or _is_subscript(suffix, letter, siblings)):
        return Look(name)
    above = accent = ""
    if is_square(name, siblings):
        above, digits = digits, ""
    if suffix in ACCENTS:
        accent, suffix = suffix, ""
    below = filter(None, [digits, STAR if suffix == "star" else GREEK.get(suffix, suffix)])
    return Look(GREEK.get(letter, letter), tuple(below), above, accent)


def _is_subscript(suffix: str, letter: str, siblings: Collection[str]) -> bool:
    """Whether letters with no underscore before them are a mark, as in `pA`, `Ks` or `Sxy`, and no word."""
    if suffix in (*ACCENTS, "star") or (letter.islower() and suffix.isupper() and len(suffix) == 1):
        return True
    stems = _stems_by_ending(siblings)
    labels = {*siblings, *(ending for ending in stems if len(stems[ending]) > 1)}
    names_others = suffix in labels or (len(suffix) == 2 and set(suffix) <= labels)
    if letter.isupper():
        return names_others or suffix in ("s", "ss")
    is_paired = any(letter in stems[ending] for ending in stems.keys() & labels - {suffix})
    is_variant = letter in siblings and len(stems[suffix]) > 1  # as fs is of f, beside Ks
    return names_others and (
        letter == "v" or letter in GREEK or (len(suffix) == 1 and (is_paired or is_variant))
    )


def _stems_by_ending(names: Collection[str]) -> dict[str, set[str]]:
    """In `xa`, `xb`, `mua` and `mub`, the endings a and b each follow x and mu, and so label two parts."""
    stems = defaultdict(set)
    for match in filter(None, map(_NAME.fullmatch, names)):
        if len(match["suffix"]) == 1 and not match["digits"]:
            stems[match["suffix"]].add(match["letter"])
    return stems


def distinct_looks(names: Collection[str], first_positions: Mapping[str, int]) -> dict[str, Look]:
    """A look for each name. `first_positions` are those of the names that are written with subscripts.

    Beside `sigma`, whose square is σ², `sigma2` is σ₂. Beside `x[i]`, `x1` stays as it is spelt.
    """
    wished = {name: look_of(name, names) for name in names}
    taken = set(wished.values())
    arrays = {replace(wished[n], above=""): first for n, first in first_positions.items() if n in wished}
    looks: dict[str, Look] = {}
    for name in sorted(names, key=lambda name: wished[name] != Look(name)):  # `μ` has its letter before `mu`
        look = wished[name]
        if look.above == "2" and replace(look, above="") in taken:
            look = replace(look, below=("2", *look.below), above="")
        if look in looks.values() or _is_element(look, arrays, names):
            look = Look(name)
        looks[name] = look
    return {name: looks[name] for name in names}


def _is_element(look: Look, arrays: Mapping[Look, int], names: Collection[str]) -> bool:
    """Whether it would be taken for an element of one of the arrays, or for the square or root of one."""
    if not look.below or (first := arrays.get(replace(look, below=look.below[:-1], above=""))) is None:
        return False
    place = look.below[-1]
    return int(place) >= first if place.isdecimal() else place in (*names, "new")
