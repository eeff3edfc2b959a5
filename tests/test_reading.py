"""Every kind of file gives the array that it holds, or an error that names the cause."""

import bz2
import decimal
import gzip
import lzma
import os
import re
import tracemalloc
from pathlib import Path

import customers
import generate
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import gpukm
from gpukm.lazy import LazyRows
from gpukm.reading import storage, text
from gpukm.reading.lines import LONGEST_LINE

X = generate.mixture(3000, 5)
NAMES = list("abcde")
TABLE = customers.table()[0]
FEATURES = ["age", "income", "visits"]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text, "PLAIN_BYTES", 0)


def _vecs(path, rows):
    lengths = np.full((len(rows), 1), rows.shape[1], "<i4")
    np.hstack([lengths.view("u1"), rows.view("u1")]).tofile(path)


def _hdf5(path, rows, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("group/rows", data=rows, **options)
        file["labels"] = np.arange(3)


def _csv(rows):
    return pd.DataFrame(rows.astype(float), columns=NAMES).to_csv(index=False).encode()


WRITERS = {
    "C.npy": np.save,
    "Fortran.npy": lambda path, rows: np.save(path, np.asfortranarray(rows.astype(">f4"))),
    "plain.npz": lambda path, rows: np.savez(path, rows=rows, labels=np.arange(3)),
    "packed.npz": lambda path, rows: np.savez_compressed(path, np.asfortranarray(rows)),
    "plain.h5": _hdf5,
    "packed.hdf5": lambda path, rows: _hdf5(path, rows, compression="gzip"),
    "x.fvecs": _vecs,
    "x.csv": lambda path, rows: Path(path).write_bytes(_csv(rows)),
    "x.tsv.gz": lambda path, rows: Path(path).write_bytes(gzip.compress(_csv(rows).replace(b",", b"\t"))),
    "x.csv.bz2": lambda path, rows: Path(path).write_bytes(bz2.compress(_csv(rows))),
    "x.csv.xz": lambda path, rows: Path(path).write_bytes(lzma.compress(_csv(rows))),
    "x.csv.zst": lambda path, rows: Path(path).write_bytes(pa.compress(_csv(rows), "zstd", asbytes=True)),
    "x.txt": np.savetxt,
    "scalars.parquet": lambda path, rows: pd.DataFrame(rows, columns=NAMES).to_parquet(path, row_group_size=700),
    "lists.parquet": lambda path, rows: pd.DataFrame({"vector": list(rows), "price": 1.5}).to_parquet(path),
}


@pytest.mark.parametrize("memory", [None, "150kB"])
@pytest.mark.parametrize("name", WRITERS)
def test_uneven_files_are_one_data_set(name, memory):
    os.mkdir("folder")
    for number, rows in zip((2, 9, 10), np.split(X, [2100, 2103]), strict=True):
        WRITERS[name](f"folder/{number}-{name}", rows)
    Path("folder/_SUCCESS").touch()
    with gpukm.limits(memory=memory):
        values = gpukm.read("folder", dtype="float32" if re.search(r"sv|txt", name) else None).values
    assert isinstance(values, LazyRows) == bool(memory)
    np.testing.assert_array_equal(np.asarray(values), X, strict=True)
    picks = np.array([2999, 5, 2101, 5, 2099, 2100])
    np.testing.assert_array_equal(values[picks], X[picks])


def test_bvecs_and_patterns():
    _vecs("a.bvecs", rows := np.arange(12, dtype=np.uint8).reshape(4, 3))
    np.testing.assert_array_equal(gpukm.read("*.bvecs").values, rows, strict=True)


@pytest.mark.parametrize(
    "options", [{}, {"metric": "cosine", "scale": "auto"}, {"init": "density", "scale": "standard"}]
)
@pytest.mark.parametrize("name", ["C.npy", "x.csv", "scalars.parquet"])
def test_files_give_the_arrays_bits_under_any_limit(name, options):
    rows = generate.mixture(40_000, 5, dtype=np.float64).round(3)
    for number, part in enumerate(np.split(rows, [11, 30_000])):
        WRITERS[name](f"{number}{name}", part)
    expected = gpukm.KMeans(6, random_state=0, **options).fit(rows)
    with gpukm.limits(memory="6MB"):
        model = gpukm.KMeans(6, random_state=0, **options).fit([f"{number}{name}" for number in range(3)])
        np.testing.assert_array_equal(model.predict(f"*{name}"), expected.labels_)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert (model.inertia_, model.cluster_centers_.tobytes()) == (
        expected.inertia_,
        expected.cluster_centers_.tobytes(),
    )


@pytest.mark.parametrize("name", ["C.npy", "scalars.parquet", "frame"])
def test_a_memory_limit_holds_with_more_data_than_that(name):
    rows = np.tile(X, (100, 1)).astype(float)
    given = pd.DataFrame(rows).astype({0: np.float32}) if name == "frame" else name
    WRITERS.get(name, np.save)(name, rows)

    def job():
        gpukm.KMeans(5, max_iter=3, refine=False, random_state=0).fit(given).predict(given)

    with gpukm.limits(memory="11MB"):
        job()
        tracemalloc.start()
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 11e6 < rows.nbytes


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_in_memory(make):
    columns = dict(zip(NAMES, X.T, strict=True))
    model = gpukm.KMeans(4, random_state=0).fit(make(columns))
    np.testing.assert_array_equal(model.cluster_centers_, gpukm.KMeans(4, random_state=0).fit(X).cluster_centers_)
    assert model.feature_names_in_.tolist() == NAMES
    with pytest.raises(ValueError, match=r"same order|model was fitted on"):
        model.predict(make(dict(reversed(columns.items()))))
    with pytest.raises(ValueError, match="column 'name' holds str"):
        model.fit(make({"a": [1.0, 2.0], "name": ["x", "y"]}))


def _lines(table=TABLE, **options):
    return table.to_csv(index=False, **options)


SAVED = {
    "semicolons and decimal commas": _lines(sep=";", decimal=","),
    "quoted decimal commas": _lines(decimal=","),
    "tabs": _lines(sep="\t"),
    "byte-order mark": "\ufeff" + _lines(),
    "CRLF": _lines(lineterminator="\r\n"),
    "CR": _lines(lineterminator="\r"),
    "all quoted": _lines(quoting=1),
    "blank rows": "\n" + _lines().replace("\n", "\n\n,,,,,\n", 3) + " \n,,,,,\n",
    "title": "Customers in March\n\n" + _lines(),
    "padded title": "Customers,,,,,\n,,,,,\n" + _lines(),
    "no last line end": _lines().rstrip(),
    "trailing delimiter": _lines().replace("\n", ",\n"),
    "empty column": _lines(TABLE.assign(notes="")),
    "no quotes": _lines(TABLE.assign(name="Zoë", notes=""), sep=";", decimal=",", lineterminator="\r\n"),
    "other delimiters in text": _lines(TABLE.assign(name="x|y;z")),
    "a constant id first": _lines(
        pd.concat([TABLE.assign(store_id=7).store_id, TABLE.rename(columns={"postcode": "homezip"})], axis=1)
    ),
    "pandas index": TABLE.to_csv(),
    "line ends in cells": _lines(TABLE.assign(name="two\nlines")),
    "row numbers": _lines(TABLE.assign(n=np.arange(1, len(TABLE) + 1))),
    "padded cells": _lines(TABLE.drop(columns="name")).replace(",", ", "),
}


@pytest.mark.parametrize("chunk", [1 << 22, 1])
@pytest.mark.parametrize("saved", SAVED)
def test_a_table_as_people_save_it(saved, chunk, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk)
    Path("t.csv").write_bytes(SAVED[saved].encode())
    data = gpukm.read("t.csv")
    np.testing.assert_array_equal(data.values, TABLE[FEATURES].to_numpy())
    assert data.columns == FEATURES
    assert [number for ids in data.ids for number in ids.to_pylist()] == TABLE.customer_id.tolist()


def _with(row, column, cell):
    table = TABLE.astype(str)
    table.loc[row, column] = cell
    return _lines(table)


@pytest.mark.parametrize(
    ("content", "cause", "fix"),
    [
        (_lines().encode("utf-16"), "line 1 is not UTF-8.*--encoding utf-16", {"encoding": "utf-16"}),
        (_lines().encode("cp1252"), "is not UTF-8", {"encoding": "cp1252"}),
        (_lines(header=False), "no header.*column 0, column 2", {"id": "0", "exclude": [2]}),
        ("Exported,2027\n" + _lines(), "line 1 has 2 cells.*--skip-rows", {"skip_rows": 1}),
        (_with(300, "income", "n/a"), r"t.csv, line 302, column 'income' has a missing value \('n/a'\)", None),
        (_with(300, "income", "12k"), "line 302, column 'income': '12k' is not a plain", None),
        (_with(300, "income", "inf"), "line 302, column 'income': 'inf'", None),
        (_with(0, "age", "years"), "line 2, column 'age': 'years'", None),
        (_lines(TABLE.assign(income=TABLE.income.map("${:,.2f}".format))), "line 2, column 'income': '\\$", None),
        (_lines(TABLE.assign(income=45_000, visits=1)).replace("45000", '"45,000"'), "mark between thousands", None),
        (_lines() + "Total,,,1,2,3\n", "'Total'.*seems to sum up", None),
        (_lines() + "1,x,2,3\n", "line 402 has 4 cells, and the table has 6", None),
        (_lines().replace(",Ana,", ',"Ana,', 1), "quote|cells", None),
        (_lines().replace("visits", "age"), "two columns named 'age'", None),
        (_lines(TABLE.assign(ref=7 * np.arange(400))), "'ref' may be an identifier.*in order", {"exclude": ["ref"]}),
        (_lines(TABLE.assign(ref=np.arange(400) * 7 % 400 + 50)), "'ref'.*fill most", {"columns": FEATURES}),
        (_lines(TABLE[["name", "postcode"]]), "no column of numbers.*'postcode' .an identifier", None),
        ("a,b\n" + "1.5,\n" * 2000 + "1.5,2\n", "line 2002, column 'b' has '2' after being empty", None),
        ("place,2010,2020\n" + "x,1.5,2.5\n" * 9, "header or a row of data", None),
        ("place,2023,2021\n" + "x,15,25\ny,16,27\n" * 9, "header or a row of data", None),
        ("a,b\n1.5,2\n,\n2.5,3\n", "line 3, column 'a' has a missing value", None),
        ("a;b\n" + "1;2\n" * 2000 + "1;1.599\n", "mark between thousands", None),
        ("a,b\n" + "1.5,-\n" * 1500 + "1.5,2\n" * 3000, "line 2, column 'b': '-'", None),
        (_lines() + "All,,,1,2,3\n", "seems to sum up", None),
        (_lines(TABLE.assign(CUST_NO=TABLE.postcode)), "'CUST_NO' may be an identifier", {"exclude": ["CUST_NO"]}),
        (_lines(TABLE.assign(custid=TABLE.postcode)), "'custid' may be an identifier", None),
        (_lines(TABLE[:0]), "no rows", None),
        ("400.5,401.5,402.5\n1.5,0.5,2\n", "header or a row of data", None),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) and len(value) < 90 else "",
)
def test_an_ambiguous_or_bad_table_names_the_cause(content, cause, fix):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ValueError, match=cause):
        gpukm.read("t.csv")
    if fix:
        np.testing.assert_array_equal(gpukm.read("t.csv", **fix).values, TABLE[FEATURES].to_numpy())


