"""`model.derive()`: from its arguments to the formulas, and what can be asked of those."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import sympy as sp

from gaussdsl import limits
from gaussdsl.arrays import Floats
from gaussdsl.binding import loading
from gaussdsl.binding.bound import Bound, bind
from gaussdsl.binding.layout.columns import absent_inputs, data_by_name
from gaussdsl.binding.matching import checked
from gaussdsl.compiler import Plan, default_signature, plan
from gaussdsl.compiler.signature import MANY, Signature
from gaussdsl.errors import DataError, LimitError, ModelError, NotConjugate, UnsolvableError, did_you_mean
from gaussdsl.families.discrete import CATEGORICAL
from gaussdsl.language import Graph, build
from gaussdsl.language import expressions as ex
from gaussdsl.language.settings import setting
from gaussdsl.numeric.queries.result import Result
from gaussdsl.present.formulas import latex, mathml, text
from gaussdsl.present.formulas.layout import Typesetter
from gaussdsl.program import Program, typed_without_data
from gaussdsl.program.partitions import names_in_blocks
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, Section, say
from gaussdsl.symbolic.solving.conditionals import solve_conditionals
from gaussdsl.symbolic.solving.solver import solve
from gaussdsl.symbolic.terms import NoFormula, Plate, Term
from gaussdsl.symbolic.translation import Translator
from gaussdsl.symbolic.values.data import data_sections, evaluator_for
from gaussdsl.symbolic.values.evaluation import TermEvaluator
from gaussdsl.symbolic.values.export import Exporter, exported_evidence
from gaussdsl.symbolic.values.numbers import SINGULAR, NoValue, floats, squeezed
from gaussdsl.symbolic.values.page import AnswerKey, Page

RUN = "run the model for the numbers"
KEY_STEPS = 500  # of a recursion that the answer key runs


@dataclass(frozen=True)
class DeriveArguments:
    """Those of `Model.derive`. `evaluate` derives again with more `data` and `values`."""

    graph: Graph
    data: tuple[object, ...]
    given: Collection[str]
    values: Mapping[str, Any]
    prior: bool
    cov: bool
    conditionals: bool


class Pages:
    """Sections of formulas, which print as text and render in a notebook."""

    def __init__(self, sections: list[Section], typesetter: Typesetter) -> None:
        self.sections, self._typesetter = sections, typesetter

    def __iter__(self) -> Iterator[str]:
        return (text.page([section], self._typesetter) for section in self.sections)

    def __len__(self) -> int:
        return len(self.sections)

    def __repr__(self) -> str:
        return text.page(self.sections, self._typesetter)

    def _repr_markdown_(self) -> str:
        """There is no HTML beside it, which a notebook would prefer, and strip of MathML if untrusted."""
        return latex.markdown(self.sections, self._typesetter)


class Formulas:
    """One variable's distribution, for its generic element, as sympy. What has no closed form is None.

    The formulas take the names in `given` as known, though the posterior does not know them.
    """

    def __init__(self, derivation: Derivation, answer: Answer) -> None:
        self._derivation, self._answer = derivation, answer
        self.name, self.family, self.given = answer.name, answer.family, answer.given
        program = derivation._translator.program
        # The page has a Dirichlet's generic component, but the model has it as a vector.
        is_simplex = self.name in program.random and program.variables[self.name].family.simplex
        self._categories = answer.plate[-1] if is_simplex and self.family else None
        plate = answer.plate[:-1] if self._categories else answer.plate
        self.indices: tuple[sp.Symbol, ...] = tm.indices(plate)

    def _exported(self, term: Term) -> Term:
        export = self._derivation._in_full
        return export.vector(term, self._categories) if self._categories else export(term)

    @cached_property
    def mean(self) -> sp.Expr | None:
        return self._exported(self._answer.mean)

    @cached_property
    def var(self) -> sp.Expr | None:
        export = self._derivation._in_full
        if self._categories:
            return export.dirichlet_cov(self._answer)
        return export(self._answer.var if self._answer.unnested_var is None else self._answer.unnested_var)

    @cached_property
    def mode(self) -> sp.Expr | None:
        return self._exported(self._answer.mode)

    @cached_property
    def params(self) -> dict[str, sp.Expr]:
        export = self._derivation._in_full.parameter if self.family == CATEGORICAL.name else self._exported
        return {key: export(value) for key, value in self._answer.params.items()}

    @cached_property
    def forms(self) -> dict[str, sp.Expr]:
        """The mean in each named form, over the intermediates in `Derivation.definitions`."""
        return {form: self._derivation._by_name(value) for form, value in self._answer.forms.items()}

    @cached_property
    def var_forms(self) -> dict[str, sp.Expr]:
        return {form: self._derivation._by_name(value) for form, value in self._answer.var_forms.items()}

    def _pages(self) -> Pages:
        lines = self._answer.lines or [say("gaussdsl finds no closed form.")]
        return self._derivation._pages([Section(say("Formulas for {}", tm.base(self._answer.symbol)), lines)])

    def __repr__(self) -> str:
        return repr(self._pages())

    def _repr_markdown_(self) -> str:
        return self._pages()._repr_markdown_()


@dataclass(frozen=True)
class Values:
    """One variable's formulas, worked out: floats, or arrays with an axis for each index."""

    mean: float | Floats | None
    var: float | Floats | None
    mode: float | Floats | None
    params: dict[str, float | Floats]
    forms: dict[str, float | Floats]
    var_forms: dict[str, float | Floats]


