"""The blocked factor and the criteria against dense matrices, and their gradients against differences."""

import numpy as np
import polars as pl
import pytest
from scipy.linalg import block_diag
from support import assert_close

import betahat as bh
from betahat.design.preparing import prepare
from betahat.errors import ConvergenceError
from betahat.estimation.mixed import laplace, linear, search
from betahat.estimation.mixed.learning import learn_random_effects
from betahat.linalg.blocked import BlockedCholesky


def rows(count=240, levels=24, crossed=5):
    random = np.random.default_rng(1)
    g, h, i = (random.integers(size, size=count) for size in (levels, crossed, 4))
    x = random.normal(size=count)
    eta = (random.normal(size=levels)[g] + random.normal(size=crossed)[h] + x) / 2
    return pl.DataFrame(
        {"g": g, "s": g // 3, "r": g // 9, "h": h, "i": i, "x": x, "w": random.uniform(0.3, 3, count)}
        | {"y": eta + random.normal(size=count), "b": eta > random.logistic(size=count)}
        | {"k": random.poisson(np.exp(eta + 1) * random.gamma(3, 1 / 3, count))}
    )


def dense_columns(z):
    """Each block's Z, with a column for each effect at each level in turn."""
    return [
        (np.eye(levels)[codes][:, :, None] * columns.T[:, None, :]).reshape(len(codes), -1)
        for codes, columns, levels in zip(z.codes, z.columns, z.pattern.levels, strict=True)
    ]


def stacked(blocks):
    return np.vstack([np.moveaxis(its, 2, 0).reshape(-1, its.shape[1]) for its in blocks])


@pytest.mark.parametrize("singular", [False, True])
@pytest.mark.parametrize(
    ("terms", "size"),
    [
        ("(1 | g)", ()),
        ("(x + w | g)", ()),
        ("(x | g) + (x | s) + (1 | r)", ()),
        ("(1 | g) + (1 | h)", ()),
        ("(x | g) + (x | h) + (w | i)", ()),
        ("(x | g) + (1 | s) + (x | h)", ()),
        ("(1 | g:h) + (x | g) + (x | h) + (1 | i)", ()),
        pytest.param("(1 | g) + (1 | h)", (900, 600, 500), id="sparse"),
        pytest.param("(x | g) + (x | h) + (1 | i)", (900, 300, 200), id="sparse slopes"),
    ],
)
def test_the_factor_is_that_of_the_dense_covariance(terms, size, singular):
    data, random = rows(*size), np.random.default_rng(2)
    model = prepare(f"y ~ 1 + {terms}", data, None, None, allowed=("random",))
    effects = learn_random_effects(model, has_residual=False)
    z, w = effects.rows(model.frame, slice(0, len(data))), data["w"].to_numpy()
    roots = effects.roots(random.normal(size=len(effects.identity)))
    if singular:
        sizes, axes = np.linalg.eigh(roots[-1])
        roots[-1] = axes[:, 1:] * sizes[1:] @ axes[:, 1:].T
    factor, parts = BlockedCholesky(z.pattern, z.gram(w), roots), dense_columns(z)
    whole = np.hstack(parts)
    sigma = block_diag(*(np.kron(np.eye(n), a @ a) for n, a in zip(z.pattern.levels, roots, strict=True)))
    v = np.diag(1 / w) + whole @ sigma @ whole.T
    precision, a = np.linalg.inv(v), random.normal(size=(len(w), 3))
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(v)[1] + np.log(w).sum(), abs=1e-9)
    solved, pulls = factor.solve(z.sums(a.T * w)), whole.T @ precision @ a
    assert_close(stacked(solved.pulls), pulls)
    assert_close(stacked(solved.modes), sigma @ pulls)
    assert_close(a.T * w @ a - solved.explained, a.T @ precision @ a)
    information = whole.T @ precision @ whole
    covariance, start = sigma - sigma @ information @ sigma, 0
    for k, (levels, width) in enumerate(zip(z.pattern.levels, z.pattern.widths, strict=True)):
        at = np.arange(start, start := start + levels * width).reshape(levels, width).T
        assert_close(factor.inverse.informations[k], information[at[:, None], at[None]])
        assert_close(factor.inverse.covariance.diagonals[k], covariance[at[:, None], at[None]])
    assert_close(z.quadratic(factor.inverse.covariance), np.vecdot(whole @ covariance, whole))


