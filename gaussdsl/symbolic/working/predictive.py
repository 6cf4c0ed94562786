"""The working for one more draw of an observed normal, whose variances are known."""

import sympy as sp

from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Line, Of, Section, say
from gaussdsl.symbolic.gaussian.answers import GaussianAnswers, NormalMoments, normal_law
from gaussdsl.symbolic.linear import Unknown
from gaussdsl.symbolic.working.kernels import averaging_words, defined_as, equalities


def predictive_working(joint: GaussianAnswers) -> list[Section]:
    sections = []
    for new, moments, _ in joint.written:
        if moments.conditional and moments.scale is None and (lines := _averaged(new, moments, joint)):
            sections.append(Section(say("Working for a new {}", tm.base(new.symbol)), lines))
    return sections


def _averaged(new: Unknown, moments: NormalMoments, joint: GaussianAnswers) -> list[Line]:
    """Its distribution given the unknowns, and then the laws of total expectation and variance."""
    assert moments.conditional
    (mean, noise), system, y = moments.conditional, joint.system, new.subject
    seen = (*moments.group, *joint.seen)
    read = joint.names.dependencies(mean) & system.unknowns.keys()
    if not read:
        return []
    unknowns = tuple(sp.Symbol(name) for name in system.unknowns if name in read)
    noise, var = (
        mx.broadcast(each, (new.size, new.size)) for each in (noise, defined_as(moments.var, joint.names))
    )
    words = "Given {}, a new {} is independent of the data."
    if tm.base(new.symbol).name in system.program.recursive:
        words = "Given {}, the next {} depends on the data only through its lags."
    means = [Of("E", [mean], joint.seen), mx.broadcast(moments.mean, (new.size, tm.ONE))]
    variances = [tm.Ordered(noise, Of("var", [mean], joint.seen)), var]
    if isinstance(noise, tm.Ordered):  # a Gaussian process adds the variance that its regression leaves
        words += " The process at a new input is conditioned on its other values, as any normal vector is."
        (name,), posterior = read, joint.posterior
        means.insert(1, mean.xreplace({system.unknowns[name].symbol: posterior.variable(name).mean}))
        variances.insert(1, tm.Ordered(noise, posterior.covariance(mean, mean, ())[0]))
    return [
        say(words, unknowns, tm.base(new.symbol)),
        normal_law(y, (*unknowns, *seen), mean, noise, new.plate),
        averaging_words(unknowns),
        *equalities(Of("E", [y], seen), *means),
        *equalities(Of("var", [y], seen), *variances),
    ]
