"""Kernels that are written once, and run by NumPy until compiling them would pay.

Loading Numba takes longer than most fits. So a kernel starts as plain Python, in which `each_row`
yields one slice and every statement acts on whole arrays. Once that has cost enough time, Numba
compiles the same source, and `each_row` yields integers. Both do the same operations in the same
order, so the results agree to the last bit.
"""

from collections.abc import Callable
from functools import update_wrapper
from time import thread_time
from typing import ClassVar, Generic, ParamSpec, TypeVar

from betahat.support.jit.primitives import add_at, add_four_at, dot, each_between, each_row, helper, pick

__all__ = ["Kernel", "add_at", "add_four_at", "dot", "each_between", "each_row", "helper", "pick"]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# What all kernels together spend uncompiled before Numba is loaded.
PAYBACK_SECONDS = 0.15
# And what each must have spent itself, so that one brief use never waits for the compiler.
SECONDS_EACH = 0.01


class Kernel(Generic[Arguments, Result]):
    """Decorates a function that both NumPy and Numba can run."""

    seconds_uncompiled: ClassVar[float] = 0.0

    def __init__(self, source: Callable[Arguments, Result]) -> None:
        self.source, self._seconds = source, 0.0
        self._compiled: Callable[Arguments, Result] | None = None
        update_wrapper(self, source)

    @property
    def compiled(self) -> Callable[Arguments, Result]:
        if self._compiled is None:
            from betahat.support.jit.dispatch import compile_kernel

            self._compiled = compile_kernel(self.source)
        return self._compiled

    @staticmethod
    def numba_pays() -> bool:
        """Whether kernels have run uncompiled for as long as loading Numba takes."""
        return Kernel.seconds_uncompiled >= PAYBACK_SECONDS

    @property
    def runs_compiled(self) -> bool:
        return Kernel.numba_pays() and self._seconds >= SECONDS_EACH

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if self.runs_compiled:
            return self.compiled(*args, **kwargs)
        start = thread_time()
        result = self.source(*args, **kwargs)
        Kernel.seconds_uncompiled += (seconds := thread_time() - start)
        self._seconds += seconds
        return result
