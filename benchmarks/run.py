"""Time betahat beside the peers that are installed, and print Markdown. See docs/performance.md."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jobs import JOBS, Labels

# The contestants that read a bar in a formula as absorbed effects.
ABSORBING = ("betahat", "fixest", "pyfixest")
HERE = Path(__file__).resolve().parent
OWN_WORKER = (sys.executable, str(HERE / "worker.py"))
LIBRARIES = ("pandas", "polars", "pyarrow", "dict")
# Answers agree when no number differs by more than this share of itself.
TOLERANCE = 1e-6
# By default the peers stop the elastic net's search early, so their answers confirm ours less closely.
NET_TOLERANCE = 1e-2


class Result(NamedTuple):
    """Seconds or bytes and the answer, or else a note that says why there are none."""

    figure: float = np.nan
    answer: tuple[float, ...] = ()
    note: str = ""

    def distance(self, other):
        if self.note or other.note:
            return np.nan
        return np.max(np.abs(np.divide(self.answer, other.answer) - 1))


def ask(worker, *arguments, timeout=None):
    """The words of a worker's result lines."""
    done = subprocess.run([*worker, *arguments], capture_output=True, text=True, timeout=timeout, check=True)
    return [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("@ ")]


@cache
def installed(task, workers):
    """Each contestant's worker and version. The first worker that has a contestant runs it."""
    found = {}
    for worker in workers:
        for name, version in ask(worker, "list", task):
            found.setdefault(name, (worker, version))
    return found


def measure(worker, action, name, folder, library, timeout):
    print(f"{folder.name}: {name} ({action}, {library})", file=sys.stderr)
    try:
        lines = ask(worker, action, name, str(folder), library, timeout=timeout)
    except subprocess.TimeoutExpired:
        return Result(note="timed out")
    except subprocess.CalledProcessError as error:
        print(*error.stderr.splitlines()[-3:], f"exit status {error.returncode}", sep="\n", file=sys.stderr)
        return Result(note="failed")
    if not lines:
        return Result(note="n/a")
    figure, *answer = (float(word.replace("NA", "nan")) for word in lines[-1])
    return Result(figure, tuple(answer))


def write_job(job, rows, folder, args):
    """Leave the job in files that R and any Python can read without another package."""
    folder.mkdir()
    kinds = {}
    for name, column in job.make(np.random.default_rng(args.seed), rows).items():
        is_labels = isinstance(column, Labels)
        kinds[name] = ("text" if column.text else "factor") if is_labels else "number"
        np.asarray(column.codes if is_labels else column, np.float64).tofile(folder / f"{name}.f64")
    settings = {"task": job.task, "formula": job.formula, "seconds": args.seconds, **job.options}
    for name, pairs in (("columns", kinds), ("job", settings)):
        (folder / f"{name}.tsv").write_text("".join(f"{key}\t{value}\n" for key, value in pairs.items()))


def duration(result, reference):
    if result.note:
        return result.note
    text = f"{result.figure:.3g} s" if result.figure >= 0.9995 else f"{1000 * result.figure:.3g} ms"
    distance = result.distance(reference)
    return text if reference.note or distance <= TOLERANCE else f"{text} (off by {distance:.0e})"


def race(job, contestants, folder, args):
    """A row of the table, and whether betahat answered as some peer did, if any did."""
    results = {
        name: measure(worker, "best", name, folder, "pandas", args.timeout)
        for name, (worker, _) in contestants.items()
    }
    ours = results["betahat"]
    row = {name: duration(result, ours) for name, result in results.items()}
    peers = {name: result for name, result in results.items() if name != "betahat" and not result.note}
    if ours.note or not peers:
        return row, not ours.note
    fastest = min(peers, key=lambda name: peers[name].figure)
    row["Ratio"] = f"{peers[fastest].figure / ours.figure:.3g}× {fastest}"
    if job.task == "path" and any(peer.answer[0] < ours.answer[0] * (1 - 1e-9) for peer in peers.values()):
        return row, False
    tolerance = NET_TOLERANCE if job.task in ("path", "cv") else TOLERANCE
    return row, any(result.distance(ours) <= tolerance for result in peers.values())


