"""Queries that give their rows in another order each time that they run."""

import dask.dataframe as dd
import distributed  # noqa: F401  Dask reads its settings when given Arrow's file system.
import numpy as np
import polars as pl
import pytest
from streams.sample_data import DATA, assert_same_fit, assert_same_table, in_polars
from support import assert_close

import betahat as bh
from betahat.design.folds import held_out
from betahat.plot.sampling import in_sample

ROWS = DATA.with_row_index("id")


@pytest.fixture(params=["polars", "dask"])
def shuffled(request, monkeypatch):
    monkeypatch.setattr("betahat.data.streams.source.PART_ROWS", 700)
    random = np.random.default_rng(0)
    if request.param == "polars":
        return ROWS.lazy().map_batches(lambda rows: rows[random.permutation(len(rows))], streamable=False)
    frame = dd.from_pandas(ROWS.to_pandas(), npartitions=3)
    return frame.map_partitions(lambda rows: rows.sample(frac=1, random_state=random), meta=frame._meta)


def test_fits_are_those_in_memory(shuffled):
    formula = "won ~ ns(x, df = 3) + z + g"
    assert_same_fit(*(bh.glm(formula, data, "binomial", cluster="school") for data in (shuffled, ROWS)))


def test_lazy_results_carry_their_rows(shuffled):
    held, streamed = (bh.lm("y ~ x + g", data) for data in (ROWS, shuffled))
    expected = ROWS.hstack(held.interval())
    for table in (held.interval(shuffled), streamed.interval()):
        assert_same_table(in_polars(table).sort("id"), expected)
    assert_same_table(in_polars(held.predict(shuffled)).sort("id"), expected[[*ROWS.columns, "fit"]])
    path = bh.glmnet("y ~ x + z", ROWS)
    assert_close(in_polars(path.predict(shuffled, 0.1)).sort("id")["fit"], path.predict(ROWS, 0.1))


def test_a_prediction_overwrites_no_column():
    fit = bh.lm("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]})
    table = fit.predict(pl.LazyFrame({"x": [3], "fit": [["a"]]})).collect()
    assert table.row(0, named=True) == {"x": 3, "fit": ["a"], ".fit": pytest.approx(7)}


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_fits_arrays_match_each_other(shuffled, family):
    streamed, held = (bh.glm("count ~ x + z + g", data, family) for data in (shuffled, ROWS))
    with pytest.warns(bh.BetahatWarning, match="augment"):
        arrays = np.array([streamed.fitted, streamed.residuals("response"), streamed.predict(scale="link")])
    expected = np.array([held.fitted, held.residuals("response"), held.predict(scale="link")])
    assert_close(arrays[:, arrays[0].argsort()], expected[:, expected[0].argsort()], 1e-7)


def test_sums_that_differ_in_their_last_bits():
    random = np.random.default_rng(0)

    def rerun(rows):
        noise = 1 + 2e-16 * random.integers(-2, 3, len(rows))
        return rows.with_columns(pl.col("x") * noise)[random.permutation(len(rows))]

    fit = bh.lm("y ~ x", ROWS.lazy().map_batches(rerun, projection_pushdown=False))
    with pytest.warns(bh.BetahatWarning, match="augment"):
        assert_close(np.sort(fit.fitted + fit.residuals()), ROWS["y"].sort())


def test_no_held_out_row_is_trained_on(shuffled):
    def responses(model):
        return model.over(lambda part: part.frame.response.tolist(), list.__add__)

    training, test = map(
        responses, held_out(bh.lm("y ~ x + g", shuffled).model, 0.3, np.random.default_rng(1))
    )
    assert sorted(training + test) == sorted(ROWS["y"])
    assert 0.27 < len(test) / len(ROWS) < 0.33


def test_random_draws_do_not_depend_on_the_order(shuffled):
    def results(data):
        options = {"penalty": {"school": 1}, "lam": "validation", "validation": 0.3, "seed": 1}
        yield bh.penalized("y ~ z + school", data, **options).tuning["criterion"].min()
        yield bh.cv_glmnet("y ~ x + z", data, seed=1).estimate
        yield bh.cv_glmnet("y ~ x + z", data, folds="fold").estimate

    for actual, expected in zip(results(shuffled), results(ROWS.lazy()), strict=True):
        assert_close(actual, expected)


def test_what_goes_by_position_is_refused(shuffled):
    with pytest.raises(bh.DataError, match=r"another order.*name a column"):
        bh.cv_glmnet("y ~ x + z", shuffled, folds=ROWS["fold"].to_numpy())
    options = {"penalty": {"g": 1}, "lam": "validation", "validation": 0.3, "seed": 1}
    with pytest.raises(bh.DataError, match=r"another order.*held out"):
        bh.penalized("count ~ g", shuffled, **options)
    lazy, sorted_ = (
        bh.penalized("count ~ g", data, **options) for data in (ROWS.lazy(), ROWS.reverse().lazy().sort("id"))
    )
    assert_close(lazy.coef, sorted_.coef)


def test_a_plots_sample_has_whole_rows(shuffled, monkeypatch):
    monkeypatch.setattr("betahat.plot.sampling.SAMPLE_ROWS", 500)
    table = in_sample(bh.lm("y ~ x", shuffled)).rows.frame.table
    assert_close(table.column("y"), ROWS["y"][table.column("id")])


def test_partitions_do_not_depend_on_the_columns_read(tmp_path):
    for number, part in enumerate(ROWS.with_columns(copy="x").iter_slices(300)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    frame = dd.read_parquet(tmp_path, filesystem="arrow")
    stream = bh.lm("y ~ x + twice", frame.assign(twice=2 * frame.z)).model.data
    sample = stream.sample(200, 0, any_column=True).table
    assert_close(sample.column("copy"), sample.column("x"))
