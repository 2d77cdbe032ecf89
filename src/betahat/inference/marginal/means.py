"""Estimated marginal means (Searle, Speed and Milliken, 1980), and contrasts among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from betahat.data.columns import Column
from betahat.data.results import DataFrame, make_table
from betahat.data.table import read_vector
from betahat.design.expressions.values import is_number
from betahat.errors import BetahatError, already_warned, choose, listing, probability
from betahat.estimation.estimates import critical_value, logit_limits
from betahat.inference.marginal.multiplicity import ADJUSTMENTS, adjusted
from betahat.inference.marginal.quantities import TEST_COLUMNS, Estimated, combined, warn_of_inestimable
from betahat.inference.marginal.settings import Predictors, crossed
from betahat.inference.predictors import check_predictors, columns_in, require_unabsorbed
from betahat.inference.requirements import has_coefficients
from betahat.models.fit import Fit, require_fit
from betahat.support import text
from betahat.support.arrays import Floats
from betahat.support.calls import public
from betahat.support.spellings import CONTRAST_KINDS

MAX_GRID_ROWS = 5_000_000
MAX_CONTRASTS = 20_000
MAX_COMPARED = 5_000
_R_KINDS = {"trt.vs.ctrl": "control", "consec": "consecutive"}
_RESULTS = ("contrast", "outcome", "df", *TEST_COLUMNS)


@public
def emmeans(
    fit: Fit,
    variables: str | Sequence[str],
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
) -> "MarginalMeans":
    """The predicted mean at each level of some variables, adjusted for the others, as R's `emmeans`.

    The other factors' levels are averaged with equal weights on the link scale. Other numbers are at
    their means.

    Args:
        fit: A fit.
        variables: The name of a column of the data, or a list of them.
        by: Further columns, within whose levels the means are compared.
        at: For some predictors, the value or values to use.
        level: The confidence level of the intervals.

    Returns:
        The means, with `tidy` and `contrast`.

    >>> fit = bh.glm("survived ~ sex + passengerClass", bh.datasets.load("titanic"), "binomial")
    >>> bh.emmeans(fit, "sex").tidy()["estimate"].round(2).to_list()
    [0.78, 0.22]
    """
    fit, level = require_fit(fit, "emmeans").population, probability("level", level)
    for given in (variables, by, list(at) if isinstance(at, Mapping) else None):
        require_unabsorbed(fit, given)
    predictors = Predictors(fit)
    if isinstance(variables, str) and "~" in variables and variables not in predictors.names:
        raise BetahatError('emmeans takes names, not a formula. For ~ a * b | c, give ["a", "b"], by="c".')
    names = check_predictors(variables, predictors.names)
    within = [] if by is None else check_predictors(by, predictors.names)
    if shared := set(names) & set(within):
        raise BetahatError(f"{listing(shared)} cannot be both among the variables and in by.")
    axes = predictors.levels | {name: np.array([one.mean]) for name, one in predictors.spreads.items()}
    axes |= {name: values for name in names + within if (values := predictors.choices(name)) is not None}
    axes |= predictors.read_at(at)
    focus = {name: axes.pop(name) for name in names + within}
    with np.errstate(all="ignore"), already_warned():
        sums = _means(fit, focus, axes)
    means = MarginalMeans(fit, predictors, focus, len(names), axes, sums, level)
    warn_of_inestimable(fit, means.cell_labels, Estimated.of(fit, sums).estimate)
    return means


def _linked(fit: Fit, names: Sequence[str]) -> list[list[str]]:
    """Sets of these predictors such that no term reads two sets. In X b each set can be averaged alone."""
    if not fit.predictor.is_additive:
        return [list(names)]
    design, sets = fit.model.design, [[name] for name in names]
    for term in (*design.terms.terms, *((offset,) for offset in design.terms.offsets)):
        read = columns_in(design, [term])
        if len(touched := [one for one in sets if read.intersection(one)]) > 1:
            sets = [one for one in sets if one not in touched] + [[name for one in touched for name in one]]
    return sets


def _means(fit: Fit, focus: Mapping[str, Column], others: Mapping[str, Column]) -> Floats:
    """A row for each combination of the `focus`. Chances of categories are averaged as they are."""
    some, cells = fit.model.some_rows, crossed(focus)[1]
    firsts = {name: values[:1] for name, values in others.items()}

    def average(names: Sequence[str]) -> Floats:
        grid, count = crossed({**focus, **{name: others[name] for name in names}}, MAX_GRID_ROWS)
        table = some.frame.table.edited(fit.predictors, np.zeros(count, np.intp), firsts | grid)
        model = fit.predictor.on(some, table)
        groups = (np.arange(count) % cells)[model.frame.in_table(slice(None))]
        sums = fit.predictor.linearised(model, fit.family_instance if fit.levels else None, groups, cells)
        sums[..., np.bincount(groups, minlength=cells) < count // cells, :] = np.nan
        return sums.reshape(-1, sums.shape[-1]) / (count // cells)

    sets = _linked(fit, [name for name, values in others.items() if len(values) > 1])
    total = sum(map(average, sets), np.zeros(1))
    return total if len(sets) == 1 else total + (1 - len(sets)) * average([])


@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans(text.Printable):
    """The result of `emmeans`. Its rows run over the variables, then over `by`, then over any outcomes."""

    fit: Fit
    _predictors: Predictors
    # The values of the variables, which are the first `_compared` here, and of `by`; and those of the rest.
    _focus: Mapping[str, Column]
    _compared: int
    _others: Mapping[str, Column]
    _sums: Floats
    level: float

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables."""
        return tuple(self._focus)[: self._compared]

    @property
    def by(self) -> tuple[str, ...]:
        """The names of those within whose levels the means are compared."""
        return tuple(self._focus)[self._compared :]

    def _labels(self, names: Sequence[str]) -> list[str]:
        """For each combination. As in emmeans, a number comes after its variable's name."""
        parts = []
        for name, values in crossed({name: self._focus[name] for name in names})[0].items():
            labels = self._predictors.labels(name, values)
            parts.append([name + label for label in labels] if all(map(is_number, set(labels))) else labels)
        return [" ".join(words) for words in zip(*parts, strict=True)]

    @property
    def cell_labels(self) -> list[str]:
        """A label for each row of `tidy`."""
        return self._labels(list(self._focus)) * (len(self.fit.levels) or 1)

    def _columns(self, names: Sequence[str], repeats: int) -> dict[str, Any]:
        """Each combination of these variables so many times in a row, for each outcome."""
        grid, count = crossed({name: self._focus[name] for name in names})
        places, levels = np.repeat(np.arange(count), repeats), self.fit.levels
        settings = {name: values[np.tile(places, len(levels) or 1)] for name, values in grid.items()}
        outcomes = {"outcome": [level for level in levels for _ in places]} if levels else {}
        return self._predictors.columns(settings, _RESULTS) | outcomes

    def _results(self) -> dict[str, Floats]:
        found, family = Estimated.of(self.fit, self._sums), self.fit.family_instance
        estimate, std_error, critical = found.estimate, found.std_error, critical_value(self.level, found.df)
        limits: Floats
        with np.errstate(all="ignore"):
            if self.fit.levels:
                limits = np.array(logit_limits(estimate, 1 - estimate, critical * std_error))
            else:
                limits = family.limits_of_mean(estimate, found.limits(critical))
                std_error = std_error * np.abs(family.link.mean(estimate).slope)
                estimate = family.inverse_link(estimate)
        low, high = limits
        return {
            "estimate": estimate,
            "std_error": std_error,
            "df": found.df,
            "conf_low": low,
            "conf_high": high,
        }

    def tidy(self) -> DataFrame:
        """The means, on the response scale.

        Returns:
            A table with the variables, the first varying fastest, and `estimate std_error df conf_low
            conf_high`. A response of categories adds `outcome`.

        >>> fit = bh.lm("y ~ g", {"g": ["a", "a", "b"], "y": [1, 3, 7]})
        >>> bh.emmeans(fit, "g").tidy()["estimate"].round().to_list()
        [2.0, 7.0]
        """
        return make_table(self.fit.model.library, self._columns(list(self._focus), 1) | self._results())

    @property
    def is_ratio(self) -> bool:
        """Whether contrasts are ratios, of means or of odds, as they are with a log or logit link."""
        return not self.fit.levels and self.fit.family_instance.link.name in ("log", "logit")

    def _weights(self, kind: Any) -> tuple[list[str], Floats]:
        labels = self._labels(self.variables)
        if isinstance(kind, Mapping):
            rows = [read_vector(weights, f"the contrast {name}") for name, weights in kind.items()]
            if not rows or any(
                len(row) != len(labels) or not (np.isfinite(row).all() and row.any()) for row in rows
            ):
                raise BetahatError(
                    f"Each contrast needs {len(labels)} weights, not all zero, for: {listing(labels)}."
                )
            return list(map(str, kind)), np.array(rows)
        if (count := len(labels)) < 2:
            raise BetahatError(
                f"There is one mean, so nothing to compare. Give values of {self.variables[0]} with at."
            )
        if count > MAX_COMPARED:
            raise BetahatError(
                f"There are {count:,} means, and {MAX_COMPARED:,} can be compared. Choose fewer with at."
            )
        if kind == "pairwise" and count * (count - 1) // 2 > MAX_CONTRASTS:
            raise BetahatError(
                f"{count:,} means make more than {MAX_CONTRASTS:,} pairs. "
                'Use "control", or fewer levels with at.'
            )
        later = [(k, 0 if kind == "control" else k - 1) for k in range(1, count)]
        pairs = list(combinations(range(count), 2)) if kind == "pairwise" else later
        labels = [f"({label})" if set(label) & set("+-*/") else label for label in labels]
        weights, (plus, minus) = np.zeros((len(pairs), count)), np.transpose(pairs)
        weights[np.arange(len(pairs)), plus], weights[np.arange(len(pairs)), minus] = 1.0, -1.0
        return [f"{labels[a]} {'/' if self.is_ratio else '-'} {labels[b]}" for a, b in pairs], weights

    @public
    def contrast(self, kind: str | Mapping[str, Any] = "pairwise", adjust: str | None = None) -> DataFrame:
        """Compare the means within each level of `by`, on the link scale.

        Args:
            kind: "pairwise"; "control", against the first; "consecutive", against the one before; or a dict
                with a weight for each mean, under each contrast's name.
            adjust: For testing many at once: "tukey", the default for pairs; "dunnett", that for a control;
                "holm"; "bonferroni"; or "none", the default for the rest. It adjusts the intervals too.

        Returns:
            A table with `contrast`, any `by`, and `estimate std_error df statistic p_value conf_low
            conf_high`. With a log or logit link, the estimates are ratios.

        >>> fit = bh.glm("survived ~ sex", bh.datasets.load("titanic"), "binomial")
        >>> bh.emmeans(fit, "sex").contrast()["contrast"].to_list()
        ['female / male']
        """
        if not isinstance(kind, str | Mapping):
            raise BetahatError('A contrast\'s weights need a name, as in {"a against b": [1, -1, 0]}.')
        name = choose("kind", _R_KINDS.get(kind, kind), CONTRAST_KINDS) if isinstance(kind, str) else ""
        adjust = choose("adjust", CONTRAST_KINDS.get(name, "none") if adjust is None else adjust, ADJUSTMENTS)
        if adjust == "tukey" and name != "pairwise":
            raise BetahatError('Tukey\'s adjustment is for all pairs. "dunnett" is exact for any contrasts.')
        labels, weights = self._weights(name or kind)
        sums = self._sums.reshape(-1, weights.shape[1], self._sums.shape[1])
        families = [self._family(combined(weights, one), adjust) for one in sums]
        results = {key: np.concatenate([one[key] for one in families]) for key in families[0]}
        warn_of_inestimable(self.fit, labels * len(sums), results["estimate"])
        if self.is_ratio:
            with np.errstate(over="ignore"):
                results |= {key: np.exp(results[key]) for key in ("estimate", "conf_low", "conf_high")}
            results["std_error"] *= results["estimate"]
        columns = {"contrast": labels * len(sums), **self._columns(self.by, len(labels)), **results}
        return make_table(self.fit.model.library, columns)

    def _family(self, sums: Floats, adjust: str) -> dict[str, Floats]:
        found = Estimated.of(self.fit, sums)
        tests, critical = found.tests(self.fit), critical_value(self.level, found.df)
        if (known := ~np.isnan(tests["statistic"]) & (found.std_error > 0)).any():
            scaled = found.gradients[known] / found.std_error[known, None]
            tests["p_value"][known], critical[known] = adjusted(
                adjust,
                tests["statistic"][known],
                found.df[known],
                self.level,
                partial(_correlation, self.fit, scaled),
            )
        return found.columns(critical, df=found.df, **tests)

    @property
    def notes(self) -> list[str]:
        """Sentences on what was averaged and what was held."""
        averaged = [name for name, values in self._others.items() if len(values) > 1]
        held = [
            f"{name} = {self._predictors.shown(name, values)}"
            for name, values in self._others.items()
            if len(values) == 1
        ]
        sets = _linked(self.fit, [*self.variables, *averaged]) if self.fit.predictor.is_additive else []
        mixed = [name for one in sets if set(one) & set(self.variables) for name in one if name in averaged]
        link = self.fit.family_instance.link.name
        is_hard_to_read = not (self.fit.levels or self.is_ratio or link == "identity")
        return [
            *([f"Averaged equally over {listing(averaged, 20)}."] if averaged else []),
            *(["The absorbed effects are at their mean."] if self.fit.model.design.terms.absorbed else []),
            *([f"Held at {listing(held, 20)}."] if held else []),
            *([f"These means hide an interaction with {listing(mixed)}. See it with by."] if mixed else []),
            *([f"Contrasts are differences on the scale of the {link} link."] if is_hard_to_read else []),
        ]

    def _report(self) -> text.Report:
        results, levels = self._results(), self.fit.levels
        labels = [
            label + f": {level}" * bool(level)
            for level in levels or [""]
            for label in self._labels(list(self._focus))
        ]
        rows = zip(labels, *(map(text.number, column) for column in results.values()), strict=True)
        ends = (f"{share:g}%" for share in (50 - 50 * self.level, 50 + 50 * self.level))
        first = " ".join(self._focus) + ": outcome" * bool(levels)
        table = text.Table([first, "Estimate", "Std. Error", "df", *ends], rows)
        title = f"Marginal means of {self.fit.model.response_label}"
        return text.Report((title, "", table, "", *map(text.Paragraph, self.notes)))


def _correlation(fit: Fit, gradients: Floats) -> Floats:
    assert has_coefficients(fit)
    return gradients @ fit.estimates.compact_covariance @ gradients.T
