"""What to write in place of the names that R, statsmodels and scikit-learn use."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import TYPE_CHECKING

from betahat.errors import did_you_mean, listing

ANOVA_TYPES = {"I": 1, "II": 2, "III": 3, "1": 1, "2": 2, "3": 3}
# Each kind of contrast, with its default adjustment.
CONTRAST_KINDS = {"pairwise": "tukey", "control": "dunnett", "consecutive": "none"}

# Each key lists their names. These arguments take the same value under ours: the first that a function has.
_RENAMED = {
    "lam lambda lambda_ s": "lam lambdas",
    "nfolds foldid cv K": "folds",
    "random_state": "seed",
    "var_power": "power",
    "sample_weight var_weights": "weights",
    "groups": "cluster",
    "maxlags": "lag",
    "order_by": "time",
    "nvmax": "max_size",
    "size hidden_layer_sizes": "hidden",
    "maxit maxiter max_iter": "max_steps",
    "typ": "type",
    "test_statistic": "test",
    "newx exog data new_data": "newdata",
    "conf_level": "level",
    "fit_intercept": "intercept",
    "sep delimiter": "separator",
    "dec": "decimal",
    "R nsim n_resamples": "reps",
    "specs": "variables",
    "q quantile": "tau",
}
_CONVERGES = "Leave it out: a fit goes on to convergence, or raises an error."
# Advice on other arguments, for any function that has the argument that heads the group.
_ADVICE = {
    "formula": {
        "na_action na_rm missing": "Leave it out: rows that lack a value are always dropped, as by na.omit.",
        "offset": "Write it in the formula, as in y ~ x + offset(z).",
        "exposure": "Write it in the formula, as in y ~ x + offset(log(t)).",
        "freq_weights": "Repeat the rows, since weights= adds no degrees of freedom.",
        "trace verbose disp": "Leave it out: no steps are printed.",
    },
    "reml": {"control": _CONVERGES},
    "tau": {"method": "Leave it out: the solution is exact at every size."},
    "select": {"discrete": "Leave it out: large data needs no binning."},
    "theta": {"nAGQ": "glmer has Laplace's approximation only, which is nAGQ = 1."},
    "random": {
        "re_form": "For re.form = NA, write random=False.",
        "allow_new_levels": 'Write unseen="population".',
    },
    "cluster": {
        "Hess": "Leave it out: the covariance is always found.",
        "fixef": "Write them after a bar in the formula, as in y ~ x | g.",
        "cov_kwds": 'For clusters, write cluster="g", with the name of their column.',
        "control maxit maxiter epsilon": _CONVERGES,
        "singular_ok": "Leave it out: an aliased column always gets the coefficient NaN.",
    },
    "bounds": {
        "lower upper algorithm": 'Give limits as bounds={"b": (0, None)}, which needs no other algorithm.'
    },
    "hidden": {"linout": 'The output is linear by default. For linout = FALSE, write output="logistic".'},
    "direction": {"trace": "Leave it out: nothing is printed, and the result's .history has the steps."},
    "max_size": {
        "really_big": "Leave it out.",
        "force_out": "Take those terms out of the formula, as in y ~ . - x.",
    },
    "test": {"white_adjust robust vcov vcov_": 'Test a robust fit, such as fit.update(vcov="HC3").'},
    "newdata": {"na_action": "Leave it out: a row that lacks a value gets NaN."},
    "level": {
        "conf_int": "Leave it out: the limits are always given.",
        "parm": "Leave it out, and pick rows from the table.",
    },
}
_INFLUENCE = {
    "hatvalues": 'fit.augment()["hat"]',
    "cooks_distance": 'fit.augment()["cooksd"]',
    "rstandard": 'fit.augment()["std_resid"]',
    "rstudent": 'bh.influence(fit)["student_resid"]',
}
# For a result that has the member that heads the group.
_MEMBERS = {
    "fitted": {
        "fitted_values fittedvalues": "fit.fitted",
        "linear_predictors": 'fit.predict(scale="link")',
        "resid": "fit.residuals()",
        "resid_response": 'fit.residuals("response")',
        "resid_deviance": 'fit.residuals("deviance")',
        "resid_working": 'fit.residuals("working")',
        "call": "fit.formula",
        "plot": "bh.plot.diagnostics(fit)",
        "fit": "fit, with no .fit() after it, since it is fitted already",
    },
    "vcov": {
        "coefficients params": "fit.coef",
        "bse": 'fit.tidy()["std_error"]',
        "tvalues": 'fit.tidy()["statistic"]',
        "pvalues": 'fit.tidy()["p_value"]',
        "coeftest": "fit.tidy()",
        "conf_int": "fit.confint(level=0.95)",
        "cov_params": "fit.vcov",
        "llf logLik": "fit.loglik",
        "AIC": "fit.aic",
        "BIC": "fit.bic",
        "df_resid": "fit.df_residual",
        "scale": "fit.dispersion",
        "get_prediction": "fit.interval(newdata)",
        "get_influence": "fit.augment()",
        "get_margeff": "bh.slopes(fit)",
        "f_test wald_test linearHypothesis": 'bh.wald(fit, "x = 0")',
    },
    "ranef": {
        "fixef fe_params": "fit.coef",
        "random_effects": "fit.ranef()",
        "VarCorr cov_re": "fit.variances()",
        "isSingular": "fit.singular",
    },
    "iterations": {"iter": "fit.iterations"},
    "adj_r_squared": {
        "rsquared": "fit.r_squared",
        "rsquared_adj": "fit.adj_r_squared",
        "fvalue fstatistic": 'fit.glance()["statistic"]',
        "f_pvalue": 'fit.glance()["p_value"]',
        **_INFLUENCE,
        "ssr rss": "fit.deviance",
        "anova": "bh.anova(fit)",
    },
    "_maximum": {"anova": "bh.anova(fit)", **_INFLUENCE},
    "coefs": {
        "coefficients": "path.coefs",
        "beta": "path.coefs[:, 1:]",
        "a0": "path.coefs[:, 0]",
        "lambda_": "path.lambdas",
    },
    "lam_min": {
        "lambda_min": "cv.lam_min",
        "lambda_1se": "cv.lam_1se",
        "lambda_ lambdas": "cv.path.lambdas",
        "glmnet_fit": "cv.path",
        "cvm": "cv.estimate",
        "cvsd": "cv.std_error",
    },
    "steps": {
        "anova": "selection.history",
        "coef coefficients params": "selection.fit.coef",
        "formula call": "selection.fit.formula",
        "predict": "selection.fit.predict(newdata)",
    },
    "best": {
        "adjr2": 'subsets.tidy()["adj_r_squared"]',
        "rsq": 'subsets.tidy()["r_squared"]',
        "rss": 'subsets.tidy()["rss"]',
        "cp": 'subsets.tidy()["cp"]',
        "bic": 'subsets.tidy()["bic"]',
        "which outmat": 'subsets.tidy()["terms"]',
        "coef": "subsets.fit(size).coef",
    },
}
_NET_ADVICE = "An elastic net has no standard errors or residuals: use tidy, coef, predict or bh.plot.path"
# Members that other results have, and why one that has the member that heads the group lacks them.
_LACKING = {
    "fitted": {
        "coef tidy confint vcov vcov_table model_matrix predict_terms": (
            "It has no coefficients: see its effects with bh.slopes or bh.plot.effects"
        ),
        "aic bic loglik": "It has no likelihood: score it with bh.compare(fits, folds=10)",
        "simulate": "It gives the response no distribution, but bh.bootstrap resamples its rows",
    },
    "coefs": {"glance augment fitted residuals interval confint vcov": _NET_ADVICE},
    "lam_min": {"augment fitted residuals interval confint vcov": _NET_ADVICE},
}
_FUNCTIONS = {
    "ols OLS": "bh.lm(formula, data)",
    "binomial": 'family="binomial"',
    "poisson": 'family="poisson"',
    "glm_nb negative_binomial negativebinomial": 'bh.glm(formula, data, "negative_binomial")',
    "tweedie": 'family="tweedie"',
    "Anova": "bh.anova(fit, type=2)",
    "anova_lm": "bh.anova(fit)",
    "cv_glm": 'bh.compare({"name": fit}, folds=10)',
    "contrasts": 'bh.model_matrix("~ g", data) to see a coding, or contrasts={"g": "sum"} to set one',
    "termplot": "bh.plot.terms(fit)",
    "feols": 'bh.lm("y ~ x | g", data)',
    "fepois feglm": 'bh.glm("y ~ x | g", data, family)',
    "ivreg": 'bh.lm("y ~ x | price ~ tax", data)',
    "logit": 'bh.glm(formula, data, "binomial")',
    "logistf": 'bh.glm(formula, data, "binomial", firth=True)',
    "mnlogit": "bh.multinom(formula, data)",
    "clm": "bh.polr(formula, data)",
    "quantreg": "bh.rq(formula, data, tau=0.5)",
    "bam": "bh.gam(formula, data)",
    "mixedlm lme": 'bh.lmer("y ~ x + (1 | g)", data)',
    "ranef": "fit.ranef()",
    "fixef": "fit.coef for a mixed model, or fit.fixef() for absorbed effects",
    "VarCorr": "fit.variances()",
    "boot bootMer": "bh.bootstrap(fit)",
    "avg_slopes margins": "bh.slopes(fit)",
    "pairs": "bh.emmeans(fit, variables).contrast()",
    "deltaMethod": 'bh.delta(fit, "a / b")',
    "bptest dwtest resettest": "bh.checks(fit)",
    "stargazer modelsummary etable": "bh.table(fits)",
    "stepAIC": "bh.step(fit).fit",
    "summary": "fit.summary()",
    "predict": "fit.predict(newdata)",
    "update": "fit.update(formula)",
    "coef": "fit.coef",
    "fitted": "fit.fitted",
    "residuals": "fit.residuals()",
    "confint": "fit.confint()",
    "vcov": "fit.vcov",
    "vcovHC": 'fit.update(vcov="HC3").vcov',
    "tidy": "fit.tidy()",
    "glance": "fit.glance()",
    "augment": "fit.augment()",
}


def _found(name: str, table: Mapping[str, str]) -> str:
    return next((ours for theirs, ours in table.items() if name in theirs.split()), "")


def _first(name: str, groups: Mapping[str, Mapping[str, str]], known: Collection[str]) -> str:
    return next(filter(None, (_found(name, table) for head, table in groups.items() if head in known)), "")


def _write(name: str, value: object) -> str:
    if isinstance(value, str):
        return f'Write {name}="{value}".'
    return f"Write {name}={value}." if isinstance(value, Real) else f"Write {name}= in its place."


def _for_predict(name: str, value: object, *, is_path: bool) -> str:
    word = value if isinstance(value, str) else ""
    match name, word:
        case ("type" | "which", "response" | "mean" | "probs") | ("interval", "none"):
            return "Leave it out: that is what predict gives by default."
        case "type" | "which", "link" | "linear":
            return 'Write scale="link".'
        case "type", "class":
            return 'For multinom and polr, write scale="class". For two classes, write predict(...) > 0.5.'
        case "type", "terms" if not is_path:
            return "Write fit.predict_terms(newdata)."
        case "type", "coefficients" | "coef" | "nonzero" if is_path:
            return "Write .coef(lam) in place of .predict()."
        case "interval" | "se_fit" | "se" | "level", _ if is_path:
            return "An elastic net has no standard errors or bands."
        case "interval", _:
            kind = "prediction" if word.startswith("p") else "confidence"
            return f'Write fit.interval(newdata, kind="{kind}").'
        case "se_fit" | "se", _:
            return 'Write fit.interval(newdata), which has std_error. For the link scale, add scale="link".'
        case "level", _:
            return f"Write fit.interval(newdata, level={value})."
        case "offset" | "exposure", _:
            return "Leave it out: the formula's offset is computed from newdata."
    return ""


def _by_value(function: str, name: str, value: object, known: Collection[str]) -> str:
    """For arguments whose translation depends on their value, or on the function."""
    word = value if isinstance(value, str) else ""
    match function, name:
        case "predict", _:
            return _for_predict(name, value, is_path="lam" in known)
        case "residuals", "type" if word in ("response", "pearson", "deviance", "working"):
            return _write("kind", word)
        case "interval", "interval":
            return _write("kind", "prediction" if word.startswith("p") else "confidence")
        case "interval", "type" if word == "response":
            return "Leave it out: bands are on the response scale by default."
        case "interval", "type" if word == "link":
            return _write("scale", word)
        case "interval", "se_fit" | "se":
            return "Leave it out: the table always has std_error."
        case "step", "k":
            return _write("criterion", value) + ' For k = log(n), write criterion="bic".'
        case "polr", "method":
            return _write("link", word.replace("logistic", "logit"))
        case "update", "newdata":
            return _write("data", value)
        case "nnet" | "ksmooth", "offset" | "exposure":
            return "This model takes no offset."
        case "lm" | "lmer", "family" | "link":
            return f"Write bh.g{function}(formula, data, family{', link=link' * (name == 'link')})."
        case "gam" | "lmer" | "glmer", "cluster" | "groups":
            term = 's(g, bs = "re")' if function == "gam" else "(1 | g)"
            return f"Give the groups a random effect in the formula, as in y ~ x + {term}."
        case "cv_glmnet", "type_measure":
            return "The error is always the mean deviance, which for a Gaussian model is the squared error."
        case "read", "na_strings" | "na_values":
            return 'Write missing=["-99"], with a list of the cells that stand for no value.'
        case _, "l1_ratio" if "lambdas" in known:
            return _write("alpha", value) + " The strength of the penalty is lambda."
        case _, "alpha" if "level" in known and isinstance(value, float):
            return f"Write level={1 - value:g}."
        case _, "cov_type" if "cluster" in known and word == "cluster":
            return _ADVICE["cluster"]["cov_kwds"]
        case _, "cov_type" if "vcov" in known and word.upper() in (
            "HC0",
            "HC1",
            "HC2",
            "HC3",
            "HAC",
            "NONROBUST",
        ):
            return _write("vcov", word.upper().replace("NONROBUST", "classical"))
    return ""


def keyword_hint(function: str, name: str, value: object, known: Collection[str]) -> str:
    """A sentence on what to write for an argument that `function` lacks."""
    name = name.replace(".", "_")
    renamed = (_write(ours, value) for ours in (name, *_found(name, _RENAMED).split()) if ours in known)
    return (
        _by_value(function, name, value, known)
        or next(renamed, "")
        or _first(name, _ADVICE, known)
        # Only a slip of the pen: step's scale is not its scope.
        or did_you_mean(name, known, likeness=0.8).lstrip()
        or f"It takes: {listing(known, 20)}."
    )


def function_hint(name: str) -> str:
    """What follows the error for a name that the package lacks."""
    ours = _found(name, _FUNCTIONS) or _found(name, _MEMBERS["vcov"] | _INFLUENCE)
    return f". Write {ours}." if ours else ""


def hinted_member(result: object, name: str) -> object:
    """A `__getattr__` that says what to write for a member that the result has under another name."""
    if not name.startswith("_") and not hasattr(type(result), name):
        heads = [head for head in _MEMBERS if hasattr(type(result), head) or head in vars(result)]
        ours = _first(name.replace(".", "_"), _MEMBERS, heads)
        if hint := f"Write {ours}" if ours else _first(name, _LACKING, heads):
            # Without a name, Python adds no guess of its own.
            raise AttributeError(f"{type(result).__name__} has no {name!r}. {hint}.", name=None)
    return object.__getattribute__(result, name)


class Hinting:
    """A result whose missing members get hints."""

    if not TYPE_CHECKING:  # A type checker would take any name for a member.
        __getattr__ = hinted_member
