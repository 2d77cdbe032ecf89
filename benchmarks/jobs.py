"""The jobs: synthetic data, and the question that every contestant answers about it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np


@dataclass(frozen=True)
class Labels:
    """A column of labels: a categorical, or plain text. The code -1 is a missing value."""

    codes: np.ndarray
    text: bool = False


@dataclass(frozen=True)
class Job:
    make: Callable[[np.random.Generator, int], dict[str, np.ndarray | Labels]]
    rows: int
    # Empty for a job whose data is arrays, and not a table.
    formula: str
    # Picks the contestants, in contestants.py and contestants.R.
    task: str = "lm"
    # Strings and numbers that the contestants read.
    options: dict[str, str | float] = field(default_factory=dict)
    # --scale goes no lower, so that the model stays estimable.
    fewest_rows: int = 2_000


def correlated(rng, rows, width):
    common = rng.standard_normal(rows)
    names = ["w", *(f"x{j}" for j in range(1, width))]
    columns = {name: common + rng.standard_normal(rows) for name in names}
    mean = sum(column / (j + 1) for j, column in enumerate(columns.values()))
    return {"y": mean + rng.standard_normal(rows), **columns}


def curves(rng, rows):
    x, z, w = rng.gamma(4.0, size=rows), rng.standard_normal(rows), rng.standard_normal(rows)
    g, h = rng.integers(10, size=rows), rng.integers(20, size=rows)
    y = np.log1p(x) * (1 + g / 5) + np.tanh(z) + h / 20 + w / 2 + rng.standard_normal(rows)
    return {"y": y, "x": x, "z": z, "w": w, "g": Labels(g), "h": Labels(h)}


def survey(rng, rows):
    x, w = rng.standard_normal((2, rows))
    g, h = rng.integers(8, size=rows), rng.integers(40, size=rows)
    weight = rng.uniform(0.5, 4, rows)
    y = x * g / 8 + h / 40 + w + rng.standard_normal(rows) / np.sqrt(weight)
    x[rng.random(rows) < 0.05] = np.nan
    h[rng.random(rows) < 0.03] = -1
    return {"y": y, "x": x, "w": w, "g": Labels(g, text=True), "h": Labels(h, text=True), "weight": weight}


def groups(rng, rows):
    x, w = rng.standard_normal((2, rows))
    g = rng.permutation(rows) % 2_000
    y = rng.standard_normal(2_000)[g] + x + w + rng.standard_normal(rows)
    return {"y": y, "x": x, "w": w, "g": Labels(g)}


def group_counts(rng, rows):
    columns = groups(rng, rows)
    return columns | {"y": rng.poisson(np.exp(1 + columns["y"] / 5))}


def panel(rng, rows, workers, firms, staying):
    """`workers` and `firms` are the rows of each. The share `staying` is in the worker's usual firm."""
    workers, firms = rows // workers, rows // firms
    g, h = rng.integers(workers, size=rows), rng.integers(firms, size=rows)
    h = np.where(rng.random(rows) < staying, rng.integers(firms, size=workers)[g], h)
    effect = 0.6 * rng.standard_normal(workers)[g] + 0.4 * rng.standard_normal(firms)[h]
    w, x, z = rng.standard_normal((3, rows)) + 0.3 * effect
    y = effect + 0.3 * w - 0.2 * x + rng.standard_normal(rows)
    return {"y": y, "w": w, "x": x, "z": z, "g": Labels(g), "h": Labels(h)}


def panel_counts(rng, rows):
    columns = panel(rng, rows, workers=25, firms=500, staying=0.0)
    return columns | {"y": rng.poisson(np.exp(1 + columns["y"] / 2))}


def varying_slopes(rng, rows):
    levels = rows // 50
    g, (w, x, z) = rng.integers(levels, size=rows), rng.standard_normal((3, rows))
    intercept, slope = rng.standard_normal((2, levels))[:, g]
    y = 0.6 * intercept + 0.3 * (1 + slope) * w - 0.2 * x + rng.standard_normal(rows)
    return {"y": y, "w": w, "x": x, "z": z, "g": Labels(g)}


def panel_events(rng, rows):
    columns = panel(rng, rows, workers=50, firms=500, staying=0.0)
    return columns | {"y": columns["y"] > 0}


def far_from_zero(rng, rows):
    x, w = rng.uniform(10, 20, rows), rng.standard_normal(rows)
    return {"y": np.sin(x) + w + rng.standard_normal(rows), "x": x, "w": w}


def counts(rng, rows):
    columns = correlated(rng, rows, 30)
    return columns | {"y": rng.poisson(np.exp(columns["y"] / 10))}


