"""How large a job may be. Each limit is checked before the memory is allocated."""

from gaussdsl.errors import LimitError, Span

CHARACTERS = 1_000_000  # of model text
STATEMENTS = 5_000
NESTING = 100  # brackets and operators within one another
DIGITS = 1_000  # of a number literal
ELEMENTS = 200_000_000  # of one array, and of all the unknowns together
DENSE = 20_000  # side of a dense matrix
COVARIANCE = 5_000  # side of a posterior covariance matrix
FILL = 500_000_000  # entries of a sparse factor
OPERATIONS = 1_000_000_000_000  # in all the eliminations of one Gaussian graph
STEPS = 1_000_000  # of a recursion that is not linear Gaussian, and so is worked out step by step
UNOBSERVED = 10_000_000  # steps with no data between those that are looked up, or rows to predict by number
RERUNS = 5_000  # rows after each of which a posterior with no running form is solved afresh
FITTED = 60  # numbers fitted together
POINTS = 4_000_000  # at which one posterior is evaluated, to integrate it
WORK = 5_000_000_000  # those points times the size of the model
GROUPS = 2_000  # independent groups, each integrated on its own
INTEGRATED = 4  # scalars integrated numerically in one independent part
TABLES = 200_000_000  # entries in all the tables of one network of finite variables
TRANSITIONS = 50_000_000_000  # steps of its chains, times the pairs of states at each
FACTORS = 100_000  # tables of such a network, where its plates must be taken element by element
DERIVED = 1_000  # random variables in a model whose formulas are derived
DERIVATION = 30_000  # names and numbers in all the named intermediates of one derivation
FORMULA = 50_000  # names and numbers in one formula, written out in full
NESTED_SUMS = 8  # in such a formula: the time that sympy takes doubles with each
DIAGRAM = 150  # variables in a plate diagram


def require(amount: float, limit: int, what: str, span: Span | None = None, fix: str | None = None) -> None:
    """Refuse an `amount` of `what` that is past its limit."""
    if amount > limit:
        shown = f"{amount:,.0f}" if amount < 1e18 else "far more"
        raise LimitError(f"too many {what}: the limit is {limit:,}, and this needs {shown}", span, fix)
