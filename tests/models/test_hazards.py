"""Inputs that invite a silently wrong answer, each against the plain way of asking the same."""

import datetime
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_close

import betahat as bh

RANDOM = np.random.default_rng(11)
DATA = pd.DataFrame(
    {
        **{name: RANDOM.normal(size=40) for name in "xzy"},
        "g": list("abcd") * 10,
        "h": RANDOM.choice(["u", "v"], 40),
        "k": RANDOM.integers(1, 4, 40),
        "a": RANDOM.random(40) < 0.5,
        "b": RANDOM.random(40) < 0.5,
        "day": pd.date_range("2020-01-01", periods=40),
    }
)


@pytest.mark.parametrize(
    ("formula", "terms"), [("y ~ x:g", ["x"]), ("y ~ 0 + x", ["g", "h"]), ("y ~ x:g", ["x:h", "z"])]
)
def test_add1_reports_the_models_that_update_fits(formula, terms):
    fit = bh.lm(formula, DATA)
    expected = [fit.update(f"~ . + {term}").deviance for term in sorted(terms, key=len)]
    assert_close(bh.add1(fit, terms)["rss"][1:], expected)


@pytest.mark.parametrize("formula", ["y ~ 0 + g + h", "y ~ x:g + x:h", "y ~ x + z + I(x + z) + g"])
def test_drop1_reports_the_models_that_update_fits(formula):
    fit = bh.lm(formula, DATA)
    smaller = [fit.update(f"~ . - {term}") for term in fit.terms]
    table = bh.drop1(fit)
    assert_close(table["rss"][1:], [one.deviance for one in smaller])
    assert list(table["df"][1:]) == [fit.rank - one.rank for one in smaller]


@pytest.mark.parametrize("x", [np.r_[1e12, 1:40], np.logspace(0, 12, 40)])
def test_a_light_row_far_away_aliases_nothing(x):
    y = 2 * np.arange(40) + np.sin(np.arange(40))
    expected = np.linalg.lstsq(np.column_stack([1 / x, np.ones(40)]), y / x)[0]
    assert_close(bh.lm("y ~ x", {"x": x, "y": y}, weights="1/x^2").coef, expected)


@pytest.mark.parametrize("wrap", [lambda d: pd.DataFrame(d, copy=False), pl.DataFrame, pa.table, dict])
def test_writing_to_a_tables_memory_does_not_reach_the_fit(wrap):
    arrays = {name: DATA[name].to_numpy(copy=True) for name in "xzy"}
    fit = bh.lm("y ~ x", wrap(arrays))
    for values in arrays.values():
        values *= 10
    assert_close(fit.fitted, bh.lm("y ~ x", DATA).fitted)
    assert_close(fit.update("~ . + z").coef, bh.lm("y ~ x + z", DATA).coef)


@pytest.mark.parametrize(
    ("test", "rows"),
    [
        ('day == "2020-01-05"', [4]),
        ('day %in% c("2020-01-05", "2020-01-07")', [4, 6]),
        ('day < as.Date("2020-01-03")', [0, 1]),
    ],
)
def test_dates_compare_with_quoted_dates(test, rows):
    assert list(np.flatnonzero(bh.model_matrix(f"~ I({test})", DATA).iloc[:, 1])) == rows


@pytest.mark.parametrize(
    ("formula", "new"),
    [("y ~ I(a == TRUE)", {"a": ["True", "False"]}), ("y ~ I(k == 2)", {"k": ["1.0", "2.0"]})],
)
def test_new_data_of_another_kind_is_refused(formula, new):
    with pytest.raises(bh.DataError, match="as text"):
        bh.lm(formula, DATA).predict(new)


def test_new_data_takes_the_kind_that_it_had_in_training():
    data = DATA.assign(k=pd.Categorical(DATA["k"]))
    fit = bh.lm('y ~ f(k) + I(g > "a")', data, env={"f": lambda k: k == "2"})
    assert_close(fit.predict(DATA.assign(g=pd.Categorical(DATA["g"]))), fit.fitted)
    assert len(fit.predict(DATA[:0])) == 0


def test_dependence_on_other_rows_that_only_new_data_shows_is_refused():
    fit = bh.lm("y ~ fill(x)", DATA, env={"fill": lambda x: np.where(np.isnan(x), x[0], x)})
    with pytest.raises(bh.BetahatError, match="fill"):
        fit.predict({"x": [1.0, np.nan, 5.0]})


def test_a_missing_truth_value_changes_only_its_own_row():
    fit = bh.lm("y ~ f(a, b)", DATA, env={"f": lambda a, b: 1.0 * (a + b)})
    alone = fit.predict({"a": [True], "b": [True]})
    assert_close(fit.predict({"a": [True, None], "b": [True, True]}), [alone[0], np.nan])


def test_threads_leave_the_warning_filters_alone():
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: bh.lm("y ~ f(x)", DATA, env={"f": np.sin}), range(60)))
    assert warnings.filters == before