class Evaluated(dict[str, Values]):
    """The values of each variable that has formulas, by name."""

    log_evidence: float | None = None


class Derivation(Mapping[str, Formulas]):
    """A model's formulas, by variable."""

    def __init__(self, arguments: DeriveArguments) -> None:
        self._arguments, written = arguments, arguments.graph
        settings, arrays = _settings_and_arrays(arguments)
        were_set = frozenset({*settings, *(setting(text).target.name for text in written.source.settings)})
        supplied = frozenset(arrays.keys() - written.inputs.keys() - written.random)
        texts = (*written.source.settings, *settings.values())
        graph = build(replace(written.source, settings=texts, supplied=supplied))
        bound, self._symbolic = _bound(graph, arguments, arrays, were_set)
        found, refusal = _planned(graph, bound, arguments, were_set)
        signature = replace(found.signature, for_formulas=False)
        is_as_run = bound and not self._symbolic and signature == bound.signature
        is_exact = found.integrated <= found.program.finite and not found.program.fits
        if bound and is_as_run and is_exact and not refusal:
            Result(bound)  # data that `run` refuses gets no answer key

        if arguments.conditionals:  # each has a plan of its own
            found = replace(found, parts=(), sampled=())
        self._translator = translator = Translator(found, bound, were_set)
        try:
            self._found = (
                solve_conditionals(translator) if arguments.conditionals else solve(translator, refusal)
            )
        except RecursionError:
            raise LimitError("this model is nested too deeply for formulas", fix=RUN) from None
        constants = found.program.variables.keys() - graph.random - graph.derived
        has_key = bound or constants or not found.program.inputs
        self._evaluator = evaluator_for(translator, self._symbolic, KEY_STEPS) if has_key else None
        self._in_full, self._by_name = Exporter(translator, inline=True), Exporter(translator, inline=False)
        self._of_working: set[str] = set()  # the names that only the working brings in
        self._formulas = {name: Formulas(self, answer) for name, answer in self._found.answers.items()}

    def __getitem__(self, name: str) -> Formulas:
        if name not in self._formulas:
            fix = did_you_mean(name, self._formulas)
            raise _NoSuchName(f"the derivation has no formulas for {name}", fix=fix)
        return self._formulas[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._formulas)

    def __len__(self) -> int:
        return len(self._formulas)

    @cached_property
    def log_evidence(self) -> sp.Expr | None:
        """It holds an unevaluated integral or sum over each variable that is not conjugate."""
        return exported_evidence(self._found.evidence, self._found.integrated, self._translator)

    @cached_property
    def fitted(self) -> dict[str, sp.Expr | None]:
        """Each fitted constant's estimate, or None if it has no closed form."""
        found = {name: self._translator.names.definitions.get(name) for name in self._translator.program.fits}
        return {name: each and self._in_full(each.value) for name, each in found.items()}

    def cov(self, first: str, second: str) -> sp.Expr | None:
        """Between two generic elements, or None with no formula. A shared index is primed in the second."""
        return self._between(first, second, as_correlation=False)

    def corr(self, first: str, second: str) -> sp.Expr | None:
        """As `cov`, for scalars."""
        return self._between(first, second, as_correlation=True)

    def _between(self, first: str, second: str, as_correlation: bool) -> sp.Expr | None:
        covariances = self._found.covariances
        try:
            pair = covariances.pair(self[first].name, self[second].name)
            return self._in_full(covariances.corr(pair) if as_correlation else covariances.cov(pair))
        except NoFormula:
            return None

    @property
    def symbols(self) -> dict[str, sp.Basic]:
        """The sympy object for each of the model's names, sizes and indices, and for each intermediate."""
        return {
            name: self._by_name.symbol(name) for name in self._outside_working(self._translator.names.looks)
        }

    @property
    def definitions(self) -> dict[sp.Expr, sp.Expr]:
        """What each named intermediate stands for, in terms of the earlier ones."""
        names = self._translator.names
        wanted = (name for name in self._outside_working(names.definitions) if name not in names.own)
        intermediates = (names.definitions[name] for name in wanted)
        return {self._by_name(each.symbol): self._by_name(each.value) for each in intermediates}

    @cached_property
    def steps(self) -> Pages:
        """The working."""
        before = set(self._translator.names.looks)
        sections = [section for working in self._found.steps for section in working()]
        self._of_working = self._translator.names.looks.keys() - before
        return self._pages(sections, working=True)

    def _outside_working(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self._of_working]

    def evaluate(self, *data: object, **values: object) -> Evaluated:
        """The formulas worked out on data, with no help from the numerical engine."""
        if data or values:
            old = self._arguments
            return Derivation(replace(old, data=old.data + data, values={**old.values, **values})).evaluate()
        translator, found = self._translator, self._found
        evaluator, result = evaluator_for(translator, self._symbolic, limits.STEPS), Evaluated()
        try:
            for name, answer in found.answers.items():
                if answer.family or answer.var is not None:
                    result[name] = _values(answer, evaluator)
            if found.evidence is not None and not found.integrated:
                result.log_evidence = float(_number(found.evidence, (), evaluator))
        except NoValue as reason:
            if reason.name in translator.names.vague:
                cause = "these formulas are a limit, for the chain's flat priors"
                raise UnsolvableError(cause, fix=RUN) from None
            raise DataError(f"the formulas cannot be worked out: {reason}") from None
        if not result and found.evidence is None:
            raise UnsolvableError("this model has no closed form to work out", fix=RUN)
        return result

    def text(self, steps: bool = False) -> str:
        return text.page(*self._document(steps))

    def latex(self, steps: bool = False) -> str:
        """A whole document."""
        return latex.document(*self._document(steps))

    def markdown(self, steps: bool = False) -> str:
        return latex.markdown(*self._document(steps))

    def html(self, steps: bool = False) -> str:
        """A fragment, with the formulas in MathML."""
        return mathml.fragment(*self._document(steps))

    def __repr__(self) -> str:
        return self.text()

    def _repr_markdown_(self) -> str:
        return self.markdown()

    def _pages(self, sections: list[Section], working: bool = False) -> Pages:
        """The sections with the definitions that they need and, unless they are working, with values."""
        names = self._translator.names
        key = AnswerKey(self._evaluator) if self._evaluator and not working else None
        sections = Page(names, key, forms=not (working or self._arguments.conditionals)).sections(sections)
        if key and key.reason:
            words = say("Some are lacking, since {}. gaussdsl run gives the numbers.", key.reason)
            sections.append(Section(say("Values"), [words]))
        return Pages(sections, Typesetter(names))

    def _document(self, steps: bool) -> tuple[list[Section], Typesetter]:
        opening = [self._found.statements, *data_sections(self._translator)]
        extra = [self._found.covariances.section()] if self._arguments.cov else []
        results = self._pages(self._found.results + extra).sections
        working = self.steps.sections if steps else []
        if steps:
            opening += [section for section in results if section.opening]
            working, results = ([each for each in part if not each.opening] for part in (working, results))
        return opening + working + results, Typesetter(self._translator.names)


