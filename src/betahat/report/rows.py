"""The rows left out: how many, why, and where they are in the user's data."""

from collections.abc import Iterable, Sequence

import numpy as np

from betahat.data.files.table import FileTable
from betahat.data.table import Table
from betahat.design.evaluation import in_subset
from betahat.design.expressions.values import is_na
from betahat.design.frame import Frame
from betahat.design.inputs import wanted
from betahat.design.model import Model
from betahat.errors import listing
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Expression, names_in
from betahat.plot.reading import row_names
from betahat.report import numbers
from betahat.report.blocks import Block, Column, Grid, Text, absent, hint
from betahat.support.arrays import Ints, Mask
from betahat.support.text import count

_MOST_LISTED = 50
_MOST_COLUMNS = 20
_MISSING = "missing values"


def place_name(table: Table) -> tuple[str, str]:
    """What the number of a row is called, and a sentence on how it is counted."""
    if table.index is not None:
        return "Index", "Rows are named by the table's index."
    if not isinstance(table, FileTable) or table.has_types:
        return "Row", "Rows are numbered from 1, in the order of the data."
    if table.format == "text":
        return "Line", "Rows are named by their line in the file."
    return "Row", "Rows have the numbers that they have in the sheet."


def _lines(table: FileTable, positions: Sequence[int]) -> list[int]:
    """The file's lines at these sorted positions. A look-up is slow, so an unbroken run needs only two."""
    first, last = table.line(positions[0]), table.line(positions[-1])
    if last - first == positions[-1] - positions[0]:
        return [first + position - positions[0] for position in positions]
    half = len(positions) // 2
    return _lines(table, positions[:half]) + _lines(table, positions[half:])


def places(table: Table, positions: Ints) -> list[str]:
    """The numbers by which the user finds these rows of the table."""
    if not (isinstance(table, FileTable) and len(positions)):
        return row_names(table, positions)
    ordered, back = np.unique(positions, return_inverse=True)
    return [str(line) for line in np.array(_lines(table, ordered.tolist()))[back]]


def _needed_columns(model: Model, frame: Frame) -> list[str]:
    """The columns whose gaps cost rows. After a selection, they include those of its largest model."""
    given = [source for _, source in wanted(model.design.terms, model.inputs).values()]
    given += [parse_expression(label) for label in frame.sources if label not in frame.table]
    names = [name for source in given if isinstance(source, Expression) for name in names_in(source)]
    return [name for name in dict.fromkeys([*names, *frame.sources]) if name in frame.table]


def _gaps(model: Model, frame: Frame, positions: Ints) -> dict[str, Mask]:
    """For each column that has gaps in these rows, where they are."""
    names = _needed_columns(model, frame) if _MISSING in frame.left_out else []
    gaps = {name: is_na(frame.table.column(name)[positions]) for name in names}
    return {name: rows for name, rows in gaps.items() if rows.any()}


def _reasons(frame: Frame, gaps: dict[str, Mask], rows: Iterable[int]) -> list[str]:
    explained = int(np.logical_or.reduce(list(gaps.values())).sum()) if gaps else 0
    others = [reason for reason, total in frame.left_out.items() if reason != _MISSING or total > explained]
    others = [reason for reason in others if reason != "the subset"]
    lacking = ([name for name, is_lacking in gaps.items() if is_lacking[row]] for row in rows)
    return [
        f"No value for {listing(names, 5)}" if names else " or ".join(others).capitalize()
        for names in lacking
    ]


def _which(model: Model, frame: Frame, positions: Ints) -> list[Block]:
    gaps, shown = _gaps(model, frame, positions), positions[:_MOST_LISTED]
    blocks: list[Block] = []
    if gaps:
        worst = sorted(gaps, key=lambda name: -gaps[name].sum())[:_MOST_COLUMNS]
        counts = Column("Rows left out that lack it", [numbers.amount(gaps[name].sum()) for name in worst])
        blocks += [
            Grid([Column("Column", worst), counts]),
            *numbers.cut(len(worst), len(gaps), "columns with gaps", "those with the most"),
        ]
    heading, counting = place_name(frame.table)
    reasons = Column("Why it was left out", _reasons(frame, gaps, range(len(shown))), is_text=True)
    return [
        *blocks,
        hint(counting),
        *numbers.cut(len(shown), len(positions), "rows left out", "the first"),
        Grid([Column(heading, places(frame.table, shown)), reasons]),
    ]


def left_out(model: Model) -> list[Block]:
    counts = model.counts
    if not (total := sum(counts.left_out.values())):
        return [Text(f"None. The model uses all {count(counts.rows, 'row')}.")]
    reasons = " and ".join(f"{rows:,} for {reason}" for reason, rows in counts.left_out.items())
    whole = total + counts.rows
    opening = Text(
        f"The model leaves out {total:,} of the {whole:,} rows ({numbers.share(total / whole)}): {reasons}."
    )
    if not isinstance(frame := model.data, Frame) or (used := frame.mask) is None:
        why = "The data was read a part at a time" if model.is_streamed else "A saved model keeps no data"
        return [opening, absent(f"{why}, so the rows were counted but cannot be listed.")]
    if model.inputs.subset is not None:  # Nobody needs a list of the rows that they chose to leave out.
        used = used | ~in_subset(model.inputs)
    return [opening, *(_which(model, frame, np.flatnonzero(~used)) if not used.all() else [])]
