"""What the search for a mixed model finds, and the predictor that it makes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.data.table import Table
from betahat.design.expressions.plan import Plan
from betahat.design.grouping import on_grouped
from betahat.design.model import Model
from betahat.estimation.least_squares import Solution
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.mixed.random_effects import RandomBlock
from betahat.estimation.penalized import PenalisedSolution
from betahat.estimation.predictor import ParametricPredictor
from betahat.linalg.low_rank import LowRank
from betahat.support.arrays import Floats, Ints, Mask

# A variance below this share of the residual's, or of one on the link scale, is zero.
SINGULAR = 1e-8


def fixed_solution(structure: Solution, shift: Floats, root: Floats) -> Solution:
    """The fixed effects `shift` from the structure's, with their covariance's root. Both are orthonormal."""
    span, basis = structure.orthonormal, structure.basis
    working = structure.working + span @ shift
    return PenalisedSolution(
        structure.decomposition, working, basis.to_model(working), structure.total_weight, span @ root
    )


@dataclass(frozen=True, eq=False)
class FittedBlock:
    """A grouping's effects, for its whitened columns and at dispersion one."""

    block: RandomBlock
    root: Floats
    # effect × level, and effect × effect × level.
    modes: Floats
    conditional_covariance: Floats

    @staticmethod
    def of(block: RandomBlock, root: Floats, modes: Floats, conditional: Floats) -> "FittedBlock":
        """With what the search left of a zero variance made zero."""
        kept = np.zeros_like(root)
        for its in block.sets:
            sizes, axes = np.linalg.eigh(root[its, its])
            axes = axes[:, sizes**2 >= SINGULAR]
            kept[its, its] = axes @ axes.T
        return FittedBlock(
            block, kept @ root, kept @ modes, np.einsum("ab,bcl,dc->adl", kept, conditional, kept)
        )

    @property
    def covariance(self) -> Floats:
        """That of the effects of the block's own columns."""
        half = self.block.whitening @ self.root
        # What is left of a zero variance would have a correlation of ±1 with the others.
        sizes = np.square(np.linalg.inv(self.block.whitening)).sum(axis=0)
        half[np.vecdot(half, half) * sizes < SINGULAR / 2] = 0.0
        return half @ half.T

    def variance_left(self, gram: Floats) -> float:
        """That of a level's effects given the other blocks', on average, from its diagonal of Z'WZ."""
        inner = np.eye(len(self.root)) + self.root @ np.moveaxis(gram, 2, 0) @ self.root
        return float(np.trace(self.root @ np.linalg.inv(inner).mean(axis=0) @ self.root))

    @property
    def singular_sets(self) -> list[slice]:
        return [
            its for its in self.block.sets if np.linalg.svd(self.root[its, its]).S[-1] ** 2 < SINGULAR / 2
        ]


@dataclass(frozen=True, eq=False)
class MixedPredictor(ParametricPredictor):
    """X b, plus the conditional modes of some blocks. Its derivatives are by the fixed effects alone."""

    fixed: LinearPredictor
    blocks: Sequence[FittedBlock]

    def _labels(self, model: Model) -> list[str]:
        terms = model.design.terms
        varying = (
            name for one in self.blocks for design in one.block.designs for name in design.terms.variables
        )
        return [*terms.variables, *terms.offsets, *varying]

    def plans(self, model: Model) -> Iterable[Plan]:
        groups = (variable.plan for one in self.blocks for variable in one.block.grouping.inputs)
        return [*(model.design.variables[label].plan for label in self._labels(model)), *groups]

    def on(self, model: Model, table: Table) -> Model:
        groupings = [one.block.grouping for one in self.blocks]
        return on_grouped(model, table, self._labels(model), groupings, "population")

    def _random_part(self, model: Model) -> Floats:
        frame = model.frame

        def work(rows: slice) -> Floats:
            total = np.zeros(rows.stop - rows.start)
            for one in self.blocks:
                codes = one.block.grouping.codes(frame, rows)
                columns = one.block.columns(frame, rows)
                total += (columns * one.modes.take(codes, axis=1)).sum(axis=0) * (codes >= 0)
            return total

        return model.by_row(work)

    def fitted_link(self, model: Model) -> Floats:
        return self.fixed.fitted_link(model) + self._random_part(model)

    def link(self, model: Model) -> Floats:
        return self.fixed.link(model) + self._random_part(model)

    @property
    def coefficients(self) -> Floats:
        return self.fixed.coefficients

    @property
    def has_variance(self) -> Mask:
        return self.fixed.has_variance

    @property
    def unscaled_covariance(self) -> Floats:
        return self.fixed.unscaled_covariance

    def to_model(self, working: Floats) -> Floats:
        return self.fixed.to_model(working)

    def gradient(self, model: Model, amounts: Floats, groups: Ints, count: int) -> Floats:
        return self.fixed.gradient(model, amounts, groups, count)

    def variance(self, model: Model, covariance: Floats | LowRank) -> Floats:
        return self.fixed.variance(model, covariance)

    def leverage(self, model: Model, weights: Floats | None) -> Floats | None:
        return None


class NewGroupsPredictor(MixedPredictor):
    """X b alone, in rows that have the varying columns too, for the variance of their groups' effects."""

    def plans(self, model: Model) -> Iterable[Plan]:
        return [model.design.variables[label].plan for label in self._labels(model)]

    def on(self, model: Model, table: Table) -> Model:
        return on_grouped(model, table, self._labels(model), (), "population")

    def _random_part(self, model: Model) -> Floats:
        return np.zeros(len(model.frame))


class PopulationPredictor(LinearPredictor):
    """X b alone, which needs no groups in new data."""

    def plans(self, model: Model) -> Iterable[Plan]:
        return MixedPredictor(self, ()).plans(model)

    def on(self, model: Model, table: Table) -> Model:
        return MixedPredictor(self, ()).on(model, table)
