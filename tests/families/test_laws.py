"""Every kind of `Law` goes through the same checks that its summaries agree with one another."""

import importlib
import inspect
import pkgutil
from functools import cache

import numpy as np
import pytest
from pytest import approx

import gaussdsl
from gaussdsl import numeric
from gaussdsl.families import ClosedForm, Law
from gaussdsl.families.continuous import GAMMA, NORMAL
from gaussdsl.families.discrete import BERNOULLI
from gaussdsl.families.law import METHODS
from gaussdsl.numeric.marginals.scalar_sums import scalar_sum
from gaussdsl.numeric.marginals.segments import Addend

LEVELS = [0.025, 0.3, 0.6, 0.975]
GAMMAS = "a[j] ~ Gamma(3 + j, 2) for j in 1..2"


def solved(text, **data):
    return gaussdsl.model(text).run(**data)["s"].segments[0].law


def added(*families):
    params = {GAMMA: {"shape": 9, "rate": 2}, NORMAL: {"mean": 1, "var": 4}, BERNOULLI: {"p": 0.4}}
    laws = [ClosedForm(f, {key: np.full(1, float(x)) for key, x in params[f].items()}) for f in families]
    return scalar_sum([Addend(law, np.full(1, 1.5 - k)) for k, law in enumerate(laws)], 1e-14)


EXAMPLES = {
    "scalars": lambda: solved("s[j] ~ Gamma(3 + j, 2) for j in 1..2"),
    "counts": lambda: solved("s[j] ~ Poisson(2.3*j) for j in 1..2"),
    "a vector": lambda: solved("s ~ Dirichlet([3, 4, 5])"),
    "part of a vector": lambda: solved("s ~ Dirichlet([3, 4, 5])").select(np.array([True, False, True])),
    "labels": lambda: solved("p ~ Dirichlet(2); s[i] ~ Categorical(p)", s=[10, 30, 30, 30, 25, None, None]),
    "a comparison": lambda: solved(f"{GAMMAS}; s[j] = a[j] > 2"),
    "an estimate": lambda: solved("fit v; y[i] ~ N(0, v); s[j] = j*v for j in 1..2", y=[1, 2, -1]),
    "one term": lambda: solved(f"{GAMMAS}; s[j] = 1 - 2*a[j]"),
    "one count": lambda: solved("k ~ Poisson(3.3); s = 1 - 2*k"),
    "sums": lambda: solved(f"{GAMMAS}; b ~ Beta(2, 3); s[j] = a[j] - b"),
    "a sum of counts": lambda: added(BERNOULLI, BERNOULLI, BERNOULLI),
    "a sum by quadrature": lambda: added(GAMMA, BERNOULLI, NORMAL),
    "a sum by Fourier transform": lambda: added(GAMMA, NORMAL, GAMMA),
    "draws": lambda: solved(f"{GAMMAS}; b ~ Beta(2, 3); s[j] = a[j]*b"),
    "a hyperparameter": lambda: solved("s ~ Gamma(9, 2); y ~ N(0, sd=s)", y=1),
    "a finite hyperparameter": lambda: solved("s ~ Binomial(6, 0.4); y ~ N(s, 4)", y=1),
    "a finite mixture": lambda: solved(
        "z ~ Bernoulli(0.4); s[j] ~ N(j + z, 1) for j in 1..2; y ~ N(s[1], 9)", y=1
    ),
    "hidden states": lambda: solved(
        "s[j] ~ Binomial(6, 0.4) for j in 1..5; y[j] ~ N(s[j], 4)", y=[1, 2, 3, 4, 5]
    ),
    "a mixture": lambda: solved("t ~ Gamma(9, 2); s[j] ~ N(j, sd=t) for j in 1..2; y ~ N(s[1], 9)", y=1),
}


@cache
def example(name):
    return EXAMPLES[name]()


@pytest.fixture(params=EXAMPLES)
def law(request):
    return example(request.param)


def first(values):
    return float(np.ravel(values)[0])


