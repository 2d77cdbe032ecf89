"""`nnet`, against answers found in other ways."""

import pickle

import numpy as np
import pytest
from scipy.optimize import curve_fit
from scipy.special import expit

import betahat as bh
from betahat.support import parallel, progress


def wavy(rows, seed=0):
    """The noise has variance 0.09."""
    random = np.random.default_rng(seed)
    x, z = random.uniform(-2, 2, (2, rows))
    y = np.sin(2 * x) + x * z + random.normal(0, 0.3, rows)
    return {"x": x, "z": z, "g": random.choice(list("abc"), rows), "w": random.uniform(0.5, 2, rows), "y": y}


DATA, FRESH = wavy(300), wavy(2000, 1)
EXACT = {"decay": 0, "validation": None, "seed": 0}


def error_on(fit, data):
    return np.mean((fit.predict(data) - data["y"]) ** 2)


@pytest.mark.parametrize("decay", [0, 1e-4, 0.3])
@pytest.mark.parametrize("weights", [None, "w"])
def test_no_hidden_layer_is_ridge_regression(decay, weights):
    formula = "y ~ ns(x, 4) + z * g"
    fit = bh.nnet(formula, DATA, hidden=(), weights=weights, **EXACT | {"decay": decay})
    share = np.full(300, 1 / 300) if weights is None else DATA["w"] / DATA["w"].sum()
    columns = np.column_stack([bh.model_matrix(formula, DATA).to_numpy()[:, 1:], DATA["y"]])
    centred = columns - share @ columns
    spreads = np.sqrt(share @ centred**2)
    x, y = (centred / spreads)[:, :-1], centred[:, -1] / spreads[-1]
    b = np.linalg.solve((x.T * share) @ x + decay * np.eye(x.shape[1]), (x.T * share) @ y)
    np.testing.assert_allclose(fit.fitted, share @ DATA["y"] + spreads[-1] * (x @ b), atol=1e-6)
    assert fit.glance()["train_loss"][0] == pytest.approx(share @ (y - x @ b) ** 2 + decay * b @ b, rel=1e-10)


@pytest.mark.parametrize("formula", ["y ~ poly(x + 6, 7, raw = TRUE)", "y ~ x + I(2 * x) + I(0 * z)"])
def test_collinear_inputs_reach_least_squares(formula):
    fit = bh.nnet(formula, DATA, hidden=(), **EXACT)
    assert fit.deviance == pytest.approx(bh.lm(formula, DATA).deviance, rel=1e-7)


def test_one_node_is_the_four_parameter_logistic_curve():
    def curve(x, low, high, middle, width):
        return low + (high - low) * expit((x - middle) / width)

    random, truth = np.random.default_rng(2), (900, 3900, 35, 2.5)
    x = random.uniform(24, 44, 400)
    y = curve(x, *truth) + random.normal(0, 400, 400)
    least = np.sum((y - curve(x, *curve_fit(curve, x, y, truth)[0])) ** 2)
    for seed in range(10):
        fit = bh.nnet("y ~ x", {"x": x, "y": y}, hidden=1, **EXACT | {"seed": seed})
        assert fit.deviance == pytest.approx(least, rel=1e-7)


@pytest.mark.parametrize("level", [0, 1e4])
def test_an_exp_output_alone_is_a_log_link(level):
    data = DATA | {"y": level + np.exp(1 + DATA["x"] / 2) + DATA["w"]}
    fit = bh.nnet("y ~ x + z", data, hidden=(), output="exp", **EXACT)
    assert fit.deviance == pytest.approx(bh.glm("y ~ x + z", data, link="log").deviance, rel=1e-7)


@pytest.mark.parametrize("activation", ["logistic", "softplus", "relu", "tanh", ("relu", "tanh")])
def test_it_learns_a_surface(activation):
    fit = bh.nnet("y ~ x + z", wavy(600), hidden=(12, 8), activation=activation, seed=0)
    assert error_on(fit, FRESH) < 0.14


@pytest.mark.parametrize("unit", [1e-150, 1e4, 1e150])
def test_units_do_not_matter(unit):
    options = {"hidden": 3, "decay": 1e-3, "validation": None, "seed": 0}
    moved = DATA | {"x": (DATA["x"] + 1000) / unit, "y": (DATA["y"] + 50) * unit}
    plain, scaled = (bh.nnet("y ~ x + z", data, **options).fitted for data in (DATA, moved))
    np.testing.assert_allclose(scaled / unit - 50, plain, atol=1e-4)


