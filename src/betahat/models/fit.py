"""The contract of every fitted model.

A fit is made of a `model` (its design and, unless it was loaded, its rows), the `settings` that fitted
it, and a `predictor`. Its methods are for users. Tests, effects, plots, reports and the command line also
read its properties, and never ask for its class.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from betahat.data.columns import library_of
from betahat.data.results import DataFrame, make_table
from betahat.data.streams.source import Source
from betahat.data.table import Table
from betahat.design import new_data, preparing
from betahat.design.bases.numbers import quantiles
from betahat.design.bases.splines import Spline
from betahat.design.expressions.learners import treating_unseen
from betahat.design.expressions.plan import steps
from betahat.design.model import Model
from betahat.design.response_scales import undo
from betahat.design.streams.numbers import ScatteredNumbers
from betahat.design.streams.stream import Stream
from betahat.errors import BetahatError, already_warned, choose, listing, probability
from betahat.estimation.estimates import Estimates
from betahat.estimation.fitted_rows import RESIDUALS, FittedRows
from betahat.estimation.predictor import Predictor
from betahat.estimation.resampling import Resampling, of_cases
from betahat.estimation.response import Response
from betahat.families.family import GAUSSIAN, Family
from betahat.models.registry import FITS, KINDS, kind_of, noun_for
from betahat.saving.codec import Codec
from betahat.support import progress as progress_bar, text
from betahat.support.arrays import Floats, read_only
from betahat.support.calls import check_keywords, defaults_of, public
from betahat.support.lazy import cached_property, figure
from betahat.support.spellings import hinted_member

if TYPE_CHECKING:
    from betahat.estimation.submodels import Submodels

Result = TypeVar("Result")

# A saved fit keeps this many quantiles of its residuals, for empirical bands.
STORED_QUANTILES = 1001


class Settings(Protocol):
    """The arguments of a fitting function that are not part of the model."""

    def fit(self, model: Model) -> Any:
        """Fit other rows, another response or other terms in the same way."""

    def _asdict(self) -> dict[str, Any]:
        """The arguments by name."""

    def _replace(self, *args: Any, **changes: Any) -> Any:
        """The same, with some arguments changed."""


class Knots(NamedTuple):
    interior: tuple[float, ...]
    boundary: tuple[float, float]


class Search(NamedTuple):
    """How a tuning parameter was chosen."""

    # "lam", "bandwidth" or "step", which is the table's first column.
    parameter: str
    criterion: str
    chosen: float
    table: dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. It never changes; `refit` and `update` return new ones.

    `has_bands` says whether `interval` works.
    """

    title: ClassVar[str]
    has_bands: ClassVar[bool] = False
    # Whether terms can be tested and selected by the deviance.
    has_submodels: ClassVar[bool] = False
    # Whether they have Wald tests all the same.
    has_wald_tests: ClassVar[bool] = False
    # Whether its formula may have smooths. Its terms then have tests, which no search can use.
    takes_smooths: ClassVar[bool] = False
    # Whether tables of tests speak of sums of squares, and not of deviances.
    is_least_squares: ClassVar[bool] = True
    # Whether a row stands for as many cases as its weight, also in averages over the rows.
    weights_count_cases: ClassVar[bool] = False
    # What `unseen=` may be.
    unseen_choices: ClassVar[tuple[str, ...]] = new_data.UNSEEN
    _rows_class: ClassVar[type[FittedRows]] = FittedRows
    _default_residuals: ClassVar[str] = "response"

    model: Model
    settings: Settings
    # The `figure`s that have been found. A loaded fit has no rows, so it is given them.
    known: dict[str, Any] = field(default_factory=dict, kw_only=True)
    # Some of a streamed fit's rows, which then stand for all in `rows`, as plots need.
    sample: Model | None = field(default=None, kw_only=True)

    if not TYPE_CHECKING:  # A type checker would take any name for a member.
        __getattr__ = hinted_member

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what can be computed again."""
        return {part.name: getattr(self, part.name) for part in fields(self)} | {"known": self.known.copy()}

    # What each kind provides.

    @property
    def predictor(self) -> Predictor:
        """The rule that gives rows their predictions."""
        raise NotImplementedError

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        """What a file holds besides the model."""
        raise NotImplementedError

    def _glance(self) -> dict[str, float]:
        raise NotImplementedError

    def _summary(self) -> list[text.Part]:
        """The summary's lines and tables, between its heading and the count of rows."""
        raise NotImplementedError

    @property
    def df_model(self) -> float:
        """The number of coefficients that were estimated, or the effective number."""
        raise NotImplementedError

    # What a kind may provide.

    @property
    def family_instance(self) -> Family:
        """The response's distribution and link."""
        return GAUSSIAN

    @cached_property
    def response(self) -> Response:
        """The response, as its family reads it."""
        return Response(self.model, self.family_instance)

    @property
    def estimates(self) -> Estimates | None:
        """The coefficients with their covariance, if the fit has any."""
        return None

    @property
    def submodels(self) -> "Submodels":
        """The fits with fewer columns, if it `has_submodels`."""
        raise NotImplementedError

    @property
    def population(self) -> "Fit":
        """The fit whose predictions give marginal means: itself, with any groups' effects at their mean."""
        return self

    @property
    def search(self) -> Search | None:
        """The values that were tried for a tuning parameter, if one was tuned."""
        return None

    @property
    def resampling(self) -> Resampling:
        """How `bootstrap` makes its replicates."""
        settings, search = self.settings, self.search
        # Tuned again, the fit would be tested on copies of its own rows, and would smooth far too little.
        if search and search.parameter in settings._asdict():
            settings = settings._replace(**{search.parameter: search.chosen})
        return of_cases(self.model, settings.fit, weights_count_cases=self.weights_count_cases)

    @property
    def details(self) -> list[str]:
        """Sentences on how the model was fitted."""
        return []

    @property
    def notes(self) -> list[str]:
        """Sentences on what is amiss, in the words of any warnings."""
        return []

    @property
    def merits(self) -> dict[str, float]:
        """Those of the figures in `compare` that apply, and `rss` if Cp does."""
        return {"r_squared": self._explained_share}

    def _influence(self, rows: FittedRows) -> dict[str, Floats]:
        return {} if rows.leverage is None else {"hat": rows.leverage.copy()}

    @property
    def _why_no_bands(self) -> str:
        return f"{noun_for(self, is_first=True)} has no covariance, and so no bands. Use predict."

    def _band(self, model: Model, level: float, new_weights: Floats | float | None) -> dict[str, Floats]:
        """For the mean or, given their weights, for new responses."""
        raise NotImplementedError

    def _link_band(self, model: Model, level: float) -> dict[str, Floats]:
        """For the linear predictor."""
        raise NotImplementedError

    # The rows.

    @cached_property
    def rows(self) -> FittedRows:
        """The rows used, which must be in memory."""
        return self._rows_class(self.response.on(self.sample or self.model), self.predictor)

    @property
    def influence(self) -> dict[str, Floats]:
        """The columns that `augment` has besides `fitted` and `resid`."""
        return self._influence(self.rows)

    def _rows_in(self, part: Model) -> FittedRows:
        return (
            self.rows if part is self.rows.model else self._rows_class(self.response.on(part), self.predictor)
        )

    def _for_parts(self, work: Callable[[FittedRows], Result]) -> Callable[[Model], Result]:
        if self.model.is_streamed:
            # Any figure that the work needs is found now, since a worker cannot start a pass of its own.
            with already_warned(), np.errstate(all="ignore"):
                work(self._rows_in(self.model.some_rows))
        return lambda part: work(self._rows_in(part))

    def _total(self, work: Callable[[FittedRows], Any]) -> Any:
        """The sum of what `work` gives for each part of the rows."""
        return self.model.over(self._for_parts(work), operator.add)

    def _by_row(self, work: Callable[[FittedRows], Floats]) -> Floats:
        """With the rows on the first axis, as users have them."""
        return self.rows.model.joined(self._for_parts(work)).T

    def _table_by_row(self, work: Callable[[FittedRows], DataFrame], names: Sequence[str]) -> DataFrame:
        """If the rows are streamed, the table is lazy and may read the columns `names`."""
        if not isinstance(stream := self.model.data, Stream):
            return work(self.rows)
        # The work is first tried here, for its types, and that finds any figure that it needs.
        return stream.source.mapped(
            [*names, *stream.names], lambda table: work(self._rows_in(self.model.in_part(table)))
        )

    def _on(self, unseen: str) -> Callable[[Table], Model]:
        """Gives the model in the rows of new data."""
        choose("unseen", unseen, self.unseen_choices)
        predictor, model = self.predictor, self.model

        def on(table: Table) -> Model:
            with treating_unseen(unseen):
                return predictor.on(model, table)

        return on

    def _quantiles_of_residuals(self, kind: str, probabilities: Floats) -> Floats:
        model, residuals = self.model, self._for_parts(lambda rows: rows.residuals(kind))
        if not model.is_streamed:
            return quantiles(residuals(model), probabilities)
        numbers = ScatteredNumbers(lambda work, merge: model.over(lambda part: work(residuals(part)), merge))
        return numbers.quantiles(probabilities)

    @figure
    def _residual_quartiles(self) -> Floats:
        return self._quantiles_of_residuals("pearson", np.linspace(0, 1, 5))

    @figure
    def _residual_quantiles(self) -> Floats:
        return self._quantiles_of_residuals("response", np.linspace(0, 1, STORED_QUANTILES))

    @figure
    def _explained_share(self) -> float:
        """Of the response's weighted sum of squares about its mean."""
        y, weights = self.rows.y, self.rows.weights
        total = np.sum((y - np.average(y, weights=weights)) ** 2 * (1.0 if weights is None else weights))
        return float(1 - self.deviance / total) if total else np.nan

    # For users.

    @property
    def formula(self) -> str:
        """The formula, with any dot spelled out."""
        return str(self.model.design.terms)

    @property
    def terms(self) -> list[str]:
        """The labels of the terms, without the intercept."""
        return list(self.model.design.terms.labels)

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        """The columns of the data that the formula's right side reads."""
        return tuple(new_data.columns_needed(self.model, self.predictor.plans(self.model)))

    @property
    def levels(self) -> tuple[str, ...]:
        """For a response of categories, its levels, each of which has a column in the predictions."""
        return self.family_instance.levels

    @property
    def nobs(self) -> int:
        """The number of rows used: those with no missing value and a weight above zero."""
        return self.model.counts.rows

    @figure
    def deviance(self) -> float:
        """The misfit. For a Gaussian fit, it is the weighted residual sum of squares."""
        return float(self._total(lambda rows: np.sum(rows.residuals("deviance") ** 2)))

    @property
    def r_squared(self) -> float:
        """The share of the response's variation that the fit explains; for a GLM, of the null deviance."""
        return self._explained_share

    @property
    def knots(self) -> dict[str, Knots]:
        """The `interior` and `boundary` knots of each spline, by its label."""
        found = {}
        for label, variable in self.model.design.variables.items():
            # A user's function holds the bases that it called.
            curves = [
                variable.curve,
                *(c for step in steps(variable.plan) for c in getattr(step, "curves", ())),
            ]
            for place, spline in enumerate(curve for curve in curves if isinstance(curve, Spline)):
                found[label + f" [{place + 1}]" * bool(place)] = Knots(spline.knots, spline.boundary)
        return found

    @cached_property
    def fitted(self) -> Floats:
        """The fitted values of the rows used, on the response scale."""
        return read_only(self._by_row(lambda rows: rows.means))

    @public
    def residuals(self, kind: str | None = None) -> Floats:
        """The residuals of the rows used.

        Args:
            kind: "response", "pearson", "deviance" or "working". The default is "deviance" for a model
                that takes a family, and otherwise "response".

        Returns:
            An array with a value for each row used.

        >>> bh.lm("y ~ 1", {"y": [1, 2, 6]}).residuals()
        array([-2., -1.,  3.])
        """
        chosen = choose("kind", self._default_residuals if kind is None else kind, RESIDUALS)
        return self._by_row(lambda rows: rows.residuals(chosen))

    @public
    def predict(
        self, newdata: Any = None, *, scale: str = "response", unseen: str = "error", progress: bool = True
    ) -> Floats:
        """The mean of the response in each row.

        Args:
            newdata: A table, a file's path, a record or a list of records. The default is the rows used.
            scale: "response", "link" for the linear predictor, or "class" for the likeliest of the `levels`.
            unseen: For a level that the fit has never seen, "error", or "missing" to give its rows NaN.
            progress: Whether a long call shows a bar.

        Returns:
            An array with a value for each row, NaN where none can be computed; with `levels`, a column for
            each. A polars LazyFrame or a Dask DataFrame comes back lazy, with the column `fit` added.

        >>> bh.lm("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 7]}).predict({"x": [0, 4]}).round(2)
        array([-0.67,  9.33])
        """
        choose("scale", scale, ("response", "link", *["class"] * bool(self.levels)))
        predictor, family, on = self.predictor, self.family_instance, self._on(unseen)
        if newdata is None:
            values = self._by_row(lambda rows: rows.link if scale == "link" else rows.means)
            return _likeliest(values.T, self.levels) if scale == "class" else values.copy()

        def work(table: Table) -> dict[str, Floats]:
            model = on(table)
            link = model.frame.scatter(predictor.link(model))
            values = link if scale == "link" else family.checked_means(link)
            return family.columns("fit", _likeliest(values, family.levels) if scale == "class" else values)

        with progress_bar.task("predict", progress):
            data = new_data.open_new(self.model, newdata, predictor.plans(self.model))
            found: Floats = new_data.predictions(data, self.predictors, work)
        return found

    @public
    def interval(
        self,
        newdata: Any = None,
        kind: str = "confidence",
        level: float = 0.95,
        *,
        scale: str = "response",
        back_transform: bool = False,
        weights: Any = None,
        unseen: str = "error",
        progress: bool = True,
    ) -> DataFrame:
        """A prediction with a band around it, for each row.

        Args:
            newdata: As in `predict`.
            kind: "confidence" for the mean; "prediction" for a new response with normal errors; or
                "empirical" for a new response, from the quantiles of the residuals.
            level: The share of cases that the band is to cover.
            scale: "response", or "link" for the linear predictor and its standard error.
            back_transform: Whether to undo a log or sqrt that is written around the response.
            weights: The new rows' weights, for a prediction band: a number, a column, an expression or an
                array. By default they are computed as the fit's were.
            unseen: As in `predict`.
            progress: Whether a long call shows a bar.

        Returns:
            A table with the columns `fit`, `std_error` (of `fit`), `lower` and `upper`. With `levels`, each
            name comes once for each of them, as in `lower_High`.

        >>> fit = bh.lm("Life.Exp ~ Murder", bh.datasets.load("states"))
        >>> fit.interval({"Murder": 5}, "prediction").to_numpy().round(2)
        array([[71.55,  0.14, 69.83, 73.28]])
        """
        if not self.has_bands:
            raise BetahatError(self._why_no_bands)
        choose("kind", kind, ("confidence", "prediction", "empirical"))
        probability("level", level)
        is_on_link = self._is_on_link(scale, kind, back_transform)
        whole, distribution = self.model, self.family_instance.distribution
        assert whole.design.terms.response is not None
        inverse = undo(whole.design.terms.response, whole.inputs.env) if back_transform else None
        margins = self._empirical_margins(level) if kind == "empirical" else None
        data = whole.inputs.table
        if newdata is not None:
            as_fitted = weights is None and kind == "prediction"
            plans = self.predictor.plans(whole)
            data = new_data.open_new(whole, newdata, plans, whole.inputs.weights if as_fitted else weights)
            weights = new_data.weights_as_fitted(whole, data) if as_fitted else weights

        def band(model: Model) -> dict[str, Floats]:
            if is_on_link:
                return self._link_band(model, level)
            found = self._band(
                model, level, new_data.weights(model, weights) if kind == "prediction" else None
            )
            if margins is not None:
                lower, upper = (found["fit"] + margins[:, None]).clip(distribution.low, distribution.high)
                found |= {"lower": lower, "upper": upper}
            return _as_columns(self.family_instance, found if inverse is None else inverse.of_band(found))

        def on_new(table: Table) -> dict[str, Floats]:
            model = on(table)
            return {name: model.frame.scatter(values) for name, values in band(model).items()}

        more, on = new_data.weight_columns(weights, data), self._on(unseen)
        with progress_bar.task("interval", progress):
            if newdata is None and isinstance(data, Source) and data.is_lazy:
                return self._table_by_row(
                    lambda rows: rows.frame.table.beside(rows.frame.rows, band(rows.model)), data.names
                )
            if newdata is None:
                return self._table_by_row(
                    lambda rows: rows.frame.table.aligned(rows.frame.rows, band(rows.model)), more
                )
            library = data.library if library_of(newdata) else whole.library
            return new_data.table_by_rows(data, [*self.predictors, *more], on_new, library)

    def _is_on_link(self, scale: str, kind: str, back_transform: bool) -> bool:
        """Whether a band is wanted on a scale that is not the response's."""
        if choose("scale", scale, ("response", "link")) == "response" or self.family_instance.is_linear:
            return False
        if self.levels:
            raise BetahatError("A model of categories has bands only for its probabilities. Leave scale out.")
        if kind != "confidence" or back_transform:
            option = "back_transform" if kind == "confidence" else f'kind="{kind}"'
            raise BetahatError(f'{option} is for the response, so it cannot go with scale="link".')
        return True

    def _empirical_margins(self, level: float) -> Floats:
        tails = np.array([1 - level, 1 + level]) / 2
        if self.model.has_rows:
            return self._quantiles_of_residuals("response", tails)
        return np.asarray(np.interp(tails, np.linspace(0, 1, STORED_QUANTILES), self._residual_quantiles))

    @public
    def augment(self, newdata: Any = None, *, unseen: str = "error") -> DataFrame:
        """The rows used, or new ones, with what the fit makes of each.

        Args:
            newdata: As in `predict`.
            unseen: As in `predict`.

        Returns:
            The data's table with `fitted`, `resid` and, where they exist, `hat`, `sigma`, `cooksd` and
            `std_resid`. New rows get `fitted`, and `resid` if they have the response. A column of the data
            that has such a name is never overwritten.

        >>> bh.lm("y ~ x", {"x": [1, 2, 3, 5], "y": [2, 4, 7, 9]}).augment().columns
        ['x', 'y', 'fitted', 'resid', 'hat', 'sigma', 'cooksd', 'std_resid']
        """

        def work(rows: FittedRows) -> DataFrame:
            columns = {"fitted": rows.means.copy(), "resid": rows.residuals(self._default_residuals)}
            return rows.frame.table.beside(
                rows.frame.rows, _as_columns(self.family_instance, columns) | self._influence(rows)
            )

        if newdata is None:
            return self._table_by_row(work, self.model.inputs.table.names)
        plan, predictor, on = self.model.response_plan, self.predictor, self._on(unseen)

        def on_new(table: Table) -> DataFrame:
            model = on(table)
            columns = {
                "fitted": self.family_instance.checked_means(model.frame.scatter(predictor.link(model)))
            }
            if scored := new_data.with_any_responses(model, plan):
                with already_warned():
                    residuals = scored.frame.scatter(self._rows_in(scored).residuals(self._default_residuals))
                columns["resid"] = np.where(np.isnan(columns["fitted"]), np.nan, residuals)
            return table.beside(None, _as_columns(self.family_instance, columns))

        data = new_data.open_new(self.model, newdata, predictor.plans(self.model))
        return data.mapped(data.names, on_new) if isinstance(data, Source) else on_new(data)

    def glance(self) -> DataFrame:
        """Figures about the whole fit, such as its deviance and AIC.

        Returns:
            A table of one row, whose columns depend on the kind of model.

        >>> bh.lm("Life.Exp ~ Murder", bh.datasets.load("states")).glance()["r_squared"].round(3).item()
        0.61
        """
        return make_table(self.model.library, {name: np.array([x]) for name, x in self._glance().items()})

    def _named(self, names: str) -> dict[str, float]:
        return {name: getattr(self, name) for name in names.split()}

    def summary(self) -> text.Report:
        """An account of the fit, with its coefficients, its figures and anything that is amiss.

        Returns:
            A report that prints in a terminal and in a notebook.

        >>> "R-squared: 0.6097" in bh.lm("Life.Exp ~ Murder", bh.datasets.load("states")).summary()
        True
        """
        ending = (str(self.model.counts), *self.model.design.notes)
        return text.Report((f"{self.title}: {self.formula}", *self._summary(), *ending))

    def _brief(self) -> list[text.Part]:
        return [*self.details]

    def _report(self) -> text.Report:
        return text.Report((f"{self.title}: {self.formula}", "", *self._brief()))

    def __repr__(self) -> str:
        return repr(self._report())

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()

    def refit(self, y: ArrayLike) -> Self:
        """Fit the same model to a new response.

        Args:
            y: A value for each row used, on the scale of `fitted`, as `simulate` gives.

        Returns:
            A new fit of the same kind.

        >>> bh.lm("y ~ 1", {"y": [1, 2, 6]}).refit([2, 4, 12]).coef["(Intercept)"]
        6.0
        """
        fit: Self = self.settings.fit(self.response.replaced(y))
        return fit

    def update(self, formula: str | None = None, data: Any = None, **changes: Any) -> Self:
        """Fit again with another formula, other data, or any other argument changed.

        Args:
            formula: A formula in which a dot stands for the same side of the old one.
            data: Other data, from which knots, levels and complete rows are found afresh.
            **changes: Other arguments of the function that made the fit, such as `family` or `weights`.

        Returns:
            A new fit of the same kind.

        >>> bh.lm("Life.Exp ~ Murder + Area", bh.datasets.load("states")).update(". ~ . - Area").formula
        'Life.Exp ~ Murder'
        """
        function = kind_of(self).function
        check_keywords("update", changes, taken := defaults_of(function))
        arguments = self._arguments(formula, data, changes)
        fit: Self = function(**{name: arguments[name] for name in taken if name in arguments} | changes)
        return fit

    def _arguments(self, formula: str | None, data: Any, changes: dict[str, Any]) -> dict[str, Any]:
        """Those of the original call, with the formula and the data updated."""
        return self.settings._asdict() | preparing.respecify(self.model, formula, data, changes)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as JSON, for `load`. The file holds no rows of data, except for a smoother.

        Args:
            path: The file, which is replaced whole or not at all.

        >>> bh.lm("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 7]}).save("line.json")
        """
        from betahat.saving.file import write

        form = self._saved_form(self.model)
        write(path, kind_of(self).name, self.model, self.formula, self.predictors, lambda: form.write(self))


def _likeliest(chances: Floats, levels: tuple[str, ...]) -> Any:
    """Each row's level, or None where it has no prediction."""
    return np.array([*levels, None], dtype=object)[np.where(np.isnan(chances[0]), -1, chances.argmax(axis=0))]


def _as_columns(family: Family, values: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: column for key, one in values.items() for name, column in family.columns(key, one).items()}


def refuse_path(given: object, caller: str) -> None:
    if type(given).__name__ in (kind.class_name for kind in KINDS.values() if not kind.is_fit):
        raise BetahatError(
            f"{caller} needs a fit, and an elastic net is a path of them, with no standard errors. "
            "See it with tidy(), coef(lam), predict(newdata, lam) or plot.path."
        )


def require_fit(fit: object, caller: str) -> Fit:
    if not isinstance(fit, Fit):
        refuse_path(fit, caller)
        hint = " A selection holds its fit in .fit." * hasattr(fit, "history")
        raise BetahatError(
            f"{caller} needs a fit, as from {listing(FITS, 20)}; got {type(fit).__name__}.{hint}"
        )
    return fit
