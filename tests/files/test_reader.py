import bz2
import csv
import datetime
import gzip
import io
import lzma
import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from files.reading import read_file

import betahat as bh
from betahat.data.files.options import Known, ReadOptions, option
from betahat.errors import BetahatError, DataError, as_flags

RANDOM = np.random.default_rng(1)
CLEAN = {
    "y": RANDOM.normal(size=30).round(2).tolist(),
    "n": RANDOM.integers(-50, 50, 30).tolist(),
    "town": RANDOM.choice(["Zürich", "St Gallen", "Genève, GE"], 30).tolist(),
    "x": [None, *RANDOM.random(29).round(4).tolist()],
}


def text(separator=",", cell=str, missing="", end="\n", before="", **style):
    out = io.StringIO()
    rows = [
        [missing if value is None else cell(value) for value in row]
        for row in zip(*CLEAN.values(), strict=True)
    ]
    csv.writer(out, delimiter=separator, lineterminator="\r\n", **style).writerows([list(CLEAN), *rows])
    return before + out.getvalue().replace("\r\n", end)


def with_row_names(content, header, separator):
    first, *rest = content.splitlines()
    return "\n".join([header + first, *(f'"{at}"{separator}{line}' for at, line in enumerate(rest, 1))])


def comma(value):
    return str(value).replace(".", ",")


def cells(table, name):
    return table.to_polars()[name].to_list()


def one_column(write, values, separator="\t", **options):
    lines = [f"{at % 3}{separator}{value}" for at, value in enumerate(values)]
    return read_file(write("\n".join([f"k{separator}v", *lines])), ReadOptions(**options))


VARIANTS = {
    "clean": text(),
    "semicolons": text(";", comma),
    "semicolons with points": text(";"),
    "quoted decimal commas": text(",", comma),
    "tabs": text("\t"),
    "bars": text("|"),
    "spaces": text(" ", missing="NA"),
    "spaces with decimal commas": text(" ", comma, "NA"),
    "aligned": text(" ", missing="NA").replace("\n", " \n  ").replace('" ', '"    '),
    "mark": text().encode("utf-8-sig"),
    "utf-16": text("\t", end="\r\n").encode("utf-16"),
    "utf-16 big": ("\ufeff" + text()).encode("utf-16-be"),
    "old mac": text(end="\r"),
    "gzip": gzip.compress(text().encode()),
    "bzip2": bz2.compress(text().encode()),
    "xz": lzma.compress(text().encode()),
    "titles": text(before="Survey, second wave\nMade on,2020-01-02\n\n"),
    "padded titles": text(";", comma, before="Survey;;;\nYear;2020;;\n;;;\n"),
    "sep line": text(";", before="sep=;\n"),
    "empty rows": text().replace("\n", "\n\n,,,\n  \n", 5) + "\n\n",
    "padded": text(";").replace(";", " ; "),
    "padded quotes": text(";", quoting=csv.QUOTE_ALL).replace(";", " ; "),
    "trailing separators": text(end=",\n"),
    "minus": text(cell=lambda value: str(value).replace("-", "−")),
    "write.csv": with_row_names(text(missing="NA"), '"",', ","),
    "write.table": with_row_names(text(" ", missing="NA"), "", " "),
    **{f"missing {word}": text(missing=word) for word in ("NA", "n/a", "#N/A", "NaN", "NULL", ".", " ")},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_reads_as_the_clean_file(write, variant):
    table = read_file(write(VARIANTS[variant]))
    assert table.to_polars().to_dict(as_series=False) == CLEAN
    assert bh.lm("y ~ .", table).coef == pytest.approx(dict(bh.lm("y ~ .", CLEAN).coef))


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["1"] * 500 + ["1.5"], {}, [1] * 500 + [1.5]),
        (["1,234", "12"], {"decimal": ","}, [1.234, 12]),
        (["1,234", "12"], {"decimal": "."}, [1234, 12]),
        (["1,234", "1,5"], {}, [1.234, 1.5]),
        (["1,234", "1,234.5", "12,34,567"], {}, [1234, 1234.5, 1234567]),
        (["1.234", "1.234,5", "1\u00a0000"], {}, [1234, 1234.5, 1000]),
        (["9007199254740993", "1"], {}, [9007199254740993, 1]),
        (["1", "-99", "-99.0", "gone", "NA"], {"missing": [-99, "gone"]}, [1, None, None, None, None]),
        (["007", "7", "NA"], {"factors": "v"}, ["007", "7", None]),
        (["F", "F"], {}, ["F", "F"]),
        (["True", "FALSE", ""], {}, [True, False, None]),
        (["None", "Mild", "NA", "-"], {}, ["None", "Mild", None, "-"]),
        (["NA", "EU"], {"keep_na": True}, ["NA", "EU"]),
        (["a", "A"], {"case": "merge"}, ["a", "a"]),
        (["a", "A"], {"case": "keep"}, ["a", "A"]),
        (["5 mg", "10 mg", "5'11\""], {}, ["5 mg", "10 mg", "5'11\""]),
    ],
)
def test_values(write, values, options, expected):
    table = one_column(write, values, **options)
    table.column("v")
    assert cells(table, "v") == expected


