"""Time every public function at three sizes, beside R, and print Markdown. See docs/performance.md."""

import argparse
import json
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import betahat as bh

MODEL = "y ~ ns(x, 4) + z + w + g"
LOGIT = "event ~ ns(x, 4) + z + w + g"
NUMERIC = "y ~ x + z + w + u + v"
CURVE = "rate ~ SSmicmen(x, Vm, K)"
FITS = {
    "fit": (f"lm('{MODEL}', d)", f"lm({MODEL}, d)"),
    "small": ("lm('y ~ x + g', d)", "lm(y ~ x + g, d)"),
    "logit": (f"glm('{LOGIT}', d, 'binomial')", f"glm({LOGIT}, binomial, d)"),
    "curve": (f"nls('{CURVE}', d)", f"nls({CURVE}, d)"),
    "path": (f"glmnet('{NUMERIC}', d)", "glmnet(X, d$y)"),
}
# betahat's call and R's. A fit that a call names is made afresh for it, off the clock.
CALLS = {
    "lm": (f"lm('{MODEL}', d).tidy()", f"coef(summary(lm({MODEL}, d)))"),
    "lm, weights and gaps": (
        "lm('y ~ gap + g', d, weights='u').tidy()",
        "coef(summary(lm(y ~ gap + g, d, weights=u)))",
    ),
    "lm, three-way": ("lm('y ~ x * g * h', d).tidy()", "coef(summary(lm(y ~ x * g * h, d)))"),
    "lm, poly": ("lm('y ~ poly(x, 8)', d).tidy()", "coef(summary(lm(y ~ poly(x, 8), d)))"),
    "lm, HC3": (f"lm('{NUMERIC}', d, vcov='HC3').tidy()", f"coeftable(feols({NUMERIC}, d, vcov='HC3'))"),
    "lm, clusters": (
        f"lm('{NUMERIC}', d, cluster='site').tidy()",
        f"coeftable(feols({NUMERIC}, d, cluster=~site))",
    ),
    "glm": (f"glm('{LOGIT}', d, 'binomial').tidy()", f"coef(summary(glm({LOGIT}, binomial, d)))"),
    "model_matrix": (f"model_matrix('{MODEL}', d)", f"model.matrix({MODEL}, d)"),
    "ns": ("ns(d['x'], 6)", "ns(d$x, 6)"),
    "bs": ("bs(d['x'], 6)", "bs(d$x, 6)"),
    "poly": ("poly(d['x'], 4)", "poly(d$x, 4)"),
    "summary": ("fit.summary()", "capture.output(summary(fit))"),
    "glance": ("fit.glance()", "glance(fit)"),
    "augment": ("fit.augment()", "augment(fit)"),
    "predict": ("fit.predict(d)", "predict(fit, d)"),
    "interval": ("fit.interval(d, 'prediction')", "predict(fit, d, interval='prediction')"),
    "interval, glm": ("logit.interval(d)", "predict(logit, d, se.fit=TRUE)"),
    "residuals, glm": ("logit.residuals()", "residuals(logit)"),
    "simulate": ("logit.simulate(10)", "simulate(logit, 10)"),
    "confint, profile": ("logit.confint(method='profile')", "suppressMessages(confint(logit))"),
    "refit": ("fit.refit(d['v']).coef", "lm.fit(model.matrix(fit), d$v)"),
    "update": ("fit.update('. ~ . - w')", "update(fit, . ~ . - w)"),
    "save and load": ("(fit.save(file), load(file))", "{saveRDS(fit, file, compress=FALSE); readRDS(file)}"),
    "anova": ("anova(fit)", "anova(fit)"),
    "anova, type 2": ("anova(fit, type=2)", "Anova(fit)"),
    "anova, two fits": ("anova(small, fit)", "anova(small, fit)"),
    "anova, glm": ("anova(logit)", "anova(logit)"),
    "drop1": ("drop1(fit)", "drop1(fit, test='F')"),
    "add1": ("add1(fit, '~ . + u + v')", "add1(fit, ~ . + u + v, test='F')"),
    "wald": ("wald(fit, 'z = w')", "linearHypothesis(fit, 'z = w')"),
    "vif": ("vif(fit)", "vif(fit)"),
    "step": ("step(fit)", "step(fit, trace=0)"),
    "eliminate": ("eliminate(fit)", None),
    "regsubsets": (f"regsubsets('{NUMERIC}', d).tidy()", f"summary(regsubsets({NUMERIC}, d))"),
    "compare": ("compare({'a': small, 'b': fit}, folds=5)", None),
    "penalized": (
        f"penalized('{NUMERIC}', d, penalty=[0] + [1] * 5, lam='gcv')",
        f"lm.ridge({NUMERIC}, d, lambda=2^(-10:20))",
    ),
    "glmnet": (f"glmnet('{NUMERIC}', d)", "glmnet(X, d$y)"),
    "glmnet, logistic": (
        "glmnet('event ~ x + z + w + u + v', d, 'binomial')",
        "glmnet(X, d$event, 'binomial')",
    ),
    "glmnet, many levels": (
        "glmnet('y ~ x + z + area', d)",
        "glmnet(sparse.model.matrix(~ x + z + area, d)[, -1], d$y)",
    ),
    "glmnet, both": (
        "glmnet('event ~ x + z + area', d, 'binomial')",
        "glmnet(sparse.model.matrix(~ x + z + area, d)[, -1], d$event, 'binomial')",
    ),
    "cv_glmnet": (f"cv_glmnet('{NUMERIC}', d)", "cv.glmnet(X, d$y)"),
    "predict, glmnet": ("path.predict(d, 0.01)", "predict(path, X, 0.01)"),
    "nls": (f"nls('{CURVE}', d).tidy()", f"coef(summary(nls({CURVE}, d)))"),
    "predict, nls": ("curve.predict(d)", "predict(curve, d)"),
    "nnet": (
        "nnet('y ~ x + z', d, hidden=4, seed=0)",
        "nnet(y ~ x + z, d, size=4, linout=TRUE, trace=FALSE)",
    ),
    "ksmooth": (
        "ksmooth('y ~ x', d, bandwidth=0.5).fitted",
        "ksmooth(d$x, d$y, 'normal', 0.5, x.points=d$x)",
    ),
    "ksmooth, cv": ("ksmooth('y ~ x', d)", None),
    "partial_dependence": ("partial_dependence(fit, 'x')", None),
    "partial_residuals": ("partial_residuals(fit, 'x')", None),
    "dependence": ("dependence(fit, 'x')", None),
    "plot.diagnostics": (
        "plot.diagnostics(fit).savefig(picture)",
        "{png(file, 1000, 800); par(mfrow=c(2, 2)); plot(fit); dev.off()}",
    ),
    "plot.effect": ("plot.effect(fit, 'x', by='g').savefig(picture)", None),
    "plot.partial_residuals": ("plot.partial_residuals(fit, 'x').savefig(picture)", None),
    "plot.path": ("plot.path(path).savefig(picture)", "{png(file, 640, 480); plot(path); dev.off()}"),
}
# Its time grows as the square of the rows, or it fits a hundred models, or it draws every point.
TOO_SLOW_IN_R = {"ksmooth", "confint, profile", "plot.diagnostics"}

