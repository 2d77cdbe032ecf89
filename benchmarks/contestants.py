"""The Python contestants for each task, under the names of the modules that they need.

A contestant is given a table, a formula and the job's options. It prepares what it likes and returns
two functions: `fit`, which is timed, and `answer`, which turns the result into the numbers that are
compared. It returns None for a job that it cannot express.

The answer to "lm" is the weighted residual sum of squares and the standard error of w. The answer to
"glm" is the deviance and the coefficient of w, since peers differ in how they estimate a dispersion. The
answer to "refit" is the mean and the standard deviation of that coefficient over the refits. The answer to
"subsets" is each size's least sum of squares, and to "step" the chosen model's deviance and rank. The answer
to "nls" is the sum of squares and the midpoint, to "ksmooth" the spread of the fitted values, and to
"dependence" the two ends of the curve. The answer to "mixed" is the log-likelihood, by REML if it is linear.

"path" and "cv" are given arrays in place of a table. The answer to "path" is the elastic net's objective
at the last lambda, and to "cv" the mean held-out squared error there.
"""

import re

import numpy as np

SPLINE = re.compile(r"ns\((\w+), df = (\d+)\)")


def in_python(formula, data):
    """The same column space, spelt for patsy and formulaic."""

    def spline(match):
        knots = np.quantile(data[match[1]], np.linspace(0, 1, int(match[2]) + 1)[1:-1])
        return f"cr({match[1]}, knots={knots.tolist()}, constraints='center')"

    return SPLINE.sub(spline, formula).replace("^", "**")


def lm_betahat(data, formula, weights=None, vcov="classical", **_):
    import betahat as bh

    def fit():
        model = bh.lm(formula, data, weights=weights, vcov=vcov)
        model.tidy()
        return model

    def answer(model):
        w = list(model.coef).index("w")
        return model.deviance, np.sqrt(model.vcov[w, w])

    return fit, answer


def lm_statsmodels(data, formula, weights=None, vcov="nonrobust", **_):
    import statsmodels.formula.api as smf

    formula = in_python(formula, data)

    def fit():
        model = smf.wls(formula, data, weights=data[weights]) if weights else smf.ols(formula, data)
        result = model.fit(cov_type=vcov)
        return result, result.bse

    return fit, lambda found: (found[0].ssr, found[1]["w"])


def lm_glum(data, formula, weights=None, vcov=None, **_):
    from glum import GeneralizedLinearRegressor

    if vcov:  # It has no HC3.
        return None
    formula, incomplete = in_python(formula, data), data.isna().any(axis=None)

    def fit():
        model = GeneralizedLinearRegressor(family="normal", formula=formula, drop_first=True, robust=False)
        rows = data.dropna() if incomplete else data
        return model.fit(rows, sample_weight=rows[weights] if weights else None, store_covariance_matrix=True)

    def answer(model):
        rows, w = data.dropna(), 1 + list(model.feature_names_).index("w")
        scale = rows[weights] if weights else np.ones(len(rows))
        # glum counts a weight as that many rows, and corrects for the degrees of freedom twice.
        total, width = scale.sum(), len(model.covariance_matrix_)
        variance = model.covariance_matrix_[w, w] * (total - width) ** 2 / (total * (len(rows) - width))
        return np.sum(scale * (rows["y"] - model.predict(rows)) ** 2), np.sqrt(variance)

    return fit, answer


def lm_pyfixest(data, formula, weights=None, vcov="iid", absorbed=None, **_):
    import pyfixest as pf

    formula = in_python(absorbed or formula, data)
    correction = pf.ssc(k_adj=vcov != "HC3")  # By default it scales HC3 by n / (n - p) too.

    def answer(model):
        scale = data.dropna()[weights].to_numpy() if weights else 1.0
        return np.sum(scale * model.resid() ** 2), model.se()["w"]

    return lambda: pf.feols(formula, data, weights=weights, vcov=vcov, ssc=correction), answer


def for_rustystats(formula, data):
    """A polars table, and the formula as terms and interactions."""
    import polars as pl

    table, terms, interactions = pl.from_pandas(data), {}, []
    for term in formula.partition(" ~ ")[2].split(" + "):
        members = {}
        for member in term.split(" * "):
            if spline := SPLINE.fullmatch(member):  # Its df counts the constant.
                members[spline[1]] = {"type": "ns", "df": int(spline[2]) + 1}
            elif member.startswith("I("):
                members[member] = {"type": "expression", "expr": member[2:-1].replace("^", " ** ")}
            else:
                members[member] = {"type": "linear" if table[member].dtype.is_numeric() else "categorical"}
        terms |= members
        if len(members) > 1:
            interactions.append({**members, "include_main": False})
    return table, terms, interactions


