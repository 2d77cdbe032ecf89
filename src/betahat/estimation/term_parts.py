"""The linear predictor taken apart: what each term adds to it."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat.data.results import DataFrame
from betahat.data.table import free_name
from betahat.design.design import Design
from betahat.design.model import Model
from betahat.design.variables import Variable
from betahat.support.arrays import Floats, Ints, Mask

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


def column_sums(part: Model) -> Floats:
    """Of rows in memory, with a last one for the response."""
    return np.asarray(
        part.total(lambda run: (block := part.block(run)).weighted_sums(np.ones((1, len(block)))))[0]
    )


def column_means(model: Model) -> Floats:
    """Unweighted, as R centres terms."""
    return np.asarray(model.over(column_sums, operator.add)[:-1] / model.counts.rows)


class TermValues(NamedTuple):
    """Gives the `contributions` as named columns."""

    parts: Sequence[TermPart]
    coefficients: Floats
    centres: Floats

    def _named(self, values: Floats) -> dict[str, Floats]:
        columns: dict[str, Floats] = {}
        for part, column in zip(self.parts, values, strict=True):
            # Two smooths of the same variables share a label.
            columns[free_name(part.name, list(columns))] = column
        return columns

    def table(self, model: Model) -> DataFrame:
        """In the rows used."""
        return model.frame.table.aligned(model.frame.rows, self._named(contributions(model, *self)))

    def scattered(self, model: Model, inestimable: Mask) -> dict[str, Floats]:
        """In every row of new data, with NaN where there is no prediction."""
        values = contributions(model, *self)
        values[:, inestimable] = np.nan
        return self._named(model.frame.scatter(values))
