"""A Gaussian block solved: any affine quantity's mean and variance, and the evidence."""

from dataclasses import dataclass, field, replace

import sympy as sp

from gaussdsl.compiler import GaussianBlock
from gaussdsl.program import Draw
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Line, Section, say
from gaussdsl.symbolic.gaussian.elimination import Elimination, NoPosterior
from gaussdsl.symbolic.gaussian.evidence import Evidence
from gaussdsl.symbolic.gaussian.moments import SymbolicMoments
from gaussdsl.symbolic.gaussian.partition import partition
from gaussdsl.symbolic.gaussian.rows import SymbolicRows, read_whole
from gaussdsl.symbolic.gaussian.working import limits_in_words, stage_steps
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.reading.translation import Translator
from gaussdsl.symbolic.terms import NoFormula, Plate, Term


@dataclass
class Normal:
    """N(mean, var), or N(mean, var * scale) if there is an unknown scale that `var` does not hold already."""

    mean: Term
    var: Term
    scale: Term = None
    precision: Term = None
    forms: dict[str, Term] = field(default_factory=dict)
    var_forms: dict[str, Term] = field(default_factory=dict)
    remarks: list[Line] = field(default_factory=list)


class Solved:
    """What the two Gaussian algorithms, for plates and for chains, have in common."""

    def __init__(self, system: SymbolicRows) -> None:
        self.system, self.names, self.evidence = system, system.names, system.evidence
        self.sections: list[Section] = []
        self.normalised = True  # whether the evidence has all its constants

    def normal(self, name: str) -> Normal:
        raise NotImplementedError

    def affine(self, name: str, term: Term, plate: Plate) -> Normal:
        raise NotImplementedError

    def working(self) -> list[Section]:
        raise NotImplementedError

    def named(self, name: str, mean: Term, var: Term, plate: Plate, scale: Term) -> Normal:
        words = say("the variance of {}", tm.at(sp.Symbol(name), *tm.indices(plate)))
        var = self.names.shorten(
            "V", tm.multiplied(var), words, plate, tags=[name], kind=Kind.VARIANCE, symmetric=True
        )
        short = tm.length(mean) <= 7
        return Normal(mean if short else self.names.posterior_mean(name, mean, plate), var, scale)


class Plates(Solved):
    def __init__(self, block: GaussianBlock, known: frozenset[str], model: Translator) -> None:
        super().__init__(system := SymbolicRows(block, known, model, read_whole(block, known, model)))
        stages = Elimination(*system.bundled(), self.names, self.evidence).stages
        self.stages = {stage.conditional.unknown.name: stage for stage in stages}
        self.moments = SymbolicMoments([stage.conditional for stage in stages], self.names)
        self._seen = model.seen(known)
        if block.constraints:
            self._condition(block, model)

    def working(self) -> list[Section]:
        return stage_steps(list(self.stages.values()), self.moments, self._seen)

    def _condition(self, block: GaussianBlock, model: Translator) -> None:
        """p(data | constraints) = p(data, constraints) / p(constraints)."""
        program = model.program
        read = program.depends(*(constraint.quantity for constraint in block.constraints))
        above = read.union(*(program.ancestors(name) for name in read))
        members = tuple(name for name in block.members if name in above)
        if not self.system.known.isdisjoint(members):
            raise NoFormula("a constraint bears on something that is observed")
        if all(
            isinstance(s, Draw) and not s.params
            for name in members
            for s in program.variables[name].statements
        ):
            self.normalised = False
            return
        prior = replace(block, members=members)
        system = SymbolicRows(prior, self.system.known, model, read_whole(block, self.system.known, model))
        try:
            Elimination(system.unknowns, system.rows(), self.names, system.evidence)
        except NoPosterior:  # only the prior is
            self.normalised = False
        self.evidence.subtract(system.evidence)
        self.evidence.marginals.clear()

    def _marginal(self, name: str) -> Normal | None:
        """A block on which nothing bears but its observed fellows is conditioned on them alone."""
        system = self.system
        draw = system.program.variables[name].statements[0] if name in system.unknowns else None
        if not isinstance(draw, Draw) or system.block.scales or system.program.depends(*draw.operands):
            return None
        hidden = [target.name for target in draw.targets if target.name not in system.known]
        if not (hidden[1:] and draw.targets[2:]) or any(self.stages[other].rows for other in hidden):
            return None
        parts = list(partition(draw, system.known, system.model, name))
        _, mean, var, _ = parts[len(parts) - len(hidden)]
        return Normal(mean, var)

    def normal(self, name: str) -> Normal:
        if name not in self.stages:
            unknown = self.system.unknowns[name]
            return self.affine(name, unknown.symbol, unknown.plate)
        if marginal := self._marginal(name):
            return marginal
        moments, stage = self.moments, self.stages[name]
        conditional = stage.conditional
        found = Normal(moments.means[name], moments.vars[name], conditional.scale, conditional.precision)
        found.forms = {form: moments.expected(mean) for form, mean in conditional.forms.items()}
        if not conditional.linear.coefficients:
            found.var_forms = conditional.var_forms
        if conditional.limits and len(self.stages) <= 3:
            var, *ends = map(moments.expected, conditional.limits)
            var = var if var.is_Number else var * self.names.unit(conditional.scale)
            found.remarks = limits_in_words(found.mean, var, *ends)
        return found

    def affine(self, name: str, term: Term, plate: Plate) -> Normal:
        linear = self.system.linear(term)
        for bundle in self.system.bundles if term.has(tm.NEW) else ():
            linear = bundle.regressors(linear, plate, "new")
        mean = linear.constant + sp.Add(
            *(tm.narrowed(c * self.moments.expected(e)) for e, c in linear.coefficients.items())
        )
        scale = self.moments.scale(linear)
        if scale is not None and not all(
            c.is_commutative or scale.is_commutative for c in linear.coefficients.values()
        ):
            return Normal(mean, self.moments.covariance(linear, linear, plate, tm.Bracketed(scale)), scale)
        return self.named(name, mean, self.moments.covariance(linear, linear, plate), plate, scale)


def log_base(evidence: Evidence, jacobian: Term) -> Term:
    """All of the log evidence but its sum of squares."""
    return -tm.grouped(evidence.count) * sp.log(2 * sp.pi) / 2 - evidence.log_det / 2 + jacobian
