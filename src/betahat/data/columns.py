"""Reading one column of pandas, polars, Arrow or NumPy as an array of numbers or as a factor."""

import datetime
import sys
from collections.abc import Sequence
from functools import cache
from numbers import Number
from typing import Any, TypeAlias

import numpy as np

from betahat.data.clock import Clock, zone_name
from betahat.data.collation import collation_key
from betahat.data.factor import FIRST_ROWS, MISSING, Factor, level_name, logical, merged, sorted_levels
from betahat.errors import DataError
from betahat.support.arrays import Array, Floats, Ints

# Integers stay integers until arithmetic needs them, so that long identifiers stay distinct.
Column: TypeAlias = Array | Factor

_DAY = np.timedelta64(1, "D")
# Up to here, Python codes text faster than polars can plan a query.
_FEW_ROWS = 2_000
# And up to here, faster than pandas' factorize.
_FEWER_ROWS = 150
# Types of time, by their names in NumPy, polars and Arrow. Dates are timestamps that all fall at midnight.
_TIME_TYPES = {
    **dict.fromkeys(["M", "Date", "Datetime", "date32", "date64", "timestamp"], Clock("timestamp")),
    **dict.fromkeys(["m", "Duration", "duration"], Clock("days")),
    **dict.fromkeys(["Time", "time32", "time64"], Clock("time")),
}


def library_of(value: object) -> str:
    """The library that a table or column comes from. Asking this way imports none of them."""
    return _library_of_type(type(value))  # type: ignore[arg-type]


@cache
def _library_of_type(cls: type) -> str:
    modules = (kind.__module__.partition(".")[0] for kind in cls.__mro__)
    return next((module for module in modules if module in ("pandas", "polars", "pyarrow")), "")


def read_column(values: Any, name: str, *, private: bool = False) -> Column:
    """Read a series, array or list. The result is a copy, unless `private` says that none is needed."""
    reader = {"pandas": _from_pandas, "polars": _from_polars, "pyarrow": _from_arrow}
    try:
        column = reader.get(library_of(values), _from_numpy)(values)
    except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
        raise DataError(f"{name} cannot be used in a model: {error}.") from None
    if private:
        return column
    if isinstance(column, Factor):
        return Factor(column.codes.copy(), column.levels, column.kind)
    return column.copy()


def clock_of(values: Any) -> Clock | None:
    """What the numbers that `read_column` gave for these values mean, if they were times."""
    library, dtype = library_of(values), getattr(values, "dtype", None)
    if library == "polars" and str(dtype) not in ("None", "Object"):
        kind = _TIME_TYPES.get(values.dtype.base_type().__name__)
        return kind and Clock(kind.kind, getattr(dtype, "time_zone", None))
    if library == "pyarrow" or hasattr(dtype, "pyarrow_dtype"):
        arrow_type = values.type if library == "pyarrow" else values.dtype.pyarrow_dtype
        arrow_type = getattr(arrow_type, "value_type", arrow_type)
        kind = _TIME_TYPES.get(str(arrow_type).partition("[")[0])
        return kind and Clock(kind.kind, getattr(arrow_type, "tz", None))
    if (code := getattr(dtype, "kind", "O")) != "O":
        kind = _TIME_TYPES.get(code)
        return kind and Clock(kind.kind, zone_name(getattr(dtype, "tz", None)))
    cells = values if isinstance(values, list | tuple) else np.ravel(values)
    match next((cell for cell in cells if not _is_missing(cell)), None):
        case datetime.date() | np.datetime64():
            zones = {getattr(cell, "tzinfo", None) for cell in cells if not _is_missing(cell)}
            names = set(map(zone_name, zones))
            return Clock("timestamp", names.pop() if len(names) == 1 else "UTC")
        case datetime.timedelta() | np.timedelta64():
            return Clock("days")
        case datetime.time():
            return Clock("time")
    return None


def read_times(values: Any, name: str, clock: Clock) -> Floats:
    """One or more times that a user gave, or text for them, as a table with this clock holds them."""
    values = [values] if isinstance(values, str) or not hasattr(values, "__len__") else values
    return clock.adopt(read_column(values, name), clock_of(values))


