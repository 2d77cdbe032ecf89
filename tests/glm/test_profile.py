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
