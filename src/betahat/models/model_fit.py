"""What the fits share that hold a `Model`: refitting, updating and bands."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from betahat import progress as progress_bar
from betahat.arrays import Floats
from betahat.calls import public
from betahat.data.columns import library_of
from betahat.data.results import DataFrame
from betahat.data.streams.source import Source
from betahat.data.table import Table
from betahat.design.bases.quantiles import quantiles
from betahat.design.evaluation import Inputs, evaluate_weights, per_row
from betahat.design.expressions.learners import Categorize
from betahat.design.expressions.plan import Learned, Plan, Read, steps
from betahat.design.frame import Census, Frame
from betahat.design.streams.numbers import ScatteredNumbers
from betahat.design.streams.stream import Stream
from betahat.errors import DataError, already_warned, choose, probability
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import names_in
from betahat.lazy import figure
from betahat.models.fit import RESIDUALS, Fit
from betahat.models.model import Model
from betahat.models.new_rows import predictions, table_by_rows
from betahat.models.scales import undo

Result = TypeVar("Result")

# A saved fit keeps this many quantiles of its residuals, for empirical bands.
STORED_QUANTILES = 1001


class ModelFit(Fit):
    _model: Model
    # Whether it can be fitted to data that is read a part at a time.
    _streams: ClassVar[bool] = False

    def __init__(self, model: Model, **parts: object) -> None:
        self.__dict__.update(parts, _model=model)

    @abstractmethod
    def _fit(self, model: Model) -> Self:
        """Fit another model in the same way."""

    def _on_rows(self, part: Model) -> Self:
        """A view in some of the fit's rows: arrays cover those, and figures are the whole fit's."""
        if part is self._model:
            return self
        view = object.__new__(type(self))
        view.__dict__.update(self.__getstate__(), _model=part, _whole=self)
        return view

    def _for_parts(self, work: Callable[[Self], Result]) -> Callable[[Model], Result]:
        if self._model.is_streamed:
            # Any figure that the work needs is found now, since a worker cannot start a pass of its own.
            with already_warned(), np.errstate(all="ignore"):
                work(self._on_rows(self._model.some_rows))
        return lambda part: work(self._on_rows(part))

    def _total(self, work: Callable[[Self], Any]) -> Any:
        """The sum of what `work` gives for the fit in each part of its rows."""
        return self._model.over(self._for_parts(work), operator.add)

    def _residual_quantiles(self, kind: str, probabilities: Floats) -> Floats:
        if not self._model.is_streamed:
            return quantiles(self._residuals(kind), probabilities)
        model, residuals = self._model, self._for_parts(lambda own: own._residuals(kind))
        numbers = ScatteredNumbers(lambda work, merge: model.over(lambda part: work(residuals(part)), merge))
        return numbers.quantiles(probabilities)

    @figure
    def _residual_quartiles(self) -> Floats:
        return self._residual_quantiles("pearson", np.linspace(0, 1, 5))

    @property
    def _frame(self) -> Frame:
        return self._model.frame

    @property
    def _library(self) -> str:
        return self._model.library

    @property
    def formula(self) -> str:
        return str(self._model.design.terms)

    @property
    def terms(self) -> list[str]:
        """The labels of the terms, without the intercept."""
        return list(self._model.design.terms.labels)

    @figure
    def _census(self) -> Census:
        return self._model.census

    @property
    def nobs(self) -> int:
        return self._census.rows

    @abstractmethod
    def _predict(self, table: Table | None, is_link: bool) -> Floats:
        """For each row of the table, or of those used."""

    @public
    def predict(self, newdata: Any = None, *, scale: str = "response", progress: bool = True) -> Floats:
        """One mean for each row of `newdata` or, with `scale="link"`, one linear predictor.

        It is NaN where none can be computed. A polars LazyFrame or a Dask DataFrame gives
        that table, still lazy, with the column `fit` added.
        """
        is_link = choose("scale", scale, ("response", "link")) == "link"
        if newdata is None:
            return self._predict(None, is_link)
        with progress_bar.task("predict", progress):
            data = self._model.open_new(newdata, self._plans)
            found: Floats = predictions(data, self._predictors, lambda table: self._predict(table, is_link))
        return found

    def refit(self, y: ArrayLike) -> Self:
        return self._fit(self._with_response(y))

    def _with_response(self, y: ArrayLike) -> Model:
        return self._model.with_response(y)

    @public
    def update(self, formula: str | None = None, data: Any = None, *, progress: bool = True) -> Self:
        with progress_bar.task("update", progress):
            return self._fit(self._model.updated(formula, data, streams=self._streams))

    @public
    def residuals(self, kind: str = "response") -> Floats:
        choose("kind", kind, RESIDUALS)
        return self._model.joined(self._for_parts(lambda own: own._residuals(kind)))

    @abstractmethod
    def _residuals(self, kind: str) -> Floats: ...

    @property
    def _plans(self) -> Iterable[Plan]:
        """Those of the right side."""
        return self._model.plans

    @figure
    def _predictors(self) -> list[str]:
        """The columns of the data that the right side reads."""
        return self._model.predictors(self._plans)

    @property
    def _dimension(self) -> float:
        """The number of coefficients, or the effective number."""
        return float(self.nobs - getattr(self, "df_residual", np.nan))

    @property
    def _factor_columns(self) -> set[str]:
        """Those that are made factors as they stand, so that only their own values can be predicted at."""
        plans = (step for plan in self._model.plans for step in steps(plan))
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

    def _by_own_rows(self, work: Callable[[Self], DataFrame], names: Sequence[str] = ()) -> DataFrame:
        """The table that `work` gives for the rows used. If streamed, it is lazy and may read `names`."""
        if not isinstance(stream := self._model.data, Stream):
            return work(self)
        # The work is first tried here, for its types, and that finds any figure that it needs.
        return stream.source.mapped(
            [*names, *stream.names], lambda table: work(self._on_rows(self._model.in_part(table)))
        )

    def augment(self) -> DataFrame:
        def work(own: ModelFit) -> DataFrame:
            columns = {"fitted": own.fitted.copy(), "resid": own.residuals(), **own._influence()}
            return own._frame.table.beside(own._frame.rows, columns)

        return self._by_own_rows(work, self._model.inputs.table.names)

    def _on(self, table: Table | None) -> Model:
        """The model in the rows of a table that it can be computed for, or in its own."""
        return self._model if table is None else self._model.on(table)


class BandedFit(ModelFit):
    @property
    def _response_range(self) -> tuple[float, float]:
        return -np.inf, np.inf

    @abstractmethod
    def _band(self, model: Model, kind: str, level: float, weights: Any) -> dict[str, Floats]: ...

    @public
    def interval(
        self,
        newdata: Any = None,
        kind: str = "confidence",
        level: float = 0.95,
        *,
        back_transform: bool = False,
        weights: Any = None,
        progress: bool = True,
    ) -> DataFrame:
        """A band for each row: for the mean ("confidence") or a new response ("prediction", "empirical").

        `std_error` is that of `fit` in all three. `weights` are the new rows', for a prediction band.
        `back_transform` undoes a log or sqrt written around the response.
        """
        choose("kind", kind, ("confidence", "prediction", "empirical"))
        probability("level", level)
        response = self._model.design.terms.response
        assert response is not None
        inverse = undo(response, self._model.inputs.env) if back_transform else None
        margins = self._empirical_margins(level) if kind == "empirical" else None

        def band(fit: BandedFit, model: Model) -> dict[str, Floats]:
            if margins is None:
                found = fit._band(model, kind, level, weights)
            else:
                found = fit._band(model, "confidence", level, None)
                lower, upper = (found["fit"] + margins[:, None]).clip(*self._response_range)
                found |= {"lower": lower, "upper": upper}
            return found if inverse is None else inverse.of_band(found)

        def on_new(table: Table) -> dict[str, Floats]:
            model = self._on(table)
            return {name: model.frame.scatter(values) for name, values in band(self, model).items()}

        data = self._model.inputs.table
        if newdata is not None:
            is_weighted = weights is None and kind == "prediction" and self._census.is_weighted
            data = self._model.open_new(
                newdata, self._plans, self._model.inputs.weights if is_weighted else weights
            )
            if is_weighted:
                weights = _weights_in(data, self._model.inputs)
        more = weight_columns(weights, data)
        with progress_bar.task("interval", progress):
            if newdata is None and isinstance(data, Source) and data.is_lazy:
                return self._by_own_rows(
                    lambda fit: fit._frame.table.beside(fit._frame.rows, band(fit, fit._model)), data.names
                )
            if newdata is None:
                return self._by_own_rows(
                    lambda own: own._frame.table.aligned(own._frame.rows, band(own, own._model)), more
                )
            library = data.library if library_of(newdata) else self._library
            return table_by_rows(data, [*self._predictors, *more], on_new, library)

    def _new_weights(self, model: Model, weights: Any) -> Floats | float:
        model.frame.require_same_order("weights", weights)
        given = np.full(model.frame.table.height, weights) if isinstance(weights, Real) else weights
        if (read := per_row(given, "weights")) is not None:
            values = evaluate_weights(read, model.frame.table, model.inputs.env)[
                model.frame.in_table(slice(None))
            ]
            if (values <= 0).any():
                raise DataError("The weights of new rows must be above zero.")
            return values
        return 1.0 if model.frame.weights is None else model.frame.weights

    @figure
    def _stored_quantiles(self) -> Floats:
        return self._residual_quantiles("response", np.linspace(0, 1, STORED_QUANTILES))

    def _empirical_margins(self, level: float) -> Floats:
        tails = np.array([1 - level, 1 + level]) / 2
        if isinstance(self._model.data, Census):
            return np.asarray(np.interp(tails, np.linspace(0, 1, STORED_QUANTILES), self._stored_quantiles))
        return self._residual_quantiles("response", tails)


def _weights_in(data: Table | Source, inputs: Inputs) -> str:
    """The fit's own expression for its weights, which a prediction band needs of the new rows too."""
    given = inputs.weights
    if isinstance(given, str):
        names = [given] if given in inputs.table else names_in(parse_expression(given))
        if all(name in data for name in names if name in inputs.table):
            return given
    raise DataError(
        "The fit is weighted, so a prediction band depends on the new rows' weights. "
        + (f"Give them the columns of {given!r}, or pass" if isinstance(given, str) else "Pass")
        + " weights=, a number or one for each row."
    )


def weight_columns(weights: Any, data: Table | Source) -> list[str]:
    """What must be read of streamed data for the weights of a band."""
    if isinstance(data, Table) or isinstance(weights, Real | None):
        return []
    if not isinstance(weights, str):
        raise DataError(
            "With streamed data, weights must be a number, a column or an expression, not an array."
        )
    return (
        [weights]
        if weights in data
        else [name for name in names_in(parse_expression(weights)) if name in data]
    )


def least_squares_residuals(residuals: Floats, weights: Floats | None, kind: str) -> Floats:
    return residuals if weights is None or kind in ("response", "working") else residuals * np.sqrt(weights)
