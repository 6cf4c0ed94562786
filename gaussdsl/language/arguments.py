"""Matching the arguments written after `~` to a distribution's parameters."""

from collections.abc import Sequence

from gaussdsl.errors import ModelError, Span, did_you_mean, listed
from gaussdsl.families import SPELLINGS, spelling
from gaussdsl.language.expressions import Expr, Loop, Ref
from gaussdsl.language.statements import Draw

Argument = tuple[str | None, Expr]  # with its keyword, if it has one


def bind_arguments(
    span: Span, loops: tuple[Loop, ...], targets: tuple[Ref, ...], name: Span, arguments: Sequence[Argument]
) -> Draw:
    spelt = spelling(name.text)
    if spelt is None:
        names = [known.name for known in SPELLINGS.values()]
        fix = did_you_mean(name.text, names) or f"the distributions are {listed(sorted(names), 99)}"
        raise ModelError(f"there is no distribution {name.text}", name, fix)
    law = spelt.distribution
    aliases = {"cov": "var"} if law.normal else {}
    parameter_of = {key: key for key in law.names} | {key: to for key, (to, _) in law.alternatives.items()}
    parameters = ", ".join(law.names).replace("var", "cov" if spelt.multivariate else "var")
    parameters = parameters.replace("var", "sd=...") if spelt.keyword_required else parameters
    usage, count = f"write {spelt.name}({parameters})", len(law.names)
    if len(arguments) > count:
        cause = f"{spelt.name} takes {count} argument{'s' * (count != 1)}, not {len(arguments)}"
        raise ModelError(cause, arguments[count][1].span, usage)

    bound: dict[str, tuple[str, Expr]] = {}
    for position, (keyword, value) in enumerate(arguments):
        if keyword is None and any(earlier for earlier, _ in arguments[:position]):
            cause = "an argument without a keyword cannot follow one with a keyword"
            raise ModelError(cause, value.span, usage)
        if keyword is None and spelt.keyword_required and law.names[position] == "var":
            cause = f"{spelt.name} needs a keyword here: Stan reads this as an sd, JAGS as a precision"
            fix = listed((f"{key}={value.span.text}" for key in ("sd", "var", "prec")), last="or")
            raise ModelError(f"{cause}, and textbooks as a variance", value.span, f"write {fix}")
        key = law.names[position] if keyword is None else aliases.get(keyword, keyword)
        if key not in parameter_of:
            fix = did_you_mean(key, parameter_of) or f"its keywords are {listed(parameter_of)}"
            raise ModelError(f"{spelt.name} has no parameter {key}", value.span, fix)
        if parameter_of[key] in bound:
            raise ModelError(f"the {parameter_of[key]} of {spelt.name} is given twice", value.span, usage)
        bound[parameter_of[key]] = key, value
    if absent := [parameter for parameter in law.names if parameter not in bound]:
        raise ModelError(f"{spelt.name} needs its {listed(absent)}", name, usage)
    return Draw(span, loops, targets, law, dict(bound[key] for key in law.names), spelt.multivariate)
