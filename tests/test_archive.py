"""The saved posterior: what it refuses, that it is never left half written, and that old files still open."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gaussdsl

TEXT = "z ~ N(mu0, 1); y[i] ~ N(z, 1)"


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("monday.csv").write_text("y\n" + "1.25\n" * 60)
    gaussdsl.model(TEXT).set("mu0=0").run("monday.csv").save("saved")
    return Path("saved")


def model_of(post):
    source = post.result.bound.program.source
    return gaussdsl.Model(source.text, settings=source.settings)


def test_a_file_of_version_1_opens_whole():
    """It holds 1,200 compressed rows, of which the 7th is missing, and a table of groups."""
    k = np.arange(1203)
    rows = {
        "g": np.array(["ash", "elm", "007"])[k % 3],
        "x": k % 7 / 2,
        "y": np.where(k == 6, np.nan, np.sin(k)),
        "hits": k % 4,
    }
    post = gaussdsl.resume(
        Path(__file__).with_name("version1.saved"), {name: cells[1200:] for name, cells in rows.items()}
    )
    whole = model_of(post).run(rows, {"g": ["007", "ash", "elm", "yew"], "u": [1, 2, 3, 4]})
    assert (post.observed, post["y"].index()) == ({"y": 1202, "hits": 1203}, ["7"])
    assert post.log_evidence == pytest.approx(whole.log_evidence, rel=1e-12)
    for name in ("s2", "b", "m", "r"):
        assert np.ravel([post[name].mean, post[name].sd]) == pytest.approx(
            np.ravel([whole[name].mean, whole[name].sd])
        )


def test_version_1_keeps_its_labels_and_knows_its_file(tmp_path, monkeypatch):
    """It was run on labels.csv, whose 20 rows have labels that are now one, and others that look like one."""
    monkeypatch.chdir(tmp_path)
    old = Path(shutil.copy(Path(__file__).with_name("version1-labels.saved"), "saved"))
    post = gaussdsl.resume(old)
    assert (post["m"].index(), post["e"].index()) == (["1", "1.0", "Red", "red"], ["2", "3"])
    assert post["m"].mean == pytest.approx(np.array([8, 9, 10, 11]) * 5 / 6 + np.array([1, 2, 3, 4]) / 6)
    rows = "".join(f"{['1', '1.0', 'Red', 'red'][k % 4]},{2 + k % 2}.0,{k}\n" for k in range(20))
    Path("labels.csv").write_text("g,h,y\n" + rows)
    Path("again.csv").write_text("g;h;y\n" + rows.replace(",", ";"))
    for name in ("labels.csv", "again.csv"):
        with pytest.raises(gaussdsl.DataError, match="already been absorbed"):
            gaussdsl.resume(old, gaussdsl.Data(name, as_is=["g", "h"]))
    gaussdsl.resume(old, gaussdsl.Data({"g": ["red"], "h": [2], "y": [5]}, as_is="g")).save(old)
    assert gaussdsl.resume(old, g=["Red"], h=[3], y=[1]).observed == {"y": 22}


def test_a_file_of_version_2_opens_whole():
    """It holds a series of 30 days from 1 January 2024, under a matrix with labelled columns."""
    saved, days = Path(__file__).with_name("version2.saved"), pd.date_range("2024-01-01", periods=32)
    rows = pd.DataFrame({"on": days, "y": np.sin(np.arange(32))})
    X = pd.DataFrame({"u": np.arange(32) % 3, "v": np.arange(32) % 5})
    post = gaussdsl.resume(saved, rows[30:], X=X[30:][["v", "u"]])
    assert post["b"].index() == ["u", "v"]
    assert post.log_evidence == pytest.approx(model_of(post).run(rows, X=X).log_evidence, rel=1e-12)
    for further, words in [(slice(29, 32), "overlaps"), (slice(31, 32), "2024-01-31 is due")]:
        with pytest.raises(gaussdsl.DataError, match=words):
            gaussdsl.resume(saved, rows[further], X=X[further])


def test_rows_that_were_summarised_below_finite_variables_all_count():
    """It holds the first 1,200 rows. Given them whole, other rules would solve each part."""
    post = gaussdsl.resume(Path(__file__).with_name("version2-finite.saved"))
    rows = pd.DataFrame({"y": np.sin(np.arange(1300.0)), "w": 2 * np.cos(np.arange(1300.0))})
    rows["k"] = np.arange(1300) % 5
    text = "m ~ Binomial(5000, 0.5); y[i] ~ N((m - 2500)/100, 1); h ~ Bernoulli(0.5)"
    text += "; s ~ InvGamma(3, 2); t ~ InvGamma(3, 6); w[i] ~ N(0, h*s + (1 - h)*t)"
    text += "; z[j] ~ Binomial(9, 0.1) for j in 1..4; r ~ Gamma(1 + sum(z), 1); k[i] ~ Poisson(r)"
    updated, whole = post.update(rows[1200:]), gaussdsl.model(text).run(rows)
    assert updated.log_evidence == pytest.approx(whole.log_evidence, abs=1e-3)
    assert [updated["m"].sd, updated["h"].mean] == pytest.approx([whole["m"].sd, whole["h"].mean], rel=1e-3)


def test_it_holds_only_json_and_plain_arrays(saved):
    with zipfile.ZipFile(saved) as archive:
        arrays = [
            np.load(archive.open(name), allow_pickle=False)
            for name in archive.namelist()
            if name != "gaussdsl.json"
        ]
    assert [array.tolist() for array in arrays if array.size] == [[1.25] * 60]


def test_comments_order_and_settings_need_not_be_repeated(saved):
    model = gaussdsl.model("y[i] ~ N(z, 1.0)  # noise\nz ~ N( mu0, 1 ); infer z")
    assert gaussdsl.resume(saved, y=[0, 0], model=model)["z"].mean == pytest.approx(75 / 63)


@pytest.mark.parametrize(
    "model",
    [
        gaussdsl.model(TEXT.replace("z, 1", "z, 2")),
        gaussdsl.model(TEXT).set("mu0=1"),
        gaussdsl.model("z ~ N(mu0, 1)"),
    ],
)
def test_a_changed_model_is_refused(saved, model):
    with pytest.raises(gaussdsl.GaussError, match="the model has changed since saved was saved"):
        gaussdsl.resume(saved, y=[1], model=model)


def test_rows_that_were_absorbed_are_refused_under_any_name(saved):
    Path("copy.csv").write_bytes(Path("monday.csv").read_bytes())
    Path("longer.csv").write_bytes(Path("monday.csv").read_bytes() + b"3\n")
    with pytest.raises(gaussdsl.DataError, match=r"copy\.csv has already been absorbed, as monday\.csv"):
        gaussdsl.resume(saved, "copy.csv")
    with pytest.raises(gaussdsl.DataError, match=r"longer\.csv begins with the rows of monday\.csv"):
        gaussdsl.resume(saved, "longer.csv")


def test_a_group_table_may_be_given_again_or_grow(tmp_path):
    model = gaussdsl.model("m[j] ~ N(u[j], 1); y[i] ~ N(m[g[i]], 1)")
    files = {
        "a": "g,y\nash,1\n",
        "b": "g,y\nelm,5\n",
        "groups": "g,u\nash,3\n",
        "more": "g,u\nelm,7\nash,3\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    model.run(tmp_path / "a", tmp_path / "groups").save(tmp_path / "saved")
    assert gaussdsl.resume(tmp_path / "saved", tmp_path / "groups")["m"].mean == pytest.approx([2])
    assert gaussdsl.resume(tmp_path / "saved", tmp_path / "b", tmp_path / "more")["m"].mean == pytest.approx(
        [2, 6]
    )


def test_damage_anywhere_is_refused_or_harmless(saved):
    whole = saved.read_bytes()
    flipped = (whole[:k] + bytes([whole[k] ^ 0x14]) + whole[k + 1 :] for k in range(0, len(whole), 3))
    for damaged in [*flipped, *(whole[:k] for k in range(0, len(whole), 97))]:
        saved.write_bytes(damaged)
        try:
            assert gaussdsl.resume(saved)["z"].mean == pytest.approx(75 / 61)
        except gaussdsl.DataError as error:
            assert "damaged" in str(error)


def test_another_kind_of_file_is_never_overwritten(saved):
    with pytest.raises(gaussdsl.DataError, match="will not be overwritten"):
        gaussdsl.resume(saved).save("monday.csv")
    assert Path("monday.csv").read_text().startswith("y\n1.25")


def test_a_full_disk_leaves_the_old_file_whole(saved, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before, post = saved.read_bytes(), gaussdsl.resume(saved, y=[9])
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(gaussdsl.DataError, match="saved cannot be written: No space"):
        post.save(saved)
    assert (saved.read_bytes(), sorted(os.listdir())) == (before, ["monday.csv", "saved"])


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.parametrize("moment", ["numpy.lib.format.write_array", "os.fsync", "os.replace"])
def test_a_kill_during_save_leaves_the_old_file_whole(saved, moment):
    Path("tuesday.csv").write_text("y\n9\n")
    script = f"""