@pytest.mark.parametrize("reml", [True, False])
def test_lmer_is_generalised_least_squares_at_its_variances(reml):
    data = rows()
    fit = bh.lmer("y ~ x + (1 | g) + (1 | h)", data, reml=reml, weights="w")
    g, h, w, y = (data[name].to_numpy() for name in "ghwy")
    x, spreads = np.column_stack([np.ones(len(y)), data["x"]]), fit.variances()["estimate"].to_numpy()
    v = np.tensordot(spreads**2, [g == g[:, None], h == h[:, None], np.diag(1 / w)], 1)
    information = x.T @ np.linalg.solve(v, x)
    coefficients = np.linalg.solve(information, x.T @ np.linalg.solve(v, y))
    left = y - x @ coefficients
    criterion = np.linalg.slogdet(2 * np.pi * v)[1] + left @ np.linalg.solve(v, left)
    criterion += reml * np.linalg.slogdet(information / (2 * np.pi))[1]
    assert -2 * fit.loglik == pytest.approx(criterion, abs=1e-8)
    assert_close(fit.coef, coefficients)
    assert_close(fit.vcov, np.linalg.inv(information))
    assert_close(fit.fitted, y - fit.sigma**2 / w * np.linalg.solve(v, left))


@pytest.mark.parametrize("terms", ["(x | g) + (1 | s)", "(x || g) + (x | h)"])
@pytest.mark.parametrize(
    ("fitter", "response", "options"),
    [
        (bh.lmer, "y", {"weights": "w"}),
        (bh.lmer, "y", {"reml": False}),
        (bh.glmer, "b", {}),
        (bh.glmer, "b", {"link": "cloglog"}),
        (bh.glmer, "k", {"family": "poisson", "weights": "w"}),
        (bh.glmer, "k", {"family": "negative_binomial"}),
    ],
)
def test_the_gradient_is_the_criterions(monkeypatch, fitter, response, options, terms):
    class Checked(Exception):
        pass

    def check(evaluate, start, *_, **__):
        here = evaluate(
            start.parameters + np.random.default_rng(3).normal(0, 0.2, len(start.parameters)), start
        )
        differences = [
            (evaluate(here.parameters + step, here).value - evaluate(here.parameters - step, here).value)
            / 2e-4
            for step in 1e-4 * np.eye(len(here.parameters))
        ]
        assert_close(here.gradient, differences, 1e-6)
        raise Checked

    monkeypatch.setattr(linear if fitter is bh.lmer else laplace, "minimise", check)
    with pytest.raises(Checked):
        fitter(f"{response} ~ x + {terms}", rows(), **options)


class Quartic:
    """A saddle at zero, between minima at (0, ±1)."""

    def __init__(self, parameters, near=None):
        a, b = self.parameters = parameters
        self.value, self.gradient = a**2 + (b**2 - 1) ** 2, np.array([2 * a, 4 * b * (b**2 - 1)])
        self.curvature = np.eye(2)


def test_the_search_does_not_end_at_a_saddle():
    found = search.minimise(Quartic, Quartic(np.array([1.0, 0.0])), 1e-12)
    assert_close(np.abs(found.point.parameters), [0.0, 1.0], 1e-4)


def test_a_search_without_a_minimum_is_an_error():
    class Slope:
        def __init__(self, parameters, near=None):
            self.parameters, self.value = parameters, -parameters[0]
            self.gradient, self.curvature = -np.ones(1), np.eye(1)

    with pytest.raises(ConvergenceError, match="did not converge"):
        search.minimise(Slope, Slope(np.ones(1)), 1e-12)
