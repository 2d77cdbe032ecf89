"""What a user may do with these fits, and what they are told when they may not."""

import json

import numpy as np
import pytest
from support import assert_close

import betahat as bh
from betahat.cli.main import main
from betahat.sklearn import FormulaRegressor
from panel import FIRMS

FIT = bh.lm("y ~ x + f | firm + year", FIRMS, cluster="firm")
TWO_STAGE = bh.lm("y ~ x + f | p ~ z1 + z2", FIRMS)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | p + q ~ z1", "2 columns .* by 1 instrument"),
        ("y ~ x | p ~ x", "by 0 instruments"),
        ("y ~ x + p | p ~ z1", "p is instrumented"),
        ("y ~ x | p ~ I(2 * x)", "cannot identify p"),
        ("y ~ x | firm | p ~ state", "cannot identify p"),
        ("y ~ x | p + q ~ z1 + I(2 * z1)", "cannot identify"),
        ("y ~ x + (1 | firm)", "random effect"),
        ("y ~ x | (1 | firm)", "cannot be absorbed"),
        ("y ~ x | firm * year", "cannot be absorbed"),
        ("y ~ x | poly(p, 2)", "several columns"),
        ("y ~ x | firm | year", "a bar too many"),
        ("y ~ x | frim", "frim"),
        ("y ~ x | x^p", "No rows are left"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.lm(formula, FIRMS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bh.glm("count ~ x | firm", FIRMS.lazy(), "poisson"), "a part at a time.*collect"),
        (lambda: bh.glm("count ~ x | p ~ z1", FIRMS, "poisson"), "Only lm takes instruments"),
        (lambda: bh.glm("count ~ x | firm", FIRMS, "negative_binomial"), "give theta"),
        (lambda: bh.rq("y ~ x | firm", FIRMS), "Only lm and glm"),
        (lambda: bh.lm("y ~ x | firm", FIRMS, vcov="HC3"), "needs leverages"),
        (lambda: bh.anova(FIT.update(". ~ x | firm"), FIT), "same absorbed effects"),
        (lambda: bh.anova(FIT.update(". ~ p"), FIT), "among the larger"),
        (lambda: bh.slopes(FIT, "firm"), "firm are absorbed"),
        (lambda: bh.emmeans(FIT, "year"), "year are absorbed"),
        (lambda: bh.emmeans(FIT, "f", by="year"), "year are absorbed"),
        (lambda: bh.emmeans(FIT, "f", at={"year": 2003}), "year are absorbed"),
        (lambda: bh.partial_dependence(FIT, ["x", "firm"]), "firm are absorbed"),
        (lambda: bh.dependence(FIT, "x"), "does not take absorbed"),
        (lambda: bh.step(FIT), "does not take absorbed"),
        (lambda: bh.vif(TWO_STAGE), "or instruments"),
        (FIT.interval, "standard errors of the absorbed"),
        (FIT.instruments, "no instruments"),
        (TWO_STAGE.fixef, "no absorbed effects"),
        (TWO_STAGE.simulate, "cannot be simulated"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call()


@pytest.mark.parametrize("firm", [99, 41])
def test_a_level_that_is_unseen_or_was_left_out(firm):
    new = {"x": [0, 0, 0], "f": ["a"] * 3, "firm": [1, firm, None], "year": [2003] * 3}
    with pytest.raises(bh.DataError, match=f"no effect for firm = '{firm}'"):
        FIT.predict(new)
    assert np.isnan(FIT.predict(new, unseen="missing")).tolist() == [False, True, True]


def test_weak_instruments_are_named():
    with pytest.warns(bh.BetahatWarning, match="instruments of p are weak"):
        assert "are weak" in bh.lm("y ~ x | p ~ z3", FIRMS).summary()


def test_two_stages_have_no_likelihood_and_predict_without_instruments():
    assert np.isnan([TWO_STAGE.loglik, TWO_STAGE.aic]).all()
    assert "AIC" not in repr(bh.table(TWO_STAGE))
    assert_close(TWO_STAGE.predict(FIRMS.select("x", "f", "p")), TWO_STAGE.fitted)
    assert TWO_STAGE.predict_terms(FIRMS.select("x", "f", "p")).columns == ["p", "x", "f"]


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ x", ". ~ . | firm", "y ~ x | firm"),
        ("y ~ x | firm", ". ~ . | . + year", "y ~ x | firm + year"),
        ("y ~ x | firm", ". ~ . | 0", "y ~ x"),
        ("y ~ x | firm | p ~ z1", ". ~ . + q", "y ~ x + q | firm | p ~ z1"),
    ],
)
def test_update(old, change, new):
    assert repr(bh.lm(old, FIRMS).update(change).summary()) == repr(bh.lm(new, FIRMS).summary())


def test_the_success_is_named_also_once_saved(tmp_path):
    bh.glm('ifelse(won == 1, "yes", "no") ~ x | firm', FIRMS, "binomial").save(tmp_path / "model.json")
    assert "= yes" in bh.load(tmp_path / "model.json").summary()


def test_effects_are_drawn_at_the_mean_of_the_absorbed():
    fit = bh.lm("y ~ x | firm^shift", FIRMS)
    x, y = bh.plot.effect(fit, "x", data=None).axes[0].lines[0].get_data()
    rows = fit.augment()
    assert_close(y, rows["y"].mean() + fit.coef["x"] * (x - rows["x"].mean()))
    assert len(bh.plot.effect(FIT, "x", by="year", data=None).axes[0].lines) == 6


def test_the_report_tests_the_instruments(tmp_path):
    bh.report.write(TWO_STAGE, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert f">{TWO_STAGE.instruments()['statistic'][0]:.4g}<" in page


def test_the_command_line(tmp_path, capfd):
    FIRMS.write_csv(path := tmp_path / "firms.csv")
    formula = "y ~ x | firm | p ~ z1 + z2"
    assert main(["fit", str(path), formula, "--cluster", "firm", "--json"]) == 0
    found, fit = json.loads(capfd.readouterr().out), bh.lm(formula, FIRMS, cluster="firm")
    assert_close([row["std_error"] for row in found["coefficients"]], fit.tidy()["std_error"])
    assert found["fit"]["within_r_squared"] == pytest.approx(fit.within_r_squared)


@pytest.mark.parametrize("right", ["x | state", "x | state | p ~ z1"])
def test_scikit_learn(right):
    model = FormulaRegressor(f"~ {right}").fit(FIRMS.drop("y"), FIRMS["y"])
    new = FIRMS.filter(FIRMS["firm"] < 30)
    assert_close(model.predict(new.drop("y")), bh.lm(f"y ~ {right}", FIRMS).predict(new))
