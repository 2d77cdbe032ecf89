"""The network's objective and searches, on arrays."""

import numpy as np
import pytest

from betahat.solvers.network.activations import ACTIVATIONS, HIDDEN_ACTIVATIONS
from betahat.solvers.network.layers import Architecture
from betahat.solvers.network.lbfgs import descend
from betahat.solvers.network.objective import Objective, Sample

DEFINITIONS = {
    "logistic": lambda z: 1 / (1 + np.exp(-z)),
    "softplus": lambda z: np.log(1 + np.exp(z)),
    "relu": lambda z: np.where(z > 0, z, 0),
    "tanh": np.tanh,
    "identity": lambda z: z,
    "exp": np.exp,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_follow_their_definitions(name):
    sums = np.linspace(-5, 5, 21)
    ACTIVATIONS[name].apply(values := sums.copy())
    np.testing.assert_allclose(values, DEFINITIONS[name](sums), rtol=1e-12)
    assert DEFINITIONS[name](ACTIVATIONS[name].inverse(0.3)) == pytest.approx(0.3, rel=1e-12)


@pytest.mark.parametrize("output", ACTIVATIONS)
@pytest.mark.parametrize("hidden", [(), *((name, name) for name in HIDDEN_ACTIVATIONS), ("relu", "tanh")])
def test_gradient_against_finite_differences(hidden, output):
    random = np.random.default_rng(1)
    architecture = Architecture((3, *(4, 2)[: len(hidden)], 1), (*hidden, output))
    inputs = np.vstack([random.normal(size=(3, 30)), np.ones(30)])
    sample = Sample(inputs, random.random(30), random.random(30) / 15)
    objective = Objective(architecture, 0.03, 0.6, 0.1)
    point = random.normal(size=architecture.parameter_count)
    differences = [
        (objective.with_gradient(point + step, sample)[0] - objective.with_gradient(point - step, sample)[0])
        / 2e-6
        for step in 1e-6 * np.eye(len(point))
    ]
    np.testing.assert_allclose(objective.with_gradient(point, sample)[1], differences, rtol=1e-6, atol=1e-9)


def test_descent_finds_the_floor_of_a_curved_valley():
    def rosenbrock(point):
        x, y = point
        gradient = [2 * (x - 1) - 400 * x * (y - x * x), 200 * (y - x * x)]
        return (1 - x) ** 2 + 100 * (y - x * x) ** 2, np.array(gradient)

    points, values = zip(*descend(rosenbrock, np.array([-1.2, 1.0])), strict=True)
    np.testing.assert_allclose(points[-1], 1, rtol=1e-7)
    assert (np.diff(values) < 0).all()