@pytest.mark.parametrize(
    ("values", "order", "expected"),
    [
        (["2020-02-03", "2020/2/4", "NA"], None, ["2020-02-03", "2020-02-04", "NaT"]),
        (["03/02/2020", "13/02/2020"], None, ["2020-02-03", "2020-02-13"]),
        (["02/03/2020", "02/13/2020"], None, ["2020-02-03", "2020-02-13"]),
        (["03.02.2020"], "dmy", ["2020-02-03"]),
        (["03/02/20"], "mdy", ["2020-03-02"]),
        (["3 Feb 2020", "March 4, 2020", "05-SEP-99"], None, ["2020-02-03", "2020-03-04", "1999-09-05"]),
        (
            ["2020-02-03 12:30 AM", "2020-02-03T18:00:01.5"],
            None,
            ["2020-02-03T00:30", "2020-02-03T18:00:01.5"],
        ),
        (["2020-02-03T06:00+05:30", "2020-02-03T06:00Z"], None, ["2020-02-03T00:30", "2020-02-03T06:00"]),
    ],
)
def test_dates_are_days(write, values, order, expected):
    table = one_column(write, values, dates=order)
    days = (np.array(expected, "datetime64[us]") - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    np.testing.assert_array_equal(table.column("v"), days)
    assert table.clock("v")
    assert not table.clock("k")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["12", "1,234"], r"line 3, column 'v': '1,234' may be 1.234 or 1234.*decimal="),
        (["1.234", "2.345", "1,5"], r"line 2, column 'v': '1.234' may be"),
        (["1.5", "1,5"], r"line 3, column 'v': '1,5' is not a number with the decimal mark"),
        (["01/02/2020", "03/04/2020"], r"line 2, column 'v'.*dates=\"dmy\".*dates=\"mdy\""),
        (["13/02/2020", "14/02/2020", "02/13/2020"], r"line 4, column 'v'.*not a date"),
        (["2020-02-30"], r"line 2, column 'v'.*not a date"),
        (["1", "2", "<5", "3"], r"line 4, column 'v': '<5'.*bare numbers.*factors=\[\"v\"\]"),
        (["a", "b", "A"], r"line 4, column 'v': 'A' differs from 'a'.*case="),
        (["a", "#REF!"], r"line 3, column 'v': '#REF!' is a spreadsheet's error"),
        ([f"{at} kg" for at in range(30)], r"line 2, column 'v'.*unit or a sign"),
    ],
)
def test_a_doubt_is_raised_only_when_its_column_is_used(write, values, message):
    table = one_column(write, values)
    table.column("k")
    assert cells(table, "v") == values
    with pytest.raises(DataError, match=r"data\.csv, " + message):
        table.column("v")


