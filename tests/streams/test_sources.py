"""Files, lazy frames and clusters as they come, sound or not."""

import os
import signal

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from streams.sample_data import DATA, assert_same_fit, assert_same_table, write_parts
from support import assert_close

import betahat as bh
from betahat.data import paths
from betahat.design.streams import ranks
from betahat.design.streams.numbers import ScatteredNumbers

FORMULA = "y ~ ns(x, df = 3) + g + z"


@pytest.mark.parametrize("seed", range(12))
def test_quantiles_are_exact_in_little_memory(monkeypatch, seed):
    monkeypatch.setattr(ranks, "MOST_KEPT", 512)
    monkeypatch.setattr(ranks, "MOST_FROM_A_PART", 16)
    random = np.random.default_rng(seed)
    values = [random.standard_cauchy(9_000), random.poisson(2, 9_000) * 1.0, np.sort(random.random(9_000))][
        seed % 3
    ]
    parts = np.split(values, np.sort(random.integers(1, 9_000, 20)))

    def one_pass(work, merge):
        results = [result for part in parts if (result := work(part)) is not None]
        while len(results) > 1:
            place = random.integers(len(results) - 1)
            results[place : place + 2] = [merge(*results[place : place + 2])]
        return results[0]

    probabilities = np.array([0, 1, *random.random(5)])
    np.testing.assert_allclose(
        ScatteredNumbers(one_pass).quantiles(probabilities), np.quantile(values, probabilities), rtol=1e-14
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_answer_does_not_depend_on_the_split(tmp_path, seed):
    random = np.random.default_rng(seed)
    cuts = (0, *np.sort(random.integers(0, len(DATA), 7)).tolist())
    pattern = write_parts(DATA[random.permutation(len(DATA))], tmp_path, "parquet", cuts)
    assert_close(bh.lm(FORMULA, pattern).coef, bh.lm(FORMULA, DATA).coef)


def test_a_folder_with_partitions_and_records(tmp_path):
    folder = tmp_path / "run=1"
    DATA.write_parquet(folder, partition_by="g")
    for path in folder.rglob("*.parquet"):
        pl.read_parquet(path, hive_partitioning=False).drop("g").write_parquet(path)
    (folder / "_SUCCESS").write_text("done")
    (folder / ".crc").write_text("12")
    assert sorted(bh.read(folder).names) == sorted(DATA.columns)
    assert_close(bh.lm(FORMULA, folder).coef, bh.lm(FORMULA, DATA).coef)


def test_empty_parts_are_fine(tmp_path):
    write_parts(DATA, tmp_path, "csv")
    (tmp_path / "empty.csv").write_text("")
    pl.DataFrame().write_parquet(tmp_path / "empty.parquet")
    assert_same_fit(bh.lm(FORMULA, tmp_path), bh.lm(FORMULA, DATA))
    filtered = dd.from_pandas(DATA.to_pandas(), npartitions=8)
    assert_same_fit(bh.lm(FORMULA, filtered[filtered.x > 3]), bh.lm(FORMULA, DATA.filter(pl.col("x") > 3)))


def test_types_may_widen_and_columns_may_move(tmp_path):
    first, second = DATA[:1000].with_columns(z=None), DATA[1000:].with_columns(pl.col("dose") + 0.5)
    first.write_parquet(tmp_path / "1.parquet")
    second.select(reversed(DATA.columns)).write_parquet(tmp_path / "2.parquet")
    whole = pl.concat([first, second], how="vertical_relaxed")
    for formula in ("y ~ factor(dose) + x", "y ~ z + dose"):
        assert_same_fit(bh.lm(formula, tmp_path), bh.lm(formula, whole))
        assert_same_fit(bh.lm(formula, bh.read(tmp_path, stream=False)), bh.lm(formula, whole))
        assert_same_table(bh.lm(formula, tmp_path).augment(), bh.lm(formula, whole).augment())


def test_only_the_columns_in_use_are_read():
    def refuse(column):
        raise AssertionError("This column was read.")

    frame = DATA.lazy().with_columns(pl.col("cost").map_batches(refuse, pl.Float64))
    assert bh.lm("y ~ x", frame).nobs == len(DATA)


def test_one_file_is_streamed_from_a_size_on(tmp_path, monkeypatch):
    DATA.write_parquet(path := tmp_path / "all[1].parquet")
    assert isinstance(bh.lm("y ~ x", path).augment(), pl.DataFrame)
    monkeypatch.setattr(paths, "STREAM_PARQUET_CELLS", 100)
    assert isinstance(bh.lm("y ~ x", path).augment(), pl.LazyFrame)
    assert bh.ksmooth("y ~ x", path, bandwidth=1).nobs == len(DATA)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-60])


