import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.cli.model_flags import values_by_name
from betahat.models.registry import FITS

STATES, TITANIC = bh.datasets.load("states"), bh.datasets.load("titanic")
CURVE = "Life.Exp ~ a + b * exp(-Murder / 10)"


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("formula", "flags", "fitter", "options"),
    [
        ("Life.Exp ~ ns(Murder, 3)", "", bh.lm, {}),
        ("Life.Exp ~ Murder", "--weights 1/Area --vcov HC3", bh.lm, {"weights": "1/Area", "vcov": "HC3"}),
        ("Life.Exp ~ Murder", "--family gaussian --cluster Frost", bh.lm, {"cluster": "Frost"}),
        ("Frost ~ Murder", "--family quasipoisson", bh.glm, {"family": "quasipoisson"}),
        ("Income ~ Murder", "--link log", bh.glm, {"link": "log"}),
        (CURVE, "--model nls --start a=60 --start b=5", bh.nls, {"start": {"a": 60, "b": 5}}),
        ("Life.Exp ~ Murder", "--model nnet --hidden 3,2", bh.nnet, {"hidden": (3, 2), "seed": 0}),
        ("Life.Exp ~ Murder", "--model ksmooth --bandwidth 4", bh.ksmooth, {"bandwidth": 4}),
        ("Life.Exp ~ Murder", "--model ksmooth --bandwidth GCV", bh.ksmooth, {"bandwidth": "gcv"}),
        ("Frost ~ Murder", "--link log --start 5,0", bh.glm, {"link": "log", "start": [5, 0]}),
        (
            CURVE,
            "--model nls --start a=60,b=1 --bounds b=0:,a=:100",
            bh.nls,
            {"start": {"a": 60, "b": 1}, "bounds": {"b": (0, None), "a": (None, 100)}},
        ),
        (
            "Life.Exp ~ Murder",
            "--model nnet --hidden 1 --validation none --decay 0.1",
            bh.nnet,
            {"hidden": 1, "validation": None, "decay": 0.1, "seed": 0},
        ),
        (
            "Life.Exp ~ Murder + Frost",
            "--model penalized --penalty Frost=1 --lam validation --validation states.csv",
            bh.penalized,
            {"penalty": {"Frost": 1}, "lam": "validation", "validation": STATES},
        ),
    ],
)
def test_fit_gives_what_the_library_gives(run, formula, flags, fitter, options):
    fit = fitter(formula, STATES, **options)
    assert run("fit", "states.csv", formula, *flags.split()).out == f"{fit.summary()!r}\n"
    printed = strict(run("fit", "states.csv", formula, *flags.split(), "--json").out)
    assert printed == {
        "coefficients": fit.tidy().to_dicts() if hasattr(fit, "tidy") else [],
        "fit": fit.glance().fill_nan(None).to_dicts()[0],
    }


def test_json_spells_what_is_not_finite_and_warnings_go_elsewhere(run):
    Path("d.csv").write_text("y,x,copy\n0,1,1\n0,2,2\n1,3,3\n1,4,4\n")
    outcome = run("fit", "d.csv", "y ~ x + copy", "--family", "binomial", "--json")
    assert [row["estimate"] for row in strict(outcome.out)["coefficients"]] == ["-inf", "inf", None]
    assert outcome.err.startswith("betahat: warning:")


def test_a_new_kind_needs_only_its_entry_in_the_registry(run, monkeypatch):
    seen = {}

    def novel(formula, data, *, tau: float = 0.5, reml: bool = True, method: str = "a"):
        """A new kind.

        Args:
            tau: The quantile.
        """
        seen.update(tau=tau, reml=reml, method=method)
        return bh.lm(formula, data)

    monkeypatch.setitem(FITS, "novel", SimpleNamespace(function=novel))
    run("fit", "--tau", "0.9", "states.csv", "Frost ~ 1", "--model=novel", "--no-reml", "--method", "1")
    assert seen == {"tau": 0.9, "reml": False, "method": "1"}
    assert "--tau VALUE The quantile. Default: 0.5." in help_of(run, "--model=novel")
    assert "novel] " in help_of(run)


def help_of(run, *flags):
    return " ".join(run("fit", *flags, "--help").out.split())


