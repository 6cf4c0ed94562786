"""A few finite variables above exact blocks, against loops over their values with scipy and dense algebra."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy import special, stats

import gaussdsl
from gaussdsl.data import table
from gaussdsl.errors import GaussError

RNG = np.random.default_rng(14)
T = np.arange(1, 25)
COUNTS = RNG.poisson(np.where(T > 9, 1, 4)).astype(float)
SERIES = RNG.normal(np.where(T > 9, 1.5, 0), np.where(T > 9, 2, 1))


def run(text, **data):
    return gaussdsl.model(text).run(**data)


def weights_of(post, logs):
    """From each value's log joint probability with the data, whose sum must be the evidence."""
    assert post.log_evidence == pytest.approx(special.logsumexp(logs), abs=1e-9)
    return special.softmax(logs)


def assert_mixture(found, weights, laws):
    assert found.method == "exact"
    mean = weights @ [law.mean() for law in laws]
    assert found.mean == pytest.approx(mean, rel=1e-9)
    assert found.var == pytest.approx(
        weights @ [law.var() + (law.mean() - mean) ** 2 for law in laws], rel=1e-9
    )
    for level in (0.025, 0.975):
        assert weights @ [law.cdf(found.quantile(level)) for law in laws] == pytest.approx(level, abs=1e-9)


def gamma_poisson(y):
    """The log evidence and the posterior of a rate with the prior Gamma(2, 1)."""
    shape, rate = 2 + y.sum(), 1 + len(y)
    log = special.gammaln(shape) - shape * np.log(rate) - special.gammaln(y + 1).sum()
    return log, stats.gamma(shape, scale=1 / rate)


def normal_inverse_gamma(y, x, v):
    """For y ~ N(x b, s2), b ~ N(0, v s2), s2 ~ InvGamma(3, 2): the log evidence, and the two posteriors."""
    spread = np.eye(len(y)) + x @ np.diag(v) @ x.T
    gain = np.diag(v) @ x.T @ np.linalg.inv(spread)
    shape, scale = 3 + len(y) / 2, 2 + y @ np.linalg.solve(spread, y) / 2
    widths = np.sqrt(scale / shape * np.diag(np.diag(v) - gain @ x @ np.diag(v)))
    log = stats.multivariate_t(shape=spread * 2 / 3, df=6).logpdf(y)
    return log, (2 * shape, gain @ y, widths), stats.invgamma(shape, scale=scale)


# Mixtures of conjugate priors, against the two models that they mix

PAIRS = [
    ("Beta(a[z], 3)", "Bernoulli(theta)", [1, 0, 1]),
    ("Beta(a[z], 3)", "Binomial(5, 1 - theta)", [1, 4]),
    ("Beta(a[z], 3)", "Geometric(theta)", [1, 4]),
    ("Beta(a[z], 3)", "NegBinomial(2, theta)", [1, 4]),
    ("Dirichlet([a[z], 1, 2])", "Categorical(theta)", [1, 3, 1]),
    ("Dirichlet([a[z], 1, 2])", "Multinomial(3, theta)", [[1, 2, 0]]),
    *product(["Gamma(a[z], 2)"], ["Poisson(2*theta)", "Exponential(theta)", "Gamma(2, theta)"], [[1, 4]]),
    *product(["Gamma(a[z], 2)"], ["InvGamma(2, theta)", "Pareto(1, theta)", "N(1, 1/theta)"], [[1.5, 4]]),
    *product(["InvGamma(a[z], 2)"], ["Weibull(2, sqrt(theta))", "Exponential(1/theta)"], [[1.5, 4]]),
    *product(["InvGamma(a[z], 2)"], ["LogNormal(0, var=theta)", "HalfNormal(var=theta)"], [[1.5, 4]]),
    ("Pareto(a[z], 3)", "Uniform(0, theta)", [1.5, 5]),
    ("VonMises(a[z] - 5, 2)", "VonMises(theta, 3)", [0.5, -0.2]),
    ("BetaBinomial(20, a[z], 3)", "Hypergeometric(20, theta, 6)", 2),
    ("InvWishart(a[z], eye(2))", "MVN([0, 0], theta)", [[1, 2], [0.5, -1]]),
    ("Wishart(a[z], eye(2))", "MVN([0, 0], prec=theta)", [[1, 2], [0.5, -1]]),
    ("N(a[z], 2)", "N(theta, 1)", [5, 4]),
]  # fmt: skip


