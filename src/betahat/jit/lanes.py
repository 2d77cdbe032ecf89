"""Rows of `LANES` single-precision numbers, which a kernel holds in vector registers.

Numba does not vectorise a short loop inside a sparse one, so such a row is a type of its own, with
+, -, * and /. A number stands for a row that repeats it. Importing this module loads Numba.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import models, register_model

from betahat.jit.compiler import intrinsic, overload

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(numba.types.Type):  # type: ignore[misc]
    pass


_ROW = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def table(rows: int) -> Any:
    """Rows of zeros, each within one cache line."""
    spare = np.zeros((rows + 1) * LANES, np.float32)
    first = -spare.ctypes.data // 4 % LANES
    return spare[first : first + rows * LANES].reshape(rows, LANES)


def _as_row(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _ROW:
        return value
    value = context.cast(builder, value, kind, numba.float32)
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of a row of a table, or of a number in a vector."""
    kind, at = signature.args[0], context.cast(builder, arguments[1], signature.args[1], numba.intp)
    data = context.make_array(kind)(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()) if kind.ndim == 2 else data, [at])


@intrinsic
def load(_: Any, source: Any, at: Any) -> Any:
    """source[at], from a `table` or a vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_address(context, builder, signature, arguments), align=4)
        return _as_row(context, builder, value, _ROW if source.ndim == 2 else source.dtype)

    return _ROW(source, at), generate


@intrinsic
def store(_: Any, target: Any, at: Any, row: Any) -> Any:
    """target[at] = row, in a `table`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = _as_row(context, builder, arguments[2], row)
        builder.store(value, _address(context, builder, signature, arguments), align=4)

    return numba.void(target, at, row), generate


def _binary(name: str, build: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return build(builder, *(_as_row(context, builder, *pair) for pair in pairs))

        return _ROW(left, right), generate

    typed.__name__ = name
    return intrinsic(typed)


def _define(symbol: Any, instruction: str) -> None:
    apply = _binary(
        instruction, lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )

    @overload(symbol)
    def _(left: Any, right: Any) -> Any:
        def of(left: Any, right: Any) -> Any:
            return apply(left, right)

        return of if _ROW in (left, right) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
greater = _binary("greater", lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
lesser = _binary("lesser", lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
