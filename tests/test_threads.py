"""The cap on threads, and BLAS's threads after whatever happens."""

import gc
import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  It loads a second BLAS.
from threadpoolctl import ThreadpoolController

import betahat as bh
from betahat.support import blas, cores, parallel
from betahat.support.calls import public

BLAS = ThreadpoolController().select(user_api="blas")
DATA = {"x": np.arange(50.0), "y": np.arange(50.0) % 7}


def blas_threads():
    return {library.get_num_threads() for library in BLAS.lib_controllers}


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch, tmp_path):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "_CGROUP", tmp_path)
    monkeypatch.setattr(cores, "_quota", cores._quota.__wrapped__)
    monkeypatch.setattr(cores, "_caps", cores._caps[:1])
    before = blas_threads()

    def set_on_a_passing_thread(count):  # A thread that lives on would keep control of OpenBLAS.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(BLAS.limit, limits=count).result()

    set_on_a_passing_thread(3)
    if blas_threads() != {3}:
        pytest.skip("this BLAS has no setting for the whole process")
    yield
    set_on_a_passing_thread(max(before))


def test_a_call_lasts_and_a_block_ends():
    bh.threads(4)
    with bh.threads(2):
        assert cores.thread_count() == 2
    assert cores.thread_count() == 4
    bh.threads(None)
    assert cores.thread_count() == 8


@pytest.mark.parametrize("n", [0, -1, 1.5, "2"])
def test_a_bad_cap_is_refused(n):
    with pytest.raises(bh.BetahatError, match="whole number"):
        bh.threads(n)


@pytest.mark.parametrize(("value", "count"), [("3", 3), ("2,4", 2), ("99", 8), ("0", 8), ("", 8), ("all", 8)])
def test_omp_num_threads(monkeypatch, value, count):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert cores.thread_count() == count
    with bh.threads(5):
        assert cores.thread_count() == 5


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_containers_quota(tmp_path, files, count):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content + "\n")
    assert cores.thread_count() == count


@pytest.mark.parametrize("n", [1, 2])
def test_a_pass_keeps_to_the_cap(n):
    def work(_):
        time.sleep(0.002)
        return {threading.get_ident()}

    with bh.threads(n):
        assert len(parallel.fold(work, range(30), set.union, per_core=2)) <= n


@pytest.mark.parametrize(("n", "within"), [(1, 1), (2, 2), (6, 3)])
def test_blas_is_capped_within_a_call_only(n, within):
    seen = set()

    def spy(x):
        seen.update(blas_threads())
        return x

    with bh.threads(n):
        bh.lm("y ~ spy(x)", DATA, env={"spy": spy})
        assert (seen, blas_threads()) == ({within}, {3})


@pytest.mark.parametrize("counts", [(1, 1), (2, 1), (1, 2)])
@pytest.mark.parametrize("leaving", [(0, 1), (1, 0)])
def test_threads_may_leave_in_any_order(counts, leaving):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        pools, limits = (first, second), [blas.Limit(count) for count in counts]
        for pool, limit in zip(pools, limits, strict=True):
            pool.submit(limit.__enter__).result()
        assert blas_threads() == {counts[0]}
        for k in leaving:
            pools[k].submit(limits[k].__exit__).result()
        assert blas_threads() == {3}
        with BLAS.limit(limits=2):  # Neither thread has kept control.
            assert blas_threads() == {2}


def test_an_error_restores_blas():
    with pytest.raises(ZeroDivisionError):
        parallel.each(lambda item: 1 / item, range(9))
    assert blas_threads() == {3}


def test_an_interrupt_at_any_moment_restores_blas(request):
    """Python delivers a signal as a function begins, or as one written in C returns."""

    @public
    def call():
        with parallel.serial_blas:
            return parallel.each(abs, range(3))

    def interrupt(_frame, event, function):
        # Newer versions report a lock's __enter__ too. An error there would skip its __exit__ in any code.
        is_return = event == "c_return" and function.__name__ != "__enter__"
        if (event == "call" or is_return) and next(events) == moment:
            raise KeyboardInterrupt

    def is_interrupted():
        try:
            sys.setprofile(interrupt)
            call()
            sys.setprofile(None)
        except KeyboardInterrupt:
            assert blas_threads() == {3}, moment
            assert call() == [0, 1, 2]
            return True
        return False

    gc.disable()  # Finalisers would swallow the interrupt.
    request.addfinalizer(gc.enable)
    bh.threads(2)
    call()
    for moment in itertools.count():  # noqa: B007
        events = itertools.count()
        with ThreadPoolExecutor(1) as pool:
            if not pool.submit(is_interrupted).result():
                break
    assert moment > 100
