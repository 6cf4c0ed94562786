"""Each family's declared tail index against the slope of its own density."""

import numpy as np
import pytest

from gaussdsl.families import DISTRIBUTIONS, NUMPY
from tests.families.examples import example

UNBOUNDED = [d for d in DISTRIBUTIONS.values() if not d.rank and d.bounds(**example(d))[1] == np.inf]


@pytest.mark.parametrize("family", UNBOUNDED, ids=lambda family: family.name)
def test_the_density_falls_as_declared(family):
    params = example(family)
    near, far = family.log_density(NUMPY, np.array([1e9, 1e10]), **params)
    measured, declared = (near - far) / np.log(10) - 1, family.tail_index(**params)
    if declared == np.inf:
        assert measured > 50 or family.name == "LogNormal"
    elif declared == 0:  # a power of log x
        assert 0 < measured < 1
    else:
        assert measured == pytest.approx(declared, abs=1e-3)
