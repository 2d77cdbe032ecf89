import datetime
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pyreadstat
import pytest

import betahat as bh
from betahat.errors import DataError

pytestmark = pytest.mark.parametrize("stream", [False, True])
Y = [1.0, 2.0, 4.0, 2.0, 3.0, 6.0]
ARMS = {"(Intercept)": 1.5, "armlow": 1, "armhigh": 3.5}


def coefficients(path, stream, formula="y ~ arm", **options):
    return pytest.approx(dict(bh.lm(formula, bh.read(path, stream=stream, **options)).coef))


@pytest.mark.parametrize("save", [pyarrow.parquet.write_table, pyarrow.feather.write_feather])
@pytest.mark.parametrize("levels", [["placebo", "low", "high"], [1, 2, 10], [0.5, 2.5, 10.5]])
@pytest.mark.parametrize("is_ordered", [False, True])
@pytest.mark.parametrize("by_pandas", [False, True])
def test_categoricals_are_as_in_memory(tmp_path, stream, save, levels, is_ordered, by_pandas):
    frame = pd.DataFrame({"arm": pd.Categorical(levels * 2, levels, is_ordered), "y": Y})[::-1]
    table = pa.Table.from_pandas(frame)
    save(table if by_pandas else table.replace_schema_metadata(), tmp_path / "a")
    assert coefficients(tmp_path / "a", stream) == dict(bh.lm("y ~ arm", frame).coef)


@pytest.mark.parametrize("save", [pl.DataFrame.write_parquet, pl.DataFrame.write_ipc])
@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["placebo", "low", "high"])])
def test_those_of_polars_too(tmp_path, stream, save, dtype):
    frame = pl.DataFrame({"arm": pl.Series(["placebo", "low", "high"] * 2, dtype=dtype), "y": Y})
    save(frame, tmp_path / "a")
    assert coefficients(tmp_path / "a", stream) == dict(bh.lm("y ~ arm", frame).coef)


@pytest.mark.parametrize("save", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels_are_levels_in_the_order_of_their_codes(tmp_path, stream, save):
    frame = pd.DataFrame({"arm": [1, 2, 10] * 2, "y": Y, "age": [1, 2, 4, 2, 3, 99]})
    labels = {"arm": {10: "high", 1: "placebo", 2: "low"}, "age": {99: "refused"}, "y": {-9: "unknown"}}
    save(frame, path := tmp_path / "a", variable_value_labels=labels)
    assert coefficients(path, stream) == ARMS
    assert coefficients(path, stream, numbers="arm") == dict(bh.lm("y ~ arm", frame).coef)
    with pytest.raises(DataError, match=r"label for 99 \('refused'\) but none for 1"):
        coefficients(path, stream, "y ~ age")
    for missing in 99, "refused":
        assert coefficients(path, stream, "y ~ age", missing=missing) == {"(Intercept)": 0, "age": 1}


def test_sas(tmp_path, stream):
    pyreadstat.write_xport(pd.DataFrame({"arm": ["a", "b", "", "a", "b", ""], "y": Y}), tmp_path / "a")
    assert coefficients(tmp_path / "a", stream) == {"(Intercept)": 1.5, "armb": 1}


def test_rds(stream):
    """trial.R wrote the file."""
    path = Path(__file__).with_name("trial.rds")
    assert coefficients(path, stream) == ARMS
    assert list(bh.lm("y ~ grade", bh.read(path, stream=stream)).coef) == ["(Intercept)", "grade.L"]
    frame = bh.read(path, stream=stream).to_polars().select("n", "on", "town", "day", "took", "at")
    assert frame.row(0)[:5] == (1, True, "Zürich", datetime.date(2024, 3, 1), datetime.timedelta(minutes=90))
    assert frame["at"][0].isoformat() == "2024-03-01T00:30:00+01:00"
    assert frame.row(1) == (None,) * 6


def test_other_programs_files_fail_plainly(write, stream, monkeypatch):
    with pytest.raises(DataError, match="cannot be read as Stata"):
        bh.read(path := write("<stata_dta> cut short"), stream=stream)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(DataError, match="pip install pyreadstat"):
        bh.read(path, stream=stream)


@pytest.mark.parametrize(
    "keys",
    [
        ["007", "7", "10"],
        ["1", "x", "a/b"],
        [1, 2, 10],
        [True, False, None],
        [datetime.date(2024, 1, 31)] * 3,
    ],
)
def test_partition_keys(tmp_path, stream, keys):
    table = pa.table({"key": keys * 2, "y": Y})
    pyarrow.parquet.write_to_dataset(table, folder := tmp_path / "y=9" / "z=1", partition_cols=["key"])
    found = bh.read(folder, stream=stream).to_polars()
    assert found.columns == ["y", "key"]
    assert set(found.rows()) == set(zip(Y, keys * 2, strict=True))


@pytest.mark.parametrize(
    ("log", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
@pytest.mark.parametrize("named", [".", "table", "table/k=1", "table/*/*.parquet"])
def test_tables_that_keep_deleted_rows_are_refused(tmp_path, stream, log, kind, named):
    (tmp_path / "table" / log).parent.mkdir(parents=True)
    (tmp_path / "table" / log).write_text("{}")
    pl.DataFrame({"y": Y, "k": 1}).write_parquet(tmp_path / "table", partition_by="k")
    with pytest.raises(DataError, match=f"{kind} table"):
        bh.read(tmp_path / named, stream=stream)
