"""Rows of one cluster never help to predict each other."""

import numpy as np
import polars as pl
import pytest
from r_answers import DATA
from support import assert_close

import betahat as bh


def leaky():
    """Fifteen predictors that only name the cluster."""
    rng, g = np.random.default_rng(1), np.repeat(np.arange(30), 20)
    noise = {f"x{j}": rng.normal(size=30)[g] for j in range(15)}
    return pl.DataFrame({"g": g, "y": rng.normal(size=30)[g] + 0.3 * rng.normal(size=600), **noise})


@pytest.mark.parametrize("cluster", ["site", "h", "f"])
def test_loocv_leaves_out_clusters_also_for_a_fit_beside_a_clustered_one(cluster):
    fits = {
        "clustered": bh.lm("y ~ ns(x, 4) + g", DATA, weights="w", cluster=cluster),
        "plain": bh.lm("y ~ z", DATA, weights="w"),
        "ridge": bh.penalized("y ~ x + g", DATA, weights="w", penalty={"g": 1}, lam=3, cluster=cluster),
    }
    table = bh.compare(fits, folds=cluster)
    assert_close(table["loocv"], table["cv_error"])
    assert_close(bh.compare(fits, folds=DATA[cluster].n_unique())["cv_error"], table["cv_error"])


def test_folds_cannot_outnumber_clusters_or_serve_two_kinds():
    with pytest.raises(bh.BetahatError, match="3 clusters"):
        bh.compare({"a": bh.lm("y ~ x", DATA, cluster="g")}, folds=5)
    with pytest.raises(bh.BetahatError, match="different clusters"):
        bh.compare({name: bh.lm("y ~ x", DATA, cluster=name) for name in ("g", "site")})


@pytest.mark.parametrize(
    ("options", "lazy"),
    [
        ({"lam": "loocv"}, False),
        *(({"lam": "validation", "validation": 0.4, "seed": 0}, lazy) for lazy in (False, True)),
    ],
)
def test_a_penalty_is_not_tuned_on_leaked_rows(options, lazy):
    data = leaky().lazy() if lazy else leaky()
    edf = [
        bh.penalized("y ~ . - g", data, penalty=[0] + [1] * 15, cluster=g, **options).edf for g in ("g", None)
    ]
    assert edf[0] < 8 < 14 < edf[1]


def test_a_prediction_band_takes_the_new_rows_weights(r):
    fit, new = bh.lm("y ~ x", DATA, weights="1 / w"), {"x": [2.0, 3.0], "w": [0.5, 8.0]}
    want = r(
        "predict(lm(y ~ x, d, weights = 1 / w), data.frame(x = 2:3), "
        "interval = 'prediction', weights = c(2, 1 / 8))[, 3]"
    )
    assert_close(fit.interval(new, "prediction")["upper"], want)
    with pytest.raises(bh.DataError, match="weights="):
        fit.interval({"x": [2.0]}, "prediction")
