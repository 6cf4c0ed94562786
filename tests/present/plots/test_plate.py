from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gaussdsl
from gaussdsl import LimitError
from gaussdsl.present.plots import plate_figure
from gaussdsl.present.plots.layering import RADIUS, place
from gaussdsl.program.structure import Diagram
from tests.present.plots.looking import texts

CROSSED = """
    u[j] ~ N(0, su); v[j] ~ N(0, 1) for j in 1..J
    y[i] ~ N(u[school[i]] + v[rater[i]] + 2*pi*x[i], 1)
    gap = u[1] - u[2]; observe sum(u) = 0; fit su
"""


def diagram(text, observed="y"):
    return Diagram(gaussdsl.model(text).graph, observed)


def test_nodes_plates_and_lookups():
    found = diagram(CROSSED)
    kinds = {node.label: node.kind for node in found.nodes.values()}
    assert kinds == {
        "su": "fitted", "u[j]": "unknown", "v[j]": "unknown", "y[i]": "observed", "x[i]": "given",
        "gap": "derived", "sum(u) = 0": "observed",
    }  # fmt: skip
    homes = {name: node.plates for name, node in found.nodes.items()}
    assert homes["x"] == homes["y"]
    assert len({homes["u"], homes["v"], homes["y"], homes["gap"]}) == 4
    assert [found.captions[homes[name][0]] for name in "uvy"] == ["j", "j in 1..J", "i"]
    assert found.arrows["u", "y"].label == "school[i]"


def test_a_joint_draw_is_linked():
    assert diagram("[a, b] ~ N([0, 0], S); y ~ N(a, 1)").links == [("a", "b")]


def test_plates_nest():
    nodes = diagram("a[k] ~ N(0, 1); y[k, t] ~ N(a[k], 1)").nodes
    assert nodes["y"].plates[:-1] == nodes["a"].plates


def test_lags_are_shown():
    found = diagram("b[1] ~ Flat(); b[t] ~ N(b[t-1], 1); y[t] ~ N(y[t-1] + y[t-12] + b[t], 1)")
    assert {ends: (arrow.label, arrow.lagged) for ends, arrow in found.arrows.items()} == {
        ("b", "b"): ("t−1", True), ("b", "y"): ("", False), ("y", "y"): ("t−1, t−12", True),
    }  # fmt: skip


def test_only_what_is_observed_is_shaded_and_names_stay_text():
    figure = plate_figure(gaussdsl.model("`$a_$` ~ N(0, 1); `<b>` ~ N(`$a_$`, 1)").graph, ["<b>"])
    assert {"$a_$", "<b>"} <= set(texts(figure))
    (ax,) = figure.axes
    shaded = {
        text.get_text(): patch.get_facecolor()[:3] != (1, 1, 1)
        for text, patch in zip(ax.texts, ax.patches, strict=False)
    }
    assert shaded == {"$a_$": False, "<b>": True}


def test_a_model_too_large_to_read_is_refused():
    graph = gaussdsl.model("; ".join(f"z{k} ~ N(0, 1)" for k in range(151))).graph
    with pytest.raises(LimitError, match="too many variables for one diagram: the limit is 150"):
        plate_figure(graph, [])


HOMES = st.lists(st.sampled_from([(), (0,), (1,), (0, 1), (0, 2), (0, 1, 2)]), min_size=2, max_size=9)


@settings(max_examples=10)
@given(HOMES, st.sets(st.tuples(st.integers(0, 8), st.integers(0, 8)), max_size=12))
def test_a_node_is_in_its_own_boxes_and_no_others(boxes, pairs):
    homes = {str(k): home for k, home in enumerate(boxes)}
    edges = {(str(a), str(b)): 1.0 for a, b in sorted(pairs) if a < b < len(homes)}
    widths = dict.fromkeys([*homes, *(home[: k + 1] for home in boxes for k in range(len(home)))], 2 * RADIUS)
    centres, borders = place(widths, homes, edges)
    for node, centre in centres.items():
        x, y = centre.real, centre.imag
        for box, (left, bottom, right, top) in borders.items():
            clearance = min(x - left, right - x, y - bottom, top - y)
            assert clearance > RADIUS if homes[node][: len(box)] == box else clearance < -RADIUS
    for a, b in combinations(centres.values(), 2):
        assert abs(a - b) > 2 * RADIUS
    assert all(centres[a].imag > centres[b].imag for a, b in edges)