class _NoSuchName(ModelError, KeyError):
    pass


# From the arguments to a plan


def _settings_and_arrays(arguments: DeriveArguments) -> tuple[dict[str, str], dict[str, Any]]:
    """The `values`, parted into settings such as "n=1", which are put in the formulas, and data.

    A single number is a setting, unless it is an observation. So is an input array, until there is data.
    """
    graph, values = arguments.graph, arguments.values
    numbers = {name for name, value in values.items() if isinstance(value, Real | str | sp.Rational)}
    numbers -= graph.derived & graph.subjects
    awaits_data = default_signature(typed_without_data(graph), arguments.given, arguments.prior).observed
    has_data = arguments.data or any(statement.value for statement in graph.observations)
    arrays = {name: value for name, value in values.items() if name not in numbers}
    texts = {name: _number_text(name, value) for name, value in values.items() if name in numbers}
    if awaits_data and not has_data and values.keys() <= graph.inputs.keys():
        texts, arrays = texts | {name: _array_text(name, value) for name, value in arrays.items()}, {}
    quoted = {name: name if name.isidentifier() else f"`{name}`" for name in texts}
    return {name: f"{quoted[name]}={value}" for name, value in texts.items()}, arrays


def _number_text(name: str, value: Any) -> str:
    """A float becomes the fraction of its shortest decimal: 0.2 is 1/5."""
    if isinstance(value, str):
        return value
    if not np.isfinite(float(value)):
        raise DataError(f"{name} is {value}, which is not a finite number")
    if isinstance(value, Fraction | sp.Rational | bool):
        return str(Fraction(value))
    return str(Fraction(repr(np.asarray(value).item())))


