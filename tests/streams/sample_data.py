"""Rows that are awkward to stream: sorted, with gaps and ties, and a level that only the last have."""

import numpy as np
import polars as pl
from support import assert_close


def make(rows, seed=0):
    random = np.random.default_rng(seed)
    x, z = np.sort(random.gamma(2, 2, rows)), random.normal(size=rows)
    g = random.choice(["b", "c", "D"], rows)
    g[-40:] = "a"
    eta = np.sin(x) + z / 2 + (g == "c") / 2
    z[random.random(rows) < 0.02] = np.nan
    trials = random.integers(0, 6, rows)
    return pl.DataFrame(
        {
            "y": eta + random.normal(size=rows),
            "won": np.where(random.random(rows) < 1 / (1 + np.exp(-eta)), "yes", "no"),
            "count": random.poisson(np.exp(eta / 2)),
            "cost": random.gamma(4, np.exp(eta / 3)),
            "hits": (hits := random.binomial(trials, 1 / (1 + np.exp(-eta)))),
            "misses": trials - hits,
            "x": x,
            "z": z,
            "noise": random.normal(size=rows),
            "dose": random.choice([1, 2, 10], rows),
            "g": g,
            "flag": random.random(rows) < 0.3,
            "w": random.choice([0, 0.5, 1, 3], rows, p=[0.01, 0.33, 0.33, 0.33]),
            "school": [f"s{k}" for k in random.integers(0, 60, rows)],
            "fold": random.integers(0, 4, rows),
        },
        nan_to_null=True,
    )


DATA = make(2_000)


def write_parts(data, folder, kind, cuts=(0, 3, 700, 700, 1950)):
    for number, (start, stop) in enumerate(zip(cuts, [*cuts[1:], len(data)], strict=True)):
        getattr(data[start:stop], f"write_{kind}")(folder / f"part-{number + 8}.{kind}")
    return str(folder / f"*.{kind}")


def in_polars(table):
    table = (
        table.collect() if hasattr(table, "collect") else table.compute() if hasattr(table, "dask") else table
    )
    return pl.DataFrame(table, nan_to_null=False)


def assert_same_table(actual, expected, rtol=1e-8):
    actual, expected = in_polars(actual), in_polars(expected)
    assert actual.columns == expected.columns
    for name in expected.columns:
        if expected[name].dtype.is_numeric():
            assert_close(actual[name].to_numpy(), expected[name].to_numpy(), rtol)
        else:
            assert actual[name].to_list() == expected[name].to_list()


def assert_same_fit(streamed, held):
    assert list(streamed.coef) == list(held.coef)
    assert_close(streamed.coef, held.coef, 1e-9)
    assert_close(streamed.vcov, held.vcov, 1e-7)
    assert_same_table(streamed.glance(), held.glance())
    assert repr(streamed.summary()) == repr(held.summary())