@pytest.mark.parametrize("output", ["exp", "softplus", "relu", "logistic", "tanh"])
def test_outputs_keep_to_their_range(output):
    y = 1000 * np.exp(DATA["x"]) * DATA["w"] ** 0.2
    fit = bh.nnet("y ~ x", DATA | {"y": y}, hidden=4, output=output, seed=0)
    far = fit.predict({"x": np.linspace(-50, 50, 101)})
    assert fit.glance()["r_squared"][0] > 0.95
    assert far.min() >= 0
    assert output not in ("logistic", "tanh") or far.max() <= y.max() * (1 + 1e-12)


def test_a_two_level_response_is_coded_zero_and_one():
    high = DATA["y"] > 0
    fits = [
        bh.nnet("y ~ x + z", DATA | {"y": y}, hidden=4, output="logistic", seed=0)
        for y in (high * 1.0, high, np.where(high, "yes", "no"))
    ]
    assert np.mean((fits[0].fitted > 0.5) == high) > 0.85
    for fit in fits:
        np.testing.assert_array_equal(fit.residuals(), high - fits[0].fitted)


def test_early_stopping_keeps_the_best_step():
    few = wavy(40)
    fit = bh.nnet("y ~ x + z", few, decay=0, validation=FRESH, seed=0)
    losses = fit.history["validation_loss"].to_numpy()
    assert fit.history.columns == ["step", "train_loss", "validation_loss"]
    assert fit.glance()["best_step"][0] == losses.argmin() < len(losses) - 1
    assert error_on(fit, FRESH) / few["y"].var() == pytest.approx(losses.min(), rel=1e-10)
    assert "Stopped early" in fit.summary()


@pytest.mark.parametrize("bits", [2, 3, 4])
def test_a_few_rows_cannot_spare_any(bits):
    x = np.arange(2**bits)[:, None] >> np.arange(bits) & 1
    parity = x.sum(axis=1) % 2
    with pytest.raises(bh.DataError, match=f"of {2**bits} rows.*validation=None"):
        bh.nnet(x, parity, seed=2)
    np.testing.assert_array_equal(bh.nnet(x, parity, validation=None, seed=2).fitted.round(), parity)


@pytest.mark.parametrize("rare", ["first level", "last level", "flag", "response"])
def test_the_only_row_of_its_kind_is_trained_on(rare):
    is_rare = np.arange(30) == 0
    g = {"first level": np.where(is_rare, "a", ["b", "c"] * 15), "last level": np.where(is_rare, "b", "a")}
    x = np.linspace(0, 1, 30)
    data = {"x": x, "g": g.get(rare, 1.0 * is_rare), "y": 9 * is_rare + x * (rare != "response")}
    for seed in range(8):
        fit = bh.nnet("y ~ x + g", data, hidden=(), validation=0.5, seed=seed)
        assert fit.fitted[0] == pytest.approx(9, abs=0.1)


@pytest.mark.parametrize("term", ["I(b - a)", "gap", "a:inverse"])
def test_rounding_is_not_an_input(term):
    a = np.random.default_rng(0).uniform(1, 1000, 300).round(2)
    b = (a + 0.1).round(2)
    data = DATA | {"a": a, "b": b, "gap": b - a, "inverse": 0.1 / a}
    fit = bh.nnet(f"y ~ x + {term}", data, hidden=3, seed=0)
    moved = data | {"b": b + 1, "gap": b - a + 1, "inverse": 1 / a}
    np.testing.assert_array_equal(fit.predict(moved), fit.fitted)


def test_long_data_is_fitted_in_batches_down_to_the_noise():
    data = wavy(6000)
    fit = bh.nnet("y ~ x + z", data, validation=FRESH, seed=0)
    assert error_on(fit, wavy(5000, 2)) < 0.105
    assert error_on(fit, FRESH) / data["y"].var() == pytest.approx(fit.history["validation_loss"].min())


@pytest.mark.parametrize("validation", [None, 0.2])
def test_the_number_of_cores_does_not_matter(validation, monkeypatch):
    data, fitted = wavy(30_000), []
    for threads in (1, 3):
        monkeypatch.setattr(parallel, "thread_count", lambda threads=threads: threads)
        fitted.append(bh.nnet("y ~ x + z", data, hidden=2, decay=0.01, validation=validation, seed=3).fitted)
    np.testing.assert_array_equal(*fitted)