def events(rng, rows):
    columns = curves(rng, rows)
    return columns | {"y": columns["y"] + rng.logistic(size=rows) > 3.5}


def costs(rng, rows):
    x, w = rng.lognormal(size=rows), rng.standard_normal(rows)
    g, h = rng.integers(6, size=rows), rng.integers(25, size=rows)
    y = rng.gamma(0.7, np.sqrt(x) * np.exp(5 + g / 4 + h / 25 + w / 3))
    return {"y": y, "x": np.log(x), "w": w, "g": Labels(g), "h": Labels(h)}


def replicates(rng, rows):
    """The response y, and 200 more from the same logistic model. Every contestant refits the same ones."""
    columns = correlated(rng, rows, 10)
    eta = (columns["w"] + columns["x1"] - columns["x2"]) / 2
    return columns | {name: rng.logistic(size=rows) < eta for name in ("y", *(f"y{j}" for j in range(200)))}


def candidates(rng, rows, width, correlation=0.5, effect=0.2):
    """Equally correlated predictors, of which every third has an effect."""
    common, *own = rng.standard_normal((width + 1, rows))
    x = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * np.array(own)
    effects = effect * rng.uniform(0.5, 1.5, width) * rng.choice([-1, 1], width) * (np.arange(width) % 3 == 0)
    return {"y": effects @ x + rng.standard_normal(rows), **{f"x{j}": column for j, column in enumerate(x)}}


def candidate_events(rng, rows):
    columns = candidates(rng, rows, 20)
    return columns | {"y": columns["y"] > 0}


def dose_response(rng, rows):
    x = rng.uniform(0, 12, rows)
    return {"y": 2 + 7 / (1 + np.exp((5 - x) / 1.2)) + rng.standard_normal(rows) / 2, "x": x}


def wiggles(rng, rows, family):
    w, *x = rng.random((5, rows))
    eta = w + np.sin(6 * x[0]) + np.abs(x[1] - 0.4) + np.exp(-40 * (x[2] - 0.7) ** 2) + x[3] ** 3 - 1
    y = rng.logistic(size=rows) < eta if family == "binomial" else eta + rng.standard_normal(rows)
    return {"y": y, "w": w, **{f"x{j}": column for j, column in enumerate(x)}}


def smooths(rows, basis, size, family="gaussian"):
    formula = "y ~ w + " + " + ".join(f's(x{j}, bs = "{basis}", k = {size})' for j in range(4))
    return Job(partial(wiggles, family=family), rows, formula, "gam", {"family": family}, 1_000)


def falling_grid(products, y, alpha, least):
    """100 lambdas from the one that keeps every column out, given X' times the centred response."""
    return np.abs(products).max() / len(y) / alpha * np.geomspace(1, least, 100)


def dense_net(rng, rows, width, family, alpha, least):
    """Standardised predictors with correlation 0.3, of which 20 have an effect."""
    x = np.sqrt(0.7) * rng.standard_normal((width, rows)) + np.sqrt(0.3) * rng.standard_normal(rows)
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    eta = (np.linspace(0.1, 0.6, 20) * np.resize([1, -1], 20)) @ x[:20]
    y = 1.0 * (rng.logistic(size=rows) < eta) if family == "binomial" else eta + rng.standard_normal(rows)
    lambdas = falling_grid(x @ (y - y.mean()), y, alpha, least)
    return {"X": x, "y": y, "lambdas": lambdas, "fold": rng.permutation(rows) % 10}


def sparse_net(rng, rows):
    """A square matrix with 10 values a row on average. One column in a hundred has an effect."""
    j, i = np.divmod(np.unique(rng.integers(rows * rows, size=10 * rows)), rows)
    values = rng.standard_normal(len(i))
    effects = 2 * rng.standard_normal(rows) * (np.arange(rows) % 100 == 0)
    y = np.bincount(i, values * effects[j], rows) + rng.standard_normal(rows)
    lambdas = falling_grid(np.bincount(j, values * (y - y.mean())[i]), y, 1.0, 0.01)
    return {"X": np.array([i, j, values]), "y": y, "lambdas": lambdas}


def net(rows, width, task="path", family="gaussian", alpha=1.0):
    is_wide = width > rows
    make = partial(dense_net, width=width, family=family, alpha=alpha, least=0.01 if is_wide else 0.001)
    return Job(make, rows, "", task, {"family": family, "alpha": alpha}, 100 if is_wide else 2_000)


def subsets(width, **design):
    return Job(partial(candidates, width=width, **design), 1_000, "y ~ .", "subsets", fewest_rows=1_000)


