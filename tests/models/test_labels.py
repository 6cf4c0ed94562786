"""Values are matched by their labels, and labels by what they say."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gaussdsl
from gaussdsl import Data, DataError

ARMS = gaussdsl.model("p[j] ~ Beta(1, 1); k[j] ~ Binomial(n[j], p[j])")
GROUPS = gaussdsl.model("mu[j] ~ N(0, 100); y[i] ~ N(mu[site[i]], 1)")
SLOPE = gaussdsl.model("b ~ N(0, 100); y[i] ~ N(b*x[i], 1)")
DESIGN = gaussdsl.model("b[k] ~ N(m[k], 4); y[i] ~ N(X[i] @ b, v[i])")
ROWS = st.permutations(range(5))
KEYS = [list("vwxyz"), [40, 10, 30, 0, 20], range(5), pd.date_range("2024-01-01", periods=5)]


@settings(max_examples=60)
@given(st.sampled_from(KEYS), ROWS, ROWS, ROWS, *[st.permutations(range(3))] * 3, st.booleans())
def test_reordering_labelled_inputs_changes_nothing(keys, xs, ys, vs, columns, means, new, as_dicts):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(5, 3)), keys, ["u", "age", "dose"])
    y, v, m = (
        pd.Series(rng.normal(size=5), keys),
        pd.Series(rng.uniform(1, 2, 5), keys),
        pd.Series([1, 2, 3], X.columns),
    )
    precision = np.eye(3) / 4 + X.T.values / v.values @ X.values
    mean = np.linalg.solve(precision, m.values / 4 + X.T.values @ (y / v).values)
    values = {"X": X.iloc[xs, columns], "y": y.iloc[ys], "v": v.iloc[vs], "m": m.iloc[means]}
    if as_dicts:
        values = {
            name: each.to_dict(**{"orient": "index"} if name == "X" else {}) for name, each in values.items()
        }
    post = DESIGN.run(**values)
    assert [post["b"][name].mean for name in X] == pytest.approx(mean)
    predicted = post.predict(X=X.iloc[:2, new], v=v.iloc[[1, 0]])["y"].mean
    assert sorted(predicted) == pytest.approx(sorted(X.values[:2] @ mean))


@settings(max_examples=40)
@given(st.permutations(range(30)), st.lists(st.integers(0, 2), min_size=30, max_size=30), st.booleans())
def test_splitting_rows_among_sources_changes_nothing_or_is_refused(order, shares, is_series):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"on": pd.date_range("2024-01-01", periods=30), "site": rng.choice(list("abc"), 30)})
    frame["y"] = rng.normal(size=30)
    model = (
        gaussdsl.model("mu[1] ~ N(0, 9); mu[t] ~ N(mu[t-1], 1); y[t] ~ N(mu[t], 1)") if is_series else GROUPS
    )
    if sum(shares) % 2:  # in order, but perhaps not their sources
        order, shares = sorted(order), sorted(shares, key=lambda share: (share + shares[0]) % 3)
    parts = [part for _, part in frame.iloc[order].groupby(np.array(shares))]
    for combine in (lambda: model.run(*parts), lambda: model.run(parts[0]).update(*parts[1:])):
        try:
            assert combine()["mu"].mean == pytest.approx(model.run(frame)["mu"].mean)
        except DataError:
            assert is_series and not pd.concat(parts).equals(frame)


def test_results_are_named_by_the_labels_and_keep_their_positions(tmp_path):
    ARMS.run(n={"B": 100, "A": 50}, k={"A": 25, "B": 10}).save(tmp_path / "saved")
    p = gaussdsl.resume(tmp_path / "saved")["p"]
    assert (p.index(), p["B"].mean, p[1].mean) == (["A", "B"], pytest.approx(11 / 102), 0.5)


def test_tables_side_by_side_are_joined_by_their_labels(tmp_path):
    (tmp_path / "k.csv").write_text(",arm,k\n0,A,25\n1,B,10\n")
    (tmp_path / "n.csv").write_text(",arm,n\n0,B,100\n1,A,50\n")
    (tmp_path / "n.json").write_text('{"n": {"B": 100, "A": 50}}')
    k, n = (
        pd.read_csv(tmp_path / name, index_col="arm").iloc[:, 1:].rename_axis(None)
        for name in ("k.csv", "n.csv")
    )
    for first in (tmp_path / "k.csv", k):
        for second in (tmp_path / "n.json", {"n": n.n}, n if first is k else tmp_path / "n.csv"):
            assert ARMS.run(second, first)["p"].mean == pytest.approx([1 / 2, 11 / 102])


@pytest.mark.parametrize(
    ("n", "k", "words"),
    [
        ({"A": 5, "B": 5}, {"A": 1, "b": 1}, "'b' is only in k\nfix: did you mean B?"),
        (pd.Series([5, 5], [3, 7]), pd.Series([1, 1], [3, 8]), "'8' is only in k"),
        (pd.Series([5, 5, 5], list("aab")), pd.Series([1, 1, 1], list("aba")), "'a' is repeated"),
    ],
)
def test_labels_that_cannot_be_aligned_are_refused(n, k, words):
    with pytest.raises(DataError, match=words):
        ARMS.run(n=n, k=k)


def test_a_default_index_is_matched_where_the_other_has_the_same_numbers():
    x, y = pd.Series([1.0, 2, 3]), pd.DataFrame({"y": [2.0, 4, 6]})
    for rows, values in [(y[::-1], x), (y, x[::-1]), (y.set_axis(list("abc")), x)]:
        assert SLOPE.run(rows, x=values)["b"].mean == pytest.approx(28 / 14.01)


def test_a_default_index_beside_other_numbers_is_refused():
    frame = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 4, 6, 8]})
    with pytest.raises(DataError, match="'3' is only in y"):
        SLOPE.run(x=frame.x[:3], y=frame.y[1:])


def test_a_table_is_matched_by_whichever_column_holds_the_labels(tmp_path):
    (k := tmp_path / "k.csv").write_text("arm,k\nA,25\nB,10\n")
    (n := tmp_path / "n.csv").write_text("variant,n\nB,100\nA,50\n")
    for post in (
        ARMS.set("n={B: 100, A: 50}").run(k),
        ARMS.run(k, n),
        ARMS.run(pd.read_csv(n, index_col=0).rename_axis(None), k),
    ):
        assert sorted(post["p"].mean) == pytest.approx([11 / 102, 1 / 2])
    with pytest.raises(DataError, match="did you mean a"):
        ARMS.run(k, n={"b": 100, "a": 50})


def test_tables_are_joined_on_several_columns_together():
    frame = pd.DataFrame({"firm": list("aabb"), "year": [1, 2, 1, 2], "x": [1, 2, 3, 4], "y": [2, 4, 6, 8]})
    post = SLOPE.run(pl.from_pandas(frame.drop(columns="y")[::-1]), pl.from_pandas(frame.drop(columns="x")))
    assert post["b"].mean == pytest.approx(60 / 30.01)


@pytest.mark.parametrize("columns", [["u", "v"], None])
def test_any_form_of_new_rows_is_matched_by_its_columns(columns):
    X = pd.DataFrame([[1.0, 0], [1, 1], [1, 2]], columns=columns)
    post = gaussdsl.model("b[k] ~ Flat(); y[i] ~ N(X[i] @ b, 1)").run(X=X, y=[1, 3, 5])
    row = pd.Series([5.0, 1], X.columns[::-1])
    for rows in ([row], [row.to_dict()], row.to_frame().T):
        assert post.predict(X=rows)["y"].mean == pytest.approx([11])


def test_a_code_for_missing_values_holds_for_later_rows(tmp_path):
    SLOPE.run(Data({"x": [1, 1], "y": [2, -99.9]}, na="-99.9")).save(tmp_path / "saved")
    assert gaussdsl.resume(tmp_path / "saved", x=[1, 1], y=np.float32([-99.9, 3])).observed == {"y": 2}


def test_a_number_that_is_a_position_and_another_label_is_refused():
    values = {"n": {2: 100, 1: 50}, "k": {2: 10, 1: 25}}
    with pytest.raises(DataError, match='write "1" for the label'):
        gaussdsl.model(f"{ARMS.text}; d = p[1]").run(**values)
    assert gaussdsl.model(f'{ARMS.text}; d = p["1"]').run(**values)["d"].mean == 0.5


def test_a_frame_with_a_row_of_totals_is_refused():
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [1, 2, 4], "note": list("abc")})
    for last in ({"x": 6, "y": 7, "note": "Total"}, {"x": 2, "y": 7}):
        with pytest.raises(DataError, match="row 4 of the data frame looks like a row of totals"):
            SLOPE.run(pd.concat([frame, pd.DataFrame([last])]))


def test_a_list_follows_labelled_values_only_if_they_agree():
    model = gaussdsl.model("b ~ Flat(); y[i] ~ N(b*x[i], v[i])")
    assert model.run(y=[2, 4], x={"q": 1, "p": 2}, v={"q": 1, "p": 3})["b"].mean == pytest.approx(2)
    with pytest.raises(DataError, match="in different orders, and y has no labels"):
        model.run(y=[2, 4], x={"q": 1, "p": 2}, v={"p": 3, "q": 1})


def test_a_labelled_table_is_looked_up_along_both_axes():
    model = gaussdsl.model("b ~ Flat(); y[i] ~ N(b + T[g[i], h[i]], 1)")
    table = pd.DataFrame([[1, 2], [30, 40]], ["q", "p"], ["v", "u"])
    assert model.run(T=table, g=["p", "q"], h=["u", "v"], y=[45, 6])["b"].mean == pytest.approx(5)


@pytest.mark.parametrize(
    "pair", [("red", "Red"), ("7", "007"), ("1.1", "1.10"), ("New York", "NewYork"), ("Inc", "Inc.")]
)
def test_labels_that_look_like_one_are_refused_unless_taken_as_they_are(pair):
    first, second = ({"site": [label, "z"], "y": [1, 2]} for label in pair)
    for join in (GROUPS.run(first).update, GROUPS.run(first).predict, lambda rows: GROUPS.run(first, rows)):
        with pytest.raises(DataError, match="look like one") as fault:
            join(second)
        assert all(repr(label) in fault.value.cause for label in pair)
        assert len(join(Data(second, as_is=["site"]))["mu"].mean) == 3


@pytest.mark.parametrize("pair", [(1, "1.0"), ("Café", "Cafe\u0301"), ("a b", "a\u00a0 b")])
def test_spellings_of_one_label_are_one_in_the_data_and_in_the_model(pair):
    model = gaussdsl.model(
        f'{GROUPS.text}; d = mu["{pair[1]}"]; e = sum(site[i] == "{pair[1]}" for i in 1..2)'
    )
    post = model.run(site=pair, y=[1, 2])
    assert (post["d"].mean, post["mu"][pair[1]].mean, post["e"].mean) == pytest.approx(
        (3 / 2.01, 3 / 2.01, 2)
    )


@pytest.mark.parametrize(
    "text",
    [
        'b ~ N(0, 9); y[i] ~ N(b*(sex[i] == "F"), 1)',
        'b ~ N(0, 9); y[i] ~ N(b*(sex[i] != "F"), 1)',
        'b[k] ~ N(0, 9); b["F"] ~ N(5, 1); y[i] ~ N(b[sex[i]], 1)',
        'b[k] ~ N(0, 9); b["F"] = 0; y[i] ~ N(b[sex[i]], 1)',
    ],
)
def test_text_that_a_column_never_holds_is_refused(text):
    rows = {"sex": ["Female", "Male"], "y": [1, 2]}
    with pytest.raises(DataError, match=r"sex never holds 'F'(.|\n)*did you mean Female"):
        gaussdsl.model(text).run(rows)
    assert gaussdsl.model(text).run(Data(rows, as_is="sex")).observed == {"y": 2}


def test_text_may_first_stand_in_a_late_batch(tmp_path, monkeypatch):
    monkeypatch.setattr("gaussdsl.data.table.BATCH_ROWS", 50)
    pl.DataFrame({"sex": ["M"] * 199 + ["F"], "y": [0.0] * 199 + [3]}).write_parquet(
        tmp_path / "rows.parquet"
    )
    post = gaussdsl.model('b ~ Flat(); y[i] ~ N(b*(sex[i] == "F"), 1)').run(tmp_path / "rows.parquet")
    assert post["b"].mean == pytest.approx(3)


def test_a_predicted_row_of_a_new_group_says_so():
    lines = repr(GROUPS.run(site=["a", "b"], y=[1, 2]).predict(site=["b", "c"])).splitlines()
    assert [line.split("N(")[0].split()[1:] for line in lines if line.startswith("y[")] == [
        ["b"],
        ["c", "(new)"],
    ]


def test_a_new_group_may_bring_its_own_predictor():
    model = gaussdsl.model("g ~ Flat(); a[j] ~ N(g*u[j], 1); y[i] ~ N(a[county[i]], 1)")
    rows = pd.DataFrame({"county": list("AAB"), "u": [1, 1, 2], "y": [1.1, 1.3, 2.4]})
    assert model.run(rows).predict(county=["C"], u=[3])["y"].mean == pytest.approx([3.6])
    assert model.run(rows).predict(county=["B"])["y"].mean == pytest.approx([2.4])
    keyed = model.run(rows.drop(columns="u"), u={"B": 2, "A": 1})
    assert keyed.predict(county=["C"], u={"C": 3})["y"].mean == pytest.approx([3.6])
    with pytest.raises(DataError, match="differs from its group's"):
        model.run(rows).predict(county=["A"], u=[3])


@pytest.mark.parametrize(
    "column", [pd.Categorical(list("baa"), list("abc")), pl.Series(list("baa"), dtype=pl.Enum(list("abc")))]
)
def test_unused_categories_are_kept(column, tmp_path):
    gaussdsl.model("p ~ Dirichlet(1); c[i] ~ Categorical(p)").run(c=column).save(tmp_path / "saved")
    assert gaussdsl.resume(tmp_path / "saved", c=["b"])["p"].mean == pytest.approx(np.array([3, 3, 1]) / 7)
    assert GROUPS.run(site=column, y=[1, 2, 3])["mu"]["c"].sd == pytest.approx(10)
    for prior in ("Flat()", "N(0, 9); observe sum(mu) = 0"):
        post = gaussdsl.model(f"mu[j] ~ {prior}; y[i] ~ N(mu[site[i]], 1)").run(site=column, y=[1, 2, 3])
        assert post["mu"].index() == ["a", "b"]


def test_the_first_line_counts_the_missing_and_the_dropped(tmp_path):
    frame = pd.DataFrame({"x": [1, None, 2, -999, 5], "y": [2, 30, 4.5, 40, None]})
    post = SLOPE.run(Data(frame, na=[-999], drop_missing=True))
    assert post["b"].mean == pytest.approx(11 / 5.01)
    post.save(tmp_path / "saved")
    for shown in (post, post.predict(x=[1, 2]), gaussdsl.resume(tmp_path / "saved")):
        assert repr(shown).startswith("Observed: 2 values of y (1 missing, 2 rows dropped).")
    with pytest.raises(DataError, match=r"pass Data\(..., drop_missing=True\)"):
        SLOPE.run(frame)


def test_rows_are_dropped_from_streams_too(tmp_path, monkeypatch):
    monkeypatch.setattr("gaussdsl.data.table.BATCH_ROWS", 50)
    frame = pd.DataFrame({"x": np.where(np.arange(300) % 10, 1.0, np.nan), "y": np.arange(300.0) % 10})
    frame.to_parquet(tmp_path / "rows.parquet")
    for source in (tmp_path / "rows.parquet", pytest.importorskip("dask.dataframe").from_pandas(frame, 3)):
        post = SLOPE.run(Data(source, drop_missing=True))
        assert repr(post).startswith("Observed: 270 values of y (30 rows dropped).")
        assert post["b"].mean == pytest.approx(30 * 45 / 270.01)


def test_a_series_may_drop_only_its_first_rows():
    model = gaussdsl.model("z[1] ~ N(0, 9); z[t] ~ N(z[t-1], 1); y[t] ~ N(z[t] + x[t], 1)")
    assert model.run(Data({"x": [None, 1, 2], "y": [1, 2, 3]}, drop_missing=True)).observed == {"y": 2}
    with pytest.raises(DataError, match="each is a step"):
        model.run(Data({"x": [1, None, 2], "y": [1, 2, 3]}, drop_missing=True))


def test_as_is_must_name_a_column_or_a_file():
    with pytest.raises(DataError, match="no such column or file\nfix: did you mean site"):
        GROUPS.run(Data({"site": ["a"], "y": [1]}, as_is=["sites"]))


def test_single_precision_shares_sum_to_one_within_its_rounding():
    model, thirds = gaussdsl.model("y ~ Categorical(p)"), np.full(3, 1 / 3, np.float32)
    assert model.run(p=thirds)["y"].mean == pytest.approx(2, abs=1e-6)
    assert set(model.run(p=thirds).draws(99, seed=0)["y"]) == {1, 2, 3}
    with pytest.raises(DataError, match="sum to 1"):
        model.run(p=[0.3333333] * 3)


def test_models_and_posteriors_can_be_pickled():
    model = pickle.loads(pickle.dumps(gaussdsl.model("b ~ N(0, v); y[i] ~ N(b*x[i], r); fit v").set("r=2")))
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [4, 9, 11], "owner": ["secret"] * 3})
    post = model.run(frame)
    for each in (post, model.prior(frame), post.predict(x=[7])):
        assert repr(pickle.loads(pickle.dumps(each))) == repr(each)
        assert b"secret" not in pickle.dumps(each)
    with pytest.raises(DataError, match="already been absorbed"):
        pickle.loads(pickle.dumps(post)).update(frame)
