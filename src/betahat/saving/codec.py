"""Codecs: pairs of functions that write a value as JSON and read it back with checks. They compose."""

import math
from collections.abc import Callable, Collection, Mapping
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# The lengths that a file's arrays must share, by name. The first array to have one settles it.
Sizes: TypeAlias = dict[str, int]

# Strict JSON has no such numbers.
_SPELT = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


class Codec(NamedTuple):
    write: Callable[[Any], Any]
    # Raises ValueError, TypeError or LookupError for anything that `write` could not have given.
    read: Callable[[Any, Sizes], Any]


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _of_type(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"a {type(value).__name__} stands where a {kinds[0].__name__} should")
    return value


def _write_number(value: float) -> float | str:
    if math.isfinite(value):
        return float(value)
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _read_number(value: Any, _: Sizes) -> float:
    return _SPELT[value] if isinstance(value, str) else float(_of_type(value, float, int))


def _read_count(value: Any, _: Sizes) -> int:
    require(0 <= _of_type(value, int, float) == int(value), "a count is negative or not whole")
    require(value < 2**63, "a count is too large")
    return int(value)


def _read_text(value: Any, _: Sizes) -> Any:
    _of_type(value, str).encode()  # JSON can spell half a character, which no table can hold.
    return value


NUMBER = Codec(_write_number, _read_number)
COUNT = Codec(int, _read_count)
TEXT = Codec(str, _read_text)
FLAG = Codec(bool, lambda value, _: _of_type(value, bool))


def one_of(choices: Collection[str]) -> Codec:
    def read(value: Any, _: Sizes) -> Any:
        require(_of_type(value, str) in choices, f"{value!r} is not known")
        return value

    return Codec(str, read)


def optional(inner: Codec) -> Codec:
    return Codec(
        lambda value: None if value is None else inner.write(value),
        lambda value, sizes: None if value is None else inner.read(value, sizes),
    )


def sequence(inner: Codec) -> Codec:
    """Read as a tuple."""
    return Codec(
        lambda values: [inner.write(value) for value in values],
        lambda values, sizes: tuple(inner.read(value, sizes) for value in _of_type(values, list)),
    )


def mapping(inner: Codec) -> Codec:
    """Written as pairs, because tools that reformat JSON may reorder an object's keys."""
    return Codec(
        lambda values: [[name, inner.write(value)] for name, value in values.items()],
        lambda pairs, sizes: {
            TEXT.read(name, sizes): inner.read(value, sizes) for name, value in _of_type(pairs, list)
        },
    )


def converted(inner: Codec, to_stored: Callable[[Any], Any], from_stored: Callable[[Any], Any]) -> Codec:
    return Codec(
        lambda value: inner.write(to_stored(value)),
        lambda value, sizes: from_stored(inner.read(value, sizes)),
    )


def _fits(shape: tuple[int, ...], wanted: tuple[str | int, ...], sizes: Sizes) -> bool:
    return len(shape) == len(wanted) and all(
        length == (size if isinstance(size, int) else sizes.setdefault(size, length) if size else length)
        for length, size in zip(shape, wanted, strict=True)
    )


def array(*shape: str | int) -> Codec:
    """Floats, as nested lists. Each length is a number, a name in `Sizes`, or "" for any."""

    def write(values: Any) -> Any:
        values = np.asarray(values, dtype=np.float64)
        return (values if np.isfinite(values).all() else np.frompyfunc(_write_number, 1, 1)(values)).tolist()

    def read(values: Any, sizes: Sizes) -> Any:
        found = np.array(_of_type(values, list), dtype=np.float64)
        require(_fits(found.shape, shape, sizes), "an array has the wrong shape")
        return found

    return Codec(write, read)


def upper_triangle(size: str) -> Codec:
    """A square matrix that is zero below its diagonal, as its rows from the diagonal on."""
    row = array("")

    def read(rows: Any, sizes: Sizes) -> Any:
        count = len(_of_type(rows, list))
        require(_fits((count,), (size,), sizes), "a matrix has the wrong size")
        require(
            [len(_of_type(one, list)) for one in rows] == list(range(count, 0, -1)),
            "a triangle has the wrong shape",
        )
        matrix = np.zeros((count, count))
        matrix[~np.tri(count, k=-1, dtype=bool)] = row.read(list(chain.from_iterable(rows)), sizes)
        return matrix

    return Codec(lambda matrix: [row.write(entries[place:]) for place, entries in enumerate(matrix)], read)


def record(make: Callable[..., Any], /, **fields: Codec | tuple[str, Codec]) -> Codec:
    """An object with these keys. A key stands for the attribute of its name, or for the one given."""
    pairs = {key: (key, field) if isinstance(field, Codec) else field for key, field in fields.items()}

    def read(values: Any, sizes: Sizes) -> Any:
        _of_type(values, dict)
        return make(**{name: codec.read(values[key], sizes) for key, (name, codec) in pairs.items()})

    return Codec(
        lambda value: {key: codec.write(getattr(value, name)) for key, (name, codec) in pairs.items()}, read
    )


def tagged(kinds: Callable[[], Mapping[str, tuple[type, Codec]]]) -> Codec:
    """One of several records, named by the key "type". `kinds` is a function, so that they can nest."""

    def write(value: Any) -> Any:
        tag, codec = next((tag, codec) for tag, (kind, codec) in kinds().items() if isinstance(value, kind))
        return {"type": tag, **codec.write(value)}

    return Codec(write, lambda value, sizes: kinds()[_of_type(value, dict)["type"]][1].read(value, sizes))
