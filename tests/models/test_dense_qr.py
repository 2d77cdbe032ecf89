"""The sparse, chunked and threaded path gives what a plain QR of the whole model matrix gives."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse, stats
from support import assert_close

import betahat as bh
from betahat.support import parallel

NUMERIC = {
    "x": ["x", "log(x)", "poly(x, 2)", "ns(x, 3)", "bs(x, 4)", "bs(x, knots = 5, degree = 1)"],
    "z": ["z", "scale(z)", "ns(z, 2)", "bs(z, 4, degree = 2)", "cbind(z, z^2)"],
}
FACTORS = {"g": ["g", "ordered(g)"], "h": ["h"], "f": ["factor(f)"]}


def random_data(rng, rows, missing=0.0):
    x, z, f = rng.uniform(1, 10, rows), rng.uniform(-2, 2, rows), rng.integers(6, size=rows)
    columns = {
        "y": 20 + np.sin(x) + f * z + rng.normal(size=rows) * x / 3,
        "x": x,
        "z": z,
        "f": f,
        "g": rng.choice(["a", "b", "c"], rows),
        "h": rng.random(rows) < 0.5,
        "w": rng.lognormal(size=rows),
        "many": rng.integers(350, size=rows),
        "site": rng.integers(40, size=rows),
        "pair": rng.permutation(rows) // 2,
    }
    return pl.DataFrame(columns).with_columns(
        pl.when(pl.Series(rng.random(rows) >= missing)).then(name).alias(name) for name in "yxgw"
    )


def random_formula(rng):
    variables = [rng.choice(forms) for forms in (NUMERIC | FACTORS).values()]
    terms = [
        rng.choice([":", " * ", "/"]).join(rng.choice(variables, rng.integers(1, 3), replace=False))
        for _ in range(rng.integers(1, 4))
    ]
    return "y ~ " + " + ".join(terms) + rng.choice(["", "", " - 1"])


def independent_columns(matrix):
    """Those that are not combinations of earlier ones, by Gram and Schmidt's process."""
    small = np.linalg.qr(matrix, mode="r")
    basis, kept = small[:, :0], []
    for column in small.T:
        rest = column - basis @ (basis.T @ column)
        rest -= basis @ (basis.T @ rest)
        kept.append(np.linalg.norm(rest) > 1e-9 * np.linalg.norm(column))
        if kept[-1]:
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return np.array(kept)


def check(formula, data, *, weights=None, vcov="classical", cluster=None, contrasts=None):
    fit = bh.lm(formula, data, weights=weights, vcov=vcov, cluster=cluster, contrasts=contrasts)
    # The extra terms make the matrix carry the response and weights of the complete rows.
    whole = bh.model_matrix(
        f"{formula} + I(y) + I({weights or '0 * y + 1'}) + I({cluster or '0 * y'})", data, contrasts=contrasts
    )
    y, w, groups = (whole[name].to_numpy() for name in whole.columns if name.startswith("I("))
    matrix = whole[list(fit.coef)].to_numpy()
    kept = independent_columns(matrix)
    x, root = matrix[:, kept], np.sqrt(w)
    rows, rank = x.shape

    q, triangle = np.linalg.qr(x * root[:, None])
    inverse = np.linalg.inv(triangle)
    coef = inverse @ (q.T @ (root * y))
    pearson, leverage, df = root * (y - x @ coef), (q * q).sum(axis=1), rows - rank
    scores = q * pearson[:, None]
    if cluster:
        codes = np.unique(groups, return_inverse=True)[1]
        sums = sparse.csr_array((np.ones(rows), (codes, np.arange(rows)))) @ scores
        meat = sums.T @ sums * len(sums) / (len(sums) - 1) * (1 if vcov == "HC0" else (rows - 1) / df)
        df = len(sums) - 1
    elif vcov == "classical":
        meat = np.eye(rank) * (pearson @ pearson) / df
    else:
        scale = {"HC0": 1, "HC1": rows / df, "HC2": 1 / (1 - leverage), "HC3": (1 - leverage) ** -2}[vcov]
        meat = (scores.T * scale) @ scores
    std_error = np.sqrt(((q @ meat) * q).sum(axis=1)) / root
    margin = stats.t.ppf(0.975, df) * std_error

    assert (fit.nobs, fit.df_residual) == (rows, rows - rank)
    assert np.isnan(fit.coef).tolist() == (~kept).tolist()
    assert_close(np.asarray(fit.coef)[kept], coef)
    assert_close(fit.deviance, pearson @ pearson)
    assert_close(fit.residuals("pearson"), pearson)
    assert_close(fit.vcov[kept][:, kept], inverse @ meat @ inverse.T)
    used = fit.augment()
    assert_close(used["hat"], leverage)
    band = fit.interval(used)
    assert_close(band["std_error"], std_error)
    assert_close(band["lower", "upper"], np.column_stack([x @ coef - margin, x @ coef + margin]))


