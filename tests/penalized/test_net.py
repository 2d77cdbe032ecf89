"""`glmnet`, against the optimality conditions of its objective."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from penalized.plain_families import LINKS, MODELS, VARIANCES, draw
from r_answers import DATA, NEW
from scipy import sparse
from support import assert_close

import betahat as bh
from betahat.solvers.net import follow, lambda_batch, sparse_loss
from betahat.solvers.net.loss import Solved
from betahat.support import parallel
from betahat.support.jit import Kernel

CANONICAL = MODELS[:3]
FORMS = {
    "fortran": np.asfortranarray,
    "float32": lambda x: x.astype(np.float32),
    "integer": lambda x: x.astype(np.int16),
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "pandas": lambda x: pd.DataFrame(x).add_prefix("v"),
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_array,
}


def problem(seed, rows, width, family="gaussian", density=1.0):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(rows, width)) + rng.normal(size=(rows, 1))) * (rng.random((rows, width)) < density)
    return x, draw(rng, family, x[:, :3] @ [1.0, -1.0, 2.0])


def assert_optimal(x, y, lams, coefs, family="gaussian", link="identity", **options):
    """Each column's score equals its penalty's slope or, at zero, is within it."""
    weights = options.get("weights", np.ones(len(y)))
    weights, offset = weights / weights.sum(), options.get("offset", 0.0)
    alpha, intercept = options.get("alpha", 1.0), options.get("intercept", True)
    factors = options.get("penalty_factor", np.ones(x.shape[1]))
    is_out, is_constant = np.isinf(factors), np.ptp(x, axis=0) == 0
    factors, ridge = np.where(is_out, 1.0, factors), 1 - alpha
    is_out |= is_constant & intercept
    if options.get("rescale", True):
        factors = factors / factors.mean()
        if link == "identity":
            ridge /= np.sqrt(weights @ (y - offset - intercept * (weights @ (y - offset))) ** 2)
    spread = np.where(is_constant, np.abs(x[0]), np.sqrt(weights @ (x - weights @ x) ** 2))
    spread = spread if options.get("standardize", True) else 1.0
    centred = x - intercept * (weights @ x)
    size = np.sqrt(weights @ centred**2)
    for lam, (constant, *rest) in zip(lams, coefs, strict=True):
        b = np.array(rest)
        mean, slope = LINKS[link](constant + x @ b + offset)
        # A probability may have been rounded to its outcome.
        rows = np.divide((y - mean) * slope, VARIANCES[family](mean), where=y != mean, out=np.zeros(len(y)))
        score = (weights * rows) @ centred - lam * ridge * factors * spread**2 * b
        bound = lam * alpha * factors * spread
        error = np.where(b == 0, np.abs(score) - bound, np.abs(score - bound * np.sign(b)))
        tolerance = 1e-6 * (y.std() if link == "identity" else max(rows.std(), 1.0))
        assert (error[~is_out] / size[~is_out]).max() < tolerance
        assert abs(weights @ rows) < tolerance if intercept else constant == 0
        assert not b[is_out].any()


def checked_path(x, y, family="gaussian", link="identity", form=np.asarray, nlambda=12, **options):
    path = bh.glmnet(form(x), y, family, link=link, nlambda=nlambda, **options)
    assert_optimal(x, y, path.lambdas, path.coefs, family, link, **options)
    return path


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("shape", [(120, 10), (30, 60), (40, 300)], ids=str)
@pytest.mark.parametrize(("family", "link"), MODELS)
def test_random_problems(family, link, shape, form):
    rng = np.random.default_rng([*shape, *(family + link + form.__name__).encode()])
    x, y = problem(rng, *shape, family, density=0.5)
    x[:, 3], x[:, 4] = 0.1, x[:, 0]
    extras = {
        "weights": rng.uniform(0.2, 3, len(y)) * (rng.random(len(y)) < 0.9),
        "offset": rng.normal(0, 0.1, len(y)),
        "penalty_factor": np.append(rng.uniform(0.2, 3, shape[1] - 2), [0, np.inf]),
        "standardize": False,
        "rescale": False,
        "intercept": link == "inverse",
    }
    options = {name: value for name, value in extras.items() if rng.random() < 0.5}
    options["alpha"] = rng.choice([0, 0.1, 0.5, 1, 1])
    path = checked_path(x, y, family, link, form, **options)
    between = path.lambdas[0] * np.array([3, 0.37, 0.004])
    assert_optimal(x, y, between, [np.asarray(path.coef(lam)) for lam in between], family, link, **options)


@pytest.mark.parametrize(("family", "link"), CANONICAL)
def test_kernel_tiers_agree(family, link, monkeypatch):
    paths = []
    for seconds in (-np.inf, np.inf):
        monkeypatch.setattr(Kernel, "seconds_uncompiled", seconds)
        paths.append(checked_path(*problem(1, 60, 12, family), family, link))
    np.testing.assert_array_equal(paths[0].coefs, paths[1].coefs)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_kinds_of_matrix(family, form):
    x, y = problem(2, 50, 6, family)
    x = np.round(3 * x)
    path, plain = (bh.glmnet(given, y, family, lambdas=[0.2, 0.01]) for given in (FORMS[form](x), x))
    assert_close(path.coefs, plain.coefs, 1e-6)
    assert_close(path.predict(FORMS[form](x), 0.1), plain.predict(x, 0.1), 1e-6)


@pytest.mark.parametrize("formula", ["y ~ factor(g) + ns(x, 4)", "y ~ 0 + factor(g) + x", "y ~ bs(x, 5) * h"])
@pytest.mark.parametrize(("family", "link"), CANONICAL)
def test_formulas(family, link, formula):
    rng = np.random.default_rng(3)
    data = {
        "x": rng.normal(size=400),
        "g": rng.integers(60, size=400),
        "h": np.resize(["a", "b"], 400),
    }
    data, intercept = data | {"y": draw(rng, family, np.sin(data["x"]))}, "0 +" not in formula
    path = bh.glmnet(formula, data, family, nlambda=8, lambda_min_ratio=0.01)
    columns = bh.model_matrix(formula, data)[:, int(intercept) :]
    assert list(path.names) == ["(Intercept)", *columns.columns]
    assert_optimal(columns.to_numpy(), data["y"], path.lambdas, path.coefs, family, link, intercept=intercept)
    eta = path.coefs[-1, 0] + columns.to_numpy() @ path.coefs[-1, 1:]
    assert_close(path.predict(data, path.lambdas[-1]), LINKS[link](eta)[0])


@pytest.mark.parametrize("alpha", [0.0, 0.1])
@pytest.mark.parametrize(("family", "link"), CANONICAL)
def test_coordinate_descent(family, link, alpha, monkeypatch):
    calls, descend = [], lambda_batch.follow
    monkeypatch.setattr(lambda_batch, "follow", lambda *given: calls.append(1) or descend(*given))
    x, y = problem(4, 1_100, 1_500, family, density=0.01)
    checked_path(x, y, family, link, sparse.csr_array, nlambda=20, alpha=alpha)
    assert calls or (family, alpha) == ("gaussian", 0)  # Linear ridge has its own method.


@pytest.mark.parametrize("nlambda", [17, 32])
@pytest.mark.parametrize(("family", "link"), CANONICAL)
def test_two_strands_give_one_path_on_any_number_of_threads(family, link, nlambda, monkeypatch):
    monkeypatch.setattr(sparse_loss, "_FEWEST_THREADED", 0)
    x, y = problem(22, 1_100, 2_100, family, density=0.007)
    options = {"nlambda": nlambda, "lambda_min_ratio": 0.2}
    path = checked_path(x, y, family, link, sparse.csr_array, **options)
    alone = parallel.as_worker(lambda given: bh.glmnet(given, y, family, **options), sparse.csr_array(x))
    np.testing.assert_array_equal(path.coefs, alone.coefs)


def test_strands_end_at_the_first_gap():
    def strand(*batches):
        return (Solved(np.array(batch)[:, None], np.array(batch)) for batch in batches)

    found = lambda_batch._interleaved([strand([0], [2, 4], [6, 8]), strand([], [], [], [1, 3, 5])])
    assert [value for batch in found for value in batch.losses] == [0, 1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("shape", [(1_001, 8), (9_003, 40)], ids=str)
@pytest.mark.parametrize(("family", "link"), MODELS)
def test_many_dense_rows(family, link, shape):
    x, y = problem(23, *shape, family)
    x[:, -1] = x[:, 0] + 1e-6 * x[:, -1]
    checked_path(x, y, family, link, nlambda=20, weights=np.linspace(0.3, 3, len(y)))


def test_means_beyond_single_precision():
    x, y = problem(24, 1_200, 4, "poisson")
    checked_path(x, 1.0 * (x[:, 0] > 0), "binomial", "logit", lambdas=np.geomspace(0.1, 1e-7, 30))
    plain = bh.glmnet(x, y, "quasipoisson", nlambda=20)
    for scale in (1e-50, 1e50):
        path = bh.glmnet(x, y * scale, "quasipoisson", lambdas=plain.lambdas * scale)
        assert_close(path.coefs[:, 1:], plain.coefs[:, 1:], 1e-6)


def with_factor(seed, rows, levels, family):
    """Two numbers and a factor's columns, the first level left out."""
    rng = np.random.default_rng(seed)
    level, numbers = rng.integers(levels, size=rows), rng.normal(size=(rows, 2))
    y = draw(rng, family, numbers[:, 0] + rng.normal(size=levels)[level])
    return np.column_stack([numbers, level[:, None] == np.arange(1, levels)]), y


