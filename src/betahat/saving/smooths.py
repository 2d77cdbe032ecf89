"""A smooth's saved form."""

from collections.abc import Mapping
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np

from betahat.design.smooths.cubic import Cubic
from betahat.design.smooths.smooth import Smooth, SmoothVariable, has_levels
from betahat.design.smooths.thin_plate import ThinPlate, polynomial_terms
from betahat.design.variables import Variable
from betahat.saving.codec import (
    COUNT,
    FLAG,
    TEXT,
    Codec,
    converted,
    optional,
    record,
    require,
    sequence,
    tagged,
)
from betahat.saving.plans import INPUTS, MATRIX, VECTOR


def _cubic(**fields: Any) -> Cubic:
    cubic = Cubic(**fields)
    require(len(cubic.knots) > 1 and (np.diff(cubic.knots) > 0).all(), "a smooth's knots are out of order")
    shapes = cubic.values.shape, cubic.curvatures.shape, cubic.slopes.shape
    require(
        shapes == (*[(len(cubic.knots), cubic.width)] * 2, (2, cubic.width)), "a smooth has the wrong shape"
    )
    return cubic


def _thin_plate(**fields: Any) -> ThinPlate:
    plate = ThinPlate(**fields)
    require(len(plate.centres) == plate.dimension < 2 * plate.order <= 20, "a smooth has the wrong order")
    functions = plate.centres.shape[1] + polynomial_terms(plate.dimension, plate.order)
    require(len(plate.weights) == functions, "a smooth has the wrong shape")
    return plate.quickened()


_MARGINS: Mapping[str, tuple[type, Codec]] = {
    "cubic": (
        Cubic,
        record(
            _cubic, knots=VECTOR, values=MATRIX, curvatures=MATRIX, slopes=MATRIX, cyclic=("is_cyclic", FLAG)
        ),
    ),
    "thin plate": (
        ThinPlate,
        record(_thin_plate, origin=VECTOR, centres=MATRIX, order=COUNT, weights=MATRIX),
    ),
}
SMOOTH = record(
    SimpleNamespace,
    label=TEXT,
    inputs=INPUTS,
    smooth=record(
        Smooth,
        name=TEXT,
        margins=sequence(tagged(lambda: _MARGINS)),
        rotation=optional(MATRIX),
        # By column, so that a smooth with no penalty keeps its width.
        penalties=converted(MATRIX, np.transpose, np.transpose),
        lams=VECTOR,
        by=("has_by", FLAG),
    ),
)


def smooth_variable(stored: SimpleNamespace, variables: Mapping[str, Variable]) -> SmoothVariable:
    smooth, inputs = stored.smooth, [variables[label] for label in stored.inputs]
    arguments, (count, width) = inputs[: len(inputs) - smooth.has_by], smooth.penalties.shape
    if smooth.margins:
        require(sum(margin.dimension for margin in smooth.margins) == len(arguments), "a smooth lacks inputs")
        columns = prod(margin.width for margin in smooth.margins)
    else:
        columns = prod(len(one.levels or ()) for one in arguments if has_levels(one))
    shape = (width, width) if smooth.rotation is None else smooth.rotation.shape
    require(shape == (columns, width) and len(smooth.lams) == count, "a smooth has the wrong width")
    return SmoothVariable.of(stored.label, smooth, inputs)