@pytest.mark.parametrize(("prior", "child", "y"), PAIRS, ids=[f"{a} {b}" for a, b, _ in PAIRS])
def test_a_mixture_of_conjugate_priors_reweights_their_posteriors(prior, child, y):
    text = f"a = [4, 7]; theta ~ {prior}; y{'[i]' * (np.ndim(y) > 0)} ~ {child}"
    post, given = (
        run(f"z ~ Categorical([0.3, 0.7]); {text}", y=y),
        [run(f"z = {k}; {text}", y=y) for k in (1, 2)],
    )
    weights = weights_of(post, np.log([0.3, 0.7]) + [each.log_evidence for each in given])
    assert post["z"].params["p"] == pytest.approx(weights, rel=1e-9)
    assert post["theta"].method == "exact"
    assert post["theta"].mean == pytest.approx(
        sum(w * each["theta"].mean for w, each in zip(weights, given, strict=True)), rel=1e-9
    )
    if not np.ndim(post["theta"].mean) and "Binomial(20" not in prior:
        upper = post["theta"].quantile(0.9)
        assert weights @ [each["theta"].cdf(upper) for each in given] == pytest.approx(0.9, abs=1e-9)


# Change points

RATES = {
    "indicators": "a ~ Gamma(2, 1); b ~ Gamma(2, 1); y[t] ~ Poisson(a*(t <= last) + b*(last < t))",
    "complement": "a ~ Gamma(2, 1); b ~ Gamma(2, 1); u[t] = t > last; y[t] ~ Poisson((1 - u[t])*a + u[t]*b)",
    "written vector": "a ~ Gamma(2, 1); b ~ Gamma(2, 1); r = [a, b]; y[t] ~ Poisson(r[1 + (t > last)])",
    "array": "r[k] ~ Gamma(2, 1); y[t] ~ Poisson(r[1 + (t > last)]); a = r[1]; b = r[2]",
}


@pytest.mark.parametrize("text", RATES.values(), ids=RATES)
def test_a_change_in_a_rate_with_a_missing_count(text):
    y = np.where(T == 10, np.nan, COUNTS)
    post = run(f"last ~ DiscreteUniform(1, 23); {text}", y=y)
    sides = [[gamma_poisson(y[(T != 10) & side]) for side in (last >= T, last < T)] for last in T[:-1]]
    weights = weights_of(post, [early[0] + late[0] - np.log(23) for early, late in sides])
    assert post["last"].params["p"] == pytest.approx(weights, abs=1e-12)
    for k, name in enumerate("ab"):
        assert_mixture(post[name], weights, [each[k][1] for each in sides])
    expected = weights @ [each[int(last < 10)][1].mean() for last, each in enumerate(sides, 1)]
    assert (post["y"].method, post["y"].mean[9]) == ("exact", pytest.approx(expected, rel=1e-9))
    assert post.draws(4000, seed=1)["y"][:, 9].mean() == pytest.approx(expected, abs=0.15)


def test_two_changes_are_in_the_order_that_their_priors_give():
    text = "c ~ DiscreteUniform(1, 22); d ~ DiscreteUniform(c + 1, 23)"
    text += "; u ~ Gamma(2, 1); v ~ Gamma(2, 1); w ~ Gamma(2, 1)"
    post = run(f"{text}; y[t] ~ Poisson(u*(t <= c) + v*(c < t <= d) + w*(t > d))", y=COUNTS)
    cuts = list(combinations(range(1, 24), 2))
    pieces = [list(map(gamma_poisson, np.split(COUNTS, cut))) for cut in cuts]
    logs = [
        sum(log for log, _ in each) - np.log(22 * (23 - c)) for (c, _), each in zip(cuts, pieces, strict=True)
    ]
    assert_mixture(post["v"], weights_of(post, logs), [each[1][1] for each in pieces])


def test_the_rate_at_each_time_is_an_exact_mixture():
    text = "last ~ DiscreteUniform(1, 23); a ~ Gamma(2, 1); b ~ Gamma(2, 1)"
    post = run(f"{text}; r[t] = a*(t <= last) + b*(t > last); y[t] ~ Poisson(r[t])", y=COUNTS)
    laws = [gamma_poisson(COUNTS[:last] if last >= 10 else COUNTS[last:])[1] for last in T[:-1]]
    assert_mixture(post["r"][10], post["last"].params["p"], laws)


def test_a_change_point_with_thousands_of_values_is_still_enumerated():
    text = "last ~ DiscreteUniform(1, 5000); a ~ Gamma(2, 1); b ~ Gamma(2, 1)"
    post = run(f"{text}; y[t] ~ Poisson(a*(200*t <= last) + b*(200*t > last))", y=COUNTS)
    assert post["a"].method == "exact"


