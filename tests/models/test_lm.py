"""Every member of a linear fit, against R."""

import pickle

import numpy as np
import polars as pl
import pytest
from r_answers import DATA, NEW, digest
from support import assert_close, assert_table

import betahat as bh

MODELS = {
    "plain": ("y ~ x + z", None),
    "constant": ("y ~ 1", None),
    "no intercept": ("y ~ 0 + x + g", None),
    "spline by factor": ("log(y) ~ ns(x, 3) * h + f", None),
    "weights": ("y ~ poly(x, 2) + g", "w"),
    "missing": ("y ~ xm + gm + bs(z, 4)", "1/x"),
    "aliased": ("y ~ x + z + I(x - 2 * z) + g + I(g == 'b')", "w"),
    "offset": ("y ~ x + h + offset(z/2) + offset(log(w))", "w"),
}


@pytest.fixture(params=MODELS.values(), ids=MODELS)
def model(request):
    return request.param


@pytest.fixture
def fit(model):
    return bh.lm(model[0], DATA, weights=model[1])


@pytest.fixture
def ask(r, model):
    """R's value for some code in which `m` is the same model."""
    return lambda code: r(f"m <- lm({model[0]}, d, weights = {model[1] or 'NULL'}); {code}")


def test_coefficients(fit, ask):
    expected = ask("columns(broom::tidy(m, conf.int = TRUE, conf.level = 0.9))")
    assert_table(fit.tidy(level=0.9), expected)
    assert_table(fit.confint(level=0.9), {name: expected[name] for name in ("term", "conf_low", "conf_high")})
    assert fit.tidy().columns == list(expected)
    assert list(fit.coef) == expected["term"]
    assert_close(fit.coef, expected["estimate"])
    assert_close(fit.vcov, ask("unname(vcov(m))"))
    assert fit.terms == ask("I(labels(terms(m)))")


def test_glance(fit, ask):
    expected = ask("columns(broom::glance(m))")
    assert_table(fit.glance(), expected)
    assert fit.glance().columns == list(expected)
    for name in ("sigma", "loglik", "aic", "bic", "deviance", "df_residual", "nobs"):
        assert_close([getattr(fit, name)], expected[name])


@pytest.mark.parametrize(
    ("column", "in_r"),
    [
        ("fitted", "fitted(m)"),
        ("resid", "resid(m)"),
        ("hat", "hatvalues(m)"),
        ("sigma", "influence(m)$sigma"),
        ("cooksd", "cooks.distance(m)"),
        ("std_resid", "rstandard(m)"),
    ],
)
def test_augment(fit, ask, column, in_r):
    assert_close(digest(fit.augment()[[column]]), ask(f"digest({in_r})"))


def test_rows(fit, ask):
    kinds = ("response", "pearson", "deviance", "working")
    columns = np.column_stack([fit.fitted, fit.predict(), *(fit.residuals(kind=kind) for kind in kinds)])
    in_r = f"digest(cbind(fitted(m), predict(m), sapply(c{kinds}, residuals, object = m)))"
    assert_close(digest(columns), ask(in_r))
    assert_close(digest(fit.model_matrix()), ask("digest(model.matrix(m))"))


@pytest.mark.parametrize("kind", ["confidence", "prediction"])
def test_intervals(fit, ask, kind):
    expected = ask(
        f"p <- predict(m, new, TRUE, interval = '{kind}', level = 0.8, weights = new$w); "
        "unname(cbind(p$fit[, 1], p$se.fit, p$fit[, -1]))"
    )
    band = fit.interval(NEW, kind, level=0.8, weights="w")
    assert band.columns == ["fit", "std_error", "lower", "upper"]
    assert_close(band, expected)
    assert_close(fit.predict(NEW), band["fit"])
    of_fitted = fit.interval(kind=kind)["fit", "lower", "upper"]
    assert_close(digest(of_fitted), ask(f"digest(predict(m, interval = '{kind}'))"))


def test_empirical_interval(fit, ask):
    expected = ask("unname(outer(predict(m, new), quantile(resid(m), c(0.1, 0.9)), '+'))")
    assert_close(fit.interval(NEW, "empirical", 0.8)["lower", "upper"], expected)


