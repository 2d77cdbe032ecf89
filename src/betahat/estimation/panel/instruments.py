"""Two-stage least squares, from the triangle of the exogenous terms, the instruments and the instrumented."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.design.design import MAX_COLUMNS, Design, assemble, code_terms
from betahat.design.model import Model
from betahat.errors import DataError, FormulaError, listing
from betahat.estimation.estimates import joint_test
from betahat.estimation.least_squares import Solution, model_target
from betahat.estimation.panel.groups import Groups
from betahat.estimation.panel.within import Within, WithinEncoder, regress_within
from betahat.linalg.basis import Basis
from betahat.linalg.least_squares import Decomposition
from betahat.linalg.triangle import Triangle
from betahat.support.arrays import Floats, Ints
from betahat.support.text import count


def _with_instruments(design: Design) -> Design:
    terms = design.terms
    coded = dict(zip(terms.terms, design.coded, strict=True))
    exogenous = [term for term in terms.terms if term not in terms.instrumented]
    order = replace(terms, terms=(*exogenous, *terms.instruments, *terms.instrumented))
    coded = dict(zip(order.terms, code_terms(order, design.variables, design.contrasts), strict=True)) | coded
    return assemble(
        order, design.variables, design.contrasts, [coded[term] for term in order.terms], MAX_COLUMNS
    )


@dataclass(frozen=True, eq=False)
class TwoStage:
    """The second stage. Its solution's triangle is that of the predicted columns."""

    within: Within
    # Gives the predicted columns, with which the scores are summed.
    predicted: WithinEncoder
    rss: float
    # That of all the columns and y, and where the model's and the instrumented ones are in it.
    triangle: Triangle
    columns: Ints
    instrumented: Ints
    # The instruments lie from here up to the instrumented columns.
    first_instrument: int

    def diagnostics(self, rows: int, df_residual: float, has_constant: bool) -> Floats:
        """The statistic, df and p-value of each first stage's F, and of the Wu-Hausman and Sargan tests."""
        factor, end = self.triangle.factor, int(self.instrumented[0])
        kept = self.within.solution.decomposition.kept[:-1]
        instruments, endogenous = (
            int(self.triangle.kept[self.first_instrument : end].sum()),
            len(self.instrumented),
        )
        found = []
        for column in factor.T[self.instrumented]:
            left = df_residual + endogenous - instruments
            explained = np.sum(column[self.first_instrument : end] ** 2) / np.sum(column[end:] ** 2) * left
            found.append((*joint_test(explained, instruments, left), instruments))

        # Adding the first stages' residuals to the plain regression.
        residuals = factor[:, self.instrumented] * (np.arange(len(factor)) >= end)[:, None]
        places = np.append(self.columns[kept], self.instrumented)
        stacked = np.column_stack([factor[:, self.columns[kept]], residuals, factor[:, -1]])
        both = Triangle(stacked, self.triangle.tolerance[places]).select(np.arange(len(places)))
        added = int(both.kept[-endogenous:].sum())
        gain = np.sum(both.effects[-endogenous:] ** 2) / both.rss * (df_residual - added)
        found.append((*joint_test(gain, added, df_residual - added), added))

        errors = factor[:, -1] - factor[:, self.columns] @ self.within.solution.coefficients[:-1]
        chi_square = rows * np.sum(errors[has_constant:end] ** 2) / np.sum(errors[has_constant:] ** 2)
        found.append((*joint_test(chi_square, instruments - endogenous, np.inf), instruments - endogenous))
        return np.array(found, np.float64).T[[0, 2, 1]]


def two_stage(model: Model, groups: Groups) -> TwoStage:
    design, terms = model.design, model.design.terms
    wide = _with_instruments(design)
    columns, instrumented = wide.columns(terms.terms, intercept=True), wide.columns(terms.instrumented)
    instruments, names = wide.columns(terms.instruments), listing(wide.names[place] for place in instrumented)
    if len(instruments) < len(instrumented):
        raise FormulaError(
            f"{count(len(instrumented), 'column')} ({names}) cannot be instrumented by "
            f"{count(len(instruments), 'instrument')}. Each needs one that is not among the other terms."
        )
    first = regress_within(model.with_design(wide), groups, model_target)
    found, end = first.solution.decomposition, int(instrumented[0])
    factor, places = found.triangle.factor, np.append(columns, -1)

    # With the instrumented columns last, one that the instruments do not move is the one that is aliased.
    order = np.argsort(columns)
    second = Triangle(factor[:end, places], found.tolerance[columns])
    is_kept = second.select(order).kept[np.argsort(order)]
    if not is_kept[np.isin(columns, instrumented)].all():
        raise DataError(
            f"The instruments cannot identify {names}: "
            "beyond the other terms and any absorbed effects, they do not vary enough with it."
        )
    second = Triangle(second.factor, np.where(is_kept, 0.0, np.inf)).select(np.arange(len(columns)))
    coefficients = np.append(second.inverse @ second.effects, 0.0)

    projections = first.encoder.projections
    encoder = WithinEncoder(design, groups, projections[:, columns[1:] - 1] if groups.sizes else projections)
    width = design.width + 1
    plain = Basis.identity(encoder.layout)
    whole = Decomposition(
        plain, second.factor, found.tolerance[places], found.spread[places], found.magnitude[places]
    )
    mixing = np.zeros((len(factor), width))
    mixing[:end, :-1] = found.triangle.inverse[:end, :end] @ factor[:end, columns]
    return TwoStage(
        replace(
            first,
            encoder=encoder,
            solution=Solution(whole, coefficients, coefficients, first.solution.total_weight),
        ),
        WithinEncoder(wide, groups, projections, mixing),
        float(np.sum((factor[:, -1] - factor[:, places] @ coefficients) ** 2)),
        found.triangle,
        columns,
        instrumented,
        int(instruments[0]),
    )
