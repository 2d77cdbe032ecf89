"""`regsubsets`, against trying every subset, plain greedy loops and leaps."""

import pickle
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from r_answers import DATA
from support import assert_close, assert_table

import betahat as bh
from betahat.solvers.subsets import branch_and_bound
from betahat.support import parallel
from betahat.support.jit import Kernel

STATES = bh.datasets.load("states")
FULL_RANK = ["noise", "strong", "nearly aliased", "two directions", "scaled"]
ignoring_aliases = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def problem(kind, width=9):
    rng = np.random.default_rng(width)
    rows = 7 if kind == "wide" else 40
    x = rng.normal(size=(rows, width)) + rng.normal(size=(rows, 1))
    if kind in ("nearly aliased", "aliased"):
        x[:, 2] = x[:, 0] - x[:, 1] + 1e-6 * (kind != "aliased") * rng.normal(size=rows)
    elif kind in ("two directions", "mostly aliased"):
        x = x[:, :2] @ rng.normal(size=(2, width)) + 1e-4 * (kind == "two directions") * x
    elif kind == "repeats":
        x[:, 1], x[:, 4] = 3.3, 1 - 2 * x[:, 0]
    signal = (kind != "noise") * x[:, ::3] @ rng.uniform(0.5, 2, len(x.T[::3]))
    y = 2 + signal + {"strong": 1e-5, "perfect": 0}.get(kind, 1) * rng.normal(size=rows)
    if kind == "scaled":
        x = (x + 1000) * 10.0 ** rng.integers(-8, 8, width)
    return {"y": y, **{f"x{j}": column for j, column in enumerate(x.T)}}


def least_squares(columns, y):
    """The residual sum of squares and the rank."""
    x = np.column_stack(columns)
    u, s, _ = np.linalg.svd(x / np.linalg.norm(x, axis=0), full_matrices=False)
    u = u[:, s > 1e-11]
    return np.sum((y - u @ (y @ u)) ** 2), u.shape[1]


@cache
def every_subset(kind, width=9):
    """The sum of squares of each subset that has no useless column, and leaves a degree of freedom."""
    data = problem(kind, width)
    y = data.pop("y")
    subsets = (names for size in range(1, width + 1) for names in combinations(data, size))
    fits = {names: least_squares([np.ones(len(y)), *map(data.get, names)], y) for names in subsets}
    return {names: rss for names, (rss, rank) in fits.items() if len(names) + 1 == rank < len(y)}


def assert_best(result, known, nbest=1):
    """The table has the least of the `known` sums of squares of each size, beside the right terms."""
    table = result.tidy()
    sizes = sorted(set(map(len, known)))
    best = [
        (size, rss)
        for size in sizes
        for rss in sorted(rss for names, rss in known.items() if len(names) == size)[:nbest]
    ]
    assert table["size"].to_list() == [size for size, _ in best]
    assert table["terms"].is_unique().all()
    for expected in ([rss for _, rss in best], [known[tuple(t.split(" + "))] for t in table["terms"]]):
        np.testing.assert_allclose(table["rss"], expected, rtol=1e-6, atol=1e-20)


@pytest.fixture(params=["uncompiled", "compiled", "short turns on five threads"])
def tier(request, monkeypatch):
    monkeypatch.setattr(Kernel, "seconds_uncompiled", -np.inf if request.param == "uncompiled" else np.inf)
    if "threads" in request.param:
        monkeypatch.setattr(parallel, "thread_count", lambda: 5)
        monkeypatch.setattr(branch_and_bound, "_FIRST_TURN", 2)
        monkeypatch.setattr(branch_and_bound, "_LONGEST_TURN", 2)


@ignoring_aliases
@pytest.mark.usefixtures("tier")
@pytest.mark.parametrize("kind", [*FULL_RANK, "aliased", "mostly aliased", "repeats", "perfect", "wide"])
def test_exhaustive_search_is_exact(kind):
    nbest = 1 if kind == "repeats" else 3
    assert_best(bh.regsubsets("y ~ .", problem(kind), nbest=nbest), every_subset(kind), nbest)


@pytest.mark.usefixtures("tier")
def test_fourteen_predictors():
    assert_best(bh.regsubsets("y ~ .", problem("nearly aliased", 14)), every_subset("nearly aliased", 14))


