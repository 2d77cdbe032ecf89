"""The error of a prediction that has the groups' effects in it (Henderson, 1975).

With C the effects' conditional covariance and V the fixed effects', a row's variance is z'Cz + u'Vu, where
u = x - X'WZ C z is the part of the fixed columns that the groups' effects do not make up for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from betahat.design.model import Model
from betahat.estimation.estimates import Estimates
from betahat.estimation.least_squares import Solution
from betahat.estimation.mixed.estimate import FittedBlock
from betahat.estimation.mixed.learning import learn_pattern
from betahat.estimation.mixed.random_effects import RandomEffects, bilinear
from betahat.linalg.blocked import BlockedCholesky
from betahat.linalg.pattern import Pair, Pattern, Symmetric
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

_SOLVED_AT_ONCE = 2_000_000
# Near a variance of zero, Satterthwaite's df go to zero, and a band would have no bounds.
_FEWEST_DF = 2.0


class GroupSums(NamedTuple):
    """Z'WZ as in `Symmetric`, at the `Pattern`'s keys, and each block's Z'WX for the working columns."""

    keys: Sequence[Ints]
    diagonals: Sequence[Floats]
    links: Sequence[Floats]
    fixed: Sequence[Floats]

    @staticmethod
    def of(
        model: Model,
        solution: Solution,
        blocks: Sequence[FittedBlock],
        weights_in: Callable[[Model], Floats | None],
    ) -> "GroupSums":
        its = tuple(one.block for one in blocks)
        random = RandomEffects(its, learn_pattern(model, its))
        with np.errstate(divide="ignore"):  # A weight can be zero.
            gram, sums, _ = random.tables(
                model, solution.basis, lambda part: (np.zeros(len(part.frame)), weights_in(part))
            )
        return GroupSums(list(random.pattern.keys.values()), gram.diagonals, list(gram.links.values()), sums)


class Spread(NamedTuple):
    """Each row's variance, and the variance of its estimate as a sum of variance / √df over its parts.

    That takes the parts' estimates to rise and fall together, as they do when one variance drives them.
    """

    variance: Floats
    uncertainty: Floats

    def plus(self, variance: Floats | float, df: Floats | float) -> "Spread":
        uncertainty = np.where(np.greater(variance, 0), variance / np.sqrt(df), 0.0)
        return Spread(self.variance + variance, self.uncertainty + uncertainty)

    @property
    def df(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.where(self.uncertainty > 0, (self.variance / self.uncertainty) ** 2, np.inf)


def _df(one: FittedBlock) -> float:
    """Of a block's variances: a level counts by the square of the share that its rows settle."""
    levels, prior = len(one.block.grouping), float(np.sum(one.root**2))
    settled = 1 - np.trace(one.conditional_covariance) / prior if prior else 0.0
    return max((levels - 1) * float(np.mean(settled**2)), min(levels - 1, _FEWEST_DF))


class Between(NamedTuple):
    """The part of the fixed effects' covariance that one block's variances cause."""

    fitted: Floats
    # The same with the variances as the bands take them, and their df.
    raised: Floats
    df: float


def of_fixed(
    model: Model,
    solution: Solution,
    estimates: Estimates,
    between: Sequence[Between],
    made_up: Callable[[slice], Floats] | None = None,
) -> Spread:
    """Of x'b, or of u'b if given x - u for some rows."""
    each = np.eye(len(solution.working))

    def work(run: slice) -> Floats:
        gradients = (solution.basis.convert(model.block(run)).dot(each) - (made_up(run) if made_up else 0)).T
        within = estimates.delta(gradients) ** 2 - sum(
            np.vecdot(gradients @ one.fitted, gradients) for one in between
        )
        spread = Spread(np.zeros(()), np.zeros(())).plus(np.maximum(within, 0.0), estimates.df_of(gradients))
        for one in between:
            spread = spread.plus(np.vecdot(gradients @ one.raised, gradients), one.df)
        return np.array(spread)

    return Spread(*model.by_row(work, (2,)))


