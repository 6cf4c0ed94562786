"""The posterior that variable elimination gives: back-substitution, from the last unknown to the first."""

from dataclasses import replace
from functools import cached_property

import sympy as sp

from gaussdsl.compiler import GaussianBlock
from gaussdsl.program import Draw
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import expanded
from gaussdsl.symbolic.document import Section, Sentence, say
from gaussdsl.symbolic.gaussian.answers import NormalMoments, SymbolicPosterior, named_variance
from gaussdsl.symbolic.gaussian.elimination import Elimination, EliminationStep, unknowns_in
from gaussdsl.symbolic.gaussian.rows import NoPosterior, SymbolicRows, is_flat, read_whole, reads_sum
from gaussdsl.symbolic.gaussian.updates import GaussianConditional, named_mean
from gaussdsl.symbolic.gaussian.vectors import PartitionedNormal
from gaussdsl.symbolic.linear import Linear, name_of, split
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.plates.covariance_form import Conditioning, suits_conditioning
from gaussdsl.symbolic.plates.remarks import blend_in_words
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Range, Term, Transposed, bracketed
from gaussdsl.symbolic.translation import Translator
from gaussdsl.symbolic.working.elimination import PlateWorking

MOST_STEPS_WITH_LIMITS = 3  # in a larger model, remarks on each mean's limits would crowd the page
MOST_IN_SQUARES = 3  # unknowns in a term whose variance is written as a sum of squares
LONGEST_EXPANDED = 10  # `length` of a variance that is worth multiplying out, in case its terms cancel
LONGEST_UNNAMED_SUM, LONGEST_UNNAMED_PRODUCT = 2, 3  # `length` of a variance, as of q + r and s/n


