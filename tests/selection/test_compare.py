"""`compare`, against leaving rows out and fitting again."""

from functools import partial

import numpy as np
import pytest
from r_answers import DATA
from support import assert_close, assert_table

import betahat as bh

LINE = bh.lm("y ~ x", DATA)


def refitted_error(fit, folds, weights):
    predicted = np.empty(len(DATA))
    for fold in set(folds):
        out = folds == fold
        predicted[out] = fit.update(data=DATA.filter(~out)).predict(DATA.filter(out))
    y = DATA["y"].to_numpy()
    losses = (
        2 * (y / predicted - 1 - np.log(y / predicted)) if fit.family == "gamma" else (y - predicted) ** 2
    )
    return np.mean(losses * (DATA[weights].to_numpy() if weights else 1))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ x * g", "y ~ 0 + x + I(2 * x) + h + offset(z / 9)"])
@pytest.mark.parametrize(
    "fitter", [bh.lm, bh.glm, partial(bh.glm, family="gamma", link="log")], ids=["lm", "gaussian", "gamma"]
)
def test_errors_are_those_of_refits(fitter, formula, weights):
    fit, folds = fitter(formula, DATA, weights=weights), np.arange(60) % 4
    row = bh.compare({"model": fit}, folds).row(0, named=True)
    assert_close(row["cv_error"], refitted_error(fit, folds, weights), 1e-7)
    is_linear = getattr(fit, "family", "gaussian") == "gaussian"
    assert_close(row["loocv"], refitted_error(fit, np.arange(60), weights) if is_linear else np.nan)


def test_criteria():
    fits = {"line": LINE, "large": bh.lm("y ~ ns(x, 4) + z + g", DATA), "other": bh.lm("y ~ z + g", DATA)}
    table = bh.compare(fits)
    assert table.columns == ["model", "df", "r_squared", "adj_r_squared", "aic", "bic", "cp", "loocv"]
    expected = {name: [fit.glance()[name][0] for fit in fits.values()] for name in table.columns[2:6]}
    cp = [fit.deviance / fits["large"].sigma ** 2 - 60 + 2 * fit.rank for fit in fits.values()]
    assert_table(table, expected | {"model": list(fits), "df": [2, 8, 4], "cp": cp})


def test_a_fold_for_each_row_is_leave_one_out():
    """Both keep the knots that were learned from all the rows."""
    table = bh.compare({"spline": bh.lm("y ~ ns(x, 4)", DATA, weights="w")}, folds=60)
    assert_close(table["cv_error"], table["loocv"])


def test_all_models_get_the_same_seeded_folds():
    first, again, other = (bh.compare({"a": LINE, "b": LINE}, 5, seed)["cv_error"] for seed in (1, 1, 2))
    assert first[0] == first[1] == again[0] != other[0]


def test_labels_may_be_a_column_or_cover_unused_rows():
    fits = {"model": bh.lm("y ~ xm", DATA)}
    ways = "site", DATA["site"], DATA.drop_nulls("xm")["site"].to_list()
    assert len({bh.compare(fits, folds)["cv_error"][0] for folds in ways}) == 1


def test_rows_that_the_others_cannot_predict():
    with pytest.warns(bh.BetahatWarning, match="cv_error is NaN"):
        table = bh.compare({"lone": bh.lm("y ~ I(x == max(x))", DATA), "line": LINE}, folds=3, seed=1)
    assert np.isnan(table.select("loocv", "cv_error").to_numpy()).tolist() == [[True, True], [False, False]]


def test_probabilities_beside_densities_warn():
    with pytest.warns(bh.BetahatWarning, match="cannot be compared"):
        bh.compare({"lm": bh.lm("k ~ x", DATA), "poisson": bh.glm("k ~ x", DATA, "poisson")})


@pytest.mark.parametrize(
    ("fits", "options", "message"),
    [
        ([LINE], {}, "dict of fits"),
        ({}, {}, "dict of fits"),
        ({"a": "y ~ x"}, {}, "dict of fits"),
        ({"a": LINE, "b": bh.lm("y ~ xm", DATA)}, {}, "different rows"),
        ({"a": LINE, "b": bh.lm("log(y) ~ x", DATA)}, {}, "responses"),
        ({"a": LINE, "b": bh.lm("y ~ x", DATA, weights="w")}, {}, "weights"),
        ({"a": LINE}, {"folds": 1}, "at least 2"),
        ({"a": LINE}, {"folds": 61}, "only 60 rows"),
        ({"a": LINE}, {"folds": [1, 2]}, "2 labels"),
        ({"a": LINE}, {"folds": [1] * 60}, "two different"),
        ({"a": LINE}, {"folds": "gm"}, "every row"),
        ({"a": LINE}, {"folds": "stie"}, "stie"),
        ({"a": LINE}, {"folds": 3, "seed": "a"}, "seed"),
    ],
)
def test_bad_input(fits, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.compare(fits, **options)
