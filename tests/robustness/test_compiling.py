"""The first call of a kernel, with Numba's cache in every state."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from betahat.support import jit, progress
from betahat.support.jit.dispatch import _Compiled


def double(values):
    values[0] *= 2


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def first_call(dtypes=(float,)):
    """As in a new process. Returns how often the cache served."""
    kernel = _Compiled(double)
    for values in (np.ones(1, dtype) for dtype in dtypes):
        kernel(values)
        assert values[0] == 2
    return len(kernel._dispatcher.stats.cache_hits)


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[:100],
    "zeros": lambda content: bytes(len(content)),
    "one bit": lambda content: content[:500] + bytes([content[500] ^ 1]) + content[501:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_files_are_made_again(cache, damage):
    dtypes = float, int, np.float32
    assert first_call(dtypes) == 0
    for path in cache.rglob("*.nb?"):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert first_call(dtypes) == 0
    assert first_call(dtypes) == 3


def test_a_cache_that_cannot_be_read_or_written_is_done_without(cache):
    first_call()
    (path,) = cache.rglob("*.nbc")
    path.unlink()
    path.mkdir()
    assert not first_call()


def test_code_that_was_replaced_while_it_ran_is_not_stored(cache, monkeypatch):
    monkeypatch.setattr("betahat.support.jit.primitives.IMPORTED_AT", 0)
    first_call()
    assert not list(cache.rglob("*.nbc"))


def test_a_change_to_a_callee_alone_is_noticed(cache):
    package = cache / "site" / "betahat"
    shutil.copytree(Path(jit.__file__).parents[2], package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "callee.py").write_text(
        "from betahat.support.jit import helper\n"
        "from betahat.constant import N\n@helper\ndef inner(): return N"
    )
    (package / "caller.py").write_text(
        "from betahat.support.jit import Kernel\nfrom betahat import callee\n"
        "@Kernel\ndef outer(): return callee.inner()"
    )
    command = [sys.executable, "-B", "-c", "from betahat.caller import outer; print(outer.compiled())"]
    env = os.environ | {"PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": str(cache)}
    for number in (1, 2):
        (package / "constant.py").write_text(f"N = {number}")
        assert int(subprocess.check_output(command, env=env)) == number
        assert list(cache.rglob("caller.outer*.nbc"))


@pytest.mark.parametrize("wanted", [True, False])
def test_a_terminal_is_told_of_compiling_but_not_of_loading(monkeypatch, capsys, wanted):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress.task("lm", wanted):
        first_call()
        assert ("compiling" in capsys.readouterr().err) == wanted
        first_call()
        assert not capsys.readouterr().err


def test_a_kernel_that_is_barely_used_is_not_compiled(monkeypatch):
    monkeypatch.setattr(jit.Kernel, "seconds_uncompiled", np.inf)
    monkeypatch.setattr(jit, "SECONDS_EACH", 0.01)
    ticks = iter(np.arange(100) * 0.004)
    monkeypatch.setattr(jit, "thread_time", lambda: next(ticks))
    kernel, values, modes = jit.Kernel(double), np.ones(1), []
    for _ in range(5):
        modes.append(kernel.runs_compiled)
        kernel(values)
    assert modes == [False, False, False, True, True]
    assert values[0] == 32


def test_every_kernel_runs_from_disk_without_the_compiler():
    script = (
        "import sys; from robustness import jobs\n"
        "print([float(abs(jobs.run(name)).sum()) for name in jobs.JOBS], 'numba.np.arraymath' in sys.modules)"
    )
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path}, text=True
        )
        for _ in range(2)
    )
    assert second.endswith("False\n")
    assert first.partition("]")[0] == second.partition("]")[0]
