"""The joint mode of the finite unknowns, against trying every joint value."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, stats

import gaussdsl
from gaussdsl.cli import main
from tests.models.finite_networks import random_network

CHAIN = """
A = {low: {low: 0.8, high: 0.2}, high: {low: 0.3, high: 0.7}}; level = {low: 0, high: 1}
z[1] ~ Categorical({low: 0.5, high: 0.5}); z[t] ~ Categorical(A[z[t-1]])
y[t] ~ N(gap*level[z[t]], 1)
"""
Y = np.array([-0.3, 0.4, 2.9, 3.3, 1.4, 2.6, 0.1])


def paths(gap):
    """Each path of the CHAIN, and its joint density with Y."""
    states = np.array(list(itertools.product([0, 1], repeat=len(Y))))
    moves = np.array([[0.8, 0.2], [0.3, 0.7]])[states[:, :-1], states[:, 1:]]
    return np.array(["low", "high"])[states], moves.prod(axis=1) * stats.norm.pdf(Y, gap * states).prod(
        axis=1
    ) / 2


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.booleans())
def test_random_networks(seed, zeros):
    network = random_network(np.random.default_rng(seed), zeros)
    read = {name for _, (*parents, _) in network.factors for name, _ in parents}
    post, joint = gaussdsl.model(network.text).run(**network.inputs), network.joint()
    if read.isdisjoint(dict(network.unknown)):
        return
    try:
        found = post.most_probable()
    except gaussdsl.GaussError:
        assert all(name not in part.integrated for part in post.result.plan.parts for name in read)
        return
    others = tuple(k for k, (name, _) in enumerate(network.unknown) if name not in found)
    table = joint.sum(axis=others) / joint.sum()
    states = tuple(np.asarray(found[name])[at] - 1 for name, at in network.unknown if name in found)
    assert found.probability == approx(table.max(), rel=1e-9) == table[states]


def test_it_is_joint_with_an_enumerated_variable():
    found = gaussdsl.model(CHAIN + "gap ~ DiscreteUniform(1, 4)").run(y=Y).most_probable()
    joint = np.array([paths(gap)[1] for gap in range(1, 5)])
    gap, path = np.unravel_index(joint.argmax(), joint.shape)
    assert (found["gap"], list(found["z"])) == (gap + 1, list(paths(1)[0][path]))
    assert found.probability == approx(joint.max() / joint.sum()) and not found.given


@pytest.mark.parametrize("gap", ["gap ~ Gamma(4, 2)", "fit gap in 0..9"])
def test_beside_a_chain_a_continuous_parameter_is_held(gap):
    post = gaussdsl.model(CHAIN + gap).run(y=Y)
    found = post.most_probable()
    assert found.given == approx(post.fitted or {"gap": post["gap"].mean}, rel=1e-3)
    labels, joint = paths(found.given["gap"])
    assert list(found["z"]) == list(labels[joint.argmax()])
    assert found.probability == approx(joint.max() / joint.sum())
    assert f"Given gap = {found.given['gap']:.4}," in str(found)


def test_beside_enumerated_variables_alone_it_is_integrated_out():
    text = "a ~ Bernoulli(0.4); b ~ Bernoulli(0.3); s ~ HalfNormal(sd=1); y ~ N(a + 2*b, sd=1 + s)"
    found = gaussdsl.model(text).run(y=3).most_probable()

    def joint(a, b):
        area = integrate.quad(lambda s: stats.halfnorm.pdf(s) * stats.norm.pdf(3, a + 2 * b, 1 + s), 0, 9)[0]
        return stats.bernoulli.pmf([a, b], [0.4, 0.3]).prod() * area

    table = {values: joint(*values) for values in itertools.product([0, 1], repeat=2)}
    assert (found["a"], found["b"]) == max(table, key=table.get) and not found.given
    assert found.probability == approx(max(table.values()) / sum(table.values()), abs=1e-4)


def test_each_group_that_is_solved_alone_has_its_mode():
    text = "z[j] ~ Bernoulli(0.5); theta[j] ~ Beta(1 + 8*z[j], 9 - 8*z[j]); k[j] ~ Binomial(10, theta[j])"
    post = gaussdsl.model(text).run(k=[1, 9, 6, 2] * 8)
    found, p = post.most_probable(), post["z"].mean
    assert list(found["z"]) == [0, 1, 1, 0] * 8
    assert found.probability == approx(np.maximum(p, 1 - p).prod())


def test_an_observed_element_has_its_own_label():
    text = "c[i] ~ Categorical({a: 0.5, b: 0.5}); m = {a: 0, b: 2}; y[i] ~ N(m[c[i]], 1)"
    found = gaussdsl.model(text).run(c=["b", None, None], y=[-3, 0, 2]).most_probable()
    assert list(found["c"]) == ["b", "a", "b"]
    assert found.probability == approx((1 + np.exp(-2)) ** -2)


def test_a_model_with_no_finite_unknown_has_none():
    with pytest.raises(gaussdsl.GaussError, match="no finite unknown"):
        gaussdsl.model("x ~ N(0, 1)").run().most_probable()


def test_the_command_gives_runs_a_key_and_a_column(tmp_path, capsys):
    data = tmp_path / "days.csv"
    data.write_text("day,y\n" + "".join(f"2024-05-0{k + 1},{y}\n" for k, y in enumerate(Y)))
    labels, joint = paths(3)

    def shown(kind):
        main(
            ["run", "-e", CHAIN + "gap = 3", str(data), "--index", "day", "--most-probable", "--format", kind]
        )
        return capsys.readouterr().out

    found, best = json.loads(shown("json"))["most_probable"], list(labels[joint.argmax()])
    assert found["log_probability"] == approx(np.log(joint.max() / joint.sum()))
    assert found["variables"]["z"] == {"index": [f"2024-05-0{k}" for k in range(1, 8)], "value": best}
    assert [line.rpartition(",")[2] for line in shown("csv").splitlines()] == ["most_probable", *best]
    assert ["z[2024-05-03]", "z[2024-05-06]", "4", "high"] in map(str.split, shown("table").splitlines())
