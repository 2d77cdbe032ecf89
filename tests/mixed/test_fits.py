"""What a mixed model's fit must not depend on, what it can do, and what it refuses."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, special
from scipy.special import expit
from streams.sample_data import write_parts
from support import assert_close

import betahat as bh
from betahat.errors import BetahatError, ConvergenceError, DataError, FormulaError
from betahat.estimation.mixed import learning

RANDOM = np.random.default_rng(0)
G, H = RANDOM.integers(20, size=200), RANDOM.integers(6, size=200)
X, NOISE = RANDOM.normal(size=(2, 200))
U, V = RANDOM.normal(size=(2, 20))
DATA = pl.DataFrame(
    {"g": G, "h": H, "x": X, "y": X + U[G] + V[G] * X + NOISE, "w": RANDOM.uniform(0.5, 2, 200)}
    | {"b": U[G] + X > RANDOM.logistic(size=200), "k": RANDOM.negative_binomial(3, expit(-U[G] / 2))}
)
SLOPES = "y ~ x + (x | g)"
# Ten rows in each of 20 groups, with noise that has no mean or slope in any of them.
EVEN, TIME = np.repeat(np.arange(20), 10), np.tile(np.arange(10) - 4.5, 20)
WITHIN = NOISE - (np.bincount(EVEN, NOISE) / 10)[EVEN] - (np.bincount(EVEN, NOISE * TIME) / 82.5)[EVEN] * TIME


def changed(**columns):
    return DATA.with_columns(pl.Series(name, values) for name, values in columns.items())


def spreads(fit):
    return fit.variances()["estimate"].to_numpy()


def assert_same(fit, other, rtol=1e-4):
    assert fit.loglik == pytest.approx(other.loglik, abs=1e-7)
    assert_close(spreads(fit), spreads(other), rtol)
    assert_close(fit.fitted, other.fitted, rtol)


@pytest.fixture(scope="module", params=["lmer", "binomial", "negative_binomial"])
def fit(request):
    if request.param == "lmer":
        return bh.lmer(SLOPES + " + (1 | h)", DATA, weights="w", reml=False)
    return bh.glmer(f"{'b' if request.param == 'binomial' else 'k'} ~ x + (1 | g)", DATA, request.param)


@pytest.mark.parametrize("scale", [1e-20, 1e-6, 1e9, 1e20])
@pytest.mark.parametrize("formula", [SLOPES, "y ~ x + (x | g) + (1 | h)"])
def test_the_scale_of_the_weights_changes_only_sigma(formula, scale):
    plain, scaled = (bh.lmer(formula, DATA, weights=DATA["w"] * by) for by in (1, scale))
    assert_close(spreads(scaled)[:-1], spreads(plain)[:-1], 1e-4)
    assert_close(scaled.fitted, plain.fitted, 1e-4)
    assert_close(scaled.tidy()["df"], plain.tidy()["df"], 1e-4)
    assert scaled.sigma == pytest.approx(plain.sigma * scale**0.5, rel=1e-4)
    assert scaled.notes == plain.notes


@pytest.mark.parametrize("x", [X * 1e-9, X * 1e9, X + 1e6, pd.Timestamp("2020") + pd.to_timedelta(X, "D")])
@pytest.mark.parametrize(("fitter", "y", "options"), [(bh.lmer, "y", {"reml": False}), (bh.glmer, "b", {})])
def test_predictors_need_no_rescaling(fitter, y, options, x):
    plain, moved = (
        fitter(f"{y} ~ x + (x | g)", data, **options) for data in (DATA, changed(x=np.asarray(x)))
    )
    assert moved.loglik == pytest.approx(plain.loglik, abs=1e-6)
    assert_close(moved.fitted, plain.fitted, 1e-4)
    assert_close(moved.tidy()["statistic"][1], plain.tidy()["statistic"][1], 1e-3)
    assert moved.singular == plain.singular


@pytest.mark.parametrize("spread", [0.4, 1.0, 1e2, 1e4])
def test_a_balanced_design_has_the_variances_of_its_mean_squares(spread):
    fit = bh.lmer("y ~ 1 + (1 | g)", {"g": EVEN, "y": spread * U[EVEN] + WITHIN})
    within = WITHIN @ WITHIN / 180
    np.testing.assert_allclose(spreads(fit) ** 2, [np.var(spread * U, ddof=1) - within / 10, within], 1e-4)
    assert fit.tidy()["df"][0] == pytest.approx(19, rel=1e-3)
    assert not fit.singular


@pytest.mark.parametrize(
    ("terms", "large", "rest", "df"),
    [
        ("(x | g)", U[G], V[G] * X, 19),
        ("(1 | g) + (1 | h)", U[G], V[H], 19),
        ("(1 | g) + (1 | h)", V[H], U[G], 5),
    ],
)
def test_a_huge_variance_leaves_the_others_right(terms, large, rest, df):
    big, huge = (bh.lmer(f"y ~ x + {terms}", changed(y=by * large + rest + NOISE)) for by in (1e3, 1e4))
    small = spreads(big) < 10
    assert_close(spreads(huge)[small], spreads(big)[small], 1e-3)
    assert spreads(huge)[~small] == pytest.approx(10 * spreads(big)[~small], rel=1e-3)
    assert huge.tidy()["df"][0] == pytest.approx(df, rel=1e-3)


def test_a_variance_of_zero_gives_least_squares():
    data = {"g": EVEN, "t": TIME, "y": WITHIN + TIME}
    fit, plain = bh.lmer("y ~ t + (t | g)", data, reml=False), bh.lm("y ~ t", data)
    assert fit.singular
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-7)
    assert not np.any(fit.ranef()["estimate"].to_numpy())


@pytest.mark.parametrize(
    ("terms", "effects", "note"),
    [
        ("(1 | g)", 0, r"for g, the variance of (Intercept) is zero"),
        ("(t || g)", U[EVEN], "for g, the variance of t is zero"),
        ("(t | g)", U[EVEN], "for g, the variance of t is zero"),
        ("(t | g)", U[EVEN] * TIME, "for g, the variance of (Intercept) is zero"),
        ("(t | g)", 0, "for g, the variances of (Intercept), t are zero"),
        ("(t | g)", U[EVEN] * (1 + TIME), "for g, the effects of (Intercept), t are perfectly correlated"),
        ("(1 | s/g)", U[EVEN // 2], "for s:g, the variance of (Intercept) is zero"),
    ],
)
def test_a_singular_fit_names_the_variance(terms, effects, note):
    fit = bh.lmer(f"y ~ t + {terms}", {"g": EVEN, "s": EVEN // 2, "t": TIME, "y": WITHIN + effects})
    assert fit.singular
    assert [note in one.replace("g:s", "s:g") for one in fit.notes] == [True]


def in_groups(family, groups, rows, spread, intercept, slope, seed=0):
    rng = np.random.default_rng(seed)
    g, x = np.arange(groups).repeat(rows), rng.normal(size=groups * rows)
    eta = intercept + slope * x + spread * rng.normal(size=groups)[g]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, special.expit(eta))
    return {"y": y, "x": x, "g": g}


def spread_by_quadrature(data, family):
    """The standard deviation at the maximum of the exact likelihood."""
    nodes = np.linspace(-6, 6, 241)
    x, y = (data[name].reshape(data["g"].max() + 1, -1, 1) for name in "xy")

    def criterion(parameters):
        eta = parameters[0] + parameters[1] * x + parameters[2] * nodes
        rows = y * eta - (np.exp(eta.clip(max=30)) if family == "poisson" else np.logaddexp(0, eta))
        return -special.logsumexp(rows.sum(axis=1) - nodes**2 / 2, axis=1).sum()

    return abs(optimize.minimize(criterion, [0, 1, 3]).x[2])


@pytest.mark.parametrize(
    "design",
    [
        ("binomial", 100, 2, 5, 0, 1),
        ("binomial", 60, 5, 3, -4, 1),
        ("binomial", 20, 6, 10, 0, 15, 1),
        ("poisson", 100, 2, 2, -4, 0.3),
    ],
)
def test_groups_that_all_but_separate_get_a_warning(design, tmp_path):
    data, family = in_groups(*design), design[0]
    with pytest.warns(bh.BetahatWarning, match="the groups of g all but separate"):
        fit = bh.glmer("y ~ x + (1 | g)", data, family)
    assert 1.8 * spread_by_quadrature(data, family) < spreads(fit)[0] < 40
    assert ["all but separate" in note for note in fit.notes] == [True]
    fit.save(tmp_path / "fit.json")
    assert bh.load(tmp_path / "fit.json").notes == fit.notes


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_groups_that_separate_completely_get_a_warning(link):
    with pytest.warns(bh.BetahatWarning, match="all but separate"):
        bh.glmer("b ~ x + (1 | g)", changed(b=X + U[G] > 0), link=link)


def test_a_large_variance_that_the_rows_settle_is_not_taken_for_separation():
    fit = bh.glmer("y ~ x + (1 | g)", data := in_groups("binomial", 30, 60, 10, 0, 20))
    assert spreads(fit)[0] == pytest.approx(spread_by_quadrature(data, "binomial"), rel=0.05)
    assert spreads(fit)[0] > 14
    assert not fit.notes


def test_a_slope_in_small_units_is_not_taken_for_separation():
    fit = bh.glmer("b ~ x + (0 + x | g)", changed(x=X / 1e4, b=2 * V[G] * X > NOISE))
    assert spreads(fit)[0] >= 100
    assert not fit.notes


def test_an_update_estimates_a_theta_that_was_given():
    given = bh.glmer("k ~ x + (1 | g)", DATA, "negative_binomial", theta=50)
    assert_same(given.update(theta=None), bh.glmer("k ~ x + (1 | g)", DATA, "negative_binomial"))


@pytest.mark.parametrize(("fitter", "y"), [(bh.lmer, "y"), (bh.glmer, "b")])
class TestTheSameModelWrittenOtherwise:
    def test_an_aliased_fixed_effect(self, fitter, y):
        fit = fitter(f"{y} ~ x + I(2 * x) + (1 | g)", DATA)
        assert_same(fit, fitter(f"{y} ~ x + (1 | g)", DATA))
        assert np.isnan(fit.coef["I(2 * x)"])

    def test_an_offset_for_the_fixed_effects(self, fitter, y):
        options = {"reml": False} if fitter is bh.lmer else {}
        fit = fitter(f"{y} ~ x + (1 | g)", DATA, **options)
        data = changed(o=fit.predict(random=False, scale="link"))
        assert_same(fitter(f"{y} ~ 0 + offset(o) + (1 | g)", data, **options), fit)

    @pytest.mark.parametrize(
        "g", [[f"site {one}" for one in G], G / 7 - 1, G * 10**15 + 1, G + np.datetime64("2020-01-01")]
    )
    def test_groups_of_any_type(self, fitter, y, g):
        assert_same(*(fitter(f"{y} ~ x + (1 | g)", data) for data in (changed(g=g), DATA)))

    def test_missing_and_weightless_rows(self, fitter, y):
        data = DATA.to_pandas().astype({"g": float}).assign(w=1.0 * (G != 3))
        data.loc[:4, "g"] = data.loc[5:9, "x"] = np.nan
        fit, whole = (
            fitter(f"{y} ~ 1 + (x || g)", rows, weights="w") for rows in (data, data[10:].query("w > 0"))
        )
        assert fit.nobs == whole.nobs
        assert_same(fit, whole)


def test_a_rare_level_may_vary(monkeypatch):
    data = changed(f=np.where(np.arange(200) < 3, "rare", "common"))
    expected = bh.lmer("y ~ x + (f | h)", data)
    monkeypatch.setattr(learning, "_SAMPLE_ROWS", 5)
    assert bh.lmer("y ~ x + (f | h)", data).loglik == pytest.approx(expected.loglik, abs=1e-7)


def test_counts_without_overdispersion_are_poisson():
    data = changed(k=np.random.default_rng(1).binomial(8, expit(U[G])))
    fit, poisson = (bh.glmer("k ~ x + (1 | g)", data, family) for family in ("negative_binomial", "poisson"))
    assert fit.theta == np.inf
    assert_same(fit, poisson)
    assert_close(fit.vcov, poisson.vcov, 1e-3)


def test_a_stream_gives_the_fit_in_memory(tmp_path):
    data = changed(g=[f"g{one}" for one in G], z=np.where(X > 2, np.nan, X)).sort("g")
    formula = "y ~ z + offset(w) + (z | g) + (1 | h)"
    streamed = bh.lmer(
        formula, pl.scan_parquet(write_parts(data, tmp_path, "parquet", (0, 3, 90, 90))), weights="w"
    )
    held = bh.lmer(formula, data, weights="w")
    assert type(streamed.model.data) is not type(held.model.data)
    assert streamed.loglik == pytest.approx(held.loglik, abs=1e-7)
    assert_close(streamed.vcov, held.vcov, 1e-4)
    assert_close(streamed.predict(data), held.predict(data), 1e-4)


def test_predictions_with_and_without_the_groups(fit):
    assert_close(fit.predict(DATA), fit.fitted)
    population = fit.coef["(Intercept)"] + fit.coef["x"] * X
    assert_close(fit.predict({"x": X}, random=False, scale="link"), population)
    effects = sum(
        estimate * (DATA[group].cast(str) == level).to_numpy() * (X if term == "x" else 1)
        for group, level, term, estimate, _ in fit.ranef().rows()
    )
    assert_close(fit.predict(DATA, scale="link"), population + effects)


def test_an_unseen_group(fit):
    new = {"x": X[:2], "g": [G[0], 99], "h": [H[0], 99]}
    with pytest.raises(DataError, match=r"99.*population"):
        fit.predict(new)
    assert_close(fit.predict(new, unseen="population"), [fit.fitted[0], fit.predict(random=False)[1]])
    assert_close(fit.predict(new, unseen="missing"), [fit.fitted[0], np.nan])


def test_simulated_responses_have_the_models_covariance():
    fit = bh.lmer(SLOPES, DATA, weights="w")
    draws, (one, slope, correlation, sigma) = np.asarray(fit.simulate(4000, seed=1)), spreads(fit)
    draws = draws if len(draws) == 200 else draws.T
    shared = one**2 + slope**2 * np.outer(X, X) + correlation * one * slope * (X + X[:, None])
    expected = shared * (G[:, None] == G) + np.diag(sigma**2 / DATA["w"].to_numpy())
    sizes = np.sqrt(expected.diagonal())
    assert np.abs((np.cov(draws) - expected) / sizes / sizes[:, None]).max() < 0.1
    assert np.abs((draws.mean(axis=1) - fit.predict(random=False)) / sizes).max() < 0.07


def test_refit_and_update_are_new_fits(fit):
    name = fit.formula.split()[0]
    fitter, options = (
        (bh.lmer, {"weights": "w", "reml": False}) if name == "y" else (bh.glmer, {"family": fit.family})
    )
    y = DATA[name].to_numpy()[np.argsort(np.argsort(G + H / 9, kind="stable"), kind="stable")] * 1.0
    assert_same(fit.refit(y), fitter(fit.formula, changed(**{name: y}), **options))
    assert_same(fit.update(data=DATA[50:]), fitter(fit.formula, DATA[50:], **options))
    assert_same(fit.update(". ~ . + (1 | g:h)"), fitter(fit.formula + " + (1 | g:h)", DATA, **options))


def test_saving_and_pickling(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    for copy in (bh.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(fit.summary())
        assert_close(copy.predict(DATA), fit.fitted, 1e-12)
        assert_close(copy.ranef()["std_error"], fit.ranef()["std_error"], 1e-12)


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("y ~ x + (1 | one)", DataError, "one has only one level"),
        ("y ~ x + (1 | row)", DataError, "row has a level for each row"),
        ("y ~ x + (x + w | pair)", DataError, "300 random effects for 200 rows"),
        ("y ~ x + (1 | g) + (1 | copy)", DataError, "g and copy put the rows in the same groups"),
        ("y ~ x + (x + I(2 * x) | g)", DataError, r"I\(2 \* x\) is zero or a combination"),
        ("y ~ x + (one | g)", DataError, "one is zero or a combination"),
        ("y ~ factor(g) + (1 | g)", DataError, "fixed effects already fit"),
        ("y ~ x * factor(h) + (0 + x | h)", DataError, "fixed effects already fit"),
        ("y ~ x + (1 | g) + (x | g)", FormulaError, r"write \(0 \+ x \| g\)"),
        ("y ~ x + (factor(pair) | g)", FormulaError, "the limit is 30"),
        ("y ~ x", FormulaError, "no random effect"),
        ("y ~ x + 1 | g", FormulaError, r"\(1 \| g\)"),
        ("one ~ x + (1 | g)", DataError, "fit every row exactly"),
        ("I(x + copy) ~ x + (1 | g)", ConvergenceError, "fit every row exactly"),
    ],
)
def test_bad_input_to_lmer(formula, error, message):
    with pytest.raises(error, match=message):
        bh.lmer(formula, changed(one=np.ones(200), row=np.arange(200), pair=np.arange(200) // 2, copy=-G))


def test_too_many_crossed_levels_are_refused():
    rows = np.arange(60_000)
    with pytest.raises(BetahatError, match=r"h would have 26,000 effects crossed with g.*25,000"):
        bh.lmer("y ~ (1 | g) + (1 | h)", {"y": np.sin(rows), "g": rows // 2, "h": rows % 26_000})


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(g > 7) ~ x + (1 | g) + (1 | h)", {}, "never varies within a level of g"),
        ("I(x > 0) ~ x + (1 | g)", {}, "separation"),
        ("y ~ x + (1 | g)", {"family": "gaussian"}, "Use lmer"),
        ("b ~ x + (1 | g)", {"link": "log"}, "Use the logit link"),
    ],
)
def test_bad_input_to_glmer(formula, options, message):
    with pytest.raises(BetahatError, match=message):
        bh.glmer(formula, DATA, **options)


@pytest.mark.parametrize("fitter", [bh.lm, bh.glm])
@pytest.mark.parametrize("term", ["(1 | g)", "Error(g)"])
def test_lm_and_glm_point_to_lmer(fitter, term):
    with pytest.raises(FormulaError, match="lmer"):
        fitter(f"y ~ x + {term}", DATA)
