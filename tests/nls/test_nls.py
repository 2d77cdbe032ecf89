import pickle

import numpy as np
import pytest
from scipy import optimize, special
from support import assert_close, assert_table

import betahat as bh
from betahat.data.opening import as_table
from betahat.design.expressions.user import Environment
from betahat.design.inputs import Inputs
from betahat.formula.parser import parse_formula
from betahat.models.nls.binding import bind

STATES = bh.datasets.load("states")
X = np.linspace(0.5, 10, 40)
GROWTH = {"x": X, "y": 2 * np.exp(0.3 * X) + np.sin(7 * X)}
START = {"a": 1, "b": 0.1}

# Each self-starting model as a function, and parameters for x between 0 and 1.
CURVES = {
    "SSfpl": (lambda x, a, b, m, s: a + (b - a) * special.expit((x - m) / s), [3, 1, 0.4, 0.1]),
    "SSlogis": (lambda x, a, m, s: a * special.expit((x - m) / s), [2, 0.6, -0.1]),
    "SSasymp": (lambda x, a, r, c: a + (r - a) * np.exp(-np.exp(c) * x), [1, 4, 1.5]),
    "SSasympOff": (lambda x, a, c, z: a * (1 - np.exp(-np.exp(c) * (x - z))), [2, 1.5, 0.1]),
    "SSasympOrig": (lambda x, a, c: a * (1 - np.exp(-np.exp(c) * x)), [-3, 1.2]),
    "SSmicmen": (lambda x, v, k: v * x / (k + x), [5, 0.2]),
    "SSgompertz": (lambda x, a, b, c: a * np.exp(-b * c**x), [2, 4, 0.01]),
    "SSweibull": (lambda x, a, d, c, p: a - d * np.exp(-np.exp(c) * x**p), [3, -2, 2, 2.5]),
    "SSbiexp": (
        lambda x, a, c, b, d: a * np.exp(-np.exp(c) * x) + b * np.exp(-np.exp(d) * x),
        [3, 3, 1, 0.5],
    ),
}


def self_started(name, x, y):
    return bh.nls(f"y ~ {name}(x, {', '.join('abcd'[: len(CURVES[name][1])])})", {"x": x, "y": y})


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"{name}(a * x / 30) * b"
            for name in ["exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "abs", "sin", "cos", "tan"]
        ),
        *(f"{name}(a * x / 30) - b" for name in ("asin", "acos", "atan", "sinh", "cosh")),
        *(f"b / {name}(a * x / 30)" for name in ("tanh", "asinh", "plogis", "qlogis")),
        "a / (b + x) - (a * x)^b + x^-a",
        "log(a * x, b + 2) + (a * x) %% (b + 5)",
        "pmin(a * x, b + 4) + pmax(a, b * x, 2) + plogis(x, a, b)",
        "ifelse(x > 3, a * log(x - 3), b) + (x > a) * b + floor(a * x)",
        "twice(a * x, k = b)",
    ],
)
def test_gradients_match_finite_differences(text):
    env = {"twice": lambda x, k: np.sin(x) * k**2}
    binding, model = bind(
        parse_formula(f"y ~ {text}"), Inputs(as_table(GROWTH), Environment(env)), ["a", "b"]
    )
    rows, at = binding.rows(model), np.array([1.31, 0.73])
    with np.errstate(all="ignore"):
        differences = [(rows.mean(at + step) - rows.mean(at - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
        assert_close(rows.value_and_gradient(at, slice(0, len(X)))[:2], differences, 1e-7)


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("rows", [12, 40_000])
def test_self_starters_recover_noise_free_curves(name, rows):
    curve, truth = CURVES[name]
    x = np.linspace(0.02, 1, rows)
    assert_close(self_started(name, x, curve(x, *truth)).coef, truth, 1e-7)


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e6, -1e7), (0.1, 1e-6)])
def test_self_starters_reach_the_minimum_in_any_units(name, x_unit, y_unit):
    curve, truth = CURVES[name]
    x = np.linspace(0.02, 1, 60)
    y = curve(x, *truth) + 0.03 * np.random.default_rng(4).normal(size=60)
    assert self_started(name, x * x_unit, y * y_unit).deviance / y_unit**2 == pytest.approx(
        least_rss(curve, x, y, truth), rel=1e-9
    )


