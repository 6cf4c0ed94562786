"""Formulas against numbers."""

import numpy as np
import pytest

import gaussdsl
from tests.symbolic.catalogue import CONJUGATE, PLATES, SCALES, VALUES, WORKED_ONLY, by_text
from tests.symbolic.plugging import assert_agrees, close, plugged, variances

CLOSED = PLATES + SCALES + CONJUGATE


def prepared(text, own):
    """The model, and the values that it reads."""
    model, values = gaussdsl.model(text), VALUES | {"n": 5} | own
    return model, {
        name: values[name]
        for name in values
        if name in model.graph.inputs or (name in own and name in model.graph.variables)
    }


@pytest.mark.parametrize(("text", "own"), CLOSED + WORKED_ONLY, ids=by_text)
def test_intermediates_and_forms_equal_run(text, own):
    model, values = prepared(text, own)
    post = model.run(**values)
    assert set(assert_agrees(model, **values)) == set(post) - set(post.observed)


@pytest.mark.parametrize(("text", "own"), CLOSED, ids=by_text)
def test_plain_sympy_equals_run(text, own):
    model, values = prepared(text, own)
    formulas, post = model.derive(), model.run(**values)
    values = {"n": 5} | own | values
    for name in post:
        found, wanted = formulas[name], post[name]
        sizes = dict(zip(map(str, found.indices), np.shape(wanted.mean), strict=False))
        assert close(plugged(found.mean, values, sizes), wanted.mean), name
        if found.var is not None:
            assert close(variances(plugged(found.var, values, sizes), wanted.var), wanted.var), name
    assert close(plugged(formulas.log_evidence, values, {}), post.log_evidence)


@pytest.mark.parametrize("mean", ["mu + t[g[i]] + x[i]*w[d[i]]", "mu + t[g[i]] - t[d[i]] + w[g[i]]"])
def test_full_conditionals_fit_the_joint_posterior(mean):
    """At the posterior means they give those means back, and their precisions are the joint's diagonal."""
    text = f"mu ~ Flat(); t[j] ~ N(1, q) for j in 1..J; w[k] ~ N(mu, r) for k in 1..J; y[i] ~ N({mean}, h[i])"
    model, values = prepared(text, {"y": [3, 7, 4.5, -1, 2], "d": [2, 2, 3, 1, 1]})
    formulas, post = model.derive(), model.run(**values)
    values |= {"n": 5} | {name: post[name].mean for name in post}
    defined = {str(getattr(symbol, "base", symbol)): value for symbol, value in formulas.definitions.items()}
    precisions = []
    for name, sizes in [("mu", {}), ("t", {"j": 3}), ("w", {"k": 3})]:
        precisions += list(plugged(defined[f"lambda_{name}"], values, sizes))
        values[f"lambda_{name}"] = precisions[-3:] if sizes else precisions[-1]
        assert close(plugged(defined[f"m_{name}"], values, sizes), post[name].mean)
    assert close(precisions, np.linalg.inv(post.cov("mu", "t", "w")).diagonal())
