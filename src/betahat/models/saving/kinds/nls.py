"""What a nonlinear model stores, besides its design."""

from functools import partial
from types import SimpleNamespace
from typing import Any

from betahat.formula.parser import parse_formula
from betahat.formula.syntax import deparse
from betahat.models.model import Model
from betahat.models.nls.binding import Binding
from betahat.models.nls.curve import compile_curve
from betahat.models.nls.fit import NonlinearFit
from betahat.models.nls.self_start import spelled_out
from betahat.models.saving.codec import COUNT, NUMBER, TEXT, Codec, array, converted, mapping, record
from betahat.models.saving.fields import QUANTILES, Fields, fit_codec
from betahat.models.saving.plans import PLAN, TEXTS
from betahat.solvers.trust_region import Outcome


def codec(model: Model) -> Codec:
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
    fields: Fields = {
        "curve": ("_binding", converted(curve, stored, bound)),
        "result": ("_outcome", outcome),
        "bounds": ("_bounds", array(2, "parameters")),
        "looks_across_rows": ("_looks_across_rows", TEXT),
        "loglik": NUMBER,
        **QUANTILES,
    }
    return fit_codec(NonlinearFit, model, fields)