def test_rates_that_add_up_are_not_taken_for_branches():
    text = "last ~ DiscreteUniform(8, 10); a ~ Gamma(2, 1); b ~ Gamma(2, 1)"
    post = run(f"{text}; y[t] ~ Poisson(a*(t <= last) + b*(t >= last))", y=COUNTS)
    assert post["a"].method == "quadrature"


def changes_in_scale(post, v):
    """The weights of the change points 2..22, and the solutions on either side of each."""
    splits = (np.split(SERIES, [last]) for last in range(2, 23))
    sides = [[normal_inverse_gamma(y, np.ones((len(y), 1)), [v]) for y in split] for split in splits]
    return weights_of(post, [early[0] + late[0] - np.log(21) for early, late in sides]), sides


def test_a_change_in_the_mean_and_the_variance():
    text = (
        "last ~ DiscreteUniform(2, 22); s2[k] ~ InvGamma(3, 2); mu[k] ~ N(0, 4*s2[k]); z[t] = 1 + (t > last)"
    )
    post = run(f"{text}; y[t] ~ N(mu[z[t]], s2[z[t]])", y=SERIES)
    weights, sides = changes_in_scale(post, 4)
    assert_mixture(post["s2"][2], weights, [late[2] for _, late in sides])
    assert_mixture(
        post["mu"][1], weights, [stats.t(df, *loc, *scale) for (_, (df, loc, scale), _), _ in sides]
    )
    drawn = post.draws(4000, seed=1)
    likeliest = drawn["last"] == 2 + weights.argmax()
    assert drawn["s2"][likeliest, 1].mean() == pytest.approx(sides[weights.argmax()][1][2].mean(), rel=0.05)


@pytest.mark.parametrize("variance", ["s2[1 + (t > last)]", "s2[1]*(t <= last) + s2[2]*(t > last)"])
def test_a_change_in_the_variance(variance):
    post = run(f"last ~ DiscreteUniform(2, 22); s2[k] ~ InvGamma(3, 2); y[t] ~ N(0, {variance})", y=SERIES)
    weights, sides = changes_in_scale(post, 0)
    assert_mixture(post["s2"][1], weights, [early[2] for early, _ in sides])


def test_flat_means_need_only_be_determined_at_possible_values():
    text = "c ~ DiscreteUniform(1, 22); d ~ DiscreteUniform(c + 1, 23); mu[k] ~ Flat()"
    post = run(f"{text}; y[t] ~ N(mu[1 + (t > c) + (t > d)], 1)", y=SERIES)
    logs, laws = [], []
    for c, d in combinations(range(1, 24), 2):
        pieces = np.split(SERIES, [c, d])
        own = (stats.norm.logpdf(y, y.mean()).sum() + np.log(2 * np.pi / len(y)) / 2 for y in pieces)
        logs.append(sum(own) - np.log(22 * (23 - c)))
        laws.append(stats.norm(pieces[1].mean(), (d - c) ** -0.5))
    assert_mixture(post["mu"][2], weights_of(post, logs), laws)


def test_a_level_shift_in_a_gaussian_chain():
    text = (
        "at ~ DiscreteUniform(2, 24); x[1] ~ N(0, 4); x[t] ~ N(x[t-1], 0.1 + 9*(t == at)); y[t] ~ N(x[t], 1)"
    )
    post, logs, laws = run(text, y=SERIES), [], []
    for at in T[1:]:
        variances = np.cumsum(np.where(T == 1, 4, 0.1 + 9 * (at == T)))
        cov = np.minimum.outer(variances, variances)
        gain = np.linalg.solve(cov + np.eye(24), cov[11])
        logs.append(stats.multivariate_normal(cov=cov + np.eye(24)).logpdf(SERIES) - np.log(23))
        laws.append(stats.norm(gain @ SERIES, np.sqrt(cov[11, 11] - gain @ cov[11])))
    assert_mixture(post["x"][12], weights_of(post, logs), laws)


def test_a_subscript_is_followed_when_its_values_are_solved_one_at_a_time():
    text = "last ~ DiscreteUniform(8, 11); mu[k] ~ N(0, 4); y[t] ~ N(mu[1 + (t > last)], v)"
    post = run(f"v ~ Uniform(1, 4); {text}", y=SERIES)
    nodes, areas = np.polynomial.legendre.leggauss(20)
    logs = np.empty((4, 20))
    for k, j in np.ndindex(logs.shape):
        cov = 4 * np.equal.outer(8 + k < T, 8 + k < T) + (2.5 + 1.5 * nodes[j]) * np.eye(24)
        logs[k, j] = stats.multivariate_normal(cov=cov).logpdf(SERIES) + np.log(areas[j] / 8)
    assert post["last"].params["p"] == pytest.approx(special.softmax(logs).sum(axis=1), abs=1e-4)


