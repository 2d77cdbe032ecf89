"""A frame is read by its own types, whatever the one before it held under the same labels."""

import numpy as np
import pandas as pd
import pytest

import betahat as bh

X, Y = np.tile([1.0, 2.0, 4.0], 4), np.arange(12.0) ** 2


@pytest.mark.parametrize(
    ("x", "names"),
    [
        (X, ["x"]),
        (X.astype(int), ["x"]),
        (pd.array(X, dtype="Float64"), ["x"]),
        (pd.Categorical(X), ["x2", "x4"]),
        (X > 1, ["xTRUE"]),
    ],
)
def test_after_a_frame_of_floats(x, names):
    for _ in range(2):
        bh.lm("y ~ x", pd.DataFrame({"x": X, "y": Y}))
    fit = bh.lm("y ~ x", frame := pd.DataFrame({"x": x, "y": Y}))
    assert list(fit.coef)[1:] == names
    assert fit.augment()["x"].dtype == frame["x"].dtype


def test_a_missing_label_after_a_frame_of_floats():
    frame = pd.DataFrame({"y": Y, "x": X, "z": X**2})
    before = bh.lm("y ~ x", frame)
    after = bh.lm("y ~ x", frame.set_axis(pd.Index(["y", "x", pd.NA], dtype="string"), axis=1))
    assert dict(after.coef) == dict(before.coef)
