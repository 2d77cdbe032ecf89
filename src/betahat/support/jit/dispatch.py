"""Compiling a kernel once, and saying so while it lasts."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import event

from betahat.support import progress
from betahat.support.jit.cache import cache_for
from betahat.support.jit.compiler import OPTIONS, register_helpers

_NOTICE = "betahat is compiling for this machine, which it does once"
_UNCACHED_NOTICE = "betahat is compiling; set NUMBA_CACHE_DIR to a writable folder to do so only once"

_making = threading.Lock()
_made: dict[Callable[..., Any], "_Compiled"] = {}


class _Notice(event.Listener):  # type: ignore[misc]
    """A bar that counts the compiler's passes."""

    def __init__(self, label: str) -> None:
        with progress.task(label) as running:
            self.task, self._passes = progress.Task(label, running.is_wanted), 0

    def on_start(self, _: Any) -> None:
        self._passes += 1
        self.task.show_pass(self._passes, None, unit=" steps")

    def on_end(self, _: Any) -> None:
        pass


class _Compiled:
    def __init__(self, source: Callable[..., Any]) -> None:
        self._first_call, self._is_ready = threading.Lock(), False
        self._dispatcher, self._label = numba.njit(source, nogil=True, **OPTIONS), _UNCACHED_NOTICE
        if cache := cache_for(source):
            self._dispatcher._cache, self._label = cache, _NOTICE  # noqa: SLF001

    def _compile(self, types: tuple[Any, ...]) -> None:
        notice = _Notice(self._label)
        try:
            with event.install_listener("numba:run_pass", notice):
                self._dispatcher.compile(types)
        finally:
            notice.task.close()

    def __call__(self, *arguments: Any) -> Any:
        if not self._is_ready:
            with self._first_call:
                if not self._is_ready:
                    self._compile(tuple(map(numba.typeof, arguments)))
                    self._is_ready = True
        return self._dispatcher(*arguments)


def compile_kernel(source: Callable[..., Any]) -> Any:
    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(source)
    with _making:
        register_helpers()
        if source not in _made:
            _made[source] = _Compiled(source)
        return _made[source]
