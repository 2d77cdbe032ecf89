"""Profile limits against their definition: a new fit with the coefficient held as an offset."""

import numpy as np
import pytest
from scipy.stats import chi2

import betahat as bh


@pytest.mark.parametrize("rows", [25, 300, 20_000])
@pytest.mark.parametrize(
    ("family", "link"), [("binomial", "logit"), ("binomial", "probit"), ("poisson", "log")]
)
def test_the_deviance_rises_by_the_critical_value_at_each_limit(family, link, rows):
    rng = np.random.default_rng(rows)
    x, z = rng.normal(size=rows), rng.exponential(size=rows)
    y = rng.poisson(np.exp(0.6 * x - 0.3 * z))
    data = {"x": x, "z": z, "y": y if family == "poisson" else np.minimum(y, 1)}
    fit = bh.glm("y ~ x + z", data, family=family, link=link)
    limits = fit.confint(method="profile")
    assert limits["conf_low"][2] < fit.coef["z"] < limits["conf_high"][2]
    for side in ("conf_low", "conf_high"):
        held = bh.glm("y ~ x + offset(held)", data | {"held": limits[side][2] * z}, family=family, link=link)
        assert held.deviance - fit.deviance == pytest.approx(chi2.ppf(0.95, 1), abs=1e-7)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gamma", {}),
        ("gamma", {"link": "log"}),
        ("poisson", {"link": "sqrt"}),
        ("tweedie", {"power": 1.5}),
        ("negative_binomial", {"theta": 3}),
    ],
)
def test_every_limit_of_a_wide_weighted_model(family, options):
    rng = np.random.default_rng(1)
    g, x = np.arange(400) % 40, rng.uniform(size=400)
    data = {"g": g, "x": x, "w": 1 + g % 3, "o": x**2 / 50, "y": rng.poisson(6 + 3 * x) + 1}
    fit = bh.glm("y ~ x + I(2 * x) + factor(g) + offset(o)", data, family, weights="w", **options)
    limits, matrix = fit.confint(method="profile"), np.delete(fit.model_matrix().to_numpy(), 2, axis=1)
    assert np.isnan(limits["conf_low"][2])
    rise = fit.dispersion * fit.estimates.profile_critical_value(0.95) ** 2
    for column, side in [(0, "conf_low"), (1, "conf_high"), (20, "conf_low"), (40, "conf_high")]:
        offset = data["o"] + limits[side][column + (column > 1)] * matrix[:, column]
        others = {f"x{k}": values for k, values in enumerate(matrix.T) if k != column}
        formula, start = f"y ~ 0 + {' + '.join(others)} + offset(o)", np.asarray(fit.coef)
        start = np.delete(start[~np.isnan(start)], column) * (1.0 if column else 0.0) + 0.2 * (not column)
        held = bh.glm(formula, data | others | {"o": offset}, family, weights="w", start=start, **options)
        assert held.deviance - fit.deviance == pytest.approx(rise, rel=1e-7)
