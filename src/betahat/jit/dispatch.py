"""Compiling a kernel once, whatever state Numba's cache is in, and saying so while it lasts."""

import threading
from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any

import numba
from numba.core import event

from betahat import progress
from betahat.jit.compiler import OPTIONS, register_helpers

_NOTICE = "betahat is compiling for this machine, which it does once"
_UNCACHED_NOTICE = "betahat is compiling; set NUMBA_CACHE_DIR to a writable folder to do so only once"

_making = threading.Lock()
_made: dict[Callable[..., Any], "_Compiled"] = {}


class _Notice(event.Listener):  # type: ignore[misc]
    """A bar that counts the compiler's passes."""

    def __init__(self, label: str) -> None:
        with progress.task(label) as running:
            self.task, self._passes = progress.Task(label, running._wanted), 0

    def on_start(self, _: Any) -> None:
        self._passes += 1
        self.task.show_pass(self._passes, None, unit=" steps")

    def on_end(self, _: Any) -> None:
        pass


class _Compiled:
    def __init__(self, source: Callable[..., Any]) -> None:
        self._source, self._label = source, _NOTICE
        self._first_call, self._is_ready = threading.Lock(), False
        try:
            self._dispatcher = numba.njit(source, cache=True, nogil=True, **OPTIONS)
        except RuntimeError:  # No folder for the cache is writable.
            self._do_without_cache()

    def _do_without_cache(self) -> None:
        self._dispatcher, self._label = numba.njit(self._source, nogil=True, **OPTIONS), _UNCACHED_NOTICE

    def _compile(self, types: tuple[Any, ...]) -> None:
        notice = _Notice(self._label)
        try:
            with event.install_listener("numba:run_pass", notice):
                self._dispatcher.compile(types)
        finally:
            notice.task.close()

    def _prepare(self, types: tuple[Any, ...]) -> None:
        try:
            try:
                self._compile(types)
            except (EOFError, UnpicklingError):  # A crash left the cache cut short.
                self._dispatcher.recompile()
                self._compile(types)
        except OSError:  # The disk is full, or the cache is another user's.
            if not self._dispatcher.signatures:
                self._do_without_cache()
                self._compile(types)

    def __call__(self, *arguments: Any) -> Any:
        if not self._is_ready:
            with self._first_call:
                if not self._is_ready:
                    self._prepare(tuple(map(numba.typeof, arguments)))
                    self._is_ready = True
        return self._dispatcher(*arguments)


def compile_kernel(source: Callable[..., Any]) -> Any:
    with _making:
        register_helpers()
        if source not in _made:
            _made[source] = _Compiled(source)
        return _made[source]
