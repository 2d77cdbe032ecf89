"""Least squares with absorbed effects, on columns less their projections on the groups (Frisch-Waugh-Lovell).

One pass sums the columns by level, which gives the projections. Then an encoder subtracts them from each run
of rows, so the ordinary solver and covariances serve. The intercept stays, as the mean of the effects.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat.design.design import Design
from betahat.design.encoder import Encoder
from betahat.design.frame import Frame
from betahat.design.model import Model
from betahat.estimation.least_squares import Solution, Target, least_squares
from betahat.estimation.panel.groups import Groups
from betahat.linalg.block import Block, Layout, add_all
from betahat.linalg.crossed import Crossed
from betahat.support import parallel
from betahat.support.arrays import Floats

PRECISION = 1e-9
# A column is aliased if the effects and the earlier columns leave this share of its spread.
_ABSORBED_SHARE = 1e-7


class WithinEncoder(Encoder):
    """Dense columns: the design's less their `projections`, and then times any `mixing`."""

    def __init__(
        self, design: Design, groups: Groups, projections: Floats, mixing: Floats | None = None
    ) -> None:
        self._plain, self._mixing = Encoder(design), mixing
        self.groups, self.projections = groups, projections
        width = design.width + 1 if mixing is None else mixing.shape[1]
        self.layout = Layout(width, np.arange(width), ())
        self._chunk_rows = min(max(300_000 // (design.width + 1), 512), 32_768)

    def encode(self, frame: Frame, rows: slice, response: Floats | None = None) -> Block:
        block = self._plain.encode(frame, rows, response)
        columns = block.toarray() if block.cells else block.dense
        if self.groups.sizes:
            columns[1:-1] -= self.groups.spread(self.groups.codes(frame, rows), self.projections).T
        return Block(self.layout, columns if self._mixing is None else self._mixing.T @ columns, ())


@dataclass(frozen=True, eq=False)
class Within:
    """A regression of the response less `levels` on the columns that `encoder` gives."""

    encoder: WithinEncoder
    solution: Solution
    # The response's projection, by level, with a mean of zero over the rows.
    levels: Floats
    crossed: Crossed | None


class _Tables(NamedTuple):
    crossed: Crossed
    sums: Floats
    squares: Floats

    def merged(self, other: "_Tables") -> "_Tables":
        return _Tables(self.crossed + other.crossed, self.sums + other.sums, self.squares + other.squares)


def _tables(model: Model, groups: Groups, target: Target) -> _Tables:
    (y, weights), codes = target(model), groups.codes(model.frame)
    weights = np.ones(len(y)) if weights is None else weights

    def work(run: slice) -> list[Floats]:
        block = model.block(run, y[run])
        sums = [
            block.group_sums(weights[run], x[run], size) for x, size in zip(codes, groups.sizes, strict=True)
        ]
        return [*sums, block.layout.scale(block.moments(weights[run])) ** 2]

    *sums, squares = parallel.fold(work, model.encoder.chunks(len(y), 2 * groups.sizes[0]), add_all)
    return _Tables(Crossed.of(codes, groups.sizes, weights), np.vstack(sums), squares)


def regress_within(model: Model, groups: Groups, target: Target, precision: float = PRECISION) -> Within:
    if not groups.sizes:
        encoder = WithinEncoder(model.design, groups, np.empty((0, 0)))
        return Within(encoder, least_squares(replace(model, encoder=encoder), target), np.empty(0), None)
    target = model.remembered(target)
    crossed, sums, squares = model.over(lambda part: _tables(part, groups, target), _Tables.merged)
    totals = sums[: groups.sizes[0]].sum(axis=0)
    means, centred = totals / totals[0], np.maximum(squares - totals**2 / totals[0], 1e-12 * squares)
    projections = crossed.solve((sums - sums[:, :1] * means)[:, 1:], centred[1:], precision)
    encoder = WithinEncoder(model.design, groups, np.ascontiguousarray(projections[:, :-1]))
    levels = projections[:, -1].copy()

    def within(part: Model) -> tuple[Floats, Floats | None]:
        y, weights = target(part)
        return y - groups.spread(groups.codes(part.frame), levels), weights

    floor = np.append(max(_ABSORBED_SHARE, 10 * precision) * np.sqrt(centred[:-1]), 0.0)
    return Within(encoder, least_squares(replace(model, encoder=encoder), within, floor), levels, crossed)
