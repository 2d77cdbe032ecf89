import datetime
import io
import os
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from python_calamine import CalamineWorkbook

import betahat as bh

STATES, TITANIC = bh.datasets.load("states"), bh.datasets.load("titanic")


@pytest.fixture(autouse=True)
def line(folder):
    """A model whose prediction is x + 0.5, to within rounding."""
    bh.lm("y ~ x", {"x": [0, 0, 1, 1], "y": [0, 1, 1, 2]}).save("line.json")


def table(text, **options):
    return pl.read_csv(io.StringIO(text), null_values=["NA"], infer_schema_length=None, **options)


@pytest.mark.parametrize("flag", ["--stream", "--no-stream"])
def test_rows_and_order_are_kept(run, flag):
    fit = bh.glm("survived ~ sex + ns(age, 3)", TITANIC, "binomial")
    fit.save("m.json")
    printed = run("predict", "m.json", "titanic.csv", "--interval=confidence", "--level=0.9", flag).out
    expected = fit.interval(TITANIC, level=0.9).drop("std_error")
    assert table(printed).columns == [*TITANIC.columns, "fit", "lower", "upper"]
    assert table(printed).select(TITANIC.columns).equals(TITANIC)
    np.testing.assert_allclose(table(printed).select(expected.columns), expected, rtol=1e-12)


def test_cells_stay_as_written_and_new_ones_follow_them(run):
    Path("d.csv").write_text("Prices\n\n;id;x;fit\na;007;1,50;n/a\nb;008;;?\n", encoding="utf-16")
    header, first, second = run("predict", "line.json", "d.csv").out.splitlines()
    assert (header, second) == ('"";id;x;fit;.fit', "b;008;;?;")
    assert first.startswith("a;007;1,50;n/a;")
    assert float(first.split(";")[-1].replace(",", ".")) == pytest.approx(2)


HOSTILE = ["=1+1", "+SUM(A1)", "-2+3", "@A1", " =1", "\t1", "{=1}", "http://a"]


def test_text_cannot_become_a_formula(run):
    harmless = ["-1.5", "-", "-1e-3", "+5%", "a=b"]
    pl.DataFrame({"=x": HOSTILE + harmless, "x": -1}).write_parquet("d.parquet")
    found = table(run("predict", "line.json", "d.parquet").out)
    assert found["'=x"].to_list() == [f"'{cell}" for cell in HOSTILE[:6]] + HOSTILE[6:] + harmless
    run("predict", "line.json", "d.parquet", "-o", "out.xlsx")
    with zipfile.ZipFile("out.xlsx") as book:
        sheet = book.read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet
    assert b"hyperlink" not in sheet
    rows = CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert [row[0] for row in rows] == ["=x", *HOSTILE, *harmless]


@pytest.mark.parametrize("flag", ["--stream", "--no-stream"])
@pytest.mark.parametrize("name", ["out.parquet", "out.xlsx"])
def test_typed_files_keep_codes_and_dates(run, name, flag):
    Path("d.csv").write_text("zip,card,day,x\n01234,12345678901234567,2024-02-01,1\n99999,1,2024-03-01,NA\n")
    run("predict", "line.json", "d.csv", "--output", name, flag)
    if name == "out.xlsx":
        rows = CalamineWorkbook.from_path(name).get_sheet_by_index(0, load_merged_cells=False).to_python()[1:]
    else:
        rows = pl.read_parquet(name).rows()
    assert list(rows[0]) == ["01234", "12345678901234567", datetime.date(2024, 2, 1), 1, pytest.approx(1.5)]
    assert rows[1][-1] in ("", None)


@pytest.mark.parametrize("flag", ["--stream", "--no-stream"])
@pytest.mark.parametrize("name", ["out.parquet", "out.tsv"])
def test_several_files_make_one_table(run, folder, name, flag):
    (folder / "parts").mkdir()
    Path("parts/1.csv").write_text("x,note\n1,\n2,\n")
    pl.DataFrame({"note": ["late"], "x": [2.5]}).write_parquet("parts/2.parquet")
    run("predict", "line.json", "parts", "-o", name, flag)
    found = bh.read(name).to_polars()
    assert found.drop("fit").rows() == [(1, None), (2, None), (2.5, "late")]
    np.testing.assert_allclose(found["fit"], [1.5, 2.5, 3])


def test_a_late_fault_leaves_the_old_output(run, folder):
    (folder / "parts").mkdir()
    Path("parts/1.csv").write_text("x,a\n1,1\n")
    Path("parts/2.csv").write_text("x,b\n1,1\n")
    Path("out.csv").write_text("old")
    assert "2.csv" in run("predict", "line.json", "parts", "-o", "out.csv", status=1).err
    assert Path("out.csv").read_text() == "old"


@pytest.mark.parametrize("output", ["d.csv", "./d.csv", "soft.csv", "hard.csv", "m"])
def test_inputs_are_never_overwritten(run, output):
    Path("d.csv").write_text("x\n1\n")
    os.symlink("d.csv", "soft.csv")
    os.link("d.csv", "hard.csv")
    os.rename("line.json", "m")
    assert "would write over" in run("predict", "m", "d.csv", "-o", output, status=1).err
    assert Path("d.csv").read_text() == "x\n1\n"


