"""Random small systems against the oracle, on each route and in each way of running the kernels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaussdsl.numeric.engine import accuracy, covariance, kernel, pattern, routes
from tests.numeric.engine.systems import check, random_system, random_terms

ROUTES = {
    "rotations": ({}, {}),
    "vectorised": ({}, {"batch_size": 16}),
    "pooled": ({}, {"tall": True, "batch_size": 2}),
    "cholesky": ({(routes, "WIDE"): 0, (pattern, "WIDE"): 2}, {"batch_size": 2}),
    "compiled": ({(kernel, "STARTUP"): 0}, {}),
    "compiled cholesky": ({(kernel, "STARTUP"): 0, (routes, "WIDE"): 0, (pattern, "WIDE"): 3}, {}),
    "covariance": ({(covariance, "SIDE"): 3}, {"process": True, "batch_size": 2}),
}


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=settings().max_examples // 4)
@given(seed=st.integers(0, 10**9), hard=st.booleans())
def test_a_random_system_matches_the_oracle(route, seed, hard):
    compare(route, seed, hard)


@pytest.mark.parametrize(
    ("route", "seed"),
    [
        pytest.param("covariance", 42, id="a variance that cancels in a singular process"),
        pytest.param("covariance", 46, id="a variance that nearly cancels"),
        pytest.param("covariance", 275, id="a vague mean of a process"),
        pytest.param("covariance", 838, id="singular noise beside a process"),
        pytest.param("covariance", 2790, id="an improper mean of a process"),
        pytest.param("covariance", 4466, id="exact rows that disagree by less than one rounding"),
        pytest.param("covariance", 6201, id="a perturbed copy that shares the error of its original"),
        pytest.param("covariance", 11198, id="a contradiction that magnified rounding could explain"),
        pytest.param("cholesky", 20953, id="a huge mean that is added and taken away"),
        pytest.param("cholesky", 1257, id="a repeated column that cancels"),
    ],
)
def test_a_system_at_the_edge_of_its_route(route, seed):
    compare(route, seed, True)


@pytest.mark.parametrize("augmented", [routes.MOST_AUGMENTED, 0], ids=["in a small system", "in a big one"])
@pytest.mark.parametrize("seed", [2840, 3956])
def test_an_answer_that_hangs_on_the_last_digit_of_a_singular_covariance_is_refused(
    seed, augmented, monkeypatch
):
    monkeypatch.setattr(routes, "MOST_AUGMENTED", augmented)
    with pytest.raises(accuracy.Inaccurate, match="its last digits decide the result"):
        compare("covariance", seed, True)


def compare(route, seed, hard):
    rng, (constants, options) = np.random.default_rng(seed), ROUTES[route]
    size, system = random_system(rng, hard=hard, **options)
    step = rng.integers(-1, 3, size) if seed % 2 else None
    with pytest.MonkeyPatch.context() as patch:
        for (module, name), value in ({(kernel, "STARTUP"): np.inf} | constants).items():
            patch.setattr(module, name, value)
        members = {0, options.get("batch_size", 1) - 1}
        check(size, system, random_terms(rng, 3, size, 1), 3, step, members, 1e-6 if hard else 1e-9)
