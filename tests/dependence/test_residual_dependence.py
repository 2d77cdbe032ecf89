import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import assert_close

import betahat as bh
from betahat.inference.held_out import held_out_link


def sample(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    z, g = rng.normal(size=rows), rng.choice(list("abc"), rows)
    x = 0.8 * z + 0.6 * rng.normal(size=rows)
    eta = 0.5 * x + 0.4 * z + 0.5 * (g == "b")
    columns = {"x": x, "z": z, "g": g, "w": rng.uniform(0.5, 2, rows), "y": rng.normal(eta)}
    return pd.DataFrame(columns | {"count": rng.poisson(np.exp(eta))})


DATA = sample()


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("x", "rest", "terms"),
    [("x", "z + g", ["x"]), ("g", "x + z", ["gb", "gc"]), (["x", "z"], "g", ["x", "z"])],
)
def test_a_linear_model_gives_its_own_slopes_and_f(x, rest, terms, weights):
    fit = bh.lm("y ~ x + z + g", DATA, weights=weights)
    reduced = bh.lm(f"y ~ {rest}", DATA, weights=weights)
    table = bh.dependence(fit, x)
    assert list(table.term) == terms
    assert_close(table.slope, [fit.coef[term] for term in terms])
    f = (reduced.deviance - fit.deviance) / len(terms) / fit.sigma**2
    assert_close(table.f_statistic, [f] * len(terms))


def test_every_figure_follows_from_two_refits():
    data = DATA.assign(x=DATA.x.mask(DATA.index % 11 == 0))
    fit = bh.glm("count ~ ns(x, 2) * g + z + offset(log(w))", data, family="poisson")
    used = data.dropna()
    means = bh.glm("count ~ g + z + offset(log(w))", used, family="poisson").fitted
    x, y = used.x.to_numpy(), used["count"].to_numpy()
    x_left, residual = x - bh.lm("x ~ g + z", used).fitted, y - means
    expected = np.column_stack([x, residual, residual / np.sqrt(means), x_left])
    assert_close(bh.partial_residuals(fit, "x").to_numpy(), expected, 1e-7)

    row, products = bh.dependence(fit, "x").iloc[0], x_left * residual
    assert_close(row.cov_naive, np.mean(x * residual), 1e-7)
    assert_close(row["cov"], products.mean(), 1e-7)
    assert_close(row.slope, products.mean() / np.mean(x_left**2), 1e-7)
    assert_close(row.statistic, row["cov"] / row.std_error)


def test_cross_fitting_predicts_each_fold_from_the_others():
    fold, products = np.arange(len(DATA)) % 3, np.empty(len(DATA))
    for k in range(3):
        training, test = DATA[fold != k], DATA[fold == k]
        near = KNeighborsRegressor(7).fit(training[["z"]], training.x)
        residual = test.y - bh.lm("y ~ z", training).predict(test)
        products[fold == k] = residual * (test.x - near.predict(test[["z"]]))
    table = bh.dependence(bh.lm("y ~ x + z", DATA), "x", learner=KNeighborsRegressor(7), folds=fold)
    assert_close(table["cov"], [products.mean()])


def test_a_seed_fixes_the_folds():
    fit = bh.lm("y ~ x + z", DATA)
    first, again, other = (bh.dependence(fit, "x", folds=5, seed=seed)["cov"][0] for seed in (1, 1, 2))
    assert first == again != other


def test_a_formula_can_be_the_learner():
    learner = bh.sklearn.FormulaRegressor("~ ns(z, 3)")
    products = (DATA.x - bh.lm("x ~ ns(z, 3)", DATA).fitted) * (DATA.y - bh.lm("y ~ z", DATA).fitted)
    assert_close(bh.dependence(bh.lm("y ~ x + z", DATA), "x", learner=learner)["cov"], [products.mean()])


def test_the_learner_sees_neither_the_predictor_nor_the_response():
    fit = bh.lm("y ~ x + z", DATA)
    table = bh.dependence(fit, "x", learner=bh.sklearn.FormulaRegressor("~ ."))
    assert_close(table["cov"], bh.dependence(fit, "x")["cov"])


