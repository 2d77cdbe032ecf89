"""The short cuts for small tables give what the general route gives, and share nothing between calls."""

import pickle

import numpy as np
import pandas as pd
import pytest

import betahat as bh
from betahat.data.results import make_table


def frame(seed=0):
    random = np.random.default_rng(seed)
    columns = {"x": random.normal(size=30), "k": random.integers(9, size=30), "y": random.normal(size=30)}
    return pd.DataFrame(columns, index=np.arange(30)[::-1] * 2)


@pytest.mark.parametrize("storage", ["python", "pyarrow"])
def test_a_result_is_the_table_that_pandas_would_infer(storage):
    columns = {"a": np.array([1.0, np.nan]), "term": ["x", "é"], "b": np.array([3.0, 4.0])}
    with pd.option_context("mode.string_storage", storage):
        pd.testing.assert_frame_equal(make_table("pandas", columns), pd.DataFrame(columns))


def test_editing_a_result_leaves_the_next_alone():
    fit = bh.lm("y ~ x", frame())
    first, before = fit.tidy(), fit.tidy().to_dict()
    first.loc[0, "term"], first.loc[0, "std_error"] = "other", 0.0
    first.columns.name = "edited"
    assert fit.tidy().to_dict() == before
    assert fit.tidy().columns.name is None


def test_the_rows_come_back_as_they_were_at_the_fit():
    data = frame()
    fit = bh.lm("y ~ x + k", data)
    data.iloc[0] = 0
    for one in (fit, pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(one.augment()[["x", "k", "y"]], frame())


def test_one_formula_follows_each_tables_values_and_kinds():
    for seed in range(2):
        data = frame(seed)
        expected = np.linalg.lstsq(np.column_stack([np.ones(30), data.x, data.k]), data.y)[0]
        np.testing.assert_allclose(bh.lm("y ~ x + k", data).coef, expected, rtol=1e-11)
    assert len(bh.lm("y ~ x + k", data.assign(k=["a", "b", "c"] * 10)).coef) == 4
    assert bh.lm("y ~ x + k", data.assign(x=data.x.where(data.index > 0))).nobs == 29
    with pytest.raises(bh.DataError, match="infinite"):
        bh.lm("y ~ x + k", data.assign(x=data.x.where(data.index > 0, np.inf)))
