"""Parameters by level, profile intervals and robust errors. The answers are R's, with sandwich."""

import numpy as np
import pytest
from scipy import optimize, stats
from support import assert_table

import betahat as bh

CONC = np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2)
TREATED = [76, 47, 97, 107, 123, 139, 159, 152, 191, 201, 207, 200]
PUROMYCIN = {
    "conc": np.append(CONC, CONC[:-1]),
    "rate": np.array([*TREATED, 67, 51, 84, 86, 98, 115, 131, 124, 144, 158, 160.0]),
    "state": np.repeat(["treated", "untreated"], [12, 11]),
}
FORMULA, START = "rate ~ Vm[state] * conc/(K + conc)", {"Vm": [200, 160], "K": 0.05}
ESTIMATES = [208.6300703, 166.6040968, 0.05797183266]
NEW = {"conc": [0.5, 0.3], "state": ["untreated", None]}


def by_state(formula=FORMULA, data=PUROMYCIN, start=START, **options):
    return bh.nls(formula, data, start=start, **options)


def test_a_parameter_for_each_level():
    fit, errors = by_state(), [5.803992948, 5.80742972, 0.005910175866]
    assert_table(fit.tidy(), {"term": ["Vm1", "Vm2", "K"], "estimate": ESTIMATES, "std_error": errors}, 1e-6)
    assert "Vm[state] are for treated, untreated" in fit.summary()
    np.testing.assert_allclose(fit.predict(NEW), [ESTIMATES[1] * 0.5 / (ESTIMATES[2] + 0.5), np.nan], 1e-6)
    assert np.ptp(bh.partial_dependence(fit, "state")["estimate"].to_numpy()) > 20
    with pytest.raises(bh.DataError, match="never seen"):
        fit.predict({"conc": [1], "state": ["other"]})


@pytest.mark.parametrize(
    "right",
    [
        "Vm[factor(code * 4)] * conc/(K + conc)",
        "Vm[code] * conc/(K + conc)",
        "Vm[code > 1] * conc/(K + conc)",
        "SSmicmen(conc, Vm[state], K)",
        "ifelse(code == 1, Vm[1], Vm[2]) * conc/(K + conc)",
    ],
)
def test_other_indices(right, tmp_path):
    data = PUROMYCIN | {"code": np.repeat([1, 2], [12, 11])}
    fit = by_state(f"rate ~ {right}", data)
    assert_table(fit.tidy(), {"estimate": ESTIMATES}, 1e-6)
    fit.save(tmp_path / "fit.json")
    last = {name: values[-1:] for name, values in data.items()}
    assert bh.load(tmp_path / "fit.json").predict(last) == pytest.approx(fit.fitted[-1:])


def test_only_the_levels_in_use_have_parameters():
    data = {name: np.append(values, values[:2]) for name, values in PUROMYCIN.items()}
    data["state"][-2:] = "absent"
    assert_table(by_state(data=data, subset="state != 'absent'").tidy(), {"estimate": ESTIMATES}, 1e-6)


@pytest.mark.parametrize(
    ("right", "start", "message"),
    [
        ("Vm[state] * conc", {"Vm": [1, 2, 3]}, "That is 2, but start has 3"),
        ("Vm[state] * conc", {"Vm": 1}, "That is 2, but start has 1"),
        ("Vm[state] * conc + a", {"a": 1}, r"'Vm': \[1, 1\]"),
        ("Vm * conc", {"Vm": [1, 2]}, "does not index"),
        ("Vm[conc]", {"Vm": [1] * 6}, r"Vm\[factor\(conc\)\]"),
        ("Vm[state] + Vm", {"Vm": [1, 2]}, "index everywhere"),
        ("Vm[state] + Vm1", {"Vm": [1, 2], "Vm1": 1}, "two things"),
        ("Vm[0] + Vm[1] * conc", {"Vm": [1, 2]}, "from 1 to 2"),
        ("Vm[conc > a]", {"Vm": [1, 2], "a": 1}, "cannot hold a parameter"),
    ],
)
def test_faulty_vectors_are_refused(right, start, message):
    with pytest.raises(bh.BetahatError, match=message):
        by_state(f"rate ~ {right}", start=start)


def test_vectors_update_and_keep_their_bounds():
    with pytest.warns(bh.BetahatWarning, match="bound for Vm1"):
        fit = by_state(bounds={"Vm": (0, 205)})
    with pytest.warns(bh.BetahatWarning, match="bound for Vm1"):
        wider = fit.update(". ~ Vm[state] * conc/(K[state] + conc)", start={"K": [0.05, 0.05]})
    assert (list(wider.coef), wider.coef["Vm1"]) == (["Vm1", "Vm2", "K1", "K2"], 205)
    assert_table(fit.update(bounds={"Vm1": (0, 300), "Vm": (0, 205)}).tidy(), {"estimate": ESTIMATES}, 1e-6)
    alone = by_state().update(subset="state == 'treated'", start={"Vm": [200]})
    assert alone.coef["Vm1"] == pytest.approx(212.68374)


