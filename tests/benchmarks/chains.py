"""State space models, a grid and a Gaussian process: from model text to means, sds and evidence."""

import itertools

import numpy as np

import gaussdsl
from tests.benchmarks.race import Race, row

LEVEL = "x[1] ~ N(0, 100); x[t] ~ N(x[t-1], 0.1); y[t] ~ N(x[t], 1)"
FRESH = itertools.count()


def fresh(text):
    """A model that no cache has seen."""
    return gaussdsl.model(f"{text}  # {next(FRESH)}")


def solved(post, name="x"):
    return [post[name].mean, post[name].sd, post.log_evidence]


def walk(*shape):
    rng = np.random.default_rng(0)
    return (0.1**0.5 * rng.standard_normal(shape)).cumsum(axis=-1) + rng.standard_normal(shape)


def smoother(y, transition, noise, design, error, start=100):
    """statsmodels' smoother, asked for the states and their covariances only."""
    from statsmodels.tsa.statespace import kalman_smoother as ks

    states = len(transition)
    model = ks.KalmanSmoother(
        k_endog=len(error),
        k_states=states,
        transition=transition,
        state_cov=noise,
        selection=np.eye(states),
        obs_cov=error,
        nobs=len(y),
    )
    model.bind(np.ascontiguousarray(y.reshape(len(y), -1)))
    model["design"] = design
    model.initialize_known(np.zeros(states), start * np.eye(states))
    model.smoother_output = ks.SMOOTHER_STATE | ks.SMOOTHER_STATE_COV
    found = model.smooth()
    return [found.smoothed_state.T, np.sqrt(np.diagonal(found.smoothed_state_cov)), found.llf]


def level_smoother(y):
    return smoother(y, np.eye(1), 0.1 * np.eye(1), np.eye(1), np.eye(1))


@row("local level, 1M steps", "statsmodels, states only", 10)
def level(scale, folder):
    y = walk(int(1e6 * scale))
    return Race(lambda: solved(fresh(LEVEL).run(y=y)), lambda: level_smoother(y))


@row("the same with 10% missing", "statsmodels, states only", 2)
def level_with_gaps(scale, folder):
    y = walk(int(1e6 * scale))
    y[np.random.default_rng(1).random(len(y)) < 0.1] = np.nan
    return Race(lambda: solved(fresh(LEVEL).run(y=y)), lambda: level_smoother(y))


@row("the same with a regressor", "statsmodels, states only", 2)
def level_with_regressor(scale, folder):
    y = walk(int(1e6 * scale))
    u = np.random.default_rng(1).standard_normal(len(y))
    text = LEVEL.replace("N(x[t], 1)", "N(x[t] + b*u[t], 1); b ~ N(0, 100)")

    def theirs():
        mean, sd, evidence = smoother(
            y, np.eye(2), np.diag([0.1, 0]), np.stack([u * 0 + 1, u])[None], np.eye(1)
        )
        return [mean[:, 0], sd[:, 0], evidence]

    return Race(lambda: solved(fresh(text).run(y=y, u=u)), theirs)


@row("the filter of a local level, 1M steps", "statsmodels, filter only", 2)
def level_filter(scale, folder):
    y = walk(int(1e6 * scale))

    def ours():
        track = fresh(LEVEL).run(y=y).steps["x"]
        return [track.flat(lambda law: law.mean)[1:], track.flat(lambda law: law.var)[1:]]

    def theirs():
        from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

        model = KalmanFilter(
            1, 1, transition=[[1]], state_cov=[[0.1]], selection=[[1]], obs_cov=[[1]], design=[[1]]
        )
        model.bind(y[:, None].copy())
        model.initialize_known(np.zeros(1), 100 * np.eye(1))
        found = model.filter()
        return [found.filtered_state, found.filtered_state_cov]

    return Race(ours, theirs)


@row("a compiled model run again, 100 steps", "statsmodels", 1 / 3)
def again(scale, folder):
    y, model = walk(int(100 * scale)), gaussdsl.model(LEVEL)
    return Race(lambda: solved(model.run(y=y)), lambda: level_smoother(y))


@row("4-state tracking, 100k steps", "statsmodels, states only", 2)
def tracking(scale, folder):
    y = walk(2, int(1e5 * scale)).T.copy()
    A, Q, H = np.eye(4) + np.eye(4, k=2), np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], 0.1 * np.eye(2)), np.eye(2, 4)
    text = "x[1] ~ N([0, 0, 0, 0], 100); x[t] ~ N(A @ x[t-1], Q); y[t] ~ N(H @ x[t], 1)"
    return Race(lambda: solved(fresh(text).run(y=y, A=A, Q=Q, H=H)), lambda: smoother(y, A, Q, H, np.eye(2)))


