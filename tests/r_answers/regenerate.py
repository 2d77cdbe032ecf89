"""Write the synthetic data, and ask R every test's question again.

It needs `Rscript` on the PATH, with ICU collation and the packages broom, car, emmeans, glmnet, jsonlite,
leaps, lmtest, marginaleffects, mgcv, mvtnorm, ordinal and sandwich.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

HERE = Path(__file__).parent


def synthetic(rows=66):
    rng = np.random.default_rng(1)

    def labels(*levels):
        return rng.permutation(np.resize(levels, rows))

    x, z, g = rng.uniform(1, 10, rows), rng.normal(size=rows), labels("a", "b", "c")
    columns = {
        "y": 6 + np.sin(x) + z / 2 + (g == "b") + rng.normal(size=rows) * (0.3 + x / 10),
        "x": x,
        "z": z,
        "sum": rng.lognormal(3, 1, rows),
        "a.b": rng.normal(size=rows),
        "my var": rng.normal(size=rows),
        "k": labels(1, 2, 5, 10, 20),
        "g": g,
        "h": labels("no", "yes"),
        "f": labels("b", "A", "a", "B", "_c", "10", "9"),
        "flag": labels("TRUE", "FALSE"),
        "w": rng.uniform(0.5, 3, rows),
        "site": labels(*range(1, 13)),
    }
    table = pl.DataFrame(columns).with_columns(pl.col(pl.Float64).round(3))
    place = pl.int_range(pl.len())
    return table.with_columns(
        xm=pl.when(place % 9 != 7).then(pl.Series(rng.uniform(1, 5, rows).round(3))),
        gm=pl.when(place % 11 != 8).then(pl.Series(labels("p", "q", "r"))),
    )


if __name__ == "__main__":
    synthetic().write_csv(HERE / "synthetic.csv", null_value="NA")
    for stored in HERE.glob("stored/*.json"):
        stored.unlink()
    sys.exit(subprocess.call([sys.executable, "-m", "pytest", "--ask-r", str(HERE.parent)]))
