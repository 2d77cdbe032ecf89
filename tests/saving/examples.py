"""One model of each kind, as the files in version-1 hold them. Those files never change."""

import warnings

import numpy as np
import polars as pl

import betahat as bh

ENV = {"bend": lambda x: bh.ns(np.sqrt(x), df=2), "rise": lambda x, k: 1 - np.exp(-k * x)}


def rows(count, shift=0.0):
    """No random generator is used, because a generator's stream may change."""
    k = np.arange(count) + shift
    x, z, noise = 1 + (k * 0.6180339887) % 1 * 9, np.sin(k * 1.7), np.sin(k * k * 0.37)
    g = np.array(["low", "mid", "high"])[np.arange(count) % 3]
    y = 2 + 4 * x / (2 + x) + z / 2 + (g == "mid") + noise / 2
    won = y + 2 * np.cos(k * k * 0.11) > 5
    return pl.DataFrame(
        {"y": y, "won": won, "x": x, "z": z, "g": g, "w": 1 + k % 4, "id": np.arange(count) % 9}
    )


DATA, NEW = rows(90).with_columns(z=pl.when(pl.int_range(90) != 5).then("z")), rows(7, 0.4)

MODELS = {
    "lm": lambda: bh.lm(
        "log(y) ~ ns(x, df = 3) * g + scale(z) + offset(w/9)", DATA, weights="w", contrasts={"g": "sum"}
    ),
    "lm-clustered": lambda: bh.lm(
        "y ~ poly(x, 6, raw = TRUE) + I(2 * x) + cut(z, c(-2, 0, 2))", DATA, cluster="id"
    ),
    "lm-functions": lambda: bh.lm(
        "y ~ bend(x) + I(g %in% c('low', 'a b')) + as.numeric(factor(id)) + poly(z, 2)", DATA, env=ENV
    ),
    "lm-subset": lambda: bh.regsubsets("y ~ x + g + z", DATA).fit(2),
    "glm": lambda: bh.glm("won ~ x + relevel(factor(g), 'mid')", DATA, "binomial", link="probit", vcov="HC3"),
    "glm-separated": lambda: bh.glm("I(won & g != 'low') ~ x + g", DATA, "binomial"),
    "glm-gamma": lambda: bh.glm("y ~ log(x) + ordered(g)", DATA, "gamma", link="log"),
    "penalized": lambda: bh.penalized(
        "y ~ x + factor(id) + I(id == 2)", DATA, penalty={"factor(id)": 1}, lam="gcv"
    ),
    "nls": lambda: bh.nls("y ~ SSmicmen(x, Vm, K)", DATA, weights="w"),
    "nls-functions": lambda: bh.nls(
        "y ~ a * rise(x - min(x) + 1, k)", DATA, start={"a": 5, "k": 1}, bounds={"k": (0, None)}, env=ENV
    ),
    "nnet": lambda: bh.nnet("y ~ x + z + g", DATA, hidden=(3, 2), seed=1),
    "ksmooth": lambda: bh.ksmooth("y ~ log(x)", DATA, degree=1),
    "glmnet": lambda: bh.glmnet("y ~ 0 + x + g", DATA, alpha=0.5, nlambda=8),
    "cv_glmnet": lambda: bh.cv_glmnet("won ~ x + z + g", DATA, family="binomial", folds="id", nlambda=8),
}


def fitted(name):
    with warnings.catch_warnings(action="ignore", category=bh.SeparationWarning):
        return MODELS[name]()


def answers(model):
    """All that a saved model must still give, as text and as numbers."""
    if not isinstance(model, bh.Fit):
        lam = [model.lambdas[4]] if isinstance(model, bh.Path) else []
        numbers = {
            "predict": model.predict(NEW, *lam),
            "coef": np.asarray(model.coef(*lam)),
            "tidy": model.tidy().to_numpy(),
        }
        return repr(model), numbers
    numbers = {"predict": model.predict(NEW), "glance": model.glance().to_numpy()}
    for name in ("tidy", "confint"):
        if hasattr(model, name):
            numbers[name] = getattr(model, name)().drop("term").to_numpy()
    if model.has_bands:
        numbers |= {kind: model.interval(NEW, kind, 0.9).to_numpy() for kind in ("confidence", "empirical")}
    numbers |= {
        name: getattr(model, name).to_numpy() for name in ("tuning", "history") if hasattr(model, name)
    }
    return repr(model.summary()), numbers
