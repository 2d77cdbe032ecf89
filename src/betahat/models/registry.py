"""The kinds of model. An entry gives one to `betahat`, to saving, to the command line and to scikit-learn."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple


class Kind(NamedTuple):
    # That of its fitting function, and in a saved file.
    name: str
    # Its module in this package, which is imported on first use, and the class of its result there.
    module: str
    class_name: str
    # What a sentence calls it.
    noun: str
    # The arguments that make it a classifier of two classes, if it can be one.
    as_classifier: Mapping[str, Any] | None = None
    # Whether the result is one `Fit`, as opposed to a path of them.
    is_fit: bool = True
    # The kind whose function makes it, if it has none of its own.
    made_by: str | None = None

    def member(self, name: str) -> Any:
        return getattr(import_module(f"betahat.models.{self.module}"), name)

    @property
    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = (
            KINDS[self.made_by].function if self.made_by else self.member(self.name)
        )
        return function


_BINOMIAL = {"family": "binomial"}

KINDS = {
    kind.name: kind
    for kind in (
        Kind("lm", "lm", "LinearFit", "a linear model"),
        Kind("glm", "glm", "GeneralizedLinearFit", "a generalised linear model", _BINOMIAL),
        Kind("firth", "firth", "FirthFit", "Firth's logistic regression", made_by="glm"),
        Kind("panel", "panel", "PanelFit", "a model with absorbed effects or instruments", made_by="lm"),
        Kind(
            "absorbed glm", "panel", "AbsorbedGeneralizedFit", "a model with absorbed effects", made_by="glm"
        ),
        Kind("penalized", "penalized", "PenalizedFit", "a penalised model", _BINOMIAL),
        Kind("gam", "gam", "AdditiveFit", "a generalised additive model", _BINOMIAL),
        Kind("multinom", "categorical.multinom", "MultinomialFit", "a multinomial model", {}),
        Kind("polr", "categorical.polr", "OrdinalFit", "an ordinal model", {}),
        Kind("rq", "rq", "QuantileFit", "a quantile regression"),
        Kind("lmer", "mixed.lmer", "LinearMixedFit", "a linear mixed model"),
        Kind("glmer", "mixed.glmer", "GeneralizedMixedFit", "a generalised linear mixed model", _BINOMIAL),
        Kind("nls", "nls.fit", "NonlinearFit", "a nonlinear model"),
        Kind("nnet", "nnet", "NetworkFit", "a neural network", {"output": "logistic"}),
        Kind("ksmooth", "ksmooth", "SmoothFit", "a kernel smoother"),
        Kind("glmnet", "net.path", "Path", "an elastic net", is_fit=False),
        Kind("cv_glmnet", "net.cross_validation", "CrossValidation", "an elastic net", is_fit=False),
    )
}
FITS = {name: kind for name, kind in KINDS.items() if kind.is_fit and not kind.made_by}


def noun_for(result: object, *, is_first: bool = False) -> str:
    """Its kind in words, with a capital if it `is_first` in a sentence."""
    noun = kind_of(result).noun
    return noun[0].upper() + noun[1:] if is_first else noun


def kind_of(result: object) -> Kind:
    by_class = {kind.class_name: kind for kind in KINDS.values()}
    return next(by_class[base.__name__] for base in type(result).__mro__ if base.__name__ in by_class)
