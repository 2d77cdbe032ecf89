import dask.dataframe as dd
import polars as pl
import pytest
from streams.sample_data import DATA, write_parts


@pytest.fixture(scope="session")
def parquet(tmp_path_factory):
    return write_parts(DATA, tmp_path_factory.mktemp("parquet"), "parquet")


@pytest.fixture(scope="session")
def csv(tmp_path_factory):
    return write_parts(DATA, tmp_path_factory.mktemp("csv"), "csv")


@pytest.fixture(params=["parquet", "csv", "lazy", "dask"])
def source(request, monkeypatch):
    """`DATA` in each streamed form, and always in several parts."""
    monkeypatch.setattr("betahat.data.streams.source.PART_ROWS", 700)
    if request.param == "lazy":
        return pl.concat([DATA[:900].lazy(), DATA[900:].lazy()])
    if request.param == "dask":
        return dd.from_pandas(DATA.to_pandas(), npartitions=3)
    return request.getfixturevalue(request.param)