import os, signal, numpy.lib.format
from gaussdsl.cli import main
{moment} = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
main(["run", "-e", {TEXT!r}, "tuesday.csv", "--resume", "saved", "--save", "saved"])
"""
    before = saved.read_bytes()
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert saved.read_bytes() == before
    gaussdsl.resume(saved, "tuesday.csv").save(saved)
    assert gaussdsl.resume(saved).observed == {"y": 61}


def test_columns_that_the_model_does_not_read_are_not_stored(tmp_path):
    (tmp_path / "arms.csv").write_text("arm,owner,n,k\nB,secret one,10,7\nA,secret two,10,2\n")
    model = gaussdsl.model('p[v] ~ Beta(1, 1); k[v] ~ Binomial(n[v], p[v]); d = p["B"] - p["A"]')
    model.run(tmp_path / "arms.csv").save(tmp_path / "saved")
    assert b"secret" not in (tmp_path / "saved").read_bytes()
    assert gaussdsl.resume(tmp_path / "saved")["d"].mean == pytest.approx(5 / 12)


def test_a_file_that_was_only_saved_again_is_still_recognised(saved):
    Path("again.csv").write_bytes(b"\xef\xbb\xbfy\r\n" + b"1.250\r\n" * 60)
    with pytest.raises(gaussdsl.DataError, match="already been absorbed"):
        gaussdsl.resume(saved, "again.csv")


def test_a_new_question_may_be_asked_of_a_saved_posterior(tmp_path):
    gaussdsl.model(TEXT).run(mu0=0, y=np.ones(1999)).save(tmp_path / "saved")
    assert gaussdsl.resume(tmp_path / "saved", model=gaussdsl.model(f"{TEXT}; d = 2*z"))[
        "d"
    ].mean == pytest.approx(1.999)
    with pytest.raises(gaussdsl.GaussError, match="reads rows that were summarised"):
        gaussdsl.resume(tmp_path / "saved", model=gaussdsl.model(f"{TEXT}; d = z - mean(y)"))
