"""A grouping's saved form."""

from typing import Any

import numpy as np

from betahat.design.grouping import Grouping
from betahat.design.model import Model
from betahat.saving.codec import TEXT, Codec, record, require, sequence
from betahat.saving.plans import INPUTS
from betahat.support.arrays import Array


def _write_numbers(x: Array) -> list[Any]:
    """Long identifiers are written as text, because other readers of JSON round them."""
    is_long = x.dtype.kind in "iu" and max(-int(x.min()), int(x.max())) >= 2**53
    return list(map(str, x.tolist()) if is_long else x.tolist())


def _read_numbers(values: Any, _: Any) -> Array:
    require(isinstance(values, list) and values, "a grouping has no levels")
    if not isinstance(values[0], str):
        return np.array(values, np.float64)
    numbers = list(map(int, values))
    return np.array(numbers, np.int64 if max(numbers) < 2**63 else np.uint64)


_NUMBERS = Codec(_write_numbers, _read_numbers)


def grouping_codec(model: Model) -> Codec:
    def grouping(name: str, inputs: tuple[str, ...], levels: tuple[Array, ...]) -> Grouping:
        variables = tuple(model.design.variables[label] for label in inputs)
        require(
            len(levels) == len(inputs) > 0 and len({x.shape for x in levels}) == 1,
            "a grouping has the wrong shape",
        )
        require((levels[0][1:] >= levels[0][:-1]).all(), "a grouping's levels are out of order")
        for variable, x in zip(variables, levels, strict=True):
            require(
                variable.levels is None or 0 <= x.min() <= x.max() < len(variable.levels),
                "a level is out of range",
            )
        return Grouping(name, variables, levels)

    return record(grouping, name=TEXT, inputs=INPUTS, levels=sequence(_NUMBERS))
