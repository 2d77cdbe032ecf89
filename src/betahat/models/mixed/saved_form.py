"""The saved form that linear and generalised linear mixed models share."""

from typing import Any

import numpy as np

from betahat.design.grouping import Grouping
from betahat.design.model import Model
from betahat.estimation.mixed.estimate import FittedBlock
from betahat.estimation.mixed.prediction_error import GroupSums
from betahat.estimation.mixed.random_effects import RandomBlock, varying_designs
from betahat.estimation.penalized import PenalisedSolution
from betahat.models import saved
from betahat.saving.codec import NUMBER, array, converted, record, require, sequence
from betahat.saving.groupings import grouping_codec
from betahat.support.arrays import Floats

_TABLES = sequence(array("", "", ""))
_KEYS = sequence(converted(array(""), lambda keys: keys, lambda keys: keys.astype(np.intp)))
SAVED_FIGURES: saved.Fields = {
    "group_sums": (
        "_group_sums",
        record(GroupSums, keys=_KEYS, diagonals=_TABLES, links=_TABLES, fixed=_TABLES),
    ),
    **saved.QUANTILES,
}


def saved_fields(model: Model) -> saved.Fields:
    """Those of a `MixedFit`, in order."""
    designs = {":".join(group): tuple(its) for group, its in varying_designs(model.design).items()}

    def block(grouping: Grouping, whitening: Floats) -> RandomBlock:
        return RandomBlock(grouping, designs[grouping.name], whitening)

    def fitted(**fields: Any) -> FittedBlock:
        one = FittedBlock(**fields)
        width, levels = len(one.block.names), len(one.block.grouping)
        shapes = one.block.whitening.shape, one.root.shape, one.modes.shape, one.conditional_covariance.shape
        require(
            shapes == ((width, width), (width, width), (width, levels), (width, width, levels)),
            "a random effect has the wrong shape",
        )
        return one

    matrix = array("", "")
    blocks = record(
        fitted,
        block=record(block, grouping=grouping_codec(model), whitening=matrix),
        root=matrix,
        modes=matrix,
        conditional_covariance=array("", "", ""),
    )
    root = ("shrunk_root", array("columns", ""))
    return {
        "solution": ("_solution", saved.solution(model, PenalisedSolution, covariance_root=root)),
        "blocks": ("_blocks", sequence(blocks)),
        "criterion": ("_criterion", NUMBER),
    }
