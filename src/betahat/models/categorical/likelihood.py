"""The two likelihoods of categories as objectives for IRLS, each with the layout of its coefficients."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NoReturn

import numpy as np

from betahat.design.design import Design
from betahat.design.model import Model
from betahat.estimation.irls import Point, Tolerances
from betahat.estimation.least_squares import Solution, part
from betahat.estimation.likelihood import WorkingRows
from betahat.families.categorical import BaselineLogits, CategoricalFamily, CumulativeLinks
from betahat.linalg.block import Block, add_all
from betahat.models.categorical.response import CategoricalResponse
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property


@dataclass(frozen=True, eq=False)
class Layout(ABC):
    """How one vector of working coefficients gives each row its linear predictors.

    Like a solution's, the slopes of a predictor end in a zero for the response's column.
    """

    family: CategoricalFamily
    # Least squares on the model, which gives the working columns and shows the aliased ones.
    structure: Solution

    @property
    def links(self) -> int:
        return len(self.family.levels) - 1

    @property
    def kept(self) -> Mask:
        return self.structure.decomposition.kept

    @property
    @abstractmethod
    def free(self) -> Ints:
        """The working coefficients that are estimated."""

    @property
    @abstractmethod
    def owners(self) -> Ints:
        """The model's column for each of the fit's coefficients."""

    @property
    @abstractmethod
    def loadings(self) -> Floats:
        """For each of a column's coefficients, how it moves the linear predictors."""

    @property
    @abstractmethod
    def metric(self) -> Floats:
        """A root of the information that the coefficients would have if every row's were 1."""

    def projected(self, directions: Floats, working: Floats) -> Floats:
        """The part of some coefficients along directions that are orthonormal in that metric."""
        return np.asarray(directions @ ((self.metric @ directions).T @ (self.metric @ working)))

    @abstractmethod
    def labels(self, design: Design) -> dict[str, list[str]]:
        """The columns that name the fit's coefficients in a table."""

    @abstractmethod
    def to_model(self, working: Floats) -> Floats: ...

    @abstractmethod
    def start(self, shares: Floats, offset: float) -> Floats:
        """Coefficients that give about these shares of the levels in every row."""

    @abstractmethod
    def eta(self, block: Block, working: Floats, offset: Floats | None) -> Floats: ...

    @abstractmethod
    def gradient(self, block: Block, amounts: Floats, groups: Ints, count: int) -> Floats: ...

    @abstractmethod
    def sums(
        self,
        block: Block,
        y: Ints,
        weights: Floats | None,
        offset: Floats | None,
        working: Floats,
        observed: bool,
    ) -> list[Floats]:
        """The deviance, and the tables that `derivatives` reads. Those of several blocks add up."""

    @abstractmethod
    def derivatives(self, tables: list[Floats]) -> tuple[Floats, Floats]:
        """The score and the information."""

    @abstractmethod
    def margins(self, y: Ints, moves: Floats) -> Floats:
        """For a move of the linear predictors, amounts that are not negative if it harms no row."""


