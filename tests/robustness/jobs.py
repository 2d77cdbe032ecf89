"""Fits that use threads and kernels. Run as a script, it does them in the way that it is told."""

import multiprocessing
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
from scipy import sparse

import betahat as bh
from betahat.support import jit

_K = np.arange(110_000.0)
_X = (_K * 0.6180339887) % 1 * 9
_Y = np.sin(_X) + _K % 7 / 5 + np.sin(_K * _K)
DATA = {"y": _Y, "won": _Y > 1, "x": _X, "g": np.array(list("abcdefg"))[_K.astype(int) % 7]}
FEW = {name: values[:3000] for name, values in DATA.items()}

JOBS = {
    "lm": lambda: bh.lm("y ~ ns(x, df = 4) * g", DATA).tidy()["estimate"].to_numpy(),
    "glm": lambda: bh.glm("won ~ ns(x, df = 4) + g", DATA, "binomial").predict(FEW),
    "nls": lambda: bh.nls("y ~ a + b * sin(c * x)", DATA, start={"a": 1, "b": 1, "c": 1}).predict(FEW),
    "glmnet": lambda: bh.glmnet("y ~ ns(x, df = 4) + g", FEW, nlambda=10).coefs,
    "regsubsets": lambda: bh.regsubsets("y ~ ns(x, df = 10) + g", FEW).tidy()["rss"].to_numpy(),
    "ksmooth": lambda: bh.ksmooth("y ~ x", FEW, bandwidth=0.5).fitted,
}


def sparse_net():
    rng = np.random.default_rng(0)
    x = sparse.csr_array(rng.normal(size=(1500, 400)) * (rng.random((1500, 400)) < 0.01))
    return bh.glmnet(x, x @ rng.normal(size=400) > 0.3, "binomial", lambdas=[0.004, 0.003]).coefs


JOBS["sparse"] = sparse_net


def run(name):
    jit.Kernel.seconds_uncompiled, jit.SECONDS_EACH = np.inf, 0.0
    return JOBS[name]()


def at_once(work, items):
    ready = threading.Barrier(len(items))

    def started(item):
        ready.wait()
        return work(item)

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(started, items))


def in_workers(method, names):
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        return list(pool.map(run, names))


if __name__ == "__main__":
    way, target, *names = sys.argv[1:]
    if way == "fork":
        for name in names:
            run(name)
    np.savez(target, *(at_once(run, names) if way == "threads" else in_workers(way, names)))
