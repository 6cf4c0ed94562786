"""A derived quantity's posterior, by the first of `ROUTES` that its form allows, or else from draws."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.errors import GaussError, UnsolvableError
from gaussdsl.families import ClosedForm, Law
from gaussdsl.families.continuous import LOG_NORMAL, NORMAL, STUDENT_T
from gaussdsl.numeric.marginals.scaling import scaled
from gaussdsl.numeric.marginals.segments import Addend, NoClosedForm, Segment, law_of, picked
from gaussdsl.numeric.marginals.sums import Stretched, Sum
from gaussdsl.numeric.queries.counts import count_of_bernoullis
from gaussdsl.numeric.queries.empirical import Empirical
from gaussdsl.numeric.queries.finite_functions import function_of_finite
from gaussdsl.numeric.queries.interval_arithmetic import tailed_interval
from gaussdsl.numeric.queries.linear_combinations import LinearCombination
from gaussdsl.numeric.queries.probabilities import Indicator, indicator_law, tail_law
from gaussdsl.numeric.queries.query import DerivedQuery, depends_on_rounding
from gaussdsl.numeric.queries.sampling import DRAWS, joint_draws
from gaussdsl.numeric.solving.parts import PartPosterior, SolvedPart
from gaussdsl.program.identities import has_kink, is_inequality

MAX_INTEGRATED = 100  # elements, where each one's quantiles take a quadrature of their own
MANY_ELEMENTS = 500  # from which a quantity gets half as many draws
POINTS_AT_ONCE = 100_000  # of the lattice, to bound the memory


def derived_posterior(bound: Bound, parts: Sequence[PartPosterior], name: str) -> list[Segment]:
    """Of a name that no part solves for: a definition, or a prediction that no rule covers."""
    query = DerivedQuery(bound, parts, [name])
    undefined = bound.layout.undefined(name)
    lattice_misleads = depends_on_rounding(query)
    if undefined is None and not (name in bound.program.random or query.needs_draws or lattice_misleads):
        for route in ROUTES:
            with suppress(NoClosedForm):
                return route(query)
    law = _from_draws(query, lattice_misleads or has_kink(bound.program, name, query.integrated))
    if name in bound.missing:
        return [Segment(name, np.flatnonzero(bound.missing[name]), law)]
    if undefined is not None:
        return [Segment(name, np.flatnonzero(~undefined), law.select(~undefined.ravel()))]
    return [Segment(name, None, law)]


# The routes. Each raises NoClosedForm if the quantity is not of its form.


def _function_of_hidden(query: DerivedQuery) -> list[Segment]:
    """Variables that are summed out may depend on one another, and their network has their joint law."""
    if not any(query.latent & part.part.hidden for part in query.parts):
        raise NoClosedForm
    with suppress(NoClosedForm):  # which needs no table of the joint values
        return count_of_bernoullis(query)
    return function_of_finite(query)


def _affine(query: DerivedQuery) -> list[Segment]:
    """An affine function of latent variables is a sum of independent terms, mixed over any lattice."""
    if query.lattice and not query.latent:
        raise NoClosedForm

    def laws_of(k: int, part: SolvedPart) -> list[ClosedForm]:
        return [segment.closed_form for segment in _conditional_sums(query.with_part(part))[k]]

    segments = []
    for k, batches in enumerate(_conditional_sums(query)):
        law = batches[0].law
        if query.lattice:
            law = query.lattice_part.mixed([each.closed_form for each in batches], partial(laws_of, k))
        elif isinstance(law, ClosedForm):
            law = picked(law, 0)
        segments.append(Segment(query.name, batches[0].elements, law))
    return [Segment(query.name, None, segments[0].law)] if len(segments) == 1 else segments


def _log_normal(query: DerivedQuery) -> list[Segment]:
    """The exponential of a normal, or a product of powers of log-normals, is log-normal."""
    if query.lattice:
        raise NoClosedForm
    try:
        log = next(query.logged())
    except GaussError:  # a factor is not positive
        raise NoClosedForm from None
    if log.is_normal:
        mean, var = log.moments()
        if var.all() and np.isfinite(mean).all():
            return [Segment(query.name, None, ClosedForm(LOG_NORMAL, {"mu": mean[0], "var": var[0]}))]
    raise NoClosedForm


def _comparison(query: DerivedQuery) -> list[Segment]:
    """A comparison of affine quantities is Bernoulli, and its probability is a tail of their difference.

    An equality of integrated scalars alone is left to `_function_of_scalars`, where that serves.
    """
    if _can_be_tabulated(query) and not is_inequality(query.definition()):
        raise NoClosedForm
    return [Segment(query.name, None, indicator_law(query))]


def _function_of_category(query: DerivedQuery) -> list[Segment]:
    """An event of one categorical variable, such as `next == "large"`, is tried at each category.

    The variable need be in no network, so this serves the predictive of a Dirichlet too.
    """
    if query.lattice or len(query.latent) != 1:
        raise NoClosedForm
    (category,) = query.latent
    if category not in query.program.categorical or query.bound.layout.shape(category):
        raise NoClosedForm
    law = next(segment.law for part in query.parts for segment in part.segments(category))
    probabilities = law.params["p"][0]
    at_each = query.bound.evaluator.given(query.fitted | {category: np.arange(1.0, len(probabilities) + 1)})
    holds = affine.offset_of(at_each.array(query.name)).reshape(len(probabilities), -1)
    if not np.isin(holds, (0, 1)).all():
        raise NoClosedForm
    return [Segment(query.name, None, Indicator(probabilities @ holds, "exact"))]


def _function_of_scalars(query: DerivedQuery) -> list[Segment]:
    """Any function of the integrated scalars alone is tabulated on their lattice, an element at a time."""
    if not (query.lattice and _can_be_tabulated(query)):
        raise NoClosedForm
    lattice, evaluator = query.lattice, query.bound.evaluator.given(query.fitted)

    def element(k: int, points: Floats) -> Floats:
        found = []
        for batch in np.split(points, range(POINTS_AT_ONCE, len(points), POINTS_AT_ONCE)):
            scalars = query.lattice_part.solver.named(batch)
            value = affine.offset_of(evaluator.given(scalars, varied=True).array(query.name))
            found.append(np.broadcast_to(value.reshape(len(value), -1)[:, k], len(batch)))
        return np.concatenate(found)

    if np.isnan([element(k, lattice.points) for k in range(query.size)]).any():
        raise NoClosedForm
    laws = (lattice.law_of(partial(element, k)) for k in range(query.size))
    return [Segment(query.name, np.array([k]), law) for k, law in enumerate(laws)]


def _tail_of_mixture(query: DerivedQuery) -> list[Segment]:
    """A mixture is no term of a sum, but its own tails are known, as for a hidden chain's forecast."""
    return [Segment(query.name, None, tail_law(query))]


