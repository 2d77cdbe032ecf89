import pytest
from r_answers import DATA
from support import assert_close

import betahat as bh

FORMULA = "y ~ x + z + g + x:g + I(z^2)"


@pytest.mark.parametrize(
    ("options", "vcov", "df"),
    [
        ({}, "vcov(m)", 52),
        ({"vcov": "HC3"}, "sandwich::vcovHC(m)", 52),
        ({"cluster": "site"}, "sandwich::vcovCL(m, ~site)", 11),
    ],
    ids=["classical", "HC3", "cluster"],
)
@pytest.mark.parametrize(
    "hypotheses",
    [("x = z",), ("gb = 0", "gc = 0"), ("2 * x - 3 * z = 1", "x:gb = x:gc"), ("(Intercept) + gb = 6",)],
    ids=", ".join,
)
def test_against_car(r, hypotheses, options, vcov, df):
    expected = r(
        f"m <- lm({FORMULA}, d, weights = w); "
        f"h <- car::linearHypothesis(m, c({str(list(hypotheses))[1:-1]}), vcov. = {vcov}); "
        f"c(h$Df[2], h$F[2], pf(h$F[2], h$Df[2], {df}, lower.tail = FALSE))"
    )
    table = bh.wald(bh.lm(FORMULA, DATA, weights="w", **options), *hypotheses)
    assert table.columns == ["df", "statistic", "p_value"]
    assert table.row(0) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(("term", "hypothesis"), [("x:g", "x:g"), ("I(z^2)", "I(z^2) = 0")])
def test_a_whole_term_is_tested_as_by_dropping_it(term, hypothesis):
    fit = bh.lm(FORMULA, DATA)
    assert_close(bh.wald(fit, hypothesis), bh.drop1(fit).filter(term=term)["df", "statistic", "p_value"])


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        (["gd = 0"], "'gd'"),
        (["x * z = 0"], "not linear"),
        (["x = 0", "2 * x = 1"], "repeat or contradict"),
        (["I(2 * x) = 0"], "no finite estimate"),
        ([], "one or more"),
    ],
)
def test_bad_hypotheses(hypotheses, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.wald(bh.lm("y ~ x + z + g + I(2 * x)", DATA), *hypotheses)
