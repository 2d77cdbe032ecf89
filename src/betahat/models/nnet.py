"""Feed-forward neural networks."""

from collections.abc import Iterable, Mapping
from math import inf, isfinite
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from betahat import parallel, progress as progress_bar, text
from betahat.arrays import Floats
from betahat.calls import public
from betahat.data.factor import Factor
from betahat.data.results import DataFrame
from betahat.data.table import Table
from betahat.errors import (
    BetahatError,
    DataError,
    FormulaError,
    blaming,
    choose,
    generator,
    probability,
    warn,
    whole_number,
)
from betahat.lazy import cached_property
from betahat.models import summary
from betahat.models.curve_fit import CurveFit
from betahat.models.folds import lost_validation
from betahat.models.glm.response import read_response
from betahat.models.model import Model
from betahat.models.preparing import prepare
from betahat.solvers.families import read_family
from betahat.solvers.network.activations import ACTIVATIONS, HIDDEN_ACTIVATIONS
from betahat.solvers.network.layers import Architecture
from betahat.solvers.network.network import Network, Observations, fit_network, hold_out
from betahat.solvers.network.training import Trained

MAX_NODES = 10_000
MAX_PARAMETERS = 1_000_000
# Rows times inputs: training holds them all, about three times over.
MAX_CELLS = 200_000_000


class Settings(NamedTuple):
    hidden: tuple[int, ...]
    # The output's comes last.
    activations: tuple[str, ...]
    decay: float
    validation: Table | float | None
    seed: int
    max_steps: int


