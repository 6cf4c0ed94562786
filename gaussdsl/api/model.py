"""A model, and the verbs that it answers to."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from textwrap import dedent
from typing import TYPE_CHECKING

from gaussdsl.api.posterior import Posterior, Prediction
from gaussdsl.binding import continuing, loading
from gaussdsl.binding.bound import Bound, bind
from gaussdsl.binding.matching import checked
from gaussdsl.compiler import default_signature, plan
from gaussdsl.errors import GaussError, ModelError, worded
from gaussdsl.language import build
from gaussdsl.language.graph import ModelSource
from gaussdsl.language.settings import SIZE
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.streaming.datasets import summarise
from gaussdsl.program import typed_without_data

if TYPE_CHECKING:
    from ipywidgets import VBox

    from gaussdsl.api.derivation import Derivation
    from gaussdsl.numeric.queries.simulation import Simulated
    from gaussdsl.present.models import Outline, Ranking


class Model:
    """Model text, parsed and checked. `settings` are texts such as "l0=1/4", as for --set."""

    __module__ = "gaussdsl"  # the home that a pickle names

    def __init__(self, text: str, name: str = "model", settings: Iterable[str] = ()) -> None:
        self.text, self.name, self.settings = text, name, tuple(settings)
        self.graph = build(ModelSource(text, name, self.settings))

    def set(self, *settings: str) -> Model:
        """The same model with these `name=expression` settings."""
        return Model(self.text, self.name, (*self.settings, *settings))

    def run(self, /, *data: object, **values: object) -> Posterior:
        """The posterior.

        `data` are paths, dicts or data frames, and `values` are further numbers and arrays.
        """
        return Posterior(Result(self._bind(data, values, stream=True)))

    def prior(self, /, *data: object, **values: object) -> Posterior:
        """The marginals before anything is observed.

        Data gives only sizes, labels, inputs and fitted values.
        """
        bound = self._bind(data, values, prior=True)
        if bound.program.fits:
            return Posterior(Result(bound.with_data(bound.dataset)).prior)
        return Posterior(Result(bound))

    def predict(self, rows: object, /, *data: object, **values: object) -> Prediction:
        """As `run(...).predict(rows)` in one solve, so that the model may ask about those rows."""
        return Prediction(Result(continuing.forecast(self._bind(data, values, stream=True), rows)))

    def derive(
        self,
        *data: object,
        given: Collection[str] = (),
        values: Mapping[str, object] | None = None,
        prior: bool = False,
        cov: bool = False,
        conditionals: bool = False,
    ) -> Derivation:
        """The formulas, with the names in `given` treated as known.

        `cov` adds the covariances to the page. `conditionals` gives each unknown given all the others.
        """
        from gaussdsl.api.derivation import Derivation, DeriveArguments

        if cov and conditionals:
            raise GaussError("full conditionals have no covariances", fix="ask for one or the other")
        given = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not all(isinstance(name, str) for name in given):
            raise GaussError("given must hold the names of variables", fix='write it as in given=["mu"]')
        return Derivation(DeriveArguments(self.graph, data, given, values or {}, prior, cov, conditionals))

    def simulate(self, /, *data: object, seed: int | None = None, **values: object) -> Simulated:
        """A data set drawn from the prior. A random variable that is given a value keeps it."""
        from gaussdsl.numeric.queries.simulation import simulated

        def given(drawn: dict[str, object]) -> Bound:
            return self._bind(data, values | drawn, prior=True, given=[*values, *drawn])

        return simulated(given, seed)

    def plan(self, /, *data: object, **values: object) -> Outline:
        """Which rule solves what. With no data, what is observed is judged from the text."""
        from gaussdsl.present.models import Outline

        bound = self._bind(data, values, stream=True) if data or values else None
        program = bound.program if bound else typed_without_data(self.graph)
        found = plan(program, bound.signature if bound else default_signature(program))
        return Outline(**vars(found), bound=bound)

    def _bind(
        self,
        data: Sequence[object],
        values: Mapping[str, object],
        prior: bool = False,
        given: Collection[str] = (),
        stream: bool = False,
    ) -> Bound:
        """Values for a size become settings, and values for a defined name take its definition's place."""
        sizes = [name for name in values if SIZE.fullmatch(name) and isinstance(values[name], Integral)]
        settings = (*self.settings, *(f"{name}={values[name]}" for name in sizes))
        values = {name: value for name, value in values.items() if name not in sizes}
        supplied = frozenset(values).difference(self.graph.inputs, self.graph.random, self.graph.subjects)
        graph = build(ModelSource(self.text, self.name, settings, supplied))
        sources = [*data, values] if values else data
        dataset = loading.load(graph, sources, summarise=summarise if stream else None)
        return checked(bind(graph, dataset, prior, given))

    def explore(self, /, *data: object, **values: object) -> VBox:
        """In a notebook, a slider for each constant above a plot of the posterior."""
        if not find_spec("ipywidgets"):
            raise GaussError("explore needs ipywidgets", fix="pip install ipywidgets")
        from gaussdsl.api.explore import explore

        return explore(partial(self.run, *data), typed_without_data(self.graph), values)

    def __reduce__(self) -> tuple[object, ...]:
        return Model, (self.text, self.name, self.settings)

    def __repr__(self) -> str:
        return "\n".join([self.text.strip(), *self.settings])

    def _repr_html_(self) -> str:
        """Its text and settings, beside its plate diagram."""
        from gaussdsl.present.document import model_view

        text = "\n".join([dedent(self.text).strip(), *self.settings])
        return model_view(text, typed_without_data(self.graph), self.graph.expected_data)


