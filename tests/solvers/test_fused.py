"""The compiled loss, against exact arithmetic and the NumPy formulas that it is traced from."""

from decimal import Decimal

import numpy as np
import pytest
from scipy import sparse

from betahat.jit import Kernel
from betahat.jit.lanes import table
from betahat.jit.tracing import FAR
from betahat.solvers.families import read_family
from betahat.solvers.links import LINKS
from betahat.solvers.net.columns import Columns
from betahat.solvers.net.fused import fused
from betahat.solvers.net.loss import Loss

MODELS = [
    ("binomial", "logit", lambda rng, n: 1.0 * (rng.random(n) < 0.4)),
    ("quasibinomial", "logit", lambda rng, n: rng.integers(5, size=n) / 4),
    ("poisson", "log", lambda rng, n: 1.0 * rng.poisson(2, n)),
    ("gamma", "log", lambda rng, n: rng.gamma(2, size=n)),
    ("inverse_gaussian", "log", lambda rng, n: rng.gamma(2, size=n)),
    ("gaussian", "log", lambda rng, n: rng.normal(size=n)),
    ("gaussian", "identity", lambda rng, n: rng.normal(size=n)),
]


def terms(family, link, form, eta, y):
    out = np.empty((2, 1, len(y)))
    fused(family, link, form).of_predictors(eta[None], y, np.ones(len(y)), np.zeros(len(y)), out)
    return out[:, 0]


def test_exp_and_log_are_right_to_the_last_bits():
    eta = np.append(np.random.default_rng(0).uniform(-1, 1, 500) ** 5 * 600, [0, 600, -600])
    exact = [Decimal(value).exp() for value in eta]
    zeros = np.zeros(len(eta))
    means = -terms("poisson", "log", "half_deviance", eta, zeros)[1]
    assert np.allclose(means, np.array(exact, float), rtol=5e-16, atol=0)
    logs = terms("binomial", "logit", "_of_outcomes", eta, zeros)[0]
    assert np.allclose(logs, [float((1 + value).ln()) for value in exact], rtol=5e-16, atol=3e-16)


def test_what_is_out_of_reach_comes_out_as_nan():
    assert all(LINKS[name].mean(np.array([-FAR, FAR])).excess is None for name in ("log", "logit"))
    eta = np.array([601, -601, 1e300, np.inf, -np.inf, np.nan])
    assert np.isnan(terms("poisson", "log", "half_deviance", eta, np.ones(6))).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("far", [0, -700], ids=["near", "far"])
@pytest.mark.parametrize(("name", "link", "draw"), MODELS, ids=[f"{one[0]}-{one[1]}" for one in MODELS])
def test_a_pass_matches_numpy(name, link, draw, far, form, monkeypatch):
    monkeypatch.setattr(Kernel, "seconds_uncompiled", np.inf)
    rng, rows = np.random.default_rng(1), 1_003
    x, b = rng.normal(size=(20, rows)) * (rng.random((20, rows)) < 0.3), rng.normal(size=(5, 20)) / 3
    family, y, weights, offset = read_family(name, link), draw(rng, rows), rng.random(rows), rng.random(rows)
    offset[0] += far * (family.is_canonical or name == "gaussian")
    curvatures = table(rows, np.float64)
    value, scores = Loss(family, y, weights, offset).with_gradient(Columns(form(x)), b, curvatures)
    eta = b @ x + offset
    mean = family.link.mean(eta)
    assert np.allclose(value, family.half_deviances(y, eta, mean) @ weights, rtol=1e-13)
    assert np.allclose(scores, family.derivatives(y, weights, eta, mean).score @ x.T, rtol=1e-11)
    assert np.allclose(curvatures.T[:5], family.curvature(y, eta, mean) * weights, rtol=1e-11)
