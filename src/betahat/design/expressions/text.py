"""Functions of labels. Each works once for each distinct label, or combination of labels."""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod

import numpy as np

from betahat.data.factor import MISSING, Factor, coded_numbers, logical, merged
from betahat.design.expressions.values import Value, as_factor, flag, is_text, labels, length
from betahat.errors import DataError
from betahat.support.arrays import Ints

# Up to this many, the combinations that no row has are levels of an interaction too.
_MOST_EMPTY_CELLS = 10_000
# In R these classes hold the letters of every alphabet.
_LETTER_CLASSES = {
    "[:alpha:]": r"\p{L}",
    "[:alnum:]": r"\p{L}\d",
    "[:upper:]": r"\p{Lu}",
    "[:lower:]": r"\p{Ll}",
}


def _one_text(value: Value | None, argument: str, default: str = "") -> str:
    if value is None:
        return default
    if not is_text(value) or length(value) != 1 or not labels(value):
        raise DataError(f"{argument} must be one text, in quotes")
    return labels(value)[0]


def _combinations(factors: Sequence[Factor]) -> tuple[Ints, list[tuple[str | None, ...]]]:
    """Each row's place among the combinations that occur, and those. The first factor varies slowest."""
    columns = np.broadcast_arrays(*(factor.codes for factor in factors))
    places: Ints = np.zeros(len(columns[0]), np.intp)
    for factor, codes in zip(factors, columns, strict=True):
        distinct, places = coded_numbers(places * (len(factor.levels) + 1) + codes + 1)
    rows = np.empty(len(distinct), np.intp)
    rows[places] = np.arange(len(places))
    named = (
        Factor(codes[rows], factor.levels, "text").labels().tolist()
        for factor, codes in zip(factors, columns, strict=True)
    )
    return places, list(zip(*named, strict=True))


def _mapped(write: Callable[..., str], *values: Value) -> Factor:
    """Text written from each row's labels. It is missing where one of them is."""
    places, cells = _combinations([as_factor(value) for value in values])
    is_whole = np.array([None not in cell for cell in cells], dtype=bool)
    codes = np.where(is_whole, np.cumsum(is_whole) - 1, MISSING)[places]
    return merged(codes, [write(*cell) for cell in cells if None not in cell], "text")


def interaction(
    x: Value,
    *others: Value,
    drop: Value | None = None,
    sep: Value | None = None,
    lex_order: Value | None = None,
) -> Value:
    joint, step = _one_text(sep, "sep", "."), 1 if flag(lex_order, "lex.order") else -1
    factors = [as_factor(value) for value in (x, *others)][::step]
    places, cells = _combinations(factors)
    names = [None if None in cell else joint.join(map(str, cell[::step])) for cell in cells]
    codes: dict[str, int] = {}
    for name in names:
        if name in codes:
            raise DataError(f'two combinations are both named {name!r}. Choose a separator, as in sep = "|"')
        if name is not None:
            codes[name] = len(codes)
    found = np.array([MISSING if name is None else codes[name] for name in names], dtype=np.intp)
    factor = Factor(found[places], tuple(codes), "factor")
    if flag(drop, "drop") or prod(len(one.levels) for one in factors) > _MOST_EMPTY_CELLS:
        return factor
    every = (joint.join(cell[::step]) for cell in product(*(one.levels for one in factors)))
    return factor.with_levels(tuple(dict.fromkeys(every)))


def _pasted(values: Sequence[Value], joint: str) -> Value:
    places, cells = _combinations([as_factor(value) for value in values])
    texts = [joint.join("NA" if label is None else label for label in cell) for cell in cells]
    return merged(places, texts, "text")


def _substr(x: Value, start: Value, stop: Value) -> Value:
    def piece(label: str, first: str, last: str) -> str:
        begin, end = (min(max(float(place), 0), len(label) + 1) for place in (first, last))
        return label[max(int(begin) - 1, 0) : int(end)]

    if isinstance(start, Factor) or isinstance(stop, Factor):
        raise DataError("start and stop must be numbers")
    return _mapped(piece, x, start, stop)


def _nchar(x: Value) -> Value:
    factor = as_factor(x)
    return factor.spread([float(len(level)) for level in factor.levels], np.nan)


def _grepl(
    pattern: Value,
    x: Value,
    ignore_case: Value | None = None,
    perl: Value | None = None,
    fixed: Value | None = None,
) -> Value:
    # Unlike Python's, the patterns of polars know [[:digit:]], and match in linear time.
    import polars as pl

    factor, is_fixed = as_factor(x), flag(fixed, "fixed")
    given = wanted = _one_text(pattern, "pattern")
    if not is_fixed:
        for posix, letters in _LETTER_CLASSES.items():
            wanted = wanted.replace(posix, letters)
        wanted = "(?i)" * flag(ignore_case, "ignore.case") + "(?s)" * (not flag(perl, "perl")) + wanted
    try:
        found = pl.Series(factor.levels, dtype=pl.String).str.contains(wanted, literal=is_fixed)
    except pl.exceptions.ComputeError:
        raise DataError(
            f"{given!r} is not a regular expression, or it uses look-around or a back-reference. "
            "To find the text as it stands, add fixed = TRUE"
        ) from None
    return logical(factor.spread(found.to_numpy(), False))


OF_LABELS: dict[str, Callable[..., Value]] = {
    "interaction": interaction,
    "paste": lambda x, *others, sep=None: _pasted((x, *others), _one_text(sep, "sep", " ")),
    "paste0": lambda x, *others: _pasted((x, *others), ""),
    "substr": _substr,
    "grepl": _grepl,
    "nchar": _nchar,
    "toupper": lambda x: _mapped(str.upper, x),
    "tolower": lambda x: _mapped(str.lower, x),
}
