"""Time every public function beside R, and print Markdown. See docs/performance.md."""

import argparse
import compileall
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from survey_calls import CALLS, FITS, TOO_SLOW_IN_R, sample

import betahat as bh

R_SCRIPT = """
packages <- c('splines', 'MASS', 'mgcv', 'nnet', 'broom', 'car', 'fixest', 'glmnet', 'leaps', 'logistf',
              'lmerTest', 'ordinal', 'quantreg', 'emmeans', 'marginaleffects', 'jsonlite')
for (name in packages) suppressMessages(library(name, character.only=TRUE))
task <- fromJSON(commandArgs(TRUE)[1])
d <- data.table::fread(task$data, data.table=FALSE)
gam_for_size <- function(...) if (nrow(d) > 5000) bam(..., discrete=TRUE) else gam(..., method='REML')
X <- as.matrix(d[c('x', 'z', 'w', 'u', 'v')])
file <- tempfile()
for (name in names(task$fits)) eval(bquote(delayedAssign(.(name), .(str2lang(task$fits[[name]])))))
best <- function(text) {
  call <- str2lang(text)
  for (name in intersect(all.vars(call), names(task$fits))) get(name)
  times <- c()
  while (length(times) < 2 && sum(times) < 1 || sum(times) < task$seconds) {
    start <- Sys.time()
    eval(call, globalenv())
    times <- c(times, as.numeric(Sys.time() - start, units='secs'))
  }
  min(times)
}
cat(toJSON(lapply(task$calls, best), auto_unbox=TRUE, digits=NA))
"""
# A script that holds its table already, and then imports betahat and makes one call, again and again.
NEW_PROCESS = """
import pickle, sys, time, warnings
d, times = pickle.load(open(sys.argv[1], 'rb')), []
warnings.simplefilter('ignore')
while len(times) < 2 or (len(times) < 4 and sum(times) < 3):
    start = time.perf_counter()
    import betahat
    eval('betahat.' + sys.argv[2])
    times.append(time.perf_counter() - start)
print(times[0], min(times[1:]))
"""


def is_from_data(name):
    """Whether the call takes the data as a table, and needs no earlier fit."""
    return ", d" in CALLS[name][0] and CALLS[name][0].partition("(")[2].startswith("'")


def as_input(kind, data, folder):
    if kind == "pandas":
        return data.to_pandas()
    if kind == "polars":
        return data
    getattr(data, f"write_{kind}")(path := folder / f"input.{kind}")
    return path


def ours(call, data, folder, seconds):
    code, times = compile(call, "call", "eval"), []
    names = {name: getattr(bh, name) for name in [*bh.__all__, "plot", "report"]} | {"d": data}
    names |= {"file": folder / "model.json", "picture": folder / "plot.png"}
    deadline = time.perf_counter() + seconds
    while (len(times) < 3 and sum(times[1:]) < 1) or time.perf_counter() < deadline:
        names |= {name: eval(FITS[name][0], names) for name in code.co_names if name in FITS}
        start = time.perf_counter()
        eval(code, names)
        times.append(time.perf_counter() - start)
    return min(times)


def theirs(rscript, calls, data, folder, seconds):
    data.write_csv(folder / "data.csv")
    (folder / "survey.R").write_text(R_SCRIPT)
    task = {
        "data": str(folder / "data.csv"),
        "seconds": seconds,
        "fits": {name: pair[1] for name, pair in FITS.items()},
        "calls": {
            name: CALLS[name][1]
            for name in calls
            if CALLS[name][1] and not (name in TOO_SLOW_IN_R and len(data) >= 100_000)
        },
    }
    (folder / "task.json").write_text(json.dumps(task))
    command = [rscript, folder / "survey.R", folder / "task.json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) or {}


def milliseconds(seconds):
    return f"{1e3 * seconds:,.{2 - (seconds > 1e-3) - (seconds > 1e-2)}f}"


def repeated_calls(options, data, folder):
    """For each call, its time from each input, and R's time over the slowest from a table in memory."""
    inputs, setting = (
        {kind: as_input(kind, data, folder) for kind in options.inputs},
        (folder, options.seconds),
    )
    peer = theirs(options.rscript, options.calls, data, *setting) if options.rscript else {}
    for name in options.calls:
        kinds = [kind for kind in inputs if is_from_data(name) or not isinstance(inputs[kind], Path)]
        times = {kind: ours(CALLS[name][0], inputs[kind], *setting) for kind in kinds}
        slowest = max(times.get("pandas", 0), times.get("polars", 0))
        ratio = f"{peer[name] / slowest:,.1f}" if name in peer and slowest else ""
        yield name, [" / ".join(map(milliseconds, times.values())), ratio]


def first_calls(options, data, folder):
    """For each fit, what a new process pays beyond a repeated call: with kernels on disk, and with none."""
    compileall.compile_dir(Path(bh.__file__).parent, quiet=1)  # As pip does when it installs.
    (folder / "table").write_bytes(pickle.dumps(as_input(options.inputs[0], data, folder)))
    for name in filter(is_from_data, options.calls):
        command = [sys.executable, "-c", NEW_PROCESS, folder / "table", CALLS[name][0]]
        with tempfile.TemporaryDirectory() as kernels:
            env = os.environ | {"NUMBA_CACHE_DIR": kernels}
            runs = [list(map(float, subprocess.check_output(command, env=env).split())) for _ in range(3)]
        firsts, repeated = [first for first, _ in runs], min(later for _, later in runs)
        extra = [min(firsts[1:]) - repeated, firsts[0] - repeated]
        yield name, [milliseconds(repeated), " / ".join(f"{1e3 * one:,.0f}" for one in extra)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", default=list(CALLS), help="by default, all")
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10_000, 400_000])
    kinds = ["pandas", "polars", "parquet", "csv"]
    parser.add_argument("--inputs", nargs="+", choices=kinds, default=kinds[:3])
    parser.add_argument("--rscript", help="an Rscript that has the packages that R_SCRIPT lists")
    parser.add_argument("--seconds", type=float, default=0.1, help="repeat each call for this long")
    parser.add_argument("--first-call", action="store_true", help="time each fit in a new process")
    options, cells = parser.parse_args(), {}
    measure, heading = (first_calls, "First call adds") if options.first_call else (repeated_calls, "Ratio")
    warnings.simplefilter("ignore", bh.BetahatWarning)
    with tempfile.TemporaryDirectory() as folder:
        for data in map(sample, options.rows):
            for name, measured in measure(options, data, Path(folder)):
                print(f"{len(data):,} rows:", name, *measured, sep="  ", file=sys.stderr)
                cells.setdefault(name, []).extend(measured)
    print("| Call |", *(f"{rows:,} rows | {heading} |" for rows in options.rows))
    print("|---|" + "---:|---:|" * len(options.rows))
    for name, row in cells.items():
        print(f"| {name} |", *(f"{cell} |" for cell in row))


if __name__ == "__main__":
    main()
