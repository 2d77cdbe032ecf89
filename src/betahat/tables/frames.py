"""A data frame as a grid."""

from typing import Any

from betahat.errors import BetahatError
from betahat.support import text
from betahat.tables.grid import MAX_DIGITS, Cell, Grid, number_cell, require_size


def _columns(frame: Any) -> list[tuple[str, list[Any]]]:
    if hasattr(frame, "iloc"):
        if any(frame.index.names) or frame.index.dtype.kind != "i":  # It holds labels, not places.
            names = ["" if name is None else name for name in frame.index.names]
            frame = frame.reset_index(names=names, allow_duplicates=True)
        return [(str(name), x.astype(object).where(x.notna(), None).tolist()) for name, x in frame.items()]
    if hasattr(frame, "column_names"):
        return [(name, x.to_pylist()) for name, x in zip(frame.column_names, frame.columns, strict=True)]
    return [(x.name, x.to_list()) for x in frame.get_columns()]


def columns_of(frame: Any) -> dict[str, list[Any]]:
    """Those of one of our own tables, whose names are distinct."""
    return dict(_columns(frame))


def is_frame(given: Any) -> bool:
    return any(hasattr(type(given), name) for name in ("iterrows", "column_names", "get_columns"))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _cells(name: str, values: list[Any], digits: int) -> list[Cell]:
    numbers = (value for value in values if _is_number(value) and value == value)
    is_whole = all(abs(number) < 1e15 and number == int(number) for number in numbers)

    def cell(value: Any) -> Cell:
        if not _is_number(value):
            return Cell("" if value is None else str(value))
        is_count = is_whole and value == value and name != "p_value"
        return number_cell(name, int(value) if is_count else value, digits)

    return list(map(cell, values))


def _digits_to_tell_apart(values: list[Any], least: int) -> int:
    numbers = {value for value in values if isinstance(value, float) and value == value}
    enough = (
        n for n in range(least, MAX_DIGITS) if len({text.number(x, n) for x in numbers}) == len(numbers)
    )
    return next(enough, MAX_DIGITS)


def frame_grid(frame: Any, digits: int) -> Grid:
    require_size(*frame.shape)
    if not (columns := _columns(frame)):
        raise BetahatError("The table has no columns.")
    names = [name for name, _ in columns]
    # The columns before the estimates say what each row is, which rounding must not hide.
    labels = names.index("estimate") if "estimate" in names else 0
    cells = [
        _cells(name, values, _digits_to_tell_apart(values, digits) if place < labels else digits)
        for place, (name, values) in enumerate(columns)
    ]
    is_words = [not any(map(_is_number, values)) for _, values in columns]
    return Grid(names, [list(zip(*cells, strict=True))], is_words)
