"""How a bootstrap makes new samples and fits them. A kind of fit chooses one in `Fit.resampling`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from betahat.design.frame import Frame
from betahat.design.model import Model
from betahat.errors import BetahatError
from betahat.support.arrays import Array, Ints
from betahat.support.lazy import cached_property
from betahat.support.text import count

# With more cases, the jackknife leaves out random groups of them, which bounds its cost.
JACKKNIFE_GROUPS = 200


@dataclass(frozen=True, eq=False)
class Resampling:
    """A sample is an array: the times that each case was drawn, say, or a simulated response."""

    # Whether a sample counts the model's rows or clusters, and is fitted with the model's own columns.
    repeats_rows: ClassVar[bool] = False

    model: Model
    refit: Callable[[Model], Any]

    def __str__(self) -> str:
        """Words that follow "1,000 replicates, "."""
        raise NotImplementedError

    def draw(self, random: np.random.Generator) -> Array:
        raise NotImplementedError

    def frame(self, sample: Array) -> Frame:
        raise NotImplementedError

    def fit(self, sample: Array) -> Any:
        """It may run on several threads at once."""
        return self.refit(self.model.with_frame(replace(self.frame(sample), is_resample=True)))

    def jackknife(self, random: np.random.Generator) -> Iterator[Array]:
        """Samples that each leave out one group of the cases."""
        raise BetahatError('BCa intervals need resampled rows or clusters. Use method="percentile".')


class Cases(Resampling):
    """Rows or, if the model has them, whole clusters, drawn with replacement."""

    repeats_rows = True

    @cached_property
    def size(self) -> int:
        return self.model.counts.clusters or len(self.model.frame)

    def __str__(self) -> str:
        return f"resampling {count(self.size, 'cluster' if self.model.counts.clusters else 'row')}"

    def draw(self, random: np.random.Generator) -> Array:
        return np.bincount(random.integers(self.size, size=self.size), minlength=self.size)

    def jackknife(self, random: np.random.Generator) -> Iterator[Array]:
        groups = random.permutation(self.size) % JACKKNIFE_GROUPS
        return ((groups != group).astype(np.intp) for group in range(groups.max() + 1))

    @cached_property
    def _members(self) -> tuple[Ints, Ints]:
        """The rows in the order of their clusters, and each cluster's number of rows."""
        codes = self.model.frame.clusters[1]
        return np.argsort(codes, kind="stable"), np.bincount(codes)

    def frame(self, sample: Array) -> Frame:
        """The rows drawn. Each copy of a cluster is a cluster of its own."""
        frame, drawn = self.model.frame, np.repeat(np.arange(len(sample)), sample)
        if frame.cluster is None:
            return frame.subset(drawn)
        order, sizes = self._members
        copies = np.repeat(np.arange(len(drawn)), sizes[drawn])
        shifts = np.cumsum(sizes)[drawn] - np.cumsum(sizes[drawn])
        rows = order[np.arange(len(copies)) + shifts[copies]]
        return replace(frame.subset(rows), cluster=copies.astype(np.float64))


class CountedCases(Resampling):
    """The cases of a frequency table, in which a row stands for as many as its weight."""

    @cached_property
    def _frequencies(self) -> Ints:
        return np.asarray(self.model.frame.weights).astype(np.intp)

    def __str__(self) -> str:
        return f"resampling the {count(int(self._frequencies.sum()), 'case')} that the weights count"

    def draw(self, random: np.random.Generator) -> Array:
        total = self._frequencies.sum()
        return random.multinomial(total, self._frequencies / total)

    def jackknife(self, random: np.random.Generator) -> Iterator[Array]:
        left = self._frequencies.copy()
        for groups in range(min(int(left.sum()), JACKKNIFE_GROUPS), 0, -1):
            group = random.multivariate_hypergeometric(left, left.sum() // groups)
            left -= group
            yield self._frequencies - group

    def frame(self, sample: Array) -> Frame:
        return replace(self.model.frame, weights=sample.astype(np.float64)).subset(np.flatnonzero(sample))


@dataclass(frozen=True, eq=False)
class Simulated(Resampling):
    """The parametric bootstrap, which keeps the rows in their groups, however those nest or cross."""

    simulate: Callable[[np.random.Generator], Array]
    with_response: Callable[[Array], Model]

    def __str__(self) -> str:
        return "simulating new random effects and responses"

    def draw(self, random: np.random.Generator) -> Array:
        return self.simulate(random)

    def frame(self, sample: Array) -> Frame:
        return self.with_response(sample).frame


def of_cases(model: Model, refit: Callable[[Model], Any], *, weights_count_cases: bool) -> Resampling:
    frame = model.frame
    model.inputs.require_independent_units("Resampling")
    is_table = weights_count_cases and frame.cluster is None and frame.weights is not None
    return (CountedCases if is_table and not np.any(np.asarray(frame.weights) % 1) else Cases)(model, refit)
