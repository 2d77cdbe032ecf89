"""Model matrices, by name and by value, against R's `model.matrix`."""

import numpy as np
import pytest
from r_answers import DATA
from support import assert_close, assert_design

import betahat as bh

CODINGS = [
    *(
        "x + z",
        "g",
        "f",
        "flag",
        "gm + xm",
        "a.b + `my var` + log(sum)",
        "g * h",
        "g:h",
        "g + g:h",
        "h:g + g",
    ),
    *("x * g", "x:g", "g/x", "x %in% g", "g * h * x", "(x + g + h)^2", "g:h + g:flag", "g:h:x + g:x"),
    *("0 + g", "0 + g + h", "0 + x + g", "0 + g * h", "0 + g:h", "0 + x:g + h", "0 + x + x:g", "0 + flag"),
    *("0 + x:g + z:h", "0 + ordered(k) + g", "f * ns(x, 2)", "poly(x, 2):poly(z, 2)", "ns(x, 2) * bs(z, 4)"),
    *("0 + ns(x, 3):g", "ordered(k) * h", "x + offset(z)"),
]
ARITHMETIC = [
    *("I(x + z * 2 - 1/x)", "I(-x^2)", "I(2^-z)", "I(2^z^2)", "I((x + z)^2)", "I(x - z - k)", "I(x/z/k)"),
    *("I(z %% 0.7) + I(k %% -3)", "I(z %/% 0.7)", "I(-k %% 3 * 2)", "I(x * pi)", "I(flag + TRUE)"),
    *("I(x > 5) + I(x < 5) + I(k >= 5) + I(k <= 5) + I(k == 5) + I(k != 5)", 'I(g == "a") + I(gm != "p")'),
    *("I(xm > 3 & flag)", "I(xm > 3 | flag)", "I(!x > 5)", "I(flag | x > 5 & z > 0)", "I(x < Inf & z > 0)"),
    *("I(k %in% 2:10)", 'I(gm %in% c("p", "r"))', 'I(ordered(g) > "a")'),
]
FUNCTIONS = [
    "log(x) + log(x, 3) + log(x, base = 2) + log2(x) + log10(x) + log1p(x) + exp(z) + expm1(z) + sqrt(x)",
    "abs(z) + sin(x) + cos(x) + tan(z) + atan(z) + tanh(z) + plogis(z) + floor(z) + ceiling(z)",
    "round(z) + round(k/2) + round(x, 2) + round(sum, -1)",
    *("pmin(x, 5) + pmax(z, 0, a.b)", "pmax(xm, 3)", "pmax(xm, 3, na.rm = TRUE)", "is.na(xm) + is.na(gm)"),
    *("ifelse(z > 0, log(z), 0)", "ifelse(is.na(xm), 0, xm)", 'ifelse(xm > 3, "hi", "Lo")'),
    *("ifelse(flag, x, NA)", "cbind(x, z)", "cbind(x, log(x))", "cbind(one = x, two = z):h"),
    "I(x - mean(x)) + I(x/sd(x)) + I(x - median(x)) + I((x - min(x))/max(x)) + I(x > quantile(x, 0.3))",
    "I(xm - mean(xm, na.rm = TRUE))",
    "scale(x) + scale(x, scale = FALSE) + scale(x, center = FALSE) + scale(x, 2, 3) + scale(xm)",
]
FACTORS = [
    *("factor(k)", "as.factor(k)", "factor(k/3)", "factor(round(z))", "factor(flag)", "ordered(f)"),
    *('factor(g, levels = c("c", "a", "b"))', 'factor(g, levels = c("c", "unused", "a", "b"))'),
    *('factor(g, labels = c("u", "v", "u"))', 'ordered(g, levels = c("b", "c", "a"))'),
    *('relevel(g, "c")', 'relevel(factor(k), ref = "10")', "relevel(factor(k), 2)"),
    *("as.numeric(factor(f))", "as.numeric(factor(k)) + as.numeric(flag)"),
    *("cut(x, 4)", "cut(z * 1e6, 3)", "cut(sum, 3, dig.lab = 6)", "cut(z, c(-Inf, 0, 0.12345, Inf))"),
    *(
        "cut(k, c(1, 5, 20), include.lowest = TRUE)",
        "cut(k, c(1, 5, 20), right = FALSE, include.lowest = TRUE)",
    ),
    *('cut(x, 2, labels = c("lo", "hi"))', "cut(x, 3, labels = FALSE)", "cut(x, 3, ordered_result = TRUE)"),
    *("cut(x, seq(0, 10, by = 2.5))", "cut(x, quantile(x), include.lowest = TRUE)", "cut(xm, 3)"),
]
BASES = [
    *("poly(x, 1)", "poly(x, 5)", "poly(z, degree = 3, raw = TRUE)", "poly(k, 4)", "poly(x, 2) + xm"),
    *("ns(x)", "ns(x, df = 5)", "ns(xm, 3)", "ns(x, 3) + xm", "0 + ns(x, df = 4, intercept = TRUE)"),
    *("ns(x, knots = c(7, 3, 5))", "ns(x, knots = c(4, 4))", "ns(x, 4, Boundary.knots = c(3, 8))"),
    *("ns(x, knots = seq(2, 8, length.out = 4))", "ns(log(sum), knots = quantile(log(sum), c(0.2, 0.7)))"),
    *(
        "bs(x)",
        "bs(x, df = 7)",
        "bs(x, knots = 3:6, degree = 1)",
        "bs(x, 6, degree = 2)",
        "bs(x, degree = 5)",
    ),
    *("bs(x, knots = c(5, 5, 5))", "0 + bs(x, 5, intercept = TRUE, Boundary.knots = c(0, 12))"),
]