@pytest.mark.parametrize("alpha", [0.3, 1.0])
@pytest.mark.parametrize(("family", "link"), MODELS)
def test_a_large_factor(family, link, alpha):
    x, y = with_factor(17, 2_500, 650 if family == "gaussian" else 100, family)
    x[:, 5], factors = 0, np.append([0, 1, np.inf], np.ones(x.shape[1] - 3))
    options = {"alpha": alpha, "penalty_factor": factors, "weights": np.linspace(0.3, 3, len(y))}
    path = checked_path(x, y, family, link, sparse.csr_array, nlambda=30, **options)
    dense = bh.glmnet(x, y, family, link=link, lambdas=path.lambdas, **options)
    assert_close(path.dev_ratio, dense.dev_ratio, 1e-6)
    assert_close(path.coefs, dense.coefs, 1e-7 if link == "identity" else 1e-4)


@pytest.mark.parametrize(("family", "link"), CANONICAL)
def test_the_exact_method_takes_over_where_descent_crawls(family, link):
    x, y = with_factor(18, 2_500, 650, family)
    x[:, 1] = x[:, 0] + 1e-4 * np.sin(np.arange(len(y)))
    checked_path(x, y, family, link, sparse.csr_array, lambdas=[1e-2, 1e-4, 1e-7])


