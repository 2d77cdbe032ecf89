"""What each kind of fit stores, besides its design. A fit is opened by setting just these attributes."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from betahat.formula.parser import parse_formula
from betahat.formula.syntax import deparse
from betahat.linalg.basis import Basis
from betahat.linalg.least_squares import Decomposition
from betahat.models import ksmooth, nnet, sandwich
from betahat.models.glm.fit import GeneralizedLinearFit
from betahat.models.glm.separation import Separation
from betahat.models.lm import LinearFit
from betahat.models.model import Model
from betahat.models.model_fit import STORED_QUANTILES, ModelFit
from betahat.models.nls.binding import Binding
from betahat.models.nls.curve import compile_curve
from betahat.models.nls.fit import NonlinearFit
from betahat.models.nls.self_start import spelled_out
from betahat.models.penalized import fit as penalized
from betahat.models.penalized.problem import PenalisedSolution, Shrunk
from betahat.models.penalized.tuning import CRITERIA
from betahat.models.saving.codec import (
    COUNT,
    FLAG,
    NUMBER,
    TEXT,
    Codec,
    array,
    converted,
    mapping,
    one_of,
    optional,
    record,
    require,
    sequence,
    upper_triangle,
)
from betahat.models.saving.plans import PLAN, TEXTS
from betahat.models.solve import Solution
from betahat.solvers.families import read_family
from betahat.solvers.network.activations import ACTIVATIONS
from betahat.solvers.network.layers import Architecture
from betahat.solvers.network.network import Network
from betahat.solvers.network.scaling import InputScaling, OutputScaling
from betahat.solvers.network.training import Trained
from betahat.solvers.smoothing import tuning as bandwidths
from betahat.solvers.smoothing.neighbours import Points
from betahat.solvers.smoothing.shapes import SCALES, SHAPES
from betahat.solvers.trust_region import Outcome

Fields = dict[str, Codec | tuple[str, Codec]]

# The model's columns and the response.
_EACH, _SQUARE = array("columns"), array("columns", "columns")

FAMILY = converted(
    record(SimpleNamespace, name=TEXT, link=TEXT),
    lambda family: SimpleNamespace(name=family.name, link=family.link.name),
    lambda own: read_family(own.name, own.link),
)
_QUARTILES: Fields = {"residual_quartiles": ("_residual_quartiles", array(5))}
_QUANTILES: Fields = {"residual_quantiles": ("_stored_quantiles", array(STORED_QUANTILES))}


def _word_or_number(words: Any) -> Codec:
    word = one_of(words)
    return Codec(
        lambda value: value if isinstance(value, str) else NUMBER.write(value),
        lambda value, sizes: (word if isinstance(value, str) and value in words else NUMBER).read(
            value, sizes
        ),
    )


def _tuning(first: str) -> tuple[str, Codec]:
    table = record(dict, **dict.fromkeys((first, "edf", "criterion"), array("tried")))
    return "_tuning", optional(converted(table, lambda own: SimpleNamespace(**own), dict))


# A share of the rows. A table of rows is not saved.
_VALIDATION = converted(
    optional(NUMBER), lambda given: given if isinstance(given, float) else None, lambda share: share
)
# Text, because other readers of JSON round long integers.
_SEED = converted(TEXT, str, lambda text: abs(int(text)))


def _solution(model: Model, make: Callable[..., Solution] = Solution, **more: Any) -> Codec:
    def basis(shift: Any, replaced: Any, recipes: Any) -> Basis:
        require(
            len(set(replaced)) == len(replaced) and all(own < len(shift) for own in replaced),
            "a column is out of range",
        )
        return Basis(
            model.encoder.layout,
            shift,
            np.array(replaced, np.intp),
            recipes.reshape(len(shift), len(replaced)),
        )

    def decomposition(factor: Any, **fields: Any) -> Decomposition:
        return Decomposition(system=factor, **fields)

    found = record(
        decomposition,
        basis=record(basis, shift=_EACH, replaced=sequence(COUNT), recipes=array("columns", "")),
        triangle=("factor", upper_triangle("columns")),
        tolerance=_EACH,
        spread=_EACH,
        magnitude=_EACH,
    )
    return record(
        make,
        coefficients=_EACH,
        working_coefficients=("working", _EACH),
        total_weight=NUMBER,
        decomposition=found,
        **more,
    )


_LINEAR_PREDICTOR: Fields = {
    "vcov": ("_vcov_kind", one_of(sandwich.KINDS)),
    "robust_covariance": ("_robust_vcov", optional(_SQUARE)),
    "loglik": NUMBER,
    **_QUANTILES,
}
_FAMILY_FIT: Fields = {
    "family": ("_family", FAMILY),
    "success": ("_success", TEXT),
    "dispersion": NUMBER,
    "null_deviance": NUMBER,
    "perfect": ("_is_perfect", FLAG),
    **_LINEAR_PREDICTOR,
}


def _lm(model: Model) -> Fields:
    return {"solution": ("_least_squares", _solution(model)), **_LINEAR_PREDICTOR, **_QUARTILES}


def _glm(model: Model) -> Fields:
    return {
        **_FAMILY_FIT,
        "estimates": ("_estimates", array(model.design.width)),
        "deviance": NUMBER,
        "iterations": COUNT,
        "on_edge": ("_on_edge", FLAG),
        "separation": ("_separation", optional(record(Separation, direction=_EACH, threshold=NUMBER))),
        "rows_not_separated": ("_overlap", COUNT),
        "solution": ("_solution", _solution(model)),
        "structure": ("_distinct_structure", optional(_solution(model))),
    }


def _penalized(model: Model) -> Fields:
    by_term, by_column = mapping(NUMBER), array(model.design.width, model.design.width)
    penalty = Codec(
        lambda own: (
            {"terms": by_term.write(own)} if isinstance(own, dict) else {"matrix": by_column.write(own)}
        ),
        lambda own, sizes: (
            by_term.read(own["terms"], sizes) if "terms" in own else by_column.read(own["matrix"], sizes)
        ),
    )
    settings = record(
        penalized.Settings,
        family=FAMILY,
        penalty=penalty,
        lam=_word_or_number(CRITERIA),
        validation=_VALIDATION,
        seed=_SEED,
    )
    # The coefficients and their covariance are the solution's.
    shrunk = record(
        partial(Shrunk, working=np.empty(0), root=np.empty(0)),
        lam=NUMBER,
        deviance=NUMBER,
        edf=NUMBER,
        on_edge=FLAG,
    )
    return {
        **_FAMILY_FIT,
        "settings": ("_settings", settings),
        "result": ("_shrunk", shrunk),
        "tuning": _tuning("lam"),
        "solution": (
            "_own_solution",
            _solution(model, PenalisedSolution, covariance_root=("shrunk_root", array("columns", ""))),
        ),
        "structure": ("_distinct_structure", optional(_solution(model))),
    }


def _nls(model: Model) -> Fields:
    def stored(binding: Binding) -> SimpleNamespace:
        leaves = dict(zip(map(deparse, binding.curve.leaves), binding.plans, strict=True))
        return SimpleNamespace(
            formula=str(binding.formula), parameters=binding.curve.parameters, parts=leaves
        )

    def bound(own: SimpleNamespace) -> Binding:
        formula = parse_formula(own.formula)
        curve = compile_curve(spelled_out(formula.predictors), own.parameters, model.inputs.env)
        return Binding(formula, curve, tuple(own.parts[deparse(leaf)] for leaf in curve.leaves))

    def names(values: Any, sizes: Any) -> Any:
        sizes["parameters"] = len(values)
        return TEXTS.read(values, sizes)

    curve = record(SimpleNamespace, formula=TEXT, parameters=Codec(TEXTS.write, names), parts=mapping(PLAN))
    outcome = record(
        partial(Outcome, converged=True),
        parameters=array("parameters"),
        rss=NUMBER,
        jacobian=array("", "parameters"),
        steps=COUNT,
    )
    return {
        "curve": ("_binding", converted(curve, stored, bound)),
        "result": ("_outcome", outcome),
        "bounds": ("_bounds", array(2, "parameters")),
        "looks_across_rows": ("_looks_across_rows", TEXT),
        "loglik": NUMBER,
        **_QUANTILES,
    }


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


def _nnet(model: Model) -> Fields:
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
        validation=_VALIDATION,
        seed=_SEED,
        max_steps=COUNT,
    )
    network = record(
        _network,
        layers=("architecture", record(Architecture, sizes=sequence(COUNT), activations=activations)),
        weights=("parameters", array("")),
        input_scaling=record(InputScaling, centres=inputs, spreads=inputs),
        output_scaling=record(OutputScaling, origin=NUMBER, unit=NUMBER),
    )
    return {
        "settings": ("_settings", settings),
        "network": ("_network", network),
        "history": (
            "_trained",
            record(trained, train_loss=array("steps"), validation_loss=array("steps"), best_step=COUNT),
        ),
        "validation_rows": ("_scored_rows", COUNT),
        "deviance": NUMBER,
        "r_squared": ("_r_squared", NUMBER),
        **_QUARTILES,
    }


def _points(x: Any, y: Any, weights: Any) -> Points:
    is_sound = (
        len(x) and np.isfinite([x, y, weights]).all() and (np.diff(x) > 0).all() and (weights > 0).all()
    )
    require(is_sound, "the points are out of order")
    return Points(x, y, weights)


def _positive(value: float) -> float:
    require(0 < value < np.inf, "the bandwidth is not above zero")
    return value


def _ksmooth(model: Model) -> Fields:
    require([len(term) for term in model.design.terms.terms] == [1], "a smoother has one predictor")
    settings = record(
        ksmooth.Settings,
        kernel=one_of(SHAPES),
        bandwidth=_word_or_number(bandwidths.CRITERIA),
        degree=converted(COUNT, int, (0, 1).__getitem__),
        scale=one_of(SCALES),
    )
    errors = converted(record(dict, loocv=NUMBER, gcv=NUMBER), lambda own: SimpleNamespace(**own), dict)
    return {
        "settings": ("_settings", settings),
        "bandwidth": ("_bandwidth", converted(NUMBER, float, _positive)),
        "points": ("_points", record(_points, x=array("points"), y=array("points"), weights=array("points"))),
        "shift": ("_shift", NUMBER),
        "tuning": _tuning("bandwidth"),
        "edf": NUMBER,
        "deviance": NUMBER,
        "r_squared": ("_r_squared", NUMBER),
        "errors": ("_criteria", errors),
        "rows_without_neighbours": ("_lonely_rows", COUNT),
        **_QUARTILES,
        **_QUANTILES,
    }


class Kind(NamedTuple):
    fit: type[ModelFit]
    fields: Callable[[Model], Fields]

    def codec(self, model: Model) -> Codec:
        def opened(**attributes: Any) -> ModelFit:
            fit = object.__new__(self.fit)
            fit.__dict__.update(attributes, _model=model)
            return fit

        return record(opened, **self.fields(model))


KINDS = {
    "lm": Kind(LinearFit, _lm),
    "glm": Kind(GeneralizedLinearFit, _glm),
    "penalized": Kind(penalized.PenalizedFit, _penalized),
    "nls": Kind(NonlinearFit, _nls),
    "nnet": Kind(nnet.NetworkFit, _nnet),
    "ksmooth": Kind(ksmooth.SmoothFit, _ksmooth),
}
