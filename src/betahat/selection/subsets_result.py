"""The result of `regsubsets`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.design.model import Model
from betahat.errors import BetahatError, choose, listing, whole_number
from betahat.models.lm import LinearFit, LinearSettings
from betahat.support import text
from betahat.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Unit:
    """Columns that enter and leave together. Units sort in the formula's order."""

    label: str
    columns: Ints

    def __lt__(self, other: "Unit") -> bool:
        return bool(self.columns[0] < other.columns[0])


class Subset(NamedTuple):
    units: tuple[Unit, ...]
    rss: float
    # The number of coefficients, with the intercept.
    rank: int

    @property
    def label(self) -> str:
        return " + ".join([unit.label for unit in self.units])


@dataclass(frozen=True, eq=False, repr=False)
class Subsets(text.Printable):
    """The best subsets of each size."""

    _model: Model
    method: str
    _by_size: tuple[Subset, ...]
    # Where terms differ in width: the best for each number of columns, among which criteria also choose.
    _by_columns: tuple[Subset, ...]
    _null_rss: float
    _variance: float
    _rounding: float

    def _figures(self, subsets: tuple[Subset, ...]) -> dict[str, Floats]:
        rows, constants = len(self._model.data), len(self._model.constant_columns)
        rss, rank = np.array([subset[1:] for subset in subsets]).reshape(-1, 2).T
        with np.errstate(divide="ignore", invalid="ignore"):
            # Among perfect fits, rounding must not decide which is best.
            judged = np.maximum(rss, self._rounding)
            unexplained = judged / self._null_rss
            misfit = np.where(rank < rows, rows * np.log(unexplained), np.nan)
            df_residual = np.where(rank < rows, rows - rank, np.nan)
            return {
                "rss": rss,
                "r_squared": 1 - unexplained,
                "adj_r_squared": 1 - unexplained * (rows - constants) / df_residual,
                "cp": judged / self._variance - rows + 2 * rank,
                "aic": misfit + 2 * rank,
                "bic": misfit + np.log(rows) * rank,
            }

    @property
    def candidates(self) -> tuple[tuple[Subset, ...], dict[str, Floats]]:
        """The subsets among which `best` chooses, in order of size, and each criterion's values for them."""
        known = {subset.label for subset in self._by_size}
        found = self._by_size + tuple(subset for subset in self._by_columns if subset.label not in known)
        found = tuple(sorted(found, key=lambda subset: len(subset.units)))
        return found, self._figures(found)

    def tidy(self) -> DataFrame:
        """The subsets with their figures, ordered by size and then by residual sum of squares.

        Returns:
            A table with the columns `size terms rss r_squared adj_r_squared cp aic bic`.

        >>> found = bh.regsubsets("Life.Exp ~ Murder + Frost + Area", bh.datasets.load("states"))
        >>> found.tidy()["r_squared"].round(2).to_list()
        [0.61, 0.65, 0.66]
        """
        subsets = self._by_size
        sizes = np.array([len(subset.units) for subset in subsets], dtype=np.int64)
        columns = {"size": sizes, "terms": [subset.label for subset in subsets], **self._figures(subsets)}
        return make_table(self._model.library, columns)  # type: ignore[arg-type]

    def _as_fit(self, subset: Subset) -> LinearFit:
        columns = np.concatenate([self._model.constant_columns, *(unit.columns for unit in subset.units)])
        return LinearSettings().fit(self._model.with_columns(columns))

    def fit(self, size: int, place: int = 1) -> LinearFit:
        """Fit the linear model of one subset.

        Args:
            size: The number of columns or terms in the subset.
            place: 1 for the best subset of that size, 2 for the next, and so on up to `nbest`.

        Returns:
            A fit, as from `lm`.

        >>> found = bh.regsubsets("Life.Exp ~ Murder + Frost + Area", bh.datasets.load("states"))
        >>> found.fit(1).formula
        'Life.Exp ~ Murder'
        """
        found = [subset for subset in self._by_size if len(subset.units) == whole_number("size", size)]
        if not found:
            sizes = listing(dict.fromkeys(len(subset.units) for subset in self._by_size), 30)
            raise BetahatError(f"There is no subset of size {size}. The sizes are: {sizes}.")
        return self._as_fit(found[choose("place", place, range(1, len(found) + 1)) - 1])

    def best(self, criterion: str = "bic") -> LinearFit:
        """Fit the linear model of the subset that a criterion prefers.

        Args:
            criterion: "bic", "aic" or "cp", whose least value wins, or "adj_r_squared", whose greatest does.

        Returns:
            A fit, as from `lm`.

        >>> found = bh.regsubsets("Life.Exp ~ Murder + Frost + Area", bh.datasets.load("states"))
        >>> found.best("aic").formula
        'Life.Exp ~ Murder + Frost'
        """
        choose("criterion", criterion, ("bic", "aic", "cp", "adj_r_squared"))
        subsets = self._by_size + self._by_columns
        values = self._figures(subsets)[criterion] * (-1 if criterion == "adj_r_squared" else 1)
        if np.isnan(values).all():
            reason = (
                "the full model leaves no estimate of the variance" if criterion == "cp" else "nothing varies"
            )
            raise BetahatError(f"{criterion} is undefined here, because {reason}.")
        return self._as_fit(subsets[int(np.nanargmin(values))])

    def _report(self) -> text.Report:
        figures, rows = self._figures(self._by_size), []
        for subset, *values in zip(self._by_size, *figures.values(), strict=True):
            rows.append([str(len(subset.units)), *(text.number(value, 5) for value in values), subset.label])
        how = "exact" if self.method == "exhaustive" else f"by {self.method} search, which may miss the best"
        title = f"Subsets for {self._model.response_label} on {len(self._model.data):,} rows, {how}"
        return text.Report(
            (title, "", text.Table(["size", *figures, "terms"], rows, words=[len(figures) + 1]))
        )
