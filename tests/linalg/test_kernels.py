"""Each kernel does what a plain loop does, and its NumPy and compiled forms agree to the last bit."""

from itertools import product

import numpy as np
import pytest
from support import assert_close

from betahat.linalg.kernels import add_bilinear, add_linear, add_products
from betahat.support.jit import Kernel, dot

ROWS = 200


@pytest.fixture(params=[(1, 1), (1, 4), (4, 4), (3, 6), (4, 9)], ids=str)
def operands(request):
    rng = np.random.default_rng(0)
    left, right = (rng.normal(size=(count, ROWS)) for count in request.param)
    # As in a block, the table has whole cells that do not overlap: here 3 by 5 of them.
    step = 5 * len(right)
    starts = rng.integers(3, size=ROWS) * len(left) * step + rng.integers(5, size=ROWS) * len(right)
    return rng.normal(size=3 * len(left) * step), starts, step, left, right


def in_both_forms(kernel, target, *arguments):
    plain, compiled = target.copy(), target.copy()
    kernel.source(plain, *arguments)
    kernel.compiled(compiled, *arguments)
    np.testing.assert_array_equal(plain, compiled)
    return plain


def test_add_products(operands):
    table, starts, step, left, right = operands
    expected = table.copy()
    for i, a, b in product(range(ROWS), range(len(left)), range(len(right))):
        expected[starts[i] + a * step + b] += left[a, i] * right[b, i]
    assert_close(in_both_forms(add_products, *operands), expected, 1e-13)


def test_add_bilinear(operands):
    table, starts, step, left, right = operands
    expected = np.ones(ROWS)
    for i, a, b in product(range(ROWS), range(len(left)), range(len(right))):
        expected[i] += left[a, i] * table[starts[i] + a * step + b] * right[b, i]
    assert_close(in_both_forms(add_bilinear, np.ones(ROWS), *operands), expected, 1e-13)


def test_add_linear(operands):
    table, starts, _, _, values = operands
    expected = [
        1 + table[start : start + len(values)] @ row for start, row in zip(starts, values.T, strict=True)
    ]
    assert_close(in_both_forms(add_linear, np.ones(ROWS), table, starts, values), expected, 1e-13)


@Kernel
def leading_dots(out, left, right):
    for count in range(len(out)):
        out[count] = dot(left[:count], right[:count])


def test_dot():
    left, right = np.random.default_rng(0).normal(size=(2, ROWS))
    assert_close(
        in_both_forms(leading_dots, np.empty(ROWS + 1), left, right)[1:], np.cumsum(left * right), 1e-12
    )
