"""Text as numbers, where the decimal mark may be a point or a comma."""

from dataclasses import dataclass

import polars as pl

from betahat.data.files.cells import AmbiguousCell, first
from betahat.data.files.header import Rows
from betahat.data.files.options import ReadOptions, option
from betahat.data.files.spellings import AMOUNT_STEPS, NUMBER, TWO_CODES, marks_of, may_be_codes

_OTHER = {".": ",", ",": "."}


@dataclass(frozen=True)
class Marks:
    """What is known of the decimal mark before a column is read."""

    # What the user said.
    given: str | None = None
    # The marks that the file's first rows show beyond doubt.
    seen: frozenset[str] = frozenset()
    separator: str = ""
    # The mark that one column's earlier batches had.
    met: str | None = None

    @staticmethod
    def of(sample: Rows, separator: str, options: ReadOptions) -> "Marks":
        marked = [cell for row in sample for cell in row if "," in cell or "." in cell]

        def is_shown(mark: str) -> bool:
            # Most cells are bare numbers with the other mark, which is quick to see.
            rest = (cell for cell in marked if not cell.lstrip("-").replace(_OTHER[mark], "", 1).isdecimal())
            return any(marks_of(cell) == mark and not may_be_codes(cell, separator) for cell in rest)

        return Marks(options.decimal, frozenset(filter(is_shown, _OTHER)), separator)

    @property
    def decimal(self) -> str:
        return self.given or ("," if self.seen == {","} else ".")

    @property
    def trusts_points(self) -> bool:
        """Whether 1.234 is a little over one. Semicolons come from where it may be over a thousand."""
        if mark := self.given or self.met:
            return mark == "."
        return "," not in self.seen and (self.separator != ";" or bool(self.seen))

    @property
    def trusts_commas(self) -> bool:
        if mark := self.given or self.met:
            return mark == ","
        return self.seen == {","} and self.separator != ","


def cast(cells: pl.Series, dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
    """Null where it fails. Unlike a series, a frame casts on every core."""
    if len(cells) < 10_000:
        return cells.cast(dtype, strict=False)
    query = cells.to_frame().lazy().select(pl.first().cast(dtype, strict=False))
    return query.collect(engine="streaming").to_series()


def plain_numbers(cells: pl.Series) -> pl.Series:
    """Whole numbers stay whole, so that long identifiers stay distinct."""
    if not cells.head(100).str.contains("[.eE]").any():
        whole = cast(cells, pl.Int64)
        if whole.null_count() == cells.null_count():
            return whole
    return cast(cells, pl.Float64)


def without_units(cells: pl.Series) -> pl.Series:
    for pattern, rest in AMOUNT_STEPS:
        cells = cells.str.replace(pattern, rest.replace(r"\1", "${1}"))
    return cells


def refuse_lists(cells: pl.Series, marks: Marks) -> None:
    """Cells such as 1,2 are decimals only if something shows that they are not lists of codes."""
    has_comma = cells.str.contains(",", literal=True)
    if marks.given or marks.met or marks.trusts_commas or (place := first(has_comma)) is None:
        return
    pairs = cells.filter(has_comma)
    if (
        (marks.separator == "," or not has_comma.all())
        and not cells.str.contains(".", literal=True).any()
        and pairs.str.contains(TWO_CODES).all()
        and all(may_be_codes(cell, marks.separator) for cell in pairs)
    ):
        remedy = f"If the comma is a decimal mark, use {option('decimal', ',')}"
        raise AmbiguousCell(place, f"may be a number or a list of codes. {remedy}", is_text=True)


def matches(cells: pl.Series) -> dict[str, pl.Series]:
    """For each decimal mark, which cells are numbers with it."""
    return {mark: cells.str.contains(pattern) for mark, pattern in NUMBER.items()}


def find_mark(cells: pl.Series, fits: dict[str, pl.Series], marks: Marks) -> str | None:
    """The decimal mark of cells that are all numbers, or None if it makes no difference."""
    only = {mark: first(fits[mark] & ~fits[other]) for mark, other in _OTHER.items()}
    shown = sorted((place, mark) for mark, place in only.items() if place is not None)
    mark = marks.given or marks.met or (shown[0][1] if shown else None)
    if mark and (place := only[_OTHER[mark]]) is not None:
        source = "which was given" if marks.given else "which the cells above it have"
        raise AmbiguousCell(place, f"is not a number with the decimal mark {mark!r}, {source}. Mend the cell")
    if marks.given:
        return mark
    if mark == "," and shown and marks.seen == {"."}:
        raise AmbiguousCell(
            shown[0][0], "has a decimal comma, but other columns have points. Mend it", is_text=True
        )
    mark = mark or ("." if marks.trusts_points else "," if marks.trusts_commas else None)
    # A mark is taken to group digits only if some cell, such as 1,234.5, can be read in no other way.
    has_other = cells.str.contains(f"[{_OTHER[mark] if mark else '.,'}]")
    if (place := first(has_other)) is not None and not (mark and (has_other & ~fits[_OTHER[mark]]).any()):
        small, large = cells[place].replace(",", "."), cells[place].replace(",", "").replace(".", "")
        raise AmbiguousCell(
            place,
            f"may be {small} or {large}. Use {option('decimal', ',')} if the decimal mark is a comma, "
            f"or {option('decimal', '.')} if it is a point",
        )
    return mark if cells.str.contains("[.,]").any() else None


def to_numbers(cells: pl.Series, mark: str, *, is_percent: bool) -> pl.Series:
    bare = cells.str.replace_all(f"[{_OTHER[mark]} '’\u00a0\u202f]", "")
    bare = bare.str.replace_all("[−–]", "-").str.replace(",", ".", literal=True)
    if not is_percent:
        return plain_numbers(bare)
    # Dividing would round twice, and 28.7% would not be the 0.287 that is typed.
    return cast(bare + "e-2", pl.Float64).fill_null(cast(bare, pl.Float64) / 100)