@ignoring_aliases
@pytest.mark.parametrize("kind", ["noise", "nearly aliased", "wide"])
@pytest.mark.parametrize(("forced", "most"), [((), 1), ((), 3), (("x1",), 4), (("x7", "x2"), 2)])
def test_forced_columns_and_a_largest_size(kind, forced, most):
    known = {s: rss for s, rss in every_subset(kind).items() if len(s) <= most and set(forced) <= set(s)}
    assert_best(bh.regsubsets("y ~ .", problem(kind), force_in=forced, max_size=most, nbest=2), known, 2)


@pytest.mark.parametrize("rows", [20, 100])
def test_small_subsets_of_many_columns(rows):
    rng = np.random.default_rng(rows)
    x, y = rng.normal(size=(rows, 45)), rng.normal(size=rows)
    subsets = (some for size in (1, 2) for some in combinations(range(45), size))
    known = {
        tuple(f"x{j + 1}" for j in some): least_squares([np.ones(rows), x[:, some]], y)[0] for some in subsets
    }
    assert_best(bh.regsubsets(x, y, max_size=2, nbest=4), known, 4)


@pytest.mark.parametrize("kind", FULL_RANK)
@pytest.mark.parametrize("method", ["forward", "backward"])
@pytest.mark.parametrize("forced", [set(), {"x1"}], ids=["free", "forced"])
def test_greedy_searches(kind, method, forced):
    known = {s: rss for s, rss in every_subset(kind).items() if forced <= set(s)}
    path, last = {}, None
    for size in range(1, 10) if method == "forward" else range(9, 0, -1):
        near = (s for s in known if len(s) == size and (last is None or len(set(s) ^ set(last)) == 1))
        last = min(near, key=known.get)
        path[last] = known[last]
    result = bh.regsubsets("y ~ .", problem(kind), method=method, force_in=forced)
    assert_best(result, path)
    assert "may miss the best" in str(result)


@pytest.mark.usefixtures("tier")
@pytest.mark.parametrize("intercept", [1, 0])
def test_whole_terms_with_weights_and_an_offset(intercept):
    formula = f"y ~ {intercept} + g * z + ns(x, 3) + f + h + k + offset(a.b)"
    root = np.sqrt(DATA["w"].to_numpy())
    full, y = bh.lm(formula, DATA), (DATA["y"] - DATA["a.b"]).to_numpy() * root
    x = full.model_matrix().to_numpy() * root[:, None]
    bounds = np.cumsum([intercept, 3 - intercept, 1, 3, 6, 1, 1, 2])
    constant, *blocks = np.split(x, bounds[:-1], axis=1)
    columns = dict(zip(full.terms, blocks, strict=True))
    subsets = (terms for size in range(1, 8) for terms in combinations(columns, size))
    known = {terms: least_squares([constant, *map(columns.get, terms)], y) for terms in subsets}

    result = bh.regsubsets(formula, DATA, unit="term", weights="w", nbest=2)
    assert_best(result, {terms: rss for terms, (rss, _) in known.items()}, 2)
    rss, rank = np.array(list(known.values())).T
    for name, values in {
        "aic": 60 * np.log(rss) + 2 * rank,
        "bic": 60 * np.log(rss) + np.log(60) * rank,
        "cp": rss * (60 - rank[-1]) / rss[-1] + 2 * rank,
        "adj_r_squared": rss / (60 - rank),
    }.items():
        assert_close(result.best(name).deviance, rss[values.argmin()])


@pytest.mark.parametrize("unit", ["column", "term"])
@pytest.mark.parametrize("formula", ["y ~ g * z + ns(x, 3)", "y ~ 0 + g + h + g:x + offset(z)", "y ~ g * h"])
def test_a_subset_is_an_ordinary_fit(formula, unit):
    result = pickle.loads(pickle.dumps(bh.regsubsets(formula, DATA, unit=unit, weights="w", nbest=2)))
    for (size,), rows in result.tidy().group_by("size"):
        for place, (terms, rss) in enumerate(rows.select("terms", "rss").rows(), 1):
            fit = pickle.loads(pickle.dumps(result.fit(size, place)))
            assert len(fit.terms if unit == "term" else set(fit.coef) - {"(Intercept)"}) == size, terms
            assert_close([fit.deviance, fit.update(data=DATA).deviance], [rss, rss])
            assert_close(fit.predict(DATA[:5]), fit.fitted[:5])
            assert fit.update(". ~ . + k").rank == fit.rank + 1