def least_rss(curve, x, y, start):
    return (
        2 * optimize.least_squares(lambda p: curve(x, *p) - y, start, xtol=1e-14, ftol=1e-14, gtol=1e-14).cost
    )


@pytest.mark.parametrize("name", ["SSfpl", "SSlogis", "SSasymp", "SSasympOff", "SSgompertz", "SSbiexp"])
@pytest.mark.parametrize(("origin", "unit"), [(2000, 70), (1.7e9, 6e7)])
@pytest.mark.parametrize("rows", [25, 3000])
def test_self_starters_reach_the_minimum_far_from_zero(name, origin, unit, rows):
    curve, truth = CURVES[name]
    u = np.linspace(0.02, 1, rows)
    y = curve(u, *truth) + 0.02 * np.random.default_rng(4).normal(size=rows)
    fit, near = self_started(name, origin + unit * u, y), self_started(name, u, y)
    assert fit.deviance == pytest.approx(least_rss(curve, u, y, truth), rel=1e-8)
    assert_close(fit.interval(), near.interval(), 1e-6)


@pytest.mark.parametrize(
    ("name", "origin", "truth"), [("SSmicmen", 2000, [0.01, -1995]), ("SSweibull", 200, [3, 2, -267.5, 50])]
)
def test_so_do_those_whose_shape_depends_on_the_origin(name, origin, truth):
    x = origin + np.arange(25.0)
    y = CURVES[name][0](x, *truth) + 0.02 * np.random.default_rng(4).normal(size=25)
    assert self_started(name, x, y).deviance <= least_rss(CURVES[name][0], x, y, truth) * (1 + 1e-9)


def test_an_asymptote_in_calendar_years(tmp_path):
    data = {"year": np.arange(2000, 2008), "y": np.array([40.2, 52.9, 64.1, 71.3, 78.2, 82.6, 86.9, 89.4])}
    fit, near = (bh.nls(f"y ~ SSasymp({x}, Asym, R0, lrc)", data) for x in ("year", "year - 2000"))
    assert_close(np.asarray(fit.coef)[[0, 2]], [100.0249575, -1.3879685], 1e-8)
    assert_close(fit.tidy().drop("term")[[0, 2]], near.tidy().drop("term")[[0, 2]], 1e-6)
    assert 1e200 < fit.tidy()["std_error"][1] < np.inf
    assert_close(bh.wald(fit, "Asym = 99"), bh.wald(near, "Asym = 99"), 1e-5)
    assert_close(fit.refit(data["y"] ** 1.2).fitted, near.refit(data["y"] ** 1.2).fitted, 1e-7)
    fit.save(tmp_path / "fit.json")
    assert_close(bh.load(tmp_path / "fit.json").interval(data), near.interval(), 1e-6)


@pytest.mark.parametrize(
    ("name", "origin", "unit"),
    [
        ("SSasymp", 2000, 7),
        ("SSasymp", -2000, 70),
        ("SSbiexp", -2000, 20),
        ("SSgompertz", 0, 1e-9),
        ("SSgompertz", 0, 1e12),
        ("SSweibull", 2000, 20),
    ],
)
def test_parameters_beyond_floating_point_are_refused_with_advice_that_works(name, origin, unit):
    curve, truth = CURVES[name]
    u = np.linspace(0.02, 1, 25)
    x, y = origin + unit * u, curve(u, *truth) + 0.02 * np.random.default_rng(4).normal(size=25)
    with pytest.raises(bh.DataError, match="too extreme") as caught:
        self_started(name, x, y)
    advice = str(caught.value).split("Write ")[1].split(" in place")[0]
    fit = bh.nls(f"y ~ {name}({advice}, {', '.join('abcd'[: len(truth)])})", {"x": x, "y": y})
    assert fit.sigma < 0.06


