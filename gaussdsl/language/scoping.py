"""Which names are indices: those in a subscript on the left, and those that a `for` binds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from gaussdsl.errors import ModelError, Span
from gaussdsl.families import Distribution
from gaussdsl.language import expressions as ex
from gaussdsl.language.expressions import Expr, Index, Loop, Ref
from gaussdsl.language.statements import Define, Draw, Fit, Infer, Observe, Statement


def resolve(statements: Sequence[Statement]) -> list[Statement]:
    defined = {target.name for statement in statements for target in statement.targets}
    defined |= {statement.name for statement in statements if isinstance(statement, Fit)}
    random = {target.name: s.distribution for s in statements if isinstance(s, Draw) for target in s.targets}
    on_the_left = (subscript for s in statements for target in s.targets for subscript in target.subscripts)
    indices = {ref.name for ref in ex.references(*on_the_left)} - defined
    scoped = (each for statement in statements for each in _Scope(defined).statement(statement, indices))
    return [_as_constraint(statement, random) for statement in scoped]


def _as_constraint(statement: Statement, random: Mapping[str, Distribution]) -> Statement:
    """`observe a = b` between random variables is `observe a - b = 0`, or for labels `a == b`."""
    if not isinstance(statement, Observe) or (value := statement.value) is None:
        return statement
    if random.keys().isdisjoint(ref.name for ref in ex.references(value)):
        return statement
    sides = statement.quantity, value
    if all(isinstance(side, Ref) and side.name in random and random[side.name].categorical for side in sides):
        return replace(statement, quantity=ex.Compare(statement.span, ("==",), sides), value=None)
    difference = ex.Add(statement.span, (statement.quantity, ex.Negate(value.span, value)))
    return replace(statement, quantity=difference, value=ex.Number(value.span, Fraction(0)))


class _Scope:
    def __init__(self, defined: set[str], bound: Mapping[str, Expr] | None = None) -> None:
        self.defined = defined
        self.bound = dict(bound or {})

    def statement(self, statement: Statement, indices: set[str]) -> list[Statement]:
        """The `indices` are the names that any left side of the model has in a subscript."""
        match statement:
            case Draw():
                targets, loops = self.left_side(statement)
                written = {key: self.expression(value) for key, value in statement.written.items()}
                return [replace(statement, loops=loops, variables=targets, written=written)]
            case Define():
                (target,), loops = self.left_side(statement)
                value = self.expression(statement.value)
                return [replace(statement, loops=loops, target=target, value=value)]
            case Observe(is_comparison=True):
                return [self.inequality(statement, indices)]
            case Observe():
                return [self.observation(statement)]
            case Infer(quantity=Ref(name=name, subscripts=subscripts)) if self.all_free(subscripts):
                return [replace(statement, quantity=Ref(statement.span, name))]
            case Infer():  # `infer a - b` defines a quantity named by its own text
                target = Ref(statement.span, statement.span.text)
                definition = Define(statement.span, (), target, self.expression(statement.quantity))
                return [definition, replace(statement, quantity=target)]
        assert isinstance(statement, Fit)
        return [replace(statement, bounds=tuple(map(self.expression, statement.bounds)))]

    def all_free(self, subscripts: Sequence[Expr]) -> bool:
        return all(isinstance(s, Ref) and not s.subscripts and s.name not in self.defined for s in subscripts)

    def bind(self, name: str, span: Span, offset: int = 0) -> Index:
        if name in self.defined:
            cause = f"{name} is an index here, and also the name of a variable"
            raise ModelError(cause, span, "rename one of them")
        if name in self.bound:
            fix = "use two indices; (i == j) is 1 on the diagonal and 0 off it"
            raise ModelError(f"the index {name} is already in use in this statement", span, fix)
        index = Index(span, name)
        self.bound[name] = _plus(index, -offset)
        return index

    def left_side(self, statement: Statement) -> tuple[tuple[Ref, ...], tuple[Loop, ...]]:
        """`x[t+1] ~ N(x[t], q)` becomes `x[t] ~ N(x[t-1], q)`, so that left sides hold bare indices."""
        first, *others = statement.targets
        for other in others:
            if other.subscripts != first.subscripts:
                raise ModelError("the parts of a vector need the same subscripts", other.span)
        subscripts: list[Expr] = []
        offsets = {}
        for subscript in first.subscripts:
            names = {ref.name: Index(ref.span, ref.name) for ref in ex.references(subscript)}
            if not names:
                subscripts.append(subscript)
            elif found := ex.shift(_Scope(self.defined, names).expression(subscript, lookups=False)):
                offsets[found[0]] = found[1]
                subscripts.append(self.bind(found[0], subscript.span, found[1]))
            else:
                cause = f"{subscript.span.text} cannot be a subscript on the left"
                fix = "on the left write an index such as t or t+1, a number or a label"
                raise ModelError(cause, subscript.span, f"{fix}; look groups up on the right")
        loops = []
        for loop in statement.loops:
            if loop.index not in offsets:
                fix = f"give the left side the subscript [{loop.index}], and each index one range"
                raise ModelError(f"{loop.index} is not a free index on the left", loop.span, fix)
            offset = offsets.pop(loop.index)
            loop = self.fixed_range(loop)
            loops.append(replace(loop, low=_plus(loop.low, offset), high=_plus(loop.high, offset)))
        return tuple(replace(t, subscripts=tuple(subscripts)) for t in statement.targets), tuple(loops)

    def fixed_range(self, loop: Loop) -> Loop:
        loop = replace(loop, low=self.expression(loop.low), high=self.expression(loop.high))
        if ex.indices_in(loop):
            raise ModelError("a statement's range cannot depend on its own indices", loop.span)
        return loop

    def inequality(self, statement: Observe, indices: set[str]) -> Observe:
        """It runs over its loops, and over any of the model's `indices` that it reads."""
        quantity = statement.quantity
        if isinstance(quantity, ex.Compare) and quantity.ops == ("==",):
            fix = f"write observe {statement.span.text.replace('==', '=')}"
            raise ModelError("a value is observed with one =, not two", quantity.span, fix)
        for loop in statement.loops:
            self.bind(loop.index, loop.span)
        for ref in ex.references(self.expression(quantity)):
            if ref.name in indices:
                self.bound.setdefault(ref.name, Index(ref.span, ref.name))
        loops = tuple(map(self.fixed_range, statement.loops))
        return Observe(statement.span, loops, self.expression(quantity), None, tuple(self.bound))

    def observation(self, statement: Observe) -> Observe:
        quantity = statement.quantity
        if isinstance(quantity, ex.Compare):
            fix = f"write observe {quantity.span.text.replace('==', '=')}"
            raise ModelError("a comparison that holds is observed with no value", statement.span, fix)
        if statement.value is None:
            if statement.loops or not isinstance(quantity, Ref) or not self.all_free(quantity.subscripts):
                fix = f"observe {quantity.span.text} = ..."
                raise ModelError("this observation needs a value", quantity.span, fix)
            return replace(statement, quantity=Ref(quantity.span, quantity.name))
        for loop in statement.loops:
            self.bind(loop.index, loop.span)
        on_the_right = {ref.name for ref in ex.references(statement.value)}
        for subscript in quantity.subscripts if isinstance(quantity, Ref) else ():
            if isinstance(subscript, Ref) and self.all_free([subscript]) and subscript.name in on_the_right:
                self.bound.setdefault(subscript.name, Index(subscript.span, subscript.name))
        loops = tuple(map(self.fixed_range, statement.loops))
        value = self.expression(statement.value)
        return Observe(statement.span, loops, self.expression(quantity), value, tuple(self.bound))

    def expression(self, node: Expr, lookups: bool = True) -> Expr:
        if isinstance(node, Ref) and node.name in self.bound:
            if not node.subscripts:
                return replace(self.bound[node.name], span=node.span)
            if not lookups:
                return node
            cause = f"{node.name} is an index here, so it takes no subscript"
            raise ModelError(cause, node.span, "rename the index")
        if isinstance(node, ex.Reduction):
            inner, loops = _Scope(self.defined, self.bound), []
            for loop in node.loops:
                loops.append(replace(loop, low=inner.expression(loop.low), high=inner.expression(loop.high)))
                inner.bind(loop.index, loop.span)
            return replace(node, body=inner.expression(node.body), loops=tuple(loops))
        return node.map(self.expression)


def _plus(node: Expr, offset: int) -> Expr:
    return ex.Add(node.span, (node, ex.Number(node.span, Fraction(offset)))) if offset else node
