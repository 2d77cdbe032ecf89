"""Time fits to Parquet files that are read a part at a time, and print Markdown. See docs/large-data.md."""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

FILE_ROWS = 1_000_000
SPLINES = "~ ns(x, df = 6) * g + ns(z, df = 4) + h + w"
NUMBERS = [f"u{k}" for k in range(10)]
# The formula, the family, the columns read, and the most files.
JOBS = {
    "lm-spline": (f"y {SPLINES}", "gaussian", list("yxzwgh"), 100),
    "glm-spline": (f"event {SPLINES}", "binomial", ["event", *"xzwgh"], 20),
    "glm-numeric": (f"won ~ {' + '.join(NUMBERS)}", "binomial", ["won", *NUMBERS], 10),
}
WAYS = ("files", "LazyFrame", "cluster", "persisted")
CLIENTS = []


def write_file(path, number):
    import polars as pl

    random = np.random.default_rng(number)
    x, (z, w, noise) = random.gamma(4, size=FILE_ROWS), random.normal(size=(3, FILE_ROWS))
    g, h = random.integers(10, size=FILE_ROWS), random.integers(20, size=FILE_ROWS)
    eta = np.sin(x / 2) * (0.3 + g / 10) + 0.2 * np.cos(z) + h / 40 + 0.2 * w
    columns = {"y": eta + noise, "event": random.logistic(size=FILE_ROWS) < eta, "x": x, "z": z, "w": w}
    for name, codes in (("g", g), ("h", h)):
        columns[name] = pl.Series([f"{name}{k}" for k in range(20)]).gather(codes)
    if number < JOBS["glm-numeric"][3]:
        u = random.normal(size=(len(NUMBERS), FILE_ROWS))
        won = random.logistic(size=FILE_ROWS) < np.linspace(-0.5, 0.5, len(u)) @ u
        columns |= dict(zip(NUMBERS, u, strict=True)) | {"won": won}
    pl.DataFrame(columns).write_parquet(path)


def files_of(folder, count):
    return [str(path) for path in sorted(folder.glob("*.parquet"))[:count]]


def ours(job, folder, count, way):
    import polars as pl

    import betahat as bh

    formula, family, columns, _ = JOBS[job]

    def fit(data):
        fitted = bh.lm(formula, data) if family == "gaussian" else bh.glm(formula, data, family)
        fitted.tidy()
        return fitted.model.data.source.passes, list(fitted.coef.values())[1]

    fit(bh.read(files_of(folder, 1)[0], stream=True))  # Loads the libraries and the compiled kernels.
    if way in ("cluster", "persisted"):
        import dask.dataframe as dd
        from distributed import Client, wait

        quiet = {"dashboard_address": None, "silence_logs": "ERROR"}
        client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", **quiet)
        CLIENTS.append(client)
        fit(dd.read_parquet(files_of(folder, 4)))
        frame = dd.read_parquet(files_of(folder, count), columns=columns)

        def held():
            # Dask 2026.11 loses the partitions if some of a file's columns are persisted as they are read.
            wait(persisted := frame.map_partitions(lambda partition: partition).persist())
            return persisted

        return lambda: fit(held() if way == "persisted" else frame)
    if way == "LazyFrame":
        return lambda: fit(pl.scan_parquet(files_of(folder, count)))
    links = Path(tempfile.mkdtemp(dir=folder, prefix="_"))
    for path in map(Path, files_of(folder, count)):
        (links / path.name).symlink_to(path)
    return lambda: fit(links)


def reading(job, folder, count, _):
    import polars as pl

    def read():
        for path in files_of(folder, count):
            pl.read_parquet(path, columns=JOBS[job][2])
        return 1, np.nan

    read()
    return read


def dask_ml(job, folder, count, solver):
    import dask
    import dask.array as da
    import pandas as pd
    from dask_ml.linear_model import LogisticRegression

    def fit():
        # Its solvers take arrays. Going by way of a Dask DataFrame fails in its own graph.
        parts = [
            dask.delayed(pd.read_parquet)(path, columns=JOBS[job][2]) for path in files_of(folder, count)
        ]
        x, y = (
            da.concatenate([da.from_delayed(part[names].to_numpy(float), shape, float) for part in parts])
            for names, shape in ((NUMBERS, (FILE_ROWS, len(NUMBERS))), ("won", (FILE_ROWS,)))
        )
        # It always has a penalty, so that is made negligible.
        return 0, float(LogisticRegression(solver=solver, C=1e12).fit(x, y).coef_[0])

    return fit


def cpu_seconds():
    """Of this process, and of any cluster's workers."""
    return time.process_time() + sum(sum(client.run(time.process_time).values()) for client in CLIENTS)


def work(contestant, job, folder, count, way):
    run = globals()[contestant](job, Path(folder), int(count), way)
    cpu, start = cpu_seconds(), time.perf_counter()
    passes, answer = run()
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(json.dumps([seconds, cpu_seconds() - cpu, peak, passes, answer]))
    for client in CLIENTS:
        client.shutdown()


def measure(*arguments, python=sys.executable):
    command = [python, __file__, "--work", *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def report(folder, scale, most_files, peer, only):
    sizes = {job: min(max(round(files * scale), 2), most_files) for job, (*_, files) in JOBS.items()}
    for number in range(max(sizes.values())):
        if not (path := folder / f"part-{number:04}.parquet").exists():
            write_file(path, number)
    print("| Job | Data | Rows | Time | CPU time | Passes | Peak memory | Over reading |")
    print("|---|---|---:|---:|---:|---:|---:|---:|")
    for job, count in sizes.items():
        ways = [("files", -(-count // 10)), *((way, count) for way in WAYS)]
        for way, files in (pair for pair in ways if re.search(only, f"{job} {pair[0]}")):
            seconds, cpu, peak, passes, answer = measure("ours", job, folder, files, way)
            ratio = seconds / (passes * measure("reading", job, folder, files, "")[0])
            memory = "" if way in ("cluster", "persisted") else f"{peak:,.0f} MB"
            rows = f"{files * FILE_ROWS:,}"
            times = f"{seconds:.2f} s | {cpu:.1f} s"
            print(f"| `{job}` | {way} | {rows} | {times} | {passes} | {memory} | {ratio:.1f} |", flush=True)
    for solver in ("lbfgs", "newton") if peer and not only else ():
        seconds, _, peak, _, theirs = measure("dask_ml", job, folder, count, solver, python=peer)
        error = abs(theirs / answer - 1)
        print(
            f"Dask-ML, {solver}, on `{job}`: {seconds:.1f} s, {peak:,.0f} MB, off by {error:.0e}", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="keep the files here; they take 4 GB")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the rows by this")
    parser.add_argument("--files", type=int, default=10**6, help="the most files for any job")
    parser.add_argument("--only", metavar="REGEX", default="", help="some rows, such as 'glm-spline cluster'")
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has Dask-ML")
    parser.add_argument("--work", nargs=5, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work(*options.work)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := (options.folder or Path(scratch)).resolve()).mkdir(exist_ok=True)
            report(folder, options.scale, options.files, options.peer, options.only)
