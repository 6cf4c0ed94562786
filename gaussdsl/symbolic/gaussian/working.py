"""The working for a Gaussian block, as a teacher would show it."""

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import DistributionTerm, Equation, Line, Of, Section, say
from gaussdsl.symbolic.gaussian.elimination import Stage
from gaussdsl.symbolic.gaussian.evidence import square
from gaussdsl.symbolic.gaussian.moments import SymbolicMoments
from gaussdsl.symbolic.linear import SymbolicRow
from gaussdsl.symbolic.terms import HALF, ZERO, Term, Transposed, grouped


def _square(row: SymbolicRow) -> Term:
    signs = {element: tm.leading_sign(c, row.plate) for element, c in row.error.coefficients.items()}
    parts = (sign * grouped(tm.narrowed(sign * row.error.coefficients[e])) * e for e, sign in signs.items())
    return square(sp.Add(row.error.constant, *map(tm.narrowed, parts)), row.precision)


def _bell(exponent: Term) -> Term:
    return sp.exp(-HALF * grouped(exponent), evaluate=False)


def limits_in_words(mean: Term, prior_var: Term, prior_mean: Term, estimate: Term) -> list[Line]:
    if prior_var.is_Number:
        return [say("The mean lies between the prior's {} and the data's {}.", prior_mean, estimate)]
    return [
        say(
            "As the prior variance {} goes to 0, the prior wins: {} goes to {}.", prior_var, mean, prior_mean
        ),
        say("As it grows, the data wins: {} goes to {}.", mean, estimate),
    ]


def stage_steps(stages: list[Stage], moments: SymbolicMoments, seen: tuple[Term, ...]) -> list[Section]:
    sections = []
    for stage in stages:
        u = stage.conditional.unknown.symbol
        lines = _eliminated(stage, moments, seen) if stage.rows else _predicted(stage, moments, seen)
        sections.append(Section(say("Working for {}", u), lines))
    later = [stage.conditional for stage in reversed(stages) if stage.conditional.linear.coefficients]
    if later:
        lines = [
            say(
                "Each conditional mean is linear in the unknowns that were left. "
                "So put their means in their place, "
                "and add the variance that they pass on to the conditional variance."
            )
        ]
        for each in later:
            name, u = each.unknown.name, each.unknown.symbol
            given = (*filter(None, [each.scale]), *seen)
            lines += [
                Equation(Of("E", (u,), given), moments.means[name]),
                Equation(Of("var", (u,), given), moments.vars[name] * moments.names.unit(each.scale)),
            ]
        sections.append(Section(say("Working back"), lines))
    return sections


def _law(stage: Stage, mean: Term, moments: SymbolicMoments, seen: tuple[Term, ...]) -> Equation:
    conditional = stage.conditional
    var = conditional.var * moments.names.unit(conditional.scale)
    given = (*conditional.linear.coefficients, *filter(None, [conditional.scale]), *seen)
    return Equation(
        Of("", (conditional.unknown.symbol,), given),
        DistributionTerm("N", {"mean": mean, "var": var}),
        relation="~",
    )


def _predicted(stage: Stage, moments: SymbolicMoments, seen: tuple[Term, ...]) -> list[Line]:
    conditional = stage.conditional
    words = "No data depends on {}, so the model itself gives its distribution."
    u, law = conditional.unknown.symbol, _law(stage, conditional.mean, moments, seen)
    if "precision" not in conditional.var_forms:
        return [say(words, u), law]
    assert isinstance(law.left, Of)
    density, precision = Of("p", (u,), law.left.given), 1 / conditional.var_forms["precision"]
    mean = conditional.forms["precision"]
    pull = tm.narrowed(sp.Add(*(precision * part for part in sp.Add.make_args(mean))))
    collected = square(u, precision) - 2 * tm.narrowed(Transposed(u) * grouped(pull))
    return [
        say("Hold the other part fixed, and keep the terms of the joint exponent that have {} in them.", u),
        Equation(density, _bell(collected), relation="∝"),
        say("Complete the square. The coefficient of the square is a block of the precision."),
        Equation(density, _bell(square(u - grouped(mean), precision)), relation="∝"),
        say("This is the kernel of a normal distribution. Inverting by blocks gives the covariance form."),
        law,
    ]


