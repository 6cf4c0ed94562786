"""The working for an unknown variance s, of which every variance in a Gaussian graph is a multiple.

The graph's own working gives p(u | s, y). Here u is integrated out, which gives the likelihood of s. Once
that has its posterior, s is integrated out in turn, which makes each normal a Student t. The unknown may also
be a precision, a matrix, or one of these for each group.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import sympy as sp

from gaussdsl.compiler import ConjugateBlock
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import (
    Equation,
    IntegralTerm,
    Line,
    Of,
    Section,
    Sentence,
    definitions_of,
    proportional,
    say,
)
from gaussdsl.symbolic.gaussian.answers import GaussianAnswers, SymbolicPosterior, WrittenLaw, normal_law
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.plates.posterior import PlatePosterior
from gaussdsl.symbolic.terms import HALF, ONE, Plate, Term, Transposed, bracketed
from gaussdsl.symbolic.working.elimination import CompletedSquare, PlateWorking
from gaussdsl.symbolic.working.kernels import Exponent, defined_as, on_log_scale
from gaussdsl.symbolic.working.likelihoods import block_density, members, symbols

# From a term, its plate and the element of the scale that it has, to its total for each element of the scale.
ByScale = Callable[[Term, Plate, Term], Term]


class _Scale:
    """An element `theta` of the unknown. The variances are multiples of its `unit`, theta or 1/theta."""

    def __init__(self, theta: Term, names: Names) -> None:
        self.theta, self.unit, self.is_matrix = theta, names.unit(theta), not theta.is_commutative
        self.is_precision, self.exponent = self.unit != theta, Exponent(self.unit)

    def power(self, exponent: Term) -> Term:
        """theta^exponent, or that of its determinant."""
        base = tm.Det(self.theta) if self.is_matrix else self.theta
        is_root = abs(exponent) == HALF  # which stays a power, as the others are
        return sp.Pow(base, tm.Bracketed(exponent) if is_root else exponent, evaluate=exponent in (0, 1))

    def normaliser(self, count: Term) -> Term:
        """unit^(-count/2), from that many normal densities."""
        return self.power((1 if self.is_precision else -1) * bracketed(count) / 2)

    def kernel(self, count: Term, squares: Term) -> Term:
        """unit^(-count/2) exp(-squares / (2 unit))."""
        factors = [self.normaliser(count), self.exponent.kernel(squares)]
        return factors[1] if count == 0 else tm.Factors(*factors)

    def trace(self, matrix: Term) -> Term:
        return tm.Trace(bracketed(matrix) / self.unit)


@dataclass
class ScaleLikelihood:
    """p(y | theta) ∝ unit^(-dof/2) exp(-squares / (2 unit)), for theta's generic element."""

    posterior: SymbolicPosterior
    theta: Term
    dof: Term
    squares: Term
    by_scale: ByScale

    def lines(self) -> list[Line]:
        """The lines that end with the likelihood. There are none if no normal unknown is in the way."""
        scale, system = _Scale(self.theta, self.posterior.names), self.posterior.system
        rest = scale.trace(self.squares) if scale.is_matrix else self.squares
        likelihood = block_density(system, system.known)
        result = proportional(likelihood, scale.kernel(self.dof, rest), self.theta)
        if not isinstance(self.posterior, PlatePosterior):
            words = (
                "The filter integrates the states out one at a time, and leaves a normal density for each "
                "innovation. Its variance is a multiple of {}, so multiply those densities."
            )
            return [say(words, scale.unit), result]
        working = self.posterior.worked
        if not working.informed:
            return []
        if working.has_exact_rows:
            words = (
                "With the normal unknowns integrated out as above, the data is normal with a variance that "
                "is a multiple of {}. Each degree of freedom brings a factor {}."
            )
            return [say(words, scale.unit, scale.normaliser(ONE)), result]
        lines = [*self._integrated(working, scale, rest, likelihood), replace(result, left=None)]
        return on_log_scale(lines, system.log_normal)

    def _integrated(self, working: PlateWorking, scale: _Scale, rest: Term, left: Of) -> list[Line]:
        exponent, system = scale.exponent, self.posterior.system
        hidden = {name for each in working.informed for name in members(system, each.step)}
        joint, unknowns = block_density(system, system.known | hidden), tuple(symbols(system, hidden))
        errors = (self.by_scale(exponent.squared_error(r), r.plate, r.scale) for r in working.joint_rows())
        whole, count, parts, integrals = sp.Add(*errors), self.dof, [], []
        completed = [each.completed for each in working.informed]
        for each in completed:
            own, plate = _Scale(each.scale, self.posterior.names), each.unknown.plate
            count += self.by_scale(ONE if scale.is_matrix else each.unknown.size, plate, each.scale)
            parts.append(self.by_scale(each.square, plate, each.scale))
            integrals.append(_gaussian_integral(each, own))
        what = "vector" if scale.is_matrix else "value"
        start = "The likelihood of {} is the joint density with {} integrated out."
        counting = "There, each normal {} brings a factor {}."
        splitting = "Split the sum of squares into the {} completed above, and the rest."
        integrating = "The integral is Gaussian, and gives back a factor {} for each unknown {}."
        return [
            say(f"{start} {counting}", self.theta, unknowns, what, scale.normaliser(ONE)),
            proportional(joint, scale.kernel(count, whole), self.theta),
            say(splitting, "squares" if completed[1:] else "square"),
            Equation(whole, tm.Ordered(*parts, rest)),
            say(integrating, scale.normaliser(-ONE), what),
            *integrals,
            Equation(left, IntegralTerm(joint, *unknowns)),
        ]


