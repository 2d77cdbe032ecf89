"""The Python contestants for each task, under the names of the modules that they need.

A contestant is given a table, a formula and the job's options. It prepares what it likes and returns
two functions: `fit`, which is timed, and `answer`, which turns the result into the numbers that are
compared. It returns None for a job that it cannot express.

The answer to "lm" is the weighted residual sum of squares and the standard error of w.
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


def lm_rustystats(data, formula, weights=None, vcov=None, **_):
    import polars as pl
    import rustystats as rs

    incomplete = data.isna().any(axis=None)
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

    def fit():
        rows = table.drop_nulls() if incomplete else table
        model = rs.glm_dict("y", terms, rows, interactions=interactions, family="gaussian", weights=weights)
        result = model.fit(store_design_matrix=True) if vcov else model.fit()
        return result, result.bse_robust(vcov) if vcov else result.bse()

    return fit, lambda found: (found[0].deviance, found[1][found[0].feature_names.index("w")])


TASKS = {
    "lm": {
        "betahat": lm_betahat,
        "statsmodels": lm_statsmodels,
        "glum": lm_glum,
        "pyfixest": lm_pyfixest,
        "rustystats": lm_rustystats,
    },
}
