"""A progress bar that appears only once work has run long enough for someone to wonder."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Any

PATIENCE_SECONDS = 1.0
_REDRAW_SECONDS = 0.1


class Task:
    """One call of the user's, which may take several stages."""

    def __init__(self, label: str, wanted: bool) -> None:
        self._label = label
        self.is_wanted = wanted
        self._due = monotonic() + PATIENCE_SECONDS
        self._bar: Any = None
        self._has_stages = False

    def show(self, done: float, total: float | None) -> None:
        self._has_stages = True
        self._draw(done, total, self._label, "it")

    def show_pass(self, done: float, total: float | None, name: str = "", unit: str = "it") -> None:
        """Progress within one pass over the data, unless the call counts larger steps of its own."""
        if not self._has_stages:
            self._draw(done, total, f"{self._label}, {name}" if name else self._label, unit)

    def _draw(self, done: float, total: float | None, label: str, unit: str) -> None:
        if self._bar is None:
            if not (self.is_wanted and monotonic() >= self._due and _someone_is_watching()):
                return
            from tqdm import tqdm

            self._bar = tqdm(desc=self._label, total=total, leave=False, miniters=0, mininterval=0)
        self._bar.desc, self._bar.unit, self._bar.unit_scale = label, unit, unit == "row"
        if done < self._bar.n or total != self._bar.total:
            self._bar.total = total
            self._bar.reset()
        elif monotonic() < self._due:
            return
        self._due = monotonic() + _REDRAW_SECONDS
        self._bar.update(done - self._bar.n)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.clear()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


_current: ContextVar[Task | None] = ContextVar("task", default=None)


def _someone_is_watching() -> bool:
    return sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)


def say(message: str) -> None:
    """Write a line to standard error, clear of any bar."""
    if running := _current.get():
        running.clear()
    print(message, file=sys.stderr)


@contextmanager
def task(label: str, wanted: bool = True) -> Iterator[Task]:
    """The running task, or a new one: the outermost call names the bar and can turn it off."""
    if running := _current.get():
        yield running
        return
    new = Task(label, wanted)
    token = _current.set(new)
    try:
        yield new
    finally:
        _current.reset(token)
        new.close()
