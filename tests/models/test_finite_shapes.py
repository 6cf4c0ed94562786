"""Finite variables row by row, in groups, in trees and in loops, against sums written out in numpy."""

import itertools

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import gaussdsl

RNG = np.random.default_rng(0)


def enumerated(count, weight):
    """The log evidence and the marginals of some Bernoulli variables, and each joint value's probability."""
    values = np.array(list(itertools.product((0, 1), repeat=count)))
    weights = np.array([weight(each) for each in values])
    return np.log(weights.sum()), weights @ values / weights.sum(), values, weights / weights.sum()


def test_each_row_of_a_mixture_gets_its_class_probabilities():
    y, w, rates = RNG.poisson(4, 5000), np.array([0.5, 0.3, 0.2]), np.array([1, 4, 9])
    text = "z[i] ~ Categorical({low: 0.5, mid: 0.3, high: 0.2}); y[i] ~ Poisson(rate[z[i]])"
    post = gaussdsl.model(f"{text}; rate = {{high: 9, low: 1, mid: 4}}").run(y=y)
    joint = w * stats.poisson.pmf(y[:, None], rates)
    assert post.log_evidence == approx(np.log(joint.sum(axis=1)).sum())
    assert post["z"].params["p"] == approx(joint / joint.sum(axis=1, keepdims=True), abs=1e-14)


def test_a_chain_takes_its_labels_from_every_statement():
    start = "z[1] ~ Categorical({wet: 0.2, dry: 0.8}); z[t] ~ Categorical(A[z[t-1]]) for t in 2..2"
    post = gaussdsl.model(f"{start}; A = {{dry: {{dry: 0.9, wet: 0.1}}, wet: {{dry: 0.4, wet: 0.6}}}}").run()
    wet = list(post["z"].categories.labels).index("wet")
    assert post["z"].params["p"][:, wet] == approx([0.2, 0.8 * 0.1 + 0.2 * 0.6])


def test_classes_within_classes():
    g, y = np.array([1, 1, 2, 2, 2, 3, 1]), RNG.normal(0.5, 1, 7)
    text = "top ~ Bernoulli(0.4); c[j] ~ Bernoulli(0.2 + 0.6*top); z[i] ~ Bernoulli(0.1 + 0.7*c[g[i]])"

    def weight(x):
        top, c, z = x[0], x[1:4], x[4:]
        chances = np.r_[0.4, np.full(3, 0.2 + 0.6 * top), 0.1 + 0.7 * c[g - 1]]
        return (
            np.where(x, chances, 1 - chances).prod() * np.exp(-((y - z) ** 2) / 2).prod() / (2 * np.pi) ** 3.5
        )

    post = gaussdsl.model(f"{text}; y[i] ~ N(z[i], 1); agree[i] = z[i] == top").run(g=g, y=y)
    log_evidence, means, values, chances = enumerated(11, weight)
    assert post.log_evidence == approx(log_evidence)
    assert np.r_[post["top"].mean, post["c"].mean, post["z"].mean] == approx(means)
    assert (post["agree"].method, post["agree"].mean) == (
        "exact",
        approx(chances @ (values[:, 4:] == values[:, :1])),
    )


def test_crossed_plates_and_a_sum_over_a_few_elements():
    y = RNG.normal(1, 1, (4, 3))
    text = "a[i] ~ Bernoulli(0.3); b[j] ~ Bernoulli(0.6); y[i, j] ~ N(a[i] + b[j]*sum(b)/2, 1); n = sum(a)"

    def weight(x):
        chances = np.repeat([0.3, 0.6], [4, 3])
        return (
            np.where(x, chances, 1 - chances).prod()
            * stats.norm.pdf(y, x[:4, None] + x[4:] * x[4:].sum() / 2).prod()
        )

    post, (log_evidence, means, values, chances) = gaussdsl.model(text).run(y=y), enumerated(7, weight)
    assert (post.log_evidence, np.r_[post["a"].mean, post["b"].mean]) == (approx(log_evidence), approx(means))
    assert post["n"].density(np.arange(5.0)) == approx(np.bincount(values[:, :4].sum(axis=1), chances))


def test_a_finite_variable_picks_an_element_of_another():
    text = "z[i] ~ Bernoulli(i/5) for i in 1..4; k ~ DiscreteUniform(1, 4); y ~ Bernoulli(0.1 + 0.8*z[k])"
    likelihood = 0.1 + 0.8 * np.arange(1, 5) / 5
    assert gaussdsl.model(text).run(y=1)["k"].density(np.arange(1.0, 5)) == approx(
        likelihood / likelihood.sum()
    )


