"""Lowering BLAS's threads for a while, and always giving them back.

MKL has a setting for each thread. OpenBLAS usually has one for the process, which threadpoolctl lets
one thread control at a time. So each thread restores what it lowered itself, and nothing else.
"""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

Result = TypeVar("Result")


class _Lowered(threading.local):
    """For each limit that this thread is within, the libraries that it changed and their former threads."""

    def __init__(self) -> None:
        self.stack: list[dict[Any, int]] = []


_lowered = _Lowered()
_locks: dict[int, Any] = {}


def _lock() -> Any:
    """One for each process, since a fork may copy a lock that is held."""
    return _locks.setdefault(os.getpid(), threading.RLock())


@cache
def _find(_has_scipys: bool) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _libraries() -> Any:
    return _find("scipy.linalg" in sys.modules)  # SciPy may bring a BLAS of its own.


@cache
def multiplies_in_place() -> bool:
    """Whether small products skip the copy into BLAS's own layout, as OpenBLAS's do with AVX-512."""
    kinds = {library.get("architecture") for library in _libraries().info()}
    return bool(kinds) and kinds <= {"SkylakeX", "Cooperlake", "SapphireRapids"}


def _restore(depth: int) -> None:
    """Leave all but the first `depth` limits. If interrupted, it can be called again."""
    stack = _lowered.stack
    while len(stack) > depth:
        if stack[-1]:
            with _lock():
                for library, count in stack[-1].items():
                    library.set_num_threads(count)
                if not any(stack[:-1]):
                    # The end of a limit, even on no library, lets other threads take control.
                    with _libraries().select(user_api=[]).limit():
                        pass
        stack.pop()


class Limit:
    """A block in which BLAS has at most `count` threads."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __enter__(self) -> None:
        restoring(self._lower)

    def _lower(self) -> None:
        changed: dict[Any, int] = {}
        _lowered.stack.append(changed)
        libraries = _libraries().lib_controllers
        with _lock():
            for library in libraries:
                if (before := library.get_num_threads() or 0) > self._count:
                    changed[library] = before
                    library.set_num_threads(self._count)
                    if library.get_num_threads() == before:  # Another thread controls it.
                        del changed[library]

    def __exit__(self, *_: object) -> None:
        _restore(max(len(_lowered.stack) - 1, 0))


def restoring(work: Callable[[], Result], count: int | None = None) -> Result:
    """Do `work`, on at most `count` of BLAS's threads. If it fails, leave the limits that it entered.

    `with` alone is not enough, since Ctrl-C can arrive just as `__exit__` begins.
    """
    depth = len(_lowered.stack)
    try:
        if count is None:
            return work()
        with Limit(count):
            return work()
    except BaseException:
        _restore(depth)
        raise
