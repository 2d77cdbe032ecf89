"""Rows of `LANES` numbers, which a kernel holds in vector registers.

Numba does not vectorise a short loop inside a sparse one, so such a row is a type of its own, with
+, -, * and /. A number stands for a row that repeats it. Rows that meet must have one precision.
Importing this module loads Numba.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import models, register_model

from betahat.support.jit.compiler import intrinsic, overload

LANES = 16


class _Lanes(numba.types.Type):  # type: ignore[misc]
    def __init__(self, number: Any) -> None:
        super().__init__(f"lanes of {number}")
        self.number = number

    @property
    def vector(self) -> Any:
        return ir.VectorType(ir.DoubleType() if self.number == numba.float64 else ir.FloatType(), LANES)


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def table(rows: int, dtype: type = np.float32) -> Any:
    """Rows of zeros that start on cache lines."""
    spare: Any = np.zeros((rows + 1) * LANES, dtype)
    first = -spare.ctypes.data // spare.itemsize % LANES
    return spare[first : first + rows * LANES].reshape(rows, LANES)


def as_table(values: Any, dtype: type = np.float32) -> Any:
    """A table with a lane for each row of `values`. Spare lanes are zero."""
    out = table(values.shape[1], dtype)
    out[:, : len(values)] = values.T
    return out


def _as_row(context: Any, builder: Any, value: Any, kind: Any, row: _Lanes) -> Any:
    if kind == row:
        return value
    value = context.cast(builder, value, kind, row.number)
    first = builder.insert_element(ir.Constant(row.vector, None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of a row of a table, or of a number in a vector."""
    kind, at = signature.args[0], context.cast(builder, arguments[1], signature.args[1], numba.intp)
    data = context.make_array(kind)(context, builder, arguments[0]).data
    if kind.ndim == 2:
        data = builder.bitcast(data, _Lanes(kind.dtype).vector.as_pointer())
    return builder.gep(data, [at])


@intrinsic
def load(_: Any, source: Any, at: Any) -> Any:
    """source[at], from a `table` or a vector."""
    row = _Lanes(source.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_address(context, builder, signature, arguments), align=4)
        return _as_row(context, builder, value, row if source.ndim == 2 else source.dtype, row)

    return row(source, at), generate


@intrinsic
def store(_: Any, target: Any, at: Any, row: Any) -> Any:
    """target[at] = row, in a `table`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = _as_row(context, builder, arguments[2], row, _Lanes(target.dtype))
        builder.store(value, _address(context, builder, signature, arguments), align=4)

    return numba.void(target, at, row), generate


def _binary(name: str, build: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(_: Any, left: Any, right: Any) -> Any:
        row = left if isinstance(left, _Lanes) else right

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return build(builder, *(_as_row(context, builder, value, kind, row) for value, kind in pairs))

        return row(left, right), generate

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

        return of if isinstance(left, _Lanes) or isinstance(right, _Lanes) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
greater = _binary("greater", lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
lesser = _binary("lesser", lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))

if numba.config.DISABLE_JIT:
    greater, lesser, store = np.fmax, np.fmin, operator.setitem

    def load(source: Any, at: Any) -> Any:
        return source[at].copy()
