"""From a model with absorbed effects or instruments to its predictor and its figures."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.data.factor import coded_numbers
from betahat.design.model import Model
from betahat.estimation.least_squares import model_target
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.panel.groups import Groups
from betahat.estimation.panel.instruments import two_stage
from betahat.estimation.panel.likelihood import maximise_within
from betahat.estimation.panel.predictor import PanelPredictor
from betahat.estimation.panel.within import regress_within
from betahat.estimation.response import Response
from betahat.linalg.crossed import Crossed
from betahat.linalg.pairs import pair_counts
from betahat.support.arrays import Floats


class Outcome(NamedTuple):
    deviance: float
    # The degrees of freedom that the effects take.
    absorbed: int
    # For a linear model, the sum of squares that the effects alone leave.
    within_squares: float
    # The statistic, df and p-value of each test of the instruments.
    tests: Floats | None


class PanelEstimate(NamedTuple):
    predictor: PanelPredictor
    outcome: Outcome
    # With instruments, the predictor on the predicted columns.
    predicted: PanelPredictor | None
    # For a linear model, whether the residuals are only rounding.
    is_perfect: bool


def _rank_with_copies(model: Model, groups: Groups, copied: tuple[str, ...]) -> int:
    """That of the effects if each copy of a cluster has its own. They come out equal, so one is fitted."""
    keys, clusters = model.frame.clusters
    split = (
        coded_numbers(codes * len(keys) + clusters)[1] if one.name in copied else codes
        for one, codes in zip(groups.groupings, groups.codes(model.frame), strict=True)
    )
    every = sorted(split, key=np.max, reverse=True)
    sizes, totals = tuple(int(codes.max()) + 1 for codes in every), np.hstack(list(map(np.bincount, every)))
    crossed = Crossed(sizes, totals.astype(np.float64), *pair_counts(every, sizes))
    return crossed.rank


def estimate_panel(response: Response, groups: Groups, copied: tuple[str, ...]) -> PanelEstimate:
    """In a bootstrap's sample, the groupings that are `copied` lie within the clusters that were drawn."""
    model, terms = response.model, response.model.design.terms
    stages = two_stage(model, groups) if terms.instrumented else None
    if response.family.is_linear:
        within = stages.within if stages else regress_within(model, groups, model_target)
        last = (stages.triangle if stages else within.solution.decomposition.triangle).factor[:, -1]
        deviance, squares = stages.rss if stages else float(last[-1] ** 2), float(np.sum(last[1:] ** 2))
    else:
        (within, deviance), squares = maximise_within(response, groups), np.nan
    crossed, solution = within.crossed, within.solution
    absorbed = _rank_with_copies(model, groups, copied) if copied else crossed.rank if crossed else 0
    left = len(model.data) - solution.decomposition.rank - max(absorbed - 1, 0)
    tests = stages.diagnostics(len(model.data), left, terms.intercept) if stages else None
    components = crossed.components if crossed else ()
    predictor = PanelPredictor(LinearPredictor(solution, solution), within.encoder, within.levels, components)
    return PanelEstimate(
        predictor,
        Outcome(deviance, absorbed, squares, tests),
        replace(predictor, encoder=stages.predicted) if stages else None,
        bool(left > 0 and deviance**0.5 <= 1e-14 * within.magnitude),
    )
