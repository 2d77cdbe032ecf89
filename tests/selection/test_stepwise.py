"""`step` and `eliminate`, against plain refitting and R."""

import pickle

import numpy as np
import polars as pl
import pytest
from r_answers import DATA
from scipy import stats
from support import assert_close, assert_table

import betahat as bh

STATES = bh.datasets.load("states")
UPPER = "x + z + g + h + k + ns(a.b, 2) + x:g + z:h + g:h"
MODELS = [
    ("y", None, None),
    ("y", "gaussian", "log"),
    ("I(y > 6.3)", "binomial", "logit"),
    ("I(y > 6.3)", "binomial", "probit"),
    ("round(exp(y / 3))", "poisson", "log"),
    ("round(exp(y / 3))", "poisson", "sqrt"),
    ("y", "gamma", "inverse"),
    ("y", "inverse_gaussian", "log"),
]
QUASI = [("I(y / 12)", "quasibinomial", "logit"), ("y", "quasipoisson", "log")]
# In each of these, dropping a term changes how another is coded.
RECODED = ["0 + g + h + z", "h + g:h + z:g", "h + x:z + x:g", "z + g + x:z + x:g", "x + x:g + g:h"]


def fit_to(right, response="y", family=None, link=None, **options):
    formula = f"{response} ~ {right}"
    return bh.glm(formula, DATA, family, link=link, **options) if family else bh.lm(formula, DATA, **options)


def members(term):
    return frozenset(term.split(":"))


def neighbours(fit, upper=(), drops=True):
    """The fit after each move that respects marginality."""
    present = set(map(members, fit.terms))
    new = set(map(members, upper)) - present
    signs = {term: "-" for term in present if drops and not any(term < other for other in present)}
    signs |= {term: "+" for term in new if not any(other < term for other in new)}
    return {term: fit.update(f". ~ . {sign} {':'.join(sorted(term))}") for term, sign in signs.items()}


def assert_steps_are_refits(fit, upper=None, direction="backward", penalty=2.0):
    def criterion(one):
        if isinstance(one, bh.LinearFit):
            return one.nobs * np.log(one.deviance / one.nobs) + penalty * one.rank
        return one.aic + (penalty - 2) * one.rank

    result = bh.step(fit, upper, direction=direction, criterion=penalty)
    scope = fit.update(f". ~ {upper}").terms if upper else ()
    start, *steps = result.history.iter_rows(named=True)
    assert_close([start["deviance"], start["criterion"]], [fit.deviance, criterion(fit)])
    for row in steps:
        near = neighbours(fit, scope, direction != "forward")
        after = near[members(row["term"])]
        assert_close([row["deviance"], row["criterion"]], [after.deviance, criterion(after)], 1e-7)
        assert row["df"] == abs(after.rank - fit.rank)
        assert row["action"] == ("add" if len(after.terms) > len(fit.terms) else "drop")
        is_aliased = after.rank == fit.rank and np.isclose(after.deviance, fit.deviance)
        assert is_aliased or criterion(after) <= min(map(criterion, [fit, *near.values()])) + 1e-7
        fit = after
    near = neighbours(fit, scope, direction != "forward")
    assert all(criterion(other) > criterion(fit) - 1e-7 for other in near.values())
    assert_close(result.fit.predict(DATA), fit.fitted, 1e-6)


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize(
    ("start", "upper", "direction", "penalty"),
    [(UPPER, None, "backward", 2.0), ("1", UPPER, "forward", 1.0), ("k + z * h", UPPER, "both", 3.0)],
    ids=["backward", "forward", "both"],
)
def test_step_chooses_what_refits_would(model, start, upper, direction, penalty):
    assert_steps_are_refits(fit_to(start, *model, weights="round(w)"), upper, direction, penalty)


@pytest.mark.parametrize("model", [MODELS[0], MODELS[4]], ids=str)
@pytest.mark.parametrize("right", RECODED)
def test_step_where_terms_are_recoded(model, right):
    assert_steps_are_refits(fit_to(right, *model))


