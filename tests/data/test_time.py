"""Dates, timestamps, times of day and durations. The coefficients are R's."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.dates import date2num
from support import assert_close

import betahat as bh

K = np.arange(60)
# Berlin's clocks go forward on 31 March.
T = (pd.Timestamp("2024-03-20", tz="UTC") + pd.to_timedelta(K * 26_000, "s")).tz_convert("Europe/Berlin")
DATA = pd.DataFrame(
    {
        "y": np.sin(K * K * 0.37) + K / 20,
        "t": T,
        "day": pd.date_range("2024-01-01", periods=60, freq="3D").date,
        "midnight": T.normalize(),
        "start": T.time,
        "wait": pd.to_timedelta(K % 7 * 6, "h"),
    }
)


def parquet(frame, folder):
    frame.to_parquet(folder / "a.parquet", row_group_size=7)
    return folder / "a.parquet"


FORMS = {
    "pandas": lambda frame, _: frame,
    "pandas on Arrow": lambda frame, _: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "lazy": lambda frame, _: pl.from_pandas(frame).lazy(),
    "pyarrow": lambda frame, _: pa.table(frame),
    "lists": lambda frame, _: frame.to_dict("list"),
    "series": lambda frame, _: frame.to_dict("series"),
    "file": parquet,
    "streamed file": lambda frame, folder: bh.read(parquet(frame, folder), stream=True),
}


@pytest.fixture(params=FORMS)
def form(request, tmp_path):
    return lambda frame: FORMS[request.param](frame, tmp_path)


def predicted(fit, new):
    result = fit.predict(new)
    return result.collect()["fit"].to_numpy() if isinstance(result, pl.LazyFrame) else result


def values(term, data=DATA, **options):
    return np.asarray(bh.model_matrix(f"~ {term}", data, **options))[:, 1]


R = {
    "t": [-3600.3100288, 2.1043239907e-06],
    "day": [-359.73497554, 0.018237474586],
    "as.Date(t)": [-3571.2408681, 0.18035030129],
    "midnight": [-3571.2408681, 0.18035030129],
    'I(t >= "2024-03-27")': [0.65775622805, 1.5316599915],
    'I(midnight >= "2024-03-27")': [0.65775622805, 1.5316599915],
    'I(t >= as.Date("2024-03-27"))': [0.65775622805, 1.5316599915],
    "weekdays(t)": [
        1.4801993054,
        0.29693537294,
        0.48386816298,
        -0.10178692411,
        0.32260435075,
        0.17275052302,
        -0.45018406136,
    ],
    "months(day, TRUE)": [
        2.1105134816,
        -0.99096940164,
        -2.007305752,
        0.93293126297,
        -1.0252263178,
        0.1854520495,
    ],
    'as.numeric(format(t, "%H"))': [1.4163830879, 0.013824925431],
    "I(start %/% 3600)": [1.4163830879, 0.013824925431],
    'format(t, "%p", tz = "Asia/Tokyo")': [1.5548089381, 0.042470873929],
    'ns(day, knots = as.Date("2024-03-01"))': [0.021325710103, 3.2892361897, 2.7176014677],
    'cut(day, as.Date(c("2024-01-01", "2024-03-01", "2025-01-01")))': [0.56055908726, 1.5242897035],
}


@pytest.mark.parametrize("term", R)
def test_times_count_as_in_r(term, form, tmp_path):
    fit = bh.lm(f"y ~ {term}", form(DATA))
    np.testing.assert_allclose(np.asarray(fit.coef), R[term], rtol=1e-9)
    fit.save(tmp_path / "model.json")
    elsewhere = DATA.assign(t=T.tz_convert("Asia/Tokyo"), midnight=T.normalize().tz_convert("UTC"))
    expected = bh.lm(f"y ~ {term}", DATA).fitted
    assert_close(predicted(bh.load(tmp_path / "model.json"), form(elsewhere)), expected)


def test_the_codes_of_a_format():
    term = 'format(t, "%Y %y %m %d %e %j %u %w %U %V %a %A %b %B %H %I %M %S %p %F %T %%")'
    text = "2024 24 03 31 31 091 7 0 13 13 Sun Sunday Mar March 12 12 26 40 PM 2024-03-31 12:26:40 %"
    assert list(np.flatnonzero(values(f'I({term} == "{text}")'))) == [38]
    assert bh.lm('y ~ format(t, "%H")', DATA).rank == len(set(T.hour)) > 20


@pytest.mark.parametrize("zone", ["America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu", "-03:30"])
def test_the_calendar_agrees_with_pandas(zone):
    since = np.random.default_rng(0).integers(-(10**8), 2 * 10**9, 20_000)
    t = pd.to_datetime(since, unit="s", utc=True).tz_convert(zone)
    np.testing.assert_array_equal(values("t", {"t": t}), since)
    np.testing.assert_array_equal(values('as.numeric(format(t, "%H%M"))', {"t": t}), 100 * t.hour + t.minute)
    np.testing.assert_array_equal(values("as.Date(t)", {"t": t}), np.floor(date2num(t.tz_localize(None))))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("wait", K % 7 / 4),
        ("I(t - min(t))", K * 26_000),
        ('I(day - as.Date("01 feb 2024", "%d %b %Y"))', 3 * K - 31),
        ("I(t - midnight)", (T - T.normalize()).total_seconds()),
        ("I(midnight + 1 - t)", (T.normalize() + pd.DateOffset(days=1) - T).total_seconds()),
        ("I(t + 2 * wait - t)", K % 7 * 43_200),
        ("I(t - min(t) > 10 * wait)", K * 26_000 > K % 7 * 216_000),
        ('I(start < "08:30")', T.time < dt.time(8, 30)),
        ('I(wait > "24:00")', K % 7 > 4),
        ("I(t > cutoff)", T > "2024-04-01 02:00"),
        ('I(midnight %in% c("2024-03-31", "2024/4/1"))', np.isin(T.day_of_year, [91, 92])),
        ('I(pmax(t, as.Date("2024-04-01")) == "2024-04-01")', T <= "2024-04-01"),
    ],
)
def test_arithmetic_is_in_one_unit(term, expected):
    env = {"cutoff": dt.datetime(2024, 4, 1, 2)}
    np.testing.assert_array_equal(values(term, env=env), np.asarray(expected, float))


def test_levels_are_named_by_the_local_calendar():
    assert list(bh.lm("y ~ factor(midnight)", DATA).coef)[1] == "factor(midnight)2024-03-21"
    assert list(bh.lm("y ~ factor(start)", DATA.iloc[[2, 1, 0, 0]]).coef)[1] == "factor(start)08:13:20"


def test_new_data_is_converted_to_the_fits_unit():
    by_second, by_day = bh.lm("y ~ t", DATA), bh.lm("y ~ midnight", DATA)
    instant = dt.datetime(2024, 4, 2, tzinfo=ZoneInfo("Europe/Berlin"))
    same = [instant, instant.astimezone(dt.UTC), instant.date(), np.datetime64("2024-04-02")]
    for new in [*same, "2024-04-02", "2024-04-01T22:00Z"]:
        assert_close(by_second.predict({"t": new}), [np.dot(by_second.coef, [1, instant.timestamp()])])
        assert_close(by_day.predict({"midnight": [new, None]}), [np.dot(by_day.coef, [1, 19_815]), np.nan])
    assert_close(by_day.predict({"midnight": "2024-04-02 12:00"}), [np.dot(by_day.coef, [1, 19_815.5])])
    assert np.isnan(by_day.predict({"midnight": [None]})).all()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_part_that_holds_only_midnights(tmp_path, stream, order):
    parts = ["y,t\n1,2024-01-01\n2,2024-01-02\n", "y,t\n3.5,2024-01-03 12:00\n4.25,2024-01-04 06:00\n"]
    for number, text in zip(order, parts, strict=True):
        (tmp_path / f"{number}.csv").write_text(text)
    data = bh.read(str(tmp_path / "*.csv"), stream=stream)
    fit = bh.lm("y ~ t", data)
    assert fit.coef["t"] == pytest.approx(1 / 86_400)
    assert_close(np.sort(fit.predict(data)), [1, 2, 3.5, 4.25])


def test_a_file_with_offsets_holds_instants(tmp_path):
    DATA[["t"]].to_csv(tmp_path / "new.csv", index=False)
    fit = bh.lm("y ~ t", DATA)
    assert_close(fit.predict(tmp_path / "new.csv"), fit.fitted)


@pytest.mark.parametrize(
    ("term", "new", "words"),
    [
        ("day", {"day": 20240701}, "day.*20240701"),
        ("log(as.numeric(t))", {"t": [1.7e9]}, "dates are needed"),
        ("day", {"day": "01/07/2024"}, "not a date"),
        ("day", {"day": dt.timedelta(1)}, "durations"),
        ("I(y^2)", {"y": dt.date(2024, 7, 1)}, "held numbers"),
        ("t", {"t": [T[0], dt.datetime(2024, 1, 1)]}, "zone"),
        ('I(as.numeric(t) > "2024-03-27")', None, "not a number"),
        ("I(t > wait)", None, "durations"),
        ("weekdays(wait)", None, "dates or timestamps"),
        ('format(t, "%c")', None, "%c"),
        ('as.Date(t, tz = "Mars")', None, "Mars"),
    ],
)
def test_what_is_no_time_is_refused(term, new, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.lm(f"y ~ {term}", DATA).predict(new)


def test_a_matrix_counts_timestamps_in_seconds():
    assert_close(list(bh.lm(DATA[["t"]], DATA["y"]).coef.values()), np.asarray(bh.lm("y ~ 0 + t", DATA).coef))


def test_plots_show_and_take_times():
    fit = bh.lm("y ~ t + start", DATA)
    (ax,) = bh.plot.effect(fit, "start", at={"t": "2024-04-01 02:00"}).axes
    days, y = ax.lines[-1].get_data()
    assert_close(y, fit.predict({"start": days * 86_400, "t": "2024-04-01T00:00Z"}))
    assert ax.xaxis.get_major_formatter()(0.5) == "12:00"
    (ax,) = bh.plot.effect(fit, "t").axes
    assert_close(ax.lines[-1].get_xdata()[[0, -1]], date2num(T[[0, -1]]))
    assert ax.xaxis.get_major_formatter().format_data_short(date2num(T[0])) == "2024-03-20 01:00:00"


@pytest.mark.parametrize("name", ["pandas", "polars", "lazy"])
def test_partial_dependence_takes_and_gives_times(name):
    fit = bh.lm("y ~ t", FORMS[name](DATA, None))
    grid = ["2024-03-30 12:00", "2024-03-31 12:00"]
    table = bh.partial_dependence(fit, "t", grid)
    assert_close(table["estimate"], fit.predict({"t": grid}))
    assert list(table["t"]) == list(map(dt.datetime.fromisoformat, grid))
    (ax,) = bh.plot.partial_dependence(fit, "t", grid).axes
    assert_close(ax.lines[0].get_xdata(), date2num(pd.to_datetime(grid).tz_localize("Europe/Berlin")), 1e-14)
    with pytest.raises(bh.BetahatError, match="dates are needed"):
        bh.partial_dependence(fit, "t", [20240330])


@pytest.mark.parametrize("name", ["t", "midnight", "start"])
def test_a_slope_of_dependence_is_in_the_formulas_unit(name):
    fit = bh.lm(f"y ~ {name}", DATA)
    assert bh.dependence(fit, name)["slope"][0] == pytest.approx(fit.coef[name], rel=1e-8)
    drawn = bh.plot.partial_residuals(fit, name).axes[0].collections[0].get_offsets()[:, 0]
    days = values("start") / 86_400 if name == "start" else date2num(DATA[name])
    assert_close(np.sort(drawn), np.sort(days), 1e-12)
