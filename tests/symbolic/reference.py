"""What `p(z | y)` and its like mean in a model, from `run` alone, which shares no algebra with `derive`.

An *event* maps each of some variables to its values, with NaN for the elements that it says nothing of.
"""

import re
from functools import cache

import numpy as np

import gaussdsl
from gaussdsl.program import Define, Draw, Observe
from gaussdsl.program import expressions as ex


class Unanswered(Exception):
    """`run` cannot put a number on this."""


class Reference:
    """A model, and the `constants` of one use of it. `bound` gives each variable's axes."""

    def __init__(self, bound, constants, shapes):
        self.program, self.layout, self.constants, self.shapes = (
            bound.program,
            bound.layout,
            constants,
            shapes,
        )
        self._densities = {}
        self.constraints = [s for s in self.program.statements if isinstance(s, Observe) and not s.subject]

    def log_density(self, event):
        """That of the event, with every other variable integrated out."""
        key = tuple((name, np.asarray(x).tobytes()) for name, x in sorted(event.items()))
        if key not in self._densities and event.keys() - self.program.fits:
            try:
                self._densities[key] = self.posterior(event).log_evidence
            except Unanswered as reason:  # some values of finite variables cannot go with the data
                if not (
                    isinstance(reason.__cause__, gaussdsl.DataError) and event.keys() & self.program.finite
                ):
                    raise
                self._densities[key] = -np.inf
        return self._densities.get(key, 0.0)

    def posterior(self, event, *asked):
        """Given the event. `y_new` may be asked for: it is drawn as `y` is, and independently of it.

        So may `y_log`, which is log(y).
        """
        event = {name: x for name, x in event.items() if not self._is_implied(name, event)}
        logs = [name for name in asked if name.endswith("_log")]
        asked = list(dict.fromkeys(name.removesuffix("_log") for name in asked))
        names = {*event.keys() - self.program.fits, *(name.removesuffix("_new") for name in asked)}
        names |= self.program.depends(*(each.quantity for each in self.constraints))
        needed = names | self.program.ancestors(*names)
        needed |= {partner for name in needed & self.program.random for partner in self._partners(name)}
        # A plate takes its size from data, so missing values may have to stand in for some.
        unseen = [name for name in self.shapes if name not in event and self.shapes[name]]
        ends = [name for name in unseen if name in self.program.leaves or name in asked]
        new = {
            name: self.shapes[name.removesuffix("_new")] for name in asked if name not in self.program.shapes
        }
        for stand_ins in [], [name for name in ends if name in needed], ends:
            shapes = {name: self.shapes[name] for name in stand_ins} | new
            blanks = {name: np.full(shape, np.nan) for name, shape in shapes.items() if shape}
            try:
                kept = {*needed, *stand_ins, *self.program.ancestors(*stand_ins)}
                post = self._run(kept, blanks | event, asked, logs)
            except gaussdsl.GaussError as error:
                reason, cause = error.cause, error
                continue
            if all(np.shape(post[name].mean) == self.shapes[name] for name in asked if name in self.shapes):
                return post
            reason, cause = "a chain ends short of its length", None
        raise Unanswered(reason) from cause

    def _is_implied(self, name, event):
        """Whether it has no noise and its parents are given, so that only rounding could set it apart."""
        draws = self.program.variables[name].draws if name in self.program.random else ()
        is_exact = (
            len(draws) == 1 and draws[0].distribution.normal and ex.literal(draws[0].params["var"]) == 0
        )
        parents = self.program.parents(name) if is_exact else ()
        return bool(parents) and all(each in event and not np.isnan(event[each]).any() for each in parents)

    def _partners(self, name):
        return self.program.variables[name].partners

    def _run(self, needed, event, asked, logs):
        kept = [s for s in self.program.statements if isinstance(s, Draw | Define)]
        lines = [s.span.text for s in kept if s.targets[0].name in needed or self._is_constant(s)]
        lines += [f"observe {s.span.text.removeprefix('observe ')}" for s in self.constraints]
        for name in (name for name in (*event, *asked) if name not in self.program.shapes):
            lines += [self._new_draw(name.removesuffix("_new"))]
        lines += [f"observe {name}" for name in event if name in self.program.derived]
        lines += [f"{name} = log({name.removesuffix('_log')})" for name in logs]
        parts = [name for name in sorted(needed & self.program.leaves) if self._partners(name)[1:]]
        inferred = dict.fromkeys([*asked, *logs, *(name for name in parts if name not in event)])
        lines += [f"infer {', '.join(inferred)}"] if inferred else []
        arrays = {name: self._labelled(name, x) for name, x in event.items() if self._starts_at_one(name)}
        lines += [line for name in event if name not in arrays for line in self._elements(name, event[name])]
        model = _model("\n".join(dict.fromkeys(lines)))
        constants = self.constants | {name: arrays.pop(name) for name in self.program.fits}
        constants = {name: value for name, value in constants.items() if name in model.graph.inputs}
        seen = [x for name, x in event.items() if name not in self.program.fits]
        sees_nothing = arrays and not self.constraints and all(np.isnan(x).all() for x in seen)
        return (model.prior if sees_nothing else model.run)(**constants, **arrays)

    def _new_draw(self, name):
        """The statement for `y_new`. In an autoregression, each element is a draw of the next step."""
        draw = max(self.program.variables[name].draws, key=lambda each: len(each.indices))
        if name not in self.program.recursive:
            return re.sub(rf"\b{name}\b", f"{name}_new", draw.span.text, count=1)
        t, steps = draw.indices[-1], self._axes(name)[-1].positions
        law = re.sub(rf"\b{t}\b", str(steps.stop), draw.span.text.split("~")[1].split(" for ")[0])
        return f"{name}_new[{', '.join(draw.indices)}] ~{law} for {t} in {steps.start}..{steps.stop - 1}"

    def _is_constant(self, statement):
        """Any such definition is kept, since it may be a size that no other statement names."""
        name = statement.targets[0].name
        return name not in self.program.random | self.program.derived and not self.program.ancestors(name)

    def _axes(self, name):
        return self.layout.axes(name if name in self.program.shapes else name.removesuffix("_new"))

    def _starts_at_one(self, name):
        """As an array of data does."""
        return all(axis.positions.start == 1 for axis in self._axes(name))

    def _elements(self, name, values):
        starts = [axis.positions.start for axis in self._axes(name)]
        for offsets in np.argwhere(~np.isnan(values)):
            yield f"observe {name}{(offsets + starts).tolist()} = {values[tuple(offsets)]:.17g}"

    def _labelled(self, name, values):
        axes = self._axes(name)
        if name in self.program.categorical and self.layout.categories(name).labels is not None:
            labels = np.array([None, *self.layout.categories(name).texts], object)
            values = np.asarray(labels[np.nan_to_num(values).astype(int)], object)
            if not axes:
                return values.item()
        if len(axes) != 1 or axes[0].labels is None:
            return values
        return dict(zip(axes[0].labels, values.tolist(), strict=True))


_model = cache(gaussdsl.model)
