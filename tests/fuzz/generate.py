"""Model texts from a seed: written from the grammar, or an example with a few tokens changed."""

import random
import re
from pathlib import Path

from gaussdsl.families import SPELLINGS
from gaussdsl.language import FUNCTIONS

EXAMPLES = Path(__file__).parents[2] / "examples"
DATA = {
    "x": [0.5, 1.5, 2.0, 4.0],
    "y": [1.0, None, 3.0, 2.0],
    "k": [1, 0, 1, 1],
    "g": ["a", "b", "a", "c"],
    "h": [1, 2, 2, 3],
    "M": [[2.0, 0.5], [0.5, 1.0]],
    "c": 2.0,
}
NAMES = ["a", "b", "s", "u", "y", "k"]
NUMBERS = ["0", "1", "1", "2", "3", "0.5", "10", "-1", "1e300", "1e-300", "NA", '"a"', "pi", "c"]
TOKEN = re.compile(r"\d+\.\d+|\.\.|\w+|\"[^\"]*\"|\S|\n")
SEEDS = [
    "a ~ N(0, 1); y[i] ~ N(a*x[i], 1); u = a > 0",
    's ~ InvGamma(1, 1); u[j] ~ N(0, s); y[i] ~ N(u[g[i]], s); b = u["a"] - u["b"]',
    "u[1] ~ Flat(); u[t] ~ N(u[t-1], s); y[t] ~ N(u[t], 1); fit s",
    "a[j] ~ Beta(1, 1); k[i] ~ Binomial(h[i], a[g[i]]); b[j] = max(a) - a[j]",
    "a ~ N([0, 0], M); y[i] ~ N([1, x[i]] @ a, c); observe sum(a) = 1",
    "s ~ HalfCauchy(1); a ~ Gamma(2, s); k[i] ~ Poisson(a*x[i])",
    'a ~ Dirichlet(1); g[i] ~ Categorical(a); b ~ Categorical(a); u = b == "a"',
    "s ~ InvWishart(4, M); [a, b] ~ N([0, 0], s); [x[i], k[i]] ~ N([a, b], s)",
    "a ~ N(0, 1); x[t] ~ N(a*x[t-1], 1); u[j] ~ N(x[len(x)] + j, 1) for j in 1..2; infer u",
    "K[i,j] = exp(-(x[i] - x[j])^2/c); u ~ N(0, K); y[i] ~ N(u[i], 0.5)",
]
FINITE_SEEDS = [
    "a ~ Bernoulli(0.3); b ~ Binomial(2, 0.2 + a/2); k[i] ~ Bernoulli([0.1, 0.5, 0.9][b + 1]); u = a == b",
    "u[1] = 1; u[t] ~ Categorical(M[u[t-1]]/sum(M[u[t-1]])); y[t] ~ N(u[t], 1); b = sum(u)",
    "u[0] ~ Bernoulli(0.5); u[t] ~ Bernoulli(0.2 + u[t-1]/2); k[t] ~ Bernoulli(u[t]/2); b[t] = u[t]*x[t]",
    'u[j] ~ Categorical({a: 0.5, b: 0.5}); s = {b: 1, a: 2}; y[i] ~ N(s[u[g[i]]], 1); a = u["c"] == "a"',
    "s ~ DiscreteUniform(1, 3); a ~ Gamma(2, 1); b ~ Gamma(2, 1); k[t] ~ Poisson(a*(t <= s) + b*(t > s))",
    "s[j] ~ Bernoulli(0.5); u[j] ~ N(0, 2*s[j]); y[i] ~ N(u[g[i]], 1); observe sum(s) >= 1",
    "a[j] ~ Dirichlet([1, 1]) for j in 1..2; y[0] = 1; y[t] ~ Binomial(3, a[1 + (y[t-1] > 1), 1])",
]


def subscript(rng):
    return rng.choice(["i", "i", "j", "t", "t-1", "g[i]", "h[i]", "1", "2", '"a"', "i, j", "len(y)", "a"])


