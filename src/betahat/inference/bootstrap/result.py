"""The bootstrap, and its result."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.errors import BetahatError, choose, generator, listing, probability, warn, whole_number
from betahat.inference.bootstrap import intervals
from betahat.inference.bootstrap.replicates import Replicator
from betahat.inference.bootstrap.statistic import read_values
from betahat.inference.requirements import has_coefficients
from betahat.models.fit import Fit, require_fit
from betahat.models.registry import noun_for
from betahat.support import progress as progress_bar, text
from betahat.support.arrays import Floats, Mask, read_only
from betahat.support.calls import public
from betahat.support.lazy import cached_property

# Replicates times the statistic's values, at 8 bytes each.
MAX_DRAWS = 100_000_000
MAX_REPS = 1_000_000


@public
def bootstrap(
    fit: Fit,
    statistic: Callable[[Any], Any] | None = None,
    *,
    reps: int = 1000,
    seed: int | np.random.Generator | None = None,
    progress: bool = True,
) -> "Bootstrap":
    """Fit the model again to resamples of its rows or, if it has them, of its clusters.

    A mixed model is fitted again to responses that it simulates, with new random effects.

    Args:
        fit: A fit whose rows are in memory.
        statistic: A function of a fit that returns a number, an array, a mapping, or a table with the column
            `estimate`. The default gives the coefficients.
        reps: The number of replicates.
        seed: A whole number or a NumPy generator, for draws that can be repeated on any number of threads.
        progress: Whether a long call shows a bar.

    Returns:
        The `draws`, with `tidy()` for standard errors and intervals.

    >>> fit = bh.lm("Life.Exp ~ Murder", bh.datasets.load("states"))
    >>> bh.bootstrap(fit, seed=1).draws.shape
    (1000, 2)
    """
    fit, reps = require_fit(fit, "bootstrap"), whole_number("reps", reps, 2)
    entropy, resampling = int(generator(seed).integers(2**63)), fit.resampling
    if callable(statistic):
        original = read_values(statistic(fit))
    elif statistic is not None:
        raise BetahatError(f"statistic must be a function of a fit; got {type(statistic).__name__}.")
    elif has_coefficients(fit):
        original = read_values(fit.coef)
    else:
        raise BetahatError(
            f"{noun_for(fit, is_first=True)} has no coefficients to bootstrap. "
            "Give a statistic, such as lambda fit: fit.predict(newdata)."
        )
    if reps > (most := min(MAX_DRAWS // len(original.numbers), MAX_REPS)):
        raise BetahatError(f"For {text.count(len(original.numbers), 'value')}, reps may be {most:,} at most.")

    replicator = Replicator(fit, resampling, statistic, original, entropy)
    draws, failures, warnings = np.empty((reps, len(original.numbers))), Counter[str](), Counter[str]()
    with progress_bar.task("bootstrap", progress):
        for place, outcome in enumerate(replicator.bootstrap(reps)):
            draws[place] = outcome.numbers
            if outcome.failure is not None:
                failures[outcome.failure] += 1
            if outcome.warning is not None:
                warnings[outcome.warning] += 1
    if failures.total() == reps:
        raise BetahatError(f"All {reps:,} replicates failed. {failures.most_common(1)[0][0]}")
    result = Bootstrap(read_only(draws), dict(failures.most_common()), warnings, replicator)
    for note in result.notes:
        warn(note)
    return result


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(text.Printable):
    """The result of `bootstrap`."""

    # A row for each replicate, and a column for each row of `tidy()`. NaN where a replicate gave no value.
    draws: Floats
    # How many replicates failed, for each reason, the commonest first.
    failures: Mapping[str, int]
    _warnings: Counter[str]
    _replicator: Replicator

    @property
    def failed(self) -> int:
        """The number of replicates that gave no values at all."""
        return sum(self.failures.values())

    @property
    def notes(self) -> list[str]:
        """Sentences on the replicates that went amiss."""
        original, of_all, notes = self._replicator.original, f"of {len(self.draws):,} replicates", []

        def tally(is_amiss: Mask, less: int = 0) -> str:
            counts = (is_amiss.sum(axis=0) - less) * ~np.isnan(original.numbers)
            return listing(f"{original.names[place]} in {counts[place]:,}" for place in counts.nonzero()[0])

        if self.failures:
            notes.append(
                f"{self.failed:,} {of_all} failed, and the results rest on the others. "
                f"The commonest reason: {next(iter(self.failures))}"
            )
        if lost := tally(np.isnan(self.draws), self.failed):
            notes.append(f"Some values could not be estimated, and rest on the others: {lost} {of_all}.")
        if infinite := tally(np.isinf(self.draws)):
            notes.append(f"Some values are infinite, and count so in the intervals: {infinite} {of_all}.")
        if self._warnings:
            commonest = self._warnings.most_common(1)[0][0]
            notes.append(f"{self._warnings.total():,} {of_all} gave a warning. The commonest: {commonest}")
        return notes

    @cached_property
    def _jackknife(self) -> Floats:
        return self._replicator.jackknife()

    def _columns(self, method: str, level: float) -> tuple[dict[str, Floats], list[str]]:
        """The numbers of the table, and what is amiss with its limits."""
        original, nominal = self._replicator.original, np.array([1 - level, 1 + level]) / 2
        found = np.full((3, len(original.numbers)), np.nan)
        is_extreme, is_undefined = np.zeros((2, len(original.numbers)), dtype=bool)
        for place in np.flatnonzero(~np.isnan(original.numbers)):
            draws, tails = self.draws[~np.isnan(self.draws[:, place]), place], nominal
            if method == "bca":
                tails = intervals.bca_tails(draws, original.numbers[place], self._jackknife[:, place], tails)
            found[:, place] = intervals.std_error(draws), *intervals.limits(draws, tails)
            is_extreme[place] = (len(draws) + 1) * min(tails[0], 1 - tails[1]) < 1 - 1e-9
            is_undefined[place] = np.isnan(tails).any()
        notes = []
        if is_extreme.any():
            notes.append(
                f"There are too few draws of {listing(compress(original.names, is_extreme))} for this level, "
                "so a limit is the most extreme draw, and the interval is too short. Raise reps."
            )
        if is_undefined.any():
            notes.append(
                f"There is no BCa interval for {listing(compress(original.names, is_undefined))}: the draws "
                'are too lopsided, or a jackknife sample gives no finite value. Use method="percentile".'
            )
        names = ("estimate", "std_error", "conf_low", "conf_high")
        return dict(zip(names, (original.numbers, *found), strict=True)), notes

    @public
    def tidy(self, method: str = "percentile", level: float = 0.95, *, progress: bool = True) -> DataFrame:
        """The statistic, with the standard deviation of its draws and an interval.

        Args:
            method: "percentile", or "bca" to correct for bias and skewness, which takes up to 200 more fits.
            level: The confidence level of the intervals.
            progress: Whether a long call shows a bar.

        Returns:
            A table with `term estimate std_error conf_low conf_high`. If the statistic is a table, its
            columns before `estimate` take the place of `term`.

        >>> fit = bh.lm("Life.Exp ~ Murder", bh.datasets.load("states"))
        >>> bh.bootstrap(fit, seed=1).tidy("bca")["conf_high"].round(1).to_list()[1]
        -0.2
        """
        choose("method", method, ("percentile", "bca"))
        with progress_bar.task("bootstrap", progress):
            columns, notes = self._columns(method, probability("level", level))
        for note in notes:
            warn(note)
        return make_table(self._replicator.fit.model.library, {**self._replicator.original.labels, **columns})

    def _report(self) -> text.Report:
        replicator, (columns, notes) = self._replicator, self._columns("percentile", 0.95)
        cells = zip(replicator.original.names, *(map(text.number, x) for x in columns.values()), strict=True)
        return text.Report(
            (
                f"Bootstrap: {replicator.fit.formula}",
                f"{len(self.draws):,} replicates, {replicator.resampling}; 95% percentile intervals",
                "",
                text.Table(["", *columns], cells),
                *map(text.Paragraph, self.notes + notes),
            )
        )
