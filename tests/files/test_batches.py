import gzip
import pickle

import numpy as np
import polars as pl
import pytest
from files.reading import read_file

from betahat.data.files.options import Known, ReadOptions
from betahat.errors import DataError


def in_batches(source, names):
    return pl.concat([table.to_polars() for table in source.batches(names)], how="vertical_relaxed")


@pytest.mark.parametrize(
    "save", [str.encode, lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())]
)
def test_batches_give_the_values_of_the_whole_file(write, batched, save):
    random = np.random.default_rng(2)
    x, g = [*random.integers(0, 99, 399).tolist(), 1.5], random.choice(["é", 'a\n"b"'], 400).tolist()
    rows = [f'{one},"{level.replace(chr(34), chr(34) * 2)}",?\n' for one, level in zip(x, g, strict=True)]
    path, options = (
        write(save("Title\nx,g,other\n" + "".join(rows) + "Total,,\n\n")),
        ReadOptions(skip_last=1),
    )
    source = pickle.loads(pickle.dumps(batched(path, options, size=300)))
    assert source.names == ("x", "g", "other")
    assert in_batches(source, ["x", "g"]).to_dict(as_series=False) == {"x": x, "g": g}
    tables, whole = list(source.batches(["x"])), read_file(path, options)
    assert len(tables) > 10
    assert tables[-1].line(tables[-1].height - 1) == whole.line(399) == 3 + "".join(rows[:-1]).count("\n")


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ("1", "x"),
        ("x", "1"),
        ("a", "A"),
        ("1.5", "1,5"),
        ("1,5", "1.5"),
        ("TRUE", "1"),
        ("5%", "5"),
        ("$5", "€5"),
        ("5", "-"),
        ("13/01/2020", "01/13/2020"),
    ],
)
def test_a_late_change_of_type_names_its_cell(write, batched, early, late):
    path = write("k\tv\n" + f"1\t{early}\n" * 200 + f"1\t{late}\n" * 200)
    with pytest.raises(DataError, match=rf"line \d+, column 'v': '{late}'"):
        list(batched(path, size=100).batches(["v"]))
    assert in_batches(batched(path, size=100), ["k"]).height == 400


def test_what_early_rows_settle_holds_for_later_ones(write, batched):
    path = write("d,code,late\n" + "13/01/2020,007,\n" + "01/02/2020,1,\n" * 200 + "01/02/2020,1,x\n")
    source = batched(path, size=100).expecting({"code": Known("factor")})
    frame = in_batches(source, source.names)
    assert [str(cell) for cell in frame.row(0) + frame.row(-1)] == [
        "2020-01-13",
        "007",
        "None",
        "2020-02-01",
        "1",
        "x",
    ]


def test_a_windows_character_may_first_appear_late(write, batched):
    path = write(("k,g\n" + "1,a\n" * 20_000 + "2,é\n").encode("cp1252"))
    with pytest.raises(DataError, match=r"line 20002 is not in UTF-8.*cp1252"):
        list(batched(path, size=10_000).batches(["g"]))
    assert in_batches(batched(path, ReadOptions(encoding="cp1252"), size=10_000), ["g"])["g"][-1] == "é"


def test_totals_are_found_in_the_last_batch(write, batched):
    with pytest.raises(DataError, match="line 202 looks like a row of totals"):
        list(batched(write("g,x\n" + "a,1\n" * 200 + "Total,200\n"), size=100).batches(["x"]))