@pytest.mark.parametrize(("family", "link"), CANONICAL)
def test_descent_finishes_a_slope_for_each_of_many_small_levels(family, link, monkeypatch):
    monkeypatch.setattr(follow, "_MOST_EXACT", 0)
    rng = np.random.default_rng(21)
    level, slope = rng.integers(600, size=2_400), rng.normal(size=2_400)
    y = draw(rng, family, rng.normal(size=600)[level] + slope * rng.normal(size=600)[level])
    levels = level[:, None] == np.arange(1, 600)
    x = np.column_stack([slope, levels, levels * slope[:, None]])
    checked_path(x, y, family, link, sparse.csr_array, nlambda=60)


def test_a_level_that_only_the_penalty_holds():
    x, y = with_factor(20, 2_500, 100, "binomial")
    y[x[:, 7] == 1], lams = 0, [1e-3, 1e-6, 1e-9]
    path, dense = (bh.glmnet(form(x), y, "binomial", lambdas=lams) for form in (sparse.csr_array, np.asarray))
    assert_close(path.coefs, dense.coefs, 1e-4)
    with pytest.raises(bh.ConvergenceError):
        bh.glmnet(sparse.csr_array(x), y, "binomial", lambdas=[0])


def test_wide_sparse_columns_at_lambda_zero_are_right_or_refused():
    x, y = with_factor(19, 4_000, 650, "gaussian")
    design = np.column_stack([np.ones(len(y)), x])
    found = bh.glmnet(sparse.csr_array(x), y, lambdas=[0]).coefs[0]
    assert_close(design @ found, design @ np.linalg.lstsq(design, y)[0], 1e-7)
    x[:, 1] = x[:, 0] + 1e-6 * y
    with pytest.raises(bh.ConvergenceError, match="nearly dependent"):
        bh.glmnet(sparse.csr_array(x), y, lambdas=[0])


@pytest.mark.parametrize("alpha", [0.0, 0.05, 0.7, 1.0])
@pytest.mark.parametrize("shape", [(140, 500), (400, 300)], ids=str)
@pytest.mark.parametrize(("family", "link"), CANONICAL[:2])
def test_many_dense_columns_in_the_model(family, link, shape, alpha):
    x, y = problem(14, *shape, family)
    x[:, -1], factors = x[:, 0], np.append([1, 0, np.inf], np.linspace(0.5, 2, shape[1] - 3))
    weights = np.linspace(0.3, 3, len(y))
    checked_path(x, y, family, link, nlambda=25, alpha=alpha, penalty_factor=factors, weights=weights)


