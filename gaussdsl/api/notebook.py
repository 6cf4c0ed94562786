"""The %%gauss cell of a notebook."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from keyword import iskeyword
from os import PathLike
from os.path import exists
from typing import Any

from gaussdsl.api.model import Model
from gaussdsl.api.posterior import Posterior
from gaussdsl.data.datasets.sources import Data, as_data
from gaussdsl.errors import DataError, GaussError, LimitError, ModelError, did_you_mean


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
        shown = {
            "text/plain": formulas.text(options.steps),
            "text/markdown": formulas.markdown(options.steps),
        }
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
