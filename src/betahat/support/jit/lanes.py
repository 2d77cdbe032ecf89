"""Rows of `LANES` numbers, which a kernel holds in vector registers.

Numba does not vectorise a short loop inside a sparse one, so such a row is a type of its own, with
+, -, *, / and abs. A number stands for a row that repeats it, and two precisions give the higher.
Importing this module loads Numba.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import lower_builtin, models, register_model, type_callable

from betahat.support.jit.compiler import intrinsic

# With more, the table for 20,000 rows of data no longer fits in a core's own cache.
LANES = 8
_LANE = ir.IntType(32)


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
    spare: Any = np.zeros(rows * LANES + 16, dtype)
    first = -spare.ctypes.data % 64 // spare.itemsize
    return spare[first : first + rows * LANES].reshape(rows, LANES)


def _as_row(context: Any, builder: Any, value: Any, kind: Any, row: _Lanes) -> Any:
    if kind == row:
        return value
    if isinstance(kind, _Lanes):
        return (builder.fpext if row.number == numba.float64 else builder.fptrunc)(value, row.vector)
    value = context.cast(builder, value, kind, row.number)
    first = builder.insert_element(ir.Constant(row.vector, None), value, _LANE(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_LANE, LANES), None))


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Of a number in a vector, of a row of a table, or of each number in a row of a transposed one."""
    kind, at = signature.args[0], context.cast(builder, arguments[1], signature.args[1], numba.intp)
    array = context.make_array(kind)(context, builder, arguments[0])
    if kind.ndim == 1:
        return [builder.gep(array.data, [at])]
    if kind.layout == "C":
        return [builder.gep(builder.bitcast(array.data, _Lanes(kind.dtype).vector.as_pointer()), [at])]
    assert kind.layout == "F"
    first, height = builder.gep(array.data, [at]), builder.extract_value(array.shape, 0)
    return [builder.gep(first, [builder.mul(height, height.type(lane))]) for lane in range(LANES)]


@intrinsic
def load(_: Any, source: Any, at: Any) -> Any:
    """source[at], from a vector, a `table`, or the transpose of an array with a row for each lane."""
    row = _Lanes(source.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = [builder.load(part, align=4) for part in _addresses(context, builder, signature, arguments)]
        is_whole = isinstance(parts[0].type, ir.VectorType)
        value = _as_row(context, builder, parts[0], row if is_whole else source.dtype, row)
        for lane, part in enumerate(parts[1:], 1):
            value = builder.insert_element(value, part, _LANE(lane))
        return value

    return row(source, at), generate


@intrinsic
def store(_: Any, target: Any, at: Any, row: Any) -> Any:
    """target[at] = row, rounded to the target's precision."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = _as_row(context, builder, arguments[2], row, _Lanes(target.dtype))
        for lane, address in enumerate(_addresses(context, builder, signature, arguments)):
            part = value if target.layout == "C" else builder.extract_element(value, _LANE(lane))
            builder.store(part, address, align=4)

    return numba.void(target, at, row), generate


def _define(function: Any, build: Callable[..., Any], count: int = 2) -> None:
    """Teach Numba `function` of rows. With `overload`, each use would be compiled as a function first."""

    def result(*kinds: Any) -> Any:
        rows = [kind for kind in kinds if isinstance(kind, _Lanes)]
        return max(rows, key=lambda row: row.number.bitwidth, default=None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row, pairs = signature.return_type, zip(arguments, signature.args, strict=True)
        return build(builder, *(_as_row(context, builder, value, kind, row) for value, kind in pairs))

    type_callable(function)(lambda _: (lambda a, b: result(a, b)) if count == 2 else lambda a: result(a))
    number = numba.types.Number
    for kinds in [(_Lanes, _Lanes), (_Lanes, number), (number, _Lanes)] if count == 2 else [(_Lanes,)]:
        lower_builtin(function, *kinds)(generate)


def greater(left: Any, right: Any) -> Any:
    """In each lane. It is `right` if either is NaN."""
    return np.where(left > right, left, right)


def lesser(left: Any, right: Any) -> Any:
    return np.where(left < right, left, right)


def _magnitude(builder: Any, row: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", row, ir.Constant(row.type, None)), builder.fneg(row), row)


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
# As 1 or 0.
_define(operator.ne, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("!=", a, b), a.type))
_define(greater, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define(lesser, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(abs, _magnitude, 1)


@intrinsic
def any_positive(_: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.fcmp_ordered(">", arguments[0], ir.Constant(row.vector, None))
        return builder.icmp_unsigned("!=", builder.bitcast(lanes, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return numba.boolean(row), generate


if numba.config.DISABLE_JIT:
    store = operator.setitem

    def load(source: Any, at: Any) -> Any:
        return source[at].copy()

    def any_positive(row: Any) -> Any:
        return (row > 0).any()
