"""The model matrix as a table. Fitting never builds it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat.data.opening import as_table
from betahat.data.results import DataFrame
from betahat.design.contrasts import read_contrasts
from betahat.design.design import Design, make_design
from betahat.design.encoder import Encoder
from betahat.design.evaluation import learn_frame
from betahat.design.expressions.user import Environment
from betahat.design.frame import Frame
from betahat.design.inputs import Inputs
from betahat.errors import BetahatError
from betahat.formula.reading import read_terms
from betahat.support.calls import public

MAX_ENTRIES = 1_000_000_000
_ENTRIES_AT_ONCE = 4_000_000


@public
def model_matrix(
    formula: str,
    data: Any,
    *,
    contrasts: Mapping[str, str] | None = None,
    env: Mapping[str, Any] | None = None,
) -> DataFrame:
    """The columns that a formula makes of the data, as R's `model.matrix`.

    Args:
        formula: A formula such as `"y ~ x + g"`. The response is optional.
        data: A data frame, a dict of columns, or a file's path.
        contrasts: For a factor's name, `"treatment"`, `"sum"`, `"helmert"` or `"poly"`.
        env: Values and functions that the formula uses, by name.

    Returns:
        A table with a column for each coefficient, and the rows that have no missing value.

    >>> matrix = bh.model_matrix("~ x + g", {"x": [1, 2, 3], "g": ["a", "b", "a"]})
    >>> list(matrix.columns)
    ['(Intercept)', 'x', 'gb']
    >>> matrix["gb"].to_list()
    [0.0, 1.0, 0.0]
    """
    table = as_table(data)
    terms = read_terms(formula, table.names)
    variables, frame = learn_frame(terms, Inputs(table, Environment(env)))
    design = make_design(terms, variables, read_contrasts(contrasts, variables))
    return matrix_table(design, Encoder(design), frame)


def matrix_table(design: Design, encoder: Encoder, frame: Frame) -> DataFrame:
    if len(frame) * design.width > MAX_ENTRIES:
        raise BetahatError(
            f"A model matrix of {len(frame):,} rows and {design.width:,} columns is too large for memory; "
            f"the limit is {MAX_ENTRIES:,} entries. Fitting does not need it."
        )
    matrix = np.empty((design.width, len(frame)))
    step = _ENTRIES_AT_ONCE // (design.width + sum(part.size for part in encoder.layout.parts) + 1) + 1
    for start in range(0, len(frame), step):
        rows = slice(start, min(start + step, len(frame)))
        matrix[:, rows] = encoder.encode(frame, rows).toarray()[:-1]
    first = bool(design.terms.absorbed)  # Absorbed effects take the intercept's place.
    return frame.table.aligned(frame.rows, dict(zip(design.names[first:], matrix[first:], strict=True)))
