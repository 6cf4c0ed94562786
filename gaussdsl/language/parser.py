"""Model text to statements. Every name is still a `Ref`; `scoping` finds the indices among them."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken
from lark.exceptions import VisitError
from lark.lark import PostLex
from lark.visitors import Transformer_NonRecursive, v_args

from gaussdsl import limits
from gaussdsl.errors import ModelError, Source, Span, did_you_mean, listed
from gaussdsl.families import spelling
from gaussdsl.files import bundled
from gaussdsl.language import expressions as ex
from gaussdsl.language import names
from gaussdsl.language.arguments import bind_arguments
from gaussdsl.language.conditioning import conditions
from gaussdsl.language.expressions import Expr, Loop, Ref
from gaussdsl.language.functions import FUNCTIONS, IDENTITIES
from gaussdsl.language.statements import Define, Fit, Infer, Observe, Statement

BRACKETS = {"(": ")", "[": "]", "{": "}"}
OPERATORS = {"×": "*", "·": "*", "⋅": "*", "∗": "*", "≤": "<=", "≥": ">=", "≠": "!="}


class _JoinLines(PostLex):
    """Drops the line ends inside brackets."""

    always_accept = ("_END",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth = 0
        for token in stream:
            depth += (token in BRACKETS) - (token in BRACKETS.values())
            if not (depth and token == "\n"):
                yield token


@cache
def grammar(strict: bool = False) -> Lark:
    text = (bundled("grammar") / "gauss.lark").read_text(encoding="utf-8")
    return Lark(text, parser="lalr", lexer="basic", postlex=_JoinLines(), keep_all_tokens=True, strict=strict)


@lru_cache(maxsize=32)
def parse(text: str, name: str) -> tuple[Statement, ...]:
    limits.require(len(text), limits.CHARACTERS, "characters in the model")
    source = Source(name, re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))
    try:
        tree = grammar().parse(source.text)
    except UnexpectedCharacters as error:
        raise _stray_character(source, error.pos_in_stream or 0) from None
    except UnexpectedToken as error:
        raise _stray_token(source, error.token) from None
    try:
        return tuple(_Builder(source).transform(tree))
    except VisitError as error:  # in which lark wraps ours
        raise error.orig_exc from None


def _stray_character(source: Source, at: int) -> ModelError:
    character, span = source.text[at], Span(source, at, at + 1)
    if character in "\"'`“":
        return ModelError("this quote is never closed", span)
    fixes = {".": "a decimal point needs a digit after it, as in 1.0", "%": "write 5% as 0.05"}
    described = unicodedata.name(character, f"U+{ord(character):04X}").lower()
    cause = f"the character {character!r} ({described}) has no meaning here"
    if (call := re.match(r"\.(\w+)\(", source.text[at:])) and call[1] in FUNCTIONS:
        return ModelError(cause, span, f"a function has no prefix: write {call[1]}(x)")
    return ModelError(cause, span, names.backticks_hint(source.text, at) or fixes.get(character))


def _stray_token(source: Source, token: Token) -> ModelError:
    ended = token.type == "$END"
    start = (token.end_pos if ended else token.start_pos) or 0
    span = Span(source, start, start + len(token))
    before = [t for t in grammar().lex(source.text[:start]) if t.type != "_END"]
    opened: list[Token] = []
    for earlier in before:
        if earlier in BRACKETS:
            opened.append(earlier)
        elif earlier in BRACKETS.values():
            opened.pop()
    last = before[-1] if before else token
    if opened and (ended or token == ";" or (token.line or 0) > (last.line or 0)):
        at = opened[-1].start_pos or 0
        fix = f"add the closing {BRACKETS[opened[-1]]}"
        return ModelError(f"this {opened[-1]} is never closed", Span(source, at, at + 1), fix)
    if ended or token.type == "_END":
        fix = "a statement reads like z ~ N(0, 1) or l0 = 1"
        return ModelError("the statement ends too early", span, fix)
    return ModelError(f"unexpected {token.value!r}", span, _hint(source.text, last, token, bool(opened)))


def _hint(text: str, last: Token, token: Token, in_brackets: bool) -> str | None:
    """The likely mend for a token that cannot follow the last one."""
    at = token.start_pos or 0
    so_far = text[:at].replace(";", "\n").rpartition("\n")[2].strip()
    starts_statement = not so_far
    after_operand = last.type in ("NAME", "NUMBER", "RPAR", "RSQB") and not starts_statement
    if token == "for" and starts_statement and not re.match(r"for\s*[\[~=]", text[at:]):
        return "a for follows its statement, as in x[i] ~ N(0, 1) for i in 1..10"
    if token in ("observe", "infer", "fit") and after_operand and not in_brackets:
        return f"start a new line, or write ; {token}"
    if token == ":" and "in" in text[:at].split()[-2:]:
        return "a range has two dots, as in 1..10"
    if reserved := [word for word in (token, last) if word in names.RESERVED]:
        return f"{reserved[0]} is a reserved word; to use it as a name, write `{reserved[0]}`"
    if token.type == "_BAR" and not after_operand and last.type != "_BAR":
        return "an absolute value is written abs(x)"
    after_bar = re.search("[|∣][^~∼˜]*$", so_far) is not None
    if "_BAR" in (token.type, last.type) or (token == "=" and after_bar):
        return "a bar stands only before a ~, with names after it, as in y | mu ~ N(mu, 1)"
    if token == "," and re.match(r"[^=~∼˜;\n]*[~∼˜]", text[at:]) and not re.search("[=~∼˜]", so_far):
        return "several names on the left stand in brackets, as in [a, b] ~ N([0, 0], 1)"
    if last.type == "_TILDE":
        return "a distribution follows ~, as in N(0, 1)"
    name = names.backticks_hint(text, at) if after_operand or last.type == "TRANSPOSE" else None
    if token.type in ("NAME", "NUMBER", "_LPAR"):
        separator = "comma" if in_brackets or after_bar else "line end"
        missing = f"is a {separator} or an operator such as * missing before it?"
        return f"{missing} Or {name}" if name else missing
    return name


def _name(token: Token) -> str:
    return token[1:-1].strip() if token.startswith("`") else str(token)


def _nodes(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(part for part in parts if not isinstance(part, Token))


@v_args(inline=True)
class _Builder(Transformer_NonRecursive[Token, list[Statement]]):
    """One method for each rule of the grammar."""

    def __init__(self, source: Source) -> None:
        super().__init__(visit_tokens=False)
        self.source = source

    def span(self, first: Any, last: Any = None) -> Span:
        last = first if last is None else last
        start = first.start_pos if isinstance(first, Token) else first.span.start
        end = last.end_pos if isinstance(last, Token) else last.span.end
        return Span(self.source, start or 0, end or 0)

    def start(self, *parts: Any) -> list[Statement]:
        statements = [statement for group in _nodes(parts) for statement in group]
        limits.require(len(statements), limits.STATEMENTS, "statements")
        for statement in statements:
            asked = [statement.quantity] if isinstance(statement, Infer) else []
            _check_nesting([*statement.expressions, *asked], statement.span)
        return statements

    def draw(self, left: Expr, given: tuple[Expr, ...], *parts: Any) -> list[Statement]:
        _, name, _, arguments, close, loops = parts
        targets = tuple(map(_target, left.items if isinstance(left, ex.Vector) else (left,)))
        span = self.span(left, loops[-1] if loops else close)
        _check_nesting(given, span)
        draw = bind_arguments(span, loops, targets, self.span(name), arguments)
        return [replace(draw, given=tuple(conditions(*given)))]

    def define(self, left: Expr, _: Token, value: Expr, loops: tuple[Loop, ...]) -> list[Statement]:
        return [Define(self.span(left, loops[-1] if loops else value), loops, _target(left), value)]

    def observe(self, _: Token, quantities: tuple[Expr, ...], loops: tuple[Loop, ...]) -> list[Statement]:
        *others, last = quantities
        with_loops = Observe(self.span(last, loops[-1] if loops else last), loops, last, None)
        return [*(Observe(quantity.span, loops, quantity, None) for quantity in others), with_loops]

    def observe_value(self, word: Token, seen: Expr, _: Token, value: Expr, loops: Any) -> list[Statement]:
        return [Observe(self.span(word, loops[-1] if loops else value), loops, seen, value)]

    def infer(self, _: Token, quantities: tuple[Expr, ...]) -> list[Statement]:
        return [Infer(quantity.span, (), quantity) for quantity in quantities]

    def fitted(self, name: Token, *parts: Any) -> Fit:
        return Fit(self.span(name), (), _name(name), _nodes(parts))

    def argument(self, *parts: Any) -> tuple[str | None, Expr]:
        return (_name(parts[0]) if parts[1:] else None), parts[-1]

    def loop(self, name: Token, *parts: Any) -> Loop:
        return Loop(self.span(name, parts[-1]), _name(name), *_nodes(parts))

    def entry(self, label: Token, _: Token, value: Expr) -> tuple[str, Expr]:
        return (label[1:-1] if label.type == "TEXT" else _name(label)), value

    def expressions(self, *parts: Any) -> tuple[Any, ...]:
        return _nodes(parts)

    fit = given = arguments = loops = expressions

    def expression(self, *parts: Any) -> Expr:
        ops = tuple(OPERATORS.get(op, str(op)) for op in parts[1::2])
        return ex.Compare(self.span(parts[0], parts[-1]), ops, parts[::2])

    def sum(self, first: Expr, *rest: Any) -> Expr:
        terms = map(self.signed, rest[::2], rest[1::2])
        return ex.Add(self.span(first, rest[-1]), (first, *terms))

    def product(self, left: Expr, op: Token, right: Expr) -> Expr:
        return ex.Binary(self.span(left, right), OPERATORS.get(op, str(op)), left, right)

    def signed(self, sign: Token, operand: Expr) -> Expr:
        return operand if sign == "+" else ex.Negate(self.span(sign, operand), operand)

    def power(self, base: Expr, _: Token, exponent: Expr) -> Expr:
        return ex.Binary(self.span(base, exponent), "^", base, exponent)

    def square(self, base: Expr, mark: Token) -> Expr:
        return self.power(base, mark, ex.Number(self.span(mark), Fraction(2)))

    def subscript(self, array: Expr, _: Token, subscripts: tuple[Expr, ...], close: Token) -> Expr:
        if isinstance(array, Ref):
            return Ref(self.span(array, close), array.name, array.subscripts + subscripts)
        return ex.Element(self.span(array, close), array, subscripts)

    def transpose(self, operand: Expr, mark: Token) -> Expr:
        return ex.Transpose(self.span(operand, mark), operand)

    def number(self, token: Token) -> Expr:
        text, span = token.replace("−", "-"), self.span(token)
        limits.require(len(text), limits.DIGITS, "digits in a number", span)
        if math.isinf(float(text)):
            raise ModelError("this number is too large to be finite in floating point", span)
        exponent = float(text.lower().partition("e")[2] or 0)
        limits.require(abs(exponent), limits.DIGITS, "digits in a number", span)
        if Fraction(text) and not float(text):
            fix = "write 0, or change the units"
            raise ModelError("this number is too small for floating point", span, fix)
        return ex.Number(span, Fraction(text))

    def text(self, token: Token) -> Expr:
        return ex.Text(self.span(token), token[1:-1])

    def missing(self, token: Token) -> Expr:
        return ex.Missing(self.span(token))

    def name(self, token: Token) -> Expr:
        return Ref(self.span(token), _name(token))

    def call(self, name: Token, _: Token, arguments: Any, loops: tuple[Loop, ...], close: Token) -> Expr:
        span, function = self.span(name, close), FUNCTIONS.get(name)
        if function is None:
            raise ModelError(f"there is no function {name}", self.span(name), _instead_of(name, span))
        if function.kind != "reduction" and (loops or arguments[1:]):
            raise ModelError(f"{name} takes one argument", span)
        argument = ex.Vector(span, arguments) if arguments[1:] else arguments[0]
        if loops and arguments[1:]:
            raise ModelError(f"{name} takes one expression before its for", span)
        return ex.Reduction(span, str(name), argument, loops) if loops else ex.Call(span, str(name), argument)

    def bracket(self, opening: Token, inner: Expr, close: Token) -> Expr:
        return replace(inner, span=self.span(opening, close))

    def vector(self, *parts: Any) -> Expr:
        return ex.Vector(self.span(parts[0], parts[-1]), _nodes(parts))

    def labelled(self, *parts: Any) -> Expr:
        labels, items = zip(*_nodes(parts), strict=True)
        if len(set(labels)) < len(labels):
            raise ModelError("a label is repeated here", self.span(parts[0], parts[-1]))
        return ex.Vector(self.span(parts[0], parts[-1]), items, labels)


def _instead_of(name: str, call: Span) -> str:
    """The likely meaning of a call to a function that does not exist."""
    if spelling(name):
        return f"a distribution stands after ~, as in x ~ {call.text}"
    if name in IDENTITIES:
        return f"write {name}(x) as {IDENTITIES[name]}"
    fix = did_you_mean(name, FUNCTIONS) or f"the functions are {listed(FUNCTIONS, 99)}; a product needs *."
    column = names.backticks_hint(call.source.text, call.start + len(name))
    return f"{fix} Or {column}" if column else fix.removesuffix(".")


def _target(left: Expr) -> Ref:
    if not isinstance(left, Ref):
        fix = "name it, as in y[i] ~ N(m, 1); observe y = log(sales). "
        fix += "For a constraint, write observe a + b = 0"
        if joined := re.match(r"\w+([-/]\w+)+", left.span.text):
            fix = names.as_one_name(joined[0])
        raise ModelError("the left side must be a name, with or without subscripts", left.span, fix)
    return left


def _check_nesting(level: Sequence[Expr], span: Span) -> None:
    """Later stages recurse on the tree, so its depth is checked here, level by level."""
    for depth in range(1, limits.NESTING + 2):
        if level:
            limits.require(depth, limits.NESTING, "levels of nesting", span)
        level = [child for node in level for child in node.children()]
