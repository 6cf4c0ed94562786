"""Hidden chains and mixtures: from model text to every element's probabilities and the evidence."""

import numpy as np

from tests.benchmarks.chains import fresh
from tests.benchmarks.race import Race, row

CHAIN = "z[1] ~ Categorical(start); z[t] ~ Categorical(A[z[t-1]]); y[t] ~ N(mu[z[t]], v[z[t]])"
MIXTURE = "z[i] ~ Categorical(w); y[i] ~ N(mu[z[i]], v[z[i]])"


def regimes(steps, states):
    """A series whose mean and variance switch about every 20 steps, and those of each state."""
    rng = np.random.default_rng(0)
    mu, v = 2.0 * np.arange(states), rng.uniform(0.5, 2, states)
    z = rng.integers(states, size=steps)[np.cumsum(rng.random(steps) < 0.05) % steps]
    return {"y": rng.normal(mu[z], np.sqrt(v[z])), "mu": mu, "v": v}


def solved(post):
    return [post["z"].params["p"], post.log_evidence]


def chain_race(steps, A):
    from hmmlearn.hmm import GaussianHMM

    states = len(A)
    data, start = regimes(steps, states), np.full(states, 1 / states)

    def theirs():
        peer = GaussianHMM(states, "diag", implementation="scaling")
        peer.startprob_, peer.transmat_ = start, A
        peer.means_, peer.covars_ = data["mu"][:, None], data["v"][:, None]
        return peer.score_samples(data["y"][:, None])[::-1]

    return Race(lambda: solved(fresh(CHAIN).run(A=A, start=start, **data)), theirs)


def sticky(states):
    return 0.95 * np.eye(states) + 0.05 / states


@row("hidden chain, 4 states, 1M steps", "hmmlearn, scaled", 2)
def hidden_chain(scale, folder):
    return chain_race(int(1e6 * scale), sticky(4))


@row("hidden chain, 20 states, 100k steps", "hmmlearn, scaled", 2)
def many_states(scale, folder):
    return chain_race(int(1e5 * scale), sticky(20))


@row("mixture of 4 normals, 1M rows", "scikit-learn, given its parameters", 2)
def mixture(scale, folder):
    from sklearn.mixture import GaussianMixture

    data, w = regimes(int(1e6 * scale), 4), np.full(4, 0.25)

    def theirs():
        peer, y = GaussianMixture(4, covariance_type="spherical"), data["y"][:, None]
        peer.weights_, peer.means_, peer.precisions_cholesky_ = w, data["mu"][:, None], data["v"] ** -0.5
        return [peer.predict_proba(y), peer.score_samples(y).sum()]

    return Race(lambda: solved(fresh(MIXTURE).run(w=w, **data)), theirs)
