import csv
import html
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from python_calamine import CalamineWorkbook

import betahat as bh

STATES, TITANIC = bh.datasets.load("states"), bh.datasets.load("titanic")
TEXTS = ["=1+1", "a|b", "<b>x</b>", "<r>&</r>", "[a]_50%", "*x* $y$", "\\input{z}", "{=A1}", "http://a.b"]
COUNTS = {"g": list("aabbcc"), "y": [1, 3, 5, 7, 1, 1]}


def csv_rows(table, folder):
    table.save(folder / "t.csv")
    with open(folder / "t.csv", newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def sheet_rows(table, folder):
    table.save(folder / "t.xlsx")
    return (
        CalamineWorkbook.from_path(folder / "t.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )


def test_fits_side_by_side():
    data = {"x": [0, 0, 1, 1], "y": [1, 3, 21, 23]}
    table = bh.table({"A": bh.lm("y ~ 1", data), "B": bh.lm("y ~ x", data)}, digits=3, figures="nobs")
    assert repr(table).splitlines() == [
        "Term              A       B",
        "-----------------------------",
        "(Intercept)   12.0     2.00",
        "              (5.80)  (1.00)",
        "x                     20.0**",
        "                      (1.41)",
        "-----------------------------",
        "Observations   4       4",
        "-----------------------------",
        "Standard errors are in brackets. *** p < 0.001, ** p < 0.01, * p < 0.05.",
    ]


@pytest.mark.parametrize(
    ("formula", "ratios", "base"),
    [
        ("y ~ g", [2, 1, 3, 0.5], "ga"),
        ("y ~ C(g, contr.treatment, base = 2)", [6, 1, 1 / 3, 1 / 6], "b"),
        ("y ~ 0 + g", [2, 6, 1], None),
    ],
)
def test_a_tariff_has_its_base_level(formula, ratios, base, tmp_path):
    rows = sheet_rows(bh.table(bh.glm(formula, COUNTS, "poisson"), exponentiate=True, figures=[]), tmp_path)
    assert rows[0] == ["Term", "Ratio", "2.5%", "97.5%", "p-value"]
    assert [row[1] for row in rows[1 : len(ratios) + 1]] == pytest.approx(ratios)
    assert [row[0].endswith(base) for row in rows if row[2] == "(base)"] == [True] * bool(base)


@pytest.mark.parametrize("coding", ["sum", "helmert", "poly"])
def test_other_codings_have_no_base(coding):
    assert "base" not in repr(bh.table(bh.lm("y ~ g", COUNTS, contrasts={"g": coding}), base_levels=True))


@pytest.mark.parametrize(
    "make",
    [
        lambda: bh.lm("Life.Exp ~ Murder", STATES.to_pandas(), vcov="HC3"),
        lambda: bh.glm("survived ~ sex", TITANIC.to_arrow(), "binomial", firth=True),
        lambda: bh.penalized("Life.Exp ~ Murder + Frost", STATES, penalty={"Frost": 1}, lam=1.0),
        lambda: bh.gam("Life.Exp ~ s(Murder) + Frost", STATES),
        lambda: bh.multinom("passengerClass ~ sex", TITANIC),
        lambda: bh.polr("ordered(passengerClass) ~ sex", TITANIC),
        lambda: bh.rq("Life.Exp ~ Murder", STATES),
        lambda: bh.nls("Life.Exp ~ a + b * Murder", STATES, start={"a": 60, "b": 1}),
    ],
)
def test_every_kind_gives_the_numbers_of_tidy(make, tmp_path):
    fit = make()
    header, *rows = csv_rows(bh.table(fit, level=0.9), tmp_path)
    tidy = fit.tidy(0.9)
    for label, name in {"Estimate": "estimate", "Std. Error": "std_error", "95%": "conf_high"}.items():
        found = [float(row[header.index(label)] or "nan") for row in rows[: len(tidy)]]
        np.testing.assert_array_equal(found, np.asarray(tidy[name]))
    fit.save(tmp_path / "m.json")
    fresh, loaded = (bh.table([one], exponentiate=True) for one in (fit, bh.load(tmp_path / "m.json")))
    assert csv_rows(fresh, tmp_path) == csv_rows(loaded, tmp_path)


def test_an_aliased_column_differs_from_an_absent_one():
    fits = [bh.lm("Life.Exp ~ Murder + I(2 * Murder)", STATES, vcov="HC1"), bh.lm("Frost ~ Murder", STATES)]
    shown = repr(bh.table(fits))
    assert re.search(r"I\(2 \* Murder\) +NA\n", shown)
    assert re.search(r"Response +Life.Exp +Frost", shown)
    assert "(1): Standard errors: HC1." in shown


@pytest.mark.parametrize("library", [pl.DataFrame, pd.DataFrame, pa.table])
def test_any_frame(library, tmp_path):
    frame = library({"g": ["a", None], "n": [1, 10**17], "x": [1 / 3, np.nan], "df": [np.inf, 2.0]})
    assert sheet_rows(bh.table(frame), tmp_path)[1:] == [["a", 1, 1 / 3, "Inf"], ["", str(10**17), "", 2]]


def test_values_that_label_rows_stay_distinct():
    means = bh.emmeans(bh.lm("Life.Exp ~ Income", STATES), "Income", at={"Income": [4000.2, 4000.4]})
    assert [line.split()[0] for line in repr(bh.table(means)).splitlines()[2:4]] == ["4000.2", "4000.4"]


def test_a_result_brings_its_notes():
    means = bh.emmeans(bh.lm("age ~ sex + passengerClass", TITANIC), "sex")
    assert repr(bh.table(means)).endswith("Averaged equally over passengerClass.")


def test_text_stays_text(tmp_path):
    table = bh.table(pl.DataFrame({"=name": TEXTS}))
    assert [row[0] for row in sheet_rows(table, tmp_path)] == ["=name", *TEXTS]
    assert [row[0] for row in csv_rows(table, tmp_path)] == ["'=name", "'=1+1", *TEXTS[1:]]
    assert list(map(html.unescape, re.findall(r"<td[^>]*>([^<]*)</td>", table.to_html()))) == TEXTS
    for escaped in (r"a\|b", "&lt;b&gt;x", r"\*x\* \$y\$", r"\\input\{z\}"):
        assert escaped in table.to_markdown()
    for escaped in (r"a\textbar{}b", r"{[}a{]}\_50\%", r"{*}x{*} \$y\$", r"\textbackslash{}input\{z\}"):
        assert escaped in table.to_latex()
    assert "\x1b" not in repr(bh.table(pl.DataFrame({"\x1b": ["\x1b"]}), title="\x1b", notes="\x1b"))


def test_a_long_latex_table_can_break():
    assert r"\begin{longtable}" in bh.table(STATES).to_latex()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: bh.table([]), "one or more fits"),
        (lambda fit: bh.table("fit"), "got str"),
        (lambda fit: bh.table(fit, figures="aicc"), "No fit has the figure"),
        (lambda fit: bh.table(fit.tidy(), exponentiate=True), "apply to fits"),
        (lambda fit: bh.table(fit).save("t.docx"), "must end in"),
        (lambda fit: bh.table(pl.DataFrame({"x": np.zeros(1_000_001)})), "cells at most"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call(bh.lm("y ~ g", COUNTS))


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (path := tmp_path / "t.xlsx").write_text("old")
    with pytest.raises(bh.BetahatError, match="characters in a cell"):
        bh.table(pl.DataFrame({"x": ["a" * 40_000]})).save(path)
    assert [one.read_text() for one in tmp_path.iterdir()] == ["old"]
