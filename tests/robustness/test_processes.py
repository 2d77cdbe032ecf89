"""Fits on several threads, in workers, and where nothing can be written."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from robustness import jobs
from support import assert_close
from threadpoolctl import threadpool_info

import betahat as bh


def assert_right_in_a_new_process(way, names, folder, tolerance=1e-11, **variables):
    command = [sys.executable, jobs.__file__, way, folder / "out.npz", *names]
    with subprocess.Popen(command, env=os.environ | variables, start_new_session=True) as process:
        try:
            assert process.wait(300) == 0
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    with np.load(folder / "out.npz") as results:
        for name, result in zip(names, results.values(), strict=True):
            assert_close(result, jobs.JOBS[name](), tolerance)


def test_fits_on_several_threads_agree_and_give_blas_its_threads_back():
    expected = {name: job() for name, job in jobs.JOBS.items()}
    before, names = threadpool_info(), [*jobs.JOBS] * 2
    for name, result in zip(names, jobs.at_once(lambda name: jobs.JOBS[name](), names), strict=True):
        assert_close(result, expected[name], 1e-11)
    assert threadpool_info() == before


def test_threads_can_share_one_new_fit():
    def questions(fit):
        return [
            lambda: fit.interval(jobs.FEW).to_numpy(),
            lambda: fit.augment()["cooksd"].to_numpy(),
            lambda: fit.tidy()["std_error"].to_numpy(),
            lambda: bh.drop1(fit)["aic"].to_numpy(),
        ] * 2

    shared, alone = (
        bh.glm("won ~ ns(x, df = 4) + g", jobs.DATA, "binomial", vcov="classical") for _ in range(2)
    )
    for found, ask in zip(jobs.at_once(lambda ask: ask(), questions(shared)), questions(alone), strict=True):
        assert_close(found, ask(), 1e-11)


def test_the_first_compiling_call_may_come_from_several_threads(tmp_path):
    assert_right_in_a_new_process("threads", ["lm", "glm"] * 2, tmp_path, NUMBA_CACHE_DIR=str(tmp_path))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")
def test_forked_workers_after_threaded_fits(tmp_path):
    assert_right_in_a_new_process("fork", ["lm", "glm", "nls", "ksmooth"], tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a process's threads")
def test_a_forked_worker_refuses_a_file_that_polars_would_hang_on():
    code = (
        "import multiprocessing, betahat as bh\n"
        "bh.datasets.load('states')\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "    pool.apply_async(bh.lm, ['Area ~ Frost', bh.datasets.__path__[0] + '/states.csv']).get(30)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert 'get_context("spawn")' in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a process's threads")
@pytest.mark.parametrize(("parent_works", "child_works"), [(False, False), (False, True), (True, False)])
def test_a_fork_is_refused_only_if_the_parent_started_polars(parent_works, child_works):
    work = "pl.DataFrame({'a': range(9999)}).group_by('a').len()"
    code = (
        "import os, signal, polars as pl, betahat as bh\n"
        f"{work if parent_works else ''}\n"
        "if os.fork(): os.wait(); os._exit(0)\n"
        "signal.alarm(60)\n"
        f"{work if child_works else ''}\n"
        "print(len(bh.datasets.load('states')), len(bh.datasets.load('states')))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert 'get_context("spawn")' in done.stderr if parent_works else done.stdout == "50 50\n"


def test_numba_may_be_switched_off(tmp_path):
    names = [name for name in jobs.JOBS if name != "sparse"]
    assert_right_in_a_new_process("threads", names, tmp_path, NUMBA_DISABLE_JIT="1")
    # Descent stops at a tolerance, and only its compiled form fuses multiplying with adding.
    assert_right_in_a_new_process("threads", ["sparse"], tmp_path, 1e-5, NUMBA_DISABLE_JIT="1")


def test_spawned_workers(tmp_path):
    assert_right_in_a_new_process("spawn", ["lm", "glm"], tmp_path)


def test_no_folder_can_be_written(tmp_path):
    """A file in each folder's place stops the superuser too, whom permissions would not."""
    package = tmp_path / "site" / "betahat"
    shutil.copytree(Path(bh.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    nowhere = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(package / "__pycache__" / "no")
    )
    assert_right_in_a_new_process("threads", ["lm"], tmp_path, PYTHONPATH=str(package.parent), **nowhere)
    assert not list(package.rglob("*.nb?"))
