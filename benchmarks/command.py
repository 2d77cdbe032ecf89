"""Time the command line, whole process, beside scripts that do the same. See docs/performance.md."""

import argparse
import compileall
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from survey_calls import CURVE, NUMERIC, SMOOTH, sample

import betahat
from betahat.models.registry import FITS

FORMULA = "y ~ x + z + w + u + v + g + h"
SCRIPTS = {
    "polars and betahat": "import polars, betahat\n"
    f"print(betahat.lm({FORMULA!r}, polars.read_csv('data.csv')).summary())",
    "pandas and statsmodels": "import pandas, statsmodels.formula.api as smf\n"
    f"print(smf.ols({FORMULA!r}, pandas.read_csv('data.csv')).fit().summary())",
}
# A formula and flags for each --model but lm, which is the default.
MODELS = {
    "glm": ["event ~ x + z + g", "--family", "binomial"],
    "penalized": [FORMULA, "--penalty", "g=1,h=1", "--lam", "gcv"],
    "gam": [SMOOTH],
    "multinom": ["factor(grade) ~ x + z + g"],
    "polr": ["factor(grade) ~ x + z + g"],
    "rq": [NUMERIC, "--tau", "0.75"],
    "lmer": ["level ~ x + z + g + (1 | area)"],
    "glmer": ["I(level > 1.7) ~ x + z + (1 | area)", "--family", "binomial"],
    "nls": [CURVE],
    "nnet": ["y ~ x + z", "--hidden", "4"],
    "ksmooth": ["y ~ x"],
}
COMMANDS = {
    "--help": ["--help"],
    "fit": ["fit", "data.csv", FORMULA],
    "fit, Parquet": ["fit", "data.parquet", FORMULA, "--save", "saved.json"],
    "fit, semicolons and decimal commas": ["fit", "european.csv", FORMULA],
    "fit --stream": ["fit", "data.csv", FORMULA, "--stream"],
    "fit --report": ["fit", "data.csv", FORMULA, "--report", "report.html"],
    **{
        f"fit --model {kind}": ["fit", "data.csv", *MODELS[kind], "--model", kind]
        for kind in FITS
        if kind != "lm"
    },
    "anova": ["anova", "data.csv", FORMULA],
    "select": ["select", "data.csv", FORMULA],
    "select --method lasso": ["select", "data.csv", FORMULA, "--method", "lasso"],
    "effects": ["effects", "data.csv", FORMULA],
    "effects --means": ["effects", "data.csv", FORMULA, "--means", "g", "--compare", "pairwise"],
    "predict --interval": ["predict", "model.json", "data.csv", "--interval", "prediction", "-o", "out.csv"],
}


def seconds(command, folder, *, cpu):
    def clock():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) if cpu else time.perf_counter()

    start = clock()
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return clock() - start


def write_files(rows, folder):
    data = sample(rows).with_columns(pl.col(pl.Float64).round(5))
    data.write_csv(Path(folder, "data.csv"))
    data.write_csv(Path(folder, "european.csv"), separator=";", decimal_comma=True)
    data.write_parquet(Path(folder, "data.parquet"))
    betahat.lm(FORMULA, data).save(Path(folder, "model.json"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="the rows of the table, such as 'gam|rq'")
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10_000, 1_000_000])
    parser.add_argument("--runs", type=int, default=3, help="take the best of this many")
    parser.add_argument("--cpu", action="store_true", help="give CPU time, which a busy machine alters less")
    parser.add_argument(
        "--peer", metavar="PYTHON", help="an interpreter that has statsmodels, with its bytecode compiled"
    )
    options = parser.parse_args()
    compileall.compile_dir(Path(betahat.__file__).parent, quiet=1)  # As pip does when it installs.
    commands = {
        f"`betahat {name}`": [sys.executable, "-m", "betahat", *words] for name, words in COMMANDS.items()
    }
    for (name, script), python in zip(SCRIPTS.items(), (sys.executable, options.peer), strict=True):
        if python:
            commands[f"A script with {name}"] = [python, "-c", script]
    times = {name: [] for name in commands if re.search(options.only, name)}
    with tempfile.TemporaryDirectory() as folder:
        for rows in options.rows:
            write_files(rows, folder)
            # In turns, so that a slow spell of the machine falls on all alike.
            rounds = [
                {name: seconds(commands[name], folder, cpu=options.cpu) for name in times}
                for _ in range(options.runs)
            ]
            for name, best in times.items():
                best.append(min(one[name] for one in rounds))
    print("| |", *(f"{rows:,} rows |" for rows in options.rows))
    print("|---|" + "---:|" * len(options.rows))
    for name, best in times.items():
        print(f"| {name} |", *(f"{one:.2f} s |" for one in best))


if __name__ == "__main__":
    main()