@pytest.mark.parametrize("constants", [0, 1])
def test_a_matrix_has_one_intercept(constants):
    data = problem("noise")
    x = np.column_stack([*list(data.values())[1:], np.ones((40, constants))])
    result, expected = bh.regsubsets(x, data["y"]), bh.regsubsets("y ~ .", data)
    assert_table(result.tidy(), expected.tidy().drop("terms").to_dict())
    assert_close(result.fit(2).predict(x), expected.fit(2).fitted)


def test_every_subset_uses_the_same_rows():
    assert bh.regsubsets("y ~ xm + z + gm", DATA).fit(1).nobs == bh.lm("y ~ xm + z + gm", DATA).nobs


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_rounding_is_no_reason_to_enlarge_a_perfect_fit(criterion):
    for width in range(5, 12):
        best = bh.regsubsets("y ~ .", problem("perfect", width)).best(criterion)
        assert list(best.terms) == [f"x{j}" for j in range(0, width, 3)]


@pytest.mark.parametrize("method", ["exhaustive", "forward", "backward"])
@pytest.mark.parametrize(
    ("formula", "name", "weights"),
    [("Life.Exp ~ .", "states", None), ("y ~ g * z + ns(x, 3) + h", "d", "w")],
)
def test_against_leaps(r, method, formula, name, weights):
    expected = r(
        f"s <- summary(leaps::regsubsets({formula}, {name}, weights = {'d$w' if weights else 'NULL'}, "
        f"nvmax = 20, method = '{method}')); "
        "list(terms = unname(apply(s$which[, -1], 1, function(has) paste(names(which(has)), "
        "collapse = ' + '))), rss = s$rss, r_squared = s$rsq, adj_r_squared = s$adjr2, "
        "cp = s$cp, bic = s$bic)"
    )
    data = STATES if name == "states" else DATA
    assert_table(bh.regsubsets(formula, data, weights=weights, method=method).tidy(), expected)


@pytest.mark.parametrize(("kind", "message"), [("repeats", "Left out.*x1, x4"), ("aliased", "aliased.*x2")])
def test_aliased_columns_are_named(kind, message):
    with pytest.warns(bh.BetahatWarning, match=message):
        bh.regsubsets("y ~ .", problem(kind))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "seqrep"}, "method"),
        ({"unit": "row"}, "unit"),
        ({"nbest": 0}, "nbest"),
        ({"nbest": 1001}, "1,000"),
        ({"max_size": 0}, "max_size"),
        ({"max_size": 2.5}, "max_size"),
        ({"max_size": 1, "force_in": ["Area", "Frost"]}, "force_in alone has 2"),
        ({"force_in": "Frots"}, "Frost"),
        ({"force_in": 3}, "force_in"),
        ({"force_in": [["Area"]]}, "force_in"),
        ({"weights": "-Area"}, "negative"),
    ],
    ids=str,
)
def test_bad_options(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.regsubsets("Life.Exp ~ .", STATES, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bh.regsubsets("y ~ 1", DATA), "no predictors"),
        (lambda: bh.regsubsets("g ~ x", DATA), "numbers are needed"),
        (lambda: bh.regsubsets("y ~ x + z", DATA).fit(3), "sizes are: 1, 2"),
        (lambda: bh.regsubsets("y ~ x + z", DATA).fit(1, 2), "place"),
        (lambda: bh.regsubsets("y ~ x + z", DATA).best("rss"), "criterion"),
        (lambda: bh.regsubsets("I(0 * y) ~ x + z", DATA).best(), "nothing varies"),
        (lambda: bh.regsubsets("y ~ .", problem("wide")).best("cp"), "variance"),
        (lambda: bh.regsubsets("y ~ .", problem("wide"), method="backward"), "forward"),
        (lambda: bh.regsubsets("y ~ .", problem("noise", 400)), "at most 5"),
    ],
)
def test_questions_without_an_answer(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call()
