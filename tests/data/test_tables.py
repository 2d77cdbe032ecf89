"""Every kind of table gives the same fit, and gets its own kind back."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from r_answers import DATA, NEW
from support import assert_close

import betahat as bh
from betahat.data.opening import as_table

FORMULA = "y ~ ns(x, 3) + g + flag + factor(k) + xm + gm"
KINDS = {
    "polars": (lambda table: table, pl.DataFrame),
    "polars categorical": (lambda table: table.cast({pl.String: pl.Categorical}), pl.DataFrame),
    "pandas": (lambda table: table.to_pandas(), pd.DataFrame),
    "pandas nullable": (lambda table: table.to_pandas().convert_dtypes(), pd.DataFrame),
    "pandas object": (lambda table: table.to_pandas().astype(object), pd.DataFrame),
    "pandas on arrow": (lambda table: table.to_pandas(use_pyarrow_extension_array=True), pd.DataFrame),
    "pandas repeated index": (lambda table: table.to_pandas().set_index("h"), pd.DataFrame),
    "pyarrow": (lambda table: table.to_arrow(), pa.Table),
    "pyarrow chunked": (
        lambda table: pa.concat_tables([table[:2].to_arrow(), table[2:].to_arrow()]),
        pa.Table,
    ),
    "lists": (lambda table: table.to_dict(as_series=False), pl.DataFrame),
    "arrays": (lambda table: {column.name: column.to_numpy() for column in table}, pl.DataFrame),
}


@pytest.mark.parametrize(("convert", "kind"), KINDS.values(), ids=KINDS)
def test_same_fit_and_tables_in_kind(r, convert, kind):
    fit = bh.lm(FORMULA, convert(DATA), weights="w")
    expected = r(f"m <- lm({FORMULA}, d, weights = w); list(as.list(coef(m)), predict(m, new))")
    assert dict(fit.coef) == pytest.approx(expected[0], rel=1e-9)
    assert_close(fit.predict(convert(NEW)), expected[1])
    assert_close(fit.augment()["y"], DATA.drop_nulls()["y"])
    tables = [fit.tidy(), fit.glance(), fit.augment(), fit.confint(), fit.interval(convert(NEW))]
    tables += [fit.model_matrix(), bh.model_matrix(FORMULA, convert(DATA)), bh.anova(fit), bh.vif(fit)]
    tables += [bh.drop1(fit), bh.add1(fit, "~ . + z"), bh.wald(fit, "xm = 0")]
    assert {type(table) for table in tables} == {kind}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.float32])
@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_narrow_numbers_become_float64_before_arithmetic(make, dtype):
    x = np.array([3.0, 100.0, 127.0])
    matrix = bh.model_matrix("~ 0 + I(x * x * x * x * x) + I(-x) + I(x/7)", make({"x": x.astype(dtype)}))
    columns = pa.table(matrix).to_pydict().values()
    assert list(columns) == [list(x**5), list(-x), list(x / 7)]


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_a_date_is_a_number_of_days(make):
    days = [datetime.date(1970, 1, 11), None, datetime.date(1971, 1, 1)]
    assert_close(bh.model_matrix("~ 0 + day", make({"day": days}))["day"], [10, 365])


@pytest.mark.parametrize(
    "make",
    [dict, pd.DataFrame, lambda columns: pd.DataFrame(columns, copy=False), pl.DataFrame, pa.table],
    ids=["dict", "pandas", "pandas view", "polars", "pyarrow"],
)
def test_writing_to_the_arrays_later_does_not_change_a_fit(make):
    arrays = {name: DATA[name].to_numpy().copy() for name in ("y", "x", "w")}
    weights, knots = arrays.pop("w"), np.array([4.0, 6.0])
    fit = bh.lm("y ~ x + ns(log(x), knots = log(at))", make(arrays), weights=weights, env={"at": knots})
    assert all(np.array_equal(values, DATA[name]) for name, values in arrays.items())
    for values in (*arrays.values(), weights, knots):
        values *= values
    untouched = bh.lm("y ~ x + ns(log(x), knots = log(c(4, 6)))", DATA, weights="w")
    assert_close(fit.residuals("pearson"), untouched.residuals("pearson"))
    assert_close(fit.update().coef, untouched.coef)


def test_editing_a_pandas_frame_later_does_not_change_a_fit():
    data = DATA.to_pandas()
    fit = bh.lm("y ~ x + g", data)
    pd.testing.assert_frame_equal(data, DATA.to_pandas())
    data.loc[:, ["y", "x", "z"]] = 0.0
    data.loc[:, "g"] = "a"
    assert_close(fit.update(". ~ . + z").coef, bh.lm("y ~ x + g + z", DATA).coef)
    assert_close(fit.augment()["y"], DATA["y"])


def test_rows_are_taken_by_position():
    weights = pd.Series(DATA["w"].to_numpy(), index=range(59, -1, -1))
    weights.index += 1000
    assert_close(
        bh.lm("y ~ x", DATA.to_pandas(), weights=weights).coef, bh.lm("y ~ x", DATA, weights="w").coef
    )


def test_a_repeated_column_is_refused():
    with pytest.raises(bh.DataError, match="more than one column named 'x'"):
        bh.lm("y ~ x", pd.DataFrame(np.eye(3), columns=["y", "x", "x"]))


@pytest.mark.parametrize("make", [pd.cut, pd.qcut])
def test_bins_from_pandas_get_treatment_coding(make):
    data = DATA.to_pandas().assign(band=lambda frame: make(frame["x"], 3))
    means = data.groupby("band", observed=True)["y"].mean().to_numpy()
    for table in (data, dict(data), pa.table(data)):
        fit = bh.lm("y ~ band", table)
        assert_close(fit.coef, [means[0], *(means[1:] - means[0])])
        assert_close(fit.predict(data), fit.fitted)


TEXT = pa.array(DATA["g"].to_list())
LAYOUTS = {
    "string_view": TEXT.cast(pa.string_view()),
    "binary_view": TEXT.cast(pa.binary_view()),
    "large_string": TEXT.cast(pa.large_string()),
    "large_binary": TEXT.cast(pa.large_binary()),
    "runs": pc.run_end_encode(TEXT),
    "dictionary of views": pa.DictionaryArray.from_arrays(
        pc.index_in(TEXT, TEXT.unique().sort()), TEXT.unique().sort().cast(pa.string_view())
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "wrap", [pa.table, dict, lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)]
)
def test_every_arrow_layout_of_text(layout, wrap):
    y = [None, *DATA["y"][1:]]
    fit = bh.lm("y ~ g", wrap({"y": pa.array(y), "g": LAYOUTS[layout], "unused": LAYOUTS[layout]}))
    expected = bh.lm("y ~ g", DATA[1:])
    assert dict(fit.coef) == pytest.approx(dict(expected.coef))
    assert_close(fit.augment()["fitted"], expected.fitted)


def on_arrow(arrays):
    return pa.table(arrays).to_pandas(types_mapper=pd.ArrowDtype)


SHARING = [on_arrow, lambda arrays: pd.DataFrame(arrays, copy=False), pl.DataFrame, pa.table]


@pytest.mark.parametrize("wrap", SHARING)
@pytest.mark.parametrize("rows", [50, 700_000])
def test_shared_memory_does_not_reach_a_fit(wrap, rows):
    arrays = dict(zip("xyz", np.random.default_rng(0).normal(size=(3, rows)), strict=True))
    kept = {name: values.copy() for name, values in arrays.items()}
    fit = bh.lm("y ~ x + z", wrap(arrays))
    for values in arrays.values():
        values *= values
    assert_close(fit.residuals(), bh.lm("y ~ x + z", kept).residuals())
    assert_close(fit.update(". ~ x").coef, bh.lm("y ~ x", kept).coef)
    assert_close(fit.augment()["x"], kept["x"])


# Before version 3, a pandas frame is copied whole.
@pytest.mark.parametrize("wrap", SHARING[2 * (pd.__version__ < "3") :])
def test_an_unused_column_of_a_large_table_is_watched(wrap):
    arrays = {name: np.random.default_rng(ord(name)).normal(size=700_000) for name in "xyz"}
    fit = bh.lm("y ~ x", wrap(arrays))
    arrays["z"] *= 2
    with pytest.raises(bh.DataError, match="'z' has been overwritten"):
        fit.update(". ~ . + z")


@pytest.mark.skipif(pd.__version__ < "3", reason="needs copy-on-write")
def test_a_large_pandas_frame_is_copied_only_if_its_memory_is_shared():
    matrix = np.ones((700_000, 3))
    view = matrix.copy()[1:]
    for frame, is_copied in [
        (pd.DataFrame(matrix), False),
        (pd.DataFrame(dict(enumerate(matrix.T))), False),
        (pa.table(dict(zip("012", matrix.T, strict=True))).to_pandas(), False),
        (pd.DataFrame(matrix, copy=False), True),
        (pd.DataFrame(view, copy=False), True),
    ]:
        for table in [as_table(frame), as_table(frame)]:
            assert np.shares_memory(table.column("0"), frame.iloc[:, 0].to_numpy()) != is_copied


@pytest.mark.parametrize("wrap", SHARING)
def test_shared_memory_does_not_reach_env(wrap):
    z = DATA["z"].to_numpy().copy()
    fit = bh.lm("y ~ extra", DATA, env={"extra": wrap({"z": z})["z"]})
    z *= z
    assert_close(fit.update().coef, bh.lm("y ~ z", DATA).coef)
