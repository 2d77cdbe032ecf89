import json
import os
import pickle
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from saving import times
from saving.examples import DATA, ENV, MODELS, NEW, answers, fitted
from support import assert_close

import betahat as bh
from betahat.saving.checksum import checksum

KEPT = Path(__file__).parent / "version-1"


def reopened(model, folder, env=ENV):
    model.save(folder / "model.json")
    return bh.load(folder / "model.json", env)


def assert_same(actual, expected, rtol):
    assert actual[0] == expected[0]
    assert actual[1].keys() == expected[1].keys()
    for name, values in expected[1].items():
        assert_close(actual[1][name], values, rtol)


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_answers_as_the_fit_did(name, tmp_path):
    loaded = reopened(model := fitted(name), tmp_path)
    assert type(loaded) is type(model)
    assert_same(answers(loaded), answers(model), 1e-13)
    assert_same(answers(pickle.loads(pickle.dumps(loaded))), answers(model), 1e-13)
    first = (tmp_path / "model.json").read_bytes()
    loaded.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_bytes() == first


def words_and_figures(text):
    """In their order, whatever the layout. A figure is compared by its value."""
    found = re.findall(r"(-?\d[\d,]*\.?\d*(?:e[-+]\d+)?)|(\w+|\*+)", text)
    return [word or float(figure.replace(",", "")) for figure, word in found]


@pytest.mark.parametrize("name", MODELS)
def test_version_1_files_open_whole(name):
    text, numbers = json.loads((KEPT / "answers.json").read_text())[name]
    if name == "lm-clustered":  # Its overall F was classical then, and is Wald's now, as in a new fit.
        new_text, new_numbers = answers(fitted(name))
        text = re.sub("F statistic.*", re.search("F statistic.*", new_text)[0], text)
        numbers["glance"][0][3:5] = new_numbers["glance"][0, 3:5]
    shown, found = answers(bh.load(KEPT / f"{name}.json", ENV))
    remaining = iter(words_and_figures(shown))
    for stored in words_and_figures(text):
        assert stored in remaining, f"{stored} is no longer in its place in:\n{shown}"
    assert_same((None, found), (None, numbers), 1e-9)


@pytest.mark.parametrize("name", times.MODELS)
def test_version_1_models_of_times_still_count_in_days(name, tmp_path):
    expected = json.loads((KEPT / "times" / "answers.json").read_text())[name]
    old = bh.load(KEPT / "times" / f"{name}.json")
    for model in (old, reopened(old, tmp_path)):
        for new in (times.NEW, pl.from_pandas(times.NEW), pl.from_pandas(times.NEW).to_arrow()):
            assert_close(model.predict(new), expected, 1e-12)


@pytest.mark.parametrize("name", [name for name in MODELS if "glmnet" not in name])
def test_what_needs_the_rows_points_to_update(name):
    loaded = bh.load(KEPT / f"{name}.json", ENV)
    calls = [lambda: loaded.fitted, loaded.residuals, loaded.augment, loaded.predict, loaded.update]
    calls += [lambda: loaded.refit(np.ones(loaded.nobs)), lambda: bh.plot.diagnostics(loaded)]
    calls += [
        lambda: bh.partial_dependence(loaded, "x"),
        lambda: bh.compare({"one": loaded, "other": loaded}),
    ]
    calls += [loaded.simulate] if hasattr(loaded, "simulate") else []
    calls += [loaded.model_matrix] if getattr(loaded, "structure", None) else []
    calls += [loaded.interval] if loaded.has_bands else []
    if name == "glm-gamma":
        calls += [lambda: loaded.confint(method="profile"), lambda: bh.anova(loaded), lambda: bh.step(loaded)]
    for call in calls:
        with pytest.raises(bh.BetahatError, match=r"update\(data="):
            call()
    with warnings.catch_warnings(action="ignore", category=bh.SeparationWarning):
        assert_close(loaded.update(data=DATA).fitted, fitted(name).update(data=DATA).fitted, 1e-6)


