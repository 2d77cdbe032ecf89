"""Seeded simulations of the level of every test and the coverage of every band.

    python benchmarks/levels.py [NAME ...] [--scale 4] [--list]

A scenario draws one data set and says, for each thing that it checks, whether that erred: whether a
test at 5% rejected a true null, or a 95% band missed the truth. To add one, add an entry to SCENARIOS.
"""

import argparse
import sys
import warnings
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import betahat as bh

LEVEL = 0.05
# The chance that a whole run fails although every level is exact.
FALSE_ALARM = 0.01
# A figure whose name ends in this has no stated level, or is known to fall short as R's does.
SHOWN_ONLY = " (not judged)"
Random = np.random.Generator
Data = dict[str, Any]
Errors = dict[str, Any]


class Scenario(NamedTuple):
    trial: Callable[[Random], Errors]
    trials: int
    # Whether it promises only to err no more often than stated. Then its power is shown too.
    is_bound: bool = False


def rejects(table: Any, term: str | int = 0) -> float:
    row = term if isinstance(term, int) else list(table["term"]).index(term)
    return np.nan if np.isnan(p_value := np.asarray(table["p_value"])[row]) else p_value < LEVEL


def misses(table: Any, truth: Any, row: Any = slice(None)) -> Any:
    names = ("lower", "upper") if "lower" in table.columns else ("conf_low", "conf_high")
    low, high = (np.asarray(table[name])[row] for name in names)
    return ~((low <= truth) & (truth <= high))


# Models with coefficients. Errors are "classical", "robust" (of unequal variance) or "clustered".

MEANS = {"gaussian": np.asarray, "binomial": special.expit, "poisson": np.exp, "gamma": np.exp}
COVARIANCES = {"classical": {}, "robust": {"vcov": "HC3"}, "clustered": {"cluster": "unit"}}


def sample(rng: Random, family: str, errors: str, rows: int) -> Data:
    """A response that depends on z alone."""
    unit = np.arange(rows) // 5

    def normal() -> Any:
        noise = rng.normal(size=rows)
        return (noise + rng.normal(size=rows)[unit]) / np.sqrt(2) if errors == "clustered" else noise

    z = normal()
    x = 0.6 * z + 0.8 * normal()
    mean, noise = MEANS[family](0.5 * z), normal()
    spread = 0.5 + 0.5 * np.abs(x) if errors == "robust" else 1.0
    # Quantiles of correlated normals keep each row's own distribution.
    share = special.ndtr(noise)
    draws = {
        "gaussian": lambda: mean + spread * noise,
        "binomial": lambda: 1.0 * (share < mean),
        "poisson": lambda: stats.poisson.ppf(share, mean / spread) * spread,
        "gamma": lambda: mean * special.gammaincinv(5 / spread, share) * spread / 5,
    }
    return {"x": x, "z": z, "g": rng.choice(list("abc"), rows), "unit": unit, "y": draws[family]()}


def fitter(family: str, errors: str) -> Callable[..., Any]:
    if family == "gaussian":
        return partial(bh.lm, **COVARIANCES[errors])
    model = "quasipoisson" if (family, errors) == ("poisson", "robust") else family
    return partial(bh.glm, family=model, link="log" if family == "gamma" else None, **COVARIANCES[errors])


def regression(rng: Random, family: str, errors: str, rows: int = 500) -> Errors:
    data, fit_to, mean = sample(rng, family, errors, rows), fitter(family, errors), MEANS[family]
    fit, small = fit_to("y ~ z + g + x", data), fit_to("y ~ z", data)
    found = {
        "tidy": rejects(fit.tidy(), "x"),
        "Wald interval": misses(fit.confint(), 0.5, 1),
        "anova": rejects(bh.anova(fit), "x"),
        "anova of two": rejects(bh.anova(small, fit), 1),
        "drop1": rejects(bh.drop1(fit), "g"),
        "add1": rejects(bh.add1(small, "~ z + x"), "x"),
        "wald": rejects(bh.wald(fit, "x = 0", "z = 0.5")),
        "band": misses(fit.interval({"x": [1.0], "z": [1.0], "g": ["a"]}), mean(0.5)),
        "partial dependence": misses(bh.partial_dependence(fit, "x", [1.0]), mean(0.5 * data["z"]).mean()),
    }
    if family == "gaussian":
        found["overall F"] = rejects(fit_to("I(y - z / 2) ~ z + x", data).glance())
    return found


