"""Each conjugate prior's update and evidence, given the totals of its children's sufficient statistics."""

from gaussdsl.families.continuous import BETA, GAMMA, INV_GAMMA, PARETO, VON_MISES
from gaussdsl.families.discrete import BETA_BINOMIAL, log_beta_moment
from gaussdsl.families.multivariate import DIRICHLET, INV_WISHART, WISHART, log_dirichlet_moment
from gaussdsl.families.ops import NUMPY, Formula, Ops, Params, Value
from gaussdsl.families.predictives import SHIFTED_BETA_BINOMIAL
from gaussdsl.families.records import Conjugacy, Distribution, Member, Statistic

Totals = tuple[Value, ...]


def _adding(prior: Distribution) -> Formula:
    """The usual update, in which each of the prior's parameters gains one total: Beta(a + s, b + f)."""

    def update(ops: Ops, params: Params, totals: Totals) -> Member:
        return prior, {name: params[name] + total for name, total in zip(prior.names, totals, strict=True)}

    return update


def _beta_evidence(ops: Ops, prior: Params, totals: Totals) -> Value:
    """B(a + s, b + f) / B(a, b)."""
    a, b, (s, f) = prior["a"], prior["b"], totals
    return ops.where((a > 0) & (b > 0), log_beta_moment(ops, a, b, s, f), ops.log_beta(a + s, b + f))


def _gamma_evidence(ops: Ops, a: Value, b: Value, s: Value, t: Value) -> Value:
    """Gamma(a + s) b^a / (Gamma(a) (b + t)^(a + s))."""
    proper = ops.log_rising(a, s) - a * ops.log1p(t / b) - s * ops.log(b + t)
    return ops.where((a > 0) & (b > 0), proper, ops.lgamma(a + s) - (a + s) * ops.log(b + t))


def _gamma_like(prior: Distribution, second: str, is_precision: bool) -> Conjugacy:
    """Gamma and InvGamma are one prior, on theta and on 1/theta."""
    power = 1 if is_precision else -1
    return Conjugacy(
        prior,
        log_kernel=lambda ops, theta, _, t: power * t[0] * ops.log(theta) - t[1] * theta**power,
        update=_adding(prior),
        log_evidence=lambda ops, p, totals: _gamma_evidence(ops, p["shape"], p[second], *totals),
        from_squares=lambda ops, dof, squares: (dof / 2, squares / 2),
        student=lambda ops, p: (2 * p["shape"], p[second] / p["shape"]),
        is_precision=is_precision,
        raw_estimate=lambda ops, totals: totals[0] / totals[1] if is_precision else totals[1] / totals[0],
    )


def _pareto_update(ops: Ops, prior: Params, totals: Totals) -> Member:
    minimum, (n, largest) = prior["minimum"], totals
    is_unbounded = ops is not NUMPY and minimum == 0  # an improper prior, whose formula needs no max
    return PARETO(
        minimum=largest if is_unbounded else ops.maximum(minimum, largest), shape=prior["shape"] + n
    )


def _pareto_evidence(ops: Ops, prior: Params, totals: Totals) -> Value:
    """a m^a / ((a + n) M^(a + n)), where M is the new minimum."""
    m, a, (n, largest) = prior["minimum"], prior["shape"], totals
    top = ops.maximum(m, largest)
    proper = -ops.log1p(n / a) - a * ops.log(top / m) - n * ops.log(top)
    return ops.where(m > 0, proper, -ops.log(a + n) - (a + n) * ops.log(top))


def _von_mises_update(ops: Ops, prior: Params, totals: Totals) -> Member:
    """Directions add as vectors whose lengths are their concentrations."""
    across = prior["kappa"] * ops.cos(prior["loc"]) + totals[0]
    up = prior["kappa"] * ops.sin(prior["loc"]) + totals[1]
    return VON_MISES(loc=ops.atan2(up, across), kappa=ops.sqrt(across**2 + up**2))


def _von_mises_evidence(ops: Ops, prior: Params, totals: Totals) -> Value:
    """I0(new kappa) / I0(kappa), with the kappas' difference taken from that of their squares."""
    loc, kappa, (across, up) = prior["loc"], prior["kappa"], totals
    new = _von_mises_update(ops, prior, totals)[1]["kappa"]
    squares = 2 * kappa * (across * ops.cos(loc) + up * ops.sin(loc)) + across**2 + up**2
    return ops.log_i0e(new) - ops.log_i0e(kappa) + ops.where(kappa > 0, squares / (new + kappa), new)


def _urn_update(ops: Ops, prior: Params, totals: Totals) -> Member:
    """The good ones seen, plus a beta-binomial number among those not drawn."""
    s, f = totals
    return SHIFTED_BETA_BINOMIAL(shift=s, n=prior["n"] - s - f, a=prior["a"] + s, b=prior["b"] + f)