R_SCRIPT = """
packages <- c('splines', 'MASS', 'nnet', 'broom', 'car', 'fixest', 'glmnet', 'leaps', 'jsonlite')
for (name in packages) suppressMessages(library(name, character.only=TRUE))
task <- fromJSON(commandArgs(TRUE)[1])
d <- data.table::fread(task$data, data.table=FALSE)
X <- as.matrix(d[c('x', 'z', 'w', 'u', 'v')])
file <- tempfile()
for (name in names(task$fits)) eval(bquote(delayedAssign(.(name), .(str2lang(task$fits[[name]])))))
best <- function(text) {
  call <- str2lang(text)
  for (name in intersect(all.vars(call), names(task$fits))) get(name)
  times <- c()
  while (length(times) < 2 && sum(times) < 1 || sum(times) < task$seconds) {
    start <- Sys.time()
    eval(call, globalenv())
    times <- c(times, as.numeric(Sys.time() - start, units='secs'))
  }
  min(times)
}
cat(toJSON(lapply(task$calls, best), auto_unbox=TRUE, digits=NA))
"""


def sample(rows):
    random = np.random.default_rng(rows)
    x, (z, w, v, noise) = random.gamma(4, size=rows), random.normal(size=(4, rows))
    g, h = np.arange(rows) % 5, np.arange(rows) // 5 % 4
    y = np.log(x) + z / 2 + g / 5 + noise
    columns = {"y": y, "event": 1 * (y + random.logistic(size=rows) > 1.7), "x": x, "z": z, "w": w, "v": v}
    columns |= {"u": random.uniform(1, 3, rows), "gap": np.where(v < 1.5, x, np.nan)}
    columns |= {"rate": 9 * x / (2 + x) + noise / 2, "site": random.integers(rows // 5, size=rows)}
    columns |= {"g": np.array(list("abcde"))[g], "h": np.array(list("pqrs"))[h]}
    columns |= {"area": np.char.add("a", (random.permutation(rows) % min(rows // 20, 2_000)).astype(str))}
    return pl.DataFrame(columns).fill_nan(None)


def ours(call, data, folder, seconds):
    code, times = compile(call, "call", "eval"), []
    names = {name: getattr(bh, name) for name in bh.__all__} | {"d": data, "plot": bh.plot}
    names |= {"file": folder / "model.json", "picture": folder / "plot.png"}
    deadline = time.perf_counter() + seconds
    while (len(times) < 3 and sum(times) < 3) or time.perf_counter() < deadline:
        names |= {name: eval(FITS[name][0], names) for name in code.co_names if name in FITS}
        start = time.perf_counter()
        eval(code, names)
        times.append(time.perf_counter() - start)
    return min(times)


def theirs(rscript, calls, data, folder, seconds):
    data.write_csv(folder / "data.csv")
    (folder / "survey.R").write_text(R_SCRIPT)
    task = {
        "data": str(folder / "data.csv"),
        "seconds": seconds,
        "fits": {name: pair[1] for name, pair in FITS.items()},
        "calls": {
            name: CALLS[name][1]
            for name in calls
            if CALLS[name][1] and not (name in TOO_SLOW_IN_R and len(data) > 100_000)
        },
    }
    (folder / "task.json").write_text(json.dumps(task))
    command = [rscript, folder / "survey.R", folder / "task.json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) or {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", default=list(CALLS), help="by default, all")
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10_000, 1_000_000])
    parser.add_argument("--rscript", help="an Rscript that has broom, car, fixest, glmnet and leaps")
    parser.add_argument("--seconds", type=float, default=0.1, help="repeat each call for this long")
    options, cells = parser.parse_args(), {}
    warnings.simplefilter("ignore", bh.BetahatWarning)
    with tempfile.TemporaryDirectory() as name:
        for data in map(sample, options.rows):
            frames, setting = (data.to_pandas(), data), (Path(name), options.seconds)
            peer = theirs(options.rscript, options.calls, data, *setting) if options.rscript else {}
            for call in options.calls:
                times = [ours(CALLS[call][0], frame, *setting) for frame in frames]
                ratio = f"{peer[call] / max(times):,.1f}" if call in peer else ""
                cells.setdefault(call, []).extend(
                    [" / ".join(f"{1e3 * own:,.{2 - (own > 1e-3) - (own > 1e-2)}f}" for own in times), ratio]
                )
    print("| Call |", *(f"{rows:,} rows | Ratio |" for rows in options.rows))
    print("|---|" + "---:|---:|" * len(options.rows))
    for call, own in cells.items():
        print(f"| {call} |", *(f"{cell} |" for cell in own))


if __name__ == "__main__":
    main()