def _eliminated(stage: Stage, moments: SymbolicMoments, seen: tuple[Term, ...]) -> list[Line]:
    conditional, prior = stage.conditional, stage.prior
    u, others = conditional.unknown.symbol, tuple(conditional.linear.coefficients)
    mean = conditional.mean if others else moments.means[conditional.unknown.name]
    if any(row.exact for row, *_ in stage.rows) or (prior and prior.exact):
        words = "Something here has no noise, so there is no square to complete. Condition on it directly."
        return [say(words), _law(stage, mean, moments, seen)]
    lines: list[Line] = []
    if conditional.scale is not None:
        unit = moments.names.unit(conditional.scale)
        lines.append(say("Every variance is a multiple of {}, so work in units in which it is 1.", unit))
    if prior:
        parents = tuple(prior.error.without(u).coefficients)
        lines += [say("Start from the prior, leaving out factors that are free of {}.", u)]
        lines += [Equation(Of("p", (u,), parents), _bell(_square(prior)), relation="∝")]
    else:
        lines += [say("The prior is flat."), Equation(Of("p", (u,)), tm.ONE, relation="∝")]
    whole = [grouping.total(_square(row)) for row, _, grouping in stage.rows]
    lines += [say("The likelihood is the product of the other factors in which {} appears.", u)]
    lines += [Equation(Of("likelihood", (u,)), _bell(sp.Add(*whole)), relation="∝")]
    squares, pull = (
        (_square(prior), prior.precision * grouped(prior.about(u)[1].term)) if prior else (ZERO, ZERO)
    )
    for k, (row, element, grouping) in enumerate(stage.rows):
        if k in stage.pooled:
            pooled, residual = stage.pooled[k]
            lines += [
                say("Split the sum of squares about the data's own estimate. Only one part has {} in it.", u)
            ]
            lines += [Equation(whole[k], grouping.total(_square(residual)) + _square(pooled))]
            a, target = pooled.about(u)
            squares, pull = (
                squares + _square(pooled),
                pull + Transposed(a) * pooled.weight * grouped(target.term),
            )
        else:
            a, target = row.about(element)
            squares, pull = (
                squares + whole[k],
                pull + grouping.total(Transposed(a) * row.precision * grouped(target.term)),
            )
    precision = 1 / conditional.var if conditional.precision is None else conditional.precision
    posterior = Of("p", (u,), (*others, *seen))
    collected = square(u, precision) - 2 * tm.narrowed(Transposed(u) * grouped(tm.narrowed(pull)))
    lines += [
        say("Multiply the prior by the likelihood: the exponents add."),
        Equation(posterior, _bell(squares), relation="∝"),
        say("Collect the terms in {}. The coefficient of its square is the precision.", u),
        Equation(posterior, _bell(collected), relation="∝"),
        say("Complete the square."),
        Equation(posterior, _bell(square(u - grouped(mean), precision)), relation="∝"),
        say("This is the kernel of a normal distribution."),
        _law(stage, mean, moments, seen),
    ]
    if passed := [row for row in stage.leftovers if row.error.coefficients]:
        left = tuple(dict.fromkeys(tm.base(element) for row in passed for element in row.error.coefficients))
        lines += [say("Integrating {} out leaves this factor for {}.", u, left)]
        lines += [
            Equation(
                Of("likelihood", left),
                _bell(sp.Add(*(tm.total(_square(r), r.plate) for r in passed))),
                relation="∝",
            )
        ]
    elif prior:
        lines += [say("So precisions add, and the mean weighs the prior and the data each by its precision.")]
    return lines
