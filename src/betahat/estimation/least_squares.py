"""Weighted least squares for a model, by passes over its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from betahat.design.design import MAX_COLUMNS
from betahat.design.model import Model
from betahat.errors import DataError, listing
from betahat.linalg.basis import Basis
from betahat.linalg.block import Block, add_all
from betahat.linalg.least_squares import (
    Decomposition,
    Overflow,
    alias_tolerance,
    decompose,
    exact_score,
    is_cheap,
)
from betahat.linalg.low_rank import LowRank
from betahat.linalg.triangle import Triangle
from betahat.support.arrays import Floats, Mask
from betahat.support.lazy import cached_property

_SAMPLE_ROWS = 64
# Squares below this lose digits to underflow.
_SMALLEST = 1e-140


def part(values: Floats | None, rows: slice) -> Floats | None:
    return None if values is None else values[rows]


@dataclass(frozen=True, eq=False)
class Solution:
    decomposition: Decomposition
    # The coefficients of the working columns and of the model's. Both end in a zero for the response.
    working: Floats
    coefficients: Floats
    total_weight: float

    @cached_property
    def basis(self) -> Basis:
        basis = self.decomposition.basis
        return basis.only(self.decomposition.kept) if len(basis.replaced) else basis

    @property
    def root(self) -> Floats:
        """Times its own transpose, it is the working coefficients' covariance at dispersion one."""
        return self.decomposition.inverse[:, :-1]

    @property
    def orthonormal(self) -> Floats:
        """From coordinates in which the kept columns are orthonormal, to the working coefficients."""
        return self.decomposition.inverse[:, self.decomposition.kept]

    @property
    def halves(self) -> tuple[Floats, Floats | float]:
        """T and d, such that that covariance is T T' + diag(d)."""
        gram = self.decomposition.absorbed
        return (self.root, 0.0) if gram is None or gram.root is None else (gram.root, gram.level_variances)

    @cached_property
    def low_rank(self) -> LowRank | None:
        """That covariance, if a large factor was absorbed."""
        if (gram := self.decomposition.absorbed) is None:
            return None
        root, diagonal = self.halves
        if not isinstance(diagonal, np.ndarray):
            return None
        return LowRank(
            gram.levels, self.basis.shift, diagonal, root, np.eye(root.shape[1]), recoding=self.basis.recoding
        )

    @cached_property
    def unscaled_covariance(self) -> Floats:
        root, diagonal = self.halves
        covariance = root @ root.T
        covariance.reshape(-1)[:: len(root) + 1] += diagonal
        return covariance

    @property
    def unscaled_variances(self) -> Floats:
        """Those of the model's coefficients. Only a recoding changes an absorbed factor's columns."""
        root, diagonal = self.halves
        if self.basis.recoding and isinstance(diagonal, np.ndarray):
            diagonal = self.basis.recoding.variances(diagonal)
        root = self.basis.to_model(root)
        return np.asarray(np.vecdot(root, root) + diagonal)[:-1]


# For a model's rows, a response and any weights.
Target: TypeAlias = Callable[[Model], tuple[Floats, Floats | None]]


def model_target(model: Model) -> tuple[Floats, Floats | None]:
    return model.response_less_offset(), model.frame.weights


class _Blocks:
    """Passes over a model's blocks, with a target's response in their last column."""

    def __init__(self, model: Model, target: Target) -> None:
        self._model, self._target = model, model.remembered(target)
        first = model.some_rows
        (y, weights), rows = self._target(first), len(first.frame)
        self.is_one_block = first is model and len(model.chunks) == 1
        run = slice(0, rows if self.is_one_block else min(rows, _SAMPLE_ROWS))
        sample = first.block(run, y[run])
        # So that a small model is not encoded twice.
        self._spare = [(sample, weights)] if self.is_one_block else []
        self.centring = Basis.centring(sample, part(weights, run), model.design.terms.intercept)

    def totals(self, work: Callable[[Block, Floats | None], list[Floats]]) -> list[Floats]:
        if self._spare:
            return work(*self._spare.pop())

        def on_part(model: Model) -> list[Floats]:
            y, weights = self._target(model)
            return model.fold(lambda run: work(model.block(run, y[run]), part(weights, run)), add_all)

        return self._model.over(on_part, add_all)