def test_as_in_r_the_rows_are_picked_before_anything_is_learned():
    start = {"a": 200, "b": -20, "r": 6}
    fit = by_state("rate ~ a + b * exp(-(conc - mean(conc)) * r)", start=start, subset="state == 'treated'")
    assert_table(fit.update().tidy(), {"estimate": [200.942825, -16.88547045, 6.3832466]}, 1e-5)
    formula = "rate/max(rate) ~ a + b * exp(-scale(conc) * r)"
    holed = PUROMYCIN | {"rate": np.append(np.nan, PUROMYCIN["rate"][1:])}
    picked = {name: values[1:9] for name, values in PUROMYCIN.items()}
    weights, start = np.arange(23.0) % 5, {"a": 1, "b": -0.2, "r": 1}
    fit = by_state(formula, holed, start, subset=np.arange(23) < 9, weights=weights)
    assert dict(fit.coef) == pytest.approx(dict(by_state(formula, picked, start, weights=weights[1:9]).coef))
    with pytest.raises(bh.FormulaError, match="Filter the data"):
        by_state("rate ~ a * conc/mid(conc)", start={"a": 1}, subset="conc > 0.1", env={"mid": np.median})


@pytest.mark.parametrize(
    ("call", "estimates"),
    [
        ("SSasympOff(conc, A, l, c0)", [182.7806812, 1.777833836, -0.05384545219]),
        ("SSasympOrig(conc, A, l)", [171.527834, 2.4982942]),
    ],
)
def test_asymptotic_self_starters(call, estimates):
    assert_table(bh.nls(f"rate ~ {call}", PUROMYCIN).tidy(), {"estimate": estimates}, 1e-5)


@pytest.mark.parametrize(
    ("options", "errors"),
    [
        ({"vcov": "HC0"}, [4.701161918, 4.004584751, 0.005849084431]),
        ({"vcov": "HC1"}, [5.041434507, 4.294438715, 0.006272444259]),
        ({"cluster": "conc"}, [6.490158577, 3.495405944, 0.007965509817]),
        ({"vcov": "HC0", "weights": "1/conc"}, [9.957892438, 11.26409177, 0.008297425202]),
        ({"vcov": "HC1", "weights": "1/conc", "cluster": "conc"}, [11.34049167, 7.179528075, 0.005372806514]),
    ],
)
def test_robust_errors_are_sandwichs_and_last(options, errors, tmp_path):
    fit = by_state(**options)
    fit.save(tmp_path / "fit.json")
    for same in (fit, fit.update(), fit.refit(PUROMYCIN["rate"]), bh.load(tmp_path / "fit.json")):
        assert_table(same.tidy(), {"std_error": errors}, 1e-5)


def test_hc3_of_a_line_is_lms():
    fit, line = by_state("rate ~ a + b * conc", start={"a": 1, "b": 1}, vcov="HC3"), "rate ~ conc"
    np.testing.assert_allclose(fit.vcov, bh.lm(line, PUROMYCIN, vcov="HC3").vcov, 1e-9)


def test_what_rests_on_the_sum_of_squares_refuses_a_robust_fit():
    fit = by_state(vcov="HC1")
    with pytest.raises(bh.BetahatError, match="robust"):
        fit.confint(method="profile")
    with pytest.raises(bh.BetahatError, match="wald"):
        bh.anova(bh.nls("rate ~ SSmicmen(conc, Vm, K)", PUROMYCIN), fit)


@pytest.mark.parametrize(
    ("weights", "low", "high"),
    [
        (None, [196.393795, 154.616929, 0.0459908073], [221.508986, 179.251659, 0.0723427321]),
        ("1/conc", [154.214265, 130.298921, 0.0270499734], [206.710288, 177.035549, 0.0526085865]),
    ],
)
def test_profile_intervals_are_rs(weights, low, high):
    # R interpolates between a few points of the profile.
    assert_table(
        by_state(weights=weights).confint(method="profile"), {"conf_low": low, "conf_high": high}, 1e-3
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_profile_reaches_its_critical_value_at_each_limit(seed):
    x = np.linspace(0, 3, 10)
    y = 3 * np.exp(-x) + 0.4 * np.random.default_rng(seed).normal(size=10)
    fit = bh.nls("y ~ a * exp(-b * x)", {"x": x, "y": y}, start={"a": 1, "b": 1})
    (_, *of_a), (_, *of_b) = fit.confint(0.9, "profile").rows()
    least = [np.linalg.lstsq(np.exp(-b * x)[:, None], y)[1][0] for b in of_b]
    for a in of_a:
        found = optimize.minimize_scalar(lambda b, a=a: np.sum((y - a * np.exp(-b * x)) ** 2), (0.5, 1))
        least.append(found.fun)
    assert least == pytest.approx([fit.deviance * (1 + stats.f.ppf(0.9, 1, 8) / 8)] * 4, rel=1e-6)


def test_a_profile_ends_at_infinity_at_a_bound_or_where_the_model_does():
    data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.3, 1.8, 3.4, 3.7, 5.2, 5.5]}
    fit = bh.nls("y ~ SSmicmen(x, Vm, K)", data, bounds={"K": (0, None)})
    assert fit.confint(method="profile")["conf_high"].to_list() == [np.inf, np.inf]
    assert fit.update(bounds={"K": (0, 100)}).confint(method="profile")["conf_high"][1] == 100
    root = bh.nls("y ~ sqrt(a)", {"y": [-1, 1, 2]}, start={"a": 1}).confint(method="profile")
    assert root.row(0)[1:] == pytest.approx(
        (0, bh.lm("y ~ 1", {"y": [-1, 1, 2]}).confint().row(0)[2] ** 2), abs=1e-5
    )
