"""polars waits for ever in a forked process if its threads had started in the parent."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from betahat.errors import BetahatError

_had_threads = _is_stranded = False


def _before_fork() -> None:
    global _had_threads
    if "polars" in sys.modules:
        for name in Path("/proc/self/task").glob("*/comm"):
            with suppress(OSError):  # A thread may end meanwhile.
                _had_threads |= name.read_bytes().startswith(b"polars")


def _in_child() -> None:
    global _is_stranded
    _is_stranded = _had_threads


def require_polars() -> None:
    if _is_stranded:
        raise BetahatError(
            "Files and polars tables are read by polars, which cannot run in a process forked after it was "
            'used. Start the workers with multiprocessing.get_context("spawn"), or pass them pandas tables.'
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
