"""What the fits share that hold a `Model`: refitting, updating and bands."""

from abc import abstractmethod
from itertools import chain
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from betahat import progress
from betahat.arrays import Floats
from betahat.data.columns import library_of
from betahat.data.results import DataFrame, make_table
from betahat.design.expressions.learners import Categorize
from betahat.design.expressions.plan import Learned, Read, columns_read, steps
from betahat.design.frame import Frame, evaluate_weights, per_row
from betahat.errors import DataError, choose, warn
from betahat.models.fit import RESIDUALS, Fit
from betahat.models.model import Model
from betahat.models.scales import undo


class ModelFit(Fit):
    _model: Model

    def __init__(self, model: Model, **parts: object) -> None:
        self.__dict__.update(parts, _model=model)

    @abstractmethod
    def _fit(self, model: Model) -> Self:
        """Fit another model in the same way."""

    @property
    def _frame(self) -> Frame:
        return self._model.frame

    @property
    def formula(self) -> str:
        return str(self._model.design.terms)

    @property
    def nobs(self) -> int:
        return len(self._model.frame)

    def refit(self, y: ArrayLike) -> Self:
        return self._fit(self._with_response(y))

    def _with_response(self, y: ArrayLike) -> Model:
        return self._model.with_response(y)

    def update(self, formula: str | None = None, data: Any = None) -> Self:
        with progress.task("update"):
            return self._fit(self._model.updated(formula, data))

    def residuals(self, kind: str = "response") -> Floats:
        return self._residuals(choose("kind", kind, RESIDUALS))

    @abstractmethod
    def _residuals(self, kind: str) -> Floats: ...

    @property
    def _predictors(self) -> list[str]:
        """The columns of the data that the right side reads."""
        plans = (variable.plan for variable in self._model.design.variables.values())
        return [name for name in dict.fromkeys(chain(*map(columns_read, plans))) if name in self._frame.table]

    @property
    def _dimension(self) -> float:
        """The number of coefficients, or the effective number."""
        return float(self.nobs - getattr(self, "df_residual", np.nan))

    @property
    def _factor_columns(self) -> set[str]:
        """Those that are made factors as they stand, so that only their own values can be predicted at."""
        plans = (step for variable in self._model.design.variables.values() for step in steps(variable.plan))
        factors = (
            plan.argument
            for plan in plans
            if isinstance(plan, Learned) and isinstance(plan.transform, Categorize)
        )
        return {plan.name for plan in factors if isinstance(plan, Read)}

    def _variance_function(self, means: Floats) -> Floats | float:
        return 1.0

    def _influence(self) -> dict[str, Floats]:
        """The columns that `augment` has besides `fitted` and `resid`."""
        return {}

    def augment(self) -> DataFrame:
        columns = {"fitted": self.fitted.copy(), "resid": self.residuals(), **self._influence()}
        return self._frame.table.beside(self._frame.rows, columns)

    def _on(self, newdata: Any) -> Model:
        """The model in the rows of `newdata` that it can be computed for, or in its own."""
        return self._model if newdata is None else self._model.on(newdata)


class BandedFit(ModelFit):
    @abstractmethod
    def _band(self, model: Model, kind: str, level: float, weights: Any) -> dict[str, Floats]: ...

    def interval(
        self,
        newdata: Any = None,
        kind: str = "confidence",
        level: float = 0.95,
        *,
        back_transform: bool = False,
        weights: Any = None,
    ) -> DataFrame:
        """A band for each row: for the mean ("confidence") or a new response ("prediction", "empirical").

        `std_error` is that of `fit` in all three. `weights` are the new rows', for a prediction band.
        `back_transform` undoes a log or sqrt written around the response.
        """
        choose("kind", kind, ("confidence", "prediction", "empirical"))
        model = self._on(newdata)
        band = (
            self._empirical_band(model, level)
            if kind == "empirical"
            else self._band(model, kind, level, weights)
        )
        if back_transform:
            assert model.design.terms.response is not None
            inverse = undo(model.design.terms.response, model.inputs.env)
            with np.errstate(over="ignore", invalid="ignore"):
                std_error = band["std_error"] * inverse.slope(band["fit"])
                band = {name: inverse.value(values) for name, values in band.items()} | {
                    "std_error": std_error
                }
        if newdata is None:
            return self._table(band)
        library = model.frame.table.library if library_of(newdata) else self._library
        return make_table(library, {name: model.frame.scatter(values) for name, values in band.items()})

    def _new_weights(self, model: Model, weights: Any) -> Floats | float:
        given = np.full(model.frame.table.height, weights) if isinstance(weights, Real) else weights
        if (read := per_row(given, "weights")) is not None:
            values = evaluate_weights(read, model.frame.table, model.inputs.env)[
                model.frame.in_table(slice(None))
            ]
            if (values <= 0).any():
                raise DataError("The weights of new rows must be above zero.")
            return values
        if self._model.frame.weights is None:
            return 1.0
        if model is self._model:
            return self._model.frame.weights
        warn("The fit is weighted, and this band gives each new row the weight 1. Pass weights= for others.")
        return 1.0

    def _empirical_band(self, model: Model, level: float) -> dict[str, Floats]:
        band = self._band(model, "confidence", level, None)
        low, high = np.quantile(self._residuals("response"), [(1 - level) / 2, (1 + level) / 2])
        return band | {"lower": band["fit"] + low, "upper": band["fit"] + high}


def least_squares_residuals(residuals: Floats, weights: Floats | None, kind: str) -> Floats:
    return residuals if weights is None or kind in ("response", "working") else residuals * np.sqrt(weights)
