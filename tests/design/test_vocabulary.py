"""Functions of labels, distributions, several polynomials and contrasts, against R and on every route."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from r_answers import DATA, digest
from support import assert_close

import betahat as bh
from betahat.design.expressions.functions import match_arguments
from betahat.design.expressions.plan import apply
from betahat.formula.parser import parse_expression
from betahat.models.nls.derivatives import partials

TERMS = [
    "interaction(g, h)",
    'interaction(h, k, sep = "_", lex.order = TRUE, drop = TRUE)',
    "as.integer(interaction(g, k)) + as.integer(3 * z)",
    "paste(gm, h)",
    'paste0("k", k) + toupper(g)',
    "substr(paste(g, h), 0, 3)",
    'grepl("^[[:upper:]]|b$", g) + I(nchar(paste(x > 5, g)))',
    "reorder(g, x) + reorder(k, z, max, decreasing = TRUE)",
    "reorder(g, xm) + reorder(k, xm, FUN = min, na.rm = TRUE)",
    "as.integer(droplevels(cut(x, c(-200, -100, 3, 6, 100))))",
    "poly(x, z, degree = 3)",
    "polym(x, z, k, degree = 2, raw = TRUE):h",
    "scale(x)[, 1] + poly(z, 3)[, -1] + I(x > quantile(x)[2])",
    "I(x/sum(x) + z^2/var(z) + k/IQR(x))",
    "pnorm(z, 1, 2) + qnorm(plogis(x), sd = 2, lower.tail = FALSE) + pnorm(x, log.p = TRUE)",
    "qlogis(-abs(x), 1, 2, log.p = TRUE) + plogis(z, lower.tail = FALSE, log.p = TRUE)",
    "cut(x, c(-100, 5, Inf)) + cut(z, c(-Inf, median(z), Inf))",
    "C(factor(g), sum) * C(factor(k), helmert)",
    "C(factor(g), base = 2) * x + C(factor(k), contr.SAS)",
    "0 + C(factor(g), base = 2) + C(factor(k), poly, 1)",
    "C(factor(k > 5), contr.treatment(2, base = 2)) + C(cut(x, 3), c(1, 0, -1))",
]


@pytest.mark.parametrize("terms", TERMS)
def test_columns_are_those_of_r(r, terms):
    ours = bh.model_matrix(f"~ {terms}", DATA)
    matrix = f"model.matrix(~ {terms}, model.frame(~ {terms}, d, drop.unused.levels = TRUE))"
    assert ours.columns == list(r(f"colnames({matrix})"))
    assert_close(digest(ours).ravel(), r(f"as.vector(t(digest({matrix})))"))


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("terms", TERMS)
def test_single_rows_saved_fits_streams_and_updates_agree(terms, tmp_path):
    fit = bh.lm(f"y ~ {terms}", DATA)
    fit.save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    assert_close([loaded.predict(DATA[row : row + 1])[0] for row in range(5)], fit.predict(DATA)[:5])
    for other in (bh.lm(f"y ~ {terms}", DATA.lazy()), bh.lm("y ~ 1", DATA).update(f". ~ . + {terms}")):
        assert list(other.coef) == list(fit.coef)
        assert_close(other.predict(DATA), fit.predict(DATA))


def test_reorder_by_median_needs_no_response_to_predict(r):
    fit = bh.lm("y ~ reorder(g, y, median)", DATA)
    assert list(fit.coef) == list(r("names(coef(lm(y ~ reorder(g, y, median), d)))"))
    assert_close(fit.predict(DATA.select("g")), fit.fitted)
    with pytest.raises(bh.DataError, match="never seen"):
        fit.predict({"g": "other"})


def test_contrast_matrices(r, tmp_path):
    data, rows = DATA.with_columns(b=pl.int_range(60) % 3), [[2, 0], [-1, 1], [-1, -1]]
    fit_in_r = "lm(d$y ~ b, list(b = factor(0:59 %% 3)), contrasts = list(b = cbind(c(2,-1,-1), c(0,1,-1))))"
    theirs = r(f"unname(coef({fit_in_r}))")
    shuffled = pd.DataFrame(rows, columns=["u", "v"], index=["0", "1", "2"]).iloc[::-1]
    for given in (rows, {"u": [2, -1, -1], "v": [0, 1, -1]}, shuffled):
        fit = bh.lm("y ~ factor(b)", data, contrasts={"factor(b)": given})
        assert_close(np.asarray(fit.coef), theirs)
    fit.update(". ~ . + x").save(tmp_path / "fit.json")
    assert list(bh.load(tmp_path / "fit.json").coef)[1:] == ["factor(b)u", "factor(b)v", "x"]
    with pytest.raises(bh.DataError, match="a row for each of the 3 levels"):
        bh.lm("y ~ factor(b)", data, contrasts={"factor(b)": rows[:2]})


def test_clusters_of_an_interaction():
    joined = bh.lm("y ~ x", DATA.with_columns(j=pl.format("{}/{}", "g", "k")), cluster="j")
    for data in (DATA, DATA.lazy()):
        assert_close(
            bh.lm("y ~ x", data, cluster="interaction(g, k)").tidy()["std_error"], joined.tidy()["std_error"]
        )


@pytest.mark.parametrize("function", ["pnorm", "qnorm", "plogis", "qlogis"])
@pytest.mark.parametrize(("lower", "log"), [(1, 0), (0, 0), (1, 1), (0, 1)])
def test_derivatives_of_distributions(function, lower, log):
    names = [name for name, _ in match_arguments(function, parse_expression("f(a, b, c, d, e)"))]
    at = np.array([[-0.3 if log else 0.3], [0.7], [1.9], [lower], [log]])
    for slope, step in zip(partials(function, names)[:3], 1e-6 * np.eye(5)[:3, :, None], strict=True):
        difference = apply(function, list(at + step), names) - apply(function, list(at - step), names)
        assert slope(apply(function, list(at), names), *at) == pytest.approx(difference / 2e-6, rel=1e-7)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("lag(x)", "shifted"),
        ("logit(x)", r"qlogis\(p\)"),
        ("lgo(x)", "Did you mean 'log'"),
        ("x[1]", "subset"),
        ("poly(x, z, 2)", "degree = 2"),
        ('grepl("(", g)', "fixed = TRUE"),
        ('interaction(ifelse(x > 5, "a.b", "a"), ifelse(x > 5, "c", "b.c"))', "both named 'a.b.c'"),
    ],
)
def test_advice(term, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.lm(f"y ~ {term}", DATA)


def test_a_curve_with_a_distribution_function(r):
    formula = "I(pnorm(x, 5, 2) + z/50) ~ a * pnorm(x, m, sd = s)"
    theirs = r(f"unname(coef(nls({formula}, d, list(a = 1, m = 4, s = 1), nls.control(tol = 1e-7))))")
    fit = bh.nls(formula, DATA, start={"a": 1, "m": 4, "s": 1})
    assert np.asarray(fit.coef) == pytest.approx(theirs, rel=1e-6)
