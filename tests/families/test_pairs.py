"""Each pair against prior times likelihood, both taken from scipy.stats and integrated numerically."""

import numpy as np
import pytest
from scipy import special, stats

from gaussdsl.families import CONJUGACIES, NUMPY, PAIRS, ClosedForm
from tests.families.examples import MATRIX, example


def log_scipy(law, x):
    """The log density of each value along the first axis."""
    frozen = law.to_scipy()
    if law.discrete:
        return frozen.logpmf(x)
    return frozen.logpdf(np.moveaxis(x, 0, -1) if law.family.name in SAMPLES_LAST else x)


SAMPLES_LAST = "Dirichlet", "Wishart", "InvWishart"


class Case:
    """A pair with a prior, some observations and one more to predict."""

    def __init__(self, pair):
        self.pair, self.prior = pair, ClosedForm(pair.prior, example(pair.prior))
        self.c = 1.7 if pair.multiplier else 1
        self.other = {name: example(pair.child)[name] for name in pair.others}
        self.other |= {name: self.prior.params.get(value, value) for name, value in pair.fixed.items()}
        if pair.prior.rank == 2:
            self.other["mean"] = MATRIX[0]
        self.extra = {"categories": self.prior.shape[0]} if pair.tally else {}
        rng = np.random.default_rng(3)
        theta = self.prior.draw(rng, 1)[0]
        if pair.prior.rank == 2:
            values = rng.multivariate_normal(self.other["mean"], self.argument(theta), 4)
        else:
            values = ClosedForm(pair.child, {**self.other, pair.parameter: self.argument(theta)}).draw(rng, 4)
        self.y, self.new = values[: 1 if pair.single else 3], values[3]

    def argument(self, theta):
        power = self.pair.power
        if self.pair.prior.rank == 2:
            return self.c * np.linalg.matrix_power(theta, power)
        if self.pair.complement:
            return 1 - theta
        return self.c * theta ** (power / self.other[self.pair.root] if self.pair.root else power)

    def log_likelihood(self, y, theta):
        """Of one observation, for each theta along the first axis."""
        value = self.argument(theta)
        if self.pair.prior.rank == 2:
            error = y - self.other["mean"]
            return -(np.linalg.solve(value, error) @ error + np.linalg.slogdet(2 * np.pi * value)[1]) / 2
        if self.pair.prior.rank == 1:
            counts = np.eye(value.shape[-1])[int(y) - 1] if self.pair.tally else y
            return stats.multinomial.logpmf(counts, counts.sum(), value)
        return log_scipy(ClosedForm(self.pair.child, {**self.other, self.pair.parameter: value}), y)

    def nodes(self):
        """Values of theta and their prior weights, and how far the rule can be trusted."""
        family, frozen = self.prior.family, self.prior.to_scipy()
        if family.rank == 2:
            return frozen.rvs(30_000, random_state=0), np.full(30_000, 1 / 30_000), 0.03
        if family.rank == 1:
            return *simplex_rule(self.prior.params["alpha"]), 1e-9
        if family.discrete:
            theta = np.arange(self.prior.bounds[0], self.prior.bounds[1] + 1)
            return theta, frozen.pmf(theta), 1e-9
        edges = frozen.ppf(special.expit(np.linspace(-32, 32, 100)))
        kinks = np.clip(np.append(self.y, self.new) / self.c, edges[0], edges[-1])
        edges = np.unique(np.append(edges, kinks))
        t, w = np.polynomial.legendre.leggauss(20)
        half = np.diff(edges)[:, None] / 2
        theta = (edges[:-1, None] + half * (1 + t)).ravel()
        return theta, (half * w).ravel() * frozen.pdf(theta), 1e-8

    def solve(self, prior, y):
        pair = self.pair
        terms = pair.statistics(NUMPY, y, self.c, **self.other, **self.extra)
        totals = tuple(
            getattr(np, how)(t, axis=0) for how, t in zip(pair.conjugacy.combine, terms, strict=True)
        )
        base = pair.log_base(NUMPY, y, self.c, **self.other).sum()
        evidence = pair.conjugacy.log_evidence(NUMPY, prior, totals) + base
        return ClosedForm(*pair.conjugacy.update(NUMPY, prior, totals)), evidence


