"""Models that have formulas, each with values for its names. `n` and the like are for plugging in."""

Y = [3, 7, 4.5, -1, 2]
X = [1, 2, 4, 7, 3]
G = [1, 2, 2, 3, 2]
COUNTS = [1, 5, 0, 2, 2]
TIMES = [2.5, 6, 3, 2.25, 4]
V2, W2 = [[2, 0.5], [0.5, 1]], [[3, -1], [-1, 2]]
PAIRS = [[1, 2], [0.5, -1], [3, 2.5], [2, 0], [-1, 1]]
VALUES = {
    **{"m0": 1, "v0": 25, "l0": 0.25, "l": 2, "tau2": 4, "s2": 2, "q": 0.5, "r": 3, "rho": 0.6, "k0": 2},
    **{
        "a0": 3,
        "b0": 4,
        "c": 1.5,
        "x": X,
        "h": TIMES,
        "g": G,
        "J": 3,
        "u": [0, 1, 1, 0, 3],
        "S": V2,
        "R": W2,
    },
    **{"m": [1, -1], "A": [[0.9, 0.2], [-0.1, 0.8]], "X": [[1, x] for x in X], "N": [4, 6, 3, 2, 9]},
}

PLATES = [
    ("z ~ N(m0, 1/l0); y[i] ~ N(z, 1/l)", {"y": Y}),
    ("z ~ N(m0, v0); y[i] ~ N(c*z + x[i], s2)", {"y": Y}),
    ("z ~ N(m0, v0); y[i] ~ N(z, h[i])", {"y": Y}),
    ("z ~ N(m0, v0); y[i] ~ N(z, s2); w[k] ~ N(2*z, r)", {"y": Y, "w": [1, 2], "n_i": 5, "n_k": 2}),
    ("z ~ Flat(); y ~ N(z, s2); w ~ N(3*z - 1, r)", {"y": 2, "w": 4}),
    ("z ~ N(m0, v0); y[i] ~ LogNormal(z, var=s2)", {"y": TIMES}),
    ("z ~ LogNormal(m0, var=q); y[i] ~ N(log(z), s2)", {"y": Y}),
    ("b ~ N(0, v0); y[i] ~ N(b*x[i], s2)", {"y": Y}),
    ("a ~ N(0, v0); y[t] ~ N(a*y[t-1], s2)", {"y": Y}),
    ("a ~ N(0, v0); y[1] ~ N(a, r); y[t] ~ N(a*y[t-1], s2)", {"y": Y}),
    ("a ~ N(m0, v0); b ~ N(0, tau2); y[i] ~ N(a + b*x[i], s2); d = a + 10*b", {"y": Y}),
    ("a ~ N(0, q); b ~ N(0, r); y[i] ~ N(a + b*x[i], s2)", {"y": Y, "x": [3] * 5}),
    ("a ~ Flat(); b ~ Flat(); y[i] ~ N(a + b*(x[i] - mean(x)), h[i])", {"y": Y}),
    ("a ~ Flat(); b ~ Flat(); d ~ Flat(); y[i] ~ N(a + b*x[i] + d*u[i], s2)", {"y": Y}),
    ("a ~ N(m0, v0); b ~ N(0, q); d ~ N(1, r); y[i] ~ N(a + b*x[i] + d*x[i]^2, s2)", {"y": Y}),
    ("a ~ Flat(); b ~ N(0, q); d ~ N(b, r); y[i] ~ N(a + b*x[i] + d*u[i], s2)", {"y": Y}),
    ("[a, b] ~ N([0, 1], S); y[i] ~ N(a + b*x[i], s2)", {"y": Y}),
    ("mu ~ N(m0, v0); t[j] ~ N(mu, tau2); y[j] ~ N(t[j], h[j]); gap = t[1] - t[2]", {"y": Y}),
    ("mu ~ Flat(); t[j] ~ N(mu, tau2); y[j] ~ N(t[j], h[j]); e[j] = t[j] - mean(t)", {"y": Y}),
    ("mu ~ N(m0, v0); t[j] ~ N(mu, tau2); y[i, j] ~ N(t[j], s2)", {"y": PAIRS, "n_i": 5, "n_j": 2}),
    ("mu ~ N(m0, v0); t[j] ~ N(mu, tau2) for j in 1..J; y[i] ~ N(t[g[i]], s2)", {"y": Y, "J": 4}),
    ("mu ~ N(m0, v0); t[j] ~ N(0, tau2) for j in 1..J; y[j] ~ N(mu + t[g[j]], h[j])", {"y": Y}),
    ("b ~ Flat(); t[j] ~ N(0, tau2) for j in 1..J; y[i] ~ N(t[g[i]] + b*x[i], s2)", {"y": Y}),
    ("b ~ N(0, v0); t[j] ~ N(b, tau2) for j in 1..J; y[i] ~ N(t[g[i]]*x[i], s2)", {"y": Y, "J": 4}),
    (
        "mu ~ N(m0, v0); p[k] ~ N(mu, q) for k in 1..2; "
        "t[j] ~ N(p[d[j]], tau2) for j in 1..J; y[i] ~ N(t[g[i]], s2)",
        {"y": Y, "d": [1, 2, 2]},
    ),
    (
        "mu ~ Flat(); p[k] ~ N(mu, q); t[k, j] ~ N(p[k], tau2); y[k, j] ~ N(t[k, j], s2)",
        {"y": PAIRS, "n_k": 5, "n_j": 2},
    ),
    ("a ~ N(0, v0); u1 ~ N(a, q); u2 ~ N(a, r); y ~ N(u1 + u2, s2); w ~ N(u1 - a, c)", {"y": 7, "w": 1}),
    ("a ~ N(0, v0); b ~ N(a, 0); y ~ N(b, s2); w ~ N(a, r)", {"y": 7, "w": 1}),
    ("a ~ N(m0, v0); b ~ N(0, q); d = a + 2*b; observe d", {"d": 3}),
    ("a ~ N(m0, v0); b ~ N(0, q); observe a + b = 1; y ~ N(a, s2)", {"y": 3}),
    ("a ~ N(m0, v0); b ~ N(0, q); y ~ N(a - b, s2); ahead = a > b", {"y": 3}),
    ("t[j] ~ N(0, tau2); observe sum(t) = 0; y[j] ~ N(t[j], s2)", {"y": Y}),
    ("[a, b, d] ~ N([0, 1, 2], [[4, 1, rho], [1, 3, 0], [rho, 0, 2]]); observe b", {"b": 2}),
    ("[a, b] ~ N([0, 1], prec=[[l, rho], [rho, r]]); observe b", {"b": 2}),
    ("[a, b] ~ MVN([m, m], prec=[[S, A], [A.T, R]]); observe b", {"b": [2, 0]}),
    ("[a, b] ~ MVN([m, m], [[S, A], [A.T, R]]); observe a", {"a": [2, 0]}),
    ("[a, b] ~ MVN([m, m], [[S, A], [A.T, R]])", {}),
    ("z ~ MVN(m, S); y ~ MVN(A @ z + m, R)", {"y": [2, 0]}),
    ("z ~ MVN(m, S); y ~ MVN(A @ z, R); w ~ MVN(z, S)", {"y": [2, 0], "w": [1, 1]}),
    ("z ~ MVN(m, S); w ~ MVN(A @ z, R); y ~ MVN(w, S)", {"y": [2, 0]}),
    ("z ~ MVN(m, S); [y[i], w[i]] ~ N(z, R)", {"y": Y, "w": X}),
    ("a ~ N(0, q); b ~ N(a, r); [y[i], w[i]] ~ N([a, a + b], R)", {"y": Y, "w": X}),
    ("[a, b, d] ~ N([0, 1, 2], [[4, 1, rho], [1, 3, 0], [rho, 0, 2]]); y[i] ~ N(a + b*x[i], s2)", {"y": Y}),
    ("z ~ MVN(m, S); y[i] ~ MVN(z, R)", {"y": PAIRS}),
    ("w ~ MVN(m, S); y[i] ~ N(X[i] @ w, h[i])", {"y": Y}),
    ("w[k] ~ N(0, tau2); y[i] ~ N(X[i] @ w, s2)", {"y": Y, "n_i": 5, "n_k": 2}),
    ("w[k] ~ N(0, tau2) for k in 1..K; y[i] ~ N(sum(X[i, k]*w[k] for k in 1..K), s2)", {"y": Y, "K": 2}),
    ("f ~ MVN(0, S); y[i] ~ N(f[i], s2)", {"y": [1, 2], "n": 2}),
    ("z ~ N(m0, v0); y ~ N([z + 1, 2*z], S)", {"y": [1, 2]}),
    ("z ~ N([0, 1], [[2, rho], [rho, 1]]); y ~ N(z[1] + z[2], s2); d = z[1] - z[2]", {"y": 3}),
]
SCALES = [
    ("v ~ InvGamma(a0, b0); mu ~ N(m0, v/k0); y[i] ~ N(mu, v); w ~ N(mu, v); infer v, mu, w", {"y": Y}),
    ("p ~ Gamma(a0, b0); mu ~ N(m0, prec=k0*p); y[i] ~ N(mu, prec=p)", {"y": Y}),
    ("v ~ ScaledInvChi2(a0, s2); y[i] ~ N(m0, v*h[i])", {"y": Y}),
    ("v ~ InvGamma(0, 0); a ~ Flat(); b ~ Flat(); y[i] ~ N(a + b*x[i], v)", {"y": Y}),
    ("v ~ InvGamma(a0, b0); w ~ MVN(m, v*S); y ~ MVN(X @ w, v*eye(n))", {"y": Y}),
    ("v ~ InvGamma(a0, b0); mu ~ Flat(); t[j] ~ N(mu, c*v) for j in 1..J; y[i] ~ N(t[g[i]], v)", {"y": Y}),
    (
        "v[j] ~ InvGamma(a0, b0) for j in 1..J; t[j] ~ N(m0, v[j]/k0) for j in 1..J; "
        "y[i] ~ N(t[g[i]], v[g[i]])",
        {"y": Y},
    ),
    ("C ~ InvWishart(5, S); mu ~ MVN(m, C/k0); y[i] ~ MVN(mu, C)", {"y": PAIRS}),
    ("C ~ InvWishart(5, S); [a, b] ~ N([0, 1], C/k0); [y[i], w[i]] ~ N([a, b], C)", {"y": Y, "w": X}),
    ("L ~ Wishart(5, S); y[i] ~ MVN(m, prec=L)", {"y": PAIRS}),
]
CONJUGATE = [
    ("p ~ Beta(a0, b0); y[i] ~ Bernoulli(p); w ~ Binomial(10, p); infer p, w", {"y": [1, 0, 1, 1, 0]}),
    ("p ~ Uniform(0, 1); y[i] ~ Binomial(N[i], p); w ~ Geometric(p)", {"y": COUNTS, "w": 3}),
    ("p ~ Beta(a0, b0); y[i] ~ NegBinomial(r, p)", {"y": COUNTS}),
    ("p[j] ~ Beta(a0, b0) for j in 1..J; y[i] ~ Binomial(N[i], p[g[i]])", {"y": COUNTS, "J": 4}),
    ("p ~ Dirichlet(alpha); y[i] ~ Categorical(p)", {"y": G, "alpha": [1, 2, 0.5], "K": 3}),
    ("p ~ Dirichlet([1, 2, c]); y ~ Multinomial(8, p)", {"y": [1, 5, 2]}),
    ("t ~ Gamma(a0, b0); y[i] ~ Poisson(t*h[i]); w ~ Poisson(2*t); infer t, w", {"y": COUNTS}),
    ("t[j] ~ Exponential(b0); y[j] ~ Poisson(t[j]*h[j])", {"y": COUNTS}),
    ("t ~ Gamma(a0, scale=b0); y[i] ~ Exponential(c*t)", {"y": TIMES}),
    ("t ~ Gamma(a0, b0); y[i] ~ Gamma(r, t)", {"y": TIMES}),
    ("t ~ Gamma(a0, b0); y[i] ~ InvGamma(r, t)", {"y": TIMES}),
    ("t ~ Gamma(a0, b0); y[i] ~ Pareto(2, t)", {"y": TIMES}),
    ("t ~ InvGamma(a0, b0); y[i] ~ Exponential(scale=t)", {"y": TIMES}),
    ("t ~ InvGamma(a0, b0); y[i] ~ Weibull(r, t^(1/r))", {"y": TIMES}),
    ("t ~ InvGamma(a0, b0); y[i] ~ HalfNormal(var=t)", {"y": TIMES}),
    ("t ~ Pareto(c, a0); y[i] ~ Uniform(0, t)", {"y": TIMES}),
    ("t ~ VonMises(rho, k0); y[i] ~ VonMises(t, r)", {"y": [1, 0.6, -0.2, 0, 2]}),
    ("t ~ BetaBinomial(20, a0, b0); y ~ Hypergeometric(20, t, 6)", {"y": 2}),
]
NA = float("nan")
WORKED_ONLY = [  # recursions, and models whose formulas depend on what is missing
    ("z[1] ~ N(m0, v0); z[t] ~ N(rho*z[t-1] + u[t], q); y[t] ~ N(c*z[t], r)", {"y": Y}),
    ("z[0] ~ N(m0, v0); z[t] ~ N(z[t-1], q); y[i] ~ N(z[i], h[i])", {"y": Y}),
    (
        "z[1] ~ Flat(); z[t] ~ N(z[t-1], q); y[t] ~ N(z[t], r); "
        "w[k] ~ N(z[len(y) + k], r) for k in 1..3; infer w",
        {"y": Y},
    ),
    (
        "z[1] ~ N(m0, v0); z[t] ~ N(z[t-1], q) for t in 2..T; y[t] ~ N(z[t], r)",
        {"y": [3, NA, 1, 2, NA], "T": 5},
    ),
    ("z[1] ~ N(0, 4); z[t] = 0.8*z[t-1] + 1; y[t] ~ N(z[t], r)", {"y": Y}),
    ("z[1] ~ N(0, 4); z[t] ~ N(z[t-1], q); y[t] ~ N(z[t], r); w[t] ~ N(2*z[t], c)", {"y": Y, "w": X}),
    ("z[1] ~ MVN(m, S); z[t] ~ MVN(A @ z[t-1], R); y[t] ~ MVN(z[t], S)", {"y": PAIRS}),
    ("z[1] ~ MVN(m, S); z[t] ~ MVN(A @ z[t-1], R); y[t] ~ N(z[t, 1], r)", {"y": Y}),
    ("z[1] ~ N(0, 4); z[2] ~ N(z[1], 3); z[t] ~ N(rho*z[t-1] - 0.2*z[t-2], q); y[t] ~ N(z[t], r)", {"y": Y}),
    (
        "z[1] ~ N(0, 9); b[1] ~ N(0, 1); z[t] = z[t-1] + b[t]; b[t] ~ N(b[t-1], q); y[t] ~ N(z[t], r)",
        {"y": Y},
    ),
    ("b ~ N(0, v0); z[1] ~ N(0, 4); z[t] ~ N(rho*z[t-1], q); y[t] ~ N(z[t] + b*x[t], r)", {"y": Y}),
    ("v ~ InvGamma(a0, b0); z[1] ~ N(0, v); z[t] ~ N(z[t-1], c*v); y[t] ~ N(z[t], v)", {"y": Y}),
    ("z[k, 1] ~ N(0, 4); z[k, t] ~ N(z[k, t-1], q); y[k, t] ~ N(z[k, t], r)", {"y": [Y, X]}),
    ("z[3] ~ N(m0, v0); z[t] ~ N(z[t-1], q); y[i] ~ N(z[g[i]], r)", {"y": Y, "g": [4, 4, 7, 3, 8]}),
    ("z[-1] ~ N(0, 4); z[0] ~ N(1, 4); z[t] ~ N(z[t-1] - rho*z[t-2], q); y[t] ~ N(z[t], r)", {"y": Y}),
    ("z[1] ~ N(0, 1); z[t] ~ N(z[t-1], q) for t in 2..8; y[t] ~ N(z[t], r)", {"y": Y}),
    ("z[1] ~ N(0, 1); e[t] ~ N(0, q); z[t] = z[t-1] + e[t]; y[t] ~ N(z[t], r)", {"y": Y}),
    ("z[1] ~ N(0, 1); z[t] ~ N(z[t-1], q); y[t] ~ N(z[t], r); a ~ Flat(); w ~ N(a, 1)", {"y": Y, "w": 1}),
    ("t[j] ~ N(0, q); y[i] ~ N(t[i+1], r)", {"y": Y}),
    ("t[j] ~ N(0, q) for j in 0..7; y[i] ~ N(t[i], r)", {"y": Y}),
    (
        "t[j] ~ N(j, q); b ~ N(0, 1); y[i] ~ N(t[g[i]] + b*g[i] + (g[i] == 7), r)",
        {"y": Y, "g": [7, 12, 7, 3, 12]},
    ),
    ('b ~ N(0, q); y[i] ~ N(b*(g[i] == "a"), r)', {"y": Y, "g": list("abaca")}),
    ("mu = {b: 1, a: 2, c: 4}; t[j] ~ N(mu[j], 1); y[i] ~ N(t[g[i]], 1)", {"y": Y, "g": list("abaca")}),
    ("z ~ N([0, 0], 3); d = z[1] - z[2]", {}),
    ("z ~ N(m0, v0); y[i] ~ N(z, s2)", {"y": [3, NA, 1]}),
    ("mu ~ Flat(); t[j] ~ N(mu, tau2); y[j] ~ N(t[j], h[j])", {"y": [3, NA, 1, 2, 5]}),
    ("v ~ InvGamma(a0, b0); a ~ Flat(); b ~ Flat(); y[i] ~ N(a + b*x[i], v)", {"y": [3, NA, 1, 2, 5]}),
    ("z ~ N(m0, v0); y[i] ~ LogNormal(z, var=s2)", {"y": [3, NA, 1]}),
    ("t ~ Gamma(a0, b0); y[i] ~ Gamma(r, t*h[i])", {"y": [3, NA, 1, 2, 5]}),
    ("z ~ N(0, 4); y ~ N([z + 1, z + 10], S)", {"y": [4, NA]}),
    ("z ~ N(m0, v0); t[j] ~ N(z, tau2); y[j] ~ N(t[j], s2)", {"y": Y, "tau2": 0}),
    ('t[j] ~ N(m0, v0); y[i] ~ N(t[g[i]], s2); d = t["b"] - t["a"]', {"y": Y, "g": list("bcaab")}),
    ("t[j] ~ N(m0, v0); y[i] ~ N(t[g[i]], s2); d = t[7] - t[1]", {"y": Y, "g": [7, 0, 1, 7, 12]}),
    ("b ~ Flat(); [p[j], w[j]] ~ N([0, 0], S); y[i] ~ N(b + p[g[i]] + w[g[i]]*x[i], s2)", {"y": Y}),
    ("mu ~ MVN(m, S); t[j] ~ MVN(mu, R); y[i] ~ MVN(t[g[i]], S)", {"y": PAIRS}),
    ("K[i, j] = exp(-(x[i] - x[j])^2/2); f ~ N(0, K); y[i] ~ N(f[i], q)", {"y": Y}),
]


def by_text(value):
    """A case is named by its model."""
    return value if isinstance(value, str) else ""
