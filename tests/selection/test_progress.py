"""Searches report their progress, and can be interrupted."""

import io
import signal
import sys
import threading

import numpy as np
import pytest
from r_answers import DATA

import betahat as bh
from betahat.support import parallel, progress
from betahat.support.jit import Kernel

FIT = bh.lm("y ~ x + z + g + k", DATA)


def noise(rows, width):
    rng = np.random.default_rng(1)
    return rng.normal(size=(rows, width)), rng.normal(size=rows)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("wanted", [True, False])
@pytest.mark.parametrize(
    ("search", "arguments"),
    [
        (bh.step, [FIT]),
        (bh.eliminate, [FIT]),
        (bh.regsubsets, [FIT.formula, DATA]),
        (bh.compare, [{"a": FIT}, 3]),
    ],
)
def test_a_terminal_gets_a_bar(monkeypatch, search, arguments, wanted):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    search(*arguments, progress=wanted)
    assert (search.__name__ in terminal.getvalue()) == wanted


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr(Kernel, "seconds_uncompiled", np.inf)
    monkeypatch.setattr(parallel, "thread_count", lambda: 3)


@pytest.mark.usefixtures("threads")
def test_the_count_of_a_search_on_threads_only_rises(monkeypatch):
    shown = []
    monkeypatch.setattr(progress.Task, "show", lambda _, done, total: shown.append(done))
    bh.regsubsets(*noise(100, 38))
    assert len(shown) > 2
    assert shown == sorted(shown)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(("rows", "width", "most"), [(300, 150, None), (30, 300, 5)])
def test_an_endless_search_stops_on_ctrl_c(monkeypatch, rows, width, most):
    calls = iter(range(20))

    def show(*_):
        if next(calls, None) is None:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(progress.Task, "show", show)
    before, handler = threading.active_count(), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            bh.regsubsets(*noise(rows, width), max_size=most)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert threading.active_count() <= before