def test_a_point_among_semicolons_may_group_thousands(write):
    with pytest.raises(DataError, match=r"may be 1\.234 or 1234"):
        one_column(write, ["1.234", "12"], ";").column("v")
    assert cells(read_file(write("a;v\n0,5;1,234\n1;2\n")), "v") == [1.234, 2]


@pytest.mark.parametrize(
    ("content", "expected"),
    [("x\n1,5\n2,5\n", [1.5, 2.5]), ("x\nNew York\nSan Jose\n", ["New York", "San Jose"]), ("x\n3\n", [3])],
)
def test_one_column_is_not_split(write, content, expected):
    assert read_file(write(content)).to_polars().to_dict(as_series=False) == {"x": expected}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\n", "no rows of data"),
        ("1,2\n3,4\n", "no header.*skip=0"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "line 4 has 2 cells.*cut short.*skip_last=1"),
        ("a,b\n" + "1,2\n" * 200 + "3\n" + "1,2\n" * 20, "line 202 has 1 cell,"),
        ("a,b\n1,2\n1,2,3\n4,5\n", "line 3 has 3 cells"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 cells"),
        ('a,b\n1,x\n2,"cut', "line 3 has a quotation mark"),
        ("g,x\na,1\nb,2\nTotal,3\n", "line 4 looks like a row of totals.*skip_last=1.*keep_totals=True"),
        ("x,y\n1,2\n3,4\n5,6\n9,12\n", "line 5 looks like a row of totals"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "cannot be read as text"),
        (b"PK\3\4 broken", "as a workbook"),
        (b"PAR1\x15 broken", "as Parquet"),
        (gzip.compress(b"a,b\n1,2\n")[:-6], "cannot be read"),
        ('[{"a": 1, "b": 2}]', "JSON"),
    ],
)
def test_faulty_files(write, content, message):
    with pytest.raises(DataError, match=rf"data\.csv.*{message}"):
        read_file(write(content))


def test_faulty_paths(write, tmp_path):
    write("a\n1\n")
    for path, message in [
        (tmp_path / "date.csv", "mean 'data.csv'"),
        (tmp_path, "folder"),
        ("s3://b/a.csv", "URL"),
    ]:
        with pytest.raises(DataError, match=message):
            read_file(path)


def test_options_settle_the_layout(write):
    path = write("a:b\n\nx:x\nŁódź:1\nb:2\nTotal:3\nThe end\n\n".encode("cp1250"))
    given = {"skip": 1, "separator": ":", "encoding": "cp1250"}
    table = read_file(path, ReadOptions(**given, skip_last=1, keep_totals=True))
    with pytest.raises(DataError, match=r"columns 1, 2 .*line 3.*rename_duplicates=True"):
        table.column("x")
    table = read_file(path, ReadOptions(**given, skip_last=2, rename_duplicates=True))
    assert table.to_polars().to_dict(as_series=False) == {"x_1": ["Łódź", "b"], "x_2": [1, 2]}


@pytest.mark.parametrize(
    "given",
    [
        {"skip": -1},
        {"decimal": ";"},
        {"separator": "ab"},
        {"encoding": "hex"},
        {"factors": [1]},
        {"sheet": 1},
    ],
)
def test_bad_options(write, given):
    with pytest.raises(BetahatError, match=next(iter(given))):
        read_file(write("a\n1\n"), ReadOptions(**given))


def test_options_are_spelled_for_the_caller():
    assert option("decimal", ",") == 'bh.read(path, decimal=",")'
    with as_flags():
        assert option("decimal", ",") == "--decimal ,"
        assert option("factors", ["a b", "c"]) == "--factor 'a b' --factor c"
        assert option("missing", ["-9"]) == "--missing=-9"
        assert option("keep_totals", True) == "--keep-totals"