@pytest.mark.parametrize(
    ("right", "k"),
    [
        ("ifelse(x < x0, y0, y0 + sqrt(k * (x - x0)))", 1),
        ("ifelse(x <= x0, y0, y0 + sqrt(k * (x - x0)))", 1),
        ("y0 + sqrt(k * pmax(x - x0, 0))", 1),
        ("y0 + (x > x0) * (k * abs(x - x0))^0.5", 1),
        ("y0 + sqrt(k) * sqrt(pmax(x - x0, 0))", 0),
        ("y0 + sqrt(abs(k) * pmax(0, x - x0))", 0),
    ],
)
def test_a_start_on_a_breakpoint(right, k):
    data = {"x": np.arange(10), "y": [1, 1.1, 0.9, 1, 2.3, 3.1, 3.4, 3.9, 4.2, 4.5]}
    fit = bh.nls(f"y ~ {right}", data, start={"x0": 3, "y0": 1, "k": k})
    assert_close(np.abs(fit.coef), [3.144784737, 1.001988644, 2.119937809], 1e-6)


@pytest.mark.parametrize("power", [1, 0.5])
@pytest.mark.parametrize("start", [3.5, 4, 4.5])
def test_a_minimum_on_a_breakpoint(power, start):
    x = np.arange(10.0)
    data = {"x": x, "y": np.maximum(x - 4, 0) ** power - 0.3 * (x == 4) + np.cos(5 * x) / 100}
    fit = bh.nls(f"y ~ a + b * pmax(x - k, 0)^{power}", data, start={"a": 0, "b": 1, "k": start})
    knots = 4 + np.arange(-20, 21) / 100
    lines = [bh.lm(f"y ~ I(pmax(x - {k}, 0)^{power})", data) for k in knots]
    best = np.argmin([line.deviance for line in lines])
    assert_close(fit.coef, [*lines[best].coef.values(), 4], 1e-6)


def test_rounding_is_not_a_predictor():
    a = np.random.default_rng(0).uniform(0, 1e6, 40).round(2)
    data = GROWTH | {"a": a, "b": (a + 0.01).round(2)}
    with pytest.raises(bh.ConvergenceError, match="told apart"):
        bh.nls("y ~ c + k * (b - a)", data, start={"c": 0, "k": 1})
    with pytest.raises(bh.DataError, match="1 distinct value"):
        bh.nls("y ~ SSlogis(b - a, top, mid, width)", data)


def test_equal_optima_are_reported_as_r_does():
    x = np.linspace(0, 1, 30)
    falling = {"x": x, "y": CURVES["SSfpl"][0](x, 3, 1, 0.4, 0.1) + np.sin(40 * x) / 100}
    mirrored = bh.nls("y ~ SSfpl(x, a, b, m, s)", falling, start={"a": 1, "b": 3, "m": 0.4, "s": -0.1})
    direct = bh.nls("y ~ SSfpl(x, a, b, m, s)", falling)
    assert mirrored.coef["s"] > 0
    assert_close(mirrored.vcov, direct.vcov, 1e-6)


def test_against_r(r):
    formula = "Murder ~ a * Illiteracy^b"
    fit = bh.nls(formula, STATES, start={"a": 5, "b": 1}, weights="Income")
    model = (
        f"m <- nls({formula}, states, list(a = 5, b = 1), weights = Income, "
        "control = list(tol = 1e-7, maxiter = 500)); "
    )
    table = r(model + "s <- unname(coef(summary(m))); list(estimate = s[, 1], std_error = s[, 2])")
    assert_table(fit.tidy(), table, 1e-5)
    figures = r(model + "c(deviance(m), sigma(m), logLik(m), AIC(m), BIC(m))")
    assert_close([fit.deviance, fit.sigma, fit.loglik, fit.aic, fit.bic], figures)


