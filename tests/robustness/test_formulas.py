"""No formula fails but by a BetahatError, and none takes time or memory beyond the stated limits."""

from contextlib import suppress
from random import Random

import pytest
from robustness.formulas import CALLS, DATA, base_fit, text

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


@pytest.mark.parametrize("name", CALLS)
def test_random_formulas(name):
    random, fit, fitted = Random(name), base_fit(), 0
    # Few random expressions are linear in the coefficients, and a hypothesis is quickly refused.
    for _ in range(2_000 if name == "wald" else 120):
        with suppress(bh.BetahatError):
            CALLS[name](text(random), fit)
            fitted += 1
    assert fitted


def interaction(count):
    """Balanced, so that the text is shallow."""
    parts = [f"I(x + {k})" for k in range(count)]
    while len(parts) > 1:
        parts = [f"({':'.join(parts[k : k + 2])})" for k in range(0, len(parts), 2)]
    return parts[0]


EXTREMES = {
    "parentheses": ("(" * 10_000 + "x" + ")" * 10_000, "100 levels"),
    "a chain": (":".join("x" * 10_000), "100 levels"),
    "one long term": (interaction(600), "100 levels"),
    "open quotes": ("'\\" * 400_000, "never closed"),
    "half a character": ("factor(g, labels = c('\ud800', 'b', 'c'))", "not a Unicode character"),
    "long constants": ("I(x %in% c(" + "1:1e6, " * 5000 + "1))", "10,000,000 values"),
    "a basis of a constant": ("I(x * mean(log(ns(1:1e6, knots = 2:2000))))", "10,000,000 values"),
    "a constant product": (
        "I(x * mean(ns(1, knots = 1:2000, Boundary.knots = c(0, 1e4)) * 1:1e6))",
        "values",
    ),
    "wide matrices": ("cbind(" + "poly(x, 100, raw = TRUE), " * 101 + "x)", "10,000 columns at most"),
    "unequal matrices": ("I(ns(x, 2) + ns(x, 3))", "2 and 3 columns"),
    "a wide crossing": (":".join([f"({'+'.join(f'a{k}' for k in range(3000))})"] * 2), "50,000 terms"),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_extreme_formulas_meet_a_stated_limit(name):
    formula, words = EXTREMES[name]
    with pytest.raises(bh.BetahatError, match=words):
        bh.lm(f"y ~ {formula}", DATA)


def test_work_is_counted_over_the_whole_formula(monkeypatch):
    monkeypatch.setattr("betahat.formula.algebra._MOST_WORK", 1000)
    assert bh.lm("y ~ (x + z + id)^3", DATA).nobs
    with pytest.raises(bh.FormulaError, match="too often"):
        bh.lm("y ~ " + " + ".join(["(x + z + id)^3"] * 100), DATA)


def test_substitution_cannot_pass_the_limits():
    with pytest.raises(bh.FormulaError, match="Written out"):
        bh.nls("y ~ " + "SSfpl(x, " * 40 + "a" + ", b, 1, 1)" * 40, DATA, start={"a": 1, "b": 2})
    deep = "I(" * 90 + "{}" + ")" * 90
    with pytest.raises(bh.FormulaError, match="Written out"):
        bh.lm(deep.format("y") + " ~ x", DATA).update(deep.format(".") + " ~ .")


def test_the_deepest_formula_allowed_serves_everywhere():
    for name in ("lm", "response", "update"):
        CALLS[name]("I(" * 98 + "z" + ")" * 98, base_fit())