def test_whole_dollar_incomes_are_a_feature_and_numbers_can_be_names():
    pd.DataFrame({"income": np.random.default_rng(0).permutation(10**5)[:400], "on_phone": 1.5}).to_csv("a.csv")
    pd.DataFrame(X).to_csv("b.csv", index=False)
    assert gpukm.read("a.csv").columns == ["income", "on_phone"]
    assert gpukm.read("b.csv").shape == X.shape
    np.savetxt("c.txt", 1e5 + 1e4 * X, "%d")
    assert gpukm.read("c.txt").shape == X.shape


def test_a_late_decimal_comma_and_rows_of_empty_cells():
    Path("a.csv").write_text("a;paid\n" + "1;2000\n" * 2000 + "1;1,5\n;\n;\n")
    Path("b.csv").write_text('a\n1.5\n""\n2.5\n')
    assert gpukm.read("a.csv").values[-2:].tolist() == [[1, 2000], [1, 1.5]]
    assert gpukm.read("b.csv", missing=0).values.tolist() == [[1.5], [0], [2.5]]


def test_columns_are_matched_by_name_and_none_vanishes():
    TABLE[:150].to_csv("a.csv", index=False)
    TABLE[150:].iloc[:, ::-1].to_parquet("b.parquet")
    TABLE.assign(extra=1.5).to_csv("c.csv", index=False)
    np.testing.assert_array_equal(gpukm.read(["a.csv", "b.parquet"]).values, TABLE[FEATURES].to_numpy())
    with pytest.raises(ValueError, match=r"a\.csv lacks 'extra'"):
        gpukm.read(["a.csv", "c.csv"])


