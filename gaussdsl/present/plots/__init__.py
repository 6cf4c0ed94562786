"""Pictures of posteriors, models and data."""

from gaussdsl.present.plots.canvas import save_figure
from gaussdsl.present.plots.posterior import posterior_figure

__all__ = ["posterior_figure", "save_figure"]
