"""A table of counts against its individual rows, and tables with empty cells."""

import numpy as np
import pandas as pd
import pytest
from support import assert_close

import betahat as bh
from betahat.plot.slices import typical

TABLE = pd.DataFrame(
    {"g": list("aaaaaabbb"), "x": [0.0, 0, 0, 1, 1, 1, 5, 5, 5], "y": [1, 2, 3] * 3}
    | {"n": [1, 3, 6, 4, 2, 2, 50, 30, 20]}
)


@pytest.mark.parametrize("kind", [bh.multinom, bh.polr])
def test_averages_and_held_values_count_cases(kind):
    fit, each = (
        kind("y ~ x + g", TABLE, weights="n"),
        kind("y ~ x + g", TABLE.loc[TABLE.index.repeat(TABLE.n)]),
    )
    figures = ["estimate", "std_error", "conf_low", "conf_high"]
    for name in "xg":
        found, expected = (bh.partial_dependence(one, name)[figures].to_numpy() for one in (fit, each))
        assert_close(found, expected, 1e-6)
    assert [typical(fit, name) for name in "xg"] == [typical(each, name) for name in "xg"] == [5.0, "b"]


@pytest.mark.parametrize(
    ("present", "expected"),
    [([2], [np.inf, np.nan]), ([1], [-np.inf, -np.inf]), ([2, 3], [np.inf, np.inf]), ([3], [np.nan, np.inf])],
)
def test_a_sign_is_given_only_if_the_data_settle_it(present, expected, tmp_path):
    with pytest.warns(bh.SeparationWarning) as caught:
        fit = bh.multinom("y ~ g", TABLE[(TABLE.g == "a") | TABLE.y.isin(present)], weights="n")
    assert ("undetermined" in str(caught[0].message)) == np.isnan(expected).any()
    fit.save(tmp_path / "model.json")
    for one in (fit, bh.load(tmp_path / "model.json")):
        np.testing.assert_array_equal([one.coef["2:gb"], one.coef["3:gb"]], expected)
        assert "alias" not in str(one.summary()).lower()
    bh.report.write(fit, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "aliased" not in page.lower()
    assert "Effective degrees" not in page
