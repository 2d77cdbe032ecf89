"""Regression modelling with R's formulas and R's numbers."""

from importlib import import_module
from typing import TYPE_CHECKING

# It notes the process's ID, by which a forked child knows itself.
from betahat.data import forks as _forks  # noqa: F401
from betahat.models.registry import KINDS as _KINDS

__version__ = "0.2.0"

# Importing them all would take longer than most fits, so each waits until it is used.
_MODULES = {
    "data.paths": "read",
    "design.bases.public": "bs ns poly",
    "design.matrix": "model_matrix",
    "errors": "BetahatError BetahatWarning ConvergenceError DataError FormulaError SeparationWarning",
    "inference.anova": "anova",
    "inference.bootstrap.result": "Bootstrap bootstrap",
    "inference.checking.assumptions": "checks",
    "inference.checking.boxcox": "BoxCox boxcox",
    "inference.checking.influence": "dfbetas influence",
    "inference.checking.validation": "validate",
    "inference.dependence.partial_dependence": "partial_dependence",
    "inference.dependence.residual_dependence": "dependence partial_residuals",
    "inference.delta": "delta",
    "inference.marginal.means": "MarginalMeans emmeans",
    "inference.marginal.slopes": "slopes",
    "inference.single_terms": "add1 drop1",
    "inference.vif": "vif",
    "inference.wald": "wald",
    "models.fit": "Fit",
    "models.linear": "LinearPredictorFit",
    "models.loading": "load",
    "models.mixed.fit": "MixedFit",
    "models.parametric": "ParametricFit",
    "selection.compare": "compare",
    "selection.stepwise": "Selection eliminate step",
    "selection.subsets": "regsubsets",
    "selection.subsets_result": "Subsets",
    "support.cores": "threads",
    "tables.formatted": "FormattedTable table",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
_HOMES |= {kind.class_name: f"models.{kind.module}" for kind in _KINDS.values()}
_HOMES |= {kind.name: f"models.{kind.module}" for kind in _KINDS.values() if not kind.made_by}
_PACKAGES = ("datasets", "plot", "report", "sklearn")

if TYPE_CHECKING:
    from betahat import datasets as datasets, plot as plot, report as report, sklearn as sklearn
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
    from betahat.inference.anova import anova as anova
    from betahat.inference.bootstrap.result import Bootstrap as Bootstrap, bootstrap as bootstrap
    from betahat.inference.checking.assumptions import checks as checks
    from betahat.inference.checking.boxcox import BoxCox as BoxCox, boxcox as boxcox
    from betahat.inference.checking.influence import dfbetas as dfbetas, influence as influence
    from betahat.inference.checking.validation import validate as validate
    from betahat.inference.delta import delta as delta
    from betahat.inference.dependence.partial_dependence import partial_dependence as partial_dependence
    from betahat.inference.dependence.residual_dependence import (
        dependence as dependence,
        partial_residuals as partial_residuals,
    )
    from betahat.inference.marginal.means import MarginalMeans as MarginalMeans, emmeans as emmeans
    from betahat.inference.marginal.slopes import slopes as slopes
    from betahat.inference.single_terms import add1 as add1, drop1 as drop1
    from betahat.inference.vif import vif as vif
    from betahat.inference.wald import wald as wald
    from betahat.models.categorical.multinom import MultinomialFit as MultinomialFit, multinom as multinom
    from betahat.models.categorical.polr import OrdinalFit as OrdinalFit, polr as polr
    from betahat.models.firth import FirthFit as FirthFit
    from betahat.models.fit import Fit as Fit
    from betahat.models.gam import AdditiveFit as AdditiveFit, gam as gam
    from betahat.models.glm import GeneralizedLinearFit as GeneralizedLinearFit, glm as glm
    from betahat.models.ksmooth import SmoothFit as SmoothFit, ksmooth as ksmooth
    from betahat.models.linear import LinearPredictorFit as LinearPredictorFit
    from betahat.models.lm import LinearFit as LinearFit, lm as lm
    from betahat.models.loading import load as load
    from betahat.models.mixed.fit import MixedFit as MixedFit
    from betahat.models.mixed.glmer import GeneralizedMixedFit as GeneralizedMixedFit, glmer as glmer
    from betahat.models.mixed.lmer import LinearMixedFit as LinearMixedFit, lmer as lmer
    from betahat.models.net.cross_validation import CrossValidation as CrossValidation, cv_glmnet as cv_glmnet
    from betahat.models.net.path import Path as Path, glmnet as glmnet
    from betahat.models.nls.fit import NonlinearFit as NonlinearFit, nls as nls
    from betahat.models.nnet import NetworkFit as NetworkFit, nnet as nnet
    from betahat.models.panel import AbsorbedGeneralizedFit as AbsorbedGeneralizedFit, PanelFit as PanelFit
    from betahat.models.parametric import ParametricFit as ParametricFit
    from betahat.models.penalized import PenalizedFit as PenalizedFit, penalized as penalized
    from betahat.models.rq import QuantileFit as QuantileFit, rq as rq
    from betahat.selection.compare import compare as compare
    from betahat.selection.stepwise import (
        Selection as Selection,
        eliminate as eliminate,
        step as step,
    )
    from betahat.selection.subsets import regsubsets as regsubsets
    from betahat.selection.subsets_result import Subsets as Subsets
    from betahat.support.cores import threads as threads
    from betahat.tables.formatted import FormattedTable as FormattedTable, table as table
else:
    __all__ = [*_HOMES, "datasets"]

    def __getattr__(name: str) -> object:
        if name in _PACKAGES:
            return import_module(f"betahat.{name}")
        if name not in _HOMES:
            from betahat.support.spellings import function_hint

            message, hint = f"module 'betahat' has no attribute {name!r}", function_hint(name)
            # Without a name, Python adds no guess of its own.
            raise AttributeError(message + hint, name=None) if hint else AttributeError(message)
        globals()[name] = found = getattr(import_module(f"betahat.{_HOMES[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return [*_HOMES, *_PACKAGES, "__version__"]
