"""The states of finite variables go by their labels, wherever those are written."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import gaussdsl

SUPPLIER = "source ~ Categorical(share); bad ~ Bernoulli(rate[source]); observe bad = 1"
SHARE, RATE = {"west": 0.6, "east": 0.3, "north": 0.1}, {"north": 0.2, "west": 0.01, "east": 0.08}
BLAME = {"west": 0.12, "east": 0.48, "north": 0.4}
STEP = "A = {0: {0: 0.9, 1: 0.1}, 1: {0: 0.2, 1: 0.8}}; z[t] ~ Categorical(A[z[t-1]]) for t in 2..3; "
ROWS = "A[k] ~ Dirichlet([1, 1]) for k in 1..2; z[t] ~ Categorical(A[z[t-1]]); "


def run(text, *data, **values):
    return gaussdsl.model(text).run(*data, **values)


def by_column(name, values):
    return pd.DataFrame({"plant": list(values), name: list(values.values())})


@pytest.mark.parametrize(
    "data",
    [
        [{"share": SHARE, "rate": RATE}],
        [{"share": pd.Series(SHARE), "rate": pd.Series(RATE)}],
        [by_column("share", SHARE), by_column("rate", RATE)],
        [by_column("share", SHARE), {"rate": RATE}],
        [pd.DataFrame({"share": SHARE}), pd.DataFrame({"rate": RATE})],
    ],
)
def test_a_hidden_variable_picks_from_data_by_label(data):
    assert run(SUPPLIER, *data)["source"].probabilities == approx(BLAME)


def test_a_list_follows_the_order_of_the_probabilities():
    source = run(SUPPLIER, share=SHARE, rate=[0.01, 0.08, 0.2])["source"]
    assert source.params["p"] == approx(list(BLAME.values()))


def test_a_count_picks_by_integer_keys():
    post = run("z ~ Bernoulli(0.5); y ~ Bernoulli(hit[z]); observe y = 1", hit={1: 0.9, 0: 0.3})
    assert post["z"].mean == approx(0.75)


def test_the_tables_of_a_chain_may_come_in_any_order():
    text = "z[1] ~ Categorical(p); z[t] ~ Categorical(A[z[t-1]]); y[t] ~ Poisson(rate[z[t]])"
    A = pd.DataFrame({"on": {"off": 0.3, "on": 0.8}, "off": {"off": 0.7, "on": 0.2}})
    post = run(text, p={"on": 0.1, "off": 0.9}, A=A, rate={"off": 1, "on": 4}, y=[2, 5])
    first, second = stats.poisson.pmf([[2], [5]], [4, 1])
    joint = ([0.1, 0.9] * first)[:, None] * [[0.8, 0.2], [0.3, 0.7]] * second
    assert post["z"].probabilities["on"] == approx(
        np.array([joint[0].sum(), joint[:, 0].sum()]) / joint.sum()
    )


def test_labels_that_are_fractions_count_as_numbers():
    post = run("p ~ Categorical({0.75: 0.2, 0.25: 0.8}); k ~ Binomial(4, p); observe k = 3; twice = 2*p")
    weights = [0.2, 0.8] * stats.binom.pmf(3, 4, [0.75, 0.25])
    law = stats.rv_discrete(values=([3, 1], weights / weights.sum()))
    assert post["p"].mean == approx(law.mean() / 4)
    assert post.cov("p", "twice") == approx(law.var() / 16 * np.array([[1, 2], [2, 4]]))
    assert run("p ~ Categorical({0.75: 0.2, 0.25: 0.8}); observe p = 0.25").log_evidence == approx(
        np.log(0.8)
    )


@pytest.mark.parametrize("start", ["z[1] = 1", "z[1] ~ Categorical({0: 0.5, 1: 0.5}); observe z[1] = 1"])
def test_a_start_names_a_label(start):
    assert run(STEP + start + "; infer z")["z"].mean == approx([1, 0.8, 0.66])


def test_a_start_may_be_a_word():
    text = 'A = {dry: {dry: 0.9, wet: 0.1}, wet: {dry: 0.2, wet: 0.8}}; z[0] = "wet"'
    post = run(text + "; z[t] ~ Categorical(A[z[t-1]])", z=["wet", None, "dry"])
    assert post.log_evidence == approx(np.log(0.8 * (0.8 * 0.2 + 0.2 * 0.9)))


def test_an_enumerated_chain_has_a_table_at_its_start():
    post = run(STEP + "z[1] = 1; m ~ N(0, 1); y[t] ~ N(m*z[t], 1)", y=[1, 1, 1])
    assert post["z"].params["p"][0] == approx([0, 1])


@pytest.mark.parametrize(
    ("start", "z"),
    [
        ("z[1] = 1", [1, 1, 1, 2, 2, 1]),
        ("z[1] = 1", [None, 1, 1, 2, 2, 1]),
        ("z[0] = 1", [1, 1, 2, 2, 1]),
        ("z[0] ~ Categorical([1, 0]); observe z[0] = 1", [1, 1, 2, 2, 1]),
    ],
)
def test_an_observed_chain_counts_the_transitions_from_its_start(start, z):
    assert run(ROWS + start, z=z)["A"].params["alpha"] == approx(np.array([[3, 2], [2, 2]]))


@pytest.mark.parametrize("z", [[2, 1, 1], [2, None, 1]])
def test_data_must_agree_with_a_defined_start(z):
    with pytest.raises(gaussdsl.DataError, match=r"z\[1\] differs from the value that is defined"):
        run(ROWS + "z[1] = 1", z=z)


def test_a_walk_is_bounded_by_its_length():
    post = run("x[1] = 0; x[t] ~ DiscreteUniform(x[t-1] - 1, x[t-1] + 1); y ~ Bernoulli(x[4] == 2)", y=1)
    assert post.log_evidence == approx(np.log(3 / 27))
    assert post["x"].mean == approx([0, 2 / 3, 4 / 3, 2])


def test_labels_that_are_numbers_beside_integrated_scalars():
    rest = "a ~ Gamma(2, 1); b ~ Gamma(3, 2); y[t] ~ Poisson(a*(z > 1) + b*z)"
    priors = 'Categorical({"2": 0.4, "1": 0.6})', "Categorical([0.6, 0.4])"
    labelled, plain = (gaussdsl.model(f"z ~ {prior}; {rest}").run(y=[1, 3, 0]) for prior in priors)
    assert labelled.log_evidence == pytest.approx(plain.log_evidence)
