"""Long tables: conjugate groups, regression and hierarchies, from files and from memory."""

import numpy as np

from tests.benchmarks.chains import fresh
from tests.benchmarks.race import Race, row

COINS = "p[j] ~ Beta(1, 1); y[i] ~ Bernoulli(p[g[i]])"


def grouped_file(folder, rows, outcome):
    """10,000 text labels in no order, written a million rows at a time."""
    import polars as pl

    rng, names = np.random.default_rng(0), pl.Series([f"site {k:05}" for k in range(10_000)])
    with open(folder / "rows.csv", "wb") as file:
        for start in range(0, rows, 10**6):
            group = rng.integers(0, 10_000, min(10**6, rows - start))
            pl.DataFrame({"g": names[group], "y": outcome(rng, group)}).write_csv(
                file, include_header=not start
            )
    return folder / "rows.csv"


def coins(folder, scale):
    path = grouped_file(folder, int(1e7 * scale), lambda rng, group: rng.binomial(1, group / 10_000))

    def ours():
        p = fresh(COINS).run(path)["p"]
        return [p.mean, p.sd]

    return path, ours


def beta(successes, trials):
    mean = (1 + successes) / (2 + trials)
    return [mean, np.sqrt(mean * (1 - mean) / (3 + trials))]


@row("10M rows in 10,000 text groups, CSV", "pandas + conjugate-models", 2)
def groups(scale, folder):
    path, ours = coins(folder, scale)

    def theirs():
        import pandas as pd
        from conjugate.distributions import Beta
        from conjugate.models import binomial_beta

        totals = pd.read_csv(path).groupby("g").y.agg(["sum", "count"])
        post = binomial_beta(n=totals["count"].to_numpy(), x=totals["sum"].to_numpy(), prior=Beta(1, 1)).dist
        return [post.mean(), post.std()]

    return Race(ours, theirs)


@row("the same", "hand-written polars", 1 / 1.2)
def groups_by_hand(scale, folder):
    path, ours = coins(folder, scale)

    def theirs():
        import polars as pl

        totals = pl.scan_csv(path).group_by("g").agg(pl.col("y").sum(), pl.len()).sort("g").collect()
        return beta(totals["y"].to_numpy(), totals["len"].to_numpy())

    return Race(ours, theirs)


@row("the same with a mean and variance per group", "hand-written polars", 1 / 1.2)
def normal_groups(scale, folder):
    path = grouped_file(folder, int(1e7 * scale), lambda rng, group: rng.normal(group).round(3))

    def ours():
        post = fresh("s2[j] ~ InvGamma(0, 0); m[j] ~ Flat(); y[i] ~ N(m[g[i]], s2[g[i]])").run(path)
        return [post["m"].mean, post["m"].params["scale"]]

    def theirs():
        import polars as pl

        y = pl.col("y")
        totals = (
            pl.scan_csv(path).group_by("g").agg(y.mean(), se=(y.var() / y.len()).sqrt()).sort("g").collect()
        )
        return [totals["y"], totals["se"]]

    return Race(ours, theirs)


@row("regression with unknown variance, 1M x 50", "conjugate-models", 1 / 1.5)
def regression(scale, folder):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((int(1e6 * scale), 50))
    y = X @ rng.standard_normal(50) + rng.standard_normal(len(X))

    def ours():
        post = fresh("s2 ~ InvGamma(1, 1); w ~ N(0, 10*s2); y[i] ~ N(X[i] @ w, s2)").run(X=X, y=y)
        return [(post["w"].mean, post["w"].sd)[0], post["s2"].params["shape"]]

    def theirs():
        from conjugate.distributions import NormalInverseGamma
        from conjugate.models import linear_regression

        prior = NormalInverseGamma(mu=np.zeros(50), delta_inverse=10 * np.eye(50), alpha=1, beta=1)
        post = linear_regression(X=X, y=y, prior=prior)
        return [post.mu, post.alpha]

    return Race(ours, theirs)
