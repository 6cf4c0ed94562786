"""Putting each named intermediate on the page, once, where it is first needed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import DistributionTerm, Equation, Line, Section, say, terms_of
from gaussdsl.symbolic.names import Definition, Names
from gaussdsl.symbolic.values.key import Key


class Page:
    def __init__(self, names: Names, work: Key | None = None, forms: bool = True) -> None:
        self.names, self.work, self.forms = names, work, forms
        self._shown: set[Definition] = set()

    def sections(self, sections: Iterable[Section]) -> list[Section]:
        return [Section(section.title, list(self._section(section))) for section in sections]

    def _section(self, section: Section) -> Iterator[Line]:
        """Where the data is an exception to a formula, its other forms give way to the value."""
        exception = False
        for line in section.lines:
            if isinstance(line, Equation) and line.left is not None:
                exception = bool(self.work and not self.work.is_usual(line.right, line.plate))
            if not (exception and isinstance(line, Equation) and line.left is None):
                yield from self._lines(line, exception)

    def _lines(self, line: Line, exception: bool) -> Iterator[Line]:
        """A distribution comes before the names in it. Any other formula comes after them."""
        needed = (
            [] if getattr(line, "supposed", False) else self._definitions(self.names.used(terms_of(line)))
        )
        if not isinstance(line, Equation):
            yield from [line, *needed]
        elif line.left == line.right:
            yield from needed
        else:
            worked = self.work(line.right, line.plate) if self.work and line.left is not None else ""
            after: list[Line] = []
            if exception:
                worked, after = "", [say("That condition fails here, so instead {} {}.", line.left, worked)]
            line = replace(line, worked=worked, plate=line.plate if line.ranged else ())
            first = isinstance(line.right, DistributionTerm) or line.left is None
            yield from [line, *after, *needed] if first else [*needed, line, *after]

    def _definitions(self, wanted: list[Definition]) -> list[Line]:
        found, pending = [], list(wanted)
        while pending:
            definition = pending.pop()
            if definition not in self._shown and tm.base(definition.symbol).name not in self.names.own:
                self._shown.add(definition)
                found.append(definition)
                earlier = self.names.needs(definition, self.forms)
                pending += [other for other in earlier if not _is_lagged(other, definition)]
        return [line for definition in _in_order(found, self.names) for line in self._definition(definition)]

    def _definition(self, definition: Definition) -> Iterator[Line]:
        symbol, plate = definition.symbol, definition.plate
        if definition.start is not None:
            *outer, time = plate
            end = time.low if definition.direction > 0 else time.high
            rest = (
                time._replace(low=time.low + 1)
                if definition.direction > 0
                else time._replace(high=time.high - 1)
            )
            first = tm.put(symbol, {time.symbol: end})
            yield Equation(
                first,
                _filled(definition.start, symbol),
                "at the first step" if definition.direction > 0 else "at the last step",
                plate=tuple(outer),
                worked=self.work(first, tuple(outer))
                if self.work and not _is_written_out(definition.start)
                else "",
            )
            plate = (*outer, rest)
        forms: dict[tm.Term, str] = {definition.value: ""}
        for form, value in definition.forms.items() if self.forms else ():
            forms[value] = forms.get(value) or f"{form} form"
        worked = self.work(symbol, plate) if self.work and not _is_written_out(definition.value) else ""
        for k, (value, form) in enumerate(forms.items()):
            note = form if form and len(forms) > 1 else definition.words
            shown = plate if definition.direction and not k else ()
            yield Equation(
                None if k else symbol,
                _filled(value, symbol),
                note,
                plate=shown,
                worked=worked * (k == len(forms) - 1),
            )


def _is_written_out(value: tm.Term) -> bool:
    return all(part.is_Number for part in (value.args if isinstance(value, tm.WrittenMatrix) else [value]))


def _filled(value: tm.Term, symbol: tm.Term) -> tm.Term:
    return value if value == 0 else tm.filled(value, tm.shape(symbol))


def _is_lagged(read: Definition, reader: Definition) -> bool:
    """Whether a recursion reads another only at an earlier step, so that the other may be shown later."""
    same = (
        read.direction
        and read.direction == reader.direction
        and read.plate[-1].symbol == reader.plate[-1].symbol
    )
    return bool(same and read.direction > 0 and not reader.value.has(read.symbol))


def _in_order(definitions: list[Definition], names: Names) -> list[Definition]:
    """Oldest first, but a recursion's line after those that it reads in the same step."""
    ordered: dict[Definition, None] = {}

    def place(definition: Definition) -> None:
        for other in names.needs(definition) if definition.direction else ():
            if (
                other in definitions
                and other not in ordered
                and other is not definition
                and not _is_lagged(other, definition)
            ):
                place(other)
        ordered[definition] = None

    for definition in sorted(definitions, key=lambda d: d.age):
        place(definition)
    return list(ordered)