def at(function, x, law):
    """(points, elements)."""
    values = function(np.reshape(x, (-1, *[1] * len(law.shape))))
    assert values.shape == (len(x), *law.shape)
    return values.reshape(len(x), -1)


def kinds_under(base):
    return {kind for child in base.__subclasses__() for kind in (child, *kinds_under(child))}


def test_every_kind_of_law_has_an_example():
    for module in pkgutil.walk_packages(numeric.__path__, "gaussdsl.numeric."):
        if ".engine" not in module.name:
            importlib.import_module(module.name)
    kinds = {kind for kind in kinds_under(Law) if not inspect.isabstract(kind)}
    assert kinds == {type(example(name)) for name in EXAMPLES}


def test_each_summary_has_the_laws_shape(law):
    summaries = [law.mean, law.var, law.mode, *law.bounds, law.quantile(0.5), law.cdf(1.0), law.density(1.0)]
    assert {np.shape(summary) for summary in summaries} == {law.shape}
    assert law.se is None or law.se.shape == law.shape
    assert law.method in METHODS
    assert law.family is None or law.params.keys() >= set(law.family.names)


def test_the_summaries_lie_in_order_within_the_bounds(law):
    low, high = law.bounds
    assert (np.diff([low, *map(law.quantile, LEVELS), high], axis=0) >= 0).all()
    assert np.all((low <= law.mean) & (law.mean <= high))
    assert not np.any((law.mode < low) | (law.mode > high))


@pytest.mark.parametrize("q", LEVELS)
def test_the_quantile_inverts_the_cdf(law, q):
    x = np.ravel(law.quantile(q))
    reached = at(law.cdf, x, law).diagonal()
    assert at(law.sf, x, law).diagonal() == approx(1 - reached, abs=1e-6)
    if law.discrete:
        assert (at(law.cdf, x - 1e-6, law).diagonal() < q).all() and (reached >= q).all()
    else:
        assert reached == approx(q, abs=1e-4)


def test_the_moments_are_those_of_the_cdf(law):
    mean, var = first(law.mean), first(law.var)
    edges = mean + np.sqrt(var) * np.linspace(-12, 12, 4001)
    x, masses = (edges[1:] + edges[:-1]) / 2, np.diff(at(law.cdf, edges, law)[:, 0])
    assert masses.min() > -1e-7 and masses.sum() == approx(1, abs=1e-5)
    assert masses @ x == approx(mean, abs=5e-3 * np.sqrt(var))
    assert masses @ (x - mean) ** 2 == approx(var, rel=1e-2)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name != "labels"])  # which are by position
def test_the_density_is_the_slope_of_the_cdf_and_greatest_at_the_mode(name):
    law = example(name)
    x, step = np.array([first(law.quantile(q)) for q in LEVELS]), 0.05 * np.sqrt(first(law.var))
    rise = (at(law.cdf, x + step, law) - at(law.cdf, x - step, law))[:, 0]
    density = at(law.density, x, law)[:, 0]
    tolerance = 0.1 if law.method == "draws" else 0.02
    assert density == approx(rise if law.discrete else rise / (2 * step), rel=tolerance)
    assert law.method == "draws" or first(law.density(first(law.mode))) >= 0.999 * density.max()


def test_a_selection_has_the_summaries_of_its_elements(law):
    size = np.size(law.mean)
    last, x = law.select(np.arange(size) == size - 1), [first(law.quantile(q)) for q in LEVELS]
    assert (last.shape, last.method, last.discrete) == ((1,), law.method, law.discrete)
    found = [last.mean, last.var, last.mode, last.quantile(0.3)]
    whole = [law.mean, law.var, law.mode, law.quantile(0.3)]
    assert np.ravel(found) == approx(np.reshape(whole, (4, -1))[:, -1], nan_ok=True)
    assert at(last.cdf, x, last)[:, 0] == approx(at(law.cdf, x, law)[:, -1])
    assert at(last.density, x, last)[:, 0] == approx(at(law.density, x, law)[:, -1])
