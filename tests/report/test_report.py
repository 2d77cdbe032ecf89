import warnings
from base64 import b64encode
from hashlib import sha256

import matplotlib
import numpy as np
import polars as pl
import pytest
import xlsxwriter
from report.reader import Page

import betahat as bh
from betahat.report import estimates, page, write

STATES = bh.datasets.load("states")
X = np.arange(20.0)


def quietly(fit, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bh.BetahatWarning)
        return fit(*arguments, **options)


@pytest.fixture
def no_pictures(monkeypatch):
    """Saving the pictures takes most of the time."""
    monkeypatch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *_: None)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, file, **__: file.write(b"<svg/>"))


def test_a_glm_has_its_numbers_and_pictures():
    fit = bh.glm("survived ~ sex * age", bh.datasets.load("titanic"), "binomial")
    read, tidy = Page(fit), fit.tidy()
    assert read.column("coefficients", "Coefficient") == list(fit.coef)
    assert read.numbers("coefficients", "Estimate") == pytest.approx(list(tidy["estimate"]), rel=1e-3)
    assert read.numbers("coefficients", "95% to") == pytest.approx(list(tidy["conf_high"]), rel=1e-3)
    assert read.numbers("coefficients", "Odds ratio") == pytest.approx(np.exp(fit.coef)[1:], rel=1e-3)
    assert read.numbers("tests-of-terms", "Deviance") == pytest.approx(
        list(bh.anova(fit, type=2)["deviance"]), rel=1e-3
    )
    assert f"{fit.aic:,.2f}" in read.text["how-well-it-fits"]
    assert {"age", "female", "male"} <= set(read.pictures["effects"][1])
    assert len(read.pictures["diagnostics"]) == 4
    assert all(attrs["alt"] for tag, attrs in read.tags if tag == "img")


def test_users_text_stays_text():
    name, levels = '<script>"$x$', ["東京", "$a^$", "<b>\x1b", "a\\$'"]
    data = {name: np.resize(levels, 20), "y": np.sin(X)}
    read = Page(bh.lm(f"y ~ `{name}`", data), source="<i>\udcff.csv", warnings=["<img src=x>"])
    assert {"script", "b", "i", "link"}.isdisjoint(tag for tag, _ in read.tags)
    assert "<i>\\udcff.csv" in read.text[""]
    assert "<img src=x>" in read.text["warnings"]
    assert "\x1b" not in read.html
    assert {name, "東京", "$a^$", "<b>\\x1b", "a\\$'"} <= set(read.pictures["effects"][0])


def test_the_page_is_self_contained_and_repeatable(tmp_path):
    path = bh.glmnet("Life.Exp ~ .", STATES)
    read = Page(path)
    addresses = [attrs[key] for _, attrs in read.tags for key in ("src", "href") if key in attrs]
    assert all(address.startswith(("data:", "#")) for address in addresses)
    policy = next(attrs["content"] for _, attrs in read.tags if "http-equiv" in attrs)
    style = read.html.partition("<style>")[2].partition("</style>")[0]
    assert policy.startswith("default-src 'none'")
    assert b64encode(sha256(style.encode()).digest()).decode() in policy
    with matplotlib.rc_context({"text.color": "white", "svg.fonttype": "path"}):
        write(path, tmp_path / "a.html")
        assert matplotlib.rcParams["svg.fonttype"] == "path"
    assert (tmp_path / "a.html").read_text(encoding="utf-8") == read.html


def test_a_failure_leaves_the_old_file(tmp_path):
    (file := tmp_path / "a.html").write_text("old")
    with pytest.raises(bh.BetahatError, match="got str"):
        write("fit", file)
    with pytest.raises(bh.BetahatError, match="criterion must be"):
        page(bh.lm("Life.Exp ~ 1", STATES), criterion="best")
    assert [left.read_text() for left in tmp_path.iterdir()] == ["old"]


def test_streamed_plots_say_that_they_are_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("betahat.plot.sampling.SAMPLE_ROWS", 200)
    bh.datasets.load("titanic").write_csv(tmp_path / "a.csv")
    read = Page(bh.lm("age ~ sex", bh.read(tmp_path / "a.csv", stream=True)))
    for section in ("effects", "diagnostics"):
        assert "a random sample of" in read.text[section]
        assert all("random sample" in " ".join(words) for words in read.pictures[section])
    assert "counted but cannot be listed" in read.text["rows-left-out"]


