"""The blocks of a plan as factors over finite scalars. A block with unknowns is solved given the scalars."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import sympy as sp

from gaussdsl.compiler import Block, Branch, ConstraintBlock, FiniteBlock, GaussianBlock, KnownBlock
from gaussdsl.families.discrete import BERNOULLI, CATEGORICAL
from gaussdsl.program import Draw, Observe, Statement
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Of
from gaussdsl.symbolic.finite import cases
from gaussdsl.symbolic.finite.cases import Case, CaseTranslator
from gaussdsl.symbolic.finite.networks import VariableElimination
from gaussdsl.symbolic.finite.scalars import FiniteFactor, FiniteScalars, merged
from gaussdsl.symbolic.finite.spikes import ZeroVariance, divides_by_zero, is_spiked
from gaussdsl.symbolic.finite.tables import JointTable
from gaussdsl.symbolic.solving.blocks import SOLVERS
from gaussdsl.symbolic.solving.formulas import BlockFormulas
from gaussdsl.symbolic.terms import ZERO, NoFormula, Term
from gaussdsl.symbolic.translation import Translator
from gaussdsl.symbolic.values.data import evaluator_for
from gaussdsl.symbolic.values.numbers import NoValue

FEW = 8  # joint values, up to which each is written out
FEW_WITH_SPIKE = 32  # where a variance may be 0, by which a formula for a general value would divide


class EnumeratedBlocks:
    """The `hidden` finite scalars, and the `blocks` that hold them or depend on them. Or `NoFormula`.

    `scalars` is their posterior. `below` has each block with unknowns of its own, and the scalars it reads.
    """

    def __init__(
        self, hidden: Sequence[str], blocks: Iterable[Block], known: frozenset[str], model: Translator
    ) -> None:
        self.model, self.program, self.names = model, model.program, model.names
        self.hidden, self.known = frozenset(hidden), known - set(hidden)
        self.blocks = list(blocks)
        self.below: dict[Block, frozenset[Term]] = {}
        self._general = CaseTranslator(model, {z: z for z in map(sp.Symbol, hidden)})
        self._solved: dict[tuple[Block, tuple[tuple[Term, Term], ...]], BlockFormulas] = {}
        self._on_data = evaluator_for(model, frozenset(model.program.inputs), steps=0)
        self._stated = {x: sp.Integer(int(self._on_data(x).item())) for x in self._observed_events()}
        variables = cases.ranges(hidden, model)
        factors = merged(factor for block in self.blocks for factor in self._factors(block))
        count = sp.Mul(*(each.size for each in variables))
        unknowns = [name for block in self.below for name in block.names if name not in self.known]
        has_spike = is_spiked(unknowns, variables, model)
        most = FEW_WITH_SPIKE if has_spike else FEW
        are_children = any(self.hidden.intersection(block.names) for block in self.below)  # as z is of its p
        kind = JointTable if count.is_Integer and count <= most and not are_children else VariableElimination
        self.scalars: FiniteScalars = kind(variables, factors, self._stated, model)
        self.has_general_spike = has_spike and kind is VariableElimination
        if self.has_general_spike and divides_by_zero(self.scalars.total, variables, model):
            raise ZeroVariance

    def _observed_events(self) -> Iterator[Term]:
        """The scalars whose data is an outcome or a category."""
        bound = self.model.bound
        for name in self.known & self.program.random & {*bound.observed} - {*bound.missing} if bound else ():
            is_event = self.program.variables[name].family in (BERNOULLI, CATEGORICAL)
            if is_event and not self.program.rank(name):
                yield sp.Symbol(name)

    def scope(self, names: Iterable[str]) -> frozenset[Term]:
        return frozenset(map(sp.Symbol, self.hidden.intersection(names)))

    def in_case(self, term: Term, case: Case) -> Term:
        return cases.in_case(term, {**case, **self._stated}, self.names)

    def given(self, block: Block, case: Case) -> BlockFormulas:
        """A block's formulas in a case of the variables that it reads."""
        case = {z: value for z, value in case.items() if z in self.below[block]}
        if (key := (block, tuple(case.items()))) not in self._solved:
            model = CaseTranslator(self.model, case)
            known = self.known | model.observed
            with cases.naming(case, self.model):
                self._solved[key] = found = SOLVERS[type(block)](block, known, model)
            for answer in found.answers if isinstance(block, KnownBlock) else ():  # its law is given the case
                answer.lines[0] = replace(answer.lines[0], left=Of("", [answer.symbol], model.seen(known)))
        return self._solved[key]

    def may_hold(self, case: Case) -> bool:
        """False if the data is outside the support there, so that nothing is conditional on both."""
        blocks = (block for block, scope in self.below.items() if scope <= case.keys())
        with suppress(NoValue):
            return all(self._on_data(self._support_in(block, case)).item() for block in blocks)
        return True

    def _factors(self, block: Block) -> Iterator[FiniteFactor]:
        """One for each statement if the block has no unknown of its own, and else one for its evidence."""
        program, stated = self.program, self.known | self.hidden
        statements = [*dict.fromkeys(s for name in block.names for s in program.variables[name].statements)]
        statements = [*(_draws(block) or statements), *_constraints(block)]
        is_network = isinstance(block, FiniteBlock) and self.hidden.issuperset(block.hidden)
        if not is_network and not (stated >= {*block.names} and all(len(s.targets) < 2 for s in statements)):
            read = program.depends(*(x for statement in statements for x in statement.operands))
            scope = self.below[block] = self.scope(read.union(block.names))
            if data := stated.intersection(block.names):
                yield FiniteFactor(data, (read & stated) - data, scope, partial(self._evidence, block))
            return
        for statement in statements:
            subjects = frozenset(target.name for target in statement.targets)
            read = program.depends(*statement.operands)
            if subjects <= stated:
                value = partial(self._probability, statement)
                yield FiniteFactor(subjects, (read & stated) - subjects, self.scope(read | subjects), value)
            elif isinstance(statement, Draw):  # a prediction
                self.below[KnownBlock((statement,))] = self.scope(read)

    def _probability(self, statement: Statement, case: Case) -> Term:
        if statement.targets and len(self.program.variables[statement.targets[0].name].statements) > 1:
            raise NoFormula(tm.IN_PIECES.format(statement.targets[0].name))
        model = CaseTranslator(self.model, case) if isinstance(statement, Branch) else self._general
        value = cases.opened(cases.probability(statement, model), case, self.names)
        return self.in_case(tm.Masked(value, self._support([statement])), case)

    def _evidence(self, block: Block, case: Case) -> Term:
        if (support := self._support_in(block, case)) == 0:
            return ZERO
        if (log := self.given(block, case).evidence) is None:
            raise NoFormula("the evidence given each value has no formula")
        return tm.Masked(cases.as_product(log, self.names), support)

    def _support(self, statements: Iterable[Statement]) -> Term:
        draws = (s for s in statements if isinstance(s, Draw))
        return sp.Mul(*(cases.within_support(draw, self._general.case, self.model) for draw in draws))

    def _support_in(self, block: Block, case: Case) -> Term:
        data = (self.program.variables[name] for name in block.names if name in self.known | self.hidden)
        return self.in_case(self._support(draw for each in data for draw in each.draws), case)


def _draws(block: Block) -> Sequence[Statement]:
    """Those of a block that may hold only some branches of its variables' statements."""
    return block.draws if isinstance(block, KnownBlock) else ()


def _constraints(block: Block) -> Sequence[Statement]:
    if isinstance(block, FiniteBlock):
        return [statement for statement in block.statements if isinstance(statement, Observe)]
    if isinstance(block, ConstraintBlock):
        return block.tested
    return block.constraints if isinstance(block, GaussianBlock) else ()
