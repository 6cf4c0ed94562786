"""Whole pages, kept to be read. After a change that is meant, run with GAUSSDSL_REWRITE=1."""

import os
from pathlib import Path

import pytest

import gaussdsl

FOLDER = Path(__file__).parent / "snapshots"
MEAN = "z ~ N(mu0, 1/l0); y[i] ~ N(z, 1/l)"
GROUPS = "mu ~ N(m0, v0); theta[j] ~ N(mu, tau2); y[i] ~ N(theta[g[i]], s2)"
PAGES = {
    "normal_mean_steps.txt": (MEAN, {}),
    "normal_mean.tex": (MEAN, {}),
    "normal_mean.md": (MEAN, {}),
    "answer_key.txt": (MEAN + "; mu0 = 0; l0 = 1; l = 4; observe y = [1.2, 0.7, NA]", {}),
    "one_observation.txt": ("z ~ N(mu0, s0^2); y ~ N(z, s^2)", {}),
    "blocks.txt": ("[y1, y2] ~ MVN([mu1, mu2], [[S11, S12], [S12.T, S22]]); observe y2", {}),
    "block_marginals.txt": ("[y1, y2] ~ MVN([mu1, mu2], [[S11, S12], [S12.T, S22]])", {}),
    "one_component.txt": ("x ~ N([0, 0], [[1, 0.8], [0.8, 1]]); observe x[2] = 1", {}),
    "linear_system_steps.txt": ("z ~ MVN(mu_z, Sigma_z); y ~ MVN(W @ z + b, Sigma_y)", {}),
    "coin_steps.txt": ("theta ~ Beta(alpha, beta); k ~ Binomial(N, theta)", {}),
    "counts_steps.txt": ("r ~ Gamma(a, b); k[i] ~ Poisson(r*h[i])", {}),
    "categories_steps.txt": ("p ~ Dirichlet(alpha); c[i] ~ Categorical(p)", {}),
    "unknown_variance_steps.txt": ("s2 ~ InvGamma(a0, b0); mu ~ N(m0, s2/k0); y[i] ~ N(mu, s2)", {}),
    "unknown_covariance.txt": (
        "Sigma ~ InvWishart(nu, Psi); mu ~ MVN(m0, Sigma/k0); y[i] ~ MVN(mu, Sigma)",
        {},
    ),
    "groups_steps.txt": (GROUPS, {}),
    "groups_given.txt": (GROUPS, {"given": ["mu"]}),
    "line_steps.txt": ("a ~ Flat(); b ~ Flat(); y[i] ~ N(a + b*x[i], s2)", {}),
    "kalman_steps.txt": ("x[1] ~ MVN(m0, P0); x[t] ~ MVN(A @ x[t-1], Q); y[t] ~ MVN(H @ x[t], R)", {}),
    "hidden_chain_steps.txt": (
        "s[1] ~ Categorical(w); s[t] ~ Categorical(A[s[t-1]]); y[t] ~ Poisson(r[s[t]])",
        {},
    ),
    "occupancy_steps.txt": ("z[i] ~ Bernoulli(psi); y[i, t] ~ Bernoulli(p*z[i])", {}),
    "crossed.txt": ("u[j] ~ N(0, vu); w[k] ~ N(0, vw); y[i] ~ N(u[g[i]] + w[h[i]], s2)", {}),
    "hyperparameter.txt": ("tau ~ HalfCauchy(A); theta[j] ~ N(0, sd=tau); y[j] ~ N(theta[j], v[j])", {}),
    "not_conjugate.txt": ("u[j] ~ N(0, v); k[j] ~ Poisson(exp(u[j]))", {}),
}
FORMATS = {".txt": "text", ".tex": "latex", ".md": "markdown"}


@pytest.mark.parametrize("name", PAGES)
def test_page(name):
    (text, options), path = PAGES[name], FOLDER / name
    page = getattr(gaussdsl.model(text).derive(**options), FORMATS[path.suffix])(steps="steps" in name)
    if os.environ.get("GAUSSDSL_REWRITE"):
        path.write_text(page.rstrip("\n") + "\n", encoding="utf-8")
    assert page.rstrip("\n") + "\n" == path.read_text(encoding="utf-8")