def families(rng: Random, family: str, rows: int = 400) -> Errors:
    """Five groups of unequal size that do not differ. A family errs if any of its contrasts does."""
    data = sample(rng, family, "classical", rows)
    data["g"] = rng.choice(list("abcde"), rows, p=[0.1, 0.15, 0.2, 0.25, 0.3])
    fit = fitter(family, "classical")("y ~ z + g + x", data)
    means = bh.emmeans(fit, "g")
    pairs, control = means.contrast(), means.contrast("control")
    return {
        "Tukey": min(pairs["p_value"]) < LEVEL,
        "Dunnett": min(control["p_value"]) < LEVEL,
        "Dunnett's intervals": misses(control, float(means.is_ratio)).any(),
        "slope": rejects(bh.slopes(fit, "x")),
    }


def profile(rng: Random, family: str) -> Errors:
    fit = fitter(family, "classical")("y ~ x + z", sample(rng, family, "classical", 100))
    return {"profile interval": misses(fit.confint(method="profile"), 0.0, 1)}


def categories(rng: Random, model: str, rows: int = 500) -> Errors:
    """Three levels, whose probabilities depend on z alone."""

    def chances(z: Any) -> Any:
        if model == "multinom":
            return special.softmax(np.outer([0, 0.5, -0.5], z), axis=0)
        return np.diff(special.expit(np.array([[-np.inf], [-0.7], [0.7], [np.inf]]) - 0.5 * z), axis=0)

    data = sample(rng, "gaussian", "classical", rows)
    truth = chances(data["z"])
    data["y"] = (rng.random(rows) > truth.cumsum(axis=0)[:-1]).sum(axis=0)
    fit, prefix = getattr(bh, model)("y ~ z + g + x", data), "1:" * (model == "multinom")
    band = fit.interval({"x": [1.0], "z": [1.0], "g": ["a"]})
    low, high = (np.asarray(band[f"{end}_2"])[0] for end in ("lower", "upper"))
    return {
        "tidy": rejects(fit.tidy(), "x"),
        "Wald interval": misses(fit.confint(), 0.5, list(fit.coef).index(f"{prefix}z")),
        "drop1": rejects(bh.drop1(fit), "g"),
        "band": not low <= chances(np.ones(1))[2, 0] <= high,
        "partial dependence": misses(bh.partial_dependence(fit, "x", [1.0]), truth[2].mean(), 2),
    }


def quantile(rng: Random, tau: float, rows: int = 2_000) -> Errors:
    """Skewed errors whose spread grows with z, so that each quantile has its own slope."""
    z, x = rng.random((2, rows))
    data = {"x": x + z, "z": z, "g": rng.choice(list("abc"), rows), "y": (1 + z) * rng.gamma(4, size=rows)}
    fit, slope = bh.rq("y ~ z + g + x", data, tau=tau), special.gammaincinv(4, tau)
    return {
        "tidy": rejects(fit.tidy(), "x"),
        "Wald interval": misses(fit.confint(), slope, 1),
        "drop1": rejects(bh.drop1(fit), "g"),
        "anova of two": rejects(bh.anova(fit.update(". ~ z"), fit), 1),
        "band": misses(fit.interval({"x": [1.0], "z": [0.7], "g": ["a"]}), 1.7 * slope),
    }


def firth(rng: Random, rows: int, intercept: float) -> Errors:
    """Small samples and rare events, where the plain estimate is often infinite."""
    z, treated = rng.normal(size=rows), 1.0 * (np.arange(rows) % 4 == 0)
    x = 0.6 * z + 0.8 * rng.normal(size=rows)
    y = 1.0 * (rng.random(rows) < special.expit(intercept + z + treated))
    fit = bh.glm("y ~ z + treated + x", {"y": y, "z": z, "treated": treated, "x": x}, "binomial", firth=True)
    return {
        "profile interval": misses(fit.confint(method="profile"), 1.0, 1),
        "drop1": rejects(bh.drop1(fit), "x"),
        "Wald interval": misses(fit.confint(), 1.0, 1),
    }