@public
def nnet(
    formula: Any,
    data: Any,
    *,
    hidden: int | Iterable[int] = (16,),
    activation: str | Iterable[str] = "logistic",
    output: str = "identity",
    decay: float = 1e-4,
    validation: Any = 0.2,
    seed: int | np.random.Generator | None = None,
    max_steps: int = 20_000,
    weights: Any = None,
    contrasts: Mapping[str, str] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "NetworkFit":
    """Minimise the mean squared error plus `decay` × the sum of squared weights, on standardised data.

    `hidden` has the size of each hidden layer, and `activation` is one name, or one for each of them.
    `validation` is a share of the rows to hold out at random, or a table: training stops when the error
    there no longer falls, and keeps the best weights. With None it runs to a local minimum.
    """
    sizes = tuple(whole_number("Each size in hidden", size) for size in _one_or_more(hidden))
    activations = (*_read_activations(activation, len(sizes)), choose("output", output, ACTIVATIONS))
    if not (isinstance(decay, Real) and 0 <= float(decay) < inf):
        raise BetahatError(f"decay must be a finite number that is not negative; got {decay!r}.")
    max_steps = whole_number("max_steps", max_steps)
    fixed_seed = int(generator(seed).integers(2**63))
    with progress_bar.task("nnet", progress):
        model = prepare(formula, data, weights=weights, contrasts=contrasts, env=env)
        if isinstance(validation, Real):
            validation = float(probability("validation, unless None or a table,", validation))
        elif validation is not None:
            validation = model.new_table(validation)
        settings = Settings(sizes, activations, float(decay), validation, fixed_seed, max_steps)
        return _fit_nnet(model, settings)


def _one_or_more(given: Any) -> tuple[Any, ...]:
    return tuple(given) if np.iterable(given) and not isinstance(given, str) else (given,)


def _read_activations(given: str | Iterable[str], layers: int) -> tuple[str, ...]:
    names = tuple(choose("activation", name, HIDDEN_ACTIVATIONS) for name in _one_or_more(given))
    if len(names) not in (1, layers):
        raise BetahatError(
            f"activation has {text.count(len(names), 'name')} for {text.count(layers, 'hidden layer')}. "
            "Give one for all, or one for each."
        )
    return names * layers if len(names) == 1 else names


def _architecture(model: Model, settings: Settings) -> Architecture:
    """The network for this model, having checked that there can be one."""
    terms = model.design.terms
    if terms.offsets:
        raise FormulaError("A network takes no offset. Subtract it from the response, or make it an input.")
    if not (terms.intercept or model.matrix_names):
        raise FormulaError("Every node of a network has an intercept. Take the 0 or -1 out of the formula.")
    if not (inputs := model.design.width - terms.intercept):
        raise FormulaError("A network needs at least one predictor. For the mean alone, use lm.")
    architecture = Architecture((inputs, *settings.hidden, 1), settings.activations)
    for amount, most, what, remedy in (
        (sum(settings.hidden), MAX_NODES, "hidden nodes", "smaller layers"),
        (architecture.parameter_count, MAX_PARAMETERS, "parameters", "smaller layers or fewer inputs"),
        (inputs * len(model.frame), MAX_CELLS, "input values (rows × inputs)", "fewer rows or inputs"),
    ):
        if amount > most:
            raise BetahatError(f"The network has {amount:,} {what}, and the limit is {most:,}. Use {remedy}.")
    return architecture


def _columns(model: Model, rows: slice) -> Floats:
    """The model's columns, without the intercept before them or the block's response after."""
    return model.block(rows).toarray()[int(model.design.terms.intercept) : model.design.width]


def _response(model: Model, output: str) -> Floats:
    if not isinstance(value := model.frame.response, Factor) or value.kind == "logical":
        return model.numeric_response()
    if output != "logistic":
        raise DataError(
            f'The response {model.response_label} is a factor. With two levels, use output="logistic".'
        )
    return read_response(model, read_family("binomial", None)).y


def _observations(model: Model, output: str, inputs: int) -> Observations:
    y = _response(model, output)
    return Observations(model.by_row(lambda rows: _columns(model, rows), (inputs,)), y, model.frame.weights)


def _split(
    model: Model, settings: Settings, random: np.random.Generator, inputs: int
) -> tuple[Observations, Observations | None]:
    """The rows to train on, and those to validate on."""
    validation, output = settings.validation, settings.activations[-1]
    if isinstance(model.frame.response, Factor) and output == "logistic":
        model = read_response(model, read_family("binomial", None)).model
    if validation is None:
        return _observations(model, output, inputs), None
    if not isinstance(validation, Table):
        frame, variables = model.frame, model.design.variables
        labels = {label for term in model.design.terms.terms for label in term if variables[label].levels}
        factors = [frame.sources[label][frame.in_table(slice(None))] for label in sorted(labels)]
        return hold_out(_observations(model, output, inputs), factors, validation, random)
    if model.inputs.response is not None:
        raise BetahatError(
            "The validation table lacks the response that refit() was given. Update first, then refit."
        )
    return _observations(model, output, inputs), _observations(model.scored_on(validation), output, inputs)


def _fit_nnet(model: Model, settings: Settings) -> "NetworkFit":
    architecture, random = _architecture(model, settings), generator(settings.seed)
    with model.solving():
        training, validation = _split(model, settings, random, architecture.sizes[0])
        with blaming(f"the response {model.response_label}"):
            network, trained = fit_network(
                architecture,
                training,
                validation,
                decay=settings.decay,
                random=random,
                max_steps=settings.max_steps,
            )
    if validation is not None and not trained.best_step:
        warn(
            "No step improved the error in the validation rows, so the network predicts a constant. "
            "If the predictors should matter, hold out more rows, or give validation=None."
        )
    scored_rows = 0 if validation is None else len(validation.y)
    return NetworkFit(model, _settings=settings, _network=network, _trained=trained, _scored_rows=scored_rows)


class NetworkFit(CurveFit):
    """The result of `nnet`. Its rows include any that were held out for validation."""

    _title = "Neural network"
    _settings: Settings
    _network: Network
    _trained: Trained
    _scored_rows: int

    def _fit(self, model: Model) -> Self:
        if self._scored_rows and self._settings.validation is None:
            raise lost_validation()
        return _fit_nnet(model, self._settings)  # type: ignore[return-value]

    @cached_property
    def _y(self) -> Floats:
        return _response(self._model, self._settings.activations[-1])

    def _mean(self, model: Model) -> Floats:
        with np.errstate(all="ignore"), parallel.serial_blas:
            return model.by_row(lambda rows: self._network.predict(_columns(model, rows)))

    @property
    def history(self) -> DataFrame:
        """Each step's objective and its mean squared error in validation, both on standardised data."""
        trained = self._trained
        return self._table(
            {
                "step": np.arange(len(trained.train_loss)),
                "train_loss": trained.train_loss.copy(),
                "validation_loss": trained.validation_loss.copy(),
            }
        )

    @property
    def _dimension(self) -> float:
        return float(len(self._network.parameters))

    def glance(self) -> DataFrame:
        trained = self._trained
        return self._row(
            r_squared=self._r_squared,
            deviance=self.deviance,
            train_loss=trained.train_loss[trained.best_step],
            validation_loss=trained.validation_loss[trained.best_step],
            best_step=trained.best_step,
            steps=len(trained.train_loss) - 1,
            parameters=len(self._network.parameters),
            nobs=self.nobs,
        )

    def _layer_lines(self) -> list[str]:
        architecture, (origin, unit) = self._network.architecture, self._network.output_scaling
        inputs, *hidden, _ = architecture.sizes
        *names, output = architecture.activations
        layers = [f"{size:,} {name}" for size, name in zip(hidden, names, strict=True)]
        lines = [f"Layers: {' -> '.join([text.count(inputs, 'input'), *layers, f'{output} output'])}"]
        low, high = (origin + unit * end for end in (ACTIVATIONS[output].low, ACTIVATIONS[output].high))
        if isfinite(high):
            lines.append(f"Predictions lie between {text.number(low)} and {text.number(high)}")
        return lines

    def _ending_lines(self) -> list[str]:
        trained = self._trained
        steps = text.count(len(trained.train_loss) - 1, "step")
        if not self._scored_rows:
            return [f"Converged to a local minimum in {steps}"]
        return [
            f"Stopped early: kept step {trained.best_step:,} of {steps}",
            f"Mean squared error in {text.count(self._scored_rows, 'validation row')}: "
            f"{text.number(trained.validation_loss[trained.best_step])} of the response's variance",
        ]

    def _report(self) -> text.Report:
        return text.Report((*super()._report().lines, "", *self._layer_lines(), *self._ending_lines()))

    def summary(self) -> text.Report:
        return text.Report(
            (
                *super()._report().lines,
                "",
                *summary.residual_lines(self._residual_quartiles, self._census),
                *self._layer_lines(),
                f"Parameters: {len(self._network.parameters):,}; decay: {self._settings.decay:g}",
                *self._ending_lines(),
                f"R-squared: {text.number(self._r_squared)}; deviance: {text.number(self.deviance)}",
                *summary.row_lines(self._census),
            )
        )