def test_a_saved_linear_model_keeps_its_tests():
    loaded, fit = bh.load(KEPT / "lm.json"), fitted("lm")
    for test in (bh.anova, bh.drop1, bh.vif, lambda model: bh.wald(model, "g")):
        assert_close(test(loaded)[:, -2].to_numpy(), test(fit)[:, -2].to_numpy())


def test_matrices_and_arrays(tmp_path):
    x, y = np.column_stack([np.ones(90), DATA["x"]]), DATA["y"].to_numpy()
    loaded = reopened(fit := bh.lm(x, y, weights=np.arange(1.0, 91)), tmp_path)
    assert repr(loaded.summary()) == repr(fit.summary())
    assert_close(loaded.predict(x[:3]), fit.predict(x[:3]))
    with pytest.raises(bh.BetahatError, match="came as an array"):
        loaded.update(data=DATA)
    loaded = reopened(path := bh.glmnet(x, y), tmp_path)
    assert_close(loaded.predict(x, path.lambdas[9]), path.predict(x, path.lambdas[9]))
    with pytest.raises(bh.BetahatError, match="only at its own lambdas"):
        loaded.coef(0.123)


def test_awkward_names_and_constants(tmp_path):
    data = DATA.rename({"x": 'a `b` "c"\n\\', "g": "größe"}).with_columns(id=DATA["id"] + 2**60)
    formula = (
        r"y ~ I(`a \`b\` \"c\"\n\\`**2 * 0.12345678901234567) + C(`größe`) + I(id == big) + ns(w, knots = k)"
    )
    fit = bh.lm(formula, data, env={"big": 2**60 + 1, "k": [2.5]})
    assert (reopened(fit, tmp_path, None).predict(data) == fit.predict(data)).all()


def test_a_streamed_fit_saves_as_any_other(tmp_path):
    loaded = reopened(bh.lm("y ~ ns(x, df = 3) + g", DATA.lazy(), vcov="HC1"), tmp_path)
    assert_same(answers(loaded), answers(bh.lm("y ~ ns(x, df = 3) + g", DATA, vcov="HC1")), 1e-9)


def test_a_validation_table_is_not_saved(tmp_path):
    for fit in (
        bh.nnet("y ~ x", DATA, hidden=2, validation=NEW, seed=0),
        bh.penalized("y ~ x + g", DATA, penalty={"g": 1}, lam="validation", validation=NEW),
    ):
        with pytest.raises(bh.BetahatError, match="validation table"):
            reopened(fit, tmp_path).update(data=DATA)


def test_the_file_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for rows in (2_000, 20_000):
        x = np.random.default_rng(0).normal(size=(2, rows))
        bh.lm("y ~ ns(x, df = 3)", {"x": x[0], "y": x[1]}, weights=np.ones(rows)).save(
            tmp_path / "model.json"
        )
        sizes.append((tmp_path / "model.json").stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]


def test_a_new_process_gives_the_same_answers(tmp_path):
    models = {name: fitted(name) for name in MODELS}
    for name, model in models.items():
        model.save(tmp_path / name)
    code = (
        "import pickle, sys, betahat as bh\n"
        "from saving.examples import ENV, MODELS, answers\n"
        "found = {name: answers(bh.load(f'{sys.argv[1]}/{name}', ENV)) for name in MODELS}\n"
        "pickle.dump(found, sys.stdout.buffer)"
    )
    command = [sys.executable, "-c", code, tmp_path]
    found = pickle.loads(subprocess.run(command, cwd=KEPT.parents[1], capture_output=True, check=True).stdout)
    for name, model in models.items():
        assert_same(found[name], answers(model), 1e-13)


def test_functions_must_be_given_again_and_no_others_count():
    with pytest.raises(bh.BetahatError, match="calls bend"):
        bh.load(KEPT / "lm-functions.json")
    shadowed = bh.load(KEPT / "nls.json", {"exp": np.cos, "SSmicmen": np.cos})
    assert_close(shadowed.predict(NEW), bh.load(KEPT / "nls.json").predict(NEW))


