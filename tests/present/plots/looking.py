"""Reading back what a figure shows."""

import io

import numpy as np
from matplotlib.text import Text

import gaussdsl
from gaussdsl.present.plots import posterior_figure

AWKWARD = ["<b>", "$x_", "50%", "_a", r"$\frac$", "=1+1"]


def plotted(text, *names, **values):
    return posterior_figure(gaussdsl.model(text).run(**values).result, names)


def line(ax, label):
    """The x and the y of the line with this label, or whose label starts so."""
    found = [each for each in ax.lines if each.get_label() == label]
    (one,) = found or [each for each in ax.lines if each.get_label().startswith(label)]
    return tuple(map(np.asarray, one.get_data()))


def marks(ax, label):
    (one,) = [each for each in ax.collections if each.get_label() == label]
    return one


def outline(collection):
    return np.concatenate([path.vertices for path in collection.get_paths()])


def texts(figure):
    """All its text, once it has been drawn, which is when matplotlib would trip over bad maths."""
    figure.savefig(io.BytesIO(), format="raw", dpi=20)
    found = [text for text in figure.findobj(Text) if text.get_text()]
    assert not any(text.get_parse_math() for text in found if "$" in text.get_text())
    return [text.get_text() for text in found]
