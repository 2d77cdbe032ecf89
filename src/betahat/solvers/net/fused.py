"""A family's loss in compiled loops, traced from its NumPy formulas. Importing this module loads Numba.

Where those need more than tracing offers, as beyond the link's reach, the loss comes out as NaN.
"""

from functools import cache
from typing import Any, NamedTuple

import numba

from betahat.arrays import Floats, Ints
from betahat.jit import Kernel
from betahat.jit.compiler import literal_intrinsic
from betahat.jit.lanes import load, store
from betahat.jit.tracing import Traced
from betahat.solvers.families import read_family


@literal_intrinsic
def _terms(_: Any, name: Any, eta: Any, y: Any) -> Any:
    """Half the deviance, the score and the curvature."""
    family_name, link, form = name.literal_value.split()
    family, result = read_family(family_name, link), numba.types.UniTuple(eta, 3)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        traced: list[Any] = [Traced(builder, value) for value in arguments[1:]]
        eta, y = traced
        mean = family.link.near_mean(eta)
        half = getattr(family.distribution, form)(y, mean)
        terms = half, family.derivatives(y, None, eta, mean).score, family.curvature(y, eta, mean)
        return context.make_tuple(builder, result, [eta.like(term).value for term in terms])

    return result(name, eta, y), generate


class Fused(NamedTuple):
    of_predictors: Any
    of_sparse_rows: Any


@cache
def fused(family: str, link: str, form: str) -> Fused:
    """`form` names the distribution's method for the deviance."""
    name = f"{family} {link} {form}"

    def of_predictors(linear: Floats, y: Floats, weights: Floats, offset: Floats, out: Floats) -> None:
        """For each row of `linear`, each data row's half deviance and weighted score."""
        for t in range(len(linear)):
            for i in range(len(y)):
                half, score, _ = _terms(name, linear[t, i] + offset[i], y[i])
                out[0, t, i], out[1, t, i] = half, score * weights[i]

    def of_sparse_rows(
        starts: Ints,
        places: Ints,
        values: Floats,
        y: Floats,
        weights: Floats,
        offset: Floats,
        b: Floats,
        out: Floats,
        curvatures: Floats,
    ) -> None:
        """Add the columns' scores to `out`, and the loss to its last row. `curvatures` may be empty."""
        total = load(out, len(b))
        for i in range(len(y)):
            eta = load(offset, i)
            for k in range(starts[i], starts[i + 1]):
                eta = eta + load(values, k) * load(b, places[k])
            half, score, curvature = _terms(name, eta, load(y, i))
            total, score = total + half * load(weights, i), score * load(weights, i)
            for k in range(starts[i], starts[i + 1]):
                store(out, places[k], load(out, places[k]) + load(values, k) * score)
            if len(curvatures):
                store(curvatures, i, curvature * load(weights, i))
        store(out, len(b), total)

    sources: list[Any] = [of_predictors, of_sparse_rows]
    for source in sources:  # Numba tells cached functions apart by name.
        source.__qualname__ = "_".join([source.__name__, *name.split()])
    return Fused(*(Kernel(source).compiled for source in sources))
