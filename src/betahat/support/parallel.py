"""Work on several threads, with results that do not depend on how many there are."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache, partial, reduce
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from betahat.support import blas, cores, progress
from betahat.support.cores import thread_count as thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

serial_blas = blas.Limit(1)
_is_worker = ContextVar("is_worker", default=False)


class _Helpers:
    """Threads that wait between calls, because starting them takes longer than many a pass.

    `ThreadPoolExecutor` will not do: Ctrl-C in `submit` can leave a lock held, and the process hangs.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._count = 0

    def _serve(self) -> None:
        while True:
            self._jobs.get()()

    def offer(self, jobs: Sequence[Callable[[], None]]) -> None:
        while self._count < len(jobs):
            threading.Thread(target=self._serve, name="betahat", daemon=True).start()
            self._count += 1
        for job in jobs:
            self._jobs.put(job)


@cache
def _helpers_of(_pid: int) -> _Helpers:
    """A forked child has none of its parent's threads."""
    return _Helpers()


def blas_for(rows: int, width: int) -> AbstractContextManager[None]:
    """Hold BLAS to one thread, unless the problem is too small for it to use more, or wide enough to gain.

    Between the two its threads gain nothing, and after each call they spin on the cores that ours need.
    """
    if width <= 25 and rows * width * width <= 200_000:
        return nullcontext()
    return serial_blas if width < 600 else blas.Limit(cores.cap() or sys.maxsize)


def runs(count: int, most: int) -> list[slice]:
    """Equal runs of at most `most` items: an even number of them, which suits most core counts."""
    pieces = -(-count // most)
    size = -(-count // (pieces + pieces % 2)) if pieces > 1 else max(count, 1)
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


class _Fold(Generic[Item, Result]):
    """Items that several threads take in turn. Whoever finishes the oldest one merges all that are ready.

    It uses only locks and queues that are written in C, since Ctrl-C can leave any other held.
    """

    def __init__(
        self,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        merge: Callable[[Result, Result], Result],
        ahead: int,
    ) -> None:
        self._work, self._items, self._merge, self._ahead = work, items, merge, ahead
        self._merged, self._merging, self._is_over = 0, threading.Lock(), False
        self._ready: dict[int, Result] = {}
        self._failures: dict[int, BaseException] = {}
        # The items that may be begun, and then None.
        self._open: SimpleQueue[int | None] = SimpleQueue()
        for index in range(min(ahead, len(items))):
            self._open.put(index)

    def _hand_in(self, index: int, result: Result) -> None:
        with self._merging:
            self._ready[index] = result
            while self._merged in self._ready:
                result = self._ready.pop(self._merged)
                self._total: Result = self._merge(self._total, result) if self._merged else result
                following = self._merged + self._ahead
                self._open.put(following if following < len(self._items) else None)
                self._merged += 1

    def _join_in(self, task: progress.Task | None) -> None:
        while not (self._is_over or self._failures) and (index := self._open.get()) is not None:
            try:
                self._hand_in(index, self._work(self._items[index]))
            except BaseException as error:
                # An interrupt goes first, and then the error that one thread alone would have met.
                self._failures[index if isinstance(error, Exception) else -1] = error
            if task:
                task.show_pass(self._merged, len(self._items))
        self._open.put(None)

    def _help(self, busy: "threading.Lock") -> None:
        with busy:
            if not self._is_over:
                blas.restoring(partial(self._join_in, None), 1)

    def run(self, helpers: int, task: progress.Task) -> Result:
        busy = [threading.Lock() for _ in range(helpers)]
        try:
            jobs = [partial(copy_context().run, _mark_and_do, self._help, lock) for lock in busy]
            _helpers_of(os.getpid()).offer(jobs)
            as_worker(self._join_in, task)
        finally:
            self._is_over = True
            self._open.put(None)
            for lock in busy:
                with lock:
                    pass
        if self._failures:
            raise self._failures[min(self._failures)]
        return self._total


def fold(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    merge: Callable[[Result, Result], Result],
    *,
    per_core: int = 1,
) -> Result:
    """Do `work` on each of one or more items, and merge the results in the items' order.

    The caller's thread takes items too, so a short pass never waits for another thread to wake.
    BLAS's threads spin for a while after the caller's last product. Work that seldom holds the
    interpreter lock wins back part of their share with more threads `per_core`.
    """
    if len(items) == 1 or _is_worker.get():
        return reduce(merge, map(work, items))
    threads = min(per_core * thread_count(), cores.cap() or len(items), cores.MOST_THREADS, len(items))
    with progress.task("betahat") as task:
        return blas.restoring(partial(_Fold(work, items, merge, 3 * threads).run, threads - 1, task), 1)


@contextmanager
def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int
) -> Iterator[Iterator[Result]]:
    """The results of `work` on several threads. Few items are taken `ahead`, so memory stays bounded."""
    if _is_worker.get():  # A worker has no cores to spare for a pool of its own.
        yield map(work, items)
        return
    if threads == 1:
        with serial_blas:
            yield map(partial(as_worker, work), items)
        return

    jobs: SimpleQueue[Any] = SimpleQueue()

    def serve() -> None:
        for job, outcome in iter(jobs.get, None):
            try:
                outcome.put((blas.restoring(job, 1), None))
            except BaseException as error:
                outcome.put((None, error))
        jobs.put(None)

    def wait_for(outcome: SimpleQueue[Any]) -> Any:
        result, error = outcome.get()
        if error is not None:
            raise error
        return result

    def results() -> Iterator[Result]:
        waiting: deque[SimpleQueue[Any]] = deque()
        for item in items:
            waiting.append(SimpleQueue())
            jobs.put((partial(copy_context().run, _mark_and_do, work, item), waiting[-1]))
            if len(waiting) > ahead:
                yield wait_for(waiting.popleft())
        while waiting:
            yield wait_for(waiting.popleft())

    # Not the shared helpers, which a long stream would keep from other callers.
    workers = [threading.Thread(target=serve, name="betahat", daemon=True) for _ in range(threads)]
    with serial_blas:
        try:
            for worker in workers:
                worker.start()
            yield results()
        finally:
            jobs.put(None)
            for worker in filter(threading.Thread.is_alive, workers):
                worker.join()


def _mark_and_do(work: Callable[[Item], Result], item: Item) -> Result:
    _is_worker.set(True)
    return work(item)


def as_worker(work: Callable[[Item], Result], item: Item) -> Result:
    """Do work that starts no threads, because others are at work beside it."""
    return copy_context().run(_mark_and_do, work, item)


def each(work: Callable[[Item], Result], items: Sequence[Item], *, threaded: bool = True) -> list[Result]:
    """The result of `work` for each item."""
    if not (threaded and items):
        return [work(item) for item in items]
    return fold(lambda item: [work(item)], items, list.__iadd__)
