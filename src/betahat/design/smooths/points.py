"""What the rows used tell a smooth: its distinct points, and its columns' means. Each takes a pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.design.frame import Frame
from betahat.design.smooths.smooth import Margin, split_points
from betahat.design.smooths.thin_plate import MOST_POINTS
from betahat.design.streams.stream import Stream
from betahat.linalg.block import add_all, row_products
from betahat.support import parallel
from betahat.support.arrays import Array, Floats

# A stream's variable with more distinct values than this is known by its ends and a sample of this size.
MOST_STREAMED_VALUES = 1_000_000
# Up to this many rows are kept whole, to scale columns and penalties as mgcv does.
_MOST_KEPT_ROWS = 10_000
_THREADS_FROM_ROWS = 50_000
_ROWS_AT_ONCE = 32_768


class Points(NamedTuple):
    """variable × point"""

    # In one variable they are sorted. In several there are at most MOST_POINTS.
    distinct: Floats
    # The rows, if they are few.
    rows: Floats | None

    @property
    def centres(self) -> Floats:
        """A fixed sample of the distinct points, for a thin-plate spline."""
        if (count := self.distinct.shape[1]) <= MOST_POINTS:
            return self.distinct
        return self.distinct[:, np.linspace(0, count - 1, MOST_POINTS).round().astype(np.intp)]

    @property
    def typical(self) -> Floats:
        return self.centres if self.rows is None else self.rows


def values_of(frame: Frame, labels: Sequence[str], rows: slice = slice(None)) -> list[Array]:
    return [frame.sources[label].reshape(-1)[frame.in_table(rows)] for label in labels]


def _hashes(points: Floats) -> Array:
    """A sample of those with the least is random, yet the same in whatever order the rows come."""
    hashes = np.zeros(points.shape[1], np.uint64)
    for x in points:
        hashes ^= (x + 0.0).view(np.uint64)
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _distinct(points: Floats, most: int | None) -> Floats:
    if len(points) > 1:
        return points[:, np.unique(_hashes(points), return_index=True)[1][:MOST_POINTS]]
    x = np.sort(points[0])
    if not (is_new := x[1:] != x[:-1]).all():
        x = x[np.append(True, is_new)]
    if most is not None and len(x) > most:
        hashes = _hashes(x[None])
        hashes[[0, -1]] = 0
        x = x[hashes < np.partition(hashes, most)[most]]
    return x[None]


def find_points(rows: Frame | Stream, groups: Sequence[tuple[str, ...]]) -> list[Points]:
    """For each group of variables."""
    most, keeps = MOST_STREAMED_VALUES if isinstance(rows, Stream) else None, len(rows) <= _MOST_KEPT_ROWS

    def work(frame: Frame) -> list[Points]:
        def one(labels: tuple[str, ...]) -> Points:
            sources = values_of(frame, labels)
            points = (sources[0][None] if len(labels) == 1 else np.array(sources)).astype(
                np.float64, copy=False
            )
            return Points(_distinct(points, most), points if keeps else None)

        return parallel.each(one, groups, threaded=most is None and len(frame) >= _THREADS_FROM_ROWS)

    def merged(one: Points, other: Points) -> Points:
        both = None if one.rows is None or other.rows is None else np.hstack([one.rows, other.rows])
        return Points(_distinct(np.hstack([one.distinct, other.distinct]), most), both)

    return (rows.fold(work, lambda these, those: list(map(merged, these, those))) or []) if groups else []


def column_means(
    rows: Frame | Stream, products: Sequence[tuple[Sequence[Margin], Sequence[str]]]
) -> list[Floats]:
    """For each product of margins, given with the labels of its inputs. The rows are not weighted."""

    def sums(margins: Sequence[Margin], sources: Sequence[Array]) -> Floats:
        *others, (last, points) = split_points(margins, sources)
        if not others:
            return last.sums(points)
        return (last.columns(points) @ row_products([margin.columns(x) for margin, x in others]).T).reshape(
            -1
        )

    def work(frame: Frame) -> list[Floats]:
        return parallel.fold(
            lambda run: [sums(margins, values_of(frame, labels, run)) for margins, labels in products],
            parallel.runs(len(frame), _ROWS_AT_ONCE),
            add_all,
        )

    return [total / len(rows) for total in rows.fold(work, add_all) or []] if products else []
