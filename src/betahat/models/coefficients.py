"""A fit's coefficients, by name and as an array."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from betahat import text
from betahat.arrays import Array, Floats
from betahat.errors import did_you_mean
from betahat.lazy import cached_property


class Coefficients(Mapping[str, float]):
    def __init__(self, names: Sequence[str], values: Floats) -> None:
        self._names = names
        self._values = values

    @cached_property
    def _by_name(self) -> dict[str, float]:
        return dict(zip(self._names, self._values.tolist(), strict=True))

    def __getitem__(self, name: str) -> float:
        if name not in self._by_name:
            raise KeyError(f"There is no coefficient named {name!r}.{did_you_mean(str(name), self._names)}")
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._values, dtype=dtype)

    def __repr__(self) -> str:
        return "\n".join(text.table(["", ""], ([name, text.number(b, 6)] for name, b in self.items()))[1:])
