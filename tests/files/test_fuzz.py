import csv
import io
import os
import random
from contextlib import suppress

import polars as pl
import pytest
import xlsxwriter
from files.reading import read_file

from betahat.data.files.options import Known, ReadOptions
from betahat.errors import BetahatError

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "150"))
CELLS = [
    "1",
    "2.5",
    "1,234",
    "−3",
    "",
    "NA",
    "-",
    "a",
    "A",
    "é",
    "TRUE",
    "01/02/2020",
    "2020-01-31 10:00",
    '"q"',
    "1e999",
    "($1,200.00)",
    "5%",
    "9:30",
    "36:00:00",
    "2020-01-31T10:00+05:45",
    "a Total",
]
DAMAGE = [
    b",",
    b";",
    b'"',
    b"\n",
    b"\r",
    b" ",
    b"\t",
    b"\0",
    b"\xff",
    b"\xe9",
    b"\x81",
    b"Total",
    b"\n\n",
    b"",
]
OPTIONS = [{}] * 8 + [{"skip": 1}, {"skip_last": 2}, {"decimal": ","}, {"separator": " "}, {"missing": "1"}]
OPTIONS += [
    {"dates": "ymd"},
    {"encoding": "utf-16"},
    {"encoding": "utf-8"},
    {"factors": "c0"},
    {"case": "merge"},
    {"skip_after_header": 2},
    {"numbers": "c0"},
]


def damaged(data, chance):
    for _ in range(chance.randrange(4)):
        at = chance.randrange(len(data) + 1)
        data = data[:at] + chance.choice(DAMAGE) + data[at + chance.choice([0, 0, 1, 5, 1000]) :]
    return data


def use(batched, path, options):
    with suppress(BetahatError):
        for table in (
            (whole := read_file(path, options)),
            whole.expecting({"c0": Known("number"), "c1": Known("factor")}),
        ):
            assert table.as_written().height == table.height
            table.to_polars()
            for name in table.names:
                with suppress(BetahatError):
                    assert len(table.column(name)) == table.height
    with suppress(BetahatError):
        source = batched(path, options, size=20)
        list(source.batches(source.names))


def test_every_failure_on_text_is_ours(write, batched):
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        pools = [chance.sample(CELLS, chance.randint(1, 3)) for _ in range(chance.randint(1, 4))]
        rows = [[f"c{at}" for at in range(len(pools))]]
        rows += [[chance.choice(pool) for pool in pools] for _ in range(chance.randrange(12))]
        content = "\n".join(map(chance.choice(",;\t ").join, rows)).encode()
        use(batched, write(damaged(content, chance)), ReadOptions(**chance.choice(OPTIONS)))


@pytest.mark.parametrize("kind", ["excel", "parquet"])
def test_every_failure_on_a_binary_file_is_ours(write, batched, kind):
    out = io.BytesIO()
    if kind == "parquet":
        pl.DataFrame({"c0": ["1", "x"], "c1": [1.5, None]}).write_parquet(out)
    else:
        with xlsxwriter.Workbook(out) as book:
            book.add_worksheet().write_column(0, 0, ["c0", 1, 2])
    for seed in range(ROUNDS // 3):
        use(batched, write(damaged(out.getvalue(), random.Random(seed))), ReadOptions())


def test_cells_are_those_that_the_csv_module_finds(write):
    """Whatever is accepted, stray quotes and short rows included, has the same cells by either parser."""
    for seed in range(ROUNDS * 2):
        chance = random.Random(seed)
        pieces = chance.choices(["x,y\n", ",", "\n", '"', "x", '"x,\ny"', "\r\n"], [9, 2, 2, 1, 2, 1, 1], k=8)
        content = "a,b\n" + "p,q\n" * 120 + "".join(pieces)
        try:
            found = read_file(write(content)).as_written().fill_null("").rows()
        except BetahatError:
            continue
        rows = [row for row in csv.reader(io.StringIO(content, newline="")) if "".join(row).strip()]
        assert found == [tuple(row[:2]) for row in rows[1:]], pieces
        assert not any("".join(row[2:]).strip() for row in rows)