def model(text: str) -> Model:
    """A model from its text."""
    if not isinstance(text, str):
        cause = f"a model is written as text, and this is of type {type(text).__name__}"
        raise ModelError(cause, fix="to read a file, use gaussdsl.load(path)")
    return Model(text)


def load(path: str | os.PathLike[str]) -> Model:
    """A model from a file."""
    try:
        return Model(Path(path).read_text(encoding="utf-8"), os.fspath(path))
    except OSError as error:
        fix = f"to give the model's text itself, use {worded('-e', 'gaussdsl.model(text)')}"
        raise ModelError(f"{path} cannot be read: {error.strerror}", fix=fix) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ModelError(f"{path}:{line}: this is not UTF-8 text", fix="save the model as UTF-8") from None


def resume(
    path: str | os.PathLike[str], *data: object, model: Model | None = None, **values: object
) -> Posterior:
    """A saved posterior with any further data: the same as one run on all of it.

    A `model` must be the saved one, but for its layout and the questions that it asks.
    """
    from gaussdsl.api.archive import resumed

    sources = [*data, values] if values else data
    return Posterior(Result(resumed(path, sources, model.graph.source if model else None)))


def compare(models: Mapping[str, Model] | Sequence[Model], *data: object, **values: object) -> Ranking:
    """Log evidence, Bayes factors and posterior probabilities of models of the same data."""
    from gaussdsl.numeric.queries.bayes_factors import compare_models
    from gaussdsl.present.models import Ranking

    listed = models.values() if isinstance(models, Mapping) else models
    if not isinstance(listed, Iterable) or not all(isinstance(each, Model) for each in listed):
        fix = "make each with gaussdsl.model(text), as in compare([first, second], data)"
        raise GaussError("compare takes a list or a dict of models", fix=fix)
    if not isinstance(models, Mapping):
        names = [each.name for each in models]
        models = {f"{m.name} {k}" if names.count(m.name) > 1 else m.name: m for k, m in enumerate(models, 1)}
    used = {name: each.graph.inputs.keys() | each.graph.variables.keys() for name, each in models.items()}
    unused = values.keys() - set().union(*used.values())  # these go to every model: sizes, or mistakes
    results = {}
    for name, each in models.items():
        own = {key: value for key, value in values.items() if key in used[name] | unused}
        results[name] = Result(each._bind(data, own))
    return Ranking(**vars(compare_models(results)))