class PlatePosterior(SymbolicPosterior):
    """A block with no recursion among its unknowns, by variable elimination."""

    has_predictives = True

    def __init__(self, block: GaussianBlock, known: frozenset[str], model: Translator) -> None:
        whole = read_whole(block, known, model)
        super().__init__(SymbolicRows(block, known, model, whole))
        unknowns, self.rows = self.system.with_stacked_coefficients()
        self.steps: dict[str, EliminationStep] = {}
        self.moments: Conditioning | _BackSubstitution
        if suits_conditioning(self.system, self.rows):
            self.moments = Conditioning(self.system, self.rows)
        else:
            steps = Elimination(unknowns, self.rows, self.names, self.evidence).steps
            self.steps = {step.conditional.unknown.name: step for step in steps}
            self.moments = _BackSubstitution([step.conditional for step in steps], self.names)
        self.shown_first = [name for name, step in reversed(self.steps.items()) if step.likelihood]
        self.seen = model.seen(known)
        if block.constraints:
            self._condition_on_constraints(block, whole)

    def _condition_on_constraints(self, block: GaussianBlock, whole: frozenset[str]) -> None:
        """p(data | constraints) = p(data, constraints) / p(constraints), which needs a proper prior."""
        system, program = self.system, self.system.program
        read = program.depends(*(constraint.quantity for constraint in block.constraints))
        constrained = read | program.ancestors(*read)
        members = tuple(name for name in block.members if name in constrained)
        if not system.known.isdisjoint(members):
            raise NoFormula("a constraint bears on something that is observed")
        if all(is_flat(statement) for name in members for statement in system.statements_of(name)):
            self.normalised = False
            return
        prior = SymbolicRows(replace(block, members=members), system.known, system.model, whole)
        try:
            Elimination(prior.unknowns, prior.rows(), self.names, prior.evidence)
        except NoPosterior:
            self.normalised = False
        self.evidence.divide(prior.evidence)

    def variable(self, name: str) -> NormalMoments:
        moments = self.moments
        if isinstance(moments, Conditioning):
            return moments.variable(name)
        if name not in self.steps:  # it is a component of a stacked vector
            unknown = self.system.unknowns[name]
            return self.affine(name, unknown.symbol, unknown.plate)
        if marginal := self._given_observed_parts(name):
            return marginal
        step, conditional = self.steps[name], self.steps[name].conditional
        found = NormalMoments(moments.means[name], moments.vars[name], conditional.scale)
        found.forms = {form: moments.expected(mean) for form, mean in conditional.forms.items()}
        found.repeats = conditional.repeats
        if not conditional.linear.coefficients:
            found.var_forms = conditional.var_forms
        if len(self.steps) <= MOST_STEPS_WITH_LIMITS:
            found.remarks += self._remarks(step, found.mean)
        return found

    def _remarks(self, step: EliminationStep, mean: Term) -> list[Sentence]:
        """On a mean that blends its prior's with data that reads no other unknown."""
        prior, unknown, weights = step.prior, step.conditional.unknown, step.conditional.weights
        if not (prior and weights) or weights.shrinkage is None or len(weights.data.error.coefficients) > 1:
            return []
        if any(grouped.row.exact for grouped in step.likelihood):
            return []
        m = self.moments.expected(GaussianConditional.of(unknown, prior).mean)
        return blend_in_words(unknown, mean, m, prior.var, weights, self.names)

    def _given_observed_parts(self, name: str) -> NormalMoments | None:
        """`a | c` directly, in `[a, b, c] ~ N(...)` where c is observed and nothing else bears on a or b."""
        system = self.system
        draw = system.statements_of(name)[0] if name in system.unknowns else None
        if not isinstance(draw, Draw) or system.block.scales or system.program.depends(*draw.operands):
            return None
        hidden = [target.name for target in draw.targets if target.name not in system.known]
        if len(hidden) < 2 or len(draw.targets) < 3 or any(self.steps[part].likelihood for part in hidden):
            return None
        first_hidden = PartitionedNormal(draw, system.model).conditionals(system.known, name)[-len(hidden)]
        return NormalMoments(first_hidden.mean, first_hidden.var)

    def affine(self, name: str, term: Term, plate: Plate) -> NormalMoments:
        linear, moments = self.system.linear(term), self.moments
        if term.has(tm.NEW):
            for stack in self.system.stacks:
                linear = stack.with_named_regressors(linear, plate, "new")
        means = (mx.scalarised(c * moments.expected(e)) for e, c in linear.coefficients.items())
        mean, scale = linear.constant + sp.Add(*means), moments.scale(linear)
        has_matrix = not all(c.is_commutative for c in linear.coefficients.values())
        if has_matrix and scale is not None and not scale.is_commutative:  # A C A' is no multiple of C
            return NormalMoments(mean, moments.covariance(linear, linear, plate, tm.Bracketed(scale)), scale)
        return self.shortened(name, mean, moments.variance(linear, plate), plate, scale)

    def covariance(self, first: Term, second: Term, plate: Plate) -> tuple[Term, Term]:
        one, other = self.system.linear(first), self.system.linear(second)
        return self.moments.covariance(one, other, plate), self.moments.scale(one)

    @cached_property
    def worked(self) -> PlateWorking:
        assert not isinstance(self.moments, Conditioning)
        steps = dict(self.steps)
        for name, step in self.steps.items():
            if found := self._given_observed_parts(name):
                unknown = step.conditional.unknown
                direct = GaussianConditional(unknown, Linear(found.mean), found.mean, found.var)
                steps[name] = replace(step, conditional=direct)
        return PlateWorking(self.system, self.rows, list(steps.values()), self.seen, self.moments)

    def working(self) -> list[Section]:
        return self.moments.working() if isinstance(self.moments, Conditioning) else self.worked.sections()


