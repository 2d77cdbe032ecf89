"""Every public call treats its keywords alike."""

import inspect

import numpy as np
import pytest
from r_answers import DATA

import betahat as bh

FUNCTIONS = {
    f"{module.__name__}.{name}": value
    for module in (bh, bh.plot, bh.report)
    for name in module.__all__
    if inspect.isfunction(value := getattr(module, name)) and name != "threads"  # It takes one number.
}
FIT = bh.lm("y ~ x + g", DATA)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_unknown_keyword_is_named(name):
    with pytest.raises(bh.BetahatError, match=r"no argument named 'zzz'\. It takes: ") as caught:
        FUNCTIONS[name](FIT, "x", zzz=1)
    assert isinstance(caught.value, TypeError)


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda: bh.glmnet("y ~ x", DATA, lam=1), "'lambdas'"),
        (lambda: bh.cv_glmnet("y ~ x", DATA, nfolds=5), "'folds'"),
        (lambda: bh.lm("y ~ x", DATA, weight="z"), "'weights'"),
        (lambda: bh.glm("k ~ x", DATA, offset="z"), "in the formula"),
        (lambda: FIT.predict(type="response"), "'scale'"),
        (lambda: FIT.predict(interval="prediction"), r"fit\.interval"),
        (lambda: FIT.interval(interval="prediction"), "'kind'"),
        (lambda: FIT.residuals(type="pearson"), "'kind'"),
        (lambda: bh.lm("y ~ s(x)", DATA), "natural spline"),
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
