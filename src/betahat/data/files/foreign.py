"""The files of Stata, SPSS, SAS and R, each read by the library that knows its format."""

import warnings
from typing import Any

import numpy as np
import polars as pl

from betahat.data.files.cells import Cells, Labels
from betahat.data.files.source import Format
from betahat.errors import DataError, gist

_READERS = {"Stata": "read_dta", "SPSS": "read_sav", "SAS": "read_sas7bdat", "SAS transport": "read_xport"}
_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


def read_foreign(path: str, kind: Format) -> Cells:
    try:
        frame, labels = _by_rdata(path) if kind == "RDS" else _by_readstat(path, _READERS[kind])
    except ImportError:
        package = "rdata" if kind == "RDS" else "pyreadstat"
        raise DataError(f"{path} is in {kind} format. To read it: pip install {package} pandas.") from None
    except MemoryError:
        raise
    except Exception as error:  # The parsers raise errors of every class for a damaged file.
        raise DataError(f"{path} cannot be read as {kind}: {gist(error)}.") from None
    return Cells(path, kind, frame, 1, labels=labels)


def _by_readstat(path: str, reader: str) -> tuple[pl.DataFrame, dict[str, Labels]]:
    import pyreadstat

    frame, about = getattr(pyreadstat, reader)(path, output_format="polars")
    labels = {
        # Stata's missing values, .a to .z, can have labels too.
        name: Labels(
            {code: named[code] for code in sorted(named, key=lambda code: (isinstance(code, str), code))}
        )
        for name, named in about.variable_value_labels.items()
    }
    # These programs write missing text as no text.
    return frame.with_columns(pl.col(pl.String).replace("", None)), labels


def _series(vector: Any) -> pl.Series:
    is_bare = type(vector) is np.ndarray and vector.dtype.kind in "fib"
    return pl.Series(vector.astype(vector.dtype.newbyteorder("=")) if is_bare else vector.tolist())


def _column(vector: Any) -> pl.Expr:
    if isinstance(vector, np.ndarray) and vector.ndim == 1:
        vector = _series(vector)
    # A list or a matrix is refused only if a model uses it.
    return pl.lit(vector) if isinstance(vector, pl.Series) else pl.lit(None, pl.List(pl.Float64))


def _microseconds(vector: Any, unit: int) -> pl.Series:
    return (_series(vector).cast(pl.Float64) * (unit * 1e6)).round().cast(pl.Int64, strict=False)


def _by_rdata(path: str) -> tuple[pl.DataFrame, dict[str, Labels]]:
    import rdata

    def table(columns: Any, _: Any) -> tuple[pl.DataFrame, dict[str, Labels]]:
        labelled = {str(name): column for name, column in columns.items() if isinstance(column, tuple)}
        vectors = {str(name): labelled.get(name, [column])[0] for name, column in columns.items()}
        frame = pl.select(_column(vector).alias(name) for name, vector in vectors.items())
        return frame, {name: column[1] for name, column in labelled.items()}

    def factor(codes: Any, about: Any) -> tuple[Any, Labels]:
        levels = dict(enumerate(about["levels"].tolist(), 1))
        named = _series(codes).replace_strict(levels, default=None, return_dtype=pl.String)
        return named, Labels.of_levels(levels.values(), "ordered" in about["class"])

    def timestamp(seconds: Any, about: Any) -> pl.Series:
        zone = str(about.get("tzone", [""])[0]) or "UTC"
        return _microseconds(seconds, 1).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)

    classes: Any = {
        "data.frame": table,
        "factor": factor,
        "Date": lambda days, _: _microseconds(days, 86_400).cast(pl.Datetime("us")).dt.date(),
        "POSIXct": timestamp,
        "difftime": lambda x, about: _microseconds(x, _SECONDS[about["units"][0]]).cast(pl.Duration("us")),
        "integer64": lambda x, _: pl.Series(np.asarray(x, float).view(np.int64)).replace(-(2**63), None),
    }
    # It warns of each class that it passes over, such as a tibble's.
    with warnings.catch_warnings(action="ignore"):
        found = rdata.read_rds(path, constructor_dict=classes, default_encoding="utf-8")
    if not (isinstance(found, tuple) and isinstance(found[0], pl.DataFrame)):
        raise TypeError("it holds no data frame")
    return found
