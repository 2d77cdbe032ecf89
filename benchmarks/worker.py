"""One Python contestant on one job, in a process of its own. run.py starts it.

    worker.py list TASK                           the installed contestants, with their versions
    worker.py best|first|memory NAME FOLDER KIND  a measurement, followed by the answer

Results are the lines that start with @, because peers print things too.
"""

import gc
import sys
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

import numpy as np
from contestants import TASKS


def read_pairs(path):
    return dict(line.split("\t") for line in path.read_text().splitlines())


def read_table(folder, library):
    """The job's data in `library`'s own types. A dict has no categoricals, so its labels are text."""
    kinds, columns = read_pairs(folder / "columns.tsv"), {}
    for name, kind in kinds.items():
        values = np.fromfile(folder / f"{name}.f64")
        if kind != "number":
            labels = [*(f"L{code:05d}" for code in range(int(values.max()) + 1)), None]
            values = np.array(labels, dtype=object)[values.astype(np.intp)]
        columns[name] = values
    if library == "dict":
        return columns
    module = import_module(library)
    factors = [name for name, kind in kinds.items() if kind == "factor"]
    if library == "pandas":
        return module.DataFrame(columns).astype(dict.fromkeys(factors, "category"))
    if library == "polars":
        table = module.DataFrame({k: v if kinds[k] == "number" else v.tolist() for k, v in columns.items()})
        return table.cast({name: module.Enum(table[name].drop_nulls().unique().sort()) for name in factors})
    arrays = {name: module.array(values) for name, values in columns.items()}
    return module.table(arrays | {name: arrays[name].dictionary_encode() for name in factors})


def read_arrays(folder, is_sparse):
    """X is stored column by column or, if it is sparse, as its values' rows, columns and sizes."""
    arrays = {name: np.fromfile(folder / f"{name}.f64") for name in read_pairs(folder / "columns.tsv")}
    rows = len(arrays["y"])
    if not is_sparse:
        return arrays | {"X": arrays["X"].reshape(-1, rows).T}
    i, j, values = arrays["X"].reshape(3, -1)
    places = i.astype(np.int32), j.astype(np.int32)
    return arrays | {"X": import_module("scipy.sparse").csc_matrix((values, places), (rows, rows))}


def resident_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith(field)).split()[1])


def measure(action, name, folder, library):
    job = read_pairs(Path(folder, "job.tsv"))
    task, budget = job.pop("task"), float(job.pop("seconds"))
    is_sparse = job.pop("sparse", False)
    data = read_table(Path(folder), library) if job["formula"] else read_arrays(Path(folder), is_sparse)
    if action == "memory":
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")  # Linux: forget this process's peak so far.
        baseline = resident_bytes("VmRSS")

    before_import = perf_counter()
    if (contestant := TASKS[task][name](data, **job)) is None:
        return
    fit, answer = contestant
    if action == "best":
        times = []
        # The first run may load or compile code, so it does not use up the budget.
        while sum(times[1:]) < budget or (len(times) < 4 and sum(times) < 10 * budget):
            found = None  # Freeing the last result is no part of the next run.
            start = perf_counter()
            found = fit()
            times.append(perf_counter() - start)
        figure = min(times)
    else:
        found = fit()
        figure = perf_counter() - before_import if action == "first" else resident_bytes("VmHWM") - baseline
    print("\n@", figure, *map(float, answer(found)))


if __name__ == "__main__":
    if sys.argv[1] == "list":
        for module in filter(find_spec, TASKS[sys.argv[2]]):
            print("@", module, version("scikit-learn" if module == "sklearn" else module))
    else:
        measure(*sys.argv[1:])
