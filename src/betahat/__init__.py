"""Regression modelling with R's formulas and R's numbers."""

from importlib import import_module
from types import ModuleType

from betahat import datasets
from betahat.analysis.anova import anova
from betahat.analysis.dependence.partial_dependence import partial_dependence
from betahat.analysis.dependence.residual_dependence import dependence, partial_residuals
from betahat.analysis.selection.compare import compare
from betahat.analysis.selection.stepwise import Selection, eliminate, step
from betahat.analysis.selection.subsets import regsubsets
from betahat.analysis.selection.subsets_result import Subsets
from betahat.analysis.single_terms import add1, drop1
from betahat.analysis.vif import vif
from betahat.analysis.wald import wald
from betahat.data.paths import read
from betahat.design.bases.public import bs, ns, poly
from betahat.design.matrix import model_matrix
from betahat.errors import (
    BetahatError,
    BetahatWarning,
    ConvergenceError,
    DataError,
    FormulaError,
    SeparationWarning,
)
from betahat.models.fit import Fit
from betahat.models.glm.fit import GeneralizedLinearFit, glm
from betahat.models.ksmooth import SmoothFit, ksmooth
from betahat.models.lm import LinearFit, lm
from betahat.models.net.cross_validation import CrossValidation, cv_glmnet
from betahat.models.net.path import Path, glmnet
from betahat.models.nls.fit import NonlinearFit, nls
from betahat.models.nnet import NetworkFit, nnet
from betahat.models.penalized.fit import PenalizedFit, penalized
from betahat.models.saving.file import load

__version__ = "0.1.0"

__all__ = [
    "BetahatError",
    "BetahatWarning",
    "ConvergenceError",
    "CrossValidation",
    "DataError",
    "Fit",
    "FormulaError",
    "GeneralizedLinearFit",
    "LinearFit",
    "NetworkFit",
    "NonlinearFit",
    "Path",
    "PenalizedFit",
    "Selection",
    "SeparationWarning",
    "SmoothFit",
    "Subsets",
    "add1",
    "anova",
    "bs",
    "compare",
    "cv_glmnet",
    "datasets",
    "dependence",
    "drop1",
    "eliminate",
    "glm",
    "glmnet",
    "ksmooth",
    "lm",
    "load",
    "model_matrix",
    "nls",
    "nnet",
    "ns",
    "partial_dependence",
    "partial_residuals",
    "penalized",
    "poly",
    "read",
    "regsubsets",
    "step",
    "vif",
    "wald",
]


def __getattr__(name: str) -> ModuleType:
    """These load large libraries, so they wait until they are used."""
    if name not in ("plot", "report", "sklearn"):
        raise AttributeError(f"module 'betahat' has no attribute {name!r}")
    return import_module(f"betahat.{name}")