def with_new_groups(
    spread: Spread, model: Model, one: FittedBlock, dispersion: float, is_new: Floats | float = 1.0
) -> Spread:
    """With a block's own variance added in the rows that are in new groups."""
    columns = one.root.T @ one.block.columns(model.frame)
    return spread.plus(dispersion * is_new * np.sum(columns**2, axis=0), _df(one))


def _along(axes: Floats, blocks: Floats) -> Floats:
    return np.asarray(np.einsum("ak,abl,bk->kl", axes, blocks, axes))


class _Bias(NamedTuple):
    """For each level of a block: Z'V⁻¹Z, and what REML takes from it for the fixed effects."""

    informations: Floats
    taken: Floats


def _raised(one: FittedBlock, gram: Floats, bias: _Bias | None) -> Floats:
    """The root, with each variance at least the standard error that an estimate of zero would have.

    The data cannot show that a variance is smaller, and a band that took it for zero would be far too narrow.
    """
    root = np.zeros_like(one.root)
    for its in one.block.sets:
        sizes, axes = np.linalg.eigh(one.root[its, its])
        variances, least = sizes**2, np.sqrt(2 / np.square(_along(axes, gram[its, its])).sum(axis=1))
        if bias:  # One step of Fisher scoring, from maximum likelihood toward REML.
            informations, taken = (_along(axes, blocks[its, its]) for blocks in bias)
            variances += taken.sum(axis=1) / np.square(informations).sum(axis=1)
        root[its, its] = axes * np.sqrt(np.maximum(variances, least)) @ axes.T
    return root


