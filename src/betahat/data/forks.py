"""Refusing to use polars in a forked process, where it hangs if its threads had started in the parent."""

import os
import sys
import threading
from contextlib import suppress
from functools import cache

from betahat.errors import BetahatError

_FIRST_PID = os.getpid()
_TASKS = "/proc/self/task"
_looking = threading.Lock()


def _is_polars_thread(task: str) -> bool:
    with suppress(OSError), open(f"{_TASKS}/{task}/comm", "rb") as name:  # It may end meanwhile.
        return name.read().startswith(b"polars")
    return False


@cache
def _is_stranded(_pid: int) -> bool:
    """Whether polars has no threads here, and starts none when asked for its pool."""
    import polars as pl

    before = set(os.listdir(_TASKS))
    pl.thread_pool_size()
    return all(task in before and not _is_polars_thread(task) for task in os.listdir(_TASKS))


def require_polars() -> None:
    if os.getpid() == _FIRST_PID or "polars" not in sys.modules or not os.path.isdir(_TASKS):
        return
    with _looking:
        if _is_stranded(os.getpid()):
            raise BetahatError(
                "Files and polars tables are read by polars, which cannot run in a process forked after it "
                'was used. Start the workers with multiprocessing.get_context("spawn"), or pass them pandas '
                "tables."
            )
