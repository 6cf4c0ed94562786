"""Every fault in a model or its data, and how it is shown."""

import linecache
import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from difflib import get_close_matches
from traceback import walk_tb
from types import TracebackType

EXCERPT = 100  # characters of a long line that are shown around the caret
ON_COMMAND_LINE = ContextVar("ON_COMMAND_LINE", default=False)


@dataclass(frozen=True)
class Source:
    """A model's text, and the name that messages call it by."""

    name: str
    text: str


@dataclass(frozen=True)
class Span:
    """The characters `start` to `end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The line, with carets under the span."""
        skipped = max(0, self.column - 1 - EXCERPT)
        line = self.source.text.split("\n")[self.line - 1].replace("\t", " ")[skipped:][: 2 * EXCERPT]
        indent = self.column - 1 - skipped
        width = max(1, min(self.end - self.start, len(line) - indent))
        return f"    {line}\n    {' ' * indent}{'^' * width}"


class GaussError(Exception):
    """A fault in a model or its data: the cause, where it is, and the likely fix."""

    def __init__(self, cause: str, span: Span | None = None, fix: str | None = None) -> None:
        super().__init__(cause, span, fix)
        self.cause, self.span, self.fix = cause, span, fix

    def __str__(self) -> str:
        lines = [f"{self.span}: {self.cause}", self.span.excerpt()] if self.span else [self.cause]
        return "\n".join([*lines, f"fix: {self.fix}"] if self.fix else lines)

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback: the user's lines that led here, and the message."""
        kinds = ModelError, DataError, UnsolvableError, LimitError, GaussError
        public = next(kind for kind in kinds if isinstance(self, kind))
        return [*_cell_lines(self.__traceback__), f"{public.__name__}: {self}"]


class ModelError(GaussError):
    """The model's text is not a well-formed model."""


class DataError(GaussError):
    """The data cannot be read, or does not suit the model."""


class ImpossibleError(DataError):
    """The data has no density at these values of the model's constants."""


class UnsolvableError(GaussError):
    """The model is well formed, but no rule solves it or it has no posterior."""


class NotConjugate(UnsolvableError):
    """No rule of the compiler covers a statement, for this `reason`."""

    def __init__(self, reason: str, span: Span | None = None, fix: str | None = None) -> None:
        super().__init__(f"this is not conjugate: {reason}", span, fix)
        self.args, self.reason = (reason, span, fix), reason


class Improper(UnsolvableError):
    """The posterior density does not seem to have a finite integral."""


class NoFeasiblePoint(UnsolvableError):
    """A search found no value of the hyperparameters at which the data has a density."""


class NotComputable(UnsolvableError):
    """Rounding keeps a result from being computed to the stated accuracy."""


class LimitError(GaussError):
    """The job is past a stated limit."""


class TooWide(LimitError):
    """Some finite variables cannot be summed out, as their tables would be too large."""


def _cell_lines(traceback: TracebackType | None) -> Iterator[str]:
    """The lines of a traceback that are in a notebook's cells, as `Cell In[3], line 2: model.run()`."""
    from IPython.core.getipython import get_ipython

    shell = get_ipython()
    for frame, number in walk_tb(traceback):
        file = frame.f_code.co_filename
        if cell := shell and shell.compile.format_code_name(file):
            yield f"{' '.join(cell)}, line {number}: {linecache.getline(file, number).strip()}"


def worded(cli: str, python: str) -> str:
    """Advice in the words of the interface that is in use."""
    return cli if ON_COMMAND_LINE.get() else python


def option(name: str, value: object = True) -> str:
    """An option of reading data, as `--sheet Raw` or as `Data(..., sheet='Raw')`."""
    flag, values = f"--{name.replace('_', '-')}", value if isinstance(value, list) else [value]
    words = flag if value is True else " ".join(f"{flag} {_shell_word(str(each))}" for each in values)
    return worded(words, f"Data(..., {name}={value!r})")


def _shell_word(text: str) -> str:
    return text if re.fullmatch(r"[\w./+:-]+", text) else f'"{text}"'


def did_you_mean(name: str, known: Iterable[str], written: Callable[[str], str] = str) -> str | None:
    """A fix that offers the known name nearest to a misspelt one."""
    folded = {option.casefold(): option for option in known}
    nearest = get_close_matches(name.casefold(), folded, n=1, cutoff=0.7)
    return f"did you mean {written(folded[nearest[0]])}?" if nearest else None


def listed(items: Iterable[object], most: int = 8, last: str = "and") -> str:
    """`a, b and c`, cut short after `most` items."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
