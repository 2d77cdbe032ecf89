"""Making a model's variables exactly constant where they vary only by rounding."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from betahat.design.frame import Frame
from betahat.design.inputs import RESPONSE
from betahat.design.streams.stream import Stream
from betahat.linalg.constant import few_distinct, is_recorded, is_rounding, may_be_rounding
from betahat.support.arrays import Floats

# A variable's label, and which of its columns.
_Place = tuple[str, int]


def _numbers(frame: Frame) -> dict[str, Floats]:
    values = {**frame.sources, RESPONSE: frame.response}
    return {label: x for label, x in values.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"}


def _column(frame: Frame, place: _Place, rows: slice = slice(None)) -> Floats:
    label, column = place
    values = frame.response if label == RESPONSE else frame.sources[label]
    assert isinstance(values, np.ndarray)
    x: Floats = values if values.ndim == 1 else values[column]
    return x[rows if label == RESPONSE else frame.in_table(rows)]


def _levelled(constants: Mapping[_Place, float], frame: Frame) -> Frame:
    numbers = _numbers(frame)
    changed = {label: numbers[label].copy() for label, _ in constants if label in numbers}
    for (label, column), value in constants.items():
        if label in changed:
            np.atleast_2d(changed[label])[column] = value
    response = changed.pop(RESPONSE, frame.response)
    return replace(frame, sources={**frame.sources, **changed}, response=response)


def without_rounding(data: Frame | Stream) -> Frame | Stream:
    """Otherwise centring or standardising would turn that noise into a predictor."""
    some = data if isinstance(data, Frame) else data.frame(data.level_sample)
    ends, is_single = slice(None, None, max(len(some) - 1, 1)), len(some) == 1
    suspects = [
        (label, column)
        for label, x in _numbers(some).items()
        for column in range(1 if x.ndim == 1 else len(x))
        if is_single
        or may_be_rounding(x if x.ndim == 1 and some.rows is None else _column(some, (label, column), ends))
    ]
    if isinstance(data, Stream):  # A pass is dear, so the few rows at hand must give grounds for one.
        suspects = [place for place in suspects if not is_recorded(_column(some, place))]
    if not suspects:
        return data

    def distinct(frame: Frame) -> list[Floats]:
        return [few_distinct(_column(frame, place)) for place in suspects]

    def merged(one: list[Floats], other: list[Floats]) -> list[Floats]:
        return [few_distinct(np.append(a, b)) for a, b in zip(one, other, strict=True)]

    found = data.fold(distinct, merged) or []
    constants = {
        place: float(np.median(values))
        for place, values in zip(suspects, found, strict=False)
        # An aliased predictor shows in the summary, but a levelled response would not. So ties are no
        # evidence against a response, as if it had a single row.
        if is_rounding(values, 1 if place[0] == RESPONSE else len(data))
    }
    if not constants:
        return data
    level = partial(_levelled, constants)
    return level(data) if isinstance(data, Frame) else data.changed(level, recount=False)
