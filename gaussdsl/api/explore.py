"""Sliders for a model's constants, in a notebook."""

from collections.abc import Callable
from typing import Any

from gaussdsl.api.posterior import Posterior
from gaussdsl.errors import GaussError, ModelError
from gaussdsl.present.pages.document import fault, image
from gaussdsl.present.pages.sliders import constants, slider
from gaussdsl.program import Program


def explore(run: Callable[..., Posterior], program: Program, values: dict[str, Any]) -> Any:
    """A slider for each constant, above a plot of the posterior. A value may also be a widget of your own."""
    try:
        import ipywidgets as widgets
    except ModuleNotFoundError:
        raise GaussError("explore needs ipywidgets", fix="pip install ipywidgets") from None

    own = {name: value for name, value in values.items() if isinstance(value, widgets.ValueWidget)}
    values |= {name: widget.value for name, widget in own.items()}
    first = run(**values)
    numbers = constants(program, values)
    controls = {name: slider(first.result.bound, name, value) for name, value in numbers.items()} | own
    if not controls:
        raise ModelError("the model has no constant to slide", fix="name one, as in m0 = 0; z ~ N(m0, 1)")
    view = widgets.HTML(image(first.plot()))

    def redraw(_: Any) -> None:
        try:
            post = run(**values | {name: each.value for name, each in controls.items()})
            view.value = image(post.plot())
        except GaussError as error:
            view.value = fault(error)

    for name, control in controls.items():
        control.description = control.description or name
        control.observe(redraw, "value")
    return widgets.VBox([widgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap"}), view])
