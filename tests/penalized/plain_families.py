"""Links, variances and deviances written out plainly, so that the checks share nothing with the solvers."""

import numpy as np
from scipy.special import expit, ndtr, xlogy

# The mean and its slope, as functions of the linear predictor.
LINKS = {
    "identity": lambda eta: (eta, np.ones_like(eta)),
    "log": lambda eta: (np.exp(eta), np.exp(eta)),
    "logit": lambda eta: (expit(eta), expit(eta) * expit(-eta)),
    "probit": lambda eta: (ndtr(eta), np.exp(-eta * eta / 2) / np.sqrt(2 * np.pi)),
    "inverse": lambda eta: (1 / eta, -1 / eta**2),
}
VARIANCES = {
    "gaussian": np.ones_like,
    "binomial": lambda mean: mean * (1 - mean),
    "poisson": lambda mean: mean,
    "gamma": lambda mean: mean**2,
    "inverse_gaussian": lambda mean: mean**3,
}
DEVIANCES = {
    "gaussian": lambda y, mean: (y - mean) ** 2,
    "binomial": lambda y, mean: -2 * (xlogy(y, mean) + xlogy(1 - y, 1 - mean)),
    "poisson": lambda y, mean: 2 * (xlogy(y, y / mean) - y + mean),
    "gamma": lambda y, mean: 2 * (y / mean - 1 - np.log(y / mean)),
    "inverse_gaussian": lambda y, mean: (y - mean) ** 2 / (y * mean**2),
}
MODELS = [
    ("gaussian", "identity"),
    ("binomial", "logit"),
    ("poisson", "log"),
    ("binomial", "probit"),
    ("gamma", "log"),
    ("gamma", "inverse"),
    ("inverse_gaussian", "log"),
]


def draw(rng, family, signal):
    signal = (signal - signal.mean()) / signal.std()
    if family == "binomial":
        return 1.0 * (rng.logistic(size=len(signal)) < signal)
    if family == "poisson":
        return 1.0 * rng.poisson(np.exp(1 + signal / 3))
    return rng.normal(signal) if family == "gaussian" else rng.gamma(8, np.exp(signal / 4) / 8)
