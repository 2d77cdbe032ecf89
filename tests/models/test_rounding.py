"""Columns that vary only by rounding are constant, and those that merely lie far from zero are not."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from support import assert_close

import betahat as bh


def noisy(size, rows=200):
    rng = np.random.default_rng(0)
    a = rng.uniform(0, size, rows).round(2)
    b = (a + 0.1).round(2)
    return pl.DataFrame({"a": a, "b": b, "d": b - a, "y": rng.poisson(3, rows)})


@pytest.mark.parametrize("size", [10, 1e3, 1e6])
@pytest.mark.parametrize("term", ["I(b - a)", "d", "I(d * 60)", "log(d)", "poly(d, 1)", "cbind(d, -d)"])
@pytest.mark.parametrize("lazy", [False, True])
def test_noise_is_aliased(size, term, lazy):
    data = noisy(size).lazy() if lazy else noisy(size)
    assert bh.lm(f"y ~ {term}", data).rank == bh.glm(f"y ~ {term} + a", data, "poisson").rank - 1 == 1


def test_noise_never_enters_a_net():
    data = noisy(1e3)
    x, y = data.select("d", "a").to_numpy(), data["y"].to_numpy()
    for path in bh.glmnet("y ~ d + a", data), bh.glmnet(x, y), bh.glmnet(sparse.csr_array(x), y, "poisson"):
        assert not path.coefs[:, 1].any()
    assert x[:, 0].std() > 0


def test_noise_cannot_be_scaled_or_explained():
    with pytest.raises(bh.DataError, match="constant"):
        bh.lm("y ~ scale(b - a)", noisy(1e3))
    with pytest.warns(bh.BetahatWarning, match="perfect"):
        bh.lm("d ~ a", noisy(100)).tidy()


def test_a_response_of_repeated_julian_days_is_kept():
    minutes = np.arange(12).repeat(5)
    assert_close(
        bh.lm("day ~ x", {"x": minutes, "day": 2460000.5 + minutes / 1440}).coef["x"], 1 / 1440, 1e-6
    )


@pytest.mark.parametrize(
    ("origin", "step"), [(1.7e9, 1), (1.7e9, 1e-3), (1.7e12, 1), (2460000.5, 1 / 86400), (52.52, 1e-8)]
)
@pytest.mark.parametrize("copies", [1, 5])
def test_measurements_far_from_zero_are_kept(origin, step, copies):
    if copies > 1 and origin == 2460000.5:
        step = 1e-5
    k = np.arange(12).repeat(copies)
    x = (origin + k * step).round(8 if origin < 1e9 else 3)
    assert_close(bh.lm("y ~ x", {"x": x, "y": k + (k % 2) * 1e-3}).coef["x"] * step, 1.0, 1e-3)
