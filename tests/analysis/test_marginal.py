"""Marginal means, contrasts, slopes and the delta method, against R and brute force."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from r_answers import DATA
from scipy import stats
from support import assert_close, assert_table
from test_contract import CASES, DATA as PLAIN

import betahat as bh
from betahat.inference.marginal.multiplicity import adjusted

FIGURES = ("estimate", "std_error", "conf_low", "conf_high")
FULL = DATA.filter((pl.col("g") != "c") | (pl.col("h") != "yes"))


def means_in_r(r, model, arguments, then="e"):
    return r(
        f"library(emmeans); e <- emmeans({model}, {arguments}); "
        f's <- summary({then}, type = "response", infer = TRUE); at <- match("SE", names(s)); '
        "list(estimate = I(s[[at - 1]]), std_error = I(s$SE), conf_low = I(s[[at + 2]]), "
        "conf_high = I(s[[at + 3]]), p_value = I(s$p.value))"
    )


def mean_slope(fit, data, name, step=1e-5):
    low, high = (fit.predict(data.with_columns(pl.col(name) + way * step)) for way in (-1, 1))
    return np.atleast_1d((high - low).mean(axis=0) / (2 * step))


@pytest.mark.parametrize(
    ("formula", "family", "options", "arguments"),
    [
        ("y ~ g * h + x", "gaussian", {}, "~ g"),
        ("y ~ g * h + log(x)", "gaussian", {"by": "h"}, "~ g | h"),
        ("y ~ g * x + factor(k) + flag", "gaussian", {"at": {"x": [2, 7]}}, "~ g, at = list(x = c(2, 7))"),
        ("y ~ g * flag + poly(x, 2)", "gaussian", {"by": "flag"}, "~ g | flag"),
        ("k ~ g + h + offset(log(w))", "poisson", {}, "~ g"),
        ("k ~ g + h + offset(log(w))", "poisson", {"at": {"w": 1}}, "~ g, at = list(w = 1)"),
        ("flag ~ g + h * z", "binomial", {}, "~ g"),
    ],
)
def test_means_and_pairs_are_emmeans(r, formula, family, options, arguments):
    means = bh.emmeans(bh.glm(formula, DATA, family), "g", **options)
    model = f"exact_glm({formula}, {family}, d)"
    expected = means_in_r(r, model, arguments)
    assert_table(means.tidy(), {name: expected[name] for name in FIGURES})
    # R's qtukey promises four digits.
    assert_table(means.contrast(), means_in_r(r, model, arguments, "pairs(e)"), 1e-4)
    for adjust in ("holm", "bonferroni", "none"):
        expected = means_in_r(r, model, arguments, f'contrast(e, "consec", adjust = "{adjust}")')
        assert_table(means.contrast("consecutive", adjust), expected)


@pytest.mark.parametrize(
    ("options", "vcov"),
    [
        ({}, "vcov(m)"),
        ({"vcov": "HC3"}, "sandwich::vcovHC(m)"),
        ({"cluster": "site"}, "sandwich::vcovCL(m, d$site)"),
    ],
)
def test_the_covariance_is_the_fits(r, options, vcov):
    formula = "y ~ g * x + I(x^2) + flag + factor(k)"
    fit, model = bh.lm(formula, DATA, **options), f"(m <- lm({formula}, d))"
    expected = means_in_r(r, model, f"~ g, vcov. = {vcov}")
    assert_close(bh.emmeans(fit, "g").tidy()["std_error"], expected["std_error"])
    expected = r(f'{model}; s <- car::deltaMethod(m, "x / gb", {vcov}); c(s$Estimate, s$SE)')
    assert_close(bh.delta(fit, "x / gb").row(0)[1:3], expected)


@pytest.mark.parametrize("name", ["x", "z", "g", "flag"])
@pytest.mark.parametrize(("options", "arguments"), [({}, ""), ({"by": "h"}, ', by = "h"')])
def test_slopes_are_marginaleffects(r, name, options, arguments):
    formula = "k ~ g * log(x) + z + flag + h + offset(log(w))"
    expected = r(
        f'm <- exact_glm({formula}, poisson, d); s <- marginaleffects::avg_slopes(m, variables = "{name}", '
        f'newdata = d, numderiv = "richardson"{arguments}); s <- s[order(s$contrast), ]; '
        "list(estimate = I(s$estimate), std_error = I(s$std.error))"
    )
    assert_table(bh.slopes(bh.glm(formula, DATA, "poisson"), name, **options), expected, 1e-5)


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_fit(case):
    formula, options = CASES[case]
    fit = getattr(bh, case.split()[0])(formula, PLAIN, **options)
    means = bh.emmeans(fit, "x", at={"x": [-1, 0, 1]})
    expected = fit.population.predict({"x": [-1, 0, 1], "z": [PLAIN["z"].mean()] * 3}).T
    assert_close(means.tidy()["estimate"], expected.ravel())
    assert "Marginal means" in repr(means)
    scale = fit.family_instance.link.name if means.is_ratio else ""
    values = expected / (1 - expected) if scale == "logit" else expected
    change = values[..., 1:] / values[..., :1] if scale else values[..., 1:] - values[..., :1]
    assert_close(means.contrast("control")["estimate"], change.ravel())
    found = bh.slopes(fit, "x")
    typical = fit.population if fit.model.design.terms.random else fit
    assert_close(found["estimate"], mean_slope(typical, PLAIN, "x"), 1e-6)
    if fit.estimates is None:
        with pytest.raises(bh.BetahatError, match="needs a fit with coefficients"):
            bh.delta(fit, "x")
    else:
        assert (found["std_error"].to_numpy() > 0).all()
        found = bh.delta(fit, f"2 * `{list(fit.coef)[1]}`")
        assert_close(
            found.row(0)[1:3], [2 * np.asarray(fit.coef)[1], 2 * np.sqrt(np.asarray(fit.vcov)[1, 1])]
        )


@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        ("multinom", "g ~ h + flag + x"),
        ("polr", "k ~ h + flag + x"),
        ("gam", "y ~ h + flag + s(x, by = h, k = 4)"),
    ],
)
def test_means_average_the_whole_grid(kind, formula):
    fit = getattr(bh, kind)(formula, DATA)
    grid = pl.DataFrame({"h": ["no", "yes"]}).join(pl.DataFrame({"x": [2.0, 8.0]}), how="cross")
    expected = [fit.predict(grid.with_columns(flag=flag)).mean(axis=0) for flag in (False, True)]
    assert_close(bh.emmeans(fit, "flag", at={"x": [2, 8]}).tidy()["estimate"], np.transpose(expected).ravel())


def test_many_additive_factors_need_no_grid():
    rng = np.random.default_rng(0)
    data = {f"f{j}": rng.choice(list("abcde"), 400) for j in range(20)} | {"y": rng.normal(size=400)}
    b = np.asarray((fit := bh.lm("y ~ .", data)).coef)
    assert_close(bh.emmeans(fit, "f0").tidy()["estimate"], b[0] + np.append(0, b[1:5]) + b[5:].sum() / 5)


@pytest.mark.parametrize("df", [2, 5, 40, np.inf])
@pytest.mark.parametrize("means", [3, 12])
def test_tukey_is_the_studentised_range(means, df):
    t = np.resize([0.3, 2.5, 4.0], count := means * (means - 1) // 2)
    p, critical = adjusted("tukey", t, np.full(count, float(df)), 0.95, None)
    np.testing.assert_allclose(p[:3], stats.studentized_range.sf(t[:3] * 2**0.5, means, df), rtol=1e-6)
    assert_close(stats.studentized_range.sf(critical[0] * 2**0.5, means, df), 0.05, 1e-7)


@pytest.mark.parametrize("adjust", ["tukey", "dunnett"])
def test_tiny_p_values_keep_their_digits(adjust):
    """So far out, two contrasts hardly ever pass together, and Bonferroni's bound is attained."""
    t = np.array([15.0, 25.0, 35.0])
    p, _ = adjusted(adjust, t, np.full(3, np.inf), 0.95, lambda: (np.eye(3) + 1) / 2)
    np.testing.assert_allclose(p, 6 * stats.norm.sf(t), rtol=1e-9)


