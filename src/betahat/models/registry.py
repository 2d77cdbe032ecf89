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
        Kind("lm", "lm", "LinearFit"),
        Kind("glm", "glm", "GeneralizedLinearFit", _BINOMIAL),
        Kind("firth", "firth", "FirthFit", made_by="glm"),
        Kind("panel", "panel", "PanelFit", made_by="lm"),
        Kind("absorbed glm", "panel", "AbsorbedGeneralizedFit", made_by="glm"),
        Kind("penalized", "penalized", "PenalizedFit", _BINOMIAL),
        Kind("gam", "gam", "AdditiveFit", _BINOMIAL),
        Kind("multinom", "categorical.multinom", "MultinomialFit", {}),
        Kind("polr", "categorical.polr", "OrdinalFit", {}),
        Kind("rq", "rq", "QuantileFit"),
        Kind("lmer", "mixed.lmer", "LinearMixedFit"),
        Kind("glmer", "mixed.glmer", "GeneralizedMixedFit", _BINOMIAL),
        Kind("nls", "nls.fit", "NonlinearFit"),
        Kind("nnet", "nnet", "NetworkFit", {"output": "logistic"}),
        Kind("ksmooth", "ksmooth", "SmoothFit"),
        Kind("glmnet", "net.path", "Path", is_fit=False),
        Kind("cv_glmnet", "net.cross_validation", "CrossValidation", is_fit=False),
    )
}
FITS = {name: kind for name, kind in KINDS.items() if kind.is_fit and not kind.made_by}


def kind_of(result: object) -> Kind:
    by_class = {kind.class_name: kind for kind in KINDS.values()}
    return next(by_class[base.__name__] for base in type(result).__mro__ if base.__name__ in by_class)
