"""What a neural network stores, besides its design."""

from typing import Any

import numpy as np

from betahat.models import nnet
from betahat.models.model import Model
from betahat.models.saving.codec import COUNT, NUMBER, Codec, array, one_of, record, require, sequence
from betahat.models.saving.fields import QUARTILES, SEED, VALIDATION, Fields, fit_codec
from betahat.solvers.network.activations import ACTIVATIONS
from betahat.solvers.network.layers import Architecture
from betahat.solvers.network.network import Network
from betahat.solvers.network.scaling import InputScaling, OutputScaling
from betahat.solvers.network.training import Trained


def _network(
    architecture: Architecture, parameters: Any, input_scaling: InputScaling, **fields: Any
) -> Network:
    sizes = architecture.sizes
    is_whole = len(sizes) == len(architecture.activations) + 1 > 1 and all(sizes) and sizes[-1] == 1
    require(
        is_whole
        and (sizes[0], architecture.parameter_count) == (len(input_scaling.centres), len(parameters)),
        "the layers do not match the weights",
    )
    return Network(architecture, parameters, input_scaling, **fields)


def codec(model: Model) -> Codec:
    def trained(train_loss: Any, validation_loss: Any, best_step: int) -> Trained:
        require(best_step < len(train_loss), "the best step is not among the steps")
        return Trained(np.empty(0), train_loss, validation_loss, best_step)

    inputs, activations = (
        array(model.design.width - model.design.terms.intercept),
        sequence(one_of(ACTIVATIONS)),
    )
    settings = record(
        nnet.Settings,
        hidden=sequence(COUNT),
        activations=activations,
        decay=NUMBER,
        validation=VALIDATION,
        seed=SEED,
        max_steps=COUNT,
    )
    network = record(
        _network,
        layers=("architecture", record(Architecture, sizes=sequence(COUNT), activations=activations)),
        weights=("parameters", array("")),
        input_scaling=record(InputScaling, centres=inputs, spreads=inputs),
        output_scaling=record(OutputScaling, origin=NUMBER, unit=NUMBER),
    )
    fields: Fields = {
        "settings": ("_settings", settings),
        "network": ("_network", network),
        "history": (
            "_trained",
            record(trained, train_loss=array("steps"), validation_loss=array("steps"), best_step=COUNT),
        ),
        "validation_rows": ("_scored_rows", COUNT),
        "deviance": NUMBER,
        "r_squared": ("_r_squared", NUMBER),
        **QUARTILES,
    }
    return fit_codec(nnet.NetworkFit, model, fields)
