"""How a model was chosen: by steps, among subsets, or by tuning."""

import numpy as np

from betahat import plot
from betahat.errors import listing
from betahat.models.fit import Fit, Search
from betahat.plot.selection import CRITERIA, Ranking
from betahat.report import numbers
from betahat.report.blocks import Block, Column, Gallery, Grid, Text, hint
from betahat.report.numbers import amount, column, p_value, score
from betahat.report.pictures import picture
from betahat.selection.stepwise import Selection
from betahat.selection.subsets_result import Subsets

AFTER_SELECTION = (
    "The terms were chosen with the same data that tests them, "
    "so the p-values of the chosen model are too small, and its intervals too narrow."
)
_MOST_SUBSETS = 60
_OTHER_SCALE = "In a search, AIC and BIC differ from the fit's own by a constant. Only differences matter."


def steps(result: Selection) -> list[Block]:
    history, is_step = result.steps, "criterion" in result.steps
    if (total := len(history["term"])) <= is_step:
        return [Text(f"{result.title}. The search kept the model that it started from.")]
    shown = {name: values[: numbers.MOST_ROWS] for name, values in history.items()}
    df = column("Degrees of freedom", shown["df"], amount)
    if is_step:
        pairs = zip(shown["action"], shown["term"], strict=True)
        moves = [f"{action.capitalize()} {term}".strip() for action, term in pairs]
        columns = [
            Column("Step", moves),
            df,
            column("Deviance", shown["deviance"]),
            column("Criterion", shown["criterion"], score),
        ]
        caption = "The criterion after each step, from the top down. Lower is better."
        if result.fit.is_least_squares:
            caption += f" {_OTHER_SCALE}"
    else:
        columns = [
            Column("Term dropped", shown["term"]),
            df,
            column("Statistic", shown["statistic"]),
            column("p-value", shown["p_value"], p_value),
        ]
        caption = "The p-value of each term when it was dropped, from the top down."
    alt = "Plot of the search's steps, which the table lists."
    drawn = picture("the search", lambda ax: plot.steps(result, ax=ax), caption, alt)
    return [
        Text(f"{result.title}. The rest of the page describes the model that it ended with."),
        Gallery([drawn]),
        *numbers.cut(len(shown["term"]), total, "steps", "the first"),
        Grid(columns),
    ]


def subsets(result: Subsets, criterion: str) -> list[Block]:
    ranking = Ranking.of(result, criterion)
    rows = numbers.first_rows(np.abs(ranking.values - ranking.values[ranking.best]), _MOST_SUBSETS)
    found = tuple(ranking.found[row] for row in rows)
    figures = result.candidates[1]
    columns = [
        Column("Subset", [listing((unit.label for unit in subset.units), 30) for subset in found]),
        column("Size", ranking.sizes[rows], amount),
        *(
            column(name, figures[key][rows], numbers.number if key == "adj_r_squared" else score)
            for key, name in CRITERIA.items()
        ),
    ]
    is_exact = result.method == "exhaustive"
    method = "An exact search" if is_exact else f"A {result.method} search, which may miss the best,"
    size = ranking.sizes[ranking.best]
    alt = f"Plot of {ranking.name} by the size of the subset. It is best at size {size}."
    caption = f"{ranking.name} by size. The large point is the one chosen."
    return [
        Text(
            f"{method} found subsets of each size. By {ranking.name} the best has size {size}, "
            "and the rest of the page describes it."
        ),
        Gallery([picture("the subsets", ranking.draw, caption, alt)]),
        hint(_OTHER_SCALE),
        *numbers.cut(len(rows), len(ranking.found), "subsets", f"the best by {ranking.name}"),
        Grid(columns, chosen=int(np.searchsorted(rows, ranking.best))),
    ]


def tuning(fit: Fit, search: Search) -> list[Block]:
    name = "the error at each value tried"
    caption = "The estimated error at each value tried. The dashed line marks the one chosen."
    if search.parameter == "step":
        name, caption = "the loss at each step", "The loss as training went on."
    return [Gallery([picture(name, lambda ax: plot.tuning(fit, ax=ax), caption)])]
