"""What every kind of fit can do. A new kind joins by a line in `CASES` or `PATHS`."""

import gc
import html
import json
import pickle
import re
import warnings
import weakref
from functools import cache

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.cli.main import main
from betahat.models.registry import KINDS, kind_of

# By kind, with any variant after a space: the formula, and the options.
CASES = {
    "lm": ("y ~ x + z", {}),
    "lm absorbed": ("y ~ x + z | site", {"cluster": "site"}),
    "lm instruments": ("y ~ z | x ~ grade", {}),
    "glm absorbed": ("count ~ x + z | site", {"family": "poisson"}),
    "glm": ("count ~ x + z", {"family": "poisson"}),
    "glm firth": ("I(grade > 0) ~ x + z", {"family": "binomial", "firth": True}),
    "glm negative binomial": ("count ~ x + z", {"family": "negative_binomial"}),
    "glm tweedie": ("count ~ x + z", {"family": "tweedie", "power": 1.5}),
    "penalized": ("y ~ x + z", {"penalty": {"z": 1}, "lam": 0.5}),
    "gam": ("y ~ s(x, k = 5) + z", {"method": "gcv", "select": True}),
    "multinom": ("label ~ x + z", {}),
    "polr": ("grade ~ x + z", {"link": "probit"}),
    "rq": ("y ~ x + z", {"tau": 0.3}),
    "lmer": ("y ~ x + z + (1 | site)", {}),
    "glmer": ("count ~ x + z + (1 | site)", {"family": "poisson"}),
    "nls": ("y ~ a + b * x + c * z", {"start": {"a": 1, "b": 1, "c": 1}}),
    "nnet": ("y ~ x + z", {"hidden": 2, "seed": 0, "decay": 0.1, "validation": None}),
    "ksmooth": ("y ~ x", {"bandwidth": 1}),
}
# The kinds that hold a fit for each lambda: the options of their function.
PATHS = {"glmnet": {}, "cv_glmnet": {"seed": 0}}
# Everything that takes a fit.
USES = {
    "anova": lambda fit: bh.anova(fit, type=2),
    "anova_of_two": lambda fit: bh.anova(fit, fit),
    "drop1": bh.drop1,
    "add1": lambda fit: bh.add1(fit, "~ . + I(z^2)"),
    "step": bh.step,
    "eliminate": bh.eliminate,
    "emmeans": lambda fit: bh.emmeans(fit, "x", at={"x": [0, 1]}).contrast(),
    "slopes": bh.slopes,
    "delta": lambda fit: bh.delta(fit, f"2 * `{a_coefficient(fit)}`"),
    "wald": lambda fit: bh.wald(fit, f"`{a_coefficient(fit)}` = 0"),
    "vif": bh.vif,
    "bootstrap": lambda fit: bh.bootstrap(fit, reps=2, seed=0),
    "checks": bh.checks,
    "influence": bh.influence,
    "dfbetas": bh.dfbetas,
    "boxcox": bh.boxcox,
    "validate": lambda fit: bh.validate(fit, DATA.head(40)),
    "compare": lambda fit: bh.compare({"one": fit, "same": fit}),
    "table": lambda fit: repr(bh.table(fit)),
    "partial_dependence": lambda fit: bh.partial_dependence(fit, "x", [0, 1]),
    "dependence": lambda fit: bh.dependence(fit, "x"),
    "plot.effect": lambda fit: bh.plot.effect(fit, "x", data=None),
    "plot.terms": lambda fit: bh.plot.terms(fit),
    "plot.diagnostics": lambda fit: bh.plot.diagnostics(fit),
}
_OF_LIKELIHOOD = "add1 step eliminate"
_OF_LEVERAGE = "checks influence dfbetas boxcox"
_OF_TERMS = f"anova drop1 {_OF_LIKELIHOOD} vif"
_OF_GROUPS = f"{_OF_LIKELIHOOD} vif {_OF_LEVERAGE} dependence"
# The uses that each kind refuses. All the others must work.
REFUSED = {
    "lm": "",
    "glm": "boxcox",
    "firth": "boxcox",
    "panel": f"{_OF_GROUPS} plot.terms",
    "absorbed glm": f"{_OF_GROUPS} plot.terms",
    "penalized": f"{_OF_TERMS} anova_of_two boxcox",
    "gam": f"drop1 {_OF_LIKELIHOOD} vif boxcox",
    "multinom": f"vif {_OF_LEVERAGE} dependence plot.terms",
    "polr": f"vif {_OF_LEVERAGE} dependence plot.terms",
    "rq": _OF_GROUPS,
    "lmer": _OF_GROUPS,
    "glmer": _OF_GROUPS,
    "nls": f"{_OF_TERMS} boxcox dependence plot.terms",
    "nnet": f"{_OF_TERMS} anova_of_two delta wald bootstrap {_OF_LEVERAGE} table plot.terms",
    "ksmooth": f"{_OF_TERMS} anova_of_two delta wald bootstrap {_OF_LEVERAGE} table plot.terms",
}

