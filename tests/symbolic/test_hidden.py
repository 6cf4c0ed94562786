"""Hidden finite arrays: a class for each row or group, and chains."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

import gaussdsl
from gaussdsl.symbolic.document import terms_of
from tests.symbolic.marking import assert_true, marked
from tests.symbolic.plugging import close, plugged
from tests.symbolic.test_printing import assert_reads_back

Y, COUNTS, BITS = [0.3, 2.5, 1.1, -0.4], [0, 3, 0, 1], [[1, 0, 1], [0, 0, 0]]
VALUES = {
    **{"w": [0.3, 0.7], "mu": [0, 2], "v": [1, 0.5], "A": [[0.9, 0.1], [0.4, 0.6]], "s2": 1.5},
    **{"p": 0.4, "q": 0.7, "r": 0.2, "rate": 2.5, "x": [0.5, -1, 2, 1], "g": [1, 2, 2, 1]},
    **{"B": [[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]], "Q": [[0.2, 0.7, 0.4], [0.9, 0.5, 0.1]]},
    **{"M": [[0, 1], [2, -1]], "S": [[2, 0.5], [0.5, 1]]},
}
CLASSES = "z[i] ~ Categorical(w); "
ROWS = [
    (CLASSES + "y[i] ~ N(mu[z[i]], v[z[i]])", {"y": Y}),
    (CLASSES + "y[i] ~ N(mu[z[i]], s2); c[i] ~ Categorical(B[z[i]])", {"y": Y, "c": [1, np.nan, 3, 2]}),
    (CLASSES + "y[i] ~ MVN(M[z[i]], S)", {"y": [[0, 1], [2, 0.5], [1, 1]]}),
    (CLASSES + "y[i] ~ Multinomial(4, B[z[i]])", {"y": [[1, 1, 2], [4, 0, 0]]}),
    (CLASSES + "y[i, j] ~ Bernoulli(Q[z[i], j])", {"y": BITS}),
    (CLASSES + "y[i] ~ N(mu[z[i]], s2); u[i] ~ Poisson(v[z[i]]); infer z, u", {"y": Y}),
    ("z[j] ~ Categorical(w); y[i] ~ N(mu[z[g[i]]]*x[i], s2)", {"y": Y}),
    ("z[i] ~ Bernoulli(p); y[i] ~ Poisson(rate*z[i])", {"y": COUNTS}),
    ("z[i] ~ Bernoulli(1/(1 + exp(x[i]))); y[i] ~ Uniform(-1, 1 + 2*z[i])", {"y": Y}),
    ("z[j] ~ Bernoulli(q); y[j, t] ~ Bernoulli(p*z[j])", {"y": BITS}),
    ("z[i] ~ Binomial(4, q); y[i] ~ Binomial(z[i], p)", {"y": COUNTS}),
    (
        'z[i] ~ Categorical({b: 0.3, a: 0.7}); m = {a: 1, b: 2}; y[i] ~ N(m[z[i]], 1 + (z[i] == "a"))',
        {"y": Y},
    ),
    ("p ~ Beta(2, 2); z[i] ~ Bernoulli(p); y[i] ~ Poisson(rate*z[i])", {"y": COUNTS}),
    ("fit p; z[i] ~ Bernoulli(p); y[i] ~ Poisson(rate*z[i])", {"y": COUNTS}),
]
CHAIN = "z[1] ~ Categorical(w); z[t] ~ Categorical(A[z[t-1]]); "
HMM = CHAIN + "y[t] ~ N(mu[z[t]], s2)"
SWITCH = "z[1] ~ Bernoulli(p); z[t] ~ Bernoulli(q*z[t-1] + r*(1 - z[t-1])); "
CHAINS = [
    (HMM, {"y": Y}),
    (HMM + "; c[t] ~ Categorical(B[z[t]])", {"y": [0.3, np.nan, 1.1], "c": [1, 3, np.nan]}),
    (CHAIN.replace("z[1]", "z[0]") + "y[t] ~ N(mu[z[t]] - mu[z[t-1]], s2)", {"y": Y[:3]}),
    (CHAIN + "y[t] ~ N(mu[z[t]] + r*y[t-1], s2)", {"y": Y}),
    (CHAIN + "y[1] ~ N(0, v[z[1]]); y[t] ~ N(mu[z[t]] + r*y[t-1], s2)", {"y": Y}),
    (CHAIN + "y[t] ~ N(mu[z[t]] + r*y[t-1] + p*y[t-2], s2)", {"y": [*Y, 1]}),
    (CHAIN + "y[i] ~ N(mu[z[h[i]]], s2)", {"y": Y, "h": [1, 3, 2, 3]}),
    (HMM.replace("z[1]", "z[0]"), {"y": Y[:3]}),
    (SWITCH + "y[t] ~ Poisson(rate*z[t])", {"y": COUNTS}),
    ("z[1] ~ Bernoulli(p); z[t] ~ Bernoulli(1/(1 + exp(x[t] + z[t-1]))); y[t] ~ N(z[t], s2)", {"y": Y}),
    ("z[1] ~ Bernoulli(p); z[t] ~ Bernoulli(1/(1 + exp(y[t-1] + z[t-1]))); y[t] ~ N(z[t], s2)", {"y": Y}),
    (
        "z[i, 1] ~ Categorical(w); z[i, t] ~ Categorical(A[z[i, t-1]]); y[i, t] ~ Poisson(v[z[i, t]])",
        {"y": BITS},
    ),
    ("z[i, 1] = 1; z[i, t] ~ Bernoulli(q*z[i, t-1]); y[i, t] ~ Bernoulli(p*z[i, t])", {"y": BITS}),
    ("s2 ~ InvGamma(3, 2); " + HMM, {"y": Y[:3]}),
]


def prepared(text, own):
    model = gaussdsl.model(text)
    return model, {name: x for name, x in VALUES.items() if name in model.graph.inputs} | own


@pytest.mark.parametrize(("text", "own"), ROWS + CHAINS)
def test_every_line_is_true_and_reads_back(text, own):
    model, values = prepared(text, own)
    formulas = model.derive(values)
    assert formulas["z"].family
    assert_true(model, values)
    sections, typesetter = formulas._document(steps=True)
    for term in set(terms_of(*(line for section in sections for line in section.lines))):
        assert_reads_back(term, typesetter.names)
    assert formulas.latex(steps=True) and formulas.html(steps=True) and formulas.definitions


@pytest.mark.parametrize(("text", "own"), ROWS[:-2] + CHAINS[:-1])
def test_formulas_derived_with_no_data_agree_with_run(text, own):
    model, values = prepared(text, own)
    worked, post = model.derive().evaluate(values), model.run(values)
    assert close(worked.log_evidence, post.log_evidence)
    if worked["z"].mean is None:
        assert close(worked["z"].params["p"], post["z"].params["p"])
    else:
        assert close(worked["z"].mean, post["z"].mean) and close(worked["z"].var, post["z"].var)


@pytest.mark.parametrize(("text", "own"), [*ROWS[7:9], ROWS[10]])
def test_a_row_s_formulas_are_plain_sympy(text, own):
    model, values = prepared(text, own)
    formulas, post = model.derive(), model.run(values)
    index, size = formulas["z"].indices[0].name, len(post["z"].mean)
    values |= {"n": size, "n_j": size, "n_t": 3}
    assert close(plugged(formulas["z"].mean, values, {index: size}), post["z"].mean)
    assert close(plugged(formulas.log_evidence, values, {}), post.log_evidence)


def test_viterbi_s_recursion_finds_the_best_path():
    w, A, mu = (np.array(VALUES[name]) for name in ("w", "A", "mu"))
    formulas = prepared(HMM, {})[0].derive(prepared(HMM, {"y": Y})[1])
    delta = formulas._translator.names.definitions["delta"]
    found = np.array(formulas._evaluator(delta.symbol, delta.plate), float)[-1].ravel()
    best = np.zeros(2)
    for z in map(np.array, product(range(2), repeat=len(Y))):
        joint = w[z[0]] * A[z[:-1], z[1:]].prod() * stats.norm(mu[z], VALUES["s2"] ** 0.5).pdf(Y).prod()
        best[z[-1]] = max(best[z[-1]], joint)
    assert found == pytest.approx(best)


@pytest.mark.parametrize("is_exact", [True, False])
@pytest.mark.parametrize(
    ("text", "own"),
    [(HMM, {}), (ROWS[0][0], {}), (ROWS[6][0], {"g": [1, 2] * 300, "x": [1] * 600})],
)
def test_long_data_and_outliers_do_not_underflow(text, own, is_exact, monkeypatch):
    monkeypatch.setattr("gaussdsl.symbolic.values.data.EXACT", 10**6 * is_exact)
    model, values = prepared(text, own | {"y": [*np.random.default_rng(0).normal(1, 2, 599), 80]})
    worked, post = model.derive().evaluate(values), model.run(values)
    assert close(worked.log_evidence, post.log_evidence)
    assert close(worked["z"].params["p"], post["z"].params["p"])


def test_the_umbrella_s_answer_key_is_in_fractions():
    """Russell and Norvig smooth the first day to 0.883, and filter it to 0.818."""
    page = gaussdsl.model(
        "rain[1] ~ Bernoulli(1/2); rain[t] ~ Bernoulli(0.3 + 0.4*rain[t-1])\n"
        "umbrella[t] ~ Bernoulli(0.2 + 0.7*rain[t]); observe umbrella = [1, 1]"
    ).derive()
    assert "[[2/11, 9/11], [82/703, 621/703]]" in page.text()
    assert page.evaluate()["rain"].mean == pytest.approx([0.883, 0.883], abs=5e-4)


def test_labels_are_matched_in_any_order():
    model = gaussdsl.model(
        "z[1] ~ Categorical({wet: 0.3, dry: 0.7})\n"
        "A = {dry: {wet: 0.1, dry: 0.9}, wet: {dry: 0.4, wet: 0.6}}\n"
        "z[t] ~ Categorical(A[z[t-1]]); y[t] ~ N(mu[z[t]], 1)"
    )
    assert_true(model, {"y": Y[:3], "mu": {"dry": 0, "wet": 2}})
    numbered = "z[i] ~ Categorical({3: 0.3, 1: 0.7}); y[i] ~ N(x[z[i]] + z[i], 1)"
    assert_true(numbered, {"y": Y[:2], "x": [0.5, -1, 2]})


@pytest.mark.parametrize("text", [HMM, SWITCH + "y[t] ~ N(z[t], s2)", ROWS[0][0]])
def test_with_nothing_observed_the_formulas_are_the_prior_s(text):
    model, values = prepared(text, {"y": Y})
    worked, prior = model.derive(values, prior=True).evaluate()["z"], model.prior(values)["z"]
    assert close(worked.params["p"], prior.params["p"])


@pytest.mark.parametrize(("text", "own"), [ROWS[-2], CHAINS[2], CHAINS[-1]])
def test_full_conditionals(text, own):
    model, values = prepared(text, own)
    assert model.derive(conditionals=True)["z"].family
    marks = marked(model, values, conditionals=True)
    assert marks.true and not marks.false + marks.unchecked, marks


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            HMM.replace("A[z[t-1]]", "C[z[t-1], z[t-2]]") + "; z[2] ~ Categorical(w)",
            "chain of the first order",
        ),
        (CHAIN + "y[t] ~ N(mu[z[t]] + mu[z[t-2]], 1)", "neither its own nor the one before"),
        (
            CHAIN + "u[t] ~ Bernoulli(p); y[t] ~ N(mu[z[t]] + u[t], 1)",
            "z and u have to be summed out together",
        ),
        (CHAIN + "y[t] ~ N(mu[z[t-1]], 1)", "before its first step"),
        ("z[i] ~ Bernoulli(p); y ~ N(sum(z), 1)", "one element at a time"),
        ("z[i] ~ Bernoulli(p); y[1] ~ N(0, 1); y[i] ~ N(z[i]*y[i-1], 1)", "the same elements"),
    ],
)
def test_where_the_formulas_stop(text, reason):
    formulas = gaussdsl.model(text).derive()
    words = " ".join(formulas.text().split())
    assert reason in words and "gaussdsl run gives exact numbers" in words
    assert formulas["z"].family is None and formulas.log_evidence is None


def test_one_state_of_a_chain_can_be_observed():
    model, values = prepared(HMM + "; observe z[2] = 1", {"y": Y})
    whole = prepared(HMM, {})[0].run(values | {"z": [np.nan, 1, np.nan, np.nan]})
    assert model.run(values).log_evidence == pytest.approx(whole.log_evidence)
    assert "z has missing values" in " ".join(model.derive(values).text().split())


def test_a_chain_s_forecasts_from_a_defined_start_have_their_probabilities():
    model = gaussdsl.model("z[1] = 1; z[t] ~ Categorical(A[z[t-1]])")
    A = np.array([[0.7, 0.3], [0.4, 0.6]])
    assert np.allclose(model.run(z=[1, 2, np.nan, np.nan], A=A)["z"].params["p"], [A[1], (A @ A)[1]])
