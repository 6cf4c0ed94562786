"""Fitted names in the coefficients of flat variables: fitted by REML, unless the evidence is unbounded."""

import numpy as np
import pytest
from scipy import linalg, optimize

import gaussdsl
from gaussdsl.errors import UnsolvableError

T = np.arange(30.0)
NOISE = np.random.default_rng(4).normal(size=30)
Y = 20 + np.convolve(NOISE, 0.5**T)[:30]
LEVEL = "a ~ Flat(); m[t] = a + 0*x[t]"
LINE = "a ~ Flat(); b ~ Flat(); m[t] = a + b*x[t]"


@pytest.mark.parametrize(("mean", "columns"), [(LEVEL, 1), (LINE, 2)])
def test_stationary_errors_match_generalised_least_squares(mean, columns):
    design = np.vander(T + 1990, columns, increasing=True)

    def deviance(rho):
        """Of REML, with the variance profiled out."""
        root = linalg.cholesky(linalg.toeplitz(rho**T) / (1 - rho**2), lower=True)
        r = np.linalg.qr(np.linalg.solve(root, np.column_stack([design, Y])))[1]
        logs, dof = np.log(np.diag(r) ** 2), len(Y) - columns
        return (
            2 * np.log(np.diag(root)).sum() + logs[:-1].sum() + dof * (logs[-1] + np.log(2 * np.pi / dof) + 1)
        )

    best = optimize.minimize_scalar(deviance, bounds=(-0.99, 0.99), options={"xatol": 1e-8})
    errors = "y[1] ~ N(m[1], q/(1 - rho^2)); y[t] ~ N(m[t] + rho*(y[t-1] - m[t-1]), q)"
    post = gaussdsl.model(f"{mean}; {errors}; fit q; fit rho in -1..1").run(y=Y, x=T + 1990)
    assert (post.fitted["rho"], post.log_evidence) == pytest.approx((best.x, -best.fun / 2), abs=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "b ~ Flat(); y[t] ~ N(b + k*(y[t-1] - b) + 0*x[t], 1); fit k",
        "b ~ Flat(); y[t] ~ N(b + k*(y[t-1] - b) + 0*x[t], 1); fit k in -1..1",
        "b ~ Flat(); y[i] ~ N(b*exp(-k*x[i]), 1); fit k",
        "b ~ Flat(); y[i] ~ N(b*x[i]/(k + x[i]), 1); fit k",
        "b ~ Flat(); y[i] ~ N(b*(k - 123.4)*x[i], 1); fit k",
        "a ~ Flat(); b ~ Flat(); y[i] ~ N(a + b*x[i]^k, 1); fit k",
    ],
)
def test_unbounded_evidence_is_refused(text):
    with pytest.raises(UnsolvableError, match=r"k cannot be fitted.*grows without bound"):
        gaussdsl.model(text).run(y=Y, x=T + 1)
    assert gaussdsl.model(text.replace("Flat()", "N(0, 100)")).run(y=Y[:8] * np.arange(1, 9) ** 0.3, x=T[1:9])


def test_a_coefficient_that_stays_fixed_bounds_the_evidence():
    post = gaussdsl.model("b ~ Flat(); y[i] ~ N(b*exp(-k*x[i]), 1e-6); fit k").run(
        x=T, y=8 * np.exp(-0.4 * T)
    )
    assert post.fitted["k"] == pytest.approx(0.4, rel=1e-5)