@pytest.mark.parametrize(
    ("options", "in_r"),
    [
        *(({"vcov": kind}, f"vcovHC(m, '{kind}')") for kind in ("HC0", "HC1", "HC2", "HC3")),
        ({"cluster": "site"}, "vcovCL(m, ~site)"),
        ({"cluster": "site", "vcov": "HC0"}, "vcovCL(m, ~site, type = 'HC0')"),
    ],
)
def test_robust_errors(model, ask, options, in_r):
    table = bh.lm(model[0], DATA, weights=model[1], **options).tidy().drop_nans("estimate")
    expected = ask(
        f"se <- sqrt(diag(sandwich::{in_r})); b <- coef(m)[names(se)]; "
        f"df <- {11 if 'cluster' in options else 'm$df.residual'}; "
        "columns(list(std_error = se, p_value = 2 * pt(-abs(b/se), df), conf_low = b - qt(0.975, df) * se))"
    )
    assert_table(table, expected)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("states", "Life.Exp ~ ."),
        ("titanic", "I(survived == 'yes') ~ sex * passengerClass + ns(age, 4)"),
        ("eustock", "DAX ~ .^2"),
    ],
)
def test_real_data(r, name, formula):
    expected = r(f"columns(broom::tidy(lm({formula}, {name})))")
    assert_table(bh.lm(formula, bh.datasets.load(name)).tidy(), expected)


@pytest.mark.parametrize("formula", [". ~ . - z", "log(.) ~ . + gm", "~ . + offset(z)", ". ~ . - 1"])
def test_update(r, formula):
    fit = bh.lm("y ~ ns(x, 2) + g + z + offset(w)", DATA, weights="w").update(formula, DATA[:40])
    expected = r(
        f"m <- lm(y ~ ns(x, 2) + g + z + offset(w), d, weights = w); "
        f"as.list(coef(update(m, {formula}, data = d[1:40, ])))"
    )
    assert dict(fit.coef) == pytest.approx(expected, rel=1e-9)
    assert_close(bh.lm(fit.formula, DATA[:40], weights="w").coef, fit.coef)


def test_update_can_drop_an_offset():
    """R's `update` keeps it, in silence."""
    assert_close(bh.lm("y ~ x + offset(w)", DATA).update("~ . - offset(w)").coef, bh.lm("y ~ x", DATA).coef)


def test_update_keeps_the_options_and_regains_rows():
    options = {"weights": "w", "cluster": "site", "contrasts": {"g": "sum"}}
    updated = bh.lm("y ~ g + xm", DATA, **options).update(". ~ . - xm")
    assert_table(updated.tidy(), bh.lm("y ~ g", DATA, **options).tidy().to_dict())


def test_refit_is_linear_in_the_response(fit):
    y = fit.fitted + fit.residuals()
    again = fit.refit(fit.fitted + 3 * fit.residuals())
    assert_close(again.coef, fit.coef)
    assert_close(again.vcov, 9 * fit.vcov)
    with pytest.raises(bh.DataError, match=f"{fit.nobs} rows"):
        fit.refit(y[1:])


def test_simulate():
    fit = bh.lm("y ~ xm + offset(z)", DATA, weights="w")
    draws = fit.simulate(4000, seed=1)
    assert draws.shape == (4000, fit.nobs)
    standard = (draws - fit.fitted) * np.sqrt(fit.augment()["w"].to_numpy()) / fit.sigma
    np.testing.assert_allclose(standard.mean(axis=0), 0, atol=0.07)
    np.testing.assert_allclose(standard.std(axis=0), 1, atol=0.05)
    assert np.array_equal(draws, fit.simulate(4000, seed=1))
    assert not np.array_equal(fit.simulate(seed=1), fit.simulate(seed=2))


@pytest.mark.parametrize(("response", "undo"), [("log(y)", np.exp), ("sqrt(y)", np.square)])
def test_back_transform(response, undo):
    fit, limits = bh.lm(f"{response} ~ x", DATA), ["fit", "lower", "upper"]
    expected = undo(fit.interval(NEW, "prediction")[limits].to_numpy())
    assert_close(fit.interval(NEW, "prediction", back_transform=True)[limits], expected)


