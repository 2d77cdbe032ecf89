"""Feed-forward neural networks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf, isfinite
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from betahat.data.factor import Factor
from betahat.data.results import DataFrame, make_table
from betahat.data.table import Table
from betahat.design.folds import LOST, FixedSeed, Validation, fixed_seed, read_validation, require_validation
from betahat.design.model import Model
from betahat.design.new_data import scored_on
from betahat.design.preparing import prepare
from betahat.errors import (
    BetahatError,
    DataError,
    FormulaError,
    blaming,
    choose,
    generator,
    setting,
    warn,
    whole_number,
)
from betahat.estimation.predictor import Predictor
from betahat.estimation.response import Response, read_response
from betahat.families.family import GAUSSIAN, read_family
from betahat.models import saved, summary
from betahat.models.fit import Fit, Search
from betahat.saving.codec import COUNT, NUMBER, Codec, array, one_of, record, require, sequence
from betahat.solvers.network.activations import ACTIVATIONS, HIDDEN_ACTIVATIONS
from betahat.solvers.network.layers import Architecture
from betahat.solvers.network.network import Network, Observations, fit_network, hold_out
from betahat.solvers.network.scaling import InputScaling, OutputScaling
from betahat.solvers.network.training import Trained
from betahat.support import parallel, progress as progress_bar, text
from betahat.support.arrays import Floats
from betahat.support.calls import public
from betahat.support.lazy import cached_property

MAX_NODES = 10_000
MAX_PARAMETERS = 1_000_000
# Rows times inputs: training holds them all, about three times over.
MAX_CELLS = 200_000_000


class NetworkSettings(NamedTuple):
    hidden: tuple[int, ...]
    # The output's comes last.
    activations: tuple[str, ...]
    decay: float
    validation: Validation
    seed: FixedSeed
    max_steps: int

    def fit(self, model: Model) -> "NetworkFit":
        architecture, random = _architecture(model, self), generator(self.seed.value)
        with model.solving():
            training, validation = _split(model, self, random, architecture.sizes[0])
            with blaming(f"the response {model.response_label}"):
                network, trained = fit_network(
                    architecture,
                    training,
                    validation,
                    decay=self.decay,
                    random=random,
                    max_steps=self.max_steps,
                )
        if validation is not None and not trained.best_step:
            warn(
                "No step improved the error in the validation rows, so the network predicts a constant. "
                f"If the predictors should matter, hold out more rows, or give {setting('validation', None)}."
            )
        return NetworkFit(model, self, network, trained, 0 if validation is None else len(validation.y))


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
    subset: Any = None,
    contrasts: Mapping[str, str] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "NetworkFit":
    """Minimise the mean squared error plus `decay` × the sum of squared weights, on standardised data.

    Args:
        formula: As in `lm`. Its columns are the network's inputs.
        data: As in `lm`. The rows must fit in memory.
        hidden: The number of nodes in each hidden layer.
        activation: "logistic", "softplus", "relu" or "tanh": one for all hidden layers, or one for each.
        output: The output's activation: one of those, "identity" or "exp".
        decay: The weight of the penalty.
        validation: A share of the rows to hold out at random, or a table. Training stops when the error
            there no longer falls, and keeps the best weights. With None it runs to a local minimum.
        seed: A whole number or a NumPy generator, for the first weights and the rows that are held out.
        max_steps: The most steps of training, after which it is an error not to have stopped.
        weights: As in `lm`.
        subset: As in `lm`.
        contrasts: As in `lm`.
        env: As in `lm`.
        progress: Whether a long call shows a bar.

    Returns:
        The fit, which adds `history`.

    >>> xor = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]}
    >>> (bh.nnet("y ~ a + b", xor, hidden=4, validation=None, seed=2).fitted > 0.5).tolist()
    [False, True, True, False]
    """
    sizes = tuple(whole_number("Each size in hidden", size) for size in _one_or_more(hidden))
    activations = (*_read_activations(activation, len(sizes)), choose("output", output, ACTIVATIONS))
    if not (isinstance(decay, Real) and 0 <= float(decay) < inf):
        raise BetahatError(f"decay must be a finite number that is not negative; got {decay!r}.")
    max_steps = whole_number("max_steps", max_steps)
    with progress_bar.task("nnet", progress):
        model = prepare(formula, data, weights, subset, contrasts=contrasts, env=env)
        validation = read_validation(validation, model, "validation, unless None or a table,")
        return NetworkSettings(sizes, activations, float(decay), validation, fixed_seed(seed), max_steps).fit(
            model
        )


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


def _architecture(model: Model, settings: NetworkSettings) -> Architecture:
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


class _Outcomes(Response):
    """With a logistic output, the second of two levels counts as 1."""

    @cached_property
    def _values(self) -> tuple[Floats, None]:
        return read_response(self.model, read_family("binomial", None)).y, None


def _response(model: Model, output: str) -> Response:
    if model.has_rows:
        is_factor = isinstance(value := model.some_rows.frame.response, Factor) and value.kind != "logical"
    else:
        is_factor = (plan := model.response_plan) is not None and bool(plan.levels) and not plan.is_logical
    if not is_factor:
        return Response(model, GAUSSIAN)
    if output != "logistic":
        raise DataError(
            f"The response {model.response_label} is a factor. "
            f"With two levels, use {setting('output', 'logistic')}; with more, use multinom."
        )
    return _Outcomes(model, GAUSSIAN)


def _observations(model: Model, output: str, inputs: int) -> Observations:
    y = _response(model, output).y
    return Observations(model.by_row(lambda rows: _columns(model, rows), (inputs,)), y, model.frame.weights)


def _split(
    model: Model, settings: NetworkSettings, random: np.random.Generator, inputs: int
) -> tuple[Observations, Observations | None]:
    """The rows to train on, and those to validate on."""
    validation, output = settings.validation, settings.activations[-1]
    if isinstance(model.frame.response, Factor) and output == "logistic":
        model = read_response(model, read_family("binomial", None)).model
    if validation is None:
        return _observations(model, output, inputs), None
    if not isinstance(validation := require_validation(validation), Table):
        frame, variables = model.frame, model.design.variables
        labels = {label for term in model.design.terms.terms for label in term if variables[label].levels}
        factors = [frame.sources[label][frame.in_table(slice(None))] for label in sorted(labels)]
        return hold_out(_observations(model, output, inputs), factors, validation, random)
    if model.inputs.response is not None:
        raise BetahatError(
            "The validation table lacks the response that refit() was given. Update first, then refit."
        )
    return _observations(model, output, inputs), _observations(scored_on(model, validation), output, inputs)


@dataclass(frozen=True, eq=False)
class _NetworkPredictor(Predictor):
    network: Network

    def link(self, model: Model) -> Floats:
        with np.errstate(all="ignore"), parallel.serial_blas:
            return model.by_row(lambda rows: self.network.predict(_columns(model, rows)))


@dataclass(frozen=True, eq=False, repr=False)
class NetworkFit(Fit):
    """The result of `nnet`. Its rows include any that were held out for validation."""

    title = "Neural network"

    settings: NetworkSettings
    _network: Network
    _trained: Trained
    _scored_rows: int

    @property
    def predictor(self) -> Predictor:
        return _NetworkPredictor(self._network)

    @cached_property
    def response(self) -> Response:
        return _response(self.model, self.settings.activations[-1])

    @property
    def df_model(self) -> float:
        return len(self._network.parameters)

    @property
    def search(self) -> Search:
        train, validation = self._trained.train_loss.copy(), self._trained.validation_loss.copy()
        losses: dict[str, Any] = {
            "step": np.arange(len(train)),
            "train_loss": train,
            "validation_loss": validation,
        }
        return Search("step", "validation" if self._scored_rows else "", self._trained.best_step, losses)

    @property
    def history(self) -> DataFrame:
        """Each step's objective and its mean squared error in validation, both on standardised data."""
        return make_table(self.model.library, self.search.table)

    @property
    def weights(self) -> DataFrame:
        """The weights in the data's units, as `layer source target weight`. A bias has no source."""
        architecture, parameters, (centres, spreads), (origin, unit) = self._network
        first, *_ = matrices = architecture.matrices(parameters.copy())
        first[:, :-1] /= spreads
        first[:, -1] -= first[:, :-1] @ centres
        # Another output activation stands between the last layer and the response's scale.
        if architecture.activations[-1] == "identity":
            matrices[-1] *= unit
            matrices[-1][:, -1] += origin
        design, last = self.model.design, len(matrices)
        nodes = [list(design.names[design.terms.intercept :])]
        nodes += [
            [f"h{layer}.{node + 1}" for node in range(len(matrices[layer - 1]))] for layer in range(1, last)
        ]
        links = [
            (layer, source, target)
            for layer, targets in enumerate([*nodes[1:], ["output"]], 1)
            for target in targets
            for source in [*nodes[layer - 1], None]
        ]
        layers, sources, targets = map(list, zip(*links, strict=True))
        values = np.concatenate([matrix.ravel() for matrix in matrices])
        columns: Any = {"layer": np.array(layers), "source": sources, "target": targets, "weight": values}
        return make_table(self.model.library, columns)

    def _arguments(self, formula: str | None, data: Any, changes: dict[str, Any]) -> dict[str, Any]:
        *hidden, output = self.settings.activations
        layers = {"activation": hidden[:1] if len(set(hidden)) == 1 else hidden, "output": output}
        return super()._arguments(formula, data, changes) | layers

    def _glance(self) -> dict[str, float]:
        trained = self._trained
        return {
            "r_squared": self._explained_share,
            "deviance": self.deviance,
            "train_loss": trained.train_loss[trained.best_step],
            "validation_loss": trained.validation_loss[trained.best_step],
            "best_step": trained.best_step,
            "steps": len(trained.train_loss) - 1,
            "parameters": self.df_model,
            "nobs": self.nobs,
        }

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

    @property
    def details(self) -> list[str]:
        return self._layer_lines() + self._ending_lines()

    def _summary(self) -> list[text.Part]:
        return [
            "",
            *summary.residuals(self._residual_quartiles, self.model.counts.is_weighted),
            *self._layer_lines(),
            f"Parameters: {self.df_model:,}; decay: {self.settings.decay:g}",
            *self._ending_lines(),
            f"R-squared: {text.number(self._explained_share)}; deviance: {text.number(self.deviance)}",
        ]

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        def network(architecture: Architecture, parameters: Any, **scalings: Any) -> Network:
            sizes = architecture.sizes
            is_whole = len(sizes) == len(architecture.activations) + 1 > 1 and all(sizes) and sizes[-1] == 1
            is_whole = is_whole and (sizes[0], architecture.parameter_count) == (width, len(parameters))
            require(is_whole, "the layers do not match the weights")
            return Network(architecture, parameters, **scalings)

        def trained(train_loss: Any, validation_loss: Any, best_step: int) -> Trained:
            require(best_step < len(train_loss), "the best step is not among the steps")
            return Trained(np.empty(0), train_loss, validation_loss, best_step)

        def opened(settings: NetworkSettings, known: Any, **parts: Any) -> NetworkFit:
            is_lost = parts["validation_rows"] and settings.validation is None
            return cls(
                model,
                settings._replace(validation=LOST) if is_lost else settings,
                *parts.values(),
                known=known,
            )

        width, activations = model.design.width - model.design.terms.intercept, sequence(one_of(ACTIVATIONS))
        settings = record(
            NetworkSettings,
            hidden=sequence(COUNT),
            activations=activations,
            decay=NUMBER,
            validation=saved.VALIDATION,
            seed=saved.SEED,
            max_steps=COUNT,
        )
        layers = record(
            network,
            layers=("architecture", record(Architecture, sizes=sequence(COUNT), activations=activations)),
            weights=("parameters", array("")),
            input_scaling=record(InputScaling, centres=array(width), spreads=array(width)),
            output_scaling=record(OutputScaling, origin=NUMBER, unit=NUMBER),
        )
        history = record(trained, train_loss=array("steps"), validation_loss=array("steps"), best_step=COUNT)
        parts: saved.Fields = {
            "settings": settings,
            "network": ("_network", layers),
            "history": ("_trained", history),
        }
        parts["validation_rows"] = "_scored_rows", COUNT
        figures: saved.Fields = {"deviance": NUMBER, "r_squared": ("_explained_share", NUMBER)}
        return saved.form(opened, parts, figures | saved.QUARTILES)
