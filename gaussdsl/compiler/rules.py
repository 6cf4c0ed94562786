"""The exact rules: sorting variables into Gaussian and conjugate blocks, given some hyperparameters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from networkx.utils import UnionFind

from gaussdsl.compiler import obstacles
from gaussdsl.compiler.forms import Affinity, Link, link
from gaussdsl.compiler.plans import Child, ConjugateBlock, GaussianBlock, Part
from gaussdsl.compiler.signature import Signature, is_gaussian, normal_mean
from gaussdsl.families import CONJUGACIES, PAIRS, Conjugacy, Pair
from gaussdsl.language import Draw, Expr, Graph, Observe, Ref, Statement
from gaussdsl.language import expressions as ex

GAUSSIAN = ("N", "Flat", "LogNormal")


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
                if not isinstance(statement, Draw):
                    if name in self.hypers:
                        continue  # a baseline, which keeps its value while the rest is integrated
                    raise obstacles.partly_defined(graph, name, statement)
                if statement.distribution.name in GAUSSIAN:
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
            conjugate.append(ConjugateBlock(name, conjugacy, tuple(children[name]), blocks.get(name)))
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
            elif any(draw.params[key] != value for value in self._of_prior(wanted, found.parent)):
                return False
        if isinstance(pair.power, int):
            return (found.power, found.root) == (pair.power, None)
        root = draw.params[pair.power.removeprefix("1/")]
        return (found.power, found.root) in [(1, root), (1 / (ex.literal(root) or Fraction(-1)), None)]

    def _draws(self, name: str) -> list[Draw]:
        return self.graph.variables[name].draws

    def _of_prior(self, parameter: str, ref: Ref) -> Iterator[Expr]:
        """A parameter of each of a variable's priors, for the element that `ref` reads."""
        for prior in self._draws(ref.name):
            pairs = zip(prior.targets[0].subscripts, ref.subscripts, strict=True)
            indices = {own.name: subscript for own, subscript in pairs if isinstance(own, ex.Index)}
            yield ex.substitute(prior.params[parameter], indices)

    def _check_single(self, children: list[Child]) -> None:
        seen = [child for child in children if child.pair.single and child.draw.targets[0].name in self.known]
        for child in seen:
            picking = {s.name for s in child.parent.subscripts if isinstance(s, ex.Index)}
            if seen[1:] or not picking.issuperset(child.draw.indices):
                raise obstacles.second_sample(child)

    # Gaussian graphs

    def _gaussians(self) -> dict[str | None, GaussianBlock]:
        """The block that each unknown scale has, and under None the block whose variances are known."""
        written = (s for name in self.members for s in self.graph.variables[name].statements)
        statements = [*dict.fromkeys(written), *self.constraints]
        scales: dict[Draw, Ref] = {}
        for statement in statements:
            self._check_mean(statement)
            if isinstance(statement, Draw) and (scale := self._scale(statement)):
                scales[statement] = scale
        pooled: dict[str | None, list[Statement]] = defaultdict(list)
        for component in self._components(statements):
            pooled[self._common_scale(component, scales)] += component
        return {scale: self._block(pool, scales) for scale, pool in pooled.items()}

    def _components(self, statements: list[Statement]) -> list[list[Statement]]:
        joined, connected = UnionFind(), defaultdict(list)
        for statement in statements:
            joined.union(statement, *_targets(statement), *self.reads(*statement.operands) & self.latent)
        for statement in statements:
            connected[joined[statement]].append(statement)
        return list(connected.values())

    def _block(self, pool: list[Statement], scales: dict[Draw, Ref]) -> GaussianBlock:
        return GaussianBlock(
            tuple(filter(_targets(*pool).__contains__, self.members)),
            tuple(s for s in pool if isinstance(s, Observe)),
            {s: scales[s] for s in pool if isinstance(s, Draw) and s in scales},
        )

    def _check_mean(self, statement: Statement) -> None:
        if not statement.operands:
            return
        mean = normal_mean(self.graph, statement)
        if others := self.reads(mean) - self.latent:
            raise obstacles.mean_not_normal(self.graph, statement, others)
        if fault := self.affinity.fault(mean):
            raise obstacles.not_affine(statement, fault, self.affinity)
        if isinstance(statement, Draw) or self.reads(mean):
            return
        hypers = self.graph.depends(mean) & self.hypers
        continuous = not all(self._draws(name)[0].distribution.discrete for name in hypers)
        if isinstance(statement, Observe) or (continuous and self.known & _targets(statement)):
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
        draws = [s for s in component if isinstance(s, Draw)]
        noisy = [s for s in draws if "var" in s.params and ex.literal(s.params["var"]) != 0]
        refs = [scales[s] for s in noisy if s in scales]
        if not refs:
            return None
        latent = self.latent & _targets(*component)
        if odd := [s for s in noisy if s not in scales or scales[s].name != refs[0].name]:
            raise obstacles.two_scales(odd[0], {ref.name for ref in refs}, refs[0].name, latent)
        if latent and (len(set(refs)) > 1 or ex.indices_in(*refs)) and not self._separate(component, scales):
            raise obstacles.shared_by_groups(noisy[-1], refs[0].name, latent)
        return refs[0].name

    def _separate(self, component: list[Statement], scales: dict[Draw, Ref]) -> bool:
        """Whether each unknown meets one element of the scale only, by sharing all its subscripts."""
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


def _targets(*statements: Statement) -> set[str]:
    return {target.name for statement in statements for target in statement.targets}