def test_a_matrix_is_read_as_its_columns_would_be():
    masked = np.ma.masked_equal(np.r_[[[-999.0, 1.0]], DATA[["x", "z"]][1:]], -999.0)
    assert_close(bh.lm(masked, DATA["y"]).coef, bh.lm("y ~ 0 + x + z", DATA[1:]).coef)
    dated = bh.lm(DATA[["day"]], DATA["y"])
    assert_close(dated.predict(DATA[["day"]].to_numpy()), dated.fitted)
    reordered = bh.lm(DATA[["x", "z"]], DATA["y"]).update(data=DATA[["z", "x", "y"]])
    assert_close(reordered.predict([[1.0, 0.0]]), [reordered.coef["x"]])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: bh.lm("y ~ x", DATA, weights=np.arange(1, 41)).update(data=DATA[::-1]), "old rows"),
        (lambda: bh.lm("y ~ I(1:40)", DATA).predict(DATA), "own rows"),
        (lambda: bh.lm("y ~ x", DATA, cluster="k * z"), "one column"),
        (lambda: bh.lm('y ~ I(x == "big")', DATA), "big"),
        (lambda: bh.lm("y ~ round(x, 400)", DATA), "digits"),
        (lambda: bh.lm("y ~ x", DATA).simulate(seed=-1), "seed"),
        (lambda: bh.lm("y ~ x", DATA).update(DATA), "data="),
        (lambda: bh.drop1(bh.lm("y ~ x", DATA), 3), "scope"),
        (lambda: bh.lm(DATA[["x"]].to_numpy() * 1j, DATA["y"]), "complex"),
        (lambda: bh.lm("y ~ (.^7):(.^7)", dict.fromkeys("yabcdefghijklmno", (1, 2))), "limit"),
        (lambda: bh.ksmooth("y ~ x", pl.DataFrame({"x": [1], "y": [1]}).lazy()), "collect"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(bh.BetahatError, match=words):
        call()


@pytest.mark.parametrize("test", [bh.anova, bh.drop1, lambda fit: bh.wald(fit, "z = 0")])
def test_tests_of_a_perfect_fit_warn(test):
    with pytest.warns(bh.BetahatWarning, match="perfect"):
        test(bh.lm("I(2 * x + 1) ~ x + z + g", DATA))


def test_an_overflowing_prediction_is_nan():
    with pytest.warns(bh.BetahatWarning, match="overflows"):
        assert np.isnan(bh.lm("y ~ x:z", DATA).predict({"x": [1e200], "z": [1e200]})).all()


def test_robust_errors_do_not_depend_on_the_units():
    tiny = bh.lm("I(y * 1e-100) ~ I(x * 1e-100)", DATA, vcov="HC1").tidy()
    assert_close(tiny["statistic"], bh.lm("y ~ x", DATA, vcov="HC1").tidy()["statistic"])


def test_long_integers_and_date_objects_keep_their_meaning():
    days = [np.datetime64(datetime.date(2020, 1, k)) for k in (1, 2, 3)]
    data = {
        "a": np.array([2**60, 2**60 + 1, 5]),
        "b": np.array([2**60, 2**60, 5]),
        "d": np.array(days, object),
    }
    matrix = bh.model_matrix("~ I(a == b) + d", data)
    assert matrix.rows() == [(1, 1, 18262), (1, 0, 18263), (1, 1, 18264)]


def test_what_cannot_be_pickled_in_env_is_no_obstacle_if_unused():
    fit = bh.lm("y ~ f(x)", DATA, env={"f": lambda x: x**2, "lock": threading.Lock()})
    assert_close(pickle.loads(pickle.dumps(fit)).predict(DATA), fit.fitted)


def test_results_for_rows_line_up_with_a_pandas_index():
    data = DATA.assign(z=DATA.z.where(DATA.x > -1)).set_axis(range(39, -1, -1))
    fit = bh.lm("y ~ x + z", data)
    assert_close(data.assign(predicted=fit.interval(data)["fit"]).predicted, fit.predict(data))
    for result in (fit.interval(), fit.model_matrix(), bh.partial_residuals(fit, "x"), fit.augment()):
        assert result.index.equals(data.dropna().index)


def test_an_empirical_band_holds_only_possible_responses():
    band = bh.glm("a ~ x", DATA, "binomial").interval(kind="empirical")
    assert (band.lower.min(), band.upper.max()) == (0, 1)


def test_a_response_of_two_categories_points_to_the_binomial_family():
    with pytest.raises(bh.DataError, match="binomial"):
        bh.glm("h ~ x", DATA)


def test_a_short_row_among_whole_ones_is_not_taken_for_the_end(tmp_path):
    (path := tmp_path / "d.csv").write_text("a,b\n1,1\n2\n4,2\n5,4\n")
    with pytest.raises(bh.DataError, match=r"line 3 .* Give each row a cell"):
        bh.lm("a ~ b", path)


def test_a_product_of_many_splines_is_refused_before_it_fills_memory():
    with pytest.raises(bh.BetahatError, match="too wide for memory"):
        bh.lm("y ~ " + ":".join(f"ns(x + {k}, 1)" for k in range(13)), DATA)


def test_the_same_names_do_not_make_models_nested():
    large = bh.lm("y ~ ns(x, knots = at) + z + g", DATA, env={"at": 0})
    for formula, data, knot in (("y ~ ns(x, knots = at)", DATA, 0.5), ("y ~ z", DATA.assign(z=DATA.z**2), 0)):
        with pytest.raises(bh.BetahatError, match="not nested"):
            bh.anova(bh.lm(formula, data, env={"at": knot}), large)