def estimated_parameter(rng: Random, family: str, rows: int = 500) -> Errors:
    z = rng.normal(size=rows)
    x, mean = 0.6 * z + 0.8 * rng.normal(size=rows), np.exp(1 + 0.5 * z)
    if family == "tweedie":
        y = rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean))
    else:
        y = rng.poisson(mean * rng.gamma(2, 0.5, rows))
    fit = bh.glm("y ~ z + x", {"x": x, "z": z, "y": y}, family)
    return {
        "tidy": rejects(fit.tidy(), "x"),
        "drop1": rejects(bh.drop1(fit, "x"), "x"),
        "band": misses(fit.interval({"x": [1.0], "z": [1.0]}), np.exp(1.5)),
    }


# Bands around a curve.

CURVES = {
    "lm": lambda data: bh.lm("y ~ ns(x, 5)", data),
    "lm weighted": lambda data: bh.lm("y ~ ns(x, 5)", data, weights="w"),
    "glm": lambda data: bh.glm("y ~ ns(x, 5)", data, link="log"),
    "penalized": lambda data: bh.penalized("y ~ x + ns(x, 8)", data, penalty={"ns(x, 8)": 1}, lam="gcv"),
    "nls": lambda data: bh.nls("y ~ SSlogis(x, top, middle, width)", data),
    "ksmooth": lambda data: bh.ksmooth("y ~ x", data),
    "ksmooth linear": lambda data: bh.ksmooth("y ~ x", data, degree=1),
}


def true_curve(x: Any) -> Any:
    return 5 * special.expit(4 * x - 1)


def curve(rng: Random, model: str, rows: int = 300) -> Errors:
    at = np.array([0.01, 0.3, 0.99])
    x = np.append(rng.random(rows), at)
    w = rng.uniform(0.2, 3, len(x)) if "weighted" in model else np.ones(len(x))
    mean = true_curve(x)
    data = {"x": x, "w": w, "y": rng.normal(mean, 0.3 / np.sqrt(w))}
    old, new = ({name: values[part] for name, values in data.items()} for part in np.s_[:rows, rows:])
    fit = CURVES[model](old)
    found = dict(
        zip(("left end", "inside", "right end"), misses(fit.interval(new), mean[rows:]), strict=True)
    )
    if model == "penalized":
        # A Bayesian band holds its level on average across the curve, not at each point (Nychka, 1988;
        # Marra and Wood, 2012). Whether it misses at one random x has that average as its chance.
        found = {f"{place}{SHOWN_ONLY}": missed for place, missed in found.items()}
        anywhere = rng.random(1)
        found["across the curve"] = misses(fit.interval({"x": anywhere}), true_curve(anywhere))[0]
    found["prediction"] = misses(fit.interval(new, "prediction", weights="w"), new["y"])[1]
    found["empirical"] = misses(fit.interval(new, "empirical"), new["y"])[1]
    if model == "nls":
        found["Wald interval"] = misses(fit.confint(), 0.25, 1)
        found["wald"] = rejects(bh.wald(fit, "top = 5", "middle = 0.25"))
        known = bh.nls("y ~ top * plogis(4 * x - 1)", old, start={"top": 5})
        found["anova of two"] = rejects(bh.anova(known, fit), 1)
        found["partial dependence"] = misses(bh.partial_dependence(fit, "x", at[1:2]), mean[-2])
    return found


def nonlinear(rng: Random, errors: str) -> Errors:
    """A saturating curve: on few rows for the profile, and on many for a sandwich."""
    rows = 12 if errors == "classical" else 500
    unit = np.arange(rows) // 5
    x, noise = np.geomspace(0.05, 2, rows), rng.normal(size=rows)
    if errors == "clustered":
        noise = (noise + rng.normal(size=rows)[unit]) / np.sqrt(2)
    mean = 2 * x / (0.3 + x)
    data = {"x": x, "unit": unit, "y": mean + 0.15 * noise * (mean if errors == "robust" else 1.0)}
    fit = bh.nls("y ~ SSmicmen(x, top, half)", data, **COVARIANCES[errors])
    limits = fit.confint(method="profile" if errors == "classical" else "wald")
    found = dict(zip(("top", "half"), misses(limits, np.array([2, 0.3])), strict=True))
    if errors != "classical":
        found["wald"] = rejects(bh.wald(fit, "top = 2", "half = 0.3"))
        found["band"] = misses(fit.interval({"x": [0.3]}), 1.0)[0]
    return found