def test_the_help_says_each_thing_once(run):
    general = help_of(run)
    assert "--lag VALUE [lm, glm, " in general
    assert general.count("the most rows apart") == general.count("Newey and West") == 1
    assert "[nls] A first guess for each parameter" in general
    assert "the most rows apart" in help_of(run, "--model", "penalized")
    assert not any("As in" in help_of(run, "--model", kind) for kind in FITS)


def test_a_name_may_hold_commas_and_equals_signs():
    typed = ["ns(x, df=3)=1,b=2", "age, in years=sum"]
    assert values_by_name("penalty", typed) == {"ns(x, df=3)": 1, "b": 2, "age, in years": "sum"}


def test_factor_and_contrasts(run):
    Path("d.csv").write_text("y,g\n1,1\n3,1\n4,2\n6,2\n10,10\n12,10\n")
    printed = run("fit", "--factor", "g", "d.csv", "--json", "y ~ g", "--contrasts", "g=sum").out
    assert [row["estimate"] for row in strict(printed)["coefficients"]] == pytest.approx([6, -4, -1])


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_anova_of_terms(run, kind):
    formula = "survived ~ sex * passengerClass"
    printed = run("anova", "titanic.csv", formula, "--family=binomial", f"--type={kind}", "--json").out
    expected = bh.anova(bh.glm(formula, TITANIC, "binomial"), type=kind)
    assert strict(printed)["tests"] == expected.fill_nan(None).to_dicts()


def test_anova_of_models(run):
    printed = run("anova", "states.csv", "Life.Exp ~ Murder", "Life.Exp ~ .").out
    assert "42  23.2971   6  11.1642    3.35446  0.00861" in printed


@pytest.mark.parametrize(
    ("flags", "terms"),
    [
        ("", "Population Murder HS.Grad Frost"),
        ("--direction forward", "Population Murder HS.Grad Frost"),
        ("--direction both --criterion 20", "Murder"),
        ("--method eliminate", "Murder HS.Grad Frost"),
        ("--method eliminate --criterion 0.1", "Population Murder HS.Grad Frost"),
        ("--method subsets --criterion BIC --max-size 2", "Murder HS.Grad"),
    ],
)
def test_select_saves_the_chosen_model(run, flags, terms):
    printed = strict(run("select", "states.csv", "Life.Exp ~ .", *flags.split(), "--json", "--save", "m").out)
    assert set(bh.load("m").terms) == set(terms.split())
    assert printed["formula"] == bh.load("m").formula
    assert printed["path"]


@pytest.mark.parametrize("flag", ["--stream", "--no-stream"])
def test_a_forward_search_keeps_to_the_largest_models_rows(run, flag):
    printed = run(
        *("select", "titanic.csv", "survived ~ .", "--family=binomial", "--direction=forward"),
        *("--criterion=1000", "--json", flag),
    ).out
    assert strict(printed)["fit"]["nobs"] == TITANIC["age"].count()


def test_lasso(run):
    printed = strict(run("select", "states.csv", "Life.Exp ~ .", "--method=lasso", "--json").out)
    search = bh.cv_glmnet("Life.Exp ~ .", STATES, seed=0)
    assert [row["lam_1se"] for row in printed["coefficients"]] == list(search.coef().values())
    assert "Zero at both" in run("select", "states.csv", "Life.Exp ~ .", "--method=lasso").out


@pytest.mark.parametrize("command", ["fit", "select", "select --method subsets", "select --method lasso"])
def test_report(run, command):
    run(*command.split(), "states.csv", "Life.Exp ~ Murder + Frost", "--report", "page.html")
    assert "Murder" in Path("page.html").read_text(encoding="utf-8")


