"""What several kinds of fit store alike in a saved file."""

from collections.abc import Callable, Collection
from dataclasses import replace
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from betahat.design.folds import FixedSeed
from betahat.design.model import Model
from betahat.estimation import sandwich
from betahat.estimation.least_squares import Solution
from betahat.families.family import Family, read_family
from betahat.linalg.absorbed import Absorbed
from betahat.linalg.basis import Basis
from betahat.linalg.least_squares import Decomposition
from betahat.linalg.low_rank import LowRank
from betahat.models.fit import STORED_QUANTILES, Fit
from betahat.saving.codec import (
    COUNT,
    FLAG,
    NUMBER,
    TEXT,
    Codec,
    array,
    converted,
    one_of,
    optional,
    record,
    require,
    sequence,
    upper_triangle,
)
from betahat.support.arrays import Floats, Ints

# For each key of the file, its codec and, if that is not the key, the fit's attribute.
Fields: TypeAlias = dict[str, Codec | tuple[str, Codec]]


def form(make: Callable[..., Fit], parts: Fields, figures: Fields) -> Codec:
    """A fit's saved form. `make` is called with the `parts` by their keys, and the `figures` as `known`."""
    named = {
        key: (key, entry) if isinstance(entry, Codec) else entry for key, entry in (parts | figures).items()
    }

    def write(fit: Fit) -> dict[str, Any]:
        return {
            key: codec.write(fit.known[name] if name in fit.known else attrgetter(name)(fit))
            for key, (name, codec) in named.items()
        }

    def read(stored: Any, sizes: dict[str, int]) -> Fit:
        values = {key: codec.read(stored[key], sizes) for key, (_, codec) in named.items()}
        return make(known={named[key][0]: values.pop(key) for key in figures}, **values)

    return Codec(write, read)


def word_or_number(words: Collection[str]) -> Codec:
    return Codec(
        lambda value: value if isinstance(value, str) else NUMBER.write(value),
        lambda value, sizes: (
            value if isinstance(value, str) and value in words else NUMBER.read(value, sizes)
        ),
    )


def by_key(**fields: Codec) -> Codec:
    """A dict with these keys."""
    return converted(record(dict, **fields), lambda values: SimpleNamespace(**values), dict)


def tuning(parameter: str) -> tuple[str, Codec]:
    return "_tried", optional(by_key(**dict.fromkeys((parameter, "edf", "criterion"), array("tried"))))


def _compact_or(full: Codec, kind: type, compact: Codec) -> Codec:
    """A matrix in full or, as an object, in the form that a large factor allows."""
    return Codec(
        lambda value: (compact if isinstance(value, kind) else full).write(value),
        lambda stored, sizes: (compact if isinstance(stored, dict) else full).read(stored, sizes),
    )


def _absorbed(levels: Ints, level_squares: Floats, border: Floats, aliased: Ints) -> Absorbed:
    others = np.setdiff1d(np.arange(width := border.shape[1]), levels)
    is_whole = len(border) == len(others) == width - len(levels) and len(level_squares) == len(levels)
    require(
        bool(is_whole and width - 1 in others and np.isin(aliased, levels).all()), "a column is out of range"
    )
    gram = Absorbed(levels, others, level_squares, border, aliased=aliased)
    require(gram.root is not None, "a matrix is singular")
    return gram


def _low_rank(levels: Ints, shift: Floats, shared: dict[str, Any] | None, **fields: Any) -> LowRank:
    require(bool((levels < len(shift)).all()), "a column is out of range")
    if shared is None:
        return LowRank(levels, shift, **fields)
    from scipy.sparse import coo_array

    _, rows = np.unique(shared["row"], return_inverse=True)
    sums = coo_array((shared["data"], (rows, shared["col"])), shape=(rows.max(initial=0) + 1, len(shift)))
    return LowRank(levels, shift, shared=sums, **fields)


_PLACES = converted(sequence(COUNT), np.ndarray.tolist, lambda places: np.array(places, np.intp))
_ABSORBED = record(
    _absorbed, levels=_PLACES, level_squares=array(""), border=array("", "columns"), aliased=_PLACES
)


def solution(model: Model, make: Callable[..., Solution] = Solution, **more: Any) -> Codec:
    def basis(shift: Any, replaced: Any, recipes: Any) -> Basis:
        is_sound = len(set(replaced)) == len(replaced) and all(column < len(shift) for column in replaced)
        require(is_sound, "a column is out of range")
        recipes = recipes.reshape(len(shift), len(replaced))
        return Basis(model.encoder.layout, shift, np.array(replaced, np.intp), recipes)

    def decomposed(basis: Basis, system: Floats | Absorbed, **sizes: Floats) -> Decomposition:
        """A factor in sum or Helmert coding can have been eliminated only by recoding it."""
        recoding = basis.model.recoding if isinstance(system, Absorbed) else None
        return Decomposition(replace(basis, recoding=recoding), system, **sizes)

    decomposition = record(
        decomposed,
        basis=record(basis, shift=EACH, replaced=sequence(COUNT), recipes=array("columns", "")),
        triangle=("system", _compact_or(upper_triangle("columns"), Absorbed, _ABSORBED)),
        tolerance=EACH,
        spread=EACH,
        magnitude=EACH,
    )
    return record(
        make,
        coefficients=EACH,
        working_coefficients=("working", EACH),
        total_weight=NUMBER,
        decomposition=decomposition,
        **more,
    )


def _write_family(family: Family) -> dict[str, Any]:
    stored: dict[str, Any] = {"name": family.name, "link": family.link.name}
    for name, value in family.parameters.items():
        stored |= {name: NUMBER.write(value), "estimated": family.estimates_parameter}
    return stored


def _read_family(stored: Any, sizes: dict[str, int]) -> Family:
    family = read_family(TEXT.read(stored["name"], sizes), TEXT.read(stored["link"], sizes))
    for name in family.parameters:
        family = read_family(family, None, **{name: NUMBER.read(stored[name], sizes)})
        family = replace(family, estimates_parameter=FLAG.read(stored["estimated"], sizes))
    return family


# The model's columns and the response.
EACH, SQUARE = array("columns"), array("columns", "columns")
_LOW_RANK = record(
    _low_rank,
    levels=_PLACES,
    shift=EACH,
    separate=EACH,
    sides=array("columns", "sides"),
    core=array("sides", "sides"),
    shared=optional(record(dict, row=_PLACES, column=("col", _PLACES), value=("data", array("")))),
)
FAMILY = Codec(_write_family, _read_family)
# A share of the rows. A table of rows is not saved.
VALIDATION = converted(
    optional(NUMBER), lambda given: given if isinstance(given, float) else None, lambda x: x
)
# Text, because other readers of JSON round long integers.
SEED = converted(TEXT, lambda seed: str(seed.value), lambda text: FixedSeed(abs(int(text))))

VCOV: Fields = {"vcov": ("settings.vcov", one_of(sandwich.KINDS))}
QUARTILES: Fields = {"residual_quartiles": ("_residual_quartiles", array(5))}
QUANTILES: Fields = {"residual_quantiles": ("_residual_quantiles", array(STORED_QUANTILES))}
PARAMETRIC: Fields = {
    "robust_covariance": ("_robust_covariance", optional(_compact_or(SQUARE, LowRank, _LOW_RANK))),
    "loglik": NUMBER,
    **QUANTILES,
}
OF_FAMILY: Fields = {
    "success": TEXT,
    "dispersion": NUMBER,
    "null_deviance": NUMBER,
    "perfect": ("_is_perfect", FLAG),
    **PARAMETRIC,
}