@dataclass(frozen=True, eq=False)
class MultinomialLayout(Layout):
    """The slopes of one outcome after another."""

    family: BaselineLogits

    @cached_property
    def free(self) -> Ints:
        return np.flatnonzero(np.tile(self.kept, self.links))

    @property
    def owners(self) -> Ints:
        return np.tile(np.arange(len(self.kept) - 1), self.links)

    @property
    def loadings(self) -> Floats:
        return np.eye(self.links)

    @cached_property
    def metric(self) -> Floats:
        return np.kron(np.eye(self.links), self.structure.decomposition.factor * self.kept)

    def labels(self, design: Design) -> dict[str, list[str]]:
        outcomes = [level for level in self.family.link_names for _ in design.names]
        return {"outcome": outcomes, "term": list(design.names) * self.links}

    def to_model(self, working: Floats) -> Floats:
        return np.concatenate(
            [self.structure.basis.to_model(one)[:-1] for one in np.split(working, self.links)]
        )

    def start(self, shares: Floats, offset: float) -> Floats:
        working = np.zeros((self.links, len(self.kept)))
        if self.structure.basis.shift.any():  # Columns are centred only if the first is an intercept.
            working[:, 0] = np.log(shares[1:] / shares[0])
        return working.ravel()

    def eta(self, block: Block, working: Floats, offset: Floats | None) -> Floats:
        return block.dot(working.reshape(self.links, -1).T)

    def gradient(self, block: Block, amounts: Floats, groups: Ints, count: int) -> Floats:
        return np.hstack([block.group_sums(np.ascontiguousarray(row), groups, count) for row in amounts])

    def sums(
        self,
        block: Block,
        y: Ints,
        weights: Floats | None,
        offset: Floats | None,
        working: Floats,
        observed: bool,
    ) -> list[Floats]:
        eta, is_level = self.eta(block, working, offset), y == np.arange(1, self.links + 1)[:, None]
        chances, log_total = self.family.softmax(eta)
        losses, weighted = log_total - np.einsum("ki,ki->i", eta, is_level), chances
        residuals = is_level - chances[1:]
        if weights is not None:
            losses, weighted, residuals = losses * weights, chances * weights, residuals * weights
        # With P the probabilities, the information is diag(P) - PP'. Each block on its diagonal is the sum
        # of those off it, the first level's included, so none need be found by a difference that cancels.
        tables = [np.array([2 * losses.sum()])]
        for j, k in combinations_with_replacement(range(1, self.links + 1), 2):
            score = residuals[k - 1] if j == k else None
            tables += block.moments(weighted[k] * chances[0 if j == k else j], score)
        return tables

    def derivatives(self, tables: list[Floats]) -> tuple[Floats, Floats]:
        links, width, layout = self.links, len(self.kept), self.structure.basis.layout
        pairs = list(combinations_with_replacement(range(links), 2))
        each = len(tables) // len(pairs)
        score, information = np.empty((links, width)), np.zeros((links, width, links, width))
        for place, (j, k) in enumerate(pairs):
            gram = layout.gram(tables[place * each : (place + 1) * each])
            information[j, :, j] += gram
            if j == k:
                score[j] = gram[-1]
            else:
                information[k, :, k] += gram
                information[j, :, k] = information[k, :, j] = -gram
        return score.ravel(), information.reshape(links * width, -1)

    def margins(self, y: Ints, moves: Floats) -> Floats:
        every = np.vstack([np.zeros(len(y)), moves])
        return np.asarray(every[y, np.arange(len(y))] - every)


