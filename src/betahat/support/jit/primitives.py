"""What a kernel may call, as NumPy runs it. compiler.py has the compiled form of each."""

from collections.abc import Callable, Iterable
from time import time
from typing import Any, ParamSpec, TypeVar

import numpy as np

from betahat.support.arrays import Floats

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A source file that changed after this may not be the code that is running.
IMPORTED_AT = time()
# The functions that kernels call, until the compiler has been told of them.
new_helpers: list[Callable[..., Any]] = []


def helper(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Marks a plain function that kernels may call."""
    new_helpers.append(function)
    return function


def each_row(count: int) -> Iterable[Any]:
    return (slice(count),)


def each_between(start: int, stop: int) -> Iterable[Any]:
    """`each_row` from a start that is not negative. It is quicker to compile than a loop over a slice."""
    return (slice(start, stop),)


def pick(table: Floats, at: Any) -> Any:
    """table[at], for an index that is known not to be negative."""
    return table.take(at)


def dot(left: Floats, right: Floats) -> float:
    """left @ right, for contiguous vectors. It keeps four running sums, as the compiled form does."""
    products, whole = left * right, len(left) - len(left) % 4
    a, b, c, d = np.add.reduce(products[:whole].reshape(-1, 4)).tolist()
    total: float = (a + c) + (b + d)
    for product in products[whole:].tolist():
        total += product
    return total


def add_at(table: Floats, at: Any, amount: Any) -> None:
    """table[at] += amount, where an index may come up more than once."""
    np.add.at(table, at, amount)


def add_four_at(table: Floats, at: Any, scale: Any, amounts: tuple[Any, Any, Any, Any]) -> None:
    """table[at : at + 4] += scale * amounts, which compiles to one vector instruction."""
    for step, amount in enumerate(amounts):
        add_at(table[step:], at, scale * amount)