def lm_rustystats(data, formula, weights=None, vcov=None, **_):
    import rustystats as rs

    incomplete = data.isna().any(axis=None)
    table, terms, interactions = for_rustystats(formula, data)

    def fit():
        rows = table.drop_nulls() if incomplete else table
        model = rs.glm_dict("y", terms, rows, interactions=interactions, family="gaussian", weights=weights)
        result = model.fit(store_design_matrix=True) if vcov else model.fit()
        return result, result.bse_robust(vcov) if vcov else result.bse()

    return fit, lambda found: (found[0].deviance, found[1][found[0].feature_names.index("w")])


def glm_betahat(data, formula, family, link, **_):
    import betahat as bh

    def fit():
        model = bh.glm(formula, data, family, link=link)
        model.tidy()
        return model

    return fit, lambda model: (model.deviance, model.coef["w"])


def glm_statsmodels(data, formula, family, link, **_):
    import statsmodels.formula.api as smf
    from statsmodels.genmod import families

    formula, family = in_python(formula, data), getattr(families, family.title())

    def fit():
        result = smf.glm(formula, data, family=family(getattr(families.links, link.title())())).fit()
        return result, result.bse

    return fit, lambda found: (found[0].deviance, found[0].params["w"])


def glm_glum(data, formula, family, link, **_):
    from glum import GeneralizedLinearRegressor

    options = {"family": family, "link": link, "formula": in_python(formula, data), "drop_first": True}

    def fit():
        return GeneralizedLinearRegressor(**options, robust=False).fit(data, store_covariance_matrix=True)

    def answer(model):
        deviance = model.family_instance.deviance(data["y"].to_numpy(copy=True), model.predict(data))
        return deviance, model.coef_[list(model.feature_names_).index("w")]

    return fit, answer


def glm_pyfixest(data, formula, family, link, absorbed=None, **_):
    import pyfixest as pf

    if family == "gamma":  # It has no such family.
        return None
    formula = in_python(absorbed or formula, data)

    def fit():
        if family == "poisson":
            return pf.fepois(formula, data, vcov="iid")
        return pf.feglm(formula, data, family=link, vcov="iid")

    return fit, lambda model: (np.sum(model.deviance), model.coef()["w"])


def glm_rustystats(data, formula, family, link, **_):
    import rustystats as rs

    table, terms, interactions = for_rustystats(formula, data)

    def fit():
        result = rs.glm_dict("y", terms, table, interactions=interactions, family=family, link=link).fit()
        return result, result.bse()

    return fit, lambda found: (found[0].deviance, found[0].params[found[0].feature_names.index("w")])


def replicates(data):
    return [np.asarray(data[f"y{j}"]) for j in range(200)]


def spread(values):
    return np.mean(values), np.std(values, ddof=1)


def mixed_betahat(data, formula, family=None, **_):
    import betahat as bh

    def fit():
        model = bh.glmer(formula, data, family) if family else bh.lmer(formula, data)
        model.tidy()
        return model

    return fit, lambda model: [model.loglik]


def refit_betahat(data, formula):
    import betahat as bh

    model, responses = bh.glm(formula, data, "binomial"), replicates(data)
    return lambda: [model.refit(y).coef["w"] for y in responses], spread


def refit_statsmodels(data, formula):
    import statsmodels.api as sm

    model, responses = sm.GLM.from_formula(formula, data, family=sm.families.Binomial()), replicates(data)
    start, w = model.fit().params.to_numpy(), model.exog_names.index("w")
    return lambda: [sm.GLM(y, model.exog, model.family).fit(start).params[w] for y in responses], spread


def subsets_betahat(data, formula):
    import betahat as bh

    return lambda: bh.regsubsets(formula, data).tidy(), lambda table: table["rss"].to_numpy()


def step_betahat(data, formula, family=None, link=None):
    import betahat as bh

    def fit():
        return bh.step(bh.glm(formula, data, family, link=link) if family else bh.lm(formula, data)).fit

    return fit, lambda model: (model.deviance, model.rank)


def nls_betahat(data, formula):
    import betahat as bh

    def fit():
        model = bh.nls(formula, data)
        model.tidy()
        return model

    return fit, lambda model: (model.deviance, model.coef["xmid"])


def nls_scipy(data, formula):
    from scipy.optimize import curve_fit

    x, y = data["x"].to_numpy(), data["y"].to_numpy()

    def curve(x, low, high, middle, scale):
        return low + (high - low) / (1 + np.exp((middle - x) / scale))

    def answer(found):
        return np.sum((y - curve(x, *found[0])) ** 2), found[0][2]

    return lambda: curve_fit(curve, x, y, [1, 10, 6, 1]), answer


def ksmooth_betahat(data, formula, bandwidth):
    import betahat as bh

    return lambda: bh.ksmooth(formula, data, bandwidth=float(bandwidth)).fitted, lambda fitted: [fitted.std()]


