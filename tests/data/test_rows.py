"""Each value stays with its row: pandas indexes, clusters and records."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from support import assert_close

import betahat as bh
from betahat.sklearn import FormulaClassifier, FormulaRegressor

RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": (X := RANDOM.normal(size=36)),
        "z": RANDOM.normal(size=36),
        "y": 1 + X + RANDOM.normal(size=36),
        "w": RANDOM.uniform(1, 2, 36),
        "won": RANDOM.integers(0, 2, 36),
        "firm": np.arange(36) // 6 + 1,
        "year": np.arange(36) % 6 + 1,
    },
    index=[f"r{k}" for k in range(36)],
)
GAPS = DATA.assign(x=DATA["x"].mask(DATA["year"] == 1))
MATRIX = DATA[["x", "z"]].to_numpy()
LINE = bh.lm("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]})

# Each pairs `DATA` with a column of the table that it is given.
ROUTES = {
    "matrix": lambda d: bh.lm(DATA[["x"]], d["y"]).coef,
    "series": lambda d: bh.lm(DATA["x"], d["y"]).coef,
    "matrix-weights": lambda d: bh.glm(MATRIX, DATA["y"], weights=d["w"]).coef,
    "weights": lambda d: bh.lm("y ~ x", DATA, weights=d["w"]).coef,
    "cluster": lambda d: bh.lm("y ~ x", DATA, cluster=d["firm"]).vcov,
    "weights-cluster": lambda d: bh.lm(MATRIX, X**2, weights=DATA["w"], cluster=d["firm"]).vcov,
    "dict": lambda d: bh.lm("y ~ x", {"x": DATA["x"], "y": d["y"]}).coef,
    "dict-weights": lambda d: bh.lm("y ~ x", dict(DATA), weights=d["w"]).coef,
    "new-dict": lambda d: bh.lm("y ~ x + z", DATA).predict({"x": DATA["x"], "z": d["z"]}),
    "env": lambda d: bh.lm("y ~ v", DATA, env={"v": d["x"]}).coef,
    "env-env": lambda d: bh.lm("u ~ v", {"x": X}, env={"u": DATA["y"], "v": d["x"]}).coef,
    "env-matrix": lambda d: bh.model_matrix("~ v", DATA, env={"v": d[["x", "z"]]}),
    "nls-env": lambda d: bh.nls("y ~ a * v", DATA, start={"a": 1}, env={"v": d["x"]}).coef,
    "nls-weights": lambda d: bh.nls("y ~ a * x", DATA, start={"a": 1}, weights=d["w"]).coef,
    "ksmooth": lambda d: bh.ksmooth("y ~ x", DATA, bandwidth=2, weights=d["w"]).fitted,
    "refit": lambda d: bh.lm("y ~ x", DATA).refit(d["z"]).coef,
    "refit-used": lambda d: bh.lm("y ~ x", GAPS).refit(d["z"][d["year"] > 1]).coef,
    "refit-shares": lambda d: bh.glm("cbind(won, 1 - won) ~ x", DATA, "binomial").refit(d["won"]).coef,
    "interval": lambda d: bh.lm("y ~ x", DATA).interval(DATA, "prediction", weights=d["w"]),
    "glmnet": lambda d: bh.glmnet(DATA[["x", "z"]], d["y"]).coefs,
    "glmnet-weights": lambda d: bh.glmnet(MATRIX, DATA[["y"]], weights=d["w"]).coefs,
    "glmnet-offset": lambda d: bh.glmnet(MATRIX, DATA["y"], offset=d["w"]).coefs,
    "glmnet-new-offset": lambda d: bh.glmnet(MATRIX, DATA["y"], offset=X).predict(
        DATA[["x", "z"]], 0.1, offset=d["w"]
    ),
    "folds": lambda d: bh.cv_glmnet("y ~ x + z", DATA, folds=d["firm"]).estimate,
    "matrix-folds": lambda d: bh.cv_glmnet(MATRIX, DATA["y"], folds=d["firm"]).estimate,
    "compare": lambda d: bh.compare({"a": bh.lm("y ~ x", GAPS)}, folds=d["firm"])["cv_error"],
    "regressor": lambda d: FormulaRegressor("~ x").fit(DATA, d["y"]).fit_.coef,
    "regressor-weights": lambda d: FormulaRegressor("~ x", weights=d["w"]).fit(DATA, DATA["y"]).fit_.coef,
    "classifier": lambda d: FormulaClassifier("~ x").fit(DATA, d["won"]).fit_.coef,
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_the_same_labels_in_another_order_are_refused(route):
    with pytest.raises(bh.DataError, match=r"index.*another order"):
        route(DATA.sort_values("z"))
    assert_close(np.asarray(route(DATA.reset_index(drop=True))), np.asarray(route(DATA)))


@pytest.mark.parametrize(
    "keys", ["firm", ["firm", "year"], "x", pd.date_range("2024-01-01", periods=36, tz="UTC")], ids=str
)
def test_any_kind_of_index(keys):
    data = DATA.set_index(keys, drop=False)
    assert_close(bh.lm(data[["x"]], data["y"]).coef["x"], X @ DATA["y"] / (X @ X))
    with pytest.raises(bh.DataError, match="index"):
        bh.lm(data[["x"]], data["y"][::-1])


@pytest.mark.parametrize(
    "cluster",
    ["firm*year", "firm:year", "firm/year", "(firm + year)", "factor(firm^year)", "firm & year", "firm*ids"],
)
def test_arithmetic_on_two_ids_is_refused(cluster):
    with pytest.raises(bh.FormulaError, match="cluster takes one column"):
        bh.lm("y ~ x", DATA, cluster=cluster, env={"ids": DATA["year"]})


@pytest.mark.parametrize("cluster", ["year %/% 2", "floor(year / size)", "firm*year"])
def test_clusters_from_one_column(cluster):
    data = DATA.assign(**{"firm*year": DATA["year"] // 2})
    expected = bh.lm("y ~ x", DATA, cluster=DATA["year"].to_numpy() // 2).vcov
    assert_close(bh.lm("y ~ x", data, cluster=cluster, env={"size": 2}).vcov, expected)


Row = namedtuple("Row", "x tags")


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ({"x": 3, "tags": ["a", "b"]}, [7]),
        ({"x": np.float64(3), "tags": [], "more": [1, 2, 3], "nested": {"a": 1}}, [7]),
        (pd.Series({"x": 3, "tags": ["a", "b"]}), [7]),
        (Row(3, ["a", "b"]), [7]),
        ([{"x": 3, "tags": ["a", "b"]}], [7]),
        ([{"x": 3, "tags": ["a", "b"]}, {"tags": []}, {"x": 4.0}], [7, np.nan, 9]),
        ([Row(3, "a"), Row(4, "b")], [7, 9]),
        ({"x": [3, 4], "tag": "a"}, [7, 9]),
        ([], []),
    ],
)
def test_records(new, expected):
    assert_close(LINE.predict(new), expected)
    assert_close(LINE.interval(new)["fit"].to_numpy(), expected)


@pytest.mark.parametrize(
    "predictor",
    [
        lambda: bh.glm("won ~ x + factor(firm)", DATA, "binomial").predict,
        lambda: bh.lm(DATA[["x", "z"]], DATA["y"]).predict,
        lambda: bh.nls("y ~ a * x", DATA, start={"a": 1}).predict,
        lambda: bh.ksmooth("y ~ x", DATA, bandwidth=2).predict,
        lambda: bh.cv_glmnet("y ~ x + z", DATA, folds=3, seed=1).predict,
        lambda: FormulaRegressor("y ~ x").fit(DATA).predict,
    ],
)
def test_records_in_every_model(predictor):
    predict = predictor()
    records = [record | {"tags": ["a", "b"]} for record in DATA.to_dict("records")]
    assert_close(predict(records), predict(DATA))
    assert_close(predict(records[0]), predict(DATA)[:1])


def test_a_list_of_weights_gives_rows():
    band = bh.lm("y ~ x", DATA).interval({"x": 1, "w": [1, 4]}, "prediction", weights="w")
    assert band["upper"][0] > band["upper"][1]


def test_an_empty_table_keeps_its_text_columns():
    assert pd.api.types.is_string_dtype(bh.eliminate(bh.lm("y ~ 1", DATA)).history["term"])


@pytest.mark.filterwarnings("ignore:.*infer_string")
def test_tables_without_the_string_type_of_pandas():
    with pd.option_context("future.infer_string", False):
        assert list(bh.lm("y ~ x", DATA).tidy()["term"]) == ["(Intercept)", "x"]
