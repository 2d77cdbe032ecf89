import numpy as np
import pytest
from r_answers import DATA
from support import assert_close

import betahat as bh


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ x + g + z", "y ~ ns(x, 3) + f + xm", "y ~ x * g + poly(z, 2)"])
def test_against_car(r, formula, weights):
    fit = bh.lm(formula, DATA, weights=weights)
    expected = r(f"unname(car::vif(lm({formula}, d, weights = {weights or 'NULL'}))[, 1:2])")
    assert_close(bh.vif(fit)["gvif", "df"], expected)
    assert bh.vif(fit)["term"].to_list() == fit.terms


def test_single_columns_give_the_inverse_correlation_matrix():
    states = bh.datasets.load("states")
    expected = np.linalg.inv(np.corrcoef(states.drop("Murder").to_numpy().T)).diagonal()
    assert_close(bh.vif(bh.lm("Murder ~ .", states))["gvif"], expected)


@pytest.mark.parametrize(("formula", "message"), [("y ~ x", "two terms"), ("y ~ x + I(2 * x)", "aliased")])
def test_undefined_inflation_is_refused(formula, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.vif(bh.lm(formula, DATA))