def least_squares(
    model: Model,
    target: Target = model_target,
    floor: Floats | float = 0.0,
    *,
    recode: bool = False,
    held: Mask | None = None,
) -> Solution:
    """A column is aliased also if the earlier ones leave less of it than its `floor`. See `decompose`."""
    total_weight = 0.0

    def one_pass(basis: Basis) -> list[Floats]:
        nonlocal total_weight

        def work(block: Block, weights: Floats | None) -> list[Floats]:
            weight = np.array([len(block) if weights is None else weights.sum()], dtype=np.float64)
            block = basis.convert(block)
            return [weight, *(block.dense_if_small() if blocks.is_one_block else block).moments(weights)]

        weight, *moments = blocks.totals(work)
        total_weight = weight.item()
        return moments

    rows = len(model.data)
    try:
        with model.solving():
            blocks = _Blocks(model, target)
            found = decompose(one_pass, blocks.centring, rows, floor, recode=recode, held=held)
    except Overflow as error:
        name = (*model.design.names, model.response_label)[error.column]
        raise DataError(f"The values of {name} are too large to be squared. Rescale it.") from None
    _refuse_underflow(model, found, blocks)
    slopes = found.slopes
    residual = slopes.copy()
    residual[-1] = -1.0
    coefficients = found.basis.to_model(residual)
    working = slopes + found.basis.response_in_working_columns()
    layout, replaced = model.encoder.layout, found.basis.replaced
    if len(replaced) and not layout.parts and is_cheap(rows, layout.width) and found.kept[replaced].any():
        coefficients = _refined(found, coefficients, blocks)
    coefficients[-1] = 0.0
    return Solution(found, working, coefficients, total_weight)


def compressed(model: Model) -> Triangle:
    """The linear model's weighted [X y] in few rows: its triangle or, if it is wide, the rows themselves."""
    if model.design.width < len(model.data):
        if model.design.width > MAX_COLUMNS:
            raise DataError(f"With more rows than columns, the limit is {MAX_COLUMNS:,} columns.")
        return least_squares(model).decomposition.triangle
    frame = model.frame
    columns = model.block(slice(0, len(frame)), model.response_less_offset()).toarray()
    spread = np.ptp(columns, axis=1) if model.design.terms.intercept else np.abs(columns).max(axis=1)
    root = np.ones(len(frame)) if frame.weights is None else np.sqrt(frame.weights)
    columns *= root
    tolerance = alias_tolerance(spread * np.linalg.norm(root) / 4, np.linalg.norm(columns, axis=1))
    return Triangle(columns.T, tolerance[:-1])


def _refined(found: Decomposition, coefficients: Floats, blocks: _Blocks) -> Floats:
    """One step of iterative refinement in extended precision (Björck, 1967).

    It gains digits only in a coefficient that is thousands of times smaller than its standard error.
    """
    recipes, root = found.basis.matrix(), found.inverse[:, :-1]
    recipes[:, -1] = -coefficients
    (score,) = blocks.totals(lambda block, weights: [exact_score(block, weights, recipes)])
    return coefficients + found.basis.to_model(root @ (score @ root))


def _refuse_underflow(model: Model, found: Decomposition, blocks: _Blocks) -> None:
    """Tell a column that is too small to square from one that is zero."""
    dense = model.encoder.layout.dense
    if np.count_nonzero(suspect := found.magnitude[dense] < _SMALLEST):
        nonzero = blocks.totals(lambda block, _: [np.count_nonzero(block.dense[suspect], axis=1)])[0] > 0
        if nonzero.any():
            names = [
                (*model.design.names, model.response_label)[column] for column in dense[suspect][nonzero]
            ]
            raise DataError(f"The values of {listing(names)} are too small to be squared. Rescale them.")
