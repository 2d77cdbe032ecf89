"""What a formula learns from the training rows is remembered, so new rows never affect each other."""

import numpy as np
import polars as pl
import pytest
from r_answers import DATA, NEW
from support import assert_close

import betahat as bh

ENV = {
    "curve": lambda x: bh.ns(np.log(x), 3),
    "both": lambda x, z: np.column_stack([bh.poly(x, 2), bh.bs(z, 4, boundary_knots=[-5, 5])]),
}


@pytest.mark.parametrize(
    "terms",
    [
        *("ns(x, 4) * g", "bs(z, 5)", "poly(x, 3) + scale(z)", "factor(k) + ordered(f)", "cut(z, 3)"),
        *("I((x - mean(x))^2/sd(x))", "I(x > median(x)) + I(z/max(abs(z)))", "log(x - min(x) + 1)"),
        *("ns(scale(log(sum)), 3)", "exp(scale(z))", "poly(I(x - mean(x)), 2, raw = TRUE)"),
        *("ns(x, knots = quantile(x, c(0.3, 0.6)))", "as.numeric(factor(k))", 'relevel(factor(g), "c")'),
        *('I(ordered(f) > "a")', "ifelse(is.na(xm), mean(xm), xm)", "cbind(scale(x), poly(z, 2))"),
        *("factor(x > mean(x))", 'factor(g, labels = c("u", "v", "w"))', "x + offset(scale(z))"),
        *("curve(x):h", "both(x, z)"),
    ],
)
def test_a_row_is_predicted_alike_in_any_company(terms):
    fit = bh.lm(f"y ~ {terms}", DATA, env=ENV)
    assert_close([fit.predict(DATA[row])[0] for row in range(6)], fit.fitted[:6])
    assert_close(fit.predict(DATA[9:2:-1]), fit.fitted[9:2:-1])


@pytest.mark.parametrize(
    "function",
    [lambda x: x - x.mean(), np.cumsum, lambda x: x.argsort(), lambda x: x.clip(max=np.quantile(x, 0.95))],
    ids=["centre", "cumulate", "order", "clip"],
)
def test_a_function_of_other_rows_fits_but_does_not_predict(function):
    fit = bh.lm("y ~ mine(x)", DATA, env={"mine": function})
    assert_close(np.asarray(fit.coef)[::-1], np.polyfit(function(DATA["x"].to_numpy()), DATA["y"], 1))
    with pytest.raises(bh.BetahatError, match="mine"):
        fit.predict(NEW)


def test_new_levels_are_matched_by_name():
    fit = bh.lm("y ~ g + factor(k)", DATA)
    recoded = DATA.with_columns(pl.col("g").cast(pl.Enum(["unused", "c", "b", "a"])), pl.col("k") * 1.0)
    assert_close(fit.predict(recoded), fit.fitted)


def test_an_undefined_term_predicts_nan_with_a_warning():
    fit = bh.lm("y ~ log(x)", DATA)
    with pytest.warns(bh.BetahatWarning, match=r"log\(x\).*row 2"):
        assert_close(fit.predict({"x": [1, -1, 0, None]}), [fit.coef["(Intercept)"], np.nan, np.nan, np.nan])


@pytest.mark.parametrize("terms", ["x", "ns(x, 3) * g", "poly(x, 2) + factor(k)"])
def test_new_data_without_a_usable_row(terms):
    fit = bh.lm(f"y ~ {terms}", DATA)
    for rows in (NEW[:0], NEW.with_columns(x=None)):
        assert_close(fit.predict(rows), np.full(len(rows), np.nan))
        assert_close(fit.interval(rows), np.full((len(rows), 4), np.nan))


@pytest.mark.parametrize(
    ("new", "message"),
    [({"x": [1], "g": ["zebra"]}, "g.*zebra"), ({"g": ["a"]}, "'x'"), ({"x": ["one"], "g": ["a"]}, "x")],
    ids=["unseen level", "absent column", "text for numbers"],
)
def test_unusable_new_data_is_refused(new, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.lm("y ~ x + g", DATA).predict(new)