def simplex_rule(alpha):
    """Gauss-Jacobi nodes for each break of the stick."""
    theta, left, weights = np.empty((1, 0)), np.ones(1), np.ones(1)
    for k in range(len(alpha) - 1):
        t, w = special.roots_jacobi(40, alpha[k + 1 :].sum() - 1, alpha[k] - 1)
        theta = np.column_stack([theta.repeat(40, axis=0), np.outer(left, (1 + t) / 2).ravel()])
        left, weights = np.outer(left, (1 - t) / 2).ravel(), np.outer(weights, w / w.sum()).ravel()
    return np.column_stack([theta, left]), weights


@pytest.fixture(scope="module", params=PAIRS, ids=repr)
def case(request):
    return Case(request.param)


def test_posterior_predictive_and_evidence_match_integration(case):
    posterior, log_evidence = case.solve(case.prior.params, case.y)
    theta, weights, tolerance = case.nodes()
    weights = weights * np.exp(sum(case.log_likelihood(y, theta) for y in case.y))
    assert np.exp(log_evidence) == pytest.approx(weights.sum(), rel=tolerance, abs=0)

    weights /= weights.sum()
    if posterior.family.name == "VonMises":
        assert posterior.mean == pytest.approx(np.angle(weights @ np.exp(1j * theta)), rel=tolerance)
    else:
        error = (np.tensordot(weights, theta, 1) - posterior.mean) / np.sqrt(posterior.var)
        assert np.abs(error).max() < 10 * tolerance

    family, params = case.pair.predictive(NUMPY, posterior.params, case.c, **case.other)
    expected = weights @ np.exp(case.log_likelihood(case.new, theta))
    assert np.exp(family.log_density(NUMPY, case.new, **params)) == pytest.approx(
        expected, rel=tolerance, abs=0
    )


def test_bayes_rule_holds_at_each_theta(case):
    """Exact for matrices too, where integration is only by draws."""
    posterior, log_evidence = case.solve(case.prior.params, case.y)
    theta = posterior.draw(np.random.default_rng(0), 5)
    joint = log_scipy(case.prior, theta) + sum(case.log_likelihood(y, theta) for y in case.y)
    assert joint - log_evidence == pytest.approx(log_scipy(posterior, theta), abs=1e-9)


@pytest.mark.parametrize("pair", [pair for pair in PAIRS if not pair.single], ids=repr)
def test_one_at_a_time_equals_all_at_once(pair):
    case = Case(pair)
    params, log_evidence = case.prior.params, 0
    for y in case.y:
        family, predictive = pair.predictive(NUMPY, params, case.c, **case.other)
        log_evidence += family.log_density(NUMPY, y, **predictive)
        params = case.solve(params, y[None])[0].params
    posterior, expected = case.solve(case.prior.params, case.y)
    assert log_evidence == pytest.approx(expected, abs=1e-10)
    for name, value in posterior.params.items():
        np.testing.assert_allclose(params[name], value, rtol=1e-10)


def test_an_improper_prior_counts_its_bare_kernel():
    beta = CONJUGACIES["Beta"].log_evidence(NUMPY, {"a": 0, "b": 0}, (2, 3))
    gamma = CONJUGACIES["Gamma"].log_evidence(NUMPY, {"shape": 0, "rate": 0}, (3, 2))
    assert np.exp([beta, gamma]) == pytest.approx([1 / 12, 2 / 8])


def test_a_very_sure_prior_gives_the_likelihood_at_its_mean():
    beta = CONJUGACIES["Beta"].log_evidence(NUMPY, {"a": 1e15, "b": 3e15}, (2, 3))
    gamma = CONJUGACIES["Gamma"].log_evidence(NUMPY, {"shape": 2e15, "rate": 1e15}, (3, 5))
    assert np.exp([beta, gamma]) == pytest.approx([0.25**2 * 0.75**3, 2**3 * np.exp(-10)], rel=1e-12)
