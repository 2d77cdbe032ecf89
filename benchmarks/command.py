"""Time the command line, whole process, beside scripts that do the same. See docs/performance.md."""

import argparse
import compileall
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from survey_calls import sample

import betahat

FORMULA = "y ~ x + z + w + u + v + g + h"
SCRIPTS = {
    "polars and betahat": "import polars, betahat\n"
    f"print(betahat.lm({FORMULA!r}, polars.read_csv('data.csv')).summary())",
    "pandas and statsmodels": "import pandas, statsmodels.formula.api as smf\n"
    f"print(smf.ols({FORMULA!r}, pandas.read_csv('data.csv')).fit().summary())",
}
COMMANDS = {
    "fit": ["fit", "data.csv", FORMULA],
    "fit, Parquet": ["fit", "data.parquet", FORMULA, "--save", "model.json"],
    "fit, semicolons and decimal commas": ["fit", "european.csv", FORMULA],
    "fit --stream": ["fit", "data.csv", FORMULA, "--stream"],
    "fit --family binomial": ["fit", "data.csv", "event ~ x + z + g", "--family", "binomial"],
    "fit --report": ["fit", "data.csv", FORMULA, "--report", "report.html"],
    "anova": ["anova", "data.csv", FORMULA],
    "select": ["select", "data.csv", FORMULA],
    "predict --interval": ["predict", "model.json", "data.csv", "--interval", "prediction", "-o", "out.csv"],
}


def seconds(command, folder):
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10_000, 1_000_000])
    parser.add_argument(
        "--peer", metavar="PYTHON", help="an interpreter that has statsmodels, with its bytecode compiled"
    )
    options = parser.parse_args()
    compileall.compile_dir(Path(betahat.__file__).parent, quiet=1)  # As pip does when it installs.
    commands = {
        f"`betahat {name}`": [sys.executable, "-m", "betahat", *own] for name, own in COMMANDS.items()
    }
    for (name, script), python in zip(SCRIPTS.items(), (sys.executable, options.peer), strict=True):
        if python:
            commands[f"A script with {name}"] = [python, "-c", script]
    times = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        for data in map(sample, options.rows):
            data = data.with_columns(pl.col(pl.Float64).round(5))
            data.write_csv(Path(folder, "data.csv"))
            data.write_csv(Path(folder, "european.csv"), separator=";", decimal_comma=True)
            data.write_parquet(Path(folder, "data.parquet"))
            # In turns, so that a slow spell of the machine falls on all alike.
            rounds = [{name: seconds(own, folder) for name, own in commands.items()} for _ in range(3)]
            for name, own in times.items():
                own.append(min(one[name] for one in rounds))
    print("| |", *(f"{rows:,} rows |" for rows in options.rows))
    print("|---|" + "---:|" * len(options.rows))
    for name, own in times.items():
        print(f"| {name} |", *(f"{one:.2f} s |" for one in own))


if __name__ == "__main__":
    main()
