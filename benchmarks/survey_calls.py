"""The survey's data, and its calls in betahat and in R."""

import numpy as np
import polars as pl

MODEL = "y ~ ns(x, 4) + z + w + g"
LOGIT = "event ~ ns(x, 4) + z + w + g"
NUMERIC = "y ~ x + z + w + u + v"
CURVE = "rate ~ SSmicmen(x, Vm, K)"
SMOOTH = "y ~ s(x) + s(z) + w + g"
MIXED = "level ~ x + z + g + (z | area)"
FITS = {
    "fit": (f"lm('{MODEL}', d)", f"lm({MODEL}, d)"),
    "small": ("lm('y ~ x + g', d)", "lm(y ~ x + g, d)"),
    "logit": (f"glm('{LOGIT}', d, 'binomial')", f"glm({LOGIT}, binomial, d)"),
    "curve": (f"nls('{CURVE}', d)", f"nls({CURVE}, d)"),
    "path": (f"glmnet('{NUMERIC}', d)", "glmnet(X, d$y)"),
    "additive": (f"gam('{SMOOTH}', d)", f"gam_for_size({SMOOTH}, data=d)"),
    "mixed": (f"lmer('{MIXED}', d)", f"lmer({MIXED}, d)"),
    "graded": ("polr('factor(grade) ~ x + z + g', d)", "clm(factor(grade) ~ x + z + g, data=d)"),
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
    "glm, negative binomial": (
        "glm('count ~ log(x) + z + g', d, 'negative_binomial').tidy()",
        "coeftable(fenegbin(count ~ log(x) + z + g, d))",
    ),
    "glm, Tweedie": (
        "glm('loss ~ log(x) + z + g', d, 'tweedie', power=1.5).tidy()",
        "coef(summary(glm(loss ~ log(x) + z + g, statmod::tweedie(1.5, 0), d)))",
    ),
    "glm, Firth": (
        "glm('event ~ x + z + w + g', d, 'binomial', firth=True).tidy()",
        "logistf(event ~ x + z + w + g, d, pl=FALSE)",
    ),
    "lm, absorbed": (
        "lm('level ~ x + z | area + g', d, cluster='area').tidy()",
        "coeftable(feols(level ~ x + z | area + g, d, cluster=~area))",
    ),
    "glm, absorbed": (
        "glm('count ~ x + z | area + g', d, 'poisson').tidy()",
        "coeftable(fepois(count ~ x + z | area + g, d))",
    ),
    "lm, instruments": ("lm('y ~ z | rate ~ x', d).tidy()", "coeftable(feols(y ~ z | rate ~ x, d))"),
    "lm, Newey-West": (
        f"lm('{NUMERIC}', d, vcov='HAC', lag=4).tidy()",
        f"sandwich::NeweyWest(lm({NUMERIC}, d), 4, prewhite=FALSE)",
    ),
    "multinom": (
        "multinom('factor(grade) ~ x + z + g', d).tidy()",
        "summary(multinom(factor(grade) ~ x + z + g, d, trace=FALSE))",
    ),
    "polr": (f"{FITS['graded'][0]}.tidy()", f"coef(summary({FITS['graded'][1]}))"),
    "rq": (
        f"rq('{NUMERIC}', d, tau=0.75).tidy()",
        f"summary(rq({NUMERIC}, 0.75, d, method=if (nrow(d) > 5000) 'fn' else 'br'), se='nid')",
    ),
    "gam": (f"{FITS['additive'][0]}.smooths()", f"summary({FITS['additive'][1]})"),
    "gam, logistic": (
        "gam('event ~ s(x) + z + g', d, 'binomial').smooths()",
        "summary(gam_for_size(event ~ s(x) + z + g, binomial, data=d))",
    ),
    "gam, surface": ("gam('y ~ s(x, z)', d).smooths()", "summary(gam_for_size(y ~ s(x, z), data=d))"),
    "gam, tensor": ("gam('y ~ te(x, z)', d).smooths()", "summary(gam_for_size(y ~ te(x, z), data=d))"),
    "lmer": (f"{FITS['mixed'][0]}.tidy()", f"coef(summary({FITS['mixed'][1]}))"),
    "glmer": (
        "glmer('I(level > 1.7) ~ x + z + (1 | area)', d, 'binomial').tidy()",
        "coef(summary(glmer(I(level > 1.7) ~ x + z + (1 | area), d, binomial)))",
    ),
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
    "interval, gam": ("additive.interval(d)", "predict(additive, d, se.fit=TRUE)"),
    "predict, lmer": ("mixed.predict(d)", "predict(mixed, d)"),
    "predict, polr": ("graded.predict(d)", "predict(graded, d)"),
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
    "anova, lmer": ("anova(mixed)", "anova(mixed)"),
    "drop1": ("drop1(fit)", "drop1(fit, test='F')"),
    "add1": ("add1(fit, '~ . + u + v')", "add1(fit, ~ . + u + v, test='F')"),
    "wald": ("wald(fit, 'z = w')", "linearHypothesis(fit, 'z = w')"),
    "vif": ("vif(fit)", "vif(fit)"),
    "delta": ("delta(fit, 'z / w')", "deltaMethod(coef(fit)[c('z', 'w')], 'z / w', vcov(fit)[6:7, 6:7])"),
    "emmeans": ("emmeans(fit, 'g').contrast()", "summary(pairs(emmeans(fit, 'g')))"),
    "slopes": ("slopes(logit)", "avg_slopes(logit)"),
    "bootstrap": (
        "bootstrap(fit, reps=200).tidy()",
        "{M <- model.matrix(fit); boot::boot(d$y, function(y, i) .lm.fit(M[i, ], y[i])$coefficients, 200)}",
    ),
    "bootstrap, glm": (
        "bootstrap(logit, reps=200).tidy()",
        "{M <- model.matrix(logit); boot::boot(d$event, function(y, i) "
        "glm.fit(M[i, ], y[i], family=binomial())$coefficients, 200)}",
    ),
    "influence": ("influence(fit)", "influence.measures(fit)"),
    "dfbetas": ("dfbetas(fit)", "dfbetas(fit)"),
    "checks": ("checks(fit)", None),
    "boxcox": ("boxcox(lm('u ~ x + g', d))", "boxcox(u ~ x + g, data=d, plotit=FALSE)"),
    "validate": ("validate(logit, d)", None),
    "table": ("str(table({'a': small, 'b': fit}))", None),
    "step": ("step(fit)", "step(fit, trace=0)"),
    "eliminate": ("eliminate(fit)", None),
    "regsubsets": (f"regsubsets('{NUMERIC}', d).tidy()", f"summary(regsubsets({NUMERIC}, d))"),
    "compare": ("compare({'a': small, 'b': fit}, folds=5)", None),
    "penalized": (
        f"penalized('{NUMERIC}', d, penalty=[0] + [1] * 5, lam='gcv')",
        f"lm.ridge({NUMERIC}, d, lambda=2^(-10:20))",
    ),
    "penalized, many levels": ("penalized('level ~ x + z + area', d, penalty={'area': 1}, lam='gcv')", None),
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
    "plot.terms": (
        "plot.terms(additive).savefig(picture)",
        "{png(file, 1000, 480); plot(additive, pages=1, rug=FALSE); dev.off()}",
    ),
    "report": ("report.page(fit)", None),
}
# These take R minutes from 100,000 rows.
TOO_SLOW_IN_R = {"ksmooth", "confint, profile", "plot.diagnostics", "slopes", "bootstrap", "bootstrap, glm"}
TOO_SLOW_IN_R |= {"glmer", "nls", "nnet", "multinom"}