def test_parquet_types():
    columns = {
        "big": [2**40, 3],
        "money": [decimal.Decimal("1.25"), None],
        "text": ["1.5", "2"],
        "when": pd.to_datetime([0, 1]),
    }
    pq.write_table(pa.table(columns), "t.parquet")
    with pytest.raises(ValueError, match=r"t\.parquet, row 1, column 'money' has a missing value"):
        gpukm.read("t.parquet")
    data = gpukm.read("t.parquet", missing=0)
    assert (data.values.tolist(), data.notes[1]) == ([[2**40, 1.25, 1.5], [3, 0, 2]], "Left out: when (not numbers)")
    pq.write_table(pa.table({"v": [[1.0, 2.0], [1.0]]}), "t.parquet")
    with pytest.raises(ValueError, match="row 1, column 'v' has 1 values"):
        gpukm.read("t.parquet")


@pytest.mark.parametrize("name", ["C.npy", "plain.npz", "x.csv", "scalars.parquet", "lists.parquet"])
def test_missing_values_stop_the_run_or_are_dropped_or_filled(name):
    rows, gaps = X.astype(float), [0, 1, 1500, 2999]
    rows[gaps, 2] = np.nan
    WRITERS[name](name, rows)
    model = gpukm.KMeans(4, random_state=0)
    with pytest.raises(ValueError, match=rf"{name}.*(row 0|line 2), column"):
        model.fit(name)

    expected = gpukm.KMeans(4, random_state=0).fit(
        np.delete(rows, gaps, 0), sample_weight=np.delete(np.arange(3000), gaps)
    )
    model.fit(gpukm.read(name, missing="drop"), sample_weight=np.arange(3000))
    assert (model.labels_[gaps].tolist(), model.inertia_) == ([-1] * 4, expected.inertia_)
    np.testing.assert_array_equal(np.delete(model.labels_, gaps), expected.labels_)

    model.fit(data := gpukm.read(name, missing="median")).save("model.npz")
    assert data.values[1500, 2] == np.nanmedian(rows[:, 2])
    np.testing.assert_array_equal(gpukm.load("model.npz").predict(name), model.labels_)


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith((".csv", ".txt"))])
def test_a_truncated_file_is_refused(name):
    WRITERS[name](name, X)
    os.truncate(name, os.path.getsize(name) * 2 // 3 + 1)
    with pytest.raises(ValueError, match=f"{name}.* truncated"):
        gpukm.read(name)


@pytest.mark.parametrize("memory", [None, "200kB"])
@pytest.mark.parametrize(
    "change", [lambda: np.save("X.npy", X + 1), lambda: os.truncate("X.npy", 200), lambda: os.remove("X.npy")]
)
def test_a_file_that_changes_during_the_run_ends_it(change, memory):
    np.save("X.npy", X)
    os.utime("X.npy", (0, 0))
    with gpukm.limits(memory=memory), pytest.raises(ValueError, match=r"X\.npy changed while it was in use"):
        gpukm.KMeans(9, init=X[:9]).fit("X.npy", callback=lambda step: step.iteration == 1 and change())


def test_input_past_a_limit_is_refused(monkeypatch):
    np.lib.format.open_memmap("wide.npy", "w+", np.float32, (100, 2**20 + 1))
    Path("long.csv").write_bytes(b"1" * (2 * LONGEST_LINE))
    Path("wide.csv").write_bytes(b"1," * 2**20 + b"1\n")
    for name, cause in {
        "wide.npy": "1,048,577 columns",
        "long.csv": "longer than",
        "wide.csv": "1,048,577 columns",
    }.items():
        with pytest.raises(ValueError, match=cause):
            gpukm.read(name)


def test_files_that_do_not_belong_together():
    np.save("a.npy", X)
    np.save("b.npy", X[:, :2])
    np.savez("c.npz", p=X, q=X[:7])
    scipy.sparse.save_npz("d.npz", scipy.sparse.csr_array(X))
    TABLE.to_csv("e.csv")
    TABLE.to_csv("f.csv.zip")
    for paths, cause in [
        (["a.npy", "b.npy"], "b.npy has 2 columns"),
        (["a.npy", "./a.npy"], "given twice"),
        (["a.npy", "d.npz"], "only one is sparse"),
        (["a.npy", "e.csv"], "cannot be one data set"),
        ("c.npz", r"p \(3000, 5\), q \(7, 5\).*--key"),
        (".", r"holds \.csv and \.npy and \.npz and \.zip files"),
    ]:
        with pytest.raises(ValueError, match=cause):
            gpukm.read(paths)
    assert gpukm.read("c.npz", key="q").shape == (7, 5)


def test_a_scratch_file_is_read_whole_by_short_reads(monkeypatch):
    with gpukm.limits(memory="150kB"):
        spool, preadv = storage.Spool(5, X.dtype), os.preadv
    spool.add(X)
    monkeypatch.setattr(os, "preadv", lambda file, buffers, offset: preadv(file, [buffers[0][:999]], offset))
    np.testing.assert_array_equal(np.asarray(spool.rows()[7:]), X[7:])
    spool._file.truncate(5000)
    with pytest.raises(OSError, match="cut short"):
        np.asarray(spool.rows())


@pytest.mark.parametrize("gaps", [[0], [5, 6], [2999]])
def test_missing_cells_do_not_hide_an_identifier(gaps):
    def save(name, numbers):
        pd.DataFrame({"acct": pd.Series(numbers, dtype="Int64").drop(gaps), "x": pd.Series(X[:, 0])}).to_csv(
            name, index=False
        )

    for numbers, cause in (100_001 + np.arange(3000), "in order"), (np.arange(3000) * 7 % 3000 + 50, "fill most"):
        save("a.csv", numbers)
        with pytest.raises(ValueError, match=f"'acct' may be an identifier.*{cause}"):
            gpukm.read("a.csv", missing="drop")
    save("a.csv", np.arange(3000))
    save("b.csv", np.arange(3000) + 1)
    data = gpukm.read(["a.csv", "b.csv"], missing="drop")
    assert (data.columns, len(data.values)) == (["x"], 6000)
    save("a.csv", [1, 5, 9] + [None] * 2997)
    assert gpukm.read("a.csv", missing=0).columns == ["acct", "x"]


@pytest.mark.parametrize("form", ["%.1f", "%.18e", "parquet"])
def test_a_code_written_as_a_float_is_still_a_code(form):
    table, name = TABLE[FEATURES].assign(store_no=10_023.0 + np.arange(400) % 7), "t.parquet"
    table.to_parquet(name) if form == "parquet" else table.to_csv(name := "t.csv", index=False, float_format=form)
    with pytest.raises(ValueError, match="'store_no' may be an identifier"):
        gpukm.read(name)


@pytest.mark.parametrize("name", ["plain.csv", "quoted.csv", "t.parquet"])
def test_float32_neither_hides_an_identifier_nor_makes_one(name):
    def read(ref):
        table = TABLE[FEATURES].assign(ref=ref)
        table.to_csv(name, index=False, quoting=int(name[0] == "q")) if "csv" in name else table.to_parquet(name)
        return gpukm.read(name, dtype="float32").values, table.to_numpy(np.float32)

    with pytest.raises(ValueError, match=r"'ref' may be an identifier.*in order"):
        read(2**30 + np.arange(400))
    np.testing.assert_array_equal(*read(2**24 + 10.25 * np.arange(400)), strict=True)
    values, expected = read(np.arange(400))
    np.testing.assert_array_equal(values, expected[:, :3], strict=True)


def test_an_id_that_only_some_files_have_can_be_excluded():
    Path("a.csv").write_text("id,x,y\n7,1.5,2\n")
    Path("b.csv").write_text("x,y\n2.5,3\n")
    with pytest.raises(ValueError, match=r"b\.csv lacks 'id'.*--exclude"):
        gpukm.read(["a.csv", "b.csv"])
    data = gpukm.read(["a.csv", "b.csv"], exclude=["id"])
    assert (data.values.tolist(), data.ids) == ([[1.5, 2], [2.5, 3]], None)


@pytest.mark.parametrize("cells", [[1.5, 2.5], ["a", "b"], [None, None]])
@pytest.mark.parametrize("name", ["b.parquet", "b.csv"])
def test_a_column_of_lists_must_be_so_in_every_file(name, cells):
    pd.DataFrame({"v": [[1.0, 2.0], [3.0, 4.0]], "x": 1.5}).to_parquet("a.parquet")
    getattr(pd.DataFrame({"v": cells, "x": 2.5}), f"to_{name[2:]}")(name, index=False)
    for paths in ["a.parquet", name], [name, "a.parquet"]:
        with pytest.raises(ValueError, match=f"'v' holds lists of numbers in a.parquet, and not in {name}"):
            gpukm.read(paths)
        assert gpukm.read(paths, exclude=["v"]).shape == (4, 1)


@pytest.mark.parametrize("name", ["x.tsv.gz", "x.csv.bz2", "x.csv.xz", "x.csv.zst", "x.csv.lz4"])
def test_a_name_may_be_in_capitals(name):
    WRITERS.get(name, lambda path, rows: Path(path).write_bytes(pa.compress(_csv(rows), "lz4", asbytes=True)))(
        name.upper(), X
    )
    np.testing.assert_array_equal(gpukm.read(name.upper(), dtype="float32").values, X)
