"""Names and functions that the user supplies through `env=`."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from betahat.arrays import Ints
from betahat.data.columns import read_column
from betahat.data.factor import Factor
from betahat.design.bases.public import Curve, tape
from betahat.design.expressions.values import Value, is_logical, is_na, is_text, length, numeric, take
from betahat.errors import BetahatError, DataError


class Environment(Mapping[str, Any]):
    """A snapshot of `env`, which can be pickled even if it holds lambdas."""

    def __init__(self, given: Mapping[str, Any] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise BetahatError(f"env must be a dict of names; got a {type(given).__name__}.")
        self._entries = {
            name: value.copy() if isinstance(value, np.ndarray | list) or hasattr(value, "iloc") else value
            for name, value in (given or {}).items()
        }

    def __getitem__(self, name: str) -> Any:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _unpickle, (cloudpickle.dumps(self._entries),)


def _unpickle(entries: bytes) -> Environment:
    return Environment(pickle.loads(entries))


def from_python(value: Any, name: str) -> Value:
    if isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        return read_column([value.item() if isinstance(value, np.ndarray) else value], name)
    if len(getattr(value, "shape", ())) == 2:
        try:
            return np.array(np.asarray(value).T, dtype=np.float64, order="C")
        except (TypeError, ValueError):
            raise DataError(f"{name} is a matrix, so it must hold numbers") from None
    return read_column(value, name)


def _to_python(value: Value, is_constant: bool) -> Any:
    if isinstance(value, Factor) and (is_text(value) or not value.missing.any()):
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
                result = self._function(
                    *(value for name, value in given if not name),
                    **{name: value for name, value in given if name},
                )
            except Exception as error:
                raise DataError(
                    f"the function raised {type(error).__name__}: {str(error).rstrip('.?')}"
                ) from error
        return from_python(result, "the function's value"), tuple(learned)

    def is_rowwise(self, whole: Value, curves: Sequence[Curve]) -> bool:
        """Whether rows get the values in `whole` when they come alone, or in other company.

        Besides ordinary rows it tries each argument's extremes and a missing value, which are
        where clipping at a quantile and filling with a mean show.
        """
        count = length(whole)
        sample = np.random.default_rng(0).choice(count, min(count, 200), replace=False)
        singles = set(sample[:4].tolist())
        for _, value, is_constant in self._arguments:
            if not is_constant:
                numbers = value.codes if isinstance(value, Factor) else np.atleast_2d(numeric(value))[0]
                singles.add(int(is_na(value).argmax()))
                with suppress(ValueError):  # Every value is missing.
                    singles |= {int(np.nanargmin(numbers)), int(np.nanargmax(numbers))}
        with warnings.catch_warnings(), suppress(BetahatError):
            warnings.simplefilter("ignore")
            probes = [sample, sample[: count // 2 + 1], *(np.array([row]) for row in singles)]
            return all(_same(self.run(curves, rows)[0], whole, rows) for rows in probes)
        return False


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