rng = np.random.default_rng(0)
x, z, noise = rng.normal(size=(3, 150))
grade = np.digitize(x + noise, [-0.6, 0.6])
DATA = pl.DataFrame(
    {"x": x, "z": z, "y": 5 + x + noise, "count": rng.poisson(np.exp(x / 2) * rng.gamma(2, size=150))}
    | {"grade": grade, "label": np.array(["a", "b", "c"])[grade], "site": np.arange(150) % 10}
)


def a_coefficient(fit):
    return list(fit.coef)[1] if getattr(fit, "estimates", None) else "x"


def refusals(result):
    """The message of each use that raises one of our errors. Any other error fails the test."""
    found = {}
    for name, use in USES.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", bh.BetahatWarning)
                use(result)
        except bh.BetahatError as error:
            found[name] = str(error)
    return found


def flags(case):
    yield f"--model={case.split()[0]}"
    for name, value in CASES[case][1].items():
        text = ",".join(f"{key}={one}" for key, one in value.items()) if isinstance(value, dict) else value
        yield "--" + name.replace("_", "-") + ("" if value is True else f"={text}")


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return request.param


@cache
def result_of(case):
    formula, options = CASES.get(case) or ("y ~ x + z", PATHS[case])
    return getattr(bh, case.split()[0])(formula, DATA, **options)


@pytest.fixture(scope="module")
def fit(case):
    return result_of(case)


@pytest.fixture(scope="module")
def loaded(fit, tmp_path_factory):
    fit.save(path := tmp_path_factory.mktemp("saved") / "model.json")
    return bh.load(path)


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    DATA.write_csv("data.csv")

    def run(*arguments):
        assert main(arguments) == 0, capfd.readouterr().err
        return capfd.readouterr().out

    return run


def test_every_kind_has_a_case():
    for cases, is_fit in ((CASES, True), (PATHS, False)):
        covered = {kind_of(result_of(case)).name for case in cases}
        assert covered == {name for name, kind in KINDS.items() if kind.is_fit == is_fit}


@pytest.mark.parametrize("name", PATHS)
def test_a_path_is_saved_pickled_reported_and_used_by_the_command_line(name, run, tmp_path):
    result = result_of(name)
    lam = float(result.path.lambdas[10])
    intercept, *slopes = result.coef(lam).values()
    expected = intercept + DATA["x", "z"].to_numpy() @ slopes
    result.save("model.json")
    for copy in (result, bh.load("model.json"), pickle.loads(pickle.dumps(result))):
        assert kind_of(copy).name == name
        assert repr(copy) == repr(result)
        np.testing.assert_allclose(copy.predict(DATA, lam), expected, rtol=1e-9)
    table = pl.read_csv(run("predict", "model.json", "data.csv", "--lam", str(lam)).encode())
    np.testing.assert_allclose(table["fit"], expected, rtol=1e-6)
    bh.report.write(result, "page.html")
    assert "Lasso" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_predictions_for_its_own_rows_are_the_fitted_values(fit):
    assert fit.predict(DATA).shape == ((150, len(fit.levels)) if fit.levels else (150,))
    np.testing.assert_allclose(fit.predict(DATA), fit.predict(), rtol=1e-9)
    assert np.isnan(fit.predict({"x": [np.nan, 0], "z": [0, 0], "site": [0, 0]})[0]).all()


