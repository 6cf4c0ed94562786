"""A method of inference is one rule and one solver. Also steps and priors, in blocks and in groups."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, stats

import gaussdsl
from gaussdsl.compiler import plan, rules
from gaussdsl.compiler.obstacles import Obstacle
from gaussdsl.errors import NotConjugate
from gaussdsl.families import DISTRIBUTIONS
from gaussdsl.numeric.blocks import SOLVERS
from gaussdsl.numeric.blocks.cases import Cases, pieces_of
from gaussdsl.numeric.blocks.known import KnownPosterior
from gaussdsl.numeric.blocks.solved import BlockPosterior, BlockSolver
from gaussdsl.numeric.marginals.segments import Segment, draw_from, law_of
from gaussdsl.numeric.solving import plates

EXAMPLES = Path(__file__).parents[2] / "examples"
BERNOULLI = DISTRIBUTIONS["Bernoulli"]


@dataclass(frozen=True, eq=False)
class SwitchBlock:
    """The toy method: a Bernoulli variable called `switch` and its observed children, by enumeration."""

    draws: tuple

    @property
    def names(self):
        return tuple(draw.targets[0].name for draw in self.draws)


def switch_rule(part):
    names = {"switch", *part.program.readers("switch")}
    if draws := tuple(s for s in part.statements if s.targets[0].name in names):
        if others := part.reads(*(operand for draw in draws for operand in draw.operands)) - names:
            raise Obstacle(draws[0].span, "the switch's children read other unknowns", "fit them", [others])
        part.take(draws)
        yield SwitchBlock(draws)


class SwitchSolver(BlockSolver):
    def solve(self, evaluator):
        return SwitchPosterior(
            *(self.log_joint(evaluator.given({"switch": np.full(1, z)})) for z in (0.0, 1.0))
        )

    def log_joint(self, evaluator):
        pieces = [piece for draw in self.block.draws for piece in pieces_of(self.bound, draw)]
        return KnownPosterior([Cases(piece, evaluator) for piece in pieces], self.block.names).log_evidence


class SwitchPosterior(BlockPosterior):
    def __init__(self, off, on):
        self.log_evidence = np.logaddexp(off, on)
        self.law = law_of(BERNOULLI, {"p": np.exp(on - self.log_evidence)[:, None]}, 1)

    def segments(self):
        yield Segment("switch", None, self.law)

    def draw(self, rng, members):
        yield "switch", None, draw_from(self.law, rng, members)


@pytest.fixture
def toy_method(monkeypatch):
    monkeypatch.setattr(rules, "RULES", [switch_rule, *rules.RULES])
    monkeypatch.setitem(SOLVERS, SwitchBlock, SwitchSolver)
    plan.cache_clear()
    yield
    plan.cache_clear()


SWITCH = "switch ~ Bernoulli(0.3); k[i] ~ Poisson(rate + 2*switch)"
COUNTS = [2, 4, 1]


def joint(counts, rate=1):
    """p(switch, counts) at 0 and at 1."""
    return np.array([p * stats.poisson.pmf(counts, rate + 2 * z).prod() for z, p in enumerate([0.7, 0.3])])


def test_a_new_rule_and_solver_give_a_posterior_evidence_and_draws(toy_method):
    model = gaussdsl.model(f"{SWITCH}; rate = 1; m ~ N(0, 1); y ~ N(m, 1); total = m + 3*switch")
    post, chance = model.run(k=COUNTS, y=1), joint(COUNTS)[1] / joint(COUNTS).sum()
    assert (post["switch"].family, post["switch"].method) == ("Bernoulli", "exact")
    assert post["switch"].mean == approx(chance)
    assert post.log_evidence == approx(np.log(joint(COUNTS).sum()) + stats.norm.logpdf(1, 0, 2**0.5))
    assert post.draws(20_000, seed=0)["switch"].mean() == approx(chance, abs=0.01)
    assert post["total"].mean == approx(0.5 + 3 * chance, abs=0.03)
    assert "Bernoulli" in str(post)


def test_a_new_solver_needs_nothing_more_for_steps_or_for_a_fit(toy_method):
    post = gaussdsl.model(f"{SWITCH}; rate = 1").run(k=COUNTS)
    assert post.steps["switch"].mean == approx(
        [joint(COUNTS[:n])[1] / joint(COUNTS[:n]).sum() for n in range(4)]
    )
    fitted = gaussdsl.model(f"{SWITCH}; fit rate in 0.1..9").run(k=COUNTS)
    best = max(np.log(joint(COUNTS, rate).sum()) for rate in np.linspace(0.1, 9, 500))
    assert fitted.log_evidence == approx(best, abs=1e-4)


def test_a_new_rule_has_the_unknowns_in_its_obstacle_integrated(toy_method):
    post = gaussdsl.model(f"{SWITCH}; rate ~ Gamma(2, 1)").run(k=COUNTS)
    both = integrate.quad_vec(lambda rate: stats.gamma.pdf(rate, 2) * joint(COUNTS, rate), 0, 50)[0]
    assert post["switch"].method == "quadrature"
    assert post["switch"].mean == approx(both[1] / both.sum(), rel=1e-4)


def test_a_back_end_with_no_solver_for_a_block_refuses_it(toy_method):
    with pytest.raises(gaussdsl.UnsolvableError, match="this command has no method that solves switch and k"):
        gaussdsl.model(f"{SWITCH}; rate = 1").derive()


def test_steps_start_from_a_prior_that_has_no_rows_and_a_variance_for_each_group():
    model = gaussdsl.model((EXAMPLES / "iris.gauss").read_text(encoding="utf-8"))
    flowers = pd.read_csv(EXAMPLES / "iris.csv").groupby("species").head(3)
    post = model.run(flowers)
    assert np.isnan(post.steps["gap"].mean[0])
    assert post.steps["gap"].mean[-1] == approx(post["gap"].mean)


GROUPED = "theta[j] ~ N(0, 1); y[i] ~ Poisson(exp(theta[g[i]]))"
GROUPS = list("abcdefab")


def test_groups_that_are_integrated_one_at_a_time_can_be_simulated():
    groups = np.repeat(list("abcdef"), 200)
    data = gaussdsl.model(GROUPED).simulate(g=groups, seed=0)
    rates = np.exp(data["theta"])
    assert (abs(data["y"].reshape(6, -1).mean(axis=1) - rates) < 4 * np.sqrt(rates / 200)).all()


def test_groups_that_are_integrated_one_at_a_time_have_a_prior():
    prior = gaussdsl.model(GROUPED).prior(g=GROUPS)
    assert prior["y"].mean == approx(np.full(8, np.exp(0.5)), rel=1e-3)


def test_an_error_in_a_group_names_the_group_and_keeps_its_kind(monkeypatch):
    def refuse(*_):
        raise NotConjugate("it is a test")

    monkeypatch.setattr(plates, "SolvedPart", refuse)
    with pytest.raises(NotConjugate) as caught:
        gaussdsl.model(GROUPED).run(g=GROUPS, y=range(8))
    assert caught.value.cause == "in the group a, this is not conjugate: it is a test"
