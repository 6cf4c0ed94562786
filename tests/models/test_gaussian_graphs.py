"""Random linear Gaussian models, from their text to their numbers, against the dense oracle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gaussdsl
from gaussdsl.arrays import Entries
from gaussdsl.numeric.engine import Rows
from tests import oracle

COEFFICIENTS = st.sampled_from([1, 1, -1, 2, 0.5, -3, 0.25])
VARIANCES = st.sampled_from([1, 1, 4, 0.25, 1e-9, 1e9, 0])


@st.composite
def graphs(draw):
    """Each node is flat, normal or deterministic; and latent, observed or observed as missing."""
    nodes = []
    for k in range(draw(st.integers(2, 7))):
        parents = draw(st.dictionaries(st.integers(0, k - 1), COEFFICIENTS, max_size=3)) if k else {}
        kind = draw(st.sampled_from(["N", "N", "N", "=" if parents else "Flat"]))
        value = draw(st.sampled_from([None, None, "NA", 1.5, -2, 7])) if parents else None
        nodes.append((kind, parents, draw(st.integers(-2, 2)), 0 if kind == "=" else draw(VARIANCES), value))
    return nodes, draw(st.permutations(range(len(nodes))))


def written(nodes, order, asked):
    lines = []
    for k in order:
        kind, parents, offset, var, value = nodes[k]
        mean = " + ".join([*(f"{c}*v{j}" for j, c in parents.items()), str(offset)])
        lines.append({"Flat": f"v{k} ~ Flat()", "N": f"v{k} ~ N({mean}, {var})", "=": f"v{k} = {mean}"}[kind])
        lines += [f"observe v{k} = {value}"] if value is not None else []
    return "\n".join([*lines, f"infer {', '.join(f'v{k}' for k in asked)}"])


def row(entries, rhs, var):
    term = Entries(np.array([[list(entries.values())]], float), np.array([list(entries)]))
    return Rows(1, [term], np.array([[float(rhs)]]), np.array([[float(var)]]))


@settings(max_examples=300)
@given(graphs())
def test_a_random_graph_matches_the_oracle_or_is_refused_for_its_reason(graph):
    nodes, order = graph
    seen = {k: node[4] for k, node in enumerate(nodes) if node[4] not in (None, "NA")}
    rows = [
        row({k: 1} | {j: -c for j, c in parents.items()}, offset, var)
        for k, (kind, parents, offset, var, _) in enumerate(nodes)
        if kind != "Flat"
    ]
    model = gaussdsl.model(written(nodes, order, range(len(nodes))))
    if not seen and any(node[4] for node in nodes):
        with pytest.raises(gaussdsl.DataError, match="is missing"):
            model.run()
        return
    try:
        exact = oracle.solve(len(nodes), rows + [row({k: 1}, value, 0) for k, value in seen.items()])
    except oracle.Contradictory:
        with pytest.raises(gaussdsl.GaussError, match="contradict"):
            model.run()
        return
    if exact.improper:
        with pytest.raises(gaussdsl.GaussError, match="improper"):
            model.run()
        asked = [k for k in range(len(nodes)) if k not in exact.improper]
        if not seen or seen.keys() >= set(asked):
            return
        model = gaussdsl.model(written(nodes, order, asked))
        if not model.graph.leaves <= {f"v{k}" for k in asked}:
            return  # a leaf that has no data must be asked for
    post, unseen = model.run(), [k for k in range(len(nodes)) if k not in {*seen, *exact.improper}]
    cov = exact.spread[np.ix_(unseen, unseen)].astype(float)
    sd = np.sqrt(np.abs(cov.diagonal()))
    for k, spread in zip(unseen, sd, strict=True):
        assert post[f"v{k}"].mean == pytest.approx(exact.mean[k], rel=1e-8, abs=1e-8 * spread + 1e-11)
        assert post[f"v{k}"].sd == pytest.approx(spread, rel=1e-7, abs=1e-9)
    assert (np.abs(post.cov(*(f"v{k}" for k in unseen)) - cov) <= 1e-7 * np.outer(sd, sd) + 1e-9).all()
    # The density of exact observations depends on which is redundant, and the evidence on what is aliased.
    if seen and all(nodes[k][3] for k in seen) and not exact.improper:
        assert post.log_evidence == pytest.approx(exact.log_evidence, rel=1e-8, abs=1e-7)
