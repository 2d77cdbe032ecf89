"""The linear mixed model's criterion, profiled over the fixed effects and the residual variance.

One pass sums Z'WZ and Z'W[X y], and the search works on those tables alone (Bates and others, 2015). X is
orthonormal and y is its least squares residual, so nothing cancels.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import log, pi
from typing import NamedTuple

import numpy as np

from betahat.design.model import Model
from betahat.errors import DataError
from betahat.estimation.least_squares import Solution, least_squares, model_target
from betahat.estimation.mixed.estimate import FittedBlock, fixed_solution
from betahat.estimation.mixed.random_effects import RandomEffects
from betahat.estimation.mixed.search import covariance_root, minimise
from betahat.linalg.blocked import BlockedCholesky
from betahat.linalg.factorize import invert_upper
from betahat.linalg.pattern import Pattern, Symmetric
from betahat.support.arrays import Floats
from betahat.support.lazy import cached_property

# Scoring goes on while it promises to lower the criterion by more than this.
_WORTH_SCORING, _MOST_SCORINGS = 0.1, 4
# From this many crossed effects, a closer guess costs less than the step that it saves.
_COSTLY_DENSE = 400


@dataclass(frozen=True, eq=False)
class LinearProblem:
    random: RandomEffects
    # Ordinary least squares, which shows the aliased columns.
    structure: Solution
    gram: Symmetric
    # Each block's Z'W[X y].
    sums: list[Floats]
    rows: int
    log_weights: float
    reml: bool

    @staticmethod
    def of(model: Model, random: RandomEffects, *, reml: bool) -> "LinearProblem":
        structure = least_squares(model)
        found = structure.decomposition
        if len(model.data) <= found.rank or found.rss**0.5 <= 1e-15 * found.magnitude[-1]:
            raise DataError("The fixed effects fit every row exactly, so there are no variances to estimate.")
        gram, sums, log_weights = random.tables(model, found.basis, model_target)
        turn = np.column_stack([structure.orthonormal, found.inverse[:, -1]]).T
        return LinearProblem(
            random, structure, gram, [turn @ its for its in sums], len(model.data), log_weights, reml
        )

    def of_block(self, k: int) -> "LinearProblem":
        """With the effects of one grouping alone."""
        whole, one = self.random.pattern, slice(k, k + 1)
        random = RandomEffects(self.random.blocks[one], Pattern(whole.levels[one], whole.widths[one], {}))
        return replace(self, random=random, gram=Symmetric(self.gram.diagonals[one], {}), sums=self.sums[one])

    @property
    def df(self) -> int:
        return self.rows - self.reml * self.structure.decomposition.rank

    @cached_property
    def constant(self) -> float:
        found = self.structure.decomposition
        of_columns = 2 * float(np.log(np.abs(found.factor.diagonal()[found.kept])).sum())
        return self.df * (1 + log(2 * pi * found.rss / self.df)) - self.log_weights + self.reml * of_columns


class LinearPoint:
    def __init__(self, problem: LinearProblem, parameters: Floats) -> None:
        self.problem, self.parameters, self.roots = problem, parameters, problem.random.roots(parameters)
        factor = BlockedCholesky(problem.random.pattern, problem.gram, self.roots)
        self.solved = factor.solve(problem.sums)
        triangle = np.linalg.cholesky(np.eye(len(self.solved.explained)) - self.solved.explained).T
        # The fixed effects' covariance is the dispersion × root root'. `share` is of least squares' RSS.
        self.root, self.share = invert_upper(triangle[:-1, :-1]), float(triangle[-1, -1] ** 2)
        self.shift = self.root @ triangle[:-1, -1]
        of_fixed = 2 * float(np.log(triangle.diagonal()[:-1]).sum())
        self.value = factor.log_determinant + problem.reml * of_fixed + problem.df * log(self.share)
        # Nearly every point needs it, and then none has to keep a dense matrix.
        self.inverse = factor.invert(overwrite=True)

    @cached_property
    def _pulls(self) -> list[tuple[Floats, Floats]]:
        """For each block, Z'V⁻¹ times the residuals of unit length, and times X root."""
        residual = np.append(-self.shift, 1.0) / np.sqrt(self.share)
        return [(residual @ its, self.root.T @ its[:, :-1]) for its in self.solved.pulls]

    @cached_property
    def _informations(self) -> list[Floats]:
        pairs = zip(self.inverse.informations, self._pulls, strict=True)
        return [its - np.einsum("apl,bpl->abl", x, x) if self.problem.reml else its for its, (_, x) in pairs]

    @cached_property
    def _slopes(self) -> list[Floats]:
        pairs = zip(self._informations, self._pulls, strict=True)
        return [its.sum(axis=2) - self.problem.df * (r @ r.T) for its, (r, _) in pairs]

    @cached_property
    def gradient(self) -> Floats:
        return self.problem.random.gradient(self.roots, self._slopes)

    def _curvature(self, roots: Sequence[Floats], slopes: Sequence[Floats]) -> Floats:
        """Fisher's information, less what the dispersion and the fixed effects take up as they follow."""
        random, df = self.problem.random, self.problem.df
        traces = random.gradient(roots, [its.sum(axis=2) for its in self._informations])
        curvature = random.curvature(roots, slopes, self._informations) - np.outer(traces, traces) / df
        pairs = zip(random.changes(roots), self._pulls, strict=True)
        shifts = np.concatenate([np.einsum("kab,apb->kp", changes, x @ r.T) for changes, (r, x) in pairs])
        taken = 2 * df * shifts @ shifts.T
        # Far from the optimum the fixed effects could take it all, and leave a step without bounds.
        share = float((taken.diagonal() / (np.abs(curvature.diagonal()) + 1e-300)).sum())
        return np.asarray(curvature - taken / max(1.0, 10 * share))

    @cached_property
    def curvature(self) -> Floats:
        return self._curvature(self.roots, self._slopes)

    def require_information(self) -> None:
        """REML says nothing of effects that the fixed ones can imitate, so any variance would do for them."""
        for block, left, whole in zip(
            self.problem.random.blocks, self._informations, self.inverse.informations, strict=True
        ):
            for its in block.sets:
                shares = np.linalg.solve(whole.sum(axis=2)[its, its], left.sum(axis=2)[its, its])
                if np.linalg.eigvals(shares).real.min() < 1e-7:
                    raise DataError(
                        f"The fixed effects already fit each level of {block.grouping.name}, so its variance "
                        "cannot be estimated. Make each term fixed for each level or random, not both."
                    )

    def scored(self) -> tuple[Floats, float]:
        """The parameters after a step of Fisher scoring on the covariances, and the gain that it promises.

        Unlike a step on their roots, in a balanced design it reaches the optimum from anywhere. No variance
        falls below a tenth.
        """
        random = self.problem.random
        # At roots of I / 2, a covariance changes as its parameters do.
        halves = [np.eye(len(root)) / 2 for root in self.roots]
        information = self._curvature(halves, [0 * half for half in halves])
        downhill = -random.gradient(halves, self._slopes)
        step = np.linalg.lstsq(information, downhill)[0]
        parameters = []
        for block, root, change in zip(random.blocks, self.roots, random.roots(step), strict=True):
            moved = np.zeros_like(root)
            for its in block.sets:
                before = (root @ root)[its, its]
                variances, axes = np.linalg.eigh(before + change[its, its])
                least = np.vecdot(axes.T @ before, axes.T) / 10
                moved[its, its] = axes * np.sqrt(np.maximum(variances, least)) @ axes.T
            parameters.append(block.parameters(moved))
        return np.concatenate(parameters), float(downhill @ step) / 2

    def covariance_changes(self) -> Floats:
        """For each parameter, the derivative of the fixed effects' covariance, relative to `root`."""
        found = []
        for changes, (r, x) in zip(self.problem.random.changes(self.roots), self._pulls, strict=True):
            squares = x[:, None] @ x[None].swapaxes(2, 3)
            of_dispersion = np.tensordot(changes, r @ r.T, 2)[:, None, None] * np.eye(len(self.root))
            found.append(np.tensordot(changes, squares, 2) - of_dispersion)
        return np.concatenate(found)


