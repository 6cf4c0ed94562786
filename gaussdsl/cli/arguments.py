"""The commands and their options."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import gaussdsl
from gaussdsl.cli import commands
from gaussdsl.present.formats import FORMATS


def _level(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"give a number between 0 and 1, such as 0.95, not {text}")


def _utf8(text: str) -> str:
    if any("\ud800" <= letter <= "\udfff" for letter in text):  # Python's stand-ins for undecodable bytes
        raise argparse.ArgumentTypeError("this is not UTF-8 text")
    return text


def _picture(path: str) -> str:
    if not path.lower().endswith((".png", ".svg", ".pdf")):
        raise argparse.ArgumentTypeError(f"end the name with .png, .svg or .pdf, unlike {path}")
    return path


class Option(NamedTuple):
    """The arguments of `add_argument`."""

    flags: tuple[str, ...]
    keywords: dict[str, Any]


def _option(usage: str, text: str, **keywords: Any) -> Option:
    """From its usage: flags, and then any name for its value, as in `-o --output FILE`."""
    words = usage.split()
    if words[-1].isupper():
        keywords["metavar"] = words.pop()
    return Option(tuple(words), {"help": text, **keywords})


def _switch(flag: str, text: str) -> Option:
    return _option(flag, text, action="store_true")


def _repeated(usage: str, text: str, action: str = "append", **keywords: Any) -> Option:
    return _option(usage, text, action=action, default=[], **keywords)


def _plot(what: str) -> Option:
    return _option("--plot FILE", f"draw {what}, as PNG, SVG or PDF", type=_picture)


SET = _repeated(
    "--set NAME=VALUE", "give a name the value of a constant expression, such as l0=1/4", type=_utf8
)
MODEL = [
    _option("model MODEL", "a model file, or - for standard input", nargs="?"),
    _option("data DATA", "CSV, TSV, Parquet, xlsx or JSON files", nargs="*", default=[]),
    _repeated(
        "-e TEXT", "the model itself, in place of MODEL; several are its lines", dest="texts", type=_utf8
    ),
    SET,
]
DIALECT = [
    _option("--encoding NAME", "of text data files (default: utf-8)", default="utf-8"),
    _switch("--decimal-comma", "read 1,5 as one and a half"),
    _option("--sheet NAME", "the sheet of a workbook"),
    _repeated("--na TEXT", "a further code for a missing value, such as -999", type=_utf8),
    _repeated(
        "--as-is NAME", "a column or a file to take as it is, with no check of its dates, labels or repeats"
    ),
]
DATA = [*DIALECT, _switch("--drop-missing", "leave out the rows that lack an input")]
FORMAT = _option("--format", "(default: table)", choices=list(FORMATS), default="table")
PRIOR = _switch("--prior", "the marginals before anything is observed")
LEVEL = _option("--level P", "of the equal-tailed intervals (default: 0.95)", type=_level, default=0.95)
INDEX = _option("--index COLUMN", "label the rows by a column, such as dates")

RUN = [
    _switch("--cov", "add the joint covariance, correlation and principal axes"),
    _switch("--all", "print every row of a long array"),
    _option("--predict FILE", "predict the observed variables for these further rows, or so many"),
    _switch("--sequential", "the prior, then the posterior after each row"),
    _switch("--most-probable", "add the joint mode of the finite unknowns, such as a chain's Viterbi path"),
    _option("--save FILE", "keep the posterior, to be resumed"),
    _option("--resume FILE", "start from a saved posterior"),
    _plot("the posterior"),
]
DERIVE = [
    _option("--format", "(default: text)", choices=["text", "latex", "markdown"], default="text"),
    _switch("--steps", "show the working"),
    _switch("--cov", "add the covariances and correlations"),
    _switch("--conditionals", "each unknown given all the others, as a Gibbs sampler needs it"),
    _repeated("--given NAME", "treat a variable as known"),
]
COMPARE = [
    _option("models MODEL", "model files, or - for standard input", nargs="*", default=[]),
    _repeated("-e TEXT", "one more model, itself", dest="texts", type=_utf8),
    _repeated("--data DATA", "the data files", action="extend", nargs="+"),
]
DESCRIBE = [
    _option("data DATA", "a CSV, TSV, Parquet, xlsx or JSON file"),
    FORMAT,
    _option("--by COLUMN", "each group beside the pooled result"),
    _option("--ddof", "1 divides by N - 1 (default: 0, by N)", type=int, choices=[0, 1], default=0),
    _plot("the data"),
    _option("--kind", "of plot (default: those that suit the data)", choices=["matrix", "components", "3d"]),
]

OUTPUT = _option("-o --output FILE", "the HTML file to write", required=True)

COMMANDS = {
    "run": (commands.run, [*MODEL, FORMAT, PRIOR, LEVEL, INDEX, *RUN, *DATA]),
    "derive": (commands.derive, [*MODEL, *DERIVE, PRIOR, *DATA]),
    "check": (commands.check, [*MODEL, _plot("the plate diagram"), INDEX, *DATA]),
    "compare": (commands.compare, [*COMPARE, SET, FORMAT, *DATA]),
    "report": (commands.report, [*MODEL, OUTPUT, LEVEL, INDEX, *DATA]),
    "describe": (commands.describe, [*DESCRIBE, *DIALECT]),
    "families": (commands.families, [FORMAT]),
    "examples": (commands.examples, [_option("name NAME", "the example to copy", nargs="?")]),
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Options may stand between the files, which argparse allows only in a parser without subcommands."""
    if not argv or argv[0] not in COMMANDS:
        overview = _overview()
        overview.parse_args(argv[:1])
        overview.exit(2, overview.format_help())
    action, options = COMMANDS[argv[0]]
    parser = argparse.ArgumentParser(f"gaussdsl {argv[0]}", description=action.__doc__, allow_abbrev=False)
    for option in options:
        parser.add_argument(*option.flags, **option.keywords)
    found = parser.parse_intermixed_args(argv[1:], argparse.Namespace(command=argv[0], action=action))
    if "model" in found and found.model is not None and found.texts:  # after -e, the first file is data
        found.model, found.data = None, [found.model, *found.data]
    if found.command == "compare":  # --data takes all the files that follow it, even a model
        found.models += [path for path in found.data if path.endswith(".gauss")]
        found.data = [path for path in found.data if not path.endswith(".gauss")]
    if fault := _misuse(found):
        parser.error(fault)
    return found


def _misuse(found: argparse.Namespace) -> str | None:
    if "model" in found and found.model is None and not found.texts:
        return "give a model: a file, - for standard input, or -e 'TEXT'"
    if found.command == "compare" and len(found.models) + len(found.texts) < 2:
        return "give two models or more, and then the data after --data"
    if found.command == "describe" and found.kind and not found.plot:
        return "--kind needs --plot"
    if found.command == "run":
        for other in ("sequential", "save", "resume"):
            if found.prior and vars(found)[other]:
                return f"--prior observes nothing, so it cannot go with --{other}"
        for flag, is_given in (("--cov", found.cov), ("--most-probable", found.most_probable)):
            if is_given and found.sequential and found.format == "csv":
                return f"csv holds one table, so give either {flag} or --sequential"
    return None


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gaussdsl",
        description=gaussdsl.__doc__,
        epilog="Try: gaussdsl derive -e 'z ~ N(mu0, 1/l0); y[i] ~ N(z, 1/l)'",
    )
    parser.add_argument("--version", action="version", version=f"gaussdsl {gaussdsl.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, (action, _) in COMMANDS.items():
        subparsers.add_parser(name, help=action.__doc__)
    return parser