def sample(rows):
    random = np.random.default_rng(rows)
    x, (z, w, v, noise) = random.gamma(4, size=rows), random.normal(size=(4, rows))
    g, h = np.arange(rows) % 5, np.arange(rows) // 5 % 4
    y = np.log(x) + z / 2 + g / 5 + noise
    columns = {"y": y, "event": 1 * (y + random.logistic(size=rows) > 1.7), "x": x, "z": z, "w": w, "v": v}
    columns |= {"u": random.uniform(1, 3, rows), "gap": np.where(v < 1.5, x, np.nan)}
    columns |= {"rate": 9 * x / (2 + x) + noise / 2, "site": random.integers(rows // 5, size=rows)}
    columns |= {"g": np.array(list("abcde"))[g], "h": np.array(list("pqrs"))[h]}
    area = random.permutation(rows) % min(rows // 20, 2_000)
    intercept, slope = random.normal(size=(2, 2_000))[:, area]
    columns |= {"area": np.char.add("a", area.astype(str)), "level": y + intercept + slope * z / 2}
    columns |= {"count": random.poisson(np.exp(y - noise / 2 - 1)), "grade": np.digitize(y, [1, 1.7, 2.5])}
    columns |= {"loss": random.gamma(2 * columns["count"])}
    return pl.DataFrame(columns).fill_nan(None)