# Point nulls, and spike and slab


@pytest.mark.parametrize("chance", ["z*theta + (1 - z)*0.5", "[0.5, theta][z + 1]"])
def test_a_point_null_on_a_probability(chance):
    post = run(f"z ~ Bernoulli(0.4); theta ~ Beta(2, 2); k ~ Binomial(20, {chance})", k=15)
    weights = weights_of(
        post, np.log([0.6 * stats.binom.pmf(15, 20, 0.5), 0.4 * stats.betabinom.pmf(15, 20, 2, 2)])
    )
    assert_mixture(post["theta"], weights, [stats.beta(2, 2), stats.beta(17, 7)])


def test_a_multiple_of_a_mixture_is_exact_with_its_point_mass():
    text = "z ~ Bernoulli(0.5); theta ~ Beta(1, 1); p = z*theta + (1 - z)*0.5; k ~ Binomial(20, p)"
    post = run(f"{text}; loss = 1 - 2*p", k=14)
    null = weights_of(post, np.log([stats.binom.pmf(14, 20, 0.5) / 2, 1 / 42]))[0]
    assert (post["p"].method, post["loss"].method) == ("exact", "exact")
    assert post["p"].cdf(0.5) == pytest.approx(null + (1 - null) * stats.beta.cdf(0.5, 15, 7), rel=1e-9)
    assert post["p"].quantile(0.2) == 0.5
    assert post["loss"].quantile(0.1) == pytest.approx(
        1 - 2 * stats.beta.isf(0.1 / (1 - null), 15, 7), rel=1e-9
    )


def test_spike_and_slab_with_a_conjugate_scale_and_inclusion_probability():
    x = np.random.default_rng(1).normal(size=(24, 6))
    y = x[:, 0] + SERIES / 2
    text = (
        "w ~ Beta(1, 1); z[k] ~ Bernoulli(w); s2 ~ InvGamma(3, 2); b[k] ~ N(0, 4*z[k]*s2); y ~ N(X @ b, s2)"
    )
    post, states = run(text, X=x, y=y), np.array(list(product([0, 1], repeat=6)))
    solved, sizes = [normal_inverse_gamma(y, x, 4 * z) for z in states], states.sum(axis=1)
    weights = weights_of(post, special.betaln(1 + sizes, 7 - sizes) + [each[0] for each in solved])
    assert post["z"].mean == pytest.approx(weights @ states, rel=1e-9)
    assert post["b"].mean == pytest.approx(weights @ [each[1][1] for each in solved], rel=1e-9)
    assert_mixture(post["w"], weights, [stats.beta(1 + size, 7 - size) for size in sizes])
    assert_mixture(post["s2"], weights, [each[2] for each in solved])


def test_a_point_mass_at_the_data_outweighs_any_density():
    post = run("z ~ Bernoulli(0.9); y ~ N(0, z)", y=0)
    assert (post["z"].mean, post.log_evidence) == (0, pytest.approx(np.log(0.1)))


# Values that are left out


def test_a_parameter_may_leave_its_range_where_the_data_rules_the_value_out():
    post = run(
        "n ~ DiscreteUniform(1, 300); p ~ Beta(1, 1); a ~ Binomial(n, p); b ~ Binomial(n - a, p)", a=60, b=25
    )
    n = np.arange(85, 301)
    logs = np.log(special.comb(n, 60) * special.comb(n - 60, 25) / 300) + special.betaln(86, 2 * n - 144)
    assert post["n"].mean == pytest.approx(weights_of(post, logs) @ n, rel=1e-9)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("k ~ DiscreteUniform(0, 3); y[i] ~ Exponential(k)", "must be positive, not 0, where k = 0"),
        ("k ~ Binomial(12, 0.1); y[i] ~ Bernoulli(k/10)", "not 1.1, where k = 11"),
        ("k ~ Binomial(12, 0.1); s ~ HalfNormal(sd=1); y[i] ~ N(s, 10.5 - k)", "where k = 11"),
        (
            "k ~ DiscreteUniform(1, 2); r[j] ~ Gamma(0, 0); y[t] ~ Poisson(r[1 + (t > k)])",
            "improper.*where k = 2",
        ),
        ("k ~ Bernoulli(0.5); r ~ Gamma(k, k); y[t] ~ Poisson(r)", "a prior is improper, where k = 0"),
        ("k ~ Bernoulli(0.5); b ~ Flat(); y[t] ~ N(k*b, 1); infer k", "does not determine b"),
    ],
)
def test_a_possible_value_at_which_the_model_fails_is_refused(text, words):
    with pytest.raises(GaussError, match=words):
        run(text, y=[1, 1])


