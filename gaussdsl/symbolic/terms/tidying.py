"""Small rearrangements for the reader. Each takes time in proportion to the term."""

import math
from collections import defaultdict

import sympy as sp

from gaussdsl.symbolic.terms.nodes import (
    ZERO,
    At,
    Bracketed,
    Labelled,
    LogDet,
    Term,
    Where,
)


def length(term: Term) -> int:
    """How many names and numbers it takes to write."""
    return 1 if isinstance(term, At | Labelled) or not term.args else sum(map(length, term.args))


def grouped(term: Term) -> Term:
    return Bracketed(term) if term.is_Add else term


def ungrouped(term: Term) -> Term:
    return term.replace(Bracketed, lambda inner: inner)


def signed(term: Term) -> Term:
    """In brackets, with the sign outside if every term is negative."""
    negative = all(part.could_extract_minus_sign() for part in sp.Add.make_args(term))
    return -grouped(-term) if negative else grouped(term)


def conditions(term: Term) -> list[Term]:
    """What the textbook's cases take for granted."""
    if isinstance(term, Where):
        return [term.args[1], *conditions(term.args[0])]
    return [condition for part in term.args for condition in conditions(part)]


def usual(term: Term) -> Term:
    """The term with the textbook's case in the place of each choice."""
    return term.replace(Where, lambda value, *_: value)


def tidy(term: Term) -> Term:
    """A small ratio with its common factors cancelled, if that is shorter."""
    if isinstance(term, Where):
        return Where(tidy(term.args[0]), *term.args[1:])
    plain = all(
        isinstance(node, sp.Add | sp.Mul | sp.Atom | At) or (node.is_Pow and node.exp in (-2, -1, 2))
        for node in sp.preorder_traversal(term)
    )
    nested = (
        any(
            power.base.is_Add and power.exp < 0 for part in term.atoms(sp.Add) for power in part.atoms(sp.Pow)
        )
        if plain
        else False
    )
    if not (nested and term.is_commutative and length(term) <= 24):
        return term
    return min(term, sp.factor(term), key=length)


def cleared(ratio: Term) -> Term:
    """(b + Q/2)/(a + n/2) as (2 b + Q)/(2 a + n)."""
    above, below = sp.fraction(ratio)
    if not ratio.is_commutative:
        return ratio
    multiple = math.lcm(*(term.as_coeff_Mul(rational=True)[0].q for term in sp.Add.make_args(below)))
    number, rest = below.as_coeff_Mul()
    return above * multiple / (number * multiple * rest)


def collected(term: Term) -> Term:
    """A sum with the coefficients of each logarithm brought together."""
    logs: dict[Term, Term] = defaultdict(lambda: ZERO)
    for part in sp.Add.make_args(term):
        nested = any(factor.is_Add and factor.has(sp.log, LogDet) for factor in sp.Mul.make_args(part))
        for each in sp.Add.make_args(sp.expand_mul(part, deep=False) if nested else part):
            coefficient, logarithm = each.as_independent(sp.log, LogDet, as_Add=False)
            logs[logarithm] += coefficient
    return sp.Add(*(c if f == 1 else signed(c) * f for f, c in logs.items()))
