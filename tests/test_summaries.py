"""How results print, and what a summary points out."""

import re
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.cli.main import main
from betahat.support import text

STATES = bh.datasets.load("states")
FIT = bh.lm("Life.Exp ~ Murder + Frost + Area", STATES)


def test_decimal_points_line_up():
    rows = [["a", "1234"], ["東京", "-0.25"], ["c", "1.5e-10"], ["d", "<2e-16"], ["e", "NaN"]]
    assert text.Table(["", "x"], rows).lines() == [
        "               x",
        "a     1234",
        "東京    -0.25",
        "c        1.5e-10",
        "d       <2e-16",
        "e      NaN",
    ]
    lines = [
        line for line in repr(FIT.summary()).splitlines() if line.startswith(("Murder", "Frost", "Area"))
    ]
    assert len({tuple(point.start() for point in re.finditer(r"\.\d", line))[:3] for line in lines}) == 1


def test_a_notebook_gets_tables_in_which_names_stay_text():
    name = "<b>$x$&"
    data, formula = STATES.rename({"Murder": name}), f"Life.Exp ~ `{name}` + Frost + Area"
    fit, cv = bh.lm(formula, data), bh.cv_glmnet(formula, data, seed=1)
    named = (fit, fit.summary(), fit.coef, bh.step(fit), bh.regsubsets(formula, data))
    for result in (*named, cv, cv.path):
        page = ElementTree.fromstring(result._repr_html_())
        assert page.findall("table/tbody/tr/td")
        assert {element.tag for element in page.iter()} <= {
            "div",
            "table",
            "thead",
            "tbody",
            "tr",
            "th",
            "td",
        }
        assert " ".join(page.itertext()).split() == repr(result).split()
    assert all(name in repr(result) for result in named)


def test_degrees_of_freedom_are_whole():
    assert [text.degrees(df) for df in (3.0, 1200 - 1e-12, 2.5, 1234.567)] == [
        "3",
        "1,200",
        "2.500",
        "1,234.57",
    ]
    counts = bh.glm("Frost ~ Murder + Area", STATES, "poisson")
    for table in (bh.anova(counts, type=2), bh.eliminate(FIT).history, bh.compare({"a": FIT, "b": FIT})):
        assert table["df"].dtype == pl.Int64
    assert np.isnan(bh.drop1(FIT)["df"][0])
    assert "on 48 degrees" in bh.penalized("Life.Exp ~ Murder", STATES, penalty=[0, 1], lam=0).summary()


def test_the_cluster_column_is_named():
    data = STATES.with_columns(region=np.arange(50) % 7)
    assert "over 7 clusters of region" in bh.lm("Life.Exp ~ Murder", data, cluster="~region").summary()
    assert "over 7 clusters\n" in bh.lm("Life.Exp ~ Murder", data, cluster=data["region"]).summary()


def test_polynomial_coding_is_explained():
    data = STATES.with_columns(g=np.arange(50) % 3)
    fit = bh.lm("Life.Exp ~ ordered(g)", data)
    assert 'use contrasts={"ordered(g)": "treatment"}' in " ".join(repr(fit.summary()).split())
    assert "polynomial" not in fit.update(contrasts={"ordered(g)": "treatment"}).summary()
    assert "polynomial" not in fit.update(". ~ . - 1").summary()


def is_flagged(fit):
    return any("overdispersed" in note for note in fit.notes)


def draw(random, family, mean, rows, spread=0.0):
    x = random.normal(size=rows)
    odds = mean * np.exp(0.7 * x + spread * random.normal(size=rows))
    if family == "poisson":
        return bh.glm("y ~ x", {"x": x, "y": random.poisson(odds)}, family)
    trials = random.integers(1, 12, rows)
    y = random.binomial(trials, odds / (1 + odds))
    return bh.glm("cbind(y, n - y) ~ x", {"x": x, "y": y, "n": trials}, family)


@pytest.mark.filterwarnings("ignore::betahat.SeparationWarning")
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_overdispersion_is_found_only_where_it_is(family):
    random = np.random.default_rng(1)
    true = [draw(random, family, mean, rows) for mean in (0.05, 0.5, 9) for rows in [30, 200] * 25]
    assert sum(map(is_flagged, true)) <= 1
    assert all(is_flagged(draw(random, family, 2, 200, spread=1.2)) for _ in range(10))


def test_the_note_on_overdispersion(tmp_path):
    fit = bh.glm("Frost ~ Murder", STATES, "poisson", link="sqrt")
    quasi = fit.update(family="quasipoisson(sqrt)")
    assert f"is {quasi.dispersion:.3g} times" in fit.notes[0]
    assert 'family="quasipoisson(sqrt)"' in fit.summary()
    fit.save(tmp_path / "model.json")
    assert bh.load(tmp_path / "model.json").notes == fit.update(data=STATES.lazy()).notes == fit.notes
    assert not any(map(is_flagged, (quasi, fit.update(vcov="HC0"))))


def test_frequencies_are_not_overdispersion():
    assert not is_flagged(bh.glm("y ~ 1", {"y": [0, 1], "w": [60, 40]}, "binomial", weights="w"))
    assert not is_flagged(bh.glm("y ~ 1", {"y": [0, 1, 2, 3], "w": [37, 37, 18, 8]}, "poisson", weights="w"))


def test_the_command_line_takes_rs_spellings(tmp_path, capsys):
    STATES.write_csv(path := tmp_path / "states.csv")
    main(["fit", str(path), "Frost ~ Murder", "--family", "poisson(link = sqrt)"])
    assert "link: sqrt" in (printed := capsys.readouterr().out)
    assert "--family 'quasipoisson(sqrt)'" in " ".join(printed.split())
    main(["anova", str(path), "Frost ~ Murder + Area", "--type", "II"])
    assert re.search(r"Type 2.*\nMurder +1 ", capsys.readouterr().out, re.S)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    ("terms", "lone"),
    [
        ("x + factor(g)", "(Intercept), factor(g)1, factor(g)2, factor(g)3"),
        ("x + I(g == 2) + I(2 * x)", "I(g == 2)TRUE"),
        ("x + I(g != 2)", "(Intercept), I(g != 2)TRUE"),
        ("x + I(g < 2)", None),
        ("poly(x, 5) + poly(g, 2)", None),
    ],
)
def test_coefficients_that_rest_on_one_cluster_are_named(family, terms, lone):
    random = np.random.default_rng(1)
    data = {"g": np.arange(80) % 4, "x": random.normal(1e3, size=80), "y": random.poisson(5, 80)}
    fit = bh.glm(f"y ~ {terms}", data, family, weights=random.integers(1, 4, 80), cluster="g")
    named = [note.partition("unreliable: ")[2] for note in fit.notes if "single cluster" in note]
    assert named == ([f"{lone}."] if lone else [])


def test_the_probability_of_a_condition_is_named_plainly():
    fit = bh.glm("I(Frost > 100) ~ Murder", STATES, "binomial")
    assert bh.plot.effect(fit, "Murder").axes[0].get_ylabel() == "P(Frost > 100)"


def test_the_hint_for_studentised_residuals_gives_them():
    with pytest.raises(AttributeError) as caught:
        _ = FIT.rstudent
    studentised = eval(str(caught.value).partition(" Write ")[2][:-1], {"fit": FIT, "bh": bh})
    shifted = FIT.update(". ~ . + first", STATES.with_columns(first=np.arange(50) == 0))
    assert studentised[0] == pytest.approx(shifted.tidy()["statistic"][-1])
