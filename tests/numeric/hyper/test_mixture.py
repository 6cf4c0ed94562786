"""Mixtures over a lattice, against the compound distributions that have names."""

import numpy as np
import pytest
from scipy import stats

from gaussdsl.families import DISTRIBUTIONS, ClosedForm
from gaussdsl.numeric.hyper import LatticeMixture
from gaussdsl.numeric.hyper.quadrature import integrate
from gaussdsl.numeric.hyper.quadrature_density import IntegratedScalar

LEVELS = np.array([0.001, 0.025, 0.5, 0.8, 0.975])


def mixed(prior, family, params):
    lattice = integrate(lambda x: prior.logpdf(x[:, 0]), [IntegratedScalar("a", *prior.support())], 30)

    def law_at(points):
        return ClosedForm(DISTRIBUTIONS[family], params(points[:, 0]))

    return LatticeMixture(law_at(lattice.points), lattice, law_at)


@pytest.mark.parametrize("df", [1, 2, 3, 300])
def test_normals_make_a_student_t(df):
    law = mixed(stats.invgamma(df / 2, scale=df / 2), "N", lambda a: {"mean": 3.0, "var": a})
    truth, x = stats.t(df, 3), np.array([-4, 2.5, 30])
    assert law.quantile(LEVELS) == pytest.approx(truth.ppf(LEVELS), rel=1e-3, abs=1e-3)
    assert law.cdf(x) == pytest.approx(truth.cdf(x), abs=1e-7)
    assert law.sf(x) == pytest.approx(truth.sf(x), abs=1e-7)
    assert law.density(x) == pytest.approx(truth.pdf(x), abs=1e-7)
    assert law.mode == pytest.approx(3)
    assert law.mean == pytest.approx(3 if df > 1 else np.nan, nan_ok=True)
    assert law.var == pytest.approx(truth.var() if df > 2 else np.nan, nan_ok=True)


@pytest.mark.parametrize(("shape", "mode"), [(0.05, 0), (1, 0), (4, 0.75)])
def test_gammas_make_a_beta_prime(shape, mode):
    law, truth = (
        mixed(stats.gamma(3), "Gamma", lambda a: {"shape": shape, "rate": a}),
        stats.betaprime(shape, 3),
    )
    assert law.quantile(LEVELS[:-1]) == pytest.approx(truth.ppf(LEVELS[:-1]), abs=1e-3 * truth.std())
    assert law.quantile([0, 1]).tolist() == [0, np.inf]
    assert law.mode == pytest.approx(mode, abs=1e-3)


@pytest.mark.parametrize("scale", [0.1, 20, 2000])
def test_poissons_make_a_negative_binomial(scale):
    law = mixed(stats.gamma(3.3, scale=scale), "Poisson", lambda a: {"rate": a})
    truth = stats.nbinom(3.3, 1 / (1 + scale))
    assert law.discrete
    assert law.quantile(LEVELS) == pytest.approx(truth.ppf(LEVELS), abs=1e-3 * truth.std())
    assert truth.pmf(law.mode) == pytest.approx(truth.pmf(np.floor(2.3 * scale)), rel=1e-3)


def test_terms_narrower_than_the_lattice_still_give_smooth_quantiles():
    sds = np.array([[3, 0.3], [0.05, 0.001]])
    law = mixed(stats.norm(), "N", lambda a: {"mean": a[:, None, None], "var": sds**2})
    levels = LEVELS[:, None, None]
    assert law.shape == (2, 2)
    assert law.quantile(levels) == pytest.approx(stats.norm.ppf(levels, 0, np.hypot(1, sds)), abs=1e-3)


def test_more_elements_than_a_block_holds():
    means = 1e6 * np.arange(5_000)
    law = mixed(stats.invgamma(4, scale=4), "N", lambda a: {"mean": means, "var": a[:, None]})
    assert law.quantile(0.975) - means == pytest.approx(stats.t.ppf(0.975, 8), abs=1e-3)


def test_a_vector_is_mixed_element_by_element():
    vector = mixed(stats.gamma(5), "Dirichlet", lambda a: {"alpha": a[:, None] * [1, 2, 3]})
    first = mixed(stats.gamma(5), "Beta", lambda a: {"a": a, "b": 5 * a})
    assert vector.mean == pytest.approx([1 / 6, 2 / 6, 3 / 6])
    assert vector.quantile(0.9)[0] == pytest.approx(first.quantile(0.9))
