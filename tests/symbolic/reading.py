"""Reading a printed formula as a person would, to give its value. It shares nothing with the printers.

A space is a product, and the precedence is the usual one. What could be read in two ways, such as `a/b c`,
`log x y` or `2 3`, is refused.
"""

import cmath
import re
import zlib

RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻ᵀ", "0123456789−T")
GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
# Each format is first respelt. The range of a sum is dropped.
FROM_TEXT = [
    (r"(Σ|Π|max|min)(?:[ₐ-ₜᵢ-ᵥⱼ]|\[[^]]*\]) ", r"\1 "),
    ("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻ᵀ]+", lambda found: f"^({found[0].translate(RAISED)})"),
    ("∂/∂. ", "∂ "),
]
FROM_ASCII = [
    (r"(sum|prod|max|min)(?:_.|\[[^]]*\]) ", r"\1 "),
    (r"\^T", "^(T)"),
    ("d/d. ", "∂ "),
]
FROM_LATEX = [
    (r" |\\left|\\right", ""),
    (r"\\,", " "),
    (r"\\mathrm\{(\w+)\}", r"\1"),
    (rf"\\(sum|prod|max|min)_{GROUP}\^{GROUP} ", r"\1 "),
    (r"\\frac\{\\partial\}\{\\partial.\} ", "∂ "),
    (r"\\(lfloor|rfloor|int|Gamma|Phi|pi|sqrt|frac)", r"\1"),
]
SPELT = {"sum": "Σ", "prod": "Π", "lfloor": "⌊", "rfloor": "⌋", "int": "∫", "Gamma": "Γ", "Phi": "Φ"}
SPELT |= {"pi": "π", "sqrt": "√", "-": "−"}
CLOSING = {"(": ")", "{": "}", "|": "|", "⌊": "⌋"}
TOKEN = re.compile(r"frac|floor|log|exp|max|min|tr|\d+|.")


def function(name, *args):
    """The value of a function that is known only by name: any that is not linear will do."""
    if name in ("log", "exp"):
        return getattr(cmath, name)(*args)
    shift = zlib.crc32(name.encode()) % 97 / 50
    return 1 + shift + 0.3j + sum(k / (2 + 1j + x) for k, x in enumerate(args, 1))


def read(printed, respellings, letters):
    """Its value, given those of its `letters`."""
    for old, new in [*respellings, *SPELT.items(), (r" ?([+−,]) ?", r"\1")]:
        printed = re.sub(old, new, printed)
    reader = _Reader(TOKEN.findall(printed), letters | {"π": cmath.pi, "e": cmath.e})
    value = reader.sum()
    reader.expect("end")
    return value


class _Reader:
    def __init__(self, tokens, letters):
        self.tokens, self.letters = [*tokens, "end", "end"], letters

    def take(self, *wanted):
        return self.tokens.pop(0) if self.tokens[0] in wanted else None

    def expect(self, token):
        assert self.take(token), f"{token} should come before {self.tokens}"

    def has_factor(self):
        """Whether the product goes on. The dx of an integral ends it."""
        return self.tokens[0] == " " and self.tokens[1] != "d"

    def sum(self):
        value = -self.ratio() if self.take("−") else self.ratio()
        while sign := self.take("+", "−"):
            value += self.ratio() if sign == "+" else -self.ratio()
        return value

    def ratio(self):
        value = self.product()
        return value / self.factor() if self.take("/") else value

    def product(self):
        is_number = self.tokens[0].isdecimal() and self.tokens[1] == " "
        assert not (is_number and self.tokens[2].isdecimal()), "two numbers run together"
        value = self.factor()
        while self.has_factor():
            self.expect(" ")
            assert not self.tokens[0].isdecimal() or self.tokens[1] in "^!", "a number follows a factor"
            value *= self.factor()
        return value

    def factor(self):
        """A sum sign, or a derivative, reaches to the end of its term."""
        if self.tokens[1] == " " and (sign := self.take("Σ", "Π", "max", "min", "∂")):
            self.expect(" ")
            return function(sign, self.ratio())
        if self.tokens[1] == " " and self.take("log"):
            self.expect(" ")
            is_closed = self.tokens[0] == "|" or self.tokens[1] == "("
            value = function("log", self.power())
            assert is_closed or not (self.has_factor() or self.tokens[0] == "/"), "where does the log end?"
            return value
        if self.take("√"):
            return cmath.sqrt(self.atom())
        return self.power()

    def power(self):
        value = self.atom()
        if self.take("!"):
            value = function("!", value)
        if not self.take("^"):
            return value
        if self.tokens[1] == "T":
            del self.tokens[:3]
            return function("T", value)
        return value ** self.atom()

    def atom(self):
        token = self.tokens.pop(0)
        if token.isdecimal():
            return complex(token)
        if token in self.letters:
            return self.letters[token]
        if token == "frac":
            value = self.atom() / self.atom()
            assert self.tokens[0] not in "^!", "is that on the whole fraction?"
            return value
        if token in CLOSING:
            value = self.sum()
            self.expect(CLOSING[token])
            return value if token in "({" else function("floor" if token == "⌊" else token, value)
        return self.integral() if token == "∫" else self.call(token)

    def integral(self):
        self.expect(" ")
        value = self.ratio()
        while self.tokens[:2] == [" ", "d"]:
            del self.tokens[:2]
            self.atom()
        return function("∫", value)

    def call(self, name):
        self.expect("(")
        args = [self.sum()]
        while self.take(","):
            args.append(self.sum())
        self.expect(")")
        return function(name, *args)
