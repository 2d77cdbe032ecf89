"""Whether `gam` finds smoothing parameters as good as mgcv's, by mgcv's own score, on random models.

    python benchmarks/smoothness.py --models 100

mgcv fits each model twice: with its own search, and with `sp` fixed at our `lam`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

import betahat as bh

R_SCRIPT = """
suppressMessages(library(mgcv))
scores <- lapply(jsonlite::read_json(commandArgs(TRUE), simplifyVector = FALSE), function(task) {
  data <- read.csv(task$path, stringsAsFactors = TRUE)
  score <- function(...) tryCatch(
    suppressWarnings(gam(as.formula(task$formula), eval(str2lang(task$family)), data,
                         method = task$method, select = task$select, ...))$gcv.ubre[[1]],
    error = function(error) NA)
  c(score(), score(sp = unlist(task$lam)))
})
cat(jsonlite::toJSON(scores, digits = NA, na = "null"))
"""
# By R's names: ours, and a response for a linear predictor.
FAMILIES = {
    "gaussian": ("gaussian", lambda rng, eta: rng.normal(eta, rng.choice([0.05, 0.5, 2]))),
    "binomial": ("binomial", lambda rng, eta: rng.binomial(1, 1 / (1 + np.exp(-eta)))),
    "binomial(probit)": ("binomial(probit)", lambda rng, eta: 1 * (rng.normal(eta / 2) > 0)),
    "poisson": ("poisson", lambda rng, eta: rng.poisson(np.exp(1 + eta / 2))),
    "quasipoisson": ("quasipoisson", lambda rng, eta: 2 * rng.poisson(np.exp(eta / 2))),
    "Gamma(log)": ("Gamma(log)", lambda rng, eta: rng.gamma(4, np.exp(eta / 2))),
    "nb()": ("negative_binomial", lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(1 + eta / 2)))),
    "tw()": ("tweedie", lambda rng, eta: rng.gamma(2.0 * rng.poisson(np.exp(eta / 3)))),
}
# No two terms share an unpenalised column: mgcv's REML would count it twice, so its score would differ.
TERMS = [
    "s(x, bs = {0}) + s(z, bs = {1})",
    "s(x, bs = {0}) + s(z, bs = {1}) + s(u, bs = {2})",
    "g + s(x, by = g, k = 6, bs = {0}) + s(z, k = 6)",
    "s(x, bs = {0}) + s(u, bs = {1}) + s(site, bs = 're')",
    "s(x, k = 6) + s(z, k = 6) + ti(x, z, k = 4)",
    "te(x, z, k = 4) + s(u, bs = {0})",
    "s(x, z, k = 15) + s(u, by = u, k = 5)",
]
# How far a score may differ and count as equal, as a share of its size.
TOLERANCE = 1e-6


def random_model(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([60, 100, 200]))
    x, u, site = rng.random(rows), rng.random(rows), rng.integers(8, size=rows)
    # In some, z is nearly a function of x.
    z = x**2 + rng.normal(size=rows) * rng.choice([0.05, 1.0])
    shapes = [np.zeros_like, lambda v: v, lambda v: np.sin(2 * v), lambda v: np.exp(-2 * v * v)]
    eta = sum(shapes[rng.integers(4)]((v - v.mean()) / v.std()) for v in (x, z, u)) / 1.5
    eta += rng.normal(size=8)[site] * rng.choice([0, 0.3])
    family = "gaussian" if rng.random() < 0.25 else str(rng.choice(list(FAMILIES)))
    columns = {"y": FAMILIES[family][1](rng, eta), "x": x, "z": z, "u": u}
    data = pl.DataFrame(columns | {"g": rng.choice(["a", "b"], rows), "site": [f"s{one}" for one in site]})
    bases = map(repr, rng.choice(["tp", "cr", "ps", "cc"], 3).tolist())
    return data, {
        "formula": "y ~ " + rng.choice(TERMS).format(*bases),
        "family": family,
        "method": "REML" if family.endswith("()") or rng.random() < 0.6 else "GCV.Cp",
        "select": bool(rng.random() < 0.15),
    }


def verdict(theirs, ours):
    if theirs is None or ours is None:
        return "not scored by mgcv"
    if abs(ours - theirs) <= TOLERANCE * (abs(theirs) + 0.01):
        return "equal"
    return "better" if ours < theirs else "worse"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=int, default=100)
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has mgcv and jsonlite")
    options, tasks, counts = parser.parse_args(), [], Counter()
    warnings.simplefilter("ignore", bh.BetahatWarning)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed in range(options.models):
            data, task = random_model(seed)
            family = FAMILIES[task["family"]][0]
            try:
                fit = bh.gam(task["formula"], data, family, method=task["method"], select=task["select"])
            except bh.BetahatError as error:
                counts["refused"] += 1
                print(seed, *task.values(), "refused:", error, flush=True)
                continue
            data.write_csv(path := folder / f"{seed}.csv")
            tasks.append(task | {"seed": seed, "path": str(path), "lam": list(fit.lam.values())})
        (folder / "score.R").write_text(R_SCRIPT)
        (folder / "tasks.json").write_text(json.dumps(tasks))
        command = [options.rscript, folder / "score.R", folder / "tasks.json"]
        scores = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    for task, (theirs, ours) in zip(tasks, scores, strict=True):
        counts[found := verdict(theirs, ours)] += 1
        if found not in ("equal", "better"):
            model = (task[key] for key in ("seed", "formula", "family", "method", "select"))
            print(*model, f"{found}: {ours} against mgcv's {theirs}")
    print(", ".join(f"{count} {found}" for found, count in counts.most_common()))
    return bool(counts["worse"] or counts["refused"])


if __name__ == "__main__":
    sys.exit(main())