@pytest.mark.parametrize(
    "model",
    [
        lambda formula: bh.penalized(formula, DATA, penalty={"z": 1, "g": 2}, lam=3.0),
        lambda formula: bh.penalized(
            formula, DATA, penalty=[0, 5, 1, 2, 3] if "x" in formula else [0, 1, 2, 3], lam=3.0
        ),
        lambda formula: bh.nnet(formula, DATA, hidden=2, seed=1),
    ],
)
def test_other_models_are_refitted_with_their_own_settings(model):
    fit = model("y ~ x + z + g")
    assert_close(bh.partial_residuals(fit, "x").residual, DATA.y - model("y ~ z + g").fitted, 1e-6)
    assert bh.dependence(fit, "x").f_statistic[0] > 1


def test_a_linear_estimator_agrees_with_lm():
    estimator = LinearRegression().fit(DATA[["x", "z"]], DATA.y)
    columns = ["cov_naive", "cov", "slope", "std_error", "p_value"]
    table = bh.dependence(estimator, "x", folds=4, seed=1, data=DATA, response="y")
    expected = bh.dependence(bh.lm("y ~ x + z", DATA), "x", folds=4, seed=1)
    assert_close(table[columns].to_numpy(), expected[columns].to_numpy())
    assert_close(table.f_statistic, expected.f_statistic)


def test_a_classifier_leaves_the_outcome_minus_its_probability():
    data = DATA.assign(y=np.where(DATA.y > 0, "up", "down"))
    estimator = LogisticRegression().fit(data[["x", "z"]], data.y)
    chance = LogisticRegression().fit(data[["z"]], data.y).predict_proba(data[["z"]])[:, 1]
    table = bh.partial_residuals(estimator, "x", data=data, response="y")
    assert_close(table.residual, (data.y == "up") - chance)
    assert_close(table.standardized, table.residual / np.sqrt(chance * (1 - chance)))


@pytest.mark.parametrize(("family", "folds"), [("gaussian", None), ("gaussian", 4), ("poisson", None)])
def test_the_test_holds_its_level_with_correlated_predictors(family, folds):
    rng, trials, rows, rejected = np.random.default_rng(8), 600, 400, 0
    for trial in range(trials):
        z = rng.normal(size=rows)
        x = 0.8 * z + 0.6 * rng.normal(size=rows)
        y = rng.poisson(np.exp(0.5 * z)) if family == "poisson" else rng.normal(z, 0.5 + np.abs(z))
        fit = bh.glm("y ~ x + z", {"x": x, "y": y, "z": z}, family=family)
        rejected += bh.dependence(fit, "x", folds=folds, seed=trial)["p_value"][0] < 0.05
    assert abs(rejected / trials - 0.05) < 3 * np.sqrt(0.05 * 0.95 / trials)


def robust_statistic(y, x, rest):
    """HC2 by matrices, with the leverage on the slope counted once more."""
    columns = np.column_stack([x, rest])
    inverse = np.linalg.pinv(columns)
    hat, row = columns @ inverse, inverse[0]
    slack = (1 - hat.diagonal()) * (1 - row**2 / (row @ row))
    return row @ y / np.sqrt(np.sum((row * (y - hat @ y)) ** 2 / slack))


@pytest.mark.parametrize("weights", [np.ones(len(DATA)), DATA.w.to_numpy()])
def test_a_linear_model_has_the_robust_or_the_classical_test_of_its_slope(weights):
    y, root = DATA.y * DATA.x**2, np.sqrt(weights)
    table = bh.dependence(bh.lm("y ~ x + z", DATA.assign(y=y), weights=weights), "x")
    assert_close(table.statistic[0], robust_statistic(root * y, root * DATA.x, np.c_[root, root * DATA.z]))
    fit = bh.lm("y ~ x + z + g", DATA.assign(y=DATA.y / (3 + np.abs(DATA.x))), weights=weights)
    assert_close(bh.dependence(fit, "x").statistic[0], fit.tidy().statistic[1])


