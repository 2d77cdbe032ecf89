import numpy as np
import pytest
from r_answers import DATA

import betahat as bh


@pytest.mark.parametrize(
    ("response", "family", "message"),
    [
        ([1, 2, 1, 2], "binomial", "between 0 and 1.*row 2.*0/1"),
        ([1, -1, 1, -1], "quasibinomial", "between 0 and 1.*row 2"),
        ([1, 0, -3, 2], "poisson", "zero or more.*row 3.*-3"),
        ([1, 0, -3, 2], "quasipoisson", "zero or more.*row 3"),
        ([None, 1, 2, 0], "gamma", "above zero.*row 4"),
        ([1, 2, 0, 3], "inverse_gaussian", "above zero.*row 3"),
        (list("abca"), "binomial", "two levels.*has 3.*'a', 'b', 'c'"),
        (list("aaaa"), "binomial", "two levels.*has 1"),
        (list("abab"), "poisson", "numbers are needed"),
    ],
)
def test_a_response_outside_the_family_s_range(response, family, message):
    with pytest.raises(bh.DataError, match=message):
        bh.glm("y ~ x", {"y": response, "x": [1, 2, 3, 4]}, family)


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("k ~ x", "poison", {}, "family must be one of.*'poisson'"),
        ("k ~ x", "poisson", {"link": "logit"}, "cannot take the logit link.*log, identity, sqrt"),
        ("h ~ x", "binomial", {"link": "inverse"}, "cannot take the inverse link"),
        ("y ~ x", "gamma", {"link": "loglog"}, "link must be one of"),
        ("cbind(k, site - k) ~ x", "binomial", {}, "successes and failures"),
        ("cbind(k, k, k) ~ x", "binomial", {}, "there are 3"),
        ("cbind(k, site) ~ x", "poisson", {}, "one column"),
        ("k ~ x", "poisson", {"weights": "z"}, "negative"),
        ("k ~ x", "poisson", {"start": [1]}, "one number for each"),
        ("k ~ x", "poisson", {"start": ["a", "b"]}, "start"),
        ("k ~ x", "poisson", {"start": [-1, 0], "link": "identity"}, "start gives means"),
        ("k ~ 0 + z", "poisson", {"link": "identity"}, "No starting values"),
    ],
)
def test_bad_models(formula, family, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.glm(formula, DATA, family, **options)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda fit: fit.predict(scale="terms"), "'link'"),
        (lambda fit: fit.interval(kind="prediction"), "normal errors"),
        (lambda fit: fit.confint(method="profile"), "robust"),
        (lambda fit: fit.refit(-fit.fitted), "zero or more"),
        (lambda fit: fit.refit(fit.fitted[1:]), "60 rows"),
        (lambda fit: fit.refit(fit.fitted * np.nan), "missing"),
    ],
)
def test_bad_arguments(use, message):
    with pytest.raises(bh.BetahatError, match=message):
        use(bh.glm("k ~ x", DATA, "poisson", vcov="HC0"))


@pytest.mark.parametrize("family", ["quasibinomial", "quasipoisson"])
def test_a_quasi_family_cannot_be_simulated(family):
    with pytest.raises(bh.BetahatError, match="cannot be simulated"):
        bh.glm("I(w/3) ~ x", DATA, family).simulate()


@pytest.mark.parametrize(("family", "link"), [("quasipoisson", "log"), ("poisson", "sqrt")])
def test_anova_refuses_to_mix_families_or_links(family, link):
    with pytest.raises(bh.BetahatError, match=r"famil|link"):
        bh.anova(bh.glm("k ~ x", DATA, "poisson"), bh.glm("k ~ x + z", DATA, family, link=link))


def test_shares_without_their_trials_warn():
    with pytest.warns(bh.BetahatWarning, match="trials as weights"):
        bh.glm("I(w/3) ~ x", DATA, "binomial")


def test_rows_without_trials_are_left_out():
    fit = bh.glm("cbind(s, f) ~ 1", {"s": [1, 0, 3], "f": [2, 0, 2]}, "binomial")
    assert fit.fitted == pytest.approx([0.5, 0.5])
    assert "no trials" in str(fit.summary())


def test_a_predicted_mean_outside_the_range_warns():
    fit = bh.glm("y ~ x", {"y": [2, 4, 6], "x": [1, 2, 3]}, "poisson", link="identity")
    with pytest.warns(bh.BetahatWarning, match="no valid poisson mean.*row 2"):
        fit.predict({"x": [1, -5]})