def rewritten(change):
    def spoil(path):
        read, write = (
            (pl.read_csv, "write_csv") if path.suffix == ".csv" else (pl.read_parquet, "write_parquet")
        )
        getattr(change(read(path)), write)(path)

    return spoil


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (cut_short, "cut short"),
        (rewritten(lambda frame: frame.drop("z")), "no column named 'z'"),
        (rewritten(lambda frame: frame.with_columns(z=pl.lit("high"))), "holds text here, but numbers"),
        (rewritten(lambda frame: frame.with_columns(x=-1.0, z=0.0)), r"row 1 \(position 0\)"),
    ],
)
def test_a_fault_names_its_file(tmp_path, kind, spoil, words):
    pattern = write_parts(DATA, tmp_path, kind)
    spoil(tmp_path / f"part-11.{kind}")
    with pytest.raises(bh.BetahatError, match=words) as caught:
        bh.lm("y ~ log(x) + z", pattern)
    assert f"part-11.{kind}" in str(caught.value)


def test_nothing_to_read(tmp_path):
    for data, words in [
        (tmp_path / "*.csv", "No file matches"),
        (tmp_path, "holds no file"),
        (DATA[:0].lazy(), "no rows"),
    ]:
        with pytest.raises(bh.DataError, match=words):
            bh.lm("y ~ x", data)


def test_data_that_changes_between_passes(tmp_path):
    fit = bh.lm("y ~ x", write_parts(DATA, tmp_path, "parquet"))
    rewritten(lambda frame: frame.reverse())(tmp_path / "part-9.parquet")
    with pytest.raises(bh.DataError, match=r"part-9\.parquet has changed"):
        fit.summary()
    random = np.random.default_rng(0)
    jitter = pl.col("x").map_batches(lambda x: x + random.random(len(x)), pl.Float64)
    with pytest.raises(bh.DataError, match="'x' has changed"):
        bh.lm("y ~ x", DATA.lazy().with_columns(jitter))


def test_a_fit_outlives_a_change_of_folder(tmp_path, monkeypatch):
    write_parts(DATA, tmp_path, "csv")
    monkeypatch.chdir(tmp_path)
    fit = bh.lm(FORMULA, "*.csv")
    monkeypatch.chdir(tmp_path.parent)
    assert_same_fit(fit, bh.lm(FORMULA, DATA))


@pytest.fixture(scope="module")
def cluster():
    options = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 50,
    }
    with LocalCluster(n_workers=2, processes=True, **options) as workers, Client(workers) as client:
        yield client


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_cluster_gives_the_same_answer_when_a_worker_is_killed(cluster, parquet, tmp_path):
    marker, calls = tmp_path / "killed", tmp_path / "calls"

    def die_once(partition):
        with calls.open("a") as file:
            file.write(".")
        if calls.stat().st_size > 25 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return partition

    frame, formula = dd.from_pandas(DATA.to_pandas(), npartitions=5), "won ~ ns(x, df = 3) + g + z"
    held = bh.glm(formula, DATA, "binomial")
    assert_same_fit(bh.glm(formula, frame.map_partitions(die_once, meta=frame._meta), "binomial"), held)
    assert marker.exists()
    assert_close(bh.lm(FORMULA, dd.read_parquet(parquet)).coef, bh.lm(FORMULA, DATA).coef)
    assert_close(held.predict(frame).compute()["fit"], held.predict(DATA))