def alone(job, folder, args):
    """A row of betahat's own figures, and whether all the runs gave one answer."""
    libraries = [name for name in LIBRARIES if name == "dict" or find_spec(name)]
    runs = {name: ("best", name) for name in (libraries if args.inputs else ["pandas"])}
    if not job.formula:
        runs = {"arrays": ("best", "arrays")}
    if args.first_call:
        runs["First call"] = ("first", "pandas")
    if args.memory:
        runs["Peak memory"] = ("memory", "pandas")
    results = {
        title: measure(OWN_WORKER, action, "betahat", folder, library, args.timeout)
        for title, (action, library) in runs.items()
    }
    reference = next(iter(results.values()))
    row = {title: duration(result, reference) for title, result in results.items()}
    if peak := results.get("Peak memory"):
        row["Peak memory"] = peak.note or f"{peak.figure / 1e6:,.0f} MB"
    return row, all(result.distance(reference) <= TOLERANCE for result in results.values())


def markdown(rows):
    titles = list(dict.fromkeys(title for row in rows for title in row))
    titles.sort(key=lambda title: title == "Ratio")
    lines = [titles, ["---", *["---:"] * (len(titles) - 1)]]
    lines += [[row.get(title, "") for title in titles] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def positive(text):
    if not 0 < float(text) < np.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number above zero")
    return float(text)


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}; by default all")
    add("--python", action="append", default=[], help="another interpreter that has peers; repeatable")
    add("--rscript", default=shutil.which("Rscript"), help="by default the Rscript on PATH")
    add("--peers", help="only these peers, separated by commas")
    add("--scale", type=positive, default=1.0, help="multiply each job's rows by this")
    add("--seconds", type=positive, default=2.0, help="repeat a contestant for this long (default 2)")
    add("--timeout", type=positive, default=180.0, help="seconds for a contestant's process (default 180)")
    add("--seed", type=int, default=1)
    add = parser.add_argument_group("betahat alone, in place of the race").add_argument
    add("--inputs", action="store_true", help="time each kind of table")
    add("--first-call", action="store_true", help="time the import and the first fit in a new process")
    add("--memory", action="store_true", help="peak memory beyond the data (Linux only)")
    args = parser.parse_args()
    if unknown := [name for name in args.jobs if name not in JOBS]:
        parser.error(f"there is no job {', '.join(unknown)}; choose from {', '.join(JOBS)}")
    for program in filter(None, [*args.python, args.rscript]):
        if not shutil.which(program):
            parser.error(f"{program} is not a program")
    if not (find_spec("betahat") and find_spec("pandas")):
        parser.error("this interpreter needs betahat and pandas")
    return args


def main():
    args = arguments()
    workers = (OWN_WORKER, *((python, OWN_WORKER[1]) for python in args.python))
    if args.rscript:
        workers += ((args.rscript, str(HERE / "contestants.R")),)
    table, versions, faulty = [], {}, []
    for name in args.jobs or JOBS:
        job = JOBS[name]
        rows = max(round(job.rows * args.scale), job.fewest_rows)
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, name)
            write_job(job, rows, folder, args)
            if args.inputs or args.first_call or args.memory:
                row, is_sound = alone(job, folder, args)
            else:
                contestants = installed(job.task, workers)
                if "|" in job.formula and job.task != "mixed":
                    contestants = {peer: found for peer, found in contestants.items() if peer in ABSORBING}
                if args.peers:
                    wanted = {"betahat", *args.peers.split(",")}
                    contestants = {peer: found for peer, found in contestants.items() if peer in wanted}
                versions |= {peer: version for peer, (_, version) in contestants.items()}
                row, is_sound = race(job, contestants, folder, args)
        table.append({"Job": name, "Rows": f"{rows:,}", **row})
        if not is_sound:
            faulty.append(name)
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    software = {"Python": platform.python_version(), "NumPy": np.__version__, **versions}
    print(f"{markdown(table)}\n\n{machine}; {', '.join(map(' '.join, software.items()))}.")
    if faulty:
        sys.exit(f"betahat failed, or its answer was not confirmed, in: {', '.join(faulty)}")


if __name__ == "__main__":
    main()
