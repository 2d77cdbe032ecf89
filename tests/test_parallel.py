"""Passes on several threads give what one thread would."""

import threading
import time

import pytest

from betahat.support import parallel


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    monkeypatch.setattr(parallel, "thread_count", lambda: 4)


def test_results_merge_in_order_with_few_in_flight():
    started, leads = [], []

    def work(item):
        started.append(item)
        time.sleep(0.03 * (item % 40 == 0))
        return [item]

    def merge(total, result):
        leads.append(len(started) - len(total))
        return total + result

    assert parallel.fold(work, range(100), merge) == list(range(100))
    assert max(leads) <= 12


def test_the_earliest_failure_is_raised_and_ends_the_pass():
    started = []

    def work(item):
        started.append(item)
        time.sleep(0.03 * (item == 2))
        if item in (2, 5):
            raise ValueError(item)

    with pytest.raises(ValueError, match="2"):
        parallel.each(work, range(1000))
    assert len(started) < 20


def test_an_interrupt_outranks_a_failure_and_leaves_no_work_running():
    running = set()

    def work(item):
        if threading.current_thread() is threading.main_thread():
            time.sleep(0.01)
            raise KeyboardInterrupt
        running.add(item)
        time.sleep(0.05)
        running.remove(item)
        raise ValueError(item)

    with pytest.raises(KeyboardInterrupt):
        parallel.each(work, range(100))
    assert not running


@pytest.mark.parametrize("threads", [1, 3])
def test_a_stream_keeps_its_order_up_to_the_first_failure(threads):
    def work(item):
        time.sleep(0.02 * (item == 1))
        return 60 // (6 - item)

    before, found = threading.active_count(), []
    with pytest.raises(ZeroDivisionError), parallel.in_order(work, range(1000), threads, threads) as results:
        found.extend(results)
    assert found == [10, 12, 15, 20, 30, 60]
    assert threading.active_count() == before
