"""Saved models that were changed and given a new checksum, and all that a user might do with them."""

import copy
import json
from contextlib import suppress
from pathlib import Path

from saving.examples import NEW

import betahat as bh
from betahat.saving.checksum import checksum

KEPT = Path(__file__).parent.parent / "saving" / "version-1"
WRONG = [None, True, "", "x", "g", "sum", "cbind", "log", "-", [], [[]], [1, 2], {}, {"type": "column"}]
NUMBERS = [-1, 0, 1, 2, 0.5, 50, 10**9, 10**30, 1e308, -1e308, 5e-324, "NaN", "Infinity", "-Infinity"]


def kept(name):
    content = json.loads((KEPT / f"{name}.json").read_text())
    del content["checksum"]
    if "residual_quantiles" in content["fit"]:  # They would take most of the time to write.
        content["fit"]["residual_quantiles"] = [0] * len(content["fit"]["residual_quantiles"])
    return content


def write(content, path):
    path.write_text(json.dumps(content | {"checksum": checksum(json.dumps(content))}))
    return path


def places(node):
    keys = node if isinstance(node, dict) else sorted({0, 1, len(node) - 1} & set(range(len(node))))
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def mutate(content, random):
    """Most changes keep the field's type, since any other is refused at once."""
    every = list(places(content))
    node, key = random.choice(every)
    old, kind = node[key], random.random()
    if kind < 0.05:
        del node[key]
    elif kind < 0.12:
        node[key] = copy.deepcopy(random.choice(WRONG))
    elif isinstance(old, bool):
        node[key] = not old
    elif isinstance(old, int | float):
        node[key] = random.choice([*NUMBERS, -old, old + 1])
    elif isinstance(old, list) and kind < 0.7:
        node[key] = copy.deepcopy(random.choice([[], old[1:], old[:-1], old[::-1], old + old[-1:]]))
    else:
        alike = [holder[at] for holder, at in every if old is None or type(holder[at]) is type(old)]
        node[key] = copy.deepcopy(random.choice(alike))
    return key, old, None if kind < 0.05 else node[key]


def use(model, folder):
    """Anything may be refused, but only by a BetahatError."""
    lam = [model.lambdas[-1]] if isinstance(model, bh.Path) else []
    calls = [lambda: repr(model), lambda: model.predict(NEW, *lam), lambda: model.save(folder / "again.json")]
    calls += [getattr(model, name) for name in ("tidy", "glance", "confint") if hasattr(model, name)]
    if isinstance(model, bh.Fit):
        calls += [lambda: repr(model.summary()), lambda: bh.anova(model), lambda: bh.wald(model, "x")]
    if hasattr(model, "interval"):
        calls += [lambda: model.interval(NEW, "prediction"), lambda: model.interval(NEW, "empirical")]
    for call in calls:
        with suppress(bh.BetahatError):
            call()