@pytest.mark.filterwarnings("ignore::betahat.SeparationWarning")
def test_step_under_separation():
    fit = fit_to("x + z + g + h + k", "I(z > 0 & g != 'a')", "binomial")
    assert np.isinf(np.asarray(fit.coef)).any()
    assert list(bh.step(fit).fit.terms) == ["z", "g"]
    assert_steps_are_refits(fit_to("x + z + g + h + k", "I(y > 6.3 & g != 'a')", "binomial"))


@pytest.mark.parametrize("model", MODELS + QUASI, ids=str)
def test_eliminate_drops_what_refits_would(model):
    def test(fit, smaller):
        df, change = fit.rank - smaller.rank, smaller.deviance - fit.deviance
        if model[1] in ("binomial", "poisson"):
            return df, change, stats.chi2.sf(change, df)
        f = change / df / (fit.dispersion if model[1] else fit.sigma**2)
        return df, f, stats.f.sf(f, df, fit.df_residual)

    fit = fit_to(UPPER, *model)
    result, dropped = bh.eliminate(fit, 0.1), []
    while near := neighbours(fit):
        worst = max(near, key=lambda term: test(fit, near[term])[2])
        if (figures := test(fit, near[worst]))[2] <= 0.1:
            break
        fit, dropped = near[worst], [*dropped, (worst, figures)]
    assert list(map(members, result.history["term"])) == [term for term, _ in dropped]
    assert_close(result.history.drop("term"), [figures for _, figures in dropped], 1e-6)
    assert_close(result.fit.fitted, fit.fitted, 1e-6)


def test_eliminate_drops_an_aliased_term_first():
    result = bh.eliminate(fit_to("z + x + I(x + z) + k"))
    assert result.history.row(0)[:2] == ("I(x + z)", 0)


def test_eliminate_does_not_take_a_recoded_term_for_an_aliased_one():
    """Without x:z, x:h gains a column. The rank stays, but the fit is another, and clearly worse."""
    fit = fit_to("x:z + x:h")
    assert bh.wald(fit, "x:z")["p_value"][0] < 0.05
    assert "x:z" in bh.eliminate(fit).fit.terms


def test_a_drop_that_raises_the_rank_has_no_test():
    """Without x:z, both other terms gain a column, and neither model is nested in the other."""
    fit = fit_to("x:z + x:g + z:h")
    row = bh.drop1(fit).row(1, named=True)
    assert_close(row["rss"], fit.update(". ~ . - x:z").deviance)
    assert np.isnan(row["p_value"])
    assert "x:z" not in bh.eliminate(fit).history["term"][:1]


@pytest.mark.parametrize(
    ("start", "lower", "upper", "direction", "penalty"),
    [
        (UPPER, "1", UPPER, "backward", 2),
        (UPPER, "k", UPPER, "both", 4.5),
        ("1", "1", UPPER, "forward", 2),
        ("k + h", "1", "(k + h + g + z + x)^2", "both", 1),
        ("0 + x + z + k + a.b", "0", "0 + x + z + k + a.b + w", "both", 2),
        ("z + x + I(x + z) + g + I(g == 'b')", "1", ".", "backward", 2),
        ("k + offset(z/20)", "1", ". + z + g + x", "both", 2),
    ],
)
@pytest.mark.parametrize("model", [MODELS[0], MODELS[2], MODELS[4]], ids=str)
def test_against_r(r, model, start, lower, upper, direction, penalty):
    response, family, _ = model
    call = f"{'exact_glm' if family else 'lm'}({response} ~ {start}, {family + ', ' if family else ''}d)"
    expected = r(
        f"m <- {call}; s <- step(m, list(lower = ~ {lower}, upper = ~ {upper}), direction = '{direction}', "
        f"k = {penalty}, trace = 0); list(terms = I(labels(terms(s))), steps = I(unclass(s$anova$Step)), "
        "deviance = I(s$anova$`Resid. Dev`), criterion = I(s$anova$AIC))"
    )
    result = bh.step(
        fit_to(start, *model), (f"~ {lower}", f"~ {upper}"), direction=direction, criterion=penalty
    )
    assert list(result.fit.terms) == expected["terms"]
    assert list(map(members, result.history["term"])) == [members(step[2:]) for step in expected["steps"]]
    assert_table(result.history, {name: expected[name] for name in ("deviance", "criterion")})


