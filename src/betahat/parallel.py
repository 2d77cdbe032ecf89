"""Work on several threads, with results that do not depend on how many there are."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache, partial, reduce
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from betahat import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

# Beyond this the interpreter lock and the memory bus limit a pass, not the cores.
MOST_THREADS = 16
_is_worker = ContextVar("is_worker", default=False)


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_THREADS)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def blas_multiplies_in_place() -> bool:
    """Whether small products skip the copy into BLAS's own layout, as OpenBLAS's do with AVX-512."""
    kinds = {library.get("architecture") for library in _blas().info()}
    return bool(kinds) and kinds <= {"SkylakeX", "Cooperlake", "SapphireRapids"}


class _SerialBlas:
    """Holds BLAS to one thread. The setting is global, so the last caller to leave restores it."""

    def __init__(self) -> None:
        self._limit: Any = None
        self.forget_callers()

    def forget_callers(self) -> None:
        if self._limit is not None:
            self._limit.restore_original_limits()
        self._lock, self._callers, self._limit = threading.Lock(), 0, None

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit = _blas().limit(limits=1)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.restore_original_limits()
                self._limit = None


class _Helpers:
    """Threads that wait between calls, because starting them takes longer than many a pass."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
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


_helpers = _Helpers()
serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.forget_callers)
    os.register_at_fork(after_in_child=_helpers.forget)


def blas_for(rows: int, width: int) -> AbstractContextManager[None]:
    """Hold BLAS to one thread, unless the problem is too small for it to use more, or wide enough to gain.

    Between the two its threads gain nothing, and after each call they spin on the cores that ours need.
    """
    return serial_blas if width < 600 and rows * width * width > 200_000 else nullcontext()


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
            self._join_in(None)

    def run(self, helpers: int, task: progress.Task) -> Result:
        busy = [threading.Lock() for _ in range(helpers)]
        try:
            _helpers.offer([partial(copy_context().run, _mark_and_do, self._help, own) for own in busy])
            as_worker(self._join_in, task)
        finally:
            self._is_over = True
            self._open.put(None)
            for own in busy:
                with own:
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
    threads = min(per_core * thread_count(), MOST_THREADS, len(items))
    with progress.task("betahat") as task, serial_blas:
        return _Fold(work, items, merge, 3 * threads).run(threads - 1, task)


@contextmanager
def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int
) -> Iterator[Iterator[Result]]:
    """The results of `work` on several threads. Few items are taken `ahead`, so memory stays bounded."""
    if _is_worker.get():  # A worker has no cores to spare for a pool of its own.
        yield map(work, items)
        return

    def results(pool: Any) -> Iterator[Result]:
        waiting: deque[Any] = deque()
        for item in items:
            waiting.append(pool.submit(copy_context().run, _mark_and_do, work, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(threads)
    with serial_blas:
        try:
            yield results(pool)
        finally:
            pool.shutdown(cancel_futures=True)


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
