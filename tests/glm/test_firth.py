"""Firth's logistic regression, against logistf 1.26.1, closed forms and a general optimiser."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import betahat as bh
from betahat.cli.main import main

DATA = pl.DataFrame(
    {
        "x": np.arange(1.0, 13),
        "g": list("abc") * 4,
        "y": [0] * 7 + [1] * 5,
        "w": [1, 2, 1, 3, 1, 1, 2, 1, 1, 2, 1, 1],
        "o": [0.0, 0.5, -0.5, 0, 1, 0, 0.2, 0, 0, -1, 0, 0.3],
    }
)


def firth(formula, data=DATA, **options):
    return bh.glm(formula, data, "binomial", firth=True, **options)


def sample(seed, rows=60):
    rng = np.random.default_rng(seed)
    x, z, u = rng.normal(size=(3, rows))
    y = 1.0 * (rng.random(rows) < special.expit(2 * x - 1))
    return pl.DataFrame({"x": x, "z": z, "u": u, "g": rng.choice(list("abc"), rows), "y": y})


def penalised(matrix, y, b, weights=1.0, offset=0.0):
    eta = matrix @ b + offset
    information = matrix.T * (weights * special.expit(eta) * special.expit(-eta)) @ matrix
    return np.sum(weights * (y * eta - np.logaddexp(0, eta))) + np.linalg.slogdet(information)[1] / 2


def best(matrix, y, held, starts=1, **more):
    """The greatest penalised log-likelihood with some coefficients held."""
    free = [j for j in range(matrix.shape[1]) if j not in held]

    def loss(values):
        b = np.empty(matrix.shape[1])
        b[free], b[list(held)] = values, list(held.values())
        return -penalised(matrix, y, b, **more)

    firsts = np.random.default_rng(0).normal(size=(starts, len(free))) * (np.arange(starts)[:, None] % 8)
    with np.errstate(all="ignore"):
        return -np.nanmin([optimize.minimize(loss, first).fun for first in firsts])


def test_separated_data_against_logistf():
    fit = firth("y ~ x + g")
    assert_allclose(fit.coef, [-5.846389559357, 0.697903962414, 1.310013803665, 0.612109841251], rtol=1e-8)
    errors = [2.959059636999, 0.333644733748, 1.825821023141, 1.761414014721]
    assert_allclose(fit.tidy()["std_error"], errors, rtol=1e-8)
    assert_allclose(np.sqrt(fit.vcov.diagonal()), errors, rtol=1e-8)
    assert_allclose([fit.penalized_loglik, fit.loglik], [-2.25155725725, -2.02790475434], rtol=1e-8)
    limits = fit.confint(method="profile")
    assert_allclose(limits["conf_low"][1:], [0.150795939025, -2.683364271028, -3.639901055194], rtol=1e-6)
    assert_allclose(limits["conf_high"], [-1.0589826009, 2.11407253837, 8.5976455946, 6.702022111], rtol=1e-6)
    assert_allclose(bh.drop1(fit)["statistic"][1:], [7.842247741951, 0.411424678664], rtol=1e-8)
    assert_allclose(fit.augment()["hat"].sum(), 4)


def test_every_route_to_a_test_agrees_with_logistf():
    large, small = firth("y ~ x + g"), firth("y ~ x")
    found = [
        bh.anova(small, large)["statistic"][1],
        bh.anova(large, small)["statistic"][1],
        bh.anova(firth("y ~ I(3 * x + 1)"), large)["statistic"][1],
        bh.anova(large)["statistic"][-1],
        bh.anova(large, type=2)["statistic"][-1],
        bh.anova(large, type=3)["statistic"][-1],
        bh.add1(small, "~ . + g + o")["statistic"][1],
        bh.eliminate(large).history["statistic"][0],
    ]
    assert_allclose(found, 0.411424678664, rtol=1e-7)
    assert bh.step(large).fit.formula == bh.step(firth("y ~ 1"), "~ x + g").fit.formula == "y ~ x"


def test_weights_and_offset_against_logistf():
    fit = firth("y ~ x + g + offset(o)", weights="w")
    assert_allclose(fit.coef, [-10.458258291101, 1.280526494345, 1.642129302978, 0.844640405234], rtol=1e-8)
    assert_allclose(fit.penalized_loglik, -2.58175045213, rtol=1e-9)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_profile_limits_against_brute_force(is_weighted):
    fit = firth("y ~ x + g + offset(o)", weights="w") if is_weighted else firth("y ~ x + g")
    more = {"weights": DATA["w"].to_numpy(), "offset": DATA["o"].to_numpy()} if is_weighted else {}
    matrix, y = fit.model_matrix().to_numpy(), DATA["y"].to_numpy()
    limits = fit.confint(method="profile").drop("term").to_numpy()
    found = [best(matrix, y, {j: limit}, 24, **more) for j, pair in enumerate(limits) for limit in pair]
    assert_allclose(2 * (fit.penalized_loglik - np.array(found)), stats.chi2.ppf(0.95, 1), rtol=1e-6)


@pytest.mark.parametrize("rows", [60, 500])
def test_profile_limits_that_are_near_walds_against_brute_force(rows):
    fit = firth("y ~ x + z", data := sample(5, rows))
    matrix, y = fit.model_matrix().to_numpy(), data["y"].to_numpy()
    limits = fit.confint(method="profile").drop("term").to_numpy()
    found = [best(matrix, y, {j: limit}) for j, pair in enumerate(limits) for limit in pair]
    assert_allclose(2 * (fit.penalized_loglik - np.array(found)), stats.chi2.ppf(0.95, 1), rtol=1e-7)
    assert (limits[:, 0] < np.asarray(fit.coef)).all()
    assert (limits[:, 1] > np.asarray(fit.coef)).all()


def test_elimination_takes_each_models_own_penalty():
    fit = firth("y ~ x + z + u + g", sample(1))
    history = bh.eliminate(fit, 0.001).history
    assert len(history) >= 3
    for term, statistic in zip(history["term"], history["statistic"], strict=True):
        assert_allclose(statistic, bh.drop1(fit, term)["statistic"][1], rtol=1e-6)
        fit = fit.update(f". ~ . - {term}")


def test_a_nested_offset_is_a_held_coefficient():
    data = sample(2)
    large = firth("y ~ x + z", data)
    want = 2 * (large.penalized_loglik - best(large.model_matrix().to_numpy(), data["y"].to_numpy(), {1: 1}))
    assert_allclose(bh.anova(firth("y ~ z + offset(x)", data), large)["statistic"][1], want, rtol=1e-6)


@pytest.mark.parametrize("levels", [1, 3, 400])
def test_a_saturated_model_adds_a_half_to_each_count(levels):
    wins, losses = np.arange(levels) % 3, np.arange(levels) * 7 + 1
    data = {"g": [f"g{k}" for k in range(levels)], "s": wins, "f": losses}
    fit = firth("cbind(s, f) ~ " + ("g" if levels > 1 else "1"), data)
    assert_allclose(fit.fitted, (wins + 0.5) / (wins + losses + 1), rtol=1e-7)


def test_weights_are_repeated_rows_and_aliased_columns_are_left_out():
    repeated = firth("y ~ x + g", DATA[np.repeat(np.arange(12), DATA["w"])])
    fit = firth("y ~ x + I(2 * x) + g", weights="w")
    assert np.isnan(fit.coef["I(2 * x)"])
    for table in (lambda f: f.tidy(), lambda f: f.confint(method="profile")):
        assert_allclose(table(fit)[[0, 1, 3, 4]].drop("term"), table(repeated).drop("term"), rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "columns", "kind"),
    [
        (30, 8, "separated"),
        (30_000, 2, "separated"),
        (1500, 15, "separated"),
        (2000, 60, "rare"),
        (40, 3, "none"),
    ],
)
def test_the_modified_score_vanishes(rows, columns, kind):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(columns, rows))
    y = {"separated": x[0] + x[1] > 0.5, "rare": rng.random(rows) < 0.01, "none": np.zeros(rows)}[kind] * 1.0
    fit = firth("y ~ .", {f"x{j}": column for j, column in enumerate(x)} | {"y": y})
    matrix, p = fit.model_matrix().to_numpy(), fit.fitted
    q, r = np.linalg.qr(matrix * np.sqrt(p * special.expit(-fit.predict(scale="link")))[:, None])
    score = matrix.T @ (y - p + np.sum(q * q, axis=1) * (0.5 - p))
    assert np.linalg.norm(np.linalg.solve(r.T, score)) < 1e-6
    assert fit.iterations < 60
    assert np.isfinite(bh.drop1(fit, "x0")["statistic"][1])


def test_streamed_data(tmp_path):
    data = sample(3, 600)
    for k in range(3):
        data[k::3].write_parquet(tmp_path / f"{k}.parquet")
    source = pl.scan_parquet(tmp_path / "*.parquet")
    tables = []
    for rows in (source, data):
        fit = firth("y ~ x + g + offset(u)", rows)
        test = bh.anova(firth("y ~ x + offset(u)", rows), fit)["statistic"][1]
        tables.append([*fit.coef.values(), *fit.vcov.ravel(), test, bh.add1(fit, "z")["statistic"][1]])
    assert_allclose(*tables, rtol=1e-6)


def test_what_follows_a_fit(tmp_path):
    data = sample(4)
    fit = firth("y ~ x + g", data)
    fit.save(tmp_path / "fit.json")
    for copy in (bh.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(fit.summary())
        assert_allclose(copy.interval(data), fit.interval(data))
    assert_allclose(bh.load(tmp_path / "fit.json").update(data=data).coef, fit.coef)
    y = fit.simulate(seed=1)[0]
    assert_allclose(fit.refit(y).coef, firth("y ~ x + g", data.with_columns(y=y)).coef)
    plain = fit.update(firth=False)
    assert_allclose(plain.update(firth=True).coef, fit.coef)
    table = bh.compare({"firth": fit, "plain": plain}, folds=3, seed=1)
    assert "Firth" in bh.report.page(fit)
    assert table["aic"][0] > table["aic"][1]
    assert table["cv_error"].is_finite().all()
    with pytest.raises(bh.BetahatError, match="Fit them in the same way"):
        bh.anova(plain.update(". ~ x"), fit)
    classifier = bh.sklearn.FormulaClassifier("~ x + g", firth=True).fit(data.drop("y"), data["y"])
    assert_allclose(classifier.predict_proba(data.drop("y"))[:, 1], fit.fitted)


def test_command_line(tmp_path, capsys):
    DATA.write_csv(tmp_path / "d.csv")
    main(["fit", str(tmp_path / "d.csv"), "y ~ x + g", "--family", "binomial", "--firth"])
    assert "-5.8464" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poisson"}, "got the poisson family"),
        ({"family": "quasibinomial"}, "got the quasibinomial family"),
        ({"family": "binomial(probit)"}, "with the probit link"),
        ({"family": "binomial", "vcov": "HC0"}, "no robust"),
        ({"family": "binomial", "cluster": "g"}, "no robust"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.glm("y ~ x", DATA, firth=True, **options)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_the_separation_warning_suggests_it_where_it_applies(link):
    with pytest.warns(bh.SeparationWarning) as caught:
        bh.glm("y ~ x", DATA, "binomial", link=link)
    assert ("firth=True" in str(caught[0].message)) == (link == "logit")