@pytest.mark.parametrize("shape", [(300, 200), (100, 400)], ids=str)
def test_ridge_solves_its_normal_equations(shape):
    x, y = problem(15, *shape)
    path = bh.glmnet(x, y, alpha=0, lambdas=[100, 1, 1e-2, 1e-4], rescale=False, standardize=False)
    x, y = x - x.mean(axis=0), y - y.mean()
    for lam, coefs in zip(path.lambdas, path.coefs, strict=True):
        assert_close(coefs[1:], np.linalg.solve(x.T @ x + len(y) * lam * np.eye(shape[1]), x.T @ y), 1e-7)


def test_sparse_columns_that_are_strongly_correlated():
    rng = np.random.default_rng(16)
    x = (rng.normal(size=(60, 2_100)) + 5 * rng.normal(size=(60, 1))) * (rng.random((60, 2_100)) < 0.6)
    y = draw(rng, "poisson", x[:, 0] / 4)
    checked_path(x, y, "poisson", "log", sparse.csr_array, nlambda=20, alpha=0)


def test_sparse_input_stays_sparse():
    rng, size = np.random.default_rng(5), 20_000
    x = sparse.csr_array((rng.normal(size=4 * size), rng.integers(size, size=(2, 4 * size))), (size, size))
    bh.glmnet(x[:50], rng.normal(size=50), nlambda=3)  # Imports and compiling are not to be counted.
    tracemalloc.start()
    try:
        bh.glmnet(x, rng.normal(size=size), nlambda=3, lambda_min_ratio=0.3)
        assert tracemalloc.get_traced_memory()[1] < size * size / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(("shift", "scale"), [(1e7, 1), (0, 1e-100), (0, 1e100)])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_columns_units_do_not_matter(family, shift, scale, form):
    x, y = problem(6, 60, 5, family)
    plain = bh.glmnet(x, y, family, lambdas=[0.05, 0.001])
    x[:, 0] = x[:, 0] * scale + shift
    moved = bh.glmnet(form(x), y, family, lambdas=[0.05, 0.001])
    assert_close(moved.coefs[:, 1:] * [scale, 1, 1, 1, 1], plain.coefs[:, 1:], 1e-5)


@pytest.mark.parametrize(("shift", "scale"), [(1e8, 1), (0, 1e-100), (0, 1e100)])
@pytest.mark.parametrize("width", [5, 50])
def test_the_responses_units_do_not_matter(width, shift, scale):
    x, y = problem(7, 30, width)
    plain, moved = (bh.glmnet(x, given, alpha=0.5, nlambda=8) for given in (y, y * scale + shift))
    assert_close(moved.coefs[:, 1:] / scale, plain.coefs[:, 1:], 1e-6)


@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e-200, 1), (1, 1e-200), (1e200, 1), (1, 1e200)])
def test_scales_that_cannot_be_squared_are_right_or_refused(x_scale, y_scale):
    x, y = problem(8, 30, 4)
    try:
        path = bh.glmnet(x * x_scale, y * y_scale, lambdas=[0.1 * y_scale])
    except bh.DataError:
        return
    assert_close(path.coefs[:, 1:] * x_scale / y_scale, bh.glmnet(x, y, lambdas=[0.1]).coefs[:, 1:])


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ ns(x, 3) * g + offset(z)", "gaussian"),
        ("cbind(k, 9) ~ x + g", "binomial"),
        ("k ~ x + g + offset(z / 3)", "quasipoisson"),
        ("y ~ x + z", "inverse_gaussian"),
        ("y ~ x + offset(exp(2 * z))", "gamma"),
        ("k ~ I(x + 1e9) + factor(seq %% 30)", "poisson"),
    ],
)
def test_lambda_zero_is_the_unpenalised_fit(formula, family):
    data = DATA.with_row_index("seq")
    path, fit = bh.glmnet(formula, data, family, lambdas=[0]), bh.glm(formula, data, family)
    assert_close(path.predict(data, 0), fit.fitted, 1e-5)


