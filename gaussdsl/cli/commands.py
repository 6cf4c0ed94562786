"""Each command reads its inputs, makes one call, and shows the result. It imports only what it uses."""

from __future__ import annotations

import math
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gaussdsl.cli.streams import require_writable, say, show, write
from gaussdsl.errors import ModelError
from gaussdsl.files import write_whole
from gaussdsl.present.words import one_line, printable

if TYPE_CHECKING:
    from gaussdsl.api.model import Model
    from gaussdsl.api.posterior import Posterior
    from gaussdsl.data.sources import Data


def run(options: Namespace) -> None:
    from gaussdsl.present.results import Results

    inputs = [options.model, *options.data, options.predict]
    require_writable([options.save, options.plot], inputs)
    require_writable([options.plot], [options.resume])
    model, data = _model(options), _data(options, *options.data)
    if options.predict and not (options.resume or options.save or options.sequential or options.prior):
        result, steps = model.predict(_further(options), *data).result, None
    else:
        post = _posterior(options, model, data)
        steps = post.steps if options.sequential else None
        result = post.predict(_further(options)).result if options.predict else post.result
        if options.save:
            post.save(options.save)
            say(f"wrote {options.save}")
    results = Results(result, options.level, options.cov, steps, whole=math.inf if options.all else 0)
    if options.plot:
        from gaussdsl.present.plots import posterior_figure

        _draw(posterior_figure(result, steps=steps, level=options.level), options.plot)
    show(results, options.format)


def _posterior(options: Namespace, model: Model, data: Sequence[Data]) -> Posterior:
    if options.resume:
        from gaussdsl.api.archive import resume

        return resume(options.resume, *data, model=model)
    return model.prior(*data) if options.prior else model.run(*data)


def derive(options: Namespace) -> None:
    formulas = _model(options).derive(
        *_data(options, *options.data), given=options.given, prior=options.prior
    )
    text = printable(getattr(formulas, options.format)(steps=options.steps).rstrip("\n")) + "\n"
    write([text if options.format == "text" else text.encode()])


def check(options: Namespace) -> None:
    from gaussdsl.present.terminal import text

    require_writable([options.plot], [options.model, *options.data])
    plan = _model(options).plan(*_data(options, *options.data))
    write([text(plan.page()) + "\n"])
    if options.plot:
        from gaussdsl.present.plots import plate_figure

        _draw(plate_figure(plan.program, plan.signature.observed), options.plot)


def compare(options: Namespace) -> None:
    from gaussdsl.api.model import Model, compare
    from gaussdsl.language.settings import setting

    models = [*map(_read, options.models), *(Model(text) for text in options.texts)]
    known = [{*each.graph.names, *each.graph.inputs} for each in models]
    settings = [(setting(text).target.name, text) for text in options.set]
    spare = {name for name, _ in settings}.difference(*known)
    models = [
        Model(each.text, one_line(each.name), [text for name, text in settings if name in names | spare])
        for each, names in zip(models, known, strict=True)
    ]
    show(compare(models, *_data(options, *options.data)), options.format)


def report(options: Namespace) -> None:
    from gaussdsl.report import report

    require_writable([options.output], [options.model, *options.data])
    page = report(_model(options), *_data(options, *options.data), level=options.level)
    write_whole(options.output, page.encode(errors="backslashreplace"))
    say(f"wrote {options.output}")


def describe(options: Namespace) -> None:
    from gaussdsl.present.moments import describe

    require_writable([options.plot], [options.data])
    description = describe(_data(options, options.data)[0], options.by, options.ddof)
    if options.plot:
        _draw(description.plot(options.kind), options.plot)
    show(description, options.format)


def families(options: Namespace) -> None:
    from gaussdsl.present.pairs import Pairs

    show(Pairs(), options.format)


def examples(options: Namespace) -> None:
    from gaussdsl.cli import bundled

    if options.name is None:
        bundled.list_all()
    else:
        bundled.copy(options.name)


def _model(options: Namespace) -> Model:
    from gaussdsl.api.model import Model

    model = Model("\n".join(options.texts)) if options.texts else _read(options.model)
    return model.set(*options.set) if options.set else model


def _read(path: str) -> Model:
    from gaussdsl.api.model import Model, load

    if path != "-":
        return load(path)
    try:
        return Model(sys.stdin.buffer.read().decode() if sys.stdin else "", "<stdin>")
    except UnicodeDecodeError:
        raise ModelError("standard input is not UTF-8 text", fix="save the model as UTF-8") from None


def _data(options: Namespace, *paths: str) -> list[Data]:
    from gaussdsl.data.sources import Data

    how = {field.name: getattr(options, field.name) for field in fields(Data) if field.name in options}
    return [Data(path, **how) for path in paths]


def _further(options: Namespace) -> Data | int:
    """The rows to predict: a file, or else their number."""
    rows = options.predict
    return (
        int(rows)
        if re.fullmatch(r"-?\d{1,18}", rows) and not Path(rows).is_file()
        else _data(options, rows)[0]
    )


def _draw(figure: Any, path: str) -> None:
    from gaussdsl.present.plots import save_figure

    save_figure(figure, path)
    say(f"wrote {path}")
