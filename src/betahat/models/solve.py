"""Weighted least squares for a model, by passes over its rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.arrays import Floats
from betahat.design.design import MAX_COLUMNS
from betahat.errors import DataError, listing
from betahat.lazy import cached_property
from betahat.linalg.basis import Basis
from betahat.linalg.block import Block, add_all
from betahat.linalg.least_squares import Decomposition, Overflow, alias_tolerance, decompose, exact_score
from betahat.linalg.triangle import Triangle
from betahat.models.model import Model

_SAMPLE_ROWS = 64
_MOST_REFINEMENT_WORK = 1e9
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
        return self.decomposition.basis.only(self.decomposition.kept)

    @property
    def root(self) -> Floats:
        """Times its own transpose, it is the working coefficients' covariance at dispersion one."""
        return self.decomposition.inverse[:, :-1]

    @cached_property
    def unscaled_covariance(self) -> Floats:
        return self.root @ self.root.T


def _starting_basis(
    model: Model, block: Callable[[slice], Block], weights: Floats | None
) -> tuple[Basis, Callable[[slice], Block]]:
    """A basis centred on the model's rows, and a `block` that does not encode a small model twice."""
    rows = len(model.frame)
    is_small = len(model.encoder.chunks(rows)) == 1
    sample = block(slice(0, rows if is_small else _SAMPLE_ROWS))
    spare = [sample] if is_small else []
    basis = Basis.centring(sample, part(weights, slice(len(sample))), model.design.terms.intercept)
    return basis, lambda run: spare.pop() if spare else block(run)


def least_squares(model: Model, y: Floats, weights: Floats | None) -> Solution:
    def one_pass(basis: Basis) -> list[Floats]:
        return model.fold(lambda rows: basis.convert(block(rows)).moments(part(weights, rows)), add_all)

    try:
        with model.solving():
            basis, block = _starting_basis(model, lambda rows: model.block(rows, y[rows]), weights)
            found = decompose(one_pass, basis, len(model.frame))
    except Overflow as error:
        name = (*model.design.names, model.response_label)[error.column]
        raise DataError(f"The values of {name} are too large to be squared. Rescale it.") from None
    _refuse_underflow(model, found, block)

    coefficients = -found.annihilators(np.array([model.design.width]))[:, 0]
    working = found.inverse[:, :-1] @ found.factor[:-1, -1] + found.basis.response_in_working_columns()
    is_cheap = not basis.model.parts and len(y) * basis.model.width**2 < _MOST_REFINEMENT_WORK
    if is_cheap and found.kept[found.basis.replaced].any():
        coefficients = _refined(model, found, coefficients, block, weights)
    coefficients[-1] = 0.0
    return Solution(found, working, coefficients, len(y) if weights is None else float(weights.sum()))


def compressed(model: Model) -> Triangle:
    """The linear model's weighted [X y] in few rows: its triangle or, if it is wide, the rows themselves."""
    frame, y = model.frame, model.response_less_offset()
    if model.design.width < len(frame):
        if model.design.width > MAX_COLUMNS:
            raise DataError(f"With more rows than columns, the limit is {MAX_COLUMNS:,} columns.")
        return least_squares(model, y, frame.weights).decomposition.triangle
    columns = model.block(slice(0, len(frame)), y).toarray()
    spread = np.ptp(columns, axis=1) if model.design.terms.intercept else np.abs(columns).max(axis=1)
    root = np.ones(len(frame)) if frame.weights is None else np.sqrt(frame.weights)
    columns *= root
    tolerance = alias_tolerance(spread * np.linalg.norm(root) / 4, np.linalg.norm(columns, axis=1))
    return Triangle(columns.T, tolerance[:-1])


def _refined(
    model: Model,
    found: Decomposition,
    coefficients: Floats,
    block: Callable[[slice], Block],
    weights: Floats | None,
) -> Floats:
    """One step of iterative refinement in extended precision (Björck, 1967).

    It gains digits only in a coefficient that is thousands of times smaller than its standard error.
    """
    recipes, root = found.basis.matrix(), found.inverse[:, :-1]
    recipes[:, -1] = -coefficients
    score = model.total(lambda rows: exact_score(block(rows), part(weights, rows), recipes))
    return coefficients + found.basis.to_model(root @ (score @ root))


def _refuse_underflow(model: Model, found: Decomposition, block: Callable[[slice], Block]) -> None:
    """Tell a column that is too small to square from one that is zero."""
    dense = model.encoder.layout.dense
    if (suspect := found.magnitude[dense] < _SMALLEST).any():
        nonzero = model.total(lambda rows: np.count_nonzero(block(rows).dense[suspect], axis=1)) > 0
        if nonzero.any():
            names = [
                (*model.design.names, model.response_label)[column] for column in dense[suspect][nonzero]
            ]
            raise DataError(f"The values of {listing(names)} are too small to be squared. Rescale them.")
