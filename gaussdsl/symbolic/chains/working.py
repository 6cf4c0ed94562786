"""The working for a chain. Each pass is an induction on the step, which conditions one normal on another.

If x and y are jointly normal, then with the gain K = cov(x, y) / var(y),

    x | y ~ N(E x + K (y - E y), var(x) - K cov(y, x)).
"""

from dataclasses import replace

from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.chains.kalman import Kalman, Recursion, Update
from gaussdsl.symbolic.chains.state_space import Observation, StateSpace
from gaussdsl.symbolic.densities import product
from gaussdsl.symbolic.document import (
    Equation,
    Line,
    Of,
    Section,
    Sentence,
    definitions_of,
    say,
    terms_of,
)
from gaussdsl.symbolic.terms import Term, Transposed

Given = tuple[Term, ...]  # what stands after a bar
CONDITIONING = (
    "One part of a joint normal is normal given the other. Its mean moves by a gain times the other's error "
    "of prediction, and its variance falls by the gain times their covariance."
)


def state_space_form(space: StateSpace) -> list[Section]:
    """The model as the filter reads it, unless that needs no name beyond the model's own."""
    lines: list[Line] = []
    if space.diffuse_variance is not None:
        words = "A flat prior is the limit of a normal one as its variance {} grows without bound."
        lines.append(say(words, space.diffuse_variance))
    if any(seen.is_pooled for seen in space.observations):
        lines.append(say("The observations at one step bear on the state only through their average."))
    if len(space.components) > 1:
        words = (
            "Gather all that one step needs from the last into a state. A last subscript picks a component."
        )
        if space.is_padded:
            words += " An element from before its series starts counts as 0."
        lines += [say(words), definitions_of(space.state)]
    laws = [] if space.is_one_step else [_transition(space)]
    laws += [_observation(space, k) for k in range(len(space.observations))]
    used = (each.symbol for each in space.names.used(terms_of(*laws)))
    if generated := [symbol for symbol in used if tm.base(symbol).name not in space.names.own]:
        lines += [definitions_of(each) for each in generated] if space.reads_ahead else laws
    return [Section(say("The chain in state-space form"), lines, opening=True)] if lines else []


def _transition(space: StateSpace) -> Equation:
    """x[t] | x[t-1] ~ N(A x[t-1] + c, Q)."""
    before = space.state_at(space.t - 1)
    given = space.given(space.t - 1) if space.reads_data else space.conditions
    law = space.law(space.state, (before, *given), _affine(space.A, before, space.c), space.Q)
    return replace(law, plate=space.transitions)


def _observation(space: StateSpace, k: int) -> Equation:
    """y[t] | x[t] ~ N(H x[t] + offset, R), for the k-th observation of a step."""
    seen = space.observations[k]
    given = space.given(space.t, k) if space.reads_data else space.conditions
    law = space.law(seen.symbol, (space.state, *given), _affine(seen.H, space.state, seen.offset), seen.R)
    return replace(law, plate=(*space.outer, seen.steps))


def _affine(coefficient: Term, x: Term, constant: Term) -> Term:
    """coefficient x + constant, in that order."""
    multiple = coefficient * x if coefficient.is_Number else tm.Factors(coefficient, x)
    return tm.Ordered(mx.scalarised(multiple), constant)


def _as_sum(law: Equation) -> Sentence:
    """A normal law in words: its mean plus noise."""
    left, mean, var = terms_of(law.left, law.right)
    (subject,) = left.subjects
    if var == 0:
        return say("{} is exactly {}", subject, mean)
    return say("{} is {} plus independent normal noise of variance {}", subject, mean, var)


