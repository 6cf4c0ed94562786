"""A model's formulas: the pipeline that derives them, and what can be asked of them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from gaussdsl import limits
from gaussdsl.api.givens import Givens
from gaussdsl.errors import DataError, LimitError, ModelError, UnsolvableError, did_you_mean
from gaussdsl.present.formulas import latex, mathml, text
from gaussdsl.present.formulas.layout import Typesetter
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, Section, say
from gaussdsl.symbolic.page import Page
from gaussdsl.symbolic.reading.translation import Translator
from gaussdsl.symbolic.solver import solve
from gaussdsl.symbolic.terms import Plate, Term
from gaussdsl.symbolic.values import numbers
from gaussdsl.symbolic.values.data import data_sections, evaluator_for
from gaussdsl.symbolic.values.evaluation import TermEvaluator
from gaussdsl.symbolic.values.export import Exporter
from gaussdsl.symbolic.values.key import SINGULAR, Key, squeezed

if TYPE_CHECKING:
    from gaussdsl.api.model import Model

RUN = "run the model for the numbers"
KEY_STEPS = 500  # of a recursion that the answer key runs


def derive(
    model: Model,
    *data: Any,
    given: Collection[str] = (),
    values: Mapping[str, Any] | None = None,
    prior: bool = False,
) -> Derivation:
    return Derivation(Givens(model, data, [given] if isinstance(given, str) else given, values or {}, prior))


class Pages:
    """Sections of formulas, in each format."""

    def __init__(self, sections: list[Section], layout: Typesetter) -> None:
        self.sections, self._layout = sections, layout

    def __iter__(self) -> Iterator[str]:
        return (text.page([section], self._layout) for section in self.sections)

    def __len__(self) -> int:
        return len(self.sections)

    def __repr__(self) -> str:
        return text.page(self.sections, self._layout)

    def _repr_html_(self) -> str:
        return mathml.fragment(self.sections, self._layout)

    def _repr_markdown_(self) -> str:
        return latex.markdown(self.sections, self._layout)


class Formulas:
    """One variable's distribution, for its generic element, as sympy. What has no closed form is None.

    The formulas take the names in `given` as known, though the posterior does not know them.
    """

    def __init__(self, derivation: Derivation, answer: Answer) -> None:
        self._derivation, self._answer = derivation, answer
        self.name, self.family, self.given = answer.name, answer.family, answer.given
        self._categories = answer.plate[-1] if self.family == "Dirichlet" else None
        self.indices = tm.indices(answer.plate[:-1] if self._categories else answer.plate)

    def _whole(self, term: Term) -> Term:
        """The page has a Dirichlet's generic component, but the model has it as a vector."""
        export = self._derivation._inlined
        return export.vector(term, self._categories) if self._categories else export(term)

    @cached_property
    def mean(self) -> Term:
        return self._whole(self._answer.mean)

    @cached_property
    def var(self) -> Term:
        export, over = self._derivation._inlined, self._categories
        if over is None:
            return export(self._answer.var)
        mean = self.mean  # (diag(m) - m m') / (the total of alpha + 1)
        total = tm.total(self._answer.params["alpha"], (over,))
        if isinstance(mean, sp.MatrixBase):
            return sp.ImmutableMatrix(sp.diag(*mean) - mean * mean.T) / (export(total) + 1)
        if mean.is_Matrix:
            spread = sp.MatAdd(sp.DiagMatrix(mean), sp.MatMul(-1, mean, sp.Transpose(mean)))
            return sp.MatMul(1 / (export(total) + 1), spread)
        k, m = over.symbol, self._answer.mean
        l = tm.unused(k, [k])
        entry = m * (tm.Delta(k, l) - tm.put(m, {k: l})) / (total + 1)
        return export.summed(export(entry), over, over._replace(symbol=l))

    @cached_property
    def mode(self) -> Term:
        return self._whole(self._answer.mode)

    @cached_property
    def params(self) -> dict[str, Term]:
        return {key: self._whole(value) for key, value in self._answer.params.items()}

    @cached_property
    def forms(self) -> dict[str, Term]:
        """The mean in each named form, over the intermediates in `Derivation.definitions`."""
        return {form: self._derivation._named(value) for form, value in self._answer.forms.items()}

    @cached_property
    def var_forms(self) -> dict[str, Term]:
        return {form: self._derivation._named(value) for form, value in self._answer.var_forms.items()}

    def _pages(self) -> Pages:
        lines = self._answer.lines or [say("There is no closed form.")]
        return self._derivation._pages([Section(say("Formulas for {}", tm.base(self._answer.symbol)), lines)])

    def __repr__(self) -> str:
        return repr(self._pages())

    def _repr_html_(self) -> str:
        return self._pages()._repr_html_()


