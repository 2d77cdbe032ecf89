"""Bad input to `penalized`, `glmnet` and `cv_glmnet` gets an error that names the fault."""

import numpy as np
import pytest
from r_answers import DATA
from scipy import sparse

import betahat as bh

X, Y = DATA.select("x", "z").to_numpy(), DATA["y"].to_numpy()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": [0, 1]}, "needs 3 numbers"),
        ({"penalty": np.eye(2)}, "3 × 3"),
        ({"penalty": np.triu(np.ones((3, 3)))}, "symmetric"),
        ({"penalty": [[0, 0, 0], [0, 1, 2], [0, 2, 1]]}, "semidefinite"),
        ({"penalty": -np.eye(3)}, "semidefinite"),
        ({"penalty": [0, -1, 1]}, "negative"),
        ({"penalty": [0, np.inf, 1]}, "finite"),
        ({"penalty": {"x": -1}}, "negative"),
        ({"penalty": {"w": 1}}, "'w', which is not a term"),
        ({"penalty": 1}, "must be a matrix"),
        ({"lam": -1}, "not negative"),
        ({"lam": np.nan}, "not negative"),
        ({"lam": "aic"}, "'gcv'"),
        ({"lam": "validation"}, "go together"),
        ({"validation": DATA}, "go together"),
        ({"lam": "validation", "validation": 0.001}, "cannot be held out"),
        ({"lam": "validation", "validation": DATA.drop("z")}, "z"),
        ({"lam": "gcv", "penalty": [0, 0, 0]}, "changes nothing"),
    ],
)
def test_penalized(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.penalized("y ~ x + z", DATA, **{"penalty": [0, 1, 1], "lam": 1} | options)


@pytest.mark.parametrize("fitter", [bh.glmnet, bh.cv_glmnet])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -0.1}, "alpha"),
        ({"alpha": 1.1}, "alpha"),
        ({"alpha": np.nan}, "alpha"),
        ({"lambdas": [1, -1]}, "negative"),
        ({"lambdas": []}, "none"),
        ({"nlambda": 0}, "nlambda"),
        ({"nlambda": 10_001}, "10,000"),
        ({"lambda_min_ratio": 2}, "lambda_min_ratio"),
        ({"penalty_factor": [1]}, "needs 2 numbers"),
        ({"penalty_factor": [1, -1]}, "negative"),
        ({"penalty_factor": {"w": 1}}, "'w', which is not a term"),
        ({"penalty_factor": [0, 0]}, "no path"),
        ({"offset": Y}, "in the formula"),
        ({"family": "cox"}, "family"),
    ],
)
def test_net_options(fitter, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        fitter("y ~ x + z", DATA, **options)


CALLS = {
    "X has 59 rows": lambda: bh.glmnet(X[1:], Y),
    "X is infinite": lambda: bh.glmnet(np.where(X > 9, np.inf, X), Y),
    "X": lambda: bh.glmnet(sparse.csr_array(X * 1j), Y),
    "at least one predictor": lambda: bh.glmnet("y ~ 1", DATA),
    "only one class": lambda: bh.glmnet(X, Y > -1, "binomial"),
    "one class outside fold 1": lambda: bh.cv_glmnet(
        X, np.arange(60) < 5, "binomial", folds=np.arange(60) // 20
    ),
    "only 60 rows": lambda: bh.cv_glmnet(X, Y, folds=61),
    "negative": lambda: bh.glmnet(X, Y).coef(-1),
    "one number": lambda: bh.glmnet(X, Y).coef([1, 2]),
    "fitted to 2 columns": lambda: bh.glmnet(X, Y).predict(X[:, :1], 0.1),
    "needs offset=": lambda: bh.glmnet(X, Y, offset=Y / 2).predict(X, 0.1),
    "offset": lambda: bh.glmnet(X, Y, offset=Y / 2).predict(X, 0.1, offset=[1, 2]),
    "by term": lambda: bh.penalized("y ~ x", DATA, penalty=[0, 1], lam=1).update(". ~ . + z"),
    "no profile": lambda: bh.penalized("y ~ x", DATA, penalty=[0, 1], lam=1).confint(method="profile"),
}


@pytest.mark.parametrize("message", CALLS)
def test_calls(message):
    with pytest.raises(bh.BetahatError, match=message):
        CALLS[message]()
