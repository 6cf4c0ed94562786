import numpy as np
import polars as pl
import pytest

from gaussdsl.data import Wanted
from gaussdsl.data.formats.reading import read
from gaussdsl.data.labels import factorize, fixed_width_hashes


def test_colliding_hashes_merge_no_labels():
    cells = np.array(list("abracadabra"))
    codes, rows = factorize(cells, lambda some, seed: np.zeros(len(some), np.uint64))
    assert sorted(cells[rows]) == list("abcdr")
    assert np.array_equal(cells[rows][codes], cells)


def test_hashes_of_like_labels_differ():
    cells = np.array([f"site{k}" for k in range(5000)])
    assert len(set(fixed_width_hashes(cells, 0).tolist())) == len(cells)


@pytest.mark.parametrize("container", [np.array, pl.Series])
@pytest.mark.parametrize("form", ["site {}", "{}", " {}", "{:06}"])
def test_many_labels(container, form):
    cells = [form.format(k) for k in np.random.default_rng(1).integers(4000, size=20_000)]
    labels = read({"g": container(cells)}, Wanted(labels=frozenset("g"))).labels["g"]
    assert list(map(str, labels.names[labels.codes])) == [cell.strip() for cell in cells]
    assert len(labels.names) == len(set(cells))
    assert (labels.names.dtype == np.int64) == (form.strip() == "{}")