@pytest.mark.parametrize("seed", range(120))
def test_random_models(seed):
    rng = np.random.default_rng(seed)
    formula = random_formula(rng)
    cluster = rng.choice([None, None, "site"])
    check(
        formula,
        random_data(rng, rng.integers(600, 900), missing=rng.choice([0, 0.05])),
        weights=rng.choice([None, "w"]),
        vcov=str(rng.choice(["classical", "HC0", "HC1", "HC2", "HC3"][: 3 if cluster else 5])),
        cluster=cluster,
        contrasts={"factor(f)": rng.choice(["treatment", "sum", "helmert"])} if "(f)" in formula else None,
    )


@pytest.mark.parametrize(
    ("formula", "rows", "options"),
    [
        pytest.param("y ~ x * z + g", 80_000, {"vcov": "HC3"}, id="chunks, dense"),
        pytest.param("y ~ ns(x, 4) * g + factor(f) + z", 80_000, {"cluster": "site"}, id="chunks, sparse"),
        pytest.param("y ~ x + ns(x, 3) + g:h", 80_000, {"vcov": "HC2"}, id="chunks, aliased"),
        pytest.param("y ~ ns(x, 8) + factor(f)", 100_000, {"cluster": "pair"}, id="many clusters"),
        pytest.param("y ~ factor(many) + ns(x, 3) + z", 5_000, {"vcov": "HC1"}, id="many levels"),
        pytest.param(
            "y ~ factor(many) + x",
            5_000,
            {"contrasts": {"factor(many)": "sum"}, "cluster": "site"},
            id="many levels, summing to zero",
        ),
        pytest.param("y ~ factor(many) + factor(many %/% 10)", 5_000, {}, id="many levels, nested"),
        pytest.param("y ~ factor(site) * ns(x, 5)", 5_000, {}, id="a curve for each level"),
        pytest.param("y ~ ns(x, 5) * bs(z, 6) * h", 5_000, {"vcov": "HC0"}, id="tensor"),
        pytest.param("y ~ bs(x, 60) + ns(z, 45)", 5_000, {}, id="many knots"),
    ],
)
def test_large_models(formula, rows, options):
    check(formula, random_data(np.random.default_rng(0), rows, missing=0.02), weights="w", **options)


@pytest.mark.parametrize("options", [{"vcov": "HC3"}, {"cluster": "site"}])
def test_results_do_not_depend_on_the_thread_count(monkeypatch, options):
    data = random_data(np.random.default_rng(0), 140_000, missing=0.01)

    def results(threads):
        monkeypatch.setattr(parallel, "thread_count", lambda: threads)
        fit = bh.lm("y ~ ns(x, 4) * g + poly(z, 2)", data, weights="w", **options)
        return np.concatenate([np.asarray(fit.coef), fit.vcov.ravel(), fit.interval()["upper"]])

    np.testing.assert_array_equal(results(1), results(5))


@pytest.mark.parametrize(("rows", "columns"), [(1, 3), (5, 6), (20, 70), (60, 61)])
def test_more_columns_than_rows(rows, columns):
    rng = np.random.default_rng(rows)
    x, y = rng.normal(size=(rows, columns)), rng.normal(size=rows)
    with pytest.warns(bh.BetahatWarning, match="columns but only"):
        fit = bh.lm(x, y)
    assert_close(fit.coef, np.r_[np.linalg.solve(x[:, :rows], y), np.full(columns - rows, np.nan)])
    assert_close(fit.fitted, y)
