"""In a notebook: a model's view, the %%gauss cell, and sliders for a model's constants."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from keyword import iskeyword
from os import PathLike
from os.path import exists
from textwrap import dedent
from typing import Any

from gaussdsl.api.model import Model
from gaussdsl.api.posterior import Posterior
from gaussdsl.data.sources import Data, as_data
from gaussdsl.errors import DataError, GaussError, LimitError, ModelError, did_you_mean
from gaussdsl.program import typed_without_data


def model_html(model: Model) -> str:
    """A model's text and settings, beside its plate diagram."""
    from gaussdsl.present.pages.document import model_view

    text = "\n".join([dedent(model.text).strip(), *model.set_texts])
    return model_view(text, typed_without_data(model.graph), model.graph.expected_data)


def load_ipython_extension(ipython: Any) -> None:
    """What `%load_ext gaussdsl` calls."""
    from IPython.core.error import UsageError
    from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring

    @magic_arguments()
    @argument("name", nargs="?", help="the variable that gets the model; NAME_post gets the posterior")
    @argument("data", nargs="*", help="variables of the notebook, files, or settings such as l0=1/4")
    @argument(
        "--run",
        action="store_true",
        help="take each of the model's inputs and outcomes from the variable of that name",
    )
    @argument("--steps", action="store_true", help="show the working")
    @argument("--plot", action="store_true", help="plot the posterior")
    @argument("--index", metavar="COLUMN", help="the column that names the rows")
    def gauss(line: str, cell: str) -> None:
        """Define a model and show its formulas; with data, its posterior too."""
        try:
            _cell(parse_argstring(gauss, line), cell, ipython.user_ns)
        except GaussError as error:
            raise UsageError(str(error)) from None  # which IPython shows with no traceback

    ipython.register_magic_function(gauss, "cell")


def _cell(options: Namespace, text: str, variables: dict[str, Any]) -> None:
    """Run a %%gauss cell. `variables` are the notebook's, which it reads and adds to."""
    from IPython.display import display

    name = options.name
    if name and (not name.isidentifier() or iskeyword(name)):
        raise ModelError(f"{name} cannot name a model", fix="write %%gauss NAME, and then any data")
    words = [word.strip("'\"") for word in options.data]
    settings = [word.removesuffix(",") for word in words if "=" in word and not exists(word)]
    model = Model(text, name or "cell", settings)
    words = [word for word in words if word.removesuffix(",") not in settings]
    sources, values = _data(model, words, options, variables)
    if name:
        variables[name] = model
        if isinstance(variables.get(f"{name}_post"), Posterior):  # of an earlier model
            del variables[f"{name}_post"]
    runs = options.data or options.run or options.plot
    try:
        formulas = model.derive()
        shown = {"text/plain": formulas.text(options.steps), "text/html": formulas.html(options.steps)}
        display(shown, raw=True)
    except LimitError:  # a model that is too big for formulas can still give numbers
        if not runs:
            raise
    if runs:
        if options.index:
            sources = [replace(as_data(source), index=options.index) for source in sources]
        post = model.run(*sources, **values)
        if name:
            variables[f"{name}_post"] = post
        display(*([post, post.plot()] if options.plot else [post]))


def _data(
    model: Model, words: list[str], options: Namespace, variables: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The sources, and the values. A variable is a source if it is a table and the model has no such name."""
    sources, values, graph = [], {}, model.graph
    for word in words:
        if not word.isidentifier():
            sources.append(word)
        elif word not in variables:
            raise DataError(f"the notebook has no variable {word}", fix=did_you_mean(word, variables))
        elif word in graph.inputs or word in graph.variables or not _is_table(variables[word]):
            values[word] = variables[word]
        else:
            sources.append(variables[word])
    if options.index and not sources:
        fix = "name a data frame or a file"
        raise DataError("--index names a column, and the cell has no table", fix=fix)
    if options.run:
        wanted = [*graph.inputs, *sorted(graph.expected_data)]
        values |= {each: variables[each] for each in wanted if each in variables and each != "pi"}
    return sources, values


def _is_table(value: Any) -> bool:
    return isinstance(value, Mapping | Data | str | PathLike) or hasattr(type(value), "columns")


def explore(model: Model, *data: Any, **values: Any) -> Any:
    """A slider for each constant, above a plot of the posterior. A value may also be a widget of your own."""
    try:
        import ipywidgets as widgets
    except ModuleNotFoundError:
        raise GaussError("explore needs ipywidgets", fix="pip install ipywidgets") from None
    from gaussdsl.present.pages.document import fault, image
    from gaussdsl.present.pages.sliders import constants, slider

    own = {name: value for name, value in values.items() if isinstance(value, widgets.ValueWidget)}
    values |= {name: widget.value for name, widget in own.items()}
    first = model.run(*data, **values)
    numbers = constants(typed_without_data(model.graph), values)
    controls = {name: slider(first.result.bound, name, value) for name, value in numbers.items()} | own
    if not controls:
        raise ModelError("the model has no constant to slide", fix="name one, as in m0 = 0; z ~ N(m0, 1)")
    view = widgets.HTML(image(first.plot()))

    def redraw(_: Any) -> None:
        try:
            post = model.run(*data, **values | {name: each.value for name, each in controls.items()})
            view.value = image(post.plot())
        except GaussError as error:
            view.value = fault(error)

    for name, control in controls.items():
        control.description = control.description or name
        control.observe(redraw, "value")
    return widgets.VBox([widgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap"}), view])