def reference(rng):
    return rng.choice([*NAMES, *DATA]) + (f"[{subscript(rng)}]" if rng.random() < 0.5 else "")


def expression(rng, depth=2):
    def inner():
        return expression(rng, depth - 1)

    forms = [
        lambda: rng.choice(NUMBERS),
        lambda: rng.choice(NUMBERS[:7]),
        lambda: reference(rng),
        lambda: f"{inner()} {rng.choice('++--**/^@<>')} {inner()}",
        lambda: f"{rng.choice(list(FUNCTIONS))}({inner()})",
        lambda: f"[{inner()}, {inner()}]",
        lambda: f"({inner()}){rng.choice(['.T', '[1]', '²'])}",
        lambda: f"{{a: {inner()}, b: {inner()}}}",
        lambda: f"{rng.choice(['sum', 'mean', 'max'])}({inner()} for j in {inner()}..{inner()})",
    ]
    return (
        rng.choices(forms, [1, 5, 5] + [4, 2, 1, 0.5, 0.3, 0.5] * bool(depth) or None)[0]()
        if depth
        else rng.choice(forms[:3])()
    )


def statement(rng):
    left = rng.choice(NAMES) + rng.choice(["", "", "[i]", "[i]", "[j]", "[t]", "[1]", "[i, j]"])
    loop = (
        f" for {left[2]} in {expression(rng, 0)}..{expression(rng, 0)}"
        if left[2:3] in ("i", "j", "t") and rng.random() < 0.2
        else ""
    )
    kind = rng.random()
    if kind < 0.7:
        spelt = SPELLINGS[rng.choice([*SPELLINGS, *["N"] * 20])]
        keyword = ["var=" * (spelt.keyword_required and name == "var") for name in spelt.distribution.names]
        arguments = ", ".join(key + expression(rng, rng.choice([0, 0, 1, 2])) for key in keyword)
        return f"{left} ~ {spelt.name}({arguments}){loop}"
    if kind < 0.85:
        return f"{left} = {expression(rng)}{loop}"
    return rng.choice(
        [
            f"observe {expression(rng, 1)} = {expression(rng, 1)}",
            f"infer {expression(rng, 1)}",
            "fit c",
            "observe y",
        ]
    )


def mutated(rng, text):
    tokens = TOKEN.findall(re.sub(r"#.*", "", text))
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.randrange(len(tokens))
        words = [k for k, token in enumerate(tokens) if token[0].isalnum()]
        match rng.randrange(7):
            case 0:
                tokens[at : at + 1] = rng.choice([[], [rng.choice(tokens)], [tokens[at]] * 2])
            case 1:
                tokens[rng.choice(words)] = tokens[rng.choice(words)]
            case 2:
                tokens[rng.choice(words)] = expression(rng, 1)
            case 3:
                tokens += ["\n", statement(rng)]
            case 4:
                tokens = [
                    rng.choice(list(SPELLINGS)) if t in SPELLINGS and rng.random() < 0.4 else t
                    for t in tokens
                ]
            case _:
                numbers = [k for k in words if tokens[k][0].isdigit()] or words
                tokens[rng.choice(numbers)] = rng.choice(
                    [rng.choice(NUMBERS), reference(rng), expression(rng)]
                )
    return " ".join(tokens)


def case(seed):
    """A model's text, and its data: a dict, or an example's files."""
    rng = random.Random(seed)
    match seed % 4:
        case 0:
            return "\n".join(statement(rng) for _ in range(rng.randint(1, 4))), None
        case 1:
            example = rng.choice(sorted(EXAMPLES.glob("*.gauss")))
            files = [
                path for suffix in ("csv", "json") if (path := example.with_suffix(f".{suffix}")).exists()
            ]
            if sum(path.stat().st_size for path in files) < 2000:
                return mutated(rng, example.read_text(encoding="utf-8")), files
    return mutated(rng, rng.choice(FINITE_SEEDS if seed % 8 == 3 else SEEDS)), None
