import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from support import assert_close

import betahat as bh
from betahat.sklearn import FormulaClassifier, FormulaRegressor

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.normal(size=120), "b": rng.normal(size=120)}, index=rng.permutation(120))
Y = X.a - 0.5 * X.b + rng.normal(size=120)
LABELS = np.where(Y > 0, "up", "down")


@pytest.mark.parametrize(
    ("formula", "features"), [("~ a + b", X), ("y ~ .", X), ("~ x1 + x2", X.to_numpy())], ids=range(3)
)
def test_cross_validation_scores_are_linear_regressions(formula, features):
    scores = cross_val_score(FormulaRegressor(formula), features, Y, error_score="raise")
    assert_close(scores, cross_val_score(LinearRegression(), X, Y))


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("kind", [FormulaRegressor, FormulaClassifier])
def test_just_the_declared_checks_of_scikit_learn_fail(kind):
    results = check_estimator(kind("~ ."), expected_failed_checks=kind.expected_failed_checks, on_skip=None)
    assert {one["check_name"] for one in results if one["status"] == "xfail"} == set(
        kind.expected_failed_checks
    )


def test_the_classifier_pickles_and_its_weights_repeat_rows():
    counts = np.arange(120) % 3
    model = pickle.loads(pickle.dumps(FormulaClassifier("~ .").fit(X, LABELS, sample_weight=counts)))
    rows = np.repeat(np.arange(120), counts)
    assert_close(model.predict_proba(X), clone(model).fit(X.iloc[rows], LABELS[rows]).predict_proba(X), 1e-7)


def test_sample_weights_are_prior_weights():
    weights = np.arange(1.0, 121)
    model = FormulaRegressor("~ a + b").fit(X, Y, sample_weight=weights)
    assert_close(model.predict(X), LinearRegression().fit(X, Y, sample_weight=weights).predict(X))


def test_a_grid_search_varies_the_formula_and_the_models_options():
    grid = {"formula": ["~ b", "~ a + b"], "lam": [0.1, 1e4]}
    search = GridSearchCV(
        FormulaRegressor("~ b", model="penalized", penalty={"b": 1}), grid, error_score="raise"
    ).fit(X, Y)
    assert search.best_params_ == {"formula": "~ a + b", "lam": 0.1}
    assert_close(
        search.predict(X), bh.penalized("y ~ a + b", X.assign(y=Y), penalty={"b": 1}, lam=0.1).fitted
    )


def test_it_ends_a_pipeline():
    holed = X.assign(a=X.a.mask(X.b > 1))
    ours = make_pipeline(SimpleImputer().set_output(transform="pandas"), FormulaRegressor("~ a + b"))
    theirs = make_pipeline(SimpleImputer(), LinearRegression())
    assert_close(ours.fit(holed, Y).predict(holed), theirs.fit(holed, Y).predict(holed))


def test_the_classifier_is_a_logistic_regression_for_the_second_class():
    model = FormulaClassifier("~ a + b").fit(X, LABELS)
    chance = bh.glm("up ~ a + b", X.assign(up=Y > 0), family="binomial").fitted
    assert_close(model.predict_proba(X), np.column_stack([1 - chance, chance]))
    assert list(model.predict(X)) == list(np.where(chance > 0.5, "up", "down"))


@pytest.mark.parametrize(
    "options",
    [{}, {"model": "penalized", "penalty": [0, 1, 1], "lam": 1.0}, {"model": "nnet", "hidden": 1, "seed": 0}],
)
def test_classifiers_are_scored_by_their_probabilities(options):
    model = FormulaClassifier("~ a + b", **options)
    assert cross_val_score(model, X, LABELS, cv=KFold(2), scoring="roc_auc", error_score="raise").min() > 0.7


def test_a_fitted_estimator_pickles_and_its_clone_is_not_fitted():
    model = FormulaRegressor("~ ns(a, 3) + b", vcov="HC1").fit(X, Y)
    assert_close(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


def test_a_transformed_response_is_refused_because_scores_would_mix_scales():
    with pytest.raises(bh.BetahatError, match="TransformedTargetRegressor"):
        FormulaRegressor("log(y) ~ a").fit(X, np.exp(Y))


GRADES = pd.cut(Y, [-np.inf, -0.5, 0.5, np.inf], labels=["low", "mid", "high"])


def test_a_model_of_two_classes_refuses_three():
    with pytest.raises(bh.DataError, match="two classes"):
        FormulaClassifier("~ a", "glm").fit(X, GRADES)


@pytest.mark.parametrize(("model", "function"), [(None, bh.multinom), ("polr", bh.polr)])
def test_several_classes_are_sorted_while_the_fit_keeps_their_order(model, function):
    classifier, fit = (
        FormulaClassifier("~ a + b", model).fit(X, GRADES),
        function("y ~ .", X.assign(y=GRADES)),
    )
    assert classifier.classes_.tolist() == ["high", "low", "mid"]
    assert classifier.fit_.levels == ("low", "mid", "high")
    assert_close(classifier.predict_proba(X), fit.predict(X)[:, [2, 0, 1]])
    assert classifier.predict(X).tolist() == fit.predict(X, scale="class").tolist()


def test_a_class_without_weight_has_probability_zero():
    y = np.arange(120) % 3 * 5
    chances = FormulaClassifier("~ a").fit(X, y, sample_weight=1.0 * (y != 5)).predict_proba(X)
    assert not chances[:, 1].any()
    assert_close(chances[:, ::2], FormulaClassifier("~ a").fit(X[y != 5], y[y != 5]).predict_proba(X), 1e-6)


@pytest.mark.parametrize("model", ["multinom", "polr"])
def test_the_regressor_refuses_models_of_categories(model):
    with pytest.raises(bh.BetahatError, match="FormulaClassifier"):
        FormulaRegressor("~ a", model).fit(X, np.arange(120) % 3)


def test_a_matrix_of_another_width_is_refused():
    with pytest.raises(bh.DataError, match="3 features"):
        FormulaRegressor("~ x1 + x2").fit(X.to_numpy(), Y).predict(np.ones((2, 3)))


@pytest.mark.parametrize("y", [np.where(Y > 0, 1, np.nan), pd.Series(LABELS, X.index).mask(Y > 2)])
def test_a_missing_value_is_no_class(y):
    with pytest.raises(bh.DataError, match="missing"):
        FormulaClassifier("~ a").fit(X, y)


def test_a_column_of_x_may_repeat_y_but_is_never_replaced_by_it():
    assert FormulaClassifier("y ~ .").fit(X.assign(y=LABELS), LABELS).fit_.rank == 3
    with pytest.raises(bh.DataError, match="not y"):
        FormulaRegressor("a ~ .").fit(X, Y)
