"""Which new rows a model with aliased columns can predict: those that keep its columns' relations."""

import numpy as np

from betahat.arrays import Mask
from betahat.errors import listing, row_name, warn
from betahat.models.model import Model
from betahat.models.solve import Solution
from betahat.text import count


def broken_relations(solution: Solution, model: Model) -> tuple[Mask, Mask]:
    """The rows of `model` that break a relation which held in the solution's, and the columns concerned."""
    found = solution.decomposition
    aliased = np.flatnonzero(~found.kept[:-1])
    rows, columns = np.zeros(len(model.frame), dtype=bool), np.zeros(model.design.width, dtype=bool)
    if not len(aliased):
        return rows, columns
    relations = found.annihilators(aliased)
    sizes = np.abs(relations)
    allowed = (1e-6 * found.spread[aliased] + 1e-11 * found.magnitude @ sizes) / np.sqrt(
        solution.total_weight or 1
    )

    def work(run: slice) -> Mask:
        block = model.block(run)
        far_out = 1e-11 * sizes[block.layout.dense].T @ np.abs(block.dense)
        broken = np.abs(block.dot(relations)) > allowed[:, None] + far_out
        rows[run] = broken.any(axis=0)
        return np.asarray(broken.any(axis=1))

    columns[aliased] = model.total(work)
    return rows, columns


def inestimable_rows(solution: Solution, model: Model) -> Mask:
    """The rows whose prediction would depend on which of the aliased columns were dropped."""
    rows, columns = broken_relations(solution, model)
    if rows.any():
        warn(
            f"The data cannot tell the effect of {listing(model.design.named(columns))} from the other "
            f"columns', and {count(int(rows.sum()), 'new row')} would need it, first "
            f"{row_name(model.frame.position(int(rows.argmax())))}. The result there is NaN."
        )
    return rows