def additive(width):
    return "y ~ w + " + " + ".join(f"x{j}" for j in range(1, width))


SPLINES = "y ~ ns(x, df = 6) * g + ns(z, df = 4) + h + w"
# "absorbed" is the same model for the peers that can project a factor out instead of coding it.
SPLINE_OPTIONS = {"absorbed": "y ~ ns(x, df = 6) + ns(x, df = 6):g + ns(z, df = 4) + w | g + h"}
PANEL = "y ~ w + x + z | g + h"
CROSSED = "y ~ w + x + z + (1 | g) + (1 | h)"

JOBS = {
    "lm-tiny": Job(partial(correlated, width=7), 50, additive(7), fewest_rows=50),
    "lm-book": Job(curves, 11_000, SPLINES, options=SPLINE_OPTIONS),
    "lm-dense": Job(partial(correlated, width=50), 1_000_000, additive(50)),
    "lm-spline": Job(curves, 1_000_000, SPLINES, options=SPLINE_OPTIONS),
    "lm-text": Job(
        survey,
        500_000,
        "y ~ x * g + h + w",
        options={"weights": "weight", "absorbed": "y ~ x + x:g + w | g + h"},
    ),
    "lm-levels": Job(
        groups, 50_000, "y ~ x + w + g", options={"absorbed": "y ~ x + w | g"}, fewest_rows=4_000
    ),
    "lm-wide": Job(partial(correlated, width=1_000), 20_000, additive(1_000)),
    "lm-powers": Job(far_from_zero, 1_000_000, "y ~ w + x + " + " + ".join(f"I(x^{k})" for k in range(2, 7))),
    "lm-hc3": Job(partial(correlated, width=20), 500_000, additive(20), options={"vcov": "HC3"}),
    "glm-dense": Job(counts, 1_000_000, additive(30), "glm", {"family": "poisson", "link": "log"}),
    "glm-spline": Job(
        events, 500_000, SPLINES, "glm", {"family": "binomial", "link": "logit", **SPLINE_OPTIONS}, 20_000
    ),
    "glm-gamma": Job(
        costs,
        300_000,
        "y ~ x * g + h + w",
        "glm",
        {"family": "gamma", "link": "log", "absorbed": "y ~ x + x:g + w | g + h"},
    ),
    "glm-levels": Job(
        group_counts,
        50_000,
        "y ~ x + w + g",
        "glm",
        {"family": "poisson", "link": "log", "absorbed": "y ~ x + w | g"},
        50_000,
    ),
    "absorb-lm": Job(partial(panel, workers=10, firms=200, staying=0.9), 2_000_000, PANEL),
    "absorb-poisson": Job(panel_counts, 500_000, PANEL, "glm", {"family": "poisson", "link": "log"}),
    "lmer-slopes": Job(varying_slopes, 500_000, "y ~ w + x + z + (w | g)", "mixed"),
    "lmer-crossed": Job(partial(panel, workers=25, firms=75, staying=0.0), 75_000, CROSSED, "mixed"),
    "glmer": Job(panel_events, 50_000, CROSSED, "mixed", {"family": "binomial"}, 5_000),
    "refit": Job(replicates, 1_000, additive(10), "refit", fewest_rows=1_000),
    "subsets-40": subsets(40),
    "subsets-60": subsets(60),
    "subsets-noise": subsets(40, effect=0.0),
    "subsets-correlated": subsets(40, correlation=0.95),
    "step-lm": Job(partial(candidates, width=40), 20_000, "y ~ .", "step"),
    "step-glm": Job(candidate_events, 10_000, "y ~ .", "step", {"family": "binomial", "link": "logit"}),
    "nls": Job(dose_response, 500_000, "y ~ SSfpl(x, A, B, xmid, scal)", "nls"),
    "ksmooth": Job(dose_response, 50_000, "y ~ x", "ksmooth", {"bandwidth": 0.5}),
    "dependence": Job(events, 100_000, "y ~ ns(x, df = 6) * g + z + w", "dependence", fewest_rows=20_000),
    "gam-small": smooths(1_000, "tp", 10),
    "gam-large": smooths(1_000_000, "cr", 20),
    "gam-logit": smooths(300_000, "cr", 20, "binomial"),
    "lasso-tall": net(200_000, 200),
    "lasso-wide": net(500, 10_000),
    "lasso-logit": net(50_000, 100, family="binomial"),
    "lasso-cv": net(100_000, 100, "cv"),
    "net-wide-logit": net(500, 10_000, family="binomial", alpha=0.5),
    "lasso-sparse": Job(sparse_net, 100_000, "", "path", {"family": "gaussian", "alpha": 1, "sparse": 1}),
}