# Additive models, in which u and the groups have no effect.


def additive_sample(rng: Random, family: str, rows: int = 300) -> tuple[Data, Any]:
    x, z, u = rng.random((3, rows))
    mean = MEANS[family](1.5 * np.sin(2 * np.pi * x) + 6 * (z - 0.5) ** 2 - 0.5)
    y = rng.normal(mean) if family == "gaussian" else rng.binomial(1, mean)
    return {"x": x, "z": z, "u": u, "g": rng.choice(list("abcdefghijklmno"), rows), "y": y}, mean


def additive(rng: Random, family: str) -> Errors:
    data, mean = additive_sample(rng, family)
    fit = bh.gam("y ~ s(x) + s(z) + s(u)", data, family)
    return {
        # At a random row, whose chance of a miss is the average across the curve.
        "across the curve": misses(fit.interval(), mean)[0],
        "null smooth": rejects(fit.smooths(), "s(u)"),
    }


def additive_pair(rng: Random, family: str) -> Errors:
    small = bh.gam("y ~ s(x) + s(z)", additive_sample(rng, family)[0], family)
    line, bent = small.update(". ~ . + u"), small.update(". ~ . + s(u)")
    return {
        "Wald test of a line": rejects(bh.anova(line), "u"),
        "nothing against a line": bh.anova(small, line)["p_value"][1] < LEVEL,
        "nothing against a smooth": bh.anova(small, bent)["p_value"][1] < LEVEL,
        "a line against a smooth": bh.anova(line, bent)["p_value"][1] < LEVEL,
        "basis too small": any(bent.check_bases()["too_small"]),
    }


def vanishing(rng: Random, family: str) -> Errors:
    data, _ = additive_sample(rng, family)
    table = bh.gam('y ~ s(x) + s(z) + s(u) + s(g, bs = "re")', data, family, select=True).smooths()
    return {"null smooth with select": rejects(table, "s(u)"), "null random effect": rejects(table, "s(g)")}


# The test of dependence. A design gives data in which x has this effect: none, or one that shows power.


def many_predictors(rng: Random, effect: float, rows: int = 100) -> Data:
    z = rng.normal(size=(40, rows))
    x = z[0] + rng.normal(size=rows)
    return {"x": x, "y": rng.normal(z[0] + 0.35 * effect * x)} | {f"z{j}": row for j, row in enumerate(z)}


def pairs(rng: Random, effect: float) -> Data:
    x, unit = rng.normal(size=200), np.arange(200) // 2
    return {"x": x, "unit": unit, "y": rng.normal(unit % 3 + 0.3 * effect * x)}


def rare_events(rng: Random, effect: float) -> Data:
    x, z = rng.lognormal(size=1_000), rng.normal(size=1_000)
    return {"x": x, "z": z, "y": 1.0 * (rng.random(1_000) < special.expit(0.5 * z - 3 + 0.13 * effect * x))}


def unequal_variances(rng: Random, effect: float) -> Data:
    z = rng.normal(size=100)
    x = 0.5 * z + rng.exponential(size=100)
    return {"x": x, "z": z, "y": rng.normal(z + 0.8 * effect * x, 0.3 + np.abs(x))}


def few_clusters(rng: Random, effect: float) -> Data:
    unit = np.repeat(np.arange(20), np.arange(20) + 3)
    x, y, *z = rng.normal(size=(7, 20))[:, unit] + 0.3 * rng.normal(size=(7, len(unit)))
    return {"x": x, "y": y + 0.9 * effect * x, "unit": unit} | {f"z{j}": row for j, row in enumerate(z)}


def counts(rng: Random, effect: float) -> Data:
    z = rng.normal(size=300)
    x = z + rng.normal(size=300)
    return {"x": x, "z": z, "y": rng.poisson(np.exp(z + 0.2 * effect * x) * rng.gamma(2, 0.5, 300))}


def curved(rng: Random, effect: float, interaction: float = 1.0, rows: int = 400) -> Data:
    a, b, c = rng.uniform(-2, 2, (3, rows))
    shared = a**2 + np.sin(2 * b) + interaction * a * c
    x = rng.normal(shared)
    return {"x": x, "a": a, "b": b, "c": c, "y": rng.normal(shared + 0.2 * effect * (x - shared))}