@dataclass(frozen=True, eq=False)
class PredictionError:
    sums: GroupSums
    fitted: Sequence[FittedBlock]
    solution: Solution
    estimates: Estimates
    dispersion: float
    # Whether the estimates take the variances for known, and these are by maximum likelihood, as in glmer.
    is_naive: bool

    def _factor_at(self, roots: Sequence[Floats]) -> BlockedCholesky:
        sums, pairs = self.sums, list(combinations(range(len(self.fitted)), 2))
        widths, levels = zip(*(one.modes.shape for one in self.fitted), strict=True)
        pattern = Pattern(levels, widths, dict(zip(pairs, sums.keys, strict=True)))
        gram = Symmetric(list(sums.diagonals), dict(zip(pairs, sums.links, strict=True)))
        return BlockedCholesky(pattern, gram, roots)

    @cached_property
    def _sensitivities(self) -> list[tuple[Floats, _Bias]]:
        """How the fixed effects move with each level's effects, as effect × coefficient × level."""
        factor, covariance = self._factor_at([one.root for one in self.fitted]), self.estimates.covariance
        pulls = factor.solve(self.sums.fixed).pulls
        return [
            (moves := covariance @ its, _Bias(informations, np.einsum("apl,bpl->abl", moves, its)))
            for its, informations in zip(pulls, factor.invert(overwrite=True).informations, strict=True)
        ]

    @cached_property
    def _roots(self) -> list[Floats]:
        biases = [bias for _, bias in self._sensitivities] if self.is_naive else [None] * len(self.fitted)
        return list(map(_raised, self.fitted, self.sums.diagonals, biases))

    @cached_property
    def _factor(self) -> BlockedCholesky:
        return self._factor_at(self._roots)

    @cached_property
    def between(self) -> list[Between]:
        """For each block, if the estimates are naive."""

        def caused(one: FittedBlock, moves: Floats) -> Floats:
            half = np.tensordot(one.root, moves, 1)
            return np.asarray(np.tensordot(half, half, ((0, 2), (0, 2))))

        parts = zip(self.fitted, self.blocks, self._sensitivities, strict=True) if self.is_naive else ()
        return [
            Between(caused(one, moves), caused(raised, moves), _df(raised))
            for one, raised, (moves, _) in parts
        ]

    @cached_property
    def blocks(self) -> list[FittedBlock]:
        """As the bands take them."""
        parts = zip(self.fitted, self._roots, self._factor.inverse.covariance.diagonals, strict=True)
        return [replace(one, root=root, conditional_covariance=its) for one, root, its in parts]

    @cached_property
    def _made_up(self) -> list[Floats]:
        """C Z'WX"""
        return self._factor.solve(self.sums.fixed).modes

    def _linking(self, pair: Pair, ones: Ints, others: Ints) -> Floats:
        """The conditional covariance of two blocks' effects, at these levels of each."""
        factor, (k, j) = self._factor, pair
        pattern, wanted = factor.pattern, ones * factor.pattern.levels[j] + others
        places = pattern.keys[pair].searchsorted(wanted).clip(max=len(pattern.keys[pair]) - 1)
        found = factor.inverse.covariance.links[pair].take(places, axis=2)
        # The inverse has only the levels that share a row. Others need their columns of C.
        apart = np.flatnonzero(pattern.keys[pair][places] != wanted)
        needed, width = np.unique(others[apart]), pattern.widths[j]
        step = max(_SOLVED_AT_ONCE // (width * int(np.dot(pattern.widths, pattern.levels))), 1)
        for start in range(0, len(needed), step):
            levels = needed[start : start + step]
            units = [
                np.zeros((q, width * len(levels), count))
                for q, count in zip(pattern.widths, pattern.levels, strict=True)
            ]
            effects, numbers = np.divmod(columns := np.arange(width * len(levels)), len(levels))
            units[j][effects, columns, levels[numbers]] = 1.0
            solved = factor.solve(units).modes[k].reshape(pattern.widths[k], width, len(levels), -1)
            rows = apart[np.isin(others[apart], levels)]
            found[:, :, rows] = solved[:, :, levels.searchsorted(others[rows]), ones[rows]]
        return found

    def spread(self, model: Model) -> Spread:
        frame, blocks = model.frame, self.blocks
        codes = [one.block.grouping.codes(frame) for one in blocks]
        # An unseen group has no fitted effect, so its columns count as zero here.
        z = [one.block.columns(frame) * (its >= 0) for one, its in zip(blocks, codes, strict=True)]

        def made_up(run: slice) -> Floats:
            parts = (
                np.einsum("ai,api->pi", columns[:, run], modes.take(its[run], axis=2))
                for columns, modes, its in zip(z, self._made_up, codes, strict=True)
            )
            return np.asarray(sum(parts))

        conditional = np.zeros(len(frame))
        for one, columns, its in zip(blocks, z, codes, strict=True):
            conditional += bilinear(columns, one.conditional_covariance.take(its, axis=2), columns)
        for k, j in combinations(range(len(blocks)), 2):
            rows = np.flatnonzero((codes[k] >= 0) & (codes[j] >= 0))
            linking = self._linking((k, j), codes[k][rows], codes[j][rows])
            conditional[rows] += 2 * bilinear(z[k][:, rows], linking, z[j][:, rows])
        spread = of_fixed(model, self.solution, self.estimates, self.between, made_up)
        # The more a group's effect is shrunk, the more its variance rests on the few groups, not the rows.
        prior = sum(
            np.sum((one.root.T @ columns) ** 2, axis=0) for one, columns in zip(blocks, z, strict=True)
        )
        shrunk = np.divide(conditional, prior, out=np.zeros(len(frame)), where=prior > 0)
        spread = spread.plus(self.dispersion * conditional * shrunk, min(map(_df, blocks)))
        spread = spread.plus(self.dispersion * conditional * (1 - shrunk), self.estimates.df)
        for one, its in zip(blocks, codes, strict=True):
            spread = with_new_groups(spread, model, one, self.dispersion, (its < 0) * 1.0)
        return spread
