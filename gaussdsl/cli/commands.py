"""The commands, each with its line in --help as its docstring. Each imports only what it uses."""

from __future__ import annotations

import math
import re
import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

import gaussdsl
from gaussdsl.cli.streams import require_writable, say, show, write
from gaussdsl.errors import GaussError, ModelError, did_you_mean
from gaussdsl.files import bundled, write_whole
from gaussdsl.present.formats import page_table, page_text
from gaussdsl.present.words import one_line, printable

if TYPE_CHECKING:
    from gaussdsl import Data, Model
    from gaussdsl.present.plots import Picture

EXAMPLE_COMMAND = re.compile(r"^#\s*(gaussdsl .*)$", re.MULTILINE)  # a comment in an example's model
ROW_COUNT = re.compile(r"-?\d{1,18}")


def run(options: Namespace) -> None:
    """the posterior table"""
    from gaussdsl.present.results import RunOutput

    require_writable([options.save, options.plot], [options.model, *options.data, options.predict])
    require_writable([options.plot], [options.resume])
    model, data = _model(options), _data(options, *options.data)
    if options.predict and not (options.resume or options.save or options.sequential or options.prior):
        # In one solve, so that the model may ask about the new rows.
        result, steps = model.predict(_rows_to_predict(options), *data).result, None
    else:
        if options.resume:
            post = gaussdsl.resume(options.resume, *data, model=model)
        else:
            post = model.prior(*data) if options.prior else model.run(*data)
        steps = post.steps if options.sequential else None
        result = post.predict(_rows_to_predict(options)).result if options.predict else post.result
        if options.save:
            post.save(options.save)
            say(f"wrote {options.save}")
    uncut, mode = math.inf if options.all else 0, None
    if options.most_probable:
        from gaussdsl.present.joint_mode import JointModeOutput

        mode = JointModeOutput(result, uncut)
    output = RunOutput(result, options.level, options.cov, steps, uncut=uncut, mode=mode)
    if options.plot:
        from gaussdsl.present.plots import posterior_figure

        _draw(posterior_figure(result, steps=steps, level=options.level), options.plot)
    show(output, options.format)


def derive(options: Namespace) -> None:
    """the formulas; with data, also worked out in exact fractions"""
    model, data = _model(options), _data(options, *options.data)
    formulas = model.derive(
        *data, given=options.given, prior=options.prior, cov=options.cov, conditionals=options.conditionals
    )
    writers = {"text": formulas.text, "latex": formulas.latex, "markdown": formulas.markdown}
    text = printable(writers[options.format](steps=options.steps).rstrip("\n")) + "\n"
    write([text if options.format == "text" else text.encode()])


def check(options: Namespace) -> None:
    """the plan in words: what is observed, what is needed, which rule solves what"""
    require_writable([options.plot], [options.model, *options.data])
    plan = _model(options).plan(*_data(options, *options.data))
    write([f"{plan}\n"])
    if options.plot:
        from gaussdsl.present.plots import plate_figure

        _draw(plate_figure(plan.program, plan.signature.observed), options.plot)


def compare(options: Namespace) -> None:
    """log evidence, Bayes factors and posterior model probabilities"""
    from gaussdsl.language.settings import setting

    models = [*map(_read, options.models), *map(gaussdsl.Model, options.texts)]
    known = [{*each.graph.names, *each.graph.inputs} for each in models]
    settings = [(setting(text).target.name, text) for text in options.set]
    unused = {name for name, _ in settings}.difference(*known)  # these go to every model: sizes, or mistakes
    for k, model in enumerate(models):
        own = [text for name, text in settings if name in known[k] | unused]
        models[k] = gaussdsl.Model(model.text, one_line(model.name), own)
    show(gaussdsl.compare(models, *_data(options, *options.data)), options.format)


def report(options: Namespace) -> None:
    """one offline page: model, diagram, results, plots and derivation"""
    from gaussdsl.report import report

    require_writable([options.output], [options.model, *options.data])
    page = report(_model(options), *_data(options, *options.data), level=options.level)
    write_whole(options.output, page.encode(errors="backslashreplace"))
    say(f"wrote {options.output}")


def describe(options: Namespace) -> None:
    """mean, covariance, correlation and principal components of a data set"""
    require_writable([options.plot], [options.data])
    description = gaussdsl.describe(_data(options, options.data)[0], options.by, options.ddof)
    if options.plot:
        _draw(description.plot(options.kind), options.plot)
    show(description, options.format)


def families(options: Namespace) -> None:
    """the table of conjugate pairs"""
    from gaussdsl.present.pairs import FamiliesOutput

    show(FamiliesOutput(), options.format)


def examples(options: Namespace) -> None:
    """list the bundled examples, or copy one here"""
    found = (file for file in bundled("examples").iterdir() if file.name.endswith(".gauss"))
    models = dict(sorted((file.name.removesuffix(".gauss"), file.read_text("utf-8")) for file in found))
    if options.name is None:
        rows = [[name, model.partition("\n")[0].lstrip("# ")] for name, model in models.items()]
        write([page_text([page_table(["example", "shows"], rows, [0, 1])]) + "\n"])
        say("\ngaussdsl examples NAME copies one here, with its data.")
        return
    name = options.name.removesuffix(".gauss")
    if name not in models:
        fix = did_you_mean(name, models) or "gaussdsl examples lists them"
        raise GaussError(f"there is no example named {name}", fix=fix)
    commands = EXAMPLE_COMMAND.findall(models[name])
    _copy_here({f"{name}.gauss", f"{name}.csv", f"{name}.json", *" ".join(commands).split()})
    write(f"{command}\n" for command in commands)


def _copy_here(names: set[str]) -> None:
    """The examples' files that have these names. If one is here and differs, nothing is copied."""
    contents = {Path(f.name): f.read_bytes() for f in bundled("examples").iterdir() if f.name in names}
    for path, content in contents.items():
        is_same = path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
        if (path.is_symlink() or path.exists()) and not is_same:
            raise GaussError(f"{path} is already here, and differs from the example", fix="move or rename it")
    for path, content in sorted(contents.items()):
        if not path.exists():
            write_whole(path, content)
            say(f"wrote {path}")


def _model(options: Namespace) -> Model:
    model = gaussdsl.Model("\n".join(options.texts)) if options.texts else _read(options.model)
    return model.set(*options.set) if options.set else model


def _read(path: str) -> Model:
    if path != "-":
        return gaussdsl.load(path)
    try:
        return gaussdsl.Model(sys.stdin.buffer.read().decode() if sys.stdin else "", "<stdin>")
    except UnicodeDecodeError:
        raise ModelError("standard input is not UTF-8 text", fix="save the model as UTF-8") from None


def _data(options: Namespace, *paths: str) -> list[Data]:
    names = {field.name for field in fields(gaussdsl.Data)}
    how = {name: value for name, value in vars(options).items() if name in names}
    return [gaussdsl.Data(path, **how) for path in paths]


def _rows_to_predict(options: Namespace) -> Data | int:
    """The rows to predict: a file, or else their number."""
    rows = options.predict
    if ROW_COUNT.fullmatch(rows) and not Path(rows).is_file():
        return int(rows)
    return _data(options, rows)[0]


def _draw(figure: Picture, path: str) -> None:
    write_whole(path, figure.encoded(path.rpartition(".")[2].lower()))
    say(f"wrote {path}")
