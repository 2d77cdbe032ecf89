"""Every public call treats its keywords alike."""

import inspect

import numpy as np
import pytest
from r_answers import DATA

import betahat as bh
from betahat.support import spellings

FUNCTIONS = {
    f"{module.__name__}.{name}": value
    for module in (bh, bh.plot, bh.report)
    for name in module.__all__
    if inspect.isfunction(value := getattr(module, name)) and name != "threads"  # It takes one number.
}
FIT = bh.lm("y ~ x + g", DATA)
COUNTS = bh.glm("k ~ x + g", DATA, "poisson")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_unknown_keyword_is_named(name):
    with pytest.raises(bh.BetahatError, match=r"no argument named 'zzz'\. It takes: ") as caught:
        FUNCTIONS[name](FIT, "x", zzz=1)
    assert isinstance(caught.value, TypeError)


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda: bh.glmnet("y ~ x", DATA, lam=1), "Write lambdas=1"),
        (lambda: bh.cv_glmnet("y ~ x", DATA, nfolds=5), "Write folds=5"),
        (lambda: bh.lm("y ~ x", DATA, weight="z"), "'weights'"),
        (lambda: bh.glm("k ~ x", DATA, offset="z"), "in the formula"),
        (lambda: FIT.predict(type="response"), "Leave it out"),
        (lambda: FIT.predict(type="link", **{"se.fit": True}), r'scale="link"\.\n.*fit\.interval\(newdata\)'),
        (lambda: bh.lm("y ~ x", DATA, subset=[1, 1, 5]), r"np\.isin.*to repeat rows"),
        (lambda: COUNTS.interval(type="link"), 'scale="link"'),
        (lambda: FIT.predict(type="terms"), "predict_terms"),
        (lambda: FIT.predict(type="class"), 'scale="class"'),
        (lambda: bh.polr("y ~ x", DATA, method="logistic"), 'link="logit"'),
        (lambda: bh.rq("y ~ x", DATA, q=0.9), "tau=0.9"),
        (lambda: bh.bootstrap(FIT, R=99), "reps=99"),
        (lambda: FIT.predict(interval="pred"), r'fit\.interval\(newdata, kind="prediction"\)'),
        (lambda: FIT.interval(interval="prediction"), 'kind="prediction"'),
        (lambda: FIT.residuals(type="pearson"), 'kind="pearson"'),
        (lambda: FIT.confint(alpha=0.1), r"level=0\.9\."),
        (lambda: FIT.update(newdata=DATA), "Write data= in its place"),
        (lambda: bh.step(FIT, trace=0), r"\.history"),
        (lambda: bh.step(FIT, k=4.5), r'criterion=4\.5\. .*criterion="bic"'),
        (lambda: bh.step(FIT, scale=0), "It takes"),
        (lambda: bh.lm("y ~ x", DATA, **{"na.action": "na.omit"}), "always dropped"),
        (lambda: bh.lm("y ~ x", DATA, cov_type="hc3"), 'vcov="HC3"'),
        (lambda: bh.lm("y ~ x", DATA, cov_type="cluster"), 'cluster="g"'),
        (lambda: bh.lm("y ~ x", DATA, family="poisson"), r"bh\.glm"),
        (lambda: bh.glm("k ~ x", "poisson", DATA), "comes after the data"),
        (lambda: bh.glm("k ~ x", DATA, "logit"), r'family="binomial\(logit\)"'),
        (lambda: bh.glm("k ~ x", DATA, "poisson(sqrt)", link="log"), "given twice"),
        (lambda: bh.glmnet("y ~ x + z", DATA).coef(s=0.1), r"lam=0\.1"),
        (lambda: bh.glmnet("y ~ x + z", DATA).predict(DATA, 0.1, se_fit=True), "no standard errors"),
        (lambda: bh.anova(FIT, "III"), "type='III'"),
        (lambda: bh.anova(FIT, FIT, "F"), "test='F'"),
        (lambda: bh.anova(FIT, test="Chisq"), "gets F tests"),
        (lambda: bh.drop1(COUNTS, test="Rao"), "gets chi-square tests"),
        (lambda: bh.drop1(COUNTS.update(vcov="HC0"), test="LRT"), "gets Wald chi-square"),
        (lambda: bh.add1(COUNTS, "z", test="F"), r'family="quasipoisson\(log\)"'),
        (lambda: bh.lm("y ~ s(x)", DATA), "Use gam"),
        (lambda: bh.lm("y ~ C(g, Treatment('b'))", DATA), "relevel"),
        (lambda: bh.wald(FIT, "x = 0, gb = 0"), "argument of its own"),
    ],
)
def test_other_packages_spellings_get_a_hint(call, hint):
    with pytest.raises(bh.BetahatError, match=hint):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda flag: bh.glmnet("y ~ x + z", DATA, standardize=flag),
        lambda flag: bh.poly(DATA["x"], 2, raw=flag),
        lambda flag: bh.anova(FIT, progress=flag),
        lambda flag: FIT.interval(back_transform=flag),
    ],
)
def test_a_switch_is_not_text(call):
    call(np.False_)
    with pytest.raises(bh.BetahatError, match="must be True or False"):
        call("FALSE")