def dependence_betahat(data, formula):
    import betahat as bh

    model, grid = bh.glm(formula, data, "binomial"), np.linspace(1, 10, 50)
    return lambda: bh.partial_dependence(model, "x", grid), lambda table: table["estimate"].iloc[[0, -1]]


def gam_betahat(data, formula, family):
    import betahat as bh

    def fit():
        model = bh.gam(formula, data, family, method="reml")
        model.smooths()
        return model

    return fit, lambda model: [model.deviance]


def objective(data, family, alpha, intercept, slopes):
    y, eta, alpha = data["y"], intercept + data["X"] @ slopes, float(alpha)
    losses = np.logaddexp(0, eta) - y * eta if family == "binomial" else (y - eta) ** 2 / 2
    penalty = alpha * np.abs(slopes).sum() + (1 - alpha) * (slopes @ slopes) / 2
    return [losses.mean() + data["lambdas"][-1] * penalty]


def path_betahat(data, family, alpha, **_):
    import betahat as bh

    def fit():
        options = {"alpha": float(alpha), "lambdas": data["lambdas"], "standardize": False}
        return bh.glmnet(data["X"], data["y"], family, **options).coefs

    return fit, lambda coefs: objective(data, family, alpha, coefs[-1, 0], coefs[-1, 1:])


def adelie_path(data, family, alpha, weights=None):
    import adelie as ad

    x = data["X"] if isinstance(data["X"], np.ndarray) else ad.matrix.sparse(data["X"])
    model = getattr(ad.glm, family)(data["y"], weights=weights)
    options = {"early_exit": False, "progress_bar": False}
    return ad.grpnet(x, model, alpha=float(alpha), lmda_path=data["lambdas"], **options)


def path_adelie(data, family, alpha, **_):
    def answer(state):
        return objective(data, family, alpha, state.intercepts[-1], state.betas[-1].toarray()[0])

    return lambda: adelie_path(data, family, alpha), answer


def path_sklearn(data, family, alpha, **_):
    from sklearn.linear_model import enet_path

    x, y = data["X"], data["y"]
    if family != "gaussian" or x.shape[1] >= len(y):  # It has no logistic path, and a wide one takes minutes.
        return None

    def fit():  # The columns are centred already.
        return enet_path(x, y - y.mean(), l1_ratio=float(alpha), alphas=data["lambdas"])[1]

    return fit, lambda coefs: objective(data, family, alpha, y.mean(), coefs[:, -1])


def cv_betahat(data, **_):
    import betahat as bh

    options = {"lambdas": data["lambdas"], "folds": data["fold"], "standardize": False}
    return lambda: bh.cv_glmnet(data["X"], data["y"], **options), lambda found: found.estimate[-1:]


def cv_adelie(data, family, alpha, **_):
    """Its own cv_grpnet cannot be given the folds, so each is held out by weights of zero."""

    def squares(out):
        state = adelie_path(data, family, alpha, ~out / np.sum(~out))
        predicted = state.betas @ data["X"][out].T + state.intercepts[:, None]
        return np.sum((data["y"][out] - predicted) ** 2, axis=1)

    def fit():
        return sum(squares(data["fold"] == k) for k in np.unique(data["fold"])) / len(data["y"])

    return fit, lambda errors: errors[-1:]


def cv_sklearn(data, **_):
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    def fit():
        return LassoCV(alphas=data["lambdas"], cv=PredefinedSplit(data["fold"])).fit(data["X"], data["y"])

    return fit, lambda model: [model.mse_path_[-1].mean()]


TASKS = {
    "lm": {
        "betahat": lm_betahat,
        "statsmodels": lm_statsmodels,
        "glum": lm_glum,
        "pyfixest": lm_pyfixest,
        "rustystats": lm_rustystats,
    },
    "glm": {
        "betahat": glm_betahat,
        "statsmodels": glm_statsmodels,
        "glum": glm_glum,
        "pyfixest": glm_pyfixest,
        "rustystats": glm_rustystats,
    },
    "mixed": {"betahat": mixed_betahat},
    "refit": {"betahat": refit_betahat, "statsmodels": refit_statsmodels},
    "subsets": {"betahat": subsets_betahat},
    "step": {"betahat": step_betahat},
    "nls": {"betahat": nls_betahat, "scipy": nls_scipy},
    "ksmooth": {"betahat": ksmooth_betahat},
    "dependence": {"betahat": dependence_betahat},
    "gam": {"betahat": gam_betahat},
    "path": {"betahat": path_betahat, "adelie": path_adelie, "sklearn": path_sklearn},
    "cv": {"betahat": cv_betahat, "adelie": cv_adelie, "sklearn": cv_sklearn},
}