class Satterthwaite(NamedTuple):
    """How uncertain the fixed effects' covariance is (Giesbrecht and Burns, 1985)."""

    # The working coefficients' covariance is the dispersion × root root'.
    root: Floats
    # Its relative changes for a standard error in each of the variances' independent directions.
    changes: Floats
    df_residual: float

    def df(self, gradients: Floats) -> Floats:
        """The degrees of freedom for each row of derivatives by the working coefficients."""
        rows = gradients @ self.root
        with np.errstate(all="ignore"):
            relative = np.vecdot(rows @ self.changes, rows) / np.vecdot(rows, rows)
        return np.asarray(2 / (2 / self.df_residual + np.square(relative).sum(axis=0)))


class LinearEstimate(NamedTuple):
    solution: Solution
    blocks: list[FittedBlock]
    dispersion: float
    # -2 log-likelihood, or the REML criterion.
    criterion: float
    changes: Floats


def _guess(problem: LinearProblem) -> Floats:
    random = problem.random
    if random.pattern.dense_size < _COSTLY_DENSE:
        return 0.7 * random.identity
    # A block alone needs no dense matrix. The others' effects then count as residual.
    alone = [_start(problem.of_block(k)) for k in range(len(random.blocks))]
    shares = np.array([point.share for point in alone])
    residual = max(1 - (1 - shares).sum(), shares.min() / 10)
    return np.concatenate([point.parameters * np.sqrt(point.share / residual) for point in alone])


def _start(problem: LinearProblem) -> LinearPoint:
    best = LinearPoint(problem, _guess(problem))
    best.require_information()
    with suppress(np.linalg.LinAlgError):  # A step was too long.
        for _ in range(_MOST_SCORINGS):
            parameters, gain = best.scored()
            if not (
                gain > _WORTH_SCORING and (scored := LinearPoint(problem, parameters)).value < best.value
            ):
                break
            best = scored
    return best


def estimate_linear(problem: LinearProblem) -> LinearEstimate:
    random, rss = problem.random, problem.structure.decomposition.rss
    best, hessian = minimise(
        lambda x, _: LinearPoint(problem, x), _start(problem), 1e-13 * problem.rows, random.faces
    )
    residual = np.append(-best.shift, 1.0) * np.sqrt(rss)
    blocks = zip(random.blocks, best.roots, best.solved.modes, best.inverse.covariance.diagonals, strict=True)
    return LinearEstimate(
        fixed_solution(problem.structure, best.shift * np.sqrt(rss), best.root),
        [
            FittedBlock.of(block, root, residual @ modes, conditional)
            for block, root, modes, conditional in blocks
        ],
        rss * best.share / problem.df,
        best.value + problem.constant,
        np.tensordot(covariance_root(hessian).T, best.covariance_changes(), 1),
    )
