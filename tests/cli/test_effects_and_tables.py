import json
from pathlib import Path

import polars as pl
import pytest

import betahat as bh

MODEL = ("titanic.csv", "survived ~ passengerClass * sex + age", "--family", "binomial")
LINEAR = ("states.csv", "Life.Exp ~ Murder + Frost")


def test_effects_are_those_of_the_library(run):
    fit = bh.glm(MODEL[1], MODEL[0], "binomial")
    flags = ["--by", "sex", "--at", "age=20,40", "--level", "0.9", "--json"]
    options = {"by": "sex", "at": {"age": [20, 40]}, "level": 0.9}
    found = json.loads(run("effects", *MODEL, *flags).out)
    assert found == {"slopes": bh.slopes(fit, **options).to_dicts()}
    run("effects", *MODEL, *flags, "--means", "passengerClass", "--compare", "pairwise", "--table", "c.csv")
    expected = bh.emmeans(fit, "passengerClass", **options).contrast()
    assert pl.read_csv("c.csv").drop("df").equals(expected.drop("df"))


def test_levels_in_at_stay_as_typed(run):
    Path("d.csv").write_text('g,y\n007,1\n007,3\n"a,b",5\n"a,b",7\nc,1\n')
    out = run("effects", "d.csv", "y ~ g", "--means", "g", "--at", 'g=007,"a,b"', "--json").out
    assert {row["g"]: row["estimate"] for row in json.loads(out)["means"]} == pytest.approx(
        {"007": 2, "a,b": 6}
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("fit", *MODEL, "--exponentiate", "--table"), "(base)"),
        (("anova", *LINEAR, "--table"), "Type 1 F tests"),
        (("anova", "states.csv", "Life.Exp ~ 1", LINEAR[1], "--table"), "Murder + Frost"),
        (("select", *LINEAR, "--table"), "Std. Error"),
        (("select", *LINEAR, "--method", "subsets", "--path-table"), "bic"),
        (("select", *LINEAR, "--method", "lasso", "--table"), "lam_1se"),
        (("effects", *LINEAR, "--table"), "dY/dX"),
    ],
)
def test_each_command_writes_its_table(run, arguments, expected):
    run(*arguments, "t.md")
    assert expected in Path("t.md").read_text()


def test_predictions_as_a_formatted_table(run):
    Path("d.csv").write_text("x,y,note\n1,2,a_b\n2,4,\n3,6.6,\n")
    run("fit", "d.csv", "y ~ x", "--save", "m.json")
    run("predict", "m.json", "d.csv", "-o", "p.tex")
    assert r"a\_b & $1.90000$" in Path("p.tex").read_text()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("fit", *LINEAR, "--table", "t.pdf"), 2, "must end in"),
        (("fit", *LINEAR, "--table", "states.csv"), 1, "would write over"),
        (("fit", *LINEAR, "--exponentiate"), 2, "without --table"),
        (("fit", *LINEAR, "--model", "nnet", "--table", "t.md"), 2, "no coefficients"),
        (("effects", *LINEAR, "--compare", "control"), 2, "without --means"),
        (("effects", *LINEAR, "--at", "Murder=1,Frost=2"), 2, "its own --at"),
        (("effects", *LINEAR, "--at", "Murdr=1"), 1, "no predictor named"),
    ],
)
def test_refusals(run, arguments, status, message):
    assert message in run(*arguments, status=status).err
