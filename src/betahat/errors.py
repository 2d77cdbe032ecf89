"""The errors and warnings that betahat raises, and the phrases that their messages share."""

import inspect
import json
import os
import shlex
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import TypeVar

import numpy as np

Choice = TypeVar("Choice")

_PACKAGE = os.path.dirname(__file__) + os.sep
_is_command_line = ContextVar("is_command_line", default=False)
_held: ContextVar["list[BetahatWarning] | None"] = ContextVar("held", default=None)
# While one part of streamed data is worked on: the position of its first row, and the words that name it.
_origin = ContextVar("origin", default=(0, ""))


class BetahatError(ValueError):
    """Something in the data, the formula or the arguments prevents an answer."""


class FormulaError(BetahatError):
    """A formula cannot be read, or names something that does not exist."""


class DataError(BetahatError):
    """The data cannot be used as the model asks."""


class NoRows(DataError):
    """A file is empty. A reader of several files skips it."""


class ConvergenceError(BetahatError):
    """The search for the best fit ended without finding it."""


class UsageError(Exception):
    """The arguments on the command line do not go together."""


class BetahatWarning(UserWarning):
    """There is an answer, but something about it deserves a look."""


class SeparationWarning(BetahatWarning):
    """Some coefficients are infinite, because the model fits some rows perfectly."""


class blaming:
    """A context that puts "In <place>, " before an error's message, if it lacks a final full stop."""

    def __init__(self, place: str) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, BetahatError) and not str(error).endswith((".", "?")):
            raise type(error)(f"In {self._place}, {error}.") from error.__cause__


@contextmanager
def already_warned() -> Iterator[list[BetahatWarning]]:
    """Hold back warnings, as while fitting variations of a model whose own fit has given them."""
    held: list[BetahatWarning] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


def warn(message: str, kind: type[BetahatWarning] = BetahatWarning) -> None:
    """Warn, blaming the first caller outside this package."""
    if (held := _held.get()) is not None:
        held.append(kind(message))
        return
    level = 1
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, kind, stacklevel=level)


@contextmanager
def as_flags() -> Iterator[None]:
    """Have messages spell options for the command line."""
    token = _is_command_line.set(True)
    try:
        yield
    finally:
        _is_command_line.reset(token)


def worded(python: str, command_line: str) -> str:
    """Whichever of two pieces of advice the user can follow."""
    return command_line if _is_command_line.get() else python


def spelled(name: str) -> str:
    """An option's name, as the user would type it: max_size, or --max-size."""
    flag = {"factors": "factor", "numbers": "number"}.get(name, name)
    return worded(name, "--" + flag.replace("_", "-"))


def setting(name: str, value: str | float | list[str] | None) -> str:
    """An option with its value, as the user would type it: vcov="HC1", or --vcov HC1."""
    if isinstance(value, bool):
        return worded(f"{name}={value}", spelled(name if value else f"no_{name}"))
    if value is None:
        return worded(f"{name}=None", f"{spelled(name)} none")
    words = map(str, value if isinstance(value, list) else [value])
    # A value that starts with a hyphen would be taken for another flag.
    flags = (spelled(name) + ("=" if word.startswith("-") else " ") + shlex.quote(word) for word in words)
    return worded(f"{name}={json.dumps(value, ensure_ascii=False)}", " ".join(flags))


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join items with commas, cutting a long list short."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def did_you_mean(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    from difflib import get_close_matches

    folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), folded, n=1, cutoff=likeness)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def gist(error: BaseException) -> str:
    """The first line of a library's error, to end a sentence of ours."""
    return str(error).splitlines()[0].rstrip(".")


def row_name(position: int) -> str:
    """Name a row for both those who count from one and those who count from zero."""
    first, name = _origin.get()
    return f"row {first + position + 1} (position {first + position}){f' of {name}' if name else ''}"


@contextmanager
def in_part(name: str, first_row: int) -> Iterator[None]:
    """Make messages count rows from the start of a file or partition, and name it."""
    token = _origin.set((first_row, name))
    try:
        yield
    except BetahatError as error:
        if name in str(error) or type(error) not in (BetahatError, DataError, FormulaError):
            raise
        raise type(error)(f"{name}: {error}") from error.__cause__
    finally:
        _origin.reset(token)


def choose(argument: str, value: Choice, choices: Collection[Choice]) -> Choice:
    """Return `value`, having checked that it is one of `choices`."""
    if not isinstance(value, str | int) or value not in choices:
        raise BetahatError(f"{argument} must be one of {listing(map(repr, choices), 12)}; got {value!r}.")
    return value


def whole_number(argument: str, value: object, least: int = 1) -> int:
    """Return `value` as an int, having checked that it is one and at least `least`."""
    if not isinstance(value, Real) or not float(value).is_integer() or float(value) < least:
        raise BetahatError(f"{argument} must be a whole number, at least {least}; got {value!r}.")
    return int(float(value))


def probability(argument: str, value: float) -> float:
    """Return `value`, having checked that it lies strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < value < 1:
        raise BetahatError(f"{argument} must lie between 0 and 1; got {value!r}.")
    return value


def generator(seed: "int | np.random.Generator | None") -> "np.random.Generator":
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise BetahatError(
            f"seed must be a whole number from zero up, or a NumPy generator; got {seed!r}."
        ) from None
