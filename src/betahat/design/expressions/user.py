"""Names and functions that the user supplies through `env=`."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.data.columns import library_of, read_column
from betahat.data.factor import MISSING, Factor
from betahat.data.sharing import series_copy
from betahat.data.table import read_matrix
from betahat.design.bases.public import Curve, tape
from betahat.design.expressions.values import Value, call_with, is_logical, is_na, length, numeric, take
from betahat.errors import BetahatError, DataError, already_warned
from betahat.support.arrays import Ints, Mask


class Environment(Mapping[str, Any]):
    """A snapshot of `env`, which can be pickled even if it holds lambdas."""

    def __init__(self, given: Mapping[str, Any] | None) -> None:
        if not isinstance(given, Mapping | None) or not all(isinstance(name, str) for name in given or ()):
            raise BetahatError(f"env must be a dict of names; got a {type(given).__name__}.")
        self._entries = {name: _snapshot(value) for name, value in (given or {}).items()}

    def __getitem__(self, name: str) -> Any:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        entries = {}
        for name, value in self._entries.items():
            # Skip what cannot be pickled. If the model needs it, using the model says that it is gone.
            with suppress(TypeError, pickle.PicklingError):
                entries[name] = cloudpickle.dumps(value)
        return _unpickle, (entries,)


def _snapshot(value: Any) -> Any:
    if library_of(value) and hasattr(value, "__len__") and not hasattr(value, "column_names"):
        return series_copy(value)
    return value.copy() if isinstance(value, np.ndarray | list | set) else value


def _unpickle(entries: Mapping[str, bytes]) -> Environment:
    return Environment({name: pickle.loads(value) for name, value in entries.items()})


def from_python(value: Any, name: str) -> Value:
    if isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        return read_column([value.item() if isinstance(value, np.ndarray) else value], name)
    if len(getattr(value, "shape", ())) == 2:
        return read_matrix(value, name)
    return read_column(list(value) if isinstance(value, set | frozenset) else value, name)


def _to_python(value: Value, is_constant: bool) -> Any:
    if isinstance(value, Factor):
        array = numeric(value) == 1 if is_logical(value) else value.labels()
    else:
        array = numeric(value).T.copy()  # The function may write to its argument.
    if not (is_constant and array.size == 1):
        return array
    single = array.item()
    return int(single) if isinstance(single, float) and single.is_integer() else single


class UserFunction:
    """One call of a user's function, on any subset of the rows."""

    def __init__(
        self,
        function: Callable[..., Any],
        names: Sequence[str],
        values: Sequence[Value],
        constant: Sequence[bool],
    ) -> None:
        self._function = function
        self._arguments = list(zip(names, values, constant, strict=True))

    def run(
        self, replay: Sequence[Curve] | None, rows: Ints | None = None
    ) -> tuple[Value, tuple[Curve, ...]]:
        """The function's value, and the bases that it learned."""
        given = [
            (name, _to_python(value if is_constant or rows is None else take(value, rows), is_constant))
            for name, value, is_constant in self._arguments
        ]
        with tape(replay) as learned:
            try:
                result = call_with(self._function, given)
            except Exception as error:
                raise DataError(
                    f"the function raised {type(error).__name__}: {str(error).rstrip('.?')}"
                ) from error
        value = from_python(result, "the function's value")
        # An array of truth values cannot say "missing", so the function's answer there means nothing.
        for _, argument, is_constant in self._arguments:
            if is_logical(argument) and not is_constant:
                missing = is_na(argument if rows is None else take(argument, rows))
                if missing.any() and length(value) == len(missing):
                    value = _blanked(value, missing)
        return value, tuple(learned)

    def is_rowwise(self, whole: Value, curves: Sequence[Curve]) -> bool:
        """Whether the function treats each row alone: subsets of the rows must get their values in `whole`.

        Besides ordinary rows it tries each argument's extremes and a missing value, which are
        where clipping at a quantile and filling with a mean show.
        """
        count = length(whole)
        if not count:
            return True
        sample = np.random.default_rng(0).choice(count, min(count, 200), replace=False)
        singles = set(sample[:4].tolist())
        for _, value, is_constant in self._arguments:
            if not is_constant:
                numbers = value.codes if isinstance(value, Factor) else np.atleast_2d(numeric(value))[0]
                singles.add(int(is_na(value).argmax()))
                with suppress(ValueError):  # Every value is missing.
                    singles |= {int(np.nanargmin(numbers)), int(np.nanargmax(numbers))}
        with already_warned(), suppress(BetahatError):
            probes = [sample, sample[: count // 2 + 1], *(np.array([row]) for row in singles)]
            return all(_same(self.run(curves, rows)[0], whole, rows) for rows in probes)
        return False


def _blanked(value: Value, rows: Mask) -> Value:
    if isinstance(value, Factor):
        return replace(value, codes=np.where(rows, MISSING, value.codes))
    return np.where(rows, np.nan, numeric(value))


def _same(part: Value, whole: Value, rows: Ints) -> bool:
    expected = take(whole, rows)
    if is_na(expected).all() and is_na(part).all():
        return True
    if isinstance(part, Factor) and isinstance(expected, Factor):
        return bool(np.array_equal(part.labels(), expected.labels()))
    got, want = numeric(part), numeric(expected)
    size = np.abs(want[np.isfinite(want)]).max(initial=0.0)
    return got.size == want.size and np.allclose(
        got.ravel(), want.ravel(), 1e-9, 1e-12 * size, equal_nan=True
    )