def test_a_table_is_a_snapshot_that_keeps_cells_and_lines(write):
    path = write('Title\n,code,note,x\nr1,007,"two\nlines",1.50\n\nr2,12,T,2\n')
    table = read_file(path)
    path.write_text("gone")
    table = pickle.loads(pickle.dumps(table))
    assert table.names == ("code", "note", "x")
    assert table.as_written().rows() == [("r1", "007", "two\nlines", "1.50"), ("r2", "12", "T", "2")]
    assert [table.line(0), table.line(1)] == [3, 6]
    assert table.column("code").tolist() == [7, 12]
    assert table.expecting({"code": Known("factor")}).column("code").levels == ("007", "12")
    with pytest.raises(DataError, match="the model expects"):
        table.expecting({"note": Known("number")}).column("note")


def test_declared_factors_sort_as_numbers_and_are_not_questioned(write):
    codes = [str(code) for code in range(25)]
    assert one_column(write, codes, factors=["v"]).column("v").levels == tuple(codes)
    assert len(bh.lm("k ~ v", one_column(write, [*codes, "x"] * 2, factors=["v"])).coef) == 26


def test_workbooks(tmp_path):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        sheet = book.add_worksheet("Data")
        sheet.write("B1", "A title")
        days = [datetime.date(2020, 1, 1 + at % 9) for at in range(30)]
        for at, (name, values) in enumerate({**CLEAN, "day": days, "bad": [1.234] * 30}.items(), 1):
            sheet.write_column(2, at, [name, *values])
        sheet.write_formula("G5", "=1/0", None, "#DIV/0!")
        book.add_worksheet("Notes").write("A1", "Read me")
    with pytest.raises(DataError, match=r"several sheets: 'Data', 'Notes'.*sheet="):
        read_file(path)
    with pytest.raises(DataError, match="no sheet 'data'"):
        read_file(path, ReadOptions(sheet="data"))
    for options in ReadOptions(sheet="Data"), ReadOptions(sheet=1, decimal=",", missing="#DIV/0!"):
        table = read_file(path, options)
        assert table.to_polars().drop("bad").to_dict(as_series=False) == {**CLEAN, "day": days}
    assert cells(table, "bad")[:2] == [1.234, None]
    with pytest.raises(DataError, match="row 5, column 'bad': '#DIV/0!'"):
        read_file(path, ReadOptions(sheet="1")).column("bad")


def test_parquet_keeps_its_types(tmp_path):
    frame = pl.DataFrame({"code": ["007", "NA"], "x": [1.0, 2.5], "text": ["1", "2"], "list": [[1], [2]]})
    frame.write_parquet(tmp_path / "data")
    table = read_file(tmp_path / "data")
    assert table.to_polars().equals(frame)
    table = table.expecting({"x": Known("factor"), "text": Known("number")})
    assert table.column("x").levels == ("1", "2.5")
    assert table.column("text").tolist() == [1, 2]


def test_libraries_are_loaded_only_when_needed(write):
    code = (
        "import sys\nfrom betahat import read\n"
        "assert 'polars' not in sys.modules\n"
        "read(sys.argv[1]).to_polars()\n"
        "assert not {'pandas', 'pyarrow', 'python_calamine'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, write("a,b,c\n1,x,2020-01-02\n")], check=True)


def test_a_merged_cell_fills_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["g", "x"])
        sheet.merge_range("A2:A4", "a")
        sheet.write_column(1, 1, [5, 3, 4])
    assert cells(read_file(tmp_path / "book.xlsx"), "g") == ["a", "a", "a"]


def test_a_table_shows_its_columns_and_their_faults(write):
    table = read_file(write("n,g,on,day,none,odd\n1.5,a,TRUE,2024-01-31,,1\n2,,FALSE,,,2\n3,c,,,,x\n"))
    assert list(table.types.values()) == ["number", "text", "logical", "date", "missing", "unusable"]
    lines = [" ".join(line.split()) for line in repr(table).splitlines()]
    assert lines[0].endswith(": 3 rows")
    assert lines[3:7] == [
        "n number 1.5, 2, 3",
        "g text a, NA, c",
        "on logical TRUE, FALSE, NA",
        "day date 2024-01-31, NA, NA",
    ]
    assert "line 4, column 'odd': 'x' is not a number" in lines[-1]