def test_a_linear_formula_gives_the_linear_model():
    fit = bh.nls(
        "Life.Exp ~ a + b * Murder + c * log(Area)", STATES, start=dict.fromkeys("abc", 0), weights="Frost"
    )
    linear = bh.lm("Life.Exp ~ Murder + log(Area)", STATES, weights="Frost")
    assert_close(fit.tidy().drop("term"), linear.tidy().drop("term"))
    assert_close(fit.augment(), linear.augment())
    for kind in ("confidence", "prediction", "empirical"):
        assert_close(fit.interval(STATES, kind, weights=2), linear.interval(STATES, kind, weights=2))
    assert_close(bh.wald(fit, "b = c"), bh.wald(linear, "Murder = log(Area)"))
    small = bh.lm("Life.Exp ~ Murder", STATES, weights="Frost")
    assert_close(bh.anova(small, fit), bh.anova(small, linear))
    assert_close(fit.simulate(2, seed=1), linear.simulate(2, seed=1))
    assert_close(*bh.compare({"nls": fit, "lm": linear}, folds=5, seed=1).drop("model", "loocv").to_numpy())


def test_bounds_hold_and_are_reported():
    with pytest.warns(bh.BetahatWarning, match="bound for b"):
        fit = bh.nls("y ~ a * exp(b * x)", GROWTH, start=START, bounds={"b": (None, 0.25)})
    assert_close(fit.coef, [*bh.lm("y ~ 0 + exp(0.25 * x)", GROWTH).coef.values(), 0.25])


def test_users_functions_refits_updates_and_pickles():
    fit = bh.nls("y ~ a * exp(b * x)", GROWTH, start=START)
    from_env = bh.nls(
        "y ~ grow(x, a, b)", GROWTH, start=START, env={"grow": lambda x, a, b: a * np.exp(b * x)}
    )
    assert_close(from_env.tidy().drop("term"), fit.tidy().drop("term"), 1e-7)
    assert_close(fit.refit(3 * GROWTH["y"]).coef, np.asarray(fit.coef) * [3, 1], 1e-7)
    larger = bh.nls("y ~ a * exp(b * x) + c", GROWTH, start=START | {"c": 0})
    assert_close(fit.update(". ~ . + c", start={"c": 0}).coef, larger.coef, 1e-7)
    assert_close(
        pickle.loads(pickle.dumps(from_env)).predict({"x": [X[0], None]}), [fit.fitted[0], np.nan], 1e-7
    )


def test_only_the_final_value_counts_and_statistics_are_remembered():
    fit = bh.nls("y ~ ifelse(x > 3, a * log(x - 3), 0) + b * (x - mean(x))", GROWTH, start=START)
    assert_close(fit.predict({"x": X[:3]}), fit.fitted[:3])
    with pytest.warns(bh.BetahatWarning, match="undefined in row 1"):
        assert np.isnan(bh.nls("y ~ a * x^b", GROWTH, start=START).predict({"x": [-1]})).all()


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ a * exp(k * x)", {"start": {"a": 1}}, "no start for k"),
        ("y ~ a * x", {"start": START}, "start names 'b'"),
        ("y ~ a * log(x - b)", {"start": {"a": 1, "b": 2}}, "not finite in row 1"),
        ("y ~ a * b * x", {"start": START}, "a, b cannot be told apart"),
        ("y ~ SSasymp(x, a, b, c)", {}, "did not converge|told apart"),
        ("y ~ SSlogis(x, a, b)", {}, "form"),
        ("y ~ a * mean(b * x)", {"start": START}, "mean cannot take a parameter"),
        ("y ~ a * x + b", {"start": START, "bounds": {"a": (2, 3)}}, "outside its bounds"),
        ("y ~ a * x + b", {"start": START, "bounds": {"c": (2, 3)}}, "bounds names 'c'"),
        ("y ~ a * x + b", {"start": [1, 2]}, "dict"),
        ("y ~ SSfpl(1 * (x > 3), a, b, c, d)", {}, "2 distinct values"),
    ],
)
def test_bad_input(formula, options, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.nls(formula, GROWTH, **options)


def test_a_function_that_looks_at_other_rows_cannot_predict():
    fit = bh.nls("y ~ a + f(b * x)", GROWTH, start=START, env={"f": lambda x: x - x.mean()})
    with pytest.raises(bh.BetahatError, match="other rows"):
        fit.predict({"x": [1.0]})
