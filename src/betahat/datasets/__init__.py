"""Small public data sets to try models on."""

from importlib.resources import files

from betahat.data.forks import require_polars
from betahat.data.results import DataFrame
from betahat.errors import choose

__all__ = ["load"]

NAMES = ("states", "titanic", "eustock")


def load(name: str) -> DataFrame:
    """One of the data sets that come with betahat.

    - "states": the 50 US states in the 1970s. US Bureau of the Census, 1977, through R's `state.x77`.
    - "titanic": survival of 1,309 passengers. Encyclopedia Titanica, compiled by Thomas Cason,
      through carData's `TitanicSurvival`.
    - "eustock": daily log returns of four stock indices, 1991 to 1998. Erste Bank AG, through R's
      `EuStockMarkets`.

    Args:
        name: "states", "titanic" or "eustock".

    Returns:
        A polars table.

    >>> bh.datasets.load("titanic").shape
    (1309, 4)
    """
    import polars as pl

    require_polars()
    content = files(__name__).joinpath(f"{choose('name', name, NAMES)}.csv").read_bytes()
    return pl.read_csv(content, null_values="NA", infer_schema_length=None)
