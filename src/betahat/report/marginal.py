"""Marginal means and average slopes, for predictors whose coefficients cannot be read alone."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from betahat.data.factor import Factor
from betahat.data.results import DataFrame
from betahat.errors import BetahatError, already_warned
from betahat.inference.marginal.means import emmeans
from betahat.inference.marginal.settings import used
from betahat.inference.marginal.slopes import slopes
from betahat.inference.predictors import absorbed_columns, factor_columns
from betahat.inference.requirements import has_coefficients
from betahat.models.fit import Fit
from betahat.plot import canvas, reading, slices
from betahat.report import numbers
from betahat.report.blocks import Block, Column, Grid, Section, absent, hint, section
from betahat.report.numbers import column, p_value

_MOST_PREDICTORS = 12
# Each of these takes a second or two: rows times slopes, and cells of a grid times coefficients.
_MOST_SLOPE_WORK = 1e8
_MOST_GRID_WORK = 2e7


def _level_counts(fit: Fit) -> dict[str, int]:
    """For the predictors that are factors."""
    some, as_levels = fit.model.some_rows, factor_columns(fit)
    names = (name for name in fit.population.predictors if name not in absorbed_columns(fit))
    columns = {name: used(some, name) for name in names}
    return {
        name: len(np.unique(values.codes if isinstance(values, Factor) else values))
        for name, values in columns.items()
        if isinstance(values, Factor) or name in as_levels
    }


def _hard_to_read(fit: Fit, counts: dict[str, int]) -> list[str]:
    """All but those that enter a linear model in one term of their own, as a line or as levels."""
    names = slices.effective_predictors(fit)
    if not (fit.population.predictor.is_additive and fit.family_instance.link.name == "identity"):
        return names
    partners, terms = reading.partners(fit), reading.term_columns(fit)
    widths = {name: sum(len(columns) for read, columns in terms if name in read) for name in names}
    return [name for name in names if partners[name] or (name not in counts and widths[name] > 1)]


def _explained(name: str, make: Callable[[], Sequence[Block]]) -> list[Block]:
    """A table with the reasons for its gaps, or the reason for its absence."""
    try:
        with already_warned() as held:
            blocks = make()
    except BetahatError as error:
        return [absent(f"There are no {name}. {error}")]
    return [*blocks, *(absent(str(warning)) for warning in held)]


def _figures(table: DataFrame, heading: str) -> list[Column]:
    figures = reading.numbers(table, "estimate", "std_error", "conf_low", "conf_high")
    return numbers.interval_columns(heading, figures)


def _means(fit: Fit, name: str, by: str | None) -> list[Block]:
    table = (result := emmeans(fit, name, by=by)).tidy()
    headings = [*result.variables, *result.by, *["Outcome"] * bool(fit.levels)]
    labels = zip(headings, reading.settings_of(table).values(), strict=True)
    columns = [Column(heading, cells, is_text=True) for heading, cells in labels]
    columns += _figures(table, "Probability" if fit.levels else fit.family_instance.target.capitalize())
    notes = " ".join(result.notes).replace(" See it with by.", "")
    return [
        Grid(columns, f"At each level of {name}" + f" and {by}" * bool(by)),
        *([hint(notes)] if notes else []),
    ]


def _slopes(fit: Fit, names: list[str], by: str | None) -> list[Block]:
    table = slopes(fit, names, by=by, progress=False)
    labels = reading.settings_of(table)
    changes = [
        term if contrast == "dY/dX" else f"{term}: {contrast}"
        for term, contrast in zip(labels.pop("term"), labels.pop("contrast"), strict=True)
    ]
    headings = [*["Outcome"] * bool(fit.levels), *([by] if by else [])]
    columns = [
        Column("Predictor", changes, is_text=True),
        *(Column(name, cells, is_text=True) for name, cells in zip(headings, labels.values(), strict=True)),
        *_figures(table, "Slope"),
        column("p-value", reading.numbers(table, "p_value")[0], p_value),
    ]
    return [Grid(columns, f"Within each level of {by}" if by else "")]


def _splitter(fit: Fit, name: str, counts: dict[str, int]) -> str | None:
    """A factor of few levels with which the predictor interacts."""
    few = (other for other in reading.partners(fit)[name] if counts.get(other, np.inf) <= len(canvas.PALETTE))
    return next(few, None) if counts.get(name, 0) <= canvas.CARD_LEVELS else None


def _all_means(fit: Fit, names: list[str], counts: dict[str, int]) -> list[Block]:
    cells = prod(counts.values()) * (len(fit.levels) or 1)
    if not fit.population.predictor.is_additive and cells * fit.df_model * len(names) > _MOST_GRID_WORK:
        return [absent("With so many combinations of levels, they would take too long here. See emmeans.")]
    # A large factor is always shown, since the plots and the table of coefficients may cut it.
    shown = [
        name for k, name in enumerate(names) if k < _MOST_PREDICTORS or counts[name] > canvas.CARD_LEVELS
    ]
    blocks: list[Block] = [
        hint(
            f"{slices.target_name(fit)} at each level of a factor, adjusted for "
            "the other predictors. Two levels can differ even if their intervals overlap."
        ),
        *numbers.cut(len(shown), len(names), "factors", "the first, and any with many levels"),
    ]
    tables: set[frozenset[str | None]] = set()
    for name in shown:
        by = _splitter(fit, name, counts)
        if (pair := frozenset((name, by))) not in tables:
            tables.add(pair)
            blocks += _explained(f"means for {name}", partial(_means, fit, name, by))
    return blocks


def _all_slopes(fit: Fit, names: list[str], counts: dict[str, int]) -> list[Block]:
    shown = names[:_MOST_PREDICTORS]
    each_row = (1 + fit.df_model / 20) * (len(fit.levels) or 1) * (5 if fit.model.is_streamed else 1)
    if fit.nobs * len(shown) * each_row > _MOST_SLOPE_WORK:
        return [absent("For a model this large the slopes would take too long here. slopes(fit) gives them.")]
    groups: dict[str | None, list[str]] = {}
    for name in shown:
        groups.setdefault(_splitter(fit, name, counts), []).append(name)
    target = "each probability" if fit.levels else f"the predicted {slices.response_name(fit)}"
    blocks: list[Block] = [
        hint(
            f"The change in {target} per unit of a predictor, averaged over the rows. "
            "A curve that rises and falls can average to zero, so see its effect plot too."
        ),
        *numbers.cut(len(shown), len(names), "predictors", "the first"),
    ]
    for by, group in groups.items():
        blocks += _explained("slopes", partial(_slopes, fit, group, by))
    return blocks


def sections(fit: Fit) -> list[Section]:
    """None for a fit that has no covariance."""
    if not has_coefficients(fit):
        return []
    if not fit.model.has_rows:
        has_factors = any(variable.levels for variable in fit.model.design.variables.values())
        is_plain = fit.family_instance.link.name == "identity" and all(
            len(term) == 1 for term in fit.model.design.terms.terms
        )
        why = absent("They need the rows of data, which a saved model does not keep.")
        return [Section("Marginal means", [why])] if has_factors and not is_plain else []
    counts = _level_counts(fit)
    hard = _hard_to_read(fit, counts)
    factors = [name for name, count in counts.items() if name in hard or count > canvas.CARD_LEVELS]
    others = [name for name in hard if name not in counts]
    parts = (("Marginal means", _all_means, factors), ("Average slopes", _all_slopes, others))
    return [section(title, make, fit, names, counts) for title, make, names in parts if names]
