"""A large factor is eliminated first. The same columns as plain numbers take the ordinary way."""

import pickle
import warnings

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh
from betahat.design.contrasts import contrast
from betahat.estimation.profile import _Profile
from betahat.estimation.restricted import Restrictions
from betahat.linalg.block import Layout
from betahat.linalg.recoding import Recoding

LEVELS = 330


def sample(seed):
    random, rows = np.random.default_rng(seed), 6 * LEVELS
    g, x = np.arange(rows) % LEVELS, random.normal(50, 1, rows)
    eta = random.normal(size=LEVELS)[g] / 3 + (x - 50) / 4
    columns = {"y": eta + random.normal(size=rows), "n": 1 + random.poisson(np.exp(eta + 1)), "x": x}
    columns |= {"g": [f"s{k}" for k in g], "h": random.choice(list("abcdefg"), rows), "within": np.sin(g)}
    return pl.DataFrame(columns | {"w": random.uniform(0.2, 3, rows)})


def plainly(fitter, fit, data, **options):
    response = data[fit.formula.partition(" ")[0]]
    return fitter(fit.model_matrix().to_numpy(), response, weights=data["w"], **options)


@pytest.mark.parametrize(
    ("right", "is_absorbed"),
    [
        ("x + g", True),
        ("g", True),
        ("0 + g", True),
        ("g + h + ns(x, 3)", True),
        ("x + w:g", True),
        ("within + g", False),
        ("g + x + I(x^2) + I(x^3) + I(x^4)", False),
    ],
)
def test_lm(right, is_absorbed):
    fit = bh.lm(f"y ~ {right}", data := sample(len(right)), weights="w")
    assert (fit._solution.decomposition.absorbed is not None) == is_absorbed
    plain = plainly(bh.lm, fit, data)
    assert_close(fit.tidy().drop("term").to_numpy(), plain.tidy().drop("term").to_numpy())
    assert_close(fit.glance().to_numpy(), plain.glance().to_numpy())
    assert_close(fit.interval(data[:9]).to_numpy(), plain.interval()[:9].to_numpy())
    assert_close(fit.vcov, plain.vcov)
    assert_close(
        bh.anova(fit)["sumsq"][:-1].sum(), fit.deviance * (1 / (1 - fit.glance()["r_squared"][0]) - 1)
    )


@pytest.mark.parametrize(("family", "link"), [("poisson", "log"), ("gamma", "log"), ("poisson", "identity")])
def test_glm(family, link):
    fit = bh.glm("n ~ x + g + h", data := sample(1), family, link=link, weights="w")
    assert fit._solution.decomposition.absorbed is not None
    plain = plainly(bh.glm, fit, data, family=family, link=link)
    assert_close(fit.tidy().drop("term").to_numpy(), plain.tidy().drop("term").to_numpy())
    smaller = fit.update(". ~ . - x")
    assert_close(bh.drop1(fit)["deviance"][1], smaller.deviance)


def test_a_separated_level():
    data = sample(2).with_columns(n=pl.when(pl.col("g") == "s7").then(0).otherwise("n"))
    with pytest.warns(bh.SeparationWarning, match="gs7"):
        fit = bh.glm("n ~ x + g", data, "poisson")
    assert_close(fit.coef["x"], bh.glm("n ~ x + g", data.filter(pl.col("g") != "s7"), "poisson").coef["x"])


def test_penalties_robust_errors_and_copies(tmp_path):
    fit = bh.lm("y ~ x + g", data := sample(3), weights="w", vcov="HC3")
    assert_close(fit.vcov, plainly(bh.lm, fit, data, vcov="HC3").vcov)
    penalty = [0, 0, *[1] * (LEVELS - 1)]
    ridge = bh.penalized("y ~ x + g", data, weights="w", penalty=penalty, lam=2)
    assert_close(ridge.vcov, plainly(bh.penalized, fit, data, penalty=penalty, lam=2).vcov)
    (fit := bh.lm("y ~ x + g", data)).save(tmp_path / "m.json")
    for copy in (pickle.loads(pickle.dumps(fit)), bh.load(tmp_path / "m.json")):
        assert_close(copy.interval(data).to_numpy(), fit.interval().to_numpy())


