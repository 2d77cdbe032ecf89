"""nnet against scikit-learn's MLPRegressor: the time to fit, and the error on fresh rows.

    python benchmarks/nnet.py [--peer PYTHON] [--rows 1000 100000] [--hidden 16] [--activation logistic]

Both have the same layers and activation, and otherwise their defaults. The peer is handed scaled data,
outside its time. Each runs in its own process, after a small fit to warm up; figures are medians over seeds.
"""

import argparse
import json
import subprocess
import sys
import warnings
from time import perf_counter

import numpy as np

TEST_ROWS = 20_000


def friedman(rows, seed):
    """Friedman's first problem: ten inputs, five of them idle, and noise of variance 1."""
    random = np.random.default_rng(seed)
    x = random.random((rows, 10))
    a, b, c, d, e = x.T[:5]
    mean = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return x, mean + random.standard_normal(rows)


def fit_betahat(x, y, options, seed):
    import betahat as bh

    def table(x):
        return {f"x{j}": column for j, column in enumerate(x.T)}

    data = table(x) | {"y": y}
    start = perf_counter()
    fit = bh.nnet("y ~ .", data, hidden=options.hidden, activation=options.activation, seed=seed)
    return perf_counter() - start, lambda new: fit.predict(table(new))


def fit_sklearn(x, y, options, seed):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    warnings.simplefilter("ignore", ConvergenceWarning)
    centre, spread = x.mean(axis=0), x.std(axis=0)
    scaled = (x - centre) / spread, (y - y.mean()) / y.std()
    start = perf_counter()
    fit = MLPRegressor(hidden_layer_sizes=options.hidden, activation=options.activation, random_state=seed)
    fit.fit(*scaled)
    return perf_counter() - start, lambda new: y.mean() + y.std() * fit.predict((new - centre) / spread)


CONTESTANTS = {"betahat": fit_betahat, "sklearn": fit_sklearn}


def measure(options):
    fit = CONTESTANTS[options.worker]
    fit(*friedman(100, 0), options, 0)
    new, truth = friedman(TEST_ROWS, 0)
    results = []
    for seed in range(1, options.seeds + 1):
        seconds, predict = fit(*friedman(options.rows[0], seed), options, seed)
        results.append((seconds, np.mean((predict(new) - truth) ** 2)))
    return np.median(results, axis=0).tolist()


def in_process(python, name, rows):
    command = [python, __file__, *sys.argv[1:], "--worker", name, "--rows", str(rows)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", default=sys.executable, help="a Python that has scikit-learn")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 100_000])
    parser.add_argument("--hidden", type=int, nargs="+", default=[16])
    parser.add_argument("--activation", choices=["logistic", "relu", "tanh"], default="logistic")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--worker", choices=CONTESTANTS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(measure(options)))
        return 0
    print(f"{'rows':>9}  betahat s  sklearn s  speed-up  betahat MSE  sklearn MSE  target")
    verdicts = []
    for rows in options.rows:
        seconds, error = in_process(sys.executable, "betahat", rows)
        peer_seconds, peer_error = in_process(options.peer, "sklearn", rows)
        verdicts.append(error <= peer_error and 2 * seconds <= peer_seconds)
        print(
            f"{rows:9,}  {seconds:9.3f}  {peer_seconds:9.3f}  {peer_seconds / seconds:8.1f}  "
            f"{error:11.4f}  {peer_error:11.4f}  {'met' if verdicts[-1] else 'missed'}"
        )
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