def of_fit(fit_to: Callable[..., Any], formula: str = "y ~ .", folds: Any = None, **options: Any) -> Any:
    return lambda data: bh.dependence(fit_to(formula, data, **options), "x", folds=folds, seed=1)


def of_estimator(estimator: Any, **options: Any) -> Any:
    def test(data: Data) -> Any:
        estimator.fit(np.column_stack([data[name] for name in data if name != "y"]), data["y"])
        return bh.dependence(estimator, "x", data=data, response="y", **options)

    return test


def dependence(rng: Random, design: Callable[..., Data], test: Callable[[Data], Any]) -> Errors:
    return {"level": rejects(test(design(rng, 0.0))), "power": rejects(test(design(rng, 1.0)))}


FOREST = RandomForestRegressor(10, min_samples_leaf=3, random_state=0)
SPLINES = make_pipeline(SplineTransformer(), LinearRegression())
DEPENDENCE = {
    "many predictors": (many_predictors, of_fit(bh.lm), 500),
    "many predictors, folds": (many_predictors, of_fit(bh.lm, folds=5), 300),
    "fixed effects": (pairs, of_fit(bh.lm, "y ~ x + factor(unit)"), 500),
    "rare events": (rare_events, of_fit(bh.glm, family="binomial"), 500),
    "rare events, folds": (rare_events, of_fit(bh.glm, family="binomial", folds=5), 300),
    "rare events by lm": (rare_events, of_fit(bh.lm), 500),
    "unequal variances": (unequal_variances, of_fit(bh.lm), 500),
    "wrong weights": (unequal_variances, of_fit(bh.lm, weights="exp(z)"), 500),
    "20 clusters": (few_clusters, of_fit(bh.lm, "y ~ . - unit", cluster="unit"), 500),
    "overdispersed counts": (counts, of_fit(bh.glm, family="poisson"), 500),
    "splines": (partial(curved, interaction=0), of_estimator(SPLINES), 200),
    "nnet": (curved, of_fit(bh.nnet, hidden=8, seed=1), 100),
    "forest": (curved, of_estimator(FOREST), 100),
    "forest, forest learner": (curved, of_estimator(FOREST, learner=FOREST), 100),
    "boosting": (curved, of_estimator(GradientBoostingRegressor(n_estimators=30, learning_rate=0.3)), 100),
}


def grouped(rng: Random, groups: int, spread: float) -> Errors:
    """Unbalanced groups, with an intercept each. No term has an effect."""
    g = np.repeat(np.arange(groups), 2 + np.arange(groups) % 7)
    effects, data = spread * rng.normal(size=groups + 1), {"g": g, "x": rng.normal(size=len(g))}
    data |= {"a": np.array(["a", "b", "c"])[g % 3], "y": effects[g] + rng.normal(size=len(g))}
    fit, new = bh.lmer("y ~ a + x + (1 | g)", data), {"g": [1, groups], "x": [1.0, 1.0], "a": ["b", "b"]}
    means, table = effects[[1, groups]], bh.anova(fit, type=3)
    seen, unseen = misses(fit.interval(new, unseen="population"), means)
    responses = misses(fit.interval(new, "prediction", unseen="population"), means + rng.normal(size=2))
    return {
        "between": rejects(table, "a"),
        "within": rejects(table, "x"),
        "typical group": misses(fit.interval(new, random=False), 0.0, 0),
        "seen group": seen,
        "new group": unseen,
        "response in a seen group": responses[0],
        "response in a new group": responses[1],
    }


def grouped_counts(rng: Random, family: str, groups: int, spread: float) -> Errors:
    """The same for glmer, with 5 to 15 rows in a group."""
    g, mean = np.repeat(np.arange(groups), 5 + np.arange(groups) % 11), MEANS[family]
    effects, data = spread * rng.normal(size=groups + 1), {"g": g, "x": rng.normal(size=len(g)), "a": g % 2}
    data["y"] = rng.binomial(1, mean(effects[g])) if family == "binomial" else rng.poisson(mean(effects[g]))
    fit, new = bh.glmer("y ~ a + x + (1 | g)", data, family), {"g": [1, groups], "x": [1.0, 1.0], "a": [1, 1]}
    seen, unseen = misses(fit.interval(new, unseen="population"), mean(effects[[1, groups]]))
    return {
        f"between{SHOWN_ONLY}": rejects(fit.tidy(), "a"),
        "within": rejects(fit.tidy(), "x"),
        "typical group": misses(fit.interval(new, random=False), mean(0.0), 0),
        "seen group": seen,
        "new group": unseen,
    }


