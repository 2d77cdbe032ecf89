"""Regression modelling with R's formulas and R's numbers."""

from importlib import import_module
from typing import TYPE_CHECKING

# It notes the process's ID, by which a forked child knows itself.
from betahat.data import forks as _forks  # noqa: F401

__version__ = "0.1.0"

# Importing them all would take longer than most fits, so each waits until it is used.
_MODULES = {
    "analysis.anova": "anova",
    "analysis.dependence.partial_dependence": "partial_dependence",
    "analysis.dependence.residual_dependence": "dependence partial_residuals",
    "analysis.selection.compare": "compare",
    "analysis.selection.stepwise": "Selection eliminate step",
    "analysis.selection.subsets": "regsubsets",
    "analysis.selection.subsets_result": "Subsets",
    "analysis.single_terms": "add1 drop1",
    "analysis.vif": "vif",
    "analysis.wald": "wald",
    "cores": "threads",
    "data.paths": "read",
    "design.bases.public": "bs ns poly",
    "design.matrix": "model_matrix",
    "errors": "BetahatError BetahatWarning ConvergenceError DataError FormulaError SeparationWarning",
    "models.fit": "Fit",
    "models.glm.fit": "GeneralizedLinearFit glm",
    "models.ksmooth": "SmoothFit ksmooth",
    "models.lm": "LinearFit lm",
    "models.net.cross_validation": "CrossValidation cv_glmnet",
    "models.net.path": "Path glmnet",
    "models.nls.fit": "NonlinearFit nls",
    "models.nnet": "NetworkFit nnet",
    "models.penalized.fit": "PenalizedFit penalized",
    "models.saving.file": "load",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
_PACKAGES = ("datasets", "plot", "report", "sklearn")

if TYPE_CHECKING:
    from betahat import datasets as datasets, plot as plot, report as report, sklearn as sklearn
    from betahat.analysis.anova import anova as anova
    from betahat.analysis.dependence.partial_dependence import partial_dependence as partial_dependence
    from betahat.analysis.dependence.residual_dependence import (
        dependence as dependence,
        partial_residuals as partial_residuals,
    )
    from betahat.analysis.selection.compare import compare as compare
    from betahat.analysis.selection.stepwise import (
        Selection as Selection,
        eliminate as eliminate,
        step as step,
    )
    from betahat.analysis.selection.subsets import regsubsets as regsubsets
    from betahat.analysis.selection.subsets_result import Subsets as Subsets
    from betahat.analysis.single_terms import add1 as add1, drop1 as drop1
    from betahat.analysis.vif import vif as vif
    from betahat.analysis.wald import wald as wald
    from betahat.cores import threads as threads
    from betahat.data.paths import read as read
    from betahat.design.bases.public import bs as bs, ns as ns, poly as poly
    from betahat.design.matrix import model_matrix as model_matrix
    from betahat.errors import (
        BetahatError as BetahatError,
        BetahatWarning as BetahatWarning,
        ConvergenceError as ConvergenceError,
        DataError as DataError,
        FormulaError as FormulaError,
        SeparationWarning as SeparationWarning,
    )
    from betahat.models.fit import Fit as Fit
    from betahat.models.glm.fit import GeneralizedLinearFit as GeneralizedLinearFit, glm as glm
    from betahat.models.ksmooth import SmoothFit as SmoothFit, ksmooth as ksmooth
    from betahat.models.lm import LinearFit as LinearFit, lm as lm
    from betahat.models.net.cross_validation import CrossValidation as CrossValidation, cv_glmnet as cv_glmnet
    from betahat.models.net.path import Path as Path, glmnet as glmnet
    from betahat.models.nls.fit import NonlinearFit as NonlinearFit, nls as nls
    from betahat.models.nnet import NetworkFit as NetworkFit, nnet as nnet
    from betahat.models.penalized.fit import PenalizedFit as PenalizedFit, penalized as penalized
    from betahat.models.saving.file import load as load
else:
    __all__ = [*_HOMES, "datasets"]

    def __getattr__(name: str) -> object:
        if name in _PACKAGES:
            return import_module(f"betahat.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'betahat' has no attribute {name!r}")
        globals()[name] = found = getattr(import_module(f"betahat.{_HOMES[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return [*_HOMES, *_PACKAGES, "__version__"]