@pytest.mark.parametrize("terms", [*CODINGS, *ARITHMETIC, *FUNCTIONS, *FACTORS, *BASES])
def test_matrix(r, terms):
    assert_design(bh.model_matrix(f"y ~ {terms}", DATA), r(f"design(y ~ {terms})"))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("bs(x, 5, Boundary.knots = c(3, 8))", "beyond the boundary"),
        ("bs(x, df = 2)", "too small"),
        ("ns(pmax(x, 5), df = 5)", "tied"),
        ("bs(pmin(x, 5), df = 7)", "tied"),
        ("bs(x, knots = c(5, 12))", "not inside"),
    ],
)
def test_doubtful_splines_warn(r, terms, message):
    with pytest.warns(bh.BetahatWarning, match=message):
        matrix = bh.model_matrix(f"y ~ {terms}", DATA)
    assert_design(matrix, r(f"design(y ~ {terms})"))


@pytest.mark.parametrize("kind", ["treatment", "sum", "helmert", "poly"])
@pytest.mark.parametrize(("terms", "factor"), [("f", "f"), ("g * h", "g"), ("0 + h + g/x", "g")])
def test_contrasts(r, terms, factor, kind):
    expected = r(f'design(y ~ {terms}, contrasts.arg = list({factor} = "contr.{kind}"))')
    assert_design(bh.model_matrix(f"y ~ {terms}", DATA, contrasts={factor: kind}), expected)


@pytest.mark.parametrize(
    ("python", "in_r"),
    [
        ("I(x**2)", "I(x^2)"),
        ("(x + z + g)**2", "(x + z + g)^2"),
        ("np.log(x)", "log(x)"),
        ("C(k)", "factor(k)"),
        ("ns(x, knots=[3, 6], boundary_knots=[0, 12])", "ns(x, knots = c(3, 6), Boundary.knots = c(0, 12))"),
        ("poly(x, 2, raw=True)", "poly(x, 2, raw = TRUE)"),
        ("ns(x, knots = places)", "ns(x, knots = c(3, 6))"),
        ("hinge(x, at = middle)", "pmax(x - 5, 0)"),
    ],
)
def test_python_spellings_and_names_from_env(python, in_r):
    env = {"places": [3, 6], "middle": 5, "hinge": lambda x, at: np.maximum(x - at, 0)}
    assert_close(bh.model_matrix(f"~ {python}", DATA, env=env), bh.model_matrix(f"~ {in_r}", DATA), 1e-15)


def test_a_column_may_be_named_like_a_function():
    matrix = bh.model_matrix("~ 0 + c + log(log) + I(c %in% c(1, 3))", {"c": [1, 2, 3], "log": [1, 2, 4]})
    assert_close(matrix, [[1, 0, 0, 1], [2, np.log(2), 1, 0], [3, np.log(4), 0, 1]])


def test_a_subtracted_variable_costs_no_rows():
    assert bh.model_matrix("y ~ . - xm", DATA["y", "x", "xm"]).height == 60


def test_summaries_skip_missing_values():
    assert_close(bh.model_matrix("~ 0 + I((x - mean(x))/sd(x))", {"x": [1, None, 3, 5]}), [[-1], [0], [1]])


def test_repeated_names_get_suffixes():
    with pytest.warns(bh.BetahatWarning, match="ab"):
        matrix = bh.model_matrix("~ a + ab", {"a": ["a", "b"], "ab": [3, 4]})
    assert matrix.to_dict(as_series=False) == {"(Intercept)": [1, 1], "ab": [0, 1], "ab.1": [3, 4]}