@pytest.mark.parametrize("df", [1, 4, 50])
@pytest.mark.parametrize(
    ("neighbours", "ends", "error"), [(0.5, 0.5, 1e-5), (-0.5, 0, 1e-3), (0.98, 0.98, 1e-3)]
)
def test_dunnett_is_the_multivariate_t(r, df, neighbours, ends, error):
    matrix = np.array([[1, neighbours, ends], [neighbours, 1, neighbours], [ends, neighbours, 1]])
    p, _ = adjusted("dunnett", np.array([1.0, 2.5, 4.0]), np.full(3, float(df)), 0.95, lambda: matrix)
    expected = r(
        f"set.seed(1); sapply(c(1, 2.5, 4), function(t) 1 - mvtnorm::pmvt(rep(-t, 3), rep(t, 3), df = {df}, "
        f"corr = toeplitz(c(1, {neighbours}, {ends})), maxpts = 3e5, abseps = 2e-6)[1])"
    )
    np.testing.assert_allclose(p, expected, rtol=0, atol=error)


def test_an_empty_cell_spoils_only_what_needs_it(r):
    fit, model = bh.lm("y ~ g * h", FULL), 'lm(y ~ g * h, subset(d, g != "c" | h != "yes"))'
    with pytest.warns(bh.BetahatWarning, match="NaN for c, .* empty cell"):
        means = bh.emmeans(fit, "g")
    assert_close(means.tidy()["std_error"], means_in_r(r, model, "~ g")["std_error"])
    with pytest.warns(bh.BetahatWarning, match="a - c, b - c"):
        assert_table(means.contrast(adjust="none"), means_in_r(r, model, "~ g", 'pairs(e, adjust = "none")'))
    with pytest.warns(bh.BetahatWarning, match="empty cell"):
        assert bh.slopes(fit, "g")["estimate"].is_nan().to_list() == [False, True]