def test_a_folder_is_streamed(run, folder):
    (folder / "parts").mkdir()
    for number, part in enumerate(STATES.iter_slices(20)):
        part.write_parquet(f"parts/{number}.parquet")
    printed = strict(run("fit", "parts", "Life.Exp ~ ns(Murder, 3)", "--json").out)
    found = pl.DataFrame(printed["coefficients"])["estimate"]
    np.testing.assert_allclose(found, bh.lm("Life.Exp ~ ns(Murder, 3)", STATES).coef, rtol=1e-9)
    assert "--no-stream" in run("fit", "parts", "Life.Exp ~ Murder", "--model=ksmooth", status=1).err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("fit state.csv y~x", 1, "Did you mean 'states.csv'"),
        ("fit states.csv Life.Exp~murder", 1, "Did you mean 'Murder'"),
        ("fit states.csv Life.Exp~log(Frost)", 1, "log(Frost)"),
        ("fit states.csv Life.Exp~Murder --factor Nope", 1, "--factor"),
        ("fit states.csv Life.Exp~Murder --save states.csv", 1, "would write over"),
        ("fit states.csv Life.Exp~Murder --save a --report ./a", 1, "would write over"),
        ("fit *.csv Life.Exp~Murder --report titanic.csv", 1, "would write over"),
        ("fit states.csv Life.Exp~Murder --save no/m.json", 1, "no folder"),
        ("anova states.csv Life.Exp~Murder Life.Exp~Frost", 1, "nested"),
        ("predict states.csv states.csv", 1, "not a saved model"),
        ("", 2, "commands:"),
        ("regress", 2, "invalid choice"),
        ("fit states.csv", 2, "FORMULA"),
        ("fit states.csv y ~ x", 2, "in quotes"),
        ("fit states.csv titanic.csv", 2, "where a formula should be"),
        ("fit states.csv y~x --hidden 3", 2, "--hidden does not apply to the model lm"),
        ("fit states.csv y~x --model penalized --lam 1", 2, "needs --penalty"),
        ("fit states.csv y~x --model nnet --decay much", 2, "--decay takes a number"),
        ("fit states.csv y~x --model nnet --validation titanic.csv --save titanic.csv", 1, "write over"),
        ("fit states.csv y~x --model lm --family poisson", 2, "--family does not apply"),
        ("fit states.csv y~x --family poison", 2, "--family"),
        ("fit states.csv y~x --skip=-1", 2, "--skip"),
        ("fit states.csv y~x --model nls --start a", 2, "NAME=VALUE"),
        ("anova states.csv y~x y~z --type 2", 2, "--type does not apply"),
        ("select states.csv y~x --method lasso --criterion aic", 2, "--criterion does not apply"),
        ("select states.csv y~x --criterion cp", 2, "aic, bic or a number"),
        ("select states.csv y~x --method eliminate --criterion 0", 2, "level of the tests"),
        ("select states.csv y~x --method subsets --family poisson", 2, "linear models only"),
        ("predict m.json states.csv --level 0.9", 2, "without --interval"),
        ("predict m.json states.csv --output a.pdf", 2, ".parquet"),
    ],
)
def test_faults(run, folder, arguments, status, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    outcome = run(*arguments.split(), status=status)
    assert message in outcome.err
    assert not outcome.out
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_doubt_names_a_flag_that_settles_it(run):
    Path("d.csv").write_text('y,x\n1,"1,200"\n2,"2,200"\n4,"3,200"\n')
    assert "--decimal ." in run("fit", "d.csv", "y ~ x", status=1).err
    printed = strict(run("fit", "d.csv", "y ~ x", "--decimal", ".", "--json").out)
    assert printed["coefficients"][1]["estimate"] == pytest.approx(0.0015)


@pytest.mark.parametrize("command", ["fit", "anova", "select", "select --method lasso"])
def test_names_cannot_command_the_terminal(run, command):
    STATES.select("Life.Exp", "Frost", pl.col("Murder").alias("a\x1b[2Jb")).write_csv("d.csv")
    assert "a\\x1b[2Jb" in run(*command.split(), "d.csv", "Life.Exp ~ .").out
    assert "\x1b" not in run(*command.split(), "d.csv", "Life.Exp ~ a2Jb", status=1).err


@pytest.mark.parametrize(
    "flags",
    [
        "--vcov HC1 --vcov HC3",
        "--family gaussian --family poisson",
        "--stream --no-stream",
        "--contrasts sex=sum --contrasts sex=poly",
        "--model nls --start a=1 --start a=2",
    ],
)
def test_two_values_for_one_flag_are_wrong_usage(run, flags):
    assert "one value" in run("fit", "titanic.csv", "age ~ sex", *flags.split(), status=2).err


def test_flags_that_name_several_things_add_up(run, folder):
    (folder / "a.csv").write_text("y,a,b\nkg,m,s\n1,1,1\n2,2,1\n4,1,2\n6,2,2\n")
    flags = "--factor a --factor b --skip-after-header 1 --json"
    rows = json.loads(run("fit", "a.csv", "y ~ a + b", *flags.split()).out)["coefficients"]
    assert {row["term"]: row["estimate"] for row in rows} == pytest.approx(
        {"(Intercept)": 0.75, "a2": 1.5, "b2": 3.5}
    )
