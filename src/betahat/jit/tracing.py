"""NumPy code that acts on each number alone, turned into machine instructions by running it once.

It is run on stand-ins for arrays, whose ufuncs write instructions. So a formula is written once, and a
kernel can use it on a number or a row of lanes, with no temporary arrays. Importing this module loads Numba.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.lib.mixins import NDArrayOperatorsMixin

# Beyond this, `exp` gives NaN, as `log` does for all but positive, normal numbers. Callers then use NumPy.
FAR = 600.0
# Adding this leaves a number's nearest integer in the low bits.
_ROUNDER = 1.5 * 2.0**52
# The logarithm of two, split so that small multiples of the first part are exact.
_LOG_2 = 726817 / 2**20, 4.7493250390316726e-07
_MANTISSA_BITS = 52


class Traced(NDArrayOperatorsMixin):
    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None) -> "Traced":
        return _UFUNCS[ufunc](*map(self.like, inputs))

    def like(self, other: Any) -> "Traced":
        other = other.item() if isinstance(other, np.ndarray) else other  # As `np.asarray` wraps it.
        return other if isinstance(other, Traced) else self._new(ir.Constant(self.value.type, float(other)))

    def _new(self, value: Any) -> "Traced":
        return Traced(self.builder, value)

    def _integers(self, bits: int) -> Any:
        kind = self.value.type
        return (
            ir.VectorType(ir.IntType(bits), kind.count)
            if isinstance(kind, ir.VectorType)
            else ir.IntType(bits)
        )

    def whole(self, number: int) -> Any:
        return ir.Constant(self._integers(64), number)

    @property
    def bits(self) -> Any:
        return self.builder.bitcast(self.value, self._integers(64))

    def of_bits(self, bits: Any) -> "Traced":
        return self._new(self.builder.bitcast(bits, self.value.type))

    def of_whole(self, number: Any) -> "Traced":
        # Before AVX-512, only short integers convert in vectors.
        return self._new(self.builder.sitofp(self.builder.trunc(number, self._integers(32)), self.value.type))

    def choose(self, test: str, other: Any, yes: Any, no: Any) -> "Traced":
        holds = self.builder.fcmp_ordered(test, self.value, self.like(other).value)
        return self._new(self.builder.select(holds, self.like(yes).value, self.like(no).value))

    def within(self, low: float, high: float, result: "Traced") -> "Traced":
        return self.choose(">=", low, self.choose("<=", high, result, np.nan), np.nan)


def _arithmetic(instruction: str, left: Traced, right: Traced) -> Traced:
    return Traced(
        left.builder, getattr(left.builder, instruction)(left.value, right.value, flags=["contract"])
    )


def _polynomial(coefficients: Sequence[float], x: Traced) -> Traced:
    """By pairs of terms, whose products need not wait for one another."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _exp(x: Traced) -> Traced:
    """A power of two, times Taylor's series for what is left."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    power = rounded - _ROUNDER
    series = _polynomial(
        [1 / math.factorial(k) for k in range(14)], x - power * _LOG_2[0] - power * _LOG_2[1]
    )
    shifted = x.builder.shl(rounded.bits, x.whole(_MANTISSA_BITS))
    return x.within(-FAR, FAR, x.of_bits(x.builder.add(series.bits, shifted)))


def _log(x: Traced) -> Traced:
    """The exponent of the nearest power of two, and the series of 2 artanh for what is left."""
    builder, shift = x.builder, x.whole(_MANTISSA_BITS)
    power = builder.ashr(builder.sub(x.bits, x.like(math.sqrt(0.5)).bits), shift)
    rest = x.of_bits(builder.sub(x.bits, builder.shl(power, shift)))
    ratio = (rest - 1) / (rest + 1)
    found = x.of_whole(power) * math.log(2) + ratio * _polynomial(
        [2 / k for k in range(1, 22, 2)], ratio * ratio
    )
    limits = np.finfo(np.float64)
    return x.within(float(limits.tiny), float(limits.max), found)


_UFUNCS: dict[np.ufunc, Callable[..., Traced]] = {
    np.add: partial(_arithmetic, "fadd"),
    np.subtract: partial(_arithmetic, "fsub"),
    np.multiply: partial(_arithmetic, "fmul"),
    np.divide: partial(_arithmetic, "fdiv"),
    np.negative: lambda x: 0 - x,
    np.reciprocal: lambda x: 1 / x,
    np.square: lambda x: x * x,
    np.equal: lambda x, other: x.choose("==", other, 1, 0),
    np.maximum: lambda x, other: x.choose("<", other, other, x),
    np.exp: _exp,
    np.log: _log,
}