def _array_text(name: str, value: Any) -> str:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise DataError(f"with no data, {name} must hold finite numbers only")
    return str(array.tolist())


def _bound(
    graph: Graph, arguments: DeriveArguments, arrays: dict[str, Any], were_set: frozenset[str]
) -> tuple[Bound | None, frozenset[str]]:
    """The model bound to its data, if it has any, and the scalar inputs that have no value.

    Those are bound to 1, and stay symbols. If the only data is in the text, and the model cannot be bound to
    that alone, it is left unbound.
    """
    sources = [*arguments.data, arrays] if arrays else [*arguments.data]
    if not sources and not any(s.value and s.subject for s in graph.observations):
        return None, frozenset()
    dataset = loading.load(graph, sources)
    absent = set(absent_inputs(graph, data_by_name(graph, dataset.tables)))
    sizes = {ref.name for s in graph.statements for ref in ex.references(*s.loops)}
    measured = ex.calls("len", *(node for s in graph.statements for node in s.expressions))
    sizes |= {call.argument.name for call in measured if isinstance(call.argument, ex.Ref)}
    guessed = typed_without_data(graph)
    inputs = guessed.inputs.keys() - {"pi"}
    matrices = {name for name in inputs if name[0].isupper() and guessed.rank(name) == 2}
    absent -= matrices | names_in_blocks(guessed)  # a 1 in their place would make scalars of them
    symbolic = frozenset(name for name in absent - sizes if not graph.inputs[name].subscripts)
    try:
        if symbolic:
            dataset = loading.load(graph, [*sources, dict.fromkeys(symbolic, 1.0)])
        return checked(bind(graph, dataset, arguments.prior, arguments.given)), symbolic
    except (DataError, ModelError):
        if sources or not (inputs or were_set):
            raise
        return None, symbolic


