"""The exact rules: sorting variables into Gaussian and conjugate blocks, given some hyperparameters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from networkx.utils import UnionFind

from gaussdsl.compiler import obstacles
from gaussdsl.compiler.forms import Affinity, Link, link
from gaussdsl.compiler.plans import Child, Conjugate, Gaussian, Part
from gaussdsl.compiler.signature import Signature, is_gaussian
from gaussdsl.families import CONJUGACIES, PAIRS, Conjugacy, Pair
from gaussdsl.language import Draw, Expr, Graph, Observe, Ref, Statement
from gaussdsl.language import expressions as ex


def conjugacy_of(graph: Graph, name: str) -> Conjugacy | None:
    """The conjugate prior that every statement of a variable gives it."""
    found = set()
    for statement in graph.variables[name].statements:
        if not isinstance(statement, Draw):
            return None
        family, case = statement.distribution, statement.distribution.special_case
        if case and all(ex.literal(statement.params[key]) == value for key, value in case.fixed.items()):
            family = case.of
        found.add(CONJUGACIES.get(family.name))
    return found.pop() if len(found) == 1 else None


class Rules:
    """Sorts the `names` of one part. It raises an `Obstacle` at the first statement that no rule covers."""

    def __init__(
        self,
        graph: Graph,
        signature: Signature,
        names: Sequence[str],
        constraints: Sequence[Observe],
        hypers: frozenset[str],
    ) -> None:
        self.graph, self.signature, self.names, self.constraints = graph, signature, names, constraints
        self.hypers = hypers
        self.known = (signature.observed - signature.partial) | hypers
        self.unknown = graph.random.intersection(names) - self.known
        self.members = [name for name in names if is_gaussian(graph, name)]
        self.latent = self.unknown.intersection(self.members)
        self.affinity = Affinity(graph, self.unknown)
        self.reads = self.affinity.reads

    def part(self) -> Part:
        graph = self.graph
        statements = [s for name in self.names for s in graph.variables[name].statements]
        read = self.reads(*(operand for s in [*statements, *self.constraints] for operand in s.operands))
        children: dict[str, list[Child]] = defaultdict(list)
        direct = []
        for name in self.names:
            for statement in () if is_gaussian(graph, name) else graph.variables[name].statements:
                if not isinstance(statement, Draw) or statement.distribution.name in (
                    "N",
                    "Flat",
                    "LogNormal",
                ):
                    raise obstacles.mixed_families(name, statement)
                if parents := self.reads(*statement.operands):
                    if name in read:
                        raise obstacles.unknown_prior(statement, parents)
                    child = self._child(statement, parents)
                    children[child.parent.name].append(child)
                elif name not in read:
                    direct.append(statement)
        blocks = self._gaussians()
        conjugate = []
        for name in filter((read - self.latent).__contains__, self.names):
            conjugacy = conjugacy_of(graph, name)
            assert conjugacy
            self._check_single(children[name])
            conjugate.append(Conjugate(name, conjugacy, tuple(children[name]), blocks.get(name)))
        return Part(tuple(self.names), blocks.get(None), tuple(conjugate), tuple(direct))

    # Conjugate pairs

    def _child(self, draw: Draw, parents: frozenset[str]) -> Child:
        name = min(parents)
        conjugacy = conjugacy_of(self.graph, name)
        for pair in PAIRS if len(parents) == 1 else ():
            if pair.conjugacy is conjugacy and pair.child is draw.distribution:
                found = link(draw.params[pair.parameter], name, self.graph)
                if found and self._fits(pair, found, draw):
                    return Child(draw, pair, found.parent)
        raise obstacles.no_pair(self.graph, draw, parents, conjugacy)

    def _fits(self, pair: Pair, found: Link, draw: Draw) -> bool:
        if self.reads(*(draw.params[other] for other in pair.others)) or not (pair.multiplier or found.bare):
            return False
        for key, wanted in pair.fixed.items():
            if isinstance(wanted, int):
                if ex.literal(draw.params[key]) != wanted:
                    return False
            elif any(
                draw.params[key] != self._at(prior, wanted, found.parent)
                for prior in self._draws(found.parent.name)
            ):
                return False
        if isinstance(pair.power, int):
            return (found.power, found.root) == (pair.power, None)
        root = draw.params[pair.power.removeprefix("1/")]
        return (found.power, found.root) in [(1, root), (1 / (ex.literal(root) or Fraction(-1)), None)]

    def _draws(self, name: str) -> list[Draw]:
        return self.graph.variables[name].draws

    def _at(self, prior: Draw, parameter: str, ref: Ref) -> Expr:
        """A prior's parameter for the element that `ref` reads."""
        pairs = zip(prior.targets[0].subscripts, ref.subscripts, strict=True)
        return ex.substitute(
            prior.params[parameter], {own.name: s for own, s in pairs if isinstance(own, ex.Index)}
        )

    def _check_single(self, children: list[Child]) -> None:
        seen = [child for child in children if child.pair.single and child.draw.targets[0].name in self.known]
        for child in seen:
            if seen[1:] or not set(child.draw.indices) <= {
                s.name for s in child.parent.subscripts if isinstance(s, ex.Index)
            }:
                raise obstacles.second_sample(child)

    # Gaussian graphs

    def _gaussians(self) -> dict[str | None, Gaussian]:
        """The block that each unknown scale has, and under None the block whose variances are known."""
        statements = list(
            dict.fromkeys(s for name in self.members for s in self.graph.variables[name].statements)
        )
        joined = UnionFind()
        scales: dict[Draw, Ref] = {}
        for statement in [*statements, *self.constraints]:
            self._check_mean(statement)
            if isinstance(statement, Draw) and (scale := self._scale(statement)):
                scales[statement] = scale
            joined.union(
                statement,
                *(t.name for t in statement.targets),
                *self.reads(*statement.operands) & self.latent,
            )
        connected = defaultdict(list)
        for statement in [*statements, *self.constraints]:
            connected[joined[statement]].append(statement)
        pooled: dict[str | None, list[Statement]] = defaultdict(list)
        for component in connected.values():
            pooled[self._common_scale(component, scales)] += component
        return {
            scale: Gaussian(
                tuple(filter({t.name for s in pool for t in s.targets}.__contains__, self.members)),
                tuple(s for s in pool if isinstance(s, Observe)),
                {s: scales[s] for s in pool if isinstance(s, Draw) and s in scales},
            )
            for scale, pool in pooled.items()
        }

    def _check_mean(self, statement: Statement) -> None:
        for mean in statement.operands[:1]:
            if others := self.reads(mean) - self.latent:
                raise obstacles.mean_not_normal(self.graph, statement, others)
            if fault := self.affinity.fault(mean):
                raise obstacles.not_affine(statement, fault, self.affinity)
            exact = isinstance(statement, Observe) or not self.known.isdisjoint(
                t.name for t in statement.targets
            )
            if exact and not isinstance(statement, Draw) and not self.reads(mean):
                hypers = self.graph.depends(mean) & self.hypers
                if isinstance(statement, Observe) or not all(
                    self._draws(h)[0].distribution.discrete for h in hypers
                ):
                    raise obstacles.exact_value(statement)

    def _scale(self, draw: Draw) -> Ref | None:
        """The unknown that a normal's variance is a multiple of, or that its precision is."""
        if "var" not in draw.params or not (parents := self.reads(draw.params["var"])):
            return None
        name = min(parents)
        conjugacy = conjugacy_of(self.graph, name)
        powers = [p.power for p in PAIRS if p.conjugacy is conjugacy and p.child is draw.distribution]
        found = conjugacy and link(draw.params["var"], name, self.graph, matrix=conjugacy.prior.rank == 2)
        if len(parents) > 1 or not found or found.root or found.power not in powers or self._is_picked(found):
            raise obstacles.no_pair(self.graph, draw, parents, conjugacy)
        return found.parent

    def _is_picked(self, found: Link) -> bool:
        """Whether a hyperparameter chooses the element."""
        return bool(self.graph.depends(*found.parent.subscripts) & self.hypers)

    def _common_scale(self, component: list[Statement], scales: dict[Draw, Ref]) -> str | None:
        noisy = [
            s
            for s in component
            if isinstance(s, Draw) and "var" in s.params and ex.literal(s.params["var"]) != 0
        ]
        refs = [scales[s] for s in noisy if s in scales]
        if not refs:
            return None
        latent = self.latent.intersection(t.name for s in component for t in s.targets)
        if odd := [s for s in noisy if s not in scales or scales[s].name != refs[0].name]:
            raise obstacles.two_scales(odd[0], {ref.name for ref in refs}, refs[0].name, latent)
        if latent and (len(set(refs)) > 1 or ex.indices_in(*refs)) and not self._separate(component, scales):
            raise obstacles.shared_by_groups(noisy[-1], refs[0].name, latent)
        return refs[0].name

    def _separate(self, component: list[Statement], scales: dict[Draw, Ref]) -> bool:
        """Whether each unknown meets one element of the scale only: its subscripts always include the
        scale's.
        """
        keys: dict[str, set[tuple[int, ...]]] = defaultdict(set)
        read = self.reads(*(mean for statement in component for mean in statement.operands[:1]))
        for statement in component:
            if not isinstance(statement, Draw) or (statement.operands and statement not in scales):
                return False
            if statement not in scales:
                continue
            for ref in [*statement.targets, *ex.references(statement.operands[0])]:
                if self.reads(replace(ref, subscripts=())) & read:
                    wanted = scales[statement].subscripts
                    if ref.name not in self.latent or not set(wanted) <= set(ref.subscripts):
                        return False
                    keys[ref.name].add(tuple(map(ref.subscripts.index, wanted)))
        return all(len(found) == 1 for found in keys.values())
