"""The search for lambda is not stopped by the ends of its grid."""

import numpy as np
import pytest

import betahat as bh

X = np.linspace(-1, 1, 30)
WIGGLE = np.cos(40 * X)


@pytest.mark.parametrize("noise", [1e-1, 1e-3, 1e-4])
def test_little_noise_wants_a_tiny_lambda(noise):
    data = {"x": X, "y": X + noise * WIGGLE}
    # GCV for one column is least where lambda / strength = variance / (effect² - variance).
    strength, variance = X @ X, noise**2 * (WIGGLE @ WIGGLE) / 29
    fit = bh.penalized("y ~ 0 + x", data, penalty=[1], lam="gcv")
    assert fit.lam == pytest.approx(strength * variance / (strength - variance), rel=0.05, abs=0)


@pytest.mark.parametrize("lam", ["gcv", "loocv"])
def test_no_signal_wants_an_infinite_one(lam):
    fit = bh.penalized("y ~ x", {"x": X, "y": WIGGLE}, penalty=[0, 1], lam=lam)
    assert fit.edf == pytest.approx(1, abs=1e-7)
