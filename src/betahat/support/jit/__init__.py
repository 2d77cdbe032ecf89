"""Kernels that are written once, and run by NumPy until compiling them would pay.

Loading Numba costs about half a second, which is longer than most fits. So a kernel starts as
plain Python, in which `each_row` yields one slice and every statement acts on whole arrays. Once
kernels have used `PAYBACK_SECONDS` that way, Numba compiles the same source, and `each_row` yields
integers. Both do the same operations in the same order, so the results agree to the last bit.
"""

from collections.abc import Callable, Iterable
from functools import update_wrapper
from time import perf_counter, time
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar

import numpy as np

from betahat.support.arrays import Floats

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

PAYBACK_SECONDS = 0.2
# A source file that changed after this may not be the code that is running.
IMPORTED_AT = time()


class Kernel(Generic[Arguments, Result]):
    """Decorates a function that both NumPy and Numba can run."""

    seconds_uncompiled: ClassVar[float] = 0.0

    def __init__(self, source: Callable[Arguments, Result]) -> None:
        self.source = source
        self._compiled: Callable[Arguments, Result] | None = None
        update_wrapper(self, source)

    @property
    def compiled(self) -> Callable[Arguments, Result]:
        if self._compiled is None:
            from betahat.support.jit.dispatch import compile_kernel

            self._compiled = compile_kernel(self.source)
        return self._compiled

    @staticmethod
    def is_compiling() -> bool:
        return Kernel.seconds_uncompiled >= PAYBACK_SECONDS

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if Kernel.is_compiling():
            return self.compiled(*args, **kwargs)
        start = perf_counter()
        result = self.source(*args, **kwargs)
        Kernel.seconds_uncompiled += perf_counter() - start
        return result


# The functions that kernels call, until the compiler has been told of them.
new_helpers: list[Callable[..., Any]] = []


def helper(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Marks a plain function that kernels may call."""
    new_helpers.append(function)
    return function


def each_row(count: int) -> Iterable[Any]:
    return (slice(count),)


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