def test_aliased_coefficients_can_have_a_known_sum():
    data = DATA.with_columns(twice=2 * pl.col("x"))
    fit, plain = bh.lm("y ~ x + twice + z", data), bh.lm("y ~ x + z", data)
    assert_close(bh.delta(fit, "exp(x + 2 * twice)").row(0)[1:], bh.delta(plain, "exp(x)").row(0)[1:])
    assert_close(bh.wald(fit, "x + 2 * twice = 1").row(0), bh.wald(plain, "x = 1").row(0))
    for expression in ("twice", "twice^2", "x + twice"):
        with pytest.warns(bh.BetahatWarning, match="aliased"):
            assert np.isnan(bh.delta(fit, expression)["estimate"][0])
    with pytest.raises(bh.BetahatError, match="no finite estimate"):
        bh.wald(fit, "x + twice")


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_predictor_that_cannot_move_alone_has_no_slope(family, unit):
    data = DATA.with_columns(pl.col("x", "z", "w") * unit)
    fit = bh.glm("k ~ x + z + total + w", data.with_columns(total=100 * pl.col("x") + pl.col("z")), family)
    with pytest.warns(bh.BetahatWarning, match="aliased"):
        assert bh.slopes(fit)["estimate"].is_nan().to_list() == [True, True, True, False]


def test_separation_spoils_only_its_level():
    data = DATA.with_columns(flag=pl.col("flag") & (pl.col("g") != "a"))
    with pytest.warns(bh.BetahatWarning):
        fit = bh.glm("flag ~ g + x", data, "binomial")
    rest = bh.glm("flag ~ g + x", data.filter(pl.col("g") != "a"), "binomial")
    with pytest.warns(bh.BetahatWarning, match="infinite"):
        pairs = bh.emmeans(fit, "g").contrast()
    assert_close(pairs.row(2)[1:], bh.emmeans(rest, "g").contrast().row(0)[1:], 1e-6)
    assert_close(bh.delta(fit, "gc - gb").row(0)[1:], bh.delta(rest, "gc").row(0)[1:], 1e-6)
    assert_close(bh.wald(fit, "gc = gb").row(0), bh.wald(rest, "gc").row(0), 1e-6)
    assert_close(
        bh.slopes(fit, "x").row(0)[2:4], np.array(bh.slopes(rest, "x").row(0)[2:4]) * rest.nobs / 60, 1e-6
    )


@pytest.mark.parametrize("term", ["cut(x, 3)", "I(x > 5)", "floor(x)"])
def test_steps_have_no_slope(term):
    with pytest.warns(bh.BetahatWarning, match="in steps"):
        assert np.isnan(bh.slopes(bh.lm(f"y ~ {term}", DATA))["estimate"][0])


@pytest.mark.parametrize(
    ("term", "shift"), [("log(x)", 0), ("log(x / 7)", 0), ("log(x + 1)", 1), ("log1p(x)", 1)]
)
def test_the_logarithm_of_a_skewed_predictor(term, shift):
    x = np.append(np.geomspace(1e-4, 1e9, 50), np.full(10, 1.0 - shift))
    fit = bh.lm(f"y ~ {term}", DATA.with_columns(x=x))
    assert_close(bh.slopes(fit)["estimate"][0], fit.coef[term] * np.mean(1 / (x + shift)), 1e-8)