def test_a_network_of_scalars_with_far_too_many_joint_values_to_list():
    """Each is the parity of the two before it, with noise, so the pairs are a Markov chain."""
    links = [f"x{k} ~ Bernoulli(0.05 + 0.9*(x{k - 1} != x{k - 2}))" for k in range(2, 60)]
    post = gaussdsl.model(
        "\n".join(["x0 ~ Bernoulli(0.9); x1 ~ Bernoulli(0.8)", *links, "observe x59 = 1"])
    ).run()
    step = np.zeros((2, 2, 2, 2))
    for a, b, c in itertools.product((0, 1), repeat=3):
        step[a, b, b, c] = 0.95 if c == (a != b) else 0.05
    later = np.linalg.matrix_power(step.reshape(4, 4), 58) @ [0, 1, 0, 1]
    joint = np.outer([0.1, 0.9], [0.2, 0.8]) * later.reshape(2, 2)
    assert (post.log_evidence, post["x0"].mean) == approx((np.log(joint.sum()), joint[1].sum() / joint.sum()))


def test_a_parameter_may_leave_its_range_at_joint_values_that_cannot_occur():
    text = "n[i] ~ DiscreteUniform(0, 3); k[i] ~ Binomial(n[i], 0.5); y[i] ~ Binomial(n[i] - k[i], 0.8)"
    n = np.arange(4)
    joint = stats.binom.pmf(np.arange(4)[:, None], n, 0.4)
    assert gaussdsl.model(text).run(y=[0, 1, 2, 3])["n"].mean == approx(joint @ n / joint.sum(axis=1))


def test_a_value_that_a_point_mass_gives_did_not_come_from_a_density():
    post = gaussdsl.model("buys[i] ~ Bernoulli(0.3); y[i] ~ N(2*buys[i], buys[i])").run(y=[0, 1.5, 0, 3, 0])
    assert post["buys"].mean == approx([0, 1, 0, 1, 0])
    assert post.log_evidence == approx(3 * np.log(0.7) + np.log(0.3 * stats.norm.pdf([1.5, 3], 2)).sum())


def test_class_probabilities_are_averaged_over_integrated_parameters():
    y, psi, rate = (
        np.array([0, 3, 0, 2, 5, 0, 1, 0] * 2),
        np.linspace(0, 1, 401)[1:-1, None],
        np.linspace(0, 12, 601)[1:],
    )
    text = "psi ~ Beta(2, 2); rate ~ Gamma(3, 1); z[i] ~ Bernoulli(psi); y[i] ~ Poisson(z[i]*rate)"
    present = psi * stats.poisson.pmf(y[:, None, None], rate)
    either = present + (1 - psi) * (y == 0)[:, None, None]
    density = stats.beta.pdf(psi, 2, 2) * stats.gamma.pdf(rate, 3) * either.prod(axis=0)
    z = gaussdsl.model(text).run(y=y)["z"]
    assert (z.method, z.mean) == (
        "quadrature",
        approx((density * present / either).sum(axis=(1, 2)) / density.sum(), abs=2e-4),
    )


def test_a_probability_that_changes_faster_than_the_lattice_is_drawn():
    post = gaussdsl.model("x ~ N(0, sd=10); k ~ Binomial(12, 1/(1 + exp(-x))); end = abs(k - 6) == 6").prior()
    chance = stats.norm(0, 10).expect(lambda x: 2 / (1 + np.exp(-x)) ** 12, lb=-30)
    assert post["end"].mean == approx(chance, abs=0.008)


@pytest.mark.parametrize(
    "asked", ["total ~ Poisson(sum(z))", "c[1] = z[1]; c[t] = c[t-1] + z[t]; total = c[40]"]
)
def test_a_prediction_that_is_too_wide_to_sum_is_drawn_and_changes_nothing_else(asked):
    post = gaussdsl.model(f"z[t] ~ Bernoulli(0.3); y[t] ~ N(z[t], 1); {asked}; infer z, total").run(
        y=RNG.normal(size=40)
    )
    assert (post["z"].method, post["total"].method) == ("exact", "draws")
    assert post["total"].mean == approx(post["z"].mean.sum(), abs=0.08)


def test_a_switching_autoregression_is_forecast_by_draws():
    text = "z[1] ~ Bernoulli(0.5); z[t] ~ Bernoulli(0.1 + 0.8*z[t-1]); y[t] ~ N(z[t] + 0.5*y[t-1], 1)"
    post = gaussdsl.model(text).run(y=[*[1, 0, 2, 1] * 5, 3, np.nan, np.nan])
    first, second = post["z"].mean[-2:]
    assert post["y"].mean[-2:] == approx([first + 1.5, second + (first + 1.5) / 2], abs=0.02)


def test_the_prior_of_a_chain_with_no_start_is_given_its_first_value():
    model = gaussdsl.model("x[t] ~ Bernoulli(0.1 + 0.5*x[t-1])")
    assert model.prior(x=[1, 0, 0])["x"].mean == approx([1, 0.6, 0.4])
