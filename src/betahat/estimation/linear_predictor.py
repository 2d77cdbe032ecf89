"""The predictor X b, with its limits under separation."""

import operator
from dataclasses import dataclass

import numpy as np

from betahat.design.model import Model
from betahat.errors import listing, row_name, warn
from betahat.estimation.least_squares import Solution
from betahat.estimation.predictor import ParametricPredictor, group_totals
from betahat.estimation.separation import Separation
from betahat.families.family import Family
from betahat.linalg.block import add_all
from betahat.linalg.low_rank import LowRank
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property
from betahat.support.text import count


@dataclass(frozen=True, eq=False)
class LinearPredictor(ParametricPredictor):
    # The weighted least squares problem that the fit solves, at its final weights.
    solution: Solution
    # The same with any positive weights, which shows the aliased columns also when some weights vanish.
    structure: Solution
    separation: Separation | None = None

    is_additive = True

    @property
    def kept(self) -> Mask:
        """The columns that are not aliased."""
        return self.structure.decomposition.kept[:-1]

    @cached_property
    def coefficients(self) -> Floats:
        return reported(self.solution.coefficients, self.structure, self.separation)

    @property
    def has_variance(self) -> Mask:
        return np.isfinite(self.coefficients) & self.solution.decomposition.kept[:-1]

    @property
    def unscaled_covariance(self) -> Floats:
        return self.solution.unscaled_covariance

    @property
    def low_rank(self) -> LowRank | None:
        return self.solution.low_rank

    @property
    def unscaled_std_errors(self) -> Floats:
        return np.sqrt(self.solution.unscaled_variances)

    def to_model(self, working: Floats) -> Floats:
        return self.solution.basis.to_model(working)[:-1]

    def fitted_link(self, model: Model) -> Floats:
        solution = self.solution
        with np.errstate(over="ignore", invalid="ignore"):
            link = model.by_row(lambda rows: solution.basis.convert(model.block(rows)).dot(solution.working))
            if model.frame.offset is not None:
                link += model.frame.offset
            if (overflown := np.isinf(link)).any():
                row = row_name(model.frame.position(int(overflown.argmax())))
                warn(f"The result overflows in {row}, so it is NaN.")
                link[overflown] = np.nan
            if self.separation is None:
                return link
            # A row that the overlapping rows cannot estimate has a limit only if the direction moves it.
            link[broken_relations(solution, model)[0]] = np.nan
            limits = self.separation.limits(model)
            return np.where(limits == 0, link, limits)

    def link(self, model: Model) -> Floats:
        link = self.fitted_link(model)
        link[inestimable_rows(self.structure, model)] = np.nan
        return link

    def variance(self, model: Model, covariance: Floats | LowRank) -> Floats:
        basis = self.solution.basis
        layout = basis.layout.for_rows(len(model.frame))
        form = layout.quadratic_form(covariance.bordered() if isinstance(covariance, LowRank) else covariance)
        with np.errstate(over="ignore", invalid="ignore"):
            return model.by_row(
                lambda rows: basis.convert(model.block(rows)).laid_out(layout).quadratic(form)
            )

    def gradient(self, model: Model, amounts: Floats, groups: Ints, count: int) -> Floats:
        basis = self.solution.basis
        # Each run of rows clears and adds a table for all the groups, so it must be long enough to pay.
        return parallel.fold(
            lambda run: basis.convert(model.block(run)).group_sums(amounts[run], groups[run], count),
            model.encoder.chunks(len(groups), 2 * count),
            operator.iadd,
        )

    def linearised(
        self, model: Model, family: Family | None, groups: Ints, count: int, cases: Floats | float = 1.0
    ) -> Floats:
        """A sum of links can be estimable although its rows are not, so that is left to be judged later."""
        if family is not None and family.link.name != "identity":
            return super().linearised(model, family, groups, count, cases)
        solution, gradient = self.solution, self.gradient(model, np.ones(len(groups)) * cases, groups, count)
        total = gradient @ solution.working + group_totals(model.frame.full_offset * cases, groups, count)
        _, relations, allowed = _relations(solution)
        return np.column_stack([total, gradient, gradient @ solution.basis.to_working(relations) / allowed])

    def outer_products(self, model: Model, amounts: Floats) -> Floats:
        basis = self.solution.basis
        sums = model.fold(lambda run: basis.convert(model.block(run)).moments(amounts[run] ** 2), add_all)
        return basis.layout.gram(sums)


def reported(coefficients: Floats, structure: Solution, separation: Separation | None) -> Floats:
    """A solution's coefficients as a fit gives them: NaN if aliased, and infinite along a separation."""
    if separation is not None:
        way = separation.direction
        coefficients = np.where(way == 0, coefficients, np.copysign(np.inf, way))
    return np.where(structure.decomposition.kept, coefficients, np.nan)[:-1]


def inestimable_rows(structure: Solution, model: Model) -> Mask:
    """The new rows that aliasing leaves without a prediction, with a warning if there are any."""
    rows, columns = broken_relations(structure, model)
    if rows.any():
        warn(
            f"The data cannot tell the effect of {listing(model.design.named(columns))} from the other "
            f"columns', and {count(int(rows.sum()), 'new row')} would need it, first "
            f"{row_name(model.frame.position(int(rows.argmax())))}. The result there is NaN."
        )
    return rows


def _relations(solution: Solution, apart: Mask | bool = False) -> tuple[Ints, Floats, Floats]:
    """The aliased columns, a combination for each that is zero in the rows used, and the rounding in that."""
    found = solution.decomposition
    if not len(aliased := np.flatnonzero(~(found.kept | apart)[:-1])):
        return aliased, np.empty((len(found.kept), 0)), np.empty(0)
    relations = found.annihilators(aliased)
    allowed = np.maximum(1e-6 * found.spread, 10 * found.tolerance)[
        aliased
    ] + 1e-11 * found.magnitude @ np.abs(relations)
    return aliased, relations, allowed / np.sqrt(solution.total_weight or 1) + 1e-100


def broken_relations(solution: Solution, model: Model) -> tuple[Mask, Mask]:
    """The rows that break a relation which held among the solution's columns, and the aliased ones concerned.

    Such a row is not estimable: its prediction would depend on which column was dropped.
    """
    found = solution.decomposition
    rows, columns = np.zeros(len(model.frame), dtype=bool), np.zeros(model.design.width, dtype=bool)
    if found.rank == len(columns):
        return rows, columns
    # An absorbed factor's columns share no row, so one sum shows the rows of all its empty levels.
    empty = (found.magnitude == 0) & ~found.kept & (found.absorbed is not None)
    empty[-1] = False
    aliased, relations, allowed = _relations(solution, empty)
    sizes = np.abs(relations)

    def work(run: slice) -> Mask:
        block = model.block(run)
        far_out = 1e-11 * sizes[block.layout.dense].T @ np.abs(block.dense)
        broken = np.abs(block.dot(relations)) > allowed[:, None] + far_out
        rows[run] = broken.any(axis=0)
        concerned = np.zeros(len(empty), dtype=bool)
        concerned[aliased] = broken.any(axis=1)
        if empty.any():
            values = block.dot(empty * 1.0)
            rows[run] |= np.abs(values) > 0
            concerned |= empty & (block.weighted_sums(np.sign(values)[None])[0] != 0)
        return concerned[:-1]

    columns[:] = model.total(work)
    return rows, columns