def _gaussian_integral(completed: CompletedSquare, scale: _Scale) -> Equation:
    """The integral of exp(-L (u - m)^2 / (2 unit)) over u is sqrt(2 pi unit / L)."""
    u, plate = completed.unknown.symbol, completed.unknown.plate
    integral = IntegralTerm(scale.exponent.kernel(completed.square), u)
    if u.is_commutative:
        value = sp.Pow(2 * sp.pi * scale.unit / completed.precision, HALF, evaluate=False)
        return Equation(integral, value, plate=plate)
    factor = scale.normaliser(-ONE if scale.is_matrix else -completed.unknown.size)
    return Equation(integral, factor, relation="∝", plate=plate, varying=(scale.theta,))


def student_working(block: ConjugateBlock, joint: GaussianAnswers) -> list[Section]:
    """One normal's way to its Student t in full, and a word on the others.

    That is a stacked vector, or else the first unknown, or else a new draw. Of several blocks with one kind
    of prior, only the first shows the integral.
    """
    system = joint.system
    students = (law for law in joint.written if law.moments.is_student)
    found = [law for law in students if not law.moments.var.has(law.moments.scale)]
    is_singular = isinstance(joint.posterior, PlatePosterior) and joint.posterior.worked.has_exact_rows
    with_density = [law for law in found if law.subject.size == 1 or not is_singular]
    if not with_density:
        return []
    stacked = [stack.unknown for stack in system.stacks]
    shown = min(with_density, key=lambda law: (_is_new(law), law.subject not in stacked))
    others = [law for law in found if law.subject != shown.subject]
    blocks = system.model.plan.blocks_of(ConjugateBlock)
    first = next(each for each in blocks if each.scaled and each.conjugacy is block.conjugacy)
    student = _Student(shown, joint)
    lines = student.lines() if first is block else student.alike(sp.Symbol(first.name))
    if any(law.subject.name in system.unknowns for law in others):
        words = "Every other normal has a variance that is a multiple of {} too, so the rest follow alike."
        lines.append(say(words, joint.names.unit(tm.base(shown.moments.scale))))
    for law in others:
        if law.subject.name in system.program.derived:
            words = "A linear function of normal unknowns is normal, so the same goes for {}."
            lines += [say(words, law.subject.subject), _normal(law, joint)]
    if draws := list(filter(_is_new, others)):
        lines += [_on_new_draw(draws[0], joint), *(_normal(law, joint) for law in draws)]
        lines.append(say("So the same integral makes the predictive a Student t."))
    title = say("Working for {}, with {} integrated out", shown.subject.symbol, shown.moments.scale)
    return [Section(title, lines)]


