"""Numba's side of the kernel primitives. Importing this module loads Numba."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import extending

from betahat.support.jit import primitives

# Numba has no annotations, and reads a typing function's signature literally.
overload: Callable[..., Callable[[Callable[..., Any]], Any]] = extending.overload
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic
register_jitable: Callable[..., Callable[[Callable[..., Any]], Any]] = extending.register_jitable

# Kernels allocate nothing, so no references are counted. That makes them quicker to compile and to run.
OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def register_helpers() -> None:
    while primitives.new_helpers:
        register_jitable(**OPTIONS)(primitives.new_helpers.pop())


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of table[at], without the test for a negative index."""
    table = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(table.data, [arguments[1]])


@intrinsic
def _load(_: Any, table: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments))

    return numba.float64(table, numba.intp), generate


@intrinsic
def _add_scaled(_: Any, table: Any, at: Any, scale: Any, amounts: Any) -> Any:
    lanes = ir.VectorType(ir.DoubleType(), len(amounts))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        scales = values = ir.Constant(lanes, None)
        for lane in range(lanes.count):
            index = ir.IntType(32)(lane)
            scales = builder.insert_element(scales, arguments[2], index)
            values = builder.insert_element(values, builder.extract_value(arguments[3], lane), index)
        target = builder.bitcast(_address(context, builder, signature, arguments), lanes.as_pointer())
        total = builder.fadd(builder.load(target, align=8), builder.fmul(scales, values))
        builder.store(total, target, align=8)

    return numba.void(table, numba.intp, scale, amounts), generate


@overload(primitives.each_row, jit_options=OPTIONS, strict=False)
def _each_row(count: Any) -> Any:
    return lambda count: range(count)


@overload(primitives.each_between, jit_options=OPTIONS, strict=False)
def _each_between(start: Any, stop: Any) -> Any:
    return lambda start, stop: range(numba.uintp(start), numba.uintp(stop))


@overload(primitives.pick, jit_options=OPTIONS, strict=False)
def _pick(table: Any, at: Any) -> Any:
    return lambda table, at: _load(table, at)


@overload(primitives.add_at, jit_options=OPTIONS, strict=False)
def _add_at(table: Any, at: Any, amount: Any) -> Any:
    return lambda table, at, amount: _add_scaled(table, at, 1.0, (amount,))


@overload(primitives.add_four_at, jit_options=OPTIONS, strict=False)
def _add_four_at(table: Any, at: Any, scale: Any, amounts: Any) -> Any:
    return lambda table, at, scale, amounts: _add_scaled(table, at, scale, amounts)


@overload(primitives.dot, jit_options=OPTIONS, strict=False)
def _dot(left: Any, right: Any) -> Any:
    def in_four_sums(left: Any, right: Any) -> float:
        whole = len(left) - len(left) % 4
        a = b = c = d = 0.0
        for i in range(0, whole, 4):
            a += _load(left, i) * _load(right, i)
            b += _load(left, i + 1) * _load(right, i + 1)
            c += _load(left, i + 2) * _load(right, i + 2)
            d += _load(left, i + 3) * _load(right, i + 3)
        total = (a + c) + (b + d)
        for i in range(whole, len(left)):
            total += _load(left, i) * _load(right, i)
        return total

    return in_four_sums
