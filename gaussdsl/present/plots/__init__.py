"""Pictures of posteriors, models and data."""

from gaussdsl.present.plots.canvas import Picture
from gaussdsl.present.plots.description import description_figure
from gaussdsl.present.plots.plate import plate_figure
from gaussdsl.present.plots.posterior import posterior_figure

__all__ = ["Picture", "description_figure", "plate_figure", "posterior_figure"]