@dataclass(frozen=True)
class Values:
    """One variable's formulas, worked out: floats, or arrays with an axis for each index."""

    mean: Any
    var: Any
    mode: Any
    params: dict[str, Any]
    forms: dict[str, Any]
    var_forms: dict[str, Any]


def _number(term: Term, plate: Plate, evaluator: TermEvaluator) -> Any:
    if term is None:
        return None
    value = numbers.floats(squeezed(evaluator(term, plate)))
    return value.copy() if value.ndim else float(value)


def _values(answer: Answer, evaluator: TermEvaluator) -> Values:
    """A form that needs the inverse of a singular matrix is left out."""
    mean, var, mode = (
        _number(term, answer.plate, evaluator) for term in (answer.mean, answer.var, answer.mode)
    )
    params = {key: _number(term, answer.plate, evaluator) for key, term in answer.params.items()}
    if not all(np.isfinite(value).all() for value in params.values()):
        raise numbers.NoValue(SINGULAR)
    found = Values(mean, var, mode, params, {}, {})
    for forms, worked in ((answer.forms, found.forms), (answer.var_forms, found.var_forms)):
        for form, term in forms.items():
            with suppress(numbers.NoValue):
                value = _number(term, answer.plate, evaluator)
                worked |= {form: value} if np.isfinite(value).all() else {}
    return found


class Evaluated(dict[str, Values]):
    log_evidence: float | None = None


