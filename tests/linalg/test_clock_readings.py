"""Times that differ only in their tenth digit are no rounding error."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
from support import assert_close

import betahat as bh


def test_whole_seconds_from_a_fractional_start_vary():
    seconds = np.arange(60) % 5
    y = seconds + np.random.default_rng(0).normal(size=60)
    start = datetime(2024, 1, 1, 10, 0, 0, 123456)
    times = [start + timedelta(seconds=int(second)) for second in seconds]
    data = pl.DataFrame({"y": y, "time": times, "epoch": 1704103200.123456 + seconds})
    for name in ("time", "epoch"):
        assert_close(bh.lm(f"y ~ {name}", data).coef[name], np.polyfit(seconds, y, 1)[0], 1e-6)
    assert_close(bh.lm("epoch ~ y", data).coef["y"], np.polyfit(y, seconds, 1)[0], 1e-6)