def both_ways(monkeypatch, work):
    """What `work` gives with the factor eliminated, against the same from square matrices."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = work()
        monkeypatch.setattr(Layout, "absorbable", property(lambda _: None))
        wanted = work()
    for one, other in zip(found, wanted, strict=True):
        one, other = (
            x.select(pl.selectors.numeric()).to_numpy() if isinstance(x, pl.DataFrame) else x
            for x in (one, other)
        )
        np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-9)


def everything(fit, data, path):
    assert (fit._solution.decomposition.absorbed is None) == (fit.model.encoder.layout.absorbable is None)
    fit.save(path / "m.json")
    copy = bh.load(path / "m.json")
    tables = [fit.glance(), bh.anova(fit), bh.drop1(fit), bh.wald(fit, "x = 1"), bh.slopes(fit, "x")]
    return tables + [x for its in (fit, copy) for x in (its.tidy(), its.vcov, its.interval(data[:400]))]


@pytest.mark.parametrize("right", ["x + g + h", "0 + g + x", "x + w:g"])
@pytest.mark.parametrize(
    "errors", [{}, {"vcov": "HC1"}, {"vcov": "HC3"}, {"cluster": "h"}, {"cluster": "g"}, {"cluster": "many"}]
)
def test_tests_errors_and_copies_need_no_square(monkeypatch, tmp_path, right, errors):
    data = sample(4).with_columns(many=np.random.default_rng(0).integers(900, size=6 * LEVELS))
    both_ways(
        monkeypatch, lambda: everything(bh.lm(f"y ~ {right}", data, weights="w", **errors), data, tmp_path)
    )


def test_robust_tests_with_levels_of_one_row(monkeypatch, tmp_path):
    data = sample(6).with_columns(g=pl.when(pl.int_range(pl.len()) == 5).then(pl.lit("z")).otherwise("g"))
    both_ways(monkeypatch, lambda: everything(bh.lm("y ~ x + g + h", data, vcov="HC0"), data, tmp_path))


@pytest.mark.parametrize("vcov", ["classical", "HC0"])
@pytest.mark.parametrize("zeros", [[], ["s7"], ["s0"], ["s5", "s99"]])
def test_levels_at_one_end(monkeypatch, tmp_path, zeros, vcov):
    data = sample(5).with_columns(n=pl.when(pl.col("g").is_in(zeros)).then(0).otherwise("n"))
    both_ways(
        monkeypatch, lambda: everything(bh.glm("n ~ x + g + h", data, "poisson", vcov=vcov), data, tmp_path)
    )


def test_the_base_and_other_levels_at_one_end():
    is_zero = pl.col("g").is_in(["s0", "s5", "s99"])
    data = sample(5).with_columns(n=pl.when(is_zero).then(0).otherwise("n"))
    with pytest.warns(bh.SeparationWarning):
        fit = bh.glm("n ~ x + g + h", data, "poisson")
    rest = bh.glm("n ~ x + g + h", data.filter(~is_zero), "poisson")
    assert fit._solution.decomposition.absorbed is not None
    assert_close(fit.tidy()["std_error"][1], rest.tidy()["std_error"][1])
    assert_close(fit.predict(data.filter(~is_zero)), rest.fitted)
    assert not fit.predict(data.filter(is_zero)).any()


@pytest.mark.parametrize("errors", [{}, {"vcov": "HC1"}])
def test_wald_of_the_factor(monkeypatch, errors):
    def work():
        fit = bh.lm("y ~ x + g + h", sample(7), **errors)
        return [bh.wald(fit, "g"), bh.wald(fit, "g = 0", "x")]

    both_ways(monkeypatch, work)


def test_a_factor_past_the_limit_is_told_to_be_absorbed():
    with pytest.raises(bh.BetahatError, match=r"y ~ x \| id"):
        bh.lm("y ~ factor(id)", {"id": np.arange(10_001), "y": np.ones(10_001)})


def recoded(fit, data, path):
    is_eliminated = fit.model.encoder.layout.recoded.absorbable is not None
    assert (fit._solution.basis.recoding is not None) == is_eliminated
    fit.save(path / "m.json")
    copies = fit, bh.load(path / "m.json"), pickle.loads(pickle.dumps(fit))
    tables = [fit.glance(), bh.drop1(fit), bh.slopes(fit, "x"), bh.partial_dependence(fit, "h")]
    tables += [bh.anova(fit, type=kind) for kind in (1, 2, 3)]
    tables += [bh.wald(fit, "g3 + x = g7"), bh.wald(fit, "(Intercept) = 1")]
    return tables + [x for its in copies for x in (its.tidy(), its.vcov, its.interval(data[:400]))]


@pytest.mark.parametrize("coding", ["sum", "helmert"])
@pytest.mark.parametrize("errors", [{}, {"vcov": "HC3"}, {"cluster": "g"}, {"cluster": "many"}])
def test_other_codings(monkeypatch, tmp_path, coding, errors):
    data = sample(8).with_columns(many=np.random.default_rng(0).integers(900, size=6 * LEVELS))
    options = {"weights": "w", "contrasts": {"g": coding}, **errors}
    both_ways(monkeypatch, lambda: recoded(bh.lm("y ~ x + g + h", data, **options), data, tmp_path))


@pytest.mark.parametrize(("coding", "vcov"), [("sum", "classical"), ("helmert", "HC0")])
def test_other_codings_in_glm(monkeypatch, tmp_path, coding, vcov):
    data, options = sample(9), {"contrasts": {"g": coding}, "vcov": vcov}
    both_ways(
        monkeypatch, lambda: recoded(bh.glm("n ~ x + g + h", data, "poisson", **options), data, tmp_path)
    )


@pytest.mark.parametrize("coding", ["sum", "helmert"])
def test_other_codings_where_the_order_of_columns_matters(monkeypatch, coding):
    data, options = sample(10), {"contrasts": {"g": coding}}
    zeros = data.with_columns(n=pl.when(pl.col("g") == "s7").then(0).otherwise("n"))

    def work():
        fit, robust = (bh.lm("y ~ g + x", data, vcov=kind, **options) for kind in ("classical", "HC1"))
        counts = bh.glm("n ~ g + x", data, "poisson", **options)
        return [
            fit._solution.decomposition.triangle.factor,
            fit._solution.decomposition.spread,
            fit.submodels.deviance(np.arange(1, LEVELS + 1)),
            robust.effects.beyond(np.arange(9)),
            bh.anova(bh.lm("y ~ within + I(2 * x)", data, vcov="HC1"), robust),
            bh.vif(fit),
            fit.augment(),
            [_Profile(Restrictions.of(counts._maximum), 3).deviance(0.05)],
            bh.glm("n ~ x + g", data, "gamma", link="log", cluster="h", **options).tidy(),
            bh.partial_dependence(counts, "g"),
            bh.lm("y ~ within + g", data, **options).tidy(),
            bh.glm("n ~ x + g", zeros, "poisson", **options).tidy(),
        ]

    both_ways(monkeypatch, work)


@pytest.mark.parametrize("coding", ["sum", "helmert"])
def test_a_recoding_multiplies_as_its_contrast_matrix(coding):
    recoding, matrix = Recoding(np.arange(1, 7), coding == "helmert"), contrast(coding, 7).toarray()
    assert_close(recoding.effects(np.eye(6)), matrix.T)
    assert_close(recoding.sums(np.eye(7)), matrix)


def test_a_recoded_start_for_a_mixed_model(monkeypatch):
    data = sample(11)[: 3 * LEVELS]
    both_ways(
        monkeypatch, lambda: [bh.glmer("n ~ x + g + (1 | h)", data, "poisson", contrasts={"g": "sum"}).tidy()]
    )