def test_the_file_is_strict_json_that_may_be_laid_out_anew(tmp_path):
    content = json.loads((KEPT / "glm-separated.json").read_text(), parse_constant=pytest.fail)
    (tmp_path / "model.json").write_text(json.dumps(content, indent=2, sort_keys=True), encoding="utf-16")
    assert np.isinf(bh.load(tmp_path / "model.json").coef["glow"])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "not JSON"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: '{"a": 1}', "not a model"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "newer betahat"),
        (lambda text: text.replace('"mid"', '"mud"'), "checksum"),
    ],
)
def test_damage_is_named(tmp_path, spoil, words):
    (tmp_path / "model.json").write_text(spoil((KEPT / "lm.json").read_text()))
    with pytest.raises(bh.BetahatError, match=f"model.json.*{words}"):
        bh.load(tmp_path / "model.json")


def places(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 3)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.parametrize("name", MODELS)
def test_a_wrong_field_is_refused_even_under_a_right_checksum(name, tmp_path):
    random, text, refused = np.random.default_rng(0), (KEPT / f"{name}.json").read_text(), 0
    wrong = [None, True, -1, 0, 1e300, 10**9, "", "NaN", "x", [], [[]], [1, 2], {}, {"type": "column"}]
    for _ in range(40):
        content = json.loads(text)
        del content["checksum"]
        every = list(places(content))
        node, key = every[random.integers(len(every))]
        if random.random() < 0.2:
            del node[key]
        else:
            node[key] = wrong[random.integers(len(wrong))]
        (tmp_path / "model.json").write_text(
            json.dumps(content | {"checksum": checksum(json.dumps(content))})
        )
        try:
            bh.load(tmp_path / "model.json", ENV)
        except bh.BetahatError:
            refused += 1
    assert refused > 20


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(bh.BetahatError, match="No space left"):
        fitted("lm").save(tmp_path / "model.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_functions_in_weights_and_in_updates_survive(tmp_path):
    env = {"sqrt": np.square, "twice": lambda x: 2 * x}
    loaded = reopened(fit := bh.lm("y ~ x", DATA, weights="sqrt(w)", env=env), tmp_path, env)
    assert_close(loaded.update(". ~ . + twice(z)", DATA).fitted, fit.update(". ~ . + twice(z)").fitted)
    with pytest.raises(bh.BetahatError, match="calls sqrt"):
        bh.load(tmp_path / "model.json")


def test_a_column_without_a_name(tmp_path):
    data = {"y": DATA["y"].to_numpy(), "": DATA["x"].to_numpy()}
    assert_close(reopened(fit := bh.lm("y ~ .", data), tmp_path).predict(data), fit.fitted)


def test_a_model_that_would_not_open_is_not_saved(tmp_path):
    fit = bh.lm("y ~ g", {"y": [1.0, 2, 4, 3], "g": np.array(["a", "\udc80"] * 2, dtype=object)})
    with pytest.raises(bh.BetahatError, match="would not open"):
        fit.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", MODELS)
def test_only_a_smoother_stores_rows(name):
    numbers = set()
    json.loads((KEPT / f"{name}.json").read_text(), parse_float=lambda text: numbers.add(float(text)))
    x, y, z = (DATA[column].drop_nulls().to_numpy() for column in "xyz")
    found = sum(value in numbers for value in [*x, *np.log(x), *y, *np.log(y), *z])
    # A few are there as knots and extremes.
    assert found >= len(x) if name == "ksmooth" else found < 10


def test_data_is_not_taken_for_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bh.BetahatError, match=r"bh\.datasets\.load"):
        bh.load("states")
    (tmp_path / "states.csv").write_text("y,x\n1,2\n")
    with pytest.raises(bh.BetahatError, match=r"use bh\.read"):
        bh.load("states.csv")


def test_a_linear_model_loads_no_other_solver():
    code = (
        "import sys, betahat as bh\n"
        "bh.load(sys.argv[1]).summary()\n"
        "assert not {f'betahat.models.{kind}' for kind in ('net', 'nls', 'nnet', 'glm')} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, KEPT / "lm.json"], check=True)