def test_codes_that_were_a_factor_need_no_flag(run):
    Path("d.csv").write_text("y,g\n1,01\n3,01\n4,2\n6,2\n")
    run("fit", "d.csv", "y ~ g", "--factor", "g", "--save", "m.json")
    assert table(run("predict", "m.json", "d.csv").out)["fit"].to_list() == pytest.approx([2, 2, 5, 5])


@pytest.mark.parametrize("flags", [[], ["--interval", "prediction"]])
def test_back_transform(run, flags):
    fit = bh.lm("log(Income) ~ HS.Grad", STATES)
    fit.save("m.json")
    found = table(run("predict", "m.json", "states.csv", "--back-transform", *flags).out)
    np.testing.assert_allclose(found["fit"], np.exp(fit.fitted))


def test_a_lasso(run):
    search = bh.cv_glmnet("Life.Exp ~ .", STATES, seed=0)
    search.save("m.json")
    for flags, lam in (([], search.lam_1se), (["--lam", "min"], search.lam_min)):
        found = table(run("predict", "m.json", "states.csv", *flags).out)
        np.testing.assert_allclose(found["fit"], search.predict(STATES, lam))
    assert "no intervals" in run("predict", "m.json", "states.csv", "--interval=confidence", status=1).err


def test_a_lacking_column_is_named(run):
    assert "'x'" in run("predict", "line.json", "states.csv", status=1).err


DATED = "y,day\n1,2024-01-01\n2,2024-01-02\n4,2024-01-03\n"


@pytest.mark.parametrize("flag", ["--stream", "--no-stream"])
def test_dates_and_numbers_do_not_stand_for_each_other(run, flag):
    Path("d.csv").write_text(DATED)
    Path("serial.csv").write_text("day,x\n45292,2024-01-01\n")
    run("fit", "d.csv", "y ~ day", "--save", "m.json", flag)
    assert "'45292' is not a date" in run("predict", "m.json", "serial.csv", flag, status=1).err
    assert "'2024-01-01' is not a number" in run("predict", "line.json", "serial.csv", flag, status=1).err
    assert table(run("predict", "m.json", "d.csv", flag).out)["fit"][1] == pytest.approx(7 / 3)


@pytest.mark.parametrize("flag", ["--stream", "--no-stream"])
def test_a_model_remembers_what_was_missing_and_its_spellings(run, flag):
    Path("d.csv").write_text("y,x,g\n1,1,EU\n3,2,eu\n2,3,NA\n5,5,NA\n4,4,EU\n9,-99,EU\n")
    run("fit", "d.csv", "y ~ x + g", "--missing=-99", "--keep-na", "--case=merge", "--save", "m.json", flag)
    Path("new.csv").write_text("x,g\n1,eu\n1,EU\n1,NA\n-99,EU\n")
    found = table(run("predict", "m.json", "new.csv", "--case=merge", flag).out)["fit"]
    expected = bh.load("m.json").predict({"x": [1, 1, 1, np.nan], "g": ["EU", "EU", "NA", "EU"]})
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("name", ["out.parquet", "out.xlsx"])
def test_typed_files_alter_no_cell(run, name):
    columns = {"born": ["13/01/75", "14/01/99"], "land": ["NA", "US"], "version": ["1.10", "1.1"]}
    columns |= {"code": ["12E3", "5"], "at": ["2024-01-01T00:30:00+02:00"] * 2}
    pl.DataFrame(columns | {"x": [1, 2], "old": ["1850-06-01", "1950-06-01"]}).write_csv("d.csv")
    run("predict", "line.json", "d.csv", "-o", name)
    written = bh.read(name).as_written()
    assert written[list(columns)].to_dict(as_series=False) == columns
    assert str(written["old"][0]) == "1850-06-01"


def test_parts_that_differ_in_type_become_text(run, folder):
    (folder / "parts").mkdir()
    Path("parts/1.csv").write_text("x,a,b\n1,2024-01-01,\n")
    Path("parts/2.csv").write_text("x,a,b\n1,5,7\n")
    run("predict", "line.json", "parts", "-o", "out.parquet")
    assert pl.read_parquet("out.parquet")["a", "b"].rows() == [("2024-01-01", None), ("5", 7)]


def test_infinities_and_amounts_are_exported_as_values(run, folder):
    (folder / "new.csv").write_text("Murder,z,paid\n1,Inf,-$5.00\n2,-Inf,$3.00\n4,1.5,$1.00\n")
    run("fit", "states.csv", "Life.Exp ~ Murder", "--save", "m.json")
    assert "\n1,Inf,-$5.00," in run("predict", "m.json", "new.csv").out
    run("predict", "m.json", "new.csv", "--output", "out.xlsx")
    with zipfile.ZipFile("out.xlsx") as book:
        assert b"<f>" not in book.read("xl/worksheets/sheet1.xml")
    assert bh.read("out.xlsx").to_polars()["z"].to_list() == [float("inf"), float("-inf"), 1.5]


def test_text_that_looks_like_a_sheets_markup_stays_text(run, folder):
    """xlsxwriter before 3.3.5 writes such text unescaped."""
    (folder / "new.csv").write_text("Murder,note\n1,<r><t>a</t></r>\n2,b\n")
    run("fit", "states.csv", "Life.Exp ~ Murder", "--save", "m.json")
    run("predict", "m.json", "new.csv", "--output", "out.xlsx")
    assert bh.read("out.xlsx").to_polars()["note"].to_list() == ["<r><t>a</t></r>", "b"]