@row("trend + 12 seasons, 100k steps", "statsmodels, defaults", 5)
def seasons(scale, folder):
    y = walk(int(1e5 * scale))
    y += np.sin(np.arange(len(y)) * np.pi / 6)
    text = """
        x[1] ~ Flat(); x[t] ~ N(x[t-1] + slope[t-1], 0.1)
        slope[1] ~ Flat(); slope[t] ~ N(slope[t-1], 0.001)
        season[t] ~ Flat() for t in -9..1; season[t] ~ N(-sum(season[t-k] for k in 1..11), 0.01)
        y[t] ~ N(x[t] + season[t], 1)"""

    def ours():
        post = fresh(text).run(y=y)
        found = {name: solved(post, name) for name in post}
        return [values[100:] for values in found["x"][:2]]

    def theirs():
        from statsmodels.tsa.api import UnobservedComponents

        found = UnobservedComponents(y, "lltrend", seasonal=12).smooth([1, 0.1, 0.001, 0.01])
        return [found.smoothed_state[0, 100:], np.sqrt(found.smoothed_state_cov[0, 0, 100:])]

    return Race(ours, theirs, 1e-5)


@row("1,000 series of 1,000 steps", "simdkalman", 3)
def many_series(scale, folder):
    y, text = (
        walk(int(1000 * scale), 1000),
        "x[k, 1] ~ N(0, 100); x[k, t] ~ N(x[k, t-1], 0.1); y[k, t] ~ N(x[k, t], 1)",
    )

    def theirs():
        import simdkalman

        model = simdkalman.KalmanFilter(np.eye(1), 0.1 * np.eye(1), np.eye(1), 1.0)
        found = model.compute(y, 0, np.zeros(1), 100 * np.eye(1), observations=False).smoothed.states
        return [found.mean, np.sqrt(found.cov)]

    return Race(lambda: solved(fresh(text).run(y=y))[:2], theirs)


@row("300 x 300 grid, every variance", "a `splu` solve for each, extrapolated from 200", 100)
def grid(scale, folder):
    side = int(300 * scale**0.5)
    y, some = walk(side, side), np.arange(200) * (side * side // 200)
    text = """
        x[1, 1] ~ N(0, 1); x[1, j] ~ N(x[1, j-1], 1) for j in 2..len(y)
        x[i, 1] ~ N(x[i-1, 1], 1) for i in 2..len(y)
        x[i, j] ~ N((x[i-1, j] + x[i, j-1])/2, 1) for i in 2..len(y), j in 2..len(y)
        y[i, j] ~ N(x[i, j], 1)"""
    from scipy import sparse

    back = sparse.eye(side, k=-1)
    parents = sparse.kron(back, sparse.eye(side)) + sparse.kron(sparse.eye(side), back)
    steps = sparse.eye(side * side) - sparse.diags(1 / np.maximum(parents.sum(axis=1).A1, 1)) @ parents
    factor = []

    def theirs():
        factor[:] = factor or [
            sparse.linalg.splu(sparse.csc_matrix(steps.T @ steps + sparse.eye(side * side)), "MMD_AT_PLUS_A")
        ]
        return [np.sqrt([factor[0].solve(np.eye(1, side * side, k)[0])[k] for k in some])]

    return Race(lambda: [solved(fresh(text).run(y=y))[1].ravel()[some]], theirs, share=200 / side**2)


@row("Gaussian process, 3,000 points, with sds", "scikit-learn, fixed kernel", 1)
def process(scale, folder):
    u = np.random.default_rng(0).uniform(0, 30, int(3000 * scale**0.5))
    y = np.sin(u) + 0.3 * np.random.default_rng(1).standard_normal(len(u))
    text = "K[i,j] = exp(-(u[i] - u[j])^2/2); x ~ N(0, K); y[i] ~ N(x[i], 0.1)"

    def theirs():
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels

        model = GaussianProcessRegressor(kernels.RBF(1), alpha=0.1, optimizer=None).fit(u[:, None], y)
        return [*model.predict(u[:, None], return_std=True), model.log_marginal_likelihood_value_]

    return Race(lambda: solved(fresh(text).run(u=u, y=y)), theirs)