def test_a_matrix_is_taken_as_it_is(r):
    fit = bh.lm(DATA["x", "z"].to_numpy(), DATA["y"].to_numpy())
    expected = r("lm.fit(cbind(d$x, d$z), d$y)$coefficients")
    assert_close(fit.coef, expected)
    assert_close(fit.predict(NEW["x", "z"].to_numpy()), NEW["x", "z"].to_numpy() @ expected)


def test_more_columns_than_rows(r):
    with pytest.warns(bh.BetahatWarning, match="7 columns but only 4 rows"):
        fit = bh.lm("y ~ x + z + w + a.b + sum + k", DATA[:4])
    assert_close(fit.coef, r("coef(lm(y ~ x + z + w + a.b + sum + k, d[1:4, ]))"))
    assert (fit.df_residual, fit.deviance) == (0, 0)
    assert fit.tidy()["std_error"].is_nan().all()
    assert "aliased" in str(fit.summary())


def test_a_prediction_that_needs_an_aliased_column_is_nan():
    fit = bh.lm("y ~ g * h", DATA.filter((pl.col("g") != "c") | (pl.col("h") != "yes")))
    with pytest.warns(bh.BetahatWarning, match="gc:hyes"):
        predicted = fit.predict({"g": ["c", "c"], "h": ["no", "yes"]})
    assert_close(predicted, [DATA.filter(g="c", h="no")["y"].mean(), np.nan])


def test_weights_are_repeated_rows():
    counts = np.arange(60) % 4
    weighted = bh.lm("y ~ ns(x, knots = 5) * g + xm", DATA, weights=counts, vcov="HC0", cluster="site")
    repeated = bh.lm(weighted.formula, DATA[np.repeat(np.arange(60), counts)], vcov="HC0", cluster="site")
    assert weighted.nobs == DATA.filter(counts > 0)["xm"].count()
    assert_close(weighted.interval(NEW), repeated.interval(NEW))
    assert_close(weighted.deviance, repeated.deviance)


def test_summary(r):
    fit = bh.lm("y ~ xm + g", DATA)
    sigma, r_squared = r("s <- summary(lm(y ~ xm + g, d)); signif(c(s$sigma, s$r.squared), 4)")
    for piece in (*fit.coef, "y ~ xm + g", f"{sigma} on 50 degrees", str(r_squared), "6 left out"):
        assert piece in str(fit.summary())


def test_html_is_escaped():
    fit = bh.lm("y ~ g", {"y": [1, 2, 4, 3], "g": ["<a>", "<b>"] * 2})
    assert "g&lt;b&gt;" in fit._repr_html_()
    assert "g&lt;b&gt;" in fit.summary()._repr_html_()


def test_augment_never_overwrites_a_column():
    table = bh.lm("y ~ x", DATA.with_columns(fitted=pl.col("z"))).augment()
    assert table["fitted"].equals(DATA["z"])
    assert table.width == DATA.width + 1 + 6


def test_pickling():
    env = {"curve": lambda x: bh.ns(x, 3)}
    fit = bh.lm("y ~ curve(x) + g * bs(z, 4) + xm", DATA, weights="w", vcov="HC1", env=env)
    tidy = fit.tidy()
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.tidy().equals(tidy)
    assert copy.interval(NEW).equals(fit.interval(NEW))
    assert copy.update(". ~ . - xm").nobs == 60


def test_a_fit_cannot_be_changed():
    fit = bh.lm("y ~ x", DATA)
    before = fit.tidy(), fit.augment()
    with pytest.raises(AttributeError):
        fit.nobs = 1
    for array in (fit.fitted, fit.vcov, fit.predict(), fit.residuals(), np.asarray(fit.coef)):
        if array.flags.writeable:
            array[:] = 0
    assert fit.tidy().equals(before[0])
    assert fit.augment().equals(before[1])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda fit: fit.tidy(level=95), "level"),
        (lambda fit: fit.interval(kind="tolerance"), "prediction"),
        (lambda fit: fit.interval(kind="empirical", level=2), "level"),
        (lambda fit: fit.interval(back_transform=True), "log or sqrt"),
        (lambda fit: fit.residuals(kind="raw"), "response"),
        (lambda fit: fit.simulate(0), "nsim"),
    ],
)
def test_bad_arguments(use, message):
    with pytest.raises(bh.BetahatError, match=message):
        use(bh.lm("y ~ x", DATA))
