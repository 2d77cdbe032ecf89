"""Absorbed effects where they are hard to find: poorly connected, unevenly weighted, or in many rows."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

import betahat as bh
from betahat.estimation.panel import groups
from betahat.linalg import crossed
from betahat.linalg.pairs import pair_counts, tabulator
from betahat.support.jit import Kernel


def chain(length, powers):
    """Worker i has two rows in firm i and two in firm i + 1, with weights over `powers` powers of ten.

    The effects fit each pair's mean exactly, so the slope, fitted values and effects have closed forms.
    """
    rng = np.random.default_rng(0)
    g = np.arange(length).repeat(4)
    h = g + np.tile([0, 0, 1, 1], length)
    w = 10 ** rng.uniform(-powers / 2, powers / 2, len(g))
    x = rng.normal(size=len(g)) + h / length
    y = x + rng.normal(size=len(g)) + np.sin(h) + g / length
    pair_weights, dx, dy = w[::2] * w[1::2] / (w[::2] + w[1::2]), x[::2] - x[1::2], y[::2] - y[1::2]
    slope = (pair_weights * dx) @ dy / ((pair_weights * dx) @ dx)
    means = (w * (y - slope * x)).reshape(-1, 2).sum(axis=1) / (w[::2] + w[1::2])
    firms = np.append(0, np.cumsum(means[1::2] - means[::2]))
    return {"y": y, "x": x, "g": g, "h": h, "w": w}, slope, slope * x + means.repeat(2), firms


def check_chain(length, powers):
    data, slope, fitted, firms = chain(length, powers)
    fit = bh.lm("y ~ x | g + h", data, weights="w")
    found = np.asarray(fit.fixef()["estimate"])[length:]
    assert fit.coef["x"] == pytest.approx(slope, rel=1e-10)
    np.testing.assert_allclose(fit.fitted, fitted, rtol=0, atol=1e-8)
    np.testing.assert_allclose(found - found[0], firms, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("length", "powers"), [(30, 0), (30, 4), (30, 12), (70, 3), (1_000, 6), (10_000, 0), (10_000, 4)]
)
def test_a_chain_is_exact(length, powers):
    check_chain(length, powers)


@pytest.mark.parametrize(
    ("length", "powers"), [(3, 30), (30, 16), (30, 24), (1_000, 8), (1_000, 12), (10_000, 8)]
)
def test_a_chain_with_links_near_rounding_is_exact_or_refused(length, powers):
    try:
        check_chain(length, powers)
    except bh.ConvergenceError as error:
        message = str(error)
    else:
        return
    assert "too weakly connected" in message


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("more", ["t", "t + region"])
def test_a_long_chain_with_further_factors_is_exact(more, seed):
    data, *_ = chain(6_000, 0)
    rng = np.random.default_rng(seed)
    t, x = np.arange(24_000) % 4, rng.normal(size=24_000)
    y = x + rng.normal(size=24_000) + 4 * np.sin(data["h"] / 1_000)
    data |= {"t": t, "region": data["h"] // 100, "x": x + data["h"] / 2_000, "y": y}
    # Only the differences within pairs are left, and t gives the first and the second pairs an intercept.
    pairs = {name: data[name][::2] - data[name][1::2] for name in "xy"} | {"t": t[::2]}
    expected = bh.lm("y ~ x + t", pairs)
    fit = bh.lm(f"y ~ x | g + h + {more}", data)
    assert fit.coef["x"] == pytest.approx(expected.coef["x"], rel=1e-10)
    assert fit.deviance == pytest.approx(expected.deviance / 2, rel=1e-10)


def panel(rng, rows=1_500):
    g, h, k = (rng.integers(size, size=rows) for size in (40, 15, 6))
    x, z = rng.normal(size=(2, rows))
    y = rng.poisson(np.exp(1 + 0.3 * x + np.sin(g) / 2 + np.cos(h) / 2 + k / 6))
    return {"y": y, "x": x, "z": z, "g": g, "h": h, "k": k}


@pytest.mark.parametrize("powers", [0, 8])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("factors", ["g", "gh", "ghk"])
def test_the_route_for_many_rows_agrees_with_dummy_variables(monkeypatch, factors, family, powers):
    monkeypatch.setattr(groups, "_LEAST_STRETCH", 1)
    monkeypatch.setattr(crossed, "_SLAB_ENTRIES", 1)
    rng = np.random.default_rng(1)
    data = panel(rng) | {"w": 10 ** rng.uniform(-powers, 0, 1_500)}
    terms = "y ~ x * z + I(x^2) + I(z^2)"
    fit = bh.glm(f"{terms} | {' + '.join(factors)}", data, family, weights="w")
    dummies = bh.glm(terms + "".join(f" + factor({name})" for name in factors), data, family, weights="w")
    assert dict(fit.coef) == pytest.approx({name: dummies.coef[name] for name in fit.coef}, abs=1e-9)
    np.testing.assert_allclose(fit.fitted, dummies.fitted, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("sizes", [(5, 3), (2**16 - 1, 2**16 - 1), (2**16, 2**16), (300_000, 70_000)])
def test_tables_of_pairs(sizes):
    rng = np.random.default_rng(4)
    codes = [size - 1 - rng.integers(3, size=100) * (size // 3) for size in sizes]
    weights = rng.random(100)
    for (table, _), amounts in (
        (pair_counts(codes, sizes), np.ones(100)),
        (tabulator(codes, sizes)(weights), weights),
    ):
        assert abs(table - sparse.csr_array((amounts, codes), shape=sizes)).max() < 1e-13


@pytest.mark.parametrize("columns", [1, 4, 6])
def test_the_fused_product_solves_the_normal_equations(monkeypatch, columns):
    monkeypatch.setattr(crossed, "_FUSED_FROM_ENTRIES", 0)
    monkeypatch.setattr(Kernel, "seconds_uncompiled", np.inf)
    # It has no whole-array form, so a plain call would take seconds.
    monkeypatch.setattr(crossed, "add_round_trip", SimpleNamespace(compiled=crossed.add_round_trip.compiled))
    rng = np.random.default_rng(2)
    data, sizes, weights = panel(rng), (40, 15, 6), rng.uniform(1, 2, 1_500)
    codes, y = [data[name] for name in "ghk"], rng.normal(size=(1_500, columns))
    dummies = np.hstack([np.eye(size)[x] for x, size in zip(codes, sizes, strict=True)])
    system = crossed.Crossed(sizes, weights @ dummies, *tabulator(codes, sizes)(weights))
    effects = system.solve(dummies.T * weights @ y, weights @ y**2, 1e-9)
    root = np.sqrt(weights)[:, None]
    expected = np.linalg.lstsq(root * dummies, root * y, rcond=1e-10)[0]
    np.testing.assert_allclose(dummies @ effects, dummies @ expected, atol=1e-9)
    monkeypatch.setattr(crossed, "_FUSED_FROM_ENTRIES", np.inf)
    np.testing.assert_array_equal(system.solve(dummies.T * weights @ y, weights @ y**2, 1e-9), effects)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_long_tail_of_singletons_is_left_out(family):
    rng = np.random.default_rng(3)
    core, steps = panel(rng), np.arange(20_000)
    # The tail hangs from h = 0. Only its far end is a singleton, until that has gone.
    tail = {name: np.ones(len(steps)) for name in core}
    tail |= {"g": 100 + steps // 2, "h": np.where(steps, 100 + (steps + 1) // 2, 0)}
    fit = bh.glm("y ~ x | g + h", {name: np.append(core[name], tail[name]) for name in core}, family)
    assert fit.nobs == 1_500
    assert fit.coef["x"] == pytest.approx(bh.glm("y ~ x | g + h", core, family).coef["x"], rel=1e-10)


def test_a_streamed_chain_is_exact_and_loses_its_tail():
    pl = pytest.importorskip("polars")
    data, slope, _, firms = chain(300, 8)
    steps = np.arange(2_000)
    tail = {name: np.ones(len(steps)) for name in data} | {"g": 300 + steps // 2, "h": 300 + (steps + 1) // 2}
    table = pl.LazyFrame({name: np.append(data[name], tail[name]) for name in data})
    fit = bh.lm("y ~ x | g + h", table, weights="w")
    found = np.asarray(fit.fixef()["estimate"])[300:]
    assert fit.model.is_streamed
    assert fit.coef["x"] == pytest.approx(slope, rel=1e-10)
    np.testing.assert_allclose(found - found[0], firms, rtol=0, atol=1e-8)
