"""The first call of a kernel, with Numba's cache in every state."""

import sys

import numba
import numpy as np
import pytest
from numba.core import caching

from betahat import progress
from betahat.jit.dispatch import _Compiled


def double(values):
    values[0] *= 2


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def first_call():
    """As in a new process. Returns whether the cache served."""
    kernel, values = _Compiled(double), np.ones(1)
    kernel(values)
    assert values[0] == 2
    return bool(kernel._dispatcher.stats.cache_hits)


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 100])
def test_a_cache_cut_short_is_made_again(cache, ending, kept):
    assert not first_call()
    (path,) = cache.rglob(f"*.{ending}")
    path.write_bytes(path.read_bytes()[:kept])
    assert not first_call()
    assert first_call()


@pytest.mark.parametrize("step", ["load", "save"])
def test_a_cache_that_cannot_be_used_is_done_without(monkeypatch, step):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, step, fail)
    assert not first_call()


@pytest.mark.parametrize("wanted", [True, False])
def test_a_terminal_is_told_of_compiling_but_not_of_loading(monkeypatch, capsys, wanted):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress.task("lm", wanted):
        first_call()
        assert ("compiling" in capsys.readouterr().err) == wanted
        first_call()
        assert not capsys.readouterr().err
