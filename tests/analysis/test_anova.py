"""`anova`, `drop1` and `add1`, against R and car."""

import numpy as np
import polars as pl
import pytest
from r_answers import DATA
from support import assert_table

import betahat as bh

FULL_RANK = ["y ~ x + g + h", "y ~ ns(x, 3) * h + f", "y ~ g * h * z", "y ~ xm * gm + offset(z)", "y ~ g/x"]
FORMULAS = [*FULL_RANK, "y ~ 0 + g + x", "y ~ x + g + I(g == 'a') + poly(x, 2)"]

with_and_without_weights = pytest.mark.parametrize("weights", [None, "w"])


def in_r(formula, weights=None, more=""):
    return f"lm({formula}, d, weights = {weights or 'NULL'}{more})"


@with_and_without_weights
@pytest.mark.parametrize("formula", FORMULAS)
def test_type_1(r, formula, weights):
    table = bh.anova(bh.lm(formula, DATA, weights=weights))
    expected = r(f"columns(broom::tidy(anova({in_r(formula, weights)})))")
    assert table.columns == list(expected)
    assert_table(table, expected)


@pytest.mark.parametrize("formula", FORMULAS)
def test_type_2(r, formula):
    expected = r(f"columns(broom::tidy(car::Anova({in_r(formula, 'w')})))")
    assert_table(bh.anova(bh.lm(formula, DATA, weights="w"), type=2), expected)


@pytest.mark.parametrize("coding", ["treatment", "helmert"])
@pytest.mark.parametrize("formula", ["y ~ g * h", "y ~ g * h * z", "y ~ g * ns(x, 2) + h"])
def test_type_3_does_not_depend_on_the_coding(r, formula, coding):
    model = in_r(formula, "w", ", contrasts = list(g = 'contr.sum', h = 'contr.sum')")
    expected = r(f"columns(broom::tidy(car::Anova({model}, type = 3))[-1, ])")
    assert_table(bh.anova(bh.lm(formula, DATA, weights="w", contrasts={"g": coding}), type=3), expected)


@with_and_without_weights
@pytest.mark.parametrize(
    "formulas",
    [
        ("y ~ 1", "y ~ x", "y ~ x * g"),
        ("y ~ x * g", "y ~ x"),
        ("y ~ x", "y ~ ns(x, 4)"),
        ("y ~ k", "y ~ poly(k, 2)", "y ~ factor(k)"),
        ("y ~ I(x + z)", "y ~ x + z"),
        ("y ~ x + offset(z)", "y ~ x + z"),
        ("y ~ g", "y ~ 0 + g"),
    ],
    ids=", ".join,
)
def test_nested_models(r, formulas, weights):
    # Rounding makes the difference between two equivalent models exactly zero.
    models = ", ".join(in_r(formula, weights) for formula in formulas)
    expected = r(
        f"a <- anova({models}); a$`Sum of Sq` <- round(a$`Sum of Sq`, 11); columns(broom::tidy(a)[-1])"
    )
    table = bh.anova(*(bh.lm(formula, DATA, weights=weights) for formula in formulas))
    assert table.columns == list(expected)
    assert_table(table.with_columns(pl.col("sumsq").round(11)), expected)


@pytest.mark.parametrize("small", ["x", "x + g", "x * g", "x:g", "0 + x", "log(x + 20)", "z", "x + ns(z, 2)"])
@pytest.mark.parametrize(
    "large",
    [
        "ns(x, 3) + g",
        "0 + ns(x, 3)",
        "bs(x, 4) + ns(z, 2)",
        "poly(x, 3) * g",
        "ns(x, 3):g",
        "ns(log(x + 20), 3)",
    ],
)
def test_nesting_agrees_with_the_ranks(small, large):
    fits = [bh.lm(f"y ~ {formula}", DATA) for formula in (small, large)]
    matrices = [fit.model_matrix().to_numpy() for fit in fits]
    if np.linalg.matrix_rank(np.hstack(matrices), 1e-9) == max(fit.rank for fit in fits):
        assert len(bh.anova(*fits)) == 2
    else:
        with pytest.raises(bh.BetahatError, match="not nested"):
            bh.anova(*fits)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ z + g", {}, "not nested"),
        ("y ~ ns(x, 4)", {}, "not nested"),
        ("y ~ ns(x, 3) + g + offset(z)", {}, "not nested"),
        ("y ~ ns(x, 3) + xm", {}, "different rows"),
        ("log(y) ~ ns(x, 3) + z", {}, "responses"),
        ("y ~ ns(x, 3) + z", {"weights": "w"}, "weights"),
    ],
)
def test_models_that_cannot_be_compared(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.anova(bh.lm("y ~ ns(x, 3)", DATA), bh.lm(formula, DATA, **options))


@with_and_without_weights
@pytest.mark.parametrize("formula", [*FULL_RANK, "y ~ x + poly(x, 2) + g"])
def test_drop1(r, formula, weights):
    expected = r(f"columns(broom::tidy(drop1({in_r(formula, weights)}, test = 'F')))")
    assert_table(bh.drop1(bh.lm(formula, DATA, weights=weights)), expected)


@with_and_without_weights
@pytest.mark.parametrize(
    ("formula", "scope"),
    [
        ("y ~ 1", "~ x + g + ns(z, 2)"),
        ("y ~ x + g", "~ . + z + f"),
        ("y ~ x + g + h", "~ .^2"),
        ("y ~ x + offset(z)", "~ x * g + poly(x, 3)"),
    ],
)
def test_add1(r, formula, scope, weights):
    expected = r(f"columns(broom::tidy(add1({in_r(formula, weights)}, {scope}, test = 'F')))")
    assert_table(bh.add1(bh.lm(formula, DATA, weights=weights), scope), expected)


def test_add1_keeps_an_interaction_written_before_its_main_effect(r):
    """R's `add1` loses z:h here, so the answer comes from fitting both models."""
    expected = r("c(deviance(lm(y ~ z:h + h, d)), deviance(lm(y ~ z:h + h + f, d)))")
    assert_table(bh.add1(bh.lm("y ~ z:h + h", DATA), "~ . + f"), {"rss": expected})


def test_add1_uses_the_rows_that_all_models_have(r):
    with pytest.warns(bh.BetahatWarning, match="54 of the 60 rows"):
        table = bh.add1(bh.lm("y ~ x", DATA), "~ . + xm + g")
    expected = r("columns(broom::tidy(add1(lm(y ~ x, d[!is.na(d$xm), ]), ~ . + xm + g, test = 'F')))")
    assert_table(table, expected)
