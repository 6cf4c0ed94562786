"""Each family's moments as formulas against those as numbers, at and beyond the edges of their conditions."""

from itertools import product

import numpy as np
import pytest
import sympy as sp

import gaussdsl
from gaussdsl.families import DISTRIBUTIONS, ClosedForm, domains
from gaussdsl.symbolic.document import Answer
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.ops import SymbolicOps
from gaussdsl.symbolic.values.evaluation import IndexedValues, TermEvaluator
from gaussdsl.symbolic.values.numbers import floats
from tests.symbolic.plugging import close

EDGES = {
    domains.REAL: [-1, 2],
    domains.POSITIVE: [0.5, 1, 1.5, 2, 3],
    domains.NONNEGATIVE: [0, 0.5, 1, 2, 3],
    domains.PROBABILITY: [0, 0.25, 0.5, 1],
    domains.CHANCE: [0.25, 0.5, 1],
    domains.COUNT: [0, 1, 3],
}
SCALARS = [f for f in DISTRIBUTIONS.values() if f.parameters and all(p.domain in EDGES for p in f.parameters)]
SYMBOLIC, LITERAL = 125, 12  # sets of parameters that are tried as names with values, and as numbers


def members(family):
    """Parameters that the family allows, as one array for each."""
    grid = np.array(list(product(*(EDGES[each.domain] for each in family.parameters))), float)
    params = dict(zip(family.names, grid.T, strict=True))
    allowed = family.proper(**params) & (family.requirement.check(**params) if family.requirement else True)
    if "shift" in params and "total" in params:  # the urn must hold what has been seen, and what has not
        allowed &= (params["shift"] + params["n"] <= params["total"]) & (params["draws"] <= params["total"])
    return {key: values[np.broadcast_to(allowed, len(grid))] for key, values in params.items()}


def disagreements(family, terms, values):
    """Each moment whose formula gives another value. One with no formula must be undefined or infinite."""
    names = Names(family.names, {}, {})
    answer = SymbolicOps(names).describe(Answer("x", sp.Symbol("x")), family, terms)
    evaluator = TermEvaluator(names, lambda name: IndexedValues(np.array(values[name]), ()), True, 0)
    law = ClosedForm(family, values)
    for moment in ("mean", "var", "mode"):
        formula, wanted = getattr(answer, moment), getattr(law, moment)
        if formula is not None and not close(floats(evaluator(formula)), wanted):
            yield moment, values, formula


@pytest.mark.parametrize("family", SCALARS, ids=repr)
def test_formulas_equal_numbers_at_the_edges(family):
    params = members(family)
    rows = [dict(zip(params, row, strict=True)) for row in zip(*params.values(), strict=True)]
    chosen = np.random.default_rng(0).permutation(len(rows))
    wrong = []
    for k in chosen[:SYMBOLIC]:
        wrong += disagreements(family, {key: sp.Symbol(key) for key in params}, rows[k])
    for k in chosen[:LITERAL]:
        wrong += disagreements(family, {key: sp.Rational(x) for key, x in rows[k].items()}, rows[k])
    assert rows and not wrong


@pytest.mark.parametrize("family", ["Wishart", "InvWishart"])
@pytest.mark.parametrize("df", [1.5, 2, 3, 3.5, 4])
def test_a_matrix_has_the_same_moments_or_none(family, df):
    model = gaussdsl.model(f"S ~ {family}(df, V)")
    values = {"df": df, "V": [[2, 1], [1, 3]]}
    found, wanted = model.derive().evaluate(**values)["S"], model.run(**values)["S"]
    for moment in ("mean", "mode"):
        formula, numbers = getattr(found, moment), getattr(wanted, moment)
        if np.isfinite(numbers).all():
            assert close(formula, numbers)
        else:
            assert formula is None or not np.isfinite(formula).any()


def test_a_uniform_count_has_no_mode():
    assert gaussdsl.model("k ~ BetaBinomial(n, 1, 1)").derive().evaluate(n=4)["k"].mode is None
    assert gaussdsl.model("k ~ BetaBinomial(n, 1/2, 3/2)").derive().evaluate(n=4)["k"].mode == 0


def test_an_improper_distribution_has_no_moments():
    assert gaussdsl.model("p ~ Beta(0, 2)").derive()["p"].mean is None
    assert "is improper" in gaussdsl.model("p ~ Beta(0, 0); y ~ Bernoulli(p)").derive(prior=True).text()
    assert (
        "is proper if y > 0 and n > y" in gaussdsl.model("p ~ Beta(0, 0); y ~ Binomial(n, p)").derive().text()
    )


def test_a_prior_that_is_improper_in_one_group_counts_its_bare_kernel():
    model = gaussdsl.model("t[j] ~ Gamma(a[j], b[j]); y[j] ~ Poisson(t[j])")
    values = {"a": [0, 2], "b": [0, 1], "y": [3, 4]}
    assert model.derive().evaluate(**values).log_evidence == pytest.approx(model.run(**values).log_evidence)
