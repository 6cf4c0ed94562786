"""The %%gauss cell of a notebook."""

import re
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
from gaussdsl.language import Graph

WORD = re.compile(r"""#.*|(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\S)+""")  # quotes and brackets may hold spaces
QUOTED = re.compile(r"""^(["'])(.*)\1$""")
RENAME = "write %%gauss NAME with a name that is not in use, and then any data"


def load_ipython_extension(ipython: Any) -> None:
    """What `%load_ext gaussdsl` calls."""
    from IPython.core.error import UsageError
    from IPython.core.magic_arguments import argument, construct_parser, magic_arguments

    @magic_arguments()
    @argument(
        "words",
        nargs="*",
        metavar="[NAME] DATA",
        help="NAME gets the model, and NAME_post the posterior. DATA are variables of the notebook, files, "
        "or settings such as l0=1/4 and y=readings",
    )
    @argument(
        "--run",
        action="store_true",
        help="take each of the model's inputs and outcomes from the variable of that name",
    )
    @argument("--steps", action="store_true", help="show the working")
    @argument("--cov", action="store_true", help="show the posterior covariances and correlations")
    @argument("--conditionals", action="store_true", help="show every full conditional")
    @argument("--plot", action="store_true", help="plot the posterior")
    @argument("--index", metavar="COLUMN", help="the column that names the rows")
    def gauss(line: str, cell: str) -> None:
        """Define a model and show its formulas; with data, its posterior too."""
        words = [word.removesuffix(",") for word in WORD.findall(line) if not word.startswith("#")]
        options = construct_parser(gauss).parse_intermixed_args([QUOTED.sub(r"\2", word) for word in words])
        try:
            _cell(options, cell, ipython.user_ns)
        except GaussError as error:
            raise UsageError(str(error)) from None  # which IPython shows without the call of this function

    ipython.register_magic_function(gauss, "cell")


def _cell(options: Namespace, text: str, variables: dict[str, Any]) -> None:
    """Run a %%gauss cell. `variables` are the notebook's, which it reads and adds to."""
    from IPython.display import display

    words = list(options.words)
    name = words.pop(0) if words and not _is_data(words[0], text, variables) else None
    runs = words or options.run or options.plot
    if name:
        _require_free(name, variables)
        if runs:
            _require_free(f"{name}_post", variables)
    model, sources, values = _with_data(Model(text, name or "cell"), words, variables)
    if options.run:
        wanted = [*model.graph.inputs, *sorted(model.graph.expected_data)]
        values = {each: variables[each] for each in wanted if each in variables and each != "pi"} | values
    if options.index:
        if not sources:
            fix = "name a data frame or a file"
            raise DataError("--index names a column, and the cell has no table", fix=fix)
        sources = [replace(as_data(source), index=options.index) for source in sources]
    if name:
        variables[name] = model
        if isinstance(variables.get(f"{name}_post"), Posterior):  # of an earlier model
            del variables[f"{name}_post"]
    try:
        formulas, steps = model.derive(cov=options.cov, conditionals=options.conditionals), options.steps
        display({"text/plain": formulas.text(steps), "text/markdown": formulas.markdown(steps)}, raw=True)
    except LimitError:  # a model that is too big for formulas can still give numbers
        if not runs:
            raise
    if runs:
        post = model.run(*sources, **values)
        if name:
            variables[f"{name}_post"] = post
        display(*([post, post.plot()] if options.plot else [post]))


def _is_data(word: str, text: str, variables: Mapping[str, Any]) -> bool:
    """Whether the first word of the line is data, so that the model has no name."""
    if not word.isidentifier():
        return "=" in word or exists(word)
    if word not in variables or isinstance(value := variables[word], Model | Posterior):
        return False
    return _is_table(value) or _is_array(value) or _has_name(Model(text, "cell").graph, word)


def _require_free(name: str, variables: Mapping[str, Any]) -> None:
    """A cell replaces no variable but a model or a posterior."""
    if not name.isidentifier() or iskeyword(name):
        raise ModelError(f"{name} cannot name a model, and there is no such file", fix=RENAME)
    if name in variables and not isinstance(variables[name], Model | Posterior):
        kind = type(variables[name]).__name__
        raise ModelError(f"this cell would overwrite your variable {name}, of type {kind}", fix=RENAME)


def _with_data(
    model: Model, words: list[str], variables: Mapping[str, Any]
) -> tuple[Model, list[Any], dict[str, Any]]:
    """The model with the settings among the words, and the sources and the values among them."""
    settings = [word for word in words if "=" in word and not exists(word)]
    sources, values, written = [], {}, model.graph
    for setting in settings:
        target, _, right = setting.partition("=")
        if right in variables and not _has_name(written, right):
            values[target] = variables[right]
        else:
            model = model.set(setting)
    for word in (word for word in words if word not in settings):
        if not word.isidentifier():
            sources.append(word)
        elif word not in variables:
            raise DataError(f"the notebook has no variable {word}", fix=did_you_mean(word, variables))
        elif _is_table(variables[word]) and not _has_name(model.graph, word):
            sources.append(variables[word])
        else:
            values[word] = variables[word]
    return model, sources, _with_outcome(model.graph, values, has_table=bool(sources))


def _with_outcome(graph: Graph, values: dict[str, Any], has_table: bool) -> dict[str, Any]:
    """An array under a name that the model lacks is its outcome, if it can be nothing else."""
    strangers = [name for name, value in values.items() if _is_array(value) and not _has_name(graph, name)]
    if not strangers:
        return values
    outcomes = sorted(graph.expected_data - values.keys())
    if has_table or len(strangers) > 1 or len(outcomes) != 1:
        fix = f"say which of the model's names it gives, as in NAME={strangers[0]}"
        raise DataError(f"the model has no name {strangers[0]}", fix=fix)
    return {outcomes[0] if name in strangers else name: value for name, value in values.items()}


def _has_name(graph: Graph, name: str) -> bool:
    return name in graph.inputs or name in graph.variables


def _is_table(value: Any) -> bool:
    return isinstance(value, Mapping | Data | str | PathLike) or hasattr(type(value), "columns")


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or bool(hasattr(type(value), "shape") and value.shape)
