"""Rows with a value far beyond a predictor's others, as a code for missing is.

Such a row holds nearly all its column's information until it is fitted exactly. The gains on the way there
are so small that a search stops short, and its steps look like those of separation.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np

from betahat.design.frame import Frame
from betahat.design.model import Model
from betahat.design.streams.stream import Stream
from betahat.errors import ConvergenceError, row_name
from betahat.estimation.response import Response
from betahat.support.arrays import Floats, Mask

Result = TypeVar("Result")

# How many median deviations from the median a wild value lies.
FAR = 1e6
_SAMPLE_ROWS = 1_000


def tame_range(x: Floats, far: float = FAR) -> tuple[float, float]:
    """From distinct values, so that a code counts once however many rows have it."""
    distinct = np.unique(x[:: len(x) // _SAMPLE_ROWS + 1])
    centre = float(distinct[len(distinct) // 2])
    reach = far * float(np.sort(np.abs(distinct - centre))[len(distinct) // 2]) or np.inf
    return centre - reach, centre + reach


def wild_message(name: str, x: Floats, tame: tuple[float, float], frame: Frame) -> str:
    """It names the first value outside the `tame` range, and is empty if there is none."""
    if not len(rows := np.flatnonzero((x < tame[0]) | (x > tame[1]))):
        return ""
    value, row = x[rows[0]], row_name(frame.position(int(rows[0])))
    return (
        f"The fit does not converge: {name} is {value:.15g} in {row}, far beyond its other values. "
        "If that is a code for missing, make it missing. If not, transform the predictor."
    )


def _values(model: Model, label: str) -> Floats:
    return model.frame.sources[label].reshape(-1)[model.frame.in_table(slice(None))]


class WildRows(NamedTuple):
    # For each numeric variable, the range of its tame values.
    ranges: dict[str, tuple[float, float]]
    message: str

    def are_tame(self, part: Model) -> Mask:
        tame = np.ones(len(part.frame), bool)
        for label, (low, high) in self.ranges.items():
            tame &= (low <= (x := _values(part, label))) & (x <= high)
        return tame


def find_wild_rows(model: Model, far: float = FAR) -> WildRows | None:
    design, data = model.design, model.data
    sample = model.with_frame(data.sample(_SAMPLE_ROWS, 0)) if isinstance(data, Stream) else model
    labels = (label for term in design.terms.terms for label in term if design.variables[label].is_one_number)
    ranges = {label: tame_range(_values(sample, label), far) for label in labels}

    def first(part: Model) -> str:
        found = (wild_message(label, _values(part, label), ranges[label], part.frame) for label in ranges)
        return next(filter(None, found), "")

    message = model.over(first, lambda one, other: one or other)
    return WildRows(ranges, message) if message else None


def despite_wild_rows(response: Response, search: Callable[[WildRows | None], Result]) -> Result:
    """`search` takes its working columns and its start from the tame rows, if it is given wild ones."""
    if not (response.family.distribution.has_mass_at_ends and (wild := find_wild_rows(response.model))):
        return search(None)
    # A wild row that the others' fit gets wrong keeps its information, and needs the usual start.
    for rows in (wild, None):
        with suppress(ConvergenceError):
            return search(rows)
    raise ConvergenceError(wild.message)