class Derivation(Mapping[str, Formulas]):
    def __init__(self, givens: Givens) -> None:
        self._givens = givens
        limits.require(len(givens.graph.random), limits.DERIVED, "random variables for formulas", fix=RUN)
        plan, refusal = givens.plan()
        self._model = Translator(plan, givens.bound, givens.set)
        try:
            self._found = solve(self._model, refusal)
        except RecursionError:
            raise LimitError("this model is nested too deeply for formulas", fix=RUN) from None
        self._inlined, self._named = Exporter(self._model, inline=True), Exporter(self._model, inline=False)
        self._formulas = {name: Formulas(self, answer) for name, answer in self._found.answers.items()}

    def __getitem__(self, name: str) -> Formulas:
        if name not in self._formulas:
            raise _NoSuchName(
                f"the derivation has no formulas for {name}", fix=did_you_mean(name, self._formulas)
            )
        return self._formulas[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._formulas)

    def __len__(self) -> int:
        return len(self._formulas)

    @cached_property
    def log_evidence(self) -> Term:
        """An unevaluated integral or sum over the variables that are not conjugate."""
        found, model = Exporter(self._model, inline=True, slopes=True)(self._found.evidence), self._model
        if found is None or not self._found.hypers:
            return found
        found = sp.exp(found, evaluate=False)
        for draw in self._found.hypers:
            family = draw.distribution
            if (
                draw.indices
                or draw.targets[0].subscripts
                or family.name in ("Categorical", "Hypergeometric", "VonMises")
            ):
                return None
            params = {key: self._inlined(model.term(value)) for key, value in draw.params.items()}
            ends = (
                end if isinstance(end, sp.Basic) else sp.nsimplify(float(end))
                for end in family.bounds(**params)
            )
            found = (sp.Sum if family.discrete else sp.Integral)(
                found, (sp.Symbol(draw.targets[0].name), *ends)
            )
        return sp.log(found, evaluate=False)

    @cached_property
    def symbols(self) -> dict[str, Term]:
        """The sympy object for each of the model's names, sizes and indices, and for each intermediate."""
        model, found = self._model, {}
        for name in list(model.names.looks):
            definition, variable = model.names.definitions.get(name), model.program.variables.get(name)
            if definition and name not in model.names.own:
                symbol = self._named(definition.symbol)
                found[name] = symbol.base if isinstance(symbol, sp.Indexed) else symbol
            elif name in model.matrices:
                found[name] = self._named(model.symbol(name))
            else:
                indexed = (
                    model.program.rank(name)
                    or (variable and variable.axes)
                    or sp.Symbol(name) in model.names.masks
                )
                found[name] = sp.IndexedBase(name) if indexed else sp.Symbol(name)
        return found

    @cached_property
    def definitions(self) -> dict[Term, Term]:
        """What each named intermediate stands for, in terms of the earlier ones."""
        names = self._model.names
        return {
            self._named(d.symbol): self._named(d.value)
            for n, d in names.definitions.items()
            if n not in names.own
        }

    @cached_property
    def steps(self) -> Pages:
        """The working."""
        return self._pages([section for working in self._found.steps for section in working()], working=True)

    def evaluate(self, *data: Any, **values: Any) -> Evaluated:
        """The formulas worked out on data, with no help from the numerical engine."""
        worked = Derivation(self._givens.completed(data, values)) if data or values else self
        evaluator, found = evaluator_for(worked._model, worked._givens.symbolic, limits.STEPS), worked._found

        result = Evaluated()
        try:
            for name, a in found.answers.items():
                if a.family or a.var is not None:
                    result[name] = _values(a, evaluator)
            result.log_evidence = None if found.hypers else _number(found.evidence, (), evaluator)
        except numbers.NoValue as reason:
            if str(reason).split()[0] in worked._model.names.vague:
                raise UnsolvableError(
                    "these formulas are a limit, for the chain's flat priors", fix=RUN
                ) from None
            raise DataError(f"the formulas cannot be worked out: {reason}") from None
        if not result and found.evidence is None:
            raise UnsolvableError("this model has no closed form to work out", fix=RUN)
        return result

    @cached_property
    def _evaluator(self) -> TermEvaluator:
        return evaluator_for(self._model, self._givens.symbolic, KEY_STEPS)

    def _pages(self, sections: list[Section], working: bool = False) -> Pages:
        key = Key(self._evaluator) if self._givens.has_values and not working else None
        placed = Page(self._model.names, key, forms=not working).sections(sections)
        if key and key.reason:
            placed.append(
                Section(
                    say("Values"),
                    [say("Some are lacking, since {}. gaussdsl run gives the numbers.", key.reason)],
                )
            )
        return Pages(placed, Typesetter(self._model.names))

    def _sections(self, steps: bool) -> tuple[list[Section], Typesetter]:
        opening = [*self._found.opening, *data_sections(self._model)]
        results = self._pages(self._found.results)
        return [*opening, *(self.steps.sections if steps else ()), *results.sections], Typesetter(
            self._model.names
        )

    def text(self, steps: bool = False) -> str:
        return text.page(*self._sections(steps))

    def latex(self, steps: bool = False) -> str:
        """A whole document."""
        return latex.document(*self._sections(steps))

    def markdown(self, steps: bool = False) -> str:
        return latex.markdown(*self._sections(steps))

    def html(self, steps: bool = False) -> str:
        """A fragment, with the formulas in MathML."""
        return mathml.fragment(*self._sections(steps))

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()


class _NoSuchName(ModelError, KeyError):
    pass
