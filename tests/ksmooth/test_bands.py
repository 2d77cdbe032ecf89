"""The band of a smoother: its definition, and how often it covers."""

import numpy as np
import pytest
from scipy import stats
from support import assert_close

import betahat as bh
from betahat.solvers.smoothing.shapes import SHAPES


def limits(fit, at, *options):
    band = fit.interval({"x": at}, *options)
    return band["lower"].to_numpy(), band["upper"].to_numpy()


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("kernel", SHAPES)
def test_it_covers_at_ends_slopes_and_peaks(kernel, degree):
    random, at = np.random.default_rng(3), np.array([0.01, 0.25, 0.5, 0.75, 0.99])
    truth, covered = np.sin(2 * np.pi * at), []
    for _ in range(40):
        x = random.random(100)
        data = {"x": x, "y": np.sin(2 * np.pi * x) + 0.3 * random.normal(size=100)}
        lower, upper = limits(bh.ksmooth("y ~ x", data, kernel=kernel, degree=degree), at)
        covered.append((lower < truth) & (truth < upper))
    assert 0.91 <= np.mean(covered) <= 0.99
    assert np.mean(covered, axis=0).min() >= 0.85


@pytest.mark.parametrize("origin", [0, 2**30])
def test_it_is_that_of_a_local_quadratic(origin):
    random = np.random.default_rng(0)
    x, w = np.sort(random.choice(640, 30, replace=False)) / 64, random.uniform(0.5, 2, 30)
    y, at = np.sin(x) + random.normal(size=30), np.array([0.0, 3.25, x[7], 9.5])
    options = {"kernel": "epanechnikov", "bandwidth": 3, "scale": "unit", "weights": w}
    fit = bh.ksmooth("y ~ x", {"x": x + origin, "y": y}, **options)
    contrasts = np.array([np.diff(x)[1:], x[:-2] - x[2:], np.diff(x)[:-1]]).T
    threes = np.arange(28)[:, None] + np.arange(3)
    sigma = np.sqrt(np.mean((contrasts * y[threes]).sum(1) ** 2 / (contrasts**2 / w[threes]).sum(1)))
    for target, lower, upper in zip(at, *limits(fit, at + origin), strict=True):
        root = np.sqrt(w * np.maximum(1 - (x - target) ** 2 / 9, 0))
        shares = np.linalg.pinv(np.vander(x - target, 3) * root[:, None])[-1] * root
        margin = stats.t.ppf(0.975, 28 * 18 / 35) * sigma * np.sqrt(shares**2 @ (1 / w))
        assert_close([lower, upper], [shares @ y - margin, shares @ y + margin])


@pytest.mark.parametrize("doses", [[5], [0, 1], [0, 1, 10, 100]])
@pytest.mark.parametrize("kind", ["confidence", "prediction"])
def test_at_replicated_doses_it_is_that_of_their_means(doses, kind):
    x = np.repeat(doses, 3)
    data = {"x": x, "y": np.sqrt(x) + np.cos(np.arange(len(x))) / 10}
    means = bh.lm("y ~ factor(x)" if len(doses) > 1 else "y ~ 1", data)
    assert_close(limits(bh.ksmooth("y ~ x", data, bandwidth=0.1), doses, kind), limits(means, doses, kind))


def test_it_keeps_its_width_where_the_smoother_interpolates():
    x = np.linspace(0, 1, 200)
    data = {"x": x, "y": x + np.random.default_rng(0).normal(0, 0.1, 200)}
    lower, upper = limits(bh.ksmooth("y ~ x", data, bandwidth=0.004), x)
    assert 0.9 <= np.mean((lower < x) & (x < upper)) <= 0.99


def test_it_holds_the_fit_and_is_nan_where_that_is():
    x = np.linspace(0, 1, 5000)
    fit = bh.ksmooth("y ~ x", {"x": x, "y": 2 * x}, bandwidth=0.2)
    lower, upper = limits(fit, [0, 1, 9, np.nan])
    assert_close(lower, [0, fit.fitted[-1], np.nan, np.nan])
    assert_close(upper, [fit.fitted[0], 2, np.nan, np.nan])
    assert np.isnan(limits(fit, [np.nan])).all()
