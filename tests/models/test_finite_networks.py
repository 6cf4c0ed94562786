"""Variable elimination and enumeration against the joint distribution written out in full."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import gaussdsl
from tests.models.finite_networks import random_network

SEEDS = st.integers(0, 2**32)


def margin(joint, *axes):
    return np.einsum(joint, range(joint.ndim), axes) / joint.sum()


def check_marginals(network):
    post, joint, unknown = (
        gaussdsl.model(network.text).run(**network.inputs),
        network.joint(),
        network.unknown,
    )
    assert post.log_evidence == approx(np.log(joint.sum()), abs=1e-11)
    for name in {name for name, _ in unknown}:
        expected = [margin(joint, k) for k, element in enumerate(unknown) if element[0] == name]
        assert post[name].method == "exact"
        assert post[name].chances == approx(np.array(expected), abs=1e-12)


def check_draws(network, count=4000):
    post, joint, unknown = (
        gaussdsl.model(network.text).run(**network.inputs),
        network.joint(),
        network.unknown,
    )
    draws = post.draws(count, seed=1)
    states = [draws[name][:, *at].astype(int) - 1 for name, at in unknown]
    assert (joint[*states] > 0).all()
    for k in range(1, len(unknown)):
        expected, counts = margin(joint, k - 1, k), np.zeros(joint.shape[k - 1 : k + 1])
        np.add.at(counts, (states[k - 1], states[k]), 1)
        assert counts / count == approx(expected, abs=2.6 / count**0.5)


@settings(max_examples=150)
@given(SEEDS, st.booleans())
def test_marginals_and_evidence(seed, zeros):
    check_marginals(random_network(np.random.default_rng(seed), zeros))


@settings(max_examples=40)
@given(SEEDS, st.booleans())
def test_joint_draws(seed, zeros):
    check_draws(random_network(np.random.default_rng(seed), zeros))