def _planned(
    graph: Graph, bound: Bound | None, arguments: DeriveArguments, were_set: frozenset[str]
) -> tuple[Plan, str | None]:
    """The plan, or an empty one and the reason that there is none."""
    program = bound.program if bound else typed_without_data(graph, strict=True)
    signature = bound.signature if bound else default_signature(program, arguments.given, arguments.prior)
    observed = signature.observed.union(arguments.given)
    if were_set & graph.random and not (bound or arguments.prior or arguments.graph.observations):
        observed |= graph.leaves.difference(graph.inferred)  # a setting does not take the place of data
    signature = replace(signature, observed=observed, for_formulas=True)
    limits.require(len(graph.random), limits.DERIVED, "random variables for formulas", fix=RUN)
    scalars = {name for name in program.finite if not program.rank(name)}  # their table takes a constraint in
    events = (s for s in program.constraints if s.is_comparison or s in program.events)
    if restricting := [s for s in events if not program.depends(*s.operands) <= scalars]:
        text = restricting[0].text
        return Plan(program, signature, (), ()), f"{text} restricts the prior; gaussdsl run gives the numbers"
    try:
        return _plan_for_formulas(program, signature), None
    except UnsolvableError as error:
        reason = error.reason if isinstance(error, NotConjugate) else error.cause
        refusal = f"{reason}. To mend it: {error.fix}" if error.fix else reason
    with suppress(UnsolvableError):
        plan(program, replace(signature, for_formulas=False))
        refusal = "its finite unknowns are tied to other unknowns; gaussdsl run gives the numbers"
    return Plan(program, signature, (), ()), refusal


def _plan_for_formulas(program: Program, signature: Signature) -> Plan:
    """A formula is for arrays of any length, whatever the data's.

    So a finite array is eliminated, unless its groups have unknowns of their own. Those are solved given it.
    """
    arrays = {name for name in program.random - signature.observed if program.rank(name)}
    along = {name: program.index_set(program.shapes[name][0]) for name in arrays}
    groups = [along[name] for name in arrays & program.finite]

    def with_finite_arrays_of(values: int, **changes: Any) -> Plan:
        finite = frozenset((name, values if program.rank(name) else own) for name, own in signature.finite)
        return replace(plan(program, replace(signature, finite=finite, **changes)), signature=signature)

    continuous = (arrays - program.finite) & program.ancestors(*signature.observed)
    if any(along[name] in groups for name in continuous):
        with suppress(UnsolvableError):
            return with_finite_arrays_of(2, small=frozenset())
    with suppress(UnsolvableError):
        return with_finite_arrays_of(MANY)
    return plan(program, signature)


# Formulas as floats


def _values(answer: Answer, evaluator: TermEvaluator) -> Values:
    def finite_forms(forms: Mapping[str, Term]) -> dict[str, float | Floats]:
        """A form that needs the inverse of a singular matrix is left out."""
        found = {}
        for form, term in forms.items():
            with suppress(NoValue):
                found[form] = _number(term, answer.plate, evaluator)
        return {form: value for form, value in found.items() if np.isfinite(value).all()}

    moments = answer.mean, answer.var, answer.mode
    mean, var, mode = (None if term is None else _number(term, answer.plate, evaluator) for term in moments)
    params = {key: _number(term, answer.plate, evaluator) for key, term in answer.params.items()}
    if not all(np.isfinite(value).all() for value in params.values()):
        raise NoValue(SINGULAR)
    return Values(mean, var, mode, params, finite_forms(answer.forms), finite_forms(answer.var_forms))


def _number(term: Term, plate: Plate, evaluator: TermEvaluator) -> float | Floats:
    value = floats(squeezed(evaluator(term, plate)))
    return value.copy() if value.ndim else float(value)
