"""The routes that only many crossed levels take, against those of a small model."""

import numpy as np
import pytest
from support import assert_close

import betahat as bh
from betahat.estimation.mixed import linear
from betahat.linalg import blocked, pattern
from betahat.support.jit import Kernel


def rows(spread):
    random = np.random.default_rng(4)
    g, h, i = (random.integers(levels, size=1_500) for levels in (250, 120, 6))
    x, y = random.normal(size=(2, 1_500))
    y += random.normal(size=250)[g] + random.normal(size=6)[i] + spread * random.normal(size=120)[h] * (1 + x)
    return {"y": y, "x": x, "g": g, "s": g // 2, "h": h, "i": i}


@pytest.fixture
def as_if_large(monkeypatch):
    def switch():
        monkeypatch.setattr(linear, "_COSTLY_DENSE", 1)
        monkeypatch.setattr(blocked, "_LEVELS_AT_ONCE", 50)
        for name, value in {
            "_SMALL": 0,
            "_FILLED": 2,
            "_ENTRIES_AT_ONCE": 2_000,
        }.items():
            monkeypatch.setattr(pattern, name, value)

    return switch


@pytest.mark.parametrize("spread", [0.0, 0.5])
@pytest.mark.parametrize("terms", ["(1 | g) + (1 | h)", "(1 | s/g) + (x || h) + (1 | i)"])
def test_a_large_models_route_gives_the_same_fit(as_if_large, terms, spread):
    expected = bh.lmer(f"y ~ x + {terms}", rows(spread))
    as_if_large()
    fit = bh.lmer(f"y ~ x + {terms}", rows(spread))
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-7)
    assert_close(fit.vcov, expected.vcov, 1e-4)
    np.testing.assert_allclose(fit.tidy()["df"], expected.tidy()["df"], rtol=1e-3)


def test_compiling_changes_no_bit(as_if_large, monkeypatch):
    as_if_large()
    fits = []
    for seconds in (-np.inf, np.inf):
        monkeypatch.setattr(Kernel, "seconds_uncompiled", seconds)
        fits.append(bh.lmer("y ~ x + (1 | g) + (1 | h)", rows(0.5)))
    np.testing.assert_array_equal(fits[0].vcov, fits[1].vcov)
