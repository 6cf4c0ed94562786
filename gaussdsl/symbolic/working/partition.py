"""The working for one part of a partitioned normal, given other parts."""

import sympy as sp

from gaussdsl.program import Draw
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Equation, Line, Of, definitions_of, proportional, say
from gaussdsl.symbolic.gaussian.rows import SymbolicRows
from gaussdsl.symbolic.gaussian.updates import GaussianConditional
from gaussdsl.symbolic.gaussian.vectors import PartitionedNormal
from gaussdsl.symbolic.linear import Unknown, name_of, split
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.terms import ZERO, Term, Transposed, bracketed
from gaussdsl.symbolic.working.kernels import Exponent, equalities


def conditioning(
    draw: Draw, conditional: GaussianConditional, given: tuple[Term, ...], law: Equation, system: SymbolicRows
) -> list[Line]:
    """The lines that lead to the `law` of one of the draw's targets, and to its other form."""
    working = _Conditioning(draw, conditional, given, system)
    if not working.slopes:
        block = "the inverse of the precision" if working.joint.precision else "the covariance"
        return [say("A part of a normal vector is normal, with its block of the mean and of {}.", block), law]
    if not any(working.slopes.values()):
        parts = tuple(working.joint.targets[l] for l in working.slopes)
        words = "Jointly normal variables that are uncorrelated are independent, as {} is of {}."
        return [say(words, working.u, parts), law]
    lines = [*(working.by_precision() if working.joint.precision else working.by_covariance()), law]
    if not conditional.linear.coefficients and conditional.scale is None:
        for form in list(conditional.forms)[1:]:
            mean, var = (Of(operator, [working.u], given) for operator in ("E", "var"))
            lines.append(say("Inverting the whole matrix by blocks gives the same in the {} form.", form))
            lines += [Equation(mean, conditional.forms[form]), Equation(var, conditional.var_forms[form])]
    return lines


class _Conditioning:
    """Part k is the unknown u. Its conditional mean has a slope on each part l that it is given."""

    def __init__(
        self, draw: Draw, conditional: GaussianConditional, given: tuple[Term, ...], system: SymbolicRows
    ) -> None:
        self.joint = joint = PartitionedNormal(draw, system.model)
        self.conditional, self.given, self.names = conditional, given, system.names
        names = [target.name for target in draw.targets]
        self.k = names.index(conditional.unknown.name)
        self.u, self.plate = conditional.unknown.symbol, conditional.unknown.plate
        parts = {name: Unknown(name, x, self.plate) for name, x in zip(names, joint.targets, strict=True)}
        slopes = {name_of(x): c for x, c in split(conditional.mean, parts).coefficients.items()}
        read = (l for l, name in enumerate(names) if name in slopes or name in system.known)
        self.slopes = {l: slopes.get(names[l], ZERO) for l in read}
        parents = system.program.depends(*draw.operands) & system.program.random
        self.parents = [sp.Symbol(name) for name in sorted(parents, key=system.names.rank.__getitem__)]

    def _deviation(self, l: int) -> Term:
        return bracketed(self.joint.targets[l] - self.joint.means[l])

    def by_covariance(self) -> list[Line]:
        """The remainder r = u - sum G x is independent of the given parts x, if the slopes G are right."""
        u, k, parts, blocks, parents = self.u, self.k, self.joint.targets, self.joint.written, self.parents
        slopes = {l: self._slope(l) for l in self.slopes}
        given = tuple(parts[l] for l in slopes)
        explained = sp.Add(*(mx.scalarised(G * parts[l]) for l, G in slopes.items()))
        remainder = tm.Ordered(u, -explained)
        multiples, slope = ("multiples", "slopes") if given[1:] else ("a multiple", "slope")
        lines: list[Line] = [say("Subtract {} of {} from {}, to leave a remainder.", multiples, given, u)]
        zeros = []
        for m in slopes:
            left = Of("cov", [remainder, parts[m]], parents)
            right = tm.Ordered(blocks[k][m], *(-G * blocks[l][m] for l, G in slopes.items()))
            lines.append(Equation(left, right, supposed=True))
            zeros.append(Equation(left, ZERO))
        words = "Choose the slopes that make these 0." if given[1:] else "Choose the slope that makes this 0."
        lines += [say(words).claiming(*zeros), *(definitions_of(G) for G in slopes.values())]
        words = (
            "Jointly normal variables that are uncorrelated are independent. So knowing {} changes neither "
            "the mean nor the variance of the remainder."
        )
        shift = sp.Add(*(mx.scalarised(G * self._deviation(l)) for l, G in slopes.items()))
        means = [tm.Ordered(Of("E", [remainder], parents), explained), tm.Ordered(self.joint.means[k], shift)]
        reductions = (-mx.scalarised(G * Transposed(blocks[k][l])) for l, G in slopes.items())
        variances = [Of("var", [remainder], parents), tm.Ordered(blocks[k][k], *reductions)]
        return [
            *lines,
            say(words, given),
            *equalities(Of("E", [u], self.given), *means),
            *equalities(Of("var", [u], self.given), *variances),
            say("The remainder is normal, and so is {}. Put the {} in.", u, slope),
        ]

    def _slope(self, l: int) -> Term:
        value, x = self.slopes[l], self.joint.targets[l]
        plate = tuple(each for each in self.plate if tm.varies(value, (each,)))
        shape, words = (mx.shape(self.u)[0], mx.shape(x)[0]), say("the slope on {}", x)
        tags = [str(l + 1)] if len(self.slopes) > 1 else ["", name_of(self.u)]
        return self.names.declare("G", words, plate, shape, value, tags=tags, kind=Kind.WEIGHT).symbol

    def by_precision(self) -> list[Line]:
        """The exponent is d' L d + 2 d' sum L[k, l] d[l] in the deviations d, where L[k, l] = -L G[l]."""
        exponent, u = Exponent(self.names.unit(self.conditional.scale)), self.u
        precision, deviation = 1 / self.conditional.var, self._deviation(self.k)
        cross = sp.Add(*(-precision * slope * self._deviation(l) for l, slope in self.slopes.items()))
        density, given = Of("p", [u], self.given), tuple(self.joint.targets[l] for l in self.slopes)
        words = say("Hold {} fixed, and keep the terms of the joint exponent that have {} in them.", given, u)
        if precision != self.joint.written[self.k][self.k] * exponent.unit:
            first = "Integrating the other parts out leaves a Schur complement as the precision."
            words = say("{} {}", first, words)
        squares = tm.Ordered(exponent.square(deviation, precision), 2 * exponent.product(deviation, cross))
        completed = exponent.square(u - bracketed(self.conditional.mean), precision)
        return [
            words,
            proportional(density, exponent.kernel(tm.Bracketed(squares))),
            say("Complete the square."),
            proportional(density, exponent.kernel(completed)),
            say("This is the kernel of a normal distribution."),
        ]