@pytest.mark.parametrize("rows", [150, 1, 0])
def test_new_rows_have_their_own_residuals(fit, loaded, rows):
    new = DATA.reverse().head(rows)
    names = fit.family_instance.columns("resid", fit.fitted.T)
    expected = fit.augment().select(*names).reverse().head(rows).to_numpy()
    for copy in (fit, loaded):
        np.testing.assert_allclose(copy.augment(new).select(*names).to_numpy(), expected, atol=1e-8)


def test_saved_pickled_and_updated_copies_agree(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    np.testing.assert_allclose(fit.update(data=DATA).predict(DATA), fit.predict(DATA), rtol=1e-7)
    for copy in (bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert type(copy) is type(fit)
        np.testing.assert_allclose(copy.predict(DATA), fit.predict(DATA), rtol=1e-9)
        assert repr(copy.summary()) == repr(fit.summary())


def test_a_fit_that_is_dropped_frees_its_rows_at_once(fit):
    gc.disable()
    try:
        copy = fit.update()
        copy.summary(), copy.predict(DATA)
        frame = weakref.ref(copy.model.frame)
        del copy
        assert frame() is None
    finally:
        gc.enable()


def test_each_use_works_or_says_why_not_and_what_to_do(fit, loaded):
    refused = refusals(fit)
    assert set(refused) == set(REFUSED[kind_of(fit).name].split())
    for message in refused.values():
        assert not re.search(r"[a-z]Fit\b|\b[Aa] [aeio]", message)
    for name, message in refusals(loaded).items():
        assert name in refused or "update(data=...)" in message


@pytest.mark.parametrize("name", PATHS)
def test_a_path_given_for_a_fit_is_pointed_to_its_own_members(name):
    refused = refusals(result := result_of(name))
    assert set(USES) - set(refused) == {"table"}
    assert all("plot.path" in message for message in refused.values())
    with pytest.raises(AttributeError, match="no standard errors"):
        result.interval(DATA)


@pytest.mark.parametrize("name", ["nnet", "ksmooth"])
def test_a_fit_without_coefficients_says_so(name):
    with pytest.raises(AttributeError, match="no coefficients"):
        result_of(name).tidy()


def test_a_band_on_the_link_scale_maps_to_that_of_the_response(fit, loaded):
    if fit.levels or not fit.has_bands:
        with pytest.raises(bh.BetahatError, match="band"):
            fit.interval(DATA, scale="link")
        return
    link, band = fit.interval(DATA, scale="link"), fit.interval(DATA)
    np.testing.assert_allclose(link["fit"], fit.predict(DATA, scale="link"))
    for name in ("fit", "lower", "upper"):
        np.testing.assert_allclose(fit.family_instance.inverse_link(link[name].to_numpy()), band[name])
    for other in (fit.interval(scale="link"), loaded.interval(DATA, scale="link")):
        np.testing.assert_allclose(other.to_numpy(), link.to_numpy(), rtol=1e-7)


def test_the_standard_error_of_a_link_is_that_of_its_linear_combination():
    fit = result_of("glm")
    matrix = fit.model_matrix().to_numpy()
    expected = np.sqrt(np.einsum("ij,jk,ik->i", matrix, fit.vcov, matrix))
    np.testing.assert_allclose(fit.interval(DATA, scale="link")["std_error"], expected)
    with pytest.raises(bh.BetahatError, match="cannot go with"):
        fit.interval(DATA, "empirical", scale="link")


@pytest.mark.parametrize(
    "terms", ["ns(x, 3) * label + I(z + 1e6)", "x + I(2 * x) + C(id, sum)", "0 + x + label"]
)
def test_a_loaded_linear_model_centres_its_terms_as_before(terms, tmp_path):
    data = pl.concat([DATA] * 20).with_columns(id=pl.int_range(3000) % 301)
    (fit := bh.lm(f"y ~ {terms}", data)).save(tmp_path / "model.json")
    found = bh.load(tmp_path / "model.json").predict_terms(data)
    np.testing.assert_allclose(found.to_numpy(), fit.predict_terms().to_numpy(), atol=1e-9)


def test_the_report_of_a_loaded_fit_says_why_it_has_no_marginal_means(tmp_path):
    bh.lm("y ~ x * label", DATA).save(tmp_path / "model.json")
    bh.report.write(bh.load(tmp_path / "model.json"), tmp_path / "page.html")
    assert "Marginal means" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_report_has_its_sections(fit, tmp_path):
    bh.report.write(fit, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert fit.title in html.unescape(page)
    assert ("These are type 2" in page) == (fit.has_submodels or fit.has_wald_tests or fit.takes_smooths)


def test_the_command_line_fits_saves_and_predicts(case, fit, run):
    printed = run("fit", "data.csv", CASES[case][0], *flags(case), "--json", "--save", "model.json")
    assert json.loads(printed)["fit"]["nobs"] == 150
    for more in [[], *[["--interval", "confidence"]] * fit.has_bands]:
        table = pl.read_csv(run("predict", "model.json", "data.csv", *more).encode())
        for name, values in fit.family_instance.columns("fit", fit.predict(DATA).T).items():
            np.testing.assert_allclose(table[name], values, rtol=1e-6)
            assert not more or (table[name.replace("fit", "lower")] < table[name]).all()
        if fit.levels:
            assert table["class"].cast(pl.String).to_list() == list(fit.predict(DATA, scale="class"))


def test_the_command_line_tests_and_selects_terms(case, fit, run):
    arguments = ("data.csv", CASES[case][0], *flags(case), "--json")
    if not (fit.has_submodels or fit.has_wald_tests or hasattr(fit, "smooths")):
        with pytest.raises(SystemExit, match="2"):
            run("anova", *arguments)
        return
    first = json.loads(run("anova", *arguments, "--type", "2"))["tests"][0]
    assert first["statistic"] == pytest.approx(bh.anova(fit, type=2)["statistic"][0])
    if fit.has_submodels:
        assert json.loads(run("select", *arguments))["formula"] == bh.step(fit).fit.formula


def test_a_quantile_fit_is_described_in_its_own_words(tmp_path):
    bh.report.write(fit := bh.rq("y ~ x + z", DATA), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Null check loss" in page
    assert "Deviance" not in page
    with pytest.raises(bh.BetahatError, match="vif needs the covariance of lm or glm"):
        bh.vif(fit)


def test_a_glm_has_at_most_four_base_classes():
    assert len(type(result_of("glm")).__mro__[1:-1]) <= 4


@pytest.mark.parametrize("name", ["lmer", "glmer"])
def test_a_mixed_model_has_its_fixed_terms(name):
    fit, columns = result_of(name), DATA["x", "z"]
    assert fit.model_matrix().equals(bh.model_matrix("~ x + z", DATA))
    expected = (columns.to_numpy() - columns.to_numpy().mean(axis=0)) * [fit.coef["x"], fit.coef["z"]]
    for new in (None, DATA, columns):
        np.testing.assert_allclose(fit.predict_terms(new).to_numpy(), expected, atol=1e-12)
    assert not hasattr(fit, "null_deviance")
    assert hasattr(fit, "theta") == (name == "glmer")


@pytest.mark.parametrize("name", ["multinom", "polr", "nls"])
def test_a_fit_that_is_no_sum_of_terms_says_so(name):
    fit = result_of(name)
    with pytest.raises(bh.BetahatError, match="sum of terms"):
        fit.predict_terms()
    if name == "nls":
        with pytest.raises(bh.BetahatError, match="no model matrix"):
            fit.model_matrix()
    else:
        assert fit.model_matrix().equals(bh.model_matrix("~ x + z", DATA))
