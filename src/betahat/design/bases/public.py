"""`bh.ns`, `bh.bs` and `bh.poly`, which remember their knots when a formula's function calls them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from betahat.data.columns import read_column
from betahat.data.factor import Factor
from betahat.data.table import read_vector
from betahat.design.bases.numbers import HeldNumbers, Numbers, finite, some
from betahat.design.bases.polynomials import Polynomial, learn_polynomial
from betahat.design.bases.splines import Spline, learn_spline
from betahat.errors import BetahatError, DataError
from betahat.support.arrays import Floats
from betahat.support.calls import public

Curve: TypeAlias = Spline | Polynomial

# While a user's function runs: a list that records the bases it learns, or an iterator that replays them.
_tape: ContextVar[list[Curve] | Iterator[Curve] | None] = ContextVar("tape", default=None)


@contextmanager
def tape(replay: Sequence[Curve] | None) -> Iterator[list[Curve]]:
    """Hand out the bases in `replay` in order or, without any, record those that are learned."""
    recorded: list[Curve] = []
    token = _tape.set(recorded if replay is None else iter(replay))
    try:
        yield recorded
    finally:
        _tape.reset(token)


def _evaluate(values: Any, learn: Callable[[Numbers], Curve]) -> Floats:
    column = read_column([values] if np.isscalar(values) else values, "x", private=True)
    if isinstance(column, Factor):
        raise DataError("A basis needs numbers, but x holds text or categories.")
    x = column.astype(np.float64, copy=False)
    running = _tape.get()
    with np.errstate(all="ignore"):
        curve = (
            next(running, None) if isinstance(running, Iterator) else learn(some(HeldNumbers(finite(x)), "x"))
        )
        if curve is None:
            raise BetahatError("The function builds more bases now than it did when the model was fitted.")
        if isinstance(running, list):
            running.append(curve)
        if isinstance(curve, Spline):
            curve.warn_if_extrapolated(x, "x")
        return curve.columns(x).T


def _spline(x: ArrayLike, knots: ArrayLike | None, boundary: ArrayLike | None, **options: Any) -> Floats:
    inner, outer = (None if given is None else read_vector(given, "The knots") for given in (knots, boundary))
    return _evaluate(x, lambda x: learn_spline(x, "x", knots=inner, boundary=outer, **options))


@public
def ns(
    x: ArrayLike,
    df: int | None = None,
    *,
    knots: ArrayLike | None = None,
    boundary_knots: ArrayLike | None = None,
    intercept: bool = False,
) -> Floats:
    """A natural cubic spline basis, which is linear beyond its boundary knots, as R's `ns`.

    Args:
        x: The numbers. A missing one gives a row of NaN.
        df: The number of columns. The interior knots then lie at quantiles of `x`.
        knots: The interior knots, in place of `df`.
        boundary_knots: The two outer knots. By default, the least and greatest of `x`.
        intercept: Whether to add a column, so that the basis spans a constant too.

    Returns:
        An array with a row for each value of `x`, and a column for each basis function.

    >>> bh.ns([1, 2, 3, 4, 5], df=2)[1:4].round(3)
    array([[ 0.357, -0.217],
           [ 0.566, -0.211],
           [ 0.529,  0.168]])
    """
    return _spline(x, knots, boundary_knots, df=df, degree=3, intercept=intercept, natural=True)


@public
def bs(
    x: ArrayLike,
    df: int | None = None,
    *,
    knots: ArrayLike | None = None,
    degree: int = 3,
    boundary_knots: ArrayLike | None = None,
    intercept: bool = False,
) -> Floats:
    """A B-spline basis, as R's `bs`.

    Args:
        x: The numbers. A missing one gives a row of NaN.
        df: The number of columns. The interior knots then lie at quantiles of `x`.
        knots: The interior knots, in place of `df`.
        degree: The degree of the polynomial between two knots.
        boundary_knots: The two outer knots. By default, the least and greatest of `x`.
        intercept: Whether to add a column, so that the basis spans a constant too.

    Returns:
        An array with a row for each value of `x`, and a column for each basis function.

    >>> bh.bs([0, 1, 2, 4], knots=[2], degree=1).tolist()
    [[0.0, 0.0], [0.5, 0.0], [1.0, 0.0], [0.0, 1.0]]
    """
    return _spline(x, knots, boundary_knots, df=df, degree=degree, intercept=intercept, natural=False)


@public
def poly(x: ArrayLike, degree: int = 1, *, raw: bool = False) -> Floats:
    """Polynomials of degree 1 to `degree` that are orthonormal over `x`, as R's `poly`.

    Args:
        x: The numbers. A missing one gives a row of NaN.
        degree: The highest degree, which must be below the number of distinct values unless `raw`.
        raw: Whether to give the plain powers of `x` instead.

    Returns:
        An array with a row for each value of `x`, and a column for each degree.

    >>> bh.poly([1, 2, 3, 4], 2).round(3).tolist()
    [[-0.671, 0.5], [-0.224, -0.5], [0.224, -0.5], [0.671, 0.5]]
    """
    return _evaluate(x, lambda x: learn_polynomial(x, "x", degree=degree, raw=raw))