class _BackSubstitution:
    """The `means` and `vars` of the unknowns, from their conditionals, the last to be eliminated first."""

    def __init__(self, conditionals: list[GaussianConditional], names: Names) -> None:
        self.names = names
        self.conditionals = {each.unknown.name: each for each in conditionals}
        self.unknowns = {each.unknown.name: each.unknown for each in conditionals}
        self.order = {name: k for k, name in enumerate(self.conditionals)}
        self.means: dict[str, Term] = {}
        self.vars: dict[str, Term] = {}
        self._covariances: dict[tuple[Term, Term], Term] = {}
        for name, each in reversed(self.conditionals.items()):
            self.means[name] = named_mean(each.unknown, self.expected(each.mean), names)
            if each.scale is None:
                each.scale = self.scale(each.linear)
            self.vars[name] = self._total_variance(each)

    def _total_variance(self, conditional: GaussianConditional) -> Term:
        """var(u) = the conditional variance + var(the conditional mean). Either gets a name if it is long."""
        names, unknown, linear = self.names, conditional.unknown, conditional.linear
        u, plate = unknown.subject, unknown.plate

        def tags(value: Term) -> list[str]:
            is_distinct = len(self.conditionals) == 1 or tm.varies(value, plate)
            return ["", unknown.name] if is_distinct else [unknown.name]

        explained = self.variance(linear, plate)
        var = mx.multiplied_out(conditional.var + explained)
        if explained != 0 and tm.length(var) <= LONGEST_EXPANDED:
            var = min(var, expanded(var), key=tm.length)
        if linear.coefficients and tm.length(var) > tm.length(explained):  # or else the two have cancelled
            given = tuple(map(sp.Symbol, sorted(unknowns_in(linear, self.conditionals))))
            words, own = say("the variance of {} given {}", u, given), conditional.var
            own = names.shorten("C", own, words, plate, tags=tags(own), kind=Kind.WEIGHT, symmetric=True)
            conditional.var, var = own, mx.multiplied_out(own + explained)
        if tm.length(var) <= (LONGEST_UNNAMED_SUM if var.is_Add else LONGEST_UNNAMED_PRODUCT):
            return var
        is_isotropic = var.is_commutative and unknown.size != 1 and conditional.scale is None
        words = say("the variance of each component of {}" if is_isotropic else "the variance of {}", u)
        words = self.names.given_case(words)
        return named_variance(var, words, plate, tags(var), names)

    def scale(self, linear: Linear) -> Term:
        """The unknown that an affine term's variance is a multiple of, or None."""
        read = (self.conditionals[name] for name in unknowns_in(linear, self.conditionals))
        scaled = [each for each in read if each.scale is not None]
        if reads_sum(linear):
            found = {each.scale for each in scaled}
        else:
            found = {self._at(each.scale, e) for each in scaled for e in linear.elements(each.unknown.name)}
        sums_scales = reads_sum(linear) and any(tm.varies(each.scale, each.unknown.plate) for each in scaled)
        if sums_scales or len(found) > 1:
            raise NoFormula("it mixes variables whose unknown variances differ")
        return next(iter(found), None)

    def expected(self, term: Term) -> Term:
        """An affine term, with each unknown's mean in its place."""
        symbol = tm.base(term)
        if symbol.is_Symbol and symbol.name in self.means and not isinstance(symbol, tm.Label):
            components = tm.subscripts(term)[len(self.unknowns[symbol.name].plate) :]
            mean = self._at(self.means[symbol.name], term)
            return mx.entry(mean, *components) if components else mean
        if isinstance(term, tm.At | tm.Datum) or not term.args:
            return term
        parts = tuple(map(self.expected, term.args))
        if isinstance(term, tm.Bracketed):
            return bracketed(parts[0])
        return term if parts == term.args else term.func(*parts)

    def _at(self, generic: Term, element: Term) -> Term:
        """A formula for an unknown's generic element, at this one."""
        return tm.placed(generic, self.unknowns[name_of(element)].plate, tm.subscripts(element))

    def variance(self, linear: Linear, plate: Plate) -> Term:
        """In squares if it can be: var(a + x b) = var(a | b) + (x + the slope of a on b)^2 var(b)."""
        elements = linear.coefficients
        if not 1 < len(elements) <= MOST_IN_SQUARES or reads_sum(linear):
            return self.covariance(linear, linear, plate)
        x = min(elements, key=lambda element: self.order[name_of(element)])
        conditional, c, rest = self.conditionals[name_of(x)], elements[x], linear.without(x)
        at_x = dict(zip(tm.indices(conditional.unknown.plate), tm.subscripts(x), strict=False))
        mean = conditional.linear.substitute(at_x)
        merges = mean.coefficients and mean.coefficients.keys() <= rest.coefficients.keys()
        if not merges or rest.elements(name_of(x)):
            return self.covariance(linear, linear, plate)
        own = mx.scalarised(c * self._at(conditional.var, x) * Transposed(c))
        return own + self.variance(rest + mean.times(c), plate)

    def covariance(self, first: Linear, second: Linear, plate: Plate, unit: Term = ONE) -> Term:
        """cov(sum a x, sum b y) = sum a cov(x, y) b', with each cov(x, y) multiplied by `unit`."""
        terms = (
            mx.scalarised(a * self._element_covariance(x, y, plate) * unit * Transposed(b))
            for x, a in first.coefficients.items()
            for y, b in second.coefficients.items()
        )
        return sp.Add(*terms)

    def _element_covariance(self, x: Term, y: Term, plate: Plate) -> Term:
        """cov(x, y) = cov(the conditional mean of x, y), where x is the one that was eliminated first."""
        if isinstance(x, tm.Total):
            index = tm.fresh_index(x.range.symbol, {*tm.indices(plate), *y.free_symbols})
            over = x.range._replace(symbol=index)
            summand = split(tm.substitute(x.args[0], {x.range.symbol: index}), self.unknowns)
            return sifted_total(self.covariance(summand, Linear(ZERO, {y: ONE}), (*plate, over)), over, plate)
        if isinstance(y, tm.Total) or self.order[name_of(y)] < self.order[name_of(x)]:
            return Transposed(self._element_covariance(y, x, plate))
        if x == y:
            return self._at(self.vars[name_of(x)], x)
        if (x, y) not in self._covariances:
            conditional = self.conditionals[name_of(x)]
            indices, other, own = tm.indices(conditional.unknown.plate), Linear(ZERO, {y: ONE}), ZERO
            at_x, at_y = (dict(zip(indices, tm.subscripts(each), strict=False)) for each in (x, y))
            if name_of(x) == name_of(y):  # each element has conditional noise of its own
                is_same = sp.Mul(*map(tm.Delta, tm.subscripts(x), tm.subscripts(y)))
                other, own = conditional.linear.substitute(at_y), is_same * self._at(conditional.var, x)
            shared = self.covariance(conditional.linear.substitute(at_x), other, plate)
            words = say("the covariance of {} and {}", x, y)
            tag = self.names.look(name_of(x)).letter + self.names.look(name_of(y)).letter
            named = self.names.shorten("C", shared, words, plate, tags=[tag], kind=Kind.VARIANCE)
            self._covariances[x, y] = own + named
        return self._covariances[x, y]


def sifted_total(body: Term, over: Range, outer: Plate) -> Term:
    """The sum over k, in which [k = j] picks out one term if the `outer` index j has the same range."""
    k = over.symbol
    alike = [each.symbol for each in outer if (each.low, each.high) == (over.low, over.high)]
    found = []
    for term in sp.Add.make_args(sp.expand_mul(body) if body.has(tm.Delta) else body):
        factors = sp.Mul.make_args(term)
        picked = [j for j in alike if tm.Delta(k, j) in factors or tm.Delta(j, k) in factors]
        found.append(tm.substitute(term, {k: picked[0]}) if picked else tm.total(term, (over,)))
    return sp.Add(*found)