def test_with_folds_the_standard_error_allows_for_each_rows_part_in_the_other_folds():
    fold, columns = np.arange(len(DATA)) % 3, np.column_stack([np.ones(len(DATA)), DATA.z])
    leaves = np.eye(len(DATA))
    for k in range(3):
        leaves[np.ix_(fold == k, fold != k)] = -columns[fold == k] @ np.linalg.pinv(columns[fold != k])
    data = DATA.assign(y=DATA.y * DATA.x**2)
    expected = robust_statistic(data.y, leaves.T @ leaves @ DATA.x, columns)
    assert_close(bh.dependence(bh.lm("y ~ x + z", data), "x", folds=fold).statistic[0], expected)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_an_event_with_no_other_predictor_has_the_score_test(link):
    data = DATA.assign(y=1 * (DATA.y > 2))
    table = bh.dependence(bh.glm("y ~ x", data, "binomial", link=link), "x")
    assert_close(table.statistic[0], np.sqrt(len(data) - 1) * np.corrcoef(data.x, data.y)[0, 1], 1e-6)


def null_fit(design, rng):
    x, y, *z = rng.normal(size=(32, 80))
    data = {"x": x, "y": y, "unit": np.arange(80) // 2} | {f"z{j}": row for j, row in enumerate(z)}
    if design == "rare events":
        return bh.glm("y ~ x", {"x": rng.lognormal(size=500), "y": rng.random(500) < 0.04}, "binomial")
    if design == "clusters":
        return bh.lm("y ~ . - unit", {name: np.repeat(row, 3) for name, row in data.items()}, cluster="unit")
    return bh.lm("y ~ x + factor(unit)" if design == "fixed effects" else "y ~ . - unit", data)


@pytest.mark.parametrize("design", ["fixed effects", "many predictors", "rare events", "clusters"])
def test_the_level_holds_where_residuals_understate_the_errors(design):
    rng = np.random.default_rng(3)
    rejected = [bh.dependence(null_fit(design, rng), "x")["p_value"][0] < 0.05 for _ in range(250)]
    assert 0.01 < np.mean(rejected) < 0.085


@pytest.mark.parametrize("model", ["nnet", "trees", "trees and a linear learner"])
@pytest.mark.parametrize(
    "shape",
    [lambda a, b: a**2, lambda a, b: a * b, lambda a, b: 3.0 * (a > 0.3)],
    ids=["curve", "product", "jump"],
)
def test_a_flexible_model_finds_only_dependence_that_is_there(shape, model):
    a, b, x_noise, y_noise = np.random.default_rng(4).normal(size=(4, 400))
    for effect in (0.0, 0.4):
        shared = 2 * shape(a, b)
        data = pd.DataFrame({"a": a, "b": b, "x": shared + x_noise, "y": shared + effect * x_noise + y_noise})
        if model == "nnet":
            table = bh.dependence(bh.nnet("y ~ .", data, hidden=3, seed=1), "x")
        else:
            trees = ExtraTreesRegressor(5, random_state=0).fit(data[["a", "b", "x"]], data.y)
            learner = None if model == "trees" else LinearRegression()
            table = bh.dependence(trees, "x", data=data, response="y", learner=learner)
        assert (table.p_value[0] < 0.01) == bool(effect)


def test_a_level_of_one_row_has_no_test():
    table = bh.dependence(bh.lm("y ~ g + z", DATA.assign(g=DATA.g.mask(DATA.index == 0, "d"))), "g")
    assert list(table.p_value.isna()) == [False, False, True]


def test_rounding_is_not_tested():
    exact = bh.lm("y ~ x + z", DATA.assign(y=0.3 * DATA.z + 1))
    assert bh.dependence(exact, "x").p_value.isna().all()
    assert bh.dependence(bh.lm("y ~ g", DATA, cluster="g"), "g").p_value.isna().all()


def test_models_that_cannot_drop_the_predictor_say_so():
    curve = bh.nls("y ~ a * x + b * z", DATA, start={"a": 1, "b": 1})
    pipeline = make_pipeline(bh.sklearn.FormulaRegressor("~ poly(x, 2) + z")).fit(DATA[["x", "z"]], DATA.y)
    for fit, options in ((curve, {}), (pipeline, {"data": DATA, "response": "y"})):
        with pytest.raises(bh.BetahatError, match="cannot be fitted again without"):
            bh.dependence(fit, "x", **options)


@pytest.mark.parametrize("columns", [["x", "z"], [0, 1]], ids=["names", "places"])
def test_a_pipeline_keeps_its_choice_of_columns(columns):
    chooser = make_column_transformer((StandardScaler(), columns))
    pipeline = make_pipeline(chooser, LinearRegression()).fit(DATA[["x", "z", "w"]], DATA.y)
    table = bh.partial_residuals(pipeline, "x", data=DATA, response="y")
    assert_close(table.residual, DATA.y - bh.lm("y ~ z", DATA).fitted)


def test_a_formula_estimator_drops_its_terms():
    estimator = bh.sklearn.FormulaRegressor("y ~ ns(x, 3) + g").fit(DATA.drop(columns="y"), DATA.y)
    table = bh.dependence(estimator, "x", data=DATA, response="y")
    assert_close(table.iloc[:, 1:], bh.dependence(bh.lm("y ~ ns(x, 3) + g", DATA), "x").iloc[:, 1:])


def test_an_estimator_that_passes_through_its_rows_is_cross_fitted():
    trees = ExtraTreesRegressor(10, random_state=0).fit(DATA[["x", "z"]], DATA.y)
    assert bh.partial_residuals(trees, "x", data=DATA, response="y").residual.std() > 1
    assert 0.2 < bh.dependence(trees, "x", data=DATA, response="y").slope[0] < 0.9


def test_a_classifiers_classes_must_be_the_responses():
    estimator = LogisticRegression().fit(DATA[["x", "z"]], DATA.y > 0)
    tables = [
        bh.partial_residuals(estimator, "x", data=DATA.assign(y=y), response="y")
        for y in (DATA.y > 0, 1 * (DATA.y > 0))
    ]
    assert_close(*tables)
    with pytest.raises(bh.DataError, match="the classes are"):
        bh.partial_residuals(estimator, "x", data=DATA, response="g")


def test_a_factor_that_stood_for_the_intercept_leaves_one_behind():
    with_intercept, without = (bh.dependence(bh.lm(f"y ~ {k} + g + x", DATA), "g") for k in (1, 0))
    assert_close(without.iloc[:, 1:], with_intercept.iloc[:, 1:])


def test_copies_of_a_row_in_one_cluster_add_no_evidence():
    data = DATA.assign(unit=DATA.index, y=DATA.y * DATA.x)
    once = bh.dependence(bh.lm("y ~ x + z", data), "x")
    thrice = bh.dependence(bh.lm("y ~ x + z", pd.concat([data] * 3), cluster="unit"), "x")
    assert_close(thrice[["std_error", "p_value"]], once[["std_error", "p_value"]])


def test_a_predictor_that_the_rest_determine_is_refused():
    with pytest.raises(bh.DataError, match="determine"):
        bh.dependence(bh.lm("y ~ z + x", DATA.assign(x=2 * DATA.z)), "x")


@pytest.mark.parametrize("folds", [None, "fold"])
@pytest.mark.parametrize(
    "rest", ["z", "ns(z, 4) * g", "I(z + 1e6) + I((z + 1e6)^2)", "z + I(2 * z) + x", "z + factor(unit)"]
)
def test_each_level_has_the_residual_of_its_own_regression(rest, folds):
    data, rng = sample(3_000), np.random.default_rng(1)
    data = data.assign(h=np.digitize(rng.normal(data.z), [-1, 0, 1]), unit=data.index % 500)
    data = data.assign(fold=data.index // 1_000)
    table = bh.partial_residuals(bh.lm(f"y ~ factor(h) + {rest}", data, weights="w"), "h", folds=folds)
    for level in (1, 2, 3):
        data["indicator"] = 1.0 * (data.h == level)
        whole = bh.lm(f"indicator ~ {rest}", data, weights="w")
        expected = whole.residuals()
        if folds:
            fold = data.fold.to_numpy()
            for k in range(3):
                training, test = np.flatnonzero(fold != k), np.flatnonzero(fold == k)
                expected[test] = data.indicator[test] - held_out_link(whole, training, test)
        assert_close(table[f"x_residual_h{level}"], expected)


def test_a_level_and_a_column_of_one_name_are_both_tested():
    fit = bh.lm("y ~ factor(g) + gb + z", DATA.assign(gb=DATA.x))
    table = bh.dependence(fit, ["g", "gb"])
    assert list(table.term) == ["gb", "gc", ".gb"]
    assert_close(table.slope, [fit.coef[name] for name in ("factor(g)b", "factor(g)c", "gb")])