def test_a_chosen_lambda_by_name():
    found = bh.cv_glmnet("y ~ x + z + g", DATA, seed=1)
    assert found.lam_min < found.lam_1se
    for name in ("lam_min", "lambda.min"):
        assert np.array_equal(found.predict(DATA, name), found.path.predict(DATA, found.lam_min))
    assert found.glance().row(0) == (found.lam_min, found.lam_1se, len(DATA))
    with pytest.raises(bh.BetahatError, match="lam_1se"):
        found.coef("best")


@pytest.mark.parametrize(
    ("written", "family", "link"),
    [
        ("poisson()", "poisson", "log"),
        ("Poisson", "poisson", "log"),
        ('poisson(link = "sqrt")', "poisson", "sqrt"),
        ("quasipoisson(link='sqrt')", "quasipoisson", "sqrt"),
        ("Gamma(log)", "gamma", "log"),
        ('inverse.gaussian("1/mu^2")', "inverse_gaussian", "inverse_squared"),
    ],
)
def test_a_family_as_r_writes_it(written, family, link):
    for fit in (bh.glm("I(k + 1) ~ g", DATA, written), COUNTS.update("I(k + 1) ~ g", family=written)):
        assert (fit.family, fit.link) == (family, link)


def test_rs_spellings_that_work():
    for number, numeral in enumerate(("I", "II", "III"), 1):
        assert bh.anova(FIT, type=numeral, test="F").equals(bh.anova(FIT, type=number))
    small = COUNTS.update(". ~ x")
    assert bh.anova(small, COUNTS, test="Chisq").equals(bh.anova(small, COUNTS))
    assert bh.drop1(COUNTS, test="LRT").equals(bh.drop1(COUNTS))
    assert np.array_equal(FIT.update(cluster="~ k").vcov, FIT.update(cluster="k").vcov)
    assert repr(bh.step(FIT, {"lower": "~ g", "upper": "~ . + z"})) == repr(bh.step(FIT, ("~ g", "~ . + z")))
    with pytest.raises(bh.BetahatError, match="several ways"):
        FIT.update(cluster="~ k * z")


def test_every_member_that_a_hint_offers_exists():
    cv = bh.cv_glmnet("y ~ x + z", DATA, seed=1)
    results = [("fit", one) for one in (FIT, COUNTS, bh.ksmooth("y ~ x", DATA))]
    results += [("cv", cv), ("path", cv.path), ("selection", bh.step(FIT))]
    results += [("subsets", bh.regsubsets("y ~ x + z", DATA)), ("fit", bh.lmer("y ~ x + (1 | g)", DATA))]
    names = {name for table in spellings._MEMBERS.values() for theirs in table for name in theirs.split()}
    hinted = set()
    for variable, result in results:
        for name in names - set(dir(result)):
            with pytest.raises(AttributeError) as caught:
                getattr(result, name)
            if advice := str(caught.value).partition(" Write ")[2]:
                hinted.add(name)
                if name not in ("fit", "plot"):
                    eval(advice[:-1], {variable: result, "bh": bh, "newdata": DATA, "size": 1})
    assert hinted == names
    with pytest.raises(AttributeError, match=r"bh\.anova\(fit, type=2\)"):
        _ = bh.Anova
