"""Whether lmer and glmer reach as good an optimum as lme4's, on random unbalanced designs.

    python benchmarks/mixed_optima.py --rscript Rscript

It fails if a fit is refused, or if its criterion (-2 log-likelihood) is worse than lme4's by more than 1e-6.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

import betahat as bh

TOLERANCE = 1e-6
# g is nested in s, and crossed with h.
RANDOM_TERMS = (
    "(1 | g)",
    "(x | g)",
    "(x || g)",
    "(1 | s/g)",
    "(1 | g) + (1 | h)",
    "(x | g) + (1 | h)",
    "(x | g) + (x | s)",
    "(x || g) + (z | h)",
    "(1 | g) + (1 | s) + (1 | h)",
    "(x + z | g)",
    "(f | g)",
)
# By default lme4 leaves the modes so rough that its Laplace criterion is off by 1e-4, to either side.
LME4 = """
suppressMessages(library(lme4))
folder <- commandArgs(TRUE)[1]
cases <- jsonlite::read_json(file.path(folder, "cases.json"))
answers <- lapply(seq_along(cases), function(i) {
  case <- cases[[i]]
  d <- read.csv(file.path(folder, paste0(i, ".csv")))
  f <- as.formula(case$formula)
  tryCatch(-2 * as.numeric(logLik(suppressMessages(suppressWarnings(
    if (case$family == "gaussian")
      lmer(f, d, REML = case$reml, weights = w, control = lmerControl(calc.derivs = FALSE))
    else glmer(f, d, get(case$family)(case$link), weights = w,
               control = glmerControl(calc.derivs = FALSE, tolPwrss = 1e-13))
  )))), error = function(e) NA)
})
jsonlite::write_json(answers, file.path(folder, "lme4.json"), digits = NA, auto_unbox = TRUE, na = "null")
"""


def design(seed, family, link):
    random = np.random.default_rng(seed)
    levels = int(random.choice([5, 8, 15, 40]))
    rows = int(levels * random.uniform(3.5, 10))
    g = np.append(np.arange(levels), random.choice(levels, rows - levels, p=random.dirichlet([1] * levels)))
    s, h = g // 2, random.integers(random.integers(3, 9), size=rows)
    x, z = random.normal(random.choice([0, 2]), size=rows), random.normal(size=rows)
    f = random.integers(3, size=rows)
    terms = RANDOM_TERMS[seed % len(RANDOM_TERMS)]
    spreads = [0, 0.3, 1, 3, 10] if family == "gaussian" else [0, 0.3, 0.6, 1]
    eta = 0.3 * x
    for name, codes, columns in (("g", g, (1, x, z, f == 1)), ("s", s, (1, x)), ("h", h, (1, z))):
        for column in columns[: 1 if random.random() < 0.3 else None] if name in terms else ():
            eta = eta + random.choice(spreads) * random.normal(size=codes.max() + 1)[codes] * column
    w = np.ones(rows)
    if family == "gaussian":
        w = random.lognormal(size=rows) if random.random() < 0.4 else w
        y = eta + random.normal(size=rows) / np.sqrt(w)
    elif family == "binomial":
        w = random.integers(1, random.choice([2, 10]), size=rows)
        y = random.binomial(w, 1 / (1 + np.exp(-eta))) / w
    else:
        y = random.poisson(np.exp(eta.clip(max=6)))
    data = pl.DataFrame(
        {"y": y, "x": x, "z": z, "f": np.array(list("abc"))[f], "g": g, "s": s, "h": h, "w": w}
    )
    case = {"formula": f"y ~ x + {terms}", "family": family, "link": link, "reml": random.random() < 0.5}
    return case, data


def our_fit(case, data):
    if case["family"] == "gaussian":
        return bh.lmer(case["formula"], data, reml=case["reml"], weights="w")
    return bh.glmer(case["formula"], data, case["family"], link=case["link"], weights="w")


def ask_lme4(designs, rscript, folder):
    (folder / "cases.json").write_text(json.dumps([case for case, _ in designs]))
    (folder / "fit.R").write_text(LME4)
    for number, (_, data) in enumerate(designs, 1):
        data.write_csv(folder / f"{number}.csv")
    subprocess.run([rscript, folder / "fit.R", folder], check=True)
    return json.loads((folder / "lme4.json").read_text())


def compare(designs, answers):
    counts = {"lmer": Counter(), "glmer": Counter()}
    for number, ((case, data), theirs) in enumerate(zip(designs, answers, strict=True)):
        count = counts["lmer" if case["family"] == "gaussian" else "glmer"]
        try:
            fit = our_fit(case, data)
        except bh.BetahatError as error:
            count["both refuse" if theirs is None else "refused"] += 1
            print(number, case, error)
            continue
        excess = None if theirs is None else -2 * fit.loglik - theirs
        if excess is None:
            count["lme4 fails"] += 1
        elif excess > TOLERANCE:
            count["worse"] += 1
            print(number, case, f"{len(data)} rows: worse by {excess:.2g}")
        else:
            count["better by over 0.001" if excess < -1e-3 else "equal"] += 1
        count["(singular)"] += fit.singular
    for name, count in counts.items():
        print(name, dict(count))
    return not any(count["worse"] or count["refused"] for count in counts.values())


def draw_designs(linear, generalised, seed):
    families = [("binomial", "logit"), ("poisson", "log"), ("binomial", "logit"), ("binomial", "probit")]
    kinds = [("gaussian", "identity")] * linear + [families[i % 4] for i in range(generalised)]
    return [design(seed + number, *kind) for number, kind in enumerate(kinds)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has lme4 and jsonlite")
    parser.add_argument("--lmer", type=int, default=200, help="how many linear designs")
    parser.add_argument("--glmer", type=int, default=40, help="how many binomial and Poisson designs")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    designs = draw_designs(options.lmer, options.glmer, options.seed)
    with tempfile.TemporaryDirectory() as folder:
        answers = ask_lme4(designs, options.rscript, Path(folder))
    sys.exit(not compare(designs, answers))


if __name__ == "__main__":
    main()