ROUTES = (
    _function_of_hidden,
    _affine,
    count_of_bernoullis,
    _log_normal,
    _comparison,
    _function_of_category,
    _function_of_scalars,
    function_of_finite,
    _tail_of_mixture,
)


def _from_draws(query: DerivedQuery, lattice_misleads: bool = False) -> Empirical:
    """The last resort: Monte Carlo with a fixed seed. An affine quantity keeps its exact moments."""
    bound, name, exact = query.bound, query.name, None
    with suppress(NoClosedForm):
        exact = None if lattice_misleads else query.moments()
    count = DRAWS if query.size < MANY_ELEMENTS else DRAWS // 2
    values = joint_draws(bound, query.all_parts, [name], count, seed=0)[name].reshape(count, -1)
    if bound.layout.undefined(name) is None and np.isnan(values).any():
        cause = f"{name} has no value in {np.isnan(values).any(axis=1).mean():.2%} of the posterior's draws"
        span = bound.program.variables[name].statements[0].span
        raise UnsolvableError(cause, span, "check each log, root and quotient in it")
    return Empirical(values, exact or tailed_interval(query))


# Their steps


def _conditional_sums(query: DerivedQuery) -> list[tuple[Segment, ...]]:
    """For each group of elements that have the same kinds of term, its law in each batch."""
    batches = [
        [Segment(query.name, rows, _law_of_sum(query, linear, rows, terms)) for rows, terms in linear.split()]
        for linear in query.linear()
    ]
    forms = {tuple((each.law.family, np.asarray(each.elements).tobytes()) for each in own) for own in batches}
    if len(forms) > 1:  # as when a finite variable makes a coefficient 0 throughout one batch
        raise NoClosedForm
    return list(zip(*batches, strict=True))


def _law_of_sum(query: DerivedQuery, linear: LinearCombination, rows: Ints, addends: list[Addend]) -> Law:
    """Normals add up to a normal, and a Student t keeps its family. Other sums are convolved."""
    offset = linear.offset[:, rows]
    addends = _switched(addends) if query.lattice else addends
    if all(addend.law.family.normal for addend in addends):
        mean = sum((addend.coef * addend.law.mean for addend in addends), offset)
        var = sum((addend.coef**2 * addend.law.var for addend in addends), np.zeros((1, 1)))
        return law_of(NORMAL, {"mean": mean, "var": var}, len(rows))
    if len(addends) == 1:
        law, coef = addends[0].law, addends[0].coef
        if law.family is STUDENT_T:
            moved = {"loc": offset + coef * law.params["loc"], "scale": np.abs(coef) * law.params["scale"]}
            return law_of(STUDENT_T, law.params | moved, len(rows))
        if (coef == 1).all() and not offset.any():
            return law
        if not query.lattice:
            return Stretched(offset, addends[0])
        if not (query.lattice.continuous or law.discrete):
            return law_of(scaled(law.family), law.params | {"shift": offset, "factor": coef}, len(rows))
    if query.lattice or len(rows) > MAX_INTEGRATED:
        raise NoClosedForm

    def fallback() -> Law:
        drawn = _from_draws(query)
        return drawn.select(np.isin(np.arange(drawn.shape[0]), rows))

    return Sum(offset, addends, fallback)


def _switched(addends: list[Addend]) -> list[Addend]:
    """`z*a + (1 - z)*b` as one term, if all are of one family and only one at a time has a coefficient."""
    are_on = np.broadcast_arrays(*(addend.coef != 0 for addend in addends))
    if len({addend.law.family for addend in addends}) != 1 or np.sum(are_on, axis=0).max() > 1:
        return addends
    first = addends[0].law
    if any(parameter.rank for parameter in first.family.parameters):
        return addends
    params = {}
    for key, default in first.params.items():
        params[key] = np.select(are_on, [each.law.params[key] for each in addends], default)
    coef = np.select(are_on, [addend.coef for addend in addends])
    return [Addend(law_of(first.family, params, first.shape[1]), coef)]


def _can_be_tabulated(query: DerivedQuery) -> bool:
    return bool(query.lattice) and not query.latent and query.size <= MAX_INTEGRATED
