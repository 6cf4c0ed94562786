"""Why a statement has no closed form, and the nearest model that would."""

from collections.abc import Iterable, Set

from gaussdsl.compiler.plans import Child
from gaussdsl.errors import Span, listed
from gaussdsl.families import PAIRS, Conjugacy
from gaussdsl.program import Draw, Expr, Program, Statement
from gaussdsl.program.forms import Affinity


class Obstacle(Exception):
    """Knowing all the names in any one of the `cures` would remove it."""

    def __init__(
        self, span: Span, why: str, fix: str, cures: Iterable[Iterable[str]] = (), advises_fit: bool = False
    ) -> None:
        self.span, self.why, self.fix, self.advises_fit = span, why, fix, advises_fit
        self.cures = [frozenset(cure) for cure in cures]


def _subject(statement: Statement) -> str:
    return listed(target.name for target in statement.targets) or "the constraint"


def _prior(program: Program, name: str) -> str:
    family = program.variables[name].family
    if family.normal:
        return "a normal prior"
    return f"{'an' if family.name[0] in 'EI' else 'a'} {family.name} prior"


def mixed_families(name: str, statement: Statement) -> Obstacle:
    why = f"the statements for {name} mix kinds, and only N and Flat may share a variable"
    return Obstacle(statement.span, why, "give each kind of element its own name")


def partly_defined(program: Program, name: str, statement: Statement) -> Obstacle:
    why = f"{name} has {_prior(program, name)} and also defined elements, which no closed form covers"
    return Obstacle(statement.span, why, "give each kind of element its own name", [[name]])


def unknown_prior(draw: Draw, parents: Set[str]) -> Obstacle:
    name, unknown = _subject(draw), listed(sorted(parents))
    why = f"the prior of {name} depends on {unknown}, and a conjugate prior needs known parameters"
    fix = f"replace the prior of {unknown} with fit {', '.join(sorted(parents))}"
    if any(ref.subscripts for ref in draw.references if ref.name in parents):
        fix = f"drop the subscripts of {unknown}, and {fix}"
    return Obstacle(draw.span, why, fix, [parents, [name]], advises_fit=True)


def no_pair(program: Program, draw: Draw, parents: Set[str], conjugacy: Conjugacy | None) -> Obstacle:
    name, family = min(parents), draw.distribution.name
    reading = (key for key, value in draw.params.items() if program.depends(value) & parents)
    used = [key for key in reading if key not in ("mean", "mu")]
    pairs = [pair for pair in PAIRS if pair.child is draw.distribution and pair.parameter in used]
    pairs = [pair for pair in pairs if not pair.complement]
    own = [pair for pair in pairs if pair.conjugacy is conjugacy]
    where = f"the {listed(used)} of {_subject(draw)}"
    if len(parents) > 1:
        why = f"{where} depends on {listed(sorted(parents))}, and a conjugate child has one unknown parent"
    elif own:
        why = f"{where} is not in the form that is conjugate to {_prior(program, name)} on {name}"
    else:
        why = f"{name} has {_prior(program, name)}, which is not conjugate to {where} ({family})"
    nearest = [pair for pair in own or pairs if pair.prior.rank < 2] or own or pairs
    if ways := [f"theta ~ {pair.prior!r} with {pair.written}" for pair in nearest]:
        fix = f"{listed(ways, last='or')} is exact"
        if draw.distribution.normal:
            fix += ", if the mean is known or theta scales every variance"
    else:
        fix = f"no prior is conjugate to the {listed(used)} of {family}"
    cures = [parents, *([parents - {kept} for kept in sorted(parents)] if 1 < len(parents) < 6 else [])]
    return Obstacle(draw.span, why, fix, cures)


def second_sample(child: Child) -> Obstacle:
    why = f"{child.parent.name} stays in its family for one {child.pair.child.name} sample only"
    return Obstacle(child.draw.span, why, "pool the samples into one", [[child.parent.name]])


def mean_not_normal(program: Program, statement: Statement, names: Set[str]) -> Obstacle:
    name = min(names)
    what = f"the mean of {_subject(statement)}" if isinstance(statement, Draw) else _subject(statement)
    why = f"{name} has {_prior(program, name)}, which is not conjugate to {what}"
    return Obstacle(statement.span, why, f"give {name} a normal prior", [names])


def not_affine(statement: Statement, fault: Expr, affinity: Affinity) -> Obstacle:
    names = listed(sorted(affinity.reads(fault)))
    why = f"{fault.span.text} is not linear in {names}, so {_subject(statement)} is not linear Gaussian"
    fix = "multiply each normal variable by known numbers only"
    return Obstacle(fault.span, why, fix, affinity.cures(fault))


def not_all_finite(program: Program, statement: Statement, finite: Set[str], others: Set[str]) -> Obstacle:
    why = f"the sum over {listed(sorted(finite))} is exact only at given values of {listed(sorted(others))}"
    fix = f"give {listed(sorted(others), last='or')} a value"
    arrays = [name for name in sorted(others) if program.rank(name) == 1]
    for name in arrays[:1]:
        fix += f"; or replace every prior with a fit, as in {name} = [{name}1, {name}2]; fit {name}1, {name}2"
    return Obstacle(statement.span, why, fix, [others, finite], advises_fit=bool(arrays))


def restricted(constraint: Statement, names: Set[str]) -> Obstacle:
    why = f"{constraint.span.text} restricts the prior of {listed(sorted(names))}"
    fix = f"drop it, and for its probability write infer {constraint.operands[0].span.text}"
    return Obstacle(constraint.span, why, fix, [names], advises_fit=True)


def curved_boundary(constraint: Statement, names: Set[str]) -> Obstacle:
    why = f"an inequality on {listed(sorted(names))} must be linear, and must read no finite variable"
    fix = "bound sums of known multiples of the variables, as in -1 < a < 1 or a + 2*b < 3"
    return Obstacle(constraint.span, why, fix)


def no_table(statement: Statement, finite: Set[str]) -> Obstacle:
    why = f"{statement.span.text} is no table over the values of {listed(sorted(finite))}"
    return Obstacle(
        statement.span,
        why,
        "give it a proper distribution, and on the left one name or observed scalars",
        [finite],
    )


def exact_value(statement: Statement, finite: Set[str] = frozenset()) -> Obstacle:
    cures = [finite] if finite else []
    if not statement.targets:
        why = "a constraint must be linear in some unknown normal variable"
        fix = "define one variable from the others instead, as in q = 1 - p"
        return Obstacle(statement.span, why, fix, cures)
    why = f"{_subject(statement)} is observed exactly, but is not linear in any unknown normal variable"
    return Obstacle(statement.span, why, "give the observation some noise, as in y ~ N(..., 0.01)", cures)


def two_scales(odd: Draw, scales: Set[str], scale: str, latent: Set[str]) -> Obstacle:
    why = f"the variance of {_subject(odd)} is not a multiple of the one unknown scale, {scale}"
    fix = f"write each variance as a multiple of that scale, or use a Flat() prior for {_subject(odd)}"
    return Obstacle(odd.span, why, fix, [[name] for name in [*sorted(scales), *sorted(latent)[:8]]])


def shared_by_groups(draw: Draw, scale: str, latent: Set[str]) -> Obstacle:
    why = f"several elements of {scale} meet in {listed(sorted(latent))}, and a connected part has one scale"
    fix = f"use one {scale} for all the groups, or give each group its own mean"
    return Obstacle(draw.span, why, fix, [[name] for name in [scale, *sorted(latent)[:8]]])
