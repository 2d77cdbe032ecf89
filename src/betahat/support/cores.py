"""How many threads may work: the user's cap, the environment's, and the container's."""

import os
from contextlib import AbstractContextManager, suppress
from functools import cache
from math import ceil
from pathlib import Path

from betahat.errors import whole_number

# Beyond this the interpreter lock and the memory bus limit a pass, not the cores.
MOST_THREADS = 16
_CGROUP = Path("/sys/fs/cgroup")
# The files that hold a quota and its period, in versions 2 and 1 of Linux's control groups.
_QUOTA_FILES = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")


class _Cap:
    def __init__(self, count: int | None) -> None:
        self.count = count

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _caps.remove(self)

    def __repr__(self) -> str:
        return f"threads({self.count})"


# The last one holds. Blocks on different threads may end in any order.
_caps = [_Cap(None)]


def threads(n: int | None) -> AbstractContextManager[None]:
    """Cap the threads that each call of betahat works on, BLAS's included.

    Args:
        n: The most threads to use. None gives the default: one for each core, within
            `OMP_NUM_THREADS` and a container's CPU quota.

    Returns:
        A context manager. The cap holds at once, throughout the process. In a `with` statement it
        ends with the block.

    >>> with bh.threads(1):
    ...     bh.lm("Life.Exp ~ Murder", bh.datasets.load("states")).nobs
    50
    """
    _caps.append(new := _Cap(None if n is None else whole_number("n", n)))
    return new


@cache
def _quota() -> int | None:
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # No limit is written as "max" or -1.
            quota, period = map(int, " ".join((_CGROUP / name).read_text() for name in names).split())
            return ceil(quota / period) if quota > 0 else None
    return None


def cap() -> int | None:
    """None if only the cores limit the threads."""
    if chosen := _caps[-1].count:
        return chosen
    # OpenMP takes a list, with a number for each level of nesting.
    if not (asked := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()):
        return _quota()
    return min(filter(None, [asked.isdecimal() and int(asked), _quota()]), default=None)


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, cap() or MOST_THREADS, MOST_THREADS)