def test_values_next_to_zero_keep_their_slope():
    data = DATA.with_columns(x=np.geomspace(1e-20, 1, 60))
    fit = bh.lm("y ~ poly(x, 2)", data)
    assert_close(bh.slopes(fit)["estimate"], mean_slope(fit, data, "x"), 1e-7)


def test_dates_and_logicals_keep_their_types():
    days = [date(2020, 1, 1) + timedelta(k) for k in range(60)]
    fit = bh.lm("y ~ day + flag", DATA.with_columns(day=pl.Series(days)))
    means = bh.emmeans(fit, "day", by="flag", at={"day": days[:2]})
    assert means.tidy()["day"].dt.date().to_list() == days[:2] * 2
    found = bh.slopes(fit, "day", by="flag")
    assert found["flag"].to_list() == means.contrast()["flag"].to_list() == [False, True]
    assert_close(found["estimate"], -means.contrast()["estimate"])


def test_a_perfect_fit_finds_no_effect_in_rounding():
    fit = bh.lm("I(x / 3) ~ x + g", DATA)
    for table in (bh.emmeans(fit, "g").contrast, lambda: bh.slopes(fit, "g")):
        with pytest.warns(bh.BetahatWarning, match="perfect"):
            assert table()["p_value"].is_nan().all()


def test_streams_and_long_data_agree_with_a_few_rows():
    formula, copies = "k ~ g * log(x) + z + factor(site) + offset(log(w))", 600
    few, long = bh.glm(formula, DATA, "poisson"), pl.concat([DATA] * copies)
    for fit in (bh.glm(formula, data, "poisson") for data in (long, long.lazy())):
        for table in (
            bh.slopes,
            lambda one: bh.slopes(one, "x", by="h"),
            lambda one: bh.emmeans(one, "g").tidy(),
        ):
            found, expected = table(fit), table(few)
            assert_close(found["estimate"], expected["estimate"], 1e-7)
            assert_close(found["std_error"] * copies**0.5, expected["std_error"], 1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: bh.emmeans(fit, "~ g | k"), "names, not a formula"),
        (
            lambda fit: bh.emmeans(fit, "g", at={"g": "q"}),
            "never seen the level 'q'. It knows 'a', 'b', 'c'.$",
        ),
        (lambda fit: bh.slopes(fit, at={"k": [1, 3]}), "values of k, .* level '3'"),
        (lambda fit: bh.emmeans(fit, "g").contrast([1, -1, 0]), "need a name"),
        (lambda fit: bh.emmeans(fit, "x").contrast(), "one mean"),
        (lambda fit: bh.emmeans(fit, "x", at={"x": range(201)}).contrast(), "20,000 pairs"),
        (lambda fit: bh.emmeans(fit, "x", at={"x": range(1002)}).contrast("control"), "1,000 contrasts"),
        (lambda fit: bh.emmeans(fit, "x", at={"x": range(5001)}).contrast("consecutive"), "5,000 can"),
        (lambda fit: bh.slopes(fit, by=3), "column's name"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call(bh.lm("y ~ g + factor(k) + x", DATA))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    "terms", ["ns(x, 3) * g + h", "g * h * x", "ns(x, 3):g + I(g == 'b'):h", "h * x + g"]
)
def test_a_factor_beside_many_distinct_numbers(terms, family):
    rng, rows = np.random.default_rng(0), 1_500
    factors = {"g": rng.choice(list("abcdef"), rows), "h": rng.choice(list("uv"), rows)}
    data = pl.DataFrame(factors | {"x": rng.random(rows), "y": rng.poisson(2, rows)})
    fit = bh.glm(f"y ~ {terms}", data, family, subset="x > 0.1")
    for name, levels in (("g", "abcdef"), ("h", "uv")):
        sums = []
        for level in levels:
            edited = data.filter(pl.col("x") > 0.1).with_columns(pl.lit(level).alias(name))
            model = fit.predictor.on(fit.model, bh.lm("y ~ x", edited).model.frame.table)
            sums.append(fit.predictor.linearised(model, fit.family_instance, np.zeros(fit.nobs, int), 1)[0])
        changes, found = (np.array(sums[1:]) - sums[0]) / fit.nobs, bh.slopes(fit, name)
        assert_close(found["estimate"], changes[:, 0])
        assert_close(
            found["std_error"], fit.estimates.delta(changes[:, 1 : 1 + len(fit.estimates.covariance)])
        )