def _urn_kernel(ops: Ops, theta: Value, prior: Params, totals: Totals) -> Value:
    n, (s, f) = prior["n"], totals
    return ops.log_choose(n - s - f, theta - s) - ops.log_choose(n, theta)


def _wishart_kernel(ops: Ops, precision: Value, n: Value, scatter: Value) -> Value:
    return n * ops.log_det(precision) / 2 - ops.trace(ops.matmul(scatter, precision)) / 2


def _wishart_evidence(ops: Ops, df: Value, psi: Value, n: Value, scatter: Value) -> Value:
    """2^(np/2) Gamma_p((df + n)/2) |psi|^(df/2) / (Gamma_p(df/2) |psi + scatter|^((df + n)/2))."""
    p = ops.side(psi)
    gammas = n * p * ops.log(2) / 2 + ops.multi_log_rising(df / 2, n / 2, p)
    return gammas - df * ops.log_det_ratio(psi, scatter) / 2 - n * ops.log_det(psi + scatter) / 2


def _wishart_student(ops: Ops, df: Value, psi: Value) -> tuple[Value, Value]:
    dof = df - ops.side(psi) + 1
    return dof, psi / ops.each(dof, 2)


# theta^s (1 - theta)^f
ON_BETA = Conjugacy(
    BETA,
    log_kernel=lambda ops, theta, _, t: ops.xlogy(t[0], theta) + ops.xlog1py(t[1], -theta),
    update=_adding(BETA),
    log_evidence=_beta_evidence,
    raw_estimate=lambda ops, totals: totals[0] / (totals[0] + totals[1]),
)
# the product of theta[k]^counts[k]
ON_DIRICHLET = Conjugacy(
    DIRICHLET,
    log_kernel=lambda ops, theta, _, t: ops.total(ops.xlogy(t[0], theta)),
    update=_adding(DIRICHLET),
    log_evidence=lambda ops, p, totals: log_dirichlet_moment(ops, p["alpha"], totals[0]),
    totals=(Statistic(rank=1),),
    raw_estimate=lambda ops, totals: DIRICHLET.mean(ops, alpha=totals[0]),
)
# theta^s exp(-t theta), and theta^-s exp(-t / theta)
ON_GAMMA = _gamma_like(GAMMA, "rate", is_precision=True)
ON_INV_GAMMA = _gamma_like(INV_GAMMA, "scale", is_precision=False)
# theta^-n, for theta >= largest
ON_PARETO = Conjugacy(
    PARETO,
    log_kernel=lambda ops, theta, _, t: -t[0] * ops.log(theta) + ops.log(ops.indicator(theta >= t[1])),
    update=_pareto_update,
    log_evidence=_pareto_evidence,
    totals=(Statistic(), Statistic("max")),
)
# exp(C cos(theta) + S sin(theta))
ON_VON_MISES = Conjugacy(
    VON_MISES,
    log_kernel=lambda ops, theta, _, t: t[0] * ops.cos(theta) + t[1] * ops.sin(theta),
    update=_von_mises_update,
    log_evidence=_von_mises_evidence,
)
# choose(n - s - f, theta - s) / choose(n, theta)
ON_BETA_BINOMIAL = Conjugacy(BETA_BINOMIAL, _urn_kernel, _urn_update, _beta_evidence)
# det(theta)^(n/2) exp(-trace(S theta) / 2)
ON_WISHART = Conjugacy(
    WISHART,
    log_kernel=lambda ops, theta, _, totals: _wishart_kernel(ops, theta, *totals),
    update=lambda ops, p, t: WISHART(df=p["df"] + t[0], scale=ops.inv(ops.inv(p["scale"]) + t[1])),
    log_evidence=lambda ops, p, totals: _wishart_evidence(ops, p["df"], ops.inv(p["scale"]), *totals),
    totals=(Statistic(), Statistic(rank=2)),
    from_squares=lambda ops, dof, squares: (dof, squares),
    student=lambda ops, p: _wishart_student(ops, p["df"], ops.inv(p["scale"])),
    is_precision=True,
)
# det(theta)^(-n/2) exp(-trace(S inv(theta)) / 2)
ON_INV_WISHART = Conjugacy(
    INV_WISHART,
    log_kernel=lambda ops, theta, _, totals: _wishart_kernel(ops, ops.inv(theta), *totals),
    update=_adding(INV_WISHART),
    log_evidence=lambda ops, p, totals: _wishart_evidence(ops, p["df"], p["scale"], *totals),
    totals=(Statistic(), Statistic(rank=2)),
    from_squares=lambda ops, dof, squares: (dof, squares),
    student=lambda ops, p: _wishart_student(ops, p["df"], p["scale"]),
)
