"""Brent's method, on functions whose minima are known."""

from math import cosh, exp, inf

import numpy as np
import pytest

from betahat.solvers.scalar import minimise, root

SHAPES = {
    "parabola": (lambda x: x * x, 4),
    "lopsided": (lambda x: exp(x) - x, 10),
    "walled": (lambda x: cosh(x) if x < 0.2 else inf, 14),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_it_finds_a_bracketed_minimum_in_few_steps(shape):
    curve, most = SHAPES[shape]
    for centre in np.random.default_rng(0).uniform(-0.3, 0.3, 200).tolist():
        tried = []

        def function(x, centre=centre, tried=tried):
            tried.append(x)
            return curve(x - centre)

        place, value = minimise(function, {x: curve(x - centre) for x in (-1, 0, 1)}, -1, 1, 1e-6)
        assert abs(place - centre) < 2e-6
        assert value == curve(place - centre)
        assert len(tried) <= most


@pytest.mark.parametrize(("centre", "expected"), [(-7, -7), (12, 12), (50, 20), (-50, -20)])
def test_it_leaves_the_known_points_but_not_the_bounds(centre, expected):
    def function(x):
        assert -20 < x < 20
        return cosh(x - centre)

    place, _ = minimise(function, {x: function(x) for x in (-0.1, 0, 0.1)}, -20, 20, 1e-6)
    assert place == pytest.approx(expected, abs=2e-6)


def test_a_lower_value_beyond_the_bounds_does_not_draw_it_away():
    def function(x):
        return min((x - 0.3) ** 2, 2 - x)

    place, _ = minimise(function, {x: function(x) for x in (0, 1, 2)}, 0, 1, 1e-6)
    assert place == pytest.approx(0.3, abs=2e-6)


@pytest.mark.parametrize(
    ("function", "ends", "zero", "most_calls"),
    [
        (lambda x: x**3 - 2, (0.0, 5.0), 2 ** (1 / 3), 15),
        (lambda x: np.tanh(x) - 0.2, (9.0, -1.0), np.arctanh(0.2), 15),
        (lambda x: min(np.exp(x), 1e3) - 2, (0.0, 50.0), np.log(2), 20),
        (lambda x: x - 1e9, (0.0, 3e9), 1e9, 5),
        (lambda x: 1.0 if x > 1.3 else -1.0, (0.0, 4.0), 1.3, 40),
    ],
)
def test_a_root_is_found_in_few_calls(function, ends, zero, most_calls):
    calls = []
    assert root(lambda x: calls.append(x) or function(x), *ends, 1e-10) == pytest.approx(zero, abs=1e-10)
    assert len(calls) <= most_calls
    assert all(min(ends) <= x <= max(ends) for x in calls)
