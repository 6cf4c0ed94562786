"""Elements that are constant, alone or observed still have a picture."""

import numpy as np
import pytest
from scipy import stats

import gaussdsl
from gaussdsl.report import report
from tests.present.plots.looking import line, plotted, texts

pytestmark = pytest.mark.filterwarnings("error")

FACTOR = "a ~ Flat(); c[k] ~ Flat(); {}; y[i] ~ N(a + c[g[i]], 1)"
BASELINES = ['c["A"] = 0', 'observe c["A"] = 0']
Y = [3.0, 5.0, 10.0, 12.0]


def test_the_one_level_beside_an_observed_baseline_has_its_density():
    (ax,) = plotted(FACTOR.format(BASELINES[1]), "c", g=list("AABB"), y=Y).axes
    x, density = line(ax, "posterior")
    assert ax.get_xlabel() == "c[B]"
    assert density == pytest.approx(stats.norm.pdf(x, 7, 1))
    assert np.ptp(line(ax, "prior")[1]) == 0


def test_a_defined_baseline_is_a_point_in_the_forest():
    ax, _ = plotted(FACTOR.format(BASELINES[0]), "c", g=list("AABB"), y=Y).axes
    assert line(ax, "posterior mean")[0] == pytest.approx([0, 7])


def test_a_baseline_with_no_other_level():
    assert "exactly 0" in texts(plotted(FACTOR.format(BASELINES[0]), g=list("AAAA"), y=Y))


@pytest.mark.parametrize("baseline", BASELINES)
def test_a_baseline_in_a_report_and_row_by_row(baseline):
    model, data = gaussdsl.model(FACTOR.format(baseline)), {"g": list("AABB"), "y": Y}
    assert 'alt="Plots of the posterior"' in report(model, data)
    assert "c[B]" in texts(model.run(data).plot(sequential=True))


def test_an_input_that_never_varies_has_no_line_along_it():
    figure = plotted("a ~ N(0, 1); b ~ N(0, 1); y[i] ~ N(a + b*x[i], 1)", x=[2] * 4, y=Y)
    assert [ax.get_xlabel() for ax in figure.axes] == ["a", "b", "a"]