@dataclass(frozen=True, eq=False)
class OrdinalLayout(Layout):
    """The slopes, and then the thresholds. Those take the place of the intercept, which stays zero."""

    family: CumulativeLinks

    @cached_property
    def free(self) -> Ints:
        return np.flatnonzero(np.append(self.kept, [True] * self.links))[1:]

    @property
    def owners(self) -> Ints:
        return np.append(np.arange(1, len(self.kept) - 1), [0] * self.links)

    @property
    def loadings(self) -> Floats:
        return -np.ones((1, self.links))

    @cached_property
    def metric(self) -> Floats:
        factor, width = self.structure.decomposition.factor * self.kept, len(self.kept)
        # Each threshold meets the slopes as the intercept would, with the sign reversed.
        root = np.zeros((width + self.links,) * 2)
        root[:width, :width] = factor
        root[0, width:] = -factor[0, 0] / self.links
        root[width:, width:] = factor[0, 0] * (np.eye(self.links) - 1 / self.links)
        return root

    def labels(self, design: Design) -> dict[str, list[str]]:
        return {"term": [*design.names[1:], *self.family.link_names]}

    def to_model(self, working: Floats) -> Floats:
        slopes = self.structure.basis.to_model(working[: len(self.kept)])
        return np.concatenate([slopes[1:-1], working[len(self.kept) :] - slopes[0]])

    def start(self, shares: Floats, offset: float) -> Floats:
        return np.append(np.zeros(len(self.kept)), self.family.link.eta(np.cumsum(shares)[:-1]) + offset)

    def _latent(self, block: Block, working: Floats, offset: Floats | None) -> Floats:
        return block.dot(working[: len(self.kept)]) + (0.0 if offset is None else offset)

    def eta(self, block: Block, working: Floats, offset: Floats | None) -> Floats:
        return working[len(self.kept) :, None] - self._latent(block, working, offset)

    def gradient(self, block: Block, amounts: Floats, groups: Ints, count: int) -> Floats:
        slopes = block.group_sums(-amounts.sum(axis=0), groups, count)
        return np.column_stack([slopes, *(np.bincount(groups, row, count) for row in amounts)])

    def sums(
        self,
        block: Block,
        y: Ints,
        weights: Floats | None,
        offset: Floats | None,
        working: Floats,
        observed: bool,
    ) -> list[Floats]:
        latent, levels = self._latent(block, working, offset), self.links + 1
        cuts = working[len(self.kept) :]
        found = self.family.interval(y, *(cuts.take(at, mode="clip") - latent for at in (y, y - 1)))
        upper, lower, losses = found.upper, found.lower, found.minus_log
        # Without the bends, this is the outer product of the scores, which is never indefinite.
        at_upper = upper - found.upper_bend if observed else upper
        at_lower = lower + found.lower_bend if observed else lower
        if weights is not None:
            upper, lower, losses = upper * weights, lower * weights, losses * weights
        # The information between a row's two thresholds is -shared. With the latent
        # variable it is -above for the upper one, and -below for the lower.
        shared = upper * found.lower
        above, below = upper * at_upper - shared, lower * at_lower - shared
        by_level = np.array([np.bincount(y, row, levels) for row in (upper, lower, shared)])
        crossed = np.array([block.group_sums(row, y, levels) for row in (above, below)])
        moments = block.moments(above + below, lower - upper, signed=True)
        return [np.array([2 * losses.sum()]), by_level, crossed, *moments]

    def derivatives(self, tables: list[Floats]) -> tuple[Floats, Floats]:
        (upper, lower, shared), (above, below), *moments = tables
        gram = self.structure.basis.layout.gram(moments)
        # Threshold k is the upper one of level k, and the lower one of level k + 1.
        crossed, between = -(above[:-1] + below[1:]), shared[1:-1]
        thresholds = (
            np.diag(shared[:-1] + shared[1:] - crossed[:, 0]) - np.diag(between, 1) - np.diag(between, -1)
        )
        information = np.concatenate([np.hstack([gram, crossed.T]), np.hstack([crossed, thresholds])])
        return np.concatenate([gram[-1], upper[:-1] - lower[1:]]), information

    def margins(self, y: Ints, moves: Floats) -> Floats:
        padded, rows = np.pad(moves, ((1, 1), (0, 0))), np.arange(len(y))
        return np.array([padded[y + 1, rows], -padded[y, rows]])


@dataclass(frozen=True, eq=False)
class CategoricalLikelihood:
    layout: Layout
    response: CategoricalResponse
    rows: WorkingRows
    # The gain that ends the search, as a share of the lightest weight.
    tolerance: float = 1e-9

    @property
    def family(self) -> CategoricalFamily:
        return self.layout.family

    def at(self, coefficients: Floats, *, observed: bool) -> Point:
        def on_part(model: Model) -> list[Floats]:
            rows, response, frame = self.rows, self.response, model.frame
            if model is not rows.model:
                rows = WorkingRows(model, rows.basis, keeps=False)
                response = CategoricalResponse(model, self.family)
            y = response.codes

            def work(run: slice) -> list[Floats]:
                weights, offset = part(frame.weights, run), part(frame.offset, run)
                return self.layout.sums(rows.block(run), y[run], weights, offset, coefficients, observed)

            return model.fold(work, add_all)

        (deviance,), *tables = self.rows.model.over(on_part, add_all)
        # Thresholds that are out of order give some row a negative probability.
        return Point(
            coefficients, deviance if deviance < np.inf else np.inf, *self.layout.derivatives(tables), 0.0
        )

    def tolerances(self, deviance: float) -> Tolerances:
        totals = self.response.totals
        stall = 1e-22 * totals.weight
        return Tolerances(self.tolerance * totals.lightest, stall, 1e-13 * deviance + 1e-15 * totals.weight)

    def with_barrier(self, weight: float, deviance: float) -> NoReturn:
        raise AssertionError("These likelihoods have no edge.")