def test_refit_update_and_pickle_keep_the_seed():
    fit = bh.nnet("y ~ x + z", DATA, hidden=3, seed=np.random.default_rng(5))
    for same in (fit.refit(DATA["y"]), fit.update(data=DATA), pickle.loads(pickle.dumps(fit)).update()):
        np.testing.assert_array_equal(same.fitted, fit.fitted)
    assert bh.nnet("y ~ x + z", DATA, hidden=3, seed=6).deviance != fit.deviance


def test_missing_values_matrices_and_comparison():
    data = DATA | {"x": np.where(np.arange(300) == 4, np.nan, DATA["x"])}
    fit = bh.nnet("y ~ x + z", data, hidden=6, seed=0)
    assert len(fit.augment()) == fit.nobs == 299
    np.testing.assert_allclose(fit.predict(data), np.insert(fit.fitted, 4, np.nan), rtol=1e-12)
    assert np.isnan(fit.predict({"x": [np.nan], "z": [1.0]})).all()
    matrix = bh.nnet(np.column_stack([data["x"], data["z"]]), data["y"], hidden=6, seed=0)
    np.testing.assert_array_equal(matrix.fitted, fit.fitted)
    errors = bh.compare({"net": fit, "line": bh.lm("y ~ x + z", data)}, folds=3, seed=0)["cv_error"]
    assert errors[0] < errors[1] / 4


def test_an_interrupt_stops_it(monkeypatch):
    def show(self, done, total):
        if done == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(progress.Task, "show", show)
    with pytest.raises(KeyboardInterrupt):
        bh.nnet("y ~ x", DATA, seed=0)


@pytest.mark.parametrize("validation", [None, 0.2])
def test_running_out_of_steps_is_an_error(validation):
    with pytest.raises(bh.ConvergenceError, match="still improving after 5 steps"):
        bh.nnet("y ~ x + z", DATA, validation=validation, max_steps=5, seed=0)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"hidden": (4, 0)}, "size in hidden"),
        ("y ~ x", {"hidden": "16"}, "size in hidden"),
        ("y ~ x", {"hidden": 10_001}, "hidden nodes, and the limit"),
        ("y ~ x", {"hidden": (1000, 1000)}, "parameters, and the limit"),
        ("y ~ x", {"activation": "exp"}, "activation must be one of"),
        ("y ~ x", {"activation": ["relu", "tanh"]}, "2 names for 1 hidden layer"),
        ("y ~ x", {"output": "probit"}, "output must be one of"),
        ("y ~ x", {"decay": -1}, "decay must be"),
        ("y ~ x", {"decay": np.nan}, "decay must be"),
        ("y ~ x", {"validation": 0}, "between 0 and 1"),
        ("y ~ x", {"validation": 1e-4}, "hold out 0 of 300 rows"),
        ("y ~ x", {"validation": {"x": [1.0]}}, "'y'"),
        ("y ~ x", {"validation": {"x": [1.0], "y": [1e300]}}, "overflowed"),
        ("y ~ x", {"seed": -1}, "seed must be"),
        ("y ~ x", {"max_steps": 0}, "max_steps must be"),
        ("y ~ x + offset(z)", {}, "no offset"),
        ("y ~ 0 + x", {}, "has an intercept"),
        ("y ~ 1", {}, "at least one predictor"),
        ("I(0 * y) ~ x", {}, "nothing to learn"),
        ("I(-w) ~ x", {"output": "exp"}, "cannot reach"),
        ("g ~ x", {}, "is a factor"),
        ("g ~ x", {"output": "logistic"}, "needs two levels"),
    ],
)
def test_bad_input(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.nnet(formula, DATA, **{"seed": 0} | options)


def test_too_many_input_values_are_refused():
    rows = np.arange(201_000.0)
    with pytest.raises(bh.BetahatError, match="input values"):
        bh.nnet("y ~ factor(g)", {"y": rows, "g": rows % 1000})


def test_a_validation_table_cannot_score_an_updated_refit():
    fit = bh.nnet("y ~ x", DATA, hidden=(), validation=FRESH, seed=0).refit(DATA["z"])
    with pytest.raises(bh.BetahatError, match="Update first"):
        fit.update(". ~ . + w")
