import math

import pytest

from betahat.solvers.scalar import root


@pytest.mark.parametrize(
    ("function", "ends", "zero", "most_calls"),
    [
        (lambda x: x**3 - 2, (0.0, 5.0), 2 ** (1 / 3), 15),
        (lambda x: math.tanh(x) - 0.2, (9.0, -1.0), math.atanh(0.2), 15),
        (lambda x: min(math.exp(x), 1e3) - 2, (0.0, 50.0), math.log(2), 20),
        (lambda x: x - 1e9, (0.0, 3e9), 1e9, 5),
        (lambda x: 1.0 if x > 1.3 else -1.0, (0.0, 4.0), 1.3, 40),
    ],
)
def test_a_root_is_found_in_few_calls(function, ends, zero, most_calls):
    calls = []
    assert root(lambda x: calls.append(x) or function(x), *ends, 1e-10) == pytest.approx(zero, abs=1e-10)
    assert len(calls) <= most_calls
    assert all(min(ends) <= x <= max(ends) for x in calls)
