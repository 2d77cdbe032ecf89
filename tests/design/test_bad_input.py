"""Data and formulas that cannot be fitted give an error that names the cause."""

import numpy as np
import pytest
from r_answers import DATA

import betahat as bh

SMALL = {"y": [1.0, 3.0, 2.0, 5.0], "x": [1.0, 2.0, 3.0, 4.0], "g": ["a", "a", "b", "b"]}


@pytest.mark.parametrize(
    ("formula", "changes", "message"),
    [
        ("y ~ x", {"y": [], "x": [], "g": []}, "no rows"),
        ("y ~ x", {"y": [1, 2, None, None], "x": [None, None, 1, 2]}, "No rows are left.*2 in y.*2 in x"),
        ("y ~ g", {"g": ["a"] * 4}, "g has only one level, 'a'"),
        ("y ~ x + g", {"x": [1, 2, None, None]}, "g has only one level"),
        ("y ~ log(x)", {"x": [1, 2, -1, 3]}, r"log\(x\) is undefined in row 3.*x = -1"),
        ("y ~ log(x)", {"x": [None, 2, 1, 0]}, r"log\(x\) is infinite in row 4"),
        ("sqrt(y - 2) ~ x", {}, r"sqrt\(y - 2\) is undefined in row 1"),
        ("y ~ I(1/(x - 2))", {}, "infinite in row 2"),
        ("y ~ ns(log(x - 1.5), 2)", {}, "undefined in row 1"),
        ("y ~ offset(log(x - 1))", {}, "offset.*infinite in row 1"),
        ("y ~ I(x - mean(log(x - 1.5)))", {}, "undefined in row 1"),
        ("y ~ x", {"x": [1, np.inf, 2, 3]}, "x is infinite in row 2"),
        ("y ~ x:z", {"x": [1, 2, 3, 1e200], "z": [1, 2, 3, 1e200]}, "x:z"),
        ("y ~ cut(x, c(1, 2, 4))", {}, "cut.*row 1"),
        ("y ~ x", {"x": [1e200, 2e200, 3e200, 5e200]}, "x are too large"),
        ("y ~ x", {"x": [1e-200, 2e-200, 3e-200, 5e-200]}, "x are too small"),
        ("y ~ x", {"x": [1, 2]}, "differ in length"),
        ("y ~ incme", {"income": [1, 2, 3, 4]}, "incme.*Did you mean 'income'"),
        ("y ~ . - incme", {"income": [1, 2, 3, 4]}, "incme.*Did you mean 'income'"),
        ("y ~ sqr(x)", {}, "Did you mean 'sqrt'"),
        ("y ~ ns(x, nots = 2)", {}, "nots"),
        ("y ~ log(g)", {}, r"log\(g\)"),
        ("y ~ poly(x, 4)", {}, "distinct values of x"),
        ("y ~ scale(x)", {"x": [2, 2, 2, 2]}, "x is constant"),
        ("y ~ relevel(g, 'z')", {}, "'a', 'b'"),
        ("y ~ I(x == c(1, 2))", {}, "%in%"),
        ("g ~ x", {}, "response g"),
        ("~ x", {}, "needs a response"),
    ],
)
def test_bad_data(formula, changes, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.lm(formula, SMALL | changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 1, -2, 1]}, "negative.*row 3"),
        ({"weights": "x - 2"}, r"x - 2.*negative.*row 1"),
        ({"weights": [0, 0, 0, 0]}, "No rows are left.*zero weight"),
        ({"weights": [1, np.inf, 1, 1]}, "weights is infinite in row 2"),
        ({"weights": [1, 2]}, "weights"),
        ({"weights": "g"}, "weights"),
        ({"vcov": "HC9"}, "HC3.*HC9"),
        ({"vcov": "HC3", "cluster": "g"}, "cluster"),
        ({"cluster": [1, 1, 1, 1]}, "one cluster"),
        ({"contrasts": {"x": "sum"}}, "'x'.*not a factor"),
        ({"contrasts": {"g": "total"}}, "helmert.*total"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.lm("y ~ x + g", SMALL, **options)


def test_a_factor_left_with_one_level_by_zero_weights_is_not_estimated():
    assert np.isnan(bh.lm("y ~ g", SMALL, weights=[1, 1, 0, 0]).coef["gb"])


def test_numbers_stored_as_text_are_refused_unless_declared_a_factor():
    data = {"y": DATA["y"], "price": [*map(str, range(29)), "n/a"] * 2}
    with pytest.raises(bh.DataError, match=r"price.*'n/a'.*factor\(price\)"):
        bh.lm("y ~ price", data)
    assert len(bh.lm("y ~ factor(price)", data).coef) == 30
    assert len(bh.lm("y ~ price", data | {"price": [*map(str, range(19)), "n/a"] * 3}).coef) == 20


def test_a_model_too_wide_for_memory():
    ids = np.arange(1000)
    with pytest.raises(bh.BetahatError, match=r"too wide.*factor\(a\):factor\(b\)"):
        bh.lm("a ~ factor(a) * factor(b)", {"a": ids, "b": ids})