def test_nearly_dependent_columns_at_lambda_zero_are_right_or_refused():
    formula = "y ~ poly(x + 10, 3, raw = TRUE)"
    assert_close(bh.glmnet(formula, DATA, lambdas=[0]).coef(0), bh.lm(formula, DATA).coef, 1e-4)
    with pytest.raises(bh.ConvergenceError, match="nearly dependent"):
        bh.glmnet("y ~ poly(x + 10, 6, raw = TRUE)", DATA, lambdas=[0])


def test_a_path_without_a_valid_start_is_refused():
    with pytest.raises(bh.ConvergenceError, match="Add an intercept"):
        bh.glmnet("y ~ 0 + g + x", DATA, "gamma")


def test_exposures_of_very_different_sizes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 4))
    y = 1.0 * rng.poisson(np.exp(5 * x[:, 1] + x[:, 0] / 3))
    checked_path(x, y, "poisson", "log", nlambda=100, offset=5 * x[:, 1])


@pytest.mark.parametrize("options", [{"lambdas": [0]}, {"penalty_factor": [0, 1, 1]}], ids=str)
@pytest.mark.parametrize("kind", ["complete", "one level", "no counts"])
def test_separation_that_no_penalty_holds_is_not_a_solution(kind, options):
    x, y = problem(9, 80, 3, "poisson" if kind == "no counts" else "binomial")
    if kind == "complete":
        y = x[:, 0] > 0
    else:
        x[:, 0], y[:6] = np.arange(80) < 6, 0
    with pytest.raises(bh.ConvergenceError):
        bh.glmnet(x, y, "poisson" if kind == "no counts" else "binomial", **options)


def test_a_penalty_holds_separated_classes():
    x, _ = problem(10, 80, 4)
    checked_path(x, 1.0 * (x[:, 0] > 0), "binomial", "logit", lambdas=[0.1, 1e-4, 1e-7])


def test_a_constant_count_has_only_an_intercept():
    path = bh.glmnet(problem(0, 100, 4)[0], np.full(100, 3), "poisson", lambdas=[0.1])
    assert_close(path.coefs, [[np.log(3), 0, 0, 0, 0]])


@pytest.mark.parametrize("alpha", [1, 0.01])
@pytest.mark.parametrize(("family", "link"), MODELS)
def test_the_path_starts_where_the_first_column_enters(family, link, alpha):
    x, y = problem(11, 60, 5, family)
    path = bh.glmnet(x, y, family, link=link, alpha=alpha, penalty_factor=[0, 1, 1, 2, 1], nlambda=3)
    assert path.tidy()["df"][0] == 1
    assert np.count_nonzero(np.asarray(path.coef(0.999 * path.lambdas[0]))[1:]) == 2


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("width", [4, 50])
def test_rows_with_missing_values_are_left_out(width, form):
    x, y = problem(12, 40, width)
    x[0, 1] = y[1] = np.nan
    path = bh.glmnet(form(x), y, nlambda=5)
    assert path.nobs == 38
    assert_close(path.coefs, bh.glmnet(x[2:], y[2:], nlambda=5).coefs)
    assert np.isnan(path.predict(form(x[:3]), 10.0)).tolist() == [True, False, False]
    x[5, 2] = np.inf
    with pytest.raises(bh.DataError, match="infinite"):
        bh.glmnet(form(x), y)


def test_penalty_factors_by_term():
    by_term, by_column = (
        bh.glmnet("y ~ x + g + z", DATA, penalty_factor=given) for given in ({"g": 0, "z": 3}, [1, 0, 0, 3])
    )
    assert_close(by_term.coefs, by_column.coefs)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_path_owns_its_data(family, form):
    x, y = problem(13, 40, 5, family)
    given, weights = form(x.copy()), np.ones(40)
    path = bh.glmnet(given, y, family, weights=weights, nlambda=5)
    assert_close(sparse.csr_array(given).toarray(), x, 0)
    before = path.coef(0.0123)
    (given.data if sparse.issparse(given) else given)[:], y[:], weights[:20] = 1, 0, 9
    assert_close(path.coef(0.0123), before, 0)
    assert_close(pickle.loads(pickle.dumps(path)).coef(0.0123), before)
    assert not path.coefs.flags.writeable


def test_a_pickled_formula_path_predicts_and_prints():
    path = bh.glmnet("k ~ ns(x, 3) + g + offset(z / 9)", DATA, "poisson", nlambda=5)
    again = pickle.loads(pickle.dumps(path))
    assert_close(again.predict(NEW, 0.1), np.exp(path.predict(NEW, 0.1, scale="link")))
    assert "Lasso path, poisson: 5 columns" in str(again)
