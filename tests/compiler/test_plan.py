"""Which rule the compiler picks, above all for models that are nearly conjugate."""

import pytest

import gaussdsl
from gaussdsl.compiler import ConjugateBlock
from gaussdsl.compiler.separation import separation


def rules(text):
    found = gaussdsl.model(text).plan()
    return (
        {block.name for part in found.parts for block in part.blocks_of(ConjugateBlock)},
        [set(part.integrated) for part in found.parts if part.integrated],
        set(found.sampled),
    )


@pytest.mark.parametrize(
    "text",
    [
        "p ~ Uniform(0, 1); k ~ Binomial(9, p)",
        "p ~ Exponential(2); mu[i] = hours[i]*p/2; k[i] ~ Poisson(mu[i])",
        "p ~ Gamma(2, 1); k[i] ~ Poisson(p + p*x[i])",
        "p ~ Gamma(2, 1); y[i] ~ N(0, sd=1/sqrt(p))",
        "p ~ Gamma(2, 1); y[i] ~ Exponential(scale=1/p)",
        "p ~ ScaledInvChi2(2, 1); s = sqrt(p); m ~ N(0, sd=3*s); y[i] ~ N(m, s^2/w[i])",
        "p ~ InvGamma(2, 1); m ~ N([0, 0], [[p, 0], [0, 4*p]]); y ~ N(m, p*eye(2))",
        "p ~ InvGamma(2, 1); y[i] ~ Weibull(k, p^(1/k))",
        "p ~ InvGamma(2, 1); y[i] ~ Weibull(2, 3*sqrt(p))",
        "p[j] ~ InvGamma(2, 1); m[j] ~ N(0, p[j]); y[i] ~ N(m[g[i]], p[g[i]])",
        "p ~ Wishart(3, eye(2)); m ~ N([0, 0], prec=k0*p); y[i] ~ N(m, inv(p))",
    ],
)
def test_a_conjugate_prior_is_found_however_the_link_is_written(text):
    assert rules(text) == ({"p"}, [], set())


@pytest.mark.parametrize(
    "text",
    [
        "p ~ Beta(1, 1); k ~ Binomial(9, p/2)",
        "p ~ Beta(1, 1); k ~ Binomial(9, 1 - p/2)",
        "p ~ Beta(1, 1); k ~ Poisson(p)",
        "p ~ Uniform(0, 0.5); k ~ Binomial(9, p)",
        "p ~ Gamma(2, 1); k ~ Poisson(p + 1)",
        "p ~ Gamma(2, 1); k ~ Poisson(p^2)",
        "p ~ Gamma(2, 1); y ~ Gamma(p, 1)",
        "p ~ Gamma(2, 1); y ~ Gamma(p, p)",
        "p ~ Gamma(2, 1); y ~ N(0, p)",
        "p ~ Gamma(2, 1); y ~ N(p, 1/p)",
        "p ~ Gamma(2, 1); y ~ Exponential(scale=p)",
        "p ~ InvGamma(2, 1); y ~ N(0, sd=p)",
        "p ~ InvGamma(2, 1); y ~ N(0, p + 1)",
        "p ~ InvGamma(2, 1); m ~ N(0, 100); y[i] ~ N(m, p)",
        "p ~ InvGamma(2, 1); y ~ Weibull(2, p)",
        "p ~ InvGamma(2, 1); y ~ N([0, 0], [[p, 1], [1, p]])",
        "p ~ Pareto(1, 2); y ~ Uniform(1, p)",
        "p ~ VonMises(0, 1); y ~ VonMises(2*p, 1)",
        "p ~ BetaBinomial(20, 1, 1); k[i] ~ Hypergeometric(20, p, 5)",
        "p ~ BetaBinomial(20, 1, 1); k ~ Hypergeometric(30, p, 5)",
        "p ~ N(0, 1); y ~ N(p^2, 1)",
    ],
)
def test_a_nearly_conjugate_prior_is_integrated(text):
    assert rules(text) == (set(), [{"p"}], set())


def test_independent_parts_do_not_share_their_four():
    text = "".join(
        f"{a} ~ HalfCauchy(1); {b} ~ HalfCauchy(1); y{a} ~ N(0, {a} + {b}); " for a, b in ("ab", "cd", "ef")
    )
    assert rules(text)[1] == [{"a", "b"}, {"c", "d"}, {"e", "f"}]


def test_independent_groups_do_not_share_their_four():
    assert rules("s[j] ~ HalfCauchy(1); m[j] ~ N(0, 9); y[i] ~ N(m[g[i]], sd=s[g[i]])")[1] == [{"s"}]
    with pytest.raises(gaussdsl.UnsolvableError):
        rules("s[j] ~ HalfCauchy(1); m[j] ~ N(0, 9); y[i] ~ N(m[g[i]], sd=s[h[i]])")


def test_a_shared_mean_is_integrated_when_the_variances_are_too_many():
    assert rules("s2[j] ~ InvGamma(1, 1); m ~ N(0, 9); y[i] ~ N(m, s2[g[i]])") == ({"s2"}, [{"m"}], set())


def test_a_prediction_never_changes_how_the_rest_is_solved():
    text = "p ~ Beta(2, 2); k ~ Binomial(9, p); observe k; z ~ N(p, 1); next ~ Bernoulli(p); infer z, next"
    assert rules(text) == ({"p"}, [], {"z"})


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("y[i] ~ N(0, sd=c)", "positive"),
        ("y[i] ~ N(c, 1)", "real"),
        ("y[i] ~ N(c, c)", "real"),
        ("y[i] ~ N(0, exp(c*x[i]))", "real"),
        ("y[i] ~ Bernoulli(c)", "range"),
        ("y[i] ~ N([0, 0], c)", "covariance"),
        ("y[i] ~ N([0, 0], c*eye(2))", "positive"),
        ("K[i,j] = exp(-(x[i] - x[j])^2/c); y ~ N(0, K)", "positive"),
    ],
)
def test_a_fitted_name_lies_where_its_uses_allow(text, kind):
    assert gaussdsl.model(f"{text}; fit c").plan().parts[1].fitted[0].kind == kind


@pytest.mark.parametrize(
    "text",
    [
        "z ~ N(0, 1); y[i] ~ N(z*i, 1)",
        "z ~ N(0, 1); y[i] ~ N(z, len(y))",
        "z ~ N(0, 1); y[i] ~ N(z*y[i-1], 1)",
        "z ~ N(0, 1); y[i] ~ N(z, tau2 + x[i]); fit tau2",
        "z ~ N(0, 1); y[i] ~ N(exp(z*x[i]), 1)",
        "z ~ N(0, 1); y[i] ~ N(z, 1); first = y[1] - z",
        "z ~ N(0, 1); y[i] ~ N(z, 1); observe y = x - mean(x)",
    ],
)
def test_rows_that_are_read_together_or_by_position_do_not_compress(text):
    assert separation(gaussdsl.model(text).graph, frozenset({"x", "y"})) is None


@pytest.mark.parametrize(("name", "kind"), [("r", "positive"), ("R", "covariance")])
def test_with_no_data_a_fitted_variance_is_a_matrix_only_if_it_is_written_as_one(name, kind):
    text = f"x[1] ~ N(0, eye(2)); x[t] ~ N(A @ x[t-1], eye(2)); y[t] ~ N(H @ x[t], {name}); fit {name}"
    assert gaussdsl.model(text).plan().parts[1].fitted[0].kind == kind