SCENARIOS = {
    **{
        f"{family} {errors}": Scenario(partial(regression, family=family, errors=errors), 500)
        for family in MEANS
        for errors in COVARIANCES
    },
    **{
        f"family-wise {family}": Scenario(partial(families, family=family), 500)
        for family in ("gaussian", "poisson")
    },
    **{f"profile {family}": Scenario(partial(profile, family=family), 500) for family in MEANS},
    **{model: Scenario(partial(categories, model=model), 500) for model in ("multinom", "polr")},
    **{f"rq {tau}": Scenario(partial(quantile, tau=tau), 500) for tau in (0.5, 0.9)},
    "firth small": Scenario(partial(firth, rows=30, intercept=-1.0), 500, is_bound=True),
    "firth rare events": Scenario(partial(firth, rows=400, intercept=-4.5), 500, is_bound=True),
    **{
        family: Scenario(partial(estimated_parameter, family=family), 500)
        for family in ("negative_binomial", "tweedie")
    },
    "nls profile": Scenario(partial(nonlinear, errors="classical"), 500),
    **{
        f"nls {errors}": Scenario(partial(nonlinear, errors=errors), 500)
        for errors in ("robust", "clustered")
    },
    **{
        f"lmer {groups} groups of spread {spread}": Scenario(
            partial(grouped, groups=groups, spread=spread), 500
        )
        for groups, spread in ((12, 1.0), (12, 0.5), (40, 0.5))
    },
    **{
        f"glmer {family} {groups} groups of spread {spread}": Scenario(
            partial(grouped_counts, family=family, groups=groups, spread=spread), 500, is_bound=True
        )
        for family, groups, spread in (
            ("binomial", 12, 0.5),
            ("binomial", 40, 1.0),
            ("poisson", 12, 1.0),
            ("poisson", 40, 0.5),
        )
    },
    **{f"curve {model}": Scenario(partial(curve, model=model), 500) for model in CURVES},
    **{
        f"gam {name} {family}": Scenario(partial(trial, family=family), 300, is_bound=trial is not vanishing)
        for name, trial in {"smooths": additive, "vanishing": vanishing, "anova": additive_pair}.items()
        for family in ("gaussian", "binomial")
    },
    **{
        f"dependence {name}": Scenario(partial(dependence, design=design, test=test), trials, is_bound=True)
        for name, (design, test, trials) in DEPENDENCE.items()
    },
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="run the scenarios whose names contain any of these")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the numbers of trials")
    parser.add_argument("--list", action="store_true", help="print the scenarios' names")
    options = parser.parse_args()
    names = [name for name in SCENARIOS if any(part in name for part in options.names or [""])]
    if not names:
        parser.error("no scenario has such a name; see --list")
    if options.list:
        print(*names, sep="\n")
        return 0
    warnings.simplefilter("ignore", bh.BetahatWarning)
    chances = {}
    for name in names:
        # Seeded by name, so that a scenario's figures do not depend on which others run.
        scenario, rng = SCENARIOS[name], np.random.default_rng(zlib.crc32(name.encode()))
        trials = [scenario.trial(rng) for _ in range(max(round(scenario.trials * options.scale), 1))]
        errors = {check: np.sum([trial[check] for trial in trials]) for check in trials[0]}
        rates = ", ".join(f"{check} {count / len(trials):.1%}" for check, count in errors.items())
        print(f"{name} ({len(trials):,} trials): {rates}", flush=True)
        errors = {check: n for check, n in errors.items() if not check.endswith(("power", SHOWN_ONLY))}
        side = "greater" if scenario.is_bound else "two-sided"
        for check, count in errors.items():
            chance = 0.0 if np.isnan(count) else stats.binomtest(int(count), len(trials), LEVEL, side).pvalue
            chances[f"{name}: {check}"] = chance
    failed = [check for check, chance in chances.items() if chance < FALSE_ALARM / len(chances)]
    print(f"\n{len(failed)} of {len(chances)} are off their level.", *failed, sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
