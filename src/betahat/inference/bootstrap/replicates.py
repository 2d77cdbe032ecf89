"""A statistic's values in the fits to many samples, with an account of those that went amiss."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.design.expressions.plan import UserCall, steps
from betahat.errors import BetahatError, already_warned
from betahat.estimation.resampling import Resampling
from betahat.inference.bootstrap.statistic import Values, read_values
from betahat.inference.bootstrap.weighted import WeightedFits
from betahat.inference.requirements import has_coefficients
from betahat.models.fit import Fit
from betahat.support import parallel, progress
from betahat.support.arrays import Array, Floats, Mask

# This many samples come from each random stream, which is too costly to start for every one.
_STREAM = 8
# The most bytes of counts in one batch of weighted fits.
_BATCH_BYTES = 32_000_000
# Rows times columns. Smaller fits hold the interpreter lock, and larger ones use the threads themselves.
_THREADED_CELLS = range(50_000, 2_000_000)
_SHIFTED = "A level or a column was lost, which changed the meaning of other coefficients."


class Outcome(NamedTuple):
    numbers: Floats
    failure: str | None = None
    warning: str | None = None


def stream(entropy: int, place: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(entropy, spawn_key=(place,))))


@dataclass(frozen=True, eq=False)
class Replicator:
    fit: Fit
    resampling: Resampling
    # None stands for the coefficients.
    statistic: Callable[[Any], Any] | None
    original: Values
    entropy: int

    def _samples(self, first: int, stop: int) -> Iterator[Array]:
        """The same, however the work is shared out. `first` starts a stream."""
        for start in range(first, stop, _STREAM):
            random = stream(self.entropy, 1 + start // _STREAM)
            for _ in range(start, min(start + _STREAM, stop)):
                yield self.resampling.draw(random)

    def bootstrap(self, reps: int) -> Iterator[Outcome]:
        weighted = None if self.statistic else WeightedFits.of(self.fit, self.resampling)
        if weighted is None:
            return self._by_fitting(self._samples(0, reps), reps)
        batch = min(_STREAM * max(_BATCH_BYTES // (_STREAM * self.fit.nobs), 1), weighted.batch)

        def work(first: int) -> list[Outcome]:
            # The chance that a case is drawn 256 times is below 1e-500.
            counts = np.array([x.astype(np.uint8) for x in self._samples(first, min(first + batch, reps))])
            return [
                self._outcome(self._fitted(sample)) if is_doubtful else Outcome(numbers)
                for sample, numbers, is_doubtful in zip(counts, *weighted.coefficients(counts), strict=True)
            ]

        with parallel.serial_blas:
            return iter([one for some in parallel.each(work, range(0, reps, batch)) for one in some])

    def jackknife(self) -> Floats:
        samples = self.resampling.jackknife(stream(self.entropy, 0))
        return np.array([outcome.numbers for outcome in self._by_fitting(samples, None)])

    def _by_fitting(self, samples: Iterable[Array], total: int | None) -> Iterator[Outcome]:
        """The user's functions run only on the caller's thread, in order, so they need not be thread-safe."""
        model = self.fit.model
        calls_user = any(isinstance(step, UserCall) for plan in model.plans for step in steps(plan))
        is_threaded = self.fit.nobs * model.design.width in _THREADED_CELLS and not calls_user
        threads = parallel.thread_count()
        with (
            progress.task("bootstrap") as task,
            parallel.in_order(self._fitted, samples, threads, threads)
            if is_threaded
            else nullcontext(map(self._fitted, samples)) as fits,
        ):
            task.show(0, total)
            for done, fitted in enumerate(fits, 1):
                yield self._outcome(fitted)
                task.show(done, total)

    def _fitted(self, sample: Array) -> tuple[Fit | str, str | None]:
        """The fit, or why there is none; and its first warning."""
        try:
            with already_warned() as warnings:
                return self.resampling.fit(sample), next(map(str, warnings), None)
        except (BetahatError, np.linalg.LinAlgError) as error:
            return str(error), None

    def _failed(self, reason: str) -> Outcome:
        return Outcome(np.full(len(self.original.numbers), np.nan), reason)

    def _outcome(self, fitted: tuple[Fit | str, str | None]) -> Outcome:
        replicate, warning = fitted
        if isinstance(replicate, str):
            return self._failed(replicate)
        shifted = _shifted(self.fit, replicate)
        if self.statistic is None:
            assert has_coefficients(replicate)
            return Outcome(np.where(shifted, np.nan, np.asarray(replicate.coef)), None, warning)
        if shifted.any():
            return self._failed(_SHIFTED)
        try:
            with already_warned() as warnings:
                numbers = read_values(self.statistic(replicate)).in_order_of(self.original)
        except Exception as error:
            return self._failed(f"The statistic raised {type(error).__name__}: {error}")
        return Outcome(numbers, None, warning or next(map(str, warnings), None))


def _shifted(fit: Fit, replicate: Fit) -> Mask:
    """The coefficients that take up the effect of one that the replicate lost.

    Without a factor's first level, say, the others are measured from another, and estimate something else.
    """
    if not (has_coefficients(fit) and has_coefficients(replicate)):
        return np.zeros(1, dtype=bool)
    is_absent = np.isnan(np.asarray(replicate.coef))
    is_lost: Mask = is_absent & ~np.isnan(fit.predictor.coefficients)
    if not is_lost.any() or replicate.structure is None:
        return np.zeros_like(is_lost)
    found, columns = replicate.structure.decomposition, np.unique(replicate.owners[is_lost])
    if not len(columns := columns[~found.kept[columns]]):
        return np.zeros_like(is_lost)
    sizes = np.abs(found.annihilators(columns)) * found.magnitude[:, None]
    return np.asarray((sizes > 1e-7 * sizes.max(axis=0)).any(axis=1)[replicate.owners] & ~is_absent)