@pytest.mark.usefixtures("no_pictures")
class TestWithoutPictures:
    def test_rows_left_out_are_named_by_their_lines(self, tmp_path):
        lines = ["y,x,w,note", "1,1,1,", ",2,1,", "", '2,3,1,"two', 'lines"', "3,,1,", "4,5,0,", ",,1,"]
        (file := tmp_path / "a.csv").write_text("\n".join([*lines, "5,6,1,", "3,7,1,", "40,8,1,"]))
        read = Page(bh.lm("y ~ x", file, weights="w"))
        assert read.tables["rows-left-out"][1][1:] == [
            ["3", "No value for y"],
            ["7", "No value for x"],
            ["8", "Zero weight"],
            ["9", "No value for y, x"],
        ]
        assert read.column("diagnostics", "Line")[read.column("diagnostics", "Observed").index("40")] == "12"

    def test_a_sheet_keeps_its_row_numbers(self, tmp_path):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column("A3", ["y", 1, 3, 2, 5, 4])
            sheet.write_column("B3", ["x", 1, 2, None, 4, 5])
        assert Page(bh.lm("y ~ x", tmp_path / "a.xlsx")).column("rows-left-out", "Row") == ["6"]

    def test_a_dropped_term_still_explains_its_rows(self):
        data = {"y": X + np.sin(X), "x": X, "a z": np.where(X == 4, np.nan, 1 + X % 2)}
        result = bh.step(bh.lm("y ~ x + log(`a z`)", data))
        read = Page(result)
        assert result.fit.terms == ["x"]
        assert read.column("rows-left-out", "Why it was left out") == ["No value for a z"]
        assert read.column("search", "Step") == ["Start", "Drop log(`a z`)"]
        assert read.numbers("search", "Criterion") == pytest.approx(
            list(result.history["criterion"]), abs=0.01
        )
        assert len(read.pictures["effects"]) == 1
        assert "p-values of the chosen model are too small" in read.text["warnings"]

    def test_elimination(self):
        result = bh.eliminate(bh.lm("Life.Exp ~ Murder + Area + Income", STATES))
        assert Page(result).column("search", "Term dropped") == list(result.history["term"])

    @pytest.mark.parametrize("criterion", ["bic", "adj_r_squared"])
    def test_the_criterion_picks_the_subset(self, criterion):
        result = bh.regsubsets("Life.Exp ~ Murder + Area + Income + Population", STATES)
        read, best = Page(result, criterion=criterion), result.best(criterion)
        assert read.column("coefficients", "Coefficient") == list(best.coef)
        assert ", ".join(best.terms) + " (chosen)" in read.column("search", "Subset")

    def test_cross_validation(self):
        result = bh.cv_glmnet("Life.Exp ~ .", STATES, seed=1)
        read = Page(result)
        shown = dict(
            zip(
                read.column("coefficients", "Coefficient"),
                read.numbers("coefficients", "1 SE rule"),
                strict=True,
            )
        )
        assert {name: shown.get(name, 0) for name in result.coef()} == pytest.approx(
            dict(result.coef()), rel=1e-3
        )
        assert read.numbers("choice-of-penalty", "λ") == pytest.approx(
            [result.lam_1se, result.lam_min], rel=1e-3
        )

    @pytest.mark.parametrize(
        ("fit", "options", "pictures"),
        [
            (bh.ksmooth, {}, 6),
            (bh.nnet, {"hidden": (2,), "seed": 1}, 6),
            (bh.penalized, {"penalty": {"Murder": 1}, "lam": "gcv"}, 6),
            (bh.nls, {"start": {"a": 70, "b": 0}}, 5),
        ],
    )
    def test_other_fits_and_their_loaded_forms(self, fit, options, pictures, tmp_path):
        fitted = fit(
            "Life.Exp ~ a * exp(b * Murder)" if fit is bh.nls else "Life.Exp ~ Murder", STATES, **options
        )
        read = Page(fitted)
        assert sum(map(len, read.pictures.values())) == pictures
        fitted.save(tmp_path / "m.json")
        loaded = Page(bh.load(tmp_path / "m.json"))
        assert loaded.text["how-well-it-fits"] == read.text["how-well-it-fits"]
        assert "saved model does not keep" in loaded.text["diagnostics"]

    @pytest.mark.parametrize(
        ("formula", "y", "family", "expected"),
        [
            ("y ~ 1", np.sin(X), "gaussian", {"effects": "no predictor", "tests-of-terms": "no predictor"}),
            ("y ~ x", 2 * X, "gaussian", {"diagnostics": "only rounding", "warnings": "essentially perfect"}),
            (
                "y ~ x",
                X > 9,
                "binomial",
                {"effects": "separation", "diagnostics": "separation", "warnings": "infinite"},
            ),
            (
                "y ~ x + z",
                np.sin(X),
                "gaussian",
                {"effects": "no plot of the effect of z", "warnings": "Aliased"},
            ),
        ],
    )
    def test_a_sentence_replaces_what_cannot_be_made(self, formula, y, family, expected):
        read = Page(quietly(bh.glm, formula, {"x": X, "z": 2 * X, "y": y}, family))
        for section, words in expected.items():
            assert words in read.text[section]

    def test_each_warning_is_shown_once(self):
        with pytest.warns(bh.SeparationWarning) as given:
            fit = bh.glm("y ~ x", {"x": X, "y": X > 9}, "binomial")
        notes = Page(fit, warnings=[str(given[0].message), *map(str, range(100))]).text["warnings"]
        assert notes.count("Complete separation") == 1
        assert "more are not shown" in notes

    def test_a_robust_fit_gets_wald_tests(self):
        assert "Wald tests" in " ".join(Page(bh.lm("Life.Exp ~ Murder", STATES, vcov="HC1")).text.values())

    def test_large_models_are_cut_and_say_so(self, monkeypatch):
        monkeypatch.setattr(estimates, "_MOST_WORK", 1)
        x = np.random.default_rng(1).normal(size=(15, 1500))
        data = pl.DataFrame({f"x{k}": values for k, values in enumerate(x[1:])}).with_columns(
            g=pl.Series([f"n{k % 300}" for k in range(1500)]),
            y=np.where(np.arange(1500) < 70, np.nan, x[0] + x[-1] + 9 * (np.arange(1500) % 300 == 7)),
        )
        read = Page(bh.lm("y ~ g + .", data))
        assert {"gn7", *data.columns[:14]} <= set(read.column("coefficients", "Coefficient"))
        assert "Of the 314 coefficients, 75 are shown" in read.text["coefficients"]
        assert "too long" in read.text["tests-of-terms"]
        assert len(set(read.column("marginal-means", "g"))) == 300
        assert len(read.pictures["effects"]) == 12
        assert "Predicted y by x13" in read.text["effects"]
        assert "16 commonest of the 300 levels" in read.text["effects"]
        assert read.numbers("rows-left-out", "Row") == list(range(1, 51))
        assert "Of the 70 rows left out" in read.text["rows-left-out"]

    def test_means_and_slopes_stand_in_for_coefficients(self):
        fit = bh.glm("survived ~ sex * (passengerClass + age)", bh.datasets.load("titanic"), "binomial")
        read, means = Page(fit), bh.emmeans(fit, "sex", by="passengerClass").tidy()
        assert len(read.tables["marginal-means"]) == 1
        assert read.numbers("marginal-means", "Mean") == pytest.approx(list(means["estimate"]), rel=1e-3)
        assert read.column("average-slopes", "sex") == ["female", "male"]
        assert read.numbers("average-slopes", "Slope") == pytest.approx(
            list(bh.slopes(fit, "age", by="sex")["estimate"]), rel=1e-3
        )

    def test_a_straight_line_needs_no_slope(self):
        read = Page(bh.lm("Life.Exp ~ Murder + ns(Frost, 2)", STATES))
        assert read.column("average-slopes", "Predictor") == ["Frost"]
        assert "marginal-means" not in read.text

    @pytest.mark.parametrize("formula", ["Life.Exp ~ Frost + s(Murder)", "Life.Exp ~ Frost + Murder"])
    def test_a_gam_has_tests_of_terms(self, formula, tmp_path):
        (fit := bh.gam(formula, STATES)).save(tmp_path / "m.json")
        for read in Page(fit), Page(bh.load(tmp_path / "m.json")):
            assert read.column("tests-of-terms", "Term") == fit.terms
            assert read.numbers("tests-of-terms", "F")[0] == pytest.approx(
                fit.tidy()["statistic"][1] ** 2, rel=1e-3
            )
