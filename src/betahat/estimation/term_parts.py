"""The linear predictor taken apart: what each term adds to it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat.design.design import Design
from betahat.design.model import Model
from betahat.design.variables import Variable
from betahat.support.arrays import Floats, Ints

if TYPE_CHECKING:
    from betahat.design.smooths.smooth import SmoothTerm


class TermPart(NamedTuple):
    """A term or, of a smooth with a factor as `by`, one level's curve."""

    name: str
    variables: tuple[Variable, ...]
    columns: Ints
    smooth: "SmoothTerm | None" = None


def term_parts(design: Design) -> list[TermPart]:
    from betahat.design.smooths.smooth import smooth_terms

    plain = [
        TermPart(name, variables, design.columns([term]))
        for name, term in zip(design.terms.labels, design.terms.terms, strict=True)
        if not (variables := tuple(design.variables[label] for label in term))[0].inputs
    ]
    return plain + [
        TermPart(one.name, one.variable.inputs, np.arange(one.columns.start, one.columns.stop), one)
        for one in smooth_terms(design)
    ]


def contributions(model: Model, parts: Sequence[TermPart], coefficients: Floats, centres: Floats) -> Floats:
    """part × row. An aliased column adds nothing, and a part with an infinite coefficient is NaN."""
    slopes, finite = np.zeros((len(centres) + 1, len(parts))), np.nan_to_num(coefficients, posinf=0, neginf=0)
    for place, part in enumerate(parts):
        slopes[part.columns, place] = finite[part.columns]
    values = model.by_row(lambda run: model.block(run).dot(slopes), (len(parts),))
    values -= (centres @ slopes[:-1])[:, None]
    values[[bool(np.isinf(coefficients[part.columns]).any()) for part in parts]] = np.nan
    return values