def joined(columns: Sequence[Column]) -> Column:
    """Parts of one column, end to end. A part that is wholly missing may be of any kind."""
    factors = [part for part in columns if isinstance(part, Factor) and not part.missing.all()]
    if not factors:
        return np.concatenate(
            [np.full(len(part), np.nan) if isinstance(part, Factor) else part for part in columns]
        )
    levels = max((part.levels for part in factors), key=len)
    if more := {level for part in factors for level in part.levels} - set(levels):
        levels = sorted_levels(more.union(levels), by_value=factors[0].kind != "text")
    codes = [
        part.with_levels(levels).codes if isinstance(part, Factor) else np.full(len(part), MISSING)
        for part in columns
    ]
    return Factor(np.concatenate(codes), levels, factors[0].kind)


def _from_numpy(values: Any) -> Column:
    array: Array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise TypeError(f"it must hold one value for each row, but has shape {array.shape}")
    if hasattr(values, "mask") and isinstance(values, np.ma.MaskedArray):
        if array.dtype.kind in "Mm":
            return _from_numpy(values.filled(array.dtype.type("NaT")))
        return _from_objects(values.ravel().tolist())
    match array.dtype.kind:
        case "f":
            return array.astype(np.float64, copy=False)
        case "i" | "u":
            return array
        case "b":
            return logical(array)
        case "M":
            # Nanoseconds since 1970 do not fit in a float, and would round differently from other units.
            array = array.astype("M8[us]") if array.dtype == "M8[ns]" else array
            return np.asarray((array - np.datetime64(0, "D")) / _DAY)
        case "m":
            return np.asarray(array / _DAY)
        case "S":
            return _from_objects(np.char.decode(array).tolist())
        case "U" | "T" | "O":
            # NumPy turns the NaN in a list of text into "nan", so a list is read as it came.
            return _from_objects(list(values) if isinstance(values, list | tuple) else array.tolist())
    raise TypeError(f"its values are of type {array.dtype}")


def _is_missing(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and value is pandas.NA) or bool(value != value)


def _from_objects(values: list[Any]) -> Column:
    code = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return _from_distinct(np.fromiter(map(code.__getitem__, values), np.intp, len(values)), list(code))


def _from_distinct(codes: Ints, distinct: list[Any]) -> Column:
    """Python objects are numbers, truth values or dates if they all are; otherwise they are text."""
    is_present = np.array([not _is_missing(value) for value in distinct], dtype=bool)
    if not is_present.all():
        codes = np.append(np.where(is_present, np.cumsum(is_present) - 1, MISSING), MISSING)[codes]
        distinct = [value for value, present in zip(distinct, is_present, strict=True) if present]

    def all_are(kind: Any) -> bool:
        return all(isinstance(value, kind) for value in distinct)

    if distinct and all_are(bool | np.bool_):
        return logical(np.array([*distinct, False])[codes], codes < 0)
    # NumPy counts its own durations among the numbers.
    if distinct and all_are(datetime.timedelta | np.timedelta64):
        return _from_numpy(np.array([*distinct, None], dtype="timedelta64[us]")[codes])
    if all_are(Number):
        return np.array([*map(float, distinct), np.nan])[codes]
    if all_are(datetime.date | np.datetime64):
        if len({getattr(value, "tzinfo", None) is None for value in distinct}) > 1:
            raise TypeError("some of its times have a zone, and others have none")
        return _from_numpy(np.array([*map(_universal, distinct), None], dtype="datetime64[us]")[codes])
    if all_are(datetime.time):
        moments = [datetime.datetime.combine(datetime.date(1970, 1, 1), value, None) for value in distinct]
        return _from_distinct(codes, moments)
    if any(isinstance(value, tuple) for value in distinct):
        raise TypeError("its cells are tuples")
    return merged(codes, [level_name(value) for value in distinct], "text")


def _universal(moment: datetime.date) -> datetime.date:
    if isinstance(moment, datetime.datetime) and moment.tzinfo is not None:
        return moment.astimezone(datetime.UTC).replace(tzinfo=None)
    return moment


def _from_categories(codes: Ints, categories: list[Any], ordered: bool) -> Factor:
    return merged(codes, [level_name(value) for value in categories], "ordered" if ordered else "factor")