# Missing classes

CLASSES = "w ~ Dirichlet(1); c[i] ~ Categorical(w); r[k] ~ Gamma(2, 1); y[i] ~ Poisson(r[c[i]])"
LABELS = np.where(T > 9, "low", "high")


def test_new_rows_are_sorted_into_classes_by_what_they_give():
    found, logs = run(CLASSES, c=LABELS, y=COUNTS).predict(y=[2, 5]), []
    for new in product(["high", "low"], repeat=2):
        c, y = np.append(LABELS, new), np.append(COUNTS, [2, 5])
        rates = sum(gamma_poisson(y[c == label])[0] for label in ("high", "low"))
        logs.append(rates + special.betaln(1 + sum(c == "high"), 1 + sum(c == "low")))
    weights = weights_of(found, logs).reshape(2, 2)
    assert found["c"].params["p"] == pytest.approx(
        np.array([weights.sum(axis=1), weights.sum(axis=0)]), rel=1e-9
    )


def test_many_new_rows_that_give_nothing_are_drawn():
    post = run(CLASSES, c=LABELS, y=COUNTS)
    assert post.predict(30)["y"].mean == pytest.approx(post["w"].mean @ post["r"].mean, abs=0.05)


def test_gaps_in_an_observed_markov_chain():
    s = [1, 1, 2, None, 2, 2, 1, None, None, 1, 2]
    post, logs = run("A[k] ~ Dirichlet([1, 1]); s[t] ~ Categorical(A[s[t-1]])", s=s), []
    for a, b, c in product([1, 2], repeat=3):
        path, counts = np.array([*s[:3], a, *s[4:7], b, c, *s[9:]]) - 1, np.ones((2, 2))
        np.add.at(counts, (path[:-1], path[1:]), 1)
        logs.append(special.betaln(*counts.T).sum())
    assert post["s"].mean[3] == pytest.approx(1 + weights_of(post, logs)[4:].sum(), rel=1e-9)


def test_an_array_takes_its_labels_from_the_hidden_variable_that_picks_from_it():
    post = run("z ~ Categorical({low: 0.2, high: 0.8}); mu[k] ~ N(0, 1); y ~ N(mu[z], 1)", y=2)
    assert (post["mu"]["low"].mean, post["mu"]["high"].mean) == pytest.approx((0.2, 0.8))


# The other commands

SWITCHES = {
    "counts": ("z ~ Bernoulli(0.5); r ~ Gamma(2, 1); y[i] ~ Poisson(z*r + (1 - z)*2)", "r"),
    "variances": ("z ~ Bernoulli(0.5); v ~ InvGamma(3, 2); y[i] ~ N(2, z*v + (1 - z)*2)", "v"),
    "spike": ("z ~ Bernoulli(0.5); v ~ InvGamma(3, 2); m ~ N(2, z*v); y[i] ~ N(m, v)", "m"),
}


@pytest.mark.parametrize(("text", "name"), SWITCHES.values(), ids=SWITCHES)
def test_batches_saved_files_streams_and_steps_agree_with_one_run(text, name, tmp_path, monkeypatch):
    y = np.random.default_rng(2).poisson(2, 1200)
    whole, first = run(text, y=y), run(text, y=y[:8])
    first.save(tmp_path / "first.saved")
    np.savetxt(tmp_path / "y.csv", y, "%d", header="y", comments="")
    monkeypatch.setattr(table, "BATCH_ROWS", 250)
    streamed = gaussdsl.model(text).run(tmp_path / "y.csv")
    for other in (first.update(y=y[8:]), gaussdsl.resume(tmp_path / "first.saved").update(y=y[8:]), streamed):
        assert (other.log_evidence, other[name].mean) == pytest.approx((whole.log_evidence, whole[name].mean))
    assert first.steps["z"].mean[[0, 5]] == pytest.approx([0.5, run(text, y=y[:5])["z"].mean])
    assert len(gaussdsl.model(text).simulate(n=5, seed=1)["y"]) == 5
