"""Rows in several files are read as they would be in one."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import assert_close

import betahat as bh

either_way = pytest.mark.parametrize("stream", [True, False])


def folder_of(path, *texts):
    for number, text in enumerate(texts):
        (path / f"{number}.csv").write_text(f"y,v\n{text}\n")
    return path


@either_way
def test_dates_in_one_and_numbers_in_another(tmp_path, stream):
    folder_of(tmp_path, "1,2024-01-01\n2,2024-02-01", "3,45292\n5,45300")
    with pytest.raises(bh.DataError, match=r"1\.csv.*numbers here, but dates"):
        bh.lm("y ~ v", bh.read(tmp_path, stream=stream))


@either_way
def test_spellings_are_shared(tmp_path, stream):
    folder_of(tmp_path, "1,a\n2,b", "3,A\n6,b")
    with pytest.raises(bh.DataError, match="only by case"):
        bh.lm("y ~ v", bh.read(tmp_path, stream=stream))
    assert_close(bh.lm("y ~ v", bh.read(tmp_path, stream=stream, case="merge")).coef, [2, 2])


def test_a_parquet_file_without_bytes_was_cut_short(tmp_path):
    (folder_of(tmp_path, "1,1\n2,3\n4,4") / "1.parquet").touch()
    with pytest.raises(bh.DataError, match=r"1\.parquet has no bytes"):
        bh.lm("y ~ v", tmp_path)


@either_way
@pytest.mark.parametrize("ordered", [True, False])
def test_a_pandas_categorical_keeps_its_order(tmp_path, stream, ordered):
    levels = pd.Categorical(["mid", "hi", None, "lo"] * 3, ["lo", "mid", "hi"], ordered)
    frame = pd.DataFrame({"y": np.sin(np.arange(12)), "v": levels})
    frame[:2].to_parquet(tmp_path / "0.parquet")
    frame[2:].to_parquet(tmp_path / "1.parquet", row_group_size=3)
    found = bh.lm("y ~ v", bh.read(tmp_path, stream=stream)).coef
    assert dict(found) == pytest.approx(dict(bh.lm("y ~ v", frame).coef))


@either_way
def test_dates_name_their_levels(tmp_path, stream):
    folder_of(tmp_path, "1,2024-02-01\n3,2024-02-01", "7,2023-12-31\n5,2024-02-01")
    fit = bh.lm("y ~ factor(v)", bh.read(tmp_path, stream=stream))
    assert dict(fit.coef) == pytest.approx({"(Intercept)": 7, "factor(v)2024-02-01": -4})
    assert_close(fit.predict({"v": [np.datetime64("2024-02-01")]}), [3])


def test_a_year_of_either_century_is_refused(tmp_path):
    with pytest.raises(bh.DataError, match=r"'13/01/55' has a year that could be in either century"):
        bh.lm("y ~ v", folder_of(tmp_path, "1,15/03/75\n2,13/01/55\n4,16/03/08"))


@pytest.mark.parametrize("room", [0, 70, 1000])
def test_codes_kept_between_passes_change_nothing(tmp_path, monkeypatch, room):
    monkeypatch.setattr("betahat.data.streams.codes.MOST_BYTES", room)
    monkeypatch.setattr("betahat.data.streams.source.PART_ROWS", 7)
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"won": random.choice(["no", "yes"], 90), "g": random.choice(["b", "a", None], 90)})
    frame.loc[70:, "g"] = frame.g[70:].replace("b", "A c")
    for number in range(3):
        frame[30 * number :][:30].to_parquet(tmp_path / f"{number}.parquet")
    fit, expected = (bh.glm("won ~ g", data, "binomial") for data in (tmp_path, frame))
    assert dict(fit.coef) == pytest.approx(dict(expected.coef))
    assert fit.augment().collect()["won", "g"].rows() == list(
        frame.dropna().itertuples(index=False, name=None)
    )


@either_way
def test_a_folder_shows_its_columns(tmp_path, stream):
    folder_of(tmp_path, "1,2024-01-31\n2.5,", "3,2024-02-01")
    (tmp_path / "2.csv").write_text("y,v,extra\n4,2024-03-01,a\n")
    data = bh.read(tmp_path, stream=stream)
    assert data.types == {"y": "number", "v": "date", "extra": "unusable"}
    assert all(words in repr(data) for words in ("3 files", "1, 2.5", "2024-01-31, NA", "named 'extra'"))
    assert data.to_polars()["y"].to_list() == [1, 2.5, 3, 4]


@either_way
def test_workbooks_make_one_table(tmp_path, stream):
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"y": random.normal(size=330), "v": random.choice(["a", "b"], 330)})
    frame[:300].write_excel(tmp_path / "0.xlsx", position="A150")
    frame[300:].write_excel(tmp_path / "1.xlsx")
    frame[:1].write_excel(tmp_path / "2.xlsx")
    fit = bh.lm("y ~ v", bh.read(tmp_path, stream=stream, skip_last=1))
    assert_close(fit.coef, bh.lm("y ~ v", pl.concat([frame[:299], frame[300:329]])).coef)


@either_way
def test_levels_that_are_text_in_one_and_decimals_in_another(tmp_path, stream):
    frame = pl.DataFrame({"y": [1.0, 2, 3, 5], "v": [1.0, 2, 1, 2]})
    frame.write_csv(tmp_path / "a.csv")
    frame.write_parquet(tmp_path / "b.parquet")
    with pytest.raises(bh.DataError, match=r"b\.parquet stores 'v' as decimal numbers"):
        bh.read(tmp_path, stream=stream, factors=["v"])
    assert_close(bh.lm("y ~ factor(v)", bh.read(tmp_path, stream=stream)).coef, [2, 1.5])


@either_way
@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "Australia/Adelaide"])
def test_the_time_zone_is_that_of_all_the_parts(tmp_path, zone, stream):
    times = pd.date_range("2024-01-01", periods=1200, freq="5h", tz=zone)
    rows = pd.DataFrame({"t": [time.isoformat() for time in times], "y": times.hour + np.sin(range(1200))})
    for number in range(4):
        rows[300 * number :][:300].to_csv(tmp_path / f"{number}.csv", index=False)
    fit = bh.lm("y ~ as.numeric(format(t, '%H'))", bh.read(tmp_path, stream=stream))
    assert fit.tidy()["estimate"].to_list() == pytest.approx(np.polyfit(times.hour, rows["y"], 1)[::-1])
    assert bh.read(tmp_path).to_polars()["t"].dt.hour().to_list() == times.hour.tolist()


def test_the_time_zone_of_one_streamed_file_is_that_of_the_file_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("betahat.data.files.text.BLOCK_BYTES", 4000)
    times = pd.date_range("2024-01-01", periods=1200, freq="5h", tz="Europe/Berlin")
    rows = pd.DataFrame({"t": times, "y": times.hour + np.sin(range(1200))})
    rows.to_csv(path := tmp_path / "hours.csv", index=False)
    fit = bh.lm("y ~ as.numeric(format(t, '%H'))", bh.read(path, stream=True))
    assert fit.tidy()["estimate"].to_list() == pytest.approx(np.polyfit(times.hour, rows["y"], 1)[::-1])