class ChainWorking:
    """Each name of the recursions is introduced by what it means, and then its rule is derived."""

    def __init__(self, kalman: Kalman) -> None:
        self.kalman, self.space, self.t, self.state = kalman, kalman.space, kalman.t, kalman.space.state

    def _spread(self, given: Given, *subjects: Term) -> Term:
        """A variance or a covariance, in units of any unknown scale."""
        return Of("cov" if subjects[1:] else "var", subjects, given) / self.space.unit

    def _meanings(self, recursion: Recursion, given: Given) -> tuple[Equation, Equation]:
        """m = E(x | given) and P = var(x | given)."""
        m, P = recursion.symbols
        mean, var = Of("E", [self.state], given), self._spread(given, self.state)
        return Equation(m, mean, defining=True), Equation(P, var, defining=True)

    # The filter

    def filter(self) -> Section:
        space, kalman, t = self.space, self.kalman, self.t
        lines: list[Line] = []
        if kalman.updates:
            lines.append(say("Write {} for the observations up to step {}.", space.data(t), t))
        if space.scale is not None:
            words = "Take {} as known. Every variance is a multiple of {}, and is named in those units."
            lines.append(say(words, space.scale, space.unit))
        before = space.law(space.state_at(t - 1), space.given(t - 1), *kalman.filtered.at(t - 1))
        lines += [say("Suppose that the state is normal at the step before."), before, *self._prediction()]
        for k, update in enumerate(kalman.updates):
            lines += self._joint(update, k) + self._conditional(update, k)
        lines += [say("So what we supposed of step {} holds at step {}.", t - 1, t), *self._start()]
        title = "Working for the filter" if kalman.updates else "Working for the recursion"
        return Section(say(title), lines)

    def _start(self) -> list[Line]:
        space = self.space
        if space.starts_from_data:
            words = "At step {} the prior is flat, so the posterior is proportional to the likelihood."
            given = (*space.conditions, tm.substitute(space.observations[0].symbol, {self.t: space.first}))
            return [say(words, space.first), space.law(space.state_at(space.first), given, *space.start)]
        if self.kalman.filtered.mean.start is not None:
            words = "It holds at step {}, where nothing is observed and the state has its prior."
        else:
            words = "At step {} there is no step before, and the prior takes the place of the prediction."
        return [say(words, space.first)]

    def _prediction(self) -> list[Line]:
        space, predicted, law = self.space, self.kalman.predicted, _transition(self.space)
        mean, var = self._meanings(predicted, space.given(self.t - 1))
        return [
            say("Predict. The model says that {}, so it is normal too.", _as_sum(law)).claiming(law),
            mean,
            Equation(None, predicted.mean.value, "the mean is linear"),
            var,
            Equation(None, predicted.var.value, "independent variances add" if space.Q != 0 else ""),
        ]

    def _joint(self, update: Update, k: int) -> list[Line]:
        """The moments of the step's k-th observation, and its covariance with the state."""
        seen, (m, P), law = update.observation, update.before.symbols, _observation(self.space, k)
        y, given = seen.symbol, self.space.given(self.t, k)
        words = "Update. Likewise {}. So {} and {} are jointly normal, before {} is seen."
        lines: list[Line] = [
            say(words, _as_sum(law), self.state, y, y).claiming(law),
            Equation(Of("E", [y], given), _affine(seen.H, m, seen.offset)),
        ]
        if named := self.space.names.definition(update.S):
            lines += [Equation(update.S, self._spread(given, y), defining=True), Equation(None, named.value)]
        else:
            lines.append(Equation(self._spread(given, y), update.S))
        reason = "the noise is independent of the state" if seen.R != 0 else ""
        return [*lines, Equation(self._spread(given, self.state, y), P * Transposed(seen.H), reason)]

    def _conditional(self, update: Update, k: int) -> list[Line]:
        """Those of the state, once that observation is seen."""
        seen, K, P, after = update.observation, update.K, update.before.var.symbol, update.after
        words = say("Condition on {}. {}", seen.symbol, "The rule is the same." if k else CONDITIONING)
        if seen.present != 1:
            words = say(
                "{} At a step with nothing to condition on, {} makes the gain 0.", words, seen.present
            )
        elif seen.is_pooled:
            words = say("{} At a step with no observations {} is infinite, and the gain is 0.", words, seen.R)
        *innovation, gain = self.kalman.stated((), update.e, K)
        mean, var = self._meanings(after, self.space.given(self.t, k + 1))
        lines: list[Line] = [
            words,
            *(replace(line, note="the error of prediction, or innovation") for line in innovation),
            replace(gain, note="the gain: the covariance over the variance"),
            mean,
            Equation(None, after.mean.value),
            var,
            Equation(None, tm.Ordered(P, -mx.scalarised(K * seen.H * P))),
            Equation(None, after.var.value),
        ]
        if P.is_commutative and seen.symbol.is_commutative and seen.R != 0:
            precision = tm.Ordered(1 / P, seen.present * seen.H**2 / seen.R)
            lines.append(Equation(1 / after.var.symbol, precision, say("putting in {}: precisions add", K)))
        return lines

    # The smoother

    def smoother(self) -> Section:
        """The state given the next one has the `mean` and `var`, which are then averaged over that."""
        mean, var = self.kalman.given_next
        lines = self._given_next(mean, var) + self._averaged(mean, var)
        return Section(say("Working for the smoother"), lines)

    def _given_next(self, mean: Term, var: Term) -> list[Line]:
        space, kalman, t, J = self.space, self.kalman, self.t, self.kalman.J
        x, x_next, so_far = self.state, space.state_at(t + 1), space.given(t)
        (m, P), (m_predicted, P_predicted) = kalman.filtered.symbols, kalman.predicted.at(t + 1)
        A, (gain,) = tm.substitute(space.A, {t: t + 1}), kalman.stated((), J)
        words = "Given the data up to step {}, {} are jointly normal, with the means {} and the variances {}."
        joint = say(words, t, (x, x_next), (m, m_predicted), (P, P_predicted))
        conditioning = say("Condition on {}, by the same rule as in the update.", x_next)
        if not x.is_commutative:
            conditioning = say(
                "{} If {} is singular, a generalised inverse serves.", conditioning, P_predicted
            )
        reason = "the next step's noise is independent" if space.Q != 0 else ""
        return [
            joint.claiming(space.law(x, so_far, m, P), space.law(x_next, so_far, m_predicted, P_predicted)),
            Equation(self._spread(so_far, x, x_next), P * Transposed(A), reason),
            conditioning,
            replace(gain, note="the gain: the covariance over the variance"),
            Equation(Of("E", [x], (x_next, *so_far)), mean),
            Equation(self._spread((x_next, *so_far), x), tm.Ordered(P, -J * A * P)),
            Equation(None, var, say("since {} is {}", A * P, P_predicted * Transposed(J))),
        ]

    def _averaged(self, mean: Term, var: Term) -> list[Line]:
        space, smoothed, J = self.space, self.kalman.smoothed, self.kalman.J
        x, x_next, everything = self.state, space.state_at(self.t + 1), (*space.conditions, *space.observed)
        m_next, V_next = smoothed.at(self.t + 1)
        smoothed_mean, smoothed_var = self._meanings(smoothed, everything)
        markov = (
            "By the Markov property, later data depends on {} only through {}. Given that, it adds nothing."
        )
        averaging = (
            "Average over {}. The conditional mean is linear in it, so {} is normal too. Its mean is that of "
            "the conditional mean, and its variance is the conditional one plus that of the conditional mean."
        )
        return [
            say(markov, x, x_next),
            space.law(x, (x_next, *everything), mean, var),
            say("Work back from the last step, where the filter has seen all the data. So suppose that"),
            space.law(x_next, everything, m_next, V_next),
            say(averaging, x_next, x),
            smoothed_mean,
            Equation(None, smoothed.mean.value, "the law of total expectation"),
            smoothed_var,
            Equation(None, tm.Ordered(*var.args, J * V_next * Transposed(J)), "the law of total variance"),
            Equation(None, smoothed.var.value),
        ]

    # The evidence

    def evidence(self) -> Section:
        """The prediction error decomposition."""
        space, t = self.space, self.t
        lines: list[Line]
        if any(seen.is_pooled for seen in space.observations):
            words = (
                "The deviations from each step's average do not involve the state, so they are a factor "
                "apart. By the product rule, the averages give the product of their one-step predictives."
            )
            lines = [say(words)]
        else:
            densities = (self._product(seen, k) for k, seen in enumerate(space.observations))
            lines = [
                say("By the product rule, the evidence is the product of the one-step predictives."),
                Equation(Of("p", space.observed, space.conditions), product(*densities)),
                say("The update found each of them. Their logs add up to the log evidence."),
            ]
        for k, update in enumerate(self.kalman.updates):
            seen = update.observation
            mean = _affine(seen.H, update.before.mean.symbol, seen.offset)
            law = space.law(seen.symbol, space.given(t, k), mean, update.S)
            lines.append(replace(law, plate=self.kalman.predictive_plate(seen)))
        if space.starts_from_data:
            (seen,) = space.observations
            density = Of("p", [tm.substitute(seen.symbol, {t: space.first})], space.conditions)
            lines.append(Equation(density, 1 / abs(seen.H), "for a flat prior of height 1"))
        return Section(say("Working for the evidence"), lines)

    def _product(self, seen: Observation, k: int) -> Term:
        """Of the k-th observation's predictive densities, over its steps and any series."""
        density = Of("p", [seen.symbol], self.space.given(self.t, k))
        return tm.product_over(density, (*self.space.outer, seen.steps))