def test_bic_is_a_penalty_of_log_n():
    fit = bh.lm("Life.Exp ~ .", STATES)
    assert bh.step(fit, criterion="bic").history.equals(bh.step(fit, criterion=np.log(50)).history)


@pytest.mark.parametrize("scope", ["~ .", ["Murder", "HS.Grad", "Frost", "Population"], (None, "~ .")])
def test_scopes_of_an_empty_model(scope):
    chosen = bh.step(bh.lm("Life.Exp ~ 1", STATES), scope).fit
    assert list(chosen.terms) == ["Murder", "HS.Grad", "Frost", "Population"]


def test_the_margins_of_a_lower_scope_stay():
    assert list(bh.step(fit_to("k * h + z"), ("~ k:h", None)).fit.terms) == ["k", "h", "z", "k:h"]


def test_all_models_use_the_same_rows():
    complete = DATA.filter(pl.col("xm").is_not_null())
    with pytest.warns(bh.BetahatWarning, match="54 of the 60 rows"):
        result = bh.step(fit_to("k"), "~ . + z + xm + g")
    assert_close(result.history[:, 2:], bh.step(bh.lm("y ~ k", complete), "~ . + z + xm + g").history[:, 2:])
    smaller = bh.step(fit_to("z + xm"), criterion=8).fit
    assert (list(smaller.terms), smaller.nobs) == (["z"], 54)


def test_rounding_is_no_reason_to_enlarge_a_perfect_fit():
    for seed in range(8):
        data = dict(zip("abcdef", np.random.default_rng(seed).normal(size=(6, 30)), strict=True))
        data["y"] = 1 + 0.3 * data["a"] + 1.7 * data["b"]
        assert list(bh.step(bh.lm("y ~ 1", data), "~ .").fit.terms) == ["b", "a"]


@pytest.mark.parametrize("search", [bh.step, bh.eliminate])
def test_the_result_prints_and_pickles(search):
    result = pickle.loads(pickle.dumps(search(bh.lm("Life.Exp ~ .", STATES.to_pandas()))))
    assert list(result.history["term"].iloc[-1:]) == ["Income" if search is bh.step else "Population"]
    assert f"Chosen: {result.fit.formula}" in str(result)


def test_a_robust_covariance_is_kept():
    fit = fit_to("z + k", vcov="HC3")
    assert_close(bh.step(fit).fit.vcov, fit_to("z", vcov="HC3").vcov)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direction": "up"}, "direction"),
        ({"direction": "forward"}, "needs a scope"),
        ({"criterion": "cp"}, "criterion"),
        ({"criterion": -1}, "criterion"),
        ({"criterion": np.nan}, "criterion"),
        ({"scope": 3}, "scope"),
        ({"scope": (3, "~ .")}, "scope"),
        ({"scope": "~ . + nope"}, "nope"),
        ({"scope": ("~ g", "~ . + g")}, "lower scope has g"),
    ],
    ids=str,
)
def test_bad_options(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.step(fit_to("x + z"), **options)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bh.step("y ~ x"), "lm or glm"),
        (lambda: bh.eliminate("y ~ x"), "lm or glm"),
        (lambda: bh.eliminate(fit_to("x"), 5), "alpha"),
        (lambda: bh.step(fit_to("x", *QUASI[1])), "eliminate"),
        (lambda: bh.step(bh.lm("y ~ x + z", DATA[:3])), "perfectly"),
        (lambda: bh.eliminate(bh.lm("y ~ x + z", DATA[:3])), "perfectly"),
    ],
)
def test_searches_that_cannot_start(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call()