def _from_pandas(series: Any) -> Column:
    import pandas as pd

    if getattr(series, "ndim", 1) != 1:
        return _from_numpy(series.to_numpy())
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(series.to_numpy())
    if isinstance(dtype, pd.CategoricalDtype):
        codes = getattr(series, "array", series).codes
        # pandas marks the bins of cut and qcut as ordered, where R's cut makes a plain factor.
        is_ordered = dtype.ordered and not isinstance(dtype.categories, pd.IntervalIndex)
        if dtype.categories.inferred_type == "string":  # These are labels already, and distinct.
            return Factor(
                codes, tuple(map(str, np.asarray(dtype.categories))), "ordered" if is_ordered else "factor"
            )
        return _from_categories(codes, dtype.categories.tolist(), is_ordered)
    if isinstance(dtype, pd.ArrowDtype):
        import pyarrow as pa

        return _from_arrow(pa.array(series))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return _from_numpy(series.to_numpy(dtype=dtype.base))
    if dtype.kind in "iuf":
        is_exact = dtype.kind != "f" and not series.isna().any()
        return _from_numpy(series.to_numpy() if is_exact else series.to_numpy(float, na_value=np.nan))
    if len(series) <= _FEWER_ROWS and isinstance(dtype, pd.StringDtype):
        return _from_objects(series.tolist())
    codes, distinct = series.factorize()
    return _from_distinct(codes, distinct.tolist())


def _codes_of_enum(series: Any) -> Ints:
    import polars as pl

    codes = series.to_physical().cast(pl.Int32)
    return np.asarray((codes.fill_null(MISSING) if codes.has_nulls() else codes).to_numpy())


def _from_polars(series: Any) -> Column:
    import polars as pl

    if isinstance(series, pl.DataFrame):
        return _from_numpy(series.to_numpy())
    dtype = series.dtype
    if dtype == pl.Enum:
        return _from_categories(_codes_of_enum(series), dtype.categories.to_list(), ordered=False)
    if dtype == pl.String or dtype == pl.Categorical:
        if len(series) <= _FEW_ROWS and series.null_count() < len(series):
            return _from_objects(series.to_list())
        # A polars Categorical has no order of its own; an Enum has.
        text = series.cast(pl.String)
        for seen in (text.head(FIRST_ROWS), text):
            levels = sorted(seen.unique().drop_nulls().to_list(), key=collation_key)
            coded = text.cast(pl.Enum(levels), strict=False)
            if coded.null_count() == text.null_count():
                break
        return Factor(_codes_of_enum(coded), tuple(levels), "text")
    if dtype == pl.Time:
        series = series.cast(pl.Duration("ns"))
    if dtype == pl.Boolean:
        if not series.has_nulls():
            return logical(series.to_numpy())
        return logical(series.fill_null(False).to_numpy(), series.is_null().to_numpy())
    if dtype.is_numeric() and (series.has_nulls() or not dtype.is_integer() or "128" in str(dtype)):
        series = series.cast(pl.Float64)
    return _from_numpy(series.to_numpy())


def _plain_type(arrow_type: Any) -> Any:
    """Arrow can neither pick rows from views of text nor code them, so they become ordinary text."""
    import pyarrow as pa

    if pa.types.is_dictionary(arrow_type):
        return pa.dictionary(arrow_type.index_type, _plain_type(arrow_type.value_type), arrow_type.ordered)
    return {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(
        str(arrow_type), arrow_type
    )


def plain_arrow(array: Any) -> Any:
    """An Arrow column in a layout that all of Arrow's functions take."""
    import pyarrow as pa

    if pa.types.is_run_end_encoded(array.type):
        import pyarrow.compute as pc

        array = pc.run_end_decode(array)
    return array if (wanted := _plain_type(array.type)) == array.type else array.cast(wanted)


def _from_arrow(array: Any) -> Column:
    import pyarrow as pa

    array = plain_arrow(array)
    if pa.types.is_time(array.type):
        array = array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    if pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type):
        array = array.cast(pa.large_string())
    is_text = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
    if not (is_text or pa.types.is_dictionary(array.type)):
        return _from_numpy(array.to_numpy(zero_copy_only=False))
    encoded = array.dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.unify_dictionaries().combine_chunks()
    codes = encoded.indices.cast(pa.int32()).fill_null(MISSING).to_numpy()
    distinct = encoded.dictionary.to_pylist()
    if is_text:
        return merged(codes, distinct, "text")
    if getattr(array.type.value_type, "extension_name", "") == "pandas.interval":
        return _from_categories(codes, encoded.dictionary.to_pandas().tolist(), ordered=False)
    factor = _from_categories(codes, distinct, array.type.ordered)
    return factor.with_levels(tuple(level_name(value) for value in distinct if value is not None))
