"""How a model was chosen: by steps, among subsets, or by tuning."""

import numpy as np

from betahat import plot
from betahat.errors import listing
from betahat.models.fit import ModelFit
from betahat.models.ksmooth import SmoothFit
from betahat.models.lm import LinearFit
from betahat.models.nnet import NetworkFit
from betahat.models.penalized import PenalizedFit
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
    history, is_step = result._steps, "criterion" in result._steps
    if (total := len(history["term"])) <= is_step:
        return [Text(f"{result._title}. The search kept the model that it started from.")]
    own = {name: values[: numbers.MOST_ROWS] for name, values in history.items()}
    df = column("Degrees of freedom", own["df"], amount)
    if is_step:
        moves = [
            f"{action.capitalize()} {term}".strip()
            for action, term in zip(own["action"], own["term"], strict=True)
        ]
        columns = [
            Column("Step", moves),
            df,
            column("Deviance", own["deviance"]),
            column("Criterion", own["criterion"], score),
        ]
        caption = "The criterion after each step, from the top down. Lower is better."
        if isinstance(result.fit, LinearFit):
            caption += f" {_OTHER_SCALE}"
    else:
        columns = [
            Column("Term dropped", own["term"]),
            df,
            column("Statistic", own["statistic"]),
            column("p-value", own["p_value"], p_value),
        ]
        caption = "The p-value of each term when it was dropped, from the top down."
    drawn = picture(
        "the search",
        lambda ax: plot.steps(result, ax=ax),
        "Plot of the search's steps, which the table lists.",
        caption,
    )
    return [
        Text(f"{result._title}. The rest of the page describes the model that it ended with."),
        Gallery([drawn]),
        *numbers.cut(len(own["term"]), total, "steps", "the first"),
        Grid(columns),
    ]


def subsets(result: Subsets, criterion: str) -> list[Block]:
    ranking = Ranking.of(result, criterion)
    rows = numbers.first_rows(np.abs(ranking.values - ranking.values[ranking.best]), _MOST_SUBSETS)
    found = tuple(ranking.found[row] for row in rows)
    figures = result._figures(found)
    columns = [
        Column("Subset", [listing((unit.label for unit in own.units), 30) for own in found]),
        column("Size", ranking.sizes[rows], amount),
        *(
            column(name, figures[key], numbers.number if key == "adj_r_squared" else score)
            for key, name in CRITERIA.items()
        ),
    ]
    method = (
        "An exact search"
        if result.method == "exhaustive"
        else f"A {result.method} search, which may miss the best,"
    )
    size = ranking.sizes[ranking.best]
    alt = f"Plot of {ranking.name} by the size of the subset. It is best at size {size}."
    return [
        Text(
            f"{method} found subsets of each size. By {ranking.name} the best has size {size}, "
            "and the rest of the page describes it."
        ),
        Gallery(
            [
                picture(
                    "the subsets",
                    ranking.draw,
                    alt,
                    f"{ranking.name} by size. The large point is the one chosen.",
                )
            ]
        ),
        hint(_OTHER_SCALE),
        *numbers.cut(len(rows), len(ranking.found), "subsets", f"the best by {ranking.name}"),
        Grid(columns, chosen=int(np.searchsorted(rows, ranking.best))),
    ]


def is_tuned(fit: ModelFit) -> bool:
    if isinstance(fit, PenalizedFit):
        return isinstance(fit._settings.lam, str)
    return isinstance(fit, NetworkFit) or (
        isinstance(fit, SmoothFit) and isinstance(fit._settings.bandwidth, str)
    )


def tuning(fit: ModelFit) -> list[Block]:
    name = "the error at each value tried"
    caption = "The estimated error at each value tried. The dashed line marks the one chosen."
    if isinstance(fit, NetworkFit):
        name, caption = "the loss at each step", "The loss as training went on."
    return [Gallery([picture(name, lambda ax: plot.tuning(fit, ax=ax), f"Plot of {name}.", caption)])]