def _is_new(law: WrittenLaw) -> bool:
    return law.moments.conditional is not None


def _normal(law: WrittenLaw, joint: GaussianAnswers) -> Equation:
    """The law given the scale, on the log scale if that is where it is normal."""
    moments = law.moments
    var = bracketed(moments.var) * joint.names.unit(moments.scale)
    return normal_law(law.subject.subject, (moments.scale, *moments.group, *joint.seen), moments.mean, var)


def _on_new_draw(law: WrittenLaw, joint: GaussianAnswers) -> Sentence:
    words = "Given {}, a new draw is its mean plus independent normal noise, and their variances add."
    if not joint.system.unknowns:
        words = "Given {}, a new draw has the distribution that the model gives it."
    return say(words, law.moments.scale)


class _Student:
    """p(u | y) = the integral of N(u | m, var unit) p(theta | y), given the t's df and factor.

    A scalar theta has the shape df/2, and the scale or rate df factor/2. A matrix has df + d - 1 degrees of
    freedom, and df factor is its scale matrix or the inverse of that.
    """

    def __init__(self, law: WrittenLaw, joint: GaussianAnswers) -> None:
        assert joint.student
        self.law, self.joint, (subject, moments, _) = law, joint, law
        self.names, self.scale = joint.names, _Scale(moments.scale, joint.names)
        self.df, self.factor = joint.student(moments.scale)
        self.twice = 1 if self.df.as_coeff_Mul()[0] == 2 else 2  # 2 where the shape is written df/2
        self.second = HALF * self.twice * self.df * self.factor  # the scale or rate, as it is written
        self.u = subject.subject
        self.error, self.size = self.u - bracketed(moments.mean), subject.size
        self.density = Of("p", [self.u], (*moments.group, *joint.seen))
        var = defined_as(moments.var, self.names)
        self.weight = 1 / (var if var.is_Pow else moments.var)  # L itself, where the variance is V = L^-1

    def lines(self) -> list[Line]:
        theta, seen = self.scale.theta, self.joint.seen
        mixture = tm.Factors(Of("p", [self.u], (theta, *self.density.given)), Of("p", [theta], seen))
        opening: list[Line] = []
        if _is_new(self.law):
            opening = [_on_new_draw(self.law, self.joint), _normal(self.law, self.joint)]
        named = sp.Tuple(self.second, self.error, self.weight)
        words = "Average the normal density of {} over the {} of {}, and gather the factors."
        return [
            *opening,
            say(words, self.u, "posterior" if seen else "prior", theta),
            definitions_of(named),
            Equation(self.density, IntegralTerm(mixture, theta)),
            *(self._over_matrix() if self.scale.is_matrix else self._over_scalar()),
            *self._standard_form(),
        ]

    def alike(self, earlier: Term) -> list[Line]:
        words = "Average the normal density of {} over {}. The integral goes as it does for {}."
        return [say(words, self.u, self.scale.theta, earlier), _normal(self.law, self.joint), self._result]

    @property
    def _result(self) -> Equation:
        return self.law.answer.law(Of("", [self.law.subject.symbol], self.density.given))

    def _integral(self, *factors: Term) -> Equation:
        return proportional(None, IntegralTerm(tm.Factors(*factors), self.scale.theta))

    def _over_scalar(self) -> list[Line]:
        """The integral of the kernel with shape a and scale b is Γ(a) b^-a."""
        scale, square, twice = self.scale, Exponent().square(self.error, self.weight), self.twice
        a, b, more = HALF * twice * self.df, self.second, HALF * twice * self.size
        new_shape = (bracketed(a + more) if a.is_Add else tm.Ordered(a, more)) / twice
        new_b = tm.Ordered(b, HALF * twice * square)

        def kernel(shape: Term, b: Term) -> tuple[Term, Term]:
            parts = shape.args if isinstance(shape, tm.Ordered) else [shape]
            exponent = tm.Ordered(*parts, -ONE) if scale.is_precision else tm.Ordered(-shape, -ONE)
            return scale.power(exponent), sp.exp(-bracketed(b) / (twice * scale.unit), evaluate=False)

        gathered = IntegralTerm(tm.Factors(*kernel(new_shape, new_b)), scale.theta)
        family, second = ("a gamma", "rate") if scale.is_precision else ("an inverse-gamma", "scale")
        words = "The integrand is {} kernel of shape {}. So the integral is Γ({}) over its {} to that power."
        exact = Equation(gathered, sp.exp(tm.LogGamma(new_shape)) * (new_b / twice) ** -new_shape)
        normal = scale.normaliser(self.size), scale.exponent.kernel(square)
        return [
            self._integral(*normal, *kernel(bracketed(a) / twice, b)),
            self._integral(*kernel(new_shape, new_b)),
            say(words, family, new_shape, new_shape, second).claiming(exact),
            proportional(self.density, sp.Pow(new_b, -new_shape, evaluate=False)),
        ]

    def _over_matrix(self) -> list[Line]:
        """The integral of the kernel with df degrees of freedom and the matrix S is ∝ |S|^(-df/2)."""
        scale, d, error = self.scale, self.size, bracketed(self.error)
        df, S = self.df + d - 1, self.df * self.factor
        new_S = tm.Ordered(S, self.weight * error * Transposed(error))

        def kernel(df: Term, S: Term) -> tuple[Term, Term]:
            count = df - d - 1 if scale.is_precision else df + d + 1
            return scale.normaliser(count), scale.exponent.kernel(scale.trace(S))

        normal = scale.normaliser(ONE), scale.exponent.kernel(scale.exponent.square(self.error, self.weight))
        inner = tm.Ordered(ONE, Exponent().square(self.error, self.weight / S))
        power = -bracketed(df + 1) / 2
        words = (
            "The integrand is {} kernel with {} degrees of freedom. So the integral is the normalising "
            "constant of that family, a power of a determinant."
        )
        return [
            self._integral(*normal, *kernel(df, S)),
            self._integral(*kernel(df + 1, new_S)),
            say(words, "a Wishart" if scale.is_precision else "an inverse-Wishart", df + 1),
            proportional(self.density, sp.Pow(tm.Det(new_S), power, evaluate=False)),
            say("Use the matrix determinant lemma."),
            Equation(tm.Det(new_S), tm.Factors(tm.Det(S), inner)),
        ]

    def _standard_form(self) -> list[Line]:
        """(1 + (u - m)' S^-1 (u - m) / df)^(-(df + size)/2), with the squared scale S = var factor."""
        names, plate, is_scalar = self.names, self.law.subject.plate, self.u.is_commutative
        tag = self.law.subject.name or "new"
        df = names.define("nu", self.df, "the degrees of freedom", plate, tags=["", tag], kind=Kind.COUNT)
        stem, words = ("s2", "the squared scale") if is_scalar else ("S", "the scale matrix")
        squared, tags = self.law.moments.var * self.factor, ["", tag] if plate else [tag]
        squared = mx.broadcast(squared, (self.size, self.size))
        squared = names.define(stem, squared, words, plate, tags=tags, kind=Kind.VARIANCE, symmetric=True)
        base = tm.Ordered(ONE, Exponent().square(self.error, 1 / squared) / df)
        constant = tm.Det(self.df * self.factor) if self.scale.is_matrix else self.second
        return [
            say("Take out the factor {}, which is free of {}.", constant, self.u),
            proportional(self.density, sp.Pow(base, -tm.Ordered(df, self.size) / 2, evaluate=False)),
            say("This is the kernel of a {}Student t.", "" if is_scalar else "multivariate "),
            self._result,
        ]
