"""`penalized` eliminates a large factor. The same columns as plain numbers take the ordinary way."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh
from betahat.linalg.block import Layout

LEVELS = 320


def sample(levels=LEVELS, seed=0):
    random, rows = np.random.default_rng(seed), 5 * levels
    g = np.append(np.arange(levels), random.integers(levels, size=rows - levels))
    x, effects = random.normal(50, 1, rows), np.random.default_rng(1).normal(size=levels)
    eta = effects[g] / 2 + (x - 50) / 4
    columns = {
        "y": eta + random.normal(size=rows),
        "n": random.poisson(np.exp(eta + random.normal(size=rows) / 2)),
    }
    columns |= {"b": random.binomial(1, 1 / (1 + np.exp(-eta))), "t": random.gamma(4, np.exp(eta))}
    columns |= {"x": x, "g": [f"s{k}" for k in g], "h": random.choice(list("abcdefg"), rows)}
    return pl.DataFrame(columns | {"within": np.sin(g), "w": random.uniform(0.2, 3, rows)})


DATA = sample()


def both_ways(monkeypatch, formula, data=DATA, *, is_eliminated=True, **options):
    fit = bh.penalized(formula, data, **options)
    assert (fit.predictor.low_rank is not None) == is_eliminated
    with monkeypatch.context() as patch:
        patch.setattr(Layout, "absorbable", property(lambda _: None))
        return fit, bh.penalized(formula, data, **options)


def assert_same(fit, plain, tolerance=1e-8):
    assert_close(fit.coef, plain.coef, tolerance)
    assert_close([fit.edf, fit.deviance, fit.aic], [plain.edf, plain.deviance, plain.aic], tolerance)
    assert_close(fit.tidy()["std_error"], plain.tidy()["std_error"], tolerance)
    assert_close(fit.vcov, plain.vcov, tolerance)
    assert_close(fit.augment()["hat"], plain.augment()["hat"], tolerance)
    assert_close(fit.interval(DATA[-50:]).to_numpy(), plain.interval(DATA[-50:]).to_numpy(), tolerance)


@pytest.mark.parametrize("lam", [0.3, 1e18, np.inf])
@pytest.mark.parametrize(
    ("right", "penalty"),
    [
        ("x + g", {"g": 1}),
        ("0 + g", {"g": 1}),
        ("g + h + ns(x, 3)", {"g": 2, "h": 1}),
        ("x + g", {"x": 1}),
        ("within + g + offset(x)", {"g": 1}),
        ("x + I(2 * x) + g", {"g": 1, "x": 1, "I(2 * x)": 3}),
    ],
)
def test_a_linear_model(monkeypatch, right, penalty, lam):
    assert_same(*both_ways(monkeypatch, f"y ~ {right}", penalty=penalty, lam=lam, weights="w"))


@pytest.mark.parametrize("lam", [2, np.inf])
@pytest.mark.parametrize(
    ("response", "family", "link"),
    [
        ("n", "poisson", None),
        ("b", "binomial", "probit"),
        ("t", "gamma", "log"),
        ("n", "negative_binomial", None),
    ],
)
def test_other_families(monkeypatch, response, family, link, lam):
    options = {"penalty": {"g": 1}, "lam": lam, "family": family, "link": link}
    assert_same(*both_ways(monkeypatch, f"{response} ~ x + within + g", **options), 1e-6)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("y", {"lam": "gcv"}),
        ("y", {"lam": "loocv", "weights": "w"}),
        ("y", {"lam": "validation", "validation": 0.3, "seed": 1}),
        ("n", {"lam": "loocv", "family": "poisson"}),
    ],
)
def test_the_choice_of_lambda(monkeypatch, response, options):
    fit, plain = both_ways(monkeypatch, f"{response} ~ x + within + g", penalty={"g": 1}, **options)
    assert_close(fit.lam, plain.lam, 1e-4)
    assert_close(fit.tuning["criterion"].min(), plain.tuning["criterion"].min(), 1e-8)


@pytest.mark.parametrize("options", [{"vcov": "HC3"}, {"cluster": "h"}])
def test_robust_errors(monkeypatch, options):
    assert_same(*both_ways(monkeypatch, "y ~ x + g", penalty={"g": 1}, lam=2, **options))


def test_tests_of_terms_and_means(monkeypatch):
    fits = both_ways(monkeypatch, "y ~ x + g + h", penalty={"g": 1}, lam=2)
    for work in (
        lambda fit: bh.wald(fit, "g"),
        lambda fit: bh.wald(fit, "gs1 = gs2"),
        lambda fit: bh.compare({"ridge": fit}),
    ):
        assert_close(*(work(fit).select(pl.selectors.numeric()).to_numpy() for fit in fits), 1e-7)


@pytest.mark.parametrize("penalty", [{"g": 1}, {"x": 1}])
@pytest.mark.parametrize("absent", ["s0", "s7"])
def test_a_level_that_is_missing_from_a_fold(monkeypatch, absent, penalty):
    def without(fit):
        return fit.settings.fit(fit.model.subset(np.flatnonzero(DATA["g"] != absent)))

    found = without(fit := bh.penalized("y ~ x + g", DATA, penalty=penalty, lam=2))
    monkeypatch.setattr(Layout, "absorbable", property(lambda _: None))
    assert found.predictor.low_rank
    assert_close(found.coef, (plain := without(fit)).coef, 1e-8)
    assert_close([found.edf, *found.estimates.std_errors], [plain.edf, *plain.estimates.std_errors], 1e-8)


@pytest.mark.parametrize(("response", "family", "lam"), [("y", "gaussian", "gcv"), ("n", "poisson", 2)])
def test_streamed_rows(response, family, lam):
    streamed, held = (
        bh.penalized(f"{response} ~ within + g", data, family, penalty={"g": 1}, lam=lam)
        for data in (DATA.lazy(), DATA)
    )
    assert streamed.model.is_streamed
    assert_close(streamed.coef, held.coef, 1e-5)


def test_a_response_far_from_zero_with_little_noise(monkeypatch):
    data = DATA.with_columns(y=1e4 + pl.col("within") + pl.col("y") / 1e4)
    assert_same(*both_ways(monkeypatch, "y ~ x + g", data, penalty={"g": 1}, lam=1e-6), 1e-7)


def test_a_penalty_too_slight_to_separate_a_column_from_the_factor(monkeypatch):
    for lam in (1e-8, 1e-20):
        options = {"penalty": {"g": 1}, "lam": lam, "is_eliminated": False}
        assert_close(*(fit.coef for fit in both_ways(monkeypatch, "y ~ within + g", **options)))


def test_levels_without_a_penalty_may_separate():
    with pytest.raises(bh.ConvergenceError, match="does not hold gs"):
        bh.penalized("n ~ x + g", DATA, "poisson", penalty={"x": 1}, lam=1)


def test_a_saved_fit_and_its_update(tmp_path):
    fit = bh.penalized("y ~ within + g", DATA, penalty=[0, 0, *[1] * (LEVELS - 1)], lam=2)
    fit.save(tmp_path / "m.json")
    loaded = bh.load(tmp_path / "m.json")
    assert_close(loaded.interval(DATA).to_numpy(), fit.interval().to_numpy())
    again = loaded.update(data=DATA)
    assert again.predictor.low_rank
    assert_close(again.coef, fit.coef)


@pytest.mark.parametrize("options", [{"vcov": "HC3"}, {"cluster": "h"}])
def test_a_saved_fit_keeps_its_robust_errors(tmp_path, options):
    fit = bh.penalized("y ~ x + g", DATA, penalty={"g": 1}, lam=2, **options)
    fit.save(tmp_path / "m.json")
    loaded = bh.load(tmp_path / "m.json")
    assert_close(loaded.tidy()["std_error"], fit.tidy()["std_error"], 1e-8)
    assert_close(loaded.interval(DATA).to_numpy(), fit.interval().to_numpy(), 1e-8)


def test_memory_grows_as_the_levels_do():
    data = sample(6_000)
    bh.penalized("y ~ x + g", DATA, penalty={"g": 1}, lam=1).summary()
    tracemalloc.start()
    try:
        str(bh.penalized("y ~ x + within + g", data, penalty={"g": 1}, lam="gcv").summary())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6_000**2 * 8 / 4
